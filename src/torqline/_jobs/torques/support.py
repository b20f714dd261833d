"""What carries or loads a robot along a log: contacts whose forces are solved for, and wrenches that were measured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, real_array
from torqline._jobs.torques.balance import Balance, Loads
from torqline._model.coordinates import coordinates
from torqline._robot.arguments import checked_robot
from torqline._robot.contact_forces import base_joints
from torqline._robot.contacts import Contact, checked_contacts, footing
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench, pack

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from torqline._log.log import Log

TOLERANCE = 1e-3  # of the load on the base
WRENCH_AXES = ("fx", "fy", "fz", "mx", "my", "mz")

Reading = Callable[[Array], Array]  # from a log's times (N,) to (N, columns), with NaN for what is unknown


class Measured(NamedTuple):
    """A sensor's wrench on the robot."""

    frame: str
    read: (
        Reading  # the force, the moment and, with `in_world`, the place in the world that the moment is about
    )
    local: bool = False
    in_world: bool = False
    point: Sequence[float] | None = None  # or else that place in the frame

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
    measured: Sequence[Measured] = ()
    tolerance: float = TOLERANCE
    undriven: Sequence[str] = ()

    @staticmethod
    def of(contacts: object, t: Array, active: ArrayLike | None = None) -> Support:
        """With `active` (N, k) or (k,) for a motion whose times are `t`. Each row holds until the next."""
        feet = checked_contacts(contacts)
        if any(np.ndim(x.friction) or max(map(np.ndim, (x.point, x.normal, x.size))) > 1 for x in feet):  # type: ignore[arg-type]
            raise TorqlineError("along a motion, give each Contact one friction, size, normal and point.")
        if active is None:
            return Support(feet)
        flags = real_array("active", active)
        if flags.shape not in ((len(feet),), (len(t), len(feet))):
            raise TorqlineError(
                f"active has shape {flags.shape}, but must be {len(t), len(feet)}: a row for each of the motion's, "
                "and a column for each contact."
            )
        flags = np.broadcast_to(flags, (len(t), len(feet)))
        return Support(feet, partial(_at_times, t, flags))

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
        found = robot.contact_inverse_dynamics(
            q,
            v,
            a,
            self.contacts,
            active,
            wrenches=applied,
            friction=friction,
            inertias=inertias,
            tolerance=self.tolerance,
            undriven=self.undriven,
        )
        base = base_joints(model, self.undriven)
        kinds = [(x.slides, not x.slides) if x.joint in base else (0, 0) for x in coordinates(model)]
        missing = np.sqrt(np.square(found.tau) @ np.array(kinds, float))
        found.forces[unknown] = np.nan
        applied += [
            Wrench(x.frame, force[:, :3], force[:, 3:], point=x.point if np.any(x.point) else None)
            for x, force in zip(self.contacts, found.forces.swapaxes(0, 1), strict=True)
        ]
        speeds, uprightness = footing(mechanism_of(robot), q, v, self.contacts)
        return Loads(applied, found.feasible, unknown, found, active >= 0.5, speeds, uprightness, missing)


def support_of(
    contacts: Sequence[Contact] | Support | None,
    active: ArrayLike | None,
    undriven: Sequence[str],
    log: Log,
    stands: bool,
) -> Support | None:
    """The command line gives a whole Support, with the wrenches that the log measured."""
    if contacts is None:
        if active is not None:
            raise TorqlineError("active says which contacts touch. Give contacts too, or leave it out.")
        if undriven:
            raise TorqlineError(
                "undriven says which joints the contacts spare. Give contacts too, or leave it out."
            )
        return None
    if not isinstance(contacts, Support):
        t = np.zeros(1) if active is None else log.read().t
        names = [undriven] if isinstance(undriven, str) else undriven
        contacts = replace(Support.of(contacts, t, active), undriven=names)
    if contacts.contacts and not (stands or contacts.undriven):
        raise TorqlineError(
            "contacts carry a robot that has a floating base and weight. Load it with floating=True."
        )
    return contacts


def checked_wrenches(robot: Robot, wrenches: Wrench | Sequence[Wrench] | None) -> Sequence[Wrench] | None:
    pack(
        mechanism_of(checked_robot(robot)).tree, wrenches, None, None
    )  # refuses all but wrenches on this robot
    return [wrenches] if isinstance(wrenches, Wrench) else wrenches


def with_varying(
    support: Support | None, wrenches: Sequence[Wrench] | None, log: Log
) -> tuple[Support | None, Sequence[Wrench] | None]:
    """A wrench with a row for each of the log's joins the support, as if measured. The steady ones are left."""
    steady, measured, t = [], [], None
    for x in wrenches or ():
        force, moment, point = (
            np.zeros(3) if y is None else np.asarray(y) for y in (x.force, x.moment, x.point)
        )
        if force.size == moment.size == point.size == 3:
            steady.append(x)
            continue
        t = log.read().t if t is None else t
        if point.size > 3 or any(y.size > 3 and y.shape != (len(t), 3) for y in (force, moment)):
            raise TorqlineError(
                f"the wrench on {x.frame!r} does not fit the motion's {len(t):,} rows. Give its force and moment as "
                f"(3,) or {len(t), 3}, and one point."
            )
        read = partial(_at_times, t, np.hstack(np.broadcast_arrays(force, moment)))
        place = None if x.point is None else point.ravel().tolist()
        measured.append(Measured(x.frame, read, x.axes == "local", point=place))
    if measured:
        support = replace(support or Support(), measured=[*(support.measured if support else ()), *measured])
    return support, steady or None


def _at_times(t: Array, values: Array, times: Array) -> Array:
    """Each row holds until the next."""
    return values[np.maximum(np.searchsorted(t, times, "right") - 1, 0)]
