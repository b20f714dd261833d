"""Small linear systems over generic scalars. Rows are exchanged by selects, so pivoting needs no branch."""

from __future__ import annotations

from functools import reduce
from operator import mul

from torqline._trace.matrices import Matrix
from torqline._trace.operations import apply
from torqline._trace.scalar import Scalar, dot, is_zero, maximum, reciprocal, select, sqrt


def _size(x: Scalar) -> Scalar:
    return select(x, 0.0, -x, x)


def _eliminated(matrix: Matrix) -> tuple[list[list[Scalar]], Scalar]:
    """Gaussian elimination with partial pivoting. Also returns −1 if the exchanges are odd in number, else 1."""
    rows, parity = [list(row) for row in matrix], 1.0
    for k, top in enumerate(rows):
        below = [row for row in rows[k + 1 :] if not is_zero(row[k])]
        for row in below:
            test = _size(top[k]), _size(row[k])
            for j in range(k, len(row)):
                top[j], row[j] = _exchanged(test, top[j], row[j])
            parity = select(*test, -parity, parity)
        inverse = select(0.0, _size(top[k]), reciprocal(top[k]), 0.0)
        for row in below:
            factor = row[k] * inverse
            row[k:] = [0.0, *(x - factor * y for x, y in zip(row[k + 1 :], top[k + 1 :], strict=True))]
    return rows, parity


def _exchanged(test: tuple[Scalar, Scalar], a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    return (a, b) if is_zero(a) and is_zero(b) else (select(*test, b, a), select(*test, a, b))


def solve(matrix: Matrix, right: Matrix) -> tuple[Matrix, Scalar]:
    """matrix⁻¹ · right, and a fault: 1 if the matrix is singular, else 0."""
    size, fault = len(matrix), 0.0
    rows, _ = _eliminated([[*a, *b] for a, b in zip(matrix, right, strict=True)])
    solution = [row[size:] for row in rows]
    for k in reversed(range(size)):
        pivot = rows[k][k]
        # What was taken from the pivot is no larger than the entries above it.
        noise = sum((_size(row[k]) for row in rows[:k]), 0.0) * apply("noise", pivot)
        fault = maximum(fault, apply("at_most", _size(pivot), noise))
        for j, value in enumerate(solution[k]):
            known = dot(rows[k][k + 1 : size], [x[j] for x in solution[k + 1 :]])
            solution[k][j] = (value - known) * reciprocal(pivot)
    return solution, fault


def determinant(matrix: Matrix) -> Scalar:
    if len(matrix) <= 3:  # by cofactors, whose derivatives hold for a singular matrix too
        minors = ([[*row[:j], *row[j + 1 :]] for row in matrix[1:]] for j in range(len(matrix)))
        return dot(matrix[0], [determinant(x) * (-1.0) ** j for j, x in enumerate(minors)]) if matrix else 1.0
    rows, parity = _eliminated(matrix)
    return reduce(mul, (row[k] for k, row in enumerate(rows)), parity)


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
