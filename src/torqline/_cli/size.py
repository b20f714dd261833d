"""`torqline size`: check or choose motors and gears for a motion."""

from typing import Annotated

import typer

from torqline._base.errors import TorqlineError
from torqline._cli import common
from torqline._cli.common import FreeFloating, Json, Plot, Report, RobotOptions, Wrenches
from torqline._cli.log_options import LogFlagsWithRate

_CATALOGUE_HELP = (
    "Choose the lightest motors and gears that pass, from a CSV file or 'illustrative'. Repeatable."
)


def command(
    robot: RobotOptions,
    files: Annotated[
        list[str], typer.Argument(metavar="MOTION", help="One cycle: a planned motion or a log.")
    ],
    *,
    catalogue: Annotated[
        list[str] | None, typer.Option("--catalogue", "--catalog", metavar="FILE", help=_CATALOGUE_HELP)
    ] = None,
    safety_factor: Annotated[
        float, typer.Option(metavar="FACTOR", help="Multiplies every torque before it is checked.")
    ] = 1.0,
    life: Annotated[
        float | None, typer.Option(metavar="HOURS", help="The L10 life that each gear needs.")
    ] = None,
    ambient: Annotated[float, typer.Option(metavar="CELSIUS", help="The air around the motors.")] = 25.0,
    payload_frame: Annotated[
        str | None,
        typer.Option(metavar="FRAME", help="Where the largest payload would sit. Default: the tip."),
    ] = None,
    payload_com: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Its centre of mass in that frame, in m.")
    ] = None,
    wrench: Wrenches = None,
    free_floating: FreeFloating = False,
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="FILE.toml", help="Write the robot with its chosen drives."),
    ] = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    reading: LogFlagsWithRate,
) -> None:
    """Check joints, motors and gears against a motion, or choose them. Exits 1 if it fails or cannot tell."""
    from torqline._io.logs.stream import one_log
    from torqline._jobs.sizing import report as views
    from torqline._jobs.sizing.size import size

    motion = one_log(files)
    inputs = [robot.source, motion, *(catalogue or ())]
    if output not in (None, common.STANDARD_OUTPUT) and not str(output).lower().endswith(".toml"):
        raise TorqlineError(
            f"-o {output}: this writes a robot file, so end the name in .toml. For figures, use --json."
        )
    common.check_outputs(inputs, output=output, plot=plot, report=report, json=json)
    com = None
    if payload_com is not None:
        com = common.numbers(payload_com, "--payload-com", "X,Y,Z in m", counts=(3,))
    arm, wrenches = robot.load_with_wrenches(wrench, free_floating)
    stream = reading.open(motion, arm, joints_only=free_floating)
    with common.progress("Sizing", total=None):
        sizing = size(
            arm,
            stream,
            catalogue=catalogue or None,
            safety_factor=safety_factor,
            life=life,
            ambient=ambient,
            payload_frame=payload_frame,
            payload_com=com,
            wrenches=wrenches,
            free_floating=free_floating,
        )

    if output is not None:
        robot.write(sizing.robot, output, inputs)
    if plot is not None:
        from torqline._jobs.sizing.plots import envelopes
        from torqline._report.plots import save

        save(envelopes(sizing), plot, inputs)
        common.wrote(plot)
    if report is not None:
        given = robot.describe(arm) | {
            "Motion": stream.summary,
            "Catalogue": ", ".join(catalogue or ()),
            "Safety factor": f"{safety_factor:g}",
            "Gear life asked for (L10)": "" if life is None else f"{life:,.0f} h",
            "Wrenches": "; ".join(wrench or ()),
            "Centre of the largest payload (m)": payload_com or "",
        }
        warnings = common.warnings_given()
        views.page(sizing, given, warnings, chosen=bool(catalogue), free_floating=free_floating).save(report)
        common.wrote(report)
    if json:
        common.show_json(views.summary(sizing) | {"warnings": common.warnings_given()})
    else:
        findings = views.findings(sizing, bool(catalogue))
        common.show(*views.tables(sizing), views.verdict(sizing).text, *findings)
    if sizing.verdict == "fail" or sizing.unknowns:
        common.fail_check()
