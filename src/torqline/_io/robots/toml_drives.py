"""The drives of a robot file: motors, gears and the transmission matrix."""

from dataclasses import replace
from typing import Any, TypeVar

from torqline._base import units
from torqline._base.errors import unknown_name
from torqline._io.robots.draft import Draft
from torqline._io.robots.fields import FRICTION_KEYS, Section, is_list, passive, read_settings
from torqline._io.robots.sources import located
from torqline._model.drives import Drive, Gear, Motor
from torqline._model.model import SINGLE_AXIS

Part = TypeVar("Part", Motor, Gear)

DRIVE_KEYS = ("joint", "ratio", "ratios", *FRICTION_KEYS, "motor", "gear")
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
}
_MAY_BE_ZERO = ("inertia", "mass", "resistance")
# A poor fit can give a negative inertia, which loads with a doubt. A motor may be wired to turn backwards.
_MAY_BE_NEGATIVE = ("rotor_inertia", "torque_constant")


def read_drives(file: Section, draft: Draft) -> None:
    """Adds to the draft's drives, or changes those of the same name."""
    motors = {name: read_datasheet(table, Motor(name)) for name, table in file.named_tables("motors").items()}
    gears = {name: read_datasheet(table, Gear(name)) for name, table in file.named_tables("gears").items()}
    drivable = {name: None for name, joint in draft.joints.items() if joint.kind in SINGLE_AXIS}
    inherited = dict(draft.drives)
    stated = _read_transmission(file.table("transmission"), draft, drivable) if "transmission" in file else []
    for name, table in file.named_tables("drives").items():
        table.allow(DRIVE_KEYS)
        old = draft.drives.get(name, Drive(name, ()))
        drive = Drive(
            name,
            _ratios(table, old, drivable),
            _part(table, "motor", old.motor, motors),
            _part(table, "gear", old.gear, gears),
            **{
                key: table.number(key, turning, getattr(old, key))
                for key, (turning, _) in FRICTION_KEYS.items()
            },
        )
        draft.drives[name] = passive(table, drive)
        stated.append(name)
    # A new drive replaces an inherited one on the same joints that has only ratios, as those from URDF do.
    driven = {joint for name in stated if name not in inherited for joint, _ in draft.drives[name].ratios}
    for name in inherited.keys() - set(stated):
        drive = inherited[name]
        if drive == Drive(name, drive.ratios) and all(joint in driven for joint, _ in drive.ratios):
            del draft.drives[name]


def read_datasheet(table: Section, old: Part) -> Part:
    dimensions: dict[str, units.Dimension] = MOTOR_KEYS if isinstance(old, Motor) else GEAR_KEYS
    table.allow(("name", *dimensions))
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
    return replace(old, name=table.text("name", old.name), **changes)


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
    joints = table.names("joints", "single-axis joint", drivable) or [
        joint.name for joint in draft.model().named_joints if joint.name in drivable
    ]
    names = table.names("drives", "drive", None) or joints
    matrix = table.values["matrix"]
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
