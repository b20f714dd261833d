"""Planned motions, from Python and from a motion file."""

from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from support.diagnostics import refused
from support.logs import CASES, read, write

import torqline as tq
from torqline import motions

EXAMPLES = Path(__file__).parents[2] / "examples"
BAD = "bad-input"
POINTS = np.array([[0, 0], [1, -0.5], [0.9, -0.4], [-1, 1]])


@pytest.mark.parametrize("profile", ["quintic", "trapezoidal"])
def test_waypoints_are_reached_at_rest_and_on_time(profile):
    motion = motions.waypoints(POINTS, [1, 0.4, 2], profile=profile, pauses=[0.1, 0.2, 0, 0.3])
    assert motion.duration == 4 and len(motion) == 4001
    rows = [0, 100, 1100, 1300, 1700, 3700, 4000]
    np.testing.assert_allclose(motion.q[rows], POINTS[[0, 0, 1, 1, 2, 3, 3]], atol=1e-12)
    np.testing.assert_allclose(motion.v[rows], 0, atol=1e-12)
    np.testing.assert_allclose(cumulative_trapezoid(motion.v, motion.t, axis=0), motion.q[1:], atol=1e-5)
    np.testing.assert_allclose(cumulative_trapezoid(motion.a, motion.t, axis=0), motion.v[1:], atol=5e-3)


@pytest.mark.parametrize(
    ("options", "duration", "speed", "acceleration"),
    [
        ({"max_velocity": 1}, 3.75, 1, 2 * 10 / 3**0.5 / 3.75**2),
        ({"max_acceleration": 20 / 3**0.5}, 1, 3.75, 20 / 3**0.5),
        ({"profile": "trapezoidal", "max_velocity": [1, np.inf], "max_acceleration": 4}, 2.25, 1, 4),
        ({"profile": "trapezoidal", "max_velocity": 9, "max_acceleration": 2}, 2, 2, 2),
        ({"profile": "trapezoidal", "max_velocity": 1, "ramp": 0.2}, 2.5, 1, 2),
        ({"profile": "trapezoidal", "durations": 3, "max_acceleration": 1}, 3, 1, 1),
    ],
)
def test_limits_give_the_textbook_move(options, duration, speed, acceleration):
    motion = motions.waypoints([[0, 0], [2, 1]], **options)
    assert (motion.duration, motion.v.max(), motion.a.max()) == pytest.approx(
        (duration, speed, acceleration), 1e-5
    )


def test_a_sum_of_sinusoids():
    motion = motions.sinusoids([[1, 2], [0.1, 0]], [[0.5], [3]], 2, phase=np.pi / 2, center=[0, 1])
    t = motion.t
    np.testing.assert_allclose(motion.q[:, 1], 1 + 2 * np.cos(np.pi * t), atol=1e-12)
    np.testing.assert_allclose(motion.v[:, 1], -2 * np.pi * np.sin(np.pi * t), atol=1e-12)
    np.testing.assert_allclose(
        motion.a[:, 0], -(np.pi**2) * (np.cos(np.pi * t) + 3.6 * np.cos(6 * np.pi * t)), atol=1e-10
    )


@pytest.mark.parametrize(
    ("call", "code", "word"),
    [
        (lambda: motions.waypoints(POINTS), BAD, "max_velocity"),
        (lambda: motions.waypoints([0, 1], 1), BAD, "positions"),
        (lambda: motions.waypoints(POINTS, [1, 1]), BAD, "durations"),
        (lambda: motions.waypoints(POINTS, -1), BAD, "durations"),
        (lambda: motions.waypoints(POINTS, 1, max_velocity=1), "short-duration", "1.875 s"),
        (lambda: motions.waypoints(POINTS, 1, profile="cubic"), "unknown-name", "cubic"),
        (lambda: motions.waypoints(POINTS, 1, ramp=0.2), BAD, "ramp"),
        (lambda: motions.waypoints(POINTS, 0.01, rate=100), "low-rate", "800"),
        (lambda: motions.waypoints(POINTS, 1e9), "too-large", "3e+09"),
        (lambda: motions.waypoints([[0, 0]], 1), BAD, "duration"),
        (lambda: motions.sinusoids([1, 2], [1, 2, 3], 1), BAD, "(3,)"),
        (lambda: motions.sinusoids(1, 600, 1), "low-rate", "600"),
        (lambda: motions.sinusoids(np.nan, 1, 1), BAD, "amplitude"),
    ],
)
def test_bad_arguments(call, code, word):
    with refused(code, word):
        call()


def assert_same(found, expected):
    for name in "tqva":
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-9)


def test_a_motion_file_with_names_units_and_shares_of_the_limit(tmp_path):
    text = """
        format = 1
        joints = ["elbow", "shoulder"]
        angle_unit = "deg"
        max_velocity = "50 %"
        rate = "0.2 kHz"
        [[waypoints]]
        position = [90, "0.5 rad"]
        pause = "100 ms"
        [[waypoints]]
        position = { shoulder = "-pi/4" }
    """
    points = [[0.5, np.pi / 2], [-np.pi / 4, np.pi / 2]]
    assert_same(
        read(write(tmp_path, text, "plan")),
        motions.waypoints(points, max_velocity=1.5, pauses=[0.1, 0], rate=200),
    )


@pytest.mark.parametrize(("top", "turns"), [("", '"10 rev"'), ('angle_unit = "rad"', 20 * np.pi)])
def test_many_turns_in_a_known_unit_are_not_doubted(tmp_path, top, turns):
    text = (
        f"format = 1\n{top}\nwaypoints = [{{ position = 0 }}, {{ position = [{turns}, 0.5], duration = 2 }}]"
    )
    motion = read(write(tmp_path, text, "plan.toml"), tq.load("two-link"))
    np.testing.assert_allclose(motion.q[-1], [20 * np.pi, 0.5])


def test_the_example_files():
    expected = motions.sinusoids([0.5, 0.3], [0.5, 0.8], 3, rate=50)
    assert_same(read(EXAMPLES / "sine_sweep.toml", rate=50), expected)
    cycle = read(EXAMPLES / "pick_and_place.toml", tq.load("ur5e"))
    assert np.degrees([np.abs(cycle.v).max(), np.abs(cycle.a).max()]) == pytest.approx([120, 400])
    floating = tq.load(CASES / "robots" / "clean.urdf", floating=True)
    np.testing.assert_array_equal(
        read(EXAMPLES / "sine_sweep.toml", floating).q[-1, :7], floating.neutral[:7]
    )


@pytest.mark.parametrize(
    ("top", "second", "message"),
    [
        ("", "position = [1, 1]\nduration = 1", "format = 1"),
        ("format = 2", "position = [1, 1]", "format 2"),
        ("format = 1", "position = [1]\nduration = 1", "row 2, position"),
        ("format = 1", "position = {elbw = 1}\nduration = 1", "'elbw'.*'elbow'"),
        ("format = 1", "position = [1, 1]\nduraton = 1", "'duraton'.*'duration'"),
        ("format = 1", "position = [1, 1]", "row 2.*max_velocity"),
        ("format = 1", "position = [90, 45]\nduration = 1", "degrees=True"),
        ("format = 1", 'position = ["1 mm", 1]\nduration = 1', "mm"),
        ("format = 1", "position = [90 deg, 1]", "line 5"),
    ],
)
def test_bad_motion_files(tmp_path, top, second, message):
    with pytest.raises(tq.TorqlineError, match=message):
        read(write(tmp_path, f"{top}\n[[waypoints]]\nposition = 0\n[[waypoints]]\n{second}\n", "plan.toml"))
