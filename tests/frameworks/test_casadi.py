import casadi
import numpy as np
import pinocchio as pin
import pytest
from support.frameworks import (
    METHODS,
    arguments_of,
    assert_close,
    reference,
    robot_and_reference,
    singular_inertias,
    states,
)

import torqline as tq
from torqline._backends.casadi.run import _RULES
from torqline._trace.operations import OPERATIONS

ROBOT, MODEL = robot_and_reference(False)
ARM = ROBOT.to_casadi()


@pytest.mark.parametrize("kind", [casadi.SX, casadi.MX])
@pytest.mark.parametrize("floating", [False, True])
@pytest.mark.parametrize("method", ["inverse_dynamics", "forward_dynamics"])
def test_values_and_jacobians_are_pinocchios(method, floating, kind):
    robot, model = robot_and_reference(floating)
    ours, (q, v, x) = robot.to_casadi(), states(robot)
    symbols = [kind.sym(name, robot.nv) for name in ("step", "v", "x")]
    result = getattr(ours, method)(ours.integrate(q, symbols[0], 1.0), *symbols[1:])
    assert type(result) is kind
    jacobians = [casadi.jacobian(result, y) for y in symbols]
    gradients = [casadi.gradient(casadi.dot(result, x), y) for y in symbols]
    found = casadi.Function("f", symbols, [result, *jacobians, *gradients])(0 * v, v, x)
    expected = reference(model, method, q, v, x)
    for block, wanted in zip(found, [*expected, *(x @ y for y in expected[1:])], strict=True):
        assert_close(block.full().squeeze(), wanted)


def test_a_hessian_at_rest_is_finite():
    """A solver starts there, and a rotation by zero is a special case."""
    robot, _ = robot_and_reference(True)
    ours, step, q = robot.to_casadi(), casadi.SX.sym("step", robot.nv), states(robot)[0]
    distance = casadi.sumsqr(ours.difference(q, ours.integrate(q, step, 1.0)))
    hessian = casadi.Function("h", [step], [casadi.hessian(distance, step)[0]])
    assert_close(hessian(np.zeros(robot.nv)).full(), 2 * np.eye(robot.nv))


def test_gradients_reach_wrenches_and_inertias():
    (q, v, a), data = states(ROBOT), MODEL.createData()
    push, inertias = casadi.MX.sym("push", 4), casadi.MX.sym("inertias", 3, 10)
    wrenches = [tq.Wrench("tool", force=push[:3], moment=[0.0, 0.0, push[3]])]
    tau = ARM.inverse_dynamics(q, v, a, wrenches, inertias=inertias)
    jacobians = [casadi.jacobian(tau, push), casadi.jacobian(tau, inertias)]
    by_push, by_inertias = casadi.Function("f", [push, inertias], jacobians)(1, ROBOT.inertial_parameters)
    tool = pin.computeFrameJacobian(MODEL, data, q, MODEL.getFrameId("tool"), pin.LOCAL_WORLD_ALIGNED)
    assert_close(by_push.full(), -tool[[0, 1, 2, 5]].T)
    by_rows = by_inertias.full().reshape(3, 10, 3).swapaxes(1, 2).reshape(3, 30)
    assert_close(by_rows, pin.computeJointTorqueRegressor(MODEL, data, q, v, a))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_a_function_that_gives_what_numpy_does(method):
    arrays, options = arguments_of(ROBOT, method)
    found, expected = ARM.function(method, **options).call(arrays), getattr(ROBOT, method)(*arrays, **options)
    for x, y in zip(found, expected if isinstance(expected, tuple) else [expected], strict=True):
        assert x.shape == (*y.shape, 1, 1)[:2]
        assert_close(x.full().reshape(y.shape), y)


def test_a_function_has_names_and_maps_over_columns():
    function, (q, v, a) = ARM.function("torque_terms", friction=True), states(ROBOT, 4)
    assert function.name_in() == ["q", "v", "a"]
    assert_close(function.map(4)(q=q.T, v=v.T, a=a.T)["gravity"].full().T, ROBOT.gravity_torque(q))


def test_every_operation_has_a_rule():
    assert set(OPERATIONS) - set(_RULES) == {"add", "mul", "like", "kink"}


def test_a_compiled_function_with_all_kinds_of_operation_and_a_rollout():
    def step(x, gain):
        y = np.tanh(gain @ x) + np.arctan2(x[0], x[1]) + np.exp(-x) * np.log(x**2 + 1) + np.floor(x)
        return np.where(x <= 0.5, y, np.sqrt(x) ** x), np.outer(x, [1, 2, 3])

    rollout = tq.compile(step, x=2, gain=(2, 2)).rollout(4)
    arrays = np.array([-0.3, 0.8]), np.array([[1.0, 2.0], [3.0, 4.0]])
    for found, expected in zip(rollout.to_casadi().function()(*arrays), rollout(*arrays), strict=True):
        assert_close(found.full(), expected.reshape(-1, expected.shape[-1]))


def test_the_side_not_taken_leaves_no_nan_in_a_gradient():
    function = tq.compile(lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), 3 * x).sum(), x=3).to_casadi()
    x = casadi.SX.sym("x", 3)
    gradient = casadi.Function("gradient", [x], [casadi.gradient(function(x), x)])
    assert_close(gradient([-1.0, 0.0, 1.0]).full().ravel(), [3.0, 3.0, 1.0])


def test_a_singular_mass_matrix_gives_nan():
    (q, v, _), tau = states(ROBOT), casadi.SX.sym("tau", 3)
    inertias = casadi.SX.sym("inertias", 3, 10)
    a = ARM.forward_dynamics(q, v, tau, inertias=inertias)
    function = casadi.Function("f", [tau, inertias], [a, casadi.jacobian(a, tau)])
    assert all(np.isnan(x.full()).all() for x in function(v, singular_inertias(ROBOT)))
    assert all(np.isfinite(x.full()).all() for x in function(v, ROBOT.inertial_parameters))
    weightless = ARM.with_inertial_parameters(singular_inertias(ROBOT))
    assert np.isnan(weightless.forward_dynamics(q, v, v).full()).all()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (ROBOT.gravity_torque, r"\.to_casadi\(\)"),
        (lambda q: ROBOT.gravity_torque([q[0], 0.0, 0.0]), r"\.to_casadi\(\)"),
        (lambda q: ROBOT.inverse_dynamics(*np.ones((3, 3)), [tq.Wrench("tool", q)]), r"\.to_casadi\(\)"),
        (lambda q: ARM.gravity_torque(q[0]), r"must have \(3, 1\)"),
        (lambda q: ARM.gravity_torque(np.ones((3, 3))), "one state at a time"),
        (lambda q: ARM.kinetic_energy(q, casadi.MX.sym("v", 3)), "mix SX and MX"),
        (lambda q: ARM.gravity_torque(q, dtype=np.float32), "only in float64"),
        (lambda q: ARM.function("inverse_dynamic"), "inverse_dynamics"),
        (lambda q: ARM.function("inverse_dynamics", wrenches=[tq.Wrench("tool", q)]), "no symbols"),
    ],
)
def test_errors_name_the_fix(wrong, message):
    with pytest.raises(tq.TorqlineError, match=message):
        wrong(casadi.SX.sym("q", 3))
