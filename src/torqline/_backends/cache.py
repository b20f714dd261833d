"""Compiled code on disk. Whatever goes wrong here costs a compile and nothing else.

A file is named by its key. It holds a digest of that key and of the pickle that follows, so one that is cut, damaged
or renamed is never loaded. Whoever can write such a file can run code, so only the user's own are read.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from torqline._backends import fingerprint

MOST_BYTES = 500_000_000
_OURS = re.compile(r"[0-9a-f]{64}\.(code|[0-9a-f]{8}\.part)")  # nothing else in the folder is ever removed
_DIGEST_BYTES = 32
# Follow no link, and do not wait on a pipe.
_PLAIN_FILE = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK"))

_Value = TypeVar("_Value")
_until_trim = 0  # bytes that this process may write before it measures the folder again


def kept(function: Callable[..., _Value], *arguments: Any, context: object = None) -> _Value:
    """`function(*arguments)`, from disk if any process has worked it out with this source and in this `context`.

    It sees none of the caller's context variables, such as those of a trace that is under way: they are in no key.
    """
    source = folder() and fingerprint.source_digest()
    key = fingerprint.fingerprint(source, function, arguments, context) if source else None
    return under(key, lambda: Context().run(function, *arguments), fingerprint.source_is_running)


def under(
    key: bytes | None, make: Callable[[], _Value], is_sound: Callable[[], bool] = lambda: True
) -> _Value:
    """The value that is stored under a key. Or else it is made, and stored if it `is_sound`."""
    if not (key and (place := folder())):
        return make()
    path = place / f"{key.hex()}.code"
    with suppress(Exception):  # pickle fails in ways of its own
        if stored := _read(path, key):
            value: _Value = pickle.loads(stored)
            return value
    value = make()
    with suppress(Exception):
        if is_sound():
            _write(path, key, pickle.dumps(value))
    return value


def folder() -> Path | None:
    """Made if need be. None if the cache is off, or if anyone else could write there."""
    stated = os.environ.get("TORQLINE_CACHE", "").strip()
    if stated.lower() == "off":
        return None
    with suppress(OSError, RuntimeError, ValueError):
        path = Path(stated or platformdirs.user_cache_dir("torqline", appauthor=False)).expanduser()
        # Windows has no such modes. It keeps a user's profile private, and other folders seldom.
        if sys.platform == "win32" and not path.resolve().is_relative_to(Path.home().resolve()):
            return None
        path.mkdir(0o700, parents=True, exist_ok=True)
        return path if _is_private(path.stat()) else None
    return None


def _is_private(status: os.stat_result) -> bool:
    return sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _read(path: Path, key: bytes) -> bytes | None:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _PLAIN_FILE)) as file:
        status = os.fstat(file.fileno())  # of the open file, since the folder may have been swapped meanwhile
        if not (stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= MOST_BYTES):
            return None
        digest, stored = file.read(_DIGEST_BYTES), file.read()
    if digest != hashlib.sha256(key + stored).digest():
        return None
    with suppress(OSError):
        os.utime(path)  # its last use
    return stored


def _write(path: Path, key: bytes, stored: bytes) -> None:
    global _until_trim
    _until_trim -= len(stored)
    if _until_trim < 0:
        _until_trim = MOST_BYTES // 20
        _trim(path.parent, MOST_BYTES - _until_trim - len(stored))
    part = path.with_suffix(f".{os.urandom(4).hex()}.part")
    try:
        with open(part, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(hashlib.sha256(key + stored).digest() + stored)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def _trim(place: Path, room: int) -> None:
    """Removes the files that have gone unused for longest, until the rest fit."""
    files = []
    for entry in list(os.scandir(place)):
        with suppress(OSError):  # another process may be at the same work
            if _OURS.fullmatch(entry.name):
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                os.unlink(path)
