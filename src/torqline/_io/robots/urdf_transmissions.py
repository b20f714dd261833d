"""Gear ratios from URDF's <transmission>. They change no torque, so a broken one is only a doubt."""

from torqline._base.errors import TorqlineError
from torqline._base.units import NUMBER, quantity
from torqline._io.robots.draft import Draft
from torqline._io.robots.markup import Element
from torqline._model.drives import Drive
from torqline._model.model import SINGLE_AXIS

_REDUCTIONS = ("mechanicalReduction", "mechanical_reduction")  # ros_control, ros2_control


def read_transmissions(robot: Element, draft: Draft) -> None:
    """Adds a drive for each motor that has a reduction, named after its joint."""
    for holder in (robot, *robot.all("ros2_control")):
        for transmission in holder.all("transmission"):
            try:
                for drive in _drives(transmission, draft):
                    draft.drives.setdefault(drive.name, drive)
            except TorqlineError as error:
                draft.doubts.append(f"{transmission.place}: this <transmission> is ignored: {error}")


def _drives(transmission: Element, draft: Draft) -> list[Drive]:
    joints, actuators = transmission.all("joint"), transmission.all("actuator")
    names = [joint.attributes.get("name", "") for joint in joints]
    if not any(element.tag in _REDUCTIONS for element in transmission.descendants()) or not all(
        name in draft.joints and draft.joints[name].kind in SINGLE_AXIS for name in names
    ):
        return []
    if len(joints) == 1 and len(actuators) <= 1:
        stated = (_reduction(holder) for holder in (*actuators, transmission, *joints))
        return [Drive(names[0], ((names[0], next((x for x in stated if x != 1), 1.0)),))]
    kind = "".join(child.text for child in transmission.children if child.tag in ("type", "plugin"))
    if len(set(names)) == len(joints) == len(actuators) == 2 and "DifferentialTransmission" in kind:
        # motor₁,₂ = n_motor (n₁ q₁ ± n₂ q₂)
        first, second = map(_reduction, joints)
        return [
            Drive(name, ((names[0], motor * first), (names[1], sign * motor * second)))
            for name, motor, sign in zip(names, map(_reduction, actuators), (1, -1), strict=True)
        ]
    raise TorqlineError("its coupling is not known. State it in a TOML robot file that extends this one.")


def _reduction(holder: Element) -> float:
    for child in holder.children:
        if child.tag in _REDUCTIONS:
            if ratio := quantity(child.text, NUMBER):
                return ratio
            raise TorqlineError("its reduction is zero.")
    return 1.0
