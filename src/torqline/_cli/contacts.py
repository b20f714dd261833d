"""The options of the commands that take contacts and measured wrenches."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer


@dataclass(frozen=True)
class FeetFlags:
    """What carries the robot."""

    contact: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FRAMES[:KEY=VALUE...]",
            help="Feet that carry a floating robot, as in '*_foot:friction=0.7'; auto takes those that have a "
            "flag or a load in the log. Keys: friction, size=LENGTH,WIDTH, normal, point, "
            "on=[COLUMNS][>LEVEL]. Repeatable.",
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
        return {"Contacts": "; ".join(self.contact or ()), "Joints without a motor": self.undriven or ""}

    def keywords(self) -> dict[str, Any]:
        """Those that are given, as `torques` takes them."""
        undriven = self.undriven and [name.strip() for name in self.undriven.split(",")]
        return {name: x for name, x in {"contacts": self.contact, "undriven": undriven}.items() if x}


@dataclass(frozen=True)
class ContactFlags(FeetFlags):
    """What carries the robot, and what the log measured of its surroundings."""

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

    def describe(self) -> dict[str, str]:
        return super().describe() | {
            "Contact tolerance": "" if self.contact_tolerance is None else f"{self.contact_tolerance:g}",
            "Measured wrenches": "; ".join(self.measured_wrench or ()),
        }

    def keywords(self) -> dict[str, Any]:
        more = {
            "measured_wrenches": self.measured_wrench or None,
            "contact_tolerance": self.contact_tolerance,
        }
        return super().keywords() | {name: x for name, x in more.items() if x is not None}
