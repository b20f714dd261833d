"""`verify`, `identify` and `sense` on robots with loops."""

import numpy as np
import pytest
from support.recordings import with_torques
from support.robot_files import edited, saved

import torqline as tq
from torqline._dynamics.closed import Assembled

# Two cranks in the x-z plane whose rods meet at the tool. A spring and friction act on a passive joint.
FIVE_BAR = """format = 1
actuated = ["left", "right"]
joints.left = { type = "continuous", parent = "base", child = "a", axis = [0, 1, 0], viscous = 0.3 }
joints.right = { type = "continuous", parent = "base", child = "c", xyz = [0.1, 0, 0], axis = [0, 1, 0] }
joints.elbow = { type = "continuous", parent = "c", child = "d", xyz = [0.3, 0, 0], axis = [0, 1, 0] }
links.a = { mass = 2, com = [-0.15, 0, 0], inertia = [0.002, 0.02, 0.02] }
links.b = { mass = 1, com = [0, 0, -0.25], inertia = [0.02, 0.02, 0.001] }
links.c = { mass = 2, com = [0.15, 0, 0], inertia = [0.002, 0.02, 0.02] }
links.d = { mass = 1, com = [0, 0, -0.25], inertia = [0.02, 0.02, 0.001] }
frames.tool = { parent = "b", xyz = [0, 0, -0.5] }
frames.end = { parent = "d", xyz = [0, 0, -0.5] }
springs.coil = { joint = "knee", stiffness = 2 }
loops = [{ name = "pin", frames = ["tool", "end"], type = "hinge", axis = [0, 1, 0] }]
assembly = { knee = -0.7, elbow = 0.7 }

[joints.knee]
type = "continuous"
parent = "a"
child = "b"
xyz = [-0.3, 0, 0]
axis = [0, 1, 0]
power_law = 0.2
power_exponent = 1.5
"""

# A crank drives a rocker about another axis, through a rod between two ball joints.
SPATIAL = """format = 1
actuated = ["crank"]
joints.crank = { type = "continuous", parent = "base", child = "a", axis = [0, 1, 0], viscous = 0.1 }
joints.ball = { type = "spherical", parent = "a", child = "rod", xyz = [0.1, 0, 0] }
joints.rocker = { type = "continuous", parent = "base", child = "b", xyz = [0.1, -0.3, 0.5], axis = [1, 0, 0] }
links.a = { mass = 2, com = [0.05, 0, 0], inertia = [0.002, 0.003, 0.003] }
links.rod = { mass = 1, com = [0, 0, 0.25], inertia = [0.02, 0.02, 0.004] }
links.b = { mass = 1, com = [0, 0.15, 0], inertia = [0.01, 0.001, 0.01] }
frames.end = { parent = "rod", xyz = [0, 0, 0.5] }
frames.tool = { parent = "b", xyz = [0, 0.3, 0] }
loops = [{ frames = ["end", "tool"] }]
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    return lambda text: tq.load(saved(tmp_path_factory.mktemp("loops") / "robot.toml", text))


@pytest.fixture(scope="module")
def five_bar(load):
    return load(FIVE_BAR)


@pytest.fixture(scope="module")
def motion(five_bar):
    return tq.exciting_motion(five_bar, duration=8, rate=100)


def measured(robot, motion, wrenches=None):
    tau = robot.inverse_dynamics(motion.q, motion.v, motion.a, wrenches, friction=True)
    return with_torques(motion, tau + np.random.default_rng(0).normal(0, 0.005, tau.shape))


def test_verify_agrees_on_a_loop_with_springs_and_friction(five_bar):
    result = tq.verify(five_bar, samples=30)
    assert result.passed
    assert {"with_friction", "loop_closure"} <= set(result.differences)


def test_verify_agrees_on_an_idle_spin(load):
    robot = load(SPATIAL)
    assert robot.nv == 1  # the rod's spin about its own axis is no freedom
    assert tq.verify(robot, samples=30).passed


def test_verify_sees_wrong_passive_accelerations(load, monkeypatch):
    monkeypatch.setattr(Assembled, "motion", lambda self, v, a: (self.x, self.velocity(v), self.velocity(a)))
    result = tq.verify(load(edited(FIVE_BAR, "[0.1, 0, 0]", "[0.11, 0, 0]")), samples=5)
    assert result.differences["inverse_dynamics"].relative > 1e-3
    assert result.differences["gravity_torque"].relative < 1e-11


def test_an_exciting_motion_keeps_the_loop_closed(five_bar, motion):
    assert five_bar.assembly_margin(motion.q).min() > 0.15
    assert np.ptp(motion.q, axis=0).min() > 0.5


def test_identify_fits_a_loop_and_writes_it(five_bar, motion, tmp_path):
    true = five_bar.with_payload("tool", 0.6)
    result = tq.identify(five_bar, measured(true, motion), friction="coulomb")
    assert result.verdict == "good"
    assert result.joints["left"].viscous.value == pytest.approx(0.3, abs=0.01)
    result.save(tmp_path / "fitted.toml")
    fitted = tq.load(tmp_path / "fitted.toml")
    assert fitted.gravity_torque(motion.q) == pytest.approx(true.gravity_torque(motion.q), abs=0.02)


def test_a_fit_leaves_an_idle_rod_alone(load):
    robot, swing = load(SPATIAL), tq.motions.sinusoids(0.6, 0.7, 8, rate=100)
    fitted = tq.identify(robot, measured(robot.with_payload("tool", 0.3), swing), friction="coulomb").robot
    rod = robot.body_names.index("rod")
    changed = np.abs(fitted.inertial_parameters - robot.inertial_parameters).max(axis=1) > 1e-9
    assert changed.any() and not changed[rod]


def test_a_fit_leaves_massless_crosses_alone():
    delta = tq.load("delta")
    swing = tq.motions.sinusoids(0.2, [0.5, 0.7, 0.9], 6, rate=100)
    fitted = tq.identify(delta, measured(delta, swing), friction="coulomb").robot
    massless = delta.inertial_parameters[:, 0] == 0
    assert massless.any() and not fitted.inertial_parameters[massless].any()


def test_sense_finds_a_push_on_a_loop(five_bar, motion):
    force = np.outer((motion.t > 4) & (motion.t < 6), [6.0, 0, -8.0])
    pushed = measured(five_bar, motion, [tq.Wrench("tool", force=force)])
    result = tq.sense(five_bar, pushed, "tool", free=measured(five_bar, motion))
    (contact,) = result.events
    assert (contact.start, contact.end) == pytest.approx((4, 6), abs=0.1)
    assert contact.wrench[:3:2] == pytest.approx([6, -8], abs=0.3)
    assert contact.links == ()
