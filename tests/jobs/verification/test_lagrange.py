"""The Lagrangian method against closed forms and Pinocchio, and Newton-Euler against it."""

from dataclasses import replace

import numpy as np
import pinocchio as pin
import pytest
from support.robots import ALL_KINDS, pinocchio_model, pinocchio_position, random_model, random_state

import torqline as tq
from torqline._jobs.verification.lagrange import Lagrangian
from torqline._model.drives import Drive, Gear, Motor
from torqline._model.geometry import Transform, vector3
from torqline._robot.robot import model_of


def assert_close(ours, theirs, share=1e-11):
    assert np.abs(ours - theirs).max() <= share * np.abs(theirs).max()


def assert_methods_agree(model, rng):
    robot = tq.Robot(model)
    q, v, a = random_state(robot, rng, 5)
    assert_close(robot.inverse_dynamics(q, v, a, friction=False), Lagrangian(model).terms(q, v).torque(v, a))


def test_two_link_arm_has_the_closed_form():
    q, v = np.array([[0.3, -0.7]]), np.array([[1.0, -2.0]])
    terms = Lagrangian(model_of(tq.load("two-link"))).terms(q, v)
    cos, h = np.cos(-0.7), 0.5 * np.sin(-0.7)
    assert_close(terms.mass[0], np.array([[5 / 3 + cos, 1 / 3 + cos / 2], [1 / 3 + cos / 2, 1 / 3]]), 1e-14)
    assert_close(terms.coriolis[0], h * np.array([[2.0, 1.0], [1.0, 0.0]]), 1e-14)
    assert_close(
        terms.torque(v, np.array([[0.5, 4.0]]))[0], np.array([22.654352747945, 5.886905878786]), 1e-13
    )


@pytest.mark.parametrize("seed", range(4))
def test_terms_match_pinocchio_with_every_kind_of_joint(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 8, ALL_KINDS, drives=True)
    q, v, a = random_state(tq.Robot(model), rng, 1)
    terms, peer = Lagrangian(model).terms(q, v), pinocchio_model(model)
    position = pinocchio_position(model, q[0])
    assert_close(terms.mass[0], pin.crba(peer, peer.createData(), position))
    assert_close(terms.gravity[0], pin.computeGeneralizedGravity(peer, peer.createData(), position))
    assert_close(terms.torque(v, a)[0], pin.rnea(peer, peer.createData(), position, v[0], a[0]))


@pytest.mark.parametrize("joints", [1, 2, 3, 5, 8, 13, 21, 70])
def test_newton_euler_equals_lagrange_on_random_trees(joints):
    rng = np.random.default_rng(joints)
    model = random_model(rng, joints, ("revolute", "prismatic"))
    assert joints < 5 or {"revolute", "prismatic"} <= {joint.kind for joint in model.joints}
    assert_methods_agree(model, rng)


def test_coriolis_matrix_is_that_of_the_christoffel_symbols():
    rng = np.random.default_rng(0)
    robot = tq.Robot(random_model(rng, 7, mimics=1))
    q, v, _ = random_state(robot, rng, 3)
    assert_close(robot.coriolis_matrix(q, v), Lagrangian(model_of(robot)).terms(q, v).coriolis)


@pytest.mark.parametrize("seed", range(3))
def test_mimic_joints_coupled_drives_and_another_order(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 8, mimics=2, drives=True)
    follower = model.moving_joints[-1].name
    drives = (
        Drive("wrist", (("j0", 30.0), (follower, -20.0), ("j7", 5.0)), Motor(rotor_inertia=2e-3)),
        Drive("single", (("j3", -80.0),), Motor(rotor_inertia=1e-4), Gear(inertia=3e-5)),
    )
    order = [joint.name for joint in reversed(model.independent_joints)]
    assert_methods_agree(replace(model, drives=drives).with_joints(order), rng)


@pytest.mark.parametrize("normal", [(0, 0, -1), (1, 0, 0), (0.48, -0.6, -0.64)])
def test_planar_joints_with_any_normal_on_a_floating_base(normal):
    rng = np.random.default_rng(1)
    model = random_model(rng, 3, ("planar",))
    joints = tuple(replace(joint, axis=vector3(normal)) for joint in model.joints)
    assert_methods_agree(replace(model, joints=joints).with_floating_base(), rng)


def test_a_robot_far_from_the_origin_loses_no_precision():
    rng = np.random.default_rng(2)
    model = random_model(rng, 4, branching=0)
    first = replace(model.joints[0], origin=Transform(translation=(4e5, 5e6, 0.0)))
    assert_methods_agree(replace(model, joints=(first, *model.joints[1:])), rng)
