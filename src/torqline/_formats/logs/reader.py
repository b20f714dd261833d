"""What the readers of all formats share: the robot, the user's options, and the way to the joints' side."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._base.units import unit_key
from torqline._formats.logs.drives import Transmission
from torqline._formats.logs.headers import FACTORS, is_left_out
from torqline._formats.logs.options import LogOptions
from torqline._log.findings import Findings
from torqline._log.samples import CHANNELS, Axes, LogAxis, Samples
from torqline._model.model import Model

if TYPE_CHECKING:
    from torqline._formats.logs.payloads import PayloadSchedule
    from torqline._formats.logs.signals import Signals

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

    kind: str  # the format, in words
    axes: Axes
    motor_side = False
    has_currents = False  # the blocks' `tau` holds the motors' currents
    effort_from_current = False  # the robot's controller worked the efforts out from currents
    effort_past_gear = False  # measured between the gear and the link
    unlabelled_angles: frozenset[str] = frozenset()  # axes assumed to be in radians
    unlabelled_time = False  # assumed to be in seconds
    dated = False  # the time, counted from 1970, is a date of our days
    slack = 0.0  # s by which a row may come late
    planned = False  # so a long step is no gap
    is_spline = False  # the rows are the points of a JointTrajectory, which a controller joins
    signals: Signals | None = None  # a table's other columns
    payload: PayloadSchedule | None = None

    def __init__(self, reading: Reading) -> None:
        self.reading, self.options, self.findings = reading, reading.options, reading.findings
        self.understood: list[str] = []  # which columns and units, for the summary

    def blocks(self) -> Iterator[Samples]:
        """The rows as they stand in the file, in SI units, with a column for each of `axes`."""
        raise NotImplementedError

    def adjusted_blocks(self) -> Iterator[Samples]:
        """With channels scaled or left out, and efforts read as currents, as the options say."""
        options, axes = (
            self.options,
            replace(self.axes, currents=self.reading.transmission.joint_axes.currents),
        )
        if options.currents and not axes.currents:
            raise TorqlineError(
                "currents need torque constants, and the robot has none.",
                code="no-transmission",
                fix="State them, and the gear ratios, under [transmission] in a robot file that extends this one.",
            )
        efforts = (
            [_effort_of(x, axes) for x in axes.currents] if options.currents and not self.has_currents else []
        )
        self.has_currents |= options.currents
        self.effort_from_current |= self.has_currents
        if options.torque_at is not None:
            self.effort_past_gear = options.torque_at == "link"
        if self.effort_past_gear and self.effort_from_current:
            raise TorqlineError(
                f"a motor's current is not measured past the gear. Give {option('torque_at', 'motor')}."
            )

        factors = {quantity: np.ones(len(axes.of(quantity))) for quantity in CHANNELS}
        left_out = [
            (ours, math.nan) for ours, theirs in (options.columns or {}).items() if is_left_out(ours, theirs)
        ]
        for name, factor in [*(options.scale or {}).items(), *left_out]:
            for quantity, column in _channels(axes, name, factor):
                factors[quantity][column] *= factor
            self.understood.append(f"{name} left out" if math.isnan(factor) else f"{name} times {factor:g}")
        if options.currents:
            self.understood.append("efforts are motor currents")

        def scaled(values: Array, quantity: str) -> Array:
            return (
                values * factors[quantity] if values.shape[1] and (factors[quantity] != 1).any() else values
            )

        for x in self.blocks():
            tau = scaled(
                x.tau[:, efforts] if efforts and x.tau.shape[1] else x.tau, _MEASURED[self.has_currents]
            )
            q, v, a = map(scaled, (x.q, x.v, x.a), CHANNELS)
            yield replace(x, q=q, v=v, a=a, tau=tau)


def _effort_of(motor: LogAxis, axes: Axes) -> int:
    """The column of the effort that stands for this motor's current."""
    for column, axis in enumerate(axes.velocities):
        if axis.name in motor.aliases or axis.aliases == motor.aliases:
            return column
    raise TorqlineError(
        f"no joint's effort stands for the current of {motor.name!r}. Give it a column of its own."
    )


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
