"""Choosing a log's rows and putting them in order: those of a span, by increasing time, and one for each time."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._log.consistency import ignore_stamps
from torqline._log.findings import Findings
from torqline._log.samples import Samples
from torqline._log.storage import running_maximum
from torqline._log.windows import BLOCK_ROWS, rows_between, windows

MARGIN = 1.0  # s on each side of a span, so that its first and last rates have data on both sides

_JUMP = 3.0  # times the largest step in the span
_MOST_HELD = 1_000_000  # rows


def without_empty_rows(block: Samples, findings: Findings) -> Samples:
    """Without the rows that say nothing of the joints, as other topics' rows do, or that have no time."""
    no_time, empty = np.isnan(block.t), np.isnan(block.q[:, 0])
    if empty.any():
        empty = np.asarray(np.isnan(block.stacked()).all(axis=1))
    if (lost := no_time & ~empty).any():
        cause = f"left out {{count}} row{{s}} with no time, first {block.place(lost.argmax())}."
        findings.add("no-time", cause, count=lost.sum())
    return block[~(no_time | empty)] if no_time.any() or empty.any() else block


def empty_span(start: float, end: float, earliest: float, latest: float) -> TorqlineError:
    fix = f"Choose a span within the log, which runs from {earliest:.13g} to {latest:.13g} s."
    return TorqlineError(f"no row lies between {start:g} and {end:g} s.", code="empty-span", fix=fix)


def near_span(blocks: Iterable[Samples], start: float, end: float) -> Iterator[Samples]:
    """The rows in the span and in its margins, so that corrupt rows elsewhere do no harm."""
    earliest, latest, found = math.inf, -math.inf, False
    for block in blocks:
        earliest, latest = np.fmin.reduce(block.t, initial=earliest), np.fmax.reduce(block.t, initial=latest)
        found = found or bool(((block.t >= start) & (block.t <= end)).any())
        yield block[(block.t >= start - MARGIN) & (block.t <= end + MARGIN)]
    if not found:
        raise empty_span(start, end, earliest, latest)


def with_sound_margins(samples: Samples, start: float, end: float) -> Samples:
    """The rows in the span, and those beside it as far as they continue it without a jump."""
    inside = Samples.joined(x[(x.t >= start) & (x.t <= end)] for x in samples.blocks())
    if not len(inside.t):
        return inside
    before = _continuing(inside[:BLOCK_ROWS][::-1], samples[samples.t < start][::-1], -1)[::-1]
    after = _continuing(inside[-BLOCK_ROWS:], samples[samples.t > end], 1)
    return Samples.joined(chain([before], inside.blocks(), [after]))


def _continuing(inside: Samples, margin: Samples, way: int) -> Samples:
    """The first rows of the margin that run on from `inside`. In both, time rises (1) or falls (−1)."""
    values = inside.stacked()
    largest = np.fmax.reduce(np.abs(np.diff(values, axis=0)), axis=0, initial=0.01)
    jumps = np.abs(np.diff(margin.stacked(), axis=0, prepend=values[-1:])) > _JUMP * largest
    sound = ~jumps.any(axis=1) & (way * np.diff(margin.t, prepend=inside.t[-1]) >= 0)
    return margin[np.logical_and.accumulate(sound)]


def in_order(samples: Samples, slack: float, findings: Findings) -> Samples:
    """With times that never fall. A row may be up to `slack` seconds late. Rows that share a time keep their order."""
    t = samples.t
    if all((np.diff(t[window.rows]) >= 0).all() for window in windows(t, rows=1)):
        return samples
    latest = running_maximum(t)
    for _, core in windows(t):
        if (back := t[core] < latest[core] - slack).any():
            row = core.start + back.argmax()
            raise TorqlineError(
                f"{samples.place(row)}: time goes back from {latest[row]:.9g} s to {t[row]:.9g} s.",
                code="time-goes-back",
                fix="Sort the rows, or split the log there if it holds two runs.",
            )
        late = np.count_nonzero(t[core] < latest[core])
        findings.add("late-messages", "sorted in {count} message{s} that came late.", count=late)

    def between(start: float, end: float) -> Samples:
        near = samples[rows_between(latest, start, end + slack)]
        _check_advancing(near.t)
        rows = np.flatnonzero((near.t >= start) & (near.t < end))
        return near[rows[np.argsort(near.t[rows], kind="stable")]]

    edges = [-math.inf, *(latest[window.core.start] for window in windows(t)[1:]), math.inf]
    return Samples.joined(between(*pair) for pair in pairwise(edges))


def one_row_a_time(samples: Samples, findings: Findings) -> Samples:
    """With strictly increasing times. Rows that share a time become one."""
    t, conflicts = samples.t, list[int]()
    if all(np.diff(t[window.rows]).all() for window in windows(t, rows=1)):
        return samples
    starts = sorted({int(np.searchsorted(t, t[window.core.start])) for window in windows(t)})
    merged = Samples.joined(
        _merged(samples[i:j], findings, conflicts) for i, j in pairwise([*starts, len(t)])
    )
    if sum(conflicts) > 2 * (rows := len(merged.t)):
        raise TorqlineError(
            f"{rows + sum(conflicts):,} different rows share {rows:,} times: the clock is too coarse, or was saved "
            "with too few digits.",
            code="coarse-clock",
            fix=ignore_stamps(),
        )
    return merged


def _check_advancing(t: Array) -> None:
    if len(t) > _MOST_HELD:
        raise TorqlineError(f"time stands still at {t[0]:.9g} s.", code="coarse-clock", fix=ignore_stamps())


def _merged(block: Samples, findings: Findings, conflicts: list[int]) -> Samples:
    """Each column's first value at each time. Appends to `conflicts` how many rows had other values."""
    _check_advancing(block.t)
    if not len(repeats := np.flatnonzero(np.diff(block.t) == 0) + 1):
        return block
    firsts, logged = np.delete(np.arange(len(block.t)), repeats), block.stacked()
    known, index = ~np.isnan(logged), np.arange(len(block.t))[:, None]
    sources = np.minimum.reduceat(np.where(known, index, len(index)), firsts)
    values = np.take_along_axis(np.vstack([logged, np.full(known.shape[1], np.nan)]), sources, axis=0)
    group = np.searchsorted(firsts, repeats) - 1
    # Rows that only complete one another, as partial messages do, are no fault.
    again = known[repeats] & (sources[group] != index[repeats])
    twice = again.any(axis=1)
    cause = f"{{count}} row{{s}} repeated an earlier time, first {block.place(repeats[twice.argmax()])}"
    findings.add("repeated-time", f"{cause}; the earlier values are kept.", count=twice.sum())
    conflicts.append(int((again & (logged[repeats] != values[group])).any(axis=1).sum()))
    return block[firsts].unstacked(values)
