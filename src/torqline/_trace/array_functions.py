"""NumPy's functions on object arrays of generic scalars. Those that only move, add and multiply are NumPy's own."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._trace import elementwise, linalg
from torqline._trace.faults import Causes, report
from torqline._trace.scalar import RECORDER, Scalar

Objects = Any  # an array of generic scalars

_OWN = """append array_split atleast_1d atleast_2d block broadcast_arrays broadcast_to column_stack concatenate copy
cross cumprod cumsum delete diag diagflat diagonal diff dot dstack einsum expand_dims flip fliplr flipud hsplit hstack
inner kron matrix_transpose moveaxis multi_dot ndim outer prod ravel repeat reshape roll shape size split squeeze
stack sum swapaxes take tensordot tile trace transpose tril triu unstack vsplit vstack"""


class UntraceableError(TorqlineError):
    """A user's function did what cannot be compiled."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{users_line()}: {cause}. {fix}.")


def users_line() -> str:
    """The file, number and text of the innermost line that is running outside Torqline and NumPy."""
    import linecache

    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (
        "torqline",
        "numpy",
        "functools",
    ):
        frame = frame.f_back
    if frame is None:
        return "in the compiled function"
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno, frame.f_globals).strip()
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}" + f" (`{text}`)" * bool(text)


def objects(value: Any) -> Objects:
    """An array, also of one scalar."""
    return value if isinstance(value, np.ndarray) else np.array(value, dtype=object)


def each(function: Callable[..., Scalar], *arrays: Objects) -> Objects:
    arrays = tuple(map(objects, arrays))
    if not any(x.ndim for x in arrays):
        RECORDER.get().expect(1)
        return function(*(x[()] for x in arrays))
    RECORDER.get().expect(np.broadcast(*arrays).size)
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


def reduced(function: Callable[..., Scalar], x: Objects, axis: Any = None, keepdims: bool = False) -> Objects:
    x = objects(x)
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis).tolist()
    for one in axes:
        x = np.frompyfunc(function, 2, 1).reduce(x, one, keepdims=True)
    return x if keepdims else x.squeeze(tuple(axes))


def matmul(a: Objects, b: Objects) -> Objects:
    RECORDER.get().expect(
        a.size * (b.shape[-1] if b.ndim > 1 else 1) // 4
    )  # some of the products may be zero
    return np.matmul(a, b)


def _mean(x: Objects, axis: Any = None, keepdims: bool = False) -> Objects:
    total = objects(x.sum(axis, keepdims=keepdims))
    return each(elementwise.divide, total, x.size / total.size)


def _variance(x: Objects, axis: Any = None, keepdims: bool = False) -> Objects:
    deviation = x - _mean(x, axis, keepdims=True)
    return _mean(deviation * deviation, axis, keepdims)


def _clip(
    a: Objects, a_min: Objects = None, a_max: Objects = None, *, min: Objects = None, max: Objects = None
) -> Objects:
    for function, bounds in ((elementwise.maximum, (a_min, min)), (elementwise.minimum, (a_max, max))):
        for bound in bounds:
            a = a if bound is None else each(function, a, _floats(bound))
    return a


def _floats(value: Any) -> Objects:
    return each(lambda x: float(x) if isinstance(x, int | np.number | np.bool_) else x, value)


def _norm(x: Objects, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Objects:
    axes = x.ndim if axis is None else np.size(axis)
    if ord in (None, "fro") or (ord == 2 and axes == 1):
        return each(elementwise.root_of_sum, objects(x * x).sum(axis, keepdims=keepdims))
    if ord in (1, math.inf) and axes == 1:
        sizes = each(elementwise.absolute, x)
        return (
            sizes.sum(axis, keepdims=keepdims)
            if ord == 1
            else reduced(elementwise.maximum, sizes, axis, keepdims)
        )
    raise UntraceableError(
        "this norm cannot be compiled", "Use the 1, 2 or inf norm of a vector, or Frobenius's"
    )


def _by_matrix(function: Callable[..., Any], *arrays: Objects) -> Objects:
    """`function` of the last two axes, as lists of rows."""
    arrays = tuple(map(_floats, arrays))
    if arrays[0].ndim < 2 or len({*arrays[0].shape[-2:], arrays[-1].shape[-2]}) > 1:
        raise np.linalg.LinAlgError(
            f"the shapes {[x.shape for x in arrays]} are not those of a square system"
        )
    leading = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    whole = [np.broadcast_to(x, leading + x.shape[-2:]) for x in arrays]
    results = objects([function(*(x[index].tolist() for x in whole)) for index in np.ndindex(leading)])
    return results.reshape(leading + results.shape[1:])


def _checked(function: Callable[..., Any], message: str, *arrays: Objects) -> Objects:
    line = users_line()
    causes = Causes(1, lambda _: f"{line}: {message}")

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


def _full(fill: Any, shape: Any) -> Objects:
    return np.array(np.broadcast_to(objects(fill), shape), dtype=object)


def _interp(x: Objects, xp: Any, fp: Objects) -> Objects:
    total = fp[0]
    for left, right, start, end in zip(xp[:-1], xp[1:], fp[:-1], fp[1:], strict=True):
        share = each(elementwise.divide, _clip(x, left, right) - left, _floats(right - left))
        total = total + objects(share) * objects(end - start)
    return total


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _OWN.split() if hasattr(np, name)},
    **dict.fromkeys(("max", "amax"), partial(reduced, elementwise.maximum)),
    **dict.fromkeys(("min", "amin"), partial(reduced, elementwise.minimum)),
    **dict.fromkeys(
        ("zeros_like", "empty_like"),
        lambda x, dtype=None, shape=None: _full(0.0, x.shape if shape is None else shape),
    ),
    **dict.fromkeys(("zeros", "empty"), lambda shape, dtype=None, order=None: _full(0.0, shape)),
    **dict.fromkeys(("array", "asarray"), lambda x, dtype=None: np.array(x, dtype=object)),
    "ones_like": lambda x, dtype=None, shape=None: _full(1.0, x.shape if shape is None else shape),
    "full_like": lambda x, fill_value, dtype=None, shape=None: _full(
        fill_value, x.shape if shape is None else shape
    ),
    "multi_dot": np.linalg.multi_dot,
    "matmul": matmul,
    "vdot": lambda a, b: np.dot(np.ravel(a), np.ravel(b)),
    "vecdot": lambda a, b, axis=-1: (a * b).sum(axis),
    "mean": _mean,
    "var": _variance,
    "std": lambda *given, **named: each(elementwise.root_of_sum, _variance(*given, **named)),
    "clip": _clip,
    "interp": _interp,
    "polyval": lambda p, x: sum(
        (objects(c) * each(elementwise.power, x, float(k)) for k, c in enumerate(p[::-1])), 0.0
    ),
    "norm": _norm,
    "solve": _solve,
    "inv": lambda a: _solve(a, np.eye(a.shape[-1])),
    "det": partial(_by_matrix, linalg.determinant),
    "cholesky": partial(_checked, linalg.cholesky, "the matrix is not positive definite."),
}
FIXES = {
    **dict.fromkeys(
        ("pinv", "lstsq"),
        "Solve damped normal equations, as in J.T @ np.linalg.solve(J @ J.T + 1e-9 * np.eye(6), x)",
    ),
    **dict.fromkeys(
        ("argmax", "argmin", "sort", "argsort", "nonzero"), "Choose with np.where, np.maximum and np.minimum"
    ),
    **dict.fromkeys(
        ("allclose", "isclose", "array_equal"), "Compare with np.abs(a - b) < tolerance, inside np.where"
    ),
}
