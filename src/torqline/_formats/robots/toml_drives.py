"""The drives of a robot file: motors, gears, screws and the transmission matrix."""

import math
from dataclasses import replace
from typing import Any, TypeVar

from torqline._base import units
from torqline._base.errors import in_words, located, unknown_name
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import FRICTION_KEYS, Section, is_list, passive, read_settings
from torqline._formats.robots.urdf_dynamics import rotors
from torqline._formats.robots.urdf_extensions import AssumedMotors
from torqline._model.drives import FEED_KINDS, SUPPORTS, Drive, Feed, Gear, Motor
from torqline._model.model import Model
from torqline._model.transmission import stroke_of

Part = TypeVar("Part", Motor, Gear, Feed)

DRIVE_KEYS = ("joint", "ratio", "ratios", *FRICTION_KEYS, "motor", "gear", *FEED_KINDS)
TRANSMISSION_KEYS = ("matrix", "joints", "drives", "zero_offsets", "torque_constants")
MOTOR_KEYS = {
    "rotor_inertia": units.INERTIA,
    "mass": units.MASS,
    "peak_torque": units.TORQUE,
    "continuous_torque": units.TORQUE,
    "max_speed": units.ANGULAR_SPEED,
    "torque_constant": units.TORQUE_CONSTANT,
    "speed_constant": units.SPEED_CONSTANT,
    "resistance": units.RESISTANCE,
    "voltage": units.VOLTAGE,
    "thermal_resistance": units.THERMAL_RESISTANCE,
    "max_temperature": units.TEMPERATURE,
    "max_inertia_ratio": units.NUMBER,
    "thermal_time_constant": units.SECONDS,
    "winding_time_constant": units.SECONDS,
    "winding_thermal_resistance": units.THERMAL_RESISTANCE,
    "brake_torque": units.TORQUE,
}
GEAR_KEYS = {
    "inertia": units.INERTIA,
    "efficiency": units.FRACTION,
    "mass": units.MASS,
    "rated_torque": units.TORQUE,
    "average_torque": units.TORQUE,
    "peak_torque": units.TORQUE,
    "rated_speed": units.ANGULAR_SPEED,
    "max_average_speed": units.ANGULAR_SPEED,
    "max_speed": units.ANGULAR_SPEED,
    "rated_life": units.HOURS,
    "rated_life_l50": units.HOURS,
    "life_exponent": units.NUMBER,
    "momentary_torque": units.TORQUE,
    "tilting_moment": units.TORQUE,
    "bearing_offset": units.LENGTH,
}
_ANY_FEED = {
    "lead": units.LENGTH,
    "efficiency": units.FRACTION,
    "inertia": units.INERTIA,
    "mass": units.MASS,
    "peak_force": units.FORCE,
    "max_speed": units.ANGULAR_SPEED,
    "max_linear_speed": units.SPEED,
    "stroke": units.LENGTH,
    "static_load": units.FORCE,
}
_SCREW = {
    "dynamic_load": units.FORCE,
    "load_factor": units.NUMBER,
    **dict.fromkeys(("diameter", "root_diameter", "length"), units.LENGTH),
}
_WHEEL = {"pitch_diameter": units.LENGTH, "teeth": units.NUMBER}
FEED_KEYS = {
    "screw": _ANY_FEED | _SCREW,
    "belt": _ANY_FEED | _WHEEL | {"pitch": units.LENGTH},
    "rack": _ANY_FEED | _WHEEL | {"module": units.LENGTH},
}
TEXT_KEYS = ("name", "source", "unknown")
_LONGEST_LEAD = {"screw": 0.5, "belt": 5.0, "rack": 5.0}  # m; a longer one was meant in mm
_MAY_BE_ZERO = ("inertia", "mass", "resistance")
# A poor fit can give a negative inertia, which loads with a doubt. A motor may be wired to turn backwards.
_MAY_BE_NEGATIVE = ("rotor_inertia", "torque_constant", "bearing_offset")


def read_drives(file: Section, draft: Draft) -> None:
    """Adds to the draft's drives, or changes those of the same name."""
    motors = {name: read_datasheet(table, Motor(name)) for name, table in file.named_tables("motors").items()}
    gears = {name: read_datasheet(table, Gear(name)) for name, table in file.named_tables("gears").items()}
    drivable = {name: None for name, joint in draft.joints.items() if joint.type.single_axis}
    inherited = dict(draft.drives)
    restated = any(key in file for key in ("drives", "transmission", "loops", "couplings"))
    if restated and isinstance(draft.closures.actuated, AssumedMotors):
        draft.closures.actuated = None
    stated = _read_transmission(file.table("transmission"), draft, drivable) if "transmission" in file else []
    for name, table in file.named_tables("drives").items():
        table.allow(DRIVE_KEYS)
        old = draft.drives.get(name, Drive(name, ()))
        feed = _feed(table, old.feed)
        drive = Drive(
            name,
            _fed_ratios(table, old, feed, draft, drivable) if feed else _ratios(table, old, drivable),
            _part(table, "motor", old.motor, motors),
            _part(table, "gear", old.gear, gears),
            feed=feed,
            **{
                key: table.number(key, turning, getattr(old, key))
                for key, (turning, _) in FRICTION_KEYS.items()
            },
        )
        draft.drives[name] = passive(table, drive)
        stated.append(name)
    # A new drive replaces an inherited one on the same joints that has only ratios, as those from URDF do.
    # It also replaces the MJCF actuators that turn any of its joints, or they would share its load.
    driven = {joint for name in stated if name not in inherited for joint, _ in draft.drives[name].ratios}
    for name in inherited.keys() - set(stated):
        drive, shared = inherited[name], [joint in driven for joint, _ in inherited[name].ratios]
        if any(shared) if name in draft.actuators else all(shared) and drive == Drive(name, drive.ratios):
            del draft.drives[name]
            if not all(shared):
                draft.left_out.append(
                    f"this file's drives replace actuator {name!r} on only some of its joints. Give a drive for each "
                    f"of {in_words(joint for joint, _ in drive.ratios)}, or change it under [drives.{name}]."
                )
    _replace_rotors(file, draft, [draft.drives[name] for name in stated])


def _replace_rotors(file: Section, draft: Draft, drives: list[Drive]) -> None:
    """A drive's rotor is the one that the URDF states for its joint, so it takes that one's place."""
    if not (draft.markup and draft.markup[1].tag == "robot"):
        return
    in_urdf, joints = rotors(draft.markup[1]), file.named_tables("joints")
    for drive in (x for x in drives if x.motor.rotor_inertia):
        turned = dict(drive.ratios)
        # A coupled drive that is named after a joint is that joint's motor.
        for name in in_urdf.keys() & ([drive.name] if drive.name in turned else turned):
            is_restated = name in joints and "armature" in joints[name]
            if draft.joints[name].armature == in_urdf[name][1] and not is_restated:
                draft.joints[name] = replace(draft.joints[name], armature=0.0)


def keys_of(part: Motor | Gear | Feed) -> tuple[dict[str, units.Dimension], tuple[str, ...]]:
    """The numbers that its datasheet may state, and the texts."""
    if isinstance(part, Feed):
        return FEED_KEYS[part.kind], (*TEXT_KEYS, "supports") if part.kind == "screw" else TEXT_KEYS
    return MOTOR_KEYS if isinstance(part, Motor) else GEAR_KEYS, TEXT_KEYS


def read_datasheet(table: Section, old: Part) -> Part:
    dimensions: dict[str, units.Dimension]
    texts: tuple[str, ...]
    dimensions, texts = keys_of(old)
    table.allow((*texts, *dimensions))
    changes: dict[str, Any] = {
        key: table.number(key, dimension)
        if key in _MAY_BE_NEGATIVE
        else table.amount(key, dimension, zero=key in _MAY_BE_ZERO)
        for key, dimension in dimensions.items()
        if key in table
    }
    if changes.get("torque_constant") == 0:
        raise table.error("torque_constant", "cannot be zero. Give the datasheet's value, or leave it out.")
    if "rated_life_l50" in changes:
        if "rated_life" in changes:
            raise table.error(
                "rated_life_l50", "this replaces 'rated_life', which is L10. Keep one of the two."
            )
        changes["rated_life"] = changes.pop("rated_life_l50") / 5  # L10 ≈ L50 / 5, by Harmonic Drive
    if changes.get("efficiency", 1) > 1:
        raise table.error("efficiency", 'cannot be above 1. Write it as 0.8 or as "80 %".')
    changes |= {key: table.text(key) for key in texts if key in table}
    # A figure that is stated later is no longer unknown.
    lacking = changes.get("unknown", old.unknown).split()
    if strange := [key for key in lacking if key not in dimensions]:
        raise table.error("unknown", unknown_name("key", strange[0], dimensions))
    changes["unknown"] = " ".join(key for key in lacking if key not in changes)
    if isinstance(old, Feed):
        changes["lead"] = _lead(table, changes, old)
    part = replace(old, **changes)
    if isinstance(part, Feed):
        _check_feed(table, part)
    elif isinstance(part, Motor):
        _check_winding(table, part)
    return part


def _lead(table: Section, changes: dict[str, Any], old: Feed) -> float:
    """The travel for each turn. The keys that it comes from are taken out of `changes`."""
    tooth, per_tooth = ("module", math.pi) if old.kind == "rack" else ("pitch", 1.0)
    lead, diameter, teeth, size = (changes.pop(x, 0.0) for x in ("lead", "pitch_diameter", "teeth", tooth))
    leads = [float(x) for x in (lead, math.pi * diameter, teeth * size * per_tooth) if x]
    if len(leads) > 1 or bool(teeth) != bool(size) or not (leads or old.lead):
        ways = "" if old.kind == "screw" else f", or else 'pitch_diameter', or else 'teeth' and '{tooth}'"
        raise table.error("", f"give this {old.kind}'s 'lead', the travel for each turn{ways}.")
    return leads[0] if leads else old.lead


def _check_feed(table: Section, feed: Feed) -> None:
    if not 1e-6 <= feed.lead <= _LONGEST_LEAD[feed.kind]:
        raise table.error(
            "", f'no {feed.kind} travels {feed.lead:g} m a turn. Write lengths with their unit, as "10 mm".'
        )
    for key in ("diameter", "root_diameter"):
        if (getattr(feed, key) or 0.0) > min(0.5, feed.diameter or math.inf):
            raise table.error(key, 'this is thicker than the screw can be. Check its unit, as in "12 mm".')
    if feed.load_factor < 1:
        raise table.error("load_factor", "cannot be below 1. Makers give 1 to 3.5, by speed and shock.")
    if "supports" in table:
        table.name("supports", "kind of supports", SUPPORTS)


def _check_winding(table: Section, motor: Motor) -> None:
    if (motor.winding_thermal_resistance or 0.0) > (motor.thermal_resistance or math.inf):
        raise table.error(
            "winding_thermal_resistance",
            "this is a part of thermal_resistance, so it cannot be larger. Give thermal_resistance as the sum "
            "of winding to housing and housing to ambient.",
        )


def _feed(drive: Section, old: Feed | None) -> Feed | None:
    """A table of the same kind changes single values, and one of another kind replaces the feed."""
    kinds = [kind for kind in FEED_KINDS if kind in drive]
    if len(kinds) > 1:
        raise drive.error("", f"there is both a {kinds[0]} and a {kinds[1]}. Keep one.")
    if not kinds:
        return old
    return read_datasheet(drive.table(kinds[0]), old if old and old.kind == kinds[0] else Feed(kinds[0]))


def _fed_ratios(
    table: Section, old: Drive, feed: Feed, draft: Draft, drivable: dict[str, None]
) -> tuple[tuple[str, float], ...]:
    """Beside a feed, the file's ratios are the gear's, and 1 unless stated. The model's include the feed."""
    sliding = {name for name, joint in draft.joints.items() if joint.type.slides}
    if old.feed:
        old = replace(old, ratios=_gear_ratios(old, old.feed, sliding))
    elif not ("ratio" in table or "ratios" in table):
        if any(abs(ratio) != 1 for _, ratio in old.ratios):
            raise table.error(
                "", f"its ratio was in rad/m. Beside a {feed.kind}, give the gear's own 'ratio': 1 for none."
            )
        old = replace(old, ratios=old.ratios or ((old.name, 1.0),))
        table = Section({"joint": old.ratios[0][0], **table.values}, table.place)
    ratios = _ratios(table, old, drivable)
    whole = tuple((name, ratio / feed.radius if name in sliding else ratio) for name, ratio in ratios)
    if max(whole, key=lambda pair: abs(pair[1]))[0] not in sliding:
        raise table.error(feed.kind, "this drives a turning joint. Remove it, or name a prismatic joint.")
    for name in sliding.intersection(dict(ratios)):
        if not feed.reaches(stroke := stroke_of(draft.joints[name])):
            raise table.error(
                feed.kind,
                f"this is too short for the {stroke:g} m between the limits of {name}. Correct one.",
            )
    return whole


def _gear_ratios(drive: Drive, feed: Feed, sliding: set[str]) -> tuple[tuple[str, float], ...]:
    return tuple((x, float(f"{i * feed.radius:.14g}") if x in sliding else i) for x, i in drive.ratios)


def stated_ratios(model: Model, drive: Drive) -> tuple[tuple[str, float], ...]:
    """The drive's ratios as a robot file gives them: without its feed."""
    sliding = {joint.name for joint in model.joints if joint.type.slides}
    return _gear_ratios(drive, drive.feed, sliding) if drive.feed else drive.ratios


def _part(drive: Section, key: str, old: Part, catalogue: dict[str, Part]) -> Part:
    """A name picks a whole datasheet; a table changes single values."""
    if isinstance(name := drive.values.get(key), str):
        if name not in catalogue:
            raise drive.error(key, f"{unknown_name(key, name, catalogue)} Describe it under [{key}s.NAME].")
        return catalogue[name]
    return read_datasheet(drive.table(key), old)


def _ratios(table: Section, old: Drive, drivable: dict[str, None]) -> tuple[tuple[str, float], ...]:
    kind = "single-axis joint"
    if "ratios" in table:
        if "ratio" in table or "joint" in table:
            raise table.error("ratios", "this replaces 'joint' and 'ratio'. Keep one form.")
        row = table.table("ratios")
        for joint in row.values:
            if joint not in drivable:
                raise row.error("", unknown_name(kind, joint, drivable))
        ratios = [(joint, row.number(joint, units.NUMBER)) for joint in row.values]
    elif "ratio" in table or "joint" in table or not old.ratios:
        if len(old.ratios) > 1:
            raise table.error("", "this drive turns with several joints. State them all with 'ratios'.")
        joint, ratio = old.ratios[0] if old.ratios else (old.name, None)
        if "joint" not in table and joint not in drivable:
            hint = unknown_name(kind, joint, drivable)
            raise table.error("", f"{hint} Name a drive after its joint, or give it a 'joint' key.")
        if "ratio" not in table and ratio is None:
            raise table.error("", "the key 'ratio' is missing. Add it: 1 for a direct drive.")
        joint = table.name("joint", kind, drivable, joint)
        ratios = [(joint, table.number("ratio", units.NUMBER, ratio or 0))]
    else:
        return old.ratios
    if not any(ratio for _, ratio in ratios):
        raise table.error("", "the ratio is zero, so the motor would never turn. Use 1 for a direct drive.")
    return tuple(pair for pair in ratios if pair[1])


def _read_transmission(table: Section, draft: Draft, drivable: dict[str, None]) -> list[str]:
    """Motor angles = matrix · (q − zero offsets): one drive a row, one joint a column. Returns the drives."""
    table.allow(TRANSMISSION_KEYS).require("matrix")
    matrix, model = table.values["matrix"], draft.model()
    # Its columns are the coordinates. One that has more is for the open tree, or for its mimic joints too.
    in_order = dict.fromkeys((*draft.order, *(joint.name for joint in model.joints)))
    named = [joint.name for joint in model.named_joints]
    choices = [
        [x for x in own if x in drivable] for own in (draft.closures.actuated or named, named, in_order)
    ]
    fitting = (x for x in choices if is_list(matrix) and len(matrix) == len(x) and "drives" not in table)
    joints = table.names("joints", "single-axis joint", drivable) or next(fitting, choices[0])
    names = table.names("drives", "drive", None) or joints
    if is_list(matrix) and len(matrix) == len(joints) and not any(map(is_list, matrix)):
        rows = [{joint: ratio} for joint, ratio in zip(joints, matrix, strict=True)]
    elif is_list(matrix) and all(is_list(row) and len(row) == len(joints) for row in matrix):
        rows = [dict(zip(joints, row, strict=True)) for row in matrix]
    else:
        rows = []
    if len(rows) != len(names):
        raise table.error(
            "matrix",
            f"expected {len(names)} rows (drives) of {len(joints)} ratios (joints), or just the diagonal. "
            "For another shape, list the 'drives' and the 'joints'.",
        )
    for number, (name, row) in enumerate(zip(names, rows, strict=True), start=1):
        old = draft.drives.get(name, Drive(name, ()))
        ratios = _ratios(Section({"ratios": row}, f"{table.at('matrix')} row {number}", ", "), old, drivable)
        if old.feed:
            raise table.error(
                "matrix", f"{name} has a {old.feed.kind}. Give its ratio under [drives.{name}]."
            )
        draft.drives[name] = replace(old, ratios=ratios)
    if "zero_offsets" in table:
        for joint, value in zip(joints, table.items("zero_offsets", len(joints)), strict=True):
            with located(table.at("zero_offsets")):
                draft.joints[joint] = read_settings(Section({"zero_offset": value}), draft.joints[joint])
    if "torque_constants" in table:
        for name, value in zip(names, table.items("torque_constants", len(names)), strict=True):
            with located(table.at("torque_constants")):
                motor = read_datasheet(Section({"torque_constant": value}), draft.drives[name].motor)
            draft.drives[name] = replace(draft.drives[name], motor=motor)
    return list(names)
