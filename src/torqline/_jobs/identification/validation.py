"""The nominal and the fitted robot against the measured torques, through their own inverse dynamics."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._dynamics.friction import Friction
from torqline._jobs.identification.drives import Shaft
from torqline._jobs.identification.recordings import Mask, Recording, Survey
from torqline._jobs.measurements import Sample, dahl_states, modelled_torques
from torqline._log.filters import low_pass
from torqline._log.smoothing import MEMORY
from torqline._log.windows import Window, walk, windows
from torqline._motion.tally import time_weights
from torqline._motion.trajectory import Trajectory
from torqline._report.outline import Outline
from torqline._robot.robot import Robot, mechanism_of

SERIES = ("measured", "nominal", "fitted")
_SECONDS_DRAWN = 30.0
_FEWEST_ROWS = 10
_WINDOW_ROWS = 32_768


def _excerpt(survey: Survey, robot: Robot, held: bool) -> tuple[Robot, Trajectory] | None:
    for recording in survey.recordings:
        if (rows := recording.excerpt_motion(recording.validating if held else recording.fitted)) is not None:
            return recording.carrying(robot), rows
    return None


def _sums(values: Array, cells: Mask, weights: Array) -> Array:
    """(2, nv): Σ weight · value² and Σ weight, over these cells."""
    if not weights.any():
        return np.zeros((2, values.shape[1]))
    return np.array([weights @ np.where(cells, values * values, 0.0), weights @ cells.astype(float)])


class Validation:
    """One pass over the logs. The arrays are RMS torques, (nv,), after the low-pass.

    A joint with `stiction` does not count while it rests, unless Dahl's state predicts its friction there.

    Attributes:
        measured, before, after: the torque and both robots' errors, on the rows left out of the fit.
        fit_error: the fitted robot's, on the fitted rows.
        overall_measured, overall: the torque and the fitted robot's error on all the rows left out, at rest too.
        shares: of the rows to fit and to validate, how many counted.
        moves: which joints travel in the rows left out.
        outlines, drawn: each of SERIES over the first stretch left out, and that log's name.
        laws: each fitted shaft, with its friction.
        noise: of the torques.
        excerpts: some fitted rows, and some that were left out, each with the fitted robot as it was there.
        channel_faults: of all the logs.
    """

    def __init__(
        self,
        nominal: Robot,
        fitted: Robot,
        survey: Survey,
        stiction: Mask,
        bandwidth: float,
        laws: list[tuple[Shaft, Friction]],
    ) -> None:
        self.laws = laws
        self._robots = nominal, fitted
        self.noise = survey.noise(bandwidth)
        self.excerpts = [_excerpt(survey, fitted, held) for held in (False, True)]
        tree, stiction = mechanism_of(fitted).tree, stiction.copy()
        stiction[[joint for source in tree.stateful for joint, _ in tree.frictions[source]]] = False
        self.channel_faults = [fault for x in survey.recordings for fault in x.channels.faults]
        self.outlines = {name: Outline(nominal.nv) for name in SERIES}
        self.drawn = ""
        self._drawn_until = -np.inf
        # Σ weight · square and Σ weight, of the six RMS values; then the rows that counted, and all rows.
        totals, drawn = np.zeros((2, 7, nominal.nv)), None
        for recording in survey.recordings:
            for sums, t, torques in self._compared(recording, survey, stiction, bandwidth):
                totals += sums
                if len(t) and drawn in (None, id(recording)):
                    drawn = id(recording)
                    self._draw(recording, t, torques)
        means = np.divide(totals[0], totals[1], out=np.full_like(totals[0], np.nan), where=totals[1] > 0)
        self.measured, self.before, self.after, self.fit_error, self.overall_measured, self.overall = np.sqrt(
            means[:6]
        )
        self.shares = np.nan_to_num(means[6])
        samples = [Sample.of(nominal, x.motion, x.parts(x.validating)) for x in survey.recordings]
        sample = Sample.pooled(samples, [np.zeros(len(x.t), bool) for x in samples])
        self.moves = sample.moves
        self._check(sample.rows, " and ".join(x.held_text for x in survey.recordings if x.held))

    def _compared(
        self, recording: Recording, survey: Survey, stiction: Mask, bandwidth: float
    ) -> Iterator[tuple[Array, Array, Array]]:
        """For each window: its sums; and the times and SERIES (N, 3, nv) of its rows that were left out."""
        motion, robots = recording.motion, [recording.carrying(x) for x in self._robots]
        states = [dahl_states(robot, motion) for robot in robots]

        def compared(window: Window) -> tuple[Array, Array, Array]:
            rows = motion[window.rows]
            assert rows.tau is not None
            modelled = (
                modelled_torques(x, rows, dahl[window.rows]) for x, dahl in zip(robots, states, strict=True)
            )
            torques = np.stack([rows.tau, *modelled, survey.resting(self._robots[0], rows)], axis=1)
            # Where the measurement has holes the models get them too, so that one filter acts on all.
            if (holes := np.isnan(rows.tau)).any():
                torques[np.broadcast_to(holes[:, None], torques.shape)] = np.nan
            t, torques = motion.t[window.core], low_pass(rows.t, torques, bandwidth, rows.gaps)[window.inner]
            held, fitted = recording.validating(t), recording.fitted(t)
            seconds = time_weights(rows.t, rows.gaps)[window.inner]
            known, (measured, before, after, resting) = ~holes[window.inner], torques.swapaxes(0, 1)
            counted = known & ~(stiction & (resting > 0.5))
            before, after = before - measured, after - measured
            series = [(x, counted, held) for x in (measured, before, after)] + [(after, counted, fitted)]
            sums = [_sums(x, cells, seconds * chosen) for x, cells, chosen in series]
            sums += [_sums(x, known, seconds * held) for x in (measured, after)]
            sums.append(_sums(counted.astype(float), np.ones_like(counted), (held | fitted).astype(float)))
            return np.stack(sums, axis=1), t[held], torques[held]

        size = min(recording.log.chunk_rows, _WINDOW_ROWS)
        parts = windows(motion.t, size, seconds=MEMORY / bandwidth, rows=40)
        for window, result in zip(parts, walk(compared, parts), strict=True):
            yield result
            recording.log.advance(window.core.stop)

    def _draw(self, recording: Recording, t: Array, torques: Array) -> None:
        if not self.drawn:
            self.drawn = recording.log.name
            self._drawn_until = min(t[0] + _SECONDS_DRAWN, *(end for _, end in recording.held if end >= t[0]))
        if (shown := t <= self._drawn_until).any():
            for index, outline in enumerate(self.outlines.values()):
                outline.add(t[shown], torques[shown, index])

    def _check(self, rows: int, part: str) -> None:
        if rows < _FEWEST_ROWS:
            fault = f"only {rows} rows are there"
        elif not self.moves.any():
            fault = "the robot stands still there"
        elif not (self.measured > 0).any():
            fault = "no torque was measured on the joints that move there"
        else:
            return
        raise TorqlineError(
            f"{part}: {fault}, so the fit cannot be validated. Choose other data to validate on."
        )
