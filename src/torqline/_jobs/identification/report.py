"""An identification, for people and for programs. Only `figure` and `page` load Matplotlib."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._jobs.identification.drives import TERMS
from torqline._jobs.identification.results import (
    BaseParameter,
    Estimate,
    FrictionTerm,
    Identification,
    validation_of,
)
from torqline._model.coordinates import coordinates
from torqline._report.tables import Cell, Mark, Table, number_text, percent_text
from torqline._robot.robot import model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from torqline._motion.trajectory import Trajectory
    from torqline._report.page import Page
    from torqline._robot.robot import Robot

_TERM_HEADINGS = ("rotor inertia", "viscous", "Coulomb", "offset")
_UNSURE = "? marks a value that the log does not determine."
_TERMS_SHOWN = 4
# Of each kind of parameter, on a turning shaft. A sliding one has N for N·m, and m for rad.
_UNITS = {"mass": "kg", "mc": "kg·m", "I": "kg·m²", "rotor": "kg·m²", "viscous": "N·m·s/rad"}
_LAWS = {
    "load": ("load", "{} of the load", ""),
    "power_law": ("power law", "{} N·m at 1 rad/s", "exponent {}"),
    "stribeck": ("Stribeck", "{} N·m", "speed {} rad/s"),
    "dahl": ("Dahl", "", "displacement {} rad"),
}


def summary(result: Identification) -> dict[str, Any]:
    """The JSON form: the result's fields, with the robot by name, and the faults of the torques."""
    return {"robot": result.robot.name, "channel_faults": validation_of(result).channel_faults} | {
        x.name: getattr(result, x.name) for x in fields(result) if x.name != "robot" and x.name[0] != "_"
    }


def _with_uncertainty(value: float, uncertainty: float) -> str:
    """Rounded where the uncertainty's second figure stands, and to no more than five figures."""
    size = max(uncertainty, 1e-3 * abs(value), 1e-30)
    places = max(0, 1 - int(np.floor(np.log10(size))))
    if places > 7:
        return f"{value:.3g} ± {uncertainty:.1g}"
    return f"{round(value, places) + 0.0:.{places}f} ± {max(uncertainty, 10.0**-places):.{places}f}"


def _cell(estimate: Estimate | None) -> Cell:
    if estimate is None:
        return None
    text = _with_uncertainty(estimate.value, estimate.uncertainty)
    return text if estimate.determined else Mark(f"{text} ?", "warn")


def _note(text: str, rows: Sequence[Sequence[Cell]]) -> str:
    return f"{text} {_UNSURE}" if any(isinstance(x, Mark) for row in rows for x in row) else text


def tables(result: Identification) -> list[Table]:
    rows: list[list[Cell]] = []
    for axis, joint in zip(coordinates(model_of(result.robot)), result.joints.values(), strict=True):
        share = percent_text(joint.error_after / joint.rms_measured if joint.rms_measured else None)
        errors = (
            joint.rms_measured,
            joint.error_before,
            joint.error_after,
            share,
            joint.noise,
            joint.fit_error,
        )
        rows.append(
            [axis.name, axis.effort_unit, *errors, percent_text(joint.share_used), joint.error_all_rows]
        )
    header = [
        "joint",
        "unit",
        "measured",
        "error before",
        "error after",
        "of measured",
        "noise",
        "on fitted data",
    ]
    header += ["rows used", "on all rows"]
    shown = [Table(f"RMS torque on the validation data, below {result.bandwidth:g} Hz", header, rows)]

    if payload := result.payload:
        rows = [["mass (kg)", _cell(payload.mass)]]
        if payload.mass.value > 3 * payload.mass.uncertainty:
            centre = zip("xyz", payload.com, payload.com_uncertainty, strict=True)
            rows += [[f"centre {name} (m)", _with_uncertainty(x, error)] for name, x, error in centre]
        shown.append(Table(f"Payload, in the frame {payload.frame}", ("", "value"), rows, _note("", rows)))
    rows = [
        [name, *(_cell(getattr(x, term)) for term in TERMS)] for name, x in result.joints.items() if x.viscous
    ]
    if rows:
        note = _note("In kg·m², N·m·s/rad and N·m; on a sliding joint, kg, N·s/m and N.", rows)
        shown.append(Table("Drives, at the joint", ("joint", *_TERM_HEADINGS), rows, note))
    rows = [
        [
            name,
            " ".join(f"{r:+g}·{joint}" for joint, r in x.ratios.items()),
            *(_cell(getattr(x, t)) for t in TERMS[:3]),
        ]
        for name, x in result.coupled_drives.items()
    ]
    if rows:
        header = ["drive", "turns with", *_TERM_HEADINGS[:3]]
        note = _note("In kg·m², N·m·s/rad and N·m.", rows)
        shown.append(Table("Coupled drives, at the motor", header, rows, note))
    rows = [_law_row(result, name, x) for name, fit in result.joints.items() for x in fit.friction_terms]
    rows += [
        _law_row(result, f"{name} (motor)", x)
        for name, fit in result.coupled_drives.items()
        for x in fit.friction_terms
    ]
    if rows:
        note = _note(
            "The gain is the cut in RMS error on held-out blocks of the fitted data, with the other terms kept.",
            rows,
        )
        shown.append(
            Table(
                "Friction terms chosen by cross-validation",
                ("drive", "term", "coefficient", "shape", "gain"),
                rows,
                note,
            )
        )
    if result.torque_factors:
        rows = [[name, _cell(x)] for name, x in result.torque_factors.items()]
        note = _note("A ratio, with no unit. It also multiplies the torque constant.", rows)
        shown.append(Table("Torque constants", ("drive", "true torque over logged"), rows, note))
    return shown


def _in_units_of(result: Identification, joint: str, text: str) -> str:
    if any(x.name == joint and x.slides for x in coordinates(model_of(result.robot))):
        return text.replace("N·m", "N").replace("rad", "m").replace("kg·m²", "kg")
    return text


def _law_row(result: Identification, drive: str, term: FrictionTerm) -> list[Cell]:
    name, coefficient, shape = (_in_units_of(result, drive, x) for x in _LAWS[term.name])
    size: Cell = None
    if x := term.coefficient:
        size = coefficient.format(_with_uncertainty(x.value, x.uncertainty))
        size = size if x.determined else Mark(f"{size} ?", "warn")
    return [drive, name, size, shape.format(number_text(term.shape, 2)) or None, percent_text(term.gain)]


def _unit(result: Identification, parameter: str) -> str:
    owner, _, term = parameter.rpartition(".")
    unit = next((x for start, x in _UNITS.items() if term.removeprefix("motor_").startswith(start)), "N·m")
    return _in_units_of(result, owner, unit) if term in TERMS else unit


def _base_table(result: Identification) -> Table:
    rows: list[list[Cell]] = [
        [name, _unit(result, name), 0.0 if abs(x.nominal) < 1e-12 else x.nominal, _cell(x), _regrouped(x)]
        for name, x in result.base_parameters.items()
    ]
    note = "Torques reveal only these sums, not each link's own mass. They are about each link's origin."
    return Table(
        "Base parameters", ("parameter", "unit", "nominal", "fitted", "includes"), rows, _note(note, rows)
    )


def _regrouped(parameter: BaseParameter) -> str:
    others = [f"{factor:.3g}·{name}" for name, factor in list(parameter.terms.items())[1:]]
    more = [f"and {len(others) - _TERMS_SHOWN} more"] * (len(others) > _TERMS_SHOWN)
    return "with " * bool(others) + ", ".join(others[:_TERMS_SHOWN] + more)


def figure(result: Identification) -> Figure:
    from torqline._report.plots import COLOURS, INK, joint_plot

    axes = coordinates(model_of(result.robot))
    styles: dict[str, Any] = {
        "measured": {"color": INK, "linewidth": 1.6},
        "nominal": {"color": COLOURS[1], "linewidth": 0.9},
        "fitted": {"color": COLOURS[4]},
    }
    return joint_plot(
        [axis.name for axis in axes],
        validation_of(result).outlines,
        units=[axis.effort_unit for axis in axes],
        title=f"{result.robot.name} on data left out of the fit",
        styles=styles,
    )


def page(result: Identification, inputs: Mapping[str, str], warnings: Sequence[str]) -> Page:
    from torqline._jobs.identification.diagnostics import diagnostic_figures
    from torqline._report.page import Page

    plots = {f"The first stretch of validation data, from {validation_of(result).drawn}.": figure(result)}
    plots |= diagnostic_figures(result)
    given = {
        "Fitted on": "\n".join(result.fitted_on),
        "Validated on": "\n".join(result.validated_on),
        "Bandwidth": f"{result.bandwidth:g} Hz",
    }
    consistency = (
        "Every mass is positive, every inertia is one that a body can have, and no friction is negative."
        if result.physically_consistent
        else "What was fitted is physically possible, but the robot file holds an inertia that is not."
    )
    return Page(
        title=f"Identification of {result.robot.name}",
        verdict=result.summary,
        status="pass" if result.verdict == "good" else "fail",
        findings=result.findings,
        warnings=warnings,
        plots=plots,
        tables=[*tables(result), _base_table(result)],
        inputs={**inputs, **given},
        assumptions=[
            "Links are rigid, the geometry is right, and nothing touches the robot.",
            "Friction is viscous · speed + Coulomb · sign(speed) + offset, and any terms listed as chosen. It does "
            "not change with temperature.",
            "A joint with dry friction is left out of the fit while it rests. It is then left out of the errors "
            "too, unless Dahl's state predicts its friction.",
            "The noise is the white part of the torque signal, after the low-pass.",
            consistency,
            "± is one standard deviation: from the noise or, if larger, from refitting without each eighth of the "
            "data. An error that is the same throughout, such as a wrong torque constant, is not in it.",
        ],
    )


def motion_summary(robot: Robot, motion: Trajectory) -> dict[str, Any]:
    """The JSON form of an exciting motion."""
    torque = robot.inverse_dynamics(motion.q, motion.v, motion.a, friction=True)
    columns = {"start": motion.q[0], "lowest": motion.q.min(axis=0), "highest": motion.q.max(axis=0)}
    peaks = {"peak_speed": motion.v, "peak_acceleration": motion.a, "peak_torque": torque}
    columns |= {key: np.abs(values).max(axis=0) for key, values in peaks.items()}
    joints = {name: {key: x[k] for key, x in columns.items()} for k, name in enumerate(robot.joint_names)}
    return {"robot": robot.name, "rows": len(motion), "duration": motion.duration, "joints": joints}


def motion_table(facts: Mapping[str, Any]) -> Table:
    header = ["joint", *(key.replace("_", " ") for key in next(iter(facts["joints"].values())))]
    rows = [[name, *(round(float(x), 9) for x in joint.values())] for name, joint in facts["joints"].items()]
    return Table(
        f"An exciting motion of {number_text(facts['duration'])} s, in SI units and radians", header, rows
    )


def motion_figure(robot: Robot, motion: Trajectory) -> Figure:
    from torqline._report.plots import joint_plot

    units = ["m" if axis.slides else "rad" for axis in coordinates(model_of(robot))]
    title = f"An exciting motion for {robot.name}"
    return joint_plot(robot.joint_names, {"position": (motion.t, motion.q)}, units=units, title=title)
