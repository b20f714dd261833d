"""Logs with measured torques: bounded samples of their rows, and spans of their time."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._log.log import Log
from torqline._log.runs import Indices
from torqline._log.storage import stored
from torqline._log.windows import largest, smallest, windows
from torqline._model.drives import FRICTION_COEFFICIENTS, Drive
from torqline._model.model import Joint
from torqline._motion.rates import spans
from torqline._motion.tally import Tally, seconds_of
from torqline._motion.trajectory import Trajectory, unchecked
from torqline._robot.along import FrictionAlong
from torqline._robot.robot import Robot, mechanism_of, model_of

Span = tuple[float, float]  # s, on a log's clock, both ends included

_SAMPLE_ROWS = 8192
_EXCERPT_ROWS, _HIGHEST_RATE = 32_768, 1000.0  # Hz
_SPANS_SHOWN = 3
_RUN = 2.0  # s
_LEAST_TURN, _LEAST_SLIDE = 0.02, 0.002  # rad and m; a joint with less travel stands still


@dataclass(frozen=True, eq=False)
class Sample:
    """At most 8,192 evenly spread rows of a motion with torques, and the extremes of all its rows."""

    joints: Sequence[Joint]
    rows: int  # of the whole
    picked: Indices  # the number of each row that is kept
    t: Array
    state: tuple[Array, Array, Array]
    tau: Array
    low: Array
    high: Array
    peak_speed: Array

    @classmethod
    def of(cls, robot: Robot, motion: Trajectory, parts: Sequence[slice] = (slice(None),)) -> Sample:
        """Of these runs of rows."""
        assert motion.tau is not None
        runs, before, picked = [range(len(motion))[x] for x in parts], 0, [np.empty(0, np.intp)]
        count = sum(map(len, runs))
        for run in runs:
            picked.append(np.arange(run.start + -before % _stride(count), run.stop, _stride(count)))
            before += len(run)
        low, high, speed = np.full(robot.nq, np.inf), np.full(robot.nq, -np.inf), np.zeros(robot.nv)
        for _, core in (window for part in parts for window in windows(motion.t, within=part)):
            q, v = motion.q[core], motion.v[core]
            low, high = np.minimum(low, smallest(q)), np.maximum(high, largest(q))
            speed = np.max([speed, largest(v), -smallest(v)], axis=0)
        rows, joints = np.concatenate(picked), model_of(robot).independent_joints
        state = motion.q[rows], motion.v[rows], motion.a[rows]
        return cls(joints, count, rows, motion.t[rows], state, motion.tau[rows], low, high, speed)

    @classmethod
    def pooled(cls, samples: Sequence[Sample], kept: Sequence[NDArray[np.bool_]]) -> Sample:
        """The extremes of all the samples, and some of the rows that are `kept` of each."""
        columns = zip(*((x.picked, x.t, *x.state, x.tau) for x in samples), strict=True)
        rows = np.flatnonzero(np.concatenate(kept))
        picked, t, q, v, a, tau = (np.concatenate(x)[rows[:: _stride(len(rows))]] for x in columns)
        low, high = np.min([x.low for x in samples], axis=0), np.max([x.high for x in samples], axis=0)
        speed = np.max([x.peak_speed for x in samples], axis=0)
        count = sum(x.rows for x in samples)
        return cls(samples[0].joints, count, picked, t, (q, v, a), tau, low, high, speed)

    @cached_property
    def moves(self) -> NDArray[np.bool_]:
        """(nv,): which entries of v belong to a joint that travels."""
        moves = self.peak_speed > 0
        for joint, q, v in spans(self.joints):
            least = _LEAST_SLIDE if joint.type.slides else _LEAST_TURN
            moves[v] &= (self.high[q] - self.low[q]).max() > least
        return moves

    @cached_property
    def top_speed(self) -> Array:
        """(nv,): the peak speed, unless a few stray rows set it."""
        fifth_fastest = np.sort(np.abs(self.state[1]), axis=0)[-5:][0]
        return np.asarray(np.minimum(self.peak_speed, 2 * fifth_fastest))


def _stride(rows: int) -> int:
    return 1 << (max(rows - 1, 0) // _SAMPLE_ROWS).bit_length()


def excerpt_rows(t: Array, rate: float) -> Indices:
    """Unbroken runs of rows, evenly spread over a log. A short log is kept whole."""
    step, stride, rows = max(1, int(rate / _HIGHEST_RATE)), 1, np.empty(0, np.intp)

    def in_runs(rows: Indices) -> Indices:
        return rows.compress(((t[rows] - t[0]) / _RUN).astype(np.int64) & (stride - 1) == 0)

    for _, core in windows(t):
        rows = np.append(rows, in_runs(np.arange(core.start + -core.start % step, core.stop, step)))
        while len(rows) > _EXCERPT_ROWS and t[rows[-1]] - t[0] > _RUN:
            stride *= 2
            rows = in_runs(rows)
    return rows


def tallied(motion: Trajectory, values: Callable[[slice], Array], within: slice = slice(None)) -> Tally:
    """Of a series along the motion, which `values` gives for any of its rows."""
    first, part = within.indices(len(motion))[0], motion[within]
    return Tally.pooled(
        Tally.of(part.t[x], values(slice(first + x.start, first + x.stop)), seconds_of(part, x))
        for _, x in windows(part.t)
    )


def dahl_states(robot: Robot, motion: Trajectory) -> Array:
    """(N, stateful sources). With them, any rows of the motion can be worked on by themselves."""
    if not mechanism_of(robot).tree.stateful:
        return np.empty((len(motion), 0))
    friction, blocks = FrictionAlong(mechanism_of(robot)), (motion[core] for _, core in windows(motion.t))
    base = (0, 0), (robot.nv - motion.v.shape[1], 0)  # a motion of the joints alone lacks these columns
    return stored([friction.states(x.t, np.pad(x.v, base), x.gaps)] for x in blocks)[0]


def modelled_torques(robot: Robot, rows: Trajectory, states: Array, external: Array | None = None) -> Array:
    """(N, nv): inverse dynamics with friction, at these rows of `dahl_states`.

    Friction that grows with the load also depends on the `external` torque, if that is known.
    """
    mechanism = mechanism_of(robot)
    if not states.size and (external is None or not mechanism.tree.loaded):
        return robot.inverse_dynamics(rows.q, rows.v, rows.a, friction=True)
    rigid = robot.inverse_dynamics(rows.q, rows.v, rows.a, friction=False)
    load = rigid if external is None else rigid - external
    return rigid + FrictionAlong(mechanism).at_states(rows.v, rows.a, load, states, rows.q)


def root_mean_square(values: Array) -> Array:
    """Of each column, NaN left out; zero for a column with nothing else."""
    counts = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    return np.asarray(np.sqrt(np.nansum(values**2, axis=0) / counts))


def is_span(value: Any) -> bool:
    pair = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return pair and len(value) == 2 and all(x is None or isinstance(x, numbers.Real) for x in value)


def merged(spans: Iterable[Sequence[float]]) -> tuple[Span, ...]:
    """Sorted, with those that overlap joined."""
    joined: list[Span] = []
    for start, end in sorted(map(tuple, spans)):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], float(end))
        else:
            joined.append((float(start), float(end)))
    return tuple(joined)


def _seconds(time: float) -> str:
    return f"{time:.3f}".rstrip("0").rstrip(".")


def span_text(span: Span) -> str:
    start, end = map(_seconds, span)
    if math.isinf(span[0]):
        return "all" if math.isinf(span[1]) else f"up to {end} s"
    return f"from {start} s" if math.isinf(span[1]) else f"{start}–{end} s"


def when(times: Sequence[Sequence[float]]) -> str:
    """Spans in words, as in: from 6.4 to 8.8 s, at 9.1 s and 2 more times."""
    shown = (map(_seconds, span[:2]) for span in times[:_SPANS_SHOWN])
    parts = [f"at {start} s" if start == end else f"from {start} to {end} s" for start, end in shown]
    more = len(times) - len(parts)
    return in_words([*parts, f"{more:,} more time{'s' * (more > 1)}"] if more else parts)


def joint_list(robot: Robot, chosen: Iterable[Any]) -> str:
    """The entries of v where `chosen` is true, in words."""
    return in_words(compress(model_of(robot).velocity_names, chosen))


def require_torques(log: Log) -> None:
    if not log.has_torque:
        raise TorqlineError(
            "there are no measured torques.",
            code="no-torques",
            fix=f"Record them as <joint>.effort, or name their columns with {option('columns')}. Motor currents "
            "need torque constants and gear ratios in the robot file.",
            place=log.name,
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
