"""What the tests of JAX and CasADi share: small robots, and Pinocchio's answers for them."""

from functools import cache

import numpy as np
import pinocchio as pin
from support.robots import pinocchio_model, random_model, random_state

import torqline as tq
from torqline._robot import methods
from torqline._robot.methods import input_shapes
from torqline._robot.robot import mechanism_of

# Every compiled method of a robot without loops.
METHODS = [x for x in methods.METHODS if x not in ("loop_loads", "passive_motion", "assembly_margin")]


@cache
def robot_and_reference(floating):
    model = random_model(np.random.default_rng(3), 2 if floating else 3)
    model = model.with_floating_base() if floating else model
    return tq.Robot(model), pinocchio_model(model)


def states(robot, rows=None):
    return random_state(robot, np.random.default_rng(1), rows)


def reference(model, method, q, v, x):
    """The result for one state, and its Jacobians by a step of `integrate`, by v and by the third argument."""
    value, derivatives = {
        "inverse_dynamics": (pin.rnea, pin.computeRNEADerivatives),
        "forward_dynamics": (pin.aba, pin.computeABADerivatives),
    }[method]
    data = model.createData()
    result = value(model, data, q, v, x).copy()
    dq, dv, dx = (y.copy() for y in derivatives(model, data, q, v, x))
    return result, dq, dv, np.triu(dx) + np.triu(dx, 1).T


def arguments_of(robot, method):
    """One state's arrays for any method, and its options."""
    q, v, _ = states(robot)
    known = {"dt": np.array(0.1), "q_end": robot.integrate(q, v, 0.3), "target": np.eye(4)}
    shapes = input_shapes(mechanism_of(robot).tree, method)
    arrays = [known.get(name, q if name.startswith("q") else v) for name in shapes]
    takes_frame = "frame" in getattr(tq.Robot, method).__code__.co_varnames
    return arrays, {"frame": "tool"} if takes_frame else {}


def singular_inertias(robot):
    """With the last body weightless, nothing resists its joint."""
    inertias = robot.inertial_parameters
    inertias[-1] = 0.0
    return inertias


def assert_close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 1.0))
