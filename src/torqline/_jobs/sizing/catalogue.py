"""Catalogues of motors, gears, screws, belts and racks, as CSV. The keys and units are a robot file's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from torqline._base import units
from torqline._base.errors import Diagnostic, TorqlineError, located, unknown_name
from torqline._base.files import PathLike
from torqline._formats.robots.fields import Section
from torqline._formats.robots.keys import DATASHEETS, dimensions
from torqline._formats.robots.sources import read_text
from torqline._formats.robots.toml_drives import read_datasheet
from torqline._formats.table_reader import BLANK, Column, bare_unit, read_table
from torqline._model.drives import FEED_KINDS, Feed, Gear, Motor

_INVENTED = Diagnostic(
    "invented-parts", "this catalogue's parts are invented.", "Use the makers' figures before you buy."
)
_COPIED = Diagnostic(
    "copied-datasheet", "each part names its source.", "Check the current datasheet before you buy."
)
_SHIPPED: dict[str, tuple[Diagnostic, *tuple[str, ...]]] = {  # their warnings and their files
    "illustrative": (_INVENTED, "illustrative"),
    "illustrative-linear": (_INVENTED, "illustrative-linear"),
    "makers": (_COPIED, "makers", "makers-actuators"),
    "makers-actuators": (_COPIED, "makers-actuators"),
}

_TEXTS = DATASHEETS["motor"].keys() - dimensions(DATASHEETS["motor"])
_TURNING_QUANTITIES = dimensions(DATASHEETS["motor"], DATASHEETS["gear"]) | {"ratio": units.NUMBER}
_QUANTITIES = _TURNING_QUANTITIES | dimensions(*DATASHEETS.values())
# Without a feed in the file these are not read: beside a motor, a length or a diameter is only its size.
_FEED_COLUMNS = {"supports", *_QUANTITIES.keys() - _TURNING_QUANTITIES.keys()}
_KEYS = {key: key for key in ("type", "fits", "supports", *_TEXTS, *_QUANTITIES)} | {
    "kind": "type",
    "model": "name",
    "weight": "mass",
    "gear_ratio": "ratio",
    "reduction_ratio": "ratio",
    "max_torque": "peak_torque",
    "nominal_torque": "rated_torque",
    "maximum_speed": "max_speed",
    **dict.fromkeys(("idle_torque", "no_load_running_torque"), "no_load_torque"),
    "torsional_rigidity": "torsional_stiffness",
    **dict.fromkeys(("l10", "l10_life", "life_l10", "rated_life_l10"), "rated_life"),
    **dict.fromkeys(("l50", "l50_life", "life_l50"), "rated_life_l50"),
}
_ON_A_MOTOR = {"inertia": "rotor_inertia", "rated_torque": "continuous_torque"}
_KINDS = {"motor": "motor", "gear": "gear", "gearbox": "gear", "gearhead": "gear", "reducer": "gear"}
_KINDS |= dict.fromkeys(("actuator", "gearmotor"), "actuator")
_KINDS |= {kind: kind for kind in FEED_KINDS} | dict.fromkeys(("ball screw", "ballscrew"), "screw")
# A part needs one of these, or it could not fail.
_LIMITS = {"motor": ("peak_torque", "continuous_torque"), "gear": ("peak_torque", "average_torque")}
_LIMITS |= {"actuator": _LIMITS["motor"]} | dict.fromkeys(FEED_KINDS, ("peak_force", "static_load"))
# What an actuator's row may state of its gear. Its losses are in its ratings.
_BUILT_IN = {"momentary_torque", "tilting_moment", "bearing_offset", "torsional_stiffness"}
# Datasheets give these in rpm, and a bare number elsewhere in Torqline is in rad/s.
_NEED_A_UNIT = {units.ANGULAR_SPEED.unit: "rpm", units.SPEED_CONSTANT.unit: "rpm/V"}
_HEADINGS = {spelling.replace("_", ""): key for spelling, key in _KEYS.items()}
_OTHER_WORD = re.compile(r"(?i:in|min|rev|turn)|[^N]")


@dataclass(frozen=True)
class Offer:
    """One row. Two parts go together if they share a label in `fits`, or if either has none."""

    part: Motor | Gear | Feed
    ratio: float
    fits: frozenset[str]
    built_in: Gear | None = (
        None  # of an actuator, which is a motor rated at its output and takes no other gear
    )

    def goes_with(self, other: Offer) -> bool:
        return not self.fits or not other.fits or bool(self.fits & other.fits)


@dataclass(frozen=True)
class Catalogue:
    name: str  # its files
    offers: tuple[Offer, ...]

    def pairs(
        self, present_ratio: float, present_gear: Gear, *, keep_gear: bool = False
    ) -> Iterator[tuple[Motor, float, Gear]]:
        """Every motor with every gear that fits it. Without gears on offer, the present one stays."""
        gears = [] if keep_gear else [x for x in self.offers if isinstance(x.part, Gear)]
        for motor in self.offers:
            own = [Offer(motor.built_in, 1.0, frozenset())] if motor.built_in else []
            for gear in (
                () if own and keep_gear else own or gears or [Offer(present_gear, present_ratio, frozenset())]
            ):
                if motor.goes_with(gear) and isinstance(motor.part, Motor) and isinstance(gear.part, Gear):
                    yield motor.part, gear.ratio, gear.part

    def linear_axes(self) -> Iterator[tuple[Motor, float, Gear, Feed]]:
        """Every feed with every motor that fits it, directly or through a gear that fits both."""
        for feed, motor in product(self.offers, repeat=2):
            if not (isinstance(feed.part, Feed) and isinstance(motor.part, Motor)):
                continue
            if motor.goes_with(feed):
                yield motor.part, 1.0, motor.built_in or Gear(), feed.part
            for gear in () if motor.built_in else self.offers:
                if isinstance(gear.part, Gear) and motor.goes_with(gear) and gear.goes_with(feed):
                    yield motor.part, gear.ratio, gear.part, feed.part


def read_catalogue(files: PathLike | Sequence[PathLike]) -> Catalogue:
    files = [files] if isinstance(files, str | os.PathLike) else files
    if not (isinstance(files, Sequence) and files and all(isinstance(x, str | os.PathLike) for x in files)):
        raise TorqlineError("the catalogue must be one CSV file, a list of them, 'makers' or 'illustrative'.")
    offers: list[Offer] = []
    for file in files:
        paths, notes = [Path(file)], []
        # A file of a shipped one's name is the user's own.
        if file == "illustrative" or (
            isinstance(file, str) and file in _SHIPPED and not os.path.isfile(file)
        ):
            notes, paths = (
                [_SHIPPED[file][0]],
                [Path(__file__).with_name(f"{x}.csv") for x in _SHIPPED[file][1:]],
            )
        with located(os.fspath(file)):
            for found, more in map(_read, paths):
                offers, notes = offers + found, more + notes
        for note in notes:
            note.at(os.fspath(file)).warn()
    catalogue = Catalogue(", ".join(map(str, files)), tuple(offers))
    if not any(catalogue.pairs(1.0, Gear())):
        has_motor = any(isinstance(offer.part, Motor) for offer in offers)
        cause = "no motor shares a label in 'fits' with a gear. Correct the labels."
        cause = cause if has_motor else "there is no motor. Add some, or give a second catalogue."
        raise TorqlineError(cause, code="no-parts", place=catalogue.name)
    return catalogue


def _read(path: Path) -> tuple[list[Offer], list[Diagnostic]]:
    """The offers in one file, and what to warn of."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods") or os.path.isdir(path):
        fix = "Save the sheet as CSV, and give that."
        raise TorqlineError("a catalogue is a CSV file.", code="unreadable-file", fix=fix)
    table = read_table(read_text(path), _column, lambda keys: {"name", "mass"} <= keys)
    if table is None:
        cause = "no header row with the columns 'name' and 'mass' was found."
        header = "type,name,ratio,mass (kg),peak_torque (Nm),continuous_torque (Nm),max_speed (rpm)"
        raise TorqlineError(cause, code="no-header", fix=f"Start the table with one such as: {header}")
    if not table.rows:
        fix = "Add a row for each motor and gear."
        raise TorqlineError("there is a header but no parts.", code="no-parts", fix=fix)
    columns = table.columns
    types = [x for row in table.rows.values() for c, x in zip(columns, row, strict=False) if c.key == "type"]
    if not any(_KINDS.get(units.narrow(x).lower()) in FEED_KINDS for x in types):
        columns = [Column(x.heading, None) if x.key in _FEED_COLUMNS else x for x in columns]
    for column in columns:
        if column.key in _QUANTITIES:
            with located(f"column {column.heading!r}"):
                _QUANTITIES[column.key].factor(column.unit)

    named = 1 + max(index for index, column in enumerate(columns) if column.heading)
    offers, unused = [], set()
    for line, values in replace(table, columns=columns).records(BLANK, thousands=True).items():
        with located(f"line {line}"):
            # Most cells may be empty, so only their count shows that one is missing and the rest have moved.
            if not named <= (count := len(table.rows[line])) <= len(columns):
                raise TorqlineError(
                    f"there are {count} cells under {len(columns)} headings. Give one cell for each, "
                    "empty if unknown, and put quotes around a cell that holds the separator.",
                    code="ragged-row",
                )
            for column in columns:
                if column.numeric and column.key in values:
                    with located(column.key):
                        values[column.key] = _with_unit(values[column.key], column.key, column.unit)
            offer, left_over = _offer(values)
        offers.append(offer)
        unused |= left_over
    notes = [f"a {kind}'s {key} is not used." for kind, key in sorted(unused)]
    if unknown := [column.heading for column in columns if column.heading and not column.key]:
        known = f"{', '.join(_TURNING_QUANTITIES)}, and those of a screw, belt or rack"
        notes.append(f"these columns are not used: {', '.join(unknown)}. Known are: {known}.")
    return offers, [Diagnostic("unused-column", x) for x in notes]


def _column(heading: str) -> Column:
    for name, unit, bracketed in units.split_heading(heading):
        if key := _HEADINGS.get(re.sub(r"[\s_.-]", "", name.lower())):
            dimension = _QUANTITIES.get(key)
            # Another quantity's unit is refused later. But "ratio_min" and "torque_in" are other columns.
            is_unit = dimension is not None and (
                units.unit_key(unit) in ("", *dimension.by_key)
                or (units.is_unit(unit) and not _OTHER_WORD.fullmatch(unit))
            )
            if bracketed or is_unit or not unit:
                return Column(heading, key, bare_unit(unit), dimension is not None)
    return Column(heading, None)


def _with_unit(cell: str, key: str, unit: str) -> str:
    if key == "ratio":
        cell = re.sub(r"^1 ?: ?| ?: ?1$", "", cell)
    if units.has_unit(cell):
        return cell
    if not unit and (usual := _NEED_A_UNIT.get(_QUANTITIES[key].unit)):
        fix = f"Name the column '{key} ({usual})', or as it really is."
        raise TorqlineError("the unit is not stated.", code="bad-unit", fix=fix)
    units.quantity(cell, units.NUMBER)
    return f"{cell} {unit}"


def _offer(values: dict[str, Any]) -> tuple[Offer, set[tuple[str, str]]]:
    """The part in one row, and the keys that mean nothing for it, each with its kind."""
    values = {key: x if key in _TEXTS else units.narrow(x) for key, x in values.items()}
    word = values.pop("type", "gear" if "ratio" in values else "motor")
    if (kind := _KINDS.get(word.lower())) is None:
        raise TorqlineError(unknown_name("type", word, tuple(_LIMITS)), code="unknown-name")
    fits = frozenset(re.findall(r"[^\s,;/|]+", values.pop("fits", "").lower()))
    ratio = Section(values, "", ", ").amount("ratio", units.NUMBER, 1.0, zero=False)
    if kind in ("motor", "actuator"):
        renamed = {old: new for old, new in _ON_A_MOTOR.items() if new not in values}
        values = {renamed.get(key, key): value for key, value in values.items()}
    known = {*DATASHEETS["motor"], *_BUILT_IN} if kind == "actuator" else DATASHEETS[kind].keys()
    foreign = values.keys() - known - {"ratio"}
    if (kind == "gear" and foreign - _FEED_COLUMNS) or (kind == "motor" and ratio != 1):
        raise TorqlineError(
            f"this row has both a ratio and a motor's figures. Give the {kind}'s alone. For both in one, "
            "give the type 'actuator', and the figures at its output."
        )
    if kind in FEED_KINDS and ratio != 1:
        raise TorqlineError(f"a {kind} has a lead and no ratio. Give its gear a row of its own.")
    # A screw that is cut to length has the mass of its shaft.
    needed = ["name", "mass"] if "length" in values or kind != "screw" else ["name", "diameter"]
    if missing := [
        key for key in (*needed, *["ratio"] * (kind in ("gear", "actuator"))) if key not in values
    ]:
        raise TorqlineError(f"this {kind} has no {missing[0]}.", code="missing-key", fix="Add it.")
    if not values.keys() & _LIMITS[kind]:
        cause = f"this {kind} has no {' or '.join(_LIMITS[kind])}, so it could not fail."
        raise TorqlineError(cause, code="no-limit", fix="Add them.")
    values, unused = {key: x for key, x in values.items() if key in known}, {(kind, key) for key in foreign}
    if kind == "actuator":
        return _actuator(values, ratio, fits), unused
    blank: Any = Motor() if kind == "motor" else Gear() if kind == "gear" else Feed(kind)
    return Offer(read_datasheet(Section(values, "", ", "), blank), ratio, fits), unused


def _actuator(values: dict[str, Any], ratio: float, fits: frozenset[str]) -> Offer:
    """Every figure is at the output, but for the rotor's inertia. Without that, it cannot pass."""
    lacking = dict.fromkeys([*values.get("unknown", "").split(), "rotor_inertia"])

    def sheet(*, of_gear: bool) -> Section:
        own = values | {"unknown": " ".join(x for x in lacking if (x in _BUILT_IN) == of_gear)}
        own = {key: x for key, x in own.items() if x and (key == "unknown" or (key in _BUILT_IN) == of_gear)}
        return Section(own, "", ", ")

    motor = read_datasheet(sheet(of_gear=False), Motor())
    gear = Gear(f"built in, {ratio:g}:1", mass=0.0, peak_torque=motor.peak_torque)
    motor = replace(motor, rotor_inertia=motor.rotor_inertia * ratio**2)
    return Offer(motor, 1.0, fits, read_datasheet(sheet(of_gear=True), gear))
