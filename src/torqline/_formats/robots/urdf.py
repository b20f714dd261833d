"""URDF to a draft. Only what bears on dynamics is read: no mesh is ever opened."""

import difflib
import math
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from torqline._base import units
from torqline._base.errors import TorqlineError, listed, located, unknown_name
from torqline._formats.robots.declarations import (
    ONE_AXIS,
    STATE_IT,
    split_universal,
)
from torqline._formats.robots.draft import Draft, check_joint_count
from torqline._formats.robots.markup import NUMBER, XACRO_FIX, Element
from torqline._formats.robots.urdf_extensions import DYNAMICS_KEYS, OTHER_LIMITS, transmissions
from torqline._model.drives import Drive
from torqline._model.geometry import ZERO3, Inertia, Transform, matrix3, unit_axis
from torqline._model.joint_types import JOINT_TYPES
from torqline._model.model import Joint, Mimic

_MOMENTS = ("ixx", "ixy", "ixz", "iyy", "iyz", "izz")
_RATES = ("acceleration", "deceleration", "jerk")
_MAX_DOUBTS = 50
_KINDS = [name for name, kind in JOINT_TYPES.items() if kind.pitch is None]
_DRAKE_KINDS = {"ball": "spherical", "universal": "spherical", "planar": "planar"}
_XACRO_DEFINITIONS = ("xacro:property", "xacro:macro", "xacro:arg")

# The children and the attributes that are read. Others pass in silence unless they look like one of these.
_CHILDREN = {
    "robot": ("link", "joint", "transmission"),
    "link": ("inertial",),
    "inertial": ("origin", "mass", "inertia"),
    "joint": ("origin", "parent", "child", "axis", "limit", "dynamics", "mimic"),
}
_ATTRIBUTES = {
    "origin": ("xyz", "rpy", "quat_xyzw"),
    "axis": ("xyz",),
    "inertia": _MOMENTS,
    "limit": ("lower", "upper", "effort", "velocity", *_RATES),
    "dynamics": DYNAMICS_KEYS,
    "mimic": ("joint", "multiplier", "offset"),
}
_IGNORED = ("visual", "collision", "material", "gazebo", "calibration", "safety_controller", "mujoco")
_MISPLACED = {
    "robot": ("inertial",),
    "link": ("mass", "inertia", "link", "joint"),
    "joint": ("inertial", "link", "joint"),
}
URDF_TAGS = {*_IGNORED, "ros2_control", *(tag for tags in _CHILDREN.values() for tag in tags)}


def read_urdf(robot: Element, default_name: str) -> Draft:
    try:
        return _Reader(robot, default_name).read(robot)
    except TorqlineError as error:
        macros = [x for x in robot.children if x.tag.startswith("xacro:") and x.tag not in _XACRO_DEFINITIONS]
        if not macros or error.code == "unexpanded-xacro":
            raise
        cause = f"{error} The cause may be the <{macros[0].tag}> of {macros[0].place}."
        raise TorqlineError(cause, code="unexpanded-xacro", fix=XACRO_FIX) from None


class _Reader:
    def __init__(self, robot: Element, default_name: str) -> None:
        self.draft = Draft(robot.get("name") or default_name)
        version = re.fullmatch(r"\s*(\d{1,9})\.(\d{1,9})\s*", robot.get("version"))
        self.version = (int(version[1]), int(version[2])) if version else (1, 0)
        self.too_new: set[str] = set()
        self.spellings: dict[tuple[str, str], str | None] = {}

    def read(self, robot: Element) -> Draft:
        draft = self.draft
        check_joint_count(sum(joint.get("type") != "fixed" for joint in robot.all("joint")))
        self.children(robot)
        for element in robot.all("link"):
            name = self.new_name(element, draft.links.keys())
            with located(f"link {name!r}"):
                draft.links[name] = self.inertia(element)
        for element in (*robot.all("joint"), *robot.all("drake:joint")):
            name = self.new_name(element, draft.joints.keys())
            with located(f"joint {name!r}"):
                if element.tag == "joint":
                    draft.joints[name] = self.joint(name, element)
                else:
                    self.drake_joint(name, element)
        if not draft.links and any(child.tag.startswith("xacro:") for child in robot.children):
            raise TorqlineError("<robot> has no <link>.", code="unexpanded-xacro", fix=XACRO_FIX)
        if not draft.links:
            raise TorqlineError("<robot> has no <link>. Give the file with the links.", code="no-links")
        self.drop_loose_frames()
        _read_transmissions(robot, draft)
        return draft

    def doubt(self, code: str, element: Element, cause: str, fix: str = "") -> None:
        if len(self.draft.doubts) < _MAX_DOUBTS:
            self.draft.doubt(code, cause, fix, element.place)

    def check_version(self, element: Element, key: str, minor: int) -> None:
        """One doubt for each attribute that is read here, but that urdfdom ignores before version 1.`minor`."""
        if self.version < (1, minor) and key not in self.too_new:
            self.too_new.add(key)
            cause = f"{key} is used here, but ROS ignores it before URDF version 1.{minor}."
            self.doubt("differs-from-ros", element, cause, f'Write <robot version="1.{minor}">.')

    def new_name(self, element: Element, taken: Collection[str]) -> str:
        name = element.required("name")
        if name in taken:
            raise element.error(f"a second {element.tag} is named {name!r}.", "Rename one.", "duplicate-name")
        return name

    def meant(self, tag: str, word: str, known: tuple[str, ...]) -> str | None:
        """The known word that `word` may be a misspelling of."""
        if (tag, word) not in self.spellings and len(self.spellings) < 1000:
            near = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.74)
            self.spellings[tag, word] = near[0] if near else None
        return self.spellings.get((tag, word))

    def children(self, element: Element) -> dict[str, Element]:
        """The first child of each kind that is read, with doubts about the others."""
        known = _CHILDREN[element.tag]
        found: dict[str, Element] = {}
        for child in element.children:
            tag = child.tag
            if tag in found and element.tag != "robot":
                self.doubt("ignored", child, f"a second <{tag}> in <{element.tag}> is ignored.")
            elif tag in known:
                found[tag] = child
                self.check_attributes(child)
            elif tag in _MISPLACED.get(element.tag, ()):
                self.doubt("ignored", child, f"<{tag}> is ignored directly in <{element.tag}>.")
            elif tag.startswith("xacro:"):
                if tag not in _XACRO_DEFINITIONS:
                    self.doubt("unexpanded-xacro", child, f"<{tag}> is not expanded.", XACRO_FIX)
            elif tag not in _IGNORED and (meant := self.meant(element.tag, tag, known)):
                self.doubt("ignored", child, f"<{tag}> in <{element.tag}> is ignored.", f"Try <{meant}>.")
            elif element.tag == "inertial" or (element.tag == "link" and "inertia" in tag.lower()):
                self.doubt("ignored", child, f"<{tag}> in <{element.tag}> is not URDF, and is ignored.")
        return found

    def check_attributes(self, element: Element) -> None:
        known = _ATTRIBUTES.get(element.tag, ())
        fix = f"It takes {', '.join(known)}."
        for key in element.attributes if known else ():
            if key in known or key in OTHER_LIMITS or key.startswith("xmlns"):
                continue
            meant = self.meant(element.tag, key, known)
            if element.tag in ("origin", "axis") or (meant and meant not in element.attributes):
                self.doubt("ignored", element, f"{key!r} in <{element.tag}> is ignored.", fix)
        if element.text and known:
            self.doubt("ignored", element, f"the text in <{element.tag}> is ignored.", fix)

    def origin(self, element: Element | None) -> Transform:
        if element is None:
            return Transform()
        xyz, rpy = element.numbers("xyz", 3) or ZERO3, element.numbers("rpy", 3)
        quaternion = element.numbers("quat_xyzw", 4)
        if quaternion and rpy and self.version < (1, 1):
            self.doubt("ignored", element, "quat_xyzw is ignored beside rpy, as in ROS before URDF 1.1.")
        elif quaternion:
            if rpy or math.hypot(*quaternion) < 1e-12:
                raise element.error("<origin> needs rpy or a non-zero quat_xyzw.", "Keep one.", "conflict")
            self.check_version(element, "quat_xyzw", 1)
            return Transform.from_quaternion(quaternion, xyz)
        if rpy and max(map(abs, rpy)) > 10:
            self.doubt("likely-degrees", element, "rpy looks like degrees, but is read as radians.")
        return Transform.from_xyz_rpy(xyz, rpy or ZERO3)

    def inertia(self, link: Element) -> Inertia:
        inertial = self.children(link).get("inertial")
        if inertial is None:
            for child in link.children:
                if child.tag.startswith("xacro:") and "inertia" in child.tag.lower():
                    raise child.error(f"<{child.tag}> is an xacro macro.", XACRO_FIX, "unexpanded-xacro")
            return Inertia()
        parts = self.children(inertial)
        if "mass" not in parts:
            if not inertial.children:
                return Inertia()
            raise inertial.error("<inertial> has no <mass>.", 'Add one: <mass value="2.5"/>.', "missing-key")
        parts["mass"].required("value")
        if (mass := parts["mass"].number("value")) < 0:
            raise parts["mass"].error(f"the mass is negative ({mass:g}).", "Give it in kg.", "out-of-range")
        xx = xy = xz = yy = yz = zz = 0.0
        if tensor := parts.get("inertia"):
            xx, xy, xz, yy, yz, zz = (tensor.number(key) for key in _MOMENTS)
            if absent := [key for key in _MOMENTS if not tensor.get(key).strip()]:
                self.doubt("assumed", tensor, f"<inertia> has no {', '.join(absent)}, so zero is used.")
        elif mass:
            self.doubt("assumed", inertial, "<inertial> has no <inertia>, so the link is a point mass.")
        body = Inertia(mass, ZERO3, matrix3([xx, xy, xz, xy, yy, yz, xz, yz, zz]))
        return body.moved(self.origin(parts.get("origin")))

    def joint(self, name: str, element: Element) -> Joint:
        kind = element.required("type").strip().lower()
        if kind not in _KINDS:
            raise element.error(unknown_name("joint type", kind, _KINDS))
        parts = self.children(element)
        parent, child = (self.link_name(element, end) for end in ("parent", "child"))
        joint = Joint(name, kind, parent, child, self.origin(parts.get("origin")))
        if kind == "fixed":
            return joint
        axis, dynamics = element.part("axis"), element.part("dynamics")
        if joint.type.has_axis:
            joint = replace(joint, axis=unit_axis(axis.numbers("xyz", 3) or (1.0, 0.0, 0.0), axis.place))
        joint = self.with_limits(joint, element.part("limit"))
        if rule := parts.get("mimic"):
            multiplier, offset = rule.number("multiplier", 1.0), rule.number("offset")
            joint = replace(joint, mimic=Mimic(rule.required("joint"), multiplier, offset))
        is_per_axis = kind == "planar" and len(dynamics.get("damping").split()) == 3  # as Drake writes it
        damping = dynamics.numbers("damping", 3 if is_per_axis else 1) or [0.0]
        if len(set(damping)) > 1:
            self.draft.leave_out(f"the damping of joint {name!r} differs by axis.", ONE_AXIS, dynamics.place)
        return replace(joint, viscous=min(damping), coulomb=dynamics.number("friction"))

    def drake_joint(self, name: str, element: Element) -> None:
        kind = element.required("type")
        if kind not in _DRAKE_KINDS:
            raise element.unmodelled(f"Drake's {kind} joint is not read.", f"{ONE_AXIS} Add a <mimic>.")
        given = element.attributes | {"type": _DRAKE_KINDS[kind]}
        self.draft.joints[name] = self.joint(name, replace(element, tag="joint", attributes=given))
        if kind == "universal":
            split_universal(self.draft, name, "XY")

    def with_limits(self, joint: Joint, limit: Element) -> Joint:
        lower, upper = limit.bound("lower"), limit.bound("upper")
        if not joint.type.has_range or not (lower or upper):
            lower = upper = None
        elif self.version < (1, 2):  # an end that is left out is zero
            lower, upper = (limit.bound(x) if x in limit.attributes else 0.0 for x in ("lower", "upper"))
        sizes: dict[str, Any] = {}
        for key in ("effort", "velocity", *_RATES):
            is_foreign = key in _RATES and self.version < (1, 2)
            if is_foreign and not NUMBER.fullmatch(limit.get(key).strip()):
                continue
            if (size := limit.bound(key)) and size > 0:  # exporters write zero for unknown
                sizes[f"{key}_limit"] = size
                if is_foreign:
                    self.check_version(limit, key, 2)
            elif size and key in _RATES:
                self.doubt("ignored", limit, f"the negative {key} limit is ignored.", "Remove its sign.")
        return replace(joint, lower=lower, upper=upper, **sizes)

    def link_name(self, joint: Element, end: str) -> str:
        name = joint.part(end).required("link")
        if end == "parent" and name == "world":
            self.draft.links.setdefault(name, Inertia())
        if name not in self.draft.links:
            raise joint.part(end).error(unknown_name(f"{end} link", name, self.draft.links))
        return name

    def drop_loose_frames(self) -> None:
        """A massless link that no joint names changes no torque."""
        links, joints = self.draft.links, self.draft.joints.values()
        joined = {name for joint in joints for name in (joint.parent, joint.child)}
        loose = [name for name, inertia in links.items() if name not in joined and not inertia.mass]
        if loose and len(loose) < len(links):
            self.draft.doubt("ignored", f"no joint holds the massless {listed(loose)}, which is left out.")
            for name in loose:
                del links[name]


# Gear ratios and offsets from <transmission>, as ros_control and ros2_control read them. They change no joint
# torque, so a broken one is only a doubt. Its rotor is read by `urdf_extensions`.

_REDUCTIONS = ("mechanicalReduction", "mechanical_reduction")  # ros_control, ros2_control
_OFFSET = ("offset",)
_COUPLINGS = ("DifferentialTransmission", "FourBarLinkageTransmission")


def _read_transmissions(robot: Element, draft: Draft) -> None:
    """Adds a drive for each motor, named after its joint, and sets the joints' zero offsets."""
    own = len(robot.all("transmission"))  # these come first, and those of <ros2_control> after them
    for index, element in enumerate(transmissions(robot)):
        is_ros2 = index >= own or bool(element.all("plugin"))
        try:
            _Transmission(element, draft, is_ros2).read()
        except TorqlineError as error:
            cause = f"this <transmission> is ignored, so its gear ratios are not known: {error}"
            draft.doubt("ignored", cause, place=element.place)


class _Transmission:
    def __init__(self, element: Element, draft: Draft, is_ros2: bool) -> None:
        self.element, self.draft, self.is_ros2 = element, draft, is_ros2
        self.joints, self.actuators = element.all("joint"), element.all("actuator")

    def read(self) -> None:
        kind = "".join(child.text for child in self.element.children if child.tag in ("type", "plugin"))
        coupling = next((name for name in _COUPLINGS if name in kind), "")
        has_numbers = any(x.tag in (*_REDUCTIONS, *_OFFSET) for x in self.element.descendants())
        joints = [self.draft.joints.get(joint.get("name")) for joint in self.joints]
        if not (coupling or has_numbers) or not all(x and x.type.single_axis for x in joints):
            return
        if len(joints) == 1 and len(self.actuators) <= 1:
            matrix = [[self.simple_ratio()]]
        elif coupling and len(set(joints)) == len(joints) == len(self.actuators) == 2:
            self.joints, self.actuators = self.by_role(self.joints), self.by_role(self.actuators)
            matrix = self.coupled_ratios(coupling)
        else:
            raise TorqlineError("its coupling is not known.", fix=STATE_IT)
        names = [joint.get("name") for joint in self.joints]
        offsets = [_number(joint, _OFFSET) or 0.0 for joint in self.joints]
        for name, row, offset in zip(names, matrix, offsets, strict=True):
            ratios = tuple((joint, ratio) for joint, ratio in zip(names, row, strict=True) if ratio)
            # Of two transmissions for one joint, the first counts.
            if self.draft.drives.setdefault(name, Drive(name, ratios)).ratios == ratios and offset:
                self.draft.change(name, zero_offset=offset)

    def simple_ratio(self) -> float:
        """ros_control reads the actuator's reduction, and ros2_control the joint's. Neither multiplies them."""
        holders = [*self.actuators, self.element, *self.joints]
        if self.is_ros2:
            holders.reverse()
        stated = [(holder, ratio) for holder in holders if (ratio := _reduction(holder))]
        if not stated:
            return 1.0
        holder, ratio = stated[0]
        if self.is_ros2 and holder.tag != "joint" and ratio != 1:
            self.doubt("differs-from-ros", f"<{holder.tag}> gives the ratio, but ros2_control reads <joint>.")
        elif ratio == 1 and any(other != 1 for _, other in stated):
            self.doubt("ignored", f"the reduction of 1 in <{holder.tag}> holds over the other, as in ROS.")
        return ratio

    def coupled_ratios(self, coupling: str) -> list[list[float]]:
        """Motor angles = this matrix · (q − offsets)."""
        motor1, motor2, joint1, joint2 = (_reduction(x) or 1.0 for x in (*self.actuators, *self.joints))
        if coupling == "DifferentialTransmission":
            return [[motor1 * joint1, motor1 * joint2], [motor2 * joint1, -motor2 * joint2]]
        return [[motor1 * joint1, 0.0], [motor2, motor2 * joint2]]

    def by_role(self, pair: list[Element]) -> list[Element]:
        """Two joints or two actuators, with the role `joint1` or `actuator1` first."""
        first, second = (f"{pair[0].tag}{number}" for number in (1, 2))
        roles = [x.get("role") or "".join(role.text for role in x.all("role")) for x in pair]
        if roles[0] in (first, "") and roles[1] in (second, ""):
            return pair
        if roles[0] in (second, "") and roles[1] in (first, ""):
            if self.is_ros2:
                self.doubt("differs-from-ros", f"{first} is not first, but ros2_control goes by order.")
            return pair[::-1]
        self.doubt("assumed", f"the roles are not {first} and {second}, so the order in the file is used.")
        return pair

    def doubt(self, code: str, cause: str) -> None:
        self.draft.doubt(code, f"in this <transmission>, {cause}", place=self.element.place)


def _number(holder: Element, tags: tuple[str, ...]) -> float | None:
    return next(
        (units.quantity(child.text, units.NUMBER) for child in holder.children if child.tag in tags), None
    )


def _reduction(holder: Element) -> float | None:
    if (ratio := _number(holder, _REDUCTIONS)) == 0:
        raise TorqlineError("its reduction is zero.")
    return ratio
