"""Floating point as the generated C has it: its type, its literals and its few functions."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torqline._backends.llvm.sincos import APPROXIMATIONS, Approximation

_LOG_2 = 0.693359375, -2.1219444005469057e-4  # in two parts, so that a multiple of the first is exact
# Each helper comes before those that it calls.
_CALLS = {
    "atan2": {"sqrt"},
    "sqrt": {"nan"},
    "pow": {"exp", "log", "floor"},
    "expm1": {"exp"},
    "exp": {"exp_series", "infinity"},
    "log": {"nan", "infinity"},
}


@dataclass(frozen=True)
class Dialect:
    """`prefix` begins every name at file scope, so that several files can share a translation unit."""

    prefix: str
    single: bool = False
    libm: bool = True
    own_roots: bool = True  # the square root, the arc tangent and floor are written out, even with libm

    def has_own(self, function: str) -> bool:
        if not self.libm:
            return function in ("sqrt", "atan2", "floor", "exp", "expm1", "log", "pow")
        return self.own_roots and function in ("sqrt", "atan2", "floor")

    @property
    def real(self) -> str:
        return "float" if self.single else "double"

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self.single else np.float64

    @property
    def fit(self) -> Approximation:
        return APPROXIMATIONS[4 if self.single else 8]

    def literal(self, value: float) -> str:
        """The shortest text that reads back as the rounded value."""
        number = self.dtype(value)
        if number == 0 or 1e-4 <= abs(number) < 1e6:
            text = np.format_float_positional(number, trim="0")
        else:
            text = np.format_float_scientific(number, trim="0")
        return text + "f" * self.single


def helpers(dialect: Dialect, used: Collection[str]) -> list[str]:
    """The definitions that are `used`, and those that they use. "libm" stands for its header."""
    needed = set(used)
    for name, called in _CALLS.items():
        needed |= called if name in needed else set()
    if "sincos" in needed and not dialect.libm:
        needed.add("nan")
    writers = {
        "nan": _nan,
        "has_nan": _has_nan,
        "infinity": _infinity,
        "sincos": _sincos,
        "sqrt": _sqrt,
        "atan2": _atan2,
        "floor": _floor,
        "exp_series": _exp_series,
        "exp": _exp,
        "expm1": _expm1,
        "log": _log,
        "pow": _pow,
    }
    include = ["#include <math.h>"] if "libm" in needed or ("sincos" in needed and dialect.libm) else []
    return include + [write(dialect) for name, write in writers.items() if name in needed]


def _horner(dialect: Dialect, name: str, coefficients: Sequence[float]) -> str:
    """Statements that leave a polynomial of z in `name`. The highest power comes first."""
    first, *rest = coefficients
    lines = [f"{name} = {name} * z {'-' if x < 0 else '+'} {dialect.literal(abs(x))};" for x in rest]
    return "\n    ".join([f"{name} = {dialect.literal(first)};", *lines])


def _nan(dialect: Dialect) -> str:
    return f"""\
static {dialect.real} {dialect.prefix}_nan(void)
{{
    volatile {dialect.real} zero = {dialect.literal(0)};
    const {dialect.real} dividend = zero;
    return dividend / zero;
}}"""


def _has_nan(dialect: Dialect) -> str:
    return f"""\
static int {dialect.prefix}_has_nan(const {dialect.real} *x, long count)
{{
    {dialect.real} squares = {dialect.literal(0)};
    for (long i = 0; i < count; ++i) {{
        squares += x[i] * x[i];
    }}
    return !(squares >= {dialect.literal(0)});
}}"""


def _infinity(dialect: Dialect) -> str:
    return f"""\
static {dialect.real} {dialect.prefix}_infinity(void)
{{
    volatile {dialect.real} zero = {dialect.literal(0)};
    return {dialect.literal(1)} / zero;
}}"""


def _sincos(dialect: Dialect) -> str:
    real, name, number, fit = dialect.real, dialect.prefix, dialect.literal, dialect.fit
    kind = f"typedef struct {{\n    {real} s, c;\n}} {name}_turn;\n\n"
    head = f"static {name}_turn {name}_sincos({real} x, {real} offset)"
    if dialect.libm:
        return f"""{kind}{head}
{{
    {name}_turn turn;
    turn.s = sin{"f" * dialect.single}(x + offset);
    turn.c = cos{"f" * dialect.single}(x + offset);
    return turn;
}}"""
    reduction = "\n    ".join(f"r {'+' if x < 0 else '-'}= k * {number(abs(x))};" for x in fit.pi)
    return f"""{kind}\
/* By the half angle of r = x + offset - k pi. NaN beyond {fit.limit:.0f} rad, where r would lose its digits. */
{head}
{{
    const int valid = x >= {number(-fit.limit)} && x <= {number(fit.limit)};
    const {real} halves = valid ? (x + offset) * {number(1 / math.pi)} : {number(0)};
    const long nearest = (long)(halves + (halves < {number(0)} ? {number(-0.5)} : {number(0.5)}));
    const {real} k = ({real})nearest;
    {real} r = valid ? x : {name}_nan(), z, s, c;
    {name}_turn turn;
    {reduction}
    r += offset;
    z = r * r;
    {_horner(dialect, "s", fit.sine)}
    {_horner(dialect, "c", fit.cosine)}
    s *= r;
    turn.s = nearest % 2 != 0 ? -s * c : s * c;
    c = {number(1)} - s * (s + s);
    turn.c = nearest % 2 != 0 ? -c : c;
    return turn;
}}"""


def sincos_like_c(dialect: Dialect, x: Any, offset: Any) -> tuple[Any, Any]:
    """What the C gives for angles in range, taking libm to round correctly."""
    real, fit = dialect.dtype, dialect.fit
    if dialect.libm:
        angle = np.asarray(x + offset, dtype=float)
        return np.sin(angle).astype(real), np.cos(angle).astype(real)
    k, r = np.round((x + offset) * real(1 / math.pi)), x
    for part in fit.pi:
        r = r - k * real(part)
    r = r + offset
    z, sign = r * r, 1 - 2 * (k % 2)
    sine, cosine = (np.polyval(np.array(terms, dtype=real), z) for terms in (fit.sine, fit.cosine))
    half = r * sine
    return sign * half * cosine, sign * (1 - half * (half + half))


def _sqrt(dialect: Dialect) -> str:
    real, number = dialect.real, dialect.literal
    steps = [2.0 ** (2**power) for power in reversed(range(6 if dialect.single else 9))]
    steps.insert(0, steps[0])  # twice, for the numbers that are too small to be normal
    listed = ",\n        ".join(map(number, steps))
    return f"""\
/* Powers of two bring x within [1/4, 4], where five steps of Newton's method are enough. */
static {real} {dialect.prefix}_sqrt({real} x)
{{
    static const {real} steps[{len(steps)}] = {{
        {listed}
    }};
    {real} scale = {number(1)}, root;
    for (int i = 0; i < {len(steps)}; ++i) {{
        const {real} square = steps[i] * steps[i];
        if (x >= square) {{
            x /= square;
            scale *= steps[i];
        }} else if (x * square < {number(1)}) {{
            x *= square;
            scale /= steps[i];
        }}
    }}
    root = {number(0.5)} * ({number(1)} + x);
    for (int i = 0; i < 5; ++i) {{
        root = {number(0.5)} * (root + x / root);
    }}
    if (x < {number(0)}) {{
        return {dialect.prefix}_nan();
    }}
    return x > {number(0)} && x < {number(8)} ? root * scale : x; /* 0, infinity and NaN stay */
}}"""


def _floor(dialect: Dialect) -> str:
    real, number = dialect.real, dialect.literal
    whole, limit = ("long", 2.0**23) if dialect.single else ("long long", 2.0**52)
    return f"""\
static {real} {dialect.prefix}_floor({real} x)
{{
    const {real} whole = x > {number(-limit)} && x < {number(limit)} ? ({real})({whole})x : x;
    return whole > x ? whole - {number(1)} : whole < x ? whole : x; /* -0 stays */
}}"""


def _atan2(dialect: Dialect) -> str:
    real, name, number = dialect.real, dialect.prefix, dialect.literal
    series = [(-1) ** k / (2 * k + 1) for k in reversed(range(6 if dialect.single else 12))]
    return f"""\
/* Halves the angle three times, then sums the series of the arc tangent. */
static {real} {name}_atan2({real} y, {real} x)
{{
    const {real} width = x < {number(0)} ? -x : x, height = y < {number(0)} ? -y : y;
    /* The sides over the longer one, so that no square overflows. Equal sides may both be infinite. */
    const {real} run = width >= height ? {number(1)} : width / height;
    const {real} rise = height <= {number(0)} ? height : height >= width ? {number(1)} : height / width;
    {real} t = (y < {number(0)} ? -rise : rise) / ({name}_sqrt(run * run + rise * rise) + run), z, angle;
    for (int i = 0; i < 2; ++i) {{
        t /= {number(1)} + {name}_sqrt({number(1)} + t * t);
    }}
    z = t * t;
    {_horner(dialect, "angle", series)}
    angle *= {number(8)} * t;
    /* The reciprocal of a zero tells its sign. */
    if ((width > {number(0)} ? x : {number(1)} / x) < {number(0)}) {{
        const {real} side = height > {number(0)} ? y : {number(1)} / y;
        return (side < {number(0)} ? {number(-math.pi)} : {number(math.pi)}) - angle;
    }}
    return angle;
}}"""


def _exp_series(dialect: Dialect) -> str:
    real, series = dialect.real, [1 / math.factorial(k) for k in range(9 if dialect.single else 16, 0, -1)]
    return f"""\
/* exp(z) - 1, for |z| up to 0.5. */
static {real} {dialect.prefix}_exp_series({real} z)
{{
    {real} sum;
    {_horner(dialect, "sum", series)}
    return sum * z;
}}"""


def _exp(dialect: Dialect) -> str:
    real, name, number = dialect.real, dialect.prefix, dialect.literal
    return f"""\
/* exp(x) = 2^k exp(x - k log 2). The power of two comes in halves, which cannot overflow. */
static {real} {name}_exp({real} x)
{{
    const {real} limit = {number(110 if dialect.single else 750)};
    if (!(x > -limit && x < limit)) {{
        return x > {number(0)} ? {name}_infinity() : x < {number(0)} ? {number(0)} : x;
    }}
    const int k = (int)(x * {number(1 / math.log(2))} + (x < {number(0)} ? {number(-0.5)} : {number(0.5)}));
    const {real} r = x - ({real})k * {number(_LOG_2[0])} - ({real})k * {number(_LOG_2[1])};
    {real} base = k < 0 ? {number(0.5)} : {number(2)}, half = {number(1)};
    const {real} odd = k % 2 ? base : {number(1)};
    for (int i = 0, n = k / 2; i < {7 if dialect.single else 10}; ++i, n /= 2) {{
        half *= n % 2 ? base : {number(1)};
        base *= n / 2 ? base : {number(1)};
    }}
    return ({number(1)} + {name}_exp_series(r)) * odd * half * half;
}}"""


def _expm1(dialect: Dialect) -> str:
    real, name, number = dialect.real, dialect.prefix, dialect.literal
    return f"""\
static {real} {name}_expm1({real} x)
{{
    return x > {number(-0.5)} && x < {number(0.5)} ? {name}_exp_series(x) : {name}_exp(x) - {number(1)};
}}"""


def _scaled(dialect: Dialect, bound: float, bits: int) -> str:
    """A statement that moves `bits` powers of two between x and k, if x is not between 1 / bound and bound."""
    up, down, count = map(dialect.literal, (2.0**bits, 2.0**-bits, bits))
    return f"""if (x >= {dialect.literal(bound)}) {{
        x *= {down}, k += {count};
    }} else if (x <= {dialect.literal(1 / bound)}) {{
        x *= {up}, k -= {count};
    }}"""


def _log(dialect: Dialect) -> str:
    real, name, number = dialect.real, dialect.prefix, dialect.literal
    bits = [64, 64, 32, 16, 8, 4, 2, 1] if dialect.single else [512, 512, 256, 128, 64, 32, 16, 8, 4, 2, 1]
    scaling = "\n    ".join(_scaled(dialect, 2.0**x, x) for x in bits)
    series = [2 / (2 * k + 1) for k in reversed(range(5 if dialect.single else 11))]
    return f"""\
/* log(2^k m) = k log 2 + 2 atanh((m - 1) / (m + 1)), with m near 1. */
static {real} {name}_log({real} x)
{{
    {real} k = {number(0)}, sum;
    if (!(x > {number(0)} && x < {name}_infinity())) {{
        return x < {number(0)} ? {name}_nan() : x <= {number(0)} ? -{name}_infinity() : x;
    }}
    {scaling}
    {_scaled(dialect, math.sqrt(2), 1)}
    const {real} s = (x - {number(1)}) / (x + {number(1)}), z = s * s;
    {_horner(dialect, "sum", series)}
    return k * {number(_LOG_2[0])} + (k * {number(_LOG_2[1])} + s * sum);
}}"""


def _pow(dialect: Dialect) -> str:
    real, name, number = dialect.real, dialect.prefix, dialect.literal
    return f"""\
/* |x|^y = exp(y log |x|). A negative x needs a whole y. */
static {real} {name}_pow({real} x, {real} y)
{{
    const {real} half = {number(0.5)} * y, size = {name}_exp(y * {name}_log(x < {number(0)} ? -x : x));
    if (y >= {number(0)} && y <= {number(0)}) {{
        return {number(1)};
    }}
    if (x < {number(0)}) {{
        return {name}_floor(y) < y ? {name}_nan() : {name}_floor(half) < half ? -size : size;
    }}
    return size;
}}"""
