"""The fastest timing, against closed forms, toppra, and the checks of `size`."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.spatial import KDTree
from support.diagnostics import refused, warned
from support.robots import example_urdf
from support.toppra_peer import largest_share, random_path, toppra_timing, without_friction

import torqline as tq
from torqline.motions import fastest, nearest_limits

CYCLE = Path(__file__).parents[3] / "examples/scara_cycle.toml"
STROKE = tq.motions.waypoints([[0.0], [1.0]], 2)
SLIDER = """format = 1
gravity = [0, 0, 0]
[links.ground]
[links.slide]
mass = 2
com = [0, 0, 0]
inertia = [0.1, 0.1, 0.1]
[joints.x]
type = "prismatic"
parent = "ground"
child = "slide"
axis = [1, 0, 0]
"""
GEARED = """format = 1
extends = "two-link"
[motors.servo]
rotor_inertia = 4.5e-5
peak_torque = 1.2
continuous_torque = 0.35
max_speed = "5500 rpm"
torque_constant = 0.075
resistance = 0.9
voltage = 36
[gears.wave]
efficiency = 0.75
peak_torque = 70
[drives]
joint1 = { ratio = 100, motor = "servo", gear = "wave", viscous = 2e-4, coulomb = 0.02 }
joint2 = { ratio = 50, motor = "servo", gear = "wave", power_law = 3e-3, power_exponent = 0.5 }
"""
SWING = tq.motions.waypoints([[-1, 0.5], [1.5, -1], [0.5, 1]], [1.3337, 0.9], pauses=[0, 0.2])


def loaded(folder, text):
    (folder / "robot.toml").write_text(text)
    return tq.load(folder / "robot.toml")


def off_path(motion, original):
    """The largest distance of either from the other's rows, less half a step."""
    pairs = (motion.q, original.q), (original.q, motion.q)
    return max(
        KDTree(y).query(x)[0].max() - np.linalg.norm(np.diff(y, axis=0), axis=1).max() / 2 for x, y in pairs
    )


def assert_exact_rates(motion):
    h = np.diff(motion.t)[:, None]
    assert_allclose(
        np.diff(motion.q, axis=0) / h, (motion.v[1:] + motion.v[:-1]) / 2, atol=h[0, 0] * abs(motion.a).max()
    )
    assert_allclose(
        np.cumsum(motion.a[:-1] * h, axis=0), motion.v[1:], atol=8 * h[0, 0] * abs(motion.a).max()
    )


def against_drag(push, brake, drag, mass=2.0):
    """The time for 1 m by m a = push − drag v, and then m a = −brake − drag v."""

    def phases(peak):
        times = mass / drag * np.array([-math.log1p(-drag * peak / push), math.log1p(drag * peak / brake)])
        return times.sum(), (push * times[0] - brake * times[1]) / drag

    return phases(brentq(lambda peak: phases(peak)[1] - 1, 1e-6, push / drag * (1 - 1e-15)))[0]


@pytest.mark.parametrize(
    ("limits", "seconds"),
    [
        ("effort_limit = 8\nvelocity_limit = 9", 1.0),
        ("effort_limit = 8\nvelocity_limit = 1", 1.25),
        ("acceleration_limit = 4\ndeceleration_limit = 1\nvelocity_limit = 9", math.sqrt(2.5)),
        ("effort_limit = 8\nvelocity_limit = 9\nviscous = 4\ncoulomb = 2", against_drag(6, 10, 4)),
        (
            # F = (U − v / k_n) k_M / R, which is a push against a drag.
            "velocity_limit = 9\n[drives.x]\nratio = 1\nmotor = { torque_constant = 3, resistance = 2, voltage = 6 }",
            against_drag(9, 9, 4.5),
        ),
        (
            # The gear takes a fifth while driving, and helps by a quarter while braking.
            "velocity_limit = 9\n[drives.x]\nratio = 10\nmotor = { peak_torque = 1 }\ngear = { efficiency = 0.8 }",
            math.sqrt(2 * (1 / 4 + 1 / 6.25)),
        ),
    ],
)
def test_a_slider_takes_the_time_of_the_closed_form(tmp_path, limits, seconds):
    motion = fastest(loaded(tmp_path, SLIDER + limits), STROKE)
    assert seconds <= motion.duration <= 1.003 * seconds
    assert_allclose(motion.q[[0, -1], 0], [0, 1], atol=1e-12)
    assert not motion.v[[0, -1]].any()


def test_each_span_names_its_limit(tmp_path):
    robot = loaded(tmp_path, SLIDER + "effort_limit = 8\nvelocity_limit = 1")
    spans = [x for x in nearest_limits(robot, fastest(robot, STROKE)) if x.usage > 0.99]
    assert [(x.part, x.limit) for x in spans] == [("x", f"joint_{x}") for x in ("torque", "speed", "torque")]
    assert_allclose([x.end for x in spans], [0.25, 1.0, 1.25], atol=0.005)


@pytest.mark.filterwarnings("ignore:.*joint travel")  # a spline overshoots its poses
@pytest.mark.parametrize("urdf", ["ur5", "xarm7", "z1"])
def test_toppra_takes_as_long_and_a_finer_grid_finds_no_excess(tmp_path, urdf):
    pytest.importorskip("toppra")
    robot, model = without_friction(example_urdf(urdf), tmp_path)
    for seed in range(2):
        poses, motion = random_path(robot, seed)
        ours = fastest(robot, motion)
        assert ours.duration == pytest.approx(toppra_timing(model, poses, 1001)[0][-1], rel=0.01)
        assert off_path(ours, motion) < 1e-5
    fine = fastest(robot, motion, rate=10_000)
    assert fine.duration == pytest.approx(ours.duration, rel=1e-3)
    assert 0.995 < largest_share(model, fine.q, fine.v, fine.a) < 1.001


def test_with_friction_and_voltage_some_limit_binds_almost_everywhere(tmp_path):
    robot = loaded(tmp_path, GEARED)
    motion = fastest(robot, SWING, safety_factor=1.1)
    assert_exact_rates(motion)
    assert off_path(motion, SWING) < 1e-5
    assert np.linalg.norm(motion.v[np.linalg.norm(motion.q - [1.5, -1], axis=1).argmin()]) < 0.05
    assert motion.t[-1] - motion.t[motion.v.any(axis=1)][-1] == pytest.approx(0.2, abs=0.002)
    spans = nearest_limits(robot, motion, safety_factor=1.1)
    assert {"voltage", "motor_peak_torque"} <= {x.limit for x in spans if x.usage > 0.99}
    assert sum(x.end - x.start for x in spans if x.usage > 0.99) > 0.98 * (motion.duration - 0.2)
    sizing = tq.size(robot, motion, safety_factor=1.1)
    failed = {
        x.name for drive in sizing.drives.values() for x in drive.checks.values() if x.verdict == "fail"
    }
    assert failed == {"motor_rms_torque"}

    cool = fastest(robot, SWING, continuous=True, safety_factor=1.1)
    sizing = tq.size(robot, cool, safety_factor=1.1)
    assert sizing.verdict == "pass"
    assert sizing.drives["joint1"].checks["motor_rms_torque"].usage > 0.995
    with refused("no-timing", "joint1", "RMS"):
        fastest(robot.with_payload("tool", 1.0), SWING, continuous=True)


def test_an_output_bearing_bounds_the_timing_only_where_it_binds(tmp_path):
    limited = 'format = 1\nextends = "scara"\n[drives.elbow]\nratio = 50\ngear.tilting_moment = 36'
    robot = loaded(tmp_path, limited)
    motion = fastest(robot, tq.read_log(CYCLE, robot), safety_factor=1.2)
    sizing = tq.size(robot, motion, safety_factor=1.2)
    assert sizing.verdict == "pass"
    assert sizing.drives["elbow"].checks["gear_tilting_moment"].usage > 0.99
    spans = [x for x in nearest_limits(robot, motion, safety_factor=1.2) if x.usage > 0.99]
    assert "gear_tilting_moment" in {x.limit for x in spans}
    assert sum(x.end - x.start for x in spans) > 0.95 * (motion.duration - 0.1)


def test_a_continuous_timing_has_the_voltage_of_the_settled_winding(tmp_path):
    text = GEARED.replace("voltage = 36", "voltage = 24\nthermal_resistance = 2")
    robot = loaded(tmp_path, text.replace("continuous_torque = 0.35", "continuous_torque = 0.8"))
    sizing = tq.size(robot, fastest(robot, SWING, continuous=True))
    assert (sizing.verdict, sizing.binding.name) == ("pass", "voltage")
    assert sizing.binding.usage > 0.98


def test_a_cycle_that_stays_cool_by_lingering_is_not_refused(tmp_path):
    robot = loaded(tmp_path, GEARED.replace("continuous_torque = 0.35", "continuous_torque = 0.12"))
    down = -np.pi / 2
    poses = [[down, 0], [down + 0.01, 0], [0.4, 0], [-0.4, 0], [0.4, 0], [down, 0]]
    motion = tq.motions.waypoints(poses, [25, 2, 1.5, 1.5, 2], rate=50)
    assert tq.size(robot, motion).verdict != "fail"  # with no time constant, so long a cycle cannot pass
    timed = fastest(robot, motion, continuous=True, rate=50)
    assert timed.duration < motion.duration
    sizing = tq.size(robot, timed)
    assert 0.99 < sizing.drives["joint1"].checks["motor_rms_torque"].usage <= 1


def test_motions_load_without_sizing():
    code = "import sys, torqline.motions; print([x for x in sys.modules if '.sizing' in x])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_jerk_limit_turns_steps_into_ramps(tmp_path):
    robot = loaded(tmp_path, SLIDER + "acceleration_limit = 4\nvelocity_limit = 1\njerk_limit = 80")
    motion = fastest(robot, tq.motions.waypoints([[0.0], [1.0], [0.0]], 2, pauses=[0.1, 0]))
    assert tq.size(robot, motion).verdict == "pass"
    assert_exact_rates(motion)
    assert motion.q.max() == pytest.approx(1, abs=1e-12)
    assert 2 * 1.3 + 0.1 <= motion.duration < 1.02 * 2.7  # 1.3 s is the S-curve's


def test_a_cycle_keeps_its_pauses_and_its_payload():
    robot = tq.load("scara")
    cycle = tq.read_log(CYCLE, robot)
    motion = fastest(robot, cycle)
    assert motion.duration < 0.9 * cycle.duration
    assert off_path(motion, cycle) < 1e-5
    resting = ~(motion.v.any(axis=1) | motion.a.any(axis=1))
    assert resting.sum() * motion.t[1] == pytest.approx(0.1, abs=0.004)
    assert nearest_limits(robot, motion)[0].end == pytest.approx(0.05, abs=0.002)
    tool = robot.pose(motion.q, "tool")[:, 1, 3]
    assert (motion.payload[np.gradient(tool) > 1e-6, 0] == 2).all()
    assert not motion.payload[np.gradient(tool) < -1e-6].any()
    assert tq.size(robot, motion).binding.usage == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize(
    "motion",
    [
        tq.motions.waypoints([[0], [1], [0.5]], [1.0137, 0.7], profile="trapezoidal", rate=100),
        tq.motions.sinusoids(0.5, 0.37, 1 / 0.37 * 2 / 3, phase=-np.pi / 2, rate=20),
    ],
)
def test_a_reversal_between_rows_is_a_stop(tmp_path, motion):
    legs = np.array([1.0, 1 - (motion.q[-1, 0] - motion.q[0, 0])])
    timed = fastest(loaded(tmp_path, SLIDER + "effort_limit = 8\nvelocity_limit = 9"), motion)
    assert timed.duration == pytest.approx(np.sqrt(legs).sum(), rel=0.003)


def test_a_noisy_log_is_timed_as_its_plan_is(tmp_path):
    robot = loaded(tmp_path, GEARED)
    plan = tq.motions.waypoints([[-1, 0.5], [1.5, -1]], 2, pauses=[0.3, 0.3])
    noisy = plan.q + np.random.default_rng(0).normal(0, 2e-5, plan.q.shape)
    header = "time,joint1.position,joint2.position"
    np.savetxt(tmp_path / "log.csv", np.c_[plan.t, noisy], delimiter=",", header=header, comments="")
    timed = fastest(robot, tq.read_log(tmp_path / "log.csv", robot))
    assert timed.duration == pytest.approx(fastest(robot, plan).duration, rel=0.08)


def test_what_is_unknown_or_impossible_is_said(tmp_path):
    with warned("no-limit", "torque"), refused("no-limit", "effort_limit"):
        fastest(loaded(tmp_path, SLIDER + "velocity_limit = 1"), STROKE)
    with warned("no-limit", "speed"):
        fastest(loaded(tmp_path, SLIDER + "effort_limit = 8"), STROKE)
    robot = loaded(tmp_path, SLIDER + "effort_limit = 8\nvelocity_limit = 1")
    gappy = tq.Trajectory(STROKE.t, STROKE.q, STROKE.v, STROKE.a, gaps=[500])
    for error, arguments, options in [
        (["no-timing", "19.62"], (robot.with_gravity([-9.81, 0, 0]), STROKE), {}),
        (["no-limit", "continuous_torque"], (robot, STROKE), {"continuous": True}),
        (["no-motion"], (robot, tq.motions.waypoints([[1.0], [1.0]], 1)), {}),
        (["gap"], (robot, gappy), {}),
        (["bad-input", 2], (robot, SWING), {}),
        (
            ["bad-input", "wrench"],
            (robot, STROKE),
            {"wrenches": [tq.Wrench("slide", np.ones((len(STROKE), 3)))]},
        ),
        (["unsupported"], (tq.load("space-arm"), STROKE), {}),
    ]:
        with refused(*error):
            fastest(*arguments, **options)


@pytest.mark.parametrize("rate", [125, 1000])
def test_steps_in_the_acceleration_of_a_light_joint_agree_with_its_speed(rate):
    robot = tq.load("ur5e")
    quick = tq.motions.fastest(robot, np.outer([0, 1], np.eye(6)[5]), rate=rate)
    assert tq.size(robot, quick).verdict == "pass"
