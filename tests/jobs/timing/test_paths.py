"""The fastest timing of paths as planners give them: rounded, with corners, with few points or no times."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicHermiteSpline, CubicSpline
from scipy.spatial import KDTree
from support.diagnostics import refused, warned

import torqline as tq
from torqline.motions import fastest

FAULTS = Path(__file__).parents[2] / "cases/faults"
ARM = tq.load(FAULTS / "limited.toml")  # two joints of ±3 rad, 2 rad/s and 5 rad/s²


def straight(points):
    """The time of ARM along straight lines, with a stop at each point."""
    d = np.abs(np.diff(points, axis=0)).max(axis=1)
    return np.where(d > 0.8, d / 2 + 0.4, 2 * np.sqrt(d / 5)).sum()


def polygon(points, u):
    return np.transpose([np.interp(u, np.linspace(0, 1, len(points)), x) for x in np.transpose(points)])


def distance(q, path):
    """The most by which a joint is off the lines between the points `path`."""
    path = np.asarray(path, float)
    sides = KDTree(path[:-1]).query(q, min(len(path) - 1, 9))[1].reshape(len(q), -1)
    offset, chord = q[:, None] - path[sides], np.diff(path, axis=0)[sides]
    share = (np.sum(offset * chord, axis=2) / np.sum(chord * chord, axis=2)).clip(0, 1)
    return np.abs(offset - share[..., None] * chord).max(axis=2).min(axis=1).max()


def gentle(u):
    return u**3 * (10 - 15 * u + 6 * u * u)


def coarsened(q, rng):
    """Rounded in radians or in degrees, or noisy; and the reach of that."""
    step = rng.choice([1e-3, 1e-4, 1e-5, np.radians(0.1), np.radians(0.01)])
    if rng.random() < 0.25:
        return q + rng.normal(0, step / 7, q.shape), step
    return step * np.round(q / step), step


@pytest.mark.parametrize("seed", range(12))
def test_a_rounded_curve_takes_toppras_time_on_the_true_one(seed):
    toppra, rng = pytest.importorskip("toppra"), np.random.default_rng(seed)
    poses = np.cumsum(rng.uniform([0.2, -0.8], [0.8, 0.8], (5, 2)), axis=0) - [1.5, 0]
    true = CubicSpline(np.linspace(0, 1, 5), poses)
    u = np.linspace(0, 1, rng.choice([150, 400, 3000]))
    points, step = coarsened(
        true(rng.choice([u, gentle(u), np.sort(np.r_[0, rng.random(len(u) - 2), 1])])), rng
    )
    limits = [
        toppra.constraint.JointVelocityConstraint([[-2, 2]] * 2),
        toppra.constraint.JointAccelerationConstraint([[-5, 5]] * 2),
    ]
    peer = toppra.algorithm.TOPPRA(
        limits, toppra.SplineInterpolator(true.x, poses), np.linspace(0, 1, 1001), "seidel"
    )
    motion = fastest(ARM, points)
    assert motion.duration == pytest.approx(peer.compute_trajectory(0, 0).duration, rel=0.03)
    fine = true(np.linspace(0, 1, 20_001))
    assert distance(motion.q, fine) < max(step, distance((points[1:] + points[:-1]) / 2, fine))
    assert_allclose(motion.q[[0, -1]], points[[0, -1]], atol=1e-12)
    assert tq.size(ARM, motion).verdict == "pass"


@pytest.mark.parametrize("seed", range(12))
def test_a_rounded_polygon_stops_at_its_corners(seed):
    rng = np.random.default_rng(seed)
    headings = np.cumsum(rng.uniform(0.3, np.pi, 5) * rng.choice([-1, 1], 5))
    corners = np.cumsum(rng.uniform(0.3, 0.6, (5, 1)) * np.c_[np.cos(headings), np.sin(headings)], axis=0)
    points, step = coarsened(polygon(corners, np.linspace(0, 1, 4 * rng.choice([30, 60]) + 1)), rng)
    motion = fastest(ARM, points)
    assert motion.duration == pytest.approx(straight(corners), rel=0.02)
    assert distance(motion.q, corners) < step
    assert np.abs(motion.v[KDTree(motion.q).query(corners)[1]]).max() < 0.15


@pytest.mark.parametrize(
    "points",
    [
        [[0, 0], [1, 0.5]],
        [[0, 0], [1.5, 0.01], [3, 0]],
        [[0, 0], [1, 0], [1, 0.001]],
        [[0, 0], [0.001, 0], [0, 0]],
        [[-3, -3], [3, -3], [3, 3], [-3, -3]],
        [[0, 0], [1, 0], [0.3, 0], [2, 0]],
        [[np.cos(k), np.sin(k)] for k in np.arange(9) * np.pi / 4],
    ],
)
def test_few_points_are_joined_by_straight_lines(points):
    motion = fastest(ARM, np.repeat(points, 2, axis=0))  # a repeated point is no pause
    assert motion.duration == pytest.approx(straight(points), rel=0.002)
    assert distance(motion.q, points) < 1e-6
    assert tq.size(ARM, motion).verdict == "pass"


def test_long_lines_stay_straight_beside_a_blend():
    def path(count):
        angles = np.linspace(0, np.pi / 2, count)
        return np.vstack([[-2, 0], 0.2 * np.c_[np.sin(angles), 1 - np.cos(angles)], [0.2, 2]])

    motion = fastest(ARM, path(20))
    on_lines = (motion.q[:, 0] < 0) | (motion.q[:, 1] > 0.2)
    assert np.abs(motion.q[on_lines] - [0.2, 0]).min(axis=1).max() < 5e-4
    assert np.linalg.norm(motion.v[~on_lines], axis=1).min() > 0.9  # √(5 · 0.2)


def test_a_curve_that_touches_the_end_of_travel_keeps_within_it(tmp_path):
    (tmp_path / "arm.toml").write_text((FAULTS / "limited.toml").read_text().replace("= 3", "= 2.9996"))
    robot, angles = tq.load(tmp_path / "arm.toml"), np.linspace(-2, 2, 300)
    for points in (
        np.c_[1.9996 + np.cos(angles), np.sin(angles)],
        np.c_[2.9996 - angles.clip(0) ** 2, angles],
    ):
        result = tq.plan(robot, points.round(3), fastest=True)
        assert result.verdict == "pass"
        assert result.motion.duration == pytest.approx(fastest(robot, points).duration, rel=0.03)
    assert tq.plan(robot, [[0, 0], [3.01, 0]], fastest=True).verdict == "fail"


@pytest.mark.parametrize("rate", [20, 100, 1000])
def test_rounded_rates_and_positions_keep_their_pauses(rate):
    corners = [[0, 0], [1, 0.37], [2, 0.74], [1.3, 1.9]]
    plan = tq.motions.waypoints(corners, 2, pauses=[0, 0.5, 0, 0.3], rate=rate)
    motion = fastest(ARM, tq.Trajectory(plan.t, plan.q.round(4), plan.v.round(4), plan.a.round(4)))
    assert motion.duration == pytest.approx(straight(corners) + 0.8, abs=0.08)


def test_a_corner_is_a_stop_though_the_velocities_jump_there():
    t, corners = np.linspace(0, 1, 201), [[0, 0], [1, 0], [1, 1]]
    v = np.where(t[:, None] < 0.5, [2, 0], [0, 2])
    assert fastest(ARM, tq.Trajectory(t, polygon(corners, t), v, 0 * v)).duration == pytest.approx(
        1.8, rel=1e-3
    )


def test_a_tolerance_lets_a_rough_path_be_smoothed():
    x = np.linspace(0, 2, 12)
    points = np.c_[x, 0.03 * (np.arange(12) % 2)]
    assert fastest(ARM, points).duration == pytest.approx(straight(points), rel=0.002)
    assert fastest(ARM, points, tolerance=0.04).duration == pytest.approx(1.4, rel=0.002)


def test_labelled_points_are_matched_by_name():
    assert_allclose(fastest(ARM, pd.DataFrame({"j2": [0, 0.5], "j1": [0, 1]})).q[-1], [1, 0.5])


@pytest.mark.parametrize(("joint", "size"), [(1, 1e-3), (5, 1e-3), (5, 1e-5)])
def test_the_rows_show_a_tiny_move(joint, size):
    robot, first, second = tq.load("ur5e"), np.eye(6)[0], size * np.eye(6)[joint]
    for points in ([0 * first, second], [0 * first, first, first + second, -first]):
        assert tq.size(robot, fastest(robot, tq.motions.waypoints(points, 1))).verdict == "pass"


def test_stops_between_coarse_rows_are_found():
    corners = [[0, 0], [1.5, 0.3], [1.502, 0.297], [0.9, 1]]
    for profile in ("quintic", "trapezoidal"):
        rows = tq.motions.waypoints(corners, 1, profile=profile)[::33]
        assert fastest(ARM, rows).duration == pytest.approx(straight(corners), rel=0.02)


@pytest.mark.parametrize(
    ("name", "seconds", "corners"),
    [
        ("three_decimals.csv", 1.93, 0),
        ("corner.csv", 1.8, 1),
        ("few_points.yaml", 2.7, 1),
        ("two_points.yaml", 0.9, 0),
    ],
)
def test_files_of_planners_are_timed_with_no_doubt(name, seconds, corners):
    result = tq.plan(ARM, FAULTS / name, fastest=True)
    assert (result.verdict, result.corners, result.diagnostics) == ("pass", corners, [])
    assert result.motion.duration == pytest.approx(seconds, rel=0.005)


@pytest.mark.parametrize(
    "stamps", [None, [0, 0, 0, 0], [0, 1, 1, 2], [3, 1, 2, 0], [0, 0.001, 0.002, 90], [0, 100, 200, 300]]
)
def test_stamps_do_not_change_a_path(tmp_path, stamps):
    points = [[-3, 0], [3, 0], [3, 1], [0, 0]]
    times = [""] * 4 if stamps is None else [f", time_from_start: {x}" for x in stamps]
    rows = [f"- {{positions: {x}{time}}}" for x, time in zip(points, times, strict=True)]
    (tmp_path / "path.yaml").write_text("\n".join(["joint_names: [j1, j2]", "points:", *rows]))
    table = pd.DataFrame(points, columns=["j1", "j2"]).assign(**{"time": stamps} if stamps else {})
    table.to_csv(tmp_path / "path.csv", index=False)
    for name in ("path.yaml", "path.csv"):
        result = tq.plan(ARM, tmp_path / name, fastest=True)
        assert result.motion.duration == pytest.approx(straight(points), rel=1e-3)


def test_points_with_velocities_are_joined_as_a_controller_joins_them(tmp_path):
    t, q, v = [0, 1, 3], [[0, 0], [1, 0], [1, 1]], [[0, 0], [0.5, 0.5], [0, 0]]
    rows = [
        f"- {{time_from_start: {x}, positions: {y}, velocities: {z}}}"
        for x, y, z in zip(t, q, v, strict=True)
    ]
    (tmp_path / "path.yaml").write_text("\n".join(["joint_names: [j1, j2]", "points:", *rows]))
    motion = tq.plan(ARM, tmp_path / "path.yaml", fastest=True).motion
    assert distance(motion.q, CubicHermiteSpline(t, q, v)(np.linspace(0, 3, 3001))) < 1e-5


def test_a_table_with_no_times_carries_its_payload(tmp_path):
    (file := tmp_path / "path.csv").write_text("j1,j2,payload.l2.mass\n0,0,0\n1,0,2\n1,1,0\n0,1,0\n")
    motion = tq.plan(ARM, file, fastest=True).motion
    assert (motion.payload[motion.v[:, 1] > 1e-6, 0] == 2).all()
    assert not motion.payload[np.abs(motion.v[:, 0]) > 1e-6].any()
    with refused("no-time"):
        tq.plan(ARM, file)
    file.write_text("j1,j2\n0,0\n1,\n1,1\n")
    with refused("bad-row", 3):
        tq.plan(ARM, file, fastest=True)


def test_what_is_odd_in_points_is_said():
    points = np.linspace([0, 0], [1, 0.5], 200)
    points[70, 1] += 0.3
    with warned("stray-point", 71):
        fastest(ARM, points)
    for code, bad in [
        ("no-motion", [[1, 1]]),
        ("no-motion", [[1, 1]] * 30),
        ("bad-input", [[0, 0], [1, np.nan]]),
    ]:
        with refused(code):
            fastest(ARM, bad)
    for bad in ([], 3, "path.csv", [[0, 0, 0], [1, 1, 1]], [[0, 0], [1]], None):
        with pytest.raises(tq.TorqlineError):
            fastest(ARM, bad)
