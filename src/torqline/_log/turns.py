"""Whole turns in logged angles, and changes of sign in quaternions."""

import math
from collections.abc import Sequence

import numpy as np

from torqline._base.numbers import Array
from torqline._log.findings import Findings
from torqline._log.table import Block
from torqline._model.model import Joint
from torqline._motion.rates import quaternion_spans, spans

_ONE_TURN = math.tau + 0.01  # rad; a wrapped angle is no larger
_PAST_LIMIT = 0.05  # rad that calibration can explain


def turn_into_limits(joints: Sequence[Joint], block: Block, findings: Findings) -> None:
    """Adds a whole turn, in place, to angles that lie outside their limits but would then lie inside.

    That is so in a log written from 0 to 360°, for a joint that moves around zero.
    """
    for joint, q, _ in spans(joints):
        if (
            joint.kind != "revolute"
            or joint.lower is None
            or joint.upper is None
            or joint.lower >= joint.upper
        ):
            continue
        angles, lower, upper = block.values[:, q.start], joint.lower - _PAST_LIMIT, joint.upper + _PAST_LIMIT
        lowest, highest = np.fmin.reduce(angles), np.fmax.reduce(angles)
        if not (lowest < lower or highest > upper) or max(-lowest, highest) > _ONE_TURN:
            continue
        rows = np.flatnonzero(~np.isnan(angles))
        turned = angles[rows] + math.tau * ((angles[rows] < lower) * 1 - (angles[rows] > upper))
        # A joint that really moves past its limit would now jump there.
        jumps = (np.abs(np.diff(turned)) > math.pi) & (np.abs(np.diff(angles[rows])) < math.pi)
        if turned.min() >= lower and turned.max() <= upper and not jumps.any():
            angles[rows] = turned
            findings.mended["angles turned into their limits"] = None
            cause = f"{joint.name!r} is logged a whole turn outside its limits, as in angles from 0 to 360°"
            findings.add("turned-angles", f"{cause}. It is turned into them.")


class Unwrapper:
    """Takes whole turns out of angles, and changes of sign out of quaternions, block after block, in place."""

    def __init__(self, joints: Sequence[Joint], findings: Findings) -> None:
        self._angles = [
            (joint, q.stop - 1)
            for joint, q, _ in spans(joints)
            if joint.kind in ("continuous", "revolute", "planar")
        ]
        self._quaternions = quaternion_spans(joints)
        self._findings = findings
        self._last: dict[int, tuple[float, float, float]] = {}  # time, angle as logged, turns added
        self._attitudes: dict[int, Array] = {}

    def unwrap(self, block: Block) -> None:
        for joint, column in self._angles:
            self._unwrap(joint, column, block.t, block.values[:, column])
        for span in self._quaternions:
            rows = np.flatnonzero(~np.isnan(block.values[:, span]).any(axis=1))
            if len(rows):
                r = block.values[rows, span]
                before = np.vstack([self._attitudes.get(span.start, r[0]), r[:-1]])
                r *= np.cumprod(np.where(np.sum(before * r, axis=1) < 0, -1, 1))[:, None]
                block.values[rows, span], self._attitudes[span.start] = r, r[-1]

    def _unwrap(self, joint: Joint, column: int, t: Array, angles: Array) -> None:
        known = ~np.isnan(angles)
        times, logged = (t, angles) if known.all() else (t[known], angles[known])
        if not len(logged):
            return
        time, angle, turns = self._last.get(column, (times[0], logged[0], 0.0))
        if not turns and max(logged.max(), angle) - min(logged.min(), angle) <= math.pi:
            self._last[column] = (times[-1], logged[-1], 0.0)
            return
        steps = np.diff(logged, prepend=angle)
        rows = np.flatnonzero(np.abs(steps) > math.pi)
        # Angles beyond a turn were not wrapped, and rows far apart may be a real move.
        # A joint with end stops must jump by nearly a whole turn.
        rows = rows[np.maximum(np.abs(logged[rows]), np.abs(logged[rows] - steps[rows])) < _ONE_TURN]
        if len(rows):
            pause = np.diff(times, prepend=time)[rows]
            whole = np.abs(np.abs(steps[rows]) - math.tau) < 1
            rows = rows[(pause <= 0.1) & whole if joint.kind == "revolute" else pause <= 0.5]
        added = np.zeros(len(logged) if len(rows) else 1)
        added[rows] = -np.round(steps[rows] / math.tau)
        added = turns + np.cumsum(added)
        if len(rows) and column not in self._last and joint.kind == "revolute":
            added += _turns_into_limits(joint, logged + math.tau * added)
        self._last[column] = (times[-1], logged[-1], added[-1])
        if len(rows) and joint.kind == "revolute":
            cause = (
                f"{joint.name!r} at {times[rows[0]]:g} s jumped by a whole turn, though it is not continuous"
            )
            self._findings.add("wrapped-angles", f"{cause}; it is unwrapped.")
        if added.any():
            angles[known] += math.tau * added


def _turns_into_limits(joint: Joint, angles: Array) -> int:
    """The fewest turns that put all of these angles within the joint's limits; 0 if none do."""
    if joint.lower is None or joint.upper is None:
        return 0
    fewest = math.ceil((joint.lower - _PAST_LIMIT - angles.min()) / math.tau)
    most = math.floor((joint.upper + _PAST_LIMIT - angles.max()) / math.tau)
    return min(max(0, fewest), most) if fewest <= most else 0
