"""Springs in robot files: TOML's keys, and MJCF's against MuJoCo."""

import math
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from support.diagnostics import refused
from support.robot_files import (
    assert_doubts,
    assert_refused,
    assert_same_model,
    edited,
    read_model,
    saved,
)

import torqline as tq
from torqline._formats.robots.toml_writer import write_model

MJCF = """<mujoco><option><flag contact="disable" energy="enable"/></option><worldbody>
<site name="post" pos="0.1 0.2 1.4"/><geom name="drum" size="0.05" pos="0 0 2"/>
<body pos="0 0 1" euler="10 20 30">
  <joint name="hip" axis="0 1 0" pos="0.05 0 0" ref="20" stiffness="7" springref="-30"/><geom size="0.1"/>
  <site name="guide" pos="0.2 0 0.1"/>
  <body pos="0.4 0 0"><joint name="slide" type="slide" axis="1 1 0" stiffness="50" springref="0.1"/>
    <geom size="0.1"/>
    <body pos="0.2 0 0" euler="0 40 0"><joint name="ball" type="ball" stiffness="3"/><geom size="0.1"/>
      <site name="tip" pos="0.1 0.1 0"/></body></body></body></worldbody>
<tendon>
  <spatial name="rope" stiffness="40" springlength="0.9 1.1">
    <site site="post"/><site site="guide"/><site site="tip"/></spatial>
  <spatial name="coil" stiffness="20"><site site="post"/><site site="tip"/></spatial>
  <fixed name="belt" stiffness="9" springlength="0.2">
    <joint joint="hip" coef="0.5"/><joint joint="slide" coef="-2"/></fixed>
</tendon></mujoco>"""

ARM = 'format = 1\nextends = "two-link"\nframes.post = { parent = "base", xyz = [0, 0.3, 0] }\n'
COIL = '[springs.s]\nframes = ["post", "tool"]\nstiffness = "2 N/mm"\nrest = "40 cm"\n'
GAS = '[springs.s]\ntype = "gas"\nframes = ["post", "tool"]\nlength = 2.4\nforce = 9\nstroke = 2.4\nprogression = 1.3\n'


def test_mjcf_springs_match_mujoco(tmp_path):
    robot, model = tq.load(MJCF), mujoco.MjModel.from_xml_string(MJCF)
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    for _ in range(30):
        mujoco.mj_integratePos(model, data.qpos, rng.uniform(-1, 1, model.nv) * [1, 0.2, 1, 1, 1], 1)
        mujoco.mj_forward(model, data)
        q = data.qpos[[0, 1, 3, 4, 5, 2]]
        assert robot.spring_torque(q) == pytest.approx(-data.qfrc_spring, abs=1e-11)
        assert robot.potential_energy(q) == pytest.approx(data.energy[0], abs=1e-11)
    write_model(stated := read_model(MJCF), tmp_path / "robot.toml")
    assert_same_model(read_model(tmp_path / "robot.toml"), stated)


OWN = 'springs.own = { joint = "hip", stiffness = 1 }'
ALL = ["hip", "slide", "ball", "rope", "coil", "belt"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ALL),
        ("springs.hip.stiffness = 2", ALL),
        ("springs.hip = false", ALL[1:]),
        (OWN, ["own"]),
        (f'inherit = ["springs"]\n{OWN}', [*ALL, "own"]),
    ],
)
def test_a_files_own_springs_replace_those_of_the_mjcf_that_it_extends(text, names, tmp_path):
    saved(tmp_path / "leg.xml", MJCF)
    heir = saved(tmp_path / "leg.toml", f'format = 1\nextends = "leg.xml"\n{text}')
    assert [spring.name for spring in read_model(heir).springs] == names
    assert read_model(heir, springs=False).springs == ()


def test_files_that_extend_one_another_keep_and_replace_springs(tmp_path):
    def names(middle, outer):
        saved(tmp_path / "middle.toml", f'format = 1\nextends = "leg.xml"\n{middle}')
        heir = saved(tmp_path / "outer.toml", f'format = 1\nextends = "middle.toml"\n{outer}')
        return [spring.name for spring in read_model(heir).springs]

    saved(tmp_path / "leg.xml", MJCF)
    assert names(OWN, 'inherit = ["springs"]') == names('inherit = ["springs"]', OWN) == [*ALL, "own"]
    assert names("springs.hip = false", OWN) == ["own"]
    with refused("bad-input", "'hip'", "inherit"):
        names("", f"springs.hip = false\n{OWN}")


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        ('stiffness="7"', 'stiffness="7 1"', "left-out", "joint 'hip'"),
        ('<site site="guide"/>', '<geom geom="drum"/>', "left-out", "tendon 'rope'"),
    ],
)
def test_a_spring_that_cannot_be_applied_is_refused_unless_it_is_unwanted(old, new, code, named, tmp_path):
    path = saved(tmp_path / "leg.xml", edited(MJCF, old, new))
    assert_refused(path, code, named)
    assert read_model(path, springs=False).left_out == ()
    assert read_model(saved(tmp_path / "leg.toml", f'format = 1\nextends = "leg.xml"\n{OWN}')).left_out == ()


def test_a_locked_joint_still_strains_a_shared_spring():
    whole, part = (tq.load(MJCF, joints=x) for x in (None, {"slide": 0.2}))
    torques = whole.spring_torque([0.3, 0.2, 0.1, 0.2, 0.3, 0.9])
    assert part.spring_torque([0.3, 0.1, 0.2, 0.3, 0.9]) == pytest.approx(np.delete(torques, 1))


def test_toml_springs_mean_what_the_manual_says(tmp_path):
    torsion = '[springs.t]\njoint = "joint2"\nstiffness = "0.1 Nm/deg"\nrest = "90 deg"\npreload = 2\n'
    robot = tq.load(saved(tmp_path / "arm.toml", ARM + COIL + torsion))
    length = math.hypot(2, 0.3)
    pull = 2000 * (length - 0.4) * -0.3 / length
    assert robot.spring_torque([0, 0]) == pytest.approx([2 * pull, pull - 9 + 2])


def test_an_extending_file_changes_and_removes_springs(tmp_path):
    (coil,) = read_model(saved(tmp_path / "a.toml", ARM + COIL)).springs

    def springs(text):
        return read_model(saved(tmp_path / "b.toml", f'format = 1\nextends = "a.toml"\n{text}')).springs

    assert springs("springs.s.stiffness = 5") == (replace(coil, stiffness=5),)
    assert springs("springs.s = false") == ()
    assert len(springs('springs.t = { joint = "joint1", stiffness = 1 }')) == 2
    assert springs(GAS)[0].gas.force == 9
    assert springs('springs.s.joint = "joint1"')[0].joints == (("joint1", 1),)


def test_a_stroke_that_the_joints_can_pass_is_doubted(tmp_path):
    assert read_model(saved(tmp_path / "a.toml", ARM + GAS)).doubts == ()
    short = saved(tmp_path / "a.toml", ARM + edited(GAS, "stroke = 2.4", "stroke = 0.5"))
    assert_doubts(short, ("past-stroke", "'s'", "1.9", "2.4"))


def test_drakes_spring_in_urdf(clean):
    parts = {
        "body_A": 'name="base"',
        "body_B": 'name="fore"',
        "p_AP": 'value="0 0 2"',
        "p_BQ": 'value="0 0 0"',
    }
    parts |= {"free_length": 'value="0.5"', "stiffness": 'value="8"', "damping": 'value="3"'}
    tag = "drake:linear_spring_damper"
    inside = "".join(f"<{tag}_{key} {value}/>" for key, value in parts.items())
    text = edited(clean, "</robot>", f"<{tag}>{inside}</{tag}></robot>")
    robot, bare, q = tq.load(text), tq.load(clean), [0.4, 1.0]
    stretch = np.linalg.norm(bare.pose(q, "fore")[:3, 3] - [0, 0, 2]) - 0.5
    assert robot.potential_energy(q) - bare.potential_energy(q) == pytest.approx(4 * stretch**2)
    v, span = np.array([2.0, 1.0]), bare.pose(q, "fore")[:3, 3] - [0, 0, 2]
    rate = span @ bare.frame_velocity(q, v, "fore")[:3] / np.linalg.norm(span)
    assert (robot.friction_torque(v, q=q) - bare.friction_torque(v)) @ v == pytest.approx(3 * rate**2)


@pytest.mark.parametrize(
    ("text", "old", "new", "code", "named"),
    [
        (COIL, '"post"', '"pots"', "unknown-name", "'post'"),
        (COIL, ', "tool"', "", "bad-input", "springs.s.frames"),
        (COIL, '"post"', '"tool"', "no-effect", "springs.s.frames"),
        (COIL, "N/mm", "Nm/rad", "bad-unit", "Nm/rad"),
        (COIL, '"2 N/mm"', "-2", "out-of-range", "springs.s.stiffness"),
        (COIL, 'rest = "40 cm"', "", "missing-key", "'rest'"),
        (COIL, '"40 cm"', "[0.5, 0.2]", "bad-input", "springs.s.rest"),
        (COIL, '"40 cm"', "nan", "bad-number", "springs.s.rest"),
        (COIL, "rest", "free_length", "unknown-name", "'rest'"),
        (COIL, "rest", "force", "bad-input", 'type = "gas"'),
        (COIL, "stiffness", 'joint = "joint1"\nstiffness', "conflict", "'joint'"),
        (COIL, "[springs.s]", "[[springs]]", "bad-input", "[springs.NAME]"),
        (COIL, COIL, "springs.s = false", "unknown-name", "'s'"),
        (GAS, "1.3", "0.7", "out-of-range", "springs.s.progression"),
        (GAS, "progression = 1.3", "", "missing-key", "progression"),
        (GAS, "stroke = 2.4", "stroke = 240", "bad-input", "springs.s.length"),
        (GAS, "force = 9", "force = -9", "out-of-range", "springs.s.force"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_bad_spring_is_refused(text, old, new, code, named, tmp_path):
    assert_refused(saved(tmp_path / "arm.toml", ARM + edited(text, old, new)), code, named)
