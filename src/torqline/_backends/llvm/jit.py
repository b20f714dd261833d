"""From IR to machine code in this process."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from torqline._backends.llvm import probe
from torqline._backends.llvm.ir import INLINE_PROBES
from torqline._backends.llvm.target import Target
from torqline._base.errors import Diagnostic, TorqlineError, unknown_name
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
_MATH = ("sin", "cos", *(x.function for x in OPERATIONS.values() if x.function))
_C_LIBRARY = (*_MATH, *(f"{name}f" for name in _MATH), "malloc", "free", "memset", "memcpy")
# What LLVM calls of its own accord: a sine and a cosine merged, zeros written, a large frame probed.
_BY_SYSTEM = {
    "linux": ("sincos", "sincosf"),
    "darwin": ("__sincos_stret", "__sincosf_stret", "bzero"),
    "windows": ("__chkstk",),
}
_ADDRESS, _COUNT = ctypes.c_void_p, ctypes.c_int64
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_double, _ADDRESS, _ADDRESS, _ADDRESS, _COUNT, _COUNT)


@functools.cache
def host() -> Target | None:
    """The processor to compile for, or None where nothing is to be compiled."""
    level = os.environ.get("TORQLINE_CPU", "").lower()
    if level == "plain":
        return None
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = _processor(level)
    if not (obstacle := _obstacle(target)):
        return target
    Diagnostic(
        "not-compiled",
        f"{obstacle}. Torqline falls back to plain NumPy, which gives the right results far more slowly.",
        "Set TORQLINE_CPU=plain to silence this.",
    ).warn()
    return None


def _processor(level: str) -> Target:
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system, and then goes by the processor's name
        features = llvm.FeatureMap()
    levels = {name: spec for name, spec in X86_LEVELS.items() if all(map(features.get, spec[1]))}
    if not level:
        width = next((spec[2] for spec in levels.values()), 16)
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), width)
    if level not in levels:
        raise TorqlineError(
            unknown_name("level for this processor", level, [*levels, "plain"]), place="TORQLINE_CPU"
        )
    return x86_target(level)


def _obstacle(target: Target) -> str:
    """Why compiled code cannot be relied on here, or nothing."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        return f"this system allows no executable memory, which compiled code needs ({error})"
    if missing := [name for name in symbols(target) if not _link(name)]:
        return f"this system's C library lacks {', '.join(missing)}, which compiled code calls"
    if wrong := probe.disagreement(target, lambda x: NativeFunction(x.text, "kernel", target).as_kernel()):
        return (
            f"code compiled for {target.cpu} ({target.triple}) failed its check: {wrong}. Please report this"
        )
    return ""


def symbols(target: Target) -> tuple[str, ...]:
    """All that code for this target may call. LLVM aborts on one that it cannot find, so each is looked up first."""
    return _C_LIBRARY + next((x for system, x in _BY_SYSTEM.items() if system in target.triple), ())


def _link(name: str) -> bool:
    """Whether LLVM will find this function."""
    if os.name != "nt":
        return bool(_function(None, name))
    # A process holds several C libraries, and LLVM would take each function from whichever comes first.
    address = _function("ntdll" if name == "__chkstk" else "ucrtbase", name)
    if address:
        llvm.add_symbol(name, address)
    return bool(address)


def _function(library: str | None, name: str) -> int | None:
    """Its address. The library None is all that the process has loaded."""
    try:
        return ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value
    except (OSError, AttributeError):
        return None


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
    if "windows" in target.triple:  # LLVM calls __chkstk there, and would take this for a function's name
        text = text.replace(INLINE_PROBES, "")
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

    def as_kernel(self) -> Callable[..., float]:
        """To be called as `rows.kernel_function` says. It keeps the code alive."""
        kernel: Any = _KERNEL(self.address)
        kernel.owner = self
        return kernel  # type: ignore[no-any-return]
