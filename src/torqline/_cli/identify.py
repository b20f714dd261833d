"""`torqline identify`: a robot's parameters from logs, or a motion to record for that."""

from __future__ import annotations

import os
import warnings
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Argument, Option

from torqline._base.errors import TorqlineError
from torqline._cli import common
from torqline._cli.common import Frame, Json, Plot, Report, RobotOptions, Seed
from torqline._cli.contacts import FeetFlags
from torqline._cli.emit import emit
from torqline._cli.log_options import LogFlagsWithRate, TrustTorques, span_or_none

_NOT_IN_URDF = (
    "The URDF has the fitted inertias alone. It cannot hold rotor inertia, coupled drives, offsets, gravity, torque "
    "constants or the friction law, so torques from it lack them. The robot file of -o has them all."
)


@dataclass(frozen=True)
class FitOptions:
    """The fit."""

    validate: Annotated[
        list[str] | None,
        Option(
            metavar="LOG|START:END",
            help="Test on this and do not fit it: a span, or a log or LOG@START:END (repeatable). Default: a quarter "
            "of each log.",
        ),
    ] = None
    only: Annotated[
        list[str] | None, Option(metavar="payload|drives", help="Fit just this, or payload,drives.")
    ] = None
    frame: Frame = None
    bandwidth: Annotated[
        float | None, Option(metavar="HZ", help="Low-pass on the model and the torques. Default: chosen.")
    ] = None
    friction: Annotated[
        str,
        Option(metavar="auto|coulomb", help="Add the terms that help, or only viscous and Coulomb friction."),
    ] = "auto"
    loaded: Annotated[
        list[str] | None,
        Option(metavar="LOG", help="A run with a known payload, to fit torque constants. Repeatable."),
    ] = None
    known_mass: Annotated[float | None, Option(metavar="KG", help="The payload of --loaded, at --frame.")] = (
        None
    )
    trust_torques: TrustTorques = False


@dataclass(frozen=True)
class ExcitationOptions:
    """The motion of --excite."""

    duration: Annotated[float, Option(metavar="S", help="Its length. --rate sets its rate.")] = 20.0
    around: Annotated[
        str | None, Option(metavar="Q1,Q2,...", help="Its middle pose. Default: mid-range.")
    ] = None
    reach: Annotated[str | None, Option(metavar="R[,R...]", help="Its reach. Default: 90° or 0.25 m.")] = None
    speed: Annotated[float, Option(metavar="SHARE", help="The share of the speed limits to use.")] = 0.5
    seed: Seed = 0


def command(
    robot: RobotOptions,
    logs: Annotated[list[str] | None, Argument(metavar="LOG...", help="Logs with measured torques.")] = None,
    *,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE.toml", help="Write the fitted robot file.")
    ] = None,
    urdf: Annotated[
        str | None, Option(metavar="FILE", help="Write the robot's URDF with the fitted inertias.")
    ] = None,
    excite: Annotated[
        str | None, Option(metavar="FILE", help="Fit nothing: write a motion to record.")
    ] = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    fit: FitOptions,
    feet: FeetFlags,
    excitation: ExcitationOptions,
    reading: LogFlagsWithRate,
) -> None:
    """Fit inertias, friction and offsets to logs, and validate the fit. Exits with 1 if it is poor."""
    views: dict[str, Any] = {"plot": plot, "report": report, "json": json}
    if excite is not None:
        if (
            logs
            or fit != FitOptions()
            or feet.keywords()
            or (output, urdf, reading.span) != (None, None, None)
        ):
            raise TorqlineError("--excite fits nothing. Leave out the logs and the fit's options.")
        _excite(robot, excite, excitation, reading, views)
        return
    if not logs:
        raise TorqlineError("no log is given. Name one, or get a motion to record with --excite motion.csv.")
    if stray := [name for name, x in asdict(excitation).items() if x != getattr(ExcitationOptions, name)]:
        raise TorqlineError(f"--{stray[0]} shapes the motion of --excite. Leave it out of a fit.")

    from torqline._jobs.identification.identify import identify
    from torqline._jobs.identification.results import check_robot_file_name

    validate, others = _validation(fit.validate or [])
    inputs = [robot.source, *logs, *(fit.loaded or ()), *others]
    if urdf is not None:
        from torqline._formats.robots.urdf_writer import urdf_behind

        inputs.append(str(urdf_behind(robot.source)))
    common.check_outputs(inputs, output=output, others=[urdf], **views)
    if output not in (None, common.STANDARD_OUTPUT):
        check_robot_file_name(str(output))
    only = [part.strip() for text in fit.only or () for part in text.split(",")]
    options: Any = asdict(fit) | {"validate": validate or None, "only": only or None}
    arm = robot.load()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit is poor")  # the verdict says so
        result = identify(arm, logs, **options, **feet.keywords(), **reading.keywords())
    if output is None:
        common.note("Add -o fitted.toml to keep the fitted robot.")
    else:
        robot.write(result.robot, output, inputs)
    if urdf is not None:
        result.save_urdf(urdf, robot.source)
        common.wrote(urdf)
        common.note(_NOT_IN_URDF)
    emit(result, inputs=robot.describe(arm) | feet.describe(), **views)


def _validation(texts: list[str]) -> tuple[Any, list[str]]:
    """The keyword `validate`, and the files that it names. Each text is START:END, LOG or LOG@START:END."""
    if spans := [x for text in texts if (x := span_or_none(text, "--validate"))]:
        if len(texts) > 1:
            raise TorqlineError("--validate takes one time span, or logs. A part of one is LOG@START:END.")
        return spans[0], []
    logs: dict[Any, list[str]] = {}
    for text in texts:
        name, _, tail = text.rpartition("@")
        span = span_or_none(tail, "--validate") if name and not os.path.exists(text) else None
        logs.setdefault(span or (None, None), []).append(name if span else text)
    return [(names, span) for span, names in logs.items()], [x for names in logs.values() for x in names]


def _excite(
    robot: RobotOptions, path: str, given: ExcitationOptions, reading: LogFlagsWithRate, views: dict[str, Any]
) -> None:
    from torqline._formats.logs.plans import write_table
    from torqline._jobs.identification.excitation import Excitation, exciting_motion
    from torqline._robot.robot import model_of

    common.check_outputs([robot.source], output=path, **views)
    if reading.degrees:
        raise TorqlineError("--degrees is for reading logs. Give --around and --reach in radians.")
    options: Any = {k: x for k, x in (asdict(given) | {"rate": reading.log_rate}).items() if x is not None}
    for name in options.keys() & {"around", "reach"}:
        options[name] = common.numbers(options[name], f"--{name}", "one number, or one a joint, in rad or m")
    arm = robot.load()
    motion = exciting_motion(arm, **options)
    write_table(model_of(arm), motion, path, [robot.source])
    common.wrote(path)
    emit(Excitation(arm, motion), inputs=robot.describe(arm), **views)
