"""`torqline plan`: a motion file as rows that other programs can play."""

from __future__ import annotations

from typing import Annotated

import typer

from torqline._base.errors import TorqlineError
from torqline._cli import common
from torqline._cli.common import Friction, Json, Plot, Report, RobotOptions
from torqline._cli.emit import emit
from torqline._cli.log_options import LogFlagsWithRate

_OUTPUT_HELP = (
    "Write the motion: a table as CSV, TSV or Parquet, or a ROS JointTrajectory as .yaml; - is standard output. "
    "Repeatable."
)


def command(
    robot: RobotOptions,
    source: Annotated[str, typer.Argument(metavar="MOTION", help="A motion file, or a log.")],
    *,
    outputs: Annotated[
        list[str] | None, typer.Option("-o", "--output", metavar="FILE", help=_OUTPUT_HELP)
    ] = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    frame: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The frame to report on. Default: the motion file's, or the tip."),
    ] = None,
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
    safety_factor: Annotated[
        float, typer.Option(metavar="FACTOR", help="Multiplies every torque before it is checked.")
    ] = 1.0,
    ambient: Annotated[float, typer.Option(metavar="CELSIUS", help="The air around the motors.")] = 25.0,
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
    from torqline._formats.logs import plans
    from torqline._jobs.planning.plan import plan
    from torqline._robot.planning.waypoints import check_joints
    from torqline._robot.robot import model_of

    inputs = [robot.source, source]
    files = sorted(outputs or (), key=lambda path: path != common.STANDARD_OUTPUT)
    first = next(iter(files), None)
    common.check_outputs(inputs, output=first, plot=plot, report=report, json=json, others=files[1:])
    if continuous and not fastest:
        raise TorqlineError("--continuous needs --fastest. Add it, or leave this out.")
    if fastest and hold_attitude is not None:
        raise TorqlineError("--fastest needs a fixed base, and --hold-attitude a free one. Keep one.")
    arm = robot.load(floating=hold_attitude is not None)
    check_joints(model_of(arm))
    stream = reading.open(source, arm, joints_only=hold_attitude is not None)
    result = plan(
        arm,
        stream,
        frame=frame,
        fastest=fastest,
        continuous=continuous,
        safety_factor=safety_factor,
        ambient=ambient,
        hold_attitude=None if hold_attitude is None else [name.strip() for name in hold_attitude.split(",")],
        friction=friction,
        rate=reading.log_rate,
    )
    for path in files:
        write = plans.write_joint_trajectory if path.lower().endswith(plans.YAML) else plans.write_table
        write(model_of(result.robot), result.motion, path, inputs)
        common.wrote(path)
    emit(result, plot=plot, report=report, json=json, inputs=robot.describe(arm) | {"Motion": stream.summary})
