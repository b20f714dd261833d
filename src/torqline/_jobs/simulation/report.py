"""One tracking run, for people and for programs. Only `figure` and `page` load Matplotlib."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import in_words
from torqline._base.numbers import Array
from torqline._jobs.control.cartesian import CartesianController
from torqline._jobs.space.drift import drift
from torqline._model.coordinates import Coordinate, coordinates
from torqline._report.tables import Mark, Table, number_text
from torqline._robot.robot import model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from torqline._jobs.control.controllers import Controller
    from torqline._jobs.simulation.result import Simulation
    from torqline._report.page import Page

_MOST_JOINTS_DRAWN = 12


def _axes(run: Simulation) -> list[Coordinate]:
    return coordinates(model_of(run.robot), base=False)


def _of_joints(run: Simulation, values: Array) -> Array:
    return values[:, -run.error.shape[1] :]


def _shown_unit(axis: Coordinate) -> tuple[str, float]:
    return ("mm", 1e3) if axis.slides else ("deg", math.degrees(1))


def _amount(value: float, axis: Coordinate) -> str:
    unit, scale = _shown_unit(axis)
    return f"{number_text(value * scale, 3)}{' mm' if unit == 'mm' else '°'}"


def _base_drift(run: Simulation) -> tuple[Array, Array]:
    return drift(run.robot, run.q[0], run.q)


def _frame_error(run: Simulation, controller: CartesianController) -> tuple[float, float]:
    """The largest distance, m, and angle, rad, between the controlled frame and its desired pose."""
    assert run.q_desired is not None
    if run.diverged:
        return math.inf, math.inf
    model, frame = controller.robot, controller.frame
    plant = run.robot if frame in run.robot.frame_names else model
    error = plant.pose_error(run.q, model.pose(run.q_desired, frame), frame)
    distance, angle = np.linalg.norm(error.reshape(-1, 2, 3), axis=2).max(axis=0)
    return float(distance), float(angle)


def summary(run: Simulation, controller: Controller) -> dict[str, Any]:
    """The JSON form, in SI units."""
    axes = _axes(run)
    columns: dict[str, Any] = {
        "max_error": run.max_error,
        "rms_error": run.rms_error,
        "saturation_time": run.saturation_time,
        "peak_torque": np.abs(_of_joints(run, run.tau)).max(axis=0),
        "peak_command": np.abs(_of_joints(run, run.command)).max(axis=0),
        "effort_limit": [axis.effort_limit for axis in axes],
    }
    task: dict[str, Any] = {}
    gains = {"kp": controller.kp, "kd": controller.kd}
    if isinstance(controller, CartesianController):
        errors = zip(
            ("max_position_error", "max_orientation_error"), _frame_error(run, controller), strict=True
        )
        task["task"] = {"frame": controller.frame, **gains, **dict(errors)}
        gains = {"kp": controller.null_kp, "kd": controller.null_kd}
    columns |= gains
    joints = {axis.name: {key: x[index] for key, x in columns.items()} for index, axis in enumerate(axes)}
    result = {"step": run.step, "rows": len(run.t), "duration": run.t[-1], "diverged_at": run.diverged_at}
    if run.robot.floating:
        position, attitude = _base_drift(run)
        result["base"] = {"position_drift": position[-1], "attitude_drift": attitude[-1]}
    return result | task | {"joints": joints}


def table(run: Simulation) -> Table:
    rows = []
    peaks = np.abs(_of_joints(run, run.tau)).max(axis=0)
    each = zip(_axes(run), run.max_error, run.rms_error, peaks, run.saturation_time, strict=True)
    for axis, largest, rms, peak, seconds in each:
        unit, scale = _shown_unit(axis)
        saturated = Mark(f"{seconds:.3f}", "warn") if seconds else "0"
        torques = [peak, axis.effort_limit, axis.effort_unit, saturated]
        rows.append([axis.name, largest * scale, rms * scale, unit, *torques])
    header = ("joint", "largest error", "RMS error", "unit", "peak torque", "limit", "unit", "saturated (s)")
    return Table(f"Tracking over {len(run.t):,} ticks, {run.t[-1]:g} s", header, rows)


def verdict(run: Simulation, tolerance: float | None, unknowns: Sequence[str] = ()) -> Mark:
    """Its status is "fail" if the run diverged or missed the tolerance. Any of `unknowns` rules out a pass."""
    if run.diverged:
        return Mark(f"The run diverged at {run.diverged_at:g} s, and was stopped.", "fail")
    index = int(run.max_error.argmax())
    axis, error = _axes(run)[index], run.max_error[index]
    when = run.t[np.abs(run.error[:, index]).argmax()]
    text = f"The largest error is {_amount(error, axis)}, on {axis.name} at {when:g} s"
    if tolerance is not None and error > tolerance:
        return Mark(f"{text}: more than the {_amount(tolerance, axis)} allowed.", "fail")
    if unknowns:
        return Mark(" ".join([f"No pass. {text}.", *unknowns]), "warn")
    if tolerance is None:
        return Mark(f"{text}.", "warn" if run.saturation_time.any() else "info")
    return Mark(f"{text}: within the {_amount(tolerance, axis)} allowed.", "pass")


def findings(run: Simulation, controller: Controller) -> list[str]:
    if run.diverged:
        return []
    axes, found = _axes(run), []
    if isinstance(controller, CartesianController):
        distance, angle = _frame_error(run, controller)
        turn = f" and {number_text(math.degrees(angle), 3)}°" * controller.orientation
        found.append(
            f"The frame {controller.frame!r} was at most {number_text(distance * 1e3, 3)} mm{turn} off its path."
        )
    if cut := [f"{axis.name} for {x:g} s" for axis, x in zip(axes, run.saturation_time, strict=True) if x]:
        found.append(f"The torque was at its limit on {in_words(cut)}.")
    model, outside, fast = model_of(run.robot), [], []
    for axis, speeds in zip(axes, _of_joints(run, run.v).T, strict=True):
        if axis.velocity_limit and np.abs(speeds).max() > axis.velocity_limit * 1.001:
            fast.append(axis.name)
        if axis.name in model.position_names:
            q, joint = run.q[:, model.position_names.index(axis.name)], axis.joint
            margin = 1e-6  # a path may end on a limit
            if (joint.lower is not None and q.min() < joint.lower - margin) or (
                joint.upper is not None and q.max() > joint.upper + margin
            ):
                outside.append(axis.name)
    for names, limit in ((outside, "position"), (fast, "speed")):
        if names:
            found.append(f"The {limit} limit, which is not simulated, was passed on {in_words(names)}.")
    if run.robot.floating:
        position, attitude = (float(np.linalg.norm(x[-1])) for x in _base_drift(run))
        found.append(
            f"The base ended {number_text(position, 3)} m from its start, turned by "
            f"{number_text(math.degrees(attitude), 3)}°."
        )
    return found


def describe(controller: Controller, name: str) -> dict[str, str]:
    """Rows for the inputs of a report."""
    extras = {
        "half-period look-ahead": controller.look_ahead and name != "pd-gravity",
        "friction compensation": controller.friction,
    }
    rows = {"Controller": ", ".join([f"{name} at {controller.rate:g} Hz", *filter(extras.get, extras)])}
    named = {"kp": controller.kp, "kd": controller.kd}
    if isinstance(controller, CartesianController):
        rows["Task"] = f"the {'pose' if controller.orientation else 'position'} of {controller.frame}"
        named |= {"kp of the posture": controller.null_kp, "kd of the posture": controller.null_kd}
    for label, gains in named.items():
        rows[label] = ", ".join(f"{x:.4g}" for x in (gains if np.ptp(gains) else gains[:1]))
    return rows


def figure(run: Simulation) -> Figure:
    """A row for each joint: desired against actual, the error, and the torque. Then a floating base."""
    from torqline._report import plots

    axes, robot, names = _axes(run), run.robot, model_of(run.robot).position_names
    shown = np.sort(np.argsort(-np.abs(run.error).max(axis=0), kind="stable")[:_MOST_JOINTS_DRAWN])
    title = f"Tracking by {robot.name}"
    if len(shown) < len(axes):
        title += f" (the {len(shown)} joints of {len(axes)} with the largest errors)"
    rows = len(shown) + robot.floating
    drawn, panels = plots.panels(3 * rows, title, columns=3, height=3.2 if rows <= 3 else 2.0)
    travelled = robot.difference(robot.neutral, run.q) if robot.nq != robot.nv else run.q
    for row, index in enumerate(shown):
        axis, (position, error, torque) = axes[index], panels[3 * row : 3 * row + 3]
        (unit, scale), column = _shown_unit(axis), index - len(axes)
        actual = scale * (run.q[:, names.index(axis.name)] if axis.name in names else travelled[:, column])
        lag = scale * run.error[:, index]
        plots.draw(position, run.t, actual + lag, "desired", color=plots.COLOURS[1], linewidth=2.8)
        plots.draw(position, run.t, actual, "actual", color=plots.COLOURS[0])
        if np.ptp(position.get_ylim()) < 1:  # a joint that stands still
            position.set_ylim(actual[0] - 1, actual[0] + 1)
        plots.draw(error, run.t, lag, color=plots.COLOURS[0])
        plots.draw(torque, run.t, run.tau[:, column], color=plots.COLOURS[0])
        plots.frame_values(torque, axis.effort_limit)
        plots.label(position, axis.name, y=unit)
        plots.label(error, "error", y=unit)
        plots.label(torque, "force" if axis.slides else "torque", y=axis.effort_unit)
    if robot.floating:
        travel, turn = _base_drift(run)
        series = (("base: travel", "mm", travel * 1e3), ("turn", "deg", np.degrees(turn)))
        spin = ("angular velocity", "deg/s", np.degrees(run.v[:, 3:6]))
        for panel, (name, unit, values) in zip(panels[-3:], (*series, spin), strict=True):
            for letter, component, colour in zip("xyz", values.T, plots.COLOURS[2:], strict=False):
                plots.draw(panel, run.t, component, letter, color=colour)
            plots.label(panel, name, y=unit)
    for panel in panels:
        panel.ticklabel_format(axis="y", useOffset=False, scilimits=(-6, 6))
        panel.yaxis.get_offset_text().set(fontsize=8, horizontalalignment="right")
    for panel in panels[-3:]:
        panel.set_xlabel("time (s)", fontsize=9, color=plots.INK)
    plots.legend(drawn)
    return drawn


def page(
    run: Simulation, result: Mark, found: Sequence[str], inputs: Mapping[str, str], warnings: Sequence[str]
) -> Page:
    from torqline._report.page import Page

    assumptions = [
        "Links and gears are rigid, and each drive gives at once the torque that it is asked for.",
        "The robot starts on the path. Each torque is held until the next tick.",
        "Errors are those of the true state at the ticks, not of what the sensors show.",
        "There are no contacts, and no stops at the joints' position limits.",
    ]
    if run.robot.floating:
        assumptions.append("The base has no thrusters or wheels, and the robot starts with no momentum.")
    return Page(
        title=f"Simulation of {run.robot.name}",
        verdict=result.text,
        status=result.status,
        findings=found,
        warnings=warnings,
        plots={"Desired and actual position, their difference, and the torque applied.": figure(run)},
        tables=[table(run)],
        inputs={label: text for label, text in inputs.items() if text},
        assumptions=assumptions,
    )
