"""Which factors multiply which, for the square matrices and the regressor. Mimic joints make each Gᵀ A G."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from torqline._dynamics.inertia import PARAMETERS_PER_BODY
from torqline._dynamics.joints import Scalars
from torqline._dynamics.matrices import Factors
from torqline._dynamics.spatial import Spatial, Vec
from torqline._dynamics.tree import Tree
from torqline._trace.matrices import Matrix, Products, transposed
from torqline._trace.scalar import Scalar, is_zero, step


def _subtrees(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last body that each axis moves. In depth-first order, a subtree is a run of bodies."""
    last = list(range(len(tree.bodies)))
    for index in reversed(tree.moving):
        parent = tree.bodies[index].parent
        last[parent] = max(last[parent], last[index])
    first = np.array([axis.body for axis in tree.axes])
    return first, np.take(last, first)


@step
def _scaled(vector: Scalars, factor: Scalar) -> Scalars:
    return tuple(x * factor for x in vector)


def _weighted(tree: Tree, vectors: Iterable[Scalars], sign: float = 1.0) -> list[Scalars]:
    weights = (sign * axis.multiplier for axis in tree.axes)
    return [x if weight == 1 else _scaled(x, weight) for x, weight in zip(vectors, weights, strict=True)]


def square(tree: Tree, factors: Sequence[Factors], sign: float = 1.0) -> list[Products]:
    """The terms of sign · A, which is (nv, nv)."""
    first, last = _subtrees(tree)
    columns = [axis.column for axis in tree.axes]
    inward = [np.flatnonzero((first <= body) & (body <= last)) for body in first]
    outward = [range(*np.searchsorted(first, ends, "right")) for ends in zip(first, last, strict=True)]
    outer_row, inner_column, axis, outer_column = zip(*factors, strict=True)
    return [
        Products(_weighted(tree, outer_row, sign), columns, _weighted(tree, inner_column), columns, inward),
        Products(_weighted(tree, axis, sign), columns, _weighted(tree, outer_column), columns, outward),
    ]


def entries(listed: Iterable[tuple[int, int, Scalar]], sign: float = 1.0) -> Products:
    """The term that adds sign · value at each (row, column, value)."""
    rows, columns, values = list(zip(*listed, strict=True)) or ((), (), ())
    return Products(
        [(x,) for x in values], rows, [(sign,)] * len(rows), columns, [[j] for j in range(len(rows))]
    )


@step
def _turned(omega: Vec, wrench: Spatial) -> Scalars:
    return (*omega.cross(wrench.linear), *omega.cross(wrench.angular))


def unturned(jacobian: Matrix, wrench: Spatial) -> Products:
    """What ∂τ/∂q gains where a wrench keeps its direction and does not turn with its body: Jᵀ (ωⱼ × wrench)."""
    moving = {
        j: tuple(column) for j, column in enumerate(transposed(jacobian)) if not all(map(is_zero, column))
    }
    turned = [_turned(Vec(*column[3:]), wrench) for column in moving.values()]
    return Products([*moving.values()], [*moving], turned, [*moving], [range(len(moving))] * len(moving))


def regressor(tree: Tree, axes: Sequence[Scalars], wrenches: Sequence[Sequence[Scalars]]) -> Products:
    """The term of Y, which is (nv, 10 · bodies)."""
    bodies = np.repeat(tree.listed, PARAMETERS_PER_BODY)
    moved = [
        np.flatnonzero((first <= bodies) & (bodies <= last))
        for first, last in zip(*_subtrees(tree), strict=True)
    ]
    rows, units = [axis.column for axis in tree.axes], [unit for body in wrenches for unit in body]
    return Products(_weighted(tree, axes), rows, units, range(len(units)), moved)
