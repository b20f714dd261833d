"""The gradient of a scalar of inverse dynamics against the forward pass, on one thread. The target is 3 times.

The scalar is w · τ(q, v, a), and the gradient is with respect to all of q, v and a. The forward pass is the robot's
own `inverse_dynamics`. Both write into arrays that they are given.

python benchmarks/gradient.py [--check]
"""

import sys

import numpy as np
import pinocchio as pin
from common import URDFS, check_equal, duration, load_both, print_machine, print_table, random_states, seconds

import torqline as tq
from torqline._robot.function import call_of

CHECK = "--check" in sys.argv
ROUNDS, ROWS = 11, 16 if CHECK else 1000


def operations(function):
    call = call_of(function)
    trace, _ = call.definition.unrolled(call.parameters)
    return trace.operation_counts().total()


def compare(name):
    robot, model = load_both(name)
    shapes = dict.fromkeys("qva", robot.nv)
    forward = tq.compile(lambda q, v, a: robot.inverse_dynamics(q, v, a), **shapes)
    scalar = tq.compile(lambda q, v, a, w: w @ forward(q, v, a), **shapes, w=robot.nv)
    gradient = scalar.gradient("q", "v", "a")
    batch = [*random_states(robot, ROWS), np.random.default_rng(1).normal(size=(ROWS, robot.nv))]
    row = [x[0] for x in batch]

    data = model.createData()
    dq, dv, upper = pin.computeRNEADerivatives(model, data, *row[:3])
    expected = [row[3] @ x for x in (dq, dv, np.triu(upper) + np.triu(upper, 1).T)]
    check_equal(gradient(*row), expected, 1e-9)
    check_equal([x[0] for x in gradient(*batch)], expected, 1e-9)

    cells = [name, f"{operations(gradient) / operations(forward):.2f}×"]
    for given in () if CHECK else (row, batch):
        names = dict(zip("qvaw", given, strict=True), inverse=robot.inverse_dynamics, gradient=gradient)
        names |= {"tau": np.empty_like(given[0]), "slopes": gradient(*given)}
        once, derived = seconds(
            ["inverse(q, v, a, out=tau)", "gradient(q, v, a, w, out=slopes)"], names, ROUNDS
        )
        cells += [duration(derived), f"{derived / once:.2f}×"]
    return cells


if __name__ == "__main__":
    print_machine()
    tq.set_threads(1)
    timed = [] if CHECK else ["One call", "Ratio", f"{ROWS:,} states", "Ratio"]
    print_table(
        "The gradient, and its ratio to the forward pass",
        ["Robot", "Operations", *timed],
        [compare(name) for name in URDFS],
    )
