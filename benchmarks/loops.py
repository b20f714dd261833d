"""Compiled loops against NumPy, on one thread: dense layers, and a Panda's dynamics over many nodes.

python benchmarks/loops.py [--check]

Run it with OPENBLAS_NUM_THREADS=1. `--check` compares the results at a small size, and times nothing.
"""

import sys
import time

import numpy as np
from common import check_equal, duration, print_machine, print_table, seconds

import torqline as tq

CHECK = "--check" in sys.argv
HIDDEN, INPUTS = (64, 40) if CHECK else (512, 256)
RNG = np.random.default_rng(0)
W, V = RNG.normal(size=(HIDDEN, INPUTS)) / 16, RNG.normal(size=(10, HIDDEN)) / 16
X = RNG.normal(size=INPUTS)
ROBOT = tq.load("panda")


def network(x, w=W):
    return V @ np.tanh(w @ x)


def network_jacobian(x):
    return V * (1 - np.tanh(W @ x) ** 2) @ W


def loss_gradient(x, w):
    hidden = np.tanh(w @ x)
    return np.outer(2 * V @ hidden @ V * (1 - hidden**2), x)


def cases():
    """Each is a name, what makes the compiled function, the same in NumPy, and the arguments."""
    both = {"x": INPUTS, "w": W.shape}
    yield "Two layers, constant weights", lambda: tq.compile(network, x=INPUTS), network, [X]
    yield "Their Jacobian", lambda: tq.compile(network, x=INPUTS).jacobian("x"), network_jacobian, [X]
    yield "Weights as an argument", lambda: tq.compile(network, **both), network, [X, W]

    def gradient():
        return tq.compile(lambda x, w: np.sum(network(x, w) ** 2), **both).gradient("w")

    yield "The gradient by the weights", gradient, loss_gradient, [X, W]
    for count in (30,) if CHECK else (30, 300):

        def effort(q, v):
            return np.sum(ROBOT.forward_dynamics(q, v, -v) ** 2)

        def make(effort=effort, shape=(count, ROBOT.nv)):
            return tq.compile(effort, q=shape, v=shape)

        yield f"A cost over {count} nodes", make, effort, RNG.normal(size=(2, count, ROBOT.nv))


def row(name, make, plain, given):
    started = time.perf_counter()
    compiled = make()
    check_equal(compiled(*given), np.asarray(plain(*given)))
    if CHECK:
        return [name]
    first_call = time.perf_counter() - started
    names = {"compiled": compiled, "plain": plain, "given": list(given)}
    ours, theirs = seconds(["compiled(*given)", "plain(*given)"], names, 11)
    return [name, duration(first_call), duration(ours), duration(theirs), f"{theirs / ours:.1f}×"]


if __name__ == "__main__":
    print_machine()
    tq.set_threads(1)
    timed = [] if CHECK else ["To the first result", "One call", "NumPy", "Speed-up"]
    print_table(f"Layers of {HIDDEN} by {INPUTS}, and nodes", ["", *timed], [row(*x) for x in cases()])
