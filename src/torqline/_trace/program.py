"""A function recorded once and for good, so that nothing that it captured can change it. Users' functions are these.

Its graph may hold loops as single nodes. Then it is compiled as a tape, which `lowering` makes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property
from itertools import groupby, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._trace.faults import report, with_fault
from torqline._trace.graph import LEAVES, Graph, Node, Symbol, Trace, flattened
from torqline._trace.interpreter import Interpreter, Rules
from torqline._trace.operations import DERIVATIVE_RULES
from torqline._trace.runs import Places
from torqline._trace.scalar import RECORDER, Recorder, Scalar, Vector, recording_by
from torqline._trace.tape import Tape

MOST_NODES = 250_000  # compiling them takes about half a minute
MOST_ENTRIES = 2_000_000  # of an array, and of all arguments and loops' results; they make no code
_RULE_NODES = 4  # about as many serve only derivatives, for each of the `DERIVATIVE_RULES`

# Whether programs that are recorded now may have their arithmetic turned back into loops: smaller code, but slower.
MAY_REROLL = ContextVar("may reroll", default=True)


class Loop(ABC):
    """Work that stays one node of a graph. It takes one flat list of scalars and gives `results` more."""

    results: int
    is_small = False  # whether the work around it is best unrolled, as if it were one operation
    echoed = 0  # so many of its first operands are its results, and it only gives them their derivatives

    def __call__(self, *operands: Scalar) -> Vector:
        return RECORDER.get().loop(self.run, operands)

    @abstractmethod
    def run(self, operands: Vector) -> Vector: ...

    def at(self, operands: Vector, wanted: Sequence[bool]) -> Loop:
        """The loop on which to call `pull_back` and `push_forward`. It may keep what all their passes share."""
        return self

    def on_tape(self, tape: Tape, operands: Places, first: int) -> Places:
        """The places of its results. Those before `first` are not used."""
        return tape.places(self.run(tape.scalars(operands)))

    @abstractmethod
    def pull_back(
        self, operands: Vector, cotangents: Vector, gates: Vector, wanted: Sequence[bool]
    ) -> tuple[Vector, Vector | None]:
        """The cotangents of the operands, and their gates if it knows them. Those not `wanted` may be left at zero.

        A cotangent counts where its gate is above zero. Elsewhere it is zero, and must cancel even a NaN.
        """

    @abstractmethod
    def push_forward(self, operands: Vector, tangents: Vector) -> Vector:
        """The tangents of the results."""


def is_loop(operation: object) -> bool:
    """Whether it is one that leaves code."""
    return isinstance(operation, Loop) and not operation.echoed


class Result(NamedTuple):
    """The operation that takes one result of a loop."""

    place: int

    def __call__(self, results: Vector) -> Scalar:
        return results[self.place]


class TooManyNodesError(TorqlineError):
    """A graph has outgrown `MOST_NODES` or `MOST_ENTRIES`."""


def check_nodes(count: int) -> None:
    if count > MOST_NODES:
        raise TooManyNodesError(
            f"this function takes more than {MOST_NODES:,} operations, too many to compile. In place of a for "
            "loop, call a compiled function on many rows at once, or repeat a step with Function.rollout. Or write "
            "it for one row and pass a batch.",
            code="too-large",
        )


def check_entries(count: int) -> None:
    if count > MOST_ENTRIES:
        raise TooManyNodesError(
            f"this function would hold {count:,} numbers, and at most {MOST_ENTRIES:,} can be compiled. Write it "
            "for one row and pass a batch, or take a long horizon in pieces.",
            code="too-large",
        )


class _BoundedGraph(Graph):
    """Stops a recording as soon as it is too long, whatever is adding to it."""

    is_differentiable = True

    def __init__(self) -> None:
        super().__init__()
        self.entries = 0  # the nodes that are no operations: inputs, loops' results, rules for derivatives

    def node(self, operation: str, operands: tuple[Any, ...]) -> int:
        count, index = len(self.nodes), Graph.node(self, operation, operands)
        if operation in DERIVATIVE_RULES and index == count:
            self.entries += _RULE_NODES
        if index - self.entries >= MOST_NODES:
            check_nodes(index - self.entries + 1)
        return index

    def extend(self, count: int, operations: Iterable[Any], operands: Iterable[tuple[int, ...]]) -> int:
        """Adds so many entries at once, and returns the first's index."""
        check_entries(self.entries + count)
        self.entries += count
        self.nodes += map(tuple.__new__, repeat(Node, count), zip(operations, operands, strict=False))
        self.varies += [True] * count
        return len(self.nodes) - count

    def symbols(self, first: int, count: int) -> list[Symbol]:
        return list(map(Symbol, repeat(self), range(first, first + count)))


class Freezing(Recorder):
    """Records a `Program`."""

    def __init__(self) -> None:
        self.graph = _BoundedGraph()

    def expect(self, operations: int) -> None:
        check_nodes(len(self.graph.nodes) - self.graph.entries + operations)

    def loop(self, loop: Any, operands: Vector) -> Vector:
        """Its results follow it in the graph."""
        graph, count = self.graph, loop.__self__.results
        node = graph.node(loop.__self__, tuple(map(graph.reference, operands)))
        if node + 1 == len(graph.nodes):
            graph.extend(count, map(tuple.__new__, repeat(Result), zip(range(count))), repeat((node,)))
        return graph.symbols(node + 1, count)


class TracedValue:
    """The base of `Traced`, so that a plain call need not import all of NumPy's stand-ins to rule them out."""

    __slots__ = ()


def is_traced(value: object) -> bool:
    """Whether it is or holds a traced value."""
    if isinstance(value, TracedValue):
        return True
    if not isinstance(RECORDER.get(), Freezing):
        return False
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_traced, value.flat))
    return isinstance(value, list | tuple) and any(map(is_traced, value))


class Stretch:
    """Some nodes in a row, as a function of the values that they use."""

    def __init__(self, graph: Graph, nodes: list[int], kept: set[int]) -> None:
        self.results = [index for index in nodes if index in kept]
        constants = {abs(x) for index in nodes for x in graph.operands(index) if is_constant(graph, abs(x))}
        self.interpreter = Interpreter(graph, self.results, [*constants, *nodes])

    def __call__(self, *given: Scalar) -> tuple[Scalar, ...]:
        return tuple(self.interpreter((), given=given))


def is_constant(graph: Graph, index: int) -> bool:
    return graph.nodes[index].operation in ("zero", "constant")


class Program:
    """`function(*inputs)` takes lists of these sizes and returns a sequence of nested lists. It is run once, here."""

    def __init__(self, function: Callable[..., Sequence[Any]], sizes: Sequence[int]) -> None:
        recorder = Freezing()
        graph, self.may_reroll = recorder.graph, MAY_REROLL.get()
        check_entries(sum(sizes))
        self.starts = [
            graph.extend(size, repeat("input"), zip(repeat(array), range(size)))
            for array, size in enumerate(sizes)
        ]  # the node of each input's first entry
        arrays = list(map(graph.symbols, self.starts, sizes))
        with recording_by(recorder), np.errstate(all="ignore"):
            outputs, self.causes = with_fault(function, *arrays)
        self.trace = Trace(
            graph, tuple(sizes), tuple(tuple(map(graph.reference, flattened(x))) for x in outputs)
        )
        self.nodes = self.trace.needed()

    @cached_property
    def has_loops(self) -> bool:
        return any(is_loop(self.trace.graph.nodes[index].operation) for index in self.nodes)

    @cached_property
    def _stretches(self) -> list[tuple[bool, Stretch]]:
        """Each with whether it is plain arithmetic, or else loops and their results."""
        graph = self.trace.graph
        work = [index for index in self.nodes if graph.nodes[index].operation not in LEAVES]
        runs = groupby(work, lambda index: isinstance(graph.nodes[index].operation, str))
        # From the last to the first, so that each knows which of its values are used later.
        used_later = {abs(reference) for output in self.trace.outputs for reference in output}
        stretches = []
        for arithmetic, nodes in reversed([(key, list(run)) for key, run in runs]):
            stretch = Stretch(graph, nodes, used_later)
            used_later.update(stretch.interpreter.free)
            stretches.append((arithmetic, stretch))
        return stretches[::-1]

    def __call__(self, *inputs: Vector) -> list[list[Scalar]]:
        """Plays it on any scalars."""
        values = dict(zip(self._leaves, self._read_leaves((), inputs), strict=True))
        for arithmetic, stretch in self._stretches:
            given = tuple(values[index] for index in stretch.interpreter.free)
            results = RECORDER.get().call(stretch, given) if arithmetic else stretch(*given)
            values.update(zip(stretch.results, results, strict=True))
        return self.outputs(values)

    @cached_property
    def _leaves(self) -> list[int]:
        return [index for index in self.nodes if self.trace.graph.nodes[index].operation in LEAVES]

    @cached_property
    def _read_leaves(self) -> Interpreter:
        return Interpreter(self.trace.graph, self._leaves)

    def values(self, inputs: Sequence[Vector], rules: Rules | None = None) -> dict[int, Scalar]:
        """Of every node."""
        return dict(zip(self.nodes, self._every_node((), inputs, rules), strict=True))

    @cached_property
    def _every_node(self) -> Interpreter:
        return Interpreter(self.trace.graph, self.nodes)

    def outputs(self, values: dict[int, Scalar]) -> list[list[Scalar]]:
        """From the values of nodes. The fault is reported."""
        *outputs, (fault,) = (signed(values, references) for references in self.trace.outputs)
        report(fault, self.causes)
        return outputs


class Played:
    """A program as a definition's function."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __call__(self, _: Vector, *inputs: Vector) -> list[list[Scalar]]:
        return self.program(*inputs)


def signed(values: dict[int, Scalar], references: Iterable[int]) -> list[Scalar]:
    """The values of references, from those of nodes."""
    return [-values[-x] if x < 0 else values[x] for x in references]


def joined(vectors: Iterable[Vector]) -> list[Scalar]:
    return [x for vector in vectors for x in vector]


def split(flat: Iterable[Scalar], sizes: Iterable[int]) -> list[list[Scalar]]:
    remaining = iter(flat)
    return [list(islice(remaining, size)) for size in sizes]
