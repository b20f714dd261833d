"""What the user says about a log, where guessing would be unsafe."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.options import option

ALL_TIME = (-math.inf, math.inf)
TIME_UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # counts in a second
IMU_COLUMNS = ("accelerometer", "gyroscope")  # names in `columns`
_CHOICES = {
    "time_unit": TIME_UNITS,
    "side": ("joint", "motor"),
    "torque_at": ("motor", "link"),
    "quaternion": ("xyzw", "wxyz"),
    "base_axes": ("local", "world", "mujoco"),
}


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """The keywords of `read_log`, which describes them, and of every job that takes a log."""

    cutoff: float | None = None
    rate: float | None = None
    degrees: bool | None = None
    time_unit: str | None = None
    columns: Mapping[str, str] | None = None
    topic: str | None = None
    sheet: str | None = None
    side: str | None = None
    scale: Mapping[str, float] | None = None
    currents: bool = False
    torque_at: str | None = None
    span: tuple[float, float] | None = None
    quaternion: str | None = None
    base_axes: str | None = None
    imu: str | None = None
    percent: bool = False
    signals: Sequence[str] = ()  # no keyword: names or patterns of the other columns that a job reads
    as_path: bool = False  # no keyword: the job drops the timing, so the rows need no times and no rates

    @staticmethod
    def of(keywords: Mapping[str, Any], signals: Sequence[str] = (), as_path: bool = False) -> "LogOptions":
        if unknown := [name for name in keywords if name not in KEYWORDS]:
            raise TorqlineError(unknown_name("keyword for reading a log", unknown[0], KEYWORDS))
        span = checked_span(keywords.get("span"))
        return LogOptions(
            **{**keywords, "span": None if span == ALL_TIME else span}, signals=signals, as_path=as_path
        )

    @property
    def mapping(self) -> dict[str, str]:
        """A copy of `columns`; empty if none were named."""
        return dict(self.columns or {})

    def __post_init__(self) -> None:
        cutoff, rate, scale, columns = self.cutoff, self.rate, self.scale, self.columns
        rules = {
            "cutoff": (isinstance(cutoff, Real) and cutoff >= 0, "Give a frequency in Hz, or 0 for none."),
            "rate": (isinstance(rate, Real) and 0 < rate < math.inf, "Give the rows a second, above 0."),
            "degrees": (self.degrees in (True, False), "Give True, False or None."),
            "currents": (self.currents in (True, False), "Give True if the efforts are motor currents."),
            "percent": (
                self.percent is False or (self.percent is True and self.degrees is None),
                "Give True for shares of the travel, and then no unit of angles.",
            ),
            "imu": (isinstance(self.imu, str), "Give the name of the IMU's frame."),
            "scale": (
                isinstance(scale, Mapping)
                and all(isinstance(x, Real) and 1e-12 < abs(x) < 1e12 for x in scale.values()),
                f"Give factors of a size from 1e-12 to 1e12, as in {option('scale', {'elbow.effort': -1})}. "
                f"To leave a channel out, give {column_option('elbow.effort', '')}",
            ),
            "columns": (
                isinstance(columns, Mapping)
                and all(isinstance(x, str) for x in (*columns, *columns.values())),
                "Map our names to the log's, as in {'elbow.position': 'enc2'}.",
            ),
        }
        for name, (is_valid, fix) in rules.items():
            if (value := getattr(self, name)) is not None and not is_valid:
                raise TorqlineError(f"cannot be {value!r}.", fix=fix, place=option(name))
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise TorqlineError(unknown_name("value", value, choices), place=option(name))


KEYWORDS = {x.name: x for x in fields(LogOptions) if x.name not in ("signals", "as_path")}


def column_option(ours: str, theirs: str = "NAME") -> str:
    return option("columns", {ours: theirs})


def checked_span(span: Any, name: str = "span") -> tuple[float, float]:
    """(start, end) in seconds. None leaves an end open, or both."""
    ends: Any = (None, None) if span is None else span
    is_pair = isinstance(ends, tuple | list | np.ndarray) and len(ends) == 2
    if is_pair and all(x is None or isinstance(x, Real) for x in ends):
        start, end = (float(open_end if x is None else x) for x, open_end in zip(ends, ALL_TIME, strict=True))
        if start < end:
            return start, end
    raise TorqlineError(
        f"{option(name)} is {span!r}. Give (start, end) in seconds, such as (5, 7.4) or (5, None)."
    )
