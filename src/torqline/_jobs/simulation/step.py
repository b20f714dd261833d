"""One physics step of the closed loop, over generic scalars: sensors, controller, drives, then the plant.

Dry friction, with or without Dahl's state, and the power law are too steep for an explicit step: a sign(v) would
chatter, and let a joint creep that should stick. So each source's effort f is found for the speed at the end of the
step, and held through it. With R the sources' directions, that speed is h R (v / h + a − M⁻¹ Rᵀ f).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.call import Call
from torqline._dynamics.drivetrain import advanced_states, friction_loads, friction_torques, rotor_torques
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.friction import Friction, magnitude
from torqline._dynamics.inertia import SpatialInertia
from torqline._dynamics.surroundings import Applied
from torqline._jobs.control.laws import Gains, Law, Target
from torqline._robot.overrides import Overrides
from torqline._trace.integrators import runge_kutta, stepped
from torqline._trace.loops import flat_outputs
from torqline._trace.operations import apply
from torqline._trace.program import split
from torqline._trace.scalar import Scalar, Vector, dot, is_zero, maximum, reciprocal, select, sign

INTEGRATORS = ("rk4", "semi-implicit", "euler")
TARGETS = ("q_desired", "v_desired", "a_desired")
GIVEN = ("t", "q", "v", *TARGETS)  # what a compiled controller may take from the simulator

_SWEEPS = 12  # each step starts from the last one's answer
_NEWTON_STEPS = 3
_STILL = 1e-15  # rad/s or m/s


def input_name(argument: str) -> str:
    """The step's input for an argument of a compiled controller. A user's names must not clash with the step's."""
    return argument if argument in TARGETS else f"parameters[{argument!r}]"


class ClosedLoop(NamedTuple):
    """All that shapes the compiled step. It carries q, v and, if it needs one, a memory on to the next step."""

    nq: int
    nv: int
    joint_axes: int
    integrator: str
    friction: bool
    sticking: tuple[int, ...]  # the sources of friction that have dry terms or a power law
    friction_states: int  # Dahl's, of the plant
    wrenches: tuple[tuple[str, str], ...]  # frame and axes
    payload_frame: str  # where the plant and the law's model carry the motion's payload; empty for none
    delay: int  # steps
    given: tuple[tuple[str, int], ...]  # the name and the entries of each input that is known before the run
    law: Law | None  # with neither this nor `compiled`, the command is the input "torque"
    compensates: bool
    compiled: Call | None  # a user's function. In the key of a kernel, it equals only the same function
    overrides: Overrides  # of the plant; their values are among `given`

    @property
    def controls(self) -> bool:
        """Whether the controller runs within the step."""
        return bool(self.law or self.compiled)

    @property
    def memory(self) -> tuple[int, int, int, int]:
        """The sizes of its parts: the command and the friction held, Dahl's states, and the sensors' history."""
        return (
            self.nv * self.controls,
            len(self.sticking),
            self.friction_states,
            self.delay * (self.nq + self.nv),
        )

    @property
    def state(self) -> dict[str, int]:
        return _present({"q": self.nq, "v": self.nv, "memory": sum(self.memory)})

    @property
    def inputs(self) -> dict[str, int]:
        """The state comes first. `clock` is 1 if the step starts with a tick, then the time of that tick."""
        sensors = {"clock": 2, "noise": 2 * self.joint_axes} if self.controls else {}
        return _present(self.state | {"seconds": 1} | sensors | dict(self.given))

    @property
    def outputs(self) -> dict[str, int]:
        """The next state, then values at the start of the step. `alarm` is large or NaN once a run diverges."""
        return self.state | {"a": self.nv, "tau": self.nv, "command": self.nv, "alarm": 1}

    def sensed(
        self, dynamics: Dynamics, noise: Vector, q: Vector, v: Vector, memory: Vector = ()
    ) -> tuple[Vector, Vector]:
        """The q and v that the controller sees: those of `delay` steps ago, with noise on the joints."""
        if self.delay:
            q, v = split(memory[-self.nq - self.nv :], (self.nq, self.nv))
        base = [0.0] * (self.nv - self.joint_axes)
        return (
            dynamics.integrate(q, [*base, *noise[: self.joint_axes]], 1.0),
            stepped(v, [*base, *noise[self.joint_axes :]], 1.0),
        )

    def step(self, plant: Dynamics, *arguments: Any) -> list[Any]:
        """From `inputs` to `outputs`. With a law, the controller's `Dynamics` comes before the inputs."""
        given = dict(zip(self.inputs, arguments[bool(self.law) :], strict=True))
        q, v, (seconds,) = given["q"], given["v"], given["seconds"]
        efforts: Vector
        a: Vector
        net: Vector
        held, efforts, states, history = split(given.get("memory", ()), self.memory)
        # Without a compiler one run comes as floats, whose zeros would drop the sources that `sticking` counts.
        numbers = [
            [np.array([x]) if isinstance(x, float) else x for x in given[name]]
            for name in self.overrides.inputs
        ]
        plant = self.overrides.applied(plant, numbers)
        model = arguments[0] if self.law else plant
        if self.payload_frame:
            payload = SpatialInertia.from_parameters(given["payload"])
            plant, model = (x.with_mass(self.payload_frame, payload) for x in (plant, model))
        fresh = self._command(model, given) if self.controls else given["torque"]
        command = [*[0.0] * (self.nv - len(fresh)), *fresh]
        if held:
            held = command = [select(0.0, given["clock"][0], *x) for x in zip(command, held, strict=True)]
        lowest, highest = split(given["torque_limits"], (self.nv, self.nv))
        tau = [_clipped(*entry) for entry in zip(command, lowest, highest, strict=True)]
        wrenches = [Applied(*x, given[f"wrenches[{i}]"]) for i, x in enumerate(self.wrenches)]

        whole, plant = plant.with_friction_states(states) if states else plant, _smooth(plant)
        net, a = tau, plant.forward_dynamics(q, v, tau, wrenches=wrenches, friction=self.friction)
        if self.sticking:
            efforts, net, a = _held_friction(whole, self.sticking, q, v, net, a, efforts, seconds)

        def rate(halves: int, state: Vector) -> Vector:
            q, v = state[: self.nq], state[self.nq :]
            later = (
                plant.forward_dynamics(q, v, net, wrenches=wrenches, friction=self.friction) if halves else a
            )
            return [*plant.position_rate(q, v), *later]

        if self.integrator == "rk4":
            q_next, v_next = split(runge_kutta(rate, [*q, *v], seconds), (self.nq, self.nv))
            q_next, speeds = list(plant.integrate(q_next, [0.0] * self.nv, 0.0)), (v, v_next)  # it normalises
        else:
            v_next = stepped(v, a, seconds)
            speeds = (v, v) if self.integrator == "euler" else (v_next, v_next)
            q_next = list(plant.integrate(q, speeds[0], seconds))
        if states:  # they follow the travel that this integrator gives
            states = advanced_states(whole.tree, whole.frictions, states, *speeds, seconds)
        memory = [*held, *efforts, *states, *[*q, *v, *history][: len(history)]]
        watched = [*v, *a, *command]
        return [q_next, v_next, *[memory] * bool(memory), a, tau, command, [dot(watched, watched)]]

    def _command(self, model: Dynamics, given: dict[str, Vector]) -> Vector:
        q, v = self.sensed(model, given["noise"], *(given[name] for name in self.state))
        if self.compiled:
            definition, state = self.compiled.definition, {"t": given["clock"][1:], "q": q, "v": v}
            inputs = [list(state[x] if x in state else given[input_name(x)]) for x in definition.inputs]
            return flat_outputs(definition.function(self.compiled.parameters, *inputs))[0]
        assert self.law is not None
        target = Target(*(given.get(name, ()) for name in (*TARGETS, "friction_states")))
        return self.law(model, q, v, target, Gains.of(given["gains"]), self.compensates)


def _present(sizes: dict[str, int]) -> dict[str, int]:
    return {name: size for name, size in sizes.items() if size}


def _clipped(x: Scalar, lowest: Scalar, highest: Scalar) -> Scalar:
    return select(highest, x, highest, select(x, lowest, lowest, x))


def _smooth(plant: Dynamics) -> Dynamics:
    """With only the friction that the integrator takes."""
    return plant.with_friction_laws([Friction(x.viscous, offset=x.offset) for x in plant.friction_laws])


def _held_friction(
    plant: Dynamics,
    sources: Sequence[int],
    q: Vector,
    v: Vector,
    net: Vector,
    a: Vector,
    last: Vector,
    seconds: Scalar,
) -> tuple[Vector, Vector, Vector]:
    """Each source's effort, by projected Gauss-Seidel from the `last` step's; and `net` and `a` with those efforts.

    `net` is the joints' torque, and `a` their acceleration, without them.
    """
    tree, laws, efforts = plant.tree, [plant.friction_laws[source] for source in sources], list(last)
    directions = list(map(plant.friction_directions(q).__getitem__, sources))
    responses = plant.solve(plant.mass_matrix(q), directions)
    matrix = [[dot(direction, response) for response in responses] for direction in directions]
    to_stop = stepped(a, v, reciprocal(seconds))
    wanted, speeds = ([dot(direction, x) for direction in directions] for x in (to_stop, v))
    inverses = [reciprocal(row[i]) for i, row in enumerate(matrix)]

    def loads(torques: Vector, a: Vector) -> Vector:
        """The load of each source: the torque less the rotors' share."""
        found = friction_loads(tree, stepped(torques, rotor_torques(tree, plant.rotors, a), -1.0))
        return [found[source] if source < len(found) else 0.0 for source in sources]

    zeros = [0.0] * tree.nv
    free_loads = loads(stepped(net, friction_torques(tree, _smooth(plant).frictions, v, zeros), -1.0), a)
    # The friction of a passive joint is itself part of the load.
    taken = [x if k < len(tree.frictions) else zeros for k, x in zip(sources, directions, strict=True)]
    reliefs = list(zip(*map(loads, taken, responses), strict=True))
    unloaded = [law.dry_level(speed) for law, speed in zip(laws, speeds, strict=True)]
    shares = [1.0] * len(laws)
    for sweep in range(_SWEEPS):
        for i, (law, row) in enumerate(zip(laws, matrix, strict=True)):
            stopping = efforts[i] + (wanted[i] - dot(row, efforts)) * inverses[i]
            level = unloaded[i] + law.load_coefficient * magnitude(free_loads[i] - dot(reliefs[i], efforts))
            mobility = seconds * row[i]  # the speed that one unit of effort takes away
            if not is_zero(law.power_law) and sweep in (0, _SWEEPS // 2):
                excess = stopping - _dry(law, level, stopping, mobility * shares[i] * seconds)
                shares[i] = _share_left(law, magnitude(excess) * mobility, mobility)
            dry = _dry(law, level, stopping, mobility * shares[i] * seconds)
            efforts[i] = dry + (stopping - dry) * (1.0 - shares[i])
    for effort, direction, response in zip(efforts, directions, responses, strict=True):
        net, a = stepped(net, direction, -effort), stepped(a, response, -effort)
    return efforts, net, a


def _dry(law: Friction, level: Scalar, stopping: Scalar, compliance: Scalar) -> Scalar:
    """The effort that stops the shaft, up to `level`. With Dahl's state, a spring takes the place of the stop.

    `compliance` is the travel in one step that one unit of effort takes away.
    """
    if law.state is None:
        return _clipped(stopping, -level, level)
    now = level * law.state
    slope = level * (1.0 - law.state * sign(stopping - now)) * reciprocal(law.dahl_displacement)
    stiffness = slope * compliance
    return _clipped(now + (stopping - now) * stiffness * reciprocal(1.0 + stiffness), -level, level)


def _share_left(law: Friction, speed: Scalar, mobility: Scalar) -> Scalar:
    """The share w / speed that the power law leaves: w + mobility · p · w^α = speed, by Newton's method on log w."""
    left = speed = maximum(speed, _STILL)
    for _ in range(_NEWTON_STEPS):
        taken = mobility * law.power_law * apply("pow", left, law.power_exponent)
        flatness = (left + taken) * reciprocal(left + law.power_exponent * taken)
        left = maximum(left * apply("pow", speed * reciprocal(left + taken), flatness), _STILL * _STILL)
    return left * reciprocal(speed)
