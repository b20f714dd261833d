"""NumPy's functions on object arrays of generic scalars. Those that only move, add and multiply are NumPy's own.

Where NumPy's next positional argument is one that is not taken here, the rest are keyword-only.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from torqline._trace import kinks, linalg, products
from torqline._trace.elementwise import ARITHMETIC, add, at_most, divide, equal, multiply, subtract, where
from torqline._trace.faults import Causes, cause, report
from torqline._trace.graph import Symbol
from torqline._trace.kinks import if_number, like, size
from torqline._trace.maps import scanned
from torqline._trace.program import check_entries
from torqline._trace.refusals import refusal, users_line
from torqline._trace.scalar import Scalar, select

Objects = Any  # an array of generic scalars

_LONG = 256  # entries along an axis, from which max, min and cumsum are loops
_MOVING = """append array_split atleast_1d atleast_2d block broadcast_arrays broadcast_to column_stack concatenate copy
delete diag diagflat diagonal dstack expand_dims flip fliplr flipud hsplit hstack matrix_transpose moveaxis ravel
repeat reshape roll split squeeze stack swapaxes take tile transpose tril triu unstack vsplit vstack"""
_SUMMING = (
    "det dot einsum inner matmul matrix_power matvec mean multi_dot sum tensordot trace vdot vecdot vecmat"
)
MOVING = frozenset(_MOVING.split())
SUMMING = frozenset(_SUMMING.split())  # NumPy starts their sums from +0, and adds the terms in any order
# These multiply with Python's own operator, which knows nothing of `kinks`.
MULTIPLYING = SUMMING.union(("cross", "cumprod", "kron", "outer", "polyval", "prod")) - {
    "mean",
    "sum",
    "trace",
}
NUMPYS_OWN = MOVING.union(("cumprod", "kron", "prod", "trace"))


def objects(value: Any) -> Objects:
    """An array, also of one scalar."""
    return value if isinstance(value, np.ndarray) else np.array(value, dtype=object)


def each(function: Callable[..., Scalar], *arrays: Objects) -> Objects:
    """`function` of each entry. The arrays broadcast."""
    arrays = tuple(map(objects, arrays))
    for array in arrays:
        if array.ndim:
            check_entries(np.broadcast(*arrays).size)
            return np.frompyfunc(function, len(arrays), 1)(*arrays)
    return function(*[array.item() for array in arrays])


def _scalar(x: Any) -> Scalar:
    """An entry of an array of objects. NumPy leaves whole numbers in those, and arrays without axes."""
    x = x.item() if isinstance(x, np.ndarray) else x
    return x if type(x) is Symbol else float(x)


def _floats(value: Any) -> Objects:
    return objects(each(_scalar, value))


def reduced(
    function: Callable[..., Scalar], x: Objects, axis: Any = None, *, keepdims: bool = False
) -> Objects:
    x = objects(x).copy()
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).tolist()
    for one in axes:
        x = np.frompyfunc(function, 2, 1).reduce(x, one, keepdims=True)
    return x if keepdims else x.squeeze(tuple(axes))


def _extreme(x: Objects, axis: Any = None, *, keepdims: bool = False, larger: bool) -> Objects:
    if not x.ndim:
        return x.copy()
    axes = list(range(x.ndim)) if axis is None else np.atleast_1d(axis).tolist()
    shape = np.empty(x.shape, bool).max(tuple(axes), keepdims=keepdims).shape
    rows = np.moveaxis(_floats(x), axes, range(-len(axes), 0))
    rows = rows.reshape(-1, math.prod(x.shape[i] for i in axes))
    if rows.size and rows.shape[1] >= _LONG:
        found = [row[-1] for row in scanned(partial(kinks.next_extreme, larger=larger), rows.tolist(), [1.0])]
    else:
        found = [kinks.extreme_of(row, larger) for row in rows.tolist()]
    return objects(found).reshape(shape)


def _cumulative_sum(a: Objects, axis: Any = None) -> Objects:
    if not a.size or np.cumsum(np.empty(a.shape, bool), axis).shape[axis or 0] < _LONG:
        return _in_order(np.cumsum, a, axis)
    a = np.moveaxis(_floats(a.ravel() if axis is None else a), axis or 0, -1)
    found = scanned(lambda total, x: [add(total[0], x)], a.reshape(-1, a.shape[-1]).tolist())
    return np.moveaxis(objects(found).reshape(a.shape), -1, axis or 0)


class _Term:
    """A scalar whose sums are NumPy's own."""

    value: Scalar

    def __init__(self, value: Any) -> None:
        self.value = value.value if isinstance(value, _Term) else _scalar(value)

    def __add__(self, other: Any) -> _Term:
        return _Term(add(self.value, _Term(other).value))

    def __sub__(self, other: Any) -> _Term:
        return _Term(subtract(self.value, _Term(other).value))

    def __rsub__(self, other: Any) -> _Term:
        return _Term(other) - self

    def __mul__(self, other: Any) -> _Term:
        return _Term(self.value * _Term(other).value)

    __radd__ = __add__
    __rmul__ = __mul__


def _in_order(function: Callable[..., Any], *arguments: Any, **named: Any) -> Objects:
    """NumPy's own function, which adds in a set order."""

    def terms(x: Any) -> Any:
        return objects(each(_Term, x)) if np.ndim(x) or isinstance(x, np.ndarray) else x

    result = function(*map(terms, arguments), **{key: terms(x) for key, x in named.items()})
    return each(lambda entry: _Term(entry).value, result)


def _mean(x: Objects, axis: Any = None, *, keepdims: bool = False) -> Objects:
    total = _floats(products.total(x, axis, keepdims=keepdims))
    return each(divide, total, x.size / total.size)


def _variance(x: Objects, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Objects:
    deviation = each(subtract, x, _mean(x, axis, keepdims=True))
    total = objects(objects(each(multiply, deviation, deviation)).sum(axis, keepdims=keepdims))
    return each(divide, total, max(x.size / total.size - ddof, 0.0))


def _clip(
    a: Objects, a_min: Objects = None, a_max: Objects = None, *, min: Objects = None, max: Objects = None
) -> Objects:
    a = _floats(a)
    for function, bounds in ((kinks.maximum, (a_min, min)), (kinks.minimum, (a_max, max))):
        for bound in bounds:
            a = a if bound is None else each(function, a, _floats(bound))
    return a


def _round(x: Objects, decimals: int = 0) -> Objects:
    scale, rint = 10.0 ** abs(decimals), ARITHMETIC["rint"]
    if decimals < 0:
        return each(lambda entry: rint(divide(entry, scale)) * scale, x)
    return each(lambda entry: divide(rint(entry * scale), scale), x)


def _is_close(a: Objects, b: Objects, rtol: float = 1e-5, atol: float = 1e-8) -> Objects:
    def close(x: Scalar, y: Scalar) -> Scalar:
        return select(
            size(y), math.inf, at_most(size(subtract(x, y)), add(atol, rtol * size(y))), equal(x, y)
        )

    return each(close, _floats(a), _floats(b))


def _norm(x: Objects, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Objects:
    axes = x.ndim if axis is None else np.size(axis)
    if ord in (None, "fro") or (ord == 2 and axes == 1):
        return each(kinks.root, objects(each(multiply, x, x)).sum(axis, keepdims=keepdims))
    if ord == 1 and axes == 1:
        return each(kinks.absolute, x).sum(axis, keepdims=keepdims)
    if ord == math.inf and axes == 1:
        return _extreme(each(kinks.absolute, x), axis, keepdims=keepdims, larger=True)
    raise refusal("this norm cannot be compiled", "Use the 1, 2 or inf norm of a vector, or Frobenius's")


def _by_matrix(function: Callable[..., Any], *arrays: Objects) -> Objects:
    """`function` of the last two axes, as lists of rows."""
    arrays = tuple(map(_floats, arrays))
    if min(x.ndim for x in arrays) < 2 or len({*arrays[0].shape[-2:], arrays[-1].shape[-2]}) > 1:
        raise np.linalg.LinAlgError(
            f"the shapes {[x.shape for x in arrays]} are not those of a square system"
        )
    leading = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    whole = [np.broadcast_to(x, leading + x.shape[-2:]) for x in arrays]
    results = objects([function(*(x[index].tolist() for x in whole)) for index in np.ndindex(leading)])
    return results.reshape(leading + results.shape[1:])


def _checked(function: Callable[..., Any], message: str, *arrays: Objects) -> Objects:
    """`_by_matrix`, for a function that also returns a fault."""
    line = users_line()
    causes = Causes(1, lambda _: cause("singular-matrix", message).at(line))

    def result(*matrices: Any) -> Any:
        found, fault = function(*matrices)
        report(fault, causes)
        return found

    return _by_matrix(result, *arrays)


def _solve(a: Objects, b: Objects) -> Objects:
    a, b = objects(a), objects(b)
    if b.ndim == 1:
        return _solve(a, b[:, None])[..., 0]
    return _checked(linalg.solve, "the matrix is singular. Add a small multiple of the identity to it.", a, b)


def _matrix_power(a: Objects, n: int) -> Objects:
    return np.linalg.matrix_power(a if n >= 0 else _solve(a, np.eye(a.shape[-1])), abs(n))


def _interp(x: Objects, xp: Objects, fp: Objects) -> Objects:
    knots, values = _floats(xp).tolist(), _floats(fp).tolist()
    if any(b < a for a, b in pairwise(x for x in knots if isinstance(x, float))):
        raise refusal("np.interp needs its xp in rising order", "Sort the table")
    segments = [
        (left, right, start, end, divide(subtract(end, start), subtract(right, left)))
        for (left, start), (right, end) in pairwise(zip(knots, values, strict=True))
    ]

    def at(point: Scalar) -> Scalar:
        if not segments:
            return values[0]
        chosen: Any = segments[0]
        for segment in segments[1:]:
            chosen = [select(point, segment[0], *sides) for sides in zip(chosen, segment, strict=True)]
        left, right, start, end, slope = chosen
        line = add(slope * subtract(point, left), start)
        # Next to an infinite value, NumPy tries the other end of the segment.
        value = if_number(
            line, line, where(equal(start, end), start, add(slope * subtract(point, right), end))
        )
        value = where(
            equal(point, right), end, where(equal(point, left), start, if_number(point, value, point))
        )
        inside = like(value, where(equal(left, right), end, line))
        return select(point, knots[0], values[0], select(knots[-1], point, values[-1], inside))

    return each(at, _floats(x))


def _polyval(p: Objects, x: Objects) -> Objects:
    total = _full(np.shape(x), 0.0)
    for coefficient in _floats(p):
        total = each(lambda y, at, c: add(y * at, c), total, _floats(x), coefficient)
    return total


def _full(shape: Any, fill_value: Any, *, order: Any = "C") -> Objects:
    return np.array(np.broadcast_to(objects(fill_value), shape), dtype=object, order=order)


def _full_like(x: Objects, fill_value: Any, *, shape: Any = None) -> Objects:
    array = np.empty_like(x, shape=shape)  # its layout decides which reshapes are views
    array[...] = objects(fill_value)
    return array


# These hold no computed value, so a dtype changes nothing in them.
CREATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("zeros", "empty"), lambda shape, dtype=None, order="C": _full(shape, 0.0, order=order)),
    **dict.fromkeys(("zeros_like", "empty_like"), lambda x, dtype=None, **more: _full_like(x, 0.0, **more)),
    "ones": lambda shape, dtype=None, order="C": _full(shape, 1.0, order=order),
    "ones_like": lambda x, dtype=None, **more: _full_like(x, 1.0, **more),
    "eye": np.eye,
    "identity": np.identity,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **CREATORS,
    **dict.fromkeys(("max", "amax"), partial(_extreme, larger=True)),
    **dict.fromkeys(("min", "amin"), partial(_extreme, larger=False)),
    **dict.fromkeys(("round", "around"), _round),
    "array": lambda x: np.array(x, dtype=object),
    "asarray": lambda x: np.asarray(x, dtype=object),
    "full": _full,
    "full_like": _full_like,
    **{name: getattr(products, name) for name in ("matmul", "dot", "inner", "outer", "tensordot", "einsum")},
    "multi_dot": products.multi_dot,
    "sum": products.total,
    "matvec": lambda a, b: products.matmul(a, b[..., None])[..., 0],
    "vecmat": lambda a, b: products.matmul(a[..., None, :], b)[..., 0, :],
    "vdot": lambda a, b: np.dot(np.ravel(a), np.ravel(b)),
    "vecdot": lambda a, b: np.matmul(objects(a)[..., None, :], objects(b)[..., None])[..., 0, 0],
    "mean": _mean,
    "var": _variance,
    "std": lambda *given, **named: each(kinks.root, _variance(*given, **named)),
    "clip": _clip,
    "cross": partial(_in_order, np.cross),
    "cumsum": _cumulative_sum,
    "diff": lambda a, n=1, *more, **named: _in_order(np.diff, a, n, *more, **named) if n else a,
    "isclose": _is_close,
    "interp": _interp,
    "polyval": _polyval,
    "norm": _norm,
    "solve": _solve,
    "inv": lambda a: _matrix_power(a, -1),
    "matrix_power": _matrix_power,
    "det": partial(_by_matrix, linalg.determinant),
    "cholesky": partial(_checked, linalg.cholesky, "the matrix is not positive definite."),
}
