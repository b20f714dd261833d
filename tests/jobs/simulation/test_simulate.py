"""The simulator against conservation laws and closed forms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.diagnostics import refused, warned
from support.robots import random_model, random_state

import torqline as tq
from torqline.control import ComputedTorque, PDGravity


def energy(run):
    return run.robot.kinetic_energy(run.q, run.v) + run.robot.potential_energy(run.q)


@pytest.mark.parametrize(("integrator", "order"), [("rk4", 4), ("semi-implicit", 1), ("euler", 1)])
def test_order_of_convergence(two_link, integrator, order):
    def swing(step, integrator):
        return tq.simulate(two_link, duration=1, q0=[0.3, 0.5], rate=10, step=step, integrator=integrator)

    exact = swing(1e-4, "rk4")
    assert np.ptp(energy(exact)) < 1e-10
    runs = [swing(step if order == 4 else step / 10, integrator) for step in (2e-3, 1e-3, 5e-4)]
    for errors in ([np.abs(run.q - exact.q).max() for run in runs], [np.ptp(energy(run)) for run in runs]):
        assert_allclose(-np.diff(np.log2(errors)), order, atol=0.35)


@pytest.mark.parametrize(
    "options", [{"kinds": ("spherical", "planar", "floating")}, {"mimics": 1, "drives": True}], ids=str
)
def test_unforced_motion_conserves_energy_with_every_joint(options):
    rng = np.random.default_rng(11)
    robot = tq.Robot(random_model(rng, 3, **options))
    q, v, _ = random_state(robot, rng)
    run = tq.simulate(robot, duration=1, q0=q, v0=v, friction=False)
    assert np.ptp(energy(run)) < 1e-8 * robot.kinetic_energy(run.q, run.v).max()


def test_each_row_obeys_the_dynamics_and_makes_a_log(two_link, sweep):
    plant = two_link.with_payload("tool", 0.3)
    log = tq.simulate(plant, ComputedTorque(two_link, kp=100, kd=20, rate=200), sweep).trajectory()
    assert_allclose(np.diff(log.t), 0.005)
    assert_allclose(plant.inverse_dynamics(log.q, log.v, log.a), log.tau, atol=1e-11)


def test_torque_is_held_between_ticks(slider):
    forces = np.array([[4.0], [-2.0], [6.0]])
    run = tq.simulate(slider(), forces, rate=2)
    assert (run.t.tolist(), run.step) == ([0, 0.5, 1, 1.5], 1e-3)
    assert_allclose(run.v[:, 0], [0, 1, 0.5, 2])
    assert_allclose(run.q[:, 0], [0, 0.25, 0.625, 1.25])


def test_one_row_of_torques_lasts_one_period(slider):
    run = tq.simulate(slider(), [[4.0]], rate=100)
    assert_allclose([run.t, run.v[:, 0]], [[0, 0.01], [0, 0.02]])
    assert tq.simulate(slider(), np.ones((3, 1, 1)), rate=100).v.shape == (3, 2, 1)
    with refused("bad-input", "duration="):
        tq.simulate(slider(), [4.0], rate=100)


def test_torque_limits_that_differ_by_direction(slider):
    robot, forces = slider(effort_range=(0.0, 5.0)), [[4.0], [-2.0], [6.0]]
    run = tq.simulate(robot, forces, rate=10)
    assert (run.tau[:3, 0].tolist(), run.saturation_time[0]) == ([4, 0, 5], pytest.approx(0.2))
    assert tq.simulate(robot, forces, rate=10, torque_limits=1).tau[:3, 0].tolist() == [1, -1, 1]


def test_torque_limits(slider):
    robot, forces = slider(effort_limit=3.0), np.array([[4.0], [-2.0], [-6.0], [3.0]])
    run = tq.simulate(robot, forces, rate=10)
    assert (run.tau[:4, 0].tolist(), run.command[:4, 0].tolist()) == ([3, -2, -3, 3], [4, -2, -6, 3])
    assert_allclose([run.saturation_time[0], run.v[-1, 0]], [0.2, 0.05])
    assert_array_equal(tq.simulate(robot, forces, rate=10, torque_limits=False).tau[:4], forces)
    swept = tq.simulate(robot, forces, rate=10, torque_limits=[[1], [5], [np.inf]])
    assert_allclose(swept.saturation_time[:, 0], [0.4, 0.1, 0])


def test_viscous_friction_and_offset_act_unless_left_out(slider):
    robot = slider(viscous=3.0, torque_offset=0.6)
    run = tq.simulate(robot, duration=1, v0=[1])
    assert_allclose(run.v[:, 0], 1.2 * np.exp(-1.5 * run.t) - 0.2, atol=1e-12)
    assert tq.simulate(robot, duration=1, v0=[1], friction=False).v[-1] == 1


@pytest.mark.parametrize("options", [{"coulomb": 4.0}, {"gear": -40.0}], ids=str)
def test_coulomb_friction_stops_a_block_and_holds_it(slider, options):
    pushes = np.array([0, 3, 6.0])[:, None, None]
    run = tq.simulate(slider(**options), pushes, duration=3, v0=[1], friction=True)
    assert_allclose(run.q[:, -1, 0], [0.25, 1, 7.5], atol=1e-6)
    assert np.abs(run.v[:2, 2100:]).max() < 1e-12


def test_friction_holds_one_joint_while_another_slides(two_link_with):
    robot = two_link_with("joints.joint1.coulomb = 5\njoints.joint2.coulomb = 20")
    run = tq.simulate(robot, duration=5, friction=True)
    assert np.abs(run.q[:, 1]).max() < 1e-4 and np.abs(run.v[-500:]).max() < 1e-9
    assert abs(robot.gravity_torque(run.q[-1])[0]) < 5
    assert_allclose(
        energy(run)[0] - energy(run), 5 * np.cumsum(np.abs(np.diff(run.q[:, 0], prepend=0))), atol=2e-3
    )

    motion = tq.motions.sinusoids(0.5, [0.5, 0.8], 2)
    unaware, aware = (
        tq.simulate(robot, ComputedTorque(robot, kp=100, kd=20, friction=knows), motion, friction=True)
        for knows in (False, True)
    )
    assert aware.max_error.max() < 0.01 * unaware.max_error.max()


def test_scheduled_wrenches_give_their_impulse(slider):
    def push(force):
        return tq.Wrench("block", force=force)

    def ramp(t):
        return push(np.outer(t, [8, 0, 0]))

    robot = slider()
    pulse = tq.simulate(robot, duration=1, rate=100, wrenches=[(0.2004, 0.2507, push([10, 0, 7]))])
    assert not pulse.v[:21].any()
    assert_allclose(pulse.v[26:], 10 * 0.0503 / 2)
    both = tq.simulate(robot, duration=1, wrenches=[push([[2, 0, 0], [4, 0, 0]]), ramp])
    assert_allclose(both.v[..., 0], np.outer([1, 2], both.t) + 2 * both.t**2, atol=1e-12)


def test_a_local_wrench_turns_with_its_frame(two_link):
    robot = two_link.with_gravity([0, 0, 0])
    run = tq.simulate(robot, duration=1, wrenches=[tq.Wrench("tool", force=[0, 1, 0], axes="local")])
    expected = np.stack([1 + np.cos(run.q[:, 1]), np.ones(1001)], axis=1)
    assert_allclose(robot.inverse_dynamics(run.q, run.v, run.a), expected, atol=1e-12)


def test_sensors_are_late_and_noisy(slider):
    seen = []

    def listen(t, q, v):
        seen.append([t, *q, *v])
        return [0.0]

    options = {"duration": 4, "v0": [1], "rate": 500, "delay": 0.0035}
    run = tq.simulate(slider(), listen, **options)
    t, q, _ = np.array(seen).T
    assert run.step == 5e-4
    assert_allclose([t, q], [run.t, (run.t - 0.0035).clip(min=0)], atol=1e-12)
    seen.clear()
    noisy = tq.simulate(slider(), listen, position_noise=0.01, velocity_noise=0.3, **options)
    noise = np.array(seen)[:, 1:] - np.stack([q, np.ones_like(q)], axis=1)
    assert_allclose(noise.std(axis=0), [0.01, 0.3], rtol=0.05)
    assert abs(np.corrcoef(noise.T)[0, 1]) < 0.1
    assert_array_equal(noisy.q, run.q)


def test_python_and_compiled_controllers_agree_however_the_run_is_cut(two_link, sweep, monkeypatch):
    controller = ComputedTorque(two_link, kp=[[100], [60]], kd=20, rate=250)
    options = {"duration": 0.5, "delay": 0.006, "position_noise": 1e-3, "velocity_noise": 1e-2, "seed": 5}
    options |= {"torque_limits": [22, 9], "q0": np.zeros((2, 2))}
    compiled = tq.simulate(two_link, controller, sweep, **options)
    assert compiled.saturation_time.any()
    assert (
        np.abs(tq.simulate(two_link, controller, sweep, **options | {"seed": 6}).q - compiled.q).max() > 1e-5
    )

    def function(t, q, v):
        return controller.torque(q, v, *controller.targets(sweep, t))

    for steps in (3, 7, 2048):
        monkeypatch.setattr("torqline._jobs.simulation.loop._MOST_STEPS_AT_ONCE", steps)
        for each in (controller, function):
            run = tq.simulate(two_link, each, sweep, rate=250, **options)
            for name in ("q", "v", "a", "tau", "command"):
                assert_allclose(getattr(run, name), getattr(compiled, name), atol=1e-9)


def test_a_batch_equals_its_rollouts_one_by_one(two_link, sweep):
    rng = np.random.default_rng(2)
    gains, starts = rng.uniform(50, 200, (3, 1, 1)), rng.normal(size=(7, 2))
    plants = [two_link.with_payload("tool", mass) for mass in range(7)]
    inertias = [plant.inertial_parameters for plant in plants]
    controller = ComputedTorque(two_link, kp=gains, kd=20)
    batch = tq.simulate(two_link, controller, sweep, duration=0.3, q0=starts, inertias=inertias)
    assert batch.q.shape == (3, 7, 301, 2) and batch.max_error.shape == (3, 7, 2)
    for i, j in np.ndindex(3, 7):
        one = ComputedTorque(two_link, kp=gains[i, 0], kd=20)
        alone = tq.simulate(plants[j], one, sweep, duration=0.3, q0=starts[j])
        assert_allclose(batch.trajectory(i, j).q, alone.q, atol=1e-11)


def test_a_run_that_diverges_stops_and_says_when(slider):
    # With kd·h/m = 3, each tick multiplies the speed by −2: it passes 1e6 m/s at the twentieth.
    robot, rest = slider(), tq.motions.waypoints([[0.0]], pauses=[5])
    calls = []

    def function(t, q, v):
        calls.append(t)
        return -6000 * v

    for controller in (PDGravity(robot, kp=0, kd=6000), function):
        with warned("diverged", "0.02 s"):
            run = tq.simulate(robot, controller, rest, v0=[1])
        assert (run.diverged_at, len(run.t), len(run.trajectory()), run.max_error) == (0.02, 20, 20, np.inf)
    assert len(calls) == 20

    with warned("diverged", "1 of 2", "0.02 s"):
        batch = tq.simulate(robot, PDGravity(robot, kp=0, kd=[[6000], [20]]), rest, v0=[1])
    assert batch.diverged.tolist() == [True, False]
    assert np.isnan(batch.q[0, 20:]).all() and np.isfinite(batch.q[1]).all() and len(batch.t) == 5001


def test_a_massless_joint_is_named(two_link):
    with pytest.raises(tq.TorqlineError, match="'joint2'"):
        tq.simulate(two_link.with_inertial_parameters(two_link.inertial_parameters * [[1], [0]]), duration=1)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"duration": None}, "duration="),
        ({"duration": 1e-4}, "0.0001 s"),
        ({"duration": 1e11}, "[too-large]"),
        ({"duration": 5e6}, "[too-large]"),
        ({"integrator": "rk45"}, "[unknown-name]"),
        ({"step": -1}, "step"),
        ({"delay": 0.00123456}, "0.00123456 s"),
        ({"delay": 20}, "[too-large]"),
        ({"q0": [0, 0, 0]}, "q0"),
        ({"v0": [0, np.nan]}, "v0"),
        ({"q0": np.zeros((3, 2)), "v0": np.zeros((4, 2))}, "v0"),
        ({"q0": np.zeros((0, 2))}, "(0,)"),
        ({"seed": -1}, "seed"),
        ({"position_noise": -1}, "position_noise"),
        ({"torque_limits": [1, 2, 3]}, "torque_limits"),
        ({"inertias": np.zeros(3)}, "inertias"),
        ({"wrenches": [tq.Wrench("toll", force=[1, 0, 0])]}, "[unknown-name]"),
        ({"wrenches": [(2, 1, tq.Wrench("tool"))]}, "2.0"),
        ({"wrenches": [[0, 0, 1]]}, "wrench"),
        ({"wrenches": [lambda t: tq.Wrench("tool", force=np.ones((5, 3)))]}, "wrenches"),
        ({"controller": np.zeros((5, 2))}, "5 rows"),
        ({"controller": lambda t, q, v: None}, "None"),
        ({"controller": lambda t, q, v: [1, 2, 3]}, "(3,)"),
        ({"controller": lambda t, q, v: [0, np.nan if t > 0.1 else 0]}, "0.101 s"),
        ({"motion": "log.csv"}, "log.csv"),
        ({"motion": tq.motions.sinusoids([1, 1, 1], 1, 1)}, "3 axes"),
        ({"motion": tq.motions.sinusoids([1, 1], 1, 1), "stepp": 1}, "[unknown-name]"),
        ({"stepp": 1}, "stepp"),
        ({"max_error": 0.1}, "max_error"),
    ],
)
def test_bad_input_is_explained(two_link, options, named):
    with pytest.raises(tq.TorqlineError) as caught:
        tq.simulate(two_link, **{"duration": 1} | options)
    assert named in f"{caught.value} [{caught.value.code}]"


def test_a_controller_must_fit_the_run(two_link, sweep, slider):
    controller = ComputedTorque(two_link, kp=100, kd=20)
    broken = tq.Trajectory(sweep.t[::100], sweep.q[::100], sweep.v[::100], sweep.a[::100], gaps=[9])
    for named, arguments, options in (
        ("motion=", (two_link, controller), {"duration": 1}),
        ("500 Hz", (two_link, controller, sweep), {"rate": 500}),
        ("joint1, joint2", (slider(), controller, tq.motions.sinusoids(1, 1, 1)), {}),
        ("second argument", (two_link, sweep), {}),
        ("gap", (two_link, controller, broken), {}),
    ):
        with pytest.raises(tq.TorqlineError, match=named):
            tq.simulate(*arguments, **options)


def test_a_wide_batch_of_torques_is_read_in_place_and_left_as_it_was(slider):
    forces = np.random.default_rng(0).normal(size=(301, 4, 1))
    given = forces.copy()
    run = tq.simulate(slider(), given, torque_limits=1)
    assert_allclose(run.v[:, 1:], np.cumsum(forces.clip(-1, 1), axis=1) * 1e-3 / 2, atol=1e-15)
    assert_array_equal(run.command, forces[:, [0, 1, 2, 3, 3]])
    assert_array_equal(given, forces)
    assert not np.shares_memory(run.command, given)
    given[200, 2] = np.inf
    with refused("bad-number"):
        tq.simulate(slider(), given, torque_limits=1)


def test_a_wrench_acts_at_its_point(two_link):
    robot, push = two_link.with_gravity([0, 0, 0]), tq.Wrench("tool", [0, 2, 0], point=[-0.5, 0, 0])
    run = tq.simulate(robot, duration=0.002, wrenches=[(0, 0.0005, push)], integrator="euler")
    assert_allclose(robot.mass_matrix([0, 0]) @ run.a[0], [1.5, 0.5])


def test_a_run_pickles_after_its_verdict():
    robot = tq.load("ur5e")
    run = tq.simulate(
        robot,
        tq.control.ComputedTorque(robot, kp=100, kd=20),
        tq.motions.waypoints([[0] * 6, [0.1] * 6], durations=0.3),
    )
    assert run.verdict == "pass" and str(pickle.loads(pickle.dumps(run))) == str(run)
