"""Shapes, dtypes and mistakes in what is passed to a robot."""

import inspect

import numpy as np
import pytest
from support.diagnostics import refused
from support.robots import random_state

import torqline as tq


@pytest.fixture(scope="module")
def robot():
    return tq.load("puma560").warm_up()


@pytest.fixture(scope="module")
def state(robot):
    return random_state(robot, np.random.default_rng(0), 40)


@pytest.fixture(scope="module")
def expected(robot, state):
    return np.array([robot.inverse_dynamics(*row) for row in zip(*state, strict=True)])


def test_every_length_gives_the_same_bits_as_single_calls(robot, state, expected):
    for rows in range(41):
        found = robot.inverse_dynamics(*(x[:rows] for x in state))
        assert found.shape == (rows, 6)
        assert (found == expected[:rows]).all()


def test_leading_axes_broadcast_and_are_kept(robot, state):
    q, v, a = state
    found = robot.inverse_dynamics(q[:3, None, None], v[:5], a[0])
    assert found.shape == (3, 1, 5, 6)
    assert (found[2, 0, 4] == robot.inverse_dynamics(q[2], v[4], a[0])).all()
    assert robot.inverse_dynamics(q[:1], v[0], a[0]).shape == (1, 6)
    assert robot.mass_matrix(q[:0]).shape == (0, 6, 6)
    assert robot.integrate(q[0], v[0], [0.1, 0.2]).shape == (2, 6)
    assert robot.kinetic_energy(q[:1], v[:1]).shape == (1,)
    for _ in range(2):
        assert isinstance(robot.kinetic_energy(q[0], v[0]), float)


def _misaligned(array):
    return np.frombuffer(b"x" + array.tobytes(), offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "respell",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        _misaligned,
        np.ma.masked_array,
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.float32),
        lambda x: x.astype(np.int64),
        lambda x: x.astype(object),
        lambda x: x.repeat(2, axis=-1)[..., ::2],
        lambda x: x[::-1].copy()[::-1],
    ],
)
@pytest.mark.parametrize("rows", [0, slice(None)])
def test_any_spelling_of_an_array(robot, state, respell, rows):
    whole = [np.round(x[rows] * 2) for x in state]
    for which in range(3):
        found = robot.inverse_dynamics(*(respell(x) if i == which else x for i, x in enumerate(whole)))
        assert type(found) is np.ndarray
        assert found.dtype == np.float64
        assert (found == robot.inverse_dynamics(*whole)).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, np.ma.masked])
def test_a_bad_number_spoils_its_own_row_only(robot, state, expected, value):
    q = np.ma.masked_array(state[0], copy=True) if value is np.ma.masked else state[0].copy()
    q[17, 1] = value
    found = robot.inverse_dynamics(q, *state[1:])
    assert np.isnan(found[17]).any()
    assert (np.delete(found, 17, 0) == np.delete(expected, 17, 0)).all()


def test_results_are_fresh(robot, state):
    first, second = (robot.inverse_dynamics(*(x[0] for x in state)) for _ in range(2))
    assert first.flags.owndata
    assert not np.shares_memory(first, second)


def test_float32_on_request(robot, state, expected):
    found = robot.inverse_dynamics(*state, dtype=np.float32)
    assert found.dtype == np.float32
    assert np.abs(found - expected).max() < 1e-5 * np.abs(expected).max()


def test_the_native_entry_looks_like_the_method(robot, state):
    assert inspect.isbuiltin(robot.inverse_dynamics)
    assert robot.inverse_dynamics.__doc__ == inspect.getdoc(tq.Robot.inverse_dynamics)
    assert list(inspect.signature(robot.inverse_dynamics).parameters)[:4] == ["q", "v", "a", "wrenches"]
    q, v, a = state
    assert (robot.inverse_dynamics(a=a, q=q, v=v) == robot.inverse_dynamics(q, v, a, None, None, True)).all()
    with pytest.raises(TypeError):
        robot.inverse_dynamics(q, v)
    for _ in range(2):
        robot.gravity_torque(q)
        with pytest.raises(TypeError):
            robot.gravity_torque(q, friction=True)


def test_a_subclass_keeps_its_own_methods(robot, state, expected):
    class Doubled(tq.Robot):
        def inverse_dynamics(self, *arguments):
            return 2 * super().inverse_dynamics(*arguments)

    doubled = Doubled(vars(robot)["_mechanism"].model)
    for _ in range(2):
        assert (doubled.inverse_dynamics(*state) == 2 * expected).all()


def test_a_robot_is_immutable(robot):
    with pytest.raises(AttributeError):
        robot.gravity = (0, 0, 0)


def test_after_warming_up_nothing_is_compiled(state, monkeypatch):
    robot = (
        tq.planar_arm([0.5] * 6, [1.0] * 6)
        .warm_up("forward_dynamics", friction=True)
        .warm_up("pose", frame="tool")
    )
    monkeypatch.setattr("torqline._backends.llvm.jit.object_code", None)
    for rows in (0, slice(None)):
        q, v, a = (x[rows] for x in state)
        assert np.isfinite(robot.with_payload("tool", 1).forward_dynamics(q, v, a, friction=True)).all()
        assert np.isfinite(robot.pose(q, "tool")).all()


Z = np.zeros(6)


@pytest.mark.parametrize(
    ("call", "code", "named"),
    [
        (lambda r: r.inverse_dynamics(Z[:5], Z, Z), "bad-shape", "(5,)"),
        (lambda r: r.inverse_dynamics(Z, np.zeros((6, 9)), Z), "bad-shape", "(6, 9)"),
        (lambda r: r.inverse_dynamics(Z, Z, 0), "bad-shape", "()"),
        (
            lambda r: r.inverse_dynamics(np.zeros((8, 6)), np.zeros((9, 6)), Z),
            "bad-shape",
            "q (8, 6), v (9, 6)",
        ),
        (lambda r: r.inverse_dynamics(Z, None, Z), "bad-number", "v "),
        (lambda r: r.inverse_dynamics(Z + 1j, Z, Z), "bad-number", "q "),
        (lambda r: r.inverse_dynamics(["1"] * 6, Z, Z), "bad-number", "q "),
        (lambda r: r.inverse_dynamics([Z, Z[1:]], Z, Z), "bad-number", "q "),
        (lambda r: r.inverse_dynamics(Z, Z, Z, [Z]), "bad-input", "Wrench"),
        (lambda r: r.inverse_dynamics(Z, Z, Z, [tq.Wrench("tol", Z[:3])]), "unknown-name", "'tool'"),
        (lambda r: r.inverse_dynamics(Z, Z, Z, base=Z), "bad-input", "BaseMotion"),
        (lambda r: r.inverse_dynamics(Z, Z, Z, inertias=np.zeros(60)), "bad-shape", "(6, 10)"),
        (lambda r: r.inverse_dynamics(Z, Z, Z, dtype=int), "bad-input", "float32"),
        (lambda r: r.pose(Z, ["tool", "tol"]), "unknown-name", "'tol'"),
        (lambda r: r.with_payload("tool", -1), "bad-input", "-1 kg"),
        (lambda r: r.with_payload("tool", np.nan), "bad-number", "mass"),
        (lambda r: r.with_payload("tool", 1, com=[0, 1]), "bad-shape", "com"),
        (lambda r: r.with_payload("tool", 1, inertia=np.tri(3)), "bad-input", "inertia"),
        (lambda r: r.with_gravity(9.81), "bad-shape", "gravity"),
        (lambda r: r.with_inertial_parameters(-r.inertial_parameters), "impossible-inertia", "parameters"),
        (lambda r: r.warm_up("rnea"), "unknown-name", "'rnea'"),
        (lambda r: tq.Wrench("tool", Z), "bad-shape", "force"),
        (lambda r: tq.Wrench("tool", axes="body"), "unknown-name", "'body'"),
        (lambda r: tq.BaseMotion(Z[:4]), "bad-input", "orientation"),
        (lambda r: tq.Robot("panda"), "bad-input", "torqline.load"),
        (lambda r: tq.set_threads(0), "bad-input", "0"),
        (
            lambda r: tq.load("space-arm", floating=True).inverse_dynamics(Z, Z, Z, base=tq.BaseMotion()),
            "bad-input",
            "base=",
        ),
    ],
)
def test_mistakes_are_explained(robot, call, code, named):
    with refused(code, named):
        call(robot)
