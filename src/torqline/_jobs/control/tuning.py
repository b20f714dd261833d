"""A controller by its name, with gains that suit the robot."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.options import either, option
from torqline._jobs.control.cartesian import CartesianController, CartesianImpedance, OperationalSpace
from torqline._jobs.control.controllers import ComputedTorque, Controller, PDFeedforward, PDGravity
from torqline._model.model import tip_frame
from torqline._robot import arguments
from torqline._robot.robot import Robot, model_of

_KINDS: dict[str, Any] = {
    x.name: x for x in (ComputedTorque, PDGravity, PDFeedforward, OperationalSpace, CartesianImpedance)
}
_USUAL_KP = 100.0  # 1/s²


def tuned(
    name: str,
    robot: Robot,
    q: ArrayLike,
    *,
    kp: ArrayLike | None = None,
    kd: ArrayLike | None = None,
    **options: Any,
) -> Controller:
    """The controller that `torqline simulate --controller NAME` makes, with default gains for the pose q.

    Args:
        name: "computed-torque", "pd-gravity", "pd-feedforward", "operational-space" or "cartesian-impedance".
        kp: by default 100/s² times the inertia that it acts on. That is each joint's own for PD, the frame's least
            mass and moment of inertia for impedance, and 1 for the others.
        kd: by default, critical damping.
        options: the class's other arguments. The default `frame` is the tip, and `null_kd` is critically damped.
    """
    if not isinstance(name, str) or name not in _KINDS:
        raise TorqlineError(unknown_name("controller", name, _KINDS))
    kind, axes = _KINDS[name], arguments.joint_sizes(arguments.jointed(robot))[1]
    q = arguments.vector("q", arguments.whole_position(robot, q), robot.nq)
    if issubclass(kind, CartesianController):
        if "frame" not in options:
            options["frame"] = tip_frame(model_of(robot), f"Name one with {option('frame')}.")
        null_kp = arguments.per_joint(robot, "null_kp", options.get("null_kp", 0))
        if null_kp.all():
            options.setdefault("null_kd", 2 * np.sqrt(null_kp))
        jacobian = robot.jacobian(q, options["frame"])[: 6 if options.get("orientation", True) else 3]
        inertia, axis = np.ones(len(jacobian)), "axis of the task"
        if kind is CartesianImpedance:  # the frame turns, so any axis may meet the least inertia
            mobility = jacobian @ robot.inverse_mass_matrix(q) @ jacobian.T
            blocks = (mobility[i : i + 3, i : i + 3] for i in range(0, len(inertia), 3))
            largest = [np.linalg.eigvalsh(block)[-1] for block in blocks]
            inertia = np.repeat([1 / x if x > 0 else 0.0 for x in largest], 3)
    elif options.keys() & {"frame", "orientation", "null_kp", "null_kd"}:
        own = either("frame, orientation, null_kp and null_kd", "--frame, --position-only and --null-kp")
        raise TorqlineError(f"{own} need the controller operational-space or cartesian-impedance.")
    else:
        inertia = np.ones(axes) if kind is ComputedTorque else robot.mass_matrix(q).diagonal()[-axes:]
        kp, kd = (arguments.by_axis(robot, *x) for x in (("kp", kp), ("kd", kd)))
        axis = "joint axis"
    kp = _USUAL_KP * inertia if kp is None else arguments.per_axis(option("kp"), kp, len(inertia), axis)
    kd = 2 * np.sqrt(kp * inertia) if kd is None else arguments.per_axis(option("kd"), kd, len(inertia), axis)
    controller: Controller = kind(robot, kp=kp, kd=kd, **options)
    return controller
