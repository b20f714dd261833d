"""Scaling a channel, leaving one out, efforts that are currents, and where torque was measured."""

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import refused
from support.logs import (
    CASES,
    JOINTS,
    Q,
    T,
    V,
    arm_with,
    assert_known,
    lines,
    read,
    write,
    write_bag,
)

import torqline as tq

TAU = np.c_[np.cos(T), T + 1]
GEARS = "[transmission]\nmatrix = [-50, 30]\ntorque_constants = [0.1, 0.2]\n"
AMPERES = TAU / [-5, 6]
WITHOUT_ELBOW = TAU * [1, np.nan]


def table(folder, q, v, effort, word="effort"):
    names = [f"{joint}.{x}" for x in ("position", "velocity", word) for joint in JOINTS]
    return write(folder, lines(["time", *names], T, q, v, effort))


def echo(folder, q, v, effort):
    rows = zip(T, np.c_[q, v, effort], strict=True)
    stamped = [(*divmod(round((5 + t) * 1e9), 10**9), "base", *JOINTS, *row) for t, row in rows]
    return write(folder, [",".join(map(str, row)) for row in stamped])


def bag(folder, q, v, effort):
    rows = zip(range(10**9, 10**10, 10**7), q, v, effort, strict=False)
    return write_bag(folder / "bag", "mcap", [("/js", t, t, JOINTS, *row) for t, *row in rows])


forms = pytest.mark.parametrize("saved", [table, echo, bag])


@forms
def test_one_channel_one_quantity_or_one_joint_is_scaled(tmp_path, saved):
    path = saved(tmp_path, Q * [-1, 1], V * [-1e3, 1e3], TAU * [-1, -2])
    motion = read(path, scale={"shoulder": -1, "velocity": 1e-3, "elbow.effort": -0.5})
    assert_known(motion)
    np.testing.assert_allclose(motion.tau, TAU)


@forms
def test_single_channels_are_left_out(tmp_path, saved):
    path = saved(tmp_path, Q, V * [0, 1], TAU)
    motion = read(path, columns={"shoulder.velocity": "", "elbow.effort": ""})
    assert_known(motion)
    np.testing.assert_allclose(motion.tau, WITHOUT_ELBOW)


@forms
def test_efforts_that_are_currents(tmp_path, saved):
    path, robot = saved(tmp_path, Q, V, AMPERES), arm_with(tmp_path, GEARS)
    motion = read(path, robot, currents=True)
    np.testing.assert_allclose(motion.tau, TAU)
    assert motion.tau_from_current
    for name in ("elbow.effort", "elbow.current"):
        motion = read(path, robot, currents=True, columns={name: ""}, scale={"shoulder.effort": -1})
        np.testing.assert_allclose(motion.tau, -WITHOUT_ELBOW)
    with refused("no-transmission"):
        read(path, currents=True)


@pytest.mark.parametrize("name", ["elbow.effort", "elbow.current"])
@pytest.mark.parametrize(("word", "columns"), [("current", {}), ("effort", {"current": "*.effort"})])
def test_leaving_out_one_current_keeps_the_others(tmp_path, name, word, columns):
    path = table(tmp_path, Q, V, AMPERES, word)
    motion = read(path, arm_with(tmp_path, GEARS), columns=columns | {name: ""})
    np.testing.assert_allclose(motion.tau, WITHOUT_ELBOW)


def test_a_coupled_motors_current_stands_under_its_own_joint(tmp_path):
    gears = GEARS.replace("[-50, 30]", '[[-50, 0], [20, 30]]\ndrives = ["hip", "wrist"]')
    amperes = TAU @ np.linalg.inv([[-50, 0], [20, 30]]) / [0.1, 0.2]
    motion = read(echo(tmp_path, Q, V, amperes), arm_with(tmp_path, gears), currents=True)
    np.testing.assert_allclose(motion.tau, TAU)


def test_the_amperes_of_urs_driver_leave_no_external_torque(tmp_path):
    robot = tq.load(CASES / "faults" / "ur_constants.toml")
    pose = [0, -1.57, 1.2, -1.2, -1.57, 0]
    m = tq.motions.sinusoids([0.3] * 6, [0.5, 0.4, 0.3, 0.45, 0.35, 0.25], 2, center=pose, rate=250)
    values = np.c_[m.q, m.v, robot.inverse_dynamics(m.q, m.v, m.a) / (101 * 0.1089)].round(7)
    stamps = (divmod(17 * 10**17 + round(t * 1e9), 10**9) for t in m.t)
    rows = [(*stamp, "base_link", *robot.joint_names, *x) for stamp, x in zip(stamps, values, strict=True)]
    path = write(tmp_path, [",".join(map(str, row)) for row in rows])
    assert np.abs(tq.sense(robot, read(path, robot, currents=True)).residual).max() < 0.05


def test_efforts_in_milliamperes_ask_for_the_flag(tmp_path):
    path, robot = table(tmp_path, Q, V, AMPERES * 1e3, "effort [mA]"), arm_with(tmp_path, GEARS)
    with refused("bad-unit", "currents=True"):
        read(path, robot)
    np.testing.assert_allclose(read(path, robot, currents=True).tau, TAU)


def test_frankas_torques_are_past_the_gear_unless_the_user_says_otherwise(tmp_path):
    names = ["time", *(f"state.{x}[{i}]" for x in ("q", "tau_J") for i in "01")]
    path = write(tmp_path, lines(names, T, Q, TAU))
    assert read(path).tau_past_gear and read(path)[2:9].tau_past_gear
    assert not read(path, torque_at="motor").tau_past_gear
    path = write(tmp_path, lines(["time", "q_J1", "q_J2", "tau_J1", "tau_J2"], T, Q, TAU))
    assert not read(path).tau_past_gear
    assert read(path, torque_at="link").tau_past_gear


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--scale elbw.effort=-1", "unknown-name", "'elbow.effort'"),
        ("--column elbw.effort=", "unknown-name", "'elbow.effort'"),
        ("--scale elbow=2", "unknown-name", "--scale"),
        ("--scale elbow.effort=0", "bad-input", "--column elbow.effort="),
        ("--scale elbow.effort=minus", None, "--scale"),
        ("--torque-at joint", "unknown-name", "motor, link"),
        ("--currents --torque-at link", "bad-input", "--torque-at motor"),
    ],
)
def test_flags_that_make_no_sense(tmp_path, flags, code, words):
    arm_with(tmp_path, GEARS)
    run = torqline("torques", tmp_path / "arm.toml", table(tmp_path, Q, V, TAU), *flags.split(), status=2)
    assert words in run.stderr and code in (None, *(run.codes or ["bad-input"]))
