"""`torqline simulate`: a controller tracks a motion on a simulated robot."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from torqline._base.errors import TorqlineError, unknown_name
from torqline._cli import common
from torqline._cli.common import FreeFloating, Friction, Json, Plot, Report, RobotOptions, note
from torqline._cli.log_options import LogFlags

if TYPE_CHECKING:
    from torqline._jobs.control.controllers import Controller
    from torqline._jobs.simulation.result import Simulation
    from torqline._motion.trajectory import Trajectory
    from torqline._robot.robot import Robot

_CONTROLLERS = {
    "computed-torque": "ComputedTorque",
    "pd-gravity": "PDGravity",
    "pd-feedforward": "PDFeedforward",
    "operational-space": "OperationalSpace",
    "cartesian-impedance": "CartesianImpedance",
}
_CARTESIAN = ("operational-space", "cartesian-impedance")
_USUAL_KP = 100.0  # 1/s²
_EACH = "one number, or one for each joint, such as 100 or 100,80,50"


@dataclass(frozen=True)
class ControlFlags:
    """The controller."""

    controller: Annotated[str, Option(metavar="NAME", help=", ".join(_CONTROLLERS) + ".")] = "computed-torque"
    kp: Annotated[
        str | None,
        Option(
            metavar="K[,K...]",
            help="In 1/s²; for PD and impedance, a stiffness. Default: 100, for those times the inertia.",
        ),
    ] = None
    kd: Annotated[
        str | None,
        Option(
            metavar="K[,K...]", help="In 1/s; for PD and impedance, a damping. Default: critical damping."
        ),
    ] = None
    rate: Annotated[float, Option(metavar="HZ", help="The controller's ticks a second.")] = 1000.0
    no_look_ahead: Annotated[bool, Option(help="Evaluate the model at the tick, not half a period on.")] = (
        False
    )
    no_compensation: Annotated[bool, Option(help="The controller does not know of the friction.")] = False

    frame: Annotated[
        str | None,
        Option(metavar="NAME", help="What a Cartesian controller moves. Default: the robot's tip."),
    ] = None
    position_only: Annotated[bool, Option(help="A Cartesian controller leaves the orientation free.")] = False
    null_kp: Annotated[
        str | None,
        Option(metavar="K[,K...]", help="Of its posture, in 1/s², critically damped. Default: 25."),
    ] = None

    def _task(self, model: Robot) -> dict[str, Any]:
        """The arguments that only a Cartesian controller takes."""
        from torqline._model.tip import tip_frame
        from torqline._robot.arguments import per_joint
        from torqline._robot.robot import model_of

        if self.controller not in _CARTESIAN:
            if self.frame is not None or self.position_only or self.null_kp is not None:
                raise TorqlineError(
                    f"--frame, --position-only and --null-kp need --controller {' or '.join(_CARTESIAN)}."
                )
            return {}
        frame = tip_frame(model_of(model), "Give --frame.") if self.frame is None else self.frame
        task: dict[str, Any] = {"frame": frame, "orientation": not self.position_only}
        if self.null_kp is not None:
            stiffness = per_joint(model, "--null-kp", common.numbers(self.null_kp, "--null-kp", _EACH))
            task |= {"null_kp": stiffness} | ({"null_kd": 2 * stiffness**0.5} if stiffness.all() else {})
        return task

    def _inertia(self, model: Robot, motion: Trajectory, task: dict[str, Any]) -> Any:
        """What each gain acts on at the start: 1 if its result is an acceleration."""
        import numpy as np

        from torqline._robot.arguments import whole_position

        start, axes = whole_position(model, motion.q[0]), motion.v.shape[1]
        if not task:
            is_pd = self.controller != "computed-torque"
            return model.mass_matrix(start).diagonal()[-axes:] if is_pd else np.ones(axes)
        jacobian = model.jacobian(start, task["frame"])[: 6 if task["orientation"] else 3]
        if self.controller == "operational-space":
            return np.ones(len(jacobian))
        # The least mass, and the least moment of inertia: the frame turns, so any axis may meet them.
        mobility = jacobian @ model.inverse_mass_matrix(start) @ jacobian.T
        largest = [np.linalg.eigvalsh(mobility[i : i + 3, i : i + 3])[-1] for i in range(0, len(jacobian), 3)]
        return np.repeat([1 / x if x > 0 else 0.0 for x in largest], 3)

    def build(self, model: Robot, motion: Trajectory, friction: bool) -> Controller:
        from torqline._jobs.control import cartesian, controllers
        from torqline._robot.arguments import per_axis

        if self.controller not in _CONTROLLERS:
            raise TorqlineError(f"--controller: {unknown_name('controller', self.controller, _CONTROLLERS)}")
        task = self._task(model)
        inertia, kind = self._inertia(model, motion, task), "axis of the task" if task else "joint axis"
        kp, kd = (
            None if text is None else per_axis(flag, common.numbers(text, flag, _EACH), len(inertia), kind)
            for flag, text in (("--kp", self.kp), ("--kd", self.kd))
        )
        stiffness = _USUAL_KP * inertia if kp is None else kp
        built: Controller = getattr(cartesian if task else controllers, _CONTROLLERS[self.controller])(
            model,
            **task,
            kp=stiffness,
            kd=2 * (stiffness * inertia) ** 0.5 if kd is None else kd,
            rate=self.rate,
            look_ahead=not self.no_look_ahead,
            friction=friction and not self.no_compensation,
        )
        return built


@dataclass(frozen=True)
class PlantFlags:
    """The simulated robot and its sensors."""

    duration: Annotated[float | None, Option(metavar="S", help="Default: that of the motion.")] = None
    step: Annotated[float | None, Option(metavar="S", help="The longest physics step. Default: 0.001.")] = (
        None
    )
    integrator: Annotated[str, Option(metavar="NAME", help="rk4, semi-implicit or euler.")] = "rk4"
    friction: Friction = True
    no_limits: Annotated[bool, Option(help="Do not limit the torques.")] = False
    plant: Annotated[
        str | None, Option(metavar="ROBOT", help="Simulate this robot, while the controller believes ROBOT.")
    ] = None
    unknown_payload: Annotated[
        list[str] | None,
        Option(
            metavar="KG[@FRAME][:X,Y,Z]", help="A payload that the controller does not know of. Repeatable."
        ),
    ] = None
    wrench: Annotated[
        list[str] | None,
        Option(
            metavar="FRAME:FX,FY,FZ[,MX,MY,MZ][@START:END]",
            help="A load (N, N·m) in world axes, or with :local in the frame's, between these seconds. "
            "Repeatable.",
        ),
    ] = None
    position_noise: Annotated[str, Option(metavar="RAD", help="The sensors' standard deviation.")] = "0"
    velocity_noise: Annotated[str, Option(metavar="RAD/S", help="The same, of velocity.")] = "0"
    delay: Annotated[float, Option(metavar="S", help="How late the controller sees the state.")] = 0.0
    seed: Annotated[int, Option(metavar="N", help="The seed of the noise.")] = 0

    def options(self, plant: Robot) -> dict[str, Any]:
        """The keyword arguments of `simulate`."""
        wrenches = []
        for text in self.wrench or ():
            timed = re.fullmatch(r"(.*:.*)@([^,]*)", text)
            span = common.time_span(timed[2], "--wrench") if timed else (-math.inf, math.inf)
            wrenches += [(*span, x) for x in common.read_wrenches([timed[1] if timed else text], plant) or ()]
        return {
            **{x: getattr(self, x) for x in ("duration", "step", "integrator", "friction", "delay", "seed")},
            "torque_limits": not self.no_limits,
            "wrenches": wrenches,
            "position_noise": common.numbers(self.position_noise, "--position-noise", _EACH),
            "velocity_noise": common.numbers(self.velocity_noise, "--velocity-noise", _EACH),
        }

    def describe(self, run: Simulation) -> dict[str, str]:
        """Rows for the inputs of a report."""
        from torqline._robot.robot import model_of

        noise = f"position {self.position_noise}, velocity {self.velocity_noise}, seed {self.seed}"
        has_friction = model_of(run.robot).has_friction
        return {
            "Plant": self.plant or "",
            "Unknown payloads (kg)": "; ".join(self.unknown_payload or ()),
            "Integrator": f"{self.integrator}, in steps of {run.step:g} s",
            "Friction": "none stated" if not has_friction else "included" if self.friction else "left out",
            "Torque limits": "ignored" if self.no_limits else "the robot's, where it states them",
            "Wrenches": "; ".join(self.wrench or ()),
            "Sensor noise (SI units)": noise if {self.position_noise, self.velocity_noise} != {"0"} else "",
            "Sensor delay": f"{self.delay:g} s" if self.delay else "",
        }


def command(
    robot: RobotOptions,
    files: Annotated[
        list[str], typer.Argument(metavar="MOTION", help="A planned motion or a log, to follow.")
    ],
    *,
    output: Annotated[
        str | None,
        Option(
            "-o", "--output", metavar="FILE", help="Write the log: CSV, TSV or Parquet; - is standard output."
        ),
    ] = None,
    plot: Plot = None,
    animate: Annotated[str | None, Option(metavar="FILE.gif", help="Write a stick-figure animation.")] = None,
    report: Report = None,
    json: Json = False,
    max_error: Annotated[
        str | None,
        Option(metavar="ERROR", help="Fail if a joint's error exceeds this: rad or m, or as in 0.01deg."),
    ] = None,
    free_floating: FreeFloating = False,
    control: ControlFlags,
    world: PlantFlags,
    reading: LogFlags,
) -> None:
    """Track a motion with a controller, in simulation. The robot starts on the path."""
    from torqline._formats.logs.stream import one_log
    from torqline._jobs.left_out import left_out
    from torqline._jobs.simulation import report as views
    from torqline._jobs.simulation.simulate import simulate

    motion = one_log(files)
    inputs = [robot.source, motion, *filter(None, [world.plant])]
    common.check_outputs(inputs, output=output, plot=plot, report=report, json=json, others=[animate])
    if animate is not None and not animate.lower().endswith(".gif"):
        raise TorqlineError(f"--animate {animate}: an animation is a GIF. Give a name that ends in .gif.")
    tolerance = None if max_error is None else _tolerance(max_error)
    model, plant = _robots(robot, world, free_floating)
    stream = reading.open(motion, model, joints_only=model.floating)
    path = stream.interpolated()
    controller = control.build(model, path, world.friction)
    run = simulate(plant, controller, path, **world.options(plant))

    if output is not None:
        _write_log(run, output, inputs)
    if plot is not None:
        from torqline._report.plots import save

        save(views.figure(run), plot, inputs)
        common.wrote(plot)
    if animate is not None:
        from torqline._jobs.simulation.animation import save_animation

        save_animation(run, animate, inputs)
        common.wrote(animate)
    unknowns = left_out(plant) or left_out(model)
    verdict, warnings = views.verdict(run, tolerance, unknowns), common.warnings_given()
    passed = verdict.status != "fail" and not unknowns
    findings = views.findings(run, controller)
    if report is not None:
        given = robot.describe(model) | {"Motion": stream.summary}
        given |= views.describe(controller, control.controller) | world.describe(run)
        views.page(run, verdict, findings, given, warnings).save(report, inputs)
        common.wrote(report)
    if json:
        settings = {"controller": control.controller, "rate": controller.rate, "integrator": world.integrator}
        settings["friction"] = world.friction
        outcome = {"passed": passed, "unknowns": unknowns, "findings": findings, "warnings": warnings}
        common.show_json({"robot": model.name, **settings, **views.summary(run, controller), **outcome})
    else:
        common.show(views.table(run), verdict.text, *findings)
    if not passed:
        common.fail_check()


def _tolerance(text: str) -> float:
    number, degrees = re.subn(r"\s*(deg|°)$", "", text)
    form = "a positive error in rad or m, or in degrees as in 0.01deg"
    (value,) = common.numbers(number, "--max-error", form, counts=(1,))
    if value <= 0:
        raise TorqlineError(f"--max-error {text}: no run could pass. Give {form}.")
    return math.radians(value) if degrees else value


def _robots(options: RobotOptions, world: PlantFlags, free_floating: bool) -> tuple[Robot, Robot]:
    """The controller's model and the plant."""
    from torqline._jobs.space.free_base import set_free
    from torqline._robot.arguments import jointed

    model = jointed(options.load(floating=free_floating))
    plant = (
        model if world.plant is None else replace(options, source=world.plant).load(floating=free_floating)
    )
    for text in world.unknown_payload or ():
        plant = common.with_payload(plant, text, "--unknown-payload")
    if free_floating:
        if options.gravity is not None and model.gravity.any():
            raise TorqlineError("a free-floating robot is weightless. Leave out --gravity.")
        model, plant = set_free(model, None), set_free(plant, None)
    elif plant.floating and plant.gravity.any():
        note("Nothing holds the floating base, so the robot falls. Add --free-floating to leave gravity out.")
    return model, plant


def _write_log(run: Simulation, path: str, inputs: list[str]) -> None:
    from torqline._formats.tables import own_columns, table_writer
    from torqline._robot.robot import model_of

    model = model_of(run.robot)
    errors = [f"{name}.error" for joint in model.named_joints for name in joint.velocity_names]
    columns = ["time", *own_columns(model, "position", "velocity", "acceleration", "effort"), *errors]
    with table_writer(path, columns, inputs) as writer:
        writer.write(run.t, run.q, run.v, run.a, run.tau, run.error)
    common.wrote(path)
