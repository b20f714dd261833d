"""A call as a primitive of JAX, with its rules for derivatives, batches and compilation.

All operands have one dtype. Each has either the same leading axes as the results, or none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from torqline._backends.call import Call
from torqline._backends.derived import pulled_back, pushed_forward
from torqline._backends.jax.routes import through_ffi, through_python
from torqline._trace.definition import Shape


class Work(NamedTuple):
    """A call, or its derivative by the inputs at the `wanted` places.

    A derivative takes the call's inputs, then tangents or cotangents. It is linear in those, and its transpose is
    the derivative in the other direction. It is recorded only when needed: a gradient never needs the forward one.
    """

    call: Call
    wanted: tuple[int, ...] = ()
    reverse: bool = False

    def __repr__(self) -> str:
        derivative = f", {'reverse' if self.reverse else 'forward'} by {self.wanted}" * bool(self.wanted)
        return f"({', '.join(self.call.definition.inputs)}){derivative}"

    def shapes(self) -> tuple[list[Shape], list[Shape]]:
        """Of one row of the operands, and of the results."""
        inputs, outputs = list(self.call.definition.inputs.values()), list(self.call.definition.outputs)
        tangents = [inputs[i] for i in self.wanted]
        return (inputs + outputs, tangents) if self.reverse else (inputs + tangents, outputs)

    def leading(self, operands: Sequence[Any]) -> list[Shape]:
        return [x.shape[: x.ndim - len(row)] for x, row in zip(operands, self.shapes()[0], strict=True)]

    def as_call(self) -> Call:
        derive = pulled_back if self.reverse else pushed_forward
        return derive(self.call, self.wanted) if self.wanted else self.call


_PRIMITIVE = Primitive("torqline")
_PRIMITIVE.multiple_results = True


def bind(work: Work, operands: Sequence[Any]) -> list[Any]:
    """Leading axes broadcast."""
    own = work.leading(operands)
    leading = jnp.broadcast_shapes(*own)
    whole = [
        x if axes in ((), leading) else jnp.broadcast_to(x, leading + x.shape[len(axes) :])
        for x, axes in zip(operands, own, strict=True)
    ]
    # Under shard_map, the cast's transpose sums a shared operand's gradient over the devices.
    varying = [jax.typeof(x).manual_axis_type.varying for x in whole]
    lacking = [tuple(frozenset().union(*varying) - axes) for axes in varying]
    whole = [
        jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in zip(whole, lacking, strict=True)
    ]
    return list(_PRIMITIVE.bind(*whole, work=work))


def _abstract(*operands: Any, work: Work) -> list[Any]:
    leading = max(work.leading(operands), key=len)
    like = operands[0]
    unsplit = like.sharding.update(spec=jax.P())
    return [
        like.update(shape=leading + shape, sharding=unsplit, weak_type=False) for shape in work.shapes()[1]
    ]


def _lowered(route: Callable[..., Sequence[Any]], *operands: Any, work: Work) -> list[Any]:
    leading, (inputs, outputs) = max(work.leading(operands), key=len), work.shapes()
    if not math.prod(leading):
        return [jnp.zeros(leading + shape, operands[0].dtype) for shape in outputs]
    flat = [x.reshape(-1, math.prod(shape)) for x, shape in zip(operands, inputs, strict=True)]
    results = route(work.as_call(), flat, math.prod(leading))
    return [x.reshape(leading + shape) for x, shape in zip(results, outputs, strict=True)]


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, work: Work) -> tuple[list[Any], list[Any]]:
    results = bind(work, operands)
    wanted = tuple(i for i, x in enumerate(tangents) if type(x) is not ad.Zero)
    if not wanted:
        return results, [jnp.zeros_like(x) for x in results]
    return results, bind(Work(work.as_call(), wanted), [*operands, *(tangents[i] for i in wanted)])


def _transpose(cotangents: Sequence[Any], *operands: Any, work: Work) -> list[Any]:
    count = len(work.call.definition.inputs)
    inputs, linear = operands[:count], operands[count:]
    if any(map(ad.is_undefined_primal, inputs)):
        raise TypeError("this function is not linear in its inputs, so it has no transpose. Use jax.vjp.")
    found = bind(work._replace(reverse=not work.reverse), [*inputs, *map(ad.instantiate_zeros, cotangents)])
    # An operand that all rows share gets the sum of their cotangents.
    return [None] * count + [
        y.sum(tuple(range(y.ndim - x.aval.ndim))) if ad.is_undefined_primal(x) else None
        for x, y in zip(linear, found, strict=True)
    ]


def _batched(
    operands: Sequence[Any], axes: Sequence[int | None], *, work: Work
) -> tuple[list[Any], list[int]]:
    """The mapped axis becomes the first of the leading ones."""
    rows = work.shapes()[0]
    ranks = [
        x.ndim - len(row) - (axis is not None) for x, row, axis in zip(operands, rows, axes, strict=True)
    ]
    moved = [
        x if axis is None else jnp.expand_dims(jnp.moveaxis(x, axis, 0), range(1, 1 + max(ranks) - rank))
        for x, axis, rank in zip(operands, axes, ranks, strict=True)
    ]
    results = bind(work, moved)
    return results, [0] * len(results)


_PRIMITIVE.def_impl(partial(xla.apply_primitive, _PRIMITIVE))
_PRIMITIVE.def_abstract_eval(_abstract)
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batched
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(partial(_lowered, through_ffi)), platform="cpu")
# The callback belongs to the program that it is in, so its lowering cannot be shared.
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(partial(_lowered, through_python)), cacheable=False)
