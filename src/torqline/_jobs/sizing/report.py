"""A sizing as a `Result`: its verdict, findings and assumptions in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import Diagnostic
from torqline._base.options import option
from torqline._jobs.sizing.results import DriveSizing, Sizing, Workspace
from torqline._jobs.sizing.selection import ALWAYS_CARRIED
from torqline._jobs.sizing.tables import pose_text, tables
from torqline._jobs.sizing.workspace import LEAST_MARGIN
from torqline._limits.checks import MEASURED, PLANNING, Check, ToolCheck, limit_text
from torqline._report import checks as words
from torqline._report.checks import described, named, rounded, rounded_down
from torqline._report.page import Page
from torqline._report.result import Result
from torqline._report.tables import without_passes
from torqline._robot.robot import model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_ROOM = 1e-4  # of the robot's mass
_WARNINGS = ("near-singular", "cannot-hold", "high-inertia-ratio")  # the rest are notes
_HIGH_INERTIA_RATIO = 100
_POOR_EFFICIENCY = 0.5  # of a strain-wave gear that is cold, or lightly loaded


@dataclass(frozen=True, eq=False)
class SizingResult(Sizing, Result):
    """What `size` returns: the figures of a `Sizing`, with a plot and a report."""

    _chosen: bool = field(default=False, repr=False)  # whether the drives come from a catalogue
    _free_floating: bool = field(default=False, repr=False)
    _inputs: dict[str, str] = field(default_factory=dict, repr=False)  # for the report, by label
    _notes: tuple[str, ...] = field(default=(), repr=False)  # of the log

    def _values(self) -> dict[str, Any]:
        """Every field but the series and the robot."""

        def figures(result: Sizing | DriveSizing) -> dict[str, Any]:
            return {x.name: getattr(result, x.name) for x in fields(result) if x.repr}

        drives = {name: figures(drive) for name, drive in self.drives.items()}
        contacts = {"contacts": self._balance.summary()} if self._balance else {}
        return {"robot": self.robot.name, **figures(self), "drives": drives, **contacts}

    def _page(self) -> Page:
        note = f"Demands include the safety factor of {self.safety_factor:g} on every torque."
        checks = words.checks_table(self.checks, note if self.safety_factor != 1 else "")
        fails_in_reach = self.workspace and self.workspace.verdict == "fail"
        has_doubts = self.unknowns or (self.verdict == "pass" and fails_in_reach)
        return Page(
            title=f"Drive sizing of {self.robot.name}",
            verdict=self._headline(),
            status="warn" if has_doubts and self.verdict != "fail" else words.STATUS[self.verdict],
            findings=list(self._findings()),
            warnings=self._notes,
            tables=tables(self),
            leading=int(bool(self.drives)),
            details=[without_passes(checks) if self.unknowns else checks],
            inputs=self._inputs,
            assumptions=[statement for statement, holds in self._assumptions().items() if holds],
        )

    def _figure(self) -> Figure:
        from torqline._jobs.sizing import plots

        return plots.main_plot(self)

    def _figures(self) -> Iterator[tuple[str, Figure]]:
        from torqline._jobs.sizing import plots

        return ((caption, figure) for caption, figure in plots.every_plot(self, self._path) if figure)

    def _headline(self) -> str:
        if self.verdict == "fail":
            return f"Fail. {words.exceeded(self.checks)}"
        if self.unknowns:
            return f"No pass. {self.unknowns[0]}"
        if self.binding is None:
            return "Not checked: the robot states no limits. State its motors and gears, or give a catalogue."
        unlimited = ", ".join(name for name, joint in self.joints.items() if joint.binding is None)
        return (
            f"Pass. The nearest limit is {described(self.binding)}."
            + f" Nothing is checked on {unlimited}." * bool(unlimited)
        )

    def _findings(self) -> Iterator[str]:
        reach, chosen = self.workspace, self.drives if self._chosen else {}
        if failing := ", ".join(name for name, drive in chosen.items() if drive.verdict == "fail"):
            cause = f"None of the catalogue's parts fits {failing}. The nearest miss is shown."
            yield Diagnostic("no-parts-pass", cause)
        yield from words.also_exceeded(self.checks, self.binding)
        yield from self.unknowns if self.verdict == "fail" else self.unknowns[1:]
        if self._balance and self._balance.sound:
            yield from self._balance.findings()
        unweighed = ", ".join(name for name, drive in chosen.items() if drive.mass is None)
        weight = f"{rounded(sum(drive.mass or 0.0 for drive in chosen.values()))} kg"
        weight += f", without those of {unweighed}" if unweighed else " in all"
        lacks_friction = not self.friction and model_of(self.robot).has_friction
        notes = {
            "no-friction": lacks_friction and "The model's friction is left out, as was asked.",
            "near-singular": reach and reach.required and self._near_singular(reach),
            "cannot-hold": reach and not reach.required and self._cannot_hold(reach),
            "high-inertia-ratio": self._high_inertia_ratio(),
            "natural-frequency": self._first_mode(),
            "no-efficiency": self.verdict == "pass" and self._lossless(),
            "drive-mass": chosen and f"The motors and gears weigh {weight}.",
            "max-payload": self._payload(),
            "max-speedup": self._pace(),
            "min-stop-time": self.min_stop_time
            and f"No part would be overloaded in a stop of {rounded(1.005 * self.min_stop_time)} s.",
            "unstated-limit": self.binding and self._unstated(),
        }
        for code, text in notes.items():
            if isinstance(text, str) and text:
                yield Diagnostic(code, text, severity="warning" if code in _WARNINGS else "note")

    def _high_inertia_ratio(self) -> str:
        ratios = {k: x.inertia_ratio or 0.0 for k, x in self.drives.items() if not x.motor.max_inertia_ratio}
        high = ", ".join(f"{k} ({rounded(x)})" for k, x in ratios.items() if x > _HIGH_INERTIA_RATIO)
        return high and (
            f"The load's inertia is over {_HIGH_INERTIA_RATIO} times the rotor's on {high}, which makes a servo hard "
            "to tune. State the max_inertia_ratio that its maker allows."
        )

    def _first_mode(self) -> str:
        known = {k: hz for k, x in self.drives.items() if (hz := x.figures.get("natural_frequency"))}
        if not known:
            return ""
        softest, rigid = (
            min(known, key=known.__getitem__),
            ", ".join(x for x in self.drives if x not in known),
        )
        return (
            f"The first natural frequency is {rounded_down(known[softest])} Hz, mostly on the drive of {softest}. "
            f"The links{f' and the drives of {rigid}' * bool(rigid)} are taken as rigid, so the real one is lower."
        )

    def _lossless(self) -> str:
        """Of gears that state no efficiency, where a real one's could decide."""
        shares = {
            name: max(
                (y.usage or 0.0 for y in x.checks.values() if "motor_" in y.name and y.unit == "N·m"),
                default=0,
            )
            for name, x in self.drives.items()
            if x.ratio != 1 and x.gear.efficiency == 1
        }
        needs = ", ".join(f"{x:.0%} on {name}" for name, x in shares.items() if x > _POOR_EFFICIENCY)
        return needs and f"Gears that state no efficiency count as lossless. The pass needs about {needs}."

    def _near_singular(self, reach: Workspace) -> str:
        poses = [q for x in reach.joints.values() for q in (x.holding_pose, x.q) if q is not None]
        if (
            not model_of(self.robot).closure
            or self.robot.assembly_margin(np.array(poses)).min() > 1.1 * LEAST_MARGIN
        ):
            return ""
        return (
            "The joints' limits take in a singular pose of the loops, toward which the torques have no bound. The "
            f"worst cases stop at an assembly margin of {LEAST_MARGIN:g}. Narrow the limits to the poses that are used."
        )

    def _cannot_hold(self, reach: Workspace) -> str:
        """What a short search found, where the workspace was not asked for."""
        if not (worst := reach.binding) or reach.verdict != "fail":
            return ""
        drive = self.drives.get(worst.part)
        case = reach.joints.get(worst.part) or reach.joints.get(drive.joints[0] if drive else "")
        where = f"At ({pose_text(self, case.holding_pose)})" if case else "In some pose"
        parts = dict.fromkeys(x.part for x in reach.checks if x.verdict == "fail" and x.part != worst.part)
        others = f" So {'do' if len(parts) > 1 else 'does'} {', '.join(parts)}." if parts else ""
        return (
            f"The robot cannot be held everywhere in its reach. {where}, it exceeds {described(worst)}.{others} "
            f"Add {option('workspace', True)} to {'choose drives for' if self._chosen else 'check'} the whole reach."
        )

    def _payload(self) -> str:
        mass, limit, place = self.max_payload, self.max_payload_limit, f"at {self.payload_frame}"
        if mass is None:
            return ""
        if self.workspace and not self.workspace.required:
            place += " on this motion"
        if limit is None:
            return f"No stated limit bounds the payload {place}."
        if mass < _NO_ROOM * self.robot.mass:
            return f"It could carry no more {place}: {named(limit)} binds."
        return f"It could carry {rounded_down(mass)} kg more {place}; then {named(limit)} binds."

    def _pace(self) -> str:
        pace, limit = self.max_speedup, self.max_speedup_limit
        if limit is None:
            return "" if pace is None else "No stated limit bounds the pace."
        if pace is None:
            return f"Slowing down does not help: {named(limit)} is exceeded at any pace."
        if 1 <= pace < 1.001 + PLANNING * isinstance(limit, ToolCheck):
            return f"It could run no faster: {named(limit)} binds."
        times = rounded_down(pace, words.FIGURES + (1 < pace < 1.01))
        cycle = f"{times} times this pace, a cycle of {rounded(self.duration / pace)} s"
        return f"It {'could run' if pace >= 1 else 'would pass'} at {cycle}; then {named(limit)} binds."

    def _unstated(self) -> str:
        """Each limit that some part lacks. A joint's own are left out if its drive states any."""
        served = {name for drive in self.drives.values() if drive.binding for name in drive.joints}
        by_name: dict[str, list[Check]] = {}
        for check in self.checks:
            if check.kind == check.name or not len(self.t):  # else the motion's own check lacks the same
                by_name.setdefault(check.name, []).append(check)
        lacking: dict[str, list[str]] = {}
        for name, checks in by_name.items():
            # A life that is known, but of which nothing is asked, lacks no figure.
            parts = [x.part for x in checks if (x.limit if x.unit == "h" else x.usage) is None]
            if parts := [x for x in parts if not (checks[0].kind.startswith("joint") and x in served)]:
                where = "" if len(parts) == len(checks) else f" of {', '.join(parts)}"
                lacking.setdefault(where, []).append(limit_text(name, all(x.unit == "N" for x in checks)))
        phrases = [", ".join(texts) + where for where, texts in lacking.items()]
        phrases += [] if self.drives else ["motors and gears"]
        return f"Not checked, for lack of figures: {'; '.join(phrases)}." if phrases else ""

    def _assumptions(self) -> dict[str, object]:
        """Each statement, and whether it applies."""
        model, drives, reach = model_of(self.robot), self.drives.values(), self.workspace
        feeds = {name: x.feed for name, x in self.drives.items() if x.feed}
        lossless = ", ".join(k for k, x in self.drives.items() if x.ratio != 1 and x.gear.efficiency == 1)
        dragless = ", ".join(k for k, x in self.drives.items() if x.ratio != 1 and not x.gear.no_load_torque)
        weightless = ", ".join(name for name, x in self.drives.items() if not x.motor.rotor_inertia)
        unheated = ", ".join(name for name, x in self.drives.items() if x.voltage and x.temperature is None)
        lossless_feeds = ", ".join(name for name, feed in feeds.items() if feed.efficiency == 1)
        weightless_feeds = ", ".join(name for name, feed in feeds.items() if not feed.turning_inertia)
        sources = {x.name: x.source for drive in drives for x in (drive.motor, drive.gear, drive.feed) if x}
        counted = "is included" if self.friction else "is left out"
        friction = counted if model.has_friction else "is not stated, and counts as zero"
        searched = reach.samples if reach and (reach.required or reach.verdict == "fail") else 0
        has_life, has_stop = any(x.gear_life for x in drives), self._inputs.get("Emergency stop")
        is_measured = any(x.name.startswith(MEASURED) for x in self.checks)
        has_brake = any(x.motor.brake_torque for x in drives)
        return {
            "The motion is one whole cycle, pauses included, and repeats without end.": len(self.t),
            f"Links are rigid. Friction {friction}. No brake holds a joint at rest.": True,
            f"The safety factor of {self.safety_factor:g} multiplies every torque in the checks and the "
            "envelopes. The other tables are without it.": self.safety_factor != 1,
            "A gear's efficiency is constant. It raises the motor's torque while driving, lowers it while "
            "driven, and plays no part at rest.": drives,
            f"Windings settle over many cycles in air at {self.ambient:g} °C, heated by copper loss alone. "
            "The voltage holds for the cold and for the settled winding, and leaves out inductance.": drives,
            f"No thermal resistance is stated for {unheated}. The voltage is for a winding at its "
            "max_temperature or, without one, at the ambient.": unheated,
            "A gear's life is L10: nine gears in ten reach it. Its rated_life is taken to be L10 too.": has_life,
            f"The gears of {lossless} state no efficiency, and count as lossless.": lossless,
            f"No no-load torque is stated for the gears of {dragless}.": dragless,
            f"No rotor inertia is stated for {weightless}.": weightless,
            "Each chosen drive is a point mass at its joint, on the link before it. Any mass that the robot file "
            "states for the drive that it replaces counts toward it.": self._chosen,
            f"No drive over {ALWAYS_CARRIED:g} kg that outweighs the robot is put on a moving link.": self._chosen,
            "The base floats freely with zero momentum: no gravity and no thrusters.": self._free_floating,
            "Holding torques are for the forces that the contacts and sensors have during the motion.": self._balance,
            "The largest payload is a point mass.": self.max_payload is not None,
            "The load that was measured beyond the model's stays the same with other drives, payloads and paces. "
            "Stops, bearings and the workspace lack it.": is_measured,
            "A faster pace shortens the pauses too.": self.max_speedup is not None,
            "The workspace is every pose within the joints' limits, whether or not the robot would hit something. "
            "Each pose is held without end, with the steady wrenches, and with the motion's heaviest and lightest "
            "payload and those of the largest moment and inertia.": searched,
            f"Its worst cases are the best of {rounded(searched)} random states, each refined to a local "
            "maximum.": searched,
            f"Poses whose assembly margin is below {LEAST_MARGIN:g}, or that cannot be assembled, are left "
            "out.": searched and model.closure,
            "A screw may run at 80% of its critical speed, and carry half of its buckling load in either direction. "
            "Its life is L10, without preload.": any(feed.kind == "screw" for feed in feeds.values()),
            f"The screws, belts or racks of {lossless_feeds} state no efficiency, and count as "
            "lossless.": lossless_feeds,
            f"No inertia is stated for the screws, pulleys or pinions of {weightless_feeds}.": weightless_feeds,
            "In an emergency stop, the motors slow all joints evenly and together, from any instant.": has_stop,
            "When the power is cut, each brake gives its stated torque at once, and motors without one "
            "coast.": has_brake,
            "Where a motor states a thermal time constant, its temperature is checked at the hottest instant of a "
            "cycle that has repeated for long.": any(x.winding for x in drives),
            "The motors share one DC bus. Amplifiers, iron and brake coils lose nothing.": self.supply,
            **{f"Source for {name}: {source}": source for name, source in sources.items()},
        }
