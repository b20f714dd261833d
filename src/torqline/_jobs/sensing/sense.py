"""External torques, wrenches and contacts, from joint torques alone."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.left_out import left_out
from torqline._jobs.sensing.events import Contact
from torqline._jobs.sensing.observer_law import DEFAULT_GAIN

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from torqline._formats.logs.stream import LogSource
    from torqline._robot.robot import Robot


@dataclass(frozen=True, eq=False)
class Sensing:
    """The result of `sense`. Torques and wrenches are those of the surroundings on the robot."""

    summary: str
    findings: tuple[str, ...]
    events: tuple[Contact, ...] | None  # None without thresholds
    thresholds: Array | None  # (nv,) N·m
    frame: str
    force_only: bool
    t: Array = field(repr=False)  # (N,)
    residual: Array = field(repr=False)  # (N, nv): inverse dynamics less the measured torque
    observer: Array = field(repr=False)  # (N, nv): by the momentum observer
    wrench: Array = field(repr=False)  # (N, 6) at `frame`, from the observer; NaN where not observable
    unknown: tuple[
        tuple[float, float], ...
    ] = ()  # s; where torques or part of the robot are lacking, so that a contact may be missed
    tare: Array | None = None  # (nv,) N·m, taken out of the estimates; NaN where a joint was not tared

    @property
    def observable(self) -> NDArray[np.bool_]:
        """(N, 6): which components of `wrench` the Jacobian can observe."""
        return ~np.isnan(self.wrench)


def sense(
    robot: Robot,
    log: LogSource,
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
) -> Sensing:
    """The external joint torques along a log, the wrench at a frame that explains them, and the contacts.

    Args:
        log: a path or a Trajectory, with measured torques.
        frame: where the wrench acts; by default, the arm's tip.
        free: a log without contact, or such a span (start, end) of `log`, to learn thresholds from.
        thresholds: in its place, one torque or (nv,). With neither, contacts are not looked for.
        gain: the observer's, in 1/s.
        axes: those of the wrench: the world's or the frame's.
        force_only: take the moment about the frame's origin to be zero, which steadies the force. By default,
            only if fewer than six axes move the frame.
        trust_torques: accept torques that are far out of scale with the robot's masses.
        tare: a span (start, end) in which the robot stands untouched. What it reads there counts as zero.
        friction: False leaves out the model's friction, which then reads as external torque.

    Rotor inertia is always included. The result holds every row in memory; the command does not.
    """
    from torqline._jobs.sensing import findings
    from torqline._jobs.sensing.sensor import Sensor

    sensor = Sensor(
        robot,
        log,
        frame,
        free=free,
        thresholds=thresholds,
        gain=gain,
        axes=axes,
        force_only=force_only,
        trust_torques=trust_torques,
        tare=tare,
        friction=friction,
    )
    outcome = sensor.run()
    found = outcome.estimates
    t, residual, observer, wrench = map(
        np.array, (found.motion.t, found.residual, found.observer, found.wrench)
    )
    return Sensing(
        findings.summary(sensor, outcome),
        tuple(findings.findings(sensor, outcome)),
        outcome.events,
        sensor.thresholds,
        sensor.solver.frame,
        sensor.solver.force_only,
        t,
        residual,
        observer,
        wrench,
        unknown=((float(t[0]), float(t[-1])),) if left_out(robot) else sensor.channels.unknown,
        tare=sensor.tare,
    )
