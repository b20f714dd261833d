"""What a cycle asks of one drive: the torque and the speed at each of its shafts."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._dynamics.friction import Friction
from torqline._model.drives import Drive, Gear


@dataclass(frozen=True)
class Terms:
    """What the user asks for, beside the motion."""

    safety_factor: float = 1.0
    ambient: float = 25.0  # °C
    life: float | None = None  # h
    stop_time: float | None = None  # s, of an emergency stop
    min_frequency: float | None = None  # Hz, of the first mode


def checked_terms(
    safety_factor: float,
    ambient: float,
    life: float | None = None,
    stop_time: float | None = None,
    min_frequency: float | None = None,
) -> Terms:
    return Terms(
        _number("the safety factor", safety_factor, 1.0),
        _number("the ambient temperature (°C)", ambient, -200.0),
        None if life is None else _number("the life (h)", life, 0.0),
        None if stop_time is None else _number("the stop time (s)", stop_time, 1e-6),
        None if min_frequency is None else _number("the least frequency (Hz)", min_frequency, 1e-6),
    )


def _number(what: str, value: float, least: float) -> float:
    if not isinstance(value, numbers.Real) or not least <= float(value) < 1e12:
        fix = f"Give a finite number of at least {least:g}."
        raise TorqlineError(f"{what} is {value!r}.", code="bad-number", fix=fix)
    return float(value)


@dataclass(frozen=True)
class Duty:
    """What a drive's output must do in some rows, whichever parts do it. Arrays are (N,).

    On a sliding joint, the torque is a force and the speed is in m/s.
    """

    shares: Array  # of the whole cycle's time; over all its pieces they sum to 1
    seconds: Array | None  # that each row stands for, in a cycle
    torque: Array
    speed: Array
    acceleration: Array
    inertia: float  # of the load, the largest in these rows
    load: Array | float = 0.0  # the rigid-body part of `torque`, on which the drive's friction grows
    friction_state: Array | None = None  # Dahl's


def peak(values: Array) -> float:
    return float(np.abs(values).max())


def mean(values: Array, shares: Array) -> float:
    return float(np.einsum("i,i", values, shares))


def gear_ratio(drive: Drive) -> float:
    """Motor radians for each radian or metre of output. Of a coupled drive's ratios, it is the largest."""
    return max(abs(ratio) for _, ratio in drive.ratios)


def reflected_inertia(drive: Drive) -> float:
    """Of all that spins with the motor, at the gear's output."""
    return drive.inertia * gear_ratio(drive) ** 2


def rotor_torque(
    drive: Drive, speed: Array, acceleration: Array, load: Array | float, state: Array | None
) -> Array:
    """The torque that a motor needs for its own inertia and friction. All is at the motor."""
    friction = Friction.of(drive)._replace(state=state).torque(speed, load)
    return np.asarray(drive.inertia * acceleration + friction)


def is_direct(drive: Drive) -> bool:
    """Whether there is no gear to check."""
    gear = drive.gear
    return drive.reduction == 1 and gear == Gear(name=gear.name, mass=gear.mass)


def compliance(drive: Drive) -> float | None:
    """How far its output gives for each N·m or N, with the motor held. None if a stiffness is not stated."""
    gear, feed = math.inf if is_direct(drive) else drive.gear.torsional_stiffness, drive.feed
    if not (gear and feed):
        return gear and 1 / gear
    return feed.axial_stiffness and feed.radius**2 / gear + 1 / feed.axial_stiffness


def without_drag(drive: Drive) -> Drive:
    """A warm gear has less than its stated no-load torque, so a brake cannot count on that."""
    return replace(drive, gear=replace(drive.gear, no_load_torque=0.0))


def _direction(duty: Duty) -> Array:
    """±1 for the way that it turns, or is about to; 0 at rest."""
    return np.asarray(np.sign(np.where(duty.speed != 0, duty.speed, duty.acceleration)))


def _through(efficiency: float, torque: Array, duty: Duty) -> Array:
    """The torque that a stage takes in, less its ratio: T / η while driving, T η while driven, T at rest."""
    if efficiency == 1:
        return torque
    power = torque * _direction(duty)
    return torque * np.where(power > 0, 1 / efficiency, np.where(power < 0, efficiency, 1.0))


def _feed_spin(drive: Drive, duty: Duty) -> Array | float:
    """The torque that turns a screw or pulley itself."""
    return drive.feed.turning_inertia / drive.feed.radius * duty.acceleration if drive.feed else 0.0


def gear_torque(drive: Drive, duty: Duty) -> Array:
    """At the gear's output. With a feed, T = J α + F r / η."""
    if not drive.feed:
        return duty.torque
    return _feed_spin(drive, duty) + drive.feed.radius * _through(drive.feed.efficiency, duty.torque, duty)


def motor_series(drive: Drive, duty: Duty) -> tuple[Array, Array]:
    """The motor's torque and speed. T_motor = J α + friction + T_no_load + T_gear / (i η)."""
    ratio = gear_ratio(drive)
    speed = ratio * duty.speed
    own = rotor_torque(drive, speed, ratio * duty.acceleration, duty.load / ratio, duty.friction_state)
    if drive.gear.no_load_torque:
        own = own + drive.gear.no_load_torque * _direction(duty)
    # Both `own` and the gear's torque include the feed's inertia, so it is taken out once.
    passed = _through(drive.gear.efficiency, gear_torque(drive, duty), duty) - _feed_spin(drive, duty)
    return own + passed / drive.reduction, speed
