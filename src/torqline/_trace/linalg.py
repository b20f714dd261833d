"""Small linear systems over generic scalars. Rows are exchanged by selects, so pivoting needs no branch."""

from __future__ import annotations

from functools import cache, reduce
from operator import mul

from torqline._trace.kinks import like, size
from torqline._trace.matrices import Matrix
from torqline._trace.operations import apply
from torqline._trace.scalar import Scalar, dot, is_zero, maximum, reciprocal, select, sqrt

# A pivot under this share of all that was taken from it has no right digit, whatever the scales of rows and
# columns. The share is that of float64 in float32 too: there, as in any LU, a pivot that is mostly rounding still
# gives a small residual, which a damped solve relies on.
_LOST = 2.0**-50
_MOST_COFACTORS = 6  # rows; their number doubles with each


def _factored(matrix: Matrix) -> tuple[list[list[Scalar]], Scalar]:
    """L and U in one, by partial pivoting. Also returns −1 if the exchanges are odd in number, else 1."""
    rows, parity = [list(row) for row in matrix], 1.0
    for k, top in enumerate(rows):
        below = [row for row in rows[k + 1 :] if not is_zero(row[k])]
        for row in below:
            test = size(top[k]), size(row[k])
            for j in range(len(row)):
                top[j], row[j] = select(*test, row[j], top[j]), select(*test, top[j], row[j])
            parity = select(*test, -parity, parity)
        pivot = select(0.0, size(top[k]), top[k], 1.0)
        for row in below:
            factor = apply("div", row[k], pivot)  # exactly 1 for equal rows, which then cancel
            row[k:] = [factor, *(x - factor * y for x, y in zip(row[k + 1 :], top[k + 1 :], strict=True))]
    return rows, parity


def solve(matrix: Matrix, right: Matrix) -> tuple[Matrix, Scalar]:
    """matrix⁻¹ · right, and a fault: 1 if the matrix is singular, else 0."""
    count, fault = len(matrix), 0.0
    rows, _ = _factored([[*a, *b] for a, b in zip(matrix, right, strict=True)])
    solution = [row[count:] for row in rows]
    for k in reversed(range(count)):
        pivot = rows[k][k]
        taken = dot([size(x) for x in rows[k][:k]], [size(row[k]) for row in rows[:k]])
        fault = maximum(fault, apply("at_most", size(pivot) - _LOST * taken, 0.0))
        for j, value in enumerate(solution[k]):
            known = dot(rows[k][k + 1 : count], [x[j] for x in solution[k + 1 :]])
            solution[k][j] = (value - known) * reciprocal(pivot)
    return solution, fault


def determinant(matrix: Matrix) -> Scalar:
    """The derivatives of a small one are those of its cofactors, which hold for a singular matrix too."""

    @cache
    def minor(columns: tuple[int, ...]) -> Scalar:
        """Of the last rows."""
        terms = [minor(columns[:j] + columns[j + 1 :]) * (-1.0) ** j for j in range(len(columns))]
        return dot([matrix[-len(columns)][j] for j in columns], terms) if columns else 1.0

    every = tuple(range(len(matrix)))
    if len(matrix) <= 3:
        return minor(every)
    rows, parity = _factored(matrix)
    value = reduce(mul, (row[k] for k, row in enumerate(rows)), parity)
    return like(value, minor(every)) if len(matrix) <= _MOST_COFACTORS else value


def cholesky(matrix: Matrix) -> tuple[Matrix, Scalar]:
    """L with L Lᵀ = matrix, and a fault: 1 if the matrix is not positive definite, else 0."""
    count, fault = len(matrix), 0.0
    lower = [[0.0] * count for _ in matrix]
    for j in range(count):
        square = matrix[j][j] - dot(lower[j], lower[j])
        fault, root = maximum(fault, apply("at_most", square, 0.0)), sqrt(square)
        for i in range(j + 1, count):
            lower[i][j] = (matrix[i][j] - dot(lower[i], lower[j])) * reciprocal(root)
        lower[j][j] = root
    return lower, fault
