"""`torqline sense`: external torques, the wrench at a frame, and contacts."""

from __future__ import annotations

from typing import Annotated

import typer

from torqline._cli import common
from torqline._cli.common import Friction, Json, Output, Plot, Report, RobotOptions
from torqline._cli.log_options import LogFlagsWithRate
from torqline._cli.measured import TrustTorques, span_or_none


def command(
    robot: RobotOptions,
    files: Annotated[
        list[str], typer.Argument(metavar="LOG", help="A log with measured torques, in one file or several.")
    ],
    *,
    frame: Annotated[
        str | None, typer.Option("--frame", metavar="NAME", help="Where the wrench acts. Default: the tip.")
    ] = None,
    free: Annotated[
        str | None,
        typer.Option(
            "--free", metavar="LOG|START:END", help="Motion without contact, to learn thresholds from."
        ),
    ] = None,
    thresholds: Annotated[
        str | None,
        typer.Option(
            "--thresholds", metavar="T[,T...]", help="In its place: one torque, or one for each joint."
        ),
    ] = None,
    gain: Annotated[
        float | None, typer.Option("--gain", metavar="1/S", help="The observer's gain. Default: 100.")
    ] = None,
    axes: Annotated[str, typer.Option("--axes", metavar="world|local", help="The wrench's axes.")] = "world",
    force_only: Annotated[
        bool | None,
        typer.Option(
            "--force-only/--full-wrench",
            help="Whether the contact is a pure force at the frame. Default: if under six axes move it.",
            show_default=False,
        ),
    ] = None,
    trust_torques: TrustTorques = False,
    output: Output = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    tare: Annotated[
        str | None,
        typer.Option("--tare", metavar="START:END", help="A standstill without contact, to take as zero."),
    ] = None,
    friction: Friction = True,
    reading: LogFlagsWithRate,
) -> None:
    """Estimate external joint torques, the wrench at a frame, and contacts, from a log's torques.

    Exits with 1 if no contact is seen, but one cannot be ruled out.
    """
    from torqline._formats.logs.stream import one_log
    from torqline._formats.tables import table_writer
    from torqline._jobs.sensing import report as views
    from torqline._jobs.sensing.findings import is_undecided
    from torqline._jobs.sensing.observer_law import DEFAULT_GAIN
    from torqline._jobs.sensing.sensor import Sensor

    log = one_log(files)
    span = None if free is None else span_or_none(free, "--free")
    free_log = None if span else free
    inputs = [path for path in (robot.source, log, free_log) if path is not None]
    common.check_outputs(inputs, output=output, plot=plot, report=report, json=json)
    form = "one torque, or one for each joint"
    levels = None if thresholds is None else common.numbers(thresholds, "--thresholds", form)
    arm = robot.load()
    sensor = Sensor(
        arm,
        reading.open(log, arm),
        frame,
        free=span if free_log is None else reading.open(free_log, arm),
        thresholds=levels,
        gain=DEFAULT_GAIN if gain is None else gain,
        axes=axes,
        force_only=force_only,
        trust_torques=trust_torques,
        tare=None if tare is None else common.time_span(tare, "--tare"),
        friction=friction,
    )

    with common.progress(f"Sensing {log}") as sensor.log.on_progress:
        outcome = sensor.run()
    if output is not None:
        with table_writer(output, views.columns(sensor), inputs) as writer:
            for block in views.blocks(sensor, outcome):
                writer.write(*block)
    common.wrote(output)
    if plot is not None:
        from torqline._report.plots import save

        save(views.figure(sensor, outcome), plot, inputs)
        common.wrote(plot)
    if report is not None:
        views.page(sensor, outcome, robot.describe(arm), common.warnings_given()).save(report, inputs)
        common.wrote(report)
    facts = views.summary(sensor, outcome)
    if json:
        faults = [fault.text for fault in sensor.channels.faults]
        common.show_json(facts | {"warnings": [*common.warnings_given(), *faults]})
    else:
        common.show(*views.tables(sensor, outcome), facts["summary"], *facts["findings"])
    if is_undecided(sensor, outcome):
        common.fail_check()
