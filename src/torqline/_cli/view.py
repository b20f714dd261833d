"""`torqline view`: a robot and its motion in the browser."""

from __future__ import annotations

import sys
from collections.abc import Collection
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from torqline._base.errors import TorqlineError, listed
from torqline._cli import common
from torqline._cli.common import Friction, RobotOptions, Wrenches, note
from torqline._cli.contacts import ContactFlags
from torqline._cli.log_options import LogFlagsWithRate

if TYPE_CHECKING:
    from torqline._jobs.viewing.shapes import Shape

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
    if not (find_spec("viser") and find_spec("trimesh")):
        raise TorqlineError(
            'the viewer needs Viser. Install it with: pip install ".[view]" (in the Torqline checkout).'
        )
    from torqline._jobs.left_out import left_out
    from torqline._jobs.torques.torques import torques
    from torqline._jobs.viewing.viewer import Player, Poser, Viewer, serving

    if motion is None and (touching != ContactFlags() or reading != LogFlagsWithRate()):
        raise TorqlineError(
            "--span and the options for contacts and logs need a MOTION. Give one, or leave them out."
        )
    seconds = reading.seconds
    arm = robot.load()
    wrenches = common.read_wrenches(wrench, arm)
    shapes = _shapes(robot, arm.frame_names)
    if motion is None:
        notes = [f"The torques hold the robot still in this pose{', hung by its base' * arm.floating}."]
        notes += left_out(arm)
    else:
        stream = reading.open(motion, arm, cut=False, signals=touching.columns(arm))
        support = touching.support(arm, stream, wrenches, free_floating=False)
        result = torques(arm, stream, friction=friction, wrenches=wrenches, contacts=support, span=seconds)
        notes, rows = str(result).splitlines(), stream.read()
        rows = rows[int((rows.t < result.t[0]).sum()) :][: len(result.t)]
    for text in notes:
        note(text)
    notes += common.warnings_given()
    with serving(port) as server:
        viewer: Viewer
        if motion is None:
            viewer = Poser(server, arm, shapes, notes, wrenches, friction)
        else:
            viewer = Player(server, arm, shapes, notes, rows, result.tau, friction)
        common.show(f"Open {viewer.url} in a browser on this machine. Ctrl-C stops the viewer.")
        sys.stdout.flush()
        if open_browser:
            typer.launch(viewer.url)
        viewer.run()


def _shapes(robot: RobotOptions, links: Collection[str]) -> list[Shape]:
    """The shapes that the robot's files give these links, with a warning for each cause that leaves some out."""
    from torqline._formats.robots.reading import read_draft
    from torqline._jobs.viewing.shapes import read_shapes

    packages = common.assignments(robot.package, "--package", "NAME=DIR")
    arguments = common.assignments(robot.arg, "--arg", "NAME=VALUE")
    markup = read_draft(
        robot.source, packages=packages, arguments=arguments, loops=robot.loops, springs=False
    ).markup
    if markup is None:
        return []
    shapes = read_shapes(*markup)
    for cause in dict.fromkeys(shapes.left_out.values()):
        names = [name for name, why in shapes.left_out.items() if why == cause]
        in_package = cause == "not found" and any("package" in name for name in names)
        fix = " Say where a package is with --package NAME=DIR." if in_package else ""
        common.warn(f"not shown: {listed(names)}: {cause}.{fix}")
    return [shape for shape in shapes.found if shape.link in links]
