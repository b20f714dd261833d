"""Loops for solvers, on nested tuples and lists of scalars: over rows, along rows, and until something holds.

A float among the values that a loop only reads stays a constant in its body, so its zeros and ones fold away.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._trace.faults import Causes, report, with_fault
from torqline._trace.graph import flattened
from torqline._trace.loops import Long, Rollout, chosen
from torqline._trace.lowering import lowered, repeat_while
from torqline._trace.maps import all_same, mapped
from torqline._trace.operations import Symbolic
from torqline._trace.program import Freezing, Loop, Program, joined
from torqline._trace.runs import Places
from torqline._trace.scalar import RECORDER, Scalar, Vector, recording_by, select
from torqline._trace.tape import Tape

_State = TypeVar("_State")
_Row = TypeVar("_Row")
_Found = TypeVar("_Found")


class While(Loop):
    """Repeats `step`, which takes a `state` of so many scalars and then what is fixed, at least once.

    Its results begin with the next state, and end with a number that is above zero to go on. It takes about `turns`.
    """

    def __init__(self, step: Program, state: int, turns: int) -> None:
        self.step, self.state, self.turns = step, state, turns
        self.results = len(step.trace.outputs[0])

    def run(self, operands: Vector) -> Vector:
        if any(isinstance(x, Symbolic) for x in operands):
            self._refuse("unrolled")
        (found,), fixed = self.step(operands), operands[self.state :]
        while np.any(np.greater(found[-1], 0.0)):  # each scalar may be a column of rows
            (following,) = self.step([*found[: self.state], *fixed])
            found = [select(0.0, found[-1], *pair) for pair in zip(following, found, strict=True)]
        return found

    def on_tape(self, tape: Tape, operands: Places, first: int) -> Places:
        def step(body: Tape, given: Places) -> Places:
            return lowered(body, self.step, [given])[0]

        return repeat_while(tape, step, operands[: self.state], operands[self.state :], self.turns)

    def _refuse(self, how: str) -> NoReturn:
        cause = f"this function runs a solver until it converges, so it cannot be {how}."
        raise TorqlineError(cause, code="unsupported", fix="Call it on NumPy arrays, outside any derivative.")

    def pull_back(self, *_: Any) -> NoReturn:
        self._refuse("differentiated")

    push_forward = pull_back  # type: ignore[assignment]


@dataclass(unsafe_hash=True)
class _Caught(Loop):
    """A loop reports its fault only when it is played. This one gives that as its last result instead."""

    loop: Loop

    def __post_init__(self) -> None:
        self.results = self.loop.results + 1

    def run(self, operands: Vector) -> Vector:
        return with_fault(self.loop.run, operands)[0]

    def on_tape(self, tape: Tape, operands: Places, first: int) -> Places:
        (found, fault), _ = with_fault(lambda: [self.loop.on_tape(tape, operands, first)])
        return np.append(found, tape.places([fault]))

    def pull_back(self, *_: Any) -> NoReturn:
        raise NotImplementedError("only a solver catches faults, and it has no derivative")

    push_forward = pull_back  # type: ignore[assignment]


class _Catching(Freezing):
    """Goes on with the present recording."""

    def __init__(self) -> None:
        self.graph = cast(Freezing, RECORDER.get()).graph

    def loop(self, loop: Any, operands: Vector) -> Vector:
        if not isinstance(loop.__self__, Long | Rollout):
            return super().loop(loop, operands)
        *found, fault = super().loop(_Caught(loop.__self__).run, operands)
        report(fault, Causes(1, str))
        return found


def quietly(function: Callable[..., _Found], *arguments: Any) -> tuple[_Found, Scalar]:
    """A fault, such as a pose that cannot be assembled, only spoils one trial. The number is NaN there, or else 0."""
    with recording_by(_Catching()):
        (found, fault), _ = with_fault(lambda: [function(*arguments)])
    return found, select(0.0, fault, math.nan, 0.0)


def rebuilt(shape: Any, scalars: Iterator[Scalar]) -> Any:
    """Nested as `shape` is, with the next scalars."""
    if not isinstance(shape, list | tuple):
        return next(scalars)
    entries = [rebuilt(x, scalars) for x in shape]
    return tuple.__new__(type(shape), entries) if isinstance(shape, tuple) else entries


def _filled(shape: Any, flags: Sequence[bool], values: Vector) -> Any:
    """`shape` with these values in its flagged places."""
    remaining = iter(values)
    return rebuilt(shape, (next(remaining) if y else x for x, y in zip(flattened(shape), flags, strict=True)))


def _symbols(nested: Any) -> list[bool]:
    return [isinstance(x, Symbolic) for x in flattened(nested)]


def each(function: Callable[[_Row], _Found], rows: Sequence[_Row]) -> list[_Found]:
    """`function` of each row, as a map. It may use other values of the graph."""
    shapes = []

    def flat(row: Vector) -> Vector:
        shapes.append(function(rebuilt(rows[0], iter(row))))
        return list(flattened(shapes[0]))

    return [
        rebuilt(shapes[0], iter(x)) for x in mapped(flat, [[*flattened(x)] for x in rows], always=True)[0]
    ]


def along(
    step: Callable[[_State, _Row, Any], tuple[_State, _Found]],
    state: _State,
    rows: Sequence[_Row],
    fixed: Any = (),
) -> tuple[list[_State], list[_Found]]:
    """`step(state, row, fixed)` gives the next state and its findings. Returns both, for each row."""
    table, shapes = [[*flattened(x)] for x in rows], []
    varies = [isinstance(x[0], Symbolic) or not all_same(x) for x in zip(*table, strict=True)]
    first, flags = [*flattened(state)], _symbols(fixed)

    def flat(own: Vector, row: Vector, others: Vector) -> Vector:
        shapes.append(
            step(rebuilt(state, iter(own)), _filled(rows[0], varies, row), _filled(fixed, flags, others))
        )
        return [*flattened(shapes[0])]

    loop = Rollout(flat, (len(first), sum(varies), sum(flags)), len(rows))
    results = loop(*first, *joined(chosen(x, varies) for x in table), *chosen([*flattened(fixed)], flags))
    found = [rebuilt(shapes[0], iter(x)) for x in loop.by_step(results)]
    return [x for x, _ in found], [x for _, x in found]


def until(
    step: Callable[[_State, Any], tuple[_State, _Found, Scalar]], state: _State, fixed: Any, turns: int
) -> tuple[_State, _Found]:
    """`step(state, fixed)` gives the next state, its findings, and a number that is above zero to go on."""
    first, flags, shapes = [*flattened(state)], _symbols(fixed), []

    def flat(given: Vector) -> list[Vector]:
        shapes.append(step(rebuilt(state, iter(given)), _filled(fixed, flags, given[len(first) :])))
        return [[*flattened(shapes[0])]]

    loop = While(Program(flat, [len(first) + sum(flags)]), len(first), turns)
    last, found, _ = rebuilt(shapes[0], iter(loop(*first, *chosen([*flattened(fixed)], flags))))
    return last, found
