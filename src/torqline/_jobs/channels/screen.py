"""Spikes, flat runs and holes in one measured torque."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._log.runs import GAP_FACTOR, SHORTEST_GAP, Indices
from torqline._log.storage import chosen_rows, stored
from torqline._log.windows import Window, windows

# Gives the model's torque on the joint, and that without acceleration, each (N,). A sound channel needs neither.
Models = Callable[[], Sequence[Array]]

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


class Screen(NamedTuple):
    """What the values of one channel show."""

    spikes: list[Stretch]  # single rows that stand far from their neighbours, where the model does not
    flats: list[Stretch]  # runs of one value where the torque must have changed
    holes: list[Stretch]  # where values are missing for much longer than is usual in this channel
    low: float  # the extremes, without the spikes
    high: float


def screened(t: Array, tau: Array, v: Array, models: Models, floor: float, size: int) -> Screen:
    """Of t, τ and v, each (N,), in windows of `size` rows. NaN in `tau` is a row without a value.

    `floor` is a torque that is small for this joint, but not negligible.
    """
    first_time, holes = t[0], []
    if np.isnan(tau.sum()):
        (known,) = stored([~np.isnan(tau[core])] for _, core in windows(t, size))
        holes, of_all_rows = _holes(t, known, size), models
        t, tau, v = chosen_rows([t, tau, v], known)
        models = cache(lambda: chosen_rows(of_all_rows(), known))
    if len(t) < 3:
        return Screen([], [], holes, np.inf, -np.inf)

    spikes: list[Stretch] = []
    flats: list[Stretch] = []
    low, high, resolution, changed = np.inf, -np.inf, np.inf, 0
    start = 0  # of the run of one value that has not ended yet
    for window in windows(t, size, rows=_NEIGHBOURS):
        (rows, core), values = window, np.ascontiguousarray(tau[window.rows])
        steps = np.abs(np.diff(values))
        found, sizes = _spikes(values, steps, v[rows], window, models, floor)
        for row, height in zip(rows.start + found, sizes, strict=True):
            _note(spikes, Stretch(t[row], t[row], tau[row], height))
        sound = np.delete(values[window.inner], found - window.inner.start)
        low, high = sound.min(initial=low), sound.max(initial=high)

        changes = rows.start + 1 + np.flatnonzero(steps)
        changes = changes[slice(*np.searchsorted(changes, [core.start, core.stop]))]
        changed += len(changes)
        resolution = steps[steps > 0].min(initial=resolution)
        edges = np.concatenate([[start], changes, np.array([len(t)] * (core.stop == len(t)), np.intp)])
        # It takes twenty changes to tell the resolution.
        for flat in _flats(t, tau, edges, models, floor, resolution if changed >= 20 else 0.0):
            _note(flats, flat)
        start = edges[-1]

    def is_fault(brief: Stretch) -> bool:
        """Of a brief flat run. A recorder often repeats its first value while it starts."""
        if brief.value and brief.start == first_time:
            return False
        lasts = brief.end - brief.start > _BRIEF / 4 or not brief.value
        return bool(brief.size and lasts) or brief.value in (low, high)

    spikes = [x for x in spikes if x.size > _LEAST_SPIKE * (high - low)]
    return Screen(spikes, [x for x in flats if x.end - x.start > _BRIEF or is_fault(x)], holes, low, high)


def _holes(t: Array, known: NDArray[np.bool_], size: int) -> list[Stretch]:
    """Each runs from its first empty row to the next value, or to the end of the log."""
    holes: list[Stretch] = []
    recent, starts = np.empty(0), np.empty(0)  # the times of the last values; and that of a hole that goes on
    for _, core in windows(t, size):
        times, present = t[core], known[core]
        recent = np.append(recent, times[present])[-1000:]
        before = np.append(not len(starts), present[:-1])
        starts = np.append(starts, times[before & ~present])
        ends = np.append(times[~before & present], [t[-1]] * (core.stop == len(t)))[: len(starts)]
        period = np.median(np.diff(recent)) if len(recent) > 1 else 0.0
        for k in np.flatnonzero(ends - starts[: len(ends)] > max(SHORTEST_GAP, (GAP_FACTOR - 1) * period)):
            _note(holes, Stretch(float(starts[k]), float(ends[k]), np.nan))
        starts = starts[len(ends) :]
    return holes


def _spikes(
    tau: Array, steps: Array, v: Array, window: Window, models: Models, floor: float
) -> tuple[Indices, Array]:
    """Their rows in the window, and their sizes. It is a Hampel filter of five rows, on the torque and the residual."""
    large = steps > max(floor, 4 * np.median(steps[:: 1 + len(steps) // 1000]))
    beside_step = np.append(large, False) | np.append(False, large)
    rows = window.inner.start + np.flatnonzero(beside_step[window.inner])
    rows = rows[: len(rows) * (len(tau) >= _NEIGHBOURS)]

    def around(rows: Indices, reach: int) -> Indices:
        """Mirrored at both ends."""
        near = np.abs(rows[:, None] + np.arange(-reach, reach + 1))
        return np.asarray(np.minimum(near, 2 * (len(tau) - 1) - near))

    def heights(near: Array) -> Array:
        median = np.median(near[:, _NEIGHBOURS - 2 : _NEIGHBOURS + 3], axis=1)
        usual = np.quantile(np.abs(np.diff(near)), 0.8, axis=1)
        size = np.abs(near[:, _NEIGHBOURS] - median)
        return np.asarray(size * (size > np.maximum(_SPIKE * usual, floor)))

    # A spike falls as fast as it rises. A drive's own transient falls slowly.
    jumps = np.abs(np.diff(tau[around(rows, 2)]))
    rise, fall = np.maximum(jumps[:, 0], jumps[:, 1]), np.maximum(jumps[:, 2], jumps[:, 3])
    rows = rows[np.minimum(rise, fall) >= 0.6 * np.maximum(rise, fall)]
    sizes = heights(tau[around(rows, _NEIGHBOURS)])
    rows, sizes = rows[sizes > 0], sizes[sizes > 0]
    if len(rows):
        near = around(rows, _NEIGHBOURS)
        sizes = np.minimum(sizes, heights(tau[near] - models()[0][window.rows][near]))
    # Friction can make one row differ at an end of the log, or in a stop of one row. A spike must be larger there.
    speeds = np.abs(v[around(rows, 1)])
    halts = speeds[:, 1] < 0.1 * speeds[:, ::2].min(axis=1)
    sizes[halts | (rows < 2) | (rows >= len(tau) - 2)] *= _LEAST_SPIKE
    return rows[sizes > 0], sizes[sizes > 0]


def _flats(
    t: Array, tau: Array, edges: Indices, models: Models, floor: float, resolution: float
) -> Iterator[Stretch]:
    """Among the runs of one value that lie between these rows."""
    lengths = np.diff(edges)
    if lengths.max(initial=0) < _SHORTEST_FLAT:
        return
    # A slow or coarse channel repeats its values. It takes ten runs to tell how often.
    hold = np.median(lengths) if len(lengths) >= 10 else 1
    model, bias = (
        np.maximum.reduceat(x[: edges[-1]], edges[:-1]) - np.minimum.reduceat(x[: edges[-1]], edges[:-1])
        for x in models()
    )
    # Under a torque that is truly constant, as on a passive joint, inertia cancels the bias.
    changed = (model > floor / 2 + 4 * resolution) & (model > bias / 2)
    for k in np.flatnonzero(
        (lengths >= _SHORTEST_FLAT * hold) & (changed | (lengths >= _SHORTEST_NOISELESS))
    ):
        start, end = edges[k], edges[k + 1]
        sides = tau[max(0, start - _NEIGHBOURS) : start], tau[end : end + _NEIGHBOURS]
        if changed[k] or any(_is_noisy(side, resolution) for side in sides):
            yield Stretch(t[start], t[end - 1], tau[start], model[k] * changed[k])


def _is_noisy(values: Array, resolution: float) -> bool:
    """White noise changes direction at two rows in three, and a smooth signal hardly ever."""
    steps = np.diff(values)
    if len(values) < _NEIGHBOURS or np.mean(steps[1:] * steps[:-1] < 0) < 0.4:
        return False
    return bool(np.median(np.abs(steps)) > max(2.5 * resolution, 1e-6 * np.abs(values).max(), 1e-9))


def _note(stretches: list[Stretch], stretch: Stretch) -> None:
    if len(stretches) < _MOST_STRETCHES:
        stretches.append(stretch)
    else:
        stretches[-1] = stretches[-1]._replace(end=stretch.end, size=np.inf)
