"""MuJoCo's own objects as sources, and a model's geoms, joints and keyframes."""

import pickle
import re

import mujoco
import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import refused
from support.manual import ROOT
from support.robot_files import edited, saved

import torqline as tq
from torqline._formats.robots.toml_writer import write_model
from torqline._robot.robot import model_of

ARM = """<mujoco model="crane"><compiler angle="radian"/>
<asset><mesh name="wedge" vertex="0 0 0  .1 0 0  0 .2 0  .02 .03 .3"/></asset>
<worldbody><geom name="floor" type="plane" size="1 1 1"/>
<body name="boom" pos="0 0 1"><joint name="slew" axis="0 0 1" pos=".05 0 0"/>
  <joint name="luff" axis="0 1 0" ref=".2" damping=".3"/>
  <geom name="boom" type="capsule" size=".03" fromto="0 0 0 .5 0 .1"/>
  <body name="hook" pos=".5 0 .1"><joint name="swing" type="ball"/>
    <inertial mass="1" pos="0 0 -.1" diaginertia=".01 .01 .01"/>
    <geom name="tip" size=".02" pos=".1 0 -.2" euler=".1 .2 .3"/>
    <geom name="claw" type="mesh" mesh="wedge" pos="0 .1 0"/>
</body></body></worldbody>
<actuator><motor joint="luff" gear="10" ctrlrange="-3 3"/></actuator>
<keyframe><key name="up" qpos=".3 -.4 .5 .1 .7 .5"/><key/></keyframe></mujoco>"""
UP = [0.3, -0.4, 0.1, 0.7, 0.5, 0.5]
SOURCES = {"text": str, "spec": mujoco.MjSpec.from_string, "model": mujoco.MjModel.from_xml_string}


@pytest.mark.parametrize("source", SOURCES)
def test_frames_keyframes_and_torques_are_mujocos(source):
    robot, model = tq.load(SOURCES[source](ARM)), mujoco.MjModel.from_xml_string(ARM)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.qvel = data.qacc = v = np.arange(5.0)
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
    mujoco.mj_inverse(model, data)
    assert (robot.name, list(robot.keyframes), robot.limits.effort[1]) == ("crane", ["up", "key1"], 30)
    assert robot.keyframes["up"] == pytest.approx(UP)
    assert robot.inverse_dynamics(UP, v, v) == pytest.approx(data.qfrc_inverse, abs=1e-11)
    tip, boom, claw, hook, *joints = robot.pose(
        UP, ["tip", "boom_geom", "claw", "hook", "slew", "luff", "swing"]
    )
    for pose, geom in ((tip, data.geom("tip")), (boom, data.geom("boom"))):
        assert pose[:3] == pytest.approx(np.c_[geom.xmat.reshape(3, 3), geom.xpos], abs=1e-12)
    assert np.array(joints)[:, :3, 3] == pytest.approx(data.xanchor, abs=1e-12)
    # A mesh's frame is where the file puts it, whether or not the mesh was read.
    assert np.linalg.solve(hook, claw)[:3] == pytest.approx(np.c_[np.eye(3), [0, 0.1, 0]], abs=1e-12)


def test_edits_count_and_the_source_is_left_alone():
    spec = mujoco.MjSpec.from_string(ARM)
    spec.body("hook").mass = 3
    before, light = spec.to_xml(), tq.load(ARM).mass
    assert tq.load(spec).mass == pytest.approx(light + 2)
    assert spec.to_xml() == before
    model = spec.compile()
    model.body("hook").mass = 5
    assert tq.load(model).mass == pytest.approx(light + 4)


def test_an_object_is_refused_as_its_file_would_be():
    model = mujoco.MjModel.from_xml_string(ARM)
    with refused("no-effect"):
        tq.load(model, arguments={"a": 1})
    with refused("bad-input", "MjModel"):
        tq.load(mujoco.MjData(model))
    model.opt.viscosity = 0.1
    with refused("left-out", "MjModel", "viscosity"):
        tq.load(model)
    model.body_mass[1] = np.nan
    with refused("bad-number", "body_mass"):
        tq.load(model)
    spec = mujoco.MjSpec.from_string(ARM)
    spec.actuators[0].target = "nothing"
    with refused("mujoco-failed", "MjSpec", "actuator"):
        tq.load(spec)


def test_a_compiled_models_plugin_is_refused_unless_it_is_a_controller():
    plugin = '<extension><plugin plugin="mujoco.pid"><instance name="loop"/></plugin></extension><actuator>'
    model = mujoco.MjModel.from_xml_string(
        edited(ARM, "<actuator>", f'{plugin}<plugin joint="slew" instance="loop"/>')
    )
    assert tq.load(model).nv == 5
    model.plugin[0] += 1
    with refused("left-out", "'loop'"):
        tq.load(model)


def test_keyframes_follow_the_joints_that_move_and_are_pickled():
    robot = pickle.loads(pickle.dumps(tq.load(ARM, floating=True, joints=["luff", "slew"])))
    assert robot.keyframes["up"].tolist() == [0, 0, 0, 0, 0, 0, 1, -0.4, 0.3]
    assert tq.load("ur5e").keyframes == {}


def test_keyframes_are_written_and_a_file_may_add_its_own(tmp_path):
    write_model(model_of(tq.load(ARM, joints=["swing", "luff"])), tmp_path / "arm.toml")
    text = 'format = 1\nextends = "arm.toml"\nkeyframes.low = { luff = "90 deg" }'
    keyframes = tq.load(saved(tmp_path / "more.toml", text)).keyframes
    assert list(keyframes) == ["up", "key1", "low"]
    assert keyframes["up"] == pytest.approx([*UP[2:], UP[1]])
    assert keyframes["low"] == pytest.approx([0, 0, 0, 1, np.pi / 2])
    with refused("unknown-name", "keyframes.low", "luff"):
        tq.load(saved(tmp_path / "more.toml", text.replace("luff", "luf")))


def test_no_geom_or_joint_becomes_the_default_tool(tmp_path):
    """Not even one with a tool's name, and not after the robot is written out."""
    path = saved(
        tmp_path / "arm.xml", edited(edited(ARM, 'type="ball"', 'axis="0 1 0"'), ".5 .1 .7 .5", ".5")
    )
    write_model(model_of(tq.load(path)), tmp_path / "arm.toml")
    saved(tmp_path / "still.csv", "time,slew,luff,swing\n" + "".join(f"{k / 10},0,0,0\n" for k in range(20)))
    for robot in (path, tmp_path / "arm.toml"):
        default, hook, tip = (
            torqline("torques", robot, tmp_path / "still.csv", "--payload", f"1{at}", "-o", "-").stdout
            for at in ("", "@hook", "@tip")
        )
        assert default == hook != tip


def test_an_extending_file_may_use_a_geoms_name_or_take_it(tmp_path):
    saved(tmp_path / "arm.xml", ARM)
    text = """format = 1
    extends = "arm.xml"
    frames.eye = { parent = "tip", xyz = [0, 0, 0] }
    frames.floor = { parent = "hook" }
    joints.jaw = { type = "fixed", parent = "hook", child = "claw" }
    """
    robot = tq.load(saved(tmp_path / "arm.toml", text))
    eye, tip, hook, *taken = robot.pose(UP, ["eye", "tip", "hook", "floor", "claw"])
    assert np.array([eye, *taken]) == pytest.approx(np.array([tip, hook, hook]))


def test_a_pattern_of_feet_takes_geoms_only_where_it_matches_no_other_frame():
    text, still = (ROOT / "examples/quadruped.xml").read_text(), np.zeros((20, 18))
    sited = re.sub(r'<geom name="(..)_foot"', r'<site name="\1_foot_tip" pos=".03 0 -.21"/>\g<0>', text)
    for robot, feet in ((tq.load(text), "_foot"), (tq.load(sited), "_foot_tip")):
        motion = tq.Trajectory(np.arange(20) / 10, np.tile(robot.keyframes["home"], (20, 1)), still, still)
        named = [tq.Contact(leg + feet) for leg in ("FL", "FR", "RL", "RR")]
        found, expected = (tq.torques(robot, motion, contacts=x) for x in (["*foot*"], named))
        assert found.tau == pytest.approx(expected.tau)
