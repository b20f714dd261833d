"""Some rows of a robot's states: the joint torques, the duty of each drive, and the loads of stopping from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torqline._base.errors import Diagnostic, in_words
from torqline._base.numbers import Array
from torqline._dynamics.drivetrain import rotor_torques
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.friction import Friction
from torqline._limits.checks import PRELOADED
from torqline._limits.duty import (
    Duty,
    compliance,
    gear_ratio,
    motor_series,
    reflected_inertia,
    rotor_torque,
    without_drag,
)
from torqline._limits.ratings import natural_periods
from torqline._model.coordinates import Coordinate, coordinates
from torqline._model.drives import Drive, Gear, Motor
from torqline._model.model import Joint
from torqline._model.springs import Tendon
from torqline._model.transmission import load_shares, transmission
from torqline._motion.trajectory import Trajectory
from torqline._robot.along import FrictionAlong, inertias_along
from torqline._robot.dahl import DahlStates
from torqline._robot.results import JointLoads, PassiveMotion
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench
from torqline._trace.integrators import stepped
from torqline._trace.scalar import Vector

UNBOUNDED = -math.inf, math.inf
_NEARLY_STOPPED = 1e-9  # of a speed. It is above zero, so friction still has a direction.
_LOCKED = 1e9  # times the largest inertia, for a shaft that its brake holds
_HELD = 1e-7  # rad/s or m/s at a gear's output; a brake holds a shaft that is as slow


def _is_rated(drive: Drive) -> bool:
    """Whether it states more than its dynamics needs. Without that, no limit can be checked on it."""
    motor = replace(drive.motor, name="", rotor_inertia=0.0, mass=None, torque_constant=None)
    gear = replace(drive.gear, name="", inertia=0.0, mass=None, efficiency=1.0, no_load_torque=0.0)
    return bool(drive.feed) or motor != Motor() or gear != Gear()


def varies(wrench: Wrench) -> list[str]:
    """The fields of it that have a value for each row."""
    shapes = {name: np.shape(getattr(wrench, name)) for name in ("force", "moment", "point")}
    return [name for name, shape in shapes.items() if len(shape) == 2 and shape[0] > 1]


class Gearing:
    """A robot, and the matrix N (drives, axes) that gives each gear's output speed from the joints' speeds."""

    def __init__(self, robot: Robot) -> None:
        self.robot, self.model = robot, model_of(robot)
        model, self.drives = self.model, self.model.drives
        self.axes = coordinates(model, base=False)
        self.followers = [  # the passive and the mimic joints
            Coordinate(x.name, x, x.type.slides, x.effort_limit, x.velocity_limit)
            for x in model.moving_joints[len(model.independent_joints) :]
            if x.type.single_axis
        ]
        self.loaded = [*self.axes, *(x for x in self.followers if x.effort_bounds != UNBOUNDED)]
        ratios = np.reshape([gear_ratio(drive) for drive in self.drives], (-1, 1))
        self.matrix: Array = transmission(model, self.drives, len(self.axes)) / ratios
        # The pseudo-inverse shares a joint's load evenly among its motors.
        self.inverse = np.asarray(np.linalg.pinv(self.matrix), float)
        self.compliances = {x.name: compliance(x) for x in self.drives}
        self.has_ratings = any(map(_is_rated, self.drives))
        self.braked_shafts = self.matrix[[bool(x.motor.brake_torque) for x in self.drives]]  # their rows of N
        self.has_brakes = bool(len(self.braked_shafts))
        self.tendons = tuple(x for x in model.tendons if x.is_limited)

    @cached_property
    def undetermined(self) -> list[str]:
        """The drives whose torque is unknown, since they depend on joints that have fewer motors than axes."""
        underactuated = np.abs(np.diag(self.inverse @ self.matrix) - 1) > 1e-9
        depends = (np.abs(self.inverse[underactuated]) > 1e-9).any(axis=0)
        return [self.drives[k].name for k in np.flatnonzero(depends)]

    @property
    def faults(self) -> list[str]:
        """A diagnostic of the `undetermined` drives, if there are any."""
        cause = f"The torque of {in_words(self.undetermined)} is unknown: coupled joints have too few drives."
        fix = "State a drive for each joint, or tie the joints with a coupling."
        return [Diagnostic("underactuated", cause, fix, severity="unknown")] if self.undetermined else []


class FrictionMemory:
    """Dahl's states, which pass from each piece of a motion to the next."""

    def __init__(self, robot: Robot) -> None:
        self.joints = FrictionAlong(mechanism_of(robot))
        self.preloaded = [FrictionAlong(mechanism_of(robot), way) for way in (1.0, -1.0)]
        drives = model_of(robot).drives
        self.drives = {x.name: DahlStates([x.dahl_displacement]) for x in drives if x.dahl_displacement}


class Timing(NamedTuple):
    """Of rows that follow one another. The last three are for a cycle."""

    t: Array  # (N,) s
    gaps: tuple[int, ...]
    memory: FrictionMemory
    seconds: Array | None = None  # (N,) that each row stands for
    shares: Array | None = None  # (N,) of the whole cycle's time
    sampled: slice | None = None  # the rows at which the load's inertia is taken


def _tendon_lengths(dynamics: Dynamics, q: Vector, tendons: tuple[Tendon, ...]) -> list[Vector]:
    return [dynamics.tendon_lengths(q, tendons)]


@dataclass(frozen=True, eq=False)
class Piece:
    """Without `timing`, the rows are unrelated, and friction slides. Results leave a floating base out."""

    gearing: Gearing
    q: Array  # (N, nq)
    v: Array  # (N, nv)
    a: Array
    wrenches: Sequence[Wrench] | None = None
    inertias: Array | None = None  # (N, bodies, 10), where the payload changes
    timing: Timing | None = field(default=None, kw_only=True)
    free_floating: bool = field(default=False, kw_only=True)
    is_measured: bool = field(default=False, kw_only=True)  # then its positions have noise
    known_torque: Array | None = field(default=None, kw_only=True)  # (N, nv), if a job has it already
    tool: str = field(default="", kw_only=True)  # the frame whose rates are limited
    tool_limits: Array | None = field(default=None, kw_only=True)  # as a Trajectory has them
    _stops: dict[float, list[Piece]] = field(default_factory=dict, init=False)
    _ends: dict[float | None, list[Piece]] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, gearing: Gearing, motion: Trajectory, memory: FrictionMemory | None = None, **more: Any
    ) -> Piece:
        """The rows of a motion, with its payload. `more` sets other fields. Its pieces share one `memory`."""
        fields = {
            **{name: getattr(motion, name) for name in "qva"},
            "timing": more["timing"]
            if "timing" in more
            else Timing(motion.t, motion.gaps, memory or FrictionMemory(gearing.robot)),
            "inertias": more["inertias"] if "inertias" in more else inertias_along(gearing.model, motion),
            "is_measured": motion.tau is not None or bool(motion.derived),
            "tool": motion._tool,  # noqa: SLF001
            "tool_limits": motion._tool_limits,  # noqa: SLF001
        }
        return cls(gearing, **fields | more)

    @property
    def _base(self) -> int:
        """The number of a floating base's entries in v."""
        return self.gearing.robot.nv - len(self.gearing.axes)

    def of_joints(self, values: Array) -> Array:
        """(N, nv) to (N, axes), with each column contiguous."""
        return np.asfortranarray(values[:, values.shape[1] - len(self.gearing.axes) :])

    @cached_property
    def speed(self) -> Array:
        return self.of_joints(self.v)

    @cached_property
    def acceleration(self) -> Array:
        return self.of_joints(self.a)

    @cached_property
    def _passive(self) -> PassiveMotion:
        return self.gearing.robot.passive_motion(self.q, self.v, self.a)

    def motion_of(self, name: str, order: int) -> Array:
        """(N,): the position (order 0), speed (1) or acceleration (2) of an axis or a follower."""
        cut, own = self.gearing.model.cut, (self.q, self.v, self.a)[order]
        if (joint := cut.joint_named.get(name)) and (rule := joint.mimic):
            return rule.multiplier * self.motion_of(rule.leader, order) + rule.offset * (order == 0)
        column = (cut.velocity_names if order else cut.position_names).index(name)
        return own[:, column] if column < own.shape[1] else self._passive[order][:, column - own.shape[1]]

    @cached_property
    def tendon_lengths(self) -> Array:
        """(N, tendons that have a range)"""
        robot, tendons = self.gearing.robot, self.gearing.tendons
        shapes = {"q": (robot.nq,)}, [(len(tendons),)]
        return np.asarray(mechanism_of(robot).compile(_tendon_lengths, *shapes, tendons=tendons)(self.q))

    @cached_property
    def tool_rates(self) -> Array:
        """(2, N, 6): the tool's velocity and acceleration on a base at rest."""
        robot, of_joints = self.gearing.robot, np.arange(self.v.shape[1]) >= self._base
        q, v, a = self.q, self.v * of_joints, self.a * of_joints
        return np.array([robot.frame_velocity(q, v, self.tool), robot.frame_acceleration(q, v, a, self.tool)])

    def _dynamics(self, friction: bool) -> Array:
        return self.gearing.robot.inverse_dynamics(
            self.q, self.v, self.a, wrenches=self.wrenches, friction=friction, inertias=self.inertias
        )

    @cached_property
    def _frictionless(self) -> Array:
        return self._dynamics(friction=False)

    @cached_property
    def torque(self) -> Array:
        """(N, axes), with friction and rotor inertia."""
        if self.known_torque is not None:
            return self.of_joints(self.known_torque)
        if not (self.timing and mechanism_of(self.gearing.robot).tree.stateful):
            return self.of_joints(self._dynamics(friction=True))
        (t, gaps, memory, *_), without = self.timing, self._frictionless
        return self.of_joints(without + memory.joints.torques(t, self.v, self.a, without, gaps, self.q))

    @cached_property
    def preloaded(self) -> dict[str, Array]:
        """The case, if there is one, of Dahl's state being at its worst in the first row, or after a gap."""
        if not (self.timing and mechanism_of(self.gearing.robot).tree.stateful):
            return {}
        (t, gaps, memory, *_), without = self.timing, self._frictionless
        one, other = (
            self.of_joints(without + x.torques(t, self.v, self.a, without, gaps, self.q))
            for x in memory.preloaded
        )
        return {PRELOADED: np.where(np.abs(one) > np.abs(other), one, other) - self.torque}

    def residual(self, tau: Array, motion: Trajectory) -> Array:
        """(N, axes): the load that the model lacks, if `tau` was measured as this motion's was; 0 where it is NaN."""
        measured, gearing = self.of_joints(tau), self.gearing
        if motion.tau_past_gear:
            return np.asarray(np.nan_to_num(measured - self.of_joints(np.transpose(self._rigid))))
        residual = found = np.nan_to_num(measured - self.torque)
        if motion.tau_from_current or motion._tau_of_motors:  # noqa: SLF001
            # The motor gave T₀ + T / i. Of that, the gear passes on a share that depends only on the sign of T.
            for drive, row, duty in zip(
                gearing.drives, gearing.matrix, self.duties_with(residual), strict=True
            ):
                ratio, idle = gear_ratio(drive), motor_series(drive, replace(duty, torque=0 * duty.torque))[0]
                own = rotor_torque(
                    drive,
                    ratio * duty.speed,
                    ratio * duty.acceleration,
                    duty.load / ratio,
                    duty.friction_state,
                )
                taken = duty.torque / ratio + own - idle
                needs = motor_series(drive, replace(duty, torque=ratio * taken))[0] - idle
                passed = ratio * taken * np.divide(taken, needs, np.ones_like(taken), where=needs != 0)
                found = found + np.outer(passed - duty.torque, row)
        return np.where(np.isnan(measured), 0.0, found)

    def duties_with(self, residual: Array) -> list[Duty]:
        """With more load on the joints, (N, axes)."""
        added = self.gearing.inverse.T @ residual.T
        return [replace(duty, torque=duty.torque + x) for duty, x in zip(self.duties, added, strict=True)]

    @cached_property
    def torques(self) -> dict[str, Array]:
        """(N,) for each of the gearing's `loaded` joints."""
        axes, loaded = self.gearing.axes, self.gearing.loaded
        followers = {x.name: self._follower_torque(x.joint) for x in loaded[len(axes) :]}
        return {x.name: torque for x, torque in zip(axes, self.torque.T, strict=True)} | followers

    def _follower_torque(self, joint: Joint) -> Array:
        """What its coupling gives it: the load about its axis, with springs, and its own armature and friction."""
        wrench = self.wrench_through(joint)
        force, moment = wrench[:, :3] @ joint.axis, wrench[:, 3:] @ joint.axis
        load = force if joint.type.slides else moment + (joint.type.pitch or 0.0) * force
        speed, acceleration = (self.motion_of(joint.name, order) for order in (1, 2))
        return np.asarray(load + joint.armature * acceleration + Friction.of(joint).torque(speed, load))

    @cached_property
    def joint_loads(self) -> JointLoads:
        return self.gearing.robot.joint_loads(
            self.q, self.v, self.a, self.wrenches, friction=True, inertias=self.inertias
        )

    def wrench_through(self, joint: Joint) -> Array:
        """(N, 6): the force and the moment, in the child's frame."""
        return self.joint_loads.joints[:, self.gearing.model.body_of[joint.child]]

    def tilting_vector(self, drive: Drive) -> Array | None:
        """(N, 3): (M − offset · axis × F) × axis. None unless the gear turns one joint and limits that moment."""
        joint = self.gearing.model.joint_named[drive.ratios[0][0]]
        if len(drive.ratios) > 1 or joint.type.slides or not drive.gear.tilting_moment:
            return None
        load = self.wrench_through(joint)
        moment = load[:, 3:] - drive.gear.bearing_offset * np.cross(joint.axis, load[:, :3])
        return np.asarray(np.cross(moment, joint.axis))

    def tilting_moment(self, drive: Drive) -> Array | None:
        moment = self.tilting_vector(drive)
        return None if moment is None else np.asarray(np.linalg.norm(moment, axis=1))

    @property
    def _rigid(self) -> Vector:
        """The torques without friction and rotors, by column."""
        mechanism = mechanism_of(self.gearing.robot)
        rotors = rotor_torques(mechanism.tree, mechanism.dynamics.rotors, list(self.a.T))
        return stepped(list(self._frictionless.T), rotors, -1.0)

    def _motor_loads(self) -> Sequence[Array | float]:
        """The rigid-body load at each motor, if any drive's friction grows with it."""
        model = self.gearing.model
        if not any(drive.load_coefficient for drive in model.drives):
            return [0.0] * len(model.drives)
        return list(load_shares(model, model.drives) @ self._rigid)

    def _friction_state(self, drive: Drive, motor_speed: Array) -> Array | None:
        if not (self.timing and (states := self.timing.memory.drives.get(drive.name))):
            return None
        return states.along(self.timing.t, motor_speed[:, None], self.timing.gaps)[:, 0]

    @cached_property
    def duties(self) -> list[Duty]:
        """One for each drive, from τ = Nᵀ (output torque + ratio · rotor torque)."""
        drives, matrix, timing = self.gearing.drives, self.gearing.matrix, self.timing
        if not drives:
            return []
        speeds, accelerations = matrix @ self.speed.T, matrix @ self.acceleration.T
        rotors, loads, states = [], [], []
        for k, (drive, load) in enumerate(zip(drives, self._motor_loads(), strict=True)):
            ratio = gear_ratio(drive)
            speed, acceleration = ratio * speeds[k], ratio * accelerations[k]
            loads.append(ratio * load)
            states.append(self._friction_state(drive, speed))
            rotors.append(ratio * rotor_torque(drive, speed, acceleration, load, states[k]))
        torques = self.gearing.inverse.T @ (self.torque.T - matrix.T @ rotors)
        shares, seconds, inertias = np.zeros(len(self.q)), None, np.zeros(len(drives))
        if timing and timing.shares is not None and timing.sampled:
            shares, seconds = timing.shares, timing.seconds
            inertias = self.load_inertias(timing.sampled).max(axis=0, initial=0)
        columns = zip(torques, speeds, accelerations, inertias.tolist(), loads, states, strict=True)
        return [Duty(shares, seconds, *column) for column in columns]

    def _link_inertia(self, rows: slice) -> Array:
        """(rows, axes, axes): the joints' mass matrix without the rotors."""
        gearing, base = self.gearing, self._base
        inertias = None if self.inertias is None else self.inertias[rows]
        masses = gearing.robot.mass_matrix(self.q[rows], inertias=inertias)
        rotors = np.array([reflected_inertia(drive) for drive in gearing.drives])
        links = masses[:, base:, base:] - gearing.matrix.T * rotors @ gearing.matrix
        if self.free_floating:  # the base gives way: H_m − H_bmᵀ H_b⁻¹ H_bm
            coupling = masses[:, :base, base:]
            links -= coupling.swapaxes(-1, -2) @ np.linalg.solve(masses[:, :base, :base], coupling)
        return np.asarray(links)

    def load_inertias(self, rows: slice = slice(None)) -> Array:
        """(rows, drives): at each gear's output, without the rotors."""
        matrix, inverse = self.gearing.matrix, self.gearing.inverse
        inertias = np.einsum("jd,njd->nd", inverse, self._link_inertia(rows) @ inverse)
        # Where k motors share a joint, that gave each 1 / k² of the load, and each carries 1 / k.
        return np.asarray(inertias / np.diag(matrix @ inverse).clip(min=1e-12))

    @cached_property
    def _output_inertias(self) -> Array:
        assert self.timing and self.timing.sampled
        return np.asarray(
            self.gearing.inverse.T @ self._link_inertia(self.timing.sampled) @ self.gearing.inverse
        )

    def natural_periods(self, *instead: Drive) -> Array:
        """(drives,) s, with these drives in the place of their namesakes. An unknown stiffness counts as rigid."""
        compliances = self.gearing.compliances | {x.name: compliance(x) for x in instead}
        return natural_periods(self._output_inertias, np.array([x or 0.0 for x in compliances.values()]))

    @cached_property
    def holding(self) -> Piece:
        """Standing still in each row's pose."""
        rest = np.zeros(self.v.shape)
        return replace(self, v=rest, a=rest, timing=None, known_torque=None)

    def _at(self, q: Array, v: Array, joint_acceleration: Array) -> Piece:
        """In another state. A free base reacts, and any other base moves as the motion says."""
        robot, base = self.gearing.robot, slice(self._base)
        a = np.hstack([self.a[:, base], joint_acceleration])
        if self.free_floating:
            thrust = robot.inverse_dynamics(q, v, a, friction=False, inertias=self.inertias)[:, base, None]
            masses = robot.mass_matrix(q, inertias=self.inertias)[:, base, base]
            a[:, base] -= np.linalg.solve(masses, thrust)[..., 0]
        return replace(self, q=q, v=v, a=a, timing=None, known_torque=None)

    def _after(self, run_on: Array) -> Array:
        """q, after this travel (N, nv). Past a dead point of the loops, it is that at the start."""
        robot = self.gearing.robot
        q = robot.integrate(self.q, run_on, 1.0)
        return np.where(robot.assembly_margin(q)[:, None] > 0, q, self.q) if self.gearing.model.closure else q

    def stopping(self, seconds: float) -> list[Piece]:
        """The start, middle and end of a stop from each row. All joints slow by a = −v / t, and run on by v t / 2."""
        if seconds not in self._stops:
            self._stops[seconds] = [
                self._at(
                    self._after((1 - left**2) * seconds / 2 * self.v), left * self.v, -self.speed / seconds
                )
                for left in (1.0, math.sqrt(0.5), _NEARLY_STOPPED)  # of the speed
            ]
        return self._stops[seconds]

    def run_on(self, seconds: float) -> Array:
        """(N, nv): the travel in that stop. A joint that is slowing down harder already goes on doing so."""
        return self.v * seconds / 2 / np.maximum(1.0, -seconds * self.a / np.where(self.v, self.v, math.inf))

    @cached_property
    def power_cut(self) -> tuple[Array, Array]:
        """(N, axes) twice: the travel and the seconds until the brakes have stopped each joint. Zero without a brake.

        The accelerations stay as they are until the next shaft stops. If none slows down, the seconds are infinite.
        """
        drives, piece = [*map(without_drag, self.gearing.drives)], self
        shafts = self.gearing.braked_shafts
        travel, seconds = np.zeros((2, *self.speed.shape))
        for _ in shafts:
            slowing = piece.braked(drives)
            speeds, changes = (x @ shafts.T for x in (slowing.speed, slowing.acceleration))
            turns = np.abs(speeds) >= _HELD
            until = np.divide(
                -speeds, changes, np.full(speeds.shape, math.inf), where=turns & (speeds * changes < 0)
            )
            step, moves = until.min(axis=1, keepdims=True), turns @ (shafts != 0)
            seconds += np.where(moves, step, 0.0)
            step[np.isinf(step)] = 0.0
            v = slowing.v + slowing.a * step
            moved = (slowing.v + v) / 2 * step
            travel += self.of_joints(moved) * moves
            piece = piece._at(piece._after(moved), v, slowing.acceleration)
        return travel, seconds

    def stopped(self, seconds: float | None) -> list[Piece]:
        """Where each row ends up: after a stop of this length, and after a cut of the power if there are brakes."""
        if seconds not in self._ends:
            runs = [self.run_on(seconds)] if seconds else []
            runs += [np.pad(self.power_cut[0], ((0, 0), (self._base, 0)))] if self.gearing.has_brakes else []
            self._ends[seconds] = [replace(self.holding, q=self._after(x)) for x in runs]
        return self._ends[seconds]

    @cached_property
    def _link_inertias(self) -> Array:
        return self._link_inertia(slice(None))

    def braked(self, drives: Sequence[Drive]) -> Piece:
        """The power of these drives is cut. Brakes slip at their rated torque, and hold the shafts that are at rest.

        An output then gives T = −i (T_brake + T_no_load + J α + friction) / η, and (M + Nᵀ (J i² / η) N) Δa = Nᵀ ΔT.
        """
        matrix, inertias, changes = self.gearing.matrix, [], []
        locked = _LOCKED * float(self._link_inertias.max())
        for drive, duty in zip(drives, self.duties, strict=True):
            ratio, brake = gear_ratio(drive), drive.motor.brake_torque or 0.0
            efficiency = drive.gear.efficiency * (drive.feed.efficiency if drive.feed else 1.0)
            own = rotor_torque(drive, ratio * duty.speed, ratio * duty.acceleration, duty.load / ratio, None)
            output = -ratio * ((brake + drive.gear.no_load_torque) * np.sign(duty.speed) + own) / efficiency
            held = (np.abs(duty.speed) < _HELD) & bool(brake)
            inertias.append(np.where(held, locked, reflected_inertia(drive) / efficiency))
            changes.append(np.where(held, -locked * duty.acceleration, output - duty.torque))
        masses = self._link_inertias + np.einsum("di,dn,dj->nij", matrix, np.array(inertias), matrix)
        masses += np.eye(matrix.shape[1]) * np.finfo(float).tiny ** 0.25  # for a joint that moves no mass
        change = np.linalg.solve(masses, (np.transpose(changes) @ matrix)[..., None])[..., 0]
        return self._at(self.q, self.v, self.acceleration + change)
