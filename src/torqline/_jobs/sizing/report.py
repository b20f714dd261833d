"""A sizing in words and tables, for the terminal, the page and JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from torqline._jobs.sizing.results import RPM, Check, DriveSizing, JointSizing, Sizing, limit_text
from torqline._model.coordinates import coordinates
from torqline._report.tables import Cell, Mark, Status, Table, number_text, share_cell
from torqline._robot.robot import model_of

if TYPE_CHECKING:
    from torqline._report.page import Page

_STATUS: dict[str, Status] = {"pass": "pass", "fail": "fail", "not checked": "info"}
_FAILURES_LISTED = 6
_OUTCOME_HEADER = ("nearest\nlimit", "usage", "verdict")


def summary(sizing: Sizing) -> dict[str, Any]:
    """The JSON form: every field but the series and the robot."""

    def figures(result: Sizing | DriveSizing) -> dict[str, Any]:
        return {field.name: getattr(result, field.name) for field in fields(result) if field.repr}

    drives = {name: figures(drive) for name, drive in sizing.drives.items()}
    return {"robot": sizing.robot.name, **figures(sizing), "drives": drives}


def verdict(sizing: Sizing) -> Mark:
    worst = sizing.binding
    if sizing.unknowns and sizing.verdict != "fail":
        return Mark(f"No pass. {sizing.unknowns[0]}", "warn")
    if worst is None:
        text = "Not checked: the robot states no limits. State its motors and gears, or give a catalogue."
    elif worst.verdict == "pass":
        text = f"Pass. The nearest limit is {_described(worst)}."
        if unlimited := [name for name, joint in sizing.joints.items() if joint.binding is None]:
            text += f" Nothing is checked on {', '.join(unlimited)}."
    else:
        count = sum(check.verdict == "fail" for check in sizing.checks)
        which = "One limit is exceeded:" if count == 1 else f"{count} limits are exceeded, and most of all"
        text = f"Fail. {which} {_described(worst)}."
    return Mark(text, _STATUS[sizing.verdict])


def findings(sizing: Sizing, chosen: bool) -> list[str]:
    """`chosen` says that the drives come from a catalogue."""
    failures = sorted((x for x in sizing.checks if x.verdict == "fail"), key=lambda x: -(x.usage or 0))[1:]
    sentences = [f"Also exceeded: {_described(check)}." for check in failures[:_FAILURES_LISTED]]
    sentences += sizing.unknowns if sizing.verdict == "fail" else sizing.unknowns[1:]
    if chosen and sizing.drives:
        if unserved := [name for name, drive in sizing.drives.items() if drive.verdict == "fail"]:
            names = ", ".join(unserved)
            sentences.append(f"No pair passes for {names}; the one that comes nearest is shown.")
        sentences.append(_mass(sizing))
    sentences += filter(None, (_payload(sizing), _pace(sizing)))
    if sizing.binding and (unchecked := _unchecked(sizing)):
        sentences.append(f"Not checked, for lack of figures: {unchecked}.")
    return sentences


def _named(check: Check) -> str:
    return f"the {limit_text(check.name)} of {check.part}"


def _amounts(check: Check) -> tuple[float | None, float | None, str]:
    """The demand, the limit and their unit, with a drive's speeds in rpm as on its datasheet."""
    scale, unit = (RPM, "rpm") if check.unit == "rad/s" and check.name != "joint_speed" else (1, check.unit)
    demand, limit = (None if x is None else float(scale * x) for x in (check.demand, check.limit))
    return demand, limit, unit


def _described(check: Check) -> str:
    demand, limit, unit = _amounts(check)
    amounts = f"{number_text(demand)} against {number_text(limit)} {unit}".rstrip()
    if check.name == "gear_life":
        amounts = f"{number_text(limit)} h L10, where {number_text(demand)} are asked for"
    elif demand == math.inf:
        return f"{_named(check)}, which never settles"
    return f"{_named(check)}, at {share_cell(check.usage).text} ({amounts})"


def _rounded_down(value: float) -> str:
    """To three figures, on the side that still passes."""
    step = 10.0 ** (math.floor(math.log10(value)) - 2) if value else 1.0
    return number_text(math.floor(value / step * (1 + 1e-12)) * step, 3)


def _mass(sizing: Sizing) -> str:
    total = number_text(sum(drive.mass or 0.0 for drive in sizing.drives.values()), 3)
    if unstated := [name for name, drive in sizing.drives.items() if drive.mass is None]:
        return f"The motors and gears weigh {total} kg, without those of {', '.join(unstated)}."
    return f"The motors and gears weigh {total} kg in all."


def _payload(sizing: Sizing) -> str:
    mass, limit, place = sizing.max_payload, sizing.max_payload_limit, f"at {sizing.payload_frame}"
    if mass is None:
        return ""
    if limit is None:
        return f"No stated limit bounds the payload {place}."
    return f"It could carry {_rounded_down(mass)} kg more {place}; then {_named(limit)} binds."


def _pace(sizing: Sizing) -> str:
    pace, limit = sizing.max_speedup, sizing.max_speedup_limit
    if limit is None:
        return "" if pace is None else "No stated limit bounds the pace."
    if pace is None:
        return f"Slowing down does not help: {_named(limit)} is exceeded at any pace."
    cycle = f"{_rounded_down(pace)} times this pace, a cycle of {number_text(sizing.duration / pace, 3)} s"
    return f"It {'could run' if pace >= 1 else 'would pass'} at {cycle}; then {_named(limit)} binds."


def _unchecked(sizing: Sizing) -> str:
    """Each limit that some part lacks. A joint's own matter only where no drive speaks for it."""
    served = {name for drive in sizing.drives.values() if drive.binding for name in drive.joints}
    places: dict[str, list[Check]] = {}
    for check in sizing.checks:
        places.setdefault(check.name, []).append(check)
    lacking: dict[str, list[str]] = {}
    for name, checks in places.items():
        # A life that is known, but of which nothing is asked, lacks no figure.
        parts = [x.part for x in checks if (x.limit if name == "gear_life" else x.usage) is None]
        parts = [part for part in parts if not (name.startswith("joint") and part in served)]
        if parts:
            where = "" if len(parts) == len(checks) else f" of {', '.join(parts)}"
            lacking.setdefault(where, []).append(limit_text(name))
    phrases = [", ".join(texts) + where for where, texts in lacking.items()]
    return "; ".join([*phrases, *([] if sizing.drives else ["motors and gears"])])


def tables(sizing: Sizing, *, every_check: bool = False) -> list[Table]:
    """The tables with verdicts, then those of detail."""
    joints, drives = _joint_tables(sizing), _drive_tables(sizing) if sizing.drives else []
    shown = [*drives[:1], *joints, *drives[1:]]
    made = [check for check in sizing.checks if check.usage is not None]
    if every_check and made:
        rows = [[x.part, limit_text(x.name), *_amounts(x), share_cell(x.usage)] for x in made]
        note = f"Demands include the safety factor of {sizing.safety_factor:g} on every torque."
        header = ("part", "check", "demand", "limit", "unit", "usage")
        shown.append(Table("Every check", header, rows, note if sizing.safety_factor != 1 else ""))
    return shown


def _outcome(part: JointSizing | DriveSizing) -> list[Cell]:
    worst = part.binding
    limit: list[Cell] = [limit_text(worst.name), share_cell(worst.usage)] if worst else [None, None]
    return [*limit, Mark(part.verdict, _STATUS[part.verdict])]


def _joint_tables(sizing: Sizing) -> list[Table]:
    def table(title: str, columns: Mapping[str, str], note: str = "", outcome: bool = False) -> Table:
        values = [[getattr(joint, field) for field in columns.values()] for joint in sizing.joints.values()]
        noise = 1e-12 * max(x or 0.0 for row in values for x in row)
        rows = [
            [name, *(0.0 if x and x < noise else x for x in row), *(_outcome(joint) if outcome else ())]
            for (name, joint), row in zip(sizing.joints.items(), values, strict=True)
        ]
        ending = _OUTCOME_HEADER if outcome else ()
        return Table(title, ("joint", *columns, *ending), rows, note)

    sliding = [axis.name for axis in coordinates(model_of(sizing.robot), base=False) if axis.slides]
    torques = {
        "peak\nN·m": "peak_torque",
        "RMS\nN·m": "rms_torque",
        "cubic mean\nN·m": "cubic_mean_torque",
        "holding\nN·m": "holding_torque",
    }
    motion = {
        "peak speed\nrad/s": "peak_speed",
        "mean speed\nrad/s": "mean_speed",
        "peak accel.\nrad/s²": "peak_acceleration",
        "peak power\nW": "peak_power",
        "peak braking\nW": "peak_braking_power",
        "delivered\nJ": "energy",
        "absorbed\nJ": "braking_energy",
    }
    bearings = {"radial\nN": "radial_force", "axial\nN": "axial_force", "tilting\nN·m": "tilting_moment"}
    slides = f"For {', '.join(sliding)}, read N for N·m and m for rad." if sliding else ""
    mount = f"On the mount: {number_text(sizing.mount_force)} N and {number_text(sizing.mount_moment)} N·m."
    title = f"Joint torques over a cycle of {number_text(sizing.duration)} s"
    return [
        table(title, torques, slides, outcome=True),
        table("Speed, power and energy", motion),
        table("Peak bearing loads", bearings, "" if sizing.mount_force is None else mount),
    ]


def _drive_tables(sizing: Sizing) -> list[Table]:
    drives = sizing.drives.items()
    parts = [
        [name, x.motor.name or None, x.gear.name or None, f"{x.ratio:g}", x.mass, *_outcome(x)]
        for name, x in drives
    ]
    motors: list[list[Cell]] = []
    gears: list[list[Cell]] = []
    for name, x in drives:
        electrical = x.peak_current, x.rms_current, x.voltage, x.temperature
        motors.append([name, x.peak_torque, x.rms_torque, RPM * x.peak_speed, *electrical, x.inertia_ratio])
        gears.append([name, x.gear_peak_torque, x.gear_mean_torque, RPM * x.mean_speed, x.gear_life])
    mechanical_header = ("peak\nN·m", "RMS\nN·m", "peak speed\nrpm")
    electrical_header = ("peak\nA", "RMS\nA", "supply\nV", "winding\n°C")
    return [
        Table("Drives", ("drive", "motor", "gear", "ratio", "mass\nkg", *_OUTCOME_HEADER), parts),
        Table("At the motor", ("drive", *mechanical_header, *electrical_header, "inertia\nratio"), motors),
        Table("At the gear", ("drive", "peak\nN·m", "mean\nN·m", "mean input\nrpm", "L10 life\nh"), gears),
    ]


def page(
    sizing: Sizing, inputs: Mapping[str, str], warnings: Sequence[str], *, chosen: bool, free_floating: bool
) -> Page:
    from torqline._jobs.sizing.plots import envelopes, torques, usage_map
    from torqline._report.page import Page

    plots = {}
    if sizing.binding:
        plots["How much of each limit the motion uses. A blank is not checked."] = usage_map(sizing)
    caption = "The cycle over each torque-speed envelope. Above the axis it drives; below, it brakes."
    plots[caption] = envelopes(sizing)
    plots["Joint torques along the cycle, with friction and rotor inertia."] = torques(sizing)
    result = verdict(sizing)
    return Page(
        title=f"Drive sizing of {sizing.robot.name}",
        verdict=result.text,
        status=result.status,
        findings=findings(sizing, chosen),
        warnings=warnings,
        plots=plots,
        tables=tables(sizing, every_check=True),
        inputs=inputs,
        assumptions=_assumptions(sizing, chosen, free_floating),
    )


def _assumptions(sizing: Sizing, chosen: bool, free_floating: bool) -> list[str]:
    lossless = [name for name, x in sizing.drives.items() if x.ratio != 1 and x.gear.efficiency == 1]
    weightless = [name for name, x in sizing.drives.items() if not x.motor.rotor_inertia]
    unheated = [name for name, x in sizing.drives.items() if x.voltage and x.temperature is None]
    friction = "is included" if model_of(sizing.robot).has_friction else "is not stated, and counts as zero"
    statements = {
        "The motion is one whole cycle, pauses included, and repeats without end.": True,
        f"Links are rigid. Friction {friction}. No brake holds a joint at rest.": True,
        f"The safety factor of {sizing.safety_factor:g} multiplies every torque in the checks and the "
        "envelopes. The other tables are without it.": sizing.safety_factor != 1,
        "A gear's efficiency is constant. It raises the motor's torque while driving, lowers it while "
        "driven, and plays no part at rest.": sizing.drives,
        f"Windings settle over many cycles in air at {sizing.ambient:g} °C, heated by copper loss alone. "
        "The voltage holds for the cold and for the settled winding, and leaves out inductance.": sizing.drives,
        f"No thermal resistance is stated for {', '.join(unheated)}. The voltage is for a winding at its "
        "max_temperature or, without one, at the ambient.": unheated,
        "A gear's life is L10: nine gears in ten reach it. Its rated_life is taken to be L10 too.": any(
            x.gear_life for x in sizing.drives.values()
        ),
        f"The gears of {', '.join(lossless)} state no efficiency, and count as lossless.": lossless,
        f"No rotor inertia is stated for {', '.join(weightless)}.": weightless,
        "Each chosen drive is a point mass at its joint, on the link before it. Any mass that the robot file "
        "states for the drive that it replaces counts toward it.": chosen,
        "The base floats freely with zero momentum: no gravity and no thrusters.": free_floating,
        "The largest payload is a point mass. A faster pace shortens the pauses too.": sizing.binding,
    }
    return [statement for statement, holds in statements.items() if holds]
