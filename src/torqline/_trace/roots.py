"""The root of some equations, found by iteration and differentiated as an implicit function."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from torqline._trace.definition import Definition
from torqline._trace.derivatives import Linearisation
from torqline._trace.graph import Symbol
from torqline._trace.loops import flat_outputs, spread
from torqline._trace.lowering import lowered
from torqline._trace.program import Freezing, Loop, Program, joined, split
from torqline._trace.runs import Places
from torqline._trace.scalar import RECORDER, Scalar, Vector
from torqline._trace.tape import Tape


class Root(Loop):
    """`search(p)` gives the y at which φ(y, p) = 0, then one number that says how the search went.

    `newton(y, p₀, p)` is y − K(y, p₀)⁺ φ(y, p). At the root, its derivative in p is that of y, for every p. So no
    derivative of any order goes through the iterations.

    If y is already known, it comes first in p, and the search only gives it back. Such a root leaves no code.
    """

    is_small = True
    _linear: tuple[Linearisation, list[bool]]  # once it is `at` some operands, with those that are wanted

    def __init__(self, search: Program, newton: Program) -> None:
        self.search, self.newton = search, newton
        self.results = len(found := search.trace.outputs[0])
        if found == (*range(search.starts[0], search.starts[0] + len(found) - 1), 0):
            self.echoed = len(found) - 1

    def __call__(self, *operands: Scalar) -> Vector:
        if not self.echoed:
            return super().__call__(*operands)
        known = [*operands[: self.echoed], 0.0]
        if not (isinstance(RECORDER.get(), Freezing) and Symbol in map(type, known)):
            return known
        return [
            x if type(y) is Symbol else y for x, y in zip(super().__call__(*operands), known, strict=True)
        ]

    def run(self, operands: Vector) -> Vector:
        return self.search(operands)[0]

    def on_tape(self, tape: Tape, operands: Places, first: int) -> Places:
        return lowered(tape, self.search, [operands])[0]

    def at(self, operands: Vector, wanted: Sequence[bool]) -> Root:
        prepared, wanted = copy(self), [x and i >= self.echoed for i, x in enumerate(wanted)]
        entries = [(2, i) for i, flag in enumerate(wanted) if flag]
        inputs = [self(*operands)[:-1], operands, operands]
        vars(prepared)["_linear"] = Linearisation(self.newton, inputs, entries), wanted
        return prepared

    def pull_back(
        self, operands: Vector, cotangents: Vector, gates: Vector, wanted: Sequence[bool]
    ) -> tuple[Vector, Vector | None]:
        linear, own = self._linear
        found, passed = linear.pull_back_gated(cotangents[:-1], gates[:-1])
        return spread(found, own), spread(passed, own)

    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        linear, wanted = self._linear
        return [*linear.push_forward(list(compress(tangents, wanted))), 0.0]


@dataclass(unsafe_hash=True)
class Solved(Root):
    """The outputs of a definition that has a `newton`, as a known root. The operands are they and its inputs.

    Its programs are recorded only when they are needed.
    """

    definition: Definition
    parameters: tuple[float, ...]

    def __post_init__(self) -> None:
        self.echoed = sum(map(math.prod, self.definition.outputs))
        self.results, self._operands = self.echoed + 1, self.echoed + sum(self.definition.input_sizes)

    @cached_property
    def search(self) -> Program:  # type: ignore[override]
        return Program(lambda operands: [[*operands[: self.echoed], 0.0]], [self._operands])

    @cached_property
    def newton(self) -> Program:  # type: ignore[override]
        definition, count = self.definition, self.echoed
        sizes = [*map(math.prod, definition.outputs), *definition.input_sizes * 2]

        def step(y: Vector, fixed: Vector, varied: Vector) -> list[Vector]:
            assert definition.newton is not None
            given = split([*y, *fixed[count:], *varied[count:]], sizes)
            return [joined(flat_outputs(definition.newton(self.parameters, *given)))]

        return Program(step, [count, self._operands, self._operands])
