"""From IR to machine code in this process."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm

from torqline._backends import cache
from torqline._backends.fingerprint import fingerprint
from torqline._backends.llvm import probe
from torqline._backends.llvm.ir import INLINE_PROBES
from torqline._backends.llvm.pieces import pieces
from torqline._backends.llvm.target import Module, Target
from torqline._backends.threads import share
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
_VERSIONS = llvmlite.__version__, llvm.llvm_version_info
_SECONDS_PER_PIECE = 0.15

_Value = TypeVar("_Value")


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
    module, objects = kept(_probe, target)
    if wrong := probe.disagreement(module, NativeFunction(objects, "kernel", target).as_kernel()):
        return (
            f"code compiled for {target.cpu} ({target.triple}) failed its check: {wrong}. Please report this"
        )
    return ""


def _probe(target: Target) -> tuple[Module, list[bytes]]:
    module = probe.module(target)
    return module._replace(text=""), machine_code(module.text, target)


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


def kept(function: Callable[..., _Value], *arguments: Any) -> _Value:
    """`function(*arguments)`, which makes machine code. It is run only if the cache lacks its result."""
    return cache.kept(function, *arguments, context=_VERSIONS)


def machine_code(text: str, target: Target) -> list[bytes]:
    """A module as object files, to be linked together. All cores work on a long one."""
    texts = pieces(text)
    objects = [b""] * len(texts)

    def work(first: int, last: int) -> float:
        objects[first:last] = [object_code(x, target) for x in texts[first:last]]
        return 0.0

    with LOCK:
        share(work, len(texts), _SECONDS_PER_PIECE, 1)
    return objects


def object_code(text: str, target: Target) -> bytes:
    """A module as a relocatable object file. It is kept under its text, for code that has no other key."""
    key = fingerprint(text, target, _VERSIONS, _emitted, _new_machine) if cache.folder() else None
    return cache.under(key, lambda: _emitted(text, target))


def _emitted(text: str, target: Target) -> bytes:
    """No IR pass runs: the graph is already as lean as they would make it."""
    if "windows" in target.triple:  # LLVM calls __chkstk there, and would take this for a function's name
        text = text.replace(INLINE_PROBES, "")
    # llvmlite's `emit_object` holds one lock for all threads. With a context and a machine each, LLVM needs none.
    ffi, context = llvm.ffi, llvm.create_context()
    emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn  # noqa: SLF001
    try:
        with llvm.parse_assembly(text, context) as module, _new_machine(target) as machine:
            module.triple = target.triple
            module.verify()
            with ffi.OutputString() as error:
                if not (buffer := emit(machine, module, 1, error)):
                    raise RuntimeError(str(error))
            code = ctypes.string_at(
                ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
            )
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
            return code
    finally:
        context.close()


class NativeFunction:
    """A compiled function. Its `address` holds for as long as this object lives."""

    def __init__(
        self, code: str | Sequence[bytes], name: str, target: Target, outside: Mapping[str, int] | None = None
    ) -> None:
        """`code` is IR, or its `machine_code`. `outside` has the address of each symbol that is not the C library's."""
        with LOCK:
            self._objects = machine_code(code, target) if isinstance(code, str) else code
            for symbol, address in (outside or {}).items():
                llvm.add_symbol(symbol, address)
            # The engine only links. It must start with a module, which it would take a millisecond to compile.
            empty, machine = llvm.parse_assembly(""), _new_machine(target._replace(cpu="", features=""))
            self._engine = llvm.create_mcjit_compiler(empty, machine)
            self._engine.remove_module(empty)
            for data in self._objects:  # the engine reads them without owning them
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(data))
            self._engine.finalize_object()
            self.address = self.address_of(name)

    def address_of(self, name: str) -> int:
        """Of any function of the module."""
        return int(self._engine.get_function_address(name))

    def as_kernel(self) -> Callable[..., float]:
        """To be called as `rows.kernel_function` says. It keeps the code alive."""
        kernel: Any = _KERNEL(self.address)
        kernel.owner = self
        return kernel  # type: ignore[no-any-return]
