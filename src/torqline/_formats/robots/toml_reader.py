"""Torqline's own robot file, format 1, to a draft."""

import math
import re
import tomllib
from collections.abc import Collection, Container, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any, get_args

from torqline._base import units
from torqline._base.errors import TorqlineError, listed
from torqline._formats.robots import keys
from torqline._formats.robots.dh import CONVENTIONS, add_dh_chain
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import (
    Section,
    is_list,
    read_inertia,
    read_position,
    read_settings,
    read_weights,
)
from torqline._formats.robots.toml_drives import read_drives
from torqline._model.errors import ErrorModel, JointError
from torqline._model.geometry import Inertia, Transform, point_payload
from torqline._model.joint_types import JOINT_TYPES
from torqline._model.loops import JointCoupling, Length, Loop, LoopKind, polynomial_coupling
from torqline._model.model import Joint, Mimic, joints_between, unused
from torqline._model.schema import POSITION, stated_keys
from torqline._model.springs import Gas, Spring, Tendon
from torqline._model.transmission import untied

FORMAT = 1
_HIGHEST_POWER = 8
_LOOP_KINDS: dict[str, LoopKind] = {kind: kind for kind in get_args(LoopKind)}


def own_parts(file: Section) -> set[str]:
    """Which of "loops" and "springs" the file states for itself. To change a spring is to keep the rest."""
    has_loops = file.values.get("loops") is False or file.rows("loops") or file.rows("couplings")
    springs = file.values.get("springs")
    has_springs = isinstance(springs, dict) and any(map(_has_path, springs.values()))
    return {part for part, stated in (("loops", has_loops), ("springs", has_springs)) if stated}


def read_toml(
    file: Section, draft: Draft, parts: Container[str] = ("loops", "springs"), replaced: Container[str] = ()
) -> Draft:
    """Applies a parsed file to `draft`: the robot that it extends, or an empty one.

    `parts` are those wanted. Where a later file has `replaced` those of the base, this one's changes to them lapse.
    """
    if "dh" in file:
        file.require("dh_convention", fix='Above the table, add dh_convention = "standard" or "modified".')
        rows, convention = file.rows("dh"), file.name("dh_convention", "DH convention", CONVENTIONS)
        add_dh_chain(draft, rows, convention, tool=None)
    draft.name = file.text("name", draft.name)
    draft.gravity = file.vector("gravity", units.ACCELERATION, draft.gravity)
    _read_joints(file, draft)
    _read_frames(file, draft)
    _read_links(file, draft)
    _read_base(file, draft)
    for payload in file.rows("payloads"):
        frame = payload.allow(keys.PAYLOAD).require("frame", "mass").name("frame", "frame", draft.links)
        draft.links[frame] += (load := read_inertia(payload, Inertia()))
        draft.doubts += [] if "inertia" in payload else point_payload(load.mass)
    draft.accepted_inertias.update(file.names("accepted_inertias", "link", draft.links))
    if "springs" in parts:
        _read_springs(file, draft, "springs" in replaced)
    _read_tendons(file, draft)
    if "loops" in parts:
        _read_loops(file, draft)
        for key in ("actuated", "assembly"):
            if key in file and not draft.closures and "loops" not in replaced:
                raise _no_effect(file, key, "[[loops]] or [[couplings]]")
    _read_actuated(file, draft)
    if "undriven" in file:
        draft.undriven = list(file.names("undriven", "joint", draft.joints))
    _read_order(file, draft)
    read_drives(file, draft)
    _read_locked(file.table("locked"), draft)
    for name, pose in file.named_tables("keyframes").items():
        draft.keyframes[name] = _positions(pose, draft)
    if "errors" in file:
        draft.errors = _errors(file.table("errors"), draft)
    if "left_out" in file:
        draft.left_out.clear()
        for cause in file.names("left_out", "cause", None):
            draft.leave_out(cause)
    return draft


def _errors(table: Section, draft: Draft) -> ErrorModel:
    """What the file extends may have errors too. Then only the keys that are stated change."""
    old = draft.errors or ErrorModel(())
    table.allow(keys.ERRORS).require(*(() if draft.errors else ("gain", "margin", "period", "joints")))
    joints = {x.name: x for x in old.joints}
    for name, row in table.named_tables("joints").items():
        row.allow(keys.JOINT_ERROR).require(*(() if name in joints else keys.JOINT_ERROR))
        slides = name in draft.joints and draft.joints[name].type.slides
        joints[name] = replace(joints.get(name, JointError(name)), **row.numbers(keys.JOINT_ERROR, slides))
    if not joints:
        raise table.error("joints", "no joint is listed. Run identify again.", "missing-key")
    stated = table.numbers(keys.ERRORS) | {"past_gear": table.flag("past_gear", old.past_gear)}
    return replace(old, joints=tuple(joints.values()), **stated)


def parse_toml(text: str) -> Section:
    """The top-level table, with its format and keys checked."""
    try:
        file = Section(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        cause = "brackets are nested too deeply" if isinstance(error, RecursionError) else str(error)
        line = re.search(r"at line (\d+)", cause)
        quoted = f" in {units.shown(text.split(chr(10))[int(line[1]) - 1].strip())}" if line else ""
        fix = 'Put names and units in straight quotes ("90 deg"), write decimals as 0.5, and state each key once.'
        raise TorqlineError(f"broken TOML: {cause}{quoted}.", code="bad-syntax", fix=fix) from None
    if (version := file.values.get("format")) is None:
        raise file.error("", f"the key 'format' is missing. Start with: format = {FORMAT}", "missing-key")
    if type(version) is int and version > FORMAT:
        cause = f"this is a format {version} file, and this Torqline reads up to format {FORMAT}."
        raise TorqlineError(cause, code="newer-format", fix="Upgrade Torqline.")
    if type(version) is not int or version < 1:
        raise file.error("format", f"{units.shown(version)} is not a format. Write: format = {FORMAT}")
    file.allow(keys.TOP_LEVEL).one_of("dh", "extends")  # a DH table is a whole robot
    needs = dict.fromkeys(("arguments", "packages"), file.one_of("shapes", "extends") or "extends")
    needs["inherit"] = "extends"
    needs["dh_convention"] = "extends" if "extends" in file else "dh"
    for key, needed in needs.items():
        if key in file and needed not in file:
            raise _no_effect(file, key, repr(needed))
    for key in ("loops", "springs"):
        if file.values.get(key) is True:
            raise file.error(key, f"the {key} of the file that this one extends count as it is. Remove this.")
    return file


def _no_effect(file: Section, key: str, needed: str) -> TorqlineError:
    return file.error(key, f"this has no effect without {needed}. Add that, or remove this.", "no-effect")


def _read_joints(file: Section, draft: Draft) -> None:
    tables = file.named_tables("joints")
    for name, table in tables.items():
        table.allow(keys.JOINT)
        if name not in draft.joints:
            if "parent" not in table and "child" not in table and draft.joints:
                table.known("", "joint", name, draft.joints, "A new one needs a type, parent and child.")
            draft.drop_marker(table.require("type", "parent", "child").text("child"))
        draft.joints[name] = joint = _joint(table, draft.joints.get(name), name)
        for link in (joint.parent, joint.child):
            draft.links.setdefault(link, Inertia())
    for name, table in tables.items():
        if "mimic" in table:
            draft.change(name, mimic=_mimic(table, draft.joints[name], draft))


def _joint(table: Section, old: Joint | None, name: str) -> Joint:
    joint = old or Joint(name, "fixed", "", "")
    kind = table.name("type", "type", JOINT_TYPES, joint.kind)
    has_axis = JOINT_TYPES[kind].has_axis
    if kind != joint.kind:
        if has_axis and not joint.type.has_axis:
            table.require("axis")
        if JOINT_TYPES[kind].without_range == joint.type.without_range:
            joint = replace(joint, kind=kind, lower=None, upper=None)
        else:  # the old settings were in other units
            joint = Joint(name, kind, joint.parent, joint.child, joint.origin, joint.axis)
    if "axis" in table:
        if not has_axis:
            raise table.error("axis", f"a {kind} joint has no axis. Remove it, or change the type.")
        joint = replace(joint, axis=table.axis(joint.axis))
    parent, child = table.text("parent", joint.parent), table.text("child", joint.child)
    joint = replace(joint, parent=parent, child=child, origin=table.placement(joint.origin))
    return read_settings(table, joint)


def _mimic(table: Section, joint: Joint, draft: Draft) -> Mimic | None:
    if table.values["mimic"] is False:
        return None
    rule = table.table("mimic").allow(("joint", "multiplier", "offset")).require("joint")
    leader = rule.name("joint", "joint", draft.joints)
    if not joint.type.single_axis or leader == joint.name:
        raise rule.error("", "only a joint with one axis can mimic, and only another joint. Remove it.")
    offset = rule.number("offset", POSITION[joint.type.slides])
    return Mimic(leader, rule.number("multiplier", units.NUMBER, 1.0), offset)


def _read_frames(file: Section, draft: Draft) -> None:
    tables = file.named_tables("frames")
    for name in (name for name, table in tables.items() if "parent" in table):
        draft.drop_marker(name)
    carriers = {joint.child: joint for joint in draft.joints.values()}
    parents = dict.fromkeys((*draft.links, *tables, *file.named_tables("links")))
    for name, table in tables.items():
        table.allow(keys.FRAME)
        if (old := carriers.get(name)) is None:
            parent = table.require("parent").name("parent", "link", parents)
            draft.weld(name, parent, table.placement(Transform()))
        elif old.kind == "fixed":
            parent = table.name("parent", "link", parents, old.parent)
            draft.change(old.name, parent=parent, origin=table.placement(old.origin))
        else:
            raise table.error("", f"joint {old.name!r} moves a link of this name. Give the frame another.")
        draft.links.setdefault(parent, Inertia())


def _read_links(file: Section, draft: Draft) -> None:
    for name, table in file.named_tables("links").items():
        if draft.links:
            table.known("", "link", name, draft.links, "A new link needs a joint that has it as its child.")
        draft.links[name] = read_inertia(table.allow(keys.LINK), draft.links.get(name, Inertia()))
        draft.accepted_inertias.discard(name)


def _read_base(file: Section, draft: Draft) -> None:
    draft.floating = file.flag("floating", draft.floating)
    if file.values.get("floating") is False and (base := draft.model().floating_base):
        draft.joints[base.name] = base.locked_at()
    if "mount" in file:
        if draft.floating:
            raise file.error("mount", "a floating base has no mount: its pose is in q. Keep one.", "conflict")
        root, world = draft.tree()[0], unused("world", draft.links)
        draft.links[world] = Inertia()
        draft.weld(root, world, file.table("mount").allow(keys.PLACEMENT).placement(Transform()))


def _read_locked(table: Section, draft: Draft) -> None:
    """A key is a joint's name, or that of one of its coordinates, such as "wrist.qx"."""
    fixed = {name: None for name, joint in draft.joints.items() if joint.kind == "fixed"}
    for key in table.values:
        joint = table.known("", "fixed joint", key if key in fixed else key.rsplit(".", 1)[0], fixed)
        draft.locked.setdefault(joint, []).append((key, table.number(key, units.NUMBER)))


def _read_order(file: Section, draft: Draft) -> None:
    if "joint_order" not in file:
        return
    draft.props = [x for x in draft.props if x not in file.names("joint_order", "joint", None)]
    independent, closures = {joint.name: None for joint in draft.model().named_joints}, draft.closures
    followers = {name: None for name, joint in draft.joints.items() if joint.mimic}  # these take no place
    draft.order = tuple(file.names("joint_order", "independent joint", independent | followers))
    if closures:  # those of the file that it extends
        independent = dict.fromkeys(closures.actuated or untied(independent, closures.couplings.values()))
        closures.actuate([name for name in draft.order if name in independent])
    if missing := independent.keys() - set(draft.order):
        fix = 'List every joint; to lock one, set its type = "fixed".'
        raise file.error("joint_order", f"it leaves out {listed(sorted(missing))}. {fix}")


# Springs and tendons. A change to an inherited one is read over the table that would state it.


def _has_path(table: object) -> bool:
    return isinstance(table, dict) and any(key in table for key in keys.PATH)


def _read_springs(file: Section, draft: Draft, may_lapse: bool = False) -> None:
    """Adds to the draft's springs, or changes those of the same name. A change to a missing one `may_lapse`."""
    if isinstance(group := file.values.get("springs"), dict):
        lost = [name for name, table in group.items() if name not in draft.springs and not _has_path(table)]
        if lost and may_lapse:
            file = Section({"springs": {name: table for name, table in group.items() if name not in lost}})
        elif lost and draft.markup and any(map(_has_path, group.values())) and "inherit" not in file:
            raise file.error(
                "springs",
                f"there is no spring {lost[0]!r} to change, since this file's own replace those of the file "
                'that it extends. To keep those too, write inherit = ["springs"].',
            )
    for name, table in _tables(file, "spring", draft.springs).items():
        old = spring_table(draft.springs[name]) if name in draft.springs else {"type": "linear"}
        kind = table.name("type", "type", keys.SPRINGS, old["type"])
        draft.springs[name] = _spring(name, kind, _with_inherited(table, old, keys.SPRINGS[kind]), draft)


def _read_tendons(file: Section, draft: Draft) -> None:
    """The same for its tendons."""
    for name, table in _tables(file, "tendon", draft.tendons).items():
        old = tendon_table(draft.tendons[name]) if name in draft.tendons else {}
        table = _with_inherited(table, old, keys.TENDON).allow(keys.TENDON)
        path = _path(table, draft)
        draft.tendons[name] = tendon = Tendon(name, *path, **table.numbers(keys.TENDON, _slides(path, draft)))
        if tendon.lower > tendon.upper:
            raise table.error("lower", "it is above 'upper'. Swap the two.")


def _slides(path: Length, draft: Draft) -> bool:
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


def _with_inherited(table: Section, old: dict[str, Any], kept: Collection[str]) -> Section:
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
    numbers = table.numbers(keys.SPRINGS[kind], _slides(path, draft))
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
    length = POSITION[_slides(path, draft)]
    if is_list(table.values.get("rest")):
        low, high = table.quantities("rest", 2, length, infinite=True)
    else:
        low = high = table.number("rest", length)
    if low > high or (math.isinf(low) and math.isinf(high)):
        raise table.error("rest", "expected the range in which it is slack, lowest first, as in [-inf, 0.3].")
    if frames and high < 0:
        raise table.error("rest", "a free length cannot be negative. For initial tension, give a preload.")
    return Spring(name, *path, rest=(low, high), **numbers)


def _path(table: Section, draft: Draft) -> Length:
    match table.one_of(*keys.PATH, required=True):
        case "ratios":
            return read_weights(table, "ratios", draft.axes()), ()
        case "frames":
            return (), _path_frames(table, "frames", draft)
    joint = draft.joints[table.name("joint", "joint", draft.joints)]
    if not joint.type.single_axis and joint.kind != "spherical":
        raise table.error("joint", f"a {joint.kind} joint takes none. Put it between two frames.")
    return ((joint.name, 1.0),), ()


def _path_frames(table: Section, key: str, draft: Draft) -> tuple[str, ...]:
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
    """What `_read_tendons` reads back."""
    return _path_table(tendon) | stated_keys(tendon)


def spring_table(spring: Spring) -> dict[str, Any]:
    """What `_read_springs` reads back."""
    table: dict[str, Any] = {"type": "gas" if spring.gas else "linear", **_path_table(spring)}
    low, high = spring.rest
    if spring.gas:
        return table | {"length": low} | asdict(spring.gas)
    table["stiffness"] = spring.stiffness
    if low or high or spring.frames:
        table["rest"] = low if low == high else spring.rest
    return table | ({"preload": spring.preload} if spring.preload else {})


# Closed loops: [[loops]], [[couplings]], `actuated` and [assembly].


def _read_loops(file: Section, draft: Draft) -> None:
    """Adds to the draft's loops and couplings, or replaces those of the same name. `loops = false` removes all."""
    closures, named = draft.closures, set()
    followers = {name for name, table in file.named_tables("joints").items() if table.values.get("mimic")}
    _replace_by_mimics(followers, draft)
    if (own := file.values.get("loops")) is False:
        closures.loops.clear()
        closures.couplings.clear()
    for row in (*(() if own is False else file.rows("loops")), *file.rows("couplings")):
        part = _loop(row, draft) if row.place.startswith("loops") else _coupling(row, draft)
        if part.name in named:
            raise row.error("", f"a second one is named {part.name!r}. Rename one.", "duplicate-name")
        named.add(part.name)
        closures.of_markup.discard(part.name)
        if isinstance(part, Loop):
            closures.loops[part.name] = part
        else:
            closures.couplings[part.name] = part
    if "joint_order" in file and (named or "actuated" in file):
        raise file.error("joint_order", "with loops, 'actuated' gives the order. Remove this.", "conflict")


def _replace_by_mimics(followers: set[str], draft: Draft) -> None:
    """A mimic takes the place of each loop or coupling of a URDF or MJCF file that ties its joint."""
    closures, carriers = draft.closures, {joint.child: joint for joint in draft.joints.values()}

    def between(*paths: tuple[str, ...]) -> set[str]:
        return {x for frames in paths for a, b in pairwise(frames) for x in joints_between(a, b, carriers)}

    for name in closures.of_markup if followers else ():
        if (loop := closures.loops.get(name)) and followers & between(loop.frames):
            del closures.loops[name]
        x = closures.couplings.get(name)
        if x and followers & {*dict(x.weights), *dict(x.leader_weights), *between(x.frames, x.leader_frames)}:
            del closures.couplings[name]


def _read_actuated(file: Section, draft: Draft) -> None:
    """With `[assembly]`. Even with the loops left out, they are the columns of `[transmission]`."""
    if "actuated" in file:
        draft.closures.actuate(file.names("actuated", "moving joint", draft.movable()))
    draft.closures.assembly |= _positions(file.table("assembly"), draft)


def _positions(pose: Section, draft: Draft) -> dict[str, Sequence[float]]:
    """Each joint's entries of q, from a table with the joints' names as keys."""
    movable = draft.movable()
    return {x: read_position(pose, movable[pose.known("", "moving joint", x, movable)]) for x in pose.values}


def _loop(row: Section, draft: Draft) -> Loop:
    row.allow(keys.LOOP).require("frames").items("frames", 2)
    first, second = row.names("frames", "frame", draft.links)
    kind = row.choice("type", _LOOP_KINDS, "ball")
    if "axis" in row and kind != "hinge":
        raise row.error("axis", f'a {kind} has no axis. Remove it, or write type = "hinge".')
    return Loop(row.text("name", f"{first}-{second}"), (first, second), kind, row.axis((0.0, 0.0, 1.0)))


def _coupling(row: Section, draft: Draft) -> JointCoupling:
    if (key := row.allow(keys.COUPLING).one_of("weights", "frames", required=True)) == "frames":
        row.require("offset")
    own, slopes = _coupled_path(row, key, draft), []
    leader: Length = (), ()
    if "leader" in row or "polynomial" in row:
        values = row.require("leader", "polynomial").values["polynomial"]
        if not is_list(values) or not 0 < len(values) <= _HIGHEST_POWER:
            raise row.error("polynomial", f"expected 1 to {_HIGHEST_POWER} factors: of x, x² and so on.")
        leader, slopes = (
            _coupled_path(row, "leader", draft),
            row.quantities("polynomial", len(values), units.NUMBER),
        )
    name = row.text("name", "-".join(own[1] or dict(own[0])))
    offset = row.number("offset", POSITION[_slides(own, draft)])
    return polynomial_coupling(name, own, leader, [offset, *slopes])


def _coupled_path(row: Section, key: str, draft: Draft) -> Length:
    if key == "frames" or (key == "leader" and is_list(row.values[key])):
        return (), _path_frames(row, key, draft)
    return read_weights(row, key, draft.axes()), ()
