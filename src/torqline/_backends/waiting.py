"""What surrounds long work on code: a word on the terminal, and no pauses to collect garbage."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from torqline._backends import cache

_PATIENCE = 1.5  # s

_waited = 0.0  # s, for all that has been compiled
_told = False
_busy = threading.Lock()  # held by the outermost `compiling`


@contextmanager
def compiling() -> Iterator[None]:
    """Tells a terminal when the waits first add up to a long one, and after that of each that is long alone."""
    global _waited
    if not _busy.acquire(blocking=False):
        yield
        return
    start, collecting = time.monotonic(), gc.isenabled()
    timer = threading.Timer(_PATIENCE if _told else _PATIENCE - _waited, _tell)
    timer.daemon = True
    try:
        gc.disable()  # a graph is many small tuples and no cycles, which the collector would walk again and again
        with suppress(AttributeError, ValueError, RuntimeError):  # there is no stream, or no thread to be had
            if sys.stderr.isatty():
                timer.start()
        yield
    finally:
        timer.cancel()
        _waited += time.monotonic() - start
        if collecting:
            gc.enable()
        _busy.release()


def _tell() -> None:
    global _told
    _told, folder = True, cache.folder()
    later = (
        f"Later runs will find the code in {folder}."
        if folder and os.access(folder, os.W_OK)
        else "To keep the code, set TORQLINE_CACHE to a folder that only you can write."
    )
    with suppress(OSError, ValueError):
        print(f"Torqline is compiling. {later}", file=sys.stderr, flush=True)
