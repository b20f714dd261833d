"""`verify` passes what is right and catches what is wrong, on either side."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has, refused
from support.robots import ALL_KINDS, random_model, screw_arm

import torqline as tq
from torqline._dynamics import rnea
from torqline._dynamics.spatial import Spatial
from torqline._jobs.verification.lagrange import Lagrangian


@pytest.mark.parametrize("name", ["two-link", "puma560", "space-arm"])
def test_built_in_robots_pass(name):
    result = tq.verify(tq.load(name), samples=20)
    assert result.passed and result.largest_difference < 1e-13 and result.samples == 20


def test_a_tree_with_every_kind_of_joint_passes():
    assert tq.verify(tq.Robot(random_model(np.random.default_rng(5), 4, ALL_KINDS, drives=True))).passed


def test_the_tutorials_wrong_moment_balance_is_caught(monkeypatch):
    def forgetting_the_lever(parent, placement, child):
        return parent + Spatial(*map(placement.to_parent, child))

    monkeypatch.setattr(rnea, "inward", forgetting_the_lever)
    # Lengths that no other test has, so that the faulty kernel is not shared.
    result = tq.verify(tq.planar_arm([0.8137, 0.5], [2.0, 1.0]))
    assert not result.passed
    assert result.differences["inverse_dynamics"].relative > 0.01
    assert result.differences["inverse_dynamics"].joint == "joint1"
    assert result.differences["mass_matrix"].relative < 1e-14


@pytest.mark.parametrize(
    ("term", "key"), [("mass", "mass_matrix"), ("coriolis", "coriolis_torque"), ("gravity", "gravity_torque")]
)
@pytest.mark.parametrize("factor", [1 + 1e-9, np.nan])
def test_a_slightly_wrong_term_or_nan_exits_with_1(monkeypatch, term, key, factor):
    right = Lagrangian.terms

    def wrong(self, q, v):
        terms = right(self, q, v)
        return terms._replace(**{term: getattr(terms, term) * factor})

    monkeypatch.setattr(Lagrangian, "terms", wrong)
    torqline("verify", "two-link", status=1)
    summary = torqline("verify", "two-link", "--json", status=1).json
    relative = summary["differences"][key]["relative"]
    assert not summary["passed"] and (relative is None or relative > 1e-11)


def test_a_loop_that_is_open_by_rounding_fails_with_its_cause():
    result = tq.verify(tq.load("two-link"), samples=2)
    gap = replace(result.differences["mass_matrix"], relative=1e-8, joint="knee")
    result = replace(result, differences={**result.differences, "loop_closure": gap})
    assert not result.passed and has(result.diagnostics, "inexact-loop", "'knee'")


def test_a_helical_joint_passes(tmp_path):
    assert tq.verify(screw_arm(tmp_path, -0.02, overhang=0.05), samples=10).passed


def test_the_command_gives_the_difference_and_both_times(tmp_path):
    result, page = tq.verify(tq.load("two-link").with_payload("tool", 2), samples=7), tmp_path / "page.html"
    text = torqline("verify", "two-link", "--payload", "2@tool", "--samples", 7, "--report", page).stdout
    for shown in (str(result), text, page.read_text(encoding="utf-8")):
        assert f"{result.largest_difference:.1e}" in shown
    summary = torqline("verify", "two-link", "--json").json
    assert set(summary) == {*result.to_dict(), "warnings"} and summary["robot"] == "two-link"
    assert summary["passed"] and summary["largest_difference"] < 1e-14
    assert summary["newton_euler_time"] > 0 and summary["lagrange_time"] > 0


def test_many_samples_are_taken_in_parts(monkeypatch):
    robot = tq.load("two-link")
    whole = tq.verify(robot, samples=50)
    monkeypatch.setattr("torqline._jobs.verification.verify._ENTRIES_AT_ONCE", 64)
    assert (
        tq.verify(robot, samples=50).differences["inverse_dynamics"] == whole.differences["inverse_dynamics"]
    )


def test_a_robot_beyond_the_limit_is_refused():
    with refused("too-large", 200, 201):
        tq.verify(tq.planar_arm([0.1] * 201, [1.0] * 201))


@pytest.mark.parametrize(
    "options", [{"samples": 0}, {"samples": 2.5}, {"samples": 10**9}, {"seed": "x"}, {"tolerance": np.nan}]
)
def test_bad_options_are_named(options):
    with refused("bad-input", *options):
        tq.verify(tq.load("two-link"), **options)


def test_the_lagrangian_loads_none_of_the_code_that_it_checks():
    code = "import sys, torqline._jobs.verification.lagrange; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    ours = {name.removeprefix("torqline.") for name in loaded.split() if name.startswith("torqline.")}
    others = {name for name in ours if not name.startswith(("_base", "_model"))}
    assert others == {"_jobs", "_jobs.verification", "_jobs.verification.lagrange"}
