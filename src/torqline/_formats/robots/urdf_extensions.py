"""The limits, rotors, friction, springs and loops that other tools add to a URDF.

Each declaration is applied, or else left out with its cause.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np

from torqline._base.errors import TorqlineError, located, unknown_name
from torqline._base.units import LARGEST, shown
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section, is_list
from torqline._formats.robots.markup import NUMBER, Element, is_set
from torqline._formats.robots.sources import read_text
from torqline._model.geometry import ZERO3, Inertia, Transform, Vector3, unit_axis, vector3
from torqline._model.loops import Loop, LoopKind, polynomial_coupling
from torqline._model.model import Joint, Mimic, chain_to, joints_between, pose_along, unused
from torqline._model.springs import Spring, Tendon

STATE_IT = "State it in a TOML robot file that extends this one."
REMOVE_IT = "Remove it if the real robot has no such thing."
ONE_AXIS = "Write it as joints of one axis each."

# Drake's, and ANYbotics'.
OTHER_LIMITS = {"drake:acceleration": "acceleration", "command_effort": "effort", "gear_velocity": "velocity"}
_INTERFACES = ("position", "velocity", "acceleration", "jerk", "effort", "torque", "force")
# As RaiSim, Isaac Sim, MuJoCo and others spell them.
_ARMATURE = ("rotor_inertia", "rotorInertia", "armature")
_STIFFNESS = ("stiffness", "spring_stiffness", "springStiffness")
_REST = ("spring_mount", "spring_reference", "springReference", "springref")
_COULOMB = ("friction", "frictionloss")
DYNAMICS_KEYS = ("damping", *_COULOMB, *_ARMATURE, *_STIFFNESS, *_REST)
_FORCE = re.compile(
    r"(?i)spring|stiff|damping|damper|friction|stiction|rotor|armature|(motor|gear|reflected)_?inertia|buoyan|drag"
)

End = tuple[str, Transform]  # a link, and a frame in it
Positions = Mapping[str, Sequence[float]]  # joints without one are at zero


class Extensions:
    """A draft whose tree is read. `loops` and `springs` say whether those are wanted."""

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


def _point(element: Element, key: str) -> Transform:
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


def transmissions(robot: Element) -> list[Element]:
    return [*robot.all("transmission"), *robot.all("ros2_control", "transmission")]


def read_extensions(robot: Element, draft: Draft, loops: bool, springs: bool) -> None:
    """`loops` and `springs` say whether those are wanted. Unwanted ones are neither applied nor refused."""
    file = Extensions(draft, loops, springs)
    _read_limits(robot, file)
    _read_dynamics(robot, file)
    _read_motors(robot, file)
    _read_gazebo(robot, file)
    _read_mujoco(robot, file)
    for element in robot.children:
        with file.or_left_out():
            _read_child(element, file)
    if draft.closures:  # if the file commands no joint, each freedom has a motor, as in a URDF without loops
        driven = (joint for drive in draft.drives.values() for joint, _ in drive.ratios)
        joints = (draft.joints.get(name) for name in (*driven, *file.motors) if name not in file.followers)
        named = {x.rule.leader: None for x in joints if x and x.kind != "fixed"}
        draft.closures.actuate([x for x in named if x in draft.joints] if named else None, assumed=True)


def _read_limits(robot: Element, file: Extensions) -> None:
    """Those beside the standard ones of <limit>. The tightest holds."""
    for joint in robot.all("joint"):
        name, limit, soft = joint.get("name"), joint.part("limit"), joint.part("safety_controller")
        with file.or_left_out():
            ends = soft.bound("soft_lower_limit"), soft.bound("soft_upper_limit")
            file.tighten(soft, name, "position", *ends)
            for key, quantity in OTHER_LIMITS.items():
                file.tighten(limit, name, quantity, None, limit.bound(key))
    for joint in robot.all("ros2_control", "joint"):
        for interface in joint.all("command_interface"):
            is_enabled = all(is_set(x.part("limits").get("enable", "true")) for x in (joint, interface))
            if interface.get("name") in _INTERFACES and is_enabled:
                low, high = (_parameter(interface, key, file) for key in ("min", "max"))
                with file.or_left_out():
                    file.tighten(interface, joint.get("name"), interface.get("name"), low, high)


def _parameter(interface: Element, key: str, file: Extensions) -> float | None:
    text = next((x.text for x in interface.all("param") if x.get("name") == key), "")
    if NUMBER.fullmatch(text):
        return float(text) if abs(float(text)) < LARGEST else None
    what = f"the {key} {shown(text)}"
    if "," in text:
        file.draft.leave_out(f"{what} has a comma.", "Use a decimal point.", interface.place, "bad-number")
    elif text:  # Universal Robots' files have long held "{-2*pi}"
        file.draft.doubt("ignored", f"{what} is no number, and so no limit, as in ROS.", "", interface.place)
    return None


def _read_dynamics(robot: Element, file: Extensions) -> None:
    """A file for several simulators states a rotor for each, so the largest holds."""
    draft, rotors = file.draft, []
    for element, statements in _statements(robot):
        rotors += [(element, _largest(stated, _ARMATURE)) for stated in statements]
        if (joint := draft.joints[element.get("name")]).kind == "fixed":
            continue
        for stated in statements:
            with file.or_left_out():
                if stated.tag != "dynamics" or "frictionloss" in stated.attributes:
                    file.add_friction(joint.name, stated.number("damping"), _largest(stated, _COULOMB))
                if file.springs and (stiffness := _largest(stated, _STIFFNESS)):
                    file.add_joint_spring(stated, joint, stiffness, _rest(stated, joint))
        _refuse_others(element.descendants()[1:], file)
    _refuse_others([*(x for link in robot.all("link") for x in link.children), *robot.children], file)
    _refuse_others([x for each in transmissions(robot) for x in each.descendants()], file)
    for holder in (*robot.all("joint"), *robot.all("transmission")):
        for drake in (actuator.flattened() for actuator in holder.all("actuator")):
            inertia = drake.number("drake:rotor_inertia") * drake.number("drake:gear_ratio", 1) ** 2
            rotors.append((holder if holder.tag == "joint" else holder.part("joint"), inertia))
    largest = {x.get("name"): (x, inertia) for x, inertia in sorted(rotors, key=lambda x: x[1]) if inertia}
    for name, (element, armature) in largest.items():
        with file.or_left_out():
            if (draft.joints.get(name) or file.single_axis_joint(element, "name")).kind != "fixed":
                draft.change(name, armature=armature)
                draft.rotors[name] = armature


def _statements(robot: Element) -> Iterator[tuple[Element, list[Element]]]:
    """Each joint, with the elements that state its dynamics. MuJoCo's default fills in what they do not."""
    default = robot.part("mujoco", "default", "joint")
    for joint in (*robot.all("joint"), *robot.all("drake:joint")):
        if joint.get("type") not in ("universal", "fixed"):
            own = [*joint.all("dynamics")[:1], *joint.all("joint_properties")]
            said = {key for x in own for key in x.attributes}
            groups = (("damping",), _COULOMB, _ARMATURE, _STIFFNESS)
            hidden = {key for group in groups if said.intersection(group) for key in group}
            rest = {key: x for key, x in default.attributes.items() if key not in hidden}
            if rest and joint.get("type") != "floating":
                own.append(replace(default, attributes=rest))
            yield joint, own


def _largest(element: Element, keys: tuple[str, ...]) -> float:
    return max((element.number(key) for key in keys), key=abs)


def _rest(element: Element, joint: Joint) -> float:
    """For a spherical joint, it is zero only if the spring rests at no turn. RaiSim gives that as wxyz."""
    if joint.kind == "spherical" and len(element.get("spring_mount").split()) == 4:
        return max(map(abs, element.numbers("spring_mount", 4)[1:]))
    return _largest(element, _REST)


def _refuse_others(elements: list[Element], file: Extensions) -> None:
    """Tags and attributes that no reader knows, but whose names are those of forces."""
    for element in (x for x in elements if not x.tag.startswith(("xacro:", "drake:"))):
        tag, values = element.tag, element.attributes
        if tag in ("dynamics", "joint_properties"):
            words = [key for key, x in values.items() if key not in DYNAMICS_KEYS and is_set(x)]
        else:
            words = [tag] if element.children or any(map(is_set, (element.text, *values.values()))) else []
        for word in filter(_FORCE.search, words):
            if file.springs or not re.search("spring|stiff", word, re.I):
                what = f"<{tag}>" if word == tag else f"{word!r} in <{tag}>"
                file.leave_out(element, f"{what} is a force whose law is not known.", REMOVE_IT)


def _read_motors(robot: Element, file: Extensions) -> None:
    """The joints that ros_control or ros2_control commands, and those that it makes follow others."""
    for element in robot.all("ros2_control", "joint"):
        given = replace(element, attributes={x.get("name"): x.text for x in element.all("param")})
        if file.loops and given.get("mimic") not in ("", "true", "false"):
            with file.or_left_out():
                file.add_mimic(given, element.get("name"), given.get("mimic"))
        file.motors += [element.get("name")] * bool(element.all("command_interface"))
    for element in transmissions(robot):
        joints = (file.draft.joints.get(x.get("name")) for x in element.all("joint"))
        free = {x.name: None for x in joints if x and x.kind != "fixed" and not x.mimic}
        if len(free) <= max(1, len(element.all("actuator"))):
            file.motors += free
        elif file.loops and element.all("actuator"):
            cause = "this <transmission> turns more joints than it has motors, by a rule that is not known."
            file.leave_out(element, cause, "Give the followers a <mimic>, or each joint a transmission.")


# The loops and springs of Drake, Isaac Sim and RaiSim.

_CONSTRAINT = re.compile(r"loop|coupling|constraint|drake:\w+_constraint")


def _read_child(element: Element, file: Extensions) -> None:
    match element.tag:
        case "drake:linear_spring_damper":
            _drake_spring(element, file)
        case "drake:linear_bushing_rpy" if file.loops and file.springs:  # it often closes a loop
            raise element.unmodelled(f"<{element.tag}> is not read.", STATE_IT)
        case "force_element":
            for force in element.children:
                _force_element(force, file)
        case "actuator" if element.children or len(element.attributes) > 1:  # RaiSim's
            raise element.unmodelled("the motor of this <actuator> is not read.", f"Remove it. {STATE_IT}")
        case _ if not file.loops:
            pass
        case "drake:ball_constraint":
            file.add_loop(element, _drake_ends(element, file))
        case "loop_joint":
            _loop_joint(element, file)
        case "constraints":
            for constraint in element.children:
                with file.or_left_out():
                    _raisim_loop(constraint, element, file)
        case tag if _CONSTRAINT.fullmatch(tag):
            raise element.unmodelled(f"the constraint of <{tag}> is not read.", STATE_IT)


def _loop_joint(element: Element, file: Extensions) -> None:
    """Isaac Sim's, and that of Drake's older files. A hinge's axis is the same in the frames of both ends."""
    ends, kind = [*element.all("link1"), *element.all("link2")], element.get("type")
    axis = element.part("axis").numbers("xyz", 3) if kind in ("revolute", "continuous") else None
    if len(ends) != 2 or not (axis or kind == "spherical") or element.all("limit") or element.all("dynamics"):
        what = "a ball, or a hinge with an <axis>, between <link1> and <link2> and with no limit or friction"
        raise element.unmodelled(f"a <loop_joint> is read only as {what}.", STATE_IT)
    places = (Transform.from_xyz_rpy(*(x.numbers(key, 3) or ZERO3 for key in ("xyz", "rpy"))) for x in ends)
    frames = [(file.link(end, "link"), place) for end, place in zip(ends, places, strict=True)]
    file.add_loop(element, frames, "hinge" if axis else "ball", unit_axis(axis or (0, 0, 1), element.place))


def _force_element(element: Element, file: Extensions) -> None:
    """Of Drake's older files."""
    if "spring" in element.tag and not file.springs:
        return
    if element.tag != "torsional_spring":
        raise element.unmodelled(f"<{element.tag}> in <force_element> is not read.", REMOVE_IT)
    joint = file.single_axis_joint(element.part("joint"), "name")
    file.add_joint_spring(element, joint, element.number("stiffness"), element.number("rest_angle"))


def _raisim_loop(element: Element, group: Element, file: Extensions) -> None:
    """The anchor is in `body1`, and `body2` holds it where it is at the nominal configuration."""
    if element.tag not in ("pin", "equality"):
        raise element.unmodelled(f"<{element.tag}> in <constraints> is not read.", STATE_IT)
    links, nominal = (file.link(element, "body1"), file.link(element, "body2")), _nominal(group, file)
    element.required("anchor")
    if element.tag == "equality":  # it holds only along its axes: in a planar loop, two of them are a pin
        along = [axis.numbers("xyz", 3) or [0.0] * 3 for axis in element.all("axis")]
        axes = np.reshape(along, (-1, 3)) @ np.transpose(file.pose(links[0], nominal).rotation)
        joints = file.between(*links)
        hinges = np.reshape([np.dot(file.pose(x.child, nominal).rotation, x.axis) for x in joints], (-1, 3))
        in_plane = all(x.type.periodic for x in joints) and np.allclose(hinges @ axes.T, 0, atol=1e-3)
        if not (in_plane and len(axes) == 2 and np.cross(*axes).any()):
            raise element.unmodelled("an <equality> needs two axes in the plane of its loop.", STATE_IT)
    file.add_loop(element, file.ends(links, _point(element, "anchor"), nominal))
    file.draft.closures.assembly |= nominal


def _nominal(group: Element, file: Extensions) -> dict[str, Sequence[float]]:
    """RaiSim's coordinates go depth-first, after a floating base's seven. Its quaternions are wxyz."""
    values = group.numbers("nominal_config", len(group.required("nominal_config").split()))
    count = sum(len(joint.position_names) for joint in file.joints)
    if len(values) not in (count, count + 7):
        fix = f"Give {count}, after seven more for a floating base."
        raise group.error(f"nominal_config has {len(values)} numbers.", fix, "bad-number")
    # The order is in doubt where a welded link's joints come before those of the link that it is welded to.
    welds_last = {x.name: x for x in sorted(file.joints, key=lambda joint: joint.kind == "fixed")}
    links = {name: file.draft.links[name] for name in (file.root, *(x.child for x in file.joints))}
    readings: list[dict[str, Sequence[float]]] = []
    for joints in (file.joints, Draft("", links, welds_last).tree()[1]):
        rest, positions = values[len(values) - count :], dict[str, Sequence[float]]()
        for joint in (x for x in joints if x.kind != "fixed"):
            own, rest = rest[: len(joint.position_names)], rest[len(joint.position_names) :]
            positions[joint.name] = [*own[:-4], *own[-3:], own[-4]] if joint.type.has_quaternion else own
        readings.append(positions)
    if readings[0] != readings[1]:
        fix = "List each link's moving joints before its fixed ones."
        raise group.error("the order of nominal_config is ambiguous.", fix, "ambiguous")
    return readings[0]


def _drake_part(element: Element, suffix: str, key: str) -> Element:
    part = element.part(f"{element.tag}_{suffix}")
    part.required(key)
    return part


def _drake_ends(element: Element, file: Extensions) -> list[End]:
    links = (file.link(_drake_part(element, body, "name"), "name") for body in ("body_A", "body_B"))
    places = (_point(_drake_part(element, place, "value"), "value") for place in ("p_AP", "p_BQ"))
    return list(zip(links, places, strict=True))


def _drake_spring(element: Element, file: Extensions) -> None:
    draft, ends = file.draft, _drake_ends(element, file)
    parts = (_drake_part(element, key, "value") for key in ("free_length", "stiffness", "damping"))
    length, stiffness, damping = (x.number("value") for x in parts)
    if min(length, stiffness, damping) < 0:
        raise element.error("a length, stiffness or damping is negative.", code="out-of-range")
    if not (file.springs or damping):
        return
    name = unused(f"{ends[0][0]}-{ends[1][0]}", {*draft.springs, *draft.tendons})
    frames = tuple(draft.new_frame(f"{name}_{link}", link, place) for link, place in ends)
    if file.springs:
        draft.springs[name] = Spring(name, (), frames, stiffness, (length, length))
    if damping:
        draft.tendons[name] = Tendon(name, (), frames, viscous=damping)


# The forces, limits and constraints in a URDF's <gazebo> blocks, as sdformat and Gazebo's plugins read them.
#
# Contact parameters, sensors and controllers are none of these. Neither is gravity that is turned off for a link: it
# stands for gravity compensation, which real motors still supply.

_LOOPS: dict[str, LoopKind] = {"revolute": "hinge", "continuous": "hinge", "ball": "ball", "fixed": "weld"}
# By the plugin's library or class. Most others are sensors and controllers.
_FORCE_PLUGIN = re.compile(
    r"buoyan|hydro|lift.?drag|aerodynamic|(?<![a-z])wind(?!ow)|underwater.?object|usv.*dynamics|fin.?(ros.?)?plugin"
    r"|thrust|propulsion|motor.?model|tether|mooring|magnet(?!ometer|ic)|damper|friction"
)
_SPRING_PLUGIN = re.compile(r"spring|elastic")
_LOOP_PLUGIN = re.compile(r"closed?.?loop|four.?bar|gearbox|linkage")


def _read_gazebo(robot: Element, file: Extensions) -> None:
    plugins = robot.all("gazebo", "plugin")
    for plugin in sorted(plugins, key=lambda x: "mimic" not in _identity(x)):  # mimics may close a loop
        with file.or_left_out():
            _gazebo_plugin(plugin, robot, file)
    referring: dict[str, Element] = {}
    for block in robot.all("gazebo"):
        if name := block.get("reference"):  # the blocks of one name add up, and the last holds
            whole = referring.setdefault(name, replace(block, children=[]))
            whole.children[:0] = block.children
            continue
        for child in block.children:
            if child.tag == "joint" and file.loops and child.children:
                with file.or_left_out():
                    _gazebo_loop(child, file)
            elif child.tag in ("link", "include", "model") and child.children:
                file.leave_out(child, f"the mass of Gazebo's <{child.tag}> is not read.", "Write it as URDF.")
    for name, block in referring.items():
        with file.or_left_out():
            _gazebo_joint(name, block, file)
        if name in file.draft.links:
            _gazebo_link(block, file)


def _gazebo_link(block: Element, file: Extensions) -> None:
    for child in block.children:
        values = (x.get("value", x.text) for x in child.descendants())
        if child.tag in ("dampingFactor", "velocity_decay") and any(map(is_set, values)):
            file.leave_out(child, f"the drag of Gazebo's <{child.tag}> is not modelled.", REMOVE_IT)
        elif child.tag == "inertial" and child.children:
            file.leave_out(child, "an <inertial> in <gazebo> is not read.", "State it in the link's own.")


def _gazebo_joint(name: str, block: Element, file: Extensions) -> None:
    """sdformat converts `springStiffness` and `springReference`, and passes SDF's own spellings through."""
    axis, values = block.part("axis"), dict[str, str]()
    for holder in (axis.part("dynamics"), block.part("dynamics"), block):
        values |= holder.attributes | holder.flattened().attributes
    stated = replace(block, attributes=values)
    stiffness = stated.number("springStiffness") or stated.number("spring_stiffness")
    if (joint := file.draft.joints.get(name)) is None:
        if stiffness and file.springs:
            file.single_axis_joint(block, "reference")
        return
    if joint.kind == "fixed":
        return
    file.add_friction(name, stated.number("damping"), stated.number("friction"))
    limit = axis.part("limit").flattened()
    file.tighten(limit, name, "position", limit.bound("lower"), limit.bound("upper"))
    for quantity in ("effort", "velocity"):
        file.tighten(limit, name, quantity, None, max(limit.bound(quantity) or 0.0, 0.0))  # −1 is none
    for mimic in axis.all("mimic") if file.loops else ():
        rule = mimic.flattened()
        file.add_mimic(rule, name, mimic.required("joint"), rule.number("reference"))
    if stiffness and file.springs:
        rest = stated.number("springReference") or stated.number("spring_reference")
        file.add_joint_spring(block, joint, stiffness, rest)


def _identity(plugin: Element) -> str:
    name = plugin.get("name")  # in Gazebo Classic, any word that the author likes
    return f"{plugin.get('filename', '')} {name if '::' in name else ''}".lower().strip()


def _gazebo_plugin(plugin: Element, robot: Element, file: Extensions) -> None:
    identity, given = _identity(plugin), plugin.flattened()
    what = f"the Gazebo plugin {plugin.get('filename') or plugin.get('name')!r}"
    if "mimic" in identity or plugin.all("mimicJoint"):
        if file.loops:
            _gazebo_mimic(given, what, file)
    elif re.search("detachable.?joint", identity):
        if given.attributes.get("child_model") not in ("__model__", robot.attributes.get("name")):
            raise plugin.unmodelled(
                f"{what} attaches another model, whose mass is not known.",
                "Give that mass as a payload instead. Within this robot, write <child_model>__model__</child_model>.",
            )
        if file.loops:
            links = file.link(given, "child_link"), file.link(given, "parent_link")
            file.add_loop(given, file.ends(links, Transform(), {}), "weld")
    elif _SPRING_PLUGIN.search(identity):
        if file.springs:
            raise plugin.unmodelled(f"{what} adds a spring whose law is not known.", STATE_IT)
    elif _LOOP_PLUGIN.search(identity):
        if file.loops:
            raise plugin.unmodelled(f"{what} adds a constraint that is not known.", STATE_IT)
    elif _FORCE_PLUGIN.search(identity) or plugin.all("persistent"):  # the latter is ApplyLinkWrench's
        raise plugin.unmodelled(f"{what} adds a force that is not modelled.", REMOVE_IT)


def _gazebo_mimic(given: Element, what: str, file: Extensions) -> None:
    leader = given.get("joint") or given.get("jointName")
    follower = given.get("mimicJoint") or given.get("mimic_joint")
    if leader and follower and not any(is_set(given.get(key)) for key in ("k2", "k3")):
        file.add_mimic(given, follower, leader)
        return
    named = (file.draft.joints.get(x.text) for x in given.descendants())
    if follower or len({x.name for x in named if x and x.kind != "fixed" and not x.mimic}) > 1:
        raise given.unmodelled(f"{what} ties joints by an unknown rule.", "Give the follower a <mimic>.")


def _gazebo_loop(element: Element, file: Extensions) -> None:
    """An SDF joint. Its pose is in its child's frame, and its axis in its own, unless they name another."""
    given, kind = element.flattened(), element.get("type")
    links = file.link(given, "child"), file.link(given, "parent")
    if kind not in _LOOPS:
        raise element.unmodelled(f"a loop that a {kind!r} joint closes is not read.", STATE_IT)

    def frame(holder: Element, key: str) -> Transform:
        """The frame that the attribute names, in the child's."""
        name = holder.attributes[key]
        if name in file.draft.joints and name not in file.draft.links:
            link = file.draft.joints[name].child
        else:
            link = file.root if name == "__model__" else file.link(holder, key)
        return file.pose(links[0], {}).inverse() @ file.pose(link, {})

    pose, axis = element.part("pose"), element.part("axis")
    if pose.get("rotation_format") == "quat_xyzw":
        values = given.numbers("pose", 7) or [0.0] * 7
        anchor = Transform.from_quaternion(values[3:], values[:3])
    else:
        values = given.numbers("pose", 6) or [0.0] * 6
        unit = math.pi / 180 if is_set(pose.get("degrees")) else 1.0
        anchor = Transform.from_xyz_rpy(values[:3], [unit * x for x in values[3:]])
    if key := next((x for x in ("relative_to", "frame") if pose.get(x)), None):
        anchor = frame(pose, key) @ anchor
    direction, xyz = axis.flattened().numbers("xyz", 3) or [0.0, 0.0, 1.0], axis.part("xyz")
    if is_set(axis.part("use_parent_model_frame").text):
        xyz = replace(xyz, attributes={"expressed_in": "__model__"})
    if xyz.get("expressed_in"):
        direction = list(np.dot((anchor.inverse() @ frame(xyz, "expressed_in")).rotation, direction))
    limit = axis.part("limit").flattened()
    lower, upper = limit.bound("lower"), limit.bound("upper")
    loop = "weld" if kind == "revolute" and lower == upper == 0 else _LOOPS[kind]
    hinge = unit_axis(direction if loop == "hinge" else (0, 0, 1), element.place)
    file.add_loop(element, file.ends(links, anchor, {}), loop, hinge)
    dynamics = axis.part("dynamics").flattened()
    has_force = any(dynamics.number(key) for key in ("damping", "friction", "spring_stiffness"))
    has_range = kind == "revolute" and lower is not None and upper is not None and upper - lower < 6.28
    if loop == "hinge" and (has_force or has_range):
        cause = "a joint that closes a loop cannot have friction, a spring or a range of less than a turn."
        raise element.unmodelled(cause, "Cut the loop at a joint that has none.")


# The forces, limits and constraints in a URDF's <mujoco> block.

_AS_MJCF = "Convert the robot to MJCF, and load that."
_RANGES = ("ctrlrange", "forcerange", "actrange")


def _read_mujoco(robot: Element, file: Extensions) -> None:
    for block in robot.all("mujoco"):
        with file.or_left_out():
            _mujoco_options(block, file)
        flags = block.part("option", "flag").attributes
        readers = {"tendon": _mujoco_tendon, "actuator": _mujoco_actuator}
        if file.loops and "disable" not in (flags.get("equality"), flags.get("constraint")):
            readers["equality"] = _mujoco_equality
        for group in block.children:
            if group.tag == "include" or (group.tag in ("deformable", "extension") and group.children):
                file.leave_out(group, f"<{group.tag}> in <mujoco> is not read.", _AS_MJCF)
            for element in group.children if group.tag in readers else ():
                default = block.part("default", element.tag if group.tag == "actuator" else group.tag)
                with file.or_left_out():
                    if "class" in element.attributes and group.tag != "equality":
                        raise element.unmodelled(f"the class of this <{element.tag}> is not read.", _AS_MJCF)
                    given = replace(element, attributes=default.attributes | element.attributes)
                    readers[group.tag](given, file)


def _mujoco_options(block: Element, file: Extensions) -> None:
    option, compiler = block.part("option"), block.part("compiler")
    if option.part("flag").get("gravity") == "disable":
        file.draft.gravity = ZERO3
    elif gravity := option.numbers("gravity", 3):
        file.draft.gravity = vector3(gravity)
    if option.number("density") or option.number("viscosity"):
        file.leave_out(option, "the drag of MuJoCo's density and viscosity is not modelled.", REMOVE_IT)
    if compiler.number("settotalmass") > 0 or compiler.get("inertiafromgeom") == "true":
        file.leave_out(compiler, "MuJoCo's compiler is told to replace the links' masses.", _AS_MJCF)
    default = block.part("default", "joint")
    if any(is_set(default.get(key)) for key in ("range", "actuatorfrcrange", "springdamper")):
        file.leave_out(default, "a default range or springdamper is not read.", "State it for each joint.")


def _mujoco_equality(element: Element, file: Extensions) -> None:
    given = element.attributes
    if given.get("active") == "false":
        return
    # A relpose with a zero quaternion is that of the joints at zero.
    if element.tag in ("connect", "weld") and "body1" in given and not any(element.numbers("relpose", 7)[3:]):
        # The anchor is in one body, and the other body holds it where it is with all joints at zero.
        links = [file.link(element, "body1"), file.link(element, "body2") if "body2" in given else file.root]
        order = -1 if element.tag == "weld" else 1
        if element.tag == "connect":
            element.required("anchor")
        ends = file.ends(links[::order], _point(element, "anchor"), {})[::order]
        holds_rotation = element.tag == "weld" and element.number("torquescale", 1)
        file.add_loop(element, ends, "weld" if holds_rotation else "ball")
    elif element.tag == "joint":
        _mujoco_coupling(element, file)
    else:
        raise element.unmodelled(f"this <{element.tag}> in <equality> is not read.", STATE_IT)


def _mujoco_coupling(element: Element, file: Extensions) -> None:
    """joint1 = a0 + a1 · joint2 + a2 · joint2² + …"""
    count = min(5, len(element.get("polycoef").split()))
    given = element.numbers("polycoef", count)
    coefficients = (*given, *(0.0, 1.0, 0.0, 0.0, 0.0)[len(given) :])
    follower = file.single_axis_joint(element, "joint1")
    leaders = [file.single_axis_joint(element, "joint2").name] if "joint2" in element.attributes else []
    if follower.mimic and follower.mimic.leader in leaders:
        if not any(coefficients[2:]):  # MuJoCo ignores <mimic>, so files say it twice
            return
        file.draft.change(follower.name, mimic=None)  # the <mimic> is a line that only comes near the curve
    couplings = file.draft.closures.couplings
    name = unused(element.get("name") or "-".join([follower.name, *leaders]), couplings)
    y, x = (tuple((joint, 1.0) for joint in joints) for joints in ([follower.name], leaders))
    couplings[name] = polynomial_coupling(name, (y, ()), (x, ()), coefficients)
    file.followers.add(follower.name)


def _mujoco_tendon(element: Element, file: Extensions) -> None:
    """One that only measures a length has no force."""
    wanted = {"stiffness": file.springs, "range": file.loops}
    for key in ("stiffness", "range", "actuatorfrcrange", "damping", "frictionloss", "armature"):
        if wanted.get(key, True) and is_set(element.get(key)):
            raise element.unmodelled(f"the {key} of a tendon is not read from URDF.", _AS_MJCF)


def _mujoco_actuator(element: Element, file: Extensions) -> None:
    given = element.attributes
    ranges = [x for x in _RANGES if is_set(element.get(x)) and given.get(f"{x[:-5]}limited") != "false"]
    is_plain = "joint" in given and element.tag in ("motor", "position", "velocity")
    if any(is_set(element.get(key)) for key in ("armature", "damping")) or (ranges and not is_plain):
        raise element.unmodelled(f"the limits and rotor of this <{element.tag}> are not read.", _AS_MJCF)
    if "joint" not in given:
        return
    name = file.single_axis_joint(element, "joint").name
    file.motors.append(name)
    gear = (element.numbers("gear", min(6, len(element.get("gear").split()))) or [1.0])[0]
    for key in ranges:
        # The joint's effort is gear · force, and the actuator's length is gear · position.
        is_effort = key == "forcerange" or element.tag == "motor"
        low, high = sorted(x * gear if is_effort else x / (gear or 1) for x in element.numbers(key, 2))
        file.tighten(element, name, "effort" if is_effort else element.tag, low, high)


# The YAML file beside a URDF that names its loops and motors, as example-parallel-robots writes it.

_YAML_KEYS = ("closed_loop", "type", "name_mot", "joint_name", "joint_type")
_YAML_KINDS: dict[str, LoopKind] = {"3d": "ball", "3D": "ball", "6d": "weld", "6D": "weld"}
_YAML_JOINT_TYPES = ("SPHERICAL", "FIXED", *(f"UJOINT_{x}{y}" for x, y in permutations("XYZ", 2)))


def yaml_beside(urdf: Path) -> Path | None:
    """robot.yaml or robot.yml for robot.urdf, if it lists loops or motors. Any other is none of ours."""
    for path in (urdf.with_suffix(".yaml"), urdf.with_suffix(".yml")):
        with located(path.name):
            if path.is_file() and _lists_loops(path):
                return path
    return None


def _lists_loops(path: Path) -> bool:
    text = ""
    try:
        text = read_text(path)
        values = _yaml_parsed(text).values if "closed_loop" in text or "name_mot" in text else {}
    except TorqlineError:
        if not os.access(path, os.R_OK):
            raise
        return bool(re.search(r"^(name_mot *:|closed_loop *:\s*[-\[])", text, re.MULTILINE))
    return "name_mot" in values or is_list(values.get("closed_loop"))


def read_yaml_loops(path: Path, draft: Draft) -> None:
    with located(path.name):
        file = _yaml_parsed(read_text(path)).allow(_YAML_KEYS).require("closed_loop", "name_mot")
        # A joint's name stands for its child's frame.
        frames = {name: joint.child for name, joint in draft.joints.items()} | {x: x for x in draft.links}
        for row in _yaml_rows(file, "closed_loop", "type", "6d"):
            row.items("closed_loop", 2)
            first, second = row.names("closed_loop", "link or joint", frames)
            name = unused(f"{first}-{second}", draft.closures.loops)
            kind = row.choice("type", _YAML_KINDS, "")
            draft.closures.loops[name] = Loop(name, (frames[first], frames[second]), kind)
        for row in _yaml_rows(file, "joint_name", "joint_type"):
            joint = draft.joints[row.name("joint_name", "joint", draft.joints)]
            _retype(joint, row.name("joint_type", "joint type", _YAML_JOINT_TYPES), draft, path.name)
        draft.closures.actuate(file.names("name_mot", "moving joint", draft.movable()))


def _yaml_parsed(text: str) -> Section:
    """Lists, maps and text only, so no tag runs."""
    import yaml

    try:
        if any(isinstance(x, yaml.AliasToken) for x in yaml.scan(text)):  # they can nest without bound
            raise TorqlineError("aliases (*name) are not read. Write the values out.", code="bad-syntax")
        values = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", "it cannot be parsed")
        place, fix = f"line {mark.line + 1}" if mark else "", "Check the indentation and brackets."
        raise TorqlineError(f"broken YAML ({cause}).", code="bad-syntax", fix=fix, place=place) from None
    if not isinstance(values, dict):
        raise TorqlineError("expected keys and values, such as closed_loop, type and name_mot.")
    return Section(values)


def _yaml_rows(file: Section, key: str, other: str, default: str = "") -> list[Section]:
    """The entries of two lists, side by side."""
    if not is_list(first := file.values.get(key, [])):
        raise file.error(key, "expected a list in brackets.")
    if first and not default:
        file.require(other)
    second = file.items(other, len(first)) if other in file else [default] * len(first)
    pairs = enumerate(zip(first, second, strict=True), start=1)
    return [Section({key: x, other: y}, f"entry {number}", " of ") for number, (x, y) in pairs]


def _retype(joint: Joint, kind: str, draft: Draft, source: str) -> None:
    """URDF has no ball or universal joint, so the YAML file says which of its hinges stand for them.

    Each new axis takes the hinge's friction, rotor, effort and speed. Only its own axis can take its range.
    """
    name, made = joint.name, f"{source} makes joint {joint.name!r} {kind}"
    if kind == "FIXED":
        draft.joints[name] = joint.locked_at()
        return
    springs = [x.name for x in draft.springs.values() if name in dict(x.joints)]
    couplings = [x.name for x in draft.closures.couplings.values() if name in dict(x.weights)]
    followers = [x for x in draft.joints.values() if x.mimic and name in (x.name, x.mimic.leader)]
    if springs or couplings or followers:
        draft.leave_out(f"{made}, so its spring, mimic or coupling has no axis to act on.", ONE_AXIS)
    draft.springs = {key: x for key, x in draft.springs.items() if key not in springs}
    draft.closures.couplings = {key: x for key, x in draft.closures.couplings.items() if key not in couplings}
    draft.joints |= {x.name: replace(x, mimic=None) for x in followers}
    draft.joints[name] = replace(joint, kind="spherical", lower=None, upper=None, mimic=None, zero_offset=0.0)
    hinges = [] if kind == "SPHERICAL" else split_universal(draft, name, kind[-2:])
    if joint.lower is None and joint.upper is None:
        return
    for hinge in hinges:
        if abs(sign := float(np.dot(hinge.axis, joint.axis))) > 1 - 1e-9:
            ends = [x and x * round(sign) for x in (joint.lower, joint.upper)][:: round(sign)]
            draft.joints[hinge.name] = replace(hinge, kind="revolute", lower=ends[0], upper=ends[1])
            return
    draft.doubt("ignored", f"{made}, so the range of the hinge that stood for it does not hold.")
