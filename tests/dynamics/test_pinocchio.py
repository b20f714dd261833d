"""Every quantity that Pinocchio has, on real robots and random trees, one state at a time and in batches."""

import warnings
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pinocchio as pin
import pytest
from support.robots import (
    ALL_KINDS,
    example_urdf,
    pinocchio_model,
    pinocchio_position,
    random_model,
    random_state,
)

import torqline as tq

ROWS = 9


def _real(name, floating=False):
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        robot = tq.load(example_urdf(name), floating=floating, mimic=False)
    joint = (pin.JointModelFreeFlyer(),) if floating else ()
    reference = pin.buildModelFromUrdf(str(example_urdf(name)), *joint)
    names = list(reference.names)[1 + floating :]
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        robot = (
            robot
            if list(robot.joint_names) == names
            else tq.load(example_urdf(name), floating, joints=names, mimic=False)
        )
    return robot, reference


def _random(seed, joints, floating=False, **options):
    model = random_model(np.random.default_rng(seed), joints, **options)
    model = model.with_floating_base() if floating else model
    return tq.Robot(replace(model, rigid_by_default=True)), pinocchio_model(model)  # as a bare URDF is


ROBOTS = {
    "ur5": lambda: _real("ur5"),
    "floating panda": lambda: _real("panda", floating=True),
    "g1": lambda: _real("g1"),
    "tree": lambda: _random(1, 7, drives=True),
    "floating tree": lambda: _random(2, 5, floating=True),
    "every joint": lambda: _random(11, 6, kinds=ALL_KINDS, drives=True),
    "looped": lambda: _random(4, 70, kinds=(*ALL_KINDS, "revolute", "revolute"), drives=True),
}


class Pair:
    def __init__(self, name):
        self.robot, self.model = ROBOTS[name]()
        self.data = self.model.createData()
        self.state = random_state(self.robot, np.random.default_rng(0), ROWS)
        self.frame = self.robot.frame_names[-1]
        self.frame_id = self.model.getFrameId(self.frame, pin.FrameType.BODY)
        self.batched = name != "g1"  # both forms of its matrices would take long to compile

    def check(self, ours, theirs, tolerance=1e-10):
        """`theirs` takes (model, data, q, v, a); both may return several arrays."""
        rows = [(pinocchio_position(self.robot, q), v, a) for q, v, a in zip(*self.state, strict=True)]
        expected = np.array([np.array(theirs(self.model, self.data, *row)) for row in rows])
        bound = tolerance * max(np.abs(expected).max(), 1e-3)
        for row in range(ROWS):
            assert np.abs(np.array(ours(*(x[row] for x in self.state))) - expected[row]).max() < bound
        if self.batched:
            found = ours(*self.state)
            found = np.stack(found, axis=1) if isinstance(found, tuple) else found
            assert np.abs(found - expected).max() < bound


@pytest.fixture(params=ROBOTS)
def pair(request):
    return _pair(request.param)


_pair = cache(Pair)


def test_inverse_dynamics(pair):
    pair.check(pair.robot.inverse_dynamics, pin.rnea)


def test_gravity_torque(pair):
    pair.check(
        lambda q, v, a: pair.robot.gravity_torque(q),
        lambda m, d, q, v, a: pin.computeGeneralizedGravity(m, d, q),
    )


def test_mass_matrix(pair):
    pair.check(lambda q, v, a: pair.robot.mass_matrix(q), lambda m, d, q, v, a: pin.crba(m, d, q))


def test_coriolis_matrix(pair):
    pair.check(
        lambda q, v, a: pair.robot.coriolis_matrix(q, v),
        lambda m, d, q, v, a: pin.computeCoriolisMatrix(m, d, q, v),
    )


def test_forward_dynamics(pair):
    pair.check(pair.robot.forward_dynamics, pin.aba, 1e-9)


def test_inverse_dynamics_derivatives(pair):
    pair.check(pair.robot.inverse_dynamics_derivatives, pin.computeRNEADerivatives)


def test_forward_dynamics_derivatives(pair):
    pair.check(pair.robot.forward_dynamics_derivatives, pin.computeABADerivatives, 1e-9)


def test_regressor(pair):
    pair.check(pair.robot.regressor, pin.computeJointTorqueRegressor)
    expected = [inertia.toDynamicParameters() for inertia in pair.model.inertias][1:]
    np.testing.assert_allclose(pair.robot.inertial_parameters, expected, atol=1e-12)


def test_pose_and_jacobian(pair):
    def pose(model, data, q, v, a):
        pin.framesForwardKinematics(model, data, q)
        return data.oMf[pair.frame_id].homogeneous

    pair.check(lambda q, v, a: pair.robot.pose(q, pair.frame), pose)
    pair.check(
        lambda q, v, a: pair.robot.jacobian(q, pair.frame),
        lambda m, d, q, v, a: pin.computeFrameJacobian(m, d, q, pair.frame_id, pin.LOCAL_WORLD_ALIGNED),
    )


def test_energies(pair):
    def kinetic(model, data, q, v, a):
        return v @ pin.crba(model, data, q) @ v / 2

    pair.check(lambda q, v, a: pair.robot.kinetic_energy(q, v), kinetic)
    pair.check(
        lambda q, v, a: pair.robot.potential_energy(q),
        lambda m, d, q, v, a: pin.computePotentialEnergy(m, d, q),
    )


def test_centre_of_mass_and_momentum(pair):
    pair.check(lambda q, v, a: pair.robot.center_of_mass(q), lambda m, d, q, v, a: pin.centerOfMass(m, d, q))
    pair.check(
        lambda q, v, a: pair.robot.momentum(q, v),
        lambda m, d, q, v, a: pin.computeCentroidalMomentum(m, d, q, v).vector,
    )


def test_momentum_matrix_and_the_jacobian_of_the_centre_of_mass(pair):
    pair.check(
        lambda q, v, a: pair.robot.momentum_matrix(q), lambda m, d, q, v, a: pin.computeCentroidalMap(m, d, q)
    )
    pair.check(
        lambda q, v, a: pair.robot.center_of_mass_jacobian(q),
        lambda m, d, q, v, a: pin.jacobianCenterOfMass(m, d, q),
    )


@pytest.mark.parametrize("name", ["floating tree", "every joint"])
def test_the_rates_of_matrices(name):
    pair = _pair(name)
    robot = pair.robot

    def jacobian_rate(model, data, q, v, a, axes):
        pin.computeJointJacobiansTimeVariation(model, data, q, v)
        pin.updateFramePlacements(model, data)
        return pin.getFrameJacobianTimeVariation(model, data, pair.frame_id, axes)

    for function, theirs in (
        (robot.momentum_matrix, lambda m, d, q, v, a: pin.dccrba(m, d, q, v)),
        (partial(robot.jacobian, frame=pair.frame), partial(jacobian_rate, axes=pin.LOCAL_WORLD_ALIGNED)),
        (partial(robot.jacobian, frame=pair.frame, axes="local"), partial(jacobian_rate, axes=pin.LOCAL)),
    ):
        rate = robot.time_derivative(function)
        pair.check(lambda q, v, a, rate=rate: rate(q, v), theirs)


@pytest.mark.parametrize("name", ["floating tree", "looped"])
def test_several_frames_in_one_call(name):
    pair = _pair(name)
    robot, frames = pair.robot, list(pair.robot.frame_names[-3:])
    ids, world = [pair.model.getFrameId(x, pin.FrameType.BODY) for x in frames], pin.LOCAL_WORLD_ALIGNED

    def each(get):
        def theirs(model, data, q, v, a):
            pin.computeJointJacobians(model, data, q)
            pin.forwardKinematics(model, data, q, v, a)
            return [get(model, data, x) for x in ids]

        return theirs

    pair.check(
        lambda q, v, a: robot.pose(q, frames), each(lambda *x: pin.updateFramePlacement(*x).homogeneous)
    )
    pair.check(lambda q, v, a: robot.jacobian(q, frames), each(lambda *x: pin.getFrameJacobian(*x, world)))
    pair.check(
        lambda q, v, a: robot.frame_acceleration(q, v, a, frames),
        each(lambda *x: pin.getFrameClassicalAcceleration(*x, world).vector),
    )


def test_the_tree(pair):
    robot, model = pair.robot, pair.model
    q, joints = pair.state[0][0], robot.joints
    moving = [x for x in joints.values() if x.type != "fixed"]
    numbers = {name: k for k, name in enumerate([None, *(x for x in joints if joints[x].type != "fixed")])}
    assert [numbers[x.parent_joint] for x in moving] == list(model.parents)[1:]
    assert [(x.v.start, x.v.stop) for x in moving] == [(x.idx_v, x.idx_v + x.nv) for x in model.joints][1:]
    pin.computeJointJacobians(model, pair.data, pinocchio_position(robot, q))
    for k, joint in enumerate(moving, start=1):
        if joint.type in ("revolute", "continuous"):
            column = pin.getJointJacobian(model, pair.data, k, pin.LOCAL)[3:, joint.v.start]
            assert joint.axis == pytest.approx(column, abs=1e-12)
        if joint.parent in robot.body_names:
            assert (
                joint.origin == pytest.approx(model.jointPlacements[k].homogeneous, abs=1e-12)
                or joint.type == "planar"
            )


def test_joint_loads(pair):
    def loads(model, data, q, v, a):
        pin.rnea(model, data, q, v, a)
        return [force.vector for force in data.f][1:]

    pair.check(lambda q, v, a: pair.robot.joint_loads(q, v, a).joints, loads)


def test_integrate_and_difference(pair):
    robot, model = pair.robot, pair.model
    q, v, _ = pair.state
    v = v * 0.5
    after = robot.integrate(q, v, 0.7)
    for start, speed, end in zip(q, v, after, strict=True):
        start, end = (pinocchio_position(robot, x) for x in (start, end))
        assert pin.isSameConfiguration(model, pin.integrate(model, start, speed * 0.7), end, 1e-11)
    np.testing.assert_allclose(robot.difference(q, after), v * 0.7, atol=1e-11)


@pytest.mark.parametrize("axes", ["world", "local"])
def test_wrenches(pair, axes):
    force, moment = np.random.default_rng(5).normal(size=(2, 3)) * 10
    wrenches = [tq.Wrench(pair.frame, force, axes=axes), tq.Wrench(pair.frame, moment=moment, axes=axes)]

    def torques(model, data, q, v, a):
        frame = pin.LOCAL if axes == "local" else pin.LOCAL_WORLD_ALIGNED
        jacobian = pin.computeFrameJacobian(model, data, q, pair.frame_id, frame)
        return pin.rnea(model, data, q, v, a) - jacobian.T @ np.r_[force, moment]

    pair.check(lambda q, v, a: pair.robot.inverse_dynamics(q, v, a, wrenches), torques)


@pytest.mark.parametrize("seed", range(100, 130))
def test_inverse_dynamics_on_many_trees(seed):
    rng = np.random.default_rng(seed)
    model = random_model(
        rng, int(rng.integers(1, 9)), ALL_KINDS if seed % 3 == 0 else ("revolute",) * 3 + ("prismatic",)
    )
    robot, reference = tq.Robot(model), pinocchio_model(model)
    q, v, a = random_state(robot, rng)
    expected = pin.rnea(reference, reference.createData(), pinocchio_position(model, q), v, a)
    assert np.abs(robot.inverse_dynamics(q, v, a) - expected).max() < 1e-10 * np.abs(expected).max()
