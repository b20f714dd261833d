"""Functions with a kink, on generic scalars: their values as in NumPy, and their derivatives at the kink itself.

A tie is split evenly. A length r, such as |x| or a norm, has the slope zero at zero. There the chain rule would lose
the terms in r of a function that is smooth all the same, such as r², so the operations that follow it put them back.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from heapq import heappop, heappush
from weakref import WeakKeyDictionary

from torqline._trace.graph import Graph, Symbol
from torqline._trace.operations import DERIVATIVE_RULES, OPERATIONS, Symbolic, apply
from torqline._trace.scalar import Scalar, Vector, is_zero, select, sign, sqrt

_DEPTH = 7  # operations after a length, up to which its terms are put back
_MOST_LENGTHS = 2  # that are followed through one value

Slopes = dict[int, Scalar]  # ∂x/∂r for each length r, by its node


class _Lengths:
    """Of one graph: the lengths that each node comes from, and how many operations ago."""

    def __init__(self) -> None:
        self.ages: dict[int, dict[int, int]] = {}
        self.slopes: dict[
            int, dict[int, int]
        ] = {}  # as references, since a symbol would keep its graph alive
        self.seen = 0  # nodes

    def update(self, graph: Graph) -> None:
        known = self.ages
        for index in range(self.seen, len(graph.nodes)):
            operation, operands = graph.nodes[index]
            if operation == "kink":
                known[index] = {index: 0}
            elif operation == "like":
                if found := known.get(abs(operands[1])):
                    known[index] = found
            elif operation == "select" or operation in _SMOOTH:
                ages: dict[int, int] = {}
                for operand in operands[-2:]:  # of a select, its sides
                    if found := known.get(abs(operand)):
                        for r, age in found.items():
                            ages[r] = max(ages.get(r, 0), age + 1)
                if 0 < len(ages) <= _MOST_LENGTHS:
                    known[index] = {r: age for r, age in ages.items() if age <= _DEPTH}
        self.seen = len(graph.nodes)


_SMOOTH = frozenset(name for name, x in OPERATIONS.items() if x.partials)
_PLAIN = _SMOOTH.difference(DERIVATIVE_RULES) | {"select"}
_KNOWN: WeakKeyDictionary[Graph, _Lengths] = WeakKeyDictionary()


def like(value: Scalar, model: Scalar) -> Scalar:
    """`value`, with the derivatives of `model`."""
    return apply("like", value, model)


def unsigned(x: Scalar) -> Scalar:
    """x + 0, which turns −0 into +0."""
    return apply("plus", x, 0.0)


def size(x: Scalar) -> Scalar:
    """|x|, but for the sign of a zero."""
    return select(x, 0.0, -x, x)


def _scaled(x: Scalar) -> tuple[float, Scalar]:
    """x as c · u, with a constant c. So |x| and |2x| share one length."""
    if type(x) is not Symbol:
        return 1.0, x
    side, (operation, operands) = math.copysign(1.0, x.reference), x.graph.nodes[abs(x.reference)]
    if operation == "mul":
        a, b = (scalar_of(x.graph, operand) for operand in operands)
        for c, u in ((a, b), (b, a)):
            if isinstance(c, float) and 1e-30 < c < 1e30:
                return side * c, u
    return side, side * x


def absolute(x: Scalar) -> Scalar:
    factor, x = _scaled(x)
    vanished = like(0.0, x)
    return abs(factor) * apply("kink", like(unsigned(size(x)), x * sign(x)), vanished * vanished)


def if_number(x: Scalar, value: Scalar, if_nan: Scalar) -> Scalar:
    return select(0.0, apply("at_most", x, x), value, if_nan)


def _extreme(a: Scalar, b: Scalar, larger: bool) -> Scalar:
    """NaN if either is. Of two zeros it takes the second, as NumPy does on x86."""
    if isinstance(a, Symbolic) and isinstance(b, float):  # a constant in front needs no test for NaN
        return _extreme(b, a, larger) if b else unsigned(_extreme(b, a, larger))
    return if_number(a, select(b, a, a, b) if larger else select(a, b, a, b), a)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return like(_extreme(a, b, True), select(a, b, b, select(b, a, a, 0.5 * a + 0.5 * b)))


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return like(_extreme(a, b, False), select(a, b, a, select(b, a, b, 0.5 * a + 0.5 * b)))


def extreme_of(entries: Vector, larger: bool) -> Scalar:
    """Its derivative is the mean of those of the entries that reach it."""
    best = reduce(lambda a, b: _extreme(a, b, larger), entries)
    tests = [(x, best) if larger else (best, x) for x in entries]
    total = sum((select(*test, 0.0, x) for test, x in zip(tests, entries, strict=True)), 0.0)
    return like(best, total * apply("div", 1.0, sum((select(*test, 0.0, 1.0) for test in tests), 0.0)))


def next_extreme(state: Vector, x: Scalar, larger: bool) -> Vector:
    """The same, one entry at a time. The state is the extreme so far, and how many entries reach it."""
    best, count = state
    a, b = (best, x) if larger else (x, best)
    share = like(apply("div", 1.0, count + 1.0), 0.0)
    model = select(a, b, x, select(b, a, best, (1.0 - share) * best + share * x))
    return [like(_extreme(best, x, larger), model), select(a, b, 1.0, select(b, a, count, count + 1.0))]


def root(square: Scalar) -> Scalar:
    """The root of a sum of squares is a length."""
    value = sqrt(square)
    if type(square) is not Symbol or (vanished := _vanished(square)) is None:
        return curved(value)
    guarded = select(0.0, square, value, square)  # for CasADi, which takes its own derivatives
    return apply("kink", like(guarded, select(0.0, square, curved(value), 0.0)), vanished)


def _vanished(square: Symbol) -> Scalar:
    """A weighted sum of squares as it is at zero, or None for anything else. It adds no code to a first derivative."""
    graph, total, weights = square.graph, 0.0, {square.reference: 1.0}
    waiting = [-square.reference]  # the latest node first, so that each is visited once
    while waiting:
        if not (weight := weights.pop(reference := -heappop(waiting), 0.0)):
            continue
        operation, operands = graph.nodes[abs(reference)]
        if reference < 0 or operation not in ("add", "plus", "like", "mul", "div"):
            return None
        a, b = (scalar_of(graph, operand) for operand in operands)
        if operation == "mul" and operands[0] == operands[1]:
            total, parts = total + like(0.0, a) * like(0.0, a) * weight, []
        elif operation in ("mul", "div"):
            a, b = (b, a) if operation == "mul" and isinstance(a, float) else (a, b)
            if not (isinstance(b, float) and b > 0):
                return None
            parts, weight = [a], weight * b if operation == "mul" else weight / b
        else:
            parts = [a] if operation == "like" else [a, b]
        for part in parts:
            if own := graph.reference(part):
                weights[own] = weights.get(own, 0.0) + weight
                heappush(waiting, -own)
    return total


def scalar_of(graph: Graph, reference: int) -> Scalar:
    operation, operands = graph.nodes[abs(reference)]
    if operation in ("zero", "constant"):
        return math.copysign(sum(operands), reference)
    return Symbol(graph, reference)


def _ages(graph: Graph, index: int) -> dict[int, int]:
    if (known := _KNOWN.get(graph)) is None:
        known = _KNOWN[graph] = _Lengths()
    if index >= known.seen:
        known.update(graph)
    return known.ages.get(index, {})


def follows_a_length(x: Scalar) -> bool:
    return type(x) is Symbol and x.graph.has_kinks and bool(_ages(x.graph, abs(x.reference)))


def _slopes(x: Scalar) -> Slopes:
    """For the lengths that x comes from in a few operations."""
    if not follows_a_length(x):
        return {}
    graph, index, known = x.graph, abs(x.reference), _KNOWN[x.graph]
    if index not in known.slopes:
        found = _of_node(Symbol(graph, index))
        known.slopes[index] = {r: graph.reference(found.get(r, 0.0)) for r in known.ages[index]}
    return {r: scalar_of(graph, k if x.reference > 0 else -k) for r, k in known.slopes[index].items() if k}


def _of_node(x: Symbol) -> Slopes:
    operation, operands = x.graph.nodes[x.reference]
    if operation == "kink":
        return {x.reference: 1.0}
    if operation == "like":
        return _slopes(scalar_of(x.graph, operands[1]))
    if operation == "select":
        a, b, *sides = (scalar_of(x.graph, operand) for operand in operands)
        first, second = map(_slopes, sides)
        return {r: select(a, b, first.get(r, 0.0), second.get(r, 0.0)) for r in first | second}
    return _chained(x, lambda partial, _: partial)


def _chained(x: Symbol, factor: Callable[[Scalar, int], Scalar]) -> Slopes:
    """For each length r, the sum of ∂u/∂r · factor(∂x/∂u, r) over the operands u of a node."""
    (operation, operands), total = x.graph.nodes[x.reference], Slopes()
    if rule := OPERATIONS[operation].partials:
        values = [scalar_of(x.graph, operand) for operand in operands]
        for value, partial in zip(values, rule(x, *values), strict=True):
            for r in _ages(x.graph, abs(value.reference)) if type(value) is Symbol else ():
                if not is_zero(weight := factor(partial, r)):
                    total[r] = total.get(r, 0.0) + _slopes(value).get(r, 0.0) * weight
    return total


def _with_term(value: Scalar, length: Scalar, term: Scalar) -> Scalar:
    """Its derivatives gain those of `term` where the length is zero."""
    return like(value, value + select(0.0, length, 0.0, term))


def curved(x: Scalar) -> Scalar:
    """The result of one operation, with its term of Taylor's series in each length, ½ ∂²x/∂r² r²."""
    if not follows_a_length(x):
        return x
    graph, half = x.graph, math.copysign(0.5, x.reference)
    curvatures = _chained(Symbol(graph, abs(x.reference)), lambda u, r: _slopes(u).get(r, 0.0))
    for r, curvature in curvatures.items():
        if not is_zero(curvature):
            square = scalar_of(graph, graph.nodes[r].operands[1])
            x = _with_term(x, Symbol(graph, r), like(half * curvature, 0.0) * square)
    return x


def recurved(results: Vector, operands: Vector) -> Vector:
    """The results, with each operation since the operands `curved`. For work that was done without that."""
    graph = next((x.graph for x in operands if follows_a_length(x)), None)
    if graph is None:
        return results
    given = {abs(graph.reference(x)) for x in operands}
    waiting, inside = [abs(graph.reference(x)) for x in results], set[int]()
    while waiting:
        operation, references = graph.nodes[index := waiting.pop()]
        if operation in _PLAIN and index not in given and index not in inside:
            inside.add(index)
            waiting += map(abs, references)
    made: dict[int, Scalar] = {}

    def value(reference: int) -> Scalar:
        if abs(reference) not in made:
            return scalar_of(graph, reference)
        return made[reference] if reference > 0 else -made[-reference]

    for index in sorted(inside):
        operation, references = graph.nodes[index]
        values = list(map(value, references))
        is_folded = operation in ("add", "mul")
        made[index] = curved(
            OPERATIONS[operation].evaluate(*values) if is_folded else apply(operation, *values)
        )
    return [value(x.reference) if type(x) is Symbol else x for x in results]


def on_side(value: Scalar, branch: Scalar, x: Scalar, side: float) -> Scalar:
    """`value`, which near x = 0 goes on as `branch` does with side · x in place of |x|."""
    factor, u = _scaled(x)
    if (
        type(x) is Symbol
        and (slopes := _slopes(branch))
        and (length := _scaled(absolute(x))[1]).reference in slopes
    ):
        return _with_term(value, length, slopes[length.reference] * (side * math.copysign(1.0, factor)) * u)
    return value
