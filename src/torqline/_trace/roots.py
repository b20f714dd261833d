"""The root of some equations, found by iteration and differentiated as an implicit function."""

from __future__ import annotations

from collections.abc import Sequence

from torqline._trace.derivatives import Linearisation
from torqline._trace.lowering import lowered
from torqline._trace.program import Loop, Program
from torqline._trace.runs import Places
from torqline._trace.scalar import Vector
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

    def on_tape(self, tape: Tape, operands: Places, first: int) -> Places:
        return lowered(tape, self.search, [operands])[0]

    def _linearised(self, operands: Vector) -> Linearisation:
        inputs = [self(*operands)[:-1], operands, operands]
        return Linearisation(self.newton, inputs, [(2, i) for i in range(len(operands))])

    def pull_back(
        self, operands: Vector, cotangents: Vector, gates: Vector, wanted: Sequence[bool]
    ) -> tuple[Vector, Vector | None]:
        return self._linearised(operands).pull_back_gated(cotangents[:-1], gates[:-1])

    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        return [*self._linearised(operands).push_forward(tangents), 0.0]
