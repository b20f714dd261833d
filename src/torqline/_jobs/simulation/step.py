"""One physics step of the closed loop, over generic scalars: sensors, controller, drives, then the plant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from torqline._dynamics.dynamics import Applied, Dynamics
from torqline._jobs.control.laws import Gains, Law, Target
from torqline._trace.integrators import runge_kutta, stepped
from torqline._trace.scalar import Scalar, Vector, dot, reciprocal, select

INTEGRATORS = ("rk4", "semi-implicit", "euler")
_FRICTION_SWEEPS = 12  # each step starts from the last one's answer


class ClosedLoop(NamedTuple):
    """All that shapes the compiled step. Its state is q, v, the command held, Coulomb friction, and history."""

    nq: int
    nv: int
    joint_positions: int
    joint_axes: int
    integrator: str
    friction: bool
    sticking: tuple[int, ...]  # the sources of friction that have a Coulomb part
    wrenches: tuple[tuple[str, str], ...]  # frame and axes
    inertias: int  # entries; none for the plant's own
    delay: int  # steps
    law: Law | None
    compensates: bool

    @property
    def parts(self) -> list[slice]:
        sizes = (self.nq, self.nv, self.nv, len(self.sticking), self.delay * (self.nq + self.nv))
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    @property
    def inputs(self) -> dict[str, int]:
        """`clock` is the step's seconds, and 1 if it starts with a tick. `torque` is an open-loop command."""
        axes = self.joint_axes
        sizes = {"state": self.parts[-1].stop, "clock": 2, "limits": 2 * self.nv}
        if self.law:
            sizes |= {"q_desired": self.joint_positions, "v_desired": axes, "a_desired": axes}
            sizes |= {"gains": 2 * axes + 1, "noise": 2 * axes}
        else:
            sizes["torque"] = self.nv
        optional = {"wrenches": 6 * len(self.wrenches), "inertias": self.inertias}
        return sizes | {name: size for name, size in optional.items() if size}

    def sensed(self, dynamics: Dynamics, state: Vector, noise: Vector) -> tuple[Vector, Vector]:
        """The q and v that the controller sees: those of `delay` steps ago, with noise on the joints."""
        both = state[-self.nq - self.nv :] if self.delay else state[: self.nq + self.nv]
        base = [0.0] * (self.nv - self.joint_axes)
        q = dynamics.integrate(both[: self.nq], [*base, *noise[: self.joint_axes]], 1.0)
        return q, stepped(both[self.nq :], [*base, *noise[self.joint_axes :]], 1.0)

    def step(self, plant: Dynamics, *arguments: Any) -> list[Any]:
        """The next state; and at the start of the step, the acceleration and the torque applied.

        With a law, the controller's `Dynamics` comes before the inputs.
        """
        given = dict(zip(self.inputs, arguments[bool(self.law) :], strict=True))
        q, v, held, coulomb, history = (given["state"][part] for part in self.parts)
        seconds, is_tick = given["clock"]
        if self.inertias:
            plant = plant.with_inertias(given["inertias"])
        fresh = self._command(arguments[0], given) if self.law else given["torque"]
        command = [select(0.0, is_tick, new, old) for new, old in zip(fresh, held, strict=True)]
        lowest, highest = given["limits"][: self.nv], given["limits"][self.nv :]
        tau = [_clipped(*entry) for entry in zip(command, lowest, highest, strict=True)]
        wrenches = [Applied(*x, given["wrenches"][6 * i : 6 * i + 6]) for i, x in enumerate(self.wrenches)]

        bounds = [plant.frictions[source].coulomb for source in self.sticking]
        plant = replace(plant, frictions=tuple(source._replace(coulomb=0.0) for source in plant.frictions))
        net, a = tau, plant.forward_dynamics(q, v, tau, wrenches=wrenches, friction=self.friction)
        if self.sticking:
            couplings = [dict(plant.tree.frictions[source]) for source in self.sticking]
            directions = [[weights.get(axis, 0.0) for axis in range(self.nv)] for weights in couplings]
            responses = plant.solve(plant.mass_matrix(q), directions)
            to_stop = stepped(a, v, reciprocal(seconds))
            coulomb = _coulomb_friction(directions, responses, to_stop, bounds, coulomb)
            for effort, direction, response in zip(coulomb, directions, responses, strict=True):
                net, a = stepped(net, direction, -effort), stepped(a, response, -effort)

        def accelerate(q: Vector, v: Vector) -> Vector:
            return plant.forward_dynamics(q, v, net, wrenches=wrenches, friction=self.friction)

        moved = self._advanced(plant, accelerate, q, v, a, seconds)
        return [[*moved, *command, *coulomb, *[*q, *v, *history][: len(history)]], a, tau]

    def _command(self, model: Dynamics, given: dict[str, Vector]) -> Vector:
        assert self.law is not None
        q, v = self.sensed(model, given["state"], given["noise"])
        target = Target(given["q_desired"], given["v_desired"], given["a_desired"])
        torques = self.law(model, q, v, target, Gains.of(given["gains"]), self.compensates)
        return [0.0] * (self.nv - self.joint_axes) + torques

    def _advanced(
        self,
        plant: Dynamics,
        accelerate: Callable[[Vector, Vector], Vector],
        q: Vector,
        v: Vector,
        a: Vector,
        seconds: Scalar,
    ) -> list[Scalar]:
        """q and v after the step. `a` is the acceleration at its start."""
        if self.integrator != "rk4":
            faster = stepped(v, a, seconds)
            return [*plant.integrate(q, v if self.integrator == "euler" else faster, seconds), *faster]

        def rate(halves: int, state: Vector) -> Vector:
            q, v = state[: self.nq], state[self.nq :]
            return [*plant.position_rate(q, v), *(accelerate(q, v) if halves else a)]

        end = runge_kutta(rate, [*q, *v], seconds)
        normalised = plant.integrate(end[: self.nq], [0.0] * self.nv, 0.0)
        return [*normalised, *end[self.nq :]]


def _clipped(x: Scalar, lowest: Scalar, highest: Scalar) -> Scalar:
    return select(highest, x, highest, select(x, lowest, lowest, x))


def _coulomb_friction(
    directions: Sequence[Vector], responses: Sequence[Vector], to_stop: Vector, bounds: Vector, guess: Vector
) -> list[Scalar]:
    """The friction f to hold through a step: what stops each source by its end, or else its bound.

    A sign(v) would chatter, and let a joint creep that should stick. With R the `directions`, this solves
    R M⁻¹ Rᵀ f = R (v / h + a) for |f| ≤ bound, by projected Gauss-Seidel. `responses` is R M⁻¹.
    """
    matrix = [[dot(direction, response) for response in responses] for direction in directions]
    wanted, efforts = [dot(direction, to_stop) for direction in directions], list(guess)
    inverses = [reciprocal(row[i]) for i, row in enumerate(matrix)]
    for _ in range(_FRICTION_SWEEPS):
        for i, row in enumerate(matrix):
            effort = efforts[i] + (wanted[i] - dot(row, efforts)) * inverses[i]
            efforts[i] = _clipped(effort, -bounds[i], bounds[i])
    return efforts
