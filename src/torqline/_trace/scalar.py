"""The scalars that the physics is written over: floats, NumPy arrays, or symbols that record what is done.

Beyond + − × ÷, an algorithm may use only the functions here, and may not branch on a scalar's value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

Scalar = Any
Vector = Sequence[Scalar]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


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


NUMERIC: dict[str, Callable[..., Scalar]] = {
    "add": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "div": np.divide,
    "sqrt": np.sqrt,
    "atan2": np.arctan2,
    # The angle-sum formulas stay exact where x + offset would round.
    "sin": lambda x, offset: np.sin(x) * np.cos(offset) + np.cos(x) * np.sin(offset),
    "cos": lambda x, offset: np.cos(x) * np.cos(offset) - np.sin(x) * np.sin(offset),
    "select": lambda a, b, if_less, otherwise: np.where(a < b, if_less, otherwise),
}


def apply(operation: str, *operands: Scalar) -> Scalar:
    for operand in operands:
        if isinstance(operand, Symbolic):
            return operand.record(operation, *operands)
    result = NUMERIC[operation](*operands)
    return result if np.ndim(result) else float(result)


def is_zero(x: Scalar) -> bool:
    """Whether x is known to be zero whatever the inputs."""
    return isinstance(x, float) and x == 0.0


def reciprocal(x: Scalar) -> Scalar:
    return apply("div", 1.0, x)


def sqrt(x: Scalar) -> Scalar:
    return apply("sqrt", x)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    return apply("atan2", y, x)


def sincos(x: Scalar, offset: Scalar = 0.0) -> tuple[Scalar, Scalar]:
    """sin and cos of x + offset, without rounding the sum. The offset is at most π."""
    return apply("sin", x, offset), apply("cos", x, offset)


def select(a: Scalar, b: Scalar, if_less: Scalar, otherwise: Scalar) -> Scalar:
    """`if_less` where a < b, else (NaN included) `otherwise`."""
    return apply("select", a, b, if_less, otherwise)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    """The larger one, or `a` if either is NaN."""
    return select(a, b, b, a)


def sign(x: Scalar) -> Scalar:
    return select(0.0, x, 1.0, select(x, 0.0, -1.0, 0.0))


STEP_RECORDER: ContextVar[Callable[..., Any] | None] = ContextVar("step_recorder", default=None)


def step(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Marks the work on one joint, which a big robot compiles once and repeats in a loop.

    Arguments are positional. They and the result are nested tuples of scalars; ints, strings and None in them
    are structure. Floats are data, so a step must not branch on them.
    """

    @functools.wraps(function)
    def run(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        recorder = STEP_RECORDER.get()
        if recorder is None:
            return function(*arguments, **keywords)
        result: _Result = recorder(function, arguments)
        return result

    return run
