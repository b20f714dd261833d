"""Finding the unbroken runs of samples in a table with gaps in time and empty cells."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array

Indices = NDArray[np.intp]

GAP_FACTOR = 5.0
SHORTEST_GAP = 0.0105  # s; a shorter hole is safe to bridge, and is common on a busy computer
_NEIGHBOURS = 20  # steps on each side that set the usual step


def gap_rows(t: Array) -> Indices:
    """The rows that follow a step much longer than the steps around it.

    "Usual" is the fourth-longest nearby step, so bursts of messages and a change of rate are not gaps.
    """
    steps = np.diff(t)
    if len(steps) < 3:
        return np.empty(0, np.intp)
    suspects = np.flatnonzero(steps > max(SHORTEST_GAP, GAP_FACTOR * steps.min()))
    rank = min(4, len(steps) // 2 + 1)
    padded = np.pad(steps, _NEIGHBOURS)
    nearby = np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEIGHBOURS + 1)[suspects]
    usual = np.partition(nearby, -rank, axis=1)[:, -rank]
    gaps: Indices = suspects[steps[suspects] > GAP_FACTOR * 1.001 * usual] + 1
    return gaps


def mean_step(t: Array) -> float:
    """Seconds a row, for two rows or more. Neither bursts nor a few gaps change it much."""
    rows = int(np.clip(len(t) // 8, 1, 256))
    return float(np.median(t[rows:] - t[:-rows])) / rows


def in_bursts(t: Array, step: float) -> bool:
    """Whether many of these times follow the last one much sooner than the mean `step`."""
    return bool(np.mean(np.diff(t) < step / 4) > 0.2)


def column_groups(y: Array) -> Iterator[tuple[Indices, Indices]]:
    """(rows, columns) for each set of columns that have values, not NaN, in just the same rows."""
    known = ~np.isnan(y)
    if known.all():
        yield np.arange(len(y)), np.arange(y.shape[1])
        return
    groups: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(known.any(axis=0)).tolist():
        groups.setdefault(known[:, column].tobytes(), []).append(column)
    for columns in groups.values():
        yield np.flatnonzero(known[:, columns[0]]), np.array(columns)


def runs(t: Array, y: Array) -> Iterator[tuple[Indices, Indices]]:
    """(rows, columns) for each group of columns and each stretch between that group's own gaps."""
    for rows, columns in column_groups(y):
        for start, stop in pairwise([0, *gap_rows(t[rows]), len(rows)]):
            yield rows[start:stop], columns
