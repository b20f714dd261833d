"""Tables in binary files: Parquet, Arrow and workbooks."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from torqline._base.errors import TorqlineError
from torqline._formats.logs import lerobot
from torqline._formats.logs.parquet_check import check_lengths
from torqline._formats.logs.sheet import HEAD_ROWS, RowFilter, find_header
from torqline._formats.logs.table import Cells, TableSource
from torqline._formats.robots.sources import missing_extra
from torqline._formats.table_reader import has_decimal_commas
from torqline._log.findings import Findings

BLOCK_ROWS = 131_072

JOINT_NAMES = re.compile(r"(?i)(joint[\W_]?|^|\W)(names?|joints|colheaders)$")  # heads a list of names


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Other libraries fail on a damaged file in ways of their own."""
    try:
        yield
    except TorqlineError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        raise TorqlineError(
            f"cannot be read as {what} ({cause}). Check that it was saved or copied whole."
        ) from None


def columnar_table(path: Path, kind: str) -> TableSource:
    """A column of lists gives numbered columns, or named ones if a column of names stands beside it."""
    with reading(kind):
        if kind == "Parquet":
            check_lengths(path)
        scan = (pl.scan_parquet if kind == "Parquet" else pl.scan_ipc)(path.absolute(), glob=False)
        scan, listed = lerobot.episodes_in_turn(scan), lerobot.feature_names(path)
        total = scan.select(pl.len()).collect().item()
        first = scan.head(1).collect()
        key = next(
            (x.name for x in first if x.dtype == pl.List(pl.String) and JOINT_NAMES.search(x.name)), None
        )
        joints = list(first[key][0]) if key and total else []
        if key and joints and scan.select((pl.col(key) != pl.lit(joints)).any()).collect().item():
            raise TorqlineError(
                f"the names in {key!r} change from row to row. Give each joint its own columns."
            )
        found = [
            x
            for i, cells in enumerate(first)
            if cells.name != key
            for x in _flat(cells, pl.nth(i), listed.get(cells.name, joints))
        ]

    def read(columns: Sequence[int], clock: int | None, findings: Findings) -> Iterator[Cells]:
        selection = [found[i][1].alias(str(i)) for i in columns]
        for start in range(0, total, BLOCK_ROWS):
            with reading(kind):
                frame = scan.slice(start, BLOCK_ROWS).select(selection).collect()
            stop = start + len(frame)
            yield _cells({i: frame[str(i)] for i in columns}, np.arange(start + 1, stop + 1), stop / total)

    return TableSource(kind, [name for name, _ in found], read, "row")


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


def item_headings(name: str, count: int, joints: Sequence[str]) -> list[str]:
    """A heading for each entry of a list: by joint if there are just as many, and else by number."""
    if len(joints) == count:
        return [joint if name == "data" else f"{joint}.{name}" for joint in joints]
    return [f"{name}[{i}]" for i in range(count)]


def _cells(columns: dict[int, pl.Series], places: np.ndarray, done: float) -> Cells:
    texts = [x.alias("") for x in columns.values() if x.dtype == pl.String]
    return Cells(columns, places, done, bool(texts and has_decimal_commas(pl.concat(texts))))


class Workbook:
    def __init__(self, path: Path) -> None:
        try:
            import fastexcel
        except ImportError:
            raise missing_extra("a workbook", "fastexcel", "excel") from None
        with reading("a workbook"):
            self._book = fastexcel.read_excel(path.read_bytes())
            self.sheets: list[str] = self._book.sheet_names

    def table(self, sheet: str) -> TableSource:
        with reading("a workbook"):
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
            kept = np.array(
                [i for i in range(header.start, len(rows)) if keep.keeps(i + 1, rows[i])], np.int64
            )
            keep.finish()
            if len(kept):
                yield replace(
                    _cells({i: merged[i].gather(kept) for i in columns}, kept + 1, 1.0), broken=keep.broken
                )

        return TableSource(f"workbook, sheet {sheet!r}", header.names, read, "row")
