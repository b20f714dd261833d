"""Poses, Jacobians and velocities in world axes, and the totals that follow from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from torqline._dynamics.inertia import SpatialInertia, moved
from torqline._dynamics.joints import Scalars, joint_motion, matrix_logarithm
from torqline._dynamics.spatial import ZERO, ZERO_MATRIX, ZERO_SPATIAL, Mat, Placement, Spatial, Vec, compose
from torqline._dynamics.tree import Frame, Tree
from torqline._model.joint_types import JointType
from torqline._trace.matrices import Matrix, transposed
from torqline._trace.scalar import Scalar, dot, reciprocal, step


def centred(tree: Tree, placements: Sequence[Placement]) -> list[Placement]:
    """The placements with each of the root's children moved to the origin.

    Uniform gravity cannot tell, and a base thousands of kilometres out then costs no precision.
    """
    return [
        placement if body.parent else placement._replace(translation=ZERO)
        for body, placement in zip(tree.bodies, placements, strict=True)
    ]


def world_poses(tree: Tree, placements: Sequence[Placement]) -> list[Placement]:
    poses = [Placement()]
    for index in tree.moving:
        poses.append(compose(poses[tree.bodies[index].parent], placements[index]))
    return poses


def frame_pose(poses: Sequence[Placement], frame: Frame) -> Placement:
    return compose(poses[frame.body], frame.placement)


@step
def in_child_axes(placement: Placement, vector: Spatial) -> Spatial:
    """Turned only: it stays about the same point."""
    return Spatial(*map(placement.to_child, vector))


@step
def in_parent_axes(placement: Placement, vector: Spatial) -> Spatial:
    return Spatial(*map(placement.to_parent, vector))


@step
def pose_error(pose: Placement, target: Placement) -> Spatial:
    """p* − p, and the rotation vector of R* Rᵀ: both in the parent's axes."""
    turn = Mat(*map(pose.to_parent, target.matrix()))
    return Spatial(target.translation - pose.translation, matrix_logarithm(turn))


@step
def world_axes(kind: JointType, pose: Placement, origin: Vec) -> tuple[Spatial, ...]:
    """The columns of the joint's S in world axes, as the motion of the point `origin`."""
    shifted = pose._replace(translation=pose.translation - origin)
    units = ([float(entry == axis) for entry in kind.free] for axis in kind.free)
    return tuple(shifted.motion_to_parent(joint_motion(kind, unit)) for unit in units)


def _jacobian(tree: Tree, poses: Iterable[tuple[int, Placement]], origin: Vec) -> list[list[Scalar]]:
    """From the bodies that carry the frame, each with its pose."""
    columns = [ZERO_SPATIAL] * tree.nv
    for index, pose in poses:
        body = tree.bodies[index]
        for column, axis in zip(body.velocities, world_axes(body.type, pose, origin), strict=True):
            columns[column] = columns[column] + axis * body.multiplier
    return [list(row) for row in zip(*(column.entries for column in columns), strict=True)]


def jacobian(tree: Tree, poses: Sequence[Placement], frame: Frame) -> list[list[Scalar]]:
    """(6, nv): the velocity of the frame's origin, and its angular velocity, in world axes."""
    path = ((index, poses[index]) for index in tree.ancestry(frame.body))
    return _jacobian(tree, path, frame_pose(poses, frame).translation)


@step
def _parent_pose(pose: Placement, placement: Placement) -> Placement:
    """pose · placement⁻¹"""
    undone = tuple(rotation.transposed() for rotation in reversed(placement.rotations))
    rotation = Placement(pose.rotations + undone).matrix()
    return Placement((rotation,), pose.translation - rotation.apply(placement.translation))


def local_jacobian(tree: Tree, placements: Sequence[Placement], frame: Frame) -> list[list[Scalar]]:
    """The same in the frame's axes: the frame takes the place of the world."""
    path, pose = [], _parent_pose(Placement(), frame.placement)
    for index in tree.ancestry(frame.body):
        path.append((index, pose))
        pose = _parent_pose(pose, placements[index])
    return _jacobian(tree, path, ZERO)


@step
def child_velocity(parent: Spatial, placement: Placement, kind: JointType, v: Scalars) -> Spatial:
    return placement.motion_to_child(parent) + joint_motion(kind, v)


def body_velocities(tree: Tree, placements: Sequence[Placement], v: Sequence[Scalar]) -> list[Spatial]:
    """Each in its own frame."""
    velocities = [ZERO_SPATIAL]
    for body, placement in zip(tree.bodies[1:], placements[1:], strict=True):
        velocities.append(child_velocity(velocities[body.parent], placement, body.type, body.rates(v)))
    return velocities


@step
def _add_energy(total: Scalar, mass: SpatialInertia, velocity: Spatial) -> Scalar:
    return total + dot(velocity.entries, mass.momentum(velocity).entries)


def kinetic_energy(masses: Sequence[SpatialInertia], velocities: Sequence[Spatial]) -> Scalar:
    """½ Σ v · I v"""
    total = 0.0
    for mass, velocity in zip(masses[1:], velocities[1:], strict=True):
        total = _add_energy(total, mass, velocity)
    return total * 0.5


@step
def _add_mass(total: Scalar, first: Vec, mass: SpatialInertia, pose: Placement) -> tuple[Scalar, Vec]:
    return total + mass.total, first + moved(mass, pose).first


def mass_and_first_moment(masses: Sequence[SpatialInertia], poses: Sequence[Placement]) -> tuple[Scalar, Vec]:
    """Σ m and Σ m c of the moving bodies, in the world."""
    total, first = 0.0, ZERO
    for mass, pose in zip(masses[1:], poses[1:], strict=True):
        total, first = _add_mass(total, first, mass, pose)
    return total, first


def center_of_mass(masses: Sequence[SpatialInertia], poses: Sequence[Placement]) -> Vec:
    total, first = mass_and_first_moment(masses, poses)
    centre: Vec = first * reciprocal(total)
    return centre


@step
def _add_inertia(total: SpatialInertia, other: SpatialInertia) -> SpatialInertia:
    return total + other


@step
def _add_column(column: Spatial, axis: Spatial, subtree: SpatialInertia, multiplier: Scalar) -> Spatial:
    momentum: Spatial = subtree.momentum(axis) * multiplier
    return column + momentum


@step
def _about(momentum: Spatial, point: Vec) -> Spatial:
    return Placement((), point).wrench_to_child(momentum)


def _momenta(
    tree: Tree, masses: Sequence[SpatialInertia], poses: Sequence[Placement]
) -> tuple[list[Spatial], SpatialInertia]:
    """For each axis, the momentum I S of its subtree about the world's origin. Also the inertia of all."""
    subtrees = [SpatialInertia()] * len(tree.bodies)
    for index in reversed(tree.moving):
        parent = tree.bodies[index].parent
        subtrees[index] = _add_inertia(subtrees[index], moved(masses[index], poses[index]))
        subtrees[parent] = _add_inertia(subtrees[parent], subtrees[index])
    columns = [ZERO_SPATIAL] * tree.nv
    for body, pose, subtree in zip(tree.bodies[1:], poses[1:], subtrees[1:], strict=True):
        for column, axis in zip(body.velocities, world_axes(body.type, pose, ZERO), strict=True):
            columns[column] = _add_column(columns[column], axis, subtree, body.multiplier)
    return columns, subtrees[0]


def momentum_matrix(tree: Tree, masses: Sequence[SpatialInertia], poses: Sequence[Placement]) -> Matrix:
    """(6, nv), about the centre of mass."""
    columns, whole = _momenta(tree, masses, poses)
    centre = whole.first * reciprocal(whole.total)
    return transposed([_about(x, centre).entries for x in columns])


def center_of_mass_jacobian(
    tree: Tree, masses: Sequence[SpatialInertia], poses: Sequence[Placement]
) -> Matrix:
    """(3, nv): the linear momenta over the mass."""
    columns, whole = _momenta(tree, [x._replace(second=ZERO_MATRIX) for x in masses], poses)
    scale = reciprocal(whole.total)
    return transposed([_times(x.linear, scale) for x in columns])


@step
def _times(vector: Vec, factor: Scalar) -> Vec:
    scaled: Vec = vector * factor
    return scaled


@step
def _add_momentum(
    sums: tuple[Spatial, Scalar, Vec], mass: SpatialInertia, velocity: Spatial, pose: Placement
) -> tuple[Spatial, Scalar, Vec]:
    return sums[0] + pose.wrench_to_parent(mass.momentum(velocity)), *_add_mass(*sums[1:], mass, pose)


def momentum(
    masses: Sequence[SpatialInertia], poses: Sequence[Placement], velocities: Sequence[Spatial]
) -> Spatial:
    """Linear momentum, and angular momentum about the centre of mass, in world axes."""
    sums = ZERO_SPATIAL, 0.0, ZERO
    for mass, pose, velocity in zip(masses[1:], poses[1:], velocities[1:], strict=True):
        sums = _add_momentum(sums, mass, velocity, pose)
    return _about(sums[0], sums[2] * reciprocal(sums[1]))
