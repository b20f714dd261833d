"""`Robot.limits` and `Robot.inverse_kinematics`."""

from dataclasses import replace

import numpy as np
import pinocchio as pin
import pytest
from support.robots import ALL_KINDS, example_urdf, random_model, random_state

import torqline as tq
from torqline._model.model import Mimic
from torqline._robot.robot import model_of

INF = np.inf


def _arm(*changes):
    """A planar arm of rods of 1 m, with these changes to its joints."""
    model = model_of(tq.planar_arm([1.0] * len(changes), [1.0] * len(changes), gravity=[0, -9.81, 0]))
    moving = {x.name: replace(x, **own) for x, own in zip(model.moving_joints, changes, strict=True)}
    return tq.Robot(replace(model, joints=tuple(moving.get(x.name, x) for x in model.joints), order=()))


def _point(arm, q):
    return arm.pose(q, "tool")[..., :3, 3]


def test_limits_are_pinocchios():
    limits, model = tq.load(example_urdf("ur5")).limits, pin.buildModelFromUrdf(str(example_urdf("ur5")))
    expected = [model.lowerPositionLimit, model.upperPositionLimit, model.velocityLimit, model.effortLimit]
    assert np.array_equal([limits.lower, limits.upper, limits.velocity, limits.effort], expected)
    assert np.array_equal(limits.acceleration, [INF] * 6)
    with pytest.raises(ValueError, match="read-only"):
        limits.lower[0] = 0


def test_limits_of_a_floating_base_a_one_way_motor_and_mimic_joints():
    leader = _arm({}).joint_names[0]
    robot = _arm(
        {"lower": 0.0, "upper": 2.0, "velocity_limit": 3.0, "effort_range": (0.0, 50.0)},
        {"mimic": Mimic(leader, -2.0, 1.0), "lower": -1.0, "upper": 5.0, "velocity_limit": 4.0},
        {"mimic": Mimic(leader, -1.0), "lower": 0.0, "upper": 2.0},  # copied from the leader
        {"acceleration_limit": 9.0, "deceleration_limit": 7.0, "effort_limit": 5.0},
    )
    limits = tq.Robot(model_of(robot).with_floating_base()).limits
    assert limits.lower.tolist() == [-INF] * 7 + [0, -INF]
    assert limits.upper.tolist() == [INF] * 7 + [1, INF]
    assert [x[5:].tolist() for x in limits[2:]] == [
        [INF, 2, INF],
        [INF, INF, 7],
        [INF, 0, 5],
        [-INF, 0, -5],
        [INF, 50, 5],
    ]


@pytest.mark.parametrize("name", ["panda", "ur5e"])
def test_random_poses_are_reached_from_anywhere_and_from_nearby(name):
    arm, rng = tq.load(name), np.random.default_rng(1)
    lower, upper = arm.limits[:2]
    goal, far = rng.uniform(lower, upper, (2, 300, arm.nq))
    starts = np.stack([far, goal + rng.normal(size=goal.shape) * 0.02])
    q = arm.inverse_kinematics(arm.pose(goal, "tool"), "tool", starts)
    assert np.abs(arm.pose(q, "tool") - arm.pose(goal, "tool")).max() < 1e-6
    assert ((lower <= q) & (q <= upper)).all()
    ratios = np.linalg.norm(q - starts, axis=2) / np.linalg.norm(goal - starts, axis=2)
    assert (ratios < 1.1).mean(axis=1).min() > 0.93  # about as near as the position that made the target


def test_the_elbow_stays_on_its_side_unless_a_limit_forbids_it():
    free, limited, point = _arm({}, {}), _arm({}, {"lower": 0.0, "upper": 3.0}), [1, 1, 0]
    right = np.pi / 2
    found = free.inverse_kinematics(point, "tool", [[0.2, 1], [1.2, -1], [0.2 + 4 * np.pi, 1]])
    assert np.allclose(found, [[0, right], [right, -right], [4 * np.pi, right]])
    assert np.allclose(limited.inverse_kinematics(point, "tool", [1.2, -1]), [0, right])
    # Stretched out and pointing at the target, no small step helps.
    assert np.allclose(_point(free, free.inverse_kinematics([1, 0, 0], "tool", [0, 0])), [1, 0, 0])


def test_rows_out_of_reach_are_nan_and_named():
    arm, points = _arm({}, {}), [[1, 1, 0], [0, 3, 0], [np.nan, 0, 0], [1, 1, 1e-3]]
    with pytest.warns(
        tq.TorqlineWarning, match="3 of 4 targets, in rows 1, 2 and 3. It misses by up to 1 "
    ) as caught:
        q = arm.inverse_kinematics(points, "tool", [0.2, 1])
    assert caught[0].filename == __file__
    assert np.isnan(q).tolist() == [[False] * 2, *[[True] * 2] * 3]
    with pytest.warns(tq.TorqlineWarning, match="does not reach the target"):
        q = arm.inverse_kinematics(points[1], "tool", [0.2, 1], nearest=True)
    assert np.allclose(_point(arm, q), [0, 2, 0], atol=1e-2)
    out = np.empty(2, np.float32)
    assert (
        arm.inverse_kinematics(points[3], "tool", [0.2, 1], tolerance=0.01, out=out, dtype=np.float32) is out
    )
    assert np.allclose(out, [0, np.pi / 2], atol=1e-5)
    assert arm.inverse_kinematics(np.empty((0, 3)), "tool", [0, 1]).shape == (0, 2)
    with pytest.warns(tq.TorqlineWarning, match="does not reach"):
        assert np.isnan(arm.inverse_kinematics([1, 1, 0], arm.frame_names[0], [0, 1])).all()


@pytest.mark.parametrize(
    ("joints", "options"),
    [(3, {}), (5, {"mimics": 2}), (3, {"kinds": ALL_KINDS}), (70, {"kinds": ALL_KINDS})],
    ids=["three joints", "mimic", "every kind", "tape"],
)
def test_any_robot(joints, options, monkeypatch):
    monkeypatch.setattr("torqline._trace.definition._MOST_OPERATIONS", 500 if joints > 64 else 20_000)
    rng = np.random.default_rng(2)
    robot = tq.Robot(random_model(rng, joints, branching=0, **options))
    poses = robot.pose(random_state(robot, rng, 20)[0], "tool")
    assert (
        np.abs(robot.pose(robot.inverse_kinematics(poses, "tool", robot.neutral), "tool") - poses).max()
        < 1e-6
    )


def test_a_floating_base_goes_far_and_other_limbs_stay():
    robot = tq.Robot(model_of(_arm({}, {})).with_floating_base())
    pose, start, frame = np.diag([1.0, -1, -1, 1]), robot.neutral, robot.body_names[1]
    pose[:3, 3], start[-1] = [500, -200, 30], 0.7
    q = robot.inverse_kinematics(pose, frame, start)
    assert np.allclose(robot.pose(q, frame), pose)
    assert np.linalg.norm(q[3:7]) == pytest.approx(1)
    assert q[-1] == 0.7


def test_inside_a_compiled_function():
    arm = _arm({}, {})
    compiled = tq.compile(lambda point: arm.inverse_kinematics(point, "tool", [0.2, 1]), point=3)
    assert np.allclose(compiled([1, 1, 0]), [0, np.pi / 2])
    assert np.isnan(compiled([3, 0, 0])).all()
    inverse = np.linalg.inv(arm.jacobian([0, np.pi / 2], "tool")[:2])
    assert np.allclose(compiled.jacobian("point")([1, 1, 0])[:, :2], inverse)


@pytest.mark.parametrize(
    ("pose", "frame", "start", "message"),
    [
        (np.zeros(7), "tool", [0, 0], r"pose has shape \(7,\)"),
        ([np.eye(4), np.ones((4, 4))], "tool", [0, 0], "row 1: the target is not a pose"),
        ([1, 1, 0], "hand", [0, 0], "unknown frame 'hand'"),
        ([1, 1, 0], "tool", [0], r"start has shape \(1,\)"),
        (np.ones((2, 3)), "tool", np.zeros((3, 2)), "broadcast"),
    ],
)
def test_bad_input(pose, frame, start, message):
    with pytest.raises(tq.TorqlineError, match=message):
        _arm({}, {}).inverse_kinematics(pose, frame, start)
