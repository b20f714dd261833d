"""A user's compiled controller in the plant's kernel, against closed forms and the same function run in Python."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import torqline as tq
from torqline._robot.function import call_of
from torqline._robot.robot import mechanism_of


def test_it_equals_the_same_law_in_python_and_built_in(two_link, sweep):
    def law(v_desired, q, kp, v, q_desired):
        return two_link.gravity_torque(q) + kp * (q_desired - q) + 9 * (v_desired - v)

    gains = np.array([40.0, 60, 80, 100, 120])
    options = {"duration": 0.3, "delay": 0.006, "position_noise": 1e-3, "velocity_noise": 1e-2, "rate": 250}
    options |= {"torque_limits": [19, 9], "q0": np.zeros((5, 2))}
    native = tq.compile(law, q=2, v=2, q_desired=2, v_desired=2, kp=())
    run = tq.simulate(two_link, native, sweep, parameters={"kp": gains}, **options)
    built_in = tq.control.PDGravity(two_link, kp=gains[:, None], kd=9, rate=250)

    def python(t, q, v):
        q_desired, v_desired, _ = built_in.targets(sweep, t)
        return law(v_desired, q, gains[:, None], v, q_desired)

    assert run.saturation_time.any()
    for other in (tq.simulate(two_link, x, sweep, **options) for x in (python, built_in)):
        for name in ("q", "v", "a", "tau", "command"):
            assert_allclose(getattr(run, name), getattr(other, name), atol=1e-10)


def test_each_function_has_its_own_code_which_is_freed_with_it(slider):
    robot = slider()
    kept = len(mechanism_of(robot).kernels)
    for slope in (2.0, 6.0):
        ramp = tq.compile(lambda t, q, v, slope=slope: slope * t + 0 * q, t=(), q=1, v=1)
        run = tq.simulate(robot, ramp, duration=1, rate=10)
        assert_allclose(run.v[:, 0], slope * run.t * (run.t - 0.1) / 4, atol=1e-12)
    recorded = weakref.ref(call_of(ramp).definition)
    del ramp
    gc.collect()
    gc.collect()  # the first frees the function, and the second its code
    assert recorded() is None and len(mechanism_of(robot).kernels) == kept


def test_it_may_hold_a_rollout(slider):
    double = tq.compile(lambda x: 2 * x, x=1).rollout(3)
    run = tq.simulate(slider(), tq.compile(lambda v: -double(v)[-1], v=1), duration=0.01, v0=[1])
    assert_allclose(run.v[:, 0], (1 - 8e-3 / 2) ** np.arange(11))


@pytest.mark.parametrize(
    ("function", "shapes", "options", "words"),
    [
        (lambda x: x, {"x": 2}, {}, "parameters={'x'"),
        (lambda q: q[:2], {"q": 3}, {}, "q=2"),
        (lambda q_desired: q_desired, {"q_desired": 2}, {}, "motion="),
        (lambda q: (q, q), {"q": 2}, {}, r"\(2,\)"),
        (lambda gain: gain, {"gain": 2}, {"parameters": {"gian": 1}}, "gian"),
        (lambda gain: gain, {"gain": 2}, {"parameters": {"gain": [1, 2, 3]}}, r"gain .*\(3,\)"),
        (lambda t: np.sqrt(0.1005 - t) * np.ones(2), {"t": ()}, {}, "0.101 s.*NaN"),
        (
            lambda t: np.linalg.solve(
                np.array([[1, 1], [1, 0]]) + np.eye(2)[1] * (t > 0.2) * np.eye(2), [1, 2]
            ),
            {"t": ()},
            {},
            "at 0.201 s.*singular",
        ),
    ],
)
def test_a_function_that_does_not_fit_is_explained(two_link, function, shapes, options, words):
    with pytest.raises(tq.TorqlineError, match=words):
        tq.simulate(two_link, tq.compile(function, **shapes), duration=0.3, integrator="euler", **options)


def test_a_function_of_the_joints_in_another_order_is_refused(two_link):
    other = tq.load("two-link", joints=["joint2", "joint1"])
    with pytest.raises(tq.TorqlineError, match="'joint2', 'joint1'"):
        tq.simulate(two_link, tq.compile(lambda q: other.gravity_torque(q), q=2), duration=1)
