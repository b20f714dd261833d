"""Cells to numbers, however they were typed."""

from collections.abc import Callable

import numpy as np
import polars as pl

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.units import LARGEST, shown

# Cells that stand for no value, in lower case.
EMPTY = (
    *("", "-", "--", "–", "—", "nan", "-nan", "+nan", "-nan(ind)", "na", "n/a", "n.a.", "nat", "null"),
    *("none", "<na>", "\\n", "missing", "#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#name?"),
)

Locate = Callable[[int], str]  # from a row of the block to words such as "line 12"

_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(?:\{0}\d{{3}})+"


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
    spaced = text.str.contains(r"^[-+]?\d{1,3}(?:[\s'’]\d{3})+(?:[.,]\d*)?$")
    text = text.str.replace_all(r"[\s'’]", "").zip_with(spaced, text)
    mark, other = (",", ".") if decimal_comma else (".", ",")
    # 1,234 could be a thousand and more, or one and a bit. Other cells of the column may tell.
    ambiguous = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}\{other}\d{{3}}$").fill_null(False)
    grouped = text.str.contains(_GROUPED.format(other) + rf"(?:\{mark}\d*)?$") & ~ambiguous
    if ambiguous.any():
        if grouped.any():
            grouped |= ambiguous
        elif has_decimal_commas(text.filter(~ambiguous)) in (None, decimal_comma):
            row = ambiguous.arg_max() or 0
            raise TorqlineError(
                f"{locate(row)}: {shown(cells[row])} in column {heading!r} could have a decimal mark or a "
                f"thousands mark, as other numbers use {mark!r} for decimals. Save it without thousands marks."
            )
    text = text.str.replace_all(other, "", literal=True).zip_with(grouped, text)
    return text.str.replace(",", ".", literal=True)


def numbers(cells: pl.Series, decimal_comma: bool, heading: str, locate: Locate) -> Array:
    """NaN for an empty cell. Text, infinity and absurd sizes are errors."""
    if cells.dtype == pl.String:
        text = plain_numbers(cells, decimal_comma, heading, locate)
        parsed = text.cast(pl.Float64, strict=False)
        if (unread := parsed.is_null() & text.is_not_null()).any():
            row = unread.arg_max() or 0
            raise TorqlineError(
                f"{locate(row)}: {shown(cells[row])} in column {heading!r} is not a number. "
                "Correct it, or leave the cell empty. Units go in the heading, as in 'elbow [deg]'."
            )
    elif cells.dtype.is_numeric() or cells.dtype == pl.Null:
        parsed = cells.cast(pl.Float64)
    else:
        raise TorqlineError(f"column {heading!r} holds {cells.dtype}, not numbers. Check --column.")
    values: Array = parsed.to_numpy()
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) >= LARGEST:
        row = int((np.abs(values) >= LARGEST).argmax())
        raise TorqlineError(
            f"{locate(row)}: {shown(cells[row])} in column {heading!r} is not a finite number below "
            f"{LARGEST:g}. Correct it, or leave the cell empty."
        )
    return values
