"""A robot against all that is asked of it: a motion, taken piece by piece, and the worst states in its reach."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.sizing.drive_checks import size_drive
from torqline._jobs.sizing.results import DriveSizing, with_checks
from torqline._jobs.sizing.workspace import Extremes, Reach
from torqline._jobs.space.recoil import recoil
from torqline._jobs.torques.balance import Balance, Loads
from torqline._jobs.torques.support import Support
from torqline._limits.checks import Check, beyond
from torqline._limits.duty import Duty, Terms, reflected_inertia
from torqline._limits.evaluator import Evaluator, torque_check
from torqline._limits.piece import UNBOUNDED, FrictionMemory, Gearing, Piece, Timing, varies
from torqline._limits.reductions import Scope
from torqline._log.storage import ArrayWriter
from torqline._log.windows import BLOCK_ROWS
from torqline._model.drives import Drive
from torqline._motion.tally import time_weights
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot
from torqline._robot.surroundings import Wrench

_INERTIA_POSES = 1000  # the load's inertia changes slowly along a path


@dataclass(frozen=True, eq=False)
class Cycle:
    """It needs a `motion`, `extremes` or both. All is worked out on first use."""

    robot: Robot
    motion: Trajectory | None
    terms: Terms
    wrenches: Sequence[Wrench] | None = None  # steady, or with a value for each row
    support: Support | None = None  # contacts and measured wrenches along the motion
    free_floating: bool = False  # then the motion holds the joints alone
    piece_rows: int = BLOCK_ROWS
    pace: float = 1.0  # 2 runs the same path in half the time
    extremes: Extremes | None = None
    # By case: the load (N, axes) that a log measured and the model lacks. It stays, whatever the drives or the pace.
    residuals: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def gearing(self) -> Gearing:
        return Gearing(self.robot)

    @property
    def undriven(self) -> set[str]:
        """The joints that have no motor, and are to get none."""
        spared = self.support.undriven if self.support else ()
        return {*(x.name for x in self.gearing.model.free_joints), *spared}

    @cached_property
    def reach(self) -> Reach | None:
        return Reach(self.robot, self.extremes, self.terms) if self.extremes else None

    @cached_property
    def gaps(self) -> list[tuple[float, float]]:
        """The length of each, and how long after the first row it starts, in s."""
        t, rows = (self.motion.t, self.motion.gaps) if self.motion else (np.empty(0), ())
        return [(float(t[row] - t[row - 1]), float(t[row - 1] - t[0])) for row in rows if row]

    @cached_property
    def duration(self) -> float:
        """At the given pace, without the gaps."""
        span = float(self.motion.t[-1] - self.motion.t[0]) if self.motion else 0.0
        return span - math.fsum(seconds for seconds, _ in self.gaps)

    @cached_property
    def blocks(self) -> list[slice]:
        """The rows of each piece."""
        return [slice(x, x + self.piece_rows) for x in range(0, len(self.motion or ()), self.piece_rows)]

    def pieces(self) -> Iterable[Piece]:
        """In order. Ask each for its torque or duties before the next, since friction can have a state."""
        return (piece for piece, _ in self._pass())

    def _pass(self) -> Iterable[tuple[Piece, Loads | None]]:
        memory = FrictionMemory(self.robot)
        return [self._whole] if len(self.blocks) == 1 else (self._piece(x, memory) for x in self.blocks)

    @cached_property
    def _whole(self) -> tuple[Piece, Loads | None]:
        return self._piece(self.blocks[0], FrictionMemory(self.robot))

    def _piece_again(self, number: int) -> Piece:
        is_whole = len(self.blocks) == 1
        return (self._whole if is_whole else self._piece(self.blocks[number], FrictionMemory(self.robot)))[0]

    def _piece(self, rows: slice, memory: FrictionMemory) -> tuple[Piece, Loads | None]:
        """With how the contacts fare. The piece's wrenches include their forces."""
        assert self.motion
        motion, count, pace = self.motion[rows], len(self.motion), self.pace
        q, v, a = motion.q, pace * motion.v, pace**2 * motion.a
        if self.free_floating:
            free = recoil(self.robot, q, v, a)
            q, v, a = free.q, free.v, free.a
        before = min(rows.start, 1)  # a row's time reaches halfway to each neighbour
        wider = self.motion[rows.start - before : rows.stop + 1]
        seconds = time_weights(wider.t, wider.gaps)[before : before + len(motion)]
        # A single pose counts as held without end.
        shares = seconds / self.duration if self.duration > 0 else np.full(len(motion), 1 / count)
        stride, t = math.ceil(count / _INERTIA_POSES), (motion.t - self.motion.t[0]) / pace
        sampled = slice(-rows.start % stride, None, stride)
        timing = Timing(t, motion.gaps, memory, seconds / pace, shares, sampled)
        wrenches = [replace(x, **{k: getattr(x, k)[rows] for k in varies(x)}) for x in self.wrenches or ()]
        state = {"q": q, "v": v, "a": a, "wrenches": wrenches or None, "free_floating": self.free_floating}
        piece = Piece.of(self.gearing, motion, memory, timing=timing, **state)
        if not self.support:
            return piece, None
        loads = self.support.loads(self.robot, motion.t, q, v, a, wrenches, piece.inertias)
        return replace(piece, wrenches=loads.wrenches), loads

    @cached_property
    def balance(self) -> Balance | None:
        """Whether the contacts can carry the robot, and whether the log has every load."""
        if not (self.support and self.motion):
            return None
        balance = self.support.balance()
        for rows, (_, loads) in zip(self.blocks, self._pass(), strict=True):
            assert loads
            balance.add(self.motion.t[rows], loads)
        return balance

    def _with_cases(self) -> Iterable[tuple[Piece, dict[str, Array]]]:
        for rows, piece in zip(self.blocks, self.pieces(), strict=True):
            yield piece, {case: x[rows] for case, x in self.residuals.items()}

    @cached_property
    def _duties(self) -> list[dict[str, list[Duty]]]:
        """For each piece and case, each drive's duty. The arrays of a long motion go to one file, end to end."""
        pieces = (
            {"": piece.duties} | {case: piece.duties_with(x) for case, x in (cases | piece.preloaded).items()}
            for piece, cases in self._with_cases()
        )
        if len(self.blocks) == 1:
            return list(pieces)
        writer, layouts = ArrayWriter(), []
        for piece in pieces:
            # By identity, since the drives share some arrays.
            arrays = {
                id(x): x
                for each in piece.values()
                for duty in each
                for x in vars(duty).values()
                if np.ndim(x)
            }
            places = {}
            for key, x in arrays.items():
                places[key] = slice(writer.rows, writer.rows + len(x))
                writer.append(x)
            layouts.append(
                {
                    case: [{k: places.get(id(x), x) for k, x in vars(duty).items()} for duty in each]
                    for case, each in piece.items()
                }
            )
        values = writer.finish()

        def mapped(fields: dict[str, Any]) -> Duty:
            fields = {name: values[x] if isinstance(x, slice) else x for name, x in fields.items()}
            return Duty(**fields)

        return [{case: [*map(mapped, each)] for case, each in layout.items()} for layout in layouts]

    def sized(self, drive: Drive, index: int) -> DriveSizing:
        """How `drive` would fare in the place of the robot's drive of this index."""
        in_reach = self.reach.sized(drive, index) if self.reach else None
        if in_reach and not self.motion:
            return in_reach
        duties = {case: [each[case][index] for each in self._duties] for case in self._duties[0]}
        sized = size_drive(drive, self.gearing, index, duties.pop(""), self.terms, self._piece_again)
        cases = {
            k: size_drive(drive, self.gearing, index, x, self.terms).checks.values()
            for k, x in duties.items()
        }
        more = {x.name: x for x in beyond(sized.checks.values(), cases)}
        return with_checks(sized, sized.checks | more | (in_reach.checks if in_reach else {}))

    def overloads_a_joint(self, drive: Drive, index: int) -> bool:
        """Whether a joint exceeds its own torque limit with this rotor in place of the present one."""
        axes, row = self.gearing.axes, self.gearing.matrix[index]
        limited = [k for k in np.flatnonzero(row) if axes[k].effort_bounds != UNBOUNDED]
        added = reflected_inertia(drive) - reflected_inertia(self.gearing.drives[index])
        seconds = self.terms.stop_time
        along = (y for x in self.pieces() for y in (x, *(x.stopping(seconds) if seconds else ())))
        for pieces in (along, self.reach.pieces if self.reach else ()) if limited else ():
            for piece in pieces:
                rotor = added * (piece.acceleration @ row)
                for k in limited:
                    torque = self.terms.safety_factor * (piece.torque[:, k] + row[k] * rotor)
                    if torque_check(axes[k], torque).verdict == "fail":
                        return True
        return False

    @cached_property
    def drives(self) -> list[DriveSizing]:
        return [self.sized(drive, index) for index, drive in enumerate(self.gearing.drives)]

    @cached_property
    def joint_checks(self) -> dict[str | None, dict[str, Check]]:
        """By axis, with those of its mimic joints. Under None are those of tendons and passive joints."""
        evaluator = Evaluator(self.terms, scope=Scope.CYCLE)
        for piece, cases in self._with_cases():
            evaluator.add(piece, cases)
        owners = evaluator.owners
        owned = [(owners.get(x.part) if "joint_" in x.name else None, x) for x in evaluator.checks()]
        groups: dict[str | None, dict[str, Check]] = {x.name: {} for x in self.gearing.axes}
        groups[None] = {}
        for owner, check in [*owned, *(self.reach.joint_checks if self.reach else ())]:
            axis = owner if owner in groups else None
            groups[axis][check.name if check.part == axis else f"{check.name} of {check.part}"] = check
        return groups

    @property
    def checks(self) -> list[Check]:
        """In the order of `Sizing.checks`."""
        *joints, passive = self.joint_checks.values()
        return [x for group in (*joints, *(x.checks for x in self.drives), passive) for x in group.values()]
