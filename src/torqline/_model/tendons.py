"""Tendons: inertia, friction and limits that belong to a length and not to one joint."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from torqline._model.schema import record


@record
class Tendon:
    """Its length is that of the path through the origins of `frames`, or Σ ratio · position over `joints`.

    Its tension is armature · L̈ + viscous · L̇ + coulomb · sign(L̇), in N or N·m. On a spherical joint it has only
    an upper limit, and its length is the angle from zero.
    """

    name: str
    joints: tuple[tuple[str, float], ...] = ()
    frames: tuple[str, ...] = ()
    armature: float = 0.0
    viscous: float = 0.0
    coulomb: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf

    @property
    def has_friction(self) -> bool:
        return bool(self.viscous or self.coulomb)

    @property
    def is_limited(self) -> bool:
        return self.lower > -math.inf or self.upper < math.inf


def unlocked_tendons(tendons: Iterable[Tendon], locked: Mapping[str, Sequence[float]]) -> tuple[Tendon, ...]:
    """The tendons that still move once these joints are locked at these positions."""
    kept = []
    for tendon in tendons:
        moving = tuple(pair for pair in tendon.joints if pair[0] not in locked)
        if moving or tendon.frames:
            held = sum(ratio * locked[name][0] for name, ratio in tendon.joints if name in locked)
            kept.append(replace(tendon, joints=moving, lower=tendon.lower - held, upper=tendon.upper - held))
    return tuple(kept)
