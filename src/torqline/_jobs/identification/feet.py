"""What the contact forces cannot hide.

With feet on the ground, τ + Jᵀ f = Y π, and f is not measured. The projection P onto the null space of J leaves
P τ = P Y π, whatever f is. The base and the joints without a motor count as measured, at zero. A torque that is
unknown in a row is one more force: it adds a row to J.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._jobs.torques.support import Support
from torqline._log.storage import stored
from torqline._log.windows import windows
from torqline._model.coordinates import coordinates
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot, model_of

_MARGIN = 0.04  # s by which a sensor may be late or early, or a filter may spread an impact
_SOFTNESS = 1e-8  # ε of P = ε (Jᵀ J + ε I)⁻¹
_ROWS = 2048  # at a time


@dataclass(frozen=True, eq=False)
class Feet:
    """The contacts along one log. To count a foot as on can lose information, but adds no error."""

    robot: Robot
    support: Support

    @cached_property
    def undriven(self) -> NDArray[np.bool_]:
        """(nv,)"""
        model = model_of(self.robot)
        joints = [
            model.floating_base,
            *model.free_joints,
            *map(model.independent_joint, self.support.undriven),
        ]
        return np.array([axis.joint in joints for axis in coordinates(model)])

    def measured(self, tau: Array) -> Array:
        """`tau`, with zeros where nothing drives."""
        return np.where(np.isnan(tau) & self.undriven, 0.0, tau)

    def projection(self, t: Array, q: Array, unknown: NDArray[np.bool_]) -> Array:
        """P, (N, nv, nv). `unknown` (N, nv) marks the torques that may have any value."""
        robot, on = self.robot, np.ones((len(t), len(self.support.contacts)), bool)
        if active := self.support.active:
            before, now, after = (active(t + shift) for shift in (-_MARGIN, 0.0, _MARGIN))
            on = (before >= 0.5) | ~(now < 0.5) | (after >= 0.5)
        gram = (unknown + _SOFTNESS)[:, None] * np.eye(robot.nv)
        for foot, touches in zip(self.support.contacts, on.T, strict=True):
            jacobian = robot.jacobian(q, foot.frame) * touches[:, None, None]
            if foot.size is None:  # a point bears no moment
                lever = robot.pose(q, foot.frame)[:, :3, :3] @ np.asarray(foot.point)
                jacobian = jacobian[:, :3] + np.cross(jacobian[:, 3:], lever[:, :, None], axis=1)
            gram += jacobian.swapaxes(1, 2) @ jacobian
        return np.asarray(_SOFTNESS * np.linalg.inv(gram))

    def errors(self, rows: Trajectory, modelled: Array) -> Array:
        """The modelled less the measured torques (N, nv), with the forces that fit best. NaN where τ is."""
        assert rows.tau is not None
        errors = modelled - self.measured(rows.tau)
        for _, core in windows(rows.t, _ROWS):
            projection = self.projection(rows.t[core], rows.q[core], np.isnan(errors[core]))
            errors[core] = np.einsum("nij,nj->ni", projection, np.nan_to_num(errors[core]))
        return np.asarray(errors + 0 * rows.tau)

    def loads(self, robot: Robot, motion: Trajectory) -> Array:
        """−Jᵀ f, (N, nv), of the forces that best fit this robot to the measured torques."""

        def of(rows: Trajectory) -> list[Array]:
            modelled = robot.inverse_dynamics(rows.q, rows.v, rows.a, friction=False)
            return [self.errors(rows, modelled) + rows.tau - modelled]  # type: ignore[operator]

        return stored(of(motion[core]) for _, core in windows(motion.t))[0]
