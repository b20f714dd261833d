"""`torqline view`: a robot and its motion in the browser."""

from typing import Annotated

import typer

from torqline._cli import common
from torqline._cli.common import Friction, RobotOptions, Wrenches
from torqline._cli.contacts import ContactFlags
from torqline._cli.log_options import LogFlagsWithRate

_PORT_HELP = "The port on 127.0.0.1; if it is taken, the next free one. 0 is any."


def command(
    robot: RobotOptions,
    motion: Annotated[
        str | None, typer.Argument(metavar="MOTION", help="A log or a planned motion to play.")
    ] = None,
    *,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65_000, help=_PORT_HELP)] = 8080,
    open_browser: Annotated[
        bool, typer.Option("--open", help="Open the page in the default browser.")
    ] = False,
    friction: Friction = True,
    wrench: Wrenches = None,
    touching: ContactFlags,
    reading: LogFlagsWithRate,
) -> None:
    """Show a robot's meshes, frames and inertias in the browser, and play a motion against its limits."""
    from torqline._jobs.viewing.viewer import view

    arm = robot.load()
    wrenches = common.read_wrenches(wrench, arm)
    with view(
        arm,
        motion,
        friction=friction,
        wrenches=wrenches,
        port=port,
        open_browser=open_browser,
        block=False,
        **touching.keywords(),
        **reading.keywords(),
    ) as viewer:
        viewer.add_notes(common.warnings_given())
        viewer.run()
