"""LLVM IR as text: the type of a value, and a function being written."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from torqline._trace.operations import OPERATIONS, ROUNDING_NOISE

# A large frame touches each of its pages, so that it cannot step over the stack's guard page.
INLINE_PROBES = '"probe-stack"="inline-asm"'
# Appended to every module. Without it LLVM splits 512-bit vectors on processors that have them.
ATTRIBUTES = f"""
attributes #0 = {{ noinline nounwind "min-legal-vector-width"="512" {INLINE_PROBES} }}
!0 = !{{}}
""" + "".join(
    f"declare {kind} @{x.function}{suffix}({', '.join([kind] * x.evaluate.nin)}) nounwind memory(none)\n"  # type: ignore[attr-defined]
    for x in OPERATIONS.values()
    for kind, suffix in (("double", ""), ("float", "f"))
    if x.function
)


class Lanes(NamedTuple):
    """`width` floats of `size` bytes each: one for each row of a block."""

    size: int
    width: int

    @property
    def element(self) -> str:
        return "double" if self.size == 8 else "float"

    @property
    def type(self) -> str:
        return self.of(self.element)

    @property
    def bytes(self) -> int:
        return self.size * self.width

    def of(self, element: str) -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"

    def intrinsic(self, name: str) -> str:
        return f"@llvm.{name}.{'' if self.width == 1 else f'v{self.width}'}f{8 * self.size}"

    def literal(self, value: float) -> str:
        if self.size == 4:
            (value,) = struct.unpack("f", struct.pack("f", value))
        text = "0x" + struct.pack(">d", value).hex()
        return text if self.width == 1 else f"splat ({self.element} {text})"


class Function:
    def __init__(self, header: str) -> None:
        self._lines = [f"define {header} #0 {{"]
        self._count = 0

    def text(self) -> str:
        return "\n".join(self._lines) + "\n}\n"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def value(self, expression: str) -> str:
        self._count += 1
        name = f"%t{self._count}"
        self._lines.append(f"{name} = {expression}")
        return name

    def address(self, base: str, offset: int | str) -> str:
        """`offset` bytes after `base`."""
        return self.value(f"getelementptr i8, ptr {base}, i64 {offset}") if offset else base

    def load(self, kind: str, base: str, offset: int | str = 0, align: int = 4) -> str:
        return self.value(f"load {kind}, ptr {self.address(base, offset)}, align {align}")

    def store(self, kind: str, value: str, base: str, offset: int | str = 0, align: int = 4) -> None:
        self.line(f"store {kind} {value}, ptr {self.address(base, offset)}, align {align}")

    def call(self, lanes: Lanes, intrinsic: str, *operands: str) -> str:
        kind = lanes.type
        arguments = ", ".join([f"{kind} {operand}" for operand in operands])
        return self.value(f"call {kind} {lanes.intrinsic(intrinsic)}({arguments})")

    def operate(
        self, lanes: Lanes, operation: str, operands: Sequence[str], library: Callable[..., str]
    ) -> str:
        """One of `OPERATIONS`. `library(lanes, name, *operands)` calls the target's C library."""
        rule = OPERATIONS[operation]
        if operation == "select":
            return self.less(lanes, *operands)
        if operation == "at_most":
            return self.less(lanes, operands[0], operands[1], lanes.literal(1.0), lanes.literal(0.0), "ole")
        if operation == "noise":
            return lanes.literal(ROUNDING_NOISE[lanes.size])
        if rule.instruction:
            return self.value(f"{rule.instruction} {lanes.type} {', '.join(operands)}")
        return library(lanes, rule.function, *operands)

    def library_call(self, lanes: Lanes, name: str, *operands: str) -> str:
        """A function of the C library. Where the processor has no instruction for it, one lane at a time."""
        if name in ("sqrt", "floor"):
            return self.call(lanes, name, *operands)
        results = []
        for lane in range(lanes.width):
            scalars = [
                self.value(f"extractelement {lanes.type} {x}, i32 {lane}") if lanes.width > 1 else x
                for x in operands
            ]
            listed = ", ".join(f"{lanes.element} {x}" for x in scalars)
            results.append(self.value(f"call {lanes.element} @{name}{'f' * (lanes.size == 4)}({listed})"))
        return self.pack(lanes, results)

    def less(self, lanes: Lanes, a: str, b: str, if_less: str, otherwise: str, order: str = "olt") -> str:
        kind = lanes.type
        test = self.value(f"fcmp {order} {kind} {a}, {b}")
        return self.value(f"select {lanes.of('i1')} {test}, {kind} {if_less}, {kind} {otherwise}")

    def largest(self, lanes: Lanes, value: str) -> str:
        """The largest of lanes that hold no NaN."""
        if lanes.width == 1:
            return value
        reduction = lanes.intrinsic("vector.reduce.fmax")
        return self.value(f"call nnan {lanes.element} {reduction}({lanes.type} {value})")

    def shuffle(self, kind: str, first: str, second: str, picks: Iterable[int]) -> str:
        mask = [f"i32 {pick}" for pick in picks]
        return self.value(
            f"shufflevector {kind} {first}, {kind} {second}, <{len(mask)} x i32> <{', '.join(mask)}>"
        )

    def pack(self, lanes: Lanes, scalars: Iterable[str]) -> str:
        """A vector of these scalars, and zeros after them."""
        vector = "zeroinitializer"
        for lane, scalar in enumerate(scalars):
            if lanes.width == 1:
                return scalar
            vector = self.value(f"insertelement {lanes.type} {vector}, {lanes.element} {scalar}, i32 {lane}")
        return vector

    def spread(self, lanes: Lanes, scalar: str) -> str:
        first = self.pack(lanes, [scalar])
        return first if lanes.width == 1 else self.shuffle(lanes.type, first, "poison", [0] * lanes.width)

    def times(self, left: str, right: int | str) -> str:
        return self.value(f"mul i64 {left}, {right}")

    def copy(self, destination: str, source: str, size: int | str) -> None:
        self.line(f"call void @llvm.memcpy.p0.p0.i64(ptr {destination}, ptr {source}, i64 {size}, i1 false)")

    def clear(self, address: str, size: int | str) -> None:
        self.line(f"call void @llvm.memset.p0.i64(ptr {address}, i8 0, i64 {size}, i1 false)")

    @contextmanager
    def loop(
        self, start: int | str, stop: int | str, step: int = 1, carried: tuple[str, list[str]] | None = None
    ) -> Iterator[str]:
        """Yields the i64 counter of a loop that runs at least once.

        `carried` is a type, and a list of values that the body replaces with those for its next turn.
        """
        self._count += 1
        name, (kind, values) = f"loop{self._count}", carried or ("", [])
        self.line(f"br label %{name}.before\n{name}.before:\nbr label %{name}\n{name}:")
        counter = self.value(f"phi i64 [{start}, %{name}.before], [%{name}.next, %{name}.end]")
        values[:] = [
            self.value(f"phi {kind} [{x}, %{name}.before], [%{name}.{i}, %{name}.end]")
            for i, x in enumerate(values)
        ]
        yield counter
        self.line(f"br label %{name}.end\n{name}.end:\n%{name}.next = add i64 {counter}, {step}")
        self._lines += [f"%{name}.{i} = bitcast {kind} {x} to {kind}" for i, x in enumerate(values)]
        again = self.value(f"icmp slt i64 %{name}.next, {stop}")
        self.line(f"br i1 {again}, label %{name}, label %{name}.after\n{name}.after:")
