"""The few functions of the CUDA driver that load and launch a kernel."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any

from torqline._base.errors import TorqlineError

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

_ERROR_LOG, _ERROR_LOG_SIZE = 5, 6  # in CUjit_option
_ARGUMENTS: dict[str, Sequence[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuStreamIsCapturing": [c_void_p, POINTER(c_int)],
    "cuModuleLoadDataEx": [POINTER(c_void_p), c_char_p, c_uint, POINTER(c_int), POINTER(c_void_p)],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)],
}


class Device:
    """A GPU, in its primary context: the one that PyTorch uses."""

    def __init__(self, index: int) -> None:
        try:
            self._library = ctypes.CDLL(LIBRARY)
            for name, arguments in _ARGUMENTS.items():
                getattr(self._library, name).argtypes = arguments
        except (OSError, AttributeError) as error:
            raise TorqlineError(
                f"NVIDIA's driver cannot be loaded ({error}). Install it, or move the tensors to the CPU.",
                code="gpu-driver",
            ) from None
        self.index, self._context, handle = index, c_void_p(), c_int()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(handle), index)
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), handle)

    def _call(self, function: str, *arguments: Any, log: Any = None) -> None:
        if status := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(status, byref(name))
            reason = name.value.decode() if name.value else f"error {status}"
            said = log.value.decode(errors="replace") if log else ""
            raise TorqlineError(
                f"GPU {self.index}: {function} failed with {reason}. {said}".strip(), code="gpu-driver"
            )

    @contextmanager
    def _current(self) -> Iterator[None]:
        """The calling thread may be on another GPU, or on none yet."""
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def load(self, ptx: str) -> c_void_p:
        """The function named kernel. It is never unloaded, since a CUDA graph may hold it."""
        module, function, log = c_void_p(), c_void_p(), ctypes.create_string_buffer(2048)
        options = (c_int * 2)(_ERROR_LOG, _ERROR_LOG_SIZE), (c_void_p * 2)(ctypes.addressof(log), len(log))
        with self._current():
            self._call("cuModuleLoadDataEx", byref(module), ptx.encode(), 2, *options, log=log)
            self._call("cuModuleGetFunction", byref(function), module, b"kernel")
        return function

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        with self._current():
            self._call("cuStreamIsCapturing", stream, byref(status))
        return bool(status.value)

    def launch(
        self, function: c_void_p, blocks: int, threads: int, stream: int, values: Sequence[Any]
    ) -> None:
        """Returns at once. The driver copies the kernel's arguments, which are ctypes' `values`."""
        addresses = (c_void_p * len(values))(*map(ctypes.addressof, values))
        with self._current():
            self._call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, stream, addresses, None)


device = functools.cache(Device)
