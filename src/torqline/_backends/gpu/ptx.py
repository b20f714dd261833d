"""From IR to PTX, which the driver compiles for whatever GPU it has."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from torqline._backends.llvm import jit
from torqline._base.errors import TorqlineError

_TRIPLE, _OLDEST_GPU = "nvptx64-nvidia-cuda", "sm_70"
# Among Python's packages: in NVIDIA's wheels, and in Triton, which PyTorch's CUDA build brings.
_IN_PACKAGES = ("nvidia/*/nvvm/libdevice/libdevice.10.bc", "triton/backends/nvidia/lib/libdevice.10.bc")


@functools.cache
def libdevice() -> bytes:
    toolkit = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda")
    places = [(Path(folder), pattern) for pattern in _IN_PACKAGES for folder in sys.path if folder]
    for folder, pattern in [*places, (toolkit, "nvvm/libdevice/libdevice.10.bc")]:
        for path in sorted(folder.glob(pattern)):
            return path.read_bytes()
    raise TorqlineError(
        "a GPU kernel needs libdevice, NVIDIA's library of sines and the like. Run: pip install nvidia-nvvm",
        code="missing-extra",
    )


@functools.cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # The driver optimises PTX itself. LLVM's own passes would add minutes on a wide output, comparing its addresses.
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(_OLDEST_GPU, opt=0)


def ptx_of(text: str, library: bytes) -> str:
    """`library` is libdevice's bitcode."""
    with jit.LOCK:
        context, machine = llvm.create_context(), _machine()
        try:
            with llvm.parse_assembly(text, context) as module:
                module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
                module.verify()
                if "@__nv_" in text:
                    _link(module, llvm.parse_bitcode(library, context), machine)
                return str(machine.emit_assembly(module))
        finally:
            context.close()


def _link(module: Any, library: Any, machine: Any) -> None:
    """Inlines what the kernel calls, and drops the rest."""
    library.triple, library.data_layout = module.triple, module.data_layout
    module.link_in(library)
    for function in module.functions:
        if function.name != "kernel" and not function.is_declaration:
            function.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
