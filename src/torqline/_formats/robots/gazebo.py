"""Gazebo's forces, limits and constraints, in an SDF file or in a URDF's <gazebo> blocks.

Contact parameters, sensors and controllers are none of these. Neither is gravity that is turned off for a link: it
stands for gravity compensation, which real motors still supply.
"""

import math
import re
from dataclasses import replace

import numpy as np

from torqline._formats.robots.declarations import (
    REMOVE_IT,
    STATE_IT,
    Declarations,
)
from torqline._formats.robots.markup import Element, is_set
from torqline._model.geometry import Transform, unit_axis
from torqline._model.loops import LoopKind

_LOOPS: dict[str, LoopKind] = {"revolute": "hinge", "continuous": "hinge", "ball": "ball", "fixed": "weld"}
# By the plugin's library or class. Most others are sensors and controllers.
_FORCE_PLUGIN = re.compile(
    r"buoyan|hydro|lift.?drag|aerodynamic|(?<![a-z])wind(?!ow)|underwater.?object|usv.*dynamics|fin.?(ros.?)?plugin"
    r"|thrust|propulsion|motor.?model|tether|mooring|magnet(?!ometer|ic)|damper|friction"
)
_SPRING_PLUGIN = re.compile(r"spring|elastic")
_LOOP_PLUGIN = re.compile(r"closed?.?loop|four.?bar|gearbox|linkage")


def read_gazebo(robot: Element, file: Declarations) -> None:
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


def _gazebo_link(block: Element, file: Declarations) -> None:
    for child in block.children:
        values = (x.get("value", x.text) for x in child.descendants())
        if child.tag in ("dampingFactor", "velocity_decay") and any(map(is_set, values)):
            file.leave_out(child, f"the drag of Gazebo's <{child.tag}> is not modelled.", REMOVE_IT)
        elif child.tag == "inertial" and child.children:
            file.leave_out(child, "an <inertial> in <gazebo> is not read.", "State it in the link's own.")


def _gazebo_joint(name: str, block: Element, file: Declarations) -> None:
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


def _gazebo_plugin(plugin: Element, robot: Element, file: Declarations) -> None:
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


def _gazebo_mimic(given: Element, what: str, file: Declarations) -> None:
    leader = given.get("joint") or given.get("jointName")
    follower = given.get("mimicJoint") or given.get("mimic_joint")
    if leader and follower and not any(is_set(given.get(key)) for key in ("k2", "k3")):
        file.add_mimic(given, follower, leader)
        return
    named = (file.draft.joints.get(x.text) for x in given.descendants())
    if follower or len({x.name for x in named if x and x.kind != "fixed" and not x.mimic}) > 1:
        raise given.unmodelled(f"{what} ties joints by an unknown rule.", "Give the follower a <mimic>.")


def _gazebo_loop(element: Element, file: Declarations) -> None:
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
