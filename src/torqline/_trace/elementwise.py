"""NumPy's ufuncs on one generic scalar, by name. A truth value is 1 or 0. NaN spreads as it does in NumPy."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from torqline._trace.graph import Symbol
from torqline._trace.operations import Symbolic, apply
from torqline._trace.scalar import Scalar, atan2, select, sign, sincos, sqrt

_MOST_FACTORS = 64  # a whole power up to this is multiplied out


def less(a: Scalar, b: Scalar) -> Scalar:
    return select(a, b, 1.0, 0.0)


at_most = partial(apply, "at_most")


def equal(a: Scalar, b: Scalar) -> Scalar:
    return at_most(a, b) * at_most(b, a)


def truth(x: Scalar) -> Scalar:
    """Of any number."""
    return 1.0 - equal(x, 0.0)


def _compared(x: Scalar) -> tuple[Scalar, Scalar] | None:
    """a and b, if x was recorded as `less(a, b)`."""
    if not isinstance(x, Symbol) or x.reference < 0:
        return None
    operation, operands = x.graph.nodes[x.reference]
    if operation != "select" or operands[2:] != (x.graph.reference(1.0), 0):
        return None
    a, b = (Symbol(x.graph, reference) if reference else 0.0 for reference in operands[:2])
    return a, b


def where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """One select does both the comparison and the choice, where it can."""
    left, right = _compared(condition) or (0.0, condition)
    return select(left, right, a, b)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    """NaN if either is. A select gives `a` then, so only `b` needs a test."""
    a, b = (a, b) if isinstance(a, Symbolic) else (b, a)
    if isinstance(b, float) and b == -math.inf:
        return a
    return where(at_most(b, b), select(a, b, b, a), b)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return -maximum(-a, -b)


def absolute(x: Scalar) -> Scalar:
    """Its derivative at zero is zero."""
    return x * sign(x)


def divide(a: Scalar, b: Scalar) -> Scalar:
    exact = isinstance(b, float) and abs(math.frexp(b)[0]) == 0.5 and 1e-30 < abs(b) < 1e30  # a power of two
    return a * (1.0 / b) if exact else apply("div", a, b)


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


def _floored(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """a // b and a % b. They come from fmod, which is exact: floor(a / b) is 10 for 1 // 0.1, which is 9."""
    rest = apply("fmod", a, b)
    wrong_side = less(rest * sign(b), 0.0)
    quotient = apply("floor", divide(a - rest, b) + 0.5)
    return quotient - wrong_side, where(wrong_side, rest + b, rest)


def _truncated(x: Scalar) -> Scalar:
    return apply("floor", absolute(x)) * sign(x)


def _rounded(x: Scalar) -> Scalar:
    """Halves go to the even side."""
    below = apply("floor", x)
    odd = less(2.0 * apply("floor", 0.5 * below), below)
    return below + select(x - below, 0.5, 0.0, select(0.5, x - below, 1.0, odd))


def _angle(y: Scalar, x: Scalar) -> Scalar:
    """A graph does not keep the sign of a zero, which would turn atan2 by π or 2π. So every zero counts as +0."""
    angle = atan2(y, x)
    on_axis = select(angle, -1.0, -math.pi, select(1.0, angle, math.pi, 0.0))  # the angle where y is zero
    return angle + where(equal(y, 0.0), select(x, 0.0, math.pi, 0.0) - on_axis, 0.0)


def _log_of_sum(a: Scalar, b: Scalar) -> Scalar:
    """log(eᵃ + eᵇ), without overflow."""
    larger, gap = select(a, b, b, a), select(a, b, a - b, b - a)
    return select(absolute(larger), math.inf, larger + apply("log1p", apply("exp", gap)), maximum(a, b))


def _inverse_sinh(x: Scalar) -> Scalar:
    side = select(x, 0.0, -1.0, 1.0)
    near = apply("log1p", side * x + divide(x * x, 1.0 + sqrt(1.0 + x * x)))
    return side * select(side * x, 1e9, near, apply("log", side * x) + math.log(2))


def _hypotenuse(a: Scalar, b: Scalar) -> Scalar:
    """Scaled by a power of two where the squares could overflow or vanish."""
    size = absolute(a) + absolute(b)
    scale = select(size, 2.0**-40, 2.0**80, select(2.0**40, size, 2.0**-80, 1.0))
    return divide(root_of_sum(power(a * scale, 2.0) + power(b * scale, 2.0)), scale)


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
    "hypot": _hypotenuse,
    "ceil": lambda x: -apply("floor", -x),
    "trunc": _truncated,
    "rint": _rounded,
    "floor_divide": lambda a, b: where(equal(b, 0.0), divide(a, b), _floored(a, b)[0]),
    "remainder": lambda a, b: _floored(a, b)[1],
    "fmod": partial(apply, "fmod"),
    "fmax": lambda a, b: where(at_most(a, a), select(a, b, b, a), b),
    "fmin": lambda a, b: where(at_most(a, a), select(b, a, b, a), b),
    "heaviside": lambda x, middle: where(equal(x, 0.0), middle, where(at_most(x, x), less(0.0, x), x)),
    "sin": lambda x: sincos(x)[0],
    "cos": lambda x: sincos(x)[1],
    "tan": lambda x: divide(*sincos(x)),
    "arctan2": _angle,
    "arctan": lambda x: atan2(x, 1.0),
    "arcsin": lambda x: atan2(x, _cosine_from(x)),
    "arccos": lambda x: atan2(absolute(_cosine_from(x)), x),
    "sinh": lambda x: (apply("expm1", x) - apply("expm1", -x)) * 0.5,
    "cosh": lambda x: (apply("exp", x) + apply("exp", -x)) * 0.5,
    "arcsinh": _inverse_sinh,
    "arccosh": lambda x: apply("log", x + sqrt(x - 1.0) * sqrt(x + 1.0)),
    "arctanh": lambda x: (apply("log1p", x) - apply("log1p", -x)) * 0.5,
    "exp2": partial(apply, "pow", 2.0),
    "log2": lambda x: divide(apply("log", x), math.log(2)),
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
