"""The simulator: a plant, a controller that ticks at its own rate, and all that lies between them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from torqline._base.arrays import as_rows, check_memory, leading_shape
from torqline._base.errors import TorqlineError, TorqlineWarning, unknown_name
from torqline._base.numbers import Array, finite, positive, real_array
from torqline._jobs.control.controllers import Controller, gains_of, law_of
from torqline._jobs.control.targets import targets_at
from torqline._jobs.simulation.clock import Clock, Load, Scheduled
from torqline._jobs.simulation.loop import Loop
from torqline._jobs.simulation.result import Simulation
from torqline._jobs.simulation.step import INTEGRATORS, ClosedLoop
from torqline._jobs.simulation.stiffness import Stiffness, suited_step, with_implicit_friction
from torqline._jobs.space.recoil import recoil
from torqline._model.coordinates import coordinates
from torqline._robot import arguments
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench
from torqline._trajectory.trajectory import Trajectory

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


_USUAL_RATE = 1000.0
_LONGEST_HISTORY = 20_000  # numbers; compiling its copy takes seconds
_QUICK_HISTORY = 4_000  # numbers; a step is not shortened so far that it copies more


def simulate(
    robot: Robot,
    controller: Controller | Callable[[float, Array, Array], ArrayLike] | ArrayLike | None = None,
    motion: Trajectory | None = None,
    *,
    duration: float | None = None,
    q0: ArrayLike | None = None,
    v0: ArrayLike | None = None,
    rate: float | None = None,
    step: float | None = None,
    integrator: Literal["rk4", "semi-implicit", "euler"] = "rk4",
    friction: bool = False,
    torque_limits: bool | ArrayLike = True,
    wrenches: Sequence[Scheduled] | None = None,
    position_noise: ArrayLike = 0.0,
    velocity_noise: ArrayLike = 0.0,
    delay: float = 0.0,
    seed: int = 0,
    inertias: ArrayLike | None = None,
) -> Simulation:
    """Runs a robot under a controller. Time starts at 0, and each torque is held until the next tick.

    Args:
        robot: the plant. It may differ from the controller's model. A floating base is not actuated.
        controller: one from `torqline.control`; a function `(t, q, v) → torques`; open-loop torques,
            (..., ticks, joint axes) or steady (joint axes,); or None for no torque.
        motion: what a built-in controller follows, and what `error` is measured from.
        duration: s. The default is that of the motion, or of the open-loop torques.
        q0, v0: the start. The default is on the motion's path, or else at rest at `robot.neutral`. Given the
            joints alone, a floating base starts at the origin, and moves so that there is no momentum.
        rate: ticks a second. The default is the built-in controller's, or else 1000.
        step: s; the longest physics step. The default is 1 ms, or the period if that is shorter.
            Stiff viscous friction shortens it further.
        friction: whether the plant has its model's friction. Coulomb friction holds a joint that has stopped.
        torque_limits: True for the plant's effort limits, False for none, or the limits themselves.
        wrenches: each a steady `Wrench`, `(start, end, Wrench)`, or a function from N times to a `Wrench`.
        position_noise, velocity_noise: the standard deviation of the joint sensors' white noise.
        delay: s by which the controller sees the state late.
        seed: of the noise.
        inertias: (..., bodies, 10), to use in place of the plant's `inertial_parameters`.

    Leading axes on the start, gains, torques, limits, wrenches, noise or inertias make a batch of rollouts.
    A run that diverges stops, with a `TorqlineWarning` and its time in `diverged_at`.
    """
    plant = arguments.jointed(robot)
    positions, axes = arguments.joint_sizes(plant)
    if not isinstance(integrator, str) or integrator not in INTEGRATORS:
        raise TorqlineError(unknown_name("integrator", integrator, INTEGRATORS))
    joints = None if motion is None else arguments.joint_motion(plant, motion)
    built_in = controller if isinstance(controller, Controller) else None
    function = controller if callable(controller) and not isinstance(controller, type) else None
    open_loop: Any = None if built_in or function else controller
    torques = _open_loop(plant, open_loop)
    torque_rows = torques.shape[-2] if np.ndim(open_loop) > 1 else None
    rate = _rate(plant, built_in, joints, rate)
    clock = Clock.of(rate, _duration(duration, joints, torque_rows, rate), step, delay)
    if clock.delay * (plant.nq + plant.nv) > _LONGEST_HISTORY:
        raise TorqlineError(
            f"a delay of {delay:g} s is {clock.delay:,} physics steps, too many to remember. Check that it is "
            "in seconds, or lengthen the step."
        )
    loads = [Load(entry, plant, (clock.ticks - 1) / rate) for entry in _listed(wrenches)]

    noise = (("position_noise", position_noise), ("velocity_noise", velocity_noise))
    by_run = dict(zip(("q0", "v0"), _start(plant, motion, q0, v0), strict=True))
    by_run["torque_limits"] = _limits(plant, torque_limits)
    by_run["noise"] = arguments.joined(*(arguments.per_joint(name, x, axes) for name, x in noise))
    by_run |= {f"wrenches[{i}]": load.values for i, load in enumerate(loads)}
    by_run |= {"gains": gains_of(built_in)} if built_in else {"torques": torques[..., 0, :]}
    if inertias is not None:
        array = as_rows("inertias", finite("inertias", inertias), (len(plant.body_names), 10))
        by_run["inertias"] = array.reshape(*array.shape[:-2], len(plant.body_names) * 10)
    batch = leading_shape(by_run)
    if not (runs := math.prod(batch)):
        raise TorqlineError(
            f"the batch has shape {batch}, so there is nothing to run. Give a rollout or more."
        )
    check_memory([(clock.ticks, runs, 5 * plant.nq), (clock.ticks, 20 * plant.nq)], 8)
    flat = {name: _by_run(x[..., None, :], batch) for name, x in by_run.items()}

    stiffness = Stiffness(plant, flat["inertias"][0] if "inertias" in flat else None) if friction else None
    decay_rate = stiffness.expected_rate(flat["q0"][0], motion) if stiffness else 0.0
    if decay_rate * clock.step > 1:
        clock = clock.shortened(suited_step(decay_rate, integrator), _QUICK_HISTORY // (plant.nq + plant.nv))
    implicit = decay_rate * clock.step > 1

    t = np.arange(clock.ticks) / rate
    ahead = 0.5 / rate if built_in and built_in.look_ahead else 0.0
    targets = joints and targets_at(joints, model_of(plant).named_joints, t, ahead)
    given = {"limits": flat["torque_limits"]} | {x: flat[x] for x in ("gains", "inertias") if x in flat}
    if built_in and targets:
        given |= {f"{name}_desired": x[:, None] for name, x in zip("qva", targets, strict=True)}
    else:
        given["torque"] = _by_run(_held_to_end(torques, clock.ticks), batch)
    mechanism = mechanism_of(plant)
    sources = mechanism.dynamics.frictions if friction else ()
    system = ClosedLoop(
        *(plant.nq, plant.nv, positions, axes),
        integrator=integrator,
        friction=bool(sources),
        sticking=tuple(
            i for i, source in enumerate(sources) if source.coulomb and mechanism.tree.frictions[i]
        ),
        wrenches=tuple(load.place for load in loads),
        inertias=flat["inertias"].shape[2] if "inertias" in flat else 0,
        delay=clock.delay if built_in or function else 0,
        law=law_of(built_in) if built_in else None,
        compensates=bool(built_in and built_in.friction),
    )
    loop = Loop(
        plant=with_implicit_friction(plant, clock.step) if implicit else plant,
        model=built_in.robot if built_in else None,
        function=function,
        system=system,
        clock=clock,
        batch=batch,
        given=given,
        loads=[(load, flat[f"wrenches[{i}]"]) for i, load in enumerate(loads)],
        spread=flat["noise"],
        rng=_generator(seed),
    )
    record, ends = loop.run(_first_state(system, flat, runs))
    if stiffness and not implicit:
        stiffness.warn_if_unstable(record[0], clock.step)

    rows = len(record[0])
    q, v, command, a, tau = (x.swapaxes(0, 1).reshape(*batch, rows, x.shape[2]) for x in record)
    diverged_at = np.where(ends < clock.ticks, ends / rate, np.nan).reshape(batch)
    _warn_of_divergence(diverged_at)
    desired = targets[0][:rows].copy() if targets else None
    return Simulation(plant, t[:rows], q, v, a, tau, command, desired, clock.step, diverged_at[()])


def _rate(
    plant: Robot, controller: Controller | None, motion: Trajectory | None, rate: float | None
) -> float:
    """The ticks a second, once a built-in controller is found to fit."""
    if controller is None:
        return _USUAL_RATE if rate is None else positive("rate", rate)
    if motion is None:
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


def _open_loop(plant: Robot, torques: Any) -> Array:
    """(..., ticks or 1, nv)"""
    if torques is None:
        return np.zeros((1, plant.nv))
    if isinstance(torques, Trajectory | str | type):
        raise TorqlineError(
            "the second argument is the controller: one made by torqline.control, a function (t, q, v), or "
            "an array of torques. The motion comes third."
        )
    name = "the array of torques"
    array = arguments.rows(name, finite(name, torques), arguments.joint_sizes(plant)[1], plant.nv)
    if not array.size:
        raise TorqlineError(f"{name} is empty. Give one row for each tick.")
    return arguments.joined(np.zeros(plant.nv - array.shape[-1]), np.atleast_2d(array))


def _held_to_end(torques: Array, ticks: int) -> Array:
    """N rows last for N periods, so the last also stands at the tick that ends the run."""
    rows = torques.shape[-2]
    if 1 < rows < ticks - 1:
        raise TorqlineError(
            f"the array of torques has {rows} rows, but the run has {ticks - 1} periods. Give one row for each; "
            "for a batch of steady torques, give the shape (rollouts, 1, joint axes)."
        )
    return torques if rows == 1 else torques[..., np.arange(ticks).clip(max=rows - 1), :]


def _start(plant: Robot, motion: Trajectory | None, q0: Any, v0: Any) -> tuple[Array, Array]:
    q0 = q0 if q0 is not None else plant.neutral if motion is None else motion.q[0]
    v0 = v0 if v0 is not None else np.zeros(plant.nv) if motion is None else motion.v[0]
    q = arguments.whole_position(plant, finite("q0", q0), "q0")
    v = arguments.rows("v0", finite("v0", v0), plant.nv, arguments.joint_sizes(plant)[1])
    if v.shape[-1] == plant.nv:
        return q, v
    return q, recoil(plant, q, v, 0 * v).v if v.any() else np.zeros((*v.shape[:-1], plant.nv))


def _limits(plant: Robot, limits: Any) -> Array:
    """(..., 2 nv): the lowest torques, then the highest. They are infinite where there is no limit."""
    lowest, highest = np.transpose([axis.effort_bounds for axis in coordinates(model_of(plant))])
    if isinstance(limits, bool | np.bool_):
        return np.append(lowest, highest) if limits else np.repeat([-np.inf, np.inf], plant.nv)
    axes, array = arguments.joint_sizes(plant)[1], real_array("torque_limits", limits)
    own = arguments.per_joint("torque_limits", np.minimum(array, np.finfo(float).max), axes)
    return arguments.joined(lowest[: plant.nv - axes], -own, highest[: plant.nv - axes], own)


def _listed(wrenches: object) -> Sequence[object]:
    if wrenches is None:
        return []
    is_one_span = isinstance(wrenches, tuple) and [isinstance(x, Wrench) for x in wrenches] == [
        False,
        False,
        True,
    ]
    return wrenches if isinstance(wrenches, list | tuple) and not is_one_span else [wrenches]


def _generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise TorqlineError(f"seed is {seed!r}. Give a whole number of 0 or more.") from None


def _by_run(array: Array, batch: tuple[int, ...]) -> Array:
    """(..., ticks, entries) as (ticks, runs or 1, entries)."""
    tail = array.shape[-2:]
    whole = array if array.size == math.prod(tail) else np.broadcast_to(array, batch + tail)
    return np.ascontiguousarray(whole.reshape(math.prod(whole.shape[:-2]), *tail).swapaxes(0, 1))


def _first_state(system: ClosedLoop, flat: Mapping[str, Array], runs: int) -> Array:
    """Until the delay has passed, the sensors show the start."""
    start = [flat["q0"][0], flat["v0"][0]]
    nothing_held = np.zeros((runs, system.nv + len(system.sticking)))
    return np.ascontiguousarray(arguments.joined(*start, nothing_held, *start * system.delay))


def _warn_of_divergence(times: Array) -> None:
    if count := int(np.isfinite(times).sum()):
        which = f"{count} of {times.size} rollouts diverged, the first" if times.ndim else "the run diverged"
        warnings.warn(
            f"{which} at {np.nanmin(times):g} s. Lower the gains or the delay, raise the rate, or shorten the "
            "physics step.",
            TorqlineWarning,
            stacklevel=3,
        )
