"""`verify`, `identify`, `sense` and the C export on robots with springs."""

import numpy as np
import pytest
from support.c_code import Library
from support.recordings import arm_mjcf, recorded
from support.robot_files import saved
from support.robots import random_state

import torqline as tq
from torqline._dynamics import springs

# A gas spring from the waist to the elbow, and a coil.
BALANCED = """format = 1
extends = "arm.xml"
springs.coil = { joint = "joint2", stiffness = 25, rest = -1.5 }
[springs.strut]
type = "gas"
frames = ["link1", "link4"]
length = 0.9
stroke = 0.8
force = 60
progression = 1.4
exponent = 1.2
"""


@pytest.fixture(scope="module")
def balanced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("springs")
    (folder / "arm.xml").write_text(arm_mjcf(), encoding="utf-8")
    return tq.load(saved(folder / "balanced.toml", BALANCED), joints=["joint1", "joint2", "joint3"])


def test_verify_sees_a_wrong_spring(monkeypatch, tmp_path):
    true = springs.state
    monkeypatch.setattr(springs, "state", lambda spring, length: true(spring, length * 1.001))
    text = 'format = 1\nextends = "two-link"\nsprings."only here" = { joint = "joint1", stiffness = 5 }'
    assert not tq.verify(tq.load(saved(tmp_path / "coil.toml", text)), samples=5).passed


def test_identify_finds_a_tilt_and_keeps_the_springs(balanced):
    gravity = 9.81 * np.array([np.sin(0.2), 0, -np.cos(0.2)])
    true = balanced.with_gravity(gravity).with_payload("tool", 1.0)
    log = recorded(true, np.random.default_rng(0), noise=0.05)
    result = tq.identify(balanced, log, friction="coulomb")
    assert (result.verdict, result.tilt) == ("good", pytest.approx(0.2, abs=0.003))
    assert result.robot.gravity_torque(log.q) == pytest.approx(true.gravity_torque(log.q), abs=0.15)
    kept, stated = (x.torque_terms(log.q, log.v, log.a).spring for x in (result.robot, balanced))
    assert kept == pytest.approx(stated, abs=1e-12) and np.abs(stated).max() > 5
    assert any("spring" in finding for finding in result.findings)


def test_sense_does_not_take_a_spring_for_a_contact(balanced):
    push = [tq.Wrench("tool", force=[6.0, 0, -8.0])]
    result = tq.sense(
        balanced, recorded(balanced, np.random.default_rng(1), wrenches=push, seconds=3), "tool"
    )
    assert np.nanmedian(result.wrench[100:, :3], axis=0) == pytest.approx([6, 0, -8], abs=0.2)


def test_the_exported_c_has_the_springs(balanced, tmp_path):
    state = random_state(balanced, np.random.default_rng(2), 10)
    found = Library(tq.export_c(balanced, tmp_path)).rows("inverse_dynamics", *state)
    assert found == pytest.approx(balanced.inverse_dynamics(*state), abs=1e-10)
