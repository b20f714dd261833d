"""Whether a verdict rests on a repair of the log, on smoothing, or on a peak whose height is uncertain."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from torqline._base.errors import Diagnostic
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.space.recoil import recoil
from torqline._jobs.torques.support import Support
from torqline._limits.duty import Terms
from torqline._limits.evaluator import demands
from torqline._limits.piece import Gearing, Piece, varies
from torqline._log.runs import Indices
from torqline._log.windows import windows
from torqline._motion.trajectory import Trajectory, payload_at
from torqline._robot.surroundings import Wrench

_IMPOSSIBLE = 10.0  # times a limit. No machine goes out and back so hard, so such a row is a glitch.

_CAUSES = {
    "mended": "they were mended as strays, but the machine may have moved so",
    "smoothed": "the cutoff smooths them",
    "positions": "their positions show more than their velocities",
    "faint": "a few of them lie further off the curve than rounding puts them",
    "brief": "their peak is so brief that it may be much higher",
}


def deciding_doubts(
    gearing: Gearing,
    motion: Trajectory,
    terms: Terms,
    wrenches: Sequence[Wrench] | None = None,
    support: Support | None = None,
) -> Iterator[Diagnostic]:
    """An unknown for each cause of doubt that would break a limit at a row where the motion keeps to them all.

    A wrench may have a value for each of the motion's rows. The contacts' forces are solved for anew.
    """
    robot, axes = gearing.robot, motion.a.shape[1]

    def usage(rows: Indices, a: Array) -> Array:
        t, q, v = motion.t[rows], motion.q[rows], motion.v[rows]
        if axes < robot.nv:  # the base floats freely
            free = recoil(robot, q, v, a)
            q, v, a = free.q, free.v, free.a
        loads = [replace(x, **{k: getattr(x, k)[rows] for k in varies(x)}) for x in wrenches or ()]
        piece = Piece.of(gearing, Trajectory(t, q, v, a, **payload_at(motion, t)), timing=None)
        if support:
            loads = support.loads(robot, t, q, v, a, loads, piece.inertias).wrenches
        found = demands(replace(piece, wrenches=loads or None), terms)
        return np.asarray(np.fmax.reduce([np.zeros(len(t)), *(x.usage for x in found)]))

    for cause, words in _CAUSES.items():
        share, time = 1.0, None
        for rows, changes in _doubted(motion, cause):
            shares = usage(rows, motion.a[rows] + changes)
            shares[(shares > _IMPOSSIBLE) & (cause in ("mended", "faint"))] = 0
            if (over := shares > share).any():
                shares[over] *= usage(rows[over], motion.a[rows[over]]) <= 1
            if shares.max() > share:
                share, time = shares.max(), motion.t[rows[shares.argmax()]]
        if time is not None:
            place = f"The rows at {time:.9g} s may need {share:.0%} of a limit"
            fix = f"Log them faster or more finely, or leave them out with {option('span')}."
            yield Diagnostic("doubtful-rows", f"{place}: {words}.", fix, severity="unknown")


def _doubted(motion: Trajectory, cause: str) -> Iterator[tuple[Indices, Array]]:
    """Block by block, the rows in doubt for this cause, and what it adds to their accelerations (rows, axes)."""
    doubts = [x[1:] for x in motion._doubts if x[0] == cause and x[1] >= -motion.a.shape[1]]  # noqa: SLF001
    for _, block in windows(motion.t) if doubts else ():
        t, changes = motion.t[block], np.zeros(motion.a[block].shape)
        before = motion.t[block.start - 1] if block.start else np.nextafter(t[0], -np.inf)
        for column, times, amounts in doubts:
            own = slice(*np.searchsorted(times, [before, t[-1]], "right"))
            changes[np.searchsorted(t, times[own]), column] = amounts[own]
        if len(rows := np.flatnonzero(changes.any(axis=1))):
            yield block.start + rows, changes[rows]
