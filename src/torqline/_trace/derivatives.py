"""Differentiation of a `Program`, forward and in reverse, by the partial derivatives in the table of operations.

The side of a `select` that is not taken may be NaN, and so may its partial derivatives. Zero times NaN is NaN, so
in reverse a cotangent is not zeroed there. It travels with a gate, which is shut only when it joins another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torqline._trace.graph import LEAVES, Symbol
from torqline._trace.kinks import like, size
from torqline._trace.operations import DERIVATIVE_RULES, OPERATIONS, Symbolic
from torqline._trace.program import Loop, Program, Result, signed
from torqline._trace.scalar import Scalar, Vector, is_zero, select

Entry = tuple[int, int]  # an input, and a place in it

# In a loop over a Jacobian's passes, a zero rate is no constant. It must still cancel an infinite or NaN slope.
SEEDS_VARY = ContextVar("seeds vary", default=False)
_STEEP = ("sqrt", "pow", "log", "log1p", "div", "atan2")


@dataclass(eq=False)
class _Gate:
    """`open` is above zero where a cotangent counts."""

    open: Scalar
    parent: _Gate | None = None
    test: tuple[Scalar, Scalar] | None = None  # if it is one side of a select: a < b
    if_less: bool = True
    passed: set[int] = field(
        default_factory=set
    )  # cotangents that a loop has already zeroed where it is shut

    def applied(self, value: Scalar) -> Scalar:
        if type(value) is Symbol and abs(value.reference) in self.passed:
            return value
        if self.test and not self.parent:
            return select(*self.test, value, 0.0) if self.if_less else select(*self.test, 0.0, value)
        return select(0.0, self.open, value, 0.0)


Gated = dict[_Gate | None, Scalar]  # the parts of one cotangent; None is always open


def _total(parts: Gated) -> Scalar:
    return sum((gate.applied(value) if gate else value for gate, value in parts.items()), 0.0)


def any_open(gates: Iterable[Scalar]) -> Scalar:
    """Above zero where any of them is."""
    distinct = {x.reference if type(x) is Symbol else 0: x for x in gates if not is_zero(x)}
    return 1.0 if 0 in distinct else sum(distinct.values(), 0.0)


def _differentiable(operation: Any, operands: tuple[int, ...]) -> tuple[int, ...]:
    """The operands in which a node has a derivative."""
    if operation == "select":
        return operands[2:]
    if operation in DERIVATIVE_RULES:
        return operands[1:] if operation == "like" else operands[:1]
    if operation in LEAVES or (operation in OPERATIONS and not OPERATIONS[operation].partials):
        return ()
    return operands[operation.echoed :] if isinstance(operation, Loop) else operands


def has_steps(program: Program, arrays: Iterable[int]) -> bool:
    """Whether an output changes with these inputs, but has no derivative in them."""
    graph, sizes = program.trace.graph, program.trace.inputs
    sloped = {program.starts[array] + i for array in arrays for i in range(sizes[array])}
    changing = set(sloped)
    for index in program.nodes:
        if not sloped.isdisjoint(map(abs, _differentiable(*graph.nodes[index]))):
            sloped.add(index)
        if not changing.isdisjoint(map(abs, graph.operands(index))):
            changing.add(index)
    return not (changing - sloped).isdisjoint(abs(x) for output in program.trace.outputs[:-1] for x in output)


class Linearisation:
    """A program at some inputs. Its derivatives are with respect to the `entries` of those.

    `stand_in(loop, operands, wanted)` may give another loop to differentiate in a loop's place.
    """

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Vector],
        entries: Sequence[Entry],
        stand_in: Callable[..., Loop] = lambda loop, *_: loop,
    ) -> None:
        self._values = program.values(inputs)
        self.outputs = program.outputs(self._values)
        self._results = [reference for output in program.trace.outputs[:-1] for reference in output]
        self._nodes: list[Any] = program.trace.graph.nodes
        self._entries = [program.starts[array] + i for array, i in entries]
        self._active, self._work = set(self._entries), []
        wanted = set(map(abs, self._results))
        for index in reversed(program.nodes):
            if index in wanted:
                wanted.update(map(abs, _differentiable(*self._nodes[index])))
        for index in filter(wanted.__contains__, program.nodes):
            if not self._active.isdisjoint(map(abs, _differentiable(*self._nodes[index]))):
                self._active.add(index)
                self._work.append(index)
        self._known_partials: dict[int, Sequence[Scalar]] = {}
        self._gates: dict[Any, Any] = {}
        self._loops: dict[int, Loop] = {
            index: stand_in(loop.at(*given), *given)
            for index in self._work
            if isinstance(loop := self._nodes[index].operation, Loop)
            for given in [(self._operands(index), self._wanted(index))]
        }

    def _wanted(self, index: int) -> list[bool]:
        return [abs(x) in self._active for x in self._nodes[index].operands]

    def _operands(self, index: int) -> list[Scalar]:
        return signed(self._values, self._nodes[index].operands)

    def _partials(self, index: int) -> Sequence[Scalar]:
        if index not in self._known_partials:
            rule: Any = OPERATIONS[self._nodes[index].operation].partials
            self._known_partials[index] = rule(self._values[index], *self._operands(index))
        return self._known_partials[index]

    def _times(self, operation: str, rate: Scalar, partial: Scalar) -> Scalar:
        product = rate * partial
        if not (SEEDS_VARY.get() and operation in _STEEP and isinstance(rate, Symbol)):
            return product
        return like(select(0.0, size(rate), product, rate), product)

    def push_forward(self, tangents: Vector) -> list[Scalar]:
        """J · tangents: one number for each entry of the outputs."""
        known: dict[int, Any] = {i: x for i, x in zip(self._entries, tangents, strict=True) if not is_zero(x)}

        def tangent(reference: int) -> Any:
            return -known.get(-reference, 0.0) if reference < 0 else known.get(reference, 0.0)

        for index in self._work:
            operation, operands = self._nodes[index]
            if not any(abs(x) in known for x in operands):
                continue
            given = list(map(tangent, operands))
            if index in self._loops:
                result: Any = self._loops[index].push_forward(self._operands(index), given)
            elif isinstance(operation, Result):
                result = given[0][operation.place]
            elif operation == "select":
                a, b, *_ = self._operands(index)
                result = select(a, b, *given[2:])
            else:
                terms = zip(given, self._partials(index), strict=True)
                result = sum((self._times(operation, *pair) for pair in terms if not is_zero(pair[0])), 0.0)
            if not is_zero(result):
                known[index] = result
        return list(map(tangent, self._results))

    def pull_back(self, cotangents: Vector) -> list[Scalar]:
        """cotangentsᵀ · J, given one for each entry of the outputs."""
        return self.pull_back_gated(cotangents, [1.0] * len(cotangents))[0]

    def pull_back_gated(self, cotangents: Vector, gates: Vector) -> tuple[list[Scalar], list[Scalar]]:
        """The same where each cotangent counts only if its gate is above zero. Also returns the results' gates."""
        waiting: dict[int, Gated] = defaultdict(dict)
        of_loops: dict[int, dict[int, Gated]] = defaultdict(dict)

        def add(reference: int, gate: _Gate | None, value: Scalar) -> None:
            if abs(reference) in self._active and not is_zero(value):
                parts = waiting[abs(reference)]
                parts[gate] = parts.get(gate, 0.0) + (value if reference > 0 else -value)

        for reference, cotangent, is_open in zip(self._results, cotangents, gates, strict=True):
            add(reference, self._gate(is_open), 0.0 if is_zero(is_open) else cotangent)
        for index in reversed(self._work):
            operation, operands = self._nodes[index]
            if index in of_loops:
                given = [of_loops[index].get(place, {}) for place in range(operation.results)]
                found, own = self._loops[index].pull_back(
                    self._operands(index), list(map(_total, given)), self._opens(given), self._wanted(index)
                )
                either = None if own else self._either({gate: None for parts in given for gate in parts})
                for place, (operand, value) in enumerate(zip(operands, found, strict=True)):
                    if own and is_zero(own[place]):
                        continue
                    gate = self._gate(own[place]) if own else either
                    if own and gate and type(value) is Symbol:
                        gate.passed.add(abs(value.reference))
                    add(operand, gate, value)
            elif parts := waiting.pop(index, None):
                gate = self._either(parts)
                value = parts[gate] if len(parts) == 1 else _total(parts)
                if isinstance(operation, Result):
                    of_loops[operands[0]][operation.place] = parts
                elif operation == "select":
                    add(operands[2], self._side(gate, index, True), value)
                    add(operands[3], self._side(gate, index, False), value)
                else:
                    for operand, partial in zip(operands, self._partials(index), strict=True):
                        if abs(operand) in self._active:
                            add(operand, gate, self._times(operation, value, partial))
        given = [waiting.get(index, {}) for index in self._entries]
        return list(map(_total, given)), self._opens(given)

    def _gate(self, is_open: Scalar) -> _Gate | None:
        if not isinstance(is_open, Symbol):
            return None
        if is_open.reference not in self._gates:
            self._gates[is_open.reference] = _Gate(is_open)
        gate: _Gate = self._gates[is_open.reference]
        return gate

    def _opens(self, cotangents: Sequence[Gated]) -> list[Scalar]:
        return [gate.open if x and (gate := self._either(x)) else float(bool(x)) for x in cotangents]

    def _side(self, gate: _Gate | None, index: int, if_less: bool) -> _Gate:
        """Open where `gate` is, and the select at `index` takes this side."""
        key = gate, self._nodes[index].operands[:2], if_less
        if key not in self._gates:
            a, b, *_ = self._operands(index)
            outer = gate.open if gate else 1.0
            is_open = select(a, b, outer, 0.0) if if_less else select(a, b, 0.0, outer)
            self._gates[key] = _Gate(is_open, gate, (a, b), if_less)
            if other := self._gates.get((*key[:2], not if_less)):
                self._gates[frozenset((other, self._gates[key]))] = gate  # the two sides make up the whole
        side: _Gate = self._gates[key]
        return side

    def _either(self, gates: Collection[_Gate | None]) -> _Gate | None:
        """Open where any of them is."""
        if None in gates:
            return None
        if len(gates) == 1:
            return next(iter(gates))
        key = frozenset(gates)
        if key not in self._gates:
            self._gates[key] = _Gate(sum((gate.open for gate in gates if gate), 0.0))
        either: _Gate | None = self._gates[key]
        return either


def linearised(program: Program, flat: Vector, wanted: Sequence[bool] | None = None) -> Linearisation:
    """For a program of one input, with respect to all of it or the `wanted` entries."""
    return Linearisation(program, [flat], [(0, i) for i in range(len(flat)) if wanted is None or wanted[i]])


def _mapped(value: Any, change: Callable[[Scalar], Scalar]) -> Any:
    """Nested tuples and lists, with each scalar changed that is no constant."""
    if isinstance(value, tuple | list):
        entries = [_mapped(x, change) for x in value]
        return tuple.__new__(type(value), entries) if isinstance(value, tuple) else entries
    return change(value) if isinstance(value, Symbolic | np.ndarray) else value


def pushed_forward(
    function: Callable[[Any, Vector], Vector], held: Any, x: Vector, tangents: Sequence[Vector]
) -> list[list[Scalar]]:
    """The rate of `function(held, x)` along each tangent of x. `held` is nested tuples with all its other scalars."""
    others: list[Scalar] = []
    _mapped(held, others.append)

    def flat(own: Vector, symbols: Vector) -> list[Vector]:
        remaining = iter(symbols)
        return [function(_mapped(held, lambda _: next(remaining)), own)]

    linear = Linearisation(Program(flat, [len(x), len(others)]), [x, others], [(0, i) for i in range(len(x))])
    return [linear.push_forward(tangent) for tangent in tangents]
