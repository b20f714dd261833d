"""One motor and gear on a duty cycle: the torque at the shaft, and every datasheet limit."""

import math
from dataclasses import dataclass

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.friction import Friction
from torqline._jobs.sizing.results import Check, DriveSizing, binding, verdict_of
from torqline._model.drives import Drive, Gear, Motor

_COPPER = 0.0039  # 1/K: how a winding's resistance grows
_DATASHEET_TEMPERATURE = 25.0  # °C, at which the resistance is taken to be stated


@dataclass(frozen=True)
class Terms:
    """What the user asks for, beside the motion."""

    safety_factor: float
    ambient: float  # °C
    life: float | None  # h


@dataclass(frozen=True)
class Duty:
    """What a gear's output must do, whichever motor and gear do it. Arrays are (N,)."""

    shares: Array  # of the cycle's time; they sum to 1
    torque: Array
    speed: Array
    acceleration: Array
    inertia: float  # of the load, the largest along the path
    load: Array | float = 0.0  # the rigid-body part of `torque`, on which the drive's friction grows
    friction_state: Array | None = None  # Dahl's


def peak(values: Array) -> float:
    return float(np.abs(values).max())


def mean(values: Array, shares: Array) -> float:
    return float(np.einsum("i,i", values, shares))


def rms(values: Array, shares: Array) -> float:
    return math.sqrt(mean(values * values, shares))


def travel_mean(torque: Array, speed: Array, shares: Array, exponent: float = 3.0) -> float:
    """(Σ |n| |T|^p Δt / Σ |n| Δt)^(1/p). With no travel, time is the weight."""
    travel = np.abs(speed) * shares
    weights = travel / travel.sum() if travel.any() else shares
    largest = peak(torque) or 1.0
    return largest * math.pow(mean(np.abs(torque / largest) ** exponent, weights), 1 / exponent)


def gear_ratio(drive: Drive) -> float:
    """A coupled drive has several ratios. The largest is taken as the gear's."""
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


def motor_constants(motor: Motor) -> tuple[float, float] | None:
    """The sizes of the torque and speed constants. In SI units, each is the inverse of the other."""
    if torque_constant := abs(motor.torque_constant or 0.0):  # its sign tells only how the motor is wired
        return torque_constant, motor.speed_constant or 1 / torque_constant
    return (1 / motor.speed_constant, motor.speed_constant) if motor.speed_constant else None


def winding_resistances(motor: Motor, ambient: float, rise: float | None) -> list[float]:
    """Cold and settled, in Ω. Where the rise is unknown, the winding is as hot as it may be."""
    if motor.resistance is None:
        return []
    hot = max(ambient, motor.max_temperature or ambient) if rise is None else ambient + rise
    return [motor.resistance * (1 + _COPPER * (x - _DATASHEET_TEMPERATURE)) for x in (ambient, hot)]


def size_drive(drive: Drive, duty: Duty, terms: Terms, output_unit: str = "N·m") -> DriveSizing:
    motor, gear, ratio, factor = drive.motor, drive.gear, gear_ratio(drive), terms.safety_factor
    speed, acceleration = ratio * duty.speed, ratio * duty.acceleration

    # T_motor = J α + friction + T / (i η) while driving, T η / i while driven, and T / i at rest.
    power = duty.torque * np.where(speed != 0, speed, acceleration)
    losses = np.where(power > 0, 1 / gear.efficiency, np.where(power < 0, gear.efficiency, 1.0))
    own = rotor_torque(drive, speed, acceleration, duty.load / ratio, duty.friction_state)
    torque = own + duty.torque / ratio * losses

    peak_torque, rms_torque = peak(torque), rms(torque, duty.shares)
    peak_speed, mean_speed = peak(speed), mean(np.abs(speed), duty.shares)
    gear_peak = peak(duty.torque)
    gear_mean = travel_mean(duty.torque, speed, duty.shares, gear.life_exponent)
    load_inertia = duty.inertia / ratio**2 + gear.inertia
    inertia_ratio = load_inertia / motor.rotor_inertia if motor.rotor_inertia else None
    rise = _temperature_rise(motor, rms_torque, terms.ambient)
    factored_rise = _temperature_rise(motor, factor * rms_torque, terms.ambient)
    allowed_rise = None if motor.max_temperature is None else motor.max_temperature - terms.ambient
    limits = {
        "motor_peak_torque": ("N·m", factor * peak_torque, motor.peak_torque),
        "motor_rms_torque": ("N·m", factor * rms_torque, motor.continuous_torque),
        "motor_speed": ("rad/s", peak_speed, motor.max_speed),
        "temperature_rise": ("K", factored_rise, allowed_rise),
        "voltage": (
            "V",
            _voltage(motor, factor * torque, speed, terms.ambient, factored_rise),
            motor.voltage,
        ),
        "inertia_ratio": ("", inertia_ratio, motor.max_inertia_ratio),
        "gear_peak_torque": (output_unit, factor * gear_peak, gear.peak_torque),
        "gear_mean_torque": (output_unit, factor * gear_mean, gear.average_torque),
        "gear_speed": ("rad/s", peak_speed, gear.max_speed),
        "gear_mean_speed": ("rad/s", mean_speed, gear.max_average_speed),
        "gear_life": ("h", terms.life, _life(gear, factor * gear_mean, mean_speed)),
    }
    direct = ratio == 1 and gear == Gear(name=gear.name, mass=gear.mass)
    checks = {
        name: Check(drive.name, name, *limit)
        for name, limit in limits.items()
        if not (direct and name.startswith("gear_"))
    }
    constants = motor_constants(motor)
    gear_mass = (gear.mass or 0.0) if direct else gear.mass
    return DriveSizing(
        joints=tuple(joint for joint, _ in drive.ratios),
        ratio=ratio,
        motor=motor,
        gear=gear,
        mass=None if motor.mass is None or gear_mass is None else motor.mass + gear_mass,
        peak_torque=peak_torque,
        rms_torque=rms_torque,
        peak_speed=peak_speed,
        mean_speed=mean_speed,
        peak_current=peak_torque / constants[0] if constants else None,
        rms_current=rms_torque / constants[0] if constants else None,
        voltage=_voltage(motor, torque, speed, terms.ambient, rise),
        temperature=None if rise is None else terms.ambient + rise,
        inertia_ratio=inertia_ratio,
        gear_peak_torque=gear_peak,
        gear_mean_torque=gear_mean,
        gear_life=_life(gear, gear_mean, mean_speed),
        verdict=verdict_of(checks.values()),
        binding=binding(checks.values()),
        checks=checks,
        torque=torque,
        speed=speed,
    )


def _voltage(motor: Motor, torque: Array, speed: Array, ambient: float, rise: float | None) -> float | None:
    """U = n / k_n + R T / k_M, with signs. Driving needs most when hot, and braking can need most when cold."""
    constants, resistances = motor_constants(motor), winding_resistances(motor, ambient, rise)
    if constants is None or not resistances:
        return None
    if rise == math.inf:
        return math.inf
    torque_constant, speed_constant = constants
    return max(peak(speed / speed_constant + x * torque / torque_constant) for x in resistances)


def _temperature_rise(motor: Motor, rms_torque: float, ambient: float) -> float | None:
    """Solves ΔT = R_th I² R (1 + α (ambient + ΔT − 25 °C))."""
    constants = motor_constants(motor)
    if constants is None or motor.resistance is None or motor.thermal_resistance is None:
        return None
    current = rms_torque / constants[0]
    cold_rise = motor.thermal_resistance * motor.resistance * current * current
    if _COPPER * cold_rise >= 1:
        return math.inf
    return cold_rise * (1 + _COPPER * (ambient - _DATASHEET_TEMPERATURE)) / (1 - _COPPER * cold_rise)


def _life(gear: Gear, mean_torque: float, mean_speed: float) -> float | None:
    """L = L_n (T_rated / T_mean)^p (n_rated / n_mean), in hours. It is L10, as L_n is."""
    if not (gear.rated_life and gear.rated_torque and gear.rated_speed):
        return None
    with np.errstate(over="ignore"):
        wear = np.power(mean_torque / gear.rated_torque, gear.life_exponent) * mean_speed / gear.rated_speed
    return gear.rated_life / float(wear) if wear else math.inf
