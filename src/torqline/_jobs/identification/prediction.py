"""The nominal torque and the shafts' columns along a log, where Dahl's states pass from each row to the next."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.identification.recordings import Recording
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.measurements import without_drives
from torqline._robot.along import FrictionAlong
from torqline._robot.dahl import DahlStates
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trajectory.trajectory import Trajectory


def feels_load(unknowns: Unknowns) -> bool:
    """Whether any friction grows with load, fitted or not."""
    model = model_of(unknowns.unfitted)
    fitted = (term.name == "load_coefficient" for shaft in unknowns.shafts for term in shaft.terms)
    stated = [x.load_coefficient for x in model.joints] + [x.load_coefficient for x in model.drives]
    return any(fitted) or any(stated)


def rigid_torques(robot: Robot, rows: Trajectory) -> Array:
    """(N, nv), without rotors and friction: the load of the friction law."""
    return np.asarray(without_drives(robot).inverse_dynamics(rows.q, rows.v, rows.a, friction=False))


def weight_torques(robot: Robot, q: Array) -> Array:
    """(N, nv): the part of the holding torque that is in proportion to gravity."""
    rest = np.zeros((len(q), robot.nv))
    holding = robot.inverse_dynamics(q, rest, rest, friction=False)
    return holding - robot.spring_torque(q) if model_of(robot).springs else holding


class Prediction:
    """Give it the rows of one log in order."""

    def __init__(self, unknowns: Unknowns, recording: Recording) -> None:
        self._unknowns, self._robot = unknowns, recording.carrying(unknowns.robot)
        self._bearing = recording.carrying(unknowns.bearing) if feels_load(unknowns) else None
        self._rigid = self._bearing and without_drives(self._bearing)
        rubs = model_of(unknowns.unfitted).has_friction
        self._unfitted = FrictionAlong(mechanism_of(unknowns.unfitted)) if rubs else None
        self._states = [DahlStates(shaft.displacements) for shaft in unknowns.shafts]
        # Rotor inertia is in the robot's inverse dynamics already.
        stated = [x.nominal * (x.name != "rotor_inertia") for shaft in unknowns.shafts for x in shaft.terms]
        self._stated = (unknowns.spread * stated).T

    def along(self, rows: Trajectory, gaps: Sequence[int]) -> tuple[Array, Array]:
        """The torque (N, nv) where z is zero, and the columns (N, shaft terms) for `Unknowns.spread`."""
        t, q, v, a = rows.t, rows.q, rows.v, rows.a
        rigid = self._rigid.inverse_dynamics(q, v, a, friction=False) if self._rigid else None
        parts = [np.empty((0, len(t)))]
        for shaft, dahl in zip(self._unknowns.shafts, self._states, strict=True):
            speeds = np.repeat(v @ shaft.direction[:, None], len(shaft.displacements), axis=1)
            parts.append(shaft.columns(v, a, rigid, dahl.along(t, speeds, gaps)).T)
        columns = np.vstack(parts).T
        torque = self._robot.inverse_dynamics(q, v, a, friction=False)
        if self._unfitted:
            borne = self._bearing.inverse_dynamics(q, v, a, friction=False) if self._bearing else torque
            torque = torque + self._unfitted.torques(t, v, a, borne, gaps, q)
        return torque + columns @ self._stated, columns
