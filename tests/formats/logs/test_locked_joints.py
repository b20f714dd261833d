"""A joint left out of `joints=` stands at zero, which a log may contradict."""

import numpy as np
import pytest
from support.diagnostics import has
from support.logs import (
    CASES,
    JOINTS,
    Q,
    T,
    lines,
    read,
    read_noted,
    write,
    write_bag,
)

import torqline as tq


@pytest.fixture
def shoulder():
    return tq.load(CASES / "robots/clean.urdf", joints=["shoulder"])


@pytest.mark.parametrize(
    "heading", ["elbow.position", "elbow", "Elbow angle [rad]", "/joint_states/elbow/position"]
)
def test_a_locked_joint_that_moves_in_a_table_is_told(tmp_path, shoulder, heading):
    motion, notes = read_noted(write(tmp_path, lines(["time", "shoulder.position", heading], T, Q)), shoulder)
    assert has(notes, "locked-joint-moves", "'elbow'")
    np.testing.assert_array_equal(motion.q, Q[:, :1])


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("elbow.position", "0.01"), ("elbow [deg]", "1"), ("elbow", "off"), ("elbow.effort", "9")],
)
def test_one_near_zero_or_unknown_is_not(tmp_path, shoulder, heading, cell):
    log = write(tmp_path, lines(["time", "shoulder.position", heading], T, Q[:, 0], [cell] * len(T)))
    np.testing.assert_array_equal(read(log, shoulder).q, Q[:, :1])


@pytest.mark.parametrize("elbow", [0.0, 1.0])
def test_in_a_bag(tmp_path, shoulder, elbow):
    stamps = [10**9 + row * 10**7 for row in range(len(T))]
    messages = [
        ("/joint_states", ns, ns, JOINTS, [q, elbow], [], []) for ns, q in zip(stamps, Q[:, 0], strict=True)
    ]
    _, notes = read_noted(write_bag(tmp_path / "run.bag", "ros1", messages), shoulder)
    assert has(notes, "locked-joint-moves") == bool(elbow)
