"""From IR to machine code in this process."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
import warnings
from typing import Any

import llvmlite.binding as llvm

from torqline._backends.llvm.target import Target
from torqline._base.errors import TorqlineError, TorqlineWarning, unknown_name
from torqline._trace.operations import OPERATIONS

# Held while anything is traced or compiled. A fork waits for it, so that no child inherits half-done work.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

# For TORQLINE_CPU: LLVM's name of the level, the features that it needs, and the width of its vectors.
X86_LEVELS = {
    "avx512": ("x86-64-v4", ("avx512f", "avx512vl", "avx512dq", "avx512bw"), 64),
    "avx2": ("x86-64-v3", ("avx2", "fma"), 32),
    "sse2": ("x86-64", ("sse2",), 16),
}
# What kernels call. LLVM aborts on a symbol that it cannot find, so each is looked up beforehand.
_MATH = ("sin", "cos", *(x.function for x in OPERATIONS.values() if x.function))
_C_LIBRARY = (*_MATH, *(f"{name}f" for name in _MATH), "malloc", "free", "memset", "memcpy")
_ON_LINUX = ("sincos", "sincosf")  # LLVM merges a sine and a cosine into these


@functools.cache
def host() -> Target | None:
    """The processor to compile for, or None where nothing is to be compiled."""
    level = os.environ.get("TORQLINE_CPU", "").lower()
    if level == "plain":
        return None
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        llvm.check_jit_execution()
        process = ctypes.CDLL(None)
        for name in _C_LIBRARY + _ON_LINUX * (sys.platform == "linux"):
            getattr(process, name)
    except (OSError, AttributeError, TypeError) as error:
        warnings.warn(
            f"this system does not let Torqline run the code that it compiles ({error}). It falls back to plain "
            "NumPy, which gives the same results far more slowly. Allow executable memory, or set "
            "TORQLINE_CPU=plain to silence this.",
            TorqlineWarning,
            stacklevel=2,
        )
        return None
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    levels = {name: spec for name, spec in X86_LEVELS.items() if all(map(features.get, spec[1]))}
    if not level:
        width = next((spec[2] for spec in levels.values()), 16)
        return Target(triple, llvm.get_host_cpu_name(), features.flatten(), width)
    if level not in levels:
        raise TorqlineError(
            f"TORQLINE_CPU: on this processor, {unknown_name('level', level, [*levels, 'plain'])}"
        )
    return x86_target(level)


def x86_target(level: str) -> Target:
    cpu, features, width = X86_LEVELS[level]
    return Target(llvm.get_process_triple(), cpu, ",".join(f"+{name}" for name in features), width)


def _new_machine(target: Target) -> Any:
    if target.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, jit=True)


_shared_machine = functools.cache(_new_machine)


def object_code(text: str, target: Target) -> bytes:
    """A module as a relocatable object file. No IR pass runs: the graph is already as lean as they would make it."""
    with LOCK:
        context = llvm.create_context()  # its own, so that all its constants are freed with it
        try:
            with llvm.parse_assembly(text, context) as module:
                module.triple = target.triple
                module.verify()
                code: bytes = _shared_machine(target).emit_object(module)
                return code
        finally:
            context.close()


class NativeFunction:
    """A compiled function. Its `address` holds for as long as this object lives."""

    def __init__(self, text: str, name: str, target: Target) -> None:
        with LOCK:
            code = object_code(text, target)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self._code = code  # the engine reads it without owning it
            self.address: int = self._engine.get_function_address(name)
