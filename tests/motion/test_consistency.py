"""The check that a motion is one possible, finely sampled motion; and the curve between sparse rows."""

import numpy as np
import pytest
from scipy.interpolate import BPoly
from support.defects import two_link
from support.logs import CASES, A, Q, T, V, lines, state, write

import torqline as tq
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.stream import open_log

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")

KNOTS, POINTS = np.array([0, 0.3, 0.6]), np.array([[0, 0], [1.5, 0], [0, 0]])


def faults(motion, **options):
    stream = open_log(motion, two_link(), **options)
    stream.read()
    return " ".join(stream.faults)


def changed(values, cells, new):
    values = values.copy()
    values[cells] = new
    return values


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ((T, Q, V, changed(A, (40, 1), 1e11)), "'joint2' has an acceleration of 1e+11 at 0.4 s"),
        ((T, Q, V, changed(A, (40, 1), 30)), "acceleration of 'joint2'"),
        ((T, Q, changed(V, (40, 0), 9), A), "velocity of 'joint1'"),
        ((T, changed(Q, np.s_[50:, 0], Q[50:, 0] + 0.2), V, A), "not the rate of its position"),
        ((T, Q, 0 * V, 0 * A), "velocity of 'joint1' is 0 times"),
        ((T, Q, V, 0 * A), "acceleration of 'joint1' is 0 times"),
        ((T, Q, -V, -A), "is -1 times"),
        ((T, Q, np.degrees(V), np.degrees(A)), "is 57.3 times"),
        ((T, Q, V[:, ::-1], A[:, ::-1]), "velocity of 'joint1'"),
        ((T, 0 * Q, V, A), "velocity of 'joint1'"),
        ((1000 * T, Q, V, A), "1e+03 times the rate"),
        ((T / 1000, Q, 1e3 * V, 1e6 * A), "no machine reaches"),
        ((KNOTS, POINTS, 0 * POINTS, 0 * POINTS), "too far apart"),
    ],
)
def test_a_faulty_trajectory_is_named(arrays, words):
    assert words in faults(tq.Trajectory(*arrays))


def test_a_fault_is_warned_once_and_found_in_any_chunk():
    stream = open_log(tq.Trajectory(T, Q, V, changed(A, (90, 1), 1e11)), two_link(), chunk_rows=30)
    with pytest.warns(tq.TorqlineWarning) as caught:
        stream.read(), stream.read()
    assert [str(x.message) for x in caught] == [f"the motion: {x}" for x in stream.faults]
    assert "at 0.9 s" in stream.faults[0]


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
    assert "cutoff=" in faults(path, options=LogOptions(cutoff=0))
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
    stream = open_log(path, two_link())
    motion, spline = stream.interpolated(), BPoly.from_derivatives(t, points)
    assert not stream.notes and len(motion) > 150
    for order, found in enumerate((motion.q, motion.v, motion.a)):
        np.testing.assert_allclose(found, spline(motion.t.copy(), order), atol=1e-2 if order == 2 else 1e-4)
    assert len(stream.read()) == 4


def test_the_sparse_example_has_the_speed_of_its_cubics():
    motion = open_log(CASES / "faults" / "sparse_trajectory.yaml", two_link()).interpolated()
    assert (np.abs(motion.v).max(), np.abs(motion.a).max()) == pytest.approx((7.5, 100))


@pytest.mark.parametrize("columns", [2, 4])
def test_sparse_tables_are_interpolated_and_keep_their_fault(tmp_path, columns):
    names, table = ["t", "q1", "q2", "dq1", "dq2"], np.c_[KNOTS, POINTS, 0 * POINTS]
    stream = open_log(write(tmp_path, lines(names[: columns + 1], table[:, : columns + 1])), two_link())
    assert len(stream.interpolated()) > 100 and "too far apart" in stream.faults[0]


def test_dense_rows_are_not_interpolated():
    np.testing.assert_array_equal(open_log(tq.Trajectory(T, Q, V, A), two_link()).interpolated().t, T)
