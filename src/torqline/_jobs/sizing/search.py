"""The largest values of several functions over a box: sample widely, then climb from the best samples.

Every step evaluates all of the climbs in one batch.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array

Indices = NDArray[np.intp]
Objective = Callable[[Array, Indices], Array]  # points (N, d), and the function (N,) for each, to (N,)

_CELLS = 2**17  # entries of one block of points; it stays in the cache
_FIRST_STEP, _LAST_STEP = 0.05, 1e-7  # of the box's width
_MOST_STEPS = 80
_BLENDS = np.array(list(itertools.product((0.3, 0.6, 1.0, 1.6), (0.0, 0.3, 1.0))))


@dataclass(frozen=True)
class Box:
    """Each array is (d,)."""

    lower: Array
    upper: Array
    wraps: NDArray[np.bool_]  # its two ends are the same point, as for a whole turn
    corners: NDArray[np.bool_]  # the largest values are likely to lie at its ends
    home: Array  # the neutral point. It always counts, but may lie outside
    admits: Callable[[Array], NDArray[np.bool_]] | None = None  # which points (N, d) count; None for all

    @property
    def width(self) -> Array:
        return self.upper - self.lower

    def sample(self, random: np.random.Generator, rows: int) -> Array:
        points = random.random((rows, len(self.lower)))
        if self.corners.any():
            points = np.where(self.corners, np.rint(points), points)
        points *= self.width
        points += self.lower
        return points

    def values(self, function: Callable[..., Array], points: Array, *more: Indices) -> Array:
        """−∞ where the value is NaN, or the point does not count. The function gets `home` in place of those."""
        if self.admits is None:
            return np.asarray(np.fmax(function(points, *more), -np.inf))
        counts = self.admits(points)
        values = function(np.where(counts[:, None], points, self.home), *more)
        return np.where(counts, np.fmax(values, -np.inf), -np.inf)

    def within(self, points: Array) -> Array:
        return np.where(self.wraps, points, points.clip(self.lower, self.upper))

    def wrapped(self, points: Array) -> Array:
        turn = np.where(self.wraps, self.width, 1)
        return np.where(self.wraps, self.lower + (points - self.lower) % turn, points)


def best_samples(values: Callable[[Array], Array], box: Box, samples: int, kept: int) -> Array:
    """(functions, kept, d): each function's best points, all from different blocks. `values` gives (functions, N)."""
    random, size = np.random.default_rng(0), len(box.lower)
    rows = max(min(_CELLS // size, samples // kept), 1)
    points, heights = [], []
    for _ in range(max(-(-samples // rows), kept)):
        block = box.sample(random, rows)
        found = box.values(values, block)
        points.append(block[found.argmax(axis=1)])
        heights.append(found.max(axis=1))
    best = np.argsort(-np.array(heights), axis=0, kind="stable")[:kept]
    return np.take_along_axis(np.array(points), best[..., None], axis=0).swapaxes(0, 1)


def maxima(objective: Objective, box: Box, starts: Array) -> tuple[Array, Array]:
    """From starts (functions, k, d), each function's highest point (functions, d) and its value (functions,)."""
    count, kept, size = starts.shape
    points, which = starts.reshape(-1, size).copy(), np.repeat(np.arange(count), kept)
    heights = box.values(objective, points, which)
    batch = max(4 * _CELLS // size**2, 1)
    for first in range(0, len(points), batch):
        rows = slice(first, first + batch)
        _climb(objective, box, points[rows], heights[rows], which[rows])
    best = np.arange(count) * kept + heights.reshape(count, kept).argmax(axis=1)
    return _nearest_home(objective, box, box.wrapped(points[best]), heights[best]), heights[best]


def _nearest_home(objective: Objective, box: Box, points: Array, heights: Array) -> Array:
    """The points, as near home as the box allows on each axis that makes no difference."""
    for axis in np.flatnonzero(~box.corners):
        trials = points.copy()
        trials[:, axis] = np.clip(box.home[axis], box.lower[axis], box.upper[axis])
        same = box.values(objective, trials, np.arange(len(points))) >= heights - 1e-14 * np.abs(heights)
        points = np.where(same[:, None], trials, points)
    return points


def _climb(objective: Objective, box: Box, points: Array, heights: Array, which: Indices) -> None:
    """In place. Each step probes every axis, and then tries blends of Newton's step on each with the last move."""
    size = points.shape[1]
    moved_axis = np.concatenate([np.arange(size), np.arange(size), np.flatnonzero(box.corners)])
    steps, moves = np.full(len(points), _FIRST_STEP), np.zeros_like(points)
    active = np.flatnonzero(np.isfinite(heights))

    def tried(trials: Array) -> Array:
        values = box.values(objective, trials.reshape(-1, size), np.repeat(which[active], trials.shape[1]))
        return values.reshape(trials.shape[:2])

    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        x, here, step = points[active, None], heights[active, None], steps[active, None]
        opposite = np.where(2 * x > box.lower + box.upper, box.lower, box.upper)
        # Each probe moves along one axis, so only that entry needs working out.
        up, down = (box.within(x + sign * step[..., None] * box.width)[:, 0] for sign in (1, -1))
        probes = x.repeat(len(moved_axis), axis=1)
        probes[:, np.arange(len(moved_axis)), moved_axis] = np.hstack([up, down, opposite[:, 0, box.corners]])
        probed = tried(probes)
        with np.errstate(all="ignore"):  # the top of the parabola through three values, or else uphill
            slope = (probed[:, :size] - probed[:, size : 2 * size]) / 2
            bend = 2 * here - probed[:, :size] - probed[:, size : 2 * size]
            newton = np.nan_to_num(slope / np.maximum(bend, np.abs(slope) / 4 + 1e-13 * np.abs(here)))
        directions = np.stack([newton * step * box.width, moves[active]], axis=1)
        blends = box.within(x + _BLENDS @ directions)
        trials, values = np.hstack([probes, blends]), np.hstack([probed, tried(blends)])
        best = np.arange(len(active)), values.argmax(axis=1)
        gains = values[best] > here[:, 0] + 1e-14 * np.abs(here[:, 0])
        moves[active] = np.where(gains[:, None], trials[best] - x[:, 0], 0.0)
        points[active[gains]], heights[active[gains]] = trials[best][gains], values[best][gains]
        moved = (np.abs(moves[active]) / np.where(box.width > 0, box.width, 1)).max(axis=1)
        steps[active] = moved.clip(step[:, 0] / 8, np.minimum(2 * step[:, 0], _FIRST_STEP))
        active = active[steps[active] > _LAST_STEP]
