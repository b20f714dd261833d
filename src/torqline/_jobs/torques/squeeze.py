"""The forces by which the feet press against each other. The motion does not show them, but measured torques do.

They are the s with Jᵤᵀ s = 0 on the axes u that no motor drives. Of those, the one is taken that brings the torques
of the least forces nearest to the measured ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.torques.support import Support, held
from torqline._log.storage import stored
from torqline._log.windows import windows
from torqline._motion.trajectory import Trajectory
from torqline._robot.along import inertias_along
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench

_MISFIT = 0.35  # of a row's torques. If more is left unexplained, a sensor or the model is wrong there.
_DAMPING = 0.02  # of the longest lever. A straight leg's torques do not show a force along it.
_ROWS = 2048  # at a time


def with_squeeze(
    support: Support, robot: Robot, motion: Trajectory, wrenches: Sequence[Wrench] | None
) -> Support:
    """It is fitted once, on first use. So it stays as measured at another pace, or with another payload."""

    @cache
    def fitted() -> Array:
        parts = (motion[core] for _, core in windows(motion.t, _ROWS))
        return stored([_squeeze(support, robot, x, wrenches)] for x in parts)[0]

    return replace(support, squeeze=lambda t: held(motion.t, fitted())(t))


def _squeeze(support: Support, robot: Robot, x: Trajectory, wrenches: Sequence[Wrench] | None) -> Array:
    """(N, 6 k): each contact's wrench. NaN in a row whose torques do not tell."""
    assert x.tau is not None
    inertias, friction = inertias_along(model_of(robot), x), not x.tau_past_gear
    loads = support.loads(robot, x.t, x.q, x.v, x.a, wrenches, inertias, friction)
    least = robot.inverse_dynamics(x.q, x.v, x.a, loads.wrenches, friction=friction, inertias=inertias)
    undriven = support.undriven_axes(robot)
    known = ~np.isnan(least - x.tau) & ~undriven
    errors, measured = np.where(known, [least - x.tau, x.tau], 0.0)[..., None]

    transposed = support.jacobian(robot, x.q, loads.active).swapaxes(1, 2)
    identity = np.eye(transposed.shape[2])
    null = identity - np.linalg.pinv(transposed[:, undriven], 1e-9) @ transposed[:, undriven]
    levers = transposed * known[..., None]
    effects, damping = levers @ null, (_DAMPING * np.abs(levers).max(axis=(1, 2), keepdims=True)) ** 2
    normal = effects.swapaxes(1, 2) @ effects + (damping + 1e-12) * identity
    found = np.linalg.solve(normal, effects.swapaxes(1, 2) @ errors)

    left, whole = np.linalg.norm([errors - effects @ found, measured], axis=(2, 3))
    tells = (left < _MISFIT * whole) & (2 * known.sum(axis=1) > np.sum(~undriven))
    return np.where(tells[:, None], (null @ found)[..., 0], np.nan)
