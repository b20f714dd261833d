"""A log's measured torques as evidence against the limits. What may be a sensor's fault only withholds a pass."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.channels.check import ChannelCheck
from torqline._jobs.channels.faults import Channels, masked
from torqline._limits.checks import MEASURED, SUSPECT, Check
from torqline._limits.piece import Piece, varies
from torqline._log.log import Log
from torqline._log.storage import stored
from torqline._log.windows import windows
from torqline._motion.trajectory import Trajectory
from torqline._robot.planning.waypoints import grounded
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench

Evidence = Mapping[str, Array]  # by case: torques (N, nv), and NaN where the model's must do


def as_logged(motion: Trajectory) -> Evidence:
    return {} if motion.tau is None else {MEASURED: motion.tau}


def decides(checks: Iterable[Check]) -> bool:
    """Whether a measured torque exceeds a limit. Only then is it worth being `sifted`."""
    return any(x.exceeds and x.name.startswith(MEASURED) for x in checks)


def residuals(piece: Piece, motion: Trajectory, evidence: Evidence, rows: slice = slice(None)) -> Evidence:
    """The piece's cases, as the evaluator takes them. It holds these rows of the motion."""
    return {case: piece.residual(tau[rows], motion) for case, tau in evidence.items()}


def channels_of(
    robot: Robot, log: Log, motion: Trajectory, wrenches: Sequence[Wrench] | None = None
) -> Channels:
    robot = robot if motion.v.shape[1] == robot.nv else Robot(grounded(model_of(robot)))
    steady = [x for x in wrenches or () if not varies(x)]
    return ChannelCheck(robot, log, motion, wrenches=steady or None).channels()


def sifted(motion: Trajectory, channels: Channels) -> Evidence:
    """Without spikes, stuck values, and channels of the wrong sign or scale. With them, it is only suspect."""
    tau, names = motion.tau, model_of(channels.robot).velocity_names
    assert tau is not None
    names = names[-tau.shape[1] :]
    unusable = channels.unusable[-len(names) :]  # less those of a free base
    wrong = [
        any(x.is_fatal or (x.kind == "scale" and name in x.joints) for x in channels.faults) for name in names
    ]
    if not any((*wrong, *unusable)):
        return as_logged(motion)
    blocks = (masked(unusable, motion.t[rows], tau[rows]) for _, rows in windows(motion.t))
    return {MEASURED: stored([np.where(wrong, np.nan, x)] for x in blocks)[0], SUSPECT: tau}
