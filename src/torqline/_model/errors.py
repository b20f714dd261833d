"""How large a calibrated model's error is, as a function of the state. `_jobs.sensing` learns and applies it."""

from __future__ import annotations

from torqline._base.units import FRACTION, NUMBER, SECONDS
from torqline._model.schema import EFFORT, NOT_NEGATIVE, VELOCITY, key, keys_in, record


@record
class JointError:
    """The standard deviation of one joint's error is the root of the sum of the squares of its terms."""

    name: str  # of an entry of v
    checksum: float = key(NUMBER, "Of the robot, but for its masses. Do not edit it.", 0.0, NOT_NEGATIVE)
    top_speed: float = key(VELOCITY, "The highest speed of the calibration.", 1.0)
    constant: float = key(EFFORT, "The error in every state.", 1.0)
    speed: float = key(NUMBER, "The error for each unit of speed.", 0.0, NOT_NEGATIVE)
    arm_speed: float = key(EFFORT, "The error for each joint that moves at its top speed.", 0.0, NOT_NEGATIVE)
    gravity: float = key(FRACTION, "The error's share of the gravity torque.", 0.0, NOT_NEGATIVE)
    friction: float = key(FRACTION, "Its share of the friction.", 0.0, NOT_NEGATIVE)
    inertia: float = key(FRACTION, "Its share of the inertial torque.", 0.0, NOT_NEGATIVE)
    acceleration: float = key(NUMBER, "The error for each unit of acceleration.", 0.0, NOT_NEGATIVE)
    jerk: float = key(NUMBER, "The error for each unit of jerk / gain.", 0.0, NOT_NEGATIVE)
    overspeed: float = key(EFFORT, "The error at 25% or more over the velocity limit.", 0.0, NOT_NEGATIVE)


TERMS = tuple(keys_in(JointError))[2:]


@record
class ErrorModel:
    """The error of the momentum observer's estimate without contact. A joint that is not listed is not judged."""

    joints: tuple[JointError, ...]
    gain: float = key(NUMBER, "Of the observer whose error this is, in 1/s.", 100.0)
    margin: float = key(NUMBER, "A contact starts at this many standard deviations.", 6.0)
    period: float = key(SECONDS, "Between the rows of the calibration. Longer ticks pass more noise.", 0.001)
    past_gear: bool = key((), "true if the torques were measured past the gear.", False)
