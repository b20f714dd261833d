"""The `joints` option: which joints move, in which order, and where the others are locked."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from torqline._base import units
from torqline._base.errors import TorqlineError, listed
from torqline._io.robots.fields import Section, setting_dimension
from torqline._io.robots.sources import located
from torqline._model.model import SINGLE_AXIS, Joint, Model

JointChoice = Iterable[str] | Mapping[str, object]


def joints_from_text(text: str) -> list[str] | dict[str, str | None]:
    """From the command line's `a,b,c=90deg`."""
    entries = [[part.strip() for part in entry.split("=", 1)] for entry in text.split(",")]
    names = [entry[0] for entry in entries]
    if "=" not in text or len(set(names)) < len(names):  # as a list, a repeated name gets its error
        return names
    return {name: position[0] if position else None for name, *position in entries}


def with_chosen_joints(model: Model, joints: JointChoice) -> Model:
    """A joint with a position is locked there. One in a list, or with the position None, moves.

    The joints that are not named are locked at zero if any is named to move. Otherwise they move.
    """
    if isinstance(joints, str | set | frozenset) or not isinstance(joints, Iterable):
        raise TorqlineError(
            "joints: expected a list of the joints that move, in order, or a dict of the positions at which "
            f"to lock joints, not {units.shown(joints)}."
        )
    if not hasattr(joints, "items"):  # a pandas Series has them too
        return model.with_joints(list(joints))
    section = Section(dict(joints.items()), "joints")
    moving = [name for name, position in section.values.items() if position is None]
    locked = [model.independent_joint(name) for name in section.values if name not in moving]
    positions = {joint.name: _position(section, joint) for joint in locked}
    moving = moving or [joint.name for joint in model.named_joints if joint.name not in positions]
    if not moving and (model.floating_base is None or model.floating_base.name in positions):
        raise TorqlineError(
            "joints: each joint has a position, so all are locked and nothing would move. "
            "Give positions only to the joints to lock, or give a list of those that move."
        )
    if outside := [joint.name for joint in locked if _is_outside(joint, positions[joint.name][0])]:
        doubt = f"the position at which {listed(outside)} is locked is outside its limits. Check the unit."
        model = replace(model, doubts=(*model.doubts, doubt))
    return model.with_joints(moving, positions)


def _position(section: Section, joint: Joint) -> tuple[float, ...]:
    """The joint's entries of q."""
    if joint.kind in SINGLE_AXIS:
        return (section.number(joint.name, setting_dimension("lower", joint)),)
    values = section.items(joint.name, len(joint.position_names))
    with located(section.at(joint.name)):
        position = tuple(units.quantity(value, units.NUMBER) for value in values)
        if joint.kind != "planar" and not any(position[-4:]):
            raise TorqlineError("the quaternion is zero. For no rotation, it is 0, 0, 0, 1.")
    return position


def _is_outside(joint: Joint, position: float) -> bool:
    slack = 1e-3  # files round their limits
    below = joint.lower is not None and position < joint.lower - slack
    return below or (joint.upper is not None and position > joint.upper + slack)
