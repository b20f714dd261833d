"""Rotor inertia and friction. Each acts along a coupling r: its speed is r · v, its torque r times a scalar."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import add
from typing import NamedTuple

from torqline._dynamics.tree import Body, Coupling, Tree
from torqline._model.drives import Drive
from torqline._model.model import Joint, Model
from torqline._model.transmission import direction
from torqline._trace.scalar import Scalar, sign


class Friction(NamedTuple):
    """The friction law of a shaft, for the dynamics, sizing and identification alike."""

    viscous: Scalar = 0.0
    coulomb: Scalar = 0.0
    offset: Scalar = 0.0

    @classmethod
    def of(cls, part: Joint | Drive) -> Friction:
        return cls(part.viscous, part.coulomb, part.torque_offset if isinstance(part, Joint) else 0.0)

    @staticmethod
    def regressor(speed: Scalar) -> tuple[Scalar, ...]:
        """The torque for one unit of each coefficient."""
        return speed, sign(speed), 1.0

    def torque(self, speed: Scalar) -> Scalar:
        """viscous · speed + coulomb · sign(speed) + offset"""
        return sum((x * term for x, term in zip(self, self.regressor(speed), strict=True)), 0.0)

    def reflected(self, ratio: float) -> Friction:
        """The same friction, seen from a shaft that turns `ratio` times slower."""
        return Friction(self.viscous * ratio**2, self.coulomb * abs(ratio), self.offset * ratio)


def drivetrain(
    model: Model, bodies: Sequence[Body]
) -> tuple[dict[Coupling, float], dict[Coupling, Friction]]:
    """The model's rotor inertias and frictions, by coupling."""
    body_of = {body.joint: body for body in bodies}
    shafts: list[tuple[Coupling, float, Friction]] = []
    for joint in model.moving_joints:
        body = body_of[joint.name]
        shafts += [(((i, body.multiplier),), joint.armature, Friction.of(joint)) for i in body.velocities]
    for drive in model.drives:
        row = direction(model, drive.ratios)
        coupling = tuple((int(i), float(row[i])) for i in row.nonzero()[0])
        shafts.append((coupling, drive.inertia, Friction.of(drive)))

    rotors: dict[Coupling, float] = {}
    frictions: dict[Coupling, Friction] = {}
    for coupling, inertia, friction in shafts:
        if len(coupling) == 1:  # reflect it to the joint, so that a gear ratio is data, not code
            column, ratio = coupling[0]
            coupling, inertia, friction = ((column, 1.0),), inertia * ratio**2, friction.reflected(ratio)
        if inertia:
            rotors[coupling] = rotors.get(coupling, 0.0) + inertia
        if any(friction):
            frictions[coupling] = Friction(*map(add, frictions.get(coupling, Friction()), friction))
    return rotors, frictions


def along(coupling: Coupling, v: Sequence[Scalar]) -> Scalar:
    """r · v"""
    return sum((v[column] * weight for column, weight in coupling), 0.0)


def _spread(nv: int, couplings: Sequence[Coupling], efforts: Sequence[Scalar]) -> list[Scalar]:
    torques = [0.0] * nv
    for coupling, effort in zip(couplings, efforts, strict=True):
        for column, weight in coupling:
            torques[column] = torques[column] + effort * weight
    return torques


def rotor_torques(tree: Tree, inertias: Sequence[Scalar], a: Sequence[Scalar]) -> list[Scalar]:
    """Σ J r (r · a)"""
    efforts = [inertia * along(rotor, a) for rotor, inertia in zip(tree.rotors, inertias, strict=True)]
    return _spread(tree.nv, tree.rotors, efforts)


def friction_torques(tree: Tree, frictions: Sequence[Friction], v: Sequence[Scalar]) -> list[Scalar]:
    """Σ r friction(r · v)"""
    speeds = [along(coupling, v) for coupling in tree.frictions]
    efforts = [friction.torque(speed) for friction, speed in zip(frictions, speeds, strict=True)]
    return _spread(tree.nv, tree.frictions, efforts)


def matrix_entries(
    couplings: Sequence[Coupling], gains: Sequence[Scalar]
) -> Iterator[tuple[int, int, Scalar]]:
    """(row, column, value) of Σ gain · r rᵀ: the rotors' share of M, or viscous friction's of ∂τ/∂v."""
    for coupling, gain in zip(couplings, gains, strict=True):
        for row, left in coupling:
            for column, right in coupling:
                yield row, column, gain * (left * right)
