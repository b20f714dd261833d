"""Wheels that hold the attitude, against a closed form, Pinocchio's momentum and the integrated drift."""

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from support.diagnostics import warned
from support.recordings import from_text
from support.robots import pinocchio_model

import torqline as tq

PYRAMID = np.array([[1, 1, 1], [1, -1, 1], [-1, 1, 1], [-1, -1, 1]]) / 3**0.5
WHEELS = ["w0", "w1", "w2", "w3"]
REACH = tq.motions.waypoints([[0.2, 0.6, -0.3], [1.0, 0.1, 0.4]], 4, rate=100)


@pytest.fixture(scope="module")
def satellite():
    """Three joints of the built-in arm, and four wheels in a pyramid."""
    text = "format = 1\nextends = 'space-arm'\n"
    text += "".join(f"joints.joint{x}.type = 'fixed'\n" for x in (3, 5, 6, 7))
    for name, axis in zip(WHEELS, PYRAMID.tolist(), strict=True):
        text += f"links.{name} = {{ mass = 8, inertia = [0.3, 0.3, 0.3] }}\n"
        text += f"joints.{name} = {{ type = 'continuous', parent = 'satellite', child = '{name}', "
        text += f"xyz = [0.1, 0.2, 0], axis = {axis} }}\n"
    return from_text(text)


def coaxial(wheel):
    return from_text(f"""format = 1
floating = true
links.hull = {{ mass = 1, inertia = [9, 9, 9] }}
links.wheel = {{ mass = 1, inertia = [0.5, 0.5, 0.5] }}
links.turret = {{ mass = 1, inertia = [2, 2, 2] }}
joints.spin = {{ type = "continuous", parent = "hull", child = "wheel", axis = [0, 0, 1], {wheel} }}
joints.slew = {{ type = "continuous", parent = "hull", child = "turret", axis = [0, 0, 1] }}
""")


def test_a_wheel_turns_back_by_the_ratio_of_inertias():
    slew = tq.motions.waypoints([[0], [2]], 4, rate=50)
    held = tq.space.hold_attitude(coaxial("viscous = 0.1"), slew, ["spin"], speeds=30, friction=True)
    assert_allclose(held.wheel_speed, 30 - 4 * slew.v, atol=1e-12)
    assert_allclose(held.wheel_torque, -2 * slew.a + 0.1 * held.wheel_speed, atol=1e-12)
    assert_allclose(held.motion.q, np.hstack([30 * slew.t[:, None] - 4 * slew.q, slew.q]), atol=1e-8)


def test_four_spinning_wheels_keep_pinocchios_momentum_and_need_no_wrench(satellite):
    held = tq.space.hold_attitude(satellite, REACH, WHEELS, speeds=[50, -20, 0, 10])
    assert_allclose(held.motion.q[:, :3], REACH.q)
    assert_allclose(held.v[:, 3:6], 0, atol=1e-12)
    # The least change of speed has no part in the pyramid's null space.
    assert_allclose((held.wheel_speed - [50, -20, 0, 10]) @ [1, -1, -1, 1], 0, atol=1e-9)
    model = pinocchio_model(satellite)
    data, centres = model.createData(), []
    for q, v, a, torque in zip(*(x[::40] for x in (held.q, held.v, held.a, held.wheel_torque)), strict=True):
        assert_allclose(pin.computeCentroidalMomentum(model, data, q, v).vector, held.momentum, atol=1e-9)
        centres.append(data.com[0].copy())
        tau = pin.rnea(model, data, q, v, a)
        assert_allclose([*tau[:6], *tau[-4:]], [0] * 6 + [*torque], atol=1e-9)
    assert_allclose(np.ptp(centres, axis=0), 0, atol=1e-12)


def test_an_unbalanced_joint_can_hold_the_attitude():
    robot = from_text("""format = 1
extends = "two-link"
floating = true
links.base = { mass = 20, inertia = [5, 5, 5] }
links.link1 = { mass = 2, com = [0.5, 0, 0], inertia = [0, "1/6", "1/6"] }
""")
    elbow = tq.motions.waypoints([[0.3], [1.8]], 2, rate=100)
    held = tq.space.hold_attitude(robot, elbow, robot.joint_names[0])
    assert np.ptp(held.motion.q[:, 0]) > 0.1
    free = tq.space.free_motion(robot, held.motion)
    assert_allclose(free.attitude_drift, 0, atol=1e-8)
    assert_allclose(free.position_drift, held.q[:, :3], atol=1e-8)


def test_a_saturated_wheel_is_named():
    with warned("wheel-saturated", "spin", "speed", "1.2"):
        tq.space.hold_attitude(coaxial("velocity_limit = 2.7"), tq.motions.waypoints([[0], [2]], 4), ["spin"])


@pytest.mark.parametrize(
    ("wheels", "speeds", "words"),
    [
        (WHEELS[:2], 0, "w0, w1"),
        (["w0", "w0"], 0, "'w0', 'w0'"),
        (["w9"], 0, "w9"),
        ([], 0, "wheels"),
        (WHEELS, [1, 2], "speeds"),
    ],
)
def test_refusals(satellite, wheels, speeds, words):
    whole = tq.Trajectory(REACH.t, *(np.pad(x, ((0, 0), (0, 4))) for x in (REACH.q, REACH.v, REACH.a)))
    with pytest.raises(tq.TorqlineError, match=words):
        tq.space.hold_attitude(satellite, whole, wheels, speeds=speeds)
