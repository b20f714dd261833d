"""The torques that a log reads while the robot stands untouched, to be taken as zero."""

from __future__ import annotations

from itertools import compress

import numpy as np

from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._jobs.channels.channels import Channels
from torqline._jobs.measurements import Span, dahl_states, modelled_torques, span_text
from torqline._jobs.sensing.tick import creep_speeds
from torqline._log.log import Log
from torqline._log.windows import rows_between, windows
from torqline._robot.robot import model_of

_FEWEST_ROWS = 10


def tared(log: Log, channels: Channels, span: Span) -> Array:
    """(nv,): the mean of inverse dynamics less the measured torque. NaN where no torque was measured."""
    robot, name = channels.robot, f"{log.name}, {span_text(span)}"
    motion, (sums, counts, speeds) = channels.cleaned(log.motion), np.zeros((3, robot.nv))
    states = dahl_states(robot, motion)
    for _, core in windows(motion.t, within=rows_between(motion.t, *span)):
        rows = motion[core]
        assert rows.tau is not None
        errors = modelled_torques(robot, rows, states[core]) - rows.tau
        sums += np.nansum(errors, axis=0)
        counts += np.sum(~np.isnan(errors), axis=0)
        speeds = np.maximum(speeds, np.abs(rows.v).max(axis=0))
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
