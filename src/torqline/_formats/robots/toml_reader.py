"""Torqline's own robot file, format 1, to a draft."""

import re
import tomllib
from collections.abc import Container
from dataclasses import replace

from torqline._base import units
from torqline._base.errors import TorqlineError, listed
from torqline._formats.robots import keys
from torqline._formats.robots.dh import CONVENTIONS, add_dh_chain
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section, read_inertia, read_settings
from torqline._formats.robots.toml_drives import read_drives
from torqline._formats.robots.toml_loops import read_actuated, read_loops
from torqline._formats.robots.toml_springs import places_a_spring, read_springs, read_tendons
from torqline._model.geometry import Inertia, Transform
from torqline._model.joint_types import JOINT_TYPES
from torqline._model.model import Joint, Mimic, unused
from torqline._model.schema import POSITION
from torqline._model.transmission import untied

FORMAT = 1


def own_parts(file: Section) -> set[str]:
    """Which of "loops" and "springs" the file states for itself. To change a spring is to keep the rest."""
    has_loops = file.values.get("loops") is False or file.rows("loops") or file.rows("couplings")
    return {part for part, stated in (("loops", has_loops), ("springs", places_a_spring(file))) if stated}


def read_toml(
    file: Section, draft: Draft, parts: Container[str] = ("loops", "springs"), replaced: Container[str] = ()
) -> Draft:
    """Applies a parsed file to `draft`: the robot that it extends, or an empty one.

    `parts` are those wanted. Where a later file has `replaced` those of the base, this one's changes to them lapse.
    """
    if "dh" in file:
        file.require("dh_convention", fix='Above the table, add dh_convention = "standard" or "modified".')
        add_dh_chain(draft, file.rows("dh"), file.name("dh_convention", "DH convention", CONVENTIONS))
    draft.name = file.text("name", draft.name)
    draft.gravity = file.vector("gravity", units.ACCELERATION, draft.gravity)
    _read_joints(file, draft)
    _read_frames(file, draft)
    _read_links(file, draft)
    _read_base(file, draft)
    for payload in file.rows("payloads"):
        frame = payload.allow(keys.PAYLOAD).require("frame", "mass").name("frame", "frame", draft.links)
        draft.links[frame] += read_inertia(payload, Inertia())
    draft.accepted_inertias.update(file.names("accepted_inertias", "link", draft.links))
    if "springs" in parts:
        read_springs(file, draft, "springs" in replaced)
    read_tendons(file, draft)
    if "loops" in parts:
        read_loops(file, draft)
        for key in ("actuated", "assembly"):
            if key in file and not draft.closures and "loops" not in replaced:
                raise _no_effect(file, key, "[[loops]] or [[couplings]]")
    read_actuated(file, draft)
    _read_order(file, draft)
    read_drives(file, draft)
    if "left_out" in file:
        draft.left_out.clear()
        for cause in file.names("left_out", "cause", None):
            draft.leave_out(cause)
    return draft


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
    needs = dict.fromkeys(("arguments", "packages", "inherit"), "extends")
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
            table.require("type", "parent", "child")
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


def _read_order(file: Section, draft: Draft) -> None:
    if "joint_order" not in file:
        return
    independent, closures = {joint.name: None for joint in draft.model().named_joints}, draft.closures
    followers = {name: None for name, joint in draft.joints.items() if joint.mimic}  # these take no place
    draft.order = tuple(file.names("joint_order", "independent joint", independent | followers))
    if closures:  # those of the file that it extends
        independent = dict.fromkeys(closures.actuated or untied(independent, closures.couplings.values()))
        closures.actuate([name for name in draft.order if name in independent])
    if missing := independent.keys() - set(draft.order):
        fix = 'List every joint; to lock one, set its type = "fixed".'
        raise file.error("joint_order", f"it leaves out {listed(sorted(missing))}. {fix}")
