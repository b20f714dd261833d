"""Logs with measured torques: a bounded sample of their rows, and spans of their time."""

from __future__ import annotations

import math
import numbers
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._model.drives import FRICTION_COEFFICIENTS, Drive
from torqline._robot.robot import Robot, model_of
from torqline._trajectory.rates import spans
from torqline._trajectory.trajectory import Trajectory, unchecked

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from torqline._log.log import Log

Span = tuple[float, float]  # s, on a log's clock, both ends included

_SAMPLE_ROWS = 4096
_LEAST_TURN, _LEAST_SLIDE = 0.02, 0.002  # rad and m; a joint with less travel stands still


class Sample:
    """At most 8,192 evenly spread rows of what it is shown, and the extremes of all of them.

    With `loaded`, each row also has the torque of the loads that are known to act in it.
    """

    def __init__(self, robot: Robot, loaded: bool = False) -> None:
        self.rows = 0
        self.low, self.high = np.full(robot.nq, np.inf), np.full(robot.nq, -np.inf)
        self.peak_speed = np.zeros(robot.nv)
        self._joints = model_of(robot).independent_joints
        self._stride = 1
        self._cuts = np.cumsum([1, robot.nq, robot.nv, robot.nv, robot.nv])
        self._table = np.empty((0, self._cuts[-1] + robot.nv * loaded))

    def add(self, chunk: Trajectory, *loads: Array) -> None:
        assert chunk.tau is not None
        kept = slice(-self.rows % self._stride, None, self._stride)
        self._append(
            np.column_stack([x[kept] for x in (chunk.t, chunk.q, chunk.v, chunk.a, chunk.tau, *loads)])
        )
        self.rows += len(chunk)
        self._widen(chunk.q.min(axis=0), chunk.q.max(axis=0), np.abs(chunk.v).max(axis=0))

    def merge(self, other: Sample, kept: np.ndarray) -> None:
        """Takes in the extremes of another sample, and the rows of it that are `kept`."""
        self._append(other._table[kept][:: self._stride])
        self.rows += other.rows
        self._widen(other.low, other.high, other.peak_speed)

    def _append(self, rows: Array) -> None:
        self._table = np.concatenate([self._table, rows])
        while len(self._table) > 2 * _SAMPLE_ROWS:
            self._table, self._stride = self._table[::2].copy(), 2 * self._stride

    def _widen(self, low: Array, high: Array, speed: Array) -> None:
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.peak_speed = np.maximum(self.peak_speed, speed)

    @property
    def moves(self) -> NDArray[np.bool_]:
        """(nv,): which entries of v belong to a joint that travels."""
        moves = self.peak_speed > 0
        for joint, q, v in spans(self._joints):
            least = _LEAST_SLIDE if joint.kind == "prismatic" else _LEAST_TURN
            moves[v] &= (self.high[q] - self.low[q]).max() > least
        return moves

    @property
    def top_speed(self) -> Array:
        """(nv,): the peak speed, unless a few stray rows set it."""
        fifth_fastest = np.sort(np.abs(self.state[1]), axis=0)[-5:][0]
        return np.asarray(np.minimum(self.peak_speed, 2 * fifth_fastest))

    @property
    def t(self) -> Array:
        return self._table[:, 0]

    @property
    def state(self) -> tuple[Array, Array, Array]:
        _, q, v, a, *_ = np.split(self._table, self._cuts, axis=1)
        return q, v, a

    @property
    def tau(self) -> Array:
        return self._table[:, self._cuts[-2] : self._cuts[-1]]

    @property
    def loads(self) -> Array:
        """(rows, nv), or zeros of the shape (rows, 1)."""
        loads = self._table[:, self._cuts[-1] :]
        return loads if loads.shape[1] else np.zeros((len(loads), 1))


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


def require_torques(log: Log) -> None:
    if not log.has_torque:
        raise TorqlineError(
            f"{log.name}: there are no measured torques. Record them as <joint>.effort, or name their columns "
            "with --column. Motor currents need torque constants and gear ratios in the robot file."
        )


def with_torques(chunk: Trajectory, tau: Array) -> Trajectory:
    return chunk if tau is chunk.tau else unchecked(**vars(chunk) | {"tau": tau})


def without_drives(robot: Robot) -> Robot:
    """The robot as a torque sensor past the gear sees it: with no rotor inertia and no friction, but its offsets."""
    model = model_of(robot)
    zeros: dict[str, Any] = dict.fromkeys(("armature", *FRICTION_COEFFICIENTS, "dahl_displacement"), 0.0)
    joints = tuple(replace(x, **zeros) for x in model.joints)
    drives = tuple(
        Drive(x.name, x.ratios, replace(x.motor, rotor_inertia=0.0), replace(x.gear, inertia=0.0))
        for x in model.drives
    )
    bare = replace(model, joints=joints, drives=drives)
    return robot if bare == model else Robot(bare)
