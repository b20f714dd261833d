"""Tendons: inertia, friction and limits that belong to a length and not to one joint."""

from __future__ import annotations

import math
from dataclasses import replace

from torqline._model.schema import ANY, ARMATURE, EFFORT, NOT_NEGATIVE, POSITION, VISCOUS, key, record


@record
class Tendon:
    """Its length is that of the path through the origins of `frames`, or Σ ratio · position over `joints`.

    Its tension is armature · L̈ + viscous · L̇ + coulomb · sign(L̇), in N or N·m. On a spherical joint it has only
    an upper limit, and its length is the angle from zero.
    """

    name: str
    joints: tuple[tuple[str, float], ...] = ()
    frames: tuple[str, ...] = ()
    armature: float = key(ARMATURE, "Tension of armature · L̈.", 0.0, NOT_NEGATIVE)
    viscous: float = key(VISCOUS, "Tension of viscous · L̇.", 0.0, NOT_NEGATIVE)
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
