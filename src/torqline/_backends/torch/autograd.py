"""A call under autograd and vmap. Its derivatives are calls too, so they can be taken again."""
# PyTorch has no public way to ask which of its transforms are active.
# ruff: noqa: SLF001

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from torqline._backends.call import Call
from torqline._backends.derived import pulled_back, pushed_forward
from torqline._backends.torch.devices import execute, on_device
from torqline._backends.torch.operator import as_operator

Tensors = tuple[torch.Tensor, ...]

_PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})


def apply(call: Call, tensors: Sequence[torch.Tensor]) -> Tensors:
    """The tensors have one dtype, and their leading axes broadcast."""
    rules = _Transformable if torch._C._are_functorch_transforms_active() else _Eager
    outputs: Tensors = rules.apply(call, *tensors)
    return outputs


def _forward(call: Call, *tensors: torch.Tensor) -> Tensors:
    watched = torch._C._len_torch_dispatch_stack() or not _PLAIN.issuperset(map(type, tensors))
    return tuple((as_operator if watched or on_device(tensors).is_meta else execute)(call, tensors))


def _remember(context: Any, call: Call, tensors: Sequence[torch.Tensor]) -> None:
    context.call = call
    context.save_for_backward(*tensors)
    context.save_for_forward(*tensors)
    context.set_materialize_grads(False)


class _Rules(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call, inputs = context.call, context.saved_tensors
        wanted = [i for i, needed in enumerate(context.needs_input_grad[1:]) if needed]
        given = [
            on_device(inputs).new_zeros(shape) if x is None else x
            for x, shape in zip(cotangents, call.definition.outputs, strict=True)
        ]
        gradients: list[torch.Tensor | None] = [None] * len(inputs)
        for i, x in zip(wanted, _derivative(pulled_back(call, wanted), [*inputs, *given]), strict=True):
            gradients[i] = x.sum_to_size(inputs[i].shape).to(inputs[i].device)
        return None, *gradients

    @staticmethod
    def jvp(context: Any, _: None, *tangents: torch.Tensor | None) -> Tensors:
        given = {i: x for i, x in enumerate(tangents) if x is not None}
        inputs = context.saved_tensors
        rates = [x.to(inputs[0].dtype) for x in given.values()]
        return _derivative(pushed_forward(context.call, list(given)), [*inputs, *rates])


class _Eager(_Rules):
    """The older form of a function, which is quicker to call but which torch.func refuses."""

    @staticmethod
    def forward(context: Any, call: Call, *tensors: torch.Tensor) -> Tensors:
        _remember(context, call, tensors)
        return _forward(call, *tensors)


class _Transformable(_Rules):
    forward = staticmethod(_forward)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], _: Tensors) -> None:
        _remember(context, inputs[0], inputs[1:])

    @staticmethod
    def vmap(_: Any, axes: Sequence[int | None], call: Call, *tensors: torch.Tensor) -> tuple[Tensors, int]:
        moved = [
            x[None] if axis is None else x.movedim(axis, 0) for x, axis in zip(tensors, axes[1:], strict=True)
        ]
        return apply(call, _aligned(call, moved)), 0


def _aligned(call: Call, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Each has a new first axis. Axes of size 1 go after it, so that it broadcasts with the others'."""
    ranks = [x.ndim - len(row) for x, row in zip(tensors, call.definition.inputs.values(), strict=True)]
    return [x[(slice(None), *[None] * (max(ranks) - rank))] for x, rank in zip(tensors, ranks, strict=True)]


def _derivative(call: Call, tensors: Sequence[torch.Tensor], level: int = 1) -> Tensors:
    """`apply`, also under the older vmap of is_grads_batched and of torch.autograd.functional's vectorize."""
    if not any(map(torch._C._functorch.is_legacy_batchedtensor, tensors)):
        return apply(call, tensors)
    moved = [torch._remove_batch_dim(x, level, 1, 0) for x in tensors]
    outputs = _derivative(call, _aligned(call, moved), level + 1)
    return tuple(x[0] if len(x) == 1 else torch._add_batch_dim(x, 0, level) for x in outputs)
