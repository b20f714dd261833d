"""Putting a recording's rows in order: increasing times, and one row for each."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._log.findings import Findings
from torqline._log.table import Axes, Block, Table
from torqline._log.windows import rows_between, windows

LATEST_MESSAGE = 2.0  # s by which one publisher's stamps may trail another's

_MOST_HELD = 1_000_000  # rows
_RESTAMP = "To go by the rows alone, give --column time= --rate HZ."


def in_order(
    blocks: Iterable[Block], place: str, several_publishers: bool, findings: Findings
) -> Iterator[Block]:
    """Blocks whose times never fall. Rows that share a time keep their order."""
    slack = LATEST_MESSAGE if several_publishers else 0.0
    waiting: Block | None = None  # messages that a later one may still precede
    latest = -math.inf
    for block in blocks:
        block = _filled_rows(block, place, findings)
        if not len(block.t):
            continue
        before = np.maximum.accumulate(np.append(latest, block.t))
        if (back := block.t < before[:-1] - slack).any():
            row = back.argmax()
            raise TorqlineError(
                f"{place} {block.places[row]}: time goes back from {before[row]:.9g} s to "
                f"{block.t[row]:.9g} s. Sort the rows, or split the log there if it holds two runs."
            )
        late = block.t < before[:-1]
        findings.add("late-messages", "sorted in {count} message{s} that came late.", count=late.sum())
        latest = before[-1]
        block = waiting.then(block) if waiting else block
        if late.any():
            block = block.rows(np.argsort(block.t, kind="stable"))
        if ready := int(np.searchsorted(block.t, latest - slack, "right")):
            yield block.rows(slice(ready))
        waiting = block.rows(slice(ready, None)) if slack else None
        if waiting:
            _check_advancing(waiting.t)
    if latest == -math.inf:
        raise TorqlineError(
            "there are no rows with a time and a joint's position. Check that the file is whole."
        )
    if waiting:
        yield waiting


def one_row_a_time(table: Table, axes: Axes, place: str, findings: Findings) -> Table:
    """The table with strictly increasing times. Rows that share a time become one."""
    t, conflicts = table.t, 0
    if all(np.diff(t[window.rows]).all() for window in windows(t, rows=1)):
        return table
    starts = {int(np.searchsorted(t, t[window.core.start])) for window in windows(t)}

    def merged(source: Table) -> Iterator[Block]:
        nonlocal conflicts
        for start, stop in pairwise([*sorted(starts), len(t)]):
            _check_advancing(t[rows_between(t, t[start], t[start])])
            block, count = _merged(source.block(slice(start, stop)), place, findings)
            conflicts += count
            yield block

    table = Table.of(merged(table), axes)
    if conflicts > 2 * (rows := len(table.t)):
        raise TorqlineError(
            f"{rows + conflicts:,} different rows share {rows:,} times: the clock is too coarse, or was saved "
            f"with too few digits. {_RESTAMP}"
        )
    return table


def _check_advancing(t: Array) -> None:
    if len(t) > _MOST_HELD:
        raise TorqlineError(f"time stands still at {t[-1]:.9g} s. {_RESTAMP}")


def _filled_rows(block: Block, place: str, findings: Findings) -> Block:
    """Without the rows that say nothing of the joints, as other topics' rows do, or that have no time."""
    no_time, empty = np.isnan(block.t), np.isnan(block.values[:, 0])
    if empty.any():
        empty = np.asarray(np.isnan(block.values).all(axis=1))
    if not (no_time.any() or empty.any()):
        return block
    lost = no_time & ~empty
    first = f"{place} {block.places[lost.argmax()]}"
    findings.add("no-time", f"left out {{count}} row{{s}} with no time, first {first}.", count=lost.sum())
    return block.rows(~(no_time | empty))


def _merged(block: Block, place: str, findings: Findings) -> tuple[Block, int]:
    """Each column's first value at each time, and how many rows had other values."""
    repeats = np.flatnonzero(np.diff(block.t) == 0) + 1
    if not len(repeats):
        return block, 0
    firsts = np.delete(np.arange(len(block.t)), repeats)
    known = ~np.isnan(block.values)
    index = np.arange(len(block.t))[:, None]
    sources = np.minimum.reduceat(np.where(known, index, len(index)), firsts)
    padded = np.vstack([block.values, np.full(known.shape[1], np.nan)])
    values = np.asfortranarray(np.take_along_axis(padded, sources, axis=0))
    group = np.searchsorted(firsts, repeats) - 1
    # Rows that only complete one another, as partial messages do, are no fault.
    again = known[repeats] & (sources[group] != index[repeats])
    twice = again.any(axis=1)
    cause = (
        f"{{count}} row{{s}} repeated an earlier time, first {place} {block.places[repeats[twice.argmax()]]}"
    )
    findings.add("repeated-time", f"{cause}; the earlier values are kept.", count=twice.sum())
    conflicts = (again & (block.values[repeats] != values[group])).any(axis=1).sum()
    return Block(block.t[firsts], values, block.places[firsts], block.done), int(conflicts)
