"""The external joint torques along a log, by the residual and by the momentum observer, and their wrench."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._jobs.channels.channels import Channels
from torqline._jobs.measurements import Span, dahl_states, modelled_torques, span_text
from torqline._jobs.sensing.observer import creep_speeds, fresh_state, scanned
from torqline._jobs.sensing.wrenches import WrenchSolver, force_size
from torqline._log.completion import filled
from torqline._log.log import Log
from torqline._log.storage import stored
from torqline._log.windows import rows_between, walk, windows
from torqline._robot.along import FrictionAlong
from torqline._robot.robot import mechanism_of, model_of

_EDGE_PERIODS = 0.75  # of the cutoff; this near to an end of the log, derived velocities are unsure
_WINDOW_ROWS = 8192  # few enough to stay in the cache
_FEWEST_TARE_ROWS = 10


class Estimates:
    """Runs the live observer's kernel down a log, up to the time `until`. It starts from zero after each gap.

    Attributes:
        residual, observer: (N, nv) external torques; NaN where no torque was measured.
        lower, upper: (N, nv) the edges of the band that static friction can explain.
        wrench: (N, 6), and force (N,): the size of its force.
        level: (N,) the largest excess over its threshold; NaN where that is unknown, and 0 at the unsure ends.
    """

    def __init__(
        self,
        log: Log,
        channels: Channels,
        solver: WrenchSolver,
        gain: float,
        *,
        thresholds: Array | None = None,
        tare: Array | None = None,
        until: float = math.inf,
    ) -> None:
        self.log, self.channels, self.solver = log, channels, solver
        self.gain, self.thresholds, self.tare = gain, thresholds, tare
        motion = channels.cleaned(log.motion)
        self.motion = motion[: max(rows_between(motion.t, -math.inf, until).stop, 1)]
        assert self.motion.tau is not None
        self._measured, self._bias = self.motion.tau, 0.0 if tare is None else np.nan_to_num(tare)
        self._friction = FrictionAlong(mechanism_of(channels.robot))
        self._dahl = dahl_states(channels.robot, self.motion)
        # The observer must take the rows in order. All that follows from it runs beside it, on other threads.
        series = stored(walk(lambda block: self._series(*block), self._observed()))
        self.residual, self.observer, self.lower, self.upper, self.wrench, self.force, self.level = series

    def excess(self, rows: NDArray[np.intp]) -> Array:
        """Of the observer's estimate beyond the band."""
        return _excess(self.observer[rows], self.lower[rows], self.upper[rows])

    def _modelled(self, rows: slice, external: Array | float = 0.0) -> Array:
        """Inverse dynamics. Friction that grows with the load also depends on the external torque."""
        robot, motion = self.channels.robot, self.motion
        q, v, a = motion.q[rows], motion.v[rows], motion.a[rows]
        rigid = robot.inverse_dynamics(q, v, a, friction=False)
        return rigid + self._friction.at_states(v, a, rigid - external, self._dahl[rows], q)

    def _observed(self) -> Iterator[tuple[slice, slice, Array, NDArray[np.bool_]]]:
        """For each window: its segment of the log, its rows, the kernel's states, and the cells with no torque."""
        robot, t = self.channels.robot, self.motion.t
        for segment in self.motion.segments:
            for window in windows(t, _WINDOW_ROWS, rows=40, within=segment):
                rows = window.core
                tau = filled(t[window.rows], self._measured[window.rows], straight=True)[window.inner]
                tau = tau + self._bias
                if (unmeasured := np.isnan(tau)).any():
                    tau = np.where(unmeasured, self._modelled(rows), tau)
                if rows.start == segment.start:
                    state, last_time, last_tau = fresh_state(robot), t[rows.start] - 1.0, tau[0]
                mean_tau = (np.vstack([last_tau, tau[:-1]]) + tau) / 2
                q, v, dt = self.motion.q[rows], self.motion.v[rows], np.diff(t[rows], prepend=last_time)
                states, is_finite = scanned(robot, self.gain, state, q, v, mean_tau, dt[:, None])
                if not is_finite.all():
                    cause = f"the torques at {t[rows][is_finite.argmin()]:g} s are not finite."
                    fix = "Check the values and units of the log there."
                    raise TorqlineError(cause, code="bad-number", fix=fix, place=self.log.name)
                state, last_time, last_tau = states[-1], t[rows.stop - 1], tau[-1]
                yield segment, rows, states, unmeasured
                self.log.advance(rows.stop)

    def _series(self, segment: slice, rows: slice, states: Array, unmeasured: Any) -> list[NDArray[Any]]:
        robot, motion, t = self.channels.robot, self.motion, self.motion.t
        nv = robot.nv
        found = [x.copy() for x in (states[:, :nv], states[:, -3 * nv : -2 * nv], states[:, -2 * nv : -nv])]
        modelled = self._modelled(rows, found[0] if mechanism_of(robot).tree.loaded else 0.0)
        residual = modelled - self._measured[rows] - self._bias
        observer, lower, upper = (
            [np.where(unmeasured, np.nan, x) for x in found] if unmeasured.any() else found
        )
        edge = _EDGE_PERIODS / motion.cutoff if motion.cutoff and "v" in motion.derived else 0.0
        judged = (t[rows] >= t[segment.start] + edge) & (t[rows] <= t[segment.stop - 1] - edge)
        wrench = self.solver.solve(motion.q[rows], observer, self.thresholds)
        shares = _excess(observer, lower, upper) / (np.nan if self.thresholds is None else self.thresholds)
        return [
            residual,
            observer,
            lower,
            upper,
            wrench,
            force_size(wrench),
            reduce(np.fmax, shares.T) * judged,
        ]


def _excess(estimate: Array, lower: Array, upper: Array) -> Array:
    return np.maximum(np.maximum(lower - estimate, estimate - upper), 0.0)


def mean_residual(log: Log, channels: Channels, span: Span) -> Array:
    """(nv,): the tare, from a span at rest. NaN where too few torques were measured."""
    robot, place = channels.robot, f"{log.name}, {span_text(span)}"
    motion, (sums, counts, speeds) = channels.cleaned(log.motion), np.zeros((3, robot.nv))
    states = dahl_states(robot, motion)
    for _, core in windows(motion.t, within=rows_between(motion.t, *span)):
        rows = motion[core]
        assert rows.tau is not None
        errors = modelled_torques(robot, rows, states[core]) - rows.tau
        sums += np.nansum(errors, axis=0)
        counts += np.sum(~np.isnan(errors), axis=0)
        speeds = np.maximum(speeds, np.abs(rows.v).max(axis=0))
    fix = f"Give a span of {_FEWEST_TARE_ROWS} rows or more, in which the robot stands still without contact."
    if counts.max() < _FEWEST_TARE_ROWS:
        cause = f"{counts.max():.0f} rows with torques are too few for a tare."
        raise TorqlineError(cause, code="too-few-rows", fix=fix, place=place)
    if moving := in_words(compress(model_of(robot).velocity_names, speeds > creep_speeds(robot))):
        raise TorqlineError(f"the robot moves there, at {moving}.", code="not-at-rest", fix=fix, place=place)
    return np.asarray(sums / np.where(counts >= _FEWEST_TARE_ROWS, counts, np.nan))
