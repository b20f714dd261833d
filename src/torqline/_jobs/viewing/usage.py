"""How much of their limits each joint and its drives use, as a colour and as HTML. Users' text is escaped here."""

import html
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.frictionless import with_friction_if
from torqline._limits.duty import Terms
from torqline._limits.evaluator import demands
from torqline._limits.piece import Gearing, Piece
from torqline._limits.table import EFFORT_UNITS, SPEED_UNITS, TILTING
from torqline._motion.trajectory import Trajectory
from torqline._report.tables import number_text, printable, share_cell
from torqline._robot.robot import Robot

Colour = tuple[int, int, int]

UNKNOWN: Colour = (130, 130, 130)
BEYOND: Colour = (214, 0, 60)
INK, BOX, DOUBTED = (28, 36, 48), (110, 70, 170), (255, 0, 200)
# No colour of the ramp is near grey or red.
RAMP: dict[float, Colour] = {0.0: (0, 114, 178), 0.4: (0, 168, 130), 0.75: (232, 214, 40), 1.0: (240, 140, 0)}
_BLOCK = '<div style="padding:0.2em 0.9em 0.6em;font-size:0.78em;overflow-wrap:anywhere">{}</div>'
_CELL = '<td style="text-align:right;white-space:nowrap">{}</td>'


@dataclass(frozen=True)
class Usage:
    """One quantity of the joints that have one axis. The arrays are (N, joints); an unknown share is NaN."""

    joints: Sequence[str]
    units: Sequence[str]
    values: Array
    shares: Array

    @cached_property
    def peaks(self) -> Array:
        """(joints,). An unknown row leaves the peak unknown, unless another is beyond the limit anyway."""
        known = np.fmax.reduce(self.shares, axis=0)
        return np.asarray(np.where(known > 1, known, self.shares.max(axis=0)))

    @property
    def peak_row(self) -> int:
        """Where a joint comes nearest to its limit or goes furthest beyond it; without limits, the largest value."""
        sizes = np.abs(self.values) if np.isnan(self.shares).all() else self.shares
        return int(np.nan_to_num(sizes).max(axis=1, initial=0.0).argmax())

    def html(self, row: int, with_peaks: bool) -> str:
        """A table of each joint's value and share in this row."""
        lines = [["Joint", "Now", "Of limit", "Peak"]]
        for k, (name, unit) in enumerate(zip(self.joints, self.units, strict=True)):
            share, value = self.shares[row, k], number_text(round(self.values[row, k], 4), 3)
            label = _swatch(colour_of(share)) + _text(name)
            lines.append([label, f"{value}&nbsp;{unit}", _share(share), _share(self.peaks[k])])
        rows = (f"<tr><td>{x[0]}</td>{''.join(map(_CELL.format, x[1 : 3 + with_peaks]))}</tr>" for x in lines)
        return _BLOCK.format(
            f'<table style="width:100%;font-variant-numeric:tabular-nums">{"".join(rows)}</table>'
        )


def usages(robot: Robot, motion: Trajectory, tau: Array, friction: bool = True) -> dict[str, Usage]:
    """The torques and the speeds of some rows, and their accelerations if any has a limit.

    A share is the largest of the joint's, its mimics' and its drives'.
    """
    gearing = Gearing(with_friction_if(friction, robot))
    # A bearing's load is neither of the two.
    asked = demands(Piece.of(gearing, motion, known_torque=tau), Terms(), but=[TILTING])
    shown = [k for k, axis in enumerate(gearing.axes) if axis.joint.type.single_axis]
    axes, columns = [gearing.axes[k] for k in shown], np.array(shown, int) - len(gearing.axes)
    drives = [] if gearing.faults else gearing.model.drives
    moved = {drive.name: gearing.matrix[row, shown] for row, drive in enumerate(drives)}

    def shares(units: Collection[str]) -> Array:
        found = np.full((len(tau), len(axes)), np.nan)
        for demand in (x for x in asked if x.unit in units):
            joints = [x.name == demand.owner for x in axes] if demand.owner else moved.get(demand.part, [])
            for k in np.flatnonzero(joints):
                found[:, k] = np.fmax(found[:, k], demand.usage)
        return found

    names = [axis.name for axis in axes]
    found = {
        "Torque": Usage(names, [x.effort_unit for x in axes], tau[:, columns], shares(EFFORT_UNITS)),
        "Speed": Usage(names, [x.speed_unit for x in axes], motion.v[:, columns], shares(SPEED_UNITS)),
    }
    units = [f"{x.speed_unit}²" for x in axes]
    if any(x.owner and x.unit in units for x in asked):
        found["Acceleration"] = Usage(names, units, motion.a[:, columns], shares(units))
    return found


def colour_of(share: float) -> Colour:
    if not share <= 1:
        return BEYOND if share > 1 else UNKNOWN
    red, green, blue = (round(np.interp(share, list(RAMP), x)) for x in zip(*RAMP.values(), strict=True))
    return red, green, blue


def _text(text: str) -> str:
    return html.escape(printable(text))


def _swatch(colour: Colour) -> str:
    fill, line = ("none", "dashed") if colour == UNKNOWN else (f"rgb{colour}", "solid")
    style = f"background:{fill};border:1px {line} rgb{colour}"
    return f'<span style="display:inline-block;width:0.8em;height:0.8em;margin-right:0.4em;{style}"></span>'


def _share(share: float) -> str:
    text = "unknown" if np.isnan(share) else _text(share_cell(share).text)
    return f'<span style="color:rgb{BEYOND};font-weight:bold">{text}</span>' if share > 1 else text


def paragraphs(texts: Iterable[str]) -> str:
    return _BLOCK.format("".join(f'<p style="margin:0.3em 0">{_text(text)}</p>' for text in texts))


def _glyph(text: str, colour: Colour) -> str:
    return f'<b style="color:rgb{colour}">{text}</b>'


KEY = _BLOCK.format(
    "Joints: "
    + " ".join(f"{_swatch(colour)}{share:.0%}" for share, colour in RAMP.items())
    + f" of the limit<br>{_swatch(BEYOND)}beyond the limit {_swatch(UNKNOWN)}limit unknown<br>"
    + " ".join(map(_glyph, "xyz", [(204, 0, 0), (0, 160, 0), (0, 0, 204)]))
    + f" a link's axes &ensp;{_glyph('●', INK)} its centre of mass<br>"
    + f"{_glyph('□', BOX)} a uniform box with its mass and inertia<br>"
    + f"{_glyph('■', DOUBTED)} an inertia in doubt; its box is shrunk to fit"
)
