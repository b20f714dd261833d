"""A loop that ends when it has converged, as machine code, in Python and from a pickle."""

import pickle

import numpy as np
import pytest

import torqline as tq
from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._trace.iteration import until
from torqline._trace.scalar import reciprocal, select
from torqline._trace.tracing import frozen


def heron(square):
    """Its root, and the guess before."""

    def step(state, square):
        _, x = state
        better = (x + square * reciprocal(x)) * 0.5
        return (x, better), (), select(better, x, 1.0, 0.0)

    return until(step, (0.0, square[0] + 1.0), square[0], 6)[0]


ROOT = frozen(lambda x: [heron(x)], {"x": (1,)}, [(2,)])
SQUARES = np.logspace(-3, 9, 13)[:, None]


def test_each_row_takes_as_many_turns_as_it_needs():
    function, plain = tq.Function(Call(Kernel(ROOT))), np.empty((13, 2))
    Kernel(ROOT).run_plain((), [SQUARES], [plain])
    for found in plain, function(SQUARES), pickle.loads(pickle.dumps(function))(SQUARES):
        np.testing.assert_allclose(found, np.sqrt(SQUARES).repeat(2, axis=1), rtol=1e-15)


def test_entries_of_the_state_can_swap_places():
    def swapped(x):
        return [until(lambda s, _: ((s[1], s[0], s[2] - 1.0), (), s[2] - 1.0), tuple(x), (), 2)[0]]

    function = tq.Function(Call(Kernel(frozen(swapped, {"x": (3,)}, [(3,)]))))
    assert function([[1.0, 2, 2], [1, 2, 3]]).tolist() == [[1, 2, 0], [2, 1, 0]]


def test_it_ends_on_nan_and_is_not_differentiated():
    function = tq.Function(Call(Kernel(ROOT)))
    assert np.isnan(function([np.nan])).all()
    with pytest.raises(tq.TorqlineError) as caught:
        function.jacobian("x")
    assert caught.value.code == "unsupported"
