"""The nominal and the fitted robot against the measured torques, through their own inverse dynamics; and the plots."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torqline._base.console import progress
from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._dynamics.friction import Friction
from torqline._jobs.channels.faults import ChannelFault
from torqline._jobs.identification.dataset import Dataset, Mask, TrialLog
from torqline._jobs.identification.drives import Shaft
from torqline._jobs.measurements import Sample, dahl_states, modelled_torques, with_torques, without_drives
from torqline._log.smoothing import MEMORY, low_pass
from torqline._log.windows import Window, walk, windows
from torqline._model.coordinates import coordinates
from torqline._motion.tally import time_weights
from torqline._motion.trajectory import Trajectory
from torqline._report.outline import Outline
from torqline._report.result import Figures
from torqline._robot.dahl import DahlStates
from torqline._robot.robot import Robot, mechanism_of, model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SECONDS_DRAWN = 30.0
_FEWEST_ROWS = 10
_WINDOW_ROWS = 32_768

_POINTS = 700  # in a panel
_MOST_JOINTS = 12
_DOTS: dict[str, Any] = {"linestyle": "", "marker": ".", "markersize": 2.5}


class Errors(NamedTuple):
    """Each is (nv,). Torques are RMS values after the low-pass, on the validation rows unless it says otherwise.

    A joint with stiction does not count while it rests, unless Dahl's state predicts its friction there.
    """

    fit_error: Array  # of the fitted robot, on the fitted rows
    rms_measured: Array
    error_before: Array  # of the nominal robot
    error_after: Array  # of the fitted robot
    measured_all_rows: Array  # with the rows at rest
    error_all_rows: Array
    share_used: Array  # of the rows to fit and to validate
    noise: Array
    moves: Mask  # which joints travel in the validation rows


@dataclass(frozen=True, eq=False)
class Validation:
    """What a result keeps for its plots and its JSON."""

    outlines: Mapping[str, Outline]  # the measured, nominal and fitted torques of the first validation rows
    drawn: str  # the name of their log
    laws: Sequence[tuple[Shaft, Friction]] = ()  # each fitted shaft, with its friction
    # Some fitted rows, and some validation rows, each with the fitted robot as it was there.
    excerpts: Sequence[tuple[Robot, Trajectory] | None] = (None, None)
    channel_faults: Sequence[ChannelFault] = ()

    def figures(self, robot: Robot, bandwidth: float, noise: list[float]) -> Figures:
        from torqline._report.plots import COLOURS, INK, joint_plot

        styles: dict[str, Any] = {
            "measured": {"color": INK, "linewidth": 1.6},
            "nominal": {"color": COLOURS[1], "linewidth": 0.9},
            "fitted": {"color": COLOURS[4]},
        }
        axes, title = coordinates(model_of(robot)), f"{robot.name} on data left out of the fit"
        names, units = [x.name for x in axes], [x.effort_unit for x in axes]
        torques = joint_plot(names, self.outlines, units=units, title=title, styles=styles)
        yield f"The first stretch of validation data, from {self.drawn}.", torques
        fitted, held = self.excerpts
        if held:
            caption = "Measured less fitted torque on validation rows. A pattern is what the model lacks."
            yield caption, _residual_plot(*held, bandwidth, noise)
        if fitted and self.laws:
            caption = "Each drive's friction on fitted rows, unfiltered: the torque less all its other parts."
            yield caption, _friction_plot(*fitted, self.laws)


def validated(fitted: Robot, data: Dataset, laws: list[tuple[Shaft, Friction]]) -> tuple[Errors, Validation]:
    """One pass over the logs."""
    outlines = {name: Outline(fitted.nv) for name in ("measured", "nominal", "fitted")}
    totals = np.zeros((7, 2, fitted.nv))  # the sums of the first seven `Errors`
    drawn, drawn_until = None, -np.inf
    for trial in data.trials:
        for sums, t, torques in _compared(fitted, data, trial):
            totals += sums
            if len(t) and drawn is None:
                drawn = trial
                drawn_until = min(t[0] + _SECONDS_DRAWN, *(end for _, end in trial.held if end >= t[0]))
            if drawn is trial and (shown := t <= drawn_until).any():
                for outline, series in zip(outlines.values(), torques, strict=True):
                    outline.add(t[shown], series[shown])
    squares, weights = totals.swapaxes(0, 1)
    means = np.divide(squares, weights, out=np.full_like(squares, np.nan), where=weights > 0)
    samples = [Sample.of(fitted, x.motion, x.parts(x.validating)) for x in data.trials]
    sample = Sample.pooled(samples, [np.zeros(len(x.t), bool) for x in samples])
    errors = Errors._make([*np.sqrt(means[:6]), np.nan_to_num(means[6]), data.noise, sample.moves])
    faults = {
        f"only {sample.rows} rows are there": sample.rows < _FEWEST_ROWS,
        "the robot stands still there": not errors.moves.any(),
        "no torque was measured on the joints that move there": not (errors.rms_measured > 0).any(),
    }
    if fault := next(filter(faults.get, faults), None):
        cause, fix = f"{fault}, so the fit cannot be validated.", "Choose other data to validate on."
        place = " and ".join(x.held_text for x in data.trials if x.held)
        raise TorqlineError(cause, code="no-validation", fix=fix, place=place)
    assert drawn
    excerpts = [_excerpt(fitted, data, held) for held in (False, True)]
    channel_faults = [y for x in data.trials for y in x.channels.faults]
    return errors, Validation(outlines, drawn.log.name, laws, excerpts, channel_faults)


def _compared(fitted: Robot, data: Dataset, trial: TrialLog) -> Iterator[tuple[Array, Array, list[Array]]]:
    """For each window: its sums; and the times and the three torques of its validation rows."""
    motion, robots = trial.motion, [trial.carrying(x) for x in (fitted, data.robot)]
    models = [(robot, dahl_states(robot, motion)) for robot in robots]
    tree, stiction = mechanism_of(fitted).tree, data.stiction.copy()
    stiction[[joint for source in tree.stateful for joint, _ in tree.frictions[source]]] = False

    def compared(window: Window) -> tuple[Array, Array, list[Array]]:
        rows, t = motion[window.rows], motion.t[window.core]
        assert rows.tau is not None
        held, own = trial.validating(t), trial.fitted(t)
        # Each series has the NaN of τ, so that one filter acts on all.
        modelled = (modelled_torques(x, rows, z[window.rows]) for x, z in models)
        errors = (trial.feet.errors(rows, x) if trial.feet else x - rows.tau for x in modelled)
        series = [next(errors), *([next(errors), rows.tau] if held.any() else [])]
        resting = data.resting(rows)
        sticks = np.flatnonzero(stiction & [x.any() for x in resting.T])
        table = np.hstack([*series, resting[:, sticks] + 0 * rows.tau[:, sticks]])
        filtered = low_pass(rows.t, table, data.bandwidth, rows.gaps)[window.inner]
        after, *others, stuck = np.hsplit(filtered, fitted.nv * np.arange(1, len(series) + 1))
        after, *others = map(np.asfortranarray, (after, *others))
        seconds, known = time_weights(rows.t, rows.gaps)[window.inner], ~np.isnan(after)
        counted = known.copy(order="F")
        counted[:, sticks] &= ~(stuck > 0.5)
        sums = np.zeros((7, 2, fitted.nv))
        sums[0] = _sums(after, counted, seconds * own)
        sums[6] = _sums(counted.astype(float), np.ones_like(counted), (held | own).astype(float))
        if not others:
            return sums, t[:0], []
        before, measured = others
        sums[1:4] = [_sums(x, counted, seconds * held) for x in (measured, before, after)]
        sums[4:6] = [_sums(x, known, seconds * held) for x in (measured, after)]
        return sums, t[held], [x[held] for x in (measured, measured + before, measured + after)]

    size = min(trial.log.chunk_rows, _WINDOW_ROWS)
    parts = windows(motion.t, size, seconds=MEMORY / data.bandwidth, rows=40)
    with progress(f"Validating on {trial.log.name}", len(motion)) as advance:
        for window, result in zip(parts, walk(compared, parts), strict=True):
            yield result
            advance(window.core.stop)


def _sums(values: Array, cells: Mask, weights: Array) -> list[Array]:
    """Σ weight · value² and Σ weight over these cells, each (nv,)."""
    return [weights @ np.where(cells, values * values, 0.0), weights @ cells.astype(float)]


def _excerpt(robot: Robot, data: Dataset, held: bool) -> tuple[Robot, Trajectory] | None:
    for trial in data.trials:
        if (rows := trial.excerpt_motion(trial.validating if held else trial.fitted)) is not None:
            if trial.feet:  # as if nothing touched it
                modelled = robot.torques_along(rows)
                rows = with_torques(rows, modelled - trial.feet.errors(rows, modelled))
            return trial.carrying(robot), rows
    return None


def _residual_and_load(robot: Robot, rows: Trajectory) -> tuple[Array, Array]:
    """(N, nv) each: the measured less the modelled torque; and the torque without rotors and friction."""
    assert rows.tau is not None
    load = without_drives(robot).inverse_dynamics(rows.q, rows.v, rows.a, friction=False)
    return rows.tau - robot.torques_along(rows), load


def _residual_plot(robot: Robot, rows: Trajectory, bandwidth: float, noises: list[float]) -> Figure:
    from torqline._report.plots import COLOURS, GREY, label, legend, panels

    residual, load = _residual_and_load(robot, rows)
    residual, axes = low_pass(rows.t, residual, bandwidth, rows.gaps), coordinates(model_of(robot))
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


def _friction_plot(robot: Robot, rows: Trajectory, laws: Sequence[tuple[Shaft, Friction]]) -> Figure:
    from torqline._report.plots import COLOURS, GREY, INK, MAX_PANELS, label, legend, panels

    laws, axes = laws[:MAX_PANELS], coordinates(model_of(robot))
    residual, rigid = _residual_and_load(robot, rows)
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
