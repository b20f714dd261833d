"""Reference vectors for a user's function, of whose domain nothing is known but the examples that came with it."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from torqline._backends.c.dialect import Dialect
from torqline._backends.c.writer import Routine, evaluate
from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._jobs.export.references import CASES, EXACT, Reference, single_reference, two_figures
from torqline._robot.function import Function
from torqline._trace.faults import Causes

_ROWS = 16 * CASES
_LARGEST = 1e25  # the self-test takes 1e30 for a result that was never written
# Inputs are moved by this share of their size. That shows how far other rounding could move the results.
_NUDGE = 1e-13
_STEADY = 1e-6  # of the largest result; a case that moves more lies on a jump, or near a pole
_LEAST_TOLERANCE = 1e-12  # of the largest result


def sampled_reference(
    function: Function, routine: Routine, faults: Causes, dialect: Dialect, examples: object
) -> Reference:
    rng = np.random.default_rng(0)
    inputs = _arguments(function, examples, rng, dialect)
    nudged = [x * (1 + _NUDGE * rng.uniform(-1, 1, x.shape)) for x in inputs]

    def results(given: list[Array], arithmetic: Dialect) -> tuple[Array, Array]:
        *outputs, codes = evaluate(routine.trace, given, arithmetic)
        return np.where(codes == 0, np.hstack(outputs), np.nan), codes

    expected, codes = results(inputs, EXACT)
    cases = np.hstack([*inputs, expected])
    with np.errstate(all="ignore"):
        moved = np.abs(results(nudged, EXACT)[0] - expected).max(axis=1)
        errors = np.abs(results(inputs, dialect)[0] - expected).max(axis=1)
    sizes = np.abs(expected).max(axis=1)
    sound = (np.abs(cases) < _LARGEST).all(axis=1) & np.isfinite(errors)
    sound &= moved <= _STEADY * sizes[sound].max(initial=0)
    if not sound.any():
        cause = f" One fails so: {faults.explain(int(codes.max()))}" if codes.any() else ""
        raise TorqlineError(
            "the self-test needs arguments with finite results, away from any jump, and none of those tried has "
            f"them. Give typical values, as in examples={{{next(iter(function.inputs))!r}: ...}}.{cause}"
        )
    if dialect.single:
        return single_reference(routine.name, cases[sound], errors[sound], float(sizes[sound].max()))
    chosen = np.flatnonzero(sound)[:CASES]
    largest = float(sizes[chosen].max())
    tolerance = max(10 * moved[chosen].max(), _LEAST_TOLERANCE * largest)
    return Reference(cases[chosen], two_figures(tolerance), largest, None)


def _arguments(
    function: Function, examples: object, rng: np.random.Generator, dialect: Dialect
) -> list[Array]:
    """(rows, size) for each. Random ones lie within ±1, and every other row is positive, for roots and logarithms."""
    examples = {} if examples is None else examples
    if not isinstance(examples, Mapping):
        raise TorqlineError("examples must be a dict from the name of an argument to its values.")
    for name in examples:
        if name not in function.inputs:
            raise TorqlineError(unknown_name("argument", name, function.inputs))
    arguments = []
    for name, shape in function.inputs.items():
        rows = rng.uniform(-1, 1, (_ROWS, math.prod(shape)))
        rows[1::2] = np.abs(rows[1::2])
        if name in examples:
            given = as_rows(name, examples[name], shape)
            if not given.size:
                raise TorqlineError(f"the examples of {name} have no rows. Give one or more.")
            rows = np.resize(given, rows.shape)
        with np.errstate(over="ignore"):
            arguments.append(rows.astype(dialect.dtype).astype(float))
    return arguments
