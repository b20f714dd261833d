"""The nominal torque and the shafts' columns along a log, where Dahl's states pass from each row to the next."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.identification.drives import Shaft
from torqline._jobs.identification.recordings import Recording
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.measurements import dahl_states, without_drives
from torqline._log.storage import stored
from torqline._log.windows import windows
from torqline._motion.trajectory import Trajectory
from torqline._robot.along import FrictionAlong
from torqline._robot.dahl import DahlStates
from torqline._robot.robot import Robot, mechanism_of, model_of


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
    """For the rows of one log."""

    def __init__(self, unknowns: Unknowns, recording: Recording) -> None:
        self._unknowns, self._robot = unknowns, recording.carrying(unknowns.robot)
        self._bearing = recording.carrying(unknowns.bearing) if feels_load(unknowns) else None
        self._rigid = self._bearing and without_drives(self._bearing)
        rubs = model_of(unknowns.unfitted).has_friction
        self._unfitted = mechanism_of(unknowns.unfitted) if rubs else None
        # Rotor inertia is in the robot's inverse dynamics already.
        stated = [x.nominal * (x.name != "rotor_inertia") for shaft in unknowns.shafts for x in shaft.terms]
        self._stated = (unknowns.spread * stated).T

    def states(self, piece: Trajectory) -> list[Array]:
        """Dahl's states along an unbroken run: of each shaft, and last of the friction that is not fitted."""

        def of(shaft: Shaft) -> Array:
            dahl, count = DahlStates(shaft.displacements), len(shaft.displacements)
            if not count:
                return np.empty((len(piece), 0))
            blocks = (piece[core] for _, core in windows(piece.t))
            return stored(
                [dahl.along(x.t, np.repeat(x.v @ shaft.direction[:, None], count, axis=1))] for x in blocks
            )[0]

        return [*map(of, self._unknowns.shafts), dahl_states(self._unknowns.unfitted, piece)]

    def along(self, rows: Trajectory, states: Sequence[Array]) -> tuple[Array, Array]:
        """The torque (N, nv) where z is zero, and the columns (N, shaft terms) for `Unknowns.spread`."""
        q, v, a = rows.q, rows.v, rows.a
        rigid = self._rigid.inverse_dynamics(q, v, a, friction=False) if self._rigid else None
        parts = (
            x.columns(v, a, rigid, dahl).T for x, dahl in zip(self._unknowns.shafts, states, strict=False)
        )
        columns = np.vstack([np.empty((0, len(q))), *parts]).T
        torque = self._robot.inverse_dynamics(q, v, a, friction=False)
        if self._unfitted:
            borne = self._bearing.inverse_dynamics(q, v, a, friction=False) if self._bearing else torque
            torque = torque + FrictionAlong(self._unfitted).at_states(v, a, borne, states[-1], q)
        return torque + columns @ self._stated, columns
