"""The limp two-link arm with its tip held, whose force has a closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import torqline as tq

ARM, TIP = tq.load("two-link"), [tq.Contact("tool")]
Q, REST = np.array([0.5, -1.0]), np.zeros(2)
# At rest, Jᵀ f = g − τ.
SLOPE = -np.linalg.inv(ARM.jacobian(Q, "tool")[:2].T)
FORCE = -SLOPE @ ARM.gravity_torque(Q)


def force(robot, tau):
    return robot.contact_forward_dynamics(Q, REST, tau, TIP).forces[0, :2]


def test_pytorch():
    torch = pytest.importorskip("torch")
    arm, tau = ARM.to_torch(), torch.zeros(2, dtype=torch.float64)
    assert_allclose(force(arm, tau), FORCE)
    assert_allclose(torch.autograd.functional.jacobian(lambda x: force(arm, x), tau), SLOPE, atol=1e-12)


def test_jax():
    jax = pytest.importorskip("jax")
    arm, tau = ARM.to_jax(), jax.numpy.zeros(2)
    assert_allclose(jax.jit(lambda x: force(arm, x))(tau), FORCE, rtol=1e-4)
    assert_allclose(jax.jacobian(lambda x: force(arm, x))(tau), SLOPE, atol=1e-4)


def test_casadi():
    casadi = pytest.importorskip("casadi")
    tau = casadi.SX.sym("tau", 2)
    found = force(ARM.to_casadi(), tau)
    value, slope = casadi.Function("f", [tau], [found, casadi.jacobian(found, tau)])(REST)
    assert_allclose(value.full().ravel(), FORCE)
    assert_allclose(slope.full(), SLOPE, atol=1e-12)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_gradients_through_an_impact_are_its_derivatives(name):
    library, robot = pytest.importorskip(name), tq.load("ur5e")
    q, v = np.random.default_rng(0).normal(size=(2, 6))
    arm = getattr(robot, f"to_{name}")()
    if name == "torch":
        found = library.autograd.functional.jacobian(lambda x: arm.impact(x, v, TIP).v, library.tensor(q))
    else:
        found = library.jacobian(lambda x: arm.impact(x, v, TIP).v)(q)
    assert_allclose(found, robot.impact_derivatives(q, v, TIP).dq, atol=1e-9 if name == "torch" else 1e-3)
