"""Frames and Series whose labels are the joints in another order give the results of plain arrays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import torqline as tq


def swapped(values, names=("joint1", "joint2")):
    values = np.array(values, float)
    if values.ndim == 1:
        return pd.Series(values, list(names)).iloc[::-1]
    return pd.DataFrame(values, columns=list(names)).iloc[:, ::-1]


def test_simulate_and_the_controllers(two_link, sweep):
    def results(given):
        controller = tq.control.ComputedTorque(two_link, kp=given([100, 30]), kd=[given([20, 5])])
        options = {"q0": given([0.1, 0.2]), "v0": given([[0.3, -1]]), "torque_limits": given([30, 4])}
        options |= {"position_noise": given([0.01, 0]), "velocity_noise": given([0, 0.1]), "duration": 0.003}
        each = controller, given([[1, 2], [3, 4], [5, 6]]), lambda t, q, v: given([1, 2])
        found = [tq.simulate(two_link, x, sweep, **options).a for x in each]
        return [*found, controller.torque(*map(given, np.arange(10.0).reshape(5, 2)))]

    for labelled, plain in zip(results(swapped), results(np.array), strict=True):
        assert_array_equal(labelled, plain)
    with pytest.raises(tq.TorqlineError, match="joint2"):
        tq.simulate(two_link, duration=1, q0=swapped([0, 1], ("joint1", "elbow")))


def test_inertias_by_body(two_link):
    own = two_link.with_payload("tool", 1).inertial_parameters
    frame = pd.DataFrame(own, list(two_link.body_names)).iloc[::-1]
    runs = [tq.simulate(two_link, duration=0.002, inertias=x, integrator="euler").a for x in (frame, own)]
    assert_array_equal(*runs)


def test_space(two_link_with, hub):
    robot = two_link_with(hub, floating=True)

    def results(given, whole):
        q, v, a = map(given, ([0.3, 1], [1, -2], [4, 0.5]))
        grasp = tq.space.capture(robot, q, whole(np.arange(8.0)), "tool", mass=1, inertia=[1, 1, 1])
        state = tq.space.recoil(robot, q, v, a)
        return (
            state.tau,
            tq.space.holding_wrench(robot, q, v, a),
            tq.space.generalized_jacobian(robot, q, "tool"),
            grasp.v,
        )

    names = [f"base.{x}" for x in ("vx", "vy", "vz", "wx", "wy", "wz")] + list(robot.joint_names)
    for labelled, plain in zip(
        results(swapped, lambda x: swapped(x, names)), results(np.array, np.array), strict=True
    ):
        assert_array_equal(labelled, plain)
