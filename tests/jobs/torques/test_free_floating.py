"""`torques` and `size` on a free base, against two coaxial discs, which have a closed form."""

import numpy as np
import polars as pl
import pytest
from support.cli import torqline

import torqline as tq
from torqline._formats.logs.stream import open_log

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


@pytest.mark.parametrize("chunk_rows", [50, 64, 999])
def test_the_drift_carries_across_chunks_but_not_across_a_gap(chunk_rows):
    robot = tq.load("discs.toml", floating=True, gravity=[0, 0, 0])
    whole = tq.motions.sinusoids(0.5, 0.5, 1.0, rate=200)
    log = open_log(
        tq.Trajectory(whole.t, whole.q, whole.v, whole.a, gaps=[150]),
        robot,
        joints_only=True,
        chunk_rows=chunk_rows,
    )
    with pytest.warns(tq.TorqlineWarning, match="unknown after the gap before 0.75 s"):
        result = tq.torques(robot, log, free_floating=True, base_columns=True)
    table = np.column_stack([*result.table.values()])
    np.testing.assert_allclose(table[:, 1], (REDUCED + 0.1) * whole.a[:, 0], atol=1e-12)
    np.testing.assert_allclose(table[:150, -1], -0.25 * whole.q[:150, 0], atol=1e-9)
    assert np.isnan(table[150:, -1]).all()


def test_sizing():
    result = torqline("size", "discs.toml", "motion.toml", "--free-floating", "--json").json
    assert result["joints"]["spin"]["peak_torque"] == pytest.approx(PEAK)
    assert result["joints"]["spin"]["axial_force"] == pytest.approx(0, abs=1e-12)
    assert result["drives"]["spin"]["inertia_ratio"] == pytest.approx(REDUCED / 0.1)
    assert result["max_speedup"] == pytest.approx(np.sqrt(30 / PEAK), rel=2e-4)


@pytest.mark.parametrize(
    ("robot", "options", "words"),
    [
        ("discs.toml", ["--wrench", "wheel:1,0,0"], "momentum"),
        ("discs.toml", ["--gravity", "moon"], "weightless"),
        ("two-link", [], "has no mass"),
    ],
)
@pytest.mark.parametrize("command", ["torques", "size"])
def test_what_cannot_float_is_refused(command, robot, options, words):
    assert words in torqline(command, robot, "motion.toml", "--free-floating", *options, status=2).stderr
