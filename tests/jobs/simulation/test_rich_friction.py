"""Friction that grows with load, bends with speed and holds its value at rest, against closed forms and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import torqline as tq

INTEGRATORS = ("rk4", "semi-implicit", "euler")


def pushed(robot, forces, duration, **options):
    return tq.simulate(robot, np.reshape(forces, (-1, 1, 1)), duration=duration, friction=True, **options)


def test_load_friction_holds_a_load_and_takes_its_share_of_a_push(slider):
    """The 2 kg block weighs 10 N along its rail, so friction holds 1 + 0.3 · 10 N."""
    robot = slider(coulomb=1.0, load_coefficient=0.3, armature=1.0).with_gravity([-5, 0, 0])
    run = pushed(robot, [6.1, 13.9, 20, 2], 0.2)
    assert_allclose(run.a[:, -1, 0], [0, 0, 6 / 3.6, -4 / 2.4], atol=1e-9)
    assert np.abs(run.v[:2]).max() < 1e-8


@pytest.mark.parametrize(("power_law", "exponent"), [(10.0, 0.3), (3e3, 0.3), (1e5, 2.0)])
def test_a_power_law_settles_at_its_speed_without_chatter(slider, power_law, exponent):
    run = pushed(slider(coulomb=1.0, power_law=power_law, power_exponent=exponent), [6, -6, 0.9], 1.5)
    speed = (5 / power_law) ** (1 / exponent)
    assert_allclose(run.v[:, -1, 0], [speed, -speed, 0], rtol=1e-3, atol=1e-16)
    assert np.diff(run.v[0, :, 0]).min() > -1e-3 * speed


def test_stribeck_friction_breaks_away_above_its_peak(slider):
    run = pushed(slider(coulomb=2.0, stribeck=1.0, stribeck_speed=0.01), [2.99, 3.01], 2)
    assert_allclose(run.a[:, -1, 0], [0, 1.01 / 2], atol=1e-12)


def test_dahl_friction_follows_its_equation_however_the_run_is_cut(slider, monkeypatch):
    monkeypatch.setattr("torqline._jobs.simulation.loop._MOST_STEPS_AT_ONCE", 300)
    robot = slider(coulomb=4.0, viscous=1.0, dahl_displacement=0.01)

    def rate(_, state):
        _, v, z = state
        return [v, (1 - 4 * z - v) / 2, (v - z * abs(v)) / 0.01]

    run = pushed(robot, [1], 1, v0=[0.3], step=1e-4)
    exact = solve_ivp(rate, (0, 1), [0, 0.3, 1], t_eval=run.t, rtol=1e-9, atol=1e-12).y
    assert exact[1].min() < -0.01
    assert_allclose(run.v[0, :, 0], exact[1], atol=3e-4)


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_stiff_dahl_friction_is_stable_and_holds(slider, integrator):
    """Its spring swings at 14,000 rad/s, far too fast for the step."""
    run = pushed(slider(coulomb=4.0, dahl_displacement=1e-8), [0, 3, 6], 2.5, v0=[1], integrator=integrator)
    assert_allclose(run.q[:, -1, 0], [0.25, 1, 5.625], atol=3e-3)
    assert np.abs(run.v[:2, -100:]).max() < 1e-6


def test_a_controller_makes_up_for_every_term(two_link_with):
    law = {"coulomb": 2.0, "load_coefficient": 0.1, "power_law": 1.5, "power_exponent": 0.5, "armature": 0.2}
    law |= {"stribeck": 0.5, "stribeck_speed": 0.1, "dahl_displacement": 0.01}
    robot = two_link_with("".join(f"joints.joint{k}.{key} = {x}\n" for k in (1, 2) for key, x in law.items()))
    motion = tq.motions.waypoints([[0, 0], [0.5, -0.5], [0.2, 0.3]], durations=0.6, pauses=[0, 0.3, 0.3])
    controller = tq.control.ComputedTorque(robot, kp=100, kd=20, friction=True)
    assert tq.simulate(robot, controller, motion, friction=True).max_error.max() < 5e-4

    targets, states = controller.targets(motion, motion.t), controller.friction_states(motion, motion.t)
    assert_allclose(states[-1], [-1, 1], atol=1e-9)
    q, v, a = (x[-1] for x in targets)
    weight = robot.gravity_torque(q)
    assert_allclose(controller.torque(q, v, q, v, a), weight, atol=1e-9)
    held = controller.torque(q, v, q, v, a, friction_states=states[-1])
    assert_allclose(held, weight + (2.5 + 0.1 * np.abs(weight)) * [-1, 1], atol=1e-7)
