"""What closes a tree's branches into loops. `_dynamics.closing.closed` puts it in a model."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from torqline._model.geometry import Vector3
from torqline._model.schema import record

LoopKind = Literal["ball", "hinge", "weld"]
Weights = tuple[tuple[str, float], ...]  # (joint, weight)
Length = tuple[Weights, tuple[str, ...]]  # Σ weight · position over joints, or the path through frames

# The largest error of a closed loop, in radians or over the loop's size. Only redundant rows come near it.
CLOSED = 1e-4
ROUGHLY_CLOSED = 5e-3  # where the file rounds its angles, as 1.57 and 3.14 do


@record
class Loop:
    """A cut joint. Its two frames share their origin ("ball"), also an axis ("hinge"), or all axes ("weld")."""

    name: str
    frames: tuple[str, str]
    kind: LoopKind = "ball"
    axis: Vector3 = (0.0, 0.0, 1.0)  # of a hinge: unit, and the same in both frames


@record
class JointCoupling:
    """L = offset + c₁ x + c₂ x² + …, where `polynomial` holds c₁, c₂, …: a belt, a differential, a rod or a cam.

    L is Σ weight · position over joints with one axis, or the length of the path through the origins of `frames`.
    x is the same for `leader_weights` or `leader_frames`.
    """

    name: str
    weights: Weights
    offset: float = 0.0
    frames: tuple[str, ...] = ()
    leader_weights: Weights = ()
    leader_frames: tuple[str, ...] = ()
    polynomial: tuple[float, ...] = ()

    @property
    def is_linear(self) -> bool:
        return not (self.frames or self.polynomial)

    def among(self, moving: Container[str], locked: Mapping[str, float]) -> JointCoupling:
        """With the joints that do not move as constants: their entries of `locked`, or else zero."""
        sides = self.weights, self.leader_weights
        weights, leaders = (tuple(x for x in side if x[0] in moving) for side in sides)
        held, shift = (sum(w * locked.get(x, 0.0) for x, w in side if x not in moving) for side in sides)
        offset, *slopes = shifted((self.offset - held, *self.polynomial), shift)
        polynomial = tuple(slopes) if leaders or self.leader_frames else ()
        return replace(self, weights=weights, offset=offset, leader_weights=leaders, polynomial=polynomial)


def polynomial_coupling(name: str, y: Length, x: Length, coefficients: Sequence[float]) -> JointCoupling:
    """y = c₀ + c₁ x + …. It is linear if it can be."""
    offset, *polynomial = coefficients
    while polynomial and not (polynomial[-1] and any(x)):
        polynomial.pop()
    if len(polynomial) > 1 or (polynomial and (x[1] or y[1])):
        return JointCoupling(name, y[0], offset, y[1], *x, tuple(polynomial))
    led = ((joint, -slope * weight) for slope in polynomial for joint, weight in x[0])
    return JointCoupling(name, summed([*y[0], *led]), offset, y[1])


def summed(terms: Iterable[tuple[str, float]]) -> Weights:
    """Each joint once, and none with no weight."""
    total: dict[str, float] = {}
    for name, weight in terms:
        total[name] = total.get(name, 0.0) + weight
    return tuple((name, weight) for name, weight in total.items() if weight)


def shifted(coefficients: Sequence[float], by: float) -> list[float]:
    """The coefficients of p(x + by) from those of p(x), the constant first."""
    return [
        sum(c * math.comb(n, k) * by ** (n - k) for n, c in enumerate(coefficients) if n >= k)
        for k in range(len(coefficients))
    ]


@record
class Spin:
    """A link that is free to turn about a line in its own frame, and so moves nothing else."""

    link: str
    carrier: str  # the link that its joint stands on
    axis: Vector3
    point: Vector3


@record
class Closure:
    """The loops of a model, and the assembly that it keeps to.

    The model's `order` is a floating base, then `actuated`, then the joints of the freedoms that no motor drives.
    All its other moving joints follow from the loops.
    """

    loops: tuple[Loop, ...]
    couplings: tuple[JointCoupling, ...] = ()
    actuated: tuple[str, ...] = ()
    home: tuple[tuple[str, float], ...] = ()  # (position name, value) of a pose in which the loops are closed
    idle: tuple[str, ...] = ()  # for each idle spin, the link that is kept from twisting
    spins: tuple[Spin, ...] = ()  # those links, and any that turn with them
    slack: float = CLOSED
