"""Kernels as built-in Python functions, which cost a tenth of a call through ctypes. The code is in `entry_code`."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from torqline._backends.llvm import entry_code, jit
from torqline._backends.llvm.entry_code import CODES, MOST_AXES, MOST_ROWS
from torqline._backends.llvm.rows import LAYOUTS, Layout
from torqline._backends.llvm.target import Target

_FASTCALL_WITH_KEYWORDS, _ONE_ARGUMENT = 0x80 | 0x2, 0x8
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_Return": 76}  # their places in NumPy's C table
_PYTHON_FUNCTIONS = """Py_DecRef Py_IncRef PyDict_GetItemWithError PyErr_Clear PyErr_Occurred PyEval_RestoreThread
PyEval_SaveThread PyList_GetItem PyMem_Free PyMem_Malloc PyObject_CallOneArg PyObject_GetAttr PyObject_Vectorcall
PyDict_Next PyDict_Size PyTuple_GetItem PyTuple_New PyTuple_SetItem PyType_GenericAlloc PyType_IsSubtype"""
_LAYOUT_KEYS = [object() for _ in LAYOUTS]
_LAYOUT_ADDRESSES = np.array([id(key) for key in _LAYOUT_KEYS])


class Bundle:
    """Base of immutable arguments that hold arrays. `_contents` is a tuple of its settings and its arrays."""

    _contents: tuple[Any, ...]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_contents"}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        type(self).__init__(self, **fields)


def contents(bundle: Bundle) -> tuple[Any, ...]:
    return bundle._contents  # noqa: SLF001


def _layout_is_known() -> bool:
    """Whether an ndarray, a float and a tuple are laid out as the entry takes them to be."""
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return False
    probe, number, triple = np.empty((3, 5)), 0.75, (0, 0, 0)
    words = (ctypes.c_uint64 * 9).from_address(id(probe))
    found = (
        words[entry_code.TYPE],
        words[entry_code.DATA],
        words[entry_code.DTYPE],
        words[entry_code.FLAGS] & 0xFFFF,
    )
    return (
        found == (id(np.ndarray), probe.ctypes.data, id(probe.dtype), probe.flags.num)
        and (ctypes.c_int64 * 2).from_address(words[entry_code.SHAPE])[:] == [3, 5]
        and ctypes.string_at(id(probe.dtype) + 8 * entry_code.DTYPE_CODES, 3) == b"fd="
        and ctypes.c_uint32.from_address(id(tuple) + 8 * entry_code.TYPE_FLAGS).value == tuple.__flags__
        and ctypes.c_double.from_address(id(number) + 16).value == number
        and ctypes.c_int64.from_address(id(triple) + 16).value == 3
    )


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    """With a prototype of its own: those of `ctypes.pythonapi` are shared with every other library."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _forever(value: Any) -> Any:
    """Built-in functions point at their definition and code without owning them, even while Python exits."""
    _python_function("Py_IncRef", None, ctypes.py_object)(value)
    return value


@functools.cache
def addresses() -> dict[str, int]:
    """Of all that the entry uses in Python and NumPy."""
    core = "core" if np.__version__.startswith("1.") else "_core"
    capsule = vars(sys.modules[f"numpy.{core}._multiarray_umath"])["_ARRAY_API"]
    unwrap = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p
    )
    table = unwrap(capsule, None)
    objects = {kind.__name__: kind for kind in (np.ndarray, float, list, tuple, dict, Bundle)} | {
        "float32": np.dtype("f4"),
        "float64": np.dtype("f8"),
        "numpy_float": np.float64,
        "Ellipsis": ...,
        "none": None,
        "keywords_follow": object(),
        "contents": sys.intern("_contents"),
    }
    functions = {name: getattr(ctypes.pythonapi, name) for name in _PYTHON_FUNCTIONS.split()}
    functions["memcpy"] = ctypes.memmove
    found = {name: ctypes.cast(x, ctypes.c_void_p).value or 0 for name, x in functions.items()}
    found |= {name: table[index] for name, index in _NUMPY_FUNCTIONS.items()}
    _forever((objects, _LAYOUT_KEYS, _LAYOUT_ADDRESSES))
    return found | {name: id(x) for name, x in objects.items()} | {"layouts": _LAYOUT_ADDRESSES.ctypes.data}


def _compiled(names: Sequence[str], target: Target) -> list[bytes]:
    return jit.machine_code(entry_code.entry_text(names), target)


@functools.cache
def _native(target: Target) -> jit.NativeFunction | None:
    if not _layout_is_known():
        return None
    found = addresses()
    outside = {entry_code.PREFIX + name: address for name, address in found.items()}
    native = jit.NativeFunction(jit.kept(_compiled, tuple(found), target), "entry", target, outside)
    _forever(native)
    return native


@functools.cache
def _definition(address: int, name: str, doc: str, flags: int = _FASTCALL_WITH_KEYWORDS) -> int:
    """A PyMethodDef."""
    texts = [ctypes.create_string_buffer(text.encode()) for text in (name, doc)]
    words = (ctypes.c_uint64 * 4)(ctypes.addressof(texts[0]), address, flags, ctypes.addressof(texts[1]))
    return ctypes.addressof(_forever((words, texts))[0])


_new_function = _python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


class _State(tuple[Any, ...]):
    """The `self` of an entry: (plans by key, fallback, learn, the first record of a key, name)."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A built-in method pickles as getattr(self, name). So this one comes back as its fallback.
        return SimpleNamespace, (), {self[4]: self[1]}


class Plans(dict[tuple[Any, ...], Any]):
    """A `Descriptor.plan` for each key, or None for the fallback. Nothing may be taken out."""

    def __init__(self) -> None:
        self.records = [np.zeros(1, np.int64)]  # a linked list of the keys, by the addresses of their entries

    def add(self, key: tuple[Any, ...], plan: tuple[Any, ...] | None) -> None:
        with jit.LOCK:
            if key not in self:
                self[key] = plan
                if plan:
                    self.records.append(np.array([0, plan[0].ctypes.data, len(key), *map(id, key)], np.int64))
                    self.records[-2][0] = self.records[-1].ctypes.data


def plain_key(count: int) -> tuple[Any, ...]:
    """That of so many contiguous float64 arrays, given by position."""
    return (_LAYOUT_KEYS[0],) * count


def built_in(
    plans: Plans, fallback: Callable[..., Any], learn: Callable[..., Any], name: str, doc: str = ""
) -> Callable[..., Any]:
    """The entry, or `fallback` where there can be none. `learn(key)` gives the function that answers a new key."""
    with jit.LOCK:
        target = jit.host()
        if not (native := target and _native(target)):
            return fallback
        state = _State((plans, fallback, learn, plans.records[0], name))
        function: Callable[..., Any] = _new_function(_definition(native.address, name, doc), state, None)
        return function


def frozen_vectors() -> Callable[[Any], Any]:
    """A function that gives a read-only copy of a plain array of three float64 numbers, and None for all else."""
    with jit.LOCK:
        target = jit.host()
        if not (native := target and _native(target)):
            return lambda _: None
        definition = _definition(native.address_of("frozen"), "frozen", "", _ONE_ARGUMENT)
        function: Callable[[Any], Any] = _new_function(definition, None, None)
        return function


class Descriptor:
    """What the entry needs to know of one kernel, for one dtype and one layout of each input."""

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        layouts: Sequence[Layout],
        dtype: np.dtype[Any],
        result: type | None,
        width: int,
    ) -> None:
        """`shapes` are those of one row of each input, then of each output. `result` holds several outputs."""
        self._usable = len(shapes) <= entry_code.MOST and all(len(shape) <= MOST_AXES for shape in shapes)
        words = [len(layouts), len(shapes), id(dtype), id(result) if result else 0, width]
        words += [0] * (entry_code.RECORDS - len(words))
        for i, shape in enumerate(shapes):
            size, free_axis = layouts[i] if i < len(layouts) else Layout(dtype.itemsize)
            words += [len(shape), math.prod(shape) * size, free_axis, *(*shape, *[0] * MOST_AXES)[:MOST_AXES]]
        self._words = np.array(words, np.int64)

    def enable(self, batch: bool, kernel: int, table: int, most_rows: int, most_rows_with_gil: int) -> None:
        self._words[MOST_ROWS : MOST_ROWS + 2] = most_rows, most_rows_with_gil
        self._words[CODES + 2 * batch :][:2] = kernel, table

    def plan(self, sources: Sequence[int], owner: object) -> tuple[Any, ...] | None:
        """`sources` are the places, among a call's arrays, of each input and of any `out`. It keeps `owner` alive."""
        words = np.array([self._words.ctypes.data, len(sources), *sources], np.int64)
        return (words, self, owner) if self._usable else None
