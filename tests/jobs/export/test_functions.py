"""Users' compiled functions as C."""

import ctypes
import re
from typing import NamedTuple

import numpy as np
import pytest
from support.c_code import Library, run, self_test, shared_library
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
            expected = edges(x) + (np.nan if np.isnan(x).any() else 0)
        np.testing.assert_allclose(library("evaluate", x), expected, 1e-14, 1e-300, err_msg=str(x))
        assert bool(library.status) == np.isnan(expected).any()


def test_any_argument_name_makes_valid_c(tmp_path):
    class Results(NamedTuple):
        double: float
        x: float

    names = ["int", "exp", "x", "x_0", "t3", "i", "NAN", "θ", "ω", "class", "a*/b", "w", "W", "I", "X", "EOF"]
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
        ({"results": ["a", "b"]}, "bad-input"),
        ({"examples": [1]}, "bad-input"),
        ({"examples": {"x": np.nan}}, "no-answer"),
    ],
)
def test_refusals(tmp_path, options, code):
    with refused(code):
        tq.export_c(tq.compile(lambda x: np.tanh(x), x=()), tmp_path, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("float32", [False, True])
def test_a_nan_is_a_fault_even_where_a_choice_hides_it(tmp_path, float32):
    bang = tq.compile(lambda x, gain: np.where(gain * x > 0, 1.0, -1.0), x=2, gain=())
    c = Library(tq.export_c(bang, tmp_path, name="law", float32=float32))
    assert c("evaluate", [np.inf, -np.inf], 1).tolist() == [1, -1] and c.status == 0
    for given in ([1, np.nan], 1), ([1, 1], np.nan):
        assert np.isnan(c("evaluate", *given)).all() and f"#define LAW_NAN {c.status}\n" in c.header
    c = Library(tq.export_c(ROBOT, tmp_path, name="arm", also="forward_dynamics", float32=float32))
    assert np.isnan(c("forward_dynamics", [0, 1], [0, 0], [np.nan, 0])).all() and c.status > 0


def test_the_header_has_names_sizes_and_the_order_of_joints(tmp_path):
    law = tq.compile(lambda q, gain: ROBOT.gravity_torque(q) - gain * q, q=2, gain=())
    header = tq.export_c(law, tmp_path, name="law", results="tau").header.read_text()
    assert "int law_evaluate(const double *q, double gain, double *tau);" in header
    assert "#define LAW_Q_SIZE 2\n#define LAW_TAU_SIZE 2\n" in header
    assert re.findall(r'\[(\d)\] +"(\w+)"', header) == [("0", "joint1"), ("1", "joint2")]


def damped(x, tau):
    return x + 0.01 * np.concatenate([x[2:], ROBOT.forward_dynamics(x[:2], x[2:], tau - 5 * x[2:])])


def rollout(count):
    return tq.compile(damped, x=4, tau=2).rollout(count, each="tau")


def rollouts_gradient(count):
    run = rollout(count)
    return tq.compile(lambda x, tau: np.sum(run(x, tau)[:, :2] ** 2), **run.inputs).gradient("tau")


def mapped(count):
    return tq.compile(lambda q, v: np.tanh(ROBOT.forward_dynamics(q, v, -v)), q=(count, 2), v=(count, 2))


def layer(count):
    return tq.compile(lambda x, W, b: np.tanh(W @ x + b) @ W, x=37, W=(count, 37), b=count)


@pytest.mark.parametrize("make", [rollout, rollouts_gradient, mapped, layer])
def test_loops_stay_loops(tmp_path, make):
    short, function = (tq.export_c(make(64), tmp_path, name="a"), make(128))
    export = tq.export_c(function, tmp_path, name="b")
    assert len(export.source.read_text()) < 1.05 * len(short.source.read_text())
    counts = [x.functions["evaluate"].multiplications for x in (export, short)]
    assert counts[0] == pytest.approx(2 * counts[1], rel=0.02)
    assert "passed" in self_test(export, "-O2")
    given = [np.random.default_rng(1).uniform(-1, 1, shape) for shape in function.inputs.values()]
    np.testing.assert_allclose(Library(export)("evaluate", *given), function(*given).ravel(), 1e-8, 1e-10)


def test_a_network_has_its_weights_once_and_a_static_workspace_only_if_big(tmp_path):
    weights = np.random.default_rng(0).normal(size=(150, 41))
    network = tq.compile(lambda x: np.tanh(weights @ x).sum(), x=41)
    export = tq.export_c(network.gradient("x"), tmp_path, float32=True)
    assert export.source.read_text().count(f"{np.float32(weights[3, 4])!s}f") == 1
    assert "_STORAGE" not in export.header.read_text()
    assert "passed" in self_test(export, "-O2", compiler=("g++", "-x", "c++"))
    export = tq.export_c(network.hessian("x"), tmp_path)
    assert "#define FUNCTION_STORAGE static" in export.header.read_text()
    assert "passed" in self_test(export, "-DFUNCTION_STORAGE=")
    assert "alloc" not in run("nm", "-u", export.source.with_suffix(".out"))


def test_a_fault_in_a_loop_is_a_status(tmp_path):
    step = tq.compile(lambda x: (x - 1, np.linalg.inv(np.diag(x))), x=1)
    c = Library(tq.export_c(tq.compile(lambda x: step.rollout(9)(x)[1][-1], x=1), tmp_path))
    assert c("evaluate", [10.0]) == 0.5 and c.status == 0
    assert np.isnan(c("evaluate", [3.0])) and c.status == 1


def test_a_robot_too_big_to_unroll(tmp_path, monkeypatch):
    monkeypatch.setattr("torqline._trace.definition._MOST_OPERATIONS", 10)
    robot = tq.planar_arm([0.3, 0.4, 0.5], [1, 2, 3])
    function = tq.compile(lambda q: robot.forward_dynamics_derivatives(q, q, q).dq, q=3)
    export = tq.export_c(function, tmp_path)
    assert "_combine(" in export.source.read_text() and "passed" in self_test(export)
