"""Working through a long table in overlapping windows, so that the answer is that of one pass."""

from collections.abc import Iterable, Iterator

import numpy as np

from torqline._base.numbers import Array
from torqline._trajectory.runs import column_groups

_CONTEXT_SAMPLES = 40  # of each column: enough for a stencil and for judging the gaps beside it
_LONGEST_SEARCH = 50_000  # rows to look through for a sparse column's samples


def windows(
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
