"""Free-floating arms, against closed forms, Pinocchio, the simulator and the conservation laws."""

import re

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from support.recordings import from_text
from support.robots import floating_at, pinocchio_model, random_model, random_state

import torqline as tq
from torqline import space

BENT = np.array([0.2, 0.6, -0.3, 1.1, 0.4, -0.7, 0.2])
REACH = tq.motions.waypoints([BENT, np.add(BENT, [0.8, -0.4, 0.5, 0.3, -0.6, 0.5, 1])], 6, rate=100)
TUMBLE = np.array([3, 1, -2, 20, -30, 10.0])


@pytest.fixture(scope="module")
def chaser():
    """A branched random arm under gravity, whose base's joint is not at the world's origin."""
    return floating_at(random_model(np.random.default_rng(3), 4), [1, 2, 3], [0.3, -0.5, 1])


def peer(robot):
    model = pinocchio_model(robot.with_gravity([0, 0, 0]))
    return model, model.createData()


def momentum_about_origin(robot, q, v):
    model, data = peer(robot)
    h = pin.computeCentroidalMomentum(model, data, q, v)
    return np.append(h.linear, h.angular + np.cross(data.com[0], h.linear))


def test_a_wheel_turns_its_base_by_the_ratio_of_inertias():
    robot = from_text("""format = 1
floating = true
links.hull = { mass = 1, inertia = [9, 9, 9] }
links.wheel = { mass = 1, inertia = [0.6, 0.6, 1] }
joints.spin = { type = "continuous", parent = "hull", child = "wheel", axis = [0, 0, 1] }
""")
    motion = tq.motions.waypoints([[0], [20]], 4, rate=2)
    free = space.free_motion(robot, motion)
    assert_allclose(free.attitude_drift, motion.q * [0, 0, -0.1], atol=1e-10)
    assert_allclose(free.tau, 0.9 * motion.a, atol=1e-12)
    assert_allclose(free.reaction, motion.a * [0, 0, 0, 0, 0, -0.9], atol=1e-12)
    assert_allclose(
        space.holding_wrench(robot, motion.q, motion.v, motion.a), motion.a * np.eye(6)[5], atol=1e-12
    )


@pytest.mark.parametrize("momentum", [None, TUMBLE])
def test_recoil_is_what_pinocchio_does_with_those_torques(chaser, momentum):
    q, v, a = random_state(chaser, np.random.default_rng(0))
    state = space.recoil(chaser, q, v[6:], a[6:], momentum=momentum)
    model, data = peer(chaser)
    assert_allclose(pin.aba(model, data, q, state.v, np.append(np.zeros(6), state.tau)), state.a, atol=1e-9)
    assert_allclose([state.v[6:], state.a[6:]], [v[6:], a[6:]])
    found = pin.computeCentroidalMomentum(model, data, q, state.v).vector
    assert_allclose(found, np.zeros(6) if momentum is None else momentum, atol=1e-11)
    pin.rnea(model, data, q, state.v, state.a)
    on_arms = sum(data.liMi[joint].act(data.f[joint]).vector for joint in model.children[1])
    assert_allclose(state.reaction, -on_arms, atol=1e-9)


def test_the_holding_wrench_keeps_the_base_still(chaser):
    q, v, a = random_state(chaser, np.random.default_rng(1))
    v[:6] = a[:6] = 0
    model, data = peer(chaser)
    applied = np.append(space.holding_wrench(chaser, q[7:], v[6:], a[6:]), pin.rnea(model, data, q, v, a)[6:])
    assert_allclose(pin.aba(model, data, q, v, applied), a, atol=1e-11)


@pytest.mark.parametrize("momentum", [np.zeros(6), TUMBLE / 30])
def test_drift_moves_the_centre_of_mass_evenly_and_is_in_world_axes(chaser, momentum):
    motion = tq.motions.sinusoids([0.5, 0.3, 0.4, 0.2], 0.3, 3, phase=[0, 1, 2, 3], rate=20)
    free = space.free_motion(chaser, motion, start=[1, 2, 3, 1, -2, 3, 1], momentum=momentum)
    centre, pose = chaser.center_of_mass(free.q), chaser.pose(free.q, "root")
    assert_allclose(centre - centre[0], np.outer(free.t, momentum[:3] / chaser.mass), atol=1e-9)
    assert_allclose(free.position_drift, pose[:, :3, 3] - pose[0, :3, 3], atol=1e-12)
    turned = Rotation.from_rotvec(free.attitude_drift).as_matrix() @ pose[0, :3, :3]
    assert_allclose(turned, pose[:, :3, :3], atol=1e-12)


@pytest.mark.parametrize("momentum", [None, TUMBLE])
def test_the_simulated_arm_tracks_drifts_as_predicted_and_keeps_its_momentum(space_arm, momentum):
    free = space.free_motion(space_arm, REACH, momentum=momentum)
    controller = tq.control.ComputedTorque(space_arm, kp=100, kd=20)
    run = tq.simulate(space_arm, controller, REACH, v0=None if momentum is None else free.v[0])
    assert run.max_error.max() < 1e-7 and not run.tau[:, :6].any()
    assert np.linalg.norm(free.attitude_drift[-1]) > 0.2
    assert_allclose(run.q[::10], free.q, atol=1e-7)
    # The scale is what the arm alone carries.
    scale = np.abs(space_arm.momentum(run.q, run.v * (np.arange(13) >= 6))).reshape(-1, 2, 3).max(axis=(0, 2))
    assert (np.abs(space_arm.momentum(run.q, run.v) - free.momentum) < 1e-9 * scale.repeat(3)).all()


def test_a_tumbling_limp_arm_conserves_momentum_and_energy(space_arm):
    q, v, _ = random_state(space_arm, np.random.default_rng(4))
    run = tq.simulate(space_arm, duration=10, q0=q, v0=0.2 * v)
    for kept in (*np.hsplit(space_arm.momentum(run.q, run.v), 2), space_arm.kinetic_energy(run.q, run.v)):
        assert np.abs(kept - kept[0]).max() < 1e-9 * np.abs(kept[0]).max()


def test_thrusters_that_apply_the_holding_wrench_keep_the_base_still(space_arm):
    def controller(t, q, v):
        a = np.full(7, 0.2)
        held = space_arm.inverse_dynamics(q, v, np.append(np.zeros(6), a))
        return np.append(space.holding_wrench(space_arm, q, v[6:], a), held[6:])

    run = tq.simulate(space_arm, controller, duration=0.5, q0=BENT)
    assert np.abs(run.v[:, :6]).max() < 1e-5 and np.abs(run.v[-1, 6:] - 0.1).max() < 1e-3


def test_a_log_can_be_taken_in_pieces(space_arm, monkeypatch):
    whole, last = space.free_motion(space_arm, REACH, momentum=TUMBLE), None
    monkeypatch.setattr("torqline._jobs.space.drift._STEPS_AT_ONCE", 37)
    for rows in (slice(0, 1), slice(1, 250), slice(249, 400), slice(400, None)):
        last = space.free_motion(
            space_arm, REACH[rows], **({"after": last} if last else {"momentum": TUMBLE})
        )
        for name in ("q", "tau", "position_drift", "attitude_drift"):
            assert_allclose(getattr(last, name), getattr(whole, name)[rows], atol=1e-10)


def test_the_generalized_jacobian_gives_the_tools_motion(space_arm):
    free = space.free_motion(space_arm, REACH)
    twists = np.einsum("nij,nj->ni", space.generalized_jacobian(space_arm, free.q, "tool"), REACH.v)[1:-1]
    poses = space_arm.pose(free.q, "tool")
    turns = Rotation.from_matrix(poses[2:, :3, :3] @ poses[:-2, :3, :3].swapaxes(-1, -2)).as_rotvec()
    assert_allclose(twists, np.hstack([poses[2:, :3, 3] - poses[:-2, :3, 3], turns]) / 0.02, atol=2e-5)
    assert_allclose(*(space.generalized_jacobian(space_arm, q, "tool") for q in (BENT, free.q[0])))


@pytest.mark.parametrize(
    ("still", "dimensions", "axes"), [("attitude", 4, slice(3, 6)), ("pose", 1, slice(6))]
)
def test_reactionless_motion_leaves_the_base_still(space_arm, still, dimensions, axes):
    projector = space.reaction_null_space(space_arm, BENT, still=still)
    assert_allclose([projector @ projector, projector.T], [projector] * 2, atol=1e-12)
    assert_allclose(np.trace(projector), dimensions)
    motion = space.reactionless_motion(space_arm, REACH, still=still)
    assert np.abs(motion.q[-1] - BENT).max() > 0.9
    free = space.free_motion(space_arm, motion)
    assert np.abs(np.hstack([free.position_drift, free.attitude_drift])[:, axes]).max() < 1e-10
    assert np.abs(free.a[:, axes]).max() < 1e-9
    run = tq.simulate(space_arm, tq.control.ComputedTorque(space_arm, kp=100, kd=20), motion)
    assert np.abs(run.q[:, axes]).max() < 1e-8


def test_a_short_move_between_long_pauses_is_not_missed(space_arm):
    paused = tq.motions.waypoints(REACH.q[[0, -1]], 0.5, pauses=[20, 20], rate=200)
    ends = [space.reactionless_motion(space_arm, motion).q[-1] for motion in (paused, REACH)]
    assert_allclose(*ends, atol=1e-6)


@pytest.mark.parametrize("brakes", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_capture_conserves_momentum_and_gains_no_energy(chaser, seed, brakes):
    rng = np.random.default_rng(seed)
    (q, v, _), (com, velocity, spin) = random_state(chaser, rng), rng.normal(size=(3, 3))
    mass, inertia = 7.0, np.array([[3, 0.2, 0], [0.2, 4, 0.1], [0, 0.1, 5]])
    grasp = space.capture(
        chaser,
        q,
        v,
        "tool",
        mass=mass,
        inertia=inertia,
        com=com,
        velocity=velocity,
        angular_velocity=spin,
        brakes=brakes,
    )
    pose = chaser.pose(q, "tool")
    rotation, point = pose[:3, :3], pose[:3, 3]
    spinning = rotation @ inertia @ rotation.T @ spin
    own = np.append(mass * velocity, spinning + np.cross(point + rotation @ com, mass * velocity))
    before = momentum_about_origin(chaser, q, v)
    assert_allclose(
        momentum_about_origin(grasp.robot, q, grasp.v), before + own, atol=1e-12 * np.abs(own).max()
    )
    energy = (
        pin.computeKineticEnergy(*peer(chaser), q, v) + (mass * velocity @ velocity + spin @ spinning) / 2
    )
    assert grasp.energy_lost > 0
    assert_allclose(energy - grasp.energy_lost, pin.computeKineticEnergy(*peer(grasp.robot), q, grasp.v))
    pushed = chaser.jacobian(q, "tool").T @ grasp.impulse + np.append(np.zeros(6), grasp.joint_impulse)
    assert_allclose(chaser.mass_matrix(q) @ (grasp.v - v), pushed, atol=1e-11)
    assert (grasp.v[6:].any(), grasp.joint_impulse.any()) == (not brakes, brakes)


def test_a_capture_at_matched_velocity_costs_nothing(space_arm):
    q, v, _ = random_state(space_arm, np.random.default_rng(5))
    velocity, spin = np.split(space_arm.jacobian(q, "tool") @ v, 2)
    grasp = space.capture(
        space_arm, q, v, "tool", mass=90, inertia=[5, 6, 7], velocity=velocity, angular_velocity=spin
    )
    assert_allclose([*grasp.v - v, *grasp.impulse, grasp.energy_lost], 0, atol=1e-9)


def test_bad_input_is_explained(space_arm, two_link, sweep):
    rest, first = np.zeros(7), space.free_motion(space_arm, REACH[:9])
    broken = tq.Trajectory(REACH.t, REACH.q, REACH.v, REACH.a, gaps=[5])
    chain = tq.Robot(random_model(np.random.default_rng(0), 2, kinds=("revolute",)).with_floating_base())
    for words, call in {
        "floating=True": lambda: space.generalized_jacobian(two_link, [0, 0], "tool"),
        r"v .*\(13,\)": lambda: space.recoil(space_arm, rest, np.zeros(13), rest),
        "'tol'": lambda: space.generalized_jacobian(space_arm, rest, "tol"),
        "2 axes": lambda: space.free_motion(space_arm, sweep),
        "gap.*0.05 s": lambda: space.free_motion(space_arm, broken),
        "start": lambda: space.free_motion(space_arm, REACH, start=rest),
        "after=": lambda: space.free_motion(space_arm, REACH, after=first),
        "after=.*momentum": lambda: space.free_motion(space_arm, REACH[9:], after=first, momentum=TUMBLE),
        "too-large": lambda: space.free_motion(space_arm, REACH, momentum=TUMBLE * 1e12),
        "'position'": lambda: space.reaction_null_space(space_arm, rest, still="position"),
        "2 joints": lambda: space.reactionless_motion(chain, sweep),
        "mass": lambda: space.capture(space_arm, rest, np.zeros(13), "tool", mass=0, inertia=[1, 1, 1]),
    }.items():
        with pytest.raises(tq.TorqlineError) as caught:
            call()
        assert re.search(words, f"{caught.value} [{caught.value.code}]")
