"""Added frames, lists of frames, random states and rates. tests/dynamics/test_pinocchio.py has the peer's values."""

import numpy as np
import pinocchio as pin
import pytest
from support.diagnostics import refused
from support.robot_files import saved

import torqline as tq

Q = np.array([0.3, -0.8])


@pytest.fixture(scope="module")
def two_link():
    return tq.load("two-link")


def test_an_added_frame_is_placed_and_takes_loads(two_link):
    xyz, rpy = np.array([0.1, 0.2, 0.3]), np.array([0.4, -0.5, 0.6])
    robot = two_link.with_frame("camera", "tool", xyz, rpy)
    tool, camera = robot.pose(Q, ("tool", "camera"))
    assert camera == pytest.approx(tool @ pin.SE3(pin.rpy.rpyToMatrix(rpy), xyz).homogeneous)
    expected = two_link.with_payload("tool", 2, xyz).gravity_torque(Q)
    assert robot.with_payload("camera", 2).gravity_torque(Q) == pytest.approx(expected)
    assert "camera" not in two_link.frame_names


def test_a_list_of_frames_is_read_on_each_call(two_link):
    frames = ["tool", "link1"]
    for _ in range(3):
        frames.reverse()
        expected = [two_link.frame_velocity(Q, Q, x) for x in frames]
        assert two_link.frame_velocity(Q, Q, frames) == pytest.approx(np.array(expected))
    assert two_link.pose(np.zeros((5, 2)), ["tool"]).shape == (5, 1, 4, 4)
    assert tq.compile(lambda q: two_link.pose(q, frames)[:, 0, 3], q=2)([0, 0]).shape == (2,)


def test_bad_arguments(two_link):
    for code, name, call in (
        ("duplicate-name", "tool", lambda: two_link.with_frame("tool", "link1")),
        ("unknown-name", "hand", lambda: two_link.with_frame("camera", "hand")),
        ("bad-shape", "xyz", lambda: two_link.with_frame("camera", "tool", np.eye(4))),
        ("bad-input", "None", lambda: two_link.with_frame(None, "tool")),
        ("unknown-name", "hand", lambda: two_link.pose(Q, ["tool", "hand"])),
        ("unknown-name", "[]", lambda: two_link.pose(Q, [])),
        ("unknown-name", "['tool']", lambda: two_link.pose_error(Q, np.eye(4), ["tool"])),
        ("bad-input", "rows", lambda: two_link.random_state(2.5)),
        ("bad-input", "seed", lambda: two_link.random_state(seed=-1)),
        ("bad-input", "jacobian", lambda: two_link.time_derivative("jacobian")),
    ):
        with refused(code, name):
            call()


def test_random_states_fill_the_limits_and_stay_within_them(tmp_path):
    text = 'format = 1\nextends = "panda"\nfloating = true\njoints.panda_joint1.upper = inf'
    text = text.replace("panda_joint1", tq.load("panda").joint_names[0])
    robot = tq.load(saved(tmp_path / "arm.toml", text))
    (q, v), limits = robot.random_state(4000, seed=1), robot.limits
    assert (q == np.clip(q, limits.lower, limits.upper)).all()
    assert (abs(v) <= limits.velocity).all()
    assert np.ptp(q, axis=0)[8:] == pytest.approx((limits.upper - limits.lower)[8:], rel=0.01)
    assert np.ptp(q, axis=0)[[0, 1, 2, 7]] == pytest.approx([2, 2, 2, 2 * np.pi], rel=0.01)
    assert abs(v).max(axis=0) == pytest.approx([*[2] * 6, *limits.velocity[6:]], rel=0.01)
    # Over all orientations, the mean of x xᵀ is a quarter of the identity.
    assert np.linalg.norm(q[:, 3:7], axis=1) == pytest.approx(1)
    assert q[:, 3:7].T @ q[:, 3:7] / len(q) == pytest.approx(np.eye(4) / 4, abs=0.02)
    assert robot.random_state(seed=2)[0].tolist() == robot.random_state(1, 2)[0][0].tolist()


def test_a_closed_chain_has_random_states_a_momentum_matrix_and_rates(cases):
    robot = tq.load(cases / "faults/pushrod.xml")
    q, v = robot.random_state(200, seed=0)
    assert (robot.assembly_margin(q) > 0).all()
    assert (robot.momentum_matrix(q) @ v[..., None])[..., 0] == pytest.approx(robot.momentum(q, v))
    frame = robot.body_names[-1]
    rate = robot.time_derivative(lambda q: robot.jacobian(q, frame))(q, v)
    assert (rate @ v[..., None])[..., 0] == pytest.approx(robot.frame_acceleration(q, v, 0 * v, frame))
    assert robot.joints[robot.passive_joint_names[0]].q == slice(0, 0)
