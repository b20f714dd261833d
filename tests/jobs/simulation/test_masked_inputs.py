"""What hides under a mask is never used as a number."""

import numpy as np
import pytest
from support.diagnostics import refused

import torqline as tq


def test_a_masked_torque_counts_as_not_measured():
    t, zeros = np.arange(3.0), np.zeros((3, 1))
    motion = tq.Trajectory(t, zeros, zeros, zeros, np.ma.masked_equal([[1.0], [-999.0], [3.0]], -999))
    np.testing.assert_array_equal(motion.tau[:, 0], [1, np.nan, 3])


def test_a_masked_position_or_gain_is_refused():
    masked, zeros = np.ma.masked_equal([1.0, 999.0], 999), np.zeros(2)
    with pytest.raises(tq.TorqlineError, match=r"q\[1, 0\]"):
        tq.Trajectory([0, 1], masked, zeros, zeros)
    with refused("bad-number", "kp"):
        tq.control.PDGravity(tq.load("two-link"), kp=masked, kd=1)
