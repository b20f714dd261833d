"""The forces, limits and constraints in a URDF's <gazebo> blocks, as sdformat and Gazebo's plugins read them.

Contact parameters, sensors and controllers are none of these. Neither is gravity that is turned off for a link: it
stands for gravity compensation, which real motors still supply.
"""

import math
import re
from dataclasses import replace

import numpy as np

from torqline._base.errors import located
from torqline._formats.robots.draft import unit_axis
from torqline._formats.robots.markup import Element
from torqline._formats.robots.urdf_extensions import REMOVE_IT, STATE_IT, Extensions
from torqline._formats.robots.urdf_limits import tighten
from torqline._formats.robots.urdf_values import attribute, bound, flattened, is_set, number, numbers, part
from torqline._model.geometry import Transform
from torqline._model.loops import LoopKind
from torqline._model.model import Mimic

_LOOP_KINDS: dict[str, LoopKind] = {
    "revolute": "hinge",
    "continuous": "hinge",
    "ball": "ball",
    "fixed": "weld",
}
# By the plugin's library or class. Most others are sensors and controllers.
_FORCE_PLUGIN = re.compile(
    r"buoyan|hydro|lift.?drag|aerodynamic|(?<![a-z])wind(?!ow)|underwater.?object|usv.*dynamics|fin.?(ros.?)?plugin"
    r"|thrust|propulsion|motor.?model|tether|mooring|magnet(?!ometer|ic)|damper|friction"
)
_SPRING_PLUGIN = re.compile(r"spring|elastic")
_LOOP_PLUGIN = re.compile(r"closed?.?loop|four.?bar|gearbox|linkage")


def read_gazebo(robot: Element, file: Extensions) -> None:
    blocks = robot.all("gazebo")
    plugins = [x for block in blocks for x in block.all("plugin")]
    for plugin in sorted(plugins, key=lambda x: "mimic" not in _identity(x)):  # mimics may close a loop
        with file.or_left_out():
            _plugin(plugin, robot, file)
    referring: dict[str, Element] = {}
    for block in blocks:
        if name := block.attributes.get("reference"):  # the blocks of one name add up, and the last holds
            whole = referring.setdefault(name, replace(block, children=[]))
            whole.children[:0] = block.children
            continue
        for child in block.children:
            if child.tag == "joint" and file.loops and child.children:
                with file.or_left_out():
                    _loop(child, file)
            elif child.tag in ("link", "include", "model") and child.children:
                file.leave_out(child, f"the mass of this Gazebo <{child.tag}> is not read. Write it as URDF.")
    for name, block in referring.items():
        with file.or_left_out():
            _joint(name, block, file)
        if name in file.draft.links:
            _link(block, file)


def _link(block: Element, file: Extensions) -> None:
    for child in block.children:
        values = (x.attributes.get("value", x.text) for x in child.descendants())
        if child.tag in ("dampingFactor", "velocity_decay") and any(map(is_set, values)):
            file.leave_out(
                child, f"Gazebo's <{child.tag}> is a drag on a link, which is not modelled. {REMOVE_IT}"
            )
        elif child.tag == "inertial" and child.children:
            file.leave_out(child, "an <inertial> in <gazebo> is not read. State it in the link's own.")


def _joint(name: str, block: Element, file: Extensions) -> None:
    """sdformat converts `springStiffness` and `springReference`, and passes SDF's own spellings through."""
    axis, values = part(block, "axis"), dict[str, str]()
    for holder in (part(axis, "dynamics"), part(block, "dynamics"), block):
        values |= holder.attributes | flattened(holder).attributes
    stated = replace(block, attributes=values)
    stiffness = number(stated, "springStiffness") or number(stated, "spring_stiffness")
    if (joint := file.draft.joints.get(name)) is None:
        if stiffness and file.springs:
            file.single_axis_joint(block, "reference")
        return
    if joint.kind == "fixed":
        return
    file.add_friction(name, number(stated, "damping"), number(stated, "friction"))
    limit = flattened(part(axis, "limit"))
    tighten(file, limit, name, "position", bound(limit, "lower"), bound(limit, "upper"))
    for quantity in ("effort", "velocity"):
        tighten(file, limit, name, quantity, None, max(bound(limit, quantity) or 0.0, 0.0))  # −1 is none
    for mimic in axis.all("mimic") if file.loops else ():
        rule = flattened(mimic)
        multiplier = number(rule, "multiplier", 1.0)
        offset = number(rule, "offset") - multiplier * number(rule, "reference")
        file.add_mimic(mimic, name, Mimic(attribute(mimic, "joint"), multiplier, offset))
    if stiffness and file.springs:
        rest = number(stated, "springReference") or number(stated, "spring_reference")
        file.add_joint_spring(block, joint, stiffness, rest)


def _identity(plugin: Element) -> str:
    name = plugin.attributes.get("name", "")  # in Gazebo Classic, any word that the author likes
    return f"{plugin.attributes.get('filename', '')} {name if '::' in name else ''}".lower().strip()


def _plugin(plugin: Element, robot: Element, file: Extensions) -> None:
    identity, given = _identity(plugin), flattened(plugin)
    what = f"the Gazebo plugin {plugin.attributes.get('filename') or plugin.attributes.get('name')!r}"
    if "mimic" in identity or plugin.all("mimicJoint"):
        if file.loops:
            _mimic(given, what, file)
    elif re.search("detachable.?joint", identity):
        if given.attributes.get("child_model") not in ("__model__", robot.attributes.get("name")):
            raise plugin.error(
                f"{what} attaches another model, whose mass is not known. Remove it, and give that mass as a "
                "payload. If it joins links of this robot, write <child_model>__model__</child_model>."
            )
        if file.loops:
            links = file.link(given, "child_link"), file.link(given, "parent_link")
            file.add_loop(given, file.ends(links, Transform(), {}), "weld")
    elif _SPRING_PLUGIN.search(identity):
        if file.springs:
            raise plugin.error(f"{what} adds a spring whose law is not known. {STATE_IT}")
    elif _LOOP_PLUGIN.search(identity):
        if file.loops:
            raise plugin.error(f"{what} adds a constraint that is not known. {STATE_IT}")
    elif _FORCE_PLUGIN.search(identity) or plugin.all("persistent"):  # the latter is ApplyLinkWrench's
        raise plugin.error(f"{what} adds a force that is not modelled. {REMOVE_IT}")


def _mimic(given: Element, what: str, file: Extensions) -> None:
    values = given.attributes
    leader = values.get("joint") or values.get("jointName")
    follower = values.get("mimicJoint") or values.get("mimic_joint")
    if leader and follower and not any(is_set(values.get(key, "")) for key in ("k2", "k3")):
        file.add_mimic(
            given, follower, Mimic(leader, number(given, "multiplier", 1.0), number(given, "offset"))
        )
        return
    named = (file.draft.joints.get(x.text) for x in given.descendants())
    if follower or len({x.name for x in named if x and x.kind != "fixed" and not x.mimic}) > 1:
        raise given.error(f"{what} ties joints by a rule that is not known. Give the follower a <mimic>.")


def _loop(element: Element, file: Extensions) -> None:
    """An SDF joint. Its pose is in its child's frame, and its axis in its own, unless they name another."""
    given, kind = flattened(element), element.attributes.get("type", "")
    links = file.link(given, "child"), file.link(given, "parent")
    if kind not in _LOOP_KINDS:
        raise element.error(f"a loop that a {kind!r} joint closes is not read. {STATE_IT}")

    def frame(holder: Element, key: str) -> Transform:
        """The frame that the attribute names, in the child's."""
        name = holder.attributes[key]
        if name in file.draft.joints and name not in file.draft.links:
            link = file.draft.joints[name].child
        else:
            link = file.root if name == "__model__" else file.link(holder, key)
        return file.pose(links[0], {}).inverse() @ file.pose(link, {})

    pose, axis = part(element, "pose"), part(element, "axis")
    if pose.attributes.get("rotation_format") == "quat_xyzw":
        values = numbers(given, "pose", 7) or [0.0] * 7
        anchor = Transform.from_quaternion(values[3:], values[:3])
    else:
        values = numbers(given, "pose", 6) or [0.0] * 6
        unit = math.pi / 180 if is_set(pose.attributes.get("degrees", "")) else 1.0
        anchor = Transform.from_xyz_rpy(values[:3], [unit * x for x in values[3:]])
    if key := next((x for x in ("relative_to", "frame") if pose.attributes.get(x)), None):
        anchor = frame(pose, key) @ anchor
    direction, xyz = numbers(flattened(axis), "xyz", 3) or [0.0, 0.0, 1.0], part(axis, "xyz")
    if is_set(part(axis, "use_parent_model_frame").text):
        xyz = replace(xyz, attributes={"expressed_in": "__model__"})
    if xyz.attributes.get("expressed_in"):
        direction = list(np.dot((anchor.inverse() @ frame(xyz, "expressed_in")).rotation, direction))
    limit = flattened(part(axis, "limit"))
    lower, upper = bound(limit, "lower"), bound(limit, "upper")
    loop = "weld" if kind == "revolute" and lower == upper == 0 else _LOOP_KINDS[kind]
    with located(element.place):
        hinge = unit_axis(direction if loop == "hinge" else (0, 0, 1))
    file.add_loop(element, file.ends(links, anchor, {}), loop, hinge)
    dynamics = flattened(part(axis, "dynamics"))
    has_force = any(number(dynamics, key) for key in ("damping", "friction", "spring_stiffness"))
    has_range = kind == "revolute" and lower is not None and upper is not None and upper - lower < 6.28
    if loop == "hinge" and (has_force or has_range):
        raise element.error(
            "a joint that closes a loop cannot have friction, a spring or a range of less than a turn. "
            "Cut the loop at a joint that has none."
        )
