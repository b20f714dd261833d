"""What every reader gives: the blocks of a log, and what it knows about them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torqline._base.numbers import Array
from torqline._formats.logs.payloads import PayloadSchedule
from torqline._log.findings import Findings
from torqline._log.table import Axes, Block

# From the columns wanted, for each block: its times, its cells by column, whether they have decimal commas, and the
# words for a row's place.
Rows = Callable[[Sequence[int]], Iterator[tuple[Array, dict[int, Any], bool, Callable[[int], str]]]]


@dataclass(kw_only=True)
class Recording:
    """An opened log. `blocks` parses it, and the first block completes the other fields."""

    kind: str
    understood: list[str]  # which columns and units, for the summary
    blocks: Callable[[Findings], Iterator[Block]]
    axes: Axes
    place: str = "line"  # what `Block.places` count
    motor_side: bool = False
    effort_from_current: bool = False  # in the efforts' own columns, by the robot's controller
    effort_past_gear: bool = False  # measured between the gear and the link
    unlabelled_angles: frozenset[str] = field(default_factory=frozenset)  # axes assumed to be in radians
    unlabelled_time: bool = False  # assumed to be in seconds
    dated: bool = False  # the time, counted from 1970, is a date of our days
    several_publishers: bool = False  # so rows may come a little out of order
    planned: bool = False  # so a long step is no gap
    interpolated: bool = False  # by a controller: the rows are the points of a JointTrajectory
    other_columns: tuple[Sequence[str], Rows] | None = None  # of a table: all its headings, and their rows
    payload: PayloadSchedule | None = None  # known as far as the blocks have been read
