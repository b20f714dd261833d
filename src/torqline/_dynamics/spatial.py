"""Three- and six-vector algebra over any scalar. Six-vectors are linear first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torqline._trace.matrices import mirrored
from torqline._trace.scalar import Scalar, dot, reciprocal, step


class Vec(NamedTuple):
    x: Scalar
    y: Scalar
    z: Scalar

    def __add__(self, other: Vec) -> Vec:  # type: ignore[override]
        return Vec(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: Vec) -> Vec:
        return Vec(self.x - other.x, self.y - other.y, self.z - other.z)

    def __neg__(self) -> Vec:
        return Vec(-self.x, -self.y, -self.z)

    def __mul__(self, factor: Scalar) -> Vec:
        return Vec(self.x * factor, self.y * factor, self.z * factor)

    def cross(self, other: Vec) -> Vec:
        return Vec(
            self.y * other.z - self.z * other.y,
            self.z * other.x - self.x * other.z,
            self.x * other.y - self.y * other.x,
        )


class Mat(NamedTuple):
    """A 3×3 matrix, by rows. As a rotation, it takes a child's axes to its parent's."""

    x: Vec
    y: Vec
    z: Vec

    def __add__(self, other: Mat) -> Mat:  # type: ignore[override]
        return Mat(self.x + other.x, self.y + other.y, self.z + other.z)

    def transposed(self) -> Mat:
        return Mat(*(Vec(*column) for column in zip(*self, strict=True)))

    def apply(self, vector: Vec) -> Vec:
        return Vec(dot(self.x, vector), dot(self.y, vector), dot(self.z, vector))

    def trace(self) -> Scalar:
        return self.x.x + self.y.y + self.z.z

    def mirrored(self) -> Mat:
        return Mat(*(Vec(*row) for row in mirrored(self)))


def outer(a: Vec, b: Vec) -> Mat:
    return Mat(b * a.x, b * a.y, b * a.z)


ZERO = Vec(0.0, 0.0, 0.0)
ZERO_MATRIX = Mat(ZERO, ZERO, ZERO)
IDENTITY = Mat(Vec(1.0, 0.0, 0.0), Vec(0.0, 1.0, 0.0), Vec(0.0, 0.0, 1.0))


class Turn(NamedTuple):
    """A rotation about x or z: four multiplications a vector, where a matrix takes nine."""

    axis: str
    sin: Scalar
    cos: Scalar

    def transposed(self) -> Turn:
        return Turn(self.axis, -self.sin, self.cos)

    def apply(self, vector: Vec) -> Vec:
        x, y, z = vector
        if self.axis == "z":
            return Vec(self.cos * x - self.sin * y, self.sin * x + self.cos * y, z)
        return Vec(x, self.cos * y - self.sin * z, self.sin * y + self.cos * z)


def quaternion_rotation(quaternion: Sequence[Scalar]) -> Mat:
    """The rotation of a quaternion (x, y, z, w) of any length."""
    x, y, z, w = quaternion
    xs, ys, zs = Vec(x, y, z) * (2.0 * reciprocal(dot(quaternion, quaternion)))
    return Mat(
        Vec(1.0 - y * ys - z * zs, x * ys - w * zs, x * zs + w * ys),
        Vec(x * ys + w * zs, 1.0 - x * xs - z * zs, y * zs - w * xs),
        Vec(x * zs - w * ys, y * zs + w * xs, 1.0 - x * xs - y * ys),
    )


class Spatial(NamedTuple):
    """A spatial vector: a motion (velocity, angular velocity) or a wrench (force, moment), about a frame's origin."""

    linear: Vec
    angular: Vec

    @staticmethod
    def of(entries: Sequence[Scalar]) -> Spatial:
        return Spatial(Vec(*entries[:3]), Vec(*entries[3:]))

    @property
    def entries(self) -> tuple[Scalar, ...]:
        return (*self.linear, *self.angular)

    def __add__(self, other: Spatial) -> Spatial:  # type: ignore[override]
        return Spatial(self.linear + other.linear, self.angular + other.angular)

    def __sub__(self, other: Spatial) -> Spatial:
        return Spatial(self.linear - other.linear, self.angular - other.angular)

    def __mul__(self, factor: Scalar) -> Spatial:
        return Spatial(self.linear * factor, self.angular * factor)

    def cross_motion(self, motion: Spatial) -> Spatial:
        """self × motion: the rate of a motion carried along at this velocity."""
        v, w = self
        return Spatial(w.cross(motion.linear) + v.cross(motion.angular), w.cross(motion.angular))

    def cross_wrench(self, wrench: Spatial) -> Spatial:
        """self ×* wrench: the rate of a wrench or momentum carried along at this velocity."""
        v, w = self
        return Spatial(w.cross(wrench.linear), w.cross(wrench.angular) + v.cross(wrench.linear))


ZERO_SPATIAL = Spatial(ZERO, ZERO)


class Placement(NamedTuple):
    """A child frame in its parent: x_parent = R₁ R₂ … x_child + translation."""

    rotations: tuple[Turn | Mat, ...] = ()
    translation: Vec = ZERO

    def to_parent(self, vector: Vec) -> Vec:
        for rotation in reversed(self.rotations):
            vector = rotation.apply(vector)
        return vector

    def to_child(self, vector: Vec) -> Vec:
        for rotation in self.rotations:
            vector = rotation.transposed().apply(vector)
        return vector

    def wrench_to_parent(self, wrench: Spatial) -> Spatial:
        force = self.to_parent(wrench.linear)
        return Spatial(force, self.to_parent(wrench.angular) + self.translation.cross(force))

    def wrench_to_child(self, wrench: Spatial) -> Spatial:
        force, moment = wrench
        return Spatial(self.to_child(force), self.to_child(moment - self.translation.cross(force)))

    def motion_to_parent(self, motion: Spatial) -> Spatial:
        angular = self.to_parent(motion.angular)
        return Spatial(self.to_parent(motion.linear) + self.translation.cross(angular), angular)

    def motion_to_child(self, motion: Spatial) -> Spatial:
        linear, angular = motion
        return Spatial(self.to_child(linear - self.translation.cross(angular)), self.to_child(angular))

    def matrix(self) -> Mat:
        """The product of the rotations."""
        return Mat(*(self.to_child(row) for row in IDENTITY))


@step
def compose(first: Placement, second: Placement) -> Placement:
    """`second`, given in `first`'s child frame, seen from `first`'s parent; its rotation is one matrix."""
    rotation = Placement(first.rotations + second.rotations).matrix()
    return Placement((rotation,), first.translation + first.to_parent(second.translation))
