"""The one way in which a command hands out a job's result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from torqline._cli import common

if TYPE_CHECKING:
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
        common.wrote(plot)
    if report is not None:
        result.report(report, inputs=inputs, warnings=common.warnings_given())
        common.wrote(report)
    if json:
        values, given = result.to_dict(), common.warnings_given()
        values["warnings"] = [*given, *values.get("warnings", ())]
        values["diagnostics"] = [vars(x) for x in dict.fromkeys([*given, *result.diagnostics])]
        common.show_json(values)
    else:
        page = result._page()  # noqa: SLF001
        common.show(*page.tables, *filter(None, [page.verdict, *page.findings]))
    if judge and result._failed():  # noqa: SLF001
        common.fail_check()
