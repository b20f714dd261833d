"""Recovering the steady clock behind stamps that are rounded, late or bunched."""

from itertools import pairwise

import numpy as np

from torqline._base.numbers import Array
from torqline._log.differences import residuals
from torqline._log.runs import Indices, in_bursts, mean_step
from torqline._log.smoothing import smooth

_ORDER = 6  # a difference of this order holds little of any well-sampled motion
_FEWEST = 16  # samples
_HARMLESS = 0.02  # 1/s; a stamp that is off by δ changes an acceleration by about v δ / step²
_SIGNIFICANT = 4.0  # standard deviations
_ROUGH = 0.02  # of a step
_DRIFTS = (0.05, 0.5)  # Hz; how fast the steady clock may wander, slowest first


def steady_times(t: Array, y: Array, known: Indices) -> Array:
    """The times at which the rows were sampled. y (M, columns) holds the values of the `known` rows.

    A steady clock replaces the stamps only if y is smoother on it. `t` may repeat a
    time. It is returned itself if nothing changes.
    """
    if len(t) < _FEWEST or _is_even(t) or not (step := mean_step(t)):
        return t
    times = t.copy()
    for start, stop in pairwise([0, *_gaps(t, step), len(t)]):
        first, last = np.searchsorted(known, [start, stop])
        if last - first >= _FEWEST and t[stop - 1] > t[start] and not _is_even(t[start:stop]):
            times[start:stop] = _steady_run(t[start:stop], y[first:last], known[first:last] - start)
    return t if np.array_equal(times, t) else np.maximum.accumulate(times)


def mistimed(t: Array, y: Array, floor: float) -> bool:
    """Whether y (N, columns) is rough in proportion to its speed, as values of varying age are. Noise is not."""
    if len(t) < 4 * _FEWEST:
        return False
    pace = np.linalg.norm(y[_ORDER:] - y[:-_ORDER], axis=1) / _ORDER  # in one step
    rough = np.linalg.norm(residuals(t, y, _ORDER), axis=1)
    fast = pace > np.quantile(pace, 0.9) / 2
    slow = pace <= np.quantile(pace, 0.15)
    if not fast.any():
        return False
    return bool(
        np.median(rough[fast]) > max(floor, _ROUGH * np.median(pace[fast]), 2 * np.median(rough[slow]))
    )


def spread(t: Array) -> Array:
    """Strictly increasing times: rows that share a stamp follow each other a microsecond apart."""
    rows = np.arange(len(t))
    new = np.diff(t, prepend=-np.inf) > 0
    if new.all():
        return t
    rank = rows - np.maximum.accumulate(rows * new)
    return t + rank * min(1e-6, np.diff(t[new]).min(initial=1.0) / (rank.max() + 1))


def _gaps(t: Array, step: float) -> Indices:
    """The rows after which the clock may start anew: those that follow a long wait, and begin no burst."""
    long = np.flatnonzero(np.diff(t) > 4 * step) + 1
    waits = t[long] - t[long - 1]
    backlog = np.minimum(long + (waits / (2 * step)).astype(int) - 1, len(t) - 1)
    is_gap = t[backlog] - t[long] > waits / 8
    if waits[~is_gap].sum() > (t[-1] - t[0]) / 4:  # most of the log comes in bursts
        is_gap &= waits > 2 * np.median(waits[~is_gap])
    return np.asarray(long[is_gap])


def _is_even(t: Array) -> bool:
    steps = np.diff(t)
    return bool(np.ptp(steps) <= _HARMLESS * steps.min() ** 2)


def _steady_run(t: Array, y: Array, known: Indices) -> Array:
    steps, step = np.diff(t), (t[-1] - t[0]) / (len(t) - 1)
    bunched = in_bursts(t[known], step)
    stamped = residuals(spread(t)[known], y, _ORDER)
    # Each row is one tick of the clock. Or some samples were lost, and a step counts several ticks.
    counts = [np.ones(len(steps))]
    if (lossy := np.maximum(np.round(steps / step), 1)).max() > 1 and not bunched:
        counts.append(np.maximum(np.round(steps * lossy.sum() / (t[-1] - t[0])), 1))
    clocks = [np.append(0.0, np.cumsum(count)) for count in counts]
    found = [residuals(ticks[known], y, _ORDER) for ticks in clocks]
    best = int(np.argmin([np.log(np.sum(x * x, axis=0) + 1e-300).sum() for x in found]))
    # No sensor samples in bursts. So such stamps are kept only if the motion is far smoother on them.
    proven = np.any(np.sum(stamped**2, axis=0) < np.sum(found[best] ** 2, axis=0) / 4)
    if proven if bunched else _evidence(stamped, found[best]) < _SIGNIFICANT:
        return t

    nominal = clocks[best] * (t[-1] - t[0]) / clocks[best][-1]
    for drift in _DRIFTS:
        times = (
            nominal + smooth(nominal, (t - nominal)[:, None], nominal, [0], min(drift, 0.02 / step))[0][:, 0]
        )
        error = t - times
        # A stamp's error is small and changes abruptly. A smooth error means that the rate truly varies.
        abrupt = np.sum(np.diff(error, 2) ** 2) > np.sum(np.diff(error) ** 2)
        if abrupt and np.abs(error).max() < steps.max() and (np.diff(times) > 0).all():
            return np.asarray(times)
    return t


def _evidence(stamped: Array, steady: Array) -> float:
    """Standard deviations by which the steady clock leaves smaller residuals than the stamps do."""
    before, after, change = (np.sum(x * x, axis=0) for x in (stamped, steady, stamped - steady))
    noise = np.minimum(before, after) / len(steady) + 1e-28
    # Neighbouring residuals share their samples, which about triples the variance.
    return float(np.sum((before - after) / (2 * np.sqrt(3 * noise * (change + noise)))))
