"""Taring at standstill, and naming the link that was touched."""

import numpy as np
import pytest
from support.diagnostics import has, refused

import torqline as tq

POSES = {"ur5e": [0, -1.2, 1.4, -1.0, 1.2, 0], "panda": [0, -0.4, 0.3, -2.0, 0.2, 1.8, 0.5]}
BIAS = np.array([1.0, -2.0, 1.5, 0.4, -0.3, 0.2])


@pytest.fixture(scope="module")
def robots():
    return {name: tq.load(name) for name in POSES}


def touched(robot, pose, pushes, bias=0.0):
    """The robot stands for a second and then sways. Each push (link, point in it, force) lasts from 1.5 s to 1.8 s."""
    t = np.arange(1000) / 500
    x, ones = np.maximum(t - 1, 0), np.ones(robot.nv)
    q, v, a = pose + np.outer(0.1 * x**3, ones), np.outer(0.3 * x**2, ones), np.outer(0.6 * x, ones)
    tau = robot.inverse_dynamics(q, v, a) + bias + np.random.default_rng(0).normal(0, 0.02, v.shape)
    for link, point, force in pushes:
        moment = np.cross(robot.pose(q, link)[:, :3, :3] @ point, force)
        wrench = np.hstack([np.tile(force, (len(t), 1)), moment]) * ((t >= 1.5) & (t < 1.8))[:, None]
        tau -= np.einsum("nij,ni->nj", robot.jacobian(q, link), wrench)
    return tq.Trajectory(t, q, v, a, tau)


def middle(robot, pose, body):
    """Halfway from a body's origin to the next one's, in its frame."""
    own, following = (robot.pose(pose, link) for link in robot.body_names[body : body + 2])
    return np.linalg.solve(own, following)[:3, 3] / 2


@pytest.mark.parametrize(("body", "links"), [(1, ("link2",)), (2, ("link3", "link4"))])
def test_a_push_on_the_upper_arm_is_named_and_one_on_the_forearm_nearly(robots, body, links):
    robot, pose = robots["ur5e"], POSES["ur5e"]
    push = robot.body_names[body], middle(robot, pose, body), [-60, 15, -60]
    result = tq.sense(robot, touched(robot, pose, [push]), "tool", thresholds=0.15)
    (contact,) = result.events
    assert (contact.link, contact.links) == (links[0] if body == 1 else None, links)
    assert all(link in result.summary for link in links)
    assert has(result.findings, "contact-elsewhere", "tool")


@pytest.mark.parametrize("name", list(POSES))
def test_no_push_is_put_on_a_wrong_link(robots, name):
    robot, pose, rng = robots[name], POSES[name], np.random.default_rng(1)
    places = [(x, x, middle(robot, pose, i)) for i, x in enumerate(robot.body_names[:-1]) if i]
    for link, frame, point in [*places, *[(robot.body_names[-1], "tool", np.zeros(3))] * 2]:
        log = touched(robot, pose, [(frame, point, rng.normal(0, 20, 3))])
        for contact in tq.sense(robot, log, "tool", thresholds=0.15).events:
            assert link.removesuffix("_axis") in contact.links or not contact.links


def test_a_joint_without_a_torque_hides_what_lies_beyond_it(robots):
    robot, pose = robots["ur5e"], POSES["ur5e"]
    push = robot.body_names[2], middle(robot, pose, 2), [-30, 15, -30]
    log = touched(robot, pose, [push], bias=[0, 0, 0, np.nan, np.nan, np.nan])
    (contact,) = tq.sense(robot, log, "tool", thresholds=0.15).events
    assert (contact.link, contact.links) == (None, ("link3", "link4", "link5", "link6"))


def test_a_tare_takes_out_a_steady_bias(robots):
    robot = robots["ur5e"]
    log = touched(robot, POSES["ur5e"], [("tool", np.zeros(3), [0, 0, -20])], BIAS)
    result = tq.sense(robot, log, "tool", tare=(0, 0.9), free=(0, 1.4))
    np.testing.assert_allclose(result.tare, -BIAS, atol=0.005)
    assert abs(result.residual[:700].mean(axis=0)).max() < 0.005
    (contact,) = result.events
    np.testing.assert_allclose(contact.wrench, [0, 0, -20, 0, 0, 0], atol=0.7)


@pytest.mark.parametrize(
    ("span", "code"), [((0, 2), "not-at-rest"), ((5, 6), "too-few-rows"), (True, "bad-input")]
)
def test_a_tare_needs_a_standstill(robots, span, code):
    with refused(code):
        tq.sense(robots["ur5e"], touched(robots["ur5e"], POSES["ur5e"], []), "tool", tare=span)


def test_the_live_observer_is_tared_at_rest(robots):
    robot, q, rest = robots["ur5e"], POSES["ur5e"], np.zeros(6)
    observer, tau = tq.MomentumObserver(robot, 0.01, thresholds=0.1), robot.gravity_torque(q) + BIAS
    with refused("no-estimate"):
        observer.tare()
    for extra in (0.0, 1.0):
        for _ in range(30):
            observer.step(q, rest, tau + extra)
        assert observer.in_contact
        observer.tare()
        np.testing.assert_allclose(observer.step(q, rest, tau + extra), 0, atol=1e-9)
        assert not observer.in_contact
    observer.step(q, rest + 1, tau)
    with refused("not-at-rest"):
        observer.tare()
