"""`tq.torques`, and what every result can do."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support.cli import torqline
from support.diagnostics import refused, warned
from support.legged import GO2, PAWS, STANDING, floating

import torqline as tq

CYCLE = Path(__file__).parents[3] / "examples/scara_cycle.toml"


def test_it_gives_the_stored_torques_and_the_commands_summary(cases, tmp_path):
    arm, log = cases / "robots/clean.urdf", cases / "logs/clean.csv"
    result = tq.torques(tq.load(arm), log, output=tmp_path / "out.csv")
    expected = pl.read_csv(cases / "logs/expected_torques.csv")
    np.testing.assert_allclose(np.column_stack([result.t, result.tau]), expected.to_numpy(), atol=1e-8)
    assert pl.DataFrame(result.table).equals(pl.read_csv(tmp_path / "out.csv"))
    printed = torqline("torques", arm, log, "--json").json
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == printed
    assert result.verdict == "pass"


def test_a_motions_payload_counts():
    scara = tq.load("scara")
    motion = tq.read_log(CYCLE, scara)
    for given in (CYCLE, motion):
        expected = (1 + motion.payload[:, 0]) * (9.81 + motion.a[:, 2])
        np.testing.assert_allclose(tq.torques(scara, given, friction=False).tau[:, 2], expected, rtol=1e-9)


def test_it_takes_the_keywords_of_read_log_and_a_span():
    result = tq.torques(tq.load("scara"), CYCLE, rate=100, span=(0.495, None))
    np.testing.assert_allclose(result.t, np.arange(50, 101) / 100)


@pytest.mark.parametrize("axes", ["world", "local"])
def test_a_wrench_may_have_a_row_for_each_of_the_motions(axes):
    robot, motion = tq.load("two-link"), tq.motions.sinusoids([1, 0.5], 0.5, 70.0, rate=1000)
    wrenches = [tq.Wrench("tool", np.outer(motion.t, [1, 2, 0]), axes=axes, point=[0.1, 0, 0])]
    wrenches.append(tq.Wrench("link1", moment=[0, 0, 3]))
    result = tq.torques(robot, motion, wrenches=wrenches, span=(0.0095, None))
    np.testing.assert_allclose(
        result.tau, robot.inverse_dynamics(motion.q, motion.v, motion.a, wrenches)[10:], atol=1e-12
    )


def test_a_robot_on_its_feet():
    robot, t = floating(GO2), np.arange(5) / 100
    motion = tq.Trajectory(t, np.tile(STANDING, (5, 1)), *np.zeros((2, 5, robot.nv)))
    result = tq.torques(robot, motion, contacts=PAWS)
    lift = sum(column for name, column in result.table.items() if name.endswith(".fz"))
    assert result.verdict == "pass" and lift == pytest.approx(9.81 * robot.mass, rel=1e-3)
    assert tq.torques(robot, motion, contacts=PAWS, active=[1, 0, 0, 0]).verdict != "pass"
    assert tq.torques(robot, motion, contacts="*_foot:friction=0.7").verdict == "pass"
    with warned("no-support", "contacts="):
        tq.torques(robot, motion)


@pytest.mark.parametrize("job", [tq.torques, tq.plan, tq.size])
def test_each_result_plots_reports_and_pickles(job, tmp_path):
    result = job(tq.load("scara"), CYCLE)
    assert result.plot(tmp_path / "plot.png").axes and (tmp_path / "plot.png").read_bytes().startswith(
        b"\x89PNG"
    )
    result.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert str(result).splitlines()[0] in page and "<img" in page
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    with pytest.raises(tq.TorqlineError, match="html"):
        result.report(tmp_path / "page.csv")


@pytest.mark.parametrize("job", [tq.torques, tq.plan, tq.size])
@pytest.mark.parametrize("is_read", [False, True])
def test_each_job_heeds_a_span_on_the_motions_own_clock(job, is_read):
    scara = tq.load("scara")
    result = job(scara, tq.read_log(CYCLE, scara) if is_read else CYCLE, span=(0.2495, 0.7505))
    t = getattr(result, "motion", result).t
    assert (t[0], t[-1]) == pytest.approx((0.25, 0.75), abs=1e-3)
    with refused("empty-span", 5):
        job(scara, tq.read_log(CYCLE, scara), span=(5, None))


def test_what_was_not_kept_says_so():
    result = tq.torques(tq.load("scara"), CYCLE, keep_rows=False)
    for use in (lambda: result.tau, result.plot):
        with refused("not-kept", "keep_rows"):
            use()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"span": (2, 1)}, "span"),
        ({"span": "1:2"}, "span"),
        ({"cutof": 3}, "'cutoff'"),
        ({"keep_rows": "plot"}, "keep_rows"),
        ({"terms": "no"}, "terms"),
        ({"base_columns": True}, "free_floating"),
        ({"wrenches": [tq.Wrench("tool", np.ones((7, 3)))]}, "1,001 rows"),
        ({"output": CYCLE}, "toml"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(tq.TorqlineError, match=words):
        tq.torques(tq.load("scara"), CYCLE, **options)


def test_the_log_is_not_overwritten(cases, tmp_path):
    (log := tmp_path / "log.csv").write_bytes(before := (cases / "logs/clean.csv").read_bytes())
    with pytest.raises(tq.TorqlineError, match="input"):
        tq.torques(tq.load(cases / "robots/clean.urdf"), log, output=log)
    assert log.read_bytes() == before
