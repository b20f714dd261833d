"""Sums of products, and symmetric systems, over generic scalars.

A small matrix is written out entry by entry, so that its zeros fold away. On a tape it is made a row at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any, NamedTuple, cast

import numpy as np

from torqline._trace.operations import apply
from torqline._trace.scalar import RECORDER, Scalar, Vector, dot, is_zero, maximum, reciprocal, select, step
from torqline._trace.tape import GATHERED, Block, Slot, Tape

Matrix = Sequence[Vector]

_SMALLEST_PIVOT = 1e-37
_ALIGNMENT = 8  # columns
_SHORT_GAP = 3  # rows; to add so many zeros costs less than another instruction
_TILE = 48  # columns solved together, so that they stay in the cache


class Products(NamedTuple):
    """For each j in `pairs[i]`, adds left[i] · right[j] to the entry (rows[i], columns[j]) of a matrix."""

    left: Sequence[Vector]
    rows: Sequence[int]
    right: Sequence[Vector]
    columns: Sequence[int]
    pairs: Sequence[Any]  # sequences or arrays of indices

    @property
    def operations(self) -> int:
        """Its multiply-adds."""
        return sum(len(vector) * len(row) for vector, row in zip(self.left, self.pairs, strict=True))


def _tape() -> Tape | None:
    recorder = RECORDER.get()
    return recorder if isinstance(recorder, Tape) else None


def summed(rows: int, columns: int, sums: Sequence[Sequence[Products]]) -> list[Matrix]:
    """One matrix for each sum of products."""
    RECORDER.get().expect(sum(products.operations for terms in sums for products in terms))
    if tape := _tape():
        return [_summed_on_tape(tape, tape.clear(rows, columns), terms) for terms in sums]
    matrices: list[Matrix] = []
    for terms in sums:
        matrix = [[0.0] * columns for _ in range(rows)]
        for term in terms:
            for left, row, pairs in zip(term.left, term.rows, term.pairs, strict=True):
                for j in pairs:
                    matrix[row][term.columns[j]] += dot(left, term.right[j])
        matrices.append(matrix)
    return matrices


def _summed_on_tape(tape: Tape, matrix: Block, terms: Iterable[Products]) -> Block:
    reach = np.zeros(max(matrix.rows, matrix.columns), int)  # with the mirror image counted in
    for term in filter(lambda term: term.left, terms):
        # Sorted by column, neighbours in the matrix are neighbours here, so one instruction does a run of them.
        order = np.argsort(term.columns, kind="stable")
        places, columns = np.argsort(order), np.take(term.columns, order)
        components = transposed([term.right[j] for j in order])
        used = [k for k, own in enumerate(components) if not all(map(is_zero, own))] or [0]
        right = copied(tape, [components[k] for k in used])
        (left,) = copied(tape, [[vector[k] for vector in term.left for k in used]])
        for i, (row, pairs) in enumerate(zip(term.rows, term.pairs, strict=True)):
            factors = range(left[i * right.rows].index, left[0].index + (i + 1) * right.rows)
            chosen = np.sort(places[pairs]) if len(pairs) else places[:0]
            breaks = np.flatnonzero((np.diff(chosen) != 1) | (np.diff(columns[chosen]) != 1)) + 1
            reach[columns[chosen]] = np.maximum(reach[columns[chosen]], row)
            reach[row] = columns[chosen].max(initial=reach[row])
            for run in filter(len, np.split(chosen, breaks)):
                tape.combine(matrix.at(row, columns[run[0]]), len(run), factors, _down(right, 0, run[0]))
    tape.reaches[matrix.first] = reach.tolist()
    return matrix


def multiplied(*pairs: tuple[Matrix, Matrix], plus: Matrix = (), symmetric: bool = False) -> Matrix:
    """Σ left · right, `plus` a matrix. If that is known to be `symmetric`, only half of it is written out."""
    rows, columns = len(pairs[0][0]), len(pairs[0][1][0])
    if tape := _tape():
        result = copied(tape, plus) if plus else tape.clear(rows, columns)
        for left, right in pairs:
            block = cast(Block, stored(right))
            for i, row in enumerate(left):
                for first, factors in _factor_runs(tape, row):
                    tape.combine(result.at(i), columns, factors, _down(block, first, 0))
        return result
    matrix = [list(row) for row in plus or [[0.0] * columns] * rows]
    for left, right in pairs:
        filled = [[(j, x) for j, x in enumerate(row) if not is_zero(x)] for row in right]
        for i, (sums, weights) in enumerate(zip(matrix, left, strict=True)):
            for factor, terms in zip(weights, filled, strict=True):
                for j, x in () if is_zero(factor) else terms:
                    if j >= i or not symmetric:
                        sums[j] = sums[j] + factor * x
    return mirrored(matrix) if symmetric else matrix


def _factor_runs(tape: Tape, row: Vector) -> list[tuple[int, range]]:
    """Where each run of entries that are not zero starts, and its slots. They are copied unless evenly spaced."""
    filled, found = np.flatnonzero([not is_zero(x) for x in row]), []
    for run in filter(len, np.split(filled, np.flatnonzero(np.diff(filled) > 1) + 1)):
        slots = [tape.slot_of(row[k]) for k in run]
        spacing = max(slots[1] - slots[0], 1) if len(slots) > 1 else 1
        if list(factors := range(slots[0], slots[-1] + 1, spacing)) != slots:
            first = tape.reserve(len(slots) + GATHERED)
            tape.gather(first, slots)
            factors = range(first, first + len(slots))
        found.append((int(run[0]), factors))
    return found


def beside(left: Matrix, right: Matrix) -> Matrix:
    if not isinstance(left, Block):
        return [[*x, *y] for x, y in zip(left, right, strict=True)]
    tape = left.tape
    wide = tape.clear(left.rows, left.columns + len(right[0]))
    for i, row in enumerate(right):
        tape.combine(wide.at(i), left.columns, _only(tape.slot_of(1.0)), _only(left.at(i)))
        tape.gather(wide.at(i, left.columns), list(map(tape.slot_of, row)))
    return wide


def stored(matrix: Matrix) -> Matrix:
    """On a tape, as a block, so that several products share one copy."""
    tape = _tape()
    return copied(tape, matrix) if tape and not isinstance(matrix, Block) else matrix


def first_rows(matrix: Matrix, count: int) -> Matrix:
    return replace(matrix, rows=count) if isinstance(matrix, Block) else matrix[:count]


def with_zeros(matrix: Matrix) -> Matrix:
    """A square block from `summed` as rows of scalars, with plain zeros where it has no terms."""
    if not (isinstance(matrix, Block) and (reach := matrix.tape.reaches.get(matrix.first))):
        return matrix
    return [
        [x if reach[min(i, j)] >= max(i, j) else 0.0 for j, x in enumerate(row)]
        for i, row in enumerate(matrix)
    ]


def add_block(tape: Tape, to: Block, block: Block) -> None:
    tape.combine(to.first, to.rows * to.stride, _only(tape.slot_of(1.0)), _only(block.first))


def copied(tape: Tape, matrix: Matrix) -> Block:
    copy = tape.clear(len(matrix), len(matrix[0]))
    if isinstance(matrix, Block):
        add_block(tape, copy, matrix)
        return copy
    for row, values in enumerate(matrix):
        filled = [column for column, value in enumerate(values) if not is_zero(value)] or [0]
        tape.gather(copy.at(row, filled[0]), [tape.slot_of(x) for x in values[filled[0] : filled[-1] + 1]])
    return copy


def _only(slot: int) -> range:
    return range(slot, slot + 1)


def _down(block: Block, row: int, column: int) -> range:
    """The slots of a column, from this row down."""
    return range(block.at(row, column), block.at(block.rows, column), block.stride)


def aligned(column: int) -> int:
    """Where to start work on an upper triangle. A vector that straddles two earlier stores must wait for both."""
    return column - column % _ALIGNMENT


def mirrored(matrix: Matrix) -> Matrix:
    """The symmetric matrix with this upper triangle, so that the lower one is never computed."""
    if isinstance(matrix, Block):
        for row in range(matrix.rows):
            matrix.tape.gather(matrix.at(row), _down(matrix, 0, row)[:row])
        return matrix
    size = range(len(matrix))
    return tuple(tuple(matrix[min(i, j)][max(i, j)] for j in size) for i in size)


def pivot_fault(pivot: Scalar, scale: Scalar, code: Scalar) -> Scalar:
    """`code` if the pivot is only rounding noise beside `scale`, the size of what went into it; else 0."""
    return select(pivot, scale * apply("noise", pivot) + _SMALLEST_PIVOT, code, 0.0)


@step
def _inverted(pivot: Scalar, scale: Scalar, code: Scalar, fault: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    inverse = reciprocal(pivot)
    return inverse, -inverse, maximum(fault, pivot_fault(pivot, scale, code))


def solve_symmetric(
    matrix: Matrix, rights: Sequence[Matrix], invert: bool = False
) -> tuple[list[Matrix], Scalar]:
    """M⁻¹ times each matrix, and then M⁻¹ if asked, by M = Lᵀ D L. Taking the last row first keeps a tree's zeros.

    Also returns a fault: 0, or 1 + the row whose pivot vanishes, which makes M singular.
    """
    if tape := _tape():
        return _solve_on_tape(tape, matrix, rights, invert)
    size = len(matrix)
    rights = [*rights, *[np.eye(size).tolist()] * invert]
    lower = [list(row[: i + 1]) for i, row in enumerate(matrix)]
    counts = [sum(not is_zero(x) for x in row) for row in lower]
    columns = sum(len(right[0]) for right in rights)
    given = [sum(not is_zero(x) for right in rights for x in right[k]) for k in range(size)]
    RECORDER.get().expect(sum(x * (x // 2 + 2 * y + columns) for x, y in zip(counts, given, strict=True)))
    scale, fault = sum((lower[i][i] for i in range(size)), 0.0), 0.0
    inverses, filled = [0.0] * size, [[0]] * size
    for k in reversed(range(size)):
        inverses[k], _, fault = _inverted(lower[k][k], scale, k + 1.0, fault)
        filled[k] = [i for i in range(k) if not is_zero(lower[k][i])]
        for i in reversed(filled[k]):
            factor = lower[k][i] * inverses[k]
            for j in filled[k]:
                if j <= i:
                    lower[i][j] = lower[i][j] - factor * lower[k][j]
            lower[k][i] = factor

    def solved(column: Vector) -> Vector:
        x = list(column)
        for k in reversed(range(size)):
            for i in filled[k]:
                x[i] = x[i] - lower[k][i] * x[k]
        for k in range(size):
            x[k] = x[k] * inverses[k] - dot([lower[k][i] for i in filled[k]], [x[i] for i in filled[k]])
        return x

    found: list[Matrix] = [transposed([solved(column) for column in transposed(right)]) for right in rights]
    return [*found[:-1], mirrored(found[-1])] if invert else found, fault


def symmetric_times(matrix: Any, vector: Vector) -> Vector:
    """For a block of a tape."""
    tape = matrix.tape
    factors, result = copied(tape, [vector]), tape.clear(1, len(vector))
    tape.combine(
        result.first, len(vector), range(factors.first, factors.at(0, len(vector))), _down(matrix, 0, 0)
    )
    found: Vector = result[0]
    return found


def transposed(matrix: Matrix) -> list[Vector]:
    return list(zip(*matrix, strict=True))


def _solve_on_tape(
    tape: Tape, matrix: Matrix, rights: Sequence[Matrix], invert: bool
) -> tuple[list[Matrix], Scalar]:
    size = len(matrix)
    scaled, minus_lower = copied(tape, matrix), tape.clear(size, size)  # they become D L and −L
    pivots = [Slot(tape, scaled.at(k, k)) for k in range(size)]
    scale, fault = _total(tuple(pivots)), 0.0
    # In a tree, a column of L is zero below its joint's subtree.
    reach = tape.reaches.get(matrix.first if isinstance(matrix, Block) else -1, [size - 1] * size)
    below, inverses = [max(last - k, 0) for k, last in enumerate(reach)], [0.0] * size
    for k in reversed(range(size)):
        tape.combine(scaled.at(k), k + 1, _down(scaled, k + 1, k)[: below[k]], _down(minus_lower, k + 1, 0))
        inverses[k], minus_inverse, fault = _inverted(pivots[k], scale, k + 1.0, fault)
        tape.combine(minus_lower.at(k), k, _only(minus_inverse.index), _only(scaled.at(k)))
    ancestors = [_runs([i for i in range(k) if reach[i] >= k]) for k in range(size)]

    def solve(x: Block, inward: Sequence[range], outward: Sequence[range]) -> None:
        """In place. Each sweep works on the given columns of each row."""
        for k in reversed(range(size)):  # Lᵀ y = right
            first, factors = inward[k].start, _down(minus_lower, k + 1, k)[: below[k]]
            tape.combine(x.at(k, first), len(inward[k]), factors, _down(x, k + 1, first))
        for k, columns in enumerate(outward):  # L x = D⁻¹ y
            for run, scale in zip(ancestors[k], chain([inverses[k]], repeat(1.0)), strict=False):
                factors = range(minus_lower.at(k, run.start), minus_lower.at(k, run.stop))
                rows = _down(x, run.start, columns.start)
                tape.combine(x.at(k, columns.start), len(columns), factors, rows, scale)

    solutions: list[Matrix] = []
    for right in rights:
        solutions.append(x := copied(tape, right))
        for first in range(0, x.columns, _TILE):
            tile = [range(first, min(first + _TILE, x.columns))] * size
            solve(x, tile, tile)
    if invert:  # only its upper triangle
        x = tape.clear(size, size)
        for k in range(size):
            tape.gather(x.at(k, k), [tape.slot_of(1.0)])
        ends = list(range(1, size + 1))  # row k of L⁻ᵀ ends where the rows that it draws on do
        for k in reversed(range(size)):
            ends[k] = max(ends[k : k + below[k] + 1])
        starts = [aligned(k) for k in range(size)]
        solve(x, list(map(range, starts, ends)), [range(start, size) for start in starts])
        solutions.append(mirrored(x))
    return solutions, fault


def _runs(indices: Sequence[int]) -> list[range]:
    """At least one range. They cover these rising indices, and the short gaps between them."""
    groups = np.split(indices, np.flatnonzero(np.diff(indices) > _SHORT_GAP) + 1)
    return [range(group[0], group[-1] + 1) if len(group) else range(0) for group in groups]


@step
def _total(values: tuple[Scalar, ...]) -> Scalar:
    return sum(values, 0.0)
