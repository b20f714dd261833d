"""Tables as people lay them out, with titles, units and totals: finding their headings, and reading them from text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, zip_longest

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.units import shown
from torqline._formats import lazy_polars as pl
from torqline._formats.encodings import decoded
from torqline._formats.logs.columns import is_unit
from torqline._formats.logs.text import TextFile
from torqline._formats.table_reader import EMPTY, SEPARATORS, csv_rows, has_decimal_commas, numbers
from torqline._log.findings import Findings
from torqline._log.windows import walk

Row = Sequence[str]

COMMENT_STARTS = ("#", "%", "//")
HEAD_ROWS = 2000
JOINT_NAMES = re.compile(r"(?i)(joint[\W_]?|^|\W)(names?|joints|colheaders)$")  # heads a list of names

_OUR_HEADING = re.compile(r"(?i)position|^time\b")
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
    parts: Sequence[tuple[str, str]] = ()  # of a split log: each quantity, and the file or sheet with it


def item_headings(name: str, count: int, joints: Sequence[str]) -> list[str]:
    """A heading for each entry of a list: by joint if there are just as many, and else by number."""
    if len(joints) == count and not re.search(r"(?i)root_|base_|imu|gyro|accelerometer|foot", name):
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
    return bool((len(cell) < 400 and _NUMBER.fullmatch(cell)) or (len(cell) < 60 and _STAMP.fullmatch(cell)))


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
    best, best_score, has_data_below, run = None, (False, 0), False, 0
    for index, row in enumerate(rows):
        texts, values = sum(map(is_text, row)), sum(map(is_value, row))
        run = run + 1 if is_data(row) and len(row) == width else 0
        if run > 30:  # rows of data, one after another
            break
        if values > texts / 4 or not texts:
            has_data_below |= run > 0
            continue
        score = (filled_width(row) <= width <= len(row) + 1, texts)
        if not _is_units(row) and (score > best_score or (score == best_score and not has_data_below)):
            best, best_score, has_data_below = index, score, False
    is_title = best is not None and (3 * best_score[1] < width - 1 or filled_width(rows[best]) == 1 < width)
    if best is None or (is_title and not any(map(_OUR_HEADING.search, rows[best]))):
        data = [i for i, x in enumerate(rows) if is_data(x) and len(x) == width]
        trailing = all(not rows[i][-1].strip() for i in data)  # a separator ends each row
        return Header([""] * (width - trailing), (), data[0])

    names, start = [cell.strip() for cell in rows[best]], best + 1
    names[0] = re.sub(r"^(#+|%|//)\s*", "", names[0])
    repeated = len(set(filter(None, names))) < sum(map(bool, names))
    if repeated and best and sum(map(is_text, rows[best - 1])) > 1:
        # A merged cell of the row above names every column that it spans.
        above = [cell.strip() for cell in rows[best - 1]]
        names = _joined(accumulate(above, lambda left, cell: cell or left), names, "{} {}")
    following = next((i for i in range(start, len(rows)) if filled_width(rows[i])), None)
    if following is not None and _is_units(rows[following]):
        units = [cell.strip(" []()#") for cell in rows[following]]
        names = _joined(names, ["" if unit == "-" else unit for unit in units], "{} [{}]")
        start = following + 1
    elif best and _is_units(rows[best - 1]) and len(rows[best - 1]) == len(names):
        names = _joined(names, [cell.strip(" []()#") for cell in rows[best - 1]], "{} [{}]")
    return Header(names[: max(width, filled_width(names))], rows[best], start)


def _is_units(row: Row) -> bool:
    cells = [cell.strip() for cell in row if is_text(cell)]
    units = sum(is_unit(cell) or cell[0] + cell[-1] in ("[]", "()") for cell in cells)
    return bool(cells) and 2 * units > len(cells) and not any(map(is_value, row))


def _joined(first: Iterable[str], second: Row, form: str) -> list[str]:
    return [form.format(a, b) if a and b else a or b for a, b in zip_longest(first, second, fillvalue="")]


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
        error = TorqlineError(cause, code="bad-row", fix=fix, place=f"{self._place} {number}")
        self.broken.append((number, error))

    def finish(self) -> None:
        if self._footer:
            cause = f"the data ends before {self._place} {self._footer[0]} ({self._footer[1].strip()[:40]!r})"
            self._findings.add("other-text", f"{cause}; the text from there on is left out.")


# CSV, TSV and columns parted by spaces. Polars reads each regular block; the rest go row by row.

_KINDS = {"\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars", ",": "CSV", " ": "text with spaces"}
_PROBED_LINES = 20
# A time that float64 holds to well under a nanosecond. Any other is read as text.
_SHORT_TIME = re.compile(r"\s*[-+]?\d{0,6}([.,]\d*)?([eE](-\d+|\+?0+[0-6]?))?\s*")
_BARE_LIST = rb"(?m)(^|[,;\t] ?)(\[ *[-+.\d][^\[\]\n\"]*\])(?=[,;\t]|\r?$)"  # a list cell without quotes


def delimited_table(file: TextFile) -> TableSource:
    has_bare_lists = re.search(_BARE_LIST, file.head[-5000:].encode())
    text = _Delimited(file, _quoted_lists if has_bare_lists else bytes)
    if text.has_second_separator():
        text = _Delimited(file, _parted_by_spaces)
    kind = "PlotJuggler CSV" if "__time" in text.header.names else _KINDS[text.separator]
    table = TableSource(kind + " and decimal commas" * bool(text.decimal_comma), text.header.names, text.read)
    return _with_lists_spread(table, text.data[:_PROBED_LINES])


def _quoted_lists(block: bytes) -> bytes:
    return re.sub(_BARE_LIST, rb'\1"\2"', block)


def _parted_by_spaces(block: bytes) -> bytes:
    """An empty cell becomes nan, so that it keeps its column."""
    return re.sub(rb"[,;|]", b" ", re.sub(rb"(?m)(^|[,;|]) *(?=[,;|])", rb"\1nan", block))


def _has_row_names(header: Header, data: Sequence[Row], first_line: str) -> bool:
    """R's write.table starts each row with its name, and gives that column no heading."""
    quoted = bool(re.match(r'"[^"]*"[^"]+$', first_line))  # only the name is in quotes
    counted = all(row[0].strip() == str(i) for i, row in enumerate(data, start=1))
    if quoted and counted:
        return len(data[0]) == len(header.names) + 1
    return (quoted or counted) and filled_width(header.names) + 1 == max(map(filled_width, data))


def _separator(lines: Sequence[str]) -> str:
    """The one that leaves most of the text in cells that are numbers."""
    filled = [line for line in lines if re.search(r"\d", line)]
    probe = filled[len(filled) // 2 :][:_PROBED_LINES]

    def score(separator: str) -> tuple[float, bool]:
        rows = [row for _, _, row in _rows("\n".join(probe), separator, 1, lenient=True) if len(row) > 1]
        digits = sum(sum(map(str.isdigit, cell)) for row in rows for cell in row if is_value(cell))
        return digits, separator != " " and any(separator in line for line in lines[:_PROBED_LINES])

    return max((*SEPARATORS, " "), key=score)


def _spaced_header(header: Header, line: str, rows: Sequence[Row]) -> Header:
    """Headings over columns parted by spaces may hold spaces themselves, or be parted by commas."""
    width = len(next((row for row in rows[header.start :] if any(map(is_value, row))), header.names))
    if len(header.names) != width:
        for pattern in (r"\s*[,;\t]\s*", r"\s{2,}"):
            if len(names := re.split(pattern, line.lstrip("#% ").strip())) == width:
                return Header(names, header.written, header.start)
    return header


def _rows(text: str, separator: str, first: int, *, lenient: bool = False) -> Iterator[tuple[int, int, Row]]:
    """Each row with its first and last line."""
    if separator == " ":
        for number, line in enumerate(text.removesuffix("\n").split("\n"), start=first):
            if is_value(line.split(maxsplit=1)[0] if line.strip() else "") and '"' not in line:
                yield number, number, line.split()
            else:
                cells = re.findall(r'"[^"]*"|(?:[#%]+\s+)?\S+(?:\s+[\[(][^\])]{0,30}[\])])?', line)
                yield number, number, [cell.strip('"') for cell in cells]
    else:
        yield from csv_rows(text, separator, first, lenient=lenient)


_Columns = dict[int, "pl.Series"]


class _Delimited:
    """The layout is found in the file's head. `prepare` rewrites the head and each block first."""

    def __init__(self, file: TextFile, prepare: Callable[[bytes], bytes]) -> None:
        self.file, self.prepare = file, prepare
        lines = prepare(file.head.encode()).decode().split("\n")[:HEAD_ROWS]
        self.separator = _separator(lines)
        numbered = list(_rows("\n".join(lines), self.separator, 1, lenient=True))
        rows = [row for _, _, row in numbered]
        header = find_header(rows)
        self.skipped = numbered[header.start - 1][1] if header.start else 0  # lines before the data
        if self.separator == " " and header.written:
            header = _spaced_header(header, lines[self.skipped - 1], rows)
        self.data = [row for row in rows[header.start :][:200] if any(map(is_value, row))]
        if not self.data:
            cause = "there are no rows of numbers under the headings."
            raise TorqlineError(cause, code="no-rows", fix="Check that the file is whole.")
        first_line = lines[numbered[header.start][0] - 1].lstrip()
        if header.written and _has_row_names(header, self.data, first_line):
            header = replace(header, names=["", *header.names])
        self.header, self.first_row = header, self.data[0]
        self.decimal_comma = has_decimal_commas(pl.Series([cell for row in self.data for cell in row]))

    def has_second_separator(self) -> bool:
        """Whether a column was added with a comma, or the like, to columns that are parted by spaces."""
        return self.separator == " " and any(
            re.search("[,;|]", name) and re.search(r"\d[,;|]|[,;|]-?\d", cell) and not is_value(cell)
            for row in self.data
            for name, cell in zip(self.header.names, row, strict=False)
        )

    def read(self, columns: Sequence[int], clock: int | None, findings: Findings) -> Iterator[Cells]:
        keep = RowFilter(self.header, columns[0] if clock is None else clock, "line", findings)
        line, comma = self.skipped + 1, self.decimal_comma

        def parse(item: tuple[bytes, float]) -> tuple[bytes, float, int, bool | None, _Columns | None]:
            block, mark = item[0], comma
            count = _count(block, "\n") + (not block.endswith(b"\n"))
            return *item, count, mark, self._regular(block, count, columns, clock, mark)

        for block, done, count, mark, found in walk(parse, self._data_blocks()):
            if mark != comma:  # an earlier block has since shown the decimal mark
                found = self._regular(block, count, columns, clock, comma)
            if found is not None:
                keep.saw_data()
                places = np.arange(line, line + count)
            else:
                found, places = self._row_by_row(block, line, columns, keep, findings)
            if comma is None and (texts := [x for x in found.values() if x.dtype == pl.String]):
                comma = has_decimal_commas(pl.concat(texts))
            line += count
            uses_last_column = columns[-1] == len(self.first_row) - 1
            if uses_last_column and not block.endswith(b"\n") and _ends_short(block, self.separator):
                cause = f"line {line - 1} has no line end and a short last number: it may be cut off."
                findings.add("cut-number", cause)
            if len(places):
                yield Cells(found, places, "line", done, bool(comma), keep.broken)
                keep.broken = []
            elif keep.broken:
                raise keep.broken[0][1]
        keep.finish()

    def _data_blocks(self) -> Iterator[tuple[bytes, float]]:
        skipped = 0
        for block, done in self.file.blocks():
            start = 0
            while skipped < self.skipped and start < len(block):
                start, skipped = block.find(b"\n", start) + 1 or len(block), skipped + 1
            if start < len(block):
                yield self.prepare(block[start:]), done

    def _regular(
        self, block: bytes, count: int, columns: Sequence[int], clock: int | None, comma: bool | None
    ) -> _Columns | None:
        """The columns, if each of the `count` lines is a row of data as wide as the first."""
        width = len(self.first_row)
        if not filled_width(self.first_row) <= len(self.header.names) or width <= columns[-1]:
            return None
        if self.separator == " " and any(x in block for x in (b"  ", b"\t", b"\n ", b" \n", b" \r")):
            block = b"\n".join([b" ".join(line.split()) for line in block.split(b"\n")])
        if _count(block, self.separator) != count * (width - 1):
            return None
        # Polars would take the point of 1.234 for a decimal mark even beside decimal commas.
        for as_text in (True,) if comma and (b"." in block or self.separator == ",") else (False, True):
            schema: dict[str, type[pl.DataType]] = {str(i): pl.String for i in range(width)}
            if not as_text:
                exact = (i for i in columns if i != clock or _SHORT_TIME.fullmatch(self.first_row[i]))
                schema |= {str(i): pl.Float64 for i in exact}
            try:
                frame = pl.read_csv(
                    block,
                    has_header=False,
                    separator=self.separator,
                    schema=schema,
                    columns=list(columns),
                    decimal_comma=bool(comma) and not as_text,
                    encoding="utf8-lossy",
                    quote_char='"' if b'"' in block else None,  # a quarter faster without
                )
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
                continue
            found = {i: frame[str(i)] for i in columns}
            key = found[columns[0] if clock is None else clock]
            if len(frame) != count or key.has_nulls() or (key.dtype == pl.String and _has_words(key)):
                return None
            has_holes = any(x.has_nulls() for x in found.values())
            return None if has_holes and not _evenly_parted(block, self.separator, width) else found
        return None

    def _row_by_row(
        self, block: bytes, line: int, columns: Sequence[int], keep: RowFilter, findings: Findings
    ) -> tuple[_Columns, np.ndarray]:
        text, width = decoded(block), len(self.header.names)
        last = line + text.rstrip().count("\n")
        rows, places = [], []
        for number, _, row in _rows(text, self.separator, line):
            if not keep.keeps(number, row):
                continue
            if len(row) <= columns[-1] and number == last and not block.endswith(b"\n"):
                cause = f"line {last} is cut short, as if the logger was stopped; it is left out."
                findings.add("cut-short", cause)
            elif len(row) <= columns[-1] or (len(row) > width and filled_width(row) > width):
                cause = f"it has {len(row)} cells, but the table has {width} columns."
                fix = "Check it for decimal commas" if len(row) > width else "Give it its empty cells"
                keep.refuse(number, cause, f"{fix}, or remove it.")
            else:
                rows.append(row)
                places.append(number)
        return {i: pl.Series([row[i] for row in rows], dtype=pl.String) for i in columns}, np.array(places)


def _count(block: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))  # `bytes.count` is slower


def _ends_short(block: bytes, separator: str) -> bool:
    """Whether the last line ends in far fewer digits than those before it, as when a logger is killed."""
    lines = block.rsplit(b"\n", 9)[1:] or [block]
    *before, last = (len(line.rstrip().rpartition(separator.encode())[2]) for line in lines)
    return bool(before) and 0 < last < min(before) - 3


def _has_words(cells: pl.Series) -> bool:
    """Whether some cell is unlike a number or a time stamp, as a comment or a total's label is."""
    return not cells.str.contains(r"^\s*[-+−]?[.,]?\d|^[\w, ]+\d:\d\d").all()


def _evenly_parted(block: bytes, separator: str, width: int) -> bool:
    """Whether every line has `width` cells. The total is right even if one line is short and one is long."""
    data = np.frombuffer(block, np.uint8)
    before = np.searchsorted(np.flatnonzero(data == ord(separator)), np.flatnonzero(data == ord("\n")))
    return bool((np.diff(before, prepend=0) == width - 1).all())


def _with_lists_spread(table: TableSource, rows: Sequence[Row]) -> TableSource:
    """The table with a further column for each entry of cells such as "[0.1, 0.2]". `rows` are its first data."""
    samples: dict[int, list[str]] = {}  # the longest list of each column that holds lists
    for row in rows:
        for i, cell in enumerate(row[: len(table.names)]):
            if len(items := list_items(cell)) > len(samples.get(i, ())):
                samples[i] = items
    if not samples:
        return table
    key = next((i for i in samples if JOINT_NAMES.search(table.names[i])), None)
    joints = [] if key is None else samples[key]
    names = ["" if i in samples else name for i, name in enumerate(table.names)]
    sources = [(i, 0) for i in range(len(names))]  # the table's column, and the place in its list
    for i in sorted(samples.keys() - {key}):
        names += item_headings(table.names[i], len(samples[i]), joints)
        sources += [(i, k) for k in range(len(samples[i]))]

    def read(columns: Sequence[int], clock: int | None, findings: Findings) -> Iterator[Cells]:
        wanted = {sources[i][0] for i in columns}
        if key is not None and wanted & samples.keys():
            wanted.add(key)
        for cells in table.read(sorted(wanted), None if clock is None else sources[clock][0], findings):
            lists = {i: _split(cells.columns[i]) for i in wanted if i in samples}
            for i, entries in lists.items():
                if i == key:
                    odd = entries.list.join(",") != ",".join(joints)
                    cause = "has other names than the first row. Give each joint its own columns"
                else:
                    odd = ~entries.list.len().is_in([0, len(samples[i])])
                    cause = f"is not a list of {len(samples[i])}, as the others are. Correct it"
                if odd.any():
                    row = odd.arg_true()[0]
                    cell = f"{shown(cells.columns[i][row])} in column {table.names[i]!r}"
                    raise TorqlineError(f"{cell} {cause}.", code="bad-row", place=cells.place(row))
            spread = {column: cells.columns[column] for column in columns if column < len(table.names)}
            for column in set(columns) - spread.keys():
                i, k = sources[column]
                spread[column] = lists[i].list.get(k, null_on_oob=True)
            yield replace(cells, columns=spread)

    return replace(table, names=names, read=read)


def _split(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.replace_all(LIST_MARKS, " ").str.extract_all(r"\S+")
