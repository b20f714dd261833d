"""An output never replaces a file that was read, however the two are named."""

import contextlib
import io
import os
import subprocess
import sys

import pytest
from support.cli import main, torqline
from support.logs import CASES, JOINTS, OWN, A, Q, T, V, lines, write, write_bag

ARM = CASES / "robots" / "clean.urdf"


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path, lines(OWN, T, Q, V, A))


def shell(line):
    line = line.replace("torques", f'"{sys.executable}" -m torqline torques "{ARM}"')
    line = line.replace("cat ", "type ") if os.name == "nt" else line
    return subprocess.run(line, shell=True, capture_output=True, text=True, check=False)


def symlink(source, name):
    with contextlib.suppress(OSError):
        os.symlink(source, name)
    if not os.path.islink(name):
        pytest.skip("this system makes no symbolic links")


@pytest.mark.parametrize("link", [os.link, symlink])
def test_another_name_of_the_log(log, link):
    link(log, "other.csv")
    assert "output-is-input" in torqline("torques", ARM, log, "-o", "other.csv", status=2).codes


@pytest.mark.parametrize("given", ["run", "run/run.mcap", "run/metadata.yaml"])
@pytest.mark.parametrize("output", ["run/run.mcap", "link.csv"])
def test_the_members_of_a_bag(log, given, output):
    write_bag(log.parent / "run", "mcap", [("/js", i + 1, i + 1, JOINTS, Q[i], [], []) for i in range(9)])
    if output == "link.csv":
        symlink("run/metadata.yaml", output)
    assert "output-is-input" in torqline("torques", ARM, given, "-o", output, status=2).codes


@pytest.mark.parametrize(
    "line",
    ["torques - -o log.csv < log.csv", "cat log.csv | torques - -o log.csv", "torques log.csv >> log.csv"],
)
def test_redirected_streams(log, line):
    before = log.read_bytes()
    run = shell(line)
    assert run.returncode == 2 and "[output-is-input]" in run.stderr
    assert log.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")
@pytest.mark.parametrize("redirect", ["/dev/stdout >> all.txt", "/dev/fd/3 3>> all.txt"])
def test_a_stream_that_appends_keeps_what_was_there(log, redirect):
    kept = write(log.parent, "earlier\n", "all.txt")
    assert shell(f"torques log.csv -o {redirect}").returncode == 0
    rows = kept.read_text().splitlines()
    assert rows[0] == "earlier" and rows[1].startswith("time,") and len(rows) == 2 + len(T)


def test_the_demo_keeps_edited_files_and_reuses_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edited = write(tmp_path, "mine\n", "torqline-demo-motion.csv")
    for _ in range(2):
        assert "torques ur5e torqline-demo-motion-2.csv" in torqline("demo").stderr
    assert edited.read_text() == "mine\n"
    assert len(os.listdir()) == 4


def test_a_table_on_standard_output_is_utf8_whatever_the_terminal(log):
    robot = write(log.parent, ARM.read_text("utf-8").replace("elbow", "肘"), "arm.urdf")
    write(log.parent, log.read_text().replace("elbow", "肘"))
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    with contextlib.redirect_stdout(stream):
        assert main(["torques", str(robot), str(log), "-o", "-"]) == 0
    assert "肘" in stream.buffer.getvalue().decode().partition("\n")[0]
