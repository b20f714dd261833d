"""Noticing numbers that cannot mean what they were taken for: degrees, motor angles, milliseconds."""

import math
from collections.abc import Sequence

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._formats.logs.drives import Transmission
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.recording import Recording
from torqline._log.findings import Findings
from torqline._log.runs import mean_step
from torqline._log.table import Block
from torqline._model.model import Joint
from torqline._motion.rates import quaternion_spans, spans

_TURN = math.tau + 0.5  # rad; a larger angle may be in degrees
_FAST = 20.0  # rad/s, for a joint with no velocity limit
_LIMIT_TOLERANCE = {
    "revolute": 0.2,
    "prismatic": 0.02,
}  # rad or m beyond a limit that calibration can explain
_MOVED = 0.02  # rad or m of travel that noise cannot explain
_CRAWL = 0.01  # rad/s or m/s; a top speed this low suggests milliseconds read as seconds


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
        self._clock_checked = False
        self._present = np.zeros(1, bool)  # the columns that have had a value

    def inspect(self, block: Block) -> None:
        q, v, a, _ = self._axes.split(block.values)
        lowest, highest = np.fmin.reduce(q), np.fmax.reduce(q)
        for joint, column, _ in self._singles:
            self._check_range(joint, block, q[:, column], lowest[column], highest[column])
        self._count_empty_cells(block)
        for span in quaternion_spans(self._joints):
            norms = np.linalg.norm(q[:, span], axis=1)
            if (off := np.abs(norms - 1) > 0.1).any():
                raise TorqlineError(
                    f"{self._place(block, off.argmax())}: the quaternion that ends in "
                    f"{self._axes.positions[span.stop - 1].name!r} has length {norms[off.argmax()]:.3g}, not 1. "
                    "Check its columns."
                )
        if self._recording.unlabelled_time and not self._clock_checked and len(block.t) > 1:
            self._clock_checked = bool((highest - lowest > _MOVED).any())
            self._check_clock(block.t, q, v, bool(np.isnan(a).all(axis=0).any()))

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
        if not (limited or joint.type.periodic):
            return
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
                "unknown-angle-unit",
                f"{joint.name!r} passes a whole turn, and is read in radians. Give --degrees if it is in degrees, "
                "or --radians to confirm.",
            )
        elif max(lower - lowest, highest - upper) > _LIMIT_TOLERANCE.get(joint.kind, math.inf):
            value, unit = lowest if lower - lowest > highest - upper else highest, _unit(joint)
            self._findings.add(
                "beyond-limits",
                f"{joint.name!r} reaches {value:.4g} {unit}, beyond its limits of {lower:.4g} to {upper:.4g}.",
                "Check the log's signs, zero positions and units (--degrees, if it is in degrees).",
            )

    def _count_empty_cells(self, block: Block) -> None:
        """Of the motion. The jobs report missing torques."""
        empty = np.isnan(block.values.T[: self._axes.span("acceleration").stop])
        self._present = self._present | ~empty.all(axis=1)
        holes = empty[self._present].any(axis=0)
        if holes.any():  # rows that share a time complete each other
            starts = np.flatnonzero(np.diff(block.t, prepend=-np.inf))
            holes = np.logical_and.reduceat(empty[self._present], starts, axis=1).any(axis=0)
            self._findings.add(
                "empty-cells",
                f"{{count}} row{{s}} had empty cells, first at {block.t[starts[holes.argmax()]]:.9g} s; "
                "they are filled in from the rows around them.",
                count=holes.sum(),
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

    def _check_clock(self, t: Array, q: Array, v: Array, differentiated: bool) -> None:
        """Judged on the joint that travels furthest."""
        step = mean_step(t)
        wrong_unit = certain = 0 < step < 2e-6 and len(t) >= 20
        travels = [
            np.nan_to_num(np.fmax.reduce(q[:, i]) - np.fmin.reduce(q[:, i])) for _, i, _ in self._singles
        ]
        if max(travels, default=0) > _MOVED:
            _, position, velocity = self._singles[int(np.argmax(travels))]
            if not np.isnan(v[:, velocity]).all():
                # In the wrong unit, ∫ v dt is a thousand times the travel.
                travel = np.ptp(np.nancumsum(v[:-1, velocity] * np.diff(t)))
                certain |= travel > 300 * max(travels) and (differentiated or step >= 0.5)
            elif differentiated and self._recording.dated:
                # Milliseconds since boot look like a date after some weeks. Such a counter has whole steps.
                whole = not (np.diff(t) % 1).any()
                wrong_unit |= whole and _speed(t, q[:, position], 16) < _CRAWL
            elif differentiated:
                crawls = step >= 0.05 and len(t) > 100 and _speed(t, q[:, position], 16) < _CRAWL
                certain |= step >= 0.5 or (crawls and step >= 0.2)
                wrong_unit |= crawls
        if certain and len(t) >= 20:
            raise TorqlineError(
                f"the time has no unit, and in seconds the rows would be {step:.3g} s apart. "
                "Say which it is with --time-unit s, ms, us or ns."
            )
        if certain or wrong_unit:
            self._findings.add(
                "unknown-time-unit",
                f"the time has no unit, and is read in seconds: {step:.3g} s a row.",
                "Give --time-unit s to confirm it, or ms, us or ns.",
                fault=True,
            )


def _unit(joint: Joint) -> str:
    return "m" if joint.kind == "prismatic" else "rad"


def _speed(t: Array, q: Array, rows: int = 4) -> float:
    """The highest speed over a few rows, so that one late stamp does not count."""
    known = ~np.isnan(q)
    t, q = t[known], q[known]
    lag = min(rows, len(t) - 1)
    return (
        float(np.max(np.abs(q[lag:] - q[:-lag]) / np.maximum(t[lag:] - t[:-lag], lag * mean_step(t))))
        if lag > 0
        else 0.0
    )
