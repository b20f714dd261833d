"""Robot file format 1 is a promise: the kept files use all of it, and must keep their meaning."""

import math
import runpy
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from support.robot_files import assert_same_model, read_model

import torqline as tq
from torqline._formats.robots.fields import Section
from torqline._model.joint_types import JOINT_TYPES

KEPT = Path(__file__).parent / "format_1"
NAMES = (
    "extending",
    "drives",
    "dh",
    "limits",
    "friction",
    "springs",
    "loops",
    "inheriting",
    "tendons",
    "helical",
)


def test_the_kept_files_use_every_key_that_the_reader_knows(monkeypatch):
    used, allow = defaultdict(set), Section.allow

    def recording(table, keys):
        used[frozenset(keys)] |= set(table.values)
        return allow(table, keys)

    monkeypatch.setattr(Section, "allow", recording)
    read_model(KEPT / "left_out.toml", strict=False)
    read_model(KEPT / "shapes.toml")
    assert read_model(KEPT / "delay.toml").joint_named["joint1"].torque_delay == -0.01
    read_model(KEPT / "errors.toml")
    posed = read_model(KEPT / "poses.toml")
    assert posed.keyframes == (("up", (("pin", math.pi / 2),)),)
    assert posed.locked_positions == (("latch", 0.25),)
    assert posed.undriven == ("pin",)
    kinds = {joint.kind for name in NAMES for joint in read_model(KEPT / f"{name}.toml").joints}
    assert any("format" in known for known in used)
    assert [sorted(known - keys) for known, keys in used.items() if known - keys] == []
    assert kinds == set(JOINT_TYPES)
    page = runpy.run_path(str(KEPT.parents[3] / "docs/tools/reference.py"))["generated"]("keys")
    assert [key for known in used for key in known if key not in page] == []


@pytest.mark.parametrize("name", NAMES)
def test_the_kept_files_keep_their_meaning(name):
    model = read_model(KEPT / f"{name}.toml")
    assert model.doubts == ()
    assert_same_model(model, read_model(KEPT / f"{name}.flat.toml"))


def test_what_the_file_of_limits_means():
    model = read_model(KEPT / "limits.toml")
    turn, slide = model.named_joints
    assert (turn.acceleration_limit, turn.deceleration_limit, turn.jerk_limit) == (math.pi, 4, 100)
    assert (slide.acceleration_limit, slide.deceleration_limit, slide.jerk_limit) == (0.5, 0.25, 0.2)
    assert (turn.effort_bounds, turn.effort_limit, turn.axis) == ((0, 50), None, (0, 0, -1))
    assert (slide.effort_bounds, slide.effort_limit) == ((-100, math.inf), 100)
    assert (model.drives[0].motor.torque_constant, model.drives[0].gear.rated_life) == pytest.approx(
        (-0.087, 7000)
    )


def test_what_the_file_of_errors_means():
    """The checksum still fits. At a steady speed, a contact starts at `margin` times the root of the terms' squares."""
    robot, t = tq.load(KEPT / "errors.toml"), np.arange(500) * 0.002
    q, v, a = t[:, None] * 2, np.full((500, 1), 2.0), np.zeros((500, 1))
    result = tq.sense(robot, tq.Trajectory(t, q, v, a, np.full((500, 1), 0.5 * 2 - 4.0)))
    deviation = math.hypot(0.1, 0.2 * 2, 0.3 * 2 / 4, 0.25 * 0.5 * 2)
    excess = 4 - 0.5 * 0.06  # less the friction at the creep speed
    assert (result.gain, result.level[-1]) == pytest.approx((50, excess / (5 * deviation)), rel=1e-3)
    (joint,) = read_model(KEPT / "errors.toml").errors.joints
    rest = joint.gravity, joint.inertia, joint.acceleration, joint.jerk, joint.overspeed
    assert rest == (0.01, 0.02, 0.03, 0.04, 6)


def test_what_the_file_of_friction_means():
    model = read_model(KEPT / "friction.toml")
    keys = "load_coefficient power_law power_exponent stribeck stribeck_speed dahl_displacement"
    assert [[getattr(shaft, key) for key in keys.split()] for shaft in model.shafts] == [
        pytest.approx([0.05, 0.4, 0.5, 0.3, math.pi, math.radians(0.01)]),
        pytest.approx([0.1, 2, 0.3, -2, 0.005, 2e-5]),
        pytest.approx([0.02, 0.003, 0.7, 0.004, 6, math.radians(1)]),
    ]


def test_what_the_extending_file_means():
    model = read_model(KEPT / "extending.toml")
    joints, links, drives = model.joint_named, model.link_named, {x.name: x for x in model.drives}
    assert model.gravity == (0, 0, -1.62)
    assert model.velocity_names[:4] == ("elbow", "shoulder", "slide", "wrist")
    assert model.joints[0].origin.translation == (0, 0, 2)
    assert model.joints[0].origin.rotation[2][2] == -1

    elbow, slide = joints["elbow"], joints["slide"]
    assert (elbow.lower, elbow.upper, elbow.effort_limit, elbow.velocity_limit) == (-2, math.pi / 2, None, 3)
    assert (elbow.origin.translation, elbow.zero_offset) == ((0.45, 0, 0), -math.pi / 2)
    assert slide.axis == (0.6, 0, 0.8)
    assert (slide.lower, slide.effort_limit, slide.velocity_limit) == (-0.05, 500, 0.3)
    assert (slide.armature, slide.zero_offset) == (0.2, 0.01)
    assert joints["finger"].mimic.offset == pytest.approx(math.pi / 6)

    assert (links["upper"].inertia.mass, links["upper"].inertia.com) == (2.5, (0.1, 0, 0))
    assert links["carriage"].inertia.about_com[2][2] == pytest.approx(0.004)
    assert links["hand"].inertia.about_com[1] == (1e-4, 0.001, 3e-4)
    assert links["tool"].inertia.com == pytest.approx((0, 0, 0.05))

    assert drives["m1"].inertia == pytest.approx(1.21e-4 + 1.93e-5)
    assert drives["m1"].motor.speed_constant == pytest.approx(70 * math.pi / 30)
    assert drives["m1"].gear.efficiency == 0.75
    assert drives["m2"].ratios == (("elbow", -50),)
    assert drives["m3"].ratios == (("elbow", 30), ("wrist", 32))
    assert (drives["m3"].motor.torque_constant, drives["m3"].motor.rotor_inertia) == (0.05, 2e-5)


def test_what_the_file_of_drives_means():
    drives = {x.name: x for x in read_model(KEPT / "drives.toml").drives}
    per_metre = {name: drive.ratios[0][1] for name, drive in drives.items()}
    expected = {"u": 50, "v": 100, "w": math.tau / 0.1, "s": -2 * math.tau / 0.06, "x": 5 / 0.02, "roll": 50}
    assert per_metre == pytest.approx(expected | {"y": math.tau / 0.12, "z": 2 * math.tau / 0.02})
    assert (drives["z"].ratios[1], drives["z"].reduction) == (("roll", 2), 2)
    assert drives["z"].inertia == pytest.approx(0.3e-4 / 4)
    assert (drives["roll"].motor.thermal_time_constant, drives["roll"].motor.unknown) == (600, "max_speed")
