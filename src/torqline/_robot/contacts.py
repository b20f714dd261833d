"""Contacts that the user names, and the way from a call with them to its kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torqline._backends.llvm.entry import Bundle, contents
from torqline._backends.request import Request
from torqline._base.arrays import as_rows, leading_shape
from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, finite, real_array
from torqline._dynamics.contacts import Foot, placed, switched_on
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.spatial import Spatial, Vec
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Mechanism, kept
from torqline._robot.surroundings import Surroundings, check_frame, pack
from torqline._trace.definition import Shape
from torqline._trace.program import split
from torqline._trace.scalar import Vector, dot, maximum

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_ENTRIES = 9  # of a contact: its point, size, normal and friction


@dataclass(frozen=True, eq=False)
class Contact(Bundle):
    """A place where the robot rests on its surroundings: a point on level ground, unless told otherwise.

    Its numbers are data, so they may differ from row to row, and other ones need no new compile.

    Attributes:
        frame: the frame that touches.
        friction: (...,), Coulomb's coefficient. Infinity never slips, and still cannot pull.
        size: (..., 2), in m. It makes a flat foot: a rectangle along the frame's x and y, centred at `point`.
        normal: (..., 3), in world axes: the direction in which the ground pushes.
        point: (..., 3), in m and in the frame.
    """

    frame: str
    friction: ArrayLike = 1.0
    _: KW_ONLY
    size: ArrayLike | None = None
    normal: ArrayLike = (0.0, 0.0, 1.0)
    point: ArrayLike = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        if not isinstance(self.frame, str):
            raise TorqlineError(f"Contact.frame is {self.frame!r}. Give the name of one frame.")
        given = {
            "point": self.point,
            "size": (0, 0) if self.size is None else self.size,
            "normal": self.normal,
        }
        parts = {}
        for name, x in given.items():
            parts[name] = as_rows(
                f"Contact.{name}", finite(f"Contact.{name}", x), (2 if name == "size" else 3,)
            )
        friction = real_array("Contact.friction", self.friction)
        if not (friction >= 0).all():
            raise TorqlineError("Contact.friction is negative or NaN. Give a coefficient of 0 or more.")
        if self.size is not None and not (parts["size"] > 0).all():
            raise TorqlineError("Contact.size must be above zero. For a point, leave it out.")
        if not (length := np.linalg.norm(parts["normal"], axis=-1, keepdims=True)).all():
            raise TorqlineError("Contact.normal is zero, which is no direction. Level ground is (0, 0, 1).")
        parts |= {"normal": parts["normal"] / length, "friction": friction[..., None]}
        leading = leading_shape(parts)
        packed = np.concatenate([np.broadcast_to(x, (*leading, x.shape[-1])) for x in parts.values()], -1)
        for array in (packed, friction, *parts.values()):
            array.flags.writeable = False
        vars(self).update(
            parts | {"friction": friction[()], "size": None if self.size is None else parts["size"]},
            _contents=(self.frame, self.size is not None, packed),
        )


class ContactMotion(NamedTuple):
    """`a` (..., nv), and `forces` (..., k, 6): on the robot at each contact's point, in N, N·m and world axes."""

    a: Array
    forces: Array


class ContactDerivatives(NamedTuple):
    """Of `ContactMotion`, whose values come last. The last axis is that of q, v or tau, and has nv entries.

    `dq`, `dv` and `dtau` (..., nv, nv) are of the acceleration. The others (..., k, 6, nv) are of the forces.
    """

    dq: Array
    dv: Array
    dtau: Array
    forces_dq: Array
    forces_dv: Array
    forces_dtau: Array
    a: Array
    forces: Array


class Impact(NamedTuple):
    """`v` (..., nv) just after, and `impulses` (..., k, 6): at each contact's point, in N·s, N·m·s and world axes."""

    v: Array
    impulses: Array


class ImpactDerivatives(NamedTuple):
    """Of `Impact`, whose values come last. The last axis is that of q or of the v before, and has nv entries.

    `dq` and `dv` (..., nv, nv) are of the velocity after. The others (..., k, 6, nv) are of the impulses.
    """

    dq: Array
    dv: Array
    impulses_dq: Array
    impulses_dv: Array
    v: Array
    impulses: Array


class ContactSetup(NamedTuple):
    """All about a call with contacts that is compiled in."""

    feet: tuple[tuple[str, bool], ...]  # each frame, and whether it is flat
    base: str  # the frame of a floating base, or empty
    switched: bool
    surroundings: Surroundings
    friction: bool

    def unpack(
        self, dynamics: Dynamics, inputs: Sequence[Vector]
    ) -> tuple[Dynamics, list[Foot], dict[str, Any]]:
        """From the kernel's last inputs. The keywords are those of inverse dynamics."""
        count = len(self.feet)
        switches = map(switched_on, inputs[count]) if self.switched else [1.0] * count
        feet = [
            Foot(frame, on, Vec(*x[:3]), x[3:5] if flat else (), Vec(*x[5:8]), x[8])
            for (frame, flat), on, x in zip(self.feet, switches, inputs, strict=False)
        ]
        dynamics, keywords = self.surroundings.unpack(dynamics, inputs[count + self.switched :])
        return dynamics, feet, keywords | {"friction": self.friction}


def checked_contacts(contacts: object) -> Sequence[Contact]:
    listed = [contacts] if isinstance(contacts, Contact) else contacts
    if not (isinstance(listed, list | tuple) and listed and all(isinstance(x, Contact) for x in listed)):
        raise TorqlineError('contacts must be a list of one Contact or more, such as [Contact("left_foot")].')
    return listed


def contact_request(
    mechanism: Mechanism,
    function: Callable[..., Sequence[Any]],
    arguments: Mapping[str, Any],
    inputs: Mapping[str, Shape],
    outputs: Callable[[ContactSetup], Sequence[Shape]],
    result: type[Any] | None = None,
    newton: Callable[..., Sequence[Any]] | None = None,
    **fixed: Any,
) -> Request:
    """For `function(dynamics, *inputs, *more, setup=…, **fixed)`. `arguments` are those of the robot's method."""
    tree, contacts, active = mechanism.tree, checked_contacts(arguments["contacts"]), arguments.get("active")
    feet = tuple((check_frame(tree, x.frame), x.size is not None) for x in contacts)
    surroundings, more = pack(mechanism, arguments)
    base = mechanism.model.floating_base
    friction = mechanism.counts_friction(arguments.get("friction"), surroundings.overrides.has_friction)
    setup = ContactSetup(feet, base.child if base else "", active is not None, surroundings, friction)

    def compiled() -> Function:
        shapes = {**inputs, **{f"contacts[{i}]": (_ENTRIES,) for i in range(len(feet))}}
        shapes |= ({"active": (len(feet),)} if setup.switched else {}) | surroundings.inputs()
        return mechanism.compile(function, shapes, outputs(setup), (), result, newton, setup=setup, **fixed)

    arrays = {name: [arguments[name]] for name in inputs}
    arrays |= {"contacts": [contents(x)[2] for x in contacts], "active": [active] * setup.switched}
    call = call_of(kept(mechanism.functions, (function, setup, *fixed.values()), compiled))
    return Request(call, arrays | more, arguments.get("out"))


def _arguments(
    dynamics: Dynamics, inputs: Sequence[Vector], setup: ContactSetup, name: str, count: int
) -> tuple[Any, ...]:
    """The first `count` inputs are the states and then, if it is given, the damping or the restitution."""
    dynamics, feet, options = setup.unpack(dynamics, inputs[count:])
    states, more = (2, ()) if "impact" in name else (3, (options.get("wrenches", ()), options["friction"]))
    return dynamics, *inputs[:states], inputs[states][0] if count > states else 0.0, feet, setup.base, *more


def _held(dynamics: Dynamics, *inputs: Vector, name: str, **settings: Any) -> Any:
    from torqline._dynamics import contact_derivatives, contacts  # code from the cache needs no algorithm

    module = contact_derivatives if name.endswith("derivatives") else contacts
    function = getattr(module, name.removeprefix("contact_"))
    return function(*_arguments(dynamics, inputs, name=name, **settings))


def _newton(dynamics: Dynamics, motion: Vector, forces: Vector, *inputs: Vector, **settings: Any) -> Any:
    from torqline._dynamics.contact_derivatives import forward_newton, impact_newton

    fixed, varied = (_arguments(dynamics, x, **settings) for x in split(inputs, [len(inputs) // 2] * 2))
    return (impact_newton if settings["name"] == "impact" else forward_newton)(motion, forces, fixed, varied)


_RESULTS = {
    "contact_forward_dynamics": ContactMotion,
    "contact_forward_dynamics_derivatives": ContactDerivatives,
    "impact": Impact,
    "impact_derivatives": ImpactDerivatives,
}


def held_request(mechanism: Mechanism, name: str, arguments: Mapping[str, Any]) -> Request:
    nq, nv, result = mechanism.tree.nq, mechanism.tree.nv, _RESULTS[name]
    inputs: dict[str, Shape] = {x: (nq if x == "q" else nv,) for x in ("q", "v", "tau") if x in arguments}
    varied = len(inputs) * name.endswith("derivatives")
    for option in ("damping", "restitution"):
        value = arguments.get(option)
        if not isinstance(value, int | None) or value:  # a default costs nothing
            inputs[option] = ()

    def outputs(setup: ContactSetup) -> list[Shape]:
        wrenches = len(setup.feet), 6
        return [*[(nv, nv)] * varied, *[(*wrenches, nv)] * varied, (nv,), wrenches]

    newton = None if varied else _newton
    return contact_request(
        mechanism, _held, arguments, inputs, outputs, result, newton, name=name, count=len(inputs)
    )


def _footing(dynamics: Dynamics, q: Vector, v: Vector, *more: Vector, setup: ContactSetup) -> Sequence[Any]:
    velocities, cosines = [], []
    for foot in setup.unpack(dynamics, more)[1]:
        rotation = placed(dynamics, q, foot.frame)[0]
        linear, angular = Spatial.of(dynamics.frame_velocity(q, v, frame=foot.frame))
        velocity = linear + angular.cross(rotation.apply(foot.point))
        cosine = dot(rotation.transposed().z, foot.normal) if foot.size else 1.0
        velocities.append(velocity)
        cosines.append(maximum(cosine, -cosine))
    return velocities, cosines


def footing(mechanism: Mechanism, q: Array, v: Array, contacts: Sequence[Contact]) -> tuple[Array, Array]:
    """The contact points' velocities (..., k, 3); and |cos| of the angle between a flat foot and its ground."""
    given, inputs = {"q": q, "v": v, "contacts": contacts}, {"q": q.shape[-1:], "v": v.shape[-1:]}
    velocities, cosines = contact_request(
        mechanism, _footing, given, inputs, lambda x: [(len(x.feet), 3), (len(x.feet),)]
    ).run()
    return velocities, cosines
