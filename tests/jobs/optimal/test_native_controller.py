"""The predictive controller in the simulator and as C, each against a Python loop over its `torque`."""

import ctypes

import numpy as np
import pytest
from support.c_code import run, self_test, shared_library

import torqline as tq

START, REST = np.array([-1.0, 0.6]), np.zeros(2)
NODES = 0.02 * np.arange(11)
GIVEN = {"q_desired": [0.3, 1.0], "top": -0.95}


@pytest.fixture(scope="module")
def arm():
    problem = tq.control.OptimalControl(
        tq.load("two-link"),
        steps=10,
        dt=0.02,
        running=lambda q, v, a, q_desired: (10 * (q - q_desired), v, 0.03 * a),
        constraints=lambda q, top: top - q[0],
        parameters={"q_desired": 2, "top": (), "status": 1},  # the last is unused, and a name in the C
        each="q_desired",
    )
    return problem.controller(rate=250)


@pytest.fixture
def mpc(arm):
    arm.reset()
    return arm


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    """A body on one slide, over a light foot."""
    path = tmp_path_factory.mktemp("hopper") / "hopper.toml"
    path.write_text(
        "format = 1\nfloating = true\n[links.base]\nmass = 8\ninertia = [0.3, 0.3, 0.3]\n"
        '[joints.leg]\ntype = "prismatic"\nparent = "base"\nchild = "foot"\naxis = [0, 0, 1]\n'
        "[links.foot]\nmass = 0.3\ninertia = [0.01, 0.01, 0.01]\n"
    )
    return tq.load(path)


@pytest.fixture(scope="module")
def standing(hopper):
    return tq.control.OptimalControl(
        hopper,
        steps=6,
        dt=0.03,
        contacts=[tq.Contact("foot", 0.5)],
        running=lambda q, v, tau: (30 * (q[2] - 0.45), v, 0.01 * tau),
    ).controller(rate=200)


def assert_same(native, python):
    for name in ("q", "v", "a", "tau", "command"):
        np.testing.assert_allclose(getattr(native, name), getattr(python, name), rtol=0, atol=1e-9)


def test_a_run_equals_a_python_loop_and_leaves_the_controller_alone(mpc):
    plant, given = mpc.robot.with_payload("tool", 0.2), GIVEN | {"status": [0.0]}
    push = 0.1, 0.3, tq.Wrench("tool", force=[0, -3, 0])
    options = {"duration": 1.7, "q0": START, "wrenches": [push], "position_noise": 1e-4, "delay": 0.0024}
    plan = mpc.start(START, **given)
    native = tq.simulate(plant, mpc, parameters=given, **options)
    assert mpc.status == "converged" and np.array_equal(mpc.plan.tau, plan.tau)
    assert_same(native, tq.simulate(plant, lambda t, q, v: mpc.torque(q, v, **given), rate=250, **options))
    assert native.fallbacks == 0 and -0.96 < native.q[:, 0].max() < -0.94


def test_a_motion_fills_the_horizon(mpc):
    motion = tq.motions.sinusoids(amplitude=[0.3, 0.2], frequency=[0.5, 0.5], duration=1)
    given, targets = {"top": 9.0, "status": [0.0]}, tq.control.PDGravity(mpc.robot, kp=1, kd=1).targets
    native = tq.simulate(mpc.robot, mpc, motion, parameters=given)

    def law(t, q, v):
        return mpc.torque(q, v, q_desired=targets(motion, t + NODES)[0], **given)

    assert_same(native, tq.simulate(mpc.robot, law, motion, rate=250))
    assert native.max_error.max() < 0.15


def test_each_rollout_of_a_batch_has_its_own_plan(mpc):
    tops, starts = np.array([-0.95, -0.9, 0.0]), np.array([START, START - 0.1])[:, None]
    given = GIVEN | {"status": [0.0]}
    runs = tq.simulate(mpc.robot, mpc, duration=1.5, q0=starts, parameters=given | {"top": tops})
    assert runs.fallbacks.shape == (2, 3)
    for i, j in (0, 2), (1, 0):
        one = tq.simulate(mpc.robot, mpc, duration=1.5, q0=starts[i, 0], parameters=given | {"top": tops[j]})
        np.testing.assert_allclose(runs.q[i, j], one.q, rtol=0, atol=1e-9)


def test_a_rollout_that_diverges_is_no_fallback(mpc):
    push = tq.Wrench("tool", force=[[0, 0, 0], [0, 1e9, 0]])
    with pytest.warns(tq.TorqlineWarning) as caught:
        runs = tq.simulate(
            mpc.robot, mpc, duration=0.5, q0=START, wrenches=[push], parameters=GIVEN | {"status": [0.0]}
        )
    assert [x.message.code for x in caught] == ["diverged"] and runs.diverged.tolist() == [False, True]


def test_ticks_that_fall_back_are_counted_and_reported(mpc):
    given = GIVEN | {"status": [0.0], "top": lambda t: np.where((t > 0.05) & (t < 0.07), np.nan, 9.0)}
    with pytest.warns(tq.TorqlineWarning) as caught:
        result = tq.simulate(mpc.robot, mpc, duration=0.1, q0=START, parameters=given)
    assert [x.message.code for x in caught] == ["fallback"]
    assert result.fallbacks == 5 and "on 5 ticks" in str(result)
    with pytest.raises(tq.TorqlineError) as error:
        tq.simulate(mpc.robot, mpc, duration=0.1, parameters=given | {"top": lambda t: t * np.nan})
    assert error.value.code == "no-plan"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"parameters": GIVEN}, "takes status"),
        ({"parameters": GIVEN | {"statsu": 1}}, "statsu"),
        ({"parameters": GIVEN | {"status": lambda t: t}}, "shape"),
        ({"parameters": GIVEN | {"status": [np.nan]}}, "status"),
        ({"parameters": GIVEN | {"status": [0]}, "rate": 100}, "250 Hz"),
    ],
)
def test_a_run_that_does_not_fit_is_refused(mpc, options, words):
    with pytest.raises(tq.TorqlineError, match=words):
        tq.simulate(mpc.robot, mpc, duration=0.1, **options)


@pytest.mark.parametrize("name", ["floating", "delta"])
def test_floating_bases_and_closed_chains_run(hopper, name):
    robot = hopper if name == "floating" else tq.load(name)
    mpc = tq.control.OptimalControl(
        robot, steps=4, dt=0.02, running=lambda q, v, tau: (30 * (q[-1] - 0.2), v[-1], 0.01 * tau)
    ).controller(rate=500)
    options = {"duration": 0.05, "velocity_noise": 1e-3}
    native = tq.simulate(robot, mpc, **options)
    assert_same(native, tq.simulate(robot, lambda t, q, v: mpc.torque(q, v), rate=500, **options))
    assert abs(native.q[-1, -1] - 0.2) < abs(native.q[0, -1] - 0.2)


def in_c(export, size):
    """Calls a function of the export on a memory of its own, and gives the status and the torque."""
    library, header = shared_library(export.source), export.header.read_text()
    memory = np.ones(int(header.split("MPC_MEMORY_SIZE ")[1].split()[0]))
    library.mpc_reset(ctypes.c_void_p(memory.ctypes.data))

    def call(name, *given):
        arrays = [memory, *(np.array(x, float) for x in given), np.empty(size)]
        passed = (ctypes.c_void_p(x.ctypes.data) if x.ndim else ctypes.c_double(x) for x in arrays)
        status = getattr(library, f"mpc_{name}")(*passed)
        return ("converged", "improving", "fallback", "no plan")[status], arrays[-1]

    return call, memory


def test_the_c_of_an_arm_equals_python_in_closed_loop(mpc, tmp_path):
    given = GIVEN | {"q_desired": np.tile(GIVEN["q_desired"], (11, 1)), "status": [0.0]}
    export = tq.export_c(mpc, tmp_path, examples={"q": START, **given})
    assert "self-test passed" in self_test(export) and mpc.status == "no plan"
    (call, memory), q, v = in_c(export, 2), START, REST
    assert call("tick", [np.nan, 0], v, *given.values())[0] == "no plan"
    status, tau = call("start", q, v, *given.values())
    plan, first = (
        mpc.start(q, v, **given),
        int(export.header.read_text().split("MPC_PLAN_TAU ")[1].split()[0]),
    )
    assert status == "converged"
    np.testing.assert_allclose(memory[first:][:20], plan.tau.ravel(), atol=1e-6)
    with pytest.warns(tq.TorqlineWarning):
        for tick in range(100):
            v = v + mpc.robot.forward_dynamics(q, v, tau) / mpc.rate
            q = q + v / mpc.rate
            seen = q * [1, np.nan] if 20 <= tick < 23 else q
            status, tau = call("tick", seen, v, *given.values())
            np.testing.assert_allclose(tau, mpc.torque(seen, v, **given), atol=1e-6)
            assert status == mpc.status
    assert -0.951 < q[0] < -0.949
    assert "alloc" not in run("nm", "-u", export.source.with_suffix(".so"))
    export.source.write_text(export.source.read_text().replace("sqrt(", "fabs("))
    assert "FAILED" in self_test(export, status=1)


def test_contacts_are_exported_but_not_simulated(standing, tmp_path):
    q, v, active = np.r_[0, 0, 0.4, 0, 0, 0, 1, -0.4], np.zeros(7), np.ones((7, 1))
    with pytest.raises(tq.TorqlineError, match="contacts"):
        tq.simulate(standing.robot, standing, duration=1)
    export = tq.export_c(standing, tmp_path, examples={"q": q})
    assert "self-test passed" in self_test(export)
    call, _ = in_c(export, 1)
    for _ in range(5):
        status, tau = call("tick", q, v, active)
        np.testing.assert_allclose(tau, standing.torque(q, v), rtol=1e-7)
        assert status == standing.status
    status, tau = call("tick", q * (np.arange(8) != 6), v, active)  # a quaternion of zero
    assert status == "fallback" and np.isfinite(tau).all()


def test_an_export_that_cannot_be_sound_is_refused(mpc, tmp_path):
    for options, words in [
        ({"float32": True}, "float32"),
        ({"examples": GIVEN}, "status"),
        ({"examples": GIVEN | {"status": [[0.0]]}}, "shape"),
    ]:
        with pytest.raises(tq.TorqlineError, match=words):
            tq.export_c(mpc, tmp_path, **options)
    assert not list(tmp_path.iterdir())
