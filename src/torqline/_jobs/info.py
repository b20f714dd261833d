"""What was understood of a robot."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from torqline._base.errors import in_words, listed
from torqline._base.options import either
from torqline._formats.robots.keys import FRICTION, SETTINGS
from torqline._formats.robots.toml_reader import spring_table, tendon_table
from torqline._formats.robots.toml_writer import assembly_table, loop_tables
from torqline._model.drives import Drive
from torqline._model.loops import JointCoupling, Weights
from torqline._model.model import Joint, Model
from torqline._model.springs import Spring
from torqline._report.page import Page
from torqline._report.result import Result
from torqline._report.tables import Cell, Table, number_text
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, mechanism_of, model_of

_MOST_ROWS = 500
_BARE = "counts in jobs; off by default in methods, controllers and C, as this is a bare URDF"
_RATES = {
    "acceleration_limit": "Accel. (/s²)",
    "deceleration_limit": "Decel. (/s²)",
    "jerk_limit": "Jerk (/s³)",
}


def info(robot: Robot) -> "Info":
    """What was understood of a robot: its tree, masses, limits, drives, loops and springs, and every doubt."""
    model = model_of(checked_robot(robot))
    return Info(robot, model.doubts, model.left_out)


@dataclass(frozen=True)
class Info(Result):
    """`print` gives a summary, `report` the tables too, and `to_dict` all of it in SI units. It has no plot.

    Attributes:
        robot: the one that it describes.
        doubts: what is suspect in the robot's file.
        left_out: the forces and limits that the file declares and the robot lacks, after `strict=False`.
    """

    robot: Robot
    doubts: tuple[str, ...]
    left_out: tuple[str, ...]

    def _values(self) -> dict[str, Any]:
        model = model_of(self.robot)
        positions = dict(model.locked_positions)
        locked = [name for joint in model.locked for name in joint.position_names]
        counts_friction = mechanism_of(self.robot).counts_friction(None)
        parts = {
            "springs": [{"name": spring.name} | spring_table(spring) for spring in model.springs],
            "tendons": [{"name": tendon.name} | tendon_table(tendon) for tendon in model.tendons],
        }
        return {
            "name": model.name,
            "nq": len(model.position_names),
            "nv": len(model.velocity_names),
            "floating": model.floating_base is not None,
            "gravity": model.gravity,
            "moving_mass": self.robot.mass,
            "total_mass": sum(link.inertia.mass for link in model.links),
            "friction": {"stated": model.has_friction, "on_by_default": counts_friction},
            "joint_names": [joint.name for joint in model.named_joints],
            "locked": {name: positions.get(name, float(name.endswith(".qw"))) for name in locked},
            "links": [
                {"name": x.name, "mass": x.inertia.mass, "com": x.inertia.com, "inertia": x.inertia.about_com}
                for x in model.links
            ],
            "joints": [_joint_values(joint) for joint in model.joints],
            "drives": [asdict(drive) | {"ratios": dict(drive.ratios)} for drive in model.drives],
            **_loop_values(model),
            **{key: tables for key, tables in parts.items() if tables},
            "left_out": self.left_out,
            "doubts": self.doubts,
        }

    def _page(self) -> Page:
        model, values = model_of(self.robot), self._values()
        count, base = len(model.named_joints), "floating" if model.floating_base else "fixed"
        counted = "counts everywhere by default" if values["friction"]["on_by_default"] else _BARE
        facts = {
            "Mass": f"{number_text(self.robot.mass)} kg moving, {number_text(values['total_mass'])} kg in all",
            "Gravity": f"({_vector(model.gravity)}) m/s²",
            "Friction": counted if model.has_friction else "none stated",
            "Locked": in_words(f"{name} at {position:.4g}" for name, position in values["locked"].items()),
            "Freedoms": _freedoms(model, values) if model.closure else "",
        }
        findings = [f"{label}: {text}" for label, text in facts.items() if text]
        findings += ["Left out, so that no verdict is a pass:", *self.left_out] if self.left_out else []
        findings += ["Doubts:", *self.doubts] if self.doubts else ["No doubts."]
        cut = f"These are the first {_MOST_ROWS} rows; {either('to_dict()', 'the JSON')} has all. "
        return Page(
            title=f"The robot {model.name}",
            verdict=f"{model.name}: {count:,} joint{'s' * (count != 1)} on a {base} base "
            f"(nq = {values['nq']}, nv = {values['nv']})",
            findings=findings,
            tables=[
                replace(x, rows=x.rows[:_MOST_ROWS], note=cut * (len(x.rows) > _MOST_ROWS) + x.note)
                for x in _tables(model)
                if x.rows
            ],
        )


def _joint_values(joint: Joint) -> dict[str, Any]:
    rule = joint.mimic
    return {
        "name": joint.name,
        "type": joint.kind,
        "parent": joint.parent,
        "child": joint.child,
        "xyz": joint.origin.translation,
        "rpy": joint.origin.rpy,
        "axis": joint.axis if joint.type.has_axis else None,
        "mimic": rule and {"joint": rule.leader, "multiplier": rule.multiplier, "offset": rule.offset},
        **{key: getattr(joint, key) for key in SETTINGS},
        "effort_range": joint.effort_range and _ends(*joint.effort_range),
    }


def _loop_values(model: Model) -> dict[str, Any]:
    """The keys that only a robot with loops has. Their entries are as in a robot file."""
    if not (closure := model.closure):
        return {}
    from torqline._dynamics.closing import constraint_rank

    equations, rank = constraint_rank(model)
    return loop_tables(model) | {
        "freedoms": len(model.velocity_names) + len(closure.idle),
        "actuated": closure.actuated,
        "unactuated": [joint.name for joint in model.free_joints],
        "idle_spins": closure.idle,
        "passive_joint_names": [joint.name for joint in model.dependent_joints],
        "constraints": equations,
        "independent_constraints": rank,
        "assembly": assembly_table(model),
    }


def _freedoms(model: Model, values: dict[str, Any]) -> str:
    def axes(names: Iterable[str]) -> int:
        return sum(len(model.joint_named[name].velocity_names) for name in names)

    kinds = {
        "of the base": 6 * bool(model.floating_base),
        "actuated": axes(values["actuated"]),
        f"unactuated ({in_words(values['unactuated'])})": axes(values["unactuated"]),
        f"idle (the spin of {in_words(values['idle_spins'])})": len(values["idle_spins"]),
    }
    redundant = values["constraints"] - (rank := values["independent_constraints"])
    return (
        f"{values['freedoms']}, from {len(model.cut.velocity_names)} joint axes less {rank} "
        f"constraint{'s' * (rank != 1)}{f' ({redundant} more are redundant)' * bool(redundant)}: "
        f"{in_words(f'{count} {kind}' for kind, count in kinds.items() if count)}"
    )


def _tables(model: Model) -> Iterator[Table]:
    yield _tree(model)
    yield _limits(model)
    rows: list[list[Cell]]
    if closure := model.closure:
        rows = [[x.name, x.kind, " and ".join(x.frames)] for x in closure.loops]
        rows += [[x.name, "coupling", _equation(x)] for x in closure.couplings]
        yield Table("Loops", ["Loop", "Type", "Joins"], rows)
    rows = [[x.name, _length(x.joints, x.frames), _law(model, x)] for x in model.springs]
    yield Table("Springs", ["Spring", "Acts on", "Law"], rows)
    header = ["Tendon", "Acts on", "Armature", "Viscous", "Coulomb", "Lower", "Upper"]
    rows = [
        [x.name, _length(x.joints, x.frames), x.armature, x.viscous, x.coulomb, *_ends(x.lower, x.upper)]
        for x in model.tendons
    ]
    yield Table("Tendons", header, rows, "In SI units.")
    header = ["Joint", "Armature", "Viscous", "Coulomb", "Torque offset"]
    rows = [[x.name, x.armature, x.viscous, x.coulomb, x.torque_offset] for x in model.moving_joints]
    rows = [row for row in rows if any(row[1:])]
    yield Table("Armature and friction, at the joint", header, rows, "In SI units. Drives add their own.")
    header = ["Shaft", "Load", "Power law", "Exponent", "Stribeck", "Its speed", "Dahl"]
    keys = [key for key in FRICTION if key not in ("viscous", "coulomb")]
    rows = [
        [f"{type(x).__name__.lower()} {x.name}", *(getattr(x, k) or None for k in keys)] for x in model.shafts
    ]
    rows = [row for row in rows if any(row[1:])]
    yield Table("Further friction", header, rows, "In SI units. A drive's are at the motor.")
    yield _drives(model)


def _tree(model: Model) -> Table:
    """A chain runs straight down the column; only a branch indents."""
    below: dict[str, list[Joint]] = {link.name: [] for link in model.links}
    parents = {joint.parent for joint in model.joints}
    bare = (x.name for x in model.links if x.name in model.markers and not x.inertia.mass)
    markers = dict.fromkeys(name for name in bare if name not in parents)
    for joint in (x for x in model.joints if x.child not in markers):
        below[joint.parent].append(joint)
    rows: list[list[Cell]] = []
    waiting: list[tuple[Joint | None, str, str]] = [(None, "", "")]
    while waiting and len(rows) <= _MOST_ROWS:
        carrier, mark, margin = waiting.pop()
        link = model.link_named[carrier.child] if carrier else model.links[0]
        name, kind = (carrier.name, carrier.kind) if carrier else ("", "")
        kind += f", {carrier.lead:g} m a turn" if carrier and carrier.lead else ""
        axis = _vector(carrier.axis) if carrier and carrier.type.has_axis else ""
        com = _vector(link.inertia.com) if link.inertia.mass else ""
        rows.append([mark + link.name, name, kind, axis, link.inertia.mass or None, com])
        children = below[link.name]
        for child in reversed(children):
            fork, rail = ("└ ", "  ") if child is children[-1] else ("├ ", "│ ")
            waiting.append((child, margin + fork, margin + rail) if children[1:] else (child, margin, margin))
    geoms_first = sorted(markers, key=model.joint_named.__contains__)
    remark = f"Geoms and joints are frames too: {listed(geoms_first)}." if markers else ""
    return Table("Tree", ["Link", "Joint", "Type", "Axis", "Mass (kg)", "Centre of mass (m)"], rows, remark)


def _limits(model: Model) -> Table:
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
        effort = " to ".join(f"{x:g}" for x in joint.effort_range or ()) or joint.effort_limit
        limits = [getattr(joint, key) for key in ("lower", "upper", "velocity_limit", *rates)]
        rows.append([joint.name, place, *limits, effort, units])
    header = ["Joint", "Position", "Lower", "Upper", "Speed (/s)", *rates.values(), "Effort", "Units"]
    remark = "A dash is a limit that the file does not give." if any(None in row for row in rows) else ""
    return Table("Limits", header, rows, remark)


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
    return Table("Drives, at the motor", list(stated), list(zip(*stated.values(), strict=True)))


def _vector(values: Sequence[float]) -> str:
    return ", ".join(f"{round(value, 9) + 0.0:.4g}" for value in values)


def _ends(*ends: float) -> list[float | None]:
    return [x if math.isfinite(x) else None for x in ends]


def _length(joints: Weights, frames: Sequence[str]) -> str:
    return " to ".join(frames) or _sum(joints)


def _equation(coupling: JointCoupling) -> str:
    text = f"{_length(coupling.weights, coupling.frames)} = {coupling.offset:.4g}"
    if not coupling.polynomial:
        return text
    terms = (f" {c:+.4g} x{f'^{n}' * (n > 1)}" for n, c in enumerate(coupling.polynomial, start=1) if c)
    return f"{text}{''.join(terms)}, with x = {_length(coupling.leader_weights, coupling.leader_frames)}"


def _sum(terms: Iterable[tuple[str, float]]) -> str:
    parts = (
        ("+ " if x > 0 else "− ") + (name if abs(x) == 1 else f"{abs(x):g} × {name}") for name, x in terms
    )
    return " ".join(parts).removeprefix("+ ")


def _law(model: Model, spring: Spring) -> str:
    turns = spring.joints and not model.joint_named[spring.joints[0][0]].type.slides
    length, force = ("rad", "N·m") if turns else ("m", "N")
    low, high = spring.rest
    if gas := spring.gas:
        end = low + gas.stroke if gas.pulls else low - gas.stroke
        return (
            f"gas, {'pulls' if gas.pulls else 'pushes'} {gas.force:.4g} {force} at {low:.4g} {length} and "
            f"{gas.force * gas.progression:.4g} {force} at {end:.4g} {length}"
        )
    rest = f"at rest at {low:.4g}" if low == high else f"slack from {low:.4g} to {high:.4g}"
    preload = f", preload {spring.preload:.4g} {force}" if spring.preload else ""
    return f"{spring.stiffness:.4g} {force}/{length}, {rest} {length}{preload}"
