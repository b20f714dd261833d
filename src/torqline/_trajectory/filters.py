"""The zero-phase low-pass for signals that go with a motion, such as a regressor and measured torques."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from torqline._base.numbers import Array
from torqline._trajectory.runs import column_groups
from torqline._trajectory.smoothing import MEMORY, smooth
from torqline._trajectory.windows import windows

Signal = tuple[Array, Array, Sequence[int]]  # t (N,), values (N, ...), and the rows that follow a gap


def low_pass(t: Array, values: Array, cutoff: float, gaps: Sequence[int] = ()) -> Array:
    """`values` (N, ...) with half their amplitude left at `cutoff` Hz, as after a fourth-order Butterworth filter
    run both ways. Nothing crosses a gap; NaN stays NaN; a cutoff above half the rate changes nothing.
    """
    result = np.array(values, dtype=np.float64, order="C")
    table = result.reshape(len(t), -1)
    for start, stop in pairwise(sorted({0, *gaps, len(t)})):
        for rows, columns in column_groups(table[start:stop]):
            times = t[start + rows]
            if len(rows) > 1 and 2 * cutoff * np.median(np.diff(times)) < 1:
                whole = len(rows) * len(columns) == table[start:stop].size
                cells = np.s_[start:stop, :] if whole else np.ix_(start + rows, columns)
                table[cells] = smooth(times, table[cells], times, [0], cutoff)[0]
    return result


def low_pass_stream(chunks: Iterable[Signal], cutoff: float) -> Iterator[Signal]:
    """`low_pass` over consecutive chunks, with the answer of one pass.

    Every row comes out once and in order, but in other chunks: memory holds about one chunk and 45 periods of
    the cutoff.
    """
    shape: tuple[int, ...] = ()

    def blocks() -> Iterator[tuple[Array, Array]]:
        nonlocal shape
        for t, values, gaps in chunks:
            shape = values.shape[1:]
            after_gap = np.zeros(len(t))
            after_gap[list(gaps)] = 1
            yield t, np.column_stack([after_gap, values.reshape(len(t), -1)])

    for t, table, core in windows(blocks(), rows=1024, seconds=MEMORY / cutoff):
        filtered = low_pass(t, table[:, 1:], cutoff, np.flatnonzero(table[:, 0]).tolist())
        yield t[core], filtered[core].reshape(-1, *shape), np.flatnonzero(table[core, 0]).tolist()
