"""The grasp of a moving object, as a plastic impact."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, boolean, positive
from torqline._jobs.space.recoil import floating
from torqline._model.coordinates import BASE_AXES
from torqline._robot.arguments import by_axis, vector, whole_position
from torqline._robot.robot import Robot


@dataclass(frozen=True, eq=False)
class Capture:
    """The instant after a grasp.

    Attributes:
        robot: the robot with the object in its grip.
        q: (nq,) its position, which the impact does not change.
        v: (nv,) its velocity.
        impulse: (6,) of the object on the frame, about its origin, in world axes: N·s and N·m·s.
        joint_impulse: (nv − 6,) what the brakes apply, in N·m·s or N·s; zero unless they are on.
        energy_lost: J of kinetic energy that the impact takes.
    """

    robot: Robot
    q: Array
    v: Array
    impulse: Array
    joint_impulse: Array
    energy_lost: float


def capture(
    robot: Robot,
    q: ArrayLike,
    v: ArrayLike,
    frame: str,
    *,
    mass: float,
    inertia: ArrayLike,
    com: ArrayLike | None = None,
    velocity: ArrayLike | None = None,
    angular_velocity: ArrayLike | None = None,
    brakes: bool = False,
) -> Capture:
    """Grasps a moving, tumbling object at `frame`, at once and for good.

    Args:
        q, v: (nq,) and (nv,): the robot's state just before.
        mass, inertia, com: the object, in the frame, as `Robot.with_payload` takes them.
        velocity, angular_velocity: (3,) of its centre of mass (m/s) and its tumble (rad/s), in world axes.
        brakes: the joints are locked through the impact and end at rest. Otherwise they give way freely.
    """
    brakes = boolean("brakes", brakes)
    position = vector("q", whole_position(floating(robot), q), robot.nq)
    before, kilograms = vector("v", by_axis(robot, "v", v), robot.nv), positive("mass", mass)
    combined = robot.with_payload(frame, kilograms, com, inertia)
    tensor = np.array(inertia, dtype=float) if inertia is not None else np.zeros(3)
    rotation, jacobian = robot.pose(position, frame)[:3, :3], robot.jacobian(position, frame)

    # The object's inertia about its centre of mass, and the map from the frame's velocity to that point's.
    own = np.diag(np.full(6, kilograms))
    own[3:, 3:] = rotation @ (np.diag(tensor) if tensor.ndim == 1 else tensor) @ rotation.T
    to_centre = np.eye(6)
    to_centre[:3, 3:] = np.cross(np.eye(3), rotation @ vector("com", com, 3)).T
    twist = np.append(vector("velocity", velocity, 3), vector("angular_velocity", angular_velocity, 3))

    # M⁺ v⁺ = M v + Jᵀ h + the brakes' impulse, where h is the object's momentum about the frame.
    light, heavy = robot.mass_matrix(position), combined.mass_matrix(position)
    momentum = light @ before + jacobian.T @ to_centre.T @ own @ twist
    free = slice(BASE_AXES if brakes else None)
    after = np.zeros(robot.nv)
    try:
        after[free] = np.linalg.solve(heavy[free, free], momentum[free])
    except np.linalg.LinAlgError:
        raise TorqlineError(
            f"the mass matrix of {robot.name} is singular. Give every moving link mass and inertia."
        ) from None
    slip, change = twist - to_centre @ jacobian @ after, before - after
    return Capture(
        robot=combined,
        q=position,
        v=after,
        impulse=to_centre.T @ own @ slip,
        joint_impulse=(heavy @ after - momentum)[BASE_AXES:] if brakes else np.zeros(robot.nv - BASE_AXES),
        energy_lost=float(slip @ own @ slip + change @ light @ change) / 2,  # Carnot's theorem
    )
