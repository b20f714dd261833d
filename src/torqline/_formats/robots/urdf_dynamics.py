"""A joint's rotor, friction and spring, as Drake, RaiSim, Isaac Sim and others write them in a URDF."""

import re
from collections.abc import Iterator
from dataclasses import replace

from torqline._formats.robots.markup import Element
from torqline._formats.robots.urdf_extensions import REMOVE_IT, Extensions
from torqline._formats.robots.urdf_values import flattened, is_set, number, numbers, part

_ARMATURE = ("rotor_inertia", "rotorInertia", "armature")
_STIFFNESS = ("stiffness", "spring_stiffness", "springStiffness")
_REST = ("spring_mount", "spring_reference", "springReference", "springref")
_COULOMB = ("friction", "frictionloss")
DYNAMICS_KEYS = ("damping", *_COULOMB, *_ARMATURE, *_STIFFNESS, *_REST)

_FORCE = re.compile(
    r"spring|stiff|damping|damper|friction|stiction|rotor|armature|(motor|gear|reflected)_?inertia|buoyan|drag",
    re.I,
)


def read_dynamics(robot: Element, file: Extensions) -> None:
    draft = file.draft
    for element, statements in _statements(robot):
        if (joint := draft.joints[element.attributes["name"]]).kind == "fixed":
            continue
        for stated in statements:
            with file.or_left_out():
                if stated.tag != "dynamics" or "frictionloss" in stated.attributes:
                    file.add_friction(joint.name, number(stated, "damping"), _largest(stated, _COULOMB))
                if file.springs and (stiffness := _largest(stated, _STIFFNESS)):
                    file.add_joint_spring(stated, joint, stiffness, _rest(stated, joint.kind))
        _refuse_others(element.descendants()[1:], file)
    _refuse_others([x for link in robot.all("link") for x in link.children], file)
    _refuse_others(robot.children, file)
    for holder in (robot, *robot.all("ros2_control")):
        _refuse_others([x for each in holder.all("transmission") for x in each.descendants()], file)
    for name, (element, armature) in rotors(robot).items():
        with file.or_left_out():
            if name not in draft.joints:
                file.single_axis_joint(element, "name")
            elif draft.joints[name].kind != "fixed":
                draft.joints[name] = replace(draft.joints[name], armature=armature)


def rotors(robot: Element) -> dict[str, tuple[Element, float]]:
    """For each joint with a rotor: where it is named, and the rotor's inertia at the joint (kg·m² or kg).

    A file for several simulators states it for each, so the largest holds.
    """
    stated = [(joint, _largest(x, _ARMATURE)) for joint, each in _statements(robot) for x in each]
    actuators = [(joint, x) for joint in robot.all("joint") for x in joint.all("actuator")]
    actuators += [
        (part(each, "joint"), x) for each in robot.all("transmission") for x in each.all("actuator")
    ]
    for joint, actuator in actuators:
        drake = flattened(actuator)
        stated.append(
            (joint, number(drake, "drake:rotor_inertia") * number(drake, "drake:gear_ratio", 1) ** 2)
        )
    stated.sort(key=lambda pair: pair[1])
    return {joint.attributes.get("name", ""): (joint, inertia) for joint, inertia in stated if inertia}


def _statements(robot: Element) -> Iterator[tuple[Element, list[Element]]]:
    """Each joint, with the elements that state its dynamics. MuJoCo's default fills in what they do not."""
    default = part(robot, "mujoco", "default", "joint")
    for joint in (*robot.all("joint"), *robot.all("drake:joint")):
        if joint.attributes.get("name") and joint.attributes.get("type") not in ("universal", "fixed"):
            own = [*joint.all("dynamics")[:1], *joint.all("joint_properties")]
            said = {key for x in own for key in x.attributes}
            groups = (("damping",), _COULOMB, _ARMATURE, _STIFFNESS)
            hidden = {key for group in groups if said.intersection(group) for key in group}
            rest = {key: x for key, x in default.attributes.items() if key not in hidden}
            if rest and joint.attributes.get("type") != "floating":
                own.append(replace(default, attributes=rest))
            yield joint, own


def _largest(element: Element, keys: tuple[str, ...]) -> float:
    return max((number(element, key) for key in keys if key in element.attributes), key=abs, default=0.0)


def _rest(element: Element, kind: str) -> float:
    """Zero only if the spring of a spherical joint rests at no turn. RaiSim gives that as wxyz."""
    if kind == "spherical" and len(element.attributes.get("spring_mount", "").split()) == 4:
        return max(map(abs, (numbers(element, "spring_mount", 4) or [])[1:]))
    return _largest(element, _REST)


def _refuse_others(elements: list[Element], file: Extensions) -> None:
    """Tags and attributes that no reader knows, but whose names are those of forces."""
    for element in elements:
        tag, values = element.tag, element.attributes
        if tag in ("dynamics", "joint_properties"):
            words = [key for key, x in values.items() if key not in DYNAMICS_KEYS and is_set(x)]
        elif tag.startswith(("xacro:", "drake:")):
            continue
        else:
            words = [tag] if element.children or any(map(is_set, (element.text, *values.values()))) else []
        for word in filter(_FORCE.search, words):
            if file.springs or not re.search("spring|stiff", word, re.I):
                what = f"<{tag}>" if word == tag else f"{word!r} in <{tag}>"
                file.leave_out(element, f"{what} is a force whose law is not known. {REMOVE_IT}")
