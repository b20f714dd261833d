"""The greatest x = ṡ² on a grid, under limits that are linear in x and u = s̈ (Pham and Pham 2018).

On a step of length h, u = (x₁ − x₀) / 2h, and the limits hold at both its ends. Each then reads
x₁ ≤ p + r x₀ while speeding up and x₀ ≤ p + r x₁ while slowing down, with r > 0. So one x is the greatest at
every node at once, and a backward and a forward pass find it.
"""

from __future__ import annotations

from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._base.numbers import Array
from torqline._trace.definition import Definition
from torqline._trace.scalar import Vector, minimum

UNBOUNDED = 1e30  # stands for infinity, and can be multiplied by zero


class LinearLimits(NamedTuple):
    """low ≤ a u + b x ≤ high, each (limits, N), with a ≥ 0 and low < 0 < high."""

    a: Array
    b: Array
    low: Array
    high: Array

    def accelerations(self, x: Array) -> tuple[Array, Array]:
        """(N,): the least and the greatest u at each x."""
        used, a = self.b * x, np.maximum(self.a, 1e-30)
        return ((self.low - used) / a).max(axis=0), ((self.high - used) / a).min(axis=0)


def greatest_squared_speeds(steps: Array, limits: LinearLimits, ceiling: Array) -> Array:
    """(N,), for `steps` (N − 1,) and x ≤ `ceiling` (N,)."""
    a, b, low, high = (np.concatenate([x[:, :-1], x[:, 1:]]) for x in limits)
    count = len(limits.a)
    # low ≤ c₁ x₁ − c₀ x₀ ≤ high
    c0 = a * (0.5 / steps)
    c1 = c0.copy()
    c0[:count] -= b[:count]
    c1[count:] += b[count:]
    # Where a limit's inertia passes through zero, it bounds the speed alone.
    massless = _, step = np.nonzero((c0 <= 0) | (c1 <= 0))
    bound = np.where(b[massless] > 0, high[massless], -low[massless]) / np.maximum(np.abs(b[massless]), 1e-30)
    ceiling = np.minimum(ceiling, UNBOUNDED)
    for node in (step, step + 1):
        np.minimum.at(ceiling, node, bound)
    c0[massless], c1[massless], low[massless], high[massless] = 1.0, 1.0, -UNBOUNDED, UNBOUNDED
    forward, backward = ((high / c1).T.copy(), (c0 / c1).T.copy()), ((-low / c0).T.copy(), (c1 / c0).T.copy())

    ceiling[:-1] = _passable(ceiling[:-1], forward, backward)
    controllable = _sweep(ceiling[::-1], *(x[::-1] for x in backward))[::-1]
    return _sweep(controllable, *forward)


def _passable(ceiling: Array, forward: tuple[Array, Array], backward: tuple[Array, Array]) -> Array:
    """The greatest x₀ for which some u meets every limit: x₀ = backward(forward(x₀)), by Newton's method."""
    x, steps = ceiling.copy(), np.arange(len(ceiling))
    while len(steps):
        # The composed map is concave and piecewise linear, so from above this ends in a few rounds.
        offset, slope = np.zeros(len(steps)), np.ones(len(steps))
        for p, r in (forward, backward):
            active = (p[steps] + r[steps] * (offset + slope * x[steps])[:, None]).argmin(axis=1)
            offset, slope = p[steps, active] + r[steps, active] * offset, r[steps, active] * slope
        over = offset < (1 - slope) * x[steps] * (1 - 1e-9)
        steps = steps[over]
        x[steps] = offset[over] / (1 - slope[over])
    return x


def _sweep(ceiling: Array, p: Array, r: Array) -> Array:
    """x[0] = ceiling[0], and x[i + 1] = min(ceiling[i + 1], p[i] + r[i] x[i])."""
    inputs = (np.ascontiguousarray(x[:, None]) for x in (ceiling[1:, None], p, r))
    return np.asarray(_compiled(p.shape[1]).scan(len(p), ceiling[:1, None], *inputs)[0][:, 0, 0])


def _step(_: Vector, x: Vector, ceiling: Vector, p: Vector, r: Vector) -> list[Vector]:
    bounds = (offset + slope * x[0] for offset, slope in zip(p, r, strict=True))
    return [[reduce(minimum, bounds, ceiling[0])]]


@cache
def _compiled(limits: int) -> Call:
    inputs = {"x": (1,), "ceiling": (1,), "p": (limits,), "r": (limits,)}
    return Call(Kernel(Definition(_step, inputs, [(1,)])))
