"""`torqline demo`: the main job on a built-in arm and a built-in motion."""

from __future__ import annotations

import os
import shlex
import tempfile
from pathlib import Path
from subprocess import list2cmdline
from typing import TYPE_CHECKING

from torqline._base.files import copy_to_free_name
from torqline._cli import common
from torqline._cli.common import Json, Output, Plot, Report, RobotOptions, note
from torqline._cli.emit import emit

if TYPE_CHECKING:
    from torqline._motion.trajectory import Trajectory

_ROBOT, _PAYLOAD = "ur5e", "3@tool:0.04,0,0.05"
_TABLE, _PLOT, _MOTION = "torqline-demo.csv", "torqline-demo.png", "torqline-demo-motion.csv"
# Joint angles in degrees, with the tool pointing down at the pick and tilted at the place.
_OVER_PICK, _PICK = (-45, -80, 80, -90, -90, 0), (-45, -65, 100, -125, -90, 0)
_OVER_PLACE, _PLACE = (50, -65, 65, -90, -55, 60), (50, -50, 80, -120, -55, 60)


def command(
    *,
    output: Output = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Run a UR5e with 3 kg through a pick-and-place cycle.

    Writes the torques, a plot and the motion, by default to torqline-demo.csv, .png and -motion.csv.
    """
    from torqline._formats.logs.plans import write_table
    from torqline._jobs.torques.torques import torques
    from torqline._robot.robot import model_of

    folder = os.path.dirname(output) if output and not output.startswith("/dev/") else ""
    common.check_outputs([], output=output, plot=plot, report=report, json=json)
    options = RobotOptions(_ROBOT, payload=[_PAYLOAD])
    robot, motion = options.load(), _pick_and_place()
    story = f"a pick-and-place cycle of {motion.duration:g} s"
    note(f"A UR5e carries 3 kg through {story}.")

    with tempfile.TemporaryDirectory(prefix="torqline-") as name:
        scratch = Path(name)
        write_table(model_of(robot), motion, scratch / _MOTION)
        result = torques(robot, motion, terms=True, output=output or scratch / _TABLE)
        result.plot(plot or scratch / _PLOT)
        # A file that the user has not named may be one that the user has edited, so it is never replaced.
        motion_file = str(copy_to_free_name(scratch / _MOTION, Path(folder, _MOTION)))
        common.wrote(motion_file)
        for given, default in ((output, _TABLE), (plot, _PLOT)):
            common.wrote(given or copy_to_free_name(scratch / default, Path(default)))
    emit(result, report=report, json=json, inputs=options.describe(robot) | {"Log": story}, judge=False)

    again = f"{_ROBOT} {list2cmdline([motion_file]) if os.name == 'nt' else shlex.quote(motion_file)}"
    note(
        "\nTry next:\n"
        f"  torqline torques {again} --payload 5 --gravity moon\n"
        f"  torqline size {again} --payload 3 --catalogue illustrative --workspace --report sizing.html\n"
        "  torqline torques YOUR_ROBOT.urdf YOUR_LOG.csv -o torques.csv --plot torques.png"
    )


def _pick_and_place() -> Trajectory:
    import numpy as np

    from torqline._motion.profiles import waypoints

    path = (_OVER_PICK, _PICK, _OVER_PICK, _OVER_PLACE, _PLACE, _OVER_PLACE, _OVER_PICK)
    durations, pauses = (0.6, 0.6, 1.3, 0.6, 0.6, 1.3), (0.25, 0, 0, 0.25, 0, 0)
    return waypoints(np.radians(path), durations, pauses=pauses, rate=500)
