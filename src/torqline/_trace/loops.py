"""The loops that a `Program` can hold: a step repeated over a horizon, and a function too long to unroll."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import add
from typing import Any

import numpy as np

from torqline._trace.definition import Definition
from torqline._trace.derivatives import SEEDS_VARY, linearised
from torqline._trace.graph import Symbol, flattened
from torqline._trace.lowering import lowered, repeat
from torqline._trace.program import Loop, Program, joined, split
from torqline._trace.runs import Places
from torqline._trace.scalar import Scalar, Vector, is_zero, select
from torqline._trace.tape import Block, Tape


def chosen(values: Vector, flags: Iterable[bool]) -> list[Scalar]:
    return [x for x, flag in zip(values, flags, strict=True) if flag]


def spread(values: Vector, flags: Iterable[bool]) -> list[Scalar]:
    """The inverse of `chosen`, with zeros in the other places."""
    remaining = iter(values)
    return [next(remaining) if flag else 0.0 for flag in flags]


def flat_outputs(outputs: Sequence[Any]) -> list[list[Scalar]]:
    return [list(flattened(list(x) if isinstance(x, Block) else x)) for x in outputs]


class Long(Loop):
    """A definition with its parameters. It runs as a tape, and is unrolled only to be differentiated."""

    def __init__(self, definition: Definition, parameters: Sequence[float]) -> None:
        self._definition, self._parameters = definition, parameters
        self.results = sum(map(math.prod, definition.outputs))

    def run(self, operands: Vector) -> Vector:
        inputs = split(operands, self._definition.input_sizes)
        return joined(flat_outputs(self._definition.function(self._parameters, *inputs)))

    @cached_property
    def _unrolled(self) -> Program:
        return Program(lambda flat: [self.run(flat)], [sum(self._definition.input_sizes)])

    def pull_back(
        self, operands: Vector, cotangents: Vector, gates: Vector, wanted: Sequence[bool]
    ) -> tuple[Vector, Vector | None]:
        found, passed = linearised(self._unrolled, operands, wanted).pull_back_gated(cotangents, gates)
        return spread(found, wanted), spread(passed, wanted)

    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        return linearised(self._unrolled, operands).push_forward(tangents)


class Rollout(Loop):
    """Repeats `step(state, changing, fixed)`, whose results begin with the next state. `sizes` are of those three.

    The operands are the first state, `changing` for each step, and `fixed`. The results are those of every step,
    but for the last `summed`, whose totals follow. Its derivatives are rollouts too, so they can be taken again.
    """

    def __init__(
        self,
        step: Callable[[Vector, Vector, Vector], Vector],
        sizes: Sequence[int],
        steps: int,
        summed: int = 0,
    ) -> None:
        self.step = Program(lambda flat: [step(*split(flat, sizes))], [sum(sizes)])
        self.sizes, self.steps, self.summed = tuple(sizes), steps, summed
        self.width = len(self.step.trace.outputs[0]) - summed
        self.results = steps * self.width + summed

    @cached_property
    def _derived(self) -> dict[Any, Any]:
        return {}

    def apart(self, operands: Sequence[Any]) -> tuple[list[Any], list[list[Any]], list[Any]]:
        state, changing, fixed = self.sizes
        first, *each, last = split(operands, [state, *[changing] * self.steps, fixed])
        return first, each, last

    def by_step(self, results: Vector) -> list[list[Scalar]]:
        return split(results, [self.width] * self.steps)

    def totals(self, results: Vector) -> Vector:
        return results[self.steps * self.width :]

    def run(self, operands: Vector) -> Vector:
        (state, each, fixed), results, totals = self.apart(operands), [], [0.0] * self.summed
        for changing in each:
            (found,) = self.step([*state, *changing, *fixed])
            state, totals = found[: len(state)], list(map(add, totals, found[self.width :]))
            results += found[: self.width]
        return results + totals

    def on_tape(self, tape: Tape, operands: Places, first: int) -> Places:
        state, each, fixed = np.split(operands, [self.sizes[0], len(operands) - self.sizes[2]])
        each, last_only = (
            each.reshape(self.steps, self.sizes[1]),
            len(state) > 0 and first >= (self.steps - 1) * self.width,
        )

        def step(body: Tape, given: Places) -> Places:
            return lowered(body, self.step, [given])[0]

        return np.append(*repeat(tape, step, state, each, fixed, last_only, self.summed))

    def in_any_step(self, flags: Sequence[bool]) -> tuple[list[bool], list[bool], list[bool]]:
        """From one for each operand. The whole state counts, since the steps mix it."""
        state, each, fixed = self.apart(flags)
        return [True] * len(state), list(map(any, zip(*each, strict=True))), fixed

    def pull_back(
        self, operands: Vector, cotangents: Vector, gates: Vector, wanted: Sequence[bool]
    ) -> tuple[Vector, Vector | None]:
        """From the last step to the first, carrying the cotangents of the state and summing those of `fixed`.

        Gates take more work than the cotangents, so they are carried along only if one may be shut.
        """
        first, each, fixed = self.apart(operands)
        size, changing_size, fixed_size = self.sizes
        flags, seeds = self.in_any_step(wanted), self.by_step(cotangents)
        seeded = [not all(map(is_zero, column)) for column in zip(*seeds, strict=True)]
        of_totals = [not is_zero(x) for x in self.totals(cotangents)]
        ends_early = not any(of_totals) and all(map(is_zero, seeds[-1]))
        shut = self._may_shut(tuple(joined(flags)), tuple(seeded + of_totals))
        gated = ends_early or any(isinstance(x, Symbol) for x in gates) or any(shut[:size])
        # With gates, each list of cotangents is followed by the list of their gates.
        kinds = [cotangents, gates] if gated else [cotangents]
        count, summed, returned = len(kinds), sum(flags[2]), 2 if gated or any(shut) else 1

        def back(of_next: Vector, given: Vector, fixed: Vector) -> Vector:
            parts = (
                split(of_next, [size] * count),
                split(given[size + changing_size :], [sum(seeded)] * count),
                split(fixed[fixed_size:], [sum(of_totals)] * count),
            )
            whole = [
                spread([*own, *totals], seeded + of_totals) for own, totals in zip(*parts[1:], strict=True)
            ]
            for seed, carried in zip(whole, parts[0], strict=True):
                seed[:size] = map(add, seed[:size], carried)
            linear = linearised(
                self.step, [*given[: size + changing_size], *fixed[:fixed_size]], joined(flags)
            )
            found, passed = linear.pull_back_gated(whole[0], whole[1] if gated else [1.0] * len(whole[0]))
            passed = [select(0.0, x, 1.0, 0.0) for x in passed]  # sums of gates would grow with each step
            pairs = zip(*(split(x, map(sum, flags)) for x in (found, passed)), strict=True)
            return joined(
                joined(pair[:n]) for pair, n in zip(pairs, (count, returned, returned), strict=True)
            )

        sizes = count * size, size + changing_size + count * sum(seeded), fixed_size + count * sum(of_totals)
        key = "back", gated, *joined(flags), *seeded, *of_totals
        backward = self._derivative(key, back, sizes, returned * summed)
        states = [first, *(found[:size] for found in self.by_step(self(*operands)))]
        by_step = zip(
            states, each, *([chosen(x, seeded) for x in self.by_step(kind)] for kind in kinds), strict=False
        )
        last = joined(chosen(self.totals(kind), of_totals) for kind in kinds)
        found = backward(*[0.0] * sizes[0], *joined(map(joined, reversed(list(by_step)))), *fixed, *last)
        steps = backward.by_step(found)[::-1]

        def by_operand(kind: int) -> Vector:
            start = count * size + kind * sum(flags[1])
            of_each = joined(spread(step[start:], flags[1]) for step in steps)
            of_fixed = spread(backward.totals(found)[kind * summed :], flags[2])
            of_first = steps[0][kind * size : (kind + 1) * size] if kind < count else [1.0] * size
            return [*of_first, *of_each, *of_fixed]

        return by_operand(0), by_operand(1) if returned == 2 else None

    def _may_shut(self, wanted: tuple[bool, ...], seeded: tuple[bool, ...]) -> list[bool]:
        """For each wanted input of a step, whether it counts only on one side of a `select`."""

        def gates(flat: Vector) -> list[Vector]:
            seed = [float(i < self.sizes[0] or x) for i, x in enumerate(seeded)]
            return [linearised(self.step, flat, wanted).pull_back_gated(seed, seed)[1]]

        if (key := (wanted, seeded)) not in self._derived:
            found = Program(gates, [len(wanted)]).trace
            self._derived[key] = [found.graph.varies[abs(x)] for x in found.outputs[0]]
        return list(self._derived[key])

    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        """Each step takes its tangents along: each of its three inputs is followed by those of its entries."""
        size, flags = self.sizes[0], self.in_any_step([not is_zero(x) for x in tangents])

        def forward(*parts: Vector) -> Vector:
            values = joined(part[:n] for part, n in zip(parts, self.sizes, strict=True))
            rates = joined(part[n:] for part, n in zip(parts, self.sizes, strict=True))
            linear = linearised(self.step, values, joined(flags))
            return [*linear.outputs[0][:size], *linear.push_forward(rates)]

        sizes = [n + sum(own) for n, own in zip(self.sizes, flags, strict=True)]
        rollout = self._derivative(("forward", *joined(flags)), forward, sizes, self.summed)
        first, each, fixed = self.apart(operands)
        first_rate, each_rate, fixed_rate = self.apart(tangents)
        changing = ([*x, *chosen(rate, flags[1])] for x, rate in zip(each, each_rate, strict=True))
        found = rollout(*first, *first_rate, *joined(changing), *fixed, *chosen(fixed_rate, flags[2]))
        return [*joined(step[size:] for step in rollout.by_step(found)), *rollout.totals(found)]

    def _derivative(
        self, key: Any, step: Callable[..., Vector], sizes: Sequence[int], summed: int
    ) -> Rollout:
        if (key := (SEEDS_VARY.get(), key)) not in self._derived:
            self._derived[key] = Rollout(step, sizes, self.steps, summed)
        rollout: Rollout = self._derived[key]
        return rollout
