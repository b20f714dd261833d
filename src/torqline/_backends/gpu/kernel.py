"""A call on one GPU: compiled and checked on first use, then one launch each time."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from ctypes import c_double, c_int64
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from torqline._backends.call import Call
from torqline._backends.gpu import driver
from torqline._backends.gpu.code import THREADS, Access, kernel_text
from torqline._backends.gpu.ptx import libdevice, ptx_of
from torqline._backends.llvm import jit
from torqline._backends.waiting import compiling
from torqline._base.errors import TorqlineError
from torqline._trace.definition import Definition
from torqline._trace.graph import Graph

MOST_OPERATIONS = 100_000  # all loops are unrolled, and the driver takes minutes over more
_MOST_WORDS = 512  # a kernel's arguments may fill 4 KiB


class Matrix(NamedTuple):
    """An array (rows, entries) in a GPU's memory. Its steps count floats."""

    address: int
    down: int
    across: int


Argument = Matrix | Sequence[float]  # or the one row of an input that comes by value


def by_value(call: Call, offered: Sequence[bool]) -> list[bool]:
    """Which of the offered inputs fit among the kernel's arguments. The shortest go first."""
    widths, chosen = call.definition.input_sizes, [False] * len(offered)
    words = 1 + len(Matrix._fields) * (len(widths) + len(call.definition.outputs))
    for width, i in sorted((x, i) for i, x in enumerate(widths) if offered[i]):
        words += width - len(Matrix._fields)
        chosen[i] = words <= _MOST_WORDS
    return chosen


def _access(array: Argument, rows: int, width: int) -> Access:
    if not isinstance(array, Matrix):
        return Access.BY_VALUE
    if rows < THREADS or array.down <= 1:  # too few for a tile; or one row, or columns that are contiguous
        return Access.DIRECT
    return Access.DENSE if (array.down, array.across) == (width, 1) else Access.STRIDED


def _check_length(operations: int) -> None:
    if operations > MOST_OPERATIONS:
        raise TorqlineError(
            f"this function takes more than the {MOST_OPERATIONS:,} operations a row that a GPU kernel may have.",
            code="too-large",
            fix="Call a step in a Python loop in place of a rollout, or move the tensors to the CPU.",
        )


class _ShortGraph(Graph):
    """Stops a long rollout early. It leaves room for constants, and for work that no result needs."""

    def node(self, operation: str, operands: tuple[Any, ...]) -> int:
        _check_length(len(self.nodes) // 4)
        return super().node(operation, operands)


def ptx_for(call: Call, size: int, accesses: Sequence[Access]) -> str:
    """From the cache if it is there. The driver keeps what it makes of the PTX in a cache of its own."""
    return jit.kept(_ptx, call.definition, call.parameters, size, [x.name for x in accesses], libdevice())


def _ptx(
    definition: Definition, parameters: Sequence[float], size: int, accesses: list[str], library: bytes
) -> str:
    with np.errstate(all="ignore"):
        trace, _ = definition.unrolled(parameters, _ShortGraph())
    _check_length(trace.operation_counts().total())
    return ptx_of(kernel_text(trace, size, [Access[x] for x in accesses]), library)


class GpuKernel:
    """`checked` once it has agreed with the CPU's. One that has a `difference` from that is never launched again."""

    def __init__(self, call: Call, device: driver.Device, size: int, accesses: Sequence[Access]) -> None:
        with compiling():
            self._device, self._function = device, device.load(ptx_for(call, size, accesses))
        self.checked, self.difference = False, ""

    def launch(self, stream: int, rows: int, arrays: Sequence[Argument]) -> None:
        """Returns at once. The arrays must suit the accesses that it was made for."""
        self.refuse_if_wrong()
        if not self.checked:
            _refuse_capture(self._device, stream)
        words = [c_int64(x) if isinstance(x, int) else c_double(x) for array in arrays for x in array]
        self._device.launch(self._function, -(-rows // THREADS), THREADS, stream, [c_int64(rows), *words])

    def refuse_if_wrong(self) -> None:
        if self.difference:
            raise TorqlineError(
                f"on GPU {self._device.index}, this kernel gave {self.difference}, so it will not be used. Move the "
                "tensors to the CPU, and please report this with the names of the GPU and its driver.",
                code="wrong-kernel",
            )


def _refuse_capture(device: driver.Device, stream: int) -> None:
    if device.is_capturing(stream):
        raise TorqlineError(
            "a kernel is checked against the CPU on first use, which a CUDA graph cannot record.",
            code="unchecked-kernel",
            fix="Make the same call once before the capture, and its backward pass if that is captured too.",
        )


_LOADED: WeakKeyDictionary[Call, dict[Hashable, GpuKernel]] = WeakKeyDictionary()


def kernel_for(
    call: Call, index: int, stream: int, size: int, rows: int, inputs: Sequence[Argument]
) -> GpuKernel:
    """For GPU `index`, floats of `size` bytes, inputs that lie as these do, and dense outputs."""
    device, definition = driver.device(index), call.definition
    accesses = (
        *(_access(x, rows, width) for x, width in zip(inputs, definition.input_sizes, strict=True)),
        *[Access.DIRECT if rows < THREADS else Access.DENSE] * len(definition.outputs),
    )
    known, key = _LOADED.setdefault(call, {}), (device, size, accesses)
    if key not in known:
        _refuse_capture(device, stream)
        with jit.LOCK:
            known[key] = known.get(key) or GpuKernel(call, device, size, accesses)
    return known[key]
