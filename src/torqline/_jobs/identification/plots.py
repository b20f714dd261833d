"""The plots of a fit: its torques, its residuals, and each drive's friction over its data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torqline._base.numbers import Array
from torqline._jobs.identification.validation import Validation
from torqline._jobs.measurements import without_drives
from torqline._log.smoothing import low_pass
from torqline._model.coordinates import coordinates
from torqline._motion.trajectory import Trajectory
from torqline._report.plots import COLOURS, GREY, INK, MAX_PANELS, joint_plot, label, legend, panels
from torqline._robot.dahl import DahlStates
from torqline._robot.robot import Robot, model_of

Figures = Iterator[tuple[str, Figure]]  # each after its caption

_POINTS = 700  # in a panel
_MOST_JOINTS = 12
_DOTS: dict[str, Any] = {"linestyle": "", "marker": ".", "markersize": 2.5}
_STYLES: dict[str, Any] = {
    "measured": {"color": INK, "linewidth": 1.6},
    "nominal": {"color": COLOURS[1], "linewidth": 0.9},
    "fitted": {"color": COLOURS[4]},
}


def figures(robot: Robot, validation: Validation, bandwidth: float, noise: list[float]) -> Figures:
    axes, title = coordinates(model_of(robot)), f"{robot.name} on data left out of the fit"
    names, units = [x.name for x in axes], [x.effort_unit for x in axes]
    torques = joint_plot(names, validation.outlines, units=units, title=title, styles=_STYLES)
    yield f"The first stretch of validation data, from {validation.drawn}.", torques
    fitted, held = validation.excerpts
    if held:
        caption = "Measured less fitted torque on validation rows. A pattern is what the model lacks."
        yield caption, _residuals(*held, bandwidth, noise)
    if fitted and validation.laws:
        caption = "Each drive's friction on fitted rows, unfiltered: the torque less all its other parts."
        yield caption, _friction(validation, *fitted)


def _load(robot: Robot, rows: Trajectory) -> Array:
    """(N, nv): the torque without rotors and friction."""
    return np.asarray(without_drives(robot).inverse_dynamics(rows.q, rows.v, rows.a, friction=False))


def _residuals(robot: Robot, rows: Trajectory, bandwidth: float, noises: list[float]) -> Figure:
    assert rows.tau is not None
    residual = low_pass(rows.t, rows.tau - robot.torques_along(rows), bandwidth, rows.gaps)
    axes, load = coordinates(model_of(robot)), _load(robot, rows)
    sizes = np.nansum(residual**2, axis=0)
    shown = np.sort(np.argsort(-sizes)[:_MOST_JOINTS])
    some_only = f" (the largest {_MOST_JOINTS})" if len(axes) > _MOST_JOINTS else ""
    title = f"Residuals, below {bandwidth:g} Hz{some_only}"
    figure, grid = panels(3 * len(shown), title, columns=3, share_x=False, height=2.5)
    some = slice(None, None, 1 + len(rows) // _POINTS)
    for place, joint in enumerate(shown):
        axis, noise = axes[joint], noises[joint]
        across = {
            "time (s)": rows.t,
            f"speed ({axis.speed_unit})": rows.v[:, joint],
            f"load ({axis.effort_unit})": load[:, joint],
        }
        for column, (name, x) in enumerate(across.items()):
            panel = grid[3 * place + column]
            panel.plot(x[some], residual[some, joint], color=COLOURS[0], label="residual", **_DOTS)
            if np.isfinite(noise):
                panel.axhspan(-2 * noise, 2 * noise, color=GREY, alpha=0.35, lw=0, label="twice the noise")
            label(panel, "" if column else axis.name, x=name, y="" if column else axis.effort_unit)
    legend(figure)
    return figure


def _friction(validation: Validation, robot: Robot, rows: Trajectory) -> Figure:
    assert rows.tau is not None
    laws, axes = validation.laws[:MAX_PANELS], coordinates(model_of(robot))
    residual, rigid = rows.tau - robot.torques_along(rows), _load(robot, rows)
    figure, grid = panels(len(laws), "Friction", share_x=False)
    some = slice(None, None, 1 + len(rows) // _POINTS)
    for panel, (shaft, law) in zip(grid, laws, strict=True):
        assert shaft.load is not None
        speed: Any = rows.v @ shaft.direction
        load: Any = np.abs(rigid @ shaft.load)
        state: Any = None
        if law.dahl_displacement:
            state = DahlStates([law.dahl_displacement]).along(rows.t, speed[:, None], rows.gaps)[:, 0]
        own = np.flatnonzero(shaft.load)
        measured = residual[:, own] @ shaft.load[own] + law._replace(state=state).torque(speed, load)
        panel.plot(speed[some], measured[some], color=GREY, label="measured", **_DOTS)
        sweep: Any = np.linspace(speed.min(), speed.max(), 400)
        curves = [(np.median(load), INK, "fitted, sliding at the median load")]
        curves += [(load.max(), COLOURS[1], "at the greatest load")] * bool(law.load_coefficient)
        for level, colour, text in curves:
            panel.plot(sweep, law.torque(sweep, level) + 0 * sweep, color=colour, linewidth=1.2, label=text)
        if shaft.owner == "joint":
            axis = axes[own[0]]
            label(panel, shaft.name, x=axis.speed_unit, y=axis.effort_unit)
        else:
            label(panel, f"{shaft.name} (motor)", x="rad/s", y="N·m")
    legend(figure)
    return figure
