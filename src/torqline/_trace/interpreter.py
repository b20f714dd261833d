"""The one interpreter of graphs. It runs on any scalars: floats, NumPy columns, or the symbols of another graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from torqline._trace.graph import LEAVES, Graph
from torqline._trace.operations import OPERATIONS, apply
from torqline._trace.scalar import Scalar, Vector, select

Rules = Mapping[str, Callable[..., Scalar]]


class _Rules(dict[Any, Callable[..., Scalar]]):
    def __missing__(self, operation: Callable[..., Scalar]) -> Callable[..., Scalar]:
        """An operation that is not in the table, such as a loop, runs itself."""
        return operation


_RULES: Rules = {name: partial(apply, name) for name in OPERATIONS} | {
    "add": operator.add,
    "mul": operator.mul,
    "select": select,
    "zero": float,
    "constant": float,
}


class Interpreter:
    """Works out some references of a graph. It keeps only the nodes that they need, or else the `nodes` given."""

    def __init__(self, graph: Graph, references: Sequence[int], nodes: Sequence[int] | None = None) -> None:
        self._references = references
        self._steps: list[tuple[int, str, tuple[int, ...], Iterable[int] | None]] = []
        used_later = set(map(abs, references))
        for index in reversed(graph.needed(references) if nodes is None else nodes):
            last_used = set(map(abs, graph.operands(index))) - used_later
            used_later |= last_used
            operation, operands = graph.nodes[index]
            self._steps.append(
                (index, operation, operands, None if operation in LEAVES else tuple(last_used))
            )
        self._steps.reverse()
        self.free = sorted(
            used_later.difference(step[0] for step in self._steps)
        )  # the nodes that it must be given

    def __call__(
        self,
        parameters: Vector,
        inputs: Sequence[Vector] = (),
        rules: Rules | None = None,
        given: Vector = (),
    ) -> list[Scalar]:
        """`rules` replace the usual meaning of operations, and of "constant". `given` are the `free` nodes."""
        leaves: Rules = {"parameter": parameters.__getitem__, "input": lambda array, i: inputs[array][i]}
        rules = _Rules({**_RULES, **leaves, **(rules or {})})
        values = dict(zip(self.free, given, strict=True))
        for index, operation, operands, last_used in self._steps:
            if last_used is None:
                values[index] = rules[operation](*operands)
                continue
            values[index] = rules[operation](*[-values[-x] if x < 0 else values[x] for x in operands])
            for finished in last_used:
                del values[finished]
        return [-values[-x] if x < 0 else values[x] for x in self._references]
