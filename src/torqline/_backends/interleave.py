"""Kernels that take turns at their own rates, with no Python between them. They talk through the arrays they share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.call import Call, layout_of
from torqline._backends.llvm import jit
from torqline._backends.llvm.rows import Layout
from torqline._backends.llvm.target import OUT_OF_MEMORY, Target
from torqline._backends.threads import share
from torqline._base.arrays import Floats

# Calls each record from %begin up to %end, which is a kernel and its first three arguments. It gives the worst fault.
_DRIVER = """\
define double @kernel(ptr %begin, ptr %end, ptr %unused, i64 %first, i64 %last) {
entry:
  br label %turn
turn:
  %at = phi ptr [%begin, %entry], [%next, %turn]
  %worst = phi double [0.0, %entry], [%larger, %turn]
  %record = load [4 x ptr], ptr %at
  %code = extractvalue [4 x ptr] %record, 0
  %pointers = extractvalue [4 x ptr] %record, 1
  %steps = extractvalue [4 x ptr] %record, 2
  %table = extractvalue [4 x ptr] %record, 3
  %fault = call double %code(ptr %pointers, ptr %steps, ptr %table, i64 %first, i64 %last)
  %is_worse = fcmp ogt double %fault, %worst
  %larger = select i1 %is_worse, double %fault, double %worst
  %next = getelementptr [4 x ptr], ptr %at, i64 1
  %more = icmp ne ptr %next, %end
  br i1 %more, label %turn, label %done
done:
  ret double %larger
}
"""


class Turns(NamedTuple):
    """A kernel, and the `times` at which it runs.

    Arrays are float64, (rows, runs, entries), and turn i takes row i modulo their rows. An input may have one run. One
    that another kernel writes must have contiguous entries, as must each output.
    """

    call: Call
    times: Any
    inputs: Sequence[Floats]
    outputs: Sequence[Floats]


@cache
def _driver(target: Target) -> Callable[..., float]:
    return jit.NativeFunction(_DRIVER, "kernel", target).as_kernel()


def interleave(kernels: Sequence[Turns], runs: int) -> float:
    """Takes all turns in order of time; at equal times, in the order given. Returns the largest fault."""
    kernels = [x for x in kernels if len(x.times)]
    order = np.concatenate([x.times for x in kernels]).argsort(kind="stable")
    with jit.LOCK:
        target = jit.host()
    if not target:
        turns = [(x, i) for x in kernels for i in range(len(x.times))]
        return max(
            x.call.kernel.run_plain(x.call.parameters, *([y[i % len(y)] for y in z] for z in x[2:]))
            for x, i in map(turns.__getitem__, order)
        )
    records, alive, seconds = [], [], 0.0
    for call, times, inputs, outputs in kernels:
        arrays = [*(x if layout_of(x[0, 0]) == Layout(8) else x.astype(float, "C") for x in inputs), *outputs]
        sizes = [*call.definition.input_sizes, *map(math.prod, call.definition.outputs)]
        if [x.shape[2] for x in arrays] != sizes or any(x.shape[1] not in (1, runs) for x in arrays):
            raise ValueError(f"the shapes {[x.shape for x in arrays]} do not fit this kernel")
        code, _, table = call.form(np.dtype(float), batch=False)
        origins, rows, row_steps, run_steps = np.array(
            [(x.ctypes.data, len(x), x.strides[0], x.strides[1] * (x.shape[1] > 1)) for x in arrays], np.int64
        ).T.copy()
        turn = np.arange(len(times), dtype=np.int64)
        addresses = origins + turn[:, None] % rows * row_steps
        pointers = addresses.ctypes.data + turn * addresses[0].nbytes
        records.append(np.broadcast_arrays(code.native.address, pointers, run_steps.ctypes.data, table))
        alive.append((call, arrays, addresses, run_steps))
        seconds += len(times) * code.seconds_per_row
    schedule, drive = np.ascontiguousarray(np.hstack(records).T[order], np.int64), _driver(target)

    def work(first: int, last: int, _alive: object = alive) -> float:
        return drive(schedule.ctypes.data, schedule.ctypes.data + schedule.nbytes, None, first, last)

    if (fault := share(work, runs, seconds, 1)) == OUT_OF_MEMORY:
        raise MemoryError
    return fault
