"""Recursive Newton-Euler: motions outward, wrenches inward. Every vector is in its own body's frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torqline._dynamics.inertia import SpatialInertia
from torqline._dynamics.joints import Scalars, free_entries, joint_motion
from torqline._dynamics.spatial import Mat, Placement, Spatial, Vec
from torqline._dynamics.tree import Tree
from torqline._model.joint_types import JointType
from torqline._trace.scalar import Scalar, step


class Motion(NamedTuple):
    """ω, ω̇ and the acceleration of the frame's origin, gravity counted as an upward acceleration."""

    omega: Vec
    alpha: Vec
    acceleration: Vec

    def gradient(self) -> Mat:
        """U = [ω̇]× + [ω]×[ω]×: a point x of the body accelerates at a + U x."""
        (x, y, z), alpha = self.omega, self.alpha
        return Mat(
            Vec(-(y * y + z * z), x * y - alpha.z, x * z + alpha.y),
            Vec(x * y + alpha.z, -(x * x + z * z), y * z - alpha.x),
            Vec(x * z - alpha.y, y * z + alpha.x, -(x * x + y * y)),
        )

    def carried_to(self, placement: Placement) -> Motion:
        """The motion of a frame welded on at `placement`."""
        acceleration = self.acceleration + self.gradient().apply(placement.translation)
        return Motion(*map(placement.to_child, (self.omega, self.alpha, acceleration)))


@step
def outward(parent: Motion, placement: Placement, kind: JointType, v: Scalars, a: Scalars) -> Motion:
    """A body's motion, from its parent's and its joint's."""
    omega, alpha, acceleration = parent.carried_to(placement)
    velocity, rate = joint_motion(kind, v), joint_motion(kind, a)
    return Motion(
        omega + velocity.angular,
        alpha + omega.cross(velocity.angular) + rate.angular,
        acceleration + (omega + omega + velocity.angular).cross(velocity.linear) + rate.linear,
    )


@step
def net_wrench(motion: Motion, mass: SpatialInertia) -> Spatial:
    """Newton and Euler about the origin: F = ∫ (a + U x) dm and N = ∫ x × (a + U x) dm."""
    u, k = motion.gradient(), mass.second
    force = motion.acceleration * mass.total + u.apply(mass.first)
    # ∫ x × U x dm, which is I ω̇ + ω × I ω
    spin = Vec(
        k.x.y * u.z.x - k.x.z * u.y.x + k.y.y * u.z.y - k.z.z * u.y.z + k.y.z * (u.z.z - u.y.y),
        k.y.z * u.x.y - k.x.y * u.z.y + k.z.z * u.x.z - k.x.x * u.z.x + k.x.z * (u.x.x - u.z.z),
        k.x.z * u.y.z - k.y.z * u.x.z + k.x.x * u.y.x - k.y.y * u.x.y + k.x.y * (u.y.y - u.x.x),
    )
    return Spatial(force, spin + mass.first.cross(motion.acceleration))


@step
def inward(parent: Spatial, placement: Placement, child: Spatial) -> Spatial:
    """What a parent's joint must bear, now that it also carries this child."""
    return parent + placement.wrench_to_parent(child)


def joint_wrenches(
    tree: Tree,
    masses: Sequence[SpatialInertia],
    placements: Sequence[Placement],
    v: Sequence[Scalar],
    a: Sequence[Scalar],
    root: Motion,
    external: Mapping[int, Spatial],
) -> list[Spatial]:
    """The wrench of each parent on its child, and first that of the mount on the root."""
    motions: list[Motion] = []
    wrenches: list[Spatial] = []

    def visit(motion: Motion) -> None:
        index = len(motions)
        wrench = net_wrench(motion, masses[index])
        motions.append(motion)
        wrenches.append(wrench - external[index] if index in external else wrench)

    visit(root)
    for index, going_out in tree.walk():
        body = tree.bodies[index]
        if going_out:
            visit(outward(motions[body.parent], placements[index], body.type, body.rates(v), body.rates(a)))
        else:
            wrenches[body.parent] = inward(wrenches[body.parent], placements[index], wrenches[index])
    return wrenches


def joint_torques(tree: Tree, wrenches: Sequence[Spatial]) -> list[Scalar]:
    """τ = Gᵀ Sᵀ f: each wrench along its joint's free axes, a mimic joint's passed on to its leader."""
    torques = [0.0] * tree.nv
    for body, wrench in zip(tree.bodies[1:], wrenches[1:], strict=True):
        for column, torque in zip(body.velocities, free_entries(body.type, wrench), strict=True):
            torques[column] = torques[column] + torque * body.multiplier
    return torques
