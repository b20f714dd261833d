"""The controllers: each binds a control law to a robot and its gains."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, boolean, finite, positive
from torqline._dynamics.drivetrain import along
from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.control import laws
from torqline._jobs.control.laws import Gains, Target
from torqline._model.model import Joint
from torqline._motion.sampling import sample
from torqline._motion.trajectory import Trajectory
from torqline._robot import arguments
from torqline._robot.dahl import DahlStates
from torqline._robot.function import Function
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.scalar import Vector

SAME_TIME = 1e-9  # s


def targets_at(
    motion: Trajectory, joints: Sequence[Joint], t: Array, ahead: float
) -> tuple[Array, Array, Array]:
    """q and v at `t` (N,) seconds into the motion, and a `ahead` later. Outside it, they rest at its ends."""
    if motion.t[0]:  # a clock that reads 1e9 s would round the times
        motion = Trajectory(motion.t - motion.t[0], motion.q, motion.v, motion.a, gaps=motion.gaps)
    q, v, a = sample(motion, t, joints)
    if ahead:
        a = sample(motion, t + ahead, joints)[2]
    outside = (t < -SAME_TIME) | (t > motion.duration + SAME_TIME)
    v[outside] = a[outside] = 0.0
    return q, v, a


def _command(
    dynamics: Dynamics, q: Vector, v: Vector, *rest: Vector, law: laws.Law, friction: bool
) -> list[Any]:
    *target, gains = rest
    return [law(dynamics, q, v, Target(*target), Gains.of(gains), friction)]


class Controller:
    """What the built-in controllers share. They keep no state, so one can serve many loops and threads.

    Args:
        robot: the controller's model.
        kp, kd: one number, or one for each joint axis. Leading axes make a batch of controllers.
        rate: ticks a second; each torque is held for one period.
        look_ahead: work out the model's torque for the middle of the period, which cancels most of the
            error that holding it causes.
        friction: add the model's friction, at the desired velocity and the model's load. By default it is
            added, unless the robot is a bare URDF or xacro.

    The code is compiled here, so the first tick is as quick as the rest.
    """

    name: ClassVar[str]  # as `tuned` and the command know it
    _kind: ClassVar[laws.Law]

    def __init__(
        self,
        robot: Robot,
        *,
        kp: ArrayLike,
        kd: ArrayLike,
        rate: float = 1000.0,
        look_ahead: bool = True,
        friction: bool | None = None,
    ) -> None:
        if not hasattr(self, "_kind"):
            raise TypeError("Controller is a base class. Use ComputedTorque, PDGravity or PDFeedforward.")
        gains = [arguments.per_joint(arguments.jointed(robot), *x) for x in (("kp", kp), ("kd", kd))]
        self._compile(robot, type(self)._kind, gains, rate, look_ahead, friction)  # noqa: SLF001

    def _compile(
        self,
        robot: Robot,
        law: laws.Law,
        gains: Sequence[Array],
        rate: float,
        look_ahead: bool,
        friction: bool | None,
    ) -> None:
        self._robot, self._law = robot, law
        self._rate, self._friction = positive("rate", rate), mechanism_of(robot).counts_friction(friction)
        self._ahead = 0.5 / self._rate if boolean("look_ahead", look_ahead) else 0.0
        self._gains = np.ascontiguousarray(arguments.joined(*gains, np.array([self._ahead])))
        (positions, axes), mechanism = arguments.joint_sizes(robot), mechanism_of(robot)
        sizes = {"q": robot.nq, "v": robot.nv, "q_desired": positions, "v_desired": axes, "a_desired": axes}

        def compiled(**more: int) -> Function:
            inputs = {name: (x,) for name, x in (sizes | more | {"gains": self._gains.shape[-1]}).items()}
            return mechanism.compile(_command, inputs, [(axes,)], law=law, friction=self._friction)

        rest, states = np.zeros(axes), len(mechanism.tree.stateful) * self._friction
        still = robot.neutral, np.zeros(robot.nv), robot.neutral[-positions:], rest, rest
        self._run, self._run_with_states = compiled(), compiled(friction_states=states) if states else None
        self.torque(*still)
        self.torque(*still, friction_states=np.zeros(states))

    def __getstate__(self) -> dict[str, Any]:
        options = {"rate": self.rate, "look_ahead": self.look_ahead, "friction": self.friction}
        return {"robot": self.robot, "kp": self.kp, "kd": self.kd, **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Controller.__init__(self, **state)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.robot.name!r} at {self.rate:g} Hz>"

    @property
    def robot(self) -> Robot:
        return self._robot

    @property
    def kp(self) -> Array:
        return self._gains[..., : self._gains.shape[-1] // 2].copy()

    @property
    def kd(self) -> Array:
        return self._gains[..., self._gains.shape[-1] // 2 : -1].copy()

    @property
    def rate(self) -> float:
        return self._rate

    @property
    def look_ahead(self) -> bool:
        return self._ahead > 0

    @property
    def friction(self) -> bool:
        return self._friction

    def torque(
        self,
        q: ArrayLike,
        v: ArrayLike,
        q_desired: ArrayLike,
        v_desired: ArrayLike,
        a_desired: ArrayLike,
        out: Array | None = None,
        *,
        friction_states: ArrayLike | None = None,
    ) -> Array:
        """The joint torques to hold until the next tick, in N·m or N. They are not limited.

        With `look_ahead`, give `a_desired` for half a period from now, as `targets` does. Leading axes
        broadcast. Without `friction_states`, from the method of that name, Dahl's friction has its sliding value.
        """
        if friction_states is not None and self._run_with_states:
            given = q, v, q_desired, v_desired, a_desired, friction_states, self._gains
            return self._run_with_states(*given, out=out)  # type: ignore[no-any-return]
        if out is None:
            return self._run(q, v, q_desired, v_desired, a_desired, self._gains)  # type: ignore[no-any-return]
        return self._run(q, v, q_desired, v_desired, a_desired, self._gains, out=out)  # type: ignore[no-any-return]

    def targets(self, motion: Trajectory, t: ArrayLike) -> tuple[Array, Array, Array]:
        """`q_desired`, `v_desired` and `a_desired` for `torque`, at `t` (...,) seconds into a motion.

        Before its start and after its end, the target rests there. Ask for all ticks at once, before the loop.
        """
        joints, times = arguments.joint_motion(self._robot, motion), finite("t", t)
        found = targets_at(joints, model_of(self._robot).named_joints, times.ravel(), self._ahead)
        q, v, a = (x.reshape(*times.shape, x.shape[1]) for x in found)
        return q, v, a

    def friction_states(self, motion: Trajectory, t: ArrayLike) -> Array:
        """(N, shafts): Dahl's states along a motion, for `torque`, at the rising times `t` (N,).

        There is a column for each shaft whose friction has such a state, and none without `friction`.
        """
        mechanism, times = mechanism_of(self._robot), finite("t", t)
        if times.ndim != 1 or not (np.diff(times) > 0).all():
            raise TorqlineError("t must be one row of rising times, since each state follows from the last.")
        tree, sources = mechanism.tree, mechanism.tree.stateful
        if not (self._friction and sources and len(times)):
            return np.zeros((len(times), len(sources) * self._friction))
        times = np.append(times[0], times + self._ahead)  # the states start at the first tick itself
        v = self.targets(motion, times)[1]
        whole = list(arguments.joined(np.zeros(tree.nv - v.shape[1]), v).T)
        speeds = np.column_stack([along(tree.frictions[i], whole) + 0 * times for i in sources])
        frictions = mechanism.dynamics.frictions
        return DahlStates([frictions[i].dahl_displacement for i in sources]).along(times, speeds)[1:]


class ComputedTorque(Controller):
    """τ = ID(q, v, a_d + kd ė + kp e), so that with a true model each error obeys ë + kd ė + kp e = 0.

    kp is in 1/s² and kd in 1/s; kd = 2 √kp is critically damped. The arguments are those of `Controller`.
    """

    name, _kind = "computed-torque", laws.computed_torque


class PDGravity(Controller):
    """τ = g(q) + kd ė + kp e, with kp in N·m/rad and kd in N·m·s/rad. It needs only the model's masses.

    The arguments are those of `Controller`; `look_ahead` changes nothing here.
    """

    name, _kind = "pd-gravity", laws.pd_gravity


class PDFeedforward(Controller):
    """τ = ID(q_d, v_d, a_d) + kd ė + kp e, with kp in N·m/rad and kd in N·m·s/rad.

    The arguments are those of `Controller`.
    """

    name, _kind = "pd-feedforward", laws.pd_feedforward


def law_of(controller: Controller) -> laws.Law:
    return controller._law  # noqa: SLF001


def gains_of(controller: Controller) -> Array:
    """(..., entries), as `Gains.of` takes them."""
    return controller._gains  # noqa: SLF001
