"""`torqline simulate`: a controller tracks a motion on a simulated robot."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from torqline._base.errors import TorqlineError
from torqline._base.options import option
from torqline._cli import common
from torqline._cli.common import FreeFloating, Friction, Json, Output, Plot, Report, RobotOptions, Seed, note
from torqline._cli.emit import emit
from torqline._cli.log_options import LogFlags

if TYPE_CHECKING:
    from torqline._robot.robot import Robot

_EACH = "one number, or one for each joint, such as 100 or 100,80,50"
_KINDS = "computed-torque, pd-gravity, pd-feedforward, operational-space or cartesian-impedance."
_KP = "In 1/s²; for PD and impedance, a stiffness. Default: 100, for those times the inertia."
_KD = "In 1/s; for PD and impedance, a damping. Default: critical damping."
_MAX_ERROR = "Exit with 1 past this error or any limit: rad or m, or as in 0.01deg."
_WRENCH = "A load (N, N·m) in world axes, or with :local in the frame's, between these seconds. Repeatable."


@dataclass(frozen=True)
class ControlFlags:
    """More on the controller."""

    rate: Annotated[float, Option(metavar="HZ", help="The controller's ticks a second.")] = 1000.0
    no_look_ahead: Annotated[bool, Option(help="Evaluate the model at the tick, not half a period on.")] = (
        False
    )
    no_compensation: Annotated[bool, Option(help="The controller does not know of the friction.")] = False
    frame: Annotated[
        str | None, Option(metavar="NAME", help="What a Cartesian one moves. Default: the tip.")
    ] = None
    position_only: Annotated[bool, Option(help="A Cartesian controller leaves the orientation free.")] = False
    null_kp: Annotated[
        str | None, Option(metavar="K[,K...]", help="Of its posture, in 1/s². Default: 25.")
    ] = None

    def keywords(self, kp: str | None, kd: str | None, friction: bool) -> dict[str, Any]:
        """Those of `control.tuned`."""
        gains = {"kp": kp, "kd": kd, "null_kp": self.null_kp}
        given: dict[str, Any] = {"frame": self.frame, "orientation": False if self.position_only else None}
        given |= {x: common.numbers(text, option(x), _EACH) for x, text in gains.items() if text is not None}
        given |= {"look_ahead": not self.no_look_ahead, "friction": friction and not self.no_compensation}
        return {"rate": self.rate} | {name: x for name, x in given.items() if x is not None}


@dataclass(frozen=True)
class PlantFlags:
    """The simulated robot and its sensors."""

    friction: Friction = True
    no_limits: Annotated[bool, Option(help="Do not limit the torques. They are still checked.")] = False
    free_floating: FreeFloating = False
    plant: Annotated[
        str | None, Option(metavar="ROBOT", help="Simulate this robot, while the controller believes ROBOT.")
    ] = None
    unknown_payload: Annotated[
        list[str] | None,
        Option(metavar="KG[@FRAME][:X,Y,Z]", help="A payload on the plant alone, as --payload. Repeatable."),
    ] = None
    wrench: Annotated[
        list[str] | None, Option(metavar="FRAME:FX,FY,FZ[,MX,MY,MZ][@START:END]", help=_WRENCH)
    ] = None
    position_noise: Annotated[str, Option(metavar="RAD", help="The sensors' standard deviation.")] = "0"
    velocity_noise: Annotated[str, Option(metavar="RAD/S", help="The same, of velocity.")] = "0"
    delay: Annotated[float, Option(metavar="S", help="How late the controller sees the state.")] = 0.0
    seed: Seed = 0
    step: Annotated[float | None, Option(metavar="S", help="The longest physics step. Default: 0.001.")] = (
        None
    )
    integrator: Annotated[str, Option(metavar="NAME", help="rk4, semi-implicit or euler.")] = "rk4"

    def robots(self, options: RobotOptions) -> tuple[Robot, Robot]:
        """The controller's model and the plant."""
        from torqline._jobs.space.drift import set_free

        free = self.free_floating
        model = options.load(floating=free)
        plant = model if self.plant is None else replace(options, source=self.plant).load(floating=free)
        for text in self.unknown_payload or ():
            plant = common.with_payload(plant, text, "--unknown-payload")
        if free and options.gravity is not None and model.gravity.any():
            raise TorqlineError("a free-floating robot is weightless. Leave out --gravity.")
        if not free and plant.floating and plant.gravity.any():
            note(
                "Nothing holds the floating base, so the robot falls. Add --free-floating to leave gravity out."
            )
        return (set_free(model, None), set_free(plant, None)) if free else (model, plant)

    def keywords(self, plant: Robot) -> dict[str, Any]:
        """Those of `simulate`."""
        wrenches = []
        for text in self.wrench or ():
            timed = re.fullmatch(r"(.*:.*)@([^,]*)", text)
            span = common.time_span(timed[2], "--wrench") if timed else (-math.inf, math.inf)
            wrenches += [(*span, x) for x in common.read_wrenches([timed[1] if timed else text], plant) or ()]
        return {
            **{x: getattr(self, x) for x in ("step", "integrator", "friction", "delay", "seed")},
            "torque_limits": not self.no_limits,
            "wrenches": wrenches,
            "position_noise": common.numbers(self.position_noise, "--position-noise", _EACH),
            "velocity_noise": common.numbers(self.velocity_noise, "--velocity-noise", _EACH),
        }

    def describe(self) -> dict[str, str]:
        """Rows for the inputs of a report."""
        rows = {
            "Plant": filter(None, [self.plant]),
            "Unknown payloads (kg)": self.unknown_payload,
            "Wrenches": self.wrench,
        }
        return {label: text for label, parts in rows.items() if (text := "; ".join(parts or ()))}


def command(
    robot: RobotOptions,
    files: Annotated[list[str], Argument(metavar="MOTION", help="A planned motion or a log, to follow.")],
    *,
    controller: Annotated[str, Option(metavar="NAME", help=_KINDS)] = "computed-torque",
    kp: Annotated[str | None, Option(metavar="K[,K...]", help=_KP)] = None,
    kd: Annotated[str | None, Option(metavar="K[,K...]", help=_KD)] = None,
    max_error: Annotated[str | None, Option(metavar="ERROR", help=_MAX_ERROR)] = None,
    duration: Annotated[float | None, Option(metavar="S", help="Default: that of the motion.")] = None,
    output: Output = None,
    plot: Plot = None,
    animate: Annotated[str | None, Option(metavar="FILE.gif", help="Write a stick-figure animation.")] = None,
    report: Report = None,
    json: Json = False,
    control: ControlFlags,
    world: PlantFlags,
    reading: LogFlags,
) -> None:
    """Track a motion with a controller, in simulation. The robot starts on the path.

    Exits with 1 if the run diverges; with --max-error, also if that or a limit of the robot is exceeded.
    """
    from torqline._formats.logs.stream import one_log
    from torqline._jobs.control.tuning import tuned
    from torqline._jobs.simulation.simulate import simulate
    from torqline._robot.arguments import jointed

    inputs = [robot.source, *files, world.plant]
    common.check_outputs(inputs, output=output, plot=plot, report=report, json=json, others=[animate])
    if animate is not None:
        from torqline._jobs.simulation.animation import check_animation_name

        check_animation_name(animate)
    tolerance = None if max_error is None else _tolerance(max_error)
    model, plant = world.robots(robot)
    log = reading.open(one_log(files), jointed(model), joints_only=model.floating)
    law = tuned(controller, model, log.motion.q[0], **control.keywords(kp, kd, world.friction))
    run = simulate(plant, law, log, duration=duration, max_error=tolerance, **world.keywords(plant))
    for path, write in ((output, run.save), (animate, run.animate)):
        if path is not None:
            write(path)
            common.wrote(path)
    given = robot.describe(model) | {"Motion": log.summary} | world.describe()
    emit(run, plot=plot, report=report, json=json, inputs=given)


def _tolerance(text: str) -> float:
    number, degrees = re.subn(r"\s*(deg|°)$", "", text)
    form = "a positive error in rad or m, or in degrees as in 0.01deg"
    (value,) = common.numbers(number, "--max-error", form, counts=(1,))
    if value <= 0:
        raise TorqlineError(f"--max-error {text}: no run could pass. Give {form}.")
    return math.radians(value) if degrees else value
