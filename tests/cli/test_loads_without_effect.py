"""A load that would count twice, or not at all, does not pass in silence."""

import pytest
from support.cli import torqline

import torqline as tq


@pytest.fixture
def motion(tmp_path):
    path = tmp_path / "wave.toml"
    path.write_text("format = 1\nduration = 1\n[[sinusoids]]\namplitude = 0.4\nfrequency = 1\n")
    return path


@pytest.mark.parametrize("load", ["--payload=3@{}", "--wrench={}:0,-20,0"])
@pytest.mark.parametrize("frame", ["base", "tool"])
def test_a_load_on_the_ground(motion, load, frame):
    assert torqline("torques", "two-link", motion, load.format(frame)).codes == ["load-on-ground"] * (
        frame == "base"
    )


@pytest.mark.parametrize("span", ["1:2", "100:101", "-2:0"])
def test_a_wrench_outside_the_run(motion, span):
    run = torqline("simulate", "two-link", motion, f"--wrench=tool:0,-20,0@{span}", status=2)
    assert "0 to 1 s" in run.stderr


@pytest.mark.parametrize("payload", [[], ["--payload", 3]])
def test_a_written_robot_keeps_its_payload(tmp_path, motion, payload):
    run = torqline("size", "two-link", motion, *payload, "-o", tmp_path / "sized.toml")
    assert tq.load(tmp_path / "sized.toml").mass == (5 if payload else 2)
    assert ("--payload" in run.stderr) == bool(payload)
