"""What a pass over a log showed, and how far to trust it, in plain words."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress

import numpy as np

from torqline._base.errors import in_words
from torqline._jobs.measurements import root_mean_square
from torqline._jobs.sensing.sensor import Outcome, Sensor
from torqline._jobs.sensing.wrenches import COMPONENTS
from torqline._robot.robot import model_of

_POOR_MODEL = 0.15  # RMS estimate in free motion, over RMS torque
_FASTER = 1.5  # peak speed over that of the free motion
_STILL = 0.02  # rad/s or m/s


def summary(sensor: Sensor, outcome: Outcome) -> str:
    frame, events = sensor.solver.frame, outcome.events
    if events is None:
        if np.isnan(outcome.peak_force):
            return f"No force at {frame} is observable along this log."
        return (
            f"The force at {frame} peaks at {outcome.peak_force:.3g} N, at {outcome.peak_force_time:.3f} s."
        )
    if not events:
        return "No contact: every joint stays below its threshold."
    hardest = max(events, key=lambda event: event.peak_level)
    opening = "One contact," if len(events) == 1 else f"{len(events):,} contacts. The hardest is"
    force = "" if np.isnan(hardest.peak_force) else f", with a peak of {hardest.peak_force:.3g} N at {frame}"
    return f"{opening} from {hardest.start:.3f} s to {hardest.end:.3f} s{force}."


def findings(sensor: Sensor, outcome: Outcome) -> Iterator[str]:
    robot, solver, free = sensor.robot, sensor.solver, sensor.free
    names, speeds = model_of(robot).velocity_names, outcome.sample.peak_speed
    if outcome.events is None:
        yield (
            "Contacts were not looked for, and the estimates include every error of the model. To learn "
            "thresholds, name a log or a span without contact with --free."
        )
    if solver.force_only:
        yield f"The contact is taken to be a pure force at the origin of {solver.frame}, so no moment is given."
    shares = dict(zip(COMPONENTS[: 3 if solver.force_only else 6], outcome.observed, strict=False))
    if never := [name for name, share in shares.items() if not share]:
        yield f"The joints cannot observe {in_words(never)} at {solver.frame} anywhere in this log."
    if partly := {name: share for name, share in shares.items() if 0 < share < 1}:
        hidden = max(1 - min(partly.values()), 0.01)
        hint = (
            ""
            if solver.force_only
            else " If the contact is a pure force at the frame, --force-only sees more."
        )
        yield (
            f"The joints cannot observe {in_words(partly)} in up to {hidden:.0%} of the rows, as happens near a "
            f"singularity. Those values are left as NaN.{hint}"
        )
    if (unmeasured := np.isnan(outcome.observer.peak)).any():
        yield f"No torque was measured on {in_words(compress(names, unmeasured))}, so nothing is sensed there."
    forward, backward = robot.friction_torque(np.full(robot.nv, 1e-12) * [[1], [-1]])
    coulomb = np.abs(forward - backward) > 1e-6
    if (held := coulomb & ~outcome.sample.moves).any():
        yield (
            f"{in_words(compress(names, held))} stood still. Static friction can then hide or mimic a torque up to "
            "the joint's Coulomb friction."
        )
    if not outcome.sample.moves.any():
        yield "The robot stands still throughout, so a steady force cannot be told from an error in its weight."
    if free:
        if np.isfinite(free.force.peak[0]):
            yield (
                f"Without contact, noise and the model's errors read as {free.force.rms[0]:.3g} N RMS, and at worst "
                f"{free.force.peak[0]:.3g} N."
            )
        torque = np.linalg.norm(root_mean_square(free.sample.tau))
        if np.sqrt(np.nansum(free.error**2)) > _POOR_MODEL * torque:
            yield (
                "The model misses much of the torque in free motion, so the thresholds are high and the forces "
                "are rough. Calibrate it with `torqline identify`."
            )
        if (faster := speeds > _FASTER * free.sample.peak_speed + _STILL).any():
            yield (
                f"{in_words(compress(names, faster))} moved much faster than in the free motion, so errors of the "
                "model may pass for contacts. Learn the thresholds from a motion like this one."
            )
    if "v" in sensor.log.derived and outcome.events:
        yield "Velocities were derived with a filter that looks ahead, so a live loop would detect a little later."
