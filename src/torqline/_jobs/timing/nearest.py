"""Which limit is nearest where along a motion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torqline._jobs.frictionless import with_friction_if
from torqline._robot.arguments import jointed, whole_motion

if TYPE_CHECKING:
    from torqline._motion.trajectory import Trajectory
    from torqline._robot.robot import Robot
    from torqline._robot.surroundings import Wrench

_TIE = 0.995  # of the nearest limit's usage. A span goes on while its own limit is as near as that.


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
    from torqline._jobs.timing.demands import Demands  # sizing loads slowly
    from torqline._limits.evaluator import demands

    motion = whole_motion(jointed(robot), motion)
    loaded = Demands(with_friction_if(friction, robot), safety_factor, ambient, wrenches)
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
