"""Runs a call on the memory of tensors, where they are. All have one device and one dtype."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torqline._backends.call import Call
from torqline._backends.gpu.kernel import Matrix, launch
from torqline._backends.request import Request, native
from torqline._base.arrays import Floats
from torqline._base.errors import TorqlineError

_ENTRIES: weakref.WeakKeyDictionary[Call, Callable[..., Any]] = weakref.WeakKeyDictionary()


def execute(call: Call, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    if tensors[0].is_cpu:
        return on_cpu(call, tensors)
    device = tensors[0].device
    if device.type != "cuda" or torch.version.hip:
        raise TorqlineError(
            f"Torqline runs on CPUs and NVIDIA's GPUs, not on {device}. Use tensor.cpu().", code="bad-device"
        )
    return on_gpu(call, tensors, device.index, torch.cuda.current_stream(device).cuda_stream)


def leading_shape(call: Call, tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    rows = call.definition.inputs.values()
    first, *others = (x.shape[: x.ndim - len(row)] for x, row in zip(tensors, rows, strict=True))
    return tuple(first if all(x == first for x in others) else torch.broadcast_shapes(first, *others))


def _entry(call: Call) -> Callable[..., Any]:
    """The native way into the kernel. It does not keep the call alive."""
    weak, names = weakref.proxy(call), list(call.definition.inputs)

    def resolve(*arrays: Floats) -> Request:
        return Request(
            weak, {name: [x] for name, x in zip(names, arrays, strict=True)}, None, arrays[0].dtype
        )

    return native(lambda *arrays: weak.run(arrays, None, arrays[0].dtype), resolve, names, "function")


def on_cpu(call: Call, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """NumPy's arrays and the tensors share their memory, both ways."""
    entry = _ENTRIES.get(call) or _ENTRIES.setdefault(call, _entry(call))
    answer = entry(*[x.numpy(force=True) for x in tensors])
    return [torch.from_numpy(np.asarray(x)) for x in (answer if call.result else [answer])]


def on_gpu(call: Call, tensors: Sequence[torch.Tensor], index: int, stream: int) -> list[torch.Tensor]:
    definition, leading, first = call.definition, leading_shape(call, tensors), tensors[0]
    outputs = [first.new_empty(leading + shape) for shape in definition.outputs]
    if not (rows := math.prod(leading)):
        return outputs
    # A view, unless the leading axes cannot be merged into one.
    matrices = [
        x.resolve_neg().expand(leading + shape).reshape(rows, math.prod(shape))
        for x, shape in zip(
            (*tensors, *outputs), (*definition.inputs.values(), *definition.outputs), strict=True
        )
    ]

    def fetch(chosen: list[int]) -> list[Floats]:
        if first.is_cuda and torch.cuda.is_current_stream_capturing():
            raise TorqlineError(
                "a kernel is checked against the CPU on first use, which a CUDA graph cannot record. "
                "Call it once before the capture, on states that are not all zero."
            )
        return [x[chosen].numpy(force=True) for x in matrices]

    arrays = [Matrix(x.data_ptr(), *x.stride()) for x in matrices]
    launch(call, index, stream, first.element_size(), rows, arrays, fetch)
    return outputs
