"""Products of matrices. A big dense one stays one node of the graph, and a small or sparse one is written out."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from torqline._trace.derivatives import any_open
from torqline._trace.graph import Symbol
from torqline._trace.lowering import multiply
from torqline._trace.maps import HUGE, entrywise, mapped
from torqline._trace.operations import Symbolic
from torqline._trace.program import Freezing, Loop, Result, check_entries, check_nodes
from torqline._trace.runs import Places
from torqline._trace.scalar import RECORDER, Scalar, Vector, is_zero, select
from torqline._trace.tape import Tape

Objects = Any  # an array of generic scalars, or of floats

_DENSE, _SPARSE = (
    2048,
    20_000,
)  # multiplications that make a loop: if over half are not by zero, and in any case
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _objects(scalars: Vector, *shape: int) -> Objects:
    return np.fromiter(scalars, object, len(scalars)).reshape(shape)


def _folded(matrix: Objects) -> tuple[Objects, Objects]:
    """As floats if it is constant, and where it is not zero."""
    if matrix.dtype == object and any(issubclass(x, Symbolic) for x in set(map(type, matrix.flat))):
        return matrix, np.array([isinstance(x, Symbolic) or x != 0 for x in matrix.flat]).reshape(
            matrix.shape
        )
    matrix = np.asarray(matrix, float)
    return matrix, matrix != 0


def _open_rows(matrix: Objects, gates: Objects) -> Objects:
    """With zeros in the rows whose gate is shut, since those may hold a NaN."""
    if matrix.dtype != object and np.isfinite(matrix).all():
        return matrix
    matrix, varies = matrix.astype(object), np.array([type(x) is Symbol for x in gates])
    matrix[list(map(is_zero, gates))] = 0.0
    if varies.any():
        matrix[varies] = entrywise(
            lambda gate, x: select(0.0, gate, x, 0.0), gates[varies, None], matrix[varies]
        )
    return matrix


class Product(Loop):
    """left · right, of `shape` (rows, inner, columns). The operands are left, unless it is `constant`, and right."""

    def __init__(self, shape: Sequence[int], constant: Objects = None) -> None:
        self.shape, self.constant = tuple(shape), constant
        self.results = shape[0] * shape[2]

    def apart(self, operands: Objects) -> tuple[Objects, Objects]:
        """The two matrices, from an array of the operands. Its further axes stay."""
        rows, inner, columns = self.shape
        left, right = np.split(operands, [-inner * columns])
        left = left.reshape(rows, inner, *left.shape[1:]) if self.constant is None else self.constant
        return left, right.reshape(inner, columns, *right.shape[1:])

    def __call__(self, *operands: Scalar) -> Vector:
        """In a new graph, an operand may have become constant or zero."""
        if isinstance(RECORDER.get(), Freezing):
            return list(product(*self.apart(_objects(operands, -1))).flat)
        return super().__call__(*operands)

    def run(self, operands: Vector) -> Vector:
        # Each scalar may be a column of rows.
        if kinds := {x.dtype for x in operands if isinstance(x, np.ndarray) and x.ndim}:
            dtype = np.result_type(*kinds)
            left, right = self.apart(np.array(np.broadcast_arrays(*operands), dtype))
            left = left.astype(dtype) if left.ndim == 2 else np.moveaxis(left, -1, 0)
            found = left @ np.moveaxis(right, -1, 0)
            return list(found.reshape(len(found), -1).T)
        left, right = self.apart(_objects(operands, -1))
        return list((left.astype(object) @ right).flat)

    def on_tape(self, tape: Tape, operands: Places, first: int) -> Places:
        return multiply(tape, *self.apart(operands)).ravel()

    def pull_back(
        self, operands: Vector, cotangents: Vector, gates: Vector, wanted: Sequence[bool]
    ) -> tuple[Vector, Vector | None]:
        (left, right), seed = self.apart(_objects(operands, -1)), _objects(cotangents, self.shape[0], -1)
        opens, size = _objects(gates, *seed.shape), len(operands) - right.size
        rows, columns = (_objects(list(map(any_open, x)), -1) for x in (opens, opens.T))
        found, passed = [0.0] * len(operands), [0.0] * len(operands)
        if any(wanted[:size]):
            found[:size] = product(seed, _open_rows(right.T, columns)).flat
            passed[:size] = np.repeat(rows, left.shape[1])
        if any(wanted[size:]):
            found[size:] = product(_open_rows(left, rows).T, seed).flat
            passed[size:] = np.tile(columns, len(right))
        return found, passed

    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        (left, right), rates = self.apart(_objects(operands, -1)), self.apart(_objects(tangents, -1))
        found = product(left, rates[1])
        return list((found + product(rates[0], right) if self.constant is None else found).flat)


def product(left: Objects, right: Objects) -> Objects:
    """Of two matrices, in the graph that is being recorded."""
    (rows, inner), columns = left.shape, right.shape[1]
    check_entries(rows * columns)
    (left, in_left), (right, in_right) = _folded(left), _folded(right)
    if (
        left.dtype != object
        and right.dtype != object
        and np.isfinite(left).all()
        and np.isfinite(right).all()
    ):
        return (left @ right).astype(object)
    work = int(in_left.sum(axis=0) @ in_right.sum(axis=1))
    if work < (_DENSE if 2 * work > rows * inner * columns else _SPARSE):
        result = np.full((rows, columns), 0.0, object)
        for i in np.flatnonzero(in_left.any(axis=1)):
            for k in np.flatnonzero(in_left[i] & in_right.any(axis=1)):
                result[i, in_right[k]] += left[i, k : k + 1].astype(object) * right[k, in_right[k]].astype(
                    object
                )
        return result
    # The left matrix is read where it lies, so that is the constant one, or else the bigger.
    turned = (right.dtype != object, right.size) > (left.dtype != object, left.size)
    left, right = (right.T, left.T) if turned else (left, right)
    loop = Product((*left.shape, right.shape[1]), None if left.dtype == object else left.copy("K"))
    operands = [*(left.flat if loop.constant is None else ()), *right.astype(object).flat]
    result = _objects(RECORDER.get().loop(loop.run, operands), len(left), -1)
    return result.T if turned else result


def is_a_sum(x: Scalar) -> bool:
    """Whether it is a result of a `Product` that adds its terms to +0."""
    if type(x) is not Symbol or x.reference < 0:
        return False
    nodes: list[Any] = x.graph.nodes
    operation, operands = nodes[x.reference]
    source = type(operation) is Result and nodes[operands[0]].operation
    return isinstance(source, Product) and source.shape[1] > 1


def total(a: Objects, axis: Any = None, *more: Any, **named: Any) -> Objects:
    """`np.sum`. That of a huge array is a product with ones."""
    if np.size(a) < HUGE or more or set(named) - {"keepdims"}:
        return np.sum(a, axis, *more, **named)
    axes = range(a.ndim) if axis is None else np.atleast_1d(axis).tolist()
    found = tensordot(a, np.ones([a.shape[i] for i in axes]), (axes, range(len(axes))))
    return np.expand_dims(found, tuple(axes)) if named.get("keepdims") else found


def matmul(a: Objects, b: Objects) -> Objects:
    """`np.matmul`"""
    a, b = np.asarray(a), np.asarray(b)
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if min(a.ndim, b.ndim) == 0 or left.shape[-1] != right.shape[-2]:
        return np.matmul(a, b)  # for its error
    leading = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*leading, *a.shape[-2:-1], *b.shape[-1:] * (b.ndim > 1))
    check_entries(math.prod(shape))
    if math.prod(shape) * a.shape[-1] < _DENSE:
        return np.matmul(a, b)
    if right.ndim == 2:
        found = product(left.reshape(-1, len(right)), right)
    elif left.ndim == 2:
        found = matmul(right.swapaxes(-1, -2), left.T).swapaxes(-1, -2)
    else:
        inner, size = left.shape[-1], math.prod(left.shape[-2:])
        stacks = [np.broadcast_to(x, leading + x.shape[-2:]).astype(object) for x in (left, right)]
        rows = np.hstack([x.reshape(math.prod(leading), -1) for x in stacks]).tolist()

        def one(row: Vector) -> Vector:
            return list(product(_objects(row[:size], -1, inner), _objects(row[size:], inner, -1)).flat)

        found = np.array(mapped(one, rows)[0], object)
    return found.reshape(shape)[()]


def _contracted(a: Objects, b: Objects, labels: Sequence[Sequence[Any]], output: Sequence[Any]) -> Objects:
    """Sums over the axes whose label is in both arrays and not in the output. Each other label is in the output."""
    sizes = dict(zip([*labels[0], *labels[1]], a.shape + b.shape, strict=True))
    shared = [x for x in labels[0] if x in labels[1]]
    stack, inner = [x for x in shared if x in output], [x for x in shared if x not in output]
    rows, columns = ([x for x in own if x not in shared] for own in labels)

    def arranged(array: Objects, own: Sequence[Any], *groups: list[Any]) -> Objects:
        order = [own.index(x) for group in (stack, *groups) for x in group]
        return array.transpose(order).reshape(
            [*(sizes[x] for x in stack), *(math.prod(sizes[x] for x in group) for group in groups)]
        )

    found, order = (
        matmul(arranged(a, labels[0], rows, inner), arranged(b, labels[1], inner, columns)),
        stack + rows + columns,
    )
    return found.reshape([sizes[x] for x in order]).transpose([order.index(x) for x in output])


def tensordot(a: Objects, b: Objects, axes: Any = 2) -> Objects:
    a, b = np.asarray(a), np.asarray(b)
    pairs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = (
        np.arange(x.ndim)[np.array(y, int).ravel()].tolist() for x, y in zip((a, b), pairs, strict=True)
    )
    if a.size * b.size < _DENSE or [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        return np.tensordot(a, b, axes)
    labels = range(a.ndim), [left[right.index(i)] if i in right else a.ndim + i for i in range(b.ndim)]
    return _contracted(a, b, labels, [x for own in labels for x in own if x not in left])


def dot(a: Objects, b: Objects) -> Objects:
    if np.size(a) * np.size(b) < _DENSE or not (np.ndim(a) and np.ndim(b)):
        return np.dot(a, b)
    return tensordot(a, b, (-1, max(np.ndim(b) - 2, 0)))[()]


def inner(a: Objects, b: Objects) -> Objects:
    return dot(a, np.swapaxes(b, -1, -2) if np.ndim(a) and np.ndim(b) > 1 else b)


def multi_dot(arrays: Sequence[Objects]) -> Objects:
    """From the narrower end."""
    if sum(map(np.size, arrays)) < _DENSE // 8:
        return np.linalg.multi_dot(arrays)
    if np.size(arrays[-1]) < np.size(arrays[0]):
        return reduce(lambda right, left: dot(left, right), reversed(arrays))
    return reduce(dot, arrays)


def outer(a: Objects, b: Objects) -> Objects:
    return matmul(np.reshape(a, (-1, 1)), np.reshape(b, (1, -1)))


def einsum(*given: Any, **named: Any) -> Objects:
    """A big product of two arrays, with its subscripts written out, is one of matrices."""
    if not isinstance(given[0], str):
        letters = ["".join("..." if i is ... else _LETTERS[i] for i in x) for x in (*given[1::2], given[-1])]
        return einsum(",".join(letters[:-1]) + f"->{letters[-1]}" * (len(given) % 2), *given[:-1:2], **named)
    left, arrow, output = given[0].replace(" ", "").partition("->")
    labels, arrays = left.split(","), [np.asarray(x) for x in given[1:]]
    output = output if arrow else "".join(sorted(x for x in set(left) - {",", "."} if left.count(x) == 1))
    sizes, leading = dict[str, set[int]](), []
    for own, array in zip(labels, arrays, strict=False):
        before, _, after = own.partition("...")
        leading.append(array.shape[len(before) : array.ndim - len(after)])
        for label, size in [
            *zip(before, array.shape, strict=False),
            *zip(after[::-1], array.shape[::-1], strict=False),
        ]:
            sizes.setdefault(label, set()).add(size)
    check_entries(math.prod([*np.broadcast_shapes(*leading), *(max(sizes.get(x, [1])) for x in output)]))
    plain = (
        len(labels) == len(arrays) == 2
        and "." not in left
        and all(len(set(x)) == len(x) == y.ndim for x, y in zip(labels, arrays, strict=True))
        and all(len(x) == 1 for x in sizes.values())
        and len(set(output)) == len(output)
        and set(labels[0]) ^ set(labels[1]) <= set(output) <= set(sizes)
    )
    work = math.prod([*np.broadcast_shapes(*leading), *map(max, sizes.values())])
    if plain and work >= _DENSE:
        return _contracted(arrays[0], arrays[1], labels, output)[()]
    if not named.get("optimize"):  # products by zero take time too, though they leave no node
        check_nodes(work // 16)
    return np.einsum(*given, **named)
