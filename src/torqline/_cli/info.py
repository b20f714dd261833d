"""`torqline info`: what was understood of a robot."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from torqline._base.errors import in_words
from torqline._cli import info_loops
from torqline._cli.common import Json, RobotOptions, Table, show, show_json, warn
from torqline._formats.robots.fields import FRICTION_KEYS, SETTING_KEYS
from torqline._formats.robots.reading import source_name
from torqline._formats.robots.rotations import roll_pitch_yaw
from torqline._model.drives import Drive
from torqline._model.model import Joint, Model
from torqline._report.tables import Cell, number_text
from torqline._robot.robot import Robot, mechanism_of, model_of

_MOST_ROWS = 500
_BARE = "counts in jobs; off by default in methods, controllers and C, as this is a bare URDF"
_RATES = {
    "acceleration_limit": "Accel. (/s²)",
    "deceleration_limit": "Decel. (/s²)",
    "jerk_limit": "Jerk (/s³)",
}


def command(robot: RobotOptions, *, json: Json = False) -> None:
    """Show a robot's tree, masses, limits, drives, loops and springs, and every doubt about its file."""
    with warnings.catch_warnings(record=True) as given:
        arm = robot.load()
    model = model_of(arm)
    doubts = {f"{source_name(robot.source)}: {doubt}" for doubt in model.doubts}
    for warning in given:
        if str(warning.message) not in doubts:  # those are part of the result
            warn(str(warning.message))
    summary = _summary(arm)
    if json:
        show_json(summary)
        return
    show(
        _headline(summary) + info_loops.freedoms(model, summary),
        _tree(model),
        _joints(model),
        *info_loops.tables(model),
    )
    if (friction := _friction(model)).rows:
        show(friction)
    if (terms := _friction_terms(model)).rows:
        show(terms)
    if model.drives:
        show(_drives(model))
    if model.left_out:
        show("Left out, so that no verdict is a pass", *(f"- {cause}" for cause in model.left_out))
    show("Doubts" if model.doubts else "No doubts.", *(f"- {doubt}" for doubt in model.doubts))


def _summary(robot: Robot) -> dict[str, Any]:
    model = model_of(robot)

    def joint_entry(joint: Joint) -> dict[str, Any]:
        rule = joint.mimic
        return {
            "name": joint.name,
            "type": joint.kind,
            "parent": joint.parent,
            "child": joint.child,
            "xyz": joint.origin.translation,
            "rpy": roll_pitch_yaw(joint.origin.rotation),
            "axis": joint.axis if joint.type.has_axis else None,
            "mimic": rule and {"joint": rule.leader, "multiplier": rule.multiplier, "offset": rule.offset},
            **{key: getattr(joint, key) for key in SETTING_KEYS},
            "effort_range": joint.effort_range
            and [x if math.isfinite(x) else None for x in joint.effort_range],
        }

    positions = dict(model.locked_positions)
    locked = [name for joint in model.locked for name in joint.position_names]
    return {
        "name": model.name,
        "nq": len(model.position_names),
        "nv": len(model.velocity_names),
        "floating": model.floating_base is not None,
        "gravity": model.gravity,
        "moving_mass": robot.mass,
        "total_mass": sum(link.inertia.mass for link in model.links),
        "friction": {
            "stated": model.has_friction,
            "on_by_default": mechanism_of(robot).counts_friction(None),
        },
        "joint_names": [joint.name for joint in model.named_joints],
        "locked": {name: positions.get(name, float(name.endswith(".qw"))) for name in locked},
        "links": [
            {"name": x.name, "mass": x.inertia.mass, "com": x.inertia.com, "inertia": x.inertia.about_com}
            for x in model.links
        ],
        "joints": [joint_entry(joint) for joint in model.joints],
        "drives": [asdict(drive) | {"ratios": dict(drive.ratios)} for drive in model.drives],
        **info_loops.summary(model),
        "left_out": model.left_out,
        "doubts": model.doubts,
    }


def _headline(summary: dict[str, Any]) -> str:
    count, base = len(summary["joint_names"]), "floating" if summary["floating"] else "fixed"
    moving, total = number_text(summary["moving_mass"]), number_text(summary["total_mass"])
    locked = in_words(f"{name} at {position:.4g}" for name, position in summary["locked"].items())
    counted = "counts everywhere by default" if summary["friction"]["on_by_default"] else _BARE
    friction = counted if summary["friction"]["stated"] else "none stated"
    return (
        f"{summary['name']}: {count:,} joint{'' if count == 1 else 's'} on a "
        f"{base} base (nq = {summary['nq']}, nv = {summary['nv']})\n"
        f"Mass: {moving} kg moving, {total} kg in all\n"
        f"Gravity: ({_vector(summary['gravity'])}) m/s²\n"
        f"Friction: {friction}\n"
    ) + (f"Locked: {locked}\n" if locked else "")


def _tree(model: Model) -> Table:
    """A chain runs straight down the column; only a branch indents."""
    below: dict[str, list[Joint]] = {link.name: [] for link in model.links}
    for joint in model.joints:
        below[joint.parent].append(joint)
    rows: list[list[Cell]] = []
    waiting: list[tuple[Joint | None, str, str]] = [(None, "", "")]
    while waiting and len(rows) <= _MOST_ROWS:
        carrier, mark, margin = waiting.pop()
        link = model.link_named[carrier.child] if carrier else model.links[0]
        name, kind = (carrier.name, carrier.kind) if carrier else ("", "")
        axis = _vector(carrier.axis) if carrier and carrier.type.has_axis else ""
        com = _vector(link.inertia.com) if link.inertia.mass else ""
        rows.append([mark + link.name, name, kind, axis, link.inertia.mass or None, com])
        children = below[link.name]
        for child in reversed(children):
            fork, rail = ("└ ", "  ") if child is children[-1] else ("├ ", "│ ")
            waiting.append((child, margin + fork, margin + rail) if children[1:] else (child, margin, margin))
    return _table("Tree", ["Link", "Joint", "Type", "Axis", "Mass (kg)", "Centre of mass (m)"], rows)


def _joints(model: Model) -> Table:
    rows: list[list[Cell]] = []
    index = 0
    rates = {key: name for key, name in _RATES.items() if any(getattr(x, key) for x in model.moving_joints)}
    for joint in model.moving_joints:
        count, rule = len(joint.position_names), joint.mimic
        if rule:
            place = f"{rule.multiplier:g} × {rule.leader}" + (f" {rule.offset:+g}" if rule.offset else "")
        elif joint in model.dependent_joints:
            place = "passive"
        else:
            place = f"q[{index}]" if count == 1 else f"q[{index}:{index + count}]"
            index += count
        units = "m, N" if joint.type.slides else "rad, N·m" * (min(joint.type.free) >= 3)
        effort = (
            " to ".join(f"{x:g}" for x in joint.effort_range) if joint.effort_range else joint.effort_limit
        )
        limits = [getattr(joint, key) for key in rates]
        rows.append(
            [joint.name, place, joint.lower, joint.upper, joint.velocity_limit, *limits, effort, units]
        )
    header = ["Joint", "Position", "Lower", "Upper", "Speed (/s)", *rates.values(), "Effort", "Units"]
    remark = "A dash is a limit that the file does not give." if any(None in row for row in rows) else ""
    return _table("Limits", header, rows, remark)


def _friction(model: Model) -> Table:
    rows: list[list[Cell]] = [
        [joint.name, joint.armature, joint.viscous, joint.coulomb, joint.torque_offset]
        for joint in model.moving_joints
    ]
    header = ["Joint", "Armature", "Viscous", "Coulomb", "Torque offset"]
    remark = "In SI units. Drives add their own."
    return _table("Armature and friction, at the joint", header, [x for x in rows if any(x[1:])], remark)


def _friction_terms(model: Model) -> Table:
    keys = [key for key in FRICTION_KEYS if key not in ("viscous", "coulomb")]
    parts = (
        [(f"joint {x.name}", x) for x in model.moving_joints],
        [(f"drive {x.name}", x) for x in model.drives],
    )
    rows: list[list[Cell]] = [
        [name, *(getattr(part, key) or None for key in keys)] for group in parts for name, part in group
    ]
    header = ["Shaft", "Load", "Power law", "Exponent", "Stribeck", "Its speed", "Dahl"]
    remark = "In SI units. A drive's are at the motor."
    return _table("Further friction", header, [x for x in rows if any(x[1:])], remark)


def _drives(model: Model) -> Table:
    def turns(drive: Drive) -> str:
        terms = []
        for name, ratio in drive.ratios:
            zero = model.joint_named[name].zero_offset
            terms.append(f"{ratio:g} × " + (f"({name} {-zero:+.4g})" if zero else name))
        return " + ".join(terms)

    columns: dict[str, list[Cell]] = {
        "Drive": [x.name for x in model.drives],
        "Motor angle": [turns(x) for x in model.drives],
        "Motor": [x.motor.name for x in model.drives],
        "Gear": [x.gear.name for x in model.drives],
        "Feed": [x.feed.kind if x.feed else "" for x in model.drives],
        "Inertia (kg·m²)": [x.inertia for x in model.drives],
        "Viscous": [x.viscous for x in model.drives],
        "Coulomb": [x.coulomb for x in model.drives],
        "Torque constant (N·m/A)": [x.motor.torque_constant for x in model.drives],
    }
    stated = {heading: cells for heading, cells in columns.items() if any(cells)}
    return _table("Drives, at the motor", list(stated), list(zip(*stated.values(), strict=True)))


def _table(title: str, header: list[str], rows: Sequence[Sequence[Cell]], remark: str = "") -> Table:
    if len(rows) > _MOST_ROWS:
        remark = f"These are the first {_MOST_ROWS} rows; --json gives all. {remark}"
    return Table(title, header, rows[:_MOST_ROWS], remark)


def _vector(values: Sequence[float]) -> str:
    return ", ".join(f"{round(value, 9) + 0.0:.4g}" for value in values)
