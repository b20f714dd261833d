"""The one table of operations on scalars. Every back end and the graph interpreter read it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Scalar = Any
Vector = Sequence[Scalar]

# By the size of a float in bytes: a result under this share of what went into it may be rounding alone.
ROUNDING_NOISE = {8: 1e-14, 4: 1e-6}


class Symbolic:
    """Base of the scalars that record operations instead of computing them."""

    __slots__ = ()
    __array_ufunc__ = None  # makes NumPy's floats defer to our reflected operators

    def record(self, operation: str, *operands: Scalar) -> Scalar:
        raise NotImplementedError

    def __sub__(self: Scalar, other: Scalar) -> Scalar:
        return self + -other

    def __rsub__(self: Scalar, other: Scalar) -> Scalar:
        return -self + other

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth: use select()")


class Operation(NamedTuple):
    """An operation is an operator, a function of the C library, or neither: then each back end has its own code."""

    evaluate: Callable[..., Scalar]  # on floats and NumPy arrays
    partials: (
        Callable[..., Sequence[Scalar]] | None
    )  # from its result and its operands; None if they are zero
    operator: str = ""  # in C
    instruction: str = ""  # the same in LLVM
    function: str = ""  # in the C library


def _over(a: Scalar, b: Scalar) -> Scalar:
    return apply("div", a, b)


def _power_partials(result: Scalar, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    lower = apply("select", 0.0, x * x + y * y, y - 1.0, 0.0)  # x⁰ has no slope, even at zero
    return y * apply("pow", x, lower), apply("select", 0.0, x, result * apply("log", x), 0.0)


def _angle_partials(_: Scalar, y: Scalar, x: Scalar) -> tuple[Scalar, Scalar]:
    scale = _over(1.0, x * x + y * y)
    return x * scale, -y * scale


OPERATIONS = {
    "add": Operation(operator.add, lambda r, a, b: (1.0, 1.0), "+", "fadd"),
    # NumPy's own sum: it is neither reordered nor fused with a product, and it keeps the sign of a zero.
    "plus": Operation(operator.add, lambda r, a, b: (1.0, 1.0), "+", "fadd"),
    "mul": Operation(operator.mul, lambda r, a, b: (b, a), "*", "fmul"),
    "div": Operation(np.divide, lambda r, a, b: (_over(1.0, b), -r * _over(1.0, b)), "/", "fdiv"),
    "sqrt": Operation(np.sqrt, lambda r, x: (_over(0.5, r),), function="sqrt"),
    "floor": Operation(np.floor, None, function="floor"),
    "fmod": Operation(
        np.fmod, lambda r, a, b: (1.0, -apply("floor", _over(a - r, b) + 0.5)), function="fmod"
    ),
    "atan2": Operation(np.arctan2, _angle_partials, function="atan2"),
    "exp": Operation(np.exp, lambda r, x: (r,), function="exp"),
    "expm1": Operation(np.expm1, lambda r, x: (apply("exp", x),), function="expm1"),
    "log": Operation(np.log, lambda r, x: (_over(1.0, x),), function="log"),
    "log1p": Operation(np.log1p, lambda r, x: (_over(1.0, 1.0 + x),), function="log1p"),
    "tanh": Operation(np.tanh, lambda r, x: (1.0 - r * r,), function="tanh"),
    "pow": Operation(np.power, _power_partials, function="pow"),
    # Of x + offset. The angle-sum formulas stay exact where that sum would round.
    "sin": Operation(
        lambda x, offset: np.sin(x) * np.cos(offset) + np.cos(x) * np.sin(offset),
        lambda r, *angle: (apply("cos", *angle),) * 2,
    ),
    "cos": Operation(
        lambda x, offset: np.cos(x) * np.cos(offset) - np.sin(x) * np.sin(offset),
        lambda r, *angle: (-apply("sin", *angle),) * 2,
    ),
    # Its derivative is that of the side that it takes, so `derivatives` has a rule of its own for it.
    "select": Operation(lambda a, b, if_less, otherwise: np.where(a < b, if_less, otherwise), None),
    "at_most": Operation(lambda a, b: np.less_equal(a, b).astype(np.result_type(a, b)), None),  # 1 or 0
    "noise": Operation(lambda x: ROUNDING_NOISE[getattr(x, "itemsize", 8)], None),
    "like": Operation(lambda value, model: value, lambda r, value, model: (0.0, 1.0)),
    # It marks a length, for `kinks`.
    "kink": Operation(lambda length, square: length, lambda r, length, square: (1.0, 0.0)),
}
# These give their first operand, and matter only to derivatives. They leave no trace in compiled code.
DERIVATIVE_RULES = ("like", "kink")


def apply(operation: str, *operands: Scalar) -> Scalar:
    for operand in operands:
        if isinstance(operand, Symbolic):
            return operand.record(operation, *operands)
    result = OPERATIONS[operation].evaluate(*operands)
    return result if np.ndim(result) else float(result)
