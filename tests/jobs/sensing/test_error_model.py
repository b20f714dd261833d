"""Thresholds that follow the state: learning them, storing them, and when they lapse."""

import pickle

import numpy as np
import pytest
from support.c_code import Library, self_test
from support.diagnostics import has, refused
from support.recordings import two_link_with, wandering, with_torques

import torqline as tq

RATE = 200.0


def true():
    return two_link_with(viscous=2.0, coulomb=0.5)


def run(seed, seconds=30.0, robot=None, pace=1.0, delay=0):
    """The noise is ten times as large at 2 rad/s as at rest. The torques lag by `delay` rows."""
    rng = np.random.default_rng(seed)
    t, q, v, a = wandering(true(), rng, seconds, RATE, pace)
    tau = rng.normal((robot or true()).inverse_dynamics(q, v, a, friction=True), np.hypot(0.1, 0.5 * v))
    return tq.Trajectory(*(x[delay:] for x in (t, q, v, a)), tau[: len(t) - delay])


def pushed(log, start, force):
    during = ((log.t >= start) & (log.t < start + 0.5))[:, None]
    return with_torques(log, log.tau - during * (force @ true().jacobian(log.q, "tool")[:, :3]))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "fitted.toml"
    tq.identify(tq.load("two-link"), run(0), only="drives", friction="coulomb").save(path)
    return path


@pytest.fixture(scope="module")
def fitted(path):
    return tq.load(path)


def test_a_fitted_file_needs_no_free_run_and_ten_minutes_raise_no_alarm(fitted):
    assert [tq.sense(fitted, run(seed, 120.0)).verdict for seed in range(1, 6)] == ["pass"] * 5
    (contact,) = tq.sense(pickle.loads(pickle.dumps(fitted)), pushed(run(1), 10, [4.0, 4.0, 0])).events
    assert (contact.start, contact.end) == pytest.approx((10, 10.5), abs=0.06)


def test_a_push_that_constant_thresholds_miss_is_found_in_gentle_motion(fitted):
    log = run(1, pace=0.3)
    log = with_torques(log, log.tau - np.outer((log.t > 10) & (log.t < 11), [1.2, 0]))
    learnt = tq.sense(true(), log, free=run(0))
    assert len(learnt.events) == len(tq.sense(fitted, log).events) == 1
    assert tq.sense(true(), log, thresholds=learnt.thresholds).events == ()


def test_faster_motion_than_the_calibrations_is_named_and_is_no_contact(fitted):
    result = tq.sense(fitted, run(2, pace=3.0))
    assert result.events == () and has(result.findings, "free-motion-too-slow")


def test_a_standstill_as_free_motion_leaves_motion_watched():
    rest = run(0, pace=0.0)
    assert tq.sense(true(), pushed(run(1, pace=0.3), 10, [4.0, 4.0, 0]), free=rest).events


def test_friction_of_another_day_is_no_contact_and_a_payload_is_named(fitted):
    assert tq.sense(fitted, run(3, robot=two_link_with(viscous=2.14, coulomb=0.535))).events == ()
    result = tq.sense(fitted, run(3, robot=true().with_payload("tool", 1.0)))
    assert has(result.findings, "lasting-contact") and "payload" in result.summary


def test_the_gain_falls_as_the_noise_grows():
    log = run(0)
    exact = true().inverse_dynamics(log.q, log.v, log.a, friction=True)
    quiet, noisy = (with_torques(log, exact + x * (log.tau - exact)) for x in (0.01, 3.0))
    assert [tq.sense(true(), x, free=x).gain for x in (quiet, noisy)] == [100, 25]
    assert tq.sense(true(), noisy, free=noisy, gain=70).gain == 70


def test_the_uncertainty_has_the_size_of_the_forces_error():
    result = tq.sense(true(), run(4, 60.0), free=run(0))
    scores = (result.wrench / result.wrench_uncertainty)[:, :2]
    assert 0.7 < np.sqrt(np.nanmean(scores**2)) < 1.1


def test_the_uncertainty_is_that_of_weighted_least_squares():
    """On six joints, whose noise differs. The observer passes a share (1 − e) / (1 + e) of its variance."""
    robot, rng, noise = tq.load("ur5e"), np.random.default_rng(0), np.array([2, 3, 1, 0.5, 0.3, 0.4])
    q, rest = np.tile([0, -1.2, 1.4, -1.0, 1.2, 0], (8000, 1)), np.zeros((8000, 6))
    log = tq.Trajectory(np.arange(8000) / RATE, q, rest, rest, rng.normal(robot.gravity_torque(q), noise))
    for force_only, size in ((False, 6), (True, 3)):
        result = tq.sense(robot, log, "tool", free=(0, 40), force_only=force_only)
        assert result.wrench_uncertainty[-1, :size] == pytest.approx(
            result.wrench[:, :size].std(axis=0), rel=0.15
        )


def test_errors_lapse_when_the_robot_or_the_gain_changes(fitted, path):
    (edited := path.with_name("edited.toml")).write_text(
        "format = 1\nextends = 'fitted.toml'\njoints.joint1.coulomb = 0.7"
    )
    log, changed = run(1, 5.0), tq.load(edited)
    for robot, options in [
        (changed, {}),
        (fitted.with_gravity([0, -9, 0]), {}),
        (fitted, {"friction": False}),
        (fitted, {"gain": 7}),
    ]:
        result = tq.sense(robot, log, **options)
        assert (
            result.events is None and has(result.findings, "stale-errors") and "not looked" in result.summary
        )
    with refused("stale-errors"):
        _ = tq.MomentumObserver(changed, 1 / RATE).in_contact
    with refused("no-thresholds"):
        tq.export_c(changed, path.parent / "c", also="contact_step")
    assert tq.sense(fitted.with_frame("camera", "tool"), log, "tool").events == ()
    assert tq.sense(changed, log, thresholds=50).events == ()


def test_errors_hold_for_a_payload_that_the_robot_is_told_of(fitted):
    loaded, log = fitted.with_payload("tool", 1.0), run(3, robot=true().with_payload("tool", 1.0))
    assert tq.sense(loaded, log).verdict == "pass"
    (contact,) = tq.sense(loaded, pushed(log, 10, [8.0, 8.0, 0])).events
    assert contact.wrench[:2] == pytest.approx((8, 8), abs=1.5)
    assert not tq.MomentumObserver(loaded, 1 / RATE).in_contact


def test_a_table_that_was_cut_short_never_gives_a_pass(path):
    def cut(at):
        text = path.read_text()
        (edited := path.with_name("cut.toml")).write_text(text[: text.rindex(at)] + "[errors.joints]")
        return tq.load(edited)

    for at in ("jerk =", "[errors.joints.joint1]"):
        with refused("missing-key"):
            cut(at)
    result = tq.sense(half := cut("[errors.joints.joint2]"), run(1, 5.0))
    assert has(result.unknowns, "unjudged-joint") and "cannot be ruled out" in result.summary
    with pytest.warns(tq.TorqlineWarning, match="lacks joint2"):
        tq.MomentumObserver(half, 1 / RATE)
    with pytest.warns(tq.TorqlineWarning, match="lacks joint2"):
        tq.export_c(half, path.parent / "half", also="contact_step")


def test_a_log_that_is_all_unsure_ends_gives_no_pass(fitted, tmp_path):
    log, header = pushed(run(1), 0, [20.0, 20.0, 0])[:50], "time,q1,q2,tau1,tau2"
    rows = np.column_stack([log.t, log.q, log.tau])
    np.savetxt(path := tmp_path / "brief.csv", rows, delimiter=",", header=header, comments="")
    result = tq.sense(fitted, path, cutoff=5)
    assert result.verdict == "not checked" and has(result.unknowns, "too-few-rows")


def test_a_file_may_change_the_margin_but_not_to_nonsense(path):
    def extended(text):
        (edited := path.with_name("margin.toml")).write_text(f"format = 1\nextends = 'fitted.toml'\n{text}")
        return tq.load(edited)

    assert tq.sense(extended("errors.margin = 1"), run(1, 5.0)).events
    for text, code in [
        ("errors.margin = 0", "out-of-range"),
        ("errors.joints.other.speed = 1", "missing-key"),
    ]:
        with refused(code):
            extended(text)


def rows_of(log):
    """With the mean torque over each tick."""
    return zip(log.q, log.v, (log.tau + np.vstack([log.tau[:1], log.tau[:-1]])) / 2, strict=True)


def test_the_live_observer_agrees_with_sense(fitted):
    log = pushed(run(1, 4.0), 2, [4.0, 4.0, 0])
    result, observer, touched = tq.sense(fitted, log), tq.MomentumObserver(fitted, 1 / RATE), []
    for row in rows_of(log):
        observer.step(*row)
        touched.append(observer.in_contact)
    assert touched == (result.level >= 1).tolist() and any(touched) and observer.gain == result.gain
    copy = pickle.loads(pickle.dumps(observer))
    assert copy.wrench_uncertainty("tool") == pytest.approx(result.wrench_uncertainty[-1], nan_ok=True)


@pytest.mark.parametrize("float32", [False, True])
def test_exported_c_agrees_with_sense(fitted, float32, tmp_path):
    log, export = (
        pushed(run(1, 3.0), 2, [4.0, 4.0, 0]),
        tq.export_c(fitted, tmp_path, also="contact_step", float32=float32),
    )
    assert "#define TWO_LINK_DETECTOR_SIZE 39" in export.header.read_text()
    assert "contact_step" in self_test(export)
    c, state, external = Library(export), np.zeros(39, np.float32 if float32 else float), np.zeros(2)
    levels = [c("contact_step", state, *row, 1 / RATE, external).max() for row in rows_of(log)]
    assert levels == pytest.approx(tq.sense(fitted, log).level, abs=1e-3)


def test_the_live_observer_takes_out_the_stored_delay(path):
    lines = (f"joints.joint{k}.torque_delay = {10 / RATE}\n" for k in (1, 2))
    (edited := path.with_name("late.toml")).write_text(
        f"format = 1\nextends = 'fitted.toml'\n{''.join(lines)}"
    )
    prompt, late = (tq.MomentumObserver(tq.load(x), 1 / RATE) for x in (path, edited))
    wanted = [prompt.step(*row) for row in rows_of(run(1, 3.0))]
    found = [late.step(*row) for row in rows_of(run(1, 3.0, delay=10))]
    assert np.array(found[-100:]) == pytest.approx(np.array(wanted[-110:-10]), abs=1e-6)
    with refused("bad-number"):
        late.step([0, 0], [0, 0], [np.nan, 0])

    # A tare counts at once, also for the torques that are still held back.
    rest = [0, 0], [0, 0], true().gravity_torque([0, 0]) + 5
    for _ in range(200):
        late.step(*rest)
    late.tare()
    assert np.abs([late.step(*rest) for _ in range(20)]).max() < 1e-6


@pytest.mark.parametrize("options", [{"thresholds": 3.0}, {"free": (0, 1)}, {}], ids=str)
@pytest.mark.parametrize("elbow", [0.15, 1.4])
def test_a_push_that_only_the_shoulder_feels_is_no_force_at_the_tool(elbow, options):
    robot, t, rest = tq.load("ur5e"), np.arange(400) / RATE, np.zeros((400, 6))
    q = np.tile([0, -1.2, elbow, -1.0, 1.2, 0], (400, 1))
    tau = np.random.default_rng(0).normal(robot.gravity_torque(q), 0.5)
    log = tq.Trajectory(t, q, rest, rest, tau - np.outer(t > 1.5, [0, 25, 0, 0, 0, 0]))
    result = tq.sense(robot, log, "tool", **options)
    assert "does not fit a force" in result.summary and " N at" not in result.summary
    assert all(np.isnan(x.peak_force) and not x.at_frame for x in result.events or ())


def test_pushes_at_the_tool_are_headlined_with_an_interval_that_holds_them():
    robot, rng, t, rest = (
        tq.load("ur5e"),
        np.random.default_rng(0),
        np.arange(8000) / RATE,
        np.zeros((8000, 6)),
    )
    q, forces = np.tile([0, -1.2, 1.4, -1.0, 1.2, 0], (8000, 1)), rng.normal(0, 25, (40, 3))
    force = forces[t.astype(int)] * ((t > 10) & (t % 1 > 0.5))[:, None]
    tau = rng.normal(robot.inverse_dynamics(q, rest, rest, [tq.Wrench("tool", force)]), 0.5)
    result = tq.sense(robot, tq.Trajectory(t, q, rest, rest, tau), "tool", free=(0, 10))
    errors = [
        abs(x.peak_force - np.linalg.norm(forces[int(x.start)])) / x.force_uncertainty for x in result.events
    ]
    assert len(errors) == 30 and np.mean(np.less(errors, 2.5)) >= 0.8 and "±" in result.summary
