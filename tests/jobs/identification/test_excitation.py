from dataclasses import replace

import numpy as np
import pytest
from support.recordings import arm, with_torques
from support.robots import random_model

import torqline as tq
from torqline._model.drives import Drive, Motor
from torqline._robot.robot import Robot, model_of


def limited(robot, **limits):
    joints = tuple(
        replace(joint, **limits) if joint.kind != "fixed" else joint for joint in model_of(robot).joints
    )
    return Robot(replace(model_of(robot), joints=joints))


def test_it_keeps_within_the_limits_and_rests_at_both_ends():
    robot = tq.load("panda")
    motion = tq.exciting_motion(robot, duration=10, speed=1.0)
    tau = robot.inverse_dynamics(motion.q, motion.v, motion.a, friction=True)
    for k, joint in enumerate(model_of(robot).named_joints):
        assert joint.lower < motion.q[:, k].min() < motion.q[:, k].max() - 0.5 < joint.upper - 0.5
        assert np.abs(motion.v[:, k]).max() <= joint.velocity_limit
        assert np.abs(tau[:, k]).max() <= 0.801 * joint.effort_limit
    assert np.abs([motion.v[[0, -1]], motion.a[[0, -1]]]).max() < 1e-9
    assert np.allclose(motion.q[0], motion.q[-1])
    for values, rates in ((motion.q, motion.v), (motion.v, motion.a)):
        assert np.allclose(np.gradient(values, motion.t, axis=0)[1:-1], rates[1:-1], atol=1e-3)


def test_mimic_joints_and_motors_set_limits_too():
    model = random_model(np.random.default_rng(1), 3, kinds=("revolute",), mimics=1)
    robot = limited(Robot(model), lower=-0.8, upper=0.9, velocity_limit=1.0)
    drive = Drive("motor", (("j0", -100.0),), Motor(max_speed=20.0))
    motion = tq.exciting_motion(Robot(replace(model_of(robot), drives=(drive,))), duration=5, speed=1.0)
    mimic = model.moving_joints[-1].mimic
    leader = robot.joint_names.index(mimic.leader)
    follower = mimic.multiplier * motion.q[:, leader] + mimic.offset
    assert -0.8 < follower.min() < follower.max() < 0.9
    assert np.abs(mimic.multiplier * motion.v[:, leader]).max() <= 1.0
    assert np.abs(motion.v[:, 0]).max() <= 0.2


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


@pytest.mark.parametrize(
    "limits, options, message",
    [
        ({}, {"duration": 0.5}, "at least 2 s"),
        ({}, {"duration": 1e9}, "at most"),
        ({}, {"speed": 50}, "up to 1"),
        ({}, {"rate": "fast"}, "above zero"),
        ({}, {"seed": -1}, "seed"),
        ({}, {"reach": 0}, "any room"),
        ({}, {"around": [1, 2, 3]}, "one for each joint"),
        ({"lower": -1.0, "upper": 1.0}, {"around": 90}, "outside its limits"),
        ({"lower": -1.0, "upper": 1.0}, {"around": 0.99}, "too near its limit"),
        ({"effort_limit": 10.0}, {}, "joint1 needs 19"),
    ],
)
def test_refusals(limits, options, message):
    with pytest.raises(tq.TorqlineError, match=message):
        tq.exciting_motion(limited(tq.load("two-link"), **limits), **options)


def test_a_floating_base_is_refused():
    with pytest.raises(tq.TorqlineError, match="fixed base"):
        tq.exciting_motion(tq.load("two-link", floating=True))
