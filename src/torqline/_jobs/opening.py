"""How every job opens its motion."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from torqline._base.console import note, progress
from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike
from torqline._formats.logs.members import members
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.stream import LogSource, open_log
from torqline._jobs.passive_columns import check_passive_columns
from torqline._log.log import Log
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot


def opened(
    motion: LogSource | Sequence[PathLike],
    robot: Robot,
    reading: Mapping[str, Any],
    *,
    joints_only: bool = False,
    signals: Sequence[str] = (),
    cut: bool = True,
) -> Log:
    """The motion as a `Log`. In a command, a file shows its progress, and then what was understood.

    Args:
        reading: the keywords of `read_log`, for a path; and `span`, for any motion.
        joints_only: leave out a floating base.
        signals: names or patterns of the columns that the job reads beside the motion.
        cut: False keeps all rows of a motion that is read already, all points of a spline, and a file's
            second before the span if a joint has Dahl friction.
    """
    options = LogOptions.of(reading, signals)
    if isinstance(motion, Trajectory | Log):
        if name := next((x for x in reading if x != "span"), None):
            raise TorqlineError(
                f"{name} says how to read a file, and the motion is read already. Leave it out."
            )
        log = open_log(motion, robot, joints_only=joints_only)
    else:
        with progress(f"Reading {motion if isinstance(motion, str | os.PathLike) else 'the log'}") as advance:
            log = open_log(motion, robot, options, joints_only=joints_only, on_progress=advance)
        note(log.summary)
        check_passive_columns(robot, log)
    return log.between(*options.span) if cut and options.span else log


def files_of(motion: object) -> list[PathLike]:
    """The files that are read for this motion. No output may replace them."""
    given = motion if isinstance(motion, list | tuple) else [motion]
    return [file for x in given if isinstance(x, str | os.PathLike) for file in (x, *members(x))]
