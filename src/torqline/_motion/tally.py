"""Peaks and time-weighted means of joint torques, taken chunk by chunk."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from torqline._base.numbers import Array

POOR_MATCH = 0.3  # RMS error over RMS measured torque, beyond which a model does not explain a log


def time_weights(t: Array, gaps: Sequence[int] = ()) -> Array:
    """The seconds that each row stands for, by the trapezoid rule. No time passes in a gap."""
    steps = np.diff(t, prepend=t[0], append=t[-1])
    steps[list(gaps)] = 0.0
    return (steps[:-1] + steps[1:]) / 2


class Tally:
    """The peak and the time-weighted RMS of each column. NaN stands for a value that was not measured."""

    def __init__(self, columns: int) -> None:
        self.rows = 0
        self.duration = 0.0
        self.peak = np.full(columns, np.nan)
        self.peak_time = np.full(columns, np.nan)
        self._integral, self._seconds = np.zeros(columns), np.zeros(columns)
        self._last: tuple[float, Array] | None = None

    def add(self, t: Array, values: Array, gaps: Sequence[int] = ()) -> None:
        """Appends `t` (N,) and `values` (N, columns). `gaps` are the rows that do not follow on."""
        sizes = np.abs(values.T, order="C")
        weights = time_weights(t, gaps)
        if self._last is not None and 0 not in gaps:
            half_step = (t[0] - self._last[0]) / 2
            weights[0] += half_step
            self._integrate(self._last[1].copy(), np.array([half_step]))
        self._last = float(t[-1]), sizes[:, -1:].copy()
        self.rows += len(t)
        self._integrate(sizes, weights)
        peak = np.fmax.reduce(sizes, axis=1)
        time = t[(sizes == peak[:, None]).argmax(axis=1)]
        self._raise_peaks(peak, np.where(np.isnan(peak), np.nan, time))

    def merge(self, other: Tally) -> None:
        """Pools another recording with this one."""
        self.rows += other.rows
        self.duration += other.duration
        self._integral += other._integral
        self._seconds += other._seconds
        self._raise_peaks(other.peak, other.peak_time)

    @property
    def rms(self) -> Array:
        """Where no time has passed, as in a log of one row, this is the peak."""
        mean_square = np.divide(self._integral, self._seconds, out=self.peak**2, where=self._seconds > 0)
        return np.asarray(np.sqrt(mean_square))

    def _integrate(self, sizes: Array, weights: Array) -> None:
        self.duration += float(weights.sum())
        squares, missing = sizes * sizes, np.isnan(sizes)
        if missing.any():
            squares[missing] = 0.0
            self._seconds += ~missing @ weights
        else:
            self._seconds += weights.sum()
        # Not `@`: BLAS would wake threads that then spin beside the dynamics.
        self._integral += np.einsum("ij,j->i", squares, weights)

    def _raise_peaks(self, peak: Array, time: Array) -> None:
        higher = (peak > self.peak) | np.isnan(self.peak)
        self.peak = np.where(higher, peak, self.peak)
        self.peak_time = np.where(higher, time, self.peak_time)
