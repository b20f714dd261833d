"""The native entry learns each way of calling, and then gives what Python gives, with no Python on the way."""

import copy
import dataclasses
import pickle
import sys
from itertools import islice, permutations

import numpy as np
import pytest
from support.robots import random_state

import torqline as tq
from torqline._backends.llvm import jit


@pytest.fixture(scope="module")
def robot():
    return tq.load("puma560")


def natively(function, *arguments, **keywords):
    """The third call's result. It must run no Python, and equal the first's."""
    first, _, called = copy.deepcopy(function(*arguments, **keywords)), function(*arguments, **keywords), []
    sys.setprofile(lambda frame, event, _: called.append(frame.f_code.co_name) if event == "call" else None)
    try:
        third = function(*arguments, **keywords)
    finally:
        sys.setprofile(None)
    assert called == []
    for x, y in zip(*([r] if not isinstance(r, tuple) else r for r in (first, third)), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)
    return third


@pytest.mark.parametrize("rows", [None, 3, 21])
def test_keywords_flags_frames_and_bundles(robot, rows):
    q, v, a = random_state(robot, np.random.default_rng(0), rows)
    push, pull = tq.Wrench("tool", [1, 2, 3]), tq.Wrench("tool", moment=[3, 2, 1], axes="local")
    lift = tq.BaseMotion(linear_acceleration=[0, 0, 2])
    plain = natively(robot.inverse_dynamics, q, v, a)
    assert (natively(robot.inverse_dynamics, a=a, q=q, v=v) == plain).all()
    assert (natively(robot.inverse_dynamics, q, v, a, friction=False) != plain).any()
    assert (natively(robot.inverse_dynamics, q, v, a, friction=True) == plain).all()
    natively(robot.inverse_dynamics, q, v, a, [push, pull], lift)
    natively(
        robot.inverse_dynamics, q, v, a, base=lift, wrenches=push, inertias=robot.inertial_parameters * 2
    )
    natively(robot.integrate, q, v, 0.25)
    natively(robot.kinetic_energy, q, v)
    for frame in robot.frame_names[-2:]:
        natively(robot.pose, q, "".join(frame))


def test_what_was_learnt_from_one_call_fits_the_next(robot):
    rng = np.random.default_rng(1)
    q, v, a = random_state(robot, rng)
    push = tq.Wrench("tool", [1, 2, 3])
    natively(robot.gravity_torque, q)
    natively(
        robot.inverse_dynamics, q, q, q, [push, push]
    )  # which array is which must not come from identity
    forces = rng.normal(size=(2, 3))
    found = robot.inverse_dynamics(q, v, a, [tq.Wrench("tool", force) for force in forces])
    expected = robot.inverse_dynamics(q, v, a) - robot.jacobian(q, "tool")[:3].T @ forces.sum(axis=0)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    for _ in range(3):  # a list that holds one row is a batch
        assert robot.gravity_torque([q]).shape == (1, 6)
    with pytest.raises(tq.TorqlineError, match="list of Wrench"):
        robot.inverse_dynamics(q, v, a, [push, tq.BaseMotion()])


LAYOUTS = {
    "slice": lambda x: np.hstack([x, x, x])[:, 1:][:, x.shape[1] - 1 : 2 * x.shape[1] - 1],
    "every other row": lambda x: x.repeat(2, axis=0)[::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "fortran, some rows": lambda x: np.asfortranarray(np.vstack([x, x]))[: len(x)],
}


@pytest.mark.parametrize("joints", [5, 160])
@pytest.mark.parametrize("stored", ["f8", "f4"])
def test_long_batches_are_read_in_place_with_the_same_bits(joints, stored):
    robot = tq.planar_arm([0.3] * joints, [1.0] * joints)
    q, v, a = (x.astype(stored) for x in random_state(robot, np.random.default_rng(0), 259))
    expected = robot.inverse_dynamics(*(x.astype(float) for x in (q, v, a)))
    call = natively if joints == 5 else lambda method, *state: method(*state)
    for respell in LAYOUTS.values():
        assert (call(robot.inverse_dynamics, respell(q), respell(v), respell(a)) == expected).all()
    mixed = LAYOUTS["fortran"](q), v.astype(float), LAYOUTS["slice"](a)
    assert (call(robot.inverse_dynamics, *mixed) == expected).all()
    assert (robot.inverse_dynamics(*(x[:3] for x in mixed)) == expected[:3]).all()


@pytest.mark.parametrize("rows", [2, 64, 255])
def test_short_batches_and_single_states_of_any_strides_need_no_python(robot, rows):
    q, v, a = random_state(robot, np.random.default_rng(0), rows)
    expected, shared = robot.inverse_dynamics(q, v, a), robot.inverse_dynamics(q, v[0], a)
    for respell in [*LAYOUTS.values(), lambda x: x.repeat(2, axis=1)[:, ::2]]:
        assert (natively(robot.inverse_dynamics, *map(respell, (q, v, a))) == expected).all()
        assert (natively(robot.inverse_dynamics, q, respell(v)[0], respell(a)) == shared).all()
        assert (natively(robot.inverse_dynamics, respell(q), v, a, out=0 * q) == expected).all()
        one = natively(robot.inverse_dynamics, *(respell(x)[1] for x in (q, v, a)))
        np.testing.assert_allclose(one, expected[1], atol=1e-12)
        out = respell(0 * q)
        assert robot.inverse_dynamics(q, v, a, out=out) is out and (out == expected).all()
    assert (natively(robot.inverse_dynamics, q, np.broadcast_to(v[0], v.shape), a) == shared).all()
    steps = np.arange(2.0 * rows)[::2]
    assert (natively(robot.integrate, q, v, steps) == robot.integrate(q, v, steps.copy())).all()


def test_a_fault_is_found_where_out_overlaps_a_scattered_input():
    halved = tq.compile(lambda m: np.linalg.solve(m.reshape(1, 1), np.ones(1)) + 1, m=1)
    for _ in range(3):
        memory = np.arange(4.0).reshape(4, 1)
        assert halved(memory[:1:-1], out=np.empty((2, 1)))[0] == pytest.approx(4 / 3)
    with pytest.raises(tq.TorqlineError):
        halved(memory[2::-2], out=memory[:2])


@pytest.mark.parametrize("rows", [None, 21])
def test_out_for_several_results(robot, rows):
    state = random_state(robot, np.random.default_rng(0), rows)
    expected = robot.joint_loads(*state)
    out = type(expected)(*map(np.zeros_like, expected))
    found = natively(robot.joint_loads, *state, out=out)
    assert found.joints is out.joints and found.mount is out.mount
    assert (out.joints == expected.joints).all() and (out.mount == expected.mount).all()
    square = np.zeros((*state[0].shape, 6))
    for _ in range(2):
        robot.inverse_dynamics_derivatives(*state, out=(square, square + 0, square + 0))
    for wrong, message in ((square, "tuple of 3"), ((square,) * 3, "overlap")):
        with pytest.raises(tq.TorqlineError, match=message):
            robot.inverse_dynamics_derivatives(*state, out=wrong)


@pytest.mark.parametrize("more", [{}, {"moment": np.arange(6.0)[::-2]}, {"point": [0.1, 0, 0]}])
def test_a_wrench_keeps_its_own_copy_through_every_way_of_copying(robot, more):
    force, q = np.array([1.0, 2, 3]), np.full(6, 0.4)
    push = tq.Wrench("tool", force, **more)
    assert all((getattr(push, name) == x).all() for name, x in {"force": force, **more}.items())
    expected = robot.inverse_dynamics(q, q, q, [push])
    force[:] = 0
    for twin in (push, copy.deepcopy(push), pickle.loads(pickle.dumps(push)), dataclasses.replace(push)):
        assert (natively(robot.inverse_dynamics, q, q, q, [twin]) == expected).all()
        with pytest.raises(ValueError, match="read-only"):
            twin.force[0] = 5
        with pytest.raises(dataclasses.FrozenInstanceError):
            twin.axes = "local"


def test_more_ways_of_calling_than_are_remembered():
    robot, q = tq.load("two-link"), np.zeros(2)
    keywords = {"q": q, "v": q, "a": q, "wrenches": None, "base": None, "friction": True}
    for order in islice(permutations(keywords.items()), 300):
        assert robot.inverse_dynamics(**dict(order))[0] == pytest.approx(19.62)
    endless = []
    endless.append(endless)
    with pytest.raises(tq.TorqlineError):
        robot.inverse_dynamics(q, q, q, endless)


@pytest.mark.parametrize("method", ["inverse_dynamics", "forward_dynamics", "mass_matrix"])
def test_long_work_folds_a_robots_zeros_and_keeps_every_bit(method, monkeypatch):
    monkeypatch.setattr("torqline._backends.call._WORTH_FOLDING", 60_000)
    robot, sizes = tq.planar_arm([0.31, 0.4, 0.5], [1.0, 2.0, 3.0], gravity=[1, 2, 3]), []
    state = random_state(robot, np.random.default_rng(0), 50_000)[: 1 if method == "mass_matrix" else 3]
    before, object_code = getattr(robot, method)(*state), jit.object_code
    monkeypatch.setattr(
        jit, "object_code", lambda text, target: sizes.append(len(text)) or object_code(text, target)
    )
    loaded = robot.with_payload("tool", 1.0, [0.1, 0.2, 0.3])
    heavier = [getattr(loaded, method)(*state) for _ in range(3)]
    assert not sizes and (heavier[2] != before).any()
    assert (getattr(robot, method)(*(np.tile(x, (8, 1)) for x in state))[:50_000] == before).all()
    assert len(sizes) == 1
    assert (getattr(robot, method)(*(x[:64] for x in state)) == before[:64]).all()
