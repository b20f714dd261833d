"""Chosen joints, such as reaction wheels, that hold the base's attitude while the others follow a motion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array, finite
from torqline._jobs.left_out import warn_if_left_out
from torqline._jobs.space.recoil import (
    DIFFERENCE_STEP,
    Recoil,
    base_response,
    free_joint_motion,
    recoil,
    weightless,
)
from torqline._limits.checks import limit_text
from torqline._limits.duty import Terms
from torqline._limits.evaluator import demands
from torqline._limits.piece import Gearing, Piece
from torqline._model.coordinates import BASE_AXES
from torqline._motion.trajectory import Trajectory, matched, refuse_payload
from torqline._robot.arguments import joint_sizes, whole_position
from torqline._robot.robot import Robot, model_of

_TURN = slice(3, BASE_AXES)
_NO_AUTHORITY = 1e-9  # of the wheels' strongest direction
_MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class HeldAttitude(Recoil):
    """A `Recoil` at each of N times, with a base that moves without turning. It starts at the origin, upright.

    Attributes:
        motion: of all joints, the wheels included. `size` and `simulate` take it.
        wheel_speed, wheel_torque: (N, wheels) in rad/s and N·m, in the order in which they were named.
        momentum: (6,) that of the whole robot, which is constant.
    """

    motion: Trajectory
    wheel_speed: Array
    wheel_torque: Array
    momentum: Array


def hold_attitude(
    robot: Robot,
    motion: Trajectory,
    wheels: Sequence[str],
    *,
    speeds: ArrayLike = 0.0,
    friction: bool = True,
) -> HeldAttitude:
    """The speeds and torques with which the joints `wheels` keep a free base from turning.

    Args:
        motion: of the other joints alone; or of all, and then only the wheels' first positions count.
        wheels: any joints of one axis. More than three share the work with the least change of speed.
        speeds: rad/s at the start; one for all wheels, or one for each.
        friction: whether the torques include the model's friction.

    A wheel or its drive that passes a limit, such as of speed or torque, gets a `TorqlineWarning`.
    """
    robot = weightless(robot)
    warn_if_left_out(robot)
    names = _wheel_names(robot, wheels)
    own = [robot.joint_names.index(name) for name in names]
    start = finite("speeds", speeds, (), (len(own),))
    plan = _with_wheels(robot, motion, own)
    q, v, a = plan.q.copy(), plan.v.copy(), plan.a.copy()
    q[:, own], v[:, own], a[:, own] = q[0, own], start, 0.0
    momentum = robot.momentum(whole_position(robot, q[0]), np.append(np.zeros(BASE_AXES), v[0]))
    momentum[:3] = 0.0

    def corrected(rates: Array, at: Array, turn: Array) -> Array:
        """The wheels' share of `rates`, changed as little as cancels the base's `turn`."""
        authority = base_response(robot, whole_position(robot, at))[:, _TURN][..., own]
        return rates[:, own] - (np.linalg.pinv(authority, _NO_AUTHORITY) @ turn[:, _TURN, None])[..., 0]

    def wheel_speeds(q: Array, v: Array) -> Array:
        v = v.copy()
        v[:, own] = start
        return corrected(v, q, recoil(robot, q, v, a, momentum=momentum).v)

    # The speeds depend on the wheels' own positions unless those are balanced, so integrate by Picard's method.
    steps = np.diff(plan.t)[:, None]
    for _ in range(_MOST_ROUNDS):
        v[:, own] = wheel_speeds(q, v)
        fastest = np.abs(v).max(axis=1, keepdims=True) + np.sqrt(np.abs(a).max())
        dt = DIFFERENCE_STEP / (fastest + DIFFERENCE_STEP)
        a[:, own] = (wheel_speeds(q + dt * v, v + dt * a) - wheel_speeds(q - dt * v, v - dt * a)) / (2 * dt)
        a[:, own] = corrected(a, q, recoil(robot, q, v, a, momentum=momentum).a)
        travel = steps * ((v[:-1] + v[1:]) / 2 + steps * (a[:-1] - a[1:]) / 12)[:, own]
        before, q[1:, own] = q[1:, own], q[0, own] + np.cumsum(travel, axis=0)
        if np.allclose(q[1:, own], before, rtol=1e-10, atol=1e-10):
            break
    else:
        raise TorqlineError(
            f"no motion of {', '.join(names)} was found that holds the attitude: they pass near a pose where they "
            "cannot turn the base about some axis. Start them elsewhere, add a joint, or raise the motion's rate.",
            code="attitude-not-held",
        )

    position = whole_position(robot, q)
    centre = robot.center_of_mass(position)
    position[:, :3] = (centre[0] - centre) @ robot.pose(robot.neutral, robot.body_names[0])[:3, :3]
    state = recoil(robot, position, v, a, momentum=momentum, friction=friction)
    turning = np.linalg.norm(state.v[:, _TURN], axis=1)
    if (lost := turning > 1e-9 * max(np.abs(plan.v).max(), 1e-3)).any():
        axis = state.v[turning.argmax(), _TURN] / turning.max()
        raise TorqlineError(
            f"from {plan.t[lost.argmax()]:g} s, {', '.join(names)} cannot stop the base from turning about "
            f"({', '.join(f'{x:.2f}' for x in axis.round(2) + 0.0)}) in its own frame. Name a wheel on that axis.",
            code="attitude-not-held",
        )
    held = HeldAttitude(
        **vars(state),
        motion=replace(plan, q=q, v=v, a=a, tau=None),
        wheel_speed=v[:, own],
        wheel_torque=state.tau[:, own],
        momentum=momentum,
    )
    _warn_of_limits(robot, held, names)
    return held


def _wheel_names(robot: Robot, wheels: object) -> list[str]:
    listed = [wheels] if isinstance(wheels, str) else wheels
    if not isinstance(listed, Sequence) or not listed:
        raise TorqlineError("wheels must be a list of joints' names, such as ['wheel_x', 'wheel_y'].")
    names = [model_of(robot).independent_joint(name).name for name in listed]
    if len(set(names) & set(robot.joint_names)) < len(names):
        raise TorqlineError(f"wheels is {names}. Name each joint once, and not the base.")
    if joint_sizes(robot) != (len(robot.joint_names),) * 2:
        raise TorqlineError(f"holding the attitude needs joints of one axis, and {robot.name} has others.")
    return names


def _with_wheels(robot: Robot, motion: Trajectory, own: list[int]) -> Trajectory:
    """The motion with a column for every joint."""
    others = [name for index, name in enumerate(robot.joint_names) if index not in own]
    if isinstance(motion, Trajectory) and motion.q.shape[1] == motion.v.shape[1] == len(others):
        motion, places = matched(motion, others, others), np.sort(own) - np.arange(len(own))
        refuse_payload(motion, "a free-floating robot")
        columns = (np.insert(x, places, 0.0, axis=1) for x in (motion.q, motion.v, motion.a))
        motion = Trajectory(motion.t, *columns, gaps=motion.gaps)
    plan = free_joint_motion(robot, motion)
    if any(plan.gaps):
        raise TorqlineError("the wheels' travel in the motion's gap is unknown. Use one side.", code="gap")
    return plan


def _warn_of_limits(robot: Robot, held: HeldAttitude, wheels: list[str]) -> None:
    drives = [x.name for x in model_of(robot).drives if any(name in wheels for name, _ in x.ratios)]
    piece = Piece.of(Gearing(robot), held.motion, q=held.q, v=held.v, a=held.a, known_torque=held.tau)
    for demand in demands(piece, Terms()):
        is_own = demand.owner in wheels if demand.owner else demand.part in drives
        if is_own and (over := demand.usage > 1).any():
            cause = f"{demand.part} passes its {limit_text(demand.name)} limit at {held.motion.t[over.argmax()]:g} s."
            fix = "The attitude would not hold. Slow the motion, or use a larger wheel."
            Diagnostic("wheel-saturated", cause, fix).warn()
