"""Tendons, rods and polynomial couplings against Lagrange's equations, their own energy, and differences."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from support.robots import ONE_AXIS, random_model
from support.springs import slopes, sprung_model

import torqline as tq
from torqline._model.springs import Tendon
from torqline._robot.robot import Robot

ARM = """format = 1
extends = "rods.toml"
frames.post = { parent = "link1", xyz = [0.1, 0.2, 0.3] }
frames.eye = { parent = "link3", xyz = [0.1, 0.1, 0] }
joints.joint5.load_coefficient = 0.1
joints.joint6.type = "fixed"
tendons.belt = { ratios = { joint2 = 0.5, joint4 = -2 }, armature = 0.3, viscous = 2, coulomb = 1 }
tendons.cable = { frames = ["post", "eye", "tool"], armature = 3, viscous = 5, coulomb = 2 }
"""
COUPLINGS = {
    "tree": "",
    "cam": 'actuated = ["joint1", "joint2", "joint3", "joint5"]\n'
    "couplings = [{ weights = { joint4 = 1 }, leader = { joint2 = 1, joint3 = 0.5 }, polynomial = [0.9, 0.2, -0.1] }]",
    "inverse cam": 'actuated = ["joint1", "joint2", "joint3", "joint5"]\n'
    "couplings = [{ weights = { joint2 = 1 }, leader = { joint4 = 1 }, polynomial = [1, 0, 0.3] }]",
    "rod": 'actuated = ["joint1", "joint2", "joint4", "joint5"]\n'
    'couplings = [{ frames = ["post", "tool"], offset = 0.8 }]',
}


def tendons_on(model):
    plain = [x.name for x in model.joints if x.kind in ONE_AXIS]
    tendons = (
        Tendon("belt", ((plain[0], 0.5), (plain[-1], -2.0)), armature=0.3, viscous=2.0, coulomb=1.0),
        Tendon("cable", frames=("root", "l2", "tool"), armature=3.0, viscous=5.0, coulomb=2.0),
    )
    return Robot(replace(model, tendons=tendons))


@pytest.fixture(scope="module", params=["every joint", *COUPLINGS])
def robot(request, tmp_path_factory):
    if request.param not in COUPLINGS:
        return tendons_on(sprung_model(np.random.default_rng(3)))
    folder = tmp_path_factory.mktemp("tendons")
    rows = [(0, 90, 0.3), (0.4, 0, 0), (0.3, -90, 0.1), (0.1, 90, 0.2), (0.1, 0, 0), (0, 0, 0.1)]
    links = ", ".join(
        f'{{ a = {a}, alpha = "{alpha} deg", d = {d}, mass = 2, com = [0.1, 0, 0], inertia = [0.02, 0.03, 0.04] }}'
        for a, alpha, d in rows
    )
    (folder / "rods.toml").write_text(
        f'format = 1\ndh_convention = "standard"\ndh = [{links}]\nframes.tool.parent = "link6"'
    )
    (folder / "arm.toml").write_text(ARM + COUPLINGS[request.param])
    return tq.load(folder / "arm.toml")


@pytest.fixture
def state(robot):
    step, v, a = np.random.default_rng(1).uniform(-1, 1, (3, robot.nv))
    return robot.integrate(robot.neutral, step, 0.2), v, a


def test_lagrange_agrees(robot):
    assert tq.verify(robot, samples=10).largest_difference < 1e-11


def test_derivatives_match_differences(robot, state):
    (q, v, a), steps = state, 1e-6 * np.eye(robot.nv)
    dq, dv, _ = robot.inverse_dynamics_derivatives(q, v, a)
    assert dq == pytest.approx(slopes(robot, lambda x: robot.inverse_dynamics(x, v, a), q), abs=1e-5)
    ahead, behind = (robot.inverse_dynamics(q, v + x, a) for x in (steps, -steps))
    assert dv == pytest.approx((ahead - behind).T / 2e-6, abs=1e-5)


def test_the_methods_agree_with_one_another(robot, state):
    q, v, a = state
    tau, terms, mass = robot.inverse_dynamics(q, v, a), robot.torque_terms(q, v, a), robot.mass_matrix(q)
    assert terms.total == pytest.approx(tau, abs=1e-10)
    assert terms.inertial == pytest.approx(mass @ a, abs=1e-10)
    assert terms.coriolis == pytest.approx(robot.coriolis_matrix(q, v) @ v, abs=1e-10)
    assert robot.kinetic_energy(q, v) == pytest.approx(v @ mass @ v / 2)
    assert robot.forward_dynamics(q, v, tau) == pytest.approx(a, abs=1e-8)
    without = robot.inverse_dynamics(q, v, a, friction=False)
    assert robot.friction_torque(v, load=without, q=q) == pytest.approx(tau - without, abs=1e-10)
    assert pickle.loads(pickle.dumps(robot)).inverse_dynamics(q, v, a) == pytest.approx(tau, abs=1e-12)


def test_a_robot_too_large_to_unroll_has_them_too():
    robot = tendons_on(random_model(np.random.default_rng(0), 70, ONE_AXIS, branching=0.3))
    q, v, a = np.random.default_rng(1).uniform(-1, 1, (3, robot.nv))
    assert robot.forward_dynamics(q, v, robot.inverse_dynamics(q, v, a)) == pytest.approx(a, abs=1e-7)
    dq = robot.inverse_dynamics_derivatives(q, v, a).dq
    assert dq == pytest.approx(slopes(robot, lambda x: robot.inverse_dynamics(x, v, a), q), abs=1e-3)


def test_a_pushrod_carries_what_its_passive_joint_cannot(cases):
    robot = tq.load(cases / "faults/pushrod.xml")
    loads = robot.joint_loads([0.5], [1.0], [2.0]).joints
    horn, foot = loads[:, 4]  # the moments about the hinges
    assert (horn, foot) == pytest.approx((robot.inverse_dynamics([0.5], [1.0], [2.0])[0], 0), abs=1e-12)
