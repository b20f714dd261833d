"""Whole turns in logged angles, and changes of sign in quaternions. A helical joint's turns all count."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from torqline._base.numbers import Array
from torqline._log.findings import Findings
from torqline._log.runs import Indices
from torqline._log.samples import Samples
from torqline._log.storage import stored
from torqline._log.windows import largest, smallest, windows
from torqline._model.model import Joint
from torqline._motion.rates import spans

_ONE_TURN = math.tau + 0.01  # rad; a wrapped angle is no larger
_PAST_LIMIT = 0.05  # rad that calibration can explain
_SMALL_STEP = 0.5  # a wrap or a change of sign moves some entry of q by more
_LOOK_BACK = 10.0  # s in which a column's last value is looked for

Change = Callable[[Array, slice], Array]  # from some rows of a column of q, and which they are, to new values


def position_limits(joint: Joint) -> tuple[float, float] | None:
    """None unless it has both, with room between them."""
    if joint.lower is None or joint.upper is None or joint.lower >= joint.upper:
        return None
    return joint.lower, joint.upper


def turned_into_limits(samples: Samples, joints: Sequence[Joint], findings: Findings) -> Samples:
    """With a whole turn added to angles that lie outside their limits but would then lie inside.

    That is so in a log written from 0 to 360°, for a joint that moves around zero.
    """
    lowest, highest, changes = smallest(samples.q), largest(samples.q), dict[int, Change]()
    for joint, span, _ in spans(joints):
        if not joint.type.periodic or not (limits := position_limits(joint)):
            continue
        i, lower, upper = span.start, limits[0] - _PAST_LIMIT, limits[1] + _PAST_LIMIT
        is_outside = (lowest[i] < lower or highest[i] > upper) and max(-lowest[i], highest[i]) <= _ONE_TURN
        if is_outside and all(_fits(samples.q[x.rows, i], lower, upper) for x in windows(samples.t, rows=1)):
            changes[i] = partial(_turned, lower, upper)
            findings.mended["angles turned into their limits"] = None
            cause = f"{joint.name!r} is logged a whole turn outside its limits, as in angles from 0 to 360°"
            findings.add("turned-angles", f"{cause}. It is turned into them.")
    return _changed(samples, changes)


def _turned(lower: float, upper: float, angles: Array, rows: slice | None = None) -> Array:
    return angles + math.tau * ((angles < lower) * 1 - (angles > upper))


def _fits(angles: Array, lower: float, upper: float) -> bool:
    """A joint that really moves past its limit would jump there once it is turned."""
    angles = angles[~np.isnan(angles)]
    turned = _turned(lower, upper, angles)
    jumps = (np.abs(np.diff(turned)) > math.pi) & (np.abs(np.diff(angles)) < math.pi)
    return bool(((turned >= lower) & (turned <= upper)).all() and not jumps.any())


def unwrapped(samples: Samples, joints: Sequence[Joint], findings: Findings) -> Samples:
    """Without jumps by a whole turn in its angles, or changes of sign in its quaternions."""
    steps = (np.diff(samples.q[window.rows], axis=0) for window in windows(samples.t, rows=1))
    if all(np.abs(x, out=x).max(initial=0) < _SMALL_STEP for x in steps):  # an empty cell fails this too
        return samples
    travel, changes = largest(samples.q) - smallest(samples.q), dict[int, Change]()
    for joint, span, _ in spans(joints):
        last, has_stops = span.stop - 1, joint.type.has_range
        if joint.type.has_quaternion:
            rows, flips = _wraps(samples, slice(last - 3, span.stop), _sign_changes)
            if len(rows):
                changes |= dict.fromkeys(range(last - 3, span.stop), partial(_flipped, rows, flips))
        elif (joint.type.periodic or "angle" in joint.type.positions) and travel[last] > math.pi:
            rows, turns = _wraps(samples, slice(last, span.stop), partial(_lost_turns, has_stops))
            if len(rows):
                changes[last] = partial(_with_turns, rows, turns)
            if len(rows) and has_stops:
                turns += _turns_into_limits(joint, samples.q[:, last], changes[last])
                cause = f"{joint.name!r} at {samples.t[rows[0]]:g} s jumped by a whole turn"
                findings.add("wrapped-angles", f"{cause}, though it is not continuous; it is unwrapped.")
    return _changed(samples, changes)


def _wraps(samples: Samples, columns: slice, count: Callable[[Array, Array], Array]) -> tuple[Indices, Array]:
    """The rows at which these columns of q wrap, and the sum of the wraps before the first and after each.

    `count` takes the times and values of the rows that are not empty, and gives the wraps in each step.
    """
    rows, wraps = [], [np.zeros(1)]
    for window in windows(samples.t, seconds=_LOOK_BACK, rows=1):
        known = window.rows.start + np.flatnonzero(~np.isnan(samples.q[window.rows, columns]).any(axis=1))
        found = count(samples.t[known], samples.q[known, columns])
        own = (found != 0) & (known[1:] >= window.core.start) & (known[1:] < window.core.stop)
        rows.append(known[1:][own])
        wraps.append(found[own])
    return np.concatenate(rows), np.cumsum(np.concatenate(wraps))


def _sign_changes(t: Array, quaternions: Array) -> Array:
    return np.asarray(np.sum(quaternions[1:] * quaternions[:-1], axis=1) < 0, float)


def _lost_turns(has_stops: bool, t: Array, angles: Array) -> Array:
    steps, small = np.diff(angles[:, 0]), np.abs(angles[:, 0]) < _ONE_TURN
    # Angles beyond a turn were not wrapped, and rows far apart may be a real move.
    wraps = small[1:] & small[:-1] & (np.diff(t) <= (0.1 if has_stops else 0.5))
    # A joint with end stops must jump by nearly a whole turn.
    wraps &= np.abs(np.abs(steps) - math.tau) < 1 if has_stops else np.abs(steps) > math.pi
    return np.asarray(-np.round(steps / math.tau) * wraps)


def _with_turns(wraps: Indices, turns: Array, angles: Array, rows: slice) -> Array:
    return angles + math.tau * turns[np.searchsorted(wraps, np.arange(rows.start, rows.stop), "right")]


def _flipped(wraps: Indices, flips: Array, values: Array, rows: slice) -> Array:
    return values * (-1) ** flips[np.searchsorted(wraps, np.arange(rows.start, rows.stop), "right")]


def _turns_into_limits(joint: Joint, angles: Array, change: Change) -> int:
    """The fewest turns that put all of the changed angles within the joint's limits; 0 if none do."""
    if joint.lower is None or joint.upper is None:
        return 0
    parts = (change(angles[core], core) for _, core in windows(angles))
    ends = np.array([(np.fmin.reduce(x), np.fmax.reduce(x)) for x in parts])
    fewest = math.ceil((joint.lower - _PAST_LIMIT - np.nanmin(ends)) / math.tau)
    most = math.floor((joint.upper + _PAST_LIMIT - np.nanmax(ends)) / math.tau)
    return min(max(0, fewest), most) if fewest <= most else 0


def _changed(samples: Samples, changes: Mapping[int, Change]) -> Samples:
    def block(rows: slice) -> list[Array]:
        q = samples.q[rows].copy()
        for column, change in changes.items():
            q[:, column] = change(q[:, column], rows)
        return [q]

    return (
        replace(samples, q=stored(block(core) for _, core in windows(samples.t))[0]) if changes else samples
    )
