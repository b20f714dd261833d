"""The methods of a robot that need no masses: how its frames and its coordinates move."""

from __future__ import annotations

from dataclasses import dataclass

from torqline._dynamics import joints, kinematics, rnea
from torqline._dynamics.spatial import ZERO, ZERO_SPATIAL, Mat, Placement, Spatial, Vec
from torqline._dynamics.tree import Body, Tree
from torqline._trace.faults import Causes, cause, report
from torqline._trace.matrices import Matrix
from torqline._trace.scalar import Scalar, Vector, dot, select, step

_SMALLEST_SQUARED_NORM = 1e-24
_POSE_TOLERANCE = 0.05  # lets through a rotation typed with two decimals
_NO_POSE = Causes(
    1,
    lambda _: cause(
        "not-a-pose",
        "the target is not a pose. Give a (4, 4) matrix with a rotation at the top left, the position in the last "
        "column, and (0, 0, 0, 1) as the last row.",
    ),
)


@step
def _as_pose(entries: joints.Scalars) -> tuple[Placement, Scalar]:
    """From a 4×4 matrix, by rows. Also a fault: 1 if it is no rigid transform, else 0."""
    x, y, z = (Vec(*entries[start : start + 3]) for start in (0, 4, 8))
    flaws = (
        dot(x, x) - 1.0,
        dot(y, y) - 1.0,
        dot(x, y),
        *(x.cross(y) - z),
        *entries[12:15],
        entries[15] - 1.0,
    )
    fault = select(_POSE_TOLERANCE**2, dot(flaws, flaws), 1.0, 0.0)
    return Placement((Mat(x, y, z),), Vec(*entries[3:12:4])), fault


def checked_pose(entries: Vector) -> Placement:
    """From the 16 entries of a user's homogeneous transform."""
    pose, fault = _as_pose(tuple(entries))
    report(fault, _NO_POSE)
    return pose


@dataclass(frozen=True, eq=False)
class Kinematics:
    """The part of `Dynamics` that depends on the tree alone. `axes` is "world", or "local" for the frame's own."""

    tree: Tree

    def check_quaternions(self, q: Vector) -> None:
        for index, body in enumerate(self.tree.bodies):
            if body.type.has_quaternion and body.positions[0] < len(q):
                quaternion = body.position(q)[-4:]
                code = float(self.tree.nv + index)
                report(
                    select(dot(quaternion, quaternion), _SMALLEST_SQUARED_NORM, code, 0.0), self.tree.faults
                )

    def _placements(self, q: Vector) -> list[Placement]:
        self.check_quaternions(q)
        return self.tree.placements(q)

    def _centred_poses(self, q: Vector) -> list[Placement]:
        return kinematics.world_poses(self.tree, kinematics.centred(self.tree, self._placements(q)))

    def _poses(self, q: Vector) -> list[Placement]:
        return kinematics.world_poses(self.tree, self._placements(q))

    def assembly_margin(self, q: Vector) -> Scalar:
        return 1.0

    def pose(self, q: Vector, *, frame: str) -> Matrix:
        pose = kinematics.frame_pose(self._poses(q), self.tree.frame_named[frame])
        rows = [[*row, shift] for row, shift in zip(pose.matrix(), pose.translation, strict=True)]
        return [*rows, [0.0, 0.0, 0.0, 1.0]]

    def jacobian(self, q: Vector, *, frame: str, axes: str = "world") -> Matrix:
        if axes == "local":
            return kinematics.local_jacobian(self.tree, self._placements(q), self.tree.frame_named[frame])
        return kinematics.jacobian(self.tree, self._centred_poses(q), self.tree.frame_named[frame])

    def _path(self, q: Vector, frame: str) -> list[tuple[Body, Placement]]:
        """The bodies from the root out to the frame, each with its placement in its parent."""
        placements, inward = self._placements(q), self.tree.ancestry(self.tree.frame_named[frame].body)
        return [(self.tree.bodies[index], placements[index]) for index in inward][::-1]

    def _in_axes(self, local: Spatial, path: list[tuple[Body, Placement]], frame: str, axes: str) -> Vector:
        if axes == "world":
            for placement in (self.tree.frame_named[frame].placement, *(x for _, x in reversed(path))):
                local = kinematics.in_parent_axes(placement, local)
        return local.entries

    def frame_velocity(self, q: Vector, v: Vector, *, frame: str, axes: str = "world") -> Vector:
        path, velocity = self._path(q, frame), ZERO_SPATIAL
        for body, placement in path:
            velocity = kinematics.child_velocity(velocity, placement, body.type, body.rates(v))
        return self._in_axes(
            self.tree.frame_named[frame].placement.motion_to_child(velocity), path, frame, axes
        )

    def frame_acceleration(
        self, q: Vector, v: Vector, a: Vector, *, frame: str, axes: str = "world"
    ) -> Vector:
        path, motion = self._path(q, frame), rnea.Motion(ZERO, ZERO, ZERO)
        for body, placement in path:
            motion = rnea.outward(motion, placement, body.type, body.rates(v), body.rates(a))
        _, alpha, acceleration = motion.carried_to(self.tree.frame_named[frame].placement)
        return self._in_axes(Spatial(acceleration, alpha), path, frame, axes)

    def pose_error(self, q: Vector, target: Vector, *, frame: str, axes: str = "world") -> Vector:
        pose = kinematics.frame_pose(self._poses(q), self.tree.frame_named[frame])
        error = kinematics.pose_error(pose, checked_pose(target))
        return (error if axes == "world" else kinematics.in_child_axes(pose, error)).entries

    def position_rate(self, q: Vector, v: Vector) -> list[Scalar]:
        """dq/dt, entry by entry."""
        bodies = self.tree.independent
        return [x for b in bodies for x in joints.position_rate(b.type, b.position(q), b.rates(v))]

    def integrate(self, q: Vector, v: Vector, dt: Scalar) -> list[Scalar]:
        self.check_quaternions(q)
        return [
            x for b in self.tree.independent for x in joints.advance(b.type, b.position(q), b.rates(v), dt)
        ]

    def difference(self, q_start: Vector, q_end: Vector) -> list[Scalar]:
        self.check_quaternions(q_start)
        self.check_quaternions(q_end)
        bodies = self.tree.independent
        return [
            x for b in bodies for x in joints.displacement(b.type, b.position(q_start), b.position(q_end))
        ]
