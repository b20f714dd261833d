"""Digests of all that decides a result: the package's source, and a function with everything that it can reach.

Equal digests must mean equal code, or a robot would get another's torques. So only what is known in full has one.
"""

from __future__ import annotations

import array
import functools
import hashlib
import os
import pickle
import sys
import time
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from torqline._base import version
from torqline._trace.faults import Causes
from torqline._trace.graph import Graph

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
# Their functions and classes go by name, since the versions of Python and NumPy are in each digest.
_LIBRARIES = ("builtins", "functools", "math", "numpy", "_operator", "array")
_STATELESS = ("torqline", "abc", "typing", "collections")  # the homes of base classes that hide no state
# Pickle writes these whole, and hands each of their parts back to us.
_WHOLE = (functools.partial, range, slice, types.EllipsisType, array.array, np.ndarray, np.ufunc)


class Sealed:
    """A big value that never changes, and so is described only once."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @functools.cached_property
    def digest(self) -> bytes | None:
        return fingerprint(self.value, wording=True)


class _OpaqueError(Exception):
    """Something may depend on more than can be seen of it, as a user's function does on its globals."""


def _home(value: Any) -> str:
    return str(value.__module__).partition(".")[0]


@functools.cache
def _is_record(kind: type) -> bool:
    """Whether it is one of our named tuples, and holds nothing but its fields."""
    return _is_ours(kind) and "_fields" in vars(kind) and not kind.__dictoffset__


def _is_ours(kind: type) -> bool:
    """Whether its name and our source say all about it."""
    return (
        _home(kind) == "torqline" and getattr(sys.modules[kind.__module__], kind.__qualname__, None) is kind
    )


@functools.cache
def _derived_names(kind: type) -> frozenset[str]:
    """The attributes of one of our classes that follow from the others."""
    if not all(base in (object, tuple) or _home(base) in _STATELESS for base in kind.__mro__):
        raise _OpaqueError
    members = {name: x for base in reversed(kind.__mro__) for name, x in vars(base).items()}
    return frozenset(name for name, x in members.items() if isinstance(x, functools.cached_property))


class _Describer(pickle.Pickler):
    """Writes values exactly, with their types. Nothing is ever read back, so each object is just a tuple of parts."""

    def __init__(self, digest: Any, wording: bool) -> None:
        super().__init__(types.SimpleNamespace(write=digest.update), protocol=4)
        self.fast = True  # no memo, which would tell equal strings apart by their addresses
        self._wording = wording
        self._seen: dict[int, tuple[int, object]] = {}

    def reducer_override(self, value: Any) -> Any:
        kind: type = type(value)
        if isinstance(value, type):
            if _home(value) in ("torqline", *_LIBRARIES):
                return NotImplemented  # by its name
            raise _OpaqueError
        if isinstance(value, tuple) and _is_record(kind):
            return tuple, (kind.__module__, kind.__qualname__, *value)
        if kind in _WHOLE or isinstance(value, np.generic | np.dtype):
            return NotImplemented
        if kind is types.BuiltinFunctionType and (value.__module__ is None or _home(value) in _LIBRARIES):
            return NotImplemented  # by its name, and a method with its object
        if id(value) in self._seen:
            return int, (self._seen[id(value)][0],)
        self._seen[id(value)] = len(self._seen), value
        parts = (value.count,) if kind is Causes and not self._wording else _parts(value)
        return tuple, (kind.__module__, kind.__qualname__, *parts)


def _parts(value: Any) -> tuple[Any, ...]:
    kind: type = type(value)
    if kind is Sealed and value.digest:
        return (value.digest,)
    if kind is types.MethodType:
        return value.__func__, value.__self__
    if kind is types.CodeType:
        return value.co_qualname, value.co_code, value.co_names, value.co_varnames, value.co_consts
    if kind is types.FunctionType and value.__code__.co_filename.startswith(_PACKAGE + os.sep):
        captured = (
            value.__defaults__,
            value.__kwdefaults__,
            [x.cell_contents for x in value.__closure__ or ()],
        )
        return value.__globals__["__name__"], value.__code__, captured
    if not _is_ours(kind) or isinstance(value, tuple):
        raise _OpaqueError
    derived, state = _derived_names(kind), object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, None)
    own = {name: x for name, x in (own or {}).items() if name not in derived}
    if isinstance(value, Graph):  # the same, many times quicker
        own |= {"nodes": list(map(tuple, value.nodes)), "_known": None}
    return own, slots


def fingerprint(*values: object, wording: bool = False) -> bytes | None:
    """None if any part is opaque. Of the package's functions it covers what they capture, but not what they call.

    The `wording` of faults decides no code, and counts only if it is asked for.
    """
    digest = hashlib.sha256()
    try:
        _Describer(digest, wording).dump((sys.version, np.__version__, values))
    except Exception:  # pickle refuses in ways of its own
        return None
    return digest.digest()


def _sources(folder: str = _PACKAGE) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda x: x.name):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


def source_is_running(sources: Iterable[os.DirEntry[str]] = ()) -> bool:
    """Whether the files are still those that were imported. An upgrade or an edit may come while a program runs."""
    try:
        times = [x for entry in sources or _sources() for x in (entry.stat().st_mtime, entry.stat().st_ctime)]
    except OSError:
        return False
    soon = time.time() + 60  # a file server's clock may be ahead of ours
    return version.IMPORTED_FROM == version.file_number() != -1 and not any(
        version.IMPORTED_AT <= changed <= soon for changed in times
    )


@functools.cache
def source_digest() -> bytes | None:
    """Of all the package's source. None if that is not what runs, or is not to be had, as in a frozen program."""
    digest = hashlib.sha256()
    try:
        for entry in (sources := list(_sources())):
            with open(entry, "rb", buffering=0) as file:
                digest.update(os.fsencode(entry.path[len(_PACKAGE) :]) + b"\0" + file.read() + b"\0")
    except OSError:
        return None
    return digest.digest() if source_is_running(sources) else None
