"""A joint's own limits: torque by direction, speed, acceleration, deceleration and jerk."""

import numpy as np
import pytest

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore:the largest payload")


@pytest.fixture
def arm(tmp_path):
    def load(text):
        (tmp_path / "arm.toml").write_text('format = 1\nextends = "two-link"\n' + text)
        return tq.load(tmp_path / "arm.toml")

    return load


def demands(sizing, joint):
    return {name: check.demand for name, check in sizing.joints[joint].checks.items()}


def start_and_stop(up, down, way=1):
    """The first joint reaches 1 rad/s and stops. The first and the last row are at rest."""
    t = np.linspace(0, 1 / up + 1 / down, 400)
    left, early = t[-1] - t, t < 1 / up
    q = np.where(early, up * t**2 / 2, t[-1] / 2 - down * left**2 / 2)
    rows = q, np.where(early, up * t, down * left), np.where(early, up, -down)
    return tq.Trajectory(t, *(np.outer(x, [way, 0]) for x in rows))


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(("up", "down"), [(2, 6), (6, 2)])
def test_speeding_up_and_slowing_down_are_told_apart(arm, way, up, down):
    robot = arm(f"[joints.joint1]\nacceleration_limit = {up}\ndeceleration_limit = {down}")
    sizing = tq.size(robot, start_and_stop(up, down, way))
    found = demands(sizing, "joint1")
    assert (found["joint_acceleration"], found["joint_deceleration"], sizing.verdict) == (up, down, "pass")
    swapped = tq.size(robot, start_and_stop(down, up, way))
    assert swapped.binding.name == ("joint_acceleration" if down > up else "joint_deceleration")
    assert swapped.max_speedup == pytest.approx(3**-0.5, rel=2e-4)


def test_the_acceleration_limit_stands_for_a_missing_deceleration_limit(arm):
    sizing = tq.size(arm("[joints.joint1]\nacceleration_limit = 4"), start_and_stop(2, 6))
    assert (sizing.verdict, sizing.binding.name, sizing.binding.usage) == ("fail", "joint_deceleration", 1.5)


def test_the_limits_of_urdf_1_2(cases):
    robot = tq.load(cases / "faults/acceleration_limit.urdf")
    omega = 30.0
    sizing = tq.size(robot, tq.motions.sinusoids([0.004, 0], omega / (2 * np.pi), 1.0, rate=2000))
    found = demands(sizing, "j1")
    wanted = [0.004 * omega**power for power in (1, 2, 2, 3)]
    names = ("speed", "acceleration", "deceleration", "jerk")
    assert [found[f"joint_{name}"] for name in names] == pytest.approx(wanted, rel=1e-3)
    assert (sizing.verdict, sizing.binding.name) == ("fail", "joint_jerk")
    assert sizing.max_speedup == pytest.approx((100 / 108) ** (1 / 3), rel=1e-3)


def test_one_row_says_nothing_of_jerk(arm):
    sizing = tq.size(arm("[joints.joint1]\njerk_limit = 1"), tq.Trajectory([0], *np.zeros((3, 1, 2))))
    assert sizing.verdict == "not checked"


def test_a_mimic_joints_limits_bind_its_leader(arm):
    follower = '[joints.joint2]\nmimic = { joint = "joint1", multiplier = -3 }\nacceleration_limit = 5'
    motion = start_and_stop(2, 1)
    sizing = tq.size(arm(follower), tq.Trajectory(motion.t, motion.q[:, 0], motion.v[:, 0], motion.a[:, 0]))
    assert (sizing.verdict, sizing.binding.part, sizing.binding.demand) == ("fail", "joint2", 6)


@pytest.mark.parametrize(
    ("bounds", "angle", "usage"),
    [
        ([0, 40], 0, 19.62 / 40),
        ([0, 40], np.pi, np.inf),
        ([-10, 40], np.pi, 1.962),
        ([-40, 10], np.pi, 0.4905),
    ],
)
def test_a_torque_limit_that_differs_by_direction(arm, bounds, angle, usage):
    pose = tq.Trajectory([0], [[angle, 0]], [[0, 0]], [[0, 0]])
    sizing = tq.size(arm(f"[joints.joint1]\neffort_range = {bounds}"), pose)
    assert sizing.binding.usage == pytest.approx(usage)
