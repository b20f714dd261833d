"""A motion's peaks against the robot's limits, and its picture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import in_words
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.timing.demands import CONTINUOUS
from torqline._jobs.timing.nearest import LimitSpan
from torqline._limits.checks import Check, Verdict, binding, failures, limit_text, verdict_of, withheld
from torqline._limits.piece import Gearing
from torqline._motion.trajectory import Trajectory, payload_changes
from torqline._report.checks import (
    ONLY_BY_SIZE,
    STATUS,
    also_exceeded,
    checks_table,
    described,
    exceeded,
    named,
    unchecked,
)
from torqline._report.page import Page
from torqline._report.result import Result
from torqline._report.tables import Table, number_text, percent_text, share_cell, without_passes
from torqline._robot.robot import Robot, model_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OF_TOOL = {
    "speed": "m/s",
    "acceleration": "m/s²",
    "angular_speed": "rad/s",
    "angular_acceleration": "rad/s²",
}
_MOST_SPANS = 25  # in the terminal
_IDLE = 0.5  # of the nearest limit; a span that takes less is a pause
_REACHED = 0.99  # of a limit
_MOST_NAMED = 14  # joints in a legend


@dataclass(eq=False, kw_only=True)
class Plan(Result):
    """What `plan` returns. Its verdict is of every stated limit but those on heat, life and stops."""

    robot: Robot = field(repr=False)
    motion: Trajectory = field(repr=False)  # the rows to play
    frame: str | None  # the tool's; None if the robot has no single tip
    checks: list[Check] = field(repr=False)
    unknowns: Sequence[str]  # what the robot's file leaves unsettled
    is_known: bool  # False if the rows have gaps, or failed their own check
    duration_before: float | None = None  # s that it took before it was made the fastest
    spans: Sequence[LimitSpan] = field(
        default=(), repr=False
    )  # which limit binds where, in the fastest motion
    cycle_checks: Sequence[Check] = field(
        default=(), repr=False
    )  # of `size` on its drives, if it is repeated
    wheels: Sequence[dict[str, Any]] = ()  # the peaks of the joints that hold the attitude
    verdict: Verdict = field(init=False)
    binding: Check | None = field(init=False)  # the check that is nearest to its limit, or farthest beyond it

    def __post_init__(self) -> None:
        self.checks = withheld(self.checks) if self.unknowns else self.checks
        self.verdict = verdict_of(self.checks, complete=self.is_known and not self.unknowns)
        self.binding = binding(self.checks)

    @cached_property
    def _places(self) -> Array:
        return self.robot.pose(self.motion.q, str(self.frame))[:, :3, 3]

    @cached_property
    def _tool(self) -> dict[str, Array]:
        """The size of each of the tool's rates, (N,)."""
        if self.frame is None:
            return {}
        q, v, a = self.motion.q, self.motion.v, self.motion.a
        rates = (
            self.robot.frame_velocity(q, v, self.frame),
            self.robot.frame_acceleration(q, v, a, self.frame),
        )
        sizes = (np.linalg.norm(x[:, part], axis=1) for part in (slice(3), slice(3, 6)) for x in rates)
        return dict(zip(_OF_TOOL, sizes, strict=True))

    @cached_property
    def _joints(self) -> list[dict[str, Any]]:
        """A share is None where the robot states no limit."""
        model, found = model_of(self.robot), []
        for i, joint in enumerate(model.named_joints, start=-len(model.named_joints)):
            parts = [joint.name, *(x.name for x in model.joints if x.mimic and x.mimic.leader == joint.name)]
            own, q = [x for x in self.checks if x.part in parts], self.motion.q[:, i]
            within = not any(x.name == "joint_travel" for x in failures(own))
            row: dict[str, Any] = {"name": joint.name, "unit": joint.type.unit}
            row |= {"lowest": float(q.min()), "highest": float(q.max())}
            row["within_travel"] = None if within and self.unknowns else within
            for name, rates, kinds in (
                ("velocity", self.motion.v, ["joint_speed"]),
                ("acceleration", self.motion.a, ["joint_acceleration", "joint_deceleration"]),
            ):
                nearest = binding(x for x in own if x.name in kinds)
                row[f"peak_{name}"] = float(np.abs(rates[:, i]).max())
                row[f"{name}_share"] = round(nearest.usage or 0.0, 9) if nearest else None
            found.append(row)
        return found

    @cached_property
    def _carried(self) -> list[dict[str, float]]:
        """Each stretch of time with one payload."""
        t, payload = self.motion.t, self.motion.payload
        if payload is None:
            return []
        firsts = payload_changes(payload)
        runs = zip(
            payload[firsts, 0].tolist(), t[firsts].tolist(), t[[*firsts[1:], -1]].tolist(), strict=True
        )
        return [{"mass": mass, "start": start, "end": end} for mass, start, end in runs if mass]

    def _headline(self) -> str:
        if self.verdict == "fail":
            return f"Fail. {exceeded(self.checks)}"
        if self.unknowns:
            return f"No pass. {self.unknowns[0]}"
        if not self.is_known:
            return "No pass. The rows have gaps or failed their check, so the motion is not known: see the warnings."
        if not self.binding:
            return "Not checked: the robot states no limits on torque, speed or acceleration."
        return f"{'Pass' if self.verdict == 'pass' else 'No pass'}. The nearest limit is {described(self.binding)}."

    def _values(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        tool: dict[str, Any] | None = None
        if self.frame is not None:
            tool = {
                "frame": self.frame,
                "travel": float(np.linalg.norm(np.diff(self._places, axis=0), axis=1).sum()),
            }
            tool |= {f"peak_{name}": float(x.max()) for name, x in self._tool.items()}
        counts = {"robot": self.robot.name, "duration": self.motion.duration, "rows": len(self.motion)}
        found = counts | {
            "joints": self._joints,
            "tool": tool,
            "payloads": self._carried,
            "unknowns": self.unknowns,
            "verdict": self.verdict,
            "checks": self.checks,
            "warnings": [
                *(f"It exceeds {described(x)}." for x in failures(self.checks)),
                *(f"No pass. {sentence}" for sentence in self.unknowns),
            ],
        }
        if self.duration_before is not None:
            found |= {
                "duration_before": self.duration_before,
                "binding": [span._asdict() for span in self.spans],
            }
            found["exceeded"] = [x for x in self.cycle_checks if x.verdict == "fail"]
        return found | ({"wheels": list(self.wheels)} if self.wheels else {})

    def _page(self) -> Page:
        header = [
            "joint",
            "unit",
            "lowest",
            "highest",
            "peak speed (/s)",
            "of limit",
            "peak accel. (/s²)",
            "of limit",
        ]
        rows = [
            [
                x["name"],
                x["unit"],
                *(round(x[key], 9) for key in ("lowest", "highest", "peak_velocity")),
                share_cell(x["velocity_share"]),
                round(x["peak_acceleration"], 9),
                share_cell(x["acceleration_share"]),
            ]
            for x in self._joints
        ]
        title = f"Motion of {len(self.motion):,} rows over {number_text(self.motion.duration)} s"
        table = Table(title, header, rows)
        tables = [without_passes(table) if self.unknowns else table]
        parts = [*also_exceeded(self.checks, self.binding), *self.unknowns[self.verdict != "fail" :]]
        parts += unchecked(self.checks)
        if tool := self._values()["tool"]:
            peaks = [
                f"{number_text(round(tool[f'peak_{name}'], 6))} {unit}" for name, unit in _OF_TOOL.items()
            ]
            parts.append(
                f"Frame {self.frame!r} travels {number_text(round(tool['travel'], 9))} m, at up to {peaks[0]} and "
                f"{peaks[1]}. It turns at up to {peaks[2]} and {peaks[3]}."
            )
        loads = [f"{x['mass']:g} kg from {x['start']:.4g} to {x['end']:.4g} s" for x in self._carried]
        parts += [f"It carries {', '.join(loads[:6])}{', and more' * (len(loads) > 6)}."] * bool(loads)
        if self.wheels:
            peaked = [
                [x["name"], x["peak_speed"], x["peak_speed"] * 30 / np.pi, x["peak_torque"]]
                for x in self.wheels
            ]
            tables.append(
                Table("Holding the attitude", ["wheel", "peak rad/s", "peak rpm", "peak N·m"], peaked)
            )
        if self.duration_before is not None:
            tables += [self._binding_table()] * bool(self.spans)
            after, before = number_text(self.motion.duration), number_text(self.duration_before)
            parts.append(f"The fastest timing takes {after} s, in place of {before} s.")
            parts += self._as_a_cycle()
        checks = checks_table(self.checks)
        return Page(
            title=f"Motion of {self.robot.name}",
            verdict=self._headline()
            + ONLY_BY_SIZE * (self.verdict == "pass" and Gearing(self.robot).has_ratings),
            status=STATUS[self.verdict],
            findings=parts,
            tables=tables,
            details=[checks if self.is_known and not self.unknowns else without_passes(checks)],
        )

    def _as_a_cycle(self) -> list[str]:
        """What `size` will say beyond the limits of an instant."""
        checks = sorted(self.cycle_checks, key=lambda x: -(x.usage or 0))
        failed = [x for x in checks if x.verdict == "fail"]
        hot = [x for x in failed if x.name in CONTINUOUS]
        found = []
        if hot:
            found.append(
                f"Repeated without a rest, it exceeds {described(hot[0])}. "
                f"To run all day, add {option('continuous', True)}."
            )
        elif full := [named(x) for x in checks if x.name in CONTINUOUS and (x.usage or 0) > _REACHED]:
            found.append(f"Over the whole cycle, it reaches {in_words(full)}.")
        # A winding that is too hot needs more voltage, too.
        others = [x for x in failed if x not in hot and not (hot and x.name == "voltage")]
        return found + [f"The timing does not hold {described(x)}." for x in others]

    def _binding_table(self) -> Table:
        slides = {x["name"] for x in self._joints if x["unit"] == "m"}
        busy = [span for span in self.spans if span.usage >= _IDLE]
        longest = sorted(sorted(busy, key=lambda span: span.start - span.end)[:_MOST_SPANS])
        rows = [
            [
                f"{x.start:.3f}",
                f"{x.end:.3f}",
                x.part,
                limit_text(x.limit, x.part in slides),
                percent_text(x.usage),
            ]
            for x in longest
        ]
        note = f"The longest {len(longest)} of {len(busy)} spans; the JSON has all." * (
            len(longest) < len(busy)
        )
        return Table("The limit that binds", ["from (s)", "to (s)", "part", "limit", "usage"], rows, note)

    def _figures(self) -> Iterator[tuple[str, Figure]]:
        from torqline._report import plots

        motion, count = self.motion, len(self._joints)
        title = f"{self.robot.name}: a motion of {motion.duration:.4g} s"
        figure, axes = plots.panels(2 + 4 * bool(self._tool), title, columns=2, share_x=False, height=2.5)
        units = " or ".join(dict.fromkeys(x["unit"] + "{0}" for x in self._joints))
        for panel, x, words, per in (
            (axes[-2], motion.q, "positions", ""),
            (axes[-1], motion.v, "velocities", "/s"),
        ):
            for column, joint in zip(x[:, -count:].T, self._joints, strict=True):
                plots.draw(panel, motion.t, column, joint["name"] * (count <= _MOST_NAMED))
            plots.label(panel, f"Joint {words}", x="time (s)", y=units.format(per))
        if self._tool:
            places = self._places[:: len(motion) // 20_000 + 1]
            along = int(np.ptp(places[:, :2], axis=0).argmax())
            for panel, (i, j), words in zip(axes, [(0, 1), (along, 2)], ["above", "the side"], strict=False):
                panel.plot(places[:, i], places[:, j], color=plots.INK, linewidth=1.1)
                panel.plot(places[0, i], places[0, j], "o", color=plots.INK, markersize=4, label="start")
                panel.margins(0.08)
                panel.set_aspect("equal", adjustable="datalim")
                plots.label(
                    panel, f"Path of {self.frame}, from {words}", x=f"{'xyz'[i]} (m)", y=f"{'xyz'[j]} (m)"
                )
            for panel, name in zip(axes[2:4], _OF_TOOL, strict=False):
                plots.draw(panel, motion.t, self._tool[name], color=plots.INK)
                plots.label(panel, f"{name.capitalize()} of {self.frame}", x="time (s)", y=_OF_TOOL[name])
        for panel in axes[-4:]:
            for run in self._carried:
                panel.axvspan(
                    run["start"], run["end"], color=plots.GREY, alpha=0.2, linewidth=0, label="with payload"
                )
        plots.legend(figure)
        yield "The tool's path from above and from the side, its rates, and the joints' against time.", figure
