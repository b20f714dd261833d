"""One joint, tendon or drive in some rows: what the table of limits reads. Series are (N,), and made on first use."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from torqline._base.numbers import Array
from torqline._limits.checks import TOLERANCE
from torqline._limits.duty import Duty, Terms, gear_ratio, gear_torque, is_direct, motor_series, peak
from torqline._limits.motor import voltage
from torqline._limits.piece import Piece
from torqline._model.coordinates import Coordinate
from torqline._model.drives import Drive, Feed
from torqline._model.model import Joint, Mimic
from torqline._model.tendons import Tendon

# A joint that rests on its stop may be measured past it by this much. A TIAGo's log has 5 mrad.
_POSITION_NOISE = {"rad": 0.01, "m": 5e-4}
_NO_FEED = Feed(kind="")


class Load:
    name: str  # of the part
    words: Mapping[str, str]  # for the braces in the table's names and units
    owner: str | None = None  # the axis under which its checks are listed
    unknown: tuple[str, ...] = ()  # the checks whose figures its datasheet lacks
    figures: Mapping[
        str, float
    ] = {}  # each row's reduced demand, without the safety factor. Bounds may read it


class JointLoad(Load):
    """Of an axis, which is column `index` of the piece's torques; or of a passive or a mimic joint."""

    def __init__(self, piece: Piece, joint: Joint, axis: Coordinate | None = None, index: int = 0) -> None:
        self.piece, self.axis, self._index = piece, axis, index
        self.name = axis.name if axis else joint.name
        # A joint of several axes has no limit on any one of them.
        self.joint = joint if self.name == joint.name else Joint(self.name, "fixed", "", "")
        self._rule = joint.mimic or Mimic(self.name)
        self.owner = self._rule.leader
        slides = axis.slides if axis else joint.type.slides
        self.words = {"position": "m" if slides else "rad", "effort": "N" if slides else "N·m"}
        self.noise = _POSITION_NOISE[self.words["position"]] * piece.is_measured
        self.before: JointLoad | None = None  # in the rows that these follow

    @property
    def torque(self) -> Array | None:
        return self.piece.torque[:, self._index] if self.axis else None

    def _motion(self, order: int) -> Array:
        values = self.piece.motion_of(self._rule.leader, order)
        return (
            self._rule.multiplier * values + self._rule.offset * (order == 0) if self.joint.mimic else values
        )

    @property
    def position(self) -> Array:
        """The loops leave a passive joint's whole turns open, so it is taken in the turn nearest to its range."""
        q, middle = self._motion(0), sum(_range(self.joint)) / 2
        if self.axis or self.joint.mimic or not (self.joint.type.periodic and math.isfinite(middle)):
            return q
        return q - math.tau * np.round((q - middle) / math.tau)

    @property
    def speed(self) -> Array:
        return self._motion(1)

    @property
    def acceleration(self) -> Array:
        return self._motion(2)

    @property
    def travel(self) -> tuple[float, float]:
        """Many grippers' files copy the leader's range to a finger that turns the other way. That range is void."""
        lower, upper = _range(self.joint)
        if rule := self.joint.mimic:
            leader = _range(self.piece.gearing.model.joint_named[rule.leader])
            low, high = sorted(rule.multiplier * x + rule.offset for x in leader)
            if not (rule.multiplier and max(low, lower) < min(high, upper)):
                return -math.inf, math.inf
        return lower, upper

    @cached_property
    def speed_gain(self) -> Array:
        """d|v|/dt: above zero while the joint speeds up, and below while it slows down."""
        v, a = self.speed, self.acceleration
        gain = a * np.sign(v)
        if not self.piece.timing:
            return np.where(v == 0, np.abs(a), gain)
        # A row at rest ends a stop, or else begins a start. At a reversal it may be either, so the looser limit
        # holds, and the rows beside it show the other.
        rest = np.flatnonzero(np.abs(v) <= TOLERANCE * peak(v))
        around = np.concatenate([self.before.speed[-1:] if self.before else [0.0], v, [0.0]])
        stops, starts = a[rest] * around[rest] < 0, a[rest] * around[rest + 2] > 0
        rising, falling = self.joint.acceleration_limit or math.inf, self.joint.deceleration_limit or 0.0
        gain[rest] = np.abs(a[rest]) * np.where(stops & (~starts | (falling > rising)), -1.0, 1.0)
        return gain

    @property
    def jerk(self) -> Array:
        """From the row before; NaN where there is none."""
        timing, before = self.piece.timing, self.before
        assert timing
        t, a = math.nan, math.nan
        if before and before.piece.timing:
            t, a = before.piece.timing.t[-1], before.acceleration[-1]
        jerk = np.diff(self.acceleration, prepend=a) / np.diff(timing.t, prepend=t)
        jerk[list(timing.gaps)] = np.nan
        return jerk


def _range(joint: Joint) -> tuple[float, float]:
    return -math.inf if joint.lower is None else joint.lower, math.inf if joint.upper is None else joint.upper


class TendonLoad(Load):
    def __init__(self, piece: Piece, tendon: Tendon, index: int) -> None:
        self.name, self.tendon, self._piece, self._index = tendon.name, tendon, piece, index
        joints = piece.gearing.model.joint_named
        self.words = {"length": "m" if tendon.frames else ""}
        noises = (abs(ratio) * _POSITION_NOISE[joints[name].type.unit] for name, ratio in tendon.joints)
        self.noise = (sum(noises) or _POSITION_NOISE["m"]) * piece.is_measured

    @property
    def length(self) -> Array:
        return self._piece.tendon_lengths[:, self._index]


class DriveLoad(Load):
    """`rises` are the winding's (K), by the factor on the torque. Without one, it is as hot as it may be."""

    def __init__(
        self, drive: Drive, duty: Duty, terms: Terms, output_unit: str, rises: Mapping[float, float | None]
    ) -> None:
        self.name, self.drive, self.duty, self.terms = drive.name, drive, duty, terms
        self.motor, self.gear, self.feed = drive.motor, drive.gear, drive.feed or _NO_FEED
        self.factor, self.ratio, self.is_geared = terms.safety_factor, gear_ratio(drive), not is_direct(drive)
        self.is_screw, self.rises, self._voltages = (
            self.feed.kind == "screw",
            rises,
            dict[float, Array | None](),
        )
        self.words = {"output": "N·m" if drive.feed else output_unit, "feed": self.feed.kind}
        parts = ("motor", self.motor), ("gear", self.gear), (self.feed.kind, self.feed)
        self.unknown = tuple(f"{kind}_{key}" for kind, part in parts for key in part.unknown.split())

    @cached_property
    def _at_motor(self) -> tuple[Array, Array]:
        return motor_series(self.drive, self.duty)

    @property
    def motor_torque(self) -> Array:
        return self._at_motor[0]

    @property
    def motor_speed(self) -> Array:
        return self._at_motor[1]

    @cached_property
    def gear_torque(self) -> Array:
        return gear_torque(self.drive, self.duty)

    @property
    def feed_force(self) -> Array | None:
        return self.duty.torque if self.drive.feed else None

    @property
    def feed_speed(self) -> Array | None:
        """rad/s of the screw, pulley or pinion."""
        return self.motor_speed / self.drive.reduction if self.drive.feed else None

    def voltage(self, factor: float) -> Array | None:
        if factor not in self._voltages:
            torque, rise = factor * self.motor_torque, self.rises.get(factor)
            self._voltages[factor] = voltage(self.motor, torque, self.motor_speed, self.terms.ambient, rise)
        return self._voltages[factor]

    @property
    def inertia_ratio(self) -> float | None:
        rotor = self.motor.rotor_inertia
        return (
            (abs(self.duty.inertia) / self.ratio**2 + self.drive.inertia - rotor) / rotor if rotor else None
        )

    @property
    def tilting_moment(self) -> Array | None:
        """On the output bearing, if that states a limit."""
        review = self.duty.review if self.gear.tilting_moment else None
        return review.tilting(self.gear.bearing_offset) if review else None

    @property
    def holding_torque(self) -> Array | None:
        """At the brake, if there is one or a stop is asked for."""
        review = self.duty.review if self.motor.brake_torque or self.terms.stop_time else None
        return review.holding().torque / self.ratio if review else None

    @cached_property
    def _controlled_stops(self) -> list[Duty]:
        review, seconds = self.duty.review, self.terms.stop_time
        return review.stopping(seconds) if review and seconds else []

    @cached_property
    def stops(self) -> list[Duty]:
        """From each row: the start and the end of a controlled stop, and a cut of the power if there is a brake."""
        review = self.duty.review if self.motor.brake_torque else None
        return [*self._controlled_stops, *([review.braked(self.drive)] if review else [])]

    @property
    def braking_torque(self) -> list[Array]:
        """That a controlled stop needs at the motor. A brake can only oppose the motion."""
        series = (motor_series(self.drive, stop) for stop in self._controlled_stops)
        return [np.where(torque * speed > 0, 0.0, torque) for torque, speed in series]
