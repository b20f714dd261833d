"""A robot against all that is asked of it: a motion, taken piece by piece, and the worst states in its reach."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.sizing.drive_checks import size_drive
from torqline._jobs.sizing.reach import Extremes, Reach
from torqline._jobs.sizing.results import DriveSizing, with_checks
from torqline._jobs.sizing.rows import Chunk, Rows
from torqline._jobs.space.recoil import recoil
from torqline._jobs.torques.balance import Balance, Loads
from torqline._jobs.torques.support import Support
from torqline._limits.checks import Check
from torqline._limits.duty import Duty, Review, Terms
from torqline._limits.evaluator import Evaluator, torque_check
from torqline._limits.piece import FrictionMemory, Gearing, Piece, Timing
from torqline._limits.reductions import Scope
from torqline._limits.review import with_review_loads
from torqline._log.storage import ArrayWriter
from torqline._model.coordinates import Coordinate
from torqline._model.drives import Drive
from torqline._model.model import Model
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
        return (piece for piece, _ in self._supported())

    def _supported(self) -> Iterable[tuple[Piece, Loads | None]]:
        return self._whole if self.rows and self.rows.is_whole else self._pass()

    @cached_property
    def _whole(self) -> list[tuple[Piece, Loads | None]]:
        return list(self._pass())

    def _pass(self) -> Iterator[tuple[Piece, Loads | None]]:
        memory = FrictionMemory(self.robot)
        previous = None
        for chunk in self.rows or ():
            check_assembly(self.robot, chunk.motion, chunk.first, previous)
            previous = chunk.motion.q[-1]
            yield self._piece(chunk, memory)

    def _piece(self, chunk: Chunk, memory: FrictionMemory) -> tuple[Piece, Loads | None]:
        """With how the contacts fare. The piece's wrenches have their forces."""
        rows, motion = self.rows, chunk.motion
        assert rows
        q, v, a = motion.q, self.pace * motion.v, self.pace**2 * motion.a
        if self.free_floating:
            free = recoil(self.robot, q, v, a)
            q, v, a = free.q, free.v, free.a
        # A single pose counts as held for good.
        shares = chunk.seconds / rows.seconds if rows.seconds else np.full(len(motion), 1 / len(rows.motion))
        stride = math.ceil(len(rows.motion) / _INERTIA_POSES)
        t, sampled = (motion.t - rows.motion.t[0]) / self.pace, slice(-chunk.first % stride, None, stride)
        timing = Timing(t, motion.gaps, memory, chunk.seconds / self.pace, shares, sampled)
        piece = Piece.of(self.gearing, motion, memory, q=q, v=v, a=a, timing=timing)
        wrenches, loads = rows.wrenches_in(chunk), None
        if self.support:
            loads = self.support.loads(self.robot, motion.t, q, v, a, wrenches, piece.inertias)
        return replace(
            piece, wrenches=loads.wrenches if loads else wrenches, free_floating=self.free_floating
        ), loads

    @cached_property
    def balance(self) -> Balance | None:
        """Whether the contacts can carry the robot, and whether the log has every load."""
        if not (self.support and self.rows):
            return None
        balance = self.support.balance()
        for chunk, (_, loads) in zip(self.rows, self._supported(), strict=True):
            assert loads
            balance.add(chunk.motion.t, loads)
        return balance

    @cached_property
    def duties(self) -> list[Iterable[Duty]]:
        """For each drive, its duty in each piece. They can be read any number of times."""
        if self.rows and self.rows.is_whole:
            return [[duty] for duty in with_review_loads(self._whole[0][0])]
        if not self.gearing.model.drives:
            return []
        # All the arrays go into one, end to end. A duty keeps its other fields, and where each of its arrays starts.
        writer, pieces = ArrayWriter(), []
        for chunk, piece in zip(self.rows or (), self.pieces(), strict=True):
            starts: dict[int, int] = {}  # by identity, as the drives share some
            duties = []
            for duty in with_review_loads(piece):
                arrays = {name: x for name, x in vars(duty).items() if isinstance(x, np.ndarray)}
                for x in arrays.values():
                    if id(x) not in starts:
                        starts[id(x)] = writer.rows
                        writer.append(x)
                others = {name: x for name, x in vars(duty).items() if name not in (*arrays, "review")}
                places = {name: slice(starts[id(x)], starts[id(x)] + len(x)) for name, x in arrays.items()}
                duties.append(_Place(chunk.first, others, places))
            pieces.append(duties)
        # They get a copy of the cycle, since a ring of references would keep the file until the next collection.
        values, cycle = writer.finish() if pieces else np.empty(0), replace(self)
        count = len(self.gearing.model.drives)
        return [_StoredDuties(cycle, index, values, [x[index] for x in pieces]) for index in range(count)]

    def review(self, first: int, index: int) -> Review | None:
        """Of the piece that starts at this row, and of one drive."""
        assert self.rows
        piece, _ = self._piece(self.rows.chunk(first), FrictionMemory(self.robot))
        return with_review_loads(piece)[index].review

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
    def _by_axis(self) -> dict[str | None, dict[str, Check]]:
        """The checks of the joints and tendons. Under None are those that belong to no axis."""
        groups: dict[str | None, dict[str, Check]] = {
            name: {} for name in [None, *(x.name for x in self.axes)]
        }
        for part in Evaluator(self.terms, self.pieces(), Scope.CYCLE).parts:
            owner = part.load.owner if part.load.owner in groups else None
            suffix = "" if part.load.name == owner else f" of {part.load.name}"
            groups[owner] |= {name + suffix: check for name, check in part.checks().items()}
        return groups

    @cached_property
    def joint_checks(self) -> list[dict[str, Check]]:
        """For each axis, against its joint's own limits and those of the joints that mimic it."""
        checks = [self._by_axis[axis.name] for axis in self.axes]
        if self.reach:
            checks = [own | more for own, more in zip(checks, self.reach.joint_checks, strict=True)]
        return checks

    @property
    def passive_checks(self) -> dict[str, Check]:
        return self._by_axis[None]

    @property
    def checks(self) -> list[Check]:
        groups = (*self.joint_checks, *(drive.checks for drive in self.drives), self.passive_checks)
        return [check for group in groups for check in group.values()]


class _Place(NamedTuple):
    """Of one duty."""

    first: int  # its piece's first row
    numbers: dict[str, Any]
    arrays: dict[str, slice]


@dataclass(frozen=True)
class _StoredDuties:
    """One drive's duties on a long motion. A review needs its whole piece, so it is made again if a check asks."""

    cycle: Cycle
    index: int
    values: Array
    places: list[_Place]

    def __iter__(self) -> Iterator[Duty]:
        for first, numbers, arrays in self.places:
            later: Any = _OnUse(partial(self.cycle.review, first, self.index))
            fields: dict[str, Any] = {name: self.values[rows] for name, rows in arrays.items()}
            yield Duty(**numbers, **fields, review=later)


class _OnUse:
    def __init__(self, make: Callable[[], object]) -> None:
        self._make = cache(make)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)
