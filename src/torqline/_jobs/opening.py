"""How every job opens its motion."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from torqline._base.console import note, progress
from torqline._base.errors import Diagnostic, TorqlineError, in_words
from torqline._base.files import PathLike
from torqline._base.numbers import Array
from torqline._formats.logs.members import members
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.stream import LogSource, open_log
from torqline._log.log import Log
from torqline._log.windows import windows
from torqline._motion.trajectory import Trajectory
from torqline._robot.arguments import whole_position
from torqline._robot.robot import Robot, model_of

_TURN, _SLIDE = 0.1, 0.02  # rad and m; play and flexing stay below these
_STRAY = 0.01  # of the rows


def opened(
    motion: LogSource | Sequence[PathLike],
    robot: Robot,
    reading: Mapping[str, Any],
    *,
    joints_only: bool = False,
    signals: Sequence[str] = (),
    cut: bool = True,
    as_path: bool = False,
) -> Log:
    """The motion as a `Log`. In a command, a file shows its progress, and then what was understood.

    Args:
        reading: the keywords of `read_log`, for a path; and `span`, for any motion.
        joints_only: leave out a floating base.
        signals: names or patterns of the columns that the job reads beside the motion.
        cut: False keeps all rows of a motion that is read already, all points of a spline, and a file's
            second before the span if a joint has Dahl friction.
        as_path: take a planner's points as they stand. Rates that they lack are zero, and listed as derived.
    """
    options = LogOptions.of(reading, signals, as_path)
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
        _check_assembly(robot, log)
    return log.between(*options.span) if cut and options.span else log


@contextmanager
def compiling_meanwhile(robot: Robot, *calls: Callable[[Array, Array, Array], object]) -> Iterator[None]:
    """A second thread makes each call on a batch of states at rest, so that its kernel is ready when the log is."""
    q, rest = np.tile(robot.neutral, (64, 1)), np.zeros((64, robot.nv))
    thread = ThreadPoolExecutor(1)
    try:
        for call in calls:
            thread.submit(call, q, rest, rest)
        yield
    finally:
        thread.shutdown(cancel_futures=True)


def files_of(motion: object) -> list[PathLike]:
    """The files that are read for this motion. No output may replace them."""
    given = motion if isinstance(motion, list | tuple) else [motion]
    return [file for x in given if isinstance(x, str | os.PathLike) for file in (x, *members(x))]


def _check_assembly(robot: Robot, log: Log) -> None:
    """Warns if the log's passive joints differ from the model's, both in SI units and in degrees or mm."""
    joints = model_of(robot).dependent_joints
    if not joints or log.signals is None:
        return
    from torqline._formats.logs.joins import SignalReader

    places = [name for joint in joints for name in joint.position_names]
    found = {
        joint: signal._replace(factor=1.0)
        for joint in joints
        if joint.name in places and (signal := log.signals.own(f"{joint.name}.position", "flag"))
    }
    if not found:
        return
    reader, columns = SignalReader(log.signals, [*found.values()]), [places.index(x.name) for x in found]
    slides = np.array([joint.type.slides for joint in found])
    units = np.array([np.ones(len(found)), np.where(slides, 1e-3, math.pi / 180)])[:, None]
    rows, apart, first = 0, np.zeros((2, len(found))), np.full((2, len(found)), np.inf)
    for window in windows(log.motion.t):
        chunk = log.motion[window.core]
        q = whole_position(robot, chunk.q)
        good = robot.assembly_margin(q) > 0  # the job names the others
        error = reader.at(chunk.t)[good] * units - robot.passive_motion(q[good]).q[:, columns]
        far = np.where(slides, np.abs(error) > _SLIDE, np.cos(error) < math.cos(_TURN))
        rows, apart = rows + len(chunk), apart + far.sum(axis=1)
        first = np.minimum(first, np.where(far, chunk.t[good, None], np.inf).min(axis=1, initial=np.inf))
    if not (wrong := apart.min(axis=0) > _STRAY * rows).any():
        return
    names = in_words(repr(x.name) for x, own in zip(found, wrong, strict=True) if own)
    Diagnostic(
        "other-assembly",
        f"the log has {names} elsewhere than the loops put {'them' if wrong.sum() > 1 else 'it'}, first at "
        f"{first.max(axis=0)[wrong].min():.9g} s. The torques are those of the model's assembly.",
        "Check its [assembly], and the joints' zeros and signs.",
        log.name,
    ).warn()
