"""Brief events, such as a stop, an impact or ringing, which one cutoff for a whole log would smooth away.

Over any stride, a second difference of positions, or a first of velocities, is a mean of the acceleration. So the
rows prove that mean, to within their noise. Where a fitted curve misses it, the cutoff rises until it does not.
A `fit` is the curve's values at the rows, and then its rates up to the acceleration.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from torqline._base.numbers import Array
from torqline._log.noise import Noise, is_white
from torqline._log.runs import Indices, mean_step
from torqline._log.smoothing import smooth
from torqline._motion.trajectory import Doubt

_NEGLIGIBLE = 0.5  # rad/s² or m/s²
_TOLERANCE = 0.05  # of the largest acceleration: this much may be missed
_STEP = 1.5  # from one cutoff to the next
_VIOLENT = 5.0  # rad/s² or m/s²: an unresolved peak above this rules out a pass
_BRIEF = 0.08  # s from a peak to half its height

# The cutoff rises at an event; or it stays, and the event is a doubt; or none is looked for.
Rule = Literal["keep", "doubt", "ignore"]


@dataclass
class Events:
    """What was found in one stretch of a log."""

    rule: Rule
    own_cutoff: float | None = None  # the automatic one, before a robot file raised it
    unresolved: list[tuple[float, int, float]] = field(default_factory=list)  # (time, column of v, peak)
    doubts: list[Doubt] = field(default_factory=list)

    def add(self, column: int, t: Array, y: Array, fit: Sequence[Array], cutoff: float | None) -> None:
        """Looks at the values `y` of one axis, and corrects their `fit`. A `column` of −1 is not listed."""
        if self.rule == "ignore":
            return
        a, order, cutoffs = fit[-1], len(fit) - 1, np.full(len(t), cutoff or np.inf)
        if cutoff is None:
            _restore_corners(t, y, a, order)
        elif not is_white(y, residual := y - fit[0]):
            noise = Noise(y, residual, np.abs(fit[-2]), order)
            better, raised = _sharpened(t, residual, fit, cutoff, noise)
            self._doubt("faint", column, t, a, noise.faint * (raised == cutoff) / mean_step(t) ** order)
            is_ripple = _is_ripple(a, better[-1], raised > cutoff)
            if better is not fit and (own := self.own_cutoff) and own < cutoff:
                # A raised cutoff leaves only a ripple's crests, which would pass for events.
                plain = [x[:, 0] for x in smooth(t, y[:, None], t, range(order + 1), own)]
                rest = y - plain[0]
                sharp, risen = _sharpened(t, rest, plain, own, Noise(y, rest, np.abs(plain[-2]), order))
                is_ripple = _is_ripple(plain[-1], sharp[-1], risen > own)
            if self.rule == "doubt" or is_ripple:
                self._doubt("smoothed", column, t, a, better[-1] - a)
            elif better is not fit:
                cutoffs = raised
                for old, new in zip(fit, better, strict=True):
                    old[:] = new
        if column < 0 or not len(rows := _brief_peaks(t, np.ascontiguousarray(a), cutoffs)):
            return
        # With fewer than five rows to a period of the cutoff, more of a peak is lost.
        uncertainty = 1.0 if 5 * (cutoff or np.inf) * (t[-1] - t[0]) > len(t) else 0.5
        self.doubts.append(("brief", column, t[rows], uncertainty * a[rows]))
        violent = rows[(cutoffs[rows] > (cutoff or 0)) & (np.abs(a[rows]) > _VIOLENT)]
        self.unresolved += [(float(t[row]), column, float(a[row])) for row in violent]

    def compare(self, column: int, t: Array, q: Array, v: Array, a: Array) -> None:
        """Notes what the positions prove beyond an acceleration that came from velocities, which may be filtered."""
        if self.rule == "ignore":
            return
        steps, step = np.diff(t), mean_step(t)
        slopes = v[0] + np.cumsum(a[:-1] * (steps + np.append(0.0, steps[:-1])) / 2)
        residual = q - np.append(0.0, np.cumsum(slopes * steps))
        tolerance = _TOLERANCE * float(np.abs(a).max()) * step**2
        is_steady = np.ptp(steps) < 0.01 * step  # or else a stamp may be a step off
        noise = Noise(q, residual, np.abs(v), 2, jitter=0.0 if is_steady else step)
        missed = noise.missed(np.arange(len(t)), residual, _BRIEF / step, tolerance) / step**2
        self._doubt("positions", column, t, a, missed)

    def _doubt(self, cause: str, column: int, t: Array, a: Array, changes: Array) -> None:
        rows = np.flatnonzero(np.abs(a + changes) > (1 + _TOLERANCE) * np.abs(a))
        if column >= 0 and len(rows):
            self.doubts.append((cause, column, t[rows], changes[rows]))


def _is_ripple(smoothed: Array, sharpened: Array, is_raised: np.ndarray) -> bool:
    """What goes on through much of a log is a motor's or a sensor's own, and no event."""
    return bool(is_raised.mean() > 0.3 and np.abs(sharpened).max() < 2 * np.abs(smoothed).max())


def _sharpened(
    t: Array, residual: Array, given: Sequence[Array], cutoff: float, noise: Noise
) -> tuple[Sequence[Array], Array]:
    """The fit with the events in its `residual`, or the `given` one itself if there is none. And each row's cutoff."""
    order, step, fit = len(given) - 1, mean_step(t), given
    rows, cutoffs, inside = np.arange(len(t)), np.full(len(t), cutoff), np.ones(len(t), bool)
    while True:
        period = 1 / (cutoff * step)  # in rows
        tolerance = _TOLERANCE * float(np.abs(fit[-1][rows]).max()) * step**order
        if not len(missed := rows[(noise.missed(rows, residual, period / 2, tolerance) != 0) & inside]):
            break
        fit = [x.copy() for x in fit] if fit is given else fit
        periods = _distance(rows, missed) / period
        near = periods < 5
        rows, residual, periods = rows[near], residual[near], periods[near]
        cutoff, inside = _STEP * cutoff, periods < 1.5
        cutoffs[rows[inside]] = cutoff
        # The weight falls smoothly from 1 to 0, so the correction has no corner of its own.
        weighted = residual * (0.5 + 0.5 * np.cos(np.pi * np.clip(periods / 1.5 - 1, 0, 1)))
        # The places are laid end to end, and smoothed in one call. A long step would leave the spline loose.
        times: Array = np.cumsum(
            np.append(0.0, np.where(np.diff(rows) > 1, step, np.diff(t[rows]).clip(0, 4 * step)))
        )
        if is_last := cutoff * step > 0.3:
            times = (
                np.arange(len(rows), dtype=float) * step
            )  # two stamps close together would magnify the noise
            parts = [
                weighted,
                np.gradient(weighted, times),
                np.pad(_means(times, weighted, 2), 1, mode="edge"),
            ]
        else:
            parts = [x[:, 0] for x in smooth(times, weighted[:, None], times, range(order + 1), cutoff)]
        for whole, part in zip(fit, parts, strict=False):
            whole[rows] += part
        if is_last:
            break
        residual = residual - parts[0]
    return fit, cutoffs


def _restore_corners(t: Array, y: Array, a: Array, order: int) -> None:
    """For rates that were not smoothed. A one-sided stencil passes over a step in the velocity: put it into `a`."""
    means = _means(t, y, order)
    spanned = [a[k : len(means) + k] for k in range(order + 1)]
    missed = means - np.clip(means, np.minimum.reduce(spanned), np.maximum.reduce(spanned))
    rows = np.flatnonzero(np.abs(missed) > 0.1 * np.abs(means) + _NEGLIGIBLE)
    a[rows + order // 2] = means[rows]


def _brief_peaks(t: Array, a: Array, cutoffs: Array) -> Indices:
    """The rows at which `a` has a peak that is about as brief as its cutoff and its rows let one be.

    A far higher and briefer peak would look the same.
    """
    size = np.abs(a)
    rises = np.concatenate([[True], size[1:] >= size[:-1], [False]])
    rows = np.flatnonzero(rises[:-1] & ~rises[1:] & (size > max(_NEGLIGIBLE, 0.3 * size.max())))
    steps = (t.take(rows + 1, mode="clip") - t.take(rows - 1, mode="clip")) / 2
    reach = np.maximum(1.5 * steps, np.minimum(0.5 / cutoffs[rows], _BRIEF))
    beside = [np.interp(t[rows] + way * reach, t, a, 0, 0) / a[rows] for way in (-1, 1)]
    return np.asarray(rows[np.maximum(*beside) < 0.5])


def _means(t: Array, y: Array, order: int) -> Array:
    """The mean of y's derivative of this order over each `order` steps."""
    for k in range(1, order + 1):
        y = k * np.diff(y) / (t[k:] - t[:-k])
    return y


def _distance(rows: Indices, marks: Indices) -> Indices:
    after = np.searchsorted(marks, rows)
    return np.asarray(np.minimum(*(np.abs(rows - marks.take(x, mode="clip")) for x in (after - 1, after))))
