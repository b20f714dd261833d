"""The controller in a closed loop on Pinocchio, and when things go wrong."""

import numpy as np
import pinocchio as pin
import pytest
from support.robots import pinocchio_model

import torqline as tq

START, REST, GOAL = np.array([-1.0, 0.6]), np.zeros(2), np.array([0.3, 1.0])


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    path = tmp_path_factory.mktemp("arm") / "arm.toml"
    limits = "".join(
        f"[joints.joint{i}]\neffort_limit = {x}\nvelocity_limit = 1.5\n" for i, x in ((1, 26), (2, 8))
    )
    path.write_text('format = 1\nextends = "two-link"\n' + limits)
    return tq.control.OptimalControl(
        tq.load(path),
        steps=20,
        dt=0.02,
        running=lambda q, v, a, goal: (10 * (q - goal), v, 0.03 * a),
        terminal=lambda q, v, goal: (3 * (q - goal), 0.3 * v),
        parameters={"goal": 2},
    )


def closed_loop(mpc, ticks, sensed=lambda tick, q: q):
    model = pinocchio_model(mpc.robot)
    data, q, v, rows = model.createData(), START, REST, []
    for tick in range(ticks):
        tau = mpc.torque(sensed(tick, q), v, goal=GOAL)
        v = v + pin.aba(model, data, q, v, tau) / mpc.rate
        q = q + v / mpc.rate
        rows.append((q, v, tau, mpc.status))
    return map(np.array, zip(*rows, strict=True))


def test_it_reaches_the_goal_within_the_limits_from_a_cold_start(problem):
    mpc = problem.controller(rate=500)
    assert mpc.plan is None and mpc.status == "no plan"
    q, v, tau, status = closed_loop(mpc, 1000)
    assert np.abs(q[-1] - GOAL).max() < 1e-3 and set(status) <= {"improving", "converged"}
    assert 1.49 < np.abs(v).max() < 1.501 and 0.999 < np.abs(tau / [26, 8]).max() <= 1
    assert mpc.plan.iterations <= 2 and np.array_equal(mpc.plan.tau[0], tau[-1])


def test_its_start_is_the_solution(problem):
    mpc, plan = problem.controller(rate=500), problem.solve(START, goal=GOAL)
    first = mpc.start(START, goal=GOAL)
    assert mpc.status == "converged" and first.cost == pytest.approx(plan.cost, rel=1e-9)
    np.testing.assert_allclose(first.gains, plan.gains, atol=1e-4)


def test_joints_that_should_leave_their_stops_are_not_converged_on_them(tmp_path):
    stop = '[joints.joint{}]\ntype = "revolute"\nlower = {}\nupper = {}\neffort_limit = {}\n'
    stops = stop.format(1, -2, 2, 40) + "velocity_limit = 1.6\n" + stop.format(2, 0.2, 1.1, 12)
    (tmp_path / "arm.toml").write_text('format = 1\nextends = "two-link"\n' + stops)
    problem = tq.control.OptimalControl(
        tq.load(tmp_path / "arm.toml"),
        steps=10,
        dt=0.05,
        running=lambda q, v, a, goal: (10 * (q - goal), v, 0.03 * a),
        terminal=lambda q, v, goal: (3 * (q - goal), 0.3 * v),
        parameters={"goal": 2},
    )
    mpc, q = problem.controller(rate=500, iterations=50), [2, 1.1]
    for goal in [[3, 2]] * 50 + [[1, 0.5]]:
        mpc.torque(q, REST, goal=goal)
    assert mpc.status == "converged"
    assert mpc.plan.cost == pytest.approx(problem.solve(q, goal=goal).cost, rel=1e-4)


def test_a_path_for_a_steady_parameter_is_refused(problem):
    with pytest.raises(tq.TorqlineError, match=r"goal has shape.*each="):
        problem.controller(rate=500).torque(START, REST, goal=[GOAL] * 21)


def test_an_unknown_state_falls_back_to_the_plan_s_feedback_and_says_so(problem):
    mpc = problem.controller(rate=500)
    plan = mpc.start(START, goal=START + 0.02)
    with pytest.warns(tq.TorqlineWarning) as caught:
        torques = [mpc.torque([np.nan, 0.61], [0.1, np.inf], goal=GOAL) for _ in range(25)]
    assert [x.message.code for x in caught] == ["fallback"] and mpc.status == "fallback"
    error = [0, 0.61 - plan.q[2:4, 1].mean(), 0.1 - plan.v[2:4, 0].mean(), 0]  # two steps and a half later
    np.testing.assert_allclose(torques[-1], plan.tau[2] + plan.gains[2] @ error)


def test_it_rides_through_a_dropout_and_recovers(problem):
    mpc = problem.controller(rate=500)
    with pytest.warns(tq.TorqlineWarning):
        q, v, tau, status = closed_loop(mpc, 1000, lambda tick, q: q * np.nan if 100 <= tick < 150 else q)
    assert np.array_equal(np.flatnonzero(status == "fallback"), range(100, 150)) and np.isfinite(tau).all()
    assert np.abs(q[-1] - GOAL).max() < 1e-3 and np.abs(v).max() < 1.55


def test_past_the_horizon_it_holds_the_plan_s_end_and_then_starts_anew(problem):
    mpc = problem.controller(rate=500)
    plan = mpc.start(START, goal=START + 0.02)
    with pytest.warns(tq.TorqlineWarning):
        torques = [mpc.torque(plan.q[-1], plan.v[-1], goal=[np.nan, 0]) for _ in range(300)]
    np.testing.assert_allclose(torques[-1], plan.tau[-1])
    mpc.torque(START, REST, goal=GOAL)
    assert mpc.status == "improving"


def test_a_fault_within_a_loop_of_the_cost_falls_back_too(problem):
    ball = tq.load(
        '<mujoco><worldbody><body><joint type="ball"/><geom size=".1" pos="1 0 0"/></body></worldbody></mujoco>'
    )
    sag = tq.compile(
        lambda x, size: x + 0.01 * ball.gravity_torque(size * (x + np.arange(4)))[1], x=(), size=()
    )

    def running(q, v, size):  # a quaternion of size zero is a fault
        return q, v, sag.rollout(3)(q[0], size)

    mpc = tq.control.OptimalControl(
        problem.robot, steps=2, dt=0.1, running=running, parameters={"size": ()}
    ).controller()
    assert mpc.start(START, size=1).converged
    with pytest.warns(tq.TorqlineWarning):
        assert np.isfinite(mpc.torque(START, REST, size=0)).all() and mpc.status == "fallback"


def test_with_no_plan_to_fall_back_on_it_is_an_error(problem):
    mpc = problem.controller(rate=500)
    with pytest.raises(tq.TorqlineError) as caught:
        mpc.torque([np.nan, 0], REST, goal=GOAL)
    assert caught.value.code == "no-plan" and np.isfinite(mpc.torque(START, REST, goal=GOAL)).all()


def test_a_rate_that_is_a_period_is_refused(problem):
    with pytest.raises(tq.TorqlineError, match="rate"):
        problem.controller(rate=0.001)


def test_a_floating_base_is_controlled(tmp_path):
    """A controller with no plan has no orientation in its memory."""
    path = tmp_path / "wheel.xml"
    path.write_text(
        '<mujoco><option gravity="0 0 0"/><worldbody><body><freejoint/><geom size="0.2"/>'
        '<body><joint name="wheel"/><geom size="0.1"/></body></body></worldbody></mujoco>'
    )
    robot = tq.load(path)
    problem = tq.control.OptimalControl(robot, steps=4, dt=0.1, running=lambda v, tau: (v[5] - 0.1, tau))
    mpc = problem.controller(rate=100, iterations=20)
    tau = mpc.torque(robot.neutral, np.zeros(7))
    assert tau[0] < 0 and tau == pytest.approx(problem.solve(robot.neutral).tau[0], rel=1e-3)
    with pytest.warns(tq.TorqlineWarning):
        assert np.isfinite(mpc.torque(np.zeros(8), np.zeros(7))).all() and mpc.status == "fallback"

    plan = mpc.plan
    turn = plan.plot().axes[-1].lines[2].get_ydata()
    assert turn[-1] == pytest.approx(np.degrees(0.1 * plan.v[1:, 5].sum())) and turn[-1] > 0
