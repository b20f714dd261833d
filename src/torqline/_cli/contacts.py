"""The options of the commands that take contacts and measured wrenches."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer


@dataclass(frozen=True)
class ContactFlags:
    """What carries the robot, and what the log measured of its surroundings."""

    contact: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FRAMES[:KEY=VALUE...]",
            help="Feet that carry a floating robot, as in '*_foot:friction=0.7'; auto takes every frame that has a "
            "column FRAME.contact. Keys: friction, size=LENGTH,WIDTH, normal, point, on=COLUMNS[>LEVEL]. Repeatable.",
        ),
    ] = None
    measured_wrench: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FRAMES[:KEY=VALUE...]",
            help="A load on the robot from the log's columns FRAME.fx to FRAME.mz, in world axes; add :local for the "
            "frame's. Keys: columns, file, scale, and point, origin or cop for where it acts. Repeatable.",
        ),
    ] = None
    contact_tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="How far, over the robot's weight, contact forces may miss. Default: 0.001."
        ),
    ] = None
    undriven: Annotated[
        str | None,
        typer.Option(
            metavar="JOINT,...",
            help="Joints without a motor, which the contacts must spare, such as those of a planar walker's base.",
        ),
    ] = None

    def describe(self) -> dict[str, str]:
        """Rows for the inputs of a report."""
        return {
            "Contacts": "; ".join(self.contact or ()),
            "Contact tolerance": "" if self.contact_tolerance is None else f"{self.contact_tolerance:g}",
            "Joints without a motor": self.undriven or "",
            "Measured wrenches": "; ".join(self.measured_wrench or ()),
        }

    def keywords(self) -> dict[str, Any]:
        """Those that are given, as `torques` takes them."""
        every = {
            "contacts": self.contact or None,
            "measured_wrenches": self.measured_wrench or None,
            "contact_tolerance": self.contact_tolerance,
            "undriven": self.undriven and [name.strip() for name in self.undriven.split(",")],
        }
        return {name: value for name, value in every.items() if value is not None}
