"""Friction terms and torque constants, on logs from Pinocchio and a friction law that is written out here."""

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has, warned
from support.recordings import arm, arm_mjcf, wandering, with_torques, write_log
from support.robots import stated
from support.rubbing import logged, rigid, two_link

import torqline as tq
from torqline._formats.logs.stream import open_log

# Each term's coefficient and shape.
TERMS = {"load": (0.12, None), "power_law": (2.0, 0.45), "stribeck": (1.2, 0.15), "dahl": (None, 2e-3)}


@pytest.mark.parametrize(
    "terms",
    [(["load"], ["power_law"]), (["stribeck"], ["dahl"]), (list(TERMS), [])],
    ids=str,
)
def test_each_term_is_recovered_when_present_and_left_out_when_absent(terms, tmp_path):
    true = two_link().with_payload("tool", 0.3)
    result = tq.identify(two_link(), logged(true, 0, terms))
    for joint, wanted in zip(result.joints.values(), terms, strict=True):
        assert [x.name for x in joint.friction_terms] == wanted
        for term in joint.friction_terms:
            coefficient, shape = TERMS[term.name]
            assert (term.coefficient and term.coefficient.value) == (
                coefficient and pytest.approx(coefficient, rel=0.3)
            )
            assert term.shape == (shape and pytest.approx(shape, rel=0.3)) and term.gain > 0.025
        assert (
            joint.noise == pytest.approx(0.05 * np.sqrt(0.9 * 20 / 75), rel=0.1)
            and joint.error_after < 2 * joint.noise
        )
    result.save(tmp_path / "fitted.toml")
    other = logged(true, 1, terms, noise=0.0)
    assert np.std(tq.load(tmp_path / "fitted.toml").torques_along(other) - other.tau) < 0.04


@pytest.mark.filterwarnings("ignore:The fit is poor")
def test_the_plain_law_on_request_also_replaces_a_richer_one():
    log = logged(two_link(), 0, [list(TERMS), []])
    rich = tq.identify(two_link(), log, only="drives")
    plain = tq.identify(rich.robot, log, only="drives", friction="coulomb")
    assert plain.joints["joint1"].error_before == pytest.approx(rich.joints["joint1"].error_after)
    joint = stated(plain.robot, "joints")["joint1"]
    assert not any(joint[x] for x in ("load_coefficient", "power_law", "stribeck", "dahl_displacement"))
    assert plain.joints["joint1"].error_after > 5 * rich.joints["joint1"].error_after


def test_dahls_state_crosses_chunks_and_lets_the_rows_at_rest_count():
    path = tq.motions.waypoints(np.random.default_rng(0).uniform(-2, 2, (13, 2)), 1.5, pauses=1.0, rate=200)
    log = logged(two_link(), 0, [["dahl"], []], motion=(path.t, path.q, path.v, path.a))
    held, sliding = tq.identify(two_link(), open_log(log, two_link(), chunk_rows=333)).joints.values()
    assert [x.name for x in held.friction_terms] == ["dahl"] and not sliding.friction_terms
    assert held.share_used == 1 and held.error_after < 0.05 and sliding.share_used < 0.7


def test_laws_stay_passive_where_the_data_is_not():
    log = logged(two_link(), 0, [[], []])
    load = np.abs(rigid(two_link(), log.q, log.v, log.a))
    tau = log.tau + np.sign(log.v) * (0.2 * log.v**2 - 0.03 * load)
    fitted = tq.identify(two_link(), with_torques(log, tau)).robot
    speeds = np.geomspace(1e-3, 1e3, 50)[:, None] * [1, 1]
    rubbing = fitted.friction_torque(speeds, load=100 + 0 * speeds) - fitted.friction_torque([0, 0])
    assert (rubbing > 0).all() and (rubbing < 10 + 3 * speeds).all()


def test_constants_that_are_15_percent_off_are_found_and_then_weigh_a_payload(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    factors, names = np.array([1.15, 0.85, 1.15, 0.85, 1.15, 0.85]), arm().joint_names
    drives = (f"[drives.{x}]\njoint = '{x}'\nratio = 100\nmotor.torque_constant = 0.1\n" for x in names)
    (tmp_path / "arm.xml").write_text(arm_mjcf(drives=0.0))
    (tmp_path / "arm.toml").write_text(f"format = 1\nextends = 'arm.xml'\n{''.join(drives)}")
    true = arm(0.0).with_inertial_parameters(arm().inertial_parameters * 1.1)
    for seed, (name, mass) in enumerate([("bare", 0.0), ("known", 3.0), ("second", 1.7)]):
        log = logged(
            true.with_payload("tool", mass, (0.06, seed * 0.02, 0.08)),
            seed,
            [[]] * 6,
            0.1,
        )
        write_log(
            f"{name}.csv",
            true,
            log.t,
            position=log.q,
            velocity=log.v,
            acceleration=log.a,
            effort=log.tau / (10 * factors),
        )
    options = "--currents", "--frame", "tool", "--json"
    result = torqline(
        "identify",
        "arm.toml",
        "bare.csv",
        "--loaded",
        "known.csv",
        "--known-mass",
        3,
        "-o",
        "fit.toml",
        *options,
    ).json
    assert [x["value"] for x in result["torque_factors"].values()] == pytest.approx(factors, rel=0.02)
    drives = stated(tq.load("fit.toml"), "drives").values()
    assert [x["motor"]["torque_constant"] for x in drives] == pytest.approx(0.1 * factors, rel=0.02)
    weighed = torqline("identify", "fit.toml", "second.csv", "--only", "payload", *options).json
    assert weighed["payload"]["mass"]["value"] == pytest.approx(1.7, rel=0.03)


def test_a_payload_too_light_to_show_changes_no_torque():
    bare, loaded = (
        logged(two_link().with_payload("tool", m), k, [[], []], 0.2) for k, m in enumerate((0, 0.001))
    )
    with warned("poor-fit"):
        result = tq.identify(two_link(), bare, loaded=loaded, known_mass=0.001)
    assert not any(x.determined for x in result.torque_factors.values())
    assert result.joints["joint1"].viscous.value == pytest.approx(0.8, rel=0.05)


def test_constants_a_tilt_and_friction_terms_are_told_apart_in_logs_of_torques():
    turn, factors = np.radians(20), [1.15, 0.85]
    true = two_link().with_gravity(9.81 * np.array([np.sin(turn), -np.cos(turn), 0]))
    logs = (logged(true.with_payload("tool", m), k, [["load"], []]) for k, m in enumerate((0, 0.5)))
    bare, loaded = (with_torques(x, x.tau / factors) for x in logs)
    result = tq.identify(two_link(), bare, loaded=loaded, known_mass=0.5)
    assert [x.value for x in result.torque_factors.values()] == pytest.approx(factors, rel=0.01)
    assert np.degrees(result.tilt) == pytest.approx(20, abs=0.5)
    assert has(result.findings, "wrong-constants", "'joint1.effort': 1.1")


def test_neither_noise_nor_a_light_joint_makes_a_good_fit_poor():
    log = logged(two_link(), 0, [[], []], noise=4.0)
    noisy = tq.identify(two_link(), log)
    assert noisy.verdict == "good" and all(x.error_after < 1.3 * x.noise for x in noisy.joints.values())
    robot = tq.planar_arm([1.0, 0.2], [3.0, 0.1])
    t, q, v, a = wandering(robot, np.random.default_rng(0))
    tau = rigid(robot, q, v, a) + np.outer(np.sin(23 * t), [0, 1.0])
    light = tq.identify(robot, tq.Trajectory(t, q, v, a, tau), trust_torques=True)
    assert light.verdict == "good" and has(light.findings, "light-joint", "joint2")
