"""`torqline plan`: a motion file as rows that other programs can play."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torqline._base.errors import TorqlineError, unknown_name
from torqline._cli import common
from torqline._cli.common import Friction, Json, Plot, RobotOptions
from torqline._cli.log_options import LogFlagsWithRate

if TYPE_CHECKING:
    from torqline._jobs.planning.report import Overview
    from torqline._model.model import Model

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
        float | None,
        typer.Option(metavar="FACTOR", help="With --fastest: multiplies every torque. Default: 1."),
    ] = None,
    ambient: Annotated[
        float | None,
        typer.Option(metavar="°C", help="With --fastest: the air around the motors. Default: 25."),
    ] = None,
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
    """Plan a motion, and write it as a table or a JointTrajectory. Exits with 1 if it breaks a joint's limit."""
    from torqline._io.logs import plans
    from torqline._jobs.frictionless import with_friction_if
    from torqline._jobs.planning.report import Overview
    from torqline._robot.planning.waypoints import check_joints
    from torqline._robot.robot import model_of
    from torqline._trajectory.profiles import DEFAULT_RATE

    inputs, files = (
        [robot.source, source],
        sorted(outputs or (), key=lambda path: path != common.STANDARD_OUTPUT),
    )
    common.check_outputs(inputs, output=next(iter(files), None), plot=plot, json=json, others=files[1:])
    terms = {name: x for name, x in (("safety_factor", safety_factor), ("ambient", ambient)) if x is not None}
    if not fastest and (continuous or terms):
        raise TorqlineError(
            f"--{next(iter(terms), 'continuous').replace('_', '-')} needs --fastest. Add it, or leave this out."
        )
    if fastest and hold_attitude is not None:
        raise TorqlineError("--fastest needs a fixed base, and --hold-attitude a free one. Keep one.")
    arm = with_friction_if(friction, robot.load(floating=hold_attitude is not None))
    check_joints(model_of(arm))
    frame = _frame(model_of(arm), frame, source)
    stream = reading.open(source, arm, joints_only=hold_attitude is not None)
    overview = Overview(arm, stream.read(), frame)
    if fastest:
        overview = _fastest(overview, continuous, terms, reading.log_rate or max(stream.rate, DEFAULT_RATE))
    elif hold_attitude is not None:
        overview = _holding(overview, [name.strip() for name in hold_attitude.split(",")])
    for path in files:
        write = plans.write_joint_trajectory if path.lower().endswith(plans.YAML) else plans.write_table
        write(model_of(overview.robot), overview.motion, path, inputs)
        common.wrote(path)
    if plot is not None:
        from torqline._report.plots import save

        save(overview.figure(), plot, inputs)
        common.wrote(plot)
    breaches = overview.breaches()
    if json:
        common.show_json(overview.summary() | {"warnings": [*common.warnings_given(), *breaches]})
    else:
        common.show(*overview.shown(), *breaches)
    if breaches:
        common.fail_check()


def _fastest(given: Overview, continuous: bool, terms: dict[str, Any], rate: float) -> Overview:
    from torqline._jobs.timing.demands import Demands
    from torqline._jobs.timing.fastest import fastest
    from torqline._jobs.timing.nearest import nearest_limits

    motion = fastest(given.robot, given.motion, continuous=continuous, rate=rate, **terms)
    binding = nearest_limits(given.robot, motion, **terms)
    on_drives = Demands(given.robot, **terms).on_drives(motion)
    return replace(given, motion=motion, slower=given.motion.duration, binding=binding, on_drives=on_drives)


def _holding(given: Overview, wheels: list[str]) -> Overview:
    """The motion is of the joints alone, so the tool's is that on the base."""
    from torqline._jobs.planning.report import wheel_peaks
    from torqline._jobs.space.wheels import hold_attitude
    from torqline._robot.planning.waypoints import grounded
    from torqline._robot.robot import Robot, model_of

    held = hold_attitude(given.robot, given.motion, wheels)
    peaks = wheel_peaks(wheels, held.wheel_speed, held.wheel_torque)
    return replace(given, robot=Robot(grounded(model_of(given.robot))), motion=held.motion, wheels=peaks)


def _frame(model: Model, asked: str | None, source: str) -> str | None:
    from torqline._io.logs.motion_file import stated_frame
    from torqline._model.tip import tip_frame

    if asked is not None and asked not in model.link_named:
        raise TorqlineError(f"--frame: {unknown_name('frame', asked, model.link_named)}")
    with suppress(TorqlineError):
        return asked or stated_frame(source) or tip_frame(model)
    return None
