"""The forces, limits and constraints in a URDF's <mujoco> block."""

from dataclasses import replace

from torqline._formats.robots.declarations import REMOVE_IT, STATE_IT, Declarations, point
from torqline._formats.robots.markup import Element, is_set
from torqline._model.geometry import ZERO3, vector3
from torqline._model.loops import polynomial_coupling
from torqline._model.model import unused

_AS_MJCF = "Convert the robot to MJCF, and load that."
_RANGES = ("ctrlrange", "forcerange", "actrange")


def read_mujoco(robot: Element, file: Declarations) -> None:
    for block in robot.all("mujoco"):
        with file.or_left_out():
            _options(block, file)
        flags = block.part("option", "flag").attributes
        readers = {"tendon": _tendon, "actuator": _actuator}
        if file.loops and "disable" not in (flags.get("equality"), flags.get("constraint")):
            readers["equality"] = _equality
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


def _options(block: Element, file: Declarations) -> None:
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


def _equality(element: Element, file: Declarations) -> None:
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
        ends = file.ends(links[::order], point(element, "anchor"), {})[::order]
        holds_rotation = element.tag == "weld" and element.number("torquescale", 1)
        file.add_loop(element, ends, "weld" if holds_rotation else "ball")
    elif element.tag == "joint":
        _coupling(element, file)
    else:
        raise element.unmodelled(f"this <{element.tag}> in <equality> is not read.", STATE_IT)


def _coupling(element: Element, file: Declarations) -> None:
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


def _tendon(element: Element, file: Declarations) -> None:
    """One that only measures a length has no force."""
    wanted = {"stiffness": file.springs, "range": file.loops}
    for key in ("stiffness", "range", "actuatorfrcrange", "damping", "frictionloss", "armature"):
        if wanted.get(key, True) and is_set(element.get(key)):
            raise element.unmodelled(f"the {key} of a tendon is not read from URDF.", _AS_MJCF)


def _actuator(element: Element, file: Declarations) -> None:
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
