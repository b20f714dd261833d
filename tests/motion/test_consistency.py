"""The check that a motion is one possible, finely sampled motion; and the curve between sparse rows."""

import warnings

import numpy as np
import pytest
from scipy.interpolate import BPoly
from support.defects import two_link
from support.diagnostics import has, warned
from support.logs import (
    CASES,
    A,
    Q,
    T,
    V,
    lines,
    read,
    read_noted,
    state,
    write,
)

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")

MISMATCH = "rate-mismatch"
KNOTS, POINTS = np.array([0, 0.3, 0.6]), np.array([[0, 0], [1.5, 0], [0, 0]])


def faults(motion, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        tq.torques(two_link(), motion, **options)
    return [x.message.diagnostic for x in caught if x.message.diagnostic.severity == "unknown"]


def changed(values, cells, new):
    values = values.copy()
    values[cells] = new
    return values


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ((T, Q, V, changed(A, (40, 1), 1e11)), ("impossible-rate", "'joint2'", "1e+11", "0.4 s")),
        ((T, Q, V, changed(A, (40, 1), 30)), (MISMATCH, "acceleration", "'joint2'")),
        ((T, Q, changed(V, (40, 0), 9), A), (MISMATCH, "velocity", "'joint1'")),
        ((T, changed(Q, np.s_[50:, 0], Q[50:, 0] + 0.2), V, A), (MISMATCH, "velocity", "'joint1'")),
        ((T, Q, 0 * V, 0 * A), (MISMATCH, "velocity", " 0 times")),
        ((T, Q, V, 0 * A), (MISMATCH, "acceleration", " 0 times")),
        ((T, Q, -V, -A), (MISMATCH, " -1 times")),
        ((T, Q, np.degrees(V), np.degrees(A)), (MISMATCH, "57.3")),
        ((T, Q, V[:, ::-1], A[:, ::-1]), (MISMATCH, "velocity", "'joint1'")),
        ((T, 0 * Q, V, A), (MISMATCH, "velocity", "'joint1'")),
        ((1000 * T, Q, V, A), (MISMATCH, "1e+03")),
        ((T / 1000, Q, 1e3 * V, 1e6 * A), ("impossible-rate",)),
        ((KNOTS, POINTS, 0 * POINTS, 0 * POINTS), ("sparse-rows",)),
    ],
)
def test_a_faulty_trajectory_is_named(arrays, expected):
    assert has(faults(tq.Trajectory(*arrays)), *expected)


def test_a_fault_is_warned_once_and_found_in_any_chunk():
    t = np.arange(70_000) / 1000
    q, v, a = state(t)
    found = faults(tq.Trajectory(t, q, v, changed(a, (69_900, 1), 1e11)))
    assert len(set(found)) == len(found) and has(found, "impossible-rate", "69.9 s")


@pytest.mark.parametrize("rate", [20, 100, 4000])
def test_sound_motions_have_no_fault(rate):
    t = np.arange(3 * rate) / rate
    noise = np.random.default_rng(0).normal(size=(3, len(t), 2)) * np.array([1e-4, 0.01, 0.1])[:, None, None]
    assert not faults(tq.Trajectory(t, *(state(t) + noise)))
    for profile in ("quintic", "trapezoidal"):
        assert not faults(tq.motions.waypoints(POINTS, 0.77, profile=profile, pauses=0.1, rate=rate))
    assert not faults(tq.Trajectory(T, Q + (T >= 0.5)[:, None], V, A, gaps=[50]))
    assert not faults(tq.Trajectory(T, (Q + 9 * T[:, None]) % (2 * np.pi), V + 9, A))
    assert not faults(tq.Trajectory([0, 5], [[0, 1], [5, 1]], [[1, 0]] * 2, [[0, 0]] * 2))


def test_noise_that_is_not_smoothed_is_a_fault(tmp_path):
    t = np.arange(2000) / 1000
    path = write(tmp_path, lines(["t", "q1", "q2"], t, state(t)[0].round(4)))
    assert has(faults(path, cutoff=0), "unresolved-event", "cutoff=")
    assert not faults(path)


@pytest.mark.parametrize("given", [2, 3])
def test_a_joint_trajectory_is_the_spline_of_the_controller(tmp_path, given):
    t = np.array([0, 0.25, 0.7, 1])
    points = np.random.default_rng(0).uniform(-1, 1, (4, given, 2))
    keys = ("positions", "velocities", "accelerations")
    rows = [
        {"time_from_start": float(time)} | dict(zip(keys, point.tolist(), strict=False))
        for time, point in zip(t, points, strict=True)
    ]
    path = write(tmp_path, f"joint_names: [joint1, joint2]\npoints: {rows}\n", "plan.yaml")
    motion, spline = read(path, two_link(), span=(0, 1)), BPoly.from_derivatives(t, points)
    assert len(motion) > 150
    for order, found in enumerate((motion.q, motion.v, motion.a)):
        np.testing.assert_allclose(found, spline(motion.t.copy(), order), atol=1e-2 if order == 2 else 1e-4)
    assert len(read_noted(path, two_link())[0]) == 4


def test_the_sparse_example_has_the_speed_of_its_cubics():
    motion = read(CASES / "faults" / "sparse_trajectory.yaml", two_link(), span=(0, 9))
    assert (np.abs(motion.v).max(), np.abs(motion.a).max()) == pytest.approx((7.5, 100))


@pytest.mark.parametrize("columns", [2, 4])
def test_sparse_tables_are_interpolated_and_keep_their_fault(tmp_path, columns):
    names, table = ["t", "q1", "q2", "dq1", "dq2"], np.c_[KNOTS, POINTS, 0 * POINTS]
    with warned("sparse-rows"):
        sizing = tq.size(two_link(), write(tmp_path, lines(names[: columns + 1], table[:, : columns + 1])))
    assert len(sizing.torque) > 100 and sizing.verdict != "pass"


def test_dense_rows_are_not_interpolated():
    assert len(tq.size(two_link(), tq.Trajectory(T, Q, V, A)).torque) == len(T)
