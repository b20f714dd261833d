"""A job's motion, opened with the keywords of `read_log`."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from torqline._base.errors import TorqlineError, TorqlineWarning, unknown_name
from torqline._base.files import PathLike
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.stream import LogSource, open_log, read_log
from torqline._jobs.passive_columns import assembly_doubt
from torqline._log.log import Log
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot


def opened(
    motion: LogSource | Sequence[PathLike],
    robot: Robot,
    reading: Mapping[str, Any],
    *,
    joints_only: bool = False,
) -> Log:
    keywords = list(inspect.signature(read_log).parameters)[2:]
    for name in reading:
        if name not in keywords:
            raise TorqlineError(unknown_name("keyword for reading a log", name, keywords))
        if isinstance(motion, Trajectory | Log):
            raise TorqlineError(
                f"{name} says how to read a file, and the motion is read already. Leave it out."
            )
    log = open_log(motion, robot, LogOptions(**reading), joints_only=joints_only)
    if log is not motion and (doubt := assembly_doubt(robot, log)):
        warnings.warn(doubt, TorqlineWarning, stacklevel=3)
    return log
