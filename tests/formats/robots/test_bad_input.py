"""The stated limits, things that are not robot files, and mutated files."""

import contextlib
import math
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.robot_files import assert_refused, edited, read_model, saved

from torqline import TorqlineError

HERE = Path(__file__).parent
LAUGHS = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10 if n else "ha"}">' for n in range(10))


def test_an_oversize_file_is_refused(tmp_path):
    with open(tmp_path / "arm.urdf", "wb") as file:
        file.truncate(32_000_001)
    assert_refused(tmp_path / "arm.urdf", "too-large", "32 MB")


@pytest.mark.parametrize(("name", "root"), [("a.urdf", "robot"), ("a.xacro", "robot"), ("a.xml", "mujoco")])
@pytest.mark.parametrize(
    ("doctype", "body", "code", "named"),
    [
        ("", "<a>" * 100_000, "too-large", "400"),
        (LAUGHS, "&e9;", "bad-syntax", "line 1"),
        ('<!ENTITY e SYSTEM "notes.txt">', "&e;", "bad-syntax", "line 1"),
        (f'<!ENTITY e "{"x" * 10_000}">', "&e;" * 10_000, "too-large", "1,000,000"),
    ],
    ids=["nesting", "nested entities", "external entity", "repeated entity"],
)
def test_xml_limits(name, root, doctype, body, code, named, tmp_path):
    assert_refused(saved(tmp_path / name, f"<!DOCTYPE r [{doctype}]><{root}>{body}</{root}>"), code, named)


@pytest.mark.parametrize(
    "text",
    ['<robot><xacro:include filename="deep.xml"/></robot>', '<mujoco><include file="deep.xml"/></mujoco>'],
)
def test_limits_hold_in_included_files(text, tmp_path):
    saved(tmp_path / "deep.xml", "<a>" * 1000)
    assert_refused(saved(tmp_path / ("a.xacro" if "xacro" in text else "a.xml"), text), "too-large", "400")


def test_too_many_elements(tmp_path):
    assert_refused(saved(tmp_path / "a.urdf", "<robot>" + "<a/>" * 500_000), "too-large", "500,000")


@pytest.mark.parametrize(
    ("name", "content", "code", "named"),
    [
        ("arm.urdf", "", "unreadable-file", ""),
        ("arm.stl", bytes(range(256)), "unreadable-file", ""),
        ("arm.xlsx", b"PK\x03\x04\0\0", "unreadable-file", "CSV"),
        ("arm.dae", "<COLLADA/>", "not-a-robot", "<COLLADA>"),
        ("arm.sdf", "<sdf version='1.9'/>", "no-links", "<model>"),
        ("arm.urdf", "version https://git-lfs.github.com/spec/v1", "bad-syntax", "git-lfs"),
        ("arm.toml", "format = 1\nname = " + "[" * 5000, "bad-syntax", "TOML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_not_a_robot(name, content, code, named, tmp_path):
    assert_refused(saved(tmp_path / name, content), code, named)


def test_wrong_paths(clean, tmp_path):
    saved(tmp_path / "robot_arm.urdf", clean)
    assert_refused(tmp_path, "unreadable-file")
    assert_refused(tmp_path / "robot_arm.udrf", "unreadable-file", "robot_arm.urdf")
    for source in (None, 3, "", "a\0b", "x" * 5000, clean[:200]):
        with pytest.raises(TorqlineError):
            read_model(source)


@pytest.mark.parametrize(
    "options",
    [
        {"gravity": 9.81},
        {"gravity": [0, 0, math.nan]},
        {"gravity": np.zeros((3, 3))},
        {"joints": "joint1"},
        {"joints": []},
        {"joints": [0]},
        {"joints": [["joint1"]]},
        {"packages": ["a"]},
        {"packages": {"a": 1}},
        {"arguments": {"a": 1}},
    ],
    ids=str,
)
def test_wrong_options(options):
    with pytest.raises(TorqlineError):
        read_model("two-link", **options)


GEAR = '<transmission><joint name="elbow"/><mechanicalReduction>5</mechanicalReduction></transmission>'
SAMPLES = {
    "arm.urdf": edited(
        (HERE.parents[1] / "cases/robots/mimic.urdf").read_text(), "</robot>", f"{GEAR}</robot>"
    ),
    "dh.toml": (HERE / "format_1/dh.toml").read_text(),
    "flat.toml": (HERE / "format_1/extending.flat.toml").read_text(),
    "extending.toml": re.sub(
        r"extends = .*\n.*\n.*", 'extends = "base.urdf"', (HERE / "format_1/extending.toml").read_text()
    ),
    "arm.xacro": (HERE / "format_1/base.urdf.xacro").read_text(),
    "arm.csv": "modified DH\njoint,type,a (mm),alpha (deg),d (mm),theta,mass,cx,cy,cz,ixx,iyy,izz,upper\n"
    "1,R,0,90,162.5,q1 + pi/2,3.5,0,0.1,0,0.02,0.03,0.04,3\n"
    "2,P,50,-45,400,0,1.25,0,0,-0.2,0.05,0.05,0.01,\n",
    "arm.xml": '<mujoco><worldbody><body name="a" pos="0 0 1">'
    '<joint name="j" range="-9 9" ref="2" pos="0 1 0"/>'
    '<geom size="0.1" mass="2"/><body><joint type="ball"/><site name="s"/><geom size="0.2"/></body></body>'
    '</worldbody><actuator><motor joint="j" gear="5" ctrlrange="-1 1"/></actuator></mujoco>',
}
ODD_WORDS = (
    *("", "0", "-1", "nan", "inf", "1e29", "1e-320", "1e999", "9" * 400, "2,5", "true", "[]", "{}", "[[1]]"),
    *(
        "1979-05-27",
        '"',
        "<",
        "&",
        "\n",
        "${",
        "²",
        "٣",
        "\ufeff",
        "world",
        "tool",
        "fixed",
        "floating",
        "planar",
    ),
)
_TOKEN = re.compile(r"[\w.+-]+|\s+|.")


def mutated(text, edits):
    """Each edit puts another token in the place of one, or copies or drops a line."""
    for kind, where, what in edits:
        parts = text.splitlines(keepends=True) if kind == "line" else _TOKEN.findall(text)
        places = [n for n, x in enumerate(parts) if kind != "value" or x[-1].isdigit() or parts[n - 1] == '"']
        choices = [*parts, *[""] * len(parts)] if kind == "line" else [*ODD_WORDS, *sorted(set(parts))]
        if places:
            parts[places[where % len(places)]] = choices[what % len(choices)]
        text = "".join(parts)
    return text


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_is_read_soundly_or_refused(name, clean, tmp_path):
    saved(tmp_path / "base.urdf", clean)
    packages = {"format_1_parts": HERE / "format_1/parts"}
    read_model(saved(tmp_path / name, SAMPLES[name]), packages=packages)
    edit = st.tuples(st.sampled_from(["value", "token", "line"]), st.integers(0, 5000), st.integers(0, 500))

    @settings(max_examples=100, deadline=None, derandomize=True, database=None)
    @given(st.lists(edit, min_size=1, max_size=3))
    def check(edits):
        model = None
        with contextlib.suppress(TorqlineError):
            model = read_model(saved(tmp_path / name, mutated(SAMPLES[name], edits)), packages=packages)
        if model:
            assert np.isfinite([link.inertia.parameters() for link in model.links]).all()
            assert all(np.isfinite(joint.origin.rotation).all() for joint in model.joints)
            assert len(model.links) == len(model.joints) + 1

    check()
