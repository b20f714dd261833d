"""Derivatives against JAX's, on random programs. TORQLINE_TEST_SEEDS sets how many."""

import os
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.programs import Functional, arguments, program

import torqline as tq

jax.config.update("jax_enable_x64", True)


def _absolute(x):
    return jnp.maximum(x, -x) + 0


# At zero JAX gives |x| and hypot the slope 1. Here they have none, as at a tie of x and −x.
CHANGED = {
    "abs": _absolute,
    "hypot": lambda a, b: jnp.sqrt(a * a + b * b),
    "linalg": SimpleNamespace(norm=lambda x, ord=None: _absolute(x).max() if ord else jnp.linalg.norm(x)),
    "cross": jnp.cross.__wrapped__,  # XLA would fuse its products, and so move a value off a tie
}
PEER = SimpleNamespace(**vars(jnp) | CHANGED)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TORQLINE_TEST_SEEDS", "6"))))
def test_derivatives_are_those_of_jax_wherever_it_has_one(seed):
    rows = arguments(seed, 40)
    rows[np.isnan(rows) | (rows == 0.3)] = 0.25  # JAX rounds 2 / 0.2 up to 10 in the slope of 2 % 0.2
    mode, jacobian = ("forward", jax.jacfwd) if seed % 2 else ("reverse", jax.jacrev)
    value, found = tq.compile(program(seed), x=(3, 3)).jacobian("x", mode=mode, value=True)(rows)
    peer = program(seed, PEER, Functional)
    expected, its_value = jax.vmap(jacobian(lambda x: (peer(x),) * 2, has_aux=True))(rows)
    # A row with a NaN has no derivative to agree on, nor has one in which JAX leaves NumPy's values.
    agreed = np.isclose(value, its_value)[:, :-4].all(axis=(1, 2), keepdims=True) & np.isfinite(value)
    known = np.isfinite(expected) & agreed[..., None, None]
    if not known.any():
        pytest.skip("this program gives a NaN in every row")
    np.testing.assert_allclose(np.where(known, found, 0), np.where(known, expected, 0), 1e-10, 1e-10)
