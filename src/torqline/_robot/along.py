"""Friction along a motion, where Dahl's state passes from each row to the next."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._dynamics.drivetrain import along, rotor_torques
from torqline._robot.dahl import DahlStates
from torqline._trace.integrators import stepped

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from torqline._base.numbers import Array
    from torqline._dynamics.dynamics import Dynamics
    from torqline._robot.mechanism import Mechanism
    from torqline._trace.scalar import Vector
    from torqline._trajectory.trajectory import Trajectory


def _friction(dynamics: Dynamics, v: Vector, a: Vector, tau: Vector, states: Vector = ()) -> list[Vector]:
    rigid = stepped(tau, rotor_torques(dynamics.tree, dynamics.rotors, a), -1.0)
    return [dynamics.with_friction_states(states).friction_torque(v, rigid)]


class FrictionAlong:
    """Give it the chunks of one motion in order. The results do not depend on where the chunks end."""

    def __init__(self, mechanism: Mechanism) -> None:
        self._mechanism, laws = mechanism, mechanism.dynamics.frictions
        self._states = DahlStates([laws[source].dahl_displacement for source in mechanism.tree.stateful])

    def states(self, t: Array, v: Array, gaps: Iterable[int] = ()) -> Array:
        """(N, stateful sources), for the next rows."""
        tree = self._mechanism.tree
        speeds = np.empty((len(t), len(tree.stateful)))
        for column, source in enumerate(tree.stateful):
            speeds[:, column] = along(tree.frictions[source], list(v.T))
        return self._states.along(t, speeds, gaps)

    def torques(self, t: Array, v: Array, a: Array, without: Array, gaps: Iterable[int] = ()) -> Array:
        """(N, nv): the friction in the next rows. `without` is their inverse dynamics without friction."""
        return self.at_states(v, a, without, self.states(t, v, gaps))

    def at_states(self, v: Array, a: Array, without: Array, states: Array) -> Array:
        """As `torques`, for states that are already known."""
        given = {"v": v, "a": a, "tau": without} | ({"states": states} if states.shape[1] else {})
        inputs = {name: array.shape[-1:] for name, array in given.items()}
        return np.asarray(self._mechanism.compile(_friction, inputs, [v.shape[-1:]])(*given.values()))

    def inverse_dynamics(self, method: Callable[..., Array], rows: Trajectory, *surroundings: Any) -> Array:
        """(N, nv): the torques with friction in the next rows. `method` is the robot's `inverse_dynamics`."""
        stateful = bool(self._mechanism.tree.stateful)
        tau = method(rows.q, rows.v, rows.a, *surroundings, friction=not stateful)
        return tau + self.torques(rows.t, rows.v, rows.a, tau, rows.gaps) if stateful else tau
