import itertools
import sys

import mujoco
import numpy as np
import pytest
from support.robot_files import (
    assert_refused,
    assert_same_model,
    edited,
    read_model,
    relative_error,
    saved,
)

import torqline as tq
from torqline._formats.robots.toml_writer import write_model

ARM = """<mujoco model="arm">
  <option><flag contact="disable"/></option>
  <worldbody>
    <body name="upper" pos="0 0 1">
      <joint name="shoulder" axis="0 1 0" range="-90 45" damping="2" frictionloss="0.5" armature="0.1"/>
      <geom name="rod" type="capsule" fromto="0 0 0 0.4 0 0" size="0.03"/>
      <body name="fore" pos="0.4 0 0">
        <joint name="elbow" axis="0 1 0"/>
        <inertial pos="0.1 0 0" mass="1" diaginertia="0.01 0.02 0.02"/>
        <site name="tool" pos="0.3 0 0"/>
      </body>
    </body>
  </worldbody>
</mujoco>"""


def with_section(xml):
    return edited(ARM, "</mujoco>", f"{xml}</mujoco>")


def mujoco_error(path, rng):
    """The largest errors against MuJoCo at a random state: of the torques, relative, and of the frames."""
    model, robot = mujoco.MjModel.from_xml_path(str(path)), tq.load(path)
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, rng.uniform(-1, 1, model.nv), 1)
    data.qvel, data.qacc = rng.uniform(-2, 2, (2, model.nv))
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
        stage(model, data)
    tau = np.empty(model.nv)
    mujoco.mj_rne(model, data, 1, tau)
    tau += model.dof_armature * data.qacc

    q, v, a = data.qpos.copy(), data.qvel.copy(), data.qacc.copy()
    for kind, at, dof, body in zip(
        model.jnt_type, model.jnt_qposadr, model.jnt_dofadr, model.jnt_bodyid, strict=True
    ):
        if kind == mujoco.mjtJoint.mjJNT_FREE:
            to_body, linear = data.xmat[body].reshape(3, 3).T, slice(dof, dof + 3)
            v[linear], tau[linear] = to_body @ v[linear], to_body @ tau[linear]
            a[linear] = to_body @ a[linear] - np.cross(v[dof + 3 : dof + 6], v[linear])
            q[at + 3 : at + 7] = np.roll(q[at + 3 : at + 7], -1)
        elif kind == mujoco.mjtJoint.mjJNT_BALL:
            q[at : at + 4] = np.roll(q[at : at + 4], -1)
    poses = [
        np.abs(robot.pose(q, site.name)[:3] - np.c_[site.xmat.reshape(3, 3), site.xpos]).max()
        for site in map(data.site, range(model.nsite))
        if site.name == "tool"
    ]
    return relative_error(robot.inverse_dynamics(q, v, a, friction=False), tau), max(poses, default=0.0)


def random_body(rng, kinds, inside):
    def numbers(count, low=-0.4, high=0.4):
        return " ".join(map(str, rng.uniform(low, high, count)))

    joints = "".join(
        "<freejoint/>"
        if kind == "free"
        else f'<joint type="{kind}" axis="{numbers(3)}" '
        f'pos="{numbers(3) if rng.random() < 0.7 else "0 0 0"}" '
        f'ref="{0 if kind == "ball" else numbers(1, -40, 40) if kind == "hinge" else numbers(1)}" '
        f'armature="{numbers(1, 0, 0.2)}"/>'
        for kind in kinds.split()
    )
    geom = f'<geom type="box" size="{numbers(3, 0.03, 0.1)}" pos="{numbers(3)}" quat="{numbers(4)}"/>'
    return f'<body pos="{numbers(3)}" euler="{numbers(3, -90, 90)}">{joints}{geom}{geom}{inside}</body>'


@pytest.mark.parametrize(
    "trees",
    [
        [["hinge", "slide", "", "hinge"]],
        [["slide slide hinge", "hinge hinge hinge"]],
        [["ball", "hinge ball", "ball slide"]],
        [["free", "hinge", "ball"]],
        [["", "hinge slide"], ["free", "hinge"], ["free", "slide"]],
    ],
    ids=str,
)
def test_torques_and_frames_match_mujoco(trees, tmp_path):
    rng, bodies = np.random.default_rng(3), ""
    for chain in trees:
        body = "" if bodies else '<site name="tool" pos="0.1 0.2 0.3" euler="10 20 30"/>'
        for kinds in reversed(chain):
            body = random_body(rng, kinds, body)
        bodies += body
    option = '<option gravity="1 -2 -9"><flag contact="disable"/></option>'
    path = saved(tmp_path / "robot.xml", f"<mujoco>{option}<worldbody>{bodies}</worldbody></mujoco>")
    assert max(mujoco_error(path, rng)) < 1e-9
    write_model(read_model(path), tmp_path / "robot.toml")
    assert_same_model(read_model(tmp_path / "robot.toml"), read_model(path))


def test_limits_friction_and_actuators(tmp_path):
    actuators = (
        '<actuator><motor joint="shoulder" gear="-20" ctrlrange="-2 2" armature="0.001" damping="0.01"/>'
        '<position joint="elbow" kp="50" ctrlrange="-1 1" forcerange="-12 12"/></actuator>'
    )
    path = saved(tmp_path / "arm.xml", with_section(actuators))
    shoulder, elbow = read_model(path).named_joints
    assert (shoulder.kind, elbow.kind, shoulder.effort_limit, elbow.effort_limit) == (
        "revolute",
        "continuous",
        40,
        12,
    )
    assert (shoulder.lower, shoulder.upper, shoulder.coulomb) == pytest.approx((-np.pi / 2, np.pi / 4, 0.5))

    model, robot = mujoco.MjModel.from_xml_path(str(path)), tq.load(path)
    data = mujoco.MjData(model)
    data.qvel = 1
    mujoco.mj_forward(model, data)
    assert robot.mass_matrix([0, 0])[0, 0] == pytest.approx(data.M[0], rel=1e-12)
    assert shoulder.viscous == pytest.approx(-data.qfrc_passive[0])


@pytest.mark.parametrize(("name", "bounds"), [("disabled_actuator", (-10, 10)), ("one_way_motor", (0, 50))])
def test_effort_bounds_of_the_cases(name, bounds, cases):
    assert read_model(cases / f"faults/{name}.xml").named_joints[0].effort_bounds == bounds


MOTOR = '<motor joint="elbow" ctrlrange="-1 2" gear="5"/>'


@pytest.mark.parametrize(
    ("actuators", "other"),
    [
        ('<motor joint="elbow" gear="-50" ctrlrange="0 1"/>', ""),
        ('<motor joint="elbow" gear="50" ctrlrange="0.2 1"/>', ""),
        ('<motor joint="elbow" ctrlrange="0 3"/><motor joint="elbow" gear="-2" ctrlrange="0 3"/>', ""),
        ('<motor jointinparent="elbow" gear="2" ctrlrange="-9 1" forcerange="-3 5"/>', ""),
        (
            '<motor joint="elbow" ctrlrange="-1 1" forcerange="-3 5"/>',
            '<option><flag clampctrl="disable"/></option>',
        ),
        ('<general joint="elbow" gainprm="-4" ctrlrange="-1 2" biastype="affine" biasprm="1 0 0"/>', ""),
        ('<general joint="elbow" gainprm="3" ctrlrange="-1 2" dyntype="filterexact" dynprm="0.001"/>', ""),
        ('<general joint="elbow" gainprm="3" ctrlrange="-99 99" dyntype="integrator" actrange="-1 2"/>', ""),
        ('<position joint="elbow" kp="1000" ctrlrange="-1 1" forcerange="-3 7" gear="2"/>', ""),
        (
            MOTOR + '<motor joint="elbow" group="3" armature="0.5" damping="2"/>',
            '<option actuatorgroupdisable="2 3"/>',
        ),
        (MOTOR, '<default><joint actuatorfrcrange="-20 4"/></default>'),
    ],
)
def test_effort_bounds_are_what_mujoco_applies(actuators, other, tmp_path):
    path = saved(tmp_path / "arm.xml", with_section(f"{other}<actuator>{actuators}</actuator>"))
    model, applied = mujoco.MjModel.from_xml_path(str(path)), []
    for controls in itertools.product((-1e3, 1e3), repeat=model.nu):
        data = mujoco.MjData(model)
        data.ctrl = controls
        for _ in range(40):  # until an activation has settled
            data.qpos = data.qvel = 0
            mujoco.mj_step(model, data)
        applied.append(data.qfrc_actuator[1])
    ours = read_model(path)
    assert ours.joint_named["elbow"].effort_bounds == pytest.approx((min(applied), max(applied)))
    assert tq.load(path).mass_matrix([0, 0])[1, 1] == pytest.approx(data.M[-1])
    write_model(ours, tmp_path / "arm.toml")
    assert_same_model(read_model(tmp_path / "arm.toml"), ours)


def test_disabled_gravity_is_zero(tmp_path):
    path = saved(tmp_path / "arm.xml", edited(ARM, "<flag", '<flag gravity="disable"'))
    assert read_model(path).gravity == (0, 0, 0)


ASSETS = (
    '<asset><mesh file="shell.stl"/><texture name="t" type="2d" file="gone.png"/>'
    '<material name="paint" texture="t"/></asset>'
)
SHELL = '<geom type="mesh" mesh="shell" material="paint"/>'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("arm.mjcf", ARM),
        ("arm.xml", ("\n<?xml version='1.0'?>" + ARM).encode("utf-16")),
        ("arm.xml", '<mujoco model="arm"><include file="parts/all.xml"/></mujoco>'),
        ("arm.xml", edited(with_section(ASSETS), "<site", f"{SHELL}<site")),
        ("arm.xml", edited(with_section(ASSETS), "<geom", edited(SHELL, "/>", ' density="0"/><geom'))),
    ],
    ids=["suffix", "utf-16", "include", "missing mesh on an explicit inertial", "missing massless mesh"],
)
def test_respelling_changes_nothing(name, content, tmp_path):
    expected = read_model(saved(tmp_path / "parts/all.xml", ARM))
    assert_same_model(read_model(saved(tmp_path / name, content)), expected, ignoring=())


def test_a_mesh_that_gives_mass_is_read(tmp_path):
    saved(
        tmp_path / "shell.obj", "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    )
    text = edited(
        with_section('<asset><mesh file="shell.obj"/></asset>'),
        "<geom",
        '<geom type="mesh" mesh="shell"/><geom',
    )
    assert max(mujoco_error(saved(tmp_path / "arm.xml", text), np.random.default_rng(0))) < 1e-9


@pytest.mark.parametrize(
    ("text", "code", "named"),
    [
        (edited(with_section(ASSETS), "<geom", f"{SHELL}<geom"), "mujoco-failed", "shell.stl"),
        (edited(ARM, 'mass="1"', 'mass="1,5"'), "mujoco-failed", "line 9"),
        (edited(ARM, 'size="0.03"', 'size="0.03" mass="NaN"'), "bad-number", "line 6: <geom> mass"),
        (edited(ARM, 'armature="0.1"', 'armature="inf"'), "bad-number", "armature"),
        (edited(ARM, "damping=", "dampign="), "mujoco-failed", "dampign"),
        (with_section('<include file="arm.xml"/>'), "too-large", "<include>"),
        (with_section('<include file="gone.xml"/>'), "mujoco-failed", "gone.xml"),
        (
            edited(ARM, "<site", '<replicate count="99999999"><site/></replicate><site'),
            "too-large",
            "500,000",
        ),
    ],
    ids=lambda value: "" if "<mujoco" in value else value,
)
def test_broken_file_names_the_cause_and_leaves_no_litter(text, code, named, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert_refused(saved(tmp_path / "arm.xml", text), code, named)
    assert [path.name for path in tmp_path.iterdir()] == ["arm.xml"]
    assert capfd.readouterr() == ("", "")


def test_missing_extra_gets_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    assert_refused(saved(tmp_path / "arm.xml", ARM), "missing-extra", ".[mjcf]")
