"""Plans against closed forms, SciPy's solver on Pinocchio's dynamics, and the table of limits."""

import pickle

import numpy as np
import pinocchio as pin
import pytest
from scipy.optimize import minimize
from support.legged import GO2
from support.robots import pinocchio_model

import torqline as tq
from torqline._formats.robots.toml_writer import write_model
from torqline._robot.robot import model_of
from torqline.control import OptimalControl

STEPS, DT, START = 10, 0.08, np.array([-1.0, 0.6])
LIMITED = """format = 1
extends = "two-link"
[joints.joint1]
type = "revolute"
lower = -2
upper = 2
effort_limit = 24
velocity_limit = 1.6
[joints.joint2]
type = "revolute"
lower = 0.2
upper = 1.1
effort_limit = 8
"""


def extended(folder, text):
    (folder / "arm.toml").write_text(text)
    return tq.load(folder / "arm.toml")


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return extended(tmp_path_factory.mktemp("arm"), LIMITED)


def tool(q):
    return np.stack([np.cos(q[0]) + np.cos(q[0] + q[1]), np.sin(q[0]) + np.sin(q[0] + q[1])])


def running(v, tau):
    return 0.1 * v, 0.02 * tau


def terminal(q, v, goal):
    return 10 * (tool(q) - goal), v


def clear(q, radius):
    return np.linalg.norm(tool(q) - [1.95, -0.55]) - radius


@pytest.fixture(scope="module")
def reach(arm):
    parameters = {"goal": 2, "radius": ()}
    return OptimalControl(
        arm, steps=STEPS, dt=DT, running=running, terminal=terminal, constraints=clear, parameters=parameters
    )


def check_dynamics(robot, plan, feet=()):
    model = pinocchio_model(robot)
    data = model.createData()
    for k, (q, v, tau) in enumerate(zip(plan.q, plan.v, plan.tau, strict=False)):
        needed = pin.rnea(model, data, q, v, (plan.v[k + 1] - v) / plan.dt).copy()
        for foot, force in zip(feet, plan.forces[k], strict=True):
            needed -= force @ robot.jacobian(q, foot)
        np.testing.assert_allclose(needed, np.r_[np.zeros(len(v) - len(tau)), tau], atol=1e-5)
        assert (
            np.abs(
                pin.difference(model, pin.integrate(model, q, plan.dt * plan.v[k + 1]), plan.q[k + 1])
            ).max()
            < 1e-8
        )


def test_a_linear_problem_has_the_cost_and_the_gains_of_the_regulator(tmp_path):
    slide = 'format = 1\n[joints.x]\ntype = "prismatic"\nparent = "base"\nchild = "cart"\naxis = [1, 0, 0]\n'
    cart = extended(tmp_path, slide + "[links.cart]\nmass = 2\n")
    problem = OptimalControl(
        cart, steps=20, dt=DT, running=lambda q, tau: (3 * q, tau), terminal=lambda q, v: (q, v)
    )
    plan, x = problem.solve([1.0], [0.5], tolerance=1e-10), np.array([1.0, 0.5])
    a, b, value = np.array([[1, DT], [0, 1]]), np.array([[DT * DT], [DT]]) / 2, np.eye(2)
    for _ in range(20):
        gain = -np.linalg.solve(DT + b.T @ value @ b, b.T @ value @ a)
        value = np.diag([9 * DT, 0]) + a.T @ value @ (a + b @ gain)
    assert plan.converged and plan.cost == pytest.approx(x @ value @ x / 2, rel=1e-9)
    np.testing.assert_allclose(plan.gains[0], gain, rtol=1e-3)
    np.testing.assert_allclose(plan.tau[0], gain @ x, rtol=1e-5)


def test_the_optimum_is_scipy_s_with_limits_and_a_constraint_active(arm, reach):
    goal, radius, model = np.array([1.5, 1.2]), 0.2, pinocchio_model(arm)
    data, limits = model.createData(), arm.limits

    def motion(a):
        v = np.vstack([[0, 0], DT * np.cumsum(a.reshape(STEPS, 2), axis=0)])
        q = START + DT * np.cumsum(v, axis=0)
        return (
            q,
            v,
            np.array(
                [pin.rnea(model, data, *x).copy() for x in zip(q, v, a.reshape(STEPS, 2), strict=False)]
            ),
        )

    def cost(a):
        q, v, tau = motion(a)
        return (
            DT * np.square(running(v[:-1], tau)).sum() + np.square(terminal(q[-1], v[-1], goal)).sum()
        ) / 2

    def margins(a):
        q, v, tau = motion(a)
        sides = (
            limits.effort - tau,
            limits.effort + tau,
            q[1:] - limits.lower,
            limits.upper - q[1:],
            1.6 - v[1:, 0],
        )
        return np.concatenate([*map(np.ravel, sides), [clear(x, radius) for x in q[1:]]])

    plan = reach.solve(START, goal=goal, radius=radius)
    theirs = minimize(
        cost,
        plan.a.ravel() * 0.97,
        constraints={"type": "ineq", "fun": margins},
        options={"maxiter": 300, "ftol": 1e-9},
    )
    assert plan.converged and theirs.success and plan.verdict == "pass" and not plan.violations
    assert plan.cost == pytest.approx(theirs.fun, rel=1e-4) and plan.cost == pytest.approx(cost(plan.a))
    found = margins(plan.a)
    assert found[:-STEPS].min() >= 0 and found[-STEPS:].min() > -1e-6
    assert all(x.min() < 1e-3 for x in (found[: 4 * STEPS], found[-2 * STEPS : -STEPS], found[-STEPS:]))
    check_dynamics(arm, plan)


def test_the_gains_predict_the_plan_from_a_state_nearby(reach):
    given, error = (
        {"goal": tool(START + 0.2), "radius": 0.01, "tolerance": 1e-10},
        np.array([1, -2, 3, 2]) * 1e-4,
    )
    plan, other = reach.solve(START, **given), reach.solve(START + error[:2], error[2:], **given)
    change = other.tau[0] - plan.tau[0]
    assert np.abs(change - plan.gains[0] @ error).max() < 0.1 * np.abs(change).max()


def test_a_batch_is_its_problems_one_by_one(reach, tmp_path):
    goals = tool((START + np.random.default_rng(0).uniform(-0.4, 0.4, (9, 2))).T).T
    batch = reach.solve(START, goal=goals, radius=0.1)
    assert batch.converged.all() and batch.gains.shape == (9, STEPS, 2, 4)
    for k in (0, 8):
        alone = reach.solve(START, goal=goals[k], radius=0.1)
        assert alone.cost == batch[k].cost and np.array_equal(alone.tau, batch[..., k].tau)
    batch.report(tmp_path / "plans.html")
    assert "9 of 9" in (tmp_path / "plans.html").read_text("utf-8")


@pytest.mark.parametrize("radius", [1.5, 30.0])
def test_an_infeasible_problem_is_never_solved(arm, reach, radius):
    """The tool starts 0.84 m from the centre, and cannot get clear in one step."""
    plan = reach.solve(START, goal=[1.5, 1.2], radius=radius)
    assert not plan.converged and plan.verdict == "fail"
    assert plan.violations["clear"] == pytest.approx(-min(clear(q, radius) for q in plan.q[1:]))
    assert (np.abs(plan.tau) <= arm.limits.effort).all()
    assert {"constraint-missed", "not-converged"} <= {x.code for x in plan.diagnostics}


def test_a_start_too_fast_to_brake_names_the_limit(reach):
    plan = reach.solve(START, [30.0, 0.0], goal=[1.5, 1.2], radius=0.01)
    assert not plan.converged and plan.violation > 1 and any("joint1" in x for x in plan.violations)


def test_too_few_iterations_are_no_solution_and_a_guess_goes_on(reach):
    given = {"goal": [1.5, 1.2], "radius": 0.2}
    early, whole = reach.solve(START, iterations=3, **given), reach.solve(START, **given)
    assert not early.converged and early.iterations == 3
    for guess in (early, whole.q):
        assert reach.solve(START, guess=guess, **given).cost == pytest.approx(whole.cost, rel=1e-4)


def test_a_cost_that_is_nan_is_no_solution(arm):
    plan = OptimalControl(arm, steps=3, dt=DT, terminal=lambda q: np.sqrt(q)).solve(START)
    assert not plan.converged and "bad-number" in [x.code for x in plan.diagnostics]


def test_the_optimum_is_found_whatever_the_weights(arm):
    """The cost starts far above its least; or at zero, where only a constraint asks for motion."""
    pulled = OptimalControl(
        arm,
        steps=STEPS,
        dt=DT,
        running=running,
        terminal=lambda q, k: k * (q - START - 0.2),
        parameters={"k": ()},
    ).solve(START, k=[1e3, 1e6])
    assert pulled.converged.all() and pulled.cost[1] == pytest.approx(pulled.cost[0], rel=1e-4)

    weights, reached = np.array([1e-2, 1, 1e4, 1e8]), lambda q, t: np.where(t > 0.79, q[0] + 0.9, 1)
    pushed = OptimalControl(
        arm, steps=STEPS, dt=DT, running=lambda a, k: k * a, constraints=reached, parameters={"k": ()}
    ).solve(START, k=weights)
    levers = DT**2 * np.arange(1, STEPS + 1)  # of each acceleration, on the last position
    assert pushed.converged.all()
    np.testing.assert_allclose(pushed.cost / weights**2, DT * 0.1**2 / (levers @ levers) / 2, rtol=1e-4)


def test_a_straight_arm_leaves_its_saddle():
    robot = tq.load("two-link")
    plan = OptimalControl(
        robot, steps=STEPS, dt=DT, running=lambda v: 0.01 * v, terminal=lambda q: 10 * (tool(q) - [1, 0])
    ).solve([0, 0])
    assert plan.converged and np.abs(tool(plan.q[-1]) - [1, 0]).max() < 1e-3


def pendulum(first="", more=""):
    links = '<geom size=".05" pos=".2 0 0"/><body pos=".3 0 0"><joint name="b"/><geom size=".05" pos=".2 0 0"/></body>'
    return tq.load(
        f'<mujoco><worldbody><body><joint name="a" {first}/>{links}</body></worldbody>{more}</mujoco>'
    )


def test_a_ball_joint_turns_from_its_centre_to_its_range():
    robot = pendulum('type="ball" range="0 10"')
    goal = robot.integrate(robot.neutral, np.full(4, 0.4), 1.0)
    plan = OptimalControl(
        robot, steps=5, dt=DT, running=lambda a: 0.01 * a, terminal=lambda q: robot.difference(goal, q)
    ).solve(robot.neutral)
    assert plan.converged and 9.99 < np.degrees(2 * np.arccos(plan.q[:, 3].min())) <= 10


def test_a_limit_that_no_plan_can_keep_is_refused():
    tendon = '<tendon><fixed name="t"><joint joint="a" coef="1"/><joint joint="b" coef="1"/></fixed></tendon>'
    robot = pendulum(more=tendon + '<actuator><motor tendon="t" ctrlrange="-1 1"/></actuator>')
    with pytest.raises(tq.TorqlineError, match="more axes"):
        OptimalControl(robot, steps=3, dt=DT, running=running)


@pytest.mark.parametrize("test", [lambda q: q[0] <= 0, lambda q, v: (q[0], (abs(v) < 1) & (q > -2))])
def test_a_comparison_is_no_constraint(arm, test):
    with pytest.raises(tq.TorqlineError, match="truth value"):
        OptimalControl(arm, steps=3, dt=DT, running=running, constraints=test).solve(START)


def test_parameters_change_from_node_to_node_and_a_constraint_may_take_torques(arm):
    path = START + np.linspace(0, 1, 31)[:, None] ** 2 * [0.5, 0.3]
    problem = OptimalControl(
        arm,
        steps=30,
        dt=0.03,
        running=lambda q, a, wanted: (100 * (q - wanted), 0.01 * a),
        constraints={"power": lambda v, tau, t: np.where(t < 0.6, 8 - tau @ v, np.inf)},
        parameters={"wanted": 2},
        each="wanted",
    )
    plan = problem.solve(START, wanted=path)
    power = np.sum(plan.tau * plan.v[:-1], axis=1)
    assert plan.converged and np.abs(plan.q - path)[:-1].max() < 0.03
    assert power[:20].max() == pytest.approx(8, abs=1e-3) and power.max() > 10
    assert np.abs(problem.solve(START, wanted=START).q - START).max() < 1e-3


def test_a_joint_with_no_actuator_gets_no_torque(tmp_path):
    cart_pole = """<mujoco><worldbody><body><joint name="cart" type="slide" axis="1 0 0"/><geom size="0.1"/>
        <body><joint name="pole" axis="0 1 0"/><geom size="0.05" pos="0 0 0.5"/></body></body></worldbody>
        <actuator><motor joint="cart"/></actuator></mujoco>"""
    (tmp_path / "pole.xml").write_text(cart_pole)
    write_model(model_of(tq.load(tmp_path / "pole.xml")), tmp_path / "pole.toml")
    for name, undriven in ("pole.xml", None), ("pole.toml", None), ("pole.xml", []):
        problem = OptimalControl(
            tq.load(tmp_path / name), steps=5, dt=DT, running=lambda q, tau: (10 * q, tau), undriven=undriven
        )
        assert problem.solve([0.0, 0.1]).tau.any(axis=0).tolist() == [True, undriven == []]


def test_an_acrobot_swings_up():
    robot = tq.load("two-link")
    problem = OptimalControl(
        robot,
        steps=100,
        dt=0.03,
        running=lambda v, tau: (0.1 * v, 0.1 * tau),
        terminal=lambda q, v: (30 * (q - [np.pi / 2, 0]), 10 * v),
        undriven=["joint1"],
    )
    plan = problem.solve([-1.3, 0.2], iterations=500)
    assert plan.converged and not plan.tau[:, 0].any() and np.abs(plan.q[-1] - [np.pi / 2, 0]).max() < 0.05
    check_dynamics(robot, plan)


@pytest.mark.parametrize("undriven", [[], ["joint2"]])
def test_friction_counts_as_in_inverse_dynamics(tmp_path, undriven):
    rubs = "coulomb = 0.8\nviscous = 0.3\narmature = 0.1\n"
    robot = extended(
        tmp_path,
        f'format = 1\nextends = "two-link"\n[joints.joint1]\n{rubs}load_coefficient = 0.1\n[joints.joint2]\n{rubs}',
    )
    problem = OptimalControl(
        robot,
        steps=20,
        dt=0.02,
        running=running,
        terminal=lambda q: 10 * (q[0] - 0.5),
        undriven=undriven,
        smoothing=0.2,
    )
    plan = problem.solve([0.0, 1.0], [2.0, -3.0])
    sliding = np.abs(plan.v[:-1]) > 1.5
    assert plan.converged and sliding.sum() > 5
    np.testing.assert_allclose(
        robot.inverse_dynamics(plan.q[:-1], plan.v[:-1], plan.a)[sliding], plan.tau[sliding], atol=1e-5
    )


@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")  # Euler's v is that of the step before
def test_the_ratings_of_drives_hold_as_torques_checks_them(tmp_path):
    drive = """[drives.{0}]\njoint = "{0}"\nratio = 50
[drives.{0}.motor]\nrotor_inertia = 2e-5\npeak_torque = {1}\nmax_speed = 100
[drives.{0}.gear]\nefficiency = 0.8\npeak_torque = {2}\n"""
    robot = extended(
        tmp_path,
        'format = 1\nextends = "two-link"\n'
        + drive.format("joint1", 0.7, 100)
        + drive.format("joint2", 1, 7),
    )
    plan = OptimalControl(
        robot, steps=20, dt=0.04, running=running, terminal=lambda q: 30 * (q - [1.5, 2])
    ).solve(START)
    result = tq.torques(robot, tq.Trajectory(plan.t[:-1], plan.q[:-1], plan.v[:-1], plan.a))
    shares = {(x.name, x.part): x.usage for x in result.checks}
    assert plan.converged and not any(x.exceeds for x in result.checks)
    for limit in ("motor_peak_torque", "joint1"), ("gear_peak_torque", "joint2"), ("motor_speed", "joint2"):
        assert 0.99 < shares[limit] <= 1


def test_a_free_floating_arm_keeps_its_momentum():
    robot = tq.load("space-arm")
    q = np.r_[robot.neutral[:7], np.full(robot.nq - 7, 0.5)]
    goal = robot.pose(q, "tool")[:3, 3] + [-0.3, 0.2, 0.1]
    problem = OptimalControl(
        robot,
        steps=12,
        dt=0.3,
        running=lambda v, tau: (v, 0.1 * tau),
        terminal=lambda q, v: (30 * (robot.pose(q, "tool")[:3, 3] - goal), v),
    )
    plan = problem.solve(q)
    assert plan.converged and np.abs(robot.pose(plan.q[-1], "tool")[:3, 3] - goal).max() < 0.02
    np.testing.assert_allclose(
        robot.forward_dynamics(plan.q[:-1], plan.v[:-1], np.pad(plan.tau, [(0, 0), (6, 0)])),
        np.diff(plan.v, axis=0) / 0.3,
        atol=2e-2,
    )


def test_a_closed_chain_keeps_the_limits_of_its_passive_joints(tmp_path):
    robot = extended(tmp_path, 'format = 1\nextends = "delta"\n[joints.z]\nvelocity_limit = 0.5\n')
    problem = OptimalControl(
        robot, steps=10, dt=0.02, running=lambda tau: 0.01 * tau, terminal=lambda q: 30 * (q - 0.6)
    )
    plan = problem.solve(robot.neutral)
    speed = robot.passive_motion(plan.q, plan.v).v[:, robot.passive_joint_names.index("z")]
    assert plan.converged and 0.499 < np.abs(speed).max() <= 0.5
    np.testing.assert_allclose(robot.inverse_dynamics(plan.q[:-1], plan.v[:-1], plan.a), plan.tau, atol=1e-9)


def hopper(folder):
    """A body on a leg of three slides, over a light foot."""
    text = "format = 1\nfloating = true\n[links.base]\nmass = 8\ninertia = [0.3, 0.3, 0.3]\n"
    for parent, child, axis in ("base", "x", "1, 0, 0"), ("x", "y", "0, 1, 0"), ("y", "foot", "0, 0, 1"):
        text += f'[joints.to_{child}]\ntype = "prismatic"\nparent = "{parent}"\nchild = "{child}"\naxis = [{axis}]\n'
        text += f"[links.{child}]\nmass = 0.3\ninertia = [0.01, 0.01, 0.01]\n"
    return extended(folder, text)


@pytest.mark.parametrize("size", [None, (0.3, 0.2)])
def test_contacts_follow_their_schedule_within_their_cones(tmp_path, size):
    robot, foot = hopper(tmp_path), tq.Contact("foot", 0.3, size=size)
    q, active = np.r_[0, 0, 0.4, 0, 0, 0, 1, 0, 0, -0.4], np.repeat([1, 0, 1], [6, 3, 5])[:, None]
    problem = OptimalControl(
        robot,
        steps=14,
        dt=0.03,
        contacts=[foot],
        running=lambda q, v, tau: (q[2] - 0.4, 30 * (v[0] - 2), v[3:], 0.01 * tau),
    )
    plan = problem.solve(q, active=active)
    on = active[:, 0] > 0
    assert plan.converged and not plan.forces[~on].any()
    check_dynamics(robot, plan, ["foot"])
    force = plan.forces[on, 0]
    assert 0.6 < (np.hypot(force[:, 0], force[:, 1]) / force[:, 2]).max() / 0.3 <= 1 + 1e-4
    torques = np.pad(plan.tau, [(0, 0), (6, 0)])
    held = robot.contact_forward_dynamics(plan.q[:-1], plan.v[:-1], torques, [foot], active, damping=1 / 0.03)
    np.testing.assert_allclose(plan.a, held.a, atol=1e-7)
    if size:
        state = plan.q[:-1][on], plan.v[:-1][on], plan.a[on]
        assert robot.contact_inverse_dynamics(*state, [foot], tolerance=1e-5).feasible.all()


def test_a_quadruped_trots():
    robot = tq.load(GO2, floating=True)
    feet, home = (
        [f"{x}_foot" for x in ("FL", "FR", "RL", "RR")],
        np.r_[0, 0, 0.3, 0, 0, 0, 1, [0, 0.8, -1.6] * 4],
    )
    problem = OptimalControl(
        robot,
        steps=12,
        dt=0.02,
        contacts=[tq.Contact(x, 0.5) for x in feet],
        running=lambda q, v, tau: (10 * robot.difference(home, q)[2:], 30 * (v[0] - 1), 0.1 * v, 0.03 * tau),
    )
    plan = problem.solve(home, active=np.repeat([[1, 0, 0, 1], [0, 1, 1, 0]], 6, axis=0))
    assert plan.converged and plan.v[-1, 0] > 0.5
    check_dynamics(robot, plan, feet)
    assert (np.linalg.norm(plan.forces[..., :2], axis=-1) <= 0.5 * plan.forces[..., 2] + 1e-3).all()


def test_a_problem_and_its_plan_pickle_and_report(reach, tmp_path):
    given = {"goal": [1.5, 1.2], "radius": 0.2}
    plan = pickle.loads(pickle.dumps(reach.solve(START, **given)))
    assert pickle.loads(pickle.dumps(reach)).solve(START, **given).cost == pytest.approx(plan.cost, rel=1e-9)
    plan.report(tmp_path / "plan.html")
    assert plan.to_dict()["converged"] is True and len(plan.plot().axes) == 3
    assert f"{np.abs(plan.tau[:, 0]).max():.4g}" in (tmp_path / "plan.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"steps": 0}, "steps"),
        ({"steps": 10**6}, "steps"),
        ({"dt": -1}, "dt"),
        ({"running": None}, "running"),
        ({"running": lambda q, gaol: q}, "gaol"),
        ({"running": lambda forces: forces}, "contacts"),
        ({"terminal": lambda tau: tau}, "terminal"),
        ({"constraints": [3]}, "constraints"),
        ({"parameters": {"tau": 2}}, "tau"),
        ({"each": "goal"}, "goal"),
        ({"undriven": ["elbow"]}, "elbow"),
        ({"undriven": ["joint1", "joint2"]}, "motor"),
        ({"contacts": [tq.Contact("toe")]}, "toe"),
    ],
)
def test_a_bad_problem_names_what_is_wrong(arm, options, named):
    with pytest.raises(tq.TorqlineError, match=named):
        OptimalControl(arm, **{"steps": 5, "dt": 0.1, "running": running} | options)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"q": [np.nan, 0]}, "q"),
        ({"q": [0, 0, 0]}, "q"),
        ({"goal": [1, 2, 3]}, "goal"),
        ({"gaol": 1}, "gaol"),
        ({"guess": START}, "guess"),
    ],
)
def test_a_bad_call_names_what_is_wrong(reach, given, named):
    with pytest.raises(tq.TorqlineError, match=named):
        reach.solve(**{"q": START, "goal": [1, 1], "radius": 0.1} | given)
