"""A log's columns of passive joints show whether the model is assembled as the robot was."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from torqline._base.errors import Diagnostic, in_words
from torqline._formats.logs.joins import SignalReader
from torqline._log.windows import windows
from torqline._robot.arguments import whole_position
from torqline._robot.robot import Robot, model_of

if TYPE_CHECKING:
    from torqline._log.log import Log

_TURN, _SLIDE = 0.1, 0.02  # rad and m; play and flexing stay below these
_STRAY = 0.01  # of the rows


def check_passive_columns(robot: Robot, log: Log) -> None:
    """Warns if the columns JOINT.position differ from the model's, both in SI units and in degrees or mm."""
    joints = model_of(robot).dependent_joints
    if not joints or log.signals is None:
        return
    places = [name for joint in joints for name in joint.position_names]
    found = {
        joint: signal._replace(factor=1.0)
        for joint in joints
        if joint.name in places and (signal := log.signals.own(f"{joint.name}.position", "flag"))
    }
    if not found:
        return
    reader, columns = SignalReader(log.signals, [*found.values()]), [places.index(x.name) for x in found]
    slides = np.array([joint.type.slides for joint in found])
    units = np.array([np.ones(len(found)), np.where(slides, 1e-3, math.pi / 180)])[:, None]
    rows, apart, first = 0, np.zeros((2, len(found))), np.full((2, len(found)), np.inf)
    for window in windows(log.motion.t):
        chunk = log.motion[window.core]
        q = whole_position(robot, chunk.q)
        good = robot.assembly_margin(q) > 0  # the job names the others
        error = reader.at(chunk.t)[good] * units - robot.passive_motion(q[good]).q[:, columns]
        far = np.where(slides, np.abs(error) > _SLIDE, np.cos(error) < math.cos(_TURN))
        rows, apart = rows + len(chunk), apart + far.sum(axis=1)
        first = np.minimum(first, np.where(far, chunk.t[good, None], np.inf).min(axis=1, initial=np.inf))
    if not (wrong := apart.min(axis=0) > _STRAY * rows).any():
        return
    names = in_words(repr(x.name) for x, own in zip(found, wrong, strict=True) if own)
    Diagnostic(
        "other-assembly",
        f"the log has {names} elsewhere than the loops put {'them' if wrong.sum() > 1 else 'it'}, first at "
        f"{first.max(axis=0)[wrong].min():.9g} s. The torques are those of the model's assembly.",
        "Check its [assembly], and the joints' zeros and signs.",
        log.name,
    ).warn()
