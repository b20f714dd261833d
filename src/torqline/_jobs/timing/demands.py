"""The table of limits as the timing of a path reads it: under steady loads, and linear in the acceleration."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.torques.support import checked_wrenches
from torqline._limits.checks import Check
from torqline._limits.duty import checked_terms
from torqline._limits.evaluator import Demand, demands
from torqline._limits.piece import Gearing, Piece, varies
from torqline._limits.table import TILTING
from torqline._motion.trajectory import Trajectory
from torqline._robot.along import inertias_along
from torqline._robot.robot import Robot
from torqline._robot.surroundings import Wrench

# The checks on a whole cycle that a gentler motion eases.
CONTINUOUS = ("motor_rms_torque", "temperature_rise", "gear_mean_torque", "gear_mean_speed")
_SIDES = 32  # of a polygon within the circle of a bearing's limit. It gives up 0.5% at most.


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
        """A function of q, v and a for these rows, which carry their payload.

        With `linear`, a tilting moment comes as its components in many directions, which are linear in a.
        """
        inertias = inertias_along(self.gearing.model, rows)
        # A continuous timing lowers the motor's torque, so that is needed even if it has no limit.
        also = ["motor_peak_torque"] if self.gearing.has_ratings else []

        def at(q: Array, v: Array, a: Array) -> list[Demand]:
            piece = Piece(self.gearing, q, v, a, self.wrenches, inertias)
            found = demands(piece, self.terms, also=also, but=[TILTING] * linear)
            return [*found, *self._bearings(piece)] if linear else found

        return at

    def _bearings(self, piece: Piece) -> Iterator[Demand]:
        model, angles = self.gearing.model, np.arange(_SIDES // 2) * (2 * np.pi / _SIDES)
        for drive in model.drives:
            most = drive.gear.tilting_moment
            if most and (moment := piece.tilting_vector(drive)) is not None:
                across = np.linalg.svd([model.joint_named[drive.ratios[0][0]].axis])[2][1:]
                sizes = np.column_stack([np.cos(angles), np.sin(angles)]) @ across @ moment.T
                sizes *= self.terms.safety_factor / np.cos(np.pi / _SIDES)
                yield from (Demand(drive.name, TILTING, "N·m", None, x, -most, most) for x in sizes)

    def on_drives(self, motion: Trajectory) -> list[Check]:
        """The checks of `size` on the drives, for a cycle that repeats without end."""
        cycle = Cycle(self.robot, motion, self.terms, self.wrenches)
        return [check for drive in cycle.drives for check in drive.checks.values()]
