"""`torqline simulate`."""

import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from support.cli import torqline
from support.diagnostics import has

import torqline as tq
from torqline._report.sticks import stick_figure

SWEEP = Path(__file__).parents[3] / "examples" / "sine_sweep.toml"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulate(*options, robot="two-link", motion=SWEEP, status=0):
    return torqline("simulate", robot, motion, *options, status=status)


def column(summary, key):
    return [joint[key] for joint in summary["joints"].values()]


def extended(name, settings):
    Path(name).write_text(f'format = 1\nextends = "two-link"\n{settings}', encoding="utf-8")
    return name


def test_the_log_reads_back_and_the_table_gives_the_errors(two_link):
    run = simulate("--kp", 100, "--kd", 20, "--rate", 1000, "-o", "run.csv", "--plot", "run.png")
    assert "1.729e-05" in run.stdout and "4.725e-05" in run.stdout
    log = tq.read_log("run.csv", two_link)
    assert_allclose(log.t, np.arange(3001) / 1000)
    assert_allclose([log.q[0], log.v[0]], [[0, 0], [0.5 * np.pi, 0.48 * np.pi]])
    assert_allclose(two_link.inverse_dynamics(log.q, log.v, log.a), log.tau, atol=1e-11)
    errors = pl.read_csv("run.csv")["joint1.error"]
    assert_allclose(errors, 0.5 * np.sin(np.pi * log.t) - log.q[:, 0], atol=1e-14)
    assert Image.open("run.png").size[0] == 1300


def test_every_option_reaches_the_simulation(two_link, sweep):
    plant = extended("plant.toml", "[joints.joint1]\neffort_limit = 24\nviscous = 0.5")
    summary = simulate(
        *("--controller", "pd-feedforward", "--kp", "200,50", "--kd", 9, "--rate", 200, "--no-look-ahead"),
        *("--plant", plant, "--unknown-payload", "0.2@tool", "--friction", "--integrator", "semi-implicit"),
        *("--wrench", "tool:0,-3,0:local@0.5:1", "--step", 5e-4, "--duration", 2, "--delay", 0.002),
        *("--position-noise", 1e-3, "--velocity-noise", "0.01,0.02", "--seed", 3, "--json"),
    ).json
    run = tq.simulate(
        tq.load(plant).with_payload("tool", 0.2),
        tq.control.PDFeedforward(two_link, kp=[200, 50], kd=9, rate=200, look_ahead=False),
        sweep,
        **{"friction": True, "integrator": "semi-implicit", "step": 5e-4, "duration": 2, "delay": 0.002},
        **{"position_noise": 1e-3, "velocity_noise": [0.01, 0.02], "seed": 3},
        wrenches=[(0.5, 1, tq.Wrench("tool", force=[0, -3, 0], axes="local"))],
    )
    for key in ("max_error", "rms_error", "saturation_time"):
        assert_allclose(column(summary, key), getattr(run, key), rtol=1e-9)
    assert summary["rows"] == 401 and column(summary, "peak_torque")[0] == 24
    assert has(summary["diagnostics"], "saturated", "joint1")


def test_friction_and_limits_by_choice():
    robot = extended(
        "arm.toml",
        '[joints.joint2]\ntype = "revolute"\nviscous = 0.5\neffort_limit = 5\nupper = 0.2\nlower = -1',
    )
    known, unknown = (
        simulate("--no-limits", "--json", *more, robot=robot).json for more in ([], ["--no-compensation"])
    )
    assert max(column(known, "max_error")) < 1e-5 < 1e-2 < max(column(unknown, "max_error"))
    rigid = simulate("--no-friction", "--no-limits", "--json", robot=robot).json
    assert max(column(rigid, "max_error")) < 1e-5
    assert column(rigid, "peak_torque")[1] != pytest.approx(column(known, "peak_torque")[1], rel=0.01)
    assert {x["name"] for x in known["checks"] if x["verdict"] == "fail"} == {"joint_torque", "joint_travel"}
    assert not any(column(known, "saturation_time"))


def test_a_limit_sets_the_status_only_if_it_is_exceeded_and_a_check_is_asked_for():
    robot = extended("arm.toml", "[joints.joint1]\neffort_limit = 20")
    for options, verdict, status in (
        ([], "pass", 0),
        (["--max-error", 10], "pass", 0),
        (["--no-limits"], "fail", 0),
        (["--no-limits", "--max-error", 10], "fail", 1),
    ):
        summary = simulate(*options, "--json", robot=robot, status=status).json
        assert summary["verdict"] == verdict
        assert has(summary["diagnostics"], "saturated", "joint1") == ("--no-limits" not in options)


def test_default_pd_gains_follow_the_inertia():
    summary = simulate("--controller", "pd-gravity", "--json").json
    assert_allclose([column(summary, "kp"), column(summary, "kd")], np.outer([100, 20], [8 / 3, 1 / 3]))


def test_a_missed_tolerance_or_divergence_exits_1_with_the_results():
    assert simulate("--max-error", "0.01deg", "--json").json["verdict"] == "pass"
    missed = simulate("--max-error", "0.01deg", "--no-look-ahead", "--json", status=1).json
    assert [(x["verdict"], x["limit"]) for x in missed["checks"]] == [
        (x, np.radians(0.01)) for x in ("pass", "fail")
    ]
    run = simulate("--kp", 1e7, "-o", "-", "--report", "run.html", status=1)
    assert run.codes == ["diverged"] and len(pl.read_csv(io.StringIO(run.stdout))) == 11
    assert "0.011 s" in Path("run.html").read_text(encoding="utf-8")


def test_a_free_floating_arm_drifts_as_predicted(space_arm):
    Path("reach.toml").write_text(
        "format = 1\n[[waypoints]]\nposition = 0\n[[waypoints]]\nposition = 0.2\nduration = 2"
    )
    summary = simulate(
        "--free-floating", "--json", "-o", "run.csv", robot="space-arm", motion="reach.toml"
    ).json
    free = tq.space.free_motion(space_arm, tq.motions.waypoints([[0] * 7, [0.2] * 7], 2))
    assert_allclose(summary["base"]["attitude_drift"], free.attitude_drift[-1], atol=1e-7)
    assert_allclose(tq.read_log("run.csv", space_arm).q, free.q, atol=1e-6)


def test_the_function_does_all_that_the_command_does(two_link):
    stated = simulate(
        "--controller", "pd-gravity", "--kd", 9, "--span", "1:2", "-o", "theirs.csv", "--json"
    ).json
    start = tq.read_log(SWEEP, two_link)
    controller = tq.control.tuned("pd-gravity", two_link, start.q[start.t >= 1][0], kd=9)
    for motion in (SWEEP, start):
        run = tq.simulate(two_link, controller, motion, span=(1, 2))
        run.save("ours.csv")
        assert_allclose(pl.read_csv("ours.csv"), pl.read_csv("theirs.csv"), atol=1e-9)
    assert stated["duration"] == 1 and run.to_dict().keys() | {"warnings"} == stated.keys()
    assert_allclose(run.q[0], [0, 0.3 * np.sin(1.6 * np.pi)], atol=1e-9)


def test_the_help_opens_with_the_usual_options():
    first_screen = "\n".join(torqline("simulate", "--help").stdout.splitlines()[:40])
    assert all(flag in first_screen for flag in ("--controller", "--kp", "--kd", "--max-error", "--plot"))


def test_the_animation_moves_and_names_stay_text():
    robot = extended("arm.toml", 'name = "<script>$\\\\frac$"')
    simulate("--duration", 0.4, "--animate", "run.gif", "--report", "run.html", robot=robot)
    with Image.open("run.gif") as animation:
        first = np.array(animation.convert("RGB"))
        animation.seek(10)
        assert animation.n_frames == 11 and (np.array(animation.convert("RGB")) != first)[60:].mean() > 0.005
    page = Path("run.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page


def test_the_sticks_are_the_links(two_link, space_arm):
    sticks = stick_figure(two_link, np.array([[np.pi / 2, -np.pi / 2]]))[0]
    assert_allclose(sticks[1:], [[[0, 0, 0], [0, 1, 0]], [[0, 1, 0], [1, 1, 0]]], atol=1e-15)
    hull = stick_figure(space_arm, space_arm.neutral[None])[0, :12]
    assert_allclose(np.ptp(hull, axis=(0, 1)), [1.6, 1.4, 2], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--kp", "1,2,3"], "--kp"),
        (["--kd", "-1"], "--kd"),
        (["--kp", "high"], "high"),
        (["--controller", "pid"], "[unknown-name]"),
        (["--frame", "tool"], "--frame"),
        (["--controller", "pd-gravity", "--plant", "ur5e"], "axes"),
        (["--rate", "nan"], "rate"),
        (["--animate", "run.mp4"], ".gif"),
        (["--wrench", "tool:1,0,0@2:1"], "--wrench 2:1"),
        (["--unknown-payload", "heavy"], "--unknown-payload"),
        (["--max-error", "0"], "--max-error"),
        (["--free-floating"], "[massless-base]"),
        (["-o", SWEEP], SWEEP.name),
    ],
)
def test_bad_input_is_explained(options, words):
    assert words in simulate(*options, status=2).stderr
    assert not list(Path().iterdir())
