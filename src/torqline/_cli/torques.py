"""`torqline torques`: joint torques along one log or many."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from torqline._base.errors import TorqlineError
from torqline._cli import common
from torqline._cli.common import FreeFloating, Friction, Json, Plot, Report, RobotOptions, Wrenches, note
from torqline._cli.contacts import ContactFlags
from torqline._cli.log_options import LogFlagsWithRate

if TYPE_CHECKING:
    from torqline._jobs.torques.job import TorqueJob, TorqueRecord
    from torqline._log.log import Log

_NAME = "{name}"
_OUTPUT_HELP = (
    "Write the table: CSV, TSV or Parquet; - is standard output. For several logs, give a folder, "
    "or a name that holds {name}."
)


def command(
    robot: RobotOptions,
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="Logs or planned motions.")],
    *,
    output: Annotated[str | None, typer.Option("-o", "--output", metavar="FILE", help=_OUTPUT_HELP)] = None,
    plot: Plot = None,
    report: Report = None,
    json: Json = False,
    terms: Annotated[
        bool,
        typer.Option(
            "--terms", help="Add the inertial, Coriolis, gravity, friction, external and spring parts."
        ),
    ] = False,
    friction: Friction = True,
    wrench: Wrenches = None,
    span: Annotated[
        str | None, typer.Option("--span", metavar="START:END", help="Keep only these seconds of the log.")
    ] = None,
    free_floating: FreeFloating = False,
    base_columns: Annotated[
        bool, typer.Option("--base-columns", help="Add a free base's reaction and drift to the table.")
    ] = False,
    touching: ContactFlags,
    reading: LogFlagsWithRate,
) -> None:
    """Compute the joint torques that a robot needs along a log or a planned motion."""
    from torqline._io.logs.stream import grouped
    from torqline._jobs.torques.job import TorqueJob, hardest

    logs = grouped(logs)
    tables, plots = _one_each(output, logs, "-o", ".csv"), _one_each(plot, logs, "--plot", ".png")
    inputs = [robot.source, *logs]
    others = [*tables[1:], *plots[1:]]
    common.check_outputs(inputs, output=tables[0], plot=plots[0], report=report, json=json, others=others)
    seconds = (-math.inf, math.inf) if span is None else common.time_span(span, "--span")
    if base_columns and not free_floating:
        raise TorqlineError("--base-columns describes a free base. Add --free-floating, or leave it out.")
    arm, wrenches = robot.load_with_wrenches(wrench, free_floating)
    job = TorqueJob(
        robot=arm,
        friction=friction,
        terms=terms,
        wrenches=wrenches,
        free_floating=free_floating,
        base_columns=base_columns,
        span=seconds,
    )

    records: list[TorqueRecord] = []
    understood, failures, signals = [], {}, touching.columns(arm)
    for log, table, picture in zip(logs, tables, plots, strict=True):
        try:
            stream = reading.open(log, arm, joints_only=free_floating, span=seconds, signals=signals)
            job = replace(job, support=touching.support(arm, stream, wrenches, free_floating))
            records.append(compute(job, stream, inputs, table, picture, outline=report is not None))
        except TorqlineError as error:
            if len(logs) == 1:
                raise
            note(f"error: {error}")
            failures[log] = str(error)
            continue
        understood.append(stream.summary)
        if len(records) > 1:  # the report draws one log, so memory does not grow with their number
            drawn = hardest(records)
            for record in records:
                record.outlines = record.outlines if record is drawn else {}
    if records:
        given = {"Logs" if len(logs) > 1 else "Log": "\n".join(understood)}
        given |= {"Span (s)": span or "", "Wrenches": "; ".join(wrench or ())} | touching.describe()
        present(job, records, robot.describe(job.robot) | given, report, json, failures)
    if failures:
        raise TorqlineError(f"{len(failures)} of {len(logs)} logs gave no result: {', '.join(failures)}.")


def compute(
    job: TorqueJob,
    stream: Log,
    inputs: Sequence[str],
    table: str | None,
    plot: str | None,
    *,
    outline: bool,
) -> TorqueRecord:
    """Runs one log, and writes its table and its plot."""
    from torqline._io.tables import table_writer
    from torqline._jobs.torques.job import in_background

    with ExitStack() as stack:
        write: Callable[..., None] | None = None
        if table is not None:
            write = stack.enter_context(table_writer(table, job.columns, inputs)).write
            if table != common.STANDARD_OUTPUT:  # a thread stuck on a pipe would not heed Ctrl-C
                write = stack.enter_context(in_background(write))
        stream.on_progress = stack.enter_context(common.progress(f"Computing {stream.name}"))
        record = job.run(stream, write, outline=outline or plot is not None)
    common.wrote(table)
    if plot is not None:
        from torqline._jobs.torques.report import figure
        from torqline._report.plots import save

        save(figure(record, job), plot, inputs)
        common.wrote(plot)
    return record


def present(
    job: TorqueJob,
    records: Sequence[TorqueRecord],
    given: Mapping[str, str],
    report: str | None,
    json: bool,
    failures: Mapping[str, str],
) -> None:
    """Writes the report and prints the summary."""
    from torqline._jobs.torques import report as views
    from torqline._jobs.torques.job import TorqueRecord

    pool, warnings = TorqueRecord.pooled(records), common.warnings_given()
    if report is not None:
        left_out = [f"Left out: {message}" for message in failures.values()]
        views.page(records, job, given, [*left_out, *warnings]).save(report)
        common.wrote(report)
    if json:
        logs = [{"log": record.name, **views.summary(record)} for record in records]
        extra = {"friction": job.friction, "logs": logs, "failed_logs": failures}
        extra["warnings"] = [*warnings, *(fault.text for fault in pool.faults)]
        common.show_json({"robot": job.robot.name, **views.summary(pool), **extra})
    else:
        common.show(*views.tables(records), views.verdict(pool).text, *views.findings(pool))


def _one_each(pattern: str | None, logs: Sequence[str], flag: str, suffix: str) -> list[str | None]:
    """The output of each log, from a file name, a folder, or a name that holds {name}."""
    if pattern is None:
        return [None] * len(logs)
    if pattern != common.STANDARD_OUTPUT and (pattern.endswith(("/", os.sep)) or os.path.isdir(pattern)):
        pattern = os.path.join(pattern, f"{_NAME}-torques{suffix}")
    if len(logs) > 1 and _NAME not in pattern:
        raise TorqlineError(
            f"{flag} {pattern}: {len(logs)} logs need a file each. Give an existing folder, or a name that "
            f"holds {_NAME}, such as {flag} '{_NAME}-torques{suffix}'."
        )
    paths = [Path(os.path.abspath(log)) for log in logs]
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):  # as in monday/log.csv and tuesday/log.csv
        shared = os.path.commonpath([path.parent for path in paths])
        names = ["-".join((*path.parent.relative_to(shared).parts, path.stem)) for path in paths]
    return [pattern.replace(_NAME, name) for name in names]
