"""The one way in which a command hands out a job's result."""

from collections.abc import Mapping
from json import dumps

import typer

from torqline._cli.common import wrote
from torqline._cli.terminal import show, warnings_given
from torqline._report.result import Result


def emit(
    result: Result,
    *,
    plot: str | None = None,
    report: str | None = None,
    json: bool = False,
    inputs: Mapping[str, str] | None = None,
    judge: bool = True,
) -> None:
    """Writes the plot and the report, which lists `inputs`, and prints the tables or the JSON.

    With `judge`, the exit status is 1 if the result fails or has unknowns.
    """
    if plot is not None:
        result.plot(plot)
        wrote(plot)
    if report is not None:
        result.report(report, inputs=inputs, warnings=warnings_given())
        wrote(report)
    if json:
        values, given = result.to_dict(), warnings_given()
        values["warnings"] = [*given, *values.get("warnings", ())]
        values["diagnostics"] = [vars(x) for x in dict.fromkeys([*given, *result.diagnostics])]
        print(dumps(values, indent=2, allow_nan=False))
    else:
        page = result._page()  # noqa: SLF001
        show(*page.tables, *filter(None, [page.verdict, *page.findings]))
    if judge and result._failed():  # noqa: SLF001
        raise typer.Exit(1)
