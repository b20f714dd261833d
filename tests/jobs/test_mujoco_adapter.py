"""The adapter, against MuJoCo's own dynamics."""

import pickle

import mujoco
import numpy as np
import pytest
from support.diagnostics import refused
from support.robot_files import edited, saved

import torqline as tq
from torqline._formats.robots.toml_writer import write_model
from torqline._robot.robot import model_of

ARMS = """<body name="trunk" pos="0 0 1" euler=".1 .2 .3"><freejoint/><geom size=".1" pos=".02 0 0"/><site name="fan"/>
<body name="upper" pos=".2 0 0"><joint name="hip" axis="0 1 1" pos="0 .02 0" ref=".3" damping=".2" armature=".01"/>
  <geom size=".05" pos=".1 0 0"/>
  <body name="lower" pos=".2 0 0" euler=".4 0 0"><joint name="knee" type="slide" axis="1 0 0" stiffness="30"/>
    <geom size=".04" pos=".1 .03 0"/><site name="toe" pos=".2 0 0"/></body></body>
<body name="tail" pos="-.2 0 0" euler="0 .5 0"><joint name="wag" type="ball" pos=".01 0 0"/>
  <geom size=".04" pos="-.1 0 .02"/></body></body>"""
BOX = '<body name="box" pos="1 2 3"><freejoint/><geom type="box" size=".1 .2 .3"/></body>'
MOTORS = """<motor name="last" joint="knee" gear="-40"/><motor joint="wag" gear="0 2 1"/>
<general joint="hip" gear="6" gainprm="1.5"/><motor joint="wag" gear="3 0 0"/><motor joint="wag" gear="0 0 -4"/>"""
TENDONS = """<tendon><fixed name="sum"><joint joint="hip" coef="1"/><joint joint="knee" coef="2"/></fixed>
<fixed name="limited" actuatorfrcrange="-1 2"><joint joint="hip" coef="1"/><joint joint="knee" coef="-3"/></fixed>
<spatial name="rope"><site site="fan"/><site site="toe"/></spatial></tendon>"""


def scene(actuators=MOTORS, bodies=ARMS, more=TENDONS):
    head = '<mujoco><compiler angle="radian"/><option><flag contact="disable"/></option>'
    text = f"{head}<worldbody>{bodies}</worldbody>{more}<actuator>{actuators}</actuator></mujoco>"
    return mujoco.MjModel.from_xml_string(text)


@pytest.fixture(scope="module")
def robot():
    """In another order than the model's joints, as well as its motors."""
    return tq.load(scene(), joints=["wag", "knee", "hip"])


def random_data(model, seed):
    data, random = mujoco.MjData(model), np.random.default_rng(seed)
    mujoco.mj_integratePos(model, data.qpos, random.normal(size=model.nv), 1.0)
    data.qvel, data.qacc = random.normal(size=(2, model.nv))
    data.ctrl = 3 * random.normal(size=model.nu)
    return data


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "bodies", [ARMS, BOX + ARMS + BOX.replace("box", "other", 1)], ids=["alone", "scene"]
)
def test_inverse_and_forward_dynamics_are_mujocos(robot, bodies):
    model = scene(bodies=bodies)
    sim = tq.MuJoCoAdapter(robot, model)
    for seed in range(20):
        data = random_data(model, seed)
        (q, v), a = sim.state(data.qpos, data.qvel), sim.acceleration(data.qpos, data.qvel, data.qacc)
        mujoco.mj_inverse(model, data)
        tau = robot.inverse_dynamics(q, v, a)
        close(sim.forces(data.qpos, data.qfrc_inverse), tau)
        close(sim.mujoco_forces(q, tau)[sim.dof_ids], data.qfrc_inverse[sim.dof_ids])
        close(robot.pose(q, "toe")[:3, 3], data.site("toe").xpos)

        data.ctrl = sim.controls(tau)
        mujoco.mj_forward(model, data)
        tau[:6] = 0
        close(sim.torques(data.ctrl), tau)
        qacc = sim.mujoco_acceleration(q, v, robot.forward_dynamics(q, v, tau))
        close(qacc[sim.dof_ids], data.qacc[sim.dof_ids])

        qpos, qvel, expected = *sim.mujoco_state(q, v), model.qpos0.copy()
        expected[sim.qpos_ids] = data.qpos[sim.qpos_ids]
        close(qpos, expected)
        close(qvel[sim.dof_ids], data.qvel[sim.dof_ids])


def test_a_scenes_loose_objects_are_no_part_of_the_robot():
    model, alone = scene(bodies=BOX + ARMS), tq.load(scene())
    with pytest.warns(tq.TorqlineWarning, match="'box'.*loose object"):
        robot = tq.load(model)
    assert (robot.floating, robot.mass, robot.joint_names) == (True, alone.mass, alone.joint_names)
    data = random_data(model, 0)
    mujoco.mj_forward(model, data)
    q, _ = tq.MuJoCoAdapter(robot, model).state(data.qpos, data.qvel)
    close(robot.center_of_mass(q), data.body("trunk").subtree_com)


def test_a_free_body_that_is_driven_or_held_is_kept(tmp_path):
    both, welded = BOX + ARMS, '<equality><weld body1="box" body2="lower"/></equality>'
    with_site = edited(both, '<geom type="box"', '<site name="lug"/><geom type="box"')
    rope = '<tendon><spatial stiffness="5"><site site="lug"/><site site="toe"/></spatial></tendon>'
    assert tq.load(scene('<motor site="lug" gear="0 0 1 0 0 0"/>', with_site)).nv == 17
    assert tq.load(scene("", with_site, rope)).nv == 17
    assert tq.load(scene("", both, welded), loops=False).nv == 17
    assert tq.load(scene("", BOX + BOX.replace("box", "other", 1), "")).nv == 12
    saved(tmp_path / "scene.xml", f"<mujoco><worldbody>{both}</worldbody></mujoco>")
    for line in (
        'springs.rope = { frames = ["box", "toe"], stiffness = 5, rest = 1 }',
        'joint_order = ["joint1", "hip", "knee", "wag", "joint0"]',
    ):
        assert tq.load(saved(tmp_path / "scene.toml", f'format = 1\nextends = "scene.xml"\n{line}')).nv == 17


@pytest.mark.parametrize("joints", [["wag", "knee", "hip"], {"wag": None, "knee": None, "hip": None}])
def test_a_robot_picked_out_of_a_scene_still_floats(robot, joints):
    door = '<body name="door"><joint name="swing"/><geom size=".1"/></body>'
    picked, (q, v) = tq.load(scene(bodies=door + ARMS), joints=joints), robot.random_state(seed=0)
    assert picked.floating
    close(picked.inverse_dynamics(q, v, v), robot.inverse_dynamics(q, v, v))


def test_a_loose_object_that_is_named_is_kept():
    model = scene(bodies=BOX + ARMS)
    whole, data = tq.load(model, joints=["joint0", "hip", "knee", "wag"]), random_data(model, 0)
    sim = tq.MuJoCoAdapter(whole, model)
    mujoco.mj_inverse(model, data)
    motion = *sim.state(data.qpos, data.qvel), sim.acceleration(data.qpos, data.qvel, data.qacc)
    close(sim.mujoco_forces(motion[0], whole.inverse_dynamics(*motion)), data.qfrc_inverse)


def test_batches_compiled_functions_and_pickles(robot):
    model = scene()
    sim, rows = tq.MuJoCoAdapter(robot, model), [random_data(model, seed) for seed in range(9)]
    qpos, qvel = np.array([x.qpos for x in rows]), np.array([x.qvel for x in rows])

    def tick(qpos, qvel):
        q, v = sim.state(qpos, qvel)
        tau = sim.forces(qpos, qvel) + sim.acceleration(qpos, qvel, qvel)
        back = *sim.mujoco_state(q, v), sim.mujoco_acceleration(q, v, v), sim.mujoco_forces(q, tau)
        return sim.torques(sim.controls(tau[..., 6:])), *back

    compiled, singly = tq.compile(tick, qpos=model.nq, qvel=model.nv)(qpos, qvel), map(tick, qpos, qvel)
    for one, batch, each in zip(compiled, tick(qpos, qvel), zip(*singly, strict=True), strict=True):
        close(one, each)
        close(batch, each)
    close(pickle.loads(pickle.dumps(sim)).state(qpos, qvel)[1], sim.state(qpos, qvel)[1])


ACTUATORS = {
    "servos": """<position joint="hip" kp="50" kv="3" gear="2" ctrlrange="-2 2" forcerange="-90 70"/>
        <velocity joint="knee" kv="7" gear="-3"/>""",
    "a servo on a tendon": '<general tendon="sum" gainprm="2" biastype="affine" biasprm="1 -3 -2"/>',
    "a differential": '<motor tendon="limited" gear="2" forcerange="-.8 3"/><motor tendon="sum" gear="-1"/>',
    "a weak and a strong motor": """<motor joint="hip" gear="2" ctrlrange="-.1 .1"/>
        <motor joint="hip" gear="-9" ctrlrange="-1 1"/>""",
    "a limit on the joint": '<motor joint="hip" gear="30"/><motor tendon="sum"/>',
    "a thruster": '<motor site="fan" gear="0 0 2 0 0 .1" ctrlrange="0 3"/>',
    "a disabled group": '<damper joint="hip" kv="1" ctrlrange="0 1" group="2"/><motor joint="hip"/>',
}


@pytest.mark.parametrize("case", ACTUATORS)
def test_controls_and_torques_are_mujocos(robot, case):
    model = scene(ACTUATORS[case], edited(ARMS, "ref=", 'actuatorfrcrange="-60 80" ref='))
    model.opt.disableactuator = 1 << 2
    sim = tq.MuJoCoAdapter(robot, model)
    for seed in range(20):
        data = random_data(model, seed)
        mujoco.mj_forward(model, data)
        (q, v), tau = sim.state(data.qpos, data.qvel), sim.forces(data.qpos, data.qfrc_actuator)
        close(sim.torques(data.ctrl, q, v), tau)
        data.ctrl = sim.controls(tau, q, v)
        mujoco.mj_forward(model, data)
        close(sim.forces(data.qpos, data.qfrc_actuator), tau)


def test_a_tendons_limit_comes_before_those_of_its_actuators(robot):
    model = scene('<motor tendon="limited" forcerange="-.5 .5"/><motor tendon="limited"/>')
    sim = tq.MuJoCoAdapter(robot, model)
    for data in (random_data(model, seed) for seed in range(20)):
        mujoco.mj_forward(model, data)
        close(sim.torques(data.ctrl), sim.forces(data.qpos, data.qfrc_actuator))


@pytest.mark.parametrize(
    "actuator",
    [
        'motor tendon="rope"',
        'motor site="toe" gear="1 0 0"',
        'motor jointinparent="wag" gear="1 0 0"',
        'position joint="wag" gear="1 0 0"',
        'position joint="hip" timeconst=".1"',
        'intvelocity joint="hip" actrange="-1 1"',
        'damper joint="hip" kv="1" ctrlrange="0 1"',
        'pid joint="hip" kp="1"',
        'motor joint="knee" ctrlrange="0 1"',
    ],
)
def test_an_actuator_that_cannot_be_inverted_is_refused_but_states_convert(robot, actuator):
    model = scene(f'<motor joint="knee"/><{actuator} name="odd"/>')
    sim = tq.MuJoCoAdapter(robot, model)
    q, v = sim.state(model.qpos0, np.zeros(model.nv))
    with refused("unsupported-actuator", "'odd'", "mujoco_forces"):
        sim.controls(v, q, v)


def test_what_would_give_other_torques_is_refused(robot):
    tau = np.zeros(robot.nv)
    for code, name, model in (
        ("needs-state", "controls(tau, q, v)", scene(ACTUATORS["servos"])),
        ("no-actuators", "qfrc_applied", scene("")),
        ("gravity-compensated", "'tail'", scene(bodies=edited(ARMS, '"tail"', '"tail" gravcomp="1"'))),
    ):
        with refused(code, name):
            tq.MuJoCoAdapter(robot, model).controls(tau)
    sim = tq.MuJoCoAdapter(robot, scene())
    with refused("bad-shape", "qvel"):
        sim.state(np.ones(robot.nq), np.ones(3))
    with refused("bad-shape", "tau"):
        sim.controls(np.ones(3))
    with refused("zero-quaternion"):
        sim.state(np.zeros(robot.nq), tau)
    with refused("bad-input", "MjSpec", "compile"):
        tq.MuJoCoAdapter(robot, mujoco.MjSpec())


@pytest.mark.parametrize(
    ("old", "new", "code", "name"),
    [
        ('axis="0 1 1"', 'axis="0 -1 -1"', "other-robot", "'hip'"),
        ('ref=".3"', "", "other-robot", "'knee'"),
        ('euler="0 .5 0"', "", "other-robot", "'wag'"),
        ('type="slide"', "", "other-robot", "'knee'"),
        ("<freejoint/>", "", "other-robot", "floats"),
        ('<joint name="knee"', '<joint name="twist"/><joint name="knee"', "other-robot", "'twist'"),
        ('"wag"', '"rear/wag"', "unknown-name", "prefix='rear/'"),
    ],
)
def test_a_model_of_another_robot_is_refused(robot, old, new, code, name):
    with refused(code, name):
        tq.MuJoCoAdapter(robot, scene("", edited(ARMS, old, new), ""))


def test_a_fixed_robot_on_another_mount():
    fixed = edited(ARMS, "<freejoint/>", "")
    arm, raised = tq.load(scene(bodies=fixed)), scene(bodies=edited(fixed, "0 0 1", "0 0 2"))
    with refused("other-robot", "floating=True"):
        tq.MuJoCoAdapter(arm, scene(), check=False)
    with refused("other-robot", "check=False"):
        tq.MuJoCoAdapter(arm, raised)
    assert tq.MuJoCoAdapter(arm, raised, check=False).controls([9, 80, 0, 0, 0]) == pytest.approx(
        [-2, 0, 1, 0, 0]
    )


def test_two_copies_with_prefixes_and_a_locked_joint():
    text = f'<mujoco><compiler angle="radian"/><worldbody>{ARMS}</worldbody><actuator>{MOTORS}</actuator></mujoco>'
    world = mujoco.MjSpec()
    for prefix in ("a/", "b/"):
        world.attach(mujoco.MjSpec.from_string(text), prefix=prefix, frame=world.worldbody.add_frame())
    model, locked = world.compile(), tq.load(text, joints={"knee": 0.1})
    sim, data = tq.MuJoCoAdapter(locked, model, prefix="b/"), mujoco.MjData(model)
    q, v = locked.random_state(seed=0)
    data.qpos, data.qvel = sim.mujoco_state(q, v)
    mujoco.mj_kinematics(model, data)
    close(locked.pose(q, "toe")[:3, 3], data.site("b/toe").xpos)
    assert sim.ctrl_ids.tolist() == [6, 7, 8, 9]


def test_a_urdf_with_a_mimic_joint_beside_its_mjcf(tmp_path):
    inertial = """<inertial><origin xyz=".2 0 0"/><mass value="1"/>
    <inertia ixx=".1" iyy=".1" izz=".1" ixy="0" ixz="0" iyz="0"/></inertial>"""
    urdf = f"""<robot name="finger"><link name="palm"/><link name="a">{inertial}</link><link name="b">{inertial}</link>
    <joint name="j1" type="continuous"><parent link="palm"/><child link="a"/><axis xyz="0 1 0"/></joint>
    <joint name="j2" type="continuous"><parent link="a"/><child link="b"/><axis xyz="0 1 0"/><origin xyz=".4 0 0"/>
    <mimic joint="j1" multiplier="-2" offset=".1"/></joint></robot>"""
    finger, model = tq.load(urdf), mujoco.MjModel.from_xml_path(str(saved(tmp_path / "finger.urdf", urdf)))
    assert_constrained_dynamics(finger, model)
    close(tq.MuJoCoAdapter(finger, model).mujoco_state([0.5], [1.0]), [[0.5, -0.9], [1, -2]])
    free = urdf.replace(
        "</robot>",
        f"""<link name="c">{inertial}</link>
    <joint name="j3" type="continuous"><parent link="palm"/><child link="c"/></joint></robot>""",
    )
    model = mujoco.MjModel.from_xml_path(str(saved(tmp_path / "hand.urdf", free)))
    for joints, held in (({"j1": 0.5}, [0.5, -0.9]), (["j3"], [0, 0.1])):
        write_model(model_of(hand := tq.load(free, joints=joints)), tmp_path / "hand.toml")
        for same in (hand, tq.load(tmp_path / "hand.toml")):
            close(tq.MuJoCoAdapter(same, model).mujoco_state([0.2], [0.0])[0], [*held, 0.2])


def assert_constrained_dynamics(robot, model):
    """The passive joints keep MuJoCo's equalities, whose forces then do no work."""
    sim, data = tq.MuJoCoAdapter(robot, model), mujoco.MjData(model)
    for q, v in zip(*robot.random_state(5, seed=0), strict=True):
        (data.qpos, data.qvel), data.qacc = sim.mujoco_state(q, v), sim.mujoco_acceleration(q, v, -3 * v)
        mujoco.mj_inverse(model, data)
        equalities = data.efc_type == mujoco.mjtConstraint.mjCNSTR_EQUALITY
        close([data.efc_pos[equalities], data.efc_vel[equalities]], 0)
        close(sim.forces(data.qpos, data.qfrc_inverse), robot.inverse_dynamics(q, v, -3 * v))
        close(np.r_[sim.state(data.qpos, data.qvel)], np.r_[q, v])
        close(sim.acceleration(data.qpos, data.qvel, data.qacc), -3 * v)
        close(sim.forces(data.qpos, sim.mujoco_forces(q, v)), v)


@pytest.mark.parametrize("name", ["four_bar.xml", "pushrod.xml", "quadratic_coupling.xml"])
def test_closed_chains(cases, name):
    model = mujoco.MjModel.from_xml_path(str(cases / "faults" / name))
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONTACT
    assert_constrained_dynamics(tq.load(model), model)


def test_a_floating_gripper_whose_tendon_pulls_two_coupled_fingers():
    coupling = '<equality><joint joint1="knee" joint2="hip" polycoef=".1 .5"/></equality>'
    model = scene(ACTUATORS["a servo on a tendon"], more=TENDONS + coupling)
    gripper, data = tq.load(model), mujoco.MjData(model)
    assert_constrained_dynamics(gripper, model)
    sim, (q, v) = tq.MuJoCoAdapter(gripper, model), gripper.random_state(seed=1)
    tau = 5 * np.eye(gripper.nv)[gripper.joints["hip"].v.start]
    (data.qpos, data.qvel), data.ctrl = sim.mujoco_state(q, v), sim.controls(tau, q, v)
    mujoco.mj_forward(model, data)
    close(data.actuator_force, [2.5])  # the tendon moves by 1 + 2 · 0.5 for each unit of the hip
