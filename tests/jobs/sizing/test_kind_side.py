"""What is unknown never counts on the kind side, and the headroom that is reported passes when it is used."""

import re

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has
from support.robot_files import saved

import torqline as tq
from torqline._jobs.sizing.catalogue import read_catalogue

pytestmark = pytest.mark.filterwarnings(
    "ignore:the largest payload", "ignore:.*invented", "ignore:.*its source"
)
JOBS = tq.torques, tq.plan, tq.size
THERMAL = "torque_constant = 1\nresistance = 1\nthermal_resistance = 1\nmax_temperature = 125\n"


def disc(tmp_path, text, kind="continuous"):
    """Of 1 kg and 1 kg m², so its torque is its acceleration."""
    own = "format = 1\ngravity = [0, 0, 0]\nlinks.disc = { mass = 1, inertia = [0.5, 0.5, 1] }\n"
    own += '[joints.j]\nparent = "base"\n'
    return tq.load(
        saved(tmp_path / "disc.toml", f'{own}child = "disc"\naxis = [0, 0, 1]\ntype = "{kind}"\n{text}')
    )


def burst(torque, seconds, pause):
    """A constant size of torque, and then a rest."""
    far = torque * seconds**2 / 4
    options = {"profile": "trapezoidal", "ramp": 0.5, "rate": 50}
    return tq.motions.waypoints([[0], [far]], seconds, pauses=[0, pause], **options)


@pytest.mark.parametrize("rating", ["continuous_torque = 8.48", THERMAL])
def test_a_long_burst_does_not_pass_on_its_mean(tmp_path, rating):
    """Either motor gives 8.48 N m without end."""
    robot = disc(tmp_path, f"[drives.j]\nratio = 1\n[drives.j.motor]\n{rating}")
    sizing = tq.size(robot, burst(16, 30, 270))
    check = sizing.drives["j"].checks["motor_burst_torque"]
    assert sizing.verdict == "not checked" and has(sizing.unknowns, "unknown-heating", "j")
    assert (check.demand, check.limit) == pytest.approx((16 * np.sqrt(1 - np.exp(-3)), 8.48), rel=2e-3)
    assert sizing.max_speedup == pytest.approx(check.usage**-0.5, rel=0.03)
    assert [tq.size(robot, x).verdict for x in (burst(16, 0.5, 4.5), burst(8, 30, 270))] == ["pass"] * 2


@pytest.mark.parametrize(("seconds", "verdict"), [(20, "fail"), (1000, "pass")])
def test_a_time_constant_settles_it(tmp_path, seconds, verdict):
    robot = disc(
        tmp_path, f"[drives.j]\nratio = 1\n[drives.j.motor]\n{THERMAL}thermal_time_constant = {seconds}"
    )
    assert tq.size(robot, burst(16, 30, 270)).verdict == verdict


@pytest.mark.parametrize(
    ("pause", "nominal", "verdict"), [(0.5, 3, "not checked"), (3, 3, "pass"), (0.5, 6, "pass")]
)
def test_a_peak_rating_holds_for_so_many_moves_an_hour(tmp_path, pause, nominal, verdict):
    gear = f"gear = {{ peak_torque = 9, rated_torque = {nominal}, cycles_per_hour = 1000 }}"
    motion = tq.motions.waypoints([[0], [1], [0], [1], [0]], 1.0, pauses=[0, *[pause] * 4])
    sizing = tq.size(disc(tmp_path, f"[drives.j]\nratio = 50\n{gear}"), motion)
    assert (sizing.verdict, has(sizing.unknowns, "too-many-cycles")) == (verdict, verdict != "pass")
    if nominal == 3:
        assert sizing.drives["j"].checks["gear_cycles"].demand == pytest.approx(3600 / (1 + pause))


def test_the_makers_gears_state_their_cycles():
    gears = [x.part for x in read_catalogue("makers").offers if "Beckhoff" in x.part.name]
    assert gears and all(x.cycles_per_hour == 1000 for x in gears)


@pytest.mark.parametrize(("limit", "verdict"), [(1.5, "not checked"), (3.1, "pass")])
def test_dahls_state_at_the_start_is_unknown(tmp_path, limit, verdict):
    """A move far within the presliding range: from z = 0 it needs 1 N m, and after sliding that way, 3."""
    robot = disc(tmp_path, f"coulomb = 2\ndahl_displacement = 0.1\neffort_limit = {limit}")
    for result in (job(robot, tq.motions.waypoints([[0], [0.0017]], 0.1, pauses=0.1)) for job in JOBS):
        assert (result.verdict, has(result.unknowns, "unknown-friction-state")) == (
            verdict,
            verdict != "pass",
        )


def test_a_pass_says_what_it_needs_of_a_gear_that_states_no_efficiency(tmp_path):
    sizing = tq.size(disc(tmp_path, "[drives.j]\nratio = 10\nmotor.peak_torque = 1"), burst(9, 1, 0))
    assert has(sizing.diagnostics, "no-efficiency", "90%")


def test_a_slide_without_limits_keeps_to_its_screws_stroke(tmp_path):
    robot = disc(
        tmp_path, "effort_limit = 99\n[drives.j]\nscrew = { lead = 0.01, stroke = 0.2 }", "prismatic"
    )
    for far, verdict in ((0.19, "pass"), (0.35, "fail")):
        assert [job(robot, tq.motions.waypoints([[1], [1 + far]], 2.0)).verdict for job in JOBS] == [
            verdict
        ] * 3


def test_the_largest_payload_ends_where_the_stop_becomes_unknown(tmp_path):
    robot, motion = disc(tmp_path, "[drives.j]\nratio = 50\ngear.peak_torque = 20"), burst(1, 2, 1)
    sizing = tq.size(robot, motion, stop_time=0.1, payload_com=[1, 0, 0])
    assert (sizing.max_payload, sizing.max_payload_limit.name) == (
        pytest.approx(1, rel=2e-4),
        "gear_stop_torque",
    )


def test_the_payload_diagram_and_the_workspace_have_the_same_limits():
    sizing = tq.size(tq.load("scara"), workspace=True, catalogue=["illustrative", "illustrative-linear"])
    diagram = sizing.workspace.payload_diagram
    assert diagram.masses["x"][0] == pytest.approx(sizing.max_payload, rel=1e-3)
    mass, offset = diagram.masses["x"][-1], diagram.offsets[-1]
    laden = tq.size(sizing.robot.with_payload("tool", mass, [offset, 0, 0]), workspace=True)
    assert (laden.binding.name, laden.binding.usage) == (
        "workspace_inertia_ratio",
        pytest.approx(1, rel=1e-3),
    )
    assert laden.binding.part == diagram.limited_by["x"][-1]


def test_a_mimic_joints_speed_counts_in_the_workspace(tmp_path):
    text = '[joints.joint2]\nmimic = { joint = "joint1", multiplier = -3 }\nvelocity_limit = 5'
    robot = tq.load(saved(tmp_path / "arm.toml", f'format = 1\nextends = "two-link"\n{text}'))
    failed = [x for x in tq.size(robot, max_velocity=2, max_acceleration=1).checks if x.verdict == "fail"]
    assert ("joint2", 6, 5) in [(x.part, x.demand, x.limit) for x in failed]


def test_the_report_lists_the_parts_first_and_every_limit_that_it_counts(tmp_path):
    arguments = "ur5e", "examples/pick_and_place.toml", "--payload", 200, "--catalogue", "illustrative"
    found = torqline("size", *arguments, "--json", "--report", tmp_path / "page.html", status=1).json
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    count = int(re.search(r"(\d+) limits are exceeded", page)[1])
    assert count > 7 and count == 1 + sum(x["code"] == "also-exceeded" for x in found["diagnostics"])
    assert page.index('id="verdict"') < page.index("<td>Example M") < page.index("<figure>")


def test_speeding_up_at_half_the_limit_passes_in_every_job(cases):
    t = np.arange(100) / 500
    motion = tq.Trajectory(t, *(np.outer(x, [1, 0]) for x in (5 * t**2, 10 * t, 10 + 0 * t)))
    results = [job(tq.load(cases / "faults/gentle_stop.toml"), motion) for job in JOBS]
    assert [(x.verdict, x.binding.usage) for x in results] == [("pass", 0.5)] * 3


SWING = tq.motions.sinusoids([0.05], 2.0, 2.0)  # up to 0.63 rad/s and 7.9 rad/s²


@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")
def test_a_stop_of_a_model_that_is_lighter_than_was_measured_does_not_pass(tmp_path):
    robot, logged = (
        disc(tmp_path, "effort_limit = 50"),
        tq.Trajectory(SWING.t, SWING.q, SWING.v, SWING.a, 5 * SWING.a),
    )
    assert tq.size(robot, logged).verdict == tq.size(robot, SWING, stop_time=0.02).verdict == "pass"
    sizing = tq.size(robot, logged, stop_time=0.02)
    assert sizing.verdict == "not checked" and has(sizing.unknowns, "model-below-measured", "j")


def test_a_stop_beyond_the_only_rating_of_a_motor_does_not_pass(tmp_path):
    robot = disc(tmp_path, "effort_limit = 500\n[drives.j]\nratio = 1\nmotor = { continuous_torque = 10 }")
    assert [tq.size(robot, SWING, stop_time=x).verdict for x in (0.2, 0.02)] == ["pass", "not checked"]


def test_a_stop_is_not_known_at_the_speeds_of_the_workspace(tmp_path):
    robot = disc(tmp_path, "effort_limit = 50")
    sizing = tq.size(robot, SWING, stop_time=0.02, max_velocity=5, max_acceleration=1)
    assert sizing.verdict == "not checked" and has(sizing.unknowns, "unchecked-limit")


def test_slow_moves_count_as_cycles_of_a_fast_gear(tmp_path):
    gear = "gear = { peak_torque = 60, rated_torque = 2, cycles_per_hour = 1000, max_speed = 1000 }"
    assert has(tq.size(disc(tmp_path, f"[drives.j]\nratio = 10\n{gear}"), SWING).unknowns, "too-many-cycles")


@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")
def test_an_empty_cell_does_not_win_the_choice(tmp_path):
    rows = "name,mass,rotor_inertia,peak_torque,continuous_torque,max_speed (rpm)\n"
    rows += "Small,0.5,0.1,9,,\nFull,2,0.1,30,10,95\n"
    sizing = tq.size(disc(tmp_path, ""), SWING, catalogue=saved(tmp_path / "parts.csv", rows))
    assert sizing.verdict == "pass" and sizing.drives["j"].motor.name == "Full"
