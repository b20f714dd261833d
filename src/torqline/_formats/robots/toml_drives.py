"""The drives of a robot file: motors, gears, screws and the transmission matrix."""

import math
from dataclasses import replace
from typing import Any, TypeVar

from torqline._base import units
from torqline._base.errors import in_words
from torqline._formats.robots import keys
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section, checked_friction, is_list, read_weights
from torqline._model.drives import FEED_KINDS, SUPPORTS, Drive, Feed, Gear, Motor
from torqline._model.loops import Weights
from torqline._model.model import Joint
from torqline._model.schema import POSITION
from torqline._model.transmission import gear_ratios, stroke_of

Part = TypeVar("Part", Motor, Gear, Feed)

_LONGEST_LEAD = {"screw": 0.5, "belt": 5.0, "rack": 5.0}  # m; a longer one was meant in mm


def read_drives(file: Section, draft: Draft) -> None:
    """Adds to the draft's drives, or changes those of the same name."""
    motors = {name: read_datasheet(table, Motor(name)) for name, table in file.named_tables("motors").items()}
    gears = {name: read_datasheet(table, Gear(name)) for name, table in file.named_tables("gears").items()}
    axes, inherited = draft.axes(), dict(draft.drives)
    restated = any(key in file for key in ("drives", "transmission", "loops", "couplings"))
    if restated and draft.closures.assumed:
        draft.closures.actuate(None)
    stated = _read_transmission(file.table("transmission"), draft) if "transmission" in file else []
    for name, table in file.named_tables("drives").items():
        old = draft.drives.get(name, Drive(name, ()))
        feed = _feed(table.allow(keys.DRIVE), old.feed)
        drive = replace(
            old,
            ratios=_ratios_with_feed(table, old, feed, axes) if feed else _ratios(table, old, axes),
            motor=_part(table, "motor", old.motor, motors),
            gear=_part(table, "gear", old.gear, gears),
            feed=feed,
            **table.numbers(keys.DRIVE),
        )
        draft.drives[name] = checked_friction(table, drive)
        stated.append(name)
    # A new drive replaces an inherited one on the same joints that has only ratios, as those from URDF do.
    # It also replaces the MJCF actuators that turn any of its joints, or they would share its load.
    driven = {joint for name in stated if name not in inherited for joint, _ in draft.drives[name].ratios}
    for name, drive in inherited.items():
        shared = [joint in driven and name not in stated for joint, _ in drive.ratios]
        if any(shared) if name in draft.actuators else all(shared) and drive == Drive(name, drive.ratios):
            del draft.drives[name]
            if not all(shared):
                draft.leave_out(
                    f"this file's drives replace actuator {name!r} on only some of its joints.",
                    f"Give a drive for each of {in_words(dict(drive.ratios))}, or change [drives.{name}].",
                )
    _replace_rotors(file.named_tables("joints"), draft, [draft.drives[name] for name in stated])


def _replace_rotors(joints: dict[str, Section], draft: Draft, drives: list[Drive]) -> None:
    """A drive's rotor is the one that the URDF states for its joint, so it takes that one's place."""
    for drive in (x for x in drives if x.motor.rotor_inertia):
        turned = dict(drive.ratios)
        # A coupled drive that is named after a joint is that joint's motor.
        for name in draft.rotors.keys() & ([drive.name] if drive.name in turned else turned):
            is_restated = name in joints and "armature" in joints[name]
            if draft.joints[name].armature == draft.rotors[name] and not is_restated:
                draft.change(name, armature=0.0)


def read_datasheet(table: Section, old: Part) -> Part:
    """`old` with the values that the table states."""
    sheet = keys.DATASHEETS[old.kind if isinstance(old, Feed) else type(old).__name__.lower()]
    changes = table.allow(sheet).numbers(sheet)
    if table.one_of("rated_life", "rated_life_l50") == "rated_life_l50":
        changes["rated_life"] = changes.pop("rated_life_l50") / 5  # L10 ≈ L50 / 5, by Harmonic Drive
    changes |= {name: table.text(name) for name in table.values if not sheet[name].dimensions}
    # A figure that is stated later is no longer unknown.
    names = changes.get("unknown", old.unknown).split()
    lacking = [table.known("unknown", "key", name, keys.dimensions(sheet)) for name in names]
    changes["unknown"] = " ".join(name for name in lacking if name not in changes)
    if isinstance(old, Feed):
        changes["lead"] = _lead(table, changes, old)
    part = replace(old, **changes)
    if isinstance(part, Feed):
        _check_feed(table, part)
    elif isinstance(part, Motor):
        _check_winding(table, part)
    return part


def _check_winding(table: Section, motor: Motor) -> None:
    if (motor.winding_thermal_resistance or 0.0) > (motor.thermal_resistance or math.inf):
        fix = "Give that as the sum of winding to housing and housing to ambient."
        raise table.error("winding_thermal_resistance", f"this is a part of thermal_resistance. {fix}")


def _lead(table: Section, changes: dict[str, Any], old: Feed) -> float:
    """lead = π · pitch diameter = teeth · pitch = teeth · π · module. Those keys are taken out of `changes`."""
    tooth, per_tooth = ("module", math.pi) if old.kind == "rack" else ("pitch", 1.0)
    lead, diameter, teeth, size = (changes.pop(x, 0.0) for x in ("lead", "pitch_diameter", "teeth", tooth))
    leads = [float(x) for x in (lead, math.pi * diameter, teeth * size * per_tooth) if x]
    if len(leads) > 1 or bool(teeth) != bool(size) or not (leads or old.lead):
        ways = "" if old.kind == "screw" else f", or else 'pitch_diameter', or else 'teeth' and '{tooth}'"
        raise table.error("", f"give this {old.kind}'s 'lead', the travel for each turn{ways}.")
    return leads[0] if leads else old.lead


def _check_feed(table: Section, feed: Feed) -> None:
    if not 1e-6 <= feed.lead <= _LONGEST_LEAD[feed.kind]:
        raise table.error("", f"no {feed.kind} travels {feed.lead:g} m a turn. Give sizes with their unit.")
    for key in ("diameter", "root_diameter"):
        if (getattr(feed, key) or 0.0) > min(0.5, feed.diameter or math.inf):
            raise table.error(key, 'this is thicker than the screw can be. Check its unit, as in "12 mm".')
    if "supports" in table:
        table.name("supports", "kind of supports", SUPPORTS)


def _feed(drive: Section, old: Feed | None) -> Feed | None:
    """A table of the same kind changes single values, and one of another kind replaces the feed."""
    if not (kind := drive.one_of(*FEED_KINDS)):
        return old
    return read_datasheet(drive.table(kind), old if old and old.kind == kind else Feed(kind))


def _part(drive: Section, key: str, old: Part, catalogue: dict[str, Part]) -> Part:
    """A name picks a whole datasheet from [motors] or [gears]; a table changes single values."""
    if isinstance(drive.values.get(key), str):
        return catalogue[drive.name(key, key, catalogue, fix=f"Describe it under [{key}s.NAME].")]
    return read_datasheet(drive.table(key), old)


def _ratios(table: Section, old: Drive, axes: dict[str, Joint]) -> Weights:
    if table.one_of("ratios", "ratio") == table.one_of("ratios", "joint") == "ratios":
        return read_weights(table, "ratios", axes)
    if old.ratios and "ratio" not in table and "joint" not in table:
        return old.ratios
    if len(old.ratios) > 1:
        raise table.error("", "this drive turns with several joints. State them all with 'ratios'.")
    joint, ratio = old.ratios[0] if old.ratios else (old.name, 0.0)
    joint = table.name("joint", "single-axis joint", axes, joint, "Without this key, it is the drive's name.")
    if not (ratio := table.number("ratio", units.NUMBER, ratio)):
        table.require("ratio", fix="Add it: 1 for a direct drive.")
        raise table.error("", "the ratio is zero, so the motor would never turn. Use 1 for a direct drive.")
    return ((joint, ratio),)


def _ratios_with_feed(table: Section, old: Drive, feed: Feed, axes: dict[str, Joint]) -> Weights:
    """Beside a feed, the file's ratios are the gear's, and 1 unless stated. The model's include the feed."""
    sliding = {name for name, joint in axes.items() if joint.type.slides}
    if old.feed:
        old = replace(old, ratios=gear_ratios(old, old.feed, sliding))
    elif not ("ratio" in table or "ratios" in table):
        if any(abs(ratio) != 1 for _, ratio in old.ratios):
            fix = f"Beside a {feed.kind}, give the gear's own 'ratio': 1 for none."
            raise table.error("", f"its ratio was in rad/m. {fix}")
        old = replace(old, ratios=old.ratios or ((old.name, 1.0),))
        table = Section({"joint": old.ratios[0][0], **table.values}, table.place)
    ratios = tuple((name, x / feed.radius if name in sliding else x) for name, x in _ratios(table, old, axes))
    if max(ratios, key=lambda pair: abs(pair[1]))[0] not in sliding:
        raise table.error(feed.kind, "this drives a turning joint. Remove it, or name a prismatic joint.")
    for name in sliding.intersection(dict(ratios)):
        if not feed.reaches(stroke := stroke_of(axes[name])):
            travel = f"the {stroke:g} m between the limits of {name}"
            raise table.error(feed.kind, f"this is too short for {travel}. Correct one.")
    return ratios


def _read_transmission(table: Section, draft: Draft) -> list[str]:
    """Motor angles = matrix · (q − zero offsets): one drive a row, one joint a column. Returns the drives."""
    matrix = table.allow(keys.TRANSMISSION).require("matrix").values["matrix"]
    model, axes = draft.model(), draft.axes()
    # Its columns are the coordinates. One that has more is for the open tree, or for its mimic joints too.
    in_order = dict.fromkeys((*draft.order, *(joint.name for joint in model.joints)))
    named = [joint.name for joint in model.named_joints]
    choices = [[x for x in own if x in axes] for own in (draft.closures.actuated or named, named, in_order)]
    fitting = (x for x in choices if is_list(matrix) and len(matrix) == len(x) and "drives" not in table)
    joints = table.names("joints", "single-axis joint", axes) or next(fitting, choices[0])
    names = table.names("drives", "drive", None) or joints
    rows = []
    if is_list(matrix) and len(matrix) == len(joints) and not any(map(is_list, matrix)):
        rows = [{joint: ratio} for joint, ratio in zip(joints, matrix, strict=True)]
    elif is_list(matrix) and all(is_list(row) and len(row) == len(joints) for row in matrix):
        rows = [dict(zip(joints, row, strict=True)) for row in matrix]
    if len(rows) != len(names):
        raise table.error(
            "matrix",
            f"expected {len(names)} rows (drives) of {len(joints)} ratios (joints), or just the diagonal. "
            "For another shape, list the 'drives' and the 'joints'.",
        )
    for number, (name, row) in enumerate(zip(names, rows, strict=True), start=1):
        old, place = draft.drives.get(name, Drive(name, ())), f"matrix row {number}"
        if old.feed:
            raise table.error(place, f"{name} has a {old.feed.kind}. Give its ratio under [drives.{name}].")
        ratios = read_weights(Section({place: row}, table.place), place, axes)
        draft.drives[name] = replace(old, ratios=ratios)
    if "zero_offsets" in table:
        for joint, value in zip(joints, table.items("zero_offsets", len(joints)), strict=True):
            entry = Section({joint: value}, table.at("zero_offsets"))
            draft.change(joint, zero_offset=entry.number(joint, POSITION[axes[joint].type.slides]))
    if "torque_constants" in table:
        for name, value in zip(names, table.items("torque_constants", len(names)), strict=True):
            entry, old = Section({"torque_constant": value}, table.at("torque_constants")), draft.drives[name]
            draft.drives[name] = replace(old, motor=read_datasheet(entry, old.motor))
    return list(names)
