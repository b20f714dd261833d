"""A payload that a motion picks up and puts down."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from support.diagnostics import refused

import torqline as tq

LOAD = {"mass": 2.0, "com": (0.01, -0.02, 0.1), "inertia": np.diag([0.01, 0.02, 0.025])}


@pytest.fixture(scope="module")
def arm():
    return tq.load("ur5e")


@pytest.fixture(scope="module")
def motion():
    mass, c = LOAD["mass"], np.array(LOAD["com"])
    about_origin = LOAD["inertia"] + mass * (c @ c * np.eye(3) - np.outer(c, c))
    parameters = np.r_[mass, mass * c, about_origin[np.tril_indices(3)]]
    bare = tq.motions.waypoints([[0, -1, 1, 0, 1, 0], [1, -0.5, 0.4, 1, 0, 1]], 1.0, rate=200)
    held = (bare.t >= 0.25) & (bare.t < 0.75)
    return replace(bare, payload=held[:, None] * parameters, payload_frame="tool")


def test_torques_are_those_of_the_loaded_robot_while_it_carries(arm, motion):
    state = motion.q, motion.v, motion.a
    bare, loaded = (
        x.inverse_dynamics(*state, friction=True) for x in (arm, arm.with_payload("tool", **LOAD))
    )
    assert np.abs(loaded - bare).max() > 5
    expected = np.where(motion.payload[:, :1] > 0, loaded, bare)
    np.testing.assert_allclose(arm.torques_along(motion), expected, atol=1e-11)


def test_it_survives_slices_spans_retiming_and_pickles(arm, motion):
    assert np.array_equal(motion[40:90:3].payload, motion.payload[40:90:3])
    np.testing.assert_allclose(
        tq.torques(arm, motion, span=(0.2, 0.5)).tau, arm.torques_along(motion)[40:101]
    )
    for same in (replace(motion, t=2 * motion.t), pickle.loads(pickle.dumps(motion))):
        assert same.payload_frame == "tool"
        assert np.array_equal(same.payload, motion.payload)


def test_bad_payloads_are_refused(arm, motion):
    for changes, words in [
        ({"payload_frame": None}, "payload_frame"),
        ({"payload": -np.ones(len(motion))}, "-1 kg"),
        ({"payload": np.ones((len(motion), 3))}, "(201, 3)"),
        ({"payload_frame": "tol"}, "'tool'"),
        ({"payload_frame": arm.frame_names[0]}, arm.frame_names[0]),
    ]:
        with pytest.raises(tq.TorqlineError, match=re.escape(words)):
            arm.torques_along(replace(motion, **changes))
    with refused("changing-payload"):
        tq.sense(arm, replace(motion, tau=arm.torques_along(motion)))
