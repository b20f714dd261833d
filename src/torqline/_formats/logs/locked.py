"""Joints that the robot was loaded without. They stand still, wherever a log has them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.units import unit_key
from torqline._formats.logs.headers import FACTORS, Heading, HeadingReader
from torqline._log.findings import Findings
from torqline._log.table import Axes, Axis

_NEAR = 0.05  # rad or m: a gripper's fingers pass


def locked_columns(locked: Axes, columns: Iterable[tuple[int, str]]) -> list[tuple[Axis, Heading]]:
    """Those of the columns that name a locked joint's position."""
    reader, axes = HeadingReader(locked), {axis.name: axis for axis in locked.positions}
    headings = (reader.read(*column) for column in columns) if axes else ()
    return [(axes[x.axis], x) for x in headings if x and x.quantity == "position" and x.axis in axes]


def check_locked(
    findings: Findings, axis: Axis, locked_at: float, positions: ArrayLike, unit: str, degrees: bool | None
) -> None:
    unit = unit_key(unit) or ("deg" if degrees and axis.measure == "angle" else "")
    logged = np.multiply(positions, FACTORS["position", axis.measure].get(unit, 1.0))
    if (np.abs(logged - locked_at) > _NEAR).any():
        findings.add(
            "locked-joint-moves",
            f"{axis.name!r} is locked at {f'{locked_at:g}' if locked_at else 'zero'}, but the log has it elsewhere, "
            "so the torques are not those of the logged motion.",
            "Add it to --joints, or lock it where it stands: --joints NAME=POSITION.",
        )
