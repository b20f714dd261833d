"""The way in: checks a call's arguments, and hands them to autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torqline._backends.call import Call
from torqline._backends.torch.autograd import apply
from torqline._backends.torch.devices import leading_shape
from torqline._backends.torch.dynamo import Compilable
from torqline._backends.torch.tensors import as_tensor, dtype_and_device
from torqline._base import arrays
from torqline._base.labels import in_order

__all__ = ["Compilable", "run"]


def run(call: Call, values: Sequence[Any], dtype: Any) -> Sequence[torch.Tensor]:
    definition = call.definition
    dtype, device = dtype_and_device(values, dtype)
    tensors = []
    for (name, shape), value in zip(definition.inputs.items(), values, strict=True):
        if not (isinstance(value, torch.Tensor) and value.dtype is dtype and value.device == device):
            value = as_tensor(name, in_order(name, value, definition.labels.get(name, ())), dtype, device)
        if shape and value.shape[-len(shape) :] != shape:
            arrays.as_rows(name, _like(value), shape)
        tensors.append(value)
    try:
        leading_shape(call, tensors)
    except RuntimeError:
        named = dict(zip(definition.inputs, map(_like, tensors), strict=True))
        arrays.leading_shape(named, list(map(len, definition.inputs.values())))
        raise
    return apply(call, tensors)


def _like(tensor: torch.Tensor) -> arrays.Floats:
    """An array of its shape, for the checks that explain a wrong one."""
    return np.broadcast_to(0.0, tuple(map(int, tensor.shape)))
