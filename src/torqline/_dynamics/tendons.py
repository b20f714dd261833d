"""Tendons, over generic scalars. Each has a length L(q) and a tension T = m L̈ + friction(L̇).

The joints must add T ∇L. Like a spring, a tendon is part of the load on the gears.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

from torqline._dynamics.friction import Friction
from torqline._dynamics.joints import displacement, position_rate
from torqline._dynamics.paths import Entry, Path, collected
from torqline._dynamics.spatial import Placement, Spatial
from torqline._dynamics.tree import Tree
from torqline._model.joint_types import SPHERICAL
from torqline._model.springs import Tendon
from torqline._trace.derivatives import pushed_forward
from torqline._trace.scalar import Scalar, Vector, as_scalar, dot, is_zero, select, sqrt


def friction_laws(tree: Tree) -> tuple[Friction, ...]:
    """One for each of `tree.tendons`."""
    return tuple(Friction(as_scalar(tendon.viscous), as_scalar(tendon.coulomb)) for tendon in tree.tendons)


def length(tree: Tree, tendon: Tendon, q: Vector, placements: Sequence[Placement]) -> Scalar:
    if tendon.joints and (body := tree.bodies[tree.index_of[tendon.joints[0][0]]]).type == SPHERICAL:
        turn = displacement(SPHERICAL, (0.0, 0.0, 0.0, 1.0), body.position(q))
        square = dot(turn, turn)
        return select(square, 1e-200, square, sqrt(square))  # the root has no slope at zero
    return Path(tree, tendon.joints, tendon.frames, placements).length(q)


class Tendons:
    """Those of a tree, in one pose. `laws` is empty to leave friction out."""

    def __init__(self, tree: Tree, placements: Sequence[Placement], laws: Sequence[Friction] = ()) -> None:
        self._tree, self._laws = tree, laws
        self.paths = [Path(tree, tendon.joints, tendon.frames, placements) for tendon in tree.tendons]
        self._inertial = [
            (x, y.armature)
            for x, y in zip(self.paths, tree.tendons, strict=True)
            if not is_zero(as_scalar(y.armature))
        ]

    def _friction(self, v: Vector) -> Iterator[tuple[Path, Scalar]]:
        return ((path, law.torque(path.rate(v))) for path, law in zip(self.paths, self._laws, strict=False))

    def _tensions(self, v: Vector, a: Vector) -> Iterator[tuple[Path, Scalar]]:
        yield from ((path, path.acceleration(v, a) * mass) for path, mass in self._inertial)
        yield from self._friction(v)

    def _torques(self, tensions: Iterable[tuple[Path, Scalar]]) -> list[Scalar]:
        row = collected((i, x * tension) for path, tension in tensions for i, x in path.slopes.items())
        return [row.get(i, 0.0) for i in range(self._tree.nv)]

    def wrenches(self, v: Vector, a: Vector) -> Iterator[tuple[int, Spatial]]:
        return (pair for path, tension in self._tensions(v, a) for pair in path.wrenches(tension))

    def friction_torques(self, v: Vector) -> list[Scalar]:
        return self._torques(self._friction(v))

    def kinetic_energy(self, v: Vector) -> Scalar:
        return sum((path.rate(v) * path.rate(v) * (0.5 * mass) for path, mass in self._inertial), 0.0)

    def mass(self) -> Iterator[Entry]:
        """Their share of M: m ∇L ∇Lᵀ."""
        for path, mass in self._inertial:
            yield from ((i, j, x * y * mass) for (i, x), (j, y) in product(path.slopes.items(), repeat=2))

    def coriolis(self, v: Vector) -> Iterator[Entry]:
        """Their share of C: m ∇L (∇²L v)ᵀ."""
        for path, mass in self._inertial:
            pairs = product(path.slopes.items(), path.slope_rates(v).items())
            yield from ((i, j, x * y * mass) for (i, x), (j, y) in pairs)

    def partials(self, q: Vector, v: Vector, a: Vector) -> tuple[list[Entry], list[Entry]]:
        """Their shares of ∂τ/∂q and ∂τ/∂v, by automatic differentiation."""
        tree, size, columns = self._tree, len(q), sorted({i for path in self.paths for i in path.slopes})

        def torques(held: Any, state: Vector) -> Vector:
            laws, a, variables = held
            own = tree.given(variables)
            moved = Tendons(own, own.placements(state[:size]), laws)
            return moved._torques(moved._tensions(state[size:], a))

        units = [[float(i == j) for i in range(tree.nv)] for j in columns]
        steps = [
            [x for b in tree.independent for x in position_rate(b.type, b.position(q), b.rates(unit))]
            for unit in units
        ]
        tangents = [*([*x, *[0.0] * tree.nv] for x in steps), *([*[0.0] * size, *x] for x in units)]
        rates = pushed_forward(torques, (self._laws, a, tree.variables), [*q, *v], tangents)
        dq, dv = (
            [
                (i, j, own[i])
                for j, own in zip(columns, half, strict=True)
                for i in columns
                if not is_zero(own[i])
            ]
            for half in (rates[: len(columns)], rates[len(columns) :])
        )
        return dq, dv
