"""How well a rate agrees with the quantity that it is the rate of."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._log.runs import Indices

_INTERVAL = 0.04  # s over which a rate is integrated, so that noise and late stamps count for little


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


def agreement(
    t: Array, y: Array, rate: Array, gaps: Indices, turning: NDArray[np.bool_] | bool = False
) -> Agreement:
    """Of t (N,), y and rate (N, columns). `gaps` are the rows that follow a gap.

    `turning` marks the columns of y that are angles, in which a whole turn is no change.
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
        parts.append(_compared(t[rows], y[rows], rate[rows], stride, broken, turning))
    return reduce(add, parts)


def _compared(
    t: Array, y: Array, rate: Array, stride: int, broken: Indices, turning: NDArray[np.bool_] | bool
) -> Agreement:
    # The trapezoid rule, with each interval's rows in one product.
    half = np.diff(t).reshape(-1, stride) / 2
    weights = half + np.pad(half[:, :-1], ((0, 0), (1, 0)))
    inner = weights[:, None] @ rate[:-1].reshape(len(half), stride, -1)
    area = inner[:, 0] + half[:, -1:] * rate[stride::stride]
    change, bend = np.diff(y[::stride], axis=0), np.diff(rate[::stride], axis=0)
    change += math.tau * turning * np.round((area - change) / math.tau) * (np.abs(change) > math.pi)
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
