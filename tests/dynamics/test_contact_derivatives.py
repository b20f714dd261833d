"""The derivatives of contact dynamics and of impacts, against Pinocchio and central differences."""

import pickle

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from support.c_code import self_test
from support.friction import geared_arm
from support.legged import CRATE, GO2, PAWS, floating
from support.linkages import five_bar, loaded
from support.robots import random_model, random_state

import torqline as tq
from torqline import Contact

G1 = GO2.parents[2] / "g1_description/urdf/g1_29dof_rev_1_0.urdf"
SOLES = [Contact(f"{side}_ankle_roll_link", size=(0.17, 0.06)) for side in ("left", "right")]
pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")  # about the robots' inertias


def close(ours, theirs, tolerance):
    assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(1, abs(theirs).max()))


def differences(robot, function, q, *others, step=1e-4):
    """Of each result, in q and in each other argument, to the fourth order."""

    def at(which, size):
        steps = size * np.eye(robot.nv)
        given = [robot.integrate(q, steps * (which == 0), 1.0)]
        return function(*given, *(x + steps * (which == i) for i, x in enumerate(others, 1)))

    found = [[at(which, k * step) for k in (1, -1, 2, -2)] for which in range(1 + len(others))]
    return [
        np.moveaxis((8 * (a[i] - b[i]) - (c[i] - d[i])) / (12 * step), 0, -1)
        for i in range(2)
        for a, b, c, d in found
    ]


def check_forward(robot, q, v, tau, feet, active=None, tolerance=1e-6, step=1e-4, **options):
    def motion(*state):
        return robot.contact_forward_dynamics(*state, feet, active, **options)

    ours = robot.contact_forward_dynamics_derivatives(q, v, tau, feet, active, **options)
    expected = [*differences(robot, motion, q, v, tau, step=step), *motion(q, v, tau)]
    for own, theirs in zip(ours, expected, strict=True):
        close(own, theirs, tolerance)


def check_impact(robot, q, v, feet, active=None, tolerance=1e-6, step=1e-4):
    def struck(*state):
        return robot.impact(*state, feet, active, 0.4)

    ours = robot.impact_derivatives(q, v, feet, active, 0.4)
    for own, theirs in zip(ours, [*differences(robot, struck, q, v, step=step), *struck(q, v)], strict=True):
        close(own, theirs, tolerance)


class Peer:
    """Pinocchio's model, with constraints in the feet's own axes."""

    def __init__(self, path, feet):
        self.model = model = pin.buildModelFromUrdf(str(path), pin.JointModelFreeFlyer())
        self.data, self.models = model.createData(), []
        for foot in feet:
            frame = model.frames[model.getFrameId(foot.frame)]
            kind = pin.ContactType.CONTACT_3D if foot.size is None else pin.ContactType.CONTACT_6D
            self.models.append(
                pin.RigidConstraintModel(kind, model, frame.parentJoint, frame.placement, pin.LOCAL)
            )
        self.datas = [x.createData() for x in self.models]
        pin.initConstraintDynamics(model, self.data, self.models, self.datas)


def in_feet(robot, q, feet, values, slopes, of_q=False):
    """Our derivatives of wrenches, as those of the wrenches in the feet's own axes."""
    rows = []
    for foot, value, slope in zip(feet, values, slopes, strict=True):
        rotation, axes = robot.pose(q, foot.frame)[:3, :3], robot.jacobian(q, foot.frame)[3:]
        for part in (slice(3), slice(3, 6))[: 1 if foot.size is None else 2]:
            rows.append(rotation.T @ (slope[part] + of_q * pin.skew(value[part]) @ axes))
    return np.vstack(rows)


@pytest.mark.parametrize(("path", "feet"), [(GO2, PAWS), (G1, SOLES)], ids=["go2", "g1"])
def test_they_agree_with_pinocchio(path, feet):
    robot = tq.load(path, floating=True, joints=list(Peer(path, feet).model.names)[2:])
    rng = np.random.default_rng(0)
    for on in (np.ones(len(feet), bool), np.arange(len(feet)) != 1):
        chosen = [foot for foot, x in zip(feet, on, strict=True) if x]
        peer, (q, v, tau) = Peer(path, chosen), random_state(robot, rng)
        given, data = (peer.models, peer.datas), peer.data

        pin.impulseDynamics(peer.model, data, q, v, *given, 0.3, pin.ProximalSettings())
        pin.computeImpulseDynamicsDerivatives(peer.model, data, *given, 0.3, pin.ProximalSettings())
        ours = robot.impact_derivatives(q, v, feet, on, 0.3)
        close(ours.v, data.dq_after, 1e-8)
        close(ours.dq, data.ddq_dq, 1e-8)
        close(ours.dv - np.eye(robot.nv), data.ddq_dv, 1e-8)
        close(in_feet(robot, q, chosen, ours.impulses[on], ours.impulses_dq[on], True), data.dlambda_dq, 1e-8)
        close(in_feet(robot, q, chosen, ours.impulses[on], ours.impulses_dv[on]), data.dlambda_dv, 1e-8)

        # Pinocchio's flat foot holds its spatial acceleration, which is ours plus v × ω. At rest that has no slope.
        v = v if feet[0].size is None else robot.impact_derivatives(q, v, feet, on, 0.0).v
        pin.constraintDynamics(peer.model, data, q, v, tau, *given)
        theirs = pin.computeConstraintDynamicsDerivatives(peer.model, data, *given)
        ours = robot.contact_forward_dynamics_derivatives(q, v, tau, feet, on)
        close(ours.a, data.ddq, 1e-8)
        for i in range(3):
            close(ours[i], theirs[i], 1e-8)
            close(in_feet(robot, q, chosen, ours.forces[on], ours[3 + i][on], i == 0), theirs[3 + i], 1e-8)
            assert not ours[3 + i][~on].any()


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    path = tmp_path_factory.mktemp("crate") / "crate.urdf"
    path.write_text(CRATE, encoding="utf-8")
    return floating(path)


def test_damping_slows_a_flat_foot_that_moves(crate):
    q, v, tau = random_state(crate, np.random.default_rng(1))
    lid = [Contact("lid", size=(0.1, 0.1))]
    a = crate.contact_forward_dynamics(q, v, tau, lid, damping=30.0).a
    close(crate.frame_acceleration(q, v, a, "lid"), -30 * crate.frame_velocity(q, v, "lid"), 1e-10)
    check_forward(crate, q, v, tau, [Contact("lid", size=(0.1, 0.1), point=(0.1, 0.2, 0))], damping=30.0)


@pytest.mark.parametrize("active", [[1, 1, 1], [1, 0, 1], [0, 0, 0]])
def test_redundant_points(crate, active):
    q, v, tau = random_state(crate, np.random.default_rng(2))
    feet = [Contact("bottom", point=x) for x in ((0.2, 0.1, 0), (-0.2, 0.1, 0), (0, -0.3, 0))]
    v[3:6] = 0  # on a body that spins, two points cannot both be still
    check_impact(crate, q, v, feet, np.array(active, float), 1e-5)
    ours = crate.contact_forward_dynamics_derivatives(q, v, tau, feet, np.array(active, float))
    expected = differences(crate, lambda *x: crate.contact_forward_dynamics(*x, feet, active), q, v, tau)
    for i in (0, 1, 2, 3, 5):
        close(ours[i], expected[i], 1e-5)


def test_an_arm_with_too_few_joints_for_its_contact():
    """The null space turns with q, and the contact cannot be held."""
    rng = np.random.default_rng(3)
    robot = tq.Robot(random_model(rng, 2, drives=True, welds=0))
    q, v, tau = random_state(robot, rng)
    feet = [Contact("tool", size=(0.1, 0.1), point=(0.1, 0.2, 0.3))]
    ours = robot.contact_forward_dynamics_derivatives(q, v, tau, feet, damping=2.0, friction=False)

    def exact(q, v, tau):
        rotation = robot.pose(q, "tool")[..., :3, :3]
        arm, jacobian = rotation @ feet[0].point, robot.jacobian(q, "tool")
        jacobian[:, :3] += np.cross(jacobian[:, 3:], arm[..., None], axis=1)
        free = robot.forward_dynamics(q, v, tau, friction=False)
        omega, rate = robot.frame_velocity(q, v, "tool")[:, 3:], robot.frame_acceleration(q, v, free, "tool")
        rate[:, :3] += np.cross(rate[:, 3:], arm) + np.cross(omega, np.cross(omega, arm))
        responses = robot.inverse_mass_matrix(q) @ jacobian.swapaxes(1, 2)
        forces = -np.linalg.pinv(jacobian @ responses, 1e-10) @ (
            rate[..., None] + 2 * jacobian @ v[..., None]
        )
        return free + (responses @ forces)[..., 0], forces.swapaxes(1, 2)

    for own, theirs in zip(ours[:6], differences(robot, exact, q, v, tau), strict=True):
        close(own, theirs, 1e-5)


def test_friction_that_grows_with_load(tmp_path):
    arm = geared_arm(tmp_path)
    q, v, tau = np.random.default_rng(4).normal(size=(3, 3))
    check_forward(arm, 0.2 * q + [0, 0.5, -1.2], v, 20 * tau, [Contact("link3")], damping=5.0)


def test_mimic_joints_springs_and_wrenches(tmp_path):
    path = tmp_path / "arm.toml"
    path.write_text(
        'format = 1\nextends = "ur5e"\njoints.wrist_1_joint.mimic = { joint = "elbow_joint", multiplier = -0.7 }\n'
        'springs.loom = { joint = "shoulder_lift_joint", stiffness = 40 }\njoints.elbow_joint.viscous = 2\n'
    )
    robot, tip = tq.load(path), [Contact("tool", point=(0.1, 0, 0.05))]
    q, v, tau = random_state(robot, np.random.default_rng(5))
    check_forward(robot, q, v, tau, tip, wrenches=[tq.Wrench("tool", [5, 1, 2], [0, 1, 0])])
    check_impact(robot, q, v, tip)


def test_a_closed_chain(tmp_path):
    text = five_bar(["left", "right"]).replace("[links.left_bar]", "load_coefficient = 0.3\n[links.left_bar]")
    robot = loaded(tmp_path, text.replace("[links.left_knee_bar]", "viscous = 0.4\n[links.left_knee_bar]"))
    q, v, tau = np.random.default_rng(6).normal(size=(3, 2))
    check_forward(robot, robot.neutral + 0.05 * q, v, tau, [Contact("left_knee_end")], damping=3.0)
    check_impact(robot, robot.neutral + 0.05 * q, v, [Contact("left_knee_end")])


def test_an_impact_balances_momentum_and_an_elastic_one_keeps_energy(crate):
    q, v, _ = random_state(crate, np.random.default_rng(7))
    after, impulses = crate.impact(q, v, [Contact("lid")], restitution=np.array([0.0, 1.0]))
    before = crate.frame_velocity(q, v, "lid")[:3]
    assert_allclose(crate.frame_velocity(q, after, "lid")[:, :3], [0 * before, -before], atol=1e-12)
    assert_allclose((crate.momentum(q, after) - crate.momentum(q, v))[:, :3], impulses[:, 0, :3], atol=1e-10)
    assert_allclose(crate.kinetic_energy(q, after[1]), crate.kinetic_energy(q, v))


def in_tangent_space(robot, method, q):
    """A method as a compiled function of a step from q, and of its other two arguments."""
    sizes = dict.fromkeys(("step", "v", "tau"), robot.nv)
    return tq.compile(lambda step, v, tau: method(robot.integrate(q, step, 1.0), v, tau), **sizes)


def test_a_user_s_jacobian_through_a_humanoid_s_contacts():
    robot, feet, options = floating(G1), SOLES, {"active": [1, 0], "damping": 20.0}
    q, v, tau = random_state(robot, np.random.default_rng(8))
    motion = in_tangent_space(robot, lambda *x: robot.contact_forward_dynamics(*x, feet, **options), q)
    expected = robot.contact_forward_dynamics_derivatives(q, v, tau, feet, **options)
    for own, theirs in zip(motion.jacobian("step", "v", "tau")(0 * v, v, tau), expected[:6], strict=True):
        close(own, theirs, 1e-8)


@pytest.mark.parametrize("name", ["forward_dynamics", "contact_forward_dynamics", "impact"])
def test_second_derivatives_of_a_solve_and_of_its_pickle(tmp_path, name):
    arm = geared_arm(tmp_path) if name == "forward_dynamics" else tq.load("ur5e")
    tip = [Contact("tool", point=(0.1, 0.2, 0.05))]
    methods = {
        "forward_dynamics": lambda *state: [arm.forward_dynamics(*state)],
        "contact_forward_dynamics": lambda *state: arm.contact_forward_dynamics(*state, tip),
        "impact": lambda q, v, tau: arm.impact(q, v, tip, restitution=tau[0]),
    }

    def cost(x):
        return sum(np.sum(np.sin(0.01 * found)) for found in methods[name](*x.reshape(3, -1)))

    x = np.random.default_rng(9).normal(size=3 * arm.nv)
    steps, compiled = 1e-6 * np.eye(len(x)), tq.compile(cost, x=len(x))
    gradient = pickle.loads(pickle.dumps(compiled)).jacobian("x")
    close(gradient(x), (compiled(x + steps) - compiled(x - steps)) / 2e-6, 1e-7)
    close(gradient.jacobian("x")(x), (gradient(x + steps) - gradient(x - steps)) / 2e-6, 1e-7)


def test_a_humanoid_s_derivatives_on_the_nodes_of_a_horizon():
    robot, rng = floating(G1), np.random.default_rng(10)
    q, v, tau = random_state(robot, rng, 5)
    active = np.array([[1, 1], [1, 0], [0, 1], [0, 0], [1, 1]], float)

    def slopes(q, active, dt):
        return robot.contact_forward_dynamics_derivatives(q, v, tau, SOLES, active, damping=1 / dt)

    compiled = tq.compile(slopes, q=q.shape, active=active.shape, dt=())
    for own, theirs in zip(compiled(q, active, 0.02), slopes(q, active, 0.02), strict=True):
        close(own, theirs, 1e-9)
    close(slopes(q, active, 0.02).dq[3], robot.forward_dynamics_derivatives(q[3], v[3], tau[3]).dq, 1e-9)


def test_on_a_tape_with_loaded_gears_and_in_c(tmp_path, monkeypatch):
    monkeypatch.setattr("torqline._trace.definition._MOST_OPERATIONS", 10)
    arm, tip = geared_arm(tmp_path), [Contact("link3")]
    q, v, tau = np.random.default_rng(11).normal(size=(3, 3))
    check_impact(arm, q, v, tip, [1.0])
    check_forward(arm, q, v, 20 * tau, tip, [1.0])
    function = tq.compile(lambda q: arm.contact_forward_dynamics_derivatives(q, v, tau, tip).dq, q=3)
    export = tq.export_c(function, tmp_path)
    assert "_combine(" in export.source.read_text() and "passed" in self_test(export)
