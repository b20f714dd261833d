"""`torqline size`: check or choose motors and gears for a motion, or for the whole reach."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torqline._base.errors import TorqlineError, located
from torqline._cli import common
from torqline._cli.common import Ambient, Friction, Json, Plot, Report, RobotOptions, SafetyFactor, Wrenches
from torqline._cli.contacts import ContactFlags
from torqline._cli.emit import emit
from torqline._cli.log_options import LogFlagsWithRate

if TYPE_CHECKING:
    from torqline._robot.robot import Robot

_RATE_HELP = "Also require this {} in every pose: one value, such as {}; one for each joint; or 'limits'."
_HELP = {
    "motion": "One cycle: a planned motion or a log. Optional with --workspace.",
    "catalogue": "Choose the lightest parts that pass, from a CSV file, 'makers' or 'illustrative'. Repeatable.",
    "workspace": "Require the robot to stand still in every pose within its limits.",
    "life": "The L10 life that each gear needs.",
    "stop": "Check an emergency stop of this length, from the worst instant.",
    "frequency": "The least natural frequency of the links on the gears' stiffness.",
    "velocity": _RATE_HELP.format("speed", "120deg/s"),
    "acceleration": _RATE_HELP.format("acceleration", "400deg/s^2"),
    "frame": "Where the largest payload would sit. Default: the tip.",
    "com": "Its centre of mass in that frame, in m.",
    "output": "Write the robot with its chosen drives.",
}


def command(
    robot: RobotOptions,
    files: Annotated[list[str] | None, Argument(metavar="MOTION", help=_HELP["motion"])] = None,
    *,
    catalogue: Annotated[
        list[str] | None, Option("--catalogue", "--catalog", metavar="FILE", help=_HELP["catalogue"])
    ] = None,
    workspace: Annotated[bool, Option("--workspace", help=_HELP["workspace"])] = False,
    safety_factor: SafetyFactor = 1.0,
    output: Annotated[str | None, Option("-o", "--output", metavar="FILE.toml", help=_HELP["output"])] = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    life: Annotated[float | None, Option(metavar="HOURS", help=_HELP["life"])] = None,
    ambient: Ambient = 25.0,
    stop_time: Annotated[float | None, Option(metavar="SECONDS", help=_HELP["stop"])] = None,
    min_frequency: Annotated[float | None, Option(metavar="HZ", help=_HELP["frequency"])] = None,
    max_velocity: Annotated[str | None, Option(metavar="V", help=_HELP["velocity"])] = None,
    max_acceleration: Annotated[str | None, Option(metavar="A", help=_HELP["acceleration"])] = None,
    payload_frame: Annotated[str | None, Option(metavar="FRAME", help=_HELP["frame"])] = None,
    payload_com: Annotated[str | None, Option(metavar="X,Y,Z", help=_HELP["com"])] = None,
    friction: Friction = True,
    wrench: Wrenches = None,
    free_floating: common.FreeFloating = False,
    touching: ContactFlags,
    reading: LogFlagsWithRate,
) -> None:
    """Check or choose motors and gears, for a motion or the whole reach. Exits 1 if it fails or cannot tell."""
    from torqline._formats.logs.stream import one_log
    from torqline._jobs.sizing.size import size

    motion = one_log(files) if files else None
    inputs = [robot.source, *filter(None, [motion]), *(catalogue or ())]
    if output not in (None, common.STANDARD_OUTPUT) and not str(output).lower().endswith(".toml"):
        fix = "End the name in .toml. For figures, use --json."
        raise TorqlineError("this writes a robot file.", fix=fix, place=f"-o {output}")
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
            min_frequency=min_frequency,
            workspace=workspace,
            max_velocity=rates[0],
            max_acceleration=rates[1],
            friction=friction,
            **touching.keywords(),
            **(reading.keywords() if motion or reading.span else {}),
        )

    if output is not None:
        robot.write(sizing.robot, output, inputs)
    given = robot.describe(arm) | touching.describe() | {"Wrenches": "; ".join(wrench or ())}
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
        fix = f"Give 1, or {len(axes)}: one for each axis."
        raise TorqlineError(f"{text!r} has {len(words)} values.", fix=fix, place=f"--max-{kind}")
    turning, sliding = {
        "velocity": (units.ANGULAR_SPEED, units.SPEED),
        "acceleration": (units.ANGULAR_ACCELERATION, units.ACCELERATION),
    }[kind]
    rates = []
    for axis, word in zip(axes, words * len(axes), strict=False):
        with located(f"--max-{kind}, for {axis.name}"):
            dimension = sliding if axis.slides else turning
            rates.append(math.inf if word.strip() == "limits" else units.quantity(word, dimension))
    return rates
