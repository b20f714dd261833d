from functools import partial

import numpy as np
import pytest

from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._robot.function import Function
from torqline._trace.definition import Definition
from torqline._trace.scalar import sincos


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("count", [1, 2, 5, 7, 13])
def test_within_six_units_of_the_c_library(count, dtype):
    rng = np.random.default_rng(count)
    offsets = (rng.uniform(-np.pi, np.pi, count) * (rng.random(count) < 0.4)).astype(dtype).tolist()

    def function(_, angles):
        return [[sincos(x, offset) for x, offset in zip(angles, offsets, strict=True)]]

    run = partial(Function(Call(Kernel(Definition(function, {"x": (count,)}, [(count, 2)])))), dtype=dtype)
    x = (rng.uniform(-1, 1, (20_000, count)) * rng.choice([2, 10, 8e3, 3e6, 1e9], (20_000, count))).astype(
        dtype
    )
    turn = np.exp(1j * x.astype(np.longdouble)) * np.exp(1j * np.array(offsets, np.longdouble))
    found = run(x)
    assert np.abs(found - np.stack([turn.imag, turn.real], axis=-1)).max() < 6 * np.finfo(dtype).eps
    assert (np.array([run(row) for row in x[:100]]) == found[:100]).all()
