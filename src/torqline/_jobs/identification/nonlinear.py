"""What the torque does not depend on linearly: its delay, gravity, the torque constants and the friction laws.

They are fitted on an excerpt of the fitted rows, with all the linear unknowns free. An error in one biases the
others, so they are fitted in turn. The main fit then takes them as given.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.channels.comparison import drive_columns
from torqline._jobs.channels.delay import advanced, find_delays, probe_rows
from torqline._jobs.identification.constants import recalibrated
from torqline._jobs.identification.dataset import Dataset, Mask, TrialLog
from torqline._jobs.identification.equations import NormalEquations
from torqline._jobs.identification.estimation import Solution
from torqline._jobs.identification.laws import with_chosen_laws
from torqline._jobs.identification.results import Estimate
from torqline._jobs.identification.unknowns import Unknowns
from torqline._log.runs import gap_rows
from torqline._robot.dahl import DahlStates
from torqline._robot.function import call_of
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.integrators import stepped
from torqline._trace.scalar import Vector

_MOST_VALUES = 1_500_000  # of the regressor
_FEWEST_ROWS, _MOST_ROWS = 100, 800
_DISPLACEMENTS = (3e-4, 2e-3, 1e-2)  # rad
_LEAST_TILT = np.radians(0.5)
_TILT_GAIN = 0.5  # a tilt must cut the squared error to this share, in the geometric mean over the joints
_ROWS_A_SAMPLE = 4  # the model's errors are not white, so a row counts for less than one sample


class Tilt(NamedTuple):
    """Gravity as the torques show it."""

    gravity: Array  # (3,) m/s², in world axes
    angle: float  # rad, from the nominal gravity

    @classmethod
    def between(cls, nominal: Array, gravity: Array) -> Tilt:
        return cls(gravity, float(np.arctan2(np.linalg.norm(np.cross(gravity, nominal)), gravity @ nominal)))


class NonlinearFit(NamedTuple):
    """What the main fit takes as given."""

    unknowns: Unknowns
    data: Dataset
    tilt: Tilt | None
    factors: dict[str, Estimate] | None
    solved: tuple[NormalEquations, Solution] | None  # the main fit itself, if the excerpt had every row


def nonlinear_fit(level: Unknowns, data: Dataset, *, choose: bool, may_tilt: bool) -> NonlinearFit:
    """`level` has the robot file's gravity and plain friction. Unless `may_tilt`, a tilt is only reported."""
    unknowns, data, factors = level, _with_refined_delays(level, data), None
    tilt: Tilt | None = None
    shown: Tilt | None = None
    nominal = np.array(model_of(level.robot).gravity)
    may_tilt = may_tilt and bool(nominal.any()) and not level.robot.floating
    has_payload = any(x.payload for x in data.trials)

    def under(tilt: Tilt | None, given: Unknowns) -> Unknowns:
        gravity = tilt.gravity if tilt and may_tilt else nominal
        if np.array_equal(gravity, model_of(given.robot).gravity):
            return given
        robot, bearing = (x.with_gravity(gravity) for x in (given.robot, given.bearing))
        return Unknowns(robot, given.bodies, given.shafts, given.sizes, bearing=bearing)

    for again in (False, True):
        shown = shown or _find_tilt(level, data)
        tilt = (tilt or shown) if shown else None
        # Wrong constants can hide a tilt, so gravity is free until they are roughly known.
        tilted = may_tilt and (bool(shown) or (has_payload and not again))
        if has_payload or again:
            data, factors, gravity = recalibrated(under(tilt, unknowns), data, tilted=tilted, final=again)
            tilt = Tilt.between(nominal, gravity) if tilted else tilt
        unknowns, solved = with_chosen_laws(under(tilt, level), data, choose=choose)
        if not has_payload and not (tilted and any(x.gains for x in unknowns.shafts)):
            break
    return NonlinearFit(unknowns, data, tilt, factors, solved)


def _with_refined_delays(unknowns: Unknowns, data: Dataset) -> Dataset:
    """The channel check knows only the nominal model. The whole regressor finds smaller delays, more exactly."""
    robot, probes = unknowns.robot, _MOST_VALUES // (unknowns.robot.nv * unknowns.size)
    if probes < 4 * max(map(len, unknowns.supports)):
        return data

    def regressors(q: Array, v: Array, a: Array, dahl: Array) -> Iterator[Array]:
        columns = unknowns.columns(q, v, a)
        nominal = [robot.inverse_dynamics(q, x * v, x * a, friction=False) for x in (1, 0)]
        for k, support in enumerate(unknowns.supports):
            drive = drive_columns(v[:, k], a[:, k])
            yield np.column_stack([*(x[:, k] for x in nominal), drive, dahl[:, k], columns[:, k, support]])

    def refined(trial: TrialLog) -> TrialLog:
        t, *state, tau = trial.excerpt_rows(trial.main_rows)
        delays = find_delays(t, [*state, np.empty((len(t), robot.nv, 0))], tau, regressors, max(probes, 200))
        # Dahl's friction looks like a late sign(v). A true delay still shows beside it.
        if (delays > 0).any():
            speeds = state[1].repeat(len(_DISPLACEMENTS), axis=1)
            dahl = DahlStates(_DISPLACEMENTS * robot.nv).along(t, speeds, gap_rows(t).tolist())
            state.append(dahl.reshape(len(t), robot.nv, -1))
            delays[(delays > 0) & (find_delays(t, state, tau, regressors, max(probes, 200)) == 0)] = 0.0
        return replace(trial, channels=trial.channels.with_delays(delays))

    return replace(data, trials=tuple(map(refined, data.trials)))


def _find_tilt(unknowns: Unknowns, data: Dataset) -> Tilt | None:
    """None unless another direction of gravity explains the torques far better."""
    robot = unknowns.robot
    nominal = np.array(model_of(robot).gravity)
    if robot.floating or not nominal.any():
        return None
    q, v, a, tau = _fitted_rows(data, min(_MOST_VALUES // (robot.nv * unknowns.size), _MOST_ROWS))
    slow = np.abs(v) < 0.05 * data.sample.top_speed
    usable = ~np.isnan(tau) & ~(data.stiction & (slow | ~data.moves))
    joints = usable.sum(axis=0) >= _FEWEST_ROWS / 2
    if len(q) < _FEWEST_ROWS or not joints.any():
        return None
    problem = _GravityProblem(unknowns, (q, v, a), tau, usable & joints)
    _, level_errors = problem.solve(nominal, free=False)
    found, _ = problem.solve(nominal, free=True)
    gravity = found * np.linalg.norm(nominal) / np.linalg.norm(found)
    _, errors = problem.solve(gravity, free=False)
    tilt = Tilt.between(nominal, gravity)
    # Light joints, such as a wrist, hardly show a tilt. So each joint counts by its error.
    gain = np.exp(np.average(np.log(errors / level_errors)[joints], weights=np.sqrt(level_errors[joints])))
    return tilt if tilt.angle > _LEAST_TILT and gain < _TILT_GAIN else None


def _fitted_rows(data: Dataset, count: int) -> list[Array]:
    """q, v, a and the torque without its delay, on some rows of all the fitted logs."""
    parts = []
    for trial in data.trials:
        t, q, v, a, tau = trial.excerpt_rows(trial.fitted)
        if len(t) and not trial.payload:
            parts.append((q, v, a, trial.corrected(advanced(t, tau, trial.channels.delays))))
    columns = [np.concatenate(x) for x in zip(*parts, strict=True)]
    rows = probe_rows(np.ones(len(columns[0]), bool), count)
    return [x[rows] for x in columns]


def _holding(dynamics: Dynamics, q: Vector) -> list[Any]:
    rest = [0.0] * dynamics.tree.nv
    weight = stepped(dynamics.gravity_torque(q), dynamics.spring_torque(q), -1.0)
    return [weight, dynamics.regressor(q, rest, rest)]


def _under_unit_gravities(robot: Robot, q: Array) -> tuple[Array, Array]:
    """The weight's torques (3, N, nv) and their regressor, for a gravity of 1 along each axis.

    Gravity is compiled into a kernel. For these few rows, plain NumPy is much quicker than three compilations.
    """
    shapes = [(robot.nv,), (robot.nv, 10 * len(robot.body_names))]
    torques, columns = (np.empty((3, len(q), *shape)) for shape in shapes)
    for axis, *outputs in zip(np.eye(3), torques, columns, strict=True):
        call = call_of(mechanism_of(robot.with_gravity(axis)).compile(_holding, {"q": (robot.nq,)}, shapes))
        call.kernel.run_plain(call.parameters, [q], [x.reshape(len(q), -1) for x in outputs])
    return torques, columns


class _GravityProblem:
    """τ = τ₀ + A z + Σₖ δgₖ (Gₖ + Bₖ z), where Gₖ + Bₖ z is the torque of a unit gravity along axis k."""

    def __init__(self, unknowns: Unknowns, state: Sequence[Array], tau: Array, usable: Mask) -> None:
        robot, (q, v, a) = unknowns.robot, state
        self._nominal, self._usable = np.array(model_of(robot).gravity), usable
        torque = robot.inverse_dynamics(q, v, a, friction=model_of(robot).has_friction)  # one kernel fewer
        self._residual = np.where(usable, tau - torque, 0.0)
        self._columns = unknowns.columns(q, v, a) @ unknowns.basis
        self._inertial = unknowns.inertial
        basis = unknowns.basis[: self._inertial, : self._inertial]
        torques, columns = _under_unit_gravities(robot, q)
        self._unit_torques = np.moveaxis(torques, 0, -1)
        self._unit_columns = columns[..., unknowns.inertial_columns] @ basis
        size = np.sqrt(np.mean(np.where(usable, tau, 0.0) ** 2, axis=0))
        self._least_error = (1e-3 * size + 1e-4 * size.max()) ** 2 + 1e-30

    def solve(self, gravity: Array, *, free: bool) -> tuple[Array, Array]:
        """Gauss-Newton steps from `gravity`. Returns the gravity, and each joint's mean squared error."""
        z = np.zeros(self._columns.shape[-1])
        errors = self._errors(self._residual)
        scale = np.linalg.norm(self._nominal) * free  # the prior's width on a step in gravity
        for _ in range(12 if free else 3):
            change = gravity - self._nominal
            columns = self._columns.copy()
            columns[..., : self._inertial] += np.tensordot(change, self._unit_columns, 1)
            slopes = self._unit_torques + np.moveaxis(self._unit_columns @ z[: self._inertial], 0, -1)
            columns = np.concatenate([columns, scale * slopes], axis=-1)
            target = self._residual - self._unit_torques @ change
            weights = self._usable / np.sqrt(_ROWS_A_SAMPLE * errors)
            rows = (columns * weights[..., None]).reshape(-1, columns.shape[-1])
            normal = rows.T @ rows + np.eye(rows.shape[1])
            solution = np.linalg.solve(normal, rows.T @ (target * weights).ravel())
            z, step = solution[:-3], scale * solution[-3:]
            gravity, errors = gravity + step, self._errors(target - columns @ solution)
            if free and np.linalg.norm(step) < 1e-3 * scale:
                break
        return gravity, errors

    def _errors(self, residual: Array) -> Array:
        squares = np.sum(residual**2 * self._usable, axis=0)
        return np.asarray(squares / np.maximum(self._usable.sum(axis=0), 1) + self._least_error)
