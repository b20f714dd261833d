"""A motion of any length as chunks, each with what its rows need: their time, and their wrenches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._log.log import Log
from torqline._log.windows import BLOCK_ROWS, windows
from torqline._motion.tally import time_weights
from torqline._motion.trajectory import Trajectory
from torqline._robot.surroundings import Wrench

_WRENCH_PARTS = ("force", "moment", "point")
_LONGEST_GAP = 0.1  # s; a longer one can hide a whole start or stop


class Chunk(NamedTuple):
    first: int  # the number of its first row in the whole motion
    motion: Trajectory
    seconds: Array  # (N,) that each row stands for


@dataclass(frozen=True, eq=False)
class Rows:
    """Iterating slices the motion into chunks of `size` rows."""

    motion: Trajectory
    wrenches: Sequence[Wrench] | None = None  # steady, or with a value for each row
    size: int = BLOCK_ROWS

    @classmethod
    def read(cls, log: Log, wrenches: Sequence[Wrench] | None) -> Rows:
        """Sparse rows are joined, and a wrench given for each of them is filled in linearly."""
        given, motion = log.motion.t, log.interpolated()

        def filled(values: Array) -> Array:
            if len(values) != len(given) or not log.sparse:
                return values
            return np.column_stack([np.interp(motion.t, given, x) for x in values.T])

        return cls(motion, _by_row(wrenches, filled), BLOCK_ROWS if log.sparse else log.chunk_rows)

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.chunk, range(0, len(self.motion), self.size))

    def chunk(self, first: int) -> Chunk:
        before = min(first, 1)  # a row's time reaches halfway to each neighbour
        wider = self.motion[first - before : first + self.size + 1]
        seconds = time_weights(wider.t, wider.gaps)[before : before + self.size]
        return Chunk(first, self.motion[first : first + self.size], seconds)

    @property
    def is_whole(self) -> bool:
        """Whether it is one chunk."""
        return len(self.motion) <= self.size

    @cached_property
    def seconds(self) -> float:
        """Without the gaps."""
        return float(sum(chunk.seconds.sum() for chunk in self))

    @cached_property
    def payloads(self) -> Array | None:
        """Those of `_extreme_payloads`; None if nothing is ever carried."""
        if self.motion.payload is None or not self.motion.payload.any():
            return None
        blocks = (self.motion.payload[core] for _, core in windows(self.motion.t))
        return _extreme_payloads(np.vstack([_extreme_payloads(block) for block in blocks]))

    def unknowns(self, faults: Sequence[str]) -> list[str]:
        """What the rows leave unsettled. `faults` are those that the reader found in them."""
        unknowns = [f"The motion is not known: {fault}" for fault in faults]
        t, gaps = self.motion.t, (row for row in self.motion.gaps if row)
        seconds, start = max(((t[row] - t[row - 1], t[row - 1] - t[0]) for row in gaps), default=(0.0, 0.0))
        if seconds > _LONGEST_GAP:
            unknowns.append(
                f"The motion is unknown for {seconds:.3g} s from {start:.4g} s after its start. "
                "Give a whole cycle that has no gap."
            )
        return unknowns

    def wrenches_in(self, chunk: Chunk) -> Sequence[Wrench] | None:
        def cut(values: Array) -> Array:
            if len(values) != len(self.motion):
                raise TorqlineError(
                    f"a wrench has {len(values):,} rows, and the motion has {len(self.motion):,}, so the shapes do not "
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
