"""A time column to seconds: plain numbers, counts since 1970, dates and times of day."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import polars as pl

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.units import shown
from torqline._formats.logs.options import column_option
from torqline._formats.logs.sheet import Cells
from torqline._formats.table_reader import Locate, numbers, plain_numbers, tidy

# Counts since 1970 lie in this range of seconds from 1985 to 2096; a robot's own clock does not get there.
EPOCH = (4.7e8, 4e9)
_OUR_DAYS = (1e9, 2.2e9)  # s since 1970: from 2001 to 2039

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


def epoch_ticks(value: float) -> float | None:
    """Ticks a second, if `value` is a count since 1970 in s, ms, µs or ns."""
    return next((ticks for ticks in (1.0, 1e3, 1e6, 1e9) if EPOCH[0] < value / ticks < EPOCH[1]), None)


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
        self.recent = False  # whether the numbers are a date of our days, under 100 s apart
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

    def _seconds(self, cells: pl.Series, decimal_comma: bool, locate: Locate) -> Array:
        if cells.dtype.is_temporal():
            if cells.dtype == pl.Date:
                raise TorqlineError(
                    f"column {self.heading!r} holds only dates. Check {column_option('time')}."
                )
            unit = getattr(cells.dtype, "time_unit", "ns")
            self.ticks, self.calendar = {"ms": 1e3, "us": 1e6, "ns": 1e9}[unit], cells.dtype != pl.Duration
            cells, self.unit_guessed = cells.to_physical(), False
        elif cells.dtype == pl.String:
            text = tidy(cells)
            if ":" in str(text.drop_nulls().first()):
                return self._from_stamps(text, locate)
        values = numbers(cells, decimal_comma, self.heading, locate)
        if self._origin is None and not np.isnan(values).all():
            first = float(values[np.isnan(values).argmin()])
            # Counts since boot in µs or ns pass through the range of calendar seconds and milliseconds.
            steps = np.diff(values[:1000])
            step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0
            ticks = self.ticks or epoch_ticks(first)
            since, step = first / (ticks or 1.0), step / (ticks or 1.0)
            self.recent = _OUR_DAYS[0] <= since < _OUR_DAYS[1] and step < 100
            if ticks and (self.recent or step < 10):
                self.ticks = ticks
            self.calendar |= abs(first) / (self.ticks or 1.0) > EPOCH[0]
            self._origin = int(first) if self.calendar and abs(first) < 1e27 else 0
        if self._origin:
            if cells.dtype == pl.String:
                cells = plain_numbers(cells, decimal_comma, self.heading, locate)
            if not cells.dtype.is_float():
                exact = cells.cast(pl.Decimal(38, 9), strict=False)
                origin = pl.Series([str(self._origin)]).cast(exact.dtype)
                values = np.where(exact.is_null(), values - self._origin, (exact - origin).cast(pl.Float64))
            else:
                values = values - self._origin
        return values / (self.ticks or 1.0)

    def _from_stamps(self, text: pl.Series, locate: Locate) -> Array:
        self.ticks, self.calendar, self.unit_guessed = 1.0, True, False
        parts = text.str.extract_groups(_STAMP).struct.unnest()

        def part(name: str) -> Array:
            return parts[name].cast(pl.Float64, strict=False).fill_null(0).to_numpy()

        def refuse(row: int) -> TorqlineError:
            return TorqlineError(
                f"{locate(row)}: {shown(text[row])} in column {self.heading!r} is not a time. "
                "Write seconds, or a stamp such as 2024-05-17 14:03:07.250.",
                code="bad-number",
            )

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

        days = np.empty(len(whole))
        start = 0
        for length, written in dates.rle().struct.unnest().rows():
            if not self._turn_to(written):
                raise refuse(int(rows[start]))
            days[start : start + length] = self._day
            start += length
        whole += _DAY * days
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

    def _turn_to(self, written: str) -> bool:
        """Moves to this date. Whether 01/02 is in January does not matter: only the days between rows count."""
        if not written:
            return True
        if match := re.fullmatch(r"([0-9]{1,6}) days?", written):
            self._day = int(match[1])
            return True
        if self._dates and self._dates[0] == written:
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
