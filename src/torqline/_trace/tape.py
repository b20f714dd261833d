"""A function recorded as a list of calls to its steps, each of which is traced only once.

Recording and compiling then cost little for each repetition, so the work can be of any length.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from torqline._trace.graph import Graph, Trace, flattened
from torqline._trace.scalar import STEP_RECORDER, Scalar, Symbolic, apply, is_zero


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


class _Routine(NamedTuple):
    number: int
    results: int
    structure: Any
    sources: list[
        float | int
    ]  # of each scalar of the result: a constant, or an index into operands + results


def _take_apart(value: Any, scalars: list[Scalar]) -> Any:
    """Appends the scalars of nested tuples, and returns the rest with `...` in their places."""
    if isinstance(value, tuple):
        return (type(value), *[_take_apart(entry, scalars) for entry in value])
    if isinstance(value, float | Symbolic):
        scalars.append(value)
        return ...
    return value


def _put_together(structure: Any, scalars: Iterator[Scalar]) -> Any:
    if structure is ...:
        return next(scalars)
    if isinstance(structure, tuple):
        return tuple.__new__(structure[0], [_put_together(entry, scalars) for entry in structure[1:]])
    return structure


class Tape:
    """The workspace starts with the inputs. A call is (routine, its operands' slots, its first result's slot)."""

    def __init__(
        self, function: Callable[..., Sequence[Any]], parameters: int, inputs: Sequence[int]
    ) -> None:
        self.inputs = tuple(inputs)
        self.calls = array("i")
        self.routines: list[Trace] = []
        self.slots = 0
        self.operations = 0
        self.constants: dict[float, int] = {}
        self._known: dict[Hashable, _Routine] = {}
        arrays = [self._new_slots(size) for size in inputs]
        self.parameters = range(self.slots, self.slots + parameters)
        token = STEP_RECORDER.set(self.call)
        try:
            results = function(self._new_slots(parameters), *arrays)
        finally:
            STEP_RECORDER.reset(token)
        self.outputs = [[self._index(value) for value in flattened(result)] for result in results]

    def _new_slots(self, count: int) -> list[Slot]:
        self.slots += count
        return [Slot(self, index) for index in range(self.slots - count, self.slots)]

    def _index(self, value: Scalar) -> int:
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
        self.calls.extend([routine.number, *map(self._index, operands), self.slots])
        self.operations += len(self.routines[routine.number].graph.nodes)
        values = operands + self._new_slots(routine.results)
        scalars = [source if isinstance(source, float) else values[source] for source in routine.sources]
        return _put_together(routine.structure, iter(scalars))

    def _trace(self, function: Callable[..., Any], structure: Any, operands: int) -> _Routine:
        graph = Graph()
        symbols = [graph.leaf("input", 0, index) for index in range(operands)]
        token = STEP_RECORDER.set(None)
        try:
            result = function(*_put_together(structure, iter(symbols)))
        finally:
            STEP_RECORDER.reset(token)
        scalars: list[Scalar] = []
        result_structure = _take_apart(result, scalars)
        places = {symbol.reference: index for index, symbol in enumerate(symbols)}
        sources = [
            x if isinstance(x, float) else places.setdefault(x.reference, len(places)) for x in scalars
        ]
        self.routines.append(Trace(graph, (operands,), (tuple(places)[operands:],)))
        return _Routine(len(self.routines) - 1, len(places) - operands, result_structure, sources)
