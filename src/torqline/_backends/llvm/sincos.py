"""Sine and cosine of a vector of angles: polynomials up to a limit, and the C library beyond it.

Let k = round((x + offset) / π), r = (x − k π) + offset and z = r². Chebyshev fits on |r| ≤ π/2 give the half angle's
s = sin(r/2) = r P(z) and c = 2 cos(r/2) = Q(z). Then sin = ±s c and cos = ±(1 − 2 s²), with the sign of (−1)ᵏ.
"""

import math
from collections.abc import Collection
from itertools import accumulate, groupby, pairwise, zip_longest
from typing import NamedTuple

from torqline._backends.llvm.ir import Function, Lanes


class Approximation(NamedTuple):
    limit: float  # rad; below it, k times the first part of π is exact
    rounder: float  # adding it leaves the nearest integer in the lowest bits
    pi: tuple[float, ...]  # in parts
    sine: tuple[float, ...]  # P, highest power first
    cosine: tuple[float, ...]  # Q


# By the size of a float in bytes. The error is at most six units in the last place of 1.
APPROXIMATIONS = {
    8: Approximation(
        3e6,
        1.5 * 2**52,
        (3.1415926534682512, 1.2154201013012384e-10),
        (
            1.9430967437510085e-14,
            -1.2231996066413178e-11,
            5.3822882976203824e-09,
            -1.550099205993939e-06,
            0.0002604166666665914,
            -0.020833333333333332,
            0.5,
        ),
        (
            1.0090373141222843e-12,
            -5.382001888093747e-10,
            1.937623640256188e-07,
            -4.340277775648055e-05,
            0.005208333333328821,
            -0.24999999999999983,
            2.0,
        ),
    ),
    4: Approximation(
        8192.0,
        1.5 * 2**23,
        (3.1416015625, -8.908910206761538e-06),
        (-1.5302646147237856e-06, 0.0002603983105118882, -0.020833330812865102, 0.5),
        (1.911180992377994e-07, -4.3398699908805236e-05, 0.0052083313185550244, -0.24999999984435992, 2.0),
    ),
}

_TOGETHER = 4  # one angle is a long chain of dependent work, so several are interleaved


class Angles(NamedTuple):
    """So many vectors of angles. Only those from `first_offset` on have an offset."""

    vectors: int
    first_offset: int

    @property
    def function(self) -> str:
        return f"@sines{self.vectors}.{self.first_offset}"


def sincos_functions(lanes: Lanes, kinds: Collection[Angles]) -> str:
    """Defines `kind.function`(area, @coefficients) for each kind.

    The area holds records of four vectors: x, the offset, and room for the sine and the cosine.
    """
    if not kinds:
        return ""
    fit = APPROXIMATIONS[lanes.size]
    constants = [1 / math.pi, fit.rounder, *(-part for part in fit.pi), *fit.sine, *fit.cosine, 1.0]
    values = ", ".join(f"{lanes.type} {lanes.literal(value)}" for value in constants)
    table = f"@coefficients = internal constant [{len(constants)} x {lanes.type}] [{values}], align 64\n"
    limit = Lanes(lanes.size, 1).literal(fit.limit)
    return "".join(
        [table, *(_sines(lanes, n, constants, limit) for n in sorted(kinds)), _exact(lanes, limit)]
    )


def _sines(lanes: Lanes, angles: Angles, constants: list[float], limit: str) -> str:
    # The table comes as an argument: named in place, each of its entries would cost an instruction more.
    f = Function(f"internal void {angles.function}(ptr noalias %area, ptr noalias %coefficients)")
    record = 4 * lanes.bytes
    f.line(f"%widest = alloca {lanes.type}")
    f.store(lanes.type, lanes.literal(0.0), "%widest")
    count, plain = angles
    groups = -(-count // _TOGETHER) if count > _TOGETHER + 2 else 1
    bounds = accumulate((count // groups + (i < count % groups) for i in range(groups)), initial=0)
    # Equal groups share a loop.
    runs = groupby(pairwise(bounds), key=lambda group: [i >= plain for i in range(*group)])
    for offsets, (*run,) in runs:
        with f.loop(run[0][0] * record, run[-1][1] * record, len(offsets) * record) as at:
            _group(f, lanes, f.address("%area", at), offsets, constants)
    beyond = f.value(f"fcmp ogt {lanes.element} {f.largest(lanes, f.load(lanes.type, '%widest'))}, {limit}")
    f.line(f"br i1 {beyond}, label %exact, label %done\nexact:")
    f.line(f"call void @exact_sines(ptr %area, i64 {count * record}, i64 {plain * record})")
    f.line("br label %done\ndone:\nret void")
    return f.text()


def _group(f: Function, lanes: Lanes, area: str, offsets: list[bool], constants: list[float]) -> None:
    """Each step is taken for all the angles before the next. Their largest size goes to %widest."""
    fit, kind, size = APPROXIMATIONS[lanes.size], lanes.type, lanes.bytes
    integer = f"i{8 * lanes.size}"
    bits, count = lanes.of(integer), len(offsets)

    def constant(value: float) -> list[str]:
        return [f.load(kind, "%coefficients", constants.index(value) * size, size)] * count

    def each(template: str, *columns: list[str]) -> list[str]:
        return [f.value(template.format(*row, kind=kind, bits=bits)) for row in zip(*columns, strict=True)]

    def fma(*columns: list[str]) -> list[str]:
        return [f.call(lanes, "fmuladd", *row) for row in zip(*columns, strict=True)]

    def with_offsets(angles: list[str]) -> list[str]:
        return [
            f.value(f"fadd {kind} {angle}, {f.load(kind, area, (4 * i + 1) * size, size)}")
            if offsets[i]
            else angle
            for i, angle in enumerate(angles)
        ]

    x = [f.load(kind, area, 4 * i * size, size) for i in range(count)]
    widest = f.load(kind, "%widest")
    for magnitude in [f.call(lanes, "fabs", angle) for angle in x]:
        widest = f.less(lanes, widest, magnitude, magnitude, widest)
    f.store(kind, widest, "%widest")
    rounder = constant(fit.rounder)
    rounded = fma(with_offsets(x), constant(1 / math.pi), rounder)
    k = each("fsub {kind} {}, {}", rounded, rounder)
    odd = each("bitcast {kind} {} to {bits}", rounded)
    sign = each(f"shl {bits} {{}}, splat ({integer} {8 * lanes.size - 1})", odd)
    r = x
    for part in fit.pi:
        r = fma(k, constant(-part), r)
    r = with_offsets(r)
    z = each("fmul {kind} {}, {}", r, r)
    p, q = constant(fit.sine[0]), constant(fit.cosine[0])
    for in_p, in_q in zip_longest(fit.sine[1:], fit.cosine[1:]):
        p, q = p if in_p is None else fma(p, z, constant(in_p)), fma(q, z, constant(in_q))
    half = each("fmul {kind} {}, {}", r, p)
    cosine = fma(each("fneg {kind} {}", half), each("fadd {kind} {}, {}", half, half), constant(1.0))
    for place, results in ((2, each("fmul {kind} {}, {}", half, q)), (3, cosine)):
        flipped = each("xor {bits} {}, {}", each("bitcast {kind} {} to {bits}", results), sign)
        for i, value in enumerate(flipped):
            f.store(bits, value, area, (4 * i + place) * size, size)


def _exact(lanes: Lanes, limit: str) -> str:
    """Works out again, by the C library and the angle-sum formulas, each lane that is beyond the limit."""
    one, kind, size = Lanes(lanes.size, 1), lanes.element, lanes.bytes
    f = Function("internal void @exact_sines(ptr %area, i64 %bytes, i64 %first_offset) cold")
    with f.loop(0, "%bytes", 4 * size) as at, f.loop(0, size, lanes.size) as lane:
        record = f.address(f.address("%area", at), lane)
        x, plain = f.load(kind, record), f.value(f"icmp ult i64 {at}, %first_offset")
        offset = f.value(f"select i1 {plain}, {kind} 0.0, {kind} {f.load(kind, record, size)}")
        beyond = f.value(f"fcmp ogt {kind} {f.call(one, 'fabs', x)}, {limit}")
        f.line(f"br i1 {beyond}, label %redo, label %keep\nredo:")
        sx, cx, so, co = (f.call(one, name, angle) for angle in (x, offset) for name in ("sin", "cos"))
        minus_sx = f.value(f"fneg {kind} {sx}")
        for place, a, b in ((2, sx, cx), (3, cx, minus_sx)):
            result = f.call(one, "fmuladd", a, co, f.value(f"fmul {kind} {b}, {so}"))
            f.store(kind, result, record, place * size)
        f.line("br label %keep\nkeep:")
    f.line("ret void")
    return f.text()
