"""`torqline torques`: joint torques along one log or many."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from torqline._base.errors import TorqlineError
from torqline._cli import common
from torqline._cli.common import FreeFloating, Friction, Json, Plot, Report, RobotOptions, Wrenches
from torqline._cli.contacts import ContactFlags
from torqline._cli.emit import emit
from torqline._cli.log_options import LogFlagsWithRate
from torqline._cli.terminal import tell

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
    free_floating: FreeFloating = False,
    base_columns: Annotated[
        bool, typer.Option("--base-columns", help="Add a free base's reaction and drift to the table.")
    ] = False,
    touching: ContactFlags,
    reading: LogFlagsWithRate,
) -> None:
    """Compute the joint torques that a robot needs along a log or a planned motion."""
    from torqline._formats.logs.stream import grouped
    from torqline._jobs.torques.torques import torques

    logs = grouped(logs)
    tables, plots = _one_each(output, logs, "-o", ".csv"), _one_each(plot, logs, "--plot", ".png")
    others = [*tables[1:], *plots[1:]]
    common.check_outputs(
        [robot.source, *logs], output=tables[0], plot=plots[0], report=report, json=json, others=others
    )
    arm, wrenches = robot.load_with_wrenches(wrench, free_floating)
    options: dict[str, Any] = {
        "friction": friction,
        "terms": terms,
        "wrenches": wrenches,
        "free_floating": free_floating,
    }
    options |= {"base_columns": base_columns, **touching.keywords(), **reading.keywords()}
    pool, failures = None, {}
    for log, table, picture in zip(logs, tables, plots, strict=True):
        try:
            result = torques(arm, log, output=table, keep_rows=bool(picture or report), **options)
            common.wrote(table)
            if picture is not None:
                result.plot(picture)
                common.wrote(picture)
        except TorqlineError as error:
            if len(logs) == 1:
                raise
            tell("error", error.diagnostic)
            failures[log] = error.diagnostic
        else:
            pool = result if pool is None else pool._pooled_with(result)  # noqa: SLF001
    if pool is not None:
        given = {"Span (s)": reading.span or "", "Wrenches": "; ".join(wrench or ())} | touching.describe()
        inputs = robot.describe(arm) | given
        emit(replace(pool, _failures=failures), report=report, json=json, inputs=inputs, judge=False)
    if failures:
        raise TorqlineError(f"{len(failures)} of {len(logs)} logs gave no result: {', '.join(failures)}.")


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
