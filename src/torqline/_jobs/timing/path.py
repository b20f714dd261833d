"""A motion without its timing: q(s) along the arc length s in joint space, cut where the motion stops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, PPoly

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.timing import points
from torqline._jobs.timing.points import FINEST, lengths
from torqline._log.runs import Indices
from torqline._motion.profiles import sample_times
from torqline._motion.sampling import interpolated, sample
from torqline._motion.trajectory import Trajectory

_STEPS, _FEWEST_STEPS = 400, 200  # of the grid: along the whole length, and in each move
_STEPS_A_RADIAN = 25  # more where the path turns
_STEPS_NEAR_REST = 60  # more at each end, even in time, since the speed grows there as √s
_STEPS_A_PIECE = 4  # more in each piece of a fitted spline
_FINEST = 64  # times the plain density
_STRIDE = 40  # nodes between the spline's knots, at most
_SMOOTH = 0.01  # 1/rad. Curvature from rounding is harmless below it.
_SLOW = 0.05  # of the peak speed. A turn within one row is a stop only below it.
_STILL = 1e-9  # of the peak speed; less is rest
_SHAKING = 5e-4  # rad or m by which a real machine shakes about its path
_STRAIGHT, _ROUNDING = (
    0.9,
    1e-9,
)  # a lower cosine between the sides at a node is a corner, unless they are shorter
_SPARSE = 0.04  # s between rows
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
        has_times: False if the times only count the points.
        tolerance, corners: for a path through points, how near it keeps to them, and how many corners it has.
    """

    knots: Array
    cubics: Array
    s: Array
    times: Array
    firsts: Indices
    pauses: Array
    span: tuple[float, float]
    has_times: bool = True
    tolerance: float | None = None
    corners: int = 0

    def place(self, time: float) -> str:
        return f"at the pose of {time:.4g} s" if self.has_times else f"near point {time + 1:.0f}"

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


class _Move(NamedTuple):
    shape: PPoly  # q(s)
    s: Array  # its nodes
    times: Array


def path_of(motion: Trajectory, travel: tuple[Array, Array], tolerance: float | None = None) -> JointPath:
    """Rates count if they belong to the positions, or if the rows are so sparse that only they tell the way."""
    has_rates = "v" not in motion.derived
    if tolerance is None and has_rates and (path := _along_rates(motion)):
        return path
    if tolerance is None:
        tolerance = max(points.scatter(motion.q), _SHAKING * (motion.tau is not None))
    tolerance = max(tolerance, FINEST)
    if has_rates and np.diff(motion.t).max(initial=0.0) > _SPARSE:
        motion = interpolated(motion, ())
        if tolerance == FINEST and (path := _along_rates(motion)):
            return path
    return _through_points(motion, travel, tolerance)


def _is_exact(motion: Trajectory, strides: Array) -> bool:
    """Whether the velocity never jumps, and the quintic between two rows mostly adds nothing to their rates."""
    h, peak = np.diff(motion.t), lengths(motion.a).max()
    if (lengths(np.diff(motion.v, axis=0)) > 2 * peak * h + 1e-12).any():
        return False
    rows = np.flatnonzero(strides)
    rows = rows[:: len(rows) // 64 + 1]
    (q0, q1), (v0, v1), (a0, a1) = ((x[rows], x[rows + 1]) for x in (motion.q, motion.v, motion.a))
    h = h[rows, None]
    miss = np.abs(q1 - q0 - h * (v0 + v1) / 2 + h * h * (a1 - a0) / 12) > 1.5e-3 * peak * h * h + 1e-12
    return bool(2 * miss.any(axis=1).sum() < len(rows))


def _joined(moves: Sequence[_Move], rests: Array, **facts: Any) -> JointPath:
    """`rests` (moves + 1, 2) are the times at which each stop begins and ends."""
    return JointPath(
        np.concatenate([[0.0], *(x.shape.x[1:] for x in moves)]),
        np.concatenate([x.shape.c for x in moves], axis=1).swapaxes(1, 2).copy(),
        np.concatenate([x.s for x in moves]),
        np.concatenate([x.times for x in moves]),
        np.cumsum([0, *(len(x.s) for x in moves)]),
        rests[:, 1] - rests[:, 0],
        (rests[0, 0], rests[-1, 1]),
        **facts,
    )


def _steps(share: float) -> int:
    return max(math.ceil(_STEPS * share), _FEWEST_STEPS)


def _through_points(motion: Trajectory, travel: tuple[Array, Array], tolerance: float) -> JointPath:
    t, q, has_times = motion.t, motion.q, "t" not in motion.derived
    q = np.where(np.abs(q.clip(*travel) - q) <= tolerance, q.clip(*travel), q)  # 3.142 stands for π
    travel = np.minimum(travel[0], q.min(axis=0)), np.maximum(travel[1], q.max(axis=0))
    if np.ptp(q, axis=0).max() <= FINEST:
        raise TorqlineError("the motion does not move, so it has no path to time.", code="no-motion")
    sag = points.sag(q)
    s, corners = points.polygon(q, tolerance, sag)
    ordered = np.sort(s)  # noise may step back
    stops = {row: (t[row], t[row]) for row in corners.tolist()}
    for row, start, end in points.pauses(ordered, t, tolerance) if has_times else ():
        corner = corners[np.abs(s[corners] - s[row]).argmin()]
        stops[corner if abs(s[corner] - s[row]) <= 4 * tolerance else row] = start, end
    rows, moves = sorted(stops), []
    rests = np.maximum.accumulate(np.ravel([stops[row] for row in rows])).reshape(-1, 2)
    for first, last, *span in zip(rows, rows[1:], rests[:-1, 1], rests[1:, 0], strict=False):
        along = s[first : last + 1].clip(s[first], s[last])
        order = np.argsort(along, kind="stable")
        spline = points.curve(along[order], q[first + order], tolerance, tolerance + 2 * sag, travel)
        knots, steps = spline.t[3:-3], _steps((s[last] - s[first]) / s[-1])
        shape = PPoly(np.array([spline(knots[:-1], k) / math.factorial(k) for k in (3, 2, 1, 0)]), knots)
        pieces = np.linspace(0, len(knots) - 1, max(2 * steps, 8 * len(knots)))
        fine = np.interp(pieces, np.arange(len(knots)), knots)
        nodes = _nodes(fine, shape(fine, 1), steps, np.diff(fine), _STEPS_A_PIECE * pieces)
        times = np.interp(nodes, ordered, t).clip(*span)
        times[[0, -1]] = span
        moves.append(_Move(shape, nodes, times))
    path = _joined(moves, rests, has_times=has_times, tolerance=tolerance, corners=len(corners) - 2)
    if (stray := points.spike(q, corners[1:-1], tolerance)) is not None:
        cause = (
            f"{path.place(t[stray])}, one point lies far from its neighbours. The path goes there and back."
        )
        Diagnostic("stray-point", cause, "Remove it if it is a fault of the recording.").warn()
    return path


def _along_rates(motion: Trajectory) -> JointPath | None:
    """None unless the rates belong to the positions, and show every stop."""
    if not _is_exact(motion, strides := lengths(np.diff(motion.q, axis=0))):
        return None
    speed = lengths(motion.v)
    rests = _rests(motion, speed)
    travel = np.append(0.0, np.cumsum(strides))
    if len(rests) < 2 or travel[-1] <= FINEST:
        return None
    moves = list[_Move]()
    for arrival, *span in zip(rests[:-1, 0], rests[:-1, 1], rests[1:, 0], strict=True):
        at = _node_times(motion, span, _steps(np.ptp(np.interp(span, motion.t, travel)) / travel[-1]))
        q = sample(motion, np.append(arrival, at[1:]))[0]  # it leaves from where it arrived
        sides = lengths(chords := np.diff(q, axis=0))
        s = (moves[-1].s[-1] if moves else 0.0) + np.append(0.0, np.cumsum(sides))
        bends = np.einsum("ij,ij->i", chords[:-1], chords[1:]) < _STRAIGHT * sides[:-1] * sides[1:]
        if not np.diff(s).all() or (bends & (sides[1:] > _ROUNDING)).any():
            return None
        moves.append(_Move(_spline(s, q), s, at))
    return _joined(moves, rests)


def _rests(motion: Trajectory, speed: Array) -> Array:
    """(stops, 2): when each begins and ends. The motion's two ends are stops."""
    t, acceleration, still = motion.t, lengths(motion.a), _STILL * speed.max()
    rests = [(t[0], t[0]), (t[-1], t[-1])]

    def beside(row: int, moving: int) -> float:
        """When the motion stops, between a row at rest and a moving one. With a finite jerk, that takes 2 v / a."""
        if not 0 <= moving < len(t):
            return float(t[row])
        step = t[row] - t[moving]
        share = 2 * speed[moving] / (acceleration[moving] * abs(step) or 1e-300)
        return float(t[moving] + step * min(share, 1.0))

    for first, stop in np.flatnonzero(np.diff(speed <= still, prepend=False, append=False)).reshape(-1, 2):
        if np.ptp(motion.q[first:stop], axis=0).max() <= 2 * FINEST:
            rests.append((beside(first, first - 1), beside(stop - 1, stop)))
    # A stop without a pause lies between rows, near a minimum of the speed that is below a · Δt.
    middle, reach = speed[1:-1], np.maximum(acceleration[:-2], acceleration[2:]) * (t[2:] - t[:-2]) / 2
    is_minimum = (middle < speed[:-2]) & (middle <= speed[2:])
    for row in np.flatnonzero(is_minimum & (still < middle) & (middle <= reach)):
        near = np.linspace(t[row], t[row + 2], 513)
        speeds = lengths(sample(motion, near)[1])
        if speeds.min() <= _SLOW * speed.max():
            rests.append((near[speeds.argmin()],) * 2)

    # Merge stops that have almost no travel between them.
    merged = [list(min(rests))]
    for start, end in sorted(rests):
        first, last = np.searchsorted(t, (merged[-1][1], start), "right")
        if start > merged[-1][1] and np.ptp(motion.q[first - 1 : last + 1], axis=0).max() > 4 * FINEST:
            merged.append([start, end])
        else:
            merged[-1][1] = max(end, merged[-1][1])
    return np.array(merged)


def _node_times(motion: Trajectory, span: Sequence[float], steps: int) -> Array:
    rows = slice(np.searchsorted(motion.t, span[0]), np.searchsorted(motion.t, span[1], "right"))
    t, v = motion.t[rows].copy(), motion.v[rows]
    if len(t) < 2 * steps:
        t = np.linspace(span[0], span[1], 2 * steps + 1)
        v = sample(motion, t)[1]
    t[[0, -1]] = span
    return _nodes(t, v, steps)


def _nodes(t: Array, v: Array, steps: int, widths: Array | float = 1.0, more: Array | float = 0.0) -> Array:
    """Values of t, evenly spaced along the move's length, and closer at its ends and where its rate v turns.

    `widths` are the steps of t, if they differ. `more` counts further nodes up to each t.
    """
    speed = lengths(v)
    plain = (speed[:-1] + speed[1:]) * widths
    plain *= steps / plain.sum()
    turns = lengths(np.diff(v / np.maximum(speed, 1e-300)[:, None], axis=0))
    count = more + np.append(0.0, np.cumsum(plain + np.minimum(_STEPS_A_RADIAN * turns, _FINEST * plain)))
    done = np.append(0.0, np.cumsum(plain)) / plain.sum()
    count += _STEPS_NEAR_REST * (np.sqrt(done) + 1 - np.sqrt(np.maximum(1 - done, 0.0)))
    return np.asarray(np.interp(np.linspace(0, count[-1], round(count[-1]) + 1), count, t))


def _spline(s: Array, q: Array) -> CubicSpline:
    """Through as few of the points as `FINEST` allows. Their rounding errors would show as curvature."""
    count = len(s) if _SMOOTH * np.mean(np.diff(s)) ** 2 > FINEST else max(len(s) // _STRIDE, 4)
    while count < len(s):
        knots = np.linspace(0, len(s) - 1, count).round().astype(np.intp)
        spline = CubicSpline(s[knots], q[knots])
        if (error := np.abs(spline(s) - q).max()) <= FINEST:
            return spline
        count = math.ceil(1.3 * count * (error / FINEST) ** 0.25)  # the error goes as h⁴
    return CubicSpline(s, q)
