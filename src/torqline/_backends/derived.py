"""The derivatives of a call, as calls. They can be differentiated again, and all frameworks share their code."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from weakref import WeakKeyDictionary

from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._backends.llvm import jit
from torqline._trace import transforms
from torqline._trace.definition import Definition

_DERIVED: WeakKeyDictionary[Call, dict[Hashable, Call]] = WeakKeyDictionary()


def _derived(call: Call, transform: Callable[..., Definition], wanted: Sequence[int]) -> Call:
    with jit.LOCK:
        known, key = _DERIVED.setdefault(call, {}), (transform, *wanted)
        if key not in known:
            names = list(call.definition.inputs)
            definition = transform(call.definition, call.parameters, [names[i] for i in wanted])
            known[key] = Call(Kernel(definition), (), tuple)
        return known[key]


def pulled_back(call: Call, wanted: Sequence[int]) -> Call:
    """From the inputs and a cotangent of each output, to the cotangents of the inputs at the `wanted` places."""
    return _derived(call, transforms.pulled_back, wanted)


def pushed_forward(call: Call, wanted: Sequence[int]) -> Call:
    """From the inputs and tangents of those at the `wanted` places, to the tangent of each output."""
    return _derived(call, transforms.pushed_forward, wanted)
