"""What the user says about a log, where guessing would be unsafe."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from torqline._base.errors import TorqlineError, unknown_name

TIME_UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # counts in a second


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """The keywords of `read_log`, which describes them."""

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
    span: tuple[float, float] | None = None  # s, on the log's clock; only these rows are read
    signals: Sequence[
        str
    ] = ()  # names or patterns of columns that are read beside the motion, and are no joint's

    def __post_init__(self) -> None:
        if self.cutoff is not None and not (isinstance(self.cutoff, Real) and self.cutoff >= 0):
            raise TorqlineError(
                f"the cutoff is {self.cutoff!r}. Give a frequency in Hz, or 0 for no smoothing."
            )
        if self.rate is not None and not (isinstance(self.rate, Real) and 0 < self.rate < math.inf):
            raise TorqlineError(f"the log's rate is {self.rate!r}. Give its rows a second, above 0.")
        if self.degrees not in (None, True, False):
            raise TorqlineError(f"degrees is {self.degrees!r}. Give True, False or None.")
        if self.time_unit not in (None, *TIME_UNITS):
            raise TorqlineError(unknown_name("time unit", self.time_unit, TIME_UNITS))
        if self.side not in (None, "joint", "motor"):
            raise TorqlineError(unknown_name("side", self.side, ("joint", "motor")))
        if self.torque_at not in (None, "motor", "link"):
            raise TorqlineError(f"--torque-at: {unknown_name('place', self.torque_at, ('motor', 'link'))}")
        if self.currents not in (True, False):
            raise TorqlineError(
                f"currents is {self.currents!r}. Give True if the efforts are motor currents."
            )
        if self.scale is not None and not (
            isinstance(self.scale, Mapping)
            and all(isinstance(x, Real) and 1e-12 < abs(x) < 1e12 for x in self.scale.values())
        ):
            raise TorqlineError(
                "scale must map channels to factors of a size from 1e-12 to 1e12, as in {'elbow.effort': -1}. "
                "To leave a channel out, give --column elbow.effort="
            )
        if self.columns is not None and not (
            isinstance(self.columns, Mapping)
            and all(isinstance(x, str) for p in self.columns.items() for x in p)
        ):
            raise TorqlineError("columns must map our names to the log's, as in {'elbow.position': 'enc2'}.")
