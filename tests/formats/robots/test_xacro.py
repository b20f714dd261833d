import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cli import torqline
from support.robot_files import (
    assert_doubts,
    assert_refused,
    assert_same_model,
    edited,
    read_model,
    saved,
)

from torqline._formats.robots import xacro_files

INERTIA = '<inertia ixx="0.11" ixy="0.01" ixz="-0.02" iyy="0.2" iyz="0.015" izz="0.25"/>'
MACROS = f"""<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:property name="masses" value="${{xacro.load_yaml('$(find parts)/masses.yaml')}}"/>
  <xacro:macro name="part" params="name *origin">
    <link name="${{name}}">
      <visual><geometry><mesh filename="$(find meshes_not_here)/${{name}}.stl"/></geometry></visual>
      <inertial><xacro:insert_block name="origin"/><mass value="${{masses[name]}}"/>{INERTIA}</inertial>
    </link>
  </xacro:macro>
</robot>"""
ARM = """<?xml version="1.0"?>
<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:arg name="reach" default="0.5"/>
  <xacro:arg name="camera" default="false"/>
  <xacro:include filename="$(find parts)/macros.xacro"/>
  <link name="base"/>
  <xacro:part name="upper"><origin xyz="0.2 0.05 0.1"/></xacro:part>
  <xacro:part name="fore"><origin xyz="0.3 0 -0.04"/></xacro:part>
  <joint name="shoulder" type="revolute"><parent link="base"/><child link="upper"/>
    <origin xyz="0 0 ${2 * 0.2}"/><axis xyz="0 1 0"/>
    <limit lower="-3" upper="3" effort="80" velocity="3"/></joint>
  <joint name="elbow" type="revolute"><parent link="upper"/><child link="fore"/>
    <origin xyz="$(arg reach) 0 0" rpy="0.3 0 0.2"/><axis xyz="0 0 1"/>
    <limit lower="-3" upper="3" effort="40" velocity="3"/></joint>
  <xacro:if value="$(arg camera)">
    <xacro:arg name="lens" default="wide"/>
    <link name="camera"/><joint name="clip" type="fixed"><parent link="fore"/><child link="camera"/></joint>
  </xacro:if>
</robot>"""


def package(folder, name=None):
    if name:
        saved(folder / "package.xml", f"<package><name> {name} </name></package>")
    saved(folder / "macros.xacro", MACROS)
    saved(folder / "masses.yaml", "upper: 2.5\nfore: 1.5")
    return folder


@pytest.fixture
def arm(tmp_path):
    package(tmp_path / "parts")
    return lambda old="", new="": saved(tmp_path / "urdf/arm.urdf.xacro", edited(ARM, old, new))


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("src/arm", "parts"),  # its own package, in a folder of another name
        ("src/parts", None),  # a sibling, by its folder's name
        ("src/vendor/repository/parts-main", "parts"),  # elsewhere in the workspace
        ("install/share/parts", None),
    ],
)
def test_package_is_found_and_the_robot_is_the_urdf_one(folder, name, cases, tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "install"))
    package(tmp_path / folder, name)
    saved(tmp_path / "src/arm/urdf/arm.xacro", ARM)
    monkeypatch.chdir(tmp_path / "src/arm/urdf")
    assert_same_model(read_model("arm.xacro"), read_model(cases / "robots/clean.urdf"), ignoring=())


def test_missing_package_names_the_option_that_settles_it(tmp_path):
    path, folder = saved(tmp_path / "arm/arm.xacro", ARM), package(tmp_path / "far/away")
    assert_refused(path, "missing-package", "load(packages={'parts': DIR})")
    assert_refused(path, "missing-package", "'parts'", packages={"parts": folder / "x"})
    summary = torqline("info", path, "--package", f"parts={folder}", "--arg", "camera:=true", "--json").json
    assert summary["links"][-1]["name"] == "camera"


def test_two_copies_of_a_package_are_not_chosen_between(tmp_path):
    for copy in ("old", "new"):
        package(tmp_path / "src" / copy, "parts")
    assert_refused(saved(tmp_path / "src/arm/arm.xacro", ARM), "ambiguous", "'parts'")


def test_arguments(arm):
    model = read_model(arm(), arguments={"reach": 0.75, "camera": True})
    assert model.joint_named["elbow"].origin.translation == (0.75, 0, 0)
    assert "camera" in model.link_named
    assert "camera" not in read_model(arm(), arguments={"lens": "long"}).link_named
    assert_refused(arm(), "unknown-name", "'reach'", arguments={"raech": 1})


def test_expansions_in_threads_keep_their_own_arguments(arm):
    path, reaches = arm(), [0.1 * n for n in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda reach: read_model(path, arguments={"reach": reach}), reaches))
    assert [model.joint_named["elbow"].origin.translation[0] for model in models] == reaches


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        (
            '<xacro:arg name="reach" default="0.5"/>',
            "",
            "missing-key",
            "load(arguments={'reach'",
        ),
        ("${2 * 0.2}", "${hieght}", "xacro-failed", "hieght"),
        ("${2 * 0.2}", "${1 / 0}", "xacro-failed", "line 10"),
        (
            '<xacro:part name="upper"',
            '<xacro:part nmae="upper"',
            "xacro-failed",
            "line 7",
        ),
        ("0.3 0 -0.04", "0.3 0", "bad-number", "link 'fore': line 8"),
        ('<link name="base"/>', '<link name="fore"/>', "duplicate-name", "macros.xacro, line 4"),
        ("macros.xacro", "macro.xacro", "xacro-failed", "macro.xacro"),
        ("macros.xacro", "masses.yaml", "bad-syntax", "masses.yaml: line 1"),
        ("<link", '<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/><link', "too-large", "line"),
        ("$(find parts)/macros.xacro", "arm.urdf.xacro", "too-large", "line"),
    ],
)
def test_failure_names_its_place_and_cause(old, new, code, named, arm, capfd):
    assert_refused(arm(old, new), code, named)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("extra", "code", "named"),
    [
        ('<part name="hand"/>', "unexpanded-xacro", "<part>"),
        (
            '<xacro:include filename="$(find hands)/hand.xacro" optional="true"/>',
            "missing-package",
            "'hands'",
        ),
        ('<xacro:include filename="$(find hands)/*.xacro"/>', "missing-package", "'hands'"),
        ("${xacro.warning('check the', 'masses')}", "xacro-warning", "check the masses"),
    ],
)
def test_what_may_be_missing_is_doubted(extra, code, named, arm, capfd):
    assert_doubts(arm("</robot>", f"{extra}</robot>"), (code, named))
    assert capfd.readouterr() == ("", "")


def test_a_macro_that_doubles_is_refused(cases):
    assert_refused(cases / "faults/doubling.urdf.xacro", "too-large", "40,000")


def doubling(step, start, use):
    return start + "".join(step.replace("NEW", str(n + 1)).replace("OLD", str(n)) for n in range(40)) + use


RUNAWAYS = {
    "links": '<xacro:macro name="m" params="n"><xacro:if value="${n}"><link name="l${n}"/><joint name="j${n}">'
    '<child/></joint><xacro:m n="${n-1}"/><xacro:m n="${n-1}"/></xacro:if></xacro:macro><xacro:m n="40"/>',
    "blocks": doubling(
        '<xacro:property name="bNEW"><xacro:insert_block name="bOLD"/><xacro:insert_block name="bOLD"/>'
        "</xacro:property>",
        '<xacro:property name="b0"><a/></xacro:property>',
        '<xacro:insert_block name="b40"/>',
    ),
    "text": doubling(
        '<xacro:property name="pNEW" value="${pOLD}${pOLD}"/>',
        '<xacro:property name="p0" value="x"/>',
        "<a>${p40}</a>",
    ),
    "includes": '<xacro:include filename="part40.xacro"/>',
}


@pytest.mark.parametrize("kind", RUNAWAYS)
def test_whatever_doubles_is_refused(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(xacro_files, "_FREE_STEPS", 1000)
    monkeypatch.setattr(xacro_files, "_STEPS_A_JOINT", 30)
    saved(tmp_path / "part0.xacro", "<robot/>")
    for n in range(40):
        saved(
            tmp_path / f"part{n + 1}.xacro",
            "<robot>" + f'<xacro:include filename="part{n}.xacro"/>' * 2 + "</robot>",
        )
    assert_refused(saved(tmp_path / "a.xacro", f"<robot>{RUNAWAYS[kind]}</robot>"), "too-large")


def test_a_robot_of_many_joints_has_steps_enough(tmp_path, monkeypatch):
    monkeypatch.setattr(xacro_files, "_FREE_STEPS", 200)
    text = f"""<robot><link name="l0"/><xacro:macro name="m" params="n"><xacro:if value="${{n}}">
      <link name="l${{n}}"><inertial><mass value="1"/>{INERTIA}</inertial>{"<visual/>" * 60}</link>
      <joint name="j${{n}}" type="continuous"><parent link="l${{n-1}}"/><child link="l${{n}}"/></joint>
      <xacro:m n="${{n-1}}"/></xacro:if></xacro:macro><xacro:m n="30"/></robot>"""
    assert len(read_model(saved(tmp_path / "snake.xacro", text)).named_joints) == 30


def test_the_root_may_use_what_is_declared_inside_it(cases, tmp_path):
    path = cases / "faults/root_arg.urdf.xacro"
    assert (read_model(path).name, read_model(path, arguments={"name": "left"}).name) == ("arm", "left")
    text = edited(path.read_text(), "$(arg name)", "${side}_$(arg name)")
    text = edited(text, "<link", '<xacro:property name="side" value="right"/><link')
    assert read_model(saved(tmp_path / "a.xacro", text)).name == "right_arm"
    other = saved(tmp_path / "b.xacro", edited(path.read_text(), "arg name)", "arg model)"))
    assert_refused(other, "missing-key", "line 1: ", "'model'")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no pipes in the file system")
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", 'format = 1\nextends = "pipe.obj"'),
        ("a.xacro", '<robot><xacro:include filename="pipe.obj"/></robot>'),
        ("a.xacro", "<robot><a>${xacro.load_yaml('pipe.obj')}</a></robot>"),
        ("a.xml", '<mujoco><include file="pipe.obj"/></mujoco>'),
        ("b/a.xml", '<mujoco><compiler meshdir=".."/><asset><mesh file="pipe.obj"/></asset></mujoco>'),
    ],
)
def test_a_named_pipe_is_refused(name, text, tmp_path):
    os.mkfifo(tmp_path / "pipe.obj")
    assert_refused(saved(tmp_path / name, text), "unreadable-file", "'pipe.obj'")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no pipes in the file system")
def test_the_robot_itself_may_come_through_a_pipe(clean, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_text, clean)
        assert read_model(pipe).name == "arm"


def test_a_file_of_macros_is_not_a_robot(tmp_path):
    assert_refused(package(tmp_path / "parts") / "macros.xacro", "no-links")


def test_only_a_file_named_xacro_is_run(tmp_path):
    assert_refused(saved(package(tmp_path / "parts") / "arm.urdf", ARM), "unexpanded-xacro")


def test_missing_extra_gets_the_install_command(arm, monkeypatch):
    monkeypatch.setitem(sys.modules, "xacro", None)
    assert_refused(arm(), "missing-extra", ".[ros]")
