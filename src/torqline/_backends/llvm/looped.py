"""A tape as a kernel: each of its routines is compiled once, and a loop plays the calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from torqline._backends.llvm import rows
from torqline._backends.llvm.arithmetic import Arithmetic, Scratch, in_parts
from torqline._backends.llvm.ir import ATTRIBUTES, Function, Lanes
from torqline._backends.llvm.schedule import Instruction, schedule
from torqline._backends.llvm.sincos import sincos_functions
from torqline._backends.llvm.target import Module, Target
from torqline._trace.graph import Trace
from torqline._trace.interpreter import Interpreter
from torqline._trace.tape import CLEAR, COMBINE, GATHER, Block, Tape

OUT_OF_MEMORY = 2.0**60  # the fault of a kernel that could not get its workspace
_ARGUMENTS = "ptr noalias %workspace, ptr %operands, ptr noalias %scratch"
_MOST_VECTORS = 6  # that `combine` sums at once


def looped_module(tape: Tape, target: Target, lanes: Lanes, layouts: Sequence[rows.Layout]) -> Module:
    """The tape's last output is its fault.

    A tape with matrices takes one row at a time, and fills its vectors with their columns.
    """
    lanes = Lanes(lanes.size, 1) if tape.has_blocks else lanes
    slots = (tape.calls, [*tape.parameters, *tape.constants.values()], *tape.outputs)
    lists = {f"@list{i}": () if isinstance(x, Block) else x for i, x in enumerate(slots)}
    angle_lanes = target.angle_lanes(lanes)
    scratches = [Scratch() for _ in tape.routines]
    routines = [
        _routine(i, x, lanes, angle_lanes, scratches[i]) if x.outputs[0] else {}
        for i, x in enumerate(tape.routines)
    ]
    texts = [text for parts in routines for text in parts.values()]
    texts.append(sincos_functions(angle_lanes, {n for scratch in scratches for n in scratch.angles}))
    if tape.has_blocks:
        texts.append(_row_instructions(lanes, target.lanes(lanes.size, True)))
    texts += [_constant_list(name, x) for name, x in lists.items()]
    calls, *places = lists
    texts.append(_player(tape, routines, calls, max((scratch.size for scratch in scratches), default=0)))
    texts.append(_kernel(tape, lanes, layouts, places))
    table = partial(_table, list(tape.constants))
    return Module("".join([*texts, ATTRIBUTES]), lanes, table, 1, tape.operations, looped=True)


def _table(constants: Sequence[float], parameters: Sequence[float]) -> list[float]:
    return [*parameters, *constants]


def _constant_list(name: str, numbers: Sequence[int]) -> str:
    """Of 32-bit numbers, as escaped bytes. A zero follows them, so that there is never none."""
    data = np.append(np.asarray(numbers, np.int32), np.int32(0)).tobytes()
    escaped = data.hex("\\")
    return f'{name} = internal constant [{len(data)} x i8] c"\\{escaped}", align 4\n'


def _number(f: Function, numbers: str, offset: int | str) -> str:
    return f.value(f"zext i32 {f.load('i32', numbers, offset)} to i64")


def _slot(f: Function, lanes: Lanes, slots: str, offset: int | str) -> str:
    """The address of the slot whose index is stored at `offset` in a list."""
    index = _number(f, slots, offset)
    return f.value(f"getelementptr inbounds {lanes.type}, ptr %workspace, i64 {index}")


def _row_function(number: int) -> Function:
    """It returns the bytes of operands that it took."""
    return Function(f'internal i64 @"row{number}"({_ARGUMENTS})')


def _routine(number: int, trace: Trace, lanes: Lanes, angle_lanes: Lanes, scratch: Scratch) -> dict[str, str]:
    """The parts of a step, by name. Each result is stored as soon as it is ready."""
    graph, work, stores = trace.graph, schedule(trace), defaultdict(list)
    ready = {target: i for i, instruction in enumerate(work, 1) for target in instruction.targets if target}
    for place, reference in enumerate(trace.outputs[0]):
        stores[ready.get(abs(reference), 0)].append(Instruction("store", (place,), (reference,)))
    parts, kept = in_parts(
        [*stores[0], *(x for i, step in enumerate(work, 1) for x in (step, *stores[i]))], lanes
    )

    def text(name: str, part: Sequence[Instruction]) -> str:
        f = Function(f"internal void @{name}({_ARGUMENTS})")
        results = _slot(f, lanes, "%operands", 4 * trace.inputs[0])

        def fetch(index: int) -> str:
            if not graph.varies[index]:
                return lanes.literal(Interpreter(graph, [index])(())[0])
            return f.load(
                lanes.type, _slot(f, lanes, "%operands", 4 * graph.nodes[index].operands[1]), 0, lanes.bytes
            )

        def store(instruction: Instruction) -> None:
            value = arithmetic.operand(instruction.operands[0])
            f.store(lanes.type, value, results, instruction.targets[0] * lanes.bytes, lanes.bytes)

        arithmetic = Arithmetic(f, lanes, angle_lanes, scratch, fetch)
        return arithmetic.write(part, kept, store)

    return {(name := f"routine{number}.{i}"): text(name, part) for i, part in enumerate(parts)}


def _row_instructions(one: Lanes, wide: Lanes) -> str:
    """The routines for `Tape.gather`, `clear` and `combine`."""
    gather, clear, f = map(_row_function, (GATHER, CLEAR, COMBINE))
    destination, count = _slot(gather, one, "%operands", 0), _number(gather, "%operands", 4)
    with gather.loop(0, count) as i:
        source = _slot(gather, one, gather.address("%operands", 8), gather.times(i, 4))
        gather.store(one.type, gather.load(one.type, source), destination, gather.times(i, one.size))
    gather.line(f"ret i64 {gather.value(f'add i64 {gather.times(count, 4)}, 8')}")
    clear.clear(_slot(clear, one, "%operands", 0), clear.times(_number(clear, "%operands", 4), one.size))
    clear.line("ret i64 8")

    destination, factors, sources = (_slot(f, one, "%operands", 4 * i) for i in (0, 3, 5))
    length, factor_step, source_step = (f.times(_number(f, "%operands", 4 * i), one.size) for i in (1, 4, 6))
    count, integers = _number(f, "%operands", 8), wide.of("i32")
    scale = f.spread(wide, f.load(one.type, _slot(f, one, "%operands", 28)))
    offsets = ", ".join(f"i32 {lane * one.size}" for lane in range(wide.width))
    with f.loop(0, length, _MOST_VECTORS * wide.bytes) as start:
        left, source = f.value(f"sub i64 {length}, {start}"), f.address(sources, start)
        places = [f.address(f.address(destination, start), k * wide.bytes) for k in range(_MOST_VECTORS)]
        cases = " ".join(f"i64 {k}, label %sum{k + 1}" for k in range(_MOST_VECTORS - 1))
        more = f.value(f"udiv i64 {f.value(f'sub i64 {left}, 1')}, {wide.bytes}")
        f.line(f"switch i64 {more}, label %sum{_MOST_VECTORS} [{cases}]")
        for vectors in range(1, _MOST_VECTORS + 1):
            f.line(f"sum{vectors}:")
            before = [f.load(wide.type, place) for place in places[:vectors]]
            sums = [f.value(f"fmul {wide.type} {x}, {scale}") for x in before]
            with f.loop(0, count, carried=(wide.type, sums)) as k:
                factor = f.spread(wide, f.load(one.type, factors, f.times(k, factor_step)))
                row = f.address(source, f.times(k, source_step))
                sums[:] = [
                    f.call(wide, "fmuladd", factor, f.load(wide.type, row, i * wide.bytes), x)
                    for i, x in enumerate(sums)
                ]
            # The lanes beyond the row's end keep what they held.
            end = f.value(f"trunc i64 {f.value(f'sub i64 {left}, {(vectors - 1) * wide.bytes}')} to i32")
            ends = f.shuffle(
                integers,
                f.value(f"insertelement {integers} poison, i32 {end}, i32 0"),
                "poison",
                [0] * wide.width,
            )
            inside = f.value(f"icmp slt {integers} <{offsets}>, {ends}")
            sums[-1] = f.value(
                f"select {wide.of('i1')} {inside}, {wide.type} {sums[-1]}, {wide.type} {before[-1]}"
            )
            for place, total in zip(places, sums, strict=False):
                f.store(wide.type, total, place)
            f.line("br label %summed")
        f.line("summed:")
    f.line("ret i64 32")
    return gather.text() + clear.text() + f.text()


def _player(tape: Tape, routines: Sequence[Iterable[str]], calls: str, scratch_size: int) -> str:
    f = Function("internal void @play(ptr %workspace)")
    f.line(f"start:\n%scratch = alloca [{scratch_size} x i8], align 64\nbr label %next\nnext:")
    numbers = range(COMBINE if tape.has_blocks else 0, len(tape.routines))
    f.line("%at = phi i64 [0, %start]" + "".join(f", [%after{number}, %call{number}]" for number in numbers))
    f.line(
        f"br i1 {f.value(f'icmp ult i64 %at, {4 * len(tape.calls)}')}, label %choose, label %done\nchoose:"
    )
    after = f.value("add i64 %at, 4")
    operands, cases = (
        f.address(calls, after),
        " ".join(f"i32 {number}, label %call{number}" for number in numbers),
    )
    f.line(f"switch i32 {f.load('i32', calls, '%at')}, label %done [{cases}]")
    for number in numbers:
        f.line(f"call{number}:")
        arguments = f"ptr %workspace, ptr {operands}, ptr %scratch"
        if number < 0:
            taken = f.value(f'call i64 @"row{number}"({arguments})')
        else:
            taken = str(4 * (tape.routines[number].inputs[0] + 1))
            for part in routines[number]:
                f.line(f"call void @{part}({arguments})")
        f.line(f"%after{number} = add i64 {after}, {taken}\nbr label %next")
    f.line("done:\nret void")
    return f.text()


def _kernel(tape: Tape, lanes: Lanes, layouts: Sequence[rows.Layout], lists: Sequence[str]) -> str:
    f, size = rows.kernel_function(), lanes.size
    f.line(f"%worst = alloca {lanes.type}")
    f.store(lanes.type, lanes.literal(0.0), "%worst")
    f.line(f"%memory = call ptr @malloc(i64 {tape.slots * lanes.bytes + 64})")
    f.line(f"br i1 {f.value('icmp eq ptr %memory, null')}, label %refuse, label %work")
    f.line(f"refuse:\nret double {Lanes(8, 1).literal(OUT_OF_MEMORY)}\nwork:")
    f.line(f"%workspace = call ptr @llvm.ptrmask.p0.i64(ptr {f.address('%memory', 63)}, i64 -64)")
    table_slots, *output_slots = lists
    with f.loop(0, len(tape.parameters) + len(tape.constants)) as entry:
        value = f.spread(lanes, f.load(lanes.element, "%table", f.times(entry, size)))
        f.store(lanes.type, value, _slot(f, lanes, table_slots, f.times(entry, 4)))
    with rows.each_block(f, lanes, layouts, [*tape.inputs, *tape.output_sizes[:-1]]) as blocks:
        first = 0
        for block in blocks[: len(layouts)]:
            with f.loop(0, block.columns) as column:
                (value,) = rows.load_columns(f, lanes, block, column, 1)
                f.store(lanes.type, value, f.address("%workspace", f.times(column, lanes.bytes)), first)
            first += block.columns * lanes.bytes
        f.line("call void @play(ptr %workspace)")
        for block, output, slots in zip(blocks[len(layouts) :], tape.outputs, output_slots, strict=False):
            if isinstance(output, Block):
                with f.loop(0, output.rows) as row:
                    source = f.address(
                        f.address("%workspace", output.first * size), f.times(row, output.stride * size)
                    )
                    destination = f.address(block.address, f.times(row, output.columns * size))
                    operands = f"ptr {destination}, ptr {source}, i64 {output.columns * size}"
                    f.line(f"call void @llvm.memcpy.p0.p0.i64({operands}, i1 false)")
                continue
            with f.loop(0, block.columns) as column:
                value = f.load(lanes.type, _slot(f, lanes, slots, f.times(column, 4)))
                rows.store_columns(f, lanes, block.at(f, 0, column), block.columns, range(1), [value])
        rows.raise_fault(f, lanes, "%worst", f.load(lanes.type, _slot(f, lanes, output_slots[-1], 0)))
    f.line("call void @free(ptr %memory)")
    rows.return_fault(f, lanes, "%worst")
    return f.text() + "declare ptr @malloc(i64)\ndeclare void @free(ptr)\n"
