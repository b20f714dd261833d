"""The functions that can be exported: their arguments, and their traces."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.c.dialect import Dialect
from torqline._backends.c.looped import workspace
from torqline._backends.c.writer import Routine
from torqline._base.errors import TorqlineError
from torqline._dynamics.drivetrain import advanced_states, sliding_states
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.overrides import overridden
from torqline._dynamics.surroundings import Applied
from torqline._jobs.control.laws import Gains, Target, computed_torque
from torqline._jobs.sensing.observer import Detector, contact_step, learnt_size, observer_step, state_size
from torqline._jobs.sensing.stored import stored_errors
from torqline._robot.arguments import joint_sizes
from torqline._robot.function import Function, call_of
from torqline._robot.methods import input_names
from torqline._robot.overrides import NONE, Overrides, refusal
from torqline._robot.robot import Robot, mechanism_of
from torqline._trace.lowering import needs_tape
from torqline._trace.scalar import Scalar, Vector, select
from torqline._trace.tracing import program_of

_BY_VALUE = frozenset({"ahead", "dt", "gain"})
RUNTIME_ARGUMENTS = ("payload", "gravity", "wrench")
MOST_ON_STACK = 16_384  # bytes of a function's workspace
# What C, C++, their libraries or the generated code may already mean.
_TAKEN = re.compile(
    "alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|compl|complex|concept|const"
    "|consteval|constexpr|constinit|continue|decltype|default|delete|do|double|else|enum|errno|explicit|export|extern"
    "|false|float|for|friend|goto|if|imaginary|inline|int|linux|long|mutable|namespace|new|noexcept|not|not_eq|nullptr"
    "|operator|or|or_eq|private|protected|public|register|requires|restrict|return|short|signed|signgam|sizeof|static"
    "|stderr|stdin|stdout|struct|switch|template|this|throw|true|try|typedef|typeid|typename|typeof|union|unix"
    "|unsigned|using|virtual|void|volatile|while|xor|xor_eq|math_errhandling|.*_(t|cast|assert|local)|co_.*"
    "|(sin|cos|sqrt|floor|fmod|atan2|exp|expm1|log|log1p|tanh|pow)f?|I|[A-Z][A-Z0-9].*|M_.*"
    r"|i|w|given|given_nan|constants|matrices|runs|(t|r|turn|in|out)\d.*"
)


class Options(NamedTuple):
    """What is compiled into each of a robot's functions."""

    runtime: tuple[str, ...]
    frame: str  # empty if nothing needs one
    wrench_axes: str
    friction: bool
    overrides: Overrides = NONE  # each function takes them all, after its other arguments
    names: tuple[str, ...] = ()  # theirs in C
    settings: tuple[float, ...] = ()  # of `contact_step`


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


def _contact_step(
    dynamics: Dynamics, detector: Vector, q: Vector, v: Vector, tau: Vector, dt: Scalar, *, settings: Vector
) -> Sequence[Vector]:
    return contact_step(dynamics, detector, q, v, tau, dt, settings=settings)


def detector_of(robot: Robot) -> Detector | None:
    """With the robot's error model, if that counts for the robot as it stands."""
    stored = stored_errors(robot)
    if isinstance(stored, tuple) and stored[0] is robot:
        return Detector(robot, stored[1].gain, errors=stored[1])
    return None


class Exported(NamedTuple):
    """A function of a `Dynamics` in C. Its first arguments are the function's own."""

    function: Callable[..., Any]
    outputs: str
    runtime: str  # the run-time arguments that it uses


EXPORTED = {
    "inverse_dynamics": Exported(Dynamics.inverse_dynamics, "tau", "payload gravity wrench"),
    "gravity_torque": Exported(Dynamics.gravity_torque, "tau", "payload gravity"),
    "spring_torque": Exported(Dynamics.spring_torque, "tau", ""),
    "mass_matrix": Exported(Dynamics.mass_matrix, "mass", "payload"),
    "forward_dynamics": Exported(Dynamics.forward_dynamics, "a", "payload gravity wrench"),
    "jacobian": Exported(Dynamics.jacobian, "jacobian", ""),
    "computed_torque": Exported(_computed_torque, "command", "payload gravity"),
    "observer_step": Exported(observer_step, "state external", "payload gravity"),
    "contact_step": Exported(_contact_step, "detector external level", ""),
    "inverse_dynamics_step": Exported(_inverse_dynamics_step, "memory tau", "payload gravity wrench"),
}


class Argument(NamedTuple):
    size: int
    meaning: str
    labels: Sequence[str] = ()  # of the entries along its last axis


def override_argument(key: str, shape: tuple[int, ...]) -> Argument:
    shown = re.sub(r"[^A-Za-z0-9.-]", "_", key)
    return Argument(
        math.prod(shape), f"{shown} of the robot file, in SI units" + ", row-major" * (len(shape) > 1)
    )


def with_overrides(robot: Robot, options: Options, named: Overrides, prefix: str) -> Options:
    mechanism = mechanism_of(robot)
    if len(named.on_arrays(mechanism.dynamics).tree.stateful) != len(mechanism.tree.stateful):
        key = next(x for x in named.keys if mechanism.numbers[x].is_friction)
        raise refusal(key, "the overrides give a shaft Dahl's state, for which the code has no memory")
    taken = [*robot_arguments(robot, options)]
    names = c_names(
        [*taken, *(x.replace(".", "_") for x in named.keys)], len(taken) + len(named.keys), prefix
    )
    return options._replace(overrides=named, names=names[len(taken) :])


def robot_arguments(robot: Robot, options: Options) -> dict[str, Argument]:
    nq, nv, (positions, axes) = robot.nq, robot.nv, joint_sizes(robot)
    tree = mechanism_of(robot).tree
    joints = ", without the base" if robot.floating else ""
    wrench_axes = "world" if options.wrench_axes == "world" else "its own"
    named = zip(options.names, options.overrides.keys, options.overrides.shapes, strict=True)
    return {name: override_argument(key, shape) for name, key, shape in named} | {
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
        "detector": Argument(learnt_size(tree), "all zeros at the start; keep it between calls"),
        "level": Argument(nv, "each joint's share of its threshold; a contact starts where any reaches 1"),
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
    dynamics = options.overrides.applied(dynamics, [given.pop(x) for x in options.names])
    changes: dict[tuple[str, ...], Vector] = (
        {("gravity",): given.pop("gravity")} if "gravity" in given else {}
    )
    if "payload" in given:
        mass, x, y, z, xx, xy, yy, xz, yz, zz = given.pop("payload")
        parts = {"mass": [mass], "com": [x, y, z], "inertia": [xx, xy, xz, xy, yy, yz, xz, yz, zz]}
        changes |= {("payloads", options.frame, name): entries for name, entries in parts.items()}
    dynamics = overridden(dynamics, None, changes)
    if "wrench" in given:
        given["wrenches"] = [Applied(options.frame, options.wrench_axes, given.pop("wrench"))]
    takes = inspect.signature(function).parameters
    given |= {x: getattr(options, x) for x in ("friction", "frame", "settings") if x in takes}
    # A robot with loops has methods of its own.
    result = getattr(type(dynamics), function.__name__, function)(dynamics, **given)
    if function in (_inverse_dynamics_step, _contact_step):
        return list(result)
    return [result, result[: dynamics.tree.nv]] if function is observer_step else [result]


def robot_routine(robot: Robot, name: str, options: Options) -> Routine:
    exported, sizes = EXPORTED[name], robot_arguments(robot, options)
    inputs = (
        *input_names(exported.function),
        *(x for x in options.runtime if x in exported.runtime.split()),
        *options.names,
    )
    outputs = tuple(exported.outputs.split())
    shapes = {x: (sizes[x].size,) for x in inputs}, [(sizes[x].size,) for x in outputs]
    call = call_of(mechanism_of(robot).compile(_exported, *shapes, name=name, inputs=inputs, options=options))
    with np.errstate(all="ignore"):  # a constant pivot of zero comes out as a fault
        trace, causes = call.definition.unrolled(call.parameters)
    program = program_of(call.definition, call.parameters) if mechanism_of(robot).tree.loops else None
    tape = call.definition.taped(program)[0] if program and program.has_loops else None
    return Routine(name, trace, inputs, outputs, _BY_VALUE, tape, causes)


def function_routine(
    function: Function, dialect: Dialect, results: object
) -> tuple[Routine, dict[str, Argument]]:
    """A user's function, and its arguments and results by their names in C."""
    call, count = call_of(function), len(function.inputs)
    names = c_names([*function.inputs, *_result_names(function, results)], count, dialect.prefix)
    shapes = dict(zip(names, [*function.inputs.values(), *function.outputs], strict=True))
    labels = {
        x: call.definition.labels.get(name, ()) for x, name in zip(names, function.inputs, strict=False)
    }
    with np.errstate(all="ignore"):
        program = program_of(call.definition, call.parameters)
        tape = call.definition.taped(program)[0] if needs_tape(program) else None
        trace = (
            program.trace if tape else call.definition.unrolled(call.parameters)[0]
        )  # less its derivative rules
    numbers = frozenset(name for name in names[:count] if not shapes[name])
    is_static = tape is not None and workspace(tape) * np.dtype(dialect.dtype).itemsize > MOST_ON_STACK
    routine = Routine(
        "evaluate", trace, names[:count], names[count:], numbers, tape, program.causes, is_static
    )
    return routine, {
        name: Argument(
            math.prod(x), f"{' x '.join(map(str, x))}, row-major" * (len(x) > 1), labels.get(name, ())
        )
        for name, x in shapes.items()
    }


def _result_names(function: Function, given: Any) -> Sequence[str]:
    count = len(function.outputs)
    if given is None:
        numbered = [f"result{i}" for i in range(count)] if count > 1 else ["result"]
        return getattr(call_of(function).result, "_fields", numbered)
    names = list(given) if isinstance(given, list | tuple) else [given]
    if len(names) != count or not all(isinstance(x, str) for x in names):
        raise TorqlineError(
            f"results is {given!r}. Give one name for each result: this function has {count}."
        )
    return names


def c_names(names: Sequence[str], inputs: int, prefix: str) -> tuple[str, ...]:
    """Each as it is where that is safe, in capitals too. Otherwise a number keeps it apart, as in in2_int."""
    found: list[str] = []
    for i, name in enumerate(names):
        plain = re.fullmatch("[A-Za-z](_?[A-Za-z]|[0-9])*", name) and not _TAKEN.fullmatch(name)
        free = name.upper() not in map(str.upper, found) and not name.upper().startswith(f"{prefix.upper()}_")
        number = f"in{i}" if i < inputs else f"out{i - inputs}"
        found.append(name if plain and free else "_".join([number, *re.findall("[A-Za-z0-9]+", name)]))
    return tuple(found)
