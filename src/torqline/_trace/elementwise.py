"""NumPy's ufuncs on one generic scalar, by name. A truth value is 1 or 0.

NaN, infinities and the sign of a zero come out as in NumPy. So a sum is an `add` wherever it may be a result.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from torqline._trace import kinks
from torqline._trace.graph import Symbol
from torqline._trace.kinks import absolute, curved, if_number, like, on_side, size, unsigned
from torqline._trace.operations import apply
from torqline._trace.scalar import Scalar, atan2, is_zero, select, sign, sincos, sqrt

_MOST_FACTORS = 64  # a whole power up to this is multiplied out


def _is_minus_zero(x: Scalar) -> bool:
    """A graph has only one constant zero."""
    return is_zero(x) and math.copysign(1.0, x) < 0


def _curved(operation: str, *operands: Scalar) -> Scalar:
    return curved(apply(operation, *operands))


def _operands(x: Scalar, operation: str) -> list[Scalar]:
    """Those of x, if it was recorded as this operation."""
    if type(x) is not Symbol or x.reference < 0 or x.graph.nodes[x.reference].operation != operation:
        return []
    return [kinks.scalar_of(x.graph, reference) for reference in x.graph.nodes[x.reference].operands]


def add(a: Scalar, b: Scalar) -> Scalar:
    return b if _is_minus_zero(a) else a if _is_minus_zero(b) else apply("plus", a, b)


def subtract(a: Scalar, b: Scalar) -> Scalar:
    return add(a, -b)


def _sign(x: Scalar) -> Scalar:
    return if_number(x, sign(x), x)


def multiply(a: Scalar, b: Scalar) -> Scalar:
    value = curved(a * b)
    for factor, other in ((a, b), (b, a)) if type(value) is Symbol and value.graph.has_kinks else ():
        for x in _operands(factor, "select")[3:]:
            if type(x) is Symbol and _sign(x).reference == factor.reference:  # sign(x) f(|x|)
                value = on_side(value, other, x, 1.0)
    return value


def divide(a: Scalar, b: Scalar) -> Scalar:
    if _is_minus_zero(a) or _is_minus_zero(b):
        return -(divide(0.0, b) if _is_minus_zero(a) else divide(a, 0.0))
    exact = isinstance(b, float) and abs(math.frexp(b)[0]) == 0.5 and 1e-30 < abs(b) < 1e30  # a power of two
    return a * (1.0 / b) if exact else _curved("div", a, b)


def less(a: Scalar, b: Scalar) -> Scalar:
    return select(a, b, 1.0, 0.0)


at_most = partial(apply, "at_most")


def equal(a: Scalar, b: Scalar) -> Scalar:
    return at_most(a, b) * at_most(b, a)


def _not(condition: Scalar) -> Scalar:
    return less(condition, 0.5)


def _differ(a: Scalar, b: Scalar) -> Scalar:
    return _not(equal(a, b))


def truth(x: Scalar) -> Scalar:
    """Of any number."""
    return _differ(x, 0.0)


def where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """One select does both the comparison and the choice, where it can."""
    test = _operands(condition, "select")
    is_less = all(isinstance(x, float) for x in test[2:]) and test[2:] == [1.0, 0.0]
    value = select(test[0], test[1], a, b) if is_less else select(0.0, condition, a, b)
    # A comparison of x with zero says to which side zero belongs, and so what the slope of |x| is there.
    left, right = test[:2] if is_less else _operands(condition, "at_most") or (1.0, 1.0)
    if is_zero(left) == is_zero(right):
        return value
    side = -1.0 if is_zero(left) == is_less else 1.0
    return on_side(value, b if is_less else a, left + right, side)


def _sign_bit(x: Scalar) -> Scalar:
    """The reciprocal of a zero tells its sign."""
    return less(select(0.0, size(x), x, divide(1.0, x)), 0.0)


def _with_sign(magnitude: Scalar, x: Scalar) -> Scalar:
    return where(_sign_bit(x), -magnitude, magnitude)


def _copy_sign(a: Scalar, b: Scalar) -> Scalar:
    return on_side(_with_sign(absolute(a), b), size(a), b, 1.0)


def _odd(x: Scalar, value: Scalar) -> Scalar:
    """The value of an odd function, which keeps the sign of a zero."""
    return like(select(0.0, size(x), value, x), value)


def power(x: Scalar, y: Scalar) -> Scalar:
    if isinstance(y, float) and y == 0.5:
        return kinks.root(x)
    if not isinstance(y, float) or abs(y) > _MOST_FACTORS or not y.is_integer():
        return _curved("pow", x, y)
    if y < 0:
        return like(divide(1.0, power(x, -y)), power(divide(1.0, x), -y))  # its slope at infinity is zero
    half = power(x, y // 2) if y > 1 else 1.0
    return multiply(multiply(half, half), x) if y % 2 else multiply(half, half)


def _floored(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """a // b and a % b. They come from fmod, which is exact: floor(a / b) is 10 for 1 // 0.1, which is 9."""
    rest = apply("fmod", a, b)
    wrong_side = less(rest * sign(b), 0.0)
    quotient = apply("floor", divide(a - rest, b) + 0.5) - wrong_side
    quotient = where(equal(b, 0.0), divide(a, b), _with_sign(unsigned(size(quotient)), divide(a, b)))
    rest = where(wrong_side, add(rest, b), rest)
    return like(quotient, 0.0), like(select(b, 0.0, -unsigned(-rest), unsigned(rest)), rest)


def _rounded(x: Scalar) -> Scalar:
    """Halves go to the even side."""
    below = apply("floor", x)
    odd, rest = less(2.0 * apply("floor", 0.5 * below), below), subtract(x, below)
    return select(rest, 0.5, below, where(select(0.5, rest, 1.0, odd), -apply("floor", -x), below))


def _angle(y: Scalar, x: Scalar) -> Scalar:
    return -atan2(0.0, x) if _is_minus_zero(y) else atan2(y, x)


def _log_of_sum(a: Scalar, b: Scalar) -> Scalar:
    """log(eᵃ + eᵇ), without overflow."""
    larger, gap = select(a, b, b, a), select(a, b, a - b, b - a)
    total = add(larger, apply("log1p", apply("exp", gap)))
    return select(size(larger), math.inf, total, kinks.maximum(a, b))


def _sinh(x: Scalar) -> Scalar:
    """2 sinh(x/2) cosh(x/2), which does not overflow before the result does."""
    up, down = apply("expm1", 0.5 * x), apply("expm1", -0.5 * x)
    return subtract(up, down) * (0.5 * (up + down) + 1.0)


def _cosh(x: Scalar) -> Scalar:
    """1 + 2 sinh²(x/2)"""
    twice = _curved("expm1", 0.5 * x) - _curved("expm1", -0.5 * x)
    return 1.0 + multiply(0.5 * twice, twice)


def _inverse_sinh(x: Scalar) -> Scalar:
    near = apply("log1p", size(x) + divide(x * x, 1.0 + sqrt(1.0 + x * x)))
    value = select(size(x), 1e9, near, apply("log", size(x)) + math.log(2))
    return _odd(x, select(x, 0.0, -value, value))


def _inverse_cosh(x: Scalar) -> Scalar:
    above = subtract(x, 1.0)
    return select(
        x, 1e9, apply("log1p", add(above, sqrt(above) * sqrt(x + 1.0))), apply("log", x) + math.log(2)
    )


def _larger_number(a: Scalar, b: Scalar) -> Scalar:
    """It is NaN only if both are."""
    return if_number(b, select(b, a, a, b), a)


def _hypotenuse(a: Scalar, b: Scalar) -> Scalar:
    """In units of the longer side, where the squares could overflow or vanish."""
    longer = _larger_number(size(a), size(b))
    unit = like(
        select(2.0**40, longer, longer, select(longer, 2.0**-40, select(0.0, longer, longer, 1.0), 1.0)), 0.0
    )
    value = kinks.root(power(divide(a, unit), 2.0) + power(divide(b, unit), 2.0)) * unit
    return select(longer, math.inf, value, longer)


def _cosine_from(sine: Scalar) -> Scalar:
    return sqrt(subtract(1.0, sine) * add(1.0, sine))


def _cube_root(x: Scalar) -> Scalar:
    root = apply("pow", size(x), 1 / 3)
    return _odd(x, select(x, 0.0, -root, root))


ARITHMETIC: dict[str, Callable[..., Scalar]] = {
    **{name: partial(_curved, name) for name in ("floor", "exp", "expm1", "log", "log1p", "tanh", "fmod")},
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("absolute", "fabs"), absolute),
    **dict.fromkeys(("power", "float_power"), power),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "negative": operator.neg,
    "divide": divide,
    "reciprocal": partial(divide, 1.0),
    "square": lambda x: multiply(x, x),
    "sqrt": kinks.root,
    "maximum": kinks.maximum,
    "minimum": kinks.minimum,
    "sign": _sign,
    "copysign": _copy_sign,
    "hypot": _hypotenuse,
    "ceil": lambda x: -apply("floor", -x),
    "trunc": lambda x: select(x, 0.0, -apply("floor", -x), apply("floor", x)),
    "rint": _rounded,
    "floor_divide": lambda a, b: _floored(a, b)[0],
    "remainder": lambda a, b: _floored(a, b)[1],
    "fmax": _larger_number,
    "fmin": lambda a, b: if_number(b, select(a, b, a, b), a),
    "heaviside": lambda x, middle: where(equal(x, 0.0), middle, if_number(x, less(0.0, x), x)),
    "sin": lambda x: _odd(x, curved(sincos(x)[0])),
    "cos": lambda x: curved(sincos(x)[1]),
    "tan": lambda x: _odd(x, divide(*sincos(x))),
    "arctan2": _angle,
    "arctan": lambda x: atan2(x, 1.0),
    "arcsin": lambda x: atan2(x, _cosine_from(x)),
    "arccos": lambda x: atan2(_cosine_from(x), x),
    "sinh": _sinh,
    "cosh": _cosh,
    "arcsinh": _inverse_sinh,
    "arccosh": _inverse_cosh,
    "arctanh": lambda x: subtract(apply("log1p", x), apply("log1p", -x)) * 0.5,
    "exp2": partial(_curved, "pow", 2.0),
    "log2": lambda x: divide(apply("log", x), math.log(2)),
    "log10": lambda x: apply("log", x) * (1 / math.log(10)),
    "logaddexp": _log_of_sum,
    "cbrt": _cube_root,
}
COMPARISONS: dict[str, Callable[..., Scalar]] = {
    "less": less,
    "greater": lambda a, b: less(b, a),
    "less_equal": at_most,
    "greater_equal": lambda a, b: at_most(b, a),
    "equal": equal,
    "not_equal": _differ,
    "isnan": lambda x: _not(at_most(x, x)),
    "isinf": lambda x: at_most(math.inf, size(x)),
    "isfinite": lambda x: less(size(x), math.inf),
    "signbit": _sign_bit,
}
# These take truth values.
LOGIC: dict[str, Callable[..., Scalar]] = {
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.mul),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: select(a, b, b, a)),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), _differ),
    **dict.fromkeys(("logical_not", "invert"), _not),
}
