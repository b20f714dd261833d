"""A log's rows as they were recorded: a column for each axis and quantity, with NaN in the empty cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._log.storage import stored
from torqline._log.windows import windows
from torqline._model.model import Joint

QUANTITIES = ("position", "velocity", "acceleration", "effort")
CHANNELS = (*QUANTITIES, "current")


@dataclass(frozen=True)
class LogAxis:
    """One entry of q or of v. A log may name it by `name` or by an alias."""

    name: str
    measure: Literal["angle", "length", "number"]
    single: bool = True  # the only axis of its joint
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Axes:
    """The axes of a log's positions; of its rates and efforts; and of its motor currents."""

    positions: tuple[LogAxis, ...]
    velocities: tuple[LogAxis, ...]
    currents: tuple[LogAxis, ...] = ()

    @staticmethod
    def of_joints(joints: Sequence[Joint]) -> Axes:
        def axis(joint: Joint, name: str) -> LogAxis:
            if joint.type.single_axis:
                return LogAxis(name, "length" if joint.type.slides else "angle")
            first = name.rpartition(".")[2][0]  # of qx, wx, angle, vx or x
            return LogAxis(name, "number" if first == "q" else "angle" if first in "wa" else "length", False)

        return Axes(
            tuple(axis(joint, name) for joint in joints for name in joint.position_names),
            tuple(axis(joint, name) for joint in joints for name in joint.velocity_names),
        )

    def of(self, quantity: str) -> tuple[LogAxis, ...]:
        return {"position": self.positions, "current": self.currents}.get(quantity, self.velocities)


@dataclass(frozen=True)
class Samples:
    """Rows in SI units: one block of a file, or a whole log. Without efforts, `tau` has no columns."""

    t: Array
    places: NDArray[np.int64]  # where each row stands in the file
    q: Array
    v: Array
    a: Array
    tau: Array
    counted: str  # what the places count: "line", "row" or "message"

    @staticmethod
    def joined(blocks: Iterable[Samples]) -> Samples:
        """One or more blocks as read-only arrays, which are mapped from disk if they are long."""
        first = next(blocks := iter(blocks))
        t, places, q, v, a, tau = stored(block.arrays() for block in chain([first], blocks))
        return Samples(t, places, q, v, a, tau, first.counted)

    def arrays(self) -> tuple[NDArray[Any], ...]:
        return self.t, self.places, self.q, self.v, self.a, self.tau

    def __getitem__(self, rows: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Samples:
        t, places, q, v, a, tau = (x[rows] for x in self.arrays())
        return Samples(t, places, q, v, a, tau, self.counted)

    def blocks(self) -> Iterator[Samples]:
        return (self[window.core] for window in windows(self.t))

    def place(self, row: int | np.integer) -> str:
        return f"{self.counted} {self.places[row]}"

    def stacked(self) -> Array:
        """A copy of q, v, a and tau side by side, column by column in memory."""
        parts = [x.T for x in (self.q, self.v, self.a, self.tau)]
        return np.concatenate(parts, out=np.empty((sum(map(len, parts)), len(self.t)))).T

    def unstacked(self, values: Array) -> Samples:
        """The same rows with other values, which are laid out as by `stacked`."""
        q, v, a, tau = np.hsplit(values, np.cumsum([x.shape[1] for x in (self.q, self.v, self.a)]))
        return replace(self, q=q, v=v, a=a, tau=tau)
