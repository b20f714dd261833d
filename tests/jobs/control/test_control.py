"""The controllers: their formulas against Pinocchio, and their tracking against the closed form."""

import pickle

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from support.robots import pinocchio_model, random_model, random_state, stated

import torqline as tq
from torqline.control import ComputedTorque, PDFeedforward, PDGravity


@pytest.mark.parametrize(
    ("options", "integrator", "degrees", "digits"),
    [
        ({"look_ahead": False}, "euler", (0.0270, 0.0392), 4),
        ({"look_ahead": False}, "rk4", (0.0050, 0.0139), 4),
        ({}, "rk4", (0.000017, 0.000047), 6),
    ],
)
def test_two_link_tracking_has_the_errors_of_the_closed_form(
    two_link, sweep, options, integrator, degrees, digits
):
    run = tq.simulate(
        two_link, ComputedTorque(two_link, kp=100, kd=20, **options), sweep, integrator=integrator
    )
    exact = np.stack([0.5 * np.sin(np.pi * run.t), 0.3 * np.sin(1.6 * np.pi * run.t)], axis=1)
    assert len(run.t) == 3001
    assert tuple(np.degrees(np.abs(exact - run.q).max(axis=0)).round(digits)) == degrees
    assert_allclose(run.error, exact - run.q, atol=1e-14)
    assert_allclose(run.rms_error, np.sqrt(np.mean((exact - run.q) ** 2, axis=0)), rtol=1e-6)


@pytest.mark.parametrize("rate", [100, 730])
def test_a_motion_need_not_be_sampled_at_the_ticks(two_link, sweep, rate):
    other = tq.motions.sinusoids([0.5, 0.3], [0.5, 0.8], 3, rate=rate)
    late = tq.Trajectory(other.t + 1024, other.q, other.v, other.a)
    controller = ComputedTorque(two_link, kp=100, kd=20)
    assert_allclose(
        tq.simulate(two_link, controller, late).q, tq.simulate(two_link, controller, sweep).q, atol=1e-9
    )


def test_each_law_is_its_formula():
    rng = np.random.default_rng(0)
    robot = tq.Robot(random_model(rng, 4, drives=True))
    model = pinocchio_model(robot)
    data = model.createData()
    (q, v, _), (qd, vd, ad), (kp, kd) = (
        random_state(robot, rng),
        random_state(robot, rng),
        rng.uniform(1, 9, (2, 4)),
    )
    feedback, half = kp * (qd - q) + kd * (vd - v), 0.005
    joints = stated(robot, "joints")
    viscous, coulomb = np.array([(joints[x]["viscous"], joints[x]["coulomb"]) for x in robot.joint_names]).T
    u, later = ad + feedback, vd + half * ad
    rubbing = viscous * later + coulomb * np.sign(later)
    expected = {
        ComputedTorque: pin.rnea(model, data, q + half * v, v + half * u, u) + rubbing,
        PDFeedforward: pin.rnea(model, data, qd + half * vd, later, ad) + feedback + rubbing,
        PDGravity: pin.rnea(model, data, q, 0 * v, 0 * v) + feedback + viscous * vd + coulomb * np.sign(vd),
    }
    for kind, torque in expected.items():
        controller = kind(robot, kp=kp, kd=kd, rate=100, friction=True)
        assert_allclose(controller.torque(q, v, qd, vd, ad), torque, atol=1e-11)


def test_computed_torque_makes_an_error_decay_critically(two_link):
    rest = tq.motions.waypoints([[0.3, 0.5]], pauses=[1])
    run = tq.simulate(two_link, ComputedTorque(two_link, kp=100, kd=20, rate=20_000), rest, q0=[-0.5, 1.5])
    decay = (1 + 10 * run.t) * np.exp(-10 * run.t)
    assert_allclose(run.error, np.outer(decay, [0.8, -1.0]), atol=3e-4)


def test_pd_with_gravity_settles_exactly_and_sags_under_an_unknown_payload(two_link):
    goal = tq.motions.waypoints([[0.3, 0.5]], pauses=[6])
    controller = PDGravity(two_link, kp=[300, 100], kd=[60, 15])
    assert np.abs(tq.simulate(two_link, controller, goal, q0=[0, 0]).error[-1]).max() < 1e-9
    run = tq.simulate(two_link.with_payload("tool", 0.5), controller, goal)
    first, both = np.cos(np.cumsum(run.q[-1]))
    assert_allclose(run.error[-1] * controller.kp, 0.5 * 9.81 * np.array([first + both, both]), rtol=1e-6)


def test_feedforward_tracks_where_gravity_alone_lags(two_link, sweep):
    errors = [
        tq.simulate(two_link, kind(two_link, kp=100, kd=10), sweep).max_error
        for kind in (PDFeedforward, PDGravity)
    ]
    assert errors[0].max() < 1e-5 < 1e-2 < errors[1].min()


def test_a_ball_joint_is_steered_along_the_shortest_turn():
    rng = np.random.default_rng(1)
    robot = tq.Robot(random_model(rng, 1, kinds=("spherical",)))
    goal, start = (random_state(robot, rng)[0] for _ in range(2))
    rest = tq.Trajectory([0, 3], [goal, -goal], np.zeros((2, 3)), np.zeros((2, 3)))
    run = tq.simulate(robot, ComputedTorque(robot, kp=100, kd=20), rest, q0=start)
    angles = np.linalg.norm(run.error, axis=1)
    assert_allclose(angles[0], 2 * np.arccos(abs(goal @ start)))
    assert np.diff(angles).max() < 1e-12 and angles[-1] < 1e-9


def test_targets_look_ahead_and_rest_beyond_the_ends(two_link, sweep):
    controller = ComputedTorque(two_link, kp=100, kd=20, rate=50)
    q, v, a = controller.targets(sweep, [-1, 0.4321, 9])
    assert_allclose(
        [q[1, 0], a[1, 0]], [0.5 * np.sin(np.pi * 0.4321), -0.5 * np.pi**2 * np.sin(np.pi * 0.4421)]
    )
    assert_allclose(q[::2], sweep.q[[0, -1]], atol=1e-15)
    assert not v[::2].any() and not a[::2].any()
    assert [x.shape for x in controller.targets(sweep, 1.0)] == [(2,)] * 3


def test_a_controller_pickles_broadcasts_and_writes_in_place(two_link):
    controller = pickle.loads(pickle.dumps(PDFeedforward(two_link, kp=[[1], [2], [3]], kd=[4, 5], rate=250)))
    assert (type(controller), controller.rate, controller.kd.tolist()) == (PDFeedforward, 250, [[4, 5]] * 3)
    out, rest = np.zeros((3, 2)), [0, 0]
    assert controller.torque([-1, -1], rest, rest, rest, rest, out=out) is out
    assert_allclose(out, np.add([19.62, 4.905], [[1], [2], [3]]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kp": [1, 2, 3]}, "kp"),
        ({"kd": -1}, "kd"),
        ({"kp": None}, "kp.*None"),
        ({"kp": "stiff"}, "kp"),
        ({"rate": 0}, "rate"),
        ({"kp": np.ones((3, 2)), "kd": np.ones((4, 2))}, r"\(4, 2\)"),
        ({"robot": "two-link"}, "torqline.load"),
    ],
)
def test_bad_settings_are_refused(two_link, options, words):
    with pytest.raises(tq.TorqlineError, match=words):
        ComputedTorque(**{"robot": two_link, "kp": 1, "kd": 1} | options)
