"""Where along a log the contacts could not carry the robot, and why."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torqline._base.errors import Diagnostic, in_words
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._report.tables import Table, number_text

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from torqline._robot.contact_forces import ContactTorques
    from torqline._robot.surroundings import Wrench

_STILL = 0.3  # m/s; a foot that rolls, or is placed by a noisy estimate of the base, stays below it
_LEVEL = math.cos(math.radians(45))
_FEW = 0.1  # of the rows. At an impact the model may miss the measured torques, which are checked themselves.
_NONE = np.zeros(0)
# What can be wrong with a foot. {} stands for the feet and the first time.
_FAULTS = {
    "slips": Diagnostic("contact-slips", "Slipping at {}: the motion needs more friction."),
    "tips": Diagnostic("contact-tips", "Tipping at {}: the ground would have to pull, or the robot topples."),
    "moves": Diagnostic(
        "contact-moves",
        f"Counted as on the ground, but moving at over {_STILL} m/s: {{}}.",
        "Check when each contact is on, and the motion of the base.",
    ),
    "tilts": Diagnostic(
        "contact-tilts",
        "Counted as flat on the ground, but tilted by over 45°: {}.",
        "A sole lies along its frame's x and y.",
    ),
}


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
    weight: Array = _NONE  # (3,) N, the force that would hold the robot up
    unseen: NDArray[np.bool_] = (
        _NONE > 0
    )  # the feet of a measured robot press against each other by unknown forces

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
    """The rows in which something happens."""

    rows: int = 0
    first: float | None = None  # s

    @staticmethod
    def of(t: Array, which: NDArray[np.bool_]) -> _Count:
        return _Count(int(which.sum()), float(t[which.argmax()])) if which.any() else _Count()

    def __add__(self, other: _Count) -> _Count:
        return _Count(self.rows + other.rows, self.first if self.rows else other.first)

    def __str__(self) -> str:
        return f"in {self.rows:,} row{'s' * (self.rows > 1)}, first at {self.first:.9g} s"


class Balance:
    """How often each kind of trouble occurs along a log. Stored results hold one, so keep its attributes."""

    _upward = 0.0  # N: the contacts' force against gravity, summed over the known rows
    _weight = 0.0  # N
    _known = _unseen = 0  # rows

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._rows = {kind: _Count() for kind in ("unknown", "infeasible", "unbalanced")}
        self._feet = {kind: [_Count() for _ in names] for kind in ("on", *_FAULTS)}
        self._peaks = np.zeros(len(names))  # N
        self._missing = np.zeros(2)  # the largest force and moment left on the base

    def add(self, t: Array, loads: Loads) -> None:
        """The next rows."""
        known = ~loads.unknown
        rows = {"unknown": loads.unknown, "infeasible": known & ~loads.feasible}
        if (solved := loads.solved) is not None:
            on, missing = loads.active, loads.missing
            # Unless the robot topples, what is left on the base is within the tolerance.
            rows["unbalanced"] = rows["infeasible"] & missing.any(axis=1) & (solved.tips == on).all(axis=1)
            self._missing = np.maximum(self._missing, missing[rows["unbalanced"]].max(axis=0, initial=0))
            forces = np.linalg.norm(solved.forces[known, :, :3], axis=2)
            self._peaks = np.maximum(self._peaks, forces.max(axis=0, initial=0))
            self._weight, self._known = float(np.linalg.norm(loads.weight)), self._known + len(forces)
            self._upward += float(np.sum(solved.forces[known, :, :3] @ loads.weight)) / (self._weight or 1.0)
            self._unseen += int(np.sum(loads.unseen & known))
            moves, tilts = on & (loads.speeds > _STILL), on & (loads.uprightness < _LEVEL)
            for counts, flags in zip(
                self._feet.values(), (on, solved.slips, solved.tips, moves, tilts), strict=True
            ):
                counts[:] = [x + _Count.of(t, y & known) for x, y in zip(counts, flags.T, strict=True)]
        for kind, which in rows.items():
            self._rows[kind] += _Count.of(t, which)

    def __add__(self, other: Balance) -> Balance:
        """Of two logs."""
        both = Balance(self.names)
        both._rows = {kind: x + other._rows[kind] for kind, x in self._rows.items()}
        both._feet = {kind: list(map(add, x, other._feet[kind])) for kind, x in self._feet.items()}
        both._peaks = np.maximum(self._peaks, other._peaks)
        both._missing = np.maximum(self._missing, other._missing)
        both._upward, both._weight = self._upward + other._upward, self._weight
        both._known, both._unseen = self._known + other._known, self._unseen + other._unseen
        return both

    @property
    def unknown_rows(self) -> int:
        return self._rows["unknown"].rows

    @property
    def sound(self) -> bool:
        """Whether the loads are known, and every row is feasible."""
        return not any(x.severity == "unknown" for x in self.findings())

    def findings(self) -> list[Diagnostic]:
        found, (unknown, infeasible, unbalanced) = [], self._rows.values()
        if unknown.rows:
            cause = f"A contact flag or a measured wrench has no value {unknown}."
            effect = "The torques there are unknown, and count in no peak or RMS."
            found.append(Diagnostic("unknown-load", f"{cause} {effect}", severity="unknown"))
        if infeasible.rows:
            cause = f"No forces within the friction cones carry the robot {infeasible}."
            effect = "The torques there are those of feet that hold anyway."
            found.append(Diagnostic("infeasible-contacts", f"{cause} {effect}", severity="unknown"))
        if self._unseen > _FEW * self._known:
            cause = (
                f"How hard the feet press against each other is unknown in {self._unseen:,} rows. The least forces "
                "are taken, so the robot's own torques may have been much higher."
            )
            fix = "Measured joint torques show it, if they are near the model's."
            found.append(Diagnostic("unseen-forces", cause, fix, severity="unknown"))
        if unbalanced.rows:
            force, moment = (number_text(x if x > 1e-6 * self._missing.max() else 0.0) for x in self._missing)
            left = f"up to {force} N and {moment} N·m are left on the base"
            cause = f"Too few feet are down for the motion {unbalanced}: {left}."
            fix = f"Something else may carry it there. If that is the log's noise, raise {option('contact_tolerance')}."
            found.append(Diagnostic("too-few-contacts", cause, fix))
        for kind, fault in _FAULTS.items():
            if firsts := {
                name: x.first or 0.0 for name, x in zip(self.names, self._feet[kind], strict=True) if x.rows
            }:
                where = f"{in_words(firsts)}, first at {min(firsts.values()):.9g} s"
                found.append(Diagnostic(fault.code, fault.cause.format(where), fault.fix))
        return found

    def _columns(self) -> dict[str, Any]:
        counts = {f"rows_{x}": [count.rows for count in self._feet[x]] for x in ("on", "slips", "tips")}
        return {"peak_force": self._peaks, **counts}

    def summary(self) -> dict[str, Any]:
        """The JSON form."""
        columns = self._columns()
        return {
            "unknown_rows": self.unknown_rows,
            "infeasible_rows": self._rows["infeasible"].rows,
            "first_infeasible_time": self._rows["infeasible"].first,
            "peak_missing_force": self._missing[0],
            "peak_missing_moment": self._missing[1],
            "mean_ground_force": self._upward / self._known if self._weight and self._known else None,
            "weight": self._weight,
            "contacts": {
                name: {key: x[i] for key, x in columns.items()} for i, name in enumerate(self.names)
            },
        }

    def tables(self) -> list[Table]:
        header = ("contact", "peak force (N)", "rows on", "rows slipping", "rows tipping")
        rows = list(zip(self.names, *self._columns().values(), strict=True))
        mean = self.summary()["mean_ground_force"]
        note = (
            f"The mean ground force is {number_text(mean)} N, and the robot weighs {number_text(self._weight)} N."
            if mean
            else ""
        )
        return [Table("Contacts", header, rows, note)] if rows else []
