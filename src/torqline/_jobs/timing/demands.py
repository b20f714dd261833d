"""The table of limits as the timing of a path reads it: under steady loads, and linear in the acceleration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.torques.support import checked_wrenches
from torqline._limits.checks import Check
from torqline._limits.duty import checked_terms
from torqline._limits.evaluator import Demand, demands
from torqline._limits.loads import ToolLoad
from torqline._limits.piece import Gearing, Piece, varies
from torqline._limits.table import TILTING
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot
from torqline._robot.surroundings import Wrench

# The checks on a whole cycle that a gentler motion eases.
CONTINUOUS = (
    "motor_rms_torque",
    "motor_burst_torque",
    "temperature_rise",
    "gear_mean_torque",
    "gear_mean_speed",
)
_SIDES = 32  # of a polygon within the circle of a vector's limit. It gives up 0.5% at most.
_OF_TOOL = {"tool_acceleration": slice(3), "tool_angular_acceleration": slice(3, 6)}


class LoadedRobot:
    """A robot under steady loads."""

    def __init__(
        self,
        robot: Robot,
        safety_factor: float = 1.0,
        ambient: float = 25.0,
        wrenches: Sequence[Wrench] | None = None,
    ) -> None:
        terms = checked_terms(safety_factor, ambient)
        self.wrenches = checked_wrenches(robot, wrenches)
        if any(map(varies, self.wrenches or ())):
            raise TorqlineError(
                "a wrench has a value for each row, which will change.", fix="Give steady ones."
            )
        self.robot, self.terms, self.gearing = robot, terms, Gearing(robot)

    def piece(self, motion: Trajectory) -> Piece:
        return Piece.of(self.gearing, motion, wrenches=self.wrenches)

    def in_poses_of(
        self, rows: Trajectory, linear: bool = False
    ) -> Callable[[Array, Array, Array], list[Demand]]:
        """A function of q, v and a for these rows, with their payload and their limits on the tool.

        With `linear`, the size of a vector comes as its components in many directions, which are linear in a.
        """
        given = Piece.of(self.gearing, rows, wrenches=self.wrenches, timing=None)
        # A continuous timing lowers the motor's torque, so that is needed even if it has no limit.
        also = ["motor_peak_torque"] if self.gearing.has_ratings else []

        def at(q: Array, v: Array, a: Array) -> list[Demand]:
            piece = replace(given, q=q, v=v, a=a)
            found = demands(piece, self.terms, also=also)
            return [y for x in found for y in self._sides(piece, x)] if linear else found

        return at

    def _sides(self, piece: Piece, demand: Demand) -> list[Demand]:
        """A size times the cosine of its vector's angle to each side of a polygon. The vector lies in a plane."""
        if demand.name == TILTING:
            drive = next(x for x in self.gearing.drives if x.name == demand.part)
            across = np.linalg.svd([self.gearing.model.joint_named[drive.ratios[0][0]].axis])[2][1:]
            angle = np.arctan2(*across @ np.asarray(piece.tilting_vector(drive)).T)
        elif demand.name in _OF_TOOL:  # along the tool's path, and toward the centre of its bend
            v, a = piece.tool_rates[..., _OF_TOOL[demand.name]]
            angle = np.arctan2(np.linalg.norm(np.cross(v, a), axis=1), np.sum(v * a, axis=1))
        else:
            return [demand]
        sides = np.cos(angle - np.arange(1, _SIDES, 2)[:, None] * np.pi / _SIDES) / np.cos(np.pi / _SIDES)
        return [demand._replace(values=x) for x in sides * demand.values]

    def tool_jerk(self, rows: Trajectory) -> float:
        """The largest share of its limit."""
        limits = rows._tool_limits  # noqa: SLF001
        tool = limits is not None and ToolLoad(self.piece(rows), limits)
        return float(np.nanmax(tool.share("jerk"))) if tool and "jerk" in tool.limits else 0.0

    def on_drives(self, motion: Trajectory) -> list[Check]:
        """The checks of `size` on the drives, for a cycle that repeats without end."""
        cycle = Cycle(self.robot, motion, self.terms, self.wrenches)
        return [check for drive in cycle.drives for check in drive.checks.values()]
