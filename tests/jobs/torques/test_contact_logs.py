"""`torqline torques` with contacts and measured wrenches, from flags and from a log's columns."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.cli import torqline
from support.diagnostics import has, refused
from support.legged import CRATE, GO2, HEIGHT, MASS, STANDING, WEIGHT, floating
from support.linkages import five_bar

import torqline as tq
from torqline import Contact

T = np.arange(40) / 100
SOLE = "bottom:size=0.4,0.2"
AXES = ("fx", "fy", "fz", "mx", "my", "mz")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "crate.urdf").write_text(CRATE, encoding="utf-8")


def write(robot, q, v=0.0, a=0.0, t=T, name="log.csv", **more):
    parts = [np.broadcast_to(x, (len(t), n)) for x, n in ((q, robot.nq), (v, robot.nv), (a, robot.nv))]
    base = [f"base.{x}" for x in ("x", "y", "z", "qx", "qy", "qz", "qw")] * robot.floating
    names = [f"{x}.position" for x in (*base, *robot.joint_names)]
    base = [f"base.{x}" for x in ("vx", "vy", "vz", "wx", "wy", "wz")] * robot.floating
    names += [f"{x}.{y}" for y in ("velocity", "acceleration") for x in (*base, *robot.joint_names)]
    columns = {"time": t} | dict(zip(names, np.hstack(parts).T, strict=True))
    table = pl.DataFrame(columns | {key: x if np.ndim(x) else np.full(len(t), x) for key, x in more.items()})
    table.write_parquet(name) if name.endswith("parquet") else table.fill_nan(None).write_csv(name)


def crate_log(acceleration=0.0, **more):
    """It speeds up along x from rest."""
    crate, x = floating("crate.urdf"), np.eye(8)[0]
    q = crate.neutral + np.outer(acceleration * T**2 / 2, x)
    write(crate, q, np.outer(acceleration * T, x[:7]), acceleration * x[:7], **more)


def on_crate(*flags, log="log.csv", status=0):
    return torqline("torques", "crate.urdf", log, "--floating", *flags, status=status)


def codes(found):
    return [x["code"] for x in found["diagnostics"]]


def test_a_standing_go2_holds_its_weight_with_its_knees():
    write(floating(GO2), STANDING)
    hanging = torqline("torques", GO2, "log.csv", "--floating", "--json").json
    assert hanging["joints"]["FL_calf_joint"]["peak_torque"] == pytest.approx(0.19, abs=0.01)
    assert has(hanging["diagnostics"], "no-support", "--contact")
    found = torqline(
        "torques", GO2, "log.csv", "--floating", "--contact", "*_foot:friction=0.7", "--json"
    ).json
    knees = [found["joints"][f"{leg}_calf_joint"]["peak_torque"] for leg in ("FL", "FR", "RL", "RR")]
    assert_allclose(knees, 5.8, atol=0.15)
    assert not found["findings"] and not has(found["diagnostics"], "no-support")


def test_the_table_and_the_report_hold_the_forces(tmp_path):
    crate_log(0.5)
    run = on_crate("--contact", SOLE, "-o", "out.csv", "--report", "out.html", "--terms")
    table = pl.read_csv("out.csv")
    wrench = [0.5 * MASS, 0, WEIGHT, 0, 0.5 * MASS * HEIGHT, 0]
    assert_allclose(table[[f"bottom.{x}" for x in AXES]], [wrench] * len(T), atol=1e-9)
    assert (table["feasible"] == 1).all()
    assert_allclose(table.select(pl.selectors.ends_with(".effort")), 0, atol=1e-9)
    assert "bottom" in run.stderr and "98.23" in run.stdout
    assert (tmp_path / "out.html").read_text(encoding="utf-8").count("<figure>") == 2


@pytest.mark.parametrize(("friction", "fault"), [(0.1, "slips"), (2, "tips")])
def test_it_says_which_foot_slips_or_tips(friction, fault):
    crate_log(2.0 if friction < 1 else 4.5)
    found = on_crate("--contact", f"{SOLE}:friction={friction}", "--json").json
    assert (
        found["support"]["infeasible_rows"]
        == found["support"]["contacts"]["bottom"][f"rows_{fault}"]
        == len(T)
    )
    assert codes(found) == ["infeasible-contacts", f"contact-{fault}", "contact-moves"]
    assert found["verdict"] != "pass" and found["unknowns"]


@pytest.mark.parametrize(
    ("flag", "heading", "cells", "name"),
    [
        ("auto:size=0.4x0.2", "bottom.contact", lambda on: on * 1.0, "log.csv"),
        (SOLE, "Bottom_Contact", lambda on: np.where(on, "True", "False"), "log.csv"),
        (SOLE, "bottom.contact", lambda on: on, "log.parquet"),
        (f"{SOLE}:on=foot_force*>20", "foot_force[0]", lambda on: 5.0 + 90 * on, "log.csv"),
    ],
)
def test_a_column_switches_a_contact(flag, heading, cells, name):
    on = T < 0.245
    crate_log(name=name, **{heading: cells(on)})
    run = on_crate("--contact", flag, "-o", "out.csv", "--json", log=name)
    assert_allclose(pl.read_csv("out.csv")["bottom.fz"], on * WEIGHT, atol=1e-9)
    assert not run.json["warnings"] and has(run.json["diagnostics"], "too-few-contacts", "15 rows", "0.25 s")
    assert run.json["support"]["peak_missing_force"] == pytest.approx(WEIGHT)


@pytest.mark.parametrize("flags", [("--contact", SOLE), ("--measured-wrench", "bottom")])
def test_a_missing_value_is_unknown_and_not_zero(flags):
    holed = np.where(np.isin(np.arange(len(T)), (0, 7, 8)), np.nan, 1.0)
    crate_log(**{"bottom.contact": holed, "bottom.fx": 0.0, "bottom.fy": 0.0, "bottom.fz": WEIGHT * holed})
    found = on_crate(*flags, "-o", "out.csv", "--json").json
    assert np.flatnonzero(pl.read_csv("out.csv")["turn.effort"].is_nan()).tolist() == [0, 7, 8]
    assert found["support"]["unknown_rows"] == 3 and not found["support"]["infeasible_rows"]
    assert max(x["peak_torque"] for x in found["joints"].values()) < 1e-9
    assert codes(found) == ["unknown-load"] and found["verdict"] != "pass"
    crate_log(**{"bottom.contact": np.nan, "bottom.fx": 0.0, "bottom.fy": 0.0, "bottom.fz": np.nan})
    assert "unknown-load" in on_crate(*flags, status=2).codes


X = T**2  # where the crate is at 2 m/s²
PLATES = {
    "columns=F*,M*:origin=1,0,0": {"Mx": 0.0, "My [N·mm]": 1e3 * (10 - (X - 1) * WEIGHT), "Mz": 0.0},
    "columns=F*:cop=px,py": {"px [mm]": 1e3 * (X - 10 / WEIGHT), "py": 0.0},
    "columns=F*:point=0,0,0.5": {},
}


@pytest.mark.parametrize("keys", PLATES)
def test_a_force_plate_leaves_nothing_on_the_base(keys):
    crate_log(2.0, **{"Fx": 20.0, "Fy": 0.0, "Fz (kN)": WEIGHT / 1e3}, **PLATES[keys])
    found = on_crate("--measured-wrench", f"bottom:{keys}", "--json").json
    assert max(x["peak_torque"] for x in found["joints"].values()) < 1e-9
    assert not found["warnings"]


def test_a_plate_may_have_its_own_file_and_rate():
    crate_log()
    ms = np.arange(-30, 500, 3.0)
    pl.DataFrame({"time [ms]": ms, "Fx": ms, "Fy": 0.0, "Fz": WEIGHT}).write_csv("plate.csv")
    flags = "--measured-wrench", "bottom:file=plate.csv:columns=F*"
    on_crate(*flags, "-o", "out.csv")
    assert_allclose(pl.read_csv("out.csv")["base.vx.effort"], -1e3 * T, atol=1e-9)
    on_crate(*flags, "-o", "plate.csv", status=2)
    assert len(pl.read_csv("plate.csv")) == len(ms)


def arm_log(**more):
    arm, t = tq.load("ur5e"), np.arange(600) / 100
    phases = 3 * t[:, None] + np.arange(6)
    state = 0.3 * np.sin(phases) - 1, 0.9 * np.cos(phases), -2.7 * np.sin(phases)
    load = np.sin(np.outer(t, np.arange(1, 7))) * [300, 300, 300, 30, 30, 30]
    tau = arm.inverse_dynamics(*state, [tq.Wrench("tool", load[:, :3], load[:, 3:], "local")])
    columns = {f"tool.{x}": -y for x, y in zip(AXES, load.T, strict=True)}
    columns |= {f"{x}.effort": y for x, y in zip(arm.joint_names, tau.T, strict=True)}
    write(arm, *state, t, **columns | more)
    return tau


def test_a_wrist_sensor_explains_the_measured_torques():
    tau = arm_log()
    flags = "torques", "ur5e", "log.csv", "--json", "--measured-wrench", "auto:local:scale=-1"
    found = torqline(*flags, "-o", "out.csv", "--span", "1:").json
    assert_allclose(pl.read_csv("out.csv")[:, 1:], tau[100:], atol=1e-9)
    assert not found["findings"] and max(x["rms_error"] for x in found["joints"].values()) < 1e-9
    # A fault in the torques is still found.
    arm_log(**{f"{tq.load('ur5e').joint_names[1]}.effort": tau[:, 1] + 5000 * (np.arange(600) == 300)})
    found = torqline(*flags).json
    assert [x["kind"] for x in found["channel_faults"]] == ["spiked"]
    assert max(x["rms_error"] for x in found["joints"].values()) < 1e-9


def test_a_sensor_has_its_own_rate_along_a_long_log():
    arm, t = tq.load("two-link").with_gravity([0, 0, 0]), np.arange(200_000) / 1000
    slow = np.where((np.arange(len(t)) % 4 == 0) & (t != 100), 3 * t, np.nan)
    write(arm, 0.0, t=t, name="log.parquet", zero=0.0, push=slow)
    found = tq.torques(arm, "log.parquet", measured_wrenches=["tool:columns=zero,push,zero"]).tau[:, 1]
    expected = np.where(abs(t - 100) < 0.0029, np.nan, -3 * t)
    sure = (abs(abs(t - 100) - 0.003) > 1e-6) & (t < 199.9965)
    assert_allclose(found[sure], expected[sure])


def test_slipping_on_two_feet_is_not_blamed_on_a_moment_within_the_tolerance():
    crate, feet = floating("crate.urdf"), [Contact("bottom", 0.1, point=(x, 1e-5, 0)) for x in (0.2, -0.2)]
    motion = tq.Trajectory([0], [crate.neutral], np.zeros((1, 7)), 2 * np.eye(7)[:1])
    found = tq.torques(crate, motion, contacts=feet).to_dict()
    assert (
        codes(found) == ["infeasible-contacts", "contact-slips"]
        and "bottom#2" in found["support"]["contacts"]
    )


def test_flags_for_each_row_are_of_the_whole_motion_whatever_the_span():
    crate, on, t = floating("crate.urdf"), (T < 0.245)[:, None], 10 * T
    write(crate, crate.neutral, t=t)
    sole = [Contact("bottom", size=(0.4, 0.2))]
    found = tq.torques(crate, "log.csv", contacts=sole, active=on, span=(t[20], None))
    assert found.table["feasible"].tolist() == on[20:, 0].tolist()
    with refused("bad-input", (1, 40), (40, 1)):
        tq.torques(crate, "log.csv", contacts=sole, active=on.T)


def test_the_contacts_of_many_logs_are_pooled():
    crate_log(name="on.csv")
    crate_log(**{"bottom.contact": 1.0 * (T < 0.245)})
    found = on_crate("on.csv", "log.csv", "--contact", SOLE, "--json").json["support"]
    assert (found["infeasible_rows"], found["contacts"]["bottom"]["rows_on"]) == (30, 90)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--contact botom", "'bottom'"),
        ("--contact bottom:fiction=1", "friction"),
        ("--contact bottom:friction=-1", "friction=-1"),
        ("--contact bottom:size=1", "LENGTH,WIDTH"),
        ("--contact bottom:on=nothing", "'nothing'"),
        ("--contact bottom,lid:on=note", "'bottom', 'lid'"),
        ("--contact bottom:on=note", "line 2"),
        ("--contact bottom --contact b*", "b*"),
        ("--contact auto", "FRAME.contact"),
        ("--contact bottom --free-floating", "--floating"),
        ("--contact bottom --contact-tolerance 0", "--contact-tolerance"),
        ("--contact-tolerance 0.1", "--contact,"),
        ("--measured-wrench lid:file=none.csv", "'none.csv'"),
        ("--measured-wrench lid:file=crate.urdf", "crate.urdf"),
        ("--measured-wrench lid", "'lid.fy'"),
        ("--measured-wrench lid:columns=lid.fx,lid.fx", "2 columns"),
        ("--measured-wrench lid:columns=lid.fx,lid.fx,raw", "'V'"),
        ("--measured-wrench lid:local:origin=0,0,0", "local and origin"),
        ("--measured-wrench lid:point=0,0,0:origin=0,0,0", "origin and point"),
    ],
)
def test_bad_options(flags, message):
    crate_log(**{"note": "soft", "lid.fx": 1.0, "raw [V]": 1.0})
    assert message in on_crate(*flags.split(), status=2).stderr


def test_a_fixed_base_takes_no_contacts_and_a_motion_file_has_no_columns(tmp_path):
    (tmp_path / "m.toml").write_text(MOTION.format(""), encoding="utf-8")
    assert "--floating" in torqline("torques", "ur5e", "m.toml", "--contact", "tool", status=2).stderr
    assert torqline("torques", "ur5e", "m.toml", "--measured-wrench", "tool", status=2).codes == [
        "missing-column"
    ]


MOTION = "format = 1\n[[waypoints]]\nposition = 0\n{}\n[[waypoints]]\nposition = 0.5\nduration = 1\n"


def test_a_payload_that_is_picked_up_counts_from_then_on():
    arm, q, held = tq.load("ur5e"), [0, -1, 1, 0, 1, 0], T > 0.195
    tau = np.where(held[:, None], arm.with_payload("tool", 3).gravity_torque(q), arm.gravity_torque(q))
    efforts = {f"{x}.effort": y for x, y in zip(arm.joint_names, tau.T, strict=True)}
    write(arm, q, **{"payload.tool.mass": 3.0 * held}, **efforts)
    for flags in ((), ("--terms",)):
        found = torqline("torques", "ur5e", "log.csv", "-o", "out.csv", "--json", *flags).json
        assert_allclose(pl.read_csv("out.csv")[:, 1:7], tau, atol=1e-9)
        assert max(x["rms_error"] or 0 for x in found["joints"].values()) < 1e-9
    crate_log(**{"payload.lid.mass": 1.0})
    assert "--payload" in on_crate("--free-floating", status=2).stderr


def test_springs_are_a_term_of_their_own(tmp_path):
    text = 'format = 1\nextends = "two-link"\n[springs.balancer]\njoint = "joint1"\nstiffness = 5\n'
    (tmp_path / "sprung.toml").write_text(text, encoding="utf-8")
    write(tq.load("two-link"), [0.4, 0])
    run = torqline("torques", "sprung.toml", "log.csv", "--terms", "--wrench", "tool:1,0,0", "-o", "out.csv")
    first = pl.read_csv("out.csv").select(pl.selectors.starts_with("joint1.")).row(0, named=True)
    assert_allclose([first["joint1.spring"], first["joint1.external"]], [2.0, 2 * np.sin(0.4)])
    assert_allclose(sum(first.values()), 2 * first["joint1.effort"])
    assert "spring" in run.stdout


def test_a_joint_with_no_motor_should_need_no_torque(tmp_path):
    (tmp_path / "loose.toml").write_text(five_bar(["right"]), encoding="utf-8")
    write(tq.load("loose.toml"), [1.1, 2.0])
    assert has(tq.torques(tq.load("loose.toml"), "log.csv").unknowns, "undriven-joint", "left")
