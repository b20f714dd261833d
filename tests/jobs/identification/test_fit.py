"""Fits to logs of known robots: ours with noise added, and MuJoCo's."""

import pickle
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pinocchio as pin
import pytest
from support import recordings
from support.diagnostics import has, warned
from support.manual import ROOT
from support.recordings import arm, recorded, simulated, wandering, with_torques, write_log
from support.robots import ALL_KINDS, pinocchio_model, random_model, random_state

import torqline as tq
from torqline._formats.logs.stream import open_log
from torqline._model.drives import Drive, Gear, Motor
from torqline._model.geometry import Inertia
from torqline._robot.robot import Robot, model_of

TERMS = ("rotor_inertia", "viscous", "coulomb", "torque_offset")


def changed(robot, drives=None, **settings):
    """Each setting has one value for all joints, or one a joint."""
    model = model_of(robot)
    values = {
        key: dict(zip(robot.joint_names, np.broadcast_to(x, len(robot.joint_names)).tolist(), strict=True))
        for key, x in settings.items()
    }
    joints = tuple(
        replace(j, **{key: x[j.name] for key, x in values.items()}) if j.name in robot.joint_names else j
        for j in model.joints
    )
    return Robot(replace(model, joints=joints, drives=model.drives if drives is None else tuple(drives)))


def heavier(robot, rng):
    masses = robot.inertial_parameters * rng.uniform(0.8, 1.25, (len(robot.body_names), 1))
    return robot.with_inertial_parameters(masses)


def torque_error(found, true, rng):
    """At states that no fit saw, over the largest torque."""
    state = random_state(true, rng, 100)
    got, wanted = (x.inverse_dynamics(*state, friction=True) for x in (found, true))
    return np.abs(got - wanted).max() / np.abs(wanted).max()


@pytest.mark.parametrize(
    "seed, options",
    [
        (0, {}),
        (1, {"mimics": 1}),
        (2, {"branching": 0.8}),
        (3, {"kinds": ALL_KINDS}),
    ],
    ids=["chain", "mimic", "tree", "several axes"],
)
def test_exact_logs_give_the_dynamics_back(seed, options, tmp_path):
    rng = np.random.default_rng(seed)
    nominal = Robot(random_model(rng, 4, **options))
    single = np.array([len(j.velocity_names) == 1 for j in model_of(nominal).named_joints])
    drives = dict(zip(("armature", "viscous", "coulomb"), rng.uniform(0.1, 1, (3, 1)) * single, strict=True))
    true = changed(heavier(nominal, rng), **drives, torque_offset=-0.2 * single)
    result = tq.identify(nominal, recorded(true, rng))
    result.save(tmp_path / "fitted.toml")
    assert result.verdict == "good" and result.physically_consistent
    assert torque_error(tq.load(tmp_path / "fitted.toml"), true, rng) < 1e-4


def test_a_chain_with_more_parameters_than_random_states_is_fitted_exactly():
    """Its first joints have too many columns for the search for dependent ones."""
    rng = np.random.default_rng(5)
    nominal = Robot(random_model(rng, 13, branching=0, welds=0))
    true = heavier(nominal, rng)
    assert torque_error(tq.identify(nominal, recorded(true, rng), friction="coulomb").robot, true, rng) < 1e-3


def test_a_helical_joint_is_fitted_over_many_turns():
    def screw(mass, viscous):
        return recordings.from_text(
            f"format = 1\nlinks.nut = {{ mass = {mass}, inertia = [0.002, 0.002, 0.001] }}\n[joints.screw]\n"
            f"type = 'helical'\nparent = 'base'\nchild = 'nut'\naxis = [0, 0, 1]\nlead = 0.1\nviscous = {viscous}"
        )

    rng, true = np.random.default_rng(0), screw(2.4, 0.002)
    result = tq.identify(screw(2.0, 0.0), recorded(true, rng, noise=0.001, moves=30.0))
    assert result.verdict == "good" and torque_error(result.robot, true, rng) < 0.002
    assert result.joints["screw"].viscous.value == pytest.approx(0.002, rel=0.01)
    assert np.ptp(tq.exciting_motion(true, duration=2).q) > 0.1


def test_a_floating_robot_is_fitted_from_its_joints_alone():
    rng = np.random.default_rng(4)
    nominal = Robot(random_model(rng, 3).with_floating_base())
    motion = recorded(changed(heavier(nominal, rng), viscous=0.5), rng, noise=0.01)
    result = tq.identify(nominal, with_torques(motion, np.where(np.arange(9) < 6, np.nan, motion.tau)))
    assert result.verdict == "good"
    assert [result.joints[x].viscous.value for x in nominal.joint_names] == pytest.approx([0.5] * 3, abs=0.02)


def test_base_parameters_are_as_many_as_pinocchios_regressor_has_rank():
    robot, rng = arm(0.0), np.random.default_rng(0)
    result = tq.identify(robot, recorded(arm(), rng, noise=0.05))
    model = pinocchio_model(model_of(robot))
    rows = [
        np.hstack([pin.computeJointTorqueRegressor(model, model.createData(), q, v, a), np.diag(a)])
        for q, v, a in zip(*random_state(robot, rng, 50), strict=True)
    ]
    assert len(result.base_parameters) == np.linalg.matrix_rank(np.vstack(rows), tol=1e-8) + 3 * 6 == 58
    assert "joint1.rotor_inertia" in result.base_parameters["link1.Izz"].terms
    assert [x.rotor_inertia.determined for x in result.joints.values()] == [False] * 2 + [True] * 4


def test_two_link_base_parameters_match_the_closed_form():
    rng = np.random.default_rng(0)
    true = tq.planar_arm([1.0, 1.0], [1.3, 0.8])
    found = tq.identify(tq.planar_arm([1.0, 1.0], [1.0, 1.0]), recorded(true, rng)).base_parameters
    wanted = {"link1.mcx": 1.3 / 2 + 0.8, "link1.Izz": 1.3 / 3 + 0.8, "link2.mcx": 0.4, "link2.Izz": 0.8 / 3}
    assert {name: found[name].value for name in wanted} == pytest.approx(wanted, abs=1e-4)
    assert found["link1.mcx"].terms == pytest.approx({"link1.mcx": 1.0, "link2.mass": 1.0})


def test_uncertainties_match_the_scatter():
    nominal = tq.load("two-link")
    true, scores = changed(nominal, viscous=0.7, coulomb=0.4), []
    for seed in range(15):
        result = tq.identify(nominal, recorded(true, np.random.default_rng(seed), noise=0.3, seconds=8.0))
        for joint in result.joints.values():
            pairs = (joint.viscous, 0.7), (joint.coulomb, 0.4), (joint.torque_offset, 0.0)
            scores += [(x.value - value) / x.uncertainty for x, value in pairs]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.3


@pytest.mark.parametrize("seed, velocities", [(0, True), (1, False)])
def test_a_2_kg_payload_in_mujoco_is_found_within_2_percent(seed, velocities, tmp_path):
    series = simulated(seed, payload=2.0) | ({} if velocities else {"velocity": None})
    result = tq.identify(
        arm(), write_log(tmp_path / "log.csv", arm(), **series), only="payload", frame="tool"
    )
    assert result.verdict == "good" and result.payload.mass.determined
    assert result.payload.mass.value == pytest.approx(2.0, rel=0.02)
    assert result.payload.com == pytest.approx(recordings.PAYLOAD_COM, abs=0.005)
    assert np.array_equal(result.robot.inertial_parameters[:5], arm().inertial_parameters[:5])
    assert result.joints["joint1"].viscous is None


def test_mujocos_drives_are_found_and_the_masses_left_alone(tmp_path):
    result = tq.identify(arm(0.0), write_log(tmp_path / "log.csv", arm(), **simulated(10)), only="drives")
    truth = recordings.ARMATURE, recordings.VISCOUS, recordings.COULOMB
    for term, wanted in zip(TERMS, truth, strict=False):
        assert [getattr(x, term).value for x in result.joints.values()] == pytest.approx(wanted, rel=0.12)
    assert model_of(result.robot).links == model_of(arm(0.0)).links


def test_payload_and_drives_together():
    rng = np.random.default_rng(0)
    motion = recorded(arm().with_payload("tool", 1.5, (0, 0, 0.1)), rng, noise=0.1)
    with warned("poor-fit"):
        alone = tq.identify(arm(0.0), motion, only="payload")
    assert has(alone.findings, "unfitted-drives")
    assert tq.identify(arm(0.0), motion, only=["payload", "drives"]).payload.mass.value == pytest.approx(
        1.5, 0.01
    )


def test_no_payload_is_reported_as_none(tmp_path):
    result = tq.identify(arm(), recorded(arm(), np.random.default_rng(0), noise=0.2), only="payload")
    assert result.verdict == "good" and result.payload.mass.value < 3 * result.payload.mass.uncertainty
    result.save(tmp_path / "fitted.toml")
    with warnings.catch_warnings(action="error"):  # no doubt about the file
        tq.load(tmp_path / "fitted.toml")


def test_a_payload_that_the_motion_cannot_weigh_is_not_trusted():
    robot = tq.planar_arm([1.0], [1.0], gravity=(0, 0, -9.81))
    motion = recorded(robot.with_payload("tool", 0.5), np.random.default_rng(0), noise=0.01)
    with warned("poor-fit"):
        result = tq.identify(robot, motion, only=["payload", "drives"])
    assert result.verdict == "poor" and not result.payload.mass.determined
    assert has(result.findings, "undetermined-payload")


@pytest.mark.filterwarnings("ignore:The fit is poor")
def test_impossible_data_gives_a_possible_model():
    rng, robot = np.random.default_rng(0), arm(0.0)
    t, q, v, a = wandering(robot, rng)
    inertias = robot.inertial_parameters
    inertias[3:, 4:] -= 0.05 * np.array([1, 0, 1, 0, 0, 1])
    tau = robot.inverse_dynamics(q, v, a, inertias=inertias) - 0.1 * v
    result = tq.identify(robot, tq.Trajectory(t, q, v, a, tau + 0.01 * rng.normal(size=v.shape)))
    for body in map(Inertia.from_parameters, result.robot.inertial_parameters):
        low, middle, high = np.linalg.eigvalsh(body.about_com)
        assert body.mass > 0 and low + middle > high
    assert min(getattr(x, term).value for x in result.joints.values() for term in TERMS[:3]) >= 0
    assert has(result.findings, "negative-term", "viscous")


def test_an_impossible_nominal_inertia_is_mended_unless_it_is_not_fitted():
    true = tq.load("two-link")
    name = true.body_names[1]
    body = replace(
        model_of(true).link_named[name].inertia, about_com=((0, 0, 0), (0, 0.01, 0), (0, 0, 1 / 12))
    )
    nominal, motion = (
        Robot(model_of(true).with_link_inertias({name: body})),
        recorded(true, np.random.default_rng(0)),
    )
    assert tq.identify(nominal, motion).physically_consistent
    assert not tq.identify(nominal, motion, only="drives").physically_consistent


def test_what_did_not_move_stays_nominal_and_is_named():
    rng = np.random.default_rng(0)
    motion = recorded(arm(), rng, noise=0.05, moves=np.array([1, 1, 1, 0, 0, 0]))
    result = tq.identify(arm(0.5), motion)
    assert result.joints["joint5"].viscous is None
    assert model_of(result.robot).joint_named["joint5"] == model_of(arm(0.5)).joint_named["joint5"]
    assert result.robot.inertial_parameters[:, 0] == pytest.approx(arm().inertial_parameters[:, 0], rel=0.1)
    assert has(result.findings, "still-joint", "joint4", "joint5", "joint6")
    assert not result.base_parameters["link6.Ixy"].determined


WRIST = Drive("motor6", (("joint5", 30.0), ("joint6", -30.0)), Motor(rotor_inertia=1e-4), Gear(), 1e-3, 0.03)


def test_a_stated_transmission_is_fitted_at_the_motor():
    rng = np.random.default_rng(0)
    own = Drive("motor4", (("joint4", -50.0),), Motor("m", 1e-5, peak_torque=1.0), Gear(inertia=1e-6), 0.01)
    nominal = changed(arm(0.0), [own, Drive(WRIST.name, WRIST.ratios)])
    true = changed(arm(), [WRIST])
    result = tq.identify(nominal, recorded(true, rng), only="drives")
    found = result.coupled_drives["motor6"]
    assert [getattr(found, x).value for x in TERMS[:3]] == pytest.approx([1e-4, 1e-3, 0.03], rel=1e-3)
    motor4 = model_of(result.robot).drives[0]
    assert (motor4.inertia * 50**2, motor4.viscous * 50**2) == pytest.approx((0.1, 0.8), rel=1e-3)
    assert (motor4.motor.peak_torque, motor4.gear.inertia) == (1.0, 1e-6)
    assert torque_error(result.robot, true, rng) < 1e-5


@pytest.mark.filterwarnings("ignore:The fit is poor")
def test_an_unstated_coupling_is_found_but_never_invented():
    rng = np.random.default_rng(0)
    motion = recorded(changed(arm(), [WRIST]), rng, noise=0.1)
    found = tq.identify(arm(0.0), motion).coupled_drives
    assert list(found) == ["joint5-joint6"]
    assert found["joint5-joint6"].viscous.value == pytest.approx(0.9, rel=0.05)
    assert not tq.identify(arm(0.0), recorded(arm(), rng, noise=0.1)).coupled_drives
    geared = tq.identify(changed(arm(0.0), [Drive("m", (("joint6", 30.0),))]), motion)
    assert not geared.coupled_drives and has(geared.findings, "unstated-coupling", "joint5", "joint6")


@pytest.mark.filterwarnings("ignore:The fit is poor")
def test_validation_rows_never_reach_the_fit():
    robot, rng = tq.load("two-link"), np.random.default_rng(0)
    motion = recorded(changed(robot, viscous=0.5), rng, noise=0.1)
    spoilt = motion.tau + 20 * ((motion.t >= 5) & (motion.t <= 8))[:, None]
    clean, dirty = (tq.identify(robot, x, validate=(5, 8)) for x in (motion, with_torques(motion, spoilt)))
    assert model_of(clean.robot) == model_of(dirty.robot)
    assert (clean.verdict, dirty.verdict) == ("good", "poor")
    assert dirty.joints["joint1"].error_after == pytest.approx(20, rel=0.02)


def test_long_rests_with_static_friction_do_not_bias_the_fit():
    robot, rng = tq.load("two-link"), np.random.default_rng(0)
    true = changed(robot, viscous=0.5, coulomb=1.0)
    path = tq.motions.waypoints(rng.uniform(-2, 2, (9, 2)), 1.5, pauses=6.0, rate=200)
    stuck = 0.9 * (path.v == 0)
    tau = true.inverse_dynamics(path.q, path.v, path.a, friction=True) + stuck
    shaky = path.v + 1e-3 * rng.normal(size=path.v.shape)
    result = tq.identify(robot, tq.Trajectory(path.t, path.q, shaky, path.a, tau), only="drives")
    for joint in result.joints.values():
        assert (joint.coulomb.value, joint.torque_offset.value) == pytest.approx((1.0, 0.0), abs=0.05)
        assert joint.error_after < 0.35
    assert result.verdict == "good"


def test_a_nearly_free_swing_is_not_taken_for_currents():
    true = changed(tq.planar_arm([1.0], [1.0]), armature=0.05)
    swing = tq.motions.sinusoids(
        [0.2], np.sqrt(4.905 / (1 / 3 + 0.05)) / (2 * np.pi), 10.0, center=-np.pi / 2
    )
    tau = true.inverse_dynamics(swing.q, swing.v, swing.a) + 0.01 * swing.v
    assert tq.identify(tq.planar_arm([1.0], [1.0]), with_torques(swing, tau)).verdict == "good"


def test_chunks_gaps_holes_and_several_logs():
    robot, rng = tq.load("two-link"), np.random.default_rng(0)
    true = changed(robot, viscous=0.5, coulomb=0.2)
    first, second = (recorded(true, rng, noise=0.05, rate=1000.0, seconds=6.0) for _ in range(2))
    kept = (first.t < 2) | (first.t > 3)
    tau = np.where(rng.random(first.tau.shape) < 0.1, np.nan, first.tau)
    torn = tq.Trajectory(*(x[kept] for x in (first.t, first.q, first.v, first.a, tau)), gaps=[2000])
    whole = tq.identify(robot, [torn, second])
    chunked = tq.identify(robot, [open_log(x, robot, chunk_rows=700) for x in (torn, second)])
    for name, joint in whole.joints.items():
        assert joint.viscous.value == pytest.approx(0.5, abs=0.01)
        assert chunked.joints[name].viscous.value == pytest.approx(joint.viscous.value, abs=5e-4)
        assert chunked.joints[name].error_after == pytest.approx(joint.error_after, rel=0.02)
    assert len(whole.fitted_on) == len(whole.validated_on) == 2
    assert pickle.loads(pickle.dumps(whole)).joints == whole.joints


def test_memory_does_not_grow_with_the_log(monkeypatch):
    monkeypatch.setenv("TORQLINE_THREADS", "1")  # so that the peak does not depend on timing
    robot, peaks = tq.load("two-link"), []
    motion = recorded(robot, np.random.default_rng(0), noise=0.1, rate=1000.0, seconds=180.0)
    for rows in (3000, 60_000, 180_000):
        stream = open_log(motion[:rows], robot, chunk_rows=4096)
        tracemalloc.start()
        tq.identify(robot, stream)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_a_motor_that_turns_backwards_keeps_its_coulomb_friction():
    """Three of the PUMA 560's gear ratios are negative."""
    rng, puma = np.random.default_rng(0), tq.load("puma560")
    drives = model_of(puma).drives
    assert any(drive.coulomb and drive.ratios[0][1] < 0 for drive in drives)
    result = tq.identify(puma, recorded(puma, rng), only="drives")
    for drive in drives:
        (joint, ratio), *_ = drive.ratios
        assert result.joints[joint].coulomb.value == pytest.approx(drive.coulomb * abs(ratio), rel=1e-3)
    assert torque_error(result.robot, puma, rng) < 1e-4


def test_fitted_links_keep_about_their_true_shapes():
    """The tutorial's log is of its arm with a gripper. It shows almost nothing of how thick the links are."""
    robot = tq.load(ROOT / "examples/tutorial/arm.urdf")
    result = tq.identify(robot, ROOT / "examples/tutorial/log.csv")

    def sides(robot):
        bodies = [pin.Inertia.FromDynamicParameters(x) for x in robot.inertial_parameters]
        return np.sqrt(
            [np.linalg.eigvalsh(np.trace(x.inertia) / 2 * np.eye(3) - x.inertia) / x.mass for x in bodies]
        )

    ratios = sides(result.robot) / sides(robot.with_payload("tool", 0.8, [0.04, 0, 0]))
    assert ratios.min() > 0.6 and ratios.max() < 2.5
    assert all(x.error_after < 0.07 for x in result.joints.values())
