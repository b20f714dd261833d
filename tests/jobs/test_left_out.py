"""A robot that lacks a force or a limit of its file passes nothing. The same robot, whole, passes each of these."""

import re
import warnings
from pathlib import Path

import pytest
from support import rod
from support.cli import torqline
from support.diagnostics import has, warned

import torqline as tq

# The buoyancy and drag of a Gazebo plugin.
FLUID = (
    '<gazebo><plugin name="gz::sim::systems::Hydrodynamics" filename="gz-sim-hydrodynamics-system"/></gazebo>'
)
DRIVE = """format = 1
extends = "{}.urdf"
drives.motor = {{ joint = "swing", ratio = 50, motor = {{ peak_torque = 2, continuous_torque = 1 }} }}
"""
PLUGIN = "hydrodynamics"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, more in (("whole", ""), ("part", FLUID)):
        Path(f"{name}.urdf").write_text(rod.URDF.replace("</robot>", more + "</robot>"), encoding="utf-8")
        Path(f"{name}.toml").write_text(DRIVE.format(name), encoding="utf-8")
    rod.write_log("log.csv", ["swing"], log())
    rod.write_log("path.csv", ["swing"], tq.motions.waypoints([[-1.0], [1.0]], [2.0]))


def log():
    x = tq.motions.sinusoids([1.0], [0.4], 10, rate=200)
    return tq.Trajectory(x.t, x.q, x.v, x.a, rod.torque(x.q, x.v, x.a))


def part():
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        return tq.load("part.toml", strict=False)


COMMANDS = [
    "size log.csv",
    "size log.csv --workspace --max-velocity 1 --max-acceleration 1",
    "size --workspace",
    "size log.csv --catalogue illustrative",
    "plan path.csv",
    "plan path.csv --fastest",
    "simulate path.csv",
    "simulate path.csv --max-error 0.1",
    "sense log.csv --thresholds 1",
    "verify",
    "identify log.csv",
    "identify --excite out.csv --duration 2",
    "torques log.csv",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_passes(command):
    name, *rest = command.split()
    torqline(name, "whole.toml", *rest)
    assert "strict" in torqline(name, "part.toml", *rest, status=2).stderr
    words = name, "part.toml", *rest, "--no-strict"
    status = int(command not in ("torques log.csv", "simulate path.csv"))  # these ask for no check
    has_report = name not in ("plan", "verify") and "--excite" not in rest
    text = torqline(*words, *["--report", "page.html"] * has_report, status=status).stdout
    assert PLUGIN in " ".join(text.split())
    assert not re.search(r"(?<!No )(?<!is a )\b[Pp]ass\b|within|No contact|is good|could carry", text)
    data = torqline(*words, "--json", status=status).stdout
    assert PLUGIN in data and not re.search(r'"pass"|"good"|"(passed|within_travel)": true', data)
    if has_report:
        page = Path("page.html").read_text(encoding="utf-8")
        assert PLUGIN in page and not re.search(r'class="[^"]*\bpass\b', page)


def test_no_result_passes():
    sizing = tq.size(part(), log(), workspace=True)
    parts = [sizing, sizing.workspace, *sizing.joints.values(), *sizing.drives.values(), *sizing.checks]
    assert {x.verdict for x in parts} == {"not checked"} and has(sizing.unknowns, "left-out", PLUGIN)
    assert sizing.max_payload is sizing.max_speedup is sizing.workspace.payload_diagram is None
    assert tq.size(part(), log()).workspace.verdict == "not checked"
    assert tq.size(part(), log(), safety_factor=10).verdict == "fail"
    assert not tq.verify(part()).passed
    assert tq.sense(part(), log(), thresholds=1).unknown == ((0, 10),)
    with warned("left-out", PLUGIN):
        tq.motions.fastest(part(), tq.motions.waypoints([[-1.0], [1.0]], [2.0]))
    with warned("left-out", PLUGIN):
        tq.exciting_motion(part(), duration=2)


def test_info_and_the_header_name_it():
    (cause,) = torqline("info", "part.urdf", "--no-strict", "--json").json["left_out"]
    assert "hydrodynamics" in cause
    assert PLUGIN in torqline("info", "part.urdf", "--no-strict").stdout
    export = tq.export_c(part(), "c")
    assert re.search("INCOMPLETE.*hydrodynamics", export.header.read_text(), re.DOTALL) and export.left_out


@pytest.mark.parametrize("motion", [[], ["log.csv"]])
def test_the_viewer_says_it(monkeypatch, motion):
    pytest.importorskip("viser")
    monkeypatch.setattr("torqline._jobs.viewing.viewer.Viewer.run", lambda self: None)
    notes = " ".join(torqline("view", "part.toml", *motion, "--no-strict", "--port", "0").stderr.split())
    assert PLUGIN in notes and "within" not in notes
