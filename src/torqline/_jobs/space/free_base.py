"""What `torques` and `size` need of a free-floating base."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.space.drift import FreeMotion, free_motion
from torqline._jobs.space.recoil import Recoil, recoil, weightless
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot
from torqline._robot.surroundings import Wrench


def set_free(robot: Robot, wrenches: Sequence[Wrench] | None) -> Robot:
    """The robot without gravity. It must have no external loads, and its base must have mass."""
    robot = weightless(robot)
    if wrenches:
        raise TorqlineError(
            "a wrench would change the momentum of a free-floating robot, which is taken to be zero. "
            f"Leave it out, or give the base's motion in the log, with {option('floating', True)}."
        )
    if not robot.inertial_parameters[0, 0]:
        raise TorqlineError(
            f"{robot.body_names[0]!r}, the base of {robot.name}, has no mass, so the arm has nothing to push "
            "against. Give it the spacecraft's mass and inertia in the robot file.",
            code="massless-base",
        )
    return robot


class BaseTracker:
    """Follows a free base through the chunks of one log of the joints."""

    def __init__(self, robot: Robot, name: str, friction: bool) -> None:
        self._robot, self._name, self._friction = robot, name, friction
        self._last: FreeMotion | None = None
        self._lost = False

    def advance(self, chunk: Trajectory) -> tuple[Recoil, Array]:
        """The state, and (N, 12): the reaction's force and moment, and the drift in position and attitude."""
        drift = np.full((len(chunk), 6), np.nan)
        gaps = [row for row in chunk.gaps if row or self._last]
        known = 0 if self._lost else min(gaps, default=len(chunk))
        if known:
            self._last = free_motion(self._robot, chunk[:known], friction=self._friction, after=self._last)
            drift[:known] = np.hstack([self._last.position_drift, self._last.attitude_drift])
            if known == len(chunk):
                return self._last, np.hstack([self._last.reaction, drift])
        if not self._lost:
            cause = f"the base's drift is unknown after the gap before {chunk.t[known]:g} s."
            Diagnostic("drift-unknown", cause, place=self._name).warn()
        self._lost = True
        state = recoil(self._robot, chunk.q, chunk.v, chunk.a, friction=self._friction)
        return state, np.hstack([state.reaction, drift])
