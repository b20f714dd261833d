"""Whether a verdict rests on a repair of the log, on smoothing, or on a peak whose height is uncertain."""

from collections.abc import Sequence

import numpy as np

from torqline._base.errors import Diagnostic
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.space.recoil import recoil
from torqline._limits.duty import Terms
from torqline._limits.evaluator import demands
from torqline._limits.piece import Gearing, Piece
from torqline._log.runs import Indices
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
    gearing: Gearing, motion: Trajectory, terms: Terms, wrenches: Sequence[Wrench] | None = None
) -> list[Diagnostic]:
    """An unknown for each cause of doubt that would break a limit at a row where the motion keeps to them all."""
    start, end, axes = motion.t[0], motion.t[-1], motion.a.shape[1]
    every = [x for x in motion._doubts if start <= x[0] <= end and x[1] >= -axes]  # noqa: SLF001

    def usage(rows: Indices, a: Array) -> Array:
        t, q, v = motion.t[rows], motion.q[rows], motion.v[rows]
        if axes < gearing.robot.nv:  # the base floats freely
            free = recoil(gearing.robot, q, v, a)
            q, v, a = free.q, free.v, free.a
        states = Trajectory(t, q, v, a, **payload_at(motion, t))
        found = demands(Piece.of(gearing, states, wrenches=wrenches), terms)
        return np.asarray(np.max([np.zeros(len(t)), *(x.usage for x in found)], axis=0))

    unknowns = []
    for cause, words in _CAUSES.items():
        if not (doubts := [x[:3] for x in every if x[3] == cause]):
            continue
        times, columns, changes = map(np.array, zip(*doubts, strict=True))
        rows, places = np.unique(np.searchsorted(motion.t, times), return_inverse=True)
        doubted = motion.a[rows]
        doubted[places, columns] += changes
        shares = usage(rows, doubted)
        shares[
            (usage(rows, motion.a[rows]) > 1) | ((shares > _IMPOSSIBLE) & (cause in ("mended", "faint")))
        ] = 0
        if shares.max() > 1:
            place = (
                f"The rows at {motion.t[rows[shares.argmax()]]:.9g} s may need {shares.max():.0%} of a limit"
            )
            fix = f"Log them faster or more finely, or leave them out with {option('span')}."
            unknowns.append(Diagnostic("doubtful-rows", f"{place}: {words}.", fix, severity="unknown"))
    return unknowns
