"""The graph-to-C renderer on its own, with no robot."""

import ctypes

import numpy as np
import pytest
from support.c_code import shared_library

from torqline._backends.c import writer as c
from torqline._backends.c.dialect import Dialect
from torqline._trace.definition import Definition
from torqline._trace.operations import apply
from torqline._trace.scalar import atan2, reciprocal, select, sincos, sqrt

PRECISIONS = pytest.mark.parametrize("single", [False, True])


def run_in_c(folder, function, rows, dialect):
    """y = function(x) for each row, in place; and the same from `evaluate`."""
    recorded, _ = Definition(lambda _, x: [function(x)], {"x": rows.shape[1:]}, [rows.shape[1:]]).unrolled(())
    assert len(recorded.outputs[0]) == rows.shape[1]
    path = folder / "unit.c"
    path.write_text(c.source([c.Routine("f", recorded, ("x",), ("y",))], dialect) + "\n")
    native, results = shared_library(path).unit_f, rows.astype(dialect.dtype)
    for row in results:
        native(*[ctypes.c_void_p(row.ctypes.data)] * 2)
    return results, c.evaluate(recorded, [rows], dialect)[0]


@PRECISIONS
@pytest.mark.parametrize("seed", range(3))
def test_random_expressions_keep_their_order_to_the_last_bit(tmp_path, seed, single):
    rng = np.random.default_rng(seed)
    operations = [
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: -a - b,
        lambda a, b: a * b,
        lambda a, b: a * -0.7,
        lambda a, b: -a * reciprocal(b * b + 1.0),
        lambda a, b: select(-a, b, a + 1e-5, -b),
        lambda a, b: sincos(-a, 0.3)[0] * sincos(b)[1],
    ]

    def expression(x, depth):
        if not depth:
            return x[rng.integers(len(x))]
        operands = [expression(x, rng.integers(max(0, depth - 2), depth)) for _ in range(2)]
        return operations[rng.integers(len(operations))](*operands)

    def function(x):
        return [-x[1], x[0], 0.0, -2.5, *(expression(x, 5) + x[0] for _ in x[4:])]

    found, expected = run_in_c(
        tmp_path, function, rng.normal(size=(50, 24)), Dialect("unit", single, libm=False)
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=0 if single else 1e-15)


@PRECISIONS
def test_own_functions_are_good_to_a_few_roundings(tmp_path, single):
    dialect, rng = Dialect("unit", single, libm=False), np.random.default_rng(0)
    limit, decades = dialect.fit.limit, 36 if single else 300
    angles = np.concatenate([rng.uniform(-7, 7, 1000), rng.uniform(-limit, limit, 998), [-limit, limit]])
    sizes = np.concatenate([10 ** rng.uniform(-decades, decades, 1999), [0]])
    rows = np.column_stack([angles, sizes, *rng.normal(size=(2, 2000))]).astype(dialect.dtype).astype(float)
    found, _ = run_in_c(
        tmp_path, lambda x: [*sincos(x[0], -2.0), sqrt(x[1]), atan2(x[2], x[3])], rows, dialect
    )
    eps = np.finfo(dialect.dtype).eps
    np.testing.assert_allclose(found[:, :2].T, sincos(rows[:, 0], -2.0), rtol=0, atol=4 * eps)
    np.testing.assert_allclose(found[:, 2], np.sqrt(rows[:, 1]), rtol=2 * eps)
    np.testing.assert_allclose(found[:, 3], np.arctan2(rows[:, 2], rows[:, 3]), rtol=5 * eps)


@PRECISIONS
def test_own_exponentials_match_numpys(tmp_path, single):
    dialect, rng = Dialect("unit", single, libm=False), np.random.default_rng(0)
    top, odd = np.log(np.finfo(dialect.dtype).max), [0, 1, -1, -2.5, 1e4, -1e4, np.inf, -np.inf, np.nan]
    x = np.r_[
        rng.uniform(-0.98 * top, top, 1000), rng.normal(size=1000) * 10 ** rng.uniform(-9, 1, 1000), odd
    ]
    with np.errstate(all="ignore"):
        bases = np.r_[10 ** rng.uniform(-3, 3, 2000), 0, 0, 0, -2, -2, -2, 1, np.inf, np.nan]
        powers = np.r_[rng.uniform(-2, 2, 2000), 0, 1, -1, 3, -2, 0.5, 7, 0.5, 1]
        rows = np.column_stack([x, x, np.r_[np.exp(x[:2000]), odd], bases, powers]).astype(dialect.dtype)
        x = rows.astype(float).T
        expected = np.array([np.exp(x[0]), np.expm1(x[1]), np.log(x[2]), x[3] ** x[4]]).astype(dialect.dtype)

    def function(x):
        return [apply("exp", x[0]), apply("expm1", x[1]), apply("log", x[2]), apply("pow", x[3], x[4]), 0.0]

    found, eps = run_in_c(tmp_path, function, rows, dialect)[0].T, np.finfo(dialect.dtype).eps
    np.testing.assert_allclose(found[:3], expected[:3], rtol=4 * eps)
    np.testing.assert_allclose(found[3], expected[3], rtol=20 * eps)  # the error grows with y log x
