"""What differs between systems: pipes, their encodings, and files that are in use."""

import os
import subprocess
import sys

import pytest
from support.cli import torqline

from torqline._base import files

on_windows = pytest.mark.skipif(os.name != "nt", reason="only Windows protects such a file")


def test_a_log_from_a_pipe_and_tables_into_one(cases, tmp_path):
    robot, scratch = tmp_path / "腕 é.urdf", tmp_path / "scratch"
    robot.write_bytes((cases / "robots/clean.urdf").read_bytes().replace(b"elbow", "肘".encode()))
    log = (cases / "logs/clean.csv").read_bytes().replace(b"elbow", "肘".encode())
    scratch.mkdir()
    run = subprocess.run(
        [sys.executable, "-m", "torqline", "torques", robot, "-", "-o", "-"],
        input=log,
        capture_output=True,
        env=os.environ | {"TMPDIR": str(scratch)},
    )
    assert run.returncode == 0, run.stderr
    (tmp_path / "log.csv").write_bytes(log)
    assert run.stdout.decode() == torqline("torques", robot, tmp_path / "log.csv", "-o", "-").stdout
    summary = run.stderr.decode()
    assert "───" in summary and "肘" in summary and "?" not in summary and "warning" not in summary
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(("encoding", "unit"), [("", "m/s²".encode()), ("ascii", rb"m/s\xb2")])
def test_output_is_utf8_unless_another_encoding_is_named(encoding, unit):
    command = [sys.executable, "-m", "torqline", "info", "two-link"]
    run = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": encoding, "LC_ALL": "C"}
    )
    assert unit in run.stdout


def test_files_that_have_no_numbers_are_told_apart_by_name(tmp_path, monkeypatch):
    """As on some of Windows' network drives."""
    first, second, stat = tmp_path / "first", tmp_path / "second", os.stat
    first.touch(), second.touch()
    monkeypatch.setattr(os, "stat", lambda *x, **y: os.stat_result((stat(*x, **y)[0], 0, *[1] * 8)))
    assert not files.same_file(first, second)
    assert files.same_file(first, tmp_path / ".." / tmp_path.name / "first")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_earlier_output_is_replaced(cases, tmp_path, name):
    (output := tmp_path / name).write_bytes(b"earlier")
    torqline("torques", cases / "robots/clean.urdf", cases / "logs/clean.csv", "-o", output)
    assert b"elbow" in output.read_bytes()
    assert list(tmp_path.iterdir()) == [output]


def test_output_to_the_null_device(cases):
    assert (
        "elbow"
        in torqline("torques", cases / "robots/clean.urdf", cases / "logs/clean.csv", "-o", os.devnull).stdout
    )


@on_windows
def test_an_output_that_another_program_has_open_is_kept(cases, tmp_path):
    (output := tmp_path / "out.csv").write_bytes(b"earlier")
    with open(output, "rb"):
        run = torqline(
            "torques", cases / "robots/clean.urdf", cases / "logs/clean.csv", "-o", output, status=2
        )
    assert run.codes == ["unwritable-file"]
    assert output.read_bytes() == b"earlier" and list(tmp_path.iterdir()) == [output]
