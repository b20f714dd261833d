"""The command, and the input that it and the function refuse."""

import tomllib

import numpy as np
import pytest
from support.cli import torqline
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
    assert "The fit is good" in run.stdout and "error before" in run.stdout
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
    assert (
        page.index("The fit is good")
        < page.index("<img")
        < page.index("Base parameters")
        < page.index("Assumptions")
    )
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
    assert tomllib.loads(run.stdout)["format"] == 1 and "No payload" in run.stderr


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
    assert "collisions" in torqline("identify", "two-link", "--excite", "m.csv", "--plot", "m.png").stdout


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda m, noise: {"effort": None}, "no measured torques"),
        (lambda m, noise: {"effort": 0 * m.tau}, "zero or empty|no measured torques"),
        (lambda m, noise: {"effort": m.tau / 11}, "motor currents"),
        (lambda m, noise: {"effort": m.tau * 1000}, "another unit"),
        (lambda m, noise: {"effort": m.tau * [-1, 1]}, "sign looks reversed"),
        (lambda m, noise: {"effort": 0.5 * m.v + 100 * noise}, "gravity taken out"),
        (
            lambda m, noise: {
                "position": noise,
                "velocity": None,
                "acceleration": None,
                "effort": noise + np.array([19.6, 4.9]),
            },
            "stands still",
        ),
    ],
)
def test_a_log_that_cannot_be_fitted_gives_no_numbers(change, message, log, motion, robot, tmp_path):
    path = log(**change(motion, 1e-4 * np.random.default_rng(0).normal(size=motion.v.shape)))
    run = torqline("identify", "two-link", path, "-o", "fitted.toml", "--json", status=2)
    assert not run.stdout and not (tmp_path / "fitted.toml").exists()
    assert any(words in run.stderr for words in message.split("|"))


def test_trusted_torques_are_fitted_with_a_remark(log, motion):
    result = torqline("identify", "two-link", log(effort=motion.tau / 4), "--trust-torques", "--json").json
    assert any("0.25 times" in text for text in result["findings"])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("", "no log is given"),
        ("log.csv log.csv", "given twice"),
        ("log.csv --validate ./log.csv", "given twice"),
        ("log.csv --validate 1:2 --validate 3:4", "one time span"),
        ("log.csv --validate 50:60", "cannot be validated"),
        ("log.csv --validate 0:", "only 0 rows"),
        ("log.csv --validate 5:2", "end after it starts"),
        ("log.csv --span 50:60", "from 0 to 11.995 s"),
        ("log.csv --span 1:1.2", "too little motion"),
        ("log.csv --only friction", "unknown part"),
        ("log.csv --frame tool", "--only payload"),
        ("log.csv --only payload --frame tol", "Did you mean 'tool'"),
        ("log.csv --friction dhal", "unknown choice"),
        ("log.csv --known-mass 2", "--loaded LOG"),
        ("log.csv --loaded log.csv --known-mass 2", "given twice"),
        ("log.csv --bandwidth 0", "above zero"),
        ("log.csv -o fitted.urdf", "ends in .toml"),
        ("log.csv -o log.csv", "also an input"),
        ("log.csv --excite m.csv", "fits nothing"),
        ("log.csv --speed 0.3", "--excite"),
    ],
)
def test_bad_arguments(arguments, message, log):
    log()
    assert message in torqline("identify", "two-link", *arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    "options",
    [
        {"validate": 0.3},
        {"validate": []},
        {"span": 5},
        {"span": (1, np.nan)},
        {"only": 3},
        {"bandwidth": "high"},
    ],
    ids=str,
)
def test_bad_keywords(options, robot, motion):
    with pytest.raises(tq.TorqlineError):
        tq.identify(robot, motion, **options)


def test_a_payload_needs_a_frame_that_moves(robot, motion):
    with pytest.raises(tq.TorqlineError, match="does not move"):
        tq.identify(robot, motion, only="payload", frame=robot.frame_names[0])
