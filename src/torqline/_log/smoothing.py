"""A zero-phase low-pass for uneven samples: a penalised quintic spline (a P-spline).

It minimises ∫ (y − s)² dt + λ Σ (Δ⁴c)² over the spline's coefficients c. Away from the ends its gain is close to
1 / (1 + (f / cutoff)⁸), that of a fourth-order Butterworth filter run forward and backward. Unlike that filter,
it needs no resampling, invents no samples beyond the ends, and has exact derivatives.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from math import comb, factorial

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._base.numbers import Array
from torqline._log.runs import column_groups
from torqline._trace.definition import Definition
from torqline._trace.scalar import Vector, dot

# Cutoff periods after which a sample's influence has fallen below rounding: exp(−2π sin(π/8) · 15) ≈ 2e-16.
MEMORY = 15.0

_KNOTS = 8  # in one period of the cutoff
_SPAN = 6  # basis functions that overlap at any time
_PENALTY = np.sinc(1 / _KNOTS) ** (2 * _SPAN) / (2 * np.sin(np.pi / _KNOTS)) ** 8  # halves the cutoff's gain
_COLUMNS_AT_ONCE = 32  # in the solve, so that they stay in the cache
_FOURTH_DIFFERENCE = (1.0, -4.0, 6.0, -4.0, 1.0)
# With data on one side only, the ends would be about ten times as noisy as the middle. Stiffen them.
_END_STIFFNESS, _END_PERIODS = 100.0, 0.5

# Row p, column j: the coefficient of u^p in the j-th uniform B-spline, for u from 0 to 1 between two knots.
_BASIS = np.array(
    [
        [
            comb(5, p) * sum((-1) ** (s - j) * comb(6, s - j) * (5 - s) ** (5 - p) for s in range(j, 6))
            for j in range(_SPAN)
        ]
        for p in range(_SPAN)
    ]
) / factorial(5)
# The polynomial in u that is B-spline i times B-spline i + k.
_PRODUCTS = {
    (i, k): np.convolve(_BASIS[:, i], _BASIS[:, i + k]) for i in range(_SPAN) for k in range(_SPAN - i)
}


def gain(ratio: Array) -> Array:
    """At these ratios of frequency to cutoff."""
    return 1 / (1 + ratio**8)


def end_response(ratio: Array, order: int) -> tuple[Array, Array]:
    """On an end row, about what share of a sinusoid's derivative is lost, and what share passes.

    The spline keeps any cubic, so the loss is of fourth order in the signal.
    """
    return np.minimum(7 * ratio ** (4 - order), 1), np.minimum(2 / order * ratio ** (-1.0 - order), 1)


def low_pass(t: Array, values: Array, cutoff: float, gaps: Sequence[int] = ()) -> Array:
    """`values` (N, ...) with half their amplitude left at `cutoff` Hz, as after a fourth-order Butterworth filter
    run both ways. Nothing crosses a gap; NaN stays NaN; a cutoff above half the rate changes nothing.
    """
    table = np.asarray(values, np.float64).reshape(len(t), -1)
    result = None
    for start, stop in pairwise(sorted({0, *gaps, len(t)})):
        for rows, columns in column_groups(table[start:stop]):
            times = t[start + rows]
            if len(rows) < 2 or 2 * cutoff * np.median(np.diff(times)) >= 1:
                continue
            if len(rows) * len(columns) == table.size:
                return smooth(t, table, t, [0], cutoff)[0].reshape(values.shape)
            whole = len(rows) * len(columns) == table[start:stop].size
            cells = np.s_[start:stop, :] if whole else np.ix_(start + rows, columns)
            result = table.copy() if result is None else result
            result[cells] = smooth(times, table[cells], times, [0], cutoff)[0]
    return (table.copy() if result is None else result).reshape(values.shape)


def smooth(t: Array, y: Array, at: Array, orders: Sequence[int], cutoff: float) -> list[Array]:
    """The derivatives of these orders (0 for the value), at times `at`, of y (N, columns) low-passed."""
    from scipy.linalg import cholesky_banded
    from scipy.sparse import csr_array

    periods = (t[-1] - t[0]) * cutoff
    if periods < 1 or len(t) < _SPAN:
        return _fit_polynomial(t, y, at, orders, degree=min(len(t) - 1, 2 if periods < 0.5 else 3))

    # Knots sit at multiples of their spacing, so overlapping windows of a long log share them.
    density = _KNOTS * cutoff
    first = np.floor(t[0] * density)
    count = int(np.floor(t[-1] * density) - first) + _SPAN

    overlapping = np.arange(count, dtype=np.int32)[:, None] + np.arange(_SPAN, dtype=np.int32)

    def located(times: Array) -> tuple[NDArray[np.int32], Array]:
        """The knot before each time, and the powers of the share u of the way to the next."""
        position = times * density - first
        cell = position.astype(np.int32)
        u, powers = position - cell, np.ones((_SPAN, len(times)))
        for p in range(_SPAN - 1):
            np.multiply(powers[p], u, out=powers[p + 1])
        return cell, powers

    def designs(cell: NDArray[np.int32], *values: Array) -> Iterator[csr_array]:
        columns = overlapping.take(cell, axis=0).ravel()
        starts = np.arange(0, columns.size + 1, _SPAN, dtype=np.int32)
        return (csr_array((x.ravel(), columns, starts), shape=(len(cell), count)) for x in values)

    # Between two knots, the normal matrix depends only on the moments Σ weight · u^p.
    cell, powers = located(t)
    weighted = powers * (np.gradient(t) * density)
    starts = np.flatnonzero(np.diff(cell, prepend=-1))
    moments = np.zeros((2 * _SPAN - 1, count - _SPAN + 1))
    moments[:_SPAN, cell[starts]] = np.add.reduceat(weighted, starts, axis=1)
    moments[_SPAN:, cell[starts]] = np.add.reduceat(weighted[1:] * powers[-1], starts, axis=1)
    bands = np.zeros((_SPAN, count))
    for (i, k), product in _PRODUCTS.items():
        bands[k, i : i + moments.shape[1]] += product @ moments

    middles = (first + np.arange(count - 4)) / density
    from_end = np.maximum(np.minimum(middles - t[0], t[-1] - middles), 0) * cutoff
    stiffness = _PENALTY * (1 + _END_STIFFNESS * np.exp(-((from_end / _END_PERIODS) ** 2)))
    for i, left in enumerate(_FOURTH_DIFFERENCE):
        for k, right in enumerate(_FOURTH_DIFFERENCE[i:]):
            bands[k, i : i + len(stiffness)] += left * right * stiffness

    (basis,) = designs(cell, weighted.T @ _BASIS)
    coefficients = _solved(cholesky_banded(bands, lower=True, check_finite=False), basis.T @ (y - y[0]))
    cell, powers = (cell, powers) if at is t else located(at)
    values = (powers[: _SPAN - n].T @ polynomial.polyder(_BASIS, n, scl=density) for n in orders)
    return [
        design @ (coefficients if order else coefficients + y[0])
        for order, design in zip(orders, designs(cell, *values), strict=True)
    ]


def _solved(factor: Array, right: Array) -> Array:
    """(L Lᵀ)⁻¹ right, for L in LAPACK's banded form. LAPACK takes one column at a time, which is far slower."""
    if right.shape[1] > _COLUMNS_AT_ONCE:
        groups = np.array_split(right, -(-right.shape[1] // _COLUMNS_AT_ONCE), axis=1)
        return np.hstack([_solved(factor, np.ascontiguousarray(x)) for x in groups])
    count, (inverse, *below) = len(right), factor
    inverse = 1 / inverse
    forward = [np.append(np.zeros(k), band[:-k]) for k, band in enumerate(below, start=1)]
    backward = [np.append(band[:-k], np.zeros(k)) for k, band in enumerate(below, start=1)]
    for bands, way in ((forward, 1), (backward, -1)):
        x = np.empty((count + _SPAN - 1, right.shape[1], 1))
        x[: _SPAN - 1] = 0.0
        rows, earlier = (
            np.column_stack([inverse, *bands])[::way, None],
            [x[_SPAN - 1 - k :] for k in range(1, _SPAN)],
        )
        _substitution().scan_into([right[::way, :, None], rows, *earlier], [x[_SPAN - 1 :]])
        right = x[_SPAN - 1 :, :, 0][::way]
    return np.ascontiguousarray(right)


@cache
def _substitution() -> Call:
    """One row of a triangular solve: x[i] = (right[i] − Σ L[i, i − k] x[i − k]) / L[i, i]."""

    def row(_: Vector, right: Vector, bands: Vector, *earlier: Vector) -> list[Vector]:
        return [[(right[0] - dot(bands[:0:-1], [x for (x,) in earlier[::-1]])) * bands[0]]]

    inputs = {"right": (1,), "bands": (_SPAN,)} | {f"earlier{k}": (1,) for k in range(1, _SPAN)}
    return Call(Kernel(Definition(row, inputs, [(1,)])))


def _fit_polynomial(t: Array, y: Array, at: Array, orders: Sequence[int], degree: int) -> list[Array]:
    """For a run too short for the filter to resolve anything more."""
    span = (t[-1] - t[0]) or 1.0
    fitted = np.linalg.lstsq(polynomial.polyvander((t - t[0]) / span, degree), y - y[0], rcond=None)[0]
    return [
        polynomial.polyval((at - t[0]) / span, polynomial.polyder(fitted, order, scl=1 / span)).T
        + (0.0 if order else y[0])
        for order in orders
    ]
