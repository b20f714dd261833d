"""`torqline verify`: Newton-Euler against Lagrange."""

from typing import Annotated

import typer

from torqline._cli import common
from torqline._cli.common import Friction, Json, Report, RobotOptions, Seed
from torqline._cli.emit import emit


def command(
    robot: RobotOptions,
    *,
    samples: Annotated[
        int | None, typer.Option(metavar="N", help="How many random states. Default: 100, fewer if big.")
    ] = None,
    seed: Seed = 0,
    tolerance: Annotated[
        float, typer.Option(metavar="SHARE", help="The largest relative difference that passes.")
    ] = 1e-11,
    friction: Friction = True,
    report: Report = None,
    json: Json = False,
) -> None:
    """Compare Newton-Euler with the Lagrangian method on random states. Exits 1 if they disagree."""
    from torqline._jobs.verification.verify import verify

    common.check_outputs([robot.source], report=report)
    arm = robot.load()
    with common.progress("Verifying", total=None):
        result = verify(arm, samples=samples, seed=seed, tolerance=tolerance, friction=friction)
    emit(result, report=report, json=json, inputs=robot.describe(arm))
