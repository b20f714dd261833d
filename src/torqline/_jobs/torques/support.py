"""What carries or loads a robot along a log: contacts whose forces are solved for, and wrenches that were measured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.torques.balance import Balance, Loads
from torqline._model.coordinates import coordinates
from torqline._robot.arguments import checked_robot
from torqline._robot.contact_forces import base_joints
from torqline._robot.contacts import Contact, footing
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench, pack

TOLERANCE = 1e-3  # of the load on the base
_PULL = 0.02  # N for each kg of the robot; less is within the usual tolerance
WRENCH_AXES = ("fx", "fy", "fz", "mx", "my", "mz")

Reading = Callable[[Array], Array]  # from a log's times (N,) to (N, columns), with NaN for what is unknown


class MeasuredWrench(NamedTuple):
    """A sensor's wrench on the robot."""

    frame: str
    read: Reading  # the force, the moment and, with `in_world`, the point that the moment is about
    local: bool = False
    in_world: bool = False
    point: Sequence[float] | None = None  # or else that point, in the frame

    def wrench(self, robot: Robot, q: Array, values: Array) -> Wrench:
        force, moment = values[:, :3], values[:, 3:6]
        if self.in_world:  # a plate that bears no force has no centre of pressure, and needs none
            lever = np.cross(values[:, 6:] - robot.pose(q, self.frame)[:, :3, 3], force)
            moment = moment + np.where(force.any(axis=1, keepdims=True), lever, 0.0)
        return Wrench(self.frame, force, moment, "local" if self.local else "world", self.point)


@dataclass(frozen=True)
class Support:
    """The contacts bear what the measured wrenches leave. Without `active`, they are always on."""

    contacts: Sequence[Contact] = ()
    active: Reading | None = None
    measured: Sequence[MeasuredWrench] = ()
    tolerance: float = TOLERANCE
    undriven: Sequence[str] = ()
    from_imu: bool = False  # the base's velocity is unknown, so feet move only against each other
    is_recorded: bool = False  # the log has an IMU or foot sensors, so it is no plan
    squeeze: Reading | None = (
        None  # wrenches between the feet, which are added to the least that carry the robot
    )

    @property
    def columns(self) -> list[str]:
        """The headings of `Loads.table`."""
        wrenches = [f"{name}.{axis}" for name in self.balance().names for axis in WRENCH_AXES]
        return [*wrenches, "feasible"] if self.contacts else []

    def balance(self) -> Balance:
        frames = [x.frame for x in self.contacts]
        names = [
            x if frames.count(x) == 1 else f"{x}#{frames[: i + 1].count(x)}" for i, x in enumerate(frames)
        ]
        return Balance(names)

    def undriven_axes(self, robot: Robot) -> NDArray[np.bool_]:
        """(nv,)"""
        model = model_of(robot)
        joints = [model.floating_base, *model.free_joints, *map(model.independent_joint, self.undriven)]
        return np.array([axis.joint in joints for axis in coordinates(model)])

    def jacobian(self, robot: Robot, q: Array, on: NDArray[np.bool_]) -> Array:
        """(N, 6 k, nv), at each contact's point. It is zero for a contact that is off, and for a point's moment."""
        parts = []
        for foot, touches in zip(self.contacts, on.T, strict=True):
            linear, angular = np.split(robot.jacobian(q, foot.frame) * touches[:, None, None], 2, axis=1)
            lever = robot.pose(q, foot.frame)[:, :3, :3] @ np.asarray(foot.point)
            parts += [
                linear + np.cross(angular, lever[:, :, None], axis=1),
                angular * (foot.size is not None),
            ]
        return np.concatenate(parts, axis=1)

    def loads(
        self,
        robot: Robot,
        t: Array,
        q: Array,
        v: Array,
        a: Array,
        wrenches: Sequence[Wrench] | None = None,
        inertias: Array | None = None,
        friction: bool = True,
    ) -> Loads:
        """For rows of the log at its own times `t`, at any pace. `wrenches` are other loads, and are passed on."""
        sensed = [x.wrench(robot, q, x.read(t)) for x in self.measured]
        unknown, applied = np.zeros(len(t), bool), [*(wrenches or ()), *sensed]
        for wrench in sensed:
            unknown |= np.isnan(np.add(wrench.force, wrench.moment)).any(axis=1)  # type: ignore[arg-type]
        if not self.contacts:
            return Loads(applied, ~unknown, unknown)
        active = self.active(t) if self.active else np.ones((len(t), len(self.contacts)))
        unknown |= np.isnan(active).any(axis=1)
        model = model_of(robot)
        options: dict[str, Any] = {"wrenches": applied, "friction": friction, "inertias": inertias}
        options |= {"tolerance": self.tolerance, "undriven": self.undriven}
        for _ in self.contacts:
            found = robot.contact_inverse_dynamics(q, v, a, self.contacts, active, **options)
            # A measured robot's foot did not pull: its sensor was early or late. So the worst is lifted.
            pressures = np.sum(found.forces[..., :3] * np.array([x.normal for x in self.contacts]), axis=2)
            if not self.from_imu or not (pulls := pressures.min(axis=1) < -_PULL * robot.mass).any():
                break
            active = np.array(active)
            active[pulls, pressures[pulls].argmin(axis=1)] = 0.0
        base = base_joints(model, self.undriven)
        kinds = [(x.slides, not x.slides) if x.joint in base else (0, 0) for x in coordinates(model)]
        missing = np.sqrt(np.square(found.tau) @ np.array(kinds, float))
        found.forces[unknown] = np.nan
        squeeze = self.squeeze(t) if self.squeeze else np.full((len(t), 1), np.nan)
        if self.squeeze:
            found.forces[:] += np.nan_to_num(squeeze).reshape(found.forces.shape)
        applied += [
            Wrench(x.frame, force[:, :3], force[:, 3:], point=x.point if np.any(x.point) else None)
            for x, force in zip(self.contacts, found.forces.swapaxes(0, 1), strict=True)
        ]
        (velocities, uprightness), on = footing(mechanism_of(robot), q, v, self.contacts), active >= 0.5
        if self.from_imu:
            shares = on / np.maximum(on.sum(axis=1, keepdims=True), 1)
            velocities = velocities - shares[:, None] @ velocities
        speeds, weight = np.linalg.norm(velocities, axis=2), -robot.mass * robot.gravity
        # A plan is free to share the load by the least forces. A robot that was measured had its own way.
        unseen = self.is_recorded & (on.sum(axis=1) > 1) & np.isnan(squeeze[:, 0])
        return Loads(
            applied, found.feasible, unknown, found, on, speeds, uprightness, missing, weight, unseen
        )


def checked_wrenches(robot: Robot, wrenches: Wrench | Sequence[Wrench] | None) -> Sequence[Wrench] | None:
    """Refuses all but wrenches on this robot."""
    pack(mechanism_of(checked_robot(robot)), {"wrenches": wrenches})
    return [wrenches] if isinstance(wrenches, Wrench) else wrenches


def is_steady(wrench: Wrench) -> bool:
    return all(x is None or np.size(x) == 3 for x in (wrench.force, wrench.moment, wrench.point))


def as_measured(wrench: Wrench, t: Array) -> MeasuredWrench:
    """A wrench that has a row for each of the times `t`."""
    force, moment, point = (
        np.zeros(3) if x is None else np.asarray(x) for x in (wrench.force, wrench.moment, wrench.point)
    )
    if point.size > 3 or any(x.size > 3 and x.shape != (len(t), 3) for x in (force, moment)):
        raise TorqlineError(
            f"the wrench on {wrench.frame!r} does not fit the motion's {len(t):,} rows. Give its force and moment as "
            f"(3,) or {len(t), 3}, and one point."
        )
    read = held(t, np.hstack(np.broadcast_arrays(force, moment)))
    place = None if wrench.point is None else point.ravel().tolist()
    return MeasuredWrench(wrench.frame, read, wrench.axes == "local", point=place)


def held(t: Array, values: Array) -> Reading:
    """A zero-order hold: each row lasts until the next."""
    return lambda times: values[np.maximum(np.searchsorted(t, times, "right") - 1, 0)]
