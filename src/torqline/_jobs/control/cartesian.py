"""The controllers of one frame in Cartesian space."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, boolean
from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.control.controllers import Controller
from torqline._jobs.control.laws import Gains, Target
from torqline._jobs.control.task_laws import Goal, TaskLaw
from torqline._robot import arguments
from torqline._robot.robot import Robot, mechanism_of
from torqline._robot.surroundings import check_frame
from torqline._trace.scalar import Vector


def _command(
    dynamics: Dynamics, q: Vector, v: Vector, *rest: Vector, law: TaskLaw, friction: bool
) -> list[Any]:
    place, velocity, acceleration, posture, gains = rest
    goal, still = Goal(law.error(dynamics, q, place), velocity, acceleration), [0.0] * len(v)
    sliding = Target(q, law.joint_velocity(dynamics, q, velocity), still) if friction else None
    return [law.torques(dynamics, q, v, goal, Target(posture, still, still), Gains.of(gains), sliding)]


class CartesianController(Controller):
    """What `OperationalSpace` and `CartesianImpedance` share. The robot's base must be fixed.

    `torque` and `simulate` take a motion of the joints. The frame follows the path that it has in that motion, and
    the joints follow the motion as far as the task leaves them free. `task_torque` takes the frame's own target.

    Args:
        frame: the frame that is controlled.
        kp, kd: one number, or one for each task axis: along the world's x, y and z, then about them.
        orientation: False controls the frame's position alone, so the task has three axes.
        null_kp, null_kd: of the posture, in 1/s² and 1/s: one number, or one for each joint axis.

    The other arguments are those of `Controller`. Near a singularity, the direction in which the frame can hardly
    move is left to the posture, so the torques stay bounded.
    """

    _impedance: ClassVar[bool]

    def __init__(
        self,
        robot: Robot,
        frame: str,
        *,
        kp: ArrayLike,
        kd: ArrayLike,
        orientation: bool = True,
        null_kp: ArrayLike = 25.0,
        null_kd: ArrayLike = 10.0,
        rate: float = 1000.0,
        look_ahead: bool = True,
        friction: bool | None = None,
    ) -> None:
        if not hasattr(self, "_impedance"):
            raise TypeError("this is a base class. Use OperationalSpace or CartesianImpedance.")
        mechanism = mechanism_of(arguments.jointed(robot))
        axes = 6 if boolean("orientation", orientation) else 3
        if robot.floating:
            raise TorqlineError(
                f"{robot.name} has a floating base, but Cartesian control needs a fixed one. Use ComputedTorque, "
                "or write a controller with torqline.space.generalized_jacobian."
            )
        if not mechanism.tree.frame_named[check_frame(mechanism.tree, frame)].body:
            raise TorqlineError(f"no joint moves the frame {frame!r}. Name another.", code="fixed-frame")
        self._task = law = TaskLaw(str(frame), axes, self._impedance)
        gains = [
            arguments.joined(
                arguments.per_axis(name, own, axes, "axis of the task"),
                arguments.per_joint(robot, f"null_{name}", null),
            )
            for name, own, null in (("kp", kp, null_kp), ("kd", kd, null_kd))
        ]
        self._compile(robot, law, gains, rate, look_ahead, friction)
        inputs = {"q": (robot.nq,), "v": (robot.nv,), "target": (4, 4) if orientation else (3,)}
        inputs |= {"velocity": (axes,), "acceleration": (axes,), "q_posture": (robot.nq,)}
        inputs["gains"] = self._gains.shape[-1:]
        self._run_task = mechanism.compile(_command, inputs, [(robot.nv,)], law=law, friction=self.friction)
        self._still = np.zeros(axes)
        self.task_torque(robot.neutral, np.zeros(robot.nv), np.eye(4) if orientation else self._still)

    def __getstate__(self) -> dict[str, Any]:
        own = ("frame", "orientation", "null_kp", "null_kd")
        return super().__getstate__() | {name: getattr(self, name) for name in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CartesianController.__init__(self, **state)

    @property
    def frame(self) -> str:
        return self._task.frame

    @property
    def orientation(self) -> bool:
        return self._task.axes == 6

    @property
    def kp(self) -> Array:
        return super().kp[..., : self._task.axes]

    @property
    def kd(self) -> Array:
        return super().kd[..., : self._task.axes]

    @property
    def null_kp(self) -> Array:
        return super().kp[..., self._task.axes :]

    @property
    def null_kd(self) -> Array:
        return super().kd[..., self._task.axes :]

    def task_torque(
        self,
        q: ArrayLike,
        v: ArrayLike,
        target: ArrayLike,
        velocity: ArrayLike | None = None,
        acceleration: ArrayLike | None = None,
        posture: ArrayLike | None = None,
        out: Array | None = None,
    ) -> Array:
        """The joint torques that take the frame to a target. They are not limited. Leading axes broadcast.

        Args:
            target: (4, 4), its pose in the world; without `orientation`, a point (3,).
            velocity, acceleration: of the target now, in world axes, one entry for each task axis. Zero by default.
            posture: (nq,), which the joints keep near to. Without one, motion in the null space is only damped.
        """
        velocity = self._still if velocity is None else velocity
        acceleration = self._still if acceleration is None else acceleration
        given = q, v, target, velocity, acceleration, q if posture is None else posture, self._gains
        torques: Array = self._run_task(*given) if out is None else self._run_task(*given, out=out)
        return torques


class OperationalSpace(CartesianController):
    """τ = Jᵀ Λ (ẍ_d + kd ė + kp e − J̇ v) + C v + g, and a posture in the null space.

    With a true model, the frame's error obeys ë + kd ė + kp e = 0, so kp is in 1/s² and kd in 1/s.
    The arguments are those of `CartesianController`.
    """

    name, _impedance = "operational-space", False


class CartesianImpedance(CartesianController):
    """τ = Jᵀ (kd ė + kp e) + Jᵀ Λ (ẍ_d − J̇ v) + C v + g, and a posture in the null space.

    The frame hangs on a spring and a damper, so a steady force f moves it by f / kp. kp is in N/m and N·m/rad,
    and kd in N·s/m and N·m·s/rad. The arguments are those of `CartesianController`.
    """

    name, _impedance = "cartesian-impedance", True
