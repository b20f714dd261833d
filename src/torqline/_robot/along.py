"""What changes along a motion: its payload, and friction, whose Dahl state passes from each row to the next."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import boolean
from torqline._dynamics.drivetrain import along, rotor_torques
from torqline._model.geometry import Inertia, Transform
from torqline._robot.dahl import DahlStates, compiled_row
from torqline._robot.function import Function, call_of
from torqline._robot.inertias import inertial_parameters, moving_links
from torqline._robot.methods import request
from torqline._trace.integrators import stepped

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

    from torqline._backends.call import Call
    from torqline._base.numbers import Array
    from torqline._dynamics.dynamics import Dynamics
    from torqline._model.model import Model
    from torqline._motion.trajectory import Trajectory
    from torqline._robot.mechanism import Mechanism
    from torqline._trace.scalar import Vector


def inertias_along(model: Model, motion: Trajectory) -> Array | None:
    """(N, bodies, 10): the `inertias=` of each row, with the motion's payload. None if it carries nothing."""
    if motion.payload is None or not motion.payload.any():
        return None
    body, spread = _payload_map(model, str(motion.payload_frame))
    inertias = np.tile(inertial_parameters(model), (len(motion), 1, 1))
    inertias[:, body] += sum(
        x[:, None] * row for x, row in zip(motion.payload.T, spread, strict=True) if x.any()
    )
    return inertias


def _payload_map(model: Model, frame: str) -> tuple[int, Array]:
    """The body that holds a frame, and the linear map (10, 10) from parameters in the frame to the body's."""
    if frame not in model.link_named:
        raise TorqlineError(unknown_name("frame", frame, model.link_named), place="the motion's payload")
    if frame not in model.body_of:
        raise TorqlineError(
            f"the motion's payload is at {frame!r}, which does not move. Name the tool's frame."
        )
    body, place = moving_links(model)[frame]
    units = np.eye(10)
    units[:, 0] = 1.0  # a first moment needs a mass
    moved = np.array([Inertia.from_parameters(x).moved(place or Transform()).parameters() for x in units])
    moved[1:] -= moved[0]
    return [joint.child for joint in model.moving_joints].index(body), moved


def _friction(dynamics: Dynamics, v: Vector, a: Vector, tau: Vector, *more: Vector) -> list[Vector]:
    """`more` holds the states if friction has any, and then q if it is given."""
    states, q, *_ = (*more, ()) if dynamics.tree.stateful else ((), *more, ())
    rigid = stepped(tau, rotor_torques(dynamics.tree, dynamics.rotors, a), -1.0)
    return [dynamics.with_friction_states(states).friction_torque(v, rigid, q)]


def _compiled_friction(mechanism: Mechanism, with_q: bool) -> Function:
    tree = mechanism.tree
    sizes = {"v": tree.nv, "a": tree.nv, "tau": tree.nv, "states": len(tree.stateful), "q": tree.nq * with_q}
    return mechanism.compile(_friction, {name: (n,) for name, n in sizes.items() if n}, [(tree.nv,)])


def along_calls(mechanism: Mechanism, arguments: Mapping[str, Any]) -> list[Call]:
    """All that `Robot.torques_along` may run with these arguments."""
    friction, motion = boolean("friction", arguments["friction"]), arguments["motion"]
    stateful = friction and bool(mechanism.tree.stateful)
    options = {name: arguments[name] for name in ("wrenches", "base", "overrides")} | {
        "friction": friction and not stateful
    }
    if getattr(motion, "payload", None) is not None:
        options["inertias"] = inertias_along(mechanism.model, motion)
    calls = [request(mechanism, "inverse_dynamics", options).call]
    return calls + ([compiled_row(), call_of(_compiled_friction(mechanism, with_q=True))] if stateful else [])


class FrictionAlong:
    """Give it the chunks of one motion in order. The results do not depend on where the chunks end."""

    def __init__(self, mechanism: Mechanism, came_from: float = 0.0) -> None:
        """With `came_from` ±1, the states start as after the joints have slid that way."""
        self._mechanism, laws, tree = mechanism, mechanism.dynamics.frictions, mechanism.tree
        speeds = [
            along(tree.frictions[x], [came_from] * len(mechanism.model.velocity_names)) for x in tree.stateful
        ]
        start = np.sign([x or came_from for x in speeds]) if came_from else None
        self._states = DahlStates([laws[source].dahl_displacement for source in tree.stateful], start)

    def states(self, t: Array, v: Array, gaps: Iterable[int] = ()) -> Array:
        """(N, stateful sources), for the next rows."""
        tree = self._mechanism.tree
        speeds = np.empty((len(t), len(tree.stateful)))
        for column, source in enumerate(tree.stateful):
            speeds[:, column] = along(tree.frictions[source], list(v.T))
        return self._states.along(t, speeds, gaps)

    def torques(
        self, t: Array, v: Array, a: Array, without: Array, gaps: Iterable[int] = (), q: Array | None = None
    ) -> Array:
        """(N, nv): the friction in the next rows. `without` is their inverse dynamics without friction.

        Friction that depends on the pose needs q.
        """
        return self.at_states(v, a, without, self.states(t, v, gaps), q)

    def at_states(self, v: Array, a: Array, without: Array, states: Array, q: Array | None = None) -> Array:
        """As `torques`, for states that are already known."""
        friction = _compiled_friction(self._mechanism, with_q=q is not None)
        given = {"v": v, "a": a, "tau": without, "states": states, "q": q}
        return np.asarray(friction(*(given[name] for name in friction.inputs)))

    def inverse_dynamics(self, method: Callable[..., Array], rows: Trajectory, *surroundings: Any) -> Array:
        """(N, nv): the torques with friction in the next rows. `method` is the robot's `inverse_dynamics`."""
        stateful = bool(self._mechanism.tree.stateful)
        inertias = inertias_along(self._mechanism.model, rows)
        tau = method(rows.q, rows.v, rows.a, *surroundings, friction=not stateful, inertias=inertias)
        return tau + self.torques(rows.t, rows.v, rows.a, tau, rows.gaps, rows.q) if stateful else tau
