"""What real drives need: no-load torque, stiffness, actuators, the makers' parts, and a payload's inertia."""

import csv
import warnings
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import eigh
from support.cli import torqline
from support.diagnostics import has, refused, warned
from support.drives import load, phases, slide

import torqline as tq

ROOT = Path(__file__).parents[3]
FAULTS = ROOT / "tests/cases/faults"
DISC = """
links.disc = { mass = 1, inertia = [2, 2, 2] }
joints.axis = { type = "continuous", parent = "base", child = "disc", axis = [0, 0, 1] }
"""
SWING = tq.motions.waypoints([[0], [1], [0]], durations=1.0, pauses=0.5)

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")


def dragging(folder, motor):
    gear = "gear = { no_load_torque = 0.3, efficiency = 0.8 }"
    return load(folder, f"{DISC}[drives.axis]\nratio = 10\n{gear}\nmotor = {{ {motor} }}")


def test_no_load_torque_opposes_the_motion_and_spares_the_gear(tmp_path):
    motion = phases((1, 0, 2), (1, 2, 0), (2, 2, -1), (1, 0, 0), (1, -1, 0))
    drive = tq.size(dragging(tmp_path, ""), motion).drives["axis"]
    expected = [0.3 + 4 / 8, 0.3, 0.3 - 2 * 0.08, 0, -0.3]
    assert np.interp([0.5, 1.5, 3, 4.5, 5.5], motion.t, drive.torque) == pytest.approx(expected)
    assert drive.gear_peak_torque == pytest.approx(4)


def test_no_load_torque_counts_in_every_job(tmp_path):
    robot = dragging(tmp_path, "peak_torque = 0.8")
    # The motor has 0.5 N·m left to speed up, and 1.1 to slow down.
    rising, falling = 0.5 * 10 * 0.8 / 2, 1.1 * 10 / 0.8 / 2
    quickest = tq.motions.fastest(robot, tq.motions.waypoints([[0], [1]], durations=1.0))
    assert quickest.duration == pytest.approx(np.sqrt(2 / rising + 2 / falling), rel=0.02)
    too_quick = phases((1, 0, 1.02 * rising))
    assert tq.size(robot, too_quick).binding.usage == pytest.approx(0.81 / 0.8)
    assert tq.torques(robot, too_quick).verdict == "fail"


def test_no_load_torque_loads_the_gear_in_a_stop_but_does_not_help_the_brake(tmp_path):
    sizing = tq.size(dragging(tmp_path, "brake_torque = 1"), phases((1, 1, 0)), stop_time=1)
    figures = sizing.drives["axis"].figures
    assert figures["gear_stop_torque"] == pytest.approx(1.3 * 10 / 0.8)
    assert figures["brake_stop_torque"] == pytest.approx(2 * 0.8 / 10)


def test_a_motor_must_turn_its_gear_idle():
    sizing = tq.size(tq.load(FAULTS / "one_axis.toml"), FAULTS / "swing.toml", catalogue="makers")
    drive = sizing.drives["j"]
    assert drive.motor.continuous_torque > drive.rms_torque > drive.gear.no_load_torque == 0.55


def test_no_real_part_fits_the_shoulder_of_an_arm():
    robot = tq.load("ur5e").with_payload("tool", 5)
    sizing = tq.size(robot, ROOT / "examples/pick_and_place.toml", catalogue="makers")
    assert sizing.verdict == "fail"
    assert has(sizing.diagnostics, "no-parts-pass", "shoulder_lift_joint")
    assert sizing.robot.mass < 1.5 * robot.mass


def test_every_real_part_has_its_main_figures_and_its_makers_address():
    needed = {
        "motor": "inertia peak_torque continuous_torque max_speed",
        "gear": "inertia efficiency peak_torque average_torque max_speed no_load_torque torsional_stiffness",
        "actuator": "peak_torque continuous_torque max_speed unknown",
    }
    for name in ("makers", "makers-actuators"):
        text = (resources.files("torqline") / f"_jobs/sizing/{name}.csv").read_text(encoding="utf-8")
        for row in csv.DictReader(line for line in text.splitlines() if not line.startswith("#")):
            assert {title.split()[0] for title, cell in row.items() if cell} >= {*needed[row["type"]].split()}
            assert "https://" in row["source"] and row["source"].startswith(row["name"].split()[0])


def test_a_real_actuator_is_chosen_but_cannot_pass_without_its_rotors_inertia(tmp_path):
    robot = load(tmp_path, DISC)
    sizing = tq.size(robot, SWING, catalogue="makers-actuators")
    assert (sizing.drives["axis"].motor.name, sizing.verdict) == ("RobStride RS06", "not checked")
    assert has(sizing.unknowns, "unchecked-limit", "rotor inertia")
    with warned("lighter-unproven", "RobStride RS06"):
        tq.size(robot, SWING, catalogue="makers")


def test_an_actuator_is_rated_at_its_output_and_takes_no_other_gear(tmp_path):
    parts = tmp_path / "parts.csv"
    header = "type,name,ratio,mass,inertia,peak_torque,tilting_moment\n"
    parts.write_text(
        f"{header}actuator,weak,9,0.1,0,5,\nactuator,joint,100,1,1e-4,9,40\ngear,spur,10,0.1,,99,\n"
    )
    sizing = tq.size(load(tmp_path, DISC), phases((1, 0, 2.9)), catalogue=parts)
    drive = sizing.drives["axis"]
    assert (drive.motor.name, drive.mass, drive.gear.tilting_moment, sizing.verdict) == (
        "joint",
        1,
        40,
        "pass",
    )
    assert drive.peak_torque == pytest.approx((2 + 1e-4 * 100**2) * 2.9)
    parts.write_text(f"{header}actuator,joint,100,1,,9,\n")
    assert tq.size(load(tmp_path, DISC), phases((1, 0, 1)), catalogue=parts).verdict == "not checked"
    parts.write_text(f"{header}actuator,joint,,1,1e-4,9,\n")
    with refused("missing-key", "ratio"):
        tq.size(load(tmp_path, DISC), SWING, catalogue=parts)


def springy(folder, first="2e4", second="8e3"):
    gears = [f"gear.torsional_stiffness = {x}" if x else "" for x in (first, second)]
    drives = "".join(f"[drives.joint{k}]\nratio = 100\n{gear}\n" for k, gear in enumerate(gears, 1))
    return load(folder, f'extends = "two-link"\n{drives}')


UNFOLD = tq.motions.waypoints([[0, 2], [0.5, 0]], durations=1.0, pauses=0.1, rate=100)
# The two-link arm's mass matrix when it is stretched out, on those gears.
STRETCHED = np.sqrt(eigh(np.diag([2e4, 8e3]), [[8 / 3, 5 / 6], [5 / 6, 1 / 3]])[0][0]) / (2 * np.pi)


def test_the_natural_frequency_of_one_axis(tmp_path):
    robot = load(tmp_path, f'{DISC}[drives.axis]\nratio = 10\ngear.torsional_stiffness = "12 Nm/arcmin"')
    sizing = tq.size(robot, SWING)
    expected = np.sqrt(12 / np.radians(1 / 60) / 2) / (2 * np.pi)
    assert sizing.drives["axis"].figures["natural_frequency"] == pytest.approx(expected)
    assert has(sizing.diagnostics, "natural-frequency", "22.8") and sizing.verdict == "not checked"


def test_a_belt_and_its_gear_are_springs_in_series(tmp_path):
    drive = (
        '[drives.axis]\nratio = 5\ngear.torsional_stiffness = 400\nbelt = { pitch_diameter = "40 mm", %s }'
    )
    sizing = tq.size(slide(tmp_path, 8, drive % 'axial_stiffness = "250 N/mm"'), SWING, min_frequency=30)
    stiffness = 1 / (0.02**2 / 400 + 1 / 250e3)
    assert sizing.binding.limit == pytest.approx(np.sqrt(stiffness / 8) / (2 * np.pi))
    assert (
        tq.size(slide(tmp_path, 8, drive % "peak_force = 1e3"), SWING, min_frequency=1).verdict
        == "not checked"
    )


@pytest.mark.parametrize(("share", "verdict"), [(0.99, "pass"), (1.01, "fail")])
def test_the_first_mode_is_the_whole_arms_in_its_worst_pose(tmp_path, share, verdict):
    sizing = tq.size(springy(tmp_path), UNFOLD, min_frequency=share * STRETCHED)
    assert (sizing.verdict, sizing.binding.part) == (verdict, "joint1")
    assert sizing.binding.limit == pytest.approx(STRETCHED)
    assert sizing.drives["joint1"].figures["natural_frequency"] == pytest.approx(STRETCHED)
    assert 0.9 * np.sqrt(2e4 / (8 / 3)) / (2 * np.pi) > STRETCHED  # each joint on its own would pass


def test_an_unknown_stiffness_is_not_rigid(tmp_path):
    sizing = tq.size(springy(tmp_path, second=""), UNFOLD, min_frequency=1)
    assert sizing.verdict == "not checked" and has(sizing.unknowns, "unchecked-limit", "joint2")
    one_drive = 'extends = "two-link"\ndrives.joint1 = { ratio = 100, gear.torsional_stiffness = 2e4 }'
    assert tq.size(load(tmp_path, one_drive), UNFOLD, min_frequency=1).verdict == "not checked"
    with refused("bad-number"):
        tq.size(springy(tmp_path), UNFOLD, min_frequency=-1)


@pytest.mark.parametrize("least", [5, 12, 20])
def test_chosen_gears_are_stiff_enough_together(least):
    sizing = tq.size(tq.load("two-link"), UNFOLD, catalogue="illustrative", min_frequency=least)
    drives = sizing.drives.values()
    rotors = np.diag([(x.motor.rotor_inertia + x.gear.inertia) * x.ratio**2 for x in drives])
    springs = np.diag([x.gear.torsional_stiffness for x in drives])
    first = np.sqrt(eigh(springs, sizing.robot.mass_matrix([0, 0]) - rotors)[0][0]) / (2 * np.pi)
    assert sizing.verdict == "pass" and first >= least


def test_the_command_line_takes_a_payloads_inertia(tmp_path):
    motion, output = ROOT / "examples/sine_sweep.toml", tmp_path / "sized.toml"
    expected = tq.load("two-link").with_payload("tool", 40, [0.1, 0, 0], [1, 2, 2.5]).inertial_parameters
    for payload in ("40@tool:0.1,0,0:1,2,2.5", "40kg:0.1,0,0:1,2,2.5"):
        run = torqline("size", "two-link", motion, "--payload", payload, "-o", output, "--json")
        assert not has(run.json["diagnostics"], "point-payload")
        assert tq.load(output).inertial_parameters == pytest.approx(expected)
    for payload in ("40:0,0,0:1,2", "40:0,0,0:1,1,1:1,1,1"):
        assert "bad-number" in torqline("info", "two-link", "--payload", payload, status=2).stderr


def test_a_heavy_point_is_remarked_on_wherever_it_is_given(tmp_path):
    arm, motion = tq.load("two-link"), tmp_path / "motion.toml"
    with warned("point-payload", 1000):
        arm.with_payload("tool", 1000)
    with warned("point-payload", 300):
        load(tmp_path, 'extends = "two-link"\npayloads = [{ frame = "tool", mass = 300 }]')
    for payload in ("80", "{ mass = 80 }"):
        waypoints = f"{{ position = 0, payload = {payload} }}, {{ position = 1, duration = 1 }}"
        motion.write_text(f"format = 1\nwaypoints = [{waypoints}]")
        with warned("point-payload", 80):
            tq.torques(arm, motion)
    with warnings.catch_warnings(action="error"):
        assert (
            tq.size(
                springy(tmp_path).with_payload("tool", 99, None, [0, 0, 0]), UNFOLD, min_frequency=0.1
            ).max_payload
            > 99
        )


def test_a_huge_inertia_ratio_is_remarked_on(tmp_path):
    def findings(motor):
        return tq.size(
            load(tmp_path, f"{DISC}[drives.axis]\nratio = 10\nmotor = {{ {motor} }}"), SWING
        ).diagnostics

    assert has(findings("rotor_inertia = 1e-5"), "high-inertia-ratio", "axis", "2,000")
    assert not has(findings("rotor_inertia = 1e-3"), "high-inertia-ratio")
    assert not has(findings("rotor_inertia = 1e-5, max_inertia_ratio = 3000"), "high-inertia-ratio")
