"""A motion's peaks against the robot's limits, and its picture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import Diagnostic, in_words
from torqline._base.files import PathLike
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.timing.demands import CONTINUOUS
from torqline._jobs.timing.fastest import LimitSpan
from torqline._limits.checks import RPM, Check, binding, failures, limit_text
from torqline._motion.trajectory import Trajectory, payload_changes
from torqline._report.checks import described, named
from torqline._report.page import Page
from torqline._report.tables import Cell, Table, number_text, percent_text, share_cell
from torqline._report.verdict import Judged, judged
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
# The columns of the table of joints: each key of the JSON, and its heading.
_COLUMNS = {
    "name": "joint",
    "unit": "unit",
    "lowest": "lowest",
    "highest": "highest",
    "peak_velocity": "peak speed (/s)",
    "velocity_share": "of limit",
    "peak_acceleration": "peak accel. (/s²)",
    "acceleration_share": "of limit",
}


@dataclass(eq=False, repr=False, kw_only=True)
class Plan(Judged):
    """What `plan` returns.

    Attributes:
        motion: the rows to play.
        frame: the tool's; None if the robot has no single tip.
        checks: each stated limit but those on heat, life and stops, against what the motion asks.
        unknowns: what the robot's file leaves unsettled. Any of them rules out a pass.
        duration_before: with `fastest`, the seconds that the motion took before, if it had times.
        tolerance, corners: with `fastest`, for a path through points: the rad or m by which a joint may miss them,
            and how many corners it stops at. The tolerance is None where exact rates gave the path.
        spans: with `fastest`, which limit binds where.
        cycle_checks: with `fastest`, the checks that `size` makes of the drives if the motion repeats.
        wheels: with `hold_attitude`, the name, peak speed and peak torque of each of those joints.
    """

    robot: Robot
    motion: Trajectory
    frame: str | None
    checks: list[Check]
    unknowns: Sequence[str]
    duration_before: float | None = None
    spans: Sequence[LimitSpan] = ()
    cycle_checks: Sequence[Check] = ()
    wheels: Sequence[dict[str, Any]] = ()
    tolerance: float | None = None
    corners: int = 0
    _understood: str  # how the motion was read
    _files: Sequence[PathLike]  # that it was read from
    _notes: Sequence[str] = ()  # of the log

    def __repr__(self) -> str:
        return f"<Plan of {self.robot.name}: {self.motion.duration:g} s, {self.verdict}>"

    def save(self, path: PathLike) -> None:
        """Writes the motion: a ROS JointTrajectory if the name ends in .yaml, or else a CSV, TSV or Parquet table."""
        from torqline._formats.logs.plans import write_motion

        write_motion(model_of(self.robot), self.motion, path, self._files)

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

    def _values(self) -> dict[str, Any]:
        found = {"robot": self.robot.name, "duration": self.motion.duration, "rows": len(self.motion)}
        found |= {"joints": self._joints, "tool": self._tool_peaks(), "payloads": self._carried}
        found |= {"unknowns": self.unknowns, "verdict": self.verdict, "checks": self.checks}
        found["warnings"] = [
            *(f"It exceeds {described(x)}." for x in failures(self.checks)),
            *(f"No pass. {x}" for x in self.unknowns),
        ]
        if self.spans:
            found |= {"tolerance": self.tolerance, "corners": self.corners}
            found |= {"duration_before": self.duration_before, "binding": [x._asdict() for x in self.spans]}
            found["exceeded"] = [x for x in self.cycle_checks if x.verdict == "fail"]
        return found | ({"wheels": self.wheels} if self.wheels else {})

    def _tool_peaks(self) -> dict[str, Any] | None:
        if self.frame is None:
            return None
        travel = float(np.linalg.norm(np.diff(self._places, axis=0), axis=1).sum())
        return {"frame": self.frame, "travel": travel} | {
            f"peak_{x}": float(y.max()) for x, y in self._tool.items()
        }

    def _page(self) -> Page:
        def cell(key: str, value: Any) -> Cell:
            return (
                share_cell(value)
                if "share" in key
                else round(value, 9)
                if isinstance(value, float)
                else value
            )

        title = f"Motion of {len(self.motion):,} rows over {number_text(self.motion.duration)} s"
        tables = [
            Table(
                title, [*_COLUMNS.values()], [[cell(key, x[key]) for key in _COLUMNS] for x in self._joints]
            )
        ]
        if self.wheels:
            rows = [
                [x["name"], x["peak_speed"], x["peak_speed"] * RPM, x["peak_torque"]] for x in self.wheels
            ]
            tables.append(
                Table("Holding the attitude", ["wheel", "peak rad/s", "peak rpm", "peak N·m"], rows)
            )
        if self.spans:
            tables.append(self._binding_table())
        page = Page(
            title=f"Motion of {self.robot.name}",
            findings=list(self._findings()),
            warnings=self._notes,
            tables=tables,
            inputs={"Robot": self.robot.name, "Motion": self._understood},
        )
        return judged(page, self.robot, self.verdict, self.checks, self.unknowns)

    def _findings(self) -> Iterator[str]:
        if tool := self._tool_peaks():
            peaks = [
                f"{number_text(round(tool[f'peak_{name}'], 6))} {unit}" for name, unit in _OF_TOOL.items()
            ]
            yield (
                f"Frame {self.frame!r} travels {number_text(round(tool['travel'], 9))} m, at up to {peaks[0]} and "
                f"{peaks[1]}. It turns at up to {peaks[2]} and {peaks[3]}."
            )
        if loads := [f"{x['mass']:g} kg from {x['start']:.4g} to {x['end']:.4g} s" for x in self._carried]:
            yield f"It carries {in_words(loads)}."
        if self.spans:
            before = f", in place of {number_text(self.duration_before)} s" if self.duration_before else ""
            yield f"The fastest timing takes {number_text(self.motion.duration)} s{before}."
        if self.tolerance:
            units = " or ".join(dict.fromkeys(x["unit"] for x in self._joints))
            stops = f", and stops at {self.corners:,} corner{'s' * (self.corners > 1)}" * bool(self.corners)
            near = f"within {self.tolerance:.2g} {units} of the points ({option('tolerance')} sets that)"
            yield f"It keeps {near}{stops}."
        # What `size` will say beyond the limits of an instant.
        failed = failures(self.cycle_checks)
        if hot := [x for x in failed if x.name in CONTINUOUS]:
            cause = f"Repeated without a rest, it exceeds {described(hot[0])}."
            yield Diagnostic("needs-rest", cause, f"To run all day, add {option('continuous', True)}.")
        elif full := [
            named(x) for x in self.cycle_checks if x.name in CONTINUOUS and (x.usage or 0) > _REACHED
        ]:
            yield f"Over the whole cycle, it reaches {in_words(full)}."
        for x in failed:
            if x not in hot and not (hot and x.name == "voltage"):  # a hot winding needs more voltage, too
                yield Diagnostic("exceeded-in-cycle", f"The timing does not hold {described(x)}.")

    def _binding_table(self) -> Table:
        slides = {x["name"] for x in self._joints if x["unit"] == "m"}
        busy = [span for span in self.spans if span.usage >= _IDLE]
        longest = sorted(sorted(busy, key=lambda span: span.start - span.end)[:_MOST_SPANS])
        rows = [
            [f"{start:.3f}", f"{end:.3f}", part, limit_text(limit, part in slides), percent_text(usage)]
            for start, end, part, limit, usage in longest
        ]
        note = f"The longest {_MOST_SPANS} of {len(busy)} spans; the JSON has all." * (
            len(busy) > _MOST_SPANS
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
