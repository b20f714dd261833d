"""Joint types, over any scalar. Each moves along or about some of its child frame's own axes."""

from __future__ import annotations

from collections.abc import Sequence

from torqline._dynamics.spatial import Placement, Six, Turn, Vec, dot, quaternion_rotation
from torqline._trace.scalar import Scalar, atan2, reciprocal, select, sincos, sqrt, step

Scalars = tuple[Scalar, ...]

# The entries of the child's six-vector velocity that each type leaves free.
FREE_AXES = {
    "revolute": (5,),
    "prismatic": (2,),
    "spherical": (3, 4, 5),
    "planar": (0, 1, 5),
    "floating": (0, 1, 2, 3, 4, 5),
}
WITH_QUATERNION = ("spherical", "floating")  # in their last four coordinates

# Added under a square root, it keeps sin(θ)/θ and its kin finite at rest and changes no result.
_TINY = 1e-100


def joint_motion(kind: str, rates: Sequence[Scalar]) -> Six:
    """S · rates, in the child's frame."""
    entries = [0.0] * 6
    for axis, rate in zip(FREE_AXES[kind], rates, strict=True):
        entries[axis] = rate
    return Six.of(entries)


def free_entries(kind: str, vector: Six) -> Scalars:
    """Sᵀ · vector: of a wrench, the joint's torques."""
    entries = vector.entries
    return tuple(entries[axis] for axis in FREE_AXES[kind])


@step
def joint_placement(kind: str, origin: Placement, angle_offset: Scalar, q: Scalars) -> Placement:
    """The child in its parent at position q."""
    if kind == "revolute":
        own = Placement((Turn("z", *sincos(q[0], angle_offset)),))
    elif kind == "prismatic":
        own = Placement((), Vec(0.0, 0.0, q[0]))
    elif kind == "spherical":
        own = Placement((quaternion_rotation(q),))
    elif kind == "planar":
        own = Placement((Turn("z", *sincos(q[2])),), Vec(q[0], q[1], 0.0))
    else:
        own = Placement((quaternion_rotation(q[3:]),), Vec(*q[:3]))
    return Placement(origin.rotations + own.rotations, origin.translation + origin.to_parent(own.translation))


def _product(left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalars:
    a, b = Vec(*left[:3]), Vec(*right[:3])
    return (*(b * left[3] + a * right[3] + a.cross(b)), left[3] * right[3] - dot(a, b))


def _unit(quaternion: Sequence[Scalar]) -> Scalars:
    scale = reciprocal(sqrt(dot(quaternion, quaternion)))
    return tuple(entry * scale for entry in quaternion)


def _position(kind: str, translation: Vec, orientation: Scalars) -> Scalars:
    return (*translation[: {"spherical": 0, "planar": 2, "floating": 3}[kind]], *orientation)


@step
def position_rate(kind: str, q: Scalars, v: Scalars) -> Scalars:
    """dq/dt, entry by entry."""
    if len(v) == 1:
        return v
    linear, angular = joint_motion(kind, v)
    orientation = (angular.z,) if kind == "planar" else _product(q[-4:], (*(angular * 0.5), 0.0))
    return _position(kind, joint_placement(kind, Placement(), 0.0, q).to_parent(linear), orientation)


@step
def advance(kind: str, q: Scalars, v: Scalars, dt: Scalar) -> Scalars:
    """The position after dt at constant v: q · exp(v dt)."""
    if len(v) == 1:
        return (q[0] + v[0] * dt,)
    linear, turn = joint_motion(kind, v) * dt
    angle = sqrt(dot(turn, turn) + _TINY)
    inverse = reciprocal(angle)
    sin, cos = sincos(angle * 0.5)
    # The screw's travel: v + (1 − cos θ)/θ² ω × v + (θ − sin θ)/θ³ ω × (ω × v)
    swept = turn.cross(linear) * inverse
    travel = linear + swept * (2.0 * sin * sin * inverse)
    travel = travel + turn.cross(swept) * (inverse * (1.0 - 2.0 * sin * cos * inverse))
    start = joint_placement(kind, Placement(), 0.0, q)
    if kind == "planar":
        orientation: Scalars = (q[2] + turn.z,)
    else:
        orientation = _unit(_product(q[-4:], (*(turn * (sin * inverse)), cos)))
    return _position(kind, start.translation + start.to_parent(travel), orientation)


@step
def displacement(kind: str, start: Scalars, end: Scalars) -> Scalars:
    """The constant velocity that leads from `start` to `end` in unit time: log(start⁻¹ · end)."""
    if len(start) == 1:
        return (end[0] - start[0],)
    if kind == "planar":
        turn = Vec(0.0, 0.0, end[2] - start[2])
        half = sqrt(turn.z * turn.z + _TINY) * 0.5
        sin, cos = sincos(half)
    else:
        x, y, z, w = _product((*(-Vec(*start[-4:-1])), start[-1]), end[-4:])
        shorter = select(w, 0.0, -1.0, 1.0)
        axis, cos = Vec(x, y, z) * shorter, w * shorter
        sin = sqrt(dot(axis, axis) + _TINY)
        half = atan2(sin, cos)
        turn = axis * (2.0 * half * reciprocal(sin))
    first, last = (joint_placement(kind, Placement(), 0.0, q) for q in (start, end))
    travel = first.to_child(last.translation - first.translation)
    # v = p − ω × p / 2 + (1 − (θ/2) cot(θ/2))/θ² ω × (ω × p)
    swept = turn.cross(travel)
    bend = (1.0 - half * cos * reciprocal(sin)) * reciprocal(4.0 * half * half)
    return free_entries(kind, Six(travel - swept * 0.5 + turn.cross(swept) * bend, turn))
