"""How much more a robot could carry through its motion, and how much faster it could go."""

import math
from dataclasses import replace

from numpy.typing import ArrayLike

from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.sizing.threshold import Headroom, Trial, climb, narrow
from torqline._limits.checks import Check, RangeCheck, binding, failures

_HEAVIEST = 1e7  # kg; what holds for this much is not limited
_FASTEST, _SLOWEST = 1e4, 1e-4


def max_payload(cycle: Cycle, frame: str, com: ArrayLike | None) -> Headroom:
    """The point mass that can be added at `frame`, and the limit that then binds."""
    worst = binding(cycle.checks)
    if worst is None or worst.verdict == "fail":
        return None, worst

    def checks(mass: float) -> list[Check]:
        return _checks(replace(cycle, robot=cycle.robot.with_payload(frame, mass, com)))

    return climb(checks, Trial(0.0, cycle.checks), 1.0, _HEAVIEST)


def max_speedup(cycle: Cycle) -> Headroom:
    """The factor by which the whole motion, pauses included, can be sped up; and what then binds."""
    if cycle.rows is None or binding(cycle.checks) is None:
        return None, None

    def checks(pace: float) -> list[Check]:
        return _checks(replace(cycle, pace=pace))

    trial = Trial(1.0, cycle.checks)
    if not trial.failure:
        return climb(checks, trial, 2.0, _FASTEST)
    if outside := [x for x in failures(cycle.checks) if isinstance(x, RangeCheck)]:  # at any pace
        return None, outside[0]
    while trial.value > _SLOWEST:
        slower = Trial(trial.value / 2, checks(trial.value / 2))
        if not slower.failure:
            return narrow(checks, slower, trial)
        trial = slower
    return None, trial.failure


def _checks(cycle: Cycle) -> list[Check]:
    """Once a foot slips or tips, the torques no longer make the motion."""
    if cycle.balance and not cycle.balance.sound:
        return [*cycle.checks, Check("the contacts", "balance", "", math.inf, None)]
    return cycle.checks
