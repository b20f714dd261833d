"""A Jacobian as passes of differentiation: each written out, so that zeros fold away, or else all as one loop."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context
from functools import partial
from typing import Any

from torqline._trace.derivatives import SEEDS_VARY, Entry, Linearisation
from torqline._trace.loops import spread
from torqline._trace.maps import Map, mapped
from torqline._trace.program import MOST_NODES, Loop, Program, check_entries, is_loop, joined, split
from torqline._trace.scalar import RECORDER, Scalar, Vector, is_zero, select

# Operations in all passes. A loop over them compiles far sooner, runs one row as fast, and a batch half as fast.
# Beside other loops there is no straight code to keep, so there the limit is lower.
_MOST_WRITTEN, _MOST_BESIDE_LOOPS = 30_000, 10_000
_MOST_VISITS = 3_000_000  # passes times nodes: a few seconds of tracing
_FEW_PASSES = 2


def jacobian(
    program: Program, inputs: Sequence[Vector], entries: Sequence[Entry], forward: bool | None
) -> tuple[list[list[Scalar]], list[Sequence[Scalar]]]:
    """The outputs, and a row for each of their entries. By default, in the direction that takes fewer passes."""
    rows, columns = sum(map(len, program.trace.outputs[:-1])), len(entries)
    check_entries(rows * columns)
    forward = columns <= rows if forward is None else forward
    passes = columns if forward else rows
    linear = Linearisation(program, inputs, entries, partial(_in_blocks, passes))
    one_pass = linear.push_forward if forward else linear.pull_back
    recorder: Any = RECORDER.get()
    nodes = recorder.graph.nodes

    def written(j: int) -> list[Scalar]:
        return one_pass([float(i == j) for i in range(passes)])

    def is_long() -> bool:
        """Judged by a pass in the middle. The first also works out the partial derivatives, which all share."""
        if passes * len(program.nodes) > _MOST_VISITS:
            return True
        written(0)
        before = len(nodes)
        written(passes // 2)
        most = _MOST_BESIDE_LOOPS if program.has_loops else _MOST_WRITTEN
        calls_a_loop = any(is_loop(x.operation) for x in nodes[before:])
        return calls_a_loop or (len(nodes) - before) * passes > most

    def in_loop(row: Vector) -> list[Scalar]:
        """The row holds the number of the pass, and so of the one seed that is 1."""
        gaps = (row[0] - float(i) for i in range(passes))
        SEEDS_VARY.set(True)
        return one_pass([select(x * x, 0.5, 1.0, 0.0) for x in gaps])

    if passes > _FEW_PASSES and is_long():
        found = copy_context().run(mapped, in_loop, [[float(j)] for j in range(passes)], always=True)[0]
    else:
        found = list[Vector](map(written, range(passes)))
    return linear.outputs, list(zip(*found, strict=True)) if forward else [*found]


def _in_blocks(passes: int, loop: Loop, operands: Vector, wanted: Sequence[bool]) -> Loop:
    """For a map, if the Jacobian of one row takes fewer passes than the whole."""
    if not isinstance(loop, Map) or loop.summed:
        return loop
    flags, (_, each, fixed) = joined(loop.in_any_step(wanted)), loop.apart(operands)
    entries = [(0, i) for i, flag in enumerate(flags) if flag]
    if passes <= min(len(entries), loop.width) or loop.results * len(flags) > MOST_NODES:
        return loop
    found = mapped(lambda row: joined(jacobian(loop.step, [[*row, *fixed]], entries, None)[1]), each)[0]
    return _Blocks(
        loop, [[spread(x, flags) for x in split(row, [len(entries)] * loop.width)] for row in found]
    )


class _Blocks(Map):
    """A map with the Jacobian of each row, all made in one loop. A pass then touches only the rows that it seeds."""

    def __init__(self, loop: Map, blocks: list[list[list[Scalar]]]) -> None:
        vars(self).update(vars(loop))
        self._blocks = blocks

    def pull_back(
        self, operands: Vector, cotangents: Vector, gates: Vector, wanted: Sequence[bool]
    ) -> tuple[Vector, Vector]:
        values, passed = dict[int, list[Scalar]](), dict[int, list[Scalar]]()
        for place, (seed, gate) in enumerate(zip(cotangents, gates, strict=True)):
            if not is_zero(seed):
                t, i = divmod(place, self.width)
                value, is_open = (x.setdefault(t, [0.0] * sum(self.sizes)) for x in (values, passed))
                for j, slope in enumerate(self._blocks[t][i]):
                    if not is_zero(slope):
                        value[j] += select(0.0, gate, seed * slope, 0.0)
                        is_open[j] += gate
        return self._by_operand(values), self._by_operand(passed)

    def _by_operand(self, rows: dict[int, list[Scalar]]) -> Vector:
        """From a number for each input of some steps. Those of what is fixed add up."""
        _, changing, fixed = self.sizes
        own = (rows.get(t, [0.0] * changing)[:changing] for t in range(self.steps))
        return [*joined(own), *(sum((x[changing + i] for x in rows.values()), 0.0) for i in range(fixed))]

    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        (_, rates, fixed_rates), found = self.apart(tangents), []
        for block, own in zip(self._blocks, rates, strict=True):
            moved = [(j, x) for j, x in enumerate([*own, *fixed_rates]) if not is_zero(x)]
            found += [sum((x * row[j] for j, x in moved), 0.0) for row in block]
        return found
