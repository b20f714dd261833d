"""A kernel with its parameters, called on arrays: broadcasting, `out=`, threads and faults."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from torqline._backends.kernel import Code, Kernel
from torqline._backends.llvm import jit
from torqline._backends.llvm.entry import Descriptor
from torqline._backends.llvm.looped import OUT_OF_MEMORY
from torqline._backends.threads import WORTH_SHARING, share
from torqline._base.arrays import Floats, allocate, as_rows, check_memory, check_out, leading_shape
from torqline._base.errors import TorqlineError

_WORTH_RELEASING_GIL = 10e-6  # s


def _words(values: Sequence[int]) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)


def _dense(array: Floats) -> Floats:
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


class Call:
    """`run(*inputs, out=None)` gives the one output, or all of them as a `result`, which is a kind of tuple.

    `explain` turns a fault into a message.
    """

    def __init__(
        self,
        kernel: Kernel,
        parameters: Sequence[float],
        explain: Callable[[int], str],
        result: type[tuple[Any, ...]] = tuple,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self._kernel = kernel
        self._parameters = parameters
        self._explain = explain
        self._result = result if len(kernel.outputs) > 1 else None
        self._dtype: np.dtype[Any] = np.dtype(np.dtype(dtype).type)
        self._forms: dict[bool, tuple[Code, Floats, int]] = {}
        with jit.LOCK:
            self._target = target = jit.host()
        self._width = target.lanes(self._dtype.itemsize, True).width if target else 1
        shapes = [*((size,) for size in kernel.inputs.values()), *kernel.outputs]
        self._steps = [math.prod(shape) * self._dtype.itemsize for shape in shapes]
        self._descriptor = target and Descriptor(
            target, len(kernel.inputs), shapes, self._dtype, self._result
        )
        self.run = self.entry(self._general)
        self._if_ordinary = self.entry(lambda *_: None)

    def entry(
        self, fallback: Callable[..., Any], name: str = "kernel", doc: str = "", out: bool = True
    ) -> Callable[..., Any]:
        """A built-in function that answers ordinary calls itself and passes all others to `fallback`."""
        return self._descriptor.function(fallback, self, name, doc, out) if self._descriptor else fallback

    def _form(self, batch: bool) -> tuple[Code, Floats, int]:
        """The code for one row or for blocks, its table, and the table's address."""
        if batch not in self._forms:
            with jit.LOCK:
                if batch not in self._forms and self._target and self._descriptor:
                    code = self._kernel.code(self._target, self._target.lanes(self._dtype.itemsize, batch))
                    table = code.table(self._parameters)
                    self._forms[batch] = code, table, table.ctypes.data
                    quickest = min(form[0].seconds_per_row for form in self._forms.values())
                    most, brief = (int(time / quickest) for time in (WORTH_SHARING, _WORTH_RELEASING_GIL))
                    self._descriptor.enable(batch, code.native.address, table.ctypes.data, most, brief)
        return self._forms[batch]

    def _general(self, *values: object, out: object = None) -> Any:
        kernel, dtype = self._kernel, self._dtype
        named = {
            name: as_rows(name, value, size, dtype)
            for (name, size), value in zip(kernel.inputs.items(), values, strict=True)
        }
        if out is None and all(array.ndim == 1 for array in named.values()):
            answer = self._if_ordinary(*map(_dense, named.values()))  # lists or slices of one state
            if answer is not None:
                return answer
        leading = leading_shape(named)
        rows, shapes = math.prod(leading), [leading + shape for shape in kernel.outputs]
        destination = None if out is None else check_out(out, shapes[0], dtype)
        if destination is not None and self._can_write(destination, named.values()):
            outputs = [np.asarray(destination)]
        else:
            outputs = allocate(shapes, dtype)
        if rows:
            inputs = [self._flat(array, leading, rows) for array in named.values()]
            flat = [output.reshape(rows, -1) for output in outputs]
            if self._run_rows(inputs, flat):
                self._raise_fault(inputs, flat, leading)
        if destination is not None:
            if not np.may_share_memory(destination, outputs[0]):
                destination[...] = outputs[0]
            return destination
        if self._result:
            return tuple.__new__(self._result, outputs)
        return outputs[0] if shapes[0] else outputs[0][()]

    def _can_write(self, out: Floats, inputs: Any) -> bool:
        plain = out.flags.c_contiguous and out.flags.aligned and out.dtype.isnative
        return plain and not any(np.may_share_memory(out, array) for array in inputs)

    def _flat(self, array: Floats, leading: tuple[int, ...], rows: int) -> Floats:
        """(rows, entries), or (1, entries) if all rows are the same."""
        size = array.shape[-1]
        if array.size == size or not any(array.strides[:-1]):
            array = array[(0,) * (array.ndim - 1)]
        elif array.size != rows * size or not array.flags.c_contiguous:
            check_memory([(*leading, size)], self._dtype.itemsize)
            array = np.broadcast_to(array, (*leading, size))
        return _dense(array).reshape(-1, size)

    def _run_rows(self, inputs: Sequence[Floats], outputs: Sequence[Floats]) -> float:
        if not self._target:
            return self._kernel.run_plain(self._parameters, inputs, outputs)
        rows = len(outputs[0])
        code, _, table = self._form(rows >= self._width)
        width = code.lanes.width
        arrays = [*(x if len(x) == rows else x.repeat(width, axis=0) for x in inputs), *outputs]
        pointers = _words([array.ctypes.data for array in arrays])
        steps = _words(
            [step if len(x) == rows else 0 for x, step in zip([*inputs, *outputs], self._steps, strict=True)]
        )

        def work(first: int, last: int, _alive: object = (self, arrays)) -> float:
            return code.run(pointers, steps, table, first, last)

        return share(work, rows, code.seconds_per_row, width)

    def _raise_fault(
        self, inputs: Sequence[Floats], outputs: Sequence[Floats], leading: tuple[int, ...]
    ) -> NoReturn:
        """Finds the first faulty row by halving."""

        def fault_in(first: int, last: int) -> float:
            part = [x if len(x) == 1 else x[first:last] for x in inputs]
            return self._run_rows(part, [output[first:last] for output in outputs])

        first, last = 0, len(outputs[0])
        while last - first > 1:
            middle = (first + last) // 2
            first, last = (first, middle) if fault_in(first, middle) else (middle, last)
        fault = fault_in(first, last)
        if fault in (0.0, OUT_OF_MEMORY):  # no row is at fault
            raise TorqlineError(
                "there is not enough memory to work on this robot. Free some, or use fewer threads."
            )
        place = ", ".join(str(index) for index in np.unravel_index(first, leading)) if leading else ""
        raise TorqlineError(f"row {place}: " * bool(place) + self._explain(int(fault)))

    def scan(self, ticks: int, start: Floats, *inputs: Floats) -> list[Floats]:
        """Runs the kernel `ticks` times over, each time with its last first output as its first input.

        `start` is (runs, entries), and each other input (ticks or 1, runs or 1, entries). Returns the states
        (ticks + 1, runs, entries), and each other output as (ticks, runs, …). Faults raise nothing here, and
        Ctrl-C is not heard, so take long work in pieces.
        """
        kernel, dtype, runs = self._kernel, self._dtype, len(start)
        first, *sizes = kernel.inputs.values()
        inputs = tuple(_dense(np.asarray(x, dtype)) for x in inputs)
        fitting = [x.ndim == 3 and x.shape[0] in (1, ticks) and x.shape[1] in (1, runs) for x in inputs]
        if not all(fitting) or [x.shape[2] for x in inputs] != sizes or kernel.outputs[0] != (first,):
            raise ValueError(
                f"the shapes {[x.shape for x in inputs]} do not fit {ticks} ticks of {runs} runs"
            )
        shapes = [(ticks + 1, runs, first), *((ticks, runs, *shape) for shape in kernel.outputs[1:])]
        states, *others = results = allocate(shapes, dtype)
        states[0] = start
        if not ticks or not runs:
            return results
        outputs = [states[1:], *(output.reshape(ticks, runs, -1) for output in others)]
        if not self._target:
            for tick in range(ticks):
                now = [x[tick % len(x)] for x in (states, *inputs)]
                kernel.run_plain(self._parameters, now, [output[tick] for output in outputs])
            return results
        code, _, table = self._form(runs >= self._width and dtype.itemsize >= self._width)
        width = code.lanes.width
        arrays = [states, *(x if x.shape[1] == runs else x.repeat(width, axis=1) for x in inputs), *outputs]
        # To the kernel, a block of runs at tick t is the rows from t · width on.
        steps = _words([0 if len(x) == 1 else x[0].nbytes // width for x in arrays])
        shared = [False, *(x.shape[1] != runs for x in inputs), *(False for _ in outputs)]

        def work(first_run: int, last_run: int) -> float:
            for start_run in range(first_run, last_run, width):
                run = min(start_run, last_run - width)
                blocks = [
                    x[0, 0 if same else run].ctypes.data for x, same in zip(arrays, shared, strict=True)
                ]
                if code.run(_words(blocks), steps, table, 0, ticks * width) == OUT_OF_MEMORY:
                    raise MemoryError
            return 0.0

        share(work, runs, ticks * code.seconds_per_row, width)
        return results
