"""Reading a log's bytes. Text comes in blocks of whole lines, whatever its compression, encoding and line ends."""

from __future__ import annotations

import bz2
import codecs
import errno
import gzip
import io
import lzma
import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torqline._base.errors import TorqlineError
from torqline._formats import lazy_polars as pl
from torqline._formats.encodings import WIDE, decoded, encoding_of
from torqline._log.storage import no_room

BLOCK_BYTES = 8_000_000
HEAD_BYTES = 262_144
LONGEST_LINE = 16_000_000

Read = Callable[[int], bytes]

_PACKED: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_PADDING = b"\0\x1a"  # left at the end of a file by a power cut, or by DOS


@contextmanager
def read_as(what: str) -> Iterator[None]:
    """Other libraries fail on a damaged file in ways of their own. Some also write to the temporary folder."""
    try:
        yield
    except (TorqlineError, GeneratorExit):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise no_room(error) from None
        why = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        cause = f"cannot be read as {what} ({why.splitlines()[0][:200].rstrip('.')})."
        fix = "Check that it is yours to read, and was saved or copied whole."
        raise TorqlineError(cause, code="unreadable-file", fix=fix) from None


def first_bytes(path: Path) -> bytes:
    with read_as("a log"), open(path, "rb") as file:
        return file.read(128)


class TextFile:
    """Lines end in \\n or \\r\\n. Bytes are UTF-8, or else Windows' Western encoding."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with closing(self.blocks(HEAD_BYTES)) as blocks:
            self.head = decoded(next(blocks, (b"", 0))[0]).replace("\r\n", "\n")
        if len(re.findall(r"[\0-\x08\x0e-\x19]", self.head[:4096])) > len(self.head[:4096]) / 50:
            fix = "Give CSV or TSV, Parquet, xlsx, npz, mat, YAML, a ROS bag or a motion file."
            raise TorqlineError("this is not a log that Torqline reads.", code="not-a-log", fix=fix)
        if not self.head.strip():
            raise TorqlineError("the file is empty. Check that it was saved or copied whole.", code="no-rows")

    def blocks(self, size: int | None = None) -> Generator[tuple[bytes, float], None, None]:
        """Each block with the share of the file that is done. Only the last may lack its line end."""
        with read_as("text"), open(self.path, "rb") as file:
            total = os.fstat(file.fileno()).st_size or 1
            unpack = next((x for magic, x in _PACKED.items() if file.peek(6).startswith(magic)), None)
            read, readline = _readers(unpack(file) if unpack else file)
            read = partial(_whole_lines, file) if read == file.read and file.seekable() else read
            block = read(size or BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
            while block:
                block += _rest_of_row(block, readline)
                yield block.rstrip(_PADDING), min(file.tell() / total, 1.0)
                block = read(size or BLOCK_BYTES)

    def lines(self) -> Iterator[tuple[int, str, float]]:
        """Each line with its number and the share of the file that is done."""
        number = 0
        for block, done in self.blocks():
            for line in decoded(block).removesuffix("\n").split("\n"):
                number += 1
                yield number, line.rstrip("\r"), done


def _readers(stream: io.BufferedReader) -> tuple[Read, Read]:
    """`read` and `readline`. Wide encodings become UTF-8, and the old Mac's line ends become \\n."""
    start = stream.peek(4096)
    encoding, errors = encoding_of(start[:256]), "replace"
    if encoding not in WIDE:
        if b"\r" not in start.replace(b"\r\n", b"")[:-1]:
            return stream.read, stream.readline
        encoding, errors = "utf-8", "surrogateescape"  # which keeps every other byte
    text = io.TextIOWrapper(stream, encoding, errors)
    return lambda n: text.read(n).encode("utf-8", errors), lambda n: text.readline(n).encode("utf-8", errors)


def _whole_lines(file: io.BufferedReader, size: int) -> bytes:
    """Looks ahead for the line's end, since adding the rest to a block would copy it."""
    start = file.seek(size, os.SEEK_CUR) - size
    rest = file.readline(4096)
    file.seek(start)
    return file.read(size + len(rest))


def _rest_of_row(block: bytes, readline: Read) -> bytes:
    """What completes the block's last line, and a quoted cell that runs over a few lines."""
    rest = b"" if block.endswith(b"\n") else readline(LONGEST_LINE)
    if len(rest) >= LONGEST_LINE:
        cause = f"a line is over {LONGEST_LINE // 10**6} MB long."
        raise TorqlineError(cause, code="too-large", fix="Give a table with a row a sample.")
    quotes = block.count(b'"') if b'"' in block else 0  # searching is faster than counting
    for _ in range(100):
        if (quotes + rest.count(b'"')) % 2 == 0:
            break
        rest += readline(LONGEST_LINE)
    return rest
