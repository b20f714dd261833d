"""The workspace: every pose within a robot's limits, with rates up to stated ones. It is checked at its worst."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torqline._base.errors import TorqlineError, listed
from torqline._base.labels import in_order
from torqline._base.numbers import Array, real_array
from torqline._base.options import option
from torqline._jobs.sizing.drive_checks import size_drive
from torqline._jobs.sizing.results import DriveSizing, PayloadDiagram, Workspace, WorstCase, with_checks
from torqline._jobs.sizing.search import Box, best_samples, maxima
from torqline._limits.checks import HOLDING, WORKSPACE, Check, binding, verdict_of
from torqline._limits.duty import Duty, Terms, gear_ratio, peak
from torqline._limits.evaluator import Demand, demands, torque_check
from torqline._limits.piece import Gearing, Piece, varies
from torqline._limits.reductions import PosePeak, Scope
from torqline._limits.table import DRIVE_LIMITS, SPEED_UNITS, TILTING
from torqline._log.windows import windows
from torqline._model.drives import Drive
from torqline._model.geometry import Inertia
from torqline._model.model import Joint
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench


class Budget(NamedTuple):
    samples: int
    climbs: int  # for each function


THOROUGH, MEDIUM, QUICK = Budget(2_000_000, 12), Budget(2**15, 4), Budget(2**12, 3)
LEAST_MARGIN = 0.1  # of `Robot.assembly_margin`; nearer a singular pose, the torques grow without bound
_MOST_AXES = 100  # the work grows with their cube
_MOST_ENTRIES = 2**24  # of all the samples of a search, so a robot with many joints gets fewer
_LOOPS_COST = 32  # a sample of a robot with loops, over one of a tree
_HEAT = (
    "motor_rms_torque",
    "temperature_rise",
)  # checked for standing still, beside the limits of an instant


@dataclass(frozen=True, eq=False)
class Region:
    """A point of it is a pose q, or a state (q, v, a) in one row."""

    poses: Box
    rates: Array | None  # (2, nv): the largest velocities and accelerations; None to stand still
    wrenches: Sequence[Wrench] | None  # the steady ones
    frame: str  # of the payloads
    payloads: Sequence[Array]  # each (10,), the heaviest first; none if the motion carries nothing

    @classmethod
    def of(
        cls, robot: Robot, rates: Array | None, wrenches: Sequence[Wrench] | None, motion: Trajectory | None
    ) -> Region:
        steady, frame, payloads = [x for x in wrenches or () if not varies(x)], "", []
        if motion and motion.payload is not None and motion.payload.any():
            each = [x for _, core in windows(motion.t) for x in _extreme_payloads(motion.payload[core])]
            frame, payloads = str(motion.payload_frame), _extreme_payloads(np.array(each))
        return cls(_poses(robot), rates, steady or None, frame, payloads)

    @property
    def states(self) -> Box:
        assert self.rates is not None
        poses, rates = self.poses, self.rates.ravel()
        are_rates = np.arange(len(poses.lower) + len(rates)) >= len(poses.lower)
        wraps = np.pad(poses.wraps, (0, len(rates)))
        lower, upper = np.append(poses.lower, -rates), np.append(poses.upper, rates)
        return Box(lower, upper, wraps, are_rates, np.pad(poses.home, (0, len(rates))), poses.admits)

    def carrying(self, robot: Robot) -> list[Robot]:
        """The robot with each payload, or alone."""
        model, kernels = model_of(robot), mechanism_of(robot).kernels
        loaded = (model.link_named[self.frame].inertia + Inertia.from_parameters(x) for x in self.payloads)
        return [Robot(model.with_link_inertias({self.frame: x}), kernels) for x in loaded] or [robot]

    def piece(self, gearing: Gearing, points: Array, inertias: Array | None = None) -> Piece:
        nq, nv = gearing.robot.nq, gearing.robot.nv
        if points.shape[1] == nq:
            q, v, a = points, *[np.zeros((len(points), nv))] * 2
        else:
            q, v, a = (np.ascontiguousarray(x) for x in np.split(points, [nq, nq + nv], axis=1))
        return Piece(gearing, q, v, a, self.wrenches, inertias)


def _extreme_payloads(payloads: Array) -> list[Array]:
    """The heaviest; the lightest, which a spring or a counterweight loads; and those of most moment and inertia."""
    mass, moment = payloads[:, 0], np.linalg.norm(payloads[:, 1:4], axis=1)
    sizes = mass, -mass, moment, payloads[:, [4, 6, 9]].sum(axis=1)
    rows = (x.argmax() for x in sizes if x is mass or np.ptp(x))
    return list(np.array(list(dict.fromkeys(tuple(payloads[row]) for row in rows))))


def _poses(robot: Robot) -> Box:
    """A slide or a helical joint with no stated travel stays at zero."""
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
                # One turn is enough, unless a spring, a mimic joint or a loop counts the turns.
                repeats = joint.name not in tied and model.closure is None
                if travel == math.inf or (repeats and travel >= math.tau - 1e-9):
                    lower[i] = max(lower[i], min(-math.pi, upper[i] - math.tau))
                    upper[i], wraps[i] = lower[i] + math.tau, repeats
            elif travel == math.inf:
                lower[i] = upper[i] = np.clip(0.0, lower[i], upper[i])

    def assembles(points: Array) -> NDArray[np.bool_]:
        return robot.assembly_margin(points[:, : robot.nq]) > LEAST_MARGIN

    admits = assembles if model.closure else None
    return Box(lower, upper, wraps, np.zeros(robot.nq, bool), robot.neutral, admits)


def _turns(joint: Joint, position: str) -> bool:
    return joint.type.periodic or position == f"{joint.name}.angle"


def check_searchable(robot: Robot) -> None:
    model, limits = model_of(robot), robot.limits
    no_end = dict(zip(model.position_names, limits.upper - limits.lower == math.inf, strict=True))
    joints = (x for x in model.independent_joints if not x.type.has_quaternion)
    endless = [x.name for x in joints if any(no_end[k] and not _turns(x, k) for k in x.position_names)]
    if robot.floating:
        cause = f"{robot.name} has a floating base, so it has no workspace."
        raise TorqlineError(cause, code="no-workspace", fix="Fix its base, or size it on a motion alone.")
    if free := [joint.name for joint in model.free_joints]:
        cause = f"no motor holds {listed(free)}, so {robot.name} cannot stand still in every pose."
        raise TorqlineError(cause, code="no-workspace", fix="Size it on a motion.")
    if endless:
        cause = f"the travel of {listed(endless)} is not stated, so the workspace has no end."
        fix = "State lower and upper in the robot file, on a joint with one axis."
        raise TorqlineError(cause, code="no-workspace", fix=fix)
    if robot.nv > _MOST_AXES:
        cause = f"a workspace is searched for up to {_MOST_AXES} axes, and {robot.name} has {robot.nv}."
        raise TorqlineError(cause, code="too-large", fix=f"Lock the others with {option('joints')}.")


def stated_rates(robot: Robot, velocity: ArrayLike | None, acceleration: ArrayLike | None) -> Array | None:
    """(2, nv), or None if neither is given. What is left out, or infinite, is the robot's own limit."""
    if velocity is None and acceleration is None:
        return None
    names, rates = model_of(robot).velocity_names, []
    for kind, given in (("velocity", velocity), ("acceleration", acceleration)):
        what = option(f"max_{kind}")
        values = real_array(what, math.inf if given is None else in_order(what, given, names))
        if values.shape not in ((), (1,), (robot.nv,)) or not (values >= 0).all():
            fix = f"Give one number of at least 0, or one for each of the {robot.nv} axes."
            raise TorqlineError(f"{what} is {values.tolist()}.", code="bad-number", fix=fix)
        values = np.where(values == math.inf, getattr(robot.limits, kind), values)
        if unknown := [name for name, x in zip(names, values, strict=True) if not x < 1e12]:
            fix = f"Give {what}, or state {kind}_limit in the robot file."
            cause = f"the largest {kind} of {listed(unknown)} is unknown."
            raise TorqlineError(cause, code="no-limit", fix=fix)
        rates.append(values)
    return np.array(rates)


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
        more = [x for x in points if len(x) > self.poses.shape[1]]
        states = None if self.states is None else np.vstack([self.states, *more])
        return replace(self, poses=poses, states=states)


def find_extremes(
    robot: Robot, region: Region, terms: Terms, budget: Budget, known: Extremes | None = None
) -> Extremes:
    """Both ends of each joint's and each gear's torque, with each payload. The result keeps the `known` states."""
    heaviest, *others = region.carrying(robot)
    found = _extremes_of(Gearing(heaviest), region, terms, budget, known)
    with_others = [_extremes_of(Gearing(x), region, terms, min(budget, MEDIUM)) for x in others]
    for more in filter(None, [*with_others, known]):
        found = found.with_points([*more.poses, *(() if more.states is None else more.states)])
        found = replace(found, samples=found.samples + more.samples)
    return found


def _extremes_of(
    gearing: Gearing, region: Region, terms: Terms, budget: Budget, known: Extremes | None = None
) -> Extremes:
    robot, drives, coupled = gearing.robot, gearing.drives, (gearing.matrix != 0).sum(axis=1) > 1
    # Any other motor has its worst state where its gear has, since that state is at full speed and acceleration.
    irregular = {drives[k].name for k in np.flatnonzero(coupled | (gearing.model.closure is not None))}

    def holding(piece: Piece) -> Array:
        gears = (piece.duties[k].torque for k in np.flatnonzero(coupled))
        return _both_ways([*piece.torques.values(), *gears])

    def moving(piece: Piece) -> Array:
        asked = demands(piece, terms, also=["motor_peak_torque"], but=[TILTING]) if irregular else []
        more = [
            x.values
            for x in (*(y for y in asked if not y.owner and y.part in irregular), *_of_joints(piece, terms))
        ]
        return _both_ways([*piece.torques.values(), *(duty.torque for duty in piece.duties), *more])

    def tilts(piece: Piece) -> Array:
        return np.array([*tilting_moments(piece).values()])

    def search(
        values: Callable[[Piece], Array], box: Box, budget: Budget, seeds: Array | None = None
    ) -> Array:
        """The point at which each row of `values` is largest."""

        def at(points: Array) -> Array:
            return values(region.piece(gearing, points))

        starts = best_samples(at, box, _samples(box, budget), budget.climbs)
        if seeds is not None:
            starts = np.hstack([starts, seeds[box.values(at, seeds).argmax(axis=1), None]])
        points, heights = maxima(lambda x, which: at(x)[which, np.arange(len(x))], box, starts)
        if not (np.abs(heights) < 1e100).all():
            cause = f"{robot.name} has no pose within its limits in which the torques are finite."
            raise TorqlineError(cause, code="not-finite", fix="Check the joints' limits, and the wrenches.")
        return points

    # Each pattern of the rates' signs has its own maxima, so there climbs gain more than samples.
    in_motion = Budget(budget.samples // 8, 4 * budget.climbs)
    poses, states = [search(holding, region.poses, budget, known.poses if known else None)], []
    if region.rates is not None:
        worst = search(moving, region.states, in_motion, known.states if known else None)
        # Reversing every velocity leaves the rigid-body torque as it is, and turns braking into driving.
        states = [worst, worst * np.repeat([1.0, -1.0, 1.0], [robot.nq, robot.nv, robot.nv])]
    # These cost several times a torque, so they get fewer samples.
    if budget != QUICK and gearing.has_ratings:
        poses.append(search(lambda piece: piece.load_inertias().T, region.poses, QUICK))
    if budget != QUICK and tilting_moments(region.piece(gearing, poses[0])):
        poses.append(search(tilts, region.poses, MEDIUM))
        states += [search(tilts, region.states, MEDIUM)] if states else []
    samples = _samples(region.poses, budget) + (_samples(region.states, in_motion) if states else 0)
    return Extremes(region, np.vstack(poses), np.vstack(states) if states else None, samples)


def _of_joints(piece: Piece, terms: Terms) -> list[Demand]:
    """The joints' limits of an instant, but for their torques and for the rates that the region states."""
    axes, rates = {x.name for x in piece.gearing.axes}, ("joint_speed", "joint_acceleration")
    found = demands(piece, terms, but=["joint_torque", "joint_deceleration"], drives=False)
    return [x for x in found if not (x.part in axes and x.name in rates)]


def _samples(box: Box, budget: Budget) -> int:
    return min(budget.samples, _MOST_ENTRIES // len(box.lower) // (_LOOPS_COST if box.admits else 1))


def _both_ways(signed: Sequence[Array]) -> Array:
    rows = np.stack([*signed, *signed])
    rows[: len(signed)] *= -1
    return rows


def tilting_moments(piece: Piece) -> dict[int, Array]:
    """By the index of each drive whose output bearing states a limit."""
    return {k: x for k, x in enumerate(map(piece.tilting_moment, piece.gearing.drives)) if x is not None}


class Reach:
    """A robot at some `Extremes`, with each payload. It may stay in any pose, and pass through any state."""

    def __init__(self, robot: Robot, extremes: Extremes, terms: Terms) -> None:
        region, robots = extremes.region, extremes.region.carrying(robot)
        self.extremes, self.terms, self.gearing = extremes, terms, Gearing(robots[0])

        def at(points: Array) -> Piece:
            if len(robots) == 1:
                return region.piece(self.gearing, points)
            inertias = np.repeat([x.inertial_parameters for x in robots], len(points), axis=0)
            return region.piece(self.gearing, np.tile(points, (len(robots), 1)), inertias)

        self.holding = at(extremes.poses)
        self.moving = None if extremes.states is None else at(extremes.states)
        self.pieces = [self.holding, *filter(None, [self.moving])]

    @cached_property
    def _inertias(self) -> Array:
        return np.asarray(self.holding.load_inertias().max(axis=0))

    def held(self, index: int) -> Duty:
        """One row: a gear's worst pose, as the whole of a cycle."""
        duty = self.holding.duties[index]
        row = [np.abs(duty.torque).argmax()]
        arrays: dict[str, Any] = {name: x[row] for name, x in vars(duty).items() if np.ndim(x)}
        return replace(replace(duty, **arrays), shares=np.ones(1))

    def sized(self, drive: Drive, index: int) -> DriveSizing:
        """Its peaks are those of any state, and its means those of the worst pose."""
        held = replace(self.held(index), inertia=float(self._inertias[index]))
        sized = self.sized_on(drive, index, held, self.moving.duties[index] if self.moving else None)
        if not drive.gear.tilting_moment:
            return sized
        moments = [x.tilting_moment(drive) for x in self.pieces]
        most = max((self.terms.safety_factor * peak(x) for x in moments if x is not None), default=None)
        check = Check(drive.name, WORKSPACE + TILTING, "N·m", most, drive.gear.tilting_moment)
        return with_checks(sized, sized.checks | {check.name: check})

    def sized_on(self, drive: Drive, index: int, held: Duty, moving: Duty | None) -> DriveSizing:
        """With the checks that need no cycle, under the workspace's names. The bearing has a search of its own."""
        rows = (x for x in DRIVE_LIMITS if x.reduction.scope == Scope.INSTANT and x.name != TILTING)
        instant = [x.name.format(feed=drive.feed.kind if drive.feed else "") for x in rows]
        sized = size_drive(drive, self.gearing, index, [held], self.terms)
        still = (x for x in sized.checks.values() if x.name in (*_HEAT, *instant))
        checks = [replace(x, name=HOLDING + x.name) for x in still if x.unit not in SPEED_UNITS]
        if (brake := drive.motor.brake_torque) and drive.name not in self.gearing.undetermined:
            torque = self.terms.safety_factor * peak(held.torque) / gear_ratio(drive)
            checks.append(Check(drive.name, f"{HOLDING}brake_torque", "N·m", torque, brake))
        of_pose = [x.name for x in DRIVE_LIMITS if x.reduction is PosePeak]
        more = [x.name for x in sized.checks.values() if x.name in of_pose and x.limit is not None]
        more += [x.name for x in sized.checks.values() if x.required]  # a figure that its datasheet lacks
        if moving:
            sized, more = size_drive(drive, self.gearing, index, [held, moving], self.terms), instant + more
        checks += [replace(x, name=WORKSPACE + x.name) for x in sized.checks.values() if x.name in more]
        return with_checks(sized, {x.name: x for x in checks})

    @cached_property
    def joint_checks(self) -> list[tuple[str, Check]]:
        """Each after the name of its joint, or of the leader of a mimic joint."""
        gearing, rates, owned = self.gearing, self.extremes.region.rates, []
        limits = gearing.robot.limits
        for index, axis in enumerate(gearing.loaded):
            checks = [
                torque_check(axis, self.terms.safety_factor * x.torques[axis.name], f"{case}joint_torque")
                for case, x in zip((HOLDING, WORKSPACE), self.pieces, strict=False)
            ]
            if rates is not None and index < len(gearing.axes):
                kinds = ("speed", "", limits.velocity), ("acceleration", "²", limits.acceleration)
                for (name, power, bounds), rate in zip(kinds, rates[:, index].tolist(), strict=True):
                    # A rate that equals its limit would always be the nearest, and say nothing.
                    if rate != (bound := float(bounds[index])) < math.inf:
                        unit = axis.speed_unit + power
                        checks.append(Check(axis.name, f"{WORKSPACE}joint_{name}", unit, rate, bound))
            owned += [(axis.joint.mimic.leader if axis.joint.mimic else axis.name, x) for x in checks]
        for x in _of_joints(self.moving, self.terms) if self.moving else ():
            value = float(x.values[x.usage.argmax()])
            check = Check(
                x.part, WORKSPACE + x.name, x.unit, abs(value), abs(x.highest if value > 0 else x.lowest)
            )
            owned += [(str(x.owner), check)] * (check.usage != 1)
        return owned

    @cached_property
    def checks(self) -> list[Check]:
        drives = (self.sized(drive, index) for index, drive in enumerate(self.gearing.drives))
        return [*(x for _, x in self.joint_checks), *(x for drive in drives for x in drive.checks.values())]

    def summary(self, diagram: PayloadDiagram | None = None, *, required: bool) -> Workspace:
        joints = {axis.name: self._worst_case(index) for index, axis in enumerate(self.gearing.axes)}
        checks = [x for x in self.checks if required or x.name.startswith(HOLDING)]
        rates, samples = self.extremes.region.rates, self.extremes.samples
        v, a = (None, None) if rates is None else rates
        verdict, worst = verdict_of(checks), binding(checks)
        return Workspace(required, verdict, worst, joints, checks, v, a, diagram, samples)

    def _worst_case(self, index: int) -> WorstCase:
        def worst(piece: Piece) -> tuple[float, Array, Array, Array]:
            row, model = np.abs(piece.torque[:, index]).argmax(), self.gearing.model
            q = piece.q[row].copy()
            for joint in (x for x in model.independent_joints if x.type.has_quaternion):
                end = model.position_names.index(joint.position_names[-1]) + 1
                q[end - 4 : end] /= math.hypot(*q[end - 4 : end])
            return abs(float(piece.torque[row, index])), q, piece.v[row], piece.a[row]

        torque, pose, _, _ = worst(self.holding)
        is_noise = torque <= 1e-12 * peak(self.holding.torque)
        moving = worst(self.moving) if self.moving else (None, None, None, None)
        return WorstCase(0.0 if is_noise else torque, pose, *moving)
