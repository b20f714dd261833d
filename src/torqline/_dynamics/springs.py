"""Springs, over generic scalars. Each has a length L(q) and a tension T(L), and the joints must add T ∂L/∂q.

A spring acts on the bodies at its ends as equal and opposite wrenches, so it shows in the joints' loads too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from torqline._dynamics.joints import displacement
from torqline._dynamics.paths import Entry, Path
from torqline._dynamics.spatial import IDENTITY, ZERO, Placement, Spatial
from torqline._dynamics.tree import Tree
from torqline._model.joint_types import FLOATING, SPHERICAL
from torqline._model.springs import Gas, Spring
from torqline._trace.operations import apply
from torqline._trace.scalar import Scalar, Vector, as_scalar, is_zero, maximum, minimum, reciprocal, select

_UNTURNED = (0.0, 0.0, 0.0, 1.0)
_FAR = 1e30  # beyond this, an end of the slack range is infinite


class State(NamedTuple):
    """V, T = dV/dL and dT/dL."""

    energy: Scalar
    tension: Scalar
    rate: Scalar


def _is_endless(bound: Scalar) -> bool:
    return isinstance(bound, float) and math.isinf(bound)


def state(spring: Spring, length: Scalar) -> State:
    (low, high), k = map(as_scalar, spring.rest), spring.stiffness
    if gas := spring.gas:
        sign = 1.0 if gas.pulls else -1.0
        energy, force, rate = _compressed(gas, (length - low) * sign)
        return State(energy, force * sign, rate)
    stretch, rate = length - low, k
    if low < high if isinstance(low, float) and isinstance(high, float) else low is not high:
        short = 0.0 if _is_endless(low) else minimum(length - low, 0.0)
        long = 0.0 if _is_endless(high) else maximum(length - high, 0.0)
        stretch, rate = short + long, select(short, long, k, 0.0)
    work = (length - (low if low is high else select(-_FAR, low, low, high))) * spring.preload
    return State(stretch * stretch * (0.5 * k) + work, stretch * k + spring.preload, rate)


def _compressed(gas: Gas, travel: Scalar) -> State:
    """F = F₀ rⁿ, with the compression ratio r = 1 / (1 − c x). Past the stroke, F goes on along its tangent."""
    n, force = gas.exponent, gas.force
    if not (swept := 1.0 - gas.progression ** (-1.0 / n)):
        return State(travel * force, force, 0.0)
    c = apply("div", swept, gas.stroke)
    within = minimum(travel, gas.stroke)
    beyond, ratio, logarithm = travel - within, reciprocal(1.0 - within * c), -apply("log1p", within * -c)
    # The work is F₀/c · (rⁿ⁻¹ − 1) / (n − 1), and F₀/c · ln r for n = 1.
    excess = 0.0 if n == 1 else apply("expm1", logarithm * (n - 1.0))
    work = (logarithm if n == 1 else excess * (1.0 / (n - 1.0))) * apply("div", force, c)
    reached = (1.0 + excess) * ratio * force
    rate = reached * ratio * (n * c)
    return State(work + (reached + rate * beyond * 0.5) * beyond, reached + rate * beyond, rate)


class _Strained:
    """One spring in one pose."""

    def __init__(self, tree: Tree, spring: Spring, q: Vector, placements: Sequence[Placement]) -> None:
        self.path = Path(tree, spring.joints, spring.frames, placements)
        bodies = [tree.bodies[tree.index_of[name]] for name, _ in spring.joints]
        self._ball = next((body for body in bodies if body.type == SPHERICAL), None)
        if self._ball:  # three springs, each on one entry of the rotation vector
            self._quaternion = self._ball.position(q)
            lengths = displacement(SPHERICAL, _UNTURNED, self._quaternion)
        else:
            lengths = (self.path.length(q),)
        self.states = [state(spring, length) for length in lengths]

    def stiffness(self) -> Iterator[Entry]:
        """∂τ/∂q = dT/dL · ∇L ∇Lᵀ + T ∇²L"""
        _, tension, rate = self.states[0]
        if self._ball:
            # A row of the rotation vector's Jacobian is the logarithm of a unit shift with the same turn.
            columns = self._ball.velocities
            for i, unit in zip(columns, IDENTITY, strict=True):
                row = displacement(FLOATING, (*ZERO, *_UNTURNED), (*unit, *self._quaternion))
                yield from ((i, j, x * rate) for j, x in zip(columns, row, strict=False))
            return
        yield from ((i, j, x * y * rate) for (i, x), (j, y) in product(self.path.slopes.items(), repeat=2))
        yield from ((i, j, x * tension) for i, j, x in self.path.curvature())


def _strained(tree: Tree, q: Vector, placements: Sequence[Placement]) -> list[_Strained]:
    return [_Strained(tree, spring, q, placements) for spring in tree.springs]


def wrenches(tree: Tree, q: Vector, placements: Sequence[Placement]) -> Iterator[tuple[int, Spatial]]:
    """(body, wrench in its frame). A body may come more than once."""
    for spring in _strained(tree, q, placements):
        yield from spring.path.wrenches(*(x.tension for x in spring.states))


def energy(tree: Tree, q: Vector, placements: Sequence[Placement]) -> Scalar:
    return sum((x.energy for spring in _strained(tree, q, placements) for x in spring.states), 0.0)


def stiffness(tree: Tree, q: Vector, placements: Sequence[Placement]) -> list[Entry]:
    """The springs' share of ∂τ/∂q."""
    total: dict[tuple[int, int], Scalar] = {}
    for i, j, x in (entry for spring in _strained(tree, q, placements) for entry in spring.stiffness()):
        total[i, j] = total.get((i, j), 0.0) + x
    return [(i, j, x) for (i, j), x in total.items() if not is_zero(x)]
