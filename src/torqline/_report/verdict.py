"""The verdict on a motion's limits, in the words that `torques` and `plan` share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torqline._limits.checks import Check, Verdict, binding, verdict_of
from torqline._limits.piece import Gearing
from torqline._report.checks import ONLY_BY_SIZE, also_exceeded, checks_table, described, exceeded, unchecked
from torqline._report.page import Page
from torqline._report.result import Result
from torqline._report.tables import Status, without_passes
from torqline._robot.robot import Robot


class Judged(Result):
    """A result whose verdict follows from its `checks` and its `unknowns`."""

    if TYPE_CHECKING:
        checks: list[Check]

        @property
        def unknowns(self) -> Sequence[str]: ...

    @property
    def verdict(self) -> Verdict:
        """Of the checks: "pass", "fail" or "not checked"."""
        return verdict_of(self.checks, complete=not self.unknowns)

    @property
    def binding(self) -> Check | None:
        """The check that is nearest to its limit, or farthest beyond it."""
        return binding(self.checks)


def judged(
    page: Page, robot: Robot, verdict: Verdict, checks: Sequence[Check], unknowns: Sequence[str]
) -> Page:
    """The page with the verdict before its own words, and with every check. With unknowns, nothing is green."""
    worst = binding(checks)
    nearest = f"The nearest limit is {described(worst)}." if worst else ""
    status: Status
    if verdict == "fail":
        status, words = "fail", f"Fail. {exceeded(checks)}"
    elif verdict == "pass":
        status = "warn" if page.status == "warn" else "pass"
        words = f"Pass. {nearest}{ONLY_BY_SIZE * Gearing(robot).has_ratings}"
    elif worst or unknowns or unchecked(checks):
        status, words = "warn", f"No pass. {nearest}".strip()
    else:
        status, words = (
            page.status,
            "Not checked: the robot states no limits on torque, speed or acceleration.",
        )
    *tables, every_check = (
        without_passes(x) if unknowns else x for x in (*page.tables, checks_table(checks))
    )
    findings = dict.fromkeys([*also_exceeded(checks, worst), *unknowns, *unchecked(checks), *page.findings])
    return replace(
        page,
        verdict=f"{words} {page.verdict}".strip(),
        status=status,
        findings=list(findings),
        tables=tables,
        details=[every_check],
    )
