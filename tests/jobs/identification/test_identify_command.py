"""The command, and the input that it and the function refuse."""

import tomllib

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has, refused
from support.recordings import recorded, with_torques, write_log

import torqline as tq


@pytest.fixture(scope="module")
def robot():
    return tq.load("two-link")


@pytest.fixture(scope="module")
def motion(robot):
    free = recorded(robot, np.random.default_rng(0), noise=0.05)
    return with_torques(free, free.tau + 0.5 * free.v + 0.3 * np.sign(free.v) + 0.2)


@pytest.fixture
def log(robot, motion, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name="log.csv", **changes):
        series = {"position": motion.q, "velocity": motion.v, "acceleration": motion.a, "effort": motion.tau}
        return write_log(name, robot, motion.t, **series | changes)

    return write


def test_other_commands_load_the_result_and_count_offsets_as_friction(log):
    run = torqline("identify", "two-link", log(), "-o", "fitted.toml")
    assert str(tq.identify(tq.load("two-link"), "log.csv")) in run.stdout and "joint2" in run.stdout
    with_friction, without = (
        torqline("torques", "fitted.toml", "log.csv", "--json", *flag).json["joints"]["joint2"]["rms_error"]
        for flag in ([], ["--no-friction"])
    )
    assert with_friction < 0.06 < 0.5 < without
    assert tq.load("fitted.toml").friction_torque([0, 0]) == pytest.approx([0.2, 0.2], abs=0.02)


def test_report_plot_and_json(log, tmp_path):
    name = log("<b>$1$.csv")
    other = log("other.csv")
    result = torqline(
        "identify", "two-link", name, "--validate", other, "--report", "r.html", "--plot", "p.png", "--json"
    ).json
    assert result["validated_on"] == ["other.csv, all"]
    assert result["joints"]["joint1"]["viscous"]["value"] == pytest.approx(0.5, abs=0.02)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.index(result["summary"]) < page.index("<img") < page.index("link1.Izz")
    assert "&lt;b&gt;$1$.csv" in page and "<b>" not in page
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_span_of_a_log_validates(log, motion):
    log(), log("other.csv", effort=motion.tau + 5 * (motion.t > 7)[:, None])
    result = torqline("identify", "two-link", "log.csv", "--validate", "other.csv@1:6", "--json").json
    assert (result["fitted_on"], result["validated_on"]) == (["log.csv, all"], ["other.csv, 1–6 s"])
    assert result["joints"]["joint1"]["error_after"] < 0.1
    own = torqline(
        "identify", "two-link", "log.csv", "--span", ":8", "--validate", "log.csv@9:", "--json"
    ).json
    assert (own["fitted_on"], own["validated_on"]) == (["log.csv, up to 8 s"], ["log.csv, from 9 s"])


def test_the_robot_file_can_go_to_standard_output(log):
    run = torqline("identify", "two-link", log(), "--only", "payload,drives", "-o", "-")
    assert tomllib.loads(run.stdout)["format"] == 1 and "joint2" in run.stderr


def test_excite_writes_a_motion_that_torques_reads(log):
    run = torqline(
        "identify",
        "two-link",
        "--excite",
        "m.csv",
        "--duration",
        4,
        "--rate",
        100,
        "--reach",
        "0.5,1",
        "--json",
    )
    assert run.json["rows"] == 401 and run.json["joints"]["joint1"]["highest"] <= 0.5
    peak = torqline("torques", "two-link", "m.csv", "--json").json["joints"]["joint1"]["peak_torque"]
    assert peak == pytest.approx(run.json["joints"]["joint1"]["peak_torque"])
    assert run.json["verdict"] == "not checked" and has(run.json["diagnostics"], "unchecked-collisions")
    torqline(
        "identify", "two-link", "--excite", "m.csv", "--duration", 2, "--plot", "m.png", "--report", "m.html"
    )


def test_the_function_does_all_that_the_command_does(log, robot, motion, tmp_path):
    log(position=np.degrees(motion.q), velocity=None, acceleration=None)
    flags = "--degrees", "--cutoff", 10, "--span", "1:8", "--validate", "9:", "--json"
    printed = torqline("identify", "two-link", "log.csv", *flags).json
    result = tq.identify(robot, "log.csv", degrees=True, cutoff=10, span=(1, 8), validate=(9, None))
    assert result.to_dict().keys() == printed.keys() and result.bandwidth == 10
    assert result.joints["joint1"].viscous.value == printed["joints"]["joint1"]["viscous"]["value"]
    assert [x.code for x in result.diagnostics] == [x["code"] for x in printed["diagnostics"]]
    assert len(result.plot().axes) == 2
    result.report("fit.html")
    assert "log.csv" in (tmp_path / "fit.html").read_text(encoding="utf-8")


def test_two_spans_of_another_log_both_validate(log, motion):
    log(), log("other.csv", effort=motion.tau + 5 * (motion.t > 7)[:, None])
    spans = "--validate", "other.csv@1:3", "--validate", "other.csv@8:10"
    result = torqline("identify", "two-link", "log.csv", *spans, "--json", status=1).json
    assert result["joints"]["joint1"]["error_after"] == pytest.approx(5 / np.sqrt(2), rel=0.05)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_stored_result_has_its_report(release, cases, tmp_path):
    result = tq.unpickle(cases / f"released-{release}/more/identification.pickle")
    result.report(tmp_path / "fit.html")
    assert result.summary in str(result) and result.to_dict()["channel_faults"] in ([], ())


@pytest.mark.parametrize(
    "change, code",
    [
        (lambda m, noise: {"effort": None}, "no-torques"),
        (lambda m, noise: {"effort": 0 * m.tau}, "torque-dead"),
        (lambda m, noise: {"effort": m.tau / 11}, "torque-scale"),
        (lambda m, noise: {"effort": m.tau * 1000}, "torque-scale"),
        (lambda m, noise: {"effort": m.tau * [-1, 1]}, "torque-reversed"),
        (lambda m, noise: {"effort": 0.5 * m.v + 100 * noise}, "torque-scale"),
        (
            lambda m, noise: {
                "position": noise,
                "velocity": None,
                "acceleration": None,
                "effort": noise + np.array([19.6, 4.9]),
            },
            "no-motion",
        ),
    ],
)
def test_a_log_that_cannot_be_fitted_gives_no_numbers(change, code, log, motion, robot, tmp_path):
    path = log(**change(motion, 1e-4 * np.random.default_rng(0).normal(size=motion.v.shape)))
    run = torqline("identify", "two-link", path, "-o", "fitted.toml", "--json", status=2)
    assert not run.stdout and not (tmp_path / "fitted.toml").exists()
    assert run.codes[-1] == code


def test_trusted_torques_are_fitted_with_a_remark(log, motion):
    result = torqline("identify", "two-link", log(effort=motion.tau / 4), "--trust-torques", "--json").json
    assert has(result["diagnostics"], "torque-scale", "0.25")


@pytest.mark.parametrize(
    "arguments, text",
    [
        ("", "--excite"),
        ("log.csv log.csv", "[repeated-log]"),
        ("log.csv --validate ./log.csv", "[repeated-log]"),
        ("log.csv --validate 1:2 --validate 3:4", "--validate"),
        ("log.csv --validate 50:60", "[no-validation]"),
        ("log.csv --validate 0:", "[too-short]"),
        ("log.csv --validate 5:2", "5:2"),
        ("log.csv --span 50:60", "11.995"),
        ("log.csv --span 1:1.2", "[too-short]"),
        ("log.csv --only friction", "[unknown-name]"),
        ("log.csv --frame tool", "--only payload"),
        ("log.csv --only payload --frame tol", "'tool'"),
        ("log.csv --friction dhal", "[unknown-name]"),
        ("log.csv --known-mass 2", "--loaded LOG"),
        ("log.csv --loaded log.csv --known-mass 2", "[repeated-log]"),
        ("log.csv --bandwidth 0", "bandwidth"),
        ("log.csv -o fitted.urdf", "--urdf"),
        ("log.csv -o log.csv", "log.csv"),
        ("log.csv --excite m.csv", "--excite"),
        ("--excite m.csv --friction coulomb", "--excite"),
        ("log.csv --speed 0.3", "--speed"),
    ],
)
def test_bad_arguments(arguments, text, log):
    log()
    assert text in torqline("identify", "two-link", *arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    "options",
    [
        {"validate": 0.3},
        {"validate": []},
        {"span": 5},
        {"span": (1, np.nan)},
        {"only": 3},
        {"bandwidth": "high"},
        {"frame": "tool"},
        {"known_mass": 2},
        {"cutoff": 10},
        {"cutof": 10},
    ],
    ids=str,
)
def test_bad_keywords(options, robot, motion):
    with pytest.raises(tq.TorqlineError) as caught:
        tq.identify(robot, motion, **options)
    assert "--" not in str(caught.value)


def test_a_payload_needs_a_frame_that_moves(robot, motion):
    with refused("fixed-frame", robot.frame_names[0]):
        tq.identify(robot, motion, only="payload", frame=robot.frame_names[0])
