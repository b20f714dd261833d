"""The compiled methods of a robot. Each only names its arguments: `requests` finds its kernel."""
# mypy: disable-error-code="no-any-return"

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torqline._robot.requests import compiled
from torqline._robot.results import ForwardDerivatives, InverseDerivatives, JointLoads, TorqueTerms

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

    from torqline._base.numbers import Array
    from torqline._robot.surroundings import BaseMotion, Wrench


class Methods:
    def _run(self, name: str, /, *inputs: object, **options: Any) -> Any:
        raise NotImplementedError

    @compiled
    def inverse_dynamics(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        friction: bool = False,
        out: Array | None = None,
        *,
        inertias: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> Array:
        """The torques (..., nv), in N·m or N, that the motion needs. Rotor inertia is always included.

        Args:
            wrenches: what the surroundings apply.
            base: the motion of a fixed robot's mount.
            friction: whether to add the model's friction.
            out: an array to write the result to. It may be one of the inputs.
            inertias: (..., bodies, 10), to use in place of `inertial_parameters`.
            dtype: float32 computes in single precision: twice the rows at a time, good to about 1e-6.
        """
        return self._run(
            "inverse_dynamics",
            q,
            v,
            a,
            wrenches=wrenches,
            base=base,
            friction=bool(friction),
            inertias=inertias,
            out=out,
            dtype=dtype,
        )

    @compiled
    def forward_dynamics(
        self,
        q: ArrayLike,
        v: ArrayLike,
        tau: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        friction: bool = False,
        out: Array | None = None,
        *,
        inertias: ArrayLike | None = None,
    ) -> Array:
        """The accelerations (..., nv) that the torques cause. The options are those of `inverse_dynamics`.

        Raises `TorqlineError`, naming the joint, where the mass matrix is singular.
        """
        return self._run(
            "forward_dynamics",
            q,
            v,
            tau,
            wrenches=wrenches,
            base=base,
            friction=bool(friction),
            inertias=inertias,
            out=out,
        )

    @compiled
    def torque_terms(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
        friction: bool = False,
    ) -> TorqueTerms:
        """`inverse_dynamics` by cause. A mount's accelerations count as inertial, its rotation as Coriolis."""
        return self._run("torque_terms", q, v, a, wrenches=wrenches, base=base, friction=bool(friction))

    @compiled
    def joint_loads(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
    ) -> JointLoads:
        """The force and moment through every joint and the mount. Rotors and friction are no part of them."""
        return self._run("joint_loads", q, v, a, wrenches=wrenches, base=base)

    @compiled
    def gravity_torque(self, q: ArrayLike) -> Array:
        """g(q), (..., nv): the torques that hold the robot still."""
        return self._run("gravity_torque", q)

    @compiled
    def friction_torque(self, v: ArrayLike) -> Array:
        """(..., nv): viscous and Coulomb friction and torque offsets, of joints and motors."""
        return self._run("friction_torque", v)

    @compiled
    def mass_matrix(self, q: ArrayLike) -> Array:
        """M(q), (..., nv, nv), with rotor inertia."""
        return self._run("mass_matrix", q)

    @compiled
    def coriolis_matrix(self, q: ArrayLike, v: ArrayLike) -> Array:
        """C(q, v), (..., nv, nv), such that τ = M a + C v + g and Ṁ − 2C is skew-symmetric."""
        return self._run("coriolis_matrix", q, v)

    @compiled
    def inverse_dynamics_derivatives(
        self, q: ArrayLike, v: ArrayLike, a: ArrayLike, *, friction: bool = False
    ) -> InverseDerivatives:
        """(dq, dv, da), each (..., nv, nv) with [i, j] = ∂τᵢ/∂xⱼ. A step in q is one of `integrate`."""
        return self._run("inverse_dynamics_derivatives", q, v, a, friction=bool(friction))

    @compiled
    def forward_dynamics_derivatives(
        self, q: ArrayLike, v: ArrayLike, tau: ArrayLike, *, friction: bool = False
    ) -> ForwardDerivatives:
        """(dq, dv, dtau), each (..., nv, nv) with [i, j] = ∂aᵢ/∂xⱼ. A step in q is one of `integrate`."""
        return self._run("forward_dynamics_derivatives", q, v, tau, friction=bool(friction))

    @compiled
    def regressor(self, q: ArrayLike, v: ArrayLike, a: ArrayLike) -> Array:
        """Y, (..., nv, 10 · bodies): `Y @ inertial_parameters.ravel()` is τ without rotors and friction."""
        return self._run("regressor", q, v, a)

    @compiled
    def pose(self, q: ArrayLike, frame: str) -> Array:
        """(..., 4, 4): the homogeneous transform from the frame to the world."""
        return self._run("pose", q, frame=frame)

    @compiled
    def jacobian(self, q: ArrayLike, frame: str) -> Array:
        """(..., 6, nv): from v to the velocity of the frame's origin and its angular velocity, in world axes."""
        return self._run("jacobian", q, frame=frame)

    @compiled
    def integrate(self, q: ArrayLike, v: ArrayLike, dt: ArrayLike) -> Array:
        """(..., nq): the position after `dt` (...,) seconds at the constant velocity v."""
        return self._run("integrate", q, v, dt)

    @compiled
    def difference(self, q_start: ArrayLike, q_end: ArrayLike) -> Array:
        """(..., nv): the velocity that `integrate` takes from one position to the other in one second."""
        return self._run("difference", q_start, q_end)

    @compiled
    def kinetic_energy(self, q: ArrayLike, v: ArrayLike) -> Array:
        """(...,), in J, with that of the rotors."""
        return self._run("kinetic_energy", q, v)

    @compiled
    def potential_energy(self, q: ArrayLike) -> Array:
        """(...,), in J: of the moving bodies, and zero where their centre of mass is level with the origin."""
        return self._run("potential_energy", q)

    @compiled
    def center_of_mass(self, q: ArrayLike) -> Array:
        """(..., 3): of the moving bodies, in the world."""
        return self._run("center_of_mass", q)

    @compiled
    def momentum(self, q: ArrayLike, v: ArrayLike) -> Array:
        """(..., 6): the moving bodies' linear momentum, and angular about their centre of mass, in world axes."""
        return self._run("momentum", q, v)
