"""`torques`, `plan`, `size`, `fastest` and the viewer read one table of limits, so they give one motion one verdict."""

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import warned
from support.robot_files import saved

import torqline as tq
from torqline._formats.logs.stream import open_log
from torqline._jobs.viewing.usage import usages
from torqline._limits import table

pytestmark = pytest.mark.filterwarnings(
    "ignore:the largest payload", "ignore:no limit of", "ignore:.*(reaches|beyond)"
)
JOBS = tq.torques, tq.plan, tq.size

# For a limit's key: its name as a check, and about what the random motions ask of it.
JOINT = {
    "effort_limit": ("joint_torque", 30),
    "velocity_limit": ("joint_speed", 2),
    "acceleration_limit": ("joint_acceleration", 5),
    "deceleration_limit": ("joint_deceleration", 5),
    "jerk_limit": ("joint_jerk", 50),
    "upper": ("joint_travel", 0.9),
}
DRIVE = {
    "motor.peak_torque": ("motor_peak_torque", 0.7),
    "motor.max_speed": ("motor_speed", 100),
    "motor.voltage": ("voltage", 14),
    "gear.peak_torque": ("gear_peak_torque", 30),
    "gear.max_speed": ("gear_speed", 100),
    "gear.tilting_moment": ("gear_tilting_moment", 8),
}


def arm(tmp_path, text):
    return tq.load(saved(tmp_path / "arm.toml", f'format = 1\nextends = "two-link"\n{text}'))


def random_case(tmp_path, seed):
    rng, text = np.random.default_rng(seed), "gravity = [0, -9, -3]\n"

    def some(limits):
        chosen = [(key, size) for key, (_, size) in limits.items() if rng.random() < 0.4]
        return "".join(f"{key} = {size * np.exp(rng.normal(0.4, 0.5))}\n" for key, size in chosen)

    for joint in ("joint1", "joint2"):
        text += f'[joints.{joint}]\ntype = "revolute"\nlower = -3\nviscous = 0.5\n'
        own = some(JOINT)
        text += own + "upper = 3\n" * ("upper" not in own)
        text += f"[drives.{joint}]\nratio = 50\ngear.efficiency = 0.8\nmotor.rotor_inertia = 1e-4\n"
        text += f"motor.torque_constant = 0.1\nmotor.resistance = 0.5\n{some(DRIVE)}"
    motion = tq.motions.waypoints(rng.uniform(-1, 1, (3, 2)), rng.uniform(1, 2, 2), pauses=0.1, rate=200)
    return arm(tmp_path, text), motion


def by_name(checks):
    return {(x.part, x.name): x.usage for x in checks if x.usage is not None}


def test_on_random_robots_and_motions(tmp_path):
    verdicts, failed = [], set()
    for seed in range(60):
        robot, motion = random_case(tmp_path, seed)
        results = [job(robot, motion) for job in JOBS]
        results.append(tq.torques(robot, open_log(motion, robot, chunk_rows=37)))
        expected = by_name(results[0].checks)
        for result in results[1:]:
            assert result.verdict == results[0].verdict, seed
            assert by_name(result.checks) == pytest.approx(expected, rel=1e-9), seed

        def worst(*words, expected=expected):
            return max((x for (_, name), x in expected.items() if name.endswith(words)), default=0.0)

        shown = usages(robot, motion, results[0].tau)
        assert np.nan_to_num(shown["Torque"].shares).max() == pytest.approx(worst("torque")), seed
        assert np.nan_to_num(shown["Speed"].shares).max() == pytest.approx(worst("speed")), seed
        nearest = max((x.usage for x in tq.motions.nearest_limits(robot, motion)), default=0.0)
        assert nearest == pytest.approx(worst("torque", "speed", "tion", "voltage", "moment")), seed
        verdicts.append(results[0].verdict)
        failed |= {x.name for x in results[0].checks if x.verdict == "fail"}
    assert min(verdicts.count("pass"), verdicts.count("fail")) >= 10
    assert failed == {name for name, _ in (JOINT | DRIVE).values()}


def test_every_job_passes_what_fastest_makes(tmp_path):
    made = 0
    for seed in range(16):
        robot, motion = random_case(tmp_path, seed)
        given = tq.torques(robot, motion)
        if given.verdict == "pass" and any(x.name.endswith(("torque", "acceleration")) for x in given.checks):
            quick = tq.motions.fastest(robot, motion)
            assert [job(robot, quick).verdict for job in JOBS] == ["pass"] * 3, seed
            made += 1
    assert made >= 3


def test_speeding_up_is_not_held_to_the_limit_for_slowing_down(tmp_path):
    robot = arm(tmp_path, "[joints.joint1]\nacceleration_limit = 20\ndeceleration_limit = 2")
    t = np.linspace(0, 0.4, 201)
    motion = tq.Trajectory(t, *(np.outer(x, [1, 0]) for x in (5 * t**2, 10 * t, 10 + 0 * t)))
    assert [(x.verdict, x.binding.usage) for x in (job(robot, motion) for job in JOBS)] == [("pass", 0.5)] * 3
    assert tq.plan(robot, motion).to_dict()["joints"][0]["acceleration_share"] == 0.5


def test_the_row_at_a_reversal_counts(tmp_path):
    robot = arm(tmp_path, "[joints.joint1]\nacceleration_limit = 0.999")
    t = np.linspace(-1, 1, 21)
    motion = tq.Trajectory(t, *(np.outer(x, [1, 0]) for x in (np.cos(t), -np.sin(t), -np.cos(t))))
    assert [job(robot, motion).verdict for job in JOBS] == ["fail"] * 3


def test_a_stroke_of_350_mm_fails_on_an_axis_of_200(tmp_path):
    rows = 'format = 1\nwaypoints = [{ position = 0 }, { position = [0, 0, "-350 mm", 0], duration = 3 }]'
    file = saved(tmp_path / "far.toml", rows)
    for command, status in (("torques", 0), ("plan", 1), ("size", 1)):
        assert torqline(command, "scara", file, "--json", status=status).json["verdict"] == "fail"
    sizing = tq.size(tq.load("scara"), file)
    assert sizing.binding.name == "joint_travel"
    assert (sizing.binding.demand, sizing.binding.limit) == pytest.approx((-0.35, -0.2))
    assert sizing.max_speedup is None
    with warned("limit-not-held", "z"):
        tq.motions.fastest(tq.load("scara"), tq.read_log(file, tq.load("scara")))


@pytest.mark.parametrize(
    ("past", "measured", "verdict"),
    [(0, False, "pass"), (1e-4, False, "fail"), (1e-4, True, "pass"), (0.02, True, "fail")],
)
def test_only_a_measured_joint_may_pass_its_stop_by_its_noise(tmp_path, past, measured, verdict):
    robot = arm(tmp_path, '[joints.joint1]\ntype = "revolute"\nlower = 0\nupper = 1\neffort_limit = 99')
    rest = np.zeros((3, 2))
    motion = tq.Trajectory([0, 0.01, 0.02], rest - [past, 0], rest, rest, derived=("v", "a") * measured)
    for result in (job(robot, motion) for job in JOBS):
        assert (result.verdict, result.binding.name) == (
            verdict,
            "joint_torque" if verdict == "pass" else "joint_travel",
        )


@pytest.mark.parametrize(("lower", "upper", "verdict"), [(-1, 0, "pass"), (-0.3, 0, "fail"), (0, 1, "pass")])
def test_a_mimic_joints_range_counts_unless_it_leaves_no_travel(tmp_path, lower, upper, verdict):
    robot = arm(
        tmp_path,
        '[joints.joint1]\ntype = "revolute"\nlower = 0\nupper = 1\neffort_limit = 99\n[joints.joint2]\n'
        f'type = "revolute"\nlower = {lower}\nupper = {upper}\nmimic = {{ joint = "joint1", multiplier = -1 }}',
    )
    assert [job(robot, tq.motions.waypoints([[0], [0.5]], 2.0)).verdict for job in JOBS] == [verdict] * 3


@pytest.mark.parametrize(("room", "verdict"), [(1.01, "pass"), (0.99, "fail")])
@pytest.mark.parametrize("name", ["joint_speed", "joint_travel"])
def test_a_passive_joint_has_its_limits(tmp_path, cases, name, room, verdict):
    source = cases / "faults/four_bar.xml"
    free = tq.load(source)
    motion = tq.motions.waypoints([free.neutral, free.neutral + 0.3], 1.0)
    passive, joint = free.passive_motion(motion.q, motion.v), free.passive_joint_names[0]
    most = room * np.abs(passive.q if name == "joint_travel" else passive.v)[:, 0].max()
    limit = (
        f'type = "revolute"\nlower = {-most}\nupper = {most}'
        if name == "joint_travel"
        else f"velocity_limit = {most}"
    )
    text = f"format = 1\nextends = '{source}'\n"
    text += f"joints.{free.joint_names[0]}.effort_limit = 1e3\n[joints.{joint}]\n{limit}"
    robot = tq.load(saved(tmp_path / "bar.toml", text))
    for result in (job(robot, motion) for job in JOBS):
        assert (result.verdict, by_name(result.checks)[joint, name]) == (verdict, pytest.approx(1 / room))
    if name == "joint_speed":
        quick = tq.torques(robot, tq.motions.fastest(robot, motion))
        assert 0.99 < by_name(quick.checks)[joint, name] <= 1


def test_a_passive_crank_leaves_a_range_of_more_than_a_turn(tmp_path):
    """A drag link: the ground is its shortest bar, so both cranks go round."""
    text = """<mujoco><compiler angle="radian"/><default><joint axis="0 1 0"/><geom size="0.05"/></default>
    <worldbody><body name="crank"><joint name="motor"/><geom/><body name="bar" pos="0 0 0.3"><joint/><geom/></body>
    </body><body name="drag" pos="0.1 0 0"><joint name="pivot" range="-4 4"/><geom/></body></worldbody>
    <equality><connect body1="drag" body2="bar" anchor="0.2 0 0.25"/></equality>
    <actuator><motor joint="motor" forcerange="-99 99"/></actuator></mujoco>"""
    robot = tq.load(saved(tmp_path / "drag.xml", text))
    for angle, verdict in ((3, "pass"), (2 * np.pi, "fail")):
        motion = tq.motions.waypoints([[0], [angle]], 2.0, rate=200)
        results = [job(robot, motion) for job in JOBS]
        results.append(tq.torques(robot, open_log(motion, robot, chunk_rows=37)))
        assert [x.verdict for x in results] == [verdict] * 4
    assert [x.binding.demand for x in results] == pytest.approx([2 * np.pi] * 4)


# A disc of 2 kg m² is tied to turn ten times as far as the driven one.
DISCS = """<mujoco><compiler angle="radian"/><worldbody>
<body><joint name="driven"/><inertial pos="0 0 0" mass="1" diaginertia="3 3 3"/></body>
<body><joint name="tied" {}/><inertial pos="0 0 0" mass="1" diaginertia="2 2 2"/></body></worldbody>
{}<actuator><motor joint="driven" forcerange="-1e4 1e4"/></actuator></mujoco>"""
TIES = {
    "equality": ('<equality><joint joint1="tied" joint2="driven" polycoef="0 10 0 0 0"/></equality>', ""),
    "coupling": ("", 'actuated = ["driven"]\ncouplings = [{ weights = { tied = 1, driven = -10 } }]\n'),
    "mimic": ("", 'joints.tied.mimic = { joint = "driven", multiplier = 10 }\n'),
}


@pytest.mark.parametrize(("room", "verdict"), [(1.01, "pass"), (0.99, "fail")])
@pytest.mark.parametrize("name", ["joint_travel", "joint_speed", "joint_torque"])
@pytest.mark.parametrize("tie", TIES)
def test_a_coupled_joint_has_its_limits(tmp_path, tie, name, room, verdict):
    motion = tq.motions.waypoints([[0], [0.7]], 2.0, rate=200)
    q, v, a = (10 * x for x in (motion.q, motion.v, motion.a))
    demands = {"joint_travel": q, "joint_speed": v, "joint_torque": (2 + 0.5) * a + 3 * v + 4 * q}
    most, (equality, text) = room * np.abs(demands[name]).max(), TIES[tie]
    own = 'armature="0.5" damping="3" stiffness="4"'
    if name == "joint_speed":
        text += f"joints.tied.velocity_limit = {most}"
    else:
        own += f' {"range" if name == "joint_travel" else "actuatorfrcrange"}="{-most} {most}"'
    saved(tmp_path / "discs.xml", DISCS.format(own, equality))
    robot = tq.load(saved(tmp_path / "discs.toml", f'format = 1\nextends = "discs.xml"\n{text}'))
    for result in (job(robot, motion) for job in JOBS):
        assert (result.verdict, by_name(result.checks)["tied", name]) == (verdict, pytest.approx(1 / room))
    if name != "joint_travel" and verdict == "fail":
        assert 0.99 < by_name(tq.torques(robot, tq.motions.fastest(robot, motion)).checks)["tied", name] <= 1


def test_a_mimic_joints_torque_bounds_the_workspace_and_the_payload(tmp_path):
    robot = arm(
        tmp_path, '[joints.joint2]\nmimic = { joint = "joint1", multiplier = -1 }\neffort_limit = 9.81'
    )
    sizing = tq.size(robot, workspace=True)  # the forearm stays level
    assert (sizing.binding.part, sizing.binding.usage) == ("joint2", pytest.approx(0.5))
    diagram = sizing.workspace.payload_diagram
    assert (sizing.max_payload, diagram.masses["x"][0]) == pytest.approx((0.5, 0.5), rel=2e-4)
    assert "joint2" in str(tq.size(robot.with_payload("tool", 1), tq.Trajectory([0], [0], [0], [0])))


def test_the_motors_of_a_differential_count_in_torques(cases):
    robot, motion = tq.load(cases / "faults/differential.xml"), cases / "faults/nod.toml"
    result = tq.torques(robot, motion)
    assert (result.verdict, result.binding.name) == ("fail", "motor_peak_torque")
    assert result.binding.demand == pytest.approx(np.abs(result.tau.sum(axis=1)).max() / 2)
    assert "no torque limits" not in str(result)


def test_a_joint_that_is_too_fast_is_not_within_its_limits(tmp_path):
    robot = arm(tmp_path, "[joints.joint1]\neffort_limit = 99\nvelocity_limit = 1")
    result = tq.torques(robot, tq.motions.sinusoids([1.28, 0], 1 / (2 * np.pi), 7.0))
    assert result.verdict == "fail" and "128%" in str(result) and "within" not in str(result)


def test_a_new_limit_is_one_row(tmp_path):
    row = table.Limit("motor_power", "W", lambda x: x.motor_torque * x.motor_speed, lambda x: 10.0)
    robot = arm(
        tmp_path, "[drives.joint1]\nratio = 50\nmotor.peak_torque = 9\n[joints.joint2]\neffort_limit = 50"
    )
    motion = tq.motions.waypoints([[0, 0], [1, 0]], 1.0)
    table.DRIVE_LIMITS.append(row)
    try:
        results = [job(robot, motion) for job in JOBS]
        anywhere = tq.size(robot, max_velocity=2, max_acceleration=0)
        slower = tq.torques(robot, tq.motions.fastest(robot, motion))
    finally:
        table.DRIVE_LIMITS.remove(row)
    power = np.abs(results[0].tau[:, 0] * motion.v[:, 0]).max()
    assert [(x.verdict, x.binding.demand) for x in results] == [("fail", pytest.approx(power))] * 3
    assert (slower.verdict, slower.binding.name) == ("pass", "motor_power")
    assert anywhere.binding.name == "workspace_motor_power"
    assert anywhere.binding.demand == pytest.approx(2 * anywhere.joints["joint1"].peak_torque)
