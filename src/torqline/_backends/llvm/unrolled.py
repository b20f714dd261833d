"""A trace as straight-line code: the fastest kind of kernel, but its size grows with the work."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from torqline._backends.llvm import rows
from torqline._backends.llvm.arithmetic import Arithmetic, Scratch, in_parts
from torqline._backends.llvm.ir import ATTRIBUTES, Function, Lanes
from torqline._backends.llvm.schedule import Instruction, schedule, without_zeros
from torqline._backends.llvm.sincos import sincos_functions
from torqline._backends.llvm.target import Module, Target
from torqline._trace.graph import Trace
from torqline._trace.interpreter import Interpreter


def unrolled_module(
    trace: Trace,
    target: Target,
    lanes: Lanes,
    layouts: Sequence[rows.Layout],
    parameters: Sequence[float] | None = None,
) -> Module:
    """The trace's last output is its fault. With `parameters`, the code leaves out what they make zero."""
    program, graph = schedule(trace), trace.graph
    if parameters is not None:
        fixed = [index for index in trace.needed() if not graph.varies[index]]
        values = Interpreter(graph, fixed)(parameters)
        program, trace = without_zeros(
            program, trace, [i for i, x in zip(fixed, values, strict=True) if x == 0]
        )
    return _Writer(trace, target, lanes, layouts).module(program)


def _spread(chores: Sequence[Instruction], program: Sequence[Instruction]) -> list[Instruction]:
    """Work on memory alone goes evenly between the arithmetic, which hides it."""
    places = [(i * len(program) / len(chores), chore) for i, chore in enumerate(chores)]
    return [step for _, step in heapq.merge(enumerate(program), places, key=lambda entry: entry[0])]


def _listed(blocks: Sequence[rows.Source]) -> str:
    return "".join(
        f", ptr noalias {x.address}" + f", i64 {x.step}" * (x.layout.free_axis >= 0) for x in blocks
    )


class _Writer:
    def __init__(self, trace: Trace, target: Target, lanes: Lanes, layouts: Sequence[rows.Layout]) -> None:
        self.trace, self.lanes, self.angle_lanes = trace, lanes, target.angle_lanes(lanes)
        self.columns = [*trace.inputs, *map(len, trace.outputs[:-1])]
        self.layouts = [*layouts, *[rows.Layout(lanes.size)] * (len(trace.outputs) - 1)]
        self.chunks = [rows.chunks(lanes, columns) for columns in self.columns]
        self.repeats = 1 if target.broadcasts_operands else lanes.width
        self.scratch = Scratch()
        self.worst = self.scratch.reserve(lanes.bytes)
        self.table: list[int] = []

    def module(self, work: Sequence[Instruction]) -> Module:
        program = self._with_prefetches(self._with_stores(work))
        parts, kept = in_parts(program, self.lanes)
        texts = [self._part(number, part, kept) for number, part in enumerate(parts)]
        texts.append(sincos_functions(self.angle_lanes, self.scratch.angles))
        text = "".join([*texts, self._kernel(len(parts)), ATTRIBUTES])
        return Module(text, self.lanes, Interpreter(self.trace.graph, self.table), self.repeats, len(program))

    def _with_stores(self, program: Sequence[Instruction]) -> list[Instruction]:
        """Stores each chunk of the outputs as soon as it is ready, and clears each run of zeros in one go.

        The targets of a "store" or a "clear" are (array, first column, last column + 1).
        """
        ready = {target: i for i, step in enumerate(program) for target in step.targets if target}
        stores, clears = defaultdict(list), []
        for array, output in enumerate(self.trace.outputs[:-1], len(self.trace.inputs)):
            pieces = [(chunk, output[chunk.start : chunk.stop]) for chunk in self.chunks[array]]
            for filled, (*run,) in groupby(pieces, key=lambda piece: any(piece[1])):
                if not filled:
                    clears.append(Instruction("clear", (array, run[0][0].start, run[-1][0].stop), ()))
                for chunk, values in run if filled else ():
                    last = max(ready.get(abs(value), -1) for value in values)
                    stores[last].append(Instruction("store", (array, chunk.start, chunk.stop), values))
        merged = [entry for i, step in enumerate(program) for entry in (step, *stores.get(i, ()))]
        return _spread(clears, [*merged, *stores[-1], Instruction("fault", (), self.trace.outputs[-1])])

    def _with_prefetches(self, program: list[Instruction]) -> list[Instruction]:
        """Spreads through the work a "prefetch" (array, row, column) of each cache line of a later block."""
        if self.lanes.width == 1:
            return program
        lines = [
            Instruction("prefetch", (array, *place), ())
            for array, columns in enumerate(self.columns)
            for place in rows.lines_ahead(self.lanes, self.layouts[array], columns)
        ]
        return _spread(lines, program)

    def _part(self, number: int, part: Sequence[Instruction], kept: dict[int, Instruction]) -> str:
        sources = [
            rows.Source(f"%array{i}", f"%step{i}", x, self.columns[i]) for i, x in enumerate(self.layouts)
        ]
        f = Function(
            f"internal void @part{number}(ptr noalias %scratch, ptr noalias %table{_listed(sources)})"
        )
        lanes, graph = self.lanes, self.trace.graph
        inputs: dict[tuple[int, int], str] = {}

        def fetch(index: int) -> str:
            if not graph.varies[index]:
                return self._table_entry(f, index)
            array, column = graph.nodes[index].operands
            if (array, column) not in inputs:
                chunk = self.chunks[array][column // len(self.chunks[array][0])]
                if self.layouts[array].free_axis == 1:
                    chunk = range(column, column + 1)
                values = rows.load_columns(f, lanes, sources[array], chunk.start, len(chunk))
                for entry, value in zip(chunk, values, strict=True):
                    inputs.setdefault((array, entry), value)
            return inputs[array, column]

        def move(instruction: Instruction) -> None:
            operation, targets, operands = instruction
            values = [arithmetic.operand(operand) for operand in operands]
            if operation == "fault":
                if operands[0]:
                    rows.raise_fault(f, lanes, f.address("%scratch", self.worst), values[0])
                return
            array, *place = targets
            if operation == "store":
                rows.store_columns(f, lanes, f"%array{array}", self.columns[array], range(*place), values)
            elif operation == "clear":
                rows.clear_columns(f, lanes, f"%array{array}", self.columns[array], range(*place))
            else:
                rows.prefetch(f, sources[array].at(f, *place), to_write=array >= len(self.trace.inputs))

        arithmetic = Arithmetic(f, lanes, self.angle_lanes, self.scratch, fetch)
        return arithmetic.write(part, kept, move)

    def _table_entry(self, f: Function, index: int) -> str:
        """Each fetch gets an entry of its own, so that LLVM reads it in place."""
        stored = Lanes(self.lanes.size, self.repeats)
        address = f.address("%table", len(self.table) * stored.bytes)
        self.table.append(index)
        value = f.value(f"load {stored.type}, ptr {address}, align {stored.bytes}, !invariant.load !0")
        return value if stored == self.lanes else f.spread(self.lanes, value)

    def _kernel(self, parts: int) -> str:
        f, lanes = rows.kernel_function(), self.lanes
        f.line(f"%scratch = alloca [{self.scratch.size} x i8], align 64")
        f.store(lanes.type, lanes.literal(0.0), "%scratch", self.worst)
        with rows.each_block(f, lanes, self.layouts, self.columns) as blocks:
            for number in range(parts):
                f.line(f"call void @part{number}(ptr %scratch, ptr %table{_listed(blocks)})")
        rows.return_fault(f, lanes, f.address("%scratch", self.worst))
        return f.text()
