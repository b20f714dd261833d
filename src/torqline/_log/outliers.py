"""Finding samples that lie far off the smooth curve through the others."""

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._log.differences import residual
from torqline._log.runs import Indices

_POINTS = 5  # in a stencil: a cubic, and the sample that is tested
_NEARBY = 8  # stencils on each side that set the local noise
_ABOVE_NEARBY, _ABOVE_MEDIAN = 6.0, 20.0
_ABOVE_PACE = 0.03  # of three steps
_LONGEST_RUN = 4  # copies in a row that a second publisher may send


def outliers(t: Array, y: Array, floor: float) -> NDArray[np.bool_]:
    """Which samples of y (N, columns) are off by more than `floor`, and by far more than the noise around them.

    Suspects are set aside together, so that many outliers cannot hide each other. A corner or a step is no
    outlier: the curve is as rough without any one of its samples.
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
    return found


def _recurring(y: Array) -> NDArray[np.bool_]:
    """Values that keep coming back, as those of a publisher that knows no better than a fixed pose."""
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
