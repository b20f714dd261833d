"""The least time along a motion's path, and which limit is nearest where."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.labels import labels_of
from torqline._base.numbers import boolean, positive, real_array
from torqline._jobs.frictionless import with_friction_if
from torqline._jobs.left_out import warn_if_left_out
from torqline._motion.profiles import DEFAULT_RATE
from torqline._motion.trajectory import Trajectory, checked_rows
from torqline._robot.arguments import jointed, whole_motion

if TYPE_CHECKING:
    from torqline._jobs.timing.demands import LoadedRobot
    from torqline._jobs.timing.path import JointPath
    from torqline._robot.robot import Robot
    from torqline._robot.surroundings import Wrench

_TIE = 0.995  # of the nearest limit's usage. A span goes on while its own limit is as near as that.


def fastest(
    robot: Robot,
    motion: Trajectory | ArrayLike,
    *,
    continuous: bool = False,
    safety_factor: float = 1.0,
    ambient: float = 25.0,
    wrenches: Sequence[Wrench] | None = None,
    rate: float = DEFAULT_RATE,
    friction: bool = True,
    tolerance: float | None = None,
) -> Trajectory:
    """The same path in the least time that the limits of the joints, motors and gears allow.

    Friction, gear losses and the motors' voltage count. The result starts and ends at rest, stops at corners and
    where `motion` stops, and keeps its pauses and its payload. `nearest_limits` says which limit binds where.

    Args:
        motion: a Trajectory, or a path with no times as (points, joints) positions.
        continuous: also keep RMS torque, winding temperature, and the gears' mean torque and speed within their
            limits, for a cycle that repeats without end.
        safety_factor: multiplies every torque before it is checked; at least 1.
        ambient: °C around the motors.
        wrenches: steady external loads.
        rate: rows a second.
        friction: False leaves out the model's friction.
        tolerance: rad or m by which each joint may miss the points. By default, their rounding or their noise.

    A `TorqlineWarning` tells of a joint that moves with no known limit, of a path that leaves a joint's travel, and of
    a robot that lacks part of its file (`strict=False`). It is an error if the robot cannot hold some pose of the path.
    """
    from torqline._jobs.timing.demands import LoadedRobot  # sizing loads slowly
    from torqline._limits.checks import failures
    from torqline._limits.evaluator import Evaluator
    from torqline._report.checks import described

    loaded = LoadedRobot(with_friction_if(friction, jointed(robot)), safety_factor, ambient, wrenches)
    quick, _ = retimed(loaded, as_motion(motion), rate, continuous, tolerance)
    evaluator = Evaluator(loaded.terms, [loaded.piece(quick)])
    for check in failures(evaluator.checks()):
        Diagnostic("limit-not-held", f"the timing does not hold {described(check)}.").warn()
    for unknown in evaluator.unknowns:
        Diagnostic("underactuated", unknown).warn()
    return quick


def as_motion(path: Any) -> Trajectory:
    """Points become rows whose times only count them."""
    if isinstance(path, Trajectory):
        return path
    if isinstance(path, str | os.PathLike):
        fix = "For a file, use torqline.plan(robot, path, fastest=True).motion."
        raise TorqlineError("motion must be a Trajectory or an array of points.", fix=fix)
    points = real_array("motion", path)
    rest = np.zeros_like(checked_rows("motion", points, len(np.atleast_1d(points))))
    labels = [labels_of(path) if points.ndim == 2 else (), (), (), ()]
    return Trajectory(np.arange(len(rest)), points, rest, rest, derived=("t", "v", "a"), _labels=labels)


def retimed(
    loaded: LoadedRobot, motion: Trajectory, rate: float, continuous: bool, tolerance: float | None
) -> tuple[Trajectory, JointPath]:
    from torqline._jobs.timing.path import path_of  # SciPy's splines load slowly
    from torqline._jobs.timing.solver import Retiming

    robot, motion = loaded.robot, whole_motion(loaded.robot, motion)
    if robot.floating or robot.nq != robot.nv or len(robot.joint_names) != robot.nv:
        cause = f"the fastest timing needs a fixed base and joints of one axis, unlike {robot.name}."
        raise TorqlineError(cause, code="unsupported")
    if motion.q.shape[1] != robot.nq:
        cause = f"the motion has {motion.q.shape[1]} axes, but {robot.name} has {robot.nq}."
        raise TorqlineError(cause, fix="Give each a column.")
    if any(motion.gaps):
        cause = "the motion has a gap, where its path is unknown."
        raise TorqlineError(cause, code="gap", fix="Use the part on one side of it.")
    warn_if_left_out(robot)
    tolerance = None if tolerance is None else positive("tolerance", tolerance, zero=True)
    path = path_of(motion, (robot.limits.lower, robot.limits.upper), tolerance)
    timing = Retiming(loaded, motion, path, positive("rate", rate))
    return timing.continuous() if boolean("continuous", continuous) else timing.within({}), path


class LimitSpan(NamedTuple):
    """From `start` to `end` (s), the joint or drive `part` is the nearest to a limit.

    `limit` is the name of the check, as in `size`. `usage` is the largest share of it that the span takes.
    """

    start: float
    end: float
    part: str
    limit: str
    usage: float


def nearest_limits(
    robot: Robot,
    motion: Trajectory,
    *,
    safety_factor: float = 1.0,
    ambient: float = 25.0,
    wrenches: Sequence[Wrench] | None = None,
    friction: bool = True,
) -> list[LimitSpan]:
    """Which limit of a joint or a drive is nearest along a motion, span by span. The options are those of `fastest`.

    Only limits that hold at each instant count, and jerk does not. The list is empty if the robot states none.
    """
    from torqline._jobs.timing.demands import LoadedRobot  # sizing loads slowly
    from torqline._limits.evaluator import demands

    motion = whole_motion(jointed(robot), motion)
    loaded = LoadedRobot(with_friction_if(friction, robot), safety_factor, ambient, wrenches)
    limits = demands(loaded.piece(motion), loaded.terms)
    if not limits:
        return []
    usage, t = np.array([x.usage for x in limits]), motion.t
    behind = usage < _TIE * usage.max(axis=0)
    moving = np.asarray(motion.v.any(axis=1) | motion.a.any(axis=1))
    spans, first = [], 0
    while first < len(t):
        k = int(usage[:, first].argmax())
        ends = behind[k, first:] | (moving[first:] != moving[first])  # a pause is a span of its own
        stop = first + (int(ends.argmax()) or len(t) - first)
        times = float(t[first]), float(t[min(stop, len(t) - 1)])
        spans.append(LimitSpan(*times, limits[k].part, limits[k].name, float(usage[k, first:stop].max())))
        first = stop
    return spans
