"""The compiled methods of a robot, and the way from a call to its kernel. A method only names its arguments."""
# mypy: disable-error-code="no-any-return"

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from types import MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from torqline._backends.request import Request, native
from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._dynamics.tree import Tree
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Mechanism, kept
from torqline._robot.results import (
    ForwardDerivatives,
    InverseDerivatives,
    JointLoads,
    PassiveMotion,
    TorqueTerms,
)
from torqline._robot.surroundings import (
    OPTIONAL,
    BaseMotion,
    Surroundings,
    Wrench,
    check_axes,
    check_frame,
    pack,
)
from torqline._trace.definition import Shape
from torqline._trace.scalar import Vector

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from torqline._dynamics.dynamics import Dynamics
    from torqline._robot.contacts import Contact, ContactDerivatives, ContactMotion, Impact, ImpactDerivatives

    _Inertias = ArrayLike | None
    _Overrides = Mapping[str, ArrayLike] | None
    _Out = Array | None
    _DType = DTypeLike | None
    _Frames = str | Sequence[str]
    _Axes = Literal["world", "local"]

_Method = TypeVar("_Method", bound=Callable[..., Any])

METHODS: dict[str, tuple[str, type[Any] | None]] = {}  # `compiled` fills it
_NOT_OPTIONS = ("self", *OPTIONAL, "out", "dtype")
_CHECKS: dict[str, Callable[[Mechanism, Any], Hashable]] = {
    "friction": Mechanism.counts_friction,
    "frame": lambda mechanism, x: check_frame(mechanism.tree, x),
    "frames": lambda mechanism, x: tuple(check_frame(mechanism.tree, frame) for frame in x or [x]),
    "axes": lambda _, x: check_axes(x),
}
_OPTIONAL = {"friction_torque": ("load", "q"), "passive_motion": ("v", "a")}  # inputs that may be left out
_FIXED_SHAPES: dict[str, Shape] = {"dt": (), "target": (4, 4)}


@cache
def input_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The vectors that a function of a `Dynamics` takes: its other positional parameters that have no default."""
    _, *parameters = inspect.signature(function).parameters.values()
    return tuple(x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD and x.default is x.empty)


def _method_inputs(name: str) -> list[str]:
    return [x for x in input_names(getattr(Methods, name)) if x != "frame"]


def input_shapes(tree: Tree, name: str) -> dict[str, Shape]:
    return _shapes(tree, _method_inputs(name))


def _shapes(tree: Tree, names: Iterable[str]) -> dict[str, Shape]:
    return {x: _FIXED_SHAPES.get(x, (tree.nq if x.startswith("q") else tree.nv,)) for x in names}


def _output_shapes(tree: Tree, name: str) -> list[Shape]:
    sizes = {"nq": tree.nq, "nv": tree.nv, "bodies": len(tree.listed), "parameters": 10 * len(tree.listed)}
    if loops := tree.loops:
        sizes |= {"passive_q": loops.cut.nq - tree.nq, "passive_v": loops.cut.nv - tree.nv}
        sizes |= {"loops": len(loops.closure.loops)}
    if not sizes.get({"loop_loads": "loops", "passive_motion": "passive_q"}.get(name, "nq")):
        raise TorqlineError(f"{name} is for a robot with loops, and this one has none.", code="no-loops")
    return [tuple(int(sizes.get(x, x)) for x in shape.split()) for shape in METHODS[name][0].split(",")]


def _method(
    dynamics: Dynamics,
    *inputs: Vector,
    name: str,
    names: tuple[str, ...],
    surroundings: Surroundings,
    frames: tuple[str, ...] = (),
    **options: Any,
) -> Sequence[Any]:
    shapes = _shapes(dynamics.tree, names).values()
    dynamics, keywords = surroundings.unpack(dynamics, inputs[len(shapes) :])
    arguments = {x: own if shape else own[0] for x, own, shape in zip(names, inputs, shapes, strict=False)}
    method = partial(getattr(dynamics, name), **arguments, **keywords, **options)
    results = [method(frame=x) for x in frames] if frames else method()
    return results if METHODS[name][1] else [results]


def _newton(dynamics: Dynamics, a: Vector, *inputs: Vector, **settings: Any) -> Sequence[Any]:
    """For forward dynamics: the torque that inverse dynamics leaves over is added to that of the fixed state."""
    (q0, v0, tau0, *more0), (q, v, tau, *more) = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    inverse: dict[str, Any] = settings | {"name": "inverse_dynamics", "names": ("q", "v", "a")}
    (needed,) = _method(dynamics, q, v, a, *more, **inverse)
    torques = [x + (y - z) for x, y, z in zip(tau0, tau, needed, strict=True)]
    return _method(dynamics, q0, v0, torques, *more0, **settings)


def request(mechanism: Mechanism, name: str, arguments: Mapping[str, Any]) -> Request:
    """`arguments` are those of the robot's method. What is not an array goes to the method of `Dynamics`."""
    if "contacts" in arguments:
        from torqline._robot.contacts import held_request

        return held_request(mechanism, name, arguments)
    tree, options = mechanism.tree, {name: x for name, x in arguments.items() if name not in _NOT_OPTIONS}
    arrays = {x: [options.pop(x, None)] for x in _method_inputs(name)}
    arrays |= {x: [value] for x in _OPTIONAL.get(name, ()) if (value := options.pop(x, None)) is not None}
    if arguments.get("base") is not None and mechanism.model.floating_base:
        raise TorqlineError("base= moves the mount of a fixed robot. A floating base moves by q, v and a.")
    if isinstance(options.get("frame"), list | tuple) and name != "pose_error":
        options["frames"] = options.pop("frame")
    surroundings, more = pack(mechanism, arguments)
    if "friction" in options:
        options["friction"] = mechanism.counts_friction(
            options["friction"], surroundings.overrides.has_friction
        )
    options = {option: _CHECKS[option](mechanism, value) for option, value in options.items()}

    def function() -> Function:
        each = (len(options["frames"]),) if "frames" in options else ()
        shapes = (
            _shapes(tree, arrays) | surroundings.inputs(),
            [each + x for x in _output_shapes(tree, name)],
        )
        settings = {"name": name, "names": tuple(arrays), "surroundings": surroundings, **options}
        newton = _newton if name == "forward_dynamics" else None
        return mechanism.compile(_method, *shapes, (), METHODS[name][1], newton, **settings)

    call = call_of(kept(mechanism.functions, (name, tuple(arrays), surroundings, *options.items()), function))
    return Request(call, arrays | more, arguments.get("out"), arguments.get("dtype"))


def resolver(method: Callable[..., Any], mechanism: Mechanism) -> Callable[..., Request]:
    """A robot's method that returns its request, and does not run it."""
    return MethodType(method, SimpleNamespace(_run=partial(request, mechanism)))


class _CompiledMethod:
    """On first use, a robot gets a built-in function in the method's place, so that no Python runs on the way in."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, robot: Any, owner: type) -> Any:
        method, name = self._method, self._method.__name__
        if robot is None:
            return method
        # A subclass may have a method of its own, which must still be called.
        if getattr(type(robot), name) is not method or "_mechanism" not in vars(robot):
            return MethodType(method, robot)
        _, *parameters = inspect.signature(method).parameters.values()
        signature = inspect.Signature([x.replace(annotation=x.empty) for x in parameters])
        doc = f"{name}{signature}\n--\n\n{inspect.getdoc(method)}"
        resolve = resolver(method, vars(robot)["_mechanism"])
        entry = native(MethodType(method, robot), resolve, list(signature.parameters), name, doc)
        return vars(robot).setdefault(name, entry)


def compiled(shapes: str | None, result: type[Any] | None = None) -> Callable[[_Method], _Method]:
    """Marks a method that runs the one of that name on `Dynamics`.

    `shapes` are those of its results for one row, and `result` is the tuple that holds several.
    """

    def marked(method: _Method) -> _Method:
        if shapes is not None:
            METHODS[method.__name__] = shapes, result
        return cast(_Method, _CompiledMethod(method))

    return marked


class Methods:
    def _run(self, name: str, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    @compiled("nv")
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
        overrides: _Overrides = None,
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
            overrides: numbers to use in place of the robot's own, by their keys as in `parameter`. They broadcast.
            dtype: float32 computes in single precision: twice the rows at a time, good to about 1e-6.
        """
        return self._run("inverse_dynamics", locals())

    @compiled("nv")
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
        overrides: _Overrides = None,
    ) -> Array:
        """The accelerations (..., nv) that the torques cause. The options are those of `inverse_dynamics`.

        Raises `TorqlineError`, naming the joint, where the mass matrix is singular.
        """
        return self._run("forward_dynamics", locals())

    @compiled(None)  # its shapes depend on the contacts
    def contact_forward_dynamics(
        self,
        q: ArrayLike,
        v: ArrayLike,
        tau: ArrayLike,
        contacts: Sequence[Contact],
        active: ArrayLike | None = None,
        *,
        damping: ArrayLike | None = None,
        wrenches: Sequence[Wrench] | None = None,
        friction: bool | None = None,
        inertias: _Inertias = None,
        out: Sequence[Array] | None = None,
        overrides: _Overrides = None,
    ) -> ContactMotion:
        """The accelerations, and the forces, with the contacts held still whatever that takes.

        `active` (..., k) is 1 where a contact is on and 0 where it is off; by default all are on. Of redundant
        forces it gives the least. `damping` (...,), in 1/s, brings a contact that moves to rest:
        J a + J̇ v = −damping · J v. The other options are those of `inverse_dynamics`.
        """
        return self._run("contact_forward_dynamics", locals())

    @compiled(None)
    def contact_forward_dynamics_derivatives(
        self,
        q: ArrayLike,
        v: ArrayLike,
        tau: ArrayLike,
        contacts: Sequence[Contact],
        active: ArrayLike | None = None,
        *,
        damping: ArrayLike | None = None,
        wrenches: Sequence[Wrench] | None = None,
        friction: bool | None = None,
        inertias: _Inertias = None,
        out: Sequence[Array] | None = None,
        overrides: _Overrides = None,
    ) -> ContactDerivatives:
        """The derivatives of `contact_forward_dynamics`, and its values. A step in q is one of `integrate`."""
        return self._run("contact_forward_dynamics_derivatives", locals())

    @compiled(None)
    def impact(
        self,
        q: ArrayLike,
        v: ArrayLike,
        contacts: Sequence[Contact],
        active: ArrayLike | None = None,
        restitution: ArrayLike = 0,
        *,
        inertias: _Inertias = None,
        out: Sequence[Array] | None = None,
        overrides: _Overrides = None,
    ) -> Impact:
        """The velocity just after the active contacts strike, and their impulses Λ: M (v⁺ − v) = Jᵀ Λ.

        `restitution` (...,) is e in J v⁺ = −e J v, in all the directions that a contact holds. At 0 they stick.
        """
        return self._run("impact", locals())

    @compiled(None)
    def impact_derivatives(
        self,
        q: ArrayLike,
        v: ArrayLike,
        contacts: Sequence[Contact],
        active: ArrayLike | None = None,
        restitution: ArrayLike = 0,
        *,
        inertias: _Inertias = None,
        out: Sequence[Array] | None = None,
        overrides: _Overrides = None,
    ) -> ImpactDerivatives:
        """The derivatives of `impact`, and its values. A step in q is one of `integrate`."""
        return self._run("impact_derivatives", locals())

    @compiled("nv, nv, nv, nv, nv, nv", TorqueTerms)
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
        overrides: _Overrides = None,
    ) -> TorqueTerms:
        """`inverse_dynamics` by cause. A mount's accelerations count as inertial, its rotation as Coriolis."""
        return self._run("torque_terms", locals())

    @compiled("bodies 6, 6", JointLoads)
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
        overrides: _Overrides = None,
    ) -> JointLoads:
        """The force and moment through every joint and the mount.

        A driven joint's own rotor and friction are no part of them. The friction of passive joints loads their loops.
        """
        return self._run("joint_loads", locals())

    @compiled("loops 6")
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
        overrides: _Overrides = None,
    ) -> Array:
        """(..., loops, 6): the force (N) and moment (N·m) of each loop's first frame on its second, in the second.

        Where constraints are redundant, rigid bodies leave some of these open. They are then the least that will do.
        """
        return self._run("loop_loads", locals())

    @compiled("passive_q, passive_v, passive_v", PassiveMotion)
    def passive_motion(
        self,
        q: ArrayLike,
        v: ArrayLike | None = None,
        a: ArrayLike | None = None,
        *,
        out: Sequence[Array] | None = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> PassiveMotion:
        """The positions, velocities and accelerations of `passive_joint_names`. A missing v or a is zero."""
        return self._run("passive_motion", locals())

    @compiled("")
    def assembly_margin(
        self,
        q: ArrayLike,
        *,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(...,): how firmly the loops hold the passive joints. It is 1 at `neutral`, and falls near a singular pose.

        It is 0 exactly where other methods would refuse the pose, and raises no error there. A tree's is always 1.
        """
        return self._run("assembly_margin", locals())

    @compiled("nv")
    def gravity_torque(
        self,
        q: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """g(q), (..., nv): the torques that hold the robot still, against its weight and its springs."""
        return self._run("gravity_torque", locals())

    @compiled("nv")
    def spring_torque(
        self,
        q: ArrayLike,
        *,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., nv): the torques that hold the springs. A balancer's have the opposite sign to the weight's."""
        return self._run("spring_torque", locals())

    @compiled("nv")
    def friction_torque(
        self,
        v: ArrayLike,
        *,
        load: ArrayLike | None = None,
        q: ArrayLike | None = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., nv): the sliding friction and the torque offsets of joints and motors.

        `load` (..., nv) is the joints' torque without rotors and friction. Leave it out for the friction at no load.
        `q` (..., nq) is needed only where friction depends on the pose, as in the passive joints of loops.
        """
        return self._run("friction_torque", locals())

    @compiled("nv nv")
    def mass_matrix(
        self,
        q: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """M(q), (..., nv, nv), with rotor inertia."""
        return self._run("mass_matrix", locals())

    @compiled("nv nv")
    def inverse_mass_matrix(
        self,
        q: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """M(q)⁻¹, (..., nv, nv). Raises `TorqlineError`, naming the joint, where M is singular."""
        return self._run("inverse_mass_matrix", locals())

    @compiled("nv nv")
    def coriolis_matrix(
        self,
        q: ArrayLike,
        v: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """C(q, v), (..., nv, nv), such that τ = M a + C v + g and Ṁ − 2C is skew-symmetric."""
        return self._run("coriolis_matrix", locals())

    @compiled("nv nv, nv nv, nv nv", InverseDerivatives)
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
        overrides: _Overrides = None,
    ) -> InverseDerivatives:
        """(dq, dv, da), each (..., nv, nv) with [i, j] = ∂τᵢ/∂xⱼ. A step in q is one of `integrate`."""
        return self._run("inverse_dynamics_derivatives", locals())

    @compiled("nv nv, nv nv, nv nv", ForwardDerivatives)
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
        overrides: _Overrides = None,
    ) -> ForwardDerivatives:
        """(dq, dv, dtau), each (..., nv, nv) with [i, j] = ∂aᵢ/∂xⱼ. A step in q is one of `integrate`."""
        return self._run("forward_dynamics_derivatives", locals())

    @compiled("nv parameters")
    def regressor(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        *,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """Y, (..., nv, 10 · bodies): `Y @ inertial_parameters.ravel()` is τ without rotors, friction and springs."""
        return self._run("regressor", locals())

    @compiled("4 4")
    def pose(
        self,
        q: ArrayLike,
        frame: _Frames,
        *,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., 4, 4): the homogeneous transform from the frame to the world.

        A list of k frames gives (..., k, 4, 4) for one pass over the tree. So it does in `jacobian`, `frame_velocity`
        and `frame_acceleration`.
        """
        return self._run("pose", locals())

    @compiled("6 nv")
    def jacobian(
        self,
        q: ArrayLike,
        frame: _Frames,
        *,
        axes: _Axes = "world",
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., 6, nv): from v to the velocity of the frame's origin and its angular velocity.

        Both are in "world" axes, or in the frame's own "local" ones.
        """
        return self._run("jacobian", locals())

    @compiled("6")
    def frame_velocity(
        self,
        q: ArrayLike,
        v: ArrayLike,
        frame: _Frames,
        *,
        axes: _Axes = "world",
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """J v, (..., 6): the velocity of the frame's origin (m/s), and its angular velocity (rad/s)."""
        return self._run("frame_velocity", locals())

    @compiled("6")
    def frame_acceleration(
        self,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        frame: _Frames,
        *,
        axes: _Axes = "world",
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """J a + J̇ v, (..., 6): the acceleration of the frame's origin (m/s²), and its angular one (rad/s²).

        It is classical: the rate of `frame_velocity` in world axes, with no gravity. "local" axes only turn it.
        """
        return self._run("frame_acceleration", locals())

    @compiled("6")
    def pose_error(
        self,
        q: ArrayLike,
        target: ArrayLike,
        frame: str,
        *,
        axes: _Axes = "world",
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., 6): the shift (m) and the rotation vector (rad) that take the frame to the pose `target` (..., 4, 4).

        The rotation goes the shorter way round. In the same axes, a `frame_velocity` along the error reduces it.
        A `target` that is no rigid transform, such as a transposed one, is an error.
        """
        return self._run("pose_error", locals())

    @compiled("nq")
    def integrate(
        self,
        q: ArrayLike,
        v: ArrayLike,
        dt: ArrayLike,
        *,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., nq): the position after `dt` (...,) seconds at the constant velocity v."""
        return self._run("integrate", locals())

    @compiled("nv")
    def difference(
        self,
        q_start: ArrayLike,
        q_end: ArrayLike,
        *,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., nv): the velocity that `integrate` takes from one position to the other in one second."""
        return self._run("difference", locals())

    @compiled("")
    def kinetic_energy(
        self,
        q: ArrayLike,
        v: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(...,), in J, with that of the rotors."""
        return self._run("kinetic_energy", locals())

    @compiled("")
    def potential_energy(
        self,
        q: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(...,), in J: of the springs, and of the moving bodies' height above the origin."""
        return self._run("potential_energy", locals())

    @compiled("3")
    def center_of_mass(
        self,
        q: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., 3): of the moving bodies, in the world."""
        return self._run("center_of_mass", locals())

    @compiled("3 nv")
    def center_of_mass_jacobian(
        self,
        q: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., 3, nv): from v to the velocity of `center_of_mass`, in world axes."""
        return self._run("center_of_mass_jacobian", locals())

    @compiled("6")
    def momentum(
        self,
        q: ArrayLike,
        v: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., 6): the moving bodies' linear momentum, and angular about their centre of mass, in world axes."""
        return self._run("momentum", locals())

    @compiled("6 nv")
    def momentum_matrix(
        self,
        q: ArrayLike,
        *,
        inertias: _Inertias = None,
        out: _Out = None,
        dtype: _DType = None,
        overrides: _Overrides = None,
    ) -> Array:
        """(..., 6, nv): the centroidal momentum matrix, from v to `momentum`."""
        return self._run("momentum_matrix", locals())
