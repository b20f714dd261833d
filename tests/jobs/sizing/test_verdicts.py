"""What is unknown is no pass: in the verdict, the words and the exit status."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has, warned

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore:illustrative")

SCREW = f"ratio = {math.tau / 0.01}\ngear.efficiency = 0.9\n"
GENTLE = tq.motions.waypoints([[0, 0], [0.5, 0], [0, 0]], durations=2.0, rate=200)


@pytest.fixture
def faults(cases):
    return cases / "faults"


@pytest.fixture
def gantry(faults, tmp_path):
    def write(more):
        (tmp_path / "gantry.toml").write_text((faults / "gantry.toml").read_text() + more)
        return tmp_path / "gantry.toml"

    return write


def test_a_hot_winding_needs_more_voltage_than_the_supply_has(faults):
    motion = tq.motions.waypoints([[-0.2, 0], [0.2, 0], [-0.2, 0]], durations=2.0, rate=200)
    sizing = tq.size(tq.load(faults / "hot_winding.toml"), motion)
    drive = sizing.drives["joint1"]
    assert (round(drive.voltage, 1), round(drive.temperature)) == (39.6, 139)
    assert (sizing.verdict, sizing.binding.name) == ("fail", "voltage")


def test_a_gantry_for_which_nothing_is_chosen_exits_1(faults):
    files = faults / "gantry.toml", faults / "gantry_motion.toml"
    found = torqline("size", *files, "--catalogue", "illustrative", "--json", status=1).json["diagnostics"]
    assert has(found, "no-drive-chosen", "x, z") and not has(found, "drive-mass")


def test_an_arm_whose_slide_has_no_drive_does_not_pass(cases):
    robot, pose = tq.load(cases / "robots/prismatic.urdf"), tq.Trajectory([0], *np.zeros((3, 1, 2)))
    with warned("no-drive-chosen"):
        sizing = tq.size(robot, pose, catalogue="illustrative")
    assert [drive.verdict for drive in sizing.drives.values()] == ["pass"]
    assert (sizing.verdict, sizing.max_payload, sizing.max_speedup) == ("not checked", None, None)


def test_a_slide_that_states_its_screw_gets_a_motor(gantry, faults):
    robot = gantry(f"[drives.x]\nratio = 100\n[drives.z]\n{SCREW}")
    result = torqline(
        "size", robot, faults / "gantry_motion.toml", "--catalogue", "illustrative", "--json"
    ).json
    assert (result["verdict"], result["unknowns"]) == ("pass", [])
    lift = result["drives"]["z"]
    assert lift["motor"]["name"].startswith("Example") and lift["ratio"] == pytest.approx(math.tau / 0.01)
    assert lift["gear"]["efficiency"] == 0.9


def test_a_slide_keeps_a_rated_motor_and_its_unknown_mass_is_not_counted_as_zero(gantry, faults):
    robot = gantry(
        f"[drives.x]\nratio = 100\n[drives.z]\n{SCREW}motor = {{ name = 'mine', peak_torque = 9 }}"
    )
    sizing = tq.size(tq.load(robot), faults / "gantry_motion.toml", catalogue="illustrative")
    assert (sizing.drives["z"].motor.name, sizing.drives["z"].mass) == ("mine", None)
    assert has(sizing.diagnostics, "drive-mass", " z.")


@pytest.mark.parametrize("drives", ["", "[drives.joint1]\nratio = 100\ngear.peak_torque = 99"])
def test_a_life_that_is_asked_for_and_unknown_is_no_pass(tmp_path, drives):
    text = f'format = 1\nextends = "two-link"\n[joints.joint1]\neffort_limit = 99\n{drives}'
    (tmp_path / "arm.toml").write_text(text)
    robot = tq.load(tmp_path / "arm.toml")
    assert tq.size(robot, GENTLE).verdict == "pass"
    sizing = tq.size(robot, GENTLE, life=1000)
    assert sizing.verdict == "not checked" and has(sizing.unknowns, "unchecked-limit", "life")


def test_a_gear_of_unknown_life_is_not_chosen_over_one_that_lasts(tmp_path):
    (tmp_path / "parts.csv").write_text(
        "name,ratio,mass,peak_torque,rated_torque,rated_speed (rpm),rated_life\n"
        "motor,,0.1,9,,,\nunrated,100,0.1,99,,,\nrated,100,0.2,99,50,2000,7000\n"
    )
    for life, gear in ((None, "unrated"), (1000, "rated")):
        sizing = tq.size(tq.load("two-link"), GENTLE, catalogue=tmp_path / "parts.csv", life=life)
        assert (sizing.verdict, sizing.drives["joint1"].gear.name) == ("pass", gear)


@pytest.mark.parametrize(("missing", "verdict"), [(8, "pass"), (200, "not checked")])
def test_a_long_gap_is_no_pass(faults, missing, verdict):
    rows = np.delete(np.arange(len(GENTLE)), slice(100, 100 + missing))
    motion = tq.Trajectory(*(x[rows] for x in (GENTLE.t, GENTLE.q, GENTLE.v, GENTLE.a)), gaps=[100])
    sizing = tq.size(tq.load(faults / "geared.toml"), motion)
    assert {x.verdict for x in (sizing, *sizing.joints.values(), *sizing.drives.values())} == {verdict}


def test_a_pass_names_the_joints_that_it_does_not_speak_for(tmp_path, faults):
    (tmp_path / "arm.toml").write_text(
        'format = 1\nextends = "two-link"\n[joints.joint1]\neffort_limit = 999'
    )
    sizing = tq.size(tq.load(tmp_path / "arm.toml"), faults / "gantry_motion.toml")
    assert sizing.verdict == "pass" and "joint2" in str(sizing).splitlines()[0]


def test_a_sparse_joint_trajectory_is_sized_along_its_cubics(faults):
    result = torqline(
        "size", faults / "geared.toml", faults / "sparse_trajectory.yaml", "--json", status=1
    ).json
    joint = result["joints"]["joint1"]
    assert (result["verdict"], result["unknowns"]) == ("fail", [])
    # A cubic from rest to rest peaks at 1.5 d / T and 6 d / T².
    assert (joint["peak_speed"], joint["peak_acceleration"]) == pytest.approx((7.5, 100), rel=1e-3)


def test_a_gentle_joint_trajectory_passes(faults, tmp_path):
    text = (faults / "sparse_trajectory.yaml").read_text()
    for seconds in (3, 6):
        text = text.replace(f"sec: 0, nanosec: {seconds}00000000", f"sec: {seconds}, nanosec: 0")
    (tmp_path / "slow.yaml").write_text(text)
    assert tq.size(tq.load(faults / "geared.toml"), tmp_path / "slow.yaml").verdict == "pass"


@pytest.mark.parametrize("form", ["Trajectory", "CSV", "CSV of positions"])
@pytest.mark.parametrize(("seconds", "verdict"), [(0.3, "fail"), (3.0, "not checked")])
def test_other_sparse_rows_can_fail_but_never_pass(faults, tmp_path, form, seconds, verdict):
    t, q = seconds * np.arange(7), np.outer(np.arange(7) % 2, [1.5, 0])
    motion = tq.Trajectory(t, q, 0 * q, 0 * q)
    if form != "Trajectory":
        quantities = ["position", "velocity"] if form == "CSV" else ["position"]
        header = ",".join(["time (s)", *(f"joint{i}.{x}" for x in quantities for i in (1, 2))])
        motion, table = tmp_path / "rows.csv", np.column_stack([t, q, 0 * q])
        np.savetxt(motion, table[:, : 1 + 2 * len(quantities)], delimiter=",", header=header, comments="")
        torqline("size", faults / "geared.toml", motion, status=1)
    with warned("sparse-rows"):
        sizing = tq.size(tq.load(faults / "geared.toml"), motion)
    assert (sizing.verdict, sizing.max_speedup) == (verdict, None)
    assert has(sizing.unknowns, "sparse-rows")


@pytest.mark.parametrize(("v", "a"), [(0, 0), (1, 0), (1 / 57.3, 1 / 57.3)])
def test_rates_that_belie_the_positions_never_pass(faults, v, a):
    true = tq.motions.sinusoids([0.5, 0.5], 0.5, 2.0, rate=200)
    robot = tq.load(faults / "geared.toml")
    assert tq.size(robot, true).verdict == "pass"
    with pytest.warns(tq.TorqlineWarning):
        sizing = tq.size(robot, tq.Trajectory(true.t, true.q, v * true.v, a * true.a))
    assert (sizing.verdict, sizing.drives["joint1"].verdict) == ("not checked", "not checked")


def test_a_wrench_for_each_sparse_row_is_interpolated_too(faults):
    robot, path = tq.load(faults / "geared.toml"), faults / "sparse_trajectory.yaml"
    ramp = [tq.Wrench("tool", moment=[[0, 0, 0], [0, 0, -3], [0, 0, -6]])]
    loaded, bare = tq.size(robot, path, wrenches=ramp), tq.size(robot, path)
    np.testing.assert_allclose(loaded.torque - bare.torque, np.outer(10 * bare.t, [1, 1]), atol=1e-9)
    assert not loaded.unknowns


def two_link_with(folder, motor):
    text = f'format = 1\nextends = "two-link"\n[drives.joint1]\nratio = 100\nmotor = {{ peak_torque = 9{motor} }}'
    (folder / "robot.toml").write_text(text)
    return tq.load(folder / "robot.toml")


@pytest.mark.parametrize(
    ("limit", "lacking"),
    [
        ("voltage = 24, torque_constant = 0.1", "resistance"),
        ("max_temperature = 120", "thermal_resistance"),
        ("max_inertia_ratio = 10", "rotor_inertia"),
    ],
)
def test_a_stated_limit_that_cannot_be_checked_is_no_pass(tmp_path, limit, lacking):
    sizing = tq.size(two_link_with(tmp_path, f", {limit}"), GENTLE)
    assert {sizing.verdict, sizing.drives["joint1"].verdict, sizing.joints["joint1"].verdict} == {
        "not checked"
    }
    assert [lacking in sentence for sentence in sizing.unknowns] == [True]


@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")
def test_a_fault_found_in_reading_stays_with_the_trajectory(tmp_path):
    robot, log = two_link_with(tmp_path, ""), tmp_path / "log.npz"
    np.savez(log, t=GENTLE.t, q=GENTLE.q + np.outer(GENTLE.t > 1, [0.002, 0]))
    motion = tq.read_log(log, robot, cutoff=3)
    assert len(tq.size(robot, motion).unknowns) == 1
    for same in (motion[5:], pickle.loads(pickle.dumps(motion)), replace(motion, tau=None)):
        assert tq.size(robot, same).verdict == "not checked"
    assert tq.size(robot, tq.Trajectory(motion.t, motion.q, motion.v, motion.a)).verdict == "pass"


# As on a finger of the Shadow hand: one motor pulls a tendon over the last two joints.
FINGER = """<mujoco><default><joint axis="0 1 0"/><geom type="capsule" size="0.01" fromto="0 0 0 0.1 0 0"/></default>
<worldbody><body><joint name="knuckle"/><geom/><body pos="0.1 0 0"><joint name="middle"/><geom/>
<body pos="0.1 0 0"><joint name="distal"/><geom/></body></body></body></worldbody>
<tendon><fixed name="flexor"><joint joint="middle" coef="1"/><joint joint="distal" coef="1"/></fixed></tendon>
<actuator><motor name="curl" tendon="flexor" forcerange="-9 9"/></actuator></mujoco>"""
CURL = tq.motions.waypoints([[0, 0, 0], [0.3, 0.5, 0.5]], 1.0, rate=100)


def finger(folder, more):
    (folder / "finger.xml").write_text(FINGER)
    (folder / "finger.toml").write_text(f'format = 1\nextends = "finger.xml"\n{more}')
    return tq.load(folder / "finger.toml")


@pytest.mark.parametrize(("peak", "verdict"), [(1, "pass"), (1e-3, "fail")])
def test_one_motor_for_two_joints_is_unknown_and_the_others_are_sized(tmp_path, peak, verdict):
    robot = finger(tmp_path, f"drives.knuckle = {{ ratio = 10, motor.peak_torque = {peak} }}")
    sizing, whole = tq.size(robot, CURL), "not checked" if verdict == "pass" else verdict
    curl, knuckle = sizing.drives["curl"], sizing.drives["knuckle"]
    assert (knuckle.verdict, curl.verdict, sizing.joints["distal"].verdict) == (verdict, *["not checked"] * 2)
    assert knuckle.peak_torque == pytest.approx(sizing.joints["knuckle"].peak_torque / 10)
    assert np.isnan([curl.peak_torque, curl.rms_torque, *curl.torque]).all()
    assert curl.peak_speed == pytest.approx(2 * CURL.v[:, 1].max())
    for result in (sizing, tq.plan(robot, CURL), tq.torques(robot, CURL)):
        assert result.verdict == whole and has(result.unknowns, "underactuated", "curl")


@pytest.mark.parametrize("options", [["--workspace"], ["--catalogue", "illustrative", "--stop-time", "0.1"]])
def test_the_command_sizes_a_finger_and_exits_1(tmp_path, options):
    finger(tmp_path, "joints.knuckle.effort_limit = 9")
    np.savez(tmp_path / "log.npz", t=CURL.t, q=CURL.q, v=CURL.v, a=CURL.a)
    files, plot = (tmp_path / "finger.xml", tmp_path / "log.npz"), tmp_path / "plot.svg"
    result = torqline("size", *files, *options, "--plot", plot, "--json", status=1).json
    curl = result["drives"]["curl"]
    assert (result["verdict"], curl["verdict"]) == ("not checked", "not checked")
    assert (curl["peak_torque"], curl["motor"]["peak_torque"]) == (None, 9)


def test_a_motor_that_shares_a_joint_with_such_a_tendon_is_unknown_too(tmp_path):
    drives = "drives.knuckle = { ratio = 1, motor.peak_torque = 9 }\n"
    drives += "drives.curl = { ratios = { knuckle = 1, middle = 1, distal = 1 }, motor.max_speed = 0.1 }"
    sizing = tq.size(finger(tmp_path, drives), CURL)
    assert (sizing.drives["knuckle"].verdict, sizing.binding.name) == ("not checked", "motor_speed")
