"""Shares the rows of a long batch between threads."""

from __future__ import annotations

import operator
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from queue import SimpleQueue

from torqline._base.errors import TorqlineError

MOST_THREADS = 1024
WORTH_SHARING = 400e-6  # s; waking a thread takes a good part of this
_SHORTEST_CHUNK = 60e-6  # s
_LONGEST_CHUNK = 30e-3  # s; Ctrl-C is heard between chunks

_chosen: int | None = None


def set_threads(n: int | None) -> None:
    """Sets how many threads, the caller's included, may share one large batch.

    None restores the default: TORQLINE_THREADS if it is set, or else the cores that this process may use.
    """
    global _chosen
    _chosen = None if n is None else _checked(n, "set_threads")


def _checked(count: object, source: str) -> int:
    try:
        number = int(count) if isinstance(count, str) else operator.index(count)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        number = 0
    if not 1 <= number <= MOST_THREADS:
        raise TorqlineError(
            f"{source}: {count!r} is no number of threads. Give a whole one from 1 to {MOST_THREADS}."
        )
    return number


def thread_count() -> int:
    if _chosen:
        return _chosen
    if stated := os.environ.get("TORQLINE_THREADS"):
        return _checked(stated, "TORQLINE_THREADS")
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Pool:
    """Daemon threads. A `ThreadPoolExecutor` that Ctrl-C catches starting a thread would hang Python's exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size = 0

    def offer(self, jobs: Sequence[Callable[[], None]]) -> None:
        """The jobs may start late or never."""
        with suppress(RuntimeError):  # Python is exiting, or may have no more threads
            while self._size < len(jobs):
                threading.Thread(target=self._serve, name="torqline", daemon=True).start()
                self._size += 1
        for job in jobs[: self._size]:
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get()()


def _unlock_properties() -> None:
    """In Python 3.11 each `cached_property` has one lock, which a thread that the fork left behind may hold."""
    modules = [
        module for name, module in list(sys.modules.items()) if name.startswith("torqline.") and module
    ]
    for kind in {x for module in modules for x in vars(module).values() if isinstance(x, type)}:
        for member in vars(kind).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_unlock_properties)


def share(work: Callable[[int, int], float], rows: int, seconds_per_row: float, block: int) -> float:
    """The largest result of `work(first, last)` over chunks that cover the rows, none shorter than a block.

    Chunks shrink as the end nears, so that threads that started late or run slowly still finish together.
    """
    seconds = rows * seconds_per_row
    if seconds < WORTH_SHARING or rows < 2 * block:
        return work(0, rows)
    threads = min(thread_count(), int(2 * seconds / WORTH_SHARING))
    shortest, longest = (int(time / seconds_per_row) for time in (_SHORTEST_CHUNK, _LONGEST_CHUNK))
    lock, taken = threading.Lock(), 0
    results, errors = [0.0], []

    def take_chunks() -> None:
        nonlocal taken
        while True:
            with lock:
                first, left = taken, rows - taken
                length = min(longest, max(shortest, left // (2 * threads - 1)))
                length += block - length % block
                last = taken = rows if left < length + block else first + length
            if first == rows:
                return
            results.append(work(first, last))

    def assist(busy: threading.Lock) -> None:
        with busy:
            try:
                take_chunks()
            except Exception as error:
                errors.append(error)

    helpers = [threading.Lock() for _ in range(threads - 1)]
    try:
        _pool.offer([partial(assist, busy) for busy in helpers])
        take_chunks()
    finally:
        with lock:
            taken = rows
        for busy in helpers:
            with busy:  # waits for its last chunk
                pass
    if errors:
        raise errors[0]
    return max(results)
