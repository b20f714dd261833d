"""The external joint torques along a log, by the residual and by the momentum observer, and the wrench."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.channels.channels import Channels
from torqline._jobs.measurements import dahl_states
from torqline._jobs.sensing.tick import band_and_excess, compiled_tick, fresh_state, tick_settings
from torqline._jobs.sensing.wrenches import WrenchSolver
from torqline._log.completion import filled
from torqline._log.log import Log
from torqline._log.storage import stored
from torqline._log.windows import rows_between, walk, windows
from torqline._motion.trajectory import Trajectory
from torqline._robot.along import FrictionAlong
from torqline._robot.function import call_of
from torqline._robot.robot import mechanism_of

_EDGE_PERIODS = 0.75  # of the cutoff
_WINDOW_ROWS = 16_384
_WRENCH_ROWS = 8192  # at a time, so that they stay in the cache


class Estimates(NamedTuple):
    """The torques are (N, nv), and NaN where none was measured."""

    motion: Trajectory
    residual: Array
    observer: Array
    lower: Array  # the edges of the band that static friction could explain
    upper: Array
    judged: NDArray[
        np.bool_
    ]  # (N,) false near the ends of a run, where smoothing is unsure of the velocities
    wrench: Array  # (N, 6)
    level: Array  # (N,) the largest excess over its threshold; NaN where that is unknown

    def excess(self, rows: slice) -> Array:
        return _excess(self.observer[rows], self.lower[rows], self.upper[rows], self.judged[rows])


def _excess(estimate: Array, lower: Array, upper: Array, judged: NDArray[np.bool_]) -> Array:
    """Of the observer's estimate beyond the band."""
    beyond = np.maximum(np.maximum(lower - estimate, estimate - upper), 0.0)
    return beyond if judged.all() else beyond * judged[:, None]


def estimates_along(
    log: Log,
    channels: Channels,
    solver: WrenchSolver,
    gain: float,
    thresholds: Array | None,
    tare: Array | float,
    until: float = math.inf,
) -> Estimates:
    """The live observer's kernel, run down the rows up to the time `until`. It starts afresh after a gap."""
    robot, motion = channels.robot, channels.cleaned(log.motion)
    motion = motion[: max(rows_between(motion.t, -math.inf, until).stop, 1)]
    tick, settings = call_of(compiled_tick(robot)), tick_settings(robot, gain, None)[None, None]
    friction, dahl = FrictionAlong(mechanism_of(robot)), dahl_states(robot, motion)
    edge = _EDGE_PERIODS / motion.cutoff if motion.cutoff and "v" in motion.derived else 0.0
    t, q, v, a, measured = motion.t, motion.q, motion.v, motion.a, motion.tau
    assert measured is not None

    def modelled(rows: slice, external: Array | float = 0.0) -> Array:
        """The external torque loads the gears too."""
        without = robot.inverse_dynamics(q[rows], v[rows], a[rows], friction=False)
        return without + friction.at_states(v[rows], a[rows], without - external, dahl[rows], q[rows])

    def observed() -> Iterator[tuple[slice, slice, Array, NDArray[np.bool_]]]:
        for run in motion.segments:
            for window in windows(t, min(log.chunk_rows, _WINDOW_ROWS), rows=40, within=run):
                rows = window.core
                tau = filled(t[window.rows], measured[window.rows], straight=True)[window.inner] + tare
                if (unmeasured := np.isnan(tau)).any():
                    tau = np.where(unmeasured, modelled(rows), tau)
                if rows.start == run.start:
                    state, last_time, last_tau = fresh_state(robot)[None], t[rows.start] - 1.0, tau[0]
                over_step = (np.vstack([last_tau, tau[:-1]]) + tau) / 2
                inputs = q[rows], v[rows], over_step, np.diff(t[rows], prepend=last_time)[:, None]
                states, _, levels = tick.scan(len(tau), state, *(x[:, None] for x in inputs), settings)
                if (levels < 0).any():
                    raise TorqlineError(
                        f"{log.name}: the torques at {t[rows][levels.argmin()]:g} s are not finite. Check the values "
                        "and units of the log there."
                    )
                state, last_time, last_tau = states[-1], t[rows.stop - 1], tau[-1]
                yield run, rows, states[1:, 0], unmeasured
                log.advance(rows.stop)

    def series(block: tuple[slice, slice, Array, NDArray[np.bool_]]) -> list[NDArray[Any]]:
        run, rows, states, unmeasured = block
        found = [
            np.ascontiguousarray(x) for x in (states[:, : robot.nv], *band_and_excess(states, robot.nv)[:2])
        ]
        residual = (
            modelled(rows, found[0] if mechanism_of(robot).tree.loaded else 0.0) - measured[rows] - tare
        )
        judged = (t[rows] >= t[run.start] + edge) & (t[rows] <= t[run.stop - 1] - edge)
        observer, lower, upper = (np.where(unmeasured, np.nan, x) if unmeasured.any() else x for x in found)
        parts = (core for _, core in windows(observer, _WRENCH_ROWS))
        wrench = np.concatenate([solver.solve(q[rows][x], observer[x], thresholds) for x in parts])
        shares = _excess(observer, lower, upper, judged) / (np.nan if thresholds is None else thresholds)
        return [residual, observer, lower, upper, judged, wrench, reduce(np.fmax, shares.T)]

    return Estimates(motion, *stored(walk(series, observed())))
