"""A sizing in words and tables, for the terminal, the page and JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from torqline._jobs.sizing.results import DriveSizing, Sizing
from torqline._jobs.sizing.tables import tables
from torqline._jobs.sizing.workspace_report import workspace_assumptions, workspace_findings
from torqline._limits.checks import Check, limit_text
from torqline._report.checks import (
    FIGURES,
    STATUS,
    also_exceeded,
    checks_table,
    described,
    exceeded,
    named,
    rounded,
    rounded_down,
)
from torqline._report.page import Page
from torqline._report.result import Result
from torqline._report.tables import Mark, without_passes
from torqline._robot.robot import model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_ROOM = 1e-4  # of the robot's mass


@dataclass(frozen=True, eq=False)
class SizingResult(Sizing, Result):
    """What `size` returns: the figures of a `Sizing`, with a plot and a report."""

    _chosen: bool = field(default=False, repr=False)  # whether the drives come from a catalogue
    _free_floating: bool = field(default=False, repr=False)

    def _values(self) -> dict[str, Any]:
        """What the command prints with `--json`: every field but the series and the robot."""

        def figures(result: Sizing | DriveSizing) -> dict[str, Any]:
            return {x.name: getattr(result, x.name) for x in fields(result) if x.repr}

        drives = {name: figures(drive) for name, drive in self.drives.items()}
        contacts = {"contacts": self._balance.summary()} if self._balance else {}
        return {"robot": self.robot.name, **figures(self), "drives": drives, **contacts}

    def _page(self) -> Page:
        headline = verdict(self)
        note = f"Demands include the safety factor of {self.safety_factor:g} on every torque."
        checks = checks_table(self.checks, note if self.safety_factor != 1 else "")
        return Page(
            title=f"Drive sizing of {self.robot.name}",
            verdict=headline.text,
            status=headline.status,
            findings=findings(self, self._chosen),
            tables=tables(self),
            details=[without_passes(checks) if self.unknowns else checks],
            assumptions=_assumptions(self, self._chosen, self._free_floating),
        )

    def _figure(self) -> Figure:
        """The payload diagram if there is one, or else the envelopes, or else the usage."""
        from torqline._jobs.sizing import drawings, plots

        if self.workspace and self.workspace.payload_diagram:
            return drawings.payload(self.workspace.payload_diagram)
        if len(self.t):
            return plots.envelopes(self)
        return drawings.worst_poses(self) or plots.usage_map(self, workspace=True)

    def _figures(self) -> Iterator[tuple[str, Figure]]:
        yield from _plots(self).items()


def verdict(sizing: Sizing) -> Mark:
    worst = sizing.binding
    if sizing.unknowns and sizing.verdict != "fail":
        return Mark(f"No pass. {sizing.unknowns[0]}", "warn")
    if worst is None:
        text = "Not checked: the robot states no limits. State its motors and gears, or give a catalogue."
    elif worst.verdict == "pass":
        text = f"Pass. The nearest limit is {described(worst)}."
        if unlimited := [name for name, joint in sizing.joints.items() if joint.binding is None]:
            text += f" Nothing is checked on {', '.join(unlimited)}."
    else:
        text = f"Fail. {exceeded(sizing.checks)}"
    is_partial = sizing.verdict == "pass" and sizing.workspace and sizing.workspace.verdict == "fail"
    return Mark(text, "warn" if is_partial else STATUS[sizing.verdict])


def findings(sizing: Sizing, chosen: bool) -> list[str]:
    """`chosen` says that the drives come from a catalogue."""
    sentences = also_exceeded(sizing.checks, sizing.binding)
    sentences += sizing.unknowns if sizing.verdict == "fail" else sizing.unknowns[1:]
    if (balance := sizing._balance) and balance.sound:  # noqa: SLF001
        sentences += balance.findings()
    if not sizing.friction and model_of(sizing.robot).has_friction:
        sentences.append("The model's friction is left out, as was asked.")
    sentences += workspace_findings(sizing, chosen)
    if chosen and sizing.drives:
        if unserved := [name for name, drive in sizing.drives.items() if drive.verdict == "fail"]:
            names = ", ".join(unserved)
            sentences.append(f"No pair passes for {names}; the one that comes nearest is shown.")
        sentences.append(_mass(sizing))
    sentences += filter(None, (_payload(sizing), _pace(sizing)))
    if sizing.binding and (unchecked := _unchecked(sizing)):
        sentences.append(f"Not checked, for lack of figures: {unchecked}.")
    return sentences


def _mass(sizing: Sizing) -> str:
    total = rounded(sum(drive.mass or 0.0 for drive in sizing.drives.values()))
    if unstated := [name for name, drive in sizing.drives.items() if drive.mass is None]:
        return f"The motors and gears weigh {total} kg, without those of {', '.join(unstated)}."
    return f"The motors and gears weigh {total} kg in all."


def _payload(sizing: Sizing) -> str:
    mass, limit, place = sizing.max_payload, sizing.max_payload_limit, f"at {sizing.payload_frame}"
    if mass is None:
        return ""
    if sizing.workspace and not sizing.workspace.required:
        place += " on this motion"
    if limit is None:
        return f"No stated limit bounds the payload {place}."
    if mass < _NO_ROOM * sizing.robot.mass:
        return f"It could carry no more {place}: {named(limit)} binds."
    return f"It could carry {rounded_down(mass)} kg more {place}; then {named(limit)} binds."


def _pace(sizing: Sizing) -> str:
    pace, limit = sizing.max_speedup, sizing.max_speedup_limit
    if limit is None:
        return "" if pace is None else "No stated limit bounds the pace."
    if pace is None:
        return f"Slowing down does not help: {named(limit)} is exceeded at any pace."
    if 1 <= pace < 1.001:
        return f"It could run no faster: {named(limit)} binds."
    times = rounded_down(pace, FIGURES + (1 < pace < 1.01))
    cycle = f"{times} times this pace, a cycle of {rounded(sizing.duration / pace)} s"
    return f"It {'could run' if pace >= 1 else 'would pass'} at {cycle}; then {named(limit)} binds."


def _unchecked(sizing: Sizing) -> str:
    """Each limit that some part lacks. A joint's own matter only where no drive speaks for it."""
    served = {name for drive in sizing.drives.values() if drive.binding for name in drive.joints}
    places: dict[str, list[Check]] = {}
    for check in sizing.checks:
        if check.kind != check.name and len(sizing.t):  # the motion's own check lacks the same figures
            continue
        places.setdefault(check.name, []).append(check)
    lacking: dict[str, list[str]] = {}
    for name, checks in places.items():
        # A life that is known, but of which nothing is asked, lacks no figure.
        parts = [x.part for x in checks if (x.limit if x.unit == "h" else x.usage) is None]
        parts = [part for part in parts if not (checks[0].kind.startswith("joint") and part in served)]
        if parts:
            where = "" if len(parts) == len(checks) else f" of {', '.join(parts)}"
            lacking.setdefault(where, []).append(limit_text(name, all(x.unit == "N" for x in checks)))
    phrases = [", ".join(texts) + where for where, texts in lacking.items()]
    return "; ".join([*phrases, *([] if sizing.drives else ["motors and gears"])])


def _plots(sizing: Sizing) -> dict[str, Figure]:
    from torqline._jobs.sizing import drawings, plots

    reach, path, made = sizing.workspace, sizing._path, dict[str, "Figure | None"]()  # noqa: SLF001
    if path:
        caption = (
            "The path, by the nearest of the limits that hold at an instant. The dark pose is the hardest."
        )
        made[caption if sizing.binding else "The path, with some of the poses."] = drawings.path(sizing, path)
    if path and any(x.usage is not None and x.kind == x.name for x in sizing.checks):
        made["How much of each limit the motion uses. A blank is not checked."] = plots.usage_map(sizing)
    if reach and reach.required:
        if reach.binding:
            made["How much of each limit the worst state in reach uses."] = plots.usage_map(
                sizing, workspace=True
            )
        made["The joint is marked. Other poses may be as bad."] = drawings.worst_poses(sizing)
        if reach.payload_diagram:
            caption = (
                "A point mass on or under its curve can be added anywhere in reach. The axes are the frame's."
            )
            made[caption] = drawings.payload(reach.payload_diagram)
    if path:
        caption = "The cycle over each torque-speed envelope. Above the axis it drives; below, it brakes."
        made[caption] = plots.envelopes(sizing)
        made[f"Joint torques along the cycle, with {'friction and ' * sizing.friction}rotor inertia."] = (
            plots.torques(sizing)
        )
        made["Each winding through a cycle that has repeated for long."] = plots.windings(sizing)
    return {caption: figure for caption, figure in made.items() if figure}


def _assumptions(sizing: Sizing, chosen: bool, free_floating: bool) -> list[str]:
    lossless = [name for name, x in sizing.drives.items() if x.ratio != 1 and x.gear.efficiency == 1]
    weightless = [name for name, x in sizing.drives.items() if not x.motor.rotor_inertia]
    unheated = [name for name, x in sizing.drives.items() if x.voltage and x.temperature is None]
    counted = "is included" if sizing.friction else "is left out"
    friction = counted if model_of(sizing.robot).has_friction else "is not stated, and counts as zero"
    statements = {
        "The motion is one whole cycle, pauses included, and repeats without end.": len(sizing.t),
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
        "Holding torques are for the forces that the contacts and sensors have during the motion.": sizing._balance,  # noqa: SLF001
        "The largest payload is a point mass.": sizing.max_payload is not None,
        "A faster pace shortens the pauses too.": sizing.max_speedup is not None,
    }
    held = [statement for statement, holds in statements.items() if holds]
    return [*held, *workspace_assumptions(sizing), *_drive_assumptions(sizing)]


def _drive_assumptions(sizing: Sizing) -> list[str]:
    drives = sizing.drives.values()
    feeds = {name: x.feed for name, x in sizing.drives.items() if x.feed}
    lossless = [name for name, feed in feeds.items() if feed.efficiency == 1]
    still = [name for name, feed in feeds.items() if not feed.turning_inertia]
    sources = {x.name: x.source for drive in drives for x in (drive.motor, drive.gear, drive.feed) if x}
    statements = {
        "A screw may run at 80% of its critical speed, and carry half of its buckling load in either direction. "
        "Its life is L10, without preload.": any(feed.kind == "screw" for feed in feeds.values()),
        f"The screws, belts or racks of {', '.join(lossless)} state no efficiency, and count as lossless.": lossless,
        f"No inertia is stated for the screws, pulleys or pinions of {', '.join(still)}.": still,
        "In an emergency stop, all joints slow evenly from any instant of the cycle, and stop together.": any(
            "brake_stop_torque" in x.figures for x in drives
        ),
        "When the power is cut, each brake gives its stated torque at once, and motors without one coast.": any(
            x.motor.brake_torque for x in drives
        ),
        "Where a motor states a thermal time constant, its temperature is checked at the hottest instant of a "
        "cycle that has repeated for long.": any(x.winding for x in drives),
        "The motors share one DC bus. Amplifiers, iron and brake coils lose nothing.": sizing.supply,
        **{f"Source for {name}: {source}": source for name, source in sources.items()},
    }
    return [statement for statement, holds in statements.items() if holds]
