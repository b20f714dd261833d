"""Late torques and tilted bases, with the torques from Pinocchio."""

import json
import re

import numpy as np
import pinocchio as pin
import pytest
from support.diagnostics import has, warned
from support.recordings import arm, wandering, with_torques
from support.robots import pinocchio_model, stated

import torqline as tq
from torqline._formats.logs.stream import open_log


def log(seed, gravity=(0, 0, -9.81), delay=0.0, payload=1.0, rate=250.0):
    """The torques are those of the motion `delay` seconds earlier, a whole number of milliseconds."""
    rng = np.random.default_rng(seed)
    t, q, v, a = wandering(arm(0.0), rng, seconds=10.0, rate=1000.0)
    rows = np.arange(100, len(t) - 100, round(1000 / rate))
    then = rows - round(1000 * delay)
    model = pinocchio_model(arm(0.0).with_payload("tool", payload, (0, 0, 0.05)))
    model.gravity.linear = np.array(gravity, float)
    data = model.createData()
    tau = np.array([pin.rnea(model, data, q[k], v[k], a[k]).copy() for k in then])
    tau += 0.5 * a[then] + 4 * v[then] + 2 * np.sign(v[then]) + rng.normal(0, 0.1, tau.shape)
    return tq.Trajectory(t[rows], q[rows], v[rows], a[rows], tau)


def tilted(degrees):
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    return 9.81 * np.array([0.6 * sine, -0.8 * sine, -cosine])


@pytest.mark.parametrize(
    "degrees, delay, rate",
    [
        (0, 0, 250),
        (20, 0, 250),
        (3, 0, 250),
        (0, 0.02, 250),
        (0, -0.015, 100),
        (0, 0.005, 1000),
        (35, 0.05, 250),
    ],
)
def test_the_delay_and_the_tilt_are_found_when_present_and_only_then(degrees, delay, rate):
    result = tq.identify(arm(0.0), log(degrees, tilted(degrees), delay, rate=rate))
    assert result.verdict == "good" and np.degrees(result.tilt) == pytest.approx(degrees, abs=0.3)
    assert result.robot.gravity == pytest.approx(tilted(degrees), abs=0.06)
    for joint in result.joints.values():
        assert joint.delay == pytest.approx(delay, abs=max(5e-4, 0.2 / rate))
    assert result.robot.friction_torque(np.ones(6)) - result.robot.friction_torque(
        np.zeros(6)
    ) == pytest.approx([6] * 6, abs=0.1)
    assert has(result.findings, "tilted-base") == bool(degrees)
    assert has(result.findings, "torque-lagging") == bool(delay)


def test_a_delay_is_taken_out_across_chunks():
    motion = log(0, delay=0.02)
    whole, parts = (tq.identify(arm(0.0), open_log(motion, arm(0.0), chunk_rows=n)) for n in (9999, 211))
    for name, joint in whole.joints.items():
        assert parts.joints[name].error_after == pytest.approx(joint.error_after, rel=0.02)


def test_a_payload_is_not_weighed_on_a_tilt_that_is_not_stated():
    motion, only = log(1, tilted(15), payload=2.0), ["payload", "drives"]
    with warned("poor-fit"):
        findings = tq.identify(arm(0.0), motion, only=only).findings
    (finding,) = (x for x in findings if x.code == "unfitted-tilt")
    stated = arm(0.0).with_gravity(json.loads(re.search(r"with_gravity\((.*)\)", finding.fix)[1]))
    assert tq.identify(stated, motion, only=only).payload.mass.value == pytest.approx(2.0, rel=0.01)


def test_the_share_of_rows_used_and_the_error_on_all_of_them():
    robot, rng = tq.load("two-link"), np.random.default_rng(0)
    path = tq.motions.waypoints(rng.uniform(-2, 2, (13, 2)), 1.5, pauses=1.5, rate=200)
    friction = np.where(path.v == 0, 0.9, np.sign(path.v)) + 0.5 * path.v
    tau = robot.inverse_dynamics(path.q, path.v, path.a) + friction + rng.normal(0, 0.02, path.v.shape)
    result = tq.identify(robot, with_torques(path, tau), validate=(25, None))
    joint = result.joints["joint1"]
    assert joint.share_used == pytest.approx(0.5, abs=0.06) and f"{joint.share_used:.0%}" in result.summary
    assert joint.error_all_rows == pytest.approx(0.9 * np.sqrt(0.5), rel=0.15) and joint.error_after < 0.2


def test_the_fitted_file_keeps_the_delay_for_logs_that_cannot_show_it(tmp_path):
    tq.identify(arm(0.0), log(0, delay=0.04)).save(tmp_path / "fitted.toml")
    fitted = tq.load(tmp_path / "fitted.toml")
    delays = [stated(fitted, "joints")[name]["torque_delay"] for name in fitted.joint_names]
    assert delays == pytest.approx([0.04] * 6, abs=1e-3)
    assert has(tq.torques(fitted, log(1, delay=0.04)[:140]).diagnostics, "torque-lagging")
    assert not has(tq.torques(fitted, log(1)).diagnostics, "torque-lagging")  # a log that clearly has none


@pytest.mark.parametrize("rows", [100, 400])
def test_a_stored_delay_gives_way_to_a_short_log_that_has_none(rows):
    fitted = tq.identify(arm(0.0), log(0, delay=0.09), friction="coulomb").robot
    assert not has(tq.torques(fitted, log(1)[:rows]).diagnostics, "torque-lagging")
    assert "as the robot file states" in str(tq.torques(fitted, log(1, delay=0.09)[:rows]))
