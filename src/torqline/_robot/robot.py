"""The public face of a robot's dynamics."""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array, boolean, finite
from torqline._base.pickles import reduced
from torqline._model.geometry import ZERO3, Transform
from torqline._model.limits import Limits, limits_of
from torqline._model.model import MAX_JOINTS, Model
from torqline._robot.frameworks import CasadiRobot, FrameworkRobot
from torqline._robot.function import Function, compile
from torqline._robot.inertias import inertial_parameters, payload_inertia, with_inertial_parameters
from torqline._robot.mechanism import Kernels, Mechanism
from torqline._robot.methods import Methods, request, resolver
from torqline._robot.overrides import changed_model, checked_overrides, parameter
from torqline._robot.results import JointInfo
from torqline._robot.surroundings import check_frame

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from numpy.typing import ArrayLike, DTypeLike

    from torqline._motion.trajectory import Trajectory
    from torqline._robot.contact_forces import ContactTorques
    from torqline._robot.contacts import Contact
    from torqline._robot.surroundings import BaseMotion, Wrench


class Robot(Methods):
    """A robot's dynamics. Get one from `load`, `from_dh` or `planar_arm`.

    Units are SI. Positions q are (..., nq); velocities v, accelerations a and torques tau are (..., nv). Leading
    axes broadcast. Each method is compiled on its first call. A robot is immutable, may be shared between
    threads, and pickles.
    """

    def __init__(self, model: Model, kernels: Kernels | None = None) -> None:
        if not isinstance(model, Model):
            raise TorqlineError("a Robot is not made directly. Use torqline.load, from_dh or planar_arm.")
        if not 0 < (joints := len(model.moving_joints)) <= MAX_JOINTS + bool(model.floating_base):
            cause = f"a robot needs 1 to {MAX_JOINTS:,} moving joints, and this one has {joints:,}."
            raise TorqlineError(cause, code="too-large" if joints else "no-joints", place=model.name)
        self._mechanism: Mechanism
        vars(self)["_mechanism"] = Mechanism(model, kernels)

    def _run(self, name: str, arguments: dict[str, Any]) -> Any:
        return request(self._mechanism, name, arguments).run()

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Robot is immutable. Its with_… methods return a changed one.")

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("Robot", model=self._mechanism.model)

    def __repr__(self) -> str:
        default = "friction on" if self._mechanism.counts_friction(None) else "friction off by default"
        friction = default if self._mechanism.model.has_friction else "no friction stated"
        return f"<Robot {self.name!r}: nq={self.nq}, nv={self.nv}, {self.mass:.4g} kg moving, {friction}>"

    @property
    def name(self) -> str:
        return self._mechanism.model.name

    @cached_property
    def joint_names(self) -> tuple[str, ...]:
        """In the order of q and v, without a floating base or mimic joints."""
        return tuple(joint.name for joint in self._mechanism.model.named_joints)

    @cached_property
    def passive_joint_names(self) -> tuple[str, ...]:
        """The joints that follow from the loops, in the order of `passive_motion`. A tree has none."""
        return tuple(joint.name for joint in self._mechanism.model.dependent_joints)

    @cached_property
    def loop_names(self) -> tuple[str, ...]:
        """In the order of `loop_loads`. A tree has none."""
        closure = self._mechanism.model.closure
        return tuple(loop.name for loop in closure.loops) if closure else ()

    @cached_property
    def frame_names(self) -> tuple[str, ...]:
        """Every link and frame, the root first."""
        return tuple(self._mechanism.tree.frame_named)

    @cached_property
    def body_names(self) -> tuple[str, ...]:
        """The link that each joint moves: a floating base, those of `joint_names`, of passive and of mimic joints."""
        return tuple(joint.child for joint in self._mechanism.model.moving_joints)

    @property
    def joints(self) -> dict[str, JointInfo]:
        """Every joint by name, fixed ones too, each after its parent: its links, axis and entries of q and v."""
        from torqline._robot.structure import joint_table

        return joint_table(self._mechanism.model)

    @property
    def nq(self) -> int:
        return self._mechanism.tree.nq

    @property
    def nv(self) -> int:
        return self._mechanism.tree.nv

    @property
    def floating(self) -> bool:
        return self._mechanism.model.floating_base is not None

    @property
    def gravity(self) -> Array:
        """(3,), in m/s² and world axes."""
        return np.array(self._mechanism.model.gravity, dtype=float)

    @property
    def mass(self) -> float:
        """Of the moving bodies, in kg, as in `center_of_mass` and `momentum`. Links fixed to the world do not count."""
        model = self._mechanism.model
        return float(sum(link.inertia.mass for link in model.links if link.name in model.body_of))

    @property
    def neutral(self) -> Array:
        """(nq,): zeros, with each quaternion at (0, 0, 0, 1). With loops, it is the pose of their first assembly."""
        return np.array(self._mechanism.model.neutral)

    @property
    def keyframes(self) -> dict[str, Array]:
        """The q (nq,) of each keyframe of an MJCF or TOML file, by name."""
        model = self._mechanism.model
        neutral = dict(zip(model.position_names, model.neutral, strict=True))
        poses = ((name, neutral | dict(pose)) for name, pose in model.keyframes)
        return {name: np.array([pose[x] for x in neutral]) for name, pose in poses}

    @property
    def inertial_parameters(self) -> Array:
        """(bodies, 10): [m, m·cx, m·cy, m·cz, Ixx, Ixy, Iyy, Ixz, Iyz, Izz] of each of `body_names`.

        Each is in its link's frame, with the inertia about the origin, and includes the links welded to it.
        """
        return inertial_parameters(self._mechanism.model)

    @cached_property
    def limits(self) -> Limits:
        """`lower` and `upper` (nq,); `velocity`, `acceleration` and `effort` (nv,). Infinite where unknown.

        Those hold in both directions, and `effort_lower` and `effort_upper` in each: a motor that gives 0 to 50 N·m
        has an `effort` of 0. A mimic joint's limits narrow its leader's travel, velocity and acceleration, unless
        that leaves no travel. Passive joints' limits and the ratings of drives are left out. The arrays are read-only.
        """
        return limits_of(self._mechanism.model)

    def parameter(self, key: str) -> Any:
        """A number or an array of the model, in SI units, by its key in a robot file: "joints.elbow.xyz"."""
        return np.array(parameter(self._mechanism, key).value, dtype=float)[()]

    def random_state(
        self, rows: int | None = None, seed: int | np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """q (rows, nq) and v (rows, nv), uniform within `limits`; without `rows`, one state.

        Where there is no limit, that is within ±π rad, ±1 m, and ±2 rad/s or m/s. With loops, a pose that cannot be
        assembled is drawn again, nearer to `neutral`.
        """
        from torqline._robot.structure import random_state

        return random_state(self._mechanism.model, self.assembly_margin, rows, seed)

    def time_derivative(self, function: Callable[[Any], Any]) -> Function:
        """Compiles the rate of any `function(q)`, as a function of q and v.

        `robot.time_derivative(lambda q: robot.jacobian(q, "tool"))` gives J̇, and `robot.momentum_matrix` its rate.
        The function is written as for `torqline.compile`.
        """
        if not callable(function):
            raise TorqlineError(f"expected a function of q, such as robot.mass_matrix, not {function!r}.")
        later = compile(lambda q, v, t: function(self.integrate(q, v, t)), q=self.nq, v=self.nv, t=())
        rate = later.jacobian("t", mode="forward")
        return compile(lambda q, v: rate(q, v, 0.0), q=self.nq, v=self.nv)

    def inverse_kinematics(
        self,
        pose: ArrayLike,
        frame: str,
        start: ArrayLike,
        *,
        tolerance: float = 1e-6,
        nearest: bool = False,
        out: Array | None = None,
        dtype: DTypeLike | None = None,
        overrides: Mapping[str, ArrayLike] | None = None,
    ) -> Array:
        """q (..., nq) near `start` and within the limits, with the frame at a pose (..., 4, 4) or a point (..., 3).

        A row whose `pose_error` stays longer than `tolerance` (m and rad) is NaN, and a `TorqlineWarning` names it.
        With `nearest`, such a row is the closest that was found. The search is in float64 whatever the `dtype`.
        """
        arguments = dict(locals())
        from torqline._robot.inverse_kinematics import inverse_kinematics

        q: Array = inverse_kinematics(self._mechanism, self.limits, arguments)
        return q

    def contact_inverse_dynamics(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        contacts: Sequence[Contact],
        active: ArrayLike | None = None,
        *,
        wrenches: Sequence[Wrench] | None = None,
        friction: bool | None = None,
        inertias: ArrayLike | None = None,
        tolerance: float = 1e-6,
        undriven: Sequence[str] = (),
        overrides: Mapping[str, ArrayLike] | None = None,
    ) -> ContactTorques:
        """The torques of a robot that its contacts carry, with the least forces in their friction cones.

        `active` (..., k) is 1 where a contact is on and 0 where it is off; by default all are on. A row is feasible
        if the forces miss their cones, and the balance of the base, by no more than `tolerance` times the load on
        the base or the robot's weight, whichever is larger. The forces also bring to zero the torques of a closed
        chain's passive freedoms, and of the joints named in `undriven`: a limp ankle, or the slides and the hinge of a
        planar base. The other options are those of `inverse_dynamics`.
        """
        arguments = dict(locals())
        from torqline._robot.contact_forces import contact_inverse_dynamics

        return contact_inverse_dynamics(self._mechanism, arguments)

    def with_overrides(self, overrides: Mapping[str, ArrayLike]) -> Robot:
        """This robot with other numbers for good, as if its file stated them. The keys are those of `overrides=`."""
        overrides = checked_overrides(overrides)
        model = changed_model(self._mechanism, overrides)
        if model.closure and any(key.endswith((".xyz", ".rpy", ".axis")) for key in overrides):
            # The loops now close in another pose.
            home = [*model.neutral, *self.passive_motion(self.neutral, overrides=overrides).q.tolist()]
            closure = replace(model.closure, home=tuple(zip(model.cut.position_names, home, strict=True)))
            model = replace(model, closure=closure)
        only_masses = all(key.startswith(("links.", "payloads.")) for key in overrides)
        return type(self)(model, self._mechanism.kernels if only_masses else None)

    def with_payload(
        self, frame: str, mass: float, com: ArrayLike | None = None, inertia: ArrayLike | None = None
    ) -> Robot:
        """This robot with a load added to a frame. Nothing is compiled again.

        `mass` is in kg. `com` (3,) is in m, in the frame. `inertia` is (3, 3) or its diagonal (3,), in kg·m²,
        about the load's centre of mass in the frame's axes; the default is a point mass.
        """
        model, frame = self._mechanism.model, check_frame(self._mechanism.tree, frame)
        loaded = model.link_named[frame].inertia + payload_inertia(mass, com, inertia)
        return type(self)(model.with_link_inertias({frame: loaded}), self._mechanism.kernels)

    def with_frame(self, name: str, parent: str, xyz: ArrayLike = ZERO3, rpy: ArrayLike = ZERO3) -> Robot:
        """This robot with one more frame, at `xyz` (m) and `rpy` (rad, as in URDF) in the frame `parent`."""
        model, parent = self._mechanism.model, check_frame(self._mechanism.tree, parent)
        if not (isinstance(name, str) and name):
            raise TorqlineError(f"a frame's name is text, not {name!r}.")
        if name in model.link_named:
            raise TorqlineError(
                f"there is a frame {name!r} already. Give another name.", code="duplicate-name"
            )
        origin = Transform.from_xyz_rpy(finite("xyz", xyz, (3,)), finite("rpy", rpy, (3,)))
        return type(self)(model.with_frame(name, parent, origin))

    def with_inertial_parameters(self, parameters: ArrayLike) -> Robot:
        """This robot with other `inertial_parameters`. Nothing is compiled again."""
        model = with_inertial_parameters(self._mechanism.model, parameters)
        return type(self)(model, self._mechanism.kernels)

    def with_gravity(self, gravity: ArrayLike) -> Robot:
        """This robot under another gravity: (3,), in m/s² and world axes."""
        return self.with_overrides({"gravity": finite("gravity", gravity, (3,))})

    def torques_along(
        self,
        motion: Trajectory,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        friction: bool = True,
        *,
        overrides: Mapping[str, ArrayLike] | None = None,
    ) -> Array:
        """(N, nv): `inverse_dynamics` along a motion, with its `payload`, as the command `torques` gives it.

        As in every job, friction counts by default for a bare URDF too. Its Dahl state passes from each row to the
        next: it starts at the sliding value, and again after each gap. With such a state or with a payload, `overrides`
        can have only one value each.
        """
        from torqline._motion.trajectory import Trajectory, matched
        from torqline._robot.along import FrictionAlong, inertias_along

        if not isinstance(motion, Trajectory):
            raise TorqlineError("motion must be a Trajectory. For single states, use inverse_dynamics.")
        model = self._mechanism.model
        motion = matched(motion, model.position_names, model.velocity_names)
        if overrides := checked_overrides(overrides):
            has_state = any(x.dahl_displacement for x in model.shafts)
            has_state |= any(str(key).endswith(".dahl_displacement") for key in overrides)
            if (has_state and friction) or motion.payload is not None:
                return self.with_overrides(overrides).torques_along(motion, wrenches, base, friction)
            rows = motion.q, motion.v, motion.a
            return self.inverse_dynamics(
                *rows, wrenches, base, boolean("friction", friction), overrides=overrides
            )
        if not boolean("friction", friction):
            state, inertias = (motion.q, motion.v, motion.a), inertias_along(model, motion)
            return self.inverse_dynamics(*state, wrenches, base, friction=False, inertias=inertias)
        return FrictionAlong(self._mechanism).inverse_dynamics(self.inverse_dynamics, motion, wrenches, base)

    def to_torch(self) -> Any:
        """This robot with methods on PyTorch's tensors, which autograd follows."""
        return FrameworkRobot(self, self._mechanism, "torch")

    def to_jax(self) -> Any:
        """This robot with methods on JAX's arrays, under any of its transformations."""
        return FrameworkRobot(self, self._mechanism, "jax")

    def to_casadi(self) -> Any:
        """This robot with methods on CasADi's SX, MX and DM."""
        return CasadiRobot(self, self._mechanism, "casadi")

    def warm_up(self, *methods: str, **options: Any) -> Robot:
        """Compiles the named methods (default: `inverse_dynamics`) for one state and for batches; returns self.

        `options` are passed to each: those that the real calls will have, such as `friction=False`, `frame="tool"` or
        `contacts=feet`. The states are left out. `torques_along` needs its `motion=` only if that has a payload.
        """
        from torqline._robot.along import along_calls
        from torqline._robot.contact_forces import contact_calls
        from torqline._robot.inverse_kinematics import search_calls

        # These methods run several kernels from Python.
        several = {
            "contact_inverse_dynamics": contact_calls,
            "inverse_kinematics": search_calls,
            "torques_along": along_calls,
        }
        known = [name for name in dir(Methods) if not name.startswith("_")] + list(several)
        for name in methods or ("inverse_dynamics",):
            if not isinstance(name, str) or name not in known:
                raise TorqlineError(unknown_name("method", name, known))
            _, *parameters = inspect.signature(getattr(Robot, name)).parameters.values()
            defaults = {x.name: None if x.default is x.empty else x.default for x in parameters}
            if unknown := [option for option in options if option not in defaults]:
                raise TorqlineError(unknown_name(f"option of {name}", unknown[0], defaults))
            if name in several:
                calls, dtype = several[name](self._mechanism, defaults | options), None
            else:
                asked = resolver(getattr(Methods, name), self._mechanism)(**defaults | options)
                calls, dtype = [asked.call], asked.dtype
            for call in calls:
                call.warm_up(dtype)
            getattr(self, name)  # makes its native entry
        return self


def mechanism_of(robot: Robot) -> Mechanism:
    """For the jobs, which compile functions of their own."""
    return robot._mechanism  # noqa: SLF001


def model_of(robot: Robot) -> Model:
    """The links, joints and drives behind a robot, for the readers and the jobs."""
    return mechanism_of(robot).model
