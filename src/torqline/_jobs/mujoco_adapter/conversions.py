"""States, accelerations and forces, each way, over generic scalars.

MuJoCo has every joint of the cut tree, and a free joint's linear part in world axes: ṗ = R v, p̈ = R (a + ω × v),
and the force R f. All else is a change of order.
"""

from __future__ import annotations

from collections.abc import Iterator

from torqline._dynamics.closed import ClosedDynamics
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.spatial import Vec, quaternion_rotation
from torqline._dynamics.tree import Body
from torqline._jobs.mujoco_adapter.matching import Layout, Place
from torqline._model.joint_types import FLOATING
from torqline._trace.scalar import Scalar, Vector


def _joints(dynamics: Dynamics, layout: Layout, own: bool = False) -> Iterator[tuple[Body, Place]]:
    """With `own`, only those that have entries of q, in that order."""
    tree = dynamics.tree
    for place in layout.places[: len(tree.independent) if own else None]:
        yield tree.bodies[tree.index_of[place.joint]], place


def _picked(values: Vector, addresses: tuple[int, ...]) -> list[Scalar]:
    return [values[address] for address in addresses]


def _put(values: list[Scalar], addresses: tuple[int, ...], entries: Vector) -> None:
    for address, entry in zip(addresses, entries, strict=True):
        values[address] = entry


def _to_world(body: Body, position: Vector, entries: Vector) -> Vector:
    if body.type != FLOATING:
        return entries
    return [*quaternion_rotation(position[3:]).apply(Vec(*entries[:3])), *entries[3:]]


def _to_body(body: Body, place: Place, qpos: Vector, values: Vector) -> Vector:
    """The joint's entries of one of MuJoCo's vectors."""
    entries = _picked(values, place.dofs)
    if body.type != FLOATING:
        return entries
    rotation = quaternion_rotation(_picked(qpos, place.qpos[3:]))
    return [*rotation.transposed().apply(Vec(*entries[:3])), *entries[3:]]


def _with_turning(body: Body, v: Vector, a: Vector, sign: float) -> Vector:
    """a ± ω × v"""
    if body.type != FLOATING:
        return a
    return [*(Vec(*a[:3]) + Vec(*v[3:]).cross(Vec(*v[:3])) * sign), *a[3:]]


def _positions(dynamics: Dynamics, qpos: Vector, layout: Layout) -> Vector:
    q = [x for _, place in _joints(dynamics, layout, own=True) for x in _picked(qpos, place.qpos)]
    dynamics.check_quaternions(q)
    return q


def _whole(dynamics: Dynamics, *motion: Vector) -> list[Vector]:
    """q, v and so on, each followed by the entries of the passive joints."""
    dynamics.check_quaternions(motion[0])
    return [[*own, *passive] for own, passive in zip(motion, dynamics.passive_motion(*motion), strict=False)]


def state(dynamics: Dynamics, qpos: Vector, qvel: Vector, *, layout: Layout) -> list[Vector]:
    v = [x for joint in _joints(dynamics, layout, own=True) for x in _to_body(*joint, qpos, qvel)]
    return [_positions(dynamics, qpos, layout), v]


def mujoco_state(dynamics: Dynamics, q: Vector, v: Vector, *, layout: Layout) -> list[Vector]:
    qpos, qvel, (x, rates) = list(layout.rest), [0.0] * layout.nv, _whole(dynamics, q, v)
    for body, place in _joints(dynamics, layout):
        _put(qpos, place.qpos, body.position(x))
        _put(qvel, place.dofs, _to_world(body, body.position(x), body.rates(rates)))
    return [qpos, qvel]


def acceleration(
    dynamics: Dynamics, qpos: Vector, qvel: Vector, qacc: Vector, *, layout: Layout
) -> list[Vector]:
    _positions(dynamics, qpos, layout)
    a = list[Scalar]()
    for body, place in _joints(dynamics, layout, own=True):
        a += _with_turning(body, _to_body(body, place, qpos, qvel), _to_body(body, place, qpos, qacc), -1.0)
    return [a]


def mujoco_acceleration(
    dynamics: Dynamics, q: Vector, v: Vector, a: Vector, *, layout: Layout
) -> list[Vector]:
    qacc, (x, rates, accelerations) = [0.0] * layout.nv, _whole(dynamics, q, v, a)
    for body, place in _joints(dynamics, layout):
        classical = _with_turning(body, body.rates(rates), body.rates(accelerations), 1.0)
        _put(qacc, place.dofs, _to_world(body, body.position(x), classical))
    return [qacc]


def forces(dynamics: Dynamics, qpos: Vector, qfrc: Vector, *, layout: Layout) -> list[Vector]:
    """τ = Gᵀ f, which does the same work. So passive and mimic joints pass their forces on."""
    q, tree = _positions(dynamics, qpos, layout), dynamics.tree
    tau = [0.0] * (tree.loops.cut if tree.loops else tree).nv
    for body, place in _joints(dynamics, layout):
        for column, force in zip(body.velocities, _to_body(body, place, qpos, qfrc), strict=True):
            tau[column] = tau[column] + force * body.multiplier
    return [dynamics.assembled(q).project(tau) if isinstance(dynamics, ClosedDynamics) else tau]


def mujoco_forces(dynamics: Dynamics, q: Vector, tau: Vector, *, layout: Layout) -> list[Vector]:
    dynamics.check_quaternions(q)
    qfrc = [0.0] * layout.nv
    for body, place in _joints(dynamics, layout, own=True):
        _put(qfrc, place.dofs, _to_world(body, body.position(q), body.rates(tau)))
    return [qfrc]
