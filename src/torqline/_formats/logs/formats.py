"""Recognising a table by its content, and which of several files make one log."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torqline._base.errors import TorqlineError
from torqline._base.files import note_read
from torqline._formats.logs import arrays, binary
from torqline._formats.logs.delimited import delimited_table
from torqline._formats.logs.parts import joined, run_name
from torqline._formats.logs.table import TableSource
from torqline._formats.logs.text import TextFile

_MOST_PARTS = 6  # the time, and five quantities


class SplitLog(str):
    """The name of a log's file of positions, which also carries the names of all of its files."""

    files: tuple[str, ...]


def first_bytes(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(128)
    except OSError as error:
        raise TorqlineError(f"cannot be read ({error.strerror}). Check its permissions.") from None


def binary_table(path: Path) -> TableSource | binary.Workbook | None:
    """None for any other kind of file."""
    start = first_bytes(path)
    if start.startswith((b"PAR1", b"ARROW1")):
        return binary.columnar_table(path, "Parquet" if start.startswith(b"P") else "Arrow")
    if start.startswith((b"\x89HDF", b"MATLAB 7.3 MAT-file", b"MATLAB 7.0 MAT-file")):
        return arrays.hdf5_table(path, "MAT-file" if start.startswith(b"M") else "HDF5")
    is_version_4 = path.suffix.lower() == ".mat" and start[2:4] == b"\0\0"  # it has no mark of its own
    if start.startswith(b"MATLAB 5.0 MAT-file") or is_version_4:
        return arrays.matlab_table(path)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return binary.Workbook(path)
    if start.startswith(b"PK\x03\x04"):
        with binary.reading("a zip archive"), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        if {"[Content_Types].xml", "mimetype"} & set(members):
            return binary.Workbook(path)
        if not any(member.endswith(".npy") for member in members):
            raise TorqlineError("this is a zip archive. Unpack it, and give the log in it.")
    return arrays.numpy_table(path) if start.startswith((b"PK\x03\x04", b"\x93NUMPY")) else None


def tables_in(names: Sequence[str]) -> Mapping[str, TableSource]:
    """The table in each file. Of a workbook, it is the first sheet."""
    found = {}
    for name in names:
        path = Path(os.path.expanduser(name))
        table = binary_table(path) or delimited_table(TextFile(path))
        found[name] = (
            table.table(next(iter(table.sheets), "")) if isinstance(table, binary.Workbook) else table
        )
    return found


def grouped(logs: Sequence[Any]) -> list[Any]:
    """The logs, with each set of files that hold one quantity apiece as one `SplitLog`. All else is unchanged."""
    paths = {i: os.fsdecode(x) for i, x in enumerate(logs) if isinstance(x, str | os.PathLike)}
    paths = {i: x for i, x in paths.items() if os.path.isfile(os.path.expanduser(x)) and type(x) is str}
    runs: dict[tuple[str, ...], list[int]] = {}
    for i, name in paths.items():
        note_read(os.path.expanduser(name))
        runs.setdefault(run_name(name), []).append(i)
    result = dict(enumerate(logs))
    for run in dict.fromkeys([tuple(paths), *map(tuple, runs.values())]):
        names = [paths[i] for i in run]
        if not 1 < len(set(names)) == len(names) <= _MOST_PARTS:
            continue
        with suppress(TorqlineError):  # a broken file is reported when it is opened by itself
            if whole := joined(tables_in(names)):
                result = {i: x for i, x in result.items() if i not in run[1:]}
                result[run[0]] = SplitLog(whole[0])
                result[run[0]].files = tuple(names)
                if len(run) == len(paths):
                    break
    return list(result.values())
