"""Reading only a span of a log's time, so that corrupt rows elsewhere do no harm."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._log.table import Block

_MARGIN = 1.0  # s on each side, so that the span's first and last rates have data on both sides
_JUMP = 3.0  # times the largest step in the span


def within(blocks: Iterable[Block], span: tuple[float, float]) -> Iterator[Block]:
    """The rows in the span, and those beside it as far as they continue it without a jump."""
    start, end = span
    before: Block | None = None
    last: Block | None = None  # the latest block with rows in the span
    after: Block | None = None
    earliest, latest = math.inf, -math.inf
    for block in blocks:
        earliest = np.fmin.reduce(block.t, initial=earliest)
        latest = np.fmax.reduce(block.t, initial=latest)
        inside = block.rows((block.t >= start) & (block.t <= end))
        if last is None:
            rows = block.rows((block.t >= start - _MARGIN) & (block.t < start))
            before = before.then(rows) if before else rows
            if len(inside.t):
                inside = before.rows(_continuing(inside, before, -1)).then(inside)
        if len(inside.t):
            yield (last := inside)
        if last is not None:
            rows = block.rows((block.t > end) & (block.t <= end + _MARGIN))
            after = after.then(rows) if after else rows
    if last is None or after is None:
        raise TorqlineError(
            f"no row lies between {start:g} and {end:g} s. Choose a span within the log, "
            f"which runs from {earliest:.13g} to {latest:.13g} s."
        )
    yield after.rows(_continuing(last, after, 1))


def _continuing(inside: Block, margin: Block, way: int) -> NDArray[np.intp]:
    """The rows of the margin that run on from the span, forward (1) or backward (−1) in time."""
    edge = -1 if way > 0 else 0
    steps = np.abs(np.diff(margin.values[::way], axis=0, prepend=inside.values[edge, None]))
    largest = np.fmax.reduce(np.abs(np.diff(inside.values, axis=0)), axis=0, initial=0.01)
    sound = ~(steps > _JUMP * largest).any(axis=1) & (
        way * np.diff(margin.t[::way], prepend=inside.t[edge]) >= 0
    )
    return np.sort(np.arange(len(sound))[::way][np.logical_and.accumulate(sound)])
