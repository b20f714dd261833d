"""A brief event in a long, quiet log survives, and what the rows cannot settle does not pass."""

from collections import Counter

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import gaussian_filter1d
from support.defects import random_motion
from support.diagnostics import has
from support.legged import GO2, PAWS, STANDING
from support.true_motions import verdict

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")

POSE, PAN = np.array([-1, -0.3, 0.3, -1, 1, 0]), np.eye(6)[0]


@pytest.fixture(scope="module")
def arm():
    return tq.load("ur5e")


def saved(tmp_path, t, q, **more):
    np.savez(tmp_path / "log.npz", t=t, q=q, **more)
    return tmp_path / "log.npz"


def rods(tmp_path, limit):
    (tmp_path / "rods.toml").write_text(
        f'format = 1\nextends = "two-link"\njoints.joint1.effort_limit = {limit}'
    )
    return tq.load(tmp_path / "rods.toml")


def hard_stop(stride):
    """The UR5e's first joint stops from 1 rad/s in 30 ms: t, q, v and a."""
    t = np.arange(120_001) / 12_000

    def pulse(start, width):
        return np.sin(np.pi * np.clip((t - start) / width, 0, 1)) * np.pi / 2 / width

    a = np.outer(pulse(1, 1.5) - pulse(3, 0.03) - 0.4 * pulse(5, 1.5) + 0.4 * pulse(7, 1.5), PAN)
    v = cumulative_trapezoid(a, t, axis=0, initial=0)
    return [x[::stride] for x in (t, cumulative_trapezoid(v, t, axis=0, initial=0) + POSE, v, a)]


def counted(q, bits):
    return np.round(q * 2**bits / (2 * np.pi)) * 2 * np.pi / 2**bits


@pytest.mark.parametrize("sensor", ["14 bits", "18 bits", "noisy", "noisy, with velocities"])
def test_a_hard_stop_keeps_its_torque(arm, tmp_path, sensor):
    t, q, v, a = hard_stop(24)
    true, rng = np.abs(arm.inverse_dynamics(q, v, a)[:, 0]).max(), np.random.default_rng(0)
    q = counted(q, int(sensor[:2])) if "bits" in sensor else rng.normal(q, 2e-5)
    path = saved(tmp_path, t, q, **({"v": rng.normal(v, 0.005)} if "velocities" in sensor else {}))
    result = tq.size(arm, path)
    assert result.verdict == "fail" and true == pytest.approx(227, abs=2)
    assert result.binding.demand == pytest.approx(true, rel=0.12)
    quiet = tq.read_log(path, arm)[2000:4500]
    assert np.abs(quiet.a - a[2000:4500]).max() < 0.3


@pytest.mark.parametrize("ratio", [1.024, 1.38, 2.98])
def test_a_stop_keeps_its_torque_where_the_sensor_is_faster_than_the_logger(arm, tmp_path, ratio):
    t, q, _, _ = hard_stop(1)
    sampled = np.floor(t[::24] * 500 * ratio) / (500 * ratio)
    q = counted(np.transpose([np.interp(sampled, t, x) for x in q.T]), 18)
    result = tq.size(arm, saved(tmp_path, t[::24], q))
    assert result.verdict == "fail" and result.binding.demand == pytest.approx(227, rel=0.12)


def test_a_stop_in_every_cycle_keeps_its_torque(arm, tmp_path):
    _, q, _, _ = hard_stop(24)
    q = np.vstack([q[:2000], q[1999] + q[0] - q[:2000]] * 4)
    result = tq.size(arm, saved(tmp_path, np.arange(len(q)) / 500, counted(q, 18)))
    assert result.verdict == "fail" and result.binding.demand == pytest.approx(227, rel=0.12)


def test_noise_of_less_than_a_count_is_no_event(tmp_path):
    rng = np.random.default_rng([484, 77])
    rate, state = np.exp(rng.uniform(np.log(100), np.log(2000))), random_motion(rng)
    t, count = np.arange(int(4 * rate)) / rate, 2 * np.pi / 2 ** rng.integers(12, 19)
    q, v, a = state(t)
    path = saved(tmp_path, t, np.round(rng.normal(q / count, rng.uniform(0.08, 0.5))) * count)
    true = tq.load("two-link").inverse_dynamics(q, v, a)
    result = tq.torques(rods(tmp_path, 1.3 * np.abs(true).max()), path)
    assert result.verdict == "pass" and np.abs(result.tau - true).max() < 0.15 * np.abs(true).max()


def test_noise_of_less_than_a_count_is_no_doubt(tmp_path):
    assert verdict(tmp_path, 188, rough=False, noise=0.16) == "pass"


def bumps(t, heights):
    """The angle of a joint that is knocked to and fro once a second, for 40 ms, with these accelerations."""
    since = (t % 1 - 0.5) / 0.02
    return -np.take(heights, t.astype(int)) * 0.02**2 / 2 * np.exp(-(since**2))


def test_a_small_doubt_decides_among_many_larger_ones(tmp_path):
    """Only the weakest knock comes under a load."""
    t, robot = np.arange(15_000) / 500, rods(tmp_path, 120)
    q = counted(np.outer(bumps(t, [30] * 25 + [15] + [30] * 4), [1, 0]), 20)
    motion = tq.read_log(saved(tmp_path, t, q), robot, cutoff=3)
    load = tq.Wrench("link1", moment=np.outer(t // 1 == 25, [0, 0, -80]))
    assert tq.size(robot, motion).verdict == "pass"
    result = tq.size(robot, motion, wrenches=[load])
    assert result.verdict == "not checked" and has(result.diagnostics, "doubtful-rows", " 25.5")


@pytest.mark.parametrize("job", [tq.torques, tq.size])
def test_a_doubt_is_judged_with_the_contacts_forces(tmp_path, job):
    """A quadruped stands. A knock at a knee is within its limit, but not on top of the weight that the knee bears."""
    (tmp_path / "go2.toml").write_text(
        f"format = 1\nextends = '{GO2}'\njoints.FL_calf_joint.effort_limit = 6.1"
    )
    t, robot = np.arange(1500) / 500, tq.load(tmp_path / "go2.toml", floating=True)
    q = np.tile(STANDING, (len(t), 1))
    q[:, 9] += counted(bumps(t, [0, 150, 0]), 20)
    motion = tq.read_log(saved(tmp_path, t, q), robot, cutoff=3)
    result = job(robot, motion, contacts=PAWS)
    assert result.verdict == "not checked" and has(result.diagnostics, "doubtful-rows", " 1.5")


def test_a_cutoff_that_hides_a_stop_gives_no_pass(arm, tmp_path):
    t, q, _, _ = hard_stop(24)
    motion = tq.read_log(saved(tmp_path, t, counted(q, 14)), arm, cutoff=4)
    for job in (tq.size, tq.torques, tq.plan):
        result = job(arm, motion)
        assert result.verdict == "not checked" and has(result.diagnostics, "doubtful-rows", " 3.01")
    assert tq.size(arm, motion[2000:]).verdict == "pass"


@pytest.mark.parametrize(("speed", "expected"), [(2.5, "fail"), (0.5, "not checked")])
def test_a_stop_between_two_rows_has_at_least_their_torque(arm, tmp_path, speed, expected):
    t = np.arange(150) / 30
    pan = speed / 4 * np.minimum(t, 2) ** 2
    q = POSE + np.outer(pan, PAN)
    least = arm.mass_matrix(q[60])[0, 0] * np.abs(np.diff(pan, 2)).max() * 30**2
    result = tq.size(arm, saved(tmp_path, t, q))
    assert result.verdict == expected and has(result.diagnostics, "unresolved-event", "shoulder_pan_joint")
    assert np.abs(result.torque[:, 0]).max() == pytest.approx(least, rel=0.01)


def test_ringing_is_not_mended_away(tmp_path):
    t = np.arange(1000) / 50
    angle = 0.5 * np.sin(t) + 0.004 * np.sin(2 * np.pi * 15 * t) * np.exp(-(((t - 10) / 0.15) ** 2))
    result = tq.torques(rods(tmp_path, 60), saved(tmp_path, t, np.outer(angle, [1, 0.5])))
    assert result.verdict == "fail" and not has(result.diagnostics, "stray-rows")
    assert 95 < np.abs(result.tau).max() < 128  # the truth


@pytest.mark.parametrize(("rate", "hertz"), [(100, 30), (250, 80), (500, 120)])
def test_ringing_is_no_noise_in_logged_velocities(tmp_path, rate, hertz):
    t = np.arange(80_000) / 10_000
    since = np.maximum(t - 3, 0)
    ring = (1 - np.exp(-since / 0.02)) ** 2 * np.exp(-since / 0.15) * np.sin(2 * np.pi * hertz * since)
    q = np.outer(0.5 * np.sin(t) + 60 / (2 * np.pi * hertz) ** 2 * ring, [1, 0])
    v = np.gradient(q, t, axis=0)
    true = np.abs(tq.load("two-link").inverse_dynamics(q, v, np.gradient(v, t, axis=0))).max()
    t, q, v = (x[:: 10_000 // rate] for x in (t, counted(q, 17), np.random.default_rng(0).normal(v, 0.005)))
    assert tq.torques(rods(tmp_path, true / 1.3), saved(tmp_path, t, q, v=v)).verdict != "pass"


def test_positions_prove_a_stop_that_filtered_velocities_hide(arm, tmp_path):
    t, q, v, _ = hard_stop(24)
    result = tq.torques(arm, saved(tmp_path, t, counted(q, 18), v=gaussian_filter1d(v, 10, axis=0)))
    assert result.verdict == "not checked" and has(result.diagnostics, "doubtful-rows", " 3.0")


@pytest.mark.parametrize(
    ("offset", "limit", "expected"), [(0.01, 60, "not checked"), (0.01, 300, "pass"), (0.5, 60, "pass")]
)
def test_a_repair_that_decides_gives_no_pass(tmp_path, offset, limit, expected):
    """The small offset needs about 150 N·m. The large one needs more than this machine can have had."""
    t = np.arange(500) / 50
    q = np.outer(0.5 * np.sin(t), [1, 0.5])
    q[250, 0] += offset
    result = tq.torques(rods(tmp_path, limit), saved(tmp_path, t, q))
    assert result.verdict == expected and has(result.diagnostics, "stray-rows")
    assert has(result.diagnostics, "doubtful-rows") == (expected != "pass")


def test_no_motion_passes_whose_rows_prove_it_over_a_limit(tmp_path):
    verdicts = Counter(verdict(tmp_path, 1000 + seed, rough=True) for seed in range(40))
    assert not verdicts["pass"] and verdicts["fail"] > 30


@pytest.mark.parametrize("seed", [50_089, 50_339, 60_053, 60_329, 70_202, 70_264])
def test_an_event_is_not_taken_for_rounding_or_noise(tmp_path, seed):
    """Ringing of a count or two, ringing at half the rate, and an impact in a joint's only move."""
    assert verdict(tmp_path, seed, rough=True) != "pass"


def test_smooth_motions_well_within_their_limits_pass(tmp_path):
    assert [verdict(tmp_path, 1000 + seed, rough=False) for seed in range(40)].count("pass") >= 38
