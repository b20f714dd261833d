"""Dahl's friction state along the rows of a motion, compiled, and carried from one chunk of rows to the next."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._base.numbers import Array
from torqline._dynamics.friction import dahl_step
from torqline._trace.definition import Definition
from torqline._trace.scalar import Vector


def _row(_: Vector, last: Vector, speed: Vector, dt: Vector, displacement: Vector) -> list[Vector]:
    return [[dahl_step(last[0], last[1], speed[0], dt[0], displacement[0]), speed[0]]]


@cache
def compiled_row() -> Call:
    inputs = {"last": (2,), "speed": (1,), "dt": (1,), "displacement": (1,)}
    return Call(Kernel(Definition(_row, inputs, [(2,)])))


class DahlStates:
    """The states of some shafts, one for each of `displacements`. Each starts at `start`, or else at sign(speed)."""

    def __init__(self, displacements: ArrayLike, start: Array | None = None) -> None:
        self._start = start
        self._displacements = np.array(displacements, dtype=float).reshape(1, -1, 1)
        self._last: tuple[float, Array] | None = None  # the time; and each shaft's state and speed

    def along(self, t: Array, speeds: Array, gaps: Iterable[int] = ()) -> Array:
        """(N, shafts), for the next rows: t (N,) and speeds (N, shafts).

        The states start again at each row in `gaps`, and after a row with an unknown speed.
        """
        states = np.empty(speeds.shape)
        if not states.size:
            return states
        known = np.asarray(np.isfinite(speeds).all(axis=1))
        starts = {*gaps, *(np.flatnonzero(known[1:] != known[:-1]) + 1).tolist()}
        for start, stop in pairwise(sorted({0, *starts, len(t)})):
            if start in starts or not known[start]:
                self._last = None
            rows = slice(start, stop)
            states[rows] = self._unbroken(t[rows], speeds[rows]) if known[start] else np.sign(speeds[rows])
        return states

    def _unbroken(self, t: Array, speeds: Array) -> Array:
        start = np.sign(speeds[0]) if self._start is None else self._start
        time, last = self._last or (t[0], np.column_stack([start, speeds[0]]))
        steps = np.diff(t, prepend=time)[:, None, None]
        (states,) = compiled_row().scan(len(t), last, speeds[..., None], steps, self._displacements)
        self._last = float(t[-1]), states[-1].astype(float)
        return np.asarray(states[1:, :, 0], dtype=float)
