"""The torques of one log or many, for people and for programs. Only `figure` and `page` load Matplotlib."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import in_words
from torqline._jobs.torques.job import BASE_UNITS, TERMS, TorqueJob, TorqueRecord, hardest
from torqline._report.tables import Cell, Mark, Status, Table, number_text, share_cell, without_passes
from torqline._robot.robot import model_of
from torqline._trajectory.tally import POOR_MATCH

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from torqline._report.page import Page

_BASE_LABELS = [name.replace("_", " ") for name in BASE_UNITS]
_TERM_LABELS = {term: "Coriolis" if term == "coriolis" else term for term in TERMS}


def summary(record: TorqueRecord) -> dict[str, Any]:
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
    result |= {"gaps": record.gaps, "findings": findings(record), "channel_faults": record.faults}
    result["unknowns"] = record.unknowns
    if record.balance:
        result["support"] = record.balance.summary()
    if base := record.tallies.get("base"):
        result["base"] = {f"peak_{name}": peak for name, peak in zip(BASE_UNITS, base.peak, strict=True)}
    return result


def tables(records: Sequence[TorqueRecord]) -> list[Table]:
    pool = TorqueRecord.pooled(records)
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


def verdict(record: TorqueRecord) -> Mark:
    index, shares = record.hardest_joint, record.limit_shares
    axis = record.axes[index]
    peak = f"{number_text(record.total.peak[index])} {axis.effort_unit}"
    unknown = ""
    if record.gaps:
        unknown += (
            f" The torques in the log's {'gap' if record.gaps == 1 else f'{record.gaps:,} gaps'} are unknown."
        )
    if record.balance and record.balance.unknown_rows:
        unknown += " In some rows the loads, and so the torques, are unknown."
    if record.balance and record.balance.infeasible_rows:
        unknown += " The contacts cannot carry the robot through this motion."
    if record.motion_faults:
        unknown += " The motion failed its check, so the torques may be wrong: see the warnings."
    unknown += "".join(f" {sentence}" for sentence in record.unknowns)
    if np.isnan(shares[index]):
        text = f"The largest torque is {peak}, on {axis.name}. The robot states no torque limits.{unknown}"
        return Mark(text, "warn" if unknown else "info")
    over = int((shares > 1).sum())
    status: Status = "fail" if over else "warn" if unknown or findings(record) else "pass"
    if over:
        opening = (
            "One joint exceeds its torque limit" if over == 1 else f"{over} joints exceed their torque limits"
        )
    elif record.unknowns:
        opening = "No pass"
    else:
        subject = f"{'As computed, every' if unknown else 'Every'} joint"
        opening = (
            f"{subject} {'with a stated limit ' if np.isnan(shares).any() else ''}stays within its limit"
        )
    bounds = axis.joint.effort_range
    limit = " to ".join(map(number_text, bounds)) if bounds else number_text(axis.effort_limit)
    usage = f"{share_cell(shares[index]).text} of {'its range, ' if bounds else ''}{limit}"
    return Mark(f"{opening}: {axis.name} peaks at {peak}, {usage}.{unknown}", status)


def findings(record: TorqueRecord) -> list[str]:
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


def figure(record: TorqueRecord, job: TorqueJob) -> Figure:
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


def page(
    records: Sequence[TorqueRecord], job: TorqueJob, inputs: Mapping[str, str], warnings: Sequence[str]
) -> Page:
    from torqline._report.page import Page
    from torqline._report.plots import joint_plot

    pool, drawn = TorqueRecord.pooled(records), hardest(records)
    caption = f"Torque at each joint along {drawn.name}{', the hardest log' if len(records) > 1 else ''}."
    plots = {caption: figure(drawn, job)}
    if job.free_floating:
        series, units = {"": drawn.outlines["base"]}, list(BASE_UNITS.values())
        caption = "The arm's load on the base, and how far the base has drifted, as magnitudes."
        plots[caption] = joint_plot(_BASE_LABELS, series, units=units, title="The free base")
    if drawn.balance and (names := drawn.balance.names):
        series, units = {"": drawn.outlines["contact"]}, ["N"] * len(names)
        plots["The force at each contact."] = joint_plot(names, series, units=units, title="Contact forces")
    result = verdict(pool)
    return Page(
        title=f"Joint torques of {job.robot.name}",
        verdict=result.text,
        status=result.status,
        findings=[text.replace("`", "") for text in findings(pool)],
        warnings=warnings,
        plots=plots,
        tables=tables(records),
        inputs=inputs,
        assumptions=_assumptions(job),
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
