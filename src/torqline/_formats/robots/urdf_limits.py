"""The limits that a URDF states beside those of standard <limit>. The tightest holds."""

import math
from dataclasses import replace

from torqline._base.units import LARGEST, shown
from torqline._formats.robots.markup import Element
from torqline._formats.robots.urdf_extensions import Extensions
from torqline._formats.robots.urdf_values import NUMBER, bound, is_set, part

OTHER_LIMITS = {  # Drake's, and ANYbotics'
    "drake:acceleration": "acceleration",
    "command_effort": "effort",
    "gear_velocity": "velocity",
}
_INTERFACES = ("position", "velocity", "acceleration", "jerk", "effort", "torque", "force")


def read_limits(robot: Element, file: Extensions) -> None:
    for joint in robot.all("joint"):
        name, limit, soft = joint.attributes["name"], part(joint, "limit"), part(joint, "safety_controller")
        with file.or_left_out():
            ends = bound(soft, "soft_lower_limit"), bound(soft, "soft_upper_limit")
            tighten(file, soft, name, "position", *ends)
            for key, quantity in OTHER_LIMITS.items():
                tighten(file, limit, name, quantity, None, bound(limit, key))
    for joint in (x for system in robot.all("ros2_control") for x in system.all("joint")):
        for interface in joint.all("command_interface"):
            quantity = interface.attributes.get("name", "")
            if quantity in _INTERFACES and _is_enabled(joint) and _is_enabled(interface):
                low, high = (_parameter(interface, key, file) for key in ("min", "max"))
                with file.or_left_out():
                    tighten(file, interface, joint.attributes.get("name", ""), quantity, low, high)


def _is_enabled(element: Element) -> bool:
    return is_set(part(element, "limits").attributes.get("enable", "true"))


def _parameter(interface: Element, key: str, file: Extensions) -> float | None:
    text = next((x.text for x in interface.all("param") if x.attributes.get("name") == key), "")
    if NUMBER.fullmatch(text):
        return float(text) if abs(float(text)) < LARGEST else None
    if "," in text:
        file.leave_out(interface, f"the {key} {shown(text)} has a comma. Write decimals with a point.")
    elif text:  # Universal Robots' files have long held "{-2*pi}"
        file.draft.doubts.append(
            f"{interface.place}: the {key} {shown(text)} is no number, so it is no limit, as in ros2_control."
        )
    return None


def tighten(
    file: Extensions, element: Element, name: str, quantity: str, low: float | None, high: float | None
) -> None:
    """Narrows a joint's limits on `quantity`. None is no bound, and equal bounds are a placeholder."""
    if low == high:
        return
    if (joint := file.draft.joints.get(name)) is None:
        file.draft.doubts.append(f"{element.place}: there is no joint {name!r} for this limit to hold.")
        return
    if joint.kind == "fixed":
        return
    if quantity == "position":
        if not joint.type.single_axis:
            raise element.error(f"the {joint.kind} joint {name!r} cannot have a range. Remove the range.")
        lower = max((x for x in (joint.lower, low) if x is not None), default=None)
        upper = min((x for x in (joint.upper, high) if x is not None), default=None)
        if lower is not None and upper is not None and lower > upper:
            raise element.error(f"with this range, joint {name!r} has no position left. Correct its limits.")
        kind = "revolute" if joint.kind == "continuous" else joint.kind
        file.draft.joints[name] = replace(joint, kind=kind, lower=lower, upper=upper)
        return
    # One bound holds both ways, as in ros2_control.
    low, high = -abs(high or 0.0) if low is None else low, abs(low or 0.0) if high is None else high
    if quantity == "velocity":
        joint = replace(joint, velocity_limit=_least(joint.velocity_limit, low, high))
    elif quantity == "jerk":
        joint = replace(joint, jerk_limit=_least(joint.jerk_limit, high))
    elif quantity == "acceleration":
        rising = _least(joint.acceleration_limit, high)
        falling = _least(joint.deceleration_limit or joint.acceleration_limit, low or high)
        joint = replace(
            joint, acceleration_limit=rising, deceleration_limit=None if falling == rising else falling
        )
    elif low or high:
        lowest, highest = max(joint.effort_bounds[0], low), min(joint.effort_bounds[1], high)
        if lowest >= highest:
            raise element.error(f"with this range, joint {name!r} has no effort left. Correct its limits.")
        joint = joint.with_effort_bounds(lowest, highest)
    file.draft.joints[name] = joint


def _least(*bounds: float | None) -> float | None:
    """The smallest size. Zero means unknown."""
    return min((abs(x) for x in bounds if x and math.isfinite(x)), default=None)
