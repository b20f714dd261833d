"""The limits that a plan keeps at each node: those of the joints, the tendons, the drives and the ground."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from torqline._base.errors import TorqlineError
from torqline._dynamics.friction import Friction
from torqline._dynamics.spatial import Mat, Spatial, Vec
from torqline._model.drives import Drive
from torqline._model.limits import Limits
from torqline._model.model import Joint
from torqline._model.springs import Tendon
from torqline._model.transmission import load_shares
from torqline._robot.robot import Robot, model_of
from torqline._trace.operations import apply
from torqline._trace.scalar import Scalar, Vector, dot

if TYPE_CHECKING:
    from torqline._dynamics.contacts import Foot
    from torqline._dynamics.dynamics import Dynamics

_SIDES = 8  # of the pyramid within a point's friction cone. It gives up 7.6% at most.


class Row(NamedTuple):
    """lower ≤ value ≤ upper, where `on` is 1. A change by `scale` is a large one."""

    name: str
    value: Scalar
    lower: float
    upper: float
    scale: float = 1.0
    on: Scalar = 1.0
    softness: float = 1e-3  # where not all can be kept, the softer give way


class _Follower(NamedTuple):
    """A passive joint of a loop, with its entries in `passive_motion`."""

    joint: Joint
    position: int
    axis: int


class _Geared(NamedTuple):
    """A drive, with the rows that give its output's speed from v, and its torque and its motor's load from τ."""

    drive: Drive
    ratio: float
    speed: Sequence[float]
    torque: Sequence[float]  # empty if the drives are too few to settle it
    load: Sequence[float]


class Ratings(NamedTuple):
    positions: Sequence[str]
    axes: Sequence[str]
    limits: Limits
    followers: Sequence[_Follower]
    tendons: tuple[Tendon, ...]
    drives: Sequence[_Geared]


def ratings_of(robot: Robot) -> Ratings:
    model, drives = model_of(robot), []
    positions, axes = model.cut.position_names[robot.nq :], model.cut.velocity_names[robot.nv :]
    followers = [
        _Follower(x, positions.index(x.name), axes.index(x.name))
        for x in model.dependent_joints
        if x.type.single_axis
    ]
    if model.drives:
        from torqline._limits.duty import gear_ratio
        from torqline._limits.piece import Gearing

        gearing, loads = Gearing(robot), load_shares(model, model.drives)
        base = [0.0] * (robot.nv - len(gearing.axes))
        for k, drive in enumerate(model.drives):
            speed, torque = (base + x.tolist() for x in (gearing.matrix[k], gearing.inverse[:, k]))
            known = drive.name not in gearing.undetermined
            if not known and (drive.motor.peak_torque or drive.gear.peak_torque or drive.feed):
                cause = (
                    f"drive {drive.name!r} turns more axes than have motors, so no plan can keep its limits."
                )
                fix = "State a drive for each joint, or tie the joints with a coupling."
                raise TorqlineError(cause, code="unsupported", fix=fix)
            drives.append(_Geared(drive, gear_ratio(drive), speed, torque * known, loads[k].tolist()))
    tendons = tuple(x for x in model.tendons if x.is_limited)
    return Ratings(model.position_names, model.velocity_names, robot.limits, followers, tendons, drives)


def _within(name: str, value: Scalar, lower: float | None, upper: float | None) -> Iterator[Row]:
    lower, upper = -math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)
    if lower > -math.inf or upper < math.inf:
        yield Row(name, value, lower, upper, (upper - lower) / 2 if 0 < upper - lower < math.inf else 1.0)


def _at_most(name: str, value: Scalar, *limits: float | None) -> Iterator[Row]:
    """The size of the value, under the least of the limits that are stated."""
    limit = min(filter(None, limits), default=math.inf)
    return _within(name, value, -limit, limit)


def smooth_sign(speed: Scalar, smoothing: float) -> Scalar:
    """For dry friction, whose step at rest would stop a solver."""
    return apply("tanh", speed * (1 / smoothing))


def state_rows(ratings: Ratings, dynamics: Dynamics, q: Vector, v: Vector) -> Iterator[Row]:
    limits = ratings.limits
    for name, *row in zip(ratings.positions, q, limits.lower, limits.upper, strict=True):
        yield from _within(f"{name} travel", *row)
    for name, speed, limit in zip(ratings.axes, v, limits.velocity, strict=True):
        yield from _at_most(f"{name} speed", speed, limit)
    positions, speeds, _ = dynamics.passive_motion(q, v)
    for joint, position, axis in ratings.followers:
        yield from _within(f"{joint.name} travel", positions[position], joint.lower, joint.upper)
        yield from _at_most(f"{joint.name} speed", speeds[axis], joint.velocity_limit)
    for tendon, length in zip(ratings.tendons, dynamics.tendon_lengths(q, ratings.tendons), strict=True):
        yield from _within(f"{tendon.name} range", length, tendon.lower, tendon.upper)
    for drive, ratio, speed, *_ in ratings.drives:
        stated = [drive.motor.max_speed, drive.gear.max_speed]
        if feed := drive.feed:
            stated += [(feed.max_speed or 0.0) * drive.reduction, (feed.max_linear_speed or 0.0) * ratio]
        yield from _at_most(f"{drive.name} motor speed", dot(speed, v) * ratio, *stated)


def torque_rows(ratings: Ratings, driven: Sequence[int], tau: Vector, a: Vector) -> Iterator[Row]:
    limits = ratings.limits
    for i, name in enumerate(ratings.axes):
        if i in driven:
            yield from _within(f"{name} torque", tau[i], limits.effort_lower[i], limits.effort_upper[i])
        yield from _at_most(f"{name} acceleration", a[i], limits.acceleration[i])


def drive_rows(
    ratings: Ratings, v: Vector, a: Vector, tau: Vector, load: Vector, smoothing: float
) -> Iterator[Row]:
    """As `size` has them, but each holds whichever way the power flows. `load` is τ without rotors and friction."""
    owns, passed = [], list(tau)
    for drive, ratio, speed, _, shares in ratings.drives:
        law = Friction.of(drive)._replace(state=smooth_sign(dot(speed, v), smoothing or 1.0))
        friction = law.torque(dot(speed, v) * ratio, dot(shares, load)) if smoothing else 0.0
        owns.append(dot(speed, a) * (ratio * drive.inertia) + friction)
        passed = [x - owns[-1] * (ratio * y) for x, y in zip(passed, speed, strict=True)]
    for (drive, _, speed, shares, _), own in zip(ratings.drives, owns, strict=True):
        if not shares:
            continue
        output, feed, gear = dot(shares, passed), drive.feed, drive.gear
        spin = dot(speed, a) * (feed.turning_inertia / feed.radius) if feed else 0.0
        if feed:
            yield from _at_most(f"{drive.name} force", output, feed.peak_force, feed.static_load)
        for way in (-1, 1) if gear.efficiency * (feed.efficiency if feed else 1) < 1 else (1,):
            at_gear = spin + output * (feed.radius * feed.efficiency**way) if feed else output
            at_motor = own + (at_gear * gear.efficiency**way - spin) * (1 / drive.reduction)
            peak = drive.motor.peak_torque and max(
                drive.motor.peak_torque - (gear.no_load_torque or 0.0), 1e-9
            )
            yield from _at_most(f"{drive.name} motor torque", at_motor, peak)
            yield from (
                _at_most(f"{drive.name} gear torque", at_gear, gear.peak_torque) if feed or way > 0 else ()
            )


def cone_rows(foot: Foot, rotation: Mat, wrench: Spatial, weight: float) -> Iterator[Row]:
    """In N. The wrench is in world axes. A flat foot's rows are those of Caron, Pham and Nakamura (2015)."""

    def row(value: Scalar) -> Row:
        return Row(f"{foot.frame} friction cone", value, 0.0, math.inf, weight, foot.on)

    normal, slips = foot.normal, foot.friction < math.inf
    push = dot(wrench.linear, normal)
    if not foot.size:
        seed = Vec(1.0, 0.0, 0.0) if abs(normal.x) < 0.9 else Vec(0.0, 1.0, 0.0)
        y = normal.cross(seed) * (1 - dot(normal, seed) ** 2) ** -0.5
        along, across = dot(wrench.linear, y.cross(normal)), dot(wrench.linear, y)
        for angle in ((2 * k + 1) * math.pi / _SIDES for k in range(_SIDES * slips)):
            sideways = along * math.cos(angle) + across * math.sin(angle)
            yield row(push * (foot.friction * math.cos(math.pi / _SIDES)) - sideways)
        yield from [] if slips else [row(push)]
        return
    up = apply("select", dot(rotation.transposed().z, normal), 0.0, -1.0, 1.0)  # the frame's z may point down
    (fx, fy, fz), (mx, my, mz) = (rotation.transposed().apply(x) for x in wrench)
    fy, fz, my, mz = (x * up for x in (fy, fz, my, mz))
    (x, y), mu = (size / 2 for size in foot.size), foot.friction / math.sqrt(2)
    for sign in (1.0, -1.0):
        yield from (row(fz - mx * (sign / y)), row(fz - my * (sign / x)))
        yield from (row(fz * mu - fx * sign), row(fz * mu - fy * sign)) if slips else ()
    for way, i, j in product((1.0, -1.0), repeat=3) if slips else ():
        lost = (fx * y + mx * (way * mu)) * i + (fy * x + my * (way * mu)) * j
        yield row(fz * mu - (lost + mz * way) * (1 / (x + y)))
