"""The momentum observer, for a live loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError
from torqline._base.labels import in_order
from torqline._base.numbers import Array, positive, real_array
from torqline._jobs.sensing.observer_law import DEFAULT_GAIN, state_size, torque_bias
from torqline._jobs.sensing.tick import compiled_tick, creep_speeds, fresh_state, tick_settings
from torqline._jobs.sensing.wrenches import WrenchSolver
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, mechanism_of, model_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def checked_thresholds(thresholds: ArrayLike, robot: Robot) -> Array:
    values = real_array("thresholds", thresholds)
    if values.shape not in ((), (1,), (robot.nv,)) or not (values > 1e-12).all():
        raise TorqlineError(
            f"the thresholds must be one torque above zero, or {robot.nv}: one for each joint, in N·m or N."
        )
    return np.broadcast_to(values, robot.nv).copy()


class MomentumObserver:
    """Estimates the torque of the surroundings on each joint, once a tick, from positions, velocities and torques.

    The estimate follows the true value with a time constant of 1 / gain. Friction and rotor inertia are included,
    so whatever the model lacks shows as external torque. Making an observer compiles it; `step` never does.

    Args:
        dt: seconds between ticks.
        gain: in 1/s. Higher is quicker and noisier; any gain is stable.
        thresholds: one torque, or (nv,), from which `in_contact` is true. `sense` learns them from free motion.
    """

    _tare: Array | None = None

    def __init__(
        self, robot: Robot, dt: float, *, gain: float = DEFAULT_GAIN, thresholds: ArrayLike | None = None
    ) -> None:
        checked_robot(robot)
        self._robot = robot
        self._dt = np.array([positive("dt", dt, "seconds")])
        self._thresholds = None if thresholds is None else checked_thresholds(thresholds, robot)
        self._settings = tick_settings(robot, positive("the gain", gain, "1/s"), self._thresholds)
        self._solvers: dict[tuple[str, str, bool | None], WrenchSolver] = {}
        self._run = compiled_tick(robot)
        self.reset()
        self._run(
            self._state, robot.neutral, np.zeros(robot.nv), np.zeros(robot.nv), self._dt, self._settings
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _run=compiled_tick(state["_robot"]))

    def reset(self) -> None:
        """Forgets the past, as is needed after a pause in the ticks. The next step returns zeros."""
        self._state = fresh_state(self._robot)
        self._level = 0.0

    def tare(self) -> None:
        """Takes the present estimate as zero from now on, also after `reset`. Call it at rest, without contact."""
        nv, nq = self._robot.nv, self._robot.nq
        if not self._state.any():
            raise TorqlineError(
                "the observer has no estimate yet. Call step until it has settled, then tare."
            )
        if (np.abs(self._state[nv + nq : 2 * nv + nq]) > creep_speeds(self._robot)).any():
            raise TorqlineError("the robot moved in the last step. Tare it while it stands still.")
        self._names = model_of(self._robot).velocity_names
        own = self._state[: state_size(mechanism_of(self._robot).tree)].tolist()
        bias = np.array(torque_bias(mechanism_of(self._robot).dynamics, own))
        self._tare = bias + (0.0 if self._tare is None else self._tare)
        self._state = np.concatenate([np.zeros(nv), self._state[nv:]])
        self._level = 0.0

    def step(self, q: ArrayLike, v: ArrayLike, tau: ArrayLike, *, dt: float | None = None) -> Array:
        """The external torque (nv,), Jᵀ · wrench, given this tick's q (nq,) and v (nv,).

        `tau` (nv,) is the torque that the joints gave since the last tick: the last command, or a measurement.
        `dt` replaces the usual period for this step. A step that raises changes nothing.
        """
        period = self._dt if dt is None else np.array([positive("dt", dt, "seconds")])
        if self._tare is not None:
            tau = as_rows("tau", in_order("tau", tau, self._names), self._tare.shape) + self._tare
        state, estimate, level = self._run(self._state, q, v, tau, period, self._settings)
        if state.ndim != 1:
            raise TorqlineError(
                "step takes one tick: one row each of q, v and tau. For a whole log, use sense."
            )
        if level < 0.0:
            raise TorqlineError(
                "q, v or tau holds NaN or infinity. The observer is as it was before this step."
            )
        self._state, self._level = state, level
        return estimate  # type: ignore[no-any-return]

    @property
    def in_contact(self) -> bool:
        """Whether the last estimate reached any joint's threshold, beyond what static friction could explain."""
        if self._thresholds is None:
            raise TorqlineError(
                "this observer has no thresholds, so it cannot tell a contact. Pass thresholds=."
            )
        return bool(self._level >= 1.0)

    def wrench(self, frame: str, *, axes: str = "world", force_only: bool | None = None) -> Array:
        """The last estimate as a wrench (6,) at a frame, NaN where unobservable. The options are those of `sense`.

        This takes far longer than `step`, and its first call for a frame compiles.
        """
        if not self._state.any():
            raise TorqlineError("the observer has no estimate yet. Call step first.")
        key = str(frame), str(axes), force_only
        if key not in self._solvers:
            self._solvers[key] = WrenchSolver(self._robot, frame, axes, force_only)
        estimate, q, _ = np.split(
            self._state[None], [self._robot.nv, self._robot.nv + self._robot.nq], axis=1
        )
        return np.asarray(self._solvers[key].solve(q, estimate, self._thresholds)[0])
