"""The `torqline` program. Each command is the function `command` in the module of its name.

Nothing is imported until a command is chosen, so the overview answers at once.
"""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from torqline._base.version import __version__

COMMANDS = {
    "demo": "Run a built-in arm through a motion. Needs no files.",
    "info": "Show a robot's tree, masses, limits and doubts.",
    "plan": "Turn a task's waypoints into a table or a JointTrajectory.",
    "torques": "Compute joint torques along a log or a planned motion.",
    "view": "Show a robot and its motion in the browser.",
    "verify": "Check the dynamics against an independent method.",
    "simulate": "Track a motion with a controller, in simulation.",
    "size": "Check or choose motors and gears for a motion.",
    "identify": "Fit a robot's parameters to a log.",
    "sense": "Estimate external forces and contacts from a log.",
    "export": "Write a robot's dynamics as C code.",
}

_OVERVIEW = """\
Usage: torqline COMMAND [ARGUMENTS]

  Fast robot inverse dynamics: joint torques from a robot and a motion.

Commands:
{commands}

Options:
  --version   Show the version.
  -h, --help  Show this message; after a command, its arguments.

Start with: torqline demo"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the program and returns its exit status: 0, 1 for a failed check, 2 for bad input."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    if not words or words[0] in ("-h", "--help"):
        commands = "\n".join(f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items())
        print(_OVERVIEW.format(commands=commands), file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    if words[0] == "--version":
        print(f"torqline {__version__}")
        return 0

    if arguments is None:  # this is the whole process, so collect garbage rarely: imports get faster
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
        # Once glibc has freed a block this large, it reuses smaller ones, and the system need not clear each anew.
        bytes(32_000_000)
        # The jobs have threads of their own. Those of BLAS would spin beside them, and take their cores.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from torqline._cli.running import run

    return run(words[0], words[1:], COMMANDS)
