"""The logs of a fit: which rows are fitted, which validate, and how large things are in them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._base.options import either, option
from torqline._formats.logs.options import ALL_TIME, checked_span
from torqline._formats.logs.stream import LogSource, grouped
from torqline._jobs.channels.check import usable_channels
from torqline._jobs.channels.delay import advanced
from torqline._jobs.channels.faults import Channels, masked
from torqline._jobs.identification.bodies import carried, payload_body
from torqline._jobs.identification.feet import Feet
from torqline._jobs.measurements import (
    Sample,
    Span,
    excerpt_rows,
    is_span,
    joint_list,
    require_torques,
    root_mean_square,
    span_text,
    with_torques,
)
from torqline._jobs.opening import opened
from torqline._jobs.torques.loaded import opened_with_support, refuse_unnamed_feet
from torqline._log.log import Log
from torqline._log.runs import gap_rows
from torqline._log.storage import joined, stored
from torqline._log.windows import rows_between, windows
from torqline._model.geometry import Inertia
from torqline._motion.trajectory import Trajectory, refuse_payload
from torqline._robot.robot import Robot, model_of

Mask = NDArray[np.bool_]
Chooser = Callable[[Array], Mask]  # from times to rows: `Split.fitted` or `Split.validating`

FOLDS = 8
_SIGN_VALUES = 500_000  # of the projections, in the check of signs
_HELD_BACK = ((3 / 8, 4 / 8), (7 / 8, 1.0))  # shares of the time in motion
BANDWIDTH = 20.0  # Hz
_FEWEST_ROWS = 30
_REST_SPEED = 0.005  # of the joint's peak speed
_USUAL_SPEED = 2.0  # stands in for the peak of a joint that did not move
_REST_WINDOW = 0.05  # s
_NOISE_BANDWIDTH = 0.9  # of the low-pass, over its cutoff


@dataclass(frozen=True)
class Split:
    """One log. Rows in `held` validate; the other rows in `span`, if there is one, are fitted."""

    log: Log
    span: Span | None
    held: tuple[Span, ...]
    payload: tuple[str, Inertia] | None  # a frame, and what the robot carried there in this log alone
    feet: Feet | None

    def validating(self, t: Array) -> Mask:
        return _inside(t, self.held)

    def fitted(self, t: Array) -> Mask:
        return _inside(t, [self.span] if self.span else []) & ~self.validating(t)

    def main_rows(self, t: Array) -> Mask:
        """The fitted rows; or, in a log that only validates, those that do."""
        return self.fitted(t) if self.span else self.validating(t)

    def parts(self, chosen: Chooser) -> list[slice]:
        """The runs of chosen rows. The choice changes only at the ends of a span, so only those are tested."""
        t = self.log.motion.t
        spans = (rows_between(t, *span) for span in (self.span or ALL_TIME, *self.held))
        cuts = np.unique([0, len(t), *(end for rows in spans for end in (rows.start, rows.stop))])
        changes = np.flatnonzero(np.diff(chosen(t[cuts[:-1]]), prepend=False, append=False))
        return [slice(*ends) for ends in cuts[changes].reshape(-1, 2).tolist()]

    def carrying(self, robot: Robot) -> Robot:
        """`robot` as it was in this log."""
        if self.payload is None:
            return robot
        body, parameters = payload_body(robot, self.payload[0]), robot.inertial_parameters.copy()
        parameters[body.index] += carried(body.centre) @ self.payload[1].parameters()
        return robot.with_inertial_parameters(parameters)

    @property
    def text(self) -> str:
        """The log's name, and the times of its main rows."""
        if not self.span:
            return self.held_text
        overlap = [x for x in self.held if x[0] < self.span[1] and x[1] > self.span[0]]
        less = f" except {' and '.join(map(span_text, overlap))}" if overlap else ""
        return f"{self.log.name}, {span_text(self.span)}{less}"

    @property
    def held_text(self) -> str:
        return f"{self.log.name}, {' and '.join(map(span_text, self.held))}"


def mixed(tau: Array, matrix: Array) -> Array:
    """tau · matrixᵀ, in which an empty cell spoils only what depends on it."""
    return np.where(np.isnan(tau) @ (np.abs(matrix.T) > 1e-12), np.nan, np.nan_to_num(tau) @ matrix.T)


def _inside(t: Array, spans: Sequence[Span]) -> Mask:
    inside = np.zeros(len(t), bool)
    for start, end in spans:
        inside |= (start <= t) & (t <= end)
    return inside


@dataclass(frozen=True)
class TrialLog(Split):
    """A log whose torques are checked. Its excerpt has a bounded number of rows, for the fits that repeat."""

    channels: Channels
    excerpt: Sequence[Array]  # t, q, v, a and τ. Faulty torques are NaN, and the delay is still in
    is_short: bool  # whether the excerpt has every row
    fold_starts: tuple[float, ...] = ()  # s; they part the fitted rows into folds with equal motion
    correction: Array | None = None  # (nv, nv), from the logged torques to the true ones

    def corrected(self, tau: Array) -> Array:
        return tau if self.correction is None else mixed(tau, self.correction)

    @cached_property
    def motion(self) -> Trajectory:
        """The log, with true torques and without their faults."""
        motion = self.channels.cleaned(self.log.motion)
        if self.correction is None or (tau := motion.tau) is None:
            return motion
        return with_torques(motion, *stored([self.corrected(tau[core])] for _, core in windows(motion.t)))

    @property
    def pieces(self) -> list[Trajectory]:
        """The unbroken runs of the fitted rows."""
        parts = (self.motion[rows] for rows in self.parts(self.fitted))
        return [part[rows] for part in parts for rows in part.segments]

    @property
    def excerpt_rate(self) -> float:
        return self.log.rate if self.is_short else 1 / float(np.median(np.diff(self.excerpt[0])))

    def excerpt_rows(self, chosen: Chooser) -> list[Array]:
        rows = chosen(self.excerpt[0])
        return [x[rows] for x in self.excerpt]

    def excerpt_motion(self, chosen: Chooser) -> Trajectory | None:
        """The chosen rows of the excerpt, as `motion` has them. None if there are hardly any."""
        t, q, v, a, tau = self.excerpt_rows(chosen)
        if len(t) < 2:
            return None
        tau = self.corrected(advanced(t, tau, self.channels.delays))
        return Trajectory(t, q, v, a, tau, gaps=gap_rows(t).tolist())

    @cached_property
    def excerpt_pieces(self) -> list[Trajectory]:
        """The unbroken runs of the excerpt's fitted rows."""
        motion = self.excerpt_motion(self.fitted)
        return [] if motion is None else [motion[rows] for rows in motion.segments]


@dataclass(frozen=True)
class Dataset:
    """All the logs, and the sizes of things in their fitted rows. Arrays are (nv,)."""

    robot: Robot
    trials: tuple[TrialLog, ...]
    sample: Sample
    torque: Array  # RMS; zero where none was measured
    bandwidth: float  # Hz, of the low-pass on both the model and the torques
    stiction: Mask  # the joints with dry friction
    cutoff: float | None = None  # Hz, if held-out rows favour it over the reader's
    guessed: bool = False  # whether the torque constants are a first guess, because the robot states none

    @property
    def fitted(self) -> list[TrialLog]:
        """The logs that have rows to fit."""
        return [x for x in self.trials if x.span]

    @property
    def delays(self) -> Array:
        """Seconds by which each torque lags: the median over the fitted logs."""
        return np.asarray(np.median([x.channels.delays for x in self.fitted], axis=0))

    @property
    def on_feet(self) -> bool:
        return self.trials[0].feet is not None

    @property
    def moves(self) -> Mask:
        return self.sample.moves

    @property
    def noise(self) -> Array:
        """The RMS of the torques' white noise that passes the low-pass. NaN where none was measured.

        A fourth difference has little left of the signal. That of white noise has a median size of 5.64 σ.
        """
        sizes = [np.empty((0, self.robot.nv))]
        for trial in self.trials:
            tau = trial.corrected(trial.excerpt_rows(trial.main_rows)[-1])
            passed = min(1.0, 2 * _NOISE_BANDWIDTH * self.bandwidth / trial.log.rate)
            sizes.append(np.abs(np.diff(tau, 4, axis=0)) / 5.64 * np.sqrt(passed))
        known = (x[~np.isnan(x)] for x in np.vstack(sizes).T)
        return np.array([np.median(x) if len(x) else np.nan for x in known])

    def resting(self, rows: Trajectory) -> Mask:
        """(N, nv): where a joint hardly travels before or after a row. Positions tell better than noisy speeds."""
        creep = _REST_SPEED * np.where(self.moves, self.sample.top_speed, _USUAL_SPEED)
        resting = np.abs(rows.v) <= 20 * creep  # for a lone row, with no neighbours to show its travel
        for shift in (-_REST_WINDOW, _REST_WINDOW):
            slow = np.flatnonzero(reduce(np.logical_or, resting.T))
            other = np.searchsorted(rows.t, rows.t[slow] + shift, "right") - (shift < 0)
            travel = self.robot.difference(rows.q.take(slow, axis=0), rows.q.take(other, axis=0, mode="clip"))
            resting[slow] = resting.take(slow, axis=0) & (np.abs(travel) <= creep * _REST_WINDOW)
        return np.asarray(resting)

    def sticking(self, rows: Trajectory) -> Mask:
        """(N, nv): where a joint with dry friction rests. That friction can then take any value."""
        return self.stiction & (self.resting(rows) | ~self.moves)


def split_logs(
    robot: Robot,
    logs: object,
    span: object,
    validate: object,
    loaded: tuple[object, str, float] | None,
    reading: Mapping[str, Any],
    touching: Mapping[str, Any],
) -> list[Split]:
    """Opens the logs, and parts them as asked. `loaded` is more logs, with their payload's frame and mass.

    `touching` has the keywords of `torques` for contacts, or none.
    """
    sources = _listed(logs, "logs")
    payloads: list[tuple[str, Inertia] | None] = [None] * len(sources)
    if loaded:
        sources += _listed(loaded[0], "loaded")
        payloads += [(loaded[1], Inertia(loaded[2]))] * (len(sources) - len(payloads))
    held = [[checked_span(validate, "validate")] if is_span(validate) else [] for _ in sources]
    for source, part in [] if validate is None or is_span(validate) else _validating(validate):
        if same := [k for k, x in enumerate(sources) if part != ALL_TIME and _same(source, x)]:
            held[same[0]].append(part)
        else:
            sources.append(source)
            held.append([part])
    for index, source in enumerate(sources):
        if any(_same(source, earlier) for earlier in sources[:index]):
            fix = "Name each log once. To validate on a part of a fitted log, give a time span."
            cause = f"{_path(source) or 'one Trajectory'} is given twice."
            raise TorqlineError(cause, code="repeated-log", fix=fix)
    splits = []
    for index, (source, parts) in enumerate(zip(sources, held, strict=True)):
        fitted, payload = (checked_span(span), payloads[index]) if index < len(payloads) else (None, None)
        # Rows outside all the spans are not read, so corrupt ones there do no harm.
        ends = [end for part in (*parts, fitted or ()) for end in part]
        within, support = {**reading, "span": (min(ends), max(ends))}, None
        if touching:
            log, support = opened_with_support(source, robot, within, cut=False, **touching)
        else:
            refuse_unnamed_feet(robot, log := opened(source, robot, within, cut=False))
        require_torques(log)
        splits.append(Split(log, fitted, tuple(parts), payload, Feet(robot, support) if support else None))
    return splits


def _validating(validate: Any) -> list[tuple[LogSource, Span]]:
    """Each is a log, or (log, span)."""

    def is_pair(x: Any) -> bool:
        return isinstance(x, tuple | list) and len(x) == 2 and is_span(x[1])

    given = list(validate) if isinstance(validate, list | tuple) and not is_pair(validate) else [validate]
    pairs, whole = list(filter(is_pair, given)), [x for x in given if not is_pair(x)]
    if whole or not pairs:
        pairs.append((whole, None))
    return [(x, checked_span(span, "validate")) for logs, span in pairs for x in _listed(logs, "validate")]


def _listed(logs: object, what: str) -> list[LogSource]:
    given: list[Any] = list(logs) if isinstance(logs, list | tuple) else [logs]
    if not given or not all(isinstance(x, str | os.PathLike | Trajectory | Log) for x in given):
        spans_too = ", or a time span (start, end)" if what == "validate" else ""
        raise TorqlineError(f"{what} must be a log's path, a Trajectory, or a list of them{spans_too}.")
    return grouped(given)


def _path(source: LogSource) -> str | None:
    if isinstance(source, Trajectory):
        return None
    return source.name if isinstance(source, Log) else os.fspath(source)


def _same(first: LogSource, second: LogSource) -> bool:
    files = [path for path in map(_path, (first, second)) if path and os.path.exists(path)]
    return first is second or (len(files) == 2 and os.path.samefile(*files))


def checked_dataset(robot: Robot, splits: Sequence[Split], trusted: bool, bandwidth: float | None) -> Dataset:
    """Refuses the logs that cannot be fitted, and holds rows back if none are yet. No joint has `stiction` yet."""
    hold_back = not any(split.held for split in splits)
    trials, samples, kept = [], [], []
    for split in splits:
        trial, sample = _checked(robot, split, trusted)
        if trial.span:
            fast = (np.abs(sample.state[1]) > 0.05 * sample.top_speed)[:, sample.moves].any(axis=1)
            active = sample.t[fast] if fast.sum() >= _FEWEST_ROWS else sample.t  # the times in motion
            if hold_back:
                trial = replace(trial, held=tuple(map(tuple, np.quantile(active, _HELD_BACK).tolist())))
            starts = np.quantile(active[trial.fitted(active)], np.arange(1, FOLDS) / FOLDS)
            trial = replace(trial, fold_starts=tuple(starts))
            samples.append(sample)
            kept.append(trial.fitted(sample.t))
        trials.append(trial)
    pool, place = Sample.pooled(samples, kept), ", ".join(x.log.name for x in splits if x.span)
    torque = root_mean_square(pool.tau)
    if not pool.moves.any():
        cause = "the robot stands still in the rows to fit, so they say nothing of its dynamics."
        tool = either("exciting_motion(robot) gives", "`torqline identify ROBOT --excite motion.csv` writes")
        fix = f"Record it in motion: {tool} a motion for this."
        raise TorqlineError(cause, code="no-motion", fix=fix, place=place)
    if not torque[pool.moves].any():
        causes = "".join(f" {fault.text}" for x in trials if x.span for fault in x.channels.faults)
        cause = f"no torque was measured on the joints that move ({joint_list(robot, pool.moves)}).{causes}"
        raise TorqlineError(cause, code="no-torques", place=place)
    bandwidth = bandwidth or min(BANDWIDTH, *(x.log.motion.cutoff or np.inf for x in trials))
    return Dataset(robot, tuple(trials), pool, torque, float(bandwidth), np.zeros(robot.nv, bool))


def _refuse_reversed(feet: Feet, name: str, excerpt: Sequence[Array]) -> None:
    """Forces between the feet hide a joint's sign from the check of single channels."""
    step = 1 + len(excerpt[0]) * feet.robot.nv**2 // _SIGN_VALUES
    if joints := feet.reversed_torques(*(x[::step] for x in excerpt)):
        flip = option("scale", {f"{joint}.effort": -1 for joint in joints})
        raise TorqlineError(
            f"the torque of {in_words(joints)} looks reversed: it fits the model only with the other sign.",
            code="torque-reversed",
            fix=f"Flip it with {flip}. If it is right as it stands, pass {option('trust_torques', True)}.",
            place=name,
        )


def _checked(robot: Robot, split: Split, trusted: bool) -> tuple[TrialLog, Sample]:
    """With a sample of the main rows. The check of the torques also sees the rows that are held back."""
    log, whole = split.log, split.log.read()
    sample = Sample.of(robot, whole, split.parts(split.main_rows))
    if sample.rows < _FEWEST_ROWS:
        raise TorqlineError(
            f"only {sample.rows} rows are there to use, and it takes {_FEWEST_ROWS} or more. The log covers "
            f"{span_text((whole.t[0], whole.t[-1]))}.",
            code="too-short",
            fix="Use a longer log or another span.",
            place=split.text,
        )
    motion = joined(whole, split.parts(lambda t: split.fitted(t) | split.validating(t)))
    refuse_payload(motion, "identify")
    loads = split.feet.loads(motion) if split.feet else None
    channels = usable_channels(split.carrying(robot), log, motion, trusted, loads=loads)
    if split.feet:  # forces that were fitted to the torques share their delay
        channels = channels.with_delays(np.zeros(robot.nv))
        undriven = {*compress(model_of(robot).velocity_names, split.feet.undriven)}
        faults = (x for x in channels.faults if x.kind != "missing" or not undriven.issuperset(x.joints))
        channels = replace(channels, faults=tuple(faults))
    assert motion.tau is not None
    rows = excerpt_rows(motion.t, log.rate)
    t, q, v, a, tau = (x[rows] for x in (motion.t, motion.q, motion.v, motion.a, motion.tau))
    excerpt = t, q, v, a, masked(channels.unusable, t, tau)
    if split.feet and not trusted:
        _refuse_reversed(split.feet, log.name, excerpt)
    trial = TrialLog(
        log, split.span, split.held, split.payload, split.feet, channels, excerpt, len(t) == len(motion)
    )
    return trial, replace(sample, tau=masked(channels.unusable, sample.t, sample.tau))
