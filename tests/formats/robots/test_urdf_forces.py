"""Each force, limit and constraint that another tool writes in a URDF is applied, or the file is refused."""

import math
from itertools import permutations

import numpy as np
import pinocchio as pin
import pytest
from support.cli import torqline
from support.diagnostics import has, refused, warned
from support.robot_files import assert_refused, edited, read_model, saved

import torqline as tq
from torqline._formats.robots.urdf_writer import write_inertias
from torqline._robot.robot import model_of

# 2 kg at 0.4 m, so 0.321 kg·m² about the hinge.
ARM = """<robot name="arm"><link name="base"/>
<link name="arm"><inertial><origin xyz="0.4 0 0"/><mass value="2"/>
  <inertia ixx="0.001" ixy="0" ixz="0" iyy="0.001" iyz="0" izz="0.001"/></inertial></link>
<joint name="j" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 1 0"/>
  <limit lower="-3" upper="3" effort="12" velocity="6"/>{}</joint>
{}</robot>"""
DRAKE_ROTOR = """<transmission name="t"><type>SimpleTransmission</type><joint name="j"/><actuator name="m">
<drake:gear_ratio value="100"/><drake:rotor_inertia value="1e-4"/></actuator></transmission>"""
PARALLELOGRAM_TORQUE = -9.81 * math.sin(0.4) * (3 * 0.5 + 5 * 1 + 1 * 0.5)


def arm(xml):
    """The arm, with `xml` in its joint or after it."""
    in_joint = xml.startswith(("<dynamics", "<joint_properties", "<safety", "<actuator><", "<spring"))
    return ARM.format(xml, "") if in_joint else ARM.format("", xml)


def gazebo(xml, reference=""):
    return f'<gazebo reference="{reference}">{xml}</gazebo>' if reference else f"<gazebo>{xml}</gazebo>"


def plugin(filename, xml=""):
    return gazebo(f'<plugin name="p" filename="{filename}">{xml}</plugin>')


def command(interface, low, high, inside="", beside=""):
    ends = "".join(
        f'<param name="{k}">{x}</param>' for k, x in (("min", low), ("max", high)) if x is not None
    )
    interface = f'<command_interface name="{interface}">{ends}{inside}</command_interface>'
    return f'<ros2_control><joint name="j">{beside}{interface}</joint></ros2_control>'


@pytest.fixture
def four_bar(cases):
    """A parallelogram's tree, with `xml` after it."""
    text = (cases / "faults/loop_tag.urdf").read_text(encoding="utf-8")
    return lambda xml: f"{text[: text.index('<mujoco>')]}{xml}</robot>"


@pytest.mark.parametrize(
    ("robot", "log", "peak"),
    [("gazebo_spring", "raised", 27.89), ("lift_detachable", "lift_still", 8.832)],
)
def test_the_command_counts_them_with_no_flag(robot, log, peak, cases):
    run = torqline(
        "torques", cases / f"faults/{robot}.urdf", cases / f"faults/{log}.csv", "--json", status=None
    )
    assert max(x["peak_torque"] for x in run.json["joints"].values()) == pytest.approx(peak, rel=2e-4)
    assert not has(run.json["diagnostics"], "undriven-joint")


def test_a_plan_keeps_to_ros2_controls_limits(cases):
    robot, motion = cases / "faults/command_limits.urdf", cases / "faults/far.toml"
    checks = torqline("plan", robot, motion, "--fastest", "--json", status=1).json["checks"]
    assert [x["name"] for x in checks if x["verdict"] == "fail"] == ["joint_travel"]
    (joint,) = read_model(robot).joints
    assert (joint.lower, joint.upper, joint.velocity_limit, joint.effort_limit) == (-1, 1, 1, 10)


GAZEBO_SPRING = gazebo("<springStiffness>30</springStiffness><springReference>0.2</springReference>", "j")
SDF_SPRING = "<spring_stiffness>30</spring_stiffness><spring_reference>0.2</spring_reference>"


@pytest.mark.parametrize(
    "text",
    [
        arm(GAZEBO_SPRING),
        arm(gazebo('<springStiffness value="30"/>', "j") + gazebo('<springReference value="0.2"/>', "j")),
        arm(gazebo(SDF_SPRING, "j")),
        arm(gazebo(f"<axis><dynamics>{SDF_SPRING}</dynamics></axis>", "j")),
        arm('<dynamics stiffness="30" spring_mount="0.2"/>'),
        arm('<dynamics spring_stiffness="30" spring_reference="0.2"/>'),
        arm('<mujoco><default><joint stiffness="30" springref="0.2"/></default></mujoco>'),
        arm(
            '<force_element><torsional_spring stiffness="30" rest_angle="0.2"><joint name="j"/></torsional_spring>'
            "</force_element>"
        ),
        ARM.format('<dynamics stiffness="30" spring_mount="0.2"/>', GAZEBO_SPRING),
    ],
    ids=[
        "gazebo",
        "two blocks",
        "passed through",
        "sdf",
        "raisim",
        "isaac",
        "mujoco",
        "drake",
        "stated twice",
    ],
)
def test_a_joints_spring(text):
    weight = -2 * 9.81 * 0.4 * math.cos(0.5)
    assert tq.load(text).inverse_dynamics([-0.5], [0], [0]) == pytest.approx([weight - 30 * 0.7])
    assert tq.load(text, springs=False).inverse_dynamics([-0.5], [0], [0]) == pytest.approx([weight])


@pytest.mark.parametrize(
    "text",
    [
        arm(DRAKE_ROTOR),
        arm(edited(DRAKE_ROTOR, "<drake:g", "<mechanicalReduction>0</mechanicalReduction><drake:g")),
        arm('<actuator><drake:rotor_inertia value="1"/></actuator>'),
        arm('<dynamics rotor_inertia="1"/>'),
        arm('<dynamics armature="1"/>'),
        arm('<mujoco><default><joint armature="1"/></default></mujoco>'),
        ARM.format('<dynamics armature="1"/>', '<mujoco><default><joint armature="5"/></default></mujoco>'),
        ARM.format('<dynamics rotor_inertia="1"/>', DRAKE_ROTOR),
    ],
)
def test_a_rotor(text):
    assert read_model(text).joints[0].armature == pytest.approx(1)


@pytest.mark.parametrize(
    ("toml", "added"),
    [
        ("", 1),
        ("joints.j.armature = 0.5", 0.5),
        ("drives.j = { ratio = 100, motor.rotor_inertia = 2e-4 }", 2),
        ('drives.m = { joint = "j", ratio = 100, motor.rotor_inertia = 2e-4 }', 2),
        ("transmission.matrix = [100]\ndrives.j.motor.rotor_inertia = 2e-4", 2),
        ("joints.j.armature = 1.0\ndrives.j = { ratio = 100, motor.rotor_inertia = 2e-4 }", 3),
        ("drives.j = { ratio = 100, motor.peak_torque = 1 }", 1),
        ("transmission.matrix = [100]", 1),
    ],
)
@pytest.mark.parametrize("rotor", [DRAKE_ROTOR, '<dynamics rotor_inertia="1"/>'], ids=["drake", "raisim"])
def test_an_extending_files_rotor_replaces_the_urdfs(rotor, toml, added, tmp_path):
    saved(tmp_path / "arm.urdf", arm(rotor))
    saved(tmp_path / "a.toml", f'format = 1\nextends = "arm.urdf"\n{toml}')
    robot = tq.load(saved(tmp_path / "b.toml", 'format = 1\nextends = "a.toml"'))
    assert robot.mass_matrix([0.0])[0, 0] == pytest.approx(0.321 + added)


def test_a_copy_with_fitted_inertias_has_the_rotor_once(tmp_path):
    source = saved(tmp_path / "arm.urdf", arm(DRAKE_ROTOR + plugin("libBuoyancyPlugin.so")))
    with warned("left-out"):
        robot = tq.load(source, strict=False)
    fitted = robot.with_inertial_parameters(2 * robot.inertial_parameters)
    write_inertias(model_of(fitted), source, tmp_path / "copy.urdf")
    with warned("left-out"):
        copy = tq.load(tmp_path / "copy.urdf", strict=False)
    assert copy.mass_matrix([0.0])[0, 0] == pytest.approx(2 * 0.321 + 1)


@pytest.mark.parametrize(
    "xml",
    [
        '<joint_properties damping="2" friction="1"/>',
        '<dynamics damping="2" frictionloss="1"/>',
        '<dynamics damping="2" friction="0.5"/><joint_properties damping="2" friction="1"/>',
        gazebo("<axis><dynamics><damping>2</damping><friction>1</friction></dynamics></axis>", "j"),
        '<mujoco><default><joint damping="2" frictionloss="1"/></default></mujoco>',
    ],
)
def test_friction(xml):
    (joint,) = read_model(arm(xml)).joints
    assert (joint.viscous, joint.coulomb) == (2, 1)


OFF = '<limits enable="false"/>'


@pytest.mark.parametrize(
    ("xml", "changed"),
    [
        ('<safety_controller soft_lower_limit="-1" soft_upper_limit="4"/>', {"lower": -1}),
        ('<safety_controller soft_lower_limit="0" soft_upper_limit="0" k_velocity="2"/>', {}),
        ('<safety_controller k_velocity="2"/>', {}),
        (command("position", 0, 2), {"lower": 0, "upper": 2}),
        (command("position", None, 2), {"upper": 2}),
        (command("position", 1, 1), {}),
        (command("position", "-inf", "1e308"), {}),
        (command("position", -1, 1, inside=OFF), {}),
        (command("position", -1, 1, beside=OFF), {}),
        (command("velocity", -2, 3), {"velocity_limit": 2}),
        (command("velocity", 0, 3), {"velocity_limit": 3}),
        (command("velocity", -20, 20), {}),
        (command("effort", None, 5), {"effort_bounds": (-5, 5)}),
        (command("effort", -2, 50), {"effort_bounds": (-2, 12)}),
        (command("effort", 0, 0), {}),
        (command("acceleration", -4, 7), {"acceleration_limit": 7, "deceleration_limit": 4}),
        (command("acceleration", -4, None), {"acceleration_limit": 4}),
        (command("jerk", None, 90), {"jerk_limit": 90}),
        (command("kp", 0, 1), {}),
        (gazebo("<axis><limit><upper>1</upper><effort>-1</effort></limit></axis>", "j"), {"upper": 1}),
        (
            '<mujoco><actuator><motor joint="j" gear="4" ctrlrange="-1 2"/></actuator></mujoco>',
            {"effort_bounds": (-4, 8)},
        ),
        (
            '<mujoco><actuator><position joint="j" kp="9" ctrlrange="-1 2" forcerange="-5 5"/></actuator></mujoco>',
            {"lower": -1, "upper": 2, "effort_bounds": (-5, 5)},
        ),
    ],
)
def test_the_tightest_limit_holds(xml, changed):
    limits = {"lower": -3, "upper": 3, "velocity_limit": 6, "effort_bounds": (-12, 12), "jerk_limit": None}
    limits |= {"acceleration_limit": None, "deceleration_limit": None}
    model = read_model(arm(xml))
    assert ({key: getattr(model.joints[0], key) for key in limits}, model.doubts) == (limits | changed, ())


def test_other_limits_in_limit():
    model = read_model(
        edited(arm(""), "<limit", '<limit drake:acceleration="7" command_effort="9" gear_velocity="4"')
    )
    (joint,) = model.joints
    assert (joint.acceleration_limit, joint.effort_limit, joint.velocity_limit, model.doubts) == (7, 9, 4, ())


def test_a_commanded_range_bounds_a_continuous_joint():
    limits = tq.load(edited(arm(command("position", -7, 7)), "revolute", "continuous")).limits
    assert (limits.lower[0], limits.upper[0]) == (-7, 7)


def test_a_bound_that_ros2_control_skips_is_doubted():
    model = read_model(arm(command("position", "{-2*pi}", 2)))
    assert (model.joints[0].lower, model.joints[0].upper) == (-3, 2)
    assert has(model.doubts, "ignored", "{-2*pi}")


@pytest.mark.parametrize(
    ("option", "gravity"),
    [
        ('<option gravity="0 0 -1.62"/>', (0, 0, -1.62)),
        ('<option><flag gravity="disable"/></option>', (0, 0, 0)),
    ],
)
def test_mujocos_gravity(option, gravity):
    assert read_model(arm(f"<mujoco>{option}</mujoco>")).gravity == gravity


TENDON = '<mujoco><tendon><fixed {}><joint joint="j" coef="1"/></fixed></tendon></mujoco>'.format
DETACHABLE = "<parent_link>arm</parent_link><child_model>box</child_model><child_link>base</child_link>"


@pytest.mark.parametrize(
    ("xml", "code", "named", "option"),
    [
        (gazebo("<dampingFactor>0.01</dampingFactor>", "arm"), "unmodelled", "dampingFactor", None),
        (
            gazebo("<velocity_decay><linear>0.1</linear></velocity_decay>", "arm"),
            "unmodelled",
            "velocity_decay",
            None,
        ),
        (gazebo('<link name="x"><inertial/></link>'), "unmodelled", "<link>", None),
        (gazebo("<springStiffness>3</springStiffness>", "jj"), "unknown-name", "'jj'", "springs"),
        (gazebo("<springStiffness>3,5</springStiffness>", "j"), "bad-number", ",5", None),
        (gazebo("<springStiffness>-3</springStiffness>", "j"), "out-of-range", "'j'", "springs"),
        (
            GAZEBO_SPRING + '<mujoco><default><joint stiffness="1"/></default></mujoco>',
            "conflict",
            "'j'",
            "springs",
        ),
        (
            gazebo('<joint type="screw"><parent>base</parent><child>arm</child></joint>'),
            "unmodelled",
            "screw",
            "loops",
        ),
        (plugin("gz-sim-buoyancy-system"), "unmodelled", "buoyancy", None),
        (plugin("gz-sim-hydrodynamics-system"), "unmodelled", "hydrodynamics", None),
        (plugin("libLiftDragPlugin.so"), "unmodelled", "LiftDrag", None),
        (plugin("libgazebo_wind_plugin.so"), "unmodelled", "wind", None),
        (plugin("gz-sim-apply-link-wrench-system", "<persistent/>"), "unmodelled", "wrench", None),
        (plugin("libgazebo_joint_torsional_spring.so"), "unmodelled", "torsional_spring", "springs"),
        (plugin("libclosed_loop_plugin.so"), "unmodelled", "closed_loop", "loops"),
        (plugin("gz-sim-detachable-joint-system", DETACHABLE), "unmodelled", "detachable", None),
        ('<dynamics static_friction="2"/>', "unmodelled", "static_friction", None),
        ('<spring k="2"/>', "unmodelled", "<spring>", "springs"),
        (
            "<transmission><actuator><motorInertia>1</motorInertia></actuator></transmission>",
            "unmodelled",
            "motorInertia",
            None,
        ),
        (edited(DRAKE_ROTOR, '"j"', '"jj"'), "unknown-name", "'jj'", None),
        ('<actuator name="m" file="motor.xml"/>', "unmodelled", "<actuator>", None),
        (
            '<loop name="l"><predecessor link="base"/><successor link="arm"/></loop>',
            "unmodelled",
            "<loop>",
            "loops",
        ),
        ('<loop_joint name="l"/>', "unmodelled", "<loop_joint>", "loops"),
        ("<drake:ball_constraint/>", "missing-key", "body_A", "loops"),
        ("<drake:distance_constraint/>", "unmodelled", "distance_constraint", "loops"),
        ("<drake:tendon_constraint/>", "unmodelled", "tendon_constraint", "loops"),
        ("<drake:linear_bushing_rpy/>", "unmodelled", "bushing", "loops"),
        ("<drake:linear_bushing_rpy/>", "unmodelled", "bushing", "springs"),
        ("<force_element><propellor/></force_element>", "unmodelled", "force_element", None),
        (
            '<constraints nominal_config="0 0"><pin body1="arm" body2="base"/></constraints>',
            "bad-number",
            "nominal_config",
            "loops",
        ),
        ('<mujoco><option density="1000"/></mujoco>', "unmodelled", "density", None),
        ('<mujoco><compiler settotalmass="9"/></mujoco>', "unmodelled", "compiler", None),
        ('<mujoco><equality><tendon tendon1="t"/></equality></mujoco>', "unmodelled", "<tendon>", "loops"),
        (
            '<mujoco><actuator><motor tendon="t" ctrlrange="0 1"/></actuator></mujoco>',
            "unmodelled",
            "<motor>",
            None,
        ),
        (TENDON('stiffness="3"'), "unmodelled", "stiffness", "springs"),
        (TENDON('damping="3"'), "unmodelled", "damping", None),
        (command("position", 4, 5), "conflict", "'j'", None),
        (command("velocity", None, "2,5"), "bad-number", ",5", None),
    ],
)
def test_the_rest_is_refused(xml, code, named, option, tmp_path):
    path = saved(tmp_path / "arm.urdf", arm(xml))
    assert_refused(path, "left-out", named, "strict=False")
    (cause,) = read_model(path, strict=False).left_out
    assert (cause.code, cause.severity, cause.place[:5]) == (code, "unknown", "line ")
    if option:
        assert read_model(path, **{option: False}).left_out == ()
    else:
        assert_refused(path, "left-out", named, loops=False, springs=False)


@pytest.mark.parametrize(
    "xml",
    [
        gazebo("<mu1>1</mu1><kp>1e6</kp><kd>1</kd><dampingFactor>0.0</dampingFactor>", "arm"),
        gazebo("<turnGravityOff>true</turnGravityOff>", "arm"),
        gazebo("<implicitSpringDamper>true</implicitSpringDamper><springStiffness>0</springStiffness>", "j"),
        gazebo('<joint name="w" type="fixed"><parent>world</parent><child>base</child></joint>'),
        plugin("libgazebo_ros_control.so") + plugin("libgazebo_ros_magnetometer.so"),
        '<dynamics D="1" K="7000" mu_viscous="16"/>',
        '<mujoco><compiler balanceinertia="true"/><equality><weld body1="arm" active="false"/></equality></mujoco>',
        TENDON(""),
        "<drake:collision_filter_group/>",
    ],
)
def test_contacts_controllers_and_gravity_compensation_are_no_such_forces(xml):
    assert read_model(arm(xml)) == read_model(arm(""))


def sdf_joint(xml, kind="revolute"):
    return gazebo(f'<joint name="l" type="{kind}"><parent>rocker</parent><child>coupler</child>{xml}</joint>')


def follows(follower, multiplier):
    rule = f"<joint>j1</joint><mimicJoint>{follower}</mimicJoint><multiplier>{multiplier}</multiplier>"
    return plugin("libroboticsgroup_gazebo_mimic_joint_plugin.so", rule)


def raisim(nominal, tag="pin", axes=""):
    pin = f'<{tag} body1="coupler" body2="rocker" anchor="0.5 0 0">{axes}</{tag}>'
    return f'<constraints nominal_config="{nominal}">{pin}</constraints>'


HINGE = "<pose>0.5 0 0 0 0 0</pose><axis><xyz>0 1 0</xyz></axis>"
TURNED = '<pose degrees="true">0.5 0 0 90 0 0</pose>'
EQUALITIES = (
    '<mujoco><equality><joint joint1="j2" joint2="j1" polycoef="0 -1"/><joint joint1="j3" joint2="j1"/>'
)
MOTOR = '<transmission><joint name="{}"/><actuator/></transmission>'.format


@pytest.mark.parametrize(
    "xml",
    [
        sdf_joint(HINGE),
        sdf_joint(TURNED),
        sdf_joint(f'{TURNED}<axis><xyz expressed_in="__model__">0 1 0</xyz></axis>'),
        sdf_joint('<pose relative_to="rocker">0 0 1 0 0 0</pose>', "ball"),
        follows("j2", -1) + follows("j3", 1),
        sdf_joint(HINGE) + follows("j2", -1) + follows("j3", 1),
        '<ros2_control><joint name="j2"><param name="mimic">j1</param><param name="multiplier">-1</param></joint>'
        '<joint name="j3"><param name="mimic">j1</param></joint></ros2_control>',
        '<loop_joint type="continuous"><axis xyz="0 0 1"/><link1 link="coupler" xyz="0.5 0 0" rpy="1.570796327 0 0"/>'
        '<link2 link="rocker" xyz="0 0 1" rpy="1.570796327 0 0"/></loop_joint>',
        raisim("0.3 -0.3 0.3"),
        raisim("0 0 1 1 0 0 0 0.3 -0.3 0.3"),
        raisim("0.3 -0.3 0.3", "equality", '<axis xyz="1 0 0"/><axis xyz="0 0 1"/>'),
        f"{EQUALITIES}</equality></mujoco>{MOTOR('j1')}{MOTOR('j3')}",
    ],
)
def test_a_parallelogram(xml, four_bar):
    robot = tq.load(four_bar(xml))
    assert robot.joint_names == ("j1",) and not model_of(robot).free_joints
    assert robot.gravity_torque([0.4]) == pytest.approx([PARALLELOGRAM_TORQUE])
    assert tq.load(four_bar(xml), loops=False).nv == 3


@pytest.mark.parametrize(
    ("xml", "code", "named"),
    [
        (
            sdf_joint(edited(HINGE, "</axis>", "<dynamics><damping>1</damping></dynamics></axis>")),
            "left-out",
            "line 9",
        ),
        (
            sdf_joint(edited(HINGE, "</axis>", "<limit><lower>0</lower><upper>1</upper></limit></axis>")),
            "left-out",
            "line 9",
        ),
        (raisim("0 0 0", "equality", '<axis xyz="1 0 0"/>'), "left-out", "<equality>"),
        (raisim("0 0 0", "equality", '<axis xyz="1 0 0"/><axis xyz="0 1 0"/>'), "left-out", "<equality>"),
        (
            '<transmission><joint name="j1"/><joint name="j3"/><actuator/></transmission>',
            "left-out",
            "<transmission>",
        ),
        (edited(follows("j2", 1), "</plugin>", "<k2>0.1</k2></plugin>"), "left-out", "mimic_joint"),
    ],
)
def test_a_loop_that_cannot_be_applied_whole_is_refused(xml, code, named, four_bar, tmp_path):
    assert_refused(saved(tmp_path / "a.urdf", four_bar(xml)), code, named)
    assert read_model(four_bar(xml), loops=False).left_out == ()


def test_the_motors_of_a_loop(four_bar, tmp_path):
    commanded = '<ros2_control><joint name="j3"><command_interface name="effort"/></joint></ros2_control>'
    for xml in (MOTOR("j3"), commanded):
        assert read_model(four_bar(sdf_joint(HINGE) + xml)).closure.actuated == ("j3",)
    saved(tmp_path / "a.urdf", four_bar(sdf_joint(HINGE)))
    heir = saved(tmp_path / "a.toml", 'format = 1\nextends = "a.urdf"\ndrives.j3.ratio = 50')
    assert read_model(heir).closure.actuated == ("j3",)


@pytest.mark.parametrize(
    ("kind", "damping", "reference"),
    [("ball", "2", pin.JointModelSpherical()), ("universal", "2", pin.JointModelUniversal(*np.eye(3)[:2]))],
)
def test_drakes_joints(kind, damping, reference):
    text = ARM.format(f'<dynamics damping="{damping}"/>', "").replace("joint", "drake:joint")
    robot, model = tq.load(edited(text, "revolute", kind)), pin.Model()
    inertia = pin.Inertia(2, np.array([0.4, 0, 0]), 0.001 * np.eye(3))
    model.appendBodyToJoint(
        model.addJoint(0, reference, pin.SE3.Identity(), "j"), inertia, pin.SE3.Identity()
    )
    step, v, a = np.random.default_rng(0).uniform(-1, 1, (3, model.nv))
    q = pin.integrate(model, pin.neutral(model), step)
    expected = pin.rnea(model, model.createData(), q, v, a) + 2 * v
    assert robot.inverse_dynamics(q, v, a, friction=True) == pytest.approx(expected)
    with refused("unmodelled", "screw"):
        tq.load(edited(text, "revolute", "screw"))


@pytest.fixture
def cross(cases, tmp_path):
    """Saves the linkage and its YAML file, each with an edit."""

    def save(urdf=("", ""), yaml=("", "")):
        for suffix, edit in (("yaml", yaml), ("urdf", urdf)):
            text = (cases / f"faults/cross.{suffix}").read_text(encoding="utf-8")
            path = saved(tmp_path / f"cross.{suffix}", edited(text, *edit))
        return path

    return save


def test_a_universal_joint_in_the_yaml(cross):
    with warned("ignored", "'bottom'"):
        robot = tq.load(cross())
    assert abs(robot.gravity_torque([0.5])[0]) == pytest.approx(0.870, abs=5e-4)


@pytest.mark.parametrize("axes", ["".join(pair) for pair in permutations("XYZ", 2)])
def test_each_order_of_a_universal_joint_keeps_its_friction_and_limits(axes, tmp_path):
    text = edited(arm('<dynamics damping="2" friction="1"/>'), 'lower="-3"', 'lower="-1"')
    path = saved(tmp_path / "arm.urdf", edited(text, '"0 1 0"', '"0 -1 0"'))
    saved(
        tmp_path / "arm.yaml", f"closed_loop: []\nname_mot: []\njoint_name: [j]\njoint_type: [UJOINT_{axes}]"
    )
    model = read_model(path)
    assert [(x.name, "XYZ"[x.axis.index(1)]) for x in model.joints] == [(f"j_{x}", x) for x in axes]
    assert {(x.viscous, x.coulomb, x.effort_limit, x.velocity_limit) for x in model.joints} == {(2, 1, 12, 6)}
    assert [(x.lower, x.upper) for x in model.joints] == [(-3, 1) if x == "Y" else (None, None) for x in axes]
    assert len(model.doubts) == ("Y" not in axes)


def test_a_spring_on_a_joint_that_the_yaml_retypes_is_refused(cross):
    path = cross(urdf=("</robot>", gazebo("<springStiffness>3</springStiffness>", "top") + "</robot>"))
    assert_refused(path, "left-out", "'top'")
    assert read_model(path, strict=False).springs == ()


@pytest.mark.parametrize(
    "content",
    [
        "",
        b"\0\1\2",
        "closed_loop: true\nrate: 100",
        "# no name_mot here\n- a list",
        "base: &gains {p: 1}\narm:\n  closed_loop: [a, b]\n  gains: *gains",
        "controller:\n  closed_loop_control: [\n",
    ],
)
def test_an_unrelated_yaml_of_the_same_name_is_none_of_ours(content, tmp_path):
    saved(tmp_path / "arm.yaml", content)
    assert read_model(saved(tmp_path / "arm.urdf", arm(""))) == read_model(arm(""))


@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")
def test_a_copy_with_fitted_inertias_keeps_the_yamls_loops(cross, tmp_path):
    robot = tq.load(source := cross())
    fitted = model_of(robot.with_inertial_parameters(2 * robot.inertial_parameters))
    write_inertias(fitted, source, tmp_path / "copy.urdf")
    torque = tq.load(tmp_path / "copy.urdf").gravity_torque([0.5])
    assert torque == pytest.approx(2 * robot.gravity_torque([0.5]))
    saved(tmp_path / "other.yaml", "rate: 100")
    with refused("unwritable-file", "other.yaml"):
        write_inertias(fitted, source, tmp_path / "other.urdf")
    assert not (tmp_path / "other.urdf").exists()
