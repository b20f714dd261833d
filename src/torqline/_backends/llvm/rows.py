"""Moves between rows in memory and vectors that hold one column of a block of rows, a few columns at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torqline._backends.llvm.ir import Function, Lanes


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


def load_columns(f: Function, lanes: Lanes, block: str, columns: int, chunk: range) -> list[str]:
    if lanes.width == 1:
        return [f.load(lanes.type, block, chunk.start * lanes.size)]
    vectors = []
    for first in range(len(chunk)):
        length = len(chunk)
        offsets = ((row * columns + chunk.start) * lanes.size for row in range(first, lanes.width, length))
        pieces = [f.load(f"<{length} x {lanes.element}>", block, offset) for offset in offsets]
        while len(pieces) > 1:
            kind, length = f"<{length} x {lanes.element}>", 2 * length
            pieces = [
                f.shuffle(kind, a, b, range(length)) for a, b in zip(pieces[::2], pieces[1::2], strict=True)
            ]
        vectors += pieces
    return _transposed(f, lanes, vectors)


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
        start = f.address(block, (row * columns + run.start) * lanes.size)
        f.line(f"call void @llvm.memset.p0.i64(ptr {start}, i8 0, i64 {len(run) * lanes.size}, i1 false)")


def prefetch(f: Function, block: str, offset: int, to_write: bool) -> None:
    """Only a hint, so it may lie beyond the array."""
    line = f.value(f"getelementptr i8, ptr {block}, i64 {offset}")
    f.line(f"call void @llvm.prefetch.p0(ptr {line}, i32 {int(to_write)}, i32 3, i32 1)")


def kernel_function() -> Function:
    """The function that every module exports.

    It works on rows `first` to `last` − 1, at least a block of them, and returns their largest fault. Row r of
    array i, inputs then outputs, is at pointers[i] + r · steps[i]. Within a block, rows are contiguous.
    """
    return Function("double @kernel(ptr %pointers, ptr %steps, ptr %table, i64 %first, i64 %last)")


@contextmanager
def each_block(f: Function, lanes: Lanes, arrays: int) -> Iterator[list[str]]:
    """Loops over blocks, and yields the address of each array's. The last block steps back to end on the last row."""
    bases = [(f.load("ptr", "%pointers", 8 * i), f.load("i64", "%steps", 8 * i)) for i in range(arrays)]
    latest = f.value(f"sub i64 %last, {lanes.width}")
    with f.loop("%first", "%last", lanes.width) as counter:
        row = f.value(f"call i64 @llvm.smin.i64(i64 {counter}, i64 {latest})")
        yield [f.address(base, f.value(f"mul i64 {row}, {step}")) for base, step in bases]


def raise_fault(f: Function, lanes: Lanes, worst: str, fault: str) -> None:
    """Keeps at the address `worst` the largest fault of each lane."""
    before = f.load(lanes.type, worst)
    f.store(lanes.type, f.less(lanes, before, fault, fault, before), worst)


def return_fault(f: Function, lanes: Lanes, worst: str) -> None:
    largest = f.largest(lanes, f.load(lanes.type, worst))
    f.line(f"ret double {largest if lanes.size == 8 else f.value(f'fpext float {largest} to double')}")
