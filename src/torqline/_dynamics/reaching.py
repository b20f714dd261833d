"""One step of inverse kinematics: damped least squares within the joints' limits.

The damping is in proportion to the squared error, as in Sugihara (2011). Steps are then short far from the target,
and become Newton's near it, whatever the rank of the Jacobian.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from torqline._dynamics import kinematics
from torqline._dynamics.frames import Kinematics, checked_pose
from torqline._dynamics.joints import Scalars
from torqline._dynamics.spatial import Mat, Placement, Vec
from torqline._dynamics.tree import Frame, Tree
from torqline._trace.matrices import solve_symmetric, transposed
from torqline._trace.scalar import (
    Scalar,
    Vector,
    dot,
    is_zero,
    maximum,
    minimum,
    reciprocal,
    select,
    sqrt,
    step,
)

UNBOUNDED = 1e30  # stands for an infinite limit
_DAMPING, _LEAST_DAMPING = 0.25, 1e-10


class _Axis(NamedTuple):
    """An entry of v that moves the frame. Lengths are in units of the task's size, so that all is about 1."""

    column: Scalars  # of the Jacobian
    least: Scalar  # the steps that reach its limits
    most: Scalar
    free: Scalar  # 1, or 0 if it is held at a limit
    held: Scalar  # the step that it takes if it is not free


class _System(NamedTuple):
    """J Jᵀ + λ 1 of the free axes, by its lower triangle, and the error that is left for them."""

    matrix: tuple[Scalars, ...]
    error: Scalars


def _scaled(entries: Scalars, factor: Scalar) -> Scalars:
    return (*(x * factor for x in entries[:3]), *entries[3:])


@step
def _axis(column: Scalars, error: Scalars, size: Scalar, slides: bool, q: Scalar, bounds: Scalars) -> _Axis:
    """It starts held if it is at a limit and the error pushes it outward."""
    per_size = reciprocal(size)
    column = tuple(x * (size if slides else 1.0) for x in _scaled(column, per_size))
    least, most = ((bound - q) * (per_size if slides else 1.0) for bound in bounds)
    room = select(dot(column, error), 0.0, -least, most)
    return _Axis(column, least, most, select(0.0, room, 1.0, 0.0), 0.0)


@step
def _add(system: _System, axis: _Axis) -> _System:
    free = [x * axis.free for x in axis.column]
    return _System(
        tuple(
            tuple(x + free[i] * axis.column[j] for j, x in enumerate(row))
            for i, row in enumerate(system.matrix)
        ),
        tuple(x - entry * axis.held for x, entry in zip(system.error, axis.column, strict=True)),
    )


@step
def _solve(system: _System) -> Scalars:
    (solution,), _ = solve_symmetric(system.matrix, [transposed([system.error])])
    return tuple(x for (x,) in solution)


def _multipliers(axes: Sequence[_Axis], error: Scalars, damping: Scalar) -> Scalars:
    """y = (J Jᵀ + λ 1)⁻¹ e. The free axes step by Jᵀ y."""
    system = _System(tuple((*[0.0] * i, damping) for i in range(len(error))), error)
    for axis in axes:
        system = _add(system, axis)
    return _solve(system)


@step
def _step(axis: _Axis, multipliers: Scalars) -> Scalar:
    return dot(axis.column, multipliers) * axis.free + axis.held


@step
def _clipped(x: Scalar, least: Scalar, most: Scalar) -> Scalar:
    return minimum(maximum(x, least), most)


@step
def _held_at_limit(axis: _Axis, multipliers: Scalars) -> _Axis:
    """If its step would cross a limit, it goes that far and no further."""
    wanted = _step(axis, multipliers)
    crosses = select(wanted, axis.least, 1.0, select(axis.most, wanted, 1.0, 0.0))
    return axis._replace(
        free=axis.free * (1.0 - crosses), held=_clipped(wanted, axis.least, axis.most) * crosses
    )


def arm_length(tree: Tree, frame: Frame) -> float:
    """Of the links from the first joint out to the frame, or 1 m if they have none."""
    bodies = (tree.bodies[i] for i in tree.ancestry(frame.body))
    links = [frame.placement, *(body.origin for body in bodies if body.parent)]
    length = sum(math.hypot(*link.translation) for link in links)
    return length if length > 1e-6 else 1.0


def reaching_step(
    robot: Kinematics, q: Vector, target: Vector, lower: Vector, upper: Vector, *, frame: str, length: float
) -> tuple[Vector, Scalar]:
    """The next q, and the length of the pose error at this one. `target` is a point, or a pose's 16 entries."""
    tree, place = robot.tree, robot.tree.frame_named[frame]
    if tree.loops:
        *rows, _ = robot.pose(q, frame=frame)
        pose = Placement((Mat(*(Vec(*row[:3]) for row in rows)),), Vec(*(row[3] for row in rows)))
        jacobian = robot.jacobian(q, frame=frame)
    else:
        poses = kinematics.world_poses(tree, tree.placements(q))
        pose, jacobian = kinematics.frame_pose(poses, place), kinematics.jacobian(tree, poses, place)
    error: Scalars = (
        tuple(Vec(*target) - pose.translation)
        if len(target) == 3
        else kinematics.pose_error(pose, checked_pose(target)).entries
    )
    miss, size = sqrt(dot(error, error)), maximum(sqrt(dot(error[:3], error[:3])), length)
    error = _scaled(error, reciprocal(size))
    damping = dot(error, error) * _DAMPING + _LEAST_DAMPING

    columns = transposed(jacobian[: len(error)])
    axes, units = dict[int, _Axis](), dict[int, Scalar]()
    for body in tree.independent:
        first = body.positions[0]
        bounds = (lower[first], upper[first]) if len(body.positions) == 1 else (-UNBOUNDED, UNBOUNDED)
        for index, direction in zip(body.velocities, body.type.free, strict=True):
            if not all(map(is_zero, columns[index])):
                axes[index] = _axis(tuple(columns[index]), error, size, direction < 3, q[first], bounds)
                units[index] = size if direction < 3 else 1.0

    # Solve, hold the axes that would cross a limit, and let the others make up for them.
    multipliers = _multipliers([*axes.values()], error, damping)
    axes = {index: _held_at_limit(axis, multipliers) for index, axis in axes.items()}
    multipliers = _multipliers([*axes.values()], error, damping)
    steps = [_step(axes[i], multipliers) * units[i] if i in axes else 0.0 for i in range(tree.nv)]
    moved = list(map(_clipped, robot.integrate(q, steps, 1.0), lower, upper))
    if tree.loops:  # it takes no step to a pose that cannot be assembled, and such a seed misses by far
        margin = robot.assembly_margin(moved)
        moved = [select(0.0, margin, *pair) for pair in zip(moved, q, strict=True)]
        miss = select(miss, UNBOUNDED, miss, UNBOUNDED)
    return moved, miss
