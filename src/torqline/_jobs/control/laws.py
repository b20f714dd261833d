"""The control laws, over generic scalars. The controllers, the simulator and the C export share them.

A floating base is not actuated: q and v include it, but targets, gains and torques hold the joints alone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from torqline._dynamics.drivetrain import rotor_torques
from torqline._dynamics.dynamics import Dynamics
from torqline._model.coordinates import BASE_AXES
from torqline._trace.integrators import stepped
from torqline._trace.scalar import Scalar, Vector, dot


class Target(NamedTuple):
    """The desired position and velocity at this tick, and the desired acceleration `Gains.ahead` later."""

    q: Vector
    v: Vector
    a: Vector
    friction_states: Vector = ()  # Dahl's, along the desired motion. Without them each shaft slides.


class Gains(NamedTuple):
    """One kp and kd for each joint axis. `ahead` is half the period, in s; 0 turns the look-ahead off."""

    kp: Vector
    kd: Vector
    ahead: Scalar = 0.0

    @staticmethod
    def of(entries: Vector) -> Gains:
        """From every kp, every kd, then `ahead`."""
        axes = len(entries) // 2
        return Gains(entries[:axes], entries[axes:-1], entries[-1])


Law = Callable[["Dynamics", Vector, Vector, Target, Gains, bool], list[Scalar]]


def computed_torque(
    dynamics: Dynamics, q: Vector, v: Vector, target: Target, gains: Gains, friction: bool = False
) -> list[Scalar]:
    """τ = ID(q, v, u) with u = a_d + Kd ė + Kp e, at the state expected halfway through the period."""
    u = _plus(target.a, feedback(dynamics, q, v, target, gains))
    return model_torques(dynamics, q, v, u, gains.ahead, target if friction else None)


def pd_gravity(
    dynamics: Dynamics, q: Vector, v: Vector, target: Target, gains: Gains, friction: bool = False
) -> list[Scalar]:
    """τ = g(q) + Kd ė + Kp e. A floating robot falls freely, so its joints hold only the springs."""
    weight = dynamics.spring_torque(q)[BASE_AXES:] if len(v) > len(target.v) else dynamics.gravity_torque(q)
    torques = feedback(dynamics, q, v, target, gains)
    if friction:
        torques = _plus(torques, _friction(dynamics, q, target, 0.0, _with_base([0.0] * len(v), weight)))
    return _plus(torques, weight)


def pd_feedforward(
    dynamics: Dynamics, q: Vector, v: Vector, target: Target, gains: Gains, friction: bool = False
) -> list[Scalar]:
    """τ = ID(q_d, v_d, a_d) + Kd ė + Kp e, with the first term halfway through the period."""
    planned = _with_base(q, target.q), _with_base(v, target.v), target.a
    feedforward = model_torques(dynamics, *planned, gains.ahead, target if friction else None)
    return _plus(feedforward, feedback(dynamics, q, v, target, gains))


def model_torques(
    dynamics: Dynamics, q: Vector, v: Vector, a: Vector, ahead: Scalar, sliding: Target | None
) -> list[Scalar]:
    """For the joint accelerations `a`, `ahead` seconds from now. With them, the friction of the motion `sliding`."""
    torques = _torques_ahead(dynamics, q, v, a, ahead)
    if sliding is None:
        return torques
    return _plus(torques, _friction(dynamics, q, sliding, ahead, _load(dynamics, torques, a)))


def free_base_dynamics(
    dynamics: Dynamics, q: Vector, v: Vector, a: Vector, friction: bool = False
) -> tuple[list[Scalar], list[Scalar]]:
    """The acceleration of a base that nothing holds, and the joint torques, for joint accelerations `a`.

    With b = ID(q, v, [0, a]):  a_b = −H_b⁻¹ b_b  and  τ = b_m + H_bmᵀ a_b.
    """
    held = dynamics.inverse_dynamics(q, v, [0.0] * BASE_AXES + list(a))
    columns = [row[:BASE_AXES] for row in dynamics.mass_matrix(q)]
    (base,) = dynamics.solve(columns[:BASE_AXES], [[-x for x in held[:BASE_AXES]]])
    torques = _plus(held[BASE_AXES:], [dot(row, base) for row in columns[BASE_AXES:]])
    if not friction:
        return base, torques
    return base, _plus(torques, dynamics.friction_torque(v, _load(dynamics, torques, a), q)[BASE_AXES:])


def _plus(left: Vector, right: Vector) -> list[Scalar]:
    return stepped(left, right, 1.0)


def _with_base(whole: Vector, joints: Vector) -> list[Scalar]:
    return [*whole[: len(whole) - len(joints)], *joints]


def feedback(dynamics: Dynamics, q: Vector, v: Vector, target: Target, gains: Gains) -> list[Scalar]:
    """Kp e + Kd ė"""
    base = len(v) - len(target.v)
    errors = dynamics.difference(q, _with_base(q, target.q))[base:]
    return [
        kp * error + kd * (wanted - actual)
        for kp, kd, error, wanted, actual in zip(gains.kp, gains.kd, errors, target.v, v[base:], strict=True)
    ]


def _torques_ahead(dynamics: Dynamics, q: Vector, v: Vector, a: Vector, ahead: Scalar) -> list[Scalar]:
    """The joint torques for the joint accelerations `a`, once they have acted for `ahead` seconds."""
    later = dynamics.integrate(q, v, ahead)
    if len(a) == len(v):
        return dynamics.inverse_dynamics(later, stepped(v, a, ahead), a)
    base, _ = free_base_dynamics(dynamics, q, v, a)
    return free_base_dynamics(dynamics, later, stepped(v, [*base, *a], ahead), a)[1]


def _load(dynamics: Dynamics, torques: Vector, a: Vector) -> list[Scalar]:
    """(nv,): what friction grows with. It is the joints' torques less the rotors' share."""
    rest = [0.0] * dynamics.tree.nv
    rotors = rotor_torques(dynamics.tree, dynamics.rotors, _with_base(rest, a))
    return stepped(_with_base(rest, torques), rotors, -1.0)


def _friction(dynamics: Dynamics, q: Vector, target: Target, ahead: Scalar, load: Vector) -> list[Scalar]:
    """At the desired velocity: at the measured one, noise would flip the Coulomb term of a joint at rest."""
    if target.friction_states:
        dynamics = dynamics.with_friction_states(target.friction_states)
    base = [0.0] * (dynamics.tree.nv - len(target.v))
    return dynamics.friction_torque(base + stepped(target.v, target.a, ahead), load, q)[len(base) :]
