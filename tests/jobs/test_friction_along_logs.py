"""The whole friction law in the jobs, on logs whose torques come from the formulas in `support.friction`."""

import numpy as np
import pytest
from support.c_code import Library, self_test
from support.friction import geared_arm, stop_and_go, true_torques

import torqline as tq
from torqline._formats.logs.stream import open_log


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return geared_arm(tmp_path_factory.mktemp("friction"))


@pytest.fixture(scope="module")
def pushed(arm):
    """A log with a push from 0.6 s to 0.9 s, and the joint torques of that push."""
    motion = stop_and_go(500)
    wrenches = [tq.Wrench("link3", np.outer((motion.t > 0.6) & (motion.t < 0.9), [10, -20, 30]))]
    state = motion.q, motion.v, motion.a
    external = arm.inverse_dynamics(*state, friction=False) - arm.inverse_dynamics(
        *state, wrenches, friction=False
    )
    return tq.Trajectory(motion.t, *state, true_torques(arm, motion, wrenches)), external


@pytest.mark.parametrize("terms", [False, True])
def test_torques_carry_the_state_across_chunks_and_into_a_span(arm, terms):
    motion = stop_and_go()
    result = tq.torques(arm, open_log(motion, arm, chunk_rows=7), terms=terms, span=(1.5, 3.0))
    total = result.tau
    np.testing.assert_allclose(total, arm.torques_along(motion)[300:], atol=1e-12)
    np.testing.assert_allclose(total, true_torques(arm, motion)[300:], atol=1e-3)
    if terms:
        np.testing.assert_allclose(sum(result.terms.values()), total, atol=1e-12)


def test_sense_sees_no_friction_at_rest_and_weighs_a_push_through_loaded_gears(arm, pushed):
    log, external = pushed
    result = tq.sense(arm, log, "link3", thresholds=0.5)
    for rows in (slice(400, 440), slice(700, 850), slice(1450, None)):
        np.testing.assert_allclose(result.residual[rows], external[rows], atol=0.03)
        np.testing.assert_allclose(result.observer[rows], external[rows], atol=0.15)
    (contact,) = result.events
    np.testing.assert_allclose(contact.wrench[:3], [10, -20, 30], atol=1.5)


def test_the_c_export_carries_the_state(arm, pushed, tmp_path):
    log, external = pushed
    export = tq.export_c(arm, tmp_path, also="all", friction=True, frame="link3")
    self_test(export)
    assert "MEMORY_SIZE 7" in export.header.read_text()
    c, memory, state = Library(export), np.zeros(7), np.zeros(13)
    rows = list(zip(log.q, log.v, log.a, strict=True))[:800]
    found = [c("inverse_dynamics_step", memory, *row, 0.002) for row in rows]
    np.testing.assert_allclose(found, true_torques(arm, log[:800]), atol=1e-3)
    acted = (log.tau + np.roll(log.tau, 1, axis=0)) / 2
    found = [
        c("observer_step", state, *row[:2], tau, 0.002, 100.0) for row, tau in zip(rows, acted, strict=False)
    ]
    np.testing.assert_allclose(np.array(found)[[420, 799]], external[[420, 799]], atol=0.15)
    tau = c("inverse_dynamics", *rows[200])
    np.testing.assert_allclose(c("forward_dynamics", *rows[200][:2], tau), log.a[200], atol=1e-10)
