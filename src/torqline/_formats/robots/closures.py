"""The loops of a robot while it is being read. They are closed last, once its joints are final."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torqline._base.errors import TorqlineError
from torqline._model.loops import JointCoupling, Loop
from torqline._model.model import Model


class LoopError(TorqlineError):
    """The loops cannot be closed, though the open tree may be sound."""


@dataclass
class Closures:
    loops: dict[str, Loop] = field(default_factory=dict)
    couplings: dict[str, JointCoupling] = field(default_factory=dict)
    actuated: Sequence[str] | None = None  # None: the joints that have drives
    assembly: dict[str, Sequence[float]] = field(default_factory=dict)  # joints' entries of q, roughly
    of_markup: set[str] = field(default_factory=set)  # the names of those that a URDF or MJCF file states

    def mark_as_markup(self) -> None:
        self.of_markup = {*self.loops, *self.couplings}

    def __bool__(self) -> bool:
        return bool(self.loops or self.couplings)

    def closed(self, tree: Model) -> Model:
        """The tree with these loops. What they say of joints that are now fixed is left out."""
        from torqline._dynamics.closing import closed

        moving = {joint.name: joint for joint in tree.independent_joints}
        couplings = moving_couplings(self.couplings.values(), tree)
        loops = [
            x
            for x in self.loops.values()
            if x.name not in self.of_markup or len({*map(tree.body_of.get, x.frames)}) > 1
        ]
        held = {x.weights[0][0] for x in couplings if x.is_linear and len(x.weights) == 1}  # as if locked too
        actuated = None if self.actuated is None else [x for x in self.actuated if x in moving.keys() - held]
        start = {
            name: position
            for name, position in self.assembly.items()
            if name in moving and len(position) == len(moving[name].position_names)
        }
        if not (loops or couplings):
            return tree
        try:
            return closed(tree, loops, couplings, actuated, start)
        except TorqlineError as error:
            raise LoopError(error.diagnostic) from None


def moving_couplings(couplings: Iterable[JointCoupling], model: Model) -> list[JointCoupling]:
    """The couplings among those of their joints that still move."""
    moving, locked = {joint.name for joint in model.moving_joints}, dict(model.locked_positions)
    remaining = (coupling.among(moving, locked) for coupling in couplings)
    return [x for x in remaining if x.weights or not x.is_linear]
