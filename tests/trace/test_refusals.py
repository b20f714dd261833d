"""What cannot be compiled is an error that names the user's line and a fix."""

import math
import sys
from contextlib import suppress

import numpy as np
import pytest
import scipy.linalg
from support.diagnostics import refused

import torqline as tq
from torqline._trace import program

TABLE = np.arange(3.0)
REFUSED = [
    (lambda x: x if x[0] > 0 else -x, "np.where"),
    (lambda x: x if x[0] == 0 else -x, "np.where"),
    (lambda x: 0 < x[0] < 1, "np.where"),
    (lambda x: max(x[0], 0), "np.maximum"),
    (lambda x: 1.0 in x, "np.where"),
    (lambda x: math.sin(x[0]), "np.sin"),
    (lambda x: np.asarray(x, dtype=float), "np.stack"),
    (lambda x: np.zeros(3).__setitem__(0, x[0]), "like=x"),
    (lambda x: np.zeros(3).__setitem__(slice(3), x), "like=x"),
    (lambda x: np.zeros(3).__iadd__(x), r"x = x \+ y"),
    (lambda x: x[x > 0], "np.where"),
    (lambda x: x[: x[0]], "np.where"),
    (lambda x: TABLE[x > 0], "np.where"),
    (lambda x: TABLE[x[0]], "np.where"),
    (lambda x: list(range(x[0])), "np.where"),
    (lambda x: {x[0]: 1}, "NumPy's own"),
    (lambda x: x.astype(int) & 1, "brackets"),
    (lambda x: x.astype(np.int16), "float, int or bool"),
    (lambda x: (x > 0) * np.full(3, 200, np.uint8), "float, int or bool"),
    (lambda x: np.interp(x, [1, 0], [0, 1]), "Sort"),
    (lambda x: np.errstate(divide="raise")(lambda: 1 / x)(), "isfinite"),
    (lambda x: (np.array([x[..., 0], 1]), x.fill(0))[0], "np.stack"),
    (lambda x: x.astype(complex), "float"),
    (lambda x: np.sum([x[0] > 0, x[1] > 0]), "to count"),
    (lambda x: np.asarray(x).__setitem__(0, 1), "like=x"),
    (lambda x: x * np.ones((1, 3)).view(np.matrix), "@"),
    (lambda x: tq.load("two-link").with_payload("tool", x[0]), "inertias="),
    (lambda x: x * 1j, "real numbers"),
    (lambda x: np.sum(x, dtype=int), "astype"),
    (lambda x: np.mean(x, 0, float), "these arguments"),
    (lambda x: np.argmax(x), "np.where"),
    (lambda x: x.sort(), "np.where"),
    (lambda x: np.where(x > 0), "condition, a, b"),
    (lambda x: np.add.reduce(x), "np.sum"),
    (lambda x: np.linalg.pinv(np.outer(x, x)), "damped"),
    (lambda x: np.linalg.norm(np.outer(x, x), 2), "Frobenius"),
    (lambda x: np.linalg.solve(np.array([[x[0], 1], [0, 1]]), [1, 2]), "np.stack"),
    (lambda x: np.sin(np.array([x[0], 0])), "np.stack"),
    (lambda x: np.isnan(np.array([x[0], 0])), "np.stack"),
    (lambda x: np.arctan2(np.array([0, x[0]]), 1), "np.stack"),
    (lambda x: scipy.linalg.solve(np.eye(3), x), "NumPy's own|np.stack"),
    (lambda x: tq.compile(lambda y: x + y, y=3), "as an argument"),
    (lambda x: tq.load("two-link").gravity_torque(x), "q"),
]


@pytest.mark.parametrize(("function", "fix"), REFUSED)
def test_the_line_and_the_fix_are_named(function, fix):
    with pytest.raises(
        tq.TorqlineError, match=rf"test_refusals.py, line {function.__code__.co_firstlineno} .*`\): .*({fix})"
    ):
        tq.compile(function, x=3)


@pytest.mark.skipif(sys.gettrace() is not None, reason="a debugger or a coverage tool has Python's hook")
@pytest.mark.parametrize("function", [function for function, _ in REFUSED[:-2]])
def test_the_function_cannot_swallow_a_refusal(function):
    def forgiving(x):
        try:
            return function(x)
        except BaseException:
            return x

    with refused("untraceable"):
        tq.compile(forgiving, x=3)
    assert sys.gettrace() is None


def test_nor_that_it_is_too_large():
    def forgiving(x):
        with suppress(Exception):
            return np.outer(x, x).sum()
        return x

    with refused("too-large"):
        tq.compile(forgiving, x=5000)


def test_whole_numbers_that_a_float_would_round_are_refused_when_they_come():
    squared = tq.compile(lambda x: x.astype(int) ** 2 % 10, x=())
    assert squared(1234567.0) == 9
    with refused("too-large", "row 1"):
        squared([1.0, 1234567891.0])


@pytest.mark.parametrize(
    "result", [lambda x: None, lambda x: [x, x[0]], lambda x: {"a": x}, lambda x: (), lambda x: x[:0]]
)
def test_a_result_that_is_no_array(result):
    with pytest.raises(tq.TorqlineError, match="It must return an array"):
        tq.compile(result, x=3)


def test_the_functions_own_mistakes_stay_as_they_are():
    with pytest.raises(ValueError, match="broadcast"):
        tq.compile(lambda x: x + np.ones(4), x=3)


def endless(x):
    while True:
        x = np.sin(x)


@pytest.mark.parametrize(
    "function", [endless, lambda x: x[:, None] * x, lambda x: np.linalg.inv(np.tile(x, (100, 1)))]
)
def test_a_trace_stops_as_soon_as_it_is_too_long(function, monkeypatch):
    monkeypatch.setattr(program, "MOST_NODES", 2000)
    with refused("too-large"):
        tq.compile(function, x=100)


def test_huge_arguments_and_horizons_are_refused_before_any_work():
    with refused("too-large"):
        tq.compile(lambda x: x, x=10**12)
    with refused("too-large"):
        tq.compile(lambda x: -x, x=2).rollout(10**12)


@pytest.mark.parametrize("singular", [np.zeros((2, 2)), [[3, 0.3], [1, 0.1]]])
def test_a_singular_system_names_its_row_and_line(singular):
    solved = tq.compile(lambda m: np.linalg.solve(m, [1, 2]), m=(2, 2))
    for function in (solved, solved.jacobian("m")):
        with refused("singular-matrix", "row 1", "test_refusals.py, line"):
            function([np.eye(2), singular])


def test_two_equal_rows_are_singular_in_float32_too():
    solve = tq.compile(lambda a: np.linalg.solve(a, np.arange(3.0)), a=(3, 3))
    for a in np.random.default_rng(0).normal(size=(50, 2, 3)):
        with refused("singular-matrix"):
            solve(a[[0, 1, 0]], dtype=np.float32)
