"""From a call of a robot's method to its kernel: the one table of methods, and their native entries."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from types import MethodType, SimpleNamespace
from typing import Any, TypeVar, cast

from torqline._backends.request import Request, native
from torqline._base.errors import TorqlineError
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.tree import Tree
from torqline._robot.contacts import forward_request
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Mechanism, kept
from torqline._robot.results import (
    ForwardDerivatives,
    InverseDerivatives,
    JointLoads,
    PassiveMotion,
    TorqueTerms,
)
from torqline._robot.surroundings import Surroundings, check_axes, check_frame, pack
from torqline._trace.definition import Shape
from torqline._trace.scalar import Vector

_Method = TypeVar("_Method", bound=Callable[..., Any])

# The outputs of each method of `Dynamics` that users can call: their shapes, and the tuple that holds several.
METHODS: dict[str, tuple[str, type[Any] | None]] = {
    "inverse_dynamics": ("nv", None),
    "forward_dynamics": ("nv", None),
    "torque_terms": ("nv, nv, nv, nv, nv, nv", TorqueTerms),
    "joint_loads": ("bodies 6, 6", JointLoads),
    "gravity_torque": ("nv", None),
    "spring_torque": ("nv", None),
    "friction_torque": ("nv", None),
    "mass_matrix": ("nv nv", None),
    "inverse_mass_matrix": ("nv nv", None),
    "coriolis_matrix": ("nv nv", None),
    "inverse_dynamics_derivatives": ("nv nv, nv nv, nv nv", InverseDerivatives),
    "forward_dynamics_derivatives": ("nv nv, nv nv, nv nv", ForwardDerivatives),
    "regressor": ("nv parameters", None),
    "pose": ("4 4", None),
    "jacobian": ("6 nv", None),
    "frame_velocity": ("6", None),
    "frame_acceleration": ("6", None),
    "pose_error": ("6", None),
    "integrate": ("nq", None),
    "difference": ("nv", None),
    "kinetic_energy": ("", None),
    "potential_energy": ("", None),
    "center_of_mass": ("3", None),
    "center_of_mass_jacobian": ("3 nv", None),
    "momentum": ("6", None),
}
# With those that are about loops.
ALL_METHODS = METHODS | {
    "loop_loads": ("loops 6", None),
    "passive_motion": ("passive_q, passive_v, passive_v", PassiveMotion),
    "assembly_margin": ("", None),
}
_NOT_OPTIONS = ("self", "wrenches", "base", "inertias", "out", "dtype")
_CHECKS: dict[str, Callable[[Mechanism, Any], Hashable]] = {
    "friction": Mechanism.counts_friction,
    "frame": lambda mechanism, x: check_frame(mechanism.tree, x),
    "axes": lambda _, x: check_axes(x),
}
_OPTIONAL = {"friction_torque": ("load", "q"), "passive_motion": ("v", "a")}  # inputs that may be left out
_FIXED_SHAPES: dict[str, Shape] = {"dt": (), "target": (4, 4)}


@cache
def input_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The vectors that a function of a `Dynamics` takes: its other positional parameters that have no default."""
    _, *parameters = inspect.signature(function).parameters.values()
    return tuple(x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD and x.default is x.empty)


def input_shapes(tree: Tree, name: str) -> dict[str, Shape]:
    return _shapes(tree, input_names(getattr(Dynamics, name)))


def _shapes(tree: Tree, names: Iterable[str]) -> dict[str, Shape]:
    return {x: _FIXED_SHAPES.get(x, (tree.nq if x.startswith("q") else tree.nv,)) for x in names}


def _output_shapes(tree: Tree, name: str) -> list[Shape]:
    sizes = {"nq": tree.nq, "nv": tree.nv, "bodies": len(tree.listed), "parameters": 10 * len(tree.listed)}
    if loops := tree.loops:
        sizes |= {"passive_q": loops.cut.nq - tree.nq, "passive_v": loops.cut.nv - tree.nv}
        sizes |= {"loops": len(loops.closure.loops)}
    if not sizes.get({"loop_loads": "loops", "passive_motion": "passive_q"}.get(name, "nq")):
        raise TorqlineError(f"{name} is for a robot with loops, and this one has none.", code="no-loops")
    return [tuple(int(sizes.get(x, x)) for x in shape.split()) for shape in ALL_METHODS[name][0].split(",")]


def _method(
    dynamics: Dynamics,
    *inputs: Vector,
    name: str,
    names: tuple[str, ...],
    surroundings: Surroundings,
    **options: Any,
) -> Sequence[Any]:
    shapes = _shapes(dynamics.tree, names).values()
    dynamics, keywords = surroundings.unpack(dynamics, inputs[len(shapes) :])
    arguments = {x: own if shape else own[0] for x, own, shape in zip(names, inputs, shapes, strict=False)}
    results = getattr(dynamics, name)(**arguments, **keywords, **options)
    return results if ALL_METHODS[name][1] else [results]


def request(mechanism: Mechanism, name: str, arguments: Mapping[str, Any]) -> Request:
    """`arguments` are those of the robot's method. What is not an array goes to the method of `Dynamics`."""
    if name == "contact_forward_dynamics":
        return forward_request(mechanism, arguments)
    tree, options = mechanism.tree, dict(arguments)
    _, wrenches, base, inertias, out, dtype = (options.pop(x, None) for x in _NOT_OPTIONS)
    arrays = {x: [options.pop(x, None)] for x in input_names(getattr(Dynamics, name))}
    arrays |= {x: [value] for x in _OPTIONAL.get(name, ()) if (value := options.pop(x, None)) is not None}
    if base is not None and mechanism.model.floating_base:
        raise TorqlineError("base= moves the mount of a fixed robot. A floating base moves by q, v and a.")
    options = {option: _CHECKS[option](mechanism, value) for option, value in options.items()}
    surroundings, more = pack(tree, wrenches, base, inertias)

    def function() -> Function:
        shapes = _shapes(tree, arrays) | surroundings.inputs(tree), _output_shapes(tree, name)
        settings = {"name": name, "names": tuple(arrays), "surroundings": surroundings, **options}
        return mechanism.compile(_method, *shapes, (), ALL_METHODS[name][1], **settings)

    call = call_of(kept(mechanism.functions, (name, tuple(arrays), surroundings, *options.items()), function))
    return Request(call, arrays | more, out, dtype)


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


def compiled(method: _Method) -> _Method:
    return cast(_Method, _CompiledMethod(method))
