"""Checked values out of the tables of a robot file, and the readers that links, joints and DH rows share."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from torqline._base import units
from torqline._base.errors import BAD_INPUT, TorqlineError, located, unknown_name
from torqline._base.units import Dimension, has_unit, quantity, shown
from torqline._formats.robots.keys import LINK, MOMENTS, OTHER_WORDS, SETTINGS, without
from torqline._model.checks import friction_faults
from torqline._model.drives import Drive
from torqline._model.geometry import Inertia, Matrix3, Transform, Vector3, matrix3, unit_axis, vector3
from torqline._model.model import Joint
from torqline._model.schema import EFFORT, NOT_NEGATIVE, POSITION, POSITIVE, Key

T = TypeVar("T")
Shaft = TypeVar("Shaft", Joint, Drive)

INERTIA_KEYS = tuple(LINK)
_NO_LIMIT = {"lower": -math.inf, "upper": math.inf} | {key: math.inf for key in SETTINGS if "limit" in key}


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


@dataclass(frozen=True)
class Section:
    """Keys and values at `place`, such as `joints.elbow`. Every error names the place and the key."""

    values: Mapping[str, Any]
    place: str = ""
    separator: str = "."

    @staticmethod
    def of(value: object, place: str, separator: str = ".") -> Section:
        if not isinstance(value, Mapping):
            raise TorqlineError(f"expected a table of keys and values, not {shown(value)}.", place=place)
        return Section(value, place, separator)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def at(self, key: str) -> str:
        return self.separator.join(part for part in (self.place, key) if part)

    def error(self, key: str, message: str, code: str = BAD_INPUT) -> TorqlineError:
        return TorqlineError(message, code=code, place=self.at(key))

    def allow(self, keys: Collection[str]) -> Section:
        for key in self.values:
            if key not in keys and (ours := OTHER_WORDS.get(key)) in keys:
                choices = f"Did you mean {ours!r}? Choose from: {', '.join(keys)}."
                raise self.error("", f"unknown key {key!r}. {choices}", "unknown-name")
            self.known("", "key", key, keys)
        return self

    def require(self, *keys: str, fix: str = "Add it.") -> Section:
        for key in keys:
            if key not in self:
                raise self.error("", f"the key {key!r} is missing. {fix}", "missing-key")
        return self

    def one_of(self, *keys: str, required: bool = False) -> str:
        """The one that is stated, or ""."""
        stated = [key for key in keys if key in self]
        if stated[1:]:
            raise self.error("", f"there is both {stated[0]!r} and {stated[1]!r}. Keep one.", "conflict")
        if required and not stated:
            raise self.error("", f"a key is missing. Add one of: {', '.join(keys)}.", "missing-key")
        return "".join(stated)

    def table(self, key: str) -> Section:
        return Section.of(self.values.get(key, {}), self.at(key))

    def named_tables(self, key: str) -> dict[str, Section]:
        """The tables [key.NAME]."""
        if is_list(self.values.get(key)):
            raise self.error(key, f"write each one as [{key}.NAME], not as [[{key}]].")
        group = self.table(key)
        if "" in group:
            raise self.error(key, "a name is empty. Give it one.")
        return {name: group.table(name) for name in group.values}

    def rows(self, key: str) -> list[Section]:
        """The tables [[key]]."""
        rows = self.values.get(key, [])
        if not is_list(rows):
            raise self.error(key, f"write each one as [[{key}]], with double brackets.")
        return [Section.of(row, f"{self.at(key)} row {n}", ", ") for n, row in enumerate(rows, start=1)]

    def text(self, key: str, default: str = "") -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str) or (key in self and not value):
            raise self.error(key, f"expected a name in quotes, not {shown(value)}.")
        return value

    def name(self, key: str, kind: str, valid: Collection[str], default: str = "", fix: str = "") -> str:
        return self.known(key, kind, self.text(key, default), valid, fix)

    def known(self, key: str, kind: str, name: str, valid: Collection[str], fix: str = "") -> str:
        """`name`, if it is one of `valid`."""
        if name not in valid:
            raise TorqlineError(unknown_name(kind, name, valid), fix=fix, place=self.at(key))
        return name

    def names(self, key: str, kind: str, valid: Collection[str] | None) -> list[str]:
        names = self.values.get(key, [])
        if not is_list(names) or not all(isinstance(name, str) and name for name in names):
            raise self.error(key, f"expected a list of {kind} names in quotes, not {shown(names)}.")
        for name in names if valid is not None else ():
            self.known(key, kind, name, valid or ())
        if len(set(names)) < len(names):
            raise self.error(key, f"a {kind} is listed twice. Name each one once.", "duplicate-name")
        return list(names)

    def keyed_by(self, key: str, kind: str, valid: Collection[str]) -> Section:
        """A table whose keys are names from `valid`."""
        for name in self.table(key).values:
            self.known(key, kind, name, valid)
        return self.table(key)

    def choice(self, key: str, options: Mapping[str, T], default: str) -> T:
        return options[self.name(key, key, options, default)]

    def flag(self, key: str, default: bool) -> bool:
        value = self.values.get(key, default)
        if not isinstance(value, bool):
            raise self.error(key, f"expected true or false, without quotes, not {shown(value)}.")
        return value

    def number(self, key: str, dimension: Dimension, default: float = 0.0) -> float:
        with located(self.at(key)):
            return quantity(self.values[key], dimension) if key in self else default

    def numbers(self, keys: Mapping[str, Key], slides: bool = False) -> dict[str, Any]:
        """Those of the `keys` that are stated and are single numbers, each within its bounds."""
        found = {}
        for name, key in keys.items():
            if name in self and key.dimensions:
                found[name] = x = self.number(name, key.dimensions[-1 if slides else 0])
                if not key.bounds.holds(x):
                    raise self.error(name, f"must be {key.bounds.words}, not {x:g}.", "out-of-range")
        return found

    def amount(self, key: str, dimension: Dimension, default: float = 0.0, *, zero: bool = True) -> float:
        """A number that cannot be negative."""
        stated = self.numbers({key: Key("", (dimension,), NOT_NEGATIVE if zero else POSITIVE)})
        return float(stated.get(key, default))

    def items(self, key: str, count: int) -> Sequence[Any]:
        values: Sequence[Any] = self.values[key]
        if not is_list(values) or len(values) != count:
            raise self.error(key, f"expected a list of {count} values in brackets, not {shown(values)}.")
        return values

    def quantities(self, key: str, count: int, dimension: Dimension, infinite: bool = False) -> list[float]:
        values, ends = self.items(key, count), (-math.inf, math.inf) * infinite
        with located(self.at(key)):
            return [x if isinstance(x, float) and x in ends else quantity(x, dimension) for x in values]

    def vector(self, key: str, dimension: Dimension, default: Vector3) -> Vector3:
        return vector3(self.quantities(key, 3, dimension)) if key in self else default

    def axis(self, default: Vector3) -> Vector3:
        return unit_axis(self.vector("axis", units.NUMBER, default), self.at("axis"))

    def angle(self, key: str) -> float:
        """In radians. More than one turn without a unit is refused: it is likely in degrees."""
        angle = self.number(key, units.ANGLE)
        if abs(angle) > 6.3 and not has_unit(self.values[key]):
            fix = f'For degrees, write "{angle:g} deg".'
            raise self.error(key, f"{angle:g} radians is more than a turn. {fix}", "likely-degrees")
        return angle

    def placement(self, default: Transform) -> Transform:
        """From `xyz` and `rpy`; each that is absent stays as in `default`."""
        rotation = default.rotation
        if "rpy" in self:
            angles = [replace(self, values={"rpy": x}).angle("rpy") for x in self.items("rpy", 3)]
            rotation = Transform.from_xyz_rpy(rpy=angles).rotation
        return Transform(rotation, self.vector("xyz", units.LENGTH, default.translation))


def read_inertia(table: Section, old: Inertia) -> Inertia:
    """From `mass`, `com` and `inertia`; each that is absent stays as in `old`."""
    tensor = _tensor(table) if "inertia" in table else old.about_com
    mass = table.amount("mass", units.MASS, old.mass)
    return Inertia(mass, table.vector("com", units.LENGTH, old.com), tensor)


def _tensor(table: Section) -> Matrix3:
    value = table.values["inertia"]
    if isinstance(value, Mapping):
        moments = table.table("inertia").allow(MOMENTS).require(*MOMENTS[:3])
        xx, yy, zz, xy, xz, yz = (moments.number(key, units.INERTIA) for key in MOMENTS)
        return (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
    if is_list(value) and len(value) == 3:
        if not any(map(is_list, value)):
            return matrix3(np.diag(table.quantities("inertia", 3, units.INERTIA)))
        if all(is_list(row) and len(row) == 3 for row in value):
            with located(table.at("inertia")):
                tensor = np.array([[quantity(x, units.INERTIA) for x in row] for row in value])
            if np.abs(tensor - tensor.T).max() > 1e-9 * np.abs(tensor).max():
                raise table.error("inertia", "the matrix is not symmetric. Check its off-diagonal terms.")
            return matrix3((tensor + tensor.T) / 2)
    raise table.error(
        "inertia",
        "expected [ixx, iyy, izz], a 3×3 matrix, or a table with the keys ixx, iyy, izz, ixy, ixz, iyz. "
        "A list of six is not read, because tools disagree on its order.",
    )


def read_position(section: Section, joint: Joint) -> tuple[float, ...]:
    """The joint's entries of q, from the key that is its name."""
    if joint.type.single_axis:
        return (section.number(joint.name, POSITION[joint.type.slides]),)
    position = section.quantities(joint.name, len(joint.position_names), units.NUMBER)
    if joint.type.has_quaternion and not any(position[-4:]):
        raise section.error(joint.name, "the quaternion is zero. For no rotation, it is 0, 0, 0, 1.")
    return tuple(position)


def read_weights(table: Section, key: str, joints: Collection[str]) -> tuple[tuple[str, float], ...]:
    """The terms of a sum over the positions of single-axis `joints`."""
    row = table.keyed_by(key, "single-axis joint", joints)
    weights = tuple((name, x) for name in row.values if (x := row.number(name, units.NUMBER)))
    if not weights:
        raise row.error("", "it names no joint, or all are zero. Write it as { hip = 1, knee = -2 }.")
    return weights


def settings_of(joint: Joint) -> dict[str, Key]:
    """The settings that a joint of its type can have."""
    kind = joint.type
    suits = {"lower": kind.has_range, "upper": kind.has_range}
    suits |= {"zero_offset": kind.single_axis, "lead": kind.pitch is not None}
    return {name: key for name, key in SETTINGS.items() if kind.free and suits.get(name, True)}


def read_settings(table: Section, joint: Joint) -> Joint:
    """The joint with the limits, armature, friction and offsets that the table states."""
    keys, slides = settings_of(joint), joint.type.slides
    for name in without(SETTINGS, *keys):
        if name in table:
            raise table.error(name, f"a {joint.kind} joint has no such setting. Check its type.")
    lifted = [name for name, x in table.values.items() if isinstance(x, float) and x == _NO_LIMIT.get(name)]
    changes: dict[str, Any] = dict.fromkeys(lifted) | table.numbers(without(keys, *lifted), slides)
    joint = replace(joint, **changes)
    if "lead" in keys and not joint.lead:
        raise table.error("lead", 'a helical joint needs its travel for each turn, as in lead = "10 mm".')
    match table.one_of("effort_limit", "effort_range"):
        case "effort_limit":
            joint = replace(joint, effort_range=None)
        case "effort_range":
            lowest, highest = table.quantities("effort_range", 2, EFFORT[slides], infinite=True)
            if lowest >= highest:
                raise table.error("effort_range", "the first value must be below the second, as in [0, 50].")
            joint = joint.with_effort_bounds(lowest, highest)
    return checked_friction(table, joint)


def checked_friction(table: Section, shaft: Shaft) -> Shaft:
    for key, cause in friction_faults(shaft):
        raise table.error(key, cause)
    return shaft
