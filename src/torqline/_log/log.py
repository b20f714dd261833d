"""A motion from any source, parsed once, with what is known about it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._log.consistency import MotionCheck
from torqline._log.ordering import empty_span
from torqline._log.windows import BLOCK_ROWS, rows_between
from torqline._model.model import Joint
from torqline._motion.sampling import interpolated
from torqline._motion.trajectory import Trajectory, unchecked


@dataclass(eq=False)
class Log:
    """Jobs slice `motion`, whose arrays are mapped from disk if they are long.

    The motion is checked on first use, and each of its `notes` is then warned once.
    """

    motion: Trajectory
    joints: Sequence[Joint]
    name: str  # the file's name as given, or "the motion"
    summary: str  # one line on what was understood: format, columns, units, rate, cutoff
    rate: float  # typical rows a second
    findings: Sequence[Diagnostic]  # of the reading
    repairs: int = 0  # how many kinds of repair it needed
    automatic_cutoff: bool = False
    is_spline: bool = False  # whether the rows are a JointTrajectory's points, which a controller joins
    signals: Any = None  # the other columns of a table, as the readers' `Signals`
    chunk_rows: int = BLOCK_ROWS
    on_progress: Callable[[float], None] | None = None  # called with the share of a pass that is done
    notes: list[Diagnostic] = field(default_factory=list)  # what was mended or is doubtful, faults included

    @property
    def has_torque(self) -> bool:
        return self.motion.tau is not None

    @cached_property
    def faults(self) -> list[Diagnostic]:
        """The notes of severity "unknown": why the rows are not one possible, finely sampled motion."""
        return self._reported(self._check)

    @property
    def sparse(self) -> bool:
        """Whether `interpolated` adds rows."""
        return self.is_spline or bool(self._check.sparse)

    def between(self, start: float, end: float) -> Log:
        """The rows from `start` to `end` seconds, on the same clock. A controller's spline is sampled first."""
        motion = self.interpolated() if self.is_spline else self.motion
        if (rows := rows_between(motion.t, start, end)).start >= rows.stop:
            raise self.empty_span(start, end)
        motion = motion[rows]
        motion = unchecked(**vars(motion) | {"gaps": tuple(row for row in motion.gaps if row)})
        summary = f"{self.summary}; only {motion.t[0]:.9g} to {motion.t[-1]:.9g} s are used"
        return replace(self, motion=motion, summary=summary, is_spline=False)

    def empty_span(self, start: float, end: float) -> TorqlineError:
        return TorqlineError(empty_span(start, end, *self.motion.t[[0, -1]]).diagnostic.at(self.name))

    def advance(self, rows: int) -> None:
        """Shows that a pass has got this far."""
        if self.on_progress:
            self.on_progress(min(rows / len(self.motion), 1.0))

    def read(self) -> Trajectory:
        """The motion, checked. It remembers the faults that a check of its rows would not find again."""
        unseen = *self.findings, self._check.ripple
        return unchecked(**vars(self.motion) | {"_faults": tuple(x for x in self.faults if x in unseen)})

    def interpolated(self) -> Trajectory:
        """The motion, with sparse rows joined as a trajectory controller joins them.

        That is the very motion of a JointTrajectory with velocities. For other sparse rows it is a guess, and
        they keep their fault.
        """
        if self.is_spline:
            motion = interpolated(self.motion, self.joints)
            self.faults = self._reported(self._checked(motion))
            return motion
        return interpolated(self.read(), self.joints) if self.sparse else self.read()

    @cached_property
    def _check(self) -> MotionCheck:
        return self._checked(self.motion)

    def _checked(self, motion: Trajectory) -> MotionCheck:
        return MotionCheck(motion, self.joints, automatic_cutoff=self.automatic_cutoff, repairs=self.repairs)

    def _reported(self, check: MotionCheck) -> list[Diagnostic]:
        """Warns of each new note, and returns the faults."""
        found = dict.fromkeys([*self.findings, *check.faults()])
        for note in found:
            if note not in self.notes:
                self.notes.append(note)
                note.at(self.name).warn()
        return [note for note in found if note.severity == "unknown"]
