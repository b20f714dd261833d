"""Loads beyond the cycle's own, from each of its rows: holding, an emergency stop, and the output bearing's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torqline._base.numbers import Array
from torqline._limits.duty import Duty, gear_ratio, reflected_inertia, rotor_torque
from torqline._limits.piece import Piece
from torqline._model.drives import Drive

_CREEP = 1e-9  # of a speed: the last of a stop, which still tells friction its direction
_LOCKED = 1e9  # times the largest inertia, for a shaft that its brake holds


def with_review_loads(piece: Piece) -> list[Duty]:
    """The piece's duties, each able to work out these loads. That costs nothing until a check asks."""
    loads, seconds = _Loads(piece), piece.timing.seconds if piece.timing else None
    return [replace(x, seconds=seconds, review=_Review(loads, k)) for k, x in enumerate(piece.duties)]


class _Loads:
    """What the drives of one piece share."""

    def __init__(self, piece: Piece) -> None:
        self.piece, self.robot = piece, piece.gearing.robot
        self.base = self.robot.nv - len(piece.gearing.axes)
        self._stops: dict[float, list[list[Duty]]] = {}

    def _duties(self, q: Array, v: Array, joint_acceleration: Array) -> list[Duty]:
        """In another state. A free base reacts, and any other base moves as the motion says."""
        a = np.hstack([self.piece.a[:, : self.base], joint_acceleration])
        if self.piece.free_floating:
            base, inertias = slice(self.base), self.piece.inertias
            thrust = self.robot.inverse_dynamics(q, v, a, friction=False, inertias=inertias)[:, base, None]
            masses = self.robot.mass_matrix(q, inertias=inertias)[:, base, base]
            a[:, base] -= np.linalg.solve(masses, thrust)[..., 0]
        return replace(self.piece, q=q, v=v, a=a, timing=None, known_torque=None).duties

    @cached_property
    def holding(self) -> list[Duty]:
        rest = np.zeros_like(self.piece.v)
        return replace(self.piece, v=rest, a=rest, timing=None, known_torque=None).duties

    def stopping(self, seconds: float) -> list[list[Duty]]:
        """Every joint slows evenly, a = −v / t, and so runs on by v t / 2."""
        if seconds not in self._stops:
            q, v, slowing = self.piece.q, self.piece.v, -self.piece.speed / seconds
            end = self.robot.integrate(q, v, seconds / 2)
            self._stops[seconds] = [self._duties(q, v, slowing), self._duties(end, _CREEP * v, slowing)]
        return self._stops[seconds]

    @cached_property
    def _link_inertia(self) -> Array:
        """(N, axes, axes): the joints' mass matrix without the drives."""
        gearing, base = self.piece.gearing, self.base
        masses = self.robot.mass_matrix(self.piece.q, inertias=self.piece.inertias)
        rotors = np.array([reflected_inertia(drive) for drive in gearing.model.drives])
        links = masses[:, base:, base:] - gearing.matrix.T * rotors @ gearing.matrix
        if self.piece.free_floating:
            links -= masses[:, base:, :base] @ np.linalg.solve(
                masses[:, :base, :base], masses[:, :base, base:]
            )
        return np.asarray(links)

    def braked(self, drives: list[Drive]) -> list[Duty]:
        """The motors give no torque. Brakes slip at their rated torque, and hold the shafts that are at rest.

        An output then gives T = −i (T_brake + J α + friction) / η, and (M + Nᵀ (J i² / η) N) Δa = Nᵀ ΔT.
        """
        matrix, inertias, changes = self.piece.gearing.matrix, [], []
        locked = _LOCKED * float(self._link_inertia.max())
        for drive, duty in zip(drives, self.piece.duties, strict=True):
            ratio, brake = gear_ratio(drive), drive.motor.brake_torque or 0.0
            efficiency = drive.gear.efficiency * (drive.feed.efficiency if drive.feed else 1.0)
            own = rotor_torque(drive, ratio * duty.speed, ratio * duty.acceleration, duty.load / ratio, None)
            output = -ratio * (brake * np.sign(duty.speed) + own) / efficiency
            held = (duty.speed == 0) & bool(brake)
            inertias.append(np.where(held, locked, reflected_inertia(drive) / efficiency))
            changes.append(np.where(held, -locked * duty.acceleration, output - duty.torque))
        masses = self._link_inertia + np.einsum("di,dn,dj->nij", matrix, np.array(inertias), matrix)
        # A joint that moves no mass has no acceleration to find.
        masses += np.eye(matrix.shape[1]) * np.finfo(float).tiny ** 0.25
        change = np.linalg.solve(masses, (np.transpose(changes) @ matrix)[..., None])[..., 0]
        return self._duties(self.piece.q, self.piece.v, self.piece.acceleration + change)


@dataclass(frozen=True)
class _Review:
    """The `Review` of one drive."""

    loads: _Loads
    index: int

    def holding(self) -> Duty:
        return self.loads.holding[self.index]

    def stopping(self, seconds: float) -> list[Duty]:
        return [duties[self.index] for duties in self.loads.stopping(seconds)]

    def braked(self, drive: Drive) -> Duty:
        drives = list(self.loads.piece.gearing.model.drives)
        drives[self.index] = drive
        return self.loads.braked(drives)[self.index]

    def tilting(self, offset: float) -> Array | None:
        return tilting(self.loads.piece, self.index, offset)


def tilting(piece: Piece, index: int, offset: float) -> Array | None:
    """(N,): the size of `tilting_vector`."""
    moment = tilting_vector(piece, index, offset)
    return None if moment is None else np.asarray(np.linalg.norm(moment, axis=1))


def tilting_vector(piece: Piece, index: int, offset: float) -> Array | None:
    """(N, 3): (M − offset · axis × F) × axis at a drive's bearing. None unless it turns one joint alone."""
    model = piece.gearing.model
    (name, _), *others = model.drives[index].ratios
    joint = model.joint_named[name]
    if others or joint.type.slides:
        return None
    load = piece.joint_loads.joints[:, model.moving_joints.index(joint)]
    moment = load[:, 3:] - offset * np.cross(joint.axis, load[:, :3])
    return np.asarray(np.cross(moment, joint.axis))
