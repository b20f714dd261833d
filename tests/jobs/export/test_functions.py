"""Users' compiled functions as C."""

import ctypes
from typing import NamedTuple

import numpy as np
import pytest
from support.c_code import Library, self_test, shared_library
from support.diagnostics import refused

import torqline as tq

ROBOT = tq.load("two-link")


def mixed(x, gain):
    parts = [
        np.exp(x),
        np.log1p(x * x),
        np.tanh(gain * x),
        np.floor(5 * x),
        abs(x) ** 1.7,
        x % 0.3,
        np.sqrt(x + 2),
    ]
    return np.clip(sum(parts) + np.arctan2(x, gain), -1e300, np.inf) + ROBOT.gravity_torque(x)


@pytest.mark.parametrize("float32", [False, True])
def test_the_c_gives_what_python_does(tmp_path, float32):
    export = tq.export_c(tq.compile(mixed, x=2, gain=()), tmp_path, name="law", float32=float32)
    assert "passed" in self_test(export, "-O2")
    x = np.array([1.7, -1.3])
    np.testing.assert_allclose(Library(export)("evaluate", x, 2.5), mixed(x, 2.5), 1e-5 if float32 else 1e-13)
    assert (export.functions["evaluate"].error is not None) == float32
    export.source.write_text(export.source.read_text().replace("tanh", "sinh"))
    assert "FAILED" in self_test(export, status=1)


def test_the_gradient_of_a_rollout(tmp_path):
    def step(x, tau):
        return x + 0.01 * np.concatenate([x[2:], ROBOT.forward_dynamics(x[:2], x[2:], tau)])

    rollout = tq.compile(step, x=4, tau=2).rollout(3, each="tau")
    gradient = tq.compile(lambda x, tau: np.sum(rollout(x, tau) ** 2), x=4, tau=(3, 2)).gradient("tau")
    export = tq.export_c(gradient, tmp_path, libm=False)
    assert "passed" in self_test(export)
    x, tau = np.arange(4.0), np.ones((3, 2))
    np.testing.assert_allclose(Library(export)("evaluate", x, tau), gradient(x, tau).ravel(), 1e-10)


@pytest.mark.parametrize("libm", [False, True])
def test_roots_and_angles_of_any_number(tmp_path, libm):
    def edges(x):
        return np.stack([np.sqrt(x[0]), np.arctan2(*x), np.where(x[0] < -2, np.nan, 1), np.minimum(x[1], 1)])

    library = Library(tq.export_c(tq.compile(edges, x=2), tmp_path, libm=libm))
    values = [0, 1, -3, 0.2, 1e-320, 1e300, -1e300, np.inf, -np.inf, np.nan]
    for x in np.stack(np.meshgrid(values, values), axis=-1).reshape(-1, 2):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(library("evaluate", x), edges(x), 1e-14, 1e-300, err_msg=str(x))


def test_any_argument_name_makes_valid_c(tmp_path):
    class Results(NamedTuple):
        double: float
        x: float

    names = ["int", "exp", "x", "x_0", "t3", "i", "NAN", "θ", "ω", "class", "a*/b"]
    function = tq.compile(lambda **x: Results(np.exp(sum(x.values())), x["x"]), **dict.fromkeys(names, 1))
    export = tq.export_c(function, tmp_path)
    assert "passed" in self_test(export)
    assert "passed" in self_test(export, compiler=("g++", "-x", "c++"))


def test_a_fault_is_a_status_and_nans(tmp_path):
    factor = tq.compile(lambda m: np.linalg.cholesky(m), m=(6, 6))
    with refused("no-answer", "examples={'m'"):
        tq.export_c(factor, tmp_path)
    assert not any(tmp_path.iterdir())
    export = tq.export_c(factor, tmp_path, examples={"m": np.eye(6) + 0.1})
    assert "passed" in self_test(export)
    assert __file__ not in export.header.read_text()
    matrix = (ctypes.c_double * 36)()
    assert shared_library(export.source).function_evaluate(matrix, matrix) == 1
    assert np.isnan(matrix).all()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"libm": False}, "needs-libm"),
        ({"also": "all"}, "bad-input"),
        ({"name": "math"}, "bad-name"),
        ({"examples": {"y": 1}}, "unknown-name"),
        ({"examples": [1]}, "bad-input"),
        ({"examples": {"x": np.nan}}, "no-answer"),
    ],
)
def test_refusals(tmp_path, options, code):
    with refused(code):
        tq.export_c(tq.compile(lambda x: np.tanh(x), x=()), tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_a_rollout_too_long_to_unroll(tmp_path, monkeypatch):
    rollout = tq.compile(lambda q: ROBOT.forward_dynamics(q, q, q), q=2).rollout(200)
    monkeypatch.setattr("torqline._trace.program.MOST_NODES", 2000)
    with refused("too-large"):
        tq.export_c(rollout, tmp_path)
