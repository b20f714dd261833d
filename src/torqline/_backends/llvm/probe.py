"""The first kernel of each process: a small one with each kind of operation, which must agree with the plain path."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable

import numpy as np

from torqline._backends.llvm.rows import Layout
from torqline._backends.llvm.target import Module, Target
from torqline._trace.definition import Definition
from torqline._trace.operations import apply
from torqline._trace.scalar import Vector

_PARAMETERS = [0.75]
_TOLERANCE = 1e-12


def _each_kind(parameters: Vector, row: Vector) -> list[Vector]:
    x, y, angle = row
    arithmetic = [
        parameters[0] * x - y,
        apply("div", x, y),
        apply("sqrt", x),
        apply("select", x, y, angle, x),
    ]
    return [[*arithmetic, apply("sin", angle, y), apply("cos", angle, y), apply("atan2", x, y)]]


def module(target: Target) -> Module:
    from torqline._backends.llvm.unrolled import unrolled_module

    trace, _ = Definition(_each_kind, {"row": (3,)}, [(7,)], 1).unrolled(_PARAMETERS)
    return unrolled_module(trace, target, target.lanes(8, batch=True), [Layout(8)])


def disagreement(module: Module, kernel: Callable[..., float]) -> str:
    """What the module's compiled kernel gets wrong, or nothing."""
    rows = 2 * module.lanes.width + 1  # whole blocks and a tail
    x = np.linspace(0.3, 2.9, rows)
    inputs = np.column_stack([x, 1.7 - x / 3, -3 * x])
    inputs[1, 2] = 2.0**40  # beyond the polynomials
    expected = np.column_stack(_each_kind(_PARAMETERS, list(inputs.T))[0])
    found, table = np.full_like(expected, math.nan), module.filled_table(_PARAMETERS)
    words = ctypes.c_uint64 * 2
    addresses, steps = words(inputs.ctypes.data, found.ctypes.data), words(inputs[0].nbytes, found[0].nbytes)
    kernel(addresses, steps, table.ctypes.data, 0, rows)
    wrong = ~(np.abs(found - expected) <= _TOLERANCE * (1 + np.abs(expected)))
    return f"it gave {found[wrong][0]:.15g} for {expected[wrong][0]:.15g}" if wrong.any() else ""
