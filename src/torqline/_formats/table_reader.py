"""Tables as people save them: rows of cells in any dialect of CSV, and numbers with either decimal mark.

Logs take rows and numbers block by block. DH tables and catalogues are short, and take a whole `TextTable`.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from torqline._base import units
from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._base.units import LARGEST, shown
from torqline._formats import lazy_polars as pl

SEPARATORS = "\t;|,"

# Cells that stand for no value, in lower case. In a log, so do a spreadsheet's errors.
BLANK = ("", "-", "--", "−", "–", "—", "nan", "na", "n/a", "n.a.", "null", "none", "#n/a", "#nv")
EMPTY = (
    *BLANK,
    *("-nan", "+nan", "-nan(ind)", "nat", "<na>", "\\n", "missing"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#name?"),
)

Locate = Callable[[int], str]  # from a row of the block to words such as "line 12"

_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(?:\{0}\d{{3}})+"
_DIGITS = re.compile(r"(?<!\w)[.,]?\d(?:[\d.,]|[ '’](?=\d{3}\b))*")  # a number within a cell
_UNSURE = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*")  # its mark may part thousands
_COMMENT = re.compile(r"#(?!\d|[A-Z/0]+[!?]|N/A)")  # but not "#1", nor "#REF!"
_TOTALS = re.compile(r"(?i)(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|合計|合计)\W*(?:\(.*\))?")
_TITLE_LINES = 100


def csv_rows(
    text: str, separator: str, first: int = 1, *, lenient: bool = False
) -> Iterator[tuple[int, int, list[str]]]:
    """Each row with its first and last line. If `lenient`, broken quotes are no error."""
    reader = csv.reader(io.StringIO(text, newline="\n"), delimiter=separator, skipinitialspace=True)
    before = 0
    try:
        for row in reader:
            if reader.line_num > before + 1 and sum(cell.count(separator) for cell in row) > 2 * len(row):
                raise csv.Error("a quotation mark is never closed")
            yield first + before, first + reader.line_num - 1, row
            before = reader.line_num
    except csv.Error as error:
        if not lenient:
            fix, place = "Correct or remove the line.", f"line {first + before}"
            raise TorqlineError(f"{error}.", code="bad-row", fix=fix, place=place) from None
        for number, line in enumerate(text.split("\n")[before:], start=first + before):
            yield number, number, [cell.strip().strip('"') for cell in line.split(separator)]


def tidy(cells: pl.Series) -> pl.Series:
    """Text without padding; null where it stands for nothing."""
    text = cells.str.strip_chars().str.replace(r'^=?"(.*)"$', "$1").str.strip_prefix("'").str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(EMPTY).fill_null(False), None)


def has_decimal_commas(cells: pl.Series) -> bool | None:
    """Whether commas or points are the decimal marks of these cells. None if they hold neither."""
    counts = []
    for mark, other in ((",", "."), (".", ",")):
        marked = cells.str.contains(rf"^\s*[-+−]?[\d\s'’\{other}]*\{mark}\d+(?:[eE][-+]?\d+)?\s*$")
        grouped = cells.str.contains(_GROUPED.format(mark) + "$")
        counts.append(((marked & ~grouped).sum(), marked.sum()))
    return None if counts[0] == counts[1] == (0, 0) else bool(counts[0] > counts[1])


def plain_numbers(cells: pl.Series, decimal_comma: bool, heading: str, locate: Locate) -> pl.Series:
    """Text in the form -1234.5e6, wherever the cells are numbers."""
    text = (
        tidy(cells)
        .str.replace_all("[−–]", "-")
        .str.replace(r"^([-+]?[\d.]+)[dD]([-+]?\d+)$", "${1}e${2}")
        .str.replace(r"^\(([\d.,]+)\)$", "-${1}")
    )
    return _with_points(
        text, decimal_comma, lambda row: f"{locate(row)}: {shown(cells[row])} in column {heading!r}"
    )


def _with_points(text: pl.Series, decimal_comma: bool, name: Locate, *, thousands: bool = False) -> pl.Series:
    """With decimal points and no thousands marks. If `thousands`, the other mark is known to be one of those."""
    spaced = text.str.contains(r"^[-+]?\d{1,3}(?:[\s'’]\d{3})+(?:[.,]\d*)?$")
    text = text.str.replace_all(r"[\s'’]", "").zip_with(spaced, text)
    mark, other = (",", ".") if decimal_comma else (".", ",")
    # 1,234 could be a thousand and more, or one and a bit. Other cells may tell.
    ambiguous = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}\{other}\d{{3}}$").fill_null(False)
    grouped = text.str.contains(_GROUPED.format(other) + rf"(?:\{mark}\d*)?$") & ~ambiguous
    if ambiguous.any():
        if thousands or grouped.any():
            grouped |= ambiguous
        elif has_decimal_commas(text.filter(~ambiguous)) in (None, decimal_comma):
            raise TorqlineError(
                f"{name(ambiguous.arg_max() or 0)} can be read in two ways: {other!r} may be a decimal mark or a "
                f"thousands mark. Write decimals with {mark!r}, and no thousands marks.",
                code="ambiguous",
            )
    text = text.str.replace_all(other, "", literal=True).zip_with(grouped, text)
    return text.str.replace(",", ".", literal=True)


def numbers(cells: pl.Series, decimal_comma: bool, heading: str, locate: Locate) -> Array:
    """NaN for an empty cell. Text, infinity and absurd sizes are errors."""

    def refuse(row: int, fault: str, hint: str = "") -> TorqlineError:
        cause = f"{shown(cells[row])} in column {heading!r} is not {fault}."
        fix = f"Correct it, or leave the cell empty.{hint}"
        return TorqlineError(cause, code="bad-number", fix=fix, place=locate(row))

    if cells.dtype == pl.String:
        text = plain_numbers(cells, decimal_comma, heading, locate)
        parsed = text.cast(pl.Float64, strict=False)
        if (unread := parsed.is_null() & text.is_not_null()).any():
            raise refuse(unread.arg_max() or 0, "a number", " Units go in the heading, as in 'elbow [deg]'.")
    elif cells.dtype.is_numeric() or cells.dtype == pl.Null:
        parsed = cells.cast(pl.Float64)
    else:
        cause = f"column {heading!r} holds {cells.dtype}, not numbers."
        raise TorqlineError(cause, code="bad-number", fix=f"Check {option('columns')}.")
    values: Array = parsed.to_numpy()
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) >= LARGEST:
        raise refuse(int((np.abs(values) >= LARGEST).argmax()), f"a finite number below {LARGEST:g}")
    return values


@dataclass(frozen=True)
class Column:
    heading: str
    key: str | None  # None if the heading is not known, and "" for a column that is passed over
    unit: str = ""
    numeric: bool = False


@dataclass(frozen=True)
class TextTable:
    separator: str
    titles: str  # the text above the header
    columns: list[Column]
    rows: dict[int, list[str]]  # by line

    def records(
        self, empty: Collection[str] = ("",), *, thousands: bool = False
    ) -> dict[int, dict[str, str]]:
        """By line, the cells that are not `empty`, by key. Their numbers have decimal points.

        With `thousands`, 6,000 is six thousand where other cells show that decimals have a point.
        """
        keys = [column.key for column in self.columns]
        if twice := [key for key in keys if key and keys.count(key) > 1]:
            headings = in_words(repr(x.heading) for x in self.columns if x.key == twice[0])
            raise TorqlineError(f"{headings} each give {twice[0]!r}.", code="ambiguous", fix="Keep one.")
        width = 1 + max(i for i, column in enumerate(self.columns) if column.heading)
        records: dict[int, dict[str, str]] = {line: {} for line in self.rows}
        numeric: list[tuple[int, str, str]] = []
        for line, cells in self.rows.items():
            if any(cells[width:]):
                fix = "Give each column a heading, and put quotes around a cell that holds the separator."
                raise TorqlineError(f"line {line} has more cells than the header.", code="bad-row", fix=fix)
            for column, cell in zip(self.columns, cells, strict=False):
                if column.key and cell.lower() not in empty:
                    records[line][column.key] = cell
                    if column.numeric:
                        numeric.append((line, column.key, units.narrow(cell)))
        plain = iter(self._numbers_in(numeric, thousands))
        for line, key, cell in numeric:
            records[line][key] = _DIGITS.sub(lambda _: next(plain), cell)
        return records

    def _numbers_in(self, cells: list[tuple[int, str, str]], thousands: bool) -> pl.Series:
        """Every number in these cells, each given with its line and its key."""
        found = [(line, key, cell, x) for line, key, cell in cells for x in _DIGITS.findall(cell)]
        names = [f"line {line}: {key}: {shown(cell)}" for line, key, cell, _ in found]
        text = pl.Series([x for *_, x in found], dtype=pl.String)
        unsure = [name for name, x in zip(names, text, strict=True) if _UNSURE.fullmatch(x)]
        marks = {mark for x in text if not _UNSURE.fullmatch(x) for mark in re.findall("[.,]", x)[-1:]}
        if unsure and len(marks) == 2:
            fix = "Write all decimals with the same mark."
            raise TorqlineError(f"{unsure[0]} can be read in two ways.", code="ambiguous", fix=fix)
        # Where no cell shows the decimal mark, 1,234 is refused, and so is 1.234 between semicolons.
        comma_is_mark = "," in marks if marks else self.separator == ";" and not text.str.contains(",").any()
        return _with_points(text, comma_is_mark, lambda i: names[i], thousands=thousands and marks == {"."})


def read_table(
    text: str, column_of: Callable[[str], Column], is_header: Callable[[set[str | None]], bool]
) -> TextTable | None:
    """The table under the first row whose keys make a header, or None if there is no such row.

    A row of units joins the header. Blank rows, comments, totals and repeated headers are left out.
    """
    lines = text.split("\n")
    head = "\n".join(line[:10_000] for line in lines[:_TITLE_LINES])
    headers = []
    for separator in SEPARATORS:
        for first, last, cells in csv_rows(head, separator, lenient=True):
            columns = [column_of(" ".join(cell.split())) for cell in cells]
            if is_header(keys := {column.key for column in columns}):
                commented = cells[0].startswith("#") and columns[0].key is None
                headers.append((commented, -len(keys), first, last, separator, columns))
                if not commented:
                    break
    if not headers:
        return None
    *_, first, last, separator, columns = min(headers)
    headings, rows = [column.heading for column in columns], {}
    for line, _, cells in csv_rows("\n".join(lines[last:]), separator, last + 1):
        cells = [" ".join(cell.split()) for cell in cells]
        start = next((units.narrow(x) for x in cells if x.lower() not in BLANK), "")
        if any(cells) and cells != headings and not (_COMMENT.match(start) or _TOTALS.fullmatch(start)):
            rows[line] = cells
    if rows and (below := _unit_row(rows[min(rows)], columns)):
        del rows[min(rows)]
        columns = [replace(x, unit=x.unit or unit) for x, unit in zip(columns, below, strict=True)]
    return TextTable(separator, "\n".join(line[:300] for line in lines[: first - 1]), columns, rows)


def bare_unit(text: str) -> str:
    """Without brackets. A dash, a 1 or ":1" says that there is no unit."""
    text = units.narrow(text)
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    return "" if text.lower() in (*BLANK, "1", ":1") else text


def _unit_row(cells: list[str], columns: list[Column]) -> list[str] | None:
    """The unit of each column, if this is a row of units. Under a column of text it may say "Unit" or the like."""
    found = [bare_unit(cell) for cell in [*cells, *[""] * len(columns)][: len(columns)]]
    stated = [unit for unit, column in zip(found, columns, strict=True) if unit and column.numeric]
    has_numbers = any(re.match(r"(?!1 ?/ ?[^\W\d])[-+−]?[.,]?\d", x) for x in stated)
    only_dashes = not any(found) and "1" not in cells
    return found if only_dashes or (any(map(units.is_unit, stated)) and not has_numbers) else None
