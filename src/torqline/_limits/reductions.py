"""How a demand along a motion becomes the one number that is checked. Each takes the rows piece by piece."""

import math
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from torqline._base.numbers import Array
from torqline._limits.checks import TOLERANCE, Check, RangeCheck, ToolCheck, binding
from torqline._limits.duty import mean, peak

Bound = float | tuple[float, float] | None  # on the magnitude; or the lowest and the highest; or not stated
SHORT_CYCLE = (
    10.0  # s. A motor's heat follows the mean of a cycle as short; it stands for an unknown time constant.
)
_MOST_STEPS = 2**16  # in which a cycle's heat is followed


class Scope(IntEnum):
    """What a limit needs, to be checked. Each takes in those before it."""

    INSTANT = 0  # one row; `fastest` holds these
    MOTION = 1  # the rows in order; `torques`, `plan` and the viewer check these
    CYCLE = 2  # a motion that repeats without end, and may be stopped; `size` checks these


class Reduction:
    scope = Scope.CYCLE
    value: float | None = None  # until there is a row

    def add(self, values: Array, load: Any) -> None:
        raise NotImplementedError

    def check(self, part: str, name: str, unit: str, factor: float, bound: Bound) -> Check | None:
        assert not isinstance(bound, tuple)
        return Check(part, name, unit, self.value and factor * self.value, bound)


class Peak(Reduction):
    """The largest magnitude. Where the bounds differ by direction, the direction that is nearer to its own."""

    scope = Scope.INSTANT
    low = high = math.nan

    def add(self, values: Array, load: Any = None) -> None:
        """NaN stands for a row that is unknown."""
        values = np.ascontiguousarray(values)  # several times as fast to reduce
        self.low = float(np.fmin.reduce(values, axis=None, initial=self.low))
        self.high = float(np.fmax.reduce(values, axis=None, initial=self.high))
        self.value = None if math.isnan(self.low) else max(abs(self.low), abs(self.high))

    def check(self, part: str, name: str, unit: str, factor: float, bound: Bound) -> Check | None:
        if not isinstance(bound, tuple):
            return super().check(part, name, unit, factor, bound)
        if self.value is None:
            return Check(part, name, unit, None, min(map(abs, bound)))
        sides = []
        for demand, most in ((factor * self.high, bound[1]), (-factor * self.low, -bound[0])):
            if 0 < most < math.inf:
                sides.append(Check(part, name, unit, max(0.0, demand), most))
            elif demand > most + TOLERANCE * factor * self.value:  # the part cannot push this way
                sides.append(Check(part, name, unit, abs(demand), 0.0))
        return binding(sides) or Check(part, name, unit, factor * self.value, None)


class MotionPeak(Peak):
    """Of a demand that compares each row with the one before."""

    scope = Scope.MOTION


class CyclePeak(Peak):
    """Of a demand that only a sizing asks for."""

    scope = Scope.CYCLE


class PosePeak(CyclePeak):
    """Of such a demand that a pose alone settles. The workspace has it too."""


class StopPeak(CyclePeak):
    """Of an emergency stop. If there is none, there is no check. If there is, the check must be made."""

    def check(self, part: str, name: str, unit: str, factor: float, bound: Bound) -> Check | None:
        check = super().check(part, name, unit, factor, bound)
        return replace(check, required=True) if check and self.value is not None else None


class ToolPeak(Peak):
    """Of shares of a limit that changes from move to move: the row that comes nearest to its own."""

    rate, share, limit = "", -1.0, math.inf

    def add(self, values: Array, load: Any = None) -> None:
        row = np.nan_to_num(values, nan=-1.0).argmax()
        if values[row] > self.share:
            self.share, self.limit = float(values[row]), float(load.limits[self.rate][row])

    def check(self, part: str, name: str, unit: str, factor: float, bound: Bound) -> Check | None:
        return (
            ToolCheck(part, name, unit, self.share * self.limit, self.limit)
            if self.limit < math.inf
            else None
        )


class Range(MotionPeak):
    """The lowest and the highest position."""

    noise = 0.0

    def add(self, values: Array, load: Any = None) -> None:
        super().add(values)
        self.noise = load.noise

    def check(self, part: str, name: str, unit: str, factor: float, bound: Bound) -> Check | None:
        assert isinstance(bound, tuple)
        nearer = (self.low, bound[0]) if bound[0] - self.low > self.high - bound[1] else (self.high, bound[1])
        return RangeCheck(
            part, name, unit, *nearer, reached=(self.low, self.high), range=bound, noise=self.noise
        )


class StopRange(Range):
    """At the end of an emergency stop, if there is one."""

    scope = Scope.CYCLE

    def check(self, part: str, name: str, unit: str, factor: float, bound: Bound) -> Check | None:
        return None if self.value is None else super().check(part, name, unit, factor, bound)


class Extent(MotionPeak):
    """From the lowest position to the highest."""

    def add(self, values: Array, load: Any = None) -> None:
        super().add(values)
        self.value = self.high - self.low


class Moves(Reduction):
    """How often in an hour a shaft starts or turns back. Near rest, a band keeps noise from counting."""

    def __init__(self) -> None:
        self._moves, self._seconds, self._way = 0, 0.0, 0.0

    def add(self, values: Array, load: Any) -> None:
        if load.gear.cycles_per_hour and load.duty.seconds is not None:
            crawl, sizes = load.crawl, np.abs(values)
            ways = np.append(
                self._way, (np.sign(values) * (sizes > crawl))[(sizes > crawl) | (sizes < crawl / 4)]
            )
            self._moves += int(np.sum((ways[1:] != ways[:-1]) & (ways[1:] != 0)))
            self._seconds, self._way = self._seconds + float(load.duty.seconds.sum()), ways[-1]
            self.value = self._seconds and 3600 * self._moves / self._seconds


class Burst(Reduction):
    """The highest √y, where τ ẏ = x² − y in a cycle that repeats. τ is the motor's shortest time constant."""

    def __init__(self) -> None:
        self._times, self._sums, self._lag = [np.zeros(1)], [np.zeros(1)], SHORT_CYCLE

    def add(self, values: Array, load: Any) -> None:
        times = load.motor.winding_time_constant, load.motor.thermal_time_constant
        self._lag, seconds = max(min(filter(None, times), default=SHORT_CYCLE), 1.0), load.duty.seconds
        if seconds is not None:
            t, sums = (
                self._times[-1][-1] + seconds.cumsum(),
                self._sums[-1][-1] + (seconds * values**2).cumsum(),
            )
            kept = np.diff(np.floor(t * (100 / self._lag)), append=math.inf) > 0
            self._times.append(t[kept])
            self._sums.append(sums[kept])

    def check(self, part: str, name: str, unit: str, factor: float, bound: Bound) -> Check | None:
        t, sums = np.concatenate(self._times), np.concatenate(self._sums)
        if t[-1] <= max(SHORT_CYCLE, self._lag / 10) * (1 + TOLERANCE):
            return None
        step = t[-1] / (count := min(2 ** math.ceil(math.log2(50 * t[-1] / self._lag)), _MOST_STEPS))
        squares, kept = (
            np.diff(np.interp(step * np.arange(count + 1), t, sums)) / step,
            math.exp(-step / self._lag),
        )
        response = (1 - kept) / (1 - kept * np.exp(-2j * np.pi * np.fft.rfftfreq(count)))
        self.value = math.sqrt(np.fft.irfft(np.fft.rfft(squares) * response, count).max())
        return super().check(part, name, unit, factor, bound)


class Mean(Reduction):
    """Σ |x| Δt / Σ Δt"""

    def add(self, values: Array, load: Any) -> None:
        self.value = (self.value or 0.0) + mean(np.abs(values), load.duty.shares)


class Rms(Reduction):
    """√(Σ x² Δt / Σ Δt)"""

    def add(self, values: Array, load: Any) -> None:
        self.value = math.hypot(self.value or 0.0, math.sqrt(mean(values * values, load.duty.shares)))


class TravelMean(Reduction):
    """(Σ |n| |T|^p Δt / Σ |n| Δt)^(1/p), with the gear's life exponent p. With no travel, time is the weight."""

    def __init__(self, exponent: float | None = None) -> None:
        self._exponent, self._peak, self._travel = exponent, 0.0, 0.0
        self._sums = np.zeros(2)  # of (T / peak)^p, by travel and by time

    def add(self, values: Array, load: Any) -> None:
        duty, exponent = load.duty, self._exponent or load.gear.life_exponent
        largest, travel = max(self._peak, peak(values)), np.abs(duty.speed) * duty.shares
        if largest:
            shares = np.abs(values / largest)
            powers = shares * shares * shares if exponent == 3 else shares**exponent  # ten times as fast
            self._sums *= (self._peak / largest) ** exponent
            self._sums += mean(powers, travel), mean(powers, duty.shares)
        self._peak, self._travel = largest, self._travel + float(travel.sum())
        share = self._sums[0] / self._travel if self._travel else self._sums[1]
        self.value = largest * math.pow(share, 1 / exponent)


class FlankMean(Reduction):
    """Each direction of the force wears its own flank of a screw. The worse cubic mean counts, as at THK."""

    def __init__(self) -> None:
        self._flanks = {sign: TravelMean(3.0) for sign in (1, -1)}

    def add(self, values: Array, load: Any) -> None:
        for sign, flank in self._flanks.items():
            flank.add(np.maximum(sign * values, 0.0), load)
        self.value = max(flank.value or 0.0 for flank in self._flanks.values())
