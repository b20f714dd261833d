import pickle

import numpy as np
import pinocchio as pin
import pytest
from support.diagnostics import refused
from support.recordings import PUSH, STEP, arm, recorded, simulated, write_log
from support.robots import ALL_KINDS, pinocchio_model, random_model

import torqline as tq


def stepped(observer, motion):
    """As a loop would that knows the mean torque over each tick."""
    tau = (motion.tau + np.roll(motion.tau, 1, axis=0)) / 2
    return np.array([observer.step(*row) for row in zip(motion.q, motion.v, tau, strict=True)])


def test_it_equals_the_textbook_observer_on_pinocchios_matrices():
    rng = np.random.default_rng(0)
    robot = tq.Robot(random_model(rng, 4))
    motion = recorded(robot, rng, wrenches=[tq.Wrench("tool", (3, -2, 5))], seconds=0.2, rate=10_000.0)
    model, gain, dt = pinocchio_model(robot), 30.0, 1e-4
    data, r, integral, wanted = model.createData(), np.zeros(4), None, []
    for q, v, tau in zip(motion.q, motion.v, motion.tau, strict=True):
        momentum = pin.crba(model, data, q) @ v
        integral = momentum if integral is None else integral
        r = gain * (momentum - integral)
        drift = pin.computeCoriolisMatrix(model, data, q, v).T @ v - pin.computeGeneralizedGravity(
            model, data, q
        )
        integral = integral + (tau + drift + r) * dt
        wanted.append(r)
    assert stepped(tq.MomentumObserver(robot, dt, gain=gain), motion) == pytest.approx(
        np.array(wanted), abs=0.02
    )


@pytest.mark.parametrize("seed", range(3))
def test_it_settles_on_the_external_torque_with_any_joints(seed):
    rng = np.random.default_rng(seed)
    robot = tq.Robot(random_model(rng, 3, ALL_KINDS).with_floating_base())
    wrench = rng.normal(size=6)
    motion = recorded(
        robot, rng, wrenches=[tq.Wrench("tool", wrench[:3], wrench[3:])], seconds=0.05, rate=1e4
    )
    observer = tq.MomentumObserver(robot, 1e-4, gain=5000.0)
    assert stepped(observer, motion)[-1] == pytest.approx(
        wrench @ robot.jacobian(motion.q[-1], "tool"), abs=0.01
    )
    assert observer.wrench("tool") == pytest.approx(wrench, abs=0.01)


def test_a_step_of_torque_rises_with_the_stated_time_constant():
    robot, q, still = tq.load("two-link"), [0.3, 0.5], [0, 0]
    observer = tq.MomentumObserver(robot, 0.001, gain=50.0, thresholds=1.0)
    tau = robot.gravity_torque(q) - [2.0, 0.0]
    assert not observer.step(q, still, tau).any()
    for tick in range(1, 30):
        wanted = 2 * (1 - np.exp(-0.05 * tick))
        assert observer.step(q, still, tau) == pytest.approx([wanted, 0], abs=1e-6)
        assert observer.in_contact == (wanted > 1)
    observer.reset()
    assert not observer.step(q, still, tau).any() and not observer.in_contact
    assert observer.step(q, still, tau, dt=0.01)[0] == pytest.approx(2 * (1 - np.exp(-0.5)), abs=1e-3)


def test_any_gain_is_stable():
    robot, q, shares = tq.load("two-link"), [0.3, 0.5], []
    for gain in np.logspace(-1, 11, 50):
        observer, row = tq.MomentumObserver(robot, 0.001, gain=gain), (q, [0, 0], robot.gravity_torque(q) - 1)
        observer.step(*row)
        shares.append(round(observer.step(*row)[0], 12))
    assert (np.diff(shares) >= 0).all() and 0 < shares[0] < shares[-1] <= 1


def test_a_live_loop_on_mujoco_detects_the_push_within_20_ms(tmp_path):
    free = write_log(tmp_path / "free.csv", arm(), **simulated(10))
    observer = tq.MomentumObserver(arm(), STEP, thresholds=tq.sense(arm(), free, free=free).thresholds)
    run, touched, forces = simulated(20, push=True), [], []
    for k, time in enumerate(run["t"]):
        observer.step(run["position"][k], run["velocity"][k], run["effort"][max(k - 1, 0)])
        if observer.in_contact:
            touched.append(time)
        if 2.1 < time < 3 and k % 5 == 0:
            forces.append(observer.wrench("tool", force_only=True)[:3])
    assert 2.0 < touched[0] <= 2.02 and touched[-1] < 3.05
    assert np.linalg.norm(np.mean(forces, axis=0) - PUSH) < 0.05 * 20


def test_static_friction_is_no_contact_but_more_is():
    q, still = np.full(6, 0.5), np.zeros(6)
    for held, touched in ((1.9, False), (2.6, True)):  # joint 1 has 2 N·m of Coulomb friction
        observer = tq.MomentumObserver(arm(), STEP, thresholds=0.2)
        for _ in range(100):
            observer.step(q, still, arm().gravity_torque(q) + held * np.eye(6)[0])
        assert observer.in_contact == touched


def test_bad_steps_change_nothing_and_a_copy_carries_on():
    robot, good = tq.load("two-link"), ([0.1, 0.2], [0.0, 0.1], [1.0, 2.0])
    observer = tq.MomentumObserver(robot, 0.001)
    with refused("no-estimate"):
        observer.wrench("tool")
    observer.step(*good), observer.step(*good)
    copy = pickle.loads(pickle.dumps(observer))
    for bad in ([np.nan, 0], [np.inf, 0], [0, 0, 0], np.zeros((3, 2)), "ab", None):
        for place in range(3):
            with pytest.raises(tq.TorqlineError):
                observer.step(*good[:place], bad, *good[place + 1 :])
    with pytest.raises(tq.TorqlineError, match="dt"):
        observer.step(*good, dt=0)
    with refused("no-thresholds"):
        _ = observer.in_contact
    assert np.array_equal(observer.step(*good), copy.step(*good))


@pytest.mark.parametrize(
    "options", [{"dt": 0}, {"dt": None}, {"gain": -1}, {"thresholds": 0}, {"thresholds": [1, 2, 3]}], ids=str
)
def test_bad_settings(options):
    with pytest.raises(tq.TorqlineError):
        tq.MomentumObserver(tq.load("two-link"), **{"dt": 0.001} | options)
