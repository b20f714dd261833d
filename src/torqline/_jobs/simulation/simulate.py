"""The simulator: a plant, a controller that ticks at its own rate, and all that lies between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakKeyDictionary

import numpy as np

from torqline._base.arrays import as_rows, check_memory, leading_shape
from torqline._base.errors import Diagnostic, TorqlineError, in_words, listed, unknown_name
from torqline._base.labels import in_order
from torqline._base.numbers import Array, as_floats, boolean, finite, generator, positive, real_array
from torqline._jobs.control.controllers import SAME_TIME, Controller, gains_of, law_of, targets_at
from torqline._jobs.optimal.controller import PredictiveController
from torqline._jobs.simulation.loop import TORQUES, Clock, Load, Loop, Scheduled
from torqline._jobs.simulation.plant import Numbers, plant_of
from torqline._jobs.simulation.predictive import Predicting
from torqline._jobs.simulation.result import RunSettings, Simulation, fell_back
from torqline._jobs.simulation.step import GIVEN, INTEGRATORS, TARGETS, ClosedLoop, input_name
from torqline._jobs.space.recoil import recoil
from torqline._motion.trajectory import Trajectory, payload_at
from torqline._robot import arguments
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Kernels, Mechanism
from torqline._robot.overrides import checked_overrides, overrides_of
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench, check_frame

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from torqline._formats.logs.stream import LogSource

_USUAL_RATE = 1000.0
_LONGEST_HISTORY = 20_000  # numbers; compiling its copy takes seconds
_QUICK_HISTORY = 4_000  # numbers; a step is not shortened so far that it copies more

# Code that holds a user's function is kept apart from the robot's own, and is freed with that function.
_MECHANISMS: WeakKeyDictionary[Function, Mechanism] = WeakKeyDictionary()


def simulate(
    robot: Robot,
    controller: Controller
    | PredictiveController
    | Callable[[float, Array, Array], ArrayLike]
    | ArrayLike
    | None = None,
    motion: LogSource | None = None,
    *,
    duration: float | None = None,
    q0: ArrayLike | None = None,
    v0: ArrayLike | None = None,
    rate: float | None = None,
    step: float | None = None,
    integrator: Literal["rk4", "semi-implicit", "euler"] = "rk4",
    friction: bool = True,
    torque_limits: bool | ArrayLike = True,
    wrenches: Sequence[Scheduled] | None = None,
    position_noise: ArrayLike = 0.0,
    velocity_noise: ArrayLike = 0.0,
    delay: float = 0.0,
    seed: int = 0,
    inertias: ArrayLike | None = None,
    overrides: Mapping[str, ArrayLike] | None = None,
    parameters: Mapping[str, ArrayLike | Callable[[Array], ArrayLike]] | None = None,
    max_error: float | None = None,
    span: tuple[float | None, float | None] | None = None,
    **reading: Any,
) -> Simulation:
    """Runs a robot under a controller. Time starts at 0, and each torque is held until the next tick.

    Args:
        robot: the plant. It may differ from the controller's model. A floating base is not actuated, nor is a
            passive freedom of loops.
        controller: one from `torqline.control`; a function `(t, q, v) → torques`; open-loop torques,
            (..., ticks, joint axes) or steady (joint axes,); or None for no torque. A function from
            `torqline.compile` runs in native code with the plant. It takes, by name, any of t, q, v, and
            q_desired, v_desired and a_desired from `motion`. So does a predictive controller run, from a copy of
            its last plan; `motion` fills its parameters of those three names.
        motion: what a built-in controller follows, and what `error` is measured from: a Trajectory, or a path. The
            plant carries its payload, and so does the model of a built-in controller.
        duration: s. The default is that of the motion, or of the open-loop torques. The target rests at the
            motion's end.
        q0, v0: the start. The default is on the motion's path, or else at rest at `robot.neutral`. Given the
            joints alone, a floating base starts at the origin, and moves so that there is no momentum.
        rate: ticks a second. The default is the built-in controller's, or else 1000.
        step: s; the longest physics step. The default is 1 ms, or the period if that is shorter.
            It is shortened to divide the period and the delay, and for stiff viscous friction.
        integrator: RK4, or one of the two Euler methods, which are of first order.
        friction: whether the plant has its model's friction. Coulomb friction holds a joint that has stopped.
        torque_limits: True for the plant's effort limits, False for none, or the limits themselves.
        wrenches: each a steady `Wrench`, `(start, end, Wrench)`, or a function from N times to a `Wrench`.
        position_noise, velocity_noise: the standard deviation of the joint sensors' white noise.
        delay: s by which the controller sees the state late. Until then, it sees the start.
        seed: of the noise.
        inertias: (..., bodies, 10), to use in place of the plant's `inertial_parameters`.
        overrides: numbers to use in place of the plant's own, by their keys as in `Robot.parameter`.
        parameters: the values of a compiled controller's other arguments, by name. For a predictive controller,
            each may also be a function from N times to N values.
        max_error: rad or m. The verdict is "fail" if any joint's error is larger.
        span: follow only these seconds of the motion, as (start, end).
        reading: the keywords of `read_log` but `rate`, for a path.

    Leading axes on the start, gains, parameters, torques, limits, wrenches, noise, inertias or overrides make a batch.
    Pandas frames and Series are matched to the joints by name.
    A run that diverges stops, with a `TorqlineWarning` and its time in `diverged_at`.
    """
    plant, friction = arguments.jointed(robot), boolean("friction", friction)
    mechanism, overrides = mechanism_of(plant), checked_overrides(overrides)
    named = overrides_of(mechanism, overrides, inertias is not None)
    inertias = None if inertias is None else _inertias(plant, inertias)
    arrays = named.arrays([*overrides.values(), inertias][: len(named.keys)])
    if not isinstance(integrator, str) or integrator not in INTEGRATORS:
        raise TorqlineError(unknown_name("integrator", integrator, INTEGRATORS))
    tolerance = None if max_error is None else positive("max_error", max_error, "rad or m")
    if motion is None and (reading or tolerance or span is not None):
        name = next(iter(reading), "max_error" if tolerance else "span")
        raise TorqlineError(f"a run without a motion takes no {name}. Check the keyword, or pass motion=.")
    motion = None if motion is None else _opened(plant, motion, reading | {"span": span})
    joints = None if motion is None else arguments.joint_motion(plant, motion)
    built_in = controller if isinstance(controller, Controller) else None
    traced = controller if isinstance(controller, Function) else None
    mpc = controller if isinstance(controller, PredictiveController) else None
    predicting = Predicting(mpc, parameters, joints) if mpc else None
    if traced:
        _check_compiled(traced, plant, joints is not None)
    elif parameters is not None and not mpc:
        raise TorqlineError(
            "parameters= is for a controller from torqline.compile, or a predictive one. Leave it out."
        )
    function = controller if callable(controller) and not isinstance(controller, type | Function) else None
    has_feedback = bool(built_in or traced or function or mpc)
    torques, torque_rows = _open_loop(plant, None if has_feedback else controller)
    rate = _rate(plant, built_in or mpc, joints, rate)
    clock = Clock.of(rate, _duration(duration, joints, torque_rows, rate), step, delay)
    if clock.delay * (plant.nq + plant.nv) > _LONGEST_HISTORY:
        raise TorqlineError(
            f"a delay of {delay:g} s is {clock.delay:,} physics steps, too many to remember. Check that it is "
            "in seconds, or lengthen the step.",
            code="too-large",
        )
    loads = {
        f"wrenches[{i}]": Load(x, plant, (clock.ticks - 1) / rate) for i, x in enumerate(_listed(wrenches))
    }

    noise = (("position_noise", position_noise), ("velocity_noise", velocity_noise))
    changes = {"inertias": inertias, "overrides": overrides} if named else {}
    by_run = dict(zip(("q0", "v0"), _start(plant, motion, q0, v0, changes), strict=True))
    by_run["torque_limits"] = np.where(
        np.tile(plant_of(plant).has_motor, 2), _limits(plant, torque_limits), 0.0
    )
    by_run["noise"] = arguments.joined(*(arguments.per_joint(plant, name, x) for name, x in noise))
    by_run |= {name: load.values for name, load in loads.items()}
    by_run |= {"gains": gains_of(built_in)} if built_in else {"torques": torques[..., 0, :]}
    own = _own_arguments(traced, plant, parameters) if traced else {}
    by_run |= own | arrays
    by_run |= predicting.steady if predicting else {}
    batch = leading_shape(by_run)
    if not (runs := math.prod(batch)):
        raise TorqlineError(f"the batch has shape {batch}, so nothing runs. Give a rollout or more.")
    check_memory([(clock.ticks, runs, 5 * plant.nq), (clock.ticks, 20 * plant.nq)], 8)
    flat = {name: _by_run(x[..., None, :], batch) for name, x in by_run.items()}

    numbers = Numbers(named, [flat[name][0] for name in named.inputs])
    derived = plant_of(plant, numbers)
    # Those that all runs share make the result's robot. Its limits are judged without the others.
    shared = {
        key: x for key, x in numbers.keywords()["overrides"].items() if x.shape == plant.parameter(key).shape
    }
    judged = plant.with_overrides(shared) if shared else plant
    varying = tuple((key, x) for key, x in numbers.keywords()["overrides"].items() if key not in shared)

    is_damped = friction and derived.damping.any()
    decay_rate = derived.decay_rate(plant, flat["q0"][0], motion, numbers) if is_damped else 0.0
    if decay_rate * clock.step > 1:
        suited = (0.5 if integrator == "rk4" else 0.125) / decay_rate  # the decay is then right to about 2%
        clock = clock.shortened(suited, _QUICK_HISTORY // (plant.nq + plant.nv))
    implicit = decay_rate * clock.step > 1

    t = np.arange(clock.ticks) / rate
    ahead = 0.5 / rate if built_in and built_in.look_ahead else 0.0
    targets = joints and targets_at(joints, model_of(plant).named_joints, t, ahead)
    given = {x: flat[x] for x in ("torque_limits", "gains", *own, *loads) if x in flat}
    stepped = numbers.with_implicit_friction(mechanism, clock.step) if implicit else numbers
    given |= {name: x[None] for name, x in zip(stepped.named.inputs, stepped.rows, strict=True)}
    payload_frame = _payload_frame(motion, [plant, *([built_in.robot] if built_in else [])])
    if motion is not None and payload_frame:
        given["payload"] = payload_at(motion, motion.t[0] + t + SAME_TIME)["payload"][:, None]
    for name, target in zip(TARGETS, targets or (), strict=False):
        if built_in or (traced and name in traced.inputs):
            given[name] = target[:, None]
    if built_in and joints and built_in.friction:
        given["friction_states"] = built_in.friction_states(joints, t)[:, None]
    if predicting:
        predicting.begin(flat, clock.ticks, runs)
        given["torque"] = np.zeros((1, runs, arguments.joint_sizes(plant)[1]))  # each tick writes it
    elif function:
        given["torque"] = np.zeros((1, runs, plant.nv))  # the loop writes its answer here at each tick
    elif not has_feedback:
        # N rows last for N periods, so the last also stands at the tick that ends the run.
        if torque_rows and 1 < torque_rows < clock.ticks - 1:
            raise TorqlineError(
                f"{TORQUES} has {torque_rows} rows, but the run has {clock.ticks - 1} periods. Give one row for "
                "each; for a batch of steady torques, give the shape (rollouts, 1, joint axes)."
            )
        given["torque"] = _by_run(torques, batch)
    system = ClosedLoop(
        *(plant.nq, plant.nv, arguments.joint_sizes(plant)[1]),
        integrator=integrator,
        friction=friction,
        sticking=derived.sticking if friction else (),
        friction_states=len(derived.tree.stateful) if friction else 0,
        wrenches=tuple(load.place for load in loads.values()),
        payload_frame=payload_frame,
        delay=clock.delay if has_feedback else 0,
        given=tuple((name, x.shape[2]) for name, x in given.items()),
        law=law_of(built_in) if built_in else None,
        compensates=bool(built_in and built_in.friction),
        compiled=call_of(traced) if traced else None,
        overrides=stepped.named,
    )
    loop = Loop(
        plant=plant,
        mechanism=_mechanism_for(traced, plant) if traced else mechanism,
        tree=derived.tree,
        model=built_in.robot if built_in else None,
        function=function,
        predicting=predicting,
        system=system,
        clock=clock,
        batch=batch,
        given=given,
        loads=loads,
        spread=flat["noise"],
        rng=generator(seed),
    )
    record, ends = loop.run(flat["q0"][0], flat["v0"][0])
    if is_damped and not implicit:
        derived.warn_if_unstable(plant, record["q"], clock.step, numbers)

    rows = len(record["q"])
    q, v, a, tau, command = (x.swapaxes(0, 1).reshape(*batch, rows, x.shape[2]) for x in record.values())
    diverged_at = np.where(ends < clock.ticks, ends / rate, np.nan).reshape(batch)
    if count := int(np.sum(ends < clock.ticks)):
        which = f"{count} of {runs} rollouts diverged, the first" if batch else "the run diverged"
        fix = "Lower the gains or the delay, raise the rate, or shorten the physics step."
        Diagnostic("diverged", f"{which} at {ends.min() / rate:g} s.", fix).warn()
    fallbacks = (predicting.fallbacks(ends) if predicting else np.zeros(runs, int)).reshape(batch)[()]
    for finding in fell_back(fallbacks):
        finding.warn()
    desired = targets[0][:rows].copy() if targets else None
    spread = flat["noise"].max()
    described = {
        "Torque limits": "ignored" if torque_limits is False else "applied, where they are stated",
        "Sensor noise (SI units)": f"up to {spread:g}, seed {seed}" if spread else "",
        "Sensor delay": f"{float(delay):g} s" if delay else "",
        "Overrides": in_words(overrides),
    }
    if mpc:
        described["Controller"] = (
            f"predictive at {rate:g} Hz, {mpc.problem.steps} steps of {mpc.problem.dt:g} s"
        )
    has_loads = bool(loads or payload_frame or varying) or inertias is not None
    settings = RunSettings(
        integrator,
        friction,
        tolerance,
        has_loads,
        tuple(described.items()),
        mpc.robot if mpc else None,
        varying,
    )
    series = t[:rows], q, v, a, tau, command, desired
    return Simulation(judged, *series, clock.step, diverged_at[()], built_in, fallbacks, settings)


def _opened(plant: Robot, motion: LogSource, reading: Mapping[str, Any]) -> Trajectory:
    """A Trajectory is followed as it is. The sparse rows of a file are joined as a trajectory controller does."""
    if isinstance(motion, Trajectory) and len(reading) == 1 and reading["span"] is None:
        return arguments.whole_motion(plant, motion)
    from torqline._jobs.opening import opened  # it loads the readers of logs

    if isinstance(motion, Trajectory):
        return opened(motion, plant, reading, joints_only=motion.q.shape[1] != plant.nq).motion
    return opened(motion, plant, reading, joints_only=plant.floating).interpolated()


def _payload_frame(motion: Trajectory | None, robots: Sequence[Robot]) -> str:
    """Empty if the motion carries nothing."""
    if motion is None or motion.payload is None or not motion.payload.any():
        return ""
    for robot in robots:
        check_frame(mechanism_of(robot).tree, motion.payload_frame)
    return str(motion.payload_frame)


def _rate(
    plant: Robot,
    controller: Controller | PredictiveController | None,
    motion: Trajectory | None,
    rate: float | None,
) -> float:
    """The ticks a second, once a built-in controller is found to fit."""
    if controller is None:
        return _USUAL_RATE if rate is None else positive("rate", rate)
    if motion is None and isinstance(controller, Controller):
        raise TorqlineError("a built-in controller needs a motion to follow. Pass a Trajectory as motion=.")
    model = controller.robot
    if (model.joint_names, model.nq, model.nv) != (plant.joint_names, plant.nq, plant.nv):
        raise TorqlineError(
            f"the controller's model has nv = {model.nv} and the joints {', '.join(model.joint_names)}; the "
            f"plant has nv = {plant.nv} and {', '.join(plant.joint_names)}. Load both with the same joints."
        )
    if rate is not None and positive("rate", rate) != controller.rate:
        raise TorqlineError(
            f"rate is {rate:g} Hz, but the controller was made for {controller.rate:g} Hz. Give rate= to the "
            "controller only."
        )
    return controller.rate


def _duration(duration: float | None, motion: Trajectory | None, rows: int | None, rate: float) -> float:
    """`rows` counts the open-loop torques, if they are given tick by tick."""
    if duration is not None:
        return positive("duration", duration)
    if motion is not None:
        return motion.duration
    if rows is None:
        raise TorqlineError("nothing says how long to run. Give duration=, in seconds.")
    return rows / rate


def _open_loop(plant: Robot, torques: Any) -> tuple[Array, int | None]:
    """(..., rows, joint axes or nv), and the number of rows unless the torques are steady.

    They are not copied, and the loop checks that they are finite.
    """
    axes = arguments.joint_sizes(plant)[1]
    if torques is None:
        return np.zeros((1, axes)), None
    if isinstance(torques, Trajectory | str | type):
        raise TorqlineError(
            "the second argument is the controller: one made by torqline.control, a function (t, q, v), or "
            "an array of torques. The motion comes third."
        )
    array = as_floats(TORQUES, arguments.by_axis(plant, TORQUES, torques))
    arguments.check_last_axis(TORQUES, array, axes, plant.nv)
    if not array.size:
        raise TorqlineError(f"{TORQUES} is empty. Give one row for each tick.")
    return np.atleast_2d(array), array.shape[-2] if array.ndim > 1 else None


def _start(
    plant: Robot, motion: Trajectory | None, q0: Any, v0: Any, changes: Mapping[str, Any]
) -> tuple[Array, Array]:
    """`changes` are the keywords that override the plant's numbers."""
    q0 = q0 if q0 is not None else plant.neutral if motion is None else motion.q[0]
    v0 = v0 if v0 is not None else np.zeros(plant.nv) if motion is None else motion.v[0]
    q = arguments.whole_position(plant, finite("q0", arguments.by_position(plant, "q0", q0)), "q0")
    v = finite("v0", arguments.by_axis(plant, "v0", v0))
    arguments.check_last_axis("v0", v, plant.nv, arguments.joint_sizes(plant)[1])
    if v.shape[-1] == plant.nv:
        return q, v
    if changes and v.any():
        base, joints = np.split(plant.momentum_matrix(q, **changes), [plant.nv - v.shape[-1]], axis=-1)
        back: Any = -np.linalg.solve(base, joints @ v[..., None])[..., 0]  # so that there is no momentum
        return q, arguments.joined(back, v)
    return q, recoil(plant, q, v, 0 * v).v if v.any() else np.zeros((*v.shape[:-1], plant.nv))


def _limits(plant: Robot, limits: Any) -> Array:
    """(..., 2 nv): the lowest torques, then the highest. They are infinite where there is no limit."""
    stated, name = plant_of(plant).effort_bounds, "torque_limits"
    if isinstance(limits, bool | np.bool_):
        return stated.ravel() if limits else np.repeat([-np.inf, np.inf], plant.nv)
    array = real_array(name, arguments.by_axis(plant, name, limits))
    own = arguments.per_joint(plant, name, np.minimum(array, np.finfo(float).max))
    lowest, highest = stated[:, : plant.nv - own.shape[-1]]
    return arguments.joined(lowest, -own, highest, own)


def _inertias(plant: Robot, inertias: Any) -> Array:
    """(..., bodies, 10). The rows of a pandas frame are matched to the bodies by name."""
    if hasattr(inertias, "columns") and hasattr(inertias, "T"):
        inertias = in_order("inertias", inertias.T, plant.body_names).T
    return finite("inertias", inertias)


def _listed(wrenches: object) -> Sequence[object]:
    if wrenches is None:
        return []
    if not isinstance(wrenches, list | tuple):
        return [wrenches]
    is_one_span = isinstance(wrenches, tuple) and [isinstance(x, Wrench) for x in wrenches] == [0, 0, 1]
    return [wrenches] if is_one_span else wrenches


def _by_run(array: Array, batch: tuple[int, ...]) -> Array:
    """(..., ticks, entries) as (ticks, runs or 1, entries)."""
    tail = array.shape[-2:]
    whole = array if array.size == math.prod(tail) else np.broadcast_to(array, batch + tail)
    return whole.reshape(math.prod(whole.shape[:-2]), *tail).swapaxes(0, 1)


def _mechanism_for(function: Function, plant: Robot) -> Mechanism:
    """The plant's, with a table of kernels that belongs to this function."""
    own, last = mechanism_of(plant), _MECHANISMS.get(function)
    if last is None or last.model is not own.model:
        kernels = last.kernels if last and last.tree == own.tree else Kernels(own.tree)
        last = _MECHANISMS[function] = Mechanism(own.model, kernels)
    return last


def _check_compiled(function: Function, plant: Robot, has_motion: bool) -> None:
    """Checks that its result, and the arguments that the simulator gives it, fit the plant."""
    positions, axes = arguments.joint_sizes(plant)
    sizes = dict(zip(GIVEN, (1, plant.nq, plant.nv, positions, axes, axes), strict=True))
    model, labels = model_of(plant), call_of(function).definition.labels
    for name, shape in function.inputs.items():
        if name not in sizes:
            continue
        if name in TARGETS and not has_motion:
            raise TorqlineError(
                f"the controller takes {name}, so it needs a motion. Pass a Trajectory as motion=."
            )
        if (shape or (1,)) != (sizes[name],):
            raise TorqlineError(
                f"the controller's {name} has shape {shape}, which does not fit {plant.name}. Compile it with "
                f"{name}={'()' if name == 't' else sizes[name]}."
            )
        own = (model.position_names if name[0] == "q" else model.velocity_names)[-sizes[name] :]
        if sorted(theirs := labels.get(name, ())) == sorted(own) and list(theirs) != list(own):
            raise TorqlineError(
                f"the controller takes {name} in the order {listed(theirs)}; the plant has {listed(own)}. Load "
                "both robots with the same order of joints."
            )
    if [shape or (1,) for shape in function.outputs] not in ([(axes,)], [(plant.nv,)]):
        raise TorqlineError(
            f"the controller returns the shapes {function.outputs}. It must return one array, with a torque for "
            f"each joint axis: shape ({axes},)."
        )


def _own_arguments(controller: Function, plant: Robot, parameters: Any) -> dict[str, Array]:
    """(..., entries) for each argument of a compiled controller that the simulator does not give."""
    parameters = {} if parameters is None else parameters
    if not isinstance(parameters, Mapping):
        raise TorqlineError('parameters must map the names of arguments to values, as in {"kp": 100}.')
    shapes = {name: x for name, x in controller.inputs.items() if name not in GIVEN}
    for name in parameters:
        if name not in shapes:
            raise TorqlineError(unknown_name("argument", name, shapes), place="parameters")
    if missing := [name for name in shapes if name not in parameters]:
        raise TorqlineError(
            f"the controller takes {in_words(missing)}, but the simulator gives only "
            f"{in_words(GIVEN)}. Use those names, or give a value, as in "
            f"parameters={{{missing[0]!r}: ...}}."
        )
    found, labels = {}, call_of(controller).definition.labels
    for name, shape in shapes.items():
        value = parameters[name]
        value = (
            in_order(name, value, labels[name]) if name in labels else arguments.by_axis(plant, name, value)
        )
        array = as_rows(name, finite(name, value), shape)
        found[input_name(name)] = array.reshape(*array.shape[: array.ndim - len(shape)], math.prod(shape))
    return found
