"""A function of generic scalars as code that runs over rows. Each form of it is compiled when first needed."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.llvm import jit
from torqline._backends.llvm.ir import Lanes
from torqline._backends.llvm.looped import looped_module
from torqline._backends.llvm.target import Module, Target
from torqline._backends.llvm.unrolled import unrolled_module
from torqline._base.arrays import Floats
from torqline._trace.graph import Trace, flattened, trace
from torqline._trace.tape import Tape

_SECONDS_PER_INSTRUCTION = 0.25e-9  # only to choose how to split a batch
_PLAIN_ROWS = 2048
_ADDRESS, _COUNT = ctypes.c_void_p, ctypes.c_int64
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, _ADDRESS, _ADDRESS, _ADDRESS, _COUNT, _COUNT)


class Code(NamedTuple):
    """Machine code for blocks of `lanes.width` rows. `rows.kernel_function` says how `run` is called."""

    lanes: Lanes
    module: Module
    native: jit.NativeFunction
    run: Callable[..., float]

    @property
    def seconds_per_row(self) -> float:
        return (self.module.instructions + 20) * _SECONDS_PER_INSTRUCTION / self.lanes.width

    def table(self, parameters: Sequence[float]) -> Floats:
        dtype = np.dtype(f"f{self.lanes.size}")
        with np.errstate(all="ignore"):
            values = np.array(self.module.table(parameters), dtype).repeat(self.module.repeats)
        room = np.empty(len(values) + 64, dtype)
        aligned = room[-room.ctypes.data % 64 // dtype.itemsize :][: len(values)]
        aligned[:] = values
        return aligned


class Kernel:
    """`function(parameters, *inputs)` takes lists of scalars and returns its outputs, then its fault.

    A fault is 0, or a positive code for what made a row meaningless. `inputs` gives the name and length of each
    input, `outputs` the shape of each output. A `looped` kernel repeats its steps instead of unrolling them.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        parameters: int,
        inputs: Mapping[str, int],
        outputs: Sequence[tuple[int, ...]],
        looped: bool = False,
    ) -> None:
        self.inputs = dict(inputs)
        self.outputs = tuple(outputs)
        self._function = function
        self._parameters = parameters
        self._looped = looped
        self._codes: dict[tuple[Target, Lanes], Code] = {}

    def module(self, target: Target, lanes: Lanes) -> Module:
        # Recorded anew for each form: a kept graph would take many times the memory of its code.
        sizes = list(self.inputs.values())
        if self._looped:
            tape = Tape(self._function, self._parameters, sizes)
            self._check(tape)
            return looped_module(tape, target, lanes)
        recorded = trace(self._function, self._parameters, sizes)
        self._check(recorded)
        return unrolled_module(recorded, target, lanes)

    def _check(self, recorded: Trace | Tape) -> None:
        """Code that wrote other sizes than were allocated would corrupt memory."""
        found, stated = [len(output) for output in recorded.outputs], [int(np.prod(x)) for x in self.outputs]
        if found != [*stated, 1]:
            raise ValueError(f"the outputs have {found[:-1]} entries, but their shapes say {stated}")

    def code(self, target: Target, lanes: Lanes) -> Code:
        with jit.LOCK:
            if (target, lanes) not in self._codes:
                module = self.module(target, lanes)
                native = jit.NativeFunction(module.text, "kernel", target)
                self._codes[target, lanes] = Code(
                    lanes, module._replace(text=""), native, _SIGNATURE(native.address)
                )
            return self._codes[target, lanes]

    def run_plain(
        self, parameters: Sequence[float], inputs: Sequence[Floats], outputs: Sequence[Floats]
    ) -> float:
        """The function itself, on NumPy's columns. Arrays are (rows, entries); an input may have one row."""
        worst = 0.0
        for first in range(0, len(outputs[0]), _PLAIN_ROWS):
            rows = slice(first, first + _PLAIN_ROWS)
            columns = [
                x[0].tolist() if len(x) == 1 else list(x[rows].T.astype(float, order="C")) for x in inputs
            ]
            with np.errstate(all="ignore"):
                *results, fault = self._function(list(parameters), *columns)
                for output, result in zip(outputs, results, strict=True):
                    for column, value in enumerate(flattened(result)):
                        output[rows, column] = value
            worst = max(worst, float(np.max(fault)))
        return worst
