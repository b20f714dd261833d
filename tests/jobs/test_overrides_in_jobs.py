"""Overrides in the simulator, the C export and optimal control, against robots loaded with the same numbers."""

import pickle

import numpy as np
import pytest
from support import linkages
from support.c_code import Library, self_test
from support.diagnostics import has, refused
from support.drives import load
from support.friction import geared_arm
from support.overrides import assert_close, restated, row_of

import torqline as tq

RUN = {"duration": 0.05, "q0": [0.3, 0.5], "v0": [1.0, -0.02]}


def assert_same_runs(robot, values, folder, controller=None, **options):
    batch = tq.simulate(robot, controller, overrides=values, **options)
    for run in range(len(batch.q)):
        alone = tq.simulate(restated(robot, row_of(values, run), folder), controller, **options)
        assert_close(batch.v[run], alone.v, 1e-9)
    return batch


def test_a_batch_of_plants_with_friction_that_the_file_lacks(tmp_path):
    values = {
        "joints.joint2.xyz": np.array([[0.8, 0.1, 0], [1.2, 0, 0.1]]),
        "joints.joint2.coulomb": np.array([30.0, 0.0]),
        "joints.joint1.coulomb": np.array([1.0, 2.0]),
        "joints.joint1.dahl_displacement": np.array([0.01, 0.02]),
        "payloads.tool.mass": np.array([0.0, 2.0]),
        "gravity": np.array([[0, -1.6, 0], [1, -9, 0]]),
    }
    batch = assert_same_runs(tq.load("two-link"), values, tmp_path, [1.0, 2.0], **RUN)
    assert abs(batch.v[0, -1, 1]) < 1e-5  # it sticks
    assert batch.to_dict()["rows"] == 51


def test_overridden_viscous_friction_may_be_stiff(tmp_path):
    robot, key = tq.load("two-link"), "joints.joint2.viscous"
    assert_same_runs(robot, {key: np.array([1e6, 2e6])}, tmp_path, **RUN)
    assert not tq.simulate(robot, overrides={key: [0.0, 900.0]}, **RUN).diverged.any()


def test_a_batch_of_closed_chains(tmp_path):
    robot = linkages.loaded(tmp_path, linkages.four_bar(more=("", "viscous = 0.01", "")))
    values = {"frames.rocker_end.xyz": np.array([[0.28, 0, 0], [0.33, 0, 0]])}
    assert_same_runs(robot, values, tmp_path, duration=0.02, q0=[0.5], integrator="semi-implicit")


def test_a_floating_plant_starts_without_momentum():
    robot, values = tq.load("two-link", floating=True), {"links.base.mass": [5.0, 50.0]}
    values |= {
        "links.base.inertia": np.eye(3),
        "links.link2.inertia": 0.1 * np.eye(3),
        "gravity": np.zeros(3),
    }
    run = tq.simulate(robot, overrides=values, duration=0.002, v0=[1.0, -2.0], integrator="euler")
    assert np.abs(robot.momentum(run.q[:, 0], run.v[:, 0], overrides=values)).max() < 1e-12


DRIVEN = """extends = "two-link"
[drives.joint1]
ratio = 50
motor = { rotor_inertia = 1e-4, max_speed = 100, peak_torque = 0.8 }
"""


def test_a_run_is_judged_with_its_overrides(tmp_path):
    robot, key = load(tmp_path, DRIVEN), "drives.joint1.ratio"
    assert tq.simulate(robot, **RUN).verdict != "fail"
    assert tq.simulate(robot, overrides={key: 200}, **RUN).verdict == "fail"
    batch = tq.simulate(robot, overrides={key: [50, 200]}, **RUN)
    assert batch.verdict != "pass" and has(batch.unknowns, "varying-overrides", key)


def test_exported_code_takes_a_robot_s_numbers(tmp_path):
    robot = tq.load("two-link")
    values = {"joints.joint2.xyz": [0.7, 0.1, 0], "joints.joint1.viscous": [0.4], "payloads.tool.mass": [2.0]}
    export = tq.export_c(robot, tmp_path, also="all", runtime=["gravity", *values])
    self_test(export)
    other = restated(
        robot, {key: np.squeeze(x) for key, x in values.items()} | {"gravity": [1, 2, 3]}, tmp_path
    )
    q, v, a = np.random.default_rng(0).normal(size=(3, 2))
    code = Library(export)
    assert_close(
        code("inverse_dynamics", q, v, a, [1, 2, 3], *values.values()), other.inverse_dynamics(q, v, a)
    )
    assert_close(code("jacobian", q, *values.values()), other.jacobian(q, "tool"))
    with refused("cannot-override", "joints.joint2.coulomb"):
        tq.export_c(
            geared_arm(tmp_path),
            tmp_path,
            runtime=["joints.joint2.coulomb", "joints.joint2.dahl_displacement"],
        )


def reaching(robot, keys, **options):
    def running(q, v, tau, overrides=None):
        return 10 * (robot.pose(q, "tool", overrides=overrides)[:2, 3] - [1.2, 0.5]), 0.3 * v, 0.01 * tau

    return tq.control.OptimalControl(robot, steps=8, dt=0.05, running=running, overrides=keys, **options)


@pytest.mark.parametrize("undriven", [(), ("joint2",)])
def test_a_plan_takes_overrides_as_parameters(undriven, tmp_path):
    robot = load(tmp_path, DRIVEN)
    values = {"payloads.tool.mass": 0.5, "joints.joint2.xyz": [0.8, 0, 0], "joints.joint2.viscous": 0.3}
    values |= {"drives.joint1.motor.rotor_inertia": 4e-4, "drives.joint1.coulomb": 0.02}
    problem = reaching(robot, list(values), undriven=undriven)
    plan = problem.solve([0.0, 1.0], overrides=values, tolerance=1e-10)
    expected = reaching(restated(robot, values, tmp_path), (), undriven=undriven).solve(
        [0.0, 1.0], tolerance=1e-10
    )
    assert plan.converged and expected.converged
    assert_close(plan.tau, expected.tau, 1e-5)
    assert pickle.loads(pickle.dumps(problem)).steps == 8
    with pytest.raises(tq.TorqlineError, match=r"payloads\.tool\.mass"):
        problem.solve([0.0, 1.0])
    with refused("cannot-override", "drives.joint1.ratio"):
        reaching(robot, ["drives.joint1.ratio"])


def test_a_controller_takes_a_new_payload_in_python_and_in_c(tmp_path):
    robot, key, q = tq.load("two-link"), "payloads.tool.mass", np.array([0.0, 1.0])
    mpc = reaching(robot, [key]).controller(rate=100)
    for mass in (0.0, 3.0):
        plan = mpc.start(q, overrides={key: mass})
        loaded = robot.with_payload("tool", mass)
        assert_close(plan.tau, loaded.inverse_dynamics(plan.q[:-1], plan.v[:-1], plan.a), 1e-8)
    run = tq.simulate(robot, mpc, q0=q, duration=0.02, parameters={key: 3.0}, overrides={key: 3.0})
    assert_close(run.tau[0], mpc.torque(q, np.zeros(2), overrides={key: 3.0}), 1e-8)
    export = tq.export_c(mpc, tmp_path, examples={"q": q, key: 3.0})
    assert "double payloads_tool_mass" in export.header.read_text()
    self_test(export)
