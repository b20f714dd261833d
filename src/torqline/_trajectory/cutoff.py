"""Choosing how much to smooth, from the signal itself."""

from dataclasses import dataclass, field
from math import ceil

import numpy as np

from torqline._base.numbers import Array
from torqline._trajectory.differences import divided_differences, residuals
from torqline._trajectory.smoothing import end_response, gain

_PER_OCTAVE = 6
_EDGES = np.concatenate([[0.0], 2.0 ** (np.arange(-10 * _PER_OCTAVE, 18 * _PER_OCTAVE) / _PER_OCTAVE)])  # Hz
_BANDS = (_EDGES[1:] + _EDGES[:-1]) / 2

_EXACT = 0.004  # noise in the derivative, over its RMS, below which nothing is smoothed
_ZIGZAG = 0.1  # the same, for the worst few rows
_NOISE_GAIN = {1: 0.95, 2: 3.1}  # of the five-point differences, at unit step
_NOISE_ORDER = 6  # a difference of this order holds little of any well-sampled motion
_NOISE_SAMPLES = 4096
_FASTEST_MOTION = 45.0  # Hz; peaks above it are ripple, mains hum or repeated samples
_END_WEIGHT = 0.03  # of an error in the first and last rows; the other rows have weight 1
_WINDOW_SECONDS, _FEWEST_SAMPLES = 4.0, 16


@dataclass
class _Spectrum:
    """Sums of the derivative's energy in each band, and of the weights that they were added with."""

    order: int
    energy: Array = field(default_factory=lambda: np.zeros(len(_BANDS)))
    weight: float = 0.0
    nyquist: float = np.inf
    resolution: float = np.inf


class NoiseSurvey:
    """Takes the runs of samples that are to be differentiated, and then proposes one cutoff for them all."""

    def __init__(self) -> None:
        self._spectra: dict[object, _Spectrum] = {}
        self._noise = self._signal = self._zigzag = 0.0
        self._rows = 0

    def add(self, key: object, t: Array, y: Array, order: int) -> None:
        """One unbroken run y (N, columns), wanted in its `order`-th derivative. `key` tells sensors apart."""
        if len(t) < _FEWEST_SAMPLES:
            return
        step = float(np.median(np.diff(t)))
        step = max(step, (t[-1] - t[0]) / (2 * len(t)))  # messages in bursts have a misleading median
        raw = order * divided_differences(t, y, order)[order]
        signal = float(np.sum(raw**2))
        # One part of a long run is enough to measure the noise. Take the part with the most motion.
        travel = np.abs(np.diff(y[::_NOISE_SAMPLES], axis=0)).sum(axis=1)
        start = _NOISE_SAMPLES * int(travel.argmax()) if len(travel) else 0
        part = slice(start, start + 2 * _NOISE_SAMPLES)
        variance = _noise_variance(t[part], y[part], order)
        noise = len(t) * variance * (_NOISE_GAIN[order] / step**order) ** 2
        if noise <= _EXACT**2 * signal:
            self._zigzag = max(self._zigzag, _zigzag(raw))
        self._noise, self._signal, self._rows = (
            self._noise + noise,
            self._signal + signal,
            self._rows + len(t),
        )

        grid = t[0] + step * np.arange(int((t[-1] - t[0]) / step + 1e-6) + 1)
        even = np.array([np.interp(grid, t, column) for column in y.T])
        derivative = np.diff(even, order) / step**order
        length = min(derivative.shape[1], max(256, round(_WINDOW_SECONDS / step)))
        if length < _FEWEST_SAMPLES // 2:
            return
        taper = np.hanning(length + 2)[1:-1]
        edges = np.clip((np.arange(length // 2 + 2) - 0.5) / (length * step), 0, 0.5 / step)
        spectrum = self._spectra.setdefault(key, _Spectrum(order))
        spectrum.nyquist = min(spectrum.nyquist, 0.5 / step)
        spectrum.resolution = min(spectrum.resolution, 1 / (length * step))
        last = derivative.shape[1] - length
        for start in np.linspace(0, last, 1 + ceil(3 * last / length)).astype(int):  # Welch's method
            # Weight by travel, so that one fast move counts more than hours of rest.
            weight = length * (float(np.ptp(even[:, start : start + length], axis=1).sum()) + 1e-300)
            power = np.abs(np.fft.rfft(derivative[:, start : start + length] * taper) / length) ** 2
            below = np.concatenate([[0.0], np.cumsum(power.sum(axis=0))])
            spectrum.energy += weight * np.diff(np.interp(_EDGES, edges, below))
            spectrum.weight += weight

    def cutoff(self) -> float | None:
        """Hz, to two digits: the one that minimises motion lost + noise kept. None for exact data."""
        quiet = self._noise <= _EXACT**2 * self._signal
        if not self._spectra or (quiet and self._zigzag**2 * self._rows <= _ZIGZAG**2 * self._signal):
            return None
        spectra = self._spectra.values()
        highest = 0.6 * max(spectrum.nyquist for spectrum in spectra)
        lowest = min(max(1.0, 2 * min(spectrum.resolution for spectrum in spectra)), highest / 3)
        candidates = _EDGES[(lowest <= _EDGES) & (highest >= _EDGES)]
        ratios = _BANDS / candidates[:, None]
        gains, errors, unsmoothed = gain(ratios), np.zeros(len(candidates)), 0.0
        for spectrum in spectra:
            motion, noise = _split(spectrum)
            lost, leaked = end_response(ratios, spectrum.order)
            errors += ((1 - gains) ** 2 + _END_WEIGHT * lost**2) @ motion
            errors += (gains**2 + _END_WEIGHT * leaked**2) @ noise
            unsmoothed += noise.sum()
        if not len(errors) or not errors.min() < unsmoothed:
            return None
        return float(f"{candidates[errors.argmin()]:.2g}")


def _zigzag(derivative: Array) -> float:
    """The largest swing up, down and up again in three steps. Bad rows make one, and a corner does not."""
    steps = np.diff(derivative, axis=0)
    way = np.sign(steps[:-2])
    return float(np.minimum(np.minimum(way * steps[:-2], -way * steps[1:-1]), way * steps[2:]).max(initial=0))


def _noise_variance(t: Array, y: Array, order: int) -> float:
    """Σ σ² over the columns, with σ from the highest differences."""
    table = divided_differences(t, y, order)
    count = len(t) - _NOISE_ORDER
    sizes = np.abs(residuals(t, y, _NOISE_ORDER))
    # Where an encoder rests or counts evenly, differences vanish and say nothing of its resolution.
    middle = (_NOISE_ORDER - order) // 2
    curvature = np.abs(table[order][middle : middle + count]) * np.diff(t)[:count, None] ** order
    informative = curvature > 1e-11 * (np.abs(y[:count]) + 1)
    # A low quantile, so that the corners of a planned motion do not count. For unit noise it is 0.385.
    return sum(
        (float(np.quantile(residual[used], 0.3)) / 0.385) ** 2
        for residual, used in zip(sizes.T, informative.T, strict=True)
        if used.any()
    )


def _split(spectrum: _Spectrum) -> tuple[Array, Array]:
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
