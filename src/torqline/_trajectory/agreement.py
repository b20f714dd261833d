"""How well a rate agrees with the quantity that it is the rate of."""

import math

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array

_INTERVAL = 0.04  # s over which a rate is integrated, so that noise and late stamps count for little


class Agreement:
    """Compares ∫ rate dt with Δy over short intervals, column by column. Their difference is the mismatch."""

    def __init__(self, turning: NDArray[np.bool_]) -> None:
        """`turning` marks the columns of y that are angles, in which a whole turn is no change."""
        self._turning = turning
        self._products = np.zeros((5, len(turning)))
        self._sizes = np.zeros(len(turning))  # Σ |mismatch|
        self._intervals = self._steps = 0
        self._tail: list[Array] = []  # t, y and rate in the last interval
        self.worst = np.zeros(len(turning))  # the largest mismatch over its interval's duration
        self.worst_time = np.zeros(len(turning))
        self.steepest = np.zeros(len(turning))  # the largest |Δy / Δt|

    def add(self, t: Array, y: Array, rate: Array, gaps: NDArray[np.intp]) -> None:
        """Consecutive rows: t (N,), y and rate (N, columns). `gaps` are the rows that follow a gap."""
        steps = len(t) - 1
        if steps < 1:
            return
        # A short motion needs short intervals. The short last chunk of a long one does not: they would be noisier.
        self._steps += steps
        stride = max(min(round(_INTERVAL * steps / (t[-1] - t[0])), self._steps // 16), 1)
        if self._tail and steps < stride:
            before = self._tail
            gaps = gaps + len(before[0])
            t, y, rate = (np.concatenate(pair) for pair in zip(before, (t, y, rate), strict=True))
            steps = len(t) - 1
        stride = min(stride, steps)
        last = max(steps - stride, int(gaps.max(initial=0)))
        self._tail = [x[last:].copy() for x in (t, y, rate)]
        whole = steps // stride * stride
        # The last interval overlaps the one before it, so that every row is in one.
        for first, last in [(0, whole)] + [(steps - stride, steps)] * (whole < steps):
            rows = slice(first, last + 1)
            broken = (gaps[(gaps > first) & (gaps <= last)] - first - 1) // stride
            self._compare(t[rows], y[rows], rate[rows], stride, broken)

    def _compare(self, t: Array, y: Array, rate: Array, stride: int, broken: NDArray[np.intp]) -> None:
        # The trapezoid rule, with each interval's rows in one product.
        half = np.diff(t).reshape(-1, stride) / 2
        weights = half + np.pad(half[:, :-1], ((0, 0), (1, 0)))
        inner = weights[:, None] @ rate[:-1].reshape(len(half), stride, -1)
        area = inner[:, 0] + half[:, -1:] * rate[stride::stride]
        change, bend = np.diff(y[::stride], axis=0), np.diff(rate[::stride], axis=0)
        change += math.tau * self._turning * np.round((area - change) / math.tau) * (np.abs(change) > math.pi)
        seconds = np.diff(t[::stride])[:, None]
        known = ~np.isnan(area + change)
        known[broken] = False
        mismatch, slope, bend = (np.where(known, x / seconds, 0.0) for x in (area - change, change, bend))

        # Products of neighbouring intervals: white noise adds nothing to them.
        pairs = (mismatch, mismatch), (mismatch, slope), (slope, slope), (mismatch, bend), (bend, bend)
        for total, (first, second) in zip(self._products, pairs, strict=True):
            total += np.einsum("ij,ij->j", first[1:], second[:-1]) / 2
            total += np.einsum("ij,ij->j", first[:-1], second[1:]) / 2
        self._intervals += len(mismatch)
        size = np.abs(mismatch.T, order="C")
        self._sizes += size.sum(axis=1)
        worst = size.max(axis=1)
        self.worst_time = np.where(worst > self.worst, t[stride * size.argmax(axis=1)], self.worst_time)
        self.worst = np.maximum(self.worst, worst)
        self.steepest = np.maximum(self.steepest, np.abs(slope.T, order="C").max(axis=1))

    @property
    def misfit(self) -> Array:
        """RMS mismatch over RMS Δy, without noise. A column that hardly changes is judged by the largest."""
        mismatch, _, slope, _, _ = np.maximum(self._products, 0)
        return np.sqrt(_ratio(mismatch, np.maximum(slope, max(0.06 * slope.max(initial=0), 1e-12))))

    @property
    def gain(self) -> Array:
        """The least-squares k in rate = k · dy/dt. It is 1 where y does not change."""
        return 1 + _ratio(self._products[1], self._products[2])

    @property
    def lag(self) -> Array:
        """Seconds by which the rate trails dy/dt, from mismatch = −lag · Δrate. Zero where that fits badly."""
        mismatch, _, _, shared, bend = self._products
        fits = (shared**2 > 0.6 * mismatch * bend) & (self.misfit > 0.04) & (np.abs(self.gain - 1) < 0.5)
        return np.where(fits, -_ratio(shared, bend), 0.0)

    @property
    def typical(self) -> Array:
        """The mean size of the mismatch, noise included, in the unit of the rate."""
        return self._sizes / max(self._intervals, 1)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))
