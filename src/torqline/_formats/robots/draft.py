"""A robot while it is being read, and the checks that make it one tree."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torqline._base.errors import Diagnostic, TorqlineError, listed, unknown_name
from torqline._base.options import option
from torqline._formats.robots.markup import Element
from torqline._model.drives import Drive
from torqline._model.errors import ErrorModel
from torqline._model.geometry import Inertia, Transform, Vector3
from torqline._model.loops import JointCoupling, Loop
from torqline._model.model import (
    EARTH_GRAVITY,
    MAX_JOINTS,
    Joint,
    Link,
    Mimic,
    Model,
    Shapes,
    chain_to,
    marker_joint,
    moving_drives,
    unused,
)
from torqline._model.springs import Part, Spring, Tendon, unlocked


def check_joint_count(moving: int) -> None:
    if moving > MAX_JOINTS:
        cause = f"{moving:,} moving joints pass the limit of {MAX_JOINTS:,}."
        raise TorqlineError(cause, code="too-large", fix="Make some of them fixed.")


@dataclass
class Closures:
    """The loops and couplings of a draft. They are closed last, once its joints are final."""

    loops: dict[str, Loop] = field(default_factory=dict)
    couplings: dict[str, JointCoupling] = field(default_factory=dict)
    actuated: Sequence[str] | None = None  # None: the joints that have drives
    assumed: bool = False  # no file lists `actuated`, so the drives of an extending file take their place
    assembly: dict[str, Sequence[float]] = field(default_factory=dict)  # joints' entries of q, roughly
    of_markup: set[str] = field(default_factory=set)  # those that a URDF, MJCF or SDF file states

    def __bool__(self) -> bool:
        return bool(self.loops or self.couplings)

    def actuate(self, joints: Sequence[str] | None, assumed: bool = False) -> None:
        self.actuated, self.assumed = joints, assumed

    def closed(self, tree: Model) -> Model:
        """The tree with these loops. What they say of joints that are now fixed is left out."""
        couplings = moving_couplings(self.couplings.values(), tree)
        loops = [
            x
            for x in self.loops.values()
            if x.name not in self.of_markup or len({*map(tree.body_of.get, x.frames)}) > 1
        ]
        if not (loops or couplings):
            return tree
        from torqline._dynamics.closing import closed

        sizes = {joint.name: len(joint.position_names) for joint in tree.independent_joints}
        held = {x.weights[0][0] for x in couplings if x.is_linear and len(x.weights) == 1}  # as if locked too
        actuated = None if self.actuated is None else [x for x in self.actuated if x in sizes.keys() - held]
        start = {name: q for name, q in self.assembly.items() if len(q) == sizes.get(name)}
        return closed(tree, loops, couplings, actuated, start)


def moving_couplings(couplings: Iterable[JointCoupling], model: Model) -> list[JointCoupling]:
    """The couplings among those of their joints that still move."""
    moving, locked = {joint.name for joint in model.moving_joints}, dict(model.locked_positions)
    remaining = (coupling.among(moving, locked) for coupling in couplings)
    return [x for x in remaining if x.weights or not x.is_linear]


@dataclass
class Draft:
    """Links and joints by name, in file order. A file that extends another goes on editing its draft."""

    name: str
    links: dict[str, Inertia] = field(default_factory=dict)
    joints: dict[str, Joint] = field(default_factory=dict)
    drives: dict[str, Drive] = field(default_factory=dict)
    actuators: set[str] = field(default_factory=set)  # the drives that stand for an MJCF file's actuators
    rotors: dict[str, float] = field(default_factory=dict)  # each joint's armature as a URDF states it
    gravity: Vector3 = EARTH_GRAVITY
    floating: bool = False
    stands: list[str] = field(default_factory=list)  # the welds of SDF's free models; `floating` frees them
    props: list[str] = field(default_factory=list)  # the free joints of a MuJoCo scene's loose objects
    markup: tuple[Path, Element, Mapping[str, Path]] | None = None  # file, root and packages, for the viewer
    order: tuple[str, ...] = ()  # of the independent joints, without a floating base; any others follow
    doubts: list[Diagnostic] = field(default_factory=list)
    left_out: list[Diagnostic] = field(default_factory=list)  # each force or limit that cannot be applied
    rigid_by_default: bool = False
    shapes: Shapes | None = None
    accepted_inertias: set[str] = field(default_factory=set)
    undriven: list[str] = field(default_factory=list)
    springs: dict[str, Spring] = field(default_factory=dict)
    tendons: dict[str, Tendon] = field(default_factory=dict)
    closures: Closures = field(default_factory=Closures)
    keyframes: dict[str, dict[str, Sequence[float]]] = field(default_factory=dict)  # joints' entries of q
    locked: dict[str, list[tuple[str, float]]] = field(default_factory=dict)  # `locked_positions`, by joint
    errors: ErrorModel | None = None

    def doubt(self, code: str, cause: str, fix: str = "", place: str = "") -> None:
        self.doubts.append(Diagnostic(code, cause, fix, place))

    def leave_out(self, cause: str, fix: str = "", place: str = "", code: str = "unmodelled") -> None:
        self.left_out.append(Diagnostic(code, cause, fix, place, "unknown"))

    def change(self, joint: str, **settings: Any) -> None:
        self.joints[joint] = replace(self.joints[joint], **settings)

    def axes(self) -> dict[str, Joint]:
        """The joints with a single axis."""
        return {name: joint for name, joint in self.joints.items() if joint.type.single_axis}

    def movable(self) -> dict[str, Joint]:
        """The joints that move, and mimic no other."""
        return {name: x for name, x in self.joints.items() if x.kind != "fixed" and not x.mimic}

    def weld(self, link: str, parent: str, origin: Transform) -> None:
        """Puts `link` on a new fixed joint. A new link is massless."""
        name = unused(f"{link}_mount", self.joints)
        self.links.setdefault(link, Inertia())
        self.joints[name] = Joint(name, "fixed", parent, link, origin)

    def new_frame(self, wanted: str, parent: str, origin: Transform) -> str:
        """Adds a frame, and returns its name: `wanted`, unless that is taken."""
        self.weld(name := unused(wanted, self.links), parent, origin)
        return name

    def add_marker(self, wanted: str, parent: str, origin: Transform) -> None:
        """Adds one of `Model.markers`."""
        while wanted in self.links or marker_joint(wanted) in self.joints:
            wanted += "_"
        self.links[wanted] = Inertia()
        self.joints[marker_joint(wanted)] = Joint(marker_joint(wanted), "fixed", parent, wanted, origin)

    def drop_marker(self, name: str) -> None:
        """A marker gives way to a link of its name in a file that extends this one."""
        if (joint := self.joints.get(marker_joint(name))) and (joint.kind, joint.child) == ("fixed", name):
            del self.joints[joint.name]

    def tree(self) -> tuple[str, list[Joint]]:
        """The root link, and the joints depth-first with siblings in file order."""
        check_joint_count(sum(joint.kind != "fixed" for joint in self.joints.values()))
        if not self.links:
            raise TorqlineError("there are no links. Describe a link and a joint.", code="no-links")
        carrier: dict[str, Joint] = {}
        below: dict[str, list[Joint]] = {name: [] for name in self.links}
        for joint in self.joints.values():
            if (other := carrier.setdefault(joint.child, joint)) is not joint:
                raise _not_a_tree(f"link {joint.child!r} is a child of {other.name!r} and {joint.name!r}")
            below[joint.parent].append(joint)
        roots = [name for name in self.links if name not in carrier]
        if len(roots) > 1:
            raise _not_a_tree(f"links {listed(roots)} have no parent, so the robot is in {len(roots)} pieces")
        ordered = []
        waiting = below[roots[0]][::-1] if roots else []
        while waiting:
            ordered.append(waiting.pop())
            waiting += reversed(below[ordered[-1].child])
        if len(ordered) < len(self.joints):
            reached = {joint.child for joint in ordered}
            raise _not_a_tree(f"links {listed(x for x in carrier if x not in reached)} hang from a loop")
        return roots[0], ordered

    def model(self) -> Model:
        """The checked tree, its loops still open. Whether it moves and has mass is for `checked` to say."""
        root, joints = self.tree()
        doubts = list(self.doubts)
        joints = self._without_props(joints, doubts) if self.props else joints
        mimics = _final_mimics(self.joints, doubts)
        joints = [replace(j, mimic=mimics.get(j.name)) if j.mimic else j for j in joints]
        freed = [x.name for x in joints if self.floating and x.name in self.stands]
        joints = [Joint(x.name, "floating", x.parent, x.child) if x.name in freed else x for x in joints]
        links = tuple(Link(name, self.links[name]) for name in (root, *(joint.child for joint in joints)))
        fixed = {name: (0.0,) for name, joint in self.joints.items() if joint.kind == "fixed"}
        model = Model(
            self.name,
            links,
            tuple(joints),
            self.gravity,
            moving_drives(self.drives.values(), joints),
            doubts=tuple(doubts),
            locked_positions=tuple(x for name in self.locked if name in fixed for x in self.locked[name]),
            accepted_inertias=tuple(link.name for link in links if link.name in self.accepted_inertias),
            springs=_checked_against(unlocked(self.springs.values(), fixed), self.joints),
            tendons=_checked_against(unlocked(self.tendons.values(), fixed), self.joints),
            left_out=tuple(self.left_out),
            rigid_by_default=self.rigid_by_default,
            shapes=self.shapes,
            keyframes=tuple((name, self._by_position_name(pose)) for name, pose in self.keyframes.items()),
            undriven=tuple(x.name for x in joints if x.name in self.undriven),
            errors=self.errors,
        )
        if self.floating and not freed:
            model = model.with_floating_base()
        natural = {joint.name: None for joint in model.named_joints}
        order = {name: None for name in self.order if name in natural} | natural
        follows_fixed = any(mimic.leader in fixed for mimic in mimics.values())
        if natural and (self.order or follows_fixed):
            model = model.with_joints(list(order))  # this also locks the followers of fixed joints
        elif follows_fixed:
            raise TorqlineError("all moving joints mimic fixed ones. Remove their mimic.", code="bad-mimic")
        return model if self.order else replace(model, order=())

    def _without_props(self, joints: list[Joint], doubts: list[Diagnostic]) -> list[Joint]:
        """A loose object is no part of the robot, unless an extending file joins something to it."""
        carriers, closures = {x.child: x for x in joints}, self.closures
        ties: Iterable[Mapping[str, Any]] = (closures.loops, closures.couplings, self.springs, self.tendons)
        frames = [frame for parts in ties for x in parts.values() for frame in x.frames]
        frames += [x.child for x in joints if x.kind != "fixed" and x.name not in self.props]
        kept = {x.name for frame in frames for x in chain_to(frame, carriers)}
        if not (props := [self.joints[x] for x in self.props if x not in kept]):
            return joints
        cause = f"free body {listed(x.child for x in props)} is taken for a loose object, and left out of the robot."
        fix = f"To keep it, list {listed(x.name for x in props)} and all other moving joints in {option('joints')}."
        doubts.append(Diagnostic("assumed", cause, fix))
        gone = {x.child for x in props}
        for joint in joints:
            if joint.parent in gone:
                gone.add(joint.child)
        return [x for x in joints if x.child not in gone]

    def _by_position_name(self, pose: Mapping[str, Sequence[float]]) -> tuple[tuple[str, float], ...]:
        """Less the joints whose type an extending file has changed."""
        pairs = ((self.joints[name].position_names, q) for name, q in pose.items())
        return tuple(x for names, q in pairs if len(names) == len(q) for x in zip(names, q, strict=True))


def _not_a_tree(cause: str) -> TorqlineError:
    fix = "The joints must form one tree: check each one's parent and child."
    return TorqlineError(f"{cause}.", code="not-a-tree", fix=fix)


def _checked_against(parts: tuple[Part, ...], joints: Mapping[str, Joint]) -> tuple[Part, ...]:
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


def _final_mimics(joints: dict[str, Joint], doubts: list[Diagnostic]) -> dict[str, Mimic]:
    """Each follower's rule in terms of a leader that follows nothing."""
    stated: dict[str, Mimic] = {}
    for name, joint in joints.items():
        if joint.mimic is None or joint.kind == "fixed":
            continue
        leader = joints.get(joint.mimic.leader)
        if leader is None or leader is joint:
            others = (j.name for j in joints.values() if j.type.single_axis and j is not joint)
            cause = unknown_name("leader", joint.mimic.leader, others if len(doubts) < 20 else ())
            cause_alone = cause.partition(" Choose from")[0]
            doubts.append(Diagnostic("bad-mimic", f"mimic joint {name!r} is left free: {cause_alone}"))
        elif not joint.type.single_axis or len(leader.type.free) > 1:
            fix = "Only joints with one axis can: remove the mimic."
            raise TorqlineError(f"joint {name!r} mimics {leader.name!r}.", code="bad-mimic", fix=fix)
        else:
            stated[name] = joint.mimic
            if leader.kind == "fixed":
                cause = f"joint {name!r} mimics the fixed joint {leader.name!r}, so it is fixed too."
                doubts.append(Diagnostic("bad-mimic", cause))
    final: dict[str, Mimic] = {}
    for name in stated:
        chain: dict[str, None] = {}
        while name in stated and name not in final:
            if name in chain:
                text = f"joints {listed(chain)} mimic each other in a loop."
                raise TorqlineError(text, code="bad-mimic", fix="Leave one of them free.")
            chain[name] = None
            name = stated[name].leader
        rule = final.get(name, Mimic(name))
        for follower in reversed(chain):
            gain, offset = stated[follower].multiplier, stated[follower].offset
            final[follower] = rule = Mimic(rule.leader, gain * rule.multiplier, gain * rule.offset + offset)
            if not math.isfinite(rule.multiplier + rule.offset):
                raise TorqlineError(f"the mimic multipliers that lead to {follower!r} overflow. Check them.")
    return final
