"""The path through points that may be few, rounded or noisy: lines and smooth curves, which meet at corners."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import solveh_banded

from torqline._base.numbers import Array
from torqline._log.runs import Indices

FINEST = 1e-6  # rad or m; the least tolerance
_COARSEST = 0.02  # rad or m. Rounder numbers, and a rougher path, are meant as they stand.
_STEPS = sorted((unit * 0.1**k for k in range(-1, 7) for unit in (1, np.pi / 180)), reverse=True)
_FEWEST = 20  # points that show a noise, or a rounding to 0.01
_SIGMAS = 7.0  # of the noise in the tolerance
_MOST_SAG = 0.003  # of the path's extent. Points whose curve would leave their chords by more are a polygon.
_GENTLE, _SHARP = 0.5, 1.0  # the change of the unit tangent: the most in a sampled curve, and always a corner


def lengths(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


def _distinct(q: Array) -> Array:
    return np.asarray(q[np.append(True, lengths(np.diff(q, axis=0)) > 1e-9)])


def scatter(q: Array) -> float:
    """How far the points may lie from their path: a step of their rounding, or the reach of their noise."""
    q = _distinct(q)
    most = min(_COARSEST, float(np.ptp(q, axis=0).max()) / 5)
    step = _rounding(q, most)
    # Unlike a curve's, the differences of noise do not shrink with their order. Rounding alone gives two steps.
    noises = [high for low, high in zip(_noises(q, 4), _noises(q, 6), strict=True) if low < 2 * high]
    return max(FINEST, step, *(x for x in noises if 5 * step < x <= most))


def _rounding(q: Array, most: float) -> float:
    """The last decimal of radians, metres or degrees, if several values of some joints need it."""
    sample, found = q[:: len(q) // 1000 + 1], 0.0
    steps = np.zeros(q.shape[1])
    for step in reversed(_STEPS):
        steps[(np.abs(sample - step * np.round(sample / step)) < min(2e-7, step / 100)).all(axis=0)] = step
    for step in set(steps[(steps > 0) & (steps <= most)]):
        digits = np.unique(np.round(sample[:, steps == step] / step))
        if np.count_nonzero(digits % 10) >= 4 and len(q) >= _FEWEST * step / 0.01:
            found = max(found, step)
    return found


def _noises(q: Array, order: int) -> Iterator[float]:
    """From divided differences along the path: where it advances, and where it only trembles."""
    rows = np.arange(0, len(q) - 6, len(q) // 5000 + 1)[:, None] + np.arange(order + 1)
    s = np.append(0.0, np.cumsum(lengths(np.diff(q, axis=0))))[rows]
    weights = 1 / (s[:, :, None] - s[:, None] + np.eye(order + 1)).prod(axis=2)
    noise = np.abs(np.einsum("ik,ikj->ij", weights / lengths(weights)[:, None], q[rows]))
    advances = lengths(q[rows[:, 4]] - q[rows[:, 0]]) > 0.7 * (s[:, 4] - s[:, 0])
    for group in (noise[advances], noise[~advances]):
        yield _SIGMAS * float(np.median(group, axis=0).max()) / 0.6745 if len(group) >= _FEWEST else 0.0


def _turns(q: Array) -> tuple[Array, Array, Array]:
    """At each inner vertex of a polygon: the change of the unit tangent, and the shorter and the longer side."""
    sides = lengths(chords := np.diff(q, axis=0))
    shorter, longer = np.sort([sides[:-1], sides[1:]], axis=0)
    return np.diff(chords / np.maximum(sides, 1e-300)[:, None], axis=0), shorter, longer


def sag(q: Array) -> float:
    """How far a curve through the points leaves their chords, where a steady curvature shows that they sample one."""
    turns, shorter, longer = _turns(_distinct(q))
    curvature = turns / (shorter + longer)[:, None] * 2
    size = lengths(curvature)
    steady = (lengths(np.diff(curvature, 2, axis=0)) < size[1:-1] / 2) & (lengths(turns)[1:-1] < _GENTLE)
    sags = (size * longer**2 / 8)[1:-1][steady]
    return float(sags[sags <= _MOST_SAG * np.linalg.norm(np.ptp(q, axis=0))].max(initial=0.0))


def polygon(q: Array, tolerance: float, sag: float) -> tuple[Array, Indices]:
    """Each point's arc length on a polygon near them (Douglas and Peucker), and the rows of its ends and corners."""
    vertices: Indices = np.array([0, len(q) - 1])
    rows = np.arange(len(q) - 1)
    shares, misses = np.zeros((2, len(q)))
    most = min(1.5 * tolerance, np.ptp(q, axis=0).max() / 4)
    while len(rows):
        side = np.searchsorted(vertices, rows, "right") - 1
        offset, chord = q[rows] - q[vertices][side], np.diff(q[vertices], axis=0)[side]
        length = np.maximum(lengths(chord), 1e-100)
        shares[rows] = share = (np.einsum("ij,ij->i", offset, chord) / length**2).clip(0, 1)
        back = (np.maximum.accumulate(share + side) - (share + side)) * length
        misses[rows] = miss = np.maximum(np.abs(offset - share[:, None] * chord).max(axis=1), back / 2)
        firsts = np.flatnonzero(np.diff(side, prepend=-1))
        worst = np.repeat(np.maximum.reduceat(miss, firsts), np.diff(firsts, append=len(rows)))
        # Of equals, as in a cycle that repeats, the middle one keeps the rounds few.
        farthest = np.flatnonzero((miss == worst) & (miss > most))
        _, first, count = np.unique(side[farthest], return_index=True, return_counts=True)
        vertices, rows = np.union1d(vertices, rows[farthest[first + count // 2]]), rows[worst > most]
    s = np.append(0.0, np.cumsum(lengths(np.diff(q[vertices], axis=0))))
    side = np.searchsorted(vertices, np.arange(len(q)), "right") - 1
    # On a curve, the turn at a vertex goes with the sag of its sides. At a corner it is far more.
    (turns, shorter, _), misses = _turns(q[vertices]), np.maximum.reduceat(misses, vertices[:-1])
    turn, room = lengths(turns), 3 * (tolerance + sag) + 4 * np.maximum(misses[:-1], misses[1:])
    stops = np.hstack([True, (turn > _SHARP) | (turn * shorter / 8 > room), True])
    return s[side] + shares * np.append(np.diff(s), 0.0)[side], vertices[stops]


def spike(q: Array, corners: Indices, tolerance: float) -> int | None:
    """The first corner that is a single point, far from the close points on both its sides."""
    steps = lengths(np.diff(q, axis=0))
    rows: Indices = corners[(corners > 3) & (corners < len(q) - 4)]
    beside = steps[np.add.outer(rows, [-4, -3, -2, 1, 2, 3])].max(axis=1) + lengths(q[rows + 1] - q[rows - 1])
    return next(iter(rows[steps[rows] > 5 * (beside + tolerance)].tolist()), None)


def pauses(s: Array, t: Array, tolerance: float) -> Iterator[tuple[int, float, float]]:
    """A row of each pause, and when it starts and ends. `s` never falls.

    Rounding hides the end of a gentle stop. So the times at which the motion is r, 4 r and 16 r away are
    extrapolated to r = 0, as a power of the distance between ⅓, for a steady jerk, and 1.
    """
    reach = 2 * tolerance * np.array([[1], [4], [16]])
    before, after = np.interp(s - reach, s, t), np.interp(s + reach, s, t)
    near, wider, _ = after - before
    rests = wider < 1.3 * near  # a stop without a pause has 4 ** (1 / 3)
    rows = np.flatnonzero(rests)
    for group in np.split(rows, np.flatnonzero(np.diff(s[rows]) > reach[1]) + 1) if len(rows) else ():
        row, ends = group[len(group) // 2], []
        if not rests[np.searchsorted(t, (before[0, row] + after[0, row]) / 2)]:
            continue
        for first, second, third in (before[:, row], after[:, row]):
            ratio = np.clip((third - second) / (second - first or 1.0), 4 ** (1 / 3), 4)
            ends.append(float(first - (second - first) / (ratio - 1)))
        yield int(row), ends[0], ends[1]


def curve(s: Array, q: Array, tolerance: float, between: float, travel: tuple[Array, Array]) -> BSpline:
    """A cubic spline of few knots from the first point to the last. `s` never falls.

    Each joint is within `tolerance` of the points, within `between` of their chords, and within its `travel`.
    """
    knots = s[[0, -1]]
    spline = BSpline(knots.repeat(4), np.linspace(q[0], q[-1], 4), 3)
    while True:
        # Points on the chords that are long for their knots. They hardly pull, unless the spline strays from them.
        piece = np.searchsorted(knots[1:-1], s[:-1], "right")
        long = np.flatnonzero(np.diff(s) > np.diff(knots)[piece] / 4).repeat(2)
        shares = np.resize([1 / 3, 2 / 3], len(long))
        on_s, on_q = s[long] + shares * np.diff(s)[long], q[long] + shares[:, None] * (q[long + 1] - q[long])
        x, y = np.insert(s, long + 1, on_s), np.insert(q, long + 1, on_q, axis=0)
        is_point = np.insert(np.ones(len(s), bool), long + 1, False)
        allowed = np.where(is_point, tolerance, between)
        if len(knots) == 2 and (np.abs(spline(x) - y).max(axis=1) <= allowed).all():
            return spline
        weights = np.where(is_point, 1.0, 1e-6)
        weights[[0, -1]] = 1e8
        basis = BSpline.design_matrix(x, padded := np.pad(knots, 3, "edge"), 3)
        normal = basis.T @ basis.multiply(weights[:, None])  # make_lsq_spline takes rows × knots
        bands = [np.pad(normal.diagonal(k), (k, 0)) for k in (3, 2, 1, 0)]
        # A spline stays between its coefficients.
        coefficients = solveh_banded(bands, np.asarray(basis.T @ (weights[:, None] * y))).clip(*travel)
        coefficients[[0, -1]] = q[[0, -1]]
        spline, far = BSpline(padded, coefficients, 3), np.abs(basis @ coefficients - y).max(axis=1) > allowed
        # Halve each piece that is too far, and a much longer one beside it, at a point.
        widths = np.diff(knots)
        bad = np.where(np.histogram(x[far], knots)[0], widths, np.inf)
        beside = np.minimum(np.append(bad[1:], np.inf), np.append(np.inf, bad[:-1]))
        split = np.flatnonzero(np.isfinite(bad) | (widths > 1.5 * beside))
        middles = knots[split] + widths[split] / 2
        nearest = np.interp(middles, s, np.arange(len(s))).round().astype(np.intp)
        new = s[nearest.clip(2, len(s) - 3)] if len(s) > 4 else knots[split]
        if len(new := new[np.abs(new - middles) < widths[split] / 2 - 2 * tolerance]):
            knots = np.union1d(knots, new)
        elif (strays := far & ~is_point & (np.gradient(x) > 2 * tolerance)).any():
            s, q = x[is_point | strays], y[is_point | strays]
        else:
            return spline
