"""Catalogues of motors, gears, screws, belts and racks, as CSV. The keys and units are a robot file's."""

from __future__ import annotations

import csv
import io
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from torqline._base import units
from torqline._base.errors import TorqlineError, TorqlineWarning, unknown_name
from torqline._base.files import PathLike
from torqline._base.located import located
from torqline._io.robots.fields import Section
from torqline._io.robots.sources import read_text
from torqline._io.robots.toml_drives import (
    FEED_KEYS,
    GEAR_KEYS,
    MOTOR_KEYS,
    TEXT_KEYS,
    keys_of,
    read_datasheet,
)
from torqline._model.drives import FEED_KINDS, Feed, Gear, Motor

_INVENTED = "this catalogue's parts are invented. Use the makers' figures before you buy."
# The catalogues that come with Torqline, and the warning that goes with each.
_SHIPPED = {
    "illustrative": _INVENTED,
    "illustrative-linear": _INVENTED,
    "makers": "each part names its source, and the screw's is second-hand. Check the figures against the "
    "current datasheet before you buy.",
}

_TURNING_QUANTITIES = MOTOR_KEYS | GEAR_KEYS | {"ratio": units.NUMBER}
_QUANTITIES = _TURNING_QUANTITIES | {key: x for keys in FEED_KEYS.values() for key, x in keys.items()}
# Without a feed in the file these are not read: beside a motor, a length or a diameter is only its size.
_FEED_COLUMNS = {"supports", *_QUANTITIES.keys() - _TURNING_QUANTITIES.keys()}
_KEYS = {key: key for key in ("type", "fits", "supports", *TEXT_KEYS, *_QUANTITIES)} | {
    "kind": "type",
    "model": "name",
    "weight": "mass",
    "gear_ratio": "ratio",
    "reduction_ratio": "ratio",
    "max_torque": "peak_torque",
    "nominal_torque": "rated_torque",
    "maximum_speed": "max_speed",
    **dict.fromkeys(("l10", "l10_life", "life_l10", "rated_life_l10"), "rated_life"),
    **dict.fromkeys(("l50", "l50_life", "life_l50"), "rated_life_l50"),
}
_ON_A_MOTOR = {"inertia": "rotor_inertia", "rated_torque": "continuous_torque"}
_KINDS = {"motor": "motor", "gear": "gear", "gearbox": "gear", "gearhead": "gear", "reducer": "gear"}
_KINDS |= {kind: kind for kind in FEED_KINDS} | dict.fromkeys(("ball screw", "ballscrew"), "screw")
# A part needs one of these, or it could not fail.
_LIMITS = {"motor": ("peak_torque", "continuous_torque"), "gear": ("peak_torque", "average_torque")}
_LIMITS |= dict.fromkeys(FEED_KINDS, ("peak_force", "static_load"))
# Datasheets give these in rpm, and a bare number elsewhere in Torqline is in rad/s.
_NEED_A_UNIT = {units.ANGULAR_SPEED.unit: "rpm", units.SPEED_CONSTANT.unit: "rpm/V"}
_EMPTY = ("", "-", "--", "−", "–", "—", "n/a", "na", "nan", "null", "none", "#n/a")
_UNIT_AFTER_KEY = r"(?:\s*[(\[](.*)[)\]]|[\s_,/]+(?:in (?=.))?(.*))?"  # in brackets, or trailing
_TOTALS = re.compile(r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|合計|合计)\W*(?:\(.*\))?", re.IGNORECASE)
_OTHER_WORD = re.compile(r"(?i:in|min|rev)|[^N]")
_DIGITS = re.compile(r"[-+]?[\d.,]+")
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(\{}\d{{3}})+"


@dataclass(frozen=True)
class Offer:
    """One row. Two parts go together if they share a label in `fits`, or if either has none."""

    part: Motor | Gear | Feed
    ratio: float
    fits: frozenset[str]

    def goes_with(self, other: Offer) -> bool:
        return not self.fits or not other.fits or bool(self.fits & other.fits)


@dataclass(frozen=True)
class Catalogue:
    offers: tuple[Offer, ...]

    def pairs(
        self, present_ratio: float, present_gear: Gear, *, keep_gear: bool = False
    ) -> Iterator[tuple[Motor, float, Gear]]:
        """Every motor with every gear that fits it. Without gears on offer, the present one stays."""
        gears = [] if keep_gear else [x for x in self.offers if isinstance(x.part, Gear)]
        for motor in self.offers:
            for gear in gears or [Offer(present_gear, present_ratio, frozenset())]:
                if motor.goes_with(gear) and isinstance(motor.part, Motor) and isinstance(gear.part, Gear):
                    yield motor.part, gear.ratio, gear.part

    def linear_axes(self) -> Iterator[tuple[Motor, float, Gear, Feed]]:
        """Every feed with every motor that fits it, directly or through a gear that fits both."""
        for feed, motor in product(self.offers, repeat=2):
            if not (isinstance(feed.part, Feed) and isinstance(motor.part, Motor)):
                continue
            if motor.goes_with(feed):
                yield motor.part, 1.0, Gear(), feed.part
            for gear in self.offers:
                if isinstance(gear.part, Gear) and motor.goes_with(gear) and gear.goes_with(feed):
                    yield motor.part, gear.ratio, gear.part, feed.part


def read_catalogue(files: Sequence[PathLike]) -> Catalogue:
    if not (isinstance(files, Sequence) and files and all(isinstance(x, str | os.PathLike) for x in files)):
        raise TorqlineError("the catalogue must be one CSV file, a list of them, 'makers' or 'illustrative'.")
    offers: list[Offer] = []
    for file in files:
        caution = _SHIPPED.get(file) if isinstance(file, str) else None
        if file != "illustrative" and os.path.isfile(file):  # a file of that name is the user's own
            caution = None
        path = Path(__file__).with_name(f"{file}.csv") if caution else Path(file)
        with located(os.fspath(file)):
            found, notes = _read(_text(path))
        for note in filter(None, (*notes, caution)):
            warnings.warn(f"{os.fspath(file)}: {note}", TorqlineWarning, stacklevel=3)
        offers += found
    catalogue = Catalogue(tuple(offers))
    if not any(catalogue.pairs(1.0, Gear())):
        has_motor = any(isinstance(offer.part, Motor) for offer in offers)
        cause = "no motor shares a label in 'fits' with a gear. Correct the labels."
        cause = cause if has_motor else "there is no motor. Add some, or give a second catalogue."
        raise TorqlineError(f"{', '.join(map(str, files))}: {cause}")
    return catalogue


def _text(path: Path) -> str:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods") or os.path.isdir(path):
        raise TorqlineError("a catalogue is a CSV file. Save the sheet as CSV, and give that.")
    return read_text(path)


def _read(text: str) -> tuple[list[Offer], list[str]]:
    """The offers in one file, and what to warn of."""
    header, rows = _table(text)
    columns = [_heading(cell) for cell in header]
    types = [x for _, cells in rows for (key, _), x in zip(columns, cells, strict=False) if key == "type"]
    if not any(_KINDS.get(x.lower()) in FEED_KINDS for x in types):
        columns = [("", "") if key in _FEED_COLUMNS else (key, unit) for key, unit in columns]
    if rows and (stated_units := _unit_row(rows[0][1], columns)):
        rows.pop(0)
        columns = [(key, unit or below) for (key, unit), below in zip(columns, stated_units, strict=True)]
    keys = [key for key, _ in columns if key]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise TorqlineError(f"two columns give {twice[0]}. Keep one.")
    if not rows:
        raise TorqlineError("there is a header but no parts. Add a row for each motor and gear.")
    for title, (key, unit) in zip(header, columns, strict=True):
        if key in _QUANTITIES:
            with located(f"column {title!r}"):
                _QUANTITIES[key].factor(unit)

    stated = []
    for _, cells in rows:
        pairs = zip(columns, cells, strict=False)
        filled = {key: cell for (key, _), cell in pairs if key and cell.lower() not in _EMPTY}
        stated.append({key: x if key in TEXT_KEYS else units.narrow(x) for key, x in filled.items()})
    marks = {_decimal_mark(cell) for row in stated for key, cell in row.items() if key in _QUANTITIES}
    named = 1 + max(index for index, title in enumerate(header) if title)
    offers, unused = [], set()
    for (line, cells), values in zip(rows, stated, strict=True):
        with located(f"line {line}"):
            if not named <= len(cells) <= len(header) or any(cells[named:]):
                raise TorqlineError(
                    f"there are {len(cells)} cells under {len(header)} headings. Give one cell for each, "
                    "empty if unknown, and put quotes around a cell that holds the separator."
                )
            for key, unit in columns:
                if key in values and key in _QUANTITIES:
                    with located(key):
                        values[key] = _quantity_text(values[key], key, unit, marks)
            offer, left_over = _offer(values)
        offers.append(offer)
        unused |= left_over
    notes = [f"a {kind}'s {key} is not used." for kind, key in sorted(unused)]
    if unknown := [title for title, (key, _) in zip(header, columns, strict=True) if title and not key]:
        known = f"{', '.join(_TURNING_QUANTITIES)}, and those of a screw, belt or rack"
        notes.append(f"these columns are not used: {', '.join(unknown)}. Known are: {known}.")
    return offers, notes


def _table(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, which is the first row with a name and a mass, and the numbered rows below it."""
    found = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise TorqlineError(f"line {reader.line_num}: {error}. Check the quotes.") from None
        rows = [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("#")]
        for index, (_, cells) in enumerate(rows[:50]):
            keys = {_heading(cell)[0] for cell in cells}
            if {"name", "mass"} <= keys:
                below = [row for row in rows[index + 1 :] if row[1] != cells and not _is_totals(row[1])]
                found.append((len(keys), cells, below))
                break
    if not found:
        raise TorqlineError(
            "no header row with the columns 'name' and 'mass' was found. Start the table with one such as: "
            "type,name,ratio,mass (kg),peak_torque (Nm),continuous_torque (Nm),max_speed (rpm)"
        )
    _, header, rows = max(found, key=lambda table: table[0])
    return header, rows


def _is_totals(cells: list[str]) -> bool:
    """Whether the first cell that holds anything names a sum. A part's row starts with its type or its name."""
    return bool(_TOTALS.fullmatch(next((units.narrow(x) for x in cells if x.lower() not in _EMPTY), "")))


def _heading(title: str) -> tuple[str, str]:
    """The key ("" if unknown) and the unit, from `Max speed (rpm)`, `max_speed_rpm` and such."""
    for spelling in sorted(_KEYS, key=len, reverse=True):
        words = r"[\s_.-]*".join(spelling.split("_"))
        if match := re.fullmatch(words + _UNIT_AFTER_KEY, units.narrow(title), re.IGNORECASE):
            key, bracketed, trailing = _KEYS[spelling], match[1], (match[2] or "").replace("_per_", "/")
            if bracketed is not None:
                return key, _unit(bracketed).replace("_per_", "/")
            # Another quantity's unit is refused later. But "ratio_min" and "torque_in" are other columns.
            is_foreign = (
                key in _QUANTITIES and units.is_unit(trailing) and not _OTHER_WORD.fullmatch(trailing)
            )
            if not trailing or _is_unit(trailing, key) or is_foreign:
                return key, trailing
    return "", ""


def _unit_row(cells: list[str], columns: list[tuple[str, str]]) -> list[str] | None:
    """The unit of each column, if this is a row of units. Under `name`, it may say "Unit" or the like."""
    found = [_unit(cell) for cell in [*cells, *[""] * len(columns)][: len(columns)]]
    pairs = zip(found, columns, strict=True)
    are_units = [units.is_unit(unit) for unit, (key, _) in pairs if unit and key in _QUANTITIES]
    return found if all(are_units) and (are_units or not any(found)) else None


def _unit(text: str) -> str:
    """Without brackets. A dash, a 1 or ":1" says that there is no unit."""
    text = units.narrow(text)
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    return "" if text.lower() in (*_EMPTY, "1", ":1") else text


def _is_unit(text: str, key: str) -> bool:
    try:
        return key in _QUANTITIES and bool(_QUANTITIES[key].factor(text))
    except TorqlineError:
        return False


def _decimal_mark(cell: str) -> str:
    """The mark that this cell shows to be the decimal one, if it shows that."""
    digits = match[0] if (match := _DIGITS.match(cell)) else ""
    marks = re.findall("[.,]", digits)
    return marks[-1] if marks and not re.fullmatch(_GROUPED.format(marks[-1]), digits) else ""


def _quantity_text(cell: str, key: str, unit: str, marks: set[str]) -> str:
    """The cell with a decimal point and its unit. `marks` are the decimal marks that the file shows."""
    cell = re.sub(r"(?<=\d)[ '’](?=\d{3}\b)", "", cell)
    if key == "ratio":
        cell = re.sub(r"^1 ?: ?| ?: ?1$", "", cell)
    if match := _DIGITS.match(cell):
        digits, decimal = match[0], _decimal_mark(cell)
        if not decimal and ("," in digits or ("." in digits and "," in marks)):
            if len(marks - {""}) != 1 or "." in digits:
                raise TorqlineError(f"{cell!r} could be read in two ways. Write it without a thousands mark.")
            (decimal,) = marks - {""}
        has_fraction = decimal and decimal in digits
        whole, mark, fraction = digits.rpartition(decimal) if has_fraction else (digits, "", "")
        grouping = "." if decimal == "," else ","
        if re.fullmatch(_GROUPED.format(grouping), whole):
            whole = whole.replace(grouping, "")
        cell = f"{whole}{'.' if mark else ''}{fraction}{cell[match.end() :]}"
    if units.has_unit(cell):
        return cell
    if not unit and (usual := _NEED_A_UNIT.get(_QUANTITIES[key].unit)):
        raise TorqlineError(f"the unit is not stated. Name the column '{key} ({usual})', or as it really is.")
    units.quantity(cell, units.NUMBER)
    return f"{cell} {unit}"


def _offer(values: dict[str, Any]) -> tuple[Offer, set[tuple[str, str]]]:
    """The part in one row, and the keys that mean nothing for it, each with its kind."""
    word = values.pop("type", "gear" if "ratio" in values else "motor")
    if (kind := _KINDS.get(word.lower())) is None:
        raise TorqlineError(unknown_name("type", word, tuple(_LIMITS)))
    fits = frozenset(re.findall(r"[^\s,;/|]+", values.pop("fits", "").lower()))
    ratio = Section(values, "", ", ").amount("ratio", units.NUMBER, 1.0, zero=False)
    if kind == "motor":
        renamed = {old: new for old, new in _ON_A_MOTOR.items() if new not in values}
        values = {renamed.get(key, key): value for key, value in values.items()}
    blank: Any = Motor() if kind == "motor" else Gear() if kind == "gear" else Feed(kind)
    known = {key for keys in keys_of(blank) for key in keys}
    foreign = values.keys() - known - {"ratio"}
    if (kind == "gear" and foreign - _FEED_COLUMNS) or (kind == "motor" and ratio != 1):
        raise TorqlineError(
            f"this row has both a ratio and a motor's figures. Give the {kind}'s alone: a gearmotor takes "
            "two rows, with one label in 'fits'."
        )
    if kind in FEED_KINDS and ratio != 1:
        raise TorqlineError(f"a {kind} has a lead and no ratio. Give its gear a row of its own.")
    # A screw that is cut to length has the mass of its shaft.
    needed = ["name", "mass"] if "length" in values or kind != "screw" else ["name", "diameter"]
    if missing := [key for key in (*needed, *(["ratio"] if kind == "gear" else [])) if key not in values]:
        raise TorqlineError(f"this {kind} has no {missing[0]}. Add it.")
    if not values.keys() & _LIMITS[kind]:
        raise TorqlineError(
            f"this {kind} has no {' or '.join(_LIMITS[kind])}, so it could not fail. Add them."
        )
    sheet = Section({key: value for key, value in values.items() if key in known}, "", ", ")
    return Offer(read_datasheet(sheet, blank), ratio, fits), {(kind, key) for key in foreign}
