"""Any call as one operator of PyTorch, so that a compiler can hold it in a graph."""

from __future__ import annotations

import uuid
from collections.abc import Sequence

import torch

from torqline._backends.call import Call
from torqline._backends.torch.devices import execute, leading_shape, on_device
from torqline._base.errors import TorqlineError

_ALIGNMENT = 16  # bytes; Inductor counts on it
# A graph names its calls by text, and nothing tells when it is gone. So these are kept for good.
_CALLS: dict[str, Call] = {}
_KEYS: dict[Call, str] = {}


def as_operator(call: Call, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    # A random key, so that no graph in PyTorch's cache on disk can name another robot's call.
    key = _KEYS.setdefault(call, uuid.uuid4().hex)
    _CALLS[key] = call
    outputs: Sequence[torch.Tensor] = torch.ops.torqline.call(key, list(tensors))
    return outputs


def _call_of(key: str) -> Call:
    if key not in _CALLS:
        raise TorqlineError(
            "this graph calls Torqline's code in another process. Compile or export it again."
        )
    return _CALLS[key]


def _run(key: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [x.clone() if x.data_ptr() % _ALIGNMENT else x for x in execute(_call_of(key), tensors)]


def _shapes_only(key: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    call, placed = _call_of(key), on_device(tensors)
    return [placed.new_empty(leading_shape(call, tensors) + shape) for shape in call.definition.outputs]


# With no rule of its own for autograd, it refuses to be differentiated. `autograd.apply` has the rules.
torch.library.custom_op(
    "torqline::call", _run, mutates_args=(), schema="(str key, Tensor[] tensors) -> Tensor[]"
).register_fake(_shapes_only)
