"""Columns that join a log's rows by their times: signals such as contact flags, and the files of a split log."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, in_words, located
from torqline._base.files import note_read
from torqline._base.numbers import Array
from torqline._base.units import narrow, unit_key
from torqline._formats import lazy_polars as pl
from torqline._formats.logs.binary import Workbook, binary_table
from torqline._formats.logs.clock import TimeParser, usual_step
from torqline._formats.logs.columns import (
    FACTORS,
    TICKS_PER_SECOND,
    HeadingReader,
    choose_time,
    cleaned,
    named_columns,
    quantity_in,
    time_heading,
    words,
)
from torqline._formats.logs.options import TIME_UNITS, LogOptions
from torqline._formats.logs.sheet import Cells, TableSource, delimited_table
from torqline._formats.logs.text import TextFile
from torqline._formats.table_reader import tidy
from torqline._log.findings import Findings
from torqline._log.samples import Axes
from torqline._log.storage import chosen_rows, running_maximum, stored
from torqline._log.windows import BLOCK_ROWS, rows_between, windows

# Signals: a table's other columns, such as contact flags and force plates

_UNITS = {
    "force": ("N", FACTORS["effort", "length"]),
    "moment": ("N·m", FACTORS["effort", "angle"]),
    "length": ("m", FACTORS["position", "length"]),
}
_UNIT = re.compile(r"\s*[\[(]([^\[\]()]*[^\W\d][^\[\]()]*)[\])]$")
_TRUTH = dict.fromkeys(("true", "yes", "on"), "1") | dict.fromkeys(("false", "no", "off"), "0")
_AHEAD = 1.0  # s of rows that are looked at beyond those asked for
_ONE_STEP = 1.9  # usual steps of a column; a longer one has lost a sample
_LONGEST_STEP = 0.1  # s, unless the log's own rows lie further apart


class Signal(NamedTuple):
    column: int
    heading: str
    factor: float | None  # to SI units; None for a flag, which is not interpolated


def _spelled(heading: str) -> tuple[str, ...]:
    """The same for left_foot.fx, left_foot_Fx and "Left foot fx [N]"."""
    return words(_UNIT.sub("", narrow(heading)))


def claimed(names: Sequence[str], patterns: Sequence[str]) -> set[int]:
    """The columns that any of these names or patterns means."""
    spelled = set(map(_spelled, patterns))
    found = {column for column, name in enumerate(names) if _spelled(name) in spelled}
    for pattern in patterns:
        with suppress(TorqlineError):
            found |= {*named_columns(names, pattern)[0]}
    return found


@dataclass(frozen=True)
class Signals:
    """The columns of one table. `kind` is "flag", "force", "moment" or "length"."""

    file: str
    names: Sequence[str]
    rows: Callable[[Sequence[int]], Iterator[tuple[Array, Cells]]]  # these columns, with their times

    def own(self, name: str, kind: str) -> Signal | None:
        """The column that has our name, in any spelling."""
        found = [column for column, heading in enumerate(self.names) if _spelled(heading) == _spelled(name)]
        if len(found) > 1:
            raise TorqlineError(f"the column {name!r} comes {len(found)} times. Keep one.", code="ambiguous")
        return self._signal(found[0], kind, "") if found else None

    def named(self, theirs: str, kinds: Callable[[int], Sequence[str]]) -> list[Signal]:
        """Those that the user names, as for `columns`. `kinds` is given their count."""
        columns, unit = named_columns(self.names, theirs)
        return [self._signal(x, kind, unit) for x, kind in zip(columns, kinds(len(columns)), strict=True)]

    def _signal(self, column: int, kind: str, unit: str) -> Signal:
        heading = self.names[column] or f"column {column + 1}"
        if kind == "flag":
            return Signal(column, heading, None)
        usual, factors = _UNITS[kind]
        last_word = re.search(r"[ _]([kmM]?N(?:[.·]?[cm]?m)?|lbf|mm|cm)$", heading)
        written = unit or (found[1] if (found := _UNIT.search(narrow(heading)) or last_word) else usual)
        if unit_key(written) not in factors:
            cause = f"column {heading!r}: {written!r} is no unit that is read for a {kind}."
            raise TorqlineError(cause, code="bad-unit", fix=f"Convert it to {usual}.")
        return Signal(column, heading, factors[unit_key(written)])


class SignalReader:
    """Gives signals at any times of a log. Their columns are parsed once, on first use."""

    def __init__(self, source: Signals, signals: Sequence[Signal]) -> None:
        self._source, self._signals = source, signals

    def at(self, t: Array) -> Array:
        """(N, signals), for increasing times. NaN where a signal has no sample near, and none on both sides."""
        latest, table = self._columns
        rows = rows_between(latest, t[0] - _AHEAD, t[-1] + _AHEAD)
        near = table[max(rows.start - 1, 0) : rows.stop + 1]
        near = near[np.argsort(near[:, 0], kind="stable")]
        longest = max(_LONGEST_STEP, _ONE_STEP * usual_step(near[:, 0]))
        columns = zip(near[:, 1:].T, self._signals, strict=True)
        return np.column_stack([_sampled(t, near[:, 0], x, longest, y.factor is None) for x, y in columns])

    @cached_property
    def _columns(self) -> tuple[Array, Array]:
        """The latest time up to each row; and a table of the times, then each signal."""
        with located(self._source.file):
            (table,) = stored(self._blocks())
        return running_maximum(table[:, 0]), table

    def _blocks(self) -> Iterator[list[Array]]:
        yield [np.empty((0, 1 + len(self._signals)))]
        for t, cells in self._source.rows([x.column for x in self._signals]):
            flags = {x.column: _as_digits(cells.columns[x.column]) for x in self._signals if x.factor is None}
            cells = replace(cells, columns=cells.columns | flags)
            values = [cells.numbers(x.column, x.heading) * (x.factor or 1.0) for x in self._signals]
            timed = np.argsort(t, kind="stable")[: np.count_nonzero(~np.isnan(t))]  # NaN sorts last
            yield [np.column_stack([t, *values])[timed]]


def _as_digits(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return tidy(cells).str.to_lowercase().replace(_TRUTH)
    return cells.cast(pl.UInt8) if cells.dtype == pl.Boolean else cells


def _sampled(t: Array, times: Array, values: Array, longest: float, is_flag: bool) -> Array:
    """A column may have its own rate. Between its samples a flag is the nearest, and all else is on a straight line."""
    known = ~np.isnan(values)
    times, values = times[known], values[known]
    if not len(times):
        return np.full(len(t), np.nan)
    reach = min(_ONE_STEP * usual_step(times), longest)
    after = np.searchsorted(times, t, "right")
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(times) - 1)
    nearest = np.where(t - times[before] <= times[after] - t, before, after)
    found = np.where(np.abs(t - times[nearest]) <= reach / 4, values[nearest], np.nan)
    between = (before < after) & (times[after] - times[before] <= reach)
    return np.where(between, values[nearest] if is_flag else np.interp(t, times, values), found)


# Logs that were saved as one table for each quantity, in files or in sheets

_MOST_PARTS = 6  # the time, and five quantities
_GAP = 5  # usual steps; nothing is interpolated over a longer one


class SplitLog(str):
    """The name of a log's file of positions, which also carries the names of all of its files."""

    files: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _LogPart:
    label: str
    table: TableSource
    names: list[str]
    quantities: set[str]
    clocks: list[int]
    unit: str  # of its time

    def read(
        self, columns: Sequence[int], timer: TimeParser | None, findings: Findings
    ) -> Iterator[tuple[Array, Cells]]:
        """The blocks, with their times. Those are empty without a `timer` or a time column."""
        clocks = self.clocks if timer else []
        if clocks and self.unit and unit_key(self.unit) not in TICKS_PER_SECOND:
            cause = f"column {self.names[clocks[0]]!r}: {self.unit!r} is no unit of time."
            raise TorqlineError(cause, code="unknown-time-unit", fix="Write s, ms, us or ns.")
        wanted = sorted({*clocks, *columns}) or [0]
        for cells in self.table.read(wanted, clocks[0] if clocks else None, findings):
            if cells.broken:  # without that row, the rows of the parts would no longer match
                raise cells.broken[0][1]
            if timer and clocks:
                # A time with no unit is in seconds, whatever the last part's was, unless it counts from 1970.
                usual = timer.ticks if timer.calendar else None
                timer.ticks = TICKS_PER_SECOND.get(unit_key(self.unit), usual)
            yield timer.seconds(cells, clocks, self.names) if timer and clocks else np.empty(0), cells


def tables_in(names: Sequence[str]) -> Mapping[str, TableSource]:
    """The table in each file. Of a workbook, it is the first sheet."""
    found = {}
    for name in names:
        path = Path(os.path.expanduser(name))
        table = binary_table(path) or delimited_table(TextFile(path))
        found[name] = table.table(next(iter(table.sheets), "")) if isinstance(table, Workbook) else table
    return found


def grouped(logs: Sequence[Any]) -> list[Any]:
    """The logs, with each set of files that hold one quantity apiece as one `SplitLog`. All else is unchanged."""
    paths = {i: os.fsdecode(x) for i, x in enumerate(logs) if isinstance(x, str | os.PathLike)}
    paths = {i: x for i, x in paths.items() if os.path.isfile(os.path.expanduser(x)) and type(x) is str}
    runs: dict[tuple[str, ...], list[int]] = {}
    for i, name in paths.items():
        note_read(os.path.expanduser(name))
        runs.setdefault(_run_name(name), []).append(i)
    result = dict(enumerate(logs))
    for run in dict.fromkeys([tuple(paths), *map(tuple, runs.values())]):
        names = [paths[i] for i in run]
        if not 1 < len(set(names)) == len(names) <= _MOST_PARTS:
            continue
        with suppress(TorqlineError):  # a broken file is reported when it is opened by itself
            if whole := joined(tables_in(names), LogOptions()):
                result = {i: x for i, x in result.items() if i not in run[1:]}
                result[run[0]] = SplitLog(whole[0])
                result[run[0]].files = tuple(names)
                if len(run) == len(paths):
                    break
    return list(result.values())


def _read_label(label: str) -> tuple[str, tuple[str, ...]]:
    """The quantity or "time" that a file's name gives, and its other words."""
    # Beside q, a file q_d is its rate. Were it the desired positions, the check of the motion would say so.
    name = re.sub(r"(?i)(?<![a-z])q[ _-](dd?)(?![a-z])", r"q\1", PurePath(label.removesuffix(".gz")).stem)
    quantity, rest = quantity_in(name)
    others = tuple(word for word in rest if word not in ("t", "time", "times", "timestamp", "timestamps"))
    return quantity or ("time" if others != rest else ""), others


def _run_name(label: str) -> tuple[str, ...]:
    """The same for run1_pos.csv and run1_tau.csv in one folder."""
    return (os.path.dirname(label), *_read_label(label)[1])


def joined(tables: Mapping[str, TableSource], options: LogOptions) -> tuple[str, TableSource] | None:
    """The label of the positions' table, and all of them as one. None if they do not complete one another.

    `tables` are by file or sheet name.
    """
    one_run = len({_run_name(label) for label in tables}) == 1
    parts = [_part(label, x, options.mapping.get("time"), one_run) for label, x in sorted(tables.items())]
    parts = [replace(part, unit=part.unit or options.time_unit or "") for part in parts]
    first, *others = parts = sorted(parts, key=lambda part: "position" not in part.quantities)
    quantities = [x for part in parts for x in part.quantities]
    if "position" not in quantities or len(set(quantities)) < len(quantities):
        return None
    lead = next((part for part in parts if part.clocks), first)  # it is streamed, and gives the times
    sources = [(part, i) for part in parts for i in range(len(part.names))]
    names = ["" if part is not lead and i in part.clocks else part.names[i] for part, i in sources]
    kind = f"{first.table.kind}, joined with {in_words(repr(PurePath(x.label).name) for x in others)}"
    held = [(x, PurePath(part.label).name) for part in parts for x in sorted(part.quantities)]
    return first.label, TableSource(kind, names, partial(_read, sources, lead), held)


def signals_in(label: str) -> Signals:
    """The columns of a file that has its own times, on the clock of a log."""
    part = _part(label, tables_in([label])[label], None, one_run=False)
    if not part.clocks:
        fix = "Give it one, named time and on the log's clock."
        raise TorqlineError(f"{label} has no time column.", code="no-time", fix=fix)

    def rows(columns: Sequence[int]) -> Iterator[tuple[Array, Cells]]:
        for block in part.read(columns, timer := TimeParser(), Findings()):
            if timer.calendar:
                raise TorqlineError("dates cannot be matched to the log's time. Give seconds on its clock.")
            yield block

    return Signals(label, part.names, rows)


def _part(label: str, table: TableSource, time: str | None, one_run: bool) -> _LogPart:
    """Where the headings do not tell the quantity, the label does, if the labels differ in nothing else."""
    names = [cleaned(name) for name in table.names]
    stated = _read_label(label)[0] if one_run else ""
    if len(names) == 1 and (stated == "time" or time_heading(names[0])):
        names = names if time_heading(names[0]) else ["time"]
        return _LogPart(label, table, names, {"time"}, *choose_time(names, None, set()))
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
        quantities.add("position")  # the other headings are enough to be the joints' names
    return _LogPart(label, table, names, quantities, clocks, unit)


def _read(
    sources: Sequence[tuple[_LogPart, int]],
    lead: _LogPart,
    columns: Sequence[int],
    clock: int | None,
    findings: Findings,
) -> Iterator[Cells]:
    """The lead's blocks, with the other parts' columns at its times. `sources` has each column's part and place."""
    wanted: dict[_LogPart, dict[int, int]] = {}
    for column in columns:
        part, place = sources[column]
        wanted.setdefault(part, {})[column] = place
    own = wanted.pop(lead, {})
    timer = None if clock is None else TimeParser()  # one for all, so that they share their origin
    others = [_StoredPart(part, places, timer, findings) for part, places in wanted.items()]
    rows = slice(0, 0)
    for t, cells in lead.read(list(own.values()), timer, findings):
        found = {column: cells.columns[place] for column, place in own.items()}
        rows = slice(rows.stop, rows.stop + len(cells.places))
        for other in others:
            found |= other.cells(rows, t)
        if all(len(x) == len(cells.places) for x in found.values()):  # else the rows are counted below
            yield replace(cells, columns=found)
    for other in others:
        if not len(other.t) and len(other.values) != rows.stop:
            cause = f"{other.label} has {len(other.values):,} rows, and {lead.label} has {rows.stop:,}."
            raise TorqlineError(cause, code="no-time", fix="Give each a time column, or the same rows.")
    if interpolated := sorted(repr(other.label) for other in others if other.interpolated):
        cause = f"the times in {in_words(interpolated)} are not those of the positions"
        findings.add("other-times", f"{cause}; the values are interpolated.")


class _StoredPart:
    """All of a part's times, if they are used, and of these columns."""

    def __init__(
        self, part: _LogPart, columns: Mapping[int, int], timer: TimeParser | None, findings: Findings
    ) -> None:
        self.label, self._columns = part.label, list(columns)
        blocks = (
            (t, np.column_stack([cells.numbers(i, part.names[i]) for i in columns.values()]))
            for t, cells in part.read(list(columns.values()), timer, findings)
        )
        with located(part.label):
            self.t, self.values = stored(chain([(np.empty(0), np.empty((0, len(columns))))], blocks))
        self.interpolated = False

    def cells(self, rows: slice, t: Array) -> dict[int, pl.Series]:
        """By column: these rows if they have the times `t`, or if either has no times. Else the values at `t`."""
        # The same numbers are the same times, also where only the lead's heading gives their unit.
        matches = (np.array_equal(self.t[rows] / x, t, equal_nan=True) for x in TIME_UNITS.values())
        same = not len(self.t) or not len(t) or any(matches)
        self.interpolated |= not same
        columns = self.values[rows].T if same else self._at(t)
        return {column: pl.Series(np.array(x)) for column, x in zip(self._columns, columns, strict=True)}

    def _at(self, t: Array) -> Array:
        """Straight lines between the samples. NaN outside them, and in their gaps."""
        times, values, longest = self._timed
        near = rows_between(times, np.fmin.reduce(t), np.fmax.reduce(t))
        times, values = (x[max(near.start - 2, 0) : near.stop + 2] for x in (times, values))
        in_gap = (np.diff(times)[np.searchsorted(times[1:-1], t, "right")] > longest) & ~np.isin(t, times)
        return np.where(in_gap, np.nan, [np.interp(t, times, x, np.nan, np.nan) for x in values.T])

    @cached_property
    def _timed(self) -> tuple[Array, Array, float]:
        """The rows that have a time, and the longest step that is no gap."""
        t, values = chosen_rows([self.t, self.values], ~np.isnan(self.t))
        if len(t) < 2 or any(np.diff(t[window.rows]).min() < 0 for window in windows(t, rows=1)):
            cause = f"the times of {self.label} are not those of the positions, and do not increase."
            raise TorqlineError(cause, code="time-goes-back", fix="Sort it.")
        return t, values, _GAP * max(float(np.median(np.diff(t[:BLOCK_ROWS]))), (t[-1] - t[0]) / (len(t) - 1))
