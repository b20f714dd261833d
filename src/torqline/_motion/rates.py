"""Between the rates of the position coordinates and the velocities v, for joints with several axes.

A quaternion's velocity, and that of a planar or floating joint, is in the child's frame.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from torqline._base.numbers import Array
from torqline._model.joint_types import JointType
from torqline._model.model import Joint


def spans(joints: Sequence[Joint]) -> Iterator[tuple[Joint, slice, slice]]:
    """Each joint with its columns of q and of v."""
    q = v = 0
    for joint in joints:
        nq, nv = len(joint.position_names), len(joint.velocity_names)
        yield joint, slice(q, q + nq), slice(v, v + nv)
        q, v = q + nq, v + nv


def single_axes(joints: Sequence[Joint]) -> tuple[list[Joint], slice | list[int], slice | list[int]]:
    """The joints that have one axis, and their columns of q and of v."""
    found = [(joint, q.start, v.start) for joint, q, v in spans(joints) if joint.type.single_axis]
    if len(found) == len(joints):
        return list(joints), slice(None), slice(None)  # a slice needs no copy
    return [joint for joint, _, _ in found], [q for _, q, _ in found], [v for _, _, v in found]


def velocities(joints: Sequence[Joint], q: Array, dq: Array, ddq: Array) -> tuple[Array, Array]:
    """v and a, (N, nv), from q and its first two derivatives, (N, nq)."""
    if all(joint.type.single_axis for joint in joints):
        return dq, ddq
    parts = [_joint_velocities(joint.type, q[:, at], dq[:, at], ddq[:, at]) for joint, at, _ in spans(joints)]
    return np.hstack([v for v, _ in parts]), np.hstack([a for _, a in parts])


def coordinate_rates(joints: Sequence[Joint], q: Array, v: Array, a: Array) -> tuple[Array, Array]:
    """The inverse of `velocities`, for unit quaternions."""
    parts = [_joint_rates(joint.type, q[:, i], v[:, j], a[:, j]) for joint, i, j in spans(joints)]
    return np.hstack([dq for dq, _ in parts]), np.hstack([ddq for _, ddq in parts])


def _joint_velocities(kind: JointType, q: Array, dq: Array, ddq: Array) -> tuple[Array, Array]:
    if "angle" in kind.positions:
        # In complex numbers: v = e^(−iθ) ṗ and a = e^(−iθ) p̈ − i θ̇ v.
        back = np.exp(-1j * q[:, 2])
        planar = back * (dq[:, 0] + 1j * dq[:, 1])
        change = back * (ddq[:, 0] + 1j * ddq[:, 1]) - 1j * dq[:, 2] * planar
        return _planar(planar, dq[:, 2]), _planar(change, ddq[:, 2])
    if not kind.has_quaternion:
        return dq, ddq
    # ω = 2 r* ṙ and ω̇ = 2 r* r̈, as vector parts; v = Rᵀ ṗ and a = Rᵀ p̈ − ω × v.
    norm = np.linalg.norm(q[:, -4:], axis=1, keepdims=True)
    inverse = q[:, -4:] * (-1, -1, -1, 1) / norm
    omega, alpha = (2 * product(inverse, rate[:, -4:] / norm)[:, :3] for rate in (dq, ddq))
    if len(kind.free) == 3:
        return omega, alpha
    linear = rotated(inverse, dq[:, :3])
    change = rotated(inverse, ddq[:, :3]) - np.cross(omega, linear)
    return np.hstack([linear, omega]), np.hstack([change, alpha])


def _joint_rates(kind: JointType, q: Array, v: Array, a: Array) -> tuple[Array, Array]:
    if "angle" in kind.positions:
        forth, planar = np.exp(1j * q[:, 2]), v[:, 0] + 1j * v[:, 1]
        change = a[:, 0] + 1j * a[:, 1] + 1j * v[:, 2] * planar
        return _planar(forth * planar, v[:, 2]), _planar(forth * change, a[:, 2])
    if not kind.has_quaternion:
        return v, a
    r, omega, alpha = q[:, -4:], _pure(v[:, -3:]), _pure(a[:, -3:])
    dr = product(r, omega) / 2
    ddr = (product(dr, omega) + product(r, alpha)) / 2
    if len(kind.free) == 3:
        return dr, ddr
    acceleration = a[:, :3] + np.cross(v[:, 3:], v[:, :3])
    return np.hstack([rotated(r, v[:, :3]), dr]), np.hstack([rotated(r, acceleration), ddr])


def _planar(xy: np.ndarray, angle: Array) -> Array:
    return np.column_stack([xy.real, xy.imag, angle])


def _pure(vector: Array) -> Array:
    return np.pad(vector, ((0, 0), (0, 1)))


def product(a: Array, b: Array) -> Array:
    """Of quaternions (N, 4), with w last."""
    vector = a[:, 3:] * b[:, :3] + b[:, 3:] * a[:, :3] + np.cross(a[:, :3], b[:, :3])
    return np.column_stack([vector, a[:, 3] * b[:, 3] - np.sum(a[:, :3] * b[:, :3], axis=1)])


def rotated(unit: Array, vector: Array) -> Array:
    return product(product(unit, _pure(vector)), unit * (-1, -1, -1, 1))[:, :3]
