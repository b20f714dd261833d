"""Some rows of a robot's states: the joint torques, and from them the duty of each drive."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.drivetrain import rotor_torques
from torqline._dynamics.dynamics import Dynamics
from torqline._limits.duty import Duty, gear_ratio, reflected_inertia, rotor_torque
from torqline._model.coordinates import coordinates
from torqline._model.drives import Drive, Gear, Motor
from torqline._model.model import Model
from torqline._model.tendons import Tendon
from torqline._model.transmission import load_shares, transmission
from torqline._motion.trajectory import Trajectory
from torqline._robot.along import FrictionAlong, inertias_along
from torqline._robot.dahl import DahlStates
from torqline._robot.results import JointLoads, PassiveMotion
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench
from torqline._trace.integrators import stepped
from torqline._trace.scalar import Vector


def gear_outputs(model: Model) -> Array:
    """(drives, joint axes): each gear's output speed from the joints' speeds."""
    matrix = transmission(model, model.drives, len(coordinates(model, base=False)))
    return np.asarray(matrix / np.reshape([gear_ratio(drive) for drive in model.drives], (-1, 1)))


def _is_rated(drive: Drive) -> bool:
    """Whether it states more than its dynamics needs. Without that, no limit can be checked on it."""
    motor = replace(drive.motor, name="", rotor_inertia=0.0, mass=None, torque_constant=None)
    gear = replace(drive.gear, name="", inertia=0.0, mass=None, efficiency=1.0)
    return bool(drive.feed) or motor != Motor() or gear != Gear()


class Gearing:
    """A robot, with the maps between its joint axes and its gears' outputs."""

    def __init__(self, robot: Robot) -> None:
        self.robot, self.model = robot, model_of(robot)
        self.axes = coordinates(self.model, base=False)
        self.matrix = gear_outputs(self.model)
        # Motors that share a joint share its load evenly.
        self.inverse = np.asarray(np.linalg.pinv(self.matrix), float)
        self.has_ratings = any(map(_is_rated, self.model.drives))
        self.tendons = tuple(x for x in self.model.tendons if x.is_limited)

    @cached_property
    def faults(self) -> list[str]:
        """Coupled joints need as many motors as joints, or their torques do not settle those of the motors."""
        short = self.matrix.any(axis=0) & (np.abs(np.diag(self.inverse @ self.matrix) - 1) > 1e-9)
        if not (names := ", ".join(self.axes[k].name for k in np.flatnonzero(short))):
            return []
        return [
            f"the drives of {names} cannot move these joints independently, so the motors' torques are unknown. "
            "State a drive for each in the robot file."
        ]

    def output_unit(self, drive: Drive) -> str:
        return "N" if all(self.model.joint_named[name].type.slides for name, _ in drive.ratios) else "N·m"

    def rotor_change(self, drive: Drive, index: int, piece: Piece) -> Iterator[tuple[int, Array]]:
        """Each axis that this drive moves, and its torque with this rotor in place of the present one."""
        added = reflected_inertia(drive) - reflected_inertia(self.model.drives[index])
        row = self.matrix[index]
        rotor = added * (piece.acceleration @ row)
        return ((int(axis), piece.torque[:, axis] + row[axis] * rotor) for axis in np.flatnonzero(row))


class FrictionMemory:
    """Dahl's states, which pass from each piece of a motion to the next."""

    def __init__(self, robot: Robot) -> None:
        self.joints = FrictionAlong(mechanism_of(robot))
        self.drives = {
            drive.name: DahlStates([drive.dahl_displacement])
            for drive in model_of(robot).drives
            if drive.dahl_displacement
        }


class Timing(NamedTuple):
    """What rows have that follow one another. The last three are for a cycle."""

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

    @classmethod
    def of(
        cls, gearing: Gearing, motion: Trajectory, memory: FrictionMemory | None = None, **more: Any
    ) -> Piece:
        """The rows of a motion, with its payload. `more` sets other fields. Its pieces share one `memory`."""
        fields = {
            **{name: getattr(motion, name) for name in "qva"},
            "timing": Timing(motion.t, motion.gaps, memory or FrictionMemory(gearing.robot)),
            "inertias": more["inertias"] if "inertias" in more else inertias_along(gearing.model, motion),
            "is_measured": motion.tau is not None or bool(motion.derived),
        }
        return cls(gearing, **fields | more)

    def of_joints(self, values: Array) -> Array:
        """(N, nv) to (N, joint axes), each column in one piece."""
        return np.asfortranarray(values[:, values.shape[1] - len(self.gearing.axes) :])

    def _dynamics(self, v: Array, a: Array, friction: bool) -> Array:
        return self.gearing.robot.inverse_dynamics(
            self.q, v, a, wrenches=self.wrenches, friction=friction, inertias=self.inertias
        )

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
        """(N,): the position (order 0), speed (1) or acceleration (2) of an axis or a passive joint."""
        cut, own = self.gearing.model.cut, (self.q, self.v, self.a)[order]
        column = (cut.velocity_names if order else cut.position_names).index(name)
        return own[:, column] if column < own.shape[1] else self._passive[order][:, column - own.shape[1]]

    @cached_property
    def tendon_lengths(self) -> Array:
        """(N, tendons that have a range)"""
        robot, tendons = self.gearing.robot, self.gearing.tendons
        shapes = {"q": (robot.nq,)}, [(len(tendons),)]
        return np.asarray(mechanism_of(robot).compile(_tendon_lengths, *shapes, tendons=tendons)(self.q))

    @cached_property
    def torque(self) -> Array:
        """With friction and rotor inertia."""
        if self.known_torque is not None:
            return self.of_joints(self.known_torque)
        if not (self.timing and mechanism_of(self.gearing.robot).tree.stateful):
            return self.of_joints(self._dynamics(self.v, self.a, friction=True))
        t, gaps, without = self.timing.t, self.timing.gaps, self._frictionless
        return self.of_joints(
            without + self.timing.memory.joints.torques(t, self.v, self.a, without, gaps, self.q)
        )

    @cached_property
    def _frictionless(self) -> Array:
        return self._dynamics(self.v, self.a, friction=False)

    @property
    def holding_torque(self) -> Array:
        rest = np.zeros(self.v.shape[1])
        return self.of_joints(self._dynamics(rest, rest, friction=True))

    @cached_property
    def joint_loads(self) -> JointLoads:
        return self.gearing.robot.joint_loads(
            self.q, self.v, self.a, self.wrenches, friction=True, inertias=self.inertias
        )

    def _motor_loads(self) -> Sequence[Array | float]:
        """The rigid-body load at each motor, if any drive's friction grows with it."""
        model, mechanism = self.gearing.model, mechanism_of(self.gearing.robot)
        if not any(drive.load_coefficient for drive in model.drives):
            return [0.0] * len(model.drives)
        rotors = rotor_torques(mechanism.tree, mechanism.dynamics.rotors, list(self.a.T))
        rigid = stepped(list(self._frictionless.T), rotors, -1.0)
        return list(load_shares(model, model.drives) @ rigid)

    def _friction_state(self, drive: Drive, motor_speed: Array) -> Array | None:
        if not (self.timing and (states := self.timing.memory.drives.get(drive.name))):
            return None
        return states.along(self.timing.t, motor_speed[:, None], self.timing.gaps)[:, 0]

    @cached_property
    def duties(self) -> list[Duty]:
        """One for each drive. With N the gear outputs: τ = Nᵀ (output torque + ratio · rotor torque)."""
        drives, matrix = self.gearing.model.drives, self.gearing.matrix
        if not drives:
            return []
        speeds, accelerations = matrix @ self.speed.T, matrix @ self.acceleration.T
        rotors, loads, states = [], [], []
        for drive, speed, acceleration, load in zip(
            drives, speeds, accelerations, self._motor_loads(), strict=True
        ):
            ratio = gear_ratio(drive)
            loads.append(ratio * load)
            states.append(self._friction_state(drive, ratio * speed))
            rotors.append(ratio * rotor_torque(drive, ratio * speed, ratio * acceleration, load, states[-1]))
        torques = self.gearing.inverse.T @ (self.torque.T - matrix.T @ rotors)
        shares, inertias = np.zeros(len(self.q)), np.zeros(len(drives))
        if self.timing and self.timing.shares is not None and self.timing.sampled:
            shares, inertias = (
                self.timing.shares,
                self.load_inertias(self.timing.sampled).max(axis=0, initial=0),
            )
        columns = zip(torques, speeds, accelerations, inertias.tolist(), loads, states, strict=True)
        return [Duty(shares, *column) for column in columns]

    def load_inertias(self, rows: slice = slice(None)) -> Array:
        """(rows, drives): at each gear's output, without the rotors."""
        robot, matrix, inverse = self.gearing.robot, self.gearing.matrix, self.gearing.inverse
        base = robot.nv - len(self.gearing.axes)
        masses = robot.mass_matrix(
            self.q[rows], inertias=None if self.inertias is None else self.inertias[rows]
        )
        rotors = np.array([reflected_inertia(drive) for drive in self.gearing.model.drives])
        loads = masses[:, base:, base:] - matrix.T * rotors @ matrix
        if self.free_floating:  # the base gives way: H_m − H_bmᵀ H_b⁻¹ H_bm
            coupling = masses[:, :base, base:]
            loads -= coupling.swapaxes(-1, -2) @ np.linalg.solve(masses[:, :base, :base], coupling)
        # Where k motors share a joint, that gave each 1 / k² of the load, and each carries 1 / k.
        return np.asarray(
            np.einsum("jd,njd->nd", inverse, loads @ inverse) / np.diag(matrix @ inverse).clip(min=1e-12)
        )
