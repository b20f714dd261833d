"""The two ways from XLA to a kernel: its FFI, and a call back into Python where that cannot be used.

Both take arrays of (rows, entries), or of (1, entries) for an input that all rows share, and give (rows, entries).
"""

from __future__ import annotations

import ctypes
import functools
import math
import re
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torqline._backends.call import Call
from torqline._backends.jax.handler import MAJOR_VERSION, Plan, handler_module
from torqline._backends.kernel import Kernel
from torqline._backends.llvm import jit
from torqline._backends.llvm.target import Target
from torqline._backends.threads import WORTH_SHARING, thread_count
from torqline._base.arrays import Floats
from torqline._base.errors import Diagnostic, TorqlineError
from torqline._trace.definition import Definition

_CHUNK = 30e-6  # s
# XLA holds bare addresses, and does not say when its last run of them ends. So what they point to is never freed.
_KEPT: dict[int, object] = {}


def ffi_version() -> tuple[int, ...]:
    """From the header that jaxlib ships; empty if that cannot be read."""
    try:
        header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    except (OSError, AttributeError):
        return ()
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header)))


@functools.cache
def ffi_target() -> str:
    """The name under which XLA knows the handler, or "" if it cannot be used."""
    version, target = ffi_version(), jit.host()
    if target is None:
        return ""
    if len(version) == 2 and version[0] == MAJOR_VERSION:
        native = jit.NativeFunction(handler_module((version[0], version[1])), "handler", target)
        _KEPT[native.address] = native
        # Plans hold this process's addresses. Under a name of its own, no other process can run a stored copy.
        name, capsule = f"torqline_{secrets.token_hex(8)}", jax.ffi.pycapsule(ctypes.c_void_p(native.address))
        # On another thread, the trial is outside whatever JAX is tracing on this one.
        with suppress(jax.errors.JaxRuntimeError), ThreadPoolExecutor(1) as thread:
            jax.ffi.register_ffi_target(name, capsule, platform="cpu")
            if thread.submit(_passes_trial, name, target).result():
                return name
    Diagnostic(
        "unknown-jax",
        f"JAX {jax.__version__} has a version of XLA's FFI ({'.'.join(map(str, version)) or 'unknown'}) that "
        "this Torqline cannot use. Calls go through Python instead: the same results, up to a millisecond "
        "later each.",
        "Upgrade Torqline, or install the JAX in its constraints.txt.",
    ).warn()
    return ""


def _passes_trial(name: str, target: Target) -> bool:
    """Whether a small call through the handler gives the right numbers."""
    definition = Definition(lambda _, x, y: [[x[0] * y[0]], [x[1] + y[0]]], {"x": (2,), "y": ()}, [(), ()])
    call, given = Call(Kernel(definition)), (np.array([[3, 5]], "f4"), np.array([[7]], "f4"))
    placed = jax.device_put(given, jax.local_devices(backend="cpu")[0])
    found = jax.jit(lambda *x: _ffi_call(name, target, call, x, 1))(*placed)
    return np.array_equal(jax.device_get(found), [[[21]], [[12]]])


@functools.cache
def _thread_functions() -> tuple[int, int]:
    """Zeros on a system without POSIX threads."""
    try:
        process = ctypes.CDLL(None)
        start, join = (ctypes.cast(process[f"pthread_{x}"], ctypes.c_void_p) for x in ("create", "join"))
    except (OSError, AttributeError, TypeError):
        return 0, 0
    return start.value or 0, join.value or 0


def _results(call: Call, rows: int, dtype: np.dtype[Any]) -> list[Any]:
    return [jax.ShapeDtypeStruct((rows, math.prod(shape)), dtype) for shape in call.definition.outputs]


def _addresses(call: Call, dtype: np.dtype[Any], batch: bool) -> tuple[int, int]:
    """Of the code and of its table."""
    code, table, address = call.form(dtype, batch)
    _KEPT[address] = code.native, table
    return code.native.address, address


def through_ffi(call: Call, arrays: Sequence[Any], rows: int) -> Sequence[Any]:
    if not (name := ffi_target()) or not (target := jit.host()):
        return through_python(call, arrays, rows)
    return _ffi_call(name, target, call, arrays, rows)


def _ffi_call(name: str, target: Target, call: Call, arrays: Sequence[Any], rows: int) -> Sequence[Any]:
    dtype = np.dtype(arrays[0].dtype)
    batch = rows >= target.lanes(dtype.itemsize, True).width
    code, results = call.form(dtype, batch)[0], _results(call, rows, dtype)
    width = code.module.lanes.width
    chunk = width * math.ceil(_CHUNK / (code.seconds_per_row * width))
    chunks = max(1, rows // chunk)
    threads = min(thread_count(), chunks, int(2 * rows * code.seconds_per_row / WORTH_SHARING))
    plan = Plan(
        len(arrays),
        len(arrays) + len(results),
        rows,
        chunk,
        chunks,
        *_addresses(call, dtype, batch),
        *(_addresses(call, dtype, False) if call.kernel.causes.count else (0, 0)),
        max(threads - 1, 0) if all(_thread_functions()) else 0,
        *_thread_functions(),
    )
    steps = [x.shape[1] * dtype.itemsize * (x.shape[0] == rows) for x in (*arrays, *results)]
    # A kernel reads a whole block, even of an input that does not move on.
    blocks = [x if len(x) == rows else jnp.broadcast_to(x, (width, x.shape[1])) for x in arrays]
    found: Sequence[Any] = jax.ffi.ffi_call(name, results)(*blocks, plan=np.array([*plan, *steps], np.int64))
    return found


def through_python(call: Call, arrays: Sequence[Any], rows: int) -> Sequence[Any]:
    """Arrays cross as 32-bit words: outside a block that enables 64 bits, JAX would round them on the way."""
    dtype, shapes = np.dtype(arrays[0].dtype), call.definition.inputs.values()
    results = _results(call, rows, dtype)

    def on_host(*words: Any) -> list[Floats]:
        inputs = [
            np.broadcast_to(np.ascontiguousarray(x).view(dtype).reshape(-1, *shape), (rows, *shape))
            for x, shape in zip(words, shapes, strict=True)
        ]
        outputs = [np.empty((rows, *shape), dtype) for shape in call.definition.outputs]
        _fill(call, inputs, outputs)
        return [x.reshape(rows, -1).view(np.uint32) for x in outputs]

    parts = dtype.itemsize // 4
    found = jax.pure_callback(
        on_host,
        [jax.ShapeDtypeStruct((rows, x.shape[1] * parts), np.uint32) for x in results],
        *(jax.lax.bitcast_convert_type(x, np.uint32) for x in arrays),
    )
    return [jax.lax.bitcast_convert_type(x.reshape(rows, -1, 2) if parts == 2 else x, dtype) for x in found]


def _fill(call: Call, inputs: Sequence[Floats], outputs: Sequence[Floats]) -> None:
    """Rows that are at fault are found by halving, and become NaN."""
    try:
        call.run(inputs, tuple(outputs) if call.result else outputs[0], outputs[0].dtype)
    except TorqlineError:
        if middle := len(outputs[0]) // 2:
            for half in (slice(middle), slice(middle, None)):
                _fill(call, [x[half] for x in inputs], [x[half] for x in outputs])
        else:
            for output in outputs:
                output.fill(np.nan)
