"""Checks what callers pass as arrays, and makes room for results."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise, repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import as_floats

Floats = NDArray[Any]

_ALWAYS_FITS = 2**28  # bytes


def as_rows(name: str, value: object, shape: tuple[int, ...]) -> Floats:
    """Float64, or float32 if it is that already, with `shape` as its last axes."""
    array = value if type(value) is np.ndarray and value.dtype.char in "df" else as_floats(name, value)
    if shape and array.shape[-len(shape) :] != shape:
        hint = " Transpose it: each row is one sample." if array.shape[:1] == shape else ""
        wanted = f"must end in {shape}" if shape[1:] else f"its last axis must have {shape[0]} entries"
        raise TorqlineError(f"{name} has shape {array.shape}, but {wanted}.{hint}", code="bad-shape")
    return array


def leading_shape(arrays: Mapping[str, Floats], ranks: Sequence[int] = ()) -> tuple[int, ...]:
    """What the axes before those of one row broadcast to. A row has one axis, unless `ranks` says otherwise."""
    shapes = {x.shape[: x.ndim - rank] for x, rank in zip(arrays.values(), ranks or repeat(1), strict=False)}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except (ValueError, RuntimeError):
        listed = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise TorqlineError(
            f"the shapes do not broadcast: {listed}. Give each the same number of rows, or a single one.",
            code="bad-shape",
        ) from None


def check_out(
    out: Any, shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any], several: bool
) -> list[Floats]:
    """The array for each result."""
    if several and not (isinstance(out, list | tuple) and len(out) == len(shapes)):
        raise TorqlineError(f"out must be a tuple of {len(shapes)} arrays, such as an earlier result.")
    arrays = list(out) if several else [out]
    for i, (array, shape) in enumerate(zip(arrays, shapes, strict=True)):
        if not isinstance(array, np.ndarray):
            raise TorqlineError(f"out must be a NumPy array of shape {shape}, not a {type(array).__name__}.")
        if array.shape != shape or array.dtype.newbyteorder("=") != dtype:
            raise TorqlineError(
                f"out has shape {array.shape} and dtype {array.dtype}, but must have {shape} and {dtype}."
            )
        if not array.flags.writeable:
            raise TorqlineError("out is read-only. Pass a writeable array, or none.")
        if any(np.shares_memory(array, other) for other in arrays[:i]):
            raise TorqlineError("out has arrays that overlap. Give each result its own.")
    return arrays


def allocate(shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]) -> list[Floats]:
    """Several results share a block. The C library keeps one for the next call, but gives several back."""
    check_memory(shapes, dtype.itemsize)
    if len(shapes) == 1:
        return [np.empty(shapes[0], dtype)]
    ends = list(accumulate(map(math.prod, shapes), initial=0))
    block = np.empty(ends[-1], dtype)
    return [
        block[start:stop].reshape(shape) for (start, stop), shape in zip(pairwise(ends), shapes, strict=True)
    ]


def check_memory(shapes: Sequence[tuple[int, ...]], bytes_per_entry: int) -> None:
    """Refuses results that would not fit: Linux would grant the memory, then kill the process that uses it."""
    needed = sum(map(math.prod, shapes)) * bytes_per_entry
    if needed > _ALWAYS_FITS and needed > (available := _available_memory()):
        raise TorqlineError(
            f"a result of shape {shapes[0]} needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is free. Pass fewer rows at a time.",
            code="too-large",
        )


def _available_memory() -> float:
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path, label, unit in (("/proc/meminfo", "MemAvailable:", 1024), ("/sys/fs/cgroup/memory.max", "", 1)):
        try:
            words = Path(path).read_text(encoding="ascii").split()
            limits.append(int(words[words.index(label) + 1 if label else 0]) * unit)
        except (OSError, ValueError, IndexError):  # not Linux, or no limit
            continue
    return min(limits)
