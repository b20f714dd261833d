"""A tape's instructions on the rows of a matrix, as IR. Each function returns the bytes of operands that it took."""

from __future__ import annotations

from torqline._backends.llvm.ir import Function, Lanes
from torqline._trace.tape import CLEAR, COMBINE, EXCHANGE, GATHER, GATHERED

ARGUMENTS = "ptr noalias %workspace, ptr %operands, ptr noalias %scratch"
_MOST_VECTORS = 12  # that `combine` sums at once: enough to hide the latency, and they fit 16 registers


def _number(f: Function, numbers: str, offset: int | str) -> str:
    return f.value(f"zext i32 {f.load('i32', numbers, offset)} to i64")


def slot(f: Function, lanes: Lanes, slots: str, offset: int | str) -> str:
    """The address of the slot whose index is stored at `offset` in a list."""
    index = _number(f, slots, offset)
    return f.value(f"getelementptr inbounds {lanes.type}, ptr %workspace, i64 {index}")


def row_instructions(one: Lanes, wide: Lanes) -> str:
    texts = []
    for number, write in {GATHER: _gather, CLEAR: _clear, COMBINE: _combine, EXCHANGE: _exchange}.items():
        f = Function(f'internal i64 @"row{number}"({ARGUMENTS})')
        f.line(f"ret i64 {write(f, one, wide)}")
        texts.append(f.text())
    return "".join(texts)


def _gather(f: Function, one: Lanes, _: Lanes) -> str:
    destination, count = slot(f, one, "%operands", 0), _number(f, "%operands", 4)
    with f.loop(0, count, GATHERED) as first:
        sources, to = (
            f.address("%operands", f.times(first, 4)),
            f.address(destination, f.times(first, one.size)),
        )
        values = [f.load(one.type, slot(f, one, sources, 8 + 4 * i)) for i in range(GATHERED)]
        group = Lanes(one.size, GATHERED)
        f.store(group.type, f.pack(group, values), to)
    return f.value(f"add i64 {f.times(count, 4)}, 8")


def _clear(f: Function, one: Lanes, _: Lanes) -> str:
    f.clear(slot(f, one, "%operands", 0), f.times(_number(f, "%operands", 4), one.size))
    return "8"


def _within(f: Function, wide: Lanes, left: str, inside: str, beyond: str) -> str:
    """`inside` in the lanes before the row's end, which is so many bytes away."""
    integers, end = wide.of("i32"), f.value(f"trunc i64 {left} to i32")
    ends = f.shuffle(
        integers, f.value(f"insertelement {integers} poison, i32 {end}, i32 0"), "poison", [0] * wide.width
    )
    offsets = ", ".join(f"i32 {lane * wide.size}" for lane in range(wide.width))
    test = f.value(f"icmp slt {integers} <{offsets}>, {ends}")
    return f.value(f"select {wide.of('i1')} {test}, {wide.type} {inside}, {wide.type} {beyond}")


def _combine(f: Function, one: Lanes, wide: Lanes) -> str:
    destination, factors, sources = (slot(f, one, "%operands", 4 * i) for i in (0, 3, 5))
    length, factor_step, source_step = (f.times(_number(f, "%operands", 4 * i), one.size) for i in (1, 4, 6))
    count, scale = _number(f, "%operands", 8), f.spread(wide, f.load(one.type, slot(f, one, "%operands", 28)))
    with f.loop(0, length, _MOST_VECTORS * wide.bytes) as start:
        left, source = f.value(f"sub i64 {length}, {start}"), f.address(sources, start)
        places = [f.address(f.address(destination, start), k * wide.bytes) for k in range(_MOST_VECTORS)]
        cases = " ".join(f"i64 {k}, label %sum{k + 1}" for k in range(_MOST_VECTORS - 1))
        more = f.value(f"udiv i64 {f.value(f'sub i64 {left}, 1')}, {wide.bytes}")
        f.line(f"switch i64 {more}, label %sum{_MOST_VECTORS} [{cases}]")
        for vectors in range(1, _MOST_VECTORS + 1):
            f.line(f"sum{vectors}:")
            before = [f.load(wide.type, place) for place in places[:vectors]]
            sums = [f.value(f"fmul {wide.type} {x}, {scale}") for x in before]
            with f.loop(0, count, carried=(wide.type, sums)) as k:
                factor = f.spread(wide, f.load(one.type, factors, f.times(k, factor_step)))
                row = f.address(source, f.times(k, source_step))
                sums[:] = [
                    f.call(wide, "fmuladd", factor, f.load(wide.type, row, i * wide.bytes), x)
                    for i, x in enumerate(sums)
                ]
            last = f.value(f"sub i64 {left}, {(vectors - 1) * wide.bytes}")
            sums[-1] = _within(f, wide, last, sums[-1], before[-1])
            for place, total in zip(places, sums, strict=False):
                f.store(wide.type, total, place)
            f.line("br label %summed")
        f.line("summed:")
    return "32"


def _exchange(f: Function, one: Lanes, wide: Lanes) -> str:
    row, vectors, factors = (slot(f, one, "%operands", 4 * i) for i in (0, 2, 4))
    length, stride = (f.times(_number(f, "%operands", 4 * i), one.size) for i in (1, 3))
    rows = [f.address(vectors, f.times(stride, i)) for i in range(6)]
    scale, *weights = (f.spread(wide, f.load(one.type, factors, i * one.size)) for i in range(13))
    with f.loop(0, length, wide.bytes) as at:
        before, values = f.load(wide.type, row, at), [f.load(wide.type, x, at) for x in rows]
        total = f.value(f"fmul {wide.type} {before}, {scale}")
        for weight, value in zip(weights, values, strict=False):
            total = f.call(wide, "fmuladd", weight, value, total)
        total = _within(f, wide, f.value(f"sub i64 {length}, {at}"), total, "zeroinitializer")
        f.store(wide.type, total, row, at)
        for weight, value, address in zip(weights[6:], values, rows, strict=True):
            f.store(wide.type, f.call(wide, "fmuladd", weight, total, value), address, at)
    return "20"
