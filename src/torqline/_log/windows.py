"""Walking long arrays in overlapping windows, so that memory stays bounded and the answer is that of one pass."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from torqline._backends.threads import thread_count
from torqline._base.numbers import Array

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

BLOCK_ROWS = 65_536
_MOST_THREADS = 4  # each holds one window


class Window(NamedTuple):
    rows: slice  # the core, and the overlap on both sides of it
    core: slice

    @property
    def inner(self) -> slice:
        """The core, counted from the window's first row."""
        return slice(self.core.start - self.rows.start, self.core.stop - self.rows.start)


def windows(
    t: NDArray[Any],
    size: int = BLOCK_ROWS,
    *,
    seconds: float = 0.0,
    rows: int = 0,
    within: slice = slice(None),
) -> list[Window]:
    """Cores of `size` rows that cover `t[within]`. Each window reaches `seconds`, and then `rows`, beyond its core.

    A short remainder joins the last core. No window reaches outside `within`.
    """
    first, last, _ = within.indices(len(t))
    found = []
    for start, stop in pairwise(
        [first, *range(first + size, last - size // 16, size), last] if last > first else []
    ):
        before = int(np.searchsorted(t, t[start] - seconds)) if seconds else start
        after = int(np.searchsorted(t, t[stop - 1] + seconds, "right")) if seconds else stop
        found.append(Window(slice(max(before - rows, first), min(after + rows, last)), slice(start, stop)))
    return found


def walk(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """The result for each window, in order. A few threads work ahead, so `function` must change nothing shared."""
    items, threads = iter(items), min(thread_count(), _MOST_THREADS)
    first = list(islice(items, 2))
    if len(first) < 2 or threads < 2:
        yield from map(function, chain(first, items))
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in chain(first, items):
            pending.append(pool.submit(copy_context().run, function, item))  # for `option` in messages
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def rows_between(t: Array, start: float, end: float) -> slice:
    """The rows from `start` to `end` seconds, both included."""
    return slice(int(np.searchsorted(t, start)), int(np.searchsorted(t, end, "right")))


def is_blank(values: NDArray[Any]) -> bool:
    """Whether all is NaN. That is quick to tell of a quantity that a log lacks, whose rows share their memory."""
    return bool(np.isnan(values[:1]).all() and (not values.strides[0] or np.isnan(values).all()))


def largest(values: Array) -> Array:
    """The maximum down each column, without NaN. NumPy reduces wide rows much faster than narrow ones."""
    return _reduced(np.fmax, values)


def smallest(values: Array) -> Array:
    return _reduced(np.fmin, values)


def _reduced(extreme: np.ufunc, values: Array) -> Array:
    values = values if values.strides[0] else values[:1]
    whole, columns = len(values) // 64 * 64, values.shape[1]
    if whole and columns:
        wide = extreme.reduce(np.ascontiguousarray(values[:whole]).reshape(-1, 64 * columns))
        values = np.vstack([wide.reshape(64, columns), values[whole:]])
    return np.asarray(extreme.reduce(values))
