"""From what a user passes to tensors of one dtype."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torqline._backends.call import checked_dtype
from torqline._backends.torch.devices import on_device
from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError

_DTYPES = {8: torch.float64, 4: torch.float32}
_FEW = 16  # a pose's entries


def _tensors_in(values: Sequence[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


def dtype_and_device(values: Sequence[Any], dtype: Any) -> tuple[torch.dtype, torch.device]:
    """Those of the tensors among the values. As in PyTorch, a single number may stay on the CPU."""
    tensors = list(_tensors_in(values))
    if dtype is None:
        floats = {x.dtype for x in tensors if x.dtype.is_floating_point}
        dtype = torch.float32 if floats and torch.float64 not in floats else torch.float64
    elif not isinstance(dtype, torch.dtype):
        dtype = _DTYPES[checked_dtype(dtype).itemsize]
    elif dtype not in _DTYPES.values():
        raise TorqlineError(f"dtype is {dtype}, but must be float64 or float32.")
    devices = {x.device for x in tensors if x.ndim or not x.is_cpu}
    if len(devices) > 1:
        raise TorqlineError(
            f"the tensors are on {' and '.join(sorted(map(str, devices)))}. Move them to one device.",
            code="bad-device",
        )
    return dtype, devices.pop() if devices else torch.device("cpu")


def as_tensor(name: str, value: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Plain numbers stay on the CPU, unless a graph is being traced: that keeps its constants on the device."""
    if isinstance(value, torch.Tensor):
        if value.is_complex() or value.dtype is torch.bool:
            raise TorqlineError(
                f"{name} is a tensor of {value.dtype}, but must hold real numbers.", code="bad-number"
            )
        return value.to(dtype)
    if isinstance(value, torch.SymFloat | torch.SymInt):  # a number that changes, under torch.compile
        return torch.ones((), dtype=dtype, device=device) * value
    if isinstance(value, list | tuple) and any(map(_is_symbolic, value)):
        entries = [as_tensor(name, entry, dtype, device) for entry in value]
        if any(x.shape != entries[0].shape for x in entries):
            shapes = ", ".join(str(tuple(x.shape)) for x in entries)
            raise TorqlineError(
                f"{name} is a list with the shapes {shapes}. Join them into one tensor.", code="bad-shape"
            )
        home = on_device(entries).device
        return torch.stack([_filled(x, home) for x in entries])
    if not torch._C._len_torch_dispatch_stack():  # noqa: SLF001
        device = torch.device("cpu")
    return torch.tensor(np.array(as_rows(name, value, ()), order="C"), dtype=dtype, device=device)


def _filled(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """On the device. A few numbers go there one by one as arguments of kernels, which needs no copy."""
    if tensor.device == device or not 0 < tensor.numel() <= _FEW:
        return tensor.to(device)
    one = torch.ones((), dtype=tensor.dtype, device=device)
    return torch.stack([one * x for x in tensor.flatten()]).view(tensor.shape)


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, torch.Tensor | torch.SymFloat | torch.SymInt)
