"""Friction counts by default, but in the methods, controllers and C of a bare URDF."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import rod
from support.c_code import Library, self_test
from support.cli import torqline
from support.diagnostics import refused
from support.friction import geared_arm
from support.linkages import four_bar, loaded

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore:.*parts are invented")

STATE = np.array([0.3]), np.array([2.0]), np.array([-1.0])
GAINS = {"kp": 100.0, "kd": 20.0, "look_ahead": False}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rod.urdf").write_text(rod.URDF, encoding="utf-8")
    (tmp_path / "rod.toml").write_text('format = 1\nextends = "rod.urdf"\n', encoding="utf-8")


@pytest.mark.parametrize(
    "options", [{}, {"friction": None}, {"friction": True}, {"friction": False}], ids=str
)
@pytest.mark.parametrize("source", ["rod.urdf", "rod.toml"])  # they share their kernels
def test_methods_controllers_and_c(tmp_path, source, options):
    robot, (q, v, a) = tq.load(source).warm_up(**options), STATE
    counts = source == "rod.toml" if options.get("friction") is None else options["friction"]
    tau = (rod.torque if counts else rod.rigid_torque)(q, v, a)
    for _ in range(3):  # the native entry answers from the second call on
        assert_allclose(robot.inverse_dynamics(q, v, a, **options), tau)
        assert_allclose(robot.torque_terms(q, v, a, **options).total, tau)
        assert_allclose(robot.forward_dynamics(q, v, tau, **options), a)
        assert_allclose(robot.inverse_dynamics_derivatives(q, v, a, **options).dv, 3 * counts, atol=1e-12)
        assert_allclose(robot.forward_dynamics_derivatives(q, v, tau, **options).dv, -5 * counts, atol=1e-12)
    same = [
        robot.with_payload("tool", 0.0),
        robot.with_gravity(robot.gravity),
        pickle.loads(pickle.dumps(robot)),
    ]
    for other in (*same, robot.with_inertial_parameters(robot.inertial_parameters)):
        assert_allclose(other.inverse_dynamics(q, v, a, **options), tau)
    assert_allclose(tq.compile(lambda q: robot.inverse_dynamics(q, v, a, **options), q=1)(q), tau)

    for kind in (tq.control.ComputedTorque, tq.control.PDFeedforward):
        assert_allclose(
            pickle.loads(pickle.dumps(kind(robot, **GAINS, **options))).torque(q, v, q, v, a), tau
        )
    assert_allclose(tq.control.PDGravity(robot, **GAINS, **options).torque(q, v, q, v, a), tau - 0.6 * a)
    for kind in (tq.control.OperationalSpace, tq.control.CartesianImpedance):
        controller = kind(robot, "tool", orientation=False, **GAINS, **options)
        assert_allclose(controller.torque(q, v, q, v, a), tau)

    export = tq.export_c(robot, tmp_path, **options)
    assert export.friction == counts
    assert f"Friction:    {'included' if counts else 'left out'}\n" in export.header.read_text()
    assert_allclose(Library(export)("inverse_dynamics", q, v, a), tau)


@pytest.mark.parametrize(
    ("source", "flags", "counts"),
    [
        ("rod.urdf", [], False),
        ("rod.urdf", ["--friction"], True),
        ("rod.toml", [], True),
        ("rod.toml", ["--no-friction"], False),
    ],
)
def test_the_export_command(source, flags, counts):
    assert torqline("export", source, *flags, "--json").json["friction"] is counts


def test_info_and_repr_say_which_holds_and_what_moves():
    assert repr(tq.load("rod.urdf")) == "<Robot 'rod': nq=1, nv=1, 2 kg moving, friction off by default>"
    assert repr(tq.load("rod.toml")).endswith(", friction on>")
    assert repr(tq.load("two-link")).endswith(", no friction stated>")
    text = torqline("info", "rod.urdf").stdout
    assert "2.000 kg" in text and "102.0 kg" in text and "bare URDF" in text
    assert "bare URDF" not in torqline("info", "rod.toml").stdout
    for source, on in (("rod.urdf", False), ("rod.toml", True)):
        facts = torqline("info", source, "--json").json
        assert facts["friction"] == {"stated": True, "on_by_default": on}
        assert (facts["moving_mass"], facts["total_mass"], facts["left_out"]) == (2, 102, [])


@pytest.mark.parametrize(("floating", "mass"), [(False, 2), (True, 102)])
def test_the_mass_is_that_of_the_centre_of_mass_and_the_momentum(floating, mass):
    robot = tq.load("rod.urdf", floating=floating)
    q, v = robot.neutral, np.arange(1.0, robot.nv + 1)
    assert robot.mass == mass
    assert_allclose(robot.momentum(q, v)[:3], mass * robot.center_of_mass_jacobian(q) @ v)


def test_an_amount_of_friction_is_an_error_everywhere():
    robot, free, motion = tq.load("rod.toml"), tq.load("rod.toml", floating=True), rod.onward()
    log = tq.Trajectory(motion.t, motion.q, motion.v, motion.a, robot.torques_along(motion))
    rest, foot = np.zeros(7), [tq.Contact("tool")]
    free = free.with_gravity([0, 0, 0])
    robot.inverse_dynamics(*STATE, friction=True)
    for function, *arguments in (
        (robot.inverse_dynamics, *STATE),
        (robot.joint_loads, *STATE),
        (robot.warm_up,),
        (robot.torques_along, motion),
        (free.contact_forward_dynamics, free.neutral, rest, rest, foot),
        (free.contact_inverse_dynamics, free.neutral, rest, rest, foot),
        (lambda **x: tq.control.ComputedTorque(robot, **GAINS, **x),),
        (lambda **x: tq.control.OperationalSpace(robot, "tool", **GAINS, **x),),
        (tq.export_c, robot, "."),
        (tq.simulate, robot, None, motion),
        (tq.size, robot, motion),
        (tq.sense, robot, log),
        (tq.verify, robot),
        (tq.motions.fastest, robot, motion),
        (tq.motions.nearest_limits, robot, motion),
        (tq.space.recoil, free, *STATE),
        (tq.space.free_motion, free, motion),
    ):
        with refused("bad-input", "friction", 0.3):
            function(*arguments, friction=0.3)


def test_the_other_jobs_count_the_friction_of_a_bare_urdf():
    robot, motion = tq.load("rod.urdf"), rod.onward()
    state = motion.q, motion.v, motion.a
    log, friction = tq.Trajectory(motion.t, *state, rod.torque(*state)), 3 * motion.v + 1.5
    assert_allclose(tq.sense(robot, log).residual, 0, atol=1e-9)
    assert_allclose(tq.sense(robot, log, friction=False).residual, -friction, atol=1e-9)
    assert tq.verify(robot).differences["with_friction"].relative < 1e-12
    assert (
        "with_friction" not in torqline("verify", "rod.urdf", "--no-friction", "--json").json["differences"]
    )

    free = tq.load("rod.urdf", floating=True).with_gravity([0, 0, 0])
    assert_allclose(
        tq.space.recoil(free, *state).tau - tq.space.recoil(free, *state, friction=False).tau, friction
    )
    assert_allclose(tq.space.free_motion(free, motion).tau, tq.space.recoil(free, *state).tau)

    path = rod.write_log("path.csv", ["swing"], tq.motions.waypoints([[-1.0], [1.0]], [2.0]))
    for flags in ([], ["--no-friction"]):
        torqline("plan", "rod.urdf", path, "--fastest", *flags, "-o", "fast.csv")
        fast = tq.read_log("fast.csv", robot)
        needed = (rod.rigid_torque if flags else rod.torque)(fast.q, fast.v, fast.a)
        assert np.abs(needed).max() == pytest.approx(40, rel=0.01)


def test_a_fitted_or_sized_urdf_is_no_longer_bare():
    robot, motion = tq.load("rod.urdf"), tq.motions.sinusoids([1.0], [0.4], 10, rate=200)
    log = tq.Trajectory(motion.t, motion.q, motion.v, motion.a, rod.torque(motion.q, motion.v, motion.a))
    assert_allclose(tq.identify(robot, log).robot.inverse_dynamics(*STATE), rod.torque(*STATE), rtol=0.01)
    q, v, a = *STATE[:2], [0.0]
    assert_allclose(
        tq.size(robot, motion, catalogue="illustrative").robot.inverse_dynamics(q, v, a), rod.torque(q, v, a)
    )
    assert_allclose(tq.size(robot, motion).robot.inverse_dynamics(q, v, a), rod.rigid_torque(q, v, a))


@pytest.mark.parametrize("catalogue", [None, "illustrative"])
def test_a_robot_sized_without_friction_keeps_it(catalogue):
    robot, speeds = tq.load("puma560"), np.linspace(-1, 1, 6)
    sizing = tq.size(robot, rod.onward(robot.neutral), catalogue=catalogue, friction=False)
    assert_allclose(sizing.robot.friction_torque(speeds), robot.friction_torque(speeds))


@pytest.mark.parametrize(
    "options", [{"libm": False}, {"float32": True, "libm": False}, {"runtime": "all"}], ids=str
)
def test_every_term_of_friction_is_exported_with_every_option(tmp_path, options):
    robot, state = geared_arm(tmp_path), np.random.default_rng(0).normal(size=(3, 3))
    export = tq.export_c(robot, tmp_path, also="all", **options)
    self_test(export)
    more = [np.zeros(10), robot.gravity, np.zeros(6)] if "runtime" in options else []
    found = Library(export)("inverse_dynamics", *state, *more)
    assert_allclose(found, robot.inverse_dynamics(*state, friction=True), rtol=1e-4)


def test_the_friction_of_passive_joints_loads_the_other_joints_of_a_loop(tmp_path):
    robot = loaded(tmp_path, four_bar(more=("", "viscous = 0.3", "viscous = 0.5")))
    state = robot.neutral + 0.4, [2.0], [1.0]
    speeds = dict(zip(robot.passive_joint_names, robot.passive_motion(*state).v, strict=True))
    about_axes = dict(zip(robot.body_names, -robot.joint_loads(*state).joints[:, 4], strict=True))
    assert about_axes["crank_bar"] == pytest.approx(robot.inverse_dynamics(*state)[0])
    assert about_axes["rocker_bar"] == pytest.approx(-0.5 * speeds["rocker"])
    assert robot.joint_loads(*state, friction=False).joints[1:, 4] == pytest.approx(0, abs=1e-12)
