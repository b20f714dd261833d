"""Friction that grows with load, bends with speed and holds at rest, against formulas and finite differences."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from support import friction as reference
from support.friction import RATIOS, ROTORS, geared_arm, motor_friction, stop_and_go

import torqline as tq
from torqline._formats.robots.toml_writer import write_model
from torqline._robot.dahl import DahlStates
from torqline._robot.robot import Robot, mechanism_of, model_of


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return geared_arm(tmp_path_factory.mktemp("friction"))


def states(rows, size=3):
    return np.random.default_rng(1).normal(size=(3, rows, size)) * [[[1]], [[0.5]], [[8]]]


PUSH = [tq.Wrench("link3", [5.0, -20.0, 30.0])]


def test_single_states_use_the_sliding_value(arm):
    q, v, a = states(200)
    v[:20, 0] = 0.0
    without = arm.inverse_dynamics(q, v, a, PUSH, friction=False)
    expected = motor_friction(v, a, without) @ RATIOS
    np.testing.assert_allclose(
        arm.inverse_dynamics(q, v, a, PUSH, friction=True), without + expected, atol=1e-11
    )
    np.testing.assert_allclose(arm.torque_terms(q, v, a, PUSH, friction=True).friction, expected, atol=1e-11)
    np.testing.assert_allclose(arm.friction_torque(v, load=without - a @ ROTORS), expected, atol=1e-11)
    np.testing.assert_allclose(arm.friction_torque(v), motor_friction(v, 0 * a, 0 * a) @ RATIOS, atol=1e-11)
    assert (np.sum(expected * v, axis=1) > 0).all()


def test_forward_dynamics_undoes_inverse_dynamics(arm):
    q, v, a = states(20_000)
    tau = arm.inverse_dynamics(q, v, a, PUSH, friction=True)
    np.testing.assert_allclose(arm.forward_dynamics(q, v, tau, PUSH, friction=True), a, atol=1e-10)


@pytest.mark.parametrize("name", ["inverse_dynamics", "forward_dynamics"])
def test_derivatives_match_finite_differences_and_are_finite_at_rest(arm, name):
    state, step = states(16), 1e-6
    derivatives = getattr(arm, f"{name}_derivatives")
    for which, found in enumerate(derivatives(*state, friction=True, wrenches=PUSH)):
        for column in range(3):
            nudge = np.zeros_like(state)
            nudge[which, :, column] = step
            up, down = (getattr(arm, name)(*x, PUSH, friction=True) for x in (state + nudge, state - nudge))
            np.testing.assert_allclose(found[..., column], (up - down) / (2 * step), rtol=1e-5, atol=1e-5)
    state[1] *= np.repeat([0.0, 1e-320], 8)[:, None]
    assert np.isfinite(derivatives(*state, friction=True, wrenches=PUSH)).all()


def test_a_long_chain_with_loaded_gears_is_inverted_too():
    model = model_of(tq.planar_arm([0.1] * 70, [0.2] * 70))
    terms = {"load_coefficient": 0.2, "armature": 0.05, "power_law": 0.1, "power_exponent": 0.5}
    joints = (replace(x, coulomb=0.1, **(terms if i % 8 == 0 else {})) for i, x in enumerate(model.joints))
    robot = Robot(replace(model, joints=tuple(joints)))
    q, v, a = states(1, 70)
    tau = robot.inverse_dynamics(q, v, a, friction=True)
    np.testing.assert_allclose(robot.forward_dynamics(q, v, tau, friction=True), a, atol=1e-5)


def test_dahls_state_follows_its_closed_form_and_holds_at_rest():
    t = np.arange(41) / 10
    speed = np.interp(t, [0, 0.1, 2, 2.1, 4], [0, 1, 1, 0, 0])
    travel = np.concatenate([[0], np.cumsum((speed[1:] + speed[:-1]) / 20)])
    found = DahlStates([1.5]).along(t, speed[:, None])[:, 0]
    np.testing.assert_allclose(found, 1 - np.exp(-travel / 1.5), atol=1e-14)
    assert found[-1] == found[21]


def test_dahls_state_turns_round_between_rows_whatever_the_chunks():
    rng = np.random.default_rng(2)
    t, v = np.cumsum(rng.uniform(0.002, 0.02, 60)), rng.normal(0, 0.3, (60, 3))
    whole = DahlStates(reference.THETA).along(t, v @ RATIOS.T)
    np.testing.assert_allclose(whole, reference.dahl_states(t, v, 200), atol=1e-4)
    carried, speeds = DahlStates(reference.THETA), v @ RATIOS.T
    pieces = [carried.along(t[rows], speeds[rows]) for rows in np.split(np.arange(60), [1, 2, 30])]
    np.testing.assert_array_equal(np.concatenate(pieces), whole)
    np.testing.assert_array_equal(DahlStates(reference.THETA).along(t, speeds, [7])[7], np.sign(speeds[7]))


def test_torques_along_a_motion_carry_the_state(arm):
    motion = stop_and_go()
    found = arm.torques_along(motion, PUSH)
    np.testing.assert_allclose(found, reference.true_torques(arm, motion, PUSH), atol=1e-3)
    assert (
        abs(found - arm.inverse_dynamics(motion.q, motion.v, motion.a, PUSH, friction=True))[-1] > 0.3
    ).all()
    with pytest.raises(tq.TorqlineError, match="must be a Trajectory"):
        arm.torques_along(motion.q)


def test_sizing_gives_each_motor_its_own_friction(arm):
    motion = stop_and_go()
    without = arm.inverse_dynamics(motion.q, motion.v, motion.a, friction=False)
    z = reference.dahl_states(motion.t, motion.v, 10)
    expected = without @ np.linalg.inv(RATIOS) + motor_friction(motion.v, motion.a, without, z)
    sizing = tq.size(arm, motion)
    for name, torque in zip(("elbow", "wrist"), expected.T[1:], strict=True):
        np.testing.assert_allclose(sizing.drives[name].torque, torque, atol=1e-4)
    rigid = (without - motion.a @ ROTORS) @ np.linalg.inv(RATIOS)
    assert sizing.drives["elbow"].gear_peak_torque == pytest.approx(50 * abs(rigid[:, 1]).max(), rel=0.01)


def test_verify_checks_the_law(arm):
    result = tq.verify(arm, samples=16)
    assert result.passed
    assert "with_friction" in result.differences


def test_mimic_joints_and_joints_with_several_axes_follow_the_law(tmp_path):
    law = (
        "load_coefficient = 0.2\npower_law = 0.3\npower_exponent = 0.6\nstribeck = 0.5\nstribeck_speed = 1\n"
    )
    (tmp_path / "bare.toml").write_text(reference.ARM.partition("[drives")[0])
    (tmp_path / "arm.toml").write_text(
        f'format = 1\nextends = "bare.toml"\n[joints.joint1]\ntype = "spherical"\n{law}'
        f'[joints.joint3]\nmimic = {{ joint = "joint2", multiplier = -0.4 }}\n{law}'
        f"[drives.joint2]\nratio = 3\n{law}"
    )
    robot = tq.load(tmp_path / "arm.toml")
    assert tq.verify(robot, samples=4).passed
    step, v, a = states(3, robot.nv)
    q = robot.integrate(robot.neutral, step, 1.0)
    tau = robot.inverse_dynamics(q, v, a, friction=True)
    np.testing.assert_allclose(robot.forward_dynamics(q, v, tau, friction=True), a, atol=1e-10)


def test_the_law_survives_a_file_and_a_pickle(arm, tmp_path):
    write_model(model_of(arm), tmp_path / "copy.toml")
    for copy in (tq.load(tmp_path / "copy.toml"), pickle.loads(pickle.dumps(arm))):
        assert mechanism_of(copy).dynamics.frictions == mechanism_of(arm).dynamics.frictions


def test_a_robot_pays_only_for_its_terms():
    mechanism = mechanism_of(tq.load("puma560"))
    assert not any(form.extras or form.load for form in mechanism.tree.friction_forms)
    assert len(mechanism.tree.frictions) == 6


@pytest.mark.parametrize("table", ["joints.joint2", "drives.joint2"])
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("load_coefficient = -0.1", "zero or more"),
        ("load_coefficient = 5", "lock the gear"),
        ("power_law = -1\npower_exponent = 0.5", "zero or more"),
        ("power_law = 1", "needs a power_exponent"),
        ("stribeck = 1", "needs a stribeck_speed"),
        ("stribeck = -2\nstribeck_speed = 1", "friction at rest"),
        ("dahl_displacement = -1", "zero or more"),
        ("dahl = 1", "dahl_displacement"),
    ],
)
def test_a_law_that_is_incomplete_or_adds_energy_is_refused(tmp_path, table, keys, message):
    (tmp_path / "arm.toml").write_text(f'format = 1\nextends = "puma560"\n[{table}]\n{keys}\n')
    with pytest.raises(tq.TorqlineError, match=f"{table}.*{message}"):
        tq.load(tmp_path / "arm.toml")


def test_a_joint_and_its_drive_cannot_lock_together(tmp_path):
    both = "".join(f"[{x}.joint2]\nload_coefficient = 0.6\n" for x in ("joints", "drives"))
    (tmp_path / "arm.toml").write_text(f'format = 1\nextends = "puma560"\n{both}')
    with pytest.raises(tq.TorqlineError, match="add up to 1"):
        tq.load(tmp_path / "arm.toml")
