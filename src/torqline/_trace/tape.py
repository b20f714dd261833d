"""A function recorded as a list of calls to its steps, each of which is traced only once.

Recording and compiling then cost little for each repetition, so the work can be of any length. A big matrix is a
block of the tape's workspace, and is made by three instructions that work on whole rows.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torqline._trace.faults import Causes, report, with_fault
from torqline._trace.graph import Graph, Trace, flattened
from torqline._trace.operations import Symbolic, apply
from torqline._trace.scalar import INLINE, Recorder, Scalar, is_zero, recording_by

# The instructions on rows. The tape's methods of the same names say what they do.
GATHER, CLEAR, COMBINE = -1, -2, -3
ROW_ALIGNMENT = 16  # slots: the widest vector


class Slot(Symbolic):
    """A value in the workspace of a tape."""

    __slots__ = ("index", "tape")

    def __init__(self, tape: Tape, index: int) -> None:
        self.tape = tape
        self.index = index

    def record(self, operation: str, *operands: Scalar) -> Scalar:
        return self.tape.call(apply, (operation, *operands))

    def __add__(self, other: Scalar) -> Scalar:
        return self if is_zero(other) else self.tape.call(_add, (self, other))

    def __mul__(self, other: Scalar) -> Scalar:
        if type(other) is not Slot and other in (0.0, 1.0):
            return self if other else 0.0
        return self.tape.call(_multiply, (self, other))

    def __neg__(self) -> Scalar:
        return self * -1.0

    __radd__ = __add__
    __rmul__ = __mul__


def _add(a: Scalar, b: Scalar) -> Scalar:
    return a + b


def _multiply(a: Scalar, b: Scalar) -> Scalar:
    return a * b


@dataclass(frozen=True)
class Block(Sequence[list[Slot]]):
    """A matrix in the workspace. It also reads as a list of rows of scalars."""

    tape: Tape
    first: int
    rows: int
    columns: int
    stride: int

    def at(self, row: int, column: int = 0) -> int:
        return self.first + row * self.stride + column

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, rows: Any) -> Any:
        chosen = range(self.rows)[rows]
        if isinstance(chosen, range):
            return [self[row] for row in chosen]
        return [Slot(self.tape, self.at(chosen, column)) for column in range(self.columns)]


class _Routine(NamedTuple):
    number: int
    results: int
    structure: Any
    sources: list[
        float | int
    ]  # of each scalar of the result: a constant, or an index into operands + results


class _Fixed(NamedTuple):
    """A tuple of zeros, such as a velocity at rest. It counts as structure, so that the zeros fold away."""

    value: tuple[float, ...]
    kind: type


def _take_apart(value: Any, scalars: list[Scalar]) -> Any:
    """Appends the scalars of nested tuples, and returns the rest with `...` in their places."""
    if isinstance(value, tuple):
        if value and type(value[-1]) is float and all(map(is_zero, value)):
            return _Fixed(value, type(value))
        return (type(value), *[_take_apart(entry, scalars) for entry in value])
    if isinstance(value, float | Symbolic):
        scalars.append(value)
        return ...
    return value


def _put_together(structure: Any, scalars: Iterator[Scalar]) -> Any:
    if structure is ...:
        return next(scalars)
    if type(structure) is tuple:
        return tuple.__new__(structure[0], [_put_together(entry, scalars) for entry in structure[1:]])
    return structure.value if type(structure) is _Fixed else structure


def _mapped(value: Any, change: Callable[[Slot], Any]) -> Any:
    """Nested tuples and lists as tuples, with each slot changed."""
    if isinstance(value, tuple | list):
        return tuple.__new__(
            type(value) if isinstance(value, tuple) else tuple, [_mapped(x, change) for x in value]
        )
    return change(value) if type(value) is Slot else value


class Tape(Recorder):
    """The workspace starts with the inputs. A call is (routine, its operands' slots, its first result's slot)."""

    def __init__(self, parameters: int, inputs: Sequence[int], short_sweeps: bool = False) -> None:
        self.short_sweeps = short_sweeps  # whether it is a tape only for the sake of its matrices
        self.inputs = tuple(inputs)
        self.parameters = range(sum(inputs), sum(inputs) + parameters)
        self.slots = 0
        self.calls = array("i")
        self.routines: list[Trace] = []
        self.constants: dict[float, int] = {}
        self.outputs: list[Block | list[int]] = []
        self.operations = 0
        self.has_blocks = False
        self.reaches: dict[
            int, Sequence[int]
        ] = {}  # by a block's first slot: the last row that each column fills
        self._known: dict[Hashable, _Routine] = {}

    def arguments(self) -> list[list[Slot]]:
        """The parameters, then each input."""
        arrays = [self._new_slots(size) for size in self.inputs]
        return [self._new_slots(len(self.parameters)), *arrays]

    def finish(self, outputs: Sequence[Any]) -> None:
        self.slot_of(0.0)  # so that the table is never empty
        self.outputs = [x if isinstance(x, Block) else list(map(self.slot_of, flattened(x))) for x in outputs]

    @property
    def output_sizes(self) -> list[int]:
        return [x.rows * x.columns if isinstance(x, Block) else len(x) for x in self.outputs]

    def _new_slots(self, count: int) -> list[Slot]:
        self.slots += count
        return [Slot(self, index) for index in range(self.slots - count, self.slots)]

    def slot_of(self, value: Scalar) -> int:
        if type(value) is Slot:
            return value.index
        if value not in self.constants:
            self.constants[float(value)] = self._new_slots(1)[0].index
        return self.constants[value]

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        operands: list[Scalar] = []
        key = function, _take_apart(arguments, operands)
        routine = self._known.get(key)
        if routine is None:
            routine = self._known[key] = self._trace(*key, len(operands))
        if routine.results:
            self.calls.extend([routine.number, *map(self.slot_of, operands), self.slots])
            self.operations += len(self.routines[routine.number].graph.nodes)
        values = operands + self._new_slots(routine.results)
        scalars = [source if isinstance(source, float) else values[source] for source in routine.sources]
        return _put_together(routine.structure, iter(scalars))

    def whole(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function as one step, unrolled. Unlike a step's, its floats are constants and so fold away."""
        slots: dict[int, Slot] = {}
        _mapped(arguments, lambda slot: slots.setdefault(slot.index, slot))
        causes: list[Causes] = []

        def routine(*symbols: Scalar) -> tuple[Any, Scalar]:
            named = dict(zip(slots, symbols, strict=True))
            given = _mapped(arguments, lambda slot: named[slot.index])
            (result, fault), found = with_fault(lambda: [function(*given)])
            causes.append(found)
            return _mapped(result, lambda x: x), fault

        result, fault = self.call(routine, tuple(slots.values()))
        report(fault, causes[0])
        return result

    def _trace(self, function: Callable[..., Any], structure: Any, operands: int) -> _Routine:
        graph = Graph()
        symbols = [graph.leaf("input", 0, index) for index in range(operands)]
        with recording_by(INLINE):
            result = function(*_put_together(structure, iter(symbols)))
        scalars: list[Scalar] = []
        result_structure = _take_apart(result, scalars)
        places = {symbol.reference: index for index, symbol in enumerate(symbols)}
        sources = [
            x if isinstance(x, float) else places.setdefault(x.reference, len(places)) for x in scalars
        ]
        self.routines.append(Trace(graph, (operands,), (tuple(places)[operands:],)))
        return _Routine(len(self.routines) - 1, len(places) - operands, result_structure, sources)

    def clear(self, rows: int, columns: int) -> Block:
        """A new matrix of zeros. A vector that starts in its last row still ends inside its slots."""
        stride = columns + -columns % ROW_ALIGNMENT
        first, count = self.slots + -self.slots % ROW_ALIGNMENT, rows * stride + ROW_ALIGNMENT
        self.slots, self.has_blocks = first + count, True
        self.calls.extend([CLEAR, first, count])
        return Block(self, first, rows, columns, stride)

    def gather(self, destination: int, sources: Sequence[int]) -> None:
        """Copies the values in these slots to those from `destination` on."""
        if sources:
            self.calls.extend([GATHER, destination, len(sources), *sources])
            self.operations += len(sources)

    def combine(
        self, destination: int, length: int, factors: range, rows: range, scale: Scalar = 1.0
    ) -> None:
        """The row at `destination` becomes scale · itself + Σ factor · row. The ranges hold their first slots."""
        if length and not factors and isinstance(scale, Slot):  # the loop runs at least once
            zero = self.slot_of(0.0)
            factors, rows = range(zero, zero + 1), range(destination, destination + 1)
        if length and factors:
            self.calls.extend([COMBINE, destination, length, len(factors)])
            self.calls.extend([factors.start, factors.step, rows.start, rows.step, self.slot_of(scale)])
            self.operations += length * len(factors) // 2
