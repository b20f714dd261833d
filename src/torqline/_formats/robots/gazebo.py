"""Gazebo's forces, limits and constraints, in an SDF file or in a URDF's <gazebo> blocks.

Contact parameters, sensors and controllers are none of these. Neither is gravity that is turned off for a link: it
stands for gravity compensation, which real motors still supply.
"""

import math
import re
from dataclasses import replace

import numpy as np

from torqline._base.errors import unknown_name
from torqline._formats.robots.declarations import (
    REMOVE_IT,
    STATE_IT,
    Declarations,
)
from torqline._formats.robots.markup import Element, is_set
from torqline._model.geometry import Transform, Vector3, unit_axis
from torqline._model.loops import LoopKind

_LOOPS: dict[str, LoopKind] = {"revolute": "hinge", "continuous": "hinge", "ball": "ball", "fixed": "weld"}
# By the plugin's library or class. Most others are sensors and controllers.
_FORCE_PLUGIN = re.compile(
    r"buoyan|hydro|lift.?drag|aerodynamic|(?<![a-z])wind(?!ow)|underwater.?object|usv.*dynamics|fin.?(ros.?)?plugin"
    r"|thrust|propulsion|motor.?model|tether|mooring|magnet(?!ometer|ic)|damper|friction|lighter.?than.?air"
)
_SPRING_PLUGIN = re.compile(r"spring|elastic")
_LOOP_PLUGIN = re.compile(r"closed?.?loop|four.?bar|gearbox|linkage")
_LINK_FORCES = {
    "dampingFactor": "drag",
    "velocity_decay": "drag",
    "fluid_added_mass": "mass",
    "drake:deformable_properties": "deformation",
}
_NO_LIMIT = 1e16  # SDF's default before 1.10


def relative_to(element: Element) -> str:
    """The frame that its <pose> names, if any. The attribute was `frame` before SDF 1.7."""
    return element.part("pose").get("relative_to") or element.part("pose").get("frame")


def pose_of(element: Element) -> Transform:
    """Its <pose>, in whichever frame that is given."""
    pose = element.part("pose")
    if (form := pose.get("rotation_format", "euler_rpy")) == "euler_rpy":
        values, unit = pose.values(6) or [0.0] * 6, math.pi / 180 if is_set(pose.get("degrees")) else 1.0
        return Transform.from_xyz_rpy(values[:3], [unit * x for x in values[3:]])
    if form != "quat_xyzw":
        raise pose.error(unknown_name("rotation_format", form, ("euler_rpy", "quat_xyzw")))
    values = pose.values(7) or [0.0] * 6 + [1.0]
    if not any(values[3:]):
        raise pose.error("the quaternion is zero.", "For no turn, write 0 0 0 1.", "bad-number")
    return Transform.from_quaternion(values[3:], values[:3])


def axis_frame(axis: Element) -> str:
    """The frame in which an <axis> is given, if it is not the joint's."""
    in_model = is_set(axis.part("use_parent_model_frame").text)
    return "__model__" if in_model else axis.part("xyz").get("expressed_in")


def axis_of(axis: Element, frame: Transform) -> Vector3:
    """Its direction, in the parent of the `frame` in which it is given."""
    return unit_axis(np.dot(frame.rotation, axis.part("xyz").values(3) or (0, 0, 1)).tolist(), axis.place)


def travel_of(axis: Element) -> tuple[float | None, float | None]:
    ends = map(axis.part("limit").flattened().bound, ("lower", "upper"))
    lower, upper = (None if x is None or abs(x) >= _NO_LIMIT else x for x in ends)
    return lower, upper


def read_axis(name: str, axis: Element, dynamics: Element, file: Declarations) -> None:
    """A joint's friction and spring, from the attributes of `dynamics`, and its limits on effort and speed."""
    file.add_friction(name, dynamics.number("damping"), dynamics.number("friction"))
    limit = axis.part("limit").flattened()
    for quantity in ("effort", "velocity"):
        with file.or_left_out():
            if 0 < (bound := limit.bound(quantity) or 0.0) < _NO_LIMIT:  # −1 is none
                file.tighten(limit, name, quantity, None, bound)
    if (stiffness := _stiffness(dynamics)) and file.springs:
        rest = dynamics.number("springReference") or dynamics.number("spring_reference")
        file.add_joint_spring(dynamics, file.draft.joints[name], stiffness, rest)


def _stiffness(dynamics: Element) -> float:
    return dynamics.number("springStiffness") or dynamics.number("spring_stiffness")


def read_gazebo(robot: Element, file: Declarations) -> None:
    plugins = robot.all("gazebo", "plugin")
    for plugin in sorted(plugins, key=lambda x: "mimic" not in _identity(x)):  # mimics may close a loop
        with file.or_left_out():
            _read_plugin(plugin, robot, file)
    referring: dict[str, Element] = {}
    for block in robot.all("gazebo"):
        if name := block.get("reference"):  # the blocks of one name add up, and the last holds
            whole = referring.setdefault(name, replace(block, children=[]))
            whole.children[:0] = block.children
            continue
        for child in block.children:
            if child.tag == "joint" and file.loops and child.children:
                with file.or_left_out():
                    _read_loop(child, file)
            elif child.tag in ("link", "include", "model") and child.children:
                file.leave_out(child, f"the mass of Gazebo's <{child.tag}> is not read.", "Write it as URDF.")
    for name, block in referring.items():
        with file.or_left_out():
            _read_joint(name, block, file)
        if name in file.draft.links:
            read_link(block, file)
            for inertial in (x for x in block.all("inertial") if x.children):
                file.leave_out(inertial, "an <inertial> in <gazebo> is not read.", "Put it in the link.")


def read_link(link: Element, file: Declarations) -> None:
    for child in (*link.children, *link.part("inertial").children):
        values = (x.get("value", x.text) for x in child.descendants())
        if child.tag in _LINK_FORCES and any(map(is_set, values)):
            cause = f"the {_LINK_FORCES[child.tag]} of <{child.tag}> is not modelled."
            file.leave_out(child, cause, REMOVE_IT)


def _read_joint(name: str, block: Element, file: Declarations) -> None:
    """sdformat converts `springStiffness` and `springReference`, and passes SDF's own spellings through."""
    axis, values = block.part("axis"), dict[str, str]()
    for holder in (axis.part("dynamics"), block.part("dynamics"), block):
        values |= holder.attributes | holder.flattened().attributes
    stated = replace(block, attributes=values)
    if (joint := file.draft.joints.get(name)) is None:
        if _stiffness(stated) and file.springs:
            file.single_axis_joint(block, "reference")
        return
    if joint.kind == "fixed":
        return
    file.tighten(axis.part("limit"), name, "position", *travel_of(axis))
    for mimic in axis.all("mimic") if file.loops else ():
        rule = mimic.flattened()
        file.add_mimic(rule, name, mimic.required("joint"), rule.number("reference"))
    read_axis(name, axis, stated, file)


def _identity(plugin: Element) -> str:
    name = plugin.get("name")  # in Gazebo Classic, any word that the author likes
    return f"{plugin.get('filename', '')} {name if '::' in name else ''}".lower().strip()


def _read_plugin(plugin: Element, robot: Element, file: Declarations) -> None:
    identity, given = _identity(plugin), plugin.flattened()
    what = f"the Gazebo plugin {plugin.get('filename') or plugin.get('name')!r}"
    if "mimic" in identity or plugin.all("mimicJoint"):
        if file.loops:
            _read_mimic(given, what, file)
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


def _read_mimic(given: Element, what: str, file: Declarations) -> None:
    leader = given.get("joint") or given.get("jointName")
    follower = given.get("mimicJoint") or given.get("mimic_joint")
    if leader and follower and not any(is_set(given.get(key)) for key in ("k2", "k3")):
        file.add_mimic(given, follower, leader)
        return
    named = (file.draft.joints.get(x.text) for x in given.descendants())
    if follower or len({x.name for x in named if x and x.kind != "fixed" and not x.mimic}) > 1:
        raise given.unmodelled(f"{what} ties joints by an unknown rule.", "Give the follower a <mimic>.")


def _read_loop(element: Element, file: Declarations) -> None:
    """An SDF joint. Its pose is in its child's frame, and its axis in its own, unless they name another."""
    given, kind = element.flattened(), element.get("type")
    links = file.link(given, "child"), file.link(given, "parent")
    if kind not in _LOOPS:
        raise element.unmodelled(f"a loop that a {kind!r} joint closes is not read.", STATE_IT)

    def frame(name: str) -> Transform:
        """In the child's."""
        if name in file.draft.joints and name not in file.draft.links:
            name = file.draft.joints[name].child
        link = file.root if name == "__model__" else file.link(replace(element, attributes={"x": name}), "x")
        return file.pose(links[0], {}).inverse() @ file.pose(link, {})

    anchor, axis = frame(relative_to(element) or links[0]) @ pose_of(element), element.part("axis")
    lower, upper = travel_of(axis)
    loop = "weld" if kind == "revolute" and lower == upper == 0 else _LOOPS[kind]
    stated = anchor.inverse() @ frame(axis_frame(axis)) if axis_frame(axis) else Transform()
    hinge = axis_of(axis, stated) if loop == "hinge" else (0.0, 0.0, 1.0)
    file.add_loop(element, file.ends(links, anchor, {}), loop, hinge)
    dynamics = axis.part("dynamics").flattened()
    has_force = any(dynamics.number(key) for key in ("damping", "friction", "spring_stiffness"))
    has_range = kind == "revolute" and lower is not None and upper is not None and upper - lower < 6.28
    if loop == "hinge" and (has_force or has_range):
        cause = "a joint that closes a loop cannot have friction, a spring or a range of less than a turn."
        raise element.unmodelled(cause, "Cut the loop at a joint that has none.")
