"""Friction along a motion, where Dahl's state passes from each row to the next."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from torqline._dynamics.drivetrain import along, rotor_torques
from torqline._robot.dahl import DahlStates
from torqline._trace.integrators import stepped

if TYPE_CHECKING:
    from collections.abc import Iterable

    from torqline._base.numbers import Array
    from torqline._dynamics.dynamics import Dynamics
    from torqline._robot.mechanism import Mechanism
    from torqline._trace.scalar import Vector


def _friction(dynamics: Dynamics, v: Vector, a: Vector, tau: Vector, states: Vector = ()) -> list[Vector]:
    rigid = stepped(tau, rotor_torques(dynamics.tree, dynamics.rotors, a), -1.0)
    return [dynamics.with_friction_states(states).friction_torque(v, rigid)]


class FrictionAlong:
    """Give it the chunks of one motion in order. The results do not depend on where the chunks end."""

    def __init__(self, mechanism: Mechanism) -> None:
        self._mechanism, laws = mechanism, mechanism.dynamics.frictions
        self._states = DahlStates([laws[source].dahl_displacement for source in mechanism.tree.stateful])

    def torques(self, t: Array, v: Array, a: Array, without: Array, gaps: Iterable[int] = ()) -> Array:
        """(N, nv): the friction in the next rows. `without` is their inverse dynamics without friction."""
        tree, given = self._mechanism.tree, {"v": v, "a": a, "tau": without}
        if tree.stateful:
            speeds = [along(tree.frictions[source], list(v.T)) + np.zeros(len(t)) for source in tree.stateful]
            given["states"] = self._states.along(t, np.column_stack(speeds), gaps)
        inputs = {name: array.shape[-1:] for name, array in given.items()}
        return np.asarray(self._mechanism.compile(_friction, inputs, [(tree.nv,)])(*given.values()))
