"""New definitions from one: its derivatives, and its repetition over a horizon."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from torqline._trace.definition import Definition
from torqline._trace.derivatives import Linearisation
from torqline._trace.loops import Rollout
from torqline._trace.program import Program, split
from torqline._trace.scalar import Scalar, Vector
from torqline._trace.tracing import frozen, program_of


def _linearised(
    definition: Definition, program: Program, names: Sequence[str], inputs: Sequence[Vector]
) -> Linearisation:
    arrays = [list(definition.inputs).index(name) for name in names]
    return Linearisation(program, inputs, [(array, i) for array in arrays for i in range(len(inputs[array]))])


def _sizes(definition: Definition, names: Sequence[str]) -> list[int]:
    return [math.prod(definition.inputs[name]) for name in names]


def jacobians(
    definition: Definition,
    parameters: Sequence[float],
    names: Sequence[str],
    forward: bool | None,
    value: bool,
) -> Definition:
    """For each output, that with respect to each named input. With `value`, the outputs themselves come first."""
    program = program_of(definition, parameters)

    def function(*inputs: Vector) -> list[object]:
        linear = _linearised(definition, program, names, inputs)
        blocks = split(linear.jacobian(forward), map(math.prod, definition.outputs))
        spans = list(pairwise(accumulate(_sizes(definition, names), initial=0)))
        return [
            *linear.outputs * value,
            *([row[start:stop] for row in rows] for rows in blocks for start, stop in spans),
        ]

    shapes = [output + definition.inputs[name] for output in definition.outputs for name in names]
    derived = frozen(function, definition.inputs, [*list(definition.outputs) * value, *shapes])
    return replace(derived, labels=definition.labels)


def pulled_back(definition: Definition, parameters: Sequence[float], names: Sequence[str]) -> Definition:
    """From the inputs and a cotangent of each output, to the cotangent of each named input."""
    program, count = program_of(definition, parameters), len(definition.inputs)

    def function(*given: Vector) -> list[list[Scalar]]:
        found = _linearised(definition, program, names, given[:count]).pull_back(
            [x for y in given[count:] for x in y]
        )
        return split(found, _sizes(definition, names))

    cotangents = {f"cotangent {count + i}": shape for i, shape in enumerate(definition.outputs)}
    return frozen(function, {**definition.inputs, **cotangents}, [definition.inputs[name] for name in names])


def pushed_forward(definition: Definition, parameters: Sequence[float], names: Sequence[str]) -> Definition:
    """From the inputs and a tangent of each named input, to the tangent of each output."""
    program, count = program_of(definition, parameters), len(definition.inputs)

    def function(*given: Vector) -> list[list[Scalar]]:
        found = _linearised(definition, program, names, given[:count]).push_forward(
            [x for y in given[count:] for x in y]
        )
        return split(found, map(math.prod, definition.outputs))

    tangents = {f"tangent {count + i}": definition.inputs[name] for i, name in enumerate(names)}
    return frozen(function, {**definition.inputs, **tangents}, definition.outputs)


def repeated(
    definition: Definition, parameters: Sequence[float], steps: int, state: Sequence[str], each: Sequence[str]
) -> Definition:
    """The first outputs are the next `state`. The inputs in `each`, and all outputs, gain an axis of `steps`."""
    program, names = program_of(definition, parameters), list(definition.inputs)
    groups = state, each, [name for name in names if name not in (*state, *each)]
    sizes = [_sizes(definition, group) for group in groups]

    def step(*parts: Vector) -> Vector:
        named = {
            name: x
            for group, part, own in zip(groups, parts, sizes, strict=True)
            for name, x in zip(group, split(part, own), strict=True)
        }
        return [x for output in program(*(named[name] for name in names)) for x in output]

    def function(*inputs: Vector) -> list[list[list[Scalar]]]:
        named = dict(zip(names, inputs, strict=True))
        by_step = [split(named[name], [size] * steps) for name, size in zip(each, sizes[1], strict=True)]
        operands = [
            *(named[x] for x in state),
            *(x[t] for t in range(steps) for x in by_step),
            *(named[x] for x in groups[2]),
        ]
        results = Rollout(step, list(map(sum, sizes)), steps)(*(x for vector in operands for x in vector))
        found = split(results, [math.prod(shape) for shape in definition.outputs] * steps)
        return [found[i :: len(definition.outputs)] for i in range(len(definition.outputs))]

    inputs = {name: (steps, *shape) if name in each else shape for name, shape in definition.inputs.items()}
    return replace(
        frozen(function, inputs, [(steps, *shape) for shape in definition.outputs]), labels=definition.labels
    )
