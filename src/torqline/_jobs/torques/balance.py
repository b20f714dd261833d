"""Where along a log the contacts could not carry the robot, and why."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torqline._base.errors import in_words
from torqline._base.numbers import Array
from torqline._base.options import either
from torqline._report.tables import Table, number_text

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from torqline._robot.contact_forces import ContactTorques
    from torqline._robot.surroundings import Wrench

_STILL = 0.3  # m/s; a foot that rolls, or is placed by a noisy estimate of the base, stays below it
_LEVEL = math.cos(math.radians(45))
_NONE = np.zeros(0)


class Loads(NamedTuple):
    """The surroundings in N rows. Those with defaults are of the k contacts, if there are any."""

    wrenches: list[Wrench]  # all of them, for `inverse_dynamics`
    feasible: NDArray[np.bool_]  # False where unknown
    unknown: NDArray[np.bool_]  # a column has no value, so the wrenches are NaN
    solved: ContactTorques | None = None
    active: NDArray[np.bool_] = _NONE > 0
    speeds: Array = _NONE
    uprightness: Array = _NONE  # |cos| of the angle between a sole's normal and the ground's
    missing: Array = _NONE  # (N, 2): the size of the force, and of the moment, that is left on the base

    @property
    def table(self) -> list[Array]:
        """Each contact's wrench, then whether the row is feasible."""
        if self.solved is None:
            return []
        return [
            self.solved.forces.reshape(len(self.unknown), -1),
            np.where(self.unknown, np.nan, self.feasible),
        ]


@dataclass
class _Count:
    rows: int = 0
    first: float | None = None  # s

    def add(self, t: Array, which: NDArray[np.bool_]) -> None:
        if which.any():
            self.merge(_Count(int(which.sum()), float(t[which.argmax()])))

    def merge(self, other: _Count) -> None:
        self.rows, self.first = self.rows + other.rows, self.first if self.rows else other.first

    def __str__(self) -> str:
        return f"in {self.rows:,} row{'s' * (self.rows > 1)}, first at {self.first:.9g} s"


class Balance:
    """A running tally of `Loads`, for the named contacts."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._rows = {kind: _Count() for kind in ("unknown", "infeasible", "unbalanced")}
        self._feet = {x: [_Count() for _ in names] for x in ("on", "slips", "tips", "moves", "tilts")}
        self._peaks = np.zeros(len(names))  # N
        self._missing = np.zeros(2)  # the largest force and moment left on the base

    def add(self, t: Array, loads: Loads) -> None:
        known = ~loads.unknown
        rows = {"unknown": loads.unknown, "infeasible": known & ~loads.feasible}
        if (solved := loads.solved) is not None:
            missing = loads.missing
            # Unless it topples, what is missing is within the tolerance.
            topples = (solved.tips == loads.active).all(axis=1)
            rows["unbalanced"] = rows["infeasible"] & missing.any(axis=1) & topples
            self._missing = np.maximum(self._missing, missing[rows["unbalanced"]].max(axis=0, initial=0))
            forces = np.linalg.norm(solved.forces[known, :, :3], axis=2)
            self._peaks = np.maximum(self._peaks, forces.max(axis=0, initial=0))
            on = loads.active
            flags = (
                on,
                solved.slips,
                solved.tips,
                on & (loads.speeds > _STILL),
                on & (loads.uprightness < _LEVEL),
            )
            for counts, flag in zip(self._feet.values(), flags, strict=True):
                for count, column in zip(counts, flag.T, strict=True):
                    count.add(t, column & known)
        for kind, which in rows.items():
            self._rows[kind].add(t, which)

    @staticmethod
    def pooled(tallies: Sequence[Balance]) -> Balance:
        pool = Balance(tallies[0].names)
        for other in tallies:
            pool._merge(other)
        return pool

    def _merge(self, other: Balance) -> None:
        for kind, count in self._rows.items():
            count.merge(other._rows[kind])
        for kind, counts in self._feet.items():
            for count, theirs in zip(counts, other._feet[kind], strict=True):
                count.merge(theirs)
        self._peaks, self._missing = (
            np.maximum(self._peaks, other._peaks),
            np.maximum(self._missing, other._missing),
        )

    @property
    def unknown_rows(self) -> int:
        return self._rows["unknown"].rows

    @property
    def infeasible_rows(self) -> int:
        return self._rows["infeasible"].rows

    @property
    def sound(self) -> bool:
        """Whether every row is known and feasible."""
        return not (self.unknown_rows or self.infeasible_rows)

    def _worst(self, kind: str) -> tuple[str, _Count] | None:
        """The feet that this happens to, and the count of the one that it happens to first."""
        found = [(name, x) for name, x in zip(self.names, self._feet[kind], strict=True) if x.rows]
        if not found:
            return None
        return in_words(name for name, _ in found), min((x for _, x in found), key=lambda x: x.first or 0.0)

    def findings(self) -> list[str]:
        found = []
        if self.unknown_rows:
            found.append(
                f"A contact flag or a measured wrench has no value {self._rows['unknown']}. The torques there are "
                "unknown, and count in no peak or RMS."
            )
        if self.infeasible_rows:
            found.append(
                f"No forces within the friction cones carry the robot {self._rows['infeasible']}. The torques there "
                "are those of feet that hold anyway."
            )
        if self._rows["unbalanced"].rows:
            force, moment = (number_text(x if x > 1e-6 * self._missing.max() else 0.0) for x in self._missing)
            found.append(
                f"Too few feet are down for the motion {self._rows['unbalanced']}: up to {force} N and {moment} N·m "
                "are left on the base."
                + either("", " If that is the log's noise, raise --contact-tolerance.")
            )
        texts = {
            "slips": "Slipping at {feet}, first at {first:.9g} s: the motion needs more friction.",
            "tips": "Tipping at {feet}, first at {first:.9g} s: the ground would have to pull, or the robot topples.",
            "moves": f"Counted as on the ground, but moving at over {_STILL} m/s: {{feet}}, first at {{first:.9g}} s. "
            "Check when each contact is on, and the motion of the base.",
            "tilts": "Counted as flat on the ground, but tilted by over 45°: {feet}, first at {first:.9g} s. "
            "A sole lies along its frame's x and y.",
        }
        for kind, text in texts.items():
            if worst := self._worst(kind):
                found.append(text.format(feet=worst[0], first=worst[1].first))
        return found

    def _columns(self) -> dict[str, Any]:
        counts = {f"rows_{x}": [count.rows for count in self._feet[x]] for x in ("on", "slips", "tips")}
        return {"peak_force": self._peaks, **counts}

    def summary(self) -> dict[str, Any]:
        """The JSON form."""
        columns = self._columns()
        return {
            "unknown_rows": self.unknown_rows,
            "infeasible_rows": self.infeasible_rows,
            "first_infeasible_time": self._rows["infeasible"].first,
            "peak_missing_force": self._missing[0],
            "peak_missing_moment": self._missing[1],
            "contacts": {
                name: {key: x[i] for key, x in columns.items()} for i, name in enumerate(self.names)
            },
        }

    def tables(self) -> list[Table]:
        header = ("contact", "peak force (N)", "rows on", "rows slipping", "rows tipping")
        rows = list(zip(self.names, *self._columns().values(), strict=True))
        return [Table("Contacts", header, rows)] if rows else []
