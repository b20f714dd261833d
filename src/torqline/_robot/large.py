"""Matrices of robots too big to unroll: a compiled O(n) sweep finds their factors, and NumPy multiplies them out."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from torqline._base.arrays import as_rows, check_memory, leading_shape
from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._dynamics import assembly
from torqline._dynamics.articulated import SINGULAR_SHARE
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.tree import Tree
from torqline._robot.compiled import Compiled, explain_fault
from torqline._trace.scalar import Vector

_MOST_OPERATIONS = 32_000  # compiles in a few seconds
_BYTES_PER_ENTRY = 32  # the result, and the temporary arrays that it is made from


def unrolls_matrices(tree: Tree) -> bool:
    """By an estimate of the operations in the derivatives, the largest of them."""
    return 430 * len(tree.axes) + 36 * tree.related_pairs() <= _MOST_OPERATIONS


def _factors(
    robot: Compiled,
    key: Hashable,
    function: Callable[..., Sequence[Any]],
    shapes: Sequence[tuple[int, ...]],
    results: Sequence[tuple[int, int]],
    state: Sequence[object],
) -> Sequence[Array]:
    """Runs the sweep on q, v and a, or the first of them, if the `results` that follow from it will fit."""
    tree = robot._tree
    sizes = dict(zip(("q", "v", "a")[: len(state)], (tree.nq, tree.nv, tree.nv), strict=False))
    arrays = {name: as_rows(name, value, sizes[name]) for name, value in zip(sizes, state, strict=True)}
    leading = leading_shape(arrays)
    check_memory([leading + shape for shape in results], _BYTES_PER_ENTRY)
    call = robot._calls.get(key) or robot._remember(key, robot._compile(key, function, sizes, shapes))
    factors: Sequence[Array] = call.run(*arrays.values())
    return factors


def matrices(
    robot: Compiled, names: tuple[str, ...], state: Sequence[object], friction: bool = False
) -> list[Array]:
    tree = robot._tree

    def sweep(dynamics: Dynamics, *vectors: Vector) -> list[Any]:
        return [
            field for factors in dynamics.factors(names, *vectors) for field in zip(*factors, strict=True)
        ]

    lengths = [length for name in names for length in ((6, 6, 6, 6) if name == "mass" else (9, 9, 6, 6))]
    shapes, results = [(len(tree.axes), length) for length in lengths], [(tree.nv, tree.nv)] * len(names)
    fields = _factors(robot, ("factors", names), sweep, shapes, results, state)
    drives = Dynamics(tree, robot._parameters)
    assembled = []
    with np.errstate(all="ignore"):
        for number, name in enumerate(names):
            matrix = assembly.square_from_arrays(tree, *fields[4 * number : 4 * number + 4])
            for row, column, value in drives.drive_entries(name, friction):
                matrix[..., row, column] += value
            assembled.append(
                np.where(np.tri(tree.nv, dtype=bool), matrix, matrix.mT) if name == "mass" else matrix
            )
    return [np.ascontiguousarray(matrix) for matrix in assembled]


def regressor(robot: Compiled, state: Sequence[object]) -> Array:
    tree, bodies = robot._tree, len(robot._tree.listed)
    shapes, results = [(len(tree.axes), 6), (bodies, 10, 6)], [(tree.nv, 10 * bodies)]
    axes, wrenches = _factors(robot, "regressor factors", Dynamics.regressor_factors, shapes, results, state)
    with np.errstate(all="ignore"):
        return assembly.regressor_from_arrays(tree, axes, wrenches)


def _finite(mass_matrix: Array) -> tuple[Any, Array]:
    """Which matrices hold only finite numbers, and the matrices with the identity in place of the others."""
    sound = np.isfinite(mass_matrix).all(axis=(-2, -1), keepdims=True)
    return sound, np.where(sound, mass_matrix, np.eye(mass_matrix.shape[-1]))


def solve(robot: Compiled, mass_matrix: Array, columns: Array) -> Array:
    """M⁻¹ times (..., nv, k). A matrix that holds NaN gives NaN."""
    size = mass_matrix.shape[-1]
    sound, matrix = _finite(mass_matrix)
    for row, one in enumerate(matrix.reshape(-1, size, size)):
        try:
            regular = np.diag(np.linalg.cholesky(one)).min() > math.sqrt(SINGULAR_SHARE * np.trace(one))
        except np.linalg.LinAlgError:
            regular = False
        if not regular:
            joint = int(
                np.abs(np.linalg.eigh(one)[1][:, 0]).argmax()
            )  # moves most in the motion without inertia
            place = f"row {row}: " if matrix.ndim > 2 else ""
            raise TorqlineError(place + explain_fault(robot._model, robot._tree, joint + 1))
    return np.where(sound, np.linalg.solve(matrix, columns), np.nan)


def inverse(mass_matrix: Array) -> Array:
    """Of matrices that are known to be regular, or to hold NaN."""
    sound, matrix = _finite(mass_matrix)
    return np.where(sound, np.linalg.inv(matrix), np.nan)
