"""Contacts against Pinocchio, a conic solver, and closed forms for slipping and tipping."""

import pickle
from dataclasses import replace

import clarabel
import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support.legged import CRATE, GO2, HEIGHT, MASS, PAWS, SOLES, STANDING, TALOS, WEIGHT, floating
from support.robots import random_model, random_state

import torqline as tq
from torqline import Contact
from torqline._model.geometry import Transform
from torqline._robot.robot import mechanism_of

G = 9.81


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    path = tmp_path_factory.mktemp("crate") / "crate.urdf"
    path.write_text(CRATE, encoding="utf-8")
    return floating(path)


def pushed(crate, contacts, acceleration, **options):
    """The upright crate, at rest, with the base's accelerations (..., 6)."""
    a = np.concatenate([acceleration, np.zeros((*np.shape(acceleration)[:-1], 1))], axis=-1)
    return crate.contact_inverse_dynamics(crate.neutral, np.zeros(7), a, contacts, **options)


def corners(friction, length=0.4, width=0.2):
    return [
        Contact("bottom", friction, point=(x * length / 2, y * width / 2, 0))
        for x in (1, -1)
        for y in (1, -1)
    ]


def constraint_dynamics(path, contacts, q, v, tau):
    model = pin.buildModelFromUrdf(str(path), pin.JointModelFreeFlyer())
    data, models = model.createData(), []
    order = [*range(6), *(6 + floating(path).joint_names.index(name) for name in list(model.names)[2:])]
    q, v, tau = np.r_[q[:7], q[1:][order[6:]]], v[order], tau[order]
    for contact in contacts:
        frame = model.frames[model.getFrameId(contact.frame)]
        kind = pin.ContactType.CONTACT_3D if contact.size is None else pin.ContactType.CONTACT_6D
        place = frame.placement * pin.SE3(np.eye(3), np.array(contact.point))
        models.append(pin.RigidConstraintModel(kind, model, frame.parentJoint, place, pin.LOCAL))
    datas = [x.createData() for x in models]
    pin.initConstraintDynamics(model, data, models, datas)
    a = pin.constraintDynamics(model, data, q, v, tau, models, datas)[np.argsort(order)]
    turns = [x.oMc1.rotation for x in datas]
    return a, [
        [*r @ x.contact_force.linear, *r @ x.contact_force.angular] for r, x in zip(turns, datas, strict=True)
    ]


@pytest.mark.parametrize(("path", "feet", "rows"), [(GO2, PAWS, 16), (TALOS, SOLES, 3)], ids=["go2", "talos"])
def test_forward_dynamics_agrees_with_pinocchio(path, feet, rows):
    robot, rng = floating(path), np.random.default_rng(0)
    q, v, tau = random_state(robot, rng, rows)
    feet = [
        Contact(x.frame, size=x.size, point=0.02 * rng.normal(size=3) * (i == 1)) for i, x in enumerate(feet)
    ]
    if feet[0].size is not None:  # Pinocchio's flat foot differs by ω × v if it does not stand still
        held = np.concatenate([robot.jacobian(q, x.frame) for x in feet], axis=1)
        v -= np.einsum("nij,nj->ni", np.linalg.pinv(held) @ held, v)
    active = rng.random((rows, len(feet))) < 0.6
    active[0], active[1:, 0] = True, True
    ours = robot.contact_forward_dynamics(q, v, tau, feet, active)
    for row, on in enumerate(active):
        chosen = [foot for foot, x in zip(feet, on, strict=True) if x]
        a, forces = constraint_dynamics(path, chosen, q[row], v[row], tau[row])
        assert_allclose(ours.a[row], a, rtol=0, atol=1e-10 * abs(a).max() + 1e-9)
        assert_allclose(ours.forces[row, on], forces, rtol=0, atol=1e-8)
        assert not ours.forces[row, ~on].any()


@pytest.mark.parametrize("toes", [0, 1], ids=["flat feet", "and a redundant toe"])
def test_a_humanoid_with_light_feet_stands_still_in_float32(toes):
    robot = floating(GO2.parents[2] / "g1_description/urdf/g1_29dof_rev_1_0.urdf")
    feet = [Contact(f"{side}_ankle_roll_link", size=(0.17, 0.06)) for side in ("left", "right")]
    feet += [Contact("left_ankle_roll_link", point=(0.12, 0, -0.03))] * toes
    bent = {"hip_pitch": -1, "knee": 2, "ankle_pitch": -1}
    crouch = np.r_[[0] * 7, [sum(x for key, x in bent.items() if key in name) for name in robot.joint_names]]
    q, rest = robot.neutral + np.outer([0.5, 0.1, 0], crouch), np.zeros(robot.nv)
    held = tq.compile(
        lambda q, tau: robot.contact_forward_dynamics(q, rest, tau, feet), q=robot.nq, tau=robot.nv
    )
    weight = robot.gravity_torque(q)
    jacobian = np.concatenate([robot.jacobian(q, x.frame) for x in feet[:2]], axis=1).swapaxes(1, 2)
    tau = weight - (jacobian @ np.linalg.pinv(jacobian[:, :6]) @ weight[:, :6, None])[..., 0]
    a, forces = held(q, tau, dtype=np.float32)
    assert_allclose(a, 0, atol=1e-2)
    assert_allclose(forces[..., 2].sum(axis=1), robot.mass * G, rtol=1e-5)


def test_with_no_foot_down_the_robot_flies_and_other_numbers_compile_nothing(crate):
    q, v, tau = random_state(crate, np.random.default_rng(1))
    crate.contact_forward_dynamics(q, v, tau, [Contact("lid")], np.ones(1))
    kernels, other = len(mechanism_of(crate).kernels), [Contact("lid", 0.2, point=(0, 0, -0.02))]
    for _ in range(3):  # the later calls take the native entry
        flying = crate.contact_forward_dynamics(q, v, tau, other, np.zeros(1))
    assert len(mechanism_of(crate).kernels) == kernels
    assert_allclose(flying.a, crate.forward_dynamics(q, v, tau), rtol=1e-10)
    assert np.isnan(crate.contact_forward_dynamics(q, v, tau, other, [np.nan]).a).all()


def check_equations(robot, q, v, tau, contact):
    """M a + h = τ + Jᵀ f, and the contact stays still."""
    a, ((*force, _, _, _),) = robot.contact_forward_dynamics(q, v, tau, contact, friction=True)
    assert_allclose(
        robot.inverse_dynamics(q, v, a, tq.Wrench(contact.frame, force), friction=True), tau, atol=1e-9
    )
    assert_allclose(robot.frame_acceleration(q, v, a, contact.frame)[:3], 0, atol=1e-9)


def test_a_floating_joint_may_be_turned_in_the_world():
    rng = np.random.default_rng(5)
    model = random_model(rng, 1, drives=True, welds=0).with_floating_base()
    turned = replace(model.joints[0], origin=Transform.from_xyz_rpy((1, 2, 3), (0.3, 0.4, 0.5)))
    robot = tq.Robot(replace(model, joints=(turned, *model.joints[1:])))
    q, v, tau = random_state(robot, rng)
    check_equations(robot, q, v, tau, Contact("tool"))
    found = robot.contact_inverse_dynamics(q, v, tau, Contact("tool", size=(0.1, 0.1)))
    wrench = tq.Wrench("tool", *found.forces.reshape(2, 3))
    assert_allclose(robot.inverse_dynamics(q, v, tau, wrench), [*[0] * 6, found.tau[6]], atol=1e-7)


def test_a_closed_chain_can_be_held():
    delta = tq.load("delta")
    v, tau = np.random.default_rng(6).normal(size=(2, 3))
    check_equations(delta, delta.neutral + 0.1 * v, v, tau, Contact("tool"))


def test_redundant_points_hold_a_body_as_a_flat_foot_does_with_the_least_forces(crate):
    q, _, tau = random_state(crate, np.random.default_rng(2), 5)
    v, points = np.eye(7)[6], corners(1.0)
    flat = crate.contact_forward_dynamics(q, v, tau, [Contact("bottom", size=(0.4, 0.2))])
    four = crate.contact_forward_dynamics(q, v, tau, points)
    assert_allclose(four.a, flat.a, atol=1e-10)
    assert_allclose(four.a[:, :6], 0, atol=1e-10)
    for row, pose in enumerate(crate.pose(q, "bottom")):
        sums = np.hstack([np.vstack([np.eye(3), pin.skew(pose[:3, :3] @ x.point)]) for x in points])
        assert_allclose(
            four.forces[row, :, :3].ravel(), np.linalg.pinv(sums) @ flat.forces[row, 0], atol=1e-9
        )


def test_redundant_points_that_cannot_all_stay_still_give_bounded_forces(crate):
    spinning = crate.contact_forward_dynamics(crate.neutral, np.eye(7)[5], np.zeros(7), corners(1.0))
    assert_allclose(spinning.a, 0, atol=1e-6)
    assert_allclose(spinning.forces[:, 2], WEIGHT / 4, rtol=1e-2)
    assert abs(spinning.forces).max() < WEIGHT


def test_a_fixed_arm_can_be_held_and_the_call_can_be_compiled():
    robot, tip = tq.load("two-link"), [Contact("tool")]
    held = tq.compile(
        lambda q: robot.contact_forward_dynamics(q, np.zeros(2), np.zeros(2), tip).forces[0], q=2
    )
    q = np.array([0.3, 1.0])
    assert_allclose(robot.jacobian(q, "tool").T @ held(q), robot.gravity_torque(q), atol=1e-9)


def test_forward_dynamics_undoes_inverse_dynamics_on_a_standing_go2():
    robot, rest, on = floating(GO2), np.zeros(18), np.ones((16, 4))
    found = robot.contact_inverse_dynamics(STANDING, rest, rest, PAWS, on)
    assert found.feasible.all() and not found.tau[:, :6].any()
    assert_allclose(found.forces[0].sum(axis=0), [0, 0, robot.mass * G, 0, 0, 0], atol=1e-9)
    assert_allclose(found.tau[:, 8::3], 5.8, atol=0.15)
    again = robot.contact_forward_dynamics(STANDING, rest, found.tau, PAWS, on)
    assert_allclose(again.a, 0, atol=1e-9)
    assert_allclose(again.forces, found.forces, atol=1e-9)


@pytest.mark.parametrize(
    "feet", [lambda mu: corners(mu), lambda mu: [Contact("bottom", mu, size=(0.4, 0.2))]]
)
def test_closed_forms_for_slipping_and_tipping(crate, feet):
    near = np.array([[0.999], [1.001]])
    # It slips beyond a = μ g in any direction, since the cones are round.
    sliding = pushed(crate, feet(0.1), near * 0.1 * G * np.array([0.6, 0.8, 0, 0, 0, 0]))
    assert sliding.feasible.tolist() == [True, False]
    assert sliding.slips[1].all() and not sliding.slips[0].any() and not sliding.tips.any()
    # It tips beyond a = g · half its length / the height of its centre of mass. The front then lifts.
    tipping = pushed(crate, feet(2.0), near * G * 0.2 / HEIGHT * np.eye(6)[0])
    assert tipping.feasible.tolist() == [True, False]
    assert tipping.tips[1].tolist() == [True, True, False, False][: tipping.tips.shape[1]]
    assert not tipping.slips.any() and not tipping.tips[0].any()
    # It spins beyond a moment of μ m g · half its diagonal.
    spinning = pushed(crate, feet(0.3), near * 0.3 * WEIGHT * np.hypot(0.2, 0.1) / 1.1 * np.eye(6)[5])
    assert spinning.feasible.tolist() == [True, False] and spinning.slips[1].all()
    # The ground cannot pull it down faster than it falls.
    falling = pushed(crate, feet(np.inf), -near * G * np.eye(6)[2])
    assert falling.feasible.tolist() == [True, False] and falling.tips[1].all()
    for found in (sliding, tipping, spinning, falling):
        assert not found.tau[:, :6].any()
    assert_allclose(tipping.forces[..., 0].sum(axis=1), near[:, 0] * WEIGHT * 0.2 / HEIGHT)


def test_a_slope_holds_up_to_the_angle_of_friction(crate):
    angles = np.arctan(0.3) * np.array([0.999, 1.001])
    q = np.tile(crate.neutral, (2, 1))
    q[:, 4], q[:, 6] = np.sin(angles / 2), np.cos(angles / 2)
    sole = Contact("bottom", 0.3, size=(0.4, 0.2), normal=5 * crate.pose(q, "bottom")[:, :3, 2])
    found = crate.contact_inverse_dynamics(q, np.zeros(7), np.zeros(7), [sole])
    assert found.feasible.tolist() == [True, False] and found.slips[:, 0].tolist() == [False, True]


def test_too_few_feet_leave_a_wrench_on_the_base(crate):
    active = [[1, 0, 0, 1], [1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, np.nan]]
    a = np.zeros((5, 6))
    a[3, 2] = -G
    found = pushed(crate, corners(1.0), a, active=active)
    assert found.feasible.tolist() == [True, False, False, True, False]
    assert_allclose(found.forces[0, :, 2], [WEIGHT / 2, 0, 0, WEIGHT / 2], atol=1e-9)
    assert_allclose(found.tau[1, :6], [0, 0, 0, 0, 0.2 * WEIGHT, 0], atol=1e-9)
    assert found.tips[1].tolist() == [True, True, False, False]
    assert_allclose(found.tau[2, :6], [0, 0, MASS * G, 0, 0, 0], atol=1e-9)
    assert np.isnan(found.tau[4, :6]).all() and np.isnan(found.forces[4, :, :3]).all()


def conic_optimum(places, normals, friction, wrench):
    """Clarabel's least forces, or None if it proves that there are none."""
    count = len(places)
    sums = np.hstack([np.vstack([np.eye(3), pin.skew(x)]) for x in places])
    cones = [-np.vstack([friction * n, np.linalg.svd(n[None])[2][1:]]) for n in normals]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel = False, 1e-12, 1e-12
    solution = clarabel.DefaultSolver(
        sparse.identity(3 * count, format="csc"),
        np.zeros(3 * count),
        sparse.vstack([sparse.csc_matrix(sums), sparse.block_diag(cones)], format="csc"),
        np.r_[wrench, np.zeros(3 * count)],
        [clarabel.ZeroConeT(6), *[clarabel.SecondOrderConeT(3)] * count],
        settings,
    ).solve()
    return np.reshape(solution.x, (-1, 3)) if "Solved" in str(solution.status) else None


def test_the_optimum_and_the_verdict_are_those_of_a_conic_solver(crate):
    rng, rows = np.random.default_rng(3), 300
    places = rng.normal(size=(4, rows, 3)) * [0.4, 0.4, 0.1]
    normals = rng.normal(size=(4, rows, 3)) * 0.2 + [0, 0, 1]
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    friction, a = rng.uniform(0.1, 1, rows), rng.normal(size=(rows, 6)) * 1.5
    feet = [Contact("bottom", friction, point=x, normal=n) for x, n in zip(places, normals, strict=True)]
    found = pushed(crate, feet, a)
    needed = crate.inverse_dynamics(crate.neutral, np.zeros(7), np.pad(a, ((0, 0), (0, 1))))[:, :6]
    pressing = 0
    for row in range(rows):
        best = conic_optimum(places[:, row], normals[:, row], friction[row], needed[row] / WEIGHT)
        assert found.feasible[row] == (best is not None)
        if best is not None:
            assert_allclose(found.forces[row, :, :3] / WEIGHT, best, atol=1e-5 * abs(best).max())
            pressing += (np.linalg.norm(best, axis=1) < 1e-6).any()
    assert pressing > 10 and 50 < found.feasible.sum() < 250
    assert (found.slips | found.tips).any(axis=1).tolist() == (~found.feasible).tolist()
    assert_allclose(found.forces[..., :3].sum(axis=1), needed[:, :3], atol=1e-6)


def test_a_row_gives_the_same_alone_and_in_any_batch(crate):
    a = np.random.default_rng(4).normal(size=(2, 9, 6)) * 2
    whole = pushed(crate, corners(0.4), a)
    for index in np.ndindex(2, 9):
        for alone, part in zip(pushed(crate, corners(0.4), a[index]), whole, strict=True):
            assert np.array_equal(alone, part[index])


def test_other_loads_count(crate):
    sole, heavier = [Contact("bottom", size=(0.4, 0.2))], 2 * crate.inertial_parameters
    found = pushed(
        crate, sole, np.zeros(6), wrenches=[tq.Wrench("lid", [5, 0, 0], [0, 0, 1])], inertias=heavier
    )
    assert_allclose(found.forces[0], [-5, 0, 2 * WEIGHT, 0, -5 * HEIGHT, 0 - 1], atol=1e-9)
    assert_allclose(found.tau[6], -1)


def test_a_contact_pickles():
    sole = pickle.loads(pickle.dumps(Contact("sole", 0.5, size=(0.2, 0.1), normal=(0, 0, 2))))
    assert (sole.frame, sole.friction, *sole.size, *sole.normal) == ("sole", 0.5, 0.2, 0.1, 0, 0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Contact("a", -1), "negative"),
        (lambda _: Contact("a", size=(0.2, 0)), "above zero"),
        (lambda _: Contact("a", size=0.2), "2 entries"),
        (lambda _: Contact("a", normal=(0, 0, 0)), "no direction"),
        (lambda _: Contact(["a", "b"]), "one frame"),
        (lambda x: pushed(x, ["bottom"], np.zeros(6)), "list of one Contact"),
        (lambda x: pushed(x, [Contact("botom")], np.zeros(6)), "bottom"),
        (lambda x: pushed(x, corners(1.0), np.zeros(6), active=[1, 1]), "active has shape"),
        (lambda _: pushed(tq.load("panda"), [Contact("tool")], np.zeros(6)), "floating=True"),
        (lambda x: tq.compile(lambda a: pushed(x, corners(1.0), a).tau, a=6), "compiled function"),
    ],
)
def test_bad_input(crate, call, message):
    with pytest.raises(tq.TorqlineError, match=message):
        call(crate)
