"""What the readers of all formats share: the user's options, the way to the joints' side, and checks of units."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._base.units import unit_key
from torqline._formats.logs.columns import FACTORS, is_left_out
from torqline._formats.logs.options import LogOptions
from torqline._log.conventions import Convention
from torqline._log.findings import Findings
from torqline._log.runs import mean_step
from torqline._log.samples import CHANNELS, Axes, LogAxis, Samples
from torqline._log.turns import position_limits
from torqline._log.windows import largest, smallest
from torqline._model.drives import Drive
from torqline._model.model import Joint, Model
from torqline._model.transmission import transmission
from torqline._motion.rates import spans
from torqline._motion.trajectory import Trajectory


class Transmission:
    """The drives of these joints. A joint that has none counts as its own motor."""

    def __init__(self, model: Model, joints: Sequence[Joint]) -> None:
        self.joints = joints
        self.locked_axes = Axes.of_joints([x for x in model.locked if x.type.single_axis])
        self.joint_axes = Axes.of_joints(joints)
        index = {axis.name: i for i, axis in enumerate(self.joint_axes.velocities) if axis.single}
        stated = [drive for drive in model.drives if all(name in index for name, _ in drive.ratios)]
        driven = {name for drive in stated for name, _ in drive.ratios}
        drives = stated + [Drive(name, ((name, 1.0),)) for name in index if name not in driven]
        homes = {d.name: d.ratios[0][0] if len(d.ratios) == 1 else d.name for d in drives}
        if all(home in index for home in homes.values()):
            drives.sort(key=lambda drive: index[homes[drive.name]])
        # A log may list a coupled drive's current under a joint: the first of its joints that is still free.
        for drive in (d for d in drives if homes[d.name] not in index):
            free = (name for name in index if name in dict(drive.ratios) and name not in homes.values())
            homes[drive.name] = next(free, drive.name)

        self.matrix = transmission(model, drives, len(self.joint_axes.velocities))
        is_direct = all([ratio for _, ratio in drive.ratios] == [1.0] for drive in drives)
        self.geared = not is_direct or any(x.zero_offset for x in joints)  # whether the two sides differ
        self.stated = bool(stated) or self.geared
        self._constants = np.array([drive.motor.torque_constant or np.nan for drive in drives])
        measures = {x.name: x.measure for x in self.joint_axes.velocities}
        motors = tuple(
            LogAxis(d.name, "angle" if d in stated else measures[d.name], True, (homes[d.name],))
            for d in drives
        )
        has_constants = not np.isnan(self._constants).all()
        currents = tuple(replace(x, measure="angle") for x in motors if has_constants)
        self.joint_axes = replace(self.joint_axes, currents=currents)
        self._motor_axes = Axes(motors, motors, currents)

    def axes(self, motor_side: bool) -> Axes:
        if not motor_side:
            return self.joint_axes
        if not self.stated:
            cause = "a motor-side log needs the gear ratios, and the robot has none."
            fix = "State them under [transmission] in a robot file that extends this one."
        elif wide := [joint for joint in self.joints if not joint.type.single_axis]:
            cause = f"a motor-side log cannot tell how the {wide[0].kind} joint {wide[0].name!r} moves."
            fix = "Give a joint-side log."
        elif np.linalg.matrix_rank(self.matrix) < len(self.joints):
            cause = "the motors' angles do not fix the joints': the transmission matrix is singular."
            fix = "Check its rows in the robot file."
        else:
            return self._motor_axes
        raise TorqlineError(cause, code="no-transmission", fix=fix)

    def to_joints(self, block: Samples, motor_side: bool, has_currents: bool) -> Samples:
        if block.tau.shape[1] and (motor_side or has_currents):
            torques = block.tau * self._constants if has_currents else block.tau
            block = replace(block, tau=_product(self.matrix.T, torques))
        if not motor_side:
            return block
        inverse = np.asarray(np.linalg.pinv(self.matrix), np.float64)
        inverse[np.abs(inverse) < 1e-13 * np.abs(inverse).max(axis=1, keepdims=True)] = 0
        q, v, a = (_product(inverse, x) for x in (block.q, block.v, block.a))
        return replace(block, q=q + np.array([joint.zero_offset for joint in self.joints]), v=v, a=a)


def _product(matrix: Array, rows: Array) -> Array:
    """rows · matrixᵀ, in which an empty cell spoils only what depends on it."""
    result = np.full((len(rows), len(matrix)), np.nan, order="F")
    for i, weights in enumerate(matrix):
        if len(used := np.flatnonzero(weights)):
            result[:, i] = sum(weights[j] * rows[:, j] for j in used)
    return result


if TYPE_CHECKING:
    from torqline._formats.logs.joins import Signals
    from torqline._formats.logs.plans import PayloadSchedule

_MEASURED = ("effort", "current")  # a log is read for one of the two, so either name serves
_NEAR_LOCKED = 0.05  # rad or m; a gripper's fingers move less


@dataclass(frozen=True)
class Reading:
    """One reading of one log."""

    name: str
    model: Model
    transmission: Transmission
    options: LogOptions
    progress: Callable[[float], None]  # called with the share of the file that is done
    findings: Findings = field(default_factory=Findings)

    def check_locked(self, axis: LogAxis, positions: ArrayLike, unit: str = "") -> None:
        """A joint that the robot was loaded without stands still, wherever the log has it."""
        unit = unit_key(unit) or ("deg" if self.options.degrees and axis.measure == "angle" else "")
        logged = np.multiply(positions, FACTORS["position", axis.measure].get(unit, 1.0))
        locked_at = dict(self.model.locked_positions).get(axis.name, 0.0)
        if (np.abs(logged - locked_at) > _NEAR_LOCKED).any():
            self.findings.add(
                "locked-joint-moves",
                f"{axis.name!r} is locked at {locked_at:g}, but the log has it elsewhere, so the torques are not "
                "those of the logged motion.",
                f"Add it to {option('joints')}, or lock it where it stands: {option('joints', {'NAME': 'POSITION'})}.",
            )


class LogReader:
    """An opened log. `blocks` parses it, and may complete the attributes on its way."""

    has_currents = False  # the blocks' `tau` holds the motors' currents
    effort_from_current = False  # the robot's controller worked the efforts out from currents
    effort_past_gear = False  # measured between the gear and the link
    unlabelled_angles: frozenset[str] = frozenset()  # axes assumed to be in radians
    unlabelled_time = False  # assumed to be in seconds
    dated = False  # the time is a present-day date, counted from 1970
    slack = 0.0  # s by which a row may come late
    has_times = True  # False if the times only count the rows
    planned = False  # so a long step is no gap
    is_spline = False  # the rows are the points of a JointTrajectory, which a controller joins
    may_be_percent = False  # positions with no unit may be shares of the travel
    convention = Convention()  # of a floating base's columns, and of quaternions
    imu_frame: str | None = None  # if the log names it
    signals: Signals | None = None  # its other columns
    payload: PayloadSchedule | None = None
    plan: Trajectory | None = None  # of a motion file, with its payload and its limits on the tool

    def __init__(self, kind: str, reading: Reading) -> None:
        self.kind = kind  # the format, in words
        self.reading, self.options, self.findings = reading, reading.options, reading.findings
        self.motor_side = self.options.side == "motor"
        self.axes = reading.transmission.axes(self.motor_side)
        self.understood: list[str] = []  # which columns and units, for the summary

    def blocks(self) -> Iterator[Samples]:
        """The rows as they stand in the file, in SI units, with a column for each of `axes`."""
        raise NotImplementedError

    def adjusted_blocks(self) -> Iterator[Samples]:
        """With channels scaled or left out, and efforts read as currents, as the options say."""
        options = self.options
        axes = replace(self.axes, currents=self.reading.transmission.joint_axes.currents)
        if options.currents and not axes.currents:
            cause = "currents need torque constants, and the robot has none."
            fix = "State them and the gear ratios under [transmission], in a file that extends this one."
            fix += " Or let identify find them, from a run with a known payload."
            raise TorqlineError(cause, code="no-transmission", fix=fix)
        from_efforts = options.currents and not self.has_currents
        efforts = [_effort_of(motor, axes) for motor in axes.currents if from_efforts]
        self.has_currents |= options.currents
        self.effort_from_current |= self.has_currents
        if options.torque_at is not None:
            self.effort_past_gear = options.torque_at == "link"
        if self.effort_past_gear and self.effort_from_current:
            fix = f"Give {option('torque_at', 'motor')}."
            raise TorqlineError("a motor's current is not measured past the gear.", fix=fix)

        factors = {quantity: np.ones(len(axes.of(quantity))) for quantity in CHANNELS}
        left_out = [(ours, math.nan) for ours, theirs in options.mapping.items() if is_left_out(ours, theirs)]
        for name, factor in [*(options.scale or {}).items(), *left_out]:
            for quantity, column in _channels(axes, name, factor):
                factors[quantity][column] *= factor
            self.understood.append(f"{name} left out" if math.isnan(factor) else f"{name} times {factor:g}")
        if options.currents:
            self.understood.append("efforts are motor currents")
        middle = np.zeros(len(axes.positions))
        for joint, of_q, of_v in spans(self.reading.transmission.joints) if options.percent else ():
            if joint.type.single_axis:
                middle[of_q], step = _percent_of(joint)
                for quantity, columns in zip(CHANNELS, (of_q, of_v, of_v), strict=False):
                    factors[quantity][columns] *= step

        def scaled(values: Array, quantity: str) -> Array:
            is_scaled = values.shape[1] and (factors[quantity] != 1).any()
            return values * factors[quantity] if is_scaled else values

        for x in self.blocks():
            tau = x.tau[:, efforts] if efforts and x.tau.shape[1] else x.tau
            q, v, a, tau = map(scaled, (x.q, x.v, x.a, tau), (*CHANNELS[:3], _MEASURED[self.has_currents]))
            yield replace(x, q=q + middle if options.percent else q, v=v, a=a, tau=tau)


def _percent_of(joint: Joint) -> tuple[float, float]:
    """The position at 0, and the change for each 1. LeRobot's grippers run from 0 to 100, and all else from −100."""
    if not (limits := position_limits(joint)):
        cause = f"{joint.name!r} has no lower and upper limit, so a share of its travel is no position."
        raise TorqlineError(
            cause, code="no-limits", fix="State them in the robot file, as it was calibrated."
        )
    start = limits[0] if "gripper" in joint.name.lower() else sum(limits) / 2
    return start, (limits[1] - start) / 100


def _effort_of(motor: LogAxis, axes: Axes) -> int:
    """The column of the effort that stands for this motor's current."""
    for column, axis in enumerate(axes.velocities):
        if axis.name in motor.aliases or axis.aliases == motor.aliases:
            return column
    raise TorqlineError(f"no joint's effort stands for the current of {motor.name!r}. Give it a column.")


def _channels(axes: Axes, name: str, factor: float) -> set[tuple[str, int]]:
    """The quantities and columns that QUANTITY, JOINT.QUANTITY or JOINT stands for."""
    found: dict[str, set[tuple[str, int]]] = {}
    for quantity in CHANNELS:
        kinds = _MEASURED if quantity in _MEASURED else (quantity,)
        for column, axis in enumerate(axes.of(quantity)):
            joints = (axis.name, *axis.aliases)
            whole = joints if factor == -1 else ()  # a whole joint can only be flipped
            for key in (*kinds, *(f"{joint}.{kind}" for joint in joints for kind in kinds), *whole):
                found.setdefault(key, set()).add((quantity, column))
    if name not in found:
        place = option("columns" if math.isnan(factor) else "scale")
        raise TorqlineError(unknown_name("channel", name, found), place=place)
    return found[name]


# Numbers that cannot mean what they were taken for: degrees, motor angles, milliseconds

_TURN = math.tau + 0.5  # rad; a larger angle may be in degrees
_FAST = 20.0  # rad/s, for a joint with no velocity limit
_PAST_LIMIT = {"rad": 0.2, "m": 0.02}  # that calibration can explain
_MOVED = 0.02  # rad or m of travel that noise cannot explain
_SLOW = 0.01  # rad/s or m/s; a top speed this low suggests milliseconds read as seconds


def check_plausible(samples: Samples, reader: LogReader) -> None:
    """Of rows in order, on the joints' side of the gears."""
    joints, doubts_clock = list(spans(reader.reading.transmission.joints)), reader.unlabelled_time
    for block in samples.blocks():
        lowest, highest = smallest(block.q), largest(block.q)
        for joint, q, _ in joints:
            if joint.type.single_axis:
                _check_range(reader, joint, block, q.start, lowest[q.start], highest[q.start])
            elif joint.type.has_quaternion:
                _check_quaternion(joint, block, q)
        if doubts_clock and len(block.t) > 1:
            travel = np.nan_to_num(highest - lowest)
            moved = [
                (q.start, v.start) for x, q, v in joints if x.type.single_axis and travel[q.start] > _MOVED
            ]
            _check_clock(reader, block, max(moved, key=lambda x: travel[x[0]], default=None))
            doubts_clock = not (travel > _MOVED).any()


def _check_quaternion(joint: Joint, block: Samples, columns: slice) -> None:
    norms = np.linalg.norm(block.q[:, columns][:, -4:], axis=1)
    if len(off := np.flatnonzero(np.abs(norms - 1) > 0.1)):
        cause = f"the quaternion of {joint.name!r} has length {norms[off[0]]:.3g}, not 1."
        raise TorqlineError(cause, code="bad-quaternion", fix="Check its columns.", place=block.place(off[0]))


def _check_range(
    reader: LogReader, joint: Joint, block: Samples, column: int, lowest: float, highest: float
) -> None:
    kind, limits, q = joint.type, position_limits(joint), block.q[:, column]
    if not limits and not kind.periodic:  # a slide or a screw without limits can be anywhere
        return
    transmission, unlabelled = reader.reading.transmission, reader.unlabelled_angles
    assumed = not kind.slides and (joint.name in unlabelled or bool(reader.motor_side and unlabelled))
    may_be_motors = transmission.geared and not (reader.options.side or reader.motor_side or reader.planned)
    (lower, upper), reach = limits or (-math.inf, math.inf), max(-lowest, highest)
    if kind.slides:
        impossible = reach > 10 * max(-lower, upper) + 1
    else:
        # A pendulum may swing over the top, past the limits in its file. Degrees also look far too fast.
        bound = max(-lower, upper) + 0.5 if limits else _TURN
        impossible = bool(limits and reach > max(2 * _TURN, 2 * bound)) or (
            reach > bound and _speed(block.t, q) > (3 * (joint.velocity_limit or 0) or _FAST)
        )
    if reader.may_be_percent and assumed and reach > (max(-lower, upper) + 0.5 if limits else _TURN):
        raise TorqlineError(
            f"{joint.name!r} reaches {reach:.4g}, and a LeRobot data set does not state its unit.",
            code="unknown-angle-unit",
            fix=f"Give {option('percent', True)} for shares of the travel, from -100 to 100; {option('degrees', True)} "
            f"if it was recorded with use_degrees; or {option('degrees', False)}.",
        )
    past = f"beyond its limits of {lower:.4g} to {upper:.4g}"
    if impossible and (assumed or may_be_motors or kind.slides):
        row = int(np.nanargmax(np.abs(q)))
        cause = f"{joint.name!r} reaches {q[row]:.4g} {kind.unit}, {f'far {past}' if limits else 'and at great speed'}."
        fix = _range_fix(joint, assumed, may_be_motors)
        raise TorqlineError(cause, code="impossible-position", fix=fix, place=block.place(row))
    has_stops = limits or any(x.type.periodic and x.type.has_range for x in transmission.joints)
    if assumed and not has_stops and _TURN < reach <= 720:
        fix = f"Give {option('degrees', True)} if it is in degrees, or {option('degrees', False)} to confirm."
        cause = f"{joint.name!r} passes a whole turn, and is read in radians."
        reader.findings.add("unknown-angle-unit", cause, fix)
    elif kind.has_range and max(lower - lowest, highest - upper) > _PAST_LIMIT[kind.unit]:
        value = lowest if lower - lowest > highest - upper else highest
        hint = f" ({option('degrees', True)}, if it is in degrees)" * assumed
        cause = f"{joint.name!r} reaches {value:.4g} {kind.unit}, {past}."
        reader.findings.add("beyond-limits", cause, f"Check the signs, zero positions and units{hint}.")


def _range_fix(joint: Joint, assumed: bool, may_be_motors: bool) -> str:
    confirm = " ".join([option("degrees", False)] * assumed + [option("side", "joint")] * may_be_motors)
    fixes = {
        f"For millimetres, write the unit in the heading, as in '{joint.name} [mm]'.": joint.type.slides,
        f"If the angles are in degrees, give {option('degrees', True)}.": assumed,
        f"For a log from the motors' side of the gears, give {option('side', 'motor')}.": may_be_motors,
        f"If the values are right, give {confirm}.": not joint.type.slides,
    }
    return " ".join(fix for fix, applies in fixes.items() if applies)


def _check_clock(reader: LogReader, block: Samples, columns: tuple[int, int] | None) -> None:
    """`columns` are those of q and v of the joint that travels furthest, if any moves."""
    t, step = block.t, mean_step(block.t)
    likely = certain = 0 < step < 2e-6 and len(t) >= 20
    if columns:
        q, v = block.q[:, columns[0]], block.v[:, columns[1]]
        differentiated = np.isnan(largest(block.a)).any()
        if not np.isnan(v).all():
            # In the wrong unit, ∫ v dt is a thousand times the travel.
            too_far = np.ptp(np.nancumsum(v[:-1] * np.diff(t))) > 300 * (np.nanmax(q) - np.nanmin(q))
            certain |= bool(too_far and (differentiated or step >= 0.5))
        elif differentiated and reader.dated:
            # Milliseconds since boot look like a date after some weeks. Such a counter has whole steps.
            likely |= not (np.diff(t) % 1).any() and _speed(t, q, 16) < _SLOW
        elif differentiated:
            is_slow = step >= 0.05 and len(t) > 100 and _speed(t, q, 16) < _SLOW
            certain |= step >= 0.5 or (is_slow and step >= 0.2)
            likely |= is_slow
    cause = f"the time has no unit, and in seconds the rows are {step:.3g} s apart."
    fix = f"Say which it is with {option('time_unit', 'UNIT')}: s, ms, us or ns."
    if certain and len(t) >= 20:
        raise TorqlineError(cause, code="unknown-time-unit", fix=fix)
    if certain or likely:
        reader.findings.add("unknown-time-unit", cause, fix, fault=True)


def _speed(t: Array, q: Array, rows: int = 4) -> float:
    """The highest speed over a few rows, so that one late stamp does not count."""
    t, q = t[~np.isnan(q)], q[~np.isnan(q)]
    if (lag := min(rows, len(t) - 1)) < 1:
        return 0.0
    return float(np.max(np.abs(q[lag:] - q[:-lag]) / np.maximum(t[lag:] - t[:-lag], lag * mean_step(t))))
