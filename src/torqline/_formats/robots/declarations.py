"""Applies the limits, friction, springs and loops that a URDF or SDF file declares, or leaves them out with a cause."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from torqline._base.errors import TorqlineError, unknown_name
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.markup import Element
from torqline._model.geometry import ZERO3, Inertia, Transform, Vector3, vector3
from torqline._model.loops import Loop, LoopKind
from torqline._model.model import Joint, Mimic, chain_to, joints_between, pose_along, unused
from torqline._model.springs import Spring

STATE_IT = "State it in a TOML robot file that extends this one."
REMOVE_IT = "Remove it if the real robot has no such thing."
ONE_AXIS = "Write it as joints of one axis each."

End = tuple[str, Transform]  # a link, and a frame in it
Positions = Mapping[str, Sequence[float]]  # joints without one are at zero


class Declarations:
    """A draft whose tree is read. `loops` and `springs` say whether those are wanted.

    Unwanted ones are neither applied nor refused.
    """

    def __init__(self, draft: Draft, loops: bool, springs: bool) -> None:
        self.draft, self.loops, self.springs = draft, loops, springs
        self.root, self.joints = draft.tree()
        self.motors: list[str] = []  # the joints that the file says are commanded
        self.followers: set[str] = set()  # those that a coupling ties to another joint
        self._carriers = {joint.child: joint for joint in self.joints}

    def leave_out(self, element: Element, cause: str, fix: str) -> None:
        self.draft.leave_out(cause, fix, element.place)

    @contextmanager
    def or_left_out(self) -> Iterator[None]:
        """An error in a declaration is the cause for which it is left out."""
        try:
            yield
        except TorqlineError as error:
            fault = error.diagnostic
            self.draft.leave_out(fault.cause, fault.fix, fault.place, fault.code)

    def link(self, element: Element, key: str) -> str:
        name = element.required(key)
        if name not in self.draft.links and name != "world":
            raise element.error(unknown_name("link", name, self.draft.links))
        return name if name in self.draft.links else self.root

    def single_axis_joint(self, element: Element, key: str) -> Joint:
        joint = self.draft.joints.get(name := element.required(key))
        if joint is None or not joint.type.single_axis:
            raise element.error(unknown_name("single-axis joint", name, self.draft.axes()))
        return joint

    def pose(self, link: str, positions: Positions) -> Transform:
        """In the root's frame."""
        return pose_along(chain_to(link, self._carriers), positions)

    def between(self, first: str, second: str) -> list[Joint]:
        """The moving joints on the way from one link to another."""
        names = joints_between(first, second, self._carriers)
        return [self.draft.joints[x.name] for x in self.joints if x.name in names and x.kind != "fixed"]

    def ends(self, links: Sequence[str], anchor: Transform, at: Positions) -> list[End]:
        """A frame of the first link, as each link holds it with the joints `at` these positions."""
        other = self.pose(links[1], at).inverse() @ self.pose(links[0], at) @ anchor
        return [(links[0], anchor), (links[1], other)]

    def add_loop(
        self, element: Element, ends: Sequence[End], kind: LoopKind = "ball", axis: Vector3 = (0, 0, 1)
    ) -> None:
        if self._is_closed(ends):
            return
        loops = self.draft.closures.loops
        name = unused(element.get("name") or f"{ends[0][0]}-{ends[1][0]}", loops)
        first, second = (self.draft.new_frame(f"{name}_{link}", link, place) for link, place in ends)
        loops[name] = Loop(name, (first, second), kind, vector3(axis))

    def _is_closed(self, ends: Sequence[End]) -> bool:
        """Whether the ends stay together already. Grippers state their linkage both as mimics and as a loop."""
        joints = self.between(ends[0][0], ends[1][0])
        if not any(x.mimic for x in joints) or len({x.rule.leader for x in joints}) > 1:
            return not joints
        if any(not joint.type.single_axis for joint in joints):
            return False
        points: list[Vector3] = []
        for position in (0.0, 0.2):
            at = {x.name: [x.rule.position(position)] for x in joints}
            points += [(self.pose(link, at) @ place).translation for link, place in ends]
        # The gap is small beside the way that the ends moved. It is not zero, since files round their lengths.
        return math.dist(points[2], points[3]) <= 0.05 * math.dist(points[0], points[2])

    def add_joint_spring(self, element: Element, joint: Joint, stiffness: float, rest: float) -> None:
        """A file for several simulators states the same spring for each, and it counts once."""
        what = f"the spring of joint {joint.name!r}"
        if stiffness < 0:
            raise element.error(f"{what} has a negative stiffness.", "Correct it.", "out-of-range")
        if not joint.type.single_axis and (joint.kind != "spherical" or rest):
            raise element.unmodelled(f"{what} cannot act on a {joint.kind} joint.", ONE_AXIS)
        spring = Spring(joint.name, ((joint.name, 1.0),), (), stiffness, (rest, rest))
        if self.draft.springs.setdefault(joint.name, spring) != spring:
            raise element.error(f"{what} is stated twice, and the two differ.", "Keep one.", "conflict")

    def add_friction(self, name: str, viscous: float, coulomb: float) -> None:
        """Of two statements of a joint's friction, the larger holds."""
        old = self.draft.joints[name]
        self.draft.change(name, viscous=max(old.viscous, viscous, key=abs))
        self.draft.change(name, coulomb=max(old.coulomb, coulomb, key=abs))

    def add_mimic(self, element: Element, name: str, leader: str, reference: float = 0.0) -> None:
        """From `multiplier` and `offset`. Simulators that ignore <mimic> are told it again, so a <mimic> holds."""
        multiplier = element.number("multiplier", 1.0)
        rule = Mimic(leader, multiplier, element.number("offset") - multiplier * reference)
        joint, other = self.draft.joints.get(name), self.draft.joints.get(leader)
        is_reversed = other and other.mimic and other.mimic.leader == name
        if joint is None:
            self.draft.doubt("ignored", f"there is no joint {name!r} to mimic {leader!r}.", "", element.place)
        elif not (joint.kind == "fixed" or joint.mimic or is_reversed):
            self.draft.change(name, mimic=rule)

    def tighten(
        self, element: Element, name: str, quantity: str, low: float | None, high: float | None
    ) -> None:
        """Narrows a joint's limits on `quantity`. None is no bound, and equal bounds are a placeholder."""
        joint = self.draft.joints.get(name)
        if low == high or (joint and joint.kind == "fixed"):
            return
        if joint is None:
            self.draft.doubt("ignored", f"there is no joint {name!r} for this limit.", "", element.place)
            return
        if quantity == "position":
            if not joint.type.single_axis:
                raise element.unmodelled(f"the {joint.kind} joint {name!r} cannot have a range.", ONE_AXIS)
            joint = joint.with_travel(low, high)
            is_empty = joint.lower is not None and joint.upper is not None and joint.lower > joint.upper
        else:  # one bound holds both ways, as in ros2_control
            low, high = -abs(high or 0.0) if low is None else low, abs(low or 0.0) if high is None else high
            joint = _with_rate(joint, quantity, low, high)
            is_empty = joint.effort_bounds[0] >= joint.effort_bounds[1]
        if is_empty:
            raise element.error(f"this leaves joint {name!r} no {quantity}.", "Check its limits.", "conflict")
        self.draft.joints[name] = joint


def _with_rate(joint: Joint, quantity: str, low: float, high: float) -> Joint:
    """The joint within these bounds too. A bound of zero is unknown, but for one end of an effort."""

    def least(*bounds: float | None) -> float | None:
        return min((abs(x) for x in bounds if x and math.isfinite(x)), default=None)

    if quantity == "velocity":
        return replace(joint, velocity_limit=least(joint.velocity_limit, low, high))
    if quantity == "jerk":
        return replace(joint, jerk_limit=least(joint.jerk_limit, high))
    if quantity == "acceleration":
        up = least(joint.acceleration_limit, high)
        down = least(joint.deceleration_limit or joint.acceleration_limit, low or high)
        return replace(joint, acceleration_limit=up, deceleration_limit=None if down == up else down)
    lowest, highest = joint.effort_bounds
    return joint.with_effort_bounds(max(lowest, low), min(highest, high)) if low or high else joint


def point(element: Element, key: str) -> Transform:
    return Transform(translation=vector3(element.numbers(key, 3) or ZERO3))


def split_universal(draft: Draft, name: str, axes: str) -> list[Joint]:
    """Replaces a joint by two hinges with its friction and limits, about `axes` such as "ZY", and returns them."""
    joint, cross = draft.joints.pop(name), unused(f"{name}_cross", draft.links)
    draft.links[cross] = Inertia()
    halves = replace(joint, child=cross), replace(joint, parent=cross, origin=Transform())
    hinges = []
    for letter, half in zip(axes, halves, strict=True):
        own, axis = unused(f"{name}_{letter}", draft.joints), vector3([x == letter for x in "XYZ"])
        draft.joints[own] = replace(half, name=own, kind="continuous", axis=axis)
        hinges.append(draft.joints[own])
    return hinges
