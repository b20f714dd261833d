"""What follows from zero momentum, v_b = −H_b⁻¹ H_bm q̇: the generalised Jacobian and reactionless motion."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._jobs.space.recoil import floating, weightless
from torqline._model.coordinates import BASE_AXES
from torqline._motion.trajectory import Trajectory, refuse_payload
from torqline._robot.arguments import joint_motion, joint_sizes, whole_position
from torqline._robot.robot import Robot

Still = Literal["attitude", "pose"]
_STILL_AXES = {"attitude": slice(3, 6), "pose": slice(0, 6)}
_NO_COUPLING = 1e-11  # of the strongest; a planar arm's other axes are rounding noise
_NUDGE = 1e-5  # rad or m, for a central difference
_MOST_EVALUATIONS = 100_000


def base_response(robot: Robot, q: Array) -> Array:
    """(..., 6, nv − 6): −H_b⁻¹ H_bm."""
    upper = robot.mass_matrix(q)[..., :BASE_AXES, :]
    try:
        return -np.linalg.solve(upper[..., :BASE_AXES], upper[..., BASE_AXES:]).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        raise TorqlineError(
            f"{robot.name} has no inertia about some axis. Give {robot.body_names[0]!r} mass and inertia."
        ) from None


def generalized_jacobian(robot: Robot, q: ArrayLike, frame: str) -> Array:
    """(..., 6, nv − 6): J* = J_m − J_b H_b⁻¹ H_bm, from joint velocities to the frame's, at zero momentum.

    The rows are those of `Robot.jacobian`: the origin's velocity, then the angular velocity, in world axes.
    q is (..., nq), or the joints alone for a base at the origin, upright.
    """
    position = whole_position(floating(robot), q)
    jacobian = robot.jacobian(position, frame)
    return jacobian[..., BASE_AXES:] + jacobian[..., :BASE_AXES] @ base_response(robot, position)


def reaction_null_space(robot: Robot, q: ArrayLike, *, still: Still = "attitude") -> Array:
    """(..., n, n) for n joint axes: projects joint velocities onto those that do not disturb the base.

    `still` is what must not change: the base's "attitude", which leaves n − 3 dimensions, or its whole
    "pose", which leaves n − 6. q is as in `generalized_jacobian`.
    """
    if not isinstance(still, str) or still not in _STILL_AXES:
        raise TorqlineError(unknown_name("value of still", still, _STILL_AXES), code="unknown-name")
    coupling = base_response(robot, whole_position(floating(robot), q))[..., _STILL_AXES[still], :]
    sound = np.isfinite(coupling).all(axis=(-2, -1), keepdims=True)
    _, strengths, directions = np.linalg.svd(np.where(sound, coupling, 0.0), full_matrices=False)
    disturbing = directions * (strengths > _NO_COUPLING * strengths[..., :1])[..., None]
    return np.where(sound, np.eye(coupling.shape[-1]) - disturbing.swapaxes(-1, -2) @ disturbing, np.nan)


def reactionless_motion(robot: Robot, motion: Trajectory, *, still: Still = "attitude") -> Trajectory:
    """A joint motion that leaves the base `still`: at each instant, the velocity nearest to `motion`'s.

    It starts where `motion` does and has its times, but it ends elsewhere, and knows nothing of joint limits.
    """
    from scipy.integrate import solve_ivp
    from scipy.interpolate import CubicHermiteSpline

    robot = weightless(robot)
    desired = joint_motion(robot, motion)
    refuse_payload(motion, "a free-floating robot")
    positions, axes = joint_sizes(robot)
    if positions != axes or len(desired) < 2 or any(desired.gaps):
        raise TorqlineError("a reactionless motion needs joints of one axis, and rows with no gap.")
    if np.trace(reaction_null_space(robot, desired.q[0], still=still)) < 0.5:
        raise TorqlineError(
            f"every motion of the {axes} joints of {robot.name} disturbs the base's {still}. In general "
            "it takes more than 3 joints to keep the attitude still, and more than 6 for the whole pose."
        )
    t = desired.t - desired.t[0]
    desired_velocity, evaluations = CubicHermiteSpline(t, desired.v, desired.a), 0

    def projected(q: Array, v: Array) -> Array:
        return np.asarray((reaction_null_space(robot, q, still=still) @ v[..., None])[..., 0])

    def rate(time: float, q: Array) -> Array:
        nonlocal evaluations
        if (evaluations := evaluations + 1) > _MOST_EVALUATIONS + 20 * len(t):
            raise TorqlineError(
                f"the reactionless motion stalls at {desired.t[0] + time:g} s: the arm is at a singularity "
                "of its coupling with the base, or the motion is rough. Bend the arm, or smooth the motion."
            )
        return projected(q, desired_velocity(time))

    # Each move is integrated alone, so that no step jumps over it.
    busy = np.count_nonzero(np.hstack([desired.v, desired.a]), axis=1) > 0
    moves = np.flatnonzero(np.diff(busy[:-1] | busy[1:], prepend=False, append=False)).reshape(-1, 2)
    q = np.tile(desired.q[0], (len(t), 1))
    for first, last in moves:
        span, times = (t[first], t[last]), t[first : last + 1]
        longest = (t[last] - t[first]) / 50
        solution = solve_ivp(rate, span, q[first], "DOP853", times, rtol=1e-11, atol=1e-12, max_step=longest)
        if not solution.success:
            raise TorqlineError(f"the reactionless motion stops: {solution.message} Bend the arm more.")
        q[first : last + 1], q[last:] = solution.y.T, solution.y[:, -1]
    v = projected(q, desired.v)
    # a = P ẇ + Ṗ w
    seconds = _NUDGE / (np.abs(v).max(axis=1, keepdims=True) + _NUDGE)
    turning = (projected(q + seconds * v, desired.v) - projected(q - seconds * v, desired.v)) / (2 * seconds)
    return Trajectory(desired.t, q, v, projected(q, desired.a) + turning)
