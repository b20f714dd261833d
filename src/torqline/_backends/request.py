"""From the arguments of a Python call to a kernel, and how the native entry learns to go there alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.call import Call, checked_dtype, layout_of
from torqline._backends.llvm.entry import Bundle, Plans, built_in, contents
from torqline._backends.llvm.entry_code import WORTH_READING_IN_PLACE
from torqline._backends.llvm.rows import Layout
from torqline._trace.program import is_traced

_MOST_PLANS = 256
_SETTINGS = (type(None), bool, int, str, type, np.dtype, np.bool_)  # immutable, so they can be part of a key


class Request(NamedTuple):
    """What one call asks for. `arrays` holds the kernel's inputs in order, under the parameter that gave each."""

    call: Call
    arrays: Mapping[str, Sequence[Any]]
    out: Any = None
    dtype: Any = None

    @property
    def values(self) -> list[Any]:
        return [value for given in self.arrays.values() for value in given]

    def run(self) -> Any:
        values = self.values
        if is_traced(values):
            from torqline._trace.tracing import call_traced

            outputs = call_traced(self.call.definition, self.call.parameters, values, self.out)
            return tuple.__new__(self.call.result, outputs) if self.call.result else outputs[0]
        return self.call.run(values, self.out, self.dtype)


def native(
    fallback: Callable[..., Any],
    resolve: Callable[..., Request],
    parameters: Sequence[str],
    name: str,
    doc: str = "",
) -> Callable[..., Any]:
    """A built-in function that acts as `fallback` does. `resolve` takes the same arguments, named `parameters`."""
    plans = Plans()

    def learn(key: tuple[Any, ...], /, *arguments: Any, **keywords: Any) -> Any:
        answer = fallback(*arguments, **keywords)
        given = dict(zip(parameters, arguments, strict=False)) | keywords
        found = {name: _arrays_in(value) for name, value in given.items()}
        if len(plans) < _MOST_PLANS and None not in found.values():
            plans.add(key, _plan(resolve(*arguments, **keywords), found))
        return answer

    return built_in(plans, fallback, lambda key: partial(learn, key), name, doc)


def _arrays_in(value: Any) -> Any:
    """Those that the entry finds in an argument, or None if the argument cannot be part of a key."""
    if type(value) in (np.ndarray, float, np.float64):
        return [value]
    if isinstance(value, Bundle):
        return _arrays_in(contents(value))
    if type(value) is dict:
        return _arrays_in(list(value.items()))
    if type(value) is list or isinstance(value, tuple):
        inner = [_arrays_in(item) for item in value]
        return None if None in inner else [array for arrays in inner for array in arrays]
    return [] if isinstance(value, _SETTINGS) else None


def _as_read(array: Any) -> Layout:
    """The layout in which the entry hands an array to a kernel. It gathers a short one."""
    short = array.itemsize == 8 and array.ndim in (1, 2) and len(array) < WORTH_READING_IN_PLACE
    return Layout(8) if short else layout_of(array)


def _plan(request: Request, found: Mapping[str, list[Any]]) -> Any:
    """None unless the kernel takes exactly the arrays that the entry finds."""
    outs = (
        []
        if request.out is None
        else list(request.out)
        if isinstance(request.out, list | tuple)
        else [request.out]
    )
    wanted = {**request.arrays, "out": outs}
    for name in {*wanted, *found}:
        if list(map(id, wanted.get(name, ()))) != list(map(id, found.get(name, ()))):
            return None
    dtype, layouts = checked_dtype(request.dtype), [_as_read(np.asarray(value)) for value in request.values]
    if outs and (
        any(layout.free_axis >= 0 for layout in layouts)
        or any(_as_read(x) != (dtype.itemsize, -1) for x in outs)
    ):
        return None
    places = [(name, i) for name, arrays in found.items() for i in range(len(arrays))]
    sources = [places.index((name, i)) for name, arrays in wanted.items() for i in range(len(arrays))]
    return request.call.descriptor(dtype, tuple(layouts)).plan(sources, request.call)
