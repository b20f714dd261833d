"""The `joints` option: which joints move, in which order, and where the others are locked."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from torqline._base import units
from torqline._base.errors import TorqlineError, listed
from torqline._formats.robots.closures import Closures
from torqline._formats.robots.fields import Section, read_position
from torqline._model.model import Joint, Model

JointChoice = Iterable[str] | Mapping[str, object]


def joints_from_text(text: str) -> list[str] | dict[str, str | None]:
    """From the command line's `a,b,c=90deg`."""
    entries = [[part.strip() for part in entry.split("=", 1)] for entry in text.split(",")]
    names = [entry[0] for entry in entries]
    if "=" not in text or len(set(names)) < len(names):  # as a list, a repeated name gets its error
        return names
    return {name: position[0] if position else None for name, *position in entries}


def closed_with_joints(tree: Model, closures: Closures, joints: JointChoice | None) -> Model:
    """The tree with its loops closed and its joints chosen.

    To lock a joint that no motor drives changes the mechanism, so that is done before the loops are closed.
    """
    passive: dict[str, object] = {}
    if closures and joints is not None and hasattr(joints, "items"):
        chosen = dict(joints.items())
        passive = {x: at for x, at in chosen.items() if at is not None and x not in (closures.actuated or ())}
        joints = {x: at for x, at in chosen.items() if x not in passive} or None
    if passive:
        tree = with_chosen_joints(tree, passive)
    model = closures.closed(tree) if closures else tree
    return model if joints is None else with_chosen_joints(model, joints)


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
    positions = {joint.name: read_position(section, joint) for joint in locked}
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


def _is_outside(joint: Joint, position: float) -> bool:
    slack = 1e-3  # files round their limits
    below = joint.lower is not None and position < joint.lower - slack
    return below or (joint.upper is not None and position > joint.upper + slack)
