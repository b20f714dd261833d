"""Solves M a = τ: in O(n) by the articulated-body algorithm, or by factorising M where joints are coupled.

Both also return a fault: 0, or 1 + the entry of v whose pivot vanishes, which makes M singular.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torqline._dynamics.joints import FREE_AXES, Scalars
from torqline._dynamics.mass import Mass
from torqline._dynamics.spatial import ZERO_SIX, Placement, Six, dot, mirrored
from torqline._dynamics.tree import Tree
from torqline._trace.scalar import Scalar, is_zero, maximum, reciprocal, select, step

Matrix6 = tuple[Scalars, ...]

# A pivot under this share of the inertia that went into it is rounding noise.
SINGULAR_SHARE = 1e-14
_SMALLEST_PIVOT = 1e-37


class Articulated(NamedTuple):
    """A subtree at rest as its first body feels it: it takes the wrench `inertia · a + bias` to accelerate."""

    inertia: Matrix6
    bias: Six
    mass_scale: Scalar  # bounds on the rounding noise in the entries of `inertia`
    moment_scale: Scalar


class Pivot(NamedTuple):
    """One axis accelerates at `free − coupling · a`, where a is its body's acceleration without it."""

    coupling: Scalars
    free: Scalar


def _fault(pivot: Scalar, scale: Scalar, code: Scalar) -> Scalar:
    return select(pivot, scale + _SMALLEST_PIVOT, code, 0.0)


@step
def _rigid(mass: Mass, whole: Mass, share: Scalar) -> Articulated:
    units = (Six.of([float(i == j) for j in range(6)]) for i in range(6))
    inertia = mirrored([mass.momentum(unit).entries for unit in units])
    return Articulated(inertia, ZERO_SIX, whole.total * share, whole.second.trace() * (2.0 * share))


@step
def _eliminate(
    subtree: Articulated, axis: int, rotor: Scalar, torque: Scalar, code: Scalar, fault: Scalar
) -> tuple[Articulated, Pivot, Scalar]:
    """Frees one axis: I ← I − U Uᵀ / D and p ← p + U (τ − Sᵀ p) / D, with U = I S and D = Sᵀ U + rotor."""
    column = mirrored(subtree.inertia)[axis]
    pivot = column[axis] + rotor
    scale = subtree.mass_scale if axis < 3 else subtree.moment_scale
    inverse = reciprocal(pivot)
    coupling = tuple(entry * inverse for entry in column)
    free = (torque - subtree.bias.entries[axis]) * inverse
    inertia = [[subtree.inertia[i][j] - column[i] * coupling[j] for j in range(6)] for i in range(6)]
    for other in range(6):  # the same values, written so that they are exact zeros without a rotor
        inertia[axis][other] = inertia[other][axis] = coupling[other] * rotor
    freed = subtree._replace(inertia=mirrored(inertia), bias=subtree.bias + Six.of(column) * free)
    return freed, Pivot(coupling, free), select(0.0, fault, fault, _fault(pivot, scale, code))


@step
def _attach(parent: Articulated, placement: Placement, child: Articulated) -> Articulated:
    """Adds X* I X*ᵀ and X* p. One factor of X at a time, so that each keeps the symmetry."""
    inertia = mirrored(child.inertia)
    turns = (Placement((rotation,)) for rotation in reversed(placement.rotations))
    for factor in (*turns, Placement((), placement.translation)):
        half = [factor.wrench_to_parent(Six.of(row)).entries for row in inertia]
        inertia = mirrored([factor.wrench_to_parent(Six.of(row)).entries for row in zip(*half, strict=True)])
    reach = dot(placement.translation, placement.translation)
    return Articulated(
        mirrored([[parent.inertia[i][j] + inertia[i][j] for j in range(6)] for i in range(6)]),
        parent.bias + placement.wrench_to_parent(child.bias),
        parent.mass_scale + child.mass_scale,
        parent.moment_scale + child.moment_scale + child.mass_scale * reach * 2.0,
    )


@step
def _accelerate(
    parent: Six, placement: Placement, kind: str, pivots: tuple[Pivot, ...]
) -> tuple[Six, Scalars]:
    entries, rates = list(placement.motion_to_child(parent).entries), []
    for axis, pivot in zip(FREE_AXES[kind], pivots, strict=True):
        rates.append(pivot.free - dot(pivot.coupling, entries))
        entries[axis] = entries[axis] + rates[-1]
    return Six.of(entries), tuple(rates)


def solve_articulated(
    tree: Tree,
    masses: Sequence[Mass],
    whole_masses: Sequence[Mass],
    rotors: Sequence[Scalar],
    placements: Sequence[Placement],
    torques: Sequence[Scalar],
    share: float = SINGULAR_SHARE,
) -> tuple[list[Scalar], Scalar]:
    """For a tree that is not coupled. `masses` may be regrouped; `whole_masses` give the scale of the noise."""
    rotor_on = {
        coupling[0][0]: rotor for coupling, rotor in zip(tree.rotors, rotors, strict=True) if coupling
    }
    subtrees: dict[int, Articulated] = {}
    pivots: dict[int, tuple[Pivot, ...]] = {}
    fault = 0.0

    def subtree_at(index: int) -> Articulated:
        return subtrees.pop(index) if index in subtrees else _rigid(masses[index], whole_masses[index], share)

    for index in reversed(tree.moving):
        body, subtree = tree.bodies[index], subtree_at(index)
        pivots[index] = ()
        for axis, column in reversed(list(zip(FREE_AXES[body.kind], body.velocities, strict=True))):
            rotor = rotor_on.get(column, 0.0)
            subtree, pivot, fault = _eliminate(subtree, axis, rotor, torques[column], column + 1.0, fault)
            pivots[index] = (pivot, *pivots[index])
        if body.parent:
            subtrees[body.parent] = _attach(subtree_at(body.parent), placements[index], subtree)

    accelerations, result = [ZERO_SIX], [0.0] * tree.nv
    for index in tree.moving:
        body = tree.bodies[index]
        acceleration, rates = _accelerate(
            accelerations[body.parent], placements[index], body.kind, pivots[index]
        )
        accelerations.append(acceleration)
        result[body.velocities.start : body.velocities.stop] = rates
    return result, fault


def solve_symmetric(
    matrix: Sequence[Sequence[Scalar]], columns: Sequence[Sequence[Scalar]], share: float = SINGULAR_SHARE
) -> tuple[list[list[Scalar]], Scalar]:
    """M⁻¹ times each column, by M = Lᵀ D L. Taking the last joint first keeps a tree's zeros."""
    size = len(matrix)
    lower = [list(row[: i + 1]) for i, row in enumerate(matrix)]
    scale, fault = sum((lower[i][i] for i in range(size)), 0.0) * share, 0.0
    inverses, filled = [0.0] * size, [[0]] * size
    for k in reversed(range(size)):
        fault = maximum(fault, _fault(lower[k][k], scale, k + 1.0))
        inverses[k] = reciprocal(lower[k][k])
        filled[k] = [i for i in range(k) if not is_zero(lower[k][i])]
        for i in reversed(filled[k]):
            factor = lower[k][i] * inverses[k]
            for j in filled[k]:
                if j <= i:
                    lower[i][j] = lower[i][j] - factor * lower[k][j]
            lower[k][i] = factor
    solutions = [list(column) for column in columns]
    for x in solutions:
        for k in reversed(range(size)):
            for i in filled[k]:
                x[i] = x[i] - lower[k][i] * x[k]
        for k in range(size):
            x[k] = x[k] * inverses[k] - dot([lower[k][i] for i in filled[k]], [x[i] for i in filled[k]])
    return solutions, fault
