"""The options that all methods share, and derivatives under wrenches and a moving mount."""

import inspect

import numpy as np
import pandas as pd
import pinocchio as pin
import polars as pl
import pytest
from support.diagnostics import refused
from support.frameworks import METHODS
from support.robots import ALL_KINDS, pinocchio_model, random_model, random_state

import torqline as tq
from torqline._robot.mechanism import Kernels
from torqline._robot.methods import input_shapes
from torqline._robot.robot import mechanism_of


def close(found, expected, tolerance):
    assert np.abs(np.asarray(found) - expected).max() <= tolerance * max(np.abs(expected).max(), 1e-3)


def _parts(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.fixture(scope="module")
def small():
    return tq.Robot(random_model(np.random.default_rng(3), 2, drives=True, branching=0))


@pytest.mark.parametrize("name", METHODS)
def test_every_method_takes_out_dtype_and_inertias(small, name):
    rng, method, accepted = (
        np.random.default_rng(0),
        getattr(small, name),
        inspect.signature(getattr(tq.Robot, name)).parameters,
    )
    shapes = input_shapes(mechanism_of(small).tree, name)
    given = {x: rng.normal(size=shape) if shape != (4, 4) else np.eye(4) for x, shape in shapes.items()}
    given |= {"frame": "tool"} if "frame" in accepted else {}
    expected = _parts(method(**given))
    out = [np.zeros(np.shape(x), np.float32) for x in expected]
    found = _parts(method(**given, dtype=np.float32, out=out if len(out) > 1 else out[0]))
    for mine, given_array, exact in zip(found, out, expected, strict=True):
        assert mine is given_array
        close(mine, exact, 1e-4)
    if "inertias" in accepted:
        heavy = small.with_payload("tool", 2.0, [0.1, 0.2, 0.3])
        found = _parts(method(**given, inertias=heavy.inertial_parameters))
        for mine, exact in zip(found, _parts(getattr(heavy, name)(**given)), strict=True):
            close(mine, exact, 1e-12)


@pytest.mark.parametrize("axes", ["world", "local"])
def test_a_force_at_a_point_is_that_force_and_its_moment_at_the_origin(small, axes):
    q, v, a = random_state(small, np.random.default_rng(0))
    force, point = np.array([1.0, -2, 3]), np.array([0.3, 0.1, -0.2])
    lever = small.pose(q, "tool")[:3, :3] @ point if axes == "world" else point
    expected = small.inverse_dynamics(q, v, a, [tq.Wrench("tool", force, np.cross(lever, force), axes)])
    close(
        small.inverse_dynamics(q, v, a, [tq.Wrench("tool", force, axes=axes, point=point)]), expected, 1e-13
    )


def test_derivatives_under_a_local_wrench_match_pinocchio():
    model = random_model(np.random.default_rng(1), 4, drives=True).with_floating_base()
    robot, reference = tq.Robot(model), pinocchio_model(model)
    q, v, a = random_state(robot, np.random.default_rng(0))
    data = reference.createData()
    wrench, tool = np.arange(1.0, 7.0), reference.frames[reference.getFrameId("tool")]
    forces = [
        tool.placement.act(pin.Force(wrench)) * float(i == tool.parentJoint) for i in range(reference.njoints)
    ]
    found = robot.inverse_dynamics_derivatives(
        q, v, a, wrenches=[tq.Wrench("tool", wrench[:3], wrench[3:], "local")], friction=False
    )
    close(found, np.array(pin.computeRNEADerivatives(reference, data, q, v, a, forces)), 1e-10)


@pytest.mark.parametrize(
    ("joints", "options"), [(3, {"kinds": ALL_KINDS}), (4, {"mimics": 1}), (66, {"mimics": 3})]
)
@pytest.mark.parametrize("name", ["inverse_dynamics", "forward_dynamics"])
def test_derivatives_under_every_option_match_differences(joints, options, name):
    rng = np.random.default_rng(8)
    robot = tq.Robot(random_model(rng, joints, drives=True, **options))
    q, v, x = random_state(robot, rng)
    given = {
        "wrenches": [
            tq.Wrench("tool", *rng.normal(size=(2, 3)), point=rng.normal(size=3)),
            tq.Wrench("l1", *rng.normal(size=(2, 3)), "local"),
        ],
        "base": None if robot.floating else tq.BaseMotion(rng.normal(size=4), *rng.normal(size=(3, 3))),
        "inertias": robot.inertial_parameters * 1.5,
        "friction": True,
    }
    method, h = getattr(robot, name), 1e-6 * np.eye(robot.nv) * [[[1]], [[-1]]]
    stepped = (
        method(robot.integrate(q, h, 1.0), v, x, **given),
        method(q, v + h, x, **given),
        method(q, v, x + h, **given),
    )
    for found, (ahead, behind) in zip(
        getattr(robot, f"{name}_derivatives")(q, v, x, **given), stepped, strict=True
    ):
        close(found, (ahead - behind).T / 2e-6, 1e-6)


class TestLabels:
    Q = (0, -1.2, 1.2, -1, 1, 0)

    @pytest.fixture
    def ur5e(self):
        return tq.load("ur5e")

    @pytest.mark.parametrize("pattern", ["{}", "{}.position", "q_{}", "/joint_states/{}/position"])
    def test_they_set_the_order(self, ur5e, pattern):
        named = dict(
            sorted((pattern.format(name), [x] * 2) for name, x in zip(ur5e.joint_names, self.Q, strict=True))
        )
        for labelled in (pd.DataFrame(named), pd.DataFrame(named).iloc[0], pl.DataFrame(named)):
            assert ur5e.gravity_torque(labelled)[..., 1] == pytest.approx(-35.2, abs=0.05)

    def test_they_reach_a_users_function_and_an_observer(self, ur5e):
        labelled = pd.Series(self.Q, ur5e.joint_names).sort_index()
        holding = tq.compile(lambda angles: ur5e.gravity_torque(angles), angles=6)
        assert holding(labelled)[1] == pytest.approx(-35.2, abs=0.05)
        observer = tq.MomentumObserver(ur5e, 0.01)
        for _ in range(3):
            external = observer.step(labelled, np.zeros(6), ur5e.gravity_torque(self.Q))
        assert np.abs(external).max() < 1e-9

    def test_others_leave_it_and_a_misspelt_one_is_refused(self, ur5e):
        assert (ur5e.gravity_torque(pd.Series(self.Q, list("fedcba"))) == ur5e.gravity_torque(self.Q)).all()
        names = ["elbw", *sorted(ur5e.joint_names)[1:]]
        with refused("bad-labels", "elbow_joint"):
            ur5e.gravity_torque(pd.Series(self.Q, names))


def test_masks_inside_lists_become_nan():
    robot = tq.load("two-link")
    rows = [np.ma.masked_array([0.1, 0.2], [False, hidden]) for hidden in (False, True)]
    for given in (rows, [rows], tuple(rows), [[0.1, 0.2], [0.1, np.ma.masked]]):
        assert np.isnan(robot.gravity_torque(given)).any(axis=-1).ravel().tolist() == [False, True]


@pytest.mark.parametrize("mimics", [0, 2])
def test_a_tape_for_the_matrices_alone_gives_what_the_graph_gives(mimics, monkeypatch):
    rng = np.random.default_rng(5)
    model = random_model(rng, 6, mimics=mimics, drives=True, branching=0.6)
    state = random_state(tq.Robot(model), rng)
    options = {"wrenches": [tq.Wrench("tool", [1, 2, 3])], "friction": True}

    def results():
        robot = tq.Robot(model, Kernels(mechanism_of(tq.Robot(model)).tree))
        found = robot.forward_dynamics_derivatives(*state, **options), robot.inverse_mass_matrix(state[0])
        return np.array([*found[0], found[1]])

    expected = results()
    monkeypatch.setattr("torqline._trace.definition._MOST_OPERATIONS", 1)
    close(results(), expected, 1e-11)
