"""The recoil of a free base at one instant, from the conservation of momentum."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array, boolean
from torqline._base.options import option
from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.control.laws import free_base_dynamics
from torqline._model.coordinates import BASE_AXES
from torqline._motion.trajectory import Trajectory, refuse_payload
from torqline._robot import arguments
from torqline._robot.arguments import joined, joint_motion, joint_rates, joint_sizes, whole_position
from torqline._robot.robot import Robot, mechanism_of
from torqline._trace.scalar import Scalar, Vector, dot


@dataclass(frozen=True, eq=False)
class Recoil:
    """The state of a free-floating robot, and the loads in it.

    Attributes:
        q: (..., nq), and v and a (..., nv): of the base and the joints, as `Robot` takes them.
        tau: (..., nv − 6) joint torques, in N·m or N.
        reaction: (..., 6) the force (N) and moment (N·m) of the arm on the base, in the base's frame.
    """

    q: Array
    v: Array
    a: Array
    tau: Array
    reaction: Array


def floating(robot: object) -> Robot:
    checked = arguments.checked_robot(robot)
    if not checked.floating:
        raise TorqlineError(
            f"{checked.name} has a fixed base. With {option('floating', True)}, its root is the spacecraft.",
            code="fixed-base",
        )
    return checked


def weightless(robot: object) -> Robot:
    checked = arguments.jointed(floating(robot))
    return checked.with_gravity((0.0, 0.0, 0.0)) if checked.gravity.any() else checked


def free_joint_motion(robot: Robot, motion: Trajectory) -> Trajectory:
    """The motion of the joints. A payload that it picks up would change the momentum, and is refused."""
    joints = joint_motion(robot, motion)
    refuse_payload(motion, "a free-floating robot")
    return joints


def base_velocity(
    dynamics: Dynamics, base: str, q: Vector, rates: Vector, momentum: Vector | None
) -> list[Scalar]:
    """v_b = H_b⁻¹ (h − H_bm q̇), where h is `momentum` about the origin of the frame `base`, in its axes."""
    upper = dynamics.mass_matrix(q)[:BASE_AXES]
    left = [-dot(row[BASE_AXES:], rates) for row in upper]
    if momentum is not None:
        pose, linear = dynamics.pose(q, frame=base)[:3], momentum[:3]
        lever = [x - row[3] for x, row in zip(dynamics.center_of_mass(q), pose, strict=True)]
        angular = [
            momentum[3 + i] + lever[i - 2] * linear[i - 1] - lever[i - 1] * linear[i - 2] for i in range(3)
        ]
        local = [dot([row[i] for row in pose], part) for part in (linear, angular) for i in range(3)]
        left = [x + y for x, y in zip(left, local, strict=True)]
    return dynamics.solve([row[:BASE_AXES] for row in upper], [left])[0]


def _recoil(
    dynamics: Dynamics,
    q: Vector,
    v: Vector,
    a: Vector,
    momentum: Vector | None = None,
    *,
    base: str,
    friction: bool,
) -> list[Any]:
    whole_v = [*base_velocity(dynamics, base, q, v, momentum), *v]
    acceleration, tau = free_base_dynamics(dynamics, q, whole_v, a, friction)
    return [q, whole_v, [*acceleration, *a], tau]


def recoil(
    robot: Robot,
    q: ArrayLike,
    v: ArrayLike,
    a: ArrayLike,
    *,
    momentum: ArrayLike | None = None,
    friction: bool = True,
) -> Recoil:
    """The joint torques for a joint motion, and the reaction of a base that nothing holds.

    Args:
        q: (..., nq − 7) joint positions; or (..., nq), with the base's pose, which only `momentum` needs.
        v, a: (..., nv − 6) joint velocities and accelerations.
        momentum: (..., 6) of the whole robot, as `Robot.momentum` gives it. The default is none.
        friction: whether the torques include the model's friction.
    """
    robot = weightless(robot)
    axes = joint_sizes(robot)[1]
    given = {
        "q": whole_position(robot, q),
        "v": joint_rates(robot, "v", v),
        "a": joint_rates(robot, "a", a),
    }
    if momentum is not None:
        given["momentum"] = arguments.rows("momentum", momentum, 6)
    inputs = {name: array.shape[-1:] for name, array in given.items()}
    outputs = [(robot.nq,), (robot.nv,), (robot.nv,), (axes,)]
    function = mechanism_of(robot).compile(
        _recoil, inputs, outputs, base=robot.body_names[0], friction=boolean("friction", friction)
    )
    whole_q, whole_v, whole_a, tau = function(*given.values())
    # Only the arm acts on the base, so the reaction is what the base alone needs to move as it does.
    base_alone = robot.inertial_parameters
    base_alone[1:] = 0.0
    reaction = robot.inverse_dynamics(whole_q, whole_v, whole_a, friction=False, inertias=base_alone)
    return Recoil(whole_q, whole_v, whole_a, tau, reaction[..., :BASE_AXES].copy())


def holding_wrench(robot: Robot, q: ArrayLike, v: ArrayLike, a: ArrayLike) -> Array:
    """(..., 6): the force (N) and moment (N·m) that thrusters and wheels must apply to keep the base still.

    It is in the base's frame, about its origin. q, v and a are the joints', as in `recoil`.
    """
    robot = weightless(robot)
    v = joined(np.zeros(BASE_AXES), joint_rates(robot, "v", v))
    a = joined(np.zeros(BASE_AXES), joint_rates(robot, "a", a))
    return robot.inverse_dynamics(whole_position(robot, q), v, a, friction=False)[..., :BASE_AXES].copy()


# What follows from zero momentum, v_b = −H_b⁻¹ H_bm q̇: the generalised Jacobian and reactionless motion.

Still = Literal["attitude", "pose"]
_STILL_AXES = {"attitude": slice(3, 6), "pose": slice(0, 6)}
_NO_COUPLING = 1e-11  # of the strongest; a planar arm's other axes are rounding noise
DIFFERENCE_STEP = 1e-5  # rad or m, for a central difference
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
        raise TorqlineError(unknown_name("value of still", still, _STILL_AXES))
    coupling = base_response(robot, whole_position(floating(robot), q))[..., _STILL_AXES[still], :]
    is_finite = np.isfinite(coupling).all(axis=(-2, -1), keepdims=True)
    _, strengths, directions = np.linalg.svd(np.where(is_finite, coupling, 0.0), full_matrices=False)
    disturbing = directions * (strengths > _NO_COUPLING * strengths[..., :1])[..., None]
    return np.where(is_finite, np.eye(coupling.shape[-1]) - disturbing.swapaxes(-1, -2) @ disturbing, np.nan)


def reactionless_motion(robot: Robot, motion: Trajectory, *, still: Still = "attitude") -> Trajectory:
    """A joint motion that leaves the base `still`: at each instant, the velocity nearest to `motion`'s.

    It starts where `motion` does and has its times, but it ends elsewhere, and knows nothing of joint limits.
    """
    from scipy.integrate import solve_ivp
    from scipy.interpolate import CubicHermiteSpline

    robot = weightless(robot)
    desired = free_joint_motion(robot, motion)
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
    seconds = DIFFERENCE_STEP / (np.abs(v).max(axis=1, keepdims=True) + DIFFERENCE_STEP)
    turning = (projected(q + seconds * v, desired.v) - projected(q - seconds * v, desired.v)) / (2 * seconds)
    return Trajectory(desired.t, q, v, projected(q, desired.a) + turning)
