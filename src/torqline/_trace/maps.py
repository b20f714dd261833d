"""A function of one row, mapped over many rows as one node of a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from torqline._trace.derivatives import linearised
from torqline._trace.faults import report, with_fault
from torqline._trace.graph import Symbol
from torqline._trace.interpreter import Interpreter
from torqline._trace.loops import Rollout, chosen, spread
from torqline._trace.program import check_entries, is_constant, is_loop, joined, split
from torqline._trace.scalar import RECORDER, Scalar, Vector, is_zero

HUGE = 20_000  # entries; in such an array even one operation is a map, and leaves no node for each
_FEW_ROWS = 3
_WORTH_A_LOOP = 2000  # operations in all rows


class Map(Rollout):
    """A rollout with no state. Its rows are independent, so they can share a vector, and so can its derivatives'."""

    def pull_back(
        self, operands: Vector, cotangents: Vector, gates: Vector, wanted: Sequence[bool]
    ) -> tuple[Vector, Vector]:
        (_, each, fixed), (_, own, shared) = self.apart(operands), self.in_any_step(wanted)
        seeds, opens, count = self.by_step(cotangents), self.by_step(gates), sum(own)
        of_totals = not all(map(is_zero, self.totals(cotangents)))
        seeded = [t for t in range(self.steps) if of_totals or not all(map(is_zero, seeds[t]))]

        def back(row: Vector) -> Vector:
            inputs, seed, gate = split(row, [self.sizes[1], self.width, self.width])
            linear = linearised(self.step, [*inputs, *fixed], own + shared)
            found = linear.pull_back_gated([*seed, *self.totals(cotangents)], [*gate, *self.totals(gates)])
            return [*joined(x[:count] for x in found), *joined(x[count:] for x in found)]

        rows, totals = mapped(back, [[*each[t], *seeds[t], *opens[t]] for t in seeded], 2 * sum(shared))
        by_step, halves = dict(zip(seeded, rows, strict=True)), split(totals, [sum(shared)] * 2)
        values, passed = (
            joined(spread(by_step.get(t, [0.0] * 2 * count)[i * count :], own) for t in range(self.steps))
            + spread(half, shared)
            for i, half in enumerate(halves)
        )
        return values, passed

    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        (_, each, fixed), (_, rates, fixed_rates) = self.apart(operands), self.apart(tangents)
        flags, size = joined(self.in_any_step([not is_zero(x) for x in tangents])), self.sizes[1]
        moved = [t for t in range(self.steps) if any(flags[size:]) or not all(map(is_zero, rates[t]))]

        def forward(row: Vector) -> Vector:
            linear = linearised(self.step, [*row[:size], *fixed], flags)
            return linear.push_forward(chosen([*row[size:], *fixed_rates], flags))

        rows, totals = mapped(forward, [[*each[t], *rates[t]] for t in moved], self.summed)
        found = dict(zip(moved, rows, strict=True))
        return [*joined(found.get(t, [0.0] * self.width) for t in range(self.steps)), *totals]


def mapped(
    function: Callable[[Vector], Vector], rows: Sequence[Vector], summed: int = 0, always: bool = False
) -> tuple[list[Vector], Vector]:
    """`function` of each row, in the graph that is being recorded: as a `Map`, `always` or if that is worth it.

    Returns each row's results but for the last `summed`, and the totals of those. The function is run once, on
    stand-ins for the columns that vary. It may use other values of the graph. What it makes from those alone stays
    outside the loop.
    """
    if len(rows) <= _FEW_ROWS and not always:
        return _unrolled(function, rows, summed)
    recorder: Any = RECORDER.get()
    graph, given = recorder.graph, list(rows[0])
    columns = [j for j, x in enumerate(zip(*rows, strict=True)) if not all_same(x)]
    first = graph.extend(len(columns), repeat("input"), zip(repeat(-1), columns))
    for j, symbol in zip(columns, graph.symbols(first, len(columns)), strict=True):
        given[j] = symbol
    (outputs, fault), causes = with_fault(lambda: [function(given)])
    width = len(outputs) - summed
    check_entries(len(rows) * width)

    inside, recorded = set(range(first, first + len(columns))), range(first + len(columns), len(graph.nodes))
    for index in recorded:
        if not inside.isdisjoint(map(abs, graph.operands(index))):
            inside.add(index)
    varying = [x.reference if isinstance(x, Symbol) and abs(x.reference) in inside else 0 for x in outputs]
    own, added = (list(dict.fromkeys(filter(None, x))) for x in (varying[:width], varying[width:]))
    results = [*own, *added, graph.reference(fault)]
    needed, work = set(map(abs, results)), []
    for index in reversed(recorded):
        if index in needed and index in inside:
            needed.update(map(abs, graph.operands(index)))
            work.append(index)
    interpreter = Interpreter(
        graph, results, [*(x for x in sorted(needed) if is_constant(graph, x)), *work[::-1]]
    )
    fixed = [Symbol(graph, x) for x in interpreter.free if x not in inside]
    changing = [x for x in interpreter.free if x in inside]
    before = sum(x < first for x in interpreter.free)

    def step(_: Vector, row: Vector, others: Vector) -> Vector:
        *found, fault = interpreter((), given=[*others[:before], *row, *others[before:]])
        report(fault, causes)
        return found

    each = [[row[columns[x - first]] for x in changing] for row in rows]
    has_loops = any(is_loop(graph.nodes[index].operation) for index in work)
    if (own or added) and (always or has_loops or len(work) * len(rows) >= _WORTH_A_LOOP):
        loop = Map(step, (0, len(changing), len(fixed)), len(rows), len(added))
        flat = loop(*joined(each), *fixed)
        found, totals = list[Vector](loop.by_step(flat)), loop.totals(flat)
    else:
        found, totals = _unrolled(lambda row: step((), row, fixed), each, len(added))
    place, total = {x: i for i, x in enumerate(own)}, dict(zip(added, totals, strict=True))
    pairs = list(zip(varying, outputs, strict=True))
    return (
        [[row[place[x]] if x else same for x, same in pairs[:width]] for row in found],
        [total[x] if x else same * float(len(rows)) for x, same in pairs[width:]],
    )


def scanned(
    step: Callable[[Vector, Scalar], Vector], rows: Sequence[Vector], more: Vector = ()
) -> list[Vector]:
    """Repeats `step(state, entry)` along each row, as a loop. The state starts as the first entry and `more`.

    Returns the state's first value after each entry.
    """
    size = 1 + len(more)
    loop = Rollout(lambda state, entry, _: step(state, entry[0]), (size, 1, 0), len(rows[0]) - 1)
    return mapped(lambda row: [row[0], *loop(row[0], *more, *row[1:])[::size]], rows)[0]


def entrywise(function: Callable[..., Scalar], *arrays: Any) -> Any:
    """`function` of each entry of object arrays, which broadcast."""
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    check_entries(math.prod(shape))
    rows = list(zip(*(np.broadcast_to(x, shape).flat for x in arrays), strict=True))
    return np.array(mapped(lambda row: [function(*row)], rows)[0], object).reshape(shape)


def _unrolled(
    function: Callable[[Vector], Vector], rows: Sequence[Vector], summed: int
) -> tuple[list[Vector], Vector]:
    found = list(map(function, rows))
    return [x[: len(x) - summed] for x in found], [sum((x[i] for x in found), 0.0) for i in range(-summed, 0)]


def all_same(values: Vector) -> bool:
    keys = ((x.reference,) if isinstance(x, Symbol) else repr(x) for x in values)
    return all(a == b for a, b in pairwise(keys))
