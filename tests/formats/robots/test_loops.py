"""Loops in robot files. MuJoCo says whether they are closed where it would close them."""

import os
import pickle
from pathlib import Path

import mujoco
import numpy as np
import pytest
from support.cli import torqline
from support.robot_files import assert_refused, edited, read_model, saved

import torqline as tq
from torqline._formats.robots.toml_writer import write_model

FOUR_BAR = """<mujoco><option><flag contact="disable"/></option>
<default><joint axis="0 1 0"/><geom size="0.1"/></default>
<worldbody>
  <body name="crank"><joint name="crank" ref="30"/><geom pos="0 0 0.2"/>
    <body name="coupler" pos="0.1 0 0.4" euler="0 10 0"><joint name="coupler"/><geom pos="0.4 0 0"/>
      <site name="a" pos="0.8 0 0.2"/>
      <body name="pin" pos="0.8 0 0.2" euler="20 0 40"><joint name="pin" axis="0 0 1"/><geom/></body></body></body>
  <body name="rocker" pos="1 0 -0.3"><joint name="rocker" ref="-10"/><geom pos="0 0 0.4"/>
    <site name="b" pos="0 0 0.8"/></body>
</worldbody>
<tendon><fixed name="sum"><joint joint="crank" coef="2"/><joint joint="coupler" coef="0.5"/></fixed></tendon>
<equality>EQUALITY</equality><actuator><motor joint="crank"/></actuator></mujoco>"""
CONNECT = '<connect name="cut" body1="coupler" body2="rocker" anchor="0.8 0 0.2"/>'
HOLD = '<joint joint1="pin" polycoef="0.2"/>'
PLANAR = edited(
    FOUR_BAR, 'euler="20 0 40"><joint name="pin" axis="0 0 1"/>', 'euler="0 25 0"><joint name="pin"/>'
)

CRANK = """format = 1
extends = "two-link"
actuated = ["joint1"]
joints.joint2.xyz = [0.3, 0, 0]
joints.slide = { type = "prismatic", parent = "base", child = "piston", axis = [1, 0, 0] }
links.piston.mass = 2
assembly.slide = 1.3

[[loops]]
frames = ["tool", "piston"]
type = "hinge"
"""


def home(model):
    return dict(model.closure.home)


@pytest.mark.parametrize(
    ("text", "equality"),
    [
        (FOUR_BAR, CONNECT + HOLD),
        (FOUR_BAR, '<connect site1="a" site2="b"/>' + HOLD),
        (PLANAR, '<weld body1="pin" body2="rocker" anchor="0.1 0.2 0.3"/>'),
        (PLANAR, '<weld body1="rocker" body2="pin" relpose="0 0 0.8 0.9 0 0.3 0"/>'),
        (FOUR_BAR, '<weld body1="coupler" body2="rocker" anchor="0 0 0.8" torquescale="0"/>' + HOLD),
        (FOUR_BAR, CONNECT + '<joint joint1="rocker" joint2="pin" polycoef="0.1 -2"/>'),
        (FOUR_BAR, '<tendon tendon1="sum" polycoef="0.3"/><joint joint1="rocker" joint2="crank"/>' + HOLD),
    ],
    ids=["connect", "sites", "weld", "relpose", "no torque", "joints", "tendon"],
)
def test_mujoco_finds_its_equalities_met(text, equality, tmp_path):
    text = edited(text, "EQUALITY", equality)
    robot, model = tq.load(text), mujoco.MjModel.from_xml_string(text)
    assert robot.joint_names == ("crank",)
    data, passive = mujoco.MjData(model), robot.passive_motion([0.7], [1.5])
    for name, q, v in zip(
        ("crank", *robot.passive_joint_names), [0.7, *passive.q], [1.5, *passive.v], strict=True
    ):
        data.joint(name).qpos, data.joint(name).qvel = q, v
    mujoco.mj_forward(model, data)
    assert data.ne >= 3
    assert np.abs([data.efc_pos, data.efc_vel]).max() < 1e-9
    write_model(stated := read_model(text), tmp_path / "robot.toml")
    assert home(read_model(tmp_path / "robot.toml")) == pytest.approx(home(stated), abs=1e-12)


def test_mjcf_is_closed_unless_told_otherwise():
    text = edited(FOUR_BAR, "EQUALITY", CONNECT)
    tree, closed = read_model(text, loops=False), read_model(text)
    assert (tree.closure, len(tree.velocity_names), len(tree.links), tree.doubts) == (None, 4, 7, ())
    assert (closed.velocity_names, closed.doubts) == (("crank", "pin"), ())
    assert read_model(edited(text, 'name="cut"', 'active="false"')).closure is None
    assert tq.load("delta", loops=False).passive_joint_names == ()


def test_where_no_motor_is_named_each_freedom_has_one():
    text = edited(edited(FOUR_BAR, "EQUALITY", CONNECT + HOLD), '<motor joint="crank"/>', "")
    model = read_model(text)
    assert (model.closure.actuated, model.free_joints) == (model.velocity_names, ())


def test_loops_that_cannot_be_closed_are_refused_with_the_ways_out(tmp_path):
    text = edited(edited(FOUR_BAR, "EQUALITY", CONNECT), "</actuator>", '<motor joint="rocker"/></actuator>')
    assert_refused(saved(tmp_path / "a.xml", text), "over-actuated", "loops=False")
    model = read_model(text, strict=False)
    assert (model.closure, len(model.left_out)) == (None, 1)


@pytest.mark.parametrize(
    ("own", "names"),
    [
        ("", ["cut"]),
        ('actuated = ["rocker"]', ["cut"]),
        ('joint_order = ["pin", "rocker", "coupler", "crank"]', ["cut"]),
        ('loops = [{ name = "own", frames = ["a", "b"] }]', ["own"]),
        ('couplings = [{ name = "own", weights = { pin = 1, crank = 2 } }]', ["own"]),
        (
            'inherit = ["loops"]\ncouplings = [{ name = "own", weights = { pin = 1, crank = 2 } }]',
            ["cut", "own"],
        ),
        ('joints.rocker.mimic = { joint = "crank" }', []),
        ('joints.pin.mimic = { joint = "crank" }', ["cut"]),
        ("loops = false", []),
        ('joints = { crank.type = "fixed", coupler.type = "fixed", rocker.type = "fixed" }', []),
    ],
)
def test_a_files_own_loops_replace_those_of_the_mjcf_that_it_extends(own, names, tmp_path):
    saved(tmp_path / "a.xml", edited(FOUR_BAR, "EQUALITY", CONNECT))
    saved(tmp_path / "middle.toml", 'format = 1\nextends = "a.xml"')
    for base in ("a.xml", "middle.toml"):
        closure = read_model(saved(tmp_path / "a.toml", f'format = 1\nextends = "{base}"\n{own}')).closure
        assert [x.name for x in (*closure.loops, *closure.couplings)] == names if closure else not names


@pytest.mark.parametrize("yaw", [0.00005, 0.0002, 0.0008, 0.0016])
@pytest.mark.parametrize("motor", ['<motor joint="motor"/>', ""], ids=["motor", "no motor"])
def test_a_planar_loop_with_a_rounded_axis_turns_as_the_exact_one(yaw, motor, cases):
    text = edited((cases / "faults/rounded_axis.xml").read_text(), '<motor joint="motor"/>', motor)
    rounded, exact = (tq.load(edited(text, "0.0008", str(x))) for x in (yaw, 0))
    q = np.linspace(-7, 7, 29)[:, None]
    assert rounded.inverse_dynamics(q, [2], [1]) == pytest.approx(
        exact.inverse_dynamics(q, [2], [1]), abs=1e-4
    )


def test_to_fix_a_geared_joint_holds_its_motor_too(tmp_path):
    saved(tmp_path / "a.xml", edited(FOUR_BAR, "EQUALITY", '<joint joint1="pin" joint2="crank"/>'))
    heir = saved(tmp_path / "a.toml", 'format = 1\nextends = "a.xml"\njoints.pin.type = "fixed"')
    assert tq.load(heir).joint_names == ("coupler", "rocker")


def test_the_friction_of_geared_joints_needs_no_pose():
    text = edited(FOUR_BAR, "EQUALITY", '<joint joint1="pin" joint2="crank" polycoef="0 3"/>')
    robot = tq.load(edited(text, 'name="pin" axis', 'damping="2" name="pin" axis'))
    assert robot.friction_torque([1.0, 0, 0]) == pytest.approx([18, 0, 0])


def test_a_curved_coupling_in_urdf(cases):
    text = (cases / "faults/loop_tag.urdf").read_text(encoding="utf-8")
    tags = '<mujoco><equality><joint joint1="j2" joint2="j1" polycoef="0.1 0 2"/></equality></mujoco>'
    robot = tq.load(f"{text[: text.index('<mujoco>')]}{tags}</robot>")
    assert robot.passive_joint_names == ("j2",)
    assert np.ravel(robot.passive_motion([4.0, 0], [1.0, 0], [0.5, 0])) == pytest.approx([32.1, 16, 12])


def test_a_locked_leader_holds_its_follower_on_the_curve(cases, tmp_path):
    text = edited(FOUR_BAR, "EQUALITY", '<joint joint1="pin" joint2="crank" polycoef="0.1 1 2"/>')
    write_model(read_model(text, joints={"crank": 1.0}), tmp_path / "robot.toml")
    x = 1 - np.pi / 6
    assert home(read_model(tmp_path / "robot.toml"))["pin"] == pytest.approx(0.1 + x + 2 * x**2)


def test_a_gripper_on_one_tendon_has_one_coordinate():
    text = edited(FOUR_BAR, "EQUALITY", '<joint joint1="coupler" joint2="crank"/>')
    text = edited(text, '<motor joint="crank"/>', '<motor joint="rocker"/><motor tendon="sum"/>')
    assert read_model(text).closure.actuated == ("rocker", "crank")


DRAKE = "".join(
    f"<drake:ball_constraint_{part}/>"
    for part in (
        'body_A name="coupler"',
        'p_AP value="0.5 0 0"',
        'body_B name="rocker"',
        'p_BQ value="0 0 1"',
    )
)
ISAAC = '<link1 link="coupler" xyz="0.5 0 0"/><link2 link="rocker" xyz="0 0 1"/>'


@pytest.mark.parametrize(
    "tags",
    [
        "",
        f"<drake:ball_constraint>{DRAKE}</drake:ball_constraint>",
        f'<loop_joint name="l" type="spherical">{ISAAC}</loop_joint>',
        '<mujoco><equality><joint joint1="j2" joint2="j1" polycoef="0 -1"/><joint joint1="j3" joint2="j1"/>'
        "</equality></mujoco>",
    ],
    ids=["connect", "drake", "isaac", "joints"],
)
def test_a_parallelogram_from_tags_in_urdf(tags, cases, tmp_path):
    text = (cases / "faults/loop_tag.urdf").read_text(encoding="utf-8")
    urdf = saved(tmp_path / "a.urdf", f"{text[: text.index('<mujoco>')]}{tags}</robot>" if tags else text)
    assert read_model(urdf).velocity_names == ("j1",)
    heir = 'format = 1\nextends = "a.urdf"\nactuated = ["j1"]'
    torque = tq.load(saved(tmp_path / "a.toml", heir)).gravity_torque([0.4])
    assert torque == pytest.approx(-9.81 * np.sin(0.4) * (3 * 0.5 + 5 * 1 + 1 * 0.5))


YAML = "closed_loop: [['end', 'j4']]\ntype: ['3d']\nname_mot: ['j1']\n"


@pytest.fixture
def urdf(cases, tmp_path):
    """The parallelogram without its tags, and with a frame on each side of the cut."""
    text = (cases / "faults/loop_tag.urdf").read_text(encoding="utf-8")
    frames = "".join(
        f'<link name="{link}"/><joint name="{joint}" type="fixed"><parent link="{parent}"/><child link="{link}"/>'
        f'<origin xyz="{xyz}"/></joint>'
        for link, joint, parent, xyz in (
            ("end", "j5", "coupler", "0.5 0 0"),
            ("top", "j4", "rocker", "0 0 1"),
        )
    )
    return saved(tmp_path / "robot.urdf", f"{text[: text.index('<mujoco>')]}{frames}</robot>")


def test_the_yaml_beside_a_urdf(urdf):
    assert read_model(urdf).closure is None
    saved(urdf.with_suffix(".yaml"), YAML)
    assert read_model(urdf, loops=False).closure is None
    assert read_model(urdf).closure.loops[0].frames == ("end", "top")
    saved(urdf.with_suffix(".yaml"), f"{YAML}joint_name: [j2]\njoint_type: [UJOINT_YZ]")
    joints = read_model(urdf).dependent_joints
    assert [(x.name, x.axis) for x in joints] == [("j2_Y", (0, 1, 0)), ("j2_Z", (0, 0, 1)), ("j3", (0, 1, 0))]


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        ("'end'", "'ned'", "unknown-name", "'ned'"),
        ("'3d'", "'4d'", "unknown-name", "'4d'"),
        ("['3d']", "['3d', '6d']", "bad-input", "type"),
        ("[['end', 'j4']]", "['end']", "bad-input", "2"),
        ("'j1'", "'j4'", "unknown-name", "'j4'"),
        ("name_mot", "name_motor", "unknown-name", "'name_mot'"),
        ("]]", "]", "bad-syntax", "line 2"),
        ("['j1']", "*motors", "bad-syntax", "*"),
        ("type", "joint_name: [j2]\ntype", "missing-key", "joint_type"),
    ],
)
def test_bad_yaml_is_refused(old, new, code, named, urdf):
    saved(urdf.with_suffix(".yaml"), edited(YAML, old, new))
    assert_refused(urdf, code, "robot.yaml: ", named)


@pytest.mark.parametrize(
    ("name", "actuated"),
    [
        ("5bar_linkage", "mot1 mot2"),
        ("5bar_linkage_iso3d", "mot2 mot1"),
        ("cassie_like", "motor_hip1 motor_hip2 motor_tigh motor_knee motor_ankle"),
    ],
)
def test_the_public_models_are_read_and_written(name, actuated, tmp_path):
    path = Path(os.environ.get("TORQLINE_TEST_DATA", "absent"), "loops", f"{name}.urdf")
    if not path.exists():
        pytest.skip("TORQLINE_TEST_DATA has no folder of models with loops")
    model = read_model(path)
    assert model.closure.actuated == tuple(actuated.split())
    write_model(model, tmp_path / "robot.toml")
    again = read_model(tmp_path / "robot.toml")
    assert (again.order, home(again)) == (model.order, pytest.approx(home(model), abs=1e-9))


def test_the_assembly_picks_the_branch(tmp_path):
    for guess, found in (("1.2", 1.3), ("-0.6\nassembly.joint2 = 3", -0.7)):
        model = read_model(saved(tmp_path / "a.toml", edited(CRANK, "1.3", guess)))
        assert home(model)["slide"] == pytest.approx(found)


def test_the_options_work_on_the_delta(tmp_path):
    assert read_model("delta", joints=["shoulder3", "shoulder1"]).velocity_names == ("shoulder3", "shoulder1")
    assert len(read_model("delta", floating=True).velocity_names) == 9
    assert_refused("delta", "dependent-joint", "elbow1", joints=["shoulder1", "elbow1"])
    heir = saved(
        tmp_path / "a.toml", 'format = 1\nextends = "delta"\npayloads = [{ frame = "tool", mass = 1 }]'
    )
    whole, q = tq.load("delta").with_payload("tool", 1), [0.3, 0.8, -0.2]
    part = tq.load(heir, joints={"shoulder2": 0.8})
    assert part.gravity_torque(q[::2]) == pytest.approx(whole.gravity_torque(q)[::2], rel=1e-10)
    assert (
        pickle.loads(pickle.dumps(part)).gravity_torque(q[::2]).tolist()
        == part.gravity_torque(q[::2]).tolist()
    )


def test_a_passive_joint_is_locked_before_the_loops_are_closed():
    text = edited(FOUR_BAR, "EQUALITY", CONNECT)
    assert read_model(text, joints={"pin": 0.3}).velocity_names == ("crank",)
    geared = edited(FOUR_BAR, "EQUALITY", '<joint joint1="coupler" joint2="pin" polycoef="0.1 2"/>')
    assert home(read_model(geared, joints={"pin": 0.3}))["coupler"] == pytest.approx(0.7)


def test_a_robot_with_a_locked_motor_is_written_where_it_stands(tmp_path):
    text = edited(FOUR_BAR, "EQUALITY", '<joint joint1="coupler" joint2="crank" polycoef="0 2"/>')
    write_model(read_model(text, joints={"crank": 4.0}), tmp_path / "robot.toml")
    assert home(read_model(tmp_path / "robot.toml"))["coupler"] == pytest.approx(2 * (4 - np.pi / 6))


def test_info_shows_loops_freedoms_and_springs(tmp_path):
    path = saved(tmp_path / "a.toml", f'{CRANK}[springs.return]\njoint = "slide"\nstiffness = 80')
    text, summary = torqline("info", path).stdout, torqline("info", path, "--json").json
    assert all(x in text for x in ("Freedoms: 1", "tool and piston", "80 N/m"))
    assert (summary["constraints"], summary["independent_constraints"]) == (5, 2)
    assert (summary["freedoms"], summary["passive_joint_names"]) == (1, ["joint2", "slide"])
    assert (summary["loops"][0]["type"], summary["springs"][0]["stiffness"]) == ("hinge", 80)


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        ('"piston"]', '"pistn"]', "unknown-name", "loops row 1, frames"),
        ('"tool", ', "", "bad-input", "2"),
        ('"piston"]', '"link2"]', "rigid-loop", "tool"),
        ('"hinge"', '"revolute"', "unknown-name", "ball, hinge, weld"),
        ('"hinge"', '"ball"\naxis = [0, 0, 1]', "bad-input", "loops row 1, axis"),
        ('"hinge"', '"hinge"\naxis = [0, 0, 0]', "zero-axis", "loops row 1, axis"),
        ('["joint1"]', '["joint1", "slide"]', "over-actuated", "slide"),
        ('["joint1"]', '["tool_mount"]', "unknown-name", "tool_mount"),
        ("assembly.slide", "assembly.slid", "unknown-name", "'slide'"),
        ("= 1.3", '= "10 deg"', "bad-unit", "assembly.slide"),
        ("axis = [1, 0, 0]", "axis = [1, 0, 0], xyz = [0, 5, 0]", "cannot-assemble", "loops=False"),
        (CRANK[CRANK.index("[[loops]]") :], "loops = true", "bad-input", "loops"),
        ("[[loops]]", 'joint_order = ["joint1"]\n[[loops]]', "conflict", "joint_order"),
        ("[[loops]]", '[[loops]]\nframes = ["tool", "piston"]\n[[loops]]', "duplicate-name", "loops row 2"),
        (CRANK[CRANK.index("[[loops]]") :], "", "no-effect", "actuated"),
        ("[[loops]]", "[[couplings]]\nweights = { slide = 0 }\n[[loops]]", "bad-input", "weights"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_bad_loop_is_refused(old, new, code, named, tmp_path):
    assert_refused(saved(tmp_path / "a.toml", edited(CRANK, old, new)), code, named)
