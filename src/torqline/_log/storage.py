"""Arrays of any length: in memory when short, and mapped from a temporary file when long.

The file is written whole, and then mapped read-only. So a full disk is an error in writing, never a bus error.
The file has no name (on Windows, it is deleted on closing), so the system removes it however the process ends.
"""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._log.windows import is_blank, windows
from torqline._motion.trajectory import Trajectory, unchecked

MEMORY_BYTES = 16_000_000  # a larger array goes to a file


class ArrayWriter:
    """Takes an array block by block. All blocks have one type, and differ only in their number of rows."""

    def __init__(self) -> None:
        self._waiting: list[NDArray[Any]] = []
        self._file: IO[bytes] | None = None
        self.rows = 0
        self._empty = True  # only NaN so far, which takes no space

    def append(self, block: NDArray[Any]) -> None:
        self.rows += len(block)
        self._row_shape, self._dtype = block.shape[1:], block.dtype
        self._empty = self._empty and block.dtype.kind == "f" and is_blank(block)
        self._waiting.append(
            np.broadcast_to(np.nan, block.shape) if self._empty else np.ascontiguousarray(block)
        )
        if not self._empty and (self._file or sum(x.nbytes for x in self._waiting) > MEMORY_BYTES):
            self._write()

    def _write(self) -> None:
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile(prefix="torqline-")  # noqa: SIM115
                weakref.finalize(self, _close, self._file)
            for block in self._waiting:
                self._file.write(np.ascontiguousarray(block).ravel().data)
            self._file.flush()
        except OSError as error:
            raise no_room(error) from None
        self._waiting.clear()

    def finish(self) -> NDArray[Any]:
        """The whole array, read-only."""
        shape = (self.rows, *self._row_shape)
        if self._empty:
            return np.broadcast_to(np.nan, shape)
        if self._file:
            with self._file:  # the map has its own handle
                return np.ndarray(
                    shape, self._dtype, mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
                )
        whole = np.concatenate(self._waiting)
        whole.flags.writeable = False
        return whole


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # after a failed write, closing fails too
        file.close()


def no_room(error: OSError) -> TorqlineError:
    return TorqlineError(
        f"a long log needs space in the temporary folder {tempfile.tempdir}, which cannot be written "
        f"({error.strerror or error}).",
        code="temporary-folder-full",
        fix="Free some space there, or set TMPDIR to a folder that has it.",
    )


def stored(blocks: Iterable[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    """Whole arrays, from one block of each at a time. There must be at least one block."""
    writers: list[ArrayWriter] = []
    for block in blocks:
        writers = writers or [ArrayWriter() for _ in block]
        for writer, rows in zip(writers, block, strict=True):
            writer.append(rows)
    return [writer.finish() for writer in writers]


def chosen_rows(arrays: Sequence[NDArray[Any]], chosen: NDArray[np.bool_]) -> list[NDArray[Any]]:
    """`x[chosen]` for each array."""
    return stored([x[core][chosen[core]] for x in arrays] for _, core in windows(arrays[0]))


def running_maximum(t: NDArray[Any]) -> NDArray[Any]:
    """The largest value up to each row."""
    parts = [t[core] for _, core in windows(t)] or [t]
    before = accumulate((x.max(initial=-np.inf) for x in parts), max, initial=-np.inf)
    return stored([np.maximum(np.maximum.accumulate(x), top)] for x, top in zip(parts, before, strict=False))[
        0
    ]


def joined(motion: Trajectory, parts: Sequence[slice]) -> Trajectory:
    """These runs of rows, one after another."""
    if len(parts) == 1:
        return motion[parts[0]]
    blocks = [motion[core] for part in parts for _, core in windows(motion.t, within=part)]
    names = [name for name, x in vars(motion).items() if isinstance(x, np.ndarray)]
    arrays = stored([getattr(block, name) for name in names] for block in blocks)
    starts = accumulate(map(len, blocks), initial=0)
    gaps = tuple(start + row for start, block in zip(starts, blocks, strict=False) for row in block.gaps)
    return unchecked(**vars(motion) | dict(zip(names, arrays, strict=True)) | {"gaps": gaps})
