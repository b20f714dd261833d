"""A straight-line expression graph, recorded by running a function on symbols.

A reference is a node's index, negated for the node's negative; 0 is zero. So a sign costs nothing, and x and −x
share their products. Equal expressions share a node, and zeros and ones fold away. A sum that is zero may so get
either sign, unless it is a "plus".
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torqline._trace.operations import DERIVATIVE_RULES, ROUNDING_NOISE, Scalar, Symbolic

LEAVES = ("zero", "constant", "parameter", "input")


class Node(NamedTuple):
    """An operation of `OPERATIONS` on references, or a leaf.

    A "constant" holds (its positive value,), a "parameter" (its index,) and an "input" (array, entry).
    """

    operation: str
    operands: tuple[Any, ...]


class Graph:
    is_differentiable = False  # whether it keeps the `DERIVATIVE_RULES`
    has_kinks = False  # whether it holds a "kink"

    def __init__(self, float_size: int = 0) -> None:
        self.float_size = float_size  # in bytes, if the graph is for one precision alone
        self.nodes = [Node("zero", ())]
        self.varies = [False]  # whether a node depends on an input
        self._known: dict[tuple[str, tuple[Any, ...]], int] = {}

    def node(self, operation: str, operands: tuple[Any, ...]) -> int:
        index = self._known.get((operation, operands))
        if index is None:
            node = Node(operation, operands)
            index = self._known[node] = len(self.nodes)
            self.nodes.append(node)
            varies = self.varies
            varies.append(
                operation == "input" if operation in LEAVES else any(varies[abs(x)] for x in operands)
            )
        return index

    def leaf(self, operation: str, *operands: int) -> Symbol:
        return Symbol(self, self.node(operation, operands))

    def reference(self, value: Scalar) -> int:
        if type(value) is Symbol:
            return value.reference
        if value == 0:
            return 0
        index = self.node("constant", (abs(float(value)),))
        return -index if value < 0 else index

    def operands(self, index: int) -> tuple[int, ...]:
        operation, operands = self.nodes[index]
        return () if operation in LEAVES else operands

    def needed(self, references: Iterable[int]) -> list[int]:
        """The nodes that these depend on, themselves included, in the order of recording."""
        found = {abs(reference) for reference in references}
        waiting = list(found)
        while waiting:
            for operand in map(abs, self.operands(waiting.pop())):
                if operand not in found:
                    found.add(operand)
                    waiting.append(operand)
        return sorted(found)


class Symbol(Symbolic):
    __slots__ = ("graph", "reference")

    def __init__(self, graph: Graph, reference: int) -> None:
        self.graph = graph
        self.reference = reference

    def record(self, operation: str, *operands: Scalar) -> Scalar:
        graph = self.graph
        if operation in DERIVATIVE_RULES:
            if not graph.is_differentiable:
                return operands[0]
            graph.has_kinks |= operation == "kink"
        if operation == "noise" and graph.float_size:
            return ROUNDING_NOISE[graph.float_size]
        return Symbol(graph, graph.node(operation, tuple(map(graph.reference, operands))))

    def __neg__(self) -> Symbol:
        return Symbol(self.graph, -self.reference)

    def __add__(self, other: Scalar) -> Scalar:
        graph = self.graph
        first, second = self.reference, graph.reference(other)
        if not second:
            return self
        if first == -second:
            return 0.0
        if abs(first) > abs(second):
            first, second = second, first
        if first < 0:
            return Symbol(graph, -graph.node("add", (-first, -second)))
        return Symbol(graph, graph.node("add", (first, second)))

    def __mul__(self, other: Scalar) -> Scalar:
        if type(other) is not Symbol and other in (0.0, 1.0, -1.0):
            return self if other > 0 else -self if other else 0.0
        graph = self.graph
        first, second = self.reference, graph.reference(other)
        a, b = abs(first), abs(second)
        index = graph.node("mul", (a, b) if a < b else (b, a))
        return Symbol(graph, index if (first < 0) == (second < 0) else -index)

    __radd__ = __add__
    __rmul__ = __mul__


class Trace(NamedTuple):
    """A recorded function: the sizes of its inputs, and the references of its outputs in C order."""

    graph: Graph
    inputs: tuple[int, ...]
    outputs: tuple[tuple[int, ...], ...]

    def needed(self) -> list[int]:
        return self.graph.needed(reference for output in self.outputs for reference in output)

    def operation_counts(self) -> Counter[str]:
        """How often each operation is done for one set of inputs. A subtraction counts as "add"."""
        nodes, varies = self.graph.nodes, self.graph.varies
        operations = (nodes[index].operation for index in self.needed() if varies[index])
        return Counter(operation for operation in operations if operation not in LEAVES)


def flattened(nested: Any) -> Iterator[Scalar]:
    if isinstance(nested, list | tuple):
        for entry in nested:
            yield from flattened(entry)
    else:
        yield nested
