"""Multiplies factors out into matrices: entry by entry for tracing, or by matrix products for big robots."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._dynamics.joints import Scalars
from torqline._dynamics.mass import PARAMETERS_PER_BODY
from torqline._dynamics.matrices import Factors
from torqline._dynamics.spatial import dot
from torqline._dynamics.tree import Tree
from torqline._trace.scalar import Scalar

Matrix = Sequence[Sequence[Scalar]]


def _carriers(tree: Tree, body: int) -> list[int]:
    """The axes that move a body."""
    path = set(tree.ancestry(body))
    return [index for index, axis in enumerate(tree.axes) if axis.body in path]


def square(tree: Tree, factors: Sequence[Factors]) -> list[list[Scalar]]:
    """(nv, nv), as Gᵀ A G."""
    matrix = [[0.0] * tree.nv for _ in range(tree.nv)]
    for i, outer in enumerate(tree.axes):
        carriers = [(factors[j], tree.axes[j]) for j in _carriers(tree, outer.body)]
        # The row, then the column: the operands of one fit in the registers.
        for share, inner in carriers:
            entry = dot(factors[i].outer_row, share.inner_column)
            matrix[outer.column][inner.column] += entry * (outer.multiplier * inner.multiplier)
        for share, inner in carriers:
            if inner.body != outer.body:
                entry = dot(share.axis, factors[i].outer_column)
                matrix[inner.column][outer.column] += entry * (outer.multiplier * inner.multiplier)
    return matrix


def regressor(tree: Tree, axes: Sequence[Scalars], wrenches: Sequence[Sequence[Scalars]]) -> Matrix:
    """(nv, 10 · bodies)"""
    matrix = [[0.0] * (PARAMETERS_PER_BODY * len(wrenches)) for _ in range(tree.nv)]
    for block, body in enumerate(tree.listed):
        for j in _carriers(tree, body):
            axis = tree.axes[j]
            for column, wrench in enumerate(wrenches[block], PARAMETERS_PER_BODY * block):
                matrix[axis.column][column] += dot(axes[j], wrench) * axis.multiplier
    return matrix


def _carries(tree: Tree, bodies: Sequence[int]) -> NDArray[np.bool_]:
    """[j, k]: whether axis j moves bodies[k]. In depth-first order, a subtree is a run of bodies."""
    last = list(range(len(tree.bodies)))
    for index in reversed(tree.moving):
        parent = tree.bodies[index].parent
        last[parent] = max(last[parent], last[index])
    first = np.array([axis.body for axis in tree.axes])
    carried = np.array(bodies)
    return (first[:, None] <= carried) & (carried <= np.array(last)[first, None])


def _to_coordinates(tree: Tree, matrix: Array) -> Array:
    """Gᵀ · matrix, over the last two axes."""
    if [(axis.column, axis.multiplier) for axis in tree.axes] == [(i, 1.0) for i in range(tree.nv)]:
        return matrix
    result = np.zeros((*matrix.shape[:-2], tree.nv, matrix.shape[-1]))
    for row, axis in enumerate(tree.axes):
        result[..., axis.column, :] += axis.multiplier * matrix[..., row, :]
    return result


def square_from_arrays(
    tree: Tree, outer_row: Array, inner_column: Array, axis: Array, outer_column: Array
) -> Array:
    """As `square`, from each field of the factors as an array (..., axes, length)."""
    carries = _carries(tree, [axis.body for axis in tree.axes])
    matrix = outer_row @ inner_column.mT
    np.copyto(matrix, axis @ outer_column.mT, where=~carries.T)
    np.copyto(matrix, 0.0, where=~(carries | carries.T))
    return _to_coordinates(tree, _to_coordinates(tree, matrix.mT).mT)


def regressor_from_arrays(tree: Tree, axes: Array, wrenches: Array) -> Array:
    """As `regressor`, from arrays (..., axes, 6) and (..., bodies, 10, 6)."""
    matrix = axes @ wrenches.reshape(*wrenches.shape[:-3], PARAMETERS_PER_BODY * len(tree.listed), 6).mT
    np.copyto(matrix, 0.0, where=~np.repeat(_carries(tree, tree.listed), PARAMETERS_PER_BODY, axis=1))
    return _to_coordinates(tree, matrix)
