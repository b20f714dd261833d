"""How every job opens its motion."""

import inspect
import math
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from torqline._base.console import note, progress
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.files import PathLike
from torqline._base.options import option
from torqline._formats.logs.members import members
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.stream import LogSource, open_log, read_log
from torqline._jobs.passive_columns import check_passive_columns
from torqline._log.log import Log
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot

ALL_TIME = (-math.inf, math.inf)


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
        cut: False keeps the rows around the span: a second on each side for a file, and all for the others.
    """
    reading, keywords = dict(reading), ["span", *list(inspect.signature(read_log).parameters)[2:]]
    span, is_read = checked_span(reading.pop("span", None)), isinstance(motion, Trajectory | Log)
    for name in reading:
        if name not in keywords:
            raise TorqlineError(unknown_name("keyword for reading a log", name, keywords))
        if is_read:
            raise TorqlineError(
                f"{name} says how to read a file, and the motion is read already. Leave it out."
            )
    if is_read:
        log = open_log(motion, robot, joints_only=joints_only)
    else:
        options = LogOptions(**reading, span=None if span == ALL_TIME else span, signals=signals)
        with progress(f"Reading {motion if isinstance(motion, str | os.PathLike) else 'the log'}") as advance:
            log = open_log(motion, robot, options, joints_only=joints_only, on_progress=advance)
        note(log.summary)
        check_passive_columns(robot, log)
    return log.between(*span) if cut and span != ALL_TIME else log


def files_of(motion: object) -> list[PathLike]:
    """The files that are read for this motion. No output may replace them."""
    given = motion if isinstance(motion, list | tuple) else [motion]
    return [file for x in given if isinstance(x, str | os.PathLike) for file in (x, *members(x))]


def checked_span(span: Any, name: str = "span") -> tuple[float, float]:
    """(start, end) in seconds. None leaves an end open, or both."""
    ends: Any = (None, None) if span is None else span
    is_pair = isinstance(ends, tuple | list | np.ndarray) and len(ends) == 2
    if is_pair and all(x is None or isinstance(x, Real) for x in ends):
        start, end = (float(open_end if x is None else x) for x, open_end in zip(ends, ALL_TIME, strict=True))
        if start < end:
            return start, end
    raise TorqlineError(
        f"{option(name)} is {span!r}. Give (start, end) in seconds, such as (5, 7.4) or (5, None)."
    )
