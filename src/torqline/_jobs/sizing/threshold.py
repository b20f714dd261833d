"""The largest value of something, such as a payload, at which no check fails."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torqline._limits.checks import Check, binding

Headroom = tuple[float | None, Check | None]
Checks = Callable[[float], Sequence[Check]]

_PRECISION = 1e-4  # relative; the answer is always on the side that passes
_AIM = 1 - 1e-8  # the usage, so that rounding leaves the answer below the limit
_SECANT_STEPS = 10  # before plain halving takes over


class Trial(NamedTuple):
    value: float
    checks: Sequence[Check]

    @property
    def failure(self) -> Check | None:
        worst = binding(self.checks)
        return worst if worst and worst.verdict == "fail" else None


def climb(checks: Checks, passes: Trial, value: float, end: float) -> Headroom:
    """Upward from a trial that passes, trying `value` first. Infinite if nothing fails beyond `end`."""
    while not (trial := Trial(value, checks(value))).failure:
        if value > end:
            return math.inf, None
        passes, value = trial, 4 * value
    return narrow(checks, passes, trial)


def narrow(checks: Checks, passes: Trial, fails: Trial) -> Headroom:
    """Each trial costs a pass over the motion, so secants on the failing check's usage keep them few."""
    recent, steps = (passes, fails), 0
    while fails.value - passes.value > (margin := _PRECISION * max(passes.value, 1e-6)):
        value, steps = _secant(*recent, fails.failure), steps + 1
        if steps > _SECANT_STEPS or not passes.value - margin < value < fails.value + margin:
            value = (passes.value + fails.value) / 2
        else:
            value = min(max(value, passes.value + margin / 2), fails.value - margin / 2)
        trial = Trial(value, checks(value))
        passes, fails = (passes, trial) if trial.failure else (trial, fails)
        recent = recent[1], trial
    return passes.value, fails.failure


def _secant(first: Trial, second: Trial, limit: Check | None) -> float:
    """Where the line through this limit's two usages reaches 1; NaN if there is none."""
    assert limit
    u, w = (
        next((x.usage for x in trial.checks if (x.part, x.name) == (limit.part, limit.name)), None)
        for trial in (first, second)
    )
    if u is None or w is None or u == w or math.inf in (u, w):
        return math.nan
    return first.value + (second.value - first.value) * (_AIM - u) / (w - u)
