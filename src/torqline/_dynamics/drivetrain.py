"""Rotor inertia and friction. Each acts along a coupling r: its speed is r · v, its torque r times a scalar."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torqline._dynamics.tree import Body, Coupling, Tree
from torqline._model.model import Model
from torqline._trace.scalar import Scalar, sign


class Friction(NamedTuple):
    viscous: Scalar
    coulomb: Scalar
    offset: Scalar


def drivetrain(
    model: Model, bodies: Sequence[Body]
) -> tuple[dict[Coupling, float], dict[Coupling, Friction]]:
    """The model's rotor inertias and frictions, by coupling."""
    body_of = {body.joint: body for body in bodies}
    sources: list[tuple[Coupling, float, Friction]] = []
    for joint in model.moving_joints:
        body, friction = body_of[joint.name], Friction(joint.viscous, joint.coulomb, joint.torque_offset)
        sources += [(((column, body.multiplier),), joint.armature, friction) for column in body.velocities]
    for drive in model.drives:
        friction = Friction(drive.viscous, drive.coulomb, 0.0)
        sources.append((_coupling(drive.ratios, body_of), drive.inertia, friction))

    rotors: dict[Coupling, float] = {}
    sliders: dict[Coupling, Friction] = {}
    for coupling, inertia, (viscous, coulomb, offset) in sources:
        if len(coupling) == 1:  # reflect it to the joint, so that a gear ratio is data, not code
            column, ratio = coupling[0]
            coupling, inertia = ((column, 1.0),), inertia * ratio**2
            viscous, coulomb, offset = viscous * ratio**2, coulomb * abs(ratio), offset * ratio
        if inertia:
            rotors[coupling] = rotors.get(coupling, 0.0) + inertia
        if viscous or coulomb or offset:
            known = sliders.get(coupling, Friction(0.0, 0.0, 0.0))
            sliders[coupling] = Friction(
                known.viscous + viscous, known.coulomb + coulomb, known.offset + offset
            )
    return rotors, sliders


def _coupling(ratios: Sequence[tuple[str, float]], body_of: Mapping[str, Body]) -> Coupling:
    weights: dict[int, float] = {}
    for name, ratio in ratios:
        body = body_of[name]
        weights[body.velocities[0]] = weights.get(body.velocities[0], 0.0) + ratio * body.multiplier
    return tuple((column, weight) for column, weight in weights.items() if weight)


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
    """Σ r (viscous · s + coulomb · sign(s) + offset), where s = r · v"""
    speeds = [along(slider, v) for slider in tree.sliders]
    efforts = [f.viscous * s + f.coulomb * sign(s) + f.offset for f, s in zip(frictions, speeds, strict=True)]
    return _spread(tree.nv, tree.sliders, efforts)


def matrix_entries(
    couplings: Sequence[Coupling], gains: Sequence[Scalar]
) -> Iterator[tuple[int, int, Scalar]]:
    """(row, column, value) of Σ gain · r rᵀ: the rotors' share of M, or viscous friction's of ∂τ/∂v."""
    for coupling, gain in zip(couplings, gains, strict=True):
        for row, left in coupling:
            for column, right in coupling:
                yield row, column, gain * (left * right)
