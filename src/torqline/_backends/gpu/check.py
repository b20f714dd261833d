"""Compares rows that a GPU worked out with those of the CPU kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from torqline._backends.call import Call
from torqline._backends.gpu.code import THREADS
from torqline._base.arrays import Floats
from torqline._base.errors import TorqlineError

_TOLERANCE = {8: 1e-10, 4: 1e-4}  # of an output's largest entry in the row, by the size of a float in bytes
_NUDGES = 6
_NOISE = 64  # units in the last place of 1: what may be left of terms that cancel


def rows_to_check(rows: int) -> list[int]:
    """Both ends, and both sides of the end of a warp and of a block."""
    return sorted({min(row, rows - 1) for row in (0, 1, 31, 32, THREADS - 1, THREADS, rows // 2, rows)})


def generic_rows(sample: Floats, rows: int, seed: int) -> Floats:
    """So many rows like these, with random numbers in place of what is not finite, and of every other row's zeros."""
    like = np.resize(sample, (rows, sample.shape[1]))
    dull = ~np.isfinite(like) | ((like == 0) & (np.arange(rows)[:, None] % 2 == 0))
    return np.where(dull, np.random.default_rng(seed).uniform(0.1, 0.9, like.shape), like).astype(like.dtype)


def _on_cpu(call: Call, inputs: Sequence[Floats]) -> list[Floats]:
    """Arrays are (rows, entries). A row with a fault is NaN, as on a GPU."""
    definition, rows, dtype = call.definition, len(inputs[0]), inputs[0].dtype
    outputs = [np.full((rows, math.prod(shape)), np.nan) for shape in definition.outputs]
    for row in range(rows):
        values = [x[row].reshape(shape) for x, shape in zip(inputs, definition.inputs.values(), strict=True)]
        with suppress(TorqlineError):
            answer = call.run(values, None, dtype)
            for output, result in zip(outputs, answer if call.result else [answer], strict=True):
                output[row] = np.ravel(result)
    return outputs


def compare(call: Call, inputs: Sequence[Floats], outputs: Sequence[Floats]) -> tuple[str, bool]:
    """How the outputs differ from the CPU's, if they do, and whether these rows could have shown it.

    The two round differently. So each row may also differ by what a nudge in the last digits of its inputs does,
    where a zero counts as 1. A row whose inputs are all zero decides nothing.
    """
    dtype, rng = inputs[0].dtype, np.random.default_rng(0)
    eps, telling = np.finfo(dtype).eps, False
    nonzero = np.concatenate(inputs, axis=1).any(axis=1, keepdims=True)

    def nudge(x: Floats) -> Floats:
        return np.array(x + np.where(x, x, 1) * 4 * eps * rng.uniform(-1, 1, x.shape), dtype)

    with np.errstate(all="ignore"):
        nudged = [_on_cpu(call, list(map(nudge, inputs))) for _ in range(_NUDGES)]
        for found, expected, *others in zip(outputs, _on_cpu(call, inputs), *nudged, strict=True):
            finite = np.isfinite(expected)
            steady = nonzero & (np.isfinite(others) == finite).all(axis=0)
            size, spread = (_largest(x) for x in (expected, np.abs(np.array(others) - expected).max(axis=0)))
            close = np.abs(found - expected) <= _TOLERANCE[dtype.itemsize] * size + 30 * spread + _NOISE * eps
            wrong = steady & np.where(finite, ~close, np.isfinite(found))
            if wrong.any():
                return f"{found[wrong][0]:.9g} where the CPU gives {expected[wrong][0]:.9g}", True
            telling |= bool((steady & finite).any())
    return "", telling


def _largest(values: Floats) -> Floats:
    """In each row, of the entries that are finite."""
    largest: Floats = np.where(np.isfinite(values), np.abs(values), 0.0).max(
        axis=1, keepdims=True, initial=0.0
    )
    return largest
