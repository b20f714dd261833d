"""Springs against closed forms, their own energy, and differences."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from support.diagnostics import warned
from support.robot_files import saved
from support.robots import random_state
from support.springs import slopes, sprung_model

import torqline as tq

LIFT = """<robot name="lift"><link name="base"/>
<link name="car"><inertial><mass value="2"/><inertia ixx="2" iyy="2" izz="2" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="z" type="prismatic"><parent link="base"/><child link="car"/><axis xyz="0 0 1"/>
<limit lower="0" upper="1" effort="100" velocity="1"/></joint></robot>"""
BETWEEN = 'frames = ["base", "car"]'


@pytest.fixture
def lift(tmp_path):
    saved(tmp_path / "lift.urdf", LIFT)
    start = 'format = 1\nextends = "lift.urdf"\n[springs.spring]\n'
    return lambda *keys: tq.load(saved(tmp_path / "lift.toml", start + "\n".join(keys)))


@pytest.fixture(scope="module")
def robot():
    return tq.Robot(sprung_model(np.random.default_rng(3)))


@pytest.mark.parametrize("pulls", [False, True])
def test_a_gas_spring_meets_its_datasheet_and_the_gas_law(lift, pulls):
    sheet = "length = 0.5", "force = 200", "stroke = 0.2", "progression = 1.5", "exponent = 1.3"
    with warned("past-stroke"):
        robot = lift(BETWEEN, 'type = "gas"', *sheet, f"pulls = {str(pulls).lower()}")
    sign = 1 if pulls else -1
    force = sign * robot.spring_torque(0.5 + sign * np.array([[0.0], [0.1], [0.2]]))[:, 0]
    assert force[[0, 2]] == pytest.approx([200, 300], rel=1e-12)
    volume = force ** (-1 / 1.3)
    assert volume[1] == pytest.approx((volume[0] + volume[2]) / 2, rel=1e-12)


def test_a_spring_that_only_pulls_is_slack_when_short(lift):
    robot = lift(BETWEEN, "stiffness = 100", "rest = [-inf, 0.4]")
    assert robot.spring_torque([[0.1], [0.6], [-0.6]])[:, 0] == pytest.approx([0, 20, -20])


def test_a_spring_of_no_length_is_smooth_where_its_ends_meet(lift):
    robot = lift(BETWEEN, "stiffness = 100", "rest = 0")
    assert robot.spring_torque([0.0]) == 0
    assert robot.inverse_dynamics_derivatives([0.0], [0.0], [0.0]).dq == pytest.approx(100)


def test_a_balanced_lift_stands_on_its_spring(lift):
    robot = lift('joint = "z"', "preload = -19.62")
    loads = robot.joint_loads([0.3], [0.0], [0.0])
    assert loads.joints == pytest.approx(0, abs=1e-12)
    assert loads.mount == pytest.approx([0, 0, 2 * 9.81, 0, 0, 0])


def test_the_torque_is_the_slope_of_the_energy(robot):
    for q in random_state(robot, np.random.default_rng(0), 20)[0]:
        assert robot.gravity_torque(q) == pytest.approx(slopes(robot, robot.potential_energy, q), abs=1e-6)


def test_lagrange_agrees_on_every_kind_of_spring(robot):
    assert tq.verify(robot, samples=30).largest_difference < 1e-13


def test_derivatives_match_differences(robot):
    for q, v, a in zip(*random_state(robot, np.random.default_rng(1), 10), strict=True):
        expected = slopes(robot, lambda x: robot.inverse_dynamics(x, v, a), q)  # noqa: B023
        assert robot.inverse_dynamics_derivatives(q, v, a).dq == pytest.approx(expected, abs=1e-5)


def test_forward_dynamics_undoes_inverse_dynamics_and_the_mount_feels_nothing(robot):
    q, v, a = random_state(robot, np.random.default_rng(2), 3)
    assert robot.forward_dynamics(q, v, robot.inverse_dynamics(q, v, a)) == pytest.approx(a, abs=1e-9)
    bare = tq.Robot(replace(sprung_model(np.random.default_rng(3)), springs=()))
    assert robot.joint_loads(q, v, a).mount == pytest.approx(bare.joint_loads(q, v, a).mount, abs=1e-9)


def test_the_springs_are_a_term_of_their_own(lift):
    robot, q = lift('joint = "z"', "stiffness = 50"), np.array([0.2])
    push = [tq.Wrench("car", force=[0, 0, 3])]
    for _ in range(3):  # the native entry answers from the second call on
        terms = robot.torque_terms(q, q, np.ones((2, 1)), push)
        assert np.array(terms)[:, 1, 0] == pytest.approx([2, 0, 19.62, 0, -3, 10])
        assert terms.total == pytest.approx(robot.inverse_dynamics(q, q, np.ones((2, 1)), push))
        assert terms.spring.tolist() == pickle.loads(pickle.dumps(terms)).spring.tolist() == [[10], [10]]
    assert robot.torque_terms(q, q, q, out=[q, *np.zeros((5, 1))]).spring == [10]
    assert tq.load(LIFT).torque_terms(q, q, q, push).spring == [0]


def test_a_pickle_keeps_the_springs(robot):
    again = tq.info(pickle.loads(pickle.dumps(robot))).to_dict()
    assert again == tq.info(robot).to_dict() and len(again["springs"]) == 6
