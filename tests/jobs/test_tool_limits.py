"""A motion's limits on its tool hold in every job. The tool's rates are taken from its positions."""

from dataclasses import replace

import numpy as np
import pytest
from support.cli import torqline

import torqline as tq
from torqline.motions import Waypoint

SCARA = tq.load("scara")
START = Waypoint([0.4, -0.1, 0.1], rpy=[0, 0, 0])


def rate(motion, order):
    places = SCARA.pose(motion.q, "tool")[:, :3, 3]
    return np.linalg.norm(np.diff(places, order, axis=0), axis=1) / np.diff(motion.t).mean() ** order


def planned(*points, **limits):
    return tq.motions.plan(SCARA, [START, *points], near={"elbow": 1.5}, **limits)


def test_the_fastest_line_is_a_trapezoid_at_the_files_limits(cases):
    found = torqline("plan", "scara", cases / "faults/tool_limit.toml", "--fastest", "--json").json
    assert found["verdict"] == "pass"
    assert found["duration"] == pytest.approx(0.3 / 0.25 + 0.25 / 1, rel=5e-3)
    assert 0.249 < found["tool"]["peak_speed"] <= 0.25 and found["tool"]["peak_acceleration"] <= 1


def test_the_fastest_arc_counts_its_bend():
    motion = planned(Waypoint([0.4, 0.1, 0.1], via=[0.5, 0, 0.1]), max_tool_acceleration=2)
    quick = tq.motions.fastest(SCARA, motion)
    assert quick.duration < motion.duration and rate(quick, 2).max() < 2.01
    assert rate(quick, 1).max() == pytest.approx((2 * 0.1) ** 0.5, rel=0.01)


@pytest.mark.parametrize("pause", [0, 0.1])
def test_each_move_keeps_its_own_limit(pause):
    points = Waypoint(offset=[0, 0.2, 0], pause=pause), Waypoint(offset=[0, 0, -0.05], max_tool_speed=0.05)
    quick = tq.motions.fastest(SCARA, planned(*points, max_tool_speed=0.5, max_tool_acceleration=5))
    speed, sinks = rate(quick, 1), np.diff(quick.q[:, 2]) < -1e-7
    assert (speed[~sinks].max(), speed[sinks].max()) == pytest.approx((0.4995, 0.04995), rel=1e-3)
    assert quick.duration == pytest.approx(0.5 + pause + 1.01, rel=2e-3)


def test_the_fastest_timing_holds_the_tools_jerk_and_turning():
    limits = {"max_tool_acceleration": 2, "max_tool_jerk": 20, "max_tool_angular_speed": 1.5}
    quick = tq.motions.fastest(SCARA, planned(Waypoint(offset=[0, 0.2, 0], rpy=[0, 0, 1]), **limits))
    assert tq.plan(SCARA, quick).verdict == "pass" and rate(quick, 3).max() < 21
    assert 1.3 < np.abs(quick.v[:, [0, 1, 3]].sum(axis=1)).max() <= 1.5


def test_every_job_holds_a_motion_to_its_limits_on_the_tool(cases):
    motion = tq.read_log(cases / "faults/tool_limit.toml", SCARA)
    hurried = replace(motion, t=motion.t / 1.1, v=1.1 * motion.v, a=1.21 * motion.a)
    for job in (tq.torques, tq.plan, tq.size):
        given, result = job(SCARA, motion), job(SCARA, hurried)
        assert (given.verdict, given.binding.name[:5]) == ("pass", "joint")
        assert (result.verdict, result.binding.name) == ("fail", "tool_speed")
        assert (result.binding.demand, result.binding.limit) == pytest.approx((0.275, 0.25), rel=2e-3)
    assert given.max_speedup == pytest.approx(1, abs=4e-3) and given.max_speedup_limit.name == "tool_speed"


def test_motions_with_and_without_limits_on_the_tool_are_pooled(cases):
    files = [cases / f"faults/{x}.toml" for x in ("tool_limit", "past_travel")]
    found = torqline("torques", "scara", *files, "--json").json
    assert found["verdict"] == "fail" and "tool_speed" in [x["name"] for x in found["checks"]]
