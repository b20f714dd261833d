"""Every part in an emergency stop, with its distance and time, against closed forms and MuJoCo."""

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has
from support.robot_files import saved

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore:the largest payload", "ignore:.*(invented|identity matrix)")
INERTIA, SPEED = 1000 * 2**2 + 1, 0.04  # of heavy_in_orbit.toml and slow_slew.toml


def extended(cases, tmp_path, text):
    return saved(
        tmp_path / "arm.toml", f"format = 1\nextends = '{cases / 'faults/heavy_in_orbit.toml'}'\n{text}"
    )


@pytest.fixture
def sized(cases, tmp_path):
    def size(text="", **options):
        file = extended(cases, tmp_path, text)
        sizing = tq.size(tq.load(file), cases / "faults/slow_slew.toml", rate=20, **options)
        return sizing, {x.name: x for x in sizing.checks}

    return size


def test_a_stop_that_the_motor_cannot_make_fails(cases):
    files = (cases / f"faults/{x}.toml" for x in ("heavy_in_orbit", "slow_slew"))
    found = torqline("size", *files, "--rate", 20, "--stop-time", 0.5, "--json", status=1).json
    joint, motor = found["joints"]["j"], found["drives"]["j"]["checks"]["motor_stop_torque"]
    torque = (INERTIA + 0.1) * SPEED / 0.5
    assert found["verdict"] == joint["checks"]["joint_stop_torque"]["verdict"] == motor["verdict"] == "fail"
    assert (joint["stop_torque"], motor["demand"]) == pytest.approx((torque, torque / 100))
    assert joint["stop_distance"] == pytest.approx(SPEED * 0.5 / 2)
    assert found["min_stop_time"] == pytest.approx(0.5 * torque / 50, rel=2e-4)


def test_a_longer_stop_passes_and_bounds_the_pace(sized):
    sizing, _ = sized(stop_time=4)
    assert (sizing.verdict, sizing.min_stop_time) == ("pass", None)
    assert sizing.max_speedup == pytest.approx(50 / ((INERTIA + 0.1) * SPEED / 4), rel=2e-4)


def test_the_bearing_takes_the_stop_of_a_load_above_it(sized):
    text = "links.arm.com = [2, 0, 1]\ndrives.j.gear.tilting_moment = 15"
    sizing, checks = sized(text, stop_time=4)
    assert sized(text)[0].verdict == "pass" and sizing.binding.name == "gear_stop_tilting_moment"
    assert checks["gear_stop_tilting_moment"].demand == pytest.approx(2000 * np.hypot(SPEED / 4, SPEED**2))


def test_a_stop_keeps_to_the_limit_on_slowing_down_and_to_the_voltage(sized):
    motor = "torque_constant = 0.1\nresistance = 2\nvoltage = 6"
    _, checks = sized(f"joints.j.deceleration_limit = 0.008\n[drives.j.motor]\n{motor}", stop_time=4)
    assert checks["joint_stop_deceleration"].usage == pytest.approx(1.25)
    assert checks["stop_voltage"].demand == pytest.approx(2 * 0.4001 / 0.1, rel=1e-3)  # as it comes to rest


@pytest.mark.parametrize(("seconds", "reached"), [(4, 1.0), (10, 1.04)])
def test_a_stop_must_end_within_the_travel(sized, seconds, reached):
    """The slew begins to slow down 0.16 rad before its end, which it takes 8 s to reach."""
    sizing, checks = sized('[joints.j]\ntype = "revolute"\nlower = 0\nupper = 1', stop_time=seconds)
    assert checks["joint_stop_travel"].reached[1] == pytest.approx(reached, abs=2.1e-3)
    assert sizing.verdict == ("pass" if reached == 1 else "fail")


def test_a_brakes_distance_and_time(sized):
    sizing, checks = sized(
        'drives.j.motor.brake_torque = 0.1\n[joints.j]\ntype = "revolute"\nlower = -9\nupper = 1.1'
    )
    joint, seconds = sizing.joints["j"], (INERTIA + 0.1) * SPEED / 10
    assert (joint.braking_time, joint.braking_distance) == pytest.approx((seconds, SPEED * seconds / 2))
    assert (sizing.verdict, sizing.binding) == ("fail", checks["joint_stop_travel"])


def test_a_bearing_takes_the_stop_that_another_joints_brake_makes(cases, tmp_path):
    mast = 'links.mast = { mass = 1, inertia = [0.1, 0.1, 0.1] }\njoints.j.parent = "mast"\n'
    mast += 'joints.roll = { type = "continuous", parent = "base", child = "mast", axis = [0, 1, 0] }\n'
    drives = "drives.j.gear.tilting_moment = 50\ndrives.roll = { ratio = 100, motor.brake_torque = 1 }"
    robot = tq.load(extended(cases, tmp_path, mast + drives))
    sizing = tq.size(robot, tq.Trajectory([0], [[0, 0]], [[SPEED, 0]], [[0, 0]]))
    assert (sizing.binding.name, sizing.binding.demand) == (
        "gear_stop_tilting_moment",
        pytest.approx(100, rel=1e-3),
    )


def test_a_brake_that_cannot_slow_its_load_never_stops(sized):
    sizing, _ = sized("gravity = [0, -0.01, 0]\ndrives.j.motor.brake_torque = 0.1")
    assert sizing.joints["j"].braking_time == np.inf and has(sizing.unknowns, "brake-too-weak", "j")


def test_two_brakes_stop_an_arm_as_in_mujoco(tmp_path):
    mujoco = pytest.importorskip("mujoco")
    body = '<body pos="{}"><joint name="{}" {}/><inertial pos=".5 0 0" mass="1" diaginertia=".1 .1 .1"/>'
    xml = '<mujoco><option timestep="2e-5"/><worldbody>{}{}</body></body></worldbody></mujoco>'

    def arm(*more):
        return xml.format(body.format("0 0 0", "a", more[0]), body.format("1 0 0", "b", more[1]))

    stiff = 'solreffriction="1e-4 1" solimpfriction=".9999 .9999 .001" frictionloss='
    model = mujoco.MjModel.from_xml_string(arm(f'{stiff}"30"', f'{stiff}"20"'))
    data = mujoco.MjData(model)
    data.qpos, data.qvel = (q := [0, 1.0]), (v := [2.0, 1.0])
    while np.abs(data.qvel).max() > 1e-3:
        mujoco.mj_step(model, data)
    saved(tmp_path / "arm.xml", arm("", ""))
    drives = "".join(
        f"drives.{x} = {{ ratio = 1, motor.brake_torque = {y} }}\n" for x, y in (("a", 30), ("b", 20))
    )
    robot = tq.load(saved(tmp_path / "arm.toml", f'format = 1\nextends = "arm.xml"\n{drives}'))
    joints = tq.size(robot, tq.Trajectory([0], [q], [v], [[0, 0]])).joints.values()
    assert [x.braking_distance for x in joints] == pytest.approx(data.qpos - q, rel=0.05)
    assert max(x.braking_time for x in joints) == pytest.approx(data.time, rel=0.05)


def test_a_robot_without_drives_is_stopped_by_its_joints(cases):
    motion = tq.motions.waypoints([[0] * 6, [1, 0, 0, 0, 0, 0]], 2.0)
    assert [tq.size(tq.load("ur5e"), motion, stop_time=x).verdict for x in (0.5, 0.01)] == ["pass", "fail"]


def test_a_catalogues_motor_is_chosen_to_make_the_stop():
    robot, motion = tq.load("two-link"), tq.motions.waypoints([[0, 0], [1, 0]], 2.0, rate=100)
    plain, stopped = (tq.size(robot, motion, catalogue="illustrative", stop_time=x) for x in (None, 0.008))
    assert stopped.verdict == stopped.drives["joint1"].checks["motor_stop_torque"].verdict == "pass"
    assert stopped.drives["joint1"].motor.peak_torque > plain.drives["joint1"].motor.peak_torque
