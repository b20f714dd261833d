"""The limits, rotors, friction, springs and loops that ROS, Drake, Isaac Sim and RaiSim add to a URDF."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from torqline._base.units import LARGEST, shown
from torqline._formats.robots.declarations import REMOVE_IT, STATE_IT, Declarations, End, point
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.gazebo import read_gazebo
from torqline._formats.robots.markup import NUMBER, Element, is_set
from torqline._formats.robots.urdf_mujoco import read_mujoco
from torqline._model.geometry import ZERO3, Transform, unit_axis
from torqline._model.model import Joint, unused
from torqline._model.springs import Spring, Tendon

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


def transmissions(robot: Element) -> list[Element]:
    return [*robot.all("transmission"), *robot.all("ros2_control", "transmission")]


def read_extensions(robot: Element, file: Declarations) -> None:
    draft = file.draft
    _read_limits(robot, file)
    _read_dynamics(robot, file)
    _read_motors(robot, file)
    read_gazebo(robot, file)
    read_mujoco(robot, file)
    for element in robot.children:
        with file.or_left_out():
            _read_child(element, file)
    if draft.closures:  # if the file commands no joint, each freedom has a motor, as in a URDF without loops
        driven = (joint for drive in draft.drives.values() for joint, _ in drive.ratios)
        joints = (draft.joints.get(name) for name in (*driven, *file.motors) if name not in file.followers)
        named = {x.rule.leader: None for x in joints if x and x.kind != "fixed"}
        draft.closures.actuate([x for x in named if x in draft.joints] if named else None, assumed=True)


def _read_limits(robot: Element, file: Declarations) -> None:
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


def _parameter(interface: Element, key: str, file: Declarations) -> float | None:
    text = next((x.text for x in interface.all("param") if x.get("name") == key), "")
    if NUMBER.fullmatch(text):
        return float(text) if abs(float(text)) < LARGEST else None
    what = f"the {key} {shown(text)}"
    if "," in text:
        file.draft.leave_out(f"{what} has a comma.", "Use a decimal point.", interface.place, "bad-number")
    elif text:  # Universal Robots' files have long held "{-2*pi}"
        file.draft.doubt("ignored", f"{what} is no number, and so no limit, as in ROS.", "", interface.place)
    return None


def _read_dynamics(robot: Element, file: Declarations) -> None:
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
        refuse_others(element.descendants()[1:], file)
    refuse_others([*(x for link in robot.all("link") for x in link.children), *robot.children], file)
    refuse_others([x for each in transmissions(robot) for x in each.descendants()], file)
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


def refuse_others(elements: list[Element], file: Declarations) -> None:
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


def _read_motors(robot: Element, file: Declarations) -> None:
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


def _read_child(element: Element, file: Declarations) -> None:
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


def _loop_joint(element: Element, file: Declarations) -> None:
    """Isaac Sim's, and that of Drake's older files. A hinge's axis is the same in the frames of both ends."""
    ends, kind = [*element.all("link1"), *element.all("link2")], element.get("type")
    axis = element.part("axis").numbers("xyz", 3) if kind in ("revolute", "continuous") else None
    if len(ends) != 2 or not (axis or kind == "spherical") or element.all("limit") or element.all("dynamics"):
        what = "a ball, or a hinge with an <axis>, between <link1> and <link2> and with no limit or friction"
        raise element.unmodelled(f"a <loop_joint> is read only as {what}.", STATE_IT)
    places = (Transform.from_xyz_rpy(*(x.numbers(key, 3) or ZERO3 for key in ("xyz", "rpy"))) for x in ends)
    frames = [(file.link(end, "link"), place) for end, place in zip(ends, places, strict=True)]
    file.add_loop(element, frames, "hinge" if axis else "ball", unit_axis(axis or (0, 0, 1), element.place))


def _force_element(element: Element, file: Declarations) -> None:
    """Of Drake's older files."""
    if "spring" in element.tag and not file.springs:
        return
    if element.tag != "torsional_spring":
        raise element.unmodelled(f"<{element.tag}> in <force_element> is not read.", REMOVE_IT)
    joint = file.single_axis_joint(element.part("joint"), "name")
    file.add_joint_spring(element, joint, element.number("stiffness"), element.number("rest_angle"))


def _raisim_loop(element: Element, group: Element, file: Declarations) -> None:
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
    file.add_loop(element, file.ends(links, point(element, "anchor"), nominal))
    file.draft.closures.assembly |= nominal


def _nominal(group: Element, file: Declarations) -> dict[str, Sequence[float]]:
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


def _drake_ends(element: Element, file: Declarations) -> list[End]:
    links = (file.link(_drake_part(element, body, "name"), "name") for body in ("body_A", "body_B"))
    places = (point(_drake_part(element, place, "value"), "value") for place in ("p_AP", "p_BQ"))
    return list(zip(links, places, strict=True))


def _drake_spring(element: Element, file: Declarations) -> None:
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
