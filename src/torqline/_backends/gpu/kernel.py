"""A call on one GPU: compiled and checked on first use, then one launch each time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from torqline._backends.call import Call
from torqline._backends.gpu import driver
from torqline._backends.gpu.check import compare, rows_to_check
from torqline._backends.gpu.code import THREADS, Access, kernel_text
from torqline._backends.gpu.ptx import ptx_of
from torqline._backends.llvm import jit
from torqline._base.arrays import Floats
from torqline._base.errors import TorqlineError

MOST_OPERATIONS = 100_000  # all loops are unrolled, and the driver takes minutes over more


class Matrix(NamedTuple):
    """An array (rows, entries) in a GPU's memory. Its steps count floats."""

    address: int
    down: int
    across: int

    def access(self, width: int) -> Access:
        if not self.down:
            return Access.ONE_ROW
        return Access.DENSE if self.down == width and (self.across == 1 or width == 1) else Access.STRIDED


class _Loaded:
    def __init__(self, call: Call, device: driver.Device, size: int, accesses: Sequence[Access]) -> None:
        with np.errstate(all="ignore"):
            trace, _ = call.definition.unrolled(call.parameters)
        if (count := trace.operation_counts().total()) > MOST_OPERATIONS:
            raise TorqlineError(
                f"this function takes {count:,} operations a row, and a GPU kernel may have {MOST_OPERATIONS:,}. "
                "Call a step in a Python loop in place of a rollout, or move the tensors to the CPU.",
                code="too-large",
            )
        self.function = device.load(ptx_of(kernel_text(trace, size, accesses)))
        self.checked = False
        self.refusal = ""


_LOADED: WeakKeyDictionary[Call, dict[Hashable, _Loaded]] = WeakKeyDictionary()


def launch(
    call: Call,
    index: int,
    stream: int,
    size: int,
    rows: int,
    arrays: Sequence[Matrix],
    fetch: Callable[[list[int]], Sequence[Floats]],
) -> None:
    """Runs on GPU `index`, in floats of `size` bytes. `arrays` are the inputs, then the outputs, which are dense.

    `fetch` waits for the stream, and copies some rows of all the arrays to the CPU. It is called until the kernel
    has agreed with the CPU's. One that once differs is never launched again.
    """
    device, widths = driver.device(index), call.definition.input_sizes
    accesses = tuple(x.access(width) for x, width in zip(arrays, widths, strict=False))
    known, key = _LOADED.setdefault(call, {}), (device, size, accesses)
    if key not in known:
        with jit.LOCK:
            known[key] = known.get(key) or _Loaded(call, device, size, accesses)
    kernel = known[key]
    if not kernel.refusal:
        words = [rows, *(word for array in arrays for word in array)]
        device.launch(kernel.function, -(-rows // THREADS), THREADS, stream, words)
        if not kernel.checked:
            sample = fetch(rows_to_check(rows))
            difference, kernel.checked = compare(call, sample[: len(widths)], sample[len(widths) :])
            kernel.refusal = kernel.refusal or difference
    if kernel.refusal:
        raise TorqlineError(
            f"on GPU {index}, this kernel gave {kernel.refusal}, so it will not be used. Move the tensors to the "
            "CPU, and please report this with the names of the GPU and its driver.",
            code="wrong-kernel",
        )
