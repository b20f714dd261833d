"""A log that was saved as one table for each quantity, in files or in sheets."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath

import numpy as np
import polars as pl

from torqline._base.errors import TorqlineError, in_words, located
from torqline._base.numbers import Array
from torqline._base.units import unit_key
from torqline._formats.logs.clock import Clock
from torqline._formats.logs.columns import choose_time
from torqline._formats.logs.headers import (
    TICKS_PER_SECOND,
    HeadingReader,
    cleaned,
    quantity_in,
    time_heading,
)
from torqline._formats.logs.signals import Signals
from torqline._formats.logs.table import Cells, TableSource
from torqline._formats.table_reader import Locate, numbers
from torqline._log.findings import Findings
from torqline._log.table import Axes

_GAP = 5  # usual steps; nothing is interpolated over a longer one


@dataclass(frozen=True, eq=False)
class _Part:
    label: str
    table: TableSource
    names: list[str]
    quantities: set[str]
    clocks: list[int]
    unit: str  # of its time


def _read_label(label: str) -> tuple[str, tuple[str, ...]]:
    """The quantity or "time" that a file's name gives, and its other words."""
    quantity, rest = quantity_in(PurePath(label.removesuffix(".gz")).stem)
    others = tuple(word for word in rest if word not in ("t", "time", "times", "timestamp", "timestamps"))
    return quantity or ("time" if others != rest else ""), others


def run_name(label: str) -> tuple[str, ...]:
    """The same for run1_pos.csv and run1_tau.csv in one folder."""
    return (os.path.dirname(label), *_read_label(label)[1])


def joined(tables: Mapping[str, TableSource], time: str | None = None) -> tuple[str, TableSource] | None:
    """The label of the positions' table, and all of them as one. None if they do not complete one another.

    `tables` are by file or sheet name. `time` is the user's name for the time's column.
    """
    one_run = len({run_name(label) for label in tables}) == 1
    parts = [_part(label, table, time, one_run) for label, table in sorted(tables.items())]
    first, *others = parts = sorted(parts, key=lambda part: "position" not in part.quantities)
    quantities = [x for part in parts for x in part.quantities]
    if "position" not in quantities or len(set(quantities)) < len(quantities):
        return None
    lead = next((part for part in parts if part.clocks), first)  # it is streamed, and gives the times
    sources = [(part, i) for part in parts for i in range(len(part.names))]
    names = ["" if part is not lead and i in part.clocks else part.names[i] for part, i in sources]
    kind = f"{first.table.kind}, joined with {in_words(repr(PurePath(x.label).name) for x in others)}"
    return first.label, TableSource(kind, names, partial(_read, sources, lead), lead.table.place)


def signals_beside(label: str, table: TableSource) -> Signals:
    """The columns of a table that has its own times, on the clock of a log."""
    part = _part(label, table, None, one_run=False)
    if not part.clocks:
        raise TorqlineError(f"{label} has no time column. Give it one, named time and on the log's clock.")

    def rows(columns: Sequence[int]) -> Iterator[tuple[Array, dict[int, pl.Series], bool, Locate]]:
        timer = Clock("time", None)
        for cells in table.read(sorted({*part.clocks, *columns}), part.clocks[0], Findings()):
            t = _seconds(part, cells, timer)
            if t is None or timer.calendar:
                raise TorqlineError("dates cannot be matched to the log's time. Give seconds on its clock.")
            if cells.broken:
                raise TorqlineError(cells.broken[0][1])
            yield t, cells.columns, cells.decimal_comma, partial(_place, table.place, cells)

    return Signals(label, part.names, rows)


def _place(unit: str, cells: Cells, row: int) -> str:
    return f"{unit} {cells.places[row]}"


def _part(label: str, table: TableSource, time: str | None, one_run: bool) -> _Part:
    """Where the headings do not tell the quantity, the label does, if the labels differ in nothing else."""
    names = [cleaned(name) for name in table.names]
    stated = _read_label(label)[0] if one_run else ""
    if len(names) == 1 and (stated == "time" or time_heading(names[0])):
        names = names if time_heading(names[0]) else ["time"]
        return _Part(label, table, names, {"time"}, *choose_time(names, None, set()))
    try:
        clocks, unit = choose_time(names, time, set())
    except TorqlineError:  # the user has named another part's column
        clocks, unit = choose_time(names, None, set())
    data = [i for i in range(len(names)) if i not in clocks]
    reader = HeadingReader(Axes((), ()))
    headings = [x for i in data if (x := reader.read(i, names[i])) and not x.rank.no_quantity]
    quantities = {x.quantity for x in headings}
    if stated not in ("", "time") and all(x.rank.only_symbol for x in headings):
        quantities, has_headings = {stated}, any(names)
        for number, i in enumerate(data):
            names[i] = f"{stated} {names[i]}" if has_headings else f"{stated}[{number}]"
    elif (len(data) - len(headings)) * len(quantities) >= len(headings) and quantities != {stated}:
        quantities.add(
            "position"
        )  # the other headings are enough to be the joints' names, which mean positions
    return _Part(label, table, names, quantities, clocks, unit)


def _read(
    sources: Sequence[tuple[_Part, int]],
    lead: _Part,
    columns: Sequence[int],
    clock: int | None,
    findings: Findings,
) -> Iterator[Cells]:
    """The lead's blocks, with the other parts' columns at its times. `sources` has each column's part and place."""
    wanted: dict[_Part, dict[int, int]] = {}
    for column in columns:
        part, place = sources[column]
        wanted.setdefault(part, {})[column] = place
    own = wanted.pop(lead, {})
    timer = None if clock is None else Clock("time", None)  # one for all, so that they share their origin
    held = {part: _whole(part, places, timer, findings) for part, places in wanted.items()}
    key = None if clock is None else sources[clock][1]
    rows, interpolated = slice(0, 0), set()
    for cells in lead.table.read(sorted(own.values()) or [0], key, findings):
        if cells.broken:  # without it, the rows of the parts would no longer match
            raise TorqlineError(cells.broken[0][1])
        found = {column: cells.columns[place] for column, place in own.items()}
        rows, t = slice(rows.stop, rows.stop + len(cells.places)), _seconds(lead, cells, timer)
        for part, (times, values) in held.items():
            if times is None or t is None or np.array_equal(times[rows], t, equal_nan=True):
                found |= {column: pl.Series(x[rows]) for column, x in values.items()}
            else:
                interpolated.add(repr(part.label))
                found |= {column: pl.Series(_at(t, times, x, part)) for column, x in values.items()}
        if all(len(x) == len(cells.places) for x in found.values()):  # else the rows are counted below
            yield replace(cells, columns=found)
    for part, (times, values) in held.items():
        if times is None and (count := len(next(iter(values.values())))) != rows.stop:
            raise TorqlineError(
                f"{part.label} has {count:,} rows, and {lead.label} has {rows.stop:,}. "
                "Give each a time column, or the same rows."
            )
    if interpolated:
        cause = f"the times in {in_words(sorted(interpolated))} are not those of the positions"
        findings.add("other-times", f"{cause}; the values are interpolated.")


def _seconds(part: _Part, cells: Cells, timer: Clock | None) -> Array | None:
    if timer is None or not part.clocks:
        return None
    locate = partial(_place, part.table.place, cells)
    timer.heading = part.names[part.clocks[0]]
    if part.unit and unit_key(part.unit) not in TICKS_PER_SECOND:
        raise TorqlineError(
            f"column {timer.heading!r}: {part.unit!r} is no unit of time. Write s, ms, us or ns."
        )
    timer.ticks = TICKS_PER_SECOND.get(unit_key(part.unit), timer.ticks)
    t = timer.seconds(cells.columns[part.clocks[0]], cells.decimal_comma, locate)
    return t + sum(numbers(cells.columns[i], False, part.names[i], locate) / 1e9 for i in part.clocks[1:])


def _whole(
    part: _Part, columns: Mapping[int, int], timer: Clock | None, findings: Findings
) -> tuple[Array | None, dict[int, Array]]:
    """All of a part's times, if they are used, and of these columns."""
    clocks = part.clocks if timer else []
    times: list[Array] = []
    values: dict[int, list[Array]] = {column: [np.empty(0)] for column in columns}
    with located(part.label):
        for cells in part.table.read(
            sorted({*clocks, *columns.values()}), clocks[0] if clocks else None, findings
        ):
            locate = partial(_place, part.table.place, cells)
            if cells.broken:
                raise TorqlineError(cells.broken[0][1])
            if (t := _seconds(part, cells, timer)) is not None:
                times.append(t)
            for column, i in columns.items():
                values[column].append(numbers(cells.columns[i], cells.decimal_comma, part.names[i], locate))
    return np.concatenate(times) if times else None, {i: np.concatenate(x) for i, x in values.items()}


def _at(t: Array, times: Array, values: Array, part: _Part) -> Array:
    """Straight lines between the samples. NaN outside them, and in their gaps."""
    times, values = times[~np.isnan(times)], values[~np.isnan(times)]
    steps = np.diff(times)
    if not len(steps) or steps.min() < 0:
        raise TorqlineError(
            f"the times of {part.label} are not those of the positions, and do not increase. Sort it."
        )
    in_gap = steps[np.searchsorted(times[1:-1], t, "right")] > _GAP * max(np.median(steps), steps.mean())
    return np.where(in_gap & ~np.isin(t, times), np.nan, np.interp(t, times, values, np.nan, np.nan))
