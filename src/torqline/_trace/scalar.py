"""The scalars that the physics is written over: floats, NumPy arrays, or symbols that record what is done.

Beyond + − ×, an algorithm may use only the functions here, and may not branch on a scalar's value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from torqline._trace.operations import Scalar as Scalar
from torqline._trace.operations import Vector as Vector
from torqline._trace.operations import apply

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def is_zero(x: Scalar) -> bool:
    """Whether x is known to be zero whatever the inputs."""
    return isinstance(x, float) and x == 0.0


def as_scalar(x: Scalar) -> Scalar:
    """A whole number as a float, so that it folds."""
    return float(x) if isinstance(x, int | float) else x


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
    if isinstance(a, float) and isinstance(b, float):
        return if_less if a < b else otherwise
    if is_zero(if_less) and is_zero(otherwise):
        return 0.0
    return apply("select", a, b, if_less, otherwise)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    """The larger one, or `a` if either is NaN."""
    return select(a, b, b, a)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    """The smaller one, or `a` if either is NaN."""
    return select(b, a, b, a)


def sign(x: Scalar) -> Scalar:
    return select(0.0, x, 1.0, select(x, 0.0, -1.0, 0.0))


def dot(a: Vector, b: Vector) -> Scalar:
    total = 0.0
    for left, right in zip(a, b, strict=True):
        total = total + left * right
    return total


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """c₀ + c₁ x + c₂ x² + …"""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


class Recorder:
    """Decides how steps are recorded. This one just runs them."""

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return function(*arguments)

    def expect(self, operations: int) -> None:
        """Hears that a matrix of about so many operations is to be written out entry by entry."""

    def loop(self, loop: Callable[[Vector], Vector], operands: Vector) -> Vector:
        """Runs work that is best compiled as a loop."""
        return loop(operands)


INLINE = Recorder()
RECORDER: ContextVar[Recorder] = ContextVar("recorder", default=INLINE)


@contextmanager
def recording_by(recorder: Recorder) -> Iterator[None]:
    token = RECORDER.set(recorder)
    try:
        yield
    finally:
        RECORDER.reset(token)


def step(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Marks the work on one joint, which a big robot compiles once and repeats in a loop.

    Arguments are positional. They and the result are nested tuples of scalars; ints, strings and None in them
    are structure. Floats are data, so a step must not branch on them.
    """

    @functools.wraps(function)
    def run(*arguments: _Arguments.args, **_: _Arguments.kwargs) -> _Result:
        result: _Result = RECORDER.get().call(function, arguments)
        return result

    return run
