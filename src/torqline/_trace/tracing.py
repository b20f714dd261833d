"""From a user's function on NumPy arrays to a definition, and calls of compiled functions from inside one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from torqline._base.arrays import as_rows, leading_shape
from torqline._base.errors import TorqlineError
from torqline._base.labels import in_order
from torqline._trace.array_functions import Objects, objects
from torqline._trace.definition import Definition, Shape, SmallLoopError, TooLongError, Unrolling
from torqline._trace.faults import report, with_fault
from torqline._trace.kinks import recurved
from torqline._trace.loops import Long, flat_outputs
from torqline._trace.maps import mapped
from torqline._trace.program import Freezing, Played, Program, check_entries, is_traced, joined, split
from torqline._trace.refusals import UntraceableError, recording, refusal, refusing, users_line
from torqline._trace.roots import Solved
from torqline._trace.scalar import RECORDER, Scalar, Vector, recording_by
from torqline._trace.traced import Traced, scalars

# While a function is traced: the names of the entries of each input that it passes on whole as q, v, a or tau.
_LABELS: ContextVar[dict[int, Sequence[str]]] = ContextVar("labels")


def frozen(
    function: Callable[..., Sequence[Any]], inputs: Mapping[str, Shape], outputs: Sequence[Shape]
) -> Definition:
    """`function` takes flat lists of scalars, and is run once."""
    return Definition(Played(Program(function, [math.prod(x) for x in inputs.values()])), inputs, outputs)


def program_of(definition: Definition, parameters: Sequence[float]) -> Program:
    """With the parameters as constants."""
    if isinstance(definition.function, Played):
        return definition.function.program
    return Program(lambda *inputs: _called(definition, parameters, inputs), definition.input_sizes)


def traced_definition(
    function: Callable[..., Any], inputs: Mapping[str, Shape]
) -> tuple[Definition, type[Any] | None]:
    """`function` takes arrays by position. Also returns the kind of tuple that holds its results, if one does."""
    shapes: list[Shape] = []
    kinds: list[type[Any] | None] = []
    labels: dict[str, Sequence[str]] = {}

    def flat(*vectors: Vector) -> list[list[Scalar]]:
        found: dict[int, Sequence[str]] = {}
        arrays = [
            Traced(objects(x).reshape(shape)) for x, shape in zip(vectors, inputs.values(), strict=True)
        ]
        token = _LABELS.set(found)
        try:
            with refusing():
                result = function(*arrays)
        finally:
            _LABELS.reset(token)
        labels.update({name: found[id(x)] for name, x in zip(inputs, arrays, strict=True) if id(x) in found})
        kinds.append(_kind_of_tuple(result))
        results = list(map(_result, result if isinstance(result, tuple) and result else [result]))
        shapes.extend(x.shape for x in results)
        return [x.ravel().tolist() for x in results]

    program = Program(flat, [math.prod(shape) for shape in inputs.values()])
    return Definition(Played(program), inputs, tuple(shapes), labels=labels), kinds[0]


def _kind_of_tuple(result: object) -> type[Any] | None:
    if not isinstance(result, tuple):
        return None
    return type(result) if hasattr(result, "_fields") else tuple


def _result(value: object) -> Objects:
    if isinstance(value, Traced) and value.size:
        return value.entries
    with suppress(UntraceableError, TypeError, ValueError):
        if (array := scalars(value)).size:
            return array
    raise TorqlineError(
        f"the function returned {value!r}. It must return an array, a number, or a tuple of those. Arrays of "
        "different shapes go in one flat tuple, not in a list or a dict."
    )


def _called(
    definition: Definition, parameters: Sequence[float], inputs: Sequence[Vector]
) -> list[list[Scalar]]:
    outputs = _recorded(definition, parameters, inputs)
    if definition.newton is None:
        return outputs
    return split(Solved(definition, tuple(parameters))(*joined([*outputs, *inputs])), map(len, outputs))


def _recorded(
    definition: Definition, parameters: Sequence[float], inputs: Sequence[Vector]
) -> list[list[Scalar]]:
    """Unrolled into the graph that is being recorded if it is short enough, or else as one of its loops."""
    recorder = RECORDER.get()
    assert isinstance(recorder, Freezing)
    if isinstance(definition.function, Played):
        return definition.function.program(*inputs)
    try:
        with recording_by(Unrolling(recorder.graph, definition.repeats)):
            (*outputs, fault), causes = with_fault(definition.function, parameters, *inputs)
    except SmallLoopError:
        return flat_outputs(definition.function(parameters, *inputs))
    except TooLongError:
        results = Long(definition, parameters)(*(x for vector in inputs for x in vector))
        return split(results, map(math.prod, definition.outputs))
    report(fault, causes)
    return flat_outputs(outputs)


@recording
def call_traced(
    definition: Definition, parameters: Sequence[float], values: Sequence[Any], out: object
) -> list[Traced]:
    """A compiled function on traced arrays. Leading axes broadcast, and many rows make a loop."""
    if out is not None:
        raise refusal("out= cannot be compiled", "Use the result")
    named = {
        name: scalars(x if is_traced(x) else in_order(name, x, definition.labels.get(name, ())))
        for name, x in zip(definition.inputs, values, strict=True)
    }
    try:
        for name, shape in definition.inputs.items():
            as_rows(name, np.broadcast_to(0.0, named[name].shape), shape)
        leading = leading_shape(named, list(map(len, definition.inputs.values())))
    except TorqlineError as error:
        raise TorqlineError(error.diagnostic, place=users_line()) from None
    for name, value in zip(named, values, strict=True):
        if name in definition.labels:
            _LABELS.get({})[id(value)] = definition.labels[name]
    count, sizes = math.prod(leading), list(map(math.prod, definition.outputs))
    shapes = {
        name: shape for name, shape in definition.inputs.items() if named[name].size != math.prod(shape)
    }
    check_entries(count * sum([*sizes, *map(math.prod, shapes.values())]))
    whole = [
        np.broadcast_to(named[name], leading + x).reshape(count, math.prod(x)) for name, x in shapes.items()
    ]
    flat = {name: x.ravel().tolist() for name, x in named.items() if name not in shapes}

    def one(row: Vector) -> Vector:
        given = flat | dict(zip(shapes, split(row, map(math.prod, shapes.values())), strict=True))
        inputs = [given[name] for name in named]
        return recurved(joined(_called(definition, parameters, inputs)), joined(inputs))

    rows = [split(x, sizes) for x in mapped(one, np.hstack([np.empty((count, 0)), *whole]).tolist())[0]]
    return [
        Traced(objects([row[i] for row in rows]).reshape(leading + shape))
        for i, shape in enumerate(definition.outputs)
    ]
