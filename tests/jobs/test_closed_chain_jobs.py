"""Simulation, control, inverse kinematics and the C export of robots with loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.c_code import Library, self_test
from support.diagnostics import warned
from support.linkages import five_bar, four_bar, loaded, slider_crank, states

import torqline as tq


def gaps(robot, q, first, second):
    ends = tq.compile(lambda q: robot.pose(q, first)[:3, 3] - robot.pose(q, second)[:3, 3], q=robot.nq)
    return np.abs(ends(q)).max()


def test_a_spinning_four_bar_keeps_its_energy_and_its_loop_for_ten_seconds(tmp_path):
    robot = loaded(tmp_path, four_bar())
    run = tq.simulate(robot, q0=[0.5], v0=[15.0], duration=10, step=1e-4, rate=100)
    assert run.q[-1, 0] > 20 * 2 * np.pi
    assert np.ptp(robot.kinetic_energy(run.q, run.v) + robot.potential_energy(run.q)) < 1e-9
    assert gaps(robot, run.q, "coupler_end", "rocker_end") < 1e-12


def test_a_run_that_leaves_its_assembly_is_an_error_with_the_time(tmp_path):
    robot = loaded(tmp_path, four_bar((0.3, 0.2, 0.2, 0.45), start={"coupler": 1.2, "rocker": 2.0}))
    with pytest.raises(tq.TorqlineError, match=r"0\.\d+ s.*'pin'"):
        tq.simulate(robot, [-30.0], duration=1)


def test_dry_friction_in_a_passive_joint_holds_the_linkage(tmp_path):
    robot = loaded(tmp_path, four_bar(more=["", "", "coulomb = 9\nviscous = 0.1"]))
    run = tq.simulate(robot, q0=[2.0], v0=[2.0], duration=0.5, friction=True)
    assert np.ptp(run.q[-200:]) < 1e-9
    assert_allclose(run.a[0], robot.forward_dynamics([2.0], [2.0], [0.0], friction=True), rtol=1e-9)


def test_a_passive_freedom_takes_no_torque(tmp_path):
    run = tq.simulate(loaded(tmp_path, five_bar(["right"])), [0.3, 5.0], duration=0.01)
    assert_allclose(run.tau, np.tile([0.3, 0.0], (11, 1)))


def test_computed_torque_follows_a_slider_crank_that_picks_up_a_payload(tmp_path):
    robot, t = loaded(tmp_path, slider_crank()), np.linspace(0, 1, 1001)
    state = 5 * t[:, None] ** 2, 10 * t[:, None], np.full((len(t), 1), 10.0)
    motion = tq.Trajectory(t, *state, payload=3.0 * (t >= 0.5), payload_frame="piston_head")
    run = tq.simulate(robot, tq.control.ComputedTorque(robot, kp=900, kd=60), motion)
    assert np.abs(run.error).max() < 1e-5
    heavy = robot.with_payload("piston_head", 3.0)
    assert_allclose(run.a[500:], heavy.forward_dynamics(run.q, run.v, run.tau)[500:], atol=1e-9)


def test_inverse_kinematics_stays_within_the_assembly(tmp_path):
    robot = loaded(tmp_path, five_bar(["left", "right"]))
    q = states(robot, 20)[0]
    points = robot.pose(q, "left_knee_end")[:, :3, 3]
    assert_allclose(robot.inverse_kinematics(points, "left_knee_end", robot.neutral), q, atol=1e-6)
    with warned("out-of-reach"):
        nearest = robot.inverse_kinematics([2.0, 0, -1], "left_knee_end", robot.neutral, nearest=True)
    assert robot.assembly_margin(nearest) > 0


@pytest.mark.parametrize("float32", [False, True])
def test_exported_c_assembles_the_loop(tmp_path, float32):
    lengths = (0.3, 0.2, 0.2, 0.45) if float32 else (0.1, 0.35, 0.3, 0.4)
    robot = loaded(tmp_path, four_bar(lengths))
    export = tq.export_c(robot, tmp_path / "c", also="forward_dynamics", float32=float32, libm=float32)
    assert "FAIL" not in self_test(export)
    c, (q, v, a) = Library(export), states(robot, 5, spread=0.5 if float32 else 20)
    assert_allclose(
        c.rows("inverse_dynamics", q, v, a), robot.inverse_dynamics(q, v, a), atol=1e-4 if float32 else 1e-11
    )
    assert np.isnan(c.rows("inverse_dynamics", 0 * q + 3, v, a)).all() == float32
