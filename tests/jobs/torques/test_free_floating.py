"""`torques` and `size` on a free base, against two coaxial discs, which have a closed form."""

import numpy as np
import polars as pl
import pytest
from support.cli import torqline
from support.diagnostics import warned

import torqline as tq

BASE, WHEEL = 6.0, 2.0  # kg·m² about the common axis
REDUCED = BASE * WHEEL / (BASE + WHEEL)
ROBOT = f"""format = 1
[links.hub]
mass = 30
com = [0, 0, 0]
inertia = [4, 4, {BASE}]
[links.wheel]
mass = 10
com = [0, 0, 0]
inertia = [1.5, 1.5, {WHEEL}]
[joints.spin]
type = "continuous"
parent = "hub"
child = "wheel"
axis = [0, 0, 1]
effort_limit = 30
[drives.spin]
ratio = 10
motor.rotor_inertia = 0.001
"""
MOTION = "format = 1\nrate = 200\nduration = 1\n[[sinusoids]]\namplitude = 0.5\nfrequency = 0.5\n"
PEAK = (REDUCED + 0.1) * 0.5 * np.pi**2


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "discs.toml").write_text(ROBOT)
    (tmp_path / "motion.toml").write_text(MOTION)


def test_torques_reaction_and_drift(tmp_path):
    options = "--free-floating", "--base-columns", "--terms", "--report", "page.html", "--json"
    result = torqline("torques", "discs.toml", "motion.toml", "-o", "out.csv", *options).json
    table = pl.read_csv("out.csv")
    q = 0.5 * np.sin(np.pi * table["time"].to_numpy())
    np.testing.assert_allclose(table["spin.effort"], -(REDUCED + 0.1) * np.pi**2 * q, atol=1e-12)
    np.testing.assert_allclose(table["reaction.mz"], REDUCED * np.pi**2 * q, atol=1e-12)
    np.testing.assert_allclose(table["drift.rz"], -WHEEL / (BASE + WHEEL) * q, atol=1e-9)
    assert list(result["joints"]) == ["spin"]
    assert result["base"]["peak_attitude_drift"] == pytest.approx(0.125)
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<figure>") == 2


@pytest.mark.parametrize("gap", [65_536, 70_000])
def test_the_drift_carries_along_a_long_motion_but_not_across_a_gap(gap):
    robot = tq.load("discs.toml", floating=True, gravity=[0, 0, 0])
    x = tq.motions.sinusoids(0.5, 0.5, 75.0, rate=1000)
    with warned("drift-unknown", f"{gap / 1000:g} s"):
        result = tq.torques(
            robot, tq.Trajectory(x.t, x.q, x.v, x.a, gaps=[gap]), free_floating=True, base_columns=True
        )
    drift = result.table["drift.rz"]
    np.testing.assert_allclose(result.tau, (REDUCED + 0.1) * x.a, atol=1e-12)
    np.testing.assert_allclose(drift[:gap], -0.25 * x.q[:gap, 0], atol=1e-9)
    assert np.isnan(drift[gap:]).all()


def test_measured_torques_are_compared_on_a_free_base():
    robot, x = tq.load("discs.toml", floating=True), tq.motions.sinusoids(0.5, 0.5, 4.0, rate=200)
    for rotor, past_gear in ((0.1, False), (0.0, True)):
        motion = tq.Trajectory(x.t, x.q, x.v, x.a, (REDUCED + rotor) * x.a, tau_past_gear=past_gear)
        joint = tq.torques(robot, motion, free_floating=True).to_dict()["joints"]["spin"]
        assert (joint["peak_torque"], joint["rms_error"]) == pytest.approx((PEAK, 0), abs=1e-9)


def test_sizing():
    result = torqline("size", "discs.toml", "motion.toml", "--free-floating", "--json").json
    assert result["joints"]["spin"]["peak_torque"] == pytest.approx(PEAK)
    assert result["joints"]["spin"]["axial_force"] == pytest.approx(0, abs=1e-12)
    assert result["drives"]["spin"]["inertia_ratio"] == pytest.approx(REDUCED / 0.1)
    assert result["max_speedup"] == pytest.approx(np.sqrt(30 / PEAK), rel=2e-4)


@pytest.mark.parametrize(
    ("robot", "options", "words"),
    [
        ("discs.toml", ["--wrench", "wheel:1,0,0"], "wrench"),
        ("discs.toml", ["--gravity", "moon"], "--gravity"),
        ("two-link", [], "[massless-base]"),
    ],
)
@pytest.mark.parametrize("command", ["torques", "size"])
def test_what_cannot_float_is_refused(command, robot, options, words):
    assert words in torqline(command, robot, "motion.toml", "--free-floating", *options, status=2).stderr
