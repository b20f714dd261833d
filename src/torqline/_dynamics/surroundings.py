"""What acts on a robot from outside, over generic scalars: wrenches, and the motion of its mount."""

from __future__ import annotations

from typing import NamedTuple

from torqline._dynamics import rnea
from torqline._dynamics.spatial import ZERO, Placement, Spatial, Vec, quaternion_rotation
from torqline._dynamics.tree import Frame, Tree
from torqline._trace.scalar import Vector


class Applied(NamedTuple):
    """A wrench of the surroundings on the robot, in "world" or "local" axes."""

    frame: str
    axes: str
    entries: Vector  # the force, the moment and, unless it is the frame's origin, the point in the frame

    @property
    def wrench(self) -> Spatial:
        return Spatial.of(self.entries[:6])

    def place(self, tree: Tree) -> Frame:
        """The frame, moved to the point."""
        name, body, placement = tree.frame_named[self.frame]
        shift = placement.to_parent(Vec(*(self.entries[6:] or ZERO)))
        return Frame(name, body, Placement(placement.rotations, placement.translation + shift))


class Mount(NamedTuple):
    """The orientation of the root in the world, and its motion in its own axes, gravity aside."""

    orientation: Placement = Placement()
    motion: rnea.Motion = rnea.Motion(ZERO, ZERO, ZERO)

    @staticmethod
    def of(entries: Vector, axes: str) -> Mount:
        """From a quaternion, ω, ω̇ and an acceleration, the last three in "world" or "local" axes."""
        orientation = Placement((quaternion_rotation(entries[:4]),))
        vectors = [Vec(*entries[start : start + 3]) for start in (4, 7, 10)]
        return Mount(
            orientation, rnea.Motion(*(map(orientation.to_child, vectors) if axes == "world" else vectors))
        )

    def lifted(self, gravity: Vec) -> rnea.Motion:
        """The motion, with gravity as an upward acceleration."""
        return self.motion._replace(
            acceleration=self.motion.acceleration - self.orientation.to_child(gravity)
        )


STILL = Mount()
