"""The warnings on a log."""

from __future__ import annotations

import numpy as np


class Findings:
    """The warnings on one log. Each kind is told once, with a count and its first place."""

    def __init__(self) -> None:
        self._kinds: dict[str, tuple[int, str]] = {}
        self._faults: set[str] = set()
        self.mended: dict[str, None] = {}  # a few words on each repair, for the line on what was understood

    def add(self, template: str, count: int | np.integer = 1, first: object = "") -> None:
        """`template` may hold {count}, {s} for a plural ending, and {first}."""
        if count:
            before, place = self._kinds.get(template, (0, str(first)))
            self._kinds[template] = (before + int(count), place)

    def fault(self, template: str, count: int | np.integer = 1, first: object = "") -> None:
        """A warning that the motion itself may be wrong, so that no verdict can rest on it."""
        self.add(template, count, first)
        self._faults.add(template)

    def include(self, other: Findings) -> None:
        for template, (count, first) in other._kinds.items():
            self.add(template, count, first)
        self._faults |= other._faults
        self.mended |= other.mended

    def sentences(self, *, faults_only: bool = False) -> list[str]:
        return [
            template.replace("{count}", f"{count:,}")
            .replace("{s}", "s" * (count > 1))
            .replace("{first}", first)
            for template, (count, first) in self._kinds.items()
            if template in self._faults or not faults_only
        ]
