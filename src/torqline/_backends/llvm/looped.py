"""A tape as a kernel: each of its routines is compiled once, a loop plays the calls, and its own loops stay loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.llvm import rows
from torqline._backends.llvm.arithmetic import Arithmetic, Scratch, in_parts
from torqline._backends.llvm.dense import product_function
from torqline._backends.llvm.ir import ATTRIBUTES, Function, Lanes
from torqline._backends.llvm.row_instructions import ARGUMENTS, row_instructions, slot
from torqline._backends.llvm.schedule import Instruction, schedule
from torqline._backends.llvm.sincos import sincos_functions
from torqline._backends.llvm.target import OUT_OF_MEMORY, Module, Target, tape_table
from torqline._trace.graph import Trace
from torqline._trace.interpreter import Interpreter
from torqline._trace.runs import FEW_RUNS, Run, runs
from torqline._trace.tape import EXCHANGE, TABLE, WORKSPACE, Again, Block, Do, Move, Multiply, Repeat, Tape

_PLAY = "ptr %workspace, ptr %scratch, ptr %bases"  # the last lists the addresses of the inputs, and of the matrices
_WORTH_LANES = 4  # operations in a loop's body, for each number that goes in or out
_LONG_RUN = 4  # floats; a run as long goes into and out of the lanes as whole vectors
_MOST_RESIDENT = 1 << 24  # bytes of workspace that stay with the code
_LONG_COPY = 12  # floats; a longer run is the C library's work


def looped_module(tape: Tape, target: Target, lanes: Lanes, layouts: Sequence[rows.Layout]) -> Module:
    """The tape's last output is its fault.

    A tape with matrices, a product with a big input or a loop that ends when it will takes one row at a time. It fills
    its vectors with the matrices' columns, and with the turns of its loops.
    """
    tapes = list(tape.nested())
    has_blocks = any(x.has_blocks for x in tapes)
    in_place = {x.space for own in tapes for x in own.items if isinstance(x, Multiply) and x.space >= 0}
    one_row = bool(in_place) or any(map(_takes_one_row, tapes))
    lanes = Lanes(lanes.size, 1) if one_row else lanes
    writer = _Writer(tape, target, lanes)
    writer.kernel(layouts, in_place)
    texts = [
        *writer.texts,
        sincos_functions(writer.angle_lanes, {n for x in writer.scratches for n in x.angles}),
    ]
    if has_blocks:
        texts.append(row_instructions(lanes, target.lanes(lanes.size, True)))
    table = partial(tape_table, np.array(list(tape.constants)).tobytes() + b"".join(tape.matrices))
    return Module(
        "".join([*texts, ATTRIBUTES]), lanes, table, 1, tape.operations, looped=True, one_row=one_row
    )


def _takes_one_row(tape: Tape) -> bool:
    return tape.has_blocks or any(isinstance(x, Do) for x in tape.items)


def _constant_list(name: str, numbers: Any) -> str:
    """Of 32-bit numbers, as escaped bytes. A zero follows them, so that there is never none."""
    data = np.append(np.asarray(numbers, np.int32), np.int32(0)).tobytes()
    escaped = data.hex("\\")
    return f'{name} = internal constant [{len(data)} x i8] c"\\{escaped}", align 4\n'


def _routine(
    number: int, trace: Trace, lanes: Lanes, angle_lanes: Lanes, scratch: Scratch, slots: Sequence[int] | None
) -> dict[str, str]:
    """The parts of a step, by name. Each result is stored as soon as it is ready. Known `slots` are not looked up."""
    graph, work, stores = trace.graph, schedule(trace), defaultdict(list)
    ready = {target: i for i, instruction in enumerate(work, 1) for target in instruction.targets if target}
    for place, reference in enumerate(trace.outputs[0]):
        stores[ready.get(abs(reference), 0)].append(Instruction("store", (place,), (reference,)))
    parts, kept = in_parts(
        [*stores[0], *(x for i, step in enumerate(work, 1) for x in (step, *stores[i]))], lanes
    )

    def text(name: str, part: Sequence[Instruction]) -> str:
        f = Function(f"internal void @{name}({ARGUMENTS})")

        def address(operand: int) -> str:
            if slots:
                return f.address("%workspace", slots[operand] * lanes.bytes)
            return slot(f, lanes, "%operands", 4 * operand)

        results = address(trace.inputs[0])

        def fetch(index: int) -> str:
            if not graph.varies[index]:
                return lanes.literal(Interpreter(graph, [index])(())[0])
            source = address(graph.nodes[index].operands[1])
            return f.value(f"load {'volatile ' * bool(slots)}{lanes.type}, ptr {source}, align {lanes.bytes}")

        def store(instruction: Instruction) -> None:
            value = arithmetic.operand(instruction.operands[0])
            f.store(lanes.type, value, results, instruction.targets[0] * lanes.bytes, lanes.bytes)

        arithmetic = Arithmetic(f, lanes, angle_lanes, scratch, fetch)
        return arithmetic.write(part, kept, store)

    return {(name := f"routine{number}.{lanes.width}.{i}"): text(name, part) for i, part in enumerate(parts)}


class _Area(NamedTuple):
    """One side of a copy: where it begins, and the bytes from each of its places to the next."""

    address: str
    pitch: int


class _Writer:
    def __init__(self, tape: Tape, target: Target, lanes: Lanes) -> None:
        self._tape, self._lanes, self._vector = tape, lanes, target.lanes(lanes.size, True).width
        self.angle_lanes = target.angle_lanes(lanes)
        self.texts: list[str] = []
        self.scratches: list[Scratch] = []
        self._routines: dict[tuple[int, Lanes], list[str]] = {}
        self._products: dict[tuple[Any, ...], str] = {}

    def _list(self, numbers: Any) -> str:
        self.texts.append(_constant_list(name := f"@list{len(self.texts)}", numbers))
        return name

    def _call(self, f: Function, number: int, lanes: Lanes, operands: str) -> str:
        """Returns the bytes of operands that it took."""
        arguments = f"ptr %workspace, ptr {operands}, ptr %scratch"
        if number < 0:
            return f.value(f'call i64 @"row{number}"({arguments})')
        trace = self._tape.routines[number]
        if (number, lanes) not in self._routines:
            self.scratches.append(Scratch())
            parts = _routine(
                number, trace, lanes, self.angle_lanes, self.scratches[-1], self._tape.sole_calls[number]
            )
            self._routines[number, lanes] = list(parts)
            self.texts += parts.values()
        for part in self._routines[number, lanes]:
            f.line(f"call void @{part}({arguments})")
        return str(4 * (trace.inputs[0] + 1))

    def _player(self, tape: Tape, lanes: Lanes, calls: str) -> str:
        """The name of a function that plays the calls from one byte of their list to another."""
        name = f"@player{calls[1:]}"
        f = Function(f"internal void {name}(ptr %workspace, ptr %scratch, i64 %from, i64 %to)")
        f.line("start:\nbr label %next\nnext:")
        numbers = [*range(EXCHANGE if tape.has_blocks else 0, 0), *sorted(tape.called)]
        f.line("%at = phi i64 [%from, %start]" + "".join(f", [%after{x}, %call{x}]" for x in numbers))
        f.line(f"br i1 {f.value('icmp ult i64 %at, %to')}, label %choose, label %done\nchoose:")
        after = f.value("add i64 %at, 4")
        operands, cases = f.address(calls, after), " ".join(f"i32 {x}, label %call{x}" for x in numbers)
        f.line(f"switch i32 {f.load('i32', calls, '%at')}, label %done [{cases}]")
        for number in numbers:
            f.line(f"call{number}:")
            f.line(
                f"%after{number} = add i64 {after}, {self._call(f, number, lanes, operands)}\nbr label %next"
            )
        f.line("done:\nret void")
        self.texts.append(f.text())
        return name

    def _play(self, tape: Tape, lanes: Lanes) -> tuple[str, int]:
        """The name of a function that does a tape's work, and the bytes of workspace that it and its loops need."""
        calls, player = self._list(tape.calls), ""
        f, own = Function(f"internal void @play{calls[1:]}({_PLAY})"), _Area("%workspace", lanes.bytes)
        size, inner = -(-tape.slots * lanes.bytes // 64) * 64, 0
        opened: list[str] = []
        for number, item in enumerate(tape.items):
            if isinstance(item, Move):
                self._copy(f, item.runs, lanes, own, own, how=item.how)
            elif isinstance(item, Multiply):
                self._multiply(f, item, lanes)
            elif isinstance(item, Repeat):
                inner = max(inner, self._repeat(f, item, lanes, f.address("%workspace", size)))
            elif isinstance(item, Do):
                opened.append(name := f"do{number}")
                f.line(f"br label %{name}\n{name}:")
            elif isinstance(item, Again):
                name, going = opened.pop(), f.load(lanes.type, "%workspace", item.going * lanes.bytes)
                going = f.value(f"fcmp ogt {lanes.type} {going}, 0.0")
                f.line(f"br i1 {going}, label %{name}.again, label %{name}.done\n{name}.again:")
                self._copy(f, item.runs, lanes, own, own)
                f.line(f"br label %{name}\n{name}.done:")
            elif (first := tape.calls[item.start]) >= 0 and len(item) == tape.routines[first].inputs[0] + 2:
                self._call(f, first, lanes, f.address(calls, 4 * item.start + 4))
            else:
                player = player or self._player(tape, lanes, calls)
                f.line(
                    f"call void {player}(ptr %workspace, ptr %scratch, i64 {4 * item.start}, i64 {4 * item.stop})"
                )
        f.line("ret void")
        self.texts.append(f.text())
        return f"@play{calls[1:]}", size + inner

    def _repeat(self, f: Function, loop: Repeat, lanes: Lanes, frame: str) -> int:
        """Where rows do not fill the lanes, independent turns do. The last block of them steps back."""
        moved = sum(x.length for x in chain(loop.loads, *(x.runs for x in loop.stores)))
        shares = lanes.width == 1 and loop.independent and loop.body.operations >= _WORTH_LANES * moved
        wide = self.angle_lanes if shares and not any(map(_takes_one_row, loop.body.nested())) else lanes
        (play, size), together = self._play(loop.body, wide), wide.width // lanes.width
        outer, chunk = _Area("%workspace", lanes.bytes), len(rows.chunks(wide, _LONG_RUN)[0])

        def transposed(run: Run, start: str, inward: bool) -> None:
            own, other = (run.destination, run.source)[:: 1 if inward else -1]
            row = f.address(
                f.address("%workspace", other * lanes.size), f.times(start, run.shift * lanes.size)
            )
            block = rows.Source(row, "", rows.Layout(lanes.size), run.shift)
            with f.loop(0, run.length, chunk) as column:
                column = f.value(f"call i64 @llvm.smin.i64(i64 {column}, i64 {run.length - chunk})")
                slots = f.address(f.address(frame, own * wide.bytes), f.times(column, wide.bytes))
                if inward:
                    for i, value in enumerate(rows.load_columns(f, wide, block, column, chunk)):
                        f.store(wide.type, value, slots, i * wide.bytes)
                else:
                    values = [f.load(wide.type, slots, i * wide.bytes) for i in range(chunk)]
                    rows.store_columns(f, wide, block.at(f, 0, column), run.shift, range(chunk), values)

        def copy(moves: list[Run], start: str, skipped: str, inward: bool, how: str = "copy") -> None:
            if how == "copy" and 1 < together <= loop.turns:
                long = {
                    x for x in moves if x.destination_step == x.source_step == 1 and x.length >= _LONG_RUN
                }
                for run in sorted(long):
                    transposed(run, start, inward)
                moves = [x for x in moves if x not in long]
            count = together if inward else min(together, loop.turns)
            with f.loop(skipped, count) if together > 1 and moves else nullcontext("0") as lane:
                turn = f.value(f"add i64 {start}, {lane}")
                turn = f.value(f"call i64 @llvm.smin.i64(i64 {turn}, i64 {loop.turns - 1})")
                inner = _Area(f.address(frame, f.times(lane, lanes.size)), wide.bytes)
                sides = (inner, outer) if inward else (outer, inner)
                self._copy(f, moves, lanes, *sides, ("0", turn) if inward else (turn, "0"), how)

        copy(loop.once, "0", "0", True)
        with f.loop(0, loop.turns, together) as first:
            start = f.value(f"call i64 @llvm.smin.i64(i64 {first}, i64 {max(loop.turns - together, 0)})")
            copy(loop.loads, start, "0", True)
            f.line(f"call void {play}(ptr {frame}, ptr %scratch, ptr %bases)")
            for moves, how in loop.stores:
                copy(moves, start, f.value(f"sub i64 {first}, {start}"), False, how)
        return size

    def _copy(
        self,
        f: Function,
        moves: Sequence[Run],
        lanes: Lanes,
        destination: _Area,
        source: _Area,
        turns: tuple[str, str] = ("0", "0"),
        how: str = "copy",
    ) -> None:
        """`turns` says how often each side has shifted."""

        def is_long(run: Run) -> bool:
            steps = run.destination_step * destination.pitch, run.source_step * source.pitch
            return how == "copy" and steps == (lanes.bytes,) * 2 and run.length * lanes.width >= _LONG_COPY

        def copy(run: Sequence[Any], whole: bool) -> None:
            *sides, length, shift = run
            (to, to_step), (of, of_step) = (
                (
                    f.address(
                        f.address(x.address, f.times(first, x.pitch)), f.times(f.times(turn, shift), x.pitch)
                    ),
                    step * x.pitch if isinstance(step, int) else f.times(step, x.pitch),
                )
                for x, first, step, turn in zip(
                    (destination, source), sides[::2], sides[1::2], turns, strict=True
                )
            )
            if whole:
                f.copy(
                    to, of, length * lanes.bytes if isinstance(length, int) else f.times(length, lanes.bytes)
                )
                return
            with nullcontext("0") if length == 1 else f.loop(0, length) as i:
                value = f.load(lanes.type, of, f.times(i, of_step))
                place = f.address(to, f.times(i, to_step))
                if how == "negate":
                    value = f.value(f"fneg {lanes.type} {value}")
                elif how == "add":
                    value = f.value(f"fadd {lanes.type} {f.load(lanes.type, place)}, {value}")
                elif how == "raise":
                    value = f.less(lanes, before := f.load(lanes.type, place), value, value, before)
                f.store(lanes.type, value, place)

        for whole in (True, False):
            if len(own := [x for x in moves if is_long(x) == whole]) <= FEW_RUNS:
                for run in own:
                    copy(run, whole)
                continue
            table, fields = self._list(own), len(Run._fields)
            with f.loop(0, 4 * fields * len(own), 4 * fields) as offset:
                record = f.address(table, offset)
                copy(
                    [f.value(f"sext i32 {f.load('i32', record, 4 * i)} to i64") for i in range(fields)], whole
                )

    def _multiply(self, f: Function, item: Multiply, lanes: Lanes) -> None:
        left = lanes if item.space == WORKSPACE else Lanes(lanes.size, 1)
        if (key := (item.shape, item.strides, lanes, left)) not in self._products:
            self._products[key] = f"product{len(self._products)}"
            self.texts.append(product_function(self._products[key], *key, self._vector))
        number = len(self._tape.inputs) if item.space == TABLE else item.space
        base = "%workspace" if item.space == WORKSPACE else f.load("ptr", "%bases", 8 * number)
        result, right = (f.address("%workspace", x * lanes.bytes) for x in (item.result, item.right))
        operands = f"ptr {result}, ptr {f.address(base, item.left * left.bytes)}, ptr {right}"
        f.line(f"call void @{self._products[key]}({operands})")

    def kernel(self, layouts: Sequence[rows.Layout], in_place: set[int]) -> None:
        f, tape, lanes, size = rows.kernel_function(), self._tape, self._lanes, self._lanes.size
        (play, needed), homes = self._play(tape, lanes), {i: x * lanes.bytes for i, x in tape.homes.items()}
        awkward = [i for i in sorted(in_place) if layouts[i].size != size or layouts[i].free_axis == 1]
        for i in awkward:
            if i not in homes:
                homes[i], needed = needed, needed + tape.inputs[i] * size
        f.line(f"%scratch = alloca [{max((x.size for x in self.scratches), default=0)} x i8], align 64")
        f.line(f"%bases = alloca [{len(layouts) + 1} x ptr]\n%worst = alloca {lanes.type}")
        f.store(lanes.type, lanes.literal(0.0), "%worst")
        # The code keeps one workspace, so only a second thread that comes while it is in use allocates.
        resident = needed <= _MOST_RESIDENT
        self.texts.append(f"@busy = internal global i32 {int(not resident)}\n")
        self.texts.append(f"@resident = internal global [{needed * resident + 64} x i8] zeroinitializer\n")
        f.line("br label %claim\nclaim:\n%taken = atomicrmw xchg ptr @busy, i32 1 acquire")
        f.line("%own = icmp eq i32 %taken, 0\nbr i1 %own, label %work, label %allocate")
        f.line(f"allocate:\n%fresh = call ptr @malloc(i64 {needed + 64})")
        f.line(f"br i1 {f.value('icmp eq ptr %fresh, null')}, label %refuse, label %work")
        f.line(f"refuse:\nret double {Lanes(8, 1).literal(OUT_OF_MEMORY)}\nwork:")
        f.line("%memory = phi ptr [@resident, %claim], [%fresh, %allocate]")
        f.line(f"%workspace = call ptr @llvm.ptrmask.p0.i64(ptr {f.address('%memory', 63)}, i64 -64)")
        tabled = [*tape.parameters, *tape.constants.values()]
        # The parameters lie together, so one row takes them in one copy.
        together = len(tape.parameters) * (lanes.width == 1)
        f.copy(f.address("%workspace", tape.parameters.start * size), "%table", together * size)
        f.store("ptr", f.address("%table", len(tabled) * size), "%bases", 8 * len(layouts))
        with f.loop(together, len(tabled)) as entry:
            value = f.spread(lanes, f.load(lanes.element, "%table", f.times(entry, size)))
            f.store(lanes.type, value, slot(f, lanes, self._list(tabled), f.times(entry, 4)))
        with rows.each_block(f, lanes, layouts, [*tape.inputs, *tape.output_sizes[:-1]]) as blocks:
            for i, home in homes.items():
                if lanes.width == 1 and layouts[i].size == size and layouts[i].free_axis != 1:
                    f.copy(f.address("%workspace", home), blocks[i].address, blocks[i].columns * size)
                    continue
                with f.loop(0, blocks[i].columns) as column:
                    (value,) = rows.load_columns(f, lanes, blocks[i], column, 1)
                    f.store(lanes.type, value, f.address("%workspace", f.times(column, lanes.bytes)), home)
            for i in sorted(in_place):
                address = f.address("%workspace", homes[i]) if i in awkward else blocks[i].address
                f.store("ptr", address, "%bases", 8 * i)
            f.line(f"call void {play}({_PLAY})")
            for block, output in zip(blocks[len(layouts) :], tape.outputs[:-1], strict=True):
                self._output(f, block, output)
            fault = f.load(lanes.type, "%workspace", int(tape.outputs[-1][0]) * lanes.bytes)
            rows.raise_fault(f, lanes, "%worst", fault)
        f.line("br i1 %own, label %release, label %discard")
        f.line("release:\nstore atomic i32 0, ptr @busy release, align 4\nbr label %leave")
        f.line("discard:\ncall void @free(ptr %memory)\nbr label %leave\nleave:")
        rows.return_fault(f, lanes, "%worst")
        self.texts.append(f.text() + "declare ptr @malloc(i64)\ndeclare void @free(ptr)\n")

    def _output(self, f: Function, block: rows.Source, output: Any) -> None:
        lanes = self._lanes
        sides = _Area(block.address, lanes.size), _Area("%workspace", lanes.size)
        if isinstance(output, Block):
            with f.loop(0, output.rows) as row:
                shifts = f.times(row, output.columns), f.times(row, output.stride)
                self._copy(f, [Run(0, 1, output.first, 1, output.columns, 1)], lanes, *sides, shifts)
        elif lanes.width == 1 and len(moves := runs(range(len(output)), output)) * FEW_RUNS <= len(output):
            self._copy(f, moves, lanes, *sides)
        else:
            with f.loop(0, block.columns) as column:
                value = f.load(lanes.type, slot(f, lanes, self._list(output), f.times(column, 4)))
                rows.store_columns(f, lanes, block.at(f, 0, column), block.columns, range(1), [value])
