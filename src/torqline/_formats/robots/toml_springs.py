"""The springs and tendons of a robot file, `[springs.NAME]` and `[tendons.NAME]`, read and written."""

import math
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from torqline._formats.robots import keys
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section, is_list, read_weights
from torqline._model.loops import Weights
from torqline._model.schema import POSITION, stated_keys
from torqline._model.springs import Gas, Spring
from torqline._model.tendons import Tendon

Path = tuple[Weights, tuple[str, ...]]  # the joints or the frames that give a length


def places_a_spring(file: Section) -> bool:
    tables = group.values() if isinstance(group := file.values.get("springs"), dict) else ()
    return any(map(_has_path, tables))


def _has_path(table: object) -> bool:
    return isinstance(table, dict) and any(key in table for key in keys.PATH)


def read_springs(file: Section, draft: Draft, may_lapse: bool = False) -> None:
    """Adds to the draft's springs, or changes those of the same name. A change to a missing one `may_lapse`."""
    if isinstance(group := file.values.get("springs"), dict):
        lost = [name for name, table in group.items() if name not in draft.springs and not _has_path(table)]
        if lost and may_lapse:
            file = Section({"springs": {name: table for name, table in group.items() if name not in lost}})
        elif lost and draft.markup and places_a_spring(file) and "inherit" not in file:
            raise file.error(
                "springs",
                f"there is no spring {lost[0]!r} to change, since this file's own replace those of the file "
                'that it extends. To keep those too, write inherit = ["springs"].',
            )
    for name, table in _tables(file, "spring", draft.springs).items():
        old = spring_table(draft.springs[name]) if name in draft.springs else {"type": "linear"}
        kind = table.name("type", "type", keys.SPRINGS, old["type"])
        draft.springs[name] = _spring(name, kind, _over(table, old, keys.SPRINGS[kind]), draft)


def read_tendons(file: Section, draft: Draft) -> None:
    """The same for its tendons."""
    for name, table in _tables(file, "tendon", draft.tendons).items():
        old = tendon_table(draft.tendons[name]) if name in draft.tendons else {}
        table = _over(table, old, keys.TENDON).allow(keys.TENDON)
        path = _path(table, draft)
        draft.tendons[name] = tendon = Tendon(name, *path, **table.numbers(keys.TENDON, slides(path, draft)))
        if tendon.lower > tendon.upper:
            raise table.error("lower", "it is above 'upper'. Swap the two.")


def slides(path: Path, draft: Draft) -> bool:
    """Whether its length is in metres, and not an angle."""
    return not path[0] or draft.joints[path[0][0][0]].type.slides


def _tables(file: Section, kind: str, inherited: dict[str, Any]) -> dict[str, Section]:
    """By name. `NAME = false` removes an inherited one."""
    key = f"{kind}s"
    if isinstance(group := file.values.get(key), dict):
        for name in (name for name, value in group.items() if value is False):
            del inherited[file.known(key, kind, name, inherited)]
        file = Section({key: {name: value for name, value in group.items() if value is not False}})
    return file.named_tables(key)


def _over(table: Section, old: dict[str, Any], kept: Collection[str]) -> Section:
    """The table, with the old values that it neither states nor makes meaningless."""
    dropped = keys.PATH if _has_path(table.values) else ()
    old = {key: x for key, x in old.items() if key in kept and key not in dropped}
    return Section({**old, **table.values}, table.place)


def _spring(name: str, kind: str, table: Section, draft: Draft) -> Spring:
    if kind == "linear" and (key := next((x for x in keys.GAS if x in table), None)):
        raise table.error(key, 'this needs type = "gas". A linear spring has stiffness, rest and preload.')
    path = joints, frames = _path(table.allow(keys.SPRINGS[kind]), draft)
    on_ball = joints and not draft.joints[joints[0][0]].type.single_axis
    if on_ball and (kind == "gas" or "rest" in table or "preload" in table):
        raise table.error("", "a spring on a spherical joint has only a stiffness. Remove the other keys.")
    numbers = table.numbers(keys.SPRINGS[kind], slides(path, draft))
    if kind == "gas":
        table.require("length", "force", "stroke")
        table.require("progression", fix="Add the force at the end of the stroke over that at its start.")
        start, gas = numbers.pop("length"), Gas(**numbers, pulls=table.flag("pulls", False))
        if frames and start - (0 if gas.pulls else gas.stroke) < 0:
            raise table.error("length", "it would be below zero within the stroke. Give it from end to end.")
        return Spring(name, *path, rest=(start, start), gas=gas)
    if "preload" not in table:
        table.require("stiffness")
    if frames and "stiffness" in table:
        table.require("rest", fix="Add the spring's free length, from end to end.")
    length = POSITION[slides(path, draft)]
    if is_list(table.values.get("rest")):
        low, high = table.quantities("rest", 2, length, infinite=True)
    else:
        low = high = table.number("rest", length)
    if low > high or (math.isinf(low) and math.isinf(high)):
        raise table.error("rest", "expected the range in which it is slack, lowest first, as in [-inf, 0.3].")
    if frames and high < 0:
        raise table.error("rest", "a free length cannot be negative. For initial tension, give a preload.")
    return Spring(name, *path, rest=(low, high), **numbers)


def _path(table: Section, draft: Draft) -> Path:
    match table.one_of(*keys.PATH, required=True):
        case "ratios":
            return read_weights(table, "ratios", draft.axes()), ()
        case "frames":
            return (), read_frames(table, "frames", draft)
    joint = draft.joints[table.name("joint", "joint", draft.joints)]
    if not joint.type.single_axis and joint.kind != "spherical":
        raise table.error("joint", f"a {joint.kind} joint takes none. Put it between two frames.")
    return ((joint.name, 1.0),), ()


def read_frames(table: Section, key: str, draft: Draft) -> tuple[str, ...]:
    """Those that a path passes through."""
    names = table.values[key]
    if not is_list(names) or len(names) < 2:
        raise table.error(key, 'expected the frames at its two ends, as in ["post", "lever"].')
    frames = tuple(Section({key: x}, table.place).name(key, "frame", draft.links) for x in names)
    if len(set(map(draft.model().body_of.get, frames))) == 1:
        raise table.error(key, "they are all on one body, so it would do nothing. Check them.", "no-effect")
    return frames


def _path_table(part: Spring | Tendon) -> dict[str, Any]:
    if [ratio for _, ratio in part.joints] == [1]:
        return {"joint": part.joints[0][0]}
    return {"frames": part.frames} if part.frames else {"ratios": dict(part.joints)}


def tendon_table(tendon: Tendon) -> dict[str, Any]:
    """What `read_tendons` reads back."""
    return _path_table(tendon) | stated_keys(tendon)


def spring_table(spring: Spring) -> dict[str, Any]:
    """What `read_springs` reads back."""
    table: dict[str, Any] = {"type": "gas" if spring.gas else "linear", **_path_table(spring)}
    low, high = spring.rest
    if spring.gas:
        return table | {"length": low} | asdict(spring.gas)
    table["stiffness"] = spring.stiffness
    if low or high or spring.frames:
        table["rest"] = low if low == high else spring.rest
    return table | ({"preload": spring.preload} if spring.preload else {})
