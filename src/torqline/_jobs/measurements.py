"""Logs with measured torques: a bounded sample of their rows, and the check that they are torques at all."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._model.coordinates import coordinates
from torqline._robot.robot import Robot, model_of
from torqline._trajectory.rates import spans

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from torqline._io.logs.stream import LogStream
    from torqline._trajectory.trajectory import Trajectory

Span = tuple[float, float]  # s, on a log's clock, both ends included

_SAMPLE_ROWS = 4096
_FEWEST_ROWS = 20
_LEAST_TURN, _LEAST_SLIDE = 0.02, 0.002  # rad and m; a joint with less travel stands still
_LOADED = 0.25  # of the largest rigid-body torque
_PLAUSIBLE = (0.4, 8.0)  # measured over modelled torque; a payload can add much, but little takes weight away


class Sample:
    """At most 8,192 evenly spread rows of what it is shown, and the extremes of all of them."""

    def __init__(self, robot: Robot) -> None:
        self.rows = 0
        self.low, self.high = np.full(robot.nq, np.inf), np.full(robot.nq, -np.inf)
        self.peak_speed, self.peak_torque = np.zeros(robot.nv), np.zeros(robot.nv)
        self._joints = model_of(robot).independent_joints
        self._stride = 1
        self._cuts = np.cumsum([1, robot.nq, robot.nv, robot.nv])
        self._table = np.empty((0, self._cuts[-1] + robot.nv))

    def add(self, chunk: Trajectory) -> None:
        assert chunk.tau is not None
        kept = slice(-self.rows % self._stride, None, self._stride)
        self._append(np.column_stack([x[kept] for x in (chunk.t, chunk.q, chunk.v, chunk.a, chunk.tau)]))
        self.rows += len(chunk)
        torque = np.fmax.reduce(np.abs(chunk.tau), axis=0)
        self._widen(chunk.q.min(axis=0), chunk.q.max(axis=0), np.abs(chunk.v).max(axis=0), torque)

    def merge(self, other: Sample, kept: np.ndarray) -> None:
        """Takes in the extremes of another sample, and the rows of it that are `kept`."""
        self._append(other._table[kept][:: self._stride])
        self.rows += other.rows
        self._widen(other.low, other.high, other.peak_speed, other.peak_torque)

    def _append(self, rows: Array) -> None:
        self._table = np.concatenate([self._table, rows])
        while len(self._table) > 2 * _SAMPLE_ROWS:
            self._table, self._stride = self._table[::2].copy(), 2 * self._stride

    def _widen(self, low: Array, high: Array, speed: Array, torque: Array) -> None:
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.peak_speed = np.maximum(self.peak_speed, speed)
        self.peak_torque = np.fmax(self.peak_torque, torque)

    @property
    def moves(self) -> NDArray[np.bool_]:
        """(nv,): which entries of v belong to a joint that travels."""
        moves = self.peak_speed > 0
        for joint, q, v in spans(self._joints):
            least = _LEAST_SLIDE if joint.kind == "prismatic" else _LEAST_TURN
            moves[v] &= (self.high[q] - self.low[q]).max() > least
        return moves

    @property
    def t(self) -> Array:
        return self._table[:, 0]

    @property
    def state(self) -> tuple[Array, Array, Array]:
        _, q, v, a, _ = np.split(self._table, self._cuts, axis=1)
        return q, v, a

    @property
    def tau(self) -> Array:
        return self._table[:, self._cuts[-1] :]


def root_mean_square(values: Array) -> Array:
    """Of each column, NaN left out; zero for a column with nothing else."""
    counts = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    return np.asarray(np.sqrt(np.nansum(values**2, axis=0) / counts))


def is_span(value: Any) -> bool:
    pair = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return pair and len(value) == 2 and all(x is None or isinstance(x, numbers.Real) for x in value)


def checked_span(value: Any, what: str) -> Span:
    """(start, end) in seconds; None leaves an end open."""
    if is_span(value):
        start, end = value
        span = (-math.inf if start is None else float(start), math.inf if end is None else float(end))
        if span[0] < span[1]:
            return span
    raise TorqlineError(f"{what} is {value!r}. Give (start, end) in seconds, with the end after the start.")


def span_text(span: Span) -> str:
    start, end = (f"{x:.3f}".rstrip("0").rstrip(".") for x in span)
    if math.isinf(span[0]):
        return "all" if math.isinf(span[1]) else f"up to {end} s"
    return f"from {start} s" if math.isinf(span[1]) else f"{start}–{end} s"


def require_torques(log: LogStream) -> None:
    if not log.has_torque:
        raise TorqlineError(
            f"{log.name}: there are no measured torques. Record them as <joint>.effort, or name their columns "
            "with --column. Motor currents need torque constants and gear ratios in the robot file."
        )


def check_torques(robot: Robot, sample: Sample, name: str, trusted: bool) -> float | None:
    """Refuses torques that are all zero or, unless `trusted`, far out of scale with the robot's masses.

    Returns the measured over the modelled rigid-body torque on the most loaded joint, if the log tells.
    """
    if not sample.peak_torque.any():
        raise TorqlineError(
            f"{name}: every torque is zero or empty, so the driver did not report them. Record a log with "
            "measured torques."
        )
    if not (max(sample.peak_torque.max(), *(np.abs(x).max(initial=0) for x in sample.state)) < 1e15):
        raise TorqlineError(f"{name}: it holds values above 1e15. Check its columns and their units.")
    ratios = _torque_ratios(robot, sample)
    if not ratios:
        return None
    low, high = _PLAUSIBLE
    odd = {joint: x for joint, x in ratios.items() if not low <= x <= high}
    flipped = {joint: x for joint, x in odd.items() if x < -low}
    if trusted or not (flipped or len(odd) == len(ratios)):
        return next(iter(ratios.values()))
    found = ", ".join(f"{x:.2g} times on {joint}" for joint, x in list((flipped or odd).items())[:4])
    cause = (
        "Their sign looks reversed: a joint's torque is positive in the direction of its position."
        if flipped
        else "They look like motor currents, motor-side torques, another unit, or torques with gravity taken out. "
        "For currents or motor torques, state the gear ratios and torque constants in the robot file, and name "
        "the columns for what they are (<joint>.current, or --side motor)."
    )
    raise TorqlineError(
        f"{name}: the torques are out of scale with what the robot's masses need ({found}). {cause} "
        "If they are right as they stand, pass --trust-torques (trust_torques=True)."
    )


def _torque_ratios(robot: Robot, sample: Sample) -> dict[str, float]:
    """Measured over modelled torque, the most loaded joint first, once all that a drive could add is set aside.

    On weak evidence, a plausible slope counts as 1 and any other is left out. A slope looks small from noise in
    `a` alone, and from slight errors in the model where gravity and inertia cancel, as in a free swing.
    """
    q, v, a = sample.state
    modelled, gravity = robot.inverse_dynamics(q, v, a), robot.gravity_torque(q)
    found = []
    for index, axis in enumerate(coordinates(model_of(robot))):
        rows = ~np.isnan(sample.tau[:, index])
        if rows.sum() < _FEWEST_ROWS or axis.joint is model_of(robot).floating_base:
            continue
        drive = np.column_stack([a[rows, index], v[rows, index], np.sign(v[rows, index])])
        series = np.column_stack([x[rows, index] for x in (modelled, gravity, sample.tau)])
        model, weight, measured = (series - drive @ np.linalg.lstsq(drive, series)[0]).T
        load = float(np.linalg.norm(model))
        if load <= 1e-6 * np.linalg.norm(series[:, 0]):
            continue
        slope = float(model @ measured) / load**2
        scatter = np.linalg.norm(measured - slope * model) / load
        gravity_share = np.linalg.norm(weight) / load
        conclusive = (scatter < abs(slope) or gravity_share > 0.8) and gravity_share < 1.5
        if not conclusive or scatter >= abs(1 - slope) / 2:
            slope = 1.0 if _PLAUSIBLE[0] <= slope <= _PLAUSIBLE[1] else math.nan
        found.append((load / math.sqrt(rows.sum()), axis.name, slope))
    found.sort(reverse=True)
    loaded = ((name, slope) for load, name, slope in found if load > max(_LOADED * found[0][0], 1e-9))
    return {name: slope for name, slope in loaded if not math.isnan(slope)}
