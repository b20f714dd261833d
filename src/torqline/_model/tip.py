"""Where an arm ends: the frame meant when the user names none."""

from collections.abc import Iterable

from torqline._base.errors import TorqlineError
from torqline._model.model import Model

_TOOL_NAMES = ("tcp", "tool", "tool0", "end_effector", "ee_link", "attachment_site", "flange", "tip")


def tip_frame(model: Model, fix: str = "Name a frame.") -> str:
    """The moving frame with a tool's usual name, or else the farthest one on the only last body."""
    body_of = model.body_of
    depth = {model.links[0].name: 0}
    for joint in model.joints:
        depth[joint.child] = depth[joint.parent] + 1
    parents = {body_of.get(joint.parent) for joint in model.moving_joints}
    ends = [joint.child for joint in model.moving_joints if body_of[joint.child] not in parents]
    last = [frame for frame in body_of if body_of[frame] == body_of[ends[0]]] if len(ends) == 1 else []
    if tools := _tools(last):
        return tools[0]
    # A gripper's fingers come after its tool frame.
    if len(tools := _tools(body_of)) == 1:
        return tools[0]
    if not last:
        cause = f"the robot has {len(ends)} tips ({', '.join(ends[:8])})."
        raise TorqlineError(cause, code="no-tip", fix=fix)
    return max(last, key=depth.__getitem__)


def _tools(frames: Iterable[str]) -> list[str]:
    """The frames with a tool's name. Only the best name that occurs counts."""
    endings = {frame: f"_{frame.lower()}" for frame in frames}
    matches = ([frame for frame, x in endings.items() if x.endswith(f"_{name}")] for name in _TOOL_NAMES)
    return next(filter(None, matches), [])
