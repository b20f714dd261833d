"""Which rows of which logs are fitted, which are left out, and what a first look at them shows."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._formats.logs.stream import LogSource, grouped, open_log
from torqline._jobs.channels.channels import Channels
from torqline._jobs.channels.check import checked_channels
from torqline._jobs.channels.delay import advanced
from torqline._jobs.identification.bodies import carried, payload_body
from torqline._jobs.measurements import (
    Sample,
    Span,
    checked_span,
    excerpt_rows,
    is_span,
    require_torques,
    root_mean_square,
    span_text,
    with_torques,
)
from torqline._log.log import Log
from torqline._log.runs import gap_rows
from torqline._log.storage import joined, stored
from torqline._log.windows import rows_between, windows
from torqline._model.coordinates import coordinates
from torqline._model.geometry import Inertia
from torqline._motion.trajectory import Trajectory, refuse_payload
from torqline._robot.robot import Robot, model_of

Mask = NDArray[np.bool_]

FOLDS = 8
EVERYTHING: Span = (-math.inf, math.inf)
_HELD_BACK = ((3 / 8, 4 / 8), (7 / 8, 1.0))  # shares of the time in motion
_FEWEST_ROWS = 30
_REST_SPEED = 0.005  # of the joint's peak speed
_USUAL_SPEED = 2.0  # stands in for the peak of a joint that did not move
REST_WINDOW = 0.05  # s
_NOISE_BANDWIDTH = 0.9  # of the low-pass, over its cutoff


@dataclass(frozen=True)
class Recording:
    """One log. Rows in `held` validate; the other rows in `span`, if there is one, are fitted."""

    log: Log
    span: Span | None
    held: tuple[Span, ...] = ()
    fold_starts: tuple[float, ...] = ()  # s; they part the fitted rows into stretches with equal motion
    checked: Channels | None = None  # these three come from the survey
    excerpt: Trajectory | None = None
    checked_rows: int = 0
    payload: tuple[str, Inertia] | None = None  # a frame, and what the robot carried there in this log alone
    correction: Array | None = None  # (nv, nv), from the logged torques to the true ones

    @property
    def channels(self) -> Channels:
        assert self.checked is not None
        return self.checked

    @cached_property
    def motion(self) -> Trajectory:
        """The log, without the faults of its torques."""
        motion = self.channels.cleaned(self.log.motion)
        if self.correction is None or (tau := motion.tau) is None:
            return motion
        return with_torques(motion, *stored([self.corrected(tau[core])] for _, core in windows(motion.t)))

    def corrected(self, tau: Array) -> Array:
        if self.correction is None:
            return tau
        return np.where(
            np.isnan(tau) @ (self.correction.T != 0), np.nan, np.nan_to_num(tau) @ self.correction.T
        )

    def carrying(self, robot: Robot) -> Robot:
        """`robot` as it was in this log."""
        if self.payload is None:
            return robot
        frame, load = self.payload
        parameters = robot.inertial_parameters.copy()
        body = payload_body(robot, frame)
        parameters[body.index] += carried(body.centre) @ load.parameters()
        return robot.with_inertial_parameters(parameters)

    @property
    def excerpt_rate(self) -> float:
        assert self.excerpt is not None
        return self.log.rate if self.is_short else 1 / float(np.median(np.diff(self.excerpt.t)))

    @property
    def is_short(self) -> bool:
        """Whether the excerpt has every row."""
        return self.excerpt is not None and len(self.excerpt) == self.checked_rows

    def excerpt_motion(self, chosen: Callable[[Array], Mask]) -> Trajectory | None:
        """The chosen rows of the excerpt, as `motion` has them. None if there are hardly any."""
        t, q, v, a, tau = self._excerpt_rows(chosen)
        if len(t) < 2:
            return None
        tau = advanced(t, tau, self.channels.delays)
        return Trajectory(t, q, v, a, self.corrected(tau), gaps=gap_rows(t).tolist())

    @cached_property
    def excerpt_pieces(self) -> list[Trajectory]:
        """The unbroken runs of the excerpt's fitted rows."""
        motion = self.excerpt_motion(self.fitted)
        return [] if motion is None else [motion[rows] for rows in motion.segments]

    def excerpt_rows(self) -> list[Array]:
        """t, q, v, a and τ of the excerpt: its fitted rows, or all in a log that only validates."""
        return self._excerpt_rows(self.fitted if self.span else self.validating)

    def _excerpt_rows(self, chosen: Callable[[Array], Mask]) -> list[Array]:
        excerpt = self.excerpt
        assert excerpt is not None and excerpt.tau is not None
        rows = chosen(excerpt.t)
        return [x[rows] for x in (excerpt.t, excerpt.q, excerpt.v, excerpt.a, excerpt.tau)]

    def validating(self, t: Array) -> Mask:
        return _inside(t, self.held)

    def fitted(self, t: Array) -> Mask:
        return _inside(t, [self.span] if self.span else []) & ~self.validating(t)

    def parts(self, chosen: Callable[[Array], Mask]) -> list[slice]:
        """The runs of the log's rows that are chosen. That changes only at the ends of a span."""
        t = self.log.motion.t
        spans = (rows_between(t, *span) for span in (self.span or EVERYTHING, *self.held))
        cuts = np.unique([0, len(t), *(end for rows in spans for end in (rows.start, rows.stop))])
        changes = np.flatnonzero(np.diff(chosen(t[cuts[:-1]]), prepend=False, append=False))
        return [slice(*ends) for ends in cuts[changes].reshape(-1, 2).tolist()]

    @property
    def pieces(self) -> list[Trajectory]:
        """The unbroken runs of the fitted rows."""
        parts = (self.motion[rows] for rows in self.parts(self.fitted))
        return [part[rows] for part in parts for rows in part.segments]

    @property
    def fitted_text(self) -> str:
        assert self.span is not None
        overlap = [x for x in self.held if x[0] < self.span[1] and x[1] > self.span[0]]
        less = f" except {' and '.join(map(span_text, overlap))}" if overlap else ""
        return f"{self.log.name}, {span_text(self.span)}{less}"

    @property
    def held_text(self) -> str:
        return f"{self.log.name}, {' and '.join(map(span_text, self.held))}"


def _inside(t: Array, stretches: Sequence[Span]) -> Mask:
    inside = np.zeros(len(t), bool)
    for start, end in stretches:
        inside |= (start <= t) & (t <= end)
    return inside


@dataclass(frozen=True)
class Survey:
    """The recordings, and the sizes of things in their fitted rows. Arrays are (nv,)."""

    recordings: tuple[Recording, ...]
    sample: Sample
    moves: Mask
    torque: Array  # RMS; zero where none was measured
    torque_ratio: float | None  # measured over nominal, on the most loaded joint

    def noise(self, bandwidth: float) -> Array:
        """(nv,): the RMS of the torques' white noise that passes the low-pass. NaN where none was measured.

        A fourth difference has little left of the signal. That of white noise has a median size of 5.64 σ.
        """
        sizes = []
        for recording in self.recordings:
            if len(tau := recording.corrected(recording.excerpt_rows()[-1])) > 4:
                passed = min(1.0, 2 * _NOISE_BANDWIDTH * bandwidth / recording.log.rate)
                sizes.append(np.abs(np.diff(tau, 4, axis=0)) / 5.64 * np.sqrt(passed))
        known = (x[~np.isnan(x)] for x in np.vstack([np.empty((0, len(self.moves))), *sizes]).T)
        return np.array([np.median(x) if len(x) else np.nan for x in known])

    def resting(self, robot: Robot, piece: Trajectory) -> Mask:
        """(N, nv): where a joint hardly travels before or after a row. Positions tell better than noisy speeds."""
        creep = _REST_SPEED * np.where(self.moves, self.sample.top_speed, _USUAL_SPEED)
        resting = np.abs(piece.v) <= 20 * creep  # for a lone row, with no neighbours to show its travel
        for shift in (-REST_WINDOW, REST_WINDOW):
            rows = np.flatnonzero(np.einsum("ij->i", resting))
            other = np.searchsorted(piece.t, piece.t[rows] + shift, "right") - (shift < 0)
            travel = robot.difference(piece.q.take(rows, axis=0), piece.q.take(other, axis=0, mode="clip"))
            resting[rows] &= np.abs(travel) <= creep * REST_WINDOW
        return np.asarray(resting)


def plan(
    robot: Robot,
    logs: LogSource | Sequence[LogSource],
    span: object,
    validate: object,
    loaded: tuple[object, str, float] | None,
) -> list[Recording]:
    """Opens the logs, and parts them as asked. `loaded` is more logs, with their payload's frame and mass."""
    bare = _listed(logs, "logs")
    fitted = bare + ([] if loaded is None else _listed(loaded[0], "loaded"))
    kept = EVERYTHING if span is None else checked_span(span, "span")
    held: list[tuple[Span, ...]] = [
        (checked_span(validate, "validate"),) if is_span(validate) else () for _ in fitted
    ]
    sources = list(fitted)
    for log, stretch in [] if validate is None or is_span(validate) else _validating(validate):
        known = next((k for k, x in enumerate(sources) if stretch != EVERYTHING and _same(log, x)), None)
        if known is None:
            sources.append(log)
            held.append((stretch,))
        else:
            held[known] += (stretch,)
    for index, source in enumerate(sources):
        if any(_same(source, earlier) for earlier in sources[:index]):
            raise TorqlineError(
                f"{_path(source) or 'one Trajectory'} is given twice. Name each log once: to validate on a part "
                "of a fitted log, give a time span."
            )
    streams = [open_log(source, robot) for source in sources]
    for stream in streams:
        require_torques(stream)
    payload = loaded and (loaded[1], Inertia(loaded[2]))
    return [
        Recording(
            x,
            kept if k < len(fitted) else None,
            held[k],
            payload=payload if len(bare) <= k < len(fitted) else None,
        )
        for k, x in enumerate(streams)
    ]


def _validating(validate: Any) -> list[tuple[LogSource, Span]]:
    """Each is a log, or (log, span)."""

    def is_pair(x: Any) -> bool:
        return isinstance(x, tuple | list) and len(x) == 2 and is_span(x[1])

    given = list(validate) if isinstance(validate, list | tuple) and not is_pair(validate) else [validate]
    parts = [
        (x, checked_span(y, "validate"))
        for log, y in filter(is_pair, given)
        for x in _listed(log, "validate")
    ]
    whole = [x for x in given if not is_pair(x)]
    return parts + [(x, EVERYTHING) for x in (_listed(whole, "validate") if whole or not parts else [])]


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


def survey(robot: Robot, recordings: Sequence[Recording], trust_torques: bool) -> Survey:
    """Refuses the logs that cannot be fitted, and holds rows back if none are yet."""
    hold_back = not any(recording.held for recording in recordings)
    samples, kept, parted = [], [], []
    for recording in recordings:
        recording, sample = _checked(robot, recording, trust_torques)
        if recording.span is not None:
            active = _times_in_motion(sample)
            if hold_back:
                held = tuple((float(a), float(b)) for a, b in np.quantile(active, _HELD_BACK))
                recording = replace(recording, held=held)
            starts = np.quantile(active[recording.fitted(active)], np.arange(1, FOLDS) / FOLDS)
            recording = replace(recording, fold_starts=tuple(starts))
            samples.append(sample)
            kept.append(recording.fitted(sample.t))
        parted.append(recording)
    names = ", ".join(x.log.name for x in recordings if x.span)
    pool = Sample.pooled(samples, kept)
    moves = pool.moves
    torque = root_mean_square(pool.tau)
    if not moves.any():
        raise TorqlineError(
            f"{names}: the robot stands still in the rows to fit, so they say nothing of its dynamics. Record "
            "it in motion: `torqline identify ROBOT --excite motion.csv` writes a motion for this."
        )
    if not (moves & (torque > 0)).any():
        listed = ", ".join(
            axis.name for axis, x in zip(coordinates(model_of(robot)), moves, strict=True) if x
        )
        causes = "".join(f" {fault.text}" for x in parted if x.span for fault in x.channels.faults)
        raise TorqlineError(f"{names}: no torque was measured on the joints that move ({listed}).{causes}")
    return Survey(tuple(parted), pool, moves, torque, parted[0].channels.ratio)


def _checked(robot: Robot, recording: Recording, trust_torques: bool) -> tuple[Recording, Sample]:
    """With a sample of the rows to fit, or of a whole log that only validates. The check also sees those held back."""
    log, whole = recording.log, recording.log.read()
    sample = Sample.of(
        robot, whole, recording.parts(recording.fitted if recording.span else recording.validating)
    )
    if sample.rows < _FEWEST_ROWS:
        part = recording.fitted_text if recording.span else recording.held_text
        raise TorqlineError(
            f"{part}: only {sample.rows} rows are there to use, and it takes {_FEWEST_ROWS} or more. The log "
            f"covers {span_text((whole.t[0], whole.t[-1]))}. Use a longer log or another span."
        )
    motion = joined(whole, recording.parts(lambda t: recording.fitted(t) | recording.validating(t)))
    refuse_payload(motion, "identify")
    channels = checked_channels(recording.carrying(robot), log, motion, trusted=trust_torques)
    channels.refuse()
    assert motion.tau is not None
    rows = excerpt_rows(motion.t, log.rate)
    t, q, v, a, tau = (x[rows] for x in (motion.t, motion.q, motion.v, motion.a, motion.tau))
    excerpt = Trajectory(t, q, v, a, channels.masked(t, tau))
    recording = replace(recording, checked=channels, excerpt=excerpt, checked_rows=len(motion))
    return recording, replace(sample, tau=channels.masked(sample.t, sample.tau))


def _times_in_motion(sample: Sample) -> Array:
    moves = sample.moves
    active = (np.abs(sample.state[1]) > 0.05 * sample.top_speed)[:, moves].any(axis=1)
    return sample.t[active] if active.sum() >= _FEWEST_ROWS else sample.t
