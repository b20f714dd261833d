"""Kernels as built-in Python functions, which cost a tenth of a call through ctypes. The code is in entry.ll."""

from __future__ import annotations

import ctypes
import functools
import math
import string
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from torqline._backends.llvm.ir import ATTRIBUTES
from torqline._backends.llvm.jit import LOCK, NativeFunction
from torqline._backends.llvm.target import Target

_MOST_ARRAYS = 32
_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_Return": 76}  # their places in NumPy's C table
_PYTHON_FUNCTIONS = (
    "Py_DecRef",
    "Py_IncRef",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyObject_Vectorcall",
    "PyTuple_GetItem",
    "PyTuple_SetItem",
    "PyTuple_Size",
    "PyType_GenericAlloc",
)


class _ArrayHeader(ctypes.Structure):
    _fields_ = (
        ("references", ctypes.c_int64),
        ("type", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int32),
    )


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _layout_is_known() -> bool:
    """Whether an ndarray is laid out as entry.ll takes it to be."""
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return False
    probe = np.empty((3, 5))
    header = _ArrayHeader.from_address(id(probe))
    found = header.type, header.data, header.rank, header.dtype, header.flags
    expected = id(np.ndarray), probe.ctypes.data, 2, id(probe.dtype), probe.flags.num
    return found == expected and header.shape[:2] == [3, 5]


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    """With a prototype of its own: those of `ctypes.pythonapi` are shared with every other library."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _forever(value: Any) -> Any:
    """Built-in functions point at their definition and code without owning them, even while Python exits."""
    _python_function("Py_IncRef", None, ctypes.py_object)(value)
    return value


@functools.cache
def _entry_address(target: Target) -> int | None:
    if not _layout_is_known():
        return None
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    unwrap = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p
    )
    table = unwrap(capsule, None)
    addresses = {name: table[index] for name, index in _NUMPY_FUNCTIONS.items()} | {"ndarray": id(np.ndarray)}
    for name in _PYTHON_FUNCTIONS:
        addresses[name] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    text = string.Template(Path(__file__).with_suffix(".ll").read_text()).substitute(
        {name: f"inttoptr (i64 {address} to ptr)" for name, address in addresses.items()},
        most=_MOST_ARRAYS,
        readable=_C_CONTIGUOUS | _ALIGNED,
        writeable=_C_CONTIGUOUS | _ALIGNED | _WRITEABLE,
    )
    address: int = _forever(NativeFunction(text + ATTRIBUTES, "entry", target)).address
    return address


@functools.cache
def _definition(address: int, name: str, doc: str) -> int:
    definition = _MethodDefinition(name.encode(), address, _FASTCALL_WITH_KEYWORDS, doc.encode())
    return ctypes.addressof(_forever(definition))


_new_function = _python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


class Native(tuple[Any, ...]):
    """The `self` of an entry: (descriptor, fallback, the keyword that it takes, owner, name)."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A built-in method pickles as getattr(self, name). So this one comes back as its fallback.
        return SimpleNamespace, (), {self[4]: self[1]}


class Descriptor:
    """What the entry needs to know of one kernel: `%Descriptor` in entry.ll, as an array of 64-bit words."""

    def __init__(
        self,
        target: Target,
        inputs: int,
        shapes: Sequence[tuple[int, ...]],
        dtype: np.dtype[Any],
        result: type | None,
    ) -> None:
        """`shapes` are those of one row of each input, then of each output. `result` holds several outputs."""
        self._target = target
        self._usable = len(shapes) <= _MOST_ARRAYS and all(len(shape) <= 3 for shape in shapes)
        self._words = np.zeros(12 + 5 * _MOST_ARRAYS, dtype=np.uint64)
        if self._usable:
            width = target.lanes(dtype.itemsize, True).width
            self._words[:12] = (
                0,
                0,
                1,
                0,
                0,
                width,
                inputs,
                len(shapes),
                0,
                0,
                id(dtype),
                id(result) if result else 0,
            )
            self._words[12 : 12 + len(shapes)] = [math.prod(shape) * dtype.itemsize for shape in shapes]
            padded = [word for shape in shapes for word in (len(shape), *shape, 0, 0, 0)[:4]]
            self._words[12 + _MOST_ARRAYS :][: len(padded)] = padded

    def enable(self, batch: bool, kernel: int, table: int, most_rows: int, most_rows_with_gil: int) -> None:
        self._words[8:10] = most_rows, most_rows_with_gil
        self._words[3 * batch + 1] = table
        self._words[3 * batch] = kernel  # last: from here on, the entry uses it

    def function(
        self,
        fallback: Callable[..., Any],
        owner: object,
        name: str = "kernel",
        doc: str = "",
        out: bool = True,
    ) -> Callable[..., Any]:
        """The entry, or `fallback` where there can be none. It keeps alive the `owner` of the kernels and tables."""
        with LOCK:
            address = _entry_address(self._target) if self._usable else None
            if address is None:
                return fallback
            state = Native((self._words, fallback, sys.intern("out") if out else None, owner, name))
            function: Callable[..., Any] = _new_function(_definition(address, name, doc), state, None)
            return function
