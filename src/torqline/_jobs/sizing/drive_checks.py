"""One drive on a whole cycle: its winding's heat, its rows of the table of limits, and its figures."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.sizing.results import DriveSizing
from torqline._limits import motor as winding
from torqline._limits.checks import binding, verdict_of
from torqline._limits.duty import Duty, Terms, gear_ratio, is_direct, mean, motor_series
from torqline._limits.evaluator import Readings
from torqline._limits.loads import DriveLoad
from torqline._limits.piece import Gearing, Piece
from torqline._limits.ratings import gear_life, screw_life
from torqline._limits.reductions import Scope
from torqline._limits.table import DRIVE_LIMITS, TILTING
from torqline._model.drives import Drive


def size_drive(
    drive: Drive,
    gearing: Gearing,
    index: int,
    duties: Sequence[Duty],
    terms: Terms,
    piece: Callable[[int], Piece] | None = None,
) -> DriveSizing:
    """`drive` in the place of this index. `piece` gives the rows of each duty. The series are left empty."""
    motor, gear = drive.motor, drive.gear
    rises, temperatures = ({}, None) if drive.name in gearing.undetermined else _heat(drive, duties, terms)
    loads = (
        DriveLoad(drive, gearing, index, duty, terms, rises, partial(piece, k) if piece else None)
        for k, duty in enumerate(duties)
    )
    readings = Readings(next(loads), DRIVE_LIMITS, terms, Scope.CYCLE)
    for load in loads:
        readings.add(load)
    checks, read = readings.checks(), readings.figures

    figures = _figures(drive, read)
    if temperatures:
        figures["peak_temperature"] = float(temperatures[1].max())
    rise = winding.settled_rise(motor, read["motor_rms_torque"], terms.ambient)
    constants = winding.motor_constants(motor)
    masses = [motor.mass, (gear.mass or 0.0) if is_direct(drive) else gear.mass]
    masses += [drive.feed.mass] if drive.feed else []
    return DriveSizing(
        joints=tuple(joint for joint, _ in drive.ratios),
        ratio=drive.reduction,
        motor=motor,
        gear=gear,
        mass=None if None in masses else sum(x or 0.0 for x in masses),
        peak_torque=read["motor_peak_torque"],
        rms_torque=read["motor_rms_torque"],
        peak_speed=read["motor_speed"],
        mean_speed=read["gear_mean_speed"],
        peak_current=read["motor_peak_torque"] / constants[0] if constants else None,
        rms_current=read["motor_rms_torque"] / constants[0] if constants else None,
        voltage=read.get("least_voltage"),
        temperature=None if rise is None else terms.ambient + rise,
        inertia_ratio=read.get("inertia_ratio"),
        gear_peak_torque=read["gear_peak_torque"],
        gear_mean_torque=read["gear_mean_torque"],
        gear_life=gear_life(gear, read["gear_mean_torque"], read["gear_mean_speed"]),
        verdict=verdict_of(checks.values()),
        binding=binding(checks.values()),
        checks=checks,
        torque=np.empty(0),
        speed=np.empty(0),
        feed=drive.feed,
        figures=figures,
        winding=temperatures,
    )


def _heat(
    drive: Drive, duties: Sequence[Duty], terms: Terms
) -> tuple[dict[float, float | None], tuple[Array, Array] | None]:
    """The winding's highest rise (K), without and with the safety factor; and its temperature through the cycle."""
    motor, ambient, factors = drive.motor, terms.ambient, {1.0, terms.safety_factor}
    if winding.settled_rise(motor, 0.0, ambient) is None:
        return dict.fromkeys(factors), None
    duration = square = 0.0
    for duty in duties:
        square += mean(np.square(motor_series(drive, duty)[0]), duty.shares)
        duration += 0.0 if duty.seconds is None else float(duty.seconds.sum())
    if not (duration and winding.thermal_lags(motor)):
        return {x: winding.settled_rise(motor, x * math.sqrt(square), ambient) for x in factors}, None
    pieces = ((x.seconds, motor_series(drive, x)[0]) for x in duties if x.seconds is not None)
    ends, squares = winding.heat_steps(motor, duration, pieces)
    rises = {x: winding.periodic_rise(motor, ends, x * x * squares, ambient) for x in factors}
    temperatures = (ends, ambient + rises[1.0]) if rises[1.0].max() < math.inf else None
    return {x: float(rise.max()) for x, rise in rises.items()}, temperatures


def _figures(drive: Drive, read: dict[str, float]) -> dict[str, float]:
    feed, names = (
        drive.feed,
        [
            TILTING,
            "brake_holding_torque",
            "brake_stop_torque",
            "motor_stop_torque",
            "gear_stop_tilting_moment",
        ],
    )
    names += [] if is_direct(drive) and feed else ["gear_stop_torque"]
    figures: dict[str, float | None] = {name: read.get(name) for name in names}
    if feed:
        mean_speed = read["gear_mean_speed"] / gear_ratio(drive)
        figures |= {
            "stop_force": read.get(f"{feed.kind}_stop_force"),
            "peak_force": read[f"{feed.kind}_force"],
            "mean_force": read["mean_force"],
            "peak_linear_speed": read[f"{feed.kind}_linear_speed"],
            "mean_linear_speed": mean_speed,
            "screw_life": screw_life(feed, read["mean_force"], mean_speed),
        }
    return {name: x for name, x in figures.items() if x is not None}
