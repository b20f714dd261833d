"""External torques, wrenches and contacts, from joint torques alone."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.console import progress
from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike
from torqline._base.numbers import boolean, positive
from torqline._base.options import option
from torqline._formats.logs.options import ALL_TIME, checked_span
from torqline._formats.logs.stream import LogSource
from torqline._jobs.channels.channels import Channels
from torqline._jobs.channels.check import checked_channels
from torqline._jobs.frictionless import with_friction_if
from torqline._jobs.measurements import Span, is_span, require_torques
from torqline._jobs.opening import opened
from torqline._jobs.sensing.estimates import Estimates, mean_residual
from torqline._jobs.sensing.findings import Assessment
from torqline._jobs.sensing.observer import checked_thresholds, fresh_state, scanned
from torqline._jobs.sensing.observer_law import DEFAULT_GAIN
from torqline._jobs.sensing.report import Sensing
from torqline._jobs.sensing.thresholds import learn
from torqline._jobs.sensing.wrenches import WrenchSolver
from torqline._log.log import Log
from torqline._model.model import tip_frame
from torqline._motion.trajectory import Trajectory, refuse_payload
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, model_of


def sense(
    robot: Robot,
    log: LogSource | Sequence[PathLike],
    frame: str | None = None,
    *,
    free: LogSource | tuple[float | None, float | None] | None = None,
    thresholds: ArrayLike | None = None,
    gain: float = DEFAULT_GAIN,
    axes: Literal["world", "local"] = "world",
    force_only: bool | None = None,
    trust_torques: bool = False,
    tare: tuple[float | None, float | None] | None = None,
    friction: bool = True,
    span: tuple[float | None, float | None] | None = None,
    **reading: Any,
) -> Sensing:
    """The external joint torques along a log, the wrench at a frame that explains them, and the contacts.

    Args:
        log: a path or a Trajectory, with measured torques.
        frame: where the wrench acts; by default, the arm's tip.
        free: a log without contact, or such a span (start, end) of `log`, to learn thresholds from.
        thresholds: in its place, one torque or (nv,). With neither, contacts are not looked for.
        gain: the observer's, in 1/s. It lags by 1 / gain. Higher is quicker and noisier.
        axes: those of the wrench: the world's or the frame's.
        force_only: take the moment about the frame's origin to be zero, which steadies the force. By default,
            only if fewer than six axes move the frame.
        trust_torques: accept torques that are far out of scale with the robot's masses.
        tare: a span (start, end) in which the robot stands untouched. What it reads there counts as zero.
        friction: False leaves out the model's friction, which then reads as external torque.
        span: use only these seconds of `log`. The spans of `free` and `tare` must lie in it.
        reading: the keywords of `read_log`, for paths.

    Rotor inertia is always included. The arrays of a long log are mapped from disk, so memory stays bounded.
    """
    robot, gain = with_friction_if(friction, checked_robot(robot)), positive("the gain", gain, "1/s")
    trusted = boolean("trust_torques", trust_torques)
    if free is not None and thresholds is not None:
        raise TorqlineError(f"{option('free')} and {option('thresholds')} both set the thresholds. Keep one.")
    limits = None if thresholds is None else checked_thresholds(thresholds, robot)
    free_span = checked_span(free, "free") if is_span(free) else ALL_TIME
    frame = tip_frame(model_of(robot), f"Name one with {option('frame')}.") if frame is None else frame
    force_only = None if force_only is None else boolean("force_only", force_only)
    solver = WrenchSolver(robot, frame, axes, force_only)

    with ThreadPoolExecutor(1) as thread:  # it compiles the kernels while the log is read
        q, rest = np.tile(robot.neutral, (64, 1)), np.zeros((64, robot.nv))
        thread.submit(solver.solve, q, rest * np.nan)
        thread.submit(scanned, robot, gain, fresh_state(robot), q, rest, rest, np.ones((64, 1)))
        rows = opened(log, robot, reading | {"span": span})
        channels = _checked(robot, rows, trusted, free_span)
    bias = None if tare is None else mean_residual(rows, channels, checked_span(tare, "tare"))
    baseline = None
    if is_span(free):
        baseline = learn(Estimates(rows, channels, solver, gain, tare=bias, until=free_span[1]), free_span)
    elif free is not None:
        other = opened(free, robot, {} if isinstance(free, Trajectory | Log) else reading)  # type: ignore[arg-type]
        baseline = learn(Estimates(other, _checked(robot, other, trusted, ALL_TIME), solver, gain), ALL_TIME)
        if baseline.channels.delays.any() and not channels.delays.any():  # a contact can hide a delay
            channels = channels.with_delays(baseline.channels.delays)
    limits = baseline.thresholds if baseline else limits
    with progress(f"Sensing {rows.name}") as rows.on_progress:
        estimates = Estimates(rows, channels, solver, gain, thresholds=limits, tare=bias)
    return Assessment(estimates, baseline).result()


def _checked(robot: Robot, log: Log, trusted: bool, free_span: Span) -> Channels:
    require_torques(log)
    motion = log.read()
    refuse_payload(motion, "sense")
    if len(motion) < 2:
        cause = "one row shows no change of momentum."
        raise TorqlineError(cause, code="too-few-rows", fix="Give a longer log.", place=log.name)
    channels = checked_channels(robot, log, motion, trusted=trusted, quiet=free_span)
    channels.refuse()
    return channels
