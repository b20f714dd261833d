"""Contacts with friction that grows with load: the results must satisfy inverse dynamics under their own forces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.friction import RATIOS, geared_arm, motor_friction
from support.legged import GO2, PAWS, STANDING
from support.linkages import five_bar, loaded

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")  # about Go2's inertias


def as_wrenches(contacts, forces):
    return [
        tq.Wrench(x.frame, f[:, :3], f[:, 3:]) for x, f in zip(contacts, forces.swapaxes(0, 1), strict=True)
    ]


@pytest.fixture(scope="module")
def go2(tmp_path_factory):
    path = tmp_path_factory.mktemp("go2") / "go2.toml"
    law = "{ coulomb = 0.2, viscous = 0.1, load_coefficient = 0.2, armature = 0.02 }"
    joints = (f"{leg}_{x}_joint" for leg in ("FL", "FR", "RL", "RR") for x in ("hip", "thigh", "calf"))
    path.write_text(f"format = 1\nextends = '{GO2}'\n" + "".join(f"joints.{x} = {law}\n" for x in joints))
    return tq.load(path, floating=True)


def test_a_quadruped_on_some_of_its_feet(go2):
    rng = np.random.default_rng(0)
    q = go2.integrate(STANDING, rng.normal(size=(40, 18)), 0.1)
    v, tau = rng.normal(size=(40, 18)), 5 * rng.normal(size=(40, 18)) * (np.arange(18) >= 6)
    active = rng.random((40, 4)) < 0.7
    a, forces = go2.contact_forward_dynamics(q, v, tau, PAWS, active)
    assert_allclose(go2.inverse_dynamics(q, v, a, as_wrenches(PAWS, forces), friction=True), tau, atol=1e-7)
    for foot, on in zip(PAWS, active.T, strict=True):
        assert_allclose(go2.frame_acceleration(q, v, a, foot.frame)[on, :3], 0, atol=1e-6)
    assert not forces[~active].any()
    assert np.abs(go2.contact_forward_dynamics(q, v, tau, PAWS, active, friction=False).a - a).max() > 10


def test_an_arm_with_coupled_gears_against_formulas(tmp_path):
    arm, tip = geared_arm(tmp_path), [tq.Contact("link3")]
    q, v, tau = np.random.default_rng(1).normal(size=(3, 50, 3))
    q = 0.2 * q + [0, 0.5, -1.2]
    a, forces = arm.contact_forward_dynamics(q, v, 20 * tau, tip)
    without = arm.inverse_dynamics(q, v, a, as_wrenches(tip, forces), friction=False)
    assert_allclose(without + motor_friction(v, a, without) @ RATIOS, 20 * tau, atol=1e-7)
    assert_allclose(arm.frame_acceleration(q, v, a, "link3")[:, :3], 0, atol=1e-7)


def test_a_closed_chain_with_friction_in_its_passive_joints(tmp_path):
    text = five_bar(["left", "right"]).replace("[links.left_bar]", "load_coefficient = 0.3\n[links.left_bar]")
    robot = loaded(tmp_path, text.replace("[links.left_knee_bar]", "viscous = 0.4\n[links.left_knee_bar]"))
    q, v, tau = np.random.default_rng(2).normal(size=(3, 20, 2))
    q, tip = robot.neutral + 0.05 * q, [tq.Contact("left_knee_end")]
    a, forces = robot.contact_forward_dynamics(q, v, tau, tip)
    assert_allclose(robot.inverse_dynamics(q, v, a, as_wrenches(tip, forces), friction=True), tau, atol=1e-8)
    assert_allclose(robot.frame_acceleration(q, v, a, "left_knee_end")[:, :3], 0, atol=1e-8)


def test_the_feet_spare_a_limp_joint_whose_friction_grows_with_load(go2):
    v, a = np.random.default_rng(3).normal(size=(2, 30, 18))
    found = go2.contact_inverse_dynamics(STANDING, v, 0.3 * a, PAWS, undriven=["FL_hip_joint"])
    assert found.feasible.sum() > 20
    assert_allclose(found.tau[found.feasible, :7], 0, atol=1e-8)
