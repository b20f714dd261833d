"""The options of the commands that take contacts and measured wrenches.

stream = reading.open(log, arm, signals=touching.columns(arm))
support = touching.support(arm, stream, wrenches, free_floating)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from torqline._base.errors import TorqlineError
from torqline._cli.common import note, warn

if TYPE_CHECKING:
    from torqline._jobs.torques.support import Support
    from torqline._log.log import Log
    from torqline._robot.robot import Robot
    from torqline._robot.surroundings import Wrench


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

    def columns(self, robot: Robot) -> list[str]:
        """The log's columns that these options may use, as names or patterns."""
        if not (self.contact or self.measured_wrench):
            return []
        from torqline._cli.contact_specs import parsed

        return [name for spec in parsed(self, robot) for name in spec.columns]

    def support(
        self, robot: Robot, log: Log, wrenches: Sequence[Wrench] | None, free_floating: bool
    ) -> Support | None:
        """None if there are neither contacts nor measured wrenches. It prints what was understood."""
        for flag, value in (("--contact-tolerance", self.contact_tolerance), ("--undriven", self.undriven)):
            if value is not None and not self.contact:
                raise TorqlineError(f"{flag} is of the contacts. Add --contact, or leave it out.")
        if not (self.contact or self.measured_wrench):
            if robot.floating and robot.gravity.any() and not wrenches:
                warn(
                    "nothing carries this floating robot, so its weight is on the base and not in its legs. If it "
                    "stands, name its contacts with --contact FRAME,FRAME or --contact auto, or give --measured-wrench."
                )
            return None
        if free_floating:
            raise TorqlineError(
                "nothing touches a free-floating robot. For contacts and measured wrenches, use --floating."
            )
        if self.contact and not (robot.floating or self.undriven):
            raise TorqlineError(
                "--contact: a fixed base carries the robot alone. Add --floating, name the joints of a planar base "
                "with --undriven, or give the load with --wrench or --measured-wrench."
            )
        from torqline._cli.contact_specs import support_in

        support, understood = support_in(log, robot, self)
        for line in understood:
            note(line)
        return support
