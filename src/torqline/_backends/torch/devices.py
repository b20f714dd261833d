"""Runs a call on the memory of tensors, where they are. All have one dtype.

Beside tensors on a GPU, some may be on the CPU: those that were given as plain numbers.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from torqline._backends.call import Call
from torqline._backends.gpu.check import compare, generic_rows, rows_to_check
from torqline._backends.gpu.code import THREADS
from torqline._backends.gpu.kernel import Argument, Matrix, by_value, kernel_for
from torqline._backends.request import Request, native
from torqline._base.arrays import Floats
from torqline._base.errors import TorqlineError

_ENTRIES: weakref.WeakKeyDictionary[Call, Callable[..., Any]] = weakref.WeakKeyDictionary()


def on_device(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """One of them that is on the device where the call runs."""
    for tensor in tensors:
        if not tensor.is_cpu:
            break
    return tensor


def execute(call: Call, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    if (placed := on_device(tensors)).is_cpu:
        return on_cpu(call, tensors)
    device = placed.device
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
    definition, leading, placed = call.definition, leading_shape(call, tensors), on_device(tensors)
    outputs = [placed.new_empty(leading + shape) for shape in definition.outputs]
    if not (rows := math.prod(leading)):
        return outputs
    # One row on the CPU goes with the launch: a copy would wait for the stream, and no graph could record it.
    sizes = definition.input_sizes
    passed = by_value(call, [x.is_cpu and x.numel() == size for x, size in zip(tensors, sizes, strict=True)])
    # A view, unless the leading axes cannot be merged into one.
    inputs = [
        _stored(x if given else x.to(placed.device)).expand(leading + shape).reshape(rows, size)
        for x, given, shape, size in zip(tensors, passed, definition.inputs.values(), sizes, strict=True)
    ]
    results = [x.view(rows, -1) for x in outputs]

    def arguments(matrices: Sequence[torch.Tensor]) -> list[Argument]:
        return [
            x[0].tolist() if given else Matrix(x.data_ptr(), *x.stride())
            for x, given in zip_longest(matrices, passed)
        ]

    arrays = arguments([*inputs, *results])
    kernel = kernel_for(call, index, stream, placed.element_size(), rows, arrays[: len(inputs)])
    kernel.launch(stream, rows, arrays)
    if not kernel.checked:
        # The caller's rows are often zeros, as before a capture. So it also runs on others that are like them.
        count, sample = min(rows, 2 * THREADS), _sample(inputs)
        generic = [
            x[:count] if given else results[0].new_tensor(generic_rows(sample[i], count, i))
            for i, (x, given) in enumerate(zip(inputs, passed, strict=True))
        ]
        found = [x.new_empty(count, x.shape[1]) for x in results]
        kernel.launch(stream, count, arguments([*generic, *found]))
        verdicts = compare(call, sample, _sample(results)), compare(call, _sample(generic), _sample(found))
        for difference, telling in verdicts:
            kernel.difference, kernel.checked = kernel.difference or difference, kernel.checked or telling
        kernel.refuse_if_wrong()
    return outputs


def _stored(tensor: torch.Tensor) -> torch.Tensor:
    """With its values in its memory. Autograd's zeros may have none, and a view may owe a change of sign."""
    return tensor.clone() if tensor._is_zerotensor() else tensor.resolve_neg()  # noqa: SLF001


def _sample(matrices: Sequence[torch.Tensor]) -> list[Floats]:
    """Waits for the stream, and copies some rows to the CPU."""
    return [x[rows_to_check(len(x))].numpy(force=True) for x in matrices]
