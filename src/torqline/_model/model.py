"""The frozen description of a robot: links, joints and drives. Readers build it; `Robot` computes with it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError, in_words, unknown_name
from torqline._base.options import option
from torqline._base.units import FRACTION, LENGTH, NUMBER, SECONDS
from torqline._model import schema
from torqline._model.drives import FRICTION_COEFFICIENTS, Drive
from torqline._model.errors import ErrorModel
from torqline._model.geometry import Inertia, Transform, Vector3, vector3
from torqline._model.joint_types import JOINT_TYPES, JointType
from torqline._model.loops import Closure
from torqline._model.schema import ANY, EFFORT, NOT_NEGATIVE, POSITION, VELOCITY, Bounds, key, record
from torqline._model.springs import Spring, Tendon, unlocked

MAX_JOINTS = 10_000
Shapes = tuple[str, dict[str, str], dict[str, object]]  # a path or a file's text; its packages and arguments
EARTH_GRAVITY: Vector3 = (0.0, 0.0, -9.81)
_TOOL_NAMES = ("tcp", "tool", "tool0", "end_effector", "ee_link", "attachment_site", "flange", "tip")
_BELOW_ONE = Bounds("zero or more, and below 1 or it would lock the gear", lambda x: 0 <= x < 1)


@record
class Link:
    """A rigid part. Its name is also a frame; a bare frame is a massless link on a fixed joint."""

    name: str
    inertia: Inertia = Inertia()


@record
class Mimic:
    """q = multiplier · q_leader + offset. The leader has one axis and mimics nothing itself."""

    leader: str
    multiplier: float = 1.0
    offset: float = 0.0

    def position(self, of_leader: float) -> float:
        return self.multiplier * of_leader + self.offset


@record
class Joint:
    """Places link `child` in link `parent`: first `origin`, then the joint's own motion.

    Limits are `None` where unknown. Armature and friction are on the joint's side of any gear, and hold for
    each of its axes. The law of friction is in `_dynamics.friction`.
    """

    name: str
    kind: str  # its key in `JOINT_TYPES`
    parent: str
    child: str
    origin: Transform = Transform()
    axis: Vector3 = (0.0, 0.0, 1.0)  # unit, in the child's frame; the normal of a planar joint
    lower: float | None = key(POSITION, "The lowest position. -inf removes an inherited limit.", None, ANY)
    upper: float | None = key(POSITION, "The highest position. inf removes any inherited limit.", None, ANY)
    effort_limit: float | None = key(EFFORT, "What holds in both directions.")
    velocity_limit: float | None = key(VELOCITY, "The highest speed.")
    mimic: Mimic | None = None
    armature: float = key(schema.ARMATURE, "Rotor inertia at the joint, beside that of its drives.", 0.0, ANY)
    viscous: float = key(schema.VISCOUS, "Friction of viscous · v.", 0.0, ANY)
    coulomb: float = key(EFFORT, "Friction of coulomb · sign(v).", 0.0, ANY)
    torque_offset: float = key(EFFORT, "A constant that is added to the friction.", 0.0, ANY)
    zero_offset: float = key(POSITION, "The position at which its motors read zero.", 0.0, ANY)
    acceleration_limit: float | None = key(schema.ACCELERATION, "Also for slowing down, without the next.")
    deceleration_limit: float | None = key(schema.ACCELERATION, "While the speed falls.")
    jerk_limit: float | None = key(schema.JERK, "The highest jerk.")
    effort_range: tuple[float, float] | None = key((), "[lowest, highest], where the two directions differ.")
    load_coefficient: float = key(FRACTION, "Dry friction for each unit of load.", 0.0, _BELOW_ONE)
    power_law: float = key(EFFORT, "Friction of power_law · sign(v) · |v|^power_exponent.", 0.0, NOT_NEGATIVE)
    power_exponent: float = key(NUMBER, "With a power_law, above 0 and up to 3.", 0.0, NOT_NEGATIVE)
    stribeck: float = key(EFFORT, "Dry friction that is added at rest.", 0.0, ANY)
    stribeck_speed: float = key(VELOCITY, "The speed at which that fades.", 0.0, NOT_NEGATIVE)
    dahl_displacement: float = key(POSITION, "Dry friction builds up over this travel.", 0.0, NOT_NEGATIVE)
    lead: float = key(LENGTH, "A helical joint's travel for each turn. Negative if left-handed.", 0.0, ANY)
    torque_delay: float = key(SECONDS, "By how long its logged torque lags the motion.", 0.0, ANY)
    least_cutoff: float = key(
        NUMBER,
        "In Hz. Raises the automatic cutoff of a log with torques, if its noise allows.",
        0.0,
        NOT_NEGATIVE,
    )

    @property
    def type(self) -> JointType:
        kind = JOINT_TYPES[self.kind]
        return kind if kind.pitch is None else replace(kind, pitch=self.lead / math.tau)

    @property
    def rule(self) -> Mimic:
        """Its mimic. A joint without one is its own leader."""
        return self.mimic or Mimic(self.name)

    @property
    def effort_bounds(self) -> tuple[float, float]:
        """The lowest and highest effort (N·m or N), infinite where unknown."""
        limit = self.effort_limit or math.inf
        return self.effort_range or (-limit, limit)

    def with_effort_bounds(self, lowest: float, highest: float) -> Joint:
        both_ways = min(-lowest, highest)
        return replace(
            self,
            effort_limit=both_ways if 0 < both_ways < math.inf else None,
            effort_range=None if lowest == -highest else (lowest + 0.0, highest + 0.0),
        )

    def with_travel(self, lower: float | None, upper: float | None) -> Joint:
        """Within these limits too. None is no limit."""
        return replace(
            self,
            kind="revolute" if self.kind == "continuous" else self.kind,
            lower=max((x for x in (self.lower, lower) if x is not None), default=None),
            upper=min((x for x in (self.upper, upper) if x is not None), default=None),
        )

    @property
    def position_names(self) -> tuple[str, ...]:
        return self._coordinate_names(self.type.positions)

    @property
    def velocity_names(self) -> tuple[str, ...]:
        return self._coordinate_names(self.type.velocities)

    def motion(self, *position: float) -> Transform:
        """How the joint moves its child, given its entries of q."""
        if self.type.slides:
            return Transform(translation=vector3([position[0] * x for x in self.axis]))
        if self.type.single_axis:
            shift = vector3([position[0] * (self.type.pitch or 0.0) * x for x in self.axis])
            return replace(Transform.about(self.axis, position[0]), translation=shift)
        if self.kind == "planar":
            # Its x and y are the child's, after the shortest turn from z to the normal (about x, for −z).
            x, y, z = self.axis
            plane = Transform.from_quaternion((-y, x, 0, 1 + z) if x or y or z > 0 else (1, 0, 0, 0))
            return plane @ Transform.from_xyz_rpy((*position[:2], 0), (0, 0, position[2])) @ plane.inverse()
        return Transform.from_quaternion(position[-4:], position[:-4] or (0, 0, 0))

    def locked_at(self, position: Sequence[float] = ()) -> Joint:
        """Welded where it stands at `position`, or else at zero."""
        origin = self.origin @ self.motion(*position) if any(position) else self.origin
        return Joint(self.name, "fixed", self.parent, self.child, origin)

    def _coordinate_names(self, suffixes: tuple[str, ...]) -> tuple[str, ...]:
        return (self.name,) if self.type.single_axis else tuple(f"{self.name}.{x}" for x in suffixes)


@dataclass(frozen=True)
class Model:
    """A checked tree. `links[0]` is the root, fixed in the world; every joint follows its parent's.

    `order` names the independent moving joints in the order of q and v; empty means as in `joints`.
    `doubts` are what the reader found suspect (plain text in old pickles). `accepted_inertias` are the links whose
    odd inertia the file says is meant. `locked` are the joints that `with_joints` locked, as they were before.
    `locked_positions` has a value for each of their `position_names` that was given one, and for each mimic joint that
    was locked with them. The rest are at zero.
    With a `closure`, the tree's branches are joined in loops, and the moving joints that `order` leaves out follow.
    `left_out` are the forces and limits that the file declares and the model lacks. With any, no verdict is a pass.
    `rigid_by_default` marks a bare URDF, whose methods leave friction out unless asked, as Pinocchio and KDL do.
    `shapes` is where the viewer finds the links' shapes. `keyframes` are named poses, by `position_names`.
    `errors` is what a calibration learnt of the model's error.
    """

    name: str
    links: tuple[Link, ...]
    joints: tuple[Joint, ...]
    gravity: Vector3 = EARTH_GRAVITY
    drives: tuple[Drive, ...] = ()
    order: tuple[str, ...] = ()
    doubts: tuple[Diagnostic, ...] = ()
    accepted_inertias: tuple[str, ...] = ()
    locked: tuple[Joint, ...] = field(default=(), compare=False)
    locked_positions: tuple[tuple[str, float], ...] = field(default=(), compare=False)
    closure: Closure | None = None
    springs: tuple[Spring, ...] = ()
    tendons: tuple[Tendon, ...] = ()
    left_out: tuple[Diagnostic, ...] = ()
    rigid_by_default: bool = field(default=False, compare=False)
    shapes: Shapes | None = field(default=None, compare=False)
    keyframes: tuple[tuple[str, tuple[tuple[str, float], ...]], ...] = field(default=(), compare=False)
    undriven: tuple[str, ...] = field(default=(), compare=False)  # the joints that the file gives no motor
    errors: ErrorModel | None = field(default=None, compare=False)

    @cached_property
    def link_named(self) -> Mapping[str, Link]:
        return {link.name: link for link in self.links}

    @cached_property
    def joint_named(self) -> Mapping[str, Joint]:
        return {joint.name: joint for joint in self.joints}

    @cached_property
    def markers(self) -> frozenset[str]:
        """The frames that only mark a geom or a joint. None is drawn, or chosen unless a user names it."""
        return frozenset(
            x.child for x in self.joints if x.name == marker_joint(x.child) and x.kind == "fixed"
        )

    @cached_property
    def independent_joints(self) -> tuple[Joint, ...]:
        """The joints that own entries of q and v, in that order. A floating base is the first."""
        if self.order:
            return tuple(self.joint_named[name] for name in self.order)
        return tuple(joint for joint in self.joints if joint.kind != "fixed" and joint.mimic is None)

    @cached_property
    def dependent_joints(self) -> tuple[Joint, ...]:
        """The passive joints whose positions follow from the loops."""
        own = (x for x in self.joints if x.kind != "fixed" and x.mimic is None) if self.closure else ()
        return tuple(joint for joint in own if joint.name not in self.order)

    @cached_property
    def free_joints(self) -> tuple[Joint, ...]:
        """The passive joints that are coordinates, because the loops leave them free."""
        return tuple(x for x in self.named_joints if self.closure and x.name not in self.closure.actuated)

    @cached_property
    def cut(self) -> Model:
        """The tree that is left when the loops are cut. Its q is this model's, then that of `dependent_joints`."""
        if not self.closure:
            return self
        return replace(self, closure=None, order=(*self.order, *(x.name for x in self.dependent_joints)))

    @cached_property
    def moving_joints(self) -> tuple[Joint, ...]:
        """The independent joints, the dependent ones, then the mimic joints: one for each moving body."""
        followers = (joint for joint in self.joints if joint.kind != "fixed" and joint.mimic is not None)
        return (*self.independent_joints, *self.dependent_joints, *followers)

    @cached_property
    def body_of(self) -> dict[str, int]:
        """For each link that moves, the index in `moving_joints` of the joint that moves it."""
        bodies = {joint.child: index for index, joint in enumerate(self.moving_joints)}
        for joint in self.joints:
            if joint.kind == "fixed" and joint.parent in bodies:
                bodies[joint.child] = bodies[joint.parent]
        return bodies

    @cached_property
    def floating_base(self) -> Joint | None:
        """The floating joint that carries all that moves, if there is one."""
        grounded, carriers = {self.links[0].name}, []
        for joint in self.joints:
            if joint.parent in grounded:
                if joint.kind == "fixed":
                    grounded.add(joint.child)
                else:
                    carriers.append(joint)
        return carriers[0] if len(carriers) == 1 and carriers[0].kind == "floating" else None

    @cached_property
    def named_joints(self) -> tuple[Joint, ...]:
        """The independent joints without a floating base: those of `Robot.joint_names`."""
        return self.independent_joints[1:] if self.floating_base else self.independent_joints

    @cached_property
    def position_names(self) -> tuple[str, ...]:
        return tuple(name for joint in self.independent_joints for name in joint.position_names)

    @cached_property
    def velocity_names(self) -> tuple[str, ...]:
        return tuple(name for joint in self.independent_joints for name in joint.velocity_names)

    @cached_property
    def neutral(self) -> tuple[float, ...]:
        """Zeros, with each quaternion at (0, 0, 0, 1); or else the pose in which the loops were first assembled."""
        home = dict(self.closure.home if self.closure else ())
        return tuple(
            home.get(name, float(name != joint.name and name.endswith(".qw")))
            for joint in self.independent_joints
            for name in joint.position_names
        )

    @property
    def shafts(self) -> tuple[Joint | Drive, ...]:
        """All that can state a friction law."""
        return (*self.moving_joints, *self.drives)

    @property
    def has_friction(self) -> bool:
        found = any(getattr(part, name) for part in self.shafts for name in FRICTION_COEFFICIENTS)
        found |= any(tendon.has_friction for tendon in self.tendons)
        return found or any(joint.torque_offset for joint in self.moving_joints)

    def with_link_inertias(self, inertias: Mapping[str, Inertia]) -> Model:
        links = (Link(x.name, inertias[x.name]) if x.name in inertias else x for x in self.links)
        return replace(self, links=tuple(links))

    def with_frame(self, name: str, parent: str, origin: Transform) -> Model:
        weld = Joint(unused(f"{name}_mount", self.joint_named), "fixed", parent, name, origin)
        return replace(self, links=(*self.links, Link(name)), joints=(*self.joints, weld))

    def with_floating_base(self) -> Model:
        """The root set free on a six-axis joint; unchanged if it already floats."""
        if self.floating_base:
            return self
        world = Link(unused("world", self.link_named))
        joint = Joint(unused("base", self.joint_named), "floating", world.name, self.links[0].name)
        order = (joint.name, *self.order) if self.order else ()
        return replace(self, links=(world, *self.links), joints=(joint, *self.joints), order=order)

    def independent_joint(self, name: object) -> Joint:
        """The joint that a user names, or an error that says why it has no position of its own."""
        joint = self.joint_named.get(name) if isinstance(name, str) else None
        if joint and joint.mimic:
            fix = f"Name its leader, or free it with {option('mimic', False)}."
            raise TorqlineError(f"{name!r} mimics {joint.mimic.leader!r}.", code="dependent-joint", fix=fix)
        if joint in self.dependent_joints:
            names = in_words(x.name for x in self.named_joints)
            fix = f"Name one of {names}, or open the loops with {option('loops', False)}."
            raise TorqlineError(f"joint {name!r} follows from the loops.", code="dependent-joint", fix=fix)
        if not joint or joint.kind == "fixed":
            raise TorqlineError(unknown_name("joint", name, (x.name for x in self.named_joints)))
        return joint

    def with_joints(
        self, names: Sequence[str], positions: Mapping[str, Sequence[float]] | None = None
    ) -> Model:
        """Only these joints move, in this order. The rest are locked at their `positions`, or else at zero.

        A floating base stays free unless it has a position.
        """
        positions, base = positions or {}, self.floating_base
        kept: dict[str, None] = {base.name: None} if base and base.name not in positions else {}
        for name in names:
            if self.independent_joint(name) is base:
                raise TorqlineError(unknown_name("joint", name, (x.name for x in self.named_joints)))
            if name in kept:
                raise TorqlineError(f"joint {name!r} is listed twice. Name it once.", code="duplicate-name")
            kept[name] = None
        if not kept:
            raise TorqlineError("every joint is locked. Leave one free to move.", code="nothing-moves")
        held: dict[str, Sequence[float]] = {}
        passive = {joint.name for joint in self.dependent_joints}
        for joint in self.moving_joints:
            if (leader := joint.rule.leader) not in kept and leader not in passive:
                position = positions.get(leader, (0.0,))
                held[joint.name] = (joint.mimic.position(position[0]),) if joint.mimic else position
        zeros = self._zero_offsets(held)
        shifted = (replace(x, zero_offset=zeros[x.name]) if x.name in zeros else x for x in self.joints)
        joints = tuple(x.locked_at(held[x.name]) if x.name in held else x for x in shifted)
        locked = [joint for joint in self.independent_joints if joint.name in held]
        stands = {**positions, **{x: q for x, q in held.items() if self.joint_named[x].mimic}}
        given = (zip(self.joint_named[x].position_names, q, strict=True) for x, q in stands.items())
        return replace(
            self,
            joints=joints,
            order=tuple(kept),
            closure=self.closure
            and replace(self.closure, actuated=tuple(x for x in kept if x in self.closure.actuated)),
            drives=moving_drives(self.drives, joints),
            springs=unlocked(self.springs, held),
            tendons=unlocked(self.tendons, held),
            locked=(*self.locked, *locked),
            locked_positions=(*self.locked_positions, *(pair for pairs in given for pair in pairs)),
        )

    def _zero_offsets(self, locked: Mapping[str, Sequence[float]]) -> dict[str, float]:
        """A locked joint adds a fixed angle to each motor that it shares. The other joints' offsets take that up."""
        zero = {joint.name: joint.zero_offset for joint in self.joints}
        rows = [dict(x.ratios) for x in self.drives if any(name not in locked for name, _ in x.ratios)]
        angles = [sum(row[x] * (locked[x][0] - zero[x]) for x in row if x in locked) for row in rows]
        if not any(angles):
            return {}
        names = list({name: None for row in rows for name in row if name not in locked})
        shifts = np.linalg.lstsq([[row.get(x, 0.0) for x in names] for row in rows], angles, rcond=None)[0]
        return {name: zero[name] - shift for name, shift in zip(names, shifts.tolist(), strict=True)}


def moving_drives(drives: Iterable[Drive], joints: Iterable[Joint]) -> tuple[Drive, ...]:
    """The drives without their ratios to joints that are now fixed."""
    moving = {joint.name for joint in joints if joint.type.single_axis}
    reduced = (replace(x, ratios=tuple(pair for pair in x.ratios if pair[0] in moving)) for x in drives)
    return tuple(drive for drive in reduced if drive.ratios)


def chain_to(link: str, carriers: Mapping[str, Joint]) -> list[Joint]:
    """The joints from the root to `link`. `carriers` are the joints, by their child."""
    chain: dict[str, Joint] = {}
    while link in carriers and link not in chain:
        chain[link] = carriers[link]
        link = carriers[link].parent
    return list(chain.values())[::-1]


def joints_between(first: str, second: str, carriers: Mapping[str, Joint]) -> set[str]:
    """The names of the joints on the way from one link to another."""
    return {x.name for x in chain_to(first, carriers)} ^ {x.name for x in chain_to(second, carriers)}


def pose_along(chain: Iterable[Joint], positions: Mapping[str, Sequence[float]]) -> Transform:
    """The end of the chain in its start. Joints without a position are at zero."""
    pose = Transform()
    for joint in chain:
        pose @= joint.origin
        if joint.name in positions:
            pose @= joint.motion(*positions[joint.name])
    return pose


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def marker_joint(frame: str) -> str:
    """The name of the fixed joint that makes a frame a marker. As a name, it lasts through any file format."""
    return f"{frame}_marker"


def tip_frame(model: Model, fix: str = "Name a frame.") -> str:
    """The moving frame with a tool's usual name, or else the farthest one on the only last body."""
    body_of = {frame: body for frame, body in model.body_of.items() if frame not in model.markers}
    depth = {model.links[0].name: 0}
    for joint in model.joints:
        depth[joint.child] = depth[joint.parent] + 1
    parents = {model.body_of.get(joint.parent) for joint in model.moving_joints}
    ends = [joint.child for joint in model.moving_joints if body_of[joint.child] not in parents]
    last = [frame for frame in body_of if body_of[frame] == body_of[ends[0]]] if len(ends) == 1 else []
    if tools := _tools(last):
        return tools[0]
    # A gripper's fingers come after its tool frame.
    if len(tools := _tools(body_of)) == 1:
        return tools[0]
    if not last:
        cause = f"the robot has {len(ends)} tips ({', '.join(ends[:8])})."
        raise TorqlineError(cause, code="no-tip", fix=fix)
    return max(last, key=depth.__getitem__)


def _tools(frames: Iterable[str]) -> list[str]:
    """The frames with a tool's name. Only the best name that occurs counts."""
    endings = {frame: f"_{frame.lower()}" for frame in frames}
    matches = ([frame for frame, x in endings.items() if x.endswith(f"_{name}")] for name in _TOOL_NAMES)
    return next(filter(None, matches), [])
