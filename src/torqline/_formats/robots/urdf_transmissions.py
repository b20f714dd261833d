"""Gear ratios and offsets from URDF's <transmission>, as ros_control and ros2_control read them.

They change no joint torque, so a broken one is only a doubt. Its rotor is read by `urdf_extensions`.
"""

from torqline._base.errors import TorqlineError
from torqline._base.units import NUMBER, quantity
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.markup import Element
from torqline._formats.robots.urdf_extensions import STATE_IT, transmissions
from torqline._model.drives import Drive

_REDUCTIONS = ("mechanicalReduction", "mechanical_reduction")  # ros_control, ros2_control
_OFFSET = ("offset",)
_COUPLINGS = ("DifferentialTransmission", "FourBarLinkageTransmission")


def read_transmissions(robot: Element, draft: Draft) -> None:
    """Adds a drive for each motor, named after its joint, and sets the joints' zero offsets."""
    own = len(robot.all("transmission"))  # these come first, and those of <ros2_control> after them
    for index, element in enumerate(transmissions(robot)):
        is_ros2 = index >= own or bool(element.all("plugin"))
        try:
            _Transmission(element, draft, is_ros2).read()
        except TorqlineError as error:
            cause = f"this <transmission> is ignored, so its gear ratios are not known: {error}"
            draft.doubt("ignored", cause, place=element.place)


class _Transmission:
    def __init__(self, element: Element, draft: Draft, is_ros2: bool) -> None:
        self.element, self.draft, self.is_ros2 = element, draft, is_ros2
        self.joints, self.actuators = element.all("joint"), element.all("actuator")

    def read(self) -> None:
        kind = "".join(child.text for child in self.element.children if child.tag in ("type", "plugin"))
        coupling = next((name for name in _COUPLINGS if name in kind), "")
        has_numbers = any(x.tag in (*_REDUCTIONS, *_OFFSET) for x in self.element.descendants())
        joints = [self.draft.joints.get(joint.get("name")) for joint in self.joints]
        if not (coupling or has_numbers) or not all(x and x.type.single_axis for x in joints):
            return
        if len(joints) == 1 and len(self.actuators) <= 1:
            matrix = [[self.simple_ratio()]]
        elif coupling and len(set(joints)) == len(joints) == len(self.actuators) == 2:
            self.joints, self.actuators = self.by_role(self.joints), self.by_role(self.actuators)
            matrix = self.coupled_ratios(coupling)
        else:
            raise TorqlineError("its coupling is not known.", fix=STATE_IT)
        names = [joint.get("name") for joint in self.joints]
        offsets = [_number(joint, _OFFSET) or 0.0 for joint in self.joints]
        for name, row, offset in zip(names, matrix, offsets, strict=True):
            ratios = tuple((joint, ratio) for joint, ratio in zip(names, row, strict=True) if ratio)
            # Of two transmissions for one joint, the first counts.
            if self.draft.drives.setdefault(name, Drive(name, ratios)).ratios == ratios and offset:
                self.draft.change(name, zero_offset=offset)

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
            self.doubt("differs-from-ros", f"<{holder.tag}> gives the ratio, but ros2_control reads <joint>.")
        elif ratio == 1 and any(other != 1 for _, other in stated):
            self.doubt("ignored", f"the reduction of 1 in <{holder.tag}> holds over the other, as in ROS.")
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
        roles = [x.get("role") or "".join(role.text for role in x.all("role")) for x in pair]
        if roles[0] in (first, "") and roles[1] in (second, ""):
            return pair
        if roles[0] in (second, "") and roles[1] in (first, ""):
            if self.is_ros2:
                self.doubt("differs-from-ros", f"{first} is not first, but ros2_control goes by order.")
            return pair[::-1]
        self.doubt("assumed", f"the roles are not {first} and {second}, so the order in the file is used.")
        return pair

    def doubt(self, code: str, cause: str) -> None:
        self.draft.doubt(code, f"in this <transmission>, {cause}", place=self.element.place)


def _number(holder: Element, tags: tuple[str, ...]) -> float | None:
    return next((quantity(child.text, NUMBER) for child in holder.children if child.tag in tags), None)


def _reduction(holder: Element) -> float | None:
    if (ratio := _number(holder, _REDUCTIONS)) == 0:
        raise TorqlineError("its reduction is zero.")
    return ratio
