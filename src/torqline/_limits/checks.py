"""A demand against its limit, and the verdict of many. Every job judges by the one tolerance here."""

import math
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from torqline._base.numbers import Array

TOLERANCE = 1e-9  # of a limit, so that a motion right up to it passes
PLANNING = 2e-3  # of a limit on the tool: the planner holds it at samples, and a peak may lie between them
RPM = 60 / math.tau  # in one rad/s
# A check of the workspace has one of these before its name: for standing still, or for any state.
HOLDING, WORKSPACE = "holding_", "workspace_"
# So has a check of other torques than the model's: those of a log; the same with its sensors' faults; and the model's
# with Dahl's friction starting in its worst state.
MEASURED, SUSPECT, PRELOADED = "measured_", "suspect_", "preloaded_"
_HIGHER = (
    0.01  # of a limit; a measured torque that is no higher than this above the model's tells nothing new
)

Verdict = Literal["pass", "fail", "not checked"]


def usage(values: Array, lowest: float, highest: float) -> Array:
    """Each value over the bound on its side. It is infinite beyond a bound that is zero or has the other sign."""
    noise = TOLERANCE * np.fmax.reduce(np.abs(values))
    shares = np.maximum(
        *(
            x / bound if bound > 0 else np.where(x > bound + noise, math.inf, 0.0 * np.abs(x))
            for x, bound in ((values, highest), (-values, -lowest))
        )
    )
    return np.where(shares <= 1 + TOLERANCE, np.minimum(shares, 1.0), shares) + 0.0


@dataclass(frozen=True)
class Check:
    """One limit of a joint, a tendon or a drive, against what the motion asks, the safety factor included."""

    part: str  # the joint's, the tendon's or the drive's name
    name: str
    unit: str
    demand: float | None  # None if it cannot be worked out from what is stated
    limit: float | None  # None if not stated
    usage: float | None = field(init=False)  # demand over limit: above 1 fails
    verdict: Verdict = field(init=False)
    required: bool = False  # then there is no pass unless it could be made
    cautious: bool = False  # it takes the worst of something unknown, so above 1 it is "not checked"

    def __post_init__(self) -> None:
        share, verdict = self._usage(), "not checked"
        if share is not None:
            share, verdict = (min(share, 1.0), "pass") if share <= 1 + TOLERANCE else (share, "fail")
        verdict = "not checked" if self.cautious and verdict == "fail" else verdict
        vars(self).update(usage=share, verdict=verdict)

    def _usage(self) -> float | None:
        if self.demand == math.inf:  # no limit could meet it, stated or not
            return math.inf
        if self.demand is None or self.limit is None:
            return None
        return self.demand / self.limit if self.limit > 0 else math.inf

    def __str__(self) -> str:
        return f"{self.name.replace('_', ' ')} of {self.part}"

    @property
    def exceeds(self) -> bool:
        """Whether it fails, or may."""
        return (self.usage or 0.0) > 1

    @property
    def kind(self) -> str:
        """The name without the prefix of a workspace check."""
        return self.name.removeprefix(HOLDING).removeprefix(WORKSPACE)


@dataclass(frozen=True, kw_only=True)
class RangeCheck(Check):
    """A joint's travel or a tendon's length. `limit` is the nearer end, and `demand` the nearest position to it.

    Its usage is 0 in the middle of the range and 1 at an end. It binds only if it fails.
    """

    reached: tuple[float, float]  # the lowest and the highest position
    range: tuple[float, float]  # an end that is not stated is infinite
    noise: float = 0.0  # by which a measured position may pass an end

    def _usage(self) -> float:
        (low, high), (lower, upper) = self.reached, self.range
        excess, half = max(lower - low, high - upper), (upper - lower) / 2
        if 0 < excess <= self.noise:
            return 1.0
        return max(0.0, 1 + excess / (half if 0 < half < math.inf else abs(self.limit or 1.0)))


class ToolCheck(Check):
    """A limit that a motion sets its own tool. A plan runs right up to it, so it binds only if it fails."""

    def _usage(self) -> float | None:
        share = super()._usage()
        return 1.0 if share and 1 < share <= 1 + PLANNING else share


def limit_text(name: str, slides: bool = False) -> str:
    if slides:
        name = name.replace("joint_torque", "joint_force").replace("joint_stop_torque", "joint_stop_force")
    if name == HOLDING + "motor_rms_torque":
        return "holding motor torque"
    return name.replace("_", " ").replace("rms", "RMS")


def is_unknown(check: Check) -> bool:
    """Whether a limit is stated that could not be checked. For a life or a frequency, it is what the gear gives."""
    if check.cautious and check.exceeds:
        return True
    if check.required:
        return check.usage is None
    if check.unit in ("h", "Hz"):
        return check.demand is not None and check.limit is None
    return check.limit is not None and check.demand is None


def binding(checks: Iterable[Check]) -> Check | None:
    """The check that is nearest to its limit, or farthest beyond it."""
    made = (
        x
        for x in checks
        if x.verdict == "fail" or not (x.usage is None or isinstance(x, RangeCheck | ToolCheck))
    )
    return max(made, key=lambda check: (check.verdict == "fail", check.usage or 0.0), default=None)


def failures(checks: Iterable[Check]) -> list[Check]:
    """The worst first."""
    return sorted((x for x in checks if x.verdict == "fail"), key=lambda x: -(x.usage or 0.0))


def beyond(own: Iterable[Check], cases: Mapping[str, Iterable[Check]]) -> Iterator[Check]:
    """The checks of other torques that say more than the model's `own`, with their case before their names."""
    highest = {(x.part, x.name): x.usage or 0.0 for x in own}
    for case, checks in cases.items():
        for x in checks:
            before, share = highest.get((x.part, x.name), math.inf), x.usage or 0.0
            if share > 1 >= before or (case == MEASURED and share > before + _HIGHER):
                highest[x.part, x.name] = share
                yield replace(x, name=case + x.name, cautious=x.cautious or case != MEASURED)


def verdict_of(checks: Iterable[Check], *, complete: bool = True) -> Verdict:
    """What is not `complete` can fail, but cannot pass."""
    checks = list(checks)
    worst, complete = binding(checks), complete and not any(map(is_unknown, checks))
    return worst.verdict if worst and (complete or worst.verdict == "fail") else "not checked"


def withheld(result: Any) -> Any:
    """A copy of a result in which every "pass", down to each check, is "not checked"."""
    if isinstance(result, dict):
        return {name: withheld(x) for name, x in result.items()}
    if type(result) in (list, tuple):
        return type(result)(map(withheld, result))
    if not hasattr(result, "verdict"):
        return result
    changed, verdict = copy(result), "fail" if result.verdict == "fail" else "not checked"
    vars(changed).update(withheld(vars(result)), verdict=verdict)
    return changed
