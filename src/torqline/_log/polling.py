"""Recovering the clock of a sensor that is faster than the logger which polls it.

A row at time t then holds sample ⌊rate · t + phase⌋, so its age is a sawtooth, and each step spans n or n + 1 samples.
Only the rate, the phase and the close races are fitted, so a true event stays in the rows.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from torqline._base.numbers import Array
from torqline._log.differences import residuals
from torqline._log.runs import Indices, mean_step

_FEWEST = 40  # rows
_PART = 4096  # rows
_FINEST = 8.0  # samples in a step. With more, their age is slight noise.
_RACE = 0.25  # of the sensor's period: the jitter of a poll, and the drift of the two clocks
_HARMONICS = 8
_GRID = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4]) / 4  # a tie goes to the middle
_POWERS = np.vander(np.arange(-5.0, 6), 4)
_CUBIC = _POWERS @ np.linalg.pinv(_POWERS)  # each row gives one of 11 values from the cubic that fits them


def sensor_times(t: Array, y: Array, known: Indices, count: Callable[[], float]) -> Array:
    """The times at which the rows were sampled, or `t` itself if no such sensor explains them.

    y (M, columns) holds the positions of the `known` rows, and `count` gives one count of their encoders.
    """
    stamps = t[known] - t[0]
    if len(known) < _FEWEST or not (steps := np.diff(stamps)).all():
        return t
    excess, weights = _excess(stamps, y)
    ticks = np.append(0.0, np.cumsum(np.rint(steps / mean_step(stamps))))  # of the logger
    if not (weights.any() and 0 < ticks[-1] < 2 * len(t)):
        return t
    pulls, step = np.diff(excess, prepend=0.0, append=0.0), (stamps[-1] - stamps[0]) / ticks[-1]

    def fitted(cycles: Array) -> tuple[float, float]:
        """Least squares of excess = extra samples / samples in a step: the part explained, and those samples."""
        score, phase = _best_phase(cycles, pulls)
        extra = np.diff((cycles + phase) % 1)
        energy = float(weights * extra @ (extra - _trend(extra)))
        return (score**2 / energy, energy / score) if min(score, energy) > 0 else (0.0, 0.0)

    def refined(samples: float, beat: float) -> tuple[float, float]:
        """The part explained, and the rate in Hz. The first guess of the whole samples in a step may be one off."""
        for _ in range(2):
            rate, reach = (max(round(samples - beat), 1) + beat) / step, 0.25 / stamps[-1]
            while reach * stamps[-1] * len(stamps) > 0.02:
                rate = max(rate + reach * _GRID, key=lambda x: _best_phase(x * stamps, pulls)[0])
                reach /= 3
            (explained, samples), beat = fitted(rate * stamps), rate * step % 1
            if abs(samples - rate * step) < 0.5:
                break
        return explained, rate

    beats = _beats(ticks[1:].astype(np.intp), excess, weights, rounding := cache(lambda: count() / step))
    fits = sorted((*fitted(x * ticks), x) for x in beats)
    # An encoder's rounding makes such steps too, at a steady speed.
    likely = [
        refined(samples, beat)
        for explained, samples, beat in fits[-3:]
        if explained > 0.8 * fits[-1][0]
        and 0.7 < samples < _FINEST
        and np.sqrt(weights.max()) > 3 * rounding() * samples
    ]
    if not likely:
        return t
    _, rate = max(likely)
    cycles = rate * (t - t[0]) + _best_phase(rate * stamps, pulls)[1]
    clock = np.floor(cycles) / rate
    if np.diff(clock).all():
        clock[known] += _races(cycles[known], y) / rate
    if not ((np.diff(clock) > 0).all() and _explains(clock[known], stamps, y, weights / rate**2)):
        return t
    return np.asarray(clock + np.mean(t - clock))


def slips(t: Array, y: Array, count: Callable[[], float]) -> bool:
    """Whether steps of y (N, columns) keep spanning a sample more or less than those around them, on no steady clock.

    Such a step is off by a fixed share at any speed. An event is in one place, and ringing fades.
    """
    travel = np.abs(np.diff(y[::_PART], axis=0)).sum(axis=1)
    start = _PART * int(travel.argmax()) if len(travel) else 0
    t, y = t[start : start + 2 * _PART], y[start : start + 2 * _PART]
    if len(t) < _FEWEST:
        return False
    moves = np.linalg.norm(np.diff(y, axis=0), axis=1) * (mean_step(t) / np.diff(t))
    usual = np.sort(sliding_window_view(moves, 7), axis=1)[:, 3]
    fast = usual > usual.max() / 4
    offsets = np.abs(moves[3:-3] - usual)[fast]
    shares = offsets / usual[fast]
    if len(rows := np.flatnonzero(shares > 0.5 / _FINEST)) < 4 or rows[-1] - rows[0] < len(shares) / 3:
        return False
    is_level = np.mean(np.abs(shares[rows] / np.quantile(shares[rows], 0.5, method="lower") - 1) < 0.1) > 0.7
    return bool(is_level and np.median(offsets[rows]) > 3 * count())


def _excess(t: Array, y: Array) -> tuple[Array, Array]:
    """The share by which each step is faster than those around it, times its weight. And that weight, speed²."""
    slopes = np.diff(y.T) / np.diff(t)
    velocity = np.array([_trend(x) for x in slopes])
    weights = np.einsum("ij,ij->j", velocity, velocity)
    return np.clip(np.einsum("ij,ij->j", slopes, velocity) - weights, -weights, weights), weights


def _races(cycles: Array, y: Array) -> Array:
    """A poll that nearly meets a new sample may get the one before or after: −1, 0 or 1 for each row.

    The extra samples that the steps show must stand out from the noise, and cancel between two rows that are sure.
    """
    (samples, ages), races = np.divmod(cycles, 1), np.zeros(len(cycles))
    sure = np.flatnonzero(np.abs(ages - 0.5) < 0.5 - _RACE)
    following = np.searchsorted(sure, np.arange(len(ages)))
    for _ in range(2 * bool(len(sure))):  # the trend is truer once most are settled
        excess, weights = _excess(samples + races, y)
        extra = np.diff(samples + races) * excess / (weights + 1e-300)
        noise = float(np.median((extra**2 * weights)[weights <= np.quantile(weights, 0.2)]))
        extra[[0, -1]] /= 1 - _CUBIC[0, 0]  # the trend follows most of an end's step
        extra = np.rint(extra.clip(-1, 1)) * (weights > max(1e-8 * weights.max(), 70 * noise))
        sums = races + np.append(0.0, np.cumsum(extra))
        before, after = (sums[sure.take(x, mode="clip")] for x in (following - 1, following))
        races = np.where((before == after) & (sums - after == np.sign(ages - 0.5)), sums - after, 0.0)
        clashes = np.pad(np.diff(samples + races) < 1, 1)  # two rows would hold one sample
        races[clashes[1:] | clashes[:-1]] = 0
    return races


def _explains(clock: Array, stamps: Array, y: Array, jumps: Array) -> bool:
    """Whether y is smooth on this clock. `jumps` is the square of one sample's travel, in each step.

    Rows are counted, so that a true event does not outweigh the rest.
    """
    before, after = (residuals(x, y, 4) for x in (stamps, clock))
    before, after, change = (np.einsum("ij,ij->i", x, x) for x in (before, after, before - after))
    # A few jumps would look like events, where all of them look like noise. So they must not be left all over.
    left = (after > np.maximum(jumps[1:-2] / 16, 25 * np.median(after))) & (jumps[1:-2] > jumps.max() / 16)
    places = np.unique(np.flatnonzero(left) * 16 // len(left))
    return bool(change @ (after < before / 2) > 0.8 * change.sum()) and len(places) < 4


def _trend(x: Array) -> Array:
    """A Savitzky–Golay filter."""
    return np.concatenate([_CUBIC[:5] @ x[:11], np.convolve(x, _CUBIC[5], "valid"), _CUBIC[6:] @ x[-11:]])


def _beats(ticks: Indices, excess: Array, weights: Array, rounding: Callable[[], float]) -> list[float]:
    """Guesses of the share of steps that span one sample more. Most logs give none.

    `rounding` gives the speed of one count in a step.
    """
    # Rare ones stand out, evenly spaced.
    fast = weights > weights.max() / 16
    shares = np.abs(excess[fast] / weights[fast])
    rare, guesses = ticks[fast][shares >= 0.7 * shares.max()], []
    if (
        len(gaps := np.diff(rare))
        and gaps.min() > 5
        and shares.max() > max(0.5 / _FINEST, 10 * shares.mean())
    ):
        beat = np.rint(gaps / np.mean(gaps[gaps <= gaps.min() + 1])).sum() / gaps.sum()
        guesses += [k * beat for k in range(1, 6 if len(gaps) < 4 else 2)]  # a rest may hide some
    # Frequent ones make a line in the spectrum. It may be a harmonic, or have side lobes from a few short moves.
    signal = np.bincount(ticks, excess)
    power = np.abs(np.fft.rfft(signal, size := -(-len(signal) // 1024) * 1024)) ** 2
    by_chance = np.clip(len(signal) / 200, 1, 3) * np.log(len(signal)) * power.mean()
    height = np.sqrt(power.max())
    if (
        height > max(np.sqrt(by_chance), 0.002 * weights.sum())
        and height > 0.3 * rounding() * np.sqrt(weights).sum()
    ):
        fine = np.pad(np.abs(np.fft.rfft(signal, 8 * size)), (0, 1))
        peaks = np.flatnonzero(
            (fine >= np.roll(fine, 1)) & (fine >= np.roll(fine, -1)) & (fine > 0.7 * height)
        )
        line, *others = peaks[np.argsort(-fine[peaks])[:4]] / (8 * size)
        harmonics = {*range(1, _HARMONICS + 1), *(max(round(line / x), 1) for x in guesses)}
        guesses += [*others, *(line / k for k in harmonics)]
    return [*guesses, *(1 - x for x in guesses)]


def _best_phase(cycles: Array, pulls: Array) -> tuple[float, float]:
    """The largest Σ pull · ((cycles + phase) mod 1), and its phase. The pulls sum to zero."""
    ages = cycles % 1
    order = np.argsort(ages)
    gains = np.cumsum(pulls[order])[:-1]  # if all rows after this one wrap around
    best = int(gains.argmax())
    return float(pulls @ ages + gains[best]), 1 - float(ages[order[best : best + 2]].mean())
