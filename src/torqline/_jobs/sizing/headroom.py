"""The largest value of something, such as a payload or a pace, at which no check fails."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from numpy.typing import ArrayLike

from torqline._jobs.sizing.cycle import Cycle
from torqline._limits.checks import Check, RangeCheck, binding, failures

Headroom = tuple[float | None, Check | None]
Checks = Callable[[float], Sequence[Check]]

_PRECISION = 1e-4  # relative; the answer is always on the side that passes
_AIM = 1 - 1e-8  # the usage, so that rounding leaves the answer below the limit
_SECANT_STEPS = 10  # before plain halving takes over
_HEAVIEST = 1e7  # kg; what holds for this much is not limited
_FASTEST, _SLOWEST = 1e4, 1e-4
_LONGEST_STOP = 256  # times the one that was asked for


class Trial(NamedTuple):
    value: float
    checks: Sequence[Check]

    @property
    def failure(self) -> Check | None:
        """The check that rules out a pass."""
        worst = binding(self.checks)
        return worst if worst and worst.exceeds else None


def find_threshold(checks: Checks, passes: Trial, value: float, end: float) -> Headroom:
    """Upward from a trial that passes, trying `value` first. Infinite if nothing fails beyond `end`."""
    while not (trial := Trial(value, checks(value))).failure:
        if value > end:
            return math.inf, None
        passes, value = trial, 4 * value
    return refine_threshold(checks, passes, trial)


def refine_threshold(checks: Checks, passes: Trial, fails: Trial) -> Headroom:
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
    usages = ({(x.part, x.name): x.usage for x in trial.checks} for trial in (first, second))
    u, w = (x.get((limit.part, limit.name)) for x in usages)
    if u is None or w is None or u == w or math.inf in (u, w):
        return math.nan
    return first.value + (second.value - first.value) * (_AIM - u) / (w - u)


def max_payload(cycle: Cycle, frame: str, com: ArrayLike | None) -> Headroom:
    """The point mass that can be added at `frame`, and the limit that then binds."""
    worst = binding(cycle.checks)
    if worst is None or worst.exceeds:
        return None, worst

    def checks(mass: float) -> list[Check]:
        return _checks(replace(cycle, robot=cycle.robot.with_payload(frame, mass, com, (0, 0, 0))))

    return find_threshold(checks, Trial(0.0, cycle.checks), 1.0, _HEAVIEST)


def max_speedup(cycle: Cycle) -> Headroom:
    """The factor by which the whole motion, pauses included, can be sped up; and what then binds."""
    if cycle.motion is None or binding(cycle.checks) is None:
        return None, None

    def checks(pace: float) -> list[Check]:
        return _checks(replace(cycle, pace=pace))

    trial = Trial(1.0, cycle.checks)
    if not trial.failure:
        return find_threshold(checks, trial, 2.0, _FASTEST)
    if outside := [x for x in failures(cycle.checks) if isinstance(x, RangeCheck) and "_stop_" not in x.name]:
        return None, outside[0]  # at any pace
    return _slowed(checks, trial, _SLOWEST)


def min_stop_time(cycle: Cycle) -> float | None:
    """None unless the stop overloads a part, and a longer one does not. It may leave the travel."""

    def loads(checks: Sequence[Check]) -> list[Check]:
        return [x for x in checks if "stop_" in x.name and not isinstance(x, RangeCheck)]

    def checks(rate: float) -> list[Check]:
        return loads(
            replace(cycle, terms=replace(cycle.terms, stop_time=1 / rate), extremes=None, residuals={}).checks
        )

    if not (
        cycle.terms.stop_time and (trial := Trial(1 / cycle.terms.stop_time, loads(cycle.checks))).failure
    ):
        return None
    rate, _ = _slowed(checks, trial, trial.value / _LONGEST_STOP)
    return rate and 1 / rate


def _slowed(checks: Checks, trial: Trial, least: float) -> Headroom:
    """Downward from a trial that fails."""
    while trial.value > least:
        slower = Trial(trial.value / 2, checks(trial.value / 2))
        if not slower.failure:
            return refine_threshold(checks, slower, trial)
        trial = slower
    return None, trial.failure


def _checks(cycle: Cycle) -> list[Check]:
    """Once a foot slips or tips, the torques no longer make the motion."""
    if cycle.balance and not cycle.balance.sound:
        return [*cycle.checks, Check("the contacts", "balance", "", math.inf, None)]
    return cycle.checks
