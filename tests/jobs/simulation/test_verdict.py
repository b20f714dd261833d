"""A run is judged by the same table of limits as a planned motion."""

from pathlib import Path

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has, refused, warned

import torqline as tq
from torqline.control import ComputedTorque

LIFT = tq.motions.waypoints([[1.2, 0.0], [0.0, 0.0]], durations=2.0)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tracked(robot, motion=LIFT, **options):
    return tq.simulate(robot, ComputedTorque(robot, kp=100, kd=20), motion, **options)


def failed(result):
    return {(x.part, x.name) for x in result.checks if x.verdict == "fail"}


def differential(cases, peak, tendon=""):
    """Two motors that turn the sum and the difference of two joints."""
    pytest.importorskip("mujoco")
    text = (cases / "faults/differential.xml").read_text(encoding="utf-8")
    text = text.replace('"-4 4"', f'"-{peak} {peak}"').replace('name="sum"', f'name="sum" {tendon}')
    Path("arm.xml").write_text(text, encoding="utf-8")
    return tq.load("arm.xml")


@pytest.mark.parametrize(("peak", "verdict"), [(4, "fail"), (8, "pass")])
def test_a_tendon_motor_is_held_to_its_peak_torque(cases, peak, verdict):
    robot = differential(cases, peak)
    run = tracked(robot, max_error=1e-3)
    motors = np.abs(run.tau @ [[0.5, 0.5], [0.5, -0.5]]).max(axis=0)
    assert [x.demand for x in run.checks if x.name == "motor_peak_torque"] == pytest.approx(motors)
    assert run.verdict == tq.plan(robot, LIFT).verdict == verdict
    run.save("run.csv")
    for check, status in (([], 0), (["--max-error", 1], int(verdict == "fail"))):
        result = torqline("simulate", "arm.xml", "run.csv", "--json", *check, status=status).json
        assert (result["verdict"], result["passed"]) == (verdict, verdict == "pass")


def test_a_tendon_is_held_to_its_range(cases):
    run = tracked(differential(cases, 8, 'range="0.5 2"'), max_error=1e-3)
    assert (run.verdict, failed(run)) == ("fail", {("sum", "tendon_range")})


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ("velocity_limit = 0.5", "joint_speed"),
        ("acceleration_limit = 0.5", "joint_acceleration"),
        ('type = "revolute"\nlower = 0.1\nupper = 2', "joint_travel"),
    ],
)
def test_a_limit_that_does_not_act_is_checked(two_link_with, settings, name):
    run = tracked(two_link_with(f"[joints.joint1]\n{settings}"), max_error=1e-3)
    assert run.verdict == "fail" and ("joint1", name) in failed(run)


def test_a_motion_that_touches_its_limits_passes(two_link_with):
    travel = '[joints.joint1]\ntype = "revolute"\nlower = 0\nupper = 1.2\n'
    robot = two_link_with(f"{travel}velocity_limit = {abs(LIFT.v).max()}")
    assert tracked(robot).verdict == "pass"


def test_too_much_torque_fails_only_if_it_is_not_clipped(two_link_with):
    robot = two_link_with("joints.joint1.effort_limit = 15")
    clipped, unclipped = tracked(robot, max_error=10), tracked(robot, torque_limits=False)
    assert clipped.verdict == "pass" and has(clipped.diagnostics, "saturated", "joint1")
    assert (unclipped.verdict, failed(unclipped)) == ("fail", {("joint1", "joint_torque")})


def test_saturation_is_found_in_a_rollout_that_is_not_the_worst(two_link):
    runs = tracked(two_link, q0=[[1.2, 0], [1.2, 2]], torque_limits=[[19, 1e3], [1e3, 1e3]])
    assert runs.max_error.max(axis=1).argmax() == 1 and has(runs.diagnostics, "saturated", "joint1")


def test_with_nothing_to_check_nothing_passes(two_link):
    assert (tracked(two_link).verdict, tracked(two_link, max_error=1e-3).verdict) == ("not checked", "pass")


def test_a_batch_is_judged_by_every_rollout_and_shown_by_its_worst(two_link_with):
    robot = two_link_with("joints.joint1.velocity_limit = 3")
    assert tracked(robot, v0=[[0, 0], [1, 0]]).verdict == "pass"
    runs = tracked(robot, v0=[[0, 0], [4, 0], [1, 0]])
    assert failed(runs) == {("joint1", "joint_speed")}
    assert runs.to_dict()["joints"]["joint1"]["max_error"] == runs.max_error[1, 0]
    with refused("bad-input", "trajectory"):
        runs.save("runs.csv")


def test_a_run_without_a_motion_has_a_report_even_if_it_diverges(two_link):
    with warned("diverged"):
        runs = tq.simulate(two_link, [[[0, 0]], [[1e9, 0]]], duration=0.05)
    runs.report("runs.html")
    assert runs.verdict == "fail" and runs.to_dict()["diverged_at"] == runs.diverged_at[1]
    tq.simulate(two_link, duration=0.05).save("run.csv")
    assert len(tq.read_log("run.csv", two_link)) == 51
