"""Frozen placements and mass distributions, as robot files state them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array
from torqline._model.schema import record

Vector3 = tuple[float, float, float]
Matrix3 = tuple[Vector3, Vector3, Vector3]

ZERO3: Vector3 = (0.0, 0.0, 0.0)
IDENTITY3: Matrix3 = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
_HEAVY_POINT = 25.0  # kg. Even as a solid steel ball, it has 0.08 kg·m².


def vector3(values: ArrayLike) -> Vector3:
    x, y, z = np.asarray(values, dtype=float).tolist()
    return x, y, z


def matrix3(values: ArrayLike) -> Matrix3:
    rows: Any = np.asarray(values, dtype=float).reshape(3, 3).tolist()
    return tuple(rows[0]), tuple(rows[1]), tuple(rows[2])


def unit_axis(axis: Sequence[float], place: str = "") -> Vector3:
    length = math.hypot(*axis)
    if length < 1e-12:
        raise TorqlineError("the axis has no length.", code="zero-axis", fix="Give a direction.", place=place)
    if abs(length - 1) < 1e-15:
        length = 1.0  # so that writing and reading again changes nothing
    return axis[0] / length, axis[1] / length, axis[2] / length


@record
class Transform:
    """A child frame in its parent: x_parent = rotation · x_child + translation (m)."""

    rotation: Matrix3 = IDENTITY3
    translation: Vector3 = ZERO3

    @staticmethod
    def from_xyz_rpy(xyz: ArrayLike = ZERO3, rpy: ArrayLike = ZERO3) -> Transform:
        """As in URDF: R = Rz(yaw) Ry(pitch) Rx(roll), in radians."""
        (sr, cr), (sp, cp), (sy, cy) = ((math.sin(x), math.cos(x)) for x in vector3(rpy))
        rotation = (
            (cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr),
            (sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr),
            (-sp, cp * sr, cp * cr),
        )
        return Transform(rotation, vector3(xyz))

    @staticmethod
    def about(axis: Vector3, angle: float) -> Transform:
        """A rotation by `angle` (rad) about the unit vector `axis`."""
        x, y, z = axis
        skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        return Transform(matrix3(np.eye(3) + math.sin(angle) * skew + (1 - math.cos(angle)) * skew @ skew))

    @staticmethod
    def from_quaternion(xyzw: Sequence[float], xyz: ArrayLike = ZERO3) -> Transform:
        """From a non-zero quaternion of any length."""
        x, y, z, w = xyzw
        sine = math.hypot(x, y, z)
        if sine == 0:
            return Transform(translation=vector3(xyz))
        turn = Transform.about((x / sine, y / sine, z / sine), 2 * math.atan2(sine, w))
        return Transform(turn.rotation, vector3(xyz))

    @property
    def rpy(self) -> Vector3:
        """The inverse of `from_xyz_rpy`, exact to rounding even at a pitch of ±90°."""
        (r00, r01, r02), (r10, r11, r12), (r20, _, _) = self.rotation
        level = math.hypot(r00, r10)
        yaw = math.atan2(r10, r00) if level > 1e-15 else 0.0
        sine, cosine = math.sin(yaw), math.cos(yaw)
        # The second row of Rz(−yaw) R is (0, cos roll, −sin roll), whatever error there is in yaw.
        roll = math.atan2(sine * r02 - cosine * r12, cosine * r11 - sine * r01)
        return roll, math.atan2(-r20, level), yaw

    def __matmul__(self, other: Transform) -> Transform:
        rotation = np.array(self.rotation)
        return Transform(
            matrix3(rotation @ other.rotation), vector3(rotation @ other.translation + self.translation)
        )

    def inverse(self) -> Transform:
        rotation = np.array(self.rotation).T
        return Transform(matrix3(rotation), vector3(-rotation @ self.translation))


def point_payload(mass: float) -> list[Diagnostic]:
    """The doubt on a payload that states no inertia, if it is heavy enough for that to matter."""
    cause = f"the payload of {mass:g} kg is taken as a point, which understates the torque to turn it."
    fix = "Give its inertia, or zeros if a point is meant."
    return [Diagnostic("point-payload", cause, fix)] * (mass >= _HEAVY_POINT)


def _point_inertia(mass: float, point: Array) -> Array:
    """The parallel-axis term m (|c|² 1 − c cᵀ)."""
    return mass * (float(point @ point) * np.eye(3) - np.outer(point, point))


@record
class Inertia:
    """Mass (kg), centre of mass (m) and inertia about that centre (kg·m²), in a link's axes."""

    mass: float = 0.0
    com: Vector3 = ZERO3
    about_com: Matrix3 = (ZERO3, ZERO3, ZERO3)

    def moved(self, placement: Transform) -> Inertia:
        """The same body, seen from the parent frame of `placement`."""
        rotation = np.array(placement.rotation)
        return Inertia(
            self.mass,
            vector3(rotation @ self.com + placement.translation),
            matrix3(rotation @ self.about_com @ rotation.T),
        )

    def __add__(self, other: Inertia) -> Inertia:
        return Inertia.from_parameters(self.parameters() + other.parameters())

    def parameters(self) -> Array:
        """[m, m·cx, m·cy, m·cz, Ixx, Ixy, Iyy, Ixz, Iyz, Izz], the inertia about the frame's origin."""
        com = np.array(self.com)
        tensor = self.about_com + _point_inertia(self.mass, com)
        return np.concatenate([[self.mass], self.mass * com, tensor[np.tril_indices(3)]])

    @staticmethod
    def from_parameters(parameters: Sequence[float] | Array) -> Inertia:
        """The inverse of `parameters`. Without mass, the first moment must be zero."""
        mass, hx, hy, hz, xx, xy, yy, xz, yz, zz = (float(value) for value in parameters)
        com = np.array([hx, hy, hz]) / mass if mass else np.zeros(3)
        tensor = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
        return Inertia(mass, vector3(com), matrix3(tensor - _point_inertia(mass, com)))
