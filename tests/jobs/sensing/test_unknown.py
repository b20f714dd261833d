"""What `sense` says where it lacks data, and what one disturbance or a drift does to it."""

import numpy as np
import polars as pl
import pytest
from support.cli import torqline
from support.diagnostics import has
from support.recordings import with_torques, write_log

import torqline as tq


@pytest.fixture(scope="module")
def robot():
    return tq.load("ur5e")


@pytest.fixture(scope="module")
def motion():
    hertz, pose = [0.5, 0.4, 0.3, 0.45, 0.35, 0.25], [0, -1.57, 1.2, -1.2, -1.57, 0]
    return tq.motions.sinusoids([0.3] * 6, hertz, 10, center=pose, rate=250)


def torques(robot, motion, *pushes):
    """Each push is (start, end, force)."""
    t, force = motion.t, np.zeros((len(motion), 3))
    for start, end, push in pushes:
        force[(t >= start) & (t < end)] = push
    tau = robot.inverse_dynamics(motion.q, motion.v, motion.a, [tq.Wrench("tool", force)])
    return tau + np.random.default_rng(0).normal(0, 0.2, tau.shape)


PUSH = 7, 8, [0, 0, -20]


def test_a_dropout_is_unknown_in_the_summary_the_table_and_the_exit_status(robot, motion, tmp_path):
    tau = torques(robot, motion, PUSH)
    tau[1600:2200] = np.nan
    log = write_log(tmp_path / "log.csv", robot, motion.t, position=motion.q, velocity=motion.v, effort=tau)
    outputs = "-o", tmp_path / "out.csv", "--plot", tmp_path / "out.svg", "--json"
    result = torqline("sense", "ur5e", log, "--free", "0:5", *outputs, status=1).json
    assert has(result["diagnostics"], "contact-unknown", 6.4, 8.8) and "6.4" in result["summary"]
    assert result["unknown"] == [[6.4, 8.8]] and not has(result["diagnostics"], "unobservable")
    level = pl.read_csv(tmp_path / "out.csv")["contact_level"].cast(float).to_numpy()
    assert np.flatnonzero(np.isnan(level)).tolist() == list(range(1600, 2200))
    assert not 6.4 <= result["peak_force_time"] < 8.8


def test_a_gap_in_the_log_is_unknown(robot, motion):
    kept = (motion.t <= 6) | (motion.t >= 9)
    arrays = motion.t, motion.q, motion.v, motion.a, torques(robot, motion, PUSH)
    result = tq.sense(robot, tq.Trajectory(*(x[kept] for x in arrays), gaps=[1501]), free=(0, 5))
    assert result.unknown == ((6, 9),) and has(result.unknowns, "contact-unknown")
    assert result.events == () and result.verdict == "not checked"


@pytest.mark.parametrize("rows", [np.s_[:], np.s_[1800:1900]], ids=["throughout", "for a while"])
def test_with_a_torque_missing_the_force_is_a_lower_bound(rows, robot, motion):
    tau = torques(robot, motion, PUSH)
    tau[rows, 1] = np.nan
    result = tq.sense(robot, with_torques(motion, tau), free=(0, 5), force_only=True)
    assert result.to_dict()["peak_force_is_lower_bound"] and "lower bound" in result.summary
    assert not any("singularity" in x for x in result.findings)


@pytest.mark.parametrize(
    "rows, code", [(1, "torque-spiked"), (2, "torque-spiked"), (8, "free-motion-disturbed")]
)
def test_a_spike_or_a_burst_does_not_set_a_threshold(rows, code, robot, motion):
    tau = torques(robot, motion, PUSH)
    tau[600 : 600 + rows, 1] += 400
    result = tq.sense(robot, with_torques(motion, tau), free=(0, 5))
    assert result.thresholds == pytest.approx([0.5] * 6, abs=0.07)
    assert result.events[-1].start == pytest.approx(7, abs=0.01)
    assert has(result.findings, code)


def test_the_hardest_contact_is_the_largest_force(robot, motion):
    tau = torques(robot, motion, (6, 6.5, [0, 0, -20]), (8, 8.5, [40, 0, 0]))
    result = tq.sense(robot, with_torques(motion, tau), thresholds=[50, 50, 1, 50, 50, 50])
    first, second = result.events
    assert first.peak_level > second.peak_level and f"{second.start:.3f}" in result.summary


def test_a_drift_is_named_and_a_long_push_is_not_one(robot, motion):
    tau = torques(robot, motion)
    tau[:, 2] += 0.5 * np.maximum(motion.t - 4, 0)
    result = tq.sense(robot, with_torques(motion, tau), free=(0, 3))
    assert result.events and has(result.findings, "drift", "elbow_joint") and "elbow_joint" in result.summary
    pushed = tq.sense(robot, with_torques(motion, torques(robot, motion, (6, 11, PUSH[2]))), free=(0, 3))
    assert len(pushed.events) == 1 and not has(pushed.findings, "drift")
