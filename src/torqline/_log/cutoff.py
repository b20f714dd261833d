"""Choosing how much to smooth, from the signal itself."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from math import ceil
from operator import add

import numpy as np

from torqline._base.numbers import Array
from torqline._log.differences import divided_differences, interpolate
from torqline._log.noise import noise_variance
from torqline._log.smoothing import end_response, gain

_PER_OCTAVE = 6
_EDGES = np.concatenate([[0.0], 2.0 ** (np.arange(-10 * _PER_OCTAVE, 18 * _PER_OCTAVE) / _PER_OCTAVE)])  # Hz
_BANDS = (_EDGES[1:] + _EDGES[:-1]) / 2

_EXACT = 0.004  # noise in the derivative, over its RMS, below which nothing is smoothed
_ZIGZAG = 0.1  # the same, for the worst few rows
_NOISE_GAIN = {1: 0.95, 2: 3.1}  # of the five-point differences, at unit step
_NOISE_SAMPLES = 4096
_FASTEST_MOTION = 45.0  # Hz; peaks above it are ripple, mains hum or repeated samples
_BEARABLE = 0.15  # of the RMS acceleration: the noise that a raised cutoff may add
_END_WEIGHT = 0.03  # of an error in the first and last rows; the other rows have weight 1
_WINDOW_SECONDS, FEWEST_SAMPLES = 4.0, 16


@dataclass(frozen=True)
class Spectrum:
    """Of the derivative of one sensor's columns. Those of several runs add up."""

    order: int
    rows: int
    signal: float  # Σ derivative²
    noise: float  # the part of it that is noise
    zigzag: float
    energy: Array  # in each band, times the weight
    weight: float = 0.0
    nyquist: float = np.inf
    resolution: float = np.inf  # Hz

    def __add__(self, other: Spectrum) -> Spectrum:
        return Spectrum(
            self.order,
            self.rows + other.rows,
            self.signal + other.signal,
            self.noise + other.noise,
            max(self.zigzag, other.zigzag),
            self.energy + other.energy,
            self.weight + other.weight,
            min(self.nyquist, other.nyquist),
            min(self.resolution, other.resolution),
        )


def spectrum_of(t: Array, y: Array, order: int) -> Spectrum:
    """Of one unbroken run y (N, columns), with at least FEWEST_SAMPLES, that is wanted in its `order`-th derivative."""
    y = np.asfortranarray(y)  # NumPy is far faster along a column than across a few
    steps, mean = np.diff(t), (t[-1] - t[0]) / (len(t) - 1)
    step = max(float(np.median(steps)), mean / 2)  # messages in bursts have a misleading median
    # So do short and long steps in turn. Straight lines between such rows have corners, which would count as motion.
    if (
        is_mixed := np.quantile(np.abs(steps[:_NOISE_SAMPLES] - step), 0.97) > 0.1 * step
        and mean < 2.1 * steps.min()
    ):
        step = mean
    raw = order * divided_differences(t, y, order)[order]
    signal = float(np.einsum("ij,ij->", raw, raw))
    # One part of a long run is enough to measure the noise. Take the part with the most motion.
    travel = np.abs(np.diff(y[::_NOISE_SAMPLES], axis=0)).sum(axis=1)
    start = _NOISE_SAMPLES * int(travel.argmax()) if len(travel) else 0
    part = slice(start, start + 2 * _NOISE_SAMPLES)
    noise = len(t) * noise_variance(t[part], y[part], order) * (_NOISE_GAIN[order] / step**order) ** 2
    totals = order, len(t), signal, noise, _zigzag(raw) if noise <= _EXACT**2 * signal else 0.0

    grid = t[0] + step * np.arange(int((t[-1] - t[0]) / step + 1e-6) + 1)
    is_even = len(grid) == len(t) and np.abs(grid - t).max() < 1e-6 * step
    if is_mixed and noise < 0.1 * signal:
        even = interpolate(t, y, grid, [0])[0].T.copy()
    else:
        even = y.T if is_even else np.array([np.interp(grid, t, column) for column in y.T])
    derivative = np.diff(even, order)
    length = min(derivative.shape[1], max(256, round(_WINDOW_SECONDS / step)))
    if length < FEWEST_SAMPLES // 2:
        return Spectrum(*totals, np.zeros(len(_BANDS)))
    # Welch's method. Each segment counts by its travel, so that one fast move counts more than hours of rest.
    taper = np.hanning(length + 2)[1:-1] / (length * step**order)
    last, power, weights = derivative.shape[1] - length, np.zeros(2 * (length // 2 + 1)), 0.0
    for start in np.linspace(0, last, 1 + ceil(3 * last / length)).astype(int):
        weight = length * (float(np.ptp(even[:, start : start + length], axis=1).sum()) + 1e-300)
        parts = np.fft.rfft(derivative[:, start : start + length] * taper).view(float)  # real and imaginary
        power += weight * np.einsum("ij,ij->j", parts, parts)
        weights += weight
    edges = np.clip((np.arange(length // 2 + 2) - 0.5) / (length * step), 0, 0.5 / step)
    energy = np.diff(np.interp(_EDGES, edges, np.concatenate([[0.0], np.cumsum(power)[1::2]])))
    return Spectrum(*totals, energy, weights, 0.5 / step, 1 / (length * step))


def best_cutoff(
    runs: Iterable[tuple[object, Spectrum]], wanted: float = 0.0
) -> tuple[float | None, float | None]:
    """Hz, to two digits: the one that minimises motion lost + noise kept. None for exact data.

    And the same, raised towards `wanted` as far as the noise allows, since another sensor may have suited that.
    Each run has a key that tells its sensor from the others.
    """
    sensors: dict[object, Spectrum] = {}
    for key, run in runs:
        sensors[key] = sensors[key] + run if key in sensors else run
    if not (spectra := [x for x in sensors.values() if x.weight]):
        return None, None
    total = reduce(add, sensors.values())
    if total.noise <= _EXACT**2 * total.signal and total.zigzag**2 * total.rows <= _ZIGZAG**2 * total.signal:
        return None, None
    highest = 0.6 * max(spectrum.nyquist for spectrum in spectra)
    lowest = min(max(1.0, 2 * min(spectrum.resolution for spectrum in spectra)), highest / 3)
    candidates = _EDGES[(lowest <= _EDGES) & (highest >= _EDGES)]
    ratios = _BANDS / candidates[:, None]
    gains, errors, unsmoothed, moved = gain(ratios), np.zeros(len(candidates)), 0.0, 0.0
    for spectrum in spectra:
        motion, noise = _split(spectrum)
        lost, leaked = end_response(ratios, spectrum.order)
        errors += ((1 - gains) ** 2 + _END_WEIGHT * lost**2) @ motion
        errors += (gains**2 + _END_WEIGHT * leaked**2) @ noise
        unsmoothed, moved = unsmoothed + noise.sum(), moved + motion.sum()
    if not len(errors) or not errors.min() < unsmoothed:
        return None, None
    bearable = candidates[errors <= errors.min() + _BEARABLE**2 * moved].max()
    best, most = (float(f"{x:.2g}") for x in (candidates[errors.argmin()], bearable))
    return best, max(best, min(wanted, most))


def _zigzag(derivative: Array) -> float:
    """The largest swing up, down and up again in three steps. Bad rows make one, and a corner does not."""
    steps = np.diff(derivative, axis=0)
    way = np.sign(steps[:-2])
    return float(np.minimum(np.minimum(way * steps[:-2], -way * steps[1:-1]), way * steps[2:]).max(initial=0))


def _split(spectrum: Spectrum) -> tuple[Array, Array]:
    """The energy of motion and of noise in each band.

    Differentiated noise grows with frequency and motion fades. So the noise floor of a band is the quietest octave
    above it, and the rest is motion. The noise need not be white.
    """
    energy = spectrum.energy / spectrum.weight
    widths = np.diff(np.minimum(_EDGES, spectrum.nyquist))
    octave = np.ones(_PER_OCTAVE)
    held, spanned = (np.convolve(x, octave)[_PER_OCTAVE - 1 :] for x in (energy, widths))
    density = np.where(spanned > 0.1 * _BANDS, held / np.maximum(spanned, 1e-300), np.inf)
    # A velocity from central differences has no noise at the Nyquist frequency. So the last octave counts as one.
    if len(last := np.flatnonzero(widths > 0)[-_PER_OCTAVE:]):
        density[last] = np.maximum(density[last], np.median(energy[last] / widths[last]))
    quietest = np.minimum.accumulate(density[::-1])[::-1]
    floor = np.full(len(_BANDS), np.inf)
    floor[:-2] = np.where(_BANDS[:-2] < _FASTEST_MOTION, 1.5 * quietest[2:], np.inf)
    noise = np.minimum(energy, floor * np.maximum(widths, 1e-300))
    return energy - noise, noise
