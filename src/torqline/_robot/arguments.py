"""Checks of the robots, states and motions that callers pass to the jobs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.labels import in_order
from torqline._base.numbers import Array, finite, real_array
from torqline._model.coordinates import BASE_AXES, BASE_POSITIONS
from torqline._motion.trajectory import Trajectory, matched, payload_at
from torqline._robot.robot import Robot, model_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def checked_robot(robot: object) -> Robot:
    if not isinstance(robot, Robot):
        raise TorqlineError(f"robot must be a Robot, not {type(robot).__name__}. Get one from torqline.load.")
    return robot


def jointed(robot: object) -> Robot:
    checked = checked_robot(robot)
    if not checked.joint_names:
        raise TorqlineError(f"{checked.name} is a single body, with no joint to move.")
    return checked


def joint_sizes(robot: Robot) -> tuple[int, int]:
    """The entries of q and of v, less those of a floating base."""
    return (robot.nq - BASE_POSITIONS, robot.nv - BASE_AXES) if robot.floating else (robot.nq, robot.nv)


def by_position(robot: Robot, name: str, value: Any) -> Any:
    """`value` in the order of q, if it has labels. It may hold the joints alone."""
    return _matched(name, value, model_of(robot).position_names, joint_sizes(robot)[0])


def by_axis(robot: Robot, name: str, value: Any) -> Any:
    """`value` in the order of v, if it has labels. It may hold the joints alone."""
    return _matched(name, value, model_of(robot).velocity_names, joint_sizes(robot)[1])


def _matched(name: str, value: Any, names: Sequence[str], joints: int) -> Any:
    if isinstance(value, np.ndarray | float | int):
        return value
    if isinstance(value, list | tuple):  # its rows may have labels
        return [_matched(name, row, names, joints) for row in value]
    return in_order(name, in_order(name, value, names), names[-joints:])


def rows(name: str, value: ArrayLike, *sizes: int) -> Array:
    """A float64 copy whose last axis has one of these sizes."""
    array = real_array(name, value)
    check_last_axis(name, array, *sizes)
    return array


def check_last_axis(name: str, array: Array, *sizes: int) -> None:
    if array.ndim == 0 or array.shape[-1] not in sizes:
        wanted = " or ".join(map(str, dict.fromkeys(sizes)))
        raise TorqlineError(
            f"{name} has shape {array.shape}, but its last axis must have {wanted} entries.", code="bad-shape"
        )


def vector(name: str, value: ArrayLike | None, size: int) -> Array:
    """(size,); zeros for None."""
    return np.zeros(size) if value is None else finite(name, value, (size,))


def per_joint(robot: Robot, name: str, value: ArrayLike) -> Array:
    """(..., joint axes), from one number or one for each. None may be negative."""
    return per_axis(name, by_axis(robot, name, value), joint_sizes(robot)[1], "joint axis")


def per_axis(name: str, value: ArrayLike, axes: int, kind: str) -> Array:
    """(..., axes), from one number or one for each. None may be negative."""
    array = finite(name, value)
    if array.shape[-1:] not in ((), (1,), (axes,)):
        fix = f"Give one number, or {axes}: one for each {kind}."
        raise TorqlineError(f"{name} has shape {array.shape}.", code="bad-shape", fix=fix)
    if (array < 0).any():
        raise TorqlineError(f"{name} is negative. Give numbers of 0 or more.")
    return np.broadcast_to(array, (*array.shape[:-1], axes))


def whole_position(robot: Robot, q: ArrayLike, name: str = "q") -> Array:
    """(..., nq). Given the joints alone, a floating base is at the origin, upright."""
    array = rows(name, by_position(robot, name, q), robot.nq, joint_sizes(robot)[0])
    return array if array.shape[-1] == robot.nq else joined(robot.neutral[:BASE_POSITIONS], array)


def joint_rates(robot: Robot, name: str, value: ArrayLike) -> Array:
    """(..., joint axes): velocities or accelerations."""
    return rows(name, by_axis(robot, name, value), joint_sizes(robot)[1])


def joined(*parts: Array) -> Array:
    """Side by side, with their leading axes broadcast."""
    try:
        leading = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    except ValueError:
        cause = f"the shapes {' and '.join(str(part.shape) for part in parts)} do not broadcast."
        raise TorqlineError(cause, code="bad-shape", fix="Give each as many rows, or one.") from None
    return np.concatenate([np.broadcast_to(part, (*leading, part.shape[-1])) for part in parts], axis=-1)


def whole_motion(robot: Robot, motion: object) -> Trajectory:
    """The motion, with any labelled columns in the robot's order."""
    if not isinstance(motion, Trajectory):
        fix = "Get one from torqline.motions or torqline.read_log."
        raise TorqlineError(f"motion must be a Trajectory, not {type(motion).__name__}.", fix=fix)
    return matched(motion, model_of(robot).position_names, model_of(robot).velocity_names)


def joint_motion(robot: Robot, motion: object) -> Trajectory:
    """The motion of the joints, less the columns of a floating base if it has them."""
    motion = whole_motion(robot, motion)
    found, (positions, axes) = (motion.q.shape[1], motion.v.shape[1]), joint_sizes(robot)
    if found == (positions, axes):
        return motion
    if found != (robot.nq, robot.nv):
        cause = f"the motion has {found[1]} axes, but {robot.name} has {axes} joint axes."
        raise TorqlineError(cause, code="bad-shape", fix="Give each a column.")
    joints = (motion.q[:, -positions:], motion.v[:, -axes:], motion.a[:, -axes:])
    return Trajectory(motion.t, *joints, gaps=motion.gaps, **payload_at(motion, motion.t))
