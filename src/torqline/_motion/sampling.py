"""A trajectory's state between its rows."""

import inspect
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._model.model import Joint
from torqline._motion.profiles import MAX_CELLS
from torqline._motion.rates import coordinate_rates, single_axes, spans, velocities
from torqline._motion.trajectory import Trajectory, payload_at, unchecked
from torqline._trace.definition import Definition
from torqline._trace.scalar import Scalar, maximum, reciprocal, select

_STEP = 0.002  # s between the new rows
_MOST_PIECES = 64  # of one interval; a quintic's peaks are then found to 0.2%
_JUST_BEFORE = 1e-6  # of an interval
_ROWS_IN_CACHE = 2048
_SPARSE = 0.05  # s; rows further apart are a plan's knots, and only the quintic can join them
_AGREEMENT = 0.01  # of a joint's peak acceleration


def sample(motion: Trajectory, times: ArrayLike, joints: Sequence[Joint] = ()) -> tuple[Array, Array, Array]:
    """q, v and a at `times` (M,), by Hermite interpolation. Times beyond the ends get the end rows.

    `joints` are the joints of the motion's columns; they are needed only if one has several axes.
    """
    at = np.clip(np.asarray(times, dtype=np.float64), motion.t[0], motion.t[-1])
    if len(motion) == 1:
        q, v, a = (np.repeat(x, len(at), axis=0) for x in (motion.q, motion.v, motion.a))
        return q, v, a
    peak = np.abs(motion.a.T, order="C").max(axis=1)
    q, v, a = (np.empty((len(at), x.shape[1])) for x in (motion.q, motion.v, motion.a))
    for first in range(0, len(at), _ROWS_IN_CACHE):
        rows = slice(first, first + _ROWS_IN_CACHE)
        q[rows], v[rows], a[rows] = _between_rows(motion, at[rows], joints, peak)
    return q, v, a


def _between_rows(
    motion: Trajectory, at: Array, joints: Sequence[Joint], peak: Array
) -> tuple[Array, Array, Array]:
    left = np.minimum(np.searchsorted(motion.t, at, "right") - 1, len(motion) - 2)
    step = motion.t[left + 1] - motion.t[left]
    u = (at - motion.t[left]) / step
    inside = np.flatnonzero(np.isin(left + 1, motion.gaps) & (u > 0) & (u < 1)) if motion.gaps else left[:0]
    if len(inside):
        start, stop = motion.t[left[inside[0]] :][:2]
        cause = f"the motion has a gap from {start:g} s to {stop:g} s, where nothing is known."
        raise TorqlineError(cause, code="gap", fix="Use the part on one side of it.")
    ends = [[x.take(rows, 0) for x in (motion.q, motion.v, motion.a)] for rows in (left, left + 1)]
    if all(joint.type.single_axis for joint in joints):
        if motion.q.shape != motion.v.shape:
            raise TorqlineError("the motion holds quaternions, so sampling it needs the robot's joints.")
        return _hermite(ends, step, u, peak)

    quaternions = [slice(q.stop - 4, q.stop) for joint, q, _ in spans(joints) if joint.type.has_quaternion]
    for span in quaternions:
        first, second = (end[0][:, span] for end in ends)
        first /= np.linalg.norm(first, axis=1, keepdims=True)
        second /= np.copysign(np.linalg.norm(second, axis=1), np.sum(first * second, axis=1))[:, None]
    ends = [[q, *coordinate_rates(joints, q, v, a)] for q, v, a in ends]
    q, dq, ddq = _hermite(ends, step, u, np.full(motion.q.shape[1], peak.max()))
    for span in quaternions:
        q[:, span] /= np.linalg.norm(q[:, span], axis=1, keepdims=True)
    return q, *velocities(joints, q, dq, ddq)


def _hermite(ends: list[list[Array]], h: Array, u: Array, peak: Array) -> tuple[Array, Array, Array]:
    """`_quintic` on every entry of the ends, which are (M, n). `h` and `u` are (M,), and `peak` is (n,)."""
    rows, columns = len(h), len(peak)
    arrays = *ends[0], *ends[1], h.repeat(columns), u.repeat(columns), np.tile(peak, rows)
    q, v, a = (x.reshape(rows, columns) for x in _compiled().run([x.ravel() for x in arrays]))
    return q, v, a


@cache
def _compiled() -> Call:
    inputs = dict.fromkeys(inspect.signature(_quintic).parameters, ())
    return Call(Kernel(Definition(lambda _, *rows: _quintic(*(x for (x,) in rows)), inputs, [()] * 3)))


def _quintic(
    q0: Scalar, v0: Scalar, a0: Scalar, q1: Scalar, v1: Scalar, a1: Scalar, h: Scalar, u: Scalar, peak: Scalar
) -> tuple[Scalar, Scalar, Scalar]:
    """The quintic through two rows h apart, a share u of the way: the cubic in v, and a bump to meet in q too.

    Where noise or a corner makes q, v and a disagree, the quintic would swing widely. Then each follows its
    own lower-order curve.
    """
    rate = reciprocal(h)
    slip = (v1 - v0) * rate - (a0 + a1) * 0.5
    miss = ((q1 - q0) * rate - (v0 + v1) * 0.5) * rate + (a1 - a0) * (1 / 12)
    mismatch = 1.5 * maximum(slip, -slip) + 5.8 * maximum(miss, -miss)
    agree = select(_SPARSE, h, 1.0, select(_AGREEMENT * peak, mismatch, 0.0, 1.0))
    w, slip, miss = u * (1 - u), agree * slip, agree * miss
    q = _cubic(q0, v0, q1, v1, h, u) + (h * w) * (h * w) * (miss * (6 * u - 3) - slip * 0.5)
    v = _cubic(v0, a0, v1, a1, h, u) + 30 * h * w * w * miss
    return q, v, a0 + u * (a1 - a0) + 6 * w * slip + 60 * w * (1 - 2 * u) * miss


def _cubic(y0: Scalar, rate0: Scalar, y1: Scalar, rate1: Scalar, h: Scalar, u: Scalar) -> Scalar:
    return y0 + u * u * (3 - 2 * u) * (y1 - y0) + h * u * (1 - u) * ((1 - u) * rate0 - u * rate1)


def interpolated(motion: Trajectory, joints: Sequence[Joint]) -> Trajectory:
    """With rows between sparse ones, as ROS's joint trajectory controller makes them. Gaps stay empty.

    Cubics join the rows if they give only q and v, and quintics otherwise.
    """
    t, steps = motion.t, np.diff(motion.t)
    joined = np.flatnonzero(~np.isin(np.arange(1, len(t)), motion.gaps))
    most = np.clip(MAX_CELLS // motion.q.size, 2, _MOST_PIECES)
    pieces = np.clip(np.ceil(steps[joined] / _STEP), 1, most).astype(np.intp)
    left = np.repeat(joined, pieces)
    firsts = np.repeat(np.cumsum(pieces) - pieces, pieces)
    shares = (np.arange(len(left)) - firsts) / np.repeat(pieces, pieces)
    knots = _cubic_knots(motion, joints, joined) if motion.derived == ("a",) else motion
    times = np.union1d(knots.t, t[left] + shares * steps[left])
    q, v, a = sample(knots, times, joints)
    tau = None if motion.tau is None else np.transpose([np.interp(times, t, x) for x in motion.tau.T])
    gaps = tuple(np.searchsorted(times, t[list(motion.gaps)]).tolist())
    rows = {"t": times, "q": q, "v": v, "a": a, "tau": tau, "gaps": gaps}
    return unchecked(**vars(motion) | rows | payload_at(motion, times))


def _cubic_knots(motion: Trajectory, joints: Sequence[Joint], left: np.ndarray) -> Trajectory:
    """The rows with their cubics' accelerations. These step at each row, so one more row stands just before it."""
    _, of_q, of_v = single_axes(joints)
    h = np.diff(motion.t)[left, None]
    slope = np.diff(motion.q[:, of_q], axis=0)[left] / h
    v0, v1 = motion.v[left][:, of_v], motion.v[left + 1][:, of_v]
    leaving, arriving = (6 * slope - 4 * v0 - 2 * v1) / h, (2 * v0 + 4 * v1 - 6 * slope) / h
    a, columns = motion.a.copy(), np.arange(motion.a.shape[1])[of_v]
    a[np.ix_(left + 1, columns)] = arriving
    q_before, v_before, a_before = motion.q[left + 1], motion.v[left + 1], a[left + 1]
    a[np.ix_(left, columns)] = leaving
    early = _JUST_BEFORE * h
    q_before[:, of_q] -= early * (v1 - early * arriving / 2)
    v_before[:, of_v] -= early * arriving
    t = np.insert(motion.t, left + 1, motion.t[left + 1] - early[:, 0])
    pairs = (motion.q, q_before), (motion.v, v_before), (a, a_before)
    return Trajectory(t, *(np.insert(x, left + 1, before, axis=0) for x, before in pairs))
