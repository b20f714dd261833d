"""Orders a graph's work as instructions: sums become chains of multiply-adds, and sines are done in groups."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple

from torqline._trace.graph import LEAVES, Trace

# A sum takes in an operand only if it was recorded this recently. Putting off older work keeps more values alive.
_REACH = 100


class Instruction(NamedTuple):
    """`targets = operation(operands)`, on references. Beyond the graph's operations:

    "fma" is a · b + c. "sincos" takes (x, offset) pairs to (sin, cos) pairs, with 0 for an unused target.
    """

    operation: str
    targets: tuple[int, ...]
    operands: tuple[int, ...]


def schedule(trace: Trace) -> list[Instruction]:
    """The work that depends on the inputs, in the order of recording as far as the sines allow."""
    return list(_Scheduler(trace).instructions())


def without_zeros(
    program: list[Instruction], trace: Trace, zeros: Collection[int]
) -> tuple[list[Instruction], Trace]:
    """The program less the work on nodes that are known to be zero, and the trace with its outputs renamed to suit.

    Every other operation keeps its operands and their order, so each finite result keeps its bits.
    """
    same = dict.fromkeys(zeros, 0)

    def renamed(references: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(same.get(x, x) if x > 0 else -same.get(-x, -x) for x in references)

    shorter = []
    for operation, targets, operands in program:
        operands = renamed(operands)
        if operation in ("mul", "fma") and 0 in operands[:2]:
            same[targets[0]] = operands[2] if operation == "fma" else 0
        elif operation == "add" and 0 in operands:
            same[targets[0]] = sum(operands)
        elif operation == "fma" and not operands[2]:
            shorter.append(Instruction("mul", targets, operands[:2]))
        else:
            shorter.append(Instruction(operation, targets, operands))
    outputs = tuple(map(renamed, trace.outputs))
    needed, kept = {abs(x) for output in outputs for x in output}, []
    for instruction in reversed(shorter):
        if not needed.isdisjoint(filter(None, instruction.targets)):
            needed.update(map(abs, instruction.operands))
            kept.append(instruction)
    return kept[::-1], trace._replace(outputs=outputs)


class _Scheduler:
    def __init__(self, trace: Trace) -> None:
        self.graph = graph = trace.graph
        self.nodes = graph.nodes
        self.work = [i for i in trace.needed() if graph.varies[i] and self.nodes[i].operation not in LEAVES]
        self.temporaries = count(len(self.nodes))
        self.steps: dict[int, int] = {}  # how many instructions in a row lead to a value
        uses = Counter(abs(reference) for output in trace.outputs for reference in output)
        in_sums: Counter[int] = Counter()
        for index in self.work:
            operation, operands = self.nodes[index]
            for operand in map(abs, operands):
                uses[operand] += 1
                in_sums[operand] += operation == "add" and index - operand <= _REACH
        # Two multiply-adds cost less than a shared product and two additions.
        most_uses = {"add": 1, "mul": 2}
        self.absorbed = {
            i for i in self.work if uses[i] == in_sums[i] <= most_uses.get(self.nodes[i].operation, 0)
        }

    def instructions(self) -> Iterator[Instruction]:
        waiting = set(self.work) - self.absorbed
        for angles in self._angle_groups():
            operands = tuple(reference for angle in angles for reference in angle)
            for index in self.graph.needed(operands):
                if index in waiting:
                    waiting.remove(index)
                    yield from self._timed(index)
            targets = tuple(pair.get(name, 0) for pair in angles.values() for name in ("sin", "cos"))
            waiting.difference_update(targets)
            yield Instruction("sincos", targets, operands)
        for index in sorted(waiting):
            yield from self._timed(index)

    def _angle_groups(self) -> list[dict[tuple[int, ...], dict[str, int]]]:
        """Angles, grouped by how many sines in a row come before them. Those with an offset go last."""
        depths: dict[int, int] = {}
        groups: dict[int, dict[tuple[int, ...], dict[str, int]]] = defaultdict(dict)
        for index in self.work:
            operation, operands = self.nodes[index]
            depth = max([depths.get(abs(operand), 0) for operand in operands])
            if operation in ("sin", "cos"):
                groups[depth].setdefault(operands, {})[operation] = index
                depth += 1
            depths[index] = depth
        return [
            dict(sorted(groups[depth].items(), key=lambda item: item[0][1] != 0)) for depth in sorted(groups)
        ]

    def _ready(self, operands: tuple[int, ...]) -> int:
        return max([self.steps.get(abs(operand), 0) for operand in operands])

    def _timed(self, index: int) -> Iterator[Instruction]:
        for instruction in self._compute(index):
            self.steps[instruction.targets[0]] = self._ready(instruction.operands) + 1
            yield instruction

    def _compute(self, index: int) -> Iterator[Instruction]:
        operation, operands = self.nodes[index]
        if operation != "add":
            yield Instruction(operation, (index,), operands)
            return
        terms = sorted(self._terms(index), key=self._ready)  # what comes late is added last
        first = next((term for term in terms if len(term) == 1), terms[0])
        terms.remove(first)
        total = first[0]
        if len(first) == 2:
            product = next(self.temporaries)
            yield Instruction("mul", (product,), (abs(first[0]), first[1]))
            total = product if first[0] > 0 else -product
        for remaining, term in zip(range(len(terms), 0, -1), terms, strict=True):
            target = index if remaining == 1 else next(self.temporaries)
            if len(term) == 1 and term[0] < 0 and total < 0:  # never the last: each sum has a positive term
                yield Instruction("add", (target,), (-total, -term[0]))
                total = -target
            else:
                yield Instruction("fma" if len(term) == 2 else "add", (target,), (*term, total))
                total = target

    def _terms(self, index: int) -> Iterator[tuple[int, ...]]:
        """The sum as values (a,) and products (a, b)."""
        waiting = list(self.nodes[index].operands)
        while waiting:
            reference = waiting.pop()
            if abs(reference) not in self.absorbed:
                yield (reference,)
                continue
            operation, (a, b) = self.nodes[abs(reference)]
            sign = 1 if reference > 0 else -1
            if operation == "mul":
                yield sign * a, b
            else:
                waiting += (sign * a, sign * b)
