"""`Robot.limits` and `Robot.inverse_kinematics`."""

import numpy as np
import pinocchio as pin
import pytest
from support.diagnostics import refused, warned
from support.robots import ALL_KINDS, example_urdf, random_model, random_state, screw_arm

import torqline as tq

INF = np.inf


@pytest.fixture
def arm_with(tmp_path):
    def load(*keys, **options):
        """A planar arm of links of 1 m. Each text has more keys of one joint."""
        text = "format = 1\n"
        for k, own in enumerate(keys):
            text += (
                f'[joints.j{k}]\ntype = "revolute"\nparent = "l{k}"\nchild = "l{k + 1}"\naxis = [0, 0, 1]\n'
            )
            text += (
                f"xyz = [{min(k, 1)}, 0, 0]\n{own}\n[links.l{k + 1}]\nmass = 1\ninertia = [0.1, 0.1, 0.1]\n"
            )
        text += f'[joints.end]\ntype = "fixed"\nparent = "l{len(keys)}"\nchild = "tool"\nxyz = [1, 0, 0]'
        (tmp_path / "arm.toml").write_text(text, encoding="utf-8")
        return tq.load(tmp_path / "arm.toml", **options)

    return load


def _point(arm, q):
    return arm.pose(q, "tool")[..., :3, 3]


def test_limits_are_pinocchios():
    limits, model = tq.load(example_urdf("ur5")).limits, pin.buildModelFromUrdf(str(example_urdf("ur5")))
    expected = [model.lowerPositionLimit, model.upperPositionLimit, model.velocityLimit, model.effortLimit]
    assert np.array_equal([limits.lower, limits.upper, limits.velocity, limits.effort], expected)
    assert np.array_equal(limits.acceleration, [INF] * 6)
    with pytest.raises(ValueError, match="read-only"):
        limits.lower[0] = 0


def test_limits_of_a_floating_base_a_one_way_motor_and_mimic_joints(arm_with):
    limits = arm_with(
        "lower = 0\nupper = 2\nvelocity_limit = 3\neffort_range = [0, 50]",
        'mimic = { joint = "j0", multiplier = -2, offset = 1 }\nlower = -1\nupper = 5\nvelocity_limit = 4',
        'mimic = { joint = "j0", multiplier = -1 }\nlower = 0\nupper = 2',  # copied from the leader
        "acceleration_limit = 9\ndeceleration_limit = 7\neffort_limit = 5",
        floating=True,
    ).limits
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


def test_the_elbow_stays_on_its_side_unless_a_limit_forbids_it(arm_with):
    free, limited, point = arm_with("", ""), arm_with("", "lower = 0\nupper = 3"), [1, 1, 0]
    right = np.pi / 2
    found = free.inverse_kinematics(point, "tool", [[0.2, 1], [1.2, -1], [0.2 + 4 * np.pi, 1]])
    assert np.allclose(found, [[0, right], [right, -right], [4 * np.pi, right]])
    assert np.allclose(limited.inverse_kinematics(point, "tool", [1.2, -1]), [0, right])
    # Stretched out and pointing at the target, no small step helps.
    assert np.allclose(_point(free, free.inverse_kinematics([1, 0, 0], "tool", [0, 0])), [1, 0, 0])


def test_rows_out_of_reach_are_nan_and_named(arm_with):
    arm, points = arm_with("", ""), [[1, 1, 0], [0, 3, 0], [np.nan, 0, 0], [1, 1, 1e-3]]
    with warned("out-of-reach", "'tool'", "3 of 4", "1, 2 and 3", " 1 (m") as caught:
        q = arm.inverse_kinematics(points, "tool", [0.2, 1])
    assert caught[0].filename == __file__
    assert np.isnan(q).tolist() == [[False] * 2, *[[True] * 2] * 3]
    with warned("out-of-reach"):
        q = arm.inverse_kinematics(points[1], "tool", [0.2, 1], nearest=True)
    assert np.allclose(_point(arm, q), [0, 2, 0], atol=1e-2)
    out = np.empty(2, np.float32)
    assert (
        arm.inverse_kinematics(points[3], "tool", [0.2, 1], tolerance=0.01, out=out, dtype=np.float32) is out
    )
    assert np.allclose(out, [0, np.pi / 2], atol=1e-5)
    assert arm.inverse_kinematics(np.empty((0, 3)), "tool", [0, 1]).shape == (0, 2)
    with warned("out-of-reach"):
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


def test_a_floating_base_goes_far_and_other_limbs_stay(arm_with):
    robot = arm_with("", "", floating=True)
    pose, start, frame = np.diag([1.0, -1, -1, 1]), robot.neutral, robot.body_names[1]
    pose[:3, 3], start[-1] = [500, -200, 30], 0.7
    q = robot.inverse_kinematics(pose, frame, start)
    assert np.allclose(robot.pose(q, frame), pose)
    assert np.linalg.norm(q[3:7]) == pytest.approx(1)
    assert q[-1] == 0.7


def test_inside_a_compiled_function(arm_with):
    arm = arm_with("", "")
    compiled = tq.compile(lambda point: arm.inverse_kinematics(point, "tool", [0.2, 1]), point=3)
    assert np.allclose(compiled([1, 1, 0]), [0, np.pi / 2])
    assert np.isnan(compiled([3, 0, 0])).all()
    inverse = np.linalg.inv(arm.jacobian([0, np.pi / 2], "tool")[:2])
    assert np.allclose(compiled.jacobian("point")([1, 1, 0])[:, :2], inverse)


@pytest.mark.parametrize(
    ("pose", "frame", "start", "code", "named"),
    [
        (np.zeros(7), "tool", [0, 0], "bad-shape", "(7,)"),
        ([np.eye(4), np.ones((4, 4))], "tool", [0, 0], "not-a-pose", "row 1"),
        ([1, 1, 0], "hand", [0, 0], "unknown-name", "'hand'"),
        ([1, 1, 0], "tool", [0], "bad-shape", "(1,)"),
        (np.ones((2, 3)), "tool", np.zeros((3, 2)), "bad-shape", "(3, 2)"),
    ],
)
def test_bad_input(pose, frame, start, code, named, arm_with):
    with refused(code, named):
        arm_with("", "").inverse_kinematics(pose, frame, start)


@pytest.mark.parametrize("lead", [0.001, -0.02, 0.5])
@pytest.mark.parametrize("limits", ["", ", lower = -1500, upper = 1500"])
def test_a_helical_joint_makes_as_many_turns_as_it_needs(lead, limits, tmp_path):
    robot, rng = screw_arm(tmp_path, lead, limits), np.random.default_rng(0)
    goal = rng.uniform(-1, 1, (40, 4)) * [2, 2, 0.2 * 2 * np.pi / lead, 3]
    poses, start = robot.pose(goal, "tool"), [0, 1, 0, 0]
    q = robot.inverse_kinematics(poses, "tool", start)
    assert np.abs(robot.pose(q, "tool") - poses).max() < 1e-6
    assert q[:, 2] * lead / (2 * np.pi) == pytest.approx(poses[:, 2, 3], abs=1e-6)
    points = poses[:, :3, 3]
    assert np.abs(_point(robot, robot.inverse_kinematics(points, "tool", start)) - points).max() < 1e-6


def test_a_slanted_screw_on_a_boom_that_a_motor_turns(tmp_path):
    text = """format = 1
joints.motor = { type = "continuous", parent = "a", child = "m", axis = [0, 0, 1] }
joints.boom = { type = "continuous", parent = "a", child = "b", axis = [0, 1, 0] }
joints.nut = { type = "helical", parent = "b", child = "tool", axis = [0.6, 0, 0.8], xyz = [0.5, 0, 0], lead = 0.005 }
""".replace("lead", 'mimic = { joint = "motor", multiplier = -0.5 }, lead')
    text += "".join(f"links.{x} = {{ mass = 1, inertia = [0.1, 0.1, 0.1] }}\n" for x in ("m", "b", "tool"))
    (tmp_path / "boom.toml").write_text(text, encoding="utf-8")
    robot = tq.load(tmp_path / "boom.toml")
    poses = robot.pose(np.random.default_rng(0).uniform(-1, 1, (100, 2)) * [600, 1], "tool")
    for targets in (poses, poses[:, :3, 3]):
        assert _point(robot, robot.inverse_kinematics(targets, "tool", [0, 0])) == pytest.approx(
            poses[:, :3, 3], abs=1e-6
        )
