"""A check of the lengths in a Parquet file.

Polars 2.2 aborts the whole process on a page header with a negative count. No other reader will do: arro3 aborts
on a damaged footer, PyArrow 27 does not load beside NumPy 1, and DuckDB renames columns and drops the unit of a
duration. Drop this file when the test of such a page passes without it.
"""

import mmap
from pathlib import Path
from typing import Any

# The types of Thrift's compact protocol.
_FLAGS, _BYTE, _INTEGERS, _DOUBLE, _BINARY, _LISTS, _STRUCT = (1, 2), 3, (4, 5, 6), 7, 8, (9, 10), 12
# Field numbers in parquet.thrift, of FileMetaData, RowGroup, ColumnChunk, ColumnMetaData and PageHeader.
_ROW_GROUPS, _COLUMNS, _METADATA = 4, 1, 3
_VALUES, _CHUNK_BYTES, _DATA_OFFSET, _DICTIONARY_OFFSET = 5, 7, 9, 11
_UNPACKED_BYTES, _PAGE_BYTES, _PAGE_KINDS, _PAGE_VALUES = 2, 3, (5, 7, 8), 1


def check_lengths(path: Path) -> None:
    """Raises ValueError unless the footer and the header of each page announce only what can be there."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        if data[-4:] != b"PAR1" or start < 4:
            raise ValueError("its end is missing")
        try:
            data.seek(start)
            for group in _value(data, _STRUCT).get(_ROW_GROUPS, ()):
                for column in group[_COLUMNS]:
                    _check_pages(data, column[_METADATA])
        except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
            raise ValueError("its index is damaged") from None


def _check_pages(data: mmap.mmap, chunk: dict[int, Any]) -> None:
    if not chunk[_VALUES]:
        return
    data.seek(chunk.get(_DICTIONARY_OFFSET) or chunk[_DATA_OFFSET])
    end = data.tell() + chunk[_CHUNK_BYTES]
    while data.tell() < end:
        page = _value(data, _STRUCT)
        counts = [page[kind][_PAGE_VALUES] for kind in _PAGE_KINDS if kind in page]
        if min(page[_UNPACKED_BYTES], page[_PAGE_BYTES], *counts) < 0:
            raise ValueError
        data.seek(data.tell() + page[_PAGE_BYTES])


def _value(data: mmap.mmap, kind: int) -> Any:
    """Integers, lists, and structs by field number. Anything else is skipped."""
    if kind == _STRUCT:
        fields, number = {}, 0
        while header := data.read_byte():
            number = number + (header >> 4) if header >> 4 else _value(data, _INTEGERS[0])
            fields[number] = None if header & 15 in _FLAGS else _value(data, header & 15)
        return fields
    if kind in _LISTS:
        header = data.read_byte()
        return [_value(data, header & 15) for _ in range(_varint(data) if header >> 4 == 15 else header >> 4)]
    if kind in _INTEGERS:
        zigzag = _varint(data)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind not in (*_FLAGS, _BYTE, _DOUBLE, _BINARY):
        raise ValueError
    count = _varint(data) if kind == _BINARY else 8 if kind == _DOUBLE else 1
    data.seek(data.tell() + count)
    return None


def _varint(data: mmap.mmap) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = data.read_byte()
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError
