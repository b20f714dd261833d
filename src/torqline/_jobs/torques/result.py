"""The torques of one log or many, for people and for programs."""

# ruff: noqa: SLF001 (a pool reads the results of its logs)

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._jobs.channels.faults import ChannelFault
from torqline._jobs.torques.balance import Balance
from torqline._limits.checks import Check
from torqline._limits.table import EFFORT_UNITS
from torqline._model.coordinates import Coordinate
from torqline._motion.tally import POOR_MATCH, Tally
from torqline._motion.trajectory import Trajectory
from torqline._report.outline import Outline
from torqline._report.page import Page
from torqline._report.tables import Cell, Table, number_text, share_cell
from torqline._report.verdict import Judged, judged
from torqline._robot.results import TorqueTerms
from torqline._robot.robot import Robot, model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TERMS = {term: "Coriolis" if term == "coriolis" else term for term in TorqueTerms._fields}  # their labels
_BASE_UNITS = {
    "reaction force": "N",
    "reaction moment": "N·m",
    "position drift": "m",
    "attitude drift": "rad",
}


@dataclass(eq=False, repr=False, kw_only=True)
class Torques(Judged):
    """What `torques` returns. Its series have a row for each of the motion's, and are NaN where a load is unknown.

    The arrays are read-only. Long ones are mapped from a temporary file.

    Attributes:
        checks: each stated limit but those on heat, life and stops, against what the motion asks.
    """

    robot: Robot
    checks: list[Check]
    _name: str  # of the log
    _understood: str  # how it was read
    _axes: Sequence[Coordinate]
    _friction: bool
    _columns: Sequence[str]
    _motion: Trajectory | None
    # Both have "effort", and may have its terms, "measured", "base" and "contact".
    _series: Mapping[str, Array]  # also "more", the table's last columns
    _tallies: Mapping[str, Tally]  # also "error"
    _gaps: int
    _balance: Balance | None
    _faults: Sequence[ChannelFault]  # of the measured torques
    _unknowns: Sequence[str]  # of the motion and the robot
    _warnings: Sequence[str]
    # Of a pool of logs. Its series are those of the hardest one.
    _logs: Sequence[Torques] = ()
    _failures: Mapping[str, str] = field(default_factory=dict)  # the error of each log that gave no result

    def __repr__(self) -> str:
        return f"<Torques of {self.robot.name}: {self._effort.rows:,} rows, {self.verdict}>"

    @property
    def unknowns(self) -> list[str]:
        """Why the torques may not be all that the motion needs. Any of them rules out a pass."""
        found = self._balance.findings() if self._balance else []
        return [*self._unknowns, *(x for x in found if x.severity == "unknown")]

    @property
    def motion(self) -> Trajectory:
        """The rows that were used."""
        if self._motion is None:
            raise TorqlineError("the rows were not kept.", code="not-kept", fix="Give keep_rows=True.")
        return self._motion

    @property
    def t(self) -> Array:
        """(N,) s."""
        return self.motion.t

    @property
    def tau(self) -> Array:
        """(N, nv) in N·m or N. Of a free-floating robot, the joints' alone."""
        return self._kept("effort")["effort"]

    @property
    def terms(self) -> dict[str, Array]:
        """With `terms=True`, the parts that sum to `tau`, each of its shape."""
        return self._kept(*_TERMS)

    @property
    def table(self) -> dict[str, Array]:
        """Every column (N,) that the command writes, by its heading. `pandas.DataFrame` takes it."""
        columns = (x for values in self._kept("effort", *_TERMS, "more").values() for x in values.T)
        return dict(zip(self._columns, [self.t, *columns], strict=True))

    def _kept(self, *names: str) -> dict[str, Array]:
        rows = len(self.motion)  # an error if none were kept
        return {name: self._series[name][:rows] for name in names if name in self._series}

    @property
    def _effort(self) -> Tally:
        return self._tallies["effort"]

    def _rms(self, name: str) -> Array:
        return self._tallies[name].rms if name in self._tallies else np.full(len(self._axes), np.nan)

    @property
    def _shares(self) -> Array:
        """Each peak over its joint's effort limit; NaN where that is unknown."""
        shares = {x.part: x.usage for x in self.checks if x.name == "joint_torque"}
        return np.array([shares.get(axis.name) for axis in self._axes], float)

    @cached_property
    def _findings(self) -> list[Diagnostic]:
        """What the contacts, and the comparison with the measured torque, show."""
        found = [*(self._balance.findings() if self._balance else ()), *(x.text for x in self._faults)]
        found += [x for x in self._unknowns if isinstance(x, Diagnostic) and x.code == "undriven-joint"]
        error, measured = self._rms("error"), self._rms("measured")
        rounding = 1e-9 * np.nan_to_num(measured).max()  # as on the axes of a base that nothing drives
        explained = {joint for x in self._faults if x.kind in ("reversed", "scale") for joint in x.joints}
        poor = (error > POOR_MATCH * measured + rounding) & [x.name not in explained for x in self._axes]
        if poor.any() and not any(x.is_fatal for x in self._faults):
            cause = (
                f"On {poor.sum()} of {np.isfinite(error).sum()} measured joints, the RMS error is over "
                f"{POOR_MATCH:.0%} of the measured torque."
            )
            fix = "The model may lack friction, rotor inertia or a payload; `torqline identify` fits them."
            fix += " The feet may also share their load otherwise." * ("contact" in self._tallies)
            found.append(Diagnostic("poor-match", cause, fix))
        return found

    def _values(self) -> dict[str, Any]:
        return {
            "robot": self.robot.name,
            **self._summary(),
            "friction": self._friction,
            "logs": [{"log": x._name, **x._summary()} for x in self._logs or [self]],
            "failed_logs": self._failures,
            "warnings": [x.text for x in self._faults],
        }

    def _summary(self) -> dict[str, Any]:
        columns: dict[str, Any] = {
            "peak_torque": self._effort.peak,
            "rms_torque": self._effort.rms,
            "peak_time": self._effort.peak_time,
            "effort_limit": [axis.effort_limit for axis in self._axes],
            "limit_share": self._shares,
            "rms_error": self._rms("error"),
            "rms_measured": self._rms("measured"),
            "unit": [axis.effort_unit for axis in self._axes],
        }
        if terms := {name: x for name, x in self._tallies.items() if name in _TERMS}:
            columns["terms"] = [
                {name: {"peak": x.peak[i], "rms": x.rms[i]} for name, x in terms.items()}
                for i in range(len(self._axes))
            ]
        joints = {axis.name: {key: x[i] for key, x in columns.items()} for i, axis in enumerate(self._axes)}
        found = {"rows": self._effort.rows, "duration": self._effort.duration, "joints": joints}
        found |= {"gaps": self._gaps, "findings": self._findings, "channel_faults": self._faults}
        found |= {"unknowns": self.unknowns, "verdict": self.verdict, "checks": self.checks}
        if self._balance:
            found["support"] = self._balance.summary()
        if base := self._tallies.get("base"):
            found["base"] = {
                f"peak_{x.replace(' ', '_')}": y for x, y in zip(_BASE_UNITS, base.peak, strict=True)
            }
        return found

    def _page(self) -> Page:
        model = model_of(self.robot)
        friction = "Friction is included." if self._friction else "The model's friction is left out."
        rotors = any(joint.armature for joint in model.joints) or any(drive.inertia for drive in model.drives)
        assumptions = {
            "Links are rigid. Torques are on the joint's side of any gear, without gear losses.": True,
            friction if model.has_friction else "The model states no friction.": True,
            "Rotor inertia is included." if rotors else "The model states no rotor inertia.": True,
            "RMS values are weighted by time. Gaps in a log count for nothing.": True,
            "The contacts share the load as the measured torques show, and else by the least forces within their "
            "friction cones. A real controller may share it otherwise.": "contact" in self._tallies,
            "The base floats freely with zero momentum: no gravity and no thrusters.": "base"
            in self._tallies,
        }
        page = Page(
            title=f"Joint torques of {self.robot.name}",
            verdict=self._unlimited(),
            status="warn" if self._findings else "info",
            findings=self._findings,
            warnings=[*(f"Left out: {x}" for x in self._failures.values()), *self._warnings],
            tables=list(self._tables()),
            inputs={"Robot": self.robot.name, "Logs" if self._logs else "Log": self._understood},
            assumptions=[text for text, holds in assumptions.items() if holds],
        )
        return judged(page, self.robot, self.verdict, self.checks, self.unknowns)

    def _unlimited(self) -> str:
        """A verdict does not speak for a joint without a torque limit, so this names them."""
        name, peak, unit, _ = self._hardest_joint()
        if not any(x.unit in EFFORT_UNITS for x in self.checks):
            unstated = " No torque limit is stated." if self.binding else ""
            return f"The largest torque is {number_text(peak)} {unit}, on {name}.{unstated}"
        limited = {x.part for x in self.checks if x.unit in EFFORT_UNITS}
        limited |= {joint for x in model_of(self.robot).drives if x.name in limited for joint, _ in x.ratios}
        names = [x.name for x in self._axes if x.name in set(self.robot.joint_names) - limited]
        return f"No torque limit is stated for {in_words(names)}." if names else ""

    def _hardest_joint(self) -> tuple[str, float, str, Cell]:
        """The name, peak, unit and share of the joint nearest to its limit. Without limits, of the largest peak."""
        shares, peaks = self._shares, self._effort.peak
        i = int(np.nanargmax(peaks if np.isnan(shares).all() else shares))
        return self._axes[i].name, peaks[i], self._axes[i].effort_unit, share_cell(shares[i])

    def _tables(self) -> Iterator[Table]:
        effort, tallies = self._effort, self._tallies
        columns: dict[str, Any] = {"peak": effort.peak}
        if not self._logs:
            columns["at (s)"] = [f"{time:.3f}" for time in effort.peak_time]
        columns |= {"RMS": effort.rms, "limit": [axis.effort_limit for axis in self._axes]}
        columns["of limit"] = [share_cell(share) for share in self._shares]
        if "error" in tallies:
            columns |= {"measured RMS": self._rms("measured"), "RMS error": self._rms("error")}
        logs = f"{len(self._logs)} logs, " if self._logs else ""
        yield self._by_joint(
            f"Joint torques over {logs}{effort.rows:,} rows, {number_text(effort.duration)} s", columns
        )
        if peaks := {label: tallies[term].peak for term, label in _TERMS.items() if term in tallies}:
            yield self._by_joint("Peak of each term", peaks)
        yield from self._balance.tables() if self._balance else ()
        if base := tallies.get("base"):
            rows = list(zip(_BASE_UNITS, _BASE_UNITS.values(), base.peak, strict=True))
            yield Table("The free base", ("quantity", "unit", "peak"), rows)
        if self._logs:
            header = ("log", "rows", "seconds", "hardest joint", "peak", "unit", "of limit")
            yield Table("Logs", header, [[x._name, *x._effort[:2], *x._hardest_joint()] for x in self._logs])

    def _by_joint(self, title: str, columns: Mapping[str, Any]) -> Table:
        noise = 1e-12 * self._effort.peak.max()  # from rounding, and shown as zero
        rows = [
            [axis.name, axis.effort_unit, *(0.0 if isinstance(x, float) and x < noise else x for x in cells)]
            for axis, *cells in zip(self._axes, *columns.values(), strict=True)
        ]
        return Table(title, ("joint", "unit", *columns), rows)

    def _figures(self) -> Iterator[tuple[str, Figure]]:
        from torqline._report.plots import COLOURS, GREY, INK, joint_plot

        def drawn(name: str) -> Outline:
            return Outline.of(self.t, self._series[name], self.motion.gaps)

        labels = {"effort": "total" if self.terms else "computed", "measured": "measured"}
        labels |= {term: _TERMS[term] for term in self.terms if self._tallies[term].peak.any()}
        styles: dict[str, dict[str, Any]] = {
            "total": {"color": INK, "linewidth": 1.6, "zorder": 1.9},
            "measured": {"color": GREY, "linewidth": 0.8, "zorder": 1.8},
        }
        figure = joint_plot(
            [axis.name for axis in self._axes],
            {label: drawn(name) for name, label in labels.items() if name in self._series},
            units=[axis.effort_unit for axis in self._axes],
            title=f"Joint torques of {self.robot.name}",
            limits=[axis.effort_limit for axis in self._axes],
            styles=styles | {label: {"color": x} for label, x in zip(_TERMS.values(), COLOURS, strict=False)},
        )
        yield f"Torque at each joint along {self._name}{', the hardest log' * bool(self._logs)}.", figure
        if "base" in self._series:
            figure = joint_plot(
                [*_BASE_UNITS], {"": drawn("base")}, units=[*_BASE_UNITS.values()], title="The free base"
            )
            yield "The arm's load on the base, and how far the base has drifted, as magnitudes.", figure
        if self._balance and self._balance.names:
            figure = joint_plot(
                self._balance.names, {"": drawn("contact")}, units="N", title="Contact forces"
            )
            yield "The force at each contact.", figure

    def _pooled_with(self, other: Torques) -> Torques:
        """With one more log of the same job. Only the log that comes nearest to a limit keeps its rows."""
        both = self, other
        logs = [y for x in both for y in x._logs or [replace(x, _motion=None, _series={})]]
        hardest = max(both, key=lambda x: (getattr(x.binding, "usage", 0.0), x._effort.peak.max()))
        same: dict[tuple[str, str], list[Check]] = {}
        for check in (*self.checks, *other.checks):
            same.setdefault((check.part, check.name), []).append(check)
        return replace(
            hardest,
            checks=[
                max(x, key=lambda x: (x.verdict == "fail", x.usage is None, x.usage or 0.0))
                for x in same.values()
            ],
            _understood=f"{self._understood}\n{other._understood}",
            _tallies={
                name: Tally.pooled(x._tallies[name] for x in both if name in x._tallies)
                for name in {**self._tallies, **other._tallies}
            },
            _gaps=self._gaps + other._gaps,
            _balance=self._balance and other._balance and self._balance + other._balance,
            _faults=[replace(y, text=y.text.at(x._name)) for x in logs for y in x._faults],
            _unknowns=list(dict.fromkeys([*self._unknowns, *other._unknowns])),
            _warnings=[*self._warnings, *other._warnings],
            _logs=logs,
        )
