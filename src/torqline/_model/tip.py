"""Where an arm ends: the frame meant when the user names none."""

from collections.abc import Iterable

from torqline._base.errors import TorqlineError
from torqline._model.model import Model

_TOOL_NAMES = ("tcp", "tool", "tool0", "end_effector", "ee_link", "attachment_site", "flange", "tip")


def tip_frame(model: Model, fix: str = "Name a frame.") -> str:
    """The moving frame with a tool's usual name, or else the farthest one on the only last body."""
    root = model.links[0].name
    body_of, depth, carriers = {root: root}, {root: 0}, {root}
    for joint in model.joints:
        depth[joint.child] = depth[joint.parent] + 1
        body_of[joint.child] = body_of[joint.parent] if joint.kind == "fixed" else joint.child
        if joint.kind != "fixed":
            carriers.add(body_of[joint.parent])
    ends = [joint.child for joint in model.moving_joints if joint.child not in carriers]
    last = [frame for frame, body in body_of.items() if body == ends[0]] if len(ends) == 1 else []
    if tools := _tools(last):
        return tools[0]
    # A gripper's fingers come after its tool frame.
    if len(tools := _tools(frame for frame, body in body_of.items() if body != root)) == 1:
        return tools[0]
    if not last:
        raise TorqlineError(f"the robot has {len(ends)} tips ({', '.join(ends[:8])}). {fix}")
    return max(last, key=depth.__getitem__)


def _tools(frames: Iterable[str]) -> list[str]:
    """The frames that end in the first of the usual names that any of them has."""
    endings = {frame: f"_{frame.lower()}" for frame in frames}
    matches = ([frame for frame, x in endings.items() if x.endswith(f"_{name}")] for name in _TOOL_NAMES)
    return next(filter(None, matches), [])
