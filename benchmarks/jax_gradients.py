"""The value and the gradient of Σ τ² by q, v and a in JAX, against frax and against our own NumPy call.

Usage: OPENBLAS_NUM_THREADS=1 python benchmarks/jax_gradients.py [--check]. Needs: pip install ".[jax]" frax
"""

import sys
import warnings

import numpy as np
from common import URDFS, check_equal, duration, print_machine, print_table, random_states, seconds
from peers import frax_torques

import torqline as tq

CHECK = "--check" in sys.argv
ROWS = 16 if CHECK else 4096


def contenders(name):
    """Ours in JAX, frax, and ours in NumPy. Each gives the value, then the three gradients."""
    torques, order = frax_torques(URDFS[name])
    import jax

    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        robot = tq.load(URDFS[name], joints=order)
    arrays = random_states(robot, ROWS)
    on_device = jax.device_put(arrays)

    def in_jax(method):
        compiled = jax.jit(jax.value_and_grad(lambda *x: (method(*x) ** 2).sum(), (0, 1, 2)))
        return lambda: jax.tree.leaves(jax.block_until_ready(compiled(*on_device)))

    # The fastest way without JAX: one kernel for the value and the gradient.
    cost = tq.compile(
        lambda q, v, a: np.sum(robot.inverse_dynamics(q, v, a) ** 2), **dict.fromkeys("qva", robot.nv)
    )
    both = cost.gradient("q", "v", "a", value=True)

    def in_numpy():
        values, *gradients = both(*arrays)
        return values.sum(), *gradients

    return in_jax(robot.to_jax().inverse_dynamics), in_jax(jax.vmap(torques)), in_numpy


def measure(name, threads):
    tq.set_threads(threads)
    ours, frax, numpy = contenders(name)
    for other in (frax, numpy):
        for found, expected in zip(ours(), other(), strict=True):
            check_equal(found, expected, 1e-9)
    if CHECK:
        return None
    mine, theirs, plain = seconds(["ours()", "frax()", "numpy()"], locals(), rounds=15)
    times = map(duration, (mine, theirs, plain))
    return [name, str(threads), *times, f"{theirs / mine:.0f}×", f"{mine / plain:.2f}"]


if __name__ == "__main__":
    print_machine()
    rows = [measure(name, threads) for name in ("xArm7", "G1") for threads in ((1,) if CHECK else (1, 2))]
    if CHECK:
        print("Values and gradients equal frax's and our NumPy call's.")
    else:
        header = [
            "Robot",
            "Our threads",
            "Torqline in JAX",
            "frax",
            "Torqline in NumPy",
            "Against frax",
            "JAX ÷ NumPy",
        ]
        print_table(f"Value and gradient of {ROWS:,} states, in float64", header, rows)
