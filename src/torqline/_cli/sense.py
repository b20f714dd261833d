"""`torqline sense`: external torques, the wrench at a frame, and contacts."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Argument, Option

from torqline._cli import common
from torqline._cli.common import Frame, Friction, Json, Output, Plot, Report, RobotOptions
from torqline._cli.emit import emit
from torqline._cli.log_options import LogFlagsWithRate, TrustTorques, span_or_none

_GAIN = "The observer's gain. It lags by 1 / gain. Default: chosen with the error model, or else 100."
_FREE = "Motion without contact, to learn the model's error from. A fitted robot needs none."
_FORCE_ONLY = "Whether the contact is a pure force at the frame. Default: if under six axes move it."


def command(
    robot: RobotOptions,
    files: Annotated[
        list[str], Argument(metavar="LOG", help="A log with measured torques, in one file or more.")
    ],
    *,
    frame: Frame = None,
    free: Annotated[str | None, Option(metavar="LOG|START:END", help=_FREE)] = None,
    thresholds: Annotated[
        str | None, Option(metavar="T[,T...]", help="In its place: one torque, or one for each joint.")
    ] = None,
    tare: Annotated[
        str | None, Option(metavar="START:END", help="A standstill without contact, to take as zero.")
    ] = None,
    gain: Annotated[float | None, Option(metavar="1/S", help=_GAIN)] = None,
    axes: Annotated[str, Option(metavar="world|local", help="The wrench's axes.")] = "world",
    force_only: Annotated[
        bool | None, Option("--force-only/--full-wrench", help=_FORCE_ONLY, show_default=False)
    ] = None,
    trust_torques: TrustTorques = False,
    friction: Friction = True,
    output: Output = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    reading: LogFlagsWithRate,
) -> None:
    """Estimate external joint torques, the wrench at a frame, and contacts, from a log's torques.

    Exits with 1 if no contact is seen, but one cannot be ruled out.
    """
    from torqline._jobs.sensing.sense import sense

    free_span = None if free is None else span_or_none(free, "--free")
    inputs = [robot.source, *files, None if free_span else free]
    common.check_outputs(inputs, output=output, plot=plot, report=report, json=json)
    form = "one torque, or one for each joint"
    options: dict[str, Any] = {
        "free": free_span or free,
        "thresholds": None if thresholds is None else common.numbers(thresholds, "--thresholds", form),
        "tare": None if tare is None else common.time_span(tare, "--tare"),
        "axes": axes,
        "force_only": force_only,
        "trust_torques": trust_torques,
    }
    arm = robot.load()
    result = sense(arm, files, frame, gain=gain, friction=friction, **options, **reading.keywords())
    if output is not None:
        result.save(output)
        common.wrote(output)
    emit(result, plot=plot, report=report, json=json, inputs=robot.describe(arm))
