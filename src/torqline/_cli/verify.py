"""`torqline verify`: Newton-Euler against Lagrange."""

from typing import Annotated

import typer

from torqline._cli import common
from torqline._cli.common import Friction, Json, Mark, RobotOptions, Table
from torqline._model.loops import ROUGHLY_CLOSED
from torqline._report.tables import number_text, without_passes

_LABELS = {
    "inverse_dynamics": "torque",
    "mass_matrix": "mass matrix M",
    "coriolis_torque": "Coriolis torque C v",
    "gravity_torque": "gravity torque g",
    "with_friction": "torque with sliding friction",
    "loop_closure": "gap in a loop",
}


def command(
    robot: RobotOptions,
    *,
    samples: Annotated[
        int | None, typer.Option(metavar="N", help="How many random states. Default: 100, fewer if big.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Picks the states.")] = 0,
    tolerance: Annotated[
        float, typer.Option(metavar="SHARE", help="The largest relative difference that passes.")
    ] = 1e-11,
    friction: Friction = True,
    json: Json = False,
) -> None:
    """Compare Newton-Euler with the Lagrangian method on random states. Exits 1 if they disagree."""
    from torqline._jobs.verification.verify import verify

    arm = robot.load()
    with common.progress("Verifying", total=None):
        result = verify(arm, samples=samples, seed=seed, tolerance=tolerance, friction=friction)

    if (gap := result.differences.get("loop_closure")) and tolerance < gap.relative < ROUGHLY_CLOSED:
        common.note(
            f"Loop {gap.joint!r} cannot close exactly. In a planar loop, that comes from axes that are not quite "
            "parallel, as with 1.5708 for π/2. Write them exactly, or raise --tolerance."
        )

    if json:
        verdict = {
            "robot": arm.name,
            "passed": result.passed,
            "largest_difference": result.largest_difference,
        }
        common.show_json(verdict | vars(result) | {"warnings": common.warnings_given()})
    else:
        rows = [
            (
                _LABELS[name],
                f"{found.absolute:.1e}",
                Mark(f"{found.relative:.1e}", "pass" if found.relative <= tolerance else "fail"),
                found.joint,
            )
            for name, found in result.differences.items()
        ]
        title = f"{arm.name}: Newton-Euler against Lagrange in {result.samples:,} random states"
        table = Table(title, ("quantity", "difference (SI)", "relative", "at joint"), rows)
        agree = result.largest_difference <= tolerance
        common.show(
            without_passes(table) if result.unknowns else table,
            f"Time a state: Newton-Euler {number_text(result.newton_euler_time * 1e6, 3)} µs, "
            f"Lagrange {number_text(result.lagrange_time * 1e6, 3)} µs.",
            f"The methods {'agree' if agree else 'DISAGREE'}: the largest relative difference is "
            f"{result.largest_difference:.1e}, and the tolerance {tolerance:g}.",
            *(f"No pass. {sentence}" for sentence in result.unknowns),
        )
    if not result.passed:
        common.fail_check()
