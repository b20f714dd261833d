"""Motions of the tool, against geometry, closed forms and finite differences."""

import math
import re
from unittest.mock import ANY

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.diagnostics import refused
from support.robots import screw_arm

import torqline as tq
from torqline.motions import Waypoint, plan

UR_START = [0.3, -1.3, 1.5, -1.8, -1.5, 0.2]
PANDA_START = [0, -0.4, 0, -2.2, 0, 1.9, 0.8]
ELBOW = {"elbow": 1.5}
LIMITS = {
    "max_tool_speed": 0.5,
    "max_tool_acceleration": 3.0,
    "max_tool_angular_speed": 1.5,
    "max_tool_angular_acceleration": 12.0,
}
robots = {name: tq.load(name) for name in ("scara", "ur5e", "panda", "two-link")}
scara, ur5e, panda, two_link = robots.values()


def poses(robot, motion):
    return robot.pose(motion.q, "tool")


def tool_rates(robot, motion):
    """Speed, acceleration, angular speed and angular acceleration, by the names of their limits."""
    rates = (
        robot.frame_velocity(motion.q, motion.v, "tool"),
        robot.frame_acceleration(motion.q, motion.v, motion.a, "tool"),
    )
    return dict(
        zip(LIMITS, (np.linalg.norm(x[:, i : i + 3], axis=1) for i in (0, 3) for x in rates), strict=True)
    )


def assert_rates_are_exact(motion, tolerance=2e-5):
    """Against Simpson's rule, which needs a smooth acceleration."""
    h = motion.t[1]
    for x, rate in ((motion.q, motion.v), (motion.v, motion.a)):
        error = (x[2:] - x[:-2]) / (2 * h) - (rate[2:] + 4 * rate[1:-1] + rate[:-2]) / 6
        assert np.quantile(np.abs(error), 0.98) < tolerance * np.abs(rate).max()
        assert np.abs(error).max() < 300 * tolerance * np.abs(rate).max()


def distance_to_segments(points, corners):
    a, along = corners[:-1], np.diff(corners, axis=0)
    shares = np.clip(np.einsum("nij,ij->ni", points[:, None] - a, along) / (along**2).sum(axis=1), 0, 1)
    return np.linalg.norm(points[:, None] - a - shares[..., None] * along, axis=2).min(axis=1)


@pytest.mark.parametrize("side", [1, -1])
def test_a_line_of_the_scara_is_its_analytic_inverse_kinematics(side):
    a, b = np.array([0.4, -0.15, 0.1]), np.array([0.25, 0.3, 0.02])
    points = [Waypoint(a, [0, 0, 0]), Waypoint(b, [0, 0, 1.0], duration=0.5)]
    motion = plan(scara, points, near={"elbow": side})
    u = motion.t / 0.5
    s = 10 * u**3 - 15 * u**4 + 6 * u**5
    x, y, z = (a + s[:, None] * (b - a)).T
    elbow = side * np.arccos((x * x + y * y - 0.325**2 - 0.275**2) / (2 * 0.325 * 0.275))
    shoulder = np.arctan2(y, x) - np.arctan2(0.275 * np.sin(elbow), 0.325 + 0.275 * np.cos(elbow))
    np.testing.assert_allclose(motion.q.T, [shoulder, elbow, z - 0.2, s - shoulder - elbow], atol=1e-10)
    assert_rates_are_exact(motion)


@pytest.mark.parametrize(("name", "start"), [("ur5e", UR_START), ("panda", PANDA_START)])
def test_the_tool_follows_a_line_and_turns_about_one_axis(name, start):
    robot, turn, shift = robots[name], np.array([0.3, -0.2, 0.5]), np.array([0.1, 0.2, -0.1])
    first = robot.pose(start, "tool")
    last = first.copy()
    last[:3, :3], last[:3, 3] = Rotation.from_rotvec(turn).as_matrix() @ first[:3, :3], first[:3, 3] + shift
    motion = plan(robot, [Waypoint(position=start), Waypoint(pose=last, duration=1)])
    found, s = poses(robot, motion), np.polyval([6, -15, 10, 0, 0, 0], motion.t)[:, None]
    np.testing.assert_allclose(found[:, :3, 3], first[:3, 3] + s * shift, atol=1e-11)
    np.testing.assert_allclose(
        Rotation.from_matrix(found[:, :3, :3] @ first[:3, :3].T).as_rotvec(), s * turn, atol=1e-10
    )
    assert_rates_are_exact(motion)


@pytest.mark.parametrize("sweep", [1.0, 5.0, -4.0])
def test_an_arc_of_a_planar_arm_cruises_on_its_circle(sweep):
    centre, radius, speed = np.array([1.0, 0.2, 0]), 0.3, 0.6

    def at(angle):
        return centre + radius * np.array([math.cos(angle), math.sin(angle), 0])

    points = [Waypoint(at(0)), Waypoint(at(sweep), via=at(sweep / 3), max_tool_speed=speed)]
    motion = plan(two_link, points, near=[0, 1], profile="trapezoidal", ramp=0.1)
    places, rates = poses(two_link, motion)[:, :3, 3] - centre, tool_rates(two_link, motion)
    np.testing.assert_allclose(np.linalg.norm(places, axis=1), radius, atol=1e-11)
    assert np.unwrap(np.arctan2(places[:, 1], places[:, 0]))[-1] == pytest.approx(sweep)
    assert motion.duration == pytest.approx(abs(sweep) * radius / speed / 0.9)
    cruise = slice(len(motion) // 8, -len(motion) // 8)
    np.testing.assert_allclose(rates["max_tool_speed"][cruise], speed, rtol=1e-8)
    np.testing.assert_allclose(rates["max_tool_acceleration"][cruise], speed**2 / radius, rtol=1e-8)


@pytest.mark.parametrize(
    ("limits", "seconds"),
    [
        ((1, 4, 40), 1 + 1 / 4 + 4 / 40),  # L / V + V / A + A / J
        ((0.25, 4, 16), 4 + 2 * math.sqrt(0.25 / 16)),  # the acceleration is not reached
        ((9, 4, 40), 4 / 40 + math.sqrt(0.01 + 4 / 4)),  # nor the speed
        ((9, 40, 32), 1.0),  # nor either: (32 L / J)^⅓
        ((math.inf, math.inf, 32), 1.0),
    ],
)
def test_an_s_curve_takes_the_least_time(limits, seconds):
    named = dict(zip(("max_velocity", "max_acceleration", "max_jerk"), limits, strict=True))
    motion = tq.motions.waypoints([[0], [1]], profile="s-curve", **named)
    assert motion.duration == pytest.approx(seconds)
    assert motion.q[-1, 0] == pytest.approx(1)
    jerk = np.abs(np.diff(motion.a[:, 0]) / np.diff(motion.t)).max()
    assert jerk == pytest.approx(limits[2])
    assert np.abs(motion.v).max() <= limits[0] + 1e-9 and np.abs(motion.a).max() <= limits[1] + 1e-9
    assert_rates_are_exact(motion)


@pytest.mark.parametrize(
    ("name", "start", "profile"),
    [("ur5e", UR_START, "quintic"), ("ur5e", UR_START, "trapezoidal"), ("panda", PANDA_START, "s-curve")],
)
def test_blends_keep_the_limits_and_leave_the_path_only_near_waypoints(name, start, profile):
    robot, rng = robots[name], np.random.default_rng(len(name + profile))
    first = robot.pose(start, "tool")
    corners = first[:3, 3] + np.vstack([np.zeros(3), rng.uniform(-0.12, 0.12, (3, 3)), np.zeros(3)])
    rpy = Rotation.from_matrix(first[:3, :3]).as_euler("xyz")
    turned = [Waypoint(x, rpy + rng.uniform(-0.2, 0.2, 3)) for x in corners[1:-1]]
    points = [Waypoint(position=start), *turned, Waypoint(pose=first)]
    jerk = {} if profile == "trapezoidal" else {"max_tool_jerk": 50.0}
    motion = plan(robot, points, blend=0.03, profile=profile, max_velocity=1.2, **LIMITS, **jerk)
    rates, places = tool_rates(robot, motion), poses(robot, motion)[:, :3, 3]
    shares = [rates[key].max() / limit for key, limit in LIMITS.items()] + [np.abs(motion.v).max() / 1.2]
    if jerk:
        shares.append(np.linalg.norm(np.diff(places, 3, axis=0), axis=1).max() / motion.t[1] ** 3 / 50)
        assert_rates_are_exact(motion)
    assert 0.95 < max(shares) <= 1.001
    assert rates["max_tool_speed"][150:-150].min() > 0.005
    off = distance_to_segments(places, corners) > 1e-9
    assert off.any()
    assert np.linalg.norm(places[off, None] - corners, axis=2).min(axis=1).max() <= 0.03
    np.testing.assert_allclose(motion.q[-1], start, atol=1e-8)  # with a spare joint too


def test_joint_moves_blend_with_lines_and_keep_the_tools_speed():
    points = [
        Waypoint([0.4, -0.2, 0.05], [0, 0, 0]),
        Waypoint(offset=[0, 0, 0.05], max_tool_speed=0.2),
        Waypoint([-0.1, 0.45, 0.1], move="joint"),
        Waypoint(offset=[0, 0, -0.05]),
    ]
    motion = plan(scara, points, near=ELBOW, blend=0.02, max_tool_speed=1.0, max_tool_acceleration=5.0)
    rates = tool_rates(scara, motion)
    assert 0.95 < rates["max_tool_speed"].max() <= 1.001 and rates["max_tool_acceleration"].max() <= 5.005
    assert rates["max_tool_speed"][50:-50].min() > 0.005
    np.testing.assert_allclose(poses(scara, motion)[-1, :3], np.c_[np.eye(3), [-0.1, 0.45, 0.05]], atol=1e-9)
    assert (motion.q[:, 1] > 0).all()
    assert_rates_are_exact(motion)


def test_joint_moves_to_poses_keep_the_elbow():
    rng = np.random.default_rng(0)
    ends = rng.uniform([-2.3, 0.3, -0.2, -1], [2.3, 2.5, 0, 1], (12, 4))
    points = [Waypoint(pose=x) for x in scara.pose(ends, "tool")]
    motion = plan(scara, points, near=ends[0], move="joint", max_velocity=5, rate=200)
    assert motion.q[:, 1].min() > 0.29


def test_a_five_axis_arm_holds_its_tools_axis():
    arm = tq.load("ur5e", joints=ur5e.joint_names[:5])
    down = [math.pi, 0, 0]
    points = [Waypoint([-0.4, -0.2, 0.3], down), Waypoint([-0.3, 0.3, 0.2], duration=1)]
    found = poses(arm, motion := plan(arm, points, near=UR_START[:5]))
    np.testing.assert_allclose(found[:, :3, 2] - [0, 0, -1], 0, atol=1e-9)
    assert distance_to_segments(found[:, :3, 3], np.array([x.xyz for x in points])).max() < 1e-9
    assert_rates_are_exact(motion)


def test_a_free_orientation_spares_the_joints():
    points = [Waypoint(position=UR_START), Waypoint(offset=[0.1, 0.2, 0], duration=1)]
    held, free = (plan(ur5e, points, constrain=x) for x in (None, "point"))
    np.testing.assert_allclose(poses(ur5e, held)[:, :3, :3] - poses(ur5e, held)[0, :3, :3], 0, atol=1e-10)
    np.testing.assert_allclose(poses(ur5e, free)[:, :3, 3], poses(ur5e, held)[:, :3, 3], atol=1e-10)
    assert np.linalg.norm(free.v) < np.linalg.norm(held.v)
    assert_rates_are_exact(free)


def test_a_duration_is_shared_and_a_payload_is_held_through_its_pauses():
    points = [
        Waypoint([0.4, 0, 0.1]),
        Waypoint(offset=[0, 0.04, 0], pause=0.1, payload=(2.0, [0, 0, -0.1])),
        Waypoint(offset=[0, 0.16, 0], pause=0.1, payload=0),
        Waypoint(offset=[0, 0, 0.05], duration=0.2),
    ]
    motion = plan(scara, points, near=ELBOW, duration=1)
    assert len(motion) == 1001
    assert motion.t[motion.payload[:, 0] == 2][[0, -1]] == pytest.approx([0.2, 0.799])  # times as √length
    np.testing.assert_allclose(scara.torques_along(motion)[[100, 250, 750], 2], 9.81 * np.array([1, 3, 3]))


A = Waypoint([0.4, 0, 0.1], [0, 0, 0])
B = [0.4, 0.2, 0.1]
SLOW = {"max_tool_speed": 1.0, "max_tool_angular_speed": 1.0}


@pytest.mark.parametrize(
    ("points", "options", "code", "named"),
    [
        ([A, Waypoint([0.7, 0, 0.1])], SLOW, "out-of-reach", ["[1]", "(0.7, 0, 0.1)", "'tool'", "100 mm"]),
        ([Waypoint([0.4, 0, 0.25])], SLOW, "out-of-reach", ["[0]", "50 mm", "'z'"]),
        ([A, Waypoint(B, [0.1, 0, 0])], SLOW, "unreachable-orientation", ["[1]"]),
        ([A, Waypoint([-0.3, 0.2, 0.1])], SLOW, "past-limit", ["[1]", "%", "'elbow'", "150°"]),
        ([A, Waypoint([0.6, 0, 0.1])], SLOW, "singular-path", ["[1]"]),
        ([A, Waypoint(B, via=[0.62, 0.1, 0.1])], SLOW, "singular-path", ["[1]"]),
        ([A, Waypoint(position=[1, -1.5, 0, 0], move="line")], SLOW, "other-branch", ["[1]"]),
        ([A, Waypoint([-0.3, -0.3, 0.1], move="joint")], SLOW, "other-branch", ["[1]"]),
        ([A, Waypoint(B, via=[0.4, 0.1, 0.1])], SLOW, "flat-arc", ["[1]"]),
        ([A, Waypoint(B, move="arc")], SLOW, "bad-input", ["[1]", "via"]),
        ([A, Waypoint(B)], {}, "no-speed", ["[1]"]),
        ([A, Waypoint(rpy=[0, 0, 1])], {"max_tool_speed": 1}, "no-speed", ["[1]"]),
        ([A, Waypoint(B, duration=0.25)], SLOW, "too-fast", ["[1]", "1.5", "max_tool_speed"]),
        ([A, Waypoint(B)], SLOW | {"duration": 0.3}, ANY, ["0.375 s", "0.3 s"]),
        ([A, Waypoint(B, pause=2)], {"duration": 1}, "conflicting-durations", ["2 s"]),
        ([A, Waypoint(B, blend=0.01)], SLOW, "bad-blend", ["[1]"]),
        ([A, Waypoint(B)], {"max_tool_jerk": 9, "profile": "trapezoidal"}, ANY, ["[1]", "s-curve"]),
        ([A, Waypoint(B, position=[0] * 4)], SLOW, "ambiguous", ["[1]", "position", "xyz"]),
        ([A, Waypoint([math.nan, 0, 0])], SLOW, "bad-number", ["[1]", "xyz"]),
        ([A, Waypoint(B)], {"max_tool_sped": 1}, "unknown-name", ["'max_tool_speed'"]),
        ([A, Waypoint(B)], {"frame": "base"}, "unknown-name", ["'base'"]),
        ([A, B], SLOW, "bad-input", ["Waypoint"]),
        ([], SLOW, ANY, []),
    ],
)
def test_faults_name_the_waypoint(points, options, code, named):
    with refused(code, *named):
        plan(scara, points, near=ELBOW, **options)


def test_a_line_through_the_wrists_singularity_is_refused():
    start, end = (ur5e.pose([*UR_START[:4], x, 0], "tool") for x in (0.3, -0.3))
    with refused("singular-path", "[1]") as caught:
        plan(ur5e, [Waypoint(pose=start), Waypoint(pose=end, duration=1)], near=[*UR_START[:4], 0.3, 0])
    assert re.search(r"\b[45]\d%", str(caught.value))


def test_a_delta_follows_a_line():
    delta, ends = tq.load("delta"), np.array([[-0.15, 0, -0.75], [0.15, 0.1, -0.7]])
    motion = plan(delta, [Waypoint(position=[0.3, 0.3, 0.3]), *map(Waypoint, ends)], duration=1)
    places = poses(delta, motion)[:, :3, 3]
    assert distance_to_segments(places, np.vstack([places[0], ends])).max() < 1e-9
    assert_rates_are_exact(motion)


def test_a_spare_joint_makes_way_for_one_near_its_limit():
    start = [2.75, *PANDA_START[1:]]
    end = panda.pose([2.85, start[1], 0.5, *start[3:]], "tool")
    motion = plan(panda, [Waypoint(position=start), Waypoint(pose=end, duration=1)])
    assert motion.q[:, 0].max() < panda.limits.upper[0]
    assert_rates_are_exact(motion)


def test_a_floating_base_rests_at_the_origin():
    points = [Waypoint([0.4, 0, 0.1]), Waypoint(B, duration=0.5)]
    fixed, free = (plan(x, points, near=ELBOW) for x in (scara, tq.load("scara", floating=True)))
    np.testing.assert_allclose(free.q, fixed.q, atol=1e-9)


@pytest.mark.parametrize("lead", [0.002, -0.02])
@pytest.mark.parametrize("move", ["line", "joint"])
def test_a_helical_joint_lifts_the_tool_by_many_turns(lead, move, tmp_path):
    robot, ends = screw_arm(tmp_path, lead, overhang=0.05), np.array([[0.45, 0, 0.03], [0.4, 0.2, 0.13]])
    points = [Waypoint(ends[0], [0, 0, 0]), Waypoint(ends[1], move=move, duration=2)]
    found = poses(robot, motion := plan(robot, points, near=ELBOW))
    np.testing.assert_allclose(motion.q[[0, -1], 2], math.tau * ends[:, 2] / lead, rtol=1e-6)
    np.testing.assert_allclose(found[-1, :3], np.c_[np.eye(3), ends[1]], atol=1e-8)
    assert_rates_are_exact(motion)
    if move == "line":
        assert distance_to_segments(found[:, :3, 3], ends).max() < 1e-8
        np.testing.assert_allclose(found[:, :3, :3] - np.eye(3), 0, atol=1e-8)
        with refused("singular-path", "waypoints[1]"):
            plan(robot, [points[0], Waypoint([0.65, 0, 0.1], duration=2)], near=ELBOW)


def test_a_screw_alone_is_a_linear_axis(tmp_path):
    screw_arm(tmp_path, 0.01, ", lower = 0, upper = 100")
    robot = tq.load(tmp_path / "screw.toml", joints=["screw"])
    motion = plan(robot, [Waypoint(position=[1]), Waypoint(offset=[0, 0, 0.1], max_tool_speed=0.1)])
    assert (motion.q[-1, 0], motion.duration) == pytest.approx((1 + 10 * math.tau, 1.875))
    with refused("out-of-reach", "'screw'"):
        plan(robot, [Waypoint(position=[1]), Waypoint(offset=[0, 0, 0.2], max_tool_speed=0.1)])
