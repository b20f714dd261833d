"""The same problems through CasADi's IPOPT."""

import casadi
import numpy as np
import pinocchio as pin
import pytest
from support.robots import pinocchio_model

import torqline as tq

STEPS, DT, HOME = 20, 0.03, np.array([0, -0.785, 0, -2.356, 0, 1.571, 0.785])
ARM, BALL = tq.load("panda").with_payload("tool", 6.0), np.array([0.42, 0.17, 0.55])


def running(v, tau):
    return 0.1 * v, 0.003 * tau


def terminal(q, v, goal):
    return 30 * (ARM.pose(q, "tool")[:3, 3] - goal), v


def clear(q):
    return np.linalg.norm(ARM.pose(q, "tool")[:3, 3] - BALL) - 0.12


@pytest.fixture(scope="module")
def problem():
    return tq.control.OptimalControl(
        ARM, steps=STEPS, dt=DT, running=running, terminal=terminal, constraints=clear, parameters={"goal": 3}
    )


def ipopt_cost(goal, guess):
    opti, arm, limits = casadi.Opti(), ARM.to_casadi(), ARM.limits
    q, v, a = casadi.SX.sym("q", 7), casadi.SX.sym("v", 7), casadi.SX.sym("a", 7)
    torque = casadi.Function("torque", [q, v, a], [arm.inverse_dynamics(q, v, a)])
    tool = casadi.Function("tool", [q], [arm.pose(q, "tool")[:3, 3]])
    q, v, cost = HOME, np.zeros(7), 0
    for guessed in guess[1:]:
        next_q, next_v = opti.variable(7), opti.variable(7)
        tau = torque(q, v, (next_v - v) / DT)
        cost += DT / 2 * sum(map(casadi.sumsqr, running(v, tau)))
        opti.set_initial(next_q, guessed)
        opti.subject_to(next_q == q + DT * next_v)
        opti.subject_to(opti.bounded(-limits.effort, tau, limits.effort))
        opti.subject_to(opti.bounded(-limits.velocity, next_v, limits.velocity))
        opti.subject_to(opti.bounded(limits.lower, next_q, limits.upper))
        opti.subject_to(casadi.norm_2(tool(next_q) - BALL) >= 0.12)
        q, v = next_q, next_v
    cost += (casadi.sumsqr(30 * (tool(q) - goal)) + casadi.sumsqr(v)) / 2
    opti.minimize(cost)
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    return opti.solve().value(cost)


@pytest.mark.parametrize("goal", [[0.55, 0.4, 0.45], [0.62, 0.35, 0.6]])
def test_the_cost_is_ipopt_s_with_limits_and_an_obstacle_active(problem, goal):
    plan, model = problem.solve(HOME, goal=goal), pinocchio_model(ARM)
    assert plan.converged and plan.cost == pytest.approx(ipopt_cost(np.array(goal), plan.q), rel=1e-3)
    # From rest, IPOPT may pass the ball on its other side.
    assert plan.cost < 1.001 * ipopt_cost(np.array(goal), [HOME] * (STEPS + 1))
    shares = np.abs(plan.tau / ARM.limits.effort).max(), np.abs(plan.v / ARM.limits.velocity).max()
    assert all(0.999 < x <= 1 for x in shares) and abs(min(map(clear, plan.q))) < 1e-4
    rows = zip(plan.q, plan.v, np.diff(plan.v, axis=0) / DT, strict=False)
    np.testing.assert_allclose([pin.rnea(model, model.createData(), *x) for x in rows], plan.tau, atol=1e-7)
