"""A function of generic scalars with its shapes, and the one choice of how to record it.

Most functions are unrolled into a graph, which makes the fastest code. But compiling takes about a second for
10,000 operations, and such code outgrows the caches. So long, repetitive work is recorded as a tape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torqline._trace.faults import Causes, with_fault
from torqline._trace.graph import Graph, Trace, flattened
from torqline._trace.program import Played, Program, TooManyNodesError
from torqline._trace.scalar import Recorder, Vector, recording_by
from torqline._trace.tape import Tape

Shape = tuple[int, ...]

_MOST_OPERATIONS = 20_000  # in one matrix, or in all of a function with many repeats
_MANY_REPEATS = 64


class TooLongError(Exception):
    """The work should not be unrolled."""


class SmallLoopError(TooLongError):
    """The work holds a loop, but all around that may be unrolled."""


class Unrolling(Recorder):
    """Gives up on work that is too long for a graph."""

    def __init__(self, graph: Graph, repeats: int) -> None:
        self._nodes = graph.nodes if repeats > _MANY_REPEATS else []
        self._most = len(self._nodes) + _MOST_OPERATIONS

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self.expect(0)
        return function(*arguments)

    def expect(self, operations: int) -> None:
        if len(self._nodes) + operations > self._most:
            raise TooLongError

    def loop(self, loop: Any, operands: Vector) -> Vector:
        raise SmallLoopError if loop.__self__.is_small and not self._nodes else TooLongError


@dataclass(frozen=True, eq=False)
class Definition:
    """`function(parameters, *inputs)` takes flat lists of scalars, and returns a sequence of nested lists.

    `inputs` and `outputs` have the shapes of one row. `parameters` is the number of those scalars that stay the
    same in all calls. `repeats` is about how often each of the function's steps is taken. `labels`
    name the entries of some inputs. If the outputs solve some equations, `newton(parameters, *outputs, *inputs₀,
    *inputs)` is a step of Newton's method with its matrix taken at inputs₀, and they are differentiated through that.
    """

    function: Callable[..., Sequence[Any]]
    inputs: Mapping[str, Shape]
    outputs: Sequence[Shape]
    parameters: int = 0
    repeats: int = 1
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    newton: Callable[..., Sequence[Any]] | None = None

    @property
    def input_sizes(self) -> tuple[int, ...]:
        return tuple(map(math.prod, self.inputs.values()))

    def record(self, float_size: int = 0) -> tuple[Trace | Tape, Causes]:
        """As a graph if that is short enough, or else as a tape. The last output is the fault."""
        from torqline._trace.lowering import needs_tape  # code from the cache is never recorded

        if isinstance(self.function, Played) and needs_tape(self.function.program):
            return self.taped(self.function.program)
        try:
            graph = Graph(float_size)
            recorder = Unrolling(graph, self.repeats)
            recorder.expect(self.parameters if self.repeats > _MANY_REPEATS else 0)
            with recording_by(recorder):
                return self._traced(graph, [graph.leaf("parameter", i) for i in range(self.parameters)])
        except TooLongError as error:
            function = self.function
            if isinstance(error, SmallLoopError):  # each stretch between the loops becomes one step
                with suppress(TooManyNodesError):
                    function = Program(function, [self.parameters, *self.input_sizes])
            tape = Tape(self.input_sizes, short_sweeps=self.repeats <= _MANY_REPEATS)
            return self._taped(tape, function, *tape.arguments(self.parameters))

    def taped(self, program: Program) -> tuple[Tape, Causes]:
        """From its function as a program, whose loops stay loops."""
        from torqline._trace.lowering import lowered

        tape = Tape(self.input_sizes, short_sweeps=True)
        return self._taped(tape, lowered, tape, program, list(map(tape.input, range(len(self.inputs)))))

    def _taped(self, tape: Tape, function: Callable[..., Any], *arguments: Any) -> tuple[Tape, Causes]:
        with recording_by(tape):
            outputs, causes = with_fault(function, *arguments)
        tape.finish(outputs)
        self._check(tape.output_sizes)
        return tape, causes

    def unrolled(
        self, parameters: Sequence[float], graph: Graph | None = None, recorder: Recorder | None = None
    ) -> tuple[Trace, Causes]:
        """As a graph of any length, with the parameters as constants. A `recorder` may keep some loops."""
        with recording_by(recorder or Recorder()):
            return self._traced(graph or Graph(), parameters)

    def _traced(self, graph: Graph, parameters: Vector) -> tuple[Trace, Causes]:
        sizes = self.input_sizes
        arrays = [[graph.leaf("input", array, i) for i in range(size)] for array, size in enumerate(sizes)]
        outputs, causes = with_fault(self.function, parameters, *arrays)
        references = tuple(tuple(map(graph.reference, flattened(output))) for output in outputs)
        self._check(list(map(len, references)))
        return Trace(graph, sizes, references), causes

    def _check(self, sizes: list[int]) -> None:
        """Code that wrote other sizes than were allocated would corrupt memory."""
        if sizes[:-1] != list(map(math.prod, self.outputs)):
            raise ValueError(f"the outputs have {sizes[:-1]} entries, but their shapes are {self.outputs}")
