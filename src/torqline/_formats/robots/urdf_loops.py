"""All that other tools add to a URDF, and here the loops and springs of Drake, Isaac Sim and RaiSim."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torqline._formats.robots import urdf_extensions
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.markup import Element
from torqline._formats.robots.urdf_extensions import (
    REMOVE_IT,
    STATE_IT,
    End,
    Extensions,
    point,
    transmissions,
)
from torqline._formats.robots.urdf_gazebo import read_gazebo
from torqline._formats.robots.urdf_mujoco import read_mujoco
from torqline._model.geometry import ZERO3, Transform, unit_axis
from torqline._model.model import unused
from torqline._model.springs import Spring
from torqline._model.tendons import Tendon

_CONSTRAINT = re.compile(r"loop|coupling|constraint|drake:\w+_constraint")


def read_extensions(robot: Element, draft: Draft, loops: bool, springs: bool) -> None:
    """`loops` and `springs` say whether those are wanted. Unwanted ones are neither applied nor refused."""
    file = Extensions(draft, loops, springs)
    urdf_extensions.read_limits(robot, file)
    urdf_extensions.read_dynamics(robot, file)
    _read_motors(robot, file)
    read_gazebo(robot, file)
    read_mujoco(robot, file)
    for element in robot.children:
        with file.or_left_out():
            _read(element, file)
    if draft.closures:  # if the file commands no joint, each freedom has a motor, as in a URDF without loops
        driven = (joint for drive in draft.drives.values() for joint, _ in drive.ratios)
        joints = (draft.joints.get(name) for name in (*driven, *file.motors) if name not in file.followers)
        named = {x.mimic.leader if x.mimic else x.name: None for x in joints if x and x.kind != "fixed"}
        draft.closures.actuate([x for x in named if x in draft.joints] if named else None, assumed=True)


def _read(element: Element, file: Extensions) -> None:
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
    file.add_loop(element, file.ends(links, point(element, "anchor"), nominal))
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
    places = (point(_drake_part(element, place, "value"), "value") for place in ("p_AP", "p_BQ"))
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
