"""The workspace of a sizing, in words and tables."""

import math

import numpy as np

from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.sizing.region import LEAST_MARGIN
from torqline._jobs.sizing.results import PayloadDiagram, Sizing, Workspace
from torqline._limits.checks import HOLDING, binding, verdict_of
from torqline._model.coordinates import coordinates
from torqline._report.checks import OUTCOME_HEADER, described, outcome, rounded, rounded_down
from torqline._report.tables import Cell, Table
from torqline._robot.robot import model_of


def pose_text(sizing: Sizing, q: Array) -> str:
    """In whole degrees and millimetres. The entries of a joint with several axes are as in q."""
    joints = model_of(sizing.robot).independent_joints
    units = (
        joint.type.unit if joint.type.single_axis else "" for joint in joints for _ in joint.position_names
    )
    forms = {"rad": (180 / math.pi, "°"), "m": (1e3, " mm")}
    return ", ".join(
        f"{round(forms[unit][0] * x)}{forms[unit][1]}" if unit else f"{x:.2f}"
        for unit, x in zip(units, q.tolist(), strict=True)
    )


def _directions(rates: Array) -> str:
    return " ".join("+" if x > 0 else "-" if x < 0 else "0" for x in rates)


def _worst_joint(sizing: Sizing, part: str) -> str:
    """The axis whose worst pose a check of this joint or drive is made at. A mimic joint's is its leader."""
    if part in sizing.joints:
        return part
    joint = model_of(sizing.robot).joint_named[sizing.drives[part].joints[0]]
    return joint.mimic.leader if joint.mimic else joint.name


def workspace_findings(sizing: Sizing, chosen: bool) -> list[str]:
    """Where the workspace was not asked for, what a short search of it found."""
    reach = sizing.workspace
    if reach and reach.required:
        return _near_singular(sizing, reach)
    if not reach or not reach.binding or reach.verdict != "fail":
        return []
    pose = pose_text(sizing, reach.joints[_worst_joint(sizing, reach.binding.part)].holding_pose)
    parts = dict.fromkeys(
        x.part for x in reach.checks if x.verdict == "fail" and x.part != reach.binding.part
    )
    others = (
        f" So do {', '.join(parts)}." if len(parts) > 1 else f" So does {', '.join(parts)}." if parts else ""
    )
    return [
        f"The robot cannot be held everywhere in its reach. At ({pose}), it exceeds {described(reach.binding)}."
        f"{others} Add {option('workspace', True)} to {'choose drives for' if chosen else 'check'} the whole reach."
    ]


def _near_singular(sizing: Sizing, reach: Workspace) -> list[str]:
    if model_of(sizing.robot).closure is None:
        return []
    poses = [q for x in reach.joints.values() for q in (x.holding_pose, x.q) if q is not None]
    if sizing.robot.assembly_margin(np.array(poses)).min() > 1.1 * LEAST_MARGIN:
        return []
    return [
        "The joints' limits take in a singular pose of the loops, toward which the torques have no bound. The worst "
        f"cases stop at an assembly margin of {LEAST_MARGIN:g}. Narrow the limits to the poses that are used."
    ]


def workspace_tables(sizing: Sizing) -> list[Table]:
    reach = sizing.workspace
    if not reach or not reach.required:
        return []
    holding: list[list[Cell]] = []
    moving: list[list[Cell]] = []
    for axis in coordinates(model_of(sizing.robot), base=False):
        worst = reach.joints[axis.name]
        parts = {axis.name, *(name for name, x in sizing.drives.items() if axis.name in x.joints)}
        checks = [x for x in reach.checks if x.part in parts]
        still = [x for x in checks if worst.q is None or x.name.startswith(HOLDING)]
        pose = pose_text(sizing, worst.holding_pose) if worst.holding_torque else "any"
        torque = f"{rounded(worst.holding_torque)} {axis.effort_unit}"
        holding.append([axis.name, torque, pose, *outcome(binding(still), verdict_of(still))])
        if worst.q is not None and worst.v is not None and worst.a is not None:
            rest = [x for x in checks if x not in still]
            state = pose_text(sizing, worst.q), _directions(worst.v), _directions(worst.a)
            torque = f"{rounded(worst.peak_torque)} {axis.effort_unit}"
            moving.append([axis.name, torque, *state, *outcome(binding(rest), verdict_of(rest))])
    moving_header = ("joint", "peak", "at the pose", "speeds", "accelerations", *OUTCOME_HEADER)
    return [
        Table("Holding, anywhere in reach", ("joint", "most", "at the pose", *OUTCOME_HEADER), holding),
        Table("Moving, anywhere in reach", moving_header, moving, _rates(sizing)),
        *([_payloads(reach.payload_diagram)] if reach.payload_diagram else []),
    ]


def _rates(sizing: Sizing) -> str:
    reach = sizing.workspace
    if not reach or reach.max_velocity is None or reach.max_acceleration is None:
        return ""
    axes, texts = coordinates(model_of(sizing.robot), base=False), []
    for rates, power in ((reach.max_velocity, ""), (reach.max_acceleration, "²")):
        each = [f"{x:.3g} {axis.speed_unit}{power}" for axis, x in zip(axes, rates, strict=True)]
        texts.append(each[0] if len(set(each)) == 1 else f"({', '.join(each)})")
    return f"All joints move at once, at up to {texts[0]} and {texts[1]}, in the directions shown."


def curves(diagram: PayloadDiagram) -> dict[str, str]:
    """The label of each distinct curve, and one of its axes."""
    groups: dict[str, list[str]] = {}
    for axis, masses in diagram.masses.items():
        same = (x for x in groups if np.allclose(masses, diagram.masses[x], rtol=1e-3))
        groups.setdefault(next(same, axis), []).append(axis)
    return {
        f"along {'any axis' if len(axes) == 3 else ' or '.join(axes)}": min(
            axes, key=lambda x: diagram.masses[x].sum()
        )
        for axes in groups.values()
    }


def _payloads(diagram: PayloadDiagram) -> Table:
    header = ("offset, mm", *(f"{1e3 * x:g}" for x in diagram.offsets[::2]))
    rows: list[list[Cell]] = [
        [text, *map(rounded_down, diagram.masses[axis][::2].tolist())]
        for text, axis in curves(diagram).items()
    ]
    return Table(f"Kilograms more at {diagram.frame}, anywhere in reach", header, rows)


def workspace_assumptions(sizing: Sizing) -> list[str]:
    reach = sizing.workspace
    if not reach or not (reach.required or reach.verdict == "fail"):
        return []
    loops = (
        f"Poses whose assembly margin is below {LEAST_MARGIN:g}, or that cannot be assembled, are left out."
    )
    return [
        "The workspace is every pose within the joints' limits, whether or not the robot would hit something. "
        "Each pose is held for good, with the steady wrenches, and with the heaviest, the lightest and the "
        "most unwieldy payload of the motion.",
        f"Its worst cases are the best of {rounded(reach.samples)} random states, each refined to a local maximum.",
        *([loops] if model_of(sizing.robot).closure else []),
    ]
