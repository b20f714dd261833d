"""Deriving rates, and mending what a logger got wrong."""

import numpy as np
import pytest
from support.diagnostics import has, refused
from support.logs import (
    CASES,
    OWN,
    A,
    Q,
    T,
    V,
    arm_with,
    assert_known,
    lines,
    read,
    read_noted,
    small_blocks,
    state,
    write,
)

import torqline as tq

LONG = np.arange(6001) / 1000


def saved(folder, **arrays):
    np.savez(folder / "log.npz", **arrays)
    return folder / "log.npz"


def rms(x):
    return np.sqrt(np.mean(x**2))


def noise(size, shape=(6001, 2)):
    return np.random.default_rng(3).normal(0, size, shape)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda t, q: {"t": t, "q": q + noise(1e-4)},
        lambda t, q: {"t": t, "q": q.round(4)},
        lambda t, q: {"t": t, "q": q.astype(np.float32)},
        lambda t, q: {"t": t + np.abs(noise(1e-4, len(t))), "q": q + noise(1e-4)},
        lambda t, q: {"t": t, "q": q, "v": state(t)[1] + noise(0.02)},
    ],
    ids=["noise", "encoder", "float32", "late stamps", "noisy velocity"],
)
def test_noisy_logs_get_a_cutoff_with_no_lag_and_no_spike_at_the_ends(tmp_path, spoil):
    q, v, a = state(LONG)
    motion = read(saved(tmp_path, **spoil(LONG, q)))
    error = motion.a - a
    assert motion.cutoff is not None
    assert rms(error) < 0.012 * rms(a)
    assert np.abs(error).max() < 0.06 * np.abs(a).max()
    jerk = -v * [4, 9]
    assert abs(np.sum(error * jerk) / np.sum(jerk**2)) < 3e-4  # seconds of lag


def test_the_cutoff_can_be_set_or_turned_off(tmp_path):
    ripple = 1e-3 * np.sin(2 * np.pi * 10 * LONG)[:, None]
    path = saved(tmp_path, t=LONG, q=state(LONG)[0] + ripple)
    for cutoff, gain in ((10, 0.5), (5, 1 / 257), (0, 1)):
        kept = (read(path, cutoff=cutoff).a - state(LONG)[2])[1500:-1500]
        assert rms(kept) / rms(ripple * (20 * np.pi) ** 2) == pytest.approx(gain, abs=0.005)
    for cutoff, code in ((500, "low-rate"), (-1, "bad-input"), ("ten", "bad-input"), (np.nan, "bad-input")):
        with refused(code, "cutoff"):
            read(path, cutoff=cutoff)


def test_uneven_stamps(tmp_path):
    t = np.cumsum(np.random.default_rng(0).uniform(0.002, 0.01, 400))
    motion = read(saved(tmp_path, t=t, q=state(t)[0]))
    assert motion.cutoff is None and not motion.gaps
    assert_known(motion, t)


@pytest.mark.parametrize("profile", ["quintic", "trapezoidal"])
@pytest.mark.parametrize("rate", [100, 1000])
def test_planned_motions_are_not_smoothed_and_do_not_overshoot(tmp_path, profile, rate):
    plan = tq.motions.waypoints(
        [[0, 0], [1, -1], [0.3, 0.5]], [0.7313, 0.9], profile=profile, pauses=0.4, rate=rate
    )
    motion = read(saved(tmp_path, t=plan.t, q=plan.q))
    assert motion.cutoff is None
    np.testing.assert_allclose(motion.a, plan.a, atol=6 / rate * np.abs(plan.a).max())


def test_nothing_is_differentiated_across_a_gap(tmp_path):
    q = Q + 0.7 * (T > 0.5)[:, None]
    kept = (T < 0.4) | (T > 0.6) | (T == 0.5)
    motion, notes = read_noted(saved(tmp_path, t=T[kept], q=q[kept]))
    assert motion.gaps == (40,) and motion.segments == (slice(0, 40), slice(40, 80))
    assert has(notes, "gap", "0.39 s", "0.61 s") and has(notes, "too-few-samples", "1 row")
    np.testing.assert_allclose(motion.a, state(motion.t)[2], atol=1e-3)


def test_a_long_stretch_of_empty_cells_is_a_gap(tmp_path):
    q = Q.copy()
    q[40:60, 1] = np.nan
    motion, notes = read_noted(write(tmp_path, lines(OWN[:3], T, q)))
    assert_known(motion, np.delete(T, slice(40, 60)))
    assert motion.gaps == (40,) and has(notes, "too-few-samples", "20 rows")


def test_empty_cells_are_filled_and_reported(tmp_path):
    table = np.c_[T, Q, V, A, T, -T]
    for row, column in ((10, 1), (11, 1), (30, 4), (0, 5), (50, 7), (70, 0)):
        table[row, column] = np.nan
    motion, notes = read_noted(write(tmp_path, lines([*OWN, "shoulder.effort", "elbow.effort"], table)))
    assert_known(motion, np.delete(T, 70))
    np.testing.assert_allclose(motion.tau[:, 0], motion.t)
    assert has(notes, "empty-cells", "4 rows") and has(notes, "no-time", "1 row", "line 72")


def test_repeated_stamps_keep_the_first_row(tmp_path):
    rows = lines(OWN[:3], T, Q)
    motion, notes = read_noted(write(tmp_path, [*rows[:21], rows[20], "0.19,2,2", *rows[21:]]))
    assert_known(motion)
    assert has(notes, "repeated-time", "2 rows", "line 22")


@pytest.mark.parametrize("lowest", [-np.pi, 0])
def test_wrapped_angles(tmp_path, lowest):
    q = Q + [15, -9] * T[:, None]
    path = saved(tmp_path, t=T, q=(q - lowest) % (2 * np.pi) + lowest)
    robot = arm_with(
        tmp_path, '[joints.elbow]\ntype = "continuous"\n[joints.shoulder]\nlower = -7\nupper = 7'
    )
    motion, notes = read_noted(path, robot)
    np.testing.assert_allclose(motion.q, q, atol=1e-12)
    np.testing.assert_allclose(motion.a, A, atol=1e-3)
    assert has(notes, "wrapped-angles", "'shoulder'") and not any("elbow" in note for note in notes)


def test_short_logs(tmp_path):
    assert_known(read(write(tmp_path, lines(OWN, T[:1], Q[:1], V[:1], A[:1]))), T[:1])
    assert_known(read(saved(tmp_path, t=T[:3], q=Q[:3])), T[:3], tolerance=0.1)
    with refused("too-few-samples"):
        read(write(tmp_path, lines(OWN[:3], T[:2], Q[:2])))


def test_a_planar_joint_on_a_circle_has_no_acceleration_in_its_own_frame(tmp_path):
    urdf = (CASES / "robots" / "clean.urdf").read_text().replace('"revolute"', '"planar"', 1)
    q = np.c_[np.sin(2 * T) / 2, (1 - np.cos(2 * T)) / 2, (2 * T + 5) % (2 * np.pi), Q[:, 1]]
    q[:, :2] = q[:, :2] @ [[np.cos(5), np.sin(5)], [-np.sin(5), np.cos(5)]]
    names = ["t", "shoulder.x", "shoulder.y", "shoulder.angle.position", "elbow"]
    motion = read(write(tmp_path, lines(names, T, q)), tq.load(write(tmp_path, urdf, "cart.urdf")))
    np.testing.assert_allclose(motion.v[:, :3], np.tile([1, 0, 2], (101, 1)), atol=1e-4)
    np.testing.assert_allclose(motion.a[:, :3], 0, atol=1e-4)


def test_a_quaternion_that_changes_sign_stays_continuous_from_block_to_block(tmp_path, monkeypatch):
    small_blocks(monkeypatch, 20_000)
    t = LONG[:2000]
    quaternion = np.c_[0 * t, 0 * t, np.sin(t), np.cos(t)] * np.where(t < 0.1, 1, -1)[:, None]
    base = [f"base.{x}" for x in ("x", "y", "z", "qx", "qy", "qz", "qw")]
    path = write(tmp_path, lines([*OWN[:3], *base], t, state(t)[0], np.zeros((2000, 3)), quaternion))
    motion = read(path, tq.load(CASES / "robots" / "clean.urdf", floating=True))
    np.testing.assert_allclose(motion.v[:, :6], np.tile([0, 0, 0, 0, 0, 2], (2000, 1)), atol=1e-6)
    np.testing.assert_allclose(motion.q[:, 6], np.cos(t), atol=1e-12)
