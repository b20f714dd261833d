"""`torqline plan`: a motion file as rows that other programs can play."""

from __future__ import annotations

from typing import Annotated

import typer

from torqline._cli import common
from torqline._cli.common import Ambient, Frame, Friction, Json, Plot, Report, RobotOptions, SafetyFactor
from torqline._cli.emit import emit
from torqline._cli.log_options import LogFlagsWithRate

_OUTPUT_HELP = (
    "Write the motion: a table as CSV, TSV or Parquet, or a ROS JointTrajectory as .yaml; - is standard output. "
    "Repeatable."
)


def command(
    robot: RobotOptions,
    source: Annotated[
        str, typer.Argument(metavar="MOTION", help="A motion file or a log; with --fastest, any path.")
    ],
    *,
    outputs: Annotated[
        list[str] | None, typer.Option("-o", "--output", metavar="FILE", help=_OUTPUT_HELP)
    ] = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    frame: Frame = None,
    fastest: Annotated[
        bool,
        typer.Option(
            "--fastest", help="Keep the path, and take the least time that the robot's limits allow."
        ),
    ] = False,
    continuous: Annotated[
        bool,
        typer.Option(
            "--continuous", help="With --fastest: also keep RMS torque and temperature within limits."
        ),
    ] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="RAD",
            help="With --fastest: by how much a joint may miss the points. By default, their rounding or noise.",
        ),
    ] = None,
    safety_factor: SafetyFactor = 1.0,
    ambient: Ambient = 25.0,
    hold_attitude: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...",
            help="Move these joints, such as reaction wheels, so that a free base does not turn.",
        ),
    ] = None,
    friction: Friction = True,
    reading: LogFlagsWithRate,
) -> None:
    """Plan a motion, and write it as a table or a JointTrajectory. Exits with 1 if it breaks a limit."""
    from torqline._jobs.planning.plan import plan

    first, *others = sorted(outputs, key=lambda path: path != common.STANDARD_OUTPUT) if outputs else [None]
    common.check_outputs(
        [robot.source, source], output=first, plot=plot, report=report, json=json, others=others
    )
    arm = robot.load(floating=hold_attitude is not None)
    result = plan(
        arm,
        source,
        frame=frame,
        fastest=fastest,
        continuous=continuous,
        tolerance=tolerance,
        safety_factor=safety_factor,
        ambient=ambient,
        hold_attitude=None if hold_attitude is None else [name.strip() for name in hold_attitude.split(",")],
        friction=friction,
        **reading.keywords(),
    )
    for path in outputs or ():
        result.save(path)
        common.wrote(path)
    emit(result, plot=plot, report=report, json=json, inputs=robot.describe(arm))
