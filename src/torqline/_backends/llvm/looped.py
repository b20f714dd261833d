"""A tape as a kernel: each of its routines is compiled once, and a loop plays the calls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from torqline._backends.llvm import rows
from torqline._backends.llvm.arithmetic import Arithmetic, Scratch
from torqline._backends.llvm.ir import ATTRIBUTES, Function, Lanes
from torqline._backends.llvm.schedule import schedule
from torqline._backends.llvm.sincos import sincos_functions
from torqline._backends.llvm.target import Module, Target
from torqline._trace.graph import Table, Trace
from torqline._trace.tape import Tape

OUT_OF_MEMORY = 2.0**60  # the fault of a kernel that could not get its workspace


def looped_module(tape: Tape, target: Target, lanes: Lanes) -> Module:
    """The tape's last output is its fault. The module holds the addresses of lists that its `table` keeps alive."""
    constants = list(tape.constants)
    lists = [
        np.array(slots, dtype=np.int32)
        for slots in (tape.calls, [*tape.parameters, *tape.constants.values()], *tape.outputs[:-1])
    ]

    def table(parameters: Sequence[float], _lists: object = lists) -> list[float]:
        return [*parameters, *constants]

    angle_lanes = target.angle_lanes(lanes)
    scratches = [Scratch() for _ in tape.routines]
    texts = [_routine(i, trace, lanes, angle_lanes, scratches[i]) for i, trace in enumerate(tape.routines)]
    texts.append(sincos_functions(angle_lanes, {n for scratch in scratches for n in scratch.angles}))
    calls, *places = [(f"inttoptr (i64 {slots.ctypes.data} to ptr)", len(slots)) for slots in lists]
    texts.append(_player(tape, *calls, max((scratch.size for scratch in scratches), default=0)))
    texts.append(_kernel(tape, lanes, places))
    return Module("".join([*texts, ATTRIBUTES]), table, 1, tape.operations)


def _slot(f: Function, lanes: Lanes, slots: str, offset: int | str) -> str:
    """The address of the slot whose index is stored at `offset` in a list."""
    index = f.value(f"zext i32 {f.load('i32', slots, offset)} to i64")
    return f.value(f"getelementptr inbounds {lanes.type}, ptr %workspace, i64 {index}")


def _routine(number: int, trace: Trace, lanes: Lanes, angle_lanes: Lanes, scratch: Scratch) -> str:
    f = Function(
        f"internal void @routine{number}(ptr noalias %workspace, ptr %operands, ptr noalias %scratch)"
    )
    graph = trace.graph
    fetched: dict[int, str] = {}

    def fetch(index: int) -> str:
        if not graph.varies[index]:
            return lanes.literal(Table(graph, [index]).evaluate(())[0])
        if index not in fetched:
            address = _slot(f, lanes, "%operands", 4 * graph.nodes[index].operands[1])
            fetched[index] = f.load(lanes.type, address, 0, lanes.bytes)
        return fetched[index]

    arithmetic = Arithmetic(f, lanes, angle_lanes, scratch, fetch)
    for instruction in schedule(trace):
        arithmetic.run(instruction)
    values = [arithmetic.operand(reference) for reference in trace.outputs[0]]
    results = _slot(f, lanes, "%operands", 4 * trace.inputs[0])
    for place, value in enumerate(values):
        f.store(lanes.type, value, results, place * lanes.bytes, lanes.bytes)
    f.line("ret void")
    return f.text()


def _player(tape: Tape, calls: str, length: int, scratch_size: int) -> str:
    f = Function("internal void @play(ptr %workspace)")
    f.line(f"start:\n%scratch = alloca [{scratch_size} x i8], align 64\nbr label %next\nnext:")
    numbers = range(len(tape.routines))
    f.line("%at = phi i64 [0, %start]" + "".join(f", [%after{number}, %call{number}]" for number in numbers))
    f.line(f"br i1 {f.value(f'icmp ult i64 %at, {4 * length}')}, label %choose, label %done\nchoose:")
    call = f.address(calls, "%at")
    operands, cases = f.address(call, 4), " ".join(f"i32 {number}, label %call{number}" for number in numbers)
    f.line(f"switch i32 {f.load('i32', call)}, label %done [{cases}]")
    for number, trace in enumerate(tape.routines):
        f.line(f"call{number}:\ncall void @routine{number}(ptr %workspace, ptr {operands}, ptr %scratch)")
        f.line(f"%after{number} = add i64 %at, {4 * (trace.inputs[0] + 2)}\nbr label %next")
    f.line("done:\nret void")
    return f.text()


def _kernel(tape: Tape, lanes: Lanes, lists: Sequence[tuple[str, int]]) -> str:
    f, size = rows.kernel_function(), lanes.size
    f.line(f"%worst = alloca {lanes.type}")
    f.store(lanes.type, lanes.literal(0.0), "%worst")
    f.line(f"%memory = call ptr @malloc(i64 {tape.slots * lanes.bytes + 64})")
    f.line(f"br i1 {f.value('icmp eq ptr %memory, null')}, label %refuse, label %work")
    f.line(f"refuse:\nret double {Lanes(8, 1).literal(OUT_OF_MEMORY)}\nwork:")
    f.line(f"%workspace = call ptr @llvm.ptrmask.p0.i64(ptr {f.address('%memory', 63)}, i64 -64)")

    def scaled(counter: str, factor: int) -> str:
        return f.value(f"mul i64 {counter}, {factor}")

    (table_slots, entries), *outputs = lists
    with f.loop(0, entries) as entry:
        value = f.spread(lanes, f.load(lanes.element, "%table", scaled(entry, size)))
        f.store(lanes.type, value, _slot(f, lanes, table_slots, scaled(entry, 4)))
    with rows.each_block(f, lanes, len(tape.inputs) + len(outputs)) as blocks:
        first = 0
        for block, columns in zip(blocks, tape.inputs, strict=False):
            with f.loop(0, columns) as column:
                (value,) = rows.load_columns(
                    f, lanes, f.address(block, scaled(column, size)), columns, range(1)
                )
                f.store(lanes.type, value, f.address("%workspace", scaled(column, lanes.bytes)), first)
            first += columns * lanes.bytes
        f.line("call void @play(ptr %workspace)")
        for block, (slots, columns) in zip(blocks[len(tape.inputs) :], outputs, strict=True):
            with f.loop(0, columns) as column:
                value = f.load(lanes.type, _slot(f, lanes, slots, scaled(column, 4)))
                rows.store_columns(
                    f, lanes, f.address(block, scaled(column, size)), columns, range(1), [value]
                )
        rows.raise_fault(
            f, lanes, "%worst", f.load(lanes.type, "%workspace", tape.outputs[-1][0] * lanes.bytes)
        )
    f.line("call void @free(ptr %memory)")
    rows.return_fault(f, lanes, "%worst")
    return f.text() + "declare ptr @malloc(i64)\ndeclare void @free(ptr)\n"
