"""Trajectory, its low-pass and its interpolation."""

import pickle

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt
from scipy.spatial.transform import Rotation
from support.diagnostics import refused
from support.logs import A, Q, T, V, arm, state

import torqline as tq
from torqline._log.smoothing import MEMORY, low_pass
from torqline._log.windows import windows
from torqline._motion.sampling import sample
from torqline._robot.robot import model_of


def test_the_low_pass_is_a_butterworth_filter_run_both_ways():
    t, y = np.arange(4000) / 1000, np.random.default_rng(0).normal(size=(4000, 2, 3))
    theirs = sosfiltfilt(butter(4, 20, fs=1000, output="sos"), y, axis=0)
    assert np.abs(low_pass(t, y, 20) - theirs)[300:-300].max() < 0.02 * np.abs(theirs).max()


def test_the_low_pass_in_overlapping_windows_is_that_of_one_pass():
    rng = np.random.default_rng(0)
    t, y = np.cumsum(rng.uniform(1e-3, 3e-3, 9000)), rng.normal(size=(9000, 2, 2))
    y[rng.integers(9000, size=50), 0, 1] = np.nan
    gaps = [1400, 1403, 5000]
    parts = []
    for window in windows(t, 700, seconds=MEMORY / 15):
        first, last = window.rows.start, window.rows.stop
        own = [row - first for row in gaps if first <= row < last]
        parts.append(low_pass(t[window.rows], y[window.rows], 15, own)[window.inner])
    assert len(parts) > 3
    whole = low_pass(t, y, 15, gaps)
    np.testing.assert_allclose(np.concatenate(parts), whole, rtol=0, atol=1e-8)
    np.testing.assert_array_equal(np.isnan(whole), np.isnan(y))
    np.testing.assert_array_equal(whole[5000:], low_pass(t[5000:], y[5000:], 15))


@pytest.mark.parametrize(("stride", "tolerance"), [(1, 1e-8), (10, 1e-4)])
def test_sampling_between_rows(stride, tolerance):
    at = np.linspace(0, 1, 237)
    for found, true in zip(sample(tq.Trajectory(T, Q, V, A)[::stride], at), state(at), strict=True):
        np.testing.assert_allclose(found, true, rtol=0, atol=tolerance)


def test_sampling_does_not_overshoot_at_corners_and_refuses_gaps():
    plan = tq.motions.waypoints([[0], [1]], 0.777, profile="trapezoidal", pauses=0.2, rate=200)
    assert np.abs(sample(plan, np.linspace(0, plan.duration, 5000))[2]).max() <= np.abs(plan.a).max() * 1.001
    with refused("gap"):
        sample(tq.Trajectory(T, Q, V, A, gaps=[50]), [0.495])


def test_sampling_a_floating_base():
    def screw(t):
        """A steady turn about z while moving ahead, which is a circle."""
        quaternion = Rotation.from_rotvec(np.outer(2 * t, [0, 0, 1])).as_quat()
        q = np.c_[np.sin(2 * t) / 2, (1 - np.cos(2 * t)) / 2, 0 * t, quaternion, state(t)[0]]
        return (
            q,
            np.c_[np.tile([1, 0, 0, 0, 0, 2], (len(t), 1)), state(t)[1]],
            np.c_[np.zeros((len(t), 6)), state(t)[2]],
        )

    joints, at = model_of(arm()).with_floating_base().independent_joints, np.linspace(0, 1, 57)
    for found, true in zip(sample(tq.Trajectory(T, *screw(T)), at, joints), screw(at), strict=True):
        np.testing.assert_allclose(found, true, rtol=0, atol=1e-7)


def test_a_trajectory_is_frozen_and_slices_keep_their_gaps():
    motion = pickle.loads(pickle.dumps(tq.Trajectory(T, Q, V, A, gaps=[10, 50])))
    assert (motion[10:].gaps, motion[::4].gaps, len(motion[20:30])) == ((0, 40), (3, 13), 10)
    with pytest.raises(ValueError, match="read-only"):
        motion.q[0] = 0


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((T[::-1], Q, V, A), r"t\[1\]"),
        ((T, Q.T, V, A), r"\(2, 101\)"),
        ((T, Q, V * np.nan, A), r"v\[0, 0\]"),
    ],
)
def test_a_trajectory_checks_its_arrays(arrays, message):
    with pytest.raises(tq.TorqlineError, match=message):
        tq.Trajectory(*arrays)
