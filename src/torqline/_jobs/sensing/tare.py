"""The torques that a log reads while the robot stands untouched, to be taken as zero."""

from __future__ import annotations

from itertools import compress

import numpy as np

from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._jobs.channels.channels import Channels
from torqline._jobs.measurements import Span, span_text
from torqline._jobs.sensing.tick import creep_speeds
from torqline._log.log import Log
from torqline._robot.along import FrictionAlong
from torqline._robot.robot import mechanism_of, model_of

_FEWEST_ROWS = 10


def tared(log: Log, channels: Channels, span: Span) -> Array:
    """(nv,): the mean of inverse dynamics less the measured torque. NaN where no torque was measured."""
    robot, name = channels.robot, f"{log.name}, {span_text(span)}"
    friction, (sums, counts, speeds) = FrictionAlong(mechanism_of(robot)), np.zeros((3, robot.nv))
    for chunk in channels.cleaned(log):
        assert chunk.tau is not None
        errors = friction.inverse_dynamics(robot.inverse_dynamics, chunk) - chunk.tau
        rows = (span[0] <= chunk.t) & (chunk.t <= span[1])
        sums += np.nansum(errors[rows], axis=0)
        counts += np.sum(~np.isnan(errors[rows]), axis=0)
        speeds = np.maximum(speeds, np.abs(chunk.v[rows]).max(axis=0, initial=0.0))
    if counts.max() < _FEWEST_ROWS:
        raise TorqlineError(
            f"{name}: {counts.max():.0f} rows with torques are too few for a tare. Give a span of the log with at "
            f"least {_FEWEST_ROWS}, in which the robot stands."
        )
    if (moving := speeds > creep_speeds(robot)).any():
        raise TorqlineError(
            f"{name}: the robot moves there, at {in_words(compress(model_of(robot).velocity_names, moving))}. "
            "Tare on a span in which it stands still, without contact."
        )
    return np.asarray(np.divide(sums, counts, out=np.full(robot.nv, np.nan), where=counts >= _FEWEST_ROWS))
