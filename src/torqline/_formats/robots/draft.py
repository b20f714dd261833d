"""A robot while it is being read, and the checks that make it one tree."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._formats.robots.closures import Closures
from torqline._formats.robots.markup import Element
from torqline._model.drives import Drive
from torqline._model.geometry import Inertia, Transform, Vector3
from torqline._model.model import (
    EARTH_GRAVITY,
    MAX_JOINTS,
    Joint,
    Link,
    Mimic,
    Model,
    moving_drives,
    unused,
)
from torqline._model.springs import Spring, unlocked_springs
from torqline._model.tendons import Tendon, unlocked_tendons

_Part = TypeVar("_Part", Spring, Tendon)


def check_joint_count(moving: int) -> None:
    if moving > MAX_JOINTS:
        raise TorqlineError(
            f"{moving:,} moving joints pass the limit of {MAX_JOINTS:,}. Make some of them fixed."
        )


def unit_axis(axis: Sequence[float]) -> Vector3:
    length = math.hypot(*axis)
    if length < 1e-12:
        raise TorqlineError("the axis has no length. Give its direction, such as 0 0 1.")
    if abs(length - 1) < 1e-15:
        length = 1.0  # so that writing and reading again changes nothing
    return axis[0] / length, axis[1] / length, axis[2] / length


@dataclass
class Draft:
    """Links and joints by name, in file order. A file that extends another goes on editing its draft."""

    name: str
    links: dict[str, Inertia] = field(default_factory=dict)
    joints: dict[str, Joint] = field(default_factory=dict)
    drives: dict[str, Drive] = field(default_factory=dict)
    actuators: set[str] = field(default_factory=set)  # the drives that stand for an MJCF file's actuators
    gravity: Vector3 = EARTH_GRAVITY
    floating: bool = False
    markup: tuple[Path, Element, Mapping[str, Path]] | None = None  # file, root and packages, for the viewer
    order: tuple[str, ...] = ()  # of the independent joints, without a floating base; any others follow
    doubts: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # each force or limit that cannot be applied, and why
    rigid_by_default: bool = False
    accepted_inertias: set[str] = field(default_factory=set)
    springs: dict[str, Spring] = field(default_factory=dict)
    tendons: dict[str, Tendon] = field(default_factory=dict)
    closures: Closures = field(default_factory=Closures)

    def weld(self, link: str, parent: str, origin: Transform) -> None:
        """Puts `link` on a new fixed joint. A new link is massless."""
        name = unused(f"{link}_mount", self.joints)
        self.links.setdefault(link, Inertia())
        self.joints[name] = Joint(name, "fixed", parent, link, origin)

    def new_frame(self, wanted: str, parent: str, origin: Transform) -> str:
        """Adds a frame, and returns its name: `wanted`, unless that is taken."""
        self.weld(name := unused(wanted, self.links), parent, origin)
        return name

    def tree(self) -> tuple[str, list[Joint]]:
        """The root link, and the joints depth-first with siblings in file order."""
        check_joint_count(sum(joint.kind != "fixed" for joint in self.joints.values()))
        carrier: dict[str, Joint] = {}
        below: dict[str, list[Joint]] = {name: [] for name in self.links}
        for joint in self.joints.values():
            if (other := carrier.setdefault(joint.child, joint)) is not joint:
                raise TorqlineError(
                    f"link {joint.child!r} is the child of both {other.name!r} and {joint.name!r}, which "
                    "closes a loop. A robot must be a tree: remove one of the two joints."
                )
            below[joint.parent].append(joint)
        roots = [name for name in self.links if name not in carrier]
        if len(roots) > 1:
            raise TorqlineError(
                f"links {listed(roots)} have no parent, so the robot is in {len(roots)} pieces. "
                "Check the names in each joint's parent and child, or join the pieces with a fixed joint."
            )
        ordered = []
        waiting = below[roots[0]][::-1] if roots else []
        while waiting:
            ordered.append(waiting.pop())
            waiting += reversed(below[ordered[-1].child])
        if len(ordered) < len(self.joints):
            reached = {joint.child for joint in ordered}
            raise TorqlineError(
                f"links {listed(name for name in carrier if name not in reached)} hang from a loop of "
                "joints. A robot must be a tree: check each joint's parent and child."
            )
        if not roots:
            raise TorqlineError("there are no links. Describe at least one link and one joint.")
        return roots[0], ordered

    def model(self) -> Model:
        """The checked tree, its loops still open. Whether it moves and has mass is for `checked` to say."""
        root, joints = self.tree()
        doubts = list(self.doubts)
        mimics = _final_mimics(self.joints, doubts)
        joints = [replace(j, mimic=mimics.get(j.name)) if j.mimic else j for j in joints]
        links = tuple(Link(name, self.links[name]) for name in (root, *(joint.child for joint in joints)))
        accepted = tuple(link.name for link in links if link.name in self.accepted_inertias)
        drives = moving_drives(self.drives.values(), joints)
        model = Model(self.name, links, tuple(joints), self.gravity, drives, (), tuple(doubts), accepted)
        fixed = {name: (0.0,) for name, joint in self.joints.items() if joint.kind == "fixed"}
        model = replace(
            model,
            springs=_suiting(unlocked_springs(self.springs.values(), fixed), self.joints),
            tendons=_suiting(unlocked_tendons(self.tendons.values(), fixed), self.joints),
            left_out=tuple(self.left_out),
            rigid_by_default=self.rigid_by_default,
        )
        if self.floating:
            model = model.with_floating_base()
        natural = {joint.name: None for joint in model.named_joints}
        order = {name: None for name in self.order if name in natural} | natural
        follows_fixed = any(self.joints[mimic.leader].kind == "fixed" for mimic in mimics.values())
        if natural and (self.order or follows_fixed):
            model = model.with_joints(list(order))  # this also locks the followers of fixed joints
        elif follows_fixed:
            raise TorqlineError("the only moving joints mimic fixed joints. Remove their mimic.")
        return model if self.order else replace(model, order=())


def _suiting(parts: tuple[_Part, ...], joints: Mapping[str, Joint]) -> tuple[_Part, ...]:
    """An extending file may have changed the joints' types. A ball joint takes only a stiffness or an upper limit."""
    for part in parts:
        kind, key = ("spring", "stiffness") if isinstance(part, Spring) else ("tendon", "upper")
        for joint in (joints[name] for name, _ in part.joints):
            on_ball = type(part)(part.name, ((joint.name, 1.0),), **{key: getattr(part, key)})
            if not joint.type.single_axis and (joint.kind != "spherical" or part != on_ball):
                raise TorqlineError(
                    f"{kind} {part.name!r} does not suit joint {joint.name!r}, which is now {joint.kind}. "
                    f"Change the {kind} too, or set it to false under [{kind}s]."
                )
    return parts


def _final_mimics(joints: dict[str, Joint], doubts: list[str]) -> dict[str, Mimic]:
    """Each follower's rule in terms of a leader that follows nothing."""
    stated: dict[str, Mimic] = {}
    for name, joint in joints.items():
        if joint.mimic is None or joint.kind == "fixed":
            continue
        leader = joints.get(joint.mimic.leader)
        if leader is None or leader is joint:
            others = (j.name for j in joints.values() if j.type.single_axis and j is not joint)
            cause = unknown_name("leader", joint.mimic.leader, others if len(doubts) < 20 else ())
            doubts.append(f"mimic joint {name!r} is left free: {cause.partition(' Choose from')[0]}")
        elif not joint.type.single_axis or len(leader.type.free) > 1:
            raise TorqlineError(
                f"joint {name!r} mimics {leader.name!r}, but only joints with one axis can. Remove the mimic."
            )
        else:
            stated[name] = joint.mimic
            if leader.kind == "fixed":
                doubts.append(f"joint {name!r} mimics the fixed joint {leader.name!r}, so it is fixed too.")
    final: dict[str, Mimic] = {}
    for name in stated:
        chain: dict[str, None] = {}
        while name in stated and name not in final:
            if name in chain:
                raise TorqlineError(
                    f"joints {listed(chain)} mimic each other in a loop. Leave one of them free."
                )
            chain[name] = None
            name = stated[name].leader
        rule = final.get(name, Mimic(name))
        for follower in reversed(chain):
            own = stated[follower]
            rule = Mimic(
                rule.leader, own.multiplier * rule.multiplier, own.multiplier * rule.offset + own.offset
            )
            if not math.isfinite(rule.multiplier + rule.offset):
                raise TorqlineError(f"the mimic multipliers that lead to {follower!r} overflow. Check them.")
            final[follower] = rule
    return final
