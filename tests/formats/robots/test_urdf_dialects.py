"""URDF's versions, and ROS's transmissions."""

import math

import numpy as np
import pinocchio
import pytest
from support.cli import torqline
from support.diagnostics import has, refused, warned
from support.robot_files import assert_doubts, edited, read_model, saved

import torqline as tq


@pytest.fixture
def case(cases):
    return lambda name: (cases / "faults" / f"{name}.urdf").read_text()


def ratios(model):
    return {drive.name: dict(drive.ratios) for drive in model.drives}


def with_transmission(text, body, ros2=False):
    element = f"<transmission>{body}</transmission>"
    return edited(
        text, "</robot>", (f"<ros2_control>{element}</ros2_control>" if ros2 else element) + "</robot>"
    )


def test_an_offset_moves_a_motor_side_log(cases):
    robot = tq.load(cases / "faults/transmission_offset.urdf")
    motion = tq.read_log(cases / "faults/motors_at_zero.csv", robot, side="motor")
    assert motion.q[0] == pytest.approx([1.5708, 0])
    assert robot.gravity_torque(motion.q[0]) == pytest.approx([0, 0], abs=1e-3)


def test_roles_count_and_not_the_order(case):
    text = case("transmission_roles")
    model = read_model(text)
    assert (ratios(model), model.doubts) == ({"j1": {"j1": 50, "j2": 50}, "j2": {"j1": 30, "j2": -30}}, ())
    swapped = text.replace("joint1", "x").replace("joint2", "joint1").replace(">x<", ">joint2<")
    assert ratios(read_model(swapped)) == {"j2": {"j2": 50, "j1": 50}, "j1": {"j2": 30, "j1": -30}}
    assert_doubts(edited(text, "actuator2", "left"), ("assumed", "actuator2"))


def test_ros2_control_reads_the_joints_reduction(case):
    model = read_model(case("transmission_two_reductions"))
    assert (ratios(model), model.doubts) == ({"j1": {"j1": 100}}, ())


@pytest.mark.parametrize(
    ("ros2", "actuator", "joint", "ratio", "doubts"),
    [
        (False, 2, 100, 2, 0),
        (False, 1, 100, 1, 1),
        (False, None, 9, 9, 0),
        (True, 2, 1, 1, 1),
        (True, 2, None, 2, 1),
    ],
)
def test_two_reductions(ros2, actuator, joint, ratio, doubts, clean):
    a, b = (f"<mechanical_reduction>{x}</mechanical_reduction>" if x else "" for x in (actuator, joint))
    model = read_model(
        with_transmission(clean, f'<actuator>{a}</actuator><joint name="elbow">{b}</joint>', ros2)
    )
    assert (ratios(model), len(model.doubts)) == ({"elbow": {"elbow": ratio}}, doubts)


@pytest.mark.parametrize("kind", ["Differential", "FourBarLinkage"])
def test_a_coupling_gives_the_positions_of_ros2_control(kind, clean, tmp_path):
    part = '<{0} name="{1}" role="{0}{2}"><mechanical_reduction>{3}</mechanical_reduction>{4}</{0}>'.format
    body = f"<plugin>transmission_interface/{kind}Transmission</plugin>"
    body += part("actuator", "a", 1, 10, "") + part("actuator", "b", 2, -20, "")
    body += part("joint", "shoulder", 1, 2, "<offset>0.3</offset>")
    body += part("joint", "elbow", 2, 3, "<offset>-0.4</offset>")
    rows = "".join(f"{n / 100},5,8\n" for n in range(10))
    log = saved(tmp_path / "log.csv", f"time,shoulder.position,elbow.position\n{rows}")
    q = tq.read_log(log, tq.load(with_transmission(clean, body, ros2=True)), side="motor").q[0]
    first, second = 5 / 10, 8 / -20
    # From the tables in the headers of ros2_control's transmission_interface.
    if kind == "Differential":
        assert q == pytest.approx([(first + second) / (2 * 2) + 0.3, (first - second) / (2 * 3) - 0.4])
    else:
        assert q == pytest.approx([first / 2 + 0.3, (second - first / 2) / 3 - 0.4])


def test_a_reduction_that_is_left_out_is_one(clean):
    body = '<type>DifferentialTransmission</type><actuator/><actuator/><joint name="shoulder"/><joint name="elbow"/>'
    assert ratios(read_model(with_transmission(clean, body)))["elbow"] == {"shoulder": 1, "elbow": -1}
    model = read_model(with_transmission(clean, '<joint name="elbow"><offset>0.5</offset></joint>'))
    assert (ratios(model), model.joint_named["elbow"].zero_offset) == ({"elbow": {"elbow": 1}}, 0.5)


def test_limits_of_version_1_2(case, cases):
    model = read_model(case("acceleration_limit"))
    first, second = model.named_joints
    assert (first.acceleration_limit, first.deceleration_limit, first.jerk_limit, model.doubts) == (
        5,
        4,
        100,
        (),
    )
    assert (second.acceleration_limit, second.effort_bounds) == (None, (-math.inf, math.inf))
    assert "Decel." in torqline("info", cases / "faults/acceleration_limit.urdf").stdout
    older = read_model(edited(case("acceleration_limit"), ' version="1.2"', ""))
    assert older.named_joints == model.named_joints
    assert [doubt.code for doubt in older.doubts] == ["differs-from-ros"] * 3


def test_a_quaternion_before_version_1_1_is_doubted(case):
    text = case("quaternion_in_version_1_0")
    with warned("differs-from-ros", "quat_xyzw", "1.1"):
        robot = tq.load(text)
    newer = edited(text, "<robot", '<robot version="1.1"')
    assert read_model(newer).doubts == ()
    urdfdom = pinocchio.buildModelFromXML(newer)
    np.testing.assert_allclose(robot.pose([0, 0], "l1"), urdfdom.jointPlacements[1].homogeneous, atol=1e-12)


def test_what_is_left_out_or_said_twice_is_read_as_by_urdfdom(case):
    text = edited(edited(case("quaternion_in_version_1_0"), "quat_", 'rpy="0 0 1" quat_'), 'lower="-3"', "")
    model, urdfdom = read_model(text), pinocchio.buildModelFromXML(text)
    assert has(model.doubts, "ignored", "quat_xyzw")
    np.testing.assert_allclose(
        model.joints[0].origin.rotation, urdfdom.jointPlacements[1].rotation, atol=1e-12
    )
    assert model.joints[0].lower == urdfdom.lowerPositionLimit[0] == 0


def test_text_loads_like_its_file(clean, cases):
    assert read_model(f"\ufeff\n{clean}") == read_model(cases / "robots/clean.urdf")
    assert tq.load((cases / "faults/one_way_motor.xml").read_text()).joint_names == ("j",)
    with refused("bad-syntax", "the robot's text: line "):
        tq.load(clean[:300])
