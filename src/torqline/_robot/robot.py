"""The public face of a robot's dynamics."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from torqline._base.arrays import as_rows, check_out, leading_shape
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array, as_floats, finite
from torqline._base.pickles import reduced
from torqline._dynamics.joints import WITH_QUATERNION
from torqline._model.geometry import vector3
from torqline._model.model import Model
from torqline._robot import inertias as _inertias
from torqline._robot import large
from torqline._robot.dispatch import Dispatch
from torqline._robot.results import ForwardDerivatives, InverseDerivatives, JointLoads, TorqueTerms
from torqline._robot.surroundings import BaseMotion, Layout, Wrench, check_frame, pack

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

_MOST_FUSED_JOINTS = 12  # M⁻¹ times a matrix is O(n³) code; past this, LAPACK does it
_WIDEST_BLOCK = 16  # rows: float32 in 512 bits


class Robot(Dispatch):
    """A robot's dynamics. Get one from `load`, `from_dh` or `planar_arm`.

    Units are SI. Positions q are (..., nq); velocities v, accelerations a and torques tau are (..., nv). Leading
    axes broadcast. Each method is compiled on its first call. A robot is immutable, may be shared between
    threads, and pickles.
    """

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Robot is immutable. Its with_… methods return a changed one.")

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("Robot", model=self._model)

    def __repr__(self) -> str:
        return f"<Robot {self.name!r}: nq={self.nq}, nv={self.nv}, {self.mass:.4g} kg>"

    @property
    def name(self) -> str:
        return self._model.name

    @cached_property
    def joint_names(self) -> tuple[str, ...]:
        """In the order of q and v, without a floating base or mimic joints."""
        return tuple(joint.name for joint in self._model.named_joints)

    @cached_property
    def frame_names(self) -> tuple[str, ...]:
        """Every link and frame, the root first."""
        return tuple(self._tree.frame_named)

    @cached_property
    def body_names(self) -> tuple[str, ...]:
        """The link that each joint moves: a floating base, those of `joint_names`, then those of mimic joints."""
        return tuple(joint.child for joint in self._model.moving_joints)

    @property
    def nq(self) -> int:
        return self._tree.nq

    @property
    def nv(self) -> int:
        return self._tree.nv

    @property
    def floating(self) -> bool:
        return self._model.floating_base is not None

    @property
    def gravity(self) -> Array:
        """(3,), in m/s² and world axes."""
        return np.array(self._model.gravity, dtype=float)

    @property
    def mass(self) -> float:
        """Of all links, those fixed to the world included, in kg."""
        return float(sum(link.inertia.mass for link in self._model.links))

    @property
    def neutral(self) -> Array:
        """(nq,): zeros, with each quaternion at (0, 0, 0, 1)."""
        q = np.zeros(self.nq)
        q[[body.positions[-1] for body in self._tree.bodies if body.kind in WITH_QUATERNION]] = 1.0
        return q

    @property
    def inertial_parameters(self) -> Array:
        """(bodies, 10): [m, m·cx, m·cy, m·cz, Ixx, Ixy, Iyy, Ixz, Iyz, Izz] of each of `body_names`.

        Each is in its link's frame, with the inertia about the origin, and includes the links welded to it.
        """
        return _inertias.inertial_parameters(self._model)

    def _pack(self, wrenches: object, base: object, inertias: object = None) -> tuple[Layout, list[Any]]:
        if base is not None and self.floating:
            raise TorqlineError(
                "base= moves the mount of a fixed robot. A floating base moves by q, v and a."
            )
        if inertias is not None:
            array, shape = as_floats("inertias", inertias), (len(self._tree.listed), 10)
            if array.shape[-2:] != shape:
                raise TorqlineError(
                    f"inertias has shape {array.shape}, but must end in {shape}, as inertial_parameters."
                )
            inertias = array.reshape(*array.shape[:-2], shape[0] * 10)
        return pack(self._tree, wrenches, base, inertias)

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
        layout, arrays = self._pack(wrenches, base, inertias)
        run = self._call("inverse_dynamics", bool(friction), layout, dtype is not None and _is_single(dtype))
        torques: Array = run(q, v, a, *arrays) if out is None else run(q, v, a, *arrays, out=out)
        return torques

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
        layout, arrays = self._pack(wrenches, base, inertias)
        if self._unrolls_matrices or not self._tree.coupled:
            run = self._call("forward_dynamics", bool(friction), layout)
            a: Array = run(q, v, tau, *arrays) if out is None else run(q, v, tau, *arrays, out=out)
            return a
        bias = self.inverse_dynamics(q, v, np.zeros(self.nv), wrenches, base, friction, inertias=inertias)
        torques = as_rows("tau", tau, self.nv)
        leading_shape({"the other inputs": bias, "tau": torques})
        mass_matrix = self.mass_matrix(q) if inertias is None else self._mass_matrix_with(q, inertias)
        a = large.solve(self, mass_matrix, (torques - bias)[..., None])[..., 0]
        if out is None:
            return a
        check_out(out, a.shape, a.dtype)[...] = a
        return out

    def _mass_matrix_with(self, q: ArrayLike, inertias: ArrayLike) -> Array:
        """Column j is the torque for a unit acceleration of joint j, less that for none."""
        units, rest = np.eye(self.nv + 1, self.nv), np.zeros(self.nv)
        positions, parameters = (
            as_floats("q", q)[..., None, :],
            as_floats("inertias", inertias)[..., None, :, :],
        )
        torques = self.inverse_dynamics(positions, rest, units, inertias=parameters)
        return torques[..., :-1, :] - torques[..., -1:, :]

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
        layout, arrays = self._pack(wrenches, base)
        terms: TorqueTerms = self._call("torque_terms", bool(friction), layout)(q, v, a, *arrays)
        return terms

    def joint_loads(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        wrenches: Sequence[Wrench] | None = None,
        base: BaseMotion | None = None,
    ) -> JointLoads:
        """The force and moment through every joint and the mount. Rotors and friction are no part of them."""
        layout, arrays = self._pack(wrenches, base)
        loads: JointLoads = self._call("joint_loads", None, layout)(q, v, a, *arrays)
        return loads

    def gravity_torque(self, q: ArrayLike) -> Array:
        """g(q), (..., nv): the torques that hold the robot still."""
        return self._array("gravity_torque", q)

    def friction_torque(self, v: ArrayLike) -> Array:
        """(..., nv): viscous and Coulomb friction and torque offsets, of joints and motors."""
        return self._array("friction_torque", v)

    def mass_matrix(self, q: ArrayLike) -> Array:
        """M(q), (..., nv, nv), with rotor inertia."""
        return (
            self._array("mass_matrix", q)
            if self._unrolls_matrices
            else large.matrices(self, ("mass",), [q])[0]
        )

    def coriolis_matrix(self, q: ArrayLike, v: ArrayLike) -> Array:
        """C(q, v), (..., nv, nv), such that τ = M a + C v + g and Ṁ − 2C is skew-symmetric."""
        if self._unrolls_matrices:
            return self._array("coriolis_matrix", q, v)
        return large.matrices(self, ("coriolis",), [q, v])[0]

    def inverse_dynamics_derivatives(
        self, q: ArrayLike, v: ArrayLike, a: ArrayLike, *, friction: bool = False
    ) -> InverseDerivatives:
        """(dq, dv, da), each (..., nv, nv) with [i, j] = ∂τᵢ/∂xⱼ. A step in q is one of `integrate`."""
        if not self._unrolls_matrices:
            return InverseDerivatives(*large.matrices(self, ("dq", "dv", "mass"), [q, v, a], friction))
        derivatives: InverseDerivatives = self._call("inverse_dynamics_derivatives", bool(friction))(q, v, a)
        return derivatives

    def forward_dynamics_derivatives(
        self, q: ArrayLike, v: ArrayLike, tau: ArrayLike, *, friction: bool = False
    ) -> ForwardDerivatives:
        """(dq, dv, dtau), each (..., nv, nv) with [i, j] = ∂aᵢ/∂xⱼ. A step in q is one of `integrate`."""
        if len(self._tree.axes) <= _MOST_FUSED_JOINTS:
            derivatives: ForwardDerivatives = self._call("forward_dynamics_derivatives", bool(friction))(
                q, v, tau
            )
            return derivatives
        a = self.forward_dynamics(q, v, tau, friction=friction)
        dq, dv, mass_matrix = self.inverse_dynamics_derivatives(q, v, a, friction=friction)
        inverse = large.inverse(mass_matrix)
        return ForwardDerivatives(-inverse @ dq, -inverse @ dv, inverse)

    def regressor(self, q: ArrayLike, v: ArrayLike, a: ArrayLike) -> Array:
        """Y, (..., nv, 10 · bodies): `Y @ inertial_parameters.ravel()` is τ without rotors and friction."""
        return (
            self._array("regressor", q, v, a) if self._unrolls_matrices else large.regressor(self, [q, v, a])
        )

    def pose(self, q: ArrayLike, frame: str) -> Array:
        """(..., 4, 4): the homogeneous transform from the frame to the world."""
        pose: Array = self._call_at("pose", frame)(q)
        return pose

    def jacobian(self, q: ArrayLike, frame: str) -> Array:
        """(..., 6, nv): from v to the velocity of the frame's origin and its angular velocity, in world axes."""
        jacobian: Array = self._call_at("jacobian", frame)(q)
        return jacobian

    def integrate(self, q: ArrayLike, v: ArrayLike, dt: ArrayLike) -> Array:
        """(..., nq): the position after `dt` (...,) seconds at the constant velocity v."""
        return self._array("integrate", q, v, as_floats("dt", dt)[..., None])

    def difference(self, q_start: ArrayLike, q_end: ArrayLike) -> Array:
        """(..., nv): the velocity that `integrate` takes from one position to the other in one second."""
        return self._array("difference", q_start, q_end)

    def kinetic_energy(self, q: ArrayLike, v: ArrayLike) -> Array:
        """(...,), in J, with that of the rotors."""
        return self._array("kinetic_energy", q, v)

    def potential_energy(self, q: ArrayLike) -> Array:
        """(...,), in J: of the moving bodies, and zero where their centre of mass is level with the origin."""
        return self._array("potential_energy", q)

    def center_of_mass(self, q: ArrayLike) -> Array:
        """(..., 3): of the moving bodies, in the world."""
        return self._array("center_of_mass", q)

    def momentum(self, q: ArrayLike, v: ArrayLike) -> Array:
        """(..., 6): the moving bodies' linear momentum, and angular about their centre of mass, in world axes."""
        return self._array("momentum", q, v)

    def _array(self, name: str, *inputs: object) -> Array:
        result: Array = self._call(name)(*inputs)
        return result

    def with_payload(
        self, frame: str, mass: float, com: ArrayLike | None = None, inertia: ArrayLike | None = None
    ) -> Robot:
        """This robot with a load added to a frame. Nothing is compiled again.

        `mass` is in kg. `com` (3,) is in m, in the frame. `inertia` is (3, 3) or its diagonal (3,), in kg·m²,
        about the load's centre of mass in the frame's axes; the default is a point mass.
        """
        model = _inertias.with_payload(self._model, check_frame(self._tree, frame), mass, com, inertia)
        return type(self)(model, self._kernels)

    def with_inertial_parameters(self, parameters: ArrayLike) -> Robot:
        """This robot with other `inertial_parameters`. Nothing is compiled again."""
        return type(self)(_inertias.with_inertial_parameters(self._model, parameters), self._kernels)

    def with_gravity(self, gravity: ArrayLike) -> Robot:
        """This robot under another gravity: (3,), in m/s² and world axes."""
        return type(self)(replace(self._model, gravity=vector3(finite("gravity", gravity, (3,)))))

    def warm_up(self, *methods: str, **options: Any) -> Robot:
        """Compiles the named methods (default: `inverse_dynamics`) for one state and for batches; returns self.

        `options` are passed to each: those that the real calls will have, such as `friction=True` or `frame="tool"`.
        """
        states = {
            "v": np.zeros(self.nv),
            "a": np.zeros(self.nv),
            "tau": np.zeros(self.nv),
            "dt": np.zeros(()),
        }
        states |= dict.fromkeys(
            ("q", "q_start", "q_end"), self.integrate(self.neutral, np.ones(self.nv), 0.3)
        )
        inputs = self._inputs_of_methods()
        for name in methods or ("inverse_dynamics",):
            if not isinstance(name, str) or name not in inputs:
                raise TorqlineError(unknown_name("method", name, inputs))
            for rows in ((), (_WIDEST_BLOCK,)):
                getattr(self, name)(
                    *(np.broadcast_to(states[x], rows + states[x].shape) for x in inputs[name]), **options
                )
        return self


def _is_single(dtype: Any) -> bool:
    if dtype not in (np.float32, "float32", np.float64, "float64", float):
        raise TorqlineError(f"dtype is {dtype!r}, but must be float64 or float32.")
    return dtype in (np.float32, "float32")


def model_of(robot: Robot) -> Model:
    """The links, joints and drives behind a robot, for the readers and the jobs."""
    return robot._model
