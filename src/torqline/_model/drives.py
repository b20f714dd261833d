"""Frozen descriptions of motors, gears, screws and how they are coupled to joints. `None` means not stated."""

import math

from torqline._model.schema import record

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


@record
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
    thermal_time_constant: float | None = None  # s, of the whole motor
    winding_time_constant: float | None = None  # s
    winding_thermal_resistance: float | None = None  # K/W: the part of `thermal_resistance` up to the housing
    brake_torque: float | None = None  # N·m
    source: str = ""  # where the figures come from
    unknown: str = ""  # keys, parted by spaces, that the source lacks and without which nothing passes


@record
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
    momentary_torque: float | None = None  # N·m, in an emergency stop
    tilting_moment: float | None = None  # N·m, that the output bearing may carry
    bearing_offset: float = 0.0  # m, from the joint's origin along its axis to that bearing's centre
    source: str = ""
    unknown: str = ""


@record
class Feed:
    """A screw, belt or rack, which turns the gear's output into travel. Forces are along the travel."""

    kind: str = "screw"
    name: str = ""
    lead: float = 0.0  # m for each turn of the screw, pulley or pinion
    efficiency: float = 1.0
    inertia: float | None = None  # kg·m², of what turns
    mass: float | None = None  # kg; not added to any link
    peak_force: float | None = None  # N
    max_speed: float | None = None  # rad/s
    max_linear_speed: float | None = None  # m/s
    stroke: float | None = None  # m
    dynamic_load: float | None = None  # N, that nine screws in ten carry for a million turns
    static_load: float | None = None  # N
    load_factor: float = 1.0  # on the mean force, for vibration and shock
    diameter: float | None = None  # m, of a screw's shaft
    root_diameter: float | None = None  # m
    length: float | None = None  # m, between a screw's supports
    supports: str = ""  # such as "fixed-supported"
    source: str = ""
    unknown: str = ""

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
