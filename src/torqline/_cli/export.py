"""`torqline export`: a robot's dynamics as C."""

from typing import Annotated, Literal

import typer

from torqline._base.errors import TorqlineError
from torqline._cli import common
from torqline._cli.common import Frame, Json, RobotOptions
from torqline._cli.emit import emit

_ALSO_HELP = (
    "More functions: gravity_torque, spring_torque, mass_matrix, forward_dynamics, jacobian, computed_torque, "
    "observer_step, contact_step, inverse_dynamics_step, or all."
)
_FRICTION_HELP = "Include the model's friction. Default: yes, unless the robot is a bare URDF or xacro."
_RUNTIME_HELP = (
    "Leave as arguments, not baked in: payload, gravity, wrench, all, or a key such as links.NAME.mass."
)


def command(
    robot: RobotOptions,
    *,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="DIR", help="Where to write the three files.")
    ] = ".",
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Begins each file and function. Default: the robot's."),
    ] = None,
    also: Annotated[list[str] | None, typer.Option(metavar="A,B,...", help=_ALSO_HELP)] = None,
    runtime: Annotated[list[str] | None, typer.Option(metavar="A,B,...", help=_RUNTIME_HELP)] = None,
    frame: Frame = None,
    wrench_axes: Annotated[
        Literal["world", "local"], typer.Option(help="The axes of a run-time wrench.")
    ] = "world",
    friction: Annotated[
        bool | None, typer.Option("--friction/--no-friction", help=_FRICTION_HELP, show_default=False)
    ] = None,
    float32: Annotated[bool, typer.Option("--float32", help="Use float, and report its error.")] = False,
    no_libm: Annotated[bool, typer.Option("--no-libm", help="Bring its own sine, cosine and so on.")] = False,
    json: Json = False,
) -> None:
    """Write a robot's inverse dynamics, and more on request, as C99 with a self-test."""
    from torqline._jobs.export.export import export_c

    if output == common.STANDARD_OUTPUT:
        raise TorqlineError("-o -: the export is three files, so give a folder.")
    arm = robot.load()
    with common.progress("Exporting", total=None):
        result = export_c(
            arm,
            output,
            name=name,
            also=_listed(also),
            runtime=_listed(runtime),
            frame=frame,
            wrench_axes=wrench_axes,
            friction=friction,
            float32=float32,
            libm=not no_libm,
        )
    emit(result, json=json)


def _listed(texts: list[str] | None) -> list[str]:
    return [word for text in texts or () for word in text.replace(",", " ").split()]
