"""Finding rows that only repeat an earlier sample, as when a sensor is polled faster than it measures."""

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array

COUNTS = 8.0  # of an encoder; smaller steps may repeat a value just by rounding

_LONGEST_HOLD = 0.3  # s


def resolution(y: Array) -> Array:
    """The smallest step in each column of y (N, columns): one count of an encoder, if it moved slowly."""
    steps = np.abs(np.diff(y.T))
    return np.asarray(np.min(steps, axis=1, where=steps > 1e-13, initial=np.inf))


def held_rows(y: Array, step: float, *, singly: bool) -> NDArray[np.intp]:
    """The rows of y (N, columns) that repeat the row before, although the machine moved on.

    A true rest is kept. `step` is seconds a row. Without `singly`, only a strong habit of holding values counts.
    """
    changed = np.asarray((y[1:] != y[:-1]).any(axis=1))
    if changed.all() or changed.sum() < 6:
        return np.empty(0, np.intp)
    fresh = np.append(0, np.flatnonzero(changed) + 1)
    lengths = np.diff(fresh, append=len(y))  # rows that each value lasts
    moves = np.diff(y[fresh], axis=0)
    size = np.abs(moves).sum(axis=1)
    speed = size / lengths[:-1]

    # A value is held if it lies amid four large moves one way, and the move after it makes up for the wait.
    large = (np.abs(moves) > COUNTS * resolution(y)).any(axis=1)
    onward = (np.einsum("ij,ij->i", moves[1:], moves[:-1]) > 0) & large[1:] & large[:-1]
    amid = np.flatnonzero(onward[:-2] & onward[1:-1] & onward[2:]) + 2
    fast = np.quantile(size, 0.9)
    amid = amid[size[amid] > 0.05 * fast]
    caught_up = speed[amid] > 0.2 * np.minimum(speed[amid - 1], speed[amid + 1])
    held = amid[caught_up & (lengths[amid] > 1) & (lengths[amid] * step < _LONGEST_HOLD)]

    value = np.repeat(np.arange(len(fresh)), lengths)
    age = np.arange(len(y)) - fresh[value]
    # Rounding repeats values only at low speed.
    if np.sum(size[held] > fast / 2) < max(3, (0.005 if singly else 0.25) * np.sum(size > fast / 2)):
        # So does noise, by chance, where it is as large as the steps.
        noise = np.median(np.abs(np.diff(moves, 3, axis=0)).sum(axis=1))
        held = held[size[held] > 2 * noise]
        return np.flatnonzero((age > 0) & np.isin(value, held) & singly)
    # The habit goes on where it cannot be seen. Of a rest, keep rows at the sensor's own rate.
    period = round(float(lengths[amid].mean()))
    resting = (lengths[value] > lengths[held].max() + 1) & (lengths[value] - age >= period)
    return np.flatnonzero((age > 0) & ~(resting & (age % period == 0)))
