"""A motion without its timing: q(s) along the arc length s in joint space, cut where the motion stops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline, PPoly

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._log.runs import Indices
from torqline._motion.profiles import sample_times
from torqline._motion.sampling import sample
from torqline._motion.trajectory import Trajectory

_STEPS, _FEWEST_STEPS = 400, 200  # of the grid: along the whole length, and in each move
_STEPS_A_RADIAN = 25  # more where the path turns
_STEPS_NEAR_REST = 60  # more at each end, even in time, since the speed grows there as √s
_FINEST = 64  # times the plain density
_STRIDE = 40  # nodes between the spline's knots, at most
_SMOOTH = 0.01  # 1/rad. Curvature from rounding is harmless below it.
_SLOW = 0.05  # of the peak speed. A turn within one row is a stop only below it.
# For exact rates and for a smoothed log: the share of the peak speed that is rest, and the tolerance in rad or m.
_EXACT, _MEASURED = (1e-9, 1e-6), (0.01, 5e-4)
_ROWS_IN_CACHE = 1024


@dataclass(frozen=True)
class JointPath:
    """Moves from rest to rest, on a grid of N nodes. Each move has end nodes of its own.

    Attributes:
        knots, cubics: (pieces + 1,) and (4, joints, pieces): q(s), with the highest power first.
        s, times: (N,) each node's arc length, and when the given motion passed it.
        firsts: (moves + 1,) the first node of each move, then N.
        pauses: (moves + 1,) seconds of rest before each move, and after the last.
        span: the given motion's first and last time.
    """

    knots: Array
    cubics: Array
    s: Array
    times: Array
    firsts: Indices
    pauses: Array
    span: tuple[float, float]

    @property
    def stops(self) -> Indices:
        return np.concatenate([self.firsts[:-1], self.firsts[1:] - 1])

    def at(self, s: Array) -> tuple[Array, ...]:
        """q, q′, q″ and q‴, each (joints, rows), since NumPy is quickest along a long last axis."""
        piece = np.searchsorted(self.knots[1:-1], s, "right")
        (c3, c2, c1, c0), h = self.cubics.take(piece, axis=2), s - self.knots[piece]
        cubic = c3 * h
        square = cubic + c2
        line = square * h + c1
        return line * h + c0, (cubic + square) * h + line, 4 * cubic + 2 * square, 6 * c3

    @cached_property
    def nodes(self) -> tuple[Array, ...]:
        """`at` the nodes. The last of a move belongs to that move, and not to the next."""
        s, lasts = self.s.copy(), self.firsts[1:] - 1
        s[lasts] = np.nextafter(s[lasts], -np.inf)
        return self.at(s)


def state(derivatives: Sequence[Array], speed: Array, acceleration: Array) -> tuple[Array, Array, Array]:
    """q, v and a (rows, joints), from `JointPath.at` and each row's ṡ and s̈."""
    q, tangent, curvature, _ = derivatives
    return q.T, (tangent * speed + 0.0).T, (tangent * acceleration + curvature * (speed * speed) + 0.0).T


def timed(path: JointPath, x: Array, rate: float, pace: float = 1.0, ramp: float = 0.0) -> tuple[Array, ...]:
    """t, q, v and a at `rate`, and when the given motion was at each row's place.

    s̈ is steady between nodes, where ṡ² = x. The moves, but not the pauses, run at `pace`. With a `ramp`, s(t) is
    averaged over so many seconds: the path and the pauses stay, and each step of s̈ becomes a ramp.
    """
    speed, steps, joins = pace * np.sqrt(x), np.diff(path.s), path.firsts[1:-1] - 1
    seconds = 2 * steps / np.maximum(speed[:-1] + speed[1:], 1e-300)
    acceleration = np.diff(speed) / np.maximum(seconds, 1e-300)
    seconds[joins] = path.pauses[1:-1] + ramp
    # A first and a last piece at rest, which reach beyond the ends.
    breaks = np.concatenate([[-1.0 - ramp], np.cumsum(np.hstack([path.pauses[0], seconds, 1.0]))])
    pieces = np.zeros((3, len(x) + 1))
    pieces[0, 1:-1], pieces[1, 1:-1], pieces[2, 1:] = acceleration / 2, speed[:-1], path.s
    progress = PPoly.construct_fast(pieces, breaks)
    t = sample_times(breaks[-2] + path.pauses[-1] + ramp, rate, path.cubics.shape[1])
    if ramp:
        area = progress.antiderivative()
        s, ds, dds = ((area(t, order) - area(t - ramp, order)) / ramp for order in range(3))
        resting = (ds == 0) | (ds < 1e-9 * speed.max()) & (dds == 0)
        s, ds = np.where(resting, progress(t), s), np.where(resting, 0.0, ds)
    else:
        at = np.append(t[:-1], t[-1] + 1e-9)  # the last row rests
        s, ds, dds = (progress(at, order) for order in range(3))
    now, then = np.hstack([0.0, breaks[1:-1], t[-1]]), np.hstack([path.span[0], path.times, path.span[1]])
    q, v, a = np.empty((3, len(t), path.cubics.shape[1]))
    for first in range(0, len(t), _ROWS_IN_CACHE):
        rows = slice(first, first + _ROWS_IN_CACHE)
        q[rows], v[rows], a[rows] = state(path.at(s[rows]), ds[rows], dds[rows])
    return t, q, v, a, np.interp(t - ramp / 2, now, then)


def path_of(motion: Trajectory) -> JointPath:
    still, tolerance = _EXACT if motion.cutoff is None else _MEASURED
    speed = _lengths(motion.v)
    rests = _rests(motion, speed, still * speed.max(), tolerance)
    travel = np.append(0.0, np.cumsum(_lengths(np.diff(motion.q, axis=0))))
    if len(rests) < 2 or travel[-1] <= tolerance:
        raise TorqlineError("the motion does not move, so it has no path to time.", code="no-motion")
    breaks, coefficients, nodes, times = [np.zeros(1)], [], [], []
    for arrival, *span in zip(rests[:-1, 0], rests[:-1, 1], rests[1:, 0], strict=True):
        share = np.ptp(np.interp(span, motion.t, travel)) / travel[-1]
        at = _node_times(motion, span, max(math.ceil(_STEPS * share), _FEWEST_STEPS))
        q = sample(motion, np.append(arrival, at[1:]))[0]  # it leaves from where it arrived
        s = breaks[-1][-1] + np.append(0.0, np.cumsum(_lengths(np.diff(q, axis=0))))
        if not (np.diff(s) > 0).all():
            cause = f"between {span[0]:g} and {span[1]:g} s the velocities move the motion, and its positions do not."
            fix = "Give rates that belong to the positions."
            raise TorqlineError(cause, code="inconsistent-motion", fix=fix)
        spline = _spline(s, q, tolerance)
        breaks.append(spline.x[1:])
        coefficients.append(spline.c)
        nodes.append(s)
        times.append(at)
    return JointPath(
        np.concatenate(breaks),
        np.concatenate(coefficients, axis=1).swapaxes(1, 2).copy(),
        np.concatenate(nodes),
        np.concatenate(times),
        np.cumsum([0, *map(len, nodes)]),
        rests[:, 1] - rests[:, 0],
        (rests[0, 0], rests[-1, 1]),
    )


def _lengths(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


def _rests(motion: Trajectory, speed: Array, still: float, tolerance: float) -> Array:
    """(stops, 2): when each begins and ends. The motion's two ends are stops."""
    t, acceleration = motion.t, _lengths(motion.a)
    rests = [(t[0], t[0]), (t[-1], t[-1])]

    def beside(row: int, moving: int) -> float:
        """When the motion stops, between a row at rest and a moving one. With a finite jerk, that takes 2 v / a."""
        if not 0 <= moving < len(t):
            return float(t[row])
        step = t[row] - t[moving]
        share = 2 * speed[moving] / (acceleration[moving] * abs(step) or 1e-300)
        return float(t[moving] + step * min(share, 1.0))

    for first, stop in np.flatnonzero(np.diff(speed <= still, prepend=False, append=False)).reshape(-1, 2):
        if np.ptp(motion.q[first:stop], axis=0).max() <= 2 * tolerance:
            rests.append((beside(first, first - 1), beside(stop - 1, stop)))
    # A stop without a pause lies between rows, near a minimum of the speed that is below a · Δt.
    middle, reach = speed[1:-1], np.maximum(acceleration[:-2], acceleration[2:]) * (t[2:] - t[:-2]) / 2
    is_minimum = (middle < speed[:-2]) & (middle <= speed[2:])
    for row in np.flatnonzero(is_minimum & (still < middle) & (middle <= reach)):
        near = np.linspace(t[row], t[row + 2], 513)
        speeds = _lengths(sample(motion, near)[1])
        if speeds.min() <= _SLOW * speed.max():
            rests.append((near[speeds.argmin()],) * 2)

    # Merge stops that have almost no travel between them.
    merged = [list(min(rests))]
    for start, end in sorted(rests):
        first, last = np.searchsorted(t, (merged[-1][1], start), "right")
        if start > merged[-1][1] and np.ptp(motion.q[first - 1 : last + 1], axis=0).max() > 4 * tolerance:
            merged.append([start, end])
        else:
            merged[-1][1] = max(end, merged[-1][1])
    return np.array(merged)


def _node_times(motion: Trajectory, span: Sequence[float], steps: int) -> Array:
    """Evenly spaced along the move's length, and closer at its ends and where it turns."""
    rows = slice(np.searchsorted(motion.t, span[0]), np.searchsorted(motion.t, span[1], "right"))
    t, v = motion.t[rows].copy(), motion.v[rows]
    if len(t) < 2 * steps:
        t = np.linspace(span[0], span[1], 2 * steps + 1)
        v = sample(motion, t)[1]
    t[[0, -1]] = span
    speed = _lengths(v)
    plain = (speed[:-1] + speed[1:]) * (steps / (speed[:-1] + speed[1:]).sum())
    turns = _lengths(np.diff(v / np.maximum(speed, 1e-300)[:, None], axis=0))
    count = np.append(0.0, np.cumsum(plain + np.minimum(_STEPS_A_RADIAN * turns, _FINEST * plain)))
    done = np.append(0.0, np.cumsum(plain)) / plain.sum()
    count += _STEPS_NEAR_REST * (np.sqrt(done) + 1 - np.sqrt(np.maximum(1 - done, 0.0)))
    return np.asarray(np.interp(np.linspace(0, count[-1], round(count[-1]) + 1), count, t))


def _spline(s: Array, q: Array, tolerance: float) -> CubicSpline:
    """Through as few of the points as the tolerance allows. Their rounding errors would show as curvature."""
    count = len(s) if tolerance < _SMOOTH * np.mean(np.diff(s)) ** 2 else max(len(s) // _STRIDE, 4)
    while count < len(s):
        knots = np.linspace(0, len(s) - 1, count).round().astype(np.intp)
        spline = CubicSpline(s[knots], q[knots])
        if (error := np.abs(spline(s) - q).max()) <= tolerance:
            return spline
        count = math.ceil(1.3 * count * (error / tolerance) ** 0.25)  # the error goes as h⁴
    return CubicSpline(s, q)
