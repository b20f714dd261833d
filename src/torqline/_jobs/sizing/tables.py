"""The tables of a sizing's joints and drives."""

from collections.abc import Mapping

from torqline._jobs.sizing.results import DriveSizing, Sizing
from torqline._jobs.sizing.workspace_report import workspace_tables
from torqline._limits.checks import RPM
from torqline._model.coordinates import coordinates
from torqline._report.checks import FIGURES, OUTCOME_HEADER, outcome, rounded
from torqline._report.tables import Cell, Table, life_text, with_figures, without_passes
from torqline._robot.robot import model_of

# Each heading, with the units of a turning joint, and the field under it.
_TORQUES = {
    "peak\nN·m": "peak_torque",
    "RMS\nN·m": "rms_torque",
    "cubic mean\nN·m": "cubic_mean_torque",
    "holding\nN·m": "holding_torque",
}
_MOTION = {
    "peak speed\nrad/s": "peak_speed",
    "mean speed\nrad/s": "mean_speed",
    "peak accel.\nrad/s²": "peak_acceleration",
    "peak power\nW": "peak_power",
    "peak braking\nW": "peak_braking_power",
    "delivered\nJ": "energy",
    "absorbed\nJ": "braking_energy",
}
_BEARINGS = {"radial\nN": "radial_force", "axial\nN": "axial_force", "tilting\nN·m": "tilting_moment"}
# Each table's title, and the heading of each of a drive's `figures` in it.
_DRIVE_FIGURES = {
    "Along each linear axis": {
        "peak_force": "peak\nN",
        "mean_force": "cubic mean\nN",
        "peak_linear_speed": "peak speed\nm/s",
        "mean_linear_speed": "mean speed\nm/s",
        "screw_life": "L10 life\nh",
    },
    "Emergency stop and brakes": {
        "brake_holding_torque": "brake to hold\nN·m",
        "brake_stop_torque": "brake to stop\nN·m",
        "gear_stop_torque": "at the gear\nN·m",
        "stop_force": "along the axis\nN",
    },
    "Output bearings": {"gear_tilting_moment": "tilting\nN·m"},
    "Windings through the cycle": {"peak_temperature": "hottest\n°C"},
}
_SUPPLY = {
    "peak_power": "peak\nW",
    "mean_power": "mean\nW",
    "energy": "drawn\nJ",
    "regenerated_energy": "regenerated\nJ",
    "peak_regenerated_power": "peak regenerated\nW",
}


def tables(sizing: Sizing) -> list[Table]:
    """The tables with verdicts, then those of detail. Without a motion, there are only those of the workspace."""
    shown = [_drives(sizing)] if sizing.drives else []
    if len(sizing.t):
        cycle = f"over a cycle of {rounded(sizing.duration)} s"
        shown += _by_kind(sizing, (f"Joint torques {cycle}", f"Forces on linear axes {cycle}"), _TORQUES)
    shown += workspace_tables(sizing)
    if len(sizing.t):
        shown += _by_kind(
            sizing, ("Speed, power and energy", "Speed, power and energy of linear axes"), _MOTION
        )
        mount = f"On the mount: {rounded(sizing.mount_force)} N and {rounded(sizing.mount_moment)} N·m."
        bearings = _of_joints(sizing, list(sizing.joints), _BEARINGS)
        note = "" if sizing.mount_force is None else mount
        shown += [
            Table("Peak bearing loads", ("joint", *_BEARINGS), bearings, note),
            *_motors_and_gears(sizing),
        ]
    shown += _drive_details(sizing)
    shown += sizing._balance.tables() if sizing._balance else []  # noqa: SLF001
    shown = [with_figures(table, FIGURES) for table in shown if table.rows]
    return [without_passes(table) for table in shown] if sizing.unknowns else shown


def _of_joints(sizing: Sizing, names: list[str], columns: Mapping[str, str]) -> list[list[Cell]]:
    values = {name: [getattr(x, field) for field in columns.values()] for name, x in sizing.joints.items()}
    noise = 1e-9 * max(x or 0.0 for row in values.values() for x in row)
    return [[name, *(0.0 if x and x < noise else x for x in values[name])] for name in names]


def _by_kind(sizing: Sizing, titles: tuple[str, str], columns: Mapping[str, str]) -> list[Table]:
    """One table for the joints that turn, and one in N and m for those that slide."""
    axes, made = coordinates(model_of(sizing.robot), base=False), []
    for slides, title in zip((False, True), titles, strict=True):
        names = [axis.name for axis in axes if axis.slides == slides]
        header = ["joint", *(x.replace("N·m", "N").replace("rad", "m") if slides else x for x in columns)]
        rows = _of_joints(sizing, names, columns)
        if columns is _TORQUES:
            header += OUTCOME_HEADER
            for name, row in zip(names, rows, strict=True):
                row += outcome(sizing.joints[name].binding, sizing.joints[name].verdict)
        made.append(Table(title, header, rows))
    return made


def _drives(sizing: Sizing) -> Table:
    def gear(x: DriveSizing) -> str | None:
        return " + ".join(filter(None, [x.gear.name, (x.feed.name or x.feed.kind) if x.feed else ""])) or None

    rows: list[list[Cell]] = [
        [name, x.motor.name or None, gear(x), f"{x.ratio:.4g}", x.mass, *outcome(x.binding, x.verdict)]
        for name, x in sizing.drives.items()
    ]
    return Table("Drives", ("drive", "motor", "gear", "ratio", "mass\nkg", *OUTCOME_HEADER), rows)


def _motors_and_gears(sizing: Sizing) -> list[Table]:
    motors: list[list[Cell]] = []
    gears: dict[str, list[list[Cell]]] = {}  # by the unit at the output
    for name, x in sizing.drives.items():
        electrical = x.peak_current, x.rms_current, x.voltage, x.temperature
        motors.append([name, x.peak_torque, x.rms_torque, RPM * x.peak_speed, *electrical, x.inertia_ratio])
        if check := x.checks.get("gear_peak_torque"):
            figures = x.gear_peak_torque, x.gear_mean_torque, RPM * x.mean_speed, life_text(x.gear_life)
            gears.setdefault(check.unit, []).append([name, *figures])
    mechanical_header = ("peak\nN·m", "RMS\nN·m", "peak speed\nrpm")
    electrical_header = ("peak\nA", "RMS\nA", "supply\nV", "winding\n°C")
    made = [
        Table("At the motor", ("drive", *mechanical_header, *electrical_header, "inertia\nratio"), motors)
    ]
    for unit, rows in gears.items():
        header = ("drive", f"peak\n{unit}", f"mean\n{unit}", "mean input\nrpm", "L10 life\nh")
        made.append(Table("At the slide" if unit == "N" else "At the gear", header, rows))
    return made


def _drive_details(sizing: Sizing) -> list[Table]:
    tables = []
    feeds: list[list[Cell]] = [
        [name, feed.kind, feed.name or None, 1e3 * feed.lead, feed.length and 1e3 * feed.length]
        for name, drive in sizing.drives.items()
        if (feed := drive.feed)
    ]
    if feeds:
        tables.append(Table("Linear axes", ("drive", "by", "part", "lead\nmm", "length\nmm"), feeds))
    for title, headings in _DRIVE_FIGURES.items():
        drives = {name: x.figures for name, x in sizing.drives.items() if x.figures.keys() & headings.keys()}
        keys = [key for key in headings if any(key in figures for figures in drives.values())]
        rows: list[list[Cell]] = [
            [name, *(_cell(x, figures.get(x)) for x in keys)] for name, figures in drives.items()
        ]
        if rows:
            tables.append(Table(title, ("drive", *(headings[key] for key in keys)), rows))
    if supply := sizing.supply:
        row: list[Cell] = ["all motors", *(getattr(supply, key) for key in _SUPPLY)]
        tables.append(Table("Electrical supply, in each cycle", ("bus", *_SUPPLY.values()), [row]))
    return tables


def _cell(key: str, value: float | None) -> Cell:
    return life_text(value) if key == "screw_life" and value is not None else value
