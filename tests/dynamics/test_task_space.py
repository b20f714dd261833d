"""The task-space methods, against Pinocchio and closed forms."""

import numpy as np
import pinocchio as pin
import pytest
from scipy.spatial.transform import Rotation
from support.diagnostics import refused
from support.robots import ALL_KINDS, pinocchio_model, pinocchio_position, random_model, random_state

import torqline as tq

AXES = {"world": pin.LOCAL_WORLD_ALIGNED, "local": pin.LOCAL}


def _pose(rotation, position):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, position
    return pose


@pytest.mark.parametrize(("joints", "floating"), [(5, True), (66, False)], ids=["graph", "tape"])
def test_against_pinocchio(joints, floating, monkeypatch):
    monkeypatch.setattr("torqline._trace.definition._MOST_OPERATIONS", 20_000 if floating else 500)
    rng = np.random.default_rng(3)
    model = random_model(rng, joints, ALL_KINDS, branching=0.05, drives=True)
    model = model.with_floating_base() if floating else model
    robot, reference = tq.Robot(model), pinocchio_model(model)
    data, tool = reference.createData(), reference.getFrameId("tool", pin.FrameType.BODY)
    q, v, a = random_state(robot, rng)
    position, target = (
        pinocchio_position(model, q),
        _pose(Rotation.from_quat(rng.normal(size=4)).as_matrix(), [1, 2, 3]),
    )

    def check(found, expected):
        assert np.abs(found - expected).max() < 1e-9 * np.abs(expected).max()

    check(robot.inverse_mass_matrix(q), np.linalg.inv(pin.crba(reference, data, position)))
    check(robot.center_of_mass_jacobian(q), pin.jacobianCenterOfMass(reference, data, position))
    for axes, code in AXES.items():
        jacobian = pin.computeFrameJacobian(reference, data, position, tool, code)
        check(robot.jacobian(q, "tool", axes=axes), jacobian)
        check(robot.frame_velocity(q, v, "tool", axes=axes), jacobian @ v)
        pin.forwardKinematics(reference, data, position, v, a)
        expected = pin.getFrameClassicalAcceleration(reference, data, tool, code).vector
        check(robot.frame_acceleration(q, v, a, "tool", axes=axes), expected)
        pose = pin.updateFramePlacement(reference, data, tool)
        error = np.array([target[:3, 3] - pose.translation, pin.log3(target[:3, :3] @ pose.rotation.T)])
        expected = error if axes == "world" else error @ pose.rotation
        check(robot.pose_error(q, target, "tool", axes=axes), expected.ravel())


@pytest.mark.parametrize("branching", [0, 0.4])
def test_the_inverse_mass_matrix_of_a_big_robot_with_its_joints_in_any_order(branching):
    rng = np.random.default_rng(5)
    model = random_model(rng, 80, branching=branching, drives=not branching)
    robot = tq.Robot(model.with_joints([f"j{i}" for i in rng.permutation(80)]))
    q = random_state(robot, rng, 9)[0]
    assert np.abs(robot.inverse_mass_matrix(q) @ robot.mass_matrix(q) - np.eye(80)).max() < 1e-8
    if branching:
        inertias = robot.inertial_parameters
        inertias[robot.body_names.index("l79")] = 0.0
        with refused("singular-matrix", "j79"):
            robot.with_inertial_parameters(inertias).inverse_mass_matrix(q[0])


def test_with_mimic_joints_each_is_the_rate_of_the_one_before():
    rng = np.random.default_rng(1)
    robot = tq.Robot(random_model(rng, 5, branching=0, mimics=2))
    q, v, a = random_state(robot, rng)

    def rate(function, h=1e-6):
        return (function(q + h * v, v + h * a) - function(q - h * v, v - h * a)) / (2 * h)

    velocity = robot.frame_velocity(q, v, "tool")
    assert np.allclose(rate(lambda x, _: -robot.pose_error(x, robot.pose(q, "tool"), "tool")), velocity)
    assert np.allclose(
        rate(lambda *x: robot.frame_velocity(*x, "tool")), robot.frame_acceleration(q, v, a, "tool")
    )
    assert np.allclose(rate(lambda x, _: robot.center_of_mass(x)), robot.center_of_mass_jacobian(q) @ v)
    assert np.allclose(robot.inverse_mass_matrix(q) @ robot.mass_matrix(q), np.eye(robot.nv))


def test_a_turning_rod_in_a_batch_and_in_single_precision():
    rod, speeds = tq.planar_arm([2.0], [1.0]), np.arange(20.0)[:, None]
    out = np.empty((20, 6), np.float32)
    rod.frame_acceleration([0.7], speeds, [3.0], "tool", axes="local", out=out, dtype=np.float32)
    assert np.allclose(out, [[-2 * w * w, 6, 0, 0, 0, 3] for (w,) in speeds], atol=1e-4)
    assert not rod.frame_velocity([0.7], [1.0], rod.frame_names[0]).any()


def test_the_pose_error_is_exact_from_no_turn_to_half_a_turn():
    rod, rng = tq.planar_arm([1.0], [1.0]), np.random.default_rng(0)
    here = rod.pose([0.4], "tool")
    axes = np.vstack([np.eye(3), -np.eye(3), Rotation.from_quat(rng.normal(size=(30, 4))).apply([0, 0, 1])])
    for angle in (0, 1e-12, 1e-5, 0.199, 0.2, 2, np.pi - 1e-4, np.pi - 1e-12, np.pi):
        turns = Rotation.from_rotvec(angle * axes).as_matrix()
        error = rod.pose_error([0.4], [_pose(x @ here[:3, :3], here[:3, 3]) for x in turns], "tool")
        sense = np.sign((error[:, 3:] * axes).sum(1, keepdims=True)) if angle == np.pi else 1
        assert np.abs(error - np.hstack([0 * axes, angle * axes * sense])).max() < 1e-14


@pytest.mark.parametrize("angle", [0.0, 1.0, np.pi - 1e-6])
def test_the_derivative_of_the_pose_error(angle):
    arm, q = tq.load("ur5e"), np.array([0.3, -1, 1.2, 0.4, 0.9, -0.2])
    here, turn = arm.pose(q, "tool"), Rotation.from_rotvec(np.array([2, -1, 2]) / 3 * angle).as_matrix()
    found = tq.compile(lambda q, x: arm.pose_error(q, x, "tool"), q=6, x=(4, 4)).jacobian("q")
    expected = -arm.jacobian(q, "tool")
    expected[3:] = pin.Jlog3(turn) @ expected[3:]
    assert np.allclose(found(q, _pose(turn @ here[:3, :3], [0, 0, 1])), expected, atol=1e-7)


@pytest.mark.parametrize(
    "target", [np.zeros((4, 4)), np.diag([1.0, 1, -1, 1]), _pose(np.eye(3), [0.3, 0, 0]).T, 2 * np.eye(4)]
)
def test_a_target_that_is_no_pose_is_refused(target):
    with refused("not-a-pose", "row 1"):
        tq.planar_arm([1.0], [1.0]).pose_error([0.0], [np.eye(4), target], "tool")


def test_options():
    rod = tq.planar_arm([1.0], [1.0]).warm_up("pose_error", frame="tool")
    with pytest.raises(tq.TorqlineError, match="unknown axes 'body'"):
        rod.jacobian([0.0], "tool", axes="body")
