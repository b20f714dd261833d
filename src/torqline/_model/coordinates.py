"""The entries of v and τ, each with its joint, its unit and its limits."""

import math
from dataclasses import dataclass

from torqline._model.model import Joint, Model

BASE_POSITIONS, BASE_AXES = 7, 6  # the entries of q and of v that a floating base takes


@dataclass(frozen=True)
class Coordinate:
    """One entry of v, and of τ. Its limits are None where unknown, and on joints of several axes."""

    name: str
    joint: Joint
    slides: bool
    effort_limit: float | None
    velocity_limit: float | None

    @property
    def effort_bounds(self) -> tuple[float, float]:
        """The lowest and the highest effort, infinite where unknown."""
        return self.joint.effort_bounds if self.name == self.joint.name else (-math.inf, math.inf)

    @property
    def effort_unit(self) -> str:
        return "N" if self.slides else "N·m"

    @property
    def speed_unit(self) -> str:
        return "m/s" if self.slides else "rad/s"


def coordinates(model: Model, *, base: bool = True) -> list[Coordinate]:
    """In the order of v; with or without those of a floating base."""
    return [
        Coordinate(name, joint, joint.type.slides, joint.effort_limit, joint.velocity_limit)
        if name == joint.name
        else Coordinate(name, joint, name[-2] == "v", None, None)
        for joint in (model.independent_joints if base else model.named_joints)
        for name in joint.velocity_names
    ]
