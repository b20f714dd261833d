"""With no flags, every job gives the same torques for the same robot and motion, whatever the kind of file."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import rod
from support.cli import torqline
from support.linkages import four_bar

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore:the largest payload is not computed")

SPRING = '<gazebo reference="swing"><springStiffness>4</springStiffness><springReference>1</springReference></gazebo>'
MJCF = """<mujoco><compiler angle="radian"/><worldbody><body name="rod">
  <joint name="swing" axis="0 -1 0" damping="3" frictionloss="1.5" stiffness="4" springref="1"/>
  <inertial pos="0.5 0 0" mass="2" diaginertia="0.01 0.1 0.1"/></body></worldbody></mujoco>"""
PARALLELOGRAM = """<mujoco><compiler angle="radian"/><option><flag contact="disable"/></option>
  <default><joint axis="0 -1 0" damping="0.5" frictionloss="0.2"/><geom type="capsule" size="0.02"/></default>
  <worldbody>
    <body name="crank"><joint name="crank"/><geom fromto="0 0 0 0.3 0 0"/>
      <body name="coupler" pos="0.3 0 0"><joint name="knee" stiffness="2"/><geom fromto="0 0 0 0 0 0.2"/></body></body>
    <body name="rocker" pos="0 0 0.2"><joint name="rocker"/><geom fromto="0 0 0 0.3 0 0"/></body>
  </worldbody>
  <equality><connect body1="coupler" body2="rocker" anchor="0 0 0.2"/></equality>
  <actuator><motor joint="crank"/></actuator></mujoco>"""
XACRO = rod.URDF.replace('<link name="world"/>', '<xacro:property name="b" value="1.5"/><link name="world"/>')
EXTENDING = """format = 1
extends = "rod.urdf"
joints.swing = { load_coefficient = 0.1, dahl_displacement = 0.001, torque_offset = 0.3 }
"""
DH = "standard DH\njoint,a,alpha,d,mass,com_x,com_y,com_z,ixx,iyy,izz,viscous,coulomb\n"
DH += "waist,0,1.5707963,0.3,4,0,0,0,0.03,0.01,0.03,2,1\nswing,1,0,0,2,-0.5,0,0,0.01,0.1,0.1,3,1.5\n"
RUBBING = ("coulomb = 0.2\nload_coefficient = 0.1", "viscous = 0.3\ncoulomb = 0.1", "viscous = 0.5")
LINKAGE = four_bar(more=RUBBING) + '[springs.return]\njoint = "rocker"\nstiffness = 3\nrest = 1\n'


def sprung(q, v, a):
    return rod.torque(q, v, a) + 4 * (q - 1)


def geared(q, v, a):
    return rod.torque(q, v, a) + 0.1 * np.abs(rod.rigid_torque(q, v, a)) + 0.3


# Each file's text, and its torque where that has a closed form.
FILES = {
    "rod.urdf": (rod.URDF, rod.torque),
    "sprung.urdf": (rod.URDF.replace("</robot>", SPRING + "</robot>"), sprung),
    "rod.urdf.xacro": (XACRO.replace('damping="3"', 'damping="${2 * b}"'), rod.torque),
    "rod.xml": (MJCF, sprung),
    "parallelogram.xml": (PARALLELOGRAM, None),
    "linkage.toml": (LINKAGE, None),
    "extending.toml": (EXTENDING, geared),
    "table.csv": (DH, None),
    "puma560": (None, None),
}


@pytest.fixture(params=FILES)
def case(request, tmp_path, monkeypatch):
    """The robot's source, the robot, and the motion of log.csv."""
    monkeypatch.chdir(tmp_path)
    for name, (text, _) in FILES.items():
        if text:
            Path(name).write_text(text, encoding="utf-8")
    robot = tq.load(request.param)
    motion = rod.onward(robot.neutral)
    rod.write_log("log.csv", robot.joint_names, motion)
    return request.param, robot, motion


def efforts(path, robot):
    table = np.genfromtxt(path, delimiter=",", names=True, deletechars="")
    return np.column_stack([table[f"{name}.effort"] for name in robot.joint_names])


def test_every_job_gives_the_same_torques(case):
    source, robot, motion = case
    expected = robot.torques_along(motion)
    if closed_form := FILES[source][1]:
        assert_allclose(expected, closed_form(motion.q, motion.v, motion.a), atol=1e-9)
    rigid = robot.torques_along(motion, friction=False)
    assert (np.abs(expected - rigid).min(axis=0) > 0.2).all()

    torqline("torques", source, "log.csv", "-o", "torques.csv")
    assert_allclose(efforts("torques.csv", robot), expected, atol=1e-7)

    assert_allclose(tq.size(robot, motion).torque, expected, atol=1e-9)
    joints = torqline("size", source, "log.csv", "--json", status=None).json["joints"]
    assert_allclose([x["peak_torque"] for x in joints.values()], np.abs(expected).max(axis=0), atol=1e-7)

    # A controller holds each torque for a tick, so it gives that of the tick's middle.
    torqline("simulate", source, "log.csv", "-o", "run.csv")
    assert_allclose(efforts("run.csv", robot)[:-1], (expected[:-1] + expected[1:]) / 2, atol=2e-3)
    run = tq.simulate(robot, expected, q0=motion.q[0], v0=motion.v[0], duration=0.05)
    assert_allclose(robot.torques_along(run.trajectory()), run.tau, atol=1e-6)

    pytest.importorskip("viser")
    with tq.view(robot, "log.csv", port=0, block=False) as viewer:
        assert_allclose(vars(viewer)["_display"].usages["Torque"].values, expected, atol=1e-7)


def test_every_job_leaves_out_the_same_friction(case):
    source, robot, motion = case
    expected = robot.inverse_dynamics(motion.q, motion.v, motion.a, friction=False)
    assert_allclose(robot.torques_along(motion, friction=False), expected, atol=1e-12)
    torqline("torques", source, "log.csv", "--no-friction", "-o", "torques.csv")
    assert_allclose(efforts("torques.csv", robot), expected, atol=1e-7)
    joints = torqline("size", source, "log.csv", "--no-friction", "--json", status=None).json["joints"]
    assert_allclose([x["peak_torque"] for x in joints.values()], np.abs(expected).max(axis=0), atol=1e-7)
    torqline("simulate", source, "log.csv", "--no-friction", "-o", "run.csv")
    assert_allclose(efforts("run.csv", robot)[:-1], (expected[:-1] + expected[1:]) / 2, atol=2e-3)


def test_stated_friction_takes_a_joint_past_its_limit(cases):
    files = cases / "faults/stated_friction.toml", cases / "faults/sweep.toml"
    assert "119%" in torqline("torques", *files).stdout
    assert "119%" in torqline("size", *files, status=1).stdout
    assert "73%" in torqline("torques", *files, "--no-friction").stdout
    assert "73%" in torqline("size", *files, "--no-friction").stdout
