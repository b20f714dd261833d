"""What a simulation gives."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._motion.trajectory import Trajectory
from torqline._robot.arguments import joined, joint_sizes

if TYPE_CHECKING:
    from torqline._robot.robot import Robot


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """One row for each of N ticks. The leading axes (...) are those of a batch of rollouts.

    Attributes:
        robot: the plant.
        t: (N,) s, from 0.
        q: (..., N, nq), and v (..., N, nv): the true state, without noise or delay.
        a: (..., N, nv) the acceleration just after the tick.
        tau: (..., N, nv) the torque applied from the tick on; zero for a floating base without thrusters.
        command: (..., N, nv) the same before the torque limits.
        q_desired: (N, joint positions), or None without a motion.
        step: s, of the physics.
        diverged_at: (...,) s, or NaN where the run stayed sound. Rows from then on are NaN, or, once every
            rollout has diverged, left out.
    """

    robot: Robot
    t: Array
    q: Array
    v: Array
    a: Array
    tau: Array
    command: Array
    q_desired: Array | None
    step: float
    diverged_at: Array

    def __repr__(self) -> str:
        batch = f"{self.q.shape[:-2]} rollouts of " if self.q.ndim > 2 else ""
        ending = ", diverged" if self.diverged.any() else ""
        return f"<Simulation of {self.robot.name!r}: {batch}{len(self.t)} ticks, {self.t[-1]:g} s{ending}>"

    @property
    def diverged(self) -> NDArray[np.bool_]:
        """(...,)"""
        return ~np.isnan(self.diverged_at)

    @cached_property
    def error(self) -> Array:
        """(..., N, joint axes): desired less actual position, in rad or m."""
        if self.q_desired is None:
            raise TorqlineError("this run had no motion to follow, so it has no error. Pass motion=.")
        positions, axes = joint_sizes(self.robot)
        if positions == axes:
            return self.q_desired - self.q[..., -axes:]
        return self.robot.difference(self.q, joined(self.q[..., :-positions], self.q_desired))[..., -axes:]

    @property
    def max_error(self) -> Array:
        """(..., joint axes); infinite for a run that diverged."""
        return np.where(self.diverged[..., None], np.inf, np.abs(self.error).max(axis=-2))

    @property
    def rms_error(self) -> Array:
        """(..., joint axes); infinite for a run that diverged."""
        return np.where(self.diverged[..., None], np.inf, np.sqrt(np.square(self.error).mean(axis=-2)))

    @property
    def saturation_time(self) -> Array:
        """(..., joint axes): the seconds for which a torque limit cut the command."""
        cut = (np.abs(self.command) > np.abs(self.tau))[
            ..., :-1, self.robot.nv - joint_sizes(self.robot)[1] :
        ]
        return np.asarray((cut * np.diff(self.t)[:, None]).sum(axis=-2))

    def trajectory(self, *rollout: int) -> Trajectory:
        """The run as a log, for `size`, `identify` or `sense`. In a batch, give the rollout's index."""
        if len(rollout) != self.q.ndim - 2:
            raise TorqlineError(
                f"the batch has shape {self.q.shape[:-2]}. Give one index for each of its axes."
            )
        rows = ~(self.t >= self.diverged_at[rollout])
        return Trajectory(self.t[rows], *(x[rollout][rows] for x in (self.q, self.v, self.a, self.tau)))
