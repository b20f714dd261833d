"""Kernels taken out of a robot to run on another processor, and a case to run them on."""

from dataclasses import replace

import numpy as np
import pinocchio as pin
from support.robots import ALL_KINDS, pinocchio_model, pinocchio_position, random_model, random_state

import torqline as tq
from torqline._backends.llvm import jit
from torqline._backends.llvm.rows import Layout
from torqline._robot.methods import request
from torqline._robot.robot import mechanism_of

ROWS = 37  # whole blocks and a tail, at every width


def torque_case(joints):
    """A random robot, its (q, v, a), and Pinocchio's torques."""
    rng = np.random.default_rng(11)
    model = random_model(rng, joints, ALL_KINDS if joints == 6 else ("revolute", "prismatic"), drives=True)
    robot, reference = tq.Robot(replace(model, rigid_by_default=True)), pinocchio_model(model)
    q, v, a = random_state(robot, rng, ROWS)
    turning = next(j.name for j in model.joints if j.kind in ("revolute", "continuous"))
    q[5, model.position_names.index(turning)] = 2.0**40  # beyond the polynomials
    data = reference.createData()
    rows = zip(q, v, a, strict=True)
    return (
        robot,
        (q, v, a),
        np.array([pin.rnea(reference, data, pinocchio_position(model, x), *rest) for x, *rest in rows]),
    )


def module_of(target, robot, method, dtype, batch):
    options = {"friction": False} if method == "inverse_dynamics" else {}
    call, size = request(mechanism_of(robot), method, options).call, np.dtype(dtype).itemsize
    return call.kernel.module(target, target.lanes(size, batch), [Layout(size)] * len(call.definition.inputs))


def compile_for(target, robot, method, dtype, batch):
    """An object file that defines `kernel`, and the table that it reads."""
    module = module_of(target, robot, method, dtype, batch)
    table = module.filled_table(mechanism_of(robot).parameters)
    return jit.object_code(module.text, target), table


def relative_error(found, expected):
    return np.abs(found.reshape(expected.shape) - expected).max() / np.abs(expected).max()
