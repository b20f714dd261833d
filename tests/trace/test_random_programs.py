"""Compiled against NumPy, on random programs. TORQLINE_TEST_SEEDS sets how many."""

import os

import numpy as np
import pytest
from support.programs import arguments, program

import torqline as tq


@pytest.mark.parametrize("seed", range(int(os.environ.get("TORQLINE_TEST_SEEDS", "30"))))
def test_values_are_those_of_numpy(seed):
    function, rows = program(seed), arguments(seed, 40)
    compiled = tq.compile(function, x=(3, 3))
    found = compiled(rows) if seed % 3 == 0 else np.array([compiled(x) for x in rows])
    with np.errstate(all="ignore"):
        expected = np.array([function(x) for x in rows])
    np.testing.assert_array_equal(found[:, :-4], expected[:, :-4])
    np.testing.assert_allclose(found[:, -4:], expected[:, -4:], 1e-12, 1e-14)
    zero = (expected == 0) & (found == 0)
    np.testing.assert_array_equal(np.signbit(found) & zero, np.signbit(expected) & zero)
