"""Finds the loops that arithmetic on long arrays left in a graph: pieces of one shape, and long sums."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from torqline._trace.graph import Graph, Node
from torqline._trace.program import is_constant

_MANY = 16  # small pieces that make a loop, or users that make a value common to them
_LONG_SUM = 24  # terms
_WORTH_A_LOOP = 100  # operations that it takes out of the code


class Alike(NamedTuple):
    """Independent pieces of one shape, which is a small graph with one input and these `outputs`.

    Each piece has a row of `operands`, which are references, and a row of the references that are its `results`.
    """

    shape: tuple[Node, ...]
    outputs: tuple[int, ...]
    operands: list[list[int]]
    results: list[list[int]]


class Sums(NamedTuple):
    """Each of the `results` is its row of `terms`, added up with these `signs`."""

    signs: tuple[float, ...]
    terms: list[list[int]]
    results: list[int]


def rerolled(
    graph: Graph, nodes: Sequence[int], wanted: Collection[int], may: bool
) -> tuple[list[Alike | Sums], int]:
    """Some arithmetic, of which the references in `wanted` are used later. Also the operations that the loops save.

    What stays unrolled gives them in that order and with those signs, so that they can be copied as long runs.
    """
    kept = set(map(abs, wanted))
    uses = Counter(abs(x) for index in nodes for x in graph.nodes[index].operands)
    sums, inner = _long_sums(graph, nodes, {x for x in nodes if uses[x] == 1 and x not in kept})
    phases = _phases(graph, [x for x in nodes if x not in inner], sums, uses) if may else []
    parts: list[list[int] | Alike | Sums] = []  # a list is of nodes that stay unrolled
    saved = len(inner)

    def piece(members: Sequence[int], alone: bool = False) -> Alike:
        inside, own = Counter(abs(x) for index in members for x in graph.nodes[index].operands), set(members)
        results = [x for x in members if (x in kept and not alone) or inside[x] < uses[x]]
        first = [x for x in wanted if abs(x) in own] if alone else []
        return _piece(graph, members, list(dict.fromkeys([*first, *results])))

    for members in phases:
        groups: dict[object, list[tuple[list[int], Alike]]] = defaultdict(list)
        for component in _components(graph, [x for x in members if x not in sums]):
            groups[(one := piece(component))[:2]].append((component, one))
        rest, loops = list[int](), list[Alike | Sums]()
        for group in groups.values():
            size, first = len(group[0][0]), group[0][1]
            if (len(group) - 1) * size >= _WORTH_A_LOOP and (len(group) >= _MANY or size >= _WORTH_A_LOOP):
                rows = [x.operands[0] for _, x in group], [x.results[0] for _, x in group]
                loops.append(Alike(first.shape, first.outputs, *rows))
                saved += (len(group) - 1) * size
            else:
                rest += (x for component, _ in group for x in component)
        by_signs: dict[tuple[float, ...], Sums] = {}
        for index in filter(sums.__contains__, members):
            signs = tuple(1.0 if x > 0 else -1.0 for x in sums[index])
            found = by_signs.setdefault(signs, Sums(signs, [], []))
            found.terms.append(list(map(abs, sums[index])))
            found.results.append(index)
        if parts and isinstance(parts[-1], list):
            parts[-1] += rest
        elif rest:
            parts.append(rest)
        parts += [*loops, *by_signs.values()]
    # Cutting a long stretch of other work for a small loop would slow it down.
    if not may or saved < max(_WORTH_A_LOOP, len(nodes) // 4):
        return [piece(nodes, True)], 0
    return [piece(sorted(x), True) if isinstance(x, list) else x for x in parts], saved


def _long_sums(
    graph: Graph, nodes: Sequence[int], used_once: Collection[int]
) -> tuple[dict[int, list[int]], set[int]]:
    """The terms of each, and the partial sums that they replace."""
    sums, inner, seen = {}, set[int](), set[int]()
    for index in reversed(nodes):
        if graph.nodes[index].operation == "add" and index not in seen:
            terms, partial, waiting = [], [], list(graph.nodes[index].operands)
            while waiting:
                operation, operands = graph.nodes[abs(x := waiting.pop())]
                if operation == "add" and abs(x) in used_once:
                    partial.append(abs(x))
                    waiting += operands if x > 0 else (-y for y in operands)
                else:
                    terms.append(x)
            seen.update(partial)
            if len(terms) >= _LONG_SUM:
                sums[index] = sorted(terms, key=abs)
                inner.update(partial)
    return sums, inner


def _phases(
    graph: Graph, nodes: Sequence[int], sums: dict[int, list[int]], uses: Counter[int]
) -> list[list[int]]:
    """A sum comes in a later phase than its terms, and a sum or a common value in an earlier one than its users."""
    phases, ready = defaultdict(list), dict[int, int]()
    for index in nodes:
        operands = sums.get(index) or graph.nodes[index].operands
        phase = max([ready.get(abs(x), 0) for x in operands]) + (index in sums)
        phases[phase].append(index)
        ready[index] = phase + (index in sums or uses[index] >= _MANY)
    return [phases[phase] for phase in sorted(phases)]


def _components(graph: Graph, nodes: Sequence[int]) -> Iterator[list[int]]:
    """The sets of nodes that are connected, each in the order of recording."""
    leaders = {index: index for index in nodes}

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for index in nodes:
        for operand in map(abs, graph.nodes[index].operands):
            if operand in leaders:
                leaders[leader(index)] = leader(operand)
    components = defaultdict(list)
    for index in nodes:
        components[leader(index)].append(index)
    yield from components.values()


def _piece(graph: Graph, nodes: Sequence[int], results: list[int]) -> Alike:
    """Each use of a constant is an operand of its own, with its sign, so that constants do not alter the shape."""
    shape, operands, numbers = [Node("zero", ())], list[int](), dict[int, int]()

    def number(reference: int) -> int:
        if abs(reference) not in numbers:
            constant = is_constant(graph, abs(reference))
            shape.append(Node("input", (0, len(operands))))
            operands.append(reference if constant else abs(reference))
            if constant:
                return len(shape) - 1
            numbers[abs(reference)] = len(shape) - 1
        return numbers[reference] if reference > 0 else -numbers[-reference]

    for index in nodes:
        operation, references = graph.nodes[index]
        node = Node(operation, tuple(map(number, references)))
        numbers[index] = len(shape)
        shape.append(node)
    return Alike(tuple(shape), tuple(map(number, results)), [operands], [results])
