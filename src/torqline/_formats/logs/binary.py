"""Tables in binary files: Parquet, Arrow, workbooks, and the named arrays of NumPy, MATLAB and HDF5."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.files import note_read
from torqline._formats import lazy_polars as pl
from torqline._formats.logs.columns import quantity_in, time_heading
from torqline._formats.logs.parquet_check import check_lengths
from torqline._formats.logs.sheet import (
    HEAD_ROWS,
    JOINT_NAMES,
    Cells,
    RowFilter,
    TableSource,
    find_header,
    item_headings,
)
from torqline._formats.logs.text import first_bytes, read_as
from torqline._formats.robots.sources import missing_extra
from torqline._formats.table_reader import has_decimal_commas
from torqline._log.findings import Findings

Arrays = dict[str, np.ndarray]

BLOCK_ROWS = 131_072

_NATIVE = {"f": "f8", "i": "i8", "u": "u8", "M": "datetime64[ns]", "m": "timedelta64[ns]"}
_PAUSE = 10.0  # s between LeRobot's episodes, at least


def binary_table(path: Path) -> TableSource | Workbook | None:
    """None for any other kind of file."""
    start = first_bytes(path)
    if start.startswith((b"PAR1", b"ARROW1")):
        return columnar_table([path], "Parquet" if start.startswith(b"P") else "Arrow")
    if start.startswith((b"\x89HDF", b"MATLAB 7.3 MAT-file", b"MATLAB 7.0 MAT-file")):
        return _hdf5_table(path, "MAT-file" if start.startswith(b"M") else "HDF5")
    is_version_4 = path.suffix.lower() == ".mat" and start[2:4] == b"\0\0"  # it has no mark of its own
    if start.startswith(b"MATLAB 5.0 MAT-file") or is_version_4:
        return _matlab_table(path)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return Workbook(path)
    if start.startswith(b"PK\x03\x04"):
        with read_as("a zip archive"), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        if {"[Content_Types].xml", "mimetype"} & set(members):
            return Workbook(path)
        if not any(member.endswith(".npy") for member in members):
            raise TorqlineError("this is a zip archive. Unpack it, and give the log in it.", code="not-a-log")
    return _numpy_table(path) if start.startswith((b"PK\x03\x04", b"\x93NUMPY")) else None


def columnar_table(paths: Sequence[Path], kind: str) -> TableSource:
    """A column of lists gives numbered columns, or named ones if a column of names stands beside it."""
    with read_as(kind):
        for path in paths if kind != "Arrow" else ():
            check_lengths(path)
        scan = (pl.scan_ipc if kind == "Arrow" else pl.scan_parquet)(
            [x.absolute() for x in paths], glob=False
        )
        scan, listed = _lerobot_episodes(scan), _lerobot_names(paths[0])
        total = scan.select(pl.len()).collect().item()
        first = scan.head(1).collect()
        lists = (x.name for x in first if x.dtype == pl.List(pl.String))
        key = next(filter(JOINT_NAMES.search, lists), None)
        joints = list(first[key][0]) if key and total else []
        if key and joints and scan.select((pl.col(key) != pl.lit(joints)).any()).collect().item():
            cause = f"the names in {key!r} change from row to row."
            raise TorqlineError(cause, code="bad-row", fix="Give each joint its own columns.")
        others = [(cells, pl.nth(i)) for i, cells in enumerate(first) if cells.name != key]
        found = [x for cells, whole in others for x in _flat(cells, whole, listed.get(cells.name, joints))]

    def block(columns: Sequence[int], rows: slice) -> Iterable[pl.Series]:
        return scan[rows].select(found[i][1].alias(str(i)) for i in columns).collect()

    return _in_blocks(kind, [name for name, _ in found], total, block)


def _in_blocks(
    kind: str, names: Sequence[str], count: int, block: Callable[[Sequence[int], slice], Iterable[pl.Series]]
) -> TableSource:
    """A table of `count` rows, of which `block` gives any columns and rows."""

    def read(columns: Sequence[int], clock: int | None, findings: Findings) -> Iterator[Cells]:
        for start in range(0, count, BLOCK_ROWS):
            stop = min(start + BLOCK_ROWS, count)
            with read_as(kind):
                series = dict(zip(columns, block(columns, slice(start, stop)), strict=True))
            yield _cells(series, np.arange(start + 1, stop + 1), stop / count)

    return TableSource(kind, names, read)


def _flat(column: pl.Series, whole: pl.Expr, joints: Sequence[str]) -> Iterator[tuple[str, pl.Expr]]:
    if isinstance(column.dtype, pl.Struct):
        for part in column.struct.unnest():
            yield from _flat(part.alias(f"{column.name}.{part.name}"), whole.struct.field(part.name), joints)
    elif isinstance(column.dtype, pl.List | pl.Array):
        items = whole.arr.to_list() if isinstance(column.dtype, pl.Array) else whole
        count = 0 if column.is_empty() or column[0] is None else len(column[0])
        for i, name in enumerate(item_headings(column.name, count, joints)):
            yield name, items.list.get(i, null_on_oob=True)
    else:
        yield column.name, whole


def _lerobot_names(path: Path) -> dict[str, list[str]]:
    """The names of a list's entries by column, from meta/info.json."""
    for folder in path.absolute().parents[:3]:  # the file may lie in data/chunk-000
        with suppress(OSError, ValueError, LookupError, AttributeError, TypeError, RecursionError):
            features = json.loads((info := folder / "meta" / "info.json").read_bytes())["features"]
            note_read(info)
            return {column: _names(feature.get("names")) for column, feature in features.items()}
    return {}


def _names(names: object) -> list[str]:
    """A list; or one list under a key such as "motors"; or one list in a list."""
    inner = list(names.values()) if isinstance(names, dict) else names
    if isinstance(inner, list) and len(inner) == 1 and isinstance(inner[0], list):
        inner = inner[0]
    return inner if isinstance(inner, list) and all(isinstance(name, str) for name in inner) else []


def _lerobot_episodes(scan: pl.LazyFrame) -> pl.LazyFrame:
    """Each episode's time starts at zero. They are laid end to end, with a gap between them."""
    if not {"episode_index", "timestamp", "observation.state"} <= set(scan.collect_schema()):
        return scan
    time, episode = pl.col("timestamp").cast(pl.Float64), pl.col("episode_index")
    first, longest = scan.select(episode.min(), time.max().ceil()).collect().row(0)
    return scan.with_columns(time + (episode - first) * (longest + _PAUSE))


def _cells(columns: dict[int, pl.Series], places: np.ndarray, done: float) -> Cells:
    texts = [x.alias("") for x in columns.values() if x.dtype == pl.String]
    return Cells(columns, places, "row", done, bool(texts and has_decimal_commas(pl.concat(texts))))


class Workbook:
    def __init__(self, path: Path) -> None:
        try:
            import fastexcel
        except ImportError:
            raise missing_extra("a workbook", "fastexcel", "excel") from None
        with read_as("a workbook"):
            self._book = fastexcel.read_excel(path.read_bytes())
            self.sheets: list[str] = self._book.sheet_names

    def table(self, sheet: str) -> TableSource:
        with read_as("a workbook"):
            # As text, numbers keep only nine decimals; as numbers, text and dates are lost.
            text, exact = (
                self._book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()
                for kind in ("string", "float")
            )
            merged = [
                number.cast(pl.String).zip_with(number.is_not_null() & ~words.is_in(["true", "false"]), words)
                for words, number in zip(text, exact, strict=True)
            ]
            rows = pl.DataFrame(merged).fill_null("").rows()
        header = find_header(rows[:HEAD_ROWS])

        def read(columns: Sequence[int], clock: int | None, findings: Findings) -> Iterator[Cells]:
            keep = RowFilter(header, columns[0] if clock is None else clock, "row", findings)
            kept = np.array([i for i in range(header.start, len(rows)) if keep.keeps(i + 1, rows[i])], int)
            keep.finish()
            if len(kept):
                cells = _cells({i: merged[i].gather(kept) for i in columns}, kept + 1, 1.0)
                yield replace(cells, broken=keep.broken)

        return TableSource(f"workbook, sheet {sheet!r}", header.names, read)


def _numpy_table(path: Path) -> TableSource:
    with read_as("NumPy arrays"), open(path, "rb") as file:
        loaded = np.load(file, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else _plain_arrays(loaded)
        for name, array in list(arrays.items()):
            if array.dtype.names:
                del arrays[name]
                arrays |= {field: array[field] for field in array.dtype.names}
        return _array_table("NumPy arrays", arrays)


def _plain_arrays(archive: Any) -> Arrays:
    """Pickled objects could run code, so they are never loaded."""
    arrays = {}
    for name in archive.files:
        try:
            arrays[name] = np.asarray(archive[name])
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            if JOINT_NAMES.search(name):
                raise TorqlineError(f"{name!r} is pickled. Save it with dtype=str.") from None
    return arrays


def _matlab_table(path: Path) -> TableSource:
    """Up to version 7. A struct's fields are named struct.field."""
    from scipy.io import loadmat

    def leaves(name: str, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        if array.dtype.names and array.size == 1:
            for field in array.dtype.names:
                yield from leaves(f"{name}.{field}", np.asarray(array[field].item()))
        elif array.dtype == object and all(np.asarray(x).dtype.kind == "U" for x in array.flat):
            yield name, np.array(["".join(x) for x in array.flat])  # a cell array of names
        else:
            yield name, array

    with read_as("a MAT-file"):
        loaded = loadmat(str(path), appendmat=False)
        variables = {name: x for name, x in loaded.items() if type(x) is np.ndarray and name[0] != "_"}
        return _array_table("MAT-file", dict(x for item in variables.items() for x in leaves(*item)))


def _hdf5_table(path: Path, kind: str) -> TableSource:
    """Also MAT-files of version 7.3, which hold each matrix transposed, and text as character codes."""
    try:
        import h5py
    except ImportError:
        raise missing_extra("an HDF5 file or a MAT-file of version 7.3", "h5py", "hdf5") from None
    arrays: Arrays = {}

    def text(item: Any) -> list[str]:
        return ["".join(map(chr, row)) for row in np.atleast_2d(item[()].T)]

    def visit(name: str, item: Any) -> None:
        # A pointer to other files is not followed. Images have more than two axes.
        if not isinstance(item, h5py.Dataset) or item.external or item.is_virtual or item.ndim not in (1, 2):
            return
        name, matlab = name.replace("/", "."), np.bytes_(item.attrs.get("MATLAB_class", ""))
        if name.startswith("#") or "MATLAB_object_decode" in item.attrs or "MATLAB_empty" in item.attrs:
            return
        if matlab == b"char":
            arrays[name] = np.array(text(item))
        elif matlab == b"cell":
            cells = [file[reference] for reference in item[()].flat]
            if all(np.bytes_(cell.attrs.get("MATLAB_class", "")) == b"char" for cell in cells):
                arrays[name] = np.array([text(cell)[0] for cell in cells])
        elif h5py.check_string_dtype(item.dtype):
            arrays[name] = item.asstr()[()].astype(str)
        else:
            arrays[name] = item[()].T if matlab else item[()]

    with read_as(kind), h5py.File(path, "r", locking=False) as file:
        file.visititems(visit)
        return _array_table(kind, arrays)


def _array_table(kind: str, arrays: Mapping[str, np.ndarray]) -> TableSource:
    """A matrix gives a column for each joint. Its rows run along the axis that is as long as the time."""
    keys = [name for name, x in arrays.items() if JOINT_NAMES.search(name) and x.dtype.kind in "US"]
    key = max(keys, key=lambda name: ("joint" in name.lower(), arrays[name].size), default=None)
    joints = [name.strip() for name in arrays[key].astype(str).ravel().tolist()] if key else []
    arrays = {
        name: x[:, 0] if x.ndim == 3 and x.shape[1] == 1 else x for name, x in arrays.items()
    }  # one robot
    arrays = {name: x for name, x in arrays.items() if x.ndim in (1, 2) and x.dtype.kind in _NATIVE}
    clocks = (x for name, x in arrays.items() if time_heading(name.rpartition(".")[2]))
    times = [x.size for x in clocks if 1 < x.size in x.shape]
    rows = max(times or [max(x.shape) for x in arrays.values()], default=0)
    arrays = {name: x for name, x in arrays.items() if rows in x.shape and x.size}
    if not arrays:
        raise TorqlineError(
            "there are no arrays of numbers. Save t with shape (N,) and q with shape (N, joints). "
            "For a MATLAB table or timeseries, save its arrays, or use writetable.",
            code="no-rows",
        )
    # The name of a struct that holds them all says nothing, unless it is that of a quantity.
    struct = next(iter(arrays)).partition(".")[0]
    if not quantity_in(struct)[0] and all(name.startswith(f"{struct}.") for name in arrays):
        arrays = {name.partition(".")[2]: x for name, x in arrays.items()}
    found: list[tuple[str, np.ndarray]] = []
    for name, array in arrays.items():
        columns = array.reshape(len(array), -1).T if len(array) == rows else array
        single = (len(columns) == 1 and len(joints) != 1) or array.ndim == 1
        names = [name] * len(columns) if single or not name else item_headings(name, len(columns), joints)
        found += zip(names, columns, strict=True)

    def block(columns: Sequence[int], part: slice) -> Iterable[pl.Series]:
        return (pl.Series(x.astype(_NATIVE[x.dtype.kind])) for x in (found[i][1][part] for i in columns))

    return _in_blocks(kind, [name for name, _ in found], rows, block)
