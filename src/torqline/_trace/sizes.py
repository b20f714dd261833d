"""How big a result of NumPy's will be, for the functions that can give far more than they take.

So a huge one is refused before its memory is taken. Products and ufuncs check their own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from torqline._trace.program import check_entries


def _of_shape(shape: Any = (), *_: Any, **__: Any) -> float:
    return float(np.prod(shape, dtype=float))


def _joined(arrays: Any, *_: Any, **__: Any) -> float:
    return sum(map(_joined, arrays)) if isinstance(arrays, list | tuple) else np.size(arrays)


def _broadcast(*arrays: Any, **_: Any) -> float:
    return math.prod(np.broadcast_shapes(*map(np.shape, arrays)))


_SIZES: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("zeros", "ones", "empty", "full"), _of_shape),
    **dict.fromkeys(("zeros_like", "ones_like", "empty_like", "full_like"), lambda *_, **x: _of_shape(**x)),
    **dict.fromkeys(("block", "concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"), _joined),
    **dict.fromkeys(("broadcast_arrays", "cross", "vecdot"), _broadcast),
    "broadcast_to": lambda array, shape, **_: _of_shape(shape),
    "eye": lambda N, M=None, *_, **__: N * (M or N),
    "identity": lambda n, *_, **__: n * n,
    "diag": lambda v, k=0: (len(v) + abs(k)) ** 2 * (np.ndim(v) == 1),
    "diagflat": lambda v, k=0: (np.size(v) + abs(k)) ** 2,
    "kron": lambda a, b: np.size(a) * np.size(b),
    "tile": lambda A, reps: np.size(A) * _of_shape(reps),
    "repeat": lambda a, repeats, axis=None: np.size(a) * float(np.sum(repeats)) / max(np.size(repeats), 1),
}


def check_result(name: str, *arguments: Any, **named: Any) -> None:
    size = 0.0
    with suppress(TypeError, ValueError):  # NumPy has the better message for wrong arguments
        size = _SIZES[name](*arguments, **named) if name in _SIZES else 0
    check_entries(int(size))
