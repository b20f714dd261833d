"""A robot against all that is asked of it: a motion, taken piece by piece, and the worst states in its reach."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.sizing.drive_checks import size_drive
from torqline._jobs.sizing.duty import Duty, Review, Terms, peak
from torqline._jobs.sizing.limits import motion_checks, torque_check
from torqline._jobs.sizing.piece import FrictionMemory, Gearing, Piece, Timing
from torqline._jobs.sizing.reach import Extremes, Reach
from torqline._jobs.sizing.results import Check, DriveSizing, with_checks
from torqline._jobs.sizing.review import with_review_loads
from torqline._jobs.sizing.rows import Chunk, Rows
from torqline._jobs.sizing.spool import Spool
from torqline._jobs.space.recoil import recoil
from torqline._jobs.torques.balance import Balance
from torqline._jobs.torques.support import Support
from torqline._model.coordinates import Coordinate
from torqline._model.drives import Drive
from torqline._model.model import Mimic, Model
from torqline._robot.along import inertias_along
from torqline._robot.assembling import check_assembly
from torqline._robot.robot import Robot

_INERTIA_POSES = 1000  # the load's inertia changes slowly along a path


@dataclass(frozen=True, eq=False)
class Cycle:
    """It needs `rows`, `extremes` or both. All is worked out on first use."""

    robot: Robot
    rows: Rows | None
    terms: Terms
    free_floating: bool = False  # then the rows hold the joints alone
    pace: float = 1.0  # 2 runs the same path in half the time
    extremes: Extremes | None = None
    support: Support | None = None  # contacts and measured wrenches along the rows

    def with_model(self, model: Model) -> Cycle:
        return replace(self, robot=Robot(model))

    @cached_property
    def gearing(self) -> Gearing:
        return Gearing(self.robot)

    @property
    def axes(self) -> list[Coordinate]:
        return self.gearing.axes

    @property
    def undriven(self) -> set[str]:
        """The joints that have no motor, and are to get none."""
        return {
            *(x.name for x in self.gearing.model.free_joints),
            *(self.support.undriven if self.support else ()),
        }

    @cached_property
    def reach(self) -> Reach | None:
        return Reach(self.robot, self.extremes, self.terms) if self.extremes else None

    def pieces(self) -> Iterable[Piece]:
        """In order. Ask each for its torque or duties before the next, since friction can have a state."""
        return self._whole if self.rows and self.rows.is_whole else self._pass()

    @cached_property
    def _whole(self) -> list[Piece]:
        return list(self._pass())

    def _pass(self) -> Iterator[Piece]:
        memory = FrictionMemory(self.robot)
        previous = None
        for chunk in self.rows or ():
            check_assembly(self.robot, chunk.motion, chunk.first, previous)
            previous = chunk.motion.q[-1]
            yield self._piece(chunk, memory)

    def _piece(self, chunk: Chunk, memory: FrictionMemory) -> Piece:
        rows, motion = self.rows, chunk.motion
        assert rows
        q, v, a = motion.q, self.pace * motion.v, self.pace**2 * motion.a
        if self.free_floating:
            free = recoil(self.robot, q, v, a)
            q, v, a = free.q, free.v, free.a
        # A single pose counts as held for good.
        shares = chunk.seconds / rows.seconds if rows.seconds else np.full(len(motion), 1 / rows.count)
        stride = math.ceil(rows.count / _INERTIA_POSES)
        t, sampled = (motion.t - rows.start) / self.pace, slice(-chunk.first % stride, None, stride)
        timing = Timing(t, motion.gaps, chunk.seconds / self.pace, shares, sampled, memory)
        wrenches, inertias = rows.wrenches_in(chunk), inertias_along(self.gearing.model, motion)
        piece = Piece(
            self.gearing, q, v, a, wrenches, inertias, timing=timing, free_floating=self.free_floating
        )
        if not self.support:
            return piece
        loads = self.support.loads(self.robot, motion.t, q, v, a, wrenches, inertias)
        return replace(piece, wrenches=loads.wrenches, support=loads)

    @cached_property
    def balance(self) -> Balance | None:
        """Whether the contacts can carry the robot, and whether the log has every load."""
        if not (self.support and self.rows):
            return None
        balance = self.support.balance()
        for chunk, piece in zip(self.rows, self.pieces(), strict=True):
            assert piece.support
            balance.add(chunk.motion.t, piece.support)
        return balance

    @cached_property
    def duties(self) -> list[Iterable[Duty]]:
        """For each drive, its duty in each piece. They can be read any number of times."""
        if self.rows and self.rows.is_whole:
            return [[duty] for duty in with_review_loads(self._whole[0], self._whole[0].duties)]
        # They get a copy, since a ring of references would keep the files until the next collection.
        spooled = [_Spooled(replace(self), index) for index in range(len(self.gearing.model.drives))]
        for piece in self.pieces() if spooled else ():
            for x, duty in zip(spooled, with_review_loads(piece, piece.duties), strict=True):
                x.duties.append(replace(duty, review=None))
        return list(spooled)

    def review(self, number: int, index: int) -> Review | None:
        """Of one piece and one drive."""
        assert self.rows
        piece = self._piece(self.rows[number], FrictionMemory(self.robot))
        return with_review_loads(piece, piece.duties)[index].review

    def sized(self, drive: Drive, index: int) -> DriveSizing:
        """How `drive` would fare in the place of the robot's drive of this index."""
        in_reach = self.reach.sized(drive, index) if self.reach else None
        if in_reach and not self.rows:
            return in_reach
        sized = size_drive(drive, self.duties[index], self.terms, self.gearing.output_unit(drive))
        return with_checks(sized, sized.checks | in_reach.checks) if in_reach else sized

    def overloads_a_joint(self, drive: Drive, index: int) -> bool:
        """Whether a joint exceeds its own torque limit with this rotor in place of the present one."""
        moved = [self.axes[axis] for axis in np.flatnonzero(self.gearing.matrix[index])]
        if all(axis.effort_bounds == (-math.inf, math.inf) for axis in moved):
            return False
        return any(
            torque_check(self.axes[axis], self.terms.safety_factor * torque).verdict == "fail"
            for pieces in (self.pieces(), self.reach.pieces if self.reach else ())
            for piece in pieces
            for axis, torque in self.gearing.rotor_change(drive, index, piece)
        )

    @cached_property
    def drives(self) -> list[DriveSizing]:
        return [self.sized(drive, index) for index, drive in enumerate(self.gearing.model.drives)]

    @cached_property
    def joint_checks(self) -> list[dict[str, Check]]:
        """For each axis, against its joint's own limits and those of the joints that mimic it."""
        checks = self._along_the_motion() if self.rows else [{} for _ in self.axes]
        if self.reach:
            checks = [own | more for own, more in zip(checks, self.reach.joint_checks, strict=True)]
        return checks

    def _along_the_motion(self) -> list[dict[str, Check]]:
        checks: list[dict[str, Check]] = [{} for _ in self.axes]
        ends: list[Array] = []  # the lowest and highest torques of each piece
        last: list[Array] = []  # the row before the piece, since jerk needs two
        for piece in self.pieces():
            assert piece.timing
            ends += [piece.torque.min(axis=0), piece.torque.max(axis=0)]
            series, gaps = [piece.timing.t, piece.speed, piece.acceleration], piece.timing.gaps
            if last:
                series = [np.concatenate(pair) for pair in zip(last, series, strict=True)]
                gaps = tuple(row + 1 for row in gaps)
            last = [x[-1:] for x in series]
            for index, name, check in self._motion_checks(*series, gaps=gaps):
                known = checks[index].get(name)
                if known is None or known.demand is None or (check.demand or 0.0) > known.demand:
                    checks[index][name] = check
        torques = self.terms.safety_factor * np.transpose(ends)
        return [
            {"joint_torque": torque_check(axis, torque)} | own
            for axis, torque, own in zip(self.axes, torques, checks, strict=True)
        ]

    def _motion_checks(self, *series: Array, gaps: tuple[int, ...]) -> Iterator[tuple[int, str, Check]]:
        t, speed, acceleration = series
        for index, axis in enumerate(self.axes):
            if not axis.velocity_limit:
                unlimited = Check(axis.name, "joint_speed", axis.speed_unit, peak(speed[:, index]), None)
                yield index, unlimited.name, unlimited
        column = {axis.name: index for index, axis in enumerate(self.axes)}
        for joint in self.gearing.model.moving_joints:
            mimic = joint.mimic or Mimic(joint.name)
            if mimic.leader in column:
                index, suffix = column[mimic.leader], f" of {joint.name}" if joint.mimic else ""
                v, a = (mimic.multiplier * x[:, index] for x in (speed, acceleration))
                yield from ((index, x.name + suffix, x) for x in motion_checks(joint, t, v, a, gaps))

    @property
    def checks(self) -> list[Check]:
        groups = (*self.joint_checks, *(drive.checks for drive in self.drives))
        return [check for group in groups for check in group.values()]


class _Spooled:
    """One drive's duties on a long motion. A review needs its whole piece, so it is made again if a check asks."""

    def __init__(self, cycle: Cycle, index: int) -> None:
        self.duties, self._cycle, self._index = Spool[Duty](), cycle, index

    def __iter__(self) -> Iterator[Duty]:
        for number, duty in enumerate(self.duties):
            later: Any = _OnUse(partial(self._cycle.review, number, self._index))
            yield replace(duty, review=later)


class _OnUse:
    def __init__(self, make: Callable[[], object]) -> None:
        self._make = cache(make)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)
