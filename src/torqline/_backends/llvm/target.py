"""What code is compiled for, and what the writers of IR hand over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.llvm.ir import Lanes
from torqline._base.arrays import Floats

OUT_OF_MEMORY = 2.0**60  # the fault of a kernel that could not get its workspace


class Target(NamedTuple):
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int

    def lanes(self, size: int, batch: bool) -> Lanes:
        return Lanes(size, self.vector_bytes // size if batch else 1)

    def angle_lanes(self, lanes: Lanes) -> Lanes:
        """One row's angles go through at most 256 bits: wider work would lower the clock for too little gain."""
        return lanes if lanes.width > 1 else Lanes(lanes.size, min(self.vector_bytes, 32) // lanes.size)

    @property
    def broadcasts_operands(self) -> bool:
        """Whether an instruction can take one number in memory as a whole vector."""
        return "+avx512f" in self.features.split(",")


class Module(NamedTuple):
    """IR that defines @kernel, and the table that it reads. It is cached, so it must pickle and hold no address."""

    text: str
    lanes: Lanes
    table: Callable[[Sequence[float]], list[float]]  # from the parameters
    repeats: int  # how many times over the table holds each value
    instructions: int  # run for each block
    one_row: bool = False  # whether it takes rows one by one, whatever lanes are asked for
    looped: bool = False

    def filled_table(self, parameters: Sequence[float], kind: type | None = None) -> Floats:
        dtype = np.dtype(kind or f"f{self.lanes.size}")
        with np.errstate(all="ignore"):
            values = np.array(self.table(parameters), dtype).repeat(self.repeats)
        room = np.empty(len(values) + 64, dtype)
        aligned = room[-room.ctypes.data % 64 // dtype.itemsize :][: len(values)]
        aligned[:] = values
        return aligned


def tape_table(constants: bytes, parameters: Sequence[float]) -> Any:
    """The `table` of a tape's module. It stands here so that a cached module loads without the writer of tapes."""
    return np.append(parameters, np.frombuffer(constants))
