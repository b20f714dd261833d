"""Writes scheduled instructions as IR."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from torqline._backends.llvm.ir import Function, Lanes
from torqline._backends.llvm.schedule import Instruction
from torqline._backends.llvm.sincos import Angles

_FRESH = 20  # instructions; a value that is in memory and has gone unused for longer is read again
_LONG_WAIT = 40  # instructions; a value that waits this long for a use goes to memory at once
_PART_LENGTH = 800  # LLVM's time grows faster than a function's length, so long code is cut into parts


def _patience(lanes: Lanes) -> float:
    """With 512-bit vectors come 32 registers and not 16, so values can wait in them for longer."""
    return 2.5 if lanes.bytes == 64 else 1.0


def in_parts(
    program: Sequence[Instruction], lanes: Lanes
) -> tuple[list[Sequence[Instruction]], dict[int, Instruction]]:
    """The parts, and the values that a later part needs or that lie unused for long, each with its last use."""
    length = -(-len(program) // -(-len(program) // _PART_LENGTH))
    seen: dict[int, int] = {}
    kept, wait = set(), _LONG_WAIT * _patience(lanes)
    for position, (operation, targets, operands) in enumerate(program):
        for index in map(abs, operands):
            before = seen.get(index, position)
            if position - before > wait or position // length != before // length:
                kept.add(index)
            seen[index] = position
        if operation not in ("store", "clear", "prefetch"):
            seen.update(dict.fromkeys(targets, position))
    parts = [program[start : start + length] for start in range(0, len(program), length)]
    return parts, {index: program[seen[index]] for index in kept}


class Scratch:
    """The layout of `%scratch`, memory on the stack for values that pass between functions."""

    def __init__(self) -> None:
        self.size = 0
        self.homes: dict[int, int] = {}  # the offset of each node that is kept there
        self.angles: set[Angles] = set()  # each kind of area that needs its sines
        self._placed: set[int] = set()
        self._vacant: list[int] = []

    def place(self, index: int, size: int) -> int:
        """A home for a node: the one given up last, which is the likeliest to be in the cache."""
        self.homes[index] = self._vacant.pop() if self._vacant else self.reserve(size)
        self._placed.add(index)
        return self.homes[index]

    def release(self, index: int) -> None:
        if index in self._placed:
            self._placed.remove(index)
            self._vacant.append(self.homes.pop(index))

    def reserve(self, size: int) -> int:
        offset = -(-self.size // size) * size
        self.size = offset + size
        return offset


class Arithmetic:
    """The values of one function. `fetch` gives a node that was neither computed in it nor kept in scratch."""

    def __init__(
        self,
        function: Function,
        lanes: Lanes,
        angle_lanes: Lanes,
        scratch: Scratch,
        fetch: Callable[[int], str],
    ) -> None:
        self._function = function
        self._lanes = lanes
        self._angle_lanes = angle_lanes
        self._scratch = scratch
        self._fetch = fetch
        self._values: dict[int, str] = {}
        self._last_use: dict[int, int] = {}
        self._fetched: set[int] = set()
        self._position, self._fresh = 0, _FRESH * _patience(lanes)

    def operand(self, reference: int) -> str:
        f, lanes = self._function, self._lanes
        if not reference:
            return lanes.literal(0.0)
        if reference < 0:
            return f.value(f"fneg {lanes.type} {self.operand(-reference)}")
        value, home = self._values.get(reference), self._scratch.homes.get(reference)
        stale = self._position - self._last_use.get(reference, self._position) > self._fresh
        self._last_use[reference] = self._position
        if home is not None and (value is None or stale):
            # Volatile, or LLVM would merge this load with the last, and spill the value to keep it.
            value = f.value(
                f"load volatile {lanes.type}, ptr {f.address('%scratch', home)}, align {lanes.bytes}"
            )
        elif value is None or (stale and reference in self._fetched):
            value = self._fetch(reference)
            self._fetched.add(reference)
        self._values[reference] = value
        return value

    def _keep(self, index: int) -> None:
        """Stores a node for much later."""
        if index and index not in self._scratch.homes:
            value, size = self.operand(index), self._lanes.bytes
            self._function.store(self._lanes.type, value, "%scratch", self._scratch.place(index, size), size)

    def write(
        self,
        part: Sequence[Instruction],
        kept: Mapping[int, Instruction],
        move: Callable[[Instruction], None],
    ) -> str:
        """The whole function. `move` writes the instructions that are not arithmetic."""
        for instruction in part:
            if instruction.operation in ("store", "clear", "prefetch", "fault"):
                move(instruction)
            else:
                self._run(instruction)
                if instruction.targets[0] in kept:
                    self._keep(instruction.targets[0])
            for index in map(abs, instruction.operands):
                if kept.get(index) is instruction:
                    self._scratch.release(index)
        self._function.line("ret void")
        return self._function.text()

    def _run(self, instruction: Instruction) -> None:
        f, lanes, operation = self._function, self._lanes, instruction.operation
        self._position += 1
        if operation == "sincos":
            self._sincos(instruction)
            return
        operands = [self.operand(reference) for reference in instruction.operands]
        if operation == "fma":
            value = f.call(lanes, "fmuladd", *operands)
        else:
            value = f.operate(lanes, operation, operands, f.library_call)
        self._values[instruction.targets[0]] = value

    def _sincos(self, instruction: Instruction) -> None:
        """A block fills each vector with one angle of its rows; a single row fills it with several angles."""
        f, wide, scratch = self._function, self._angle_lanes, self._scratch
        targets, operands = instruction.targets, instruction.operands
        together = 2 * wide.width // self._lanes.width
        records, plain = [], 0
        for first in range(0, len(operands), together):
            record = scratch.reserve(4 * wide.bytes)
            records.append(record)
            has_offsets = any(operands[1 : first + together : 2])
            plain += not has_offsets
            for which in (0, 1):
                group = slice(first + which, first + together, 2)
                if not which or has_offsets:
                    values = [self.operand(reference) for reference in operands[group]]
                    vector = values[0] if wide == self._lanes else f.pack(wide, values)
                    f.store(wide.type, vector, "%scratch", record + which * wide.bytes, wide.bytes)
                for lane, target in enumerate(targets[group]):
                    scratch.homes[target] = record + (2 + which) * wide.bytes + lane * wide.size
        angles = Angles(len(records), plain)
        scratch.angles.add(angles)
        f.line(f"call void {angles.function}(ptr {f.address('%scratch', records[0])}, ptr @coefficients)")
