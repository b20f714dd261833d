"""`torqline size`: check or choose motors and gears for a motion, or for the whole reach."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated

import typer

from torqline._base.errors import TorqlineError
from torqline._cli import common
from torqline._cli.common import FreeFloating, Friction, Json, Plot, Report, RobotOptions, Wrenches
from torqline._cli.contacts import ContactFlags
from torqline._cli.emit import emit
from torqline._cli.log_options import LogFlagsWithRate

if TYPE_CHECKING:
    from torqline._robot.robot import Robot

_CATALOGUE_HELP = (
    "Choose the lightest motors and gears that pass, from a CSV file, 'makers' or 'illustrative'. Repeatable."
)
_RATE_HELP = (
    "Also require this {} in every pose, on all joints at once: one value, one for each joint, or 'limits' "
    "for the robot file's. Units as in '{}' are read."
)


def command(
    robot: RobotOptions,
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MOTION", help="One cycle: a planned motion or a log. Optional with --workspace."
        ),
    ] = None,
    *,
    catalogue: Annotated[
        list[str] | None, typer.Option("--catalogue", "--catalog", metavar="FILE", help=_CATALOGUE_HELP)
    ] = None,
    safety_factor: Annotated[
        float, typer.Option(metavar="FACTOR", help="Multiplies every torque before it is checked.")
    ] = 1.0,
    life: Annotated[
        float | None, typer.Option(metavar="HOURS", help="The L10 life that each gear needs.")
    ] = None,
    ambient: Annotated[float, typer.Option(metavar="CELSIUS", help="The air around the motors.")] = 25.0,
    stop_time: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="Check an emergency stop of this length, from the worst instant."
        ),
    ] = None,
    workspace: Annotated[
        bool,
        typer.Option("--workspace", help="Require the robot to stand still in every pose within its limits."),
    ] = False,
    max_velocity: Annotated[
        str | None, typer.Option(metavar="V", help=_RATE_HELP.format("speed", "120deg/s"))
    ] = None,
    max_acceleration: Annotated[
        str | None, typer.Option(metavar="A", help=_RATE_HELP.format("acceleration", "400deg/s^2"))
    ] = None,
    payload_frame: Annotated[
        str | None,
        typer.Option(metavar="FRAME", help="Where the largest payload would sit. Default: the tip."),
    ] = None,
    payload_com: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Its centre of mass in that frame, in m.")
    ] = None,
    friction: Friction = True,
    wrench: Wrenches = None,
    free_floating: FreeFloating = False,
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="FILE.toml", help="Write the robot with its chosen drives."),
    ] = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    touching: ContactFlags,
    reading: LogFlagsWithRate,
) -> None:
    """Check or choose motors and gears, for a motion or the whole reach. Exits 1 if it fails or cannot tell."""
    from torqline._formats.logs.stream import one_log
    from torqline._jobs.sizing.size import size

    motion = one_log(files) if files else None
    inputs = [robot.source, *filter(None, [motion]), *(catalogue or ())]
    if output not in (None, common.STANDARD_OUTPUT) and not str(output).lower().endswith(".toml"):
        raise TorqlineError(
            f"-o {output}: this writes a robot file, so end the name in .toml. For figures, use --json."
        )
    common.check_outputs(inputs, output=output, plot=plot, report=report, json=json)
    com = None
    if payload_com is not None:
        com = common.numbers(payload_com, "--payload-com", "X,Y,Z in m", counts=(3,))
    arm, wrenches = robot.load_with_wrenches(wrench, free_floating)
    rates = _rates(max_velocity, arm, "velocity"), _rates(max_acceleration, arm, "acceleration")
    with common.progress("Sizing", total=None):
        sizing = size(
            arm,
            motion,
            catalogue=catalogue or None,
            safety_factor=safety_factor,
            life=life,
            ambient=ambient,
            payload_frame=payload_frame,
            payload_com=com,
            wrenches=wrenches,
            free_floating=free_floating,
            stop_time=stop_time,
            workspace=workspace,
            max_velocity=rates[0],
            max_acceleration=rates[1],
            friction=friction,
            **touching.keywords(),
            **(reading.keywords() if motion else {}),
        )

    if output is not None:
        robot.write(sizing.robot, output, inputs)
    given = {
        **robot.describe(arm),
        **touching.describe(),
        "Motion": motion or "",
        "Catalogue": ", ".join(catalogue or ()),
        "Safety factor": f"{safety_factor:g}",
        "Gear life asked for (L10)": "" if life is None else f"{life:,.0f} h",
        "Emergency stop": "" if stop_time is None else f"{stop_time:g} s",
        "Wrenches": "; ".join(wrench or ()),
        "Centre of the largest payload (m)": payload_com or "",
    }
    emit(sizing, plot=plot, report=report, json=json, inputs=given)


def _rates(text: str | None, robot: Robot, kind: str) -> list[float] | None:
    """One for each axis. Infinity stands for the joint's own limit."""
    from torqline._base import units
    from torqline._model.coordinates import coordinates
    from torqline._robot.robot import model_of

    if text is None:
        return None
    axes, words = coordinates(model_of(robot)), text.split(",")
    if len(words) not in (1, len(axes)):
        raise TorqlineError(
            f"--max-{kind}: {text!r} has {len(words)} values. Give 1, or {len(axes)}: one for each axis."
        )
    turning, sliding = (
        (units.ANGULAR_SPEED, units.SPEED)
        if kind == "velocity"
        else (units.ANGULAR_ACCELERATION, units.ACCELERATION)
    )
    rates = []
    for axis, word in zip(axes, words * len(axes), strict=False):
        try:
            rates.append(
                math.inf
                if word.strip() == "limits"
                else units.quantity(word, sliding if axis.slides else turning)
            )
        except TorqlineError as error:
            raise TorqlineError(f"--max-{kind}, for {axis.name}: {error}") from None
    return rates
