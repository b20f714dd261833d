"""NumPy's ufuncs on one generic scalar, by name. A truth value is 1 or 0. NaN spreads as it does in NumPy."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from torqline._trace.graph import Node, Symbol
from torqline._trace.operations import Symbolic, apply
from torqline._trace.scalar import Scalar, atan2, is_zero, select, sign, sincos, sqrt

_MOST_FACTORS = 64  # a whole power up to this is multiplied out


def less(a: Scalar, b: Scalar) -> Scalar:
    return select(a, b, 1.0, 0.0)


at_most = partial(apply, "at_most")


def equal(a: Scalar, b: Scalar) -> Scalar:
    return at_most(a, b) * at_most(b, a)


def truth(x: Scalar) -> Scalar:
    """Of any number."""
    return 1.0 - equal(x, 0.0)


def where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(condition, Symbol):  # if it is itself a `less`, one select does both
        graph = condition.graph
        operation, operands = graph.nodes[abs(condition.reference)]
        if (
            operation == "select"
            and not operands[3]
            and graph.nodes[abs(operands[2])] == Node("constant", (1.0,))
        ):
            left, right = (Symbol(graph, x) if x else 0.0 for x in operands[:2])
            return select(left, right, a, b)
    return select(0.0, condition, a, b)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    a, b = (a, b) if isinstance(a, Symbolic) else (b, a)
    if isinstance(b, Symbolic) or math.isnan(b):
        return select(a, b, b, where(at_most(b, a), a, a + b))
    return a if b == -math.inf else select(a, b, b, a)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return -maximum(-a, -b)


def absolute(x: Scalar) -> Scalar:
    """Its derivative at zero is zero."""
    return x * sign(x)


def divide(a: Scalar, b: Scalar) -> Scalar:
    exact = isinstance(b, float) and abs(math.frexp(b)[0]) == 0.5  # a power of two
    return a * apply("div", 1.0, b) if exact or is_zero(a) else apply("div", a, b)


def root_of_sum(square: Scalar) -> Scalar:
    """A length, from its square. Its derivative at zero is zero."""
    return select(0.0, square, sqrt(square), square)


def power(x: Scalar, y: Scalar) -> Scalar:
    if not isinstance(y, float) or abs(y) > _MOST_FACTORS or not (2 * y).is_integer():
        return apply("pow", x, y)
    if y < 0:
        return divide(1.0, power(x, -y))
    if not y.is_integer():
        return sqrt(x) if y == 0.5 else apply("pow", x, y)
    half = power(x, y // 2) if y > 1 else 1.0
    return half * half * (x if y % 2 else 1.0)


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    return a - b * apply("floor", divide(a, b))


def _truncated(x: Scalar) -> Scalar:
    return apply("floor", absolute(x)) * sign(x)


def _rounded(x: Scalar) -> Scalar:
    """Halves go to the even side."""
    below = apply("floor", x)
    return below + select(x - below, 0.5, 0.0, select(0.5, x - below, 1.0, _remainder(below, 2.0)))


def _log_of_sum(a: Scalar, b: Scalar) -> Scalar:
    """log(eᵃ + eᵇ), without overflow."""
    larger, gap = select(a, b, b, a), select(a, b, a - b, b - a)
    return larger + apply("log1p", apply("exp", gap))


def _inverse_sinh(x: Scalar) -> Scalar:
    side = select(x, 0.0, -1.0, 1.0)
    return side * apply("log1p", side * x + divide(x * x, 1.0 + sqrt(1.0 + x * x)))


def _cosine_from(sine: Scalar) -> Scalar:
    return sqrt((1.0 - sine) * (1.0 + sine))


ARITHMETIC: dict[str, Callable[..., Scalar]] = {
    **{name: partial(apply, name) for name in ("sqrt", "floor", "exp", "expm1", "log", "log1p", "tanh")},
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("absolute", "fabs"), absolute),
    **dict.fromkeys(("power", "float_power"), power),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "divide": divide,
    "reciprocal": partial(divide, 1.0),
    "square": lambda x: x * x,
    "maximum": maximum,
    "minimum": minimum,
    "sign": lambda x: where(at_most(x, x), sign(x), x),
    "hypot": lambda a, b: root_of_sum(a * a + b * b),
    "ceil": lambda x: -apply("floor", -x),
    "trunc": _truncated,
    "rint": _rounded,
    "floor_divide": lambda a, b: apply("floor", divide(a, b)),
    "remainder": _remainder,
    "fmod": lambda a, b: a - b * _truncated(divide(a, b)),
    "sin": lambda x: sincos(x)[0],
    "cos": lambda x: sincos(x)[1],
    "tan": lambda x: divide(*sincos(x)),
    "arctan2": atan2,
    "arctan": lambda x: atan2(x, 1.0),
    "arcsin": lambda x: atan2(x, _cosine_from(x)),
    "arccos": lambda x: atan2(_cosine_from(x), x),
    "sinh": lambda x: (apply("expm1", x) - apply("expm1", -x)) * 0.5,
    "cosh": lambda x: (apply("exp", x) + apply("exp", -x)) * 0.5,
    "arcsinh": _inverse_sinh,
    "arccosh": lambda x: apply("log", x + sqrt(x - 1.0) * sqrt(x + 1.0)),
    "arctanh": lambda x: (apply("log1p", x) - apply("log1p", -x)) * 0.5,
    "exp2": partial(apply, "pow", 2.0),
    "log2": lambda x: apply("log", x) * (1 / math.log(2)),
    "log10": lambda x: apply("log", x) * (1 / math.log(10)),
    "logaddexp": _log_of_sum,
    "cbrt": lambda x: apply("pow", absolute(x), 1 / 3) * sign(x),
}
COMPARISONS: dict[str, Callable[..., Scalar]] = {
    "less": less,
    "greater": lambda a, b: less(b, a),
    "less_equal": at_most,
    "greater_equal": lambda a, b: at_most(b, a),
    "equal": equal,
    "not_equal": lambda a, b: 1.0 - equal(a, b),
    "isnan": lambda x: 1.0 - at_most(x, x),
    "isinf": lambda x: at_most(math.inf, absolute(x)),
    "isfinite": lambda x: less(absolute(x), math.inf),
}
# These take truth values.
LOGIC: dict[str, Callable[..., Scalar]] = {
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.mul),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: a + b - a * b),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), lambda a, b: (a - b) * (a - b)),
    **dict.fromkeys(("logical_not", "invert"), lambda x: 1.0 - x),
}
