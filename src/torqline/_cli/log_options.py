"""The options of every command that reads a log or a motion.

    def command(robot: RobotOptions, log: LogArgument, *, reading: LogFlags) -> None:
        stream = reading.open(log, robot.load())

A command with a `--rate` of its own takes `LogFlags`; the others take `LogFlagsWithRate`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import typer

from torqline._base.errors import TorqlineError
from torqline._cli.common import assignments, note, numbers, progress, time_span, warn
from torqline._formats.logs.options import LogOptions

if TYPE_CHECKING:
    from torqline._log.log import Log
    from torqline._robot.robot import Robot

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

    @property
    def seconds(self) -> tuple[float, float]:
        return time_span(self.span or ":", "--span")

    def options(self) -> LogOptions:
        form = "CHANNEL=FACTOR, such as elbow.effort=-1"
        factors = assignments(self.scale, "--scale", form)
        if self.degrees and self.radians:
            raise TorqlineError("--degrees and --radians contradict each other. Keep one.")
        return LogOptions(
            cutoff=self.cutoff,
            rate=self.log_rate,
            degrees=self.degrees if self.degrees or self.radians else None,
            time_unit=self.time_unit,
            columns=assignments(self.column, "--column", "OURS=THEIRS, such as elbow.position=enc2"),
            topic=self.topic,
            sheet=self.sheet,
            side=self.side,
            scale={name: numbers(x, "--scale", form, counts=(1,))[0] for name, x in factors.items()},
            currents=self.currents,
            torque_at=self.torque_at,
        )

    def open(
        self,
        path: str,
        robot: Robot,
        *,
        joints_only: bool = False,
        span: tuple[float, float] | None = None,
        signals: Sequence[str] = (),
    ) -> Log:
        """Opens the log and prints the line on what was understood. With `span`, only those seconds are read."""
        from torqline._formats.logs.stream import open_log
        from torqline._jobs.passive_columns import assembly_doubt

        options = replace(
            self.options(), span=None if span == (-math.inf, math.inf) else span, signals=signals
        )
        with progress(f"Reading {path}") as advance:
            stream = open_log(path, robot, options, joints_only=joints_only, on_progress=advance)
        note(stream.summary)
        if doubt := assembly_doubt(robot, stream):
            warn(doubt)
        return stream


@dataclass(frozen=True)
class LogFlagsWithRate(LogFlags):
    """The same, with `--rate` as a second name of `--log-rate`."""

    log_rate: Annotated[float | None, typer.Option("--rate", "--log-rate", metavar="HZ", help=_RATE_HELP)] = (
        None
    )
