"""How much of its limits each joint uses, and the colour that shows it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.torques.job import TorqueJob
from torqline._jobs.torques.report import findings, verdict
from torqline._log.log import Log
from torqline._model.coordinates import coordinates
from torqline._model.model import SINGLE_AXIS
from torqline._robot.robot import Robot, model_of
from torqline._trajectory.tally import LIMIT_ROUNDING
from torqline._trajectory.trajectory import Trajectory

Colour = tuple[int, int, int]

UNKNOWN: Colour = (130, 130, 130)
BEYOND: Colour = (214, 0, 60)
# No colour of the ramp is near grey or red.
RAMP: dict[float, Colour] = {0.0: (0, 114, 178), 0.4: (0, 168, 130), 0.75: (232, 214, 40), 1.0: (240, 140, 0)}


@dataclass(frozen=True)
class Usage:
    """One quantity of the joints that have one axis. The arrays are (N, joints); an unknown share is NaN."""

    joints: Sequence[str]
    units: Sequence[str]
    values: Array
    shares: Array

    @property
    def peaks(self) -> Array:
        """(joints,). An unknown row leaves the peak unknown, unless another is beyond the limit anyway."""
        known = np.fmax.reduce(self.shares, axis=0)
        return np.asarray(np.where(known > 1, known, self.shares.max(axis=0)))

    @property
    def peak_row(self) -> int:
        """Where a joint comes nearest to its limit or goes furthest beyond it; without limits, the largest value."""
        sizes = np.abs(self.values) if np.isnan(self.shares).all() else self.shares
        return int(np.nan_to_num(sizes).max(axis=1, initial=0.0).argmax())


def recorded(job: TorqueJob, log: Log) -> tuple[Trajectory, Array, list[str]]:
    """The rows that the job takes, their torques, and its verdict and findings."""
    blocks: list[tuple[Array, ...]] = []
    record = job.run(log, lambda *columns: blocks.append(columns[:2]), outline=False)
    t, tau = map(np.concatenate, zip(*blocks, strict=True))
    rows = log.read()
    first = int(np.searchsorted(rows.t, t[0]))
    return rows[first : first + len(t)], tau, [verdict(record).text, *findings(record)]


def usages(robot: Robot, v: Array, tau: Array) -> dict[str, Usage]:
    """The torques and the speeds of N rows, each against its limits."""
    every = coordinates(model_of(robot))
    columns = [k for k, axis in enumerate(every) if axis.joint.kind in SINGLE_AXIS]
    axes, names = [every[k] for k in columns], [every[k].name for k in columns]
    tau, v, top = tau[:, columns], v[:, columns], robot.limits.velocity[columns]
    effort = np.reshape(
        [axis.joint.effort_usage(tau[:, k]) for k, axis in enumerate(axes)], tau.shape[::-1]
    ).T
    speed = np.where(np.isfinite(top), np.abs(v) / top, np.nan)
    return {
        "Torque": Usage(names, [axis.effort_unit for axis in axes], tau, _rounded(effort)),
        "Speed": Usage(names, [axis.speed_unit for axis in axes], v, _rounded(speed)),
    }


def _rounded(shares: Array) -> Array:
    return np.where(shares <= 1 + LIMIT_ROUNDING, np.minimum(shares, 1.0), shares)


def colour_of(share: float) -> Colour:
    if not share <= 1:
        return BEYOND if share > 1 else UNKNOWN
    red, green, blue = (round(np.interp(share, list(RAMP), x)) for x in zip(*RAMP.values(), strict=True))
    return red, green, blue
