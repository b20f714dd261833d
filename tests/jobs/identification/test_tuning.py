"""What identify chooses by held-out error, and how far its uncertainties can be trusted."""

import numpy as np
import pytest
from scipy import signal
from support.cli import torqline
from support.diagnostics import has, refused
from support.recordings import arm, arm_mjcf, wandering, with_torques, write_log
from support.rubbing import logged, rigid, two_link

import torqline as tq


def coloured(rng, shape, rate, seconds):
    """Noise of unit variance, whose correlation falls to 1/e in `seconds`."""
    pole = np.exp(-1 / (rate * seconds))
    white = rng.normal(size=(shape[0] + 1000, shape[1])) * np.sqrt(1 - pole**2)
    return signal.lfilter([1], [1, -pole], white, axis=0)[1000:]


def drive_scores(seed, seconds):
    """(fitted − true) / uncertainty, of every drive term that is said to be determined."""
    log = logged(two_link(), seed, [[], []], noise=0.0)
    tau = log.tau + 0.1 * coloured(np.random.default_rng(seed), log.tau.shape, 150, seconds)
    joints = tq.identify(two_link(), with_torques(log, tau), friction="coulomb").joints.values()
    truth = {"viscous": 0.8, "coulomb": 1.5, "torque_offset": 0.0}
    found = [(getattr(x, name), true) for x in joints for name, true in truth.items()]
    return [(x.value - true) / x.uncertainty for x, true in found if x.determined]


def test_intervals_hold_the_truth_under_coloured_noise():
    scores = np.abs(np.concatenate([drive_scores(seed, (0.1, 0.5)[seed % 2]) for seed in range(12)]))
    assert len(scores) > 60 and np.mean(scores < 1.96) >= 0.9 and np.median(scores) > 0.3


def test_a_delay_that_one_smooth_motion_hides_is_found_from_all_the_joints():
    robot, t = arm(0.0), np.arange(0, 12, 0.01)
    rng = np.random.default_rng(0)
    size, phase, w = (
        rng.uniform(0.1, 0.3, (3, 1, 6)),
        rng.uniform(0, 6, (3, 1, 6)),
        np.c_[[0.6, 1.2, 1.8]][..., None],
    )

    def state(t):
        return [
            np.sum(size * w**k * np.sin(w * t[:, None] + phase + k * np.pi / 2), axis=0) for k in range(3)
        ]

    _, v, a = late = state(t - 0.09)
    tau = rigid(robot, *late) + 7 * a + 10 * v + 0.02 * coloured(rng, v.shape, 100, 0.1)
    result = tq.identify(robot, tq.Trajectory(t, *state(t), tau))
    assert [x.delay for x in result.joints.values()] == pytest.approx([0.09] * 6, abs=0.015)


def test_a_cutoff_that_loses_real_motion_is_raised_and_the_fitted_file_keeps_that(tmp_path):
    rng, robot = np.random.default_rng(0), two_link()
    t, q, v, a = wandering(robot, rng, seconds=12.0, rate=200.0)
    # A faint shake over many frequencies looks like noise in the positions, and only the torques show that it is real.
    w = 2 * np.pi * np.linspace(1, 12, 150)[:, None, None]
    angle = w * t[:, None] + rng.uniform(0, 7, (150, 1, 2))
    q, v, a = (
        x + np.sum(2e-5 * w**k * np.sin(angle + k * np.pi / 2), axis=0) for k, x in enumerate((q, v, a))
    )
    tau = rigid(robot, q, v, a) + 0.8 * v + rng.normal(0, 0.01, v.shape)
    write_log(log := tmp_path / "log.csv", robot, t, position=q + rng.normal(0, 1.5e-4, q.shape), effort=tau)
    own, result = tq.read_log(log, robot), tq.identify(robot, log)
    assert has(result.findings, "chosen-cutoff") and own.cutoff < result.cutoff
    result.save(tmp_path / "fitted.toml")
    again = tq.read_log(log, fitted := tq.load(tmp_path / "fitted.toml"))
    errors = [np.std(fitted.torques_along(x) - tau) for x in (again, own)]
    assert again.cutoff == result.cutoff and errors[0] < 0.9 * errors[1]
    assert tq.identify(robot, log, cutoff=3, bandwidth=2.5).fit_bandwidth == 2.5


def test_one_long_rest_is_enough_to_show_dahls_state():
    points = np.random.default_rng(0).uniform(-2, 2, (13, 2))
    path = tq.motions.waypoints(points, 1.5, rate=200)
    stop = np.searchsorted(path.t, 3.0)
    rows = np.r_[:stop, [stop] * 600, stop : len(path)]
    t = np.arange(len(rows)) / 200
    log = logged(two_link(), 0, [[], []], 0.5, (t, path.q[rows], path.v[rows], path.a[rows]))
    tau, rest = log.tau.copy(), slice(stop, stop + 601)
    tau[rest, 0] += 1.5 * (
        np.sign(log.v[stop - 1, 0]) - np.sign(log.v[rest, 0])
    )  # friction keeps its last sign
    held, sliding = tq.identify(two_link(), with_torques(log, tau)).joints.values()
    assert [x.name for x in held.friction_terms] == ["dahl"] and not sliding.friction_terms


@pytest.mark.parametrize("column, flags", [("effort", ["--currents"]), ("current", [])])
def test_torque_constants_need_no_first_guess_and_no_gear_ratios(column, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    constants = np.array([13.5, -11.0, 14.0, 3.0, -2.5, 4.0])
    (tmp_path / "arm.xml").write_text(arm_mjcf(drives=0.0))
    true = arm(0.0).with_inertial_parameters(arm().inertial_parameters * 1.2)
    for seed, (name, mass) in enumerate([("bare", 0.0), ("known", 3.0)]):
        log = logged(true.with_payload("tool", mass, (0.06, 0.02, 0.08)), seed, [[]] * 6, 0.0)
        tau = log.tau + 0.05 * coloured(np.random.default_rng(seed), log.tau.shape, 150, 0.1)
        state = {"position": log.q, "velocity": log.v, "acceleration": log.a}
        write_log(f"{name}.csv", true, log.t, **state, **{column: tau / constants})
    known = "--loaded", "known.csv", "--known-mass", 3, "--frame", "tool"
    found = torqline("identify", "arm.xml", "bare.csv", *known, *flags, "-o", "fit.toml", "--json").json
    for x, constant in zip(found["torque_constants"].values(), constants, strict=True):
        assert x["determined"] and x["value"] == pytest.approx(constant, rel=0.04)
        assert abs(x["value"] - constant) < 3 * x["uncertainty"]
    again = tq.read_log("known.csv", tq.load("fit.toml"), currents=bool(flags))
    assert again.tau == pytest.approx(tau, rel=0.04)
    with refused("no-transmission" if flags else "no-torques"):
        tq.identify(tq.load("arm.xml"), "bare.csv", currents=bool(flags))


@pytest.mark.parametrize("noise, knock", [(1e-5, 2e-3), (1e-3, 0.0)])
def test_a_stored_cutoff_neither_hides_a_knock_nor_lets_in_a_coarse_loggers_noise(noise, knock, tmp_path):
    rng, robot = np.random.default_rng(0), two_link()
    t, q, v, a = wandering(robot, rng, seconds=10.0, rate=500.0, moves=0.3)
    u = (t[:, None] - 5) / 0.01
    q, a = q + knock * np.exp(-(u**2)), a + knock * np.exp(-(u**2)) * (4 * u**2 - 2) / 0.01**2
    tau = rigid(robot, q, v, a)
    write_log(log := tmp_path / "log.csv", robot, t, position=q + rng.normal(0, noise, q.shape), effort=tau)
    text = f"format = 1\nextends = 'two-link'\njoints.{robot.joint_names[0]}.least_cutoff = 45\n"
    (tmp_path / "fitted.toml").write_text(text)
    own, raised = (tq.read_log(log, x) for x in (robot, tq.load(tmp_path / "fitted.toml")))
    peaks = [np.abs(robot.torques_along(x)).max(axis=0) for x in (own, raised)]
    assert raised.cutoff > own.cutoff and (peaks[1] > 0.98 * peaks[0]).all()
    assert (peaks[1] < 1.1 * np.abs(tau).max(axis=0)).all()
