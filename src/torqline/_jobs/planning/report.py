"""A motion's peaks against the robot's limits, and its picture."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import in_words
from torqline._base.numbers import Array
from torqline._jobs.left_out import left_out
from torqline._jobs.tendon_ranges import tendon_breaches
from torqline._report.tables import Table, number_text, percent_text, share_cell, without_passes
from torqline._robot.robot import Robot, model_of
from torqline._trajectory.trajectory import Trajectory, payload_changes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from torqline._jobs.sizing.results import Check
    from torqline._jobs.timing.nearest import LimitSpan

_OF_TOOL = {
    "speed": "m/s",
    "acceleration": "m/s²",
    "angular_speed": "rad/s",
    "angular_acceleration": "rad/s²",
}
_SLACK = 1e-3  # of a limit, as in planning
_MOST_SPANS = 25  # in the terminal
_IDLE = 0.5  # of the nearest limit; a span that takes less is a pause
_REACHED = 0.99  # of a limit
_MOST_NAMED = 14  # joints in a legend


def wheel_peaks(names: Sequence[str], speeds: Array, torques: Array) -> list[dict[str, Any]]:
    peaks = zip(names, np.abs(speeds).max(axis=0).tolist(), np.abs(torques).max(axis=0).tolist(), strict=True)
    return [{"name": name, "peak_speed": speed, "peak_torque": torque} for name, speed, torque in peaks]


@dataclass(frozen=True)
class Overview:
    """Of a motion of joints with one axis. `frame` is the tool's, or None if the robot has no single tip."""

    robot: Robot
    motion: Trajectory
    frame: str | None
    slower: float | None = None  # s that it took before it was made the fastest
    binding: Sequence[LimitSpan] = ()
    on_drives: Sequence[Check] = ()  # the checks of `size` on the fastest motion
    wheels: Sequence[dict[str, Any]] = ()  # from `wheel_peaks`

    @cached_property
    def unknowns(self) -> list[str]:
        return left_out(self.robot)

    @cached_property
    def places(self) -> Array:
        return self.robot.pose(self.motion.q, str(self.frame))[:, :3, 3]

    @cached_property
    def tool(self) -> dict[str, Array]:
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
    def joints(self) -> list[dict[str, Any]]:
        """A share is None where the robot states no limit."""
        motion, limits, found = self.motion, self.robot.limits, []
        named = model_of(self.robot).named_joints
        for i, joint in enumerate(named, start=-len(named)):
            lowest, highest = float(motion.q[:, i].min()), float(motion.q[:, i].max())
            row: dict[str, Any] = {"name": joint.name, "unit": "m" if joint.kind == "prismatic" else "rad"}
            row |= {"lowest": lowest, "highest": highest}
            within = bool(limits.lower[i] - 1e-9 <= lowest and highest <= limits.upper[i] + 1e-9)
            row["within_travel"] = None if within and self.unknowns else within
            for name, x, limit in (
                ("velocity", motion.v, limits.velocity),
                ("acceleration", motion.a, limits.acceleration),
            ):
                row[f"peak_{name}"] = peak = float(np.abs(x[:, i]).max())
                row[f"{name}_share"] = round(peak / float(limit[i]), 9) if 0 < limit[i] < np.inf else None
            found.append(row)
        return found

    @cached_property
    def carried(self) -> list[dict[str, float]]:
        """Each stretch of time with one payload."""
        t, payload = self.motion.t, self.motion.payload
        if payload is None:
            return []
        firsts = payload_changes(payload)
        runs = zip(
            payload[firsts, 0].tolist(), t[firsts].tolist(), t[[*firsts[1:], -1]].tolist(), strict=True
        )
        return [{"mass": mass, "start": start, "end": end} for mass, start, end in runs if mass]

    def breaches(self) -> list[str]:
        """A sentence for each limit of the robot that the motion breaks, or may break."""
        found = [
            f"{x['name']!r} leaves its range of travel." for x in self.joints if x["within_travel"] is False
        ]
        found += [
            f"{x['name']!r} reaches {share:.1%} of the robot's {name} limit. Slow the move, or set max_{name}."
            for x in self.joints
            for name in ("velocity", "acceleration")
            if (share := x[f"{name}_share"] or 0) > 1 + _SLACK
        ]
        found += tendon_breaches(self.robot, [self.motion.q])
        return found + [f"No pass. {sentence}" for sentence in self.unknowns]

    def summary(self) -> dict[str, Any]:
        tool: dict[str, Any] | None = None
        if self.frame is not None:
            tool = {
                "frame": self.frame,
                "travel": float(np.linalg.norm(np.diff(self.places, axis=0), axis=1).sum()),
            }
            tool |= {f"peak_{name}": float(x.max()) for name, x in self.tool.items()}
        counts = {"robot": self.robot.name, "duration": self.motion.duration, "rows": len(self.motion)}
        found = counts | {
            "joints": self.joints,
            "tool": tool,
            "payloads": self.carried,
            "unknowns": self.unknowns,
        }
        if self.slower is not None:
            found |= {"duration_before": self.slower, "binding": [span._asdict() for span in self.binding]}
            found["exceeded"] = [x for x in self.on_drives if x.verdict == "fail"]
        return found | ({"wheels": list(self.wheels)} if self.wheels else {})

    def shown(self) -> list[Table | str]:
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
            for x in self.joints
        ]
        title = f"Motion of {len(self.motion):,} rows over {number_text(self.motion.duration)} s"
        table = Table(title, header, rows)
        parts: list[Table | str] = [without_passes(table) if self.unknowns else table]
        if tool := self.summary()["tool"]:
            peaks = [
                f"{number_text(round(tool[f'peak_{name}'], 6))} {unit}" for name, unit in _OF_TOOL.items()
            ]
            parts.append(
                f"Frame {self.frame!r} travels {number_text(round(tool['travel'], 9))} m, at up to {peaks[0]} and "
                f"{peaks[1]}. It turns at up to {peaks[2]} and {peaks[3]}."
            )
        loads = [f"{x['mass']:g} kg from {x['start']:.4g} to {x['end']:.4g} s" for x in self.carried]
        parts += [f"It carries {', '.join(loads[:6])}{', and more' * (len(loads) > 6)}."] * bool(loads)
        if self.wheels:
            peaked = [
                [x["name"], x["peak_speed"], x["peak_speed"] * 30 / np.pi, x["peak_torque"]]
                for x in self.wheels
            ]
            parts.append(
                Table("Holding the attitude", ["wheel", "peak rad/s", "peak rpm", "peak N·m"], peaked)
            )
        if self.slower is not None:
            parts += [self._binding_table()] * bool(self.binding)
            after, before = number_text(self.motion.duration), number_text(self.slower)
            parts.append(f"The fastest timing takes {after} s, in place of {before} s.")
            parts += self._as_a_cycle()
        return parts

    def _as_a_cycle(self) -> list[str]:
        """What `size` will say beyond the limits of an instant."""
        from torqline._jobs.sizing.wording import described, named
        from torqline._jobs.timing.demands import CONTINUOUS

        checks = sorted(self.on_drives, key=lambda x: -(x.usage or 0))
        failed = [x for x in checks if x.verdict == "fail"]
        hot = [x for x in failed if x.name in CONTINUOUS]
        found = []
        if hot:
            found.append(
                f"Repeated without a rest, it exceeds {described(hot[0])}. To run all day, add --continuous."
            )
        elif full := [named(x) for x in checks if x.name in CONTINUOUS and (x.usage or 0) > _REACHED]:
            found.append(f"Over the whole cycle, it reaches {in_words(full)}.")
        # A winding that is too hot needs more voltage, too.
        others = [x for x in failed if x not in hot and not (hot and x.name == "voltage")]
        return found + [f"The timing does not hold {described(x)}." for x in others]

    def _binding_table(self) -> Table:
        from torqline._jobs.sizing.results import limit_text

        slides = {x["name"] for x in self.joints if x["unit"] == "m"}
        busy = [span for span in self.binding if span.usage >= _IDLE]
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
        note = f"The longest {len(longest)} of {len(busy)} spans; --json has all." * (
            len(longest) < len(busy)
        )
        return Table("The limit that binds", ["from (s)", "to (s)", "part", "limit", "usage"], rows, note)

    def figure(self) -> Figure:
        """The tool's path from above and from the side, its rates, and the joints' against time."""
        from torqline._report import plots

        motion, count = self.motion, len(self.joints)
        title = f"{self.robot.name}: a motion of {motion.duration:.4g} s"
        figure, axes = plots.panels(2 + 4 * bool(self.tool), title, columns=2, share_x=False, height=2.5)
        units = " or ".join(dict.fromkeys(x["unit"] + "{0}" for x in self.joints))
        for panel, x, words, per in (
            (axes[-2], motion.q, "positions", ""),
            (axes[-1], motion.v, "velocities", "/s"),
        ):
            for column, joint in zip(x[:, -count:].T, self.joints, strict=True):
                plots.draw(panel, motion.t, column, joint["name"] * (count <= _MOST_NAMED))
            plots.label(panel, f"Joint {words}", x="time (s)", y=units.format(per))
        if self.tool:
            places = self.places[:: len(motion) // 20_000 + 1]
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
                plots.draw(panel, motion.t, self.tool[name], color=plots.INK)
                plots.label(panel, f"{name.capitalize()} of {self.frame}", x="time (s)", y=_OF_TOOL[name])
        for panel in axes[-4:]:
            for run in self.carried:
                panel.axvspan(
                    run["start"], run["end"], color=plots.GREY, alpha=0.2, linewidth=0, label="with payload"
                )
        plots.legend(figure)
        return figure
