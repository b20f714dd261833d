"""The torques of one log or many, for people and for programs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._jobs.torques.job import BASE_UNITS, TERMS, TorqueJob, TorqueRecord, hardest
from torqline._limits.checks import Check, binding
from torqline._limits.piece import Gearing
from torqline._limits.table import EFFORT_UNITS
from torqline._motion.tally import POOR_MATCH
from torqline._report.checks import ONLY_BY_SIZE, also_exceeded, checks_table, described, exceeded, unchecked
from torqline._report.page import Page
from torqline._report.result import Result
from torqline._report.tables import Cell, Mark, Status, Table, number_text, share_cell, without_passes
from torqline._robot.robot import model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BASE_LABELS = [name.replace("_", " ") for name in BASE_UNITS]
_TERM_LABELS = {term: "Coriolis" if term == "coriolis" else term for term in TERMS}


class Torques(Result):
    """What `torques` returns. Its series have a row for each of the motion's, and are NaN where a load is unknown.

    Attributes:
        verdict: "pass", "fail" or "not checked", of every stated limit but those on heat, life and stops.
        checks: each of those limits, against what the motion asks.
        binding: the check that is nearest to its limit, or farthest beyond it.
        unknowns: why the torques may not be all that the motion needs. Any of them rules out a pass.
    """

    def __init__(
        self,
        job: TorqueJob,
        records: Sequence[TorqueRecord],
        rows: Array | None = None,
        failed: Mapping[str, str] | None = None,
    ) -> None:
        self._job, self._records, self._rows, self._failed = job, records, rows, dict(failed or {})
        self._pool = pool = TorqueRecord.pooled(records)
        self.verdict, self.unknowns = pool.verdict, tuple(pool.doubts)
        self.checks: list[Check] = pool.checks
        self.binding: Check | None = binding(pool.checks)

    def __repr__(self) -> str:
        return f"<Torques of {self._job.robot.name}: {self._pool.total.rows:,} rows, {self.verdict}>"

    def _kept(self) -> Array:
        if self._rows is None:
            raise TorqlineError('the rows were not kept. Give keep="all", or write them with output=.')
        return self._rows

    def _quantity(self, index: int) -> Array:
        axes = len(self._pool.axes)
        return self._kept()[:, 1 + index * axes : 1 + (index + 1) * axes]

    @property
    def t(self) -> Array:
        """(N,) s."""
        return self._kept()[:, 0]

    @property
    def tau(self) -> Array:
        """(N, nv) in N·m or N. Of a free-floating robot, the joints' alone."""
        return self._quantity(0)

    @property
    def terms(self) -> dict[str, Array]:
        """With `terms=True`, the parts that sum to `tau`, each of its shape."""
        return {name: self._quantity(k) for k, name in enumerate(self._job.term_names, 1)}

    @property
    def table(self) -> dict[str, Array]:
        """Every column (N,) that the command writes, by its heading. `pandas.DataFrame` takes it."""
        return dict(zip(self._job.columns, self._kept().T, strict=True))

    def _values(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        return {
            "robot": self._job.robot.name,
            **_summary(self._pool),
            "friction": self._job.friction,
            "logs": [{"log": record.name, **_summary(record)} for record in self._records],
            "failed_logs": self._failed,
            "warnings": [fault.text for fault in self._pool.faults],
        }

    def _page(self) -> Page:
        pool, several = self._pool, len(self._records) > 1
        headline, told = _headline(pool, Gearing(self._job.robot).has_ratings)
        checks = checks_table(pool.checks)
        return Page(
            title=f"Joint torques of {self._job.robot.name}",
            verdict=headline.text,
            status=headline.status,
            findings=[*also_exceeded(pool.checks, told), *unchecked(pool.checks), *_findings(pool)],
            warnings=[*(f"Left out: {message}" for message in self._failed.values()), *pool.notes],
            tables=_tables(pool, self._records),
            details=[without_passes(checks) if pool.doubts else checks],
            inputs={"Robot": self._job.robot.name, "Logs" if several else "Log": pool.understood},
            assumptions=_assumptions(self._job),
        )

    def _figures(self) -> Iterator[tuple[str, Figure]]:
        from torqline._report.plots import joint_plot

        drawn, which = hardest(self._records), ", the hardest log" * (len(self._records) > 1)
        if not drawn.outlines:
            raise TorqlineError('nothing was kept to draw. Give keep="plot" or keep="all".')
        yield f"Torque at each joint along {drawn.name}{which}.", _figure(drawn, self._job)
        if self._job.free_floating:
            series, units = {"": drawn.outlines["base"]}, list(BASE_UNITS.values())
            caption = "The arm's load on the base, and how far the base has drifted, as magnitudes."
            yield caption, joint_plot(_BASE_LABELS, series, units=units, title="The free base")
        if drawn.balance and (names := drawn.balance.names):
            series = {"": drawn.outlines["contact"]}
            yield "The force at each contact.", joint_plot(names, series, units="N", title="Contact forces")


def pooled(results: Sequence[Torques], failed: Mapping[str, str]) -> Torques:
    """Of several logs, and the errors of those that gave no result. Only the hardest log keeps its plot."""
    records = [record for x in results for record in x._records]  # noqa: SLF001
    drawn = hardest(records)
    for record in records:
        record.outlines = record.outlines if record is drawn else {}
    return Torques(results[-1]._job, records, failed=failed)  # noqa: SLF001


def _summary(record: TorqueRecord) -> dict[str, Any]:
    """The JSON form."""
    columns: dict[str, Any] = {
        "peak_torque": record.total.peak,
        "rms_torque": record.total.rms,
        "peak_time": record.total.peak_time,
        "effort_limit": [axis.effort_limit for axis in record.axes],
        "limit_share": record.limit_shares,
        "rms_error": record.rms("error"),
        "rms_measured": record.rms("measured"),
        "unit": [axis.effort_unit for axis in record.axes],
    }
    terms = {term: record.tallies[term] for term in TERMS if term in record.tallies}
    joints: dict[str, Any] = {}
    for index, axis in enumerate(record.axes):
        joints[axis.name] = {key: values[index] for key, values in columns.items()}
        if terms:
            parts = {term: {"peak": x.peak[index], "rms": x.rms[index]} for term, x in terms.items()}
            joints[axis.name]["terms"] = parts
    result = {"rows": record.total.rows, "duration": record.total.duration, "joints": joints}
    result |= {"gaps": record.gaps, "findings": _findings(record), "channel_faults": record.faults}
    result |= {"unknowns": record.unknowns, "verdict": record.verdict, "checks": record.checks}
    if record.balance:
        result["support"] = record.balance.summary()
    if base := record.tallies.get("base"):
        result["base"] = {f"peak_{name}": peak for name, peak in zip(BASE_UNITS, base.peak, strict=True)}
    return result


def _tables(pool: TorqueRecord, records: Sequence[TorqueRecord]) -> list[Table]:
    shown = [_joint_table(pool, several=len(records) > 1)]
    if TERMS[0] in pool.tallies:
        peaks = {
            label: pool.tallies[term].peak for term, label in _TERM_LABELS.items() if term in pool.tallies
        }
        shown.append(_by_joint("Peak of each term", pool, peaks))
    shown += pool.balance.tables() if pool.balance else []
    if base := pool.tallies.get("base"):
        rows = list(zip(_BASE_LABELS, BASE_UNITS.values(), base.peak, strict=True))
        shown.append(Table("The free base", ("quantity", "unit", "peak"), rows))
    if len(records) > 1:
        header = ("log", "rows", "seconds", "hardest joint", "peak", "unit", "of limit")
        shown.append(Table("Logs", header, [_log_row(record) for record in records]))
    return [without_passes(x) for x in shown] if pool.unknowns else shown


def _joint_table(record: TorqueRecord, several: bool) -> Table:
    columns: dict[str, Any] = {"peak": record.total.peak}
    if not several:
        columns["at (s)"] = [f"{time:.3f}" for time in record.total.peak_time]
    columns["RMS"] = record.total.rms
    columns["limit"] = [axis.effort_limit for axis in record.axes]
    columns["of limit"] = [share_cell(share) for share in record.limit_shares]
    if "error" in record.tallies:
        columns |= {"measured RMS": record.rms("measured"), "RMS error": record.rms("error")}
    extent = f"{record.total.rows:,} rows, {number_text(record.total.duration)} s"
    return _by_joint(f"Joint torques over {f'{record.name}, ' if several else ''}{extent}", record, columns)


def _by_joint(title: str, record: TorqueRecord, columns: Mapping[str, Any]) -> Table:
    # Rounding noise is shown as the zero that it stands for.
    noise = 1e-12 * record.total.peak.max()
    rows = [
        [axis.name, axis.effort_unit, *(0.0 if isinstance(x, float) and x < noise else x for x in cells)]
        for axis, *cells in zip(record.axes, *columns.values(), strict=True)
    ]
    return Table(title, ("joint", "unit", *columns), rows)


def _log_row(record: TorqueRecord) -> list[Cell]:
    index, total = record.hardest_joint, record.total
    axis, share = record.axes[index], share_cell(record.limit_shares[index])
    return [record.name, total.rows, total.duration, axis.name, total.peak[index], axis.effort_unit, share]


def _headline(record: TorqueRecord, has_ratings: bool) -> tuple[Mark, Check | None]:
    """The verdict in words, and the check that it names as exceeded."""
    index, shares, worst = record.hardest_joint, record.limit_shares, binding(record.checks)
    axis, unlimited = record.axes[index], np.isnan(shares)
    peak = f"{number_text(record.total.peak[index])} {axis.effort_unit}"
    if unlimited[index]:
        torque = f"The largest torque is {peak}, on {axis.name}."
        if not any(x.unit in EFFORT_UNITS for x in record.checks):
            torque += " The robot states no torque limits."
    else:
        bounds = axis.joint.effort_range
        limit = " to ".join(map(number_text, bounds)) if bounds else number_text(axis.effort_limit)
        share = f"{share_cell(shares[index]).text} of {'its range, ' if bounds else ''}{limit}"
        torque = f"{axis.name} peaks at {peak}, {share}."

    status: Status = "warn" if record.doubts or _findings(record) or unchecked(record.checks) else "pass"
    names_worst = worst is None or worst.name == "joint_torque"
    if record.verdict == "fail":
        status, over = "fail", int((shares > 1).sum())
        joints = (
            "One joint exceeds its torque limit" if over == 1 else f"{over} joints exceed their torque limits"
        )
        hardest_joint = torque if unlimited[index] else f"Of the joints' torques, {torque}"
        text = f"{joints}: {torque}" if names_worst else f"{exceeded(record.checks)} {hardest_joint}"
    else:
        if unlimited[index]:
            text = torque
            status = "info" if status == "pass" and "no torque limits" in torque else status
        elif record.unknowns:
            text = f"No pass: {torque}"
        else:
            subject = "Every joint" if record.verdict == "pass" else "As computed, every joint"
            text = (
                f"{subject} {'with a stated limit ' * bool(unlimited.any())}stays within its limit: {torque}"
            )
        text += f" The nearest limit is {described(worst)}." if worst and not names_worst else ""
        text += ONLY_BY_SIZE * has_ratings
    return Mark(" ".join([text, *record.doubts]), status), worst


def _findings(record: TorqueRecord) -> list[str]:
    """What the contacts, and the comparison with the measured torque, show."""
    found = [*(record.balance.findings() if record.balance else ()), *(fault.text for fault in record.faults)]
    if record.undriven:
        found.append(
            f"The motion needs a torque at {in_words(sorted(record.undriven))}, where there is no motor. The robot "
            "cannot follow it, or a load is missing from the model."
        )
    explained = {joint for x in record.faults if x.kind in ("reversed", "scale") for joint in x.joints}
    if any(x.is_fatal for x in record.faults):
        return found
    error, measured = record.rms("error"), record.rms("measured")
    compared = int(np.isfinite(error).sum())
    rounding = 1e-9 * np.nan_to_num(measured).max()  # as on the axes of a base that nothing drives
    missed = error > POOR_MATCH * measured + rounding
    if poor := sum(
        bool(x) and axis.name not in explained for axis, x in zip(record.axes, missed, strict=True)
    ):
        found.append(
            f"On {poor} of {compared} measured joints, the RMS error is over {POOR_MATCH:.0%} of the "
            "measured torque. The usual causes are friction, rotor inertia or a payload that the model lacks; "
            "`torqline identify` fits them."
        )
    return found


def _figure(record: TorqueRecord, job: TorqueJob) -> Figure:
    from torqline._report.plots import COLOURS, GREY, INK, joint_plot

    labels = {"total": "total" if job.terms else "computed", "measured": "measured"}
    labels |= {term: _TERM_LABELS[term] for term in job.term_names if record.tallies[term].peak.any()}
    styles: dict[str, dict[str, Any]] = {
        "total": {"color": INK, "linewidth": 1.6, "zorder": 1.9},
        "measured": {"color": GREY, "linewidth": 0.8, "zorder": 1.8},
    }
    styles |= {text: {"color": x} for text, x in zip(_TERM_LABELS.values(), COLOURS, strict=False)}
    return joint_plot(
        [axis.name for axis in record.axes],
        {text: record.outlines[name] for name, text in labels.items() if name in record.outlines},
        units=[axis.effort_unit for axis in record.axes],
        title=f"Joint torques of {job.robot.name}",
        limits=[axis.effort_limit for axis in record.axes],
        styles=styles,
    )


def _assumptions(job: TorqueJob) -> list[str]:
    model = model_of(job.robot)
    friction = "Friction is included." if job.friction else "The model's friction is left out."
    rotors = any(joint.armature for joint in model.joints) or any(drive.inertia for drive in model.drives)
    assumptions = [
        "Links are rigid. Torques are on the joint's side of any gear, without gear losses.",
        friction if model.has_friction else "The model states no friction.",
        "Rotor inertia is included." if rotors else "The model states no rotor inertia.",
        "RMS values are weighted by time. Gaps in a log count for nothing.",
    ]
    if job.support and job.support.contacts:
        assumptions.append(
            "The contacts share the load by the least forces within their friction cones. A real controller may "
            "share it otherwise."
        )
    if job.free_floating:
        assumptions.append("The base floats freely with zero momentum: no gravity and no thrusters.")
    return assumptions
