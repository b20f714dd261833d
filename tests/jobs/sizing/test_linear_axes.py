"""Screws, belts and racks: in robot files and catalogues, and against THK's worked examples.

The examples are those of "Examples of Selecting a Ball Screw" in THK's Ball Screw General Catalog. Their figures
are from third parties' transcriptions: github.com/huyvu9688-sketch/MachineStudio, with the shafts' data from
github.com/DeepakmuruganCluster/Servo_Motor.
"""

import math
import pickle
from contextlib import chdir

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has
from support.drives import RPM, load, phases, slide

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")

WTF2040 = """
[drives.axis]
motor = { rotor_inertia = 1e-3 }
[drives.axis.screw]
lead = "40 mm"
efficiency = %s
diameter = "20 mm"
root_diameter = "17.5 mm"
length = "1100 mm"
supports = "%s"
dynamic_load = "5.4 kN"
static_load = "13.6 kN"
load_factor = 1.5
"""
STROKE = [(0.15, 0, 1 / 0.15), (0.85, 1, 0), (0.15, 1, -1 / 0.15)]
THERE_AND_BACK = phases(*STROKE, (2.6, 0, 0), *((t, -v, -a) for t, v, a in STROKE), (2.6, 0, 0))
MOTOR = (
    "type,name,mass,peak_torque,inertia,lead (mm),diameter (mm),root_diameter (mm),static_load,length (mm)\n"
)
MOTOR += "motor,M,1,50,1e-4,,,,,\n"


def transfer_table(tmp_path, supports="fixed-supported", efficiency=0.9, **terms):
    """80 kg on a level guide, against 0.003 m g + 15 N."""
    robot = slide(tmp_path, 80, "coulomb = 17.35\n" + WTF2040 % (efficiency, supports))
    return tq.size(robot, THERE_AND_BACK, **terms)


def test_thks_transfer_table(tmp_path):
    drive = transfer_table(tmp_path).drives["axis"]
    assert drive.figures["peak_force"] == pytest.approx(550, abs=1)
    assert drive.figures["mean_force"] == pytest.approx(225, abs=0.7)
    assert drive.peak_speed == pytest.approx(1500 * RPM) and drive.figures[
        "peak_linear_speed"
    ] == pytest.approx(1)
    turns = drive.figures["screw_life"] * 3600 * drive.mean_speed / math.tau
    assert turns == pytest.approx(4.1e9, rel=0.01)
    assert drive.checks["screw_critical_speed"].limit == pytest.approx(2180 * RPM, rel=2e-3)
    assert drive.checks["screw_static_load"].unit == "N" and drive.ratio == 1
    assert not any(name.startswith("gear_") for name in drive.checks)


def test_thks_buckling_load(tmp_path):
    # THK rounds the factor 19.94 up to 20.
    check = transfer_table(tmp_path, "fixed-fixed").drives["axis"].checks["screw_buckling"]
    assert check.limit == pytest.approx(15_500, rel=4e-3)


def test_thks_motor_torque_but_for_the_loss_on_the_accelerated_mass(tmp_path):
    """THK gives 4.73 N·m, with the efficiency on the friction alone. Here it acts on the whole force."""
    loss = 80 / 0.15 * 0.04 / math.tau * (1 / 0.9 - 1)
    assert transfer_table(tmp_path).drives["axis"].peak_torque - loss == pytest.approx(4.73, rel=0.01)


def test_thks_vertical_conveyor_going_up(tmp_path):
    more = 'coulomb = 20\n[drives.axis]\nscrew = { lead = "10 mm", efficiency = 0.9 }'
    drive = tq.size(slide(tmp_path, 50, more, upright=True), phases((1.8, 0.3, 0))).drives["axis"]
    assert (drive.figures["peak_force"], drive.peak_torque) == pytest.approx((510, 0.9), rel=4e-3)
    assert drive.peak_speed == pytest.approx(1800 * RPM)


def test_a_life_is_checked_when_asked_and_unknown_without_a_rating(tmp_path):
    assert transfer_table(tmp_path, life=1e5).verdict == "pass"
    assert transfer_table(tmp_path, life=2e5).binding.name == "screw_life"
    robot = slide(tmp_path, 1, '[drives.axis]\nscrew = { lead = "10 mm", static_load = 1e4 }')
    sizing = tq.size(robot, THERE_AND_BACK, life=1000)
    assert sizing.verdict == "not checked" and has(sizing.unknowns, "unchecked-limit", "dynamic_load")


def test_a_pulley_behind_a_gear(tmp_path):
    more = """
    [drives.axis]
    ratio = 5
    motor = { rotor_inertia = 2e-5 }
    gear = { efficiency = 0.8, peak_torque = 10 }
    belt = { teeth = 20, pitch = "5 mm", efficiency = 0.9, inertia = 1e-3, peak_force = 20, max_linear_speed = 4 }
    """
    robot, r = slide(tmp_path, 10, more), 0.1 / math.tau
    drive = tq.size(robot, phases((1, 0, 3))).drives["axis"]
    at_gear = 30 * r / 0.9 + 1e-3 * 3 / r
    assert drive.gear_peak_torque == pytest.approx(at_gear)
    assert drive.peak_torque == pytest.approx(at_gear / 5 / 0.8 + 2e-5 * 5 * 3 / r)
    assert (drive.binding.name, drive.binding.unit, drive.binding.usage) == (
        "belt_force",
        "N",
        pytest.approx(1.5),
    )
    assert drive.checks["belt_linear_speed"].usage == pytest.approx(0.75)
    assert robot.mass_matrix([0])[0, 0] == pytest.approx(10 + (1e-3 + 25 * 2e-5) / r**2)
    again = tq.size(pickle.loads(pickle.dumps(robot)), phases((1, 0, 3))).drives["axis"]
    assert (again.motor, again.gear, again.feed, again.ratio) == (drive.motor, drive.gear, drive.feed, 5)


def test_an_extending_file_changes_the_lead_or_the_gear_alone(tmp_path):
    (tmp_path / "first").mkdir()
    slide(tmp_path / "first", 1, '[drives.axis]\nratio = -2\nscrew = { lead = "10 mm" }')
    for change, ratio in (('screw.lead = "5 mm"', -2 / 0.005), ("ratio = 3", 300), ("coulomb = 0.1", -200)):
        robot = load(tmp_path, f'extends = "first/robot.toml"\n[drives.axis]\n{change}')
        assert tq.size(robot, phases((1, 1, 0))).drives["axis"].speed[0] == pytest.approx(math.tau * ratio)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("screw = { lead = 10 }", "unit"),
        ("screw = {}", "'lead'"),
        ("belt = { teeth = 20 }", "'teeth' and 'pitch'"),
        ('rack = { lead = 0.1, pitch_diameter = "3 cm" }', "'teeth' and 'module'"),
        ("screw = { lead = 0.01 }\nbelt = { lead = 0.1 }", "belt"),
        ('screw = { lead = 0.01, supports = "fixed" }', "fixed-free"),
        ("screw = { lead = 0.01, root_diameter = 12 }", "root_diameter"),
        ("screw = { lead = 0.01, load_factor = 0.5 }", "load_factor"),
        ('screw = { lead = 0.01, length = "300 mm" }', "screw"),
        ('screw = { lead = 0.01, unknown = "colour" }', "'colour'"),
        (
            "ratio = 1\nmotor = { thermal_resistance = 1, winding_thermal_resistance = 2 }",
            "winding_thermal_resistance",
        ),
    ],
)
def test_mistakes_in_a_robot_file(tmp_path, text, message):
    with pytest.raises(tq.TorqlineError, match=message):
        slide(tmp_path, 1, f"lower = 0\nupper = 1\n[drives.axis]\n{text}")


def test_a_screw_on_a_turning_joint_is_refused(tmp_path):
    with pytest.raises(tq.TorqlineError, match="joint1"):
        load(tmp_path, 'extends = "two-link"\n[drives.joint1]\nscrew = { lead = "10 mm" }')


def chosen(tmp_path, rows, more="lower = 0\nupper = 1"):
    (tmp_path / "parts.csv").write_text(MOTOR + rows)
    return tq.size(slide(tmp_path, 80, more), THERE_AND_BACK, catalogue=tmp_path / "parts.csv")


def test_the_lightest_screw_that_is_long_enough_and_does_not_whip_is_chosen(tmp_path):
    rows = "screw,Whips,,,,10,12,10,9000,\nscrew,Short,0.1,,,40,20,17,9000,500\n"
    sizing = chosen(tmp_path, rows + "screw,Right,0.3,,,40,20,17,9000,\nscrew,Heavy,,,,40,40,35,9000,\n")
    screw = sizing.drives["axis"].feed
    assert (sizing.verdict, screw.name, screw.supports) == ("pass", "Right", "fixed-supported")
    assert (screw.length, screw.mass) == pytest.approx((1.2, 0.3 + 7850 * math.pi * 0.01**2 * 1.2))
    motion = THERE_AND_BACK
    np.savez(tmp_path / "log.npz", t=motion.t, q=motion.q, v=motion.v, a=motion.a)
    with chdir(tmp_path):
        torqline("size", "robot.toml", "log.npz", "--catalogue", "parts.csv", "-o", "sized.toml", status=None)
    again = tq.size(tq.load(tmp_path / "sized.toml"), THERE_AND_BACK)
    assert again.drives["axis"].feed == screw
    assert again.binding.usage == pytest.approx(sizing.binding.usage)


def test_a_screw_cannot_be_cut_for_a_joint_without_limits(tmp_path):
    sizing = chosen(tmp_path, "screw,Right,0.3,,,40,20,17,9000,\n", more="")
    assert sizing.verdict == "not checked" and has(sizing.unknowns, "unchecked-limit", "lower", "upper")


def test_a_stated_screw_stays_and_gets_a_motor(tmp_path):
    more = '[drives.axis]\nratio = 2\nscrew = { name = "mine", lead = "30 mm" }'
    drive = chosen(tmp_path, "screw,Right,0.3,,,40,20,17,9000,\n", more).drives["axis"]
    assert (drive.motor.name, drive.ratio, drive.feed.name) == ("M", 2, "mine")


def test_a_long_fast_axis_gets_an_invented_belt(tmp_path):
    robot = slide(tmp_path, 3, "lower = 0\nupper = 4")
    motion = phases((0.5, 0, 5), (1, 2.5, 0), (0.5, 2.5, -5), (1, 0, 0))
    sizing = tq.size(robot, motion, catalogue=["illustrative", "illustrative-linear"])
    assert (sizing.verdict, sizing.drives["axis"].feed.kind) == ("pass", "belt")
    assert (
        tq.size(sizing.robot, motion, life=1000).drives["axis"].checks["belt_life"].verdict == "not checked"
    )


def test_a_figure_that_the_source_lacks_rules_out_a_pass_until_it_is_stated(tmp_path):
    (tmp_path / "first").mkdir()
    more = '[drives.axis]\nscrew = { lead = "40 mm", static_load = 1e4, unknown = "efficiency" }'
    sizing = tq.size(slide(tmp_path / "first", 1, more), THERE_AND_BACK)
    assert sizing.verdict == "not checked" and has(sizing.unknowns, "unchecked-limit", "efficiency", "axis")
    robot = load(tmp_path, 'extends = "first/robot.toml"\n[drives.axis.screw]\nefficiency = 0.9')
    assert tq.size(robot, THERE_AND_BACK).verdict == "pass"
