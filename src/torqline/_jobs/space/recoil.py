"""The recoil of a free base at one instant, from the conservation of momentum."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, boolean
from torqline._base.options import option
from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.control.laws import free_base_dynamics
from torqline._model.coordinates import BASE_AXES
from torqline._robot import arguments
from torqline._robot.robot import Robot, mechanism_of
from torqline._trace.scalar import Scalar, Vector, dot


@dataclass(frozen=True, eq=False)
class Recoil:
    """The state of a free-floating robot, and the loads in it.

    Attributes:
        q: (..., nq), and v and a (..., nv): of the base and the joints, as `Robot` takes them.
        tau: (..., nv − 6) joint torques, in N·m or N.
        reaction: (..., 6) the force (N) and moment (N·m) of the arm on the base, in the base's frame.
    """

    q: Array
    v: Array
    a: Array
    tau: Array
    reaction: Array


def floating(robot: object) -> Robot:
    checked = arguments.checked_robot(robot)
    if not checked.floating:
        raise TorqlineError(
            f"{checked.name} has a fixed base. With {option('floating', True)}, its root is the spacecraft.",
            code="fixed-base",
        )
    return checked


def weightless(robot: object) -> Robot:
    checked = arguments.jointed(floating(robot))
    return checked.with_gravity((0.0, 0.0, 0.0)) if checked.gravity.any() else checked


def base_velocity(
    dynamics: Dynamics, base: str, q: Vector, rates: Vector, momentum: Vector | None
) -> list[Scalar]:
    """v_b = H_b⁻¹ (h − H_bm q̇), where h is `momentum` about the origin of the frame `base`, in its axes."""
    upper = dynamics.mass_matrix(q)[:BASE_AXES]
    left = [-dot(row[BASE_AXES:], rates) for row in upper]
    if momentum is not None:
        pose, linear = dynamics.pose(q, frame=base)[:3], momentum[:3]
        lever = [x - row[3] for x, row in zip(dynamics.center_of_mass(q), pose, strict=True)]
        angular = [
            momentum[3 + i] + lever[i - 2] * linear[i - 1] - lever[i - 1] * linear[i - 2] for i in range(3)
        ]
        local = [dot([row[i] for row in pose], part) for part in (linear, angular) for i in range(3)]
        left = [x + y for x, y in zip(left, local, strict=True)]
    return dynamics.solve([row[:BASE_AXES] for row in upper], [left])[0]


def _recoil(
    dynamics: Dynamics,
    q: Vector,
    v: Vector,
    a: Vector,
    momentum: Vector | None = None,
    *,
    base: str,
    friction: bool,
) -> list[Any]:
    whole_v = [*base_velocity(dynamics, base, q, v, momentum), *v]
    acceleration, tau = free_base_dynamics(dynamics, q, whole_v, a, friction)
    return [q, whole_v, [*acceleration, *a], tau]


def recoil(
    robot: Robot,
    q: ArrayLike,
    v: ArrayLike,
    a: ArrayLike,
    *,
    momentum: ArrayLike | None = None,
    friction: bool = True,
) -> Recoil:
    """The joint torques for a joint motion, and the reaction of a base that nothing holds.

    Args:
        q: (..., nq − 7) joint positions; or (..., nq), with the base's pose, which only `momentum` needs.
        v, a: (..., nv − 6) joint velocities and accelerations.
        momentum: (..., 6) of the whole robot, as `Robot.momentum` gives it. The default is none.
        friction: whether the torques include the model's friction.
    """
    robot = weightless(robot)
    axes = arguments.joint_sizes(robot)[1]
    given = {
        "q": arguments.whole_position(robot, q),
        "v": arguments.joint_rates(robot, "v", v),
        "a": arguments.joint_rates(robot, "a", a),
    }
    if momentum is not None:
        given["momentum"] = arguments.rows("momentum", momentum, 6)
    inputs = {name: array.shape[-1:] for name, array in given.items()}
    outputs = [(robot.nq,), (robot.nv,), (robot.nv,), (axes,)]
    function = mechanism_of(robot).compile(
        _recoil, inputs, outputs, base=robot.body_names[0], friction=boolean("friction", friction)
    )
    whole_q, whole_v, whole_a, tau = function(*given.values())
    # Only the arm acts on the base, so the reaction is what the base alone needs to move as it does.
    base_alone = robot.inertial_parameters
    base_alone[1:] = 0.0
    reaction = robot.inverse_dynamics(whole_q, whole_v, whole_a, friction=False, inertias=base_alone)
    return Recoil(whole_q, whole_v, whole_a, tau, reaction[..., :BASE_AXES].copy())


def holding_wrench(robot: Robot, q: ArrayLike, v: ArrayLike, a: ArrayLike) -> Array:
    """(..., 6): the force (N) and moment (N·m) that thrusters and wheels must apply to keep the base still.

    It is in the base's frame, about its origin. q, v and a are the joints', as in `recoil`.
    """
    robot = weightless(robot)
    still = np.zeros(BASE_AXES)
    v, a = (
        arguments.joined(still, arguments.joint_rates(robot, name, x)) for name, x in (("v", v), ("a", a))
    )
    return robot.inverse_dynamics(arguments.whole_position(robot, q), v, a, friction=False)[
        ..., :BASE_AXES
    ].copy()
