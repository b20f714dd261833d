"""Runs a CUDA kernel's IR on the host, behind the mock driver in mock_cuda.c."""

import ctypes
import importlib.metadata
import re
from pathlib import Path

import numpy as np
import pytest
from support.c_code import run

from torqline._backends.llvm import jit


def toolkit_file(package, name):
    """A file of one of NVIDIA's wheels. Skips the test where they do not exist."""
    try:
        return next(x.locate() for x in importlib.metadata.files(package) if x.name == name)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"{package} is not installed; make test-frameworks installs it on Linux")


class MockDriver:
    def __init__(self, folder):
        self.path, headers = folder / "mock_cuda.so", toolkit_file("nvidia-cuda-runtime", "cuda.h").parent
        source = Path(__file__).with_suffix(".c")
        run("gcc", "-Wall", "-Werror", "-O1", "-shared", "-fPIC", f"-I{headers}", source, "-o", self.path)
        self.library, self.compiled = ctypes.CDLL(str(self.path)), []
        self._load = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(self._compile)
        ctypes.c_void_p.in_dll(self.library, "host_code_of").value = _address(self._load)

    def __getitem__(self, name):
        return ctypes.c_int64.in_dll(self.library, name).value

    def __setitem__(self, name, value):
        ctypes.c_int64.in_dll(self.library, name).value = value

    def touches(self):
        """Each read and write of global memory in the last launch: block, thread, its turn, address."""
        words = (ctypes.c_int64 * (4 * self["touch_count"])).in_dll(self.library, "touches")
        return np.array(words).reshape(-1, 4)

    def _function(self, name):
        return f"inttoptr (i64 {_address(getattr(self.library, name))} to ptr)"

    def _compile(self, image):
        """The image is the IR. Only the GPU's own functions are replaced, and libdevice by the C library."""
        text = image.decode().replace("ptx_kernel ", "").replace("@__nv_", "@")
        for theirs, ours in (
            ("read.ptx.sreg.tid.x", "thread_index"),
            ("read.ptx.sreg.ctaid.x", "block_index"),
            ("barrier0", "barrier"),
        ):
            text = text.replace(f"@llvm.nvvm.{theirs}", self._function(ours))
        text = re.sub(
            r"(?m)^.*\b(?:load|store) .*(ptr addrspace\(1\) %\w+), align.*$",
            rf"call void {self._function('touch')}(\1)\n\g<0>",
            text,
        )
        kinds = [x.rsplit(" ", 1)[0] for x in re.search(r"@kernel\((.*)\) #0", text)[1].split(", ")]
        lines = [
            f"%place{i} = getelementptr ptr, ptr %all, i64 {i}\n%at{i} = load ptr, ptr %place{i}\n"
            f"%word{i} = load {kind}, ptr %at{i}\n"
            for i, kind in enumerate(kinds)
        ]
        words = ", ".join(f"{kind} %word{i}" for i, kind in enumerate(kinds))
        text += f"define void @entry(ptr %all) {{\n{''.join(lines)}call void @kernel({words})\nret void\n}}"
        self.compiled.append(jit.NativeFunction(text, "entry", jit.host()))
        return self.compiled[-1].address


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value
