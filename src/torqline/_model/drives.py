"""Frozen descriptions of motors, gears, screws and how they are coupled to joints. `None` means not stated."""

import math

from torqline._base import units
from torqline._base.units import ANGULAR_SPEED, FORCE, FRACTION, INERTIA, LENGTH, MASS, NUMBER, TORQUE
from torqline._model.schema import ANY, NOT_NEGATIVE, NOT_ZERO, STIFFNESS, Bounds, at_least, key, record

# The terms of the friction law that joints and drives share.
FRICTION_COEFFICIENTS = ("viscous", "coulomb", "load_coefficient", "power_law", "stribeck")
FEED_KINDS = ("screw", "belt", "rack")
# For each way to hold a screw's ends: βL of its first bending mode, and Euler's factor on its buckling load.
SUPPORTS = {
    "fixed-free": (1.875, 0.25),
    "supported-supported": (math.pi, 1.0),
    "fixed-supported": (3.927, 2.0),
    "fixed-fixed": (4.730, 4.0),
}
STEEL_DENSITY = 7850.0  # kg/m³

_NAME, _SOURCE = "What reports call it.", "Where the figures come from. The report lists it."
_MASS = "Added to no link, unless the part is chosen from a catalogue."
_UNKNOWN = "Keys, parted by spaces, that the source lacks. The part cannot pass until they are stated."
_SHARE = Bounds('above zero and up to 1, such as 0.8 or "80 %"', lambda x: 0 < x <= 1)


@record
class Motor:
    """A motor's datasheet, at its shaft."""

    name: str = key((), _NAME, "")
    rotor_inertia: float = key(INERTIA, "A negative one, as from a poor fit, loads with a doubt.", 0.0, ANY)
    mass: float | None = key(MASS, _MASS, None, NOT_NEGATIVE)
    peak_torque: float | None = key(TORQUE, "The limit at any time.")
    continuous_torque: float | None = key(TORQUE, "The limit on the RMS torque.")
    max_speed: float | None = key(ANGULAR_SPEED, "The limit at any time.")
    torque_constant: float | None = key(units.TORQUE_CONSTANT, "Negative if it is reversed.", None, NOT_ZERO)
    speed_constant: float | None = key(units.SPEED_CONSTANT, "Either constant gives the other.")
    resistance: float | None = key(units.RESISTANCE, "At 25 °C.", None, NOT_NEGATIVE)
    voltage: float | None = key(units.VOLTAGE, "Of the supply.")
    thermal_resistance: float | None = key(units.THERMAL_RESISTANCE, "From the winding to the air.")
    max_temperature: float | None = key(units.TEMPERATURE, "Of the winding.")
    max_inertia_ratio: float | None = key(NUMBER, "The load's inertia over the rotor's.")
    thermal_time_constant: float | None = key(units.SECONDS, "Of the whole motor.")
    winding_time_constant: float | None = key(units.SECONDS, "Of the winding.")
    winding_thermal_resistance: float | None = key(units.THERMAL_RESISTANCE, "From winding to housing.")
    brake_torque: float | None = key(TORQUE, "What its brake holds.")
    source: str = key((), _SOURCE, "")
    unknown: str = key((), _UNKNOWN, "")


@record
class Gear:
    """A gear's datasheet: torques at its output, speeds and inertia at its input."""

    name: str = key((), _NAME, "")
    inertia: float = key(INERTIA, "At the input.", 0.0, NOT_NEGATIVE)
    efficiency: float = key(FRACTION, "Power out over power in.", 1.0, _SHARE)
    mass: float | None = key(MASS, _MASS, None, NOT_NEGATIVE)
    rated_torque: float | None = key(TORQUE, "At the output. The rated life holds at it.")
    average_torque: float | None = key(TORQUE, "The limit on the cubic mean, at the output.")
    peak_torque: float | None = key(TORQUE, "The limit on repeated peaks, at the output.")
    rated_speed: float | None = key(ANGULAR_SPEED, "At the input. The rated life holds at it.")
    max_average_speed: float | None = key(ANGULAR_SPEED, "At the input.")
    max_speed: float | None = key(ANGULAR_SPEED, "At the input.")
    rated_life: float | None = key(units.HOURS, "L10, which nine gears in ten reach.")
    life_exponent: float = key(NUMBER, "The life falls with this power of the torque.", 3.0)
    momentary_torque: float | None = key(TORQUE, "The limit in an emergency stop, at the output.")
    tilting_moment: float | None = key(TORQUE, "What the output bearing may carry.")
    bearing_offset: float = key(LENGTH, "From the joint's origin along its axis to that bearing.", 0.0, ANY)
    source: str = key((), _SOURCE, "")
    unknown: str = key((), _UNKNOWN, "")
    no_load_torque: float = key(TORQUE, "What it takes to turn it idle, at the input.", 0.0, NOT_NEGATIVE)
    torsional_stiffness: float | None = key(STIFFNESS[0], "At the output, with the input held.")
    cycles_per_hour: float | None = key(NUMBER, "The most moves for which peak_torque holds.")


@record
class Feed:
    """A screw, belt or rack, which turns the gear's output into travel. Forces are along the travel."""

    kind: str = "screw"
    name: str = key((), _NAME, "")
    lead: float = key(LENGTH, "The travel for each turn of the screw, pulley or pinion.", 0.0)
    efficiency: float = key(FRACTION, "Power out over power in.", 1.0, _SHARE)
    inertia: float | None = key(INERTIA, "Of what turns. A screw's default: a steel bar.", None, NOT_NEGATIVE)
    mass: float | None = key(MASS, _MASS, None, NOT_NEGATIVE)
    peak_force: float | None = key(FORCE, "The limit on repeated peaks.")
    max_speed: float | None = key(ANGULAR_SPEED, "Of the shaft.")
    max_linear_speed: float | None = key(units.SPEED, "Along the axis.")
    stroke: float | None = key(LENGTH, "The longest travel.")
    dynamic_load: float | None = key(FORCE, "What nine screws in ten carry for a million turns.")
    static_load: float | None = key(FORCE, "The limit at any time.")
    load_factor: float = key(NUMBER, "On the mean force, for shock.", 1.0, at_least(1))
    diameter: float | None = key(LENGTH, "Of the screw's shaft.")
    root_diameter: float | None = key(LENGTH, "At the bottom of its thread.")
    length: float | None = key(LENGTH, "Between its supports.")
    supports: str = key((), f"One of {', '.join(SUPPORTS)}.", "")
    source: str = key((), _SOURCE, "")
    unknown: str = key((), _UNKNOWN, "")
    axial_stiffness: float | None = key(STIFFNESS[1], "Along the travel, where it is softest.")

    @property
    def radius(self) -> float:
        """m/rad: the travel for each radian, and so the torque for each newton."""
        return self.lead / math.tau

    def reaches(self, stroke: float | None) -> bool:
        """False if it is known to be too short for this travel."""
        return (stroke or 0.0) <= (1 + 1e-9) * min(self.stroke or math.inf, self.length or math.inf)

    @property
    def shaft_mass(self) -> float:
        """kg, of a screw as a solid steel bar. Zero without its diameter and length."""
        return STEEL_DENSITY * math.pi / 4 * (self.diameter or 0.0) ** 2 * (self.length or 0.0)

    @property
    def turning_inertia(self) -> float:
        """kg·m²: as stated, or else that of the steel bar."""
        return self.shaft_mass * (self.diameter or 0.0) ** 2 / 8 if self.inertia is None else self.inertia


@record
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
    feed: Feed | None = None  # `ratios` include it: a sliding joint's is in rad/m

    @property
    def reduction(self) -> float:
        """The gear's own ratio. Of a coupled drive's several ratios, it is the largest."""
        largest = max(abs(ratio) for _, ratio in self.ratios)
        return float(f"{largest * self.feed.radius:.14g}") if self.feed else largest

    @property
    def inertia(self) -> float:
        """All that spins at the motor's speed, kg·m²."""
        feed = self.feed.turning_inertia / self.reduction**2 if self.feed else 0.0
        return self.motor.rotor_inertia + self.gear.inertia + feed
