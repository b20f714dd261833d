"""Gears' life and natural frequency, and a ball screw's life, critical speed and buckling load."""

import math

import numpy as np

from torqline._base.numbers import Array
from torqline._model.drives import STEEL_DENSITY, SUPPORTS, Feed, Gear

_YOUNGS_MODULUS = 2.06e11  # Pa, of steel
_SPEED_MARGIN, _BUCKLING_MARGIN = 0.8, 0.5
_RATED_TURNS = 1e6


def gear_life(gear: Gear, mean_torque: float, mean_speed: float) -> float | None:
    """L = L_n (T_rated / T_mean)^p (n_rated / n_mean), in hours. It is L10, as L_n is."""
    if not (gear.rated_life and gear.rated_torque and gear.rated_speed):
        return None
    with np.errstate(over="ignore"):
        wear = np.power(mean_torque / gear.rated_torque, gear.life_exponent) * mean_speed / gear.rated_speed
    return gear.rated_life / float(wear) if wear else math.inf


def natural_periods(inertias: Array, compliances: Array) -> Array:
    """(drives,) s: the longest of each, with the motors held and the links ringing on the drives' compliances C.

    `inertias` J is (poses, drives, drives), at the outputs. The squares of period / 2π are the eigenvalues of
    √C J √C. The first mode counts for the drive that holds most of its strain energy, and for the others
    that in which they alone give way. So the longest of all is the robot's first mode.
    """
    scaled = inertias * np.sqrt(np.outer(compliances, compliances))
    squares, modes = np.linalg.eigh(scaled)
    strain = np.abs(modes[..., -1])
    is_softest = strain >= (1 - 1e-6) * strain.max(axis=1, keepdims=True)
    own = np.where(is_softest, squares[:, -1:], np.einsum("nii->ni", scaled))
    return np.asarray(math.tau * np.sqrt(own.max(axis=0, initial=0.0)))


def screw_life(screw: Feed, mean_force: float, mean_speed: float) -> float | None:
    """L10 = (C / (f_w F_mean))³ million turns, in hours at this mean speed (m/s)."""
    if not screw.dynamic_load:
        return None
    share = screw.load_factor * mean_force / screw.dynamic_load
    wear = share * share * share * 3600 * mean_speed / screw.lead
    return _RATED_TURNS / wear if wear else math.inf


def critical_speed(screw: Feed) -> float | None:
    """80% of the shaft's first bending frequency, (βL / L)² √(E I / ρ A), in rad/s."""
    if not (screw.root_diameter and screw.length and screw.supports):
        return None
    wavenumber = SUPPORTS[screw.supports][0] / screw.length
    gyration = screw.root_diameter / 4  # √(I / A)
    return _SPEED_MARGIN * wavenumber**2 * gyration * math.sqrt(_YOUNGS_MODULUS / STEEL_DENSITY)


def buckling_load(screw: Feed) -> float | None:
    """Half of Euler's load, k π² E I / L², in N."""
    if not (screw.root_diameter and screw.length and screw.supports):
        return None
    stiffness = _YOUNGS_MODULUS * math.pi * screw.root_diameter**4 / 64
    return _BUCKLING_MARGIN * SUPPORTS[screw.supports][1] * math.pi**2 * stiffness / screw.length**2
