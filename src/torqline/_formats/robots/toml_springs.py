"""The springs and tendons of a robot file, `[springs.NAME]` and `[tendons.NAME]`, read and written."""

import math
from typing import Any

from torqline._base import units
from torqline._base.errors import located, unknown_name
from torqline._base.units import Dimension
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section, is_list, read_weights, setting_dimension
from torqline._model.model import Joint
from torqline._model.springs import Gas, Spring
from torqline._model.tendons import Tendon

_PLACES = ("joint", "ratios", "frames")
SPRING_KEYS = {
    "linear": ("type", *_PLACES, "stiffness", "rest", "preload"),
    "gas": ("type", *_PLACES, "length", "force", "stroke", "progression", "exponent", "pulls"),
}
TENDON_KEYS = (*_PLACES, "armature", "viscous", "coulomb", "lower", "upper")


def _per(top: Dimension, bottom: Dimension) -> Dimension:
    factors = {f"{a}/{b}": x / y for a, x in top.factors.items() for b, y in bottom.factors.items()}
    return Dimension(f"{top.unit}/{bottom.unit}", factors)


# The dimensions of a length, a stiffness and a tension.
_SLIDING = units.LENGTH, _per(units.FORCE, units.LENGTH), units.FORCE
_TURNING = units.ANGLE, _per(units.TORQUE, units.ANGLE), units.TORQUE
_STEEPEST_EXPONENT = 3.0
_SHORTEST_STROKE = 1e-6  # m or rad
_LARGEST_PROGRESSION = 100.0


def places_a_spring(file: Section) -> bool:
    tables = group.values() if isinstance(group := file.values.get("springs"), dict) else ()
    return any(map(_is_placed, tables))


def _is_placed(table: object) -> bool:
    return isinstance(table, dict) and any(key in table for key in _PLACES)


def read_springs(file: Section, draft: Draft, may_lapse: bool = False) -> None:
    """Adds to the draft's springs, or changes those of the same name. A change to a missing one `may_lapse`."""
    if isinstance(group := file.values.get("springs"), dict):
        lost = [name for name, table in group.items() if name not in draft.springs and not _is_placed(table)]
        if lost and may_lapse:
            file = Section({"springs": {name: table for name, table in group.items() if name not in lost}})
        elif lost and draft.markup and places_a_spring(file) and "inherit" not in file:
            raise file.error(
                "springs",
                f"there is no spring {lost[0]!r} to change, since this file's own replace those of the file that it "
                'extends. To keep those too, write inherit = ["springs"].',
            )
    for name, table in _tables(file, "spring", draft.springs).items():
        if old := draft.springs.get(name):
            stated = spring_table(old)
            table = _over(table, stated, SPRING_KEYS[table.name("type", "type", SPRING_KEYS, stated["type"])])
        draft.springs[name] = _spring(name, table, draft)


def read_tendons(file: Section, draft: Draft) -> None:
    """The same for its tendons."""
    for name, table in _tables(file, "tendon", draft.tendons).items():
        if old := draft.tendons.get(name):
            table = _over(table, tendon_table(old), TENDON_KEYS)
        joints, frames = _place(table.allow(TENDON_KEYS), draft)
        like = _like(joints, draft)
        stated = (key for key in TENDON_KEYS[len(_PLACES) :] if key in table)
        numbers = {
            key: (table.number if key in ("lower", "upper") else table.amount)(
                key, setting_dimension(key, like)
            )
            for key in stated
        }
        draft.tendons[name] = tendon = Tendon(name, joints, frames, **numbers)
        if tendon.lower > tendon.upper:
            raise table.error("lower", "it is above 'upper'. Swap the two.")


def _like(joints: tuple[tuple[str, float], ...], draft: Draft) -> Joint:
    """A joint whose position has the unit of this length."""
    return draft.joints[joints[0][0]] if joints else Joint("", "prismatic", "", "")


def _tables(file: Section, kind: str, inherited: dict[str, Any]) -> dict[str, Section]:
    """By name. `NAME = false` removes an inherited one."""
    key = f"{kind}s"
    if isinstance(group := file.values.get(key), dict):
        for name in (name for name, value in group.items() if value is False):
            if not inherited.pop(name, None):
                raise file.error(key, unknown_name(kind, name, inherited))
        file = Section({key: {name: value for name, value in group.items() if value is not False}})
    return file.named_tables(key)


def _over(table: Section, old: dict[str, Any], kept: tuple[str, ...]) -> Section:
    """The table, with the old values that it neither states nor makes meaningless."""
    moved = any(key in table for key in _PLACES)
    old = {key: x for key, x in old.items() if key in kept and not (moved and key in _PLACES)}
    return Section({**old, **table.values}, table.place)


def _spring(name: str, table: Section, draft: Draft) -> Spring:
    kind = table.name("type", "type", SPRING_KEYS, "linear")
    if kind == "linear" and (key := next((x for x in SPRING_KEYS["gas"][4:] if x in table), None)):
        raise table.error(
            key, 'this is for a spring with type = "gas". A linear one has a stiffness, a rest and a preload.'
        )
    table.allow(SPRING_KEYS[kind])
    joints, frames = _place(table, draft)
    first = _like(joints, draft)
    length, stiffness, tension = _SLIDING if first.type.slides else _TURNING
    if first.kind == "spherical" and (kind == "gas" or "rest" in table or "preload" in table):
        raise table.error("", "a spring on a spherical joint has only a stiffness. Remove the other keys.")
    if kind == "gas":
        table.require("length", "force", "stroke")
        start = table.number("length", length)
        gas = _gas(table, length, tension)
        if frames and start - (0 if gas.pulls else gas.stroke) < 0:
            raise table.error("length", "it would be below zero within the stroke. Give it from end to end.")
        return Spring(name, joints, frames, rest=(start, start), gas=gas)
    if "preload" not in table:
        table.require("stiffness")
    if frames and "stiffness" in table and "rest" not in table:
        raise table.error("", "the key 'rest' is missing. Add the spring's free length, from end to end.")
    rest = _rest(table, length)
    if frames and rest[1] < 0:
        raise table.error("rest", "a free length cannot be negative. For initial tension, give a preload.")
    return Spring(
        name, joints, frames, table.amount("stiffness", stiffness), rest, table.number("preload", tension)
    )


def _place(table: Section, draft: Draft) -> tuple[tuple[tuple[str, float], ...], tuple[str, ...]]:
    if sum(key in table for key in _PLACES) != 1:
        raise table.error("", "say where it acts, with one of 'joint', 'frames' and 'ratios'.")
    if "ratios" in table:
        return read_weights(table, "ratios", draft.joints), ()
    if "joint" in table:
        joint = draft.joints[table.name("joint", "joint", draft.joints)]
        if not joint.type.single_axis and joint.kind != "spherical":
            raise table.error("joint", f"a {joint.kind} joint takes none. Put it between two frames.")
        return ((joint.name, 1.0),), ()
    return (), read_frames(table, "frames", draft)


def read_frames(table: Section, key: str, draft: Draft) -> tuple[str, ...]:
    """Those that a path passes through."""
    names = table.values[key]
    if not is_list(names) or len(names) < 2:
        raise table.error(key, 'expected the frames at its two ends, as in ["post", "lever"].')
    frames = tuple(Section({key: x}, table.place).name(key, "frame", draft.links) for x in names)
    if len(set(map(draft.model().body_of.get, frames))) == 1:
        raise table.error(key, "they are all on one body, so it would do nothing. Check them.")
    return frames


def _rest(table: Section, dimension: Dimension) -> tuple[float, float]:
    if not is_list(table.values.get("rest")):
        return (table.number("rest", dimension),) * 2
    ends = table.items("rest", 2)
    with located(table.at("rest")):
        low, high = (x if x in (-math.inf, math.inf) else units.quantity(x, dimension) for x in ends)
    if low > high or (math.isinf(low) and math.isinf(high)):
        raise table.error("rest", "expected the range in which it is slack, lowest first, as in [-inf, 0.3].")
    return low, high


def _gas(table: Section, length: Dimension, tension: Dimension) -> Gas:
    gas = Gas(
        table.amount("force", tension, zero=False),
        table.amount("stroke", length, zero=False),
        table.number("progression", units.NUMBER, 1.0),
        table.number("exponent", units.NUMBER, 1.0),
        table.flag("pulls", False),
    )
    if gas.stroke < _SHORTEST_STROKE:
        raise table.error("stroke", "this is too short to compute with. Check its unit.")
    if "progression" not in table or not 1 <= gas.progression <= _LARGEST_PROGRESSION:
        raise table.error(
            "progression",
            "give the force at the end of the stroke over that at its start: "
            f"from 1 to {_LARGEST_PROGRESSION:g}, such as 1.3.",
        )
    if not 1 <= gas.exponent <= _STEEPEST_EXPONENT:
        raise table.error(
            "exponent", f"must be from 1 to {_STEEPEST_EXPONENT:g}: 1 for slow strokes, 1.4 for fast ones."
        )
    return gas


def _place_table(part: Spring | Tendon) -> dict[str, Any]:
    if part.frames:
        return {"frames": part.frames}
    return (
        {"joint": part.joints[0][0]} if [x for _, x in part.joints] == [1] else {"ratios": dict(part.joints)}
    )


def tendon_table(tendon: Tendon) -> dict[str, Any]:
    """What `read_tendons` reads back."""
    values = {key: getattr(tendon, key) for key in TENDON_KEYS[len(_PLACES) :]}
    return _place_table(tendon) | {key: x for key, x in values.items() if x != getattr(Tendon(""), key)}


def spring_table(spring: Spring) -> dict[str, Any]:
    """What `read_springs` reads back."""
    table: dict[str, Any] = {"type": "gas" if spring.gas else "linear", **_place_table(spring)}
    low, high = spring.rest
    if gas := spring.gas:
        return table | {"length": low} | {key: getattr(gas, key) for key in SPRING_KEYS["gas"][5:]}
    table["stiffness"] = spring.stiffness
    if low or high or spring.frames:
        table["rest"] = low if low == high else spring.rest
    return table | ({"preload": spring.preload} if spring.preload else {})
