"""Writing tables of numbers, block by block, as CSV, TSV or Parquet."""

from __future__ import annotations

import io
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike, print_bytes, replacing
from torqline._formats import lazy_polars as pl
from torqline._model.model import Model

_PARQUET = (".parquet", ".pq")
_NOT_WRITTEN = r"\.(xlsx?|ods|np[yz]|mat|h5|json|yaml|toml|gz|zip)"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def own_columns(model: Model, *quantities: str) -> list[str]:
    """`<name>.<quantity>` for each quantity in turn: by q's entries for "position", otherwise by v's."""
    return [
        f"{name}.{quantity}"
        for quantity in quantities
        for name in (model.position_names if quantity == "position" else model.velocity_names)
    ]


class TableWriter(NamedTuple):
    columns: Sequence[str]
    emit: Callable[[pl.DataFrame], None]

    def write(self, *blocks: ArrayLike) -> None:
        """Appends N rows. The blocks, each (N,) or (N, k), stand side by side in the order of the columns."""
        arrays = (np.asarray(block, dtype=np.float64) for block in blocks)
        columns = [column for x in arrays for column in np.ascontiguousarray(np.atleast_2d(x.T))]
        self.emit(pl.DataFrame(dict(zip(self.columns, columns, strict=True))))


@contextmanager
def table_writer(
    path: PathLike, columns: Sequence[str], inputs: Iterable[PathLike] = ()
) -> Iterator[TableWriter]:
    """A table at `path`, which appears whole when the block ends, or not at all.

    `.parquet` gives Parquet, `.tsv` tabs, other names CSV, and `-` CSV on standard output. Numbers are written
    with the fewest digits that read back exactly. `inputs` are files that must not be overwritten.
    """
    suffix = Path(path).suffix.lower()
    if re.fullmatch(_NOT_WRITTEN, suffix):
        cause, fix = f"tables are not written as {suffix}.", "End the name in .csv, .tsv or .parquet."
        raise TorqlineError(cause, code="unwritable-file", fix=fix, place=path)
    if len(set(columns)) < len(columns):
        twice = next(name for name in columns if columns.count(name) > 1)
        raise TorqlineError(f"{path}: two columns would be named {twice!r}. Rename one of the joints.")
    if str(path) == "-":
        yield _text_writer(columns, ",", print_bytes)
        sys.stdout.flush()
        return
    with replacing(path, inputs) as temporary, open(temporary, "wb") as file:
        if suffix in _PARQUET:
            yield from _parquet_writer(columns, file, temporary.parent)
        else:
            yield _text_writer(columns, "\t" if suffix == ".tsv" else ",", file.write)


def _text_writer(columns: Sequence[str], separator: str, write: Callable[[bytes], object]) -> TableWriter:
    write((separator.join(map(_header_cell, columns)) + "\n").encode())

    def emit(frame: pl.DataFrame) -> None:
        # Through memory, so that a full disk or a closed pipe arrives as Python's own OSError.
        frame.write_csv(text := io.BytesIO(), include_header=False, separator=separator)
        write(text.getvalue())

    return TableWriter(columns, emit)


def _header_cell(name: str) -> str:
    """The name as text that no spreadsheet takes for a formula. Our reader drops the apostrophe again."""
    if name.startswith(_FORMULA_STARTS):
        name = "'" + name
    return '"' + name.replace('"', '""') + '"' if any(c in name for c in ',;"\t\r\n') else name


def _parquet_writer(columns: Sequence[str], file: IO[bytes], beside: Path) -> Iterator[TableWriter]:
    """Polars cannot append to a Parquet file, so blocks wait on disk beside it and are then streamed into it."""
    with tempfile.TemporaryDirectory(prefix=".torqline-", dir=beside) as folder:
        parts: list[Path] = []

        def emit(frame: pl.DataFrame) -> None:
            parts.append(Path(folder, f"{len(parts)}.arrow"))
            parts[-1].write_bytes(frame.write_ipc(None).getbuffer())

        emit(pl.DataFrame(schema=dict.fromkeys(columns, pl.Float64)))
        yield TableWriter(columns, emit)
        try:
            pl.scan_ipc(parts, glob=False).sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error)) from error
