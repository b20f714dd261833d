"""Sizing against published examples and closed forms."""

import math

import numpy as np
import pytest
from support.diagnostics import warned
from support.drives import RPM, phases

import torqline as tq

G = 9.81

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(identity matrix|more than one drive|not the rate of its velocity)"
)


@pytest.fixture
def robot_from(tmp_path):
    def load(text):
        path = tmp_path / "robot.toml"
        path.write_text("format = 1\n" + text)
        return tq.load(path)

    return load


@pytest.fixture
def turntable(robot_from):
    """A 10 kg disc on a vertical axis. `more` goes on in the joint's table."""

    def load(inertia, more=""):
        return robot_from(
            f"[links.disc]\nmass = 10\ncom = [0, 0, 0.1]\ninertia = [{inertia}, {inertia}, {inertia}]\n"
            '[joints.axis]\ntype = "continuous"\nparent = "base"\nchild = "disc"\naxis = [0, 0, 1]\n' + more
        )

    return load


@pytest.fixture
def two_link(robot_from):
    return lambda more: robot_from('extends = "two-link"\n' + more)


def standing(q):
    return tq.Trajectory([0, 1], [q, q], np.zeros((2, len(q))), np.zeros((2, len(q))))


def test_harmonic_drives_fha_25c_50_example(turntable):
    robot = turntable(1.3, f"coulomb = 5\n[drives.axis]\nratio = 50\nmotor.rotor_inertia = {0.86 / 50**2}")
    speed = 40 * RPM
    motion = phases((0.1, 0, speed / 0.1), (0.1, speed, 0), (0.1, speed, -speed / 0.1), (1.0, 0, 0))
    sizing = tq.size(robot, motion)
    joint = sizing.joints["axis"]
    assert np.interp([0.05, 0.15, 0.25, 1], sizing.t, sizing.torque[:, 0]) == pytest.approx(
        [95.5, 5, -85.5, 0], abs=0.05
    )
    # The manual prints 35. From its rounded 95, 5 and −85 N·m the formula gives 35.4; unrounded, 35.57.
    surge = 2.16 * speed / 0.1
    assert joint.rms_torque == pytest.approx(math.sqrt(((surge + 5) ** 2 + 25 + (surge - 5) ** 2) / 13))
    assert joint.rms_torque == pytest.approx(35.4, rel=0.005)
    assert round(joint.mean_speed / RPM) == 6
    assert sizing.drives["axis"].rms_torque == pytest.approx(joint.rms_torque / 50)


GEAR = (
    '[drives.axis]\nratio = 120\ngear = { rated_torque = 294, rated_speed = "2000 rpm", rated_life = 7000 }'
)


def gear_life_example():
    """Its speed steps from phase to phase, which no machine can do. So it can fail, but never pass."""
    motion = phases((0.3, 7 * RPM, 0), (3, 14 * RPM, 0), (0.4, 7 * RPM, 0), (0.2, 0, 0))
    load = np.select([motion.t < 0.3, motion.t < 3.3, motion.t < 3.7], [400, 320, 200])
    return motion, [tq.Wrench("disc", moment=np.outer(load, [0, 0, -1]))]


def test_cubic_mean_torque_and_gear_life(turntable):
    motion, wrenches = gear_life_example()
    sizing = tq.size(turntable(1, GEAR), motion, wrenches=wrenches)
    drive = sizing.drives["axis"]
    assert sizing.joints["axis"].cubic_mean_torque == pytest.approx(319.74, abs=0.005)
    assert drive.gear_mean_torque == pytest.approx(319.74, abs=0.005)
    assert drive.mean_speed / RPM == pytest.approx(1443, abs=0.5)
    assert drive.gear_life == pytest.approx(7542, abs=0.5)
    assert sizing.verdict == "not checked"


@pytest.mark.parametrize(
    ("life", "factor", "verdict"), [(7500, 1, "pass"), (7600, 1, "fail"), (940, 2, "pass"), (945, 2, "fail")]
)
def test_the_life_asked_for(turntable, life, factor, verdict):
    motion, wrenches = gear_life_example()
    sizing = tq.size(turntable(1, GEAR), motion, wrenches=wrenches, life=life, safety_factor=factor)
    assert (sizing.binding.verdict, sizing.binding.name) == (verdict, "gear_life")


def test_an_l50_life_counts_as_a_fifth(turntable):
    motion, wrenches = gear_life_example()
    robot = turntable(1, GEAR.replace("rated_life = 7000", "rated_life_l50 = 35000"))
    assert tq.size(robot, motion, wrenches=wrenches).drives["axis"].gear_life == pytest.approx(7542, abs=0.5)


def test_the_life_exponent_weights_the_mean_torque_too(turntable):
    """Miner's rule: each phase uses up its turns over the turns that the gear lasts at that torque."""
    motion, wrenches = gear_life_example()
    robot = turntable(1, GEAR.replace(" }", f", life_exponent = {10 / 3} }}"))
    turns = 120 * np.array([0.3 * 7, 3 * 14, 0.4 * 7])
    damage = turns @ (np.array([400, 320, 200]) / 294) ** (10 / 3) / (7000 * 2000)
    assert tq.size(robot, motion, wrenches=wrenches).drives["axis"].gear_life == pytest.approx(3.9 / damage)


def test_power_and_energy_of_a_spin_up_and_down(turntable):
    joint = tq.size(turntable(2), phases((2, 0, 3), (1, 6, -6))).joints["axis"]
    assert (joint.energy, joint.braking_energy) == pytest.approx((36, 36))  # ½ J ω²
    assert (joint.peak_power, joint.peak_braking_power) == pytest.approx((36, 72))
    assert (joint.peak_speed, joint.mean_speed, joint.peak_acceleration) == pytest.approx((6, 3, 6))
    assert joint.holding_torque == pytest.approx(0, abs=1e-12)
    assert (joint.axial_force, joint.radial_force) == pytest.approx((10 * G, 0), abs=1e-9)


def test_holding_torques_and_bearing_loads(two_link):
    upright = tq.size(two_link(""), standing([0, 0]))
    assert [x.holding_torque for x in upright.joints.values()] == pytest.approx([2 * G, G / 2])
    assert [x.radial_force for x in upright.joints.values()] == pytest.approx([2 * G, G])
    assert (upright.mount_force, upright.mount_moment) == pytest.approx((2 * G, 2 * G))
    flat = tq.size(two_link("").with_gravity([0, 0, -G]), standing([0, 0]))
    assert [x.tilting_moment for x in flat.joints.values()] == pytest.approx([2 * G, G / 2])
    assert [x.axial_force for x in flat.joints.values()] == pytest.approx([2 * G, G])


@pytest.mark.parametrize("ratio", [10, -10])
def test_efficiency_raises_the_torque_when_driving_and_lowers_it_when_driven(turntable, ratio):
    parts = "motor.rotor_inertia = 0.001\ngear = { inertia = 0.0005, efficiency = 0.8 }"
    drive = f"[drives.axis]\nratio = {ratio}\n{parts}"
    sizing = tq.size(turntable(2, drive), phases((1, 0, 3), (1, 3, -3)))
    drive, rotor = sizing.drives["axis"], 0.0015 * 30
    expected = np.sign(ratio) * np.array([0.6 / 0.8 + rotor, -0.6 * 0.8 - rotor])
    assert drive.torque[[5, -5]] == pytest.approx(expected)
    assert drive.gear_peak_torque == pytest.approx(6)
    assert sizing.joints["axis"].peak_torque == pytest.approx((2 + 0.15) * 3)
    assert drive.inertia_ratio == pytest.approx((2 / 100 + 0.0005) / 0.001)


MOTOR = """viscous = 1
[drives.axis]
ratio = 10
[drives.axis.motor]
torque_constant = 0.1
resistance = 0.5
thermal_resistance = 2
"""


def test_voltage_current_and_temperature(turntable):
    drive = tq.size(turntable(2, MOTOR), phases((1, 5, 0)), ambient=40).drives["axis"]
    assert (drive.peak_current, drive.rms_current) == pytest.approx((5, 5))  # 5 N·m over 10, over 0.1
    hot_resistance = 0.5 * (1 + 0.0039 * (drive.temperature - 25))
    assert drive.voltage == pytest.approx(0.1 * 50 + hot_resistance * 5)
    assert drive.temperature == pytest.approx(40 + 2 * 5**2 * hot_resistance)


def test_a_winding_that_never_settles_fails_though_no_limit_is_stated(turntable):
    sizing = tq.size(turntable(2, MOTOR), phases((1, 20, 0)))
    assert (sizing.drives["axis"].temperature, sizing.drives["axis"].voltage) == (math.inf, math.inf)
    assert (sizing.verdict, sizing.binding.name) == ("fail", "temperature_rise")


@pytest.mark.parametrize(("more", "ambient", "hot"), [("max_temperature = 125", 40, 125), ("", 75, 75)])
def test_without_a_thermal_resistance_the_winding_is_as_hot_as_it_may_be(turntable, more, ambient, hot):
    robot = turntable(2, MOTOR.replace("thermal_resistance = 2", more))
    drive = tq.size(robot, phases((1, 5, 0)), ambient=ambient).drives["axis"]
    assert drive.voltage == pytest.approx(0.1 * 50 + 0.5 * (1 + 0.0039 * (hot - 25)) * 5)


def test_a_motor_that_brakes_needs_most_voltage_when_cold(turntable):
    pushed = [tq.Wrench("disc", moment=[0, 0, 10])]  # 5 N·m more than friction takes
    drive = tq.size(turntable(2, MOTOR), phases((1, 5, 0)), wrenches=pushed).drives["axis"]
    assert drive.temperature > 50 and drive.voltage == pytest.approx(0.1 * 50 - 0.5 * 5)


def test_the_sign_of_a_torque_constant_changes_nothing(turntable):
    motion = phases((1, 0, 3), (1, 3, -3))
    usual, negative = (tq.size(turntable(2, x), motion) for x in (MOTOR, MOTOR.replace("= 0.1", "= -0.1")))
    for name in ("peak_current", "rms_current", "voltage", "temperature"):
        assert getattr(negative.drives["axis"], name) == getattr(usual.drives["axis"], name) > 0


@pytest.mark.parametrize(
    ("check", "key", "demand"),
    [
        ("motor_peak_torque", "peak_torque", 0.5),
        ("motor_rms_torque", "continuous_torque", 0.5),
        ("motor_speed", "max_speed", 50),
        ("voltage", "voltage", 5 + 2.5 / (1 - 0.0039 * 25)),
        ("temperature_rise", "max_temperature", 25 + 25 / (1 - 0.0039 * 25)),
        ("inertia_ratio", "rotor_inertia = 0.001\nmax_inertia_ratio", 20),
        ("gear_peak_torque", "[drives.axis.gear]\npeak_torque", 5),
        ("gear_mean_torque", "[drives.axis.gear]\naverage_torque", 5),
        ("gear_speed", "[drives.axis.gear]\nmax_speed", 50),
        ("gear_mean_speed", "[drives.axis.gear]\nmax_average_speed", 50),
    ],
)
def test_each_limit_binds_where_it_should(turntable, check, key, demand):
    for margin, verdict in ((1.001, "pass"), (0.999, "fail")):
        sizing = tq.size(turntable(2, f"{MOTOR}{key} = {margin * demand}"), phases((1, 5, 0)))
        assert (sizing.verdict, sizing.joints["axis"].verdict, sizing.binding.name) == (
            verdict,
            verdict,
            check,
        )


def test_the_safety_factor_acts_on_every_check_as_a_larger_load_would(turntable):
    motion = phases((1, 5, 0))
    factored = tq.size(turntable(2, MOTOR), motion, safety_factor=1.5)
    loaded = tq.size(turntable(2, MOTOR.replace("viscous = 1", "viscous = 1.5")), motion)
    assert [x.demand for x in factored.checks] == pytest.approx([x.demand for x in loaded.checks])


def test_coupled_motors_follow_the_transmission_matrix(two_link):
    matrix = np.array([[45.0, 0], [32, 32]])
    robot = two_link(f"[transmission]\nmatrix = {matrix.tolist()}")
    sizing = tq.size(robot, tq.motions.sinusoids([0.5, 0.3], [0.5, 0.8], 2.0, rate=100))
    torques, speeds = (
        np.column_stack([getattr(x, name) for x in sizing.drives.values()]) for name in ("torque", "speed")
    )
    np.testing.assert_allclose(torques @ matrix, sizing.torque, atol=1e-10)
    np.testing.assert_allclose(speeds, sizing.speed @ matrix.T, atol=1e-10)


def test_two_motors_on_a_joint_share_its_load(turntable):
    drives = "".join(f'[drives.{x}]\njoint = "axis"\nratio = 10\nmotor.rotor_inertia = 0.001\n' for x in "ab")
    for drive in tq.size(turntable(2, drives), phases((1, 0, 3))).drives.values():
        assert (drive.gear_peak_torque, drive.inertia_ratio) == pytest.approx((3, 10))


@pytest.mark.parametrize("multiplier", [2, -0.5])
def test_a_drive_on_a_mimic_joint_turns_with_that_joint(turntable, multiplier):
    follower = (
        '[links.wheel]\nmass = 1\ninertia = [3, 3, 3]\n[joints.follower]\ntype = "continuous"\nparent = "base"\n'
        f'child = "wheel"\naxis = [0, 0, 1]\nmimic = {{ joint = "axis", multiplier = {multiplier} }}\n'
        "[drives.follower]\nratio = 10"
    )
    drive = tq.size(turntable(2, follower), phases((1, 0, 3)), payload_frame="disc").drives["follower"]
    torque = (2 + 3 * multiplier**2) * 3
    assert (drive.speed[-1], drive.torque[-1]) == pytest.approx((30 * multiplier, torque / (10 * multiplier)))


def test_a_helical_joint_lifts_its_load_over_many_turns(robot_from):
    robot = robot_from(
        "links.nut = { mass = 20, inertia = [1, 1, 1] }\n"
        '[joints.screw]\ntype = "helical"\nparent = "base"\nchild = "nut"\naxis = [0, 0, 1]\nlead = 0.01\n'
        "lower = 0\nupper = 100\neffort_limit = 1\nvelocity_limit = 50"
    )
    near, far = (tq.motions.waypoints([[0], [x]], 60.0, rate=50) for x in (90, 110))
    sizing = tq.size(robot, near, workspace=True)
    assert sizing.verdict == "pass"
    assert sizing.workspace.joints["screw"].holding_torque == pytest.approx(20 * G * 0.01 / math.tau)
    assert tq.size(robot, far).binding.name == "joint_travel"
    assert tq.torques(robot, tq.motions.fastest(robot, near)).binding.usage == pytest.approx(1, abs=2e-3)


def test_a_ball_screw(robot_from):
    robot = robot_from(
        '[joints.lift]\ntype = "prismatic"\nparent = "base"\nchild = "car"\naxis = [0, 0, 1]\n'
        "[links.car]\nmass = 20\ncom = [0.1, 0, 0]\ninertia = [1, 1, 1]\n"
        f"[drives.lift]\nratio = {math.tau / 0.01}\ngear.efficiency = 0.9"
    )
    sizing = tq.size(robot, phases((1, 0.1, 0)))
    assert sizing.drives["lift"].peak_torque == pytest.approx(20 * G * 0.01 / math.tau / 0.9)
    assert sizing.drives["lift"].peak_speed / RPM == pytest.approx(600)
    assert sizing.joints["lift"].tilting_moment == pytest.approx(2 * G)


@pytest.mark.parametrize(("factor", "com"), [(1, None), (1.5, None), (1, [0.5, 0, 0])])
def test_the_largest_payload(two_link, factor, com):
    robot = two_link("[joints.joint1]\neffort_limit = 100")
    sizing = tq.size(robot, standing([0, 0]), safety_factor=factor, payload_com=com)
    exact = (100 / factor - 2 * G) / (G * (2.5 if com else 2))
    assert exact * 0.9998 < sizing.max_payload <= exact
    assert (sizing.payload_frame, sizing.max_payload_limit.part) == ("tool", "joint1")


@pytest.mark.parametrize(
    ("limits", "pace", "binds"),
    [
        ("effort_limit = 54", 3, "joint_torque"),
        ("effort_limit = 54\nvelocity_limit = 6", 2, "joint_speed"),
        ("effort_limit = 0.06", 0.1, "joint_torque"),
    ],
)
def test_how_much_faster(turntable, limits, pace, binds):
    sizing = tq.size(turntable(2, limits), phases((1, 0, 3), (1, 3, -3)))
    assert sizing.max_speedup == pytest.approx(pace, rel=2e-4)
    assert sizing.max_speedup_limit.name == binds
    assert sizing.max_payload == (math.inf if pace > 1 else None)  # on the axis, a point mass costs nothing


def test_no_pace_helps_an_arm_that_cannot_hold_itself_up(two_link):
    sizing = tq.size(two_link("[joints.joint1]\neffort_limit = 10"), standing([0, 0]))
    assert (sizing.verdict, sizing.max_speedup, sizing.max_payload) == ("fail", None, None)


def test_a_motion_planned_up_to_a_limit_passes(turntable):
    motion = tq.motions.waypoints([[0], [3]], profile="trapezoidal", max_velocity=0.7, max_acceleration=1.3)
    assert tq.size(turntable(2, "velocity_limit = 0.7\neffort_limit = 2.6"), motion).verdict == "pass"


def test_a_model_that_understates_the_measured_torque_is_doubted(two_link):
    motion = tq.Trajectory([0, 1], *np.zeros((3, 2, 2)), tau=[[2 * G, G]] * 2)
    with warned("model-below-measured", "joint2"):
        tq.size(two_link(""), motion)


def test_a_gap_counts_for_nothing(turntable):
    motion = tq.Trajectory([0, 1, 100, 101], [0, 1.5, 0, 2], [0, 3, 0, 4], [3, 3, 4, 4], gaps=[2])
    sizing = tq.size(turntable(1), motion)
    assert (sizing.duration, sizing.joints["axis"].rms_torque) == pytest.approx((2, math.sqrt(12.5)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"safety_factor": 0.5}, "safety factor"),
        ({"safety_factor": math.nan}, "safety factor"),
        ({"life": -1}, "life"),
        ({"ambient": "warm"}, "ambient"),
        ({"payload_frame": "tol"}, "tool"),
        ({"catalogue": 3}, "CSV"),
        ({"catalogue": []}, "CSV"),
        ({"catalogue": "missing.csv"}, "missing.csv"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(tq.TorqlineError, match=words):
        tq.size(tq.load("two-link"), standing([0, 0]), **options)
