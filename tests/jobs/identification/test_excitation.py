"""The exciting motion keeps to every limit, and shows the dynamics."""

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import refused, warned
from support.recordings import arm, from_text, two_link_with, with_torques

import torqline as tq

# Three joints. Tendons drive the first two through their sum and their difference.
DIFFERENTIAL = """<mujoco><compiler angle="radian"/><option gravity="0 0 0"/><worldbody>
<body name="a"><joint name="j1" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0.4 0 0" size="0.01" mass="2"/>
<body name="b" pos="0.4 0 0"><joint name="j2" axis="0 1 0"/><geom size="0.05" pos="0.3 0 0" mass="1"/>
<body name="c" pos="0.3 0 0"><joint name="j3" axis="1 0 0"/><geom size="0.05" mass="0.1"/></body></body></body>
</worldbody><tendon>
<fixed name="sum" {range}><joint joint="j1" coef="1"/><joint joint="j2" coef="1"/></fixed>
<fixed name="difference"><joint joint="j1" coef="1"/><joint joint="j2" coef="-1"/></fixed></tendon>
<actuator><motor tendon="sum" {torque}/><motor tendon="difference" {torque}/></actuator></mujoco>"""


def differential(range="", torque=""):
    return from_text(DIFFERENTIAL.format(range=range, torque=torque), ".xml")


def test_it_keeps_within_the_limits_and_rests_at_both_ends():
    robot = tq.load("panda")
    motion, limits = tq.exciting_motion(robot, duration=10, speed=1.0), robot.limits
    assert ((limits.lower < motion.q) & (motion.q < limits.upper)).all() and np.ptp(
        motion.q, axis=0
    ).min() > 0.5
    assert (np.abs(motion.v) <= limits.velocity).all()
    assert (np.abs(robot.torques_along(motion)) <= 0.801 * limits.effort).all()
    assert np.abs([motion.v[[0, -1]], motion.a[[0, -1]]]).max() < 1e-9
    assert np.allclose(motion.q[0], motion.q[-1])
    for values, rates in ((motion.q, motion.v), (motion.v, motion.a)):
        assert np.allclose(np.gradient(values, motion.t, axis=0)[1:-1], rates[1:-1], atol=1e-3)


def test_mimic_joints_and_motors_set_limits_too():
    more = "mimic = { joint = 'joint1', multiplier = -2, offset = 0.2 }\n"
    limits = {"type": "revolute", "lower": -0.8, "upper": 0.9, "velocity_limit": 1.0}
    motion = tq.exciting_motion(two_link_with(more, **limits), duration=5, speed=1.0)
    follower = 0.2 - 2 * motion.q
    assert -0.8 < follower.min() < follower.max() < 0.9 and 0.4 < np.abs(motion.v).max() <= 0.5
    geared = two_link_with("[drives.motor]\njoint = 'joint1'\nratio = -100\nmotor.max_speed = 20\n")
    assert 0.19 < np.abs(tq.exciting_motion(geared, duration=5, speed=1.0).v[:, 0]).max() <= 0.2


def test_motors_on_tendons_keep_within_their_torque():
    robot = differential(torque='ctrlrange="-0.5 0.5"')
    tau = robot.torques_along(tq.exciting_motion(robot, duration=5))
    motors = np.linalg.solve([[1, 1], [1, -1]], tau[:, :2].T)
    assert 0.3 < np.abs(motors).max() <= 0.8 * 0.5


def test_a_tendon_keeps_within_its_range_and_costs_other_joints_nothing():
    motion, free = (tq.exciting_motion(differential(x), duration=5) for x in ('range="-0.1 0.15"', ""))
    length = motion.q[:, 0] + motion.q[:, 1]
    assert length.min() >= -0.1 and length.max() <= 0.15 and np.ptp(length) > 0.1
    assert np.ptp(free.q[:, 0] + free.q[:, 1]) > 0.25
    assert np.abs(motion.v[:, 2]).max() == pytest.approx(1.0, rel=0.01)
    for around in ([0.1, 0.1, 0], [0.1, 0.05, 0]):
        with refused("bad-start"):
            tq.exciting_motion(differential('range="-0.1 0.15"'), around=around)


@pytest.mark.parametrize(
    "key, order", [("acceleration_limit", 0), ("deceleration_limit", 0), ("jerk_limit", 1)]
)
def test_it_keeps_within_acceleration_and_jerk(key, order):
    motion = tq.exciting_motion(two_link_with(**{key: 0.3}), duration=5)
    assert 0.2 < np.abs(np.diff(motion.a, order, axis=0)).max() * 500**order <= 0.3


def test_a_gear_keeps_within_its_torque():
    robot = two_link_with("[drives.shoulder]\njoint = 'joint1'\nratio = 50\ngear.peak_torque = 25\n")
    assert np.abs(robot.torques_along(tq.exciting_motion(robot, duration=5))[:, 0]).max() <= 0.8 * 25


def test_a_motor_that_cannot_be_checked_is_no_pass(tmp_path):
    drive = "[drives.both]\nratios = { joint1 = 50, joint2 = 50 }\nmotor.peak_torque = 1\n"
    (path := tmp_path / "arm.toml").write_text(f"format = 1\nextends = 'two-link'\n{drive}")
    with warned("unchecked-limit", "both"):
        tq.exciting_motion(tq.load(path), duration=2)
    result = torqline(
        "identify", path, "--excite", tmp_path / "m.csv", "--duration", 2, "--json", status=1
    ).json
    assert result["verdict"] == "not checked" and result["unknowns"]


def test_pose_reach_repeats_and_seed():
    robot = tq.load("two-link")
    options = {"duration": 30, "rate": 50, "around": [-1.0, 0.5], "reach": [0.3, 0.0]}
    motion, same, other = (tq.exciting_motion(robot, seed=seed, **options) for seed in (0, 0, 1))
    assert len(motion) == 1501 and motion.q[0] == pytest.approx([-1.0, 0.5])
    assert 0.25 < np.abs(motion.q[:, 0] + 1).max() <= 0.3 and (motion.q[:, 1] == 0.5).all()
    assert np.array_equal(motion.q, same.q) and not np.allclose(motion.q, other.q)


def test_it_determines_more_than_plain_sinusoids_as_large_and_as_fast():
    rng, motion = np.random.default_rng(0), tq.exciting_motion(arm(), rate=100)
    reach = np.abs(motion.q).max(axis=0)
    hertz = np.abs(motion.v).max(axis=0) / reach / (2 * np.pi)
    plain = tq.motions.sinusoids(reach, hertz, 20.0, phase=np.arange(6.0), rate=100)
    spreads = []
    for path in (motion, plain):
        tau = arm().inverse_dynamics(path.q, path.v, path.a, friction=True) + 0.05 * rng.normal(
            size=path.v.shape
        )
        found = tq.identify(arm(0.0), with_torques(path, tau)).base_parameters
        spreads.append(np.mean([np.log(x.uncertainty) for x in found.values()]))
    assert spreads[0] < spreads[1] - np.log(1.5)


RANGE = {"type": "revolute", "lower": -1.0, "upper": 1.0}


@pytest.mark.parametrize(
    "limits, options, code, name",
    [
        ({}, {"duration": 0.5}, "bad-input", "0.5"),
        ({}, {"duration": 1e9}, "bad-input", "1e+09"),
        ({}, {"speed": 50}, "bad-input", "50"),
        ({}, {"rate": "fast"}, "bad-number", "fast"),
        ({}, {"seed": -1}, "bad-input", "seed"),
        ({}, {"reach": 0}, "bad-input", "reach"),
        ({}, {"around": [1, 2, 3]}, "bad-input", "around"),
        (RANGE, {"around": 90}, "bad-start", "90"),
        (RANGE, {"around": 0.99}, "bad-start", "joint1"),
        ({"effort_limit": 10.0}, {"duration": 2}, "infeasible", "joint1"),
    ],
)
def test_refusals(limits, options, code, name):
    with refused(code, name):
        tq.exciting_motion(two_link_with(**limits), **options)


def test_a_floating_base_is_refused():
    with refused("undriven-joint"):
        tq.exciting_motion(tq.load("two-link", floating=True))
