import json
import math
import subprocess
import sys
import warnings
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.robot_files import (
    assert_doubts,
    assert_refused,
    assert_same_model,
    edited,
    read_model,
    refusal,
    saved,
)

import torqline as tq

CASES = Path(__file__).parents[2] / "cases/robots"
EXPECTED = json.loads((CASES / "expected.json").read_text())
ELBOW_AXIS = '<axis xyz="0 0 1"/>'


def test_every_case_has_an_expected_result():
    assert set(EXPECTED) == {path.name for path in CASES.glob("*.urdf")}


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "tau" in case])
def test_case_gives_its_torques(name):
    case = EXPECTED[name]
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        robot = tq.load(CASES / name)
    assert [x.category for x in given] == [tq.TorqlineWarning] * ("warning" in case)
    assert all(case["warning"] in str(x.message) and x.filename == __file__ for x in given)
    assert list(robot.joint_names) == list(case["q"])
    q, v, a, tau = (list(case[key].values()) for key in ("q", "v", "a", "tau"))
    np.testing.assert_allclose(robot.inverse_dynamics(q, v, a), tau, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "error" in case])
def test_case_is_refused(name):
    assert EXPECTED[name]["error"] in refusal(CASES / name)


RESPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "one line": lambda text: text.replace("\n", ""),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "big-endian utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "wrong encoding declared": lambda text: edited(text, "?>", ' encoding="UTF-16"?>'),
    "windows comment": lambda text: edited(text, "<link", "<!-- 90° --><link").encode("cp1252"),
    "comment before the declaration": lambda text: "<!-- made -- by hand -->\n" + text,
    "commented-out joint": lambda text: edited(text, "<link", '<!-- <joint name="x"/> --><link'),
    "single quotes": lambda text: text.replace('"', "'"),
    "padded numbers": lambda text: edited(text, '"0.2 0.05 0.1"', '" +.2\t5E-2\n 0.10 "'),
    "no-break spaces": lambda text: edited(text, '"0.2 0.05 0.1"', '"0.2\u00a00.05\u00a00.1"'),
    "default namespace": lambda text: edited(text, "<robot", '<robot xmlns="http://www.ros.org"'),
    "bare ampersand": lambda text: edited(text, "</robot>", "<gazebo>R&D</gazebo></robot>"),
    "entity": lambda text: edited(
        edited(text, "?>", '?><!DOCTYPE r [<!ENTITY m "2.5">]>'), '"2.5"/', '"&m;"/'
    ),
    "leftover property": lambda text: edited(text, "<link", '<xacro:property name="a" value="1"/><link'),
    "other tools' attributes": lambda text: edited(text, 'effort="80"', 'effort="80" gear_velocity="9"'),
    "joints first": lambda text: "\n".join(np.array(text.splitlines())[[0, 1, 7, 8, 5, 6, 4, 3, 2, 9]]),
}


@pytest.mark.parametrize("respell", RESPELLINGS.values(), ids=RESPELLINGS)
def test_respelling_changes_nothing(respell, clean, tmp_path):
    model = read_model(saved(tmp_path / "ARM.URDF", respell(clean)))
    assert_same_model(model, read_model(CASES / "clean.urdf"), ignoring=())


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        (
            'xyz="0 0 0.4"',
            'xyz="0, 0, 0.4"',
            "bad-number",
            "joint 'shoulder': line 7",
        ),
        ('xyz="0 0 0.4"', 'xyz="0 0.4"', "bad-number", "'0 0.4'"),
        ('"2.5"', '"2.5kg"', "bad-number", "link 'upper': line 4"),
        ('"2.5"', '"1_0"', "bad-number", "<mass>"),
        ('"2.5"', '"1e400"', "bad-number", "<mass>"),
        ('<mass value="2.5"/>', "<mass>2.5</mass>", "missing-key", "value"),
        ('<mass value="2.5"/>', "", "missing-key", "<mass>"),
        ('"revolute"', '"revolut"', "unknown-name", "'revolute'"),
        ('<parent link="base"/>', "", "missing-key", "<parent>"),
        ('name="elbow"', 'name="shoulder"', "duplicate-name", "'shoulder'"),
        ('<parent link="base"/>', '<parent link="fore"/>', "not-a-tree", "'fore'"),
        (
            '<link name="base"/>',
            '<link name="base"><xacro:box_inertia/></link>',
            "unexpanded-xacro",
            "box_inertia",
        ),
        ("</robot>", "", "bad-syntax", "<robot>"),
        ("</inertial>", "", "bad-syntax", "<inertial> of line 4"),
    ],
)
def test_broken_file_names_the_cause(old, new, code, named, clean, tmp_path):
    assert_refused(saved(tmp_path / "arm.urdf", edited(clean, old, new)), code, named)


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        ('rpy="0.3 0 0.2"', 'rpy="90 0 0"', "likely-degrees", "line 9"),
        ('rpy="0.3 0 0.2"', 'ryp="0.3 0 0.2"', "ignored", "'ryp'"),
        ('lower="-3" upper="3"', 'lower="-170" upper="170"', "likely-degrees", "shoulder"),
        ('lower="-3" upper="3"', 'lower="3" upper="-3"', "reversed-limits", "shoulder"),
        ('xyz="0.5 0 0"', 'xyz="500 0 0"', "likely-millimetres", "fore"),
        ('ixy="0.01" ', "", "assumed", "ixy"),
        (ELBOW_AXIS, ELBOW_AXIS * 2, "ignored", "<axis>"),
        (ELBOW_AXIS, '<dynamics dampign="1"/>', "ignored", "'dampign'"),
        (ELBOW_AXIS, '<dynamics damping="-1"/>', "negative-friction", "elbow"),
        (ELBOW_AXIS, '<mimic joint="sholder"/>', "bad-mimic", "'shoulder'"),
        ('<link name="base"/>', '<link name="base"><box_inertia/></link>', "ignored", "<box_inertia>"),
        ("</robot>", "<xacro:gripper/></robot>", "unexpanded-xacro", "<xacro:gripper>"),
        ("</robot>", '<link name="spare"/></robot>', "ignored", "'spare'"),
        (
            'ixx="0.11" ixy="0.01" ixz="-0.02" iyy="0.2" iyz="0.015" izz="0.25"',
            'ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"',
            "placeholder-inertia",
            "'upper'",
        ),
    ],
)
def test_doubtful_file_loads_with_a_doubt(old, new, code, named, clean, tmp_path):
    assert_doubts(saved(tmp_path / "arm.urdf", edited(clean, old, new)), (code, named))


def test_limits_friction_and_reduction(clean, tmp_path):
    text = edited(
        clean, 'effort="80" velocity="3"/>', 'effort="0" velocity="inf"/><dynamics damping="2" friction="1"/>'
    )
    gear = '<joint name="elbow"/><actuator><mechanicalReduction>-50</mechanicalReduction></actuator>'
    text = edited(text, "</robot>", f"<transmission>{gear}</transmission></robot>")
    model = read_model(saved(tmp_path / "arm.urdf", text))
    shoulder = model.joint_named["shoulder"]
    assert (shoulder.effort_limit, shoulder.velocity_limit, shoulder.viscous, shoulder.coulomb) == (
        None,
        None,
        2,
        1,
    )
    assert [drive.ratios for drive in model.drives] == [(("elbow", -50),)]


def test_differential_transmission(clean, tmp_path):
    motor = "<actuator><mechanicalReduction>{}</mechanicalReduction></actuator>"
    gear = "<type>transmission_interface/DifferentialTransmission</type>"
    gear += '<joint name="shoulder"><mechanicalReduction>2</mechanicalReduction></joint>'
    gear += '<joint name="elbow"><mechanicalReduction>3</mechanicalReduction></joint>'
    text = edited(
        clean, "</robot>", f"<transmission>{gear}{motor.format(10)}{motor.format(20)}</transmission></robot>"
    )
    drives = read_model(saved(tmp_path / "arm.urdf", text)).drives
    assert [list(dict(drive.ratios).values()) for drive in drives] == [[20, 30], [40, -60]]


def test_quaternion_origin(clean, tmp_path):
    text = edited(clean, 'rpy="0.3 0 0.2"', f'quat_xyzw="0 {2 * math.sin(0.2)} 0 {2 * math.cos(0.2)}"')
    origin = read_model(saved(tmp_path / "arm.urdf", text)).joint_named["elbow"].origin
    np.testing.assert_allclose(origin.rotation, Rotation.from_rotvec([0, 0.4, 0]).as_matrix(), atol=1e-15)


def tree(path, *joints):
    """A URDF from (name, type, parent, extra XML); each joint's link has its name."""
    body = '<inertial><mass value="1"/><inertia ixx="2" ixy="0" ixz="0" iyy="2" iyz="0" izz="2"/></inertial>'
    parts = (
        f'<link name="{name}">{body}</link><joint name="{name}" type="{kind}">'
        f'<parent link="{parent}"/><child link="{name}"/>{extra}</joint>'
        for name, kind, parent, extra in joints
    )
    return saved(path / "tree.urdf", f"<robot>{''.join(parts)}</robot>")


def test_joints_are_depth_first_with_siblings_in_file_order(tmp_path):
    parents = {"z": "world", "b": "world", "b1": "b", "z2": "z", "z1": "z"}
    path = tree(tmp_path, *((name, "continuous", parent, "") for name, parent in parents.items()))
    assert read_model(path).velocity_names == ("z", "z2", "z1", "b", "b1")
    assert read_model(path, joints=["b1", "z"]).velocity_names == ("b1", "z")
    assert_refused(path, "unknown-name", "'b1'", joints=["b11"])


def test_mimic_chains_resolve_to_a_free_leader(tmp_path):
    path = tree(
        tmp_path,
        ("c", "prismatic", "world", '<mimic joint="b" multiplier="2" offset="1"/>'),
        ("b", "revolute", "c", '<mimic joint="a" multiplier="-3" offset="0.5"/>'),
        ("a", "revolute", "b", ""),
        ("weld", "fixed", "a", '<mimic joint="a"/>'),
        ("stuck", "prismatic", "weld", '<mimic joint="weld" offset="0.25"/>'),
    )
    model = read_model(path)
    assert model.velocity_names == ("a",)
    assert astuple(model.joint_named["c"].mimic) == ("a", -6, 2)
    assert model.joint_named["stuck"].origin.translation == (0.25, 0, 0)
    assert read_model(path, mimic=False).velocity_names == ("c", "b", "a", "stuck")


def test_mimic_loop_is_refused(tmp_path):
    joints = ("a", "revolute", "world", '<mimic joint="b"/>'), ("b", "revolute", "a", '<mimic joint="a"/>')
    assert_refused(tree(tmp_path, *joints), "bad-mimic", "'a', 'b'")


@pytest.mark.parametrize(
    ("kind", "axis", "holding"),
    [("spherical", "", [0, 0, 0]), ("floating", "", [0, 0, 9.81, 0, 0, 0]), ("planar", "0 0 1", [0, 0, 0])],
)
def test_joints_with_several_axes(kind, axis, holding, tmp_path):
    robot = tq.load(tree(tmp_path, ("j", kind, "world", f'<axis xyz="{axis}"/>')))
    inertias = {"spherical": [2, 2, 2], "planar": [1, 1, 2], "floating": [1, 1, 1, 2, 2, 2]}[kind]
    tau = robot.inverse_dynamics(robot.neutral, np.zeros(robot.nv), np.ones(robot.nv))
    np.testing.assert_allclose(tau, np.add(holding, inertias), atol=1e-12)


def test_a_chain_at_the_joint_limit_loads_and_a_longer_one_does_not(tmp_path):
    chain = [(f"j{n}", "revolute", f"j{n - 1}" if n else "world", "") for n in range(10_001)]
    assert len(read_model(tree(tmp_path, *chain[:-1])).velocity_names) == 10_000
    assert_refused(tree(tmp_path, *chain), "too-large", "10,001")


def test_reading_urdf_imports_no_heavy_library():
    code = (
        "import sys, numpy; before = set(sys.modules)\n"
        f"import torqline; torqline.load({str(CASES / 'clean.urdf')!r})\n"
        "loaded = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "print(*loaded - sys.stdlib_module_names - {'numpy', 'llvmlite', 'platformdirs'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["torqline"]
