"""Sensing along a log of any length, chunk by chunk."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, positive
from torqline._io.logs.stream import Log, LogStream, one_log, open_log
from torqline._jobs.measurements import (
    Sample,
    Span,
    check_torques,
    checked_span,
    is_span,
    require_torques,
    root_mean_square,
    span_text,
)
from torqline._jobs.sensing.events import Contact, ContactFinder
from torqline._jobs.sensing.observer import checked_thresholds
from torqline._jobs.sensing.tick import band_and_excess, compiled_tick, fresh_state, tick_settings
from torqline._jobs.sensing.wrenches import WrenchSolver, force_size
from torqline._model.tip import tip_frame
from torqline._robot.arguments import checked_robot
from torqline._robot.function import call_of
from torqline._robot.robot import Robot, model_of
from torqline._trajectory.completion import filled
from torqline._trajectory.tally import Tally
from torqline._trajectory.trajectory import Trajectory

# Free motion must stay below the level at which a contact is released, and so must hours of Gaussian noise.
_PEAK_MARGIN, _RMS_MARGIN = 1.5, 6.0
_LEAST_THRESHOLD = 1e-3  # of the largest torque, for logs without noise
_SHORTEST_FREE = 20.0  # time constants of the observer
_EDGE_PERIODS = 0.75  # of the cutoff
_PIECE_ROWS = 16_384


class Piece(NamedTuple):
    """An unbroken run of rows, with the external torques by both methods."""

    motion: Trajectory
    follows: bool  # on from the piece before
    residual: Array
    observer: Array
    lower: Array  # the edges of the band that static friction could explain
    upper: Array
    excess: Array  # of the observer's estimate beyond that band


@dataclass(frozen=True)
class FreeMotion:
    """What a log without contact shows of the model's errors and the noise."""

    name: str
    thresholds: Array
    error: Array  # RMS of the estimate
    force: Tally  # of the force that those errors amount to
    sample: Sample


@dataclass(frozen=True)
class Outcome:
    """What is kept of a pass over a log."""

    events: tuple[Contact, ...] | None
    residual: Tally
    observer: Tally
    peak_force: float
    peak_force_time: float
    observed: Array  # (6,) the share of rows in which each component of the wrench is observable
    sample: Sample


class Sensor:
    """The arguments of `sense`, checked, with the thresholds learnt."""

    def __init__(
        self,
        robot: Robot,
        log: Log,
        frame: str | None,
        *,
        free: object,
        thresholds: ArrayLike | None,
        gain: float,
        axes: str,
        force_only: bool | None,
        trust_torques: bool,
    ) -> None:
        checked_robot(robot)
        if free is not None and thresholds is not None:
            raise TorqlineError("thresholds are learnt from free motion or given, not both. Keep one.")
        self.robot, self.gain, self._trusted = robot, positive("the gain", gain, "1/s"), trust_torques
        frame = tip_frame(model_of(robot), "Name one with --frame.") if frame is None else frame
        self.solver = WrenchSolver(robot, frame, axes, force_only)
        self.thresholds = None if thresholds is None else checked_thresholds(thresholds, robot)
        self.log = self._opened(log, "log must be a log's path or a Trajectory.")
        self.free: FreeMotion | None = None
        if is_span(free):
            self.free = self._learn(self.log, checked_span(free, "free"))
        elif free is not None:
            form = "free must be a log's path, a Trajectory, or a time span (start, end)."
            self.free = self._learn(self._opened(free, form), (-math.inf, math.inf))
        if self.free:
            self.thresholds = self.free.thresholds

    def _opened(self, log: object, form: str) -> LogStream:
        if isinstance(log, list) and log and all(isinstance(x, str | os.PathLike) for x in log):
            log = one_log(log)
        if not isinstance(log, str | os.PathLike | Trajectory | LogStream):
            raise TorqlineError(form)
        stream = open_log(log, self.robot)
        require_torques(stream)
        return stream

    def _pieces(self, log: LogStream) -> Iterator[Piece]:
        """The live observer's kernel, run down the rows. It starts afresh after a gap."""
        robot, tick = self.robot, call_of(compiled_tick(self.robot))
        settings = tick_settings(robot, self.gain, None)[None, None]
        last: tuple[Array, float, Array] | None = None
        # Smoothing is unsure of the velocities near the ends of a recording, so no contact is judged there.
        edge = _EDGE_PERIODS / log.cutoff if log.cutoff and "v" in log.derived else 0.0
        for (motion, follows), (_, goes_on) in pairwise(chain(_runs(log), [(None, False)])):
            assert motion is not None and motion.tau is not None
            modelled = robot.inverse_dynamics(motion.q, motion.v, motion.a, friction=True)
            tau = filled(motion.t, motion.tau, straight=True)
            unmeasured = np.isnan(tau)
            tau = np.where(unmeasured, modelled, tau)
            if last is None or not follows:
                last = fresh_state(robot)[None], motion.t[0] - 1.0, tau[0]
                settled = motion.t[0] + edge
            over_step = (np.vstack([last[2], tau[:-1]]) + tau) / 2
            steps = np.diff(motion.t, prepend=last[1])[:, None]
            inputs = (x[:, None] for x in (motion.q, motion.v, over_step, steps))
            states, estimates, levels = tick.scan(len(motion), last[0], *inputs, settings)
            if (levels < 0).any():
                raise TorqlineError(
                    f"{log.name}: the torques at {motion.t[levels.argmin()]:g} s are not finite. Check the values "
                    "and units of the log there."
                )
            last = states[-1], motion.t[-1], tau[-1]
            lower, upper, excess = band_and_excess(states[1:, 0], robot.nv)
            judged = (motion.t >= settled) & (goes_on | (motion.t <= motion.t[-1] - edge))
            observed = estimates[:, 0], lower, upper, excess * judged[:, None]
            masked = (np.where(unmeasured, np.nan, x) for x in observed)
            yield Piece(motion, follows, modelled - motion.tau, *masked)

    def _learn(self, log: LogStream, span: Span) -> FreeMotion:
        tally, force, sample = Tally(self.robot.nv), Tally(1), Sample(self.robot)
        # From the whole estimate, not its excess: a reversal's errors reach a little beyond the band.
        for motion, follows, _, observer, *_ in self._pieces(log):
            rows = slice(np.searchsorted(motion.t, span[0]), np.searchsorted(motion.t, span[1], "right"))
            if rows.start < rows.stop:
                tally.add(motion.t[rows], observer[rows], () if follows else (0,))
                wrench = self.solver.solve(motion.q[rows], observer[rows])
                force.add(motion.t[rows], force_size(wrench)[:, None], () if follows else (0,))
                sample.add(motion[rows])
        name = f"{log.name}, {span_text(span)}"
        if tally.duration < (least := _SHORTEST_FREE / self.gain) or tally.rows < 20:
            raise TorqlineError(
                f"{name}: {tally.rows} rows over {tally.duration:.3g} s are too few to learn thresholds from. Give "
                f"at least 20 rows and {least:.3g} s of free motion, and better a whole cycle of the task."
            )
        check_torques(self.robot, sample, log.name, self._trusted)
        floor = _LEAST_THRESHOLD * root_mean_square(sample.tau).max()
        thresholds = np.maximum(np.maximum(_PEAK_MARGIN * tally.peak, _RMS_MARGIN * tally.rms), floor)
        return FreeMotion(name, np.where(np.isnan(thresholds), np.inf, thresholds), tally.rms, force, sample)

    def run(self, take: Callable[[Piece, Array, Array], None]) -> Outcome:
        """One pass. `take` gets each piece, its wrench, and its contact level (NaN without thresholds)."""
        nv, finder = self.robot.nv, ContactFinder(model_of(self.robot).velocity_names)
        tallies, sample, observed = (Tally(nv), Tally(nv), Tally(1)), Sample(self.robot), np.zeros(6)
        for piece in self._pieces(self.log):
            motion, follows, residual, observer = piece[:4]
            sample.add(motion)
            wrench = self.solver.solve(motion.q, observer, self.thresholds)
            observed += np.sum(~np.isnan(wrench), axis=0)
            level = np.full(len(motion), np.nan)
            if self.thresholds is not None:
                shares = np.nan_to_num(piece.excess) / self.thresholds
                finder.add(motion.t, shares, wrench, follows)
                level = shares.max(axis=1)
            for tally, values in zip(tallies, (residual, observer, force_size(wrench)[:, None]), strict=True):
                tally.add(motion.t, values, () if follows else (0,))
            take(piece, wrench, level)
        if sample.rows < 2:
            raise TorqlineError(f"{self.log.name}: one row shows no change of momentum. Give a longer log.")
        check_torques(self.robot, sample, self.log.name, self._trusted)
        events = None if self.thresholds is None else finder.finish()
        peak = float(tallies[2].peak[0]), float(tallies[2].peak_time[0])
        return Outcome(events, *tallies[:2], *peak, observed / sample.rows, sample)


def _runs(log: LogStream) -> Iterator[tuple[Trajectory, bool]]:
    for chunk in log:
        for segment in chunk.segments:
            for start in range(segment.start, segment.stop, _PIECE_ROWS):
                yield chunk[start : min(start + _PIECE_ROWS, segment.stop)], start not in chunk.gaps
