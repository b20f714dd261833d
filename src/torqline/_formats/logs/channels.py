"""What the user says of single channels: scale one, leave one out, or read the efforts as currents."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.recording import Recording
from torqline._log.table import QUANTITIES, Axes, Axis

_MEASURED = ("effort", "current")  # a log is read for one of the two, so either name serves
_KINDS = (*QUANTITIES, "current")


def is_left_out(ours: str, theirs: str) -> bool:
    """Whether this --column leaves out a single channel, as `elbow.effort=` does."""
    joint, _, quantity = ours.rpartition(".")
    return bool(joint) and quantity in _KINDS[1:] and not theirs.strip()


def adjust(recording: Recording, motors: tuple[Axis, ...], options: LogOptions) -> Callable[[Array], Array]:
    """Notes the options in the recording, and returns the function that applies them to a block's values.

    `motors` are those whose currents can be used.
    """
    if options.currents and not motors:
        raise TorqlineError(
            "currents need torque constants, and the robot has none. State them, and the gear ratios, under "
            "[transmission] in a robot file that extends this one."
        )
    recording.effort_from_current |= options.currents
    if options.torque_at is not None:
        recording.effort_past_gear = options.torque_at == "link"
    if recording.effort_past_gear and recording.effort_from_current:
        raise TorqlineError("a motor's current is not measured past the gear. Give --torque-at motor.")

    axes = recording.axes = replace(recording.axes, currents=motors)
    factors = np.ones(axes.span("current").stop)
    for name, factor in (options.scale or {}).items():
        factors[_columns(axes, name, "--scale", factor)] *= factor
        recording.understood.append(f"{name} times {factor:g}")
    for name in (ours for ours, theirs in (options.columns or {}).items() if is_left_out(ours, theirs)):
        factors[_columns(axes, name, "--column", math.nan)] = np.nan
        recording.understood.append(f"{name} left out")
    if options.currents:
        recording.understood.append("efforts are motor currents")
        sources = [_effort_column(axes, motor) for motor in motors]

    def adjusted(values: Array) -> Array:
        if options.currents and values.shape[1] == axes.span("effort").stop:
            values = np.asfortranarray(np.hstack([values, values[:, sources]]))
        return values if (factors == 1).all() else values * factors[: values.shape[1]]

    return adjusted


def _effort_column(axes: Axes, motor: Axis) -> int:
    for column, axis in enumerate(axes.velocities, axes.span("effort").start):
        if axis.name in motor.aliases or axis.aliases == motor.aliases:
            return column
    raise TorqlineError(
        f"no joint's effort stands for the current of {motor.name!r}. Give it a column of its own."
    )


def _columns(axes: Axes, name: str, flag: str, factor: float) -> list[int]:
    """The columns of a block that QUANTITY, JOINT.QUANTITY or JOINT stands for."""
    found: dict[str, set[int]] = {}
    for quantity in _KINDS:
        for column, axis in enumerate(axes.of(quantity), axes.span(quantity).start):
            joints = (axis.name, *axis.aliases)
            for kind in _MEASURED if quantity in _MEASURED else (quantity,):
                for key in (kind, *(f"{joint}.{kind}" for joint in joints)):
                    found.setdefault(key, set()).add(column)
            for joint in joints if factor == -1 else ():  # a whole joint can only be flipped
                found.setdefault(joint, set()).add(column)
    if name not in found:
        raise TorqlineError(f"{flag}: {unknown_name('channel', name, found)}")
    return sorted(found[name])
