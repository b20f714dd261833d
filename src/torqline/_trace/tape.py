"""A function recorded as a list of calls to its steps, each of which is traced only once.

Recording and compiling then cost little for each repetition, so the work can be of any length. A big matrix is a
block of the tape's workspace, and is made by a few instructions that work on whole rows. Between the calls, a user's
function may have copies, dense products, and loops. The body of a counted loop is another tape.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torqline._trace.faults import Causes, report, with_fault
from torqline._trace.graph import Graph, Trace, flattened
from torqline._trace.operations import Symbolic, apply
from torqline._trace.runs import Places, Run
from torqline._trace.scalar import INLINE, Recorder, Scalar, is_zero, recording_by

# The instructions on rows. The tape's methods of the same names say what they do.
GATHER, CLEAR, COMBINE, EXCHANGE = -1, -2, -3, -4
GATHERED = 4  # values at a time
ROW_ALIGNMENT = 16  # slots: the widest vector
WORKSPACE, TABLE = -1, -2  # where a matrix lies, if not in the input of that number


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


class Move(NamedTuple):
    runs: list[Run]
    how: str = "copy"  # or "negate"; or "add" to what is there, or "raise" it


class Multiply(NamedTuple):
    """result ← left · right, of `shape` (rows, inner, columns). `result` and `right` are slots, in C's order.

    Entry (i, k) of the left matrix is at left + i · strides[0] + k · strides[1], in its `space`.
    """

    result: int
    left: int
    right: int
    space: int
    shape: tuple[int, int, int]
    strides: tuple[int, int]


class Repeat(NamedTuple):
    """Plays `body` so many `turns`. Copies go into it once, and then into it and out of it in each turn."""

    body: Tape
    turns: int
    once: list[Run]
    loads: list[Run]
    stores: list[Move]
    independent: bool  # no turn reads what another wrote, so several may share a vector


class Do(NamedTuple):
    """Opens a loop within the same workspace, which the next unmatched `Again` closes."""

    turns: int  # a guess


class Again(NamedTuple):
    """If the slot `going` is above zero, makes the copies and goes back to its `Do`."""

    going: int
    runs: list[Run]


Item = Move | Multiply | Repeat | Do | Again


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
    """`items` is the work in order. A range is of `calls`: (routine, its operands' slots, its first result's slot)…

    An entry of the inputs has the place −1 − its index among them all. It gets a slot only if more than a product
    reads it. The body of a `Repeat` has a workspace of its own, and shares its `outer` tape's routines and matrices.
    """

    def __init__(self, inputs: Sequence[int], short_sweeps: bool = False, outer: Tape | None = None) -> None:
        self.short_sweeps = short_sweeps  # whether it is a tape only for the sake of its matrices
        self.inputs, self.starts = tuple(inputs), np.cumsum([0, *inputs])
        self.homes: dict[int, int] = {}  # the first slot of each input that is copied in
        self.parameters = range(0)
        self.slots = 0
        self.calls = array("i")
        self.items: list[range | Item] = []
        self.called: set[int] = set()
        # The operands' slots and the first result's, of each routine that is called in one place only.
        self.sole_calls: dict[int, list[int] | None] = outer.sole_calls if outer else {}
        self.routines: list[Trace] = outer.routines if outer else []
        self.matrices: dict[bytes, int] = (
            outer.matrices if outer else {}
        )  # constant ones, and where they begin
        self.constants: dict[float, int] = {}
        self.outputs: list[Block | Places] = []
        self.operations = 0
        self.has_blocks = False
        # By a block's first slot: the last row that each column fills.
        self.reaches: dict[int, Sequence[int]] = {}
        self.known: dict[Hashable, _Routine] = outer.known if outer else {}
        self._listed = 0  # of the calls

    def arguments(self, parameters: int) -> list[list[Slot]]:
        """The parameters, then each input."""
        arrays = [self.scalars(self.input(i)) for i in range(len(self.inputs))]
        self.parameters = range(self.slots, self.slots + parameters)
        return [self._new_slots(parameters), *arrays]

    def input(self, number: int) -> Places:
        return ~np.arange(*self.starts[number : number + 2])

    def local(self, places: Places) -> Places:
        """As slots."""
        if not (outside := places < 0).any():
            return places
        entries, slots = ~places[outside], places.copy()
        numbers = np.searchsorted(self.starts, entries, "right") - 1
        homes = np.zeros_like(self.starts)
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            if number not in self.homes:
                self.homes[number] = self.reserve(self.inputs[number])
            homes[number] = self.homes[number]
        slots[outside] = entries + (homes - self.starts)[numbers]
        return slots

    def scalars(self, places: Places) -> list[Slot]:
        return [Slot(self, index) for index in self.local(places).tolist()]

    def places(self, scalars: Iterable[Scalar]) -> Places:
        return np.fromiter(map(self.slot_of, scalars), np.int64)

    def add(self, item: Item | None = None) -> None:
        """After the calls so far."""
        if self._listed < len(self.calls):
            self.items.append(range(self._listed, len(self.calls)))
            self._listed = len(self.calls)
        self.items += [item] if item else []

    def finish(self, outputs: Sequence[Any]) -> None:
        """Each output is a block, places, or nested scalars."""
        self.slot_of(0.0)  # so that the table is never empty
        listed = [x if isinstance(x, Block | np.ndarray) else self.places(flattened(x)) for x in outputs]
        self.outputs = [x if isinstance(x, Block) else self.local(x) for x in listed]
        self.add()

    @property
    def output_sizes(self) -> list[int]:
        return [x.rows * x.columns if isinstance(x, Block) else len(x) for x in self.outputs]

    def nested(self) -> Iterator[Tape]:
        """This tape, and the bodies of its loops at any depth."""
        yield self
        for item in self.items:
            yield from item.body.nested() if isinstance(item, Repeat) else ()

    def reserve(self, count: int) -> int:
        """The first of so many new slots."""
        self.slots += count
        return self.slots - count

    def _new_slots(self, count: int) -> list[Slot]:
        return [Slot(self, index) for index in range(self.reserve(count), self.slots)]

    def slot_of(self, value: Scalar) -> int:
        if type(value) is Slot:
            return value.index
        if value not in self.constants:
            self.constants[float(value)] = self.reserve(1)
        return self.constants[value]

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        operands: list[Scalar] = []
        key = function, _take_apart(arguments, operands)
        routine = self.known.get(key)
        if routine is None:
            routine = self.known[key] = self._trace(*key, len(operands))
        if routine.results:
            slots = [*map(self.slot_of, operands), self.slots]
            self.sole_calls[routine.number] = None if routine.number in self.sole_calls else slots
            self.calls.extend([routine.number, *slots])
            self.called.add(routine.number)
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
            end = destination + len(sources)
            sources = [*sources, *range(end, end + -len(sources) % GATHERED)]  # these stay as they are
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

    def exchange(self, row: int, length: int, vectors: int, stride: int, factors: int) -> None:
        """With 13 factors as (s, x, y), and six rows from `vectors` on as V: row ← s row + xᵀ V, then V += y row.

        The row must be zero beyond its length.
        """
        self.calls.extend([EXCHANGE, row, length, vectors, stride, factors])
        self.operations += 6 * length
