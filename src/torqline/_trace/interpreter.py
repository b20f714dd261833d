"""The one interpreter of graphs. It runs on any scalars: floats, NumPy columns, or the symbols of another graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from torqline._trace.graph import Graph
from torqline._trace.operations import OPERATIONS, Scalar, Vector, apply

Rules = Mapping[str, Callable[..., Scalar]]

_RULES: Rules = {name: partial(apply, name) for name in OPERATIONS} | {
    "add": operator.add,
    "mul": operator.mul,
    "zero": float,
    "constant": float,
}


class Interpreter:
    """Works out some references of a graph. It keeps only the nodes that they need."""

    def __init__(self, graph: Graph, references: Sequence[int]) -> None:
        self._references = references
        self._steps: list[tuple[int, str, tuple[int, ...], bool, set[int]]] = []
        used_later = set(map(abs, references))
        for index in reversed(graph.needed(references)):
            last_used = set(map(abs, graph.operands(index))) - used_later
            used_later |= last_used
            self._steps.append((index, *graph.nodes[index], bool(graph.operands(index)), last_used))
        self._steps.reverse()

    def __call__(
        self, parameters: Vector, inputs: Sequence[Vector] = (), rules: Rules | None = None
    ) -> list[Scalar]:
        """`rules` replace the usual meaning of operations, and of "constant"."""
        leaves: Rules = {"parameter": parameters.__getitem__, "input": lambda array, i: inputs[array][i]}
        rules = {**_RULES, **leaves, **(rules or {})}
        values: dict[int, Scalar] = {}
        for index, operation, operands, computed, last_used in self._steps:
            if computed:
                values[index] = rules[operation](*[-values[-x] if x < 0 else values[x] for x in operands])
            else:
                values[index] = rules[operation](*operands)
            for finished in last_used:
                del values[finished]
        return [-values[-x] if x < 0 else values[x] for x in self._references]
