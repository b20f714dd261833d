"""New definitions from one: its derivatives, and its repetition over a horizon."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from torqline._trace.definition import Definition
from torqline._trace.derivatives import Entry, Linearisation
from torqline._trace.jacobians import jacobian
from torqline._trace.loops import Rollout
from torqline._trace.program import check_entries, joined, split
from torqline._trace.scalar import Scalar, Vector
from torqline._trace.tracing import frozen, program_of


def _entries(definition: Definition, names: Sequence[str]) -> list[Entry]:
    arrays = [list(definition.inputs).index(name) for name in names]
    return [
        (array, i) for array, size in zip(arrays, _sizes(definition, names), strict=True) for i in range(size)
    ]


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
        outputs, found = jacobian(program, inputs, _entries(definition, names), forward)
        blocks = split(found, map(math.prod, definition.outputs))
        spans = list(pairwise(accumulate(_sizes(definition, names), initial=0)))
        parts = [[row[start:stop] for row in rows] for rows in blocks for start, stop in spans]
        return [*outputs, *parts] if value else [*parts]

    shapes = [output + definition.inputs[name] for output in definition.outputs for name in names]
    derived = frozen(function, definition.inputs, [*definition.outputs, *shapes] if value else shapes)
    return replace(derived, labels=definition.labels)


def pulled_back(definition: Definition, parameters: Sequence[float], names: Sequence[str]) -> Definition:
    """From the inputs and a cotangent of each output, to the cotangent of each named input."""
    program, count = program_of(definition, parameters), len(definition.inputs)

    def function(*given: Vector) -> list[list[Scalar]]:
        linear = Linearisation(program, given[:count], _entries(definition, names))
        return split(linear.pull_back(joined(given[count:])), _sizes(definition, names))

    cotangents = {f"cotangent {count + i}": shape for i, shape in enumerate(definition.outputs)}
    return frozen(function, {**definition.inputs, **cotangents}, [definition.inputs[name] for name in names])


def pushed_forward(definition: Definition, parameters: Sequence[float], names: Sequence[str]) -> Definition:
    """From the inputs and a tangent of each named input, to the tangent of each output."""
    program, count = program_of(definition, parameters), len(definition.inputs)

    def function(*given: Vector) -> list[list[Scalar]]:
        linear = Linearisation(program, given[:count], _entries(definition, names))
        return split(linear.push_forward(joined(given[count:])), map(math.prod, definition.outputs))

    tangents = {f"tangent {count + i}": definition.inputs[name] for i, name in enumerate(names)}
    return frozen(function, {**definition.inputs, **tangents}, definition.outputs)


def repeated(
    definition: Definition, parameters: Sequence[float], steps: int, state: Sequence[str], each: Sequence[str]
) -> Definition:
    """The first outputs are the next `state`. The inputs in `each`, and all outputs, gain an axis of `steps`."""
    program, names = program_of(definition, parameters), list(definition.inputs)
    fixed = [name for name in names if name not in (*state, *each)]
    in_order = [*state, *each, *fixed]
    output_sizes = list(map(math.prod, definition.outputs))

    def step(*parts: Vector) -> Vector:
        named = dict(zip(in_order, split(joined(parts), _sizes(definition, in_order)), strict=True))
        return joined(program(*(named[name] for name in names)))

    rollout = Rollout(step, [sum(_sizes(definition, group)) for group in (state, each, fixed)], steps)
    check_entries(rollout.results)

    def function(*inputs: Vector) -> list[list[list[Scalar]]]:
        named = dict(zip(names, inputs, strict=True))
        by_name = [split(named[name], _sizes(definition, [name]) * steps) for name in each]
        changing = [values[t] for t in range(steps) for values in by_name]
        operands = joined([*(named[name] for name in state), *changing, *(named[name] for name in fixed)])
        found = split(rollout(*operands), output_sizes * steps)
        return [found[i :: len(output_sizes)] for i in range(len(output_sizes))]

    inputs = {name: (steps, *shape) if name in each else shape for name, shape in definition.inputs.items()}
    outputs = [(steps, *shape) for shape in definition.outputs]
    return replace(frozen(function, inputs, outputs), labels=definition.labels)
