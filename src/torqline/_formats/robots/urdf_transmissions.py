"""Gear ratios and offsets from URDF's <transmission>, as ros_control and ros2_control read them.

They change no joint torque, so a broken one is only a doubt. Its rotor is read by `urdf_dynamics`.
"""

from dataclasses import replace

from torqline._base.errors import TorqlineError
from torqline._base.units import NUMBER, quantity
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.markup import Element
from torqline._model.drives import Drive

_REDUCTIONS = ("mechanicalReduction", "mechanical_reduction")  # ros_control, ros2_control
_OFFSET = ("offset",)
_COUPLINGS = ("DifferentialTransmission", "FourBarLinkageTransmission")


def read_transmissions(robot: Element, draft: Draft) -> None:
    """Adds a drive for each motor, named after its joint, and sets the joints' zero offsets."""
    for holder in (robot, *robot.all("ros2_control")):
        for element in holder.all("transmission"):
            try:
                _Transmission(
                    element, draft, is_ros2=holder is not robot or bool(element.all("plugin"))
                ).read()
            except TorqlineError as error:
                draft.doubts.append(
                    f"{element.place}: this <transmission> is ignored, so its gear ratios are not known: {error}"
                )


class _Transmission:
    def __init__(self, element: Element, draft: Draft, is_ros2: bool) -> None:
        self.element, self.draft, self.is_ros2 = element, draft, is_ros2
        self.joints, self.actuators = element.all("joint"), element.all("actuator")

    def read(self) -> None:
        kind = "".join(child.text for child in self.element.children if child.tag in ("type", "plugin"))
        coupling = next((name for name in _COUPLINGS if name in kind), "")
        has_numbers = any(x.tag in (*_REDUCTIONS, *_OFFSET) for x in self.element.descendants())
        joints = [self.draft.joints.get(_name(joint)) for joint in self.joints]
        if not (coupling or has_numbers) or not all(x and x.type.single_axis for x in joints):
            return
        if len(joints) == 1 and len(self.actuators) <= 1:
            matrix = [[self.simple_ratio()]]
        elif coupling and len(set(joints)) == len(joints) == len(self.actuators) == 2:
            self.joints, self.actuators = self.by_role(self.joints), self.by_role(self.actuators)
            matrix = self.coupled_ratios(coupling)
        else:
            raise TorqlineError(
                "its coupling is not known. State it in a TOML robot file that extends this one."
            )
        names = [_name(joint) for joint in self.joints]
        offsets = [_number(joint, _OFFSET) or 0.0 for joint in self.joints]
        for name, row, offset in zip(names, matrix, offsets, strict=True):
            ratios = tuple((joint, ratio) for joint, ratio in zip(names, row, strict=True) if ratio)
            # Of two transmissions for one joint, the first counts.
            if self.draft.drives.setdefault(name, Drive(name, ratios)).ratios == ratios and offset:
                self.draft.joints[name] = replace(self.draft.joints[name], zero_offset=offset)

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
            self.doubt(
                f"the reduction in <{holder.tag}> is used, but ros2_control reads only the one in <joint>."
            )
        elif ratio == 1 and any(other != 1 for _, other in stated):
            self.doubt(f"the reduction of 1 in <{holder.tag}> is used, as in ROS, and the other is ignored.")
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
        roles = [x.attributes.get("role") or "".join(role.text for role in x.all("role")) for x in pair]
        if roles[0] in (first, "") and roles[1] in (second, ""):
            return pair
        if roles[0] in (second, "") and roles[1] in (first, ""):
            if self.is_ros2:
                self.doubt(f"the roles are followed, but ros2_control goes by order. Put {first} first.")
            return pair[::-1]
        self.doubt(f"the roles are not {first} and {second}, so the order in the file is used.")
        return pair

    def doubt(self, message: str) -> None:
        self.draft.doubts.append(f"{self.element.place}: in this <transmission>, {message}")


def _name(element: Element) -> str:
    return element.attributes.get("name", "")


def _number(holder: Element, tags: tuple[str, ...]) -> float | None:
    return next((quantity(child.text, NUMBER) for child in holder.children if child.tag in tags), None)


def _reduction(holder: Element) -> float | None:
    if (ratio := _number(holder, _REDUCTIONS)) == 0:
        raise TorqlineError("its reduction is zero.")
    return ratio
