"""What the motors together draw from their supply, and what they feed back into it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Supply:
    """At a DC bus that all the motors share, without the safety factor and without the amplifiers' losses."""

    energy: float  # J, drawn in a cycle
    regenerated_energy: float  # J, fed back in a cycle: what a resistor or a capacitor must take
    peak_power: float  # W, drawn
    peak_regenerated_power: float  # W
    mean_power: float  # W, drawn less fed back: the mechanical work and all losses
