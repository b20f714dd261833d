"""A log's measured torques count against the limits in `torques`, `plan` and `size` alike."""

from dataclasses import replace

import numpy as np
import pytest
from support.diagnostics import has
from support.robot_files import saved

import torqline as tq
from torqline._formats.logs.stream import open_log

pytestmark = pytest.mark.filterwarnings("ignore:the model's torques", "ignore:.*invented")
JOBS = tq.torques, tq.plan, tq.size
RODS = tq.load("two-link")
SWING = tq.motions.sinusoids([0.5, 0.3], 0.5, 4.0, rate=250)
BARE, LADEN = (x.torques_along(SWING) for x in (RODS, RODS.with_payload("tool", 1)))
DRIVE = "[drives.joint1]\nratio = 50\nmotor.torque_constant = 0.1\ngear.efficiency = 0.8\n"


def arm(tmp_path, text):
    return tq.load(saved(tmp_path / "arm.toml", f'format = 1\nextends = "two-link"\n{text}'))


def demands(result):
    return {x.name: x.demand for x in result.checks if x.part == "joint1"}


def test_245_measured_against_150_fails():
    robot = tq.load("ur5e")
    motion = tq.motions.sinusoids([0.3] * 6, 0.5, 4.0, center=[0, -0.5, 0.5, -1, 1.2, 0], rate=250)
    logged = replace(motion, tau=robot.with_payload("tool", 14).torques_along(motion))
    results = [job(robot, logged) for job in JOBS]
    for result in (*results, *(job(robot, open_log(logged, robot, chunk_rows=99)) for job in JOBS[::2])):
        assert (result.verdict, result.binding.name) == ("fail", "measured_joint_torque")
        assert (result.binding.demand, result.binding.limit) == pytest.approx((245, 150), abs=0.5)


def test_torques_that_match_the_model_add_no_check(tmp_path):
    robot = arm(tmp_path, f"joints.joint1.effort_limit = 60\n{DRIVE}motor.peak_torque = 2")
    for job in JOBS:
        assert job(robot, replace(SWING, tau=BARE)).checks == job(robot, SWING).checks


def test_the_largest_payload_is_what_the_measured_torques_leave(tmp_path):
    robot = arm(tmp_path, "joints.joint1.effort_limit = 100")
    sizing = tq.size(robot, replace(SWING, tau=LADEN))
    assert (sizing.verdict, sizing.binding.name) == ("pass", "measured_joint_torque")
    assert sizing.max_payload == pytest.approx(tq.size(robot, SWING).max_payload - 1, rel=1e-3)


def test_a_catalogue_is_chosen_from_for_the_measured_load():
    light, heavy = (tq.size(RODS, x, catalogue="illustrative") for x in (SWING, replace(SWING, tau=LADEN)))
    assert heavy.verdict == "pass" and heavy.drives["joint1"].mass > light.drives["joint1"].mass
    assert heavy.drives["joint1"].gear.peak_torque > np.abs(LADEN[:, 0]).max()


@pytest.mark.parametrize("kind", ["currents", "motor side", "past the gear", "joint side"])
def test_they_reach_the_motor_and_the_gear(tmp_path, kind):
    limits = "motor.peak_torque = 1\nmotor.continuous_torque = 0.6\ngear.peak_torque = 40\nmotor.rotor_inertia = 1e-4"
    robot, load = arm(tmp_path, DRIVE + limits), LADEN[:, 0]
    motor = 1e-4 * 50 * SWING.a[:, 0] + load / 50 * np.where(load * SWING.v[:, 0] > 0, 1 / 0.8, 0.8)
    effort, scale, reading = {
        "currents": (motor / 0.1, 1, {"currents": True}),
        "motor side": (motor, 50, {"side": "motor"}),
        "past the gear": (load, 1, {"torque_at": "link"}),
        "joint side": (load + 1e-4 * 50**2 * SWING.a[:, 0], 1, {}),
    }[kind]
    names = [f"joint{k}.{x}" for x in ("position", "velocity", "acceleration", "effort") for k in (1, 2)]
    rows = np.column_stack(
        [SWING.t, *(x * [scale, 1] for x in (SWING.q, SWING.v, SWING.a)), effort, LADEN[:, 1]]
    )
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header=",".join(["time", *names]), comments="")
    for job in JOBS:
        result = job(robot, tmp_path / "log.csv", **reading, degrees=False)
        found = demands(result)
        assert result.verdict == "fail" and found["motor_peak_torque"] < 1
        assert found["measured_motor_peak_torque"] == pytest.approx(np.abs(motor).max(), rel=1e-4)
        assert found["measured_gear_peak_torque"] == pytest.approx(np.abs(load).max(), rel=1e-4)
    assert found["measured_motor_rms_torque"] == pytest.approx(np.sqrt(np.mean(motor**2)), rel=2e-3)


@pytest.mark.parametrize("fault", ["spike", "unit"])
def test_what_may_be_a_sensors_fault_gives_neither_pass_nor_failure(tmp_path, fault):
    robot, tau = arm(tmp_path, "joints.joint1.effort_limit = 60"), BARE * (1000 if fault == "unit" else 1)
    tau[400, 0] += 200
    for result in (job(robot, replace(SWING, tau=tau)) for job in JOBS):
        assert result.verdict == "not checked" and has(result.unknowns, "suspect-torque", "joint1")


def test_a_spike_does_not_excuse_an_overload_and_a_hole_does_not_hide_it(tmp_path):
    robot, tau = arm(tmp_path, "joints.joint1.effort_limit = 40"), LADEN.copy()
    tau[400, 0], tau[600:700] = 500, np.nan
    for result in (job(robot, replace(SWING, tau=tau)) for job in JOBS):
        assert (result.verdict, result.binding.demand) == ("fail", pytest.approx(np.abs(LADEN).max()))
