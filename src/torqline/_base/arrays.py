"""Checks what callers pass as arrays, and makes room for results."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import as_floats

Floats = NDArray[Any]

_ALWAYS_FITS = 2**28  # bytes


def as_rows(name: str, value: object, size: int, dtype: DTypeLike = np.float64) -> Floats:
    array = as_floats(name, value, dtype)
    if array.shape[-1:] != (size,):
        hint = " Transpose it: each row is one sample." if array.shape[:1] == (size,) else ""
        raise TorqlineError(
            f"{name} has shape {array.shape}, but its last axis must have {size} entries.{hint}"
        )
    return array


def leading_shape(arrays: Mapping[str, Floats]) -> tuple[int, ...]:
    """What all axes but the last broadcast to."""
    shapes = {array.shape[:-1] for array in arrays.values()}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except (ValueError, RuntimeError):
        listed = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise TorqlineError(
            f"the shapes do not broadcast: {listed}. Give each the same number of rows, or a single one."
        ) from None


def check_out(out: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Floats:
    if not isinstance(out, np.ndarray):
        raise TorqlineError(f"out must be a NumPy array of shape {shape}, not a {type(out).__name__}.")
    if out.shape != shape or out.dtype.newbyteorder("=") != dtype:
        raise TorqlineError(
            f"out has shape {out.shape} and dtype {out.dtype}, but must have {shape} and {dtype}."
        )
    if not out.flags.writeable:
        raise TorqlineError("out is read-only. Pass a writeable array, or none.")
    return out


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
            f"{available / 1e9:,.1f} GB is free. Pass fewer rows at a time."
        )


def _available_memory() -> float:
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path, label, unit in (("/proc/meminfo", "MemAvailable:", 1024), ("/sys/fs/cgroup/memory.max", "", 1)):
        try:
            words = Path(path).read_text().split()
            limits.append(int(words[words.index(label) + 1 if label else 0]) * unit)
        except (OSError, ValueError, IndexError):  # not Linux, or no limit
            continue
    return min(limits)
