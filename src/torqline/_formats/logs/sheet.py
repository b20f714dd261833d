"""A table of cells in any file format, and finding its headings and data as people lay them out."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._formats.logs.headers import is_unit
from torqline._formats.table_reader import EMPTY, numbers
from torqline._log.findings import Findings

Row = Sequence[str]

COMMENT_STARTS = ("#", "%", "//")
HEAD_ROWS = 2000
JOINT_NAMES = re.compile(r"(?i)(joint[\W_]?|^|\W)(names?|joints|colheaders)$")  # heads a list of names

_NUMBER = re.compile(
    r"""(="|['(])?[-+−–]?(\d{1,3}([\s'’.,]\d{3})+|\d*)([.,]\d*)?(?<=[\d.])([eEdD][-+]?\d+)?[")]?|[-+]?inf"""
)
_STAMP = re.compile(
    r"(?=.*\d:\d\d)(\d+ days?,? )?([\w./-]+,? ){0,4}[\d./T_-]*\d:[\d:.,]+ ?([ap]m|z|utc)? ?([-+][\d:]+)?",
    re.I,
)

# What stands around and between the entries of [0.1, 0.2], (0.1, 0.2), [0.1 0.2] or array('d', [0.1, 0.2]).
LIST_MARKS = r"""[\w.]+\((?:'\w', )?|, dtype=[\w.]+|[\[\](){},;'"]"""
_LIST = re.compile(r"(?s)(?:(?:array|tensor)\(|\[|\{|\([^,]*,\s).*[\])}]")


@dataclass(frozen=True)
class Cells:
    """Consecutive rows of the columns that were asked for, by column number."""

    columns: dict[int, pl.Series]
    places: NDArray[np.int64]
    counted: str  # what the places count: "line" or "row"
    done: float  # the share of the file that is read
    decimal_comma: bool = False
    broken: Sequence[tuple[int, TorqlineError]] = ()  # the rows that could not be read, by place

    def place(self, row: int) -> str:
        return f"{self.counted} {self.places[row]}"

    def numbers(self, column: int, heading: str) -> Array:
        return numbers(self.columns[column], self.decimal_comma, heading, self.place)


@dataclass(frozen=True)
class TableSource:
    """`read(columns, clock, findings)` gives the rows. `clock` is the time's column, whose digits all count."""

    kind: str
    names: Sequence[str]
    read: Callable[[Sequence[int], int | None, Findings], Iterator[Cells]]


def item_headings(name: str, count: int, joints: Sequence[str]) -> list[str]:
    """A heading for each entry of a list: by joint if there are just as many, and else by number."""
    if len(joints) == count:
        return [joint if name == "data" else f"{joint}.{name}" for joint in joints]
    return [f"{name}[{i}]" for i in range(count)]


def list_items(cell: str) -> list[str]:
    """The entries of a cell that holds a list, and none for any other."""
    return re.sub(LIST_MARKS, " ", cell).split() if _LIST.fullmatch(cell.strip()) else []


def is_value(cell: str) -> bool:
    """Whether a cell holds a number, a time stamp or a list of numbers."""
    cell = cell.strip()
    if cell.endswith(("]", ")", "}")) and cell != "[1]" and (items := list_items(cell)):  # [1] is a unit
        return any(map(_NUMBER.fullmatch, items)) and all(x in EMPTY or _NUMBER.fullmatch(x) for x in items)
    return 0 < len(cell) < 400 and bool(
        _NUMBER.fullmatch(cell) or (len(cell) < 60 and _STAMP.fullmatch(cell))
    )


def is_text(cell: str) -> bool:
    return cell.strip().lower() not in EMPTY and not is_value(cell)


def is_data(row: Row) -> bool:
    values = sum(map(is_value, row))
    return values > 1 or (values == 1 and sum(map(is_text, row)) <= 2)


def filled_width(row: Row) -> int:
    return next((i + 1 for i in range(len(row) - 1, -1, -1) if row[i].strip()), 0)


@dataclass(frozen=True)
class Header:
    names: list[str]  # empty strings if there are no headings
    written: Row  # the row as it stands, which some loggers repeat
    start: int  # the first row after it


def find_header(rows: Sequence[Row]) -> Header:
    """The headings are the row with the most text that fits the data. A row of units or groups joins it."""
    probe = rows[-20:] if len(rows) > 300 else rows
    widths = Counter(len(row) for row in probe if is_data(row))
    if not widths:
        fix = "Give a table with one row a sample, under headings such as time, elbow.position."
        raise TorqlineError("there are no rows of numbers.", code="no-rows", fix=fix)
    width = max(widths, key=lambda x: (widths[x], x))
    best, most, data_since, run = None, (False, 0), False, 0
    for index, row in enumerate(rows):
        texts, values = sum(map(is_text, row)), sum(map(is_value, row))
        run = run + 1 if is_data(row) and len(row) == width else 0
        if run > 30:
            break
        if values > texts / 4 or not texts:
            data_since |= run > 0
            continue
        score = (filled_width(row) <= width <= len(row) + 1, texts)
        if not _is_units(row) and (score > most or (score == most and not data_since)):
            best, most, data_since = index, score, False
    if best is None or (3 * most[1] < width - 1 and not any(map(_is_heading, rows[best]))):
        return Header([""] * width, (), next(i for i, x in enumerate(rows) if is_data(x) and len(x) == width))

    names, start = [cell.strip() for cell in rows[best]], best + 1
    names[0] = re.sub(r"^(#+|%|//)\s*", "", names[0])
    repeated = len(set(filter(None, names))) < sum(map(bool, names))
    if repeated and best and sum(map(is_text, rows[best - 1])) > 1:
        names = _joined(_carried_right(rows[best - 1]), names, "{} {}")
    following = next((i for i in range(start, len(rows)) if filled_width(rows[i])), None)
    if following is not None and _is_units(rows[following]):
        units = [cell.strip(" []()#") for cell in rows[following]]
        names = _joined(names, ["" if unit == "-" else unit for unit in units], "{} [{}]")
        start = following + 1
    elif best and _is_units(rows[best - 1]) and len(rows[best - 1]) == len(names):
        names = _joined(names, [cell.strip(" []()#") for cell in rows[best - 1]], "{} [{}]")
    return Header(names[: max(width, filled_width(names))], rows[best], start)


def _is_heading(cell: str) -> bool:
    return bool(re.search(r"(?i)position|^time\b", cell))


def _is_units(row: Row) -> bool:
    cells = [cell.strip() for cell in row if is_text(cell)]
    units = sum(is_unit(cell) or cell[0] + cell[-1] in ("[]", "()") for cell in cells)
    return bool(cells) and 2 * units > len(cells) and not any(map(is_value, row))


def _carried_right(row: Row) -> list[str]:
    """A merged cell shows its text over every column that it spans."""
    cells = [cell.strip() for cell in row]
    for i in range(1, len(cells)):
        cells[i] = cells[i] or cells[i - 1]
    return cells


def _joined(first: Row, second: Row, form: str) -> list[str]:
    width = max(len(first), len(second))
    pairs = zip([*first, *[""] * (width - len(first))], [*second, *[""] * (width - len(second))], strict=True)
    return [form.format(a, b) if a and b else a or b for a, b in pairs]


class RowFilter:
    """Leaves out what is not data: blank rows, comments, repeated headings, and totals or notes at the end."""

    def __init__(self, header: Header, key: int, place: str, findings: Findings) -> None:
        """`key` is a column that holds a value or nothing in every row of data."""
        self._heading = [cell.strip() for cell in header.written]
        self._key, self._place, self._findings = key, place, findings
        self._footer: tuple[int, str] | None = None
        self._started = False
        self.broken: list[tuple[int, TorqlineError]] = []

    def keeps(self, number: int, row: Row) -> bool:
        first = row[0].strip() if row else ""
        cell = row[self._key] if self._key < len(row) else ""
        if is_value(cell) and not first.startswith(COMMENT_STARTS):
            if self._footer is None or not first or is_value(first):
                self.saw_data()
                return True
            return False
        if not filled_width(row) or (first.startswith(COMMENT_STARTS) and first.lower() not in EMPTY):
            return False
        if [x.strip() for x in row] == self._heading or _is_units(row):
            return False
        if is_text(cell) or not any(map(is_value, row)) or is_text(first):
            if self._footer is None and (self._started or is_data(row)) and any(map(is_text, row)):
                self._footer = (number, cell if is_text(cell) else next(filter(is_text, row)))
            return False
        return self._footer is None

    def saw_data(self) -> None:
        self._started = True
        if self._footer:
            number, text = self._footer
            cause = f"{text.strip()[:60]!r} stands among the data, but is not a number or a time."
            self.refuse(number, cause, "Correct it, or remove the row.")
            self._footer = None

    def refuse(self, number: int, cause: str, fix: str) -> None:
        self.broken.append(
            (number, TorqlineError(cause, code="bad-row", fix=fix, place=f"{self._place} {number}"))
        )

    def finish(self) -> None:
        if self._footer:
            cause = f"the data ends before {self._place} {self._footer[0]} ({self._footer[1].strip()[:40]!r})"
            self._findings.add("other-text", f"{cause}; the text from there on is left out.")
