"""`torqline identify`: a robot's parameters from logs, or a motion to record for that."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torqline._base.errors import TorqlineError
from torqline._base.files import same_file
from torqline._cli import common
from torqline._cli.common import Json, Plot, Report, RobotOptions
from torqline._cli.log_options import LogFlagsWithRate
from torqline._cli.measured import TrustTorques, span_or_none

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from torqline._log.log import Log

_WITHIN = "The motion keeps within the robot's stated limits."
_NO_COLLISIONS = "It knows nothing of collisions. Check it before you run it."
_NOT_IN_URDF = (
    "The URDF has the fitted inertias alone. It cannot hold rotor inertia, coupled drives, offsets, gravity, torque "
    "constants or the friction law, so torques from it lack them. The robot file of -o has them all."
)


@dataclass(frozen=True)
class Excitation:
    """The options of `--excite`."""

    excite: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Fit nothing: write a motion to record. --rate sets its rows a second."
        ),
    ] = None
    duration: Annotated[
        float | None, typer.Option(metavar="S", help="That motion's length. Default: 20.")
    ] = None
    around: Annotated[
        str | None,
        typer.Option(metavar="Q1,Q2,...", help="The pose that it moves about. Default: mid-range."),
    ] = None
    reach: Annotated[
        str | None,
        typer.Option(metavar="R[,R...]", help="How far joints go from it. Default: 90° or 0.25 m."),
    ] = None
    speed: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The share of the speed limits to use. Default: 0.5."),
    ] = None
    seed: Annotated[int | None, typer.Option(metavar="N", help="Another seed gives another motion.")] = None

    def given(self) -> dict[str, Any]:
        return {x.name: value for x in fields(self)[1:] if (value := getattr(self, x.name)) is not None}


def command(
    robot: RobotOptions,
    logs: Annotated[
        list[str] | None, typer.Argument(metavar="LOG...", help="Logs with measured torques.")
    ] = None,
    *,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE.toml", help="Write the fitted robot file.")
    ] = None,
    validate: Annotated[
        list[str] | None,
        typer.Option(
            "--validate",
            metavar="LOG[@START:END]|START:END",
            help="Data to test on and not to fit: a span, or logs (repeatable). Default: a quarter of each log.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option("--only", metavar="payload|drives", help="Fit just this; or both, as payload,drives."),
    ] = None,
    frame: Annotated[
        str | None, typer.Option("--frame", metavar="NAME", help="Where the payload sits. Default: the tip.")
    ] = None,
    bandwidth: Annotated[
        float | None,
        typer.Option("--bandwidth", metavar="HZ", help="Low-pass on the model and the torques. Default: 20."),
    ] = None,
    friction: Annotated[
        str | None,
        typer.Option(
            "--friction",
            metavar="auto|coulomb",
            help="auto, the default, adds the terms that help; coulomb keeps to viscous and Coulomb friction.",
        ),
    ] = None,
    loaded: Annotated[
        list[str] | None,
        typer.Option(
            "--loaded", metavar="LOG", help="A run with a known payload, to fit torque constants. Repeatable."
        ),
    ] = None,
    known_mass: Annotated[
        float | None, typer.Option("--known-mass", metavar="KG", help="The payload of --loaded, at --frame.")
    ] = None,
    urdf: Annotated[
        str | None,
        typer.Option(
            "--urdf", metavar="FILE", help="Write a copy of the robot's URDF with the fitted inertias."
        ),
    ] = None,
    trust_torques: TrustTorques = False,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    excitation: Excitation,
    reading: LogFlagsWithRate,
) -> None:
    """Fit inertias, friction and offsets to logs, and validate the fit. Exits with 1 if it is poor."""
    if excitation.excite is not None:
        fitting = output, reading.span, frame, bandwidth, report, friction, known_mass, urdf
        if logs or validate or only or loaded or any(x is not None for x in fitting):
            raise TorqlineError(
                "--excite writes a motion and fits nothing. Leave out the logs and the fit's options."
            )
        _excite(robot, excitation, reading, plot, json)
        return
    if not logs:
        raise TorqlineError(
            "no log is given. Name one to fit, or get a motion to record with --excite motion.csv."
        )
    if stray := excitation.given():
        raise TorqlineError(f"--{next(iter(stray))} shapes the motion of --excite. Leave it out of a fit.")

    from torqline._formats.logs.stream import grouped
    from torqline._formats.robots.urdf_writer import urdf_behind
    from torqline._jobs.identification import report as views
    from torqline._jobs.identification.identify import identify
    from torqline._jobs.identification.results import check_robot_file_name

    spans = [x for text in validate or () if (x := span_or_none(text, "--validate"))]
    if spans and len(validate or ()) > 1:
        raise TorqlineError(
            "--validate takes one time span, or any number of logs. For a part of a log, write LOG@START:END."
        )
    logs, with_load = grouped(logs), grouped(loaded or [])
    others = _parts_of_logs([] if spans else validate or [])
    inputs = [robot.source, *logs, *with_load, *(log for log, _ in others)]
    inputs += [] if urdf is None else [str(urdf_behind(robot.source))]
    common.check_outputs(inputs, output=output, plot=plot, report=report, json=json, others=[urdf])
    if output not in (None, common.STANDARD_OUTPUT):
        check_robot_file_name(str(output))
    seconds = None if reading.span is None else reading.seconds
    arm = robot.load()
    # Rows outside both spans are not read, so corrupt ones there do no harm.
    fitted = [*logs, *with_load]
    own = [part for log, part in others if part and any(same_file(log, x) for x in fitted)]
    ends = [end for span in (seconds, *spans, *own) for end in span] if seconds else []
    streams = [
        reading.open(log, arm, span=(min(ends), max(ends)) if ends else None, cut=False) for log in fitted
    ]
    streams += [reading.open(log, arm, span=part, cut=False) for log, part in others]
    tests: list[Any] = [
        (x, part) if part else x for x, (_, part) in zip(streams[len(fitted) :], others, strict=True)
    ]
    with common.progress("Fitting") as advance, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit is poor")  # the verdict says so
        _follow(streams, 2 * len(fitted) + len(others), advance)
        result = identify(
            arm,
            streams[: len(logs)],
            span=seconds,
            validate=spans[0] if spans else tests or None,
            only=[part.strip() for text in only for part in text.split(",")] if only else None,
            frame=frame,
            bandwidth=bandwidth,
            trust_torques=trust_torques,
            friction="auto" if friction is None else friction,
            loaded=streams[len(logs) : len(fitted)] or None,
            known_mass=known_mass,
        )

    if output is None:
        common.note("Add -o fitted.toml to keep the fitted robot.")
    else:
        robot.write(result.robot, output, inputs)
    if urdf is not None:
        result.save_urdf(urdf, robot.source)
        common.wrote(urdf)
        common.note(_NOT_IN_URDF)
    if plot is not None:
        from torqline._report.plots import save

        save(views.figure(result), plot, inputs)
        common.wrote(plot)
    if report is not None:
        given = robot.describe(arm) | {"Logs": "\n".join(stream.summary for stream in streams)}
        views.page(result, given, common.warnings_given()).save(report, inputs)
        common.wrote(report)
    if json:
        facts = views.summary(result)
        faults = [fault.text for fault in facts["channel_faults"]]
        common.show_json(facts | {"warnings": [*common.warnings_given(), *faults]})
    else:
        parts = (
            f"Fitted on {'; '.join(result.fitted_on)}.",
            f"Validated on {'; '.join(result.validated_on)}.\n",
        )
        common.show(*parts, *views.tables(result), result.summary, *result.findings)
    if result.verdict == "poor":
        common.fail_check()


def _parts_of_logs(texts: Sequence[str]) -> list[tuple[str, tuple[float, float] | None]]:
    """Each LOG or LOG@START:END as a log, and its span if it has one."""
    from torqline._formats.logs.stream import grouped

    logs: dict[tuple[float, float] | None, list[str]] = {}
    for text in texts:
        name, _, tail = text.rpartition("@")
        span = span_or_none(tail, "--validate") if name and not os.path.exists(text) else None
        logs.setdefault(span, []).append(name if span else text)
    return [(log, span) for span, names in logs.items() for log in grouped(names)]


def _follow(streams: Sequence[Log], passes: int, advance: Callable[[float], None]) -> None:
    """One bar over all the passes through all the logs."""
    finished, last = 0, 0.0

    def tell(share: float) -> None:
        nonlocal finished, last
        finished, last = finished + (share < last or last == 1), share
        advance(min(1.0, (finished + share) / passes))

    for stream in streams:
        stream.on_progress = tell


def _excite(
    robot: RobotOptions, excitation: Excitation, reading: LogFlagsWithRate, plot: str | None, json: bool
) -> None:
    from torqline._formats.tables import own_columns, table_writer
    from torqline._jobs.identification import report as views
    from torqline._jobs.identification.excitation import exciting_motion
    from torqline._jobs.left_out import left_out
    from torqline._robot.robot import model_of

    path, options = str(excitation.excite), excitation.given()
    common.check_outputs([robot.source], output=path, plot=plot, json=json)
    if reading.degrees:
        raise TorqlineError("--degrees is for reading logs. Give --around and --reach in radians.")
    for name in options.keys() & {"around", "reach"}:
        options[name] = common.numbers(
            options[name], f"--{name}", "one number, or one for each joint, in rad or m"
        )
    if reading.log_rate is not None:
        options["rate"] = reading.log_rate
    arm = robot.load()
    motion = exciting_motion(arm, **options)
    columns = ["time", *own_columns(model_of(arm), "position", "velocity", "acceleration")]
    with table_writer(path, columns, [robot.source]) as writer:
        writer.write(motion.t, motion.q, motion.v, motion.a)
    common.wrote(path)
    if plot is not None:
        from torqline._report.plots import save

        save(views.motion_figure(arm, motion), plot, [robot.source])
        common.wrote(plot)
    facts = views.motion_summary(arm, motion)
    unknowns = left_out(arm)
    caution = f"No pass. {unknowns[0]} {_NO_COLLISIONS}" if unknowns else f"{_WITHIN} {_NO_COLLISIONS}"
    if json:
        common.show_json(facts | {"unknowns": unknowns, "warnings": [*common.warnings_given(), caution]})
    else:
        common.show(views.motion_table(facts), caution)
    if unknowns:
        common.fail_check()
