"""The options of every command that reads a log or a motion.

A command with a `--rate` of its own takes `LogFlags`; the others take `LogFlagsWithRate`.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torqline._base.errors import TorqlineError
from torqline._cli.common import assignments, numbers, time_span

if TYPE_CHECKING:
    from torqline._log.log import Log
    from torqline._robot.robot import Robot

TrustTorques = Annotated[
    bool, typer.Option("--trust-torques", help="Accept torques far out of scale with the robot's masses.")
]
_RATE_HELP = "Rows a second, for a log with no time column or for a motion file."


@dataclass(frozen=True)
class LogFlags:
    """How to read the log."""

    span: Annotated[
        str | None, typer.Option(metavar="START:END", help="Use only these seconds of the log.")
    ] = None
    cutoff: Annotated[
        float | None,
        typer.Option(metavar="HZ", help="Low-pass for derived rates; 0 for none. Default: from the noise."),
    ] = None
    log_rate: Annotated[float | None, typer.Option("--log-rate", metavar="HZ", help=_RATE_HELP)] = None
    degrees: Annotated[bool, typer.Option("--degrees", help="Angles with no unit are in degrees.")] = False
    radians: Annotated[bool, typer.Option("--radians", help="Angles with no unit are in radians.")] = False
    time_unit: Annotated[
        str | None, typer.Option(metavar="UNIT", help="The unit of the log's time: s, ms, us or ns.")
    ] = None
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OURS=THEIRS",
            help="Name a column: time=clock, elbow.position=enc2, position=enc1,enc2 or 'position=enc*'. "
            "Leave one out: elbow.effort=. Repeatable.",
        ),
    ] = None
    topic: Annotated[
        str | None, typer.Option(metavar="NAME", help="The topic of a bag or of a PlotJuggler export.")
    ] = None
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")] = None
    side: Annotated[
        str | None,
        typer.Option(metavar="joint|motor", help="The side of the gears on which the log was recorded."),
    ] = None
    scale: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CHANNEL=FACTOR",
            help="Flip or scale a channel: elbow.effort=-1, velocity=0.001, or elbow=-1 for all of a joint's. "
            "Repeatable.",
        ),
    ] = None
    currents: Annotated[bool, typer.Option("--currents", help="The efforts are motor currents in A.")] = False
    torque_at: Annotated[
        str | None,
        typer.Option(metavar="motor|link", help="Whether torque was measured before the gear, or past it."),
    ] = None
    percent: Annotated[
        bool, typer.Option("--percent", help="Positions are shares of the travel, ±100, as LeRobot's may be.")
    ] = False
    quaternion: Annotated[
        str | None, typer.Option(metavar="xyzw|wxyz", help="The order of a quaternion's numbered entries.")
    ] = None
    base_axes: Annotated[
        str | None, typer.Option(metavar="local|world|mujoco", help="The axes of a floating base's rates.")
    ] = None
    imu: Annotated[str | None, typer.Option(metavar="FRAME", help="The frame of the log's IMU.")] = None

    def keywords(self) -> dict[str, Any]:
        """Those that are given, as a job takes them: the keywords of `read_log`, and `span`."""
        form = "CHANNEL=FACTOR, such as elbow.effort=-1"
        factors = assignments(self.scale, "--scale", form)
        scale = {name: numbers(x, "--scale", form, counts=(1,))[0] for name, x in factors.items()}
        columns = assignments(self.column, "--column", "OURS=THEIRS, such as elbow.position=enc2")
        if self.degrees and self.radians:
            raise TorqlineError("--degrees and --radians contradict each other. Keep one.")
        plain = (
            "cutoff",
            "time_unit",
            "topic",
            "sheet",
            "side",
            "torque_at",
            "quaternion",
            "base_axes",
            "imu",
        )
        every = {name: getattr(self, name) for name in plain}
        every |= {
            "span": None if self.span is None else time_span(self.span, "--span"),
            "rate": self.log_rate,
            "degrees": self.degrees if self.degrees or self.radians else None,
            "columns": columns or None,
            "scale": scale or None,
            "currents": self.currents or None,
            "percent": self.percent or None,
        }
        return {name: value for name, value in every.items() if value is not None}

    def open(self, path: str, robot: Robot, *, joints_only: bool = False) -> Log:
        """For a command that needs the log before its job does."""
        from torqline._jobs.opening import opened

        return opened(path, robot, self.keywords(), joints_only=joints_only)


@dataclass(frozen=True)
class LogFlagsWithRate(LogFlags):
    """The same, with `--rate` as a second name of `--log-rate`."""

    log_rate: Annotated[float | None, typer.Option("--rate", "--log-rate", metavar="HZ", help=_RATE_HELP)] = (
        None
    )


def span_or_none(text: str, flag: str) -> tuple[float, float] | None:
    """For a flag that takes a log or START:END: the span, or None if it names a log."""
    is_span = re.fullmatch(r"[-+\d.eE\s]*:[-+\d.eE\s]*|[\d.]+[-–][\d.]+", text) and not os.path.exists(text)
    return time_span(text, flag) if is_span else None
