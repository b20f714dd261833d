"""Small linear systems over generic scalars. Householder's reflections are stable with no pivoting, so no branch."""

from __future__ import annotations

from functools import reduce
from operator import mul

from torqline._trace.matrices import Matrix, pivot_fault, transposed
from torqline._trace.operations import apply
from torqline._trace.scalar import RECORDER, Scalar, dot, is_zero, maximum, reciprocal, select, sqrt


def _triangular(matrix: Matrix, right: Matrix) -> tuple[list[list[Scalar]], int]:
    """The columns of Qᵀ [matrix, right], which begin with those of R; and how many reflections make up Q."""
    size, columns, reflections = len(matrix), [list(x) for x in (*transposed(matrix), *transposed(right))], 0
    RECORDER.get().expect(size * size * len(columns))
    for k in range(size):
        normal = columns[k][k:]
        if all(map(is_zero, normal[1:])):
            continue
        length = sqrt(dot(normal, normal)) * select(normal[0], 0.0, -1.0, 1.0)
        normal[0] = normal[0] + length
        half_square = normal[0] * length
        scale = select(0.0, half_square, reciprocal(half_square), 0.0)
        columns[k][k:] = [-length, *[0.0] * (size - k - 1)]
        for column in columns[k + 1 :]:
            share = dot(normal, column[k:]) * scale
            column[k:] = [x - n * share for x, n in zip(column[k:], normal, strict=True)]
        reflections += 1
    return columns, reflections


def solve(matrix: Matrix, right: Matrix) -> tuple[Matrix, Scalar]:
    """matrix⁻¹ · right, and a fault: 1 if the matrix is singular, else 0."""
    size, (columns, _), fault = len(matrix), _triangular(matrix, right), 0.0
    inverses = [reciprocal(columns[k][k]) for k in range(size)]
    for k, column in enumerate(columns[:size]):
        square = column[k] * column[k]
        fault = maximum(fault, pivot_fault(square, dot(column, column) * apply("noise", square), 1.0))
    for x in columns[size:]:
        for k in reversed(range(size)):
            x[k] = (x[k] - dot([column[k] for column in columns[k + 1 : size]], x[k + 1 :])) * inverses[k]
    return transposed(columns[size:]), fault


def determinant(matrix: Matrix) -> Scalar:
    if len(matrix) <= 3:  # by cofactors, whose derivatives hold for a singular matrix too
        minors = ([[*row[:j], *row[j + 1 :]] for row in matrix[1:]] for j in range(len(matrix)))
        return dot(matrix[0], [determinant(x) * (-1.0) ** j for j, x in enumerate(minors)]) if matrix else 1.0
    columns, reflections = _triangular(matrix, [])
    return reduce(mul, (column[k] for k, column in enumerate(columns)), (-1.0) ** reflections)


def cholesky(matrix: Matrix) -> tuple[Matrix, Scalar]:
    """L with L Lᵀ = matrix, and a fault: 1 if the matrix is not positive definite, else 0."""
    size, fault = len(matrix), 0.0
    lower = [[0.0] * size for _ in matrix]
    for j in range(size):
        square = matrix[j][j] - dot(lower[j], lower[j])
        fault, root = maximum(fault, apply("at_most", square, 0.0)), sqrt(square)
        for i in range(j + 1, size):
            lower[i][j] = (matrix[i][j] - dot(lower[i], lower[j])) * reciprocal(root)
        lower[j][j] = root
    return lower, fault
