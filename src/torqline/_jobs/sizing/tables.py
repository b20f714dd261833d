"""The tables of a sizing."""

import math
from collections.abc import Iterator, Mapping

from torqline._base.numbers import Array
from torqline._jobs.sizing.payload_diagram import curves
from torqline._jobs.sizing.results import DriveSizing, Sizing, Workspace
from torqline._limits.checks import HOLDING, RPM, binding, verdict_of
from torqline._model.coordinates import Coordinate, coordinates
from torqline._report.checks import FIGURES, outcome, rounded, rounded_down
from torqline._report.tables import Cell, Table, life_text, with_figures, without_passes
from torqline._robot.robot import model_of

_Row = dict[str, Cell]

# The heading of each field, with the units of a turning joint.
_TORQUES = {
    "peak_torque": "peak\nN·m",
    "rms_torque": "RMS\nN·m",
    "cubic_mean_torque": "cubic mean\nN·m",
    "holding_torque": "holding\nN·m",
}
_MOTION = {
    "peak_speed": "peak speed\nrad/s",
    "mean_speed": "mean speed\nrad/s",
    "peak_acceleration": "peak accel.\nrad/s²",
    "peak_power": "peak power\nW",
    "peak_braking_power": "peak braking\nW",
    "energy": "delivered\nJ",
    "braking_energy": "absorbed\nJ",
}
_BEARINGS = {"radial_force": "radial\nN", "axial_force": "axial\nN", "tilting_moment": "tilting\nN·m"}
_STOPS = {
    "stop_torque": "peak\nN·m",
    "stop_distance": "runs on\nrad",
    "braking_distance": "on its brake\nrad",
    "braking_time": "on its brake\ns",
}
_SUPPLY = {
    "peak_power": "peak\nW",
    "mean_power": "mean\nW",
    "energy": "drawn\nJ",
    "regenerated_energy": "regenerated\nJ",
    "peak_regenerated_power": "peak regenerated\nW",
}


def tables(sizing: Sizing) -> list[Table]:
    """Those with verdicts, then those of detail. Without a motion, the workspace's stand for the joints'."""
    axes, reach = coordinates(model_of(sizing.robot), base=False), sizing.workspace
    moved, cycle = axes if len(sizing.t) else [], f"over a cycle of {rounded(sizing.duration)} s"
    turning, sliding = ([x for x in moved if x.slides == slides] for slides in (False, True))
    mount = f"On the mount: {rounded(sizing.mount_force)} N and {rounded(sizing.mount_moment)} N·m."
    by_drive = {name: _drive_rows(x, in_cycle=bool(moved)) for name, x in sizing.drives.items()}
    titles = sorted({title for rows in by_drive.values() for title in rows}, key=_DRIVE_TABLES.index)
    drives = [_table(x, "drive", {name: rows.get(x) for name, rows in by_drive.items()}) for x in titles]
    supply = {text: getattr(sizing.supply, key) for key, text in _SUPPLY.items() if sizing.supply}
    stops = {
        k: x for k, x in _STOPS.items() if any(getattr(y, k) is not None for y in sizing.joints.values())
    }
    shown = [
        *drives[:1],
        _of_joints(sizing, f"Joint torques {cycle}", turning, _TORQUES),
        _of_joints(sizing, f"Forces on linear axes {cycle}", sliding, _along_a_slide(_TORQUES)),
        *(_of_workspace(sizing, reach, axes) if reach and reach.required else ()),
        _of_joints(sizing, "Speed, power and energy", turning, _MOTION),
        _of_joints(sizing, "Speed, power and energy of linear axes", sliding, _along_a_slide(_MOTION)),
        _of_joints(sizing, "Peak bearing loads", moved, _BEARINGS, mount * (sizing.mount_force is not None)),
        *(
            _of_joints(sizing, f"Emergency stop of {text}", x, y)
            for text, x, y in (("joints", turning, stops), ("linear axes", sliding, _along_a_slide(stops)))
            if stops
        ),
        *drives[1:],
        _table("Electrical supply, in each cycle", "bus", {"all motors": supply}),
        *(sizing._balance.tables() if sizing._balance else ()),  # noqa: SLF001
    ]
    shown = [with_figures(table, FIGURES) for table in shown if table.rows]
    return [without_passes(table) for table in shown] if sizing.unknowns else shown


def _table(title: str, kind: str, rows: Mapping[str, _Row | None], note: str = "") -> Table:
    """From each part's cells by their headings. A part without any is left out."""
    header = dict.fromkeys(heading for row in rows.values() for heading in row or ())
    return Table(title, [kind, *header], [[x, *map(row.get, header)] for x, row in rows.items() if row], note)


def _along_a_slide(columns: Mapping[str, str]) -> dict[str, str]:
    return {key: text.replace("N·m", "N").replace("rad", "m") for key, text in columns.items()}


def _of_joints(
    sizing: Sizing, title: str, axes: list[Coordinate], columns: Mapping[str, str], note: str = ""
) -> Table:
    noise = (
        1e-9
        * max(getattr(joint, key) or 0.0 for joint in sizing.joints.values() for key in columns)
        * ("braking_time" not in columns)
    )
    rows = {}
    for axis in axes:
        joint = sizing.joints[axis.name]
        row = {text: 0.0 if (x := getattr(joint, key)) and x < noise else x for key, text in columns.items()}
        rows[axis.name] = row | (outcome(joint.binding, joint.verdict) if "peak_torque" in columns else {})
    return _table(title, "joint", rows, note)


_DRIVE_TABLES = [
    "Drives",
    "At the motor",
    "At the gear",
    "At the slide",
    "Linear axes",
    "Along each linear axis",
    "Emergency stop and brakes",
    "Output bearings",
    "Windings through the cycle",
]


def _drive_rows(x: DriveSizing, *, in_cycle: bool) -> dict[str, _Row]:
    """Its row in each of `_DRIVE_TABLES` that applies to it."""

    def figures(**headings: str) -> _Row:
        return {text: x.figures[key] for key, text in headings.items() if key in x.figures}

    rings = figures(natural_frequency="natural\nHz")
    feed, life = x.feed, x.figures.get("screw_life")
    gears = " + ".join(filter(None, [x.gear.name, (feed.name or feed.kind) if feed else ""]))
    parts: _Row = {"motor": x.motor.name or None, "gear": gears or None, "ratio": f"{x.ratio:.4g}"}
    rows: dict[str, _Row] = {"Drives": parts | {"mass\nkg": x.mass} | outcome(x.binding, x.verdict)}
    if in_cycle:
        rows["At the motor"] = {
            "peak\nN·m": x.peak_torque,
            "RMS\nN·m": x.rms_torque,
            "peak speed\nrpm": RPM * x.peak_speed,
            "peak\nA": x.peak_current,
            "RMS\nA": x.rms_current,
            "supply\nV": x.voltage,
            "winding\n°C": x.temperature,
            "inertia\nratio": x.inertia_ratio,
        }
    if in_cycle and (check := x.checks.get("gear_peak_torque")):
        rows["At the slide" if check.unit == "N" else "At the gear"] = {
            f"peak\n{check.unit}": x.gear_peak_torque,
            f"mean\n{check.unit}": x.gear_mean_torque,
            "mean input\nrpm": RPM * x.mean_speed,
            "L10 life\nh": life_text(x.gear_life),
            **({} if feed else rings),
        }
    if feed:
        lengths = {"lead\nmm": 1e3 * feed.lead, "length\nmm": feed.length and 1e3 * feed.length}
        rows["Linear axes"] = {"by": feed.kind, "part": feed.name or None, **lengths, **rings}
    rows["Along each linear axis"] = figures(
        peak_force="peak\nN",
        mean_force="cubic mean\nN",
        peak_linear_speed="peak speed\nm/s",
        mean_linear_speed="mean speed\nm/s",
    ) | ({} if life is None else {"L10 life\nh": life_text(life)})
    rows["Emergency stop and brakes"] = figures(
        motor_stop_torque="at the motor\nN·m",
        brake_holding_torque="brake to hold\nN·m",
        brake_stop_torque="brake to stop\nN·m",
        gear_stop_torque="at the gear\nN·m",
        stop_force="along the axis\nN",
    )
    rows["Output bearings"] = figures(
        gear_tilting_moment="tilting\nN·m", gear_stop_tilting_moment="in a stop\nN·m"
    )
    return rows | {"Windings through the cycle": figures(peak_temperature="hottest\n°C")}


def pose_text(sizing: Sizing, q: Array) -> str:
    """In whole degrees and millimetres. The entries of a joint with several axes are as in q."""
    kinds = [x.type for x in model_of(sizing.robot).independent_joints for _ in x.position_names]
    return ", ".join(
        f"{round(1e3 * x)} mm"
        if kind.slides
        else f"{round(math.degrees(x))}°"
        if kind.single_axis
        else f"{x:.2f}"
        for kind, x in zip(kinds, q.tolist(), strict=True)
    )


def _of_workspace(sizing: Sizing, reach: Workspace, axes: list[Coordinate]) -> Iterator[Table]:
    def directions(rates: Array) -> str:
        return " ".join("+" if x > 0 else "-" if x < 0 else "0" for x in rates)

    def largest(rates: Array, power: str) -> str:
        each = [f"{x:.3g} {axis.speed_unit}{power}" for axis, x in zip(axes, rates, strict=True)]
        return each[0] if len(set(each)) == 1 else f"({', '.join(each)})"

    holding, moving = {}, {}
    for axis in axes:
        worst = reach.joints[axis.name]
        parts = {axis.name, *(name for name, x in sizing.drives.items() if axis.name in x.joints)}
        checks = [x for x in reach.checks if x.part in parts]
        still = [x for x in checks if worst.q is None or x.name.startswith(HOLDING)]
        holding[axis.name] = {
            "most": f"{rounded(worst.holding_torque)} {axis.effort_unit}",
            "at the pose": pose_text(sizing, worst.holding_pose) if worst.holding_torque else "any",
        } | outcome(binding(still), verdict_of(still))
        if worst.q is not None and worst.v is not None and worst.a is not None:
            rest = [x for x in checks if x not in still]
            moving[axis.name] = {
                "peak": f"{rounded(worst.peak_torque)} {axis.effort_unit}",
                "at the pose": pose_text(sizing, worst.q),
                "speeds": directions(worst.v),
                "accelerations": directions(worst.a),
            } | outcome(binding(rest), verdict_of(rest))
    yield _table("Holding, anywhere in reach", "joint", holding)
    if reach.max_velocity is not None and reach.max_acceleration is not None:
        rates = f"{largest(reach.max_velocity, '')} and {largest(reach.max_acceleration, '²')}"
        note = f"All joints move at once, at up to {rates}, in the directions shown."
        yield _table("Moving, anywhere in reach", "joint", moving, note)
    if diagram := reach.payload_diagram:
        header = ["offset, mm", *(f"{1e3 * x:g}" for x in diagram.offsets[::2])]
        masses = {text: diagram.masses[axis][::2].tolist() for text, axis in curves(diagram).items()}
        rows = [[text, *map(rounded_down, row)] for text, row in masses.items()]
        yield Table(f"Kilograms more at {diagram.frame}, anywhere in reach", header, rows)
