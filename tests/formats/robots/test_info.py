import json
import re
from pathlib import Path

import pytest
from support.cli import torqline
from support.diagnostics import has, refused, warned
from support.robot_files import saved

import torqline as tq

EVERYTHING = Path(__file__).parent / "format_1/extending.toml"


def cells(text, first):
    """The cells of each printed row that starts with `first`."""
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines() if line.strip().startswith(first)]


def test_shows_the_tree_masses_and_limits(cases):
    run = torqline("info", cases / "robots/clean.urdf")
    assert "arm: 2 joints on a fixed base (nq = 2, nv = 2)" in run.stdout
    assert cells(run.stdout, "fore") == [["fore", "elbow", "revolute", "0, 0, 1", "1.500", "0.3, 0, -0.04"]]
    assert cells(run.stdout, "elbow") == [["elbow", "q[1]", "-3.000", "3.000", "3.000", "40.00", "rad, N·m"]]
    assert run.stdout.endswith("No doubts.\n")
    assert run.stderr == ""


def test_shows_branches_mimics_and_drives():
    text = torqline("info", EVERYTHING).stdout
    for words in (
        "├ upper",
        "└ part",
        "-0.5 × wrist +0.523599",
        "q[4:8]",
        "30 × (elbow +1.571) + 32 × (wrist -0.1)",
        "Flat 90",
    ):
        assert words in text


def test_shows_each_doubt_once(cases):
    run = torqline("info", cases / "robots/misspelt_origin.urdf")
    assert (run.stdout.count("<orgin>"), run.stderr) == (1, "")
    assert "<orgin>" in torqline("info", cases / "robots/misspelt_origin.urdf", "--json").json["doubts"][0]


def test_json_follows_the_options():
    summary = torqline(
        "info", "puma560", "--json", "--payload", "2", "--gravity", "moon", "--joints", "joint2,joint1"
    ).json
    assert list(summary) == [
        *("name", "nq", "nv", "floating", "gravity", "moving_mass", "total_mass", "friction", "joint_names"),
        *("locked", "links", "joints", "drives", "left_out", "doubts", "diagnostics", "warnings"),
    ]
    assert (summary["joint_names"], summary["gravity"]) == (["joint2", "joint1"], [0, 0, -1.62])
    assert summary["moving_mass"] == pytest.approx(25.45) == summary["total_mass"]
    assert summary["drives"][0]["ratios"] == {"joint1": -62.6111}
    assert summary["joints"][0]["effort_limit"] is None


def test_shows_where_joints_are_locked():
    assert "Locked: joint2 at 1.571\n" in torqline("info", "puma560", "--joints", "joint2=90deg").stdout
    summary = torqline("info", "two-link", "--joints", "joint2,joint1=-0.5", "--json").json
    assert (summary["joint_names"], summary["locked"]) == (["joint2"], {"joint1": -0.5})


def test_an_open_end_of_an_effort_range_is_null():
    joints = torqline("info", EVERYTHING.with_name("limits.toml"), "--json").json["joints"]
    assert [joint["effort_range"] for joint in joints] == [[0, 50], [-100, None]]


def test_a_long_chain_is_cut_short(tmp_path):
    rows = "[[dh]]\nmass = 1\n" * 600
    text = torqline(
        "info", saved(tmp_path / "a.toml", f'format = 1\ndh_convention = "modified"\n{rows}')
    ).stdout
    assert "link400" in text
    assert "link600" not in text


def test_a_broken_file_is_bad_input(cases):
    run = torqline("info", cases / "robots/negative_mass.urdf", status=2)
    assert run.stdout == ""
    assert run.codes == ["out-of-range"] and "link 'upper': line 4" in run.stderr


def test_the_function_gives_what_the_command_does(cases, tmp_path):
    path = cases / "robots/misspelt_origin.urdf"
    with warned("ignored", "orgin"):
        result = tq.info(tq.load(path))
    printed = torqline("info", path, "--json", "--report", tmp_path / "arm.html").json
    assert json.loads(json.dumps(result.to_dict())) | {"warnings": []} == printed
    assert has(result.diagnostics, "ignored", "orgin") and result.doubts[0] in str(result)
    assert "&lt;orgin&gt;" in (tmp_path / "arm.html").read_text("utf-8")
    with refused("no-plot"):
        result.plot()
    with refused("bad-input"):
        tq.info("puma560")
