"""One part of a robot in some rows: what the table of limits reads. Series are (N,), and made on first use."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from torqline._base.numbers import Array
from torqline._limits.checks import TOLERANCE
from torqline._limits.duty import (
    Duty,
    Terms,
    compliance,
    gear_ratio,
    gear_torque,
    is_direct,
    motor_series,
    peak,
    without_drag,
)
from torqline._limits.motor import voltage
from torqline._limits.piece import UNBOUNDED, Gearing, Piece
from torqline._model.coordinates import Coordinate
from torqline._model.drives import Drive, Feed
from torqline._model.model import Joint
from torqline._model.springs import Tendon
from torqline._motion.trajectory import TOOL_RATES

# A joint that rests on its stop may be measured past it by this much. A TIAGo's log has 5 mrad.
_POSITION_NOISE = {"rad": 0.01, "m": 5e-4}
_NO_FEED = Feed(kind="")


class PartLoad:
    name: str  # of the part
    words: Mapping[str, str]  # for the braces in the table's names and units
    owner: str | None = None  # the axis under which its checks are listed
    unknown: tuple[str, ...] = ()  # the checks whose figures its datasheet lacks
    figures: Mapping[str, float] = {}  # each row's reduced demand, for the bounds that depend on one
    before: Any = None  # the same part, in the rows that these follow
    knows_torque = True  # if not, only its speeds are checked


class MovingLoad(PartLoad):
    piece: Piece

    @property
    def acceleration(self) -> Array:
        """(N,), or (N, 3) of a vector."""
        raise NotImplementedError

    @property
    def jerk(self) -> Array:
        """From the row before; NaN where there is none."""
        timing, before, a = self.piece.timing, self.before, self.acceleration
        assert timing
        t, last = (before.piece.timing.t[-1], before.acceleration[-1:]) if before else (math.nan, math.nan)
        steps = np.diff(a, axis=0, prepend=last)
        jerk: Array = (steps if a.ndim == 1 else np.linalg.norm(steps, axis=1)) / np.diff(timing.t, prepend=t)
        jerk[list(timing.gaps)] = np.nan
        return jerk


class JointLoad(MovingLoad):
    """Of an axis, or else of a passive or a mimic joint. `added` is a torque beside the model's."""

    def __init__(self, piece: Piece, axis: Coordinate, terms: Terms, added: Array | None = None) -> None:
        self.piece, self.name, self.effort_bounds = piece, axis.name, axis.effort_bounds
        self._axis, self._terms, self._added = axis, terms, added
        self.is_axis = all(axis is not x for x in piece.gearing.followers)
        # A joint of several axes has no limit on any one of them.
        self.joint = axis.joint if self.name == axis.joint.name else Joint(self.name, "fixed", "", "")
        self.owner = self.joint.mimic.leader if self.joint.mimic else self.name
        self.words = {"position": "m" if axis.slides else "rad", "effort": axis.effort_unit}
        self.noise = _POSITION_NOISE[self.words["position"]] * piece.is_measured

    @property
    def torque(self) -> Array:
        torque = self.piece.torques[self.name]
        return torque if self._added is None else torque + self._added

    @property
    def stopping(self) -> list[JointLoad]:
        """Through a controlled stop from each row, if one is asked for."""
        seconds = self._terms.stop_time
        return [
            JointLoad(x, self._axis, self._terms) for x in (self.piece.stopping(seconds) if seconds else ())
        ]

    @property
    def stopped(self) -> list[JointLoad]:
        return [JointLoad(x, self._axis, self._terms) for x in self.piece.stopped(self._terms.stop_time)]

    @property
    def stroke(self) -> float | None:
        """Of its screw, belt or rack. A joint that states its travel was held to it on loading."""
        feeds = (x.feed for x in self.piece.gearing.drives if x.feed and [*dict(x.ratios)] == [self.name])
        lengths = (y for x in feeds for y in (x.stroke, x.length) if y)
        return min(lengths, default=None) if None in (self.joint.lower, self.joint.upper) else None

    @cached_property
    def position(self) -> Array:
        """A loop does not settle a passive joint's whole turns, so it is taken in the turn nearest to its range."""
        q, (lower, upper) = self.piece.motion_of(self.name, 0), _range(self.joint)
        closure = self.piece.gearing.model.closure
        if (
            self.is_axis
            or self.joint.mimic
            or not (closure and self.joint.type.periodic and upper - lower < math.inf)
        ):
            return q
        if any(self.name in dict(x.weights + x.leader_weights) for x in closure.couplings):
            return q  # a coupling does settle them
        q = q - math.tau * np.round((q - (lower + upper) / 2) / math.tau)
        if upper - lower < math.tau or not self.piece.timing:
            return q
        # Every angle lies in a range so wide, so only the turns along the motion show that the joint leaves it.
        return np.unwrap(np.append(self.before.position[-1] if self.before else q[0], q))[1:]

    @property
    def speed(self) -> Array:
        return self.piece.motion_of(self.name, 1)

    @property
    def acceleration(self) -> Array:
        return self.piece.motion_of(self.name, 2)

    @property
    def travel(self) -> tuple[float, float]:
        """Many grippers' files copy the leader's range to a finger that turns the other way. That range is void."""
        lower, upper = _range(self.joint)
        if rule := self.joint.mimic:
            leader = _range(self.piece.gearing.model.joint_named[rule.leader])
            low, high = sorted(rule.multiplier * x + rule.offset for x in leader)
            if not (rule.multiplier and max(low, lower) < min(high, upper)):
                return UNBOUNDED
        return lower, upper

    @cached_property
    def speed_gain(self) -> Array:
        """d|v|/dt: above zero while the joint speeds up, and below while it slows down."""
        v, a = self.speed, self.acceleration
        gain = a * np.sign(v)
        if not self.piece.timing:
            return np.where(v == 0, np.abs(a), gain)
        # At v = 0, the rows before and after tell whether the joint stops or starts.
        # At a reversal it does both, and the looser limit holds. Its neighbours are held to the other.
        rest = np.flatnonzero(np.abs(v) <= TOLERANCE * peak(v))
        around = np.concatenate([self.before.speed[-1:] if self.before else [0.0], v, [0.0]])
        stops, starts = a[rest] * around[rest] < 0, a[rest] * around[rest + 2] > 0
        rising, falling = self.joint.acceleration_limit or math.inf, self.joint.deceleration_limit or 0.0
        gain[rest] = np.abs(a[rest]) * np.where(stops & (~starts | (falling > rising)), -1.0, 1.0)
        return gain


def _range(joint: Joint) -> tuple[float, float]:
    return -math.inf if joint.lower is None else joint.lower, math.inf if joint.upper is None else joint.upper


class ToolLoad(MovingLoad):
    def __init__(self, piece: Piece, limits: Array) -> None:
        self.piece, self.name, self.words = piece, piece.tool, {}
        self.limits = {name: x for name, x in zip(TOOL_RATES, limits.T, strict=True) if x[0] > 0}

    @property
    def acceleration(self) -> Array:
        return self.piece.tool_rates[1, :, :3]

    def share(self, rate: str) -> Array:
        """Of each row's own limit on one of TOOL_RATES."""
        if rate == "jerk":
            return np.asarray(self.jerk / self.limits[rate])
        vectors = np.split(self.piece.tool_rates[int("acceleration" in rate)], 2, axis=1)["angular" in rate]
        return np.asarray(np.linalg.norm(vectors, axis=1) / self.limits[rate])


class TendonLoad(PartLoad):
    def __init__(self, piece: Piece, tendon: Tendon, index: int, terms: Terms) -> None:
        self._terms = terms
        self.name, self.tendon, self._piece, self._index = tendon.name, tendon, piece, index
        joints = piece.gearing.model.joint_named
        self.words = {"length": "m" if tendon.frames else ""}
        noises = (abs(ratio) * _POSITION_NOISE[joints[name].type.unit] for name, ratio in tendon.joints)
        self.noise = (sum(noises) or _POSITION_NOISE["m"]) * piece.is_measured

    @property
    def length(self) -> Array:
        return self._piece.tendon_lengths[:, self._index]

    @property
    def stopped_lengths(self) -> list[Array]:
        return [x.tendon_lengths[:, self._index] for x in self._piece.stopped(self._terms.stop_time)]


class DriveLoad(PartLoad):
    """`drive` in the place of the gearing's drive of this `index`.

    Args:
        rises: the winding's (K), by the factor on the torque. Without one, it is as hot as it may be.
        piece: gives the rows of the duty, if a bearing, a brake or a stop needs them.
    """

    def __init__(
        self,
        drive: Drive,
        gearing: Gearing,
        index: int,
        duty: Duty,
        terms: Terms,
        rises: Mapping[float, float | None],
        piece: Callable[[], Piece] | None,
    ) -> None:
        self.name, self.drive, self.duty, self.terms, self.rises = drive.name, drive, duty, terms, rises
        self.motor, self.gear, self.feed = drive.motor, drive.gear, drive.feed or _NO_FEED
        self.factor, self.ratio, self.is_geared = terms.safety_factor, gear_ratio(drive), not is_direct(drive)
        self.is_screw, self.knows_torque = self.feed.kind == "screw", drive.name not in gearing.undetermined
        self._gearing, self._index, self._make_piece, self._voltages = (
            gearing,
            index,
            piece,
            dict[float, Array | None](),
        )
        slides = not drive.feed and all(gearing.model.joint_named[x].type.slides for x, _ in drive.ratios)
        self.words = {"output": "N" if slides else "N·m", "feed": self.feed.kind}
        parts = ("motor", self.motor), ("gear", self.gear), (self.feed.kind, self.feed)
        self.unknown = tuple(f"{kind}_{key}" for kind, part in parts for key in part.unknown.split())
        self.unknown += () if self.knows_torque else ("motor_peak_torque",)

    @property
    def crawl(self) -> float:
        """The motor's speed that a measured output may show at rest: its position's noise in half a second."""
        unit = "m" if self.feed.kind or self.words["output"] == "N" else "rad"
        noise = _POSITION_NOISE[unit] if self._make_piece and self._make_piece().is_measured else 0.0
        return max(2 * noise * abs(self.ratio), 1e-9)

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
        rotor, total = self.motor.rotor_inertia, abs(self.duty.inertia) / self.ratio**2 + self.drive.inertia
        return (total - rotor) / rotor if rotor else None

    @cached_property
    def _piece(self) -> Piece | None:
        """It costs much to make again on a long motion, so it is made only if some limit needs it."""
        is_needed = self.gear.tilting_moment or self.motor.brake_torque or self.terms.stop_time
        return self._make_piece() if is_needed and self._make_piece else None

    @property
    def natural_period(self) -> float | None:
        """Only if a least frequency is asked for."""
        if not (self.terms.min_frequency and self._make_piece and compliance(self.drive) is not None):
            return None
        return float(self._make_piece().natural_periods(self.drive)[self._index])

    @property
    def tilting_moment(self) -> Array | None:
        return self._piece.tilting_moment(self.drive) if self._piece else None

    @property
    def holding_torque(self) -> Array | None:
        """At the brake, if there is one or a stop is asked for."""
        if not (self._piece and (self.motor.brake_torque or self.terms.stop_time)):
            return None
        return self._piece.holding.duties[self._index].torque / self.ratio

    @cached_property
    def stopping(self) -> list[DriveLoad]:
        """Through a controlled stop from each row, if one is asked for."""
        piece, seconds = self._piece, self.terms.stop_time
        return [self._in(x) for x in piece.stopping(seconds)] if piece and seconds else []

    @cached_property
    def stops(self) -> list[DriveLoad]:
        """Those, and a cut of the power if it has a brake, or its bearing carries another drive's."""
        is_braked = self.motor.brake_torque or (self.gear.tilting_moment and self._gearing.has_brakes)
        if not (self._piece and is_braked):
            return self.stopping
        drives = [self.drive if k == self._index else x for k, x in enumerate(self._gearing.drives)]
        return [*self.stopping, self._in(self._piece.braked(drives))]

    def _in(self, piece: Piece) -> DriveLoad:
        duty = piece.duties[self._index]
        return DriveLoad(self.drive, self._gearing, self._index, duty, self.terms, self.rises, lambda: piece)

    @property
    def braking_torque(self) -> list[Array]:
        """That a controlled stop needs at the motor. A brake can only oppose the motion."""
        series = (motor_series(without_drag(self.drive), x.duty) for x in self.stopping)
        return [np.where(torque * speed > 0, 0.0, torque) for torque, speed in series]
