"""Puts a `Program` on a tape with its loops as loops, so that the code has the same length whatever they count.

Values are arrays of places here, not lists of scalars, so a big operand costs little.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from torqline._trace.faults import report, with_fault
from torqline._trace.graph import LEAVES, Graph, Node
from torqline._trace.interpreter import Interpreter
from torqline._trace.program import Program, Result, is_constant
from torqline._trace.rerolling import Alike, Sums, rerolled
from torqline._trace.runs import Places, Run, runs
from torqline._trace.scalar import Scalar, is_zero, recording_by, select
from torqline._trace.tape import TABLE, WORKSPACE, Again, Do, Move, Multiply, Repeat, Tape

_IN_PLACE = 1024  # entries; a matrix as big is read where it lies among the inputs
_WORTH_A_TAPE = 4000  # operations that rerolling saves
_NOWHERE = np.iinfo(np.int64).min
_NOTHING: Places = np.zeros(0, np.int64)
_PARTS: WeakKeyDictionary[Program, tuple[list[Alike | Sums | int], int]] = WeakKeyDictionary()

Body = Callable[
    [Tape, Places], Places
]  # from the places of the state, of one turn's row and of what is fixed


@dataclass(frozen=True)
class _Routine:
    """A piece of arithmetic as a step. Equal ones share their code."""

    shape: tuple[Node, ...]
    outputs: tuple[int, ...]

    def __call__(self, *given: Scalar) -> tuple[Scalar, ...]:
        graph = Graph()
        graph.nodes = list(self.shape)
        return tuple(Interpreter(graph, self.outputs)((), [given]))

    def on_tape(self, tape: Tape, operands: Places) -> Places:
        return tape.places(tape.call(self, tuple(tape.scalars(operands))))


def _parts(program: Program) -> tuple[list[Alike | Sums | int], int]:
    """In order: arithmetic, and the nodes of loops and their results. Also the operations that rerolling saves."""
    if program in _PARTS:
        return _PARTS[program]
    graph, saved = program.trace.graph, 0
    work = [index for index in program.nodes if graph.nodes[index].operation not in LEAVES]
    stretches = [(x, list(run)) for x, run in groupby(work, lambda i: type(graph.nodes[i].operation) is str)]
    used_later = dict.fromkeys(reference for output in program.trace.outputs for reference in output)
    parts: list[Alike | Sums | int] = []
    for arithmetic, nodes in reversed(stretches):
        found, fewer = rerolled(graph, nodes, used_later, program.may_reroll) if arithmetic else (nodes, 0)
        parts[:0], saved = found, saved + fewer
        operands = (x for index in nodes for x in graph.nodes[index].operands)
        used_later.update(dict.fromkeys(map(abs, operands) if arithmetic else operands))
    return _PARTS.setdefault(program, (parts, saved))


def needs_tape(program: Program) -> bool:
    """Whether it has loops, or is mostly arithmetic on long arrays."""
    if program.has_loops:
        return True
    work = program.trace.operation_counts().total()
    return work > _WORTH_A_TAPE and _parts(program)[1] > max(_WORTH_A_TAPE, 0.75 * work)


def lowered(tape: Tape, program: Program, inputs: Sequence[Places]) -> list[Places]:
    """The places of its outputs. Its fault is reported."""
    graph = program.trace.graph
    # By reference, so those of negatives are at the end.
    places, constant = np.full(2 * len(graph.nodes), _NOWHERE), np.zeros(len(graph.nodes), bool)
    listed = [x.tolist() for x in inputs]
    for index in program.nodes:
        operation, operands = graph.nodes[index]
        if operation == "input":
            places[index] = listed[operands[0]][operands[1]]
        elif type(operation) is str:
            constant[index] = is_constant(graph, index)

    def value(reference: int) -> float:
        size = float(*graph.nodes[abs(reference)].operands)
        return -size if reference < 0 else size

    def read(references: Any) -> Places:
        references = np.asarray(references, np.int64)
        found: Places = places[references]
        known = constant[abs(references)]
        if known.any():
            distinct, which = np.unique(references[known], return_inverse=True)
            order = np.argsort(
                abs(distinct), kind="stable"
            )  # as they were recorded, which keeps a vector whole
            found[known] = tape.places(map(value, distinct[order].tolist()))[np.argsort(order)][which]
        if (negative := found == _NOWHERE).any():
            found[negative] = _copy(tape, places[-references[negative]], "negate")
        return found

    def arithmetic(part: Alike) -> None:
        """A constant that is the same in all pieces is written into their code."""
        operands = np.array(part.operands, np.int64)
        same = (operands == operands[0]).all(axis=0)
        literal = same & constant[abs(operands[0])]
        columns = np.r_[np.flatnonzero(~same), np.flatnonzero(same & ~literal)]
        leaves = [
            Node("constant", (value(x),)) if y else None
            for x, y in zip(part.operands[0], literal, strict=True)
        ]
        for place, column in enumerate(columns.tolist()):
            leaves[column] = Node("input", (0, place))
        shape: Any = tuple(leaves[x.operands[1]] if x.operation == "input" else x for x in part.shape)
        routine, fixed = _Routine(shape, part.outputs), read(operands[0, same & ~literal])
        if len(operands) == 1:
            places[part.results[0]] = routine.on_tape(tape, fixed)
        else:
            each = read(operands[:, ~same].T).T
            places[np.array(part.results)] = repeat(tape, routine.on_tape, _NOTHING, each, fixed)[0]

    results: dict[int, list[int]] = {}
    used: list[Any] = [graph.nodes[index] for index in reversed(program.nodes)]
    firsts = {x.operands[0]: x.operation.place for x in used if type(x.operation) is Result}
    for part in _parts(program)[0]:
        if isinstance(part, Alike):
            arithmetic(part)
        elif isinstance(part, Sums):
            places[part.results] = multiply(tape, read(part.terms), tape.places(part.signs)[:, None])[:, 0]
        else:
            node: Any = graph.nodes[part]
            if type(node.operation) is Result:
                places[part] = results[node.operands[0]][node.operation.place]
            else:
                results[part] = node.operation.on_tape(tape, read(node.operands), firsts[part]).tolist()
    *outputs, fault = program.trace.outputs
    if fault[0]:
        report(tape.scalars(read(fault))[0], program.causes)
    return list(map(read, outputs))


def _copy(tape: Tape, places: Places, how: str = "copy") -> Places:
    """In new slots, in C's order."""
    copy = tape.reserve(places.size) + np.arange(places.size).reshape(places.shape)
    tape.add(Move(runs(copy, tape.local(places)), how))
    tape.operations += places.size
    return copy


def _strides(matrix: Places) -> tuple[int, int] | None:
    """If its places are evenly spaced along each axis."""
    steps = [np.diff(matrix, axis=axis).ravel() for axis in (0, 1)]
    down, across = (int(x[0]) if x.size else 0 for x in steps)
    return (down, across) if (steps[0] == down).all() and (steps[1] == across).all() else None


def multiply(tape: Tape, left: Any, right: Places) -> Places:
    """left · right. The left matrix is of places, or else of constant floats."""
    (rows, inner), columns = left.shape, right.shape[1]
    if left.dtype.kind == "f":  # a matrix and its transpose share their entries
        turned = not left.flags.c_contiguous
        stored, strides = (left.T, (1, rows)) if turned else (left, (inner, 1))
        start = sum(map(len, tape.matrices)) // 8
        space, first = TABLE, tape.matrices.setdefault(stored.astype(np.float64).tobytes(), start)
    else:
        numbers = np.searchsorted(tape.starts, [~left.max(), ~left.min()], "right") - 1
        if left.size >= _IN_PLACE and numbers[0] == numbers[1] >= 0 and (found := _strides(~left)):
            space, first, strides = int(numbers[0]), int(~left[0, 0] - tape.starts[numbers[0]]), found
        else:
            left = tape.local(left)
            left = left if _strides(left) else _copy(tape, left)
            space, first, strides = WORKSPACE, int(left[0, 0]), _strides(left) or (0, 0)
    right = tape.local(right)
    right = right if (np.diff(right.ravel()) == 1).all() else _copy(tape, right)
    result = tape.reserve(rows * columns)
    tape.add(Multiply(result, first, int(right[0, 0]), space, (rows, inner, columns), strides))
    tape.operations += rows * inner * columns // 2
    return result + np.arange(rows * columns).reshape(rows, columns)


def repeat_while(tape: Tape, step: Body, state: Places, fixed: Places, turns: int) -> Places:
    """`step` until its last result is not above zero. Its results begin with the next state; the last ones count.

    A fault ends the loop. `turns` is about how many it takes.
    """
    given, before = _copy(tape, state), tape.operations
    tape.add(Do(turns))
    (found, fault), causes = with_fault(lambda: [step(tape, np.r_[given, fixed])])
    report(fault, causes)
    found = tape.local(found)
    going = tape.slot_of(select(0.0, fault, 0.0, *tape.scalars(found[-1:])))
    following = found[: len(state)].copy()
    if (swapped := np.isin(following, given) & (following != given)).any():  # they would be overwritten first
        following[swapped] = _copy(tape, following[swapped])
    moves = following != given
    tape.add(Again(going, runs(given[moves], following[moves])))
    tape.operations += (turns - 1) * (tape.operations - before)
    return found


def repeat(
    tape: Tape,
    step: Body,
    state: Places,
    each: Places,
    fixed: Places,
    last_only: bool = False,
    summed: int = 0,
) -> tuple[Places, Places]:
    """`step` for each row of `each`. Its results begin with the next state.

    Returns a row of them for each turn, but for the last `summed`; and the totals of those. With `last_only`, all
    the rows are the same slots.
    """
    turns, size = len(each), len(state) + each.shape[1]
    body = Tape(tape.inputs, tape.short_sweeps, tape)
    given = body.reserve(size) + np.arange(size)
    fixed = fixed.copy() if len(fixed) >= _IN_PLACE else tape.local(fixed).copy()
    outer = fixed[fixed >= 0]
    fixed[fixed >= 0] = inner = body.reserve(len(outer)) + np.arange(len(outer))
    with recording_by(body):
        (found, fault), causes = with_fault(lambda: [step(body, np.r_[given, fixed])])
    found, faults = body.local(found), body.places([] if is_zero(fault) else [fault])
    found, terms = np.split(found, [len(found) - summed])
    body.add()
    once = [*runs(inner, outer), *runs(list(body.constants.values()), tape.places(body.constants))]
    for number, home in body.homes.items():
        once.append(Run(home, 1, int(tape.local(tape.input(number))[0]), 1, tape.inputs[number]))

    # The first state lies just before the results, so each turn finds its state in the row above its own.
    width, carries = len(found), int(len(state) > 0)
    height = 1 if last_only else turns + carries
    slots = tape.reserve(height * width) + np.arange(height * width)
    table = slots.reshape((height, width), order="C" if width > 2 else "F")
    table = np.broadcast_to(table, (turns + carries, width))
    if carries:
        tape.add(Move(runs(table[0, : len(state)], tape.local(state))))
    each = tape.local(each).copy()
    if (uneven := np.diff(each, 2, axis=0).any(axis=0)).any():
        each[:, uneven] = _copy(tape, each[:, uneven])
    each, results = np.hstack([table[:turns, : len(state)], each]), table[carries:]

    totals, worst = (_copy(tape, tape.places([0.0] * len(x))) for x in (terms, faults))
    stores = [
        Move(_shifting(results[0], found, results)),
        Move(runs(totals, terms), "add"),
        Move(runs(worst, faults), "raise"),
    ]
    tape.add(Repeat(body, turns, once, _shifting(given, each[0], each), stores, not carries))
    tape.operations += turns * (body.operations + len(given) + width + summed)
    for code in tape.scalars(worst):
        report(code, causes)
    return results, totals


def _shifting(destinations: Places, sources: Places, outside: Places) -> list[Run]:
    """The copies of a loop's first turn. Each column of `outside` is evenly spaced, and gives its shift."""
    columns = defaultdict(list)
    for column, shift in enumerate((outside[min(1, len(outside) - 1)] - outside[0]).tolist()):
        columns[shift].append(column)
    return [run for shift, x in columns.items() for run in runs(destinations[x], sources[x], shift)]
