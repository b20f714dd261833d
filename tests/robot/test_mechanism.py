"""What the jobs build on: an immutable `Dynamics`, keys that cannot collide, and the faults of every robot."""

from dataclasses import FrozenInstanceError
from functools import partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import torqline as tq
from torqline._dynamics.overrides import overridden
from torqline._robot.robot import mechanism_of


def test_a_payload_gives_new_dynamics_and_leaves_the_old():
    bare = mechanism_of(tq.load("two-link")).dynamics
    assert bare.gravity_torque([0.0, 0.0]) == pytest.approx([19.62, 4.905])
    loaded = overridden(bare, None, {("payloads", "tool", "mass"): [1.0]})
    assert loaded.gravity_torque([0.0, 0.0]) == pytest.approx([19.62 + 2 * 9.81, 4.905 + 9.81])
    assert bare.gravity_torque([0.0, 0.0]) == pytest.approx([19.62, 4.905])
    with pytest.raises(FrozenInstanceError):
        bare.gravity = (0.0, 0.0, 0.0)


def _scaled(dynamics, q, *, factor):
    return [[x * float(factor) for x in dynamics.gravity_torque(q)]]


def test_code_is_shared_only_by_the_same_function_with_the_same_settings():
    mechanism, shapes = mechanism_of(tq.load("two-link")), ({"q": (2,)}, [(2,)])
    once, twice = (mechanism.compile(_scaled, *shapes, factor=factor) for factor in (1, 2))
    assert twice([0, 0]) == pytest.approx(2 * once([0, 0]))
    assert mechanism.compile(_scaled, *shapes, factor=2) is twice
    hidden = 3
    for function in (lambda d, q: _scaled(d, q, factor=hidden), partial(_scaled, factor=3)):
        with pytest.raises(TypeError, match="settings"):
            mechanism.compile(function, *shapes)


def _both(first, second, q, pose):
    return [first.forward_dynamics(q, [0.0, 0.0], [1.0, 1.0]), second.gravity_torque(pose)]


def test_each_robot_of_a_function_explains_its_own_faults():
    arm = tq.from_dh([{"alpha": "90 deg"}, {"a": 1.0, "mass": 1.0}])
    ship = tq.load("two-link", floating=True)
    both = mechanism_of(arm).compile(_both, {"q": (2,), "pose": (9,)}, [(2,), (8,)], [mechanism_of(ship)])
    assert np.isfinite(both([0.3, 0.3], ship.neutral)[0]).all()
    with pytest.raises(tq.TorqlineError, match=repr(arm.joint_names[0])):
        both([0.3, np.pi / 2], ship.neutral)
    with pytest.raises(tq.TorqlineError, match="'base'"):
        both([0.3, 0.3], np.zeros(9))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 2e-15), ("float32", 1e-6)])
def test_turns_of_any_size_down_to_none(dtype, tolerance):
    """Against SciPy's rotations, and a screw's travel in closed form, on both sides of where the series end."""
    robot = tq.load("two-link", floating=True)
    angles = np.array([0, 1e-30, 1e-12, 1e-4, 0.0999, 0.1001, 0.199, 0.2, 1.0, 3.0])
    v = np.zeros((len(angles), 8))
    v[:, 0], v[:, 5] = 1.0, angles
    q = robot.integrate(robot.neutral, v, 1.0, dtype=dtype)
    travel = np.column_stack([np.sinc(angles / np.pi), angles / 2 * np.sinc(angles / 2 / np.pi) ** 2])
    assert np.abs(q[:, :2] - travel).max() < tolerance
    assert np.abs(q[:, 3:7] - Rotation.from_rotvec(v[:, 3:6]).as_quat()).max() < tolerance
    back = robot.difference(robot.neutral, q, dtype=dtype)
    assert np.abs(back - v).max() < 2 * tolerance
