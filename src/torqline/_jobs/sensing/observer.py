"""The momentum observer: one tick over generic scalars, which the live observer, `sense` and C export all run.

With p = M v, the observer is ṙ = K (ṗ − Ṁ v + C v + g + friction − τ − r), so r follows the external torque
with time constant 1/K. Over a tick, Δp − ΔM v̄ = M̄ Δv. By the trapezoid rule, the momentum balance is then
the mean of two Newton-Euler passes, one at each end, and needs neither M, C nor a measured acceleration.

A joint that stands or reverses can have any friction up to its dry friction, in either direction. That range goes
through the observer's filter, and gives a band of estimates that friction alone can explain. Only the excess of the
estimate beyond this band counts toward a contact. It is judged against constant thresholds, or against
those that an error model gives for the present state.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torqline._base.arrays import as_rows
from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.labels import in_order
from torqline._base.numbers import Array, positive, real_array
from torqline._dynamics.drivetrain import advanced_states, rotor_torques, sliding_states
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.tree import Tree
from torqline._jobs.channels.delay import stated_delays
from torqline._jobs.sensing.stored import stored_errors, unlisted
from torqline._jobs.sensing.wrenches import WrenchSolver
from torqline._model.coordinates import coordinates
from torqline._model.errors import TERMS, ErrorModel, JointError
from torqline._robot.arguments import checked_robot
from torqline._robot.function import Function, call_of
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.integrators import stepped
from torqline._trace.scalar import Scalar, Vector, dot, is_zero, maximum, minimum, reciprocal, select, sqrt

DEFAULT_GAIN = 100.0  # 1/s

_CREEP_TURNING, _CREEP_SLIDING = 0.04, 0.005  # rad/s and m/s
_HUGE = 1e300
_ONE_ROW = "step takes one row each of q, v and tau. For a whole log, use sense."
_NOT_FINITE = "q, v or tau holds NaN or infinity. The step changed nothing."
_FADING = 5.0  # 1/s; vibration outlasts its cause, so the terms that excite it fade at this rate
_SATURATED = 0.25  # of the velocity limit; the term for overspeed grows up to this excess


def state_size(tree: Tree) -> int:
    """The state is [estimate (nv), last q (nq), last v (nv), Dahl's states, 1 once started]. It begins as zeros."""
    return tree.nv + tree.nq + tree.nv + len(tree.stateful) + 1


def learnt_size(tree: Tree) -> int:
    """Of the state of `contact_step`."""
    return state_size(tree) + (7 + len(TERMS)) * tree.nv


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


def _banded_step(
    dynamics: Dynamics, state: Vector, q: Vector, v: Vector, tau: Vector, dt: Scalar, settings: Vector
) -> list[Scalar]:
    """The observer's next state. Then, nv entries each: the band's lower and upper edge, and the excess beyond it."""
    nv, own = len(v), state_size(dynamics.tree)
    gain, creep = settings[0], settings[1 : 1 + nv]
    following = observer_step(dynamics, state[:own], q, v, tau, dt, gain)
    share = _filter_weight(gain, dt) * state[own - 1]
    # Near rest, the torque that the joints give is nearly their load.
    errors = _friction_errors(dynamics, _ends_of_tick(dynamics, state[:own], q, v, dt), tau, creep)
    band = _filtered(state[own : own + 2 * nv], errors, share)
    excess = [maximum(maximum(band[k] - x, x - band[nv + k]), 0.0) for k, x in enumerate(following[:nv])]
    return [*following, *band, *excess]


def _filtered(old: Vector, new: Vector, share: Scalar) -> list[Scalar]:
    return [x + (y - x) * share for x, y in zip(old, new, strict=True)]


def _rows(flat: Vector, nv: int) -> list[Vector]:
    return [flat[k : k + nv] for k in range(0, len(flat), nv)]


def contact_step(
    dynamics: Dynamics, state: Vector, q: Vector, v: Vector, tau: Vector, dt: Scalar, *, settings: Vector
) -> tuple[list[Scalar], Vector, list[Scalar]]:
    """One tick with an error model: the next state, the estimate, and each joint's share of its threshold.

    To the state of `_banded_step` it adds, nv entries each: the thresholds; the filtered acceleration, jerk and
    inertial torque; and the `TERMS` of the error's variance.
    """
    nv, own = len(v), state_size(dynamics.tree)
    following = _banded_step(dynamics, state, q, v, tau, dt, settings)
    _, judged, per_top, per_limit, *weights = _rows(settings[1:-1], nv)
    _, last_a, last_jerk, last_inertial, *last_terms = _rows(state[len(following) :], nv)
    lower, upper, excess = _rows(following[own:], nv)
    (start, end), rate = _ends_of_tick(dynamics, state[:own], q, v, dt), reciprocal(dt)
    share, fading = _filter_weight(settings[0], dt) * state[own - 1], 1.0 - _filter_weight(_FADING, dt)

    raw = [(now - last) * rate for now, last in zip(end.v, start.v, strict=True)]
    rigid, gravity = end.dynamics.rigid_torques(q, v, raw), dynamics.rigid_torques(q, [0.0] * nv, [0.0] * nv)
    friction = end.dynamics.friction_torque(v, rigid, q)
    a = _filtered(last_a, raw, share)
    jerk = _filtered(last_jerk, stepped(raw, a, -1.0), share)
    inertial = _filtered(last_inertial, stepped(rigid, gravity, -1.0), share)
    paces = [x * y for x, y in zip(v, per_top, strict=True)]
    over = [(maximum(x, -x) * y - 1.0) * (1 / _SATURATED) for x, y in zip(v, per_limit, strict=True)]
    over = [minimum(maximum(x, 0.0), 1.0) for x in over]
    terms = [
        [maximum(1.0, dt * settings[-1] * state[own - 1])] * nv,
        [x * x for x in v],
        [dot(paces, paces)] * nv,
        [x * x for x in gravity],
        [x * x + (y - z) * (y - z) * 0.25 for x, y, z in zip(friction, upper, lower, strict=True)],
    ]
    for values, last in zip((inertial, a, jerk, over), last_terms[len(terms) :], strict=True):
        terms.append([maximum(x * x, y * fading) for x, y in zip(values, last, strict=True)])
    thresholds = [sqrt(dot([x[k] for x in weights], [x[k] for x in terms])) for k in range(nv)]
    shares = [x * y * reciprocal(z) for x, y, z in zip(excess, judged, thresholds, strict=True)]
    following += [*thresholds, *a, *jerk, *inertial, *(x for term in terms for x in term)]
    return following, following[:nv], shares


def _tick(
    dynamics: Dynamics, state: Vector, q: Vector, v: Vector, tau: Vector, dt: Vector, settings: Vector
) -> Sequence[Any]:
    """The next state, the estimate, and the largest excess over its threshold: −1 if the estimate is not finite."""
    nv, own = len(v), state_size(dynamics.tree)
    if len(state) > own + 3 * nv:
        following, _, shares = contact_step(dynamics, state, q, v, tau, dt[0], settings=settings)
    else:
        following = _banded_step(dynamics, state, q, v, tau, dt[0], settings)
        shares = [x * y for x, y in zip(following[-nv:], settings[1 + nv :], strict=True)]
    excess = sum(following[own + 2 * nv : own + 3 * nv], 0.0)
    return following, following[:nv], [select(excess, _HUGE, reduce(maximum, shares), -1.0)]


def creep_speeds(robot: Robot) -> Array:
    """(nv,): below these speeds, a joint may be sticking."""
    return np.array([_CREEP_SLIDING if x.slides else _CREEP_TURNING for x in coordinates(model_of(robot))])


def _compiled(robot: Robot, state: Array, settings: Array) -> Function:
    nv = robot.nv
    inputs = {"state": state.shape, "q": (robot.nq,), "v": (nv,), "tau": (nv,), "dt": (1,)}
    return mechanism_of(robot).compile(_tick, inputs | {"settings": settings.shape}, [state.shape, (nv,), ()])


class Parts(NamedTuple):
    """Of the states of a `Detector`, each (..., nv). Without an error model, the last two are empty."""

    estimate: Array
    lower: Array
    upper: Array
    excess: Array
    thresholds: Array
    terms: Array  # (..., terms · nv)


class Detector:
    """The kernel's settings: a gain, and constant `thresholds` (nv,), an error model, or neither."""

    def __init__(
        self, robot: Robot, gain: float, thresholds: Array | None = None, errors: ErrorModel | None = None
    ) -> None:
        self.robot, self.gain, self.thresholds, self.errors = robot, gain, thresholds, errors
        creep, nv = creep_speeds(robot), robot.nv
        # Equal speeds would cancel on a motor that turns with the difference of two joints.
        creep[::2] *= 1.5
        factors = np.zeros(nv) if thresholds is None else 1 / thresholds
        more: list[ArrayLike] = []
        if errors:
            axes, named = coordinates(model_of(robot)), {x.name: x for x in errors.joints}
            joints = [named.get(x.name, JointError(x.name, top_speed=math.inf)) for x in axes]
            factors = np.array([float(x.name in named) for x in axes])
            more += [[1 / x.top_speed for x in joints], [1 / (x.velocity_limit or math.inf) for x in axes]]
            more += [[(errors.margin * getattr(x, term)) ** 2 for x in joints] for term in TERMS]
            more.append([1 / errors.period])
        self.judged = factors > 0
        self.settings = np.concatenate([[gain], creep, factors, *more])
        self._own = state_size(tree := mechanism_of(robot).tree)
        self.start = np.zeros(learnt_size(tree) if errors else self._own + 3 * nv)

    def scanned(self, state: Array, *rows: Array) -> tuple[Array, NDArray[np.bool_]]:
        """The state after each of N ticks, and whether it is finite. `rows` are q, v, tau and dt, each (N, entries)."""
        call, inputs = call_of(_compiled(self.robot, state, self.settings)), (x[:, None] for x in rows)
        states, _, levels = call.scan(len(rows[0]), state[None], *inputs, self.settings[None, None])
        return states[1:, 0], levels[:, 0] >= 0

    def parts(self, states: Array) -> Parts:
        nv, rest = self.robot.nv, states[..., self._own :]
        blocks = (rest[..., k * nv : (k + 1) * nv] for k in range(4))
        return Parts._make([states[..., :nv], *blocks, rest[..., 7 * nv :]])

    def deviations(self, thresholds: Array, lower: Array, upper: Array) -> Array:
        """The error's standard deviation. Static friction counts as uniform over its band."""
        assert self.errors
        return np.sqrt((thresholds / self.errors.margin) ** 2 + (lower**2 + lower * upper + upper**2) / 3)


def checked_thresholds(thresholds: ArrayLike, robot: Robot) -> Array:
    values = real_array("thresholds", thresholds)
    if values.shape not in ((), (1,), (robot.nv,)) or not (values > 1e-12).all():
        raise TorqlineError(
            f"the thresholds must be one torque above zero, or {robot.nv}: one for each joint, in N·m or N."
        )
    return np.broadcast_to(values, robot.nv).copy()


class _Delay:
    """Holds the motion back until the torques that go with it have come. Each lags by its `ticks` (nv,)."""

    def __init__(self, robot: Robot, ticks: Array) -> None:
        model, self._motion_age = model_of(robot), math.ceil(max(ticks.max(), 0.0) - 1e-9)
        self._names = {"q": model.position_names, "v": model.velocity_names, "tau": model.velocity_names}
        ages = np.maximum(self._motion_age - ticks, 0.0)
        self._ages, self._older = ages.astype(int).tolist(), ages % 1
        # The newest row comes first.
        self.rows: deque[list[Array]] = deque(maxlen=max(self._motion_age, *self._ages) + 2)

    def aligned(self, q: ArrayLike, v: ArrayLike, tau: ArrayLike, dt: Array) -> list[Array] | None:
        """The same four, of an earlier tick; None until there is one."""
        given = zip(self._names.items(), (q, v, tau), strict=True)
        row = [np.array(as_rows(x, in_order(x, value, names), (len(names),))) for (x, names), value in given]
        if any(x.ndim != 1 for x in row):
            raise TorqlineError(_ONE_ROW)
        if not np.isfinite(np.concatenate(row)).all():
            raise TorqlineError(_NOT_FINITE, code="bad-number")
        rows = self.rows
        rows.appendleft([*row, dt])
        if len(rows) != rows.maxlen:
            return None
        newer, older = np.array([(rows[x][2][k], rows[x + 1][2][k]) for k, x in enumerate(self._ages)]).T
        then = rows[self._motion_age]
        return [then[0], then[1], newer + (older - newer) * self._older, then[3]]


class MomentumObserver:
    """Estimates the torque of the surroundings on each joint, once a tick, from positions, velocities and torques.

    The estimate follows the true value with a time constant of 1 / gain. Friction and rotor inertia are included,
    so whatever the model lacks shows as external torque. Making an observer compiles it; `step` never does.

    Args:
        dt: seconds between ticks.
        gain: in 1/s. Higher is quicker and noisier; any gain is stable. By default, that of the robot's error
            model, or else 100.
        thresholds: one torque, or (nv,), from which `in_contact` is true. By default they follow the state, by the
            error model that `identify` or `sense` gave the robot. Its torque delays are then taken out too.
    """

    _tare: Array | None = None
    _detector: Detector | None = None  # only with an error model
    _delay: _Delay | None = None
    _stale: Diagnostic | None = None

    def __init__(
        self, robot: Robot, dt: float, *, gain: float | None = None, thresholds: ArrayLike | None = None
    ) -> None:
        self._robot = checked_robot(robot)
        self._dt = np.array([positive("dt", dt, "seconds")])
        self._thresholds = None if thresholds is None else checked_thresholds(thresholds, robot)
        gain = None if gain is None else positive("the gain", gain, "1/s")
        stored = stored_errors(robot, gain) if thresholds is None else None
        if isinstance(stored, tuple):
            self._robot, errors = stored
            self._detector = Detector(self._robot, errors.gain, errors=errors)
            if lacking := unlisted(robot, errors):
                lacking.warn()
            if (delays := stated_delays(model_of(robot))).any():
                self._delay = _Delay(robot, delays / self._dt)
        else:
            self._stale = stored
        detector = self._detector or Detector(robot, gain or DEFAULT_GAIN, self._thresholds)
        self._state, self._settings, self._level = detector.start, detector.settings, 0.0
        self._solvers: dict[tuple[str, str, bool | None], WrenchSolver] = {}
        self._run = _compiled(self._robot, self._state, self._settings)
        self._run(self._state, robot.neutral, *np.zeros((2, robot.nv)), self._dt, self._settings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _run=_compiled(state["_robot"], state["_state"], state["_settings"]))

    @property
    def gain(self) -> float:
        """In 1/s."""
        return float(self._settings[0])

    def reset(self) -> None:
        """Forgets the past, as is needed after a pause in the ticks. The next step returns zeros."""
        self._state = np.zeros_like(self._state)
        self._level = 0.0
        if self._delay:
            self._delay.rows.clear()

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
        if self._delay:
            if (earlier := self._delay.aligned(q, v, tau, period)) is None:
                return np.zeros(self._robot.nv)
            q, v, tau, period = earlier
        if self._tare is not None:
            tau = as_rows("tau", in_order("tau", tau, self._names), self._tare.shape) + self._tare
        state, estimate, level = self._run(self._state, q, v, tau, period, self._settings)
        if state.ndim != 1:
            raise TorqlineError(_ONE_ROW)
        if level < 0.0:
            raise TorqlineError(_NOT_FINITE, code="bad-number")
        self._state, self._level = state, level
        return estimate  # type: ignore[no-any-return]

    @property
    def in_contact(self) -> bool:
        """Whether the last estimate reached any joint's threshold, beyond what static friction could explain."""
        if stale := self._stale:
            raise TorqlineError(stale.cause[0].lower() + stale.cause[1:], code=stale.code, fix=stale.fix)
        if self._thresholds is None and not self._detector:
            fix = "Calibrate the robot with identify, or pass thresholds=."
            raise TorqlineError("this observer has no thresholds.", code="no-thresholds", fix=fix)
        return bool(self._level >= 1.0)

    def wrench(self, frame: str, *, axes: str = "world", force_only: bool | None = None) -> Array:
        """The last estimate as a wrench (6,) at a frame, NaN where unobservable. The options are those of `sense`.

        This takes far longer than `step`, and its first call for a frame compiles.
        """
        return self._solved(frame, axes, force_only)[0]

    def wrench_uncertainty(self, frame: str, *, axes: str = "world", force_only: bool | None = None) -> Array:
        """The standard deviation (6,) of each component of `wrench`. NaN without an error model."""
        return self._solved(frame, axes, force_only)[1]

    def _solved(self, frame: str, axes: str, force_only: bool | None) -> tuple[Array, Array]:
        self._require_estimate()
        key = str(frame), str(axes), force_only
        if key not in self._solvers:
            self._solvers[key] = WrenchSolver(self._robot, frame, axes, force_only)
        estimate, q, _ = np.split(self._state[None], np.cumsum([self._robot.nv, self._robot.nq]), axis=1)
        if not (detector := self._detector):
            return self._solvers[key].solve(q, estimate, self._thresholds)[0], np.full(6, np.nan)
        parts = detector.parts(self._state[None])
        deviations = detector.deviations(parts.thresholds, parts.lower, parts.upper)
        found = self._solvers[key].with_uncertainty(
            q, np.where(detector.judged, estimate, np.nan), deviations
        )
        return found[0][0], found[1][0]
