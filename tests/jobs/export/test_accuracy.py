"""The compiled C against Pinocchio, and against the library where Pinocchio has no such function."""

import warnings

import numpy as np
import pinocchio as pin
import pytest
from support.c_code import Library, self_test
from support.robots import (
    ALL_KINDS,
    example_urdf,
    pinocchio_model,
    pinocchio_position,
    random_model,
    random_state,
)

import torqline as tq
from torqline.control import ComputedTorque

PRECISIONS = pytest.mark.parametrize(("float32", "share"), [(False, 1e-10), (True, 1e-4)])


def assert_close(ours, theirs, share):
    assert np.abs(ours - np.reshape(theirs, ours.shape)).max() <= share * np.abs(theirs).max()


@PRECISIONS
@pytest.mark.parametrize(
    ("name", "floating"), [("ur5", False), ("xarm7", False), ("g1", False), ("g1", True)]
)
def test_real_robots_match_pinocchio(tmp_path, name, floating, float32, share):
    path = example_urdf(name)
    peer = pin.buildModelFromUrdf(str(path), *([pin.JointModelFreeFlyer()] if floating else []))
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        robot = tq.load(path, floating=floating, joints=list(peer.names)[1 + floating :])
    export = tq.export_c(robot, tmp_path, float32=float32)
    state, data = random_state(robot, np.random.default_rng(0), 30), peer.createData()
    expected = np.array([pin.rnea(peer, data, *row).copy() for row in zip(*state, strict=True)])
    found = Library(export).rows("inverse_dynamics", *state)
    assert_close(found, expected, share)
    if float32:  # the error that the export reports is the one that the C has
        measured = np.abs(found - expected).max() / np.abs(expected).max()
        assert 0.2 < measured / export.functions["inverse_dynamics"].relative_error < 5


@PRECISIONS
@pytest.mark.parametrize("seed", range(4))
def test_random_trees_match_pinocchio_in_every_term(tmp_path, seed, float32, share):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 6, ALL_KINDS if seed % 2 else ("revolute", "prismatic"), drives=True)
    robot, peer = tq.Robot(model), pinocchio_model(model)
    also = ["gravity_torque", "mass_matrix", "forward_dynamics", "jacobian"]
    c = Library(
        tq.export_c(robot, tmp_path, also=also, frame="tool", friction=False, float32=float32, libm=seed < 2)
    )
    for q, v, a in zip(*random_state(robot, rng, 5), strict=True):
        position, data = pinocchio_position(model, q), peer.createData()
        tau = pin.rnea(peer, data, position, v, a).copy()
        assert_close(c("inverse_dynamics", q, v, a), tau, share)
        assert_close(c("gravity_torque", q), pin.computeGeneralizedGravity(peer, data, position), share)
        assert_close(c("mass_matrix", q), pin.crba(peer, data, position), share)
        assert_close(c("forward_dynamics", q, v, tau), a, 10 * share)
        assert c.status == 0
        tool = peer.getFrameId("tool"), pin.LOCAL_WORLD_ALIGNED
        assert_close(c("jacobian", q), pin.computeFrameJacobian(peer, data, position, *tool), share)


@pytest.mark.parametrize(("axes", "floating"), [("world", False), ("local", False), ("world", True)])
def test_payload_gravity_and_wrench_as_arguments_with_mimics_and_friction(tmp_path, axes, floating):
    rng = np.random.default_rng(7)
    model = random_model(rng, 4, mimics=1, drives=True)
    bare = tq.Robot(model.with_floating_base() if floating else model)
    options = {"frame": "tool", "wrench_axes": axes, "friction": True}
    export = tq.export_c(
        bare, tmp_path, also=["gravity_torque", "mass_matrix", "forward_dynamics"], runtime="all", **options
    )
    c, gravity, wrench = Library(export), [1.0, -2.0, -3.7], rng.normal(size=6) * 10
    inertia = np.array([[0.03, 0.002, -0.004], [0.002, 0.04, 0.001], [-0.004, 0.001, 0.05]])
    payload = [2.5, 0.02, -0.05, 0.1, 0.03, 0.002, 0.04, -0.004, 0.001, 0.05]
    robot = bare.with_payload("tool", 2.5, payload[1:4], inertia).with_gravity(gravity)
    q, v, a = random_state(robot, rng)
    tau = robot.inverse_dynamics(q, v, a, [tq.Wrench("tool", wrench[:3], wrench[3:], axes)], friction=True)
    assert_close(c("inverse_dynamics", q, v, a, payload, gravity, wrench), tau, 1e-13)
    assert_close(c("forward_dynamics", q, v, tau, payload, gravity, wrench), a, 1e-11)
    assert_close(c("gravity_torque", q, payload, gravity), robot.gravity_torque(q), 1e-13)
    assert_close(c("mass_matrix", q, payload), robot.mass_matrix(q), 1e-13)


@PRECISIONS
@pytest.mark.parametrize(
    ("kinds", "floating"),
    [(("revolute",), False), (("revolute",), True), (("spherical",), False), (("planar",), False)],
)
def test_computed_torque_is_the_librarys_controller(tmp_path, kinds, floating, float32, share):
    rng = np.random.default_rng(3)
    model = random_model(rng, 2, kinds, drives=True)
    robot = tq.Robot(model.with_floating_base() if floating else model)
    c = Library(tq.export_c(robot, tmp_path, also="computed_torque", friction=True, float32=float32))
    axes, positions = robot.nv - 6 * floating, robot.nq - 7 * floating
    kp, kd = rng.uniform(50, 100, axes), rng.uniform(10, 20, axes)
    controller = ComputedTorque(robot, kp=kp, kd=kd, rate=200, friction=True)
    moving, wanted, rest = random_state(robot, rng), random_state(robot, rng), np.zeros(robot.nv)
    starting = moving[0], rest, wanted[2]  # at rest on its target, where angles of zero must not divide
    for (q, v, _), target in ((moving, wanted), (starting, starting)):
        target = target[0][-positions:], target[1][-axes:], target[2][-axes:]
        assert_close(
            c("computed_torque", q, v, *target, kp, kd, 0.0025), controller.torque(q, v, *target), share
        )


@pytest.mark.parametrize("float32", [False, True])
def test_the_observer_finds_a_push_with_the_lag_of_its_gain(tmp_path, float32):
    robot, t = tq.load("two-link"), np.arange(150)[:, None] * 1e-3
    q, v, a = np.sin(t * [1, 2]), np.cos(t * [1, 2]) * [1, 2], -np.sin(t * [1, 2]) * [1, 4]
    push, needed = np.array([3.0, -1.0]), robot.inverse_dynamics(q, v, a)
    acted = (needed + np.roll(needed, 1, axis=0)) / 2 - push
    export = tq.export_c(robot, tmp_path, also="observer_step", float32=float32)
    assert "#define TWO_LINK_OBSERVER_STATE_SIZE 7" in export.header.read_text()
    c, state = Library(export), np.zeros(7, np.float32 if float32 else float)
    estimates = [c("observer_step", state, *row, 1e-3, 50.0) for row in zip(q, v, acted, strict=True)]
    np.testing.assert_allclose(estimates, push * (1 - np.exp(-50 * t)), atol=2e-4)


@pytest.mark.parametrize("libm", [True, False])
def test_a_wheel_after_a_million_radians(tmp_path, libm):
    robot = tq.Robot(random_model(np.random.default_rng(1), 2, ("continuous",)))
    c, state = Library(tq.export_c(robot, tmp_path, libm=libm)), ([1e6 + 0.1, -987654.3], [1, 2], [3, 4])
    assert_close(c("inverse_dynamics", *state), robot.inverse_dynamics(*state), 1e-10)


def test_every_function_of_a_floating_tree_passes_its_self_test(tmp_path):
    robot = tq.Robot(random_model(np.random.default_rng(2), 2, ALL_KINDS).with_floating_base())
    for float32 in (False, True):
        export = tq.export_c(robot, tmp_path, also="all", runtime="all", frame="tool", float32=float32)
        assert self_test(export).count(" pass, ") == 7
