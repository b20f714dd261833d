"""Values and derivatives of exact samples, from polynomials through their nearest neighbours."""

from collections.abc import Sequence
from math import factorial, prod

import numpy as np

from torqline._base.numbers import Array

_POINTS = 5  # a quartic: fourth-order rates on even steps
_CORNER = 20.0  # how much rougher than another a centred stencil must be to give way to it


def divided_differences(t: Array, y: Array, highest: int) -> list[Array]:
    """Entry k holds y[t_i, …, t_i+k] for every i, shape (N − k, columns)."""
    table = [y]
    for k in range(1, highest + 1):
        table.append(np.diff(table[-1], axis=0) / (t[k:] - t[:-k])[:, None])
    return table


def residual(times: Sequence[Array], values: Sequence[Array]) -> Array:
    """The divided difference through these points, scaled so that white noise keeps its size.

    It is zero on a polynomial of lower order. Each entry of `times` and `values` is one point of many stencils.
    """
    weights = [1 / prod(t - other for j, other in enumerate(times) if j != i) for i, t in enumerate(times)]
    total = sum(weight * (value - values[0]) for weight, value in zip(weights, values, strict=True))
    return np.asarray(total / np.sqrt(sum(weight * weight for weight in weights)))


def residuals(t: Array, y: Array, order: int) -> Array:
    """`residual` of every order + 1 neighbouring samples of y (N, columns): shape (N − order, columns)."""
    points = [slice(k, len(t) - order + k) for k in range(order + 1)]
    return residual([t[rows, None] for rows in points], [y[rows] for rows in points])


def interpolate(t: Array, y: Array, at: Array, orders: Sequence[int]) -> list[Array]:
    """The derivatives of these orders (0 for the value) at times `at`, from samples y (N, columns).

    The stencil is centred unless it straddles a corner, such as the step in a trapezoidal profile's
    acceleration. It then moves to one side, as in essentially non-oscillatory schemes, so nothing overshoots.
    """
    points = min(_POINTS, len(t))
    table = divided_differences(t, y, points - 1)
    before = np.clip(np.searchsorted(t, at, "right") - 1, 0, len(t) - 1)
    centred = np.clip(before - points // 2, 0, len(t) - points)
    results = _newton(t, [level[centred] for level in table], centred, at[:, None], max(orders))

    roughness = np.abs(table[-1])
    last = len(roughness) - 1
    # Two stencils in a row must be smooth: one alone may just be where the fourth derivative crosses zero.
    wider = np.concatenate([roughness[:1], roughness, roughness[-1:]])
    leftward, rightward = np.maximum(wider[:-2], roughness), np.maximum(wider[2:], roughness)
    left = np.clip(before - points + 1 + (at > t[before]), 0, last)
    right = np.minimum(before, last)
    on_left, on_right = leftward[left], rightward[right]
    rows, columns = np.nonzero(roughness[centred] > _CORNER * np.minimum(on_left, on_right))
    if len(rows):
        start = np.where(on_left[rows, columns] < on_right[rows, columns], left[rows], right[rows])
        sided = _newton(
            t, [level[start, columns, None] for level in table], start, at[rows, None], max(orders)
        )
        for result, values in zip(results, sided, strict=True):
            result[rows, columns] = values[:, 0]
    return [results[order] for order in orders]


def _newton(t: Array, coefficients: list[Array], start: np.ndarray, at: Array, highest: int) -> list[Array]:
    """Horner's rule on Newton's form, carrying the derivatives along."""
    taylor = [coefficients[-1].copy()] + [np.zeros_like(coefficients[-1]) for _ in range(highest)]
    for k in range(len(coefficients) - 2, -1, -1):
        offset = at - t[start + k, None]
        for order in range(highest, -1, -1):
            taylor[order] *= offset
            taylor[order] += taylor[order - 1] if order else coefficients[k]
    return [factorial(order) * term for order, term in enumerate(taylor)]
