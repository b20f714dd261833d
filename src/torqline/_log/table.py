"""A log as it was recorded: one column for each of the robot's axes and quantities, with NaN in the empty cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._log.storage import stored
from torqline._model.model import Joint

Measure = Literal["angle", "length", "number"]
QUANTITIES = ("position", "velocity", "acceleration", "effort")


@dataclass(frozen=True)
class Axis:
    """One entry of q or of v. A log may name it by `name` or by an alias."""

    name: str
    measure: Measure
    single: bool = True  # the only axis of its joint
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Axes:
    """The columns of a block: positions, velocities, accelerations, efforts, and then any motor currents."""

    positions: tuple[Axis, ...]
    velocities: tuple[Axis, ...]
    currents: tuple[Axis, ...] = ()

    @staticmethod
    def of_joints(joints: Sequence[Joint]) -> Axes:
        def axes(joint: Joint, names: tuple[str, ...]) -> Iterator[Axis]:
            for name in names:
                if len(names) == 1:
                    yield Axis(name, "length" if joint.kind == "prismatic" else "angle")
                else:
                    first = name.rpartition(".")[2][0]
                    yield Axis(
                        name, "number" if first == "q" else "angle" if first in "wa" else "length", False
                    )

        return Axes(
            tuple(axis for joint in joints for axis in axes(joint, joint.position_names)),
            tuple(axis for joint in joints for axis in axes(joint, joint.velocity_names)),
        )

    def of(self, quantity: str) -> tuple[Axis, ...]:
        return {"position": self.positions, "current": self.currents}.get(quantity, self.velocities)

    def span(self, quantity: str) -> slice:
        before = (*QUANTITIES, "current").index(quantity)
        start = len(self.positions) + (before - 1) * len(self.velocities) if before else 0
        return slice(start, start + len(self.of(quantity)))

    def split(self, values: Array) -> tuple[Array, Array, Array, Array]:
        """Views of q, v, a and tau. A table without efforts gives a tau with no columns."""
        q, v, a, tau = (values[:, self.span(quantity)] for quantity in QUANTITIES)
        return q, v, a, tau


@dataclass(frozen=True)
class Block:
    """Consecutive rows in SI units, in memory."""

    t: Array
    values: Array  # (N, columns), column by column in memory
    places: NDArray[np.int64]  # the line, row or message that each came from
    done: float = 1.0  # the share of the file read so far

    def rows(self, which: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Block:
        values = self.values[which] if isinstance(which, slice) else self.values.T[:, which].T
        return Block(self.t[which], values, self.places[which], self.done)

    def then(self, *others: Block) -> Block:
        if not others:
            return self
        blocks = self, *others
        t, places = np.concatenate([x.t for x in blocks]), np.concatenate([x.places for x in blocks])
        return Block(t, np.concatenate([x.values.T for x in blocks], axis=1).T, places, others[-1].done)


class Table(NamedTuple):
    """All the blocks of a log, as read-only arrays. Without efforts, `tau` has no columns."""

    t: Array
    places: NDArray[np.int64]
    q: Array
    v: Array
    a: Array
    tau: Array

    @classmethod
    def of(cls, blocks: Iterable[Block], axes: Axes) -> Table:
        return cls(*stored((block.t, block.places, *axes.split(block.values)) for block in blocks))

    def block(self, rows: slice) -> Block:
        """A copy of these rows."""
        parts = [x[rows].T for x in (self.q, self.v, self.a, self.tau)]
        values = np.empty((sum(map(len, parts)), parts[0].shape[1]))
        return Block(self.t[rows].copy(), np.concatenate(parts, out=values).T, self.places[rows])
