"""`torqline torques` and `torqline demo`, against closed forms, stored torques and a measured log."""

import io
import re
import shutil

import numpy as np
import polars as pl
import pytest
from scipy.integrate import trapezoid
from support.cli import torqline
from support.diagnostics import has, refused

import torqline as tq

PNG = b"\x89PNG"
G = 9.81
TERMS = ("inertial", "coriolis", "gravity", "friction", "external")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def arm(cases):
    return cases / "robots/clean.urdf"


@pytest.fixture
def log(cases):
    return cases / "logs/clean.csv"


@pytest.fixture
def expected(cases):
    return pl.read_csv(cases / "logs/expected_torques.csv")


def write_log(path, t, q, v=0.0, a=0.0, tau=None, joints=("joint1", "joint2")):
    blocks = {"position": q, "velocity": v, "acceleration": a} | ({} if tau is None else {"effort": tau})
    columns = {
        f"{joint}.{quantity}": np.broadcast_to(values, (len(t), len(joints)))[:, index].astype(float)
        for quantity, values in blocks.items()
        for index, joint in enumerate(joints)
    }
    pl.DataFrame({"time": np.asarray(t, dtype=float), **columns}).write_csv(path)
    return path


def figures(run, key):
    return [joint[key] for joint in run.json["joints"].values()]


def test_the_main_job_on_the_measured_tx40(measured, tmp_path):
    files = measured / "tx40/tx40.urdf", measured / "tx40/log.csv"
    run = torqline("torques", *files, "-o", "torques.csv", "--plot", "torques.png")
    assert "Hz" in run.stderr
    assert (tmp_path / "torques.png").read_bytes().startswith(PNG)

    urdf_alone = [27.86, 21.31, 9.80, 6.08, 3.36, 3.57]  # from Pinocchio and SciPy, low-passed at 20 Hz
    computed, recorded = pl.read_csv("torques.csv"), pl.read_csv(files[1])
    error = (computed - recorded.select(computed.columns)).filter(recorded["time"].is_between(5, 7.4))
    from_table = np.sqrt(np.mean(error.drop("time").to_numpy() ** 2, axis=0))
    assert from_table == pytest.approx(urdf_alone, rel=0.05)
    printed = figures(torqline("torques", *files, "--span", "5:7.4", "--json"), "rms_error")
    assert printed == pytest.approx(from_table, rel=2e-3)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "-"])
def test_the_table(arm, log, expected, name):
    run = torqline("torques", arm, log, "-o", name)
    if name.endswith("parquet"):
        table = pl.read_parquet(name)
    else:
        source = io.StringIO(run.stdout) if name == "-" else name
        table = pl.read_csv(source, separator="\t" if name.endswith("tsv") else ",")
    assert table.columns == expected.columns
    np.testing.assert_allclose(table.to_numpy(), expected.to_numpy(), atol=1e-8)
    assert "elbow " in (run.stderr if name == "-" else run.stdout)


def test_the_summary(arm, log, expected):
    t, tau = expected["time"].to_numpy(), expected.drop("time").to_numpy()
    run = torqline("torques", arm, log, "--json")
    assert (run.json["rows"], run.json["duration"]) == (len(t), pytest.approx(t[-1]))
    assert figures(run, "peak_torque") == pytest.approx(np.abs(tau).max(axis=0))
    assert figures(run, "peak_time") == pytest.approx(t[np.abs(tau).argmax(axis=0)])
    assert figures(run, "rms_torque") == pytest.approx(np.sqrt(trapezoid(tau**2, t, axis=0) / t[-1]))
    assert figures(run, "limit_share") == pytest.approx(np.abs(tau).max(axis=0) / [80, 40])
    assert figures(run, "rms_error") == [None, None]


def test_the_error_against_measured_torque():
    write_log("log.csv", [0, 0.1, 0.2], 0.0, tau=[2 * G + 3, G / 2 - 4])
    run = torqline("torques", "two-link", "log.csv", "--json")
    assert figures(run, "rms_error") == pytest.approx([3, 4])
    assert has(run.json["diagnostics"], "poor-match", "1 of 2")


def test_an_exceeded_limit_is_told_but_is_no_failure(arm, log):
    assert torqline("torques", arm, log, "--payload", "40@fore", "--json").json["verdict"] == "fail"


def test_the_verdict_names_the_joint_nearest_to_its_limit(tmp_path):
    limits = "joints.joint1.effort_limit = 100\njoints.joint2.effort_limit = 10"
    (tmp_path / "arm.toml").write_text(f"format = 1\nextends = 'two-link'\n{limits}")
    write_log("still.csv", np.arange(5) / 100, 0.0)
    result = tq.torques(tq.load("arm.toml"), "still.csv")
    assert (result.binding.part, result.binding.usage) == ("joint2", pytest.approx(G / 20))
    assert "joint2" in str(result) and "49%" in str(result) and "joint1" not in str(result)


@pytest.mark.parametrize("bounds, verdict", [("0, 50", "pass"), ("-50, 0", "fail")])
def test_a_one_sided_limit_counts_by_its_sign(bounds, verdict, tmp_path):
    (tmp_path / "arm.toml").write_text(
        f"format = 1\nextends = 'two-link'\njoints.joint1.effort_range = [{bounds}]"
    )
    write_log("still.csv", np.arange(5) / 100, 0.0)
    result = tq.torques(tq.load("arm.toml"), "still.csv")
    assert result.verdict == verdict
    assert result.binding.usage == pytest.approx(2 * G / 50 if verdict == "pass" else np.inf)
    assert "joint2" in str(result)  # it has no limit, so the verdict does not speak for it


def test_the_verdict_does_not_vouch_for_a_gap(arm):
    t = np.append(np.arange(50), np.arange(200, 250)) / 100
    write_log("log.csv", t, 0.0, joints=tq.load(arm).joint_names)
    found = torqline("torques", arm, "log.csv", "--json").json
    assert (found["verdict"], found["gaps"]) == ("not checked", 1) and has(found["diagnostics"], "gap")


def test_the_terms_of_a_steady_sweep():
    t = np.linspace(0, 2 * np.pi, 200)
    write_log("log.csv", t, np.column_stack([t, np.full_like(t, np.pi / 4)]), v=[1, 0])
    run = torqline("torques", "two-link", "log.csv", "--terms", "-o", "out.csv", "--plot", "terms.svg")
    table = pl.read_csv("out.csv")
    for joint in ("joint1", "joint2"):
        np.testing.assert_allclose(
            sum(table[f"{joint}.{x}"] for x in TERMS), table[f"{joint}.effort"], atol=1e-12
        )
    np.testing.assert_allclose(table["joint1.gravity"], table["joint1.effort"], atol=1e-12)
    np.testing.assert_allclose(table["joint2.coriolis"], 0.353553, atol=1e-6)
    assert "Coriolis" in run.stdout
    with open("terms.svg", encoding="utf-8") as plot:
        assert "Coriolis" in plot.read()


@pytest.mark.parametrize(
    ("options", "torques"),
    [
        ([], [2 * G, G / 2]),
        (["--gravity", "moon"], [2 * 1.62, 1.62 / 2]),
        (["--gravity", "3"], [6, 1.5]),
        (["--gravity", "0,4,0"], [-8, -2]),
        (["--gravity", "none"], [0, 0]),
        (["--payload", "2"], [6 * G, 2.5 * G]),
        (["--payload", "2kg@link2:0.5,0,0"], [5 * G, 1.5 * G]),
        (["--payload", "1@tool", "--payload", "1@link2"], [5 * G, 1.5 * G]),
        (["--wrench", "tool:0,-10,0"], [2 * G + 20, G / 2 + 10]),
        (["--wrench", "tool:0,0,0,0,0,1"], [2 * G - 1, G / 2 - 1]),
    ],
)
def test_loads_on_the_outstretched_arm(options, torques):
    write_log("log.csv", [0, 1], 0.0)
    table = pl.read_csv(io.StringIO(torqline("torques", "two-link", "log.csv", "-o", "-", *options).stdout))
    assert table.row(0)[1:] == pytest.approx(torques, abs=1e-12)


def test_a_wrench_in_local_axes_turns_with_the_frame():
    write_log("log.csv", [0, 1], [np.pi / 2, 0])
    run = torqline("torques", "two-link", "log.csv", "--wrench", "tool:0,-10,0:local", "--json")
    assert figures(run, "peak_torque") == pytest.approx([20, 10])


def test_friction_counts_unless_left_out(tmp_path):
    (tmp_path / "arm.toml").write_text('format = 1\nextends = "two-link"\n[joints.joint1]\nviscous = 3\n')
    write_log("log.csv", [0, 0.01], [[0, 0], [0.02, 0]], v=[2, 0])
    runs = [
        torqline("torques", "arm.toml", "log.csv", "--gravity", "0", "--json", *x)
        for x in (["--no-friction"], ["--friction"], [])
    ]
    assert [run.json["friction"] for run in runs] == [False, True, True]
    assert [figures(run, "peak_torque")[0] for run in runs] == pytest.approx([0, 6, 6], abs=1e-12)


@pytest.mark.filterwarnings("ignore:the motion")
@pytest.mark.parametrize("keep_rows", [True, False])
def test_a_long_motion_is_summed_as_in_one_piece(keep_rows):
    """It has several blocks of 65,536 rows, with a gap at the start of one."""
    robot, t = tq.load("two-link"), np.cumsum(np.random.default_rng(0).uniform(5e-4, 15e-4, 140_000))
    q, v, a = (np.outer(np.sin(t + k * np.pi / 2), [1, 0.7]) for k in range(3))
    tau = robot.inverse_dynamics(q, v, a)
    measured = tau + np.outer(np.cos(t), [0.1, 0.2])
    measured[65_530:65_550, 0] = np.nan
    motion = tq.Trajectory(t, q, v, a, measured, gaps=(21, 100_000, 131_075))
    found = tq.torques(robot, motion, span=(t[3], t[-5]), keep_rows=keep_rows).to_dict()

    steps = np.diff(t, prepend=0)
    steps[[*range(4), *motion.gaps, *range(-4, 0)]] = 0
    seconds = (steps + np.roll(steps, -1)) / 2
    assert (found["rows"], found["gaps"], found["duration"]) == (len(t) - 7, 3, pytest.approx(steps.sum()))
    for joint, x, y in zip(found["joints"].values(), tau.T, measured.T, strict=True):
        top = 3 + np.abs(x[3:-4]).argmax()
        assert (joint["peak_time"], joint["peak_torque"]) == pytest.approx((t[top], abs(x[top])), rel=1e-12)
        for key, series in (("rms_torque", x), ("rms_measured", y), ("rms_error", x - y)):
            known = ~np.isnan(series)
            rms = np.sqrt(np.average(series[known] ** 2, weights=seconds[known]))
            assert joint[key] == pytest.approx(rms, rel=1e-10)


def test_many_logs(tmp_path):
    write_log("flat.csv", [0, 1, 2, 3], 0.0)
    write_log("upright.csv", [0, 1], [np.pi / 2, 0])
    (tmp_path / "out").mkdir()
    options = "-o", "out", "--plot", "{name}.png", "--report", "all.html", "--json"
    run = torqline("torques", "two-link", "upright.csv", "flat.csv", *options)
    assert [len(pl.read_csv(f"out/{name}-torques.csv")) for name in ("flat", "upright")] == [4, 2]
    assert (tmp_path / "flat.png").exists() and (tmp_path / "upright.png").exists()
    (caption,) = re.findall("<figcaption>.*", (tmp_path / "all.html").read_text(encoding="utf-8"))
    assert "flat.csv" in caption
    assert [entry["rows"] for entry in run.json["logs"]] == [2, 4]
    assert figures(run, "rms_torque")[0] == pytest.approx(2 * G * np.sqrt(3 / 4))


def test_many_logs_pass_only_if_each_does(arm, log):
    t = np.append(np.arange(50), np.arange(200, 250)) / 100
    write_log("holed.csv", t, 0.0, joints=tq.load(arm).joint_names)
    found = torqline("torques", arm, log, "holed.csv", log, "--json").json
    assert [x["verdict"] for x in (found, *found["logs"])] == ["not checked", "pass", "not checked", "pass"]


def test_logs_of_one_name_get_their_folders_names(arm, log, tmp_path):
    for day in ("monday", "tuesday"):
        (tmp_path / day).mkdir()
        shutil.copy(log, tmp_path / day / "log.csv")
    torqline("torques", arm, "monday/log.csv", "tuesday/log.csv", "-o", "{name}.parquet")
    assert sorted(path.name for path in tmp_path.glob("*.parquet")) == [
        "monday-log.parquet",
        "tuesday-log.parquet",
    ]


def test_a_bad_log_does_not_stop_the_others(arm, log, cases, tmp_path):
    bad = cases / "logs/bad_text_in_line_12.csv"
    run = torqline("torques", arm, bad, log, "-o", ".", "--json", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["clean-torques.csv"]
    assert list(run.json["failed_logs"]) == [str(bad)]
    assert run.json["rows"] == len(pl.read_csv("clean-torques.csv"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-o", "log.csv"], "log.csv"),
        (["-o", "missing/out.csv"], "missing"),
        (["-o", "-", "--json"], "--json"),
        (["-o", "out.png", "--plot", "out.png"], "out.png"),
        (["-o", ""], "empty"),
        (["--plot", "out.gif"], ".png"),
        (["--report", "out.pdf"], ".html"),
        (["log.csv", "-o", "out.csv"], "{name}"),
        (["--span", "50:60", "-o", "out.csv"], "50"),
        (["--payload", "heavy"], "--payload"),
        (["--payload", "-1"], "mass"),
        (["--payload", "1@tol"], "'tool'"),
        (["--gravity", "1,2"], "--gravity"),
        (["--gravity", "-9.81"], "0,0,-9.81"),
        (["--wrench", "0,0,1"], "FRAME"),
        (["--wrench", "tol:0,0,1"], "'tool'"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_lost(options, words, tmp_path):
    before = write_log(tmp_path / "log.csv", [0, 1], 0.0).read_bytes()
    assert words in torqline("torques", "two-link", "log.csv", *options, status=2).stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_torques_that_overflow_are_refused():
    robot = tq.load("two-link")
    motion = tq.Trajectory([0, 1], [[0, 1]] * 2, [[0, 0], [1e200, 0]], [[0, 0]] * 2)
    with refused("not-finite", "1 s"):
        tq.torques(robot, motion)


def test_the_demo_needs_no_files_and_its_hints_work(tmp_path):
    run = torqline("demo")
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["torqline-demo-motion.csv", "torqline-demo.csv", "torqline-demo.png"]
    assert (tmp_path / "torqline-demo.png").read_bytes().startswith(PNG)
    assert "shoulder_lift_joint" in run.stdout

    torqline("torques", "ur5e", names[0], "--payload", "3@tool:0.04,0,0.05", "-o", "again.csv")
    again = pl.read_csv("again.csv")
    np.testing.assert_allclose(pl.read_csv(names[1]).select(again.columns), again, atol=1e-10)
    hints = [line.split()[1:] for line in run.stderr.splitlines() if line.startswith("  torqline")]
    assert all(torqline(*hint).stdout for hint in hints[:2])


@pytest.mark.parametrize(("excess", "verdict"), [(1e-13, "pass"), (1e-6, "fail")])
def test_rounding_does_not_exceed_a_limit(tmp_path, excess, verdict):
    limit = 2 * G / (1 + excess)
    (tmp_path / "arm.toml").write_text(
        f"format = 1\nextends = 'two-link'\njoints.joint1.effort_limit = {limit}"
    )
    write_log("still.csv", np.arange(5) / 100, 0.0)
    assert tq.torques(tq.load("arm.toml"), "still.csv").verdict == verdict
