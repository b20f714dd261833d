"""Named arrays as a table: NumPy's npz and npy, MATLAB's MAT-files, and HDF5."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torqline._base.errors import TorqlineError
from torqline._formats.logs import binary
from torqline._formats.logs.binary import JOINT_NAMES, item_headings, reading
from torqline._formats.logs.headers import quantity_in, time_heading
from torqline._formats.logs.table import Cells, TableSource
from torqline._formats.robots.sources import missing_extra
from torqline._log.findings import Findings

Arrays = dict[str, np.ndarray]

_NATIVE = {"f": "f8", "i": "i8", "u": "u8", "M": "datetime64[ns]", "m": "timedelta64[ns]"}


def numpy_table(path: Path) -> TableSource:
    with reading("NumPy arrays"), open(path, "rb") as file:
        loaded = np.load(file, allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else _plain_arrays(loaded)
        for name, array in list(arrays.items()):
            if array.dtype.names:
                del arrays[name]
                arrays |= {field: array[field] for field in array.dtype.names}
        return _table("NumPy arrays", arrays)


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
                raise TorqlineError(
                    f"{name!r} is pickled, and is not loaded. Save it with dtype=str."
                ) from None
    return arrays


def matlab_table(path: Path) -> TableSource:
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

    with reading("a MAT-file"):
        variables = {
            name: x
            for name, x in loadmat(str(path), appendmat=False).items()
            if type(x) is np.ndarray and name[0] != "_"
        }
        return _table("MAT-file", dict(x for name, array in variables.items() for x in leaves(name, array)))


def hdf5_table(path: Path, kind: str) -> TableSource:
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

    with reading(kind), h5py.File(path, "r", locking=False) as file:
        file.visititems(visit)
        return _table(kind, arrays)


def _table(kind: str, arrays: Mapping[str, np.ndarray]) -> TableSource:
    """A matrix gives a column for each joint. Its rows run along the axis that is as long as the time."""
    keys = [name for name, x in arrays.items() if JOINT_NAMES.search(name) and x.dtype.kind in "US"]
    key = max(keys, key=lambda name: ("joint" in name.lower(), arrays[name].size), default=None)
    joints = [name.strip() for name in arrays[key].astype(str).ravel().tolist()] if key else []
    arrays = {name: x for name, x in arrays.items() if x.ndim in (1, 2) and x.dtype.kind in _NATIVE}
    times = [
        x.size
        for name, x in arrays.items()
        if time_heading(name.rpartition(".")[2]) and 1 < x.size in x.shape
    ]
    rows = max(times or [max(x.shape) for x in arrays.values()], default=0)
    arrays = {name: x for name, x in arrays.items() if rows in x.shape and x.size}
    if not arrays:
        raise TorqlineError(
            "there are no arrays of numbers. Save t with shape (N,) and q with shape (N, joints). "
            "For a MATLAB table or timeseries, save its arrays, or use writetable."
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

    def read(columns: Sequence[int], clock: int | None, findings: Findings) -> Iterator[Cells]:
        for start in range(0, rows, binary.BLOCK_ROWS):
            stop = min(start + binary.BLOCK_ROWS, rows)
            with reading(kind):
                parts = {i: found[i][1][start:stop] for i in columns}
                series = {i: pl.Series(x.astype(_NATIVE[x.dtype.kind])) for i, x in parts.items()}
            yield Cells(series, np.arange(start + 1, stop + 1), stop / rows)

    return TableSource(kind, [name for name, _ in found], read, "row")
