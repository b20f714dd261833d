"""What real drives need: no-load torque, stiffness, actuators, the makers' parts, and a payload's inertia."""

import csv
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from support.diagnostics import has, refused, warned
from support.drives import load, phases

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


def test_no_load_torque_adds_to_a_brake(tmp_path):
    sizing = tq.size(dragging(tmp_path, "brake_torque = 1"), phases((1, 1, 0)))
    assert sizing.drives["axis"].figures["gear_stop_torque"] == pytest.approx(1.3 * 10 / 0.8)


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
