"""Which link a contact is on. It loads the joints from the base to that link, and no others.

So the last joint that feels it carries the link, unless a force on a later link could hide from the joints between.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torqline._base.numbers import Array
from torqline._robot.robot import Robot, mechanism_of, model_of

_QUIET = 0.5  # of the threshold, on average over the contact
_MARGIN = 2.0  # thresholds; a joint is sure to feel a torque above this


class Instant(NamedTuple):
    """A row of a contact."""

    q: Array
    torque: Array  # (nv,) external
    blind: Array  # (nv,) the least torque that is detected; NaN or infinite where nothing is


class LinkFinder:
    """`frame` is where contact is expected: whatever a force there can explain is not put on an earlier link."""

    def __init__(self, robot: Robot, frame: str) -> None:
        self._robot, self._frame = robot, frame
        self._tree, self._dynamics = mechanism_of(robot).tree, mechanism_of(robot).dynamics

    def links(self, shares: Array, peak: Instant) -> tuple[str, ...]:
        """Those that it can be on, or none if unknown. `shares` (nv,) is each joint's mean share of its threshold."""
        tree, pushed = self._tree, set(np.flatnonzero(shares >= _QUIET).tolist())
        if tree.loops:  # a force on one link of a loop loads the motors of all its branches
            return ()
        if not (bodies := [axis.body for axis in tree.axes if axis.column in pushed]):
            return ()
        body = max(bodies)  # bodies are depth-first
        own = tree.bodies[body].velocities
        if not set(bodies) <= set(tree.ancestry(body)) or len(set(bodies)) > len(self._owners(pushed)):
            return ()  # several limbs, or joints that mimic each other
        if not (np.abs(peak.torque[own]) >= peak.blind[own]).any():
            return ()
        later = (x for x in tree.moving if x > body and body in tree.ancestry(x))
        return tuple(map(self._name, [body, *(x for x in later if self._could_hide(x, body, peak))]))

    def _name(self, body: int) -> str:
        """The link that its joint moves. If that is a bare frame, as in a DH table, the heaviest one welded to it."""
        model = model_of(self._robot)
        own = model.link_named[model.joint_named[self._tree.bodies[body].joint].child]
        welded = [model.link_named[frame.name] for frame in self._tree.frames if frame.body == body]
        return (own if own.inertia.mass else max([own, *welded], key=lambda link: link.inertia.mass)).name

    def _owners(self, columns: set[int]) -> list[str]:
        return [body.joint for body in self._tree.independent if columns.intersection(body.velocities)]

    def _columns(self, body: int) -> list[int]:
        """The entries of v that move a body."""
        return sorted({x for index in self._tree.ancestry(body) for x in self._tree.bodies[index].velocities})

    def _could_hide(self, other: int, body: int, peak: Instant) -> bool:
        """Whether a force on `other` that gives the torques up to `body` could pass the later joints unfelt."""
        blind = np.nan_to_num(peak.blind, nan=np.inf, posinf=np.inf)
        near, between = self._columns(body), sorted(set(self._columns(other)) - set(self._columns(body)))
        for levers, expected in self._places(other, peak.q):
            fitted = [x for x in near + between * expected if np.isfinite(blind[x])]
            scaled = (levers[:, fitted] / blind[fitted]).T, peak.torque[fitted] / blind[fitted]
            force = np.linalg.lstsq(*scaled, rcond=1e-3)[0]
            fits = not expected or (np.abs(scaled[0] @ force - scaled[1]) < 1).all()
            if fits and (np.abs(force @ levers[:, between]) < _MARGIN * blind[between]).all():
                return True
        return False

    def _places(self, body: int, q: Array) -> Iterator[tuple[Array, bool]]:
        """The Jacobian (3, nv) of each likely point of contact on a body, and whether it is the expected one."""
        tree, model, position = self._tree, model_of(self._robot), q.tolist()
        link = model.joint_named[tree.bodies[body].joint].child
        ends = [model.joint_named[x.joint].child for x in tree.bodies[1:] if x.parent == body]
        ends = ends or [frame.name for frame in tree.frames if frame.body == body]

        def origin(frame: str) -> Array:
            return np.array(self._dynamics.pose(position, frame=frame))[:3, 3]

        jacobian: Array = np.array(self._dynamics.jacobian(position, frame=link))
        places = [((origin(end) - origin(link)) / 2, False) for end in ends if end != link or len(ends) == 1]
        if tree.frame_named[self._frame].body == body:
            places.append((origin(self._frame) - origin(link), True))
        for shift, expected in places:
            yield jacobian[:3] + np.cross(jacobian[3:].T, shift).T, expected
