"""The states that a robot may take: every pose within its limits, and rates up to stated ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torqline._base.errors import TorqlineError, listed
from torqline._base.labels import in_order
from torqline._base.numbers import Array, real_array
from torqline._base.options import option
from torqline._jobs.sizing.rows import Rows, varies
from torqline._jobs.sizing.search import Box
from torqline._limits.piece import Gearing, Piece
from torqline._model.geometry import Inertia
from torqline._model.model import Joint
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench

LEAST_MARGIN = 0.1  # of `Robot.assembly_margin`; nearer a singular pose, the torques grow without bound


@dataclass(frozen=True, eq=False)
class Region:
    """A point of it is a pose q, or a state (q, v, a) in one row."""

    poses: Box
    rates: Array | None  # (2, nv): the largest velocities and accelerations; None to stand still
    wrenches: Sequence[Wrench] | None  # the steady ones
    payloads: tuple[str, Array] | None  # the frame, and (P, 10) that a motion carries, the heaviest first

    @classmethod
    def of(
        cls, robot: Robot, rates: Array | None, wrenches: Sequence[Wrench] | None, rows: Rows | None
    ) -> Region:
        """A slide with no stated travel stays at zero."""
        steady = [x for x in wrenches or () if not varies(x)]
        payload = (
            (str(rows.motion.payload_frame), rows.payloads) if rows and rows.payloads is not None else None
        )
        return cls(_poses(robot), rates, steady or None, payload)

    @property
    def states(self) -> Box:
        assert self.rates is not None
        poses, rates = self.poses, self.rates.ravel()
        are_rates = np.arange(len(poses.lower) + len(rates)) >= len(poses.lower)
        wraps = np.pad(poses.wraps, (0, len(rates)))
        lower, upper = np.append(poses.lower, -rates), np.append(poses.upper, rates)
        return Box(lower, upper, wraps, are_rates, np.pad(poses.home, (0, len(rates))), poses.admits)

    def gearing(self, robot: Robot) -> Gearing:
        """Of the robot with the first payload."""
        if self.payloads is None:
            return Gearing(robot)
        model, (frame, parameters) = model_of(robot), self.payloads
        inertia = model.link_named[frame].inertia + Inertia.from_parameters(parameters[0])
        return Gearing(Robot(model.with_link_inertias({frame: inertia}), mechanism_of(robot).kernels))

    def with_other_payloads(self) -> list[Region]:
        """One for each payload but the first."""
        if self.payloads is None:
            return []
        frame, parameters = self.payloads
        return [replace(self, payloads=(frame, x[None])) for x in parameters[1:]]

    def with_each_payload(self, robot: Robot, gearing: Gearing, points: Array) -> Piece:
        """The points, once for each payload. `gearing` is the region's of this robot."""
        if not (others := self.with_other_payloads()):
            return self.piece(gearing, points)
        inertias = [x.robot.inertial_parameters for x in (gearing, *(y.gearing(robot) for y in others))]
        return self.piece(
            gearing, np.tile(points, (len(inertias), 1)), np.repeat(inertias, len(points), axis=0)
        )

    def piece(self, gearing: Gearing, points: Array, inertias: Array | None = None) -> Piece:
        nq, nv = gearing.robot.nq, gearing.robot.nv
        if points.shape[1] == nq:
            q, v, a = points, *[np.zeros((len(points), nv))] * 2
        else:
            q, v, a = (np.ascontiguousarray(x) for x in np.split(points, [nq, nq + nv], axis=1))
        return Piece(gearing, q, v, a, self.wrenches, inertias)


def _poses(robot: Robot) -> Box:
    model, lower, upper = model_of(robot), robot.limits.lower.copy(), robot.limits.upper.copy()
    wraps = np.zeros(robot.nq, bool)
    tied = {joint.mimic.leader for joint in model.moving_joints if joint.mimic}
    tied |= {name for spring in model.springs for name, _ in spring.joints}
    for joint in model.independent_joints:
        for name in joint.position_names:
            i = model.position_names.index(name)
            travel = upper[i] - lower[i]
            if joint.type.has_quaternion:
                lower[i], upper[i] = -1.0, 1.0
            elif _turns(joint, name):
                # One turn shows all, unless something else winds up with the joint.
                repeats = joint.name not in tied and model.closure is None
                if travel == math.inf or (repeats and travel >= math.tau - 1e-9):
                    lower[i] = max(lower[i], min(-math.pi, upper[i] - math.tau))
                    upper[i], wraps[i] = lower[i] + math.tau, repeats
            elif travel == math.inf:
                lower[i] = upper[i] = np.clip(0.0, lower[i], upper[i])

    def assembles(points: Array) -> NDArray[np.bool_]:
        return robot.assembly_margin(points[:, : robot.nq]) > LEAST_MARGIN

    return Box(
        lower, upper, wraps, np.zeros(robot.nq, bool), robot.neutral, assembles if model.closure else None
    )


def _turns(joint: Joint, position: str) -> bool:
    return joint.type.periodic or position == f"{joint.name}.angle"


def check_bounded(robot: Robot) -> None:
    """Refuses a robot whose reach has no end."""
    if robot.floating:
        raise TorqlineError(
            f"{robot.name} has a floating base, so it has no workspace. Fix its base, or size it on a motion alone."
        )
    model, limits = model_of(robot), robot.limits
    if free := [joint.name for joint in model.free_joints]:
        raise TorqlineError(
            f"no motor holds {listed(free)}, so {robot.name} cannot stand still in every pose. Size it on a motion."
        )
    endless = dict(zip(model.position_names, limits.upper - limits.lower == math.inf, strict=True))
    if slides := [
        joint.name
        for joint in model.independent_joints
        if not joint.type.has_quaternion
        and any(endless[x] and not _turns(joint, x) for x in joint.position_names)
    ]:
        raise TorqlineError(
            f"the travel of {listed(slides)} is not stated, so the workspace has no end. State lower and upper "
            "in the robot file, on a joint with one axis."
        )


def stated_rates(robot: Robot, velocity: ArrayLike | None, acceleration: ArrayLike | None) -> Array | None:
    """(2, nv), or None if neither is given. What is left out, or infinite, is the robot's own limit."""
    if velocity is None and acceleration is None:
        return None
    names, rates = model_of(robot).velocity_names, []
    for kind, given in (("velocity", velocity), ("acceleration", acceleration)):
        what = option(f"max_{kind}")
        values = real_array(what, math.inf if given is None else in_order(what, given, names))
        if values.shape not in ((), (1,), (robot.nv,)) or not (values >= 0).all():
            raise TorqlineError(
                f"{what} is {values.tolist()}. Give one number of at least 0, or one for each of the {robot.nv} axes."
            )
        values = np.where(values == math.inf, getattr(robot.limits, kind), values)
        if unknown := [name for name, x in zip(names, values, strict=True) if not x < 1e12]:
            raise TorqlineError(
                f"the largest {kind} of {listed(unknown)} is unknown. Give {what}, or state {kind}_limit in the "
                "robot file."
            )
        rates.append(values)
    return np.array(rates)
