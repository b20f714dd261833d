"""Noticing numbers that cannot mean what they were taken for: degrees, motor angles, milliseconds."""

import math

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._formats.logs.reader import LogReader
from torqline._log.runs import mean_step
from torqline._log.samples import Samples
from torqline._log.turns import position_limits
from torqline._log.windows import largest, smallest
from torqline._model.model import Joint
from torqline._motion.rates import spans

_TURN = math.tau + 0.5  # rad; a larger angle may be in degrees
_FAST = 20.0  # rad/s, for a joint with no velocity limit
_PAST_LIMIT = {"rad": 0.2, "m": 0.02}  # that calibration can explain
_MOVED = 0.02  # rad or m of travel that noise cannot explain
_CRAWL = 0.01  # rad/s or m/s; a top speed this low suggests milliseconds read as seconds


def check_plausible(samples: Samples, reader: LogReader) -> None:
    """Of rows in order, on the joints' side of the gears."""
    joints, doubts_clock = list(spans(reader.reading.transmission.joints)), reader.unlabelled_time
    for block in samples.blocks():
        lowest, highest = smallest(block.q), largest(block.q)
        for joint, q, _ in joints:
            if joint.type.single_axis:
                _check_range(reader, joint, block, q.start, lowest[q.start], highest[q.start])
            elif joint.type.has_quaternion:
                norms = np.linalg.norm(block.q[:, q][:, -4:], axis=1)
                if (off := np.abs(norms - 1) > 0.1).any():
                    cause = f"the quaternion of {joint.name!r} has length {norms[off.argmax()]:.3g}, not 1."
                    raise TorqlineError(
                        cause,
                        code="bad-quaternion",
                        fix="Check its columns.",
                        place=block.place(off.argmax()),
                    )
        if doubts_clock and len(block.t) > 1:
            travel = np.nan_to_num(highest - lowest)
            moved = [
                (q.start, v.start) for x, q, v in joints if x.type.single_axis and travel[q.start] > _MOVED
            ]
            _check_clock(reader, block, max(moved, key=lambda x: travel[x[0]], default=None))
            doubts_clock = not (travel > _MOVED).any()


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
    past = f"beyond its limits of {lower:.4g} to {upper:.4g}"
    if impossible and (assumed or may_be_motors or kind.slides):
        row = int(np.nanargmax(np.abs(q)))
        cause = f"{joint.name!r} reaches {q[row]:.4g} {kind.unit}, {f'far {past}' if limits else 'and at great speed'}."
        fix = _range_fix(joint, assumed, may_be_motors)
        raise TorqlineError(cause, code="impossible-position", fix=fix, place=block.place(row))
    has_stops = limits or any(x.type.periodic and x.type.has_range for x in transmission.joints)
    if assumed and not has_stops and _TURN < reach <= 720:
        fix = f"Give {option('degrees', True)} if it is in degrees, or {option('degrees', False)} to confirm."
        reader.findings.add(
            "unknown-angle-unit", f"{joint.name!r} passes a whole turn, and is read in radians.", fix
        )
    elif kind.has_range and max(lower - lowest, highest - upper) > _PAST_LIMIT[kind.unit]:
        value = lowest if lower - lowest > highest - upper else highest
        fix = (
            "Check the signs, zero positions and units"
            + f" ({option('degrees', True)}, if it is in degrees)" * assumed
        )
        reader.findings.add(
            "beyond-limits", f"{joint.name!r} reaches {value:.4g} {kind.unit}, {past}.", fix + "."
        )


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
        q, v, differentiated = (
            block.q[:, columns[0]],
            block.v[:, columns[1]],
            np.isnan(largest(block.a)).any(),
        )
        if not np.isnan(v).all():
            # In the wrong unit, ∫ v dt is a thousand times the travel.
            too_far = np.ptp(np.nancumsum(v[:-1] * np.diff(t))) > 300 * (np.nanmax(q) - np.nanmin(q))
            certain |= bool(too_far and (differentiated or step >= 0.5))
        elif differentiated and reader.dated:
            # Milliseconds since boot look like a date after some weeks. Such a counter has whole steps.
            likely |= not (np.diff(t) % 1).any() and _speed(t, q, 16) < _CRAWL
        elif differentiated:
            crawls = step >= 0.05 and len(t) > 100 and _speed(t, q, 16) < _CRAWL
            certain |= step >= 0.5 or (crawls and step >= 0.2)
            likely |= crawls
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
