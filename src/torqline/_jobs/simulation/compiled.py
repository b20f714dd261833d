"""A user's compiled function as the controller. It is recorded into the same kernel as the plant."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torqline._backends.call import Call
from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError, in_words, listed, unknown_name
from torqline._base.labels import in_order
from torqline._base.numbers import Array, finite
from torqline._robot.arguments import by_axis, joint_sizes
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Kernels, Mechanism
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.loops import flat_outputs
from torqline._trace.scalar import Scalar, Vector

_STATE = ("t", "q", "v")
_TARGETS = ("q_desired", "v_desired", "a_desired")

# Code that holds a user's function is kept apart from the robot's own, and is freed with that function.
_MECHANISMS: WeakKeyDictionary[Function, Mechanism] = WeakKeyDictionary()


def _key(name: str) -> str:
    """The step's input for an argument. A user's own names must not clash with the step's."""
    return name if name in _TARGETS else f"parameters[{name!r}]"


class Compiled(NamedTuple):
    """A user's function in the step. In the key of a kernel, it equals only the same function."""

    call: Call

    @property
    def inputs(self) -> dict[str, int]:
        """What the step must take for it."""
        shapes = self.call.definition.inputs
        return {_key(name): math.prod(shape) for name, shape in shapes.items() if name not in _STATE}

    def __call__(self, t: Scalar, q: Vector, v: Vector, given: Mapping[str, Vector]) -> Vector:
        definition, state = self.call.definition, {"t": [t], "q": q, "v": v}
        inputs = [list(state[x] if x in state else given[_key(x)]) for x in definition.inputs]
        return flat_outputs(definition.function(self.call.parameters, *inputs))[0]


def mechanism_for(function: Function, plant: Robot) -> Mechanism:
    """The plant's, with a table of kernels that belongs to this function."""
    own, last = mechanism_of(plant), _MECHANISMS.get(function)
    if last is None or last.model is not own.model:
        kernels = last.kernels if last and last.tree == own.tree else Kernels(own.tree)
        last = _MECHANISMS[function] = Mechanism(own.model, kernels)
    return last


def fitted(function: Function, plant: Robot, has_motion: bool) -> Compiled:
    """Checks that its result, and the arguments that the simulator gives it, fit the plant."""
    positions, axes = joint_sizes(plant)
    sizes = dict(zip((*_STATE, *_TARGETS), (1, plant.nq, plant.nv, positions, axes, axes), strict=True))
    model, labels = model_of(plant), call_of(function).definition.labels
    for name, shape in function.inputs.items():
        if name not in sizes:
            continue
        if name in _TARGETS and not has_motion:
            raise TorqlineError(
                f"the controller takes {name}, so it needs a motion. Pass a Trajectory as motion=."
            )
        if (shape or (1,)) != (sizes[name],):
            raise TorqlineError(
                f"the controller's {name} has shape {shape}, which does not fit {plant.name}. Compile it with "
                f"{name}={'()' if name == 't' else sizes[name]}."
            )
        own = (model.position_names if name[0] == "q" else model.velocity_names)[-sizes[name] :]
        if sorted(theirs := labels.get(name, ())) == sorted(own) and list(theirs) != list(own):
            raise TorqlineError(
                f"the controller takes {name} in the order {listed(theirs)}; the plant has {listed(own)}. Load "
                "both robots with the same order of joints."
            )
    if [shape or (1,) for shape in function.outputs] not in ([(axes,)], [(plant.nv,)]):
        raise TorqlineError(
            f"the controller returns the shapes {function.outputs}. It must return one array, with a torque for "
            f"each joint axis: shape ({axes},)."
        )
    return Compiled(call_of(function))


def own_arguments(controller: object, plant: Robot, parameters: Any) -> dict[str, Array]:
    """(..., entries) for each argument of a compiled controller that the simulator does not give."""
    if not isinstance(controller, Function):
        if parameters is not None:
            raise TorqlineError("parameters= is for a controller from torqline.compile. Leave it out.")
        return {}
    parameters = {} if parameters is None else parameters
    if not isinstance(parameters, Mapping):
        raise TorqlineError('parameters must map the names of arguments to values, as in {"kp": 100}.')
    shapes = {name: x for name, x in controller.inputs.items() if name not in (*_STATE, *_TARGETS)}
    for name in parameters:
        if name not in shapes:
            raise TorqlineError(f"parameters: {unknown_name('argument', name, shapes)}", code="unknown-name")
    if missing := [name for name in shapes if name not in parameters]:
        raise TorqlineError(
            f"the controller takes {in_words(missing)}, but the simulator gives only "
            f"{in_words((*_STATE, *_TARGETS))}. Use those names, or give a value, as in "
            f"parameters={{{missing[0]!r}: ...}}."
        )
    found, labels = {}, call_of(controller).definition.labels
    for name, shape in shapes.items():
        value = parameters[name]
        value = in_order(name, value, labels[name]) if name in labels else by_axis(plant, name, value)
        array = as_rows(name, finite(name, value), shape)
        found[_key(name)] = array.reshape(*array.shape[: array.ndim - len(shape)], math.prod(shape))
    return found
