"""NumPy's functions on object arrays of generic scalars. Those that only move, add and multiply are NumPy's own.

Where NumPy's next positional argument is one that is not taken here, the rest are keyword-only.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from torqline._trace import elementwise, linalg, products
from torqline._trace.elementwise import ARITHMETIC, at_most, divide, where
from torqline._trace.faults import Causes, cause, report
from torqline._trace.refusals import refusal, users_line
from torqline._trace.scalar import Scalar, select

Objects = Any  # an array of generic scalars

_MOVING = """append array_split atleast_1d atleast_2d block broadcast_arrays broadcast_to column_stack concatenate copy
delete diag diagflat diagonal dstack expand_dims flip fliplr flipud hsplit hstack matrix_transpose moveaxis ravel
repeat reshape roll split squeeze stack swapaxes take tile transpose tril triu unstack vsplit vstack"""
_SUMMING = "cumprod cumsum diff dot einsum inner kron multi_dot outer prod sum tensordot trace"
MOVING = frozenset(_MOVING.split())
NUMPYS_OWN = MOVING.union(_SUMMING.split())


def objects(value: Any) -> Objects:
    """An array, also of one scalar."""
    return value if isinstance(value, np.ndarray) else np.array(value, dtype=object)


def each(function: Callable[..., Scalar], *arrays: Objects) -> Objects:
    """`function` of each entry. The arrays broadcast."""
    arrays = tuple(map(objects, arrays))
    for array in arrays:
        if array.ndim:
            return np.frompyfunc(function, len(arrays), 1)(*arrays)
    return function(*[array.item() for array in arrays])


def _floats(value: Any) -> Objects:
    """Whole numbers become floats, which the rules on scalars expect."""
    return objects(each(lambda x: float(x) if isinstance(x, int | np.number | np.bool_) else x, value))


def reduced(
    function: Callable[..., Scalar], x: Objects, axis: Any = None, *, keepdims: bool = False
) -> Objects:
    x = objects(x)
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).tolist()
    for one in axes:
        x = np.frompyfunc(function, 2, 1).reduce(x, one, keepdims=True)
    return x if keepdims else x.squeeze(tuple(axes))


def _mean(x: Objects, axis: Any = None, *, keepdims: bool = False) -> Objects:
    total = _floats(x.sum(axis, keepdims=keepdims))
    return each(divide, total, x.size / total.size)


def _variance(x: Objects, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Objects:
    deviation = objects(x - objects(_mean(x, axis, keepdims=True)))
    total = objects(objects(deviation * deviation).sum(axis, keepdims=keepdims))
    return each(divide, total, max(x.size / total.size - ddof, 0.0))


def _cross(a: Objects, b: Objects, *axes: Any, **named: Any) -> Objects:
    """Two vectors go as a batch of one: NumPy 1 would make an array of floats for a product that folds to 0."""
    if np.ndim(a) == np.ndim(b) == 1:
        return objects(np.cross(objects(a)[None], objects(b)[None])[0])
    return np.cross(a, b, *axes, **named)


def _clip(
    a: Objects, a_min: Objects = None, a_max: Objects = None, *, min: Objects = None, max: Objects = None
) -> Objects:
    a = _floats(a)
    for function, bounds in ((elementwise.maximum, (a_min, min)), (elementwise.minimum, (a_max, max))):
        for bound in bounds:
            a = a if bound is None else each(function, a, _floats(bound))
    return a


def _round(x: Objects, decimals: int = 0) -> Objects:
    scale = 10.0**decimals
    return each(lambda entry: divide(ARITHMETIC["rint"](entry * scale), scale), x)


def _is_close(a: Objects, b: Objects, rtol: float = 1e-5, atol: float = 1e-8) -> Objects:
    def close(x: Scalar, y: Scalar) -> Scalar:
        size = elementwise.absolute(y)
        near = at_most(elementwise.absolute(x - y), atol + rtol * size)
        return select(size, math.inf, near, elementwise.equal(x, y))

    return each(close, _floats(a), _floats(b))


def _norm(x: Objects, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Objects:
    axes = x.ndim if axis is None else np.size(axis)
    if ord in (None, "fro") or (ord == 2 and axes == 1):
        return each(elementwise.root_of_sum, objects(x * x).sum(axis, keepdims=keepdims))
    if ord == 1 and axes == 1:
        return each(elementwise.absolute, x).sum(axis, keepdims=keepdims)
    if ord == math.inf and axes == 1:
        return reduced(elementwise.maximum, each(elementwise.absolute, x), axis, keepdims=keepdims)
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

    def at(point: Scalar) -> Scalar:
        result = values[0]
        for left, right, start, end in zip(knots[:-1], knots[1:], values[:-1], values[1:], strict=True):
            result = select(point, left, result, start + divide(end - start, right - left) * (point - left))
        return where(at_most(knots[-1], point), values[-1], result)

    return each(at, _floats(x))


def _polyval(p: Objects, x: Objects) -> Objects:
    total = _full(np.shape(x), 0.0)
    for coefficient in _floats(p):
        total = objects(objects(total * _floats(x)) + objects(coefficient))
    return total


def _full(shape: Any, fill_value: Any) -> Objects:
    return np.array(np.broadcast_to(objects(fill_value), shape), dtype=object)


def _full_like(x: Objects, fill_value: Any, *, shape: Any = None) -> Objects:
    return _full(x.shape if shape is None else shape, fill_value)


# These hold no computed value, so a dtype changes nothing in them.
CREATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("zeros", "empty"), lambda shape, dtype=None, order=None: _full(shape, 0.0)),
    **dict.fromkeys(("zeros_like", "empty_like"), lambda x, dtype=None, **more: _full_like(x, 0.0, **more)),
    "ones": lambda shape, dtype=None, order=None: _full(shape, 1.0),
    "ones_like": lambda x, dtype=None, **more: _full_like(x, 1.0, **more),
    "eye": np.eye,
    "identity": np.identity,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **CREATORS,
    **dict.fromkeys(("max", "amax"), partial(reduced, elementwise.maximum)),
    **dict.fromkeys(("min", "amin"), partial(reduced, elementwise.minimum)),
    **dict.fromkeys(("round", "around"), _round),
    "array": lambda x: np.array(x, dtype=object),
    "asarray": lambda x: np.asarray(x, dtype=object),
    "full": lambda shape, fill_value, order=None: _full(shape, fill_value),
    "full_like": lambda x, fill_value, **more: _full_like(x, fill_value, **more),
    **{name: getattr(products, name) for name in ("matmul", "dot", "inner", "outer", "tensordot", "einsum")},
    "matvec": lambda a, b: products.matmul(a, b[..., None])[..., 0],
    "vecmat": lambda a, b: products.matmul(a[..., None, :], b)[..., 0, :],
    "vdot": lambda a, b: np.dot(np.ravel(a), np.ravel(b)),
    "vecdot": lambda a, b: np.matmul(objects(a)[..., None, :], objects(b)[..., None])[..., 0, 0],
    "mean": _mean,
    "var": _variance,
    "std": lambda *given, **named: each(elementwise.root_of_sum, _variance(*given, **named)),
    "clip": _clip,
    "cross": _cross,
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
