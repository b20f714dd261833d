"""The motion of joints, over any scalar. Each moves along or about some of its child frame's own axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torqline._dynamics.spatial import ZERO, Mat, Placement, Spatial, Turn, Vec, quaternion_rotation
from torqline._model.joint_types import JointType
from torqline._trace.scalar import (
    Scalar,
    atan2,
    dot,
    maximum,
    polynomial,
    reciprocal,
    select,
    sincos,
    sqrt,
    step,
)

Scalars = tuple[Scalar, ...]

# Below this θ², a closed form that divides by θ gives way to its series in θ². Each is then exact to rounding.
_SMALL = 0.01
_HALF_SINE = [(-1) ** k / (2 ** (2 * k + 1) * math.factorial(2 * k + 1)) for k in range(5)]  # sin(θ/2) / θ
_HALF_COSINE = [(-1) ** k / (4**k * math.factorial(2 * k)) for k in range(5)]  # cos(θ/2)
_SINE_REMAINDER = [(-1) ** k / math.factorial(2 * k + 3) for k in range(5)]  # (θ − sin θ) / θ³
_COTANGENT_REMAINDER = [
    1 / 12,
    1 / 720,
    1 / 30_240,
    1 / 1_209_600,
    1 / 47_900_160,
]  # (1 − (θ/2) cot(θ/2)) / θ²
_ARC_TANGENT = [(-1) ** k / (2 * k + 1) for k in range(8)]  # atan(t) / t, in t²


def joint_motion(kind: JointType, rates: Sequence[Scalar]) -> Spatial:
    """S · rates, in the child's frame."""
    entries = [0.0] * 6
    for axis, rate in zip(kind.free, rates, strict=True):
        entries[axis] = rate
    if kind.pitch:
        entries[2] = rates[0] * kind.pitch
    return Spatial.of(entries)


def free_entries(kind: JointType, vector: Spatial) -> Scalars:
    """Sᵀ · vector: of a wrench, the joint's torques."""
    entries = vector.entries
    return (
        (entries[5] + entries[2] * kind.pitch,) if kind.pitch else tuple(entries[axis] for axis in kind.free)
    )


@step
def sines_of(angles: tuple[tuple[Scalar, Scalar], ...]) -> tuple[Scalars, ...]:
    """Of each (angle, offset). Several go through one vector together."""
    return tuple(sincos(*angle) for angle in angles)


def joint_angle(kind: JointType, q: Scalars) -> Scalar | None:
    """About z, if the joint has one."""
    return None if kind.has_quaternion or kind.slides else joint_motion(kind, q).angular.z


def joint_placement(kind: JointType, origin: Placement, angle_offset: Scalar, q: Scalars) -> Placement:
    """The child in its parent at position q."""
    angle = joint_angle(kind, q)
    return placed(kind, origin, q, () if angle is None else sincos(angle, angle_offset))


@step
def placed(kind: JointType, origin: Placement, q: Scalars, sines: Scalars) -> Placement:
    """`joint_placement`, given the joint's sines."""
    if kind.has_quaternion:
        own = Placement((quaternion_rotation(q[-4:]),), Vec(*(q[:-4] or ZERO)))
    else:  # it moves by S q, and turns only about z
        own = Placement((Turn("z", *sines),) if sines else (), joint_motion(kind, q).linear)
    return Placement(origin.rotations + own.rotations, origin.translation + origin.to_parent(own.translation))


def _product(left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalars:
    a, b = Vec(*left[:3]), Vec(*right[:3])
    return (*(b * left[3] + a * right[3] + a.cross(b)), left[3] * right[3] - dot(a, b))


def _unit(quaternion: Sequence[Scalar]) -> Scalars:
    scale = reciprocal(sqrt(dot(quaternion, quaternion)))
    return tuple(entry * scale for entry in quaternion)


def _position(kind: JointType, translation: Vec, orientation: Scalars) -> Scalars:
    return (*translation[: len(kind.positions) - len(orientation)], *orientation)


@step
def position_rate(kind: JointType, q: Scalars, v: Scalars) -> Scalars:
    """dq/dt, entry by entry."""
    if len(v) == 1:
        return v
    linear, angular = joint_motion(kind, v)
    orientation = _product(q[-4:], (*(angular * 0.5), 0.0)) if kind.has_quaternion else (angular.z,)
    return _position(kind, joint_placement(kind, Placement(), 0.0, q).to_parent(linear), orientation)


def _half_angle(square: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """sin(θ/2) / θ, cos(θ/2) and 1 / θ², from θ². They hold only where θ² is not small, but are always finite."""
    angle = sqrt(maximum(square, _SMALL))
    inverse = reciprocal(angle)
    sin, cos = sincos(angle * 0.5)
    return sin * inverse, cos, inverse * inverse


def _series_if_small(square: Scalar, series: Sequence[float], closed_form: Scalar) -> Scalar:
    return select(square, _SMALL, polynomial(square, series), closed_form)


@step
def advance(kind: JointType, q: Scalars, v: Scalars, dt: Scalar) -> Scalars:
    """The position after dt at constant v: q · exp(v dt)."""
    if len(v) == 1:
        return (q[0] + v[0] * dt,)
    linear, turn = joint_motion(kind, v) * dt
    square = dot(turn, turn)
    sine, cosine, inverse_square = _half_angle(square)
    remainder = _series_if_small(square, _SINE_REMAINDER, (1.0 - 2.0 * sine * cosine) * inverse_square)
    sine, cosine = _series_if_small(square, _HALF_SINE, sine), _series_if_small(square, _HALF_COSINE, cosine)
    # The screw's travel: v + (1 − cos θ)/θ² ω × v + (θ − sin θ)/θ³ ω × (ω × v)
    swept = turn.cross(linear)
    travel = linear + swept * (2.0 * sine * sine) + turn.cross(swept) * remainder
    start = joint_placement(kind, Placement(), 0.0, q)
    orientation = (
        _unit(_product(q[-4:], (*(turn * sine), cosine))) if kind.has_quaternion else (q[2] + turn.z,)
    )
    return _position(kind, start.translation + start.to_parent(travel), orientation)


def _rotation_vector(quaternion: Scalars) -> Vec:
    """θ times the axis, the shorter way round. With t = tan(θ/2) = |xyz| / w, it is 2 atan(t) xyz / |xyz|."""
    *xyz, w = quaternion
    shorter = select(w, 0.0, -1.0, 1.0)
    axis, w = Vec(*xyz) * shorter, w * shorter
    square, bound = dot(axis, axis), w * w * _SMALL
    inverse = reciprocal(select(square, bound, w, 1.0))
    near = polynomial(square * inverse * inverse, _ARC_TANGENT) * inverse
    length = sqrt(maximum(square, bound))
    vector: Vec = axis * (2.0 * select(square, bound, near, atan2(length, w) * reciprocal(length)))
    return vector


def matrix_logarithm(rotation: Mat) -> Vec:
    """The rotation vector of a matrix, from 0 to π long."""
    x, y, z = rotation
    # Each row of 4 q qᵀ is a multiple of the quaternion q. The one with the largest diagonal entry is far from zero.
    rows = (
        (1.0 + x.x - y.y - z.z, x.y + y.x, x.z + z.x, z.y - y.z),
        (x.y + y.x, 1.0 - x.x + y.y - z.z, y.z + z.y, x.z - z.x),
        (x.z + z.x, y.z + z.y, 1.0 - x.x - y.y + z.z, y.x - x.y),
        (z.y - y.z, x.z - z.x, y.x - x.y, 1.0 + rotation.trace()),
    )
    best: Scalars = rows[0]
    largest = best[0]
    for k, row in enumerate(rows[1:], 1):
        best = tuple(select(largest, row[k], new, old) for new, old in zip(row, best, strict=True))
        largest = maximum(largest, row[k])
    return _rotation_vector(best)


@step
def displacement(kind: JointType, start: Scalars, end: Scalars) -> Scalars:
    """The constant velocity that leads from `start` to `end` in unit time: log(start⁻¹ · end)."""
    if len(start) == 1:
        return (end[0] - start[0],)
    if not kind.has_quaternion:
        turn = Vec(0.0, 0.0, end[2] - start[2])
    else:
        turn = _rotation_vector(_product((*(-Vec(*start[-4:-1])), start[-1]), end[-4:]))
    first, last = (joint_placement(kind, Placement(), 0.0, q) for q in (start, end))
    travel = first.to_child(last.translation - first.translation)
    # v = p − ω × p / 2 + (1 − (θ/2) cot(θ/2))/θ² ω × (ω × p)
    square, swept = dot(turn, turn), turn.cross(travel)
    sine, cosine, inverse_square = _half_angle(square)
    closed_form = (1.0 - 0.5 * cosine * reciprocal(sine)) * inverse_square
    remainder = _series_if_small(square, _COTANGENT_REMAINDER, closed_form)
    return free_entries(kind, Spatial(travel - swept * 0.5 + turn.cross(swept) * remainder, turn))
