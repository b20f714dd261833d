"""Whether a motion keeps each tendon within its range. Beyond it, a stop would take a force that is unknown."""

from collections.abc import Iterable

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.dynamics import Dynamics
from torqline._model.tendons import Tendon
from torqline._robot.arguments import whole_position
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.scalar import Vector

_ROUNDING = 1e-9


def _lengths(dynamics: Dynamics, q: Vector, tendons: tuple[Tendon, ...]) -> list[Vector]:
    return [dynamics.tendon_lengths(q, tendons)]


def tendon_breaches(robot: Robot, positions: Iterable[Array]) -> list[str]:
    """A sentence for each tendon that leaves its range. `positions` are blocks of rows."""
    if not (tendons := tuple(x for x in model_of(robot).tendons if x.is_limited)):
        return []
    lengths = mechanism_of(robot).compile(_lengths, {"q": (robot.nq,)}, [(len(tendons),)], tendons=tendons)
    blocks = (lengths(whole_position(robot, q)) for q in positions)
    ends = np.vstack([end for x in blocks for end in (x.min(axis=0), x.max(axis=0))])
    return [
        f"{x.name!r} goes from {low:.4g} to {high:.4g}, and so leaves its range of {x.lower:.4g} to {x.upper:.4g}."
        for x, low, high in zip(tendons, ends.min(axis=0), ends.max(axis=0), strict=True)
        if not x.lower - _ROUNDING <= low <= high <= x.upper + _ROUNDING
    ]
