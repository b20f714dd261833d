"""Which column is which, in what unit, and when the reader asks instead of guessing."""

import inspect

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has, refused
from support.logs import (
    CASES,
    OWN,
    A,
    Q,
    T,
    V,
    arm_with,
    assert_known,
    lines,
    read,
    read_noted,
    write,
)

import torqline as tq

ARM = CASES / "robots" / "clean.urdf"
BASE = [f"base.{x}.position" for x in ("x", "y", "z", "qx", "qy", "qz", "qw")]
DEG = 180 / np.pi
TAU = np.c_[np.cos(T), T]
GEARS = """
[transmission]
matrix = [[-50, 0], [20, 30]]
drives = ["hip", "wrist"]
zero_offsets = [0.5, 0]
torque_constants = [0.1, 0.2]
"""
R = np.array([[-50, 0], [20, 30]])
THETA, MOTOR_TAU = (Q - [0.5, 0]) @ R.T, TAU @ np.linalg.inv(R)


def log(folder, heading, *blocks):
    return write(folder, lines(heading.split(","), *blocks))


def both(*forms, keys=("shoulder", "elbow")):
    return ",".join(form.format(key) for form in forms for key in keys)


@pytest.mark.parametrize(
    "heading",
    [
        "t," + both("{}_pos", "{}_vel", "{}_acc", "{}_torque"),
        "Time (s)," + both("{}Angle", "{}Speed", "{}Accel", "{}Torque (N·m)"),
        "seconds," + both("q_{}", "qd_{}", "qdd_{}", "tau_{}"),
        "time_s," + both("position[{}]", "velocity[{}]", "acceleration[{}]", "effort[{}]"),
        "Zeit," + both("{} (actual)", "{} [rad/s]", "{} [rad/s²]", "{} [Nm]"),
        "t," + both("arm/{}/position", "arm/{}/velocity", "arm/{}/acceleration", "arm/{}/effort"),
        "t," + both("q{}", "q{}_dot", "q{}_ddot", "tau{}", keys="01"),
        "t," + both("theta{}", "omega{}", "alpha{}", "torque{}", keys="12"),
        "t," + both("Joint {}", "Joint {} velocity", "Joint {} acceleration", "Joint {} torque", keys="12"),
        "t," + both("current_position_{}", "v{}", "a{}", "effort_{}", keys=("01", "02")),
    ],
)
def test_headings(tmp_path, heading):
    motion = read(log(tmp_path, heading, T, Q, V, A, TAU))
    assert motion.derived == ()
    assert_known(motion, tolerance=0)
    np.testing.assert_array_equal(motion.tau, TAU)


@pytest.mark.parametrize(
    ("time", "ticks", "units", "factors"),
    [
        ("time [ms]", 1e3, (" [°]", " [°/s]", " [°/s²]"), (DEG, DEG, DEG)),
        ("t_us", 1e6, ("_deg", "_deg_s", "_deg_s2"), (DEG, DEG, DEG)),
        ("time (µs)", 1e6, (" (degrees)", " (rpm)", " (deg/sec^2)"), (DEG, 30 / np.pi, DEG)),
        ("time / ns", 1e9, (" / mrad", " / rev/s", " in rad/s/s"), (1e3, 0.5 / np.pi, 1)),
        ("Time in milliseconds", 1e3, ("_rads", "_degrees_per_second", "_rad_s2"), (1, DEG, 1)),
    ],
)
def test_units(tmp_path, time, ticks, units, factors):
    forms = [f"{{}} {word}{unit}" for word, unit in zip(("pos", "vel", "acc"), units, strict=True)]
    blocks = [x * factor for x, factor in zip((Q, V, A), factors, strict=True)]
    assert_known(read(log(tmp_path, f"{time},{both(*forms)}", T * ticks, *blocks)), tolerance=0)


@pytest.mark.parametrize(
    "decoys",
    [
        both("{}_pos_cmd", "{}_vel_cmd"),
        both("{} position error", "{} torque limit"),
        both("{}_temperature", "{}.gravity"),
        both("target_q_{}", "tool_speed_{}", keys="01"),
        both("/sim/{}/position", "/sim/{}/velocity"),
    ],
)
def test_other_signals_are_not_taken_for_the_motion(tmp_path, decoys):
    motion = read(log(tmp_path, f"{decoys},t,shoulder_pos,elbow_pos", Q + 1, V + 1, T, Q))
    assert_known(motion)
    assert motion.tau is None


def test_rtde_prefers_actual_and_takes_no_current_for_torque(tmp_path):
    fields = ("target_q", "target_qdd", "target_moment", "actual_q", "actual_current", "actual_TCP_force")
    names = ["timestamp", *(f"{field}_{i}" for field in fields for i in range(2))]
    path = write(tmp_path, lines(names, T, Q + 0.1, A * 2, TAU, Q, TAU, TAU, separator=" "))
    motion = read(path)
    assert_known(motion)
    assert motion.tau is None
    assert "currents not used" in " ".join(torqline("torques", ARM, path).stderr.split())
    reordered = tq.load(ARM, joints=["elbow", "shoulder"])
    np.testing.assert_array_equal(read(path, reordered).q, Q[:, ::-1])


def test_libfranka_torques_are_the_measured_ones(tmp_path):
    fields = ("state.q", "state.q_d", "state.tau_J", "state.tau_ext_hat_filtered", "cmd.tau_J_d")
    heading = "time,success_rate," + both(*(x + "[{}]" for x in fields), keys="01")
    motion = read(log(tmp_path, heading, np.arange(101) * 10, T * 0 + 1, Q, Q + 0.1, TAU, -TAU, 2 * TAU))
    assert_known(motion)
    np.testing.assert_array_equal(motion.tau, TAU)


def test_plotjuggler_topics(tmp_path):
    path = log(tmp_path, "__time," + both("/left/js/{}/position", "/right/js/{}/position"), T, -Q, Q)
    with refused("ambiguous", "topic="):
        read(path)
    with refused("unknown-name", "/right/js"):
        read(path, topic="/rigth")
    assert_known(read(path, topic="/right/js"))
    heading = "__time,/arm/shoulder/position,/hand/elbow/position,/arm/shoulder/effort,/hand/elbow/effort"
    np.testing.assert_array_equal(read(log(tmp_path, heading, T, Q, TAU)).tau, TAU)


@pytest.mark.parametrize(
    ("heading", "blocks", "code", "options"),
    [
        ("q1,q2", (Q,), "no-time", {"rate": 100}),
        ("t,q1,q2", (T * 1e3, Q), "unknown-time-unit", {"time_unit": "ms"}),
        ("t,q1,q2,dq1,dq2,ddq1,ddq2", (T * 1e3, Q, V, A), "unknown-time-unit", {"time_unit": "ms"}),
        ("t [ticks],q1,q2", (T * 1e6, Q), "unknown-time-unit", {"time_unit": "us"}),
        ("t,q1,q2,dq1,dq2", (T, Q * DEG, V * DEG), "impossible-position", {"degrees": True}),
        ("t,q1 [deg],q2", (T, Q * [DEG, 1]), "unknown-angle-unit", {"degrees": False}),
        ("t,q1,q2", (0 * T, Q), "coarse-clock", {"rate": 100, "columns": {"time": ""}}),
        ("k,e1,e2", (T, Q), "missing-column", {"columns": {"time": "k", "position": "e*"}}),
        ("t,b,a", (T, Q), "missing-column", {"columns": {"shoulder": "b", "elbow.position": "A"}}),
        ("t,e1,e2", (T, Q * DEG), "missing-column", {"columns": {"position": "2-3 [deg]"}}),
        ("t,up [deg],out [deg]", (T, Q * DEG), "missing-column", {"columns": {"position": "up,out"}}),
        ("t,q1,q2,q3", (T, Q, T), "missing-column", {"columns": {"position": "q1,q2"}}),
        ("t,shoulder,elbow,elbow", (T, Q, T), "ambiguous", {"columns": {"elbow": "3"}}),
        (
            "t," + both("/joint_states/position[{}]", keys="01"),
            (T, Q[:, ::-1]),
            "ambiguous",
            {"columns": {"position": "3,2"}},
        ),
    ],
)
def test_an_unsafe_guess_names_the_keyword_that_settles_it(tmp_path, heading, blocks, code, options):
    path = log(tmp_path, heading, *blocks)
    with refused(code, f"{next(iter(options))}="):
        read(path)
    assert_known(read(path, **options))


@pytest.mark.parametrize(
    ("heading", "order"),
    [
        ("shoulder_enc,elbow_enc", [0, 1]),
        ("Elbow_enc,Shoulder_enc", [1, 0]),
        ("upper_enc,elbow_enc", [0, 1]),
        ("a10_enc,a9_enc", [1, 0]),
        ("elbow_enc,wrist_enc,shoulder_enc", [1, 1, 0]),
    ],
)
def test_a_wildcard_goes_by_names_and_then_by_numbers(tmp_path, heading, order):
    assert_known(read(log(tmp_path, "t," + heading, T, Q[:, order]), columns={"position": "*_enc"}))


def test_a_wildcard_gives_the_torque_of_the_logged_pose():
    robot = tq.load(CASES / "faults" / "arm.toml")
    motion = read(CASES / "faults" / "glob_order.csv", robot, columns={"position": "*_enc"})
    assert robot.gravity_torque(motion.q[0])[0] == pytest.approx(9.81 * (2 + np.cos(1.5)))  # 20.31 N·m


def test_the_alphabet_never_orders_joints_silently(tmp_path):
    with refused("ambiguous", "upper_enc"):
        read(log(tmp_path, "t,upper_enc,lower_enc", T, Q), columns={"position": "*_enc"})
    motion, notes = read_noted(log(tmp_path, "t,a_enc,b_enc", T, Q), columns={"position": "*_enc"})
    assert_known(motion)
    assert has(notes, "column-order", "a_enc")
    _, notes = read_noted(log(tmp_path, "t,elbow_enc,shoulder_enc", T, Q), columns={"position": "2-3"})
    assert has(notes, "column-order", "'elbow_enc'", "'shoulder'")


@pytest.mark.parametrize("form", ["{} [counts]", "{}_ticks", "{} pos [mm]", "{} pos (furlongs)"])
def test_a_unit_that_cannot_be_converted_is_refused(tmp_path, form):
    with refused("bad-unit"):
        read(log(tmp_path, "t," + both(form), T, Q))


@pytest.mark.parametrize(
    "velocities", [0 * V, V * 30 / np.pi, -V, Q * [0, 1]], ids=["zero", "rpm", "sign", "q"]
)
def test_velocities_that_are_not_the_rate_of_the_positions_are_reported(tmp_path, velocities):
    path = log(tmp_path, ",".join(OWN[:5]), T, Q, velocities)
    assert has(read_noted(path)[1], "rate-mismatch", "columns={'velocity': ''}")
    assert_known(read(path, columns={"velocity": ""}))


def test_millimetres_on_a_slide(tmp_path):
    robot = arm_with(tmp_path, '[joints.elbow]\ntype = "prismatic"\nlower = -0.6\nupper = 0.6')
    assert_known(read(log(tmp_path, "t,shoulder,elbow [mm]", T, Q * [1, 1e3]), robot))
    assert_known(read(log(tmp_path, "t,shoulder,elbow", T, Q * [DEG, 1]), robot, degrees=True))
    with refused("impossible-position", "'elbow [mm]'"):
        read(log(tmp_path, "t,shoulder,elbow", T, Q * [1, 1e3]), robot)


def test_degrees_on_joints_without_limits(tmp_path):
    robot = tq.load("two-link")
    with refused("impossible-position", "degrees=True"):
        read(log(tmp_path, "t,q1,q2", T, Q * DEG), robot)
    assert has(read_noted(log(tmp_path, "t,q1,q2", T * 20, Q * DEG), robot)[1], "unknown-angle-unit")


def test_the_turns_of_a_screw_are_neither_degrees_nor_wraps(tmp_path):
    robot = arm_with(tmp_path, '[joints.elbow]\ntype = "helical"\nlead = "5 mm"\nlower = -900\nupper = 900')
    plan = tq.motions.waypoints([[0, 0], [0.1, 400]], 1.0, pauses=[2, 2], rate=100)  # up to 7.5 rad a row
    for heading, blocks in (("t,q1,q2", [plan.q]), ("t,q1,q2,dq1,dq2", [plan.q, plan.v])):
        np.testing.assert_array_equal(read(log(tmp_path, heading, plan.t, *blocks), robot).q, plan.q)
    with refused("impossible-position", "'elbow'", "degrees=True"):
        read(log(tmp_path, "t,q1,q2", plan.t, plan.q * [1, DEG]), robot)


def test_a_misspelt_keyword_is_named(tmp_path):
    with refused("unknown-name", "'cutof'", "'cutoff'"):
        read(tmp_path, cutof=5)
    assert {"cutoff", "span"} < set(inspect.signature(tq.read_log).parameters)


class TestMotorSide:
    def test_angles_and_torques_go_through_the_transmission(self, tmp_path):
        robot = arm_with(tmp_path, GEARS)
        path = log(tmp_path, "t," + both("motor{}_angle", "motor{}_torque", keys="12"), T, THETA, MOTOR_TAU)
        with refused("unknown-side", "side='motor'"):
            read(path, robot)
        motion = read(path, robot, side="motor")
        assert_known(motion)
        np.testing.assert_allclose(motion.tau, TAU, atol=1e-12)
        with refused("no-transmission"):
            read(path, side="motor")

    def test_the_drives_names_say_which_side(self, tmp_path):
        heading = "t," + both("{}.position", "{} speed [rpm]", "{} current [mA]", keys=("hip", "wrist"))
        path = log(tmp_path, heading, T, THETA, V @ R.T * 30 / np.pi, MOTOR_TAU / [0.1, 0.2] * 1e3)
        motion = read(path, arm_with(tmp_path, GEARS))
        assert_known(motion)
        assert motion.tau_from_current
        np.testing.assert_allclose(motion.tau, TAU, atol=1e-12)

    def test_currents_beside_joint_positions(self, tmp_path):
        heading = "t,shoulder,elbow," + both("current{}", "motor{}_speed", keys="12")
        motion = read(
            log(tmp_path, heading, T, Q, MOTOR_TAU / [0.1, 0.2], V @ R.T), arm_with(tmp_path, GEARS)
        )
        assert_known(motion)
        np.testing.assert_allclose(motion.tau, TAU, atol=1e-12)


class TestFloatingBase:
    @pytest.fixture
    def robot(self):
        return tq.load(ARM, floating=True)

    def test_rates_are_in_the_base_frame_whatever_the_quaternions_sign(self, tmp_path, robot):
        import pinocchio as pin

        def placement(t):
            return pin.exp6(np.array([0.3, -0.2, 0.5, 1.0, 2.0, -0.5]) * np.sin(t)) * pin.exp6(
                np.ones(6) * t * t
            )

        def twist(t, h=1e-5):
            return pin.log6(placement(t - h).inverse() * placement(t + h)).vector / (2 * h)

        base = np.array([pin.SE3ToXYZQUAT(placement(t)) for t in T])
        base[::3, 3:] *= -1
        motion = read(write(tmp_path, lines(["time", *BASE, *OWN[1:3]], T, base, Q)), robot)
        np.testing.assert_allclose(motion.v[:, :6], [twist(t) for t in T], atol=1e-4)
        np.testing.assert_allclose(
            motion.a[:, :6], [(twist(t + 1e-4) - twist(t - 1e-4)) / 2e-4 for t in T], atol=0.02
        )
        np.testing.assert_allclose(motion.a[:, 6:], A, atol=1e-3)

    def test_the_base_must_be_in_the_log_and_in_the_robot(self, tmp_path, robot):
        path = write(tmp_path, lines(OWN, T, Q, V, A))
        with refused("missing-column", "'base.x'"):
            read(path, robot)
        names = ["time", *BASE, *OWN[1:3]]
        assert has(read_noted(write(tmp_path, lines(names, T, np.ones((101, 7)) / 2, Q)))[1], "unused-base")
        with refused("bad-quaternion", "line 2"):
            read(write(tmp_path, lines(names, T, np.zeros((101, 7)), Q)), robot)


@pytest.mark.parametrize(
    "form",
    [
        *(
            "{} position [rad/s]",
            "{} position (deg s^-1)",
            "{} position（rad/s）",
            "{}_pos_rad_s",
            "{}_pos_rpm",
        ),
        *("{}_pos_deg_per_s", "{} velocity [rad]", "{}_vel_deg", "{}_vel_deg_s2", "{} velocity [1/s]"),
        *("{} acceleration [rad/s]", "{}_acc_rpm", "{} torque [N/m]", "{} torque [N]", "{}_torque_rad"),
        *("{} position [rad/ms]", "{} torque [Nm/A]", "{} torque [Nm/rad]", "{} acceleration [rad/s^3]"),
        *("{} torque [MNM]", "{}_torque_MNM", "{} position [Mrad]", "{}_pos_Mdeg"),
    ],
)
def test_a_unit_of_another_dimension_or_a_doubtful_one_is_refused(form, tmp_path):
    forms = (form,) if "pos" in form else ("{} position [rad]", form)
    with refused("bad-unit"):
        read(log(tmp_path, "t," + both(*forms), T, *[Q] * len(forms)))


def test_a_wrong_unit_is_refused_in_a_row_of_units_in_a_named_column_and_for_the_time(tmp_path):
    with refused("bad-unit", "rad/s"):
        read(log(tmp_path, "t,q1,q2\ns,rad/s,rad/s", T, Q))
    with refused("bad-unit", "ext1"):
        read(log(tmp_path, "t,ext1 [rad/s],ext2 [rad/s]", T, Q), columns={"position": "2-3"})
    with refused("unknown-time-unit", "m/s"):
        read(log(tmp_path, "t [m/s],q1,q2", T, Q))


@pytest.mark.parametrize(
    ("speed", "torque", "factor"),
    [
        ("{} speed [1/min]", "{} torque [MNm]", 1e6),
        ("{} speed [min⁻¹]", "{}_torque_MNm", 1e6),
        ("{} [U/min]", "{}_torque_mNm", 1e-3),
        ("{}_rpm", "{} torque（mN·m）", 1e-3),
        ("{} SPEED [RPM]", "{} TORQUE [NM]", 1),
    ],
)
def test_turns_a_minute_and_milli_and_mega(speed, torque, factor, tmp_path):
    heading = "t," + both("{} [rad]", speed, "{} [rad s⁻²]", torque)
    motion = read(log(tmp_path, heading, T, Q, V * 30 / np.pi, A, TAU / factor))
    assert motion.derived == ()
    np.testing.assert_allclose(np.c_[motion.v, motion.tau], np.c_[V, TAU], rtol=1e-9, atol=1e-12)
