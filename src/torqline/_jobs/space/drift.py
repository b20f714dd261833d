"""Where a free base goes while the joints follow a motion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.space.recoil import Recoil, base_velocity, free_joint_motion, recoil, weightless
from torqline._model.coordinates import BASE_AXES, BASE_POSITIONS
from torqline._motion.sampling import sample
from torqline._motion.trajectory import Trajectory
from torqline._robot.arguments import joined, joint_sizes, vector
from torqline._robot.function import call_of
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench
from torqline._trace.integrators import runge_kutta
from torqline._trace.scalar import Vector

_LONGEST_TRAVEL = 0.005  # rad or m, of a joint or the base in one step: RK4 is then good to about 1e-11
_MOST_STEPS = 10**8
_STEPS_AT_ONCE = 2**15


@dataclass(frozen=True, eq=False)
class FreeMotion(Recoil):
    """A `Recoil` at each of N times, with the base's pose integrated.

    Attributes:
        t: (N,) s.
        position_drift: (N, 3) m: how far the base's origin has moved since the start, in world axes.
        attitude_drift: (N, 3) rad: how far it has turned, as a rotation vector in world axes.
        start: (7,) the base's pose at the start.
        momentum: (6,) that of the whole robot, which is constant.
    """

    t: Array
    position_drift: Array
    attitude_drift: Array
    start: Array
    momentum: Array


def free_motion(
    robot: Robot,
    motion: Trajectory,
    *,
    start: ArrayLike | None = None,
    momentum: ArrayLike | None = None,
    friction: bool = True,
    after: FreeMotion | None = None,
) -> FreeMotion:
    """The torques, the reaction and the base's drift along a motion of the joints.

    Args:
        start: (7,) the base's first position and quaternion. The default is the origin, upright.
        momentum: (6,) of the whole robot, as `Robot.momentum` gives it. The default is none.
        friction: whether the torques include the model's friction.
        after: the result for the rows just before these, to go on from. A long log can so be taken in pieces.
    """
    robot = weightless(robot)
    path = joints = free_joint_motion(robot, motion)
    if after is None:
        first = pose = _pose(robot.neutral[:BASE_POSITIONS] if start is None else start)
        total = vector("momentum", momentum, 6)
    elif start is not None or momentum is not None:
        raise TorqlineError("after= brings its own start and momentum. Give those to the first piece only.")
    else:
        path = _continued(robot, after, joints)
        first, pose, total = after.start, after.q[-1, :BASE_POSITIONS], after.momentum
    if holes := [row for row in path.gaps if row]:
        raise TorqlineError(
            f"the motion has a gap before {path.t[holes[0]]:g} s, and the base's attitude depends on the "
            "path taken in it. Use the part on one side of the gap, or `recoil`, which needs no attitude.",
            code="gap",
        )
    poses = _poses(robot, path, pose, total)[-len(joints) :]
    moving = total if total.any() else None
    state = recoil(robot, joined(poses, joints.q), joints.v, joints.a, momentum=moving, friction=friction)
    position, attitude = drift(robot, joined(first, joints.q[0]), state.q)
    return FreeMotion(
        **vars(state),
        t=joints.t,
        position_drift=position,
        attitude_drift=attitude,
        start=first,
        momentum=total,
    )


def drift(robot: Robot, start: Array, q: Array) -> tuple[Array, Array]:
    """The base's travel and its rotation vector, in world axes, from `start` (nq,) to each of `q` (N, nq)."""
    from scipy.spatial.transform import Rotation

    joint = model_of(robot).independent_joints[0]
    to_world = robot.pose(start, joint.parent)[:3, :3] @ joint.origin.rotation
    turns = Rotation.from_quat(q[:, 3:BASE_POSITIONS]) * Rotation.from_quat(start[3:BASE_POSITIONS]).inv()
    return (q[:, :3] - start[:3]) @ to_world.T, turns.as_rotvec() @ to_world.T


def _pose(start: ArrayLike) -> Array:
    pose = vector("start", start, BASE_POSITIONS)
    if (length := np.linalg.norm(pose[3:])) < 1e-12:
        raise TorqlineError("the quaternion of start is zero, which is no rotation. Upright is (0, 0, 0, 1).")
    return np.append(pose[:3], pose[3:] / length)


def _continued(robot: Robot, after: object, joints: Trajectory) -> Trajectory:
    """The motion with the last row of `after` before it, unless it starts with that row."""
    if not isinstance(after, FreeMotion) or after.q.shape[1] != robot.nq or after.t[-1] > joints.t[0]:
        raise TorqlineError("after= must be this robot's free_motion for the rows just before these.")
    if after.t[-1] == joints.t[0]:
        return joints
    last = after.q[-1, BASE_POSITIONS:], after.v[-1, BASE_AXES:], after.a[-1, BASE_AXES:]
    arrays = (np.vstack(pair) for pair in zip(last, (joints.q, joints.v, joints.a), strict=True))
    return Trajectory(np.append(after.t[-1], joints.t), *arrays, gaps=[row + 1 for row in joints.gaps])


def _step_counts(robot: Robot, path: Trajectory, pose: Array, momentum: Array) -> Any:
    """How many steps each interval between rows takes."""
    seconds, speeds = np.diff(path.t), np.abs(path.v).max(axis=1)
    if momentum[3:].any():
        # The tumble is at its fastest about the axis of least inertia; the base's origin is near enough.
        inertia = robot.mass_matrix(joined(pose, path.q[:: -(-len(path) // 100)]))[:, :BASE_AXES, :BASE_AXES]
        speeds += np.linalg.norm(momentum[3:]) * np.abs(np.linalg.pinv(inertia)[:, 3:, 3:]).sum(axis=2).max()
    accelerations = np.abs(path.a).max(axis=1)
    travel = (speeds[:-1] + speeds[1:] + seconds * (accelerations[:-1] + accelerations[1:])) * seconds / 2
    travel = np.maximum(travel, 2 * np.abs(np.diff(path.q, axis=0)).max(axis=1))
    counts = np.ceil(travel / _LONGEST_TRAVEL).clip(min=1)
    if not counts.sum() <= _MOST_STEPS:
        raise TorqlineError("the motion or the tumble is too long. Check its units.", code="too-large")
    return counts.astype(np.int64)


def _step(
    dynamics: Dynamics,
    pose: Vector,
    momentum: Vector,
    seconds: Vector,
    *states: Vector,
    base: str,
    still: bool,
) -> list[Any]:
    """The base's next pose, from the joints' q and v at the step's start, middle and end."""
    positions = dynamics.tree.nq - BASE_POSITIONS

    def rate(halves: int, pose: Vector) -> Vector:
        q, v = [*pose, *states[halves][:positions]], states[halves][positions:]
        velocity = base_velocity(dynamics, base, q, v, None if still else momentum)
        return dynamics.position_rate(q, [*velocity, *v])[:BASE_POSITIONS]

    end = [*runge_kutta(rate, pose, seconds[0]), *states[2][:positions]]
    return [dynamics.integrate(end, [0.0] * dynamics.tree.nv, 0.0)[:BASE_POSITIONS]]  # normalised


def _poses(robot: Robot, path: Trajectory, pose: Array, momentum: Array) -> Array:
    """(N, 7): the base's pose at each row, by RK4."""
    shapes = {"pose": (BASE_POSITIONS,), "momentum": (6,), "seconds": (1,)}
    shapes |= dict.fromkeys(("first", "middle", "last"), (sum(joint_sizes(robot)),))
    base, still = robot.body_names[0], not momentum.any()
    call = call_of(mechanism_of(robot).compile(_step, shapes, [(BASE_POSITIONS,)], base=base, still=still))
    marks = np.append(0, np.cumsum(_step_counts(robot, path, pose, momentum)))  # the steps before each row
    path = Trajectory(path.t - path.t[0], path.q, path.v, path.a)  # a clock of 1e9 s cannot hold a short step
    poses = np.tile(pose, (len(path), 1))
    for first in range(0, marks[-1], _STEPS_AT_ONCE):
        last = min(first + _STEPS_AT_ONCE, marks[-1])
        t = np.interp(np.arange(2 * first, 2 * last + 1) / 2, marks, path.t)
        states = np.hstack(sample(path, t, model_of(robot).named_joints)[:2])[:, None]
        seconds = np.diff(t[::2])[:, None, None]
        inputs = momentum[None, None], seconds, states[:-1:2], states[1::2], states[2::2]
        reached = call.scan(last - first, pose[None], *inputs)[0][:, 0]
        among = slice(*np.searchsorted(marks, (first, last), side="right"))
        poses[among], pose = reached[marks[among] - first], reached[-1]
    return poses


def set_free(robot: Robot, wrenches: Sequence[Wrench] | None) -> Robot:
    """The robot without gravity. It must have no external loads, and its base must have mass."""
    robot = weightless(robot)
    if wrenches:
        raise TorqlineError(
            "a wrench would change the momentum of a free-floating robot, which is taken to be zero. "
            f"Leave it out, or give the base's motion in the log, with {option('floating', True)}."
        )
    if not robot.inertial_parameters[0, 0]:
        raise TorqlineError(
            f"{robot.body_names[0]!r}, the base of {robot.name}, has no mass, so the arm has nothing to push "
            "against. Give it the spacecraft's mass and inertia in the robot file.",
            code="massless-base",
        )
    return robot


class BaseTracker:
    """Follows a free base through the chunks of one log of the joints."""

    def __init__(self, robot: Robot, name: str, friction: bool) -> None:
        self._robot, self._name, self._friction = robot, name, friction
        self._last: FreeMotion | None = None
        self._lost = False

    def advance(self, chunk: Trajectory) -> tuple[Recoil, Array]:
        """The state, and (N, 12): the reaction's force and moment, and the drift in position and attitude."""
        drift = np.full((len(chunk), 6), np.nan)
        gaps = [row for row in chunk.gaps if row or self._last]
        known = 0 if self._lost else min(gaps, default=len(chunk))
        if known:
            self._last = free_motion(self._robot, chunk[:known], friction=self._friction, after=self._last)
            drift[:known] = np.hstack([self._last.position_drift, self._last.attitude_drift])
            if known == len(chunk):
                return self._last, np.hstack([self._last.reaction, drift])
        if not self._lost:
            cause = f"the base's drift is unknown after the gap before {chunk.t[known]:g} s."
            Diagnostic("drift-unknown", cause, place=self._name).warn()
        self._lost = True
        state = recoil(self._robot, chunk.q, chunk.v, chunk.a, friction=self._friction)
        return state, np.hstack([state.reaction, drift])
