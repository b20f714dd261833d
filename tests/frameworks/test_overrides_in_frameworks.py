"""Overrides as tensors, JAX arrays and CasADi symbols, against a closed form."""

import numpy as np
import pytest

import torqline as tq

Q, XYZ, MASS = np.zeros(2), np.array([0.7, 0.0, 0.0]), 3.0
# The shoulder of the level two-link arm holds g (0.5 + m (x + 0.5)).
BY_XYZ, BY_MASS = [9.81 * MASS, 0, 0], 9.81 * (XYZ[0] + 0.5)


def shoulder(robot, xyz, mass):
    return robot.gravity_torque(Q, overrides={"joints.joint2.xyz": xyz, "links.link2.mass": mass})[0]


@pytest.mark.parametrize("compiled", [False, True])
def test_torch(compiled):
    torch = pytest.importorskip("torch")
    xyz, mass = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (XYZ, MASS))
    function = torch.compile(shoulder, fullgraph=True, backend="aot_eager") if compiled else shoulder
    function(tq.load("two-link").to_torch(), xyz, mass).backward()
    np.testing.assert_allclose([*xyz.grad, mass.grad], [*BY_XYZ, BY_MASS], atol=1e-12)


def test_jax():
    jax = pytest.importorskip("jax")
    robot = tq.load("two-link").to_jax()
    by_xyz, by_mass = jax.jit(jax.grad(lambda *x: shoulder(robot, *x), (0, 1)))(XYZ, MASS)
    np.testing.assert_allclose([*by_xyz, by_mass], [*BY_XYZ, BY_MASS], atol=1e-4)


def test_casadi():
    casadi = pytest.importorskip("casadi")
    x = casadi.SX.sym("x", 4)
    torque = shoulder(tq.load("two-link").to_casadi(), x[:3], x[3])
    slopes = casadi.Function("slopes", [x], [casadi.gradient(torque, x)])([*XYZ, MASS])
    np.testing.assert_allclose(slopes.full().ravel(), [*BY_XYZ, BY_MASS], atol=1e-12)
