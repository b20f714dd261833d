"""A motor's voltage, power and winding temperature, as a DC machine that copper loss alone heats."""

import math
from collections.abc import Iterable

import numpy as np

from torqline._base.numbers import Array
from torqline._model.drives import Motor

_COPPER = 0.0039  # 1/K: how a winding's resistance grows
_DATASHEET_TEMPERATURE = 25.0  # °C, at which the resistance is taken to be stated
_FEWEST_STEPS, _MOST_STEPS = 400, 50_000  # in which a cycle's heat is followed
_STEPS_IN_A_TIME_CONSTANT = 1000


def motor_constants(motor: Motor) -> tuple[float, float] | None:
    """The sizes of the torque and speed constants. In SI units, each is the inverse of the other."""
    if torque_constant := abs(motor.torque_constant or 0.0):  # its sign tells only how the motor is wired
        return torque_constant, motor.speed_constant or 1 / torque_constant
    return (1 / motor.speed_constant, motor.speed_constant) if motor.speed_constant else None


def _warmed(temperature: float) -> float:
    """The resistance at this temperature, over the datasheet's."""
    return 1 + _COPPER * (temperature - _DATASHEET_TEMPERATURE)


def winding_resistances(motor: Motor, ambient: float, rise: float | None) -> list[float]:
    """Cold and settled, in Ω. Where the rise is unknown, the winding is as hot as it may be."""
    if motor.resistance is None:
        return []
    hot = max(ambient, motor.max_temperature or ambient) if rise is None else ambient + rise
    return [motor.resistance * _warmed(x) for x in (ambient, hot)]


def voltage(motor: Motor, torque: Array, speed: Array, ambient: float, rise: float | None) -> Array | None:
    """U = n / k_n + R T / k_M, with signs. Driving needs most when hot, and braking can need most when cold."""
    constants, resistances = motor_constants(motor), winding_resistances(motor, ambient, rise)
    if constants is None or not resistances:
        return None
    if rise == math.inf:
        return np.full(np.shape(torque), math.inf)
    cold, hot = (speed / constants[1] + x * torque / constants[0] for x in resistances)
    return np.where(np.abs(cold) > np.abs(hot), cold, hot)


def electrical_power(
    motor: Motor, torque: Array, speed: Array, ambient: float, rise: float | None
) -> Array | None:
    """P = T n + R I², in W, with the winding settled. It is negative while the motor feeds the bus."""
    constants, resistances = motor_constants(motor), winding_resistances(motor, ambient, rise)
    if constants is None or not resistances or rise == math.inf:
        return None
    return torque * speed + resistances[-1] * (torque / constants[0]) ** 2


def _heating(motor: Motor) -> float | None:
    """R_th R / k_M²: the settled rise for each (N·m)², were the resistance to stay the datasheet's."""
    constants = motor_constants(motor)
    if constants is None or motor.resistance is None or motor.thermal_resistance is None:
        return None
    return motor.thermal_resistance * motor.resistance / constants[0] ** 2


def settled_rise(motor: Motor, rms_torque: float, ambient: float) -> float | None:
    """Solves ΔT = R_th I² R (1 + α (ambient + ΔT − 25 °C)). Infinite if the winding never settles."""
    if (heating := _heating(motor)) is None:
        return None
    cold_rise = heating * rms_torque * rms_torque
    return math.inf if _COPPER * cold_rise >= 1 else cold_rise * _warmed(ambient) / (1 - _COPPER * cold_rise)


def steady_torque(motor: Motor, ambient: float) -> float | None:
    """At which the winding settles at its max_temperature."""
    if not (heating := _heating(motor)) or motor.max_temperature is None or motor.max_temperature <= ambient:
        return None
    return math.sqrt((motor.max_temperature - ambient) / (heating * _warmed(motor.max_temperature)))


def thermal_lags(motor: Motor) -> list[tuple[float, float]]:
    """(share of the thermal resistance, time constant) of the winding and the housing, or of the whole.

    Where it is not stated how the resistance divides, all of it takes the shorter time. That overstates the heat.
    """
    times = [x for x in (motor.winding_time_constant, motor.thermal_time_constant) if x]
    if not times or _heating(motor) is None:
        return []
    if len(times) == 2 and motor.winding_thermal_resistance and motor.thermal_resistance:
        share = motor.winding_thermal_resistance / motor.thermal_resistance
        return [(share, times[0]), (1 - share, times[1])]
    return [(1.0, min(times))]


def heat_steps(motor: Motor, duration: float, pieces: Iterable[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The ends (s) of equal steps through a cycle, and the mean of T² in each. Pieces are (seconds, torque)."""
    quickest = min(time for _, time in thermal_lags(motor))
    count = int(min(max(_STEPS_IN_A_TIME_CONSTANT * duration / quickest, _FEWEST_STEPS), _MOST_STEPS))
    edges = np.linspace(0.0, duration, count + 1)
    heat, start = np.zeros(count + 1), 0.0
    for seconds, torque in pieces:
        t = start + np.cumsum(np.append(0.0, seconds))
        heat += np.interp(edges, t, np.cumsum(np.append(0.0, seconds * torque * torque)))
        start = t[-1]
    return edges[1:], np.diff(heat) * (count / duration)


def periodic_rise(motor: Motor, ends: Array, squares: Array, ambient: float) -> Array:
    """The winding's rise (K) at the end of each of `heat_steps`, once every cycle is like the one before.

    The rise is a sum of lags, τ ẋ = R_th P − x, under a loss P = I² R that grows with the rise itself. That is
    linear in x, so the steps compose into x_end = Φ x_start + p, and the cycle closes where x_end = x_start.
    """
    shares, times = np.transpose(thermal_lags(motor))
    lags = len(times)
    gained = -np.expm1(-ends[0] / times)
    driven = (_heating(motor) or 0.0) * squares[:, None] * shares * gained
    maps = np.zeros((len(ends), lags + 1, lags + 1))  # on (x, 1)
    maps[:, :lags, :lags] = np.diag(1 - gained) + _COPPER * driven[:, :, None]
    maps[:, :lags, lags] = _warmed(ambient) * driven
    maps[:, lags, lags] = 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        for doubling in range((len(ends) - 1).bit_length()):  # prefix products, by doubling
            maps[2**doubling :] = maps[2**doubling :] @ maps[: -(2**doubling)]
    whole = maps[-1, :lags]
    if not np.isfinite(maps).all() or np.abs(np.linalg.eigvals(whole[:, :lags])).max() >= 1:
        return np.full(len(ends), math.inf)
    start = np.linalg.solve(np.eye(lags) - whole[:, :lags], whole[:, lags])
    return np.asarray((maps[:, :lags] @ np.append(start, 1.0)).sum(axis=1))
