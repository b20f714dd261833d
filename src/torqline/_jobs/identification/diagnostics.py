"""Plots that show what a fit lacks: its residuals, and each drive's friction over its data."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torqline._jobs.identification.prediction import rigid_torques
from torqline._jobs.identification.results import Identification, validation_of
from torqline._log.filters import low_pass
from torqline._model.coordinates import coordinates
from torqline._motion.trajectory import Trajectory
from torqline._report.plots import COLOURS, GREY, INK, MAX_PANELS, label, legend, panels
from torqline._robot.dahl import DahlStates
from torqline._robot.robot import Robot, model_of

_POINTS = 700  # in a panel
_MOST_JOINTS = 12
_DOTS: dict[str, Any] = {"linestyle": "", "marker": ".", "markersize": 2.5}


def diagnostic_figures(result: Identification) -> dict[str, Figure]:
    """By caption."""
    validation, figures = validation_of(result), {}
    fitted, held = validation.excerpts
    if held:
        caption = (
            "Measured less fitted torque on validation rows. A pattern is something that the model lacks."
        )
        figures[caption] = _residuals(result, *held)
    if fitted and validation.laws:
        caption = (
            "Each drive's friction over fitted rows, unfiltered: what is left of the torque by all else."
        )
        figures[caption] = _friction(result, *fitted)
    return figures


def _residuals(result: Identification, robot: Robot, rows: Trajectory) -> Figure:
    assert rows.tau is not None
    residual = low_pass(rows.t, rows.tau - robot.torques_along(rows), result.bandwidth, rows.gaps)
    axes, load = coordinates(model_of(robot)), rigid_torques(robot, rows)
    sizes = np.nansum(residual**2, axis=0)
    shown = np.sort(np.argsort(-sizes)[:_MOST_JOINTS])
    title = f"Residuals, below {result.bandwidth:g} Hz" + f" (the largest {_MOST_JOINTS})" * (
        len(axes) > _MOST_JOINTS
    )
    figure, grid = panels(3 * len(shown), title, columns=3, share_x=False, height=2.5)
    some = slice(None, None, 1 + len(rows) // _POINTS)
    for place, joint in enumerate(shown):
        axis, noise = axes[joint], validation_of(result).noise[joint]
        across = {
            "time (s)": rows.t,
            f"speed ({axis.speed_unit})": rows.v[:, joint],
            f"load ({axis.effort_unit})": load[:, joint],
        }
        for column, (name, x) in enumerate(across.items()):
            panel = grid[3 * place + column]
            panel.plot(x[some], residual[some, joint], color=COLOURS[0], label="residual", **_DOTS)
            if np.isfinite(noise):
                panel.axhspan(
                    -2 * noise, 2 * noise, color=GREY, alpha=0.35, linewidth=0, label="twice the noise"
                )
            label(panel, "" if column else axis.name, x=name, y="" if column else axis.effort_unit)
    legend(figure)
    return figure


def _friction(result: Identification, robot: Robot, rows: Trajectory) -> Figure:
    assert rows.tau is not None
    laws, axes = validation_of(result).laws[:MAX_PANELS], coordinates(model_of(robot))
    residual, rigid = rows.tau - robot.torques_along(rows), rigid_torques(robot, rows)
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
