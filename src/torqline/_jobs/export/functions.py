"""The functions that can be exported: their arguments, and their traces."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.c.writer import Routine
from torqline._base.errors import TorqlineError
from torqline._dynamics.drivetrain import advanced_states, sliding_states
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.spatial import Vec
from torqline._dynamics.surroundings import Applied
from torqline._jobs.control.laws import Gains, Target, computed_torque
from torqline._jobs.sensing.observer import observer_step, state_size
from torqline._robot.arguments import joint_sizes
from torqline._robot.function import Function, call_of
from torqline._robot.methods import input_names
from torqline._robot.robot import Robot, mechanism_of
from torqline._trace.program import MOST_NODES, Program, TooManyNodesError
from torqline._trace.roots import rolled_trace
from torqline._trace.scalar import INLINE, Scalar, Vector, recording_by, select

_BY_VALUE = frozenset({"ahead", "dt", "gain"})
RUNTIME_ARGUMENTS = ("payload", "gravity", "wrench")


class Options(NamedTuple):
    """What is compiled into each of a robot's functions."""

    runtime: tuple[str, ...]
    frame: str  # empty if nothing needs one
    wrench_axes: str
    friction: bool


def _computed_torque(
    dynamics: Dynamics,
    q: Vector,
    v: Vector,
    q_desired: Vector,
    v_desired: Vector,
    a_desired: Vector,
    kp: Vector,
    kd: Vector,
    ahead: Scalar,
    *,
    friction: bool,
) -> Vector:
    target = Target(q_desired, v_desired, a_desired)
    return computed_torque(dynamics, q, v, target, Gains(kp, kd, ahead), friction)


def _inverse_dynamics_step(
    dynamics: Dynamics,
    memory: Vector,
    q: Vector,
    v: Vector,
    a: Vector,
    dt: Scalar,
    *,
    wrenches: Sequence[Applied] = (),
) -> list[Vector]:
    """`memory` is [last v, Dahl's states, 1 once started]."""
    tree, now = dynamics.tree, [*v, *sliding_states(dynamics.tree, v)]
    last = [select(0.0, memory[-1], old, new) for old, new in zip(memory[:-1], now, strict=True)]
    states = advanced_states(tree, dynamics.frictions, last[tree.nv :], last[: tree.nv], v, dt)
    tau = dynamics.with_friction_states(states).inverse_dynamics(q, v, a, wrenches=wrenches, friction=True)
    return [[*v, *states, 1.0], tau]


class Exported(NamedTuple):
    """A function of a `Dynamics` in C. Its first arguments are the function's own."""

    function: Callable[..., Any]
    outputs: str
    runtime: str  # the run-time arguments that it uses
    returns_fault: bool = False


EXPORTED = {
    "inverse_dynamics": Exported(Dynamics.inverse_dynamics, "tau", "payload gravity wrench"),
    "gravity_torque": Exported(Dynamics.gravity_torque, "tau", "payload gravity"),
    "spring_torque": Exported(Dynamics.spring_torque, "tau", ""),
    "mass_matrix": Exported(Dynamics.mass_matrix, "mass", "payload"),
    "forward_dynamics": Exported(Dynamics.forward_dynamics, "a", "payload gravity wrench", True),
    "jacobian": Exported(Dynamics.jacobian, "jacobian", ""),
    "computed_torque": Exported(_computed_torque, "command", "payload gravity", True),
    "observer_step": Exported(observer_step, "state external", "payload gravity"),
    "inverse_dynamics_step": Exported(_inverse_dynamics_step, "memory tau", "payload gravity wrench"),
}


class Argument(NamedTuple):
    size: int
    meaning: str


def robot_arguments(robot: Robot, options: Options) -> dict[str, Argument]:
    nq, nv, (positions, axes) = robot.nq, robot.nv, joint_sizes(robot)
    tree = mechanism_of(robot).tree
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
        "state": Argument(state_size(tree), "all zeros at the start; keep it between calls"),
        "memory": Argument(nv + len(tree.stateful) + 1, "all zeros at the start; keep it between calls"),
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


def _exported(
    dynamics: Dynamics, *vectors: Vector, name: str, inputs: tuple[str, ...], options: Options
) -> list[Any]:
    values = zip(inputs, vectors, strict=True)
    given: dict[str, Any] = {x: vector[0] if x in _BY_VALUE else vector for x, vector in values}
    function = EXPORTED[name].function
    if "payload" in given:
        dynamics = dynamics.with_payload(options.frame, given.pop("payload"))
    if "gravity" in given:
        dynamics = replace(dynamics, gravity=Vec(*given.pop("gravity")))
    if "wrench" in given:
        given["wrenches"] = [Applied(options.frame, options.wrench_axes, given.pop("wrench"))]
    takes = inspect.signature(function).parameters
    given |= {x: getattr(options, x) for x in ("friction", "frame") if x in takes}
    # A robot with loops has methods of its own.
    result = getattr(type(dynamics), function.__name__, function)(dynamics, **given)
    if function is _inverse_dynamics_step:
        return list(result)
    return [result, result[: dynamics.tree.nv]] if function is observer_step else [result]


def robot_routine(robot: Robot, name: str, options: Options) -> Routine:
    exported, sizes = EXPORTED[name], robot_arguments(robot, options)
    inputs = (*input_names(exported.function), *(x for x in options.runtime if x in exported.runtime.split()))
    outputs = tuple(exported.outputs.split())
    shapes = {x: (sizes[x].size,) for x in inputs}, [(sizes[x].size,) for x in outputs]
    call = call_of(mechanism_of(robot).compile(_exported, *shapes, name=name, inputs=inputs, options=options))
    with np.errstate(all="ignore"):  # a constant pivot of zero comes out as a fault
        trace, causes = call.definition.unrolled(call.parameters)
    rolled = rolled_trace(call.definition, call.parameters) if mechanism_of(robot).tree.loops else None
    returns_fault = exported.returns_fault or bool(rolled)
    return Routine(name, trace, inputs, outputs, _BY_VALUE, returns_fault, rolled, causes)


def function_routine(function: Function) -> tuple[Routine, dict[str, Argument]]:
    """A user's function with its loops unrolled, and its arguments."""
    call = call_of(function)

    def unrolled(*inputs: Vector) -> Sequence[Any]:
        with recording_by(INLINE):
            return call.definition.function(call.parameters, *inputs)

    try:
        program = Program(unrolled, call.definition.input_sizes)
    except TooManyNodesError:
        cause = f"exported C has no loops, and this function would take more than {MOST_NODES:,} operations."
        fix = "For a rollout, shorten the horizon, or export its step and repeat that in your own loop."
        raise TorqlineError(cause, code="too-large", fix=fix) from None
    inputs = _c_names("in", function.inputs)
    outputs = _c_names("out", getattr(call.result, "_fields", [""] * len(function.outputs)))
    shapes = dict(zip(inputs + outputs, [*function.inputs.values(), *function.outputs], strict=True))
    numbers = frozenset(name for name in inputs if not shapes[name])
    rolled = rolled_trace(call.definition, call.parameters)
    return Routine("evaluate", program.trace, inputs, outputs, numbers, True, rolled, program.causes), {
        name: Argument(math.prod(shape), f"{' x '.join(map(str, shape))}, row-major" * (len(shape) > 1))
        for name, shape in shapes.items()
    }


def _c_names(way: str, names: Iterable[str]) -> tuple[str, ...]:
    """Such as in0_q. With the number, no name can clash with another, with C's own or with a temporary."""
    return tuple("_".join([f"{way}{i}", *re.findall("[A-Za-z0-9]+", name)]) for i, name in enumerate(names))
