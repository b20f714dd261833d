"""Moves between rows in memory and vectors that hold one column of a block of rows, a few columns at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from typing import NamedTuple

from torqline._backends.llvm.ir import Function, Lanes

_CACHE_LINE = 64
_ROWS_AHEAD, _BYTES_AHEAD = 32, 1024  # how far to prefetch in strided arrays, and in contiguous ones


class Layout(NamedTuple):
    """How an input lies in memory: floats of `size` bytes, contiguous but for the stride of one axis.

    That is axis 0 in a slice of columns, axis 1 in Fortran's order, and −1 if there is none.
    """

    size: int
    free_axis: int = -1


LAYOUTS = [Layout(size, axis) for axis in (-1, 0, 1) for size in (8, 4)]


class Source(NamedTuple):
    """A block of an input's rows."""

    address: str
    step: str  # the stride of the layout's free axis
    layout: Layout
    columns: int

    def at(self, f: Function, row: int, column: int | str) -> str:
        size, axis = self.layout
        strides = (
            self.step if axis == 0 else size if axis == 1 else size * self.columns,
            self.step if axis == 1 else size,
        )
        address = self.address
        for index, stride in zip((row, column), strides, strict=True):
            known = isinstance(index, int) and (isinstance(stride, int) or not index)
            address = f.address(
                address,
                index and int(index) * int(stride) if known else f.value(f"mul i64 {index}, {stride}"),
            )
        return address


def chunks(lanes: Lanes, columns: int) -> list[range]:
    """Equal runs of columns that cover a row. The last may overlap the one before, but never leaves the row."""
    length = min(lanes.width, 4 if lanes.width > 4 else 2)
    while length > max(columns, 1):
        length //= 2
    starts = (min(start, columns - length) for start in range(0, columns, length))
    return [range(start, start + length) for start in starts]


def _transposed(f: Function, lanes: Lanes, vectors: Sequence[str]) -> list[str]:
    """Transposes each square of len(vectors) lanes: at each distance, swaps the blocks off the diagonal."""
    result, width, distance = list(vectors), lanes.width, 1
    while distance < len(result):
        for low in range(len(result)):
            if not low & distance:
                a, b = result[low], result[low + distance]
                first = (width + i - distance if i & distance else i for i in range(width))
                second = (width + i if i & distance else i + distance for i in range(width))
                result[low] = f.shuffle(lanes.type, a, b, first)
                result[low + distance] = f.shuffle(lanes.type, a, b, second)
        distance *= 2
    return result


def load_columns(f: Function, lanes: Lanes, source: Source, first: int | str, count: int) -> list[str]:
    """`count` columns from `first` on, converted to the kernel's precision."""
    stored = Lanes(source.layout.size, lanes.width)

    def converted(vector: str) -> str:
        cast = "fpext" if stored.size < lanes.size else "fptrunc"
        return vector if stored == lanes else f.value(f"{cast} {stored.type} {vector} to {lanes.type}")

    if lanes.width == 1 or source.layout.free_axis == 1:
        return [
            converted(f.load(stored.type, source.at(f, 0, int(first) + i if i else first)))
            for i in range(count)
        ]
    vectors = []
    for start in range(count):
        length = count
        pieces = [
            f.load(f"<{count} x {stored.element}>", source.at(f, row, first))
            for row in range(start, lanes.width, count)
        ]
        while len(pieces) > 1:
            kind, length = f"<{length} x {stored.element}>", 2 * length
            pieces = [
                f.shuffle(kind, a, b, range(length)) for a, b in zip(pieces[::2], pieces[1::2], strict=True)
            ]
        vectors += pieces
    return _transposed(f, lanes, list(map(converted, vectors)))


def store_columns(
    f: Function, lanes: Lanes, block: str, columns: int, chunk: range, values: Sequence[str]
) -> None:
    if lanes.width == 1:
        f.store(lanes.type, values[0], block, chunk.start * lanes.size)
        return
    length = len(chunk)
    for first, vector in enumerate(_transposed(f, lanes, values)):
        for lane in range(0, lanes.width, length):
            piece = f.shuffle(lanes.type, vector, "poison", range(lane, lane + length))
            offset = ((lane + first) * columns + chunk.start) * lanes.size
            f.store(f"<{length} x {lanes.element}>", piece, block, offset)


def clear_columns(f: Function, lanes: Lanes, block: str, columns: int, run: range) -> None:
    for row in range(lanes.width):
        f.clear(f.address(block, (row * columns + run.start) * lanes.size), len(run) * lanes.size)


def lines_ahead(lanes: Lanes, layout: Layout, columns: int) -> list[tuple[int, int]]:
    """A (row, column) in each cache line that a later block will need."""
    per_line = _CACHE_LINE // layout.size
    if layout.free_axis == 1:
        return [(_ROWS_AHEAD, column) for column in range(columns)]
    if layout.free_axis == 0:
        return [
            (_ROWS_AHEAD + row, x)
            for row in range(lanes.width)
            for x in {*range(0, columns, per_line), columns - 1}
        ]
    blocks = max(1, _BYTES_AHEAD // (columns * lanes.width * layout.size))
    return [(blocks * lanes.width, entry) for entry in range(0, columns * lanes.width, per_line)]


def prefetch(f: Function, address: str, to_write: bool) -> None:
    """Only a hint, so it may lie beyond the array."""
    f.line(f"call void @llvm.prefetch.p0(ptr {address}, i32 {int(to_write)}, i32 3, i32 1)")


def kernel_function() -> Function:
    """The function that every module exports.

    It works on rows `first` to `last` − 1, at least a block of them, and returns their largest fault. Row r of
    array i, inputs then outputs, is at pointers[i] + r · steps[i]. Within a block, rows are contiguous, unless
    their layout has a free axis: then steps[i] is the stride of that axis.
    """
    return Function("double @kernel(ptr %pointers, ptr %steps, ptr %table, i64 %first, i64 %last)")


@contextmanager
def each_block(
    f: Function, lanes: Lanes, layouts: Sequence[Layout], columns: Sequence[int]
) -> Iterator[list[Source]]:
    """Loops over blocks, and yields each array's. The last block steps back to end on the last row."""
    arrays = [
        Source(f.load("ptr", "%pointers", 8 * i), f.load("i64", "%steps", 8 * i), layout, count)
        for i, (layout, count) in enumerate(
            zip(chain(layouts, repeat(Layout(lanes.size))), columns, strict=False)
        )
    ]
    latest = f.value(f"sub i64 %last, {lanes.width}")
    with f.loop("%first", "%last", lanes.width) as counter:
        row = f.value(f"call i64 @llvm.smin.i64(i64 {counter}, i64 {latest})")
        offsets = [
            f.value(f"mul i64 {row}, {x.layout.size if x.layout.free_axis == 1 else x.step}") for x in arrays
        ]
        yield [
            x._replace(address=f.address(x.address, offset))
            for x, offset in zip(arrays, offsets, strict=True)
        ]


def raise_fault(f: Function, lanes: Lanes, worst: str, fault: str) -> None:
    """Keeps at the address `worst` the largest fault of each lane."""
    before = f.load(lanes.type, worst)
    f.store(lanes.type, f.less(lanes, before, fault, fault, before), worst)


def return_fault(f: Function, lanes: Lanes, worst: str) -> None:
    largest = f.largest(lanes, f.load(lanes.type, worst))
    f.line(f"ret double {largest if lanes.size == 8 else f.value(f'fpext float {largest} to double')}")
