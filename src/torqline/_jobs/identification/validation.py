"""The nominal and the fitted robot against the measured torques, through their own inverse dynamics."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._dynamics.friction import Friction
from torqline._jobs.identification.drives import Shaft
from torqline._jobs.identification.recordings import Mask, Recording, Survey
from torqline._jobs.measurements import Sample
from torqline._log.filters import Signal, low_pass_stream
from torqline._report.outline import Outline
from torqline._robot.along import FrictionAlong
from torqline._robot.robot import Robot, mechanism_of
from torqline._trajectory.tally import Tally
from torqline._trajectory.trajectory import Trajectory

SERIES = ("measured", "nominal", "fitted")
_SECONDS_DRAWN = 30.0
_FEWEST_ROWS = 10


def _excerpt(survey: Survey, robot: Robot, held: bool) -> tuple[Robot, Trajectory] | None:
    for recording in survey.recordings:
        if (rows := recording.excerpt_motion(recording.validating if held else recording.fitted)) is not None:
            return recording.carrying(robot), rows
    return None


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
        self._held = Sample(nominal)
        self.noise = survey.noise(bandwidth)
        self.excerpts = [_excerpt(survey, fitted, held) for held in (False, True)]
        tree, stiction = mechanism_of(fitted).tree, stiction.copy()
        stiction[[joint for source in tree.stateful for joint, _ in tree.frictions[source]]] = False
        self.channel_faults = [fault for x in survey.recordings for fault in x.channels.faults]
        self.outlines = {name: Outline(nominal.nv) for name in SERIES}
        self.drawn = ""
        self._drawn_until = -np.inf
        first = next(x for x in survey.recordings if x.held)
        held, own = Tally(3 * nominal.nv), Tally(nominal.nv)
        overall, counted, rows = Tally(2 * nominal.nv), np.zeros(nominal.nv), 0
        for recording in survey.recordings:
            tallies = Tally(3 * nominal.nv), Tally(nominal.nv), Tally(2 * nominal.nv)
            for t, torques, gaps in low_pass_stream(self._torques(recording, survey), bandwidth):
                errors = np.where(stiction & (torques[:, 3:] > 0.5), np.nan, torques[:, :3])
                errors[:, 1:] -= errors[:, :1]
                left_out = recording.validating(t)
                tallies[0].add(t, np.where(left_out[:, None], errors.reshape(len(t), -1), np.nan), gaps)
                tallies[1].add(t, np.where(recording.fitted(t)[:, None], errors[:, 2], np.nan), gaps)
                whole = np.hstack([torques[:, 0], torques[:, 2] - torques[:, 0]])
                tallies[2].add(t, np.where(left_out[:, None], whole, np.nan), gaps)
                used = left_out | recording.fitted(t)
                counted += np.sum(~np.isnan(errors[used, 0]), axis=0)
                rows += int(used.sum())
                if left_out.any() and (recording is first or not self.drawn):
                    first = recording
                    self._draw(recording, t[left_out], torques[left_out])
            held.merge(tallies[0])
            own.merge(tallies[1])
            overall.merge(tallies[2])
        self.measured, self.before, self.after = held.rms.reshape(3, -1)
        self.fit_error = own.rms
        self.overall_measured, self.overall = overall.rms.reshape(2, -1)
        self.shares = counted / max(rows, 1)
        self.moves = self._held.moves
        self._check(" and ".join(x.held_text for x in survey.recordings if x.held))

    def _torques(self, recording: Recording, survey: Survey) -> Iterator[Signal]:
        """(N, 4, nv): each of SERIES, then 1 where the joint rests."""
        models = [(FrictionAlong(mechanism_of(x)), x) for x in map(recording.carrying, self._robots)]
        for chunk in recording.chunks():
            assert chunk.tau is not None
            for start, end in recording.held:
                rows = slice(np.searchsorted(chunk.t, start), np.searchsorted(chunk.t, end, "right"))
                if rows.start < rows.stop:
                    self._held.add(chunk[rows])
            modelled = (along.inverse_dynamics(x.inverse_dynamics, chunk) for along, x in models)
            torques = np.stack([chunk.tau, *modelled, survey.resting(self._robots[0], chunk)], axis=1)
            # Where the measurement has holes the models get them too, so that one filter acts on all.
            torques[np.broadcast_to(np.isnan(chunk.tau)[:, None], torques.shape)] = np.nan
            yield chunk.t, torques, chunk.gaps

    def _draw(self, recording: Recording, t: Array, torques: Array) -> None:
        if not self.drawn:
            self.drawn = recording.log.name
            self._drawn_until = min(t[0] + _SECONDS_DRAWN, *(end for _, end in recording.held if end >= t[0]))
        if (shown := t <= self._drawn_until).any():
            for index, outline in enumerate(self.outlines.values()):
                outline.add(t[shown], torques[shown, index])

    def _check(self, part: str) -> None:
        if self._held.rows < _FEWEST_ROWS:
            fault = f"only {self._held.rows} rows are there"
        elif not self.moves.any():
            fault = "the robot stands still there"
        elif not (self.measured > 0).any():
            fault = "no torque was measured on the joints that move there"
        else:
            return
        raise TorqlineError(
            f"{part}: {fault}, so the fit cannot be validated. Choose other data to validate on."
        )
