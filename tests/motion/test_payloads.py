"""A payload that a motion picks up and puts down."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import torqline as tq
from torqline._formats.logs.stream import open_log
from torqline._model.geometry import Inertia
from torqline._motion.trajectory import payload_at, refuse_payload

LOAD = {"mass": 2.0, "com": (0.01, -0.02, 0.1), "inertia": np.diag([0.01, 0.02, 0.025])}


@pytest.fixture(scope="module")
def arm():
    return tq.load("ur5e")


@pytest.fixture(scope="module")
def motion():
    bare = tq.motions.waypoints([[0, -1, 1, 0, 1, 0], [1, -0.5, 0.4, 1, 0, 1]], 1.0, rate=200)
    held = (bare.t >= 0.25) & (bare.t < 0.75)
    return replace(bare, payload=held[:, None] * Inertia(*LOAD.values()).parameters(), payload_frame="tool")


def test_torques_are_those_of_the_loaded_robot_while_it_carries(arm, motion):
    state = motion.q, motion.v, motion.a
    bare, loaded = (
        x.inverse_dynamics(*state, friction=True) for x in (arm, arm.with_payload("tool", **LOAD))
    )
    assert np.abs(loaded - bare).max() > 5
    expected = np.where(motion.payload[:, :1] > 0, loaded, bare)
    np.testing.assert_allclose(arm.torques_along(motion), expected, atol=1e-11)


def test_it_survives_slices_chunks_retiming_and_pickles(arm, motion):
    assert np.array_equal(motion[40:90:3].payload, motion.payload[40:90:3])
    chunks = list(open_log(motion, arm, chunk_rows=37))
    assert np.array_equal(np.concatenate([x.payload for x in chunks]), motion.payload)
    assert {x.payload_frame for x in chunks} == {"tool"}
    for same in (replace(motion, t=2 * motion.t), pickle.loads(pickle.dumps(motion))):
        assert same.payload_frame == "tool"
        assert np.array_equal(same.payload, motion.payload)
    assert payload_at(motion, np.array([0.249, 0.25, 0.749, 0.75]))["payload"][:, 0].tolist() == [0, 2, 2, 0]


def test_bad_payloads_are_refused(arm, motion):
    for changes, words in [
        ({"payload_frame": None}, "Give payload_frame"),
        ({"payload": -np.ones(len(motion))}, "Give 0 or more"),
        ({"payload": np.ones((len(motion), 3))}, "in kg"),
        ({"payload_frame": "tol"}, "Did you mean 'tool'"),
        ({"payload_frame": arm.frame_names[0]}, "does not move"),
    ]:
        with pytest.raises(tq.TorqlineError, match=words):
            arm.torques_along(replace(motion, **changes))
    with pytest.raises(tq.TorqlineError, match="cannot follow"):
        refuse_payload(motion, "this job")
