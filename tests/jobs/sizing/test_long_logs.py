"""A motion in many pieces gives the figures of the whole, in memory that does not grow with it."""

import tracemalloc
from dataclasses import is_dataclass

import numpy as np
import pytest
from support.cli import torqline
from support.legged import GO2, PAWS, STANDING, floating

import torqline as tq
from torqline._formats.logs.stream import open_log

pytestmark = pytest.mark.filterwarnings("ignore:illustrative", "ignore:.*load_coefficient")

ARM = """
format = 1
extends = "two-link"
[joints.joint1]
effort_limit = 300
velocity_limit = 9
acceleration_limit = 50
deceleration_limit = 40
jerk_limit = 900
[motors.servo]
rotor_inertia = 4.5e-5
peak_torque = 2.9
continuous_torque = 0.95
torque_constant = 0.075
resistance = 0.23
voltage = 48
thermal_resistance = 1.8
thermal_time_constant = 20
max_temperature = 130
brake_torque = 1
[gears.wave]
efficiency = 0.75
peak_torque = 110
momentary_torque = 400
tilting_moment = 90
rated_torque = 50
rated_speed = 200
rated_life = 7000
[drives]
joint1 = { ratio = 100, motor = "servo", gear = "wave", coulomb = 0.02, dahl_displacement = 5 }
joint2 = { ratio = 50, motor = "servo", gear = "wave", viscous = 1e-4, load_coefficient = 0.05 }
"""


@pytest.fixture
def robot(tmp_path):
    (tmp_path / "arm.toml").write_text(ARM, encoding="utf-8")
    return tq.load(tmp_path / "arm.toml")


def waves(t, **more):
    omega = np.array([1.1, 2.3])
    sine, cosine = (0.6 * wave(omega * t[:, None]) for wave in (np.sin, np.cos))
    return tq.Trajectory(t, sine, omega * cosine, -(omega**2) * sine, **more)


def leaves(value, path=""):
    value = vars(value) if is_dataclass(value) and hasattr(value, "__dict__") else value
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}/{key}")
    else:
        yield (
            path,
            pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float | np.ndarray) else value,
        )


@pytest.mark.parametrize("options", [{"stop_time": 0.3, "life": 100}, {"catalogue": "illustrative"}])
def test_pieces_give_the_figures_of_the_whole(robot, options, monkeypatch):
    monkeypatch.setattr("torqline._log.storage.MEMORY_BYTES", 0)
    t = np.cumsum(np.random.default_rng(0).uniform(0.002, 0.004, 1300))
    motion = waves(t, gaps=[450, 700], payload=0.5 * (t > 2), payload_frame="tool")
    wrenches = [tq.Wrench("tool", np.outer(np.sin(t), [1, 3, 2]))]
    whole, pieces = (
        tq.size(
            robot, open_log(motion, robot, chunk_rows=rows), wrenches=wrenches, safety_factor=1.1, **options
        )
        for rows in (len(t), 450)
    )
    assert whole.verdict == "pass" and whole.max_payload and whole.supply
    expected = dict(leaves(whole.to_dict()))
    for path, value in leaves(pieces.to_dict()):
        assert getattr(value, "expected", value) == expected[path], path
    for ours, theirs in ((pieces, whole), (pieces.drives["joint1"], whole.drives["joint1"])):
        np.testing.assert_allclose([ours.torque, ours.speed], [theirs.torque, theirs.speed], atol=1e-10)
    np.testing.assert_array_equal(pieces.t, t)


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("torqline._log.storage.MEMORY_BYTES", 0)
    (tmp_path / "arm.toml").write_text(
        'format = 1\nextends = "two-link"\n[drives.joint1]\nratio = 50', encoding="utf-8"
    )
    robot = tq.load(tmp_path / "arm.toml")

    def peak(rows):
        stream = open_log(waves(np.arange(rows) / 1000), robot, chunk_rows=4000)
        assert not stream.faults  # this check has blocks of its own, which are longer than these logs
        tracemalloc.start()
        try:
            assert len(tq.size(robot, stream).drives["joint1"].torque) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    tq.size(robot, waves(np.arange(100) / 1000))  # compiles
    assert peak(48_000) < 1.2 * peak(12_000)


def test_a_span_is_sized_as_the_whole_cycle(robot, tmp_path):
    t = np.arange(3001) / 1000
    motion, log = waves(t), tmp_path / "log.npz"
    np.savez(log, t=t, q=motion.q, v=motion.v, a=motion.a)
    expected = tq.size(robot, motion[1000:2001]).joints["joint1"].rms_torque
    for source in (motion, log):
        sizing = tq.size(robot, source, span=(1, 2))
        assert (sizing.duration, sizing.joints["joint1"].rms_torque) == pytest.approx((1, expected))
    pushes = np.outer(t, [1, 2, 0])  # a row for each of the whole motion's
    cut = tq.size(robot, motion, wrenches=[tq.Wrench("tool", pushes)], span=(1, 2))
    np.testing.assert_allclose(
        cut.torque, tq.size(robot, motion[1000:2001], wrenches=[tq.Wrench("tool", pushes[1000:2001])]).torque
    )
    result = torqline("size", tmp_path / "arm.toml", log, "--span", "1:2", "--json").json
    assert (result["duration"], result["joints"]["joint1"]["rms_torque"]) == pytest.approx((1, expected))


def test_a_standing_robot_is_sized_on_its_contacts():
    robot, t = floating(GO2), np.arange(5) / 100
    motion = tq.Trajectory(t, np.tile(STANDING, (5, 1)), *np.zeros((2, 5, robot.nv)))
    options = {"contacts": PAWS, "payload_frame": "base"}
    sizing = tq.size(robot, open_log(motion, robot, chunk_rows=3), **options)
    exact = robot.contact_inverse_dynamics(motion.q, motion.v, motion.a, PAWS).tau[:, 6:]
    np.testing.assert_allclose(sizing.torque, exact, atol=1e-9)
    assert sizing.verdict == "pass" and 0 < sizing.max_payload < 200
    on_one_foot = tq.size(robot, motion, **options, active=[[1, 1, 1, 1]] * 4 + [[1, 0, 0, 0]])
    assert on_one_foot.verdict != "pass" and "0.04 s" in on_one_foot.unknowns[0]
