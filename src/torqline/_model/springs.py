"""Springs and tendons: forces that belong to a length and not to one joint. Their laws are in `_dynamics`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from torqline._base.units import NUMBER
from torqline._model import schema
from torqline._model.loops import Weights
from torqline._model.schema import ANY, EFFORT, NOT_NEGATIVE, POSITION, at_least, between, key, record


@record
class Gas:
    """A gas spring's datasheet. Between the ends of the stroke, pressure · volume^exponent is constant."""

    force: float = key(EFFORT, "At the start of the stroke, where it is least.")
    stroke: float = key(POSITION, "How far it shortens.", None, at_least(1e-6))
    progression: float = key(NUMBER, "The force at the end of the stroke, over force.", None, between(1, 100))
    exponent: float = key(NUMBER, "1 for slow strokes, and up to 1.4 for fast ones.", 1.0, between(1, 3))
    pulls: bool = key((), "true if it pulls, and lengthens along its stroke. Most push.", False)


@record
class Spring:
    """Its length is that of the path through the origins of `frames`, or Σ ratio · position over `joints`.

    Its tension is `preload` + `stiffness` · (how far the length is outside the range `rest`), or that of `gas`.
    On a spherical joint, it turns the joint back to zero with `stiffness` about every axis.
    """

    name: str
    joints: Weights = ()
    frames: tuple[str, ...] = ()
    stiffness: float = key(schema.STIFFNESS, "Tension = stiffness · (L − rest) + preload.", 0.0, NOT_NEGATIVE)
    rest: tuple[float, float] = key((), "The free length, or [low, high] where it is slack.", (0.0, 0.0))
    preload: float = key(EFFORT, "The tension at rest. Negative pushes. Alone, it is constant.", 0.0, ANY)
    gas: Gas | None = None

    def shortened(self, by: float) -> Spring:
        return replace(self, rest=(self.rest[0] - by, self.rest[1] - by))


@record
class Tendon:
    """Its length is that of the path through the origins of `frames`, or Σ ratio · position over `joints`.

    Its tension is armature · L̈ + viscous · L̇ + coulomb · sign(L̇), in N or N·m. On a spherical joint it has only
    an upper limit, and its length is the angle from zero.
    """

    name: str
    joints: Weights = ()
    frames: tuple[str, ...] = ()
    armature: float = key(schema.ARMATURE, "Tension of armature · L̈.", 0.0, NOT_NEGATIVE)
    viscous: float = key(schema.VISCOUS, "Tension of viscous · L̇.", 0.0, NOT_NEGATIVE)
    coulomb: float = key(EFFORT, "Tension of coulomb · sign(L̇).", 0.0, NOT_NEGATIVE)
    lower: float = key(POSITION, "The least L.", -math.inf, ANY)
    upper: float = key(POSITION, "The largest L. On a spherical joint, the only key.", math.inf, ANY)

    @property
    def has_friction(self) -> bool:
        return bool(self.viscous or self.coulomb)

    @property
    def is_limited(self) -> bool:
        return self.lower > -math.inf or self.upper < math.inf

    def shortened(self, by: float) -> Tendon:
        return replace(self, lower=self.lower - by, upper=self.upper - by)


Part = TypeVar("Part", Spring, Tendon)


def unlocked(parts: Iterable[Part], locked: Mapping[str, Sequence[float]]) -> tuple[Part, ...]:
    """The springs or tendons that still move once these joints are locked at these positions."""
    kept = []
    for part in parts:
        moving = tuple(pair for pair in part.joints if pair[0] not in locked)
        if moving or part.frames:
            held = sum(ratio * locked[name][0] for name, ratio in part.joints if name in locked)
            kept.append(replace(part.shortened(held), joints=moving))
    return tuple(kept)
