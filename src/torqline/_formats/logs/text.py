"""Reading a log's bytes. Text comes in blocks of whole lines, whatever its compression, encoding and line ends."""

import bz2
import codecs
import errno
import gzip
import io
import lzma
import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from torqline._base.errors import TorqlineError
from torqline._formats.encodings import WIDE, decoded, encoding_of
from torqline._log.storage import no_room

BLOCK_BYTES = 8_000_000
HEAD_BYTES = 262_144
LONGEST_LINE = 16_000_000


@contextmanager
def read_as(what: str) -> Iterator[None]:
    """Other libraries fail on a damaged file in ways of their own. Some also write to the temporary folder."""
    try:
        yield
    except TorqlineError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise no_room(error) from None
        cause = (getattr(error, "strerror", None) or str(error).strip() or type(error).__name__).splitlines()[
            0
        ]
        fix = "Check that it is yours to read, and was saved or copied whole."
        raise TorqlineError(
            f"cannot be read as {what} ({cause[:200].rstrip('.')}).", code="unreadable-file", fix=fix
        ) from None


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
            raise TorqlineError(
                "this is not a log that Torqline reads. Give CSV or TSV, Parquet, xlsx, npz, mat, YAML, a ROS bag "
                "or a motion file.",
                code="not-a-log",
            )
        if not self.head.strip():
            raise TorqlineError("the file is empty. Check that it was saved or copied whole.", code="no-rows")

    def blocks(self, size: int | None = None) -> Generator[tuple[bytes, float], None, None]:
        """Each block with the share of the file that is done. Only the last may lack its line end."""
        with read_as("text"), open(self.path, "rb") as file:
            total = os.fstat(file.fileno()).st_size or 1
            stream = _as_utf8(_unpacked(file))
            if stream.peek(1).startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            while block := stream.read(size or BLOCK_BYTES):
                block += _rest_of_row(stream, block)
                if not stream.peek(1):
                    block = block.rstrip(b"\0\x1a")  # left by a power cut, or by DOS
                yield block, min(file.tell() / total, 1.0)

    def lines(self) -> Iterator[tuple[int, str, float]]:
        """Each line with its number and the share of the file that is done."""
        number = 0
        for block, done in self.blocks():
            for line in decoded(block).removesuffix("\n").split("\n"):
                number += 1
                yield number, line.rstrip("\r"), done


def _rest_of_row(stream: io.BufferedReader, block: bytes) -> bytes:
    """What completes the block's last line, and a quoted cell that runs over a few lines."""
    rest = stream.readline(LONGEST_LINE)
    if len(rest) == LONGEST_LINE:
        raise TorqlineError(
            f"a line is over {LONGEST_LINE // 10**6} MB long. Give a table with a row a sample.",
            code="too-large",
        )
    if b'"' in block or b'"' in rest:
        quotes = block.count(b'"') + rest.count(b'"')
        for _ in range(100):
            if quotes % 2 == 0:
                break
            line = stream.readline(LONGEST_LINE)
            rest, quotes = rest + line, quotes + line.count(b'"')
    return rest


def _unpacked(file: io.BufferedReader) -> io.BufferedReader:
    start = file.peek(6)
    if start.startswith(b"\x1f\x8b"):
        return io.BufferedReader(gzip.GzipFile(fileobj=file))
    if start.startswith(b"BZh"):
        return io.BufferedReader(bz2.BZ2File(file))
    if start.startswith(b"\xfd7zXZ"):
        return io.BufferedReader(lzma.LZMAFile(file))
    return file


def _as_utf8(stream: io.BufferedReader) -> io.BufferedReader:
    start = stream.peek(4096)
    encoding = encoding_of(start[:256])
    if encoding in WIDE:
        return io.BufferedReader(_Recoded(stream, encoding))
    has_old_mac_line_ends = b"\r" in start.replace(b"\r\n", b"")[:-1]
    return io.BufferedReader(_Recoded(stream, "utf-8")) if has_old_mac_line_ends else stream


class _Recoded(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader, encoding: str) -> None:
        self._errors = "surrogateescape" if encoding == "utf-8" else "replace"
        self._text = io.TextIOWrapper(stream, encoding, self._errors)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # A character takes four bytes at most, and buffered readers ask for thousands.
        data = self._text.read(len(buffer) // 4).encode("utf-8", self._errors)
        buffer[: len(data)] = data
        return len(data)
