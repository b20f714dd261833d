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
    operator: str = ""  # in C
    instruction: str = ""  # the same in LLVM
    function: str = ""  # in the C library. LLVM's intrinsic has the same name


OPERATIONS = {
    "add": Operation(operator.add, "+", "fadd"),
    "mul": Operation(operator.mul, "*", "fmul"),
    "div": Operation(np.divide, "/", "fdiv"),
    "sqrt": Operation(np.sqrt, function="sqrt"),
    "atan2": Operation(np.arctan2, function="atan2"),
    # The angle-sum formulas stay exact where x + offset would round.
    "sin": Operation(lambda x, offset: np.sin(x) * np.cos(offset) + np.cos(x) * np.sin(offset)),
    "cos": Operation(lambda x, offset: np.cos(x) * np.cos(offset) - np.sin(x) * np.sin(offset)),
    "select": Operation(lambda a, b, if_less, otherwise: np.where(a < b, if_less, otherwise)),
    "noise": Operation(lambda x: ROUNDING_NOISE[getattr(x, "itemsize", 8)]),
}


def apply(operation: str, *operands: Scalar) -> Scalar:
    for operand in operands:
        if isinstance(operand, Symbolic):
            return operand.record(operation, *operands)
    result = OPERATIONS[operation].evaluate(*operands)
    return result if np.ndim(result) else float(result)
