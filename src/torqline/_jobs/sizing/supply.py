"""What the motors together draw from their supply, and what they feed back into it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from torqline._limits.duty import Duty, mean, motor_series
from torqline._limits.motor import electrical_power
from torqline._model.drives import Drive


@dataclass(frozen=True)
class Supply:
    """At a DC bus that all the motors share, without the safety factor and without the amplifiers' losses."""

    energy: float  # J, drawn in a cycle
    regenerated_energy: float  # J, fed back in a cycle: what a resistor or a capacitor must take
    peak_power: float  # W, drawn
    peak_regenerated_power: float  # W
    mean_power: float  # W, drawn less fed back: the mechanical work and all losses


def supply_of(
    drives: Sequence[Drive],
    temperatures: Sequence[float | None],
    pieces: Iterable[Sequence[Duty]],
    ambient: float,
) -> Supply | None:
    """`temperatures` are the windings', and each piece has a duty for each drive. None if a power is unknown."""
    sums, highest, lowest = np.zeros(3), 0.0, 0.0
    if not drives:
        return None
    for duties in pieces:
        bus = np.zeros(len(duties[0].shares))
        for drive, temperature, duty in zip(drives, temperatures, duties, strict=True):
            rise = None if temperature is None else temperature - ambient
            power = electrical_power(drive.motor, *motor_series(drive, duty), ambient, rise)
            if power is None:
                return None
            bus += power
        if (seconds := duties[0].seconds) is None:
            return None
        sums += mean(bus.clip(min=0), seconds), mean((-bus).clip(min=0), seconds), mean(bus, duties[0].shares)
        highest, lowest = max(highest, float(bus.max())), min(lowest, float(bus.min()))
    drawn, fed_back, mean_power = sums.tolist()
    return Supply(drawn, fed_back, highest, abs(lowest), mean_power)
