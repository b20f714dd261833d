"""Sensed torques, wrenches and contacts, for people and for programs. Only the drawing loads Matplotlib."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.left_out import left_out
from torqline._jobs.sensing import findings
from torqline._jobs.sensing.sensor import Outcome, Sensor
from torqline._jobs.sensing.wrenches import COMPONENTS
from torqline._log.windows import windows
from torqline._model.coordinates import coordinates
from torqline._report.outline import Outline
from torqline._report.tables import Cell, Status, Table
from torqline._robot.robot import model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from torqline._report.page import Page

_CONTACTS_SHOWN = 50
_BLOCK_ROWS = 16_384
_LOWER = "_threshold"  # Matplotlib leaves such a label out of the legend


def columns(sensor: Sensor) -> list[str]:
    """Of the table. The last is left out if there are no thresholds."""
    names = model_of(sensor.robot).velocity_names
    torques = [f"{name}.{method}" for method in ("residual", "observer") for name in names]
    level = ["contact_level"] * (sensor.thresholds is not None)
    return ["time", *torques, *(f"{sensor.solver.frame}.{x}" for x in COMPONENTS), *level]


def blocks(sensor: Sensor, outcome: Outcome) -> Iterator[list[Array]]:
    """The rows of the table."""
    found = outcome.estimates
    series = [found.motion.t, found.residual, found.observer, found.wrench]
    series += [found.level] * (sensor.thresholds is not None)
    return ([x[core] for x in series] for _, core in windows(found.motion.t, _BLOCK_ROWS))


def _outline(outcome: Outcome, values: Array, shift: Array | float = 0.0) -> Outline:
    t, outline = outcome.estimates.motion.t, Outline(values.shape[1])
    for _, core in windows(t, _BLOCK_ROWS):
        outline.add(t[core], values[core] + shift)
    return outline


def summary(sensor: Sensor, outcome: Outcome) -> dict[str, Any]:
    """The JSON form."""
    return {
        "robot": sensor.robot.name,
        "summary": findings.summary(sensor, outcome),
        "findings": list(findings.findings(sensor, outcome)),
        "frame": sensor.solver.frame,
        "axes": sensor.solver.axes,
        "force_only": sensor.solver.force_only,
        "gain": sensor.gain,
        "tare": sensor.tare,
        "rows": outcome.observer.rows,
        "duration": outcome.observer.duration,
        "peak_force": outcome.peak_force,
        "peak_force_time": outcome.peak_force_time,
        "peak_force_is_lower_bound": findings.is_lower_bound(sensor),
        "unknown": sensor.channels.unknown,
        "unknowns": left_out(sensor.robot),
        "channel_faults": sensor.channels.faults,
        "observable_share": dict(zip(COMPONENTS, outcome.observed, strict=True)),
        "events": outcome.events,
        "joints": _joints(sensor, outcome),
    }


def _joints(sensor: Sensor, outcome: Outcome) -> dict[str, dict[str, Any]]:
    return {
        axis.name: {
            "unit": axis.effort_unit,
            "peak_observer": outcome.observer.peak[k],
            "rms_observer": outcome.observer.rms[k],
            "peak_residual": outcome.residual.peak[k],
            "rms_residual": outcome.residual.rms[k],
            "threshold": None if sensor.thresholds is None else sensor.thresholds[k],
        }
        for k, axis in enumerate(coordinates(model_of(sensor.robot)))
    }


def tables(sensor: Sensor, outcome: Outcome) -> list[Table]:
    header = ["joint", "unit", "observer peak", "observer RMS", "residual peak", "residual RMS", "threshold"]
    rows: list[list[Cell]] = [[name, *joint.values()] for name, joint in _joints(sensor, outcome).items()]
    shown = [Table("External joint torques", header, rows)]
    if events := outcome.events:
        hardest = findings.hardest_first(events)[:_CONTACTS_SHOWN]
        size = 3 if sensor.solver.force_only else 6
        rows = []
        for x in sorted(hardest, key=lambda event: event.start):
            wrench = np.round(x.wrench[:size], 6).tolist()
            rows.append(
                [
                    f"{x.start:.3f}",
                    f"{x.end:.3f}",
                    x.peak_force,
                    *wrench,
                    ", ".join(x.joints),
                    findings.place(x),
                ]
            )
        header = ["start (s)", "end (s)", "peak force", *COMPONENTS[:size], "joints", "link"]
        title = "Contacts" if len(rows) == len(events) else f"The {len(rows)} hardest contacts"
        where = f"{sensor.solver.frame}, in {sensor.solver.axes} axes"
        note = f"The mean wrench at {where}, in N and N·m. A dash is what the torques do not tell."
        shown.append(Table(title, header, rows, note))
    return shown


def figure(sensor: Sensor, outcome: Outcome) -> Figure:
    from torqline._report.plots import COLOURS, GREY, INK, RED, draw, label, legend, panels

    parts = [("force", "N"), ("moment", "N·m")][: 1 if sensor.solver.force_only else 2]
    count = len(parts) + (sensor.thresholds is not None)
    drawn, axes = panels(count, f"Wrench at {sensor.solver.frame}, in {sensor.solver.axes} axes")
    wrench = _outline(outcome, outcome.estimates.wrench)
    for index, (part, unit) in enumerate(parts):
        for k, name in enumerate("xyz"):
            draw(axes[index], *wrench.column(3 * index + k), name, color=COLOURS[k])
        label(axes[index], part, y=unit)
    if sensor.thresholds is not None:
        draw(axes[-1], *_outline(outcome, outcome.estimates.level[:, None]).column(0), color=INK)
        axes[-1].axhline(1.0, color=RED, linestyle="--", linewidth=0.9, label="threshold")
        label(axes[-1], "contact level", y="of threshold")
    spans = [(event.start, event.end - event.start) for event in outcome.events or ()]
    for panel in axes if spans else ():
        style: dict[str, Any] = {"color": RED, "alpha": 0.1, "zorder": 0, "label": "contact"}
        panel.broken_barh(spans, (0, 1), transform=panel.get_xaxis_transform(), **style)
    unknown = [(start, end - start) for start, end in sensor.channels.unknown[:_CONTACTS_SHOWN]]
    for panel in axes if unknown else ():
        style = {"color": GREY, "alpha": 0.3, "zorder": 0, "label": "unknown"}
        panel.broken_barh(unknown, (0, 1), transform=panel.get_xaxis_transform(), **style)
    axes[-1].set_xlabel("time (s)", fontsize=9, color=INK)
    legend(drawn)
    return drawn


def _torque_figure(sensor: Sensor, outcome: Outcome) -> Figure:
    from torqline._report.plots import COLOURS, GREY, RED, joint_plot

    axes = coordinates(model_of(sensor.robot))
    edge = {"color": RED, "linewidth": 0.7}
    styles: dict[str, Any] = {
        "residual": {"color": GREY, "linewidth": 0.6},
        "observer": {"color": COLOURS[0]},
    }
    styles |= {"threshold": edge, _LOWER: edge}
    names, units = [axis.name for axis in axes], [axis.effort_unit for axis in axes]
    found = outcome.estimates
    series = {"residual": _outline(outcome, found.residual), "observer": _outline(outcome, found.observer)}
    if sensor.thresholds is not None:
        margin = np.where(np.isinf(sensor.thresholds), np.nan, sensor.thresholds)
        series |= {
            "threshold": _outline(outcome, found.upper, margin),
            _LOWER: _outline(outcome, found.lower, -margin),
        }
    return joint_plot(names, series, units=units, title="External joint torques", styles=styles)


def page(sensor: Sensor, outcome: Outcome, inputs: Mapping[str, str], warnings: Sequence[str]) -> Page:
    from torqline._report.page import Page

    status: Status = "info" if outcome.events is None else "warn" if outcome.events else "pass"
    if findings.is_undecided(sensor, outcome) or sensor.channels.faults or findings.unwatched(sensor):
        status = "warn"
    given = {"Log": sensor.log.summary, "Observer gain": f"{sensor.gain:g} 1/s"}
    if sensor.thresholds is not None:
        given["Thresholds"] = f"learnt from {sensor.free.name}" if sensor.free else "given"
    wrench = "The wrench of the surroundings on the robot. A line breaks where it is not observable."
    torques = "The external torque on each joint. Thresholds widen where a joint may be sticking."
    return Page(
        title=f"External forces on {sensor.robot.name}",
        verdict=findings.summary(sensor, outcome),
        status=status,
        findings=[text.replace("`", "") for text in findings.findings(sensor, outcome)],
        warnings=warnings,
        plots={wrench: figure(sensor, outcome), torques: _torque_figure(sensor, outcome)},
        tables=tables(sensor, outcome),
        inputs={**inputs, **given},
        assumptions=[
            "All that the model lacks, such as friction or a payload, shows as external torque.",
            f"The wrench assumes that all contact is on the body of {sensor.solver.frame}. Contacts elsewhere are "
            "still detected, but their wrench means nothing.",
            f"The observer lags by {1000 / sensor.gain:.3g} ms and understates shorter impacts. The residual does "
            "not lag, but carries the noise of the accelerations.",
        ],
    )
