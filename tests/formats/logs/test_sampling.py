"""Recovering the true samples of a log: held values, stray rows, wrong stamps and wrong units of time."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support.cli import torqline
from support.defects import outcome, random_motion, trial, two_link
from support.diagnostics import has, refused, warned
from support.logs import (
    CASES,
    OWN,
    A,
    Q,
    T,
    V,
    arm_with,
    assert_known,
    faults_in,
    lines,
    read,
    read_noted,
    small_blocks,
    state,
    write,
)

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")

ROW = np.arange(2000)
PEAK = 31.67  # N·m, of `swing`


def swing(folder, stamps, sampled, time_format="%.6f", spoil=lambda q: None):
    q = np.outer(np.sin(np.pi * sampled), [0.5, 0.3])
    spoil(q)
    header = "time,joint1.position,joint2.position"
    np.savetxt(
        folder / "log.csv", np.c_[stamps, q], [time_format, "%.7f", "%.7f"], ",", header=header, comments=""
    )
    return folder / "log.csv"


def peak(motion, robot=None):
    return np.abs((robot or two_link()).inverse_dynamics(motion.q, motion.v, motion.a)).max()


def put(cells, values):
    return lambda q: q.__setitem__(cells, values(q))


HELD = np.floor(ROW[:500] * 0.3 + 1e-9) / 30
SPOILED = {
    "held values": ("held-values", ROW[:500] / 100, HELD),
    "rounded stamps": (None, ROW[:300] / 60, ROW[:300] / 60, "%.3f"),
    "bursts": ("retimed", (ROW // 4 + 1) * 0.004 + ROW % 4 * 2e-5, ROW / 1e3),
    "Windows clock at 1 kHz": ("retimed", ROW // 15.625 / 64, ROW / 1e3),
    "Windows clock at 65 Hz": ("retimed", np.floor(ROW / 65 * 64) / 64, ROW / 65),
    "a stall, then its backlog": ("retimed", np.where(ROW // 100 == 7, 0.8, ROW / 1e3), ROW / 1e3),
    "one stale row": ("held-values", ROW / 500, np.where(ROW == 440, 439, ROW) / 500),
    "old positions": ("stray-rows", ROW / 500, np.where(ROW % 10 == 5, ROW - 4, ROW) / 500),
    "a glitch": ("stray-rows", ROW / 500, ROW / 500, "%.6f", put((700, 1), lambda q: 0.1)),
    "zeros in the first row": ("stray-rows", ROW / 500, ROW / 500 + 0.4, "%.6f", put(0, lambda q: 0)),
    "four decimals": (
        None,
        ROW / 1e3,
        ROW / 1e3,
        "%.6f",
        put(np.s_[700:710], lambda q: q[700:710].round(4)),
    ),
    "one slow sensor": (
        *("held-values", ROW[:500] / 100, ROW[:500] / 100, "%.6f"),
        put(np.s_[:, 0], lambda q: 0.5 * np.sin(np.pi * HELD)),
    ),
}


@pytest.mark.parametrize("name", SPOILED)
def test_a_defect_is_mended_and_named(tmp_path, name):
    code, *how = SPOILED[name]
    motion, notes = read_noted(swing(tmp_path, *how), two_link())
    assert peak(motion) == pytest.approx(PEAK, rel=0.01) and not faults_in(notes)
    assert has(notes, code) if code else not notes


def test_the_command_says_what_it_mended(tmp_path):
    run = torqline("torques", "two-link", swing(tmp_path, ROW[:500] / 100, HELD), "-o", tmp_path / "out.csv")
    assert "held values" in " ".join(run.stderr.split()) and "held-values" in run.codes


@pytest.mark.parametrize("velocities", [True, False])
def test_a_second_publisher_of_zeros(tmp_path, velocities):
    robot, path = tq.load(CASES / "faults" / "arm.toml"), CASES / "faults" / "two_publishers.yaml"
    motion, notes = read_noted(path, robot, columns={} if velocities else {"velocity": ""})
    assert peak(motion, robot) == pytest.approx(2.082, abs=1e-3) and has(notes, "stray-rows")


def test_a_second_publisher_as_fast_as_the_first_is_a_fault(tmp_path):
    motion, notes = read_noted(
        swing(tmp_path, ROW / 500, ROW / 500, spoil=put(np.s_[1::2], lambda q: 1)), two_link()
    )
    assert peak(motion) == pytest.approx(PEAK, rel=0.01) and faults_in(notes)[0] == "second-publisher"


def test_a_jump_is_a_fault(tmp_path):
    path = swing(tmp_path, ROW / 500, ROW / 500, spoil=put(np.s_[900:, 0], lambda q: q[900:, 0] + 0.01))
    motion, notes = read_noted(path, two_link())
    assert faults_in(notes)[0] == "position-jump" and has(notes, "position-jump", "1 time", "line 902")
    with warned("position-jump", "line 902"):  # the motion remembers it, also in a pickle
        tq.torques(two_link(), pickle.loads(pickle.dumps(motion[1000:])))


def test_values_of_varying_age_in_a_slow_log_are_a_fault(tmp_path):
    t = ROW[:200] / 40
    assert "mistimed-samples" in faults_in(
        read_noted(swing(tmp_path, t, t - np.random.default_rng(0).uniform(0, 1 / 57, 200)), two_link())[1]
    )


def test_clean_logs_stay_untouched(tmp_path):
    for seed in range(40):
        _, error, notes, _ = trial(tmp_path / "log.npz", seed, 0)
        assert error < 0.05 and not notes, seed
        logged, motion = np.load(tmp_path / "log.npz"), read(tmp_path / "log.npz", two_link())
        np.testing.assert_array_equal(np.c_[motion.t, motion.q], np.c_[logged["t"], logged["q"]])


@pytest.mark.parametrize("bits", [10, 12, 17])
def test_an_encoder_that_counts_slowly_holds_no_values(tmp_path, bits):
    plan = tq.motions.waypoints([[0, 0], [0.5, 0.02], [1, 0.02], [0, 0]], 1.0, pauses=0.05)
    count = 2 * np.pi / 2**bits
    q = np.round(plan.q / count) * count
    np.testing.assert_array_equal(read(write(tmp_path, lines(OWN[:3], plan.t, q))).q, q)


def test_a_rate_that_truly_varies_is_kept(tmp_path):
    """A path in even steps, timed by a planner: its positions are smoother by the row than by the time."""
    s = np.linspace(0, 1, 201)
    t = np.where(s < 0.5, np.sqrt(2 * s), 2 - np.sqrt(2 - 2 * s))
    np.testing.assert_array_equal(read_noted(write(tmp_path, lines(OWN[:3], t, s, s)))[0].t, t)


def test_random_single_defects_are_mended(tmp_path):
    trials = [trial(tmp_path / "log.npz", seed, 1) for seed in range(150)]
    assert np.mean([error < 0.1 and not faults for _, error, _, faults in trials]) >= 0.9
    assert all(error < 0.1 or faults for _, error, _, faults in trials)


@pytest.mark.parametrize("seed", [20_464, 20_731, 20_766, 21_718, 22_278])
def test_a_sensor_faster_than_its_logger_is_no_event(tmp_path, seed):
    """It gives 1.38, 2.98, 1.99, 3.03 and 2.49 samples a row."""
    _, error, notes, _ = trial(tmp_path / "log.npz", seed, 1)
    assert error < 0.05 and not notes


def polled(tmp_path, ratio, jitter=0.0, drift=0.0):
    """A log at 500 Hz of a sensor `ratio` times as fast: the error of its peak acceleration, and its faults."""
    rng, t = np.random.default_rng(1), ROW / 500
    at, state = rng.normal(t, jitter) * (1 + drift * t), random_motion(rng)
    np.savez(tmp_path / "log.npz", t=t, q=state(np.floor(at * 500 * ratio + 0.4) / (500 * ratio))[0].round(6))
    motion, notes = read_noted(tmp_path / "log.npz", two_link())
    return abs(np.abs(motion.a).max() / np.abs(state(t)[2]).max() - 1), faults_in(notes)


@pytest.mark.parametrize(
    "clocks",
    [
        {"ratio": 1.003},
        {"ratio": 1.024, "drift": 1e-5},
        {"ratio": 1.37, "jitter": 3e-5},
        {"ratio": 2.21, "jitter": 3e-5},
    ],
)
def test_a_sensors_clock_is_found_despite_jitter_and_drift(tmp_path, clocks):
    error, faults = polled(tmp_path, **clocks)
    assert error < 0.1 and not faults


@pytest.mark.parametrize("ratio", [2, 2.98, 4.001])
def test_slips_that_no_clock_explains_are_no_events(tmp_path, ratio):
    """The two rates are nearly in step, so the jitter alone decides which sample a row holds."""
    error, faults = polled(tmp_path, ratio, jitter=0.3 / 1000 / ratio)
    assert error < 0.1 and "unresolved-event" not in faults


def test_an_encoder_counting_at_a_steady_speed_keeps_its_stamps(tmp_path):
    t = np.arange(2000) / 500
    np.savez(tmp_path / "log.npz", t=t, q=np.outer(np.round(2.3 * ROW) * 1e-3, [1, 0]) - 2)
    np.testing.assert_array_equal(read_noted(tmp_path / "log.npz", two_link())[0].t, t)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_random_defects_give_the_true_peak_or_name_a_cause(tmp_path, count):
    for seed in range(1000, 1050):
        assert outcome(*trial(tmp_path / "log.npz", seed, count)) != "wrong, and no cause named", seed


@pytest.mark.parametrize("defect", ["clock", "held"])
def test_windows_join_smoothly_however_the_file_is_cut(tmp_path, monkeypatch, defect):
    monkeypatch.setattr("torqline._log.recovery.WINDOW_ROWS", 4096)
    t = np.arange(20_000) / 997
    path = swing(
        tmp_path, *((np.floor(t * 64) / 64, t) if defect == "clock" else (t, np.floor(t * 300) / 300))
    )
    whole = read_noted(path, two_link())[0]
    assert peak(whole) == pytest.approx(PEAK, rel=0.01)
    small_blocks(monkeypatch, 30_000)
    np.testing.assert_allclose(read_noted(path, two_link())[0].a, whole.a, atol=1e-6)


@pytest.mark.parametrize(("start", "step", "form"), [(6e8, 1, "%d"), (0, 0.25, "%.2f"), (6e11, 1e3, "%d")])
def test_milliseconds_are_not_read_as_seconds(tmp_path, start, step, form):
    row = np.arange(8000)
    unit, ticks = ("us", 1e6) if step > 1 else ("ms", 1e3)
    path = swing(tmp_path, start + step * row, step * row / ticks, form)
    with refused("unknown-time-unit", "time_unit="):
        read(path, two_link())
    assert peak(read(path, two_link(), time_unit=unit)) == pytest.approx(PEAK, rel=0.01)


def test_a_crawl_at_ten_rows_a_second_may_be_milliseconds(tmp_path):
    path = swing(tmp_path, ROW / 10, ROW / 1e4)
    assert faults_in(read_noted(path, two_link())[1]) == ["unknown-time-unit"]
    assert read(path, two_link(), time_unit="s").duration == pytest.approx(199.9)


@pytest.mark.parametrize("limit", [170, 180, 360])
@pytest.mark.parametrize("offset", [-0.9, -2])
def test_angles_from_0_to_360_degrees_land_within_the_limits(tmp_path, limit, offset):
    robot = arm_with(tmp_path, f'[joints.shoulder]\nlower = "-{limit} deg"\nupper = "{limit} deg"')
    q = Q + np.array([offset + 0.4, 0])
    motion, _ = read_noted(write(tmp_path, lines(OWN[:3], T, np.degrees(q) % 360)), robot, degrees=True)
    assert np.abs(motion.q[:, 0]).max() < np.radians(limit)
    np.testing.assert_allclose(np.exp(1j * motion.q), np.exp(1j * q), atol=1e-12)
    np.testing.assert_allclose(motion.a, A, atol=1e-3)


def test_corrupt_rows_outside_the_span_do_no_harm(tmp_path):
    table = np.c_[T, Q]
    table[5, 1], table[17, 2], table[90, 0], table[83:86, 1:] = 1e6, -500, 0.01, 0
    assert_known(read(write(tmp_path, lines(OWN[:3], table)), span=(0.195, 0.805)), T[20:81])
    with refused("empty-span", "5 and 6"):
        read(tmp_path / "log.csv", span=(5, 6))


def test_dahls_friction_follows_the_rows_before_a_files_span(tmp_path):
    """The span starts just after the shoulder turns back, so friction still has its old sign."""
    robot = arm_with(tmp_path, "[joints.shoulder]\ncoulomb = 5\ndahl_displacement = 0.1")
    path = write(tmp_path, lines(OWN, T, *state(T)))
    whole, part = (tq.torques(robot, path, span=span).tau for span in (None, (0.695, 0.905)))
    np.testing.assert_allclose(part, whole[70:91], atol=1e-9)
    assert_known(read(path, robot, span=(0.695, 0.905)), T[70:91])


def test_velocities_that_lag_are_replaced(tmp_path):
    t = ROW / 200
    path = write(tmp_path, lines(OWN[:5], t, state(t)[0], state(t - 0.05)[1]))
    motion, notes = read_noted(path)
    assert_known(motion, t)
    assert motion.derived == ("v", "a") and has(notes, "lagging-velocity", "50 ms")
    differences = write(tmp_path, lines(OWN[:5], T, Q, state(T - 0.005)[1]))
    assert read(differences).derived == ("a",)
    assert read(write(tmp_path, lines(OWN[:5], T, Q, V))).derived == ("a",)


def test_the_lag_of_tiagos_velocities_is_found(measured, tmp_path):
    names = ["torso_lift_joint", *(f"arm_{i}_joint" for i in range(1, 8))]
    rows = "".join(f'[[dh]]\njoint = "{name}"\na = 0.2\nmass = 1\n' for name in names)
    robot = tq.load(write(tmp_path, f'format = 1\ndh_convention = "standard"\n{rows}', "chain.toml"))
    motion, notes = read_noted(
        [Path(measured, "tiago", f"tiago_{x}.csv") for x in ("position", "velocity")], robot
    )
    assert motion.derived == ("v", "a") and not faults_in(notes)
    assert any(has(notes, "lagging-velocity", f" {lag} ms") for lag in range(140, 201))


@pytest.mark.parametrize("step", [0.5, 1, 60])
@pytest.mark.parametrize("form", ["seconds", "milliseconds", "dates"])
def test_a_slow_log_with_calendar_stamps_needs_no_unit(tmp_path, step, form):
    t = step * ROW[:200]
    stamps = (1.7e9 + t) * (1 if form == "seconds" else 1e3)
    stamps = stamps.astype("datetime64[ms]") if form == "dates" else stamps
    rows = (f"{stamp},{x:.9f},0" for stamp, x in zip(stamps, np.sin(0.04 * ROW), strict=False))
    (tmp_path / "log.csv").write_text("\n".join(["time,joint1,joint2", *rows]))
    assert tq.read_log(tmp_path / "log.csv", two_link()).t == pytest.approx(t)


def test_milliseconds_since_boot_that_look_like_a_date_are_a_fault(tmp_path):
    motion = tq.read_log(swing(tmp_path, 1.7e9 + ROW, ROW / 1e3, "%d"), two_link())
    assert ["time_unit=" in x for x in tq.size(two_link(), motion).unknowns] == [True]


@pytest.mark.parametrize(("seed", "defects"), [(228, 4), (272, 4), (390, 4), (298, 3), (167, 2)])
def test_a_wrong_peak_after_several_repairs_is_a_fault(tmp_path, seed, defects):
    _, error, _, faults = trial(tmp_path / "log.npz", seed, defects)
    assert faults or error < 0.1


def read_arrays(folder, robot=None, **arrays):
    np.savez(folder / "log.npz", **arrays)
    return read_noted(folder / "log.npz", robot or two_link())


@pytest.mark.parametrize(("rate", "counts"), [(100, 16384), (125, 4096), (1000, 16384)])
def test_velocities_from_differences_of_an_encoder_are_sound(tmp_path, rate, counts):
    t, count = np.arange(4 * rate) / rate, 2 * np.pi / counts
    q = count * np.round(np.outer(np.sin(np.pi * t), [0.5, 0.3]) / count)
    motion, notes = read_arrays(tmp_path, t=t, q=q, v=np.gradient(q, t, axis=0).round(4))
    assert (peak(motion), notes) == (pytest.approx(PEAK, rel=0.03), [])


def test_a_vibration_near_the_nyquist_frequency_is_not_smoothed_away(tmp_path):
    t, omega = ROW / 100, 2 * np.pi * 30.3
    q = np.outer(0.5 * np.sin(2 * t) + 3 / omega**2 * np.sin(omega * t), [1, 1])
    motion, _ = read_arrays(tmp_path, t=t, q=q + np.random.default_rng(0).normal(0, 1e-6, q.shape))
    assert np.abs(motion.a[9:-9]).max() == pytest.approx(5, rel=0.1)


def test_noise_in_the_last_rows_of_a_long_log_is_no_fault(tmp_path):
    q, v, a = np.random.default_rng(0).normal(0, [[[1e-3]], [[0.02]], [[0.1]]], (3, 10_001, 2))
    assert read_arrays(tmp_path, t=np.arange(10_001) / 1e3, q=q, v=v, a=a)[1] == []


def test_a_glitch_of_a_joint_at_rest_is_not_taken_for_its_encoder_count(tmp_path):
    q = np.outer(np.sin(np.pi * ROW / 500), [0.5, 0])
    q[700, 1] = 0.02
    motion, (note,) = read_arrays(tmp_path, t=ROW / 500, q=q)
    assert has([note], "stray-rows", "1 row") and np.abs(motion.a[:, 1]).max() < 1e-6
