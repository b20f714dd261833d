"""Typed values out of the tables of a robot file, and the keys that links, joints and DH rows share."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from torqline._base import units
from torqline._base.errors import TorqlineError, located, unknown_name
from torqline._base.units import Dimension, has_unit, quantity, shown
from torqline._model.drives import Drive
from torqline._model.geometry import Inertia, Matrix3, Transform, Vector3, matrix3, vector3
from torqline._model.model import Joint

T = TypeVar("T")
Part = TypeVar("Part", Joint, Drive)

INERTIA_KEYS = ("mass", "com", "inertia")
MOMENT_KEYS = ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")

# The dimension of each number of the friction law, on a turning and on a sliding shaft.
FRICTION_KEYS = {
    "viscous": (units.ANGULAR_DAMPING, units.DAMPING),
    "coulomb": (units.TORQUE, units.FORCE),
    "load_coefficient": (units.FRACTION, units.FRACTION),
    "power_law": (units.TORQUE, units.FORCE),
    "power_exponent": (units.NUMBER, units.NUMBER),
    "stribeck": (units.TORQUE, units.FORCE),
    "stribeck_speed": (units.ANGULAR_SPEED, units.SPEED),
    "dahl_displacement": (units.ANGLE, units.LENGTH),
}
_STEEPEST_POWER = 3.0
_LEAST_SHAPE = 1e-12  # its reciprocal, squared, is still finite in float32

# A joint's numeric settings, with the dimension of each on a turning and on a sliding joint.
_SETTINGS = {
    "lower": (units.ANGLE, units.LENGTH),
    "upper": (units.ANGLE, units.LENGTH),
    "effort_limit": (units.TORQUE, units.FORCE),
    "effort_range": (units.TORQUE, units.FORCE),
    "velocity_limit": (units.ANGULAR_SPEED, units.SPEED),
    "acceleration_limit": (units.ANGULAR_ACCELERATION, units.ACCELERATION),
    "deceleration_limit": (units.ANGULAR_ACCELERATION, units.ACCELERATION),
    "jerk_limit": (units.ANGULAR_JERK, units.JERK),
    "armature": (units.INERTIA, units.MASS),
    **FRICTION_KEYS,
    "torque_offset": (units.TORQUE, units.FORCE),
    "zero_offset": (units.ANGLE, units.LENGTH),
    "lead": (units.LENGTH, units.LENGTH),
}
SETTING_KEYS = tuple(_SETTINGS)
_NO_LIMIT = {"lower": -math.inf, "upper": math.inf} | {key: math.inf for key in _SETTINGS if "limit" in key}

# Other tools' words for our keys. They are suggested, never accepted.
_OTHER_WORDS = {
    **{"damping": "viscous", "friction": "coulomb", "gear_ratio": "ratio", "inertia": "rotor_inertia"},
    **dict.fromkeys(("effort", "max_torque"), "effort_limit"),
    **dict.fromkeys(("velocity", "max_speed"), "velocity_limit"),
    **dict.fromkeys(("limits", "qlim"), "lower"),
    **dict.fromkeys(("origin", "position"), "xyz"),
    **{x + rate: f"{rate}_limit" for x in ("", "max_") for rate in ("acceleration", "deceleration", "jerk")},
    **{"dahl": "dahl_displacement", "load": "load_coefficient", "stiction": "stribeck", "power": "power_law"},
    **dict.fromkeys(("free_length", "length", "springref", "springlength"), "rest"),
    **dict.fromkeys(("k", "rate"), "stiffness"),
    **{"center_of_mass": "com", "m": "mass"},
    **{"offset": "theta", "name": "joint", "convention": "dh_convention"},
}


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
            raise TorqlineError(f"{place}: expected a table of keys and values, not {shown(value)}.")
        return Section(value, place, separator)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def at(self, key: str) -> str:
        return self.separator.join(part for part in (self.place, key) if part)

    def error(self, key: str, message: str) -> TorqlineError:
        return TorqlineError(f"{self.at(key)}: {message}" if self.at(key) else message)

    def allow(self, keys: Collection[str]) -> Section:
        for key in self.values:
            if key not in keys:
                message = unknown_name("key", key, keys)
                if (ours := _OTHER_WORDS.get(key)) in keys:
                    message = f"unknown key {key!r}. Did you mean {ours!r}? Choose from: {', '.join(keys)}."
                raise self.error("", message)
        return self

    def require(self, *keys: str) -> None:
        for key in keys:
            if key not in self:
                raise self.error("", f"the key {key!r} is missing. Add it.")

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

    def name(self, key: str, kind: str, valid: Collection[str], default: str = "") -> str:
        name = self.text(key, default)
        if name not in valid:
            raise self.error(key, unknown_name(kind, name, valid))
        return name

    def names(self, key: str, kind: str, valid: Collection[str] | None) -> list[str]:
        names = self.values.get(key, [])
        if not is_list(names) or not all(isinstance(name, str) and name for name in names):
            raise self.error(key, f"expected a list of {kind} names in quotes, not {shown(names)}.")
        for name in names:
            if valid is not None and name not in valid:
                raise self.error(key, unknown_name(kind, name, valid))
        if len(set(names)) < len(names):
            raise self.error(key, f"a {kind} is listed twice. Name each one once.")
        return list(names)

    def choice(self, key: str, options: Mapping[str, T], default: str) -> T:
        return options[self.name(key, key, options, default)]

    def flag(self, key: str, default: bool) -> bool:
        value = self.values.get(key, default)
        if not isinstance(value, bool):
            raise self.error(key, f"expected true or false, without quotes, not {shown(value)}.")
        return value

    def number(self, key: str, dimension: Dimension, default: float = 0.0) -> float:
        if key not in self:
            return default
        with located(self.at(key)):
            return quantity(self.values[key], dimension)

    def amount(self, key: str, dimension: Dimension, default: float = 0.0, *, zero: bool = True) -> float:
        """A number that cannot be negative."""
        number = self.number(key, dimension, default)
        if key in self and (number < 0 or (number == 0 and not zero)):
            raise self.error(key, f"must be {'zero or more' if zero else 'above zero'}, not {number:g}.")
        return number

    def items(self, key: str, count: int) -> Sequence[Any]:
        values: Sequence[Any] = self.values[key]
        if not is_list(values) or len(values) != count:
            raise self.error(key, f"expected a list of {count} values in brackets, not {shown(values)}.")
        return values

    def vector(self, key: str, dimension: Dimension, default: Vector3) -> Vector3:
        if key not in self:
            return default
        values = self.items(key, 3)
        with located(self.at(key)):
            return vector3([quantity(value, dimension) for value in values])

    def angle(self, key: str) -> float:
        with located(self.at(key)):
            return _fixed_angle(self.values.get(key, 0.0))

    def placement(self, default: Transform) -> Transform:
        """From `xyz` and `rpy`; each that is absent stays as in `default`."""
        rotation = default.rotation
        if "rpy" in self:
            angles = self.items("rpy", 3)
            with located(self.at("rpy")):
                rotation = Transform.from_xyz_rpy(rpy=[_fixed_angle(angle) for angle in angles]).rotation
        return Transform(rotation, self.vector("xyz", units.LENGTH, default.translation))


def _fixed_angle(value: object) -> float:
    """In radians. More than one turn without a unit is refused: it is likely in degrees."""
    angle = quantity(value, units.ANGLE)
    if abs(angle) > 6.3 and not has_unit(value):
        raise TorqlineError(f'{angle:g} radians is more than a turn. For degrees, write "{angle:g} deg".')
    return angle


def read_inertia(table: Section, old: Inertia) -> Inertia:
    """From `mass`, `com` and `inertia`; each that is absent stays as in `old`."""
    tensor = _tensor(table) if "inertia" in table else old.about_com
    mass = table.amount("mass", units.MASS, old.mass)
    return Inertia(mass, table.vector("com", units.LENGTH, old.com), tensor)


def _tensor(table: Section) -> Matrix3:
    value = table.values["inertia"]
    if isinstance(value, Mapping):
        moments = table.table("inertia").allow(MOMENT_KEYS)
        moments.require(*MOMENT_KEYS[:3])
        xx, yy, zz, xy, xz, yz = (moments.number(key, units.INERTIA) for key in MOMENT_KEYS)
        return (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
    if is_list(value) and len(value) == 3:
        if not any(map(is_list, value)):
            return matrix3(np.diag(table.vector("inertia", units.INERTIA, (0, 0, 0))))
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


def setting_dimension(key: str, joint: Joint) -> Dimension:
    return _SETTINGS[key][joint.type.slides]


def read_position(section: Section, joint: Joint) -> tuple[float, ...]:
    """The joint's entries of q, from the key that is its name."""
    if joint.type.single_axis:
        return (section.number(joint.name, setting_dimension("lower", joint)),)
    values = section.items(joint.name, len(joint.position_names))
    with located(section.at(joint.name)):
        position = tuple(units.quantity(value, units.NUMBER) for value in values)
        if joint.type.has_quaternion and not any(position[-4:]):
            raise TorqlineError("the quaternion is zero. For no rotation, it is 0, 0, 0, 1.")
    return position


def read_weights(table: Section, key: str, joints: Mapping[str, Joint]) -> tuple[tuple[str, float], ...]:
    """The terms of a sum over joints' positions, from a table such as { hip = 1, knee = -2 }."""
    row, valid = table.table(key), {name: None for name, x in joints.items() if x.type.single_axis}
    if unknown := [name for name in row.values if name not in valid]:
        raise row.error("", unknown_name("single-axis joint", unknown[0], valid))
    weights = tuple((name, x) for name in row.values if (x := row.number(name, units.NUMBER)))
    if not weights:
        raise row.error("", "it names no joint, or all are zero. Write it as { hip = 1, knee = -2 }.")
    return weights


def read_settings(table: Section, joint: Joint) -> Joint:
    """The joint with the limits, armature, friction and offsets that the table states."""
    changes: dict[str, Any] = {}
    for key in _SETTINGS:
        if key not in table:
            continue
        value, dimension = table.values[key], setting_dimension(key, joint)
        ranged = joint.type.has_range or key not in ("lower", "upper")
        suits = {"zero_offset": joint.type.single_axis, "lead": joint.type.pitch is not None}.get(key, ranged)
        if joint.kind == "fixed" or not suits:
            raise table.error(
                key, f"a {joint.kind} joint has no such setting. Remove it, or change the type."
            )
        if isinstance(value, float) and value == _NO_LIMIT.get(key):
            changes[key] = None
        elif key == "effort_range":
            joint = joint.with_effort_bounds(*_effort_range(table, dimension))
        elif key.endswith("_limit"):
            changes[key] = table.amount(key, dimension, zero=False)
        else:
            changes[key] = table.number(key, dimension)
    if joint.type.pitch is not None and not changes.get("lead", joint.lead):
        raise table.error("lead", 'a helical joint needs its travel for each turn, as in lead = "10 mm".')
    if "effort_limit" in changes:
        changes["effort_range"] = None
    return passive(table, replace(joint, **changes))


def passive(table: Section, part: Part) -> Part:
    """The joint or drive, if its friction law is complete and its optional terms cannot add energy."""
    for key in ("load_coefficient", "power_law", "power_exponent", "stribeck_speed", "dahl_displacement"):
        if (value := getattr(part, key)) < 0:
            raise table.error(key, f"must be zero or more, not {value:g}. Friction only takes energy.")
    if part.load_coefficient >= 1:
        raise table.error(
            "load_coefficient",
            f'{part.load_coefficient:g} would lock the gear. It must be below 1: write 0.05 or "5 %".',
        )
    if part.power_law and not 0 < part.power_exponent <= _STEEPEST_POWER:
        raise table.error(
            "power_law", f"this needs a power_exponent above 0 and up to {_STEEPEST_POWER:g}, such as 0.5."
        )
    if part.stribeck and part.stribeck_speed < _LEAST_SHAPE:
        raise table.error("stribeck", "this needs a stribeck_speed above zero: the speed at which it fades.")
    if part.stribeck < 0 and part.coulomb + part.stribeck < -1e-12 * abs(part.coulomb):
        raise table.error(
            "stribeck", "coulomb + stribeck is the friction at rest, so it cannot be negative. Raise one."
        )
    if 0 < part.dahl_displacement < _LEAST_SHAPE:
        raise table.error("dahl_displacement", "this is too small to compute with. Write 0 for none.")
    return part


def _effort_range(table: Section, dimension: Dimension) -> tuple[float, float]:
    if "effort_limit" in table:
        raise table.error("effort_range", "this replaces 'effort_limit'. Keep one of the two.")
    ends = table.items("effort_range", 2)
    with located(table.at("effort_range")):
        lowest, highest = (
            x if isinstance(x, float) and math.isinf(x) else quantity(x, dimension) for x in ends
        )
        if lowest >= highest:
            raise TorqlineError("the first value must be below the second, as in [0, 50].")
    return lowest, highest
