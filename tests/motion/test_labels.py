"""A motion made of labelled tables is matched to the robot by name."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from support.diagnostics import refused

import torqline as tq

ARM = tq.load("two-link")
POINTS = np.array([[0, 0.2], [0.5, -0.1]])
PLAIN = tq.motions.waypoints(POINTS, durations=1.0, rate=100)


def swapped(values, suffix="", table=pd.DataFrame):
    return table({f"joint2{suffix}": values[:, 1], f"joint1{suffix}": values[:, 0]})


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_every_job_matches_the_columns(table):
    in_order = table({"joint1": PLAIN.a[:, 0], "joint2": PLAIN.a[:, 1]})
    motion = tq.Trajectory(
        PLAIN.t, swapped(PLAIN.q, "_pos", table), swapped(PLAIN.v, ".vel", table), in_order
    )
    controller = tq.control.ComputedTorque(ARM, kp=100, kd=20)
    for job in (
        ARM.torques_along,
        lambda x: tq.size(ARM, x).torque,
        lambda x: tq.simulate(ARM, controller, x, duration=0.01).q,
    ):
        assert_array_equal(job(motion), job(PLAIN))


def test_labels_outlive_a_slice_a_copy_and_a_plan():
    planned = tq.motions.waypoints(swapped(POINTS), durations=1.0, rate=100)
    measured = replace(pickle.loads(pickle.dumps(planned[:])), tau=swapped(PLAIN.a))
    found, expected = (
        tq.torques(ARM, x).to_dict()["joints"] for x in (measured, replace(PLAIN, tau=PLAIN.a))
    )
    assert found["joint2"] == pytest.approx(expected["joint2"])


def test_a_plain_array_beside_a_table_out_of_order_is_refused():
    with refused("ambiguous"):
        ARM.torques_along(tq.Trajectory(PLAIN.t, swapped(PLAIN.q), PLAIN.v, PLAIN.a))
    rest = 0 * PLAIN.v
    held = ARM.torques_along(tq.Trajectory(PLAIN.t, swapped(PLAIN.q), rest, rest))
    assert_array_equal(held, ARM.torques_along(replace(PLAIN, v=rest, a=rest)))


def test_series_are_matched_in_lists_and_in_plans():
    rows = [row for _, row in swapped(POINTS).iterrows()]
    assert_array_equal(ARM.mass_matrix(rows), ARM.mass_matrix(POINTS))
    for plan in (
        lambda x: tq.motions.waypoints(x, durations=1.0),
        lambda x: tq.motions.sinusoids(x[0], 0.5, 1, center=x[1]),
    ):
        assert_array_equal(ARM.torques_along(plan(rows)), ARM.torques_along(plan(POINTS)))
        with pytest.raises(tq.TorqlineError):
            plan([rows[0], rows[1].iloc[::-1]])
    with refused("ambiguous"):
        ARM.torques_along(tq.motions.sinusoids([0.1, 0.3], 0.5, 1, center=rows[0]))
