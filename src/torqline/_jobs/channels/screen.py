"""Spikes, flat runs and holes in one measured torque, found chunk by chunk."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torqline._base.numbers import Array
from torqline._trajectory.runs import GAP_FACTOR, SHORTEST_GAP

_NEIGHBOURS = 25  # rows on each side that show the local noise
_SPIKE = 6.0  # times the usual large step among the neighbours: about 11 standard deviations of white noise
_LEAST_SPIKE = 0.1  # of the channel's range
_BRIEF = 0.2  # s
_SHORTEST_FLAT = 5  # updates of the channel
_SHORTEST_NOISELESS = 12  # rows; noise does not repeat a value this often
_MOST_STRETCHES = 20_000  # of one kind; beyond it, the last one grows, so that memory stays bounded


class Stretch(NamedTuple):
    """Seconds on the log's clock, both ends included."""

    start: float
    end: float
    value: float
    size: float = np.inf  # of a spike; for a flat run, how far the model's torque changes, if that tells


class Screen:
    """Follows one channel. `floor` is a torque that is small for this joint, but not negligible.

    Attributes:
        spikes: single rows that stand far from their neighbours, where the model does not.
        flats: runs of one value where the torque must have changed.
        holes: where values are missing for much longer than is usual in this channel.
        low, high: the extremes, without the spikes.
    """

    def __init__(self, floor: float) -> None:
        self.spikes: list[Stretch] = []
        self.flats: list[Stretch] = []
        self.holes: list[Stretch] = []
        self.low, self.high = np.inf, -np.inf
        self._floor = floor
        self._rows = np.empty((5, 0))  # t, τ, the model's torque, that without acceleration, and v
        self._judged = 0  # how many of those rows
        self._changes, self._resolution = 0, np.inf
        self._hole_start: float | None = None
        self._period, self._first_time = 0.0, np.inf

    def add(self, t: Array, tau: Array, model: Array, bias: Array, v: Array) -> None:
        """Each is (N,). NaN in `tau` is a row without a value."""
        known, self._first_time = ~np.isnan(tau), min(self._first_time, t[0])
        rows = np.array([t, tau, model, bias, v])
        self._rows = np.hstack([self._rows, rows if known.all() else rows[:, known]])
        self._find_holes(t, known)
        if self._rows.shape[1] > self._judged + 20 * _NEIGHBOURS:
            self._judge(self._rows.shape[1] - _NEIGHBOURS)

    def finish(self, last_time: float) -> None:
        if self._hole_start is not None:
            self._note_hole(self._hole_start, last_time)
        if self._rows.shape[1] > 2:
            self._judge(self._rows.shape[1])
        self.spikes = [x for x in self.spikes if x.size > _LEAST_SPIKE * (self.high - self.low)]
        self.flats = [x for x in self.flats if x.end - x.start > _BRIEF or self._is_fault(x)]

    def _is_fault(self, brief: Stretch) -> bool:
        """Of a brief flat run. A recorder often repeats its first value while it starts."""
        if brief.value and brief.start == self._first_time:
            return False
        lasts = brief.end - brief.start > _BRIEF / 4 or not brief.value
        return bool(brief.size and lasts) or brief.value in (self.low, self.high)

    def _find_holes(self, t: Array, known: np.ndarray) -> None:
        if self._hole_start is None and known.all():
            return
        if self._rows.shape[1] > 1:
            self._period = float(np.median(np.diff(self._rows[0, -1000:])))
        carried = [] if self._hole_start is None else [self._hole_start]
        before = np.append(not carried, known[:-1])
        starts, ends = np.append(carried, t[before & ~known]), t[~before & known]
        self._hole_start = float(starts[-1]) if len(starts) > len(ends) else None
        for k in np.flatnonzero(ends - starts[: len(ends)] > SHORTEST_GAP):
            self._note_hole(float(starts[k]), float(ends[k]))

    def _note_hole(self, start: float, end: float) -> None:
        if end - start > max(SHORTEST_GAP, (GAP_FACTOR - 1) * self._period):
            _note(self.holes, Stretch(start, end, np.nan))

    def _judge(self, stop: int) -> None:
        """Judges the rows up to `stop`, and keeps only what the later ones need."""
        tau = self._rows[1]
        steps = np.abs(np.diff(tau))
        changes = np.flatnonzero(steps) + 1
        self._changes += int(np.sum((self._judged <= changes) & (changes < stop)))
        self._resolution = min(self._resolution, steps[changes - 1].min(initial=np.inf))
        spikes = self._find_spikes(steps, stop)
        sound = np.delete(tau[self._judged : stop], spikes - self._judged)
        self.low, self.high = sound.min(initial=self.low), sound.max(initial=self.high)
        starts = np.append(0, changes)
        self._find_flats(starts, stop)
        if stop < len(tau):
            self._forget(int(starts[starts <= stop][-1]), stop)

    def _forget(self, start: int, stop: int) -> None:
        """Of a flat run that is open from `start`, its two ends and the model's extremes are enough."""
        count, models = self._rows.shape[1], self._rows[2:4, start:]
        first = np.arange(max(0, start - _NEIGHBOURS), min(start + 20 * _NEIGHBOURS, count))
        extremes = start + np.append(models.argmin(axis=1), models.argmax(axis=1))
        kept = np.unique(np.concatenate([first, extremes, np.arange(stop - _NEIGHBOURS, count)]))
        self._rows, self._judged = self._rows[:, kept], int(np.sum(kept < stop))

    def _find_spikes(self, steps: Array, stop: int) -> np.ndarray:
        """A Hampel filter of five rows, on the torque and on the residual."""
        t, tau, model, _, v = self._rows
        large = np.flatnonzero(steps > max(self._floor, 4 * np.median(steps[:: 1 + len(steps) // 1000])))
        rows = np.union1d(large, large + 1)
        rows = rows[(self._judged <= rows) & (rows < stop)]
        if not len(rows) or len(tau) < _NEIGHBOURS:
            return rows[:0]
        near = rows[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
        near = len(tau) - 1 - np.abs(len(tau) - 1 - np.abs(near))  # mirrored at both ends
        sizes = np.full(len(rows), np.inf)
        for window in (tau[near], (tau - model)[near]):
            median = np.median(window[:, _NEIGHBOURS - 2 : _NEIGHBOURS + 3], axis=1)
            usual = np.quantile(np.abs(np.diff(window)), 0.8, axis=1)
            size = np.abs(window[:, _NEIGHBOURS] - median)
            sizes = np.minimum(sizes, size * (size > np.maximum(_SPIKE * usual, self._floor)))
        # A glitch leaves as fast as it comes. A drive's own transient decays.
        jumps = np.abs(np.diff(tau[near[:, _NEIGHBOURS - 2 : _NEIGHBOURS + 3]])).reshape(-1, 2, 2).max(axis=2)
        sizes[jumps.min(axis=1) < 0.6 * jumps.max(axis=1)] = 0.0
        # Friction can make one row stand out at an end of the log, or in a halt of one row. So it takes more there.
        speeds = np.abs(v[near[:, _NEIGHBOURS - 1 : _NEIGHBOURS + 2]])
        halts = speeds[:, 1] < 0.1 * speeds[:, ::2].min(axis=1)
        sizes[halts | (rows < 2) | (rows >= len(tau) - 2)] *= _LEAST_SPIKE
        for row, size in zip(rows[sizes > 0], sizes[sizes > 0], strict=True):
            _note(self.spikes, Stretch(t[row], t[row], tau[row], size))
        return rows[sizes > 0]

    def _find_flats(self, starts: np.ndarray, stop: int) -> None:
        t, tau = self._rows[:2]
        ends = np.append(starts[1:], len(t))
        lengths = ends - starts
        long = (lengths >= _SHORTEST_FLAT) & (self._judged < ends) & (ends <= stop)
        if not long.any():
            return
        # A slow or coarse channel holds its value by nature. A few changes do not show how slow or coarse.
        hold = np.median(lengths) if len(lengths) >= 10 else 1
        resolution = self._resolution if self._changes >= 20 else 0.0
        model, bias = (
            np.maximum.reduceat(x, starts) - np.minimum.reduceat(x, starts) for x in self._rows[2:4]
        )
        # Under a torque that is truly constant, as on a passive joint, inertia cancels the bias.
        changed = (model > self._floor / 2 + 4 * resolution) & (model > bias / 2)
        long &= lengths >= _SHORTEST_FLAT * hold
        for k in np.flatnonzero(long & (changed | (lengths >= _SHORTEST_NOISELESS))):
            start, end = starts[k], ends[k]
            sides = tau[max(0, start - _NEIGHBOURS) : start], tau[end : end + _NEIGHBOURS]
            if changed[k] or any(_is_noisy(side, resolution) for side in sides):
                _note(self.flats, Stretch(t[start], t[end - 1], tau[start], model[k] * changed[k]))


def _is_noisy(values: Array, resolution: float) -> bool:
    """White noise turns at two rows in three, and a smooth signal hardly ever."""
    steps = np.diff(values)
    if len(values) < _NEIGHBOURS or np.mean(steps[1:] * steps[:-1] < 0) < 0.4:
        return False
    return bool(np.median(np.abs(steps)) > max(2.5 * resolution, 1e-6 * np.abs(values).max(), 1e-9))


def _note(stretches: list[Stretch], stretch: Stretch) -> None:
    if len(stretches) < _MOST_STRETCHES:
        stretches.append(stretch)
    else:
        stretches[-1] = stretches[-1]._replace(end=stretch.end, size=np.inf)
