"""What every command shares: help, exit statuses, options, and how a run ends."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest
from support.cli import COMMANDS, torqline

from torqline import __version__

PROGRAM = [sys.executable, "-m", "torqline"]


def loaded_after(*arguments):
    """The top-level modules that a fresh process has loaded once the command has run."""
    code = "import sys; from torqline._cli.main import main; main(sys.argv[1:]); print('\\n', *sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    return {name.partition(".")[0] for name in run.stdout.splitlines()[-1].split()}


def on_a_small_disk(*arguments, stdout=subprocess.PIPE):
    import resource

    return subprocess.run(
        [*PROGRAM, *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_overview_lists_every_command():
    assert {"demo", "torques", "size", "export"} < set(COMMANDS)
    assert "Usage" in torqline(status=2).stderr
    assert torqline("--version").stdout == f"torqline {__version__}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    assert f"Usage: torqline {name}" in torqline(name, "--help").stdout
    assert torqline("help", name).stdout == torqline(name, "-h").stdout


def test_help_loads_nothing_heavy():
    assert not loaded_after("--help") & {"numpy", "typer", "rich"}
    assert not loaded_after("torques", "--help") & {"numpy", "polars", "llvmlite"}


def test_torques_loads_no_library_that_it_does_not_use(cases, tmp_path):
    files = cases / "robots/clean.urdf", cases / "logs/clean.csv"
    loaded = loaded_after("torques", *files, "-o", tmp_path / "out.csv")
    assert "polars" in loaded
    assert not loaded & {"matplotlib", "scipy", "jinja2", "pandas"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["torqes"], "'torques'"),
        (["torques", "two-link"], "LOG"),
        (["torques", "two-link", "log.csv", "--trems"], "--terms"),
        (["size", "two-link", "log.csv", "--life", "long"], "--life"),
    ],
)
def test_a_mistyped_line_says_what_is_wrong(arguments, words):
    run = torqline(*arguments, status=2)
    assert words in run.stderr
    assert not run.stdout


@pytest.mark.parametrize(("text", "rows"), [("0.2:0.5", 4), ("0.2-0.5", 4), ("-2:", 11), (":0.1", 2)])
def test_time_spans(text, rows, tmp_path):
    assert torqline("torques", "two-link", _swing(tmp_path), f"--span={text}", "--json").json["rows"] == rows


@pytest.mark.parametrize("text", ["5", "7:5", "a:b", "nan:1", "1:2:3"])
def test_bad_time_spans(text, tmp_path):
    assert "--span" in torqline("torques", "two-link", _swing(tmp_path), "--span", text, status=2).stderr


@pytest.mark.parametrize("command", ["plan", "simulate"])
def test_a_span_cuts_the_motion_of_other_commands(command, tmp_path):
    (motion := tmp_path / "wave.toml").write_text(
        "format = 1\nduration = 1\nsinusoids = [{ amplitude = 0.4, frequency = 1 }]"
    )
    rows = torqline(command, "two-link", motion, "--span", "0.25:0.5", "-o", "-").stdout.splitlines()[1:]
    first, last = ([float(x) for x in row.split(",")[:2]] for row in (rows[0], rows[-1]))
    assert (last[0] - first[0], first[1], last[1]) == pytest.approx((0.25, 0.4, 0), abs=2e-3)


def test_a_code_ends_each_message_and_is_in_the_json(tmp_path):
    line = "torques", "two-link", _swing(tmp_path), "--json", "--wrench"
    assert torqline(*line, "tol:0,0,1", status=2).codes == ["unknown-name"]
    run = torqline(*line, "base:0,0,1")
    (found,) = run.json["diagnostics"]
    assert run.codes == [found["code"]] and set(found) == {"code", "severity", "place", "cause", "fix"}


def test_json_has_null_for_what_is_unknown_or_infinite(tmp_path):
    (robot := tmp_path / "arm.toml").write_text(
        "format = 1\nextends = 'two-link'\njoints.joint1.effort_range = [-9, 0]"
    )
    joint = torqline("torques", robot, _swing(tmp_path), "--json").json["joints"]["joint1"]
    assert joint["limit_share"] is joint["rms_error"] is None


def test_names_cannot_steer_the_terminal(tmp_path):
    (robot := tmp_path / "arm.toml").write_text(
        "format = 1\nlinks.arm = { mass = 1, com = [1, 0, 0], inertia = [1, 1, 1] }\n"
        'joints."\\u202e[bold]x" = { type = "continuous", parent = "base", child = "arm", axis = [0, 1, 0] }'
    )
    assert "\\u202e[bold]x" in torqline("info", robot).stdout


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_on_a_terminal_may_be_nested(tmp_path):
    """`size` reads its log inside its own bar."""
    ours, theirs = os.openpty()
    command = [*PROGRAM, "size", "two-link", _swing(tmp_path)]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends the stream with an error
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    assert process.returncode in (0, 1) and b"Sizing" in shown and b"Traceback" not in shown


@pytest.fixture(scope="module")
def long_log(tmp_path_factory):
    """Its table is far larger than a pipe holds."""
    path = tmp_path_factory.mktemp("long") / "log.csv"
    names = [f"joint{n}.{x}" for x in ("position", "velocity", "acceleration") for n in (1, 2)]
    rows = (f"{row / 1000},0.5,0.25,0,0,0,0\n" for row in range(30_000))
    path.write_text(",".join(["time", *names]) + "\n" + "".join(rows))
    return path


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX pipes and signals")
@pytest.mark.parametrize("ending", ["pipe", signal.SIGINT, signal.SIGTERM])
def test_a_run_cut_short_ends_quietly(long_log, ending):
    command = [*PROGRAM, "torques", "two-link", long_log, "-o", "-"]

    def accept_interrupts():  # a test runner in the background ignores them
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, preexec_fn=accept_interrupts, **pipes) as process:
        assert process.stdout.readline() == "time,joint1.effort,joint2.effort\n"
        process.stdout.readline()
        if ending == "pipe":
            process.stdout.close()
        else:
            process.send_signal(ending)
            process.stdout.read()
        messages = process.stderr.read()
    assert process.returncode == 128 + (signal.SIGPIPE if ending == "pipe" else ending)
    assert "Traceback" not in messages and "Exception" not in messages


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_standard_output_cut_short_is_an_error(long_log, tmp_path):
    with open(tmp_path / "out.csv", "wb") as file:
        run = on_a_small_disk("torques", "two-link", long_log, "-o", "-", stdout=file)
    assert run.returncode == 2
    assert "too large" in run.stderr and "Traceback" not in run.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_full_disk_leaves_the_earlier_output_whole(long_log, tmp_path):
    output = tmp_path / "out.csv"
    output.write_text("earlier")
    run = on_a_small_disk("torques", "two-link", long_log, "-o", output)
    assert run.returncode == 2
    assert "[unwritable-file]" in run.stderr
    assert output.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [output]


def _swing(folder):
    log = folder / "swing.csv"
    log.write_text("time,q1,q2\n" + "".join(f"{t / 10},{t / 20},0\n" for t in range(11)))
    return log


def test_a_file_that_the_robot_file_extends_is_an_input_too(tmp_path):
    base, cell = tmp_path / "base.toml", tmp_path / "cell.toml"
    base.write_text('format = 1\nextends = "two-link"\n')
    cell.write_text('format = 1\nextends = "base.toml"\n')
    assert "output-is-input" in torqline("size", cell, _swing(tmp_path), "-o", base, status=2).codes
    assert base.read_text() == 'format = 1\nextends = "two-link"\n'


def test_a_robot_file_can_go_to_standard_output(tmp_path):
    (tmp_path / "copy.toml").write_text(torqline("size", "two-link", _swing(tmp_path), "-o", "-").stdout)
    assert torqline("info", tmp_path / "copy.toml", "--json").json["nv"] == 2


def test_a_planned_motion_waits_for_no_library_that_it_does_not_use(cases):
    loaded = loaded_after("size", "ur5e", cases.parents[1] / "examples/pick_and_place.toml", "--payload", "2")
    assert "llvmlite" in loaded and not loaded & {"matplotlib", "polars", "scipy"}
    assert "pydantic" not in loaded_after("info", "ur5e")
