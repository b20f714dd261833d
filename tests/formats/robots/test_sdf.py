"""SDF files, against the same robots as URDF in Pinocchio and as MJCF in MuJoCo, and against closed forms."""

import math
import re

import mujoco
import numpy as np
import pinocchio as pin
import pytest
from scipy.spatial.transform import Rotation
from support.cli import torqline
from support.robot_files import assert_doubts, assert_refused, edited, read_model, saved

import torqline as tq

HOLD = -2 * 9.81 * 0.4  # N·m, for 2 kg at 0.4 m along x, about y
Y = "<xyz>0 1 0</xyz>"
LOCKED = "<limit><lower>0</lower><upper>0</upper></limit>"


def tags(**values):
    return "".join(f"<{tag}>{x}</{tag}>" for tag, x in values.items())


def link(name, pose="", mass=2, com="0.4 0 0", xml=""):
    moments = tags(ixx=0.01, iyy=0.02, izz=0.025)
    inertial = tags(inertial=tags(pose=f"{com} 0 0 0", mass=mass, inertia=moments))
    return f'<link name="{name}">{pose if "<" in pose else tags(pose=pose)}{inertial}{xml}</link>\n'


def joint(name, parent, child, axis=Y, kind="revolute", xml=""):
    ends = tags(parent=parent, child=child) + (axis and tags(axis=axis))
    return f'<joint name="{name}" type="{kind}">{ends}{xml}</joint>\n'


def model(*xml, name="m"):
    return f'<model name="{name}">{"".join(xml)}</model>'


def sdf(*xml, version="1.11"):
    return f'<sdf version="{version}">{"".join(xml)}</sdf>'


def world(*xml, version="1.11"):
    return sdf('<world name="w">', *xml, "</world>", version=version)


def include(uri, xml="", merge=False):
    return f'<include merge="{merge}"><uri>{uri}</uri>{xml}</include>'


def arm(axis=Y, kind="revolute", xml="", beside=""):
    return sdf(model(link("arm"), joint("j", "world", "arm", axis, kind, xml), beside))


ARM = link("base") + link("arm") + joint("j", "base", "arm")


def test_the_pendulum(cases):
    run = torqline("torques", cases / "faults/pendulum.sdf", cases / "faults/j1_still.csv")
    assert "6.887" in run.stdout and not run.codes


@pytest.mark.parametrize(
    ("name", "content"), [("a.usda", "#usda 1.0"), ("a.usdz", b"PK\x03\x04\0"), ("a.bin", b"PXR-USDC\0")]
)
def test_usd_is_refused_with_the_way_forward(name, content, tmp_path):
    assert_refused(saved(tmp_path / name, content), "not-a-robot", "USD", "URDF")


def words(values):
    return " ".join(map(repr, np.ravel(values).tolist()))


def random_robot(rng):
    """One tree as URDF, MJCF and SDF. The SDF has other link frames, and each way to write a pose, axis and joint."""
    placed = {"__model__": pin.SE3.Identity(), "l0": pin.SE3.Identity()}
    urdf, parts, bodies, joints = '<link name="l0"/>', [link("l0")], "[l0]", [placed["l0"]]

    def draw():
        return pin.SE3(Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(-0.4, 0.4, 3))

    def pose(of, default):
        """`of` is in the model's frame."""
        name = rng.choice(["", *placed])
        local, style = placed[name or default].inverse() * of, rng.integers(3)
        turn = Rotation.from_matrix(local.rotation)
        angles = turn.as_quat() if style == 2 else turn.as_euler("xyz", degrees=bool(style))
        form = ["", 'degrees="true"', 'rotation_format="quat_xyzw"'][style]
        return f'<pose relative_to="{name}" {form}>{words(local.translation)} {words(angles)}</pose>'

    for k in range(1, 6):
        up, origin, axis, com = rng.integers(k), draw(), draw().rotation[0], draw()
        kind, mass, moments = rng.choice(["revolute", "prismatic"], p=[0.7, 0.3]), 1 + k, [0.02, 0.03, 0.04]
        xyz, rpy = ([words(f(x)) for x in (origin, com)] for f in (lambda x: x.translation, rpy_of))
        quats = [words(np.roll(Rotation.from_matrix(x.rotation).as_quat(), 1)) for x in (origin, com)]
        urdf += (
            f'<link name="l{k}"><inertial><origin xyz="{xyz[1]}" rpy="{rpy[1]}"/><mass value="{mass}"/>'
            '<inertia ixx="0.02" iyy="0.03" izz="0.04" ixy="0" ixz="0" iyz="0"/></inertial></link>'
            f'<joint name="j{k}" type="{kind}"><parent link="l{up}"/><child link="l{k}"/>'
            f'<origin xyz="{xyz[0]}" rpy="{rpy[0]}"/><axis xyz="{words(axis)}"/><dynamics damping="0.{k}"/>'
            '<limit lower="-2" upper="2" effort="50" velocity="3"/></joint>'
        )
        bodies = bodies.replace(
            f"[l{up}]",
            f'<body name="l{k}" pos="{xyz[0]}" quat="{quats[0]}"><joint name="j{k}" axis="{words(axis)}" '
            f'type="{"hinge" if kind == "revolute" else "slide"}" damping="0.{k}"/><inertial pos="{xyz[1]}" '
            f'quat="{quats[1]}" mass="{mass}" diaginertia="{words(moments)}"/>[l{k}]</body>[l{up}]',
        )
        joints.append(at := joints[up] * origin)
        own = at * draw()
        inside = own.inverse() * at * com
        inertial = tags(
            pose=f"{words(inside.translation)} {words(rpy_of(inside))}",
            mass=mass,
            inertia=tags(ixx=0.02, iyy=0.03, izz=0.04),
        )
        parts.append(f'<link name="l{k}">{pose(own, "__model__")}{tags(inertial=inertial)}</link>')
        placed[f"l{k}"] = own
        parts.append(f'<frame name="f{k}" attached_to="l{k}">{pose(at, f"l{k}")}</frame>')
        placed[f"f{k}"] = at
        ends, frame, sign = (
            [f"l{up}", rng.choice([f"l{k}", f"f{k}"])],
            rng.choice(["", *placed]),
            rng.choice([1, -1]),
        )
        direction = sign * placed.get(frame, at).rotation.T @ at.rotation @ axis
        stated = f'<xyz expressed_in="{frame}">{words(direction)}</xyz>' + tags(
            dynamics=tags(damping=f"0.{k}"), limit=tags(lower=-2, upper=2, effort=50, velocity=3)
        )
        parts.append(joint(f"j{k}", *ends[::sign], stated, kind, pose(at, ends[::sign][1])))
        placed[f"j{k}"] = at
    parts.append(joint("bolt", "world", "l0", "", "fixed"))
    mjcf = re.sub(r"\[l\d]", "", f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    return f'<robot name="r">{urdf}</robot>', mjcf, sdf(model(*rng.permutation(parts)))


def rpy_of(pose):
    return pin.rpy.matrixToRpy(pose.rotation)


@pytest.mark.parametrize("seed", range(6))
def test_the_same_robot_as_urdf_mjcf_and_sdf(seed):
    rng = np.random.default_rng(seed)
    texts = random_robot(rng)
    peer, simulator = pin.buildModelFromXML(texts[0]), mujoco.MjModel.from_xml_string(texts[1])
    names, (q, v, a) = list(peer.names)[1:], rng.normal(size=(3, 5))
    expected = pin.rnea(peer, data := peer.createData(), q, v, a) + peer.damping * v
    state, order = mujoco.MjData(simulator), [simulator.joint(x).id for x in names]
    state.qpos[order], state.qvel[order], state.qacc[order] = q, v, a
    mujoco.mj_inverse(simulator, state)
    assert state.qfrc_inverse[order] == pytest.approx(expected, abs=1e-10)
    robots = [tq.load(text, joints=names) for text in texts]
    for robot in robots:
        assert robot.inverse_dynamics(q, v, a, friction=True) == pytest.approx(expected, abs=1e-10)
    pin.framesForwardKinematics(peer, data, q)
    assert robots[2].pose(np.zeros(5), "j5") == pytest.approx(robots[2].pose(np.zeros(5), "f5"), abs=1e-12)
    assert robots[2].pose(q, "f5") == pytest.approx(data.oMf[peer.getFrameId("l5")].homogeneous, abs=1e-12)
    limits = {
        (x.lower, x.upper, x.effort_limit, x.velocity_limit) for x in read_model(texts[2]).moving_joints
    }
    assert limits == {(-2, 2, 50, 3)}


@pytest.mark.parametrize(
    ("version", "axis", "torque"),
    [
        ("1.4", Y, HOLD),
        ("1.5", Y, 0),
        ("1.6", Y + tags(use_parent_model_frame=1), HOLD),
        ("1.6", "<xyz>0 0 -1</xyz>" + tags(use_parent_model_frame="false"), HOLD),
        ("1.7", '<xyz expressed_in="__model__">0 3 0</xyz>', HOLD),
        ("1.10", "", -HOLD),
    ],
)
def test_the_frame_of_an_axis_in_each_version(version, axis, torque):
    parts = link("arm", f"0 0 0 {math.pi / 2} 0 0"), joint("arm", "world", "arm", axis)
    text = sdf(model(*parts), version=version)
    assert tq.load(text).gravity_torque([0]) == pytest.approx([torque], abs=1e-12)


def test_a_free_model_stands_at_its_pose_or_floats_by_its_base():
    text = sdf(model(tags(pose=f"1 2 3 {math.pi} 0 0"), link("arm"), link("base"), joint("j", "base", "arm")))
    assert tq.load(text).gravity_torque([0]) == pytest.approx([-HOLD])
    free, q = tq.load(text, floating=True), [0, 0, 5, 0, 0, 0, 1, 0]
    assert free.floating and free.pose(q, "base")[:3, 3] == pytest.approx([0, 0, 5])
    assert free.gravity_torque(q)[[2, 6]] == pytest.approx([4 * 9.81, HOLD])


def test_of_several_parents_the_canonical_link_is_the_base():
    text = sdf(model(link("a"), link("b"), link("c"), joint("ja", "a", "c"), joint("jb", "b", "c")))
    assert read_model(text).links[1].name == "a"
    assert read_model(edited(text, 'name="m"', 'name="m" canonical_link="c"')).links[1].name == "c"
    assert (
        read_model(edited(text, '"b">', '"b"><must_be_base_link>1</must_be_base_link>')).links[1].name == "b"
    )


def test_the_defaults_of_mass_and_inertia():
    text = sdf(model('<link name="arm"/>', joint("j", "world", "arm", kind="prismatic", axis="")))
    assert read_model(text).links[1].inertia.parameters().tolist() == [1, 0, 0, 0, 1, 0, 1, 0, 0, 1]
    assert_doubts(text, ("assumed", "'arm'"), ("placeholder-inertia",))


def collision(shape, xml="", **sizes):
    return f'<collision name="c">{xml}<geometry><{shape}>{tags(**sizes)}</{shape}></geometry></collision>'


def automatic(*collisions, xml=""):
    parts = f'<link name="a"><inertial auto="true">{xml}</inertial>{"".join(collisions)}</link>'
    return sdf(model(parts, joint("j", "world", "a")))


@pytest.mark.parametrize(
    ("shape", "sizes", "halves"),
    [
        ("box", {"size": "0.2 0.4 0.6"}, "0.1 0.2 0.3"),
        ("sphere", {"radius": 0.1}, "0.1"),
        ("cylinder", {"radius": 0.1, "length": 0.6}, "0.1 0.3"),
        ("capsule", {"radius": 0.1, "length": 0.6}, "0.1 0.3"),
        ("ellipsoid", {"radii": "0.1 0.2 0.3"}, "0.1 0.2 0.3"),
    ],
)
def test_automatic_inertias_are_mujocos(shape, sizes, halves):
    first = collision(shape, '<pose degrees="1">0.3 0 0.1 30 0 0</pose>' + tags(density=700), **sizes)
    geoms = f'<geom type="{shape}" size="{halves}" pos="0.3 0 0.1" euler="30 0 0" density="700"/>'
    geoms += '<geom size="0.05" density="2000"/>'
    peer = (
        read_model(f"<mujoco><worldbody><body><joint/>{geoms}</body></worldbody></mujoco>").links[1].inertia
    )
    for xml, scale in (("", 1), (tags(mass=3), 3 / peer.mass)):
        text = automatic(first, collision("sphere", radius=0.05), xml=xml + tags(density=2000))
        assert read_model(text).links[1].inertia.parameters() == pytest.approx(
            scale * peer.parameters(), abs=1e-6
        )


def test_a_cone_of_water():
    body = read_model(automatic(collision("cone", radius=0.1, length=0.4))).links[1].inertia
    mass = 1000 * math.pi * 0.1**2 * 0.4 / 3
    across = mass * (3 * 0.1**2 / 20 + 3 * 0.4**2 / 80)
    assert (body.mass, *body.com) == pytest.approx((mass, 0, 0, -0.1))
    assert np.diag(body.about_com) == pytest.approx([across, across, 0.3 * mass * 0.1**2])


def test_friction_springs_and_rotors_count_by_default():
    dynamics = tags(dynamics=tags(damping=0.5, friction=0.2, spring_stiffness=30, spring_reference=0.1))
    text = arm(
        Y + dynamics,
        xml="<drake:rotor_inertia>1e-4</drake:rotor_inertia><drake:gear_ratio>50</drake:gear_ratio>",
    )
    rigid = HOLD * math.cos(0.3) + (0.02 + 2 * 0.4**2 + 0.25) * 3 + 0.5 * 2 + 0.2
    assert tq.load(text).inverse_dynamics([0.3], [2], [3]) == pytest.approx([rigid + 30 * 0.2])
    assert tq.load(text, springs=False).inverse_dynamics([0.3], [2], [3]) == pytest.approx([rigid])


@pytest.mark.parametrize(
    ("kind", "limit", "expected"),
    [
        (
            "revolute",
            tags(lower=-1e16, upper=1e16, effort=-1, velocity=-1),
            ("continuous", None, None, None, None),
        ),
        ("revolute", tags(lower="-inf", upper=1, effort="inf", velocity=2), ("revolute", None, 1, None, 2)),
        ("continuous", tags(lower=0, upper=0, effort=5), ("continuous", None, None, 5, None)),
        ("Prismatic", tags(lower=0, upper=0.2, effort=0), ("prismatic", 0, 0.2, None, None)),
    ],
)
def test_limits(kind, limit, expected):
    (x,) = read_model(arm(Y + tags(limit=limit), kind)).moving_joints
    assert (x.kind, x.lower, x.upper, x.effort_limit, x.velocity_limit) == expected


def test_a_range_of_zero_is_a_fixed_joint():
    text = arm(beside=link("tool") + joint("k", "arm", "tool", Y + LOCKED))
    assert tq.load(text).gravity_torque([0]) == pytest.approx([2 * HOLD])
    assert_doubts(edited(text, "</upper>", "</upper><effort>9</effort>"), ("assumed", "'k'"))


@pytest.mark.parametrize(
    ("xml", "lead"),
    [(tags(screw_thread_pitch=0.01), 0.01), (tags(thread_pitch=100), -math.tau / 100), ("", 1)],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_screw(xml, lead, sign):
    text = sdf(
        model(
            link("nut"), joint("j", *["world", "nut"][::sign], "", "screw", xml + '<pose relative_to="nut"/>')
        )
    )
    assert tq.load(text).gravity_torque([0.3]) == pytest.approx([sign * 2 * 9.81 * lead / math.tau])


@pytest.mark.parametrize(("kind", "is_reversed"), [("universal", False), ("revolute2", True)])
def test_two_axes(kind, is_reversed):
    ends = ["world", "arm"][:: -1 if is_reversed else 1]
    second = tags(axis2="<xyz>1 0 0</xyz>" + tags(limit=tags(effort=7)))
    text = sdf(model(link("arm"), joint("j", *ends, Y, kind, second + '<pose relative_to="arm"/>')))
    turn = Rotation.from_euler("YX", [0.3, 0.7]).as_matrix()
    pose = tq.load(text, joints=["j_1", "j_2"]).pose([0.3, 0.7], "arm")
    assert pose[:3, :3] == pytest.approx(turn.T if is_reversed else turn)
    assert read_model(text).joint_named["j_2"].effort_limit == 7


def test_a_ball_turns_in_its_own_frame():
    robot = tq.load(arm("", "ball", '<pose degrees="true">0.1 0 0 90 0 0</pose>'))
    assert robot.gravity_torque([0, 0, 0, 1]) == pytest.approx([0, 0, 2 * 9.81 * 0.3], abs=1e-12)


@pytest.mark.parametrize(
    ("axis", "xml"),
    [
        (f'<mimic joint="j">{tags(multiplier=-2, offset=0.1, reference=0.2)}</mimic>', ""),
        ("", '<drake:mimic joint="j" multiplier="-2" offset="0.5"/>'),
    ],
)
def test_a_mimic(axis, xml):
    text = arm(beside=link("b") + joint("k", "world", "b", Y + axis, xml=xml))
    expected = HOLD * (math.cos(0.4) - 2 * math.cos(-2 * (0.4 - 0.2) + 0.1))
    assert tq.load(text).gravity_torque([0.4]) == pytest.approx([expected])
    assert tq.load(text, mimic=False).nv == 2 and tq.load(text, loops=False).nv == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_gearbox(sign):
    gear = tags(axis2=Y, gearbox_ratio=3, gearbox_reference_body="base")
    second = joint("k", "base", "b", f"<xyz>0 {sign} 0</xyz>")
    text = sdf(model(ARM, link("b"), second, joint("g", "arm", "b", Y, "gearbox", gear)))
    robot = tq.load(edited(text, Y, Y + tags(limit=tags(effort=9))))
    assert robot.joint_names == ("j",) and tq.load(text, loops=False).nv == 2
    assert robot.passive_motion([0.2]).q == pytest.approx([-0.6 * sign])
    assert robot.gravity_torque([0.2]) == pytest.approx([HOLD * (math.cos(0.2) - 3 * math.cos(0.6))])


def drake(tag, **values):
    inside = "".join(f"<drake:{tag}_{key}>{x}</drake:{tag}_{key}>" for key, x in values.items())
    return f"<drake:{tag}>{inside}</drake:{tag}>"


def test_drakes_spring_between_links():
    ends = {"body_A": "world", "p_AP": "1 0 2", "body_B": "arm", "p_BQ": "1 0 0"}
    text = arm(beside=drake("linear_spring_damper", **ends, free_length=0.5, stiffness=10, damping=0))
    assert tq.load(text).gravity_torque([0]) == pytest.approx([HOLD + 10 * 1.5])


def test_drakes_planar_joint_brings_its_two_frames_together():
    ends = (
        "<drake:parent>world</drake:parent><drake:child>arm</drake:child><drake:damping>1 1 1</drake:damping>"
    )
    robot = tq.load(
        sdf(model(link("arm", "5 5 5 1 1 1"), f'<drake:joint name="j" type="planar">{ends}</drake:joint>'))
    )
    assert robot.pose([1, 2, 0], "arm")[:3, 3] == pytest.approx([1, 2, 0])
    assert robot.inverse_dynamics([0, 0, 0], [3, 0, 0], [1, 0, 0]) == pytest.approx([3 + 2, 0, 0])


def parallelogram(closing, rocker=Y, beside=""):
    """Upright at q = 0. The crank and the rocker are 1 m long."""
    links = (
        link("crank", "", 3, "0 0 0.5"),
        link("coupler", "0 0 1 0 0 0", 5),
        link("rocker", "0.5 0 0 0 0 0", 1, "0 0 0.5"),
    )
    joints = (
        joint("j1", "world", "crank"),
        joint("j2", "crank", "coupler"),
        joint("j3", "world", "rocker", rocker),
    )
    return sdf(model(*links, *joints, closing, beside))


def pin_joint(axis=Y, kind="revolute"):
    return joint("pin", "rocker", "coupler", axis, kind, tags(pose="0.5 0 0 0 0 0"))


@pytest.mark.parametrize(
    ("closing", "more"),
    [
        (pin_joint(), 0),
        (pin_joint("", "ball"), 0),
        (drake("ball_constraint", body_A="rocker", p_AP="0 0 1", body_B="coupler", p_BQ="0.5 0 0"), 0),
        (pin_joint(Y + tags(dynamics=tags(damping=0.5, spring_stiffness=10))), 0.5 * 2 + 10 * 0.4),
    ],
    ids=["hinge", "ball", "drake", "sprung"],
)
def test_a_loop(closing, more):
    robot = tq.load(parallelogram(closing))
    assert robot.nv == 1 and tq.load(parallelogram(closing), loops=False).joint_names == ("j1", "j2", "j3")
    sign = -1 if robot.joint_names == ("pin",) else 1
    torque = -9.81 * math.sin(0.4) * 7 + (0.02 * 2 + 4 * 0.25 + 5) * 3 + more
    state = sign * np.array([[0.4], [2], [3]])
    assert robot.inverse_dynamics(*state) == pytest.approx([sign * torque])
    assert robot.forward_dynamics(*state[:2], [sign * torque]) == pytest.approx(state[2])


def test_a_rod_between_two_balls_only_spins():
    rod = edited(link("coupler", "0 0 1 0 0 0", 5, "0.25 0 0"), "0.025", "0.02")
    text = edited(parallelogram(pin_joint("", "ball")), link("coupler", "0 0 1 0 0 0", 5), rod)
    robot = tq.load(
        edited(text, joint("j2", "crank", "coupler"), joint("j2", "crank", "coupler", "", "ball"))
    )
    assert robot.gravity_torque([0.4]) == pytest.approx([-9.81 * math.sin(0.4) * 7])


def test_the_motor_of_a_loop():
    rated = Y + tags(limit=tags(effort=40))
    controller = '<plugin filename="gz-sim-joint-controller-system"><joint_name>j2</joint_name></plugin>'
    for text, motor in (
        (parallelogram(pin_joint(), rated), "j3"),
        (parallelogram(pin_joint(rated)), "pin"),
        (parallelogram(pin_joint(), rated, controller), "j2"),
    ):
        assert read_model(text).closure.actuated == (motor,)


def test_a_slider_may_close_a_loop():
    """A crank of 0.3 m stands upright, and a rod of 0.5 m leads to a piston that slides along gravity."""
    links = (
        link("crank", com="0 0 0"),
        link("rod", "0 0 0.3 0 0 0", com="0 0 0"),
        link("piston", "0.4 0 0 0 0 0", 2),
    )
    joints = joint("j", "world", "crank"), joint("k", "crank", "rod"), joint("l", "rod", "piston")
    slide = joint("slide", "world", "piston", "<xyz>1 0 0</xyz>", "prismatic")
    robot = tq.load(sdf(model(*links, *joints, slide)), gravity=[-10, 0, 0])
    assert robot.gravity_torque([0]) == pytest.approx([(2 + 2) * 10 * 0.3])


@pytest.fixture
def gripper(tmp_path):
    """A folder as Gazebo has them. The finger's 2 kg are 0.5 m along x from `mount`, and the palm's 1 m behind."""
    parts = (
        '<frame name="mount"><pose>-0.1 0 0 0 0 0</pose></frame>',
        link("palm", com="-1.1 0 0"),
        link("finger"),
    )
    text = sdf(model(tags(pose="9 9 9 1 1 1"), *parts, joint("grip", "palm", "finger"), name="gripper"))
    saved(tmp_path / "models/gripper/new.sdf", text)
    listing = '<model><sdf version="1.9">old.sdf</sdf><sdf version="1.11">new.sdf</sdf></model>'
    return saved(tmp_path / "models/gripper/model.config", listing).parent


def wrist(uri, xml="", merge=False, scope="gripper::"):
    placed = tags(placement_frame="mount") + '<pose relative_to="arm">1 0 0 0 0 0</pose>' + xml
    return include(uri, placed, merge) + joint(f"bolt{len(scope)}", "arm", f"{scope}mount", "", "fixed")


@pytest.mark.parametrize(
    "xml",
    [
        wrist("model://gripper"),
        wrist("package://gripper/new.sdf"),
        wrist("models/gripper"),
        wrist("file://models/gripper/new.sdf", tags(name="hand"), scope="hand::"),
        wrist("https://example.org/1.0/someone/models/gripper/2"),
        wrist("model://gripper", merge=True, scope=""),
    ],
)
def test_an_included_model(xml, gripper, tmp_path):
    robot = tq.load(saved(tmp_path / "a.sdf", arm(beside=xml)))
    assert robot.joint_names == ("j", "grip")
    assert robot.gravity_torque([0, 0]) == pytest.approx([HOLD - 2 * 9.81 * 1.5, HOLD])


def test_names_that_clash_keep_their_scope(gripper, tmp_path):
    two = wrist("model://gripper") + wrist("model://gripper", tags(name="left"), scope="left::")
    names = tq.load(saved(tmp_path / "a.sdf", arm(beside=two))).joint_names
    assert names == ("j", "gripper::grip", "left::grip")


def test_where_models_are_found(gripper, tmp_path, monkeypatch):
    path = saved(tmp_path / "a.sdf", arm(beside=wrist("model://gripper")))
    folder = gripper.parent.rename(tmp_path / "elsewhere")
    assert_refused(path, "missing-package", "model://gripper", "packages")
    assert tq.load(path, packages={"gripper": folder / "gripper"}).nv == 2
    monkeypatch.setenv("GZ_SIM_RESOURCE_PATH", str(folder))
    assert tq.load(path).nv == 2
    saved(broken := folder / "gripper/new.sdf", edited(broken.read_text(), "<mass>2", "<mass>2,5"))
    assert_refused(path, "bad-number", "gripper/new.sdf", "2,5")


@pytest.mark.parametrize("copies", [1, 2])
def test_includes_without_end_are_refused(copies, tmp_path):
    for k in range(30):
        nested = (
            include(f"{(k + 1) % 30 if copies == 1 else k + 1}.sdf", tags(name=x)) for x in "ab"[:copies]
        )
        saved(tmp_path / f"{k}.sdf", sdf(model(*nested)))
    saved(tmp_path / "30.sdf", sdf(model(link("a", xml="<visual/>" * 1000))))
    assert_refused(tmp_path / "0.sdf", "too-large")


SCENERY = (
    include("model://sun") + model(tags(static=1), link("top"), name="table") + model(link("box"), name="box")
)


@pytest.mark.parametrize(
    ("xml", "gravity"),
    [("", 9.8), (tags(gravity="0 0 -1.6"), 1.6), (tags(physics=tags(gravity="0 0 -3.7")), 3.7)],
)
def test_a_world(xml, gravity):
    robot = tq.load(world(xml, SCENERY, model(ARM)))
    assert (robot.name, robot.joint_names) == ("m", ("j",))
    assert robot.gravity_torque([0]) == pytest.approx([-0.8 * gravity])


def test_a_world_with_several_robots():
    hung = model(tags(pose=f"0 0 2 {math.pi} 0 0"), ARM, name="b") + joint("bolt", "table", "b", "", "fixed")
    text = world(SCENERY, model(ARM, name="a"), hung)
    assert tq.load(text, joints=["a::j", "b::j"]).gravity_torque([0, 0]) == pytest.approx([-7.84, 7.84])
    assert_doubts(world(include("model://shelf"), model(ARM)), ("missing-package", "shelf"))


def test_what_a_detachable_joint_holds_counts():
    held = tags(parent_link="arm", child_model="box", child_link="box")
    plugin = f'<plugin filename="gz-sim-detachable-joint-system">{held}</plugin>'
    assert tq.load(world(SCENERY, model(ARM, plugin))).gravity_torque([0]) == pytest.approx([-2 * 7.84])


def test_xacro_and_an_extending_file(tmp_path):
    head = '<sdf xmlns:xacro="http://www.ros.org/wiki/xacro" version="1.11"><xacro:arg name="m" default="1"/>'
    text = edited(edited(arm(), '<sdf version="1.11">', head), "<mass>2", "<mass>${2 * $(arg m)}")
    saved(tmp_path / "a.sdf.xacro", text)
    heir = saved(
        tmp_path / "a.toml", 'format = 1\nextends = "a.sdf.xacro"\narguments.m = 3\njoints.j.viscous = 1'
    )
    assert tq.load(heir).inverse_dynamics([0], [2], [0]) == pytest.approx([3 * HOLD + 2])
    assert_refused(saved(tmp_path / "a.sdf", text), "unexpanded-xacro")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (arm(beside='<plugin filename="gz-sim-lift-drag-system"/>'), "lift-drag"),
        (world('<plugin filename="gz-sim-buoyancy-system"/>', model(ARM)), "buoyancy"),
        (edited(arm(), "</link>", tags(velocity_decay=tags(linear=0.1)) + "</link>"), "velocity_decay"),
        (edited(arm(), "</mass>", "</mass>" + tags(fluid_added_mass=tags(xx=1))), "fluid_added_mass"),
        (arm(beside="<drake:linear_bushing_rpy/>"), "bushing"),
        (arm(xml=tags(dynamics=tags(damping=3))), "damping"),
        (arm(Y + tags(dynamics=tags(stiffness=3))), "stiffness"),
        (arm(Y + tags(limit=tags(effort="2,5"))), "2,5"),
        (arm(Y + tags(limit=tags(lower=-1, upper=1)), "ball"), "'j'"),
        (arm(beside=link("forgotten")), "forgotten"),
        (automatic(collision("box"), collision("mesh", uri="a.stl")), "mesh"),
    ],
    ids=lambda x: x[:20],
)
def test_what_cannot_be_applied_is_refused(text, named, tmp_path):
    assert_refused(saved(tmp_path / "a.sdf", text), "left-out", named, "line ")
    assert named in read_model(text, strict=False).left_out[0]


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        (' version="1.11"', "", "missing-key", "version"),
        ('"1.11"', '"1.0"', "not-a-robot", "gz sdf"),
        ('"revolute"', '"hinge"', "unknown-name", "hinge"),
        ("<child>arm", "<child>arn", "unknown-name", "'arm'"),
        ("<child>arm</child>", '<child link="arm"/>', "missing-key", "<child>"),
        ("<parent>world", "<parent>arm", "not-a-tree", "'j'"),
        ("<pose>", '<pose relative_to="j">', "not-a-tree", "relative_to"),
        ("<pose>", '<pose frame="j">', "ambiguous", "relative_to"),
        ("<pose>", "<pose>0 0 1", "bad-number", "6"),
        ("<pose>", '<pose rotation_format="quat_wxyz">', "unknown-name", "quat_wxyz"),
        ("<pose>", '<pose rotation_format="quat_xyzw">0 0 0 0 0 0 0', "bad-number", "quaternion"),
        ("<mass>2", "<mass>nan", "bad-number", "mass"),
        ("<mass>2", "<mass>-2", "out-of-range", "mass"),
        ("0 1 0", "0 0 0", "zero-axis", "line 2"),
        ("<link", '<link name="arm"/><link', "duplicate-name", "'arm'"),
        ("<link", "<static>true</static><link", "nothing-moves", "static"),
        ("<inertial>", '<inertial auto="true">', "missing-key", "collision"),
        (
            "</model>",
            model(tags(static=1), link("s"), name="n") + joint("k", "arm", "n::s") + "</model>",
            "conflict",
            "'k'",
        ),
    ],
    ids=lambda x: x[:20],
)
def test_a_broken_file(old, new, code, named, tmp_path):
    assert_refused(saved(tmp_path / "a.sdf", edited(arm(), old, new)), code, named)


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        ("<axis>", '<origin xyz="0 0 1"/><axis>', "ignored", "origin"),
        ("<axis>", '<axis xyz="1 0 0">', "ignored", "xyz"),
        ("<pose>", '<pose degree="true">', "ignored", "degree"),
        ("<axis>", "<axis>" + tags(use_parent_model_frame=1), "ignored", "expressed_in"),
        ("<pose>", "<pose/><pose>", "ignored", "second"),
        ("<pose>", "<pose>0 0 0 90 0 0", "likely-degrees", "pose"),
    ],
)
def test_doubts(old, new, code, named):
    assert_doubts(edited(arm(), old, new), (code, named))
