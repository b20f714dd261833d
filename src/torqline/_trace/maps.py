"""A function of one row, mapped over many rows as one node of a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torqline._trace.derivatives import linearised
from torqline._trace.faults import report, with_fault
from torqline._trace.graph import Symbol
from torqline._trace.interpreter import Interpreter
from torqline._trace.loops import Rollout, chosen, spread
from torqline._trace.program import Loop, check_entries, is_constant, joined, split
from torqline._trace.scalar import RECORDER, Scalar, Vector, is_zero

_FEW_ROWS = 3
_WORTH_A_LOOP = 2000  # operations in all rows


class Map(Rollout):
    """A rollout with no state. Its rows are independent, so they can share a vector, and so can its derivatives'."""

    def pull_back(self, operands: Vector, cotangents: Vector, wanted: Sequence[bool]) -> Vector:
        return self.pull_back_gated(operands, cotangents, [1.0] * len(cotangents), wanted)[0]

    def pull_back_gated(
        self, operands: Vector, cotangents: Vector, gates: Vector, wanted: Sequence[bool]
    ) -> tuple[Vector, Vector]:
        (_, each, fixed), flags = self.apart(operands), joined(self.in_any_step(wanted))
        seeds, opens = self.by_step(cotangents), self.by_step(gates)
        seeded = [t for t in range(self.steps) if not all(map(is_zero, seeds[t]))]

        def back(row: Vector) -> Vector:
            inputs, *seed = split(row, [self.sizes[1], self.width, self.width])
            return joined(linearised(self.step, [*inputs, *fixed], flags).pull_back_gated(*seed))

        rows, count = mapped(back, [[*each[t], *seeds[t], *opens[t]] for t in seeded]), sum(flags)
        halves = ([spread(row[first : first + count], flags) for row in rows] for first in (0, count))
        values, passed = (self.by_operand(dict(zip(seeded, half, strict=True))) for half in halves)
        return values, passed

    def by_operand(self, rows: dict[int, list[Scalar]]) -> Vector:
        """From a number for each input of some steps. Those of what is fixed add up."""
        _, changing, fixed = self.sizes
        own = (rows.get(t, [0.0] * changing)[:changing] for t in range(self.steps))
        return [*joined(own), *(sum((x[changing + i] for x in rows.values()), 0.0) for i in range(fixed))]

    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        (_, each, fixed), (_, rates, fixed_rates) = self.apart(operands), self.apart(tangents)
        flags, size = joined(self.in_any_step([not is_zero(x) for x in tangents])), self.sizes[1]
        moved = [t for t in range(self.steps) if any(flags[size:]) or not all(map(is_zero, rates[t]))]

        def forward(row: Vector) -> Vector:
            linear = linearised(self.step, [*row[:size], *fixed], flags)
            return linear.push_forward(chosen([*row[size:], *fixed_rates], flags))

        found = dict(zip(moved, mapped(forward, [[*each[t], *rates[t]] for t in moved]), strict=True))
        return joined(found.get(t, [0.0] * self.width) for t in range(self.steps))


def mapped(
    function: Callable[[Vector], Vector], rows: Sequence[Vector], always: bool = False
) -> list[list[Scalar]]:
    """`function` of each row, in the graph that is being recorded: as a `Map`, `always` or if that is worth it.

    It is run once, on stand-ins for the columns that vary. It may use other values of the graph, and what it makes
    from those alone stays outside the loop.
    """
    graph = getattr(RECORDER.get(), "graph", None)
    if graph is None or (len(rows) <= _FEW_ROWS and not always):
        return [list(function(row)) for row in rows]
    columns = [j for j, x in enumerate(zip(*rows, strict=True)) if not _all_same(x)]
    first, given = (
        graph.extend(len(columns), ["input"] * len(columns), [(-1, j) for j in columns]),
        list(rows[0]),
    )
    for j, symbol in zip(columns, graph.symbols(first, len(columns)), strict=True):
        given[j] = symbol
    (outputs, fault), causes = with_fault(lambda: [function(given)])
    check_entries(len(rows) * len(outputs))

    inside = set(range(first, first + len(columns)))
    for index in range(first + len(columns), len(graph.nodes)):
        if not inside.isdisjoint(map(abs, graph.operands(index))):
            inside.add(index)
    varying = [x.reference if isinstance(x, Symbol) and abs(x.reference) in inside else 0 for x in outputs]
    results, ends = list(dict.fromkeys(filter(None, varying))), [graph.reference(fault)]
    needed, work = {*map(abs, results + ends)}, []
    for index in reversed(range(first + len(columns), len(graph.nodes))):
        if index in needed and index in inside:
            needed.update(map(abs, graph.operands(index)))
            work.append(index)
    constants = [x for x in needed if is_constant(graph, x)]
    interpreter = Interpreter(graph, results + ends, [*constants, *reversed(work)])
    changing, fixed = (
        [x for x in interpreter.free if x in inside],
        [x for x in interpreter.free if x not in inside],
    )

    def step(_: Vector, row: Vector, others: Vector) -> Vector:
        values = dict(zip(changing + fixed, [*row, *others], strict=True))
        *found, fault = interpreter((), given=[values[x] for x in interpreter.free])
        report(fault, causes)
        return found

    each, others = (
        [[row[columns[x - first]] for x in changing] for row in rows],
        [Symbol(graph, x) for x in fixed],
    )
    has_loops = any(isinstance(graph.nodes[index].operation, Loop) for index in work)
    if results and (always or has_loops or len(work) * len(rows) >= _WORTH_A_LOOP):
        loop = Map(step, (0, len(changing), len(fixed)), len(rows))
        found = loop.by_step(loop(*joined(each), *others))
    else:
        found = [list(step((), row, others)) for row in each]
    place = {x: i for i, x in enumerate(results)}
    return [[row[place[x]] if x else same for x, same in zip(varying, outputs, strict=True)] for row in found]


def _all_same(values: Vector) -> bool:
    return len({(x.reference,) if isinstance(x, Symbol) else repr(x) for x in values}) == 1
