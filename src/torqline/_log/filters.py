"""The zero-phase low-pass for signals that go with a motion, such as a regressor and measured torques."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from torqline._base.numbers import Array
from torqline._trajectory.runs import column_groups
from torqline._trajectory.smoothing import MEMORY, smooth

Signal = tuple[Array, Array, Sequence[int]]  # t (N,), values (N, ...), and the rows that follow a gap
_CONTEXT_SAMPLES = 40  # of each column: enough for a stencil and for judging the gaps beside it
_LONGEST_SEARCH = 50_000  # rows to look through for a sparse column's samples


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

    for t, table, core in _windows(blocks(), rows=1024, seconds=MEMORY / cutoff):
        filtered = low_pass(t, table[:, 1:], cutoff, np.flatnonzero(table[:, 0]).tolist())
        yield t[core], filtered[core].reshape(-1, *shape), np.flatnonzero(table[core, 0]).tolist()


def _windows(
    blocks: Iterable[tuple[Array, Array]], rows: int, seconds: float = 0.0
) -> Iterator[tuple[Array, Array, slice]]:
    """Regroups (t, values) blocks as (t, values, core). The cores cover every row once, in order.

    Each core but the last has at least `rows` rows, and `seconds` and some samples of context on both sides.
    """
    held: list[tuple[Array, Array]] = []
    start, wanted = 0, rows
    for block in blocks:
        held.append(block)
        if sum(len(t) for t, _ in held) - start <= wanted:
            continue
        t, values = _joined(held)
        held = [(t, values)]
        stop = _context_start(t, values, seconds)
        wanted = max(rows, 2 * (len(t) - stop))
        if stop - start >= rows:
            yield t, values, slice(start, stop)
            kept = _context_start(t[:stop], values[:stop], seconds)
            held, start = [(t[kept:], values[kept:])], stop - kept
    if held:
        t, values = _joined(held)
        yield t, values, slice(start, len(t))


def _joined(blocks: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    if len(blocks) == 1:
        return blocks[0]
    return np.concatenate([t for t, _ in blocks]), np.concatenate([values for _, values in blocks])


def _context_start(t: Array, values: Array, seconds: float) -> int:
    """The first row of the table's last `seconds`, and of some more samples of each column."""
    start = int(np.searchsorted(t, t[-1] - seconds))
    if not np.isnan(values[max(start - _CONTEXT_SAMPLES, 0) : start]).any():
        return max(start - _CONTEXT_SAMPLES, 0)
    offset = max(start - _LONGEST_SEARCH, 0)
    firsts = (int(rows[-_CONTEXT_SAMPLES:][0]) for rows, _ in column_groups(values[offset:start]))
    return offset + min(firsts, default=0)
