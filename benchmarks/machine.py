"""This machine's limits on one core, measured: multiply-adds a second, and bytes a second."""

import ctypes
import timeit

import numpy as np

from torqline._backends.llvm import jit
from torqline._backends.llvm.ir import ATTRIBUTES, Function
from torqline._backends.llvm.schedule import schedule
from torqline._robot.methods import request
from torqline._robot.robot import mechanism_of

_CHAINS = 12  # independent, so that latency hides


def _best_time(function, *arguments):
    native = jit.NativeFunction(function.text() + ATTRIBUTES, "probe", jit.host())
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(arguments))(native.address)
    return min(timeit.repeat(lambda: run(*arguments), number=1, repeat=25))


def multiply_adds_per_second(batch):
    """On float64 lanes: whole vectors for a batch, else one at a time."""
    lanes, turns = jit.host().lanes(8, batch), 1_000_000
    f = Function("void @probe(ptr %values, i64 %turns)")
    starts = [f.load(lanes.type, "%values", i * lanes.bytes) for i in range(_CHAINS + 1)]
    with f.loop(0, "%turns", 40):
        for chain in range(_CHAINS):
            starts[chain] = f.load(lanes.type, "%values", chain * lanes.bytes)
        for _ in range(40):
            starts[:_CHAINS] = [f.call(lanes, "fmuladd", x, starts[-1], starts[-1]) for x in starts[:_CHAINS]]
        for chain in range(_CHAINS):
            f.store(lanes.type, starts[chain], "%values", chain * lanes.bytes)
    f.line("ret void")
    values = np.full((_CHAINS + 1) * lanes.width, 0.5)
    return turns * _CHAINS * lanes.width / _best_time(f, values.ctypes.data, turns)


def streaming_seconds(q, v, a):
    """To read these arrays and write a fourth, with next to no arithmetic."""
    lanes, out = jit.host().lanes(8, True), np.zeros_like(q)
    f = Function("void @probe(ptr %q, ptr %v, ptr %a, ptr %out, i64 %bytes)")
    with f.loop(0, "%bytes", lanes.bytes) as at:
        total = f.call(lanes, "fmuladd", *(f.load(lanes.type, array, at) for array in ("%q", "%v", "%a")))
        f.store(lanes.type, total, "%out", at)
    f.line("ret void")
    return _best_time(f, *(x.ctypes.data for x in (q, v, a, out)), q.nbytes - q.nbytes % lanes.bytes)


def multiply_adds(robot):
    """The multiplications and multiply-adds of inverse dynamics for one state, with 18 for each sine and cosine."""
    definition = request(mechanism_of(robot), "inverse_dynamics", {}).call.definition
    program = schedule(definition.record()[0])
    angles = sum(len(step.operands) // 2 for step in program if step.operation == "sincos")
    return sum(step.operation in ("mul", "fma") for step in program) + 18 * angles
