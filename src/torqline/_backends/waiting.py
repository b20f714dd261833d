"""What surrounds long work on code: a notice on the terminal, and no pauses to collect garbage."""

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
_inside = threading.local()


@contextmanager
def compiling() -> Iterator[None]:
    """Tells a terminal when the waits first add up to a long one, and after that of each that is long alone."""
    global _waited
    if getattr(_inside, "another", False):
        yield
        return
    start, timer = time.monotonic(), threading.Timer(_PATIENCE if _told else _PATIENCE - _waited, _tell)
    try:
        _inside.another = timer.daemon = True
        with suppress(AttributeError, ValueError, RuntimeError):  # there is no stream, or no thread to be had
            if getattr(sys.stderr, "rich_proxied_file", sys.stderr).isatty():  # under a progress bar too
                timer.start()
        yield
    finally:
        _inside.another = False
        timer.cancel()
        _waited += time.monotonic() - start


@contextmanager
def without_collector() -> Iterator[None]:
    """A graph is many small tuples and no cycles, which the garbage collector would walk again and again."""
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()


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
