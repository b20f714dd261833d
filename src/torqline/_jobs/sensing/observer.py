"""The momentum observer: one tick over generic scalars, which the live observer, `sense` and C export all run.

With p = M v, the observer is ṙ = K (ṗ − Ṁ v + C v + g + friction − τ − r), so r follows the external torque
with time constant 1/K. Over a tick, Δp − ΔM v̄ = M̄ Δv. By the trapezoid rule, the momentum balance is then
the mean of two Newton-Euler passes, one at each end, and needs neither M, C nor a measured acceleration.

A joint that stands or reverses can have any friction up to its dry friction, in either direction. That range goes
through the observer's filter, and gives a band of estimates that friction alone can explain. Only the excess of the
estimate beyond this band counts toward a contact.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError
from torqline._base.labels import in_order
from torqline._base.numbers import Array, positive, real_array
from torqline._dynamics.drivetrain import advanced_states, rotor_torques, sliding_states
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.tree import Tree
from torqline._jobs.sensing.wrenches import WrenchSolver
from torqline._model.coordinates import coordinates
from torqline._robot.arguments import checked_robot
from torqline._robot.function import Function, call_of
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.integrators import stepped
from torqline._trace.scalar import Scalar, Vector, is_zero, maximum, minimum, reciprocal, select

DEFAULT_GAIN = 100.0  # 1/s

_CREEP_TURNING, _CREEP_SLIDING = 0.04, 0.005  # rad/s and m/s
_HUGE = 1e300


def state_size(tree: Tree) -> int:
    """The state is [estimate (nv), last q (nq), last v (nv), Dahl's states, 1 once started]. It begins as zeros."""
    return tree.nv + tree.nq + tree.nv + len(tree.stateful) + 1


class _End(NamedTuple):
    """The robot at one end of a tick."""

    dynamics: Dynamics  # with Dahl's states of that instant
    q: Vector
    v: Vector


def _ends_of_tick(dynamics: Dynamics, state: Vector, q: Vector, v: Vector, dt: Scalar) -> tuple[_End, _End]:
    """Before the first step there is no past, so the present stands in for it."""
    nq, nv, tree = len(q), len(v), dynamics.tree
    now = [*q, *v, *sliding_states(tree, v)]
    last = [select(0.0, state[-1], old, new) for old, new in zip(state[nv:-1], now, strict=True)]
    last_v, before = last[nq : nq + nv], last[nq + nv :]
    after = advanced_states(tree, dynamics.frictions, before, last_v, v, dt)
    return (
        _End(dynamics.with_friction_states(before), last[:nq], last_v),
        _End(dynamics.with_friction_states(after), q, v),
    )


def _filter_weight(gain: Scalar, dt: Scalar) -> Scalar:
    """1 − exp(−K dt), from the series of exp(K dt): it stays between 0 and 1 for any gain."""
    x = gain * dt
    return 1.0 - reciprocal(1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24)))))


def _needed(end: _End, a: Vector, estimate: Vector) -> list[Scalar]:
    """Inverse dynamics. The external torque loads the gears too, so friction takes its last estimate."""
    dynamics = end.dynamics
    rigid, rotors = dynamics.rigid_torques(end.q, end.v, a), rotor_torques(dynamics.tree, dynamics.rotors, a)
    load = stepped(rigid, estimate, -1.0) if dynamics.tree.loaded else ()
    friction = dynamics.friction_torque(end.v, load, end.q)
    return [x + y + z for x, y, z in zip(rigid, rotors, friction, strict=True)]


def _torque_bias(dynamics: Dynamics, state: Vector) -> list[Scalar]:
    """The estimate at rest, taken as an error of the measured torque. Such an error does not load the gears."""
    nq, nv = dynamics.tree.nq, dynamics.tree.nv
    estimate, rest = state[:nv], [0.0] * nv
    end = _End(dynamics.with_friction_states(state[2 * nv + nq : -1]), state[nv : nv + nq], rest)
    parts = zip(estimate, _needed(end, rest, rest), _needed(end, rest, estimate), strict=True)
    return [x + (free - loaded) for x, free, loaded in parts]


def observer_step(
    dynamics: Dynamics, state: Vector, q: Vector, v: Vector, tau: Vector, dt: Scalar, gain: Scalar
) -> list[Scalar]:
    """The next state. Its first nv entries estimate the surroundings' torque on the joints, Jᵀ · wrench.

    `tau` acted during the `dt` > 0 seconds since the last step; `gain` is K in 1/s. The first step only
    notes q and v, and estimates zero. A NaN stays in the estimate until the state is zeroed.
    """
    nv, (start, end) = len(v), _ends_of_tick(dynamics, state, q, v, dt)
    rate = reciprocal(dt)
    a = [(now - last) * rate for now, last in zip(end.v, start.v, strict=True)]
    # The mean external torque is what balances the change of momentum over the tick.
    needed = zip(_needed(start, a, state[:nv]), _needed(end, a, state[:nv]), tau, strict=True)
    external = [(first + second) * 0.5 - given for first, second, given in needed]
    share = _filter_weight(gain, dt) * state[-1]
    estimate = [old + (new - old) * share for old, new in zip(state[:nv], external, strict=True)]
    states = [end.dynamics.frictions[source].state for source in dynamics.tree.stateful]
    return [*estimate, *q, *v, *states, 1.0]


def _friction_errors(sliding: Dynamics, ends: tuple[_End, _End], load: Vector, creep: Vector) -> list[Scalar]:
    """The lower bounds, then the upper bounds, of the model's friction less the real one, over a tick."""
    slower = [minimum(x, y) - c for x, y, c in zip(ends[0].v, ends[1].v, creep, strict=True)]
    faster = [maximum(x, y) + c for x, y, c in zip(ends[0].v, ends[1].v, creep, strict=True)]
    speeds = [slower, faster]
    # Stribeck friction peaks just beside v = 0.
    if any(not is_zero(law.stribeck) for law in sliding.frictions):
        for side in (-1e-6, 1e-6):
            ranges = zip(slower, faster, creep, strict=True)
            speeds.append([minimum(maximum(c * side, low), high) for low, high, c in ranges])
    start, end = (x.dynamics.friction_torque(x.v, load, x.q) for x in ends)
    modelled = [(x + y) * 0.5 for x, y in zip(start, end, strict=True)]
    cases = list(zip(modelled, *(sliding.friction_torque(x, load, ends[1].q) for x in speeds), strict=True))
    return [case[0] - reduce(extreme, case) for extreme in (maximum, minimum) for case in cases]


def _tick(
    dynamics: Dynamics, state: Vector, q: Vector, v: Vector, tau: Vector, dt: Vector, settings: Vector
) -> Sequence[Any]:
    """The next state, the estimate, and the largest excess over its threshold: −1 if the estimate is not finite."""
    nv, own = len(v), state_size(dynamics.tree)
    gain, creep, sensitivities = settings[0], settings[1 : 1 + nv], settings[1 + nv :]
    following = observer_step(dynamics, state[:own], q, v, tau, dt[0], gain)
    estimate, share = following[:nv], _filter_weight(gain, dt[0]) * state[own - 1]
    # Near rest, the torque that the joints give is nearly their load.
    errors = _friction_errors(dynamics, _ends_of_tick(dynamics, state[:own], q, v, dt[0]), tau, creep)
    band = [old + (new - old) * share for old, new in zip(state[own:-nv], errors, strict=True)]
    excess = [maximum(maximum(band[k] - x, x - band[nv + k]), 0.0) for k, x in enumerate(estimate)]
    level = reduce(maximum, (x * factor for x, factor in zip(excess, sensitivities, strict=True)))
    return [*following, *band, *excess], estimate, [select(sum(excess, 0.0), _HUGE, level, -1.0)]


def fresh_state(robot: Robot) -> Array:
    """The state of the observer's law. Then, nv entries each: the band's lower and upper edge, and the excess."""
    return np.zeros(state_size(mechanism_of(robot).tree) + 3 * robot.nv)


def creep_speeds(robot: Robot) -> Array:
    """(nv,): below these speeds, a joint may be sticking."""
    return np.array([_CREEP_SLIDING if x.slides else _CREEP_TURNING for x in coordinates(model_of(robot))])


def _settings(robot: Robot, gain: float, thresholds: Array | None) -> Array:
    creep = creep_speeds(robot)
    creep[::2] *= 1.5  # so that they do not cancel on a motor that turns with the difference of two joints
    return np.concatenate([[gain], creep, np.zeros(robot.nv) if thresholds is None else 1 / thresholds])


def _compiled(robot: Robot) -> Function:
    state, nv = fresh_state(robot).shape, robot.nv
    inputs = {"state": state, "q": (robot.nq,), "v": (nv,), "tau": (nv,), "dt": (1,)}
    return mechanism_of(robot).compile(_tick, inputs | {"settings": (1 + 2 * nv,)}, [state, (nv,), ()])


def scanned(robot: Robot, gain: float, state: Array, *rows: Array) -> tuple[Array, NDArray[np.bool_]]:
    """The state after each of N ticks, and whether it is finite. `rows` are q, v, tau and dt, each (N, entries)."""
    settings, inputs = _settings(robot, gain, None)[None, None], (x[:, None] for x in rows)
    states, _, levels = call_of(_compiled(robot)).scan(len(rows[0]), state[None], *inputs, settings)
    return states[1:, 0], levels[:, 0] >= 0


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
        self._robot = checked_robot(robot)
        self._dt = np.array([positive("dt", dt, "seconds")])
        self._thresholds = None if thresholds is None else checked_thresholds(thresholds, robot)
        self._settings = _settings(robot, positive("the gain", gain, "1/s"), self._thresholds)
        self._solvers: dict[tuple[str, str, bool | None], WrenchSolver] = {}
        self._run = _compiled(robot)
        self.reset()
        self._run(self._state, robot.neutral, *np.zeros((2, robot.nv)), self._dt, self._settings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _run=_compiled(state["_robot"]))

    def reset(self) -> None:
        """Forgets the past, as is needed after a pause in the ticks. The next step returns zeros."""
        self._state = fresh_state(self._robot)
        self._level = 0.0

    def _require_estimate(self) -> None:
        if not self._state.any():
            raise TorqlineError("the observer has no estimate yet. Call step first.", code="no-estimate")

    def tare(self) -> None:
        """Takes the present estimate as zero from now on, also after `reset`.

        Call it at rest and without contact, once the estimate has settled.
        """
        nv, nq = self._robot.nv, self._robot.nq
        self._require_estimate()
        if (np.abs(self._state[nv + nq : 2 * nv + nq]) > creep_speeds(self._robot)).any():
            raise TorqlineError("the robot moved in the last step. Tare it at rest.", code="not-at-rest")
        self._names = model_of(self._robot).velocity_names
        own = self._state[: state_size(mechanism_of(self._robot).tree)].tolist()
        bias = np.array(_torque_bias(mechanism_of(self._robot).dynamics, own))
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
            raise TorqlineError("step takes one row each of q, v and tau. For a whole log, use sense.")
        if level < 0.0:
            raise TorqlineError(
                "q, v or tau holds NaN or infinity. The step changed nothing.", code="bad-number"
            )
        self._state, self._level = state, level
        return estimate  # type: ignore[no-any-return]

    @property
    def in_contact(self) -> bool:
        """Whether the last estimate reached any joint's threshold, beyond what static friction could explain."""
        if self._thresholds is None:
            raise TorqlineError("this observer has no thresholds. Pass thresholds=.", code="no-thresholds")
        return bool(self._level >= 1.0)

    def wrench(self, frame: str, *, axes: str = "world", force_only: bool | None = None) -> Array:
        """The last estimate as a wrench (6,) at a frame, NaN where unobservable. The options are those of `sense`.

        This takes far longer than `step`, and its first call for a frame compiles.
        """
        self._require_estimate()
        key = str(frame), str(axes), force_only
        if key not in self._solvers:
            self._solvers[key] = WrenchSolver(self._robot, frame, axes, force_only)
        estimate, q, _ = np.split(self._state[None], np.cumsum([self._robot.nv, self._robot.nq]), axis=1)
        return np.asarray(self._solvers[key].solve(q, estimate, self._thresholds)[0])
