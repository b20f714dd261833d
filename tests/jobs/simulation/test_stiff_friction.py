"""Viscous friction that acts faster than the usual step, against closed forms and runs with a fine step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.cli import torqline
from support.diagnostics import warned

import torqline as tq

INTEGRATORS = ("rk4", "semi-implicit", "euler")


@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("decay", [1100, 2000, 2790, 2e4, 4e4, 1e6, 1e10])
def test_a_pushed_slider_follows_the_closed_form(slider, integrator, decay):
    """The block weighs 2 kg, and its speed settles at 1 m/s."""
    robot = slider(viscous=2 * decay)
    run = tq.simulate(robot, [2 * decay], duration=0.05, friction=True, integrator=integrator)
    assert_allclose(run.v[:, 0], -np.expm1(-decay * run.t), atol=3e-4 if integrator == "rk4" else 0.025)
    assert_allclose(run.q[:, 0], run.t + np.expm1(-decay * run.t) / decay, atol=1.2e-4)
    assert run.v[-1, 0] == pytest.approx(1, abs=1e-9)
    assert run.robot is robot and run.step >= 1e-3 / 32


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_friction_that_is_not_stiff_keeps_the_step(slider, integrator):
    assert (
        tq.simulate(slider(viscous=1900.0), duration=0.01, friction=True, integrator=integrator).step == 1e-3
    )
    assert tq.simulate(slider(viscous=1e6), duration=0.01, friction=False, integrator=integrator).step == 1e-3


@pytest.mark.parametrize("viscous", [3.0, 3e3])
def test_a_motor_shared_by_two_joints(two_link_with, viscous):
    """At speeds this low M is constant, so v = exp(−M⁻¹ D t) v₀."""
    drive = f"drives.shared = {{ ratios = {{ joint1 = 20, joint2 = -30 }}, viscous = {viscous} }}"
    robot = two_link_with(drive, gravity=[0, 0, 0])
    q0, v0 = [0.2, 0.7], np.array([1e-4, 2e-4])
    run = tq.simulate(robot, duration=0.02, q0=q0, v0=v0, friction=True)
    decay = np.linalg.solve(robot.mass_matrix(q0), viscous * np.outer([20, -30], [20, -30]))
    rate = np.trace(decay)  # its only eigenvalue but 0, since D has rank 1
    assert_allclose(run.v, v0 + np.outer(np.expm1(-rate * run.t) / rate, decay @ v0), atol=1e-8)


@pytest.mark.parametrize("decay", [2790, 1e6])
def test_with_coulomb_friction_it_slides_or_sticks(slider, decay):
    robot, pushes = slider(viscous=2 * decay, coulomb=4.0), np.array([3.0, 10, -10])[:, None, None]
    run = tq.simulate(robot, pushes, duration=0.05, v0=[1e-3], friction=True)
    assert_allclose(2 * decay * run.v[:, -1, 0], [0, 6, -6], atol=1e-9)


def test_the_lightest_rollout_sets_the_step(slider):
    robot = slider(viscous=200.0)
    inertias = robot.inertial_parameters * np.array([1, 0.03, 2])[:, None, None]
    run = tq.simulate(robot, duration=0.01, v0=[1], inertias=inertias, friction=True)
    assert_allclose(run.v[..., 0], np.exp(-np.outer(100 / np.array([1, 0.03, 2]), run.t)), atol=3e-4)


def test_a_delay_keeps_its_length_when_the_step_is_shortened(slider):
    def run(step):
        robot = slider(viscous=5580.0)
        options = {"duration": 0.1, "q0": [1], "delay": 0.0105, "friction": True}
        return tq.simulate(robot, lambda t, q, v: -3e5 * q, step=step, **options)

    assert_allclose(run(None).q, run(2e-5).q, atol=1e-5)


def test_stiffness_at_a_pose_that_was_not_expected_is_named(tmp_path):
    """A turntable's inertia falls a thousandfold as its mass slides in to the axis, away from the path."""
    (tmp_path / "r.toml").write_text(
        'format = 1\n[joints.turn]\ntype = "continuous"\nparent = "base"\nchild = "table"\naxis = [0, 0, 1]\n'
        'viscous = 3\n[joints.slide]\ntype = "prismatic"\nparent = "table"\nchild = "block"\naxis = [1, 0, 0]\n'
        "[links.block]\nmass = 1\ninertia = [0.001, 0.001, 0.001]"
    )
    robot, path = tq.load(tmp_path / "r.toml"), tq.Trajectory([0, 1], [[0, 1]] * 2, *np.zeros((2, 2, 2)))
    with warned("stiff-friction", "step="):
        tq.simulate(robot, lambda t, q, v: [0, -400 * q[1] - 40 * v[1]], path, friction=True)


def test_an_arm_with_a_light_damped_wrist_moves_as_with_a_fine_step(cases):
    robot = tq.load(cases / "faults/viscous.toml")
    motion = tq.motions.waypoints([[0, -1, 1, -1, 1, 0], [0.3, -1.2, 1, -1, 1, 1]], durations=0.5)
    controller = tq.control.ComputedTorque(robot, kp=100, kd=20, friction=True)
    fine = tq.simulate(robot, controller, motion, friction=True, step=5e-6)
    assert_allclose(tq.simulate(robot, controller, motion, friction=True).q, fine.q, atol=1e-6)
    for integrator in INTEGRATORS[1:]:
        run = tq.simulate(robot, controller, motion, friction=True, integrator=integrator)
        assert_allclose(run.q, fine.q, atol=1e-3)


def test_the_command_follows_a_joint_trajectory_between_its_points(cases, tmp_path):
    path = cases / "faults/sparse_trajectory.yaml"
    torqline("simulate", "two-link", path, "-o", tmp_path / "run.csv")
    run = tq.read_log(tmp_path / "run.csv", tq.load("two-link"))
    assert run.v[:, 0].max() == pytest.approx(1.5 * 1.5 / 0.3, rel=0.01)


@pytest.mark.parametrize("viscous", [2e3, 1e7])
def test_stiff_joints_on_a_floating_base_lock_and_keep_the_momentum(two_link_with, hub, viscous):
    damping = "".join(f"joints.joint{k}.viscous = {viscous}\n" for k in (1, 2))
    robot = two_link_with(hub + damping, floating=True, gravity=[0, 0, 0])
    run = tq.simulate(robot, duration=0.05, v0=[0, 0, 0, 0, 0, 0, 0.01, -0.02], friction=True)
    momentum = np.einsum("nij,nj->ni", robot.mass_matrix(run.q)[:, :6], run.v)
    assert np.abs(run.v[-1, 6:]).max() < 1e-6 and run.step < 1e-3
    assert_allclose(momentum[-1], momentum[0], atol=1e-5)
