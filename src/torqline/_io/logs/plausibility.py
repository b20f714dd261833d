"""Noticing numbers that cannot mean what they were taken for: degrees, motor angles, milliseconds."""

import math
from collections.abc import Sequence

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._io.logs.drives import Transmission
from torqline._io.logs.options import LogOptions
from torqline._io.logs.recording import Block, Findings, Recording
from torqline._model.model import Joint
from torqline._trajectory.rates import quaternion_spans, spans

_TURN = math.tau + 0.5  # rad; a larger angle may be in degrees
_FAST = 20.0  # rad/s, for a joint with no velocity limit
_LIMIT_TOLERANCE = {
    "revolute": 0.2,
    "prismatic": 0.02,
}  # rad or m beyond a limit that calibration can explain
_STRIDE = 4  # the fewest rows over which a rate is integrated, to compare it
_COMPARED = 256  # integrals compared in each block


class Inspector:
    """Looks at each block of one pass, on the joints' side of the gears."""

    def __init__(
        self, recording: Recording, transmission: Transmission, options: LogOptions, findings: Findings
    ) -> None:
        self._recording, self._findings = recording, findings
        self._joints: Sequence[Joint] = transmission.joints
        self._axes = transmission.joint_axes
        self._may_be_motors = transmission.geared and options.side is None and not recording.motor_side
        self._may_be_motors &= not recording.planned
        self._singles = [
            (joint, q.start, v.start) for joint, q, v in spans(self._joints) if q.stop == q.start + 1
        ]
        self._sums = np.zeros((2, len(self._singles), 3))
        self._started = False

    def inspect(self, block: Block) -> None:
        q, v, a, _ = self._axes.split(block.values)
        lowest, highest = np.fmin.reduce(q), np.fmax.reduce(q)
        for joint, column, _ in self._singles:
            self._check_range(joint, block, q[:, column], lowest[column], highest[column])
        if np.isnan(a[0]).any() and len(block.t) > 2:
            self._check_jumps(block, q)
        for span in quaternion_spans(self._joints):
            norms = np.linalg.norm(q[:, span], axis=1)
            if (off := np.abs(norms - 1) > 0.1).any():
                raise TorqlineError(
                    f"{self._place(block, off.argmax())}: the quaternion that ends in "
                    f"{self._axes.positions[span.stop - 1].name!r} has length {norms[off.argmax()]:.3g}, not 1. "
                    "Check its columns."
                )
        if not self._recording.planned:
            # The stretch of the block in which the joints move the most.
            rows = 16 * _COMPARED
            travel = np.nansum(np.abs(np.diff(q[::rows], axis=0)), axis=1)
            start = rows * int(travel.argmax()) if len(travel) else 0
            self._compare_rates(block.t[start:], q[start:], v[start:], a[start:])
        if not self._started and self._recording.unlabelled_time and len(block.t) > 1:
            self._check_clock(block.t, bool(np.isnan(a).all(axis=0).any()), bool((highest > lowest).any()))
        self._started = True

    def _place(self, block: Block, row: int | np.intp) -> str:
        return f"{self._recording.place} {block.places[row]}"

    def _check_range(self, joint: Joint, block: Block, q: Array, lowest: float, highest: float) -> None:
        unlabelled = self._recording.unlabelled_angles
        assumed = joint.kind != "prismatic" and (
            joint.name in unlabelled or (self._recording.motor_side and unlabelled)
        )
        reach = max(-lowest, highest)
        limited = joint.lower is not None and joint.upper is not None and joint.lower < joint.upper
        lower, upper = (joint.lower or 0.0, joint.upper or 0.0) if limited else (-math.inf, math.inf)
        if joint.kind == "prismatic":
            impossible = reach > 10 * max(-lower, upper) + 1
        else:
            # A pendulum may swing over the top, past the limits in its file. Degrees also look far too fast.
            bound = max(-lower, upper) + 0.5 if limited else _TURN
            impossible = (limited and reach > max(2 * _TURN, 2 * bound)) or (
                reach > bound and _speed(block.t, q) > (3 * (joint.velocity_limit or 0) or _FAST)
            )
        if impossible and (assumed or self._may_be_motors or joint.kind == "prismatic"):
            row = int(np.nanargmax(np.abs(q)))
            raise TorqlineError(
                f"{self._place(block, row)}: {self._range_error(joint, q[row], limited, bool(assumed))}"
            )
        any_limited = limited or any(x.kind == "revolute" for x in self._joints)
        if assumed and not any_limited and _TURN < reach <= 720:
            self._findings.add(
                "{first} passes a whole turn, and is read in radians. Give --degrees if it is in degrees, "
                "or --radians to confirm.",
                first=repr(joint.name),
            )
        elif max(lower - lowest, highest - upper) > _LIMIT_TOLERANCE.get(joint.kind, math.inf):
            value, unit = lowest if lower - lowest > highest - upper else highest, _unit(joint)
            self._findings.add(
                "{first}. Check the log's signs, zero positions and units (--degrees, if it is in degrees).",
                first=f"{joint.name!r} reaches {value:.4g} {unit}, beyond its limits of {lower:.4g} to {upper:.4g}",
            )

    def _check_jumps(self, block: Block, q: Array) -> None:
        """One bad sample becomes an enormous acceleration."""
        steps = np.diff(block.t)
        steps = np.maximum(steps, np.median(steps))
        for joint, column, _ in self._singles:
            moves = np.abs(np.diff(q[:, column]))
            rows = np.flatnonzero(moves > _LIMIT_TOLERANCE.get(joint.kind, _LIMIT_TOLERANCE["revolute"]))
            sizes = moves[rows]
            if joint.kind != "prismatic":  # a whole turn is no jump
                sizes = np.minimum(sizes, np.abs(sizes - math.tau))
            if len(rows := rows[sizes > 5 * (joint.velocity_limit or _FAST) * steps[rows]]):
                self._findings.add(
                    "{count} jump{s} that no joint can make, first of {first}. The accelerations there are wrong: "
                    "empty the bad cells.",
                    len(rows),
                    f"{joint.name!r} by {moves[rows[0]]:.3g} {_unit(joint)} in {self._place(block, rows[0] + 1)}",
                )

    def _range_error(self, joint: Joint, value: float, limited: bool, assumed: bool) -> str:
        why = "and at great speed"
        if limited:
            why = f"far beyond its limits of {joint.lower:.4g} to {joint.upper:.4g}"
        fixes = ["for a log from the motors' side of the gears, give --side motor"] * self._may_be_motors
        if joint.kind == "prismatic":
            fixes.insert(0, f"for millimetres, write the unit in the heading, as in '{joint.name} [mm]'")
        elif assumed:
            fixes.insert(0, "if the angles are in degrees, give --degrees")
        confirm = ["--radians"] * assumed + ["--side joint"] * self._may_be_motors
        fixes += [f"if the values are right, give {' '.join(confirm)}"] * (joint.kind != "prismatic")
        advice = "; ".join(fixes)
        return f"{joint.name!r} reaches {value:.4g} {_unit(joint)}, {why}. {advice[0].upper()}{advice[1:]}."

    def _check_clock(self, t: Array, differentiated: bool, moving: bool) -> None:
        step = float(np.median(np.diff(t)))
        slopes = [slope for slope in self._slopes(0) if not math.isnan(slope)]
        if slopes:
            wrong_unit = all(slope > 300 for slope in slopes) and (differentiated or step >= 0.5)
        else:
            wrong_unit = differentiated and moving and step >= 0.5
        if (wrong_unit or step < 2e-6) and len(t) >= 20:
            raise TorqlineError(
                f"the time has no unit, and in seconds the rows would be {step:.3g} s apart. "
                "Say which it is with --time-unit s, ms, us or ns."
            )
        if wrong_unit:
            self._findings.add(
                "the time has no unit, and is read in seconds: {first} s a row. If it is not, give --time-unit.",
                first=f"{step:.3g}",
            )

    def _compare_rates(self, t: Array, q: Array, v: Array, a: Array) -> None:
        """Adds to the least-squares sums of ∫ v dt = slope · Δq, and of ∫ a dt = slope · Δv."""
        stride = max(_STRIDE, min(len(t) // _COMPARED, 16))
        count = min((len(t) - 1) // stride, _COMPARED) * stride
        if count < 4 * stride:
            return
        steps = np.diff(t[: count + 1])
        whole = steps.reshape(-1, stride).max(axis=1) <= 5 * np.median(steps)
        for order, (y, rate) in enumerate(((q, v), (v, a))):
            y = y[: count + 1 : stride, [x[2] if order else x[1] for x in self._singles]]
            rate = rate[: count + 1, [x[2] for x in self._singles]]
            areas = (rate[1:] + rate[:-1]) * steps[:, None] / 2
            given, change = areas.reshape(count // stride, stride, -1).sum(axis=1), np.diff(y, axis=0)
            change[np.isnan(given) | ~whole[:, None] | (np.abs(change) > (math.pi, math.inf)[order])] = np.nan
            terms = (given * change, change * change, change[1:] * change[:-1])
            self._sums[order] += np.transpose([np.nansum(term, axis=0) for term in terms])

    def _slopes(self, order: int) -> list[float]:
        """NaN where the joint hardly moves, or moves too roughly for the rows to tell."""
        return [
            product / square if square > 1e-6 and lagged > 0.7 * square else math.nan
            for product, square, lagged in self._sums[order].tolist()
        ]

    def finish(self) -> None:
        for order, (rate, base) in enumerate((("velocity", "position"), ("acceleration", "velocity"))):
            for (joint, _, _), slope in zip(self._singles, self._slopes(order), strict=True):
                if slope < 0.5 or slope > 2:
                    self._findings.add(
                        f"the {rate} of {{first}} times the rate of its {base}. It is used as given: check the "
                        f"units and the time, or derive it with --column {rate}=",
                        first=f"{joint.name!r} is {round(slope, 3) + 0.0:.3g}",
                    )


def _unit(joint: Joint) -> str:
    return "m" if joint.kind == "prismatic" else "rad"


def _speed(t: Array, q: Array) -> float:
    """The highest speed over a few rows, so that one late stamp does not count."""
    known = ~np.isnan(q)
    t, q = t[known], q[known]
    lag = min(4, len(t) - 1)
    return float(np.max(np.abs(q[lag:] - q[:-lag]) / (t[lag:] - t[:-lag]))) if lag > 0 else 0.0
