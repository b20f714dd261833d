"""What the readers of other tools' tags in a URDF share: the tree, and the ways to add to it or to refuse."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import dist

from torqline._base.errors import TorqlineError, unknown_name
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.markup import Element
from torqline._formats.robots.urdf_values import attribute, numbers
from torqline._model.geometry import ZERO3, Transform, Vector3, vector3
from torqline._model.loops import Loop, LoopKind
from torqline._model.model import Joint, Mimic, unused
from torqline._model.springs import Spring

STATE_IT = "State it in a TOML robot file that extends this one."
REMOVE_IT = "Remove it if the real robot has no such thing."

End = tuple[str, Transform]  # a link, and a frame in it


class AssumedMotors(tuple[str, ...]):
    """Actuated joints that no file lists as such. The drives of an extending file take their place."""


@dataclass
class Extensions:
    """A draft whose tree is read. `loops` and `springs` say whether those are wanted."""

    draft: Draft
    loops: bool
    springs: bool
    motors: list[str] = field(default_factory=list)  # the joints that the file says are commanded
    followers: set[str] = field(default_factory=set)  # those that a coupling ties to another joint

    def __post_init__(self) -> None:
        self.root, self.joints = self.draft.tree()

    def leave_out(self, element: Element, cause: str) -> None:
        self.draft.left_out.append(f"{element.place}: {cause}")

    @contextmanager
    def or_left_out(self) -> Iterator[None]:
        """An error in a declaration is the cause for which it is left out."""
        try:
            yield
        except TorqlineError as error:
            self.draft.left_out.append(str(error))

    def link(self, element: Element, key: str) -> str:
        name = attribute(element, key)
        if name not in self.draft.links and name != "world":
            raise element.error(unknown_name("link", name, self.draft.links))
        return name if name in self.draft.links else self.root

    def single_axis_joint(self, element: Element, key: str) -> Joint:
        joint = self.draft.joints.get(name := attribute(element, key))
        if joint is None or not joint.type.single_axis:
            valid = (x.name for x in self.joints if x.type.single_axis)
            raise element.error(unknown_name("single-axis joint", name, valid))
        return joint

    @cached_property
    def _carriers(self) -> dict[str, Joint]:
        return {joint.child: joint for joint in self.joints}

    def _chain(self, link: str) -> list[Joint]:
        chain = []
        while link in self._carriers:
            chain.append(self._carriers[link])
            link = chain[-1].parent
        return chain[::-1]

    def pose(self, link: str, positions: Mapping[str, Sequence[float]]) -> Transform:
        """In the root's frame. Joints without a position are at zero."""
        pose = Transform()
        for joint in self._chain(link):
            pose @= joint.origin
            if joint.name in positions:
                pose @= joint.motion(*positions[joint.name])
        return pose

    def between(self, first: str, second: str) -> list[Joint]:
        """The moving joints on the way from one link to another."""
        names = {x.name for x in self._chain(first)} ^ {x.name for x in self._chain(second)}
        return [self.draft.joints[x.name] for x in self.joints if x.name in names and x.kind != "fixed"]

    def ends(self, links: Sequence[str], anchor: Transform, at: Mapping[str, Sequence[float]]) -> list[End]:
        """A frame of the first link, as each link holds it with the joints `at` these positions."""
        other = self.pose(links[1], at).inverse() @ self.pose(links[0], at) @ anchor
        return [(links[0], anchor), (links[1], other)]

    def add_loop(
        self, element: Element, ends: Sequence[End], kind: LoopKind = "ball", axis: Vector3 = (0, 0, 1)
    ) -> None:
        if self._is_closed(ends):
            return
        loops = self.draft.closures.loops
        name = unused(element.attributes.get("name") or f"{ends[0][0]}-{ends[1][0]}", loops)
        first, second = (self.draft.new_frame(f"{name}_{link}", link, place) for link, place in ends)
        loops[name] = Loop(name, (first, second), kind, vector3(axis))

    def _is_closed(self, ends: Sequence[End]) -> bool:
        """Whether the ends stay together already. Grippers state their linkage both as mimics and as a loop."""
        joints = self.between(ends[0][0], ends[1][0])
        rules = {joint.name: joint.mimic or Mimic(joint.name) for joint in joints}
        if not any(x.mimic for x in joints) or len({rule.leader for rule in rules.values()}) > 1:
            return not joints
        if any(not joint.type.single_axis for joint in joints):
            return False
        points: list[Vector3] = []
        for position in (0.0, 0.2):
            at = {name: [rule.multiplier * position + rule.offset] for name, rule in rules.items()}
            points += [(self.pose(link, at) @ place).translation for link, place in ends]
        return dist(points[2], points[3]) <= 0.05 * dist(points[0], points[2])  # files round their lengths

    def add_joint_spring(self, element: Element, joint: Joint, stiffness: float, rest: float) -> None:
        """A file for several simulators states the same spring for each, and it counts once."""
        if stiffness < 0:
            raise element.error(f"the spring of joint {joint.name!r} has a negative stiffness. Correct it.")
        if not joint.type.single_axis and (joint.kind != "spherical" or rest):
            raise element.error(
                f"this spring cannot act on the {joint.kind} joint {joint.name!r}. "
                "Write the joint as joints of one axis each."
            )
        spring = Spring(joint.name, ((joint.name, 1.0),), (), stiffness, (rest, rest))
        if self.draft.springs.setdefault(joint.name, spring) != spring:
            raise element.error(f"joint {joint.name!r} has two springs that differ. Keep one.")

    def add_friction(self, name: str, viscous: float, coulomb: float) -> None:
        """Of two statements of a joint's friction, the larger holds."""
        joint = self.draft.joints[name]
        self.draft.joints[name] = replace(
            joint, viscous=max(joint.viscous, viscous, key=abs), coulomb=max(joint.coulomb, coulomb, key=abs)
        )

    def add_mimic(self, element: Element, name: str, rule: Mimic) -> None:
        """Simulators that ignore <mimic> are told the same again, so a <mimic> holds."""
        joint, leader = self.draft.joints.get(name), self.draft.joints.get(rule.leader)
        if joint is None:
            self.draft.doubts.append(f"{element.place}: there is no joint {name!r} to mimic {rule.leader!r}.")
        elif not (
            joint.kind == "fixed" or joint.mimic or (leader and leader.mimic and leader.mimic.leader == name)
        ):
            self.draft.joints[name] = replace(joint, mimic=rule)


def point(element: Element, key: str) -> Transform:
    return Transform(translation=vector3(numbers(element, key, 3) or ZERO3))
