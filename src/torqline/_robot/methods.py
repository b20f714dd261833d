"""The compiled methods of a robot. Each only names its arguments: `requests` finds its kernel."""
# mypy: disable-error-code="no-any-return"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from torqline._robot.contacts import Contact, ContactMotion
from torqline._robot.requests import compiled
from torqline._robot.results import (
    ForwardDerivatives,
    InverseDerivatives,
    JointLoads,
    PassiveMotion,
    TorqueTerms,
)

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

    from torqline._base.numbers import Array
    from torqline._robot.surroundings import BaseMotion, Wrench

    _Inertias = ArrayLike | None
    _Out = Array | None
    _DType = DTypeLike | None
    _Axes = Literal["world", "local"]


class Methods:
    def _run(self, name: str, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    @compiled
    def inverse_dynamics(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        friction: bool | None = None,
        out: _Out = None,
        *,
        inertias: _Inertias = None,
        dtype: _DType = None,
    ) -> Array:
        """The torques (..., nv), in N·m or N, that the motion needs. Rotor inertia is always included.

        Args:
            wrenches: what the surroundings apply.
            base: the motion of a fixed robot's mount.
            friction: whether to add the model's friction. By default it is added, unless the robot is a bare URDF
                or xacro.
            out: an array to write the result to. It may be one of the inputs. A method with several
                results takes a tuple of arrays.
            inertias: (..., bodies, 10), to use in place of `inertial_parameters`.
            dtype: float32 computes in single precision: twice the rows at a time, good to about 1e-6.
        """
        return self._run("inverse_dynamics", locals())

    @compiled
    def forward_dynamics(
        self,
        q: ArrayLike,
        v: ArrayLike,
        tau: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        friction: bool | None = None,
        out: _Out = None,
        *,
        inertias: _Inertias = None,
        dtype: _DType = None,
    ) -> Array:
        """The accelerations (..., nv) that the torques cause. The options are those of `inverse_dynamics`.

        Raises `TorqlineError`, naming the joint, where the mass matrix is singular.
        """
        return self._run("forward_dynamics", locals())

    @compiled
    def contact_forward_dynamics(
        self,
        q: ArrayLike,
        v: ArrayLike,
        tau: ArrayLike,
        contacts: Sequence[Contact],
        active: ArrayLike | None = None,
        *,
        wrenches: Sequence[Wrench] | None = None,
        friction: bool | None = None,
        inertias: _Inertias = None,
        out: Sequence[Array] | None = None,
    ) -> ContactMotion:
        """The accelerations, and the forces, with the contacts held still whatever that takes.

        `active` (..., k) is 1 where a contact is on and 0 where it is off; by default all are on. Of redundant
        forces it gives the least. The other options are those of `inverse_dynamics`.
        """
        return self._run("contact_forward_dynamics", locals())

    @compiled
    def torque_terms(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        friction: bool | None = None,
        *,
        inertias: _Inertias = None,
        out: Sequence[Array] | None = None,
        dtype: _DType = None,
    ) -> TorqueTerms:
        """`inverse_dynamics` by cause. A mount's accelerations count as inertial, its rotation as Coriolis."""
        return self._run("torque_terms", locals())

    @compiled
    def joint_loads(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        friction: bool | None = None,
        *,
        inertias: _Inertias = None,
        out: Sequence[Array] | None = None,
        dtype: _DType = None,
    ) -> JointLoads:
        """The force and moment through every joint and the mount.

        A driven joint's own rotor and friction are no part of them. The friction of passive joints loads their loops.
        """
        return self._run("joint_loads", locals())

    @compiled
    def loop_loads(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        friction: bool | None = None,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
    ) -> Array:
        """(..., loops, 6): the force (N) and moment (N·m) of each loop's first frame on its second, in the second.

        Where constraints are redundant, rigid bodies leave some of these open. They are then the least that will do.
        """
        return self._run("loop_loads", locals())

    @compiled
    def passive_motion(
        self,
        q: ArrayLike,
        v: ArrayLike | None = None,
        a: ArrayLike | None = None,
        *,
        out: Sequence[Array] | None = None,
        dtype: _DType = None,
    ) -> PassiveMotion:
        """The positions, velocities and accelerations of `passive_joint_names`. A missing v or a is zero."""
        return self._run("passive_motion", locals())

    @compiled
    def assembly_margin(self, q: ArrayLike, *, out: _Out = None, dtype: _DType = None) -> Array:
        """(...,): how firmly the loops hold the passive joints. It is 1 at `neutral`, and falls near a singular pose.

        It is 0 exactly where other methods would refuse the pose, and raises no error there. A tree's is always 1.
        """
        return self._run("assembly_margin", locals())

    @compiled
    def gravity_torque(
        self, q: ArrayLike, *, inertias: _Inertias = None, out: _Out = None, dtype: _DType = None
    ) -> Array:
        """g(q), (..., nv): the torques that hold the robot still, against its weight and its springs."""
        return self._run("gravity_torque", locals())

    @compiled
    def spring_torque(self, q: ArrayLike, *, out: _Out = None, dtype: _DType = None) -> Array:
        """(..., nv): the torques that hold the springs. A balancer's have the opposite sign to the weight's."""
        return self._run("spring_torque", locals())

    @compiled
    def friction_torque(
        self,
        v: ArrayLike,
        *,
        load: ArrayLike | None = None,
        q: ArrayLike | None = None,
        out: _Out = None,
        dtype: _DType = None,
    ) -> Array:
        """(..., nv): the sliding friction and the torque offsets of joints and motors.

        `load` (..., nv) is the joints' torque without rotors and friction. Leave it out for the friction at no load.
        `q` (..., nq) is needed only where friction depends on the pose, as in the passive joints of loops.
        """
        return self._run("friction_torque", locals())

    @compiled
    def mass_matrix(
        self, q: ArrayLike, *, inertias: _Inertias = None, out: _Out = None, dtype: _DType = None
    ) -> Array:
        """M(q), (..., nv, nv), with rotor inertia."""
        return self._run("mass_matrix", locals())

    @compiled
    def inverse_mass_matrix(
        self, q: ArrayLike, *, inertias: _Inertias = None, out: _Out = None, dtype: _DType = None
    ) -> Array:
        """M(q)⁻¹, (..., nv, nv). Raises `TorqlineError`, naming the joint, where M is singular."""
        return self._run("inverse_mass_matrix", locals())

    @compiled
    def coriolis_matrix(
        self,
        q: ArrayLike,
        v: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
    ) -> Array:
        """C(q, v), (..., nv, nv), such that τ = M a + C v + g and Ṁ − 2C is skew-symmetric."""
        return self._run("coriolis_matrix", locals())

    @compiled
    def inverse_dynamics_derivatives(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        *,
        friction: bool | None = None,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        inertias: _Inertias = None,
        out: Sequence[Array] | None = None,
        dtype: _DType = None,
    ) -> InverseDerivatives:
        """(dq, dv, da), each (..., nv, nv) with [i, j] = ∂τᵢ/∂xⱼ. A step in q is one of `integrate`."""
        return self._run("inverse_dynamics_derivatives", locals())

    @compiled
    def forward_dynamics_derivatives(
        self,
        q: ArrayLike,
        v: ArrayLike,
        tau: ArrayLike,
        *,
        friction: bool | None = None,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        inertias: _Inertias = None,
        out: Sequence[Array] | None = None,
        dtype: _DType = None,
    ) -> ForwardDerivatives:
        """(dq, dv, dtau), each (..., nv, nv) with [i, j] = ∂aᵢ/∂xⱼ. A step in q is one of `integrate`."""
        return self._run("forward_dynamics_derivatives", locals())

    @compiled
    def regressor(
        self, q: ArrayLike, v: ArrayLike, a: ArrayLike, *, out: _Out = None, dtype: _DType = None
    ) -> Array:
        """Y, (..., nv, 10 · bodies): `Y @ inertial_parameters.ravel()` is τ without rotors, friction and springs."""
        return self._run("regressor", locals())

    @compiled
    def pose(self, q: ArrayLike, frame: str, *, out: _Out = None, dtype: _DType = None) -> Array:
        """(..., 4, 4): the homogeneous transform from the frame to the world."""
        return self._run("pose", locals())

    @compiled
    def jacobian(
        self, q: ArrayLike, frame: str, *, axes: _Axes = "world", out: _Out = None, dtype: _DType = None
    ) -> Array:
        """(..., 6, nv): from v to the velocity of the frame's origin and its angular velocity.

        Both are in "world" axes, or in the frame's own "local" ones.
        """
        return self._run("jacobian", locals())

    @compiled
    def frame_velocity(
        self,
        q: ArrayLike,
        v: ArrayLike,
        frame: str,
        *,
        axes: _Axes = "world",
        out: _Out = None,
        dtype: _DType = None,
    ) -> Array:
        """J v, (..., 6): the velocity of the frame's origin (m/s), and its angular velocity (rad/s)."""
        return self._run("frame_velocity", locals())

    @compiled
    def frame_acceleration(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        frame: str,
        *,
        axes: _Axes = "world",
        out: _Out = None,
        dtype: _DType = None,
    ) -> Array:
        """J a + J̇ v, (..., 6): the acceleration of the frame's origin (m/s²), and its angular one (rad/s²).

        It is classical: the rate of `frame_velocity` in world axes, with no gravity. "local" axes only turn it.
        """
        return self._run("frame_acceleration", locals())

    @compiled
    def pose_error(
        self,
        q: ArrayLike,
        target: ArrayLike,
        frame: str,
        *,
        axes: _Axes = "world",
        out: _Out = None,
        dtype: _DType = None,
    ) -> Array:
        """(..., 6): the shift (m) and the rotation vector (rad) that take the frame to the pose `target` (..., 4, 4).

        The rotation goes the shorter way round. In the same axes, a `frame_velocity` along the error reduces it.
        A `target` that is no rigid transform, such as a transposed one, is an error.
        """
        return self._run("pose_error", locals())

    @compiled
    def integrate(
        self, q: ArrayLike, v: ArrayLike, dt: ArrayLike, *, out: _Out = None, dtype: _DType = None
    ) -> Array:
        """(..., nq): the position after `dt` (...,) seconds at the constant velocity v."""
        return self._run("integrate", locals())

    @compiled
    def difference(
        self, q_start: ArrayLike, q_end: ArrayLike, *, out: _Out = None, dtype: _DType = None
    ) -> Array:
        """(..., nv): the velocity that `integrate` takes from one position to the other in one second."""
        return self._run("difference", locals())

    @compiled
    def kinetic_energy(
        self,
        q: ArrayLike,
        v: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
    ) -> Array:
        """(...,), in J, with that of the rotors."""
        return self._run("kinetic_energy", locals())

    @compiled
    def potential_energy(
        self, q: ArrayLike, *, inertias: _Inertias = None, out: _Out = None, dtype: _DType = None
    ) -> Array:
        """(...,), in J: of the springs, and of the moving bodies' height above the origin."""
        return self._run("potential_energy", locals())

    @compiled
    def center_of_mass(
        self, q: ArrayLike, *, inertias: _Inertias = None, out: _Out = None, dtype: _DType = None
    ) -> Array:
        """(..., 3): of the moving bodies, in the world."""
        return self._run("center_of_mass", locals())

    @compiled
    def center_of_mass_jacobian(
        self, q: ArrayLike, *, inertias: _Inertias = None, out: _Out = None, dtype: _DType = None
    ) -> Array:
        """(..., 3, nv): from v to the velocity of `center_of_mass`, in world axes."""
        return self._run("center_of_mass_jacobian", locals())

    @compiled
    def momentum(
        self,
        q: ArrayLike,
        v: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
    ) -> Array:
        """(..., 6): the moving bodies' linear momentum, and angular about their centre of mass, in world axes."""
        return self._run("momentum", locals())
