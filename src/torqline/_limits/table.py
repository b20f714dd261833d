"""The table of limits. A new limit is a new row here: every job then checks it, and `fastest` holds it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from torqline._base.numbers import Array
from torqline._limits.loads import DriveLoad, JointLoad, TendonLoad, ToolLoad
from torqline._limits.motor import steady_torque, thermal_lags
from torqline._limits.ratings import buckling_load, critical_speed, gear_life, screw_life
from torqline._limits.reductions import (
    Bound,
    Burst,
    CyclePeak,
    Extent,
    FlankMean,
    Mean,
    MotionPeak,
    Moves,
    Peak,
    PosePeak,
    Range,
    Reduction,
    Rms,
    Scope,
    StopPeak,
    StopRange,
    ToolPeak,
    TravelMean,
)

_Load = TypeVar("_Load")

TILTING = "gear_tilting_moment"
EFFORT_UNITS, SPEED_UNITS = ("N·m", "N"), ("rad/s", "m/s")  # the safety factor multiplies the first two


@dataclass(frozen=True)
class Limit(Generic[_Load]):
    """A demand that is None is unknown. A row with no bound is only a figure for the report."""

    name: str
    unit: str
    demand: Callable[[_Load], Array | Sequence[Array | None] | float | None]
    bound: Callable[[_Load], Bound] = lambda _: None
    reduction: type[Reduction] = Peak
    expected: Callable[[_Load], object] = lambda _: False  # if so, `size` lists it even without a bound
    cautious: Callable[[_Load], object] = lambda _: (
        False
    )  # if so, to exceed it rules out a pass, and proves no failure


def _always(_: object) -> bool:
    return True


def _driven(x: JointLoad) -> bool:
    return x.is_axis


def _geared(x: DriveLoad) -> bool:
    return x.is_geared


def _at_most(limit: float | None) -> Bound:
    return (-math.inf, limit) if limit else None


def _gear_life(x: DriveLoad) -> Bound:
    return gear_life(x.gear, x.factor * x.figures["gear_mean_torque"], x.figures["gear_mean_speed"])


def _screw_life(x: DriveLoad) -> Bound:
    """No formula gives the life of a belt or a rack."""
    if not x.is_screw:
        return None
    return screw_life(x.feed, x.factor * x.figures["mean_force"], x.figures["gear_mean_speed"] / x.ratio)


def _natural_frequency(x: DriveLoad) -> Bound:
    period = x.figures.get("natural_period")
    return None if period is None else 1 / period if period else math.inf


def _steady_torque(x: DriveLoad) -> Bound:
    """What the motor gives without end, unless its winding's temperature is followed through the cycle."""
    if (hottest := steady_torque(x.motor, x.terms.ambient)) and thermal_lags(x.motor):
        return None
    return min(filter(None, [hottest, x.motor.continuous_torque]), default=None)


def _gear_cycles(x: DriveLoad) -> Bound:
    """A gear that stays within its nominal torque needs no peak rating."""
    nominal = x.gear.average_torque or x.gear.rated_torque or 0.0
    return x.gear.cycles_per_hour if x.factor * x.figures.get("gear_peak_torque", 0.0) > nominal else None


def _buckles(x: DriveLoad) -> bool:
    return x.factor * x.figures.get(f"{x.feed.kind}_stop_force", 0.0) > (buckling_load(x.feed) or math.inf)


def _feed_stop_limit(x: DriveLoad) -> Bound:
    rated, buckling = x.feed.static_load or x.feed.peak_force, buckling_load(x.feed)
    return buckling if _buckles(x) else rated and min(rated, buckling or math.inf)


def _deceleration(x: JointLoad) -> Bound:
    return _at_most(x.joint.deceleration_limit or x.joint.acceleration_limit)


def _of_tool(name: str, unit: str, needs: Scope = Scope.INSTANT) -> Limit[ToolLoad]:
    class OfRate(ToolPeak):
        rate, scope = name, needs

    return Limit(
        f"tool_{name}", unit, lambda x: x.share(name), lambda x: 1.0 if name in x.limits else None, OfRate
    )


# fmt: off
JOINT_LIMITS: list[Limit[JointLoad]] = [
    Limit("joint_torque", "{effort}", lambda x: x.torque, lambda x: x.effort_bounds, Peak, _driven),
    Limit("joint_speed", "{position}/s", lambda x: x.speed, lambda x: x.joint.velocity_limit or None, Peak, _driven),
    Limit("joint_acceleration", "{position}/s²", lambda x: x.speed_gain,
          lambda x: _at_most(x.joint.acceleration_limit)),
    Limit("joint_deceleration", "{position}/s²", lambda x: -x.speed_gain, _deceleration),
    Limit("joint_jerk", "{position}/s³", lambda x: x.jerk, lambda x: x.joint.jerk_limit or None, MotionPeak),
    Limit("joint_travel", "{position}", lambda x: x.position, lambda x: x.travel, Range),
    Limit("joint_stroke", "{position}", lambda x: x.position, lambda x: x.stroke, Extent),

    Limit("joint_stop_torque", "{effort}", lambda x: [y.torque for y in x.stopping], lambda x: x.effort_bounds,
          StopPeak),
    Limit("joint_stop_deceleration", "{position}/s²", lambda x: [-y.speed_gain for y in x.stopping], _deceleration,
          StopPeak),
    Limit("joint_stop_travel", "{position}", lambda x: [y.position for y in x.stopped], lambda x: x.travel, StopRange),
]

TENDON_LIMITS: list[Limit[TendonLoad]] = [
    Limit("tendon_range", "{length}", lambda x: x.length, lambda x: (x.tendon.lower, x.tendon.upper), Range),
    Limit("tendon_stop_range", "{length}", lambda x: x.stopped_lengths, lambda x: (x.tendon.lower, x.tendon.upper),
          StopRange),
]

TOOL_LIMITS = [
    _of_tool("speed", "m/s"),
    _of_tool("acceleration", "m/s²"),
    _of_tool("jerk", "m/s³", Scope.MOTION),
    _of_tool("angular_speed", "rad/s"),
    _of_tool("angular_acceleration", "rad/s²"),
]

DRIVE_LIMITS: list[Limit[DriveLoad]] = [
    Limit("motor_peak_torque", "N·m", lambda x: x.motor_torque, lambda x: x.motor.peak_torque, Peak, _always),
    Limit("motor_rms_torque", "N·m", lambda x: x.motor_torque, lambda x: x.motor.continuous_torque, Rms, _always),
    Limit("motor_burst_torque", "N·m", lambda x: x.motor_torque, _steady_torque, Burst, cautious=_always),
    Limit("motor_speed", "rad/s", lambda x: x.motor_speed, lambda x: x.motor.max_speed, Peak, _always),
    Limit("temperature_rise", "K", lambda x: x.rises[x.factor],
          lambda x: None if x.motor.max_temperature is None else x.motor.max_temperature - x.terms.ambient,
          CyclePeak, _always),
    Limit("voltage", "V", lambda x: x.voltage(x.factor), lambda x: x.motor.voltage, Peak, _always),
    Limit("least_voltage", "V", lambda x: x.voltage(1.0)),
    Limit("inertia_ratio", "", lambda x: x.inertia_ratio, lambda x: x.motor.max_inertia_ratio, PosePeak, _always),
    Limit("motor_stop_torque", "N·m", lambda x: [y.motor_torque for y in x.stopping],
          lambda x: x.motor.peak_torque or x.motor.continuous_torque, StopPeak,
          cautious=lambda x: not x.motor.peak_torque),
    Limit("stop_voltage", "V", lambda x: [y.voltage(x.factor) for y in x.stopping], lambda x: x.motor.voltage,
          StopPeak),

    Limit("gear_peak_torque", "{output}", lambda x: x.gear_torque, lambda x: x.gear.peak_torque, Peak, _geared),
    Limit("gear_mean_torque", "{output}", lambda x: x.gear_torque, lambda x: x.gear.average_torque, TravelMean,
          _geared),
    Limit("gear_speed", "rad/s", lambda x: x.motor_speed, lambda x: x.gear.max_speed, Peak, _geared),
    Limit("gear_mean_speed", "rad/s", lambda x: x.motor_speed, lambda x: x.gear.max_average_speed, Mean, _geared),
    Limit("gear_life", "h", lambda x: x.terms.life, _gear_life, CyclePeak, _geared),
    Limit("gear_cycles", "1/h", lambda x: x.motor_speed, _gear_cycles, Moves, cautious=_always),
    # Without a momentary rating, the repeated one stands for it.
    Limit("gear_stop_torque", "{output}", lambda x: [y.gear_torque for y in x.stops],
          lambda x: x.gear.momentary_torque or x.gear.peak_torque, StopPeak, _geared,
          cautious=lambda x: not x.gear.momentary_torque),
    Limit(TILTING, "N·m", lambda x: x.tilting_moment, lambda x: x.gear.tilting_moment, Peak, lambda x: x.gear.source),
    Limit("gear_stop_tilting_moment", "N·m", lambda x: [y.tilting_moment for y in x.stops],
          lambda x: x.gear.tilting_moment, StopPeak),
    Limit("natural_period", "s", lambda x: x.natural_period, reduction=CyclePeak),
    Limit("natural_frequency", "Hz", lambda x: x.terms.min_frequency, _natural_frequency, CyclePeak,
          lambda x: x.terms.min_frequency),

    # A screw, belt or rack is expected to state one limit on its force, and one on its speed.
    Limit("{feed}_force", "N", lambda x: x.feed_force, lambda x: x.feed.peak_force, Peak,
          lambda x: x.feed.kind and not x.feed.static_load),
    Limit("{feed}_static_load", "N", lambda x: x.feed_force, lambda x: x.feed.static_load),
    Limit("{feed}_speed", "rad/s", lambda x: x.feed_speed, lambda x: x.feed.max_speed, Peak,
          lambda x: x.feed.kind and not x.feed.max_linear_speed),
    Limit("{feed}_linear_speed", "m/s", lambda x: x.duty.speed, lambda x: x.feed.max_linear_speed),
    Limit("screw_critical_speed", "rad/s", lambda x: x.feed_speed, lambda x: critical_speed(x.feed), Peak,
          lambda x: x.is_screw),
    Limit("screw_buckling", "N", lambda x: x.feed_force, lambda x: buckling_load(x.feed), Peak, lambda x: x.is_screw),
    Limit("mean_force", "N", lambda x: x.feed_force, reduction=FlankMean),
    Limit("{feed}_life", "h", lambda x: x.terms.life if x.is_screw else None, _screw_life, CyclePeak,
          lambda x: x.is_screw or (x.feed.kind and x.terms.life)),
    Limit("{feed}_stop_force", "N", lambda x: [y.feed_force for y in x.stops], _feed_stop_limit, StopPeak,
          lambda x: x.feed.kind, cautious=lambda x: not (x.feed.static_load or _buckles(x))),

    Limit("brake_holding_torque", "N·m", lambda x: x.holding_torque, lambda x: x.motor.brake_torque or None,
          CyclePeak),
    Limit("brake_stop_torque", "N·m", lambda x: x.braking_torque, lambda x: x.motor.brake_torque or None, StopPeak),
]
# fmt: on
