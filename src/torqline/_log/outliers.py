"""Finding values that are no sample of the motion: those far off its curve, and those that repeat an old one."""

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._log.differences import residual
from torqline._log.noise import resolution
from torqline._log.runs import Indices

COUNTS = 8.0  # of an encoder; smaller steps may repeat a value just by rounding

_LONGEST_HOLD = 0.3  # s
_HARDEST_RINGING = 1000.0  # rad/s² or m/s²
_POINTS = 5  # in a stencil: a cubic, and the sample that is tested
_NEARBY = 8  # stencils on each side that set the local noise
_ABOVE_NEARBY, _ABOVE_MEDIAN = 6.0, 20.0  # an outlier over the local noise, and over the median noise
_ABOVE_PACE = 0.03  # an outlier over the travel in three steps
_LONGEST_RUN = 4  # copies in a row that a second publisher may send


def outliers(t: Array, y: Array, floor: float, order: int = 2) -> NDArray[np.bool_]:
    """Which samples of y (N, columns) are off by more than `floor`, and by far more than the noise around them.

    Suspects are set aside together, so that many outliers cannot hide each other. A corner or a step is no
    outlier: the curve is as rough without any one of its samples. `order` is 2 for positions and 1 for velocities.
    """
    found = np.zeros(len(t), bool)
    if len(t) < 2 * _POINTS or _length(np.diff(y, 4, axis=0)).max() < floor:
        return found
    for suspects in (_recurring, _copies, _spikes, _spikes, _spikes):
        rows = np.flatnonzero(~found)
        times, values = (t[rows], y[rows]) if found.any() else (t, y)
        confirmed = _confirmed(times, values, suspects(values), floor)
        if suspects is _spikes and not len(confirmed):
            break
        found[rows[confirmed]] = True
    return found & ~_ringing(t, y, found, order)


def _ringing(t: Array, y: Array, found: NDArray[np.bool_], order: int) -> NDArray[np.bool_]:
    """Those that swing to both sides of the curve within a few rows, no harder than a machine can."""
    rows, ringing = np.flatnonzero(found[1:-1]) + 1, np.zeros(len(t), bool)
    if len(rows) > 1:
        offsets = y[rows] - np.transpose([np.interp(t[rows], t[~found], x[~found]) for x in y.T])
        possible = order * _length(offsets) < _HARDEST_RINGING * ((t[rows + 1] - t[rows - 1]) / 2) ** order
        swings = (np.diff(rows) <= 3) & (np.einsum("ij,ij->i", offsets[1:], offsets[:-1]) < 0)
        bursts = np.cumsum(np.diff(rows, prepend=0) > 3)
        ringing[rows] = np.isin(bursts, bursts[1:][swings]) & ~np.isin(bursts, bursts[~possible])
    return ringing


def _recurring(y: Array) -> NDArray[np.bool_]:
    """Values that keep coming back, as from a second publisher that always sends one pose."""
    ordered = np.sort(y[:, 0])
    return _short_runs(
        np.isin(y[:, 0], ordered[_LONGEST_RUN:][ordered[_LONGEST_RUN:] == ordered[:-_LONGEST_RUN]])
    )


def _copies(y: Array) -> NDArray[np.bool_]:
    """Values that came before."""
    copy = np.zeros(len(y), bool)
    if not np.diff(np.sort(y[:, 0])).all():
        copy = ~copy
        copy[np.unique(y[:, 0], return_index=True)[1]] = False
    return _short_runs(copy)


def _short_runs(marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Without the long runs, which are rests."""
    if not marked.any():
        return marked
    run = np.cumsum(~marked)
    return np.asarray(marked & (np.bincount(run, marked)[run] <= _LONGEST_RUN))


def _spikes(y: Array) -> NDArray[np.bool_]:
    """The local peaks of the fourth difference, and the rows at the ends, which have none."""
    size = np.pad(_length(np.diff(y, 4, axis=0)), 1)
    return np.pad((size[1:-1] > size[:-2]) & (size[1:-1] >= size[2:]), 2, constant_values=True)


def _confirmed(t: Array, y: Array, suspect: NDArray[np.bool_], floor: float) -> Indices:
    rows = np.flatnonzero(suspect)
    last = len(t) - len(rows) - _POINTS
    if not len(rows) or last < 0:
        return rows[:0]
    others = np.flatnonzero(~suspect)

    def roughness(start: Indices, *own: Indices) -> Array:
        points = [others[start + k] for k in range(_POINTS - len(own))] + list(own)
        return _length(residual([t[point][..., None] for point in points], [y[point] for point in points]))

    noise = np.median(roughness(np.arange(0, last + 1, last // 256 + 1)))
    floor = max(floor, _ABOVE_MEDIAN * float(noise))
    after = rows - np.arange(len(rows))  # the first of the others that follows each suspect
    # A cheap test first: an outlier stands off the mean of its two neighbours.
    left, right = (y.T[:, others.take(side, mode="clip")] for side in (after - 1, after))
    off = _length((y.T[:, rows] - (left + right) / 2).T) > floor / 2
    rows, after = rows[off], after[off]
    start = np.clip(after - 2, 0, last + 1)
    # At the ends a corner looks like an outlier. But it is small against the steps beside it.
    pace = _length(y[others[start + 3]] - y[others[start]])
    share = np.where((rows == 0) | (rows == len(t) - 1), 10 * _ABOVE_PACE, _ABOVE_PACE)
    least = np.maximum(floor, share * pace * (start != after - 2))

    distance = roughness(start, rows)
    rows, start, distance = (x[distance > least] for x in (rows, start, distance))
    nearby = np.clip(start[:, None] + np.arange(-_NEARBY, _NEARBY), 0, last)
    return np.asarray(rows[distance > _ABOVE_NEARBY * roughness(nearby).max(axis=1)])


def _length(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...k,...k->...", vectors, vectors)))


def held_rows(y: Array, step: float, *, singly: bool) -> NDArray[np.intp]:
    """The rows of y (N, columns) that repeat the row before, although the machine moved on.

    A true rest is kept. `step` is seconds a row. Without `singly`, values count as held only if many are.
    """
    changed = np.asarray((y[1:] != y[:-1]).any(axis=1))
    if changed.all() or changed.sum() < 6:
        return np.empty(0, np.intp)
    fresh = np.append(0, np.flatnonzero(changed) + 1)
    lengths = np.diff(fresh, append=len(y))  # rows that each value lasts
    moves = np.diff(y[fresh], axis=0)
    size = np.abs(moves).sum(axis=1)
    speed = size / lengths[:-1]

    # A value is held if it lies amid four large moves one way, and the move after it makes up for the wait.
    large = (np.abs(moves) > COUNTS * resolution(y)).any(axis=1)
    onward = (np.einsum("ij,ij->i", moves[1:], moves[:-1]) > 0) & large[1:] & large[:-1]
    amid = np.flatnonzero(onward[:-2] & onward[1:-1] & onward[2:]) + 2
    fast = np.quantile(size, 0.9)
    amid = amid[size[amid] > 0.05 * fast]
    caught_up = speed[amid] > 0.2 * np.minimum(speed[amid - 1], speed[amid + 1])
    held = amid[caught_up & (lengths[amid] > 1) & (lengths[amid] * step < _LONGEST_HOLD)]

    value = np.repeat(np.arange(len(fresh)), lengths)
    age = np.arange(len(y)) - fresh[value]
    # Rounding repeats values only at low speed.
    if np.sum(size[held] > fast / 2) < max(3, (0.005 if singly else 0.25) * np.sum(size > fast / 2)):
        # Noise also repeats values by chance, where it is as large as the steps.
        noise = np.median(np.abs(np.diff(moves, 3, axis=0)).sum(axis=1))
        held = held[size[held] > 2 * noise]
        return np.flatnonzero((age > 0) & np.isin(value, held) & singly)
    # The sensor is a zero-order hold, also at low speed. In a rest, keep one row for each of its periods.
    period = round(float(lengths[amid].mean()))
    resting = (lengths[value] > lengths[held].max() + 1) & (lengths[value] - age >= period)
    return np.flatnonzero((age > 0) & ~(resting & (age % period == 0)))
