"""Moves into each parent the part of a body's mass that its joint does not move.

No joint torque changes, and the zeros that are left save arithmetic. The loads across joints do change.
"""

from collections.abc import Sequence

from torqline._dynamics.inertia import SpatialInertia, moved
from torqline._dynamics.spatial import ZERO, Mat, Vec
from torqline._dynamics.tree import Tree


def regrouped(tree: Tree, masses: Sequence[SpatialInertia]) -> list[SpatialInertia]:
    result = list(masses)
    for index in reversed(tree.moving):
        body = tree.bodies[index]
        total, first, second = result[index]
        if body.type.periodic:  # mass that lies on the axis stays where it is
            idle = SpatialInertia(total, Vec(0.0, 0.0, first.z), Mat(ZERO, ZERO, Vec(0.0, 0.0, second.z.z)))
            result[index] = SpatialInertia(
                0.0, first._replace(z=0.0), second._replace(z=second.z._replace(z=0.0))
            )
        elif body.type.slides:  # it turns just as its parent does
            idle, result[index] = SpatialInertia(second=second), SpatialInertia(total, first)
        else:
            continue
        result[body.parent] = result[body.parent] + moved(idle, body.origin)
    return result
