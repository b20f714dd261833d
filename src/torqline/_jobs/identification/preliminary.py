"""What the torque does not depend on linearly: its delay, and the direction of gravity.

Both are fitted on an excerpt of the fitted rows, with all the linear unknowns free. The main fit then takes
them as given.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.channels.comparison import drive_columns
from torqline._jobs.channels.delay import advanced, find_delays, probe_rows
from torqline._jobs.identification.recordings import Mask, Recording, Survey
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


@dataclass(frozen=True)
class Tilt:
    """Gravity as the torques show it."""

    gravity: Array  # (3,) m/s², in world axes
    angle: float  # rad, from the nominal gravity

    @classmethod
    def between(cls, nominal: Array, gravity: Array) -> Tilt:
        return cls(gravity, float(np.arctan2(np.linalg.norm(np.cross(gravity, nominal)), gravity @ nominal)))


def with_refined_delays(unknowns: Unknowns, survey: Survey) -> Survey:
    """The channel check knows only the nominal model. The whole regressor finds smaller delays, more exactly."""
    robot, probes = unknowns.robot, _MOST_VALUES // (unknowns.robot.nv * unknowns.size)
    if probes < 4 * max(map(len, unknowns.supports)):
        return survey

    def regressors(q: Array, v: Array, a: Array, dahl: Array) -> Iterator[Array]:
        columns = unknowns.columns(q, v, a)
        nominal = np.stack(
            [robot.inverse_dynamics(q, v, a, friction=False), robot.gravity_torque(q)], axis=-1
        )
        for joint, support in enumerate(unknowns.supports):
            yield np.hstack(
                [
                    nominal[:, joint],
                    drive_columns(v[:, joint], a[:, joint]),
                    dahl[:, joint],
                    columns[:, joint, support],
                ]
            )

    def refined(recording: Recording) -> Recording:
        t, *state, tau = recording.excerpt_rows()
        delays = find_delays(t, [*state, np.empty((len(t), robot.nv, 0))], tau, regressors, max(probes, 200))
        if (
            delays > 0
        ).any():  # Dahl's friction looks like a late sign(v). A true delay still shows beside it.
            speeds = state[1].repeat(len(_DISPLACEMENTS), axis=1)
            dahl = DahlStates(_DISPLACEMENTS * robot.nv).along(t, speeds, gap_rows(t).tolist())
            state.append(dahl.reshape(len(t), robot.nv, -1))
            delays[(delays > 0) & (find_delays(t, state, tau, regressors, max(probes, 200)) == 0)] = 0.0
        return replace(recording, checked=recording.channels.with_delays(delays))

    return replace(survey, recordings=tuple(map(refined, survey.recordings)))


def find_tilt(unknowns: Unknowns, survey: Survey, stiction: Mask) -> Tilt | None:
    """None unless another direction of gravity explains the torques far better."""
    robot = unknowns.robot
    nominal = np.array(model_of(robot).gravity)
    if robot.floating or not nominal.any():
        return None
    q, v, a, tau = _fitted_rows(
        survey, int(np.clip(_MOST_VALUES // (robot.nv * unknowns.size), 0, _MOST_ROWS))
    )
    slow = np.abs(v) < 0.05 * survey.sample.top_speed
    usable = ~np.isnan(tau) & ~(stiction & (slow | ~survey.moves))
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


def _fitted_rows(survey: Survey, count: int) -> list[Array]:
    """q, v, a and the torque without its delay, on some rows of all the fitted logs."""
    parts = []
    for recording in survey.recordings:
        t, q, v, a, tau = recording.excerpt_rows()
        if recording.span and len(t) and not recording.payload:
            parts.append((q, v, a, recording.corrected(advanced(t, tau, recording.channels.delays))))
    columns = [np.concatenate(x) for x in zip(*parts, strict=True)]
    rows = probe_rows(np.ones(len(columns[0]), bool), count)
    return [x[rows] for x in columns]


def _holding(dynamics: Dynamics, q: Vector) -> list[Any]:
    rest = [0.0] * dynamics.tree.nv
    return [
        stepped(dynamics.gravity_torque(q), dynamics.spring_torque(q), -1.0),
        dynamics.regressor(q, rest, rest),
    ]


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

    def __init__(
        self, unknowns: Unknowns, state: tuple[Array, Array, Array], tau: Array, usable: Mask
    ) -> None:
        robot, (q, _, _) = unknowns.robot, state
        self._nominal, self._usable = np.array(model_of(robot).gravity), usable
        self._residual = np.where(usable, tau - robot.inverse_dynamics(*state, friction=True), 0.0)
        self._columns = unknowns.columns(*state) @ unknowns.basis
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
            solution = np.linalg.solve(
                rows.T @ rows + np.eye(rows.shape[1]), rows.T @ (target * weights).ravel()
            )
            z, step = solution[:-3], scale * solution[-3:]
            gravity, errors = gravity + step, self._errors(target - columns @ solution)
            if free and np.linalg.norm(step) < 1e-3 * scale:
                break
        return gravity, errors

    def _errors(self, residual: Array) -> Array:
        squares = np.sum(residual**2 * self._usable, axis=0)
        return np.asarray(squares / np.maximum(self._usable.sum(axis=0), 1) + self._least_error)
