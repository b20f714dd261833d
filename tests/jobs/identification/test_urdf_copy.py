"""The user's URDF with fitted inertias, as Pinocchio reads it."""

import re
import warnings

import numpy as np
import pinocchio as pin
import pytest
from support.cli import torqline
from support.recordings import recorded, write_log

import torqline as tq
from torqline._formats.robots.urdf_writer import write_inertias
from torqline._robot.robot import model_of

URDF = """<?xml version="1.0"?>
<!-- Größe: <link name="upper"><inertial/></link> -->
<robot name="arm">
\t<link name="base"/>
  <link name='upper'>
    <visual><origin xyz="1 2 3"/><geometry><box size="1 1 1"/></geometry></visual>
    <inertial> <!-- from CAD -->
      <origin rpy="0.3 0 0.2"  xyz="0.3 0 0" />
      <mass value = '2'></mass>
      <inertia ixx="0.02" ixy="0" ixz="0" iyy="0.06" iyz="0" izz="0.05"/>
    </inertial>
  </link>
  <link name="a&amp;b"/>
  <link name="hand"><inertial><mass value="1"/>
    <inertia ixx=".01" ixy="0" ixz="0" iyy=".01" iyz="0" izz=".01"/></inertial></link>
  <joint name="j1" type="continuous"><parent link="base"/><child link="upper"/><axis xyz="0 1 0"/></joint>
  <joint name="j2" type="continuous"><parent link="upper"/><child link="a&amp;b"/>
    <origin xyz="0.6 0 0"/><axis xyz="0 1 0"/></joint>
  <joint name="weld" type="fixed"><parent link="a&amp;b"/><child link="hand"/>
    <origin xyz="0.3 0 0" rpy="0 0.4 0"/></joint>
  <gazebo reference="upper"><link name="upper"><mass value="7"/></link></gazebo>
</robot>
""".replace("\n", "\r\n")


def without_inertias(text):
    text = re.sub(r'(<link name="a&amp;b")>.*?</link>', r"\1/>", text)
    return re.sub(
        r"<inertial>.*?</inertial>",
        lambda x: "".join(re.findall("<!--.*?-->|\r\n *", x[0])),
        text,
        flags=re.DOTALL,
    )


def pinocchios_parameters(text):
    return np.array([x.toDynamicParameters() for x in pin.buildModelFromXML(text).inertias[1:]])


@pytest.mark.parametrize(
    "encoding, factor", [("utf-8", 1.3), ("utf-8-sig", 0.6), ("cp1252", 1.3), ("utf-16", 0.6)]
)
def test_only_the_inertias_change(encoding, factor, tmp_path):
    (source := tmp_path / "arm.urdf").write_bytes(URDF.encode(encoding))
    robot = tq.load(source)
    robot = robot.with_inertial_parameters(factor * robot.inertial_parameters)
    write_inertias(model_of(robot), source, tmp_path / "new.urdf")
    data = (tmp_path / "new.urdf").read_bytes()
    text = data.decode(encoding)
    assert text.encode(encoding) == data and without_inertias(text) == without_inertias(URDF)
    assert pinocchios_parameters(text) == pytest.approx(robot.inertial_parameters, abs=1e-12)
    assert ('<mass value="1"/>' in text) == (factor > 1)
    with warnings.catch_warnings(action="error"):  # no doubt about the file
        tq.load(tmp_path / "new.urdf")


def test_the_command_copies_the_urdf_that_a_robot_file_extends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.urdf").write_bytes(URDF.encode())
    (tmp_path / "arm.toml").write_text("format = 1\nextends = 'arm.urdf'")
    true = tq.load("arm.urdf").with_payload("hand", 0.4)
    log = recorded(true, np.random.default_rng(0), noise=0.01)
    write_log("log.csv", true, log.t, position=log.q, velocity=log.v, acceleration=log.a, effort=log.tau)
    run = torqline("identify", "arm.toml", "log.csv", "--urdf", "new.urdf", "-o", "fit.toml")
    assert "new.urdf" in run.stderr
    found = pinocchios_parameters((tmp_path / "new.urdf").read_text(encoding="utf-8"))
    assert found == pytest.approx(tq.load("fit.toml").inertial_parameters, abs=1e-9)
    assert tq.load("new.urdf").gravity_torque(log.q) == pytest.approx(true.gravity_torque(log.q), abs=0.02)
    for robot, copy, named in (("arm.toml", "arm.urdf", "arm.urdf"), ("two-link", "x.urdf", "two-link")):
        assert named in torqline("identify", robot, "log.csv", "--urdf", copy, status=2).stderr
    assert (tmp_path / "arm.urdf").read_bytes() == URDF.encode()
