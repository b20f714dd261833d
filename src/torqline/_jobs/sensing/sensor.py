"""Sensing along a log of any length."""

from __future__ import annotations

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, boolean, positive
from torqline._formats.logs.stream import LogSource, one_log, open_log
from torqline._jobs.channels.channels import Channels
from torqline._jobs.channels.check import checked_channels
from torqline._jobs.frictionless import with_friction_if
from torqline._jobs.measurements import (
    Sample,
    Span,
    checked_span,
    is_span,
    require_torques,
    root_mean_square,
    span_text,
    tallied,
    with_torques,
)
from torqline._jobs.sensing.estimates import Estimates, estimates_along
from torqline._jobs.sensing.events import Contact, contact_in, contact_rows
from torqline._jobs.sensing.free_motion import FreeMotion, disturbances, drift, thresholds_from
from torqline._jobs.sensing.observer import checked_thresholds
from torqline._jobs.sensing.tare import tared
from torqline._jobs.sensing.touched import LinkFinder
from torqline._jobs.sensing.wrenches import WrenchSolver, force_size
from torqline._log.log import Log
from torqline._log.windows import Window, rows_between, walk, windows
from torqline._model.tip import tip_frame
from torqline._motion.tally import Tally
from torqline._motion.trajectory import Trajectory, refuse_payload
from torqline._report.outline import Outline
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, model_of

_EVERYTHING = (-math.inf, math.inf)
_BRIEF = 0.1  # s; the longest disturbance of free motion that is set aside
_SETTLING = 8.0  # time constants of the observer
_LEAST_THRESHOLD = 1e-3  # of the largest torque, for logs without noise
_SHORTEST_FREE = 20.0  # time constants of the observer
_OUTLINE_ROWS = 16_384


@dataclass(frozen=True)
class Outcome:
    """All that was sensed along a log."""

    estimates: Estimates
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
        with ThreadPoolExecutor(1) as thread:  # it compiles the solver's kernels meanwhile
            thread.submit(self.solver.solve, np.tile(robot.neutral, (64, 1)), np.full((64, robot.nv), np.nan))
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

    def _checked(self, log: Log, quiet: Span) -> Channels:
        motion = log.read()
        refuse_payload(motion, "sense")
        if len(motion) < 2:
            raise TorqlineError(f"{log.name}: one row shows no change of momentum. Give a longer log.")
        channels = checked_channels(self.robot, log, motion, trusted=self._trusted, quiet=quiet)
        channels.refuse()
        return channels

    def _estimates(self, log: Log, channels: Channels, until: float = math.inf) -> Estimates:
        tare = np.nan_to_num(self.tare) if self.tare is not None and log is self.log else 0.0
        return estimates_along(log, channels, self.solver, self.gain, self.thresholds, tare, until)

    def _learn(self, log: Log, channels: Channels, span: Span) -> FreeMotion:
        """From the whole estimate, not its excess: a reversal's errors reach a little beyond the band."""
        estimates = self._estimates(log, channels, span[1])
        motion, name = estimates.motion, f"{log.name}, {span_text(span)}"
        within = rows_between(motion.t, *span)
        left_out: tuple[Span, ...] = ()

        def undisturbed(series: Array, rows: slice) -> Array:
            values = series[rows].copy()
            for disturbance in left_out:
                values[rows_between(motion.t[rows], *disturbance)] = np.nan
            return values

        tally = tallied(motion, partial(undisturbed, estimates.observer), within)
        if tally.duration < (least := _SHORTEST_FREE / self.gain) or tally.rows < 20:
            raise TorqlineError(
                f"{name}: {tally.rows} rows over {tally.duration:.3g} s are too few to learn thresholds from. Give "
                f"at least 20 rows and {least:.3g} s of free motion, and better a whole cycle of the task."
            )
        if np.isnan(tally.peak).all():
            raise TorqlineError(f"{name}: no torque was measured there. Choose other motion to learn from.")
        sample, outline = Sample.of(self.robot, motion, [within]), Outline(self.robot.nv)
        for _, core in windows(motion.t, _OUTLINE_ROWS, within=within):
            outline.add(motion.t[core], estimates.observer[core])
        floor = _LEAST_THRESHOLD * root_mean_square(sample.tau).max()
        if left_out := disturbances(outline, _SETTLING / self.gain + _BRIEF, floor):
            tally = tallied(motion, partial(undisturbed, estimates.observer), within)
        force = tallied(motion, lambda rows: force_size(undisturbed(estimates.wrench, rows))[:, None], within)
        return FreeMotion(name, thresholds_from(tally, floor), tally.rms, force, sample, left_out, channels)

    def run(self) -> Outcome:
        estimates, thresholds = self._estimates(self.log, self.channels), self.thresholds
        motion, observer, wrench = estimates.motion, estimates.observer, estimates.wrench
        names = model_of(self.robot).velocity_names
        measured = np.isin(names, self.robot.joint_names) & ~np.isin(names, self.channels.unmeasured)

        def counted(window: Window) -> Array:
            """Of the rows with all torques: how many show each component of the wrench, and how many there are."""
            complete = (~np.isnan(observer[window.core]) | ~measured).T.copy().all(axis=0)
            return np.append(
                np.count_nonzero(~np.isnan(wrench[window.core].T.copy()) & complete, axis=1), complete.sum()
            )

        counts = np.sum(list(walk(counted, windows(motion.t))), axis=0)
        series = (
            estimates.residual.__getitem__,
            observer.__getitem__,
            lambda rows: force_size(wrench[rows])[:, None],
        )
        of_residual, of_observer, force = walk(partial(tallied, motion), series)
        sample = Sample.of(self.robot, with_torques(motion, observer))
        events, drifts = None, np.zeros(len(names))
        if thresholds is not None:
            finder, drifts = LinkFinder(self.robot, self.solver.frame), drift(sample.tau, thresholds)
            found = contact_rows(motion, estimates.level)
            events = tuple(contact_in(rows, estimates, thresholds, names, finder) for rows in found)
        peak, observed = (float(force.peak[0]), float(force.peak_time[0])), counts[:6] / max(counts[6], 1)
        return Outcome(estimates, events, of_residual, of_observer, *peak, observed, sample, drifts)
