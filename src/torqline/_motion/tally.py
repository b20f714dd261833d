"""Peaks and time-weighted RMS values along a motion."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from torqline._base.numbers import Array
from torqline._motion.trajectory import Trajectory

POOR_MATCH = 0.3  # RMS error over RMS measured torque, beyond which a model does not explain a log
_MISSING = -1e-300  # below every magnitude, and its square is zero


def time_weights(t: Array, gaps: Sequence[int] = ()) -> Array:
    """The seconds that each row stands for, by the trapezoid rule. No time passes in a gap."""
    steps = np.diff(t, prepend=t[0], append=t[-1])
    steps[list(gaps)] = 0.0
    return (steps[:-1] + steps[1:]) / 2


def seconds_of(motion: Trajectory, rows: slice) -> Array:
    """The time weights that these rows have in the whole motion."""
    first = max(rows.start - 1, 0)
    around = motion[first : rows.stop + 1]
    return time_weights(around.t, around.gaps)[rows.start - first : rows.stop - first]


class Tally(NamedTuple):
    """The peak and the RMS of each column of a series. They leave out NaN, a value that was not measured."""

    rows: int
    duration: float  # s
    peak: Array
    peak_time: Array
    squares: Array  # ∫ x² dt
    seconds: Array  # for which each column is known

    @staticmethod
    def of(t: Array, values: Array, weights: Array) -> Tally:
        """Of `values` (N, columns), whose rows stand for `weights` seconds."""
        sizes, duration = np.abs(values.T, order="C"), float(weights.sum())
        seconds = np.full(len(sizes), duration)
        if (missing := np.isnan(sizes)).any():
            sizes[missing], seconds = _MISSING, ~missing @ weights
        rows = sizes.argmax(axis=1)
        peak = sizes[range(len(sizes)), rows]
        # Not `@`: BLAS would wake threads that then spin beside the dynamics.
        squares = np.einsum("ij,ij,j->i", sizes, sizes, weights)
        peak, time = np.where(peak < 0, np.nan, [peak, t[rows]])
        return Tally(len(t), duration, peak, time, squares, seconds)

    @staticmethod
    def pooled(parts: Iterable[Tally]) -> Tally:
        """Of the blocks of one log, or of several logs."""
        rows, durations, peaks, times, squares, seconds = map(np.array, zip(*parts, strict=True))
        top = np.nan_to_num(peaks, nan=-1).argmax(axis=0), range(peaks.shape[1])
        sums = squares.sum(axis=0), seconds.sum(axis=0)
        return Tally(int(rows.sum()), float(durations.sum()), peaks[top], times[top], *sums)

    @property
    def rms(self) -> Array:
        """Where no time has passed, as in a log of one row, this is the peak."""
        mean_square = np.divide(self.squares, self.seconds, out=self.peak**2, where=self.seconds > 0)
        return np.asarray(np.sqrt(mean_square))
