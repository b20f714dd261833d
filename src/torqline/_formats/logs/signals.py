"""A table's other columns, such as contact flags and force plates, read beside its motion."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from torqline._base.errors import TorqlineError, located
from torqline._base.numbers import Array
from torqline._base.units import narrow, unit_key
from torqline._formats.logs.columns import named_columns
from torqline._formats.logs.headers import FACTORS, words
from torqline._formats.logs.sheet import Cells
from torqline._formats.table_reader import tidy
from torqline._log.storage import running_maximum, stored
from torqline._log.windows import rows_between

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
            raise TorqlineError(
                f"column {heading!r}: {written!r} is not a unit that is read for a {kind}. Convert it to {usual}.",
                code="bad-unit",
            )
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
        longest = max(_LONGEST_STEP, _ONE_STEP * _usual_step(near[:, 0]))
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
            values = [
                cells.numbers(column, heading) * (factor or 1.0) for column, heading, factor in self._signals
            ]
            yield [
                np.column_stack([t, *values])[np.argsort(t, kind="stable")[: np.count_nonzero(~np.isnan(t))]]
            ]


def _as_digits(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return tidy(cells).str.to_lowercase().replace(_TRUTH)
    return cells.cast(pl.UInt8) if cells.dtype == pl.Boolean else cells


def _usual_step(t: Array) -> float:
    steps = np.diff(t)
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def _sampled(t: Array, times: Array, values: Array, longest: float, is_flag: bool) -> Array:
    """A column may have its own rate. Between its samples a flag is the nearest, and all else is on a straight line."""
    known = ~np.isnan(values)
    times, values = times[known], values[known]
    if not len(times):
        return np.full(len(t), np.nan)
    reach = min(_ONE_STEP * _usual_step(times), longest)
    after = np.searchsorted(times, t, "right")
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(times) - 1)
    nearest = np.where(t - times[before] <= times[after] - t, before, after)
    found = np.where(np.abs(t - times[nearest]) <= reach / 4, values[nearest], np.nan)
    between = (before < after) & (times[after] - times[before] <= reach)
    return np.where(between, values[nearest] if is_flag else np.interp(t, times, values), found)
