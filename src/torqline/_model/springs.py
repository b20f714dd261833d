"""Frozen descriptions of springs. They are massless, and their laws are in `_dynamics.springs`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from torqline._model.schema import record


@record
class Gas:
    """A gas spring's datasheet. Between the ends of the stroke, pressure · volume^exponent is constant."""

    force: float  # N, at the spring's rest length, where the gas has the most room
    stroke: float  # m
    progression: float = 1.0  # the force at the end of the stroke, over `force`
    exponent: float = 1.0  # 1 for slow strokes, up to 1.4 for fast ones
    pulls: bool = False  # whether it lengthens along its stroke; most shorten, and push


@record
class Spring:
    """Its length is that of the path through the origins of `frames`, or Σ ratio · position over `joints`.

    Its tension is `preload` + `stiffness` · (how far the length is outside the range `rest`), or that of `gas`.
    On a spherical joint, it turns the joint back to zero with `stiffness` about every axis.
    """

    name: str
    joints: tuple[tuple[str, float], ...] = ()
    frames: tuple[str, ...] = ()
    stiffness: float = 0.0  # N/m or N·m/rad
    rest: tuple[float, float] = (
        0.0,
        0.0,
    )  # m or rad; two values for a spring with slack, and an end may be infinite
    preload: float = 0.0  # N or N·m
    gas: Gas | None = None


def unlocked_springs(springs: Iterable[Spring], locked: Mapping[str, Sequence[float]]) -> tuple[Spring, ...]:
    """The springs that still act once these joints are locked at these positions."""
    kept = []
    for spring in springs:
        moving = tuple(pair for pair in spring.joints if pair[0] not in locked)
        if moving or spring.frames:
            held = sum(ratio * locked[name][0] for name, ratio in spring.joints if name in locked)
            kept.append(replace(spring, joints=moving, rest=(spring.rest[0] - held, spring.rest[1] - held)))
    return tuple(kept)
