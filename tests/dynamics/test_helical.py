"""The helical joint against Pinocchio's, and through the jobs."""

import math
import pickle

import numpy as np
import pinocchio as pin
import pytest
from support.cli import torqline
from support.robot_files import edited, refusal, saved

import torqline as tq

SCREW = """format = 1
joints.nut = { type = "helical", parent = "base", child = "nut", axis = [0, 0, 1], lead = "20 mm", effort_limit = 1 }
links.nut = { mass = 10, inertia = [0.02, 0.02, 0.001] }
"""
LEADS, AXES = (0.5, -0.2, 1.3), ([0, 0, 1], [0.6, 0, 0.8], [0, -1, 0])


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    if not hasattr(pin, "JointModelHelicalUnaligned"):
        pytest.skip("needs Pinocchio 3, for helical joints")
    text, model, parent = "format = 1\n", pin.Model(), 0
    for k, (lead, axis) in enumerate(zip(LEADS, AXES, strict=True)):
        text += (
            f'joints.j{k} = {{ type = "helical", parent = "l{k}", child = "l{k + 1}", axis = {axis}, lead = {lead}, '
            "xyz = [0.3, 0.1, 0.2], rpy = [0.4, 0, 0] }\n"
            f"links.l{k + 1} = {{ mass = 2, com = [0.1, 0.2, 0], inertia = [0.03, 0.04, 0.05] }}\n"
        )
        place = pin.SE3(pin.rpy.rpyToMatrix(0.4, 0, 0), np.array([0.3, 0.1, 0.2]))
        parent = model.addJoint(
            parent, pin.JointModelHelicalUnaligned(*map(float, axis), lead / math.tau), place, f"j{k}"
        )
        body = pin.Inertia(2, np.array([0.1, 0.2, 0]), np.diag([0.03, 0.04, 0.05]))
        model.appendBodyToJoint(parent, body, pin.SE3.Identity())
    return saved(tmp_path_factory.mktemp("helical") / "robot.toml", text), model


def test_every_algorithm_matches_pinocchio(pair):
    robot, model, data = tq.load(pair[0]), pair[1], pair[1].createData()
    q, v, a = np.random.default_rng(0).uniform(-9, 9, (3, 3))
    for ours, theirs in (
        (robot.inverse_dynamics(q, v, a), pin.rnea(model, data, q, v, a).copy()),
        (robot.pose(q, "l3"), (pin.forwardKinematics(model, data, q) or data).oMi[3].homogeneous),
        (robot.forward_dynamics(q, v, a), pin.aba(model, data, q, v, a).copy()),
        (robot.inverse_mass_matrix(q), np.linalg.inv(pin.crba(model, data, q))),
        (robot.jacobian(q, "l3", axes="local"), pin.computeJointJacobian(model, data, q, 3)),
        (robot.regressor(q, v, a), pin.computeJointTorqueRegressor(model, data, q, v, a)),
        (
            robot.inverse_dynamics_derivatives(q, v, a)[:2],
            pin.computeRNEADerivatives(model, data, q, v, a)[:2],
        ),
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)
    assert tq.verify(robot, samples=10).passed


def test_it_is_locked_and_stored(pair):
    whole, part = tq.load(pair[0]), pickle.loads(pickle.dumps(tq.load(pair[0], joints={"j1": 8.0})))
    assert part.gravity_torque([7, 1]) == pytest.approx(whole.gravity_torque([7, 8, 1])[::2])


def test_a_nut_is_lifted_through_many_turns_by_every_command(tmp_path):
    robot, log = saved(tmp_path / "screw.toml", SCREW), tmp_path / "log.csv"
    move = saved(
        tmp_path / "move.toml", "format = 1\nwaypoints = [{ position = 0 }, { position = 60, duration = 3 }]"
    )
    pitch = 0.02 / math.tau
    peak = 10 * 9.81 * pitch + (0.001 + 10 * pitch**2) * 60 / 3**2 * 10 / math.sqrt(3)  # of a quintic
    torqline("plan", robot, move, "-o", log)
    for motion in (move, log):
        assert torqline("torques", robot, motion, "--json").json["joints"]["nut"][
            "peak_torque"
        ] == pytest.approx(peak, rel=1e-5)
    assert torqline("size", robot, log, "--json").json["verdict"] == "pass"
    torqline("simulate", robot, move, "--max-error", "1e-3")
    torqline("export", robot, "-o", tmp_path / "c")
    assert torqline("info", robot, "--json").json["joints"][0]["lead"] == 0.02


@pytest.mark.parametrize(
    ("old", "new"), [(' lead = "20 mm",', ""), ('"20 mm"', "0"), ("helical", "revolute")]
)
def test_only_a_helical_joint_has_a_lead_and_it_must(old, new, tmp_path):
    assert "lead" in refusal(saved(tmp_path / "screw.toml", edited(SCREW, old, new)))
