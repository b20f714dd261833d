"""The rounding and the noise of a log, and the places where a fitted curve misses the rows by more than those."""

from collections.abc import Iterator
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._log.differences import divided_differences, residuals
from torqline._log.runs import Indices

_BLOCK = 32  # differences in one estimate of the noise
_COLOUR = 9.0  # how much larger the noise's variance may be over a long stride than from row to row
_BURSTS, _LOUDEST = 30.0, 100.0  # the same for bursts anywhere, and for the loudest place
_MEDIAN_SQUARE = 0.455  # of a Gaussian with a variance of 1
_LONG_RUN = 8192  # rows
_STILL = 0.02  # rad/s or m/s
_COARSEST = 0.02  # rad or m in one count of an encoder
_ORDER = 6  # a difference of this order holds little of any well-sampled motion


def _steps(y: Array, order: int) -> Array:
    """The sizes of the differences down y, as its last axis. Those that vanish are infinite."""
    steps = np.abs(np.diff(y.T, order))
    steps[steps < 1e-9 * (1 + np.abs(y[:1].T))] = np.inf
    return steps


def resolution(y: Array, order: int = 1) -> Array:
    """One count in each column of y: its least difference. Of order 1, that holds only if the joint moved slowly."""
    return np.asarray(_steps(y, order).min(axis=-1, initial=np.inf))


def coarsest_count(y: Array, order: int = 1) -> float:
    """The largest `resolution` among the columns of y (N, columns) that move."""
    counts = resolution(y, order)
    # If a joint has only a few steps, they may be the glitch itself. They then count for less.
    most = np.where(np.count_nonzero(np.diff(y.T), axis=1) < 10, _COARSEST / 10, _COARSEST)
    return float(np.minimum(counts, most).max(where=counts < np.inf, initial=0))


def _variance(differences: Array) -> float:
    """From a low quantile, so that corners and events do not count. For unit noise it is 0.385."""
    rank = round(0.3 * (len(differences) - 1))
    return (float(np.partition(np.abs(differences), rank)[rank]) / 0.385) ** 2


def noise_variance(t: Array, y: Array, order: int) -> float:
    """Σ σ² over the columns of y, from their highest differences, where their derivative of this order is not zero."""
    count, middle = len(t) - _ORDER, (_ORDER - order) // 2
    # Where an encoder rests or counts evenly, differences vanish and say nothing of its resolution.
    rates = divided_differences(t, y, order)[order][middle : middle + count]
    informative = np.abs(rates) * np.diff(t)[:count, None] ** order > 1e-11 * (np.abs(y[:count]) + 1)
    columns = zip(residuals(t, y, _ORDER).T, informative.T, strict=True)
    return sum(_variance(x[used]) for x, used in columns if used.any())


def is_white(y: Array, residual: Array) -> bool:
    """A quick test for the usual long run: its noise is above a count, and no 16 rows lie further off than that."""
    if len(y) < _LONG_RUN:
        return False
    part = slice(len(y) // 2, len(y) // 2 + 4096)
    variance = _variance(np.diff(residual[part], 4)) / comb(8, 4)
    blocks = residual[: len(residual) // 16 * 16].reshape(-1, 16)
    energy = np.einsum("ij,ij->i", blocks, blocks).max() + np.sum(residual[-16:] ** 2)
    return bool(energy < 120 * variance and variance > resolution(y[part], 3) ** 2)


class Noise:
    """Of one column: its rounding at each place, and the variance of all else in a difference over each stride."""

    def __init__(self, y: Array, residual: Array, speed: Array, order: int, jitter: float = 0.0) -> None:
        """`jitter` is by how many seconds a stamp may be off. It counts as rounding."""
        self._speed, self._order, self._gain = speed, order, comb(2 * order, order)
        self._count, counts = _counts(y)
        self._counts = np.maximum(counts, _decimals(y)) + jitter * _around(
            _blocks(speed, len(y), _BLOCK).max(axis=1)
        )
        self._rounding = self._count**2 / 10  # a little more than the variance of rounding
        rough, rings = _roughness(residual)
        white = self._beyond_rounding(rough, 1.0)
        # Where noise is far louder than elsewhere, the median around that place counts, up to a bound.
        medians = np.median(_blocks(rough[::2] ** 2, (len(y) + 1) // 2, _BLOCK // 2), axis=1)
        self._local = self._gain * np.minimum(_around(medians) / _MEDIAN_SQUARE, _LOUDEST * white)
        self._local[_around(rings) | (self._local < 9 * self._gain * white)] = 0
        self._white, self._variances = self._gain * white, dict[int, float]()
        # Rounding alone seldom steps back at once. Ringing does in one place, and slight noise all over.
        steps = np.diff(y)
        back = np.flatnonzero(
            (steps[1:] * steps[:-1] < 0) & (np.abs(np.diff(residual, 2)) > 1.5 * self._count)
        )
        if len(back) > 5 and back[-2] - back[1] > 0.4 * len(y):
            self._allow_for_slight_noise()
        # As `missed`, with too few rows to be sure. Only where there is no noise.
        self.faint = np.zeros(len(y))
        self._finest = np.inf  # the shortest stride that has shown a strong event

    def _allow_for_slight_noise(self) -> None:
        self._white = max(self._white, self._gain * self._count**2 / 16)

    def _beyond_rounding(self, differences: Array, gain: float) -> float:
        """The variance of one row. Each block counts by its speed, since rest hides the jitter of a clock."""
        size = min(_BLOCK, len(differences) // 16 + 1)
        blocks = len(differences) // size
        starts = np.linspace(0, blocks - 1, min(blocks, 256)).astype(int) * size
        squares = np.sort(differences[starts[:, None] + np.arange(size)] ** 2, axis=1) / gain
        # A few large ones are an event. In Gaussian noise, the lower three quarters have over a third of the mean.
        means = np.minimum(squares.mean(axis=1), 8 * squares[:, : size - size // 4].mean(axis=1))
        weights = self._speed[(starts + size // 2) * len(self._speed) // len(differences)] + _STILL
        ranked = np.argsort(means)
        shares = np.cumsum(weights[ranked]) / weights.sum()
        usual, rough = np.maximum(means[ranked[np.searchsorted(shares, [0.4, 0.9])]] - self._rounding, 0)
        # Real noise comes in bursts. The more its level varies, the more is allowed for.
        return float(min(rough * rough / usual, _BURSTS * usual)) if usual else 0.0

    def missed(self, rows: Indices, residual: Array, longest: float, tolerance: float) -> Array:
        """What the residual proves at each row: a difference beyond its rounding, or 0 if that may be noise.

        The result and `tolerance` are scaled to a stride of 1.
        """
        (missed, faint), finest, is_first = np.zeros((2, len(residual))), self._finest, not self._variances
        for stride, pitch, differences in _differences(residual, self._order, max(longest, 4)):
            sizes = np.abs(differences)
            allowed = tolerance * stride**self._order
            least = allowed + 2 * np.sqrt(self._variances.get(stride, self._white))
            places = np.flatnonzero(sizes > least + 2**self._order * self._count / 2)
            middles = places * pitch + self._order * stride // 2
            blocks = rows[middles] // _BLOCK
            count = self._counts[blocks]
            excess = sizes[places] - allowed - 2**self._order * count / 2
            places, middles, blocks, count, squares = (
                x[excess > 0.3 * count] for x in (places, middles, blocks, count, excess**2)
            )
            if stride not in self._variances:
                self._measure(stride, sizes, places)
            variance = np.maximum(self._variances[stride], self._local[blocks])
            # A bad row is in three differences, and an event is in more. The last term allows for slight noise.
            strong = squares > 4 * variance
            strong &= _nearby(places, strong * 1.0, 3) >= 4
            strong &= _nearby(places, squares, 8) > 100 * variance + 12 * count**2
            if strong.any():
                self._finest = min(self._finest, stride)
            weak = squares > 16 * variance
            # Away from a known event, weak ringing comes in clusters and noise does not.
            if 4 * stride < finest:
                weak &= (_nearby(places, weak * 1.0, 32) >= 4) & (variance == 0)
                weak &= weak.sum() > 0.75 * len(places)
            proven = np.copysign((np.sqrt(squares) + allowed) / stride**self._order, differences[places])
            for found, chosen in ((missed, strong | weak), (faint, variance == 0)):
                higher = chosen & (np.abs(proven) > np.abs(found[middles]))
                found[middles[higher]] = proven[higher]
        if is_first and not self._white:
            self.faint = 1.5 * faint  # a stride that was not tried may prove more
        return missed

    def _measure(self, stride: int, sizes: Array, places: Indices) -> None:
        # Noise of less than a count shows only as scattered differences that rounding cannot explain.
        if np.sum(_nearby(places, np.ones(len(places)), 32) < 3) > 2 + 0.7 * len(places):
            self._allow_for_slight_noise()
        coloured = self._gain * self._beyond_rounding(sizes, self._gain) if len(places) else 0.0
        self._variances[stride] = float(np.clip(coloured, self._white, _COLOUR * self._white))


def _roughness(residual: Array) -> tuple[Array, NDArray[np.bool_]]:
    """Fourth differences, scaled so that white noise keeps its size. And which blocks ring: that is left out.

    A sinusoid has x[i − 1] + x[i + 1] = c x[i]. Of noise's second differences, the best c leaves a variance of 10 / 3.
    """
    second = np.diff(residual, 2)
    own, beside = (_blocks(x, len(residual), _BLOCK) for x in (second[1:-1], second[:-2] + second[2:]))
    c = np.einsum("ij,ij->i", own, beside) / (np.einsum("ij,ij->i", own, own) + 1e-300)
    plain, notched = (beside - 2 * own) / comb(8, 4) ** 0.5, (beside - c[:, None] * own) / (10 / 3) ** 0.5
    rings = np.einsum("ij,ij->i", plain, plain) > 4 * np.einsum("ij,ij->i", notched, notched)
    return np.where(rings[:, None], notched, plain).ravel()[: len(residual) - 4], rings


def _counts(y: Array) -> tuple[float, Array]:
    """One count of the encoder, which is the least third difference: in all of y, and around each block.

    A file with a fixed number of significant digits rounds large values ten times as coarsely.
    """
    blocks = _blocks(_steps(y, 3), len(y), _BLOCK)
    least = blocks.min(axis=1)
    count = float(np.nan_to_num(least.min(), posinf=0))
    is_coarser = (np.isfinite(blocks).sum(axis=1) > 8) & (least > 9 * count)
    multiples = np.nan_to_num(blocks[is_coarser] / least[is_coarser, None], posinf=0)
    is_coarser[is_coarser] = (np.abs(multiples - np.rint(multiples)) < 0.01).all(
        axis=1
    )  # or else it is motion
    return count, _around(np.where(is_coarser, least, count))


def _decimals(y: Array) -> Array:
    """Around each block, the last digit of any four changing values in a row that have only three to five decimals."""
    digits = np.zeros(len(y) - 3)
    for digit in (1e-5, 1e-4, 1e-3):
        fits = (np.abs(y / digit - np.rint(y / digit)) < 1e-6) & (np.diff(y, prepend=np.inf) != 0)
        digits[fits[:-3] & fits[1:-2] & fits[2:-1] & fits[3:]] = digit
    return _around(_blocks(digits, len(y), _BLOCK).max(axis=1))


def _blocks(values: Array, length: int, size: int) -> Array:
    return np.pad(values, (0, length + -length % size - len(values)), "reflect").reshape(-1, size)


def _around(values: NDArray[Any]) -> NDArray[Any]:
    """The largest of each and its two neighbours."""
    padded = np.pad(values, 1, "edge")
    return np.asarray(np.maximum(np.maximum(padded[:-2], padded[2:]), values))


def _differences(y: Array, order: int, longest: float) -> Iterator[tuple[int, int, Array]]:
    """(stride, pitch, differences) over strides of 1, 2, 3, 4, 6, 8, … rows, taken every `pitch` rows."""
    longest = min(max(longest, 1), (len(y) - 1) // order)
    for stride, pitch in sorted((m << n, max((m << n) // (m + 3), 1)) for m in (1, 3) for n in range(20)):
        if stride <= longest:
            part, lag = y[::pitch], stride // pitch
            for _ in range(order):
                part = part[lag:] - part[:-lag]
            yield stride, pitch, part


def _nearby(places: Indices, values: Array, reach: int) -> Array:
    """For each place, the sum of the values within `reach` of it."""
    sums = np.append(0.0, np.cumsum(values))
    return np.asarray(np.subtract(*(sums[np.searchsorted(places, places + x)] for x in (reach, -reach))))
