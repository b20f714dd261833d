"""The error model that a robot carries, and whether it still describes that robot."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from torqline._base.errors import Diagnostic, in_words
from torqline._base.numbers import Array
from torqline._base.options import either
from torqline._jobs.measurements import without_drives
from torqline._model.errors import ErrorModel
from torqline._model.geometry import Inertia
from torqline._robot.robot import Robot, mechanism_of, model_of

_PROBE_SPEEDS = np.array([[0.01], [0.1], [-0.5], [2.0]])  # rad/s; they span the terms of friction
_PROBE_MASS = Inertia(1.0, (0.1, 0.2, 0.3))


def checksums(robot: Robot) -> dict[str, float]:
    """For each entry of v, a sum of torques at fixed states. Unlike a hash, it survives rounding and reordering.

    Files store these, so they must never change. The links get fixed masses: the errors are shares of the gravity
    and inertial torques, so they hold for another payload too.
    """
    model = model_of(robot)
    moved = {x.child for x in model.joints if x.kind != "fixed"}
    probes = {x.name: _PROBE_MASS if x.name in moved else Inertia() for x in model.links}
    robot = Robot(model.with_link_inertias(probes), mechanism_of(robot).kernels)
    ranks = np.argsort(np.argsort(model.velocity_names))
    wave = np.sin(np.outer(np.arange(1.0, 5.0), ranks + 1.0))
    q = np.tile(robot.neutral, (4, 1))
    q = q + wave / 2 if robot.nq == robot.nv and not model.closure else q
    torques = robot.inverse_dynamics(q, _PROBE_SPEEDS * (1.5 + wave), 3 * wave, friction=True)
    sums = np.abs(torques).sum(axis=0) * (1 + sum(x.dahl_displacement for x in model.shafts))
    return dict(zip(model.velocity_names, sums.tolist(), strict=True))


def with_errors(robot: Robot, errors: ErrorModel | None) -> Robot:
    return Robot(replace(model_of(robot), errors=errors), mechanism_of(robot).kernels)


def stored_errors(robot: Robot, gain: float | None = None) -> tuple[Robot, ErrorModel] | Diagnostic | None:
    """The robot as its sensors see it, with its error model; or why that does not count; or None if it has none."""
    if (errors := model_of(robot).errors) is None:
        return None
    if gain is not None and gain != errors.gain:
        cause = (
            f"The robot's errors were learnt at a gain of {errors.gain:g} 1/s, and do not count at {gain:g}."
        )
        return Diagnostic(
            "stale-errors", cause, "Leave the gain out, or learn them from free motion at this gain."
        )
    for sensed in [robot, *([without_drives(robot)] if errors.past_gear else [])]:
        sums = checksums(sensed)
        found: Array = np.array([sums.get(x.name, np.nan) for x in errors.joints])
        if np.allclose(found, [x.checksum for x in errors.joints], rtol=1e-6, atol=1e-9):
            return sensed, errors
    cause = (
        "The robot's friction, joints or gravity changed after its errors were learnt, so those do not count."
    )
    return Diagnostic("stale-errors", cause, _learn_again())


def unlisted(robot: Robot, errors: ErrorModel | None, unmeasured: Collection[str] = ()) -> Diagnostic | None:
    """Names the joints that have a torque, but no error to judge it against."""
    if errors is None:
        return None
    known = {*(x.name for x in errors.joints), *unmeasured}
    names = [x for x in model_of(robot).velocity_names if x in robot.joint_names and x not in known]
    if not names:
        return None
    cause = f"The robot's error model lacks {in_words(names)}, so a contact there is missed."
    return Diagnostic("unjudged-joint", cause, _learn_again(), severity="unknown")


def _learn_again() -> str:
    return f"Run `{either('torqline.identify', 'torqline identify')}` again, or learn the errors from free motion."
