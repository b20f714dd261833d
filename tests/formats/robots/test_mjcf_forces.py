"""Each force or limit of an MJCF file is applied, or the file is refused."""

import re

import mujoco
import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has, warned
from support.mujoco_peer import Peer
from support.robot_files import assert_refused, edited, read_model, saved

import torqline as tq
from torqline._formats.robots.mjcf import unmodelled
from torqline._formats.robots.toml_writer import write_model
from torqline._robot.robot import model_of

ARM = """<mujoco><compiler angle="radian"/><worldbody><site name="post" pos="0 0 0.3"/>
<geom type="plane" size="1 1 1"/><geom name="drum" size="0.02" pos="0.2 0 0.2"/>
<body name="a"><joint name="j1" axis="0 1 0" range="-2 2"/><geom size="0.05" pos="0.2 0 0"/>
  <site name="eye" pos="0.3 0 0.1"/>
  <body name="b" pos="0.4 0 0"><joint name="j2" axis="0 1 0" range="-2 2"/><geom size="0.05" pos="0.2 0 0"/>
    <site name="tool" pos="0.3 0 0"/></body></body></worldbody>
<tendon><fixed name="belt"><joint joint="j1" coef="1"/><joint joint="j2" coef="0.5"/></fixed>
<spatial name="rope"><site site="post"/><site site="eye"/><site site="tool"/></spatial></tendon></mujoco>"""
GEARED = '<equality><joint joint1="j2" joint2="j1" polycoef="0 2"/></equality>'


def more(xml, text=ARM):
    return edited(text, "</mujoco>", f"{xml}</mujoco>")


def motors(xml, text=ARM):
    return more(f"<actuator>{xml}</actuator>", text)


def on(name, attributes, text=ARM):
    return edited(text, f'name="{name}"', f'name="{name}" {attributes}')


def body(xml):
    return more(f'<worldbody><body name="c" pos="0 1 1">{xml}<geom size="0.1"/></body></worldbody>')


@pytest.mark.parametrize(
    ("robot", "log", "torque"),
    [
        ("four_bar", "four_bar_crank", 0.372),
        ("quadratic_coupling", "j1_still", 8.557),
        ("pushrod", "j1_still", 0.792),
        ("rounded_axis", "four_bar_motor", 0.592),
    ],
)
def test_loops_and_couplings_count_with_no_flag(robot, log, torque, cases):
    table = torqline("torques", cases / f"faults/{robot}.xml", cases / f"faults/{log}.csv", "-o", "-").stdout
    assert abs(float(table.splitlines()[1].split(",")[1])) == pytest.approx(torque, abs=5e-4)


def test_a_spring_counts_in_the_verdict(cases):
    run = torqline(
        "size", cases / "faults/sprung.xml", cases / "faults/out_and_back.toml", "--json", status=1
    )
    assert run.json["binding"]["usage"] == pytest.approx(1.97, abs=0.005)


def test_a_motor_on_a_tendon_has_its_armature_and_damping(cases):
    torques = tq.load(cases / "faults/tendon_motor.xml").inverse_dynamics([0.5, -0.2], [1, 0.5], [2, 3])
    assert torques == pytest.approx([14.34, 18.19], abs=0.005)


def test_the_motors_of_a_differential_have_their_limits(cases):
    robot, still = tq.load(cases / "faults/differential.xml"), np.zeros((2, 2))
    sizing = tq.size(robot, tq.Trajectory([0, 1], still, still, still))
    assert (sizing.verdict, sizing.binding.limit) == ("fail", 4)
    assert sizing.binding.demand == pytest.approx(5.40, abs=0.005)


def test_an_extending_files_drives_replace_those_motors(cases, tmp_path):
    own = f"format = 1\nextends = '{cases / 'faults/tendon_motor.xml'}'\ntransmission.matrix = [[9, 9], [9, -9]]"
    assert [drive.name for drive in read_model(saved(tmp_path / "a.toml", own)).drives] == ["j1", "j2"]
    partly = saved(
        tmp_path / "a.toml", own.replace("transmission.matrix = [[9, 9], [9, -9]]", "drives.j1.ratio = 9")
    )
    assert_refused(partly, "left-out", "[drives.")


@pytest.mark.parametrize(
    "text",
    [
        motors('<motor tendon="belt" gear="3" ctrlrange="-1 2"/>', more(GEARED)),
        motors('<motor joint="j1" ctrlrange="-1 2"/><motor joint="j2" ctrlrange="-4 3"/>', more(GEARED)),
        motors('<motor tendon="belt" gear="-3"/>', on("belt", 'actuatorfrcrange="-1 2"', more(GEARED))),
        motors('<position tendon="belt" kp="1e3" forcerange="-5 5"/>', more(GEARED)),
    ],
    ids=["tendon", "follower", "tendon's range", "servo"],
)
def test_the_limits_of_motors_pass_through_a_coupling(text):
    model, applied = mujoco.MjModel.from_xml_string(text), []
    for control in (-1e3, 1e3):
        data = mujoco.MjData(model)
        data.ctrl = control
        mujoco.mj_forward(model, data)
        applied.append(data.qfrc_actuator @ [1, 2])
    limits = tq.load(text).limits
    assert [*limits.effort_lower, *limits.effort_upper] == pytest.approx(sorted(applied))


def test_a_joints_motor_beside_a_tendons_is_a_drive_too():
    model = read_model(motors('<motor joint="j1" ctrlrange="-1 1"/><motor tendon="belt" ctrlrange="-3 3"/>'))
    assert [(x.ratios, x.motor.peak_torque) for x in model.drives] == [
        ((("j1", 1),), 1),
        ((("j1", 1), ("j2", 0.5)), 3),
    ]
    assert [joint.effort_limit for joint in model.named_joints] == [None, None]


def test_a_velocity_servo_limits_the_speed():
    robot = tq.load(motors('<velocity joint="j1" kv="7" gear="2" ctrlrange="-3 3"/>'))
    assert robot.limits.velocity.tolist() == [1.5, np.inf]


def test_the_range_of_a_tendon_on_one_joint_is_that_joints():
    limits = tq.load(
        more('<tendon><fixed range="-1 6"><joint joint="j1" coef="-2"/></fixed></tendon>')
    ).limits
    assert (limits.lower[0], limits.upper[0]) == (-2, 0.5)


def test_a_tendon_with_next_to_no_range_is_a_rod(cases):
    text = (cases / "faults/pushrod.xml").read_text()
    length = np.hypot(0.03, 0.25)
    tight = on("rod", f'range="{length - 1e-4} {length + 1e-4}"', re.sub("<equality>.*</equality>", "", text))
    assert tq.load(tight).gravity_torque([0.5]) == pytest.approx(tq.load(text).gravity_torque([0.5]))
    assert tq.load(on("belt", 'range="-0.001 0.001"')).nv == 1


def test_a_tendon_with_play_or_with_a_motor_on_each_joint_is_only_a_limit():
    tight, both = on("belt", 'range="-0.001 0.001"'), '<motor joint="j1"/><motor joint="j2"/>'
    models = (
        read_model(on("belt", 'range="-0.1 0.1"')),
        read_model(motors(both, tight)),
        read_model(tight, loops=False),
    )
    assert [(x.closure, len(x.tendons)) for x in models] == [(None, 1)] * 3


@pytest.mark.parametrize(
    "text",
    [
        ARM,
        on("b", 'gravcomp="1"'),
        edited(ARM, '<site site="eye"/>', '<geom geom="drum"/>'),
        motors('<position joint="j1" kp="9" kv="1" ctrlrange="-1 1"/><pid joint="j2" kp="9" ki="1"/>'),
        motors('<adhesion body="b" ctrlrange="0 1"/><motor site="tool" gear="0 0 1 0 0 0"/>'),
        more('<equality><weld body1="b" active="false"/></equality><option wind="1 0 0"/>'),
        more('<option><flag damper="disable"/></option>', on("j1", 'damping="1 2"')),
    ],
    ids=["contacts", "gravcomp", "a bare tendon", "servos", "idle inputs", "inactive", "disabled"],
)
def test_what_is_no_force_changes_nothing_and_loads_in_silence(text):
    model = read_model(text)
    assert (model.doubts, model.left_out, model.closure, model.has_friction) == ((), (), None, False)
    assert (
        tq.load(text).gravity_torque([0.3, 0.2]).tolist() == tq.load(ARM).gravity_torque([0.3, 0.2]).tolist()
    )


WRAPPED = edited(ARM, '<site site="eye"/>', '<geom geom="drum"/>')
BRANCH = '<fixed name="t" armature="1"><joint joint="j1" coef="1"/><joint joint="j3" coef="1"/></fixed>'
REFUSED = {
    "nonlinear stiffness of joint 'j1'": on("j1", 'stiffness="1 0 2"'),
    "nonlinear stiffness of tendon 'belt'": on("belt", 'stiffness="0 1"'),
    "nonlinear damping of joint 'j2'": on("j2", 'damping="1 2"'),
    "nonlinear damping of tendon 'rope'": on("rope", 'damping="1 2"'),
    "nonlinear damping of actuator 'm'": motors('<motor name="m" joint="j1" damping="0 0 1"/>'),
    "springyield of joint 'j1'": on("j1", 'stiffness="1" springyield="0.1"'),
    "springyield of tendon 'belt'": on("belt", 'stiffness="1" springyield="0.1"'),
    "capstan friction of tendon 'rope'": edited(
        on("rope", 'stiffness="9"'), 'site="eye"', 'site="eye" capstan="0.2"'
    ),
    "fluid forces": more('<option viscosity="1e-3"/>'),
    "stiffness of joint 'f'": body('<joint name="f" type="free" stiffness="1"/>'),
    "free joint 'f'": body('<joint name="f" type="free" armature="1"/>'),
    "armature or friction of tendon 'rope'": on("rope", 'damping="1"', WRAPPED),
    "range of tendon 'rope'": on("rope", 'range="0 1"', WRAPPED),
    "equality of tendon 'rope'": more('<equality><tendon tendon1="rope"/></equality>', WRAPPED),
    "two branches of 't'": more(f"<tendon>{BRANCH}</tendon>", body('<joint name="j3"/>')),
    "mocap": more(
        '<worldbody><body name="m" mocap="true"/></worldbody><equality><weld body1="m" body2="b"/></equality>'
    ),
    "flex": more(
        '<worldbody><flexcomp name="f" type="grid" count="2 1 1" dim="1" spacing="1 1 1"/></worldbody>'
    ),
    "force law of actuator 'muscle'": motors('<muscle name="muscle" joint="j1" lengthrange="-1 1"/>'),
    "force law of actuator 'damper'": motors('<damper name="damper" joint="j1" kv="1" ctrlrange="0 1"/>'),
    "force law of actuator 'dc'": motors('<dcmotor name="dc" joint="j1" resistance="1" motorconst="0.1"/>'),
    "force law of actuator 'ram'": motors('<cylinder name="ram" joint="j1" bias="0 -5 0"/>'),
    "limit of actuator 'winch'": motors('<motor name="winch" tendon="rope" ctrlrange="-1 0"/>'),
    "limit of actuator 'jet'": motors('<motor name="jet" site="tool" gear="0 0 1 0 0 0" ctrlrange="0 1"/>'),
    "limit of actuator 'pull'": motors('<motor name="pull" tendon="belt" ctrlrange="-1 0"/>'),
    "limit of actuator 'follower'": motors(
        '<motor joint="j1"/><motor name="follower" joint="j2" ctrlrange="-1 1"/>',
        more(edited(GEARED, "0 2", "0 2 1")),
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_applied_is_refused(case, tmp_path):
    path = saved(tmp_path / "arm.xml", REFUSED[case])
    names = re.findall("'.*'", case)  # the file's own
    assert_refused(path, "left-out", *names, "strict=False")
    with warned("left-out", *names):
        robot = tq.load(path, strict=False)
    assert has(tq.info(robot).left_out, "unmodelled", *names)


def test_a_motion_that_leaves_a_tendons_range_does_not_pass(tmp_path):
    robot = saved(tmp_path / "arm.xml", on("j1", 'actuatorfrcrange="-99 99"', on("belt", 'range="-1 1"')))
    for goal, status in ((0.6, 0), (0.7, 1)):
        waypoints = f"format = 1\nwaypoints = [{{ position = 0 }}, {{ position = {goal}, duration = 1 }}]"
        for command in ("plan", "size"):
            run = torqline(command, robot, saved(tmp_path / "move.toml", waypoints), "--json", status=status)
            assert run.json["verdict"] == ("fail" if status else "pass")
            assert not status or "belt" in run.stdout


def test_a_ball_joint_has_its_range():
    robot = tq.load(
        on("j1", 'actuatorfrcrange="-99 99"', body('<joint name="ball" type="ball" range="0 0.5"/>'))
    )
    for angle, verdict in ((0.49, "pass"), (0.51, "fail")):
        q, rest = robot.integrate(robot.neutral, [0, 0, 0.6, 0, 0.8], [angle, angle]), np.zeros((2, 5))
        assert tq.size(robot, tq.Trajectory([0, 1], q, rest, rest), payload_frame="tool").verdict == verdict


def test_a_written_robot_remembers_what_it_lacks(tmp_path):
    write_model(read_model(REFUSED["fluid forces"], strict=False), tmp_path / "arm.toml")
    assert_refused(tmp_path / "arm.toml", "left-out", "viscosity")
    assert not read_model(
        saved(tmp_path / "own.toml", 'format = 1\nextends = "arm.toml"\nleft_out = []')
    ).left_out


def test_every_attribute_of_mujoco_has_been_looked_at(monkeypatch):
    """A compiled model does not show which it was given, so one that is unknown is a doubt."""
    model = mujoco.MjModel.from_xml_string(ARM)
    assert not model_of(tq.load(model)).doubts
    monkeypatch.setattr(unmodelled, "ATTRIBUTES", unmodelled.ATTRIBUTES - {"coef", "armature", "wind"})
    with warned("assumed", "'armature', 'coef', 'wind'"):
        tq.load(model)


def test_an_attribute_of_a_later_mujoco_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(unmodelled, "ATTRIBUTES", unmodelled.ATTRIBUTES - {"coef"})
    assert_refused(saved(tmp_path / "arm.xml", ARM), "left-out", "'coef'")


def test_a_plugin_is_refused_unless_it_is_known_to_exert_no_force(monkeypatch, tmp_path):
    path = saved(tmp_path / "arm.xml", more('<extension><plugin plugin="mujoco.pid"/></extension>'))
    assert not read_model(path).left_out
    monkeypatch.setattr(unmodelled, "_HARMLESS_PLUGINS", ())
    assert_refused(path, "left-out", "'mujoco.pid'")


def test_forward_dynamics_is_mujocos():
    text = on("rope", 'damping="4" armature="0.5" stiffness="9"', on("j1", 'damping="3" stiffness="2"'))
    text = edited(text, '<geom type="plane" size="1 1 1"/>', "")
    robot, state = tq.load(text), np.array([[0.3, -0.5], [1.0, 2.0], [0.5, -1.0]])
    assert robot.forward_dynamics(*state) == pytest.approx(Peer(text, robot).accelerations(*state), rel=1e-10)
