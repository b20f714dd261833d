"""The external joint torques along a log and their wrench; and what they show of a tare, thresholds and drift."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.channels.faults import Channels, Unusable, masked
from torqline._jobs.measurements import (
    Sample,
    Span,
    dahl_states,
    joint_list,
    merged,
    modelled_torques,
    root_mean_square,
    span_text,
    tallied,
    with_torques,
)
from torqline._jobs.sensing.observer import Detector, creep_speeds
from torqline._jobs.sensing.wrenches import WrenchSolver, force_size
from torqline._log.completion import filled
from torqline._log.log import Log
from torqline._log.storage import stored
from torqline._log.windows import rows_between, walk, windows
from torqline._motion.tally import Tally
from torqline._motion.trajectory import Trajectory
from torqline._report.outline import Outline

_EDGE_PERIODS = 0.75  # of the cutoff; this near to an end of the log, derived velocities are unsure
_WINDOW_ROWS = 8192  # few enough to stay in the cache
_FEWEST_TARE_ROWS = 10

# Free motion must stay below the level at which a contact is released, and so must hours of Gaussian noise.
_PEAK_MARGIN, _RMS_MARGIN = 1.5, 6.0
LEAST_THRESHOLD = 1e-3  # of the largest RMS torque, for logs without noise
_SHORTEST, _SETTLING = 20.0, 8.0  # time constants of the observer: of free motion, and after a disturbance
_FEWEST_ROWS = 20
_BRIEF = 0.1  # s; the longest disturbance that is left out
_OUTLIER = 4.0  # times the peak of all the rest
_MOST_DISTURBANCES = 3  # on a joint; what happens more often is part of the motion
_DRIFT_BLOCKS = 16


class Estimates:
    """Runs the live observer's kernel down a log, up to the time `until`. It starts from zero after each gap.

    Attributes:
        residual, observer: (N, nv) external torques; NaN where no torque was measured.
        lower, upper: (N, nv) the edges of the band that static friction can explain.
        thresholds: (N, nv) beyond the band; infinite on a joint that is not judged, and NaN if none is.
        wrench: (N, 6), and force (N,): the size of its force.
        uncertainty: (N, 6) the wrench's standard deviations; None without an error model.
        level: (N,) the largest excess over its threshold; NaN where that is unknown, and 0 at the unsure ends.
    """

    def __init__(
        self,
        log: Log,
        channels: Channels,
        solver: WrenchSolver,
        detector: Detector,
        *,
        tare: Array | None = None,
        until: float = math.inf,
    ) -> None:
        self.log, self.channels, self.solver, self.detector = log, channels, solver, detector
        self.gain, self.tare = detector.gain, tare
        self.judges = bool(detector.errors) or detector.thresholds is not None
        motion = channels.cleaned(log.motion)
        self.motion = motion[: max(rows_between(motion.t, -math.inf, until).stop, 1)]
        assert self.motion.tau is not None
        self._measured, self._bias = self.motion.tau, 0.0 if tare is None else np.nan_to_num(tare)
        self._dahl = dahl_states(detector.robot, self.motion)
        # The observer must take the rows in order. All that follows from it runs beside it, on other threads.
        blocks = observed(detector, self.motion, log.name, self._bias, self._dahl, log.advance)
        series = stored(walk(lambda block: self._series(*block), blocks))
        self.residual, self.observer, self.lower, self.upper, self.wrench, self.force, self.level = series[:7]
        constant = np.nan if detector.thresholds is None else detector.thresholds
        self.thresholds = series[7] if detector.errors else np.broadcast_to(constant, self.observer.shape)
        self.uncertainty = series[8] if detector.errors else None

    def excess(self, rows: NDArray[np.intp]) -> Array:
        """Of the observer's estimate beyond the band."""
        return _excess(self.observer[rows], self.lower[rows], self.upper[rows])

    def _series(self, segment: slice, rows: slice, states: Array, unmeasured: Any) -> list[NDArray[Any]]:
        detector, motion, parts = self.detector, self.motion, self.detector.parts(states)
        observer, lower, upper, excess = found = [x.copy() for x in parts[:4]]
        modelled = modelled_torques(detector.robot, motion[rows], self._dahl[rows], observer)
        residual = modelled - self._measured[rows] - self._bias
        for series in found if unmeasured.any() else ():
            series[unmeasured] = np.nan
        thresholds, more = detector.thresholds, []
        if detector.errors:
            thresholds = np.where(detector.judged, parts.thresholds, np.inf)
            known = np.where(detector.judged, observer, np.nan)
            deviations = detector.deviations(thresholds, lower, upper)
            wrench, uncertainty = self.solver.with_uncertainty(motion.q[rows], known, deviations)
            more = [thresholds, uncertainty]
        else:
            wrench = self.solver.solve(motion.q[rows], observer, thresholds)
        shares = excess / (np.nan if thresholds is None else thresholds)
        level = reduce(np.fmax, shares.T) * judged_rows(motion, segment, motion.t[rows])
        return [residual, observer, lower, upper, wrench, force_size(wrench), level, *more]


def observed(
    detector: Detector,
    motion: Trajectory,
    name: str,
    bias: Array | float = 0.0,
    dahl: Array | None = None,
    advance: Callable[[int], object] = int,
) -> Iterator[tuple[slice, slice, Array, NDArray[np.bool_]]]:
    """For each window: its segment of the log, its rows, the kernel's states, and the cells with no torque."""
    robot, t, measured = detector.robot, motion.t, motion.tau
    assert measured is not None
    for segment in motion.segments:
        for window in windows(t, _WINDOW_ROWS, rows=40, within=segment):
            rows = window.core
            tau = filled(t[window.rows], measured[window.rows], straight=True)[window.inner] + bias
            if (unmeasured := np.isnan(tau)).any():
                dahl = dahl_states(robot, motion) if dahl is None else dahl
                tau = np.where(unmeasured, modelled_torques(robot, motion[rows], dahl[rows]), tau)
            if rows.start == segment.start:
                state, last_time, last_tau = detector.start, t[rows.start] - 1.0, tau[0]
            mean_tau = (np.vstack([last_tau, tau[:-1]]) + tau) / 2
            dt = np.diff(t[rows], prepend=last_time)[:, None]
            states, is_finite = detector.scanned(state, motion.q[rows], motion.v[rows], mean_tau, dt)
            if not is_finite.all():
                cause = f"the torques at {t[rows][is_finite.argmin()]:g} s are not finite."
                fix = "Check the values and units of the log there."
                raise TorqlineError(cause, code="bad-number", fix=fix, place=name)
            state, last_time, last_tau = states[-1], t[rows.stop - 1], tau[-1]
            yield segment, rows, states, unmeasured
            advance(rows.stop)


def unsure_edge(motion: Trajectory) -> float:
    """The seconds at each end of a segment in which no contact is judged."""
    return _EDGE_PERIODS / motion.cutoff if motion.cutoff and "v" in motion.derived else 0.0


def judged_rows(motion: Trajectory, segment: slice, times: Array) -> NDArray[np.bool_]:
    """Which of these times of a segment lie far enough from its ends."""
    edge = unsure_edge(motion)
    return np.asarray(
        (times >= motion.t[segment.start] + edge) & (times <= motion.t[segment.stop - 1] - edge)
    )


def _excess(estimate: Array, lower: Array, upper: Array) -> Array:
    return np.maximum(np.maximum(lower - estimate, estimate - upper), 0.0)


def mean_residual(log: Log, channels: Channels, span: Span) -> Array:
    """(nv,): the tare, from a span at rest. NaN where too few torques were measured."""
    robot, place = channels.robot, f"{log.name}, {span_text(span)}"
    motion, (sums, counts, speeds) = channels.cleaned(log.motion), np.zeros((3, robot.nv))
    states = dahl_states(robot, motion)
    for _, core in windows(motion.t, within=rows_between(motion.t, *span)):
        rows = motion[core]
        assert rows.tau is not None
        errors = modelled_torques(robot, rows, states[core]) - rows.tau
        sums += np.nansum(errors, axis=0)
        counts += np.sum(~np.isnan(errors), axis=0)
        speeds = np.maximum(speeds, np.abs(rows.v).max(axis=0))
    fix = f"Give a span of {_FEWEST_TARE_ROWS} rows or more, in which the robot stands still without contact."
    if counts.max() < _FEWEST_TARE_ROWS:
        cause = f"{counts.max():.0f} rows with torques are too few for a tare."
        raise TorqlineError(cause, code="too-few-rows", fix=fix, place=place)
    if moving := joint_list(robot, speeds > creep_speeds(robot)):
        raise TorqlineError(f"the robot moves there, at {moving}.", code="not-at-rest", fix=fix, place=place)
    return np.asarray(sums / np.where(counts >= _FEWEST_TARE_ROWS, counts, np.nan))


class Baseline(NamedTuple):
    """What motion without contact shows of the model's errors and of the noise."""

    name: str
    thresholds: Array  # (nv,), constant; infinite on a joint with no torque there
    error: Array  # (nv,) RMS of the estimate
    sample: Sample
    disturbances: tuple[Span, ...]  # left out of the thresholds
    channels: Channels
    motion: Trajectory  # with tared torques, and none in the disturbances


def learn(estimates: Estimates, span: Span) -> Baseline:
    """From the whole estimate, and not from its excess: the errors at a reversal reach a little beyond the band."""
    motion, name = estimates.motion, f"{estimates.log.name}, {span_text(span)}"
    rows = rows_between(motion.t, *span)
    skipped: tuple[Span, ...] = ()

    def undisturbed(series: Array) -> Tally:
        def values(part: slice) -> Array:
            copy = series[part].copy()
            for disturbance in skipped:
                copy[rows_between(motion.t[part], *disturbance)] = np.nan
            return copy

        return tallied(motion, values, rows)

    count, shortest = rows.stop - rows.start, _SHORTEST / estimates.gain
    if count < _FEWEST_ROWS or (tally := undisturbed(estimates.observer)).duration < shortest:
        cause = f"{count} rows are too few or too brief to learn thresholds from."
        fix = f"Give at least {_FEWEST_ROWS} rows and {shortest:.3g} s, and better a whole cycle of the task."
        raise TorqlineError(cause, code="too-few-rows", fix=fix, place=name)
    if np.isnan(tally.peak).all():
        raise TorqlineError("no torque was measured. Choose other motion.", code="no-torques", place=name)
    sample = Sample.of(estimates.solver.robot, motion, [rows])
    floor, reach = LEAST_THRESHOLD * root_mean_square(sample.tau).max(), _SETTLING / estimates.gain + _BRIEF
    if skipped := _disturbances(Outline.of(motion.t[rows], estimates.observer[rows]), reach, floor):
        tally = undisturbed(estimates.observer)
    thresholds = np.maximum(np.maximum(_PEAK_MARGIN * tally.peak, _RMS_MARGIN * tally.rms), floor)
    thresholds[np.isnan(thresholds)] = np.inf
    free = motion[rows]
    if (skipped or estimates.tare is not None) and (tau := free.tau) is not None:
        bias = np.nan_to_num(0.0 if estimates.tare is None else estimates.tare)
        unusable = Unusable(spans=np.array(skipped) if skipped else None)
        blocks = ([masked([unusable] * tau.shape[1], free.t[x], tau[x]) + bias] for _, x in windows(free.t))
        free = with_torques(free, *stored(blocks))
    return Baseline(name, thresholds, tally.rms, sample, skipped, estimates.channels, free)


def _disturbances(estimates: Outline, reach: float, floor: float) -> tuple[Span, ...]:
    """The few brief peaks that stand far above all the rest, each with `reach` seconds on both sides."""
    found: list[Span] = []
    for t, sizes in zip(estimates.x.T, np.nan_to_num(np.abs(estimates.y.T)), strict=True):
        peaks = []
        for _ in range(min(_MOST_DISTURBANCES, int(np.ptp(t) / (6 * reach)))):
            peaks.append((t[sizes.argmax()], sizes.max()))
            sizes[np.abs(t - peaks[-1][0]) <= reach] = 0.0
        least = _OUTLIER * max(sizes.max(), floor)
        found += [(time - reach, time + reach) for time, size in peaks if size > least]
    return merged(found)


def drift(estimates: Array, thresholds: Array) -> Array:
    """(nv,): how far each column of (N, nv) creeps one way over the log; zero if it does not, or too little.

    The medians of equal blocks must move in many small steps. A contact moves them in one or two.
    """
    found = np.zeros(len(thresholds))
    for joint, column in enumerate(estimates.T):
        known = column[~np.isnan(column)]
        if len(known) < 10 * _DRIFT_BLOCKS:
            continue
        steps = np.diff([np.median(block) for block in np.array_split(known, _DRIFT_BLOCKS)])
        total = steps.sum()
        if abs(total) > thresholds[joint] / 2:
            shares = steps / total
            if np.clip(shares, -0.2, 0.2).sum() > 0.7 and np.sum(shares < -0.05) <= 2:
                found[joint] = total
    return found
