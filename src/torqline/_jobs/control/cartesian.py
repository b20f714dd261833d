"""Control of one frame in Cartesian space: the law over generic scalars, and its controllers.

The joints' acceleration is u = u₀ + M⁻¹ Jᵀ Λ (ẍ − J̇ v − J u₀), with Λ = (J M⁻¹ Jᵀ)⁻¹. So the frame
accelerates at ẍ, and u₀, the acceleration that the posture asks for, acts only in the null space.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, boolean
from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.control.controllers import Controller
from torqline._jobs.control.laws import Gains, Target, feedback, model_torques
from torqline._robot import arguments
from torqline._robot.robot import Robot, mechanism_of
from torqline._robot.surroundings import check_frame
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, solve_symmetric, transposed
from torqline._trace.scalar import Scalar, Vector, dot, minimum, reciprocal

_WEAK = 0.05  # a singular value of J, as a share of the usual one, below which its direction is given up
_FAR = 0.5  # that bound grows by this share of the pose error, which limits the gain far from the goal
_SHARPNESS = 4  # of the change from a direction that is kept to one that is given up
_RIDGE = 1e-12  # of the trace; it keeps J M⁻¹ Jᵀ invertible
_SLIGHT = 1e-3  # m or rad; a smaller error does not count as out of reach
_TINY = 1e-24


class Goal(NamedTuple):
    """Of the frame, in world axes: its pose error, and its desired velocity and acceleration."""

    error: Vector
    velocity: Vector
    acceleration: Vector


@dataclass(frozen=True)
class TaskLaw:
    """A `Law`. Its kp and kd hold the gains of the task's `axes`, then those of the posture."""

    frame: str
    axes: int  # 3 for the position alone, or 6
    impedance: bool  # whether the task's feedback is a wrench, and not an acceleration

    def __call__(
        self, dynamics: Dynamics, q: Vector, v: Vector, target: Target, gains: Gains, friction: bool = False
    ) -> list[Scalar]:
        """The frame follows the path that it has in the joint motion, which is also the posture."""
        pose = dynamics.pose(target.q, frame=self.frame)
        place = [row[3] for row in pose[:3]] if self.axes == 3 else [x for row in pose for x in row]
        goal = Goal(
            self.error(dynamics, q, place),
            dynamics.frame_velocity(target.q, target.v, frame=self.frame)[: self.axes],
            dynamics.frame_acceleration(target.q, target.v, target.a, frame=self.frame)[: self.axes],
        )
        return self.torques(dynamics, q, v, goal, target, gains, target if friction else None)

    def error(self, dynamics: Dynamics, q: Vector, place: Vector) -> Vector:
        """To a point, or to the 16 entries of a pose."""
        if self.axes == 6:
            return dynamics.pose_error(q, place, frame=self.frame)
        return [x - row[3] for x, row in zip(place, dynamics.pose(q, frame=self.frame)[:3], strict=True)]

    def joint_velocity(self, dynamics: Dynamics, q: Vector, velocity: Vector) -> Vector:
        """The smallest joint velocity that gives the frame this velocity, or the nearest one."""
        jacobian = self._jacobian(dynamics, q)
        return _inverted(jacobian, jacobian, _within_reach(jacobian, velocity, [0.0] * self.axes))

    def torques(
        self,
        dynamics: Dynamics,
        q: Vector,
        v: Vector,
        goal: Goal,
        posture: Target,
        gains: Gains,
        sliding: Target | None,
    ) -> list[Scalar]:
        """`sliding` is the motion whose friction is to be added."""
        jacobian, axes = self._jacobian(dynamics, q), self.axes
        velocity_error = stepped(goal.velocity, [dot(row, v) for row in jacobian], -1.0)
        task_feedback = [gains.kp[i] * goal.error[i] + gains.kd[i] * velocity_error[i] for i in range(axes)]
        # An arm that is stretched for a goal out of reach would swing about its singularity. So it is damped more.
        beyond = 0.0 if self.impedance else _share_out_of_reach(jacobian, goal.error)
        damping = beyond * sum(gains.kd[:axes]) * (1 / axes)
        null_gains = Gains(gains.kp[axes:], [kd + damping for kd in gains.kd[axes:]])
        u0 = stepped(posture.a, feedback(dynamics, q, v, posture, null_gains), 1.0)
        by_posture = dynamics.frame_acceleration(q, v, u0, frame=self.frame)[:axes]
        lacking = stepped(goal.acceleration, by_posture, -1.0)
        if self.impedance:
            lacking = _within_reach(jacobian, lacking, [0.0] * axes)
        else:
            lacking = _within_reach(jacobian, stepped(lacking, task_feedback, 1.0), goal.error)
        responses = dynamics.solve(dynamics.mass_matrix(q), jacobian)
        u = stepped(u0, _inverted(jacobian, responses, lacking), 1.0)
        torques = model_torques(dynamics, q, v, u, gains.ahead, sliding)
        return stepped(torques, _combined(jacobian, task_feedback), 1.0) if self.impedance else torques

    def _jacobian(self, dynamics: Dynamics, q: Vector) -> Sequence[Vector]:
        return [list(row) for row in dynamics.jacobian(q, frame=self.frame)][: self.axes]


def _combined(rows: Matrix, weights: Vector) -> list[Scalar]:
    """rowsᵀ · weights"""
    return [dot(column, weights) for column in zip(*rows, strict=True)]


def _solved(matrix: Matrix, ridge: Vector, right: Vector) -> Vector:
    """(matrix + diag(ridge))⁻¹ · right. The ridge makes it regular, so there is no fault."""
    regular = [[x + ridge[i] * float(i == j) for j, x in enumerate(row)] for i, row in enumerate(matrix)]
    (solution,), _ = solve_symmetric(regular, [transposed([right])])
    return list(transposed(solution)[0])


def _inverted(jacobian: Matrix, responses: Matrix, task: Vector) -> list[Scalar]:
    """W Jᵀ (J W Jᵀ)⁻¹ · task, where `responses` is J W."""
    matrix = [[dot(row, response) for response in responses] for row in jacobian]
    ridge = sum((row[i] for i, row in enumerate(matrix)), 0.0) * _RIDGE + _TINY
    return _combined(responses, _solved(matrix, [ridge] * len(task), task))


def _share_out_of_reach(jacobian: Matrix, error: Vector) -> Scalar:
    lost = stepped(error, _within_reach(jacobian, error, error), -1.0)
    return minimum(dot(lost, lost) * reciprocal(dot(error, error) + _SLIGHT**2), 1.0)


def _within_reach(jacobian: Matrix, task: Vector, error: Vector) -> list[Scalar]:
    """The task, less its part in the directions in which the frame can hardly move.

    Along a singular value σ, the share that is given up is (δ / (σ² + δ))⁴. So the joints' motion, which grows as
    1 / σ, stays bounded. Lengths and angles each have their own δ, so the robot's size does not matter.
    """
    gram = [[dot(row, other) for other in jacobian] for row in jacobian]
    ridge: list[Scalar] = []
    for first in range(0, len(task), 3):
        usual = sum((gram[i][i] for i in range(first, first + 3)), 0.0) * (1 / 3)
        distance = error[first : first + 3]
        ridge += [usual * _WEAK**2 + dot(distance, distance) * _FAR**2 + _TINY] * 3
    lost = task
    for _ in range(_SHARPNESS):
        lost = [x * y for x, y in zip(ridge, _solved(gram, ridge, lost), strict=True)]
    return stepped(task, lost, -1.0)


def _command(
    dynamics: Dynamics, q: Vector, v: Vector, *rest: Vector, law: TaskLaw, friction: bool
) -> list[Any]:
    place, velocity, acceleration, posture, gains = rest
    goal, still = Goal(law.error(dynamics, q, place), velocity, acceleration), [0.0] * len(v)
    sliding = Target(q, law.joint_velocity(dynamics, q, velocity), still) if friction else None
    return [law.torques(dynamics, q, v, goal, Target(posture, still, still), Gains.of(gains), sliding)]


class CartesianController(Controller):
    """What `OperationalSpace` and `CartesianImpedance` share. The robot's base must be fixed.

    `torque` and `simulate` take a motion of the joints. The frame follows the path that it has in that motion, and
    the joints follow the motion as far as the task leaves them free. `task_torque` takes the frame's own target.

    Args:
        frame: the frame that is controlled.
        kp, kd: one number, or one for each task axis: along the world's x, y and z, then about them.
        orientation: False controls the frame's position alone, so the task has three axes.
        null_kp, null_kd: of the posture, in 1/s² and 1/s: one number, or one for each joint axis.

    The other arguments are those of `Controller`. Near a singularity, the direction in which the frame can hardly
    move is left to the posture, so the torques stay bounded.
    """

    _impedance: ClassVar[bool]

    def __init__(
        self,
        robot: Robot,
        frame: str,
        *,
        kp: ArrayLike,
        kd: ArrayLike,
        orientation: bool = True,
        null_kp: ArrayLike = 25.0,
        null_kd: ArrayLike = 10.0,
        rate: float = 1000.0,
        look_ahead: bool = True,
        friction: bool | None = None,
    ) -> None:
        if not hasattr(self, "_impedance"):
            raise TypeError("this is a base class. Use OperationalSpace or CartesianImpedance.")
        mechanism = mechanism_of(arguments.jointed(robot))
        axes = 6 if boolean("orientation", orientation) else 3
        if robot.floating:
            raise TorqlineError(
                f"{robot.name} has a floating base, but Cartesian control needs a fixed one. Use ComputedTorque, "
                "or write a controller with torqline.space.generalized_jacobian."
            )
        if not mechanism.tree.frame_named[check_frame(mechanism.tree, frame)].body:
            raise TorqlineError(f"no joint moves the frame {frame!r}. Name another.", code="fixed-frame")
        self._task = law = TaskLaw(str(frame), axes, self._impedance)
        gains = [
            arguments.joined(
                arguments.per_axis(name, own, axes, "axis of the task"),
                arguments.per_joint(robot, f"null_{name}", null),
            )
            for name, own, null in (("kp", kp, null_kp), ("kd", kd, null_kd))
        ]
        self._compile(robot, law, gains, rate, look_ahead, friction)
        inputs = {"q": (robot.nq,), "v": (robot.nv,), "target": (4, 4) if orientation else (3,)}
        inputs |= {"velocity": (axes,), "acceleration": (axes,), "q_posture": (robot.nq,)}
        inputs["gains"] = self._gains.shape[-1:]
        self._run_task = mechanism.compile(_command, inputs, [(robot.nv,)], law=law, friction=self.friction)
        self._still = np.zeros(axes)
        self.task_torque(robot.neutral, np.zeros(robot.nv), np.eye(4) if orientation else self._still)

    def __getstate__(self) -> dict[str, Any]:
        own = ("frame", "orientation", "null_kp", "null_kd")
        return super().__getstate__() | {name: getattr(self, name) for name in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CartesianController.__init__(self, **state)

    @property
    def frame(self) -> str:
        return self._task.frame

    @property
    def orientation(self) -> bool:
        return self._task.axes == 6

    @property
    def kp(self) -> Array:
        return super().kp[..., : self._task.axes]

    @property
    def kd(self) -> Array:
        return super().kd[..., : self._task.axes]

    @property
    def null_kp(self) -> Array:
        return super().kp[..., self._task.axes :]

    @property
    def null_kd(self) -> Array:
        return super().kd[..., self._task.axes :]

    def task_torque(
        self,
        q: ArrayLike,
        v: ArrayLike,
        target: ArrayLike,
        velocity: ArrayLike | None = None,
        acceleration: ArrayLike | None = None,
        posture: ArrayLike | None = None,
        out: Array | None = None,
    ) -> Array:
        """The joint torques that take the frame to a target. They are not limited. Leading axes broadcast.

        Args:
            target: (4, 4), its pose in the world; without `orientation`, a point (3,).
            velocity, acceleration: of the target now, in world axes, one entry for each task axis. Zero by default.
            posture: (nq,), which the joints keep near to. Without one, motion in the null space is only damped.
        """
        velocity = self._still if velocity is None else velocity
        acceleration = self._still if acceleration is None else acceleration
        given = q, v, target, velocity, acceleration, q if posture is None else posture, self._gains
        torques: Array = self._run_task(*given) if out is None else self._run_task(*given, out=out)
        return torques


class OperationalSpace(CartesianController):
    """τ = Jᵀ Λ (ẍ_d + kd ė + kp e − J̇ v) + C v + g, and a posture in the null space.

    With a true model, the frame's error obeys ë + kd ė + kp e = 0, so kp is in 1/s² and kd in 1/s.
    The arguments are those of `CartesianController`.
    """

    name, _impedance = "operational-space", False


class CartesianImpedance(CartesianController):
    """τ = Jᵀ (kd ė + kp e) + Jᵀ Λ (ẍ_d − J̇ v) + C v + g, and a posture in the null space.

    The frame hangs on a spring and a damper, so a steady force f moves it by f / kp. kp is in N/m and N·m/rad,
    and kd in N·s/m and N·m·s/rad. The arguments are those of `CartesianController`.
    """

    name, _impedance = "cartesian-impedance", True
