"""The worst states in a robot's reach, and its joints and drives against them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.sizing.drive_checks import size_drive
from torqline._jobs.sizing.region import Region
from torqline._jobs.sizing.results import DriveSizing, with_checks
from torqline._jobs.sizing.search import Box, best_samples, maxima
from torqline._limits.checks import HOLDING, WORKSPACE, Check
from torqline._limits.duty import Duty, Terms, gear_ratio, peak
from torqline._limits.evaluator import demands, torque_check
from torqline._limits.piece import Gearing, Piece
from torqline._limits.reductions import Scope
from torqline._limits.review import tilting
from torqline._limits.table import DRIVE_LIMITS, SPEED_UNITS, TILTING
from torqline._model.drives import FEED_KINDS, Drive
from torqline._robot.robot import Robot


class Effort(NamedTuple):
    samples: int
    climbs: int  # for each function


THOROUGH, AGAIN, QUICK = Effort(2_000_000, 12), Effort(2**15, 4), Effort(2**12, 3)

_MOST_ENTRIES = 2**24  # of all the samples of a search, so a robot with many joints gets fewer
_LOOPS_COST = 32  # a sample of a robot with loops, over one of a tree
_HELD = ("motor_rms_torque", "temperature_rise")  # with the limits of an instant, they bound standing still
# The bearings have a search of their own.
_INSTANT = {
    x.name.format(feed=kind)
    for x in DRIVE_LIMITS
    for kind in FEED_KINDS
    if x.reduction.scope == Scope.INSTANT
} - {TILTING}


@dataclass(frozen=True, eq=False)
class Extremes:
    """The states at which some torque is largest. Those of one robot are good starts for a robot much like it."""

    region: Region
    poses: Array  # (P, nq)
    states: Array | None  # (S, nq + 2 nv), where the region has rates
    samples: int

    def with_points(self, points: Sequence[Array]) -> Extremes:
        """With more poses and states."""
        poses = np.vstack([self.poses, *(x for x in points if len(x) == self.poses.shape[1])])
        more = (x for x in points if len(x) > self.poses.shape[1])
        return replace(
            self, poses=poses, states=None if self.states is None else np.vstack([self.states, *more])
        )


def find_extremes(
    robot: Robot, region: Region, terms: Terms, effort: Effort, known: Extremes | None = None
) -> Extremes:
    """Both ends of each joint's and each gear's torque. The result keeps the `known` states."""
    gearing = region.gearing(robot)
    drives, coupled = gearing.model.drives, (gearing.matrix != 0).sum(axis=1) > 1
    # Elsewhere, the state that is worst for a gear is so for its motor too: it is at full speed and acceleration.
    irregular = {drives[k].name for k in np.flatnonzero(coupled | (gearing.model.closure is not None))}

    def holding(piece: Piece) -> Array:
        return _both_ways([*piece.torque.T, *(piece.duties[k].torque for k in np.flatnonzero(coupled))])

    def moving(piece: Piece) -> Array:
        asked = demands(piece, terms, also=["motor_peak_torque"], but=[TILTING]) if irregular else []
        more = (x.values for x in asked if x.owner is None and x.part in irregular)
        return _both_ways([*piece.torque.T, *(duty.torque for duty in piece.duties), *more])

    # Each pattern of the rates' signs has its own maxima, so there climbs gain more than samples.
    in_motion = Effort(effort.samples // 8, 4 * effort.climbs)
    search = partial(_search, region, gearing)
    poses, states = [search(holding, region.poses, effort, known.poses if known else None)], []
    if region.rates is not None:
        worst = search(moving, region.states, in_motion, known.states if known else None)
        # Reversing every velocity leaves the rigid-body torque as it is, and turns braking into driving.
        states = [worst, worst * np.repeat([1.0, -1.0, 1.0], [robot.nq, robot.nv, robot.nv])]
    # These cost several times a torque, so they get fewer samples.
    if effort != QUICK and any(drive.motor.max_inertia_ratio for drive in drives):
        poses.append(search(lambda piece: piece.load_inertias().T, region.poses, QUICK))
    if effort != QUICK and tilting_moments(region.piece(gearing, poses[0])):
        poses.append(search(_tilts, region.poses, AGAIN))
        states += [search(_tilts, region.states, AGAIN)] if states else []
    samples = _samples(region.poses, effort) + (_samples(region.states, in_motion) if states else 0)
    found = Extremes(region, np.vstack(poses), np.vstack(states) if states else None, samples)
    others = [find_extremes(robot, x, terms, min(effort, AGAIN)) for x in region.with_other_payloads()]
    for more in filter(None, [*others, known]):
        found = replace(found, samples=found.samples + more.samples)
        found = found.with_points([*more.poses, *(() if more.states is None else more.states)])
    return found


def _samples(box: Box, effort: Effort) -> int:
    return min(effort.samples, _MOST_ENTRIES // len(box.lower) // (_LOOPS_COST if box.admits else 1))


def _search(
    region: Region,
    gearing: Gearing,
    values: Callable[[Piece], Array],
    box: Box,
    effort: Effort,
    seeds: Array | None = None,
) -> Array:
    """The point at which each row of `values` is largest."""

    def at(points: Array) -> Array:
        return values(region.piece(gearing, points))

    starts = best_samples(at, box, _samples(box, effort), effort.climbs)
    if seeds is not None:
        starts = np.hstack([starts, seeds[box.values(at, seeds).argmax(axis=1), None]])
    points, heights = maxima(lambda x, which: at(x)[which, np.arange(len(x))], box, starts)
    if not (np.abs(heights) < 1e100).all():
        raise TorqlineError(
            f"{gearing.robot.name} has no pose within its limits in which the torques are finite. Check the "
            "joints' limits, and the wrenches."
        )
    return points


def _tilts(piece: Piece) -> Array:
    return np.array([*tilting_moments(piece).values()])


def _both_ways(signed: Sequence[Array]) -> Array:
    rows = np.stack([*signed, *signed])
    rows[: len(signed)] *= -1
    return rows


def tilting_moments(piece: Piece) -> dict[int, Array]:
    """By the index of each drive whose output bearing states a limit."""
    rated = {
        k: x.gear.bearing_offset for k, x in enumerate(piece.gearing.model.drives) if x.gear.tilting_moment
    }
    return {k: x for k, offset in rated.items() if (x := tilting(piece, k, offset)) is not None}


class Reach:
    """A robot at some `Extremes`. It may stand in any pose for good, and pass through any state."""

    def __init__(self, robot: Robot, extremes: Extremes, terms: Terms) -> None:
        self.extremes, self.terms, self.gearing = extremes, terms, extremes.region.gearing(robot)
        at = partial(extremes.region.with_each_payload, robot, self.gearing)
        self.holding = at(extremes.poses)
        self.moving = None if extremes.states is None else at(extremes.states)

    @property
    def pieces(self) -> list[Piece]:
        return [self.holding, *filter(None, [self.moving])]

    @cached_property
    def _inertias(self) -> Array:
        return np.asarray(self.holding.load_inertias().max(axis=0))

    def held(self, index: int) -> Duty:
        """One row: a gear's worst pose, as the whole of a cycle."""
        duty = self.holding.duties[index]
        row = [np.abs(duty.torque).argmax()]
        arrays: dict[str, Any] = {
            x.name: value[row] for x in fields(duty) if np.ndim(value := getattr(duty, x.name))
        }
        return replace(replace(duty, **arrays), shares=np.ones(1))

    def sized(self, drive: Drive, index: int) -> DriveSizing:
        """Its peaks are those of any state, and its means those of the worst pose."""
        held = self.held(index)
        if drive.motor.max_inertia_ratio:
            held = replace(held, inertia=float(self._inertias[index]))
        sized = self.sized_on(drive, held, self.moving.duties[index] if self.moving else None)
        if not drive.gear.tilting_moment:
            return sized
        moments = [tilting(x, index, drive.gear.bearing_offset) for x in self.pieces]
        most = max((self.terms.safety_factor * peak(x) for x in moments if x is not None), default=None)
        check = Check(drive.name, f"{WORKSPACE}gear_tilting_moment", "N·m", most, drive.gear.tilting_moment)
        return with_checks(sized, sized.checks | {check.name: check})

    def sized_on(self, drive: Drive, held: Duty, moving: Duty | None) -> DriveSizing:
        unit = self.gearing.output_unit(drive)
        sized = size_drive(drive, [held], self.terms, unit)
        checks = [
            replace(x, name=HOLDING + x.name)
            for x in sized.checks.values()
            if x.name in _HELD or (x.name in _INSTANT and x.unit not in SPEED_UNITS)
        ]
        if drive.motor.brake_torque:
            torque = self.terms.safety_factor * peak(held.torque) / gear_ratio(drive)
            checks.append(
                Check(drive.name, f"{HOLDING}brake_torque", "N·m", torque, drive.motor.brake_torque)
            )
        more = ["inertia_ratio"] if held.inertia else []
        more += [x.name for x in sized.checks.values() if x.required]  # a figure that its datasheet lacks
        if moving:
            sized, more = size_drive(drive, [held, moving], self.terms, unit), [*_INSTANT, *more]
        checks += [replace(x, name=WORKSPACE + x.name) for x in sized.checks.values() if x.name in more]
        return with_checks(sized, {x.name: x for x in checks})

    @cached_property
    def joint_checks(self) -> list[dict[str, Check]]:
        limits, rates, groups = self.gearing.robot.limits, self.extremes.region.rates, []
        for index, axis in enumerate(self.gearing.axes):
            checks = [
                torque_check(axis, self.terms.safety_factor * x.torque[:, index], f"{case}joint_torque")
                for case, x in zip((HOLDING, WORKSPACE), self.pieces, strict=False)
            ]
            if rates is not None:
                kinds = ("speed", "", limits.velocity), ("acceleration", "²", limits.acceleration)
                checks += [
                    Check(
                        axis.name,
                        f"{WORKSPACE}joint_{name}",
                        axis.speed_unit + power,
                        float(x),
                        float(most[index]),
                    )
                    for (name, power, most), x in zip(kinds, rates[:, index], strict=True)
                    # A rate that is its own limit would always be the nearest, and say nothing.
                    if x != most[index] < math.inf
                ]
            groups.append({check.name: check for check in checks})
        return groups

    @property
    def checks(self) -> list[Check]:
        drives = (self.sized(drive, index).checks for index, drive in enumerate(self.gearing.model.drives))
        return [check for group in (*self.joint_checks, *drives) for check in group.values()]
