"""The check of a motion from any source: t, q, v and a must agree, lie close enough, and be possible."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import Diagnostic
from torqline._base.numbers import Array
from torqline._base.options import either, option
from torqline._log.runs import Indices, in_bursts, mean_step
from torqline._log.windows import BLOCK_ROWS, Window, largest, smallest, walk, windows
from torqline._model.model import Joint
from torqline._motion.rates import coordinate_rates, single_axes, spans
from torqline._motion.trajectory import Trajectory

_INTERVAL = 0.04  # s over which a rate is integrated, so that noise and late stamps count for little
LONG_STEP = 0.06  # s; a longer step can hide a peak

_NAMES = ("position", "velocity", "acceleration")
_HARDEST = 5e4  # rad/s² or m/s²
_NEGLIGIBLE = (0.005, 0.1, 0.5)  # an error in q, v and a that hardly changes a torque, in SI units
_MISFIT = 0.2  # of a rate's RMS
_RIPPLE = 8.0  # swings of a for each swing of v; a sinusoid has 1, and a trapezoidal move has 2
_AROUND = 0.1  # s on each side of a peak
# After several repairs, a peak may stand this share of the largest a above the median around it.
_PROMINENCE = 0.25


def ignore_stamps() -> str:
    """The fix for stamps that cannot be used."""
    rate = either(
        "read_log(columns={'time': ''}, rate=HZ)", f"{option('columns', {'time': ''})} {option('rate', 'HZ')}"
    )
    return f"To go by the rows alone, give {rate}."


def _fault(code: str, cause: str, fix: str) -> Diagnostic:
    return Diagnostic(code, cause, fix, severity="unknown")


def _top_speed(joint: Joint) -> float:
    """rad/s or m/s that no machine reaches. Spindles and screws turn much faster than a joint between stops."""
    return 200.0 if joint.type.slides else 500.0 if joint.type.periodic and joint.type.has_range else 2e4


class _Peak(NamedTuple):
    """The largest size in each column, and its row."""

    size: Array
    row: Indices

    @classmethod
    def of(cls, values: Array, rows: Indices) -> _Peak:
        """`rows` are the numbers of the rows of `values`."""
        if not len(rows):
            return cls(np.zeros(values.shape[1]), np.zeros(values.shape[1], np.intp))
        sizes = np.abs(values.T, order="C")
        best = sizes.argmax(axis=1)
        return cls(sizes[np.arange(len(best)), best], rows[best])

    def higher(self, other: _Peak) -> _Peak:
        return _Peak(np.maximum(self.size, other.size), np.where(other.size > self.size, other.row, self.row))


class MotionCheck:
    """The faults of a motion. Joints with several axes are checked only for impossible and mismatched rates."""

    def __init__(
        self, motion: Trajectory, joints: Sequence[Joint], *, automatic_cutoff: bool = False, repairs: int = 0
    ) -> None:
        """Ripple below a cutoff that the user chose is no fault. `repairs` counts the kinds that the log needed."""
        self._motion, self._t, self._automatic, self._repairs = motion, motion.t, automatic_cutoff, repairs
        self._joints, self._q, self._v = single_axes(joints)
        self._names = [name for joint in joints for name in joint.velocity_names]
        peaks, agreements, swings, ranges = zip(*walk(self._measured, windows(motion.t, rows=1)), strict=True)
        speed, hardest, *self._between, self._stride = (
            reduce(_Peak.higher, x) for x in zip(*peaks, strict=True)
        )
        self._hardest = hardest  # of a, on every axis
        self._peaks = speed, _Peak(hardest.size[self._v], hardest.row[self._v])  # of v and of a
        self._agreements = [reduce(add, x) for x in zip(*agreements, strict=True)]
        self._swings = np.sum(swings, axis=0)  # the total variation of v³ and of a³
        self._travel, self._every = np.ptp(np.concatenate(ranges), axis=0), joints

    def _measured(self, window: Window) -> tuple[list[_Peak], list[Agreement], Array, Array]:
        rows = slice(window.rows.start, window.core.stop)
        part, numbers = self._motion[rows], np.arange(rows.start, rows.stop)
        t, q, v, a = part.t, part.q[:, self._q], part.v[:, self._v], part.a[:, self._v]
        gaps, turning = np.array(part.gaps, np.intp), np.array([x.type.periodic for x in self._joints], bool)
        agreements, swings = [agreement(t, q, v, gaps, turning)], np.zeros((2, len(self._joints)))
        if "a" in part.derived:
            # Eight rows in a period of the cutoff show every swing. In v³ and a³, noise at rest hardly counts.
            skip = max(int(len(t) / (8 * part.cutoff * (part.duration or 1.0))), 1) if part.cutoff else 1
            swings[:] = [
                np.einsum("ij->j", np.abs(np.diff(x * x * x, axis=0))) for x in (v[::skip], a[::skip])
            ]
        else:
            agreements.append(agreement(t, v, a, gaps, stepped=True))

        # Between rows far apart, the cubic through q and v has a peak speed and a peak acceleration of its own.
        left = np.setdiff1d(np.flatnonzero(np.diff(t) > LONG_STEP), gaps - 1)
        h = (t[left + 1] - t[left])[:, None]
        change, mean = q[left + 1] - q[left], (v[left] + v[left + 1]) / 2
        miss = change - h * mean
        miss -= np.clip(miss, -_NEGLIGIBLE[0], _NEGLIGIBLE[0])
        between = mean + 1.5 * miss / h, np.abs(v[left + 1] - v[left]) / h + 6 * np.abs(miss) / h**2, change
        peaks = [
            _Peak.of(v, numbers),
            _Peak.of(part.a, numbers),
            *(_Peak.of(x, numbers[left]) for x in between),
        ]
        return peaks, agreements, swings, np.array([smallest(q), largest(q)])

    def _slope(self, order: int, joint: int) -> float:
        """The steepest slope of q (order 0) or v (order 1) within two rows of its rate's peak."""
        if len(self._t) < 3 or not self._peaks[order].size[joint]:
            return np.inf
        rows = np.unique(np.clip(self._peaks[order].row[joint] + np.arange(-2, 3), 0, len(self._t) - 1))
        values = (self._motion.v[rows][:, self._v] if order else self._motion.q[rows][:, self._q])[:, joint]
        return float(np.abs(np.diff(values) / np.diff(self._t[rows])).max())

    def _usual_acceleration(self, joint: int) -> float:
        """The size of the median around the peak."""
        t = self._t
        start = max(min(t[self._peaks[1].row[joint]] - _AROUND, t[-1] - 2 * _AROUND), t[0])
        around = slice(*np.searchsorted(t, [start, start + 2.001 * _AROUND]))
        return float(abs(np.median(self._motion.a[around][:, self._v][:, joint])))

    @cached_property
    def sparse(self) -> Diagnostic | None:
        """The fault of rows too far apart, if the motion has it."""
        measures = [
            (between, 1.2 * peak.size + floor)
            for between, peak, floor in zip(self._between, self._peaks, (0.01, 0.05), strict=True)
        ]
        if "v" in self._motion.derived:  # derived rates agree with any positions, however few
            measures.append((self._stride, np.maximum(0.3 * self._travel, 0.05)))
        for found, allowed in measures:
            for i in np.flatnonzero(found.size > allowed):
                nearby = self._t[max(found.row[i] - BLOCK_ROWS, 0) : found.row[i] + BLOCK_ROWS]
                bursts = in_bursts(nearby, mean_step(nearby))
                return _fault(
                    "sparse-rows",
                    f"the rows are too far apart to describe the motion: after {self._t[found.row[i]]:g} s, "
                    f"{self._joints[i].name!r} moves in a way that their rates do not show. "
                    "The torques between them may be higher.",
                    f"The stamps come in bursts. {ignore_stamps()}"
                    if bursts
                    else "Sample the motion more finely.",
                )
        return None

    def faults(self) -> list[Diagnostic]:
        """One for each kind of fault, with its first joint. Empty for a sound motion."""
        kinds = [self._impossible()]
        if not self.sparse:
            kinds += [*map(self._disagreements, range(len(self._agreements))), self._pose_disagreements()]
        return [fault for fault in (self.sparse, *(next(kind, None) for kind in kinds), self.ripple) if fault]

    def _impossible(self) -> Iterator[Diagnostic]:
        names = [joint.name for joint in self._joints]
        for quantity, peak, most, axes in (
            ("a velocity", self._peaks[0], list(map(_top_speed, self._joints)), names),
            ("an acceleration", self._peaks[1], _HARDEST, names),
            ("an acceleration", self._hardest, _HARDEST, self._names),
        ):
            for i in np.flatnonzero(peak.size > most):
                cause = f"{axes[i]!r} has {quantity} of {peak.size[i]:.3g} at {self._t[peak.row[i]]:g} s"
                fix = "Check that row, and the units of the log and of its time."
                yield _fault("impossible-rate", f"{cause}, which no machine reaches.", fix)

    def _disagreements(self, order: int) -> Iterator[Diagnostic]:
        """Between v and q (order 0), or between a and v (order 1)."""
        agreement, peak, floor = self._agreements[order], self._peaks[order], _NEGLIGIBLE[order + 1]
        base, rate = _NAMES[order : order + 2]
        given = "va"[order] not in self._motion.derived
        fix = f"It is used as given: check the units and the time, or derive it with {option('columns', {rate: ''})}"
        fix = fix if given else "Check the time stamps and the cutoff."
        wrong = (agreement.misfit > _MISFIT) & (agreement.worst > floor)
        jumps = agreement.worst > np.maximum(0.5 * peak.size, 8 * agreement.typical) + 3 * floor
        for i, joint in enumerate(self._joints):
            slope = max(self._slope(order, i), agreement.steepest[i])
            if given and peak.size[i] > 1.5 * slope + 3 * floor and not wrong[i]:
                time = self._t[peak.row[i]]
                cause = f"reaches {peak.size[i]:.3g} at {time:g} s, but its {base} shows no such change"
            elif given and wrong[i] and (lag := agreement.lag[i]):
                cause = f"{'lags' if lag > 0 else 'leads'} its {base} by {1e3 * abs(lag):.0f} ms"
            elif given and wrong[i] and abs(agreement.gain[i] - 1) > _MISFIT / 2:
                cause = f"is {round(agreement.gain[i], 3) + 0.0:.3g} times the rate of its {base}"
            elif wrong[i] or jumps[i]:
                cause = f"is not the rate of its {base}, most of all at {agreement.worst_time[i]:g} s"
            else:
                continue
            yield _fault("rate-mismatch", f"the {rate} of {joint.name!r} {cause}.", fix)

    def _pose_disagreements(self) -> Iterator[Diagnostic]:
        """Of a floating base, and of other joints with several axes."""
        motion = self._motion
        if len(self._joints) == len(self._every):
            return

        def measured(window: Window) -> dict[tuple[int, str, str], Agreement]:
            x = motion[window.rows.start : window.core.stop]
            gaps = np.array(x.gaps, np.intp)
            found = [pose_agreements(self._every, x.t, x.q, x.v, gaps)]
            if "a" not in motion.derived:
                parts = (
                    (joint.name, *y) for joint, _, v in spans(self._every) for y in _vectors(joint, v, 3)
                )
                found.append(
                    {
                        (name, part): agreement(x.t, x.v[:, k], x.a[:, k], gaps, stepped=True).pooled
                        for name, part, k in parts
                    }
                )
            return {(order, *key): y for order, each in enumerate(found) for key, y in each.items()}

        each = list(walk(measured, windows(motion.t, rows=1)))
        for order, name, part in each[0]:
            found = reduce(add, (x[order, name, part] for x in each))
            is_from_imu = "pose" in motion.derived and name == self._every[0].name
            if found.misfit[0] > _MISFIT and found.worst[0] > _NEGLIGIBLE[order + 1] and not is_from_imu:
                base, rate = _NAMES[order : order + 2]
                yield _fault(
                    "rate-mismatch",
                    f"the {part} {rate} of {name!r} is not the rate of its {base}, most of all at "
                    f"{found.worst_time[0]:g} s.",
                    "Its rates are in its own axes, and a quaternion has w last. Check those and the time, or derive "
                    f"it with {option('columns', {rate: ''})}",
                )

    @cached_property
    def ripple(self) -> Diagnostic | None:
        """The fault of a derived acceleration that peaks in noise, if the motion has it."""
        if "a" not in self._motion.derived or (self._motion.cutoff and not self._automatic) or self.sparse:
            return None
        speed, acceleration = (peak.size for peak in self._peaks)
        matters = acceleration > max(_NEGLIGIBLE[2], 0.3 * acceleration.max(initial=0))
        for i in np.flatnonzero(matters & (speed > 0)):
            time, excess = self._t[self._peaks[1].row[i]], acceleration[i] - self._usual_acceleration(int(i))
            swings = self._swings[1, i] / acceleration[i] ** 3
            subject, lower = f"acceleration of {self._joints[i].name!r}", f"give a lower {option('cutoff')}."
            if swings > _RIPPLE * max(self._swings[0, i] / speed[i] ** 3, 1.0):
                cause = f"the derived {subject} peaks in a ripple at {time:g} s."
                fix = (
                    f"Unless the joint did shake, the cause is noise, bad rows or wrong time stamps: {lower}"
                )
                return _fault("noisy-acceleration", cause, fix)
            if self._repairs > 1 and excess > _PROMINENCE * acceleration.max():
                cause = f"after {self._repairs} kinds of repair, the {subject} is still rough at {time:g} s"
                fix = f"Log each sample once, with the sensor's own stamp, or {lower}"
                return _fault("noisy-acceleration", f"{cause}, so its peak may be wrong.", fix)
        return None


@dataclass(frozen=True)
class Agreement:
    """∫ rate dt against Δy over short intervals, column by column. Their difference is the mismatch.

    Those of several windows add up.
    """

    products: Array  # (5, columns)
    intervals: int
    sizes: Array  # Σ |mismatch|
    worst: Array  # the largest mismatch over its interval's duration
    worst_time: Array
    steepest: Array  # the largest |Δy / Δt|

    def __add__(self, other: Agreement) -> Agreement:
        return Agreement(
            self.products + other.products,
            self.intervals + other.intervals,
            self.sizes + other.sizes,
            np.maximum(self.worst, other.worst),
            np.where(other.worst > self.worst, other.worst_time, self.worst_time),
            np.maximum(self.steepest, other.steepest),
        )

    @property
    def pooled(self) -> Agreement:
        """As one column, for the entries of a vector."""
        worst = [self.worst.argmax()]
        products, sizes = self.products.sum(axis=1, keepdims=True), self.sizes.sum(keepdims=True)
        return Agreement(
            products, self.intervals, sizes, self.worst[worst], self.worst_time[worst], self.steepest[worst]
        )

    @property
    def misfit(self) -> Array:
        """RMS mismatch over RMS Δy, without noise. A column that hardly changes is judged by the largest."""
        mismatch, _, slope, _, _ = np.maximum(self.products, 0)
        return np.sqrt(_ratio(mismatch, np.maximum(slope, max(0.06 * slope.max(initial=0), 1e-12))))

    @property
    def gain(self) -> Array:
        """The least-squares k in rate = k · dy/dt. It is 1 where y does not change."""
        return 1 + _ratio(self.products[1], self.products[2])

    @property
    def lag(self) -> Array:
        """Seconds by which the rate trails dy/dt, from mismatch = −lag · Δrate. Zero where that fits badly."""
        mismatch, _, _, shared, bend = self.products
        fits = (shared**2 > 0.6 * mismatch * bend) & (self.misfit > 0.04) & (np.abs(self.gain - 1) < 0.5)
        return np.where(fits, -_ratio(shared, bend), 0.0)

    @property
    def typical(self) -> Array:
        """The mean size of the mismatch, noise included, in the unit of the rate."""
        return self.sizes / max(self.intervals, 1)


def _vectors(joint: Joint, columns: slice, turning: int) -> list[tuple[str, slice]]:
    """The linear and the angular part of a joint's columns. With a quaternion, the last `turning` are angular."""
    cut = columns.stop - (turning if joint.type.has_quaternion else 1)
    parts = [("linear", slice(columns.start, cut)), ("angular", slice(cut, columns.stop))]
    return [] if joint.type.single_axis else parts[cut == columns.start :]


def pose_agreements(
    joints: Sequence[Joint], t: Array, q: Array, v: Array, gaps: Indices
) -> dict[tuple[str, str], Agreement]:
    """Of v with q, for the "linear" and the "angular" part of each joint with several axes."""
    found = {}
    for joint, of_q, of_v in (x for x in spans(joints) if not x[0].type.single_axis):
        pose = np.array(q[:, of_q])
        if joint.type.has_quaternion:  # r and −r are one pose
            flips = np.cumsum(np.sum(pose[1:, -4:] * pose[:-1, -4:], axis=1, keepdims=True) < 0, axis=0)
            pose[1:, -4:] *= 1 - 2 * (flips % 2)
        rate = coordinate_rates([joint], pose, v[:, of_v], v[:, of_v])[0]
        for part, k in _vectors(joint, slice(0, pose.shape[1]), 4):
            size = k.stop - k.start
            scale = 2 if size == 4 else 1  # a quaternion changes by half the angle
            found[joint.name, part] = agreement(
                t, scale * pose[:, k], scale * rate[:, k], gaps, size == 1
            ).pooled
    return found


def agreement(
    t: Array,
    y: Array,
    rate: Array,
    gaps: Indices,
    turning: NDArray[np.bool_] | bool = False,
    *,
    stepped: bool = False,
) -> Agreement:
    """Of t (N,), y and rate (N, columns). `gaps` are the rows that follow a gap.

    `turning` marks the columns of y that are angles, in which a whole turn is no change. A `stepped` rate
    may jump at any time between two rows, as an acceleration does.
    """
    steps, zeros = len(t) - 1, np.zeros(y.shape[1])
    parts = [Agreement(np.zeros((5, len(zeros))), 0, zeros, zeros, zeros, zeros)]
    if steps < 1 or not len(zeros):
        return parts[0]
    stride = max(min(round(_INTERVAL * steps / (t[-1] - t[0])), steps // 16), 1)  # shorter in a short motion
    whole = steps // stride * stride
    # The last interval overlaps the one before it, so that every row is in one.
    for first, last in [(0, whole)] + [(steps - stride, steps)] * (whole < steps):
        rows = slice(first, last + 1)
        broken = (gaps[(gaps > first) & (gaps <= last)] - first - 1) // stride
        parts.append(_compared(t[rows], y[rows], rate[rows], stride, broken, turning, stepped))
    return reduce(add, parts)


def _compared(
    t: Array,
    y: Array,
    rate: Array,
    stride: int,
    broken: Indices,
    turning: NDArray[np.bool_] | bool,
    stepped: bool,
) -> Agreement:
    # The trapezoid rule, with each interval's rows in one product.
    half = np.diff(t).reshape(-1, stride) / 2
    weights = half + np.pad(half[:, :-1], ((0, 0), (1, 0)))
    inner = weights[:, None] @ rate[:-1].reshape(len(half), stride, -1)
    area = inner[:, 0] + half[:, -1:] * rate[stride::stride]
    change, bend = np.diff(y[::stride], axis=0), np.diff(rate[::stride], axis=0)
    change += math.tau * turning * np.round((area - change) / math.tau) * (np.abs(change) > math.pi)
    if stepped:  # the rule is then off by up to half a step times the jump
        slack = (half[:, None] @ np.abs(np.diff(rate, axis=0)).reshape(len(half), stride, -1))[:, 0]
        area -= np.clip(area - change, -slack, slack)
    seconds = np.diff(t[::stride])[:, None]
    known = ~np.isnan(area + change)
    known[broken] = False
    mismatch, slope, bend = (np.where(known, x / seconds, 0.0) for x in (area - change, change, bend))

    # Products of neighbouring intervals: white noise adds nothing to them.
    pairs = (mismatch, mismatch), (mismatch, slope), (slope, slope), (mismatch, bend), (bend, bend)
    products = np.array([np.sum(x[1:] * y[:-1] + x[:-1] * y[1:], axis=0) / 2 for x, y in pairs])
    size = np.abs(mismatch)
    worst_time = t[stride * size.argmax(axis=0)]
    return Agreement(
        products, len(size), size.sum(axis=0), size.max(axis=0), worst_time, np.abs(slope).max(axis=0)
    )


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))
