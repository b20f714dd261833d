"""A trace as the IR of a CUDA kernel: one row a thread, in straight-line code.

Neighbouring threads must touch neighbouring addresses, but each needs a row. So a block copies its rows through a
tile in shared memory. The last block steps back to be full, so a copy has fixed offsets and nothing branches.
A batch that is shorter than a block uses no tile, and its spare threads repeat the last row.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from torqline._backends.llvm.ir import Function, Lanes
from torqline._backends.llvm.schedule import Instruction, schedule
from torqline._trace.graph import Trace

THREADS = 128  # in a block
_TILE = 47  # entries for each thread; in float64 that fills the 48 KiB that every GPU gives a block
_PIECE = 32  # columns at a time, of an array too wide for a tile
_LONG = 2000  # instructions; such a kernel asks for all registers, or the driver may give it 32 and spill the rest
_GLOBAL, _SHARED = "ptr addrspace(1)", "ptr addrspace(3)"


class Access(Enum):
    """How an array (rows, columns) lies in memory."""

    DENSE = "in C order"
    STRIDED = "with any step between rows and between columns"
    DIRECT = "with any steps, and no tile: each thread goes to its own row"
    BY_VALUE = "one row for all threads, which comes among the kernel's arguments"


class _Piece(NamedTuple):
    """Some columns of an array, and where they begin in a tile."""

    array: int
    columns: range
    start: int

    @property
    def pitch(self) -> int:
        """Odd, so that the threads of a warp find one column in different banks."""
        return len(self.columns) | 1


def kernel_text(trace: Trace, size: int, accesses: Sequence[Access]) -> str:
    """Defines @kernel(rows, then address, row step and column step of each array), in floats of `size` bytes.

    `accesses` are those of the inputs, then the outputs. An input that comes by value has its entries in place of
    those three, in float64. The trace's last output is its fault. A row that has one gets NaN in all outputs.
    """
    return _Writer(trace, Lanes(size, 1), accesses).text()


def _tiles(arrays: Iterable[tuple[int, int]]) -> list[list[_Piece]]:
    """Packs arrays, each given as its number and its width, into as few tiles as their order allows."""
    tiles: list[list[_Piece]] = []
    used = _TILE
    for array, width in arrays:
        length = _TILE if width <= _TILE else _PIECE
        for first in range(0, width, length):
            piece = _Piece(array, range(first, min(first + length, width)), 0)
            if used + piece.pitch > _TILE:
                tiles.append([])
                used = 0
            tiles[-1].append(piece._replace(start=used * THREADS))
            used += piece.pitch
    return tiles


class _Writer:
    def __init__(self, trace: Trace, lanes: Lanes, accesses: Sequence[Access]) -> None:
        self.trace, self.lanes, self.real = trace, lanes, lanes.type
        *outputs, (self.fault,) = trace.outputs
        self.outputs = dict(enumerate(outputs, len(trace.inputs)))
        self.widths = [*trace.inputs, *map(len, outputs)]
        self.accesses = accesses
        arguments = (x for array in range(len(self.widths)) for x in self._arguments(array))
        self.f = Function(f"ptx_kernel void @kernel(i64 %rows, {', '.join(arguments)})")
        self.values: dict[int, str] = {}
        self.declarations: set[str] = set()
        self.tile_size = 0
        nodes = trace.graph.nodes
        self.inputs = {nodes[i].operands: i for i in trace.needed() if nodes[i].operation == "input"}
        staged = sorted(
            {array for array, _ in self.inputs if accesses[array] in (Access.DENSE, Access.STRIDED)}
        )
        tiles = _tiles((array, self.widths[array]) for array in staged)
        self.tile_of = {(x.array, column): tile for tile in tiles for x in tile for column in x.columns}

    def _arguments(self, array: int) -> list[str]:
        if self.accesses[array] is Access.BY_VALUE:
            return [f"double %entry{array}.{column}" for column in range(self.widths[array])]
        return [f"{_GLOBAL} %array{array}", f"i64 %down{array}", f"i64 %across{array}"]

    def text(self) -> str:
        program = schedule(self.trace)
        ready = {target: i for i, step in enumerate(program) for target in step.targets if target}
        stores = defaultdict(list)  # each tile is stored as soon as it is ready
        for tile in _tiles((array, self.widths[array]) for array in self.outputs):
            references = [self.fault, *(self.outputs[x.array][i] for x in tile for i in x.columns)]
            stores[max(ready.get(abs(x), -1) for x in references)].append(tile)
        self._begin()
        for i in range(-1, len(program)):
            if i >= 0:
                self._compute(program[i])
            for tile in stores[i]:
                self._store(tile)
        self.f.line("ret void")
        tile_memory = (
            f"@tile = internal addrspace(3) global [{self.tile_size} x {self.real}] undef, align 16\n"
        )
        bounds = f'"nvvm.maxntid"="{THREADS}"' + ' "nvvm.minctasm"="1"' * (len(program) > _LONG)
        attributes = f"attributes #0 = {{ nounwind convergent {bounds} }}\n"
        return "".join([tile_memory, self.f.text(), *sorted(self.declarations), attributes])

    def _begin(self) -> None:
        """%first is the block's first row, and %row the thread's."""
        self.f.line(
            "%thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()\n"
            "%block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()\n"
            "%wide_thread = zext i32 %thread to i64\n"
            "%wide_block = zext i32 %block to i64\n"
            f"%start = mul i64 %wide_block, {THREADS}\n"
            f"%latest = call i64 @llvm.usub.sat.i64(i64 %rows, i64 {THREADS})\n"
            "%first = call i64 @llvm.umin.i64(i64 %start, i64 %latest)\n"
            "%own = add i64 %first, %wide_thread\n"
            "%last = sub i64 %rows, 1\n"
            "%row = call i64 @llvm.umin.i64(i64 %own, i64 %last)"
        )

    def _operand(self, reference: int) -> str:
        if reference < 0:
            return self.f.value(f"fneg {self.real} {self._operand(-reference)}")
        if reference not in self.values:
            operation, operands = self.trace.graph.nodes[reference]
            if operation != "input":
                with np.errstate(over="ignore"):
                    number = np.array(operands[0] if reference else 0.0, f"f{self.lanes.size}")
                return self.lanes.literal(float(number))
            if operands in self.tile_of:
                self._load(self.tile_of[operands])
            else:
                self.values[reference] = self._entry(*operands)
        return self.values[reference]

    def _entry(self, array: int, column: int) -> str:
        """Of the thread's row, in an input that needs no tile."""
        f = self.f
        if self.accesses[array] is Access.BY_VALUE:
            given = f"%entry{array}.{column}"
            return given if self.lanes.size == 8 else f.value(f"fptrunc double {given} to float")
        return self._read(self._in_array(array, "%row", column))

    def _compute(self, instruction: Instruction) -> None:
        f, lanes, (operation, targets, references) = self.f, self.lanes, instruction
        if operation == "sincos":
            for i in range(0, len(targets), 2):
                results = self._sincos(*references[i : i + 2])
                self.values.update((x, y) for x, y in zip(targets[i : i + 2], results, strict=True) if x)
            return
        operands = list(map(self._operand, references))
        if operation in ("fma", "sqrt", "floor"):
            value = f.call(lanes, operation, *operands)
        else:
            value = f.operate(lanes, operation, operands, self._library_value)
        self.values[targets[0]] = value

    def _library_value(self, lanes: Lanes, function: str, *operands: str) -> str:
        return self.f.value(
            self._library_call(lanes.type, function, *(f"{lanes.type} {x}" for x in operands))
        )

    def _library_call(self, result: str, function: str, *arguments: str) -> str:
        """A function of libdevice, NVIDIA's C library."""
        name = f"{result} @__nv_{function}{'f' * (self.lanes.size == 4)}"
        self.declarations.add(f"declare {name}({', '.join(x.split()[0] for x in arguments)})\n")
        return f"call {name}({', '.join(arguments)})"

    def _sincos_function(self) -> str:
        """One for all angles: libdevice's long path for large ones would be half of an arm's code."""
        real, pair = self.real, f"[2 x {self.real}]"
        self.declarations.add(
            f"define internal {pair} @sine_and_cosine({real} %x) noinline {{\n"
            f"%pair = alloca {pair}\n%cosine = getelementptr {real}, ptr %pair, i64 1\n"
            f"{self._library_call('void', 'sincos', f'{real} %x', 'ptr %pair', 'ptr %cosine')}\n"
            f"%both = load {pair}, ptr %pair\nret {pair} %both\n}}\n"
        )
        return "@sine_and_cosine"

    def _sincos(self, angle: int, offset: int = 0) -> tuple[str, str]:
        """Of angle + offset, by the angle-sum formulas."""
        f, real = self.f, self.real
        if not self.trace.graph.varies[abs(angle)]:
            number = sum(self.trace.graph.nodes[abs(angle)].operands) * (-1 if angle < 0 else 1)
            s, c = self.lanes.literal(np.sin(number)), self.lanes.literal(np.cos(number))
        else:
            pair = f.value(f"call [2 x {real}] {self._sincos_function()}({real} {self._operand(angle)})")
            s, c = (f.value(f"extractvalue [2 x {real}] {pair}, {i}") for i in (0, 1))
        if not offset:
            return s, c
        so, co = self._sincos(offset)
        minus_s = f.value(f"fneg {real} {s}")
        return (
            f.call(self.lanes, "fma", s, co, f.value(f"fmul {real} {c}, {so}")),
            f.call(self.lanes, "fma", c, co, f.value(f"fmul {real} {minus_s}, {so}")),
        )

    def _load(self, tile: Sequence[_Piece]) -> None:
        self._barrier(only_if_used=True)
        places = [pair for piece in tile for pair in self._places(piece)]
        values = [self._read(outside) for outside, _ in places]  # all before any store, so that they overlap
        for value, (_, inside) in zip(values, places, strict=True):
            self._write(value, inside)
        self._barrier()
        for piece in tile:
            for column in piece.columns:
                if index := self.inputs.get((piece.array, column)):
                    self.values[index] = self._read(self._in_row(piece, column))

    def _store(self, tile: Sequence[_Piece]) -> None:
        values = {(x, i): self._operand(self.outputs[x.array][i]) for x in tile for i in x.columns}
        if self.fault:
            test = self.lanes.literal(0.0), self._operand(self.fault), self.lanes.literal(math.nan)
            values = {place: self.f.less(self.lanes, *test, x) for place, x in values.items()}
        if self.accesses[-1] is Access.DIRECT:
            for (piece, column), value in values.items():
                self._write(value, self._in_array(piece.array, "%row", column))
            return
        self._barrier(only_if_used=True)
        for (piece, column), value in values.items():
            self._write(value, self._in_row(piece, column))
        self._barrier()
        for piece in tile:
            for outside, inside in self._places(piece):
                self._write(self._read(inside), outside)

    def _barrier(self, only_if_used: bool = False) -> None:
        if self.tile_size or not only_if_used:
            self.f.line("call void @llvm.nvvm.barrier0()")

    def _places(self, piece: _Piece) -> list[tuple[str, str]]:
        """The entries that a thread copies, each as its address in the array and in the tile."""
        f, array, width = self.f, piece.array, len(piece.columns)
        self.tile_size = max(self.tile_size, piece.start + piece.pitch * THREADS)
        whole = self.accesses[array] is Access.DENSE and width == self.widths[array]
        places = []
        for offset in range(0, width * THREADS, THREADS):
            # thread + offset = (rows + row) · width + column, where `rows` is a constant.
            rows, rest = divmod(offset, width)
            entry = f.value(f"add i32 %thread, {rest}")
            row, column = (f.value(f"{x} i32 {entry}, {width}") for x in ("udiv", "urem"))
            if whole:
                own, onward = self._in_array(array, "%first", "%wide_thread"), str(offset)
            else:
                own = self._in_array(array, f.value(f"add i64 %first, {self._wide(row)}"), self._wide(column))
                onward = self._index(array, rows, piece.columns.start)
            if piece.pitch == width:
                inside = self._in_tile("%thread", piece.start + offset)
            else:
                inside = self._in_tile(f.value(f"add i32 {entry}, {row}"), piece.start + rows * piece.pitch)
            places.append((self._at(_GLOBAL, own.split()[-1], onward), inside))
        return places

    def _index(self, array: int, row: int | str, column: int | str) -> str:
        dense = self.accesses[array] is Access.DENSE
        down, across = (str(self.widths[array]), "1") if dense else (f"%down{array}", f"%across{array}")
        return self.f.value(f"add i64 {self.f.times(down, row)}, {self.f.times(across, column)}")

    def _in_array(self, array: int, row: str, column: int | str) -> str:
        return self._at(_GLOBAL, f"%array{array}", self._index(array, row, column))

    def _in_row(self, piece: _Piece, column: int) -> str:
        index = self.f.value(f"mul i32 %thread, {piece.pitch}")
        return self._in_tile(index, piece.start + column - piece.columns.start)

    def _in_tile(self, index: str, offset: int) -> str:
        return self._at(_SHARED, self._at(_SHARED, "@tile", self._wide(index)).split()[-1], offset)

    def _wide(self, index: str) -> str:
        return self.f.value(f"zext i32 {index} to i64")

    def _at(self, pointer: str, base: str, index: int | str) -> str:
        """An address with its type."""
        return f"{pointer} {self.f.value(f'getelementptr {self.real}, {pointer} {base}, i64 {index}')}"

    def _read(self, place: str) -> str:
        return self.f.value(f"load {self.real}, {place}, align {self.lanes.size}")

    def _write(self, value: str, place: str) -> None:
        self.f.line(f"store {self.real} {value}, {place}, align {self.lanes.size}")
