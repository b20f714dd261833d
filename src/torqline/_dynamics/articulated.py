"""Solves M a = τ in O(n), by the articulated-body algorithm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torqline._dynamics.inertia import SpatialInertia
from torqline._dynamics.joints import Scalars
from torqline._dynamics.spatial import ZERO_SPATIAL, Placement, Spatial
from torqline._dynamics.tree import Tree
from torqline._model.joint_types import JointType
from torqline._trace.matrices import Matrix, mirrored, pivot_fault
from torqline._trace.scalar import Scalar, dot, reciprocal, select, step


class Articulated(NamedTuple):
    """A subtree at rest seen from its first body: it takes the wrench `inertia · a + bias` to accelerate."""

    inertia: Matrix
    bias: Spatial
    mass_scale: Scalar  # the size of what went into the entries of `inertia`
    moment_scale: Scalar


class Pivot(NamedTuple):
    """One axis accelerates at `free − coupling · a`, where a is its body's acceleration without it."""

    coupling: Scalars
    free: Scalar


@step
def _rigid(mass: SpatialInertia, whole: SpatialInertia) -> Articulated:
    units = (Spatial.of([float(i == j) for j in range(6)]) for i in range(6))
    inertia = mirrored([mass.momentum(unit).entries for unit in units])
    return Articulated(inertia, ZERO_SPATIAL, whole.total, whole.second.trace() * 2.0)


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
    freed = subtree._replace(inertia=mirrored(inertia), bias=subtree.bias + Spatial.of(column) * free)
    return freed, Pivot(coupling, free), select(0.0, fault, fault, pivot_fault(pivot, scale, code))


@step
def _attach(parent: Articulated, placement: Placement, child: Articulated) -> Articulated:
    """Adds X* I X*ᵀ and X* p. One factor of X at a time, so that each keeps the symmetry."""
    inertia = mirrored(child.inertia)
    turns = (Placement((rotation,)) for rotation in reversed(placement.rotations))
    for factor in (*turns, Placement((), placement.translation)):
        half = [factor.wrench_to_parent(Spatial.of(row)).entries for row in inertia]
        inertia = mirrored(
            [factor.wrench_to_parent(Spatial.of(row)).entries for row in zip(*half, strict=True)]
        )
    reach = dot(placement.translation, placement.translation)
    return Articulated(
        mirrored([[parent.inertia[i][j] + inertia[i][j] for j in range(6)] for i in range(6)]),
        parent.bias + placement.wrench_to_parent(child.bias),
        parent.mass_scale + child.mass_scale,
        parent.moment_scale + child.moment_scale + child.mass_scale * reach * 2.0,
    )


@step
def _accelerate(
    parent: Spatial, placement: Placement, kind: JointType, pivots: tuple[Pivot, ...]
) -> tuple[Spatial, Scalars]:
    entries, rates = list(placement.motion_to_child(parent).entries), []
    for axis, pivot in zip(kind.free, pivots, strict=True):
        rates.append(pivot.free - dot(pivot.coupling, entries))
        entries[axis] = entries[axis] + rates[-1]
    return Spatial.of(entries), tuple(rates)


def solve_articulated(
    tree: Tree,
    masses: Sequence[SpatialInertia],
    whole_masses: Sequence[SpatialInertia],
    rotors: Sequence[Scalar],
    placements: Sequence[Placement],
    torques: Sequence[Scalar],
) -> tuple[list[Scalar], Scalar]:
    """For a tree that is not coupled. `masses` may be regrouped; `whole_masses` give the scale of the noise.

    Also returns a fault: 0, or 1 + the entry of v whose pivot vanishes, which makes M singular.
    """
    rotor_on = {
        coupling[0][0]: rotor for coupling, rotor in zip(tree.rotors, rotors, strict=True) if coupling
    }
    subtrees: dict[int, Articulated] = {}
    pivots: dict[int, tuple[Pivot, ...]] = {}
    fault = 0.0

    def subtree_at(index: int) -> Articulated:
        return subtrees.pop(index) if index in subtrees else _rigid(masses[index], whole_masses[index])

    for index in reversed(tree.moving):
        body, subtree = tree.bodies[index], subtree_at(index)
        pivots[index] = ()
        for axis, column in reversed(list(zip(body.type.free, body.velocities, strict=True))):
            rotor = rotor_on.get(column, 0.0)
            subtree, pivot, fault = _eliminate(subtree, axis, rotor, torques[column], column + 1.0, fault)
            pivots[index] = (pivot, *pivots[index])
        if body.parent:
            subtrees[body.parent] = _attach(subtree_at(body.parent), placements[index], subtree)

    accelerations, result = [ZERO_SPATIAL], [0.0] * tree.nv
    for index in tree.moving:
        body = tree.bodies[index]
        acceleration, rates = _accelerate(
            accelerations[body.parent], placements[index], body.type, pivots[index]
        )
        accelerations.append(acceleration)
        result[body.velocities.start : body.velocities.stop] = rates
    return result, fault
