"""M⁻¹ and its products, for a tape: the articulated-body algorithm for many torques at once (Carpentier, 2018).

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
from torqline._trace.matrices import Matrix, add_block, aligned, copied, mirrored, pivot_fault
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
    """I ← I − U Uᵀ / D, with U = I S and D = Sᵀ U + rotor. Also the factors (1/D, −S/D, U) and (1, −U/D, S)."""
    inertia, s = dict(zip(_UPPER, subtree.upper, strict=True)), axis.entries
    u = [dot([inertia[min(i, j), max(i, j)] for j in range(6)], s) for i in range(6)]
    pivot = dot(s, u) + rotor
    inverse = reciprocal(pivot)
    scale = subtree.mass_scale * dot(s[:3], s[:3]) + subtree.moment_scale * dot(s[3:], s[3:])
    coupling = [-x * inverse for x in u]
    return (
        subtree._replace(upper=tuple(x + u[i] * coupling[j] for (i, j), x in inertia.items())),
        (inverse, *(-x * inverse for x in s), *u, 1.0, *coupling, *s),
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


class InverseMass:
    """Of a tree that is not coupled, from its `pivots`. Each column of a block answers one set of torques."""

    def __init__(self, tape: Tape, tree: Tree, pivots: Sequence[Scalars]) -> None:
        self._tape, self._tree, self._factors = tape, tree, tape.clear(tree.nv, len(pivots[0]))
        for k, own in enumerate(pivots):
            tape.gather(self._factors.at(k), [*map(tape.slot_of, own)])
        self._ends: dict[int, int] = {}  # of each body's subtree, among the axes
        for k, axis in reversed(list(enumerate(tree.axes))):
            self._ends.setdefault(tree.bodies[axis.body].parent, self._ends.setdefault(axis.body, k + 1))

    def _exchange(self, x: Block, row: int, columns: range, vectors: Block, k: int, outward: bool) -> None:
        first, factors = columns.start, self._factors.at(k, 13 * outward)
        self._tape.exchange(x.at(row, first), len(columns), vectors.at(0, first), vectors.stride, factors)

    def _outward(self, x: Block, rows: Sequence[int], starts: Sequence[int]) -> None:
        """Each axis gives way to its parent's acceleration, and adds its own. The last child needs no copy of that."""
        accelerations = {0: self._tape.clear(6, x.columns)}
        for k, (index, _, _) in enumerate(self._tree.axes):
            if index not in accelerations:
                parent = self._tree.bodies[index].parent
                is_last = self._ends[index] == self._ends[parent]
                accelerations[index] = (
                    accelerations[parent] if is_last else copied(self._tape, accelerations[parent])
                )
            self._exchange(x, rows[k], range(starts[k], x.columns), accelerations[index], k, True)

    def solve(self, x: Block) -> Block:
        """M⁻¹ x, in place. Inward, each axis takes its share of its subtree's torques, and passes on a wrench."""
        tape, axes, wrenches = self._tape, self._tree.axes, dict[int, Block]()
        for k, (index, column, _) in reversed(list(enumerate(axes))):
            own = wrenches[index] = wrenches.get(index) or tape.clear(6, x.columns)
            self._exchange(x, column, range(x.columns), own, k, False)
            parent = self._tree.bodies[index].parent
            if parent and axes[k - 1].body != index and wrenches.setdefault(parent, own) is not own:
                add_block(tape, wrenches[parent], own)
        self._outward(x, [axis.column for axis in axes], [0] * len(axes))
        return x

    def matrix(self) -> Matrix:
        """Only its upper triangle is computed. Subtrees have columns of their own there, so they share one block."""
        tape, tree, size = self._tape, self._tree, self._tree.nv
        inverse, wrenches = tape.clear(size, size), tape.clear(6, size)
        for k, (index, _, _) in reversed(list(enumerate(tree.axes))):
            tape.gather(inverse.at(k, k), [tape.slot_of(1.0)])
            self._exchange(inverse, k, range(aligned(k), self._ends[index]), wrenches, k, False)
        self._outward(inverse, range(size), list(map(aligned, range(size))))
        order = sorted(range(size), key=lambda k: tree.axes[k].column)
        if order == list(range(size)):
            return mirrored(inverse)
        ordered = tape.clear(size, size)
        for row, i in enumerate(order):
            tape.gather(ordered.at(row), [inverse.at(min(i, j), max(i, j)) for j in order])
        return ordered
