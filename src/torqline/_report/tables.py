"""Tables and numbers as text. This imports nothing heavy, since every command loads it."""

import math
import numbers
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike

Status = Literal["pass", "fail", "warn", "info"]

_LONGEST_LIFE = 100_000  # h; eleven years without a stop
_PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
# Control codes but tab and newline, marks that reorder text, and bytes that were not valid text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Mark:
    """A table cell whose text is coloured by its status."""

    text: str
    status: Status


Cell = str | float | Mark | None


@dataclass(frozen=True)
class Table:
    """Shown alike in the terminal and on the page. Numbers get four figures; None and NaN show as a dash."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    @property
    def numeric_columns(self) -> list[bool]:
        """Which columns to align right: those after the first whose cells all begin as numbers do."""
        return [
            column > 0 and all(re.match(r"[-+−<>±∞]|\d|$", cell_text(row[column])) for row in self.rows)
            for column in range(len(self.header))
        ]


def cell_text(cell: Cell) -> str:
    if isinstance(cell, Mark):
        return printable(cell.text)
    return printable(cell) if isinstance(cell, str) else number_text(cell)


def number_text(value: float | None, figures: int = 4) -> str:
    """`figures` significant figures, with an exponent only for the very large and the very small."""
    if value is None or math.isnan(value):
        return "-"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0 or isinstance(value, numbers.Integral):
        return f"{int(value):,}"
    scientific = f"{value:.{figures - 1}e}"
    exponent = int(scientific.partition("e")[2])
    return f"{float(scientific):,.{max(0, figures - 1 - exponent)}f}" if -4 <= exponent < 7 else scientific


def life_text(hours: float | None) -> str:
    """A fatigue life is good to two figures at best. Past _LONGEST_LIFE, something else wears out first."""
    if hours is not None and hours > _LONGEST_LIFE:
        return f">{_LONGEST_LIFE:,}"
    return number_text(None if hours is None else float(hours), 2)


def with_figures(table: Table, figures: int) -> Table:
    """The table with its numbers rounded to fewer figures than four."""
    rows = [[number_text(x, figures) if isinstance(x, float) else x for x in row] for row in table.rows]
    return replace(table, rows=rows)


def percent_text(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return "-"
    return f"{100 * share:.0f}%" if abs(share) < 9.99 else f"{number_text(100.0 * share, 3)}%"


def share_cell(share: float | None) -> Mark:
    """A share of a limit, red beyond it. One that is only just beyond never reads as 100%."""
    if share is None or math.isnan(share):
        return Mark("-", "info")
    if share <= 1:
        return Mark(percent_text(share), "warn" if share > 0.9 else "pass")
    return Mark("∞" if math.isinf(share) else ">100%" if share <= 1.005 else percent_text(share), "fail")


def without_passes(table: Table) -> Table:
    """For figures that are not sure: none is marked as passing."""
    rows = [
        [Mark(x.text, "info") if isinstance(x, Mark) and x.status == "pass" else x for x in row]
        for row in table.rows
    ]
    return replace(table, rows=rows)


def printable(text: str) -> str:
    """Users' text with its control codes spelt out, so that it cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def check_plot_name(path: PathLike) -> None:
    if not os.fspath(path).lower().endswith(_PLOT_SUFFIXES):
        raise TorqlineError(f"{path}: a plot's name must end in one of {', '.join(_PLOT_SUFFIXES)}.")


def check_report_name(path: PathLike) -> None:
    if not os.fspath(path).lower().endswith((".html", ".htm")):
        raise TorqlineError(f"{path}: a report is a web page. Give a name that ends in .html.")
