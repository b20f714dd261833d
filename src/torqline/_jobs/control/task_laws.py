"""Control of one frame in Cartesian space, over generic scalars.

The joints' acceleration is u = u₀ + M⁻¹ Jᵀ Λ (ẍ − J̇ v − J u₀), with Λ = (J M⁻¹ Jᵀ)⁻¹. So the frame
accelerates at ẍ, and u₀, the acceleration that the posture asks for, acts only in the null space.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.control.laws import Gains, Target, feedback, model_torques
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, solve_symmetric, transposed
from torqline._trace.scalar import Scalar, Vector, dot, minimum, reciprocal

_WEAK = 0.05  # a singular value of J, as a share of the usual one, below which its direction is given up
_FAR = 0.5  # of the error: it adds to that bound, which limits the gain far from the goal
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
