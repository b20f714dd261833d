"""Physical identities, for what Pinocchio cannot check: mimic joints, coupled drives, moving mounts."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.diagnostics import refused
from support.robots import ALL_KINDS, pinocchio_model, random_model, random_state

import torqline as tq
from torqline._model.drives import Drive, Motor
from torqline._model.geometry import Inertia
from torqline._robot.robot import mechanism_of

STEP = 1e-6


def _model(seed, joints, **options):
    return random_model(np.random.default_rng(seed), joints, **options)


def _with_wrist(model):
    wrist = Drive("wrist", (("j2", 3.0), ("j3", -2.0)), Motor(rotor_inertia=0.02), viscous=0.01, coulomb=0.05)
    return replace(model, drives=(wrist,))


MODELS = {
    "mimic": lambda: _model(1, 6, mimics=2, drives=True),
    "floating mimic": lambda: _model(2, 4, mimics=1).with_floating_base(),
    "coupled wrist": lambda: _with_wrist(_model(3, 4, drives=True)),
    "reordered": lambda: _model(4, 5, drives=True).with_joints(["j3", "j0", "j4", "j1"]),
    "looped mimic": lambda: _model(5, 66, mimics=9, drives=True),
}


@cache
def _robot(name):
    return tq.Robot(MODELS[name]())


@pytest.fixture(params=MODELS)
def robot(request):
    return _robot(request.param)


@pytest.fixture
def state(robot):
    return random_state(robot, np.random.default_rng(7))


def close(found, expected, tolerance=1e-10):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def along(robot, function, q, v):
    """The rate of a function of q as q moves at v."""
    return (function(robot.integrate(q, v, STEP)) - function(robot.integrate(q, v, -STEP))) / (2 * STEP)


def test_equation_of_motion(robot, state):
    q, v, a = state
    terms = robot.mass_matrix(q) @ a + robot.coriolis_matrix(q, v) @ v + robot.gravity_torque(q)
    close(terms + robot.friction_torque(v), robot.inverse_dynamics(q, v, a, friction=True))


def test_forward_dynamics_undoes_inverse_dynamics(robot, state):
    q, v, a = state
    options = {"wrenches": [tq.Wrench("tool", [1, 2, 3], [3, -1, 2])], "friction": True}
    options["inertias"] = robot.inertial_parameters * 1.3
    close(robot.forward_dynamics(q, v, robot.inverse_dynamics(q, v, a, **options), **options), a, 1e-8)


def test_power_balance(robot, state):
    q, v, a = state

    def energy(time):
        position = robot.integrate(q, v + a * time / 2, time)
        return robot.kinetic_energy(position, v + a * time) + robot.potential_energy(position)

    close(
        (energy(STEP) - energy(-STEP)) / (2 * STEP), robot.inverse_dynamics(q, v, a, friction=False) @ v, 1e-6
    )


def test_the_rate_of_the_mass_matrix_is_c_plus_its_transpose(robot, state):
    q, v, _ = state
    coriolis = robot.coriolis_matrix(q, v)
    close(along(robot, robot.mass_matrix, q, v), coriolis + coriolis.T, 1e-7)


@pytest.mark.parametrize("method", ["inverse_dynamics", "forward_dynamics"])
def test_derivatives_match_differences(robot, state, method):
    q, v, x = state
    direction = np.random.default_rng(8).normal(size=robot.nv)
    dq, dv, dx = getattr(robot, f"{method}_derivatives")(q, v, x, friction=True)

    def function(*arguments):
        return getattr(robot, method)(*arguments, friction=True)

    step = direction * STEP
    close(dq @ direction, along(robot, lambda moved: function(moved, v, x), q, direction), 1e-5)
    close(dv @ direction, (function(q, v + step, x) - function(q, v - step, x)) / (2 * STEP), 1e-5)
    close(dx @ direction, function(q, v, x + direction) - function(q, v, x), 1e-8)


def test_the_jacobian_is_the_rate_of_the_pose(robot, state):
    q, v, _ = state
    rate = along(robot, lambda moved: robot.pose(moved, "tool"), q, v)
    spin = rate[:3, :3] @ robot.pose(q, "tool")[:3, :3].T
    close(robot.jacobian(q, "tool") @ v, [*rate[:3, 3], spin[2, 1], spin[0, 2], spin[1, 0]], 1e-7)


def test_torque_is_linear_in_the_inertial_parameters(robot, state):
    change = np.random.default_rng(9).normal(size=(5, *robot.inertial_parameters.shape))
    torques = robot.inverse_dynamics(*state, inertias=robot.inertial_parameters + change)
    close(torques - robot.inverse_dynamics(*state), change.reshape(5, -1) @ robot.regressor(*state).T)


def test_mimic_joints_pass_their_torque_to_their_leaders():
    pin = pytest.importorskip("pinocchio")  # it has no wheel for Windows
    model = _model(6, 7, mimics=3)
    robot, reference = tq.Robot(model), pinocchio_model(model)
    joints = [joint for joint in model.joints if joint.kind != "fixed"]
    coupling, offsets = np.zeros((7, robot.nv)), np.zeros(7)
    for row, joint in enumerate(joints):
        leader, multiplier, offsets[row] = (
            (joint.mimic.leader, joint.mimic.multiplier, joint.mimic.offset)
            if joint.mimic
            else (joint.name, 1, 0)
        )
        coupling[row, robot.joint_names.index(leader)] = multiplier
    q, v, a = random_state(robot, np.random.default_rng(0))
    free = pin.rnea(reference, reference.createData(), coupling @ q + offsets, coupling @ v, coupling @ a)
    close(robot.inverse_dynamics(q, v, a), coupling.T @ free)


def test_a_coupled_motor_acts_on_both_its_joints():
    model = _model(3, 4)
    q, v, a = random_state(tq.Robot(model), np.random.default_rng(0))
    ratios = np.array([0, 0, 3.0, -2.0])
    motor = 0.02 * (ratios @ a) + 0.01 * (ratios @ v) + 0.05 * np.sign(ratios @ v)
    torques = tq.Robot(_with_wrist(model)).inverse_dynamics(q, v, a, friction=True)
    close(torques - tq.Robot(model).inverse_dynamics(q, v, a), ratios * motor)


@pytest.mark.parametrize("axes", ["world", "local"])
def test_a_moving_mount_is_a_floating_base_made_to_move_so(axes):
    rng, model = np.random.default_rng(10), _model(10, 4)
    fixed, floating = tq.Robot(model), tq.Robot(model.with_floating_base())
    q, v, a = random_state(floating, rng, 6)
    wrenches = [tq.Wrench("tool", rng.normal(size=(6, 3)))]
    motion = [v[:, 3:6], a[:, 3:6], a[:, :3] + np.cross(v[:, 3:6], v[:, :3])]
    if axes == "world":
        motion = [Rotation.from_quat(q[:, 3:7]).apply(vector) for vector in motion]
    arguments = q[:, 7:], v[:, 6:], a[:, 6:], wrenches, tq.BaseMotion(3 * q[:, 3:7], *motion, axes=axes)
    expected = floating.inverse_dynamics(q, v, a, wrenches)
    close(fixed.inverse_dynamics(*arguments), expected[:, 6:])
    close(fixed.torque_terms(*arguments).total, expected[:, 6:])
    close(fixed.joint_loads(*arguments).mount, expected[:, :6])
    close(fixed.forward_dynamics(*arguments[:2], expected[:, 6:], *arguments[3:]), a[:, 6:], 1e-9)


def test_a_payload_matches_pinocchio_and_compiles_nothing():
    pin = pytest.importorskip("pinocchio")  # it has no wheel for Windows
    model = _model(11, 5)
    robot, reference = tq.Robot(model), pinocchio_model(model)
    state = random_state(robot, np.random.default_rng(0))
    before, kernels = robot.inverse_dynamics(*state), dict(mechanism_of(robot).kernels)
    com, inertia = np.array([0.1, -0.2, 0.05]), np.diag([0.02, 0.03, 0.04])
    loaded = robot.with_payload("tool", 1.5, com, inertia / 2).with_payload(
        "tool", 0.5, com, np.diag(inertia) / 2
    )
    tool = reference.frames[reference.getFrameId("tool")]
    reference.appendBodyToJoint(tool.parentJoint, pin.Inertia(2.0, com, inertia), tool.placement)
    expected = pin.rnea(reference, reference.createData(), *state)
    close(loaded.inverse_dynamics(*state), expected)
    close(robot.with_inertial_parameters(loaded.inertial_parameters).inverse_dynamics(*state), expected)
    assert mechanism_of(loaded).kernels == kernels
    assert (robot.inverse_dynamics(*state) == before).all()


def test_a_base_far_from_the_origin_loses_no_precision():
    robot = tq.Robot(_model(2, 4, mimics=1).with_floating_base())
    q, v, a = random_state(robot, np.random.default_rng(0))
    in_orbit = q + np.eye(robot.nq)[0] * 7e6
    close(robot.inverse_dynamics(in_orbit, v, a), robot.inverse_dynamics(q, v, a), 1e-14)
    close(robot.mass_matrix(in_orbit), robot.mass_matrix(q), 1e-14)
    close(robot.momentum(in_orbit, v), robot.momentum(q, v), 1e-14)


def test_quaternions_are_normalised_and_a_zero_one_is_refused():
    robot = tq.Robot(_model(11, 6, kinds=ALL_KINDS, drives=True))
    q, v, a = random_state(robot, np.random.default_rng(0), 9)
    last = np.flatnonzero(robot.neutral)[0]
    scaled = q.copy()
    scaled[:, last - 3 : last + 1] *= -7
    close(robot.inverse_dynamics(scaled, v, a), robot.inverse_dynamics(q, v, a))
    scaled[5, last - 3 : last + 1] = 0
    with refused("zero-quaternion", "row 5", "joint 'j"):
        robot.inverse_dynamics(scaled, v, a)


@pytest.mark.parametrize(("joints", "mimics"), [(4, 0), (4, 1), (66, 0), (66, 3)])
def test_a_singular_mass_matrix_names_its_joint(joints, mimics):
    model = _model(12, joints, mimics=mimics, welds=0, branching=0)
    last = replace(model.joints[-2], name="spare", parent="tool", child="nothing", mimic=None)
    links = (*model.links, replace(model.links[-1], name="nothing", inertia=Inertia()))
    robot = tq.Robot(replace(model, links=links, joints=(*model.joints, last)))
    state = random_state(robot, np.random.default_rng(0))
    assert np.isfinite(robot.inverse_dynamics(*state)).all()
    for _ in range(2):  # the second goes in by the native entry
        with refused("singular-matrix", "spare"):
            robot.forward_dynamics(*state)


def test_a_mass_matrix_that_is_singular_in_one_position_names_that_row():
    rows = [{"alpha": "90 deg"}, {"a": 1.0, "mass": 1.0}]  # a point mass, on the first axis when upright
    robot = tq.from_dh(rows)
    q = np.full((20, 2), 0.3)
    q[13, 1] = np.pi / 2
    with refused("singular-matrix", "row 13", repr(robot.joint_names[0])):
        robot.forward_dynamics(q, [0, 0], [1, 1])
