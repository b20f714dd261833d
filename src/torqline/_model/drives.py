"""Frozen descriptions of motors, gears and how they are coupled to joints. `None` means not stated."""

from dataclasses import dataclass

# The terms of the friction law that joints and drives share.
FRICTION_COEFFICIENTS = ("viscous", "coulomb", "load_coefficient", "power_law", "stribeck")


@dataclass(frozen=True, slots=True)
class Motor:
    """A motor's datasheet, at its shaft."""

    name: str = ""
    rotor_inertia: float = 0.0  # kg·m²
    mass: float | None = None  # kg; not added to any link
    peak_torque: float | None = None  # N·m
    continuous_torque: float | None = None  # N·m
    max_speed: float | None = None  # rad/s
    torque_constant: float | None = None  # N·m/A
    speed_constant: float | None = None  # rad/s per V
    resistance: float | None = None  # Ω
    voltage: float | None = None  # V, of the supply
    thermal_resistance: float | None = None  # K/W, winding to ambient
    max_temperature: float | None = None  # °C, of the winding
    max_inertia_ratio: float | None = None  # load over rotor


@dataclass(frozen=True, slots=True)
class Gear:
    """A gear's datasheet: torques at its output, speeds and inertia at its input."""

    name: str = ""
    inertia: float = 0.0  # kg·m²
    efficiency: float = 1.0
    mass: float | None = None  # kg; not added to any link
    rated_torque: float | None = None  # N·m, at which `rated_life` holds
    average_torque: float | None = None  # N·m, the limit on the cubic mean
    peak_torque: float | None = None  # N·m
    rated_speed: float | None = None  # rad/s, at which `rated_life` holds
    max_average_speed: float | None = None  # rad/s
    max_speed: float | None = None  # rad/s
    rated_life: float | None = None  # h; L10, which nine gears in ten reach
    life_exponent: float = 3.0


@dataclass(frozen=True, slots=True)
class Drive:
    """One row of the transmission matrix: motor angle = Σ ratio · (joint position − its zero offset)."""

    name: str
    ratios: tuple[tuple[str, float], ...]  # (joint, signed ratio); several for a coupled wrist
    motor: Motor = Motor()
    gear: Gear = Gear()
    viscous: float = 0.0  # N·m·s/rad, at the motor
    coulomb: float = 0.0  # N·m, at the motor
    load_coefficient: float = 0.0  # dry friction for each unit of load
    power_law: float = 0.0  # N·m at 1 rad/s
    power_exponent: float = 0.0
    stribeck: float = 0.0  # N·m, added to `coulomb` at rest
    stribeck_speed: float = 0.0  # rad/s
    dahl_displacement: float = 0.0  # rad

    @property
    def inertia(self) -> float:
        """All that spins at the motor's speed, kg·m²."""
        return self.motor.rotor_inertia + self.gear.inertia
