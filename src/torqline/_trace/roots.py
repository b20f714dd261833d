"""The root of some equations, found by iteration and differentiated as an implicit function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torqline._trace.definition import Definition
from torqline._trace.derivatives import Linearisation
from torqline._trace.graph import Trace
from torqline._trace.lowering import lowered
from torqline._trace.program import Loop, Program
from torqline._trace.runs import Places
from torqline._trace.scalar import RECORDER, Recorder, Vector, recording_by
from torqline._trace.tape import Tape


class Root(Loop):
    """`search(p)` gives the y at which φ(y, p) = 0, then one number that says how the search went.

    `newton(y, p₀, p)` is y − K(y, p₀)⁺ φ(y, p). At the root, its derivative in p is that of y, for every p. So no
    derivative of any order goes through the iterations.
    """

    is_small = True

    def __init__(self, search: Program, newton: Program) -> None:
        self.search, self.newton = search, newton
        self.results = len(search.trace.outputs[0])

    def run(self, operands: Vector) -> Vector:
        return self.search(operands)[0]

    def on_tape(self, tape: Tape, operands: Places) -> Places:
        return lowered(tape, self.search, [operands])[0]

    def _linearised(self, operands: Vector) -> Linearisation:
        inputs = [self(*operands)[:-1], operands, operands]
        return Linearisation(self.newton, inputs, [(2, i) for i in range(len(operands))])

    def pull_back(self, operands: Vector, cotangents: Vector, wanted: Sequence[bool]) -> Vector:
        return self._linearised(operands).pull_back(cotangents[:-1])

    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        return [*self._linearised(operands).push_forward(tangents), 0.0]


class _KeepingRoots(Recorder):
    def __init__(self) -> None:
        self._graph = RECORDER.get()

    def loop(self, loop: Any, operands: Vector) -> Vector:
        return self._graph.loop(loop, operands) if isinstance(loop.__self__, Root) else list(loop(operands))


def rolled_trace(definition: Definition, parameters: Sequence[float]) -> Trace | None:
    """With each root as one node, and every other loop unrolled. None if there is no root."""

    def recorded(*inputs: Vector) -> Sequence[Any]:
        with recording_by(_KeepingRoots()):
            return definition.function(parameters, *inputs)

    trace = Program(recorded, definition.input_sizes).trace
    return trace if any(isinstance(node.operation, Root) for node in trace.graph.nodes) else None
