"""The regressor Y with τ = Y π. An entry is an axis dotted with the wrench of one unit inertial parameter."""

from __future__ import annotations

from collections.abc import Sequence

from torqline._dynamics.inertia import PARAMETERS_PER_BODY, SpatialInertia
from torqline._dynamics.joints import Scalars
from torqline._dynamics.kinematics import centred, world_axes, world_poses
from torqline._dynamics.rnea import Motion, net_wrench, outward
from torqline._dynamics.spatial import ZERO, Placement, Vec, compose
from torqline._dynamics.tree import Tree
from torqline._trace.scalar import Scalar, step

_UNIT_MASSES = [
    SpatialInertia.from_parameters([float(i == j) for j in range(PARAMETERS_PER_BODY)])
    for i in range(PARAMETERS_PER_BODY)
]


@step
def _unit_wrenches(motion: Motion, pose: Placement, link: Placement) -> tuple[Scalars, ...]:
    motion, pose = motion.carried_to(link), compose(pose, link)
    return tuple(pose.wrench_to_parent(net_wrench(motion, unit)).entries for unit in _UNIT_MASSES)


def regressor_factors(
    tree: Tree, placements: Sequence[Placement], v: Sequence[Scalar], a: Sequence[Scalar], gravity: Vec
) -> tuple[list[Scalars], list[tuple[Scalars, ...]]]:
    """In world axes: each of `tree.axes`, and the ten unit wrenches of each of `tree.listed`."""
    poses = world_poses(tree, centred(tree, placements))
    motions = [Motion(ZERO, ZERO, -gravity)]
    axes, wrenches = [], {}
    for index in tree.moving:
        body = tree.bodies[index]
        motions.append(
            outward(motions[body.parent], placements[index], body.type, body.rates(v), body.rates(a))
        )
        axes += [axis.entries for axis in world_axes(body.type, poses[index], ZERO)]
        wrenches[index] = _unit_wrenches(motions[index], poses[index], body.link)
    return axes, [wrenches[index] for index in tree.listed]
