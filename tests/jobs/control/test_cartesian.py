"""The Cartesian controllers against Khatib's formula on Pinocchio's matrices, closed forms, and MuJoCo's plant."""

import json
import pickle

import mujoco
import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from support.cli import torqline
from support.robots import pinocchio_model

import torqline as tq
from torqline.control import CartesianImpedance, OperationalSpace

BENT = np.array([0.3, -1.0, 1.6, -1.2, 1.4, 0.2])
PLANAR = """
<mujoco><option timestep="0.001" integrator="RK4"/>
  <default><joint axis="0 1 0"/><geom type="capsule" size="0.04" fromto="0 0 0 0.4 0 0" contype="0"/></default>
  <worldbody><body><joint name="a"/><geom/><body pos="0.4 0 0"><joint name="b"/><geom/>
    <body pos="0.4 0 0"><joint name="c"/><geom/><body name="hand" pos="0.4 0 0"/></body></body></body></worldbody>
</mujoco>
"""


@pytest.fixture(scope="module")
def arm():
    return tq.load("ur5e")


@pytest.mark.parametrize(("kind", "axes"), [(OperationalSpace, 6), (CartesianImpedance, 3)])
def test_the_formula_on_pinocchio(arm, kind, axes):
    rng, model, frame = np.random.default_rng(1), pinocchio_model(arm), arm.body_names[-1]
    data = model.createData()
    v, velocity, acceleration, kp = rng.normal(size=6), *rng.uniform(0.5, 1, (3, axes))
    posture, target = BENT + 0.3, arm.pose(BENT + 0.01, frame)
    controller = kind(arm, frame, kp=90 * kp, kd=7, orientation=axes == 6, look_ahead=False)
    ours = controller.task_torque(
        BENT, v, target if axes == 6 else target[:3, 3], velocity, acceleration, posture
    )

    tip, world = model.njoints - 1, pin.LOCAL_WORLD_ALIGNED
    mass, bias = pin.crba(model, data, BENT).copy(), pin.nonLinearEffects(model, data, BENT, v).copy()
    pin.computeJointJacobians(model, data, BENT)
    pin.forwardKinematics(model, data, BENT, v, 0 * v)
    jacobian, pose = pin.getJointJacobian(model, data, tip, world)[:axes], data.oMi[tip]
    drift = pin.getClassicalAcceleration(model, data, tip, world).vector[:axes]
    error = np.append(target[:3, 3] - pose.translation, pin.log3(target[:3, :3] @ pose.rotation.T))[:axes]
    inertia = np.linalg.inv(jacobian @ np.linalg.solve(mass, jacobian.T))
    pull = 90 * kp * error + 7 * (velocity - jacobian @ v)
    force = inertia @ (acceleration - drift) + (inertia @ pull if kind is OperationalSpace else pull)
    null = np.eye(6) - jacobian.T @ inertia @ jacobian @ np.linalg.inv(mass)
    theirs = jacobian.T @ force + bias + null @ mass @ (25 * (posture - BENT) - 10 * v)
    assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


def test_the_error_decays_as_the_closed_form_on_mujoco_while_the_posture_moves(tmp_path):
    (tmp_path / "arm.xml").write_text(PLANAR)
    robot, model = tq.load(tmp_path / "arm.xml"), mujoco.MjModel.from_xml_string(PLANAR)
    controller = OperationalSpace(robot, "hand", kp=100, kd=20, orientation=False)
    data, start, posture = mujoco.MjData(model), [-1.0, 1.0, 1.2], [-1.2, 1.8, 0.2]
    data.qpos, step, errors = start, np.array([0.03, 0, -0.02]), []
    goal = robot.pose(start, "hand")[:3, 3] + step
    for _ in range(1000):
        mujoco.mj_kinematics(model, data)
        errors.append(goal - data.body("hand").xpos)
        data.qfrc_applied = controller.task_torque(data.qpos, data.qvel, goal, posture=posture)
        mujoco.mj_step(model, data)
    t = np.arange(1000) * 1e-3
    assert_allclose(errors, np.outer((1 + 10 * t) * np.exp(-10 * t), step), atol=3e-4)
    assert np.abs(data.qpos - posture).max() < 0.3


def test_an_impedance_gives_way_by_force_over_stiffness(two_link):
    rest = tq.motions.waypoints([[0.3, 1.5]], pauses=[3])
    controller = CartesianImpedance(two_link, "tool", kp=[200, 500, 0], kd=60, orientation=False)
    run = tq.simulate(two_link, controller, rest, wrenches=[tq.Wrench("tool", force=[4, -5, 0])])
    start, end = two_link.pose(run.q[[0, -1]], "tool")[:, :3, 3]
    assert_allclose(end - start, [0.02, -0.01, 0], atol=1e-6)
    copy = pickle.loads(pickle.dumps(controller))
    assert (type(copy), copy.kp.tolist(), copy.null_kd.tolist()) == (
        CartesianImpedance,
        [200, 500, 0],
        [10, 10],
    )


def test_it_follows_a_motion_through_a_singularity_as_computed_torque_does(two_link, sweep):
    run = tq.simulate(two_link, OperationalSpace(two_link, "tool", kp=100, kd=20), sweep)
    assert run.max_error.max() < 1e-5


@pytest.mark.parametrize("reach", [2.02, 2.1, 3.0])
def test_an_arm_stretched_for_a_goal_out_of_reach_comes_to_rest(two_link, reach):
    controller = OperationalSpace(two_link, "tool", kp=2500, kd=100, orientation=False)
    goal = np.array([reach, 0, 0])
    run = tq.simulate(two_link, lambda t, q, v: controller.task_torque(q, v, goal), duration=3, q0=[-0.4, 1])
    assert np.abs(run.v[-200:]).max() < 1e-3 and np.abs(run.q[-1]).max() < 1e-3
    near = np.outer(np.append(0, np.logspace(-12, -1)), [0, 1])
    assert np.abs(controller.task_torque(near, [0, 0], goal)).max() < 3000


def test_in_a_compiled_function_with_friction(slider):
    robot = slider(coulomb=3.0)
    controller = OperationalSpace(robot, "block", kp=100, kd=20, orientation=False, friction=True)
    along = np.array([1.0, 0, 0])
    tick = tq.compile(lambda t, q, v: controller.task_torque(q, v, t * along, along), t=(), q=1, v=1)
    run = tq.simulate(robot, tick, duration=0.5, v0=[1], friction=True)
    assert_allclose(run.q[:, 0], run.t, atol=1e-6)


def test_bad_input_is_explained(two_link):
    for words, robot, frame, kp in (
        ("toll", two_link, "toll", 1),
        (two_link.frame_names[0], two_link, two_link.frame_names[0], 1),
        ("kp.* 6", two_link, "tool", [1, 2]),
        ("floating", tq.load("two-link", floating=True), "tool", 1),
    ):
        with pytest.raises(tq.TorqlineError, match=words):
            OperationalSpace(robot, frame, kp=kp, kd=1)


@pytest.mark.parametrize("name", ["operational-space", "cartesian-impedance"])
def test_the_command(name, tmp_path):
    path = tmp_path / "motion.csv"
    path.write_text("t,q1,q2,v1,v2,a1,a2\n" + "".join(f"{i / 100},0.3,1.5,0,0,0,0\n" for i in range(200)))
    options = "--controller", name, "--position-only", "--kp", "400", "--wrench", "tool:4,0,0", "--json"
    task = json.loads(torqline("simulate", "two-link", path, *options).stdout)["task"]
    assert (task["frame"], task["kp"]) == ("tool", [400] * 3)
    assert 0.008 < task["max_position_error"] < 0.03
