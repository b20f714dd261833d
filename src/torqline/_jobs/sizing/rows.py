"""A motion of any length as chunks, each with what its rows need: their time, and their wrenches."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.sizing.spool import Spool
from torqline._log.log import Log
from torqline._log.windows import BLOCK_ROWS
from torqline._robot.surroundings import Wrench
from torqline._trajectory.tally import time_weights
from torqline._trajectory.trajectory import Trajectory

_WRENCH_PARTS = ("force", "moment", "point")
_LONGEST_GAP = 0.1  # s; a longer one can hide a whole start or stop


class Chunk(NamedTuple):
    first: int  # the number of its first row in the whole motion
    motion: Trajectory
    seconds: Array  # (N,) that each row stands for


class Rows:
    """It can be iterated any number of times, and reads its source once."""

    def __init__(self, chunks: Iterable[Trajectory], wrenches: Sequence[Wrench] | None = None) -> None:
        self.wrenches = wrenches  # steady, or with a value for each row of the whole motion
        self.count, self.start, self.seconds = 0, 0.0, 0.0
        self._longest_gap = 0.0, 0.0  # its length, and how long after the start it begins
        self.payload_frame: str | None = None
        self.payloads = np.zeros((0, 10))  # those of `_extreme_payloads`
        self._chunks = Spool[Chunk]()
        last = 0.0  # the time of the row before the chunk
        for chunk, following in pairwise(chain(chunks, [None])):
            assert chunk is not None
            t = chunk.t
            if not self.count:
                self.start = last = float(t[0])
            seconds = time_weights(t, chunk.gaps)
            seconds[0] += 0.0 if 0 in chunk.gaps else (t[0] - last) / 2
            seconds[-1] += 0.0 if following is None or 0 in following.gaps else (following.t[0] - t[-1]) / 2
            for row in chunk.gaps:
                before = t[row - 1] if row else last
                self._longest_gap = max(self._longest_gap, (t[row] - before, before - self.start))
            carried = np.zeros((1, 10)) if chunk.payload is None else chunk.payload
            self.payloads = _extreme_payloads(np.vstack([self.payloads, carried]))
            if carried.any():
                self.payload_frame = chunk.payload_frame
            self._chunks.append(Chunk(self.count, chunk, seconds))
            self.count, self.seconds, last = self.count + len(t), self.seconds + seconds.sum(), t[-1]

    @classmethod
    def read(cls, stream: Log, wrenches: Sequence[Wrench] | None) -> Rows:
        """Sparse rows are joined, and a wrench given for each of them is filled in linearly."""
        if not stream.sparse:
            rows = cls(stream, wrenches)
            if not stream.sparse:
                return rows
        whole = stream.interpolated()

        def filled(values: Array) -> Array:
            with warnings.catch_warnings(action="ignore"):  # the first pass gave those that apply
                faults, given = stream.faults, stream.read().t
            stream.faults = faults  # those of the joined rows
            if len(values) != len(given):
                return values
            return np.column_stack([np.interp(whole.t, given, x) for x in values.T])

        chunks = (whole[first : first + BLOCK_ROWS] for first in range(0, len(whole), BLOCK_ROWS))
        return cls(chunks, _by_row(wrenches, filled))

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self._chunks)

    def __getitem__(self, index: int) -> Chunk:
        return self._chunks[index]

    @property
    def is_whole(self) -> bool:
        """Whether it is one chunk, and in memory."""
        return len(self._chunks) == 1

    def unknowns(self, faults: Sequence[str]) -> list[str]:
        """What the rows leave unsettled. `faults` are those that the reader found in them."""
        unknowns = [f"The motion is not known: {fault}" for fault in faults]
        seconds, start = self._longest_gap
        if seconds > _LONGEST_GAP:
            unknowns.append(
                f"The motion is unknown for {seconds:.3g} s from {start:.4g} s after its start. "
                "Give a whole cycle that has no gap."
            )
        return unknowns

    def wrenches_in(self, chunk: Chunk) -> Sequence[Wrench] | None:
        def cut(values: Array) -> Array:
            if len(values) != self.count:
                raise TorqlineError(
                    f"a wrench has {len(values):,} rows, and the motion has {self.count:,}, so the shapes do not "
                    "broadcast. Give each the same number of rows, or a single one."
                )
            return values[chunk.first : chunk.first + len(chunk.motion)]

        return _by_row(self.wrenches, cut)


def _extreme_payloads(payloads: Array) -> Array:
    """The heaviest first. Then the lightest, which a spring or a counterweight loads, and the most unwieldy."""
    mass, moment = payloads[:, 0], np.linalg.norm(payloads[:, 1:4], axis=1)
    sizes = mass, -mass, moment, payloads[:, [4, 6, 9]].sum(axis=1)
    rows = (x.argmax() for x in sizes if x is mass or np.ptp(x))
    return np.array(list(dict.fromkeys(tuple(payloads[row]) for row in rows)))


def varies(wrench: Wrench) -> list[str]:
    """The parts of it that have a value for each row."""
    shapes = {name: np.shape(getattr(wrench, name)) for name in _WRENCH_PARTS}
    return [name for name, shape in shapes.items() if len(shape) == 2 and shape[0] > 1]


def _by_row(wrenches: Sequence[Wrench] | None, change: Callable[[Array], Array]) -> Sequence[Wrench] | None:
    return wrenches and [
        replace(x, **{name: change(getattr(x, name)) for name in varies(x)})  # type: ignore[arg-type]
        for x in wrenches
    ]
