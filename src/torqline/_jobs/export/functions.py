"""The functions that can be exported: their arguments, and their traces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.c.writer import Function
from torqline._dynamics.dynamics import Applied, Dynamics
from torqline._jobs.control.laws import Gains, Target, computed_torque
from torqline._jobs.export.options import Options
from torqline._jobs.sensing.observer_law import observer_step, state_size
from torqline._robot.arguments import joint_sizes
from torqline._robot.robot import Robot
from torqline._trace.scalar import Vector

Arguments = Mapping[str, Vector]

_BY_VALUE = frozenset({"ahead", "dt", "gain"})
_SINGULAR_SHARE_IN_FLOAT32 = 1e-6  # about eight roundings


class Recipe(NamedTuple):
    summary: str
    inputs: str
    runtime: str  # the run-time arguments that bear on it
    outputs: str
    compute: Callable[[Dynamics, Arguments, Options], Sequence[Any]]
    returns_fault: bool = False


def _wrenches(x: Arguments, options: Options) -> list[Applied]:
    return [Applied(options.frame, options.wrench_axes, x["wrench"])] if "wrench" in x else []


def _computed_torque(dynamics: Dynamics, x: Arguments, options: Options) -> list[Any]:
    target = Target(x["q_desired"], x["v_desired"], x["a_desired"])
    gains = Gains(x["kp"], x["kd"], x["ahead"][0])
    return [computed_torque(dynamics, x["q"], x["v"], target, gains, options.friction)]


def _observer_step(dynamics: Dynamics, x: Arguments, options: Options) -> list[Any]:
    state = observer_step(dynamics, x["state"], x["q"], x["v"], x["tau"], x["dt"][0], x["gain"][0])
    return [state, state[: len(x["v"])]]


RECIPES = {
    "inverse_dynamics": Recipe(
        "The torques that a motion needs.",
        "q v a",
        "payload gravity wrench",
        "tau",
        lambda d, x, o: [d.inverse_dynamics(x["q"], x["v"], x["a"], _wrenches(x, o), friction=o.friction)],
    ),
    "gravity_torque": Recipe(
        "The torques that hold the robot still against gravity.",
        "q",
        "payload gravity",
        "tau",
        lambda d, x, o: [d.gravity_torque(x["q"])],
    ),
    "mass_matrix": Recipe(
        "The mass matrix, with rotor inertia.",
        "q",
        "payload",
        "mass",
        lambda d, x, o: [d.mass_matrix(x["q"])],
    ),
    "forward_dynamics": Recipe(
        "The accelerations that torques cause.",
        "q v tau",
        "payload gravity wrench",
        "a",
        lambda d, x, o: [d.forward_dynamics(x["q"], x["v"], x["tau"], _wrenches(x, o), friction=o.friction)],
        returns_fault=True,
    ),
    "jacobian": Recipe(
        "From v to the velocity of the tool frame's origin and its angular velocity, in world axes.",
        "q",
        "",
        "jacobian",
        lambda d, x, o: [d.jacobian(x["q"], o.frame)],
    ),
    "computed_torque": Recipe(
        "One tick of control: tau = ID(q, v, a_desired + kd (v_desired - v) + kp (q_desired - q)), for the "
        "state expected `ahead` seconds on. The torques are not limited.",
        "q v q_desired v_desired a_desired kp kd ahead",
        "payload gravity",
        "command",
        _computed_torque,
        returns_fault=True,
    ),
    "observer_step": Recipe(
        "One tick of the momentum observer, given the torques that acted since the last. It always uses the "
        "model's friction. The first call estimates zero. A NaN stays until the state is zeroed.",
        "state q v tau dt gain",
        "payload gravity",
        "state external",
        _observer_step,
    ),
}


class Argument(NamedTuple):
    size: int
    meaning: str


def arguments(robot: Robot, options: Options) -> dict[str, Argument]:
    nq, nv, (positions, axes) = robot.nq, robot.nv, joint_sizes(robot)
    joints = ", without the base" if robot.floating else ""
    wrench_axes = "world" if options.wrench_axes == "world" else "its own"
    return {
        "q": Argument(nq, "positions"),
        "v": Argument(nv, "velocities"),
        "a": Argument(nv, "accelerations"),
        "tau": Argument(nv, "torques or forces"),
        "mass": Argument(nv * nv, f"{nv} rows of {nv}"),
        "jacobian": Argument(6 * nv, f"6 rows of {nv}, the linear ones first"),
        "q_desired": Argument(positions, f"desired positions{joints}"),
        "v_desired": Argument(axes, f"desired velocities{joints}"),
        "a_desired": Argument(axes, f"desired accelerations `ahead` seconds from now{joints}"),
        "kp": Argument(axes, "position gains, 1/s^2"),
        "kd": Argument(axes, "velocity gains, 1/s"),
        "ahead": Argument(1, "half the control period in s, which cancels most of the hold's error; or 0"),
        "command": Argument(axes, f"the torques to hold until the next tick{joints}"),
        "state": Argument(state_size(nq, nv), "all zeros at the start; keep it between calls"),
        "dt": Argument(1, "seconds since the last call; above 0, in the first call too"),
        "gain": Argument(1, "1/s; the estimate lags by 1/gain"),
        "external": Argument(nv, "the estimated torques of the surroundings on the joints"),
        "payload": Argument(
            10,
            "in the tool frame: mass (kg); centre of mass x, y, z (m); and inertia about that centre, "
            "xx, xy, yy, xz, yz, zz (kg m^2). It adds to the model's own masses",
        ),
        "gravity": Argument(3, "m/s^2 in world axes, such as {0, 0, -9.81}"),
        "wrench": Argument(
            6,
            "force (N), then moment (N m), of the surroundings on the robot at the tool frame's origin, "
            f"in {wrench_axes} axes",
        ),
    }


def traced(robot: Robot, name: str, options: Options) -> Function:
    recipe, sizes = RECIPES[name], arguments(robot, options)
    inputs = (*recipe.inputs.split(), *(x for x in options.runtime if x in recipe.runtime.split()))

    def function(dynamics: Dynamics, *vectors: Vector) -> list[Any]:
        given = dict(zip(inputs, vectors, strict=True))
        if "payload" in given:
            dynamics.add_payload(options.frame, given["payload"])
        if "gravity" in given:
            dynamics.gravity = type(dynamics.gravity)(*given["gravity"])
        if options.float32:
            dynamics.singular_share = _SINGULAR_SHARE_IN_FLOAT32
        return [*recipe.compute(dynamics, given, options), dynamics.fault]

    with np.errstate(all="ignore"):  # a constant pivot of zero comes out as a fault
        trace = robot._trace(function, [sizes[x].size for x in inputs])
    return Function(name, trace, inputs, tuple(recipe.outputs.split()), _BY_VALUE, recipe.returns_fault)
