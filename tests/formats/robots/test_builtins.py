import warnings
from importlib.metadata import files

import numpy as np
import pinocchio as pin
import pytest
from support.cli import torqline
from support.robot_files import assert_refused, relative_error, saved

import torqline as tq


def with_payload_at_the_tip(source, status=0):
    """The command says which frame that is."""
    return torqline("info", source, "--payload", 1, status=status)


def states(robot):
    return np.random.default_rng(1).uniform(-2, 2, (3, 20, robot.nv))


@pytest.mark.parametrize("name", ["two-link", "puma560", "ur5e", "panda", "space-arm"])
def test_builtin_has_a_tool_and_no_doubts(name):
    found = tq.info(tq.load(name))
    assert (found.robot.name, found.doubts) == (name, ())
    assert "'tool'" in with_payload_at_the_tip(name).stderr


@pytest.mark.parametrize("make", [lambda: tq.load("two-link"), lambda: tq.planar_arm([1, 1], [1, 1])])
def test_two_link_reference_torques(make):
    tau = make().inverse_dynamics([0.3, -0.7], [1, -2], [0.5, 4])
    np.testing.assert_allclose(tau, [22.654352747945, 5.886905878786], rtol=0, atol=1e-12)


def test_puma560_matches_robotics_toolbox():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import roboticstoolbox

    reference, robot = roboticstoolbox.models.DH.Puma560(), tq.load("puma560")
    q, v, a = states(robot)
    frictionless = reference.nofriction(coulomb=True, viscous=True)
    np.testing.assert_allclose(
        robot.inverse_dynamics(q, v, a, friction=False), frictionless.rne(q, v, a), rtol=0, atol=1e-9
    )
    np.testing.assert_allclose(robot.pose(q[0], "tool"), reference.fkine(q[0]).A, atol=1e-12)
    friction = [-reference.friction(speeds) for speeds in v]
    np.testing.assert_allclose(robot.friction_torque(v), friction, rtol=0, atol=1e-9)
    np.testing.assert_allclose([robot.limits.lower, robot.limits.upper], reference.qlim)


def test_panda_matches_its_source_without_the_hand():
    path = next(file for file in files("example-robot-data") if file.name == "panda.urdf").locate()
    text = path.read_text()
    reference = pin.buildModelFromXML(text[: text.index('<joint name="panda_hand_joint"')] + "</robot>")
    robot, data = tq.load("panda"), reference.createData()
    q, v, a = states(robot)
    expected = [pin.rnea(reference, data, *state).copy() for state in zip(q, v, a, strict=True)]
    assert relative_error(robot.inverse_dynamics(q, v, a), expected) < 1e-10
    pin.framesForwardKinematics(reference, data, q[0])
    flange = data.oMf[reference.getFrameId("panda_link8")].homogeneous
    np.testing.assert_allclose(robot.pose(q[0], "tool"), flange, atol=1e-10)
    limits = robot.limits.lower, robot.limits.upper, robot.limits.effort, robot.limits.velocity
    keys = ("lowerPositionLimit", "upperPositionLimit", "effortLimit", "velocityLimit")
    np.testing.assert_allclose(limits, [getattr(reference, key) for key in keys])


def test_ur5e_stands_as_its_dh_table_says():
    robot = tq.load("ur5e")
    flange = [-0.425 - 0.3922, -0.1333 - 0.0996, 0.1625 - 0.0997]
    np.testing.assert_allclose(robot.pose(np.zeros(6), "tool")[:3, 3], flange, atol=1e-12)
    assert robot.mass == pytest.approx(17.7)


def test_space_arm_is_what_its_header_says():
    robot = tq.load("space-arm")
    assert (robot.floating, robot.nv, robot.mass, robot.gravity.any()) == (True, 13, 1080, False)
    np.testing.assert_allclose(robot.pose(robot.neutral, "tool")[:3, 3], [0.4, 0, 1 + 3.6], atol=1e-12)


def test_a_misspelt_builtin_gets_a_hint():
    assert_refused("UR5", "unreadable-file", "'ur5e'")


def test_the_tip_is_the_tool_frame_before_a_grippers_fingers(tmp_path):
    finger = '[joints.{0}]\ntype = "prismatic"\nparent = "link7"\nchild = "{0}"\naxis = [0, 1, 0]\n'
    fingers = finger.format("left") + finger.format("right")
    gripper = saved(tmp_path / "a.toml", f'format = 1\nextends = "panda"\n{fingers}')
    assert "'tool'" in with_payload_at_the_tip(gripper).stderr
    twice = saved(tmp_path / "b.toml", 'format = 1\nextends = "a.toml"\nframes.left_tool.parent = "left"')
    run = with_payload_at_the_tip(twice, status=2)
    assert "no-tip" in run.codes and "left" in run.stderr and "right" in run.stderr
