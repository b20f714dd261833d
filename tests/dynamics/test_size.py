"""Robots at the limit of size."""

import numpy as np
import pinocchio as pin
from support.diagnostics import refused
from support.robots import pinocchio_model, random_model, random_state

import torqline as tq

MAX_JOINTS = 10_000  # the most that a robot may have


def test_a_chain_of_the_largest_size():
    rng = np.random.default_rng(0)
    model = random_model(rng, MAX_JOINTS, branching=0, welds=0, drives=True)
    robot = tq.Robot(model)
    q, v, a = random_state(robot, rng)
    tau = robot.inverse_dynamics(q, v * 0.01, a)
    # Pinocchio's work space is cubic in the number of joints, so it checks the first 120, with the rest as a load.
    head = model.with_joints(robot.joint_names[:120])
    still = np.arange(MAX_JOINTS) < 120
    reference = pinocchio_model(head)
    expected = pin.rnea(reference, reference.createData(), q[:120], v[:120], a[:120])
    found = robot.inverse_dynamics(q * still, v * still, a * still, friction=False)[:120]
    assert np.abs(found - expected).max() < 1e-10 * np.abs(expected).max()
    again = robot.inverse_dynamics(q, v * 0.01, robot.forward_dynamics(q, v * 0.01, tau))
    assert np.abs(again - tau).max() < 1e-9 * np.abs(tau).max()
    with refused("too-large", "GB"):
        robot.mass_matrix(np.broadcast_to(q, (100_000, MAX_JOINTS)))


def test_a_batch_that_would_not_fit_is_refused():
    q = np.broadcast_to(np.zeros(2), (10**12, 2))
    with refused("too-large", "GB"):
        tq.load("two-link").mass_matrix(q)
