"""The diagnostics of one log, gathered while it is read."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from torqline._base.errors import Diagnostic
from torqline._base.numbers import Array


class Findings:
    """Each code is told once, in the words of its first place, and with the count of all."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[Diagnostic, int | None]] = {}
        self.mended: dict[str, None] = {}  # a few words on each repair, for the line on what was understood
        self.strays: list[tuple[Array, Array]] = []  # the times and the positions of rows that were left out
        self.slips = False  # whether the positions keep jumping in time, so that a rough place is no event

    def add(
        self,
        code: str,
        cause: str,
        fix: str = "",
        *,
        count: int | np.integer | None = None,
        fault: bool = False,
    ) -> None:
        """With a `count`, the cause may hold {count}, and {s} for a plural ending. A count of 0 adds nothing.

        A `fault` says that the motion itself may be wrong, so that no verdict can rest on it.
        """
        if count != 0:
            new = Diagnostic(code, cause, fix, severity="unknown" if fault else "warning")
            first, before = self._found.get(code, (new, 0))
            self._found[code] = first, None if count is None else (before or 0) + int(count)

    def include(self, other: Findings) -> None:
        for x, count in other._found.values():
            self.add(x.code, x.cause, x.fix, count=count, fault=x.severity == "unknown")
        self.mended |= other.mended
        self.strays += other.strays
        self.slips |= other.slips

    def __iter__(self) -> Iterator[Diagnostic]:
        for x, count in self._found.values():
            cause = (
                x.cause.replace("{count}", f"{count:,}").replace("{s}", "s" * (count > 1))
                if count
                else x.cause
            )
            yield Diagnostic(x.code, cause, x.fix, severity=x.severity)
