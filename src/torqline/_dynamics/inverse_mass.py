"""M⁻¹ in O(n²), for a tape: the articulated-body algorithm for all unit torques at once (Carpentier, 2018).

In world axes nothing is transformed between bodies, so each sweep only adds up whole rows of a matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torqline._dynamics.drivetrain import matrix_entries
from torqline._dynamics.inertia import SpatialInertia, moved
from torqline._dynamics.joints import Scalars
from torqline._dynamics.kinematics import world_axes
from torqline._dynamics.spatial import ZERO, Placement, Spatial
from torqline._dynamics.tree import Tree
from torqline._trace.faults import report
from torqline._trace.matrices import Matrix, aligned, mirrored, pivot_fault
from torqline._trace.scalar import Scalar, dot, reciprocal, select, step
from torqline._trace.tape import Block, Tape

_UPPER = [(i, j) for i in range(6) for j in range(i, 6)]


class _Articulated(NamedTuple):
    upper: Scalars  # of its inertia, in the order of _UPPER
    mass_scale: Scalar  # the size of what went into those entries
    moment_scale: Scalar


@step
def _joined(a: _Articulated, b: _Articulated) -> _Articulated:
    upper = tuple(x + y for x, y in zip(a.upper, b.upper, strict=True))
    return _Articulated(upper, a.mass_scale + b.mass_scale, a.moment_scale + b.moment_scale)


@step
def _with_body(children: _Articulated, mass: SpatialInertia, pose: Placement) -> _Articulated:
    mass = moved(mass, pose)
    rows = [mass.momentum(Spatial.of([float(i == j) for j in range(6)])).entries for i in range(6)]
    own = _Articulated(tuple(rows[i][j] for i, j in _UPPER), mass.total, mass.second.trace() * 2.0)
    return _joined(children, own)


@step
def _freed(
    subtree: _Articulated, axis: Spatial, rotor: Scalar, code: Scalar, fault: Scalar
) -> tuple[_Articulated, Scalars, Scalar]:
    """I ← I − U Uᵀ / D, with U = I S and D = Sᵀ U + rotor. Also the factors −S/D, U, −U/D, S and 1/D."""
    inertia, s = dict(zip(_UPPER, subtree.upper, strict=True)), axis.entries
    u = [dot([inertia[min(i, j), max(i, j)] for j in range(6)], s) for i in range(6)]
    pivot = dot(s, u) + rotor
    inverse = reciprocal(pivot)
    scale = subtree.mass_scale * dot(s[:3], s[:3]) + subtree.moment_scale * dot(s[3:], s[3:])
    coupling = [-x * inverse for x in u]
    return (
        subtree._replace(upper=tuple(x + u[i] * coupling[j] for (i, j), x in inertia.items())),
        (*(-x * inverse for x in s), *u, *coupling, *s, inverse),
        select(0.0, fault, fault, pivot_fault(pivot, scale, code)),
    )


def pivots(
    tree: Tree, masses: Sequence[SpatialInertia], rotors: Sequence[Scalar], poses: Sequence[Placement]
) -> list[Scalars]:
    """The factors of `_freed` for each of `tree.axes`."""
    rotor_on = [0.0] * tree.nv
    for column, _, inertia in matrix_entries(tree.rotors, rotors):
        rotor_on[column] += inertia
    nothing = _Articulated((0.0,) * len(_UPPER), 0.0, 0.0)
    subtrees, factors, fault = dict[int, _Articulated](), [], 0.0
    for index in reversed(tree.moving):
        body = tree.bodies[index]
        subtree = _with_body(subtrees.pop(index, nothing), masses[index], poses[index])
        axes = world_axes(body.type, poses[index], ZERO)
        for axis, column in zip(axes[::-1], body.velocities[::-1], strict=True):
            subtree, own, fault = _freed(subtree, axis, rotor_on[column], column + 1.0, fault)
            factors.append(own)
        subtrees[body.parent] = (
            _joined(subtrees[body.parent], subtree) if body.parent in subtrees else subtree
        )
    report(fault, tree.faults)
    return factors[::-1]


def inverse_mass_matrix(tape: Tape, tree: Tree, rows: Sequence[Scalars]) -> Matrix:
    """For a tree that is not coupled. Column j of each block answers a unit torque on axis j."""
    size, factors = tree.nv, tape.clear(tree.nv, len(rows[0]))
    for k, own in enumerate(rows):
        tape.gather(factors.at(k), [*map(tape.slot_of, own)])
    inverse, one = tape.clear(size, size), tape.slot_of(1.0)

    def exchange(vectors: Block, k: int, end: int, first: int) -> None:
        """With six factors from `first` on as x, and the next six as y: row k += xᵀ vectors; vectors += y row k."""
        start, left = factors.at(k, first), aligned(k)
        row = range(inverse.at(k, left), inverse.at(k, left + 1))
        tape.combine(
            row[0],
            end - left,
            range(start, start + 6),
            range(vectors.at(0, left), vectors.at(6, left), vectors.stride),
        )
        for i in range(6):
            tape.combine(vectors.at(i, left), end - left, range(start + 6 + i, start + 7 + i), row)

    # Inward, each axis takes its share of the torques in its subtree, and passes on a wrench.
    wrenches, ends = tape.clear(6, size), dict[int, int]()
    for k, (index, _, _) in reversed(list(enumerate(tree.axes))):
        ends.setdefault(tree.bodies[index].parent, ends.setdefault(index, k + 1))
        tape.gather(inverse.at(k, k), [factors.at(k, 24)])
        exchange(wrenches, k, ends[index], 0)

    # Outward, it gives way to its parent's acceleration, and adds its own. The last child needs no copy of that.
    accelerations = {0: tape.clear(6, size)}
    for k, (index, _, _) in enumerate(tree.axes):
        if index not in accelerations:
            parent = tree.bodies[index].parent
            accelerations[index] = shared = accelerations[parent]
            if ends[index] < ends[parent]:
                accelerations[index] = copy = tape.clear(6, size)
                tape.combine(
                    copy.first, 6 * copy.stride, range(one, one + 1), range(shared.first, shared.first + 1)
                )
        exchange(accelerations[index], k, size, 12)

    order = sorted(range(size), key=lambda k: tree.axes[k].column)
    if order == list(range(size)):
        return mirrored(inverse)
    ordered = tape.clear(size, size)
    for row, i in enumerate(order):
        tape.gather(ordered.at(row), [inverse.at(min(i, j), max(i, j)) for j in order])
    return ordered
