"""What the contact forces cannot hide.

With feet on the ground, τ + Jᵀ f = Y π, and f is not measured. The projection P onto the null space of J leaves
P τ = P Y π, whatever f is. The base and the joints without a motor count as measured, at zero. A torque that is
unknown in a row is one more force: it adds a row to J.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._jobs.torques.support import Support
from torqline._log.storage import stored
from torqline._log.windows import windows
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot, model_of

_MARGIN = 0.04  # s by which a sensor may be late or early, or a filter may spread an impact
_SOFTNESS = 1e-8  # ε of P = ε (Jᵀ J + ε I)⁻¹
_REVERSED, _SURE = 0.4, 10.0  # a factor; and standard errors, which count rows as independent
_ROWS = 2048  # at a time


@dataclass(frozen=True, eq=False)
class Feet:
    """The contacts along one log. To count a foot as on can lose information, but adds no error."""

    robot: Robot
    support: Support

    @cached_property
    def undriven(self) -> NDArray[np.bool_]:
        """(nv,)"""
        return self.support.undriven_axes(self.robot)

    def measured(self, tau: Array) -> Array:
        """`tau`, with zeros where nothing drives."""
        return np.where(np.isnan(tau) & self.undriven, 0.0, tau)

    def projection(self, t: Array, q: Array, unknown: NDArray[np.bool_]) -> Array:
        """P, (N, nv, nv). `unknown` (N, nv) marks the torques that may have any value."""
        robot, on = self.robot, np.ones((len(t), len(self.support.contacts)), bool)
        if active := self.support.active:
            before, now, after = (active(t + shift) for shift in (-_MARGIN, 0.0, _MARGIN))
            on = (before >= 0.5) | ~(now < 0.5) | (after >= 0.5)
        jacobian = self.support.jacobian(robot, q, on)
        gram = jacobian.swapaxes(1, 2) @ jacobian + (unknown + _SOFTNESS)[:, None] * np.eye(robot.nv)
        return np.asarray(_SOFTNESS * np.linalg.inv(gram))

    def errors(self, rows: Trajectory, modelled: Array) -> Array:
        """The modelled less the measured torques (N, nv), with the forces that fit best. NaN where τ is."""
        assert rows.tau is not None
        errors = modelled - self.measured(rows.tau)
        for _, core in windows(rows.t, _ROWS):
            projection = self.projection(rows.t[core], rows.q[core], np.isnan(errors[core]))
            errors[core] = np.einsum("nij,nj->ni", projection, np.nan_to_num(errors[core]))
        return np.asarray(errors + 0 * rows.tau)

    def reversed_torques(self, t: Array, q: Array, v: Array, a: Array, tau: Array) -> list[str]:
        """The joints whose factor g is clearly negative in P (model) = P (g τ + a drive's terms + an offset)."""
        tau = self.measured(tau)
        projection, tau = self.projection(t, q, np.isnan(tau)), np.nan_to_num(tau)
        terms = [tau, *(x * ~self.undriven for x in (v, np.sign(v), a)), np.ones_like(v)]
        table = np.concatenate([projection * x[:, None] for x in terms], axis=2).reshape(tau.size, -1)
        errors = np.einsum("nij,nj->ni", projection, self.robot.inverse_dynamics(q, v, a) - tau).ravel()
        normal = table.T @ table
        inverse = np.linalg.inv(normal + 1e-9 * np.trace(normal) * np.eye(len(normal)))
        changes = inverse @ (errors @ table)
        spreads = np.std(errors - table @ changes) * np.sqrt(np.diag(inverse))
        factors = zip(model_of(self.robot).velocity_names, 1 + changes, spreads, strict=False)
        return [name for name, g, spread in factors if g < -max(_REVERSED, _SURE * spread)]

    def loads(self, motion: Trajectory) -> Array:
        """−Jᵀ f, (N, nv), of the forces that carry the robot. Forces fitted freely would hide a reversed torque."""

        def of(x: Trajectory) -> list[Array]:
            torques = partial(self.robot.inverse_dynamics, x.q, x.v, x.a, friction=False)
            return [torques(self.support.loads(self.robot, x.t, x.q, x.v, x.a).wrenches) - torques()]

        return stored(of(motion[core]) for _, core in windows(motion.t))[0]
