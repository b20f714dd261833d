"""How much more a robot could carry through its motion, and how much faster it could go."""

import math
from collections.abc import Callable
from dataclasses import replace

from numpy.typing import ArrayLike

from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.sizing.results import Check, binding

Headroom = tuple[float | None, Check | None]

_PRECISION = 1e-4  # relative; the answer is always on the side that passes
_HEAVIEST = 1e7  # kg; what holds for this much is not limited
_FASTEST, _SLOWEST = 1e4, 1e-4


def max_payload(cycle: Cycle, frame: str, com: ArrayLike | None) -> Headroom:
    """The point mass that can be added at `frame`, and the limit that then binds."""
    worst = binding(cycle.checks)
    if worst is None or worst.verdict == "fail":
        return None, worst

    def failure(mass: float) -> Check | None:
        return _failure(replace(cycle, robot=cycle.robot.with_payload(frame, mass, com)))

    return _climb(failure, 0.0, 1.0, _HEAVIEST)


def max_speedup(cycle: Cycle) -> Headroom:
    """The factor by which the whole motion, pauses included, can be sped up; and what then binds."""
    if binding(cycle.checks) is None:
        return None, None

    def failure(pace: float) -> Check | None:
        return _failure(replace(cycle, pace=pace))

    limit = _failure(cycle)
    if limit is None:
        return _climb(failure, 1.0, 2.0, _FASTEST)
    pace = 1.0
    while pace > _SLOWEST:
        slower = failure(pace / 2)
        if slower is None:
            return _bisect(failure, pace / 2, pace, limit)
        pace, limit = pace / 2, slower
    return None, limit


def _failure(cycle: Cycle) -> Check | None:
    worst = binding(cycle.checks)
    return worst if worst and worst.verdict == "fail" else None


def _climb(failure: Callable[[float], Check | None], passes: float, trial: float, end: float) -> Headroom:
    while (limit := failure(trial)) is None:
        if trial > end:
            return math.inf, None
        passes, trial = trial, 4 * trial
    return _bisect(failure, passes, trial, limit)


def _bisect(failure: Callable[[float], Check | None], passes: float, fails: float, limit: Check) -> Headroom:
    while fails - passes > _PRECISION * max(passes, 1e-6):
        middle = (passes + fails) / 2
        if failed := failure(middle):
            fails, limit = middle, failed
        else:
            passes = middle
    return passes, limit
