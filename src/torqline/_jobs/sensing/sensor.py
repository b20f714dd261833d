"""Sensing along a log of any length, chunk by chunk."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, boolean, positive
from torqline._io.logs.stream import LogSource, one_log, open_log
from torqline._jobs.channels.channels import Channels
from torqline._jobs.channels.check import ChannelCheck
from torqline._jobs.frictionless import with_friction_if
from torqline._jobs.measurements import (
    Sample,
    Span,
    checked_span,
    is_span,
    require_torques,
    root_mean_square,
    span_text,
    with_torques,
)
from torqline._jobs.sensing.events import Contact, ContactFinder
from torqline._jobs.sensing.free_motion import FreeMotion, disturbances, drift, thresholds_from
from torqline._jobs.sensing.observer import checked_thresholds
from torqline._jobs.sensing.tare import tared
from torqline._jobs.sensing.tick import band_and_excess, compiled_tick, fresh_state, tick_settings
from torqline._jobs.sensing.touched import Instant, LinkFinder
from torqline._jobs.sensing.wrenches import WrenchSolver, force_size
from torqline._log.completion import filled
from torqline._log.log import Log
from torqline._model.tip import tip_frame
from torqline._report.outline import Outline
from torqline._robot.along import FrictionAlong
from torqline._robot.arguments import checked_robot
from torqline._robot.function import call_of
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trajectory.tally import Tally
from torqline._trajectory.trajectory import Trajectory, refuse_payload

_EVERYTHING = (-math.inf, math.inf)
_BRIEF = 0.1  # s; the longest disturbance of free motion that is set aside
_SETTLING = 8.0  # time constants of the observer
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
class Outcome:
    """What is kept of a pass over a log."""

    events: tuple[Contact, ...] | None
    residual: Tally
    observer: Tally
    peak_force: float
    peak_force_time: float
    observed: Array  # (6,) of the rows with torques, the share in which each component is observable
    sample: Sample  # with the observer's estimates in place of torques
    drift: Array  # (nv,) how far each estimate creeps one way; zero if it does not


class Sensor:
    """The arguments of `sense`, checked, with the thresholds learnt."""

    def __init__(
        self,
        robot: Robot,
        log: LogSource,
        frame: str | None,
        *,
        free: object,
        thresholds: ArrayLike | None,
        gain: float,
        axes: str,
        force_only: bool | None,
        trust_torques: bool,
        tare: object = None,
        friction: bool = True,
    ) -> None:
        robot = with_friction_if(friction, checked_robot(robot))
        trust_torques = boolean("trust_torques", trust_torques)
        force_only = None if force_only is None else boolean("force_only", force_only)
        if free is not None and thresholds is not None:
            raise TorqlineError("thresholds are learnt from free motion or given, not both. Keep one.")
        self.robot, self.gain, self._trusted = robot, positive("the gain", gain, "1/s"), trust_torques
        frame = tip_frame(model_of(robot), "Name one with --frame.") if frame is None else frame
        self.solver = WrenchSolver(robot, frame, axes, force_only)
        self.thresholds = None if thresholds is None else checked_thresholds(thresholds, robot)
        self.log = self._opened(log, "log must be a log's path or a Trajectory.")
        self.free: FreeMotion | None = None
        span = checked_span(free, "free") if is_span(free) else None
        still = None if tare is None else checked_span(tare, "tare")
        self.channels = self._checked(self.log, span or _EVERYTHING)
        self.tare = tared(self.log, self.channels, still) if still else None
        if span:
            self.free = self._learn(self.log, self.channels, span)
        elif free is not None:
            other = self._opened(
                free, "free must be a log's path, a Trajectory, or a time span (start, end)."
            )
            self.free = self._learn(other, self._checked(other, _EVERYTHING), _EVERYTHING)
            if self.free.channels.delays.any() and not self.channels.delays.any():  # a contact can hide it
                self.channels = self.channels.with_delays(self.free.channels.delays)
        if self.free:
            self.thresholds = self.free.thresholds

    def _opened(self, log: object, form: str) -> Log:
        if isinstance(log, list) and log and all(isinstance(x, str | os.PathLike) for x in log):
            log = one_log(log)
        if not isinstance(log, str | os.PathLike | Trajectory | Log):
            raise TorqlineError(form)
        stream = open_log(log, self.robot)
        require_torques(stream)
        return stream

    def _pieces(self, log: Log, channels: Channels) -> Iterator[Piece]:
        """The live observer's kernel, run down the rows. It starts afresh after a gap."""
        robot, tick = channels.robot, call_of(compiled_tick(channels.robot))
        settings = tick_settings(robot, self.gain, None)[None, None]
        friction = FrictionAlong(mechanism_of(robot))
        zero = np.nan_to_num(self.tare) if self.tare is not None and log is self.log else 0.0
        last: tuple[Array, float, Array] | None = None
        # Smoothing is unsure of the velocities near the ends of a recording, so no contact is judged there.
        edge = _EDGE_PERIODS / log.motion.cutoff if log.motion.cutoff and "v" in log.motion.derived else 0.0
        for (motion, follows), (_, goes_on) in pairwise(chain(_runs(channels.cleaned(log)), [(None, False)])):
            assert motion is not None and motion.tau is not None
            without = robot.inverse_dynamics(motion.q, motion.v, motion.a, friction=False)
            dahl = friction.states(motion.t, motion.v, () if follows else (0,))
            modelled = without + friction.at_states(motion.v, motion.a, without, dahl, motion.q)
            tau = filled(motion.t, motion.tau, straight=True) + zero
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
            if mechanism_of(robot).tree.loaded:  # the external torque loads the gears too
                modelled = without + friction.at_states(
                    motion.v, motion.a, without - estimates[:, 0], dahl, motion.q
                )
            yield Piece(motion, follows, modelled - motion.tau - zero, *masked)

    def _checked(self, log: Log, quiet: Span) -> Channels:
        check = ChannelCheck(self.robot, log, trusted=self._trusted)
        for chunk in log:
            refuse_payload(chunk, "sense")
            check.add(chunk)
        if check.sample.rows < 2:
            raise TorqlineError(f"{log.name}: one row shows no change of momentum. Give a longer log.")
        channels = check.finish(quiet)
        channels.refuse()
        return channels

    def _learn(self, log: Log, channels: Channels, span: Span) -> FreeMotion:
        tally, force, sample, outline = self._tallied(log, channels, span, ())
        name = f"{log.name}, {span_text(span)}"
        if tally.duration < (least := _SHORTEST_FREE / self.gain) or tally.rows < 20:
            raise TorqlineError(
                f"{name}: {tally.rows} rows over {tally.duration:.3g} s are too few to learn thresholds from. Give "
                f"at least 20 rows and {least:.3g} s of free motion, and better a whole cycle of the task."
            )
        if np.isnan(tally.peak).all():
            raise TorqlineError(f"{name}: no torque was measured there. Choose other motion to learn from.")
        floor = _LEAST_THRESHOLD * root_mean_square(sample.tau).max()
        if left_out := disturbances(outline, _SETTLING / self.gain + _BRIEF, floor):
            tally, force, sample, _ = self._tallied(log, channels, span, left_out)
        return FreeMotion(name, thresholds_from(tally, floor), tally.rms, force, sample, left_out, channels)

    def _tallied(
        self, log: Log, channels: Channels, span: Span, left_out: Sequence[Span]
    ) -> tuple[Tally, Tally, Sample, Outline]:
        """Of the estimates in `span`, of the force that they amount to, of the motion, and of their peaks."""
        tally, force, sample, outline = (
            Tally(self.robot.nv),
            Tally(1),
            Sample(self.robot),
            Outline(self.robot.nv),
        )
        # From the whole estimate, not its excess: a reversal's errors reach a little beyond the band.
        for motion, follows, _, observer, *_ in self._pieces(log, channels):
            rows = slice(np.searchsorted(motion.t, span[0]), np.searchsorted(motion.t, span[1], "right"))
            if rows.start < rows.stop:
                t, estimates, gaps = motion.t[rows], observer[rows].copy(), () if follows else (0,)
                for start, end in left_out:
                    estimates[(start <= t) & (t <= end)] = np.nan
                tally.add(t, estimates, gaps)
                force.add(t, force_size(self.solver.solve(motion.q[rows], estimates))[:, None], gaps)
                sample.add(motion[rows])
                outline.add(t, estimates)
        return tally, force, sample, outline

    def run(self, take: Callable[[Piece, Array, Array], None]) -> Outcome:
        """One pass. `take` gets each piece, its wrench, and its contact level (NaN where that is unknown)."""
        nv, names = self.robot.nv, model_of(self.robot).velocity_names
        finder, sample = ContactFinder(names, LinkFinder(self.robot, self.solver.frame)), Sample(self.robot)
        tallies, observed, complete_rows = (Tally(nv), Tally(nv), Tally(1)), np.zeros(6), 0
        measured = np.isin(names, self.robot.joint_names) & ~np.isin(names, self.channels.unmeasured)
        for piece in self._pieces(self.log, self.channels):
            motion, follows, residual, observer = piece[:4]
            sample.add(with_torques(motion, observer))
            wrench = self.solver.solve(motion.q, observer, self.thresholds)
            complete = ~np.isnan(observer[:, measured]).any(axis=1)
            observed += np.sum(~np.isnan(wrench[complete]), axis=0)
            complete_rows += int(complete.sum())
            level = np.full(len(motion), np.nan)
            if self.thresholds is not None:
                shares = piece.excess / self.thresholds
                blind = self.thresholds + (piece.upper - piece.lower) / 2
                rows = Instant(motion.q, observer - (piece.upper + piece.lower) / 2, blind)
                finder.add(motion.t, np.nan_to_num(shares), wrench, rows, follows)
                level = np.fmax.reduce(shares, axis=1)
            for tally, values in zip(tallies, (residual, observer, force_size(wrench)[:, None]), strict=True):
                tally.add(motion.t, values, () if follows else (0,))
            take(piece, wrench, level)
        events = None if self.thresholds is None else finder.finish()
        drifts = np.zeros(nv) if self.thresholds is None else drift(sample.tau, self.thresholds)
        peak = float(tallies[2].peak[0]), float(tallies[2].peak_time[0])
        return Outcome(events, *tallies[:2], *peak, observed / max(complete_rows, 1), sample, drifts)


def _runs(chunks: Iterable[Trajectory]) -> Iterator[tuple[Trajectory, bool]]:
    for chunk in chunks:
        for segment in chunk.segments:
            for start in range(segment.start, segment.stop, _PIECE_ROWS):
                yield chunk[start : min(start + _PIECE_ROWS, segment.stop)], start not in chunk.gaps
