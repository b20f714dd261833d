"""Users' functions of robots: calls, derivatives against Pinocchio's, and pickles."""

import pickle
from typing import NamedTuple

import numpy as np
import pinocchio as pin
import pytest
from support.diagnostics import refused
from support.processes import run_python
from support.robots import pinocchio_model, random_model, random_state

import torqline as tq

MODEL = random_model(np.random.default_rng(3), 3)
ROBOT = tq.Robot(MODEL)
STATE = random_state(ROBOT, np.random.default_rng(4))
SHAPES = {"q": 3, "v": 3, "a": 3}


def assert_close(found, expected, tolerance=1e-9):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, tolerance, tolerance, equal_nan=False)


class Tick(NamedTuple):
    tau: np.ndarray
    error: float


def tick(q, v, target):
    heavier = ROBOT.with_payload("tool", 1.0)
    error = target - ROBOT.pose(q, "tool")[:3, 3]
    push = tq.Wrench("tool", force=10 * error, moment=[0, v[0], 1])
    tau = heavier.inverse_dynamics(q, v, np.zeros(3), wrenches=[push])
    scaled = ROBOT.gravity_torque(np.stack([q, -q]), inertias=ROBOT.inertial_parameters * (1 + v[1] ** 2))
    return Tick(np.linalg.solve(ROBOT.mass_matrix(q), tau) + scaled.sum(0), np.linalg.norm(error))


@pytest.fixture(scope="module")
def compiled():
    return tq.compile(tick, q=3, v=3, target=3)


def test_a_tick_with_two_robots_and_traced_wrenches_and_inertias(compiled):
    found, expected = compiled(*STATE), tick(*STATE)
    assert type(found) is Tick
    assert_close(np.hstack(found), np.hstack(expected))


def test_batches_out_float32_and_threads(compiled):
    q, v, _ = random_state(ROBOT, np.random.default_rng(5), 20_001)
    out = np.empty((len(q), 3), np.float32), np.empty(len(q), np.float32)
    assert compiled(q, target=STATE[2], v=v, out=out, dtype=np.float32).tau is out[0]
    for row in (0, 10_000, -1):
        assert_close(out[0][row], tick(q[row], v[row], STATE[2]).tau, 2e-3)


def test_captured_values_are_frozen():
    gain = np.ones(2)
    scaled = tq.compile(lambda x: gain * x, x=2)
    gain[:] = 5
    assert_close(scaled([1.0, 2.0]), [1, 2])


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("method", "theirs"),
    [("inverse_dynamics", pin.computeRNEADerivatives), ("forward_dynamics", pin.computeABADerivatives)],
)
def test_derivatives_are_pinocchios(method, theirs, mode):
    model = pinocchio_model(MODEL)
    data = model.createData()
    function = tq.compile(lambda q, v, a: getattr(ROBOT, method)(q, v, a), **SHAPES)
    dq, dv, da = function.jacobian("q", "v", "a", mode=mode)(*STATE)
    expected = theirs(model, data, *STATE)
    assert_close([dq, dv, np.triu(da)], [*expected[:2], np.triu(expected[2])])


def test_the_hessian_of_kinetic_energy_is_the_mass_matrix():
    energy = tq.compile(lambda q, v: ROBOT.kinetic_energy(q, v), q=3, v=3)
    assert_close(energy.hessian("v")(*STATE[:2]), ROBOT.mass_matrix(STATE[0]))


def test_the_derivative_by_inertias_is_the_regressor():
    torque = tq.compile(lambda q, v, a, p: ROBOT.inverse_dynamics(q, v, a, inertias=p), **SHAPES, p=(3, 10))
    assert_close(
        torque.jacobian("p")(*STATE, ROBOT.inertial_parameters).reshape(3, 30), ROBOT.regressor(*STATE)
    )


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("floating", "reverse"), ("spherical", "forward"), ("planar", "reverse")],
)
def test_derivatives_at_zero_rotation(kind, mode):
    robot = tq.Robot(random_model(np.random.default_rng(0), 1, [kind]))
    q, zero = robot.neutral, np.zeros(robot.nv)
    there_and_back = tq.compile(
        lambda q, d: robot.difference(q, robot.integrate(q, d, 1.0)), q=robot.nq, d=robot.nv
    )
    assert_close(there_and_back.jacobian("d", mode=mode)(q, zero), np.eye(robot.nv))
    distance = tq.compile(lambda d: np.sum(there_and_back(q, d) ** 2), d=robot.nv)
    assert_close(distance.gradient("d").jacobian("d", mode=mode)(zero), 2 * np.eye(robot.nv))


def test_a_robot_that_runs_as_a_tape_inside_a_function(monkeypatch):
    monkeypatch.setattr("torqline._trace.definition._MANY_REPEATS", 0)
    monkeypatch.setattr("torqline._trace.definition._MOST_OPERATIONS", 20)
    robot = tq.Robot(random_model(np.random.default_rng(8), 3))
    cost = tq.compile(lambda q, v, a: v @ robot.inverse_dynamics(2 * q, v, a), **SHAPES)
    q, v, a = STATE
    assert_close(cost(q, v, a), v @ robot.inverse_dynamics(2 * q, v, a))
    expected = 2 * v @ robot.inverse_dynamics_derivatives(2 * q, v, a)[0]
    for mode in ("forward", "reverse"):
        assert_close(cost.jacobian("q", mode=mode)(q, v, a), expected)
    with pytest.raises(tq.TorqlineError, match="pickle"):
        pickle.dumps(cost)


def test_a_pickle_runs_in_another_process_with_no_compiler(tmp_path):
    def step(q, v, tau):
        v = v + 0.01 * ROBOT.forward_dynamics(q, v, np.clip(tau, -np.inf, 1) % 5)
        return q + 0.01 * v, v

    rollout = tq.compile(step, q=3, v=3, tau=3).rollout(3, state=("q", "v"))
    gradient = tq.compile(lambda q, v, tau: rollout(q, v, tau)[0].sum(), q=3, v=3, tau=3).gradient("tau")
    rows = [np.stack([x, -x]) for x in STATE]
    path = tmp_path / "work.pickle"
    path.write_bytes(pickle.dumps((gradient, rows, gradient(*rows))))
    code = f"""if True:
        import pathlib, pickle, numpy
        function, rows, expected = pickle.loads(pathlib.Path({str(path)!r}).read_bytes())
        print(numpy.allclose(function(*rows), expected, 1e-10, 0))
    """
    assert "True" in str(run_python(code, TORQLINE_CPU="plain"))


def test_a_pickle_keeps_its_results_and_faults_and_compiles_once(compiled):
    stored = pickle.dumps(compiled)
    loaded = pickle.loads(stored)
    assert loaded is pickle.loads(stored)
    assert_close(loaded(*STATE).tau, compiled(*STATE).tau)
    inverse = pickle.loads(pickle.dumps(tq.compile(lambda m: np.linalg.inv(m), m=(1, 1))))
    with pytest.raises(tq.TorqlineError, match="singular"):
        inverse([[0.0]])


@pytest.mark.parametrize(
    ("call", "code", "named"),
    [
        (lambda f: tq.compile(tick, q=3, v=3), "bad-input", "target"),
        (lambda f: tq.compile(tick, q=3, v=3, target=np.zeros(3)), "bad-shape", "(3,)"),
        (lambda f: tq.compile(3, x=3), "bad-input", "3"),
        (lambda f: f.gradient("q"), "bad-shape", "(3,)"),
        (lambda f: f.jacobian("x"), "unknown-name", "'x'"),
        (lambda f: f.jacobian("q", mode=[]), "unknown-name", "mode"),
        (lambda f: f.rollout(2.5), "bad-input", "2.5"),
        (lambda f: f.rollout(2, state=("q", "v")), "bad-shape", "q and v"),
    ],
)
def test_bad_requests(compiled, call, code, named):
    with refused(code, named):
        call(compiled)
