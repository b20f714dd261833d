"""Opening a log, a motion file or a Trajectory."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError, listed, located
from torqline._base.files import PathLike
from torqline._base.units import shown
from torqline._formats.logs.options import KEYWORDS, LogOptions
from torqline._log.log import Log
from torqline._log.windows import BLOCK_ROWS
from torqline._model.model import Model
from torqline._motion.trajectory import Trajectory, matched, unchecked
from torqline._robot.robot import Robot, model_of

LogSource = PathLike | Trajectory | Log  # what a job takes as a log


def grouped(logs: Sequence[Any]) -> list[Any]:
    """The logs, with the files of one that is split by quantity as a single name."""
    if len(logs) < 2:
        return list(logs)
    from torqline._formats.logs import joins

    return joins.grouped(logs)


def one_log(paths: Sequence[PathLike]) -> str:
    """The name of the one log that these files make."""
    logs = [os.fsdecode(log) for log in grouped(paths)]
    if len(logs) > 1:
        raise TorqlineError(
            f"{listed(logs)} are not the files of one log. Give one log, or one file for each of its quantities, "
            "with the quantity in the headings or in the file's name.",
            code="several-logs",
        )
    return logs[0]


def open_log(
    source: LogSource | Sequence[PathLike],
    robot: Robot | Model,
    options: LogOptions | None = None,
    *,
    joints_only: bool = False,
    chunk_rows: int = BLOCK_ROWS,
    on_progress: Callable[[float], None] = lambda done: None,
) -> Log:
    """A log, a motion file or a Trajectory as a `Log`, checked against the robot. A `Log` is returned as is.

    With `joints_only`, a floating base is left out. `on_progress` is called with the share of the file that is parsed.
    """
    if isinstance(source, Log):
        return source
    model = model_of(robot) if isinstance(robot, Robot) else robot
    if not isinstance(model, Model):
        raise TorqlineError(
            f"expected a Robot after the log, not {shown(robot)}. Get one from torqline.load."
        )
    joints = model.named_joints if joints_only else model.independent_joints
    if isinstance(source, Trajectory):
        motion = _checked_against(source, model, joints_only)
        findings = [
            x
            if isinstance(x, Diagnostic)
            else Diagnostic("motion-fault", x, severity="unknown")  # from an old pickle
            for x in vars(motion).get("_faults", ())
        ]
        summary = f"the motion: {len(motion):,} rows over {motion.duration:.4g} s"
        rate = (len(motion) - 1) / motion.duration if motion.duration else 1.0
        return Log(motion, joints, "the motion", summary, rate, findings, chunk_rows=chunk_rows)
    if isinstance(source, list | tuple) and source and all(isinstance(x, str | os.PathLike) for x in source):
        source = one_log(source)
    if not isinstance(source, str | os.PathLike):
        raise TorqlineError(
            f"expected a Trajectory, or the path of a log or a motion file, not {shown(source)}."
        )
    from torqline._formats.logs.parsing import parsed

    with located(os.fsdecode(source) or "''"):
        return parsed(os.fsdecode(source), model, joints, options or LogOptions(), chunk_rows, on_progress)


def _checked_against(motion: Trajectory, model: Model, joints_only: bool) -> Trajectory:
    motion = matched(motion, model.position_names, model.velocity_names)
    shape = (motion.q.shape[1], motion.v.shape[1])
    whole = (len(model.position_names), len(model.velocity_names))
    wanted = (whole[0] - 7, whole[1] - 6) if joints_only and model.floating_base else whole
    if shape == wanted:
        return motion
    if shape == whole:
        columns = {
            name: x[:, 7 if name == "q" else 6 :]
            for name in ("q", "v", "a", "tau")
            if (x := vars(motion)[name]) is not None
        }
        return unchecked(**vars(motion) | columns)
    with_base = model.floating_base and not joints_only
    base = " The floating base takes the first 7 of q and 6 of v." if with_base else ""
    raise TorqlineError(
        f"the motion has {shape[0]} columns of q and {shape[1]} of v, but {model.name} needs {wanted[0]} and "
        f"{wanted[1]}.{base} Give one column a joint, in the order of robot.joint_names.",
        code="bad-shape",
    )


def read_log(path: PathLike | Sequence[PathLike], robot: Robot, **options: Any) -> Trajectory:
    """A log or a motion file, in the robot's joint order, in SI units and radians.

    For a log with one file for each quantity, give a list of them, or their folder.
    The format is recognised by content. Missing velocities and accelerations are derived. Whatever is mended
    or doubtful gives a `TorqlineWarning`; where a guess would be unsafe, a `TorqlineError` names the keyword
    to give.

    Keyword Args:
        cutoff: Hz, of the zero-phase low-pass for derived rates; 0 for none. By default it follows the noise.
        rate: rows a second, for a log with no time column or for a motion file.
        degrees: True if angles with no unit are in degrees; False to confirm radians.
        time_unit: "s", "ms", "us" or "ns", for a time column with no unit.
        columns: our names to the log's, as in {"time": "clock", "elbow.position": "enc2"} or
            {"position": "enc*"}. An empty name leaves out a quantity, or one channel such as "elbow.effort".
        topic: of a bag or a PlotJuggler export; several are parted by commas.
        sheet: of a workbook.
        side: "motor" for a log from the motors' side of the robot file's transmission; or "joint".
        scale: factors for channels, as in {"elbow.effort": -1} or {"velocity": 0.001}. A joint's name with -1
            flips all of its channels.
        currents: True if the log's efforts are motor currents in A.
        torque_at: "link" if torque was measured past the gear, "motor" if before it. The default is "link"
            for libfranka's tau_J, and "motor" for all else.
        span: (start, end) in seconds on the log's clock; None leaves an end open. Only these rows are read, so
            corrupt rows elsewhere do no harm.
        quaternion: "xyzw" or "wxyz", the order of a quaternion whose entries are numbered.
        base_axes: those of a floating base's rates: "local", "world", or "mujoco" for linear ones in the
            world's and angular ones in its own. By default the headings tell, and else they are local.
        imu: the frame of the IMU, in a log with no pose of the base. The default is the one named so.
        percent: True if positions run from -100 to 100 over each joint's travel, and a gripper's from 0, as
            LeRobot's may.
    """
    reading = LogOptions.of(options)
    log = open_log(path, robot, reading)
    fields = vars((log.between(*reading.span) if reading.span else log).read())
    # A copy in memory holds no temporary file open.
    return unchecked(**{name: np.array(x) if isinstance(x, np.ndarray) else x for name, x in fields.items()})


# `help` and editors show the keywords.
_paths = list(inspect.signature(read_log).parameters.values())[:2]
_keywords = [x for x in inspect.signature(LogOptions).parameters.values() if x.name in KEYWORDS]
vars(read_log)["__signature__"] = inspect.signature(read_log).replace(parameters=_paths + _keywords)
