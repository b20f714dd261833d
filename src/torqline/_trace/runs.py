"""A copy between two lists of places, as a few evenly spaced runs. A regular copy has the same runs at any size."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.int64]

FEW_RUNS = 8  # more than these are written as a table
_MOSTLY = 0.9  # where this share of a copy is contiguous, vectors do it faster than fewer runs would


class Run(NamedTuple):
    """For i < length: destination + i · destination_step ← source + i · source_step.

    In a loop, the side that is outside it moves on by `shift` in each turn.
    """

    destination: int
    destination_step: int
    source: int
    source_step: int
    length: int
    shift: int = 0


def _breaks(pairs: Places) -> Places:
    """Where the spacing changes."""
    return np.flatnonzero(np.diff(pairs, 2).any(axis=0)) + 1


def runs(destinations: Any, sources: Any, shift: int = 0) -> list[Run]:
    """The lists may be a table's rows, one after the other. Then its columns may make fewer runs."""
    pairs = best = np.array([np.ravel(destinations), np.ravel(sources)], np.int64)
    size, breaks = pairs.shape[1], _breaks(pairs)
    is_contiguous = (np.diff(pairs) == 1).all(axis=0).sum() > _MOSTLY * size
    for small in () if is_contiguous else range(2, math.isqrt(size) + 1):
        for width in (small, size // small) if size % small == 0 else ():
            if len(breaks) > max(2 * width, FEW_RUNS):
                turned = pairs.reshape(2, -1, width).swapaxes(1, 2).reshape(2, -1)
                if len(others := _breaks(turned)) < len(breaks):
                    best, breaks = turned, others
    found, first = [], 0
    for last in [*breaks.tolist(), size - 1]:
        if first < last or first == last == size - 1:
            (destination, source), (to, of) = best[:, first].tolist(), best[:, min(first + 1, last)].tolist()
            found.append(Run(destination, to - destination, source, of - source, last + 1 - first, shift))
            first = last + 1
    return found
