"""A time column to seconds: plain numbers, counts since 1970, dates and times of day."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.units import shown
from torqline._formats import lazy_polars as pl
from torqline._formats.logs.columns import TICKS_PER_SECOND
from torqline._formats.logs.options import TIME_UNITS, column_option
from torqline._formats.logs.sheet import Cells
from torqline._formats.table_reader import Locate, numbers, plain_numbers, tidy

# Seconds since 1970. A robot's own clock does not reach the first range, and the second is surely a date.
_CALENDAR = (4.7e8, 4e9)  # from 1985 to 2096
_PRESENT = (1e9, 2.2e9)  # from 2001 to 2039

_DAY = 86_400
_STAMP = (
    r"(?i)^(?P<date>.*?)[\sT_,]*(?:(?P<hours>\d{1,2}):)?(?P<minutes>\d{1,2}):(?P<seconds>\d\d)"
    r"(?:[.,:](?P<fraction>\d{1,12}))?\s*(?P<half>[ap]m)?\s*"
    r"(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?$"
)
_DATE_FORMS = (
    *("%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %y", "%a %d %b %Y", "%a %b %d %Y"),
)


def usual_step(t: Array) -> float:
    """The median of the forward steps; 0 if there is none."""
    steps = np.diff(t)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


class TimeParser:
    """Converts the blocks of one file, in turn.

    A log's own clock is kept. Calendar time counts from the first row, which is subtracted exactly: in
    float64 it would keep only a quarter of a microsecond, too little to differentiate by.
    """

    def __init__(self, ticks_per_second: float | None = None) -> None:
        self.heading = "time"
        self.ticks = ticks_per_second
        self.unit_guessed = ticks_per_second is None
        self.calendar = False
        self.dated = False  # whether the numbers are present-day dates, under 100 s apart
        self._origin: int | None = None
        self._day = 0
        self._dates: tuple[str, set[date]] | None = None
        self._last: float | None = None

    def seconds(self, cells: Cells, columns: Sequence[int], names: Sequence[str]) -> Array:
        """`columns` are the time's, and then its nanoseconds' if they stand apart."""
        self.heading = names[columns[0]] or f"column {columns[0] + 1}"
        t = self._seconds(cells.columns[columns[0]], cells.decimal_comma, cells.place)
        for column in columns[1:]:
            t = t + numbers(cells.columns[column], False, names[column], cells.place) / 1e9
        return t

    def described(self) -> str:
        unit = next(name for name, ticks in TICKS_PER_SECOND.items() if ticks == (self.ticks or 1.0))
        heading = "" if self.heading.lower() == "time" else f" {self.heading!r}"
        how = "by the calendar, counted from the first row" if self.calendar else f"in {unit}"
        return f"time{heading} {how}"

    def _seconds(self, cells: pl.Series, decimal_comma: bool, locate: Locate) -> Array:
        if cells.dtype.is_temporal():
            if cells.dtype == pl.Date:
                raise TorqlineError(f"{self.heading!r} holds only dates. Check {column_option('time')}.")
            self.ticks = TIME_UNITS[getattr(cells.dtype, "time_unit", "ns")]
            self.calendar = cells.dtype != pl.Duration
            cells, self.unit_guessed = cells.to_physical(), False
        elif cells.dtype == pl.String:
            text = tidy(cells)
            if ":" in str(text.drop_nulls().first()):
                return self._from_stamps(text, locate)
        values = numbers(cells, decimal_comma, self.heading, locate)
        if self._origin is None and not np.isnan(values).all():
            self._start_at(float(values[np.isnan(values).argmin()]), usual_step(values[:1000]))
        if not self._origin or cells.dtype.is_float():
            return (values - self._origin if self._origin else values) / (self.ticks or 1.0)
        if cells.dtype == pl.String:
            cells = plain_numbers(cells, decimal_comma, self.heading, locate)
        exact = cells.cast(pl.Decimal(38, 9), strict=False)
        since = (exact - pl.Series([str(self._origin)]).cast(exact.dtype)).cast(pl.Float64)
        return np.where(exact.is_null(), values - self._origin, since) / (self.ticks or 1.0)

    def _start_at(self, first: float, step: float) -> None:
        """Decides by the first number and the usual step whether these count from 1970, and in which unit."""
        as_dates = (x for x in TIME_UNITS.values() if _CALENDAR[0] < first / x < _CALENDAR[1])
        if ticks := self.ticks or next(as_dates, None):
            self.dated = _PRESENT[0] <= first / ticks < _PRESENT[1] and step / ticks < 100
            # Counts since boot in µs or ns pass through the range of calendar seconds and milliseconds.
            if self.dated or step / ticks < 10:
                self.ticks = ticks
        self.calendar |= abs(first) / (self.ticks or 1.0) > _CALENDAR[0]
        self._origin = int(first) if self.calendar and abs(first) < 1e27 else 0

    def _from_stamps(self, text: pl.Series, locate: Locate) -> Array:
        self.ticks, self.calendar, self.unit_guessed = 1.0, True, False
        parts = text.str.extract_groups(_STAMP).struct.unnest()

        def part(name: str) -> Array:
            return parts[name].cast(pl.Float64, strict=False).fill_null(0).to_numpy()

        def refuse(row: int) -> TorqlineError:
            cause = f"{shown(text[row])} in column {self.heading!r} is not a time."
            fix = "Write seconds, or a stamp such as 2024-05-17 14:03:07.250."
            return TorqlineError(cause, code="bad-number", fix=fix, place=locate(row))

        known = parts["seconds"].is_not_null().to_numpy()
        hours, half = part("hours"), parts["half"].str.to_lowercase().fill_null("").to_numpy()
        if (bad := (~known & text.is_not_null().to_numpy()) | (part("seconds") > 60)).any():
            raise refuse(int(bad.argmax()))
        hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
        sign = np.where(parts["sign"].eq_missing("-"), -1, 1)
        zone = sign * (60 * part("zone_hours") + part("zone_minutes"))
        whole = (60 * (60 * hours + part("minutes") - zone) + part("seconds"))[known]
        dates, rows = parts["date"].filter(known), np.flatnonzero(known)
        if (short := parts["hours"].is_null().filter(known) & (dates != "")).any():
            raise refuse(int(rows[short.arg_max() or 0]))

        start = 0
        for length, written in dates.rle().struct.unnest().rows():
            if not self._set_day(written):
                raise refuse(int(rows[start]))
            whole[start : start + length] += _DAY * self._day
            start += length
        if not len(whole):
            return np.full(len(text), np.nan)
        if not dates[0]:
            # Without a date the clock starts again at midnight, or on the hour if it shows no hours.
            period = _DAY if parts["hours"].is_not_null().any() else 3600
            steps = np.diff(whole, prepend=whole[0] if self._last is None else self._last)
            whole += period * np.cumsum(np.maximum(np.round(-steps / period), 0))
            self._last = float(whole[-1])
        if self._origin is None:
            self._origin = int(whole[0])
        fraction = ("0." + parts["fraction"].fill_null("0")).cast(pl.Float64, strict=False).to_numpy()
        seconds = np.full(len(text), np.nan)
        seconds[known] = whole - self._origin + fraction[known]
        return seconds

    def _set_day(self, written: str) -> bool:
        """False if it is no date. Whether 01/02 is in January does not matter: only the days between rows count."""
        if not written or (self._dates and self._dates[0] == written):
            return True
        if match := re.fullmatch(r"([0-9]{1,6}) days?", written):
            self._day = int(match[1])
            return True
        readings = set()
        for form in _DATE_FORMS:
            with suppress(ValueError):
                readings.add(datetime.strptime(" ".join(re.findall(r"\w+", written)), form).date())
        if self._dates and readings:
            steps = [(new - old).days for new in readings for old in self._dates[1]]
            self._day += min(steps, key=lambda days: (abs(days), -days))
        self._dates = (written, readings)
        return bool(readings)
